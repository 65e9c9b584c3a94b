import re
import shutil
import sqlite3

import pytest

from ado_psychopy import InputError, Protocol, Study
from ado_psychopy.session.loop import conduct_run
from ado_psychopy.session.run import Run
from ado_psychopy.study import database
from ado_psychopy.study.migrations import FORMAT_VERSION, v1_to_v2, v2_to_v3
from ado_psychopy.study.transfer.importing import import_files
from ado_psychopy.study.transfer.merging import merge_studies
from tests.session.run_helpers import create_simulated_participant
from tests.study.format_helpers import (
    FORMATS_DIRECTORY,
    copy_fixture,
    execute_sql,
    load_snapshot,
    take_snapshot,
)

FIXTURE_NAMES = sorted(path.name for path in FORMATS_DIRECTORY.glob("study-*.db"))
OLD_FIXTURE_NAMES = [name for name in FIXTURE_NAMES if int(name[6]) < FORMAT_VERSION]
HEADER = "sf,contrast,corr,afc\n"


def load_expected_snapshot(name):
    """Return the stored snapshot, with the intended changes of format 3 to its sessions."""
    snapshot = load_snapshot(name)
    for session in snapshot["sessions"] if name.startswith(("study-1", "study-2")) else ():
        session["stimulus_names"] = ["spatial_frequency_cpd", "contrast"]
        session["model"] = session["hyperparameter_version"] = None
        session |= {"event": None, "new_baseline": False, "excluded": False}
        if session["source"] and "format" not in session["details"]:
            session["covariates"].pop("date", None)
    return snapshot


def read_schema(path):
    """Return each object's SQL without comments and whitespace."""
    rows = execute_sql(path, "SELECT name, ifnull(sql, '') FROM sqlite_master")
    return {name: re.sub(r"--.*|\s", "", sql) for name, sql in rows}


def build_csv_rows(code, date, cue):
    """Return a session's rows of the file that was imported into study-2-imported.db."""
    return "".join(f"{code},{date},{cue},{1 + n % 3},{1 / (n + 2)},{n % 2},2\n" for n in range(12))


def test_every_format_has_fixture():
    assert {int(name[6]) for name in FIXTURE_NAMES} == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_fixture_matches_snapshot(tmp_path, name):
    path = copy_fixture(name, tmp_path)
    for _ in range(2):  # the second pass opens the migrated file
        with Study(path) as study:
            assert take_snapshot(study) == load_expected_snapshot(name)
        assert execute_sql(path, "PRAGMA user_version") == [(FORMAT_VERSION,)]


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_read_only_fixture_matches_snapshot(tmp_path, monkeypatch, name):
    def connect_read_only(target, connect=sqlite3.connect, **options):
        """SQLite falls back to this mode for a write-protected file, but never for root."""
        return connect(target.replace("mode=rw", "mode=ro"), **options)

    path = copy_fixture(name, tmp_path)
    original_bytes = path.read_bytes()
    monkeypatch.setattr(sqlite3, "connect", connect_read_only)
    with Study(path) as study:
        assert take_snapshot(study) == load_expected_snapshot(name)
        with pytest.raises(InputError, match="cannot be written"):
            study.mark_reference(study.participants()[-1])
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (original_bytes, [path])


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_merge_of_fixture_matches_snapshot(study, tmp_path, name):
    path = copy_fixture(name, tmp_path)
    original_bytes = path.read_bytes()
    (report,) = merge_studies([path], study.path)
    assert (report.error, report.conflicts, path.read_bytes()) == (None, [], original_bytes)
    actual, expected = take_snapshot(study), load_expected_snapshot(name)
    for snapshot in (actual, expected):  # the order of participants depends on file-local keys
        snapshot["visits"].sort(key=lambda visit: visit[1])
    assert actual == expected


@pytest.mark.parametrize("name", FIXTURE_NAMES)
def test_migrated_schema_equals_new_schema(study, tmp_path, name):
    Study(path := copy_fixture(name, tmp_path)).close()
    assert read_schema(path) == read_schema(study.path)
    assert execute_sql(path, "PRAGMA foreign_key_check") == []


@pytest.mark.parametrize("name", ["study-1.db", "study-1-measured.db", "study-2.db"])
def test_migration_preserves_column_values(tmp_path, name):
    path, queries = copy_fixture(name, tmp_path), []
    for (table,) in execute_sql(path, "SELECT name FROM sqlite_master WHERE type = 'table'"):
        columns = [row[1] for row in execute_sql(path, f"PRAGMA table_info({table})")]
        selected = ", ".join(column for column in columns if column != "visit")
        queries.append(f"SELECT {selected} FROM {table} ORDER BY 1")
    expected = [execute_sql(path, query) for query in queries]
    Study(path).close()
    old_names, new_names = "spatial_frequency_cpd, contrast", "site_value, intensity"
    assert [execute_sql(path, query.replace(old_names, new_names)) for query in queries] == expected


