"""Conversion between records and the rows of the study file's tables."""

import json
from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import cache, lru_cache
from hashlib import sha256
from itertools import chain, compress
from sqlite3 import Connection, Cursor
from typing import Any

import numpy as np

from ado_psychopy.data.values import validate_age
from ado_psychopy.errors import InputError
from ado_psychopy.study.records import (
    DEFAULT_STIMULUS_NAMES,
    STIMULUS_FIELDS,
    AuditEntry,
    RunRecord,
    SessionRecord,
    StimulusNames,
    TrialRecord,
    get_intensity_limits,
    validate_eye,
    validate_participant_code,
    validate_stimulus_names,
)
from ado_psychopy.study.sql import build_insert_statement
from ado_psychopy.utils.arrays import Array

Row = tuple[Any, ...]

DOCUMENT_FIELDS = ("protocol", "display", "prior")
TRIAL_FIELDS = tuple(field.name for field in fields(TrialRecord))
OBSERVATION_FIELDS = (*STIMULUS_FIELDS, "correct", "n_alternatives")
NUMERIC_TRIAL_FIELDS = (
    *(*STIMULUS_FIELDS, "n_alternatives", "response_time_s"),
    *("duration_s", "dropped_frames", "row", "onset_s"),
)
_SESSION_FIELDS = tuple(field.name for field in fields(SessionRecord))
_AUDIT_FIELDS = tuple(field.name for field in fields(AuditEntry))
_SESSION_JSON_FIELDS = ("variables", "covariates", "result", "details")
_SESSION_FLAG_FIELDS = ("reference", "rehearsal", "new_baseline", "excluded")
_TRIAL_JSON_FIELDS = ("details", "stimulus", "other")

_INSERT_BATCH_SIZE = 25  # rows. SQLite before 3.32 allows 999 parameters per statement.

_PREDICATE_BY_FILTER = {
    "id": "sessions.id = :id",
    "ids": "sessions.id IN (SELECT value FROM json_each(:ids))",
    "participant": "participants.code = :participant",
    "visit": "sessions.visit = :visit",
    "run": "sessions.run = :run",
    "status": "sessions.status = :status",
    "reference": "sessions.reference = :reference",
}


# Values


def _convert_to_builtin(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


# With options, `json.dumps` would construct an encoder on every call.
_JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_convert_to_builtin)


def encode_json(value: object) -> str | None:
    return None if value is None else _JSON_ENCODER.encode(value)


def build_invalid_value_error(
    table: str, row_label: str, column: str, value: object, expected: str
) -> InputError:
    return InputError(
        f"In the study's table {table}, the column {column} of {row_label} is {value!r:.80}, but "
        f"it must be {expected}. Correct it in a SQLite browser, or restore the study from a "
        "backup."
    )


def decode_json_object(table: str, row_label: str, column: str, text: Any) -> dict[str, Any]:
    """Parse `text`. The other parameters locate the value in the error message."""
    try:
        if isinstance(values := json.loads(text), dict):
            return values
    except (TypeError, ValueError, RecursionError):
        pass
    expected = 'a JSON object, such as {"age": 63, "group": "control"}'
    raise build_invalid_value_error(table, row_label, column, text, expected)


def decode_stimulus_names(session_id: str, text: Any) -> StimulusNames:
    try:
        return _parse_stimulus_names(text)
    except (TypeError, ValueError, RecursionError):
        expected = f"a JSON array of two column names, such as {json.dumps(DEFAULT_STIMULUS_NAMES)}"
        raise build_invalid_value_error(
            "sessions", f"session {session_id}", "stimulus_names", text, expected
        ) from None


@lru_cache
def _parse_stimulus_names(text: str) -> StimulusNames:
    return validate_stimulus_names(json.loads(text))


# Participants, documents and runs


def get_or_create_participant_key(connection: Connection, code: str) -> int:
    code = validate_participant_code(code)
    if row := connection.execute("SELECT key FROM participants WHERE code = ?", [code]).fetchone():
        return row[0]
    return connection.execute("INSERT INTO participants (code) VALUES (?)", [code]).lastrowid or 0


