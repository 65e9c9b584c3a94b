"""Conversion of columns with assigned roles to the trial format."""

import re

import numpy as np
import pandas as pd

from ado_psychopy.data.column_kinds import (
    LABEL_COLUMNS,
    UNSCORED_KINDS,
    is_practice_column,
    is_target_column,
    is_trial_kind_column,
    parse_unscored_kind,
)
from ado_psychopy.data.schema import MODEL_COLUMN, REQUIRED_COLUMNS
from ado_psychopy.data.values import MISSING_TOKENS, normalize_label, normalize_name, parse_number
from ado_psychopy.io.options import MEASURES
from ado_psychopy.io.report import PILOT_REASON, ThresholdTableError
from ado_psychopy.io.tabular import values
from ado_psychopy.io.tabular.column_roles import GRATING_ROLES, ColumnRoles, format_column_option
from ado_psychopy.io.tabular.counts import expand_counts, parse_trial_counts
from ado_psychopy.io.tabular.digit_grouping import remove_digit_grouping
from ado_psychopy.io.tabular.headers import UNITLESS_HEADERS, match_header, resolve_role
from ado_psychopy.io.tabular.labels import parse_labels
from ado_psychopy.io.tabular.model_columns import parse_model_stimuli
from ado_psychopy.io.tabular.non_data_rows import skip_rows_without_data
from ado_psychopy.io.tabular.raw_table import RawColumn
from ado_psychopy.io.tabular.row_filters import apply_filters
from ado_psychopy.io.tabular.wide import find_frequency_columns
from ado_psychopy.io.tabular.yes_no import encode_yes_no_trials, prepare_yes_no_columns
from ado_psychopy.models.stimulus_space import MAX_ALTERNATIVE_COUNT
from ado_psychopy.models.trials import OUTCOME_COLUMNS
from ado_psychopy.utils.arrays import Array

TRIAL_ROLES = (
    *REQUIRED_COLUMNS,
    *LABEL_COLUMNS[1:],
    *("visit_number", "trial", "response", "response_time_s", "response_time_ms"),
    *("viewing", "status", "reference", "started", "variables"),
)
_NO_KEY_TOKENS = ("", "None", "[]")
# More responses without a stimulus indicate a layout error, such as merged cells.
_MAX_MISSING_STIMULUS_FRACTION = 0.1


