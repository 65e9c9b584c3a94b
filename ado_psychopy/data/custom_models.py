"""The trial table of a custom model, whose column `model` holds the model's identifier."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ado_psychopy.data.schema import (
    MODEL_COLUMN,
    get_stimulus_column_name,
    read_numbers,
    require_columns,
)
from ado_psychopy.data.values import is_missing, normalize_label
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.function import FunctionModel
from ado_psychopy.models.registry import get_family, get_model, is_custom_identifier
from ado_psychopy.models.responses.yes_no import encode_yes_no_trials
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.models.trials import (
    ABSENT,
    CONFIDENCE_COLUMN,
    NO_RESPONSE,
    YES_NO_ANSWERS,
    TrialData,
)
from ado_psychopy.utils.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

CSF_MODEL_NAME = "csf"
_UNUSED_INTENSITY_NAME = "stimulus_constant"


def get_stimulus_names(model: PsychometricModel) -> tuple[None, str]:
    """Return `SessionRecord.stimulus_names`: no site, and the first numeric dimension's column."""
    names = model.stimulus_columns
    if isinstance(model, FunctionModel):
        names = tuple(name for name in names if model.description["stimuli"][name])
    return None, get_stimulus_column_name(names[0]) if names else _UNUSED_INTENSITY_NAME


def group_by_family(table: "pd.DataFrame") -> dict[str, "pd.DataFrame"]:
    """Split `table` by its models' families. The family of contrast sensitivity is ""."""
    if MODEL_COLUMN not in getattr(table, "columns", ()):
        return {"": table}
    cells = table[MODEL_COLUMN].astype(str)
    families = cells.map({cell: get_family(cell) for cell in cells.unique()})
    if families.nunique() < 2:
        return {next(iter(families), ""): table}
    # Each part has the other parts' columns, which are empty.
    required = table.columns.isin(["correct", "response"])
    return {
        str(family): part.loc[:, part.notna().any() | required]
        for family, part in table.groupby(families, sort=False)
    }


def select_model_rows(table: "pd.DataFrame", name: str) -> "pd.DataFrame":
    """Return the rows of the one model whose name or family is `name`."""
    parts = group_by_family(table)
    names = {
        family: get_model(part[MODEL_COLUMN].iloc[0]).name if family else CSF_MODEL_NAME
        for family, part in parts.items()
    }
    matches = [family for family in parts if name in (family, names[family])]
    if not matches:
        raise build_choice_error("model name", name, names.values())
    if len(matches) > 1:
        raise InputError(
            f"{len(matches)} models have the name {name!r}: {'; '.join(matches)}. "
            f'Select one in full, as in `model_name="{matches[0]}"`.'
        )
    return parts[matches[0]].reset_index(drop=True)


def find_table_model(table: "pd.DataFrame") -> PsychometricModel | None:
    """Return the custom model of the last row, or None. All rows must have one family."""
    families = list(group_by_family(table))
    if len(families) > 1:
        names = "; ".join(family or CSF_MODEL_NAME for family in families)
        raise InputError(
            f"The trials are of {len(families)} models: {names}. Read those of one with "
            '`model_name="NAME"`.'
        )
    if not families[0]:
        return None
    identifier = table[MODEL_COLUMN].iloc[-1]
    assert is_custom_identifier(identifier)
    model = get_model(identifier)
    return model.get_implementation() if isinstance(model, FunctionModel) else model


def list_measurement_columns(model: PsychometricModel) -> list[str]:
    """Return the columns that `parse_model_trials` reads as the model, stimulus and outcome."""
    return [MODEL_COLUMN, *map(get_stimulus_column_name, model.stimulus_columns)]


def parse_model_trials(model: PsychometricModel, table: "pd.DataFrame") -> tuple[TrialData, Array]:
    """Validate a custom model's table. Return all T rows, and which are scored (T,)."""
    if isinstance(model, FunctionModel):
        trials = _parse_function_trials(model, table)
    elif isinstance(model, ThresholdModel):
        trials = _parse_threshold_trials(model, table)
    else:
        raise InputError(f"A table cannot hold trials of the model {model.name!r}.")
    optional: dict[str, Any] = {
        field: read_numbers(table, column)
        for field, column in (
            ("response_times_s", "response_time_s"),
            ("trial_indices", "trial"),
            ("onsets_s", "onset_s"),
        )
        if column in table
    }
    return replace(trials, **optional), trials.outcome_indices != NO_RESPONSE