def _get_or_create_document_key(connection: Connection, text: str | None) -> int | None:
    if text is None:
        return None
    digest = sha256(text.encode()).digest()
    if row := connection.execute("SELECT key FROM documents WHERE sha256 = ?", [digest]).fetchone():
        return row[0]
    statement = "INSERT INTO documents (sha256, text) VALUES (?, ?)"
    return connection.execute(statement, [digest, text]).lastrowid


def insert_run(connection: Connection, run: RunRecord) -> None:
    """Insert `run` unless its id exists."""
    seed = None if run.seed is None else str(run.seed)
    connection.execute(
        "INSERT OR IGNORE INTO runs (id, seed, block_order) VALUES (?, ?, ?)",
        [run.id, seed, encode_json(run.block_order)],
    )


def read_run(connection: Connection, run_id: str) -> RunRecord:
    cursor = connection.execute("SELECT seed, block_order FROM runs WHERE id = ?", [run_id])
    seed, block_order = cursor.fetchone() or (None, None)
    try:
        return RunRecord(
            id=run_id, seed=seed and int(seed), block_order=block_order and json.loads(block_order)
        )
    except ValueError:
        raise build_invalid_value_error(
            "runs", f"run {run_id}", "seed or block_order", (seed, block_order), "numeric"
        ) from None


# Sessions


def get_session_key(connection: Connection, session_id: str) -> int:
    return _select_session_row(connection, session_id, "key")[0]


def get_session_key_and_names(connection: Connection, session_id: str) -> tuple[int, StimulusNames]:
    """Return the session's key and its `stimulus_names`, with one query."""
    key, text = _select_session_row(connection, session_id, "key, stimulus_names")
    return key, decode_stimulus_names(session_id, text)


def _select_session_row(connection: Connection, session_id: str, columns: str) -> Row:
    cursor = connection.execute(f"SELECT {columns} FROM sessions WHERE id = ?", [session_id])
    if (row := cursor.fetchone()) is None:
        raise _build_unknown_session_error(session_id)
    return row


def _build_unknown_session_error(session_id: str) -> InputError:
    return InputError(
        f"The study has no session {session_id!r}. `ado-psychopy study list` shows the ids."
    )


def _encode_session_fields(connection: Connection, values: dict[str, Any]) -> dict[str, Any]:
    """Validate some or all fields of a `SessionRecord`, and convert them to column values."""
    row = dict(values)
    validate_age(values.get("covariates", {}).get("age"))
    for name, value in values.items():
        if name in DOCUMENT_FIELDS:
            row[name] = _get_or_create_document_key(connection, value)
        elif name in _SESSION_JSON_FIELDS:
            row[name] = encode_json(value)
        elif name == "participant":
            row[name] = get_or_create_participant_key(connection, value)
        elif name == "eye":
            row[name] = validate_eye(value)
        elif name == "stimulus_names":
            row[name] = encode_json(validate_stimulus_names(value))
        elif name == "seed" and value is not None:
            row[name] = str(value)
        elif name in _SESSION_FLAG_FIELDS:
            row[name] = bool(value)
    return row


def insert_session(connection: Connection, session: SessionRecord) -> int:
    """Insert `session`, and return its key."""
    row = _encode_session_fields(connection, vars(session))
    statement = build_insert_statement("sessions", row)
    return connection.execute(statement, list(row.values())).lastrowid or 0


def update_session(connection: Connection, session_id: str, **values: Any) -> None:
    key = get_session_key(connection, session_id)
    row = _encode_session_fields(connection, values)
    assignments = ", ".join(f"{name} = ?" for name in row)
    connection.execute(f"UPDATE sessions SET {assignments} WHERE key = ?", [*row.values(), key])


