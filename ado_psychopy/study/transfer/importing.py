"""Import recorded sessions into a study. Repeating an import adds no duplicates."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.data.marks import BASELINE_COLUMN, EVENT_COLUMN, EXCLUDED_COLUMN
from ado_psychopy.data.schema import RESERVED_COLUMNS
from ado_psychopy.data.visit_order import VisitInfo
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.io.batch import parse_sources
from ado_psychopy.io.deduplication import compute_path_digest, format_collisions
from ado_psychopy.io.identity.catalog import Catalog, Resolution, SourceResolution
from ado_psychopy.io.identity.content_index import find_repeated_recordings
from ado_psychopy.io.identity.participants import DEMOGRAPHIC_COLUMNS
from ado_psychopy.io.identity.recording import Recording
from ado_psychopy.io.identity.tombstones import build_fingerprint, derive_id
from ado_psychopy.io.options import ReadOptions
from ado_psychopy.io.parsed_table import ParsedTable
from ado_psychopy.io.report import FileReport, format_count
from ado_psychopy.io.sources import Sources
from ado_psychopy.study import amendments, queries, recordings, visits
from ado_psychopy.study.reading import parse_source
from ado_psychopy.study.records import (
    STIMULUS_FIELDS,
    RunRecord,
    SessionRecord,
)
from ado_psychopy.study.store import Study
from ado_psychopy.study.transfer.imported_sessions import (
    ImportedSession,
    SourceFile,
    extract_sessions,
)
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.files import is_sqlite_file

CONFLICT_POLICIES = ("report", "update", "add")

# The field of TrialRecord that each column of the trial format fills, other than the stimulus.
_TRIAL_FIELD_BY_COLUMN = {name: name for name in queries.TRIAL_FIELDS if name in RESERVED_COLUMNS}


@dataclass
class ImportReport:
    """The outcome of an import. All counts except `trial_count` are of sessions."""

    files: list[FileReport]
    skipped_paths: list[Path]
    added_count: int = 0
    extended_count: int = 0
    duplicate_count: int = 0
    deleted_count: int = 0
    corrected_count: int = 0
    trial_count: int = 0
    conflicts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_skipped_conflicts: bool = False  # whether `on_conflict` would have had an effect

    def __str__(self) -> str:
        added, extended, duplicates, deleted = (
            format_count(count, "session")
            for count in (
                *(self.added_count, self.extended_count),
                *(self.duplicate_count, self.deleted_count),
            )
        )
        sentences = [f"Added {added} and {format_count(self.trial_count, 'trial')}."]
        if self.extended_count:
            sentences.append(f"Extended with new trials: {extended}.")
        if self.corrected_count:
            corrected = format_count(self.corrected_count, "session")
            sentences.append(f"Updated from the files, with audit entries: {corrected}.")
        if self.duplicate_count:
            sentences.append(f"Already in the study: {duplicates}.")
        if self.deleted_count:
            sentences.append(
                f"Skipped, because they were deleted from the study: {deleted}. "
                "To restore them, pass `restore_deleted=True`."
            )
        return "\n".join([" ".join(sentences), *self.notes])


def import_files(
    sources: Sources,
    study_path: str | os.PathLike[str],
    options: ReadOptions | None = None,
    *,
    restore_deleted: bool = False,
    on_conflict: str = "report",
) -> ImportReport:
    """Import every readable file in one transaction. The study is created if it is missing.

    `on_conflict` applies to a session that contradicts a stored version of it: "report" skips it,
    "update" corrects the stored version, and "add" stores it as another session.
    """
    if on_conflict not in CONFLICT_POLICIES:
        raise build_choice_error("conflict policy", on_conflict, CONFLICT_POLICIES)
    options = options or ReadOptions()
    parser = partial(_parse_import_source, Path(study_path), options)
    tables, file_reports, skipped_paths = parse_sources(sources, parser, options)
    sessions = extract_sessions(tables, options.pool)
    report = ImportReport(file_reports, skipped_paths)
    if sessions:
        with Study(study_path, create=True) as study, study.begin_write() as connection:
            _Importer(connection, report, on_conflict, restore_deleted).add_sessions(sessions)
    return report


def _parse_import_source(
    study_path: Path, options: ReadOptions, source: Path | pd.DataFrame, name: str
) -> list[ParsedTable]:
    """Like `parse_source`, but skip the target study and reject any other database."""
    if isinstance(source, Path) and is_sqlite_file(source):
        if study_path.exists() and source.samefile(study_path):
            return []
        raise InputError(
            f"{source} is a database. Combine study files with `ado-psychopy merge`, "
            "which preserves their protocols, priors and audit entries."
        )
    return parse_source(options, source, name)


class _Importer:
    """Applies the resolutions of a `Catalog` to a study.

    New sessions are inserted last and in chronological order, because a run joins the latest visit
    of its date.
    """

    def __init__(
        self, connection: Connection, report: ImportReport, on_conflict: str, restore_deleted: bool
    ) -> None:
        self._connection, self._report, self._on_conflict = connection, report, on_conflict
        state = recordings.read_study_state(connection)
        self._catalog = Catalog()
        self._catalog.add_recordings(state.recordings)
        self._catalog.add_history([] if restore_deleted else state.tombstones, state.former_codes)
        self._used_ids: set[object] = {recording.id for recording in state.recordings}
        self._new_recordings: dict[Recording, None] = {}

    def add_sessions(self, sessions: list[ImportedSession]) -> None:
        sessions_by_file = defaultdict(list)
        for session in self._rejoin_exported_sessions(sessions):
            sessions_by_file[session.source_file].append(session)
        for source_file, file_sessions in sessions_by_file.items():
            self._resolve_file(source_file.report.source, file_sessions)
        runs: dict[tuple[VisitInfo, SourceFile, str], list[Recording]] = defaultdict(list)
        for recording in self._new_recordings:
            session = recording.owner
            runs[session.visit, session.source_file, recording.participant].append(recording)
        for key in sorted(runs, key=lambda key: (key[0].started or "", key[0].number or 0)):
            self._insert_run(key[0], runs[key])

    def _rejoin_exported_sessions(self, sessions: list[ImportedSession]) -> list[ImportedSession]:
        """Rejoin the rows of a stored session that the user columns of its export have split."""
        session_by_key: dict[object, ImportedSession] = {}
        for session in sessions:
            label = session.labels.get("session")
            key = (session.source_file, label) if label in self._used_ids else session
            if (first := session_by_key.setdefault(key, session)) is not session:
                first.row_indices = np.union1d(first.row_indices, session.row_indices)
        return list(session_by_key.values())

    def _resolve_file(self, source: str, sessions: list[ImportedSession]) -> None:
        path_digest = compute_path_digest(source)
        result = self._catalog.resolve_source(
            [session.build_recording(path_digest) for session in sessions],
            source,
            lambda recording: recording.owner.derive_ids(recording.trials),
        )
        disputed_codes = {
            resolution.recording.participant
            for resolution in result.resolutions
            if "participant" in resolution.differences
        }
        self._report_codes(source, result, disputed_codes)
        hold_reasons = self._find_hold_reasons(result.resolutions, disputed_codes)
        added: list[Recording] = []
        superseded: list[Recording] = []
        for resolution in result.resolutions:
            recording = resolution.recording
            if resolution.outcome == "deleted":
                self._complete_tombstone(resolution)
                self._report.deleted_count += 1
                continue
            if recording.participant in disputed_codes and self._on_conflict != "report":
                resolution.code = recording.participant
            if resolution.outcome == "new":
                if reason := hold_reasons.get(recording):
                    self._report_conflict(recording, reason)
                    continue
                self._new_recordings[recording] = None
            elif not self._reconcile_with_known(resolution):
                continue
            elif recording not in self._new_recordings or self._on_conflict != "add":
                superseded += resolution.matches
            recording.participant = resolution.code
            added.append(recording)
        self._catalog.add_recordings(added, superseded)

    def _find_hold_reasons(
        self, resolutions: list[Resolution], disputed_codes: set[str]
    ) -> dict[Recording, str]:
        """Return the reason for each new session that must not be added without a decision."""
        new = [resolution.recording for resolution in resolutions if resolution.outcome == "new"]
        if not new or self._on_conflict == "add":
            return {}
        known = [resolution.recording for resolution in resolutions if resolution.outcome != "new"]
        reasons = {
            recording: f"another session in this file, of {first.stated_code}, has its trials"
            for recording, first in find_repeated_recordings(known + new).items()
        }
        for recording in self._catalog.find_possibly_deleted(resolutions):
            reasons[recording] = (
                "it may belong to a participant whom an earlier version deleted, and who cannot "
                "be recognized now that the rows are sorted. Import the unsorted file first"
            )
        for recording in new:
            if recording.participant in disputed_codes and self._on_conflict == "report":
                reasons[recording] = "its code is in conflict in another session"
        return reasons

    def _report_codes(self, source: str, result: SourceResolution, disputed: set[str]) -> None:
        between_groups = [c for c in result.collisions if c.is_between_groups and c.new_code]
        self._report.notes += format_collisions(between_groups)
        self._report.conflicts += [
            f"{source}: {message} `ado-psychopy study rename` joins two codes, and "
            "`ado-psychopy study correct` corrects a code or a value."
            for message in format_collisions(
                [c for c in result.collisions if c not in between_groups]
            )
        ]
        self._report.notes += [
            f"{stated_code} in {source} is {code!r} in the study."
            for stated_code, code in result.renamed_codes.items()
            if stated_code not in disputed
        ]

    def _complete_tombstone(self, resolution: Resolution) -> None:
        """Store the fingerprint that a tombstone lacks, so that a sorted copy is also skipped."""
        recording, tombstone = resolution.recording, resolution.tombstone
        if tombstone and not tombstone.fingerprint:
            fingerprint = build_fingerprint(recording, [recording.stated_code])
            completed = replace(
                tombstone, trial_count=recording.trial_count, fingerprint=fingerprint
            )
            if tombstone.trial_count in (None, recording.trial_count):
                recordings.insert_tombstone(self._connection, completed)

    def _reconcile_with_known(self, resolution: Resolution) -> bool:
        """Handle a session that has matches. Return whether its recording is now the current."""
        recording, known = resolution.recording, resolution.matches[0]
        session: ImportedSession = recording.owner
        if session.source_file.is_resumable and known.is_measured:
            self._report.duplicate_count += 1  # PsychoPy's copy, which also has the undone trials
            return False
        has_other_trials = resolution.outcome != "duplicate"
        is_updatable = (
            len(resolution.matches) == 1
            and known.id is not None
            and not (has_other_trials and known.is_measured)
            and (has_other_trials or recording.trial_count == known.trial_count)
        )
        if not resolution.differences and resolution.outcome != "edited":
            if not has_other_trials:
                is_completed = is_updatable and self._fill_missing_labels(known, recording)
                self._report.duplicate_count += not is_completed
                return False
            if all(match in self._new_recordings for match in resolution.matches):
                for match in resolution.matches:
                    del self._new_recordings[match]
                self._new_recordings[recording] = None
                return True
            if is_updatable:
                self._fill_missing_labels(known, recording)
                return self._update_stored_session(resolution)
        if self._on_conflict == "add":
            self._new_recordings[recording] = None
            return True
        if self._on_conflict == "update" and is_updatable:
            return self._update_stored_session(resolution)
        known_name = f"session {known.id}" if known.id else known.owner.source_file.report.source
        reasons = [
            f"it is a version of {known_name}",
            "some trials differ" * has_other_trials,
            resolution.format_differences("the study" if known.id else known_name, "this file"),
        ]
        self._report_conflict(recording, "; ".join(filter(None, reasons)))
        return False

    def _report_conflict(self, recording: Recording, reason: str) -> None:
        session: ImportedSession = recording.owner
        row_number = session.table.row_numbers[session.row_indices[0]]
        self._report.conflicts.append(
            f"{session.source_file.report.source}, row {row_number}: the session of "
            f"{recording.stated_code} was not added, because {reason}."
        )
        self._report.has_skipped_conflicts = True

    def _fill_missing_labels(self, known: Recording, recording: Recording) -> bool:
        """Store the values that only the file states. Return whether there were any."""
        names = ["eye", "date", *DEMOGRAPHIC_COLUMNS]
        if known.path_digest == recording.path_digest:
            names += ["condition", *recording.owner.covariates]
        missing_names = [
            name
            for name in dict.fromkeys(names)
            if name in recording.labels
            and name not in (*known.labels, *known.former_labels)
            and (name, recording.labels[name]) != ("eye", "both")
        ]
        self._correct_labels(known, recording, missing_names)
        self._report.corrected_count += bool(missing_names)
        return bool(missing_names)

    def _correct_labels(self, known: Recording, recording: Recording, names: list[str]) -> None:
        values = {}
        for name in names:
            if name in ("participant", "eye", "condition", "visit", "date"):
                values[name] = recording.labels.get(name, recording.participant)
            elif name in known.variables:
                values[recordings.VARIABLE_PREFIX + name] = recording.labels[name]
            else:
                values[recordings.COVARIATE_PREFIX + name] = recording.labels[name]
        if values:
            amendments.correct_sessions(self._connection, [str(known.id)], values, "import")
            known.labels |= {
                name: recording.labels[name] for name in names if name != "participant"
            }

    def _update_stored_session(self, resolution: Resolution) -> bool:
        """Apply the labels and trials of the file to the one stored match."""
        recording, (known,) = resolution.recording, resolution.matches
        session: ImportedSession = recording.owner
        session_id, connection = str(known.id), self._connection
        self._correct_labels(known, recording, resolution.differences)
        key = queries.get_session_key(connection, session_id)
        offset = -session.source_file.row_offset
        if resolution.outcome == "edited":
            connection.execute("DELETE FROM trials WHERE session = ?", [key])
            self._insert_trials(key, session, session.row_indices, offset)
            old = format_count(known.trial_count, "trial")
            new = f"{format_count(recording.trial_count, 'trial')} of an edited file"
            amendments.record_change(connection, session_id, "trials", old, new, "import")
        elif resolution.outcome == "extended":
            new_indices = session.row_indices[resolution.new_rows]
            query = "SELECT ifnull(max(number), 0) FROM trials WHERE session = ?"
            (last_number,) = connection.execute(query, [key]).fetchone()
            self._insert_trials(
                key, session, new_indices, max(offset, last_number - new_indices[0])
            )
            status = session.labels.get("status", "finished")
            queries.update_session(connection, session_id, status=status)
            self._report.extended_count += 1
        self._report.corrected_count += (
            bool(resolution.differences) or resolution.outcome == "edited"
        )
        recording.id, recording.former_labels = known.id, known.former_labels
        recording.labels, recording.variables = known.labels, known.variables
        if "participant" not in resolution.differences:
            resolution.code = known.participant
        return True

    def _insert_run(self, visit_info: VisitInfo, run_recordings: list[Recording]) -> None:
        records = [_build_record(r, self._reserve_id(r)) for r in run_recordings]
        labels = run_recordings[0].owner.labels
        visit = visits.StoredVisit(
            id=derive_id(records[0].id),
            label=visit_info.label,
            date=visit_info.date,
            # An inferred number orders visits only within one file, so it is not stored.
            stated_number=labels.get("visit_number") and visit_info.number,
        )
        for name in visits.NOTE_FIELDS:
            setattr(visit, name, labels.get(f"visit_{name}"))
        visit_id = visits.find_or_create_visit(self._connection, records, visit)
        queries.insert_run(self._connection, run := RunRecord(id=derive_id(visit.id)))
        for recording, record in zip(run_recordings, records, strict=True):
            session = recording.owner
            self._connection.execute("DELETE FROM deleted_sessions WHERE id = ?", [record.id])
            key = queries.insert_session(
                self._connection, replace(record, visit=visit_id, run=run.id)
            )
            self._insert_trials(key, session, session.row_indices, -session.source_file.row_offset)
            codes = (recording.stated_code, record.participant)
            reason = "import: the participant's code in this study"
            amendments.record_change(self._connection, record.id, "participant", *codes, reason)
            self._report.added_count += 1

    def _reserve_id(self, recording: Recording) -> str:
        """Equal labels and trials give an equal id, also for another participant with that code."""
        session_id = next(recording.owner.derive_ids(recording.trials))
        while session_id in self._used_ids:
            session_id = derive_id(session_id)
        self._used_ids.add(session_id)
        return session_id

    def _insert_trials(
        self, session_key: int, session: ImportedSession, row_indices: Array, offset: int
    ) -> None:
        """Insert the rows `row_indices`, with the trial numbers `row_indices + 1 + offset`."""
        columns = session.table.columns
        values: dict[str, Any] = {
            field_name: columns[name][row_indices].tolist()  # SQLite stores NaN as NULL
            for name, field_name in _TRIAL_FIELD_BY_COLUMN.items()
            if name in columns
            and (field_name not in queries.NUMERIC_TRIAL_FIELDS or columns[name].dtype != object)
        }
        values |= zip(
            STIMULUS_FIELDS, session.table_trials[row_indices, :2].T.tolist(), strict=True
        )
        if names := session.list_further_dimensions():
            values["stimulus"] = session.encode_columns({name: name for name in names}, row_indices)
        values["number"] = (row_indices + 1 + offset).tolist()
        is_timeout = np.isnan(columns["correct"][row_indices])
        values["kind"] = np.where(is_timeout, "timeout", "scored").tolist()
        if session.trial_columns:
            values["other"] = session.encode_columns(session.trial_columns, row_indices)
        rows = zip(repeat(session_key), *values.values())
        queries.insert_trials(self._connection, rows, tuple(values))
        self._report.trial_count += len(row_indices)


def _build_record(recording: Recording, session_id: str) -> SessionRecord:
    """Return the record of a new session. The caller sets its `visit` and `run`."""
    session: ImportedSession = recording.owner
    labels = session.labels
    return SessionRecord(
        id=session_id,
        participant=recording.participant,
        visit="",
        run="",
        eye=labels.get("eye"),
        condition=labels.get("condition"),
        variables=session.variables,
        covariates=session.covariates,
        viewing=labels.get("viewing"),
        started=labels.get("started"),
        status=labels.get("status", "finished"),
        reference=labels.get("reference", False),
        event=labels.get(EVENT_COLUMN),
        new_baseline=bool(labels.get(BASELINE_COLUMN)),
        excluded=bool(labels.get(EXCLUDED_COLUMN)),
        details={"path_digest": recording.path_digest},
        stimulus_names=session.stimulus_names,
        model=session.model.identifier if session.model else None,
        source=Path(session.source_file.report.source).name,
    )
