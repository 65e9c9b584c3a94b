"""Format 2 to format 3, whose trials are independent of the psychometric model.

It also normalizes the sessions that format 1 imported, which format 2 handled when reading them.
"""

import json
from collections.abc import Callable
from sqlite3 import Connection

from ado_psychopy.study.migrations import tables

_NEW_TRIAL_COLUMN_NAMES = {"spatial_frequency_cpd": "site_value", "contrast": "intensity"}
_NEW_SESSION_COLUMN_TYPES = {
    "stimulus_names": """TEXT NOT NULL DEFAULT '[null, "intensity"]'""",
    "model": "TEXT",
    "hyperparameter_version": "INTEGER",
    "event": "TEXT",
    "new_baseline": "INTEGER NOT NULL DEFAULT 0",
    "excluded": "INTEGER NOT NULL DEFAULT 0",
}
_CREATE_TRIALS = """CREATE TABLE trials (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number INTEGER NOT NULL,
    kind TEXT NOT NULL CHECK (kind IN ('scored', 'timeout', 'practice', 'voided', 'undone')),
    site_value REAL,
    intensity REAL NOT NULL,
    n_alternatives INTEGER NOT NULL,
    correct INTEGER CHECK (correct IN (0, 1)),
    target TEXT,
    response TEXT,
    response_time_s REAL,
    duration_s REAL,
    dropped_frames INTEGER,
    details TEXT,
    row INTEGER,
    onset_s REAL,
    stimulus TEXT,
    other TEXT,
    PRIMARY KEY (session, number),
    CHECK (kind != 'scored' OR correct IS NOT NULL),
    CHECK (kind != 'timeout' OR correct IS NULL)
) WITHOUT ROWID"""
_CREATE_FORMER_CODES = """CREATE TABLE former_codes (
    code TEXT PRIMARY KEY,
    participant INTEGER NOT NULL REFERENCES participants ON DELETE CASCADE
) WITHOUT ROWID"""


def migrate_tables(connection: Connection, report_progress: Callable[[float], None]) -> None:
    _add_session_columns(connection)
    _remove_redundant_dates(connection)
    _add_identity_tables(connection)
    _rebuild_trials(connection, report_progress)


def _add_columns(connection: Connection, table: str, column_types: dict[str, str]) -> None:
    old_names = tables.list_columns(connection, table)
    for old_name, new_name in tables.resolve_name_collisions(old_names, column_types).items():
        # Without writable_schema, any invalid user-defined view makes RENAME COLUMN fail.
        connection.execute("PRAGMA writable_schema = ON")
        connection.execute(f"ALTER TABLE {table} RENAME COLUMN {old_name} TO {new_name}")
        connection.execute("PRAGMA writable_schema = OFF")
    for name, column_type in column_types.items():
        connection.execute(f"ALTER TABLE {table} ADD COLUMN {name} {column_type}")


def _add_session_columns(connection: Connection) -> None:
    _add_columns(connection, "sessions", _NEW_SESSION_COLUMN_TYPES)
    stimulus_names = json.dumps(list(_NEW_TRIAL_COLUMN_NAMES))
    connection.execute("UPDATE sessions SET stimulus_names = ?", [stimulus_names])


def _remove_redundant_dates(connection: Connection) -> None:
    """Remove the covariate `date` that format 1 imported, where it equals the visit's date."""
    rows = connection.execute(
        "SELECT sessions.key, sessions.covariates, visits.date FROM sessions "
        "JOIN visits ON visits.id = sessions.visit WHERE visits.date IS NOT NULL"
    )
    for key, text, visit_date in rows.fetchall():
        covariates = tables.parse_json_object(text)
        if covariates.pop("date", None) == visit_date:
            text = tables.format_json_object(covariates)
            connection.execute("UPDATE sessions SET covariates = ? WHERE key = ?", [text, key])


def _add_identity_tables(connection: Connection) -> None:
    """Both start empty: format 2 stored no fingerprints, and audited a rename as a correction."""
    _add_columns(connection, "deleted_sessions", {"fingerprint": "TEXT"})
    connection.execute(_CREATE_FORMER_CODES)


def _rebuild_trials(connection: Connection, report_progress: Callable[[float], None]) -> None:
    """Copy the table, because ALTER TABLE cannot remove NOT NULL from `site_value`."""
    old_names = tables.list_columns(connection, "trials")
    collisions = tables.resolve_name_collisions(old_names, _NEW_TRIAL_COLUMN_NAMES.values())
    connection.execute("ALTER TABLE trials RENAME TO old_trials")
    connection.execute(_CREATE_TRIALS)
    names = tables.add_user_columns(connection, "trials", _NEW_TRIAL_COLUMN_NAMES | collisions)
    tables.copy_trials(connection, names, report_progress)
    connection.execute("DROP TABLE old_trials")