def parse_trial_columns(roles: ColumnRoles) -> tuple[dict[str, Array], Array]:
    """Return the trial columns and their source row numbers. `correct` is NaN for a timeout."""
    raw_table, columns, options = roles.raw_table, roles.columns, roles.raw_table.options
    names_model = roles.has_custom_model and MODEL_COLUMN in columns
    yes_no_targets = None if names_model else prepare_yes_no_columns(roles)
    target = _find_target_column(roles) if "correct" not in columns else None
    has_trials = "correct" in columns or target or roles.has_custom_model
    if not has_trials and _is_threshold_table(roles):
        raise ThresholdTableError(
            f"{raw_table.report.source}: this is a table of thresholds, with no trial-level "
            "stimuli. These commands take one: `ado-psychopy compare`, `plot`, `follow-up` and "
            f"`prior fit`. If it contains responses, pass {format_column_option('correct')}."
        )
    if target:
        columns["correct"] = _compare_responses(target, columns["response"])
    if "study_session" in columns:  # logged by CSFHandler, which also writes a study
        if "session" in columns:
            columns["session_label"] = columns["session"]
        columns["session"] = columns.pop("study_session")
    _require_contrast_unit(roles)
    roles.require_roles("participant", *roles.stimulus_roles, *OUTCOME_COLUMNS)
    _skip_unscored_rows(roles)
    is_pilot_run = PILOT_REASON in raw_table.report.skipped
    if not raw_table.active_mask.any() and (options.filters or is_pilot_run):
        return {}, raw_table.row_numbers[:0]
    trial_counts = parse_trial_counts(roles)
    is_aggregated = trial_counts is not None
    correct = columns["correct"].parse_numbers() if is_aggregated else _parse_correctness(roles)
    table = {} if roles.has_custom_model else _parse_gratings(roles)
    table |= {"correct": correct, "n_alternatives": _parse_alternative_counts(roles)}
    if target:
        _validate_response_codes(roles, target, table["n_alternatives"])
    table = parse_labels(roles) | _parse_trial_numbers(roles) | table
    table |= _parse_optional_columns(roles)
    model_names = (*roles.stimulus_roles, MODEL_COLUMN) if roles.has_custom_model else ()
    for name, column in columns.items():
        if name not in table and name not in (*TRIAL_ROLES, *model_names):
            table[name] = values.parse_covariate(raw_table, name, column)
        elif name in ("status", "reference") and name not in table:
            table[f"covariate_{name}"] = values.parse_covariate(raw_table, name, column)
    if yes_no_targets is not None:
        encode_yes_no_trials(roles, yes_no_targets, table)
    if roles.has_custom_model:
        table |= parse_model_stimuli(roles, table["n_alternatives"], yes_no_targets is not None)
        correct = table["correct"]

    raw_table.report.timeout_count = int(np.isnan(correct[raw_table.active_mask]).sum())
    raw_table.report.used_count = int(raw_table.active_mask.sum()) - raw_table.report.timeout_count
    if not raw_table.report.used_count:
        raise raw_table.create_error(
            f"it contains no answered trials. {columns['correct'].header} must be 1 or 0 "
            "on each trial's row; open and save a workbook whose formulas have no values."
        )
    row_indices = np.flatnonzero(raw_table.active_mask)
    expanded = {}
    if trial_counts is not None:
        row_indices, expanded["correct"] = expand_counts(
            row_indices, correct[row_indices], trial_counts[row_indices]
        )
        if yes_no_targets is not None:
            raise raw_table.create_error("yes/no trials need one row each, but these are counts.")
    trials = {name: cells[row_indices] for name, cells in table.items()}
    return trials | expanded, raw_table.row_numbers[row_indices]


def _parse_gratings(roles: ColumnRoles) -> dict[str, Array]:
    raw_table, (frequency, contrast) = roles.raw_table, GRATING_ROLES
    return {
        frequency: values.parse_frequencies(raw_table, roles.columns[frequency]),
        contrast: values.parse_contrasts(raw_table, roles.columns[contrast]),
    }


def _is_threshold_table(roles: ColumnRoles) -> bool:
    """Return whether a table without responses has a measure. Trials may log an estimate too."""
    options = roles.raw_table.options
    if options.measure or any(role in MEASURES for role in map(resolve_role, options.columns)):
        return True
    if "contrast" in roles.columns and roles.columns.keys() & {"trial", "response"}:
        return False
    return bool(find_frequency_columns(roles.raw_table)) or any(
        match_header(column.header)[0] in MEASURES for column in roles.raw_table.columns
    )


def _find_target_column(roles: ColumnRoles) -> RawColumn | None:
    """Return the column to compare the responses with. `corrAns` outranks `target`."""
    names = sorted(filter(is_target_column, roles.columns), key=lambda name: name == "target")
    return roles.columns[names[0]] if names and "response" in roles.columns else None


def _normalize_choices(column: RawColumn) -> Array:
    """Return the lowercase cells, with None for no choice. A list of one key is that key."""
    return column.map_cells(
        lambda text: (
            None
            if text.lower() in MISSING_TOKENS - {"none"} | values.TIMEOUT_TOKENS
            or text in _NO_KEY_TOKENS
            else normalize_label(re.sub(r"^\['([^']*)'\]$", r"\1", text))
        )
    )


def _compare_responses(target: RawColumn, response: RawColumn) -> RawColumn:
    targets, responses = map(_normalize_choices, (target, response))
    correct = np.where(pd.isna(responses), np.nan, targets == responses)
    return RawColumn(f"{response.header} = {target.header}", correct)


