"""Parser for PsychoPy's wide CSV: one row per loop iteration, one column per logged field."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd

from ado_psychopy.data.column_kinds import LABEL_COLUMNS, is_target_column
from ado_psychopy.data.column_structure import combine_codes
from ado_psychopy.data.values import normalize_name
from ado_psychopy.io.report import PILOT_REASON
from ado_psychopy.io.tabular.column_roles import ColumnRoles, resolve_mapped_columns
from ado_psychopy.io.tabular.headers import match_header, normalize_column_name
from ado_psychopy.io.tabular.raw_table import RawColumn, RawTable
from ado_psychopy.models.trials import YES_NO_ANSWERS
from ado_psychopy.utils.arrays import Array

_COUNTER_FIELDS = ("thisn", "thistrialn", "thisrepn", "thisindex")
_LOOP_ROLES = (*LABEL_COLUMNS[:-1], "spatial_frequency_cpd", "contrast", "n_alternatives")
# Metadata logged by PsychoPy, its staircases and CSFHandler.
_METADATA_PATTERN = re.compile(
    "this(n|trialn|repn|index)|date|exp(name|version|start)|psychopyversion|framerate|piloting|"
    "notes|os|direction|step(sizes?|type)|(start|min|max)val(sd)?|pthreshold|"
    "n(up|down|trials|reversals)|beta|delta|gamma|grain|ran|order|aulcsf.*|cutoff.*|verdict"
)
_DATE_FORMATS = ("%Y-%m-%d_%Hh%M.%S.%f", "%Y_%b_%d_%H%M")


def _get_prefix(column: RawColumn) -> str:
    return column.header.rpartition(".")[0]


def _get_field(column: RawColumn) -> str:
    return column.header.rpartition(".")[2].lower()


def _find_fields(raw_table: RawTable, *fields: str) -> list[RawColumn]:
    """Return the columns `name.field` of any loop or component."""
    columns = [column for column in raw_table.columns if _get_prefix(column)]
    return [column for column in columns if _get_field(column) in fields]


def _select_nonempty(columns: list[RawColumn], row_mask: Array) -> list[RawColumn]:
    return [column for column in columns if not column.missing_mask[row_mask].all()]


def name_unnamed_loop(raw_table: RawTable) -> None:
    """A handler's default name is empty, which gives headers such as `.intensity`."""
    if any(column.header.lower() in (".thisn", ".thistrialn") for column in raw_table.columns):
        for column in raw_table.columns:
            column.header = "unnamed" * column.header.startswith(".") + column.header


def is_psychopy_table(raw_table: RawTable) -> bool:
    has_summary_fields = _find_fields(raw_table, "corr_mean", "corr_raw", "rt_mean", "rt_raw")
    roles = {match_header(column.header)[0] for column in raw_table.columns}
    if has_summary_fields or "staircase_summary" in roles:
        raise raw_table.create_error(
            "this is PsychoPy's summary of a loop, with no trial-level stimuli. "
            "Use the trial-by-trial CSV that PsychoPy saved beside it."
        )
    return bool(_find_fields(raw_table, *_COUNTER_FIELDS, "corr"))