def _parse_threshold_trials(model: ThresholdModel, table: "pd.DataFrame") -> TrialData:
    require_columns(table, ("intensity", "correct"))
    intensities, correct = (read_numbers(table, name) for name in ("intensity", "correct"))
    is_scored = table["correct"].notna().to_numpy()
    minimum = model.intensity_dimension.limits[0]
    is_absent = np.zeros(len(table), bool)
    if model.settings.yes_no:
        require_columns(table, ("target",))
        is_known = table["target"].isin(YES_NO_ANSWERS).to_numpy()
        _require_valid_cells(table, "target", is_known, '"present" or "absent"')
        is_absent = table["target"].isin([ABSENT]).to_numpy()
    is_valid = is_absent | (np.isfinite(intensities) & (intensities >= minimum))
    allowed = "a finite number" + " of 0 or more" * (minimum == 0)
    _require_valid_cells(table, "intensity", is_valid | ~is_scored, allowed)
    _require_valid_cells(table, "correct", np.isin(correct, (0, 1)) | ~is_scored, "1, 0 or empty")
    trials = TrialData(
        model.stimulus_space,
        np.zeros(len(table)),
        np.where(is_valid, intensities, np.nan),
        np.where(is_scored, correct, NO_RESPONSE).astype(np.int8),
        np.full(len(table), model.alternative_count),
    )
    if not model.settings.yes_no:
        return trials
    if "n_alternatives" in table:  # sessions of one family may have different rating scales
        counts = np.nan_to_num(read_numbers(table, "n_alternatives")).clip(2, 100).astype(int)
        trials = replace(trials, n_alternatives=counts)
    confidences = read_numbers(table, CONFIDENCE_COLUMN) if CONFIDENCE_COLUMN in table else None
    return encode_yes_no_trials(trials, np.ones(len(table), bool), is_absent, confidences)


def _parse_function_trials(model: FunctionModel, table: "pd.DataFrame") -> TrialData:
    names = [get_stimulus_column_name(name) for name in model.stimulus_columns]
    require_columns(table, (*names, "response"))
    columns = []
    for name, is_numeric in zip(names, model.description["stimuli"].values(), strict=True):
        values = read_numbers(table, name) if is_numeric else table[name].to_numpy(object)
        if is_numeric:
            _require_valid_cells(table, name, np.isfinite(values), "a finite number")
        columns.append(values.tolist())
    indices = {
        cell: find_outcome_index(model, cell) for cell in table["response"].dropna().unique()
    }
    outcome_indices = [indices.get(cell, NO_RESPONSE) for cell in table["response"]]
    is_known = np.array([index is not None for index in outcome_indices], bool)
    _require_valid_cells(table, "response", is_known, f"one of {model.outcomes}")
    stimuli = [model.stimulus_type(*values) for values in zip(*columns, strict=True)]
    return model.build_trial_data(stimuli, np.array(outcome_indices))


def find_outcome_index(model: FunctionModel, cell: object) -> int | None:
    """Return the index of the outcome that a table's `cell` spells, or None if there is none."""
    for normalize in (str, normalize_label):
        if (text := normalize(cell)) in (texts := list(map(normalize, model.outcomes))):
            return texts.index(text)
    if cell in model.outcomes:
        return model.outcomes.index(cell)
    return NO_RESPONSE if is_missing(cell) else None


def _require_valid_cells(table: "pd.DataFrame", column: str, is_valid: Array, allowed: str) -> None:
    if (invalid := np.flatnonzero(~is_valid)).size:
        raise InputError(
            f"Trials, row {table.index[invalid[0]]}: {column} is {table[column].iloc[invalid[0]]}, "
            f"but it must be {allowed}."
        )