def test_v1_to_v2_creates_schema_of_released_format_2(tmp_path):
    path = copy_fixture("study-1.db", tmp_path)
    connection = sqlite3.connect(path)
    v1_to_v2.migrate_tables(connection, lambda fraction: None)
    connection.commit()
    connection.close()
    assert read_schema(path) == read_schema(copy_fixture("study-2-imported.db", tmp_path))


def test_migration_infers_visits_and_ages_of_format_1(tmp_path):
    with Study(copy_fixture("study-1-visits.db", tmp_path)) as study:
        table = study.trials().drop_duplicates("session")
        (entry,) = study.audit()
    apart, numbered = (table[table.participant == code] for code in ("apart", "numbered"))
    # An imported baseline, then two visits with one run for each eye.
    assert apart.visit_number.tolist() == [1, 2, 2, 3, 3]
    assert (apart.age.isna().all(), apart.age_as_entered.max(), entry.old) == (True, 999, "999.0")
    assert numbered[["visit_number", "age"]].to_numpy().tolist() == [[2, 41], [1, 40]]


def test_migrated_run_has_seed_of_first_session(tmp_path):
    Study(path := copy_fixture("study-1-measured.db", tmp_path)).close()
    query = "SELECT runs.seed, min(0 + sessions.seed) FROM sessions JOIN runs ON runs.id = run"
    seeds = execute_sql(path, f"{query} WHERE sessions.seed NOT NULL GROUP BY run")
    assert seeds and all(int(run_seed) == session_seed for run_seed, session_seed in seeds)


@pytest.mark.parametrize("name", ["study-1-visits.db", "study-2-imported.db"])
def test_import_recognizes_files_imported_by_format_1(tmp_path, write_file, name):
    path = copy_fixture(name, tmp_path)
    numbered_rows = "numbered,2,2,0.1,1,2\nnumbered,1,2,0.2,0,2\n"
    write_file(f"id,visit,{HEADER}{numbered_rows}", "in/numbered.csv")
    write_file(f"id,date,{HEADER}apart,2025-03-01,2,0.3,1,2\n", "in/dated.csv")
    report = import_files(tmp_path / "in", path)
    assert (report.added_count, report.duplicate_count) == (0, 3)
    two_dates = f"id,date,{HEADER}apart,2025-03-01,2,0.3,1,2\napart,2025-04-01,2,0.3,0,2\n"
    assert import_files(write_file(two_dates, "elsewhere.csv"), path).added_count == 1


def test_import_matches_tombstone_of_format_1(tmp_path, write_file):
    path = copy_fixture("study-1-visits.db", tmp_path)
    predicate = "WHERE source = 'dated.csv'"
    execute_sql(path, f"INSERT INTO deleted_sessions SELECT id FROM sessions {predicate}")
    execute_sql(path, f"DELETE FROM sessions {predicate}")
    report = import_files(write_file(f"id,date,{HEADER}apart,2025-03-01,2,0.3,1,2\n"), path)
    assert (report.added_count, report.deleted_count) == (0, 1)


def test_import_matches_sessions_and_tombstones_of_format_2(tmp_path, write_file):
    path = copy_fixture("study-2-imported.db", tmp_path)
    rows = [
        build_csv_rows("retained", "2026-01-05", "valid"),
        build_csv_rows("retained", "2026-01-07", "none"),  # matches a tombstone's id
        build_csv_rows("erased", "2026-06-01", "none"),  # matches only a tombstone's digest
    ]
    report = import_files(write_file("".join([f"id,date,cue,{HEADER}", *rows])), path)
    assert (report.added_count, report.duplicate_count, report.deleted_count) == (0, 1, 2)


def test_merge_matches_format_2_tombstone_of_conflicting_version(tmp_path):
    target = copy_fixture("study-2-imported.db", tmp_path)
    source = shutil.copy(target, tmp_path / "source.db")
    last_key = "(SELECT max(key) FROM sessions)"
    execute_sql(source, f"UPDATE trials SET correct = 0 WHERE number = 2 AND session = {last_key}")
    (report,) = merge_studies([source], target)
    assert (report.added_count, report.deleted_count, report.conflicts) == (0, 1, [])


