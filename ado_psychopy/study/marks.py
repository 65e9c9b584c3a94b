"""Follow-up marks of a session: a preceding event, a new baseline, and exclusion."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

from ado_psychopy.errors import InputError
from ado_psychopy.study import amendments, queries, visits
from ado_psychopy.study.records import SessionRecord, validate_eye


def select_visit_sessions(
    connection: Connection, sessions: Sequence[SessionRecord], visit: str, eye: str | None
) -> list[SessionRecord]:
    """Return those of one participant's `sessions` that belong to `visit` and `eye`.

    `visit` is an id, a date, a label or a number, in that order of precedence.
    """
    code, text = sessions[0].participant, visit.strip().casefold()
    visit_ids = {session.visit for session in sessions}
    candidates = [item for item in visits.read_visits(connection, [code]) if item.id in visit_ids]
    for name in ("id", "date", "label", "number"):
        if matches := [item for item in candidates if _normalize(getattr(item, name)) == text]:
            break
    else:
        listed = (" on ".join(filter(None, [item.name, item.date])) for item in candidates)
        raise InputError(
            f"{code} has no visit {visit!r:.60}. Specify one of these by its label, number or "
            f"date: {', '.join(listed)}. An event is marked at the first visit after it."
        )
    if len(matches) > 1:
        numbers = ", ".join(f"{item.number or item.id}" for item in matches)
        raise InputError(f"{code} has {len(matches)} visits {visit!r}. Specify one of {numbers}.")
    in_visit = [session for session in sessions if session.visit == matches[0].id]
    if selected := [session for session in in_visit if validate_eye(eye) in (None, session.eye)]:
        return selected
    eyes = ", ".join(dict.fromkeys(session.eye or "not stated" for session in in_visit))
    raise InputError(f"Visit {visit} of {code} has no session with eye={eye!r}. It has: {eyes}.")


def transfer_marks(connection: Connection, deleted: SessionRecord) -> None:
    """Copy the event and new baseline of `deleted` to the eye's sessions that take its position.

    These are the others of its visit, or else those of the next visit that tested the eye.
    """
    visit_ids = [visit.id for visit in visits.read_visits(connection, [deleted.participant])]
    if not (deleted.event or deleted.new_baseline) or deleted.visit not in visit_ids:
        return
    for visit_id in visit_ids[visit_ids.index(deleted.visit) :]:
        successors = [
            session
            for session in queries.read_sessions(connection, visit=visit_id)
            if session.eye == deleted.eye and session.id != deleted.id
        ]
        for session in successors:
            events = dict.fromkeys(filter(None, [deleted.event, session.event]))
            values: dict[str, Any] = {
                "event": "; ".join(events) or None,
                "new_baseline": deleted.new_baseline or session.new_baseline,
            }
            reason = "moved from a deleted session"
            amendments.correct_sessions(connection, [session.id], values, reason)
        if successors:
            return


def _normalize(value: object) -> str | None:
    return None if value is None else str(value).casefold()
