"""Split parsed files into the sessions that an import stores."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.data.column_kinds import POOLED_PREFIX
from ado_psychopy.data.column_structure import find_first_rows
from ado_psychopy.data.condition_key import ConditionKey
from ado_psychopy.data.custom_models import get_stimulus_names, list_measurement_columns
from ado_psychopy.data.dates import parse_iso_date
from ado_psychopy.data.schema import MODEL_COLUMN, RESERVED_COLUMNS
from ado_psychopy.data.sessions import compute_group_indices
from ado_psychopy.data.values import normalize_name
from ado_psychopy.data.visit_order import VisitInfo
from ado_psychopy.data.visits import assign_visits
from ado_psychopy.errors import InputError
from ado_psychopy.io.deduplication import assign_distinct_codes, deduplicate_tables
from ado_psychopy.io.formats.export_v1 import clear_run_id
from ado_psychopy.io.identity.recording import Recording, build_session_labels
from ado_psychopy.io.parsed_table import ParsedTable
from ado_psychopy.io.report import FileReport
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.registry import get_family, get_model
from ado_psychopy.study.queries import encode_json
from ado_psychopy.study.recordings import build_measure_label
from ado_psychopy.study.records import DEFAULT_STIMULUS_NAMES, StimulusNames
from ado_psychopy.study.transfer.tombstone_ids import derive_session_ids
from ado_psychopy.utils.arrays import Array

_EXPORT_COLUMNS = {"session", "trial", "visit", "status", "reference"}


@dataclass(eq=False)
class SourceFile:
    """A file whose rows begin at `row_offset` in a table concatenated from several files."""

    report: FileReport
    row_offset: int
    is_resumable: bool
    stated_codes: Mapping[str, str]  # from `assign_distinct_codes`


@dataclass(eq=False)
class ImportedSession:
    """A session as read from a file."""

    table: ParsedTable
    table_trials: Array  # from `table.stack_trials`
    row_indices: Array  # into `table`
    source_file: SourceFile
    labels: dict[str, Any]  # the columns that are constant within the session
    variables: dict[str, Any]
    covariates: dict[str, Any]
    trial_columns: dict[str, str]  # stored name -> column, for user columns that vary by trial
    model: PsychometricModel | None = None  # None for contrast sensitivity
    visit: VisitInfo = field(default_factory=VisitInfo)

    @property
    def stimulus_names(self) -> StimulusNames:
        return get_stimulus_names(self.model) if self.model else DEFAULT_STIMULUS_NAMES

    def build_recording(self, path_digest: str) -> Recording:
        code, columns = self.labels["participant"], self.table.columns
        labels = {
            **self.covariates,
            **self.variables,
            **{name: self.labels.get(name) for name in ("eye", "condition", "session", "started")},
            **{"visit": self.visit.label, "date": self.visit.date},
            "stimulus_names": build_measure_label(
                self.stimulus_names, self.model.identifier if self.model else None
            ),
        }
        recording = Recording(
            participant=code,
            stated_code=self.source_file.stated_codes.get(code, code),
            labels=build_session_labels(labels),
            variables=frozenset(self.variables),
            path_digest=path_digest,
            trial_numbers=columns["trial"][self.row_indices] if "trial" in columns else None,
            owner=self,
        )
        return recording.set_trials(self.table_trials[self.row_indices])

    def derive_ids(self, trials: Array) -> Iterator[str]:
        return derive_session_ids(self.labels, self.variables, trials)

    def list_further_dimensions(self) -> list[str]:
        """Return the stimulus columns of a custom model other than those of `stimulus_names`."""
        names = list_measurement_columns(self.model) if self.model else ()
        return [name for name in names if name not in (MODEL_COLUMN, *self.stimulus_names)]

    def encode_columns(self, names: Mapping[str, str], row_indices: Array) -> list[str | None]:
        """Return each row's JSON of `names`, a mapping from stored name to column."""
        columns = [self.table.columns[name][row_indices] for name in names.values()]
        group_indices = compute_group_indices(columns, len(row_indices))
        first_rows = find_first_rows(group_indices)
        texts = []
        for row in zip(*(column[first_rows].tolist() for column in columns), strict=True):
            items = zip(names, row, strict=True)
            values = {name: _restore_integer(value) for name, value in items if _has_value(value)}
            texts.append(encode_json(values or None))
        return [texts[index] for index in group_indices.tolist()]


def extract_sessions(tables: Sequence[ParsedTable], pool: Sequence[str]) -> list[ImportedSession]:
    """Split `tables` into sessions. Tables with equal columns are split together, consistently."""
    resumable_tables = [table for table in tables if table.is_resumable and len(table.row_numbers)]
    resumable_tables.sort(key=lambda table: str(table.columns.get("started", [""])[0]))
    deduplicate_tables(resumable_tables, pool)
    stated_codes = {id(table): assign_distinct_codes(table, pool) for table in tables}
    tables_by_schema = defaultdict(list)
    for table in [*(table for table in tables if not table.is_resumable), *resumable_tables]:
        if len(table.row_numbers):
            family = get_family(table.columns.get(MODEL_COLUMN, [None])[0])
            schema = family, *((name, column.dtype) for name, column in table.columns.items())
            tables_by_schema[schema].append(table)
    sessions = [
        session
        for group in tables_by_schema.values()
        for session in _split_valid_tables(group, pool, stated_codes)
    ]
    variables = list(dict.fromkeys(name for session in sessions for name in session.variables))
    visits = assign_visits([clear_run_id(session.labels) for session in sessions], variables)
    for session, visit in zip(sessions, visits, strict=True):
        session.visit = visit
    return sessions


