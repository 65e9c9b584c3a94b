"""Splitting of a trial or threshold table into sessions, each of which yields one curve."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ado_psychopy.data.column_kinds import LABEL_COLUMNS, classify_column
from ado_psychopy.data.column_structure import combine_codes
from ado_psychopy.data.custom_models import (
    find_table_model,
    list_measurement_columns,
    parse_model_trials,
)
from ado_psychopy.data.grouping import (
    IDENTIFIER_COLUMNS,
    MEASUREMENT_COLUMNS,
    Grouping,
    format_column_values,
)
from ado_psychopy.data.preprocessing import (
    normalize_eye_column,
    select_scored_rows,
    validate_age_column,
)
from ado_psychopy.data.schema import (
    OBSERVATION_COLUMNS,
    REQUIRED_COLUMNS,
    THRESHOLD_COLUMNS,
    parse_thresholds,
    parse_trials,
    require_columns,
)
from ado_psychopy.data.values import normalize_name
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.trials import ThresholdData, TrialData
from ado_psychopy.utils.arrays import Array

ColumnNames: TypeAlias = str | Sequence[str]


@dataclass(frozen=True, eq=False)
class SessionTable:
    """The sessions of a table, in order of first appearance.

    Attributes:
        labels: One row per session, with each column that is constant within a session.
        row_indices: The indices of each session's rows in the table, including timeouts.
        trials: Each session's trials with a response. Empty for a threshold table.
        thresholds: Each session's thresholds. Empty for a trial table.
        keys: The columns that identify a session: its labels and other splitting columns.
        variables: The unpooled columns that describe the condition, such as eccentricity.
        covariates: The columns that describe the participant at a visit.
        pooled: For each pooled label or variable, a mask of the sessions with mixed values.
        split_notes: Report messages about the columns that split sessions.
        pooling_notes: Report messages about the rows that were pooled or excluded.
        model: The custom model of `trials`, or None.
    """

    labels: pd.DataFrame
    row_indices: list[Array]
    trials: list[TrialData]
    thresholds: list[ThresholdData]
    keys: tuple[str, ...]
    variables: tuple[str, ...]
    covariates: tuple[str, ...]
    pooled: dict[str, Array]
    split_notes: tuple[str, ...]
    pooling_notes: tuple[str, ...]
    model: PsychometricModel | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        return (*self.split_notes, *self.pooling_notes)

    def __len__(self) -> int:
        return len(self.row_indices)


def split_sessions(
    table: pd.DataFrame,
    *,
    pool: ColumnNames = (),
    apart: ColumnNames = (),
    by: ColumnNames | None = None,
    model: PsychometricModel | None = None,
) -> SessionTable:
    """Split `table` by its labels and by each column whose name or structure marks a condition.

    Args:
        table: Trials, or thresholds if it has `log10_sensitivity` and no `correct`.
        pool: Columns that must not split sessions.
        apart: Columns that split sessions whatever their name and structure.
        by: The only columns that split sessions, in addition to `participant`.
        model: The model of the trials. By default, the custom model that the table names, if any.
    """
    has_thresholds = "log10_sensitivity" in getattr(table, "columns", ()) and "correct" not in table
    model = _resolve_custom_model(table, model)
    required_columns = THRESHOLD_COLUMNS if has_thresholds else REQUIRED_COLUMNS
    require_columns(table, ("participant",) if model else required_columns)
    table, source_indices, notes = select_scored_rows(
        normalize_eye_column(validate_age_column(table))
    )
    measurements: Any
    if model:
        measurements, response_mask = parse_model_trials(model, table)
        table = table.drop(columns=list_measurement_columns(model), errors="ignore")
    else:
        measurements, response_mask = (parse_thresholds if has_thresholds else parse_trials)(table)
    if (missing_id_mask := table["participant"].isna()).any():
        raise InputError(f"Row {missing_id_mask.idxmax()}: participant is empty.")
    pool_columns = resolve_column_names(table, pool)
    apart_columns = resolve_column_names(table, apart)
    if conflicts := [name for name in pool_columns if name in apart_columns]:
        raise InputError(f"{conflicts[0]} is required to split sessions. Remove it from `pool=`.")

    grouping = Grouping(table, measurements, response_mask, model)
    keys, mixed_columns = grouping.select_keys(apart_columns, pool_columns)
    table = grouping.table
    variables = grouping.select_variables(keys)
    if by is None:
        session_keys = grouping.remove_pooled_keys(keys, pool_columns, variables)
    else:
        session_keys = list(dict.fromkeys(["participant", *resolve_column_names(table, by)]))
    groups = grouping.compute_group_indices(session_keys)
    order = np.argsort(groups, kind="stable")
    row_indices = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1) if len(table) else []
    labels, mixed_masks = grouping.build_labels(groups, keys)
    pooled = {name: mixed_masks[name] for name in (*keys, *pool_columns) if name in mixed_masks}

    standard_columns = (*LABEL_COLUMNS, *IDENTIFIER_COLUMNS)
    split_notes = []
    if splitting_columns := [
        name
        for name in session_keys
        if name not in standard_columns and grouping.splits_sessions(name, session_keys)
    ]:
        split_notes.append(
            f"Curves are kept apart by {format_column_values(table, splitting_columns)}. "
            f"To make one curve of a column's values, "
            f'pass `pool="{splitting_columns[-1]}"`.'
        )
    if reported_columns := [
        name for name in pooled if name not in IDENTIFIER_COLUMNS or name in pool_columns
    ]:
        notes.append(f"Pooled as asked: {format_column_values(table, reported_columns)}.")
    columns_by_reason: dict[str, list[str]] = {}
    for name in mixed_columns:
        if by is None:
            columns_by_reason.setdefault(grouping.explain_pooling(name, keys), []).append(name)
        elif name not in session_keys:
            columns_by_reason.setdefault("`by=` does not name them", []).append(name)
    notes += [
        f"One curve holds several values of {format_column_values(table, names)}: {reason}."
        for reason, names in columns_by_reason.items()
    ]
    session_measurements = [
        measurements[session[response_mask[session]]]
        if has_thresholds
        else measurements[session].separate_timeouts()
        for session in row_indices
    ]
    merged_columns = (*pool_columns, *pooled)
    variables = [name for name in variables if name in labels and name not in merged_columns]
    return SessionTable(
        labels=labels,
        row_indices=[source_indices[session] for session in row_indices],
        trials=[] if has_thresholds else session_measurements,
        thresholds=session_measurements if has_thresholds else [],
        keys=tuple(
            name
            for name in session_keys
            if by is not None
            or name in (*LABEL_COLUMNS, *apart_columns)
            or grouping.splits_sessions(name, session_keys)
            or (name in variables and grouping.varies_within(name, ["participant"]))
        ),
        variables=tuple(variables),
        covariates=tuple(
            name
            for name in labels
            if name not in (*standard_columns, *variables, *merged_columns)
            and classify_column(name) != "bookkeeping"
        ),
        pooled=pooled,
        split_notes=tuple(split_notes),
        pooling_notes=tuple(notes),
        model=model,
    )


def _resolve_custom_model(
    table: pd.DataFrame, model: PsychometricModel | None
) -> PsychometricModel | None:
    """Return `model` if it is custom, and otherwise the table's, which must agree with it."""
    table_model = find_table_model(table)
    if model is None:
        return table_model
    if table_model and table_model.family != model.family:
        raise InputError(
            f"The trials are of the model {table_model.family}, not of "
            f"{model.family or 'contrast sensitivity'}."
        )
    return model if model.family else None