def assign_psychopy_roles(raw_table: RawTable) -> ColumnRoles:
    """Merge the columns of the selected loops into one column per role."""
    options, loop_masks = raw_table.options, _find_loop_masks(raw_table)
    loop_names = np.full(len(raw_table.row_numbers), None)
    for name, row_mask in sorted(loop_masks.items(), key=lambda loop: -loop[1].sum()):
        loop_names[row_mask] = name
    loop_column, outside_mask = RawColumn("loop", loop_names), pd.isna(loop_names)
    mapped_columns = resolve_mapped_columns(raw_table, loop_column)

    # CSFHandler logs its session ID when a trial ends.
    id_columns = {
        _get_prefix(column): column for column in _find_fields(raw_table, "study_session")
    }
    handler_loops = [name for name in loop_masks if name in id_columns]
    response_masks = {}
    for name, row_mask in loop_masks.items():
        columns = [id_columns[name]] if name in id_columns else mapped_columns.get("correct")
        response_mask = row_mask & _find_responses(raw_table, name, columns)
        if response_mask.any() or name in id_columns:
            response_masks[name] = response_mask
    response_masks = response_masks or loop_masks
    if handler_loops and not options.loops:
        selected_loops = handler_loops
    else:
        selected_loops = _select_loops(raw_table, response_masks, response_masks is loop_masks)

    header_mask = _skip_repeated_headers(raw_table, outside_mask)
    raw_table.skip_empty_rows(outside_mask)
    orphan_mask = outside_mask & raw_table.active_mask
    raw_table.skip_rows(outside_mask, "outside the loops (instructions)")
    selected_mask = np.any([loop_masks[name] for name in selected_loops], axis=0)
    for name in loop_masks:
        raw_table.skip_rows((loop_names == name) & ~selected_mask, f"in the loop {name}")

    roles = ColumnRoles(raw_table)
    for name in selected_loops:
        _add_loop_columns(roles, name, loop_masks[name] & raw_table.active_mask, mapped_columns)
    if len(selected_loops) > 1 and not handler_loops and "loop" not in options.columns.values():
        roles.columns["loop"] = loop_column
    if dates := [column for column in raw_table.columns if normalize_name(column.header) == "date"]:
        started = RawColumn("date", dates[0].map_cells(_parse_start_time))
        if pd.isna(roles.columns.setdefault("started", started).cells).all():  # a custom format
            roles.columns.setdefault("date", dates[0])
    run_indices = _separate_runs(roles, header_mask)
    for column in raw_table.columns:  # Builder logs this only in a run's first row
        if column.header == "piloting" and not handler_loops:
            pilot_runs = run_indices[column.match_tokens({"true", "1"})]
            raw_table.skip_rows(np.isin(run_indices, pilot_runs), PILOT_REASON)
    response_mask = np.any([response_masks[name] for name in selected_loops], axis=0)
    no_response_mask = raw_table.active_mask & ~response_mask
    raw_table.skip_rows(no_response_mask, "no answer was logged")
    _mark_aborted_runs(roles, run_indices, no_response_mask, orphan_mask)
    return roles


def _find_loop_masks(raw_table: RawTable) -> dict[str, Array]:
    loop_masks: dict[str, Array] = {}
    for column in _find_fields(raw_table, *_COUNTER_FIELDS):
        if (row_mask := ~np.isnan(column.parse_numbers())).any():
            loop_masks[_get_prefix(column)] = loop_masks.get(_get_prefix(column), False) | row_mask
    return loop_masks or {"trials": _find_responses(raw_table, "")}  # the counters were removed


def _find_correctness_columns(raw_table: RawTable, loop: str) -> list[RawColumn]:
    return [
        column
        for column in raw_table.columns
        if match_header(_get_field(column))[0] == "correct"
        or (_get_field(column) == "response" and _get_prefix(column).lower() == loop.lower())
    ]


def _find_responses(
    raw_table: RawTable, loop: str, columns: list[RawColumn] | None = None
) -> Array:
    """Return which rows have a value in `columns`, by default those that score a trial."""
    masks = [
        column.missing_mask for column in columns or _find_correctness_columns(raw_table, loop)
    ]
    if not masks and any(is_target_column(_get_field(column)) for column in raw_table.columns):
        # `parse_trial_columns` compares the keys with the target. The key "None" is a timeout.
        masks = [column.match_tokens({""}) for column in _find_fields(raw_table, "keys")]
    return ~np.all([np.ones(len(raw_table.row_numbers), bool), *masks], axis=0)


