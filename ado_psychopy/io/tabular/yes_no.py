"""Yes/no trials: rows whose target is "present" or "absent", and their confidence ratings."""

import numpy as np
import pandas as pd

from ado_psychopy.data.column_kinds import is_target_column
from ado_psychopy.data.values import MISSING_TOKENS, normalize_name
from ado_psychopy.io.tabular import values
from ado_psychopy.io.tabular.column_roles import ColumnRoles, format_column_option
from ado_psychopy.io.tabular.raw_table import RawColumn
from ado_psychopy.models.responses.yes_no import MAX_CONFIDENCE_LEVELS, THRESHOLD_D_PRIME
from ado_psychopy.models.trials import ABSENT, PRESENT, YES_NO_ANSWERS
from ado_psychopy.utils.arrays import Array

_PRESENT_TOKENS = frozenset({PRESENT, "yes", "y", "seen", "true", "1"})
_ABSENT_TOKENS = frozenset({ABSENT, "no", "n", "unseen", "not seen", "false", "0"})
# Such a column states the target as a Boolean.
_PRESENCE_NAMES = ("targetpresent", "signalpresent", "stimuluspresent", "stimpresent", "ispresent")
_CONFIDENCE_NAMES = ("confidence", "confidencerating", "conf")
_LEVEL_COUNT_NAME = "confidence_levels"
_BINNED_LEVEL_COUNT = 4


def prepare_yes_no_columns(roles: ColumnRoles) -> Array | None:
    """Return each row's yes/no target, which is None in a forced choice. None if no row has one.

    This also gives the yes/no rows of `roles` the cells that a forced choice requires.
    """
    columns = roles.columns
    if (targets := _parse_targets(roles)) is None:
        return None
    is_yes_no = pd.notna(targets)
    if "correct" not in columns and "response" in columns:
        responses = _parse_answers(columns["response"])
        correct = np.where(pd.isna(responses), np.nan, responses == targets)
        columns["correct"] = RawColumn(f"{columns['response'].header} = target", correct)
    supplied = RawColumn.from_constant("n_alternatives", len(YES_NO_ANSWERS), len(targets))
    if "n_alternatives" in columns:
        column = columns["n_alternatives"]
        supplied = RawColumn(
            column.header, np.where(is_yes_no & column.missing_mask, 2, column.cells)
        )
    columns["n_alternatives"] = supplied
    _fill_absent_stimuli(roles, targets == ABSENT)
    return targets


def encode_yes_no_trials(roles: ColumnRoles, targets: Array, table: dict[str, Array]) -> None:
    """Put the yes/no rows of the parsed `table` into the trial format, in place."""
    raw_table, is_yes_no = roles.raw_table, pd.notna(targets)
    is_answered = is_yes_no & ~np.isnan(table["correct"])
    reports_present = (targets == PRESENT) == (table["correct"] == 1)
    responses = np.where(is_answered, np.where(reports_present, PRESENT, ABSENT), np.array(None))
    if column := roles.columns.get("response"):
        _validate_responses(roles, column, is_yes_no, responses)
    for name, cells in (("target", targets), ("response", responses)):
        table[name] = np.where(is_yes_no, cells, table.get(name, np.array(None)))
    for name in [name for name in table if normalize_name(name) in _PRESENCE_NAMES]:
        del table[name]
    if not roles.has_custom_model:
        table["contrast"] = np.where(targets == ABSENT, 0.0, table["contrast"])
    note = f"These are yes/no trials, with the threshold at d' = {THRESHOLD_D_PRIME:.2f}."
    names = [name for name in table if normalize_name(name) in _CONFIDENCE_NAMES]
    stated_counts = table.pop(_LEVEL_COUNT_NAME, None)
    # Recorded ratings can shift a threshold (see docs/yes-no.md), so they must be declared.
    if names and stated_counts is None and not (is_yes_no & (table["n_alternatives"] > 2)).any():
        note += (
            f" {roles.columns[names[0]].header} is kept but not scored. To score it, pass "
            f'`values={{"{_LEVEL_COUNT_NAME}": 4}}` with your number of levels.'
        )
        names = []
    is_rated = is_answered & raw_table.active_mask & bool(names)
    level_counts = np.ones(len(targets), int)
    if names and (is_rated := is_rated & ~roles.columns[names[0]].missing_mask).any():
        column = roles.columns[names[0]]
        ratings = column.parse_numbers("%")
        raw_table.raise_row_error(
            is_rated & ~np.isfinite(ratings), column, "but a confidence must be a number or empty."
        )
        levels = np.full(len(targets), np.nan)
        levels[is_rated], description = _convert_to_levels(
            ratings[is_rated], reports_present[is_rated], table["n_alternatives"][is_rated] // 2
        )
        original = table.pop(names[0])
        if description:
            table["confidence_raw"] = original
        table["confidence"] = np.where(is_yes_no, levels, ratings)
        level_count = int(levels[is_rated].max())
        if stated_counts is not None:
            counts_column = roles.columns[_LEVEL_COUNT_NAME]
            counts = counts_column.parse_numbers()
            raw_table.raise_row_error(
                is_rated & ~np.isin(counts, np.arange(2, MAX_CONFIDENCE_LEVELS + 1)),
                counts_column,
                f"but it must be an integer from 2 to {MAX_CONFIDENCE_LEVELS}.",
            )
            level_count = max(level_count, int(counts[is_rated].max()))
        declared_counts = table["n_alternatives"] // 2
        level_counts = np.where(declared_counts > 1, declared_counts, level_count)
        level_counts = np.clip(level_counts, np.nan_to_num(levels), MAX_CONFIDENCE_LEVELS)
        note += f" {column.header} is used as a confidence rating{description}."
    table["n_alternatives"] = np.where(is_yes_no, 2 * level_counts, table["n_alternatives"]).astype(
        int
    )
    raw_table.report.notes.append(note)


