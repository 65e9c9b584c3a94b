"""Corrections, with their audit entries. The caller holds the transaction."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

from ado_psychopy.data.marks import MARK_COLUMNS
from ado_psychopy.study import queries, recordings, visits
from ado_psychopy.study.recordings import COVARIATE_PREFIX, VARIABLE_PREFIX
from ado_psychopy.study.records import AuditEntry, SessionRecord

_CORRECTABLE_SESSION_FIELDS = ("eye", "reference", "condition", *MARK_COLUMNS)
# Correcting one of these may move a session to another visit.
_VISIT_FIELD_BY_ACTION = {"participant": "participant", "visit": "label", "date": "date"}


def read_correctable_values(connection: Connection, session: SessionRecord) -> dict[str, Any]:
    """Return the correctable values of `session` and its visit, keyed by audit action."""
    visit = visits.read_session_visit(connection, session)
    return {
        **{name: getattr(session, name) for name in _CORRECTABLE_SESSION_FIELDS},
        **{action: getattr(visit, name) for action, name in _VISIT_FIELD_BY_ACTION.items()},
        **{name: getattr(visit, name) for name in visits.NOTE_FIELDS},
        **{COVARIATE_PREFIX + name: value for name, value in session.covariates.items()},
        **{VARIABLE_PREFIX + name: value for name, value in session.variables.items()},
    }


def correct_sessions(
    connection: Connection, session_ids: Sequence[str], values: dict[str, Any], reason: str | None
) -> None:
    """Call `set_values`, and add an audit entry for each value that changes."""
    for session_id in session_ids:
        session = queries.read_session(connection, session_id)
        old_values = read_correctable_values(connection, session)
        for action, value in values.items():
            record_change(connection, session_id, action, old_values.get(action), value, reason)
    set_values(connection, session_ids, values)


def record_change(
    connection: Connection, session_id: str, action: str, old: Any, new: Any, reason: str | None
) -> None:
    """Add an audit entry unless `old` equals `new`."""
    if old != new:
        old, new = map(format_audit_value, (old, new))
        entry = AuditEntry(action=action, session=session_id, old=old, new=new, reason=reason)
        queries.insert_audit_entry(connection, entry)


def set_values(connection: Connection, session_ids: Sequence[str], values: dict[str, Any]) -> None:
    """Store `values`, keyed by audit action, in sessions of one visit. None clears a value."""
    new_fields = {name: values[name] for name in _CORRECTABLE_SESSION_FIELDS if name in values}
    for session_id in session_ids:
        session = queries.read_session(connection, session_id)
        queries.update_session(
            connection,
            session_id,
            covariates=_apply_prefixed_values(session.covariates, values, COVARIATE_PREFIX),
            variables=_apply_prefixed_values(session.variables, values, VARIABLE_PREFIX),
            **new_fields,
        )

    sessions = [queries.read_session(connection, session_id) for session_id in session_ids]
    visit = visits.read_session_visit(connection, sessions[0])
    visit_changes = {
        name: values[action]
        for action, name in _VISIT_FIELD_BY_ACTION.items()
        if action in values and values[action] != getattr(visit, name)
    }
    if visit_changes:
        visits.move_sessions(connection, sessions, **visit_changes)
    for name in values.keys() & visits.NOTE_FIELDS:
        visit_id = queries.read_session(connection, session_ids[0]).visit
        connection.execute(f"UPDATE visits SET {name} = ? WHERE id = ?", [values[name], visit_id])


def _apply_prefixed_values(
    current: dict[str, Any], values: dict[str, Any], prefix: str
) -> dict[str, Any]:
    merged = current | {
        action.removeprefix(prefix): value
        for action, value in values.items()
        if action.startswith(prefix)
    }
    return {name: value for name, value in merged.items() if value is not None}


def rename_participant(
    connection: Connection, sessions: Sequence[SessionRecord], code: str, reason: str | None
) -> None:
    """Move all `sessions` of a participant to `code`, which later imports and merges then use."""
    old_code = sessions[0].participant
    former_codes = recordings.read_former_codes(connection)
    for visit_id in dict.fromkeys(session.visit for session in sessions):
        # Queried here, because renaming one visit may move its sessions into the next.
        members = queries.read_sessions(
            connection, participant=old_code, visit=visit_id, rehearsals=True
        )
        if members:
            correct_sessions(connection, [s.id for s in members], {"participant": code}, reason)
    for former_code, current_code in {**former_codes, old_code: old_code}.items():
        if current_code == old_code:
            recordings.insert_former_code(connection, former_code, code)


def format_audit_value(value: object) -> str | None:
    return None if value is None else f"{value:.15g}" if isinstance(value, float) else str(value)
