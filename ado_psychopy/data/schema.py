"""The columns of the trial and threshold formats, and their conversion to arrays."""

from typing import TYPE_CHECKING

import numpy as np

from ado_psychopy.data.marks import MARK_COLUMNS
from ado_psychopy.errors import InputError
from ado_psychopy.models.responses.yes_no import encode_yes_no_trials
from ado_psychopy.models.stimulus_space import MAX_ALTERNATIVE_COUNT
from ado_psychopy.models.trials import (
    ABSENT,
    NO_RESPONSE,
    OUTCOME_COLUMNS,
    YES_NO_ANSWERS,
    ThresholdData,
    TrialData,
)
from ado_psychopy.tasks.stimulus import FREQUENCY_LIMITS_CPD, GRATING_SPACE
from ado_psychopy.utils.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

OBSERVATION_COLUMNS = (*GRATING_SPACE.column_names, *OUTCOME_COLUMNS)
REQUIRED_COLUMNS = ("participant", *OBSERVATION_COLUMNS)
# Trials that agree in all of these belong to one session.
SESSION_COLUMNS = ("participant", "session", "eye", "condition")
# The columns of a study's table. A variable or a covariate needs another name.
RESERVED_COLUMNS = (
    *(*SESSION_COLUMNS, "trial", *OBSERVATION_COLUMNS, "response", "response_time_s", "row"),
    *("visit", "visit_number", "date", "started", "status"),
    *("visit_examiner", "visit_acuity", "visit_note", *MARK_COLUMNS.values()),
    *("reference", "viewing", "variables", "source", "file"),
    *("target", "onset_s", "duration_s", "dropped_frames", "kind"),
)
MODEL_COLUMN = "model"  # only in a table with trials of a custom model
THRESHOLD_COLUMNS = ("participant", "spatial_frequency_cpd", "log10_sensitivity")
# Wider than any eye, so a value outside them is a linear sensitivity or in decibels.
LOG_SENSITIVITY_LIMITS = (-1.0, 4.0)


def get_stimulus_column_name(dimension_name: str) -> str:
    """Return the column of a custom model's stimulus dimension, which must not be reserved."""
    is_reserved = dimension_name in (*RESERVED_COLUMNS, MODEL_COLUMN, "age")
    return f"stimulus_{dimension_name}" if is_reserved else dimension_name


def require_columns(table: "pd.DataFrame", columns: tuple[str, ...]) -> None:
    """Raise `InputError` unless `table` is a DataFrame with all of `columns`."""
    if not hasattr(table, "columns"):
        raise InputError(
            f"Trials must be a pandas DataFrame, not {type(table).__name__}. "
            "Load a file with ado_psychopy.read_trials."
        )
    if missing := [column for column in columns if column not in table]:
        raise InputError(
            f"The table has no column {', '.join(missing)}. It needs: {', '.join(columns)}."
        )


def parse_scored_trials(table: "pd.DataFrame") -> TrialData:
    """Validate a table in the trial format, and return its trials and timeouts."""
    return parse_trials(table)[0].separate_timeouts()


def parse_trials(table: "pd.DataFrame") -> tuple[TrialData, Array]:
    """Validate a table in the trial format. Return all T rows, and which are scored (T,)."""
    require_columns(table, OBSERVATION_COLUMNS)
    is_scored = table["correct"].notna().to_numpy()
    frequencies, contrasts, correct, n_alternatives = (
        read_numbers(table, column) for column in OBSERVATION_COLUMNS
    )
    minimum, maximum = FREQUENCY_LIMITS_CPD
    rules = (
        (
            (frequencies >= minimum) & (frequencies <= maximum),
            f"from {minimum} to {maximum:g} cycles per degree",
        ),
        ((contrasts >= 0) & (contrasts <= 1), "from 0 to 1 (divide percentages by 100)"),
        (np.isin(correct, (0, 1)), "1, 0 or empty"),
        (
            np.isin(n_alternatives, np.arange(2, MAX_ALTERNATIVE_COUNT + 1)),
            f"a whole number from 2 to {MAX_ALTERNATIVE_COUNT}",
        ),
    )
    for column, (is_valid, allowed) in zip(OBSERVATION_COLUMNS, rules, strict=True):
        if (invalid := np.flatnonzero(is_scored & ~is_valid)).size:
            raise InputError(
                f"Trials, row {table.index[invalid[0]]}: {column} is "
                f"{table[column].iloc[invalid[0]]}, but it must be {allowed}."
            )
    has_stimulus = rules[0][0] & rules[1][0] & rules[3][0]
    response_times_s, trial_indices, onsets_s = (
        read_numbers(table, column) if column in table else None
        for column in ("response_time_s", "trial", "onset_s")
    )
    trials = TrialData(
        GRATING_SPACE,
        frequencies,
        np.where(has_stimulus, contrasts, np.nan),
        outcome_indices=np.where(is_scored, correct, NO_RESPONSE).astype(np.int8),
        n_alternatives=np.where(has_stimulus, n_alternatives, 2).astype(int),
        responses=table["response"].to_numpy(object, na_value=None)
        if "response" in table
        else None,
        response_times_s=response_times_s,
        target_locations=_read_target_locations(table),
        trial_indices=trial_indices,
        onsets_s=onsets_s,
    )
    return _read_yes_no_trials(table, trials), is_scored


def _read_yes_no_trials(table: "pd.DataFrame", trials: TrialData) -> TrialData:
    """Recode the rows of `trials` whose target is "present" or "absent"."""
    if "target" not in table or not (is_yes_no := table["target"].isin(YES_NO_ANSWERS)).any():
        return trials
    is_absent = table["target"].isin([ABSENT]).to_numpy()
    confidences = read_numbers(table, "confidence") if "confidence" in table else None
    return encode_yes_no_trials(trials, is_yes_no.to_numpy(), is_absent, confidences)


def parse_thresholds(table: "pd.DataFrame") -> tuple[ThresholdData, Array]:
    """Validate a table of thresholds. Return all T rows, and which were measured (T,)."""
    is_measured, columns = table["log10_sensitivity"].notna().to_numpy(), []
    limits = (FREQUENCY_LIMITS_CPD, LOG_SENSITIVITY_LIMITS)
    for name, (minimum, maximum) in zip(THRESHOLD_COLUMNS[1:], limits, strict=True):
        values = read_numbers(table, name)
        is_valid = (values >= minimum) & (values <= maximum)
        if (invalid := np.flatnonzero(is_measured & ~is_valid)).size:
            raise InputError(
                f"Thresholds, row {table.index[invalid[0]]}: {name} is "
                f"{table[name].iloc[invalid[0]]}, but it must be from {minimum:g} to {maximum:g}. "
                "Sensitivity is log10(1 / contrast), and frequency is in cycles per degree."
            )
        columns.append(values)
    return ThresholdData(*columns), is_measured


def read_numbers(table: "pd.DataFrame", column: str) -> Array:
    import pandas as pd

    return pd.to_numeric(table[column], errors="coerce").to_numpy(float, na_value=np.nan)


def _read_target_locations(table: "pd.DataFrame") -> Array | None:
    """Only the task in the `viewing` column tells the location "left" from the tilt "left"."""
    if "target" not in table or "viewing" not in table:
        return None
    spatial_tasks = [text for text in table["viewing"].unique() if '_places"' in str(text)]
    targets = table["target"].to_numpy(object, na_value=None)
    return np.where(table["viewing"].isin(spatial_tasks), targets, np.array(None))