def _select_loops(raw_table: RawTable, masks: dict[str, Array], is_unscored: bool) -> list[str]:
    def encloses_another(name: str) -> bool:
        # If two loops have the same rows, PsychoPy logs the outer one first.
        return any(
            not (row_mask & ~masks[name]).any()
            and (row_mask.sum() < masks[name].sum() or index > list(masks).index(name))
            for index, row_mask in enumerate(masks.values())
        )

    requested_names = set(map(normalize_name, raw_table.options.loops))
    if selected_loops := [name for name in masks if normalize_name(name) in requested_names]:
        return selected_loops
    loops = [name for name in masks if not encloses_another(name)]
    is_unambiguous = len(loops) == 1 and not re.search("prac|train|demo", loops[0].lower())
    if is_unscored or (is_unambiguous and not requested_names):
        return loops
    choices = ", ".join(f"{name} ({masks[name].sum()} responses)" for name in loops)
    problem = f"it has no loop {', '.join(raw_table.options.loops)}."
    problem = problem if requested_names else "the loop to score is ambiguous."
    raise raw_table.create_error(f"{problem} Choose with `loops=` from: {choices}.")


def _add_loop_columns(
    roles: ColumnRoles, loop: str, row_mask: Array, mapped_columns: dict[str, list[RawColumn]]
) -> None:
    raw_table = roles.raw_table
    matches = {column: match_header(_get_field(column)) for column in raw_table.columns}
    candidates = {"correct": _select_nonempty(_find_correctness_columns(raw_table, loop), row_mask)}
    for role in _LOOP_ROLES:
        columns = [column for column, match in matches.items() if match[0] == role]
        columns = sorted(_select_nonempty(columns, row_mask), key=matches.__getitem__)
        # Rank a staircase's intensity equally with a column named contrast.
        candidates[role] = [
            column for column in columns if matches[column][1] <= max(matches[columns[0]][1], 1)
        ]
    if not (candidates | mapped_columns)["correct"]:
        candidates["response"] = _select_nonempty(_find_fields(raw_table, "keys"), row_mask)
    elif answer_columns := [
        column for column in candidates["correct"] if column.match_tokens(YES_NO_ANSWERS).any()
    ]:  # a yes/no handler logs its answer where a staircase logs whether it was correct
        candidates |= {"correct": [], "response": answer_columns}
    loop_roles = ColumnRoles(raw_table, ambiguities=roles.ambiguities)
    for role, columns in (candidates | mapped_columns).items():
        loop_roles.assign_role(role, columns, row_mask)
    if correct_column := loop_roles.columns.get("correct"):
        loop_roles.columns |= _build_response_columns(raw_table, correct_column, row_mask)
    # Start dialog fields, condition columns and custom logged columns.
    for column, (matched_role, _) in matches.items():
        prefix, name = _get_prefix(column), normalize_column_name(_get_field(column))
        free_roles = (None, "n_trials", *(("variables", "response_time_s") if prefix else ()))
        if (
            name
            and matched_role in free_roles
            and prefix in ("", loop)
            and not _METADATA_PATTERN.fullmatch(normalize_name(name))
            and not any(column in columns for columns in mapped_columns.values())
            and _select_nonempty([column], row_mask)
        ):
            loop_roles.columns.setdefault(name, column)
    for role, column in loop_roles.columns.items():
        if previous := roles.columns.get(role):
            column = RawColumn(previous.header, np.where(row_mask, column.cells, previous.cells))
        roles.columns[role] = column


def _build_response_columns(
    raw_table: RawTable, correct_column: RawColumn, row_mask: Array
) -> dict[str, RawColumn]:
    """Return the response, response time and correctness columns.

    PsychoPy scores a timeout as incorrect, so its correctness is replaced with "timeout".
    """
    keyboard_columns, keyboard = _find_fields(raw_table, "keys", "rt"), _get_prefix(correct_column)
    response_columns = [
        column for column in keyboard_columns if _get_prefix(column).lower() == keyboard.lower()
    ]
    if not response_columns:
        # A staircase does not log its keyboard. Select those with data on every correct trial.
        correct_mask = row_mask & (correct_column.parse_numbers() == 1)
        filled_columns = _select_nonempty(keyboard_columns, row_mask)
        response_columns = [
            column for column in filled_columns if not column.missing_mask[correct_mask].any()
        ]
    logged_columns = _select_nonempty(response_columns, row_mask) or response_columns
    timeout_mask = np.any([column.missing_mask for column in logged_columns], axis=0)
    cells = np.where(timeout_mask, "timeout", correct_column.cells)
    columns = {"correct": RawColumn(correct_column.header, cells)}
    if len({_get_prefix(column).rpartition(".")[2] for column in response_columns}) == 1:
        for column in response_columns:
            columns["response" if _get_field(column) == "keys" else "response_time_s"] = column
    return columns