def _validate_response_codes(roles: ColumnRoles, target: RawColumn, n_alternatives: Array) -> None:
    """Raise `InputError` unless targets and responses name the alternatives alike."""
    raw_table, response = roles.raw_table, roles.columns["response"]
    targets, responses = map(_normalize_choices, (target, response))
    raw_table.raise_row_error(
        pd.isna(targets) & pd.notna(responses), target, "but the row has a response."
    )
    target_codes, response_codes = (
        {*cells[raw_table.active_mask]} - {None} for cells in (targets, responses)
    )
    unknown_codes = response_codes - target_codes
    if unknown_codes == response_codes or len(target_codes | unknown_codes) > n_alternatives.max():
        raw_table.raise_row_error(
            np.isin(responses, list(unknown_codes)),
            response,
            f"which is no value of {target.header} ({', '.join(sorted(target_codes)[:10])}), so "
            f"the response cannot be scored. Pass {format_column_option('correct')}.",
        )
    raw_table.report.notes.append(
        f"A trial is correct if {response.header} equals {target.header}."
    )


def _require_contrast_unit(roles: ColumnRoles) -> None:
    column, has_unit = roles.columns.get("contrast"), roles.raw_table.options.contrast_unit
    if column and not has_unit and normalize_name(column.header).endswith(UNITLESS_HEADERS):
        roles.ambiguities.setdefault(
            "contrast",
            f"{column.header} is interpreted as contrast, but the file does not give its unit. "
            f"Pass {values.UNIT_CHOICES}.",
        )


def _skip_unscored_rows(roles: ColumnRoles) -> None:
    """Skip non-data, filtered-out, unscored and incomplete rows."""
    raw_table, columns = roles.raw_table, roles.columns
    correct_column, stimuli = columns["correct"], [columns[role] for role in roles.stimulus_roles]
    unit = f"db|{values.FREQUENCY_UNIT_PATTERN}"
    # "correct" is a valid value, but in a row without a stimulus it is a repeated header.
    no_data_mask = correct_column.match_tokens({"correct", correct_column.header.lower()})
    no_data_mask |= np.isnan(values.parse_booleans(correct_column))
    for column in stimuli:
        no_data_mask &= column.is_supplied | np.isnan(column.parse_numbers(unit))
    skip_rows_without_data(roles, no_data_mask, stimuli[0])

    apply_filters(roles)
    for name, column in columns.items():
        if is_practice_column(name):
            reason = PILOT_REASON if name == "rehearsal" else "practice"
            raw_table.skip_rows(values.parse_booleans(column) == 1, reason)
        elif is_trial_kind_column(name):
            kinds = column.map_cells(parse_unscored_kind)
            for kind in UNSCORED_KINDS:
                raw_table.skip_rows(kinds == kind, kind)

    incomplete_mask = np.any([_find_missing_stimuli(column) for column in stimuli], axis=0)
    incomplete_mask &= raw_table.active_mask
    timeout_mask = correct_column.missing_mask | correct_column.match_tokens(values.TIMEOUT_TOKENS)
    max_count = max(1, _MAX_MISSING_STIMULUS_FRACTION * raw_table.active_mask.sum())
    if (incomplete_mask & ~timeout_mask).sum() > max_count:
        for column in stimuli:
            raw_table.raise_row_error(
                column.missing_mask, column, "as on many rows. Unmerge cells and fill it down."
            )
    reason = "no stimulus" if roles.has_custom_model else "no frequency or no contrast"
    raw_table.skip_rows(incomplete_mask, reason)


def _find_missing_stimuli(column: RawColumn) -> Array:
    """In a column of text, "none" is a value of the stimulus."""
    if np.isnan(column.parse_numbers()).all():
        return column.missing_mask & ~column.match_tokens({"none"})
    return column.missing_mask