def _split_valid_tables(
    tables: list[ParsedTable], pool: Sequence[str], stated_codes: Mapping[int, dict[str, str]]
) -> list[ImportedSession]:
    """Skip each table that cannot be split, and record the error in its report."""
    try:
        return _split_tables(tables, pool, stated_codes)
    except InputError as error:
        if len(tables) > 1:
            return [
                session
                for table in tables
                for session in _split_valid_tables([table], pool, stated_codes)
            ]
        tables[0].report.error = f"{tables[0].report.source}: {error}"
        return []


def _split_tables(
    tables: list[ParsedTable], pool: Sequence[str], stated_codes: Mapping[int, dict[str, str]]
) -> list[ImportedSession]:
    row_counts = [len(table.row_numbers) for table in tables]
    row_offsets = np.cumsum([0, *row_counts[:-1]])
    source_files = [
        SourceFile(table.report, int(offset), table.is_resumable, stated_codes[id(table)])
        for table, offset in zip(tables, row_offsets, strict=True)
    ]
    columns = {
        name: np.concatenate([table.columns[name] for table in tables])
        for name in tables[0].columns
    }
    row_numbers = np.concatenate([table.row_numbers for table in tables])
    combined_table = ParsedTable(columns, row_numbers, tables[0].report)

    # Only the files of a resumed run may share a session, so all of those get the index -1.
    file_indices = np.repeat(
        [-1 if table.is_resumable else index for index, table in enumerate(tables)], row_counts
    )
    session_labels = columns.get("session", np.full(len(row_numbers), None))
    session_indices = compute_group_indices([file_indices, session_labels], len(row_numbers))
    indexed_table = replace(combined_table, columns=columns | {"session": session_indices})
    session_table = indexed_table.split_sessions(pool)
    for table in tables:
        table.report.notes += session_table.notes

    table_trials = combined_table.stack_trials()
    model_columns = list_measurement_columns(session_table.model) if session_table.model else []
    stored_names = _map_stored_names([name for name in columns if name not in model_columns], pool)
    is_export = columns.keys() >= _EXPORT_COLUMNS
    sparse_names = {name for name in stored_names if is_export and pd.isna(columns[name]).any()}
    label_names, sessions = list(session_table.labels.columns), []
    label_rows = session_table.labels.to_numpy(object)
    for values, row_indices in zip(label_rows, session_table.row_indices, strict=True):
        row = dict(zip(label_names, values, strict=True))
        if row.get("session") is not None:
            row["session"] = session_labels[row_indices[0]]
        labels = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in row.items()
            if _has_value(value)
        }
        # An export repeats a covariate in every row, so a column with gaps is trial data.
        for name in (sparse_names & labels.keys()).difference(session_table.variables):
            if pd.isna(columns[name][row_indices]).any():
                del labels[name]
        sessions.append(
            ImportedSession(
                combined_table,
                table_trials,
                row_indices,
                source_files[int(row_offsets.searchsorted(row_indices[0], "right")) - 1],
                labels,
                dict(ConditionKey.from_row(labels, session_table.variables).user_variables),
                _extract_covariates(labels, session_table.variables),
                {stored: name for name, stored in stored_names.items() if name not in labels},
                get_model(columns[MODEL_COLUMN][row_indices[0]]) if model_columns else None,
            )
        )
    return sessions


def _map_stored_names(column_names: Sequence[str], pool: Sequence[str]) -> dict[str, str]:
    """Return the stored name of each user column and pooled column.

    A pooled column gets a prefix, or it would split the session again when the study is read.
    """
    pooled_names = {normalize_name(name) for text in pool for name in text.split(",")}
    return {
        name: POOLED_PREFIX + name if normalize_name(name) in pooled_names else name
        for name in column_names
        if normalize_name(name) in pooled_names or name not in RESERVED_COLUMNS
    }


def _extract_covariates(labels: dict[str, Any], variables: Sequence[str]) -> dict[str, Any]:
    covariates = {
        name: value
        for name, value in labels.items()
        if name not in RESERVED_COLUMNS and name not in variables
    }
    if labels.get("date") and not parse_iso_date(labels["date"]):
        covariates["date"] = labels["date"]  # retained, so that the user can correct it
    if "session" in labels:
        covariates.setdefault("session_label", labels["session"])
    return covariates


def _restore_integer(value: object) -> object:
    """The readers parse every number as a float, including counts such as a block number."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _has_value(value: object) -> bool:
    return value is not None and value == value  # NaN is not equal to itself