def select_sessions(
    connection: Connection, columns: Iterable[str], *, rehearsals: object = False, **filters: object
) -> Cursor:
    """Select the sessions that match all `filters` that are not None, oldest first.

    Every session query uses this function, so rehearsals are excluded unless `rehearsals` is true.
    """
    parameters = {name: value for name, value in filters.items() if value is not None}
    predicates = [_PREDICATE_BY_FILTER[name] for name in parameters]
    predicates.append("1" if rehearsals else "NOT rehearsal")
    if "participant" in parameters:
        parameters["participant"] = validate_participant_code(parameters["participant"])
    names = ("code" if name == "participant" else f"sessions.{name}" for name in columns)
    return connection.execute(
        f"SELECT {', '.join(names)} FROM sessions "
        "JOIN participants ON participants.key = sessions.participant "
        f"WHERE {' AND '.join(predicates)} "
        "ORDER BY julianday(started), sessions.key",
        parameters,
    )


def read_sessions(connection: Connection, **filters: object) -> list[SessionRecord]:
    """Return the records of the sessions that `select_sessions` selects with `filters`."""

    @cache
    def read_document(key: int) -> str:
        return connection.execute("SELECT text FROM documents WHERE key = ?", [key]).fetchone()[0]

    decoders: dict[str, Callable[[Any], object]] = {
        **dict.fromkeys(("seed", "hyperparameter_version"), int),
        **dict.fromkeys(_SESSION_FLAG_FIELDS, bool),
        **dict.fromkeys(DOCUMENT_FIELDS, read_document),
    }
    rows = select_sessions(connection, _SESSION_FIELDS, **filters).fetchall()
    return [_decode_session(row, decoders) for row in rows]


def _decode_session(row: Row, decoders: dict[str, Callable[[Any], object]]) -> SessionRecord:
    values = dict(zip(_SESSION_FIELDS, row, strict=True))
    row_label = f"session {values['id']}"
    values["stimulus_names"] = decode_stimulus_names(values["id"], values["stimulus_names"])
    for name in _SESSION_JSON_FIELDS:
        if values[name] is not None:
            values[name] = decode_json_object("sessions", row_label, name, values[name])
    for name, decode_value in decoders.items():
        try:
            values[name] = None if values[name] is None else decode_value(values[name])
        except (TypeError, ValueError):
            expected = "a key of the table documents" if name in DOCUMENT_FIELDS else "an integer"
            raise build_invalid_value_error(
                "sessions", row_label, name, values[name], expected
            ) from None
    return SessionRecord(**values)


def read_session(connection: Connection, session_id: str) -> SessionRecord:
    if sessions := read_sessions(connection, id=session_id, rehearsals=True):
        return sessions[0]
    raise _build_unknown_session_error(session_id)


# Trials


def encode_trial(trial: TrialRecord) -> Row:
    """Return the column values of `trial`, in the order of `TRIAL_FIELDS`."""
    values = vars(trial) | {name: encode_json(getattr(trial, name)) for name in _TRIAL_JSON_FIELDS}
    # sqlite3 would store NumPy integers and booleans as blobs.
    return tuple(
        value.item() if isinstance(value, np.generic) else value for value in values.values()
    )


def insert_trials(
    connection: Connection, rows: Iterable[Row], field_names: tuple[str, ...] = TRIAL_FIELDS
) -> None:
    """Insert `rows`, each of which holds a session key followed by the values of `field_names`."""
    row_list = list(rows)
    row_statement, batch_statement = _build_trial_statements(field_names)
    batched_count = len(row_list) - len(row_list) % _INSERT_BATCH_SIZE
    for start in range(0, batched_count, _INSERT_BATCH_SIZE):
        batch = row_list[start : start + _INSERT_BATCH_SIZE]
        connection.execute(batch_statement, list(chain.from_iterable(batch)))
    connection.executemany(row_statement, row_list[batched_count:])


@lru_cache
def _build_trial_statements(field_names: tuple[str, ...]) -> tuple[str, str]:
    """Return the INSERT statements for one row and for `_INSERT_BATCH_SIZE` rows.

    Multi-row statements take a third less time than `executemany`.
    """
    row_statement = build_insert_statement("trials", ("session", *field_names))
    placeholders = f", ({', '.join('?' * (len(field_names) + 1))})"
    return row_statement, row_statement + placeholders * (_INSERT_BATCH_SIZE - 1)


def select_trials(
    connection: Connection, session_id: str, field_names: tuple[str, ...] = TRIAL_FIELDS
) -> list[Row]:
    return _select_trials_by_key(connection, get_session_key(connection, session_id), field_names)


