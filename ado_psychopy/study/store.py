"""A study: participants, their sessions and all trials, in one file."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from sqlite3 import Connection
from typing import TYPE_CHECKING, Any

from ado_psychopy.data.covariates import normalize_covariate_name, validate_covariates
from ado_psychopy.data.dates import parse_iso_date
from ado_psychopy.errors import InputError
from ado_psychopy.study import amendments, deletion, marks, queries, visits
from ado_psychopy.study.database import Database, StudyError
from ado_psychopy.study.recordings import COVARIATE_PREFIX
from ado_psychopy.study.records import (
    AuditEntry,
    RunRecord,
    SessionRecord,
    TrialRecord,
    get_timestamp,
    validate_date,
    validate_label,
    validate_participant_code,
    validate_trial_stimulus,
)
from ado_psychopy.study.visits import StoredVisit

if TYPE_CHECKING:
    import pandas as pd


def get_run_pages_directory(study_path: Path) -> Path:
    """Return the directory of the runs' HTML pages, which are named by run id, not participant."""
    return study_path.with_name(f"{study_path.stem}_curves")


class Study:
    """An open study file. Every change is committed to disk before its method returns.

    With `create=True`, a missing file is created, and a read-only file raises `InputError`.
    A file in an older format is migrated. With `migrate_in_memory=True` it is not modified, and a
    read-only in-memory copy is migrated instead.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, create: bool = False, migrate_in_memory: bool = False
    ) -> None:
        self.path = Path(path).expanduser()
        self._database = Database(self.path, create=create, migrate_in_memory=migrate_in_memory)

    def __fspath__(self) -> str:
        """Let every function that accepts a path accept an open study."""
        return str(self.path)

    def __enter__(self) -> "Study":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.connection.close()

    def begin_write(self) -> AbstractContextManager[Connection]:
        """Return a context in which all changes are committed atomically."""
        return self._database.begin_transaction(write=True)

    def begin_read(self) -> AbstractContextManager[Connection]:
        """Return a context in which all reads see one snapshot of the file."""
        return self._database.begin_transaction(write=False)

    # Recording

    def add_run(
        self, run: RunRecord, sessions: Sequence[SessionRecord], visit: StoredVisit
    ) -> list[SessionRecord]:
        """Store a new run's `sessions`, and return them with their `visit` and `run` ids.

        They join `visit` if the study has its id. Otherwise they join a visit of the same date,
        unless they repeat one of its finished eyes and conditions or the labels differ.
        """
        with self.begin_write() as connection:
            if visits.has_visit(connection, visit.id):
                visits.append_notes(connection, visit_id := visit.id, visit)
            else:
                visit_id = visits.find_or_create_visit(connection, sessions, visit)
            queries.insert_run(connection, run)
            records = [replace(session, visit=visit_id, run=run.id) for session in sessions]
            self.add_sessions(*records)
        return records

    def add_sessions(self, *sessions: SessionRecord) -> None:
        """Store `sessions`, and create the visits and runs that they reference if necessary."""
        with self.begin_write() as connection:
            for session in sessions:
                key = queries.get_or_create_participant_key(connection, session.participant)
                visit = StoredVisit(id=session.visit, date=parse_iso_date(session.started))
                visits.insert_visit(connection, key, visit)
                queries.insert_run(connection, RunRecord(id=session.run))
                queries.insert_session(connection, session)

    def add_trial(self, session_id: str, trial: TrialRecord) -> None:
        """Append `trial`. Its `number` must be the run's next, so that none is stored twice."""
        with self.begin_write() as connection:
            key, stimulus_names = queries.get_session_key_and_names(connection, session_id)
            (last_number,) = connection.execute(
                "SELECT ifnull(max((SELECT max(number) FROM trials WHERE session = key)), 0) "
                "FROM sessions WHERE run = (SELECT run FROM sessions WHERE key = ?)",
                [key],
            ).fetchone()
            if trial.number != last_number + 1:
                raise StudyError(
                    f"Session {session_id} in {self.path} is at trial {last_number + 1}, not "
                    f"{trial.number}. Another program is probably running the same session. "
                    "Close one of the two programs, then resume."
                )
            validate_trial_stimulus(trial, stimulus_names)
            queries.insert_trials(connection, [(key, *queries.encode_trial(trial))])

    def set_other_data(self, session_id: str, number: int, other: Mapping[str, Any]) -> None:
        """Store user-defined data with trial `number`."""
        with self.begin_write() as connection:
            key = queries.get_session_key(connection, session_id)
            connection.execute(
                "UPDATE trials SET other = ? WHERE session = ? AND number = ?",
                [queries.encode_json(dict(other)), key, number],
            )

    def undo_trial(self, session_id: str, number: int) -> None:
        """Set the kind of trial `number` to "undone", and mark its session unfinished."""
        with self.begin_write() as connection:
            cursor = connection.execute(
                "UPDATE trials SET kind = 'undone' WHERE session = ? AND number = ?",
                [queries.get_session_key(connection, session_id), number],
            )
            if not cursor.rowcount:
                raise InputError(f"Session {session_id} has no trial {number} to undo.")
            cleared_fields = dict.fromkeys(("ended", "stop_reason", "result"))
            queries.update_session(connection, session_id, status="unfinished", **cleared_fields)

    def end_session(
        self,
        session_id: str,
        stop_reason: str | None,
        result: dict[str, Any] | None = None,
        *,
        finished: bool = True,
    ) -> None:
        """Store the end time, `stop_reason` and `result`. An aborted session is not `finished`."""
        with self.begin_write() as connection:
            queries.update_session(
                connection,
                session_id,
                status="finished" if finished else "unfinished",
                ended=get_timestamp(),
                stop_reason=stop_reason,
                result=result,
            )

    def update_session(self, session_id: str, **fields: Any) -> None:
        """Set `fields` that are determined after the start, such as `prior` or `details`."""
        with self.begin_write() as connection:
            queries.update_session(connection, session_id, **fields)

    def discard_empty_run(self, run_id: str) -> bool:
        """Delete the run if it has no trials. Return whether it was deleted."""
        with self.begin_write() as connection:
            return deletion.discard_empty_run(connection, run_id)

    # Queries. The manual documents the five that are named by a noun.

    def participants(self) -> list[str]:
        """Return the participant codes, in the order of their first sessions."""
        with self.begin_read() as connection:
            rows = queries.select_sessions(connection, ["participant"])
            return list(dict.fromkeys(code for (code,) in rows))

    def visits(self, participant: str | None = None) -> list[StoredVisit]:
        """Return the visits by participant, oldest first. `number` is None if it is unknown."""
        codes = None if participant is None else [validate_participant_code(participant)]
        with self.begin_read() as connection:
            return visits.read_visits(connection, codes)

    def get_run(self, run_id: str) -> RunRecord:
        with self.begin_read() as connection:
            return queries.read_run(connection, run_id)

    def list_block_orders(self, protocol: str) -> list[tuple[str, list[list[int]]]]:
        """Return (participant code, block order) of each run with the conditions of `protocol`.

        Rehearsals and runs without a scored trial are excluded.
        """
        with self.begin_read() as connection:
            rows = connection.execute(
                "SELECT code, block_order FROM sessions JOIN runs ON runs.id = run "
                "JOIN participants ON participants.key = participant "
                "WHERE NOT rehearsal AND block_order IS NOT NULL AND protocol IN ("
                "  SELECT key FROM documents WHERE key IN (SELECT protocol FROM sessions)"
                "  AND json_valid(text)"
                "  AND json_extract(text, :path) = json_extract(:protocol, :path)) "
                "AND EXISTS (SELECT 1 FROM trials "
                "  WHERE session = sessions.key AND kind = 'scored') "
                "GROUP BY run ORDER BY min(julianday(started)), min(sessions.key)",
                {"protocol": protocol, "path": "$.conditions"},
            )
            return [(code, json.loads(block_order)) for code, block_order in rows]

    def sessions(
        self,
        participant: str | None = None,
        *,
        visit: str | None = None,
        run: str | None = None,
        status: str | None = None,
        reference: bool | None = None,
        rehearsals: bool = False,
    ) -> list[SessionRecord]:
        """Return the matching sessions, oldest first. `visit` and `run` are ids."""
        with self.begin_read() as connection:
            return queries.read_sessions(
                connection,
                participant=participant,
                visit=visit,
                run=run,
                status=status,
                reference=reference,
                rehearsals=rehearsals,
            )

    def require_participant_sessions(
        self, participant: str, *, rehearsals: bool = False
    ) -> list[SessionRecord]:
        """Return the sessions of `participant`, or raise `InputError` if there are none."""
        if sessions := self.sessions(participant, rehearsals=rehearsals):
            return sessions
        if self.sessions(participant, rehearsals=True):
            raise InputError(
                f"{self.path} has only rehearsals of {participant!r}, which are always excluded."
            )
        raise InputError(
            f"{self.path} has no participant {participant!r}. "
            "`ado-psychopy study list` shows the codes, which are case-sensitive."
        )

    def get_session(self, session_id: str) -> SessionRecord:
        with self.begin_read() as connection:
            return queries.read_session(connection, session_id)

    def list_session_trials(self, session_id: str) -> list[TrialRecord]:
        """Return the session's trials of every kind, in presentation order."""
        with self.begin_read() as connection:
            return queries.read_trials(connection, session_id)

    def trials(
        self,
        participant: str | None = None,
        *,
        session: str | None = None,
        sessions: Iterable[str] | None = None,
        visit: str | None = None,
        status: str | None = None,
        reference: bool | None = None,
        presentation: bool = False,
        unscored: bool = False,
        rehearsals: bool = False,
        interleaved: bool = True,
        other_data: bool = True,
    ) -> "pd.DataFrame":
        """Return the scored trials and time-outs in the trial format, in presentation order.

        The stimulus columns are labeled with the sessions' `stimulus_names`.

        Args:
            presentation: Add each trial's presentation settings and kind, and its visit's notes.
            unscored: Add those columns, and the practice, voided and undone trials.
            interleaved: If false, a run's sessions are consecutive, in the protocol's order.
            other_data: If false, omit the trials' user-defined data, so that no column can split
                a stored session.
        """
        from ado_psychopy.study.frames import read_trial_table

        with self.begin_read() as connection:
            return read_trial_table(
                connection,
                presentation=presentation or unscored,
                unscored=unscored,
                interleaved=interleaved,
                other_data=other_data,
                rehearsals=rehearsals,
                participant=participant,
                id=session,
                ids=None if sessions is None else queries.encode_json(list(sessions)),
                visit=visit,
                status=status,
                reference=reference,
            )

    def count_scored_trials(self) -> dict[str, int]:
        """Return the number of scored trials by session id."""
        with self.begin_read() as connection:
            rows = connection.execute(
                "SELECT id, (SELECT count(*) FROM trials "
                "WHERE session = sessions.key AND kind = 'scored') FROM sessions"
            )
            return dict(rows)

    def count_trials_by_kind(self) -> dict[str, int]:
        """Return the number of trials of each kind, excluding rehearsals."""
        with self.begin_read() as connection:
            rows = connection.execute(
                "SELECT kind, count(*) FROM trials JOIN sessions ON sessions.key = session "
                "JOIN participants ON participants.key = participant "
                "WHERE NOT rehearsal GROUP BY kind"
            )
            return dict(rows)

    def audit(self) -> list[AuditEntry]:
        """Return the audit log, oldest first."""
        with self.begin_read() as connection:
            return queries.read_audit_entries(connection)

    # Corrections and deletions

    def correct(
        self,
        session_id: str | Sequence[str],
        *,
        participant: str | None = None,
        eye: str | None = None,
        reference: bool | None = None,
        covariates: Mapping[str, Any] | None = None,
        visit: str | None = None,
        date: object = None,
        examiner: str | None = None,
        acuity: str | None = None,
        note: str | None = None,
        whole_visit: bool = True,
        reason: str | None = None,
    ) -> None:
        """Correct one or more sessions, with an audit entry for each value that changes.

        `participant`, `eye` and `reference` apply to the specified sessions. The other values,
        including the visit label `visit`, apply to all sessions of their visits unless
        `whole_visit` is false. An empty string clears a value.
        """
        code = None if participant is None else validate_participant_code(participant)
        session_values = _drop_none_values(
            {"participant": code, "eye": eye, "reference": reference}
        )
        labels = _drop_none_values({"visit": visit, "examiner": examiner, "acuity": acuity})
        visit_values = {name: validate_label(name, label) for name, label in labels.items()}
        if note is not None:
            visit_values["note"] = note.strip() or None
        if date is not None:
            visit_values["date"] = None if date == "" else validate_date(date)
        valid_covariates: dict[str, Any] = validate_covariates(covariates or {})
        for name in map(normalize_covariate_name, covariates or ()):
            visit_values[COVARIATE_PREFIX + name] = valid_covariates.get(name)

        ids = [session_id] if isinstance(session_id, str) else list(dict.fromkeys(session_id))
        with self.begin_write() as connection:
            for values, is_visit_wide in ((session_values, False), (visit_values, whole_visit)):
                for group in self._group_by_visit(ids, is_visit_wide) if values else ():
                    amendments.correct_sessions(connection, group, values, reason)

    def _group_by_visit(self, session_ids: Sequence[str], whole_visit: bool) -> Iterable[list[str]]:
        """Yield `session_ids` grouped by visit, or with `whole_visit` all ids of those visits."""
        ids_by_visit = defaultdict(list)
        for session_id in session_ids:
            ids_by_visit[self.get_session(session_id).visit].append(session_id)
        for visit_id, ids in ids_by_visit.items():
            if whole_visit:
                # Queried lazily, because correcting one visit may move its sessions into the next.
                ids = [session.id for session in self.sessions(visit=visit_id, rehearsals=True)]
            yield ids

    def rename_participant(self, old: str, new: str, *, reason: str | None = None) -> int:
        """Replace the code `old`, also in later imports. Return the number of sessions moved."""
        with self.begin_write() as connection:
            sessions = self.require_participant_sessions(old, rehearsals=True)
            code = validate_participant_code(new)
            amendments.rename_participant(connection, sessions, code, reason)
        return len(sessions)

    def mark_reference(
        self, participant: str, reference: bool = True, *, reason: str | None = None
    ) -> int:
        """Set `reference` in the existing sessions of `participant`, and return their number.

        Later sessions are not marked, because the participant may return as a patient.
        """
        with self.begin_write() as connection:
            sessions = self.require_participant_sessions(participant)
            values = {"reference": reference}
            for session in sessions:
                amendments.correct_sessions(connection, [session.id], values, reason)
        return len(sessions)

    def mark_visit(
        self,
        participant: str,
        visit: str | int,
        *,
        eye: str | None = None,
        event: str | None = None,
        new_baseline: bool | None = None,
        excluded: bool | None = None,
        reason: str | None = None,
    ) -> None:
        """Set follow-up marks, with an audit entry for each change. None leaves a mark unchanged.

        Args:
            visit: The visit's id, date, label or number.
            eye: The eye whose sessions are marked. The default is every eye.
            event: What happened since the previous visit. An empty string clears it.
            new_baseline: Whether follow-up ignores the earlier visits.
            excluded: Whether follow-up ignores this visit.
        """
        values = _drop_none_values({"new_baseline": new_baseline, "excluded": excluded})
        if event is not None:
            values["event"] = validate_label("event", event)
        with self.begin_write() as connection:
            sessions = self.require_participant_sessions(participant)
            selected = marks.select_visit_sessions(connection, sessions, str(visit), eye)
            amendments.correct_sessions(connection, [s.id for s in selected], values, reason)

    def delete_participant(self, participant: str) -> int:
        """Erase `participant` from the file's bytes. Return the number of sessions deleted."""
        with self.begin_write() as connection:
            sessions = self.require_participant_sessions(participant, rehearsals=True)
            deletion.delete_participant(connection, sessions)
        self._purge_deleted_sessions(sessions)
        return len(sessions)

    def list_mentions(self, code: str) -> list[str]:
        """Return the participants whose notes, covariates or audit reasons contain `code`."""
        with self.begin_read() as connection:
            return deletion.list_mentions(connection, code)

    def delete_session(self, session_id: str) -> None:
        with self.begin_write() as connection:
            deletion.delete_session(connection, session := self.get_session(session_id))
        self._purge_deleted_sessions([session])

    def _purge_deleted_sessions(self, sessions: Sequence[SessionRecord]) -> None:
        """Vacuum the file, and delete the HTML pages of the runs of `sessions`."""
        self._database.vacuum()
        run_ids = {session.run for session in sessions}
        for page_path in get_run_pages_directory(self.path).glob("*.html"):
            if page_path.stem in run_ids:
                page_path.unlink()


def _drop_none_values(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