def _parse_targets(roles: ColumnRoles) -> Array | None:
    for name, column in roles.columns.items():
        if is_target_column(name):
            targets = column.map_cells(
                lambda text: text.lower() if text.lower() in YES_NO_ANSWERS else None
            )
        elif normalize_name(name) in _PRESENCE_NAMES:
            targets = _parse_answers(column)
        else:
            continue
        if pd.notna(targets).any():
            # With both of these columns, the other rows may be forced choices.
            if not {"correct", "n_alternatives"} <= roles.columns.keys():
                _require_targets(roles, column, pd.isna(targets))
            return targets
    return None


def _require_targets(roles: ColumnRoles, column: RawColumn, is_unknown: Array) -> None:
    """Raise `InputError` for a row that has a response but no yes/no target."""
    if response := roles.columns.get("response"):
        is_unknown = (
            is_unknown & ~response.missing_mask & ~response.match_tokens({response.header.lower()})
        )
    elif correct := roles.columns.get("correct"):
        is_unknown = is_unknown & correct.match_tokens({"0", "1", "true", "false"})
    roles.raw_table.raise_row_error(
        is_unknown, column, f'but in a yes/no file it must be "{PRESENT}" or "{ABSENT}".'
    )


def _parse_answers(column: RawColumn) -> Array:
    """Return "present", "absent", or None for any other cell."""

    def parse_answer(text: str) -> str | None:
        token = text.lower().strip("[']")  # PsychoPy may log a list of one key
        return PRESENT if token in _PRESENT_TOKENS else ABSENT if token in _ABSENT_TOKENS else None

    return column.map_cells(parse_answer)


def _validate_responses(
    roles: ColumnRoles, column: RawColumn, is_yes_no: Array, expected_responses: Array
) -> None:
    """Raise `InputError` for a response that is unknown, or that contradicts `correct`."""
    raw_table, responses = roles.raw_table, _parse_answers(column)
    if roles.columns["correct"].header == f"{column.header} = target":
        is_timeout = column.match_tokens({*MISSING_TOKENS, *values.TIMEOUT_TOKENS, "none", "[]"})
        raw_table.raise_row_error(
            is_yes_no & pd.isna(responses) & ~is_timeout,
            column,
            f'but in a yes/no file it must be "{PRESENT}" or "{ABSENT}" (yes or no, 1 or 0), or '
            f"empty for a timeout. For other codes, pass {format_column_option('correct')}.",
        )
    is_stated = column.match_tokens(YES_NO_ANSWERS) & pd.notna(expected_responses)
    raw_table.raise_row_error(
        is_stated & (responses != expected_responses),
        column,
        f"which contradicts the target and {roles.columns['correct'].header}. Correct one of them.",
    )


def _fill_absent_stimuli(roles: ColumnRoles, is_absent: Array) -> None:
    """Give signal-absent rows the stimulus of a neighboring row, in whatever unit it has."""
    columns = roles.columns
    participants = np.zeros(len(is_absent))
    if "participant" in columns:
        participants = pd.factorize(columns["participant"].get_texts())[0]
    for role in columns.keys() & roles.stimulus_roles:
        column = columns[role]
        is_replaced = is_absent
        if role == "spatial_frequency_cpd":
            is_replaced = is_absent & (column.missing_mask | (column.parse_numbers() == 0))
        if column.is_supplied or not is_replaced.any():
            continue
        rows = pd.Series(np.arange(len(is_absent)))
        sources = rows.where(~is_replaced & column.map_cells(_contains_digit, bool))
        grouped = sources.groupby(participants)
        sources = grouped.ffill().fillna(grouped.bfill()).fillna(rows)
        indices = np.where(is_replaced, sources, rows).astype(int)
        columns[role] = RawColumn(column.header, column.cells[indices])


def _contains_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _convert_to_levels(
    ratings: Array, reports_present: Array, declared_level_counts: Array
) -> tuple[Array, str]:
    """Return levels from 1 that increase with confidence, and a clause on any conversion."""
    is_integral = bool((ratings == np.rint(ratings)).all())
    if is_integral and ratings.min() >= 1 and (ratings <= declared_level_counts).all():
        return ratings, ""
    present, absent, description = ratings[reports_present], ratings[~reports_present], ""
    if len(np.unique(present)) > 1 < len(np.unique(absent)) and (
        present.min() > absent.max() or present.max() < absent.min()
    ):
        # One scale from a confident "absent" to a confident "present", or the reverse.
        midpoint = np.sort([present.min(), present.max(), absent.min(), absent.max()])[1:3].mean()
        ratings = np.ceil(np.abs(ratings - midpoint)) if is_integral else np.abs(ratings - midpoint)
        description = ", by its distance from the middle of the scale"
    if is_integral and ratings.min() >= 1 and ratings.max() <= MAX_CONFIDENCE_LEVELS:
        return ratings, description
    if is_integral and np.ptp(ratings) < MAX_CONFIDENCE_LEVELS:
        return ratings - ratings.min() + 1, f"{description}, renumbered from 1"
    edges = np.linspace(ratings.min(), ratings.max(), _BINNED_LEVEL_COUNT + 1)[1:-1]
    levels = 1 + np.searchsorted(edges, ratings)
    return levels, f"{description}, in {_BINNED_LEVEL_COUNT} bins of equal width"
