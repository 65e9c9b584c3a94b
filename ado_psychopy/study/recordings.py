"""Conversion of a study's sessions, corrections and deletions to the types of `io.identity`."""

import json
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection

from ado_psychopy.io.identity.catalog import StudyState
from ado_psychopy.io.identity.participants import DEMOGRAPHIC_COLUMNS
from ado_psychopy.io.identity.recording import Recording, build_session_labels, normalize_value
from ado_psychopy.io.identity.tombstones import Tombstone
from ado_psychopy.models.registry import get_family
from ado_psychopy.study import queries
from ado_psychopy.study.records import SessionRecord, StimulusNames

# The prefixes of the audit actions that correct a covariate and a condition variable.
COVARIATE_PREFIX, VARIABLE_PREFIX = "covariate ", "variable "


def read_study_state(
    connection: Connection, sessions: Sequence[SessionRecord] | None = None
) -> StudyState:
    """Read `sessions`, by default all. Each recording's `owner` is its `SessionRecord`."""
    if sessions is None:
        sessions = queries.read_sessions(connection, rehearsals=True)
    revision = connection.execute(
        "SELECT (SELECT count(*) FROM audit), (SELECT count(*) FROM sessions)"
    ).fetchone()
    recordings = read_recordings(connection, sessions)
    return StudyState(
        recordings, read_tombstones(connection), read_former_codes(connection), revision
    )


def read_recordings(connection: Connection, sessions: Sequence[SessionRecord]) -> list[Recording]:
    """Return a recording for each of `sessions`, which loads its trials from `connection`."""
    rows = connection.execute(
        "SELECT sessions.id, date, label, count(session), total(correct) FROM sessions "
        "LEFT JOIN visits ON visits.id = visit "
        "LEFT JOIN trials ON session = key AND kind IN ('scored', 'timeout') "
        "WHERE sessions.id IN (SELECT value FROM json_each(?)) GROUP BY sessions.id",
        [json.dumps([session.id for session in sessions])],
    )
    values_by_id = {session_id: values for session_id, *values in rows}
    former_labels = _read_former_labels(connection)
    recordings = []
    for session in sessions:
        date, visit_label, trial_count, correct_count = values_by_id[session.id]
        labels = {
            **session.covariates,
            **session.variables,
            **{"eye": session.eye, "condition": session.condition, "visit": visit_label},
            **{"date": date, "started": session.started},
            "stimulus_names": build_measure_label(session.stimulus_names, session.model),
            "session": session.covariates.get("session_label"),
        }
        if session.rehearsal:  # its demographics are usually placeholders
            labels |= dict.fromkeys(DEMOGRAPHIC_COLUMNS)
        recordings.append(
            Recording(
                participant=session.participant,
                stated_code=session.participant,
                labels=build_session_labels(labels),
                variables=frozenset(session.variables),
                former_labels=former_labels.get(session.id, {}),
                id=session.id,
                path_digest=session.details.get("path_digest"),
                is_measured=session.source is None,
                trial_count=trial_count,
                correct_count=int(correct_count),
                load_trials=partial(queries.select_observations, connection, session.id),
                owner=session,
            )
        )
    return recordings


def build_measure_label(stimulus_names: StimulusNames, model: str | None) -> tuple[str | None, ...]:
    """Return the label that distinguishes sessions which measure different things."""
    return (*stimulus_names, family) if (family := get_family(model)) else stimulus_names


def _read_former_labels(connection: Connection) -> dict[str, dict[str, set[str]]]:
    labels: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    rows = connection.execute("SELECT session, action, old FROM audit WHERE old IS NOT NULL")
    for session_id, action, old in rows:
        name = action.removeprefix(COVARIATE_PREFIX).removeprefix(VARIABLE_PREFIX)
        labels[session_id][name].add(old if action == "participant" else normalize_value(old))
    return labels


def read_tombstones(connection: Connection) -> list[Tombstone]:
    rows = connection.execute("SELECT id, digest, n_trials, fingerprint FROM deleted_sessions")
    decode = partial(queries.decode_json_object, "deleted_sessions")
    return [
        Tombstone(id_, digest, count, decode(f"session {id_}", "fingerprint", text or "{}"))
        for id_, digest, count, text in rows
    ]


def insert_tombstone(connection: Connection, tombstone: Tombstone) -> None:
    fingerprint = queries.encode_json(tombstone.fingerprint or None)
    connection.execute(
        "INSERT OR REPLACE INTO deleted_sessions (id, digest, n_trials, fingerprint) "
        "VALUES (?, ?, ?, ?)",
        [tombstone.id, tombstone.digest, tombstone.trial_count, fingerprint],
    )


def read_former_codes(connection: Connection) -> dict[str, str]:
    """Return the current code of each participant by the codes that a rename replaced."""
    return dict(
        connection.execute(
            "SELECT former_codes.code, participants.code FROM former_codes "
            "JOIN participants ON participants.key = participant"
        )
    )


def insert_former_code(connection: Connection, former_code: str, code: str) -> None:
    if former_code != code:
        connection.execute(
            "INSERT OR REPLACE INTO former_codes SELECT ?, key FROM participants WHERE code = ?",
            [former_code, code],
        )