def _skip_repeated_headers(raw_table: RawTable, outside_mask: Array) -> Array:
    """Skip the headers of appended runs, which are outside the loops, and return their mask."""
    header_mask, rows = np.zeros_like(outside_mask), np.flatnonzero(outside_mask)
    for counter in _find_fields(raw_table, *_COUNTER_FIELDS)[: min(len(rows), 1)]:
        for column in raw_table.columns:
            header_rows = rows[column.cells[rows] == counter.header]
            header_mask[header_rows] = True
            if len(header_rows) and column.header != counter.header:
                message = "in a second header that differs. Put each run in its own file."
                raw_table.raise_row_error(header_mask, column, message)
    raw_table.skip_rows(header_mask, "the header again")
    return header_mask


def _separate_runs(roles: ColumnRoles, header_mask: Array) -> Array:
    """Return each row's run index, and number the sessions of runs that have equal labels."""
    columns, active_mask = roles.columns, roles.raw_table.active_mask
    rows, run_numbers = np.arange(len(header_mask)), np.cumsum(header_mask) + 1
    label_indices = np.zeros_like(rows)
    for name in columns.keys() & {"participant", "session", "started"}:
        codes = pd.factorize(columns[name].get_texts())[0]
        # PsychoPy 3 omits the start dialog fields from the last row of an aborted run.
        label_indices = combine_codes(
            label_indices, codes[np.maximum.accumulate(rows * (codes >= 0))]
        )
    run_indices = combine_codes(label_indices, run_numbers)
    if len(np.unique(run_indices[active_mask])) > len(np.unique(label_indices[active_mask])):
        sessions = columns["session"].get_texts() if "session" in columns else [None] * len(rows)
        cells = [
            f"{session} (run {number})" if session else f"run {number}"
            for session, number in zip(sessions, run_numbers, strict=True)
        ]
        columns["session"] = RawColumn("session", np.array(cells, object))
    return run_indices


def _parse_start_time(text: str) -> str | None:
    for pattern in _DATE_FORMATS:
        with suppress(ValueError):
            return datetime.strptime(text, pattern).isoformat(timespec="seconds")
    return None


def _mark_aborted_runs(
    roles: ColumnRoles, run_indices: Array, no_response_mask: Array, orphan_mask: Array
) -> None:
    """Set `status` to unfinished for runs whose last trial has no response or is truncated.

    `orphan_mask` marks rows without loop counters, which an interrupted trial may lack too.
    """
    raw_table, answered_mask = roles.raw_table, roles.raw_table.active_mask
    for column in _find_fields(raw_table, "started") if orphan_mask.any() else ():
        if not column.missing_mask[answered_mask].any():
            no_response_mask = no_response_mask | (orphan_mask & ~column.missing_mask)
    rows = np.flatnonzero(answered_mask | no_response_mask)
    last_rows = dict(zip(run_indices[rows].tolist(), rows.tolist(), strict=True))
    aborted_runs = [run for run, row in last_rows.items() if no_response_mask[row]]
    aborted_runs += [run_indices[-1]] * ("cut off" in raw_table.report.skipped)
    if (aborted_mask := np.isin(run_indices, aborted_runs))[answered_mask].any():
        raw_table.report.notes.append("A run was broken off, so it counts as unfinished.")
        status = np.where(aborted_mask, "unfinished", "finished").astype(object)
        roles.columns["status"] = RawColumn("status", status)
