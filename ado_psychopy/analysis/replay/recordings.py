"""Recordings: the trials of one curve, with the metadata that scoring requires."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ado_psychopy.data.column_kinds import LABEL_COLUMNS
from ado_psychopy.data.condition_key import ConditionKey
from ado_psychopy.data.schema import MODEL_COLUMN
from ado_psychopy.data.sessions import ColumnNames, SessionTable, split_sessions
from ado_psychopy.data.values import format_level, is_missing, normalize_name, parse_quantity
from ado_psychopy.design.joint_designer import MAX_CONDITION_COUNT
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.registry import get_model
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.models.trials import TrialData
from ado_psychopy.study.records import SessionRecord, TrialRecord
from ado_psychopy.study.store import Study
from ado_psychopy.utils.files import is_sqlite_file

# Marks a stored session whose responses were simulated. Reports label such sessions.
SIMULATED_COVARIATES = {"responses": "simulated"}
_NON_METADATA_COLUMNS = ("trial", "response", "response_time_s", "viewing", "variables")
_VISIT_KEY_COLUMNS = ("participant", "file", "visit", "date")
_SESSION_ID_COLUMNS = ("session", "started", "visit_number")


@dataclass(frozen=True, eq=False)
class Recording:
    """The trials of one curve.

    Attributes:
        labels: The column values that identify the curve.
        metadata: Its other column values, such as covariates and the source file.
        viewing: The viewing conditions as JSON, if recorded.
        record: The stored session, if this package ran it and `trials` is the whole session.
        stored_trials: The stored trials of `record`, if loaded.
        variables: The variables of its condition, including the eye.
        model: Its custom model, or None for contrast sensitivity.
    """

    labels: dict[str, Any]
    trials: TrialData
    metadata: dict[str, Any] = field(default_factory=dict)
    viewing: str | None = None
    timeout_count: int = 0
    notes: tuple[str, ...] = ()
    record: SessionRecord | None = None
    stored_trials: list[TrialRecord] | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    model: PsychometricModel | None = None

    @property
    def name(self) -> str:
        return " ".join(
            str(value) if column in LABEL_COLUMNS else format_level(column, value)
            for column, value in self.labels.items()
            if not is_missing(value)
        )


def build_recordings(
    trial_table: pd.DataFrame,
    by: ColumnNames = "session",
    load_stored_trials: bool = False,
    pool: ColumnNames = (),
) -> tuple[list[Recording], tuple[str, ...]]:
    """Split a table from `read_trials` into recordings.

    Args:
        by: "session" with any additional columns, or the only columns that separate curves.
        load_stored_trials: Set `Recording.stored_trials` for sessions from a study file.
        pool: Columns whose values are pooled into one curve.

    Returns:
        The recordings, and notes that name the columns by which they were split.
    """
    if trial_table.empty:
        return [], ()
    columns = by.split(",") if isinstance(by, str) else by
    other_columns = [column for column in columns if normalize_name(column) != "session"]
    if len(other_columns) < len(columns):
        sessions = split_sessions(trial_table, pool=pool, apart=other_columns)
    else:
        sessions = split_sessions(trial_table, pool=pool, by=other_columns)
    return _convert_sessions(trial_table, sessions, load_stored_trials), sessions.notes


def group_joint_recordings(recordings: Sequence[Recording]) -> list[list[int]]:
    """Partition the indices of `recordings` into the groups that are scored jointly.

    A group is one stored run, or the distinct conditions of one participant's visit.
    """
    # The conditions of a stored run keep the protocol's order, to reproduce the stored result.
    condition_indices = [
        recording.record.details.get("condition", 0) if recording.record else 0
        for recording in recordings
    ]
    indices_by_visit = defaultdict(list)
    for index in sorted(range(len(recordings)), key=condition_indices.__getitem__):
        indices_by_visit[_build_visit_key(recordings[index])].append(index)
    return [
        group
        for indices in indices_by_visit.values()
        for group in _split_visit(recordings, indices)
    ]


def sort_conditions(recordings: Sequence[Recording], groups: list[list[int]]) -> list[Recording]:
    """Sort the recordings within each of `groups` by their condition variables.

    Interleaved conditions first occur in a different random order for each participant. Numbers
    sort in ascending order, and other values by first occurrence in `recordings`. Stored runs keep
    the protocol's order. Each group keeps its indices, so `groups` remains valid for the result.
    """
    first_occurrences: dict[tuple[str, str], int] = {}

    def build_sort_key(name: str, value: Any) -> tuple[str, int, float]:
        if (number := parse_quantity(value)) is not None:
            return name, 0, number
        return name, 1, first_occurrences.setdefault((name, str(value)), len(first_occurrences))

    sort_keys = [
        [build_sort_key(name, value) for name, value in recording.variables.items()]
        for recording in recordings
    ]
    sorted_recordings = list(recordings)
    for group in groups:
        if recordings[group[0]].record is None:
            source_indices = sorted(group, key=sort_keys.__getitem__)
            for target_index, source_index in zip(group, source_indices, strict=True):
                sorted_recordings[target_index] = recordings[source_index]
    return sorted_recordings


def _build_visit_key(recording: Recording) -> tuple[Any, ...]:
    values = recording.metadata | recording.labels
    if recording.record:
        return values.get("file"), recording.record.participant, recording.record.run
    return values.get("file"), *(str(values.get(column)) for column in _VISIT_KEY_COLUMNS)


def _split_visit(recordings: Sequence[Recording], indices: list[int]) -> list[list[int]]:
    """Split the `indices` of one visit into groups in which no condition occurs twice."""
    conditions = [str(recordings[index].variables) for index in indices]
    has_repeated_condition = len(set(conditions)) < len(conditions)
    groups = []
    index_by_session_and_condition: dict[str, dict[str, int]] = defaultdict(dict)
    for index, condition in zip(indices, conditions, strict=True):
        # If a condition is repeated, the session label determines the group of each repetition.
        session = str(recordings[index].labels.get("session")) if has_repeated_condition else ""
        if condition in index_by_session_and_condition[session]:
            groups.append([index])
        else:
            index_by_session_and_condition[session][condition] = index
    for index_by_condition in index_by_session_and_condition.values():
        group = list(index_by_condition.values())
        groups += [group] if len(group) <= MAX_CONDITION_COUNT else [[index] for index in group]
    return groups


def _convert_sessions(
    trial_table: pd.DataFrame, sessions: SessionTable, load_stored_trials: bool
) -> list[Recording]:
    stored_sessions = _load_stored_sessions(trial_table, load_stored_trials)
    excluded_columns = (*sessions.keys, *_NON_METADATA_COLUMNS)
    row_count_by_session = trial_table["session"].value_counts() if stored_sessions else {}

    recordings = []
    for index, row in enumerate(sessions.labels.to_dict("records")):
        trials, row_count = sessions.trials[index], len(sessions.row_indices[index])
        model = sessions.model
        if isinstance(model, ThresholdModel):  # each session has its own start and limits
            model = get_model(trial_table[MODEL_COLUMN].iloc[sessions.row_indices[index][0]])
            trials = trials.replace_space(model.stimulus_space)
        # If two files conflict on a session, the reader appends the file name to the session ID.
        session_id = str(row.get("session")).partition(" ")[0]
        record, stored_trials = stored_sessions.get((row.get("file"), session_id), (None, None))
        if record and (
            "session" not in sessions.keys or row_count != row_count_by_session[row["session"]]
        ):
            record, stored_trials = None, None  # the session was pooled or split
        condition_key = (
            record.condition_key if record else ConditionKey.from_row(row, sessions.variables)
        )
        viewing, eye = row.get("viewing"), row.get("eye")
        pooled_columns = [name for name, is_pooled in sessions.pooled.items() if is_pooled[index]]
        recordings.append(
            Recording(
                labels={key: row[key] for key in sessions.keys},
                trials=trials,
                metadata={
                    name: value for name, value in row.items() if name not in excluded_columns
                },
                viewing=None if is_missing(viewing) else viewing,
                timeout_count=row_count - len(trials),
                notes=_build_notes(row.get("status"), pooled_columns),
                record=record,
                stored_trials=stored_trials,
                variables=condition_key.get_variables_with_eye(None if is_missing(eye) else eye),
                model=model,
            )
        )
    return recordings


def _build_notes(status: object, pooled_columns: list[str]) -> tuple[str, ...]:
    notes = []
    if reported_columns := [name for name in pooled_columns if name not in _SESSION_ID_COLUMNS]:
        notes.append(
            f"This one curve pools trials that differ in {' and '.join(reported_columns)}."
        )
    if status == "unfinished":
        notes.append("The session was not finished.")
    return tuple(notes)


def _load_stored_sessions(
    trial_table: pd.DataFrame, load_trials: bool
) -> dict[tuple[Any, str], tuple[SessionRecord, list[TrialRecord] | None]]:
    """Load the sessions that this package ran, by (file name, session ID)."""
    if "file" not in trial_table or {"viewing", MODEL_COLUMN}.isdisjoint(trial_table):
        return {}
    stored_sessions = {}
    # Trials from a study file have a `viewing` value. Filtering on it avoids opening every file.
    file_names = trial_table["file"]
    if MODEL_COLUMN not in trial_table:
        file_names = file_names[trial_table["viewing"].notna()]
    for file_name in file_names.astype(object).unique():
        if Path(file_name).is_file() and is_sqlite_file(Path(file_name)):
            with Study(file_name) as study, study.begin_read():
                for record in study.sessions():
                    if record.protocol or (record.has_custom_model and record.source is None):
                        trials = study.list_session_trials(record.id) if load_trials else None
                        stored_sessions[file_name, record.id] = record, trials
    return stored_sessions