def _select_trials_by_key(
    connection: Connection, session_key: int, field_names: tuple[str, ...]
) -> list[Row]:
    return connection.execute(
        f"SELECT {', '.join(field_names)} FROM trials WHERE session = ? ORDER BY number",
        [session_key],
    ).fetchall()


def read_trials(connection: Connection, session_id: str) -> list[TrialRecord]:
    """Return the session's trials of every kind, or raise `InputError` for an invalid value."""
    key, stimulus_names = get_session_key_and_names(connection, session_id)
    limits = get_intensity_limits(stimulus_names)
    requires_site = stimulus_names == DEFAULT_STIMULUS_NAMES
    return [
        _decode_trial(session_id, row, limits, requires_site)
        for row in _select_trials_by_key(connection, key, TRIAL_FIELDS)
    ]


def _decode_trial(
    session_id: str, row: Row, intensity_limits: tuple[float, float], requires_site: bool
) -> TrialRecord:
    values = dict(zip(TRIAL_FIELDS, row, strict=True))
    row_label = f"trial {values['number']} of session {session_id}"
    for name in ("number", *NUMERIC_TRIAL_FIELDS):
        if isinstance(values[name], (str, bytes)):
            raise build_invalid_value_error("trials", row_label, name, values[name], "a number")
    if requires_site and values["site_value"] is None:
        raise build_invalid_value_error("trials", row_label, "site_value", None, "a number")
    minimum, maximum = intensity_limits
    if not minimum <= values["intensity"] <= maximum:
        raise build_invalid_value_error(
            "trials",
            row_label,
            "intensity",
            values["intensity"],
            f"from {minimum:g} to {maximum:g}",
        )
    if values["correct"] is not None:
        values["correct"] = bool(values["correct"])
    for name in _TRIAL_JSON_FIELDS:
        if values[name] is not None:
            values[name] = decode_json_object("trials", row_label, name, values[name])
    return TrialRecord(**values)


def validate_stored_trials(connection: Connection, session_ids: Iterable[str]) -> None:
    """Raise an `InputError` that locates the first invalid value in these sessions' trials."""
    for session_id in session_ids:
        read_trials(connection, session_id)


def find_populated_trial_fields(*connections: Connection) -> tuple[str, ...]:
    """Return `number`, `kind` and the fields that are not NULL in every trial.

    Bulk copies omit the others, because binding None is slow in sqlite3.
    """
    query = f"SELECT {', '.join(map('count({})'.format, TRIAL_FIELDS))} FROM trials"
    counts = np.sum([connection.execute(query).fetchone() for connection in connections], axis=0)
    return TRIAL_FIELDS[:2] + tuple(compress(TRIAL_FIELDS[2:], counts[2:]))


def select_observations(connection: Connection, session_id: str) -> Array:
    """Return the T scored trials and time-outs as `Recording.trials`, with shape (T, 5)."""
    cursor = connection.execute(
        f"SELECT {', '.join(OBSERVATION_FIELDS)}, response_time_s "
        "FROM trials WHERE session = ? AND kind IN ('scored', 'timeout') ORDER BY number",
        [get_session_key(connection, session_id)],
    )
    try:
        return np.array(cursor.fetchall(), float).reshape(-1, 1 + len(OBSERVATION_FIELDS))
    except ValueError:
        validate_stored_trials(connection, [session_id])
        raise


# Audit log


def insert_audit_entry(connection: Connection, entry: AuditEntry) -> None:
    """Insert `entry` unless its id exists."""
    statement = f"{build_insert_statement('audit', _AUDIT_FIELDS)} ON CONFLICT (id) DO NOTHING"
    connection.execute(statement, list(vars(entry).values()))


def read_audit_entries(connection: Connection) -> list[AuditEntry]:
    rows = connection.execute(
        f"SELECT {', '.join(_AUDIT_FIELDS)} FROM audit ORDER BY julianday(time), key"
    )
    return [AuditEntry(**dict(zip(_AUDIT_FIELDS, row, strict=True))) for row in rows]
