"""Deletion of sessions and participants. The caller holds the transaction."""

from collections.abc import Collection, Sequence
from sqlite3 import Connection

from ado_psychopy.errors import InputError
from ado_psychopy.io.identity.recording import REDACTED_TEXT, Recording
from ado_psychopy.io.identity.tombstones import (
    Tombstone,
    build_fingerprint,
    compute_ordered_digest,
)
from ado_psychopy.io.report import format_count
from ado_psychopy.study import marks, queries, recordings, visits
from ado_psychopy.study.code_patterns import build_code_pattern, is_distinctive_code
from ado_psychopy.study.records import AuditEntry, SessionRecord


def delete_participant(connection: Connection, sessions: Sequence[SessionRecord]) -> None:
    """Delete all `sessions` of one participant, with their former codes and file names."""
    code = sessions[0].participant
    former_codes = recordings.read_former_codes(connection)
    codes = {code, *(former for former, current in former_codes.items() if current == code)}
    for recording in recordings.read_recordings(connection, sessions):
        own_codes = {code, *recording.former_labels.get("participant", ())}
        recordings.insert_tombstone(
            connection, _build_tombstone(recording, codes | own_codes, True)
        )
        codes |= own_codes
    _delete_sessions(connection, sessions)
    # A code that another participant has, or had before a rename, is that participant's data.
    rows = connection.execute("SELECT code FROM participants UNION SELECT code FROM former_codes")
    codes -= {other_code for (other_code,) in rows}
    _redact_codes(connection, codes, {session.source for session in sessions})


def delete_session(connection: Connection, session: SessionRecord) -> None:
    """Delete `session`. Its visit remains, marked `emptied`, if later visits would renumber."""
    marks.transfer_marks(connection, session)
    visit_ids = [visit.id for visit in visits.read_visits(connection, [session.participant])]
    is_only_session = visits.count_visit_sessions(connection, session.visit) == 1
    if is_only_session and session.visit in visit_ids[:-1]:
        assignments = ", ".join(f"{name} = NULL" for name in visits.NOTE_FIELDS)
        connection.execute(
            f"UPDATE visits SET emptied = 1, started = ?, {assignments} WHERE id = ?",
            [session.started, session.visit],
        )
    (recording,) = recordings.read_recordings(connection, [session])
    codes = {session.participant, *recording.former_labels.get("participant", ())}
    recordings.insert_tombstone(connection, _build_tombstone(recording, codes, False))
    _restore_shared_trials(connection, session)
    _delete_sessions(connection, [session])


def _build_tombstone(recording: Recording, codes: set[str], is_participant: bool) -> Tombstone:
    session_id = recording.owner.id
    try:
        digest = compute_ordered_digest(recording.participant, recording.trials)
        fingerprint = build_fingerprint(recording, codes)
    except InputError:  # an invalid stored value must not prevent the deletion
        digest, fingerprint = session_id, {}
    return Tombstone(
        session_id, digest if is_participant else None, recording.trial_count, fingerprint
    )


def _restore_shared_trials(connection: Connection, session: SessionRecord) -> None:
    """Score the trials that a merge voided in another version because `session` has them."""
    for other in queries.read_sessions(
        connection, participant=session.participant, rehearsals=True
    ):
        details = dict(other.details)
        if (shared := details.pop("shared_trials", None)) and shared["session"] == session.id:
            connection.executemany(
                "UPDATE trials SET kind = CASE WHEN correct IS NULL THEN 'timeout' "
                "ELSE 'scored' END WHERE session = ? AND number = ?",
                [(queries.get_session_key(connection, other.id), n) for n in shared["numbers"]],
            )
            queries.update_session(connection, other.id, details=details)


def _delete_sessions(connection: Connection, sessions: Sequence[SessionRecord]) -> None:
    """Delete `sessions`, their trials and audit entries, and the rows that only they reference."""
    connection.executemany("DELETE FROM sessions WHERE id = ?", [[s.id] for s in sessions])
    _delete_unreferenced_rows(connection)
    entry = AuditEntry(action="delete", old=format_count(len(sessions), "session"))
    queries.insert_audit_entry(connection, entry)


def discard_empty_run(connection: Connection, run_id: str) -> bool:
    """Delete the run if it has no trials, without an audit entry. Return whether it was deleted."""
    deleted_count = connection.execute(
        "DELETE FROM sessions WHERE run = :run AND NOT EXISTS (SELECT 1 FROM trials "
        "WHERE session IN (SELECT key FROM sessions WHERE run = :run))",
        {"run": run_id},
    ).rowcount
    if deleted_count:
        _delete_unreferenced_rows(connection)
    return bool(deleted_count)


def _delete_unreferenced_rows(connection: Connection) -> None:
    visits.delete_orphaned_rows(connection)
    referenced_keys = " UNION ".join(
        f"SELECT ifnull({name}, 0) FROM sessions" for name in queries.DOCUMENT_FIELDS
    )
    connection.execute(f"DELETE FROM documents WHERE key NOT IN ({referenced_keys})")


def _redact_codes(
    connection: Connection, codes: Collection[str], file_names: Collection[str | None]
) -> None:
    """Redact `codes` in the records that are about the deleted participant.

    These are the names of their files, and the corrections that moved a session away from them.
    Other participants' notes, labels and reasons are never modified.
    """
    pattern = build_code_pattern(filter(is_distinctive_code, codes))
    connection.create_function("redact", 1, lambda text: text and pattern.sub(REDACTED_TEXT, text))
    parameters = {
        "codes": queries.encode_json(list(codes)),
        "names": queries.encode_json(list(filter(None, file_names))),
        "redacted": REDACTED_TEXT,
    }
    is_code = "IN (SELECT value FROM json_each(:codes))"
    is_move = f"action = 'participant' AND (old {is_code} OR new {is_code})"
    for statement in (
        "UPDATE sessions SET source = redact(source) "
        "WHERE source IN (SELECT value FROM json_each(:names)) "
        f"OR id IN (SELECT session FROM audit WHERE {is_move})",
        f"UPDATE audit SET reason = redact(reason) WHERE {is_move}",
        f"UPDATE audit SET old = :redacted WHERE action = 'participant' AND old {is_code}",
        f"UPDATE audit SET new = :redacted WHERE action = 'participant' AND new {is_code}",
    ):
        connection.execute(statement, parameters)


def list_mentions(connection: Connection, code: str) -> list[str]:
    """Return the other participants whose notes, covariates or reasons contain `code`."""
    pattern = build_code_pattern(filter(is_distinctive_code, [code]))
    rows = connection.execute(
        "SELECT code, note, event, covariates, source, reason FROM sessions "
        "JOIN participants ON participants.key = sessions.participant "
        "LEFT JOIN visits ON visits.id = visit LEFT JOIN audit ON audit.session = sessions.id"
    )
    return sorted({other for other, *texts in rows if pattern.search(" ".join(map(str, texts)))})