def extract_single_session(table: pd.DataFrame, pool: ColumnNames = ()) -> SessionTable:
    """Split a table that must contain at most one session. `participant` is optional."""
    require_columns(table, OBSERVATION_COLUMNS)
    labeled_table = table if "participant" in table else table.assign(participant="")
    sessions = split_sessions(labeled_table, pool=pool)
    if len(sessions) > 1:
        names = [name for name in sessions.keys if sessions.labels[name].nunique(dropna=False) > 1]
        raise InputError(
            f"These trials are {len(sessions)} curves: they differ in "
            f"{format_column_values(sessions.labels, names)}. "
            "Score them separately, or all with `replay`. "
            f'To pool them, pass `pool="{",".join(names)}"`.'
        )
    return sessions


def resolve_column_names(table: pd.DataFrame, names: ColumnNames) -> list[str]:
    """Resolve `names` to column names, case-insensitively. Commas separate names."""
    columns = {
        normalize_name(column): column for column in table if column not in MEASUREMENT_COLUMNS
    }
    texts = [names] if isinstance(names, str) else names
    requested_names = [
        name for text in texts for name in ([text] if text in table else text.split(","))
    ]
    for name in requested_names:
        if normalize_name(name) not in columns:
            raise build_choice_error("column", name.strip(), map(str, columns.values()))
    return [columns[normalize_name(name)] for name in requested_names]


def compute_group_indices(labels: Iterable[Any], row_count: int) -> Array:
    """Return a zero-based index for each combination of `labels`, in order of first appearance."""
    groups = np.zeros(row_count, np.int64)
    for label in labels:
        codes = pd.factorize(label)[0]
        if row_count and codes.min() < codes.max():
            groups = combine_codes(groups, codes)
    return groups
