import shutil

import pytest

from ado_psychopy import InputError, Study
from ado_psychopy.study.transfer.export import build_export_table
from ado_psychopy.study.transfer.merging import merge_studies

EVENT = "=cataract surgery by Dr Lee, 2022-01-20"
UNMARKED = (None, False, False)
EXPECTED_MARKS = {
    ("2022-03-01", "left"): (EVENT, True, False),
    ("2023-03-01", "left"): (None, False, True),
    ("2023-03-01", "right"): (None, False, True),
}


@pytest.fixture
def visited_study(study, add_session):
    """P1 has three yearly visits of both eyes."""
    for index, year in enumerate((2021, 2022, 2023)):
        for offset, eye in enumerate(("left", "right")):
            fields = {"visit": f"visit{year}", "started": f"{year}-03-01T10:0{offset}:00+00:00"}
            add_session(study, "P1", 3 + 2 * index + offset, eye=eye, **fields)
    return study


def mark_visits(study):
    study.mark_visit("P1", "2022-03-01", eye="left", event=EVENT, new_baseline=True)
    study.mark_visit("P1", 3, excluded=True, reason="wrong glasses")


def read_marks(study):
    dates = {visit.id: visit.date for visit in study.visits()}
    return {
        (dates[session.visit], session.eye): marks
        for session in study.sessions()
        if (marks := (session.event, session.new_baseline, session.excluded)) != UNMARKED
    }


def test_mark_command_sets_lists_audits_and_clears_marks(visited_study, run):
    command = f"study mark '{visited_study.path}' --participant P1"
    assert run(f"{command} --visit 2022-03-01 --eye left --event '{EVENT}' --new-baseline")[0] == 0
    assert run(f"{command} --visit 3 --exclude --reason 'wrong glasses'")[0] == 0
    assert read_marks(visited_study) == EXPECTED_MARKS
    assert f"{EVENT}, new baseline" in run(f"study list '{visited_study.path}'")[1]
    assert [(entry.action, entry.reason) for entry in visited_study.audit()] == [
        ("new_baseline", None),
        ("event", None),
        *[("excluded", "wrong glasses")] * 2,
    ]
    run(f"{command} --visit 2 --event '' --no-new-baseline")
    run(f"{command} --visit 3 --include")
    assert read_marks(visited_study) == {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"visit": "2022-01-20"}, "1 on 2021-03-01, 2 on 2022-03-01"),
        ({"eye": "both"}, "It has: left, right"),
        ({"eye": "lft"}, "left"),
        ({"event": "two\nlines"}, "one line"),
        ({"participant": "P2"}, "no participant"),
    ],
)
def test_invalid_mark_changes_nothing(visited_study, options, message):
    with pytest.raises(InputError, match=message):
        visited_study.mark_visit(**{"participant": "P1", "visit": 2, "excluded": True} | options)
    assert (read_marks(visited_study), visited_study.audit()) == ({}, [])


def test_merge_copies_marks_to_new_and_shared_sessions(visited_study, tmp_path):
    shutil.copy(visited_study.path, tmp_path / "copy.db")
    mark_visits(visited_study)
    visited_study.rename_participant("P1", "P9")
    for name in ("copy.db", "new.db"):
        merge_studies([visited_study.path], tmp_path / name)
        with Study(tmp_path / name) as target:
            assert (target.participants(), read_marks(target)) == (["P9"], EXPECTED_MARKS)


@pytest.mark.parametrize("file_name", ["trials.csv", "trials.xlsx"])
def test_export_and_import_preserve_marks(visited_study, run, tmp_path, file_name):
    mark_visits(visited_study)
    assert run(f"export '{visited_study.path}' --out {file_name}")[0] == 0
    assert run(f"import {file_name} --study imported.db")[0] == 0
    with Study(tmp_path / "imported.db") as imported:
        assert read_marks(imported) == EXPECTED_MARKS


@pytest.mark.parametrize("option", ["replace_codes", "drop_dates"])
def test_anonymous_export_drops_event_text_and_keeps_flags(visited_study, option):
    mark_visits(visited_study)
    table = build_export_table(visited_study, **{option: True})
    assert "visit_event" in table.attrs["dropped"]
    assert table[["visit_new_baseline", "visit_excluded"]].any().all()


def test_deleting_marked_session_moves_event_and_baseline_to_next_visit(visited_study):
    mark_visits(visited_study)
    (marked,) = (session for session in visited_study.sessions() if session.event)
    visited_study.delete_session(marked.id)
    assert read_marks(visited_study) == {
        ("2023-03-01", "left"): (EVENT, True, True),
        ("2023-03-01", "right"): (None, False, True),
    }
    visited_study.delete_participant("P1")
    assert b"cataract" not in visited_study.path.read_bytes()
