-- Format 3 of the study file. A change to a released format needs a migration in migrations/.
--
-- A `key` is local to the file, and an `id` is globally unique. AUTOINCREMENT never reuses a key,
-- so rows orphaned by a manual deletion cannot be attributed to a new parent row.

CREATE TABLE participants (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    code TEXT NOT NULL UNIQUE
);

-- The codes that a rename replaced. Imports and merges translate them.
CREATE TABLE former_codes (
    code TEXT PRIMARY KEY,
    participant INTEGER NOT NULL REFERENCES participants ON DELETE CASCADE
) WITHOUT ROWID;

-- Protocols, display profiles and priors. Sessions with identical text reference one row.
CREATE TABLE documents (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    sha256 BLOB NOT NULL UNIQUE,
    text TEXT NOT NULL
);

-- A visit's number is not stored: it is derived from the participant's visit dates and labels.
CREATE TABLE visits (
    id TEXT PRIMARY KEY,
    participant INTEGER NOT NULL REFERENCES participants ON DELETE CASCADE,
    date TEXT,  -- YYYY-MM-DD
    label TEXT,
    stated_number INTEGER,  -- from an imported table. It orders visits whose date is NULL.
    examiner TEXT,
    acuity TEXT,
    note TEXT,
    emptied INTEGER NOT NULL DEFAULT 0,  -- 1 if its sessions were deleted and it keeps its number
    started TEXT  -- only if emptied = 1. Otherwise the first session's start time applies.
) WITHOUT ROWID;
CREATE INDEX visits_of_participant ON visits (participant);

-- One start of the program, or the sessions of one visit in one imported file.
CREATE TABLE runs (
    id TEXT PRIMARY KEY,
    seed TEXT,  -- a seed can exceed SQLite's 64 bits
    block_order TEXT  -- JSON: each block's conditions, as indices into the protocol's list
) WITHOUT ROWID;

-- The measurement of one eye in one condition.
CREATE TABLE sessions (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    participant INTEGER NOT NULL REFERENCES participants ON DELETE CASCADE,
    visit TEXT NOT NULL REFERENCES visits,
    run TEXT NOT NULL REFERENCES runs,
    eye TEXT CHECK (eye IN ('left', 'right', 'both')),
    condition TEXT,
    variables TEXT NOT NULL DEFAULT '{}',  -- JSON
    covariates TEXT NOT NULL,  -- JSON
    viewing TEXT,  -- JSON
    protocol INTEGER REFERENCES documents,
    display INTEGER REFERENCES documents,
    prior INTEGER REFERENCES documents,
    seed TEXT,
    software_version TEXT NOT NULL,
    started TEXT,
    ended TEXT,
    status TEXT NOT NULL CHECK (status IN ('unfinished', 'finished')),
    stop_reason TEXT,
    reference INTEGER NOT NULL,
    rehearsal INTEGER NOT NULL DEFAULT 0,  -- 1 excludes it from priors, norms and analyses
    result TEXT,  -- JSON: the summary reported when the session ended
    details TEXT NOT NULL,  -- JSON
    source TEXT,
    -- JSON: the names of trials.site_value and trials.intensity in tables and exports
    stimulus_names TEXT NOT NULL DEFAULT '[null, "intensity"]',
    model TEXT,  -- the registry name of the psychometric model, or the JSON of a custom model
    hyperparameter_version INTEGER,
    event TEXT,  -- what happened to the eye since its previous visit, such as an operation
    new_baseline INTEGER NOT NULL DEFAULT 0,  -- 1 restarts the eye's follow-up at this session
    excluded INTEGER NOT NULL DEFAULT 0  -- 1 excludes it from follow-up
);
CREATE INDEX sessions_of_participant ON sessions (participant);
CREATE INDEX sessions_of_visit ON sessions (visit);
CREATE INDEX sessions_of_run ON sessions (run);

CREATE TABLE trials (
    session INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
    number INTEGER NOT NULL,  -- increases through the run, so it orders interleaved sessions
    kind TEXT NOT NULL CHECK (kind IN ('scored', 'timeout', 'practice', 'voided', 'undone')),
    site_value REAL,  -- on the dimension along which the threshold varies, if there is one
    intensity REAL NOT NULL,  -- on the dimension on which the threshold lies
    n_alternatives INTEGER NOT NULL,
    correct INTEGER CHECK (correct IN (0, 1)),
    target TEXT,
    response TEXT,
    response_time_s REAL,
    duration_s REAL,
    dropped_frames INTEGER,
    details TEXT,  -- JSON
    row INTEGER,  -- equal for trials that were presented simultaneously
    onset_s REAL,  -- on PsychoPy's clock
    stimulus TEXT,  -- JSON: additional presentation settings, such as position and orientation
    other TEXT,  -- JSON: user-defined data
    PRIMARY KEY (session, number),
    CHECK (kind != 'scored' OR correct IS NOT NULL),
    CHECK (kind != 'timeout' OR correct IS NULL)
) WITHOUT ROWID;

CREATE TABLE audit (
    key INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    time TEXT NOT NULL,
    action TEXT NOT NULL,
    session TEXT REFERENCES sessions (id) ON DELETE CASCADE,
    old TEXT,
    new TEXT,
    reason TEXT
);
CREATE INDEX audit_of_session ON audit (session);

-- Tombstones, which prevent a merge or an import from restoring deleted sessions. They hold hashes
-- and checksums of the participant's codes and the session's `n_trials` trials, and no text.
CREATE TABLE deleted_sessions (
    id TEXT PRIMARY KEY,
    digest TEXT,  -- NULL unless the whole participant was deleted
    n_trials INTEGER,
    fingerprint TEXT  -- JSON. NULL if the session was deleted under an earlier format.
) WITHOUT ROWID;