def test_unfinished_run_of_format_1_resumes(tmp_path):
    conditions = [{"label": "near"}, {"label": "far", "eccentricity_deg": 6}]
    protocol = (
        Protocol().replace_fields(practice_trials=0, conditions=conditions).replace_max_trials(4)
    )
    with Study(copy_fixture("study-1-visits.db", tmp_path)) as study:
        run = Run.resume(study, "broken off", protocol=protocol, seed=7)
        assert run.progress.completed_count == 3
        assert conduct_run(run, create_simulated_participant(run))
        assert study.trials("broken off").groupby("condition").size().tolist() == [4, 4]


@pytest.mark.parametrize("migration", [v1_to_v2, v2_to_v3])
@pytest.mark.parametrize("failure", [sqlite3.OperationalError("disk is full"), KeyboardInterrupt()])
def test_failed_migration_leaves_file_unmodified(tmp_path, monkeypatch, migration, failure):
    def migrate_and_fail(*arguments, migrate_tables=migration.migrate_tables):
        migrate_tables(*arguments)
        raise failure

    path = copy_fixture("study-1-measured.db", tmp_path)
    original_bytes = path.read_bytes()
    monkeypatch.setattr(migration, "migrate_tables", migrate_and_fail)
    with pytest.raises((InputError, KeyboardInterrupt)):
        Study(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (original_bytes, [path])


def test_migration_of_large_file_logs_increasing_progress(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(database, "_MIN_PROGRESS_REPORT_BYTES", 0)
    Study(copy_fixture("study-1.db", tmp_path)).close()
    percentages = list(map(int, re.findall(r"(\d+)%", caplog.text)))
    assert percentages == sorted(set(percentages)) and 50 in percentages
    assert f"format {FORMAT_VERSION}" in caplog.messages[-1]


@pytest.mark.parametrize("name", OLD_FIXTURE_NAMES)
def test_merge_of_old_source_into_migrated_copy_adds_nothing(tmp_path, name):
    source = copy_fixture(name, tmp_path)
    (report,) = merge_studies([source], shutil.copy(source, tmp_path / "copy.db"))
    assert (report.added_count, report.duplicate_count) == (0, len(load_snapshot(name)["sessions"]))


@pytest.mark.parametrize("name", ["study-1-measured.db", "study-2.db"])
def test_migration_preserves_manual_edits_without_reusing_keys(tmp_path, add_session, name):
    path = copy_fixture(name, tmp_path)
    execute_sql(path, "DELETE FROM sessions WHERE key = (SELECT max(session) FROM trials)")
    execute_sql(path, "ALTER TABLE participants ADD COLUMN 'my remark' DEFAULT 'kept'")
    execute_sql(path, "CREATE VIEW trial_count AS SELECT count(*) FROM trials")
    ((trial_count,),) = execute_sql(path, "SELECT * FROM trial_count")
    with Study(path) as study:
        add_session(study, "new", 2)
        assert len(study.trials("new")) == 2
    assert execute_sql(path, 'SELECT "my remark" FROM participants')[0] == ("kept",)
    assert execute_sql(path, "SELECT * FROM trial_count") == [(trial_count + 2,)]


@pytest.mark.parametrize("name", ["study-1-measured.db", "study-2.db"])
def test_migration_renames_user_columns_that_collide_with_format_3(tmp_path, name):
    path = copy_fixture(name, tmp_path)
    execute_sql(path, "ALTER TABLE sessions ADD COLUMN Model DEFAULT 'CRT'")
    execute_sql(path, "ALTER TABLE trials ADD COLUMN intensity DEFAULT 'dim'")
    execute_sql(path, "CREATE VIEW contrasts AS SELECT contrast FROM trials")
    execute_sql(path, "CREATE VIEW invalid_view AS SELECT * FROM missing_table")
    with Study(path) as study:
        assert take_snapshot(study) == load_expected_snapshot(name)
    assert execute_sql(path, "SELECT DISTINCT user_Model FROM sessions") == [("CRT",)]
    assert execute_sql(path, "SELECT DISTINCT user_intensity FROM trials") == [("dim",)]


def test_protocol_of_format_2_loads_and_its_run_resumes(tmp_path):
    protocol = Protocol.load(copy_fixture("protocol-2.toml", tmp_path))
    assert Protocol.from_json((FORMATS_DIRECTORY / "protocol-2.json").read_text()) == protocol
    assert [condition.variables["cue"] for condition in protocol.conditions] == ["valid", "007"]
    assert (protocol.order, protocol.run_trials) == ("adaptive", 5)
    assert not protocol.share_conditions
    protocol = protocol.replace_fields(order="blocked", run_trials=None, share_conditions=True)
    with Study(copy_fixture("study-2.db", tmp_path)) as study:
        run = Run.resume(study, "Zoë", protocol=protocol)
        assert (run.seed, run.progress.completed_count, run.block_condition.label) == (5, 1, "")