def _parse_correctness(roles: ColumnRoles) -> Array:
    raw_table, columns, correct_column = roles.raw_table, roles.columns, roles.columns["correct"]
    correct = values.parse_booleans(correct_column)
    if (unparsed_mask := np.isnan(correct) & raw_table.active_mask).any():
        raw_table.raise_row_error(
            unparsed_mask & ~correct_column.match_tokens(MISSING_TOKENS | values.TIMEOUT_TOKENS),
            correct_column,
            "but it must be 1 or 0 (TRUE or FALSE, yes or no), or empty for a timeout. "
            f"To use another column, pass {format_column_option('correct')}. "
            "If these are counts of correct responses, "
            f"specify the trial count with {format_column_option('n_trials')}.",
        )
    if "response" in columns:
        # Scoring a timeout as incorrect would violate the guess rate.
        timeout_mask = columns["response"].match_tokens(values.TIMEOUT_TOKENS | {"none"})
        correct[timeout_mask & (correct == 0)] = np.nan
    return correct


def _parse_alternative_counts(roles: ColumnRoles) -> Array:
    column = roles.columns["n_alternatives"]
    numbers = column.parse_numbers("-?[ai]fc")
    valid_mask = np.isin(numbers, np.arange(2, MAX_ALTERNATIVE_COUNT + 1))
    roles.raw_table.raise_row_error(
        ~valid_mask, column, f"but it must be an integer from 2 to {MAX_ALTERNATIVE_COUNT}."
    )
    return np.where(valid_mask, numbers, 0).astype(int)


def _parse_trial_numbers(roles: ColumnRoles) -> dict[str, Array]:
    """Return the `trial` column if it is integral. It does not affect the trial order."""
    if "trial" not in roles.columns:
        return {}
    column = remove_digit_grouping(roles.raw_table, roles.columns["trial"])
    numbers = values.convert_to_integers(roles.raw_table, column.parse_numbers())
    return {} if numbers is None else {"trial": numbers}


def _parse_optional_columns(roles: ColumnRoles) -> dict[str, Array]:
    raw_table, columns, table = roles.raw_table, roles.columns, {}
    if "response_time_s" in columns:
        table["response_time_s"] = columns["response_time_s"].parse_numbers("s")
    elif column := columns.get("response_time_ms"):
        table["response_time_s"] = column.map_cells(_parse_milliseconds, float) / 1000
    if column := columns.get("response"):
        table["response"] = column.map_cells(lambda key: None if key in _NO_KEY_TOKENS else key)
    for name in filter(columns.get, ("started", "variables")):
        table[name] = columns[name].get_texts()
    if "viewing" in columns:
        table["viewing"] = _parse_viewing_column(roles, columns["viewing"])
    # Third-party files use `status` and `reference` for other data, such as a diagnosis.
    status = columns.get("status")
    if status and status.match_tokens({"finished", "unfinished"})[raw_table.active_mask].any():
        is_finished = status.match_tokens({"", "finished"})
        table["status"] = np.where(is_finished, "finished", "unfinished").astype(object)
    if reference := columns.get("reference"):
        flags = values.parse_booleans(reference)
        if (~np.isnan(flags) | reference.missing_mask)[raw_table.active_mask].all():
            table["reference"] = flags == 1
    return table


def _parse_milliseconds(text: str) -> float:
    # In 1,234 ms the comma is a thousands separator, because 1.234 ms is implausible.
    return parse_number(re.sub(r"^(\d\d?)[,.](\d{3})$", r"\1\2", text.removesuffix("ms").strip()))


def _parse_viewing_column(roles: ColumnRoles, column: RawColumn) -> Array:
    from pydantic import ValidationError

    from ado_psychopy.data.condition_key import ViewingConditions

    def normalize_json(text: str) -> str | None:
        try:
            return ViewingConditions.model_validate_json(text).model_dump_json()
        except ValidationError:
            return None

    viewing = column.map_cells(normalize_json)
    roles.raw_table.raise_row_error(
        pd.isna(viewing) & ~column.missing_mask,
        column,
        "but that header is reserved for the viewing conditions as `export` writes them. "
        f"Rename it, or pass {format_column_option('condition', column.header)}.",
    )
    return viewing
