import struct
import zlib

import numpy as np
import pytest
from scipy.io import savemat

from ado_psychopy import InputError, read_trials
from ado_psychopy.data.sessions import split_sessions
from ado_psychopy.study.reading import ReadOptions, read_batch

DIALOG_FIELDS = {
    "participant": "007",
    "session": "001",
    "Age": "40",
    "date": "2026-03-01_09h30.15.123",
}


def build_wide_csv(*rows):
    """Return PsychoPy's layout: a byte-order mark, all logged columns, and trailing commas."""
    headers = [*dict.fromkeys(name for row in rows for name in row), *DIALOG_FIELDS]
    lines = [headers, *([(DIALOG_FIELDS | row).get(name, "") for name in headers] for row in rows)]
    return "\ufeff" + "".join(",".join(map(str, line)) + ",\n" for line in lines)


def build_loop_row(loop, contrast, key, correct, **extra_fields):
    response_fields = {"key.keys": key, "key.corr": correct, "key.rt": "" if key == "None" else 0.5}
    repeated = {f"{loop}.{name}": value for name, value in response_fields.items()}
    return {
        "sf": 2,
        "contrast": contrast,
        **extra_fields,
        f"{loop}.thisN": 0,
        **response_fields,
        **repeated,
    }


def build_staircase_row(loop, level, response, rt=0.5, **extra_fields):
    fields = {"thisTrialN": 0, "intensity": level, "response": response, **extra_fields}
    return {f"{loop}.{name}": value for name, value in fields.items()} | {"key.rt": rt}


def test_psychopy_timeout_is_not_scored_as_incorrect(write_file):
    path = write_file(
        build_wide_csv(
            {"ready.keys": "space", "ready.rt": 3},
            build_loop_row("trials", 0.1, "left", 1),
            build_loop_row("trials", 0.2, "None", 0),
            build_loop_row("trials", 0.3, "right", 0),
        )
    )
    table = read_trials(path, n_alternatives=2)
    np.testing.assert_array_equal(table.correct, [1, np.nan, 0])
    first = table.loc[
        0, ["participant", "session", "age", "response", "response_time_s", "started"]
    ]
    assert first.tolist() == ["007", "001", 40, "left", 0.5, "2026-03-01T09:30:15"]
    assert "1 skipped: outside the loops" in table.attrs["report"]


def test_psychopy_staircase_requires_unit_and_frequency(write_file):
    path = write_file(
        build_wide_csv(
            build_staircase_row("s", -1, 1),
            build_staircase_row("s", -2, 0, rt="[]"),
            build_staircase_row("s", -2, 0),
        )
    )
    with pytest.raises(InputError, match=r"(?s)s.intensity.*log10.*values=.*n_alternatives="):
        read_trials(path)
    table = read_trials(path, contrast_unit="log10", values={"sf": 4}, n_alternatives=2)
    np.testing.assert_allclose(
        table[["contrast", "correct"]], [[0.1, 1], [0.01, np.nan], [0.01, 0]]
    )


def test_psychopy_ambiguous_loop_raises_and_aborted_run_is_unfinished(write_file):
    path = write_file(
        build_wide_csv(
            build_staircase_row("practice", 0.9, 1, SF=1),
            build_staircase_row("main", 0.1, 1, SF=2),
            build_staircase_row("main", 0.2, 0, SF=8),
            build_staircase_row("main", 0.3, "", rt="", SF=2),
        )
    )
    options = {"contrast_unit": "fraction", "n_alternatives": 2}
    with pytest.raises(InputError, match=r"practice \(1 responses\), main \(2 responses\)"):
        read_trials(path, **options)
    table = read_trials(path, loops="main", **options)
    assert table.spatial_frequency_cpd.tolist() == [2, 8]
    assert set(table.status) == {"unfinished"}
    both = read_trials(path, loops=["practice", "main"], columns={"condition": "loop"}, **options)
    assert both[["condition", "contrast"]].to_numpy().tolist() == [
        ["practice", 0.9],
        ["main", 0.1],
        ["main", 0.2],
    ]


def test_psychopy_practice_loop_is_not_selected_by_default(write_file):
    with pytest.raises(InputError, match="loops="):
        read_trials(
            write_file(build_wide_csv(build_loop_row("practice", 0.9, "left", 1))), n_alternatives=2
        )


def test_psychopy_outer_loop_is_not_a_candidate(write_file):
    blocks = [{"blocks.thisN": n, "eye": eye} for n, eye in enumerate("LR")]
    rows = [
        row for block in blocks for row in (build_loop_row("trials", 0.1, "up", 1, **block), block)
    ]
    table = read_trials(write_file(build_wide_csv(*rows)), n_alternatives=4)
    assert table.eye.tolist() == ["left", "right"]
    assert "status" not in table


def test_psychopy_conflicting_correctness_columns_raise(write_file):
    path = write_file(
        build_wide_csv(build_loop_row("trials", 0.1, "up", 1, **{"sure.keys": "n", "sure.corr": 0}))
    )
    with pytest.raises(InputError, match="Several columns could be correct"):
        read_trials(path, n_alternatives=2)
    table = read_trials(path, n_alternatives=2, columns={"correct": "key.corr"})
    assert (table.correct[0], table.response[0]) == (1, "up")


def build_run(trial_count, **extra_fields):
    return [build_loop_row("trials", 0.1, "up", 1, **extra_fields) for _ in range(trial_count)]


def test_psychopy_pilot_run_is_skipped(write_file):
    pilot, real = (
        build_wide_csv({"piloting": is_pilot}, *build_run(count))
        for is_pilot, count in ((True, 2), (False, 3))
    )
    with pytest.raises(InputError, match="Pilot runs are not data"):
        read_trials(write_file(pilot), n_alternatives=2)
    table = read_trials(write_file(pilot + real + pilot), n_alternatives=2)
    assert len(table) == 3
    assert "4 skipped: run in PsychoPy's pilot mode" in table.attrs["report"]


@pytest.mark.parametrize("extra_fields", [{}, {"room": 2}])
def test_psychopy_appended_runs_are_separate_sessions(write_file, extra_fields):
    started = {"gabor.started": 1.5}
    aborted = build_wide_csv(*build_run(2, **started), started)
    finished = build_wide_csv(*build_run(3, **extra_fields, **started), {"thanks.started": 9})
    sessions = split_sessions(read_trials(write_file(aborted + finished), n_alternatives=2))
    assert [trials.correct.sum() for trials in sessions.trials] == [2, 3]
    assert sessions.labels[["session", "status"]].to_numpy().tolist() == [
        ["001 (run 1)", "unfinished"],
        ["001 (run 2)", "finished"],
    ]


@pytest.mark.parametrize(
    "value", ['27" panel, room B', '"new lenses', '"A" or "B"', '["a", "b", "c"]', '"A", then\nB']
)
def test_psychopy_unescaped_quotes_are_read(write_file, value):
    field = f'"{value}"' if "," in value else value
    text = build_wide_csv(*build_run(4, setup=field, position='"[0, 1]"'))
    table = read_trials(write_file(text), n_alternatives=2)
    assert table[["participant", "setup"]].to_numpy().tolist() == [["007", value]] * 4


def test_psychopy_separator_in_value_raises(write_file):
    text = build_wide_csv(*build_run(2, remark="dim|noisy")).replace(",", ";").replace("|", ";")
    with pytest.raises(InputError, match="row 2: the cells do not align"):
        read_trials(write_file(text), n_alternatives=2)


def test_psychopy_keys_are_scored_against_target(write_file):
    rows = [
        {"sf": 2, "contrast": 0.1, "corrAns": target, "trials.thisN": 0, "key.keys": key}
        for target, key in (("up", "up"), ("up", "None"), ("down", "up"))
    ]
    table = read_trials(
        write_file(build_wide_csv({"ready.keys": "space"}, *rows)), n_alternatives=2
    )
    np.testing.assert_array_equal(table.correct, [1, np.nan, 0])


def test_psychopy_summary_file_raises(write_file):
    with pytest.raises(InputError, match="no trial-level stimuli"):
        read_trials(write_file("sf,contrast,n,key.corr_mean,key.corr_raw\n2,0.1,5,0.8,1\n"))


def test_psychopy_sample_files_have_expected_row_counts(shared_data):
    options = ReadOptions(
        values={"sf": 4},
        n_alternatives=2,
        contrast_unit="fraction",
        loops=["trials", "stairs", "loop_trial"],
    )
    batch = read_batch(shared_data / "psychopy_files", options)
    row_counts = [
        (r.used_count, r.timeout_count, r.skipped_count) for r in batch.reports if not r.error
    ]
    # The workbook is a copy of the staircase before it.
    assert row_counts == [(11, 1, 0), (17, 2, 0), (0, 0, 19), (80, 0, 1), (30, 0, 15)]
    assert not batch.failed


def build_qcsf(history, **parameters):
    return {"data": {"history": np.array(history)}, "parameters": {"lapseRate": 0.04, **parameters}}


def test_matlab_quick_csf_is_parsed(tmp_path):
    history = [[1, 0.5, 0.1, 1], [2, 16, 0.02, 0], [0, 0, 0, 0]]
    savemat(
        tmp_path / "P7.mat", {"qcsf": build_qcsf(history, nAlternatives=2)}, do_compression=True
    )
    table = read_trials(tmp_path / "P7.mat", contrast_unit="percent")  # meant for other files
    assert table.drop(columns="file").to_numpy().tolist() == [
        ["P7", *row, 2] for row in history[:2]
    ]
    assert "1 skipped: never run" in table.attrs["report"]


def test_matlab_runs_become_separate_sessions(tmp_path):
    runs = {
        "left": {"qcsf": build_qcsf([[1, 2, 0.1, 1]])},
        "right": {"qcsf": build_qcsf([[1, 2, 0.2, 1]])},
    }
    savemat(tmp_path / "P7.mat", runs)
    with pytest.raises(InputError, match="n_alternatives="):
        read_trials(tmp_path / "P7.mat")
    table = read_trials(tmp_path / "P7.mat", n_alternatives=2)
    assert table.session.tolist() == ["left.qcsf", "right.qcsf"]


def test_invalid_matlab_files_raise(tmp_path, write_file):
    savemat(tmp_path / "fit.mat", {"estCSF": [2, 0.4, 0.5, -0.3]})
    valid_content = (tmp_path / "fit.mat").read_bytes()
    compressed = zlib.compress(struct.pack("<II", 14, 4_000_000_000))
    for content, message in {
        valid_content: "no trial-level stimuli",
        valid_content[:-9]: "corrupt",
        b"MATLAB 7.3 MAT-file" + bytes(600): "-v7",
        valid_content[:128]
        + struct.pack("<II", 15, len(compressed))
        + compressed: "more than 500,000,000 bytes",
    }.items():
        with pytest.raises(InputError, match=message):
            read_trials(write_file(content, "other.mat"))


def test_quick_csf_log_is_parsed(write_file, tmp_path):
    lines = [
        "QuickCSF.QuickCSF     INFO: Initializing QuickCSFEStimator",
        "QuickCSF.ui     DEBUG: New state: FEEDBACK [Trial(stim=c=0.5,f=9,correct=True)]",
        "QuickCSF.QuickCSF     INFO: Marking response [[213]][c=0.0546,f=2.3403] = True",
        "QuickCSF.QuickCSF     INFO: Marking response [[7]][c=5e-05,f=0.2] = False",
        "QuickCSF.QuickCSF     INFO: Marking response [[7]][c=0.0",
    ]
    write_file(
        "\n".join(f"2019-02-04 14:03:11,532 {line}" for line in lines),
        "QuickCSF P 7 2019-02-04 14-03-10.log",
    )
    table = read_trials(tmp_path)
    assert table.drop(columns=["file", "date"]).to_numpy().tolist() == [
        ["P 7", 2.3403, 0.0546, 1, 2, "2019-02-04T14:03:10"],
        ["P 7", 0.2, 5e-05, 0, 2, "2019-02-04T14:03:10"],
    ]
    assert "2 of 5 rows used" in table.attrs["report"]


def test_matlab_variables_supply_labels(tmp_path):
    run = build_qcsf([[1, 2, 0.1, 1]], nAlternatives=2)
    savemat(tmp_path / "x.mat", {"qcsf": run | {"age": 61}, "sID": "P002", "eye": "l", "i": 50})
    table = read_trials(tmp_path / "x.mat")
    assert table[["participant", "eye", "age"]].to_numpy().tolist() == [["P002", "left", 61]]
    assert "i" not in table


def test_psychopy_run_without_dialog_fields_in_last_row_is_unfinished(write_file):
    last = build_staircase_row("s", 0.2, "", rt="", SF=2) | dict.fromkeys(DIALOG_FIELDS, "")
    path = write_file(build_wide_csv(build_staircase_row("s", 0.1, 1, SF=2), last))
    table = read_trials(path, contrast_unit="fraction", n_alternatives=2)
    assert table.status.tolist() == ["unfinished"]


def test_psychopy_condition_columns_split_sessions_and_bookkeeping_does_not(write_file):
    rows = [
        build_loop_row(
            "trials", 0.1, "up", 1, eccentricity=eccentricity, corrAns=side, ori=45 * len(side)
        )
        for eccentricity in (0, 6)
        for side in ("up", "down")
    ]
    sessions = split_sessions(read_trials(write_file(build_wide_csv(*rows)), n_alternatives=2))
    assert sessions.labels.eccentricity.tolist() == [0, 6]


def build_handler_row(session, contrast, kind="scored", loop="csf", **extra_fields):
    """Return a row as CSFHandler logs it."""
    row = {"study_session": session, "kind": kind, "spatial_frequency_cpd": 2, "contrast": contrast}
    row |= {"n_alternatives": 4, "correct": 1 if kind == "scored" else "", "thisTrialN": 0}
    return {f"{loop}.{name}": value for name, value in row.items()} | extra_fields


def test_handler_sessions_are_split_by_id_and_joined_across_files(write_file, tmp_path):
    first = [
        build_handler_row("a", 0.9, "practice"),
        build_handler_row("a", 0.1),
        build_handler_row("b", 0.2, loop="dark"),
    ]
    write_file(build_wide_csv(*first, build_handler_row("b", 0.3, "timeout", loop="dark")), "1.csv")
    write_file(
        build_wide_csv(build_handler_row("b", 0.4, loop="dark", date="2026-03-02_10h00.00.000")),
        "2.csv",
    )
    write_file(build_wide_csv(build_handler_row("c", 0.5, **{"csf.rehearsal": 1})), "pilot.csv")
    table = read_trials(tmp_path)
    sessions = split_sessions(table)
    assert [trials.intensities.tolist() for trials in sessions.trials] == [[0.1], [0.2, 0.4]]
    assert table.correct.isna().sum() == 1 and "status" not in table


def test_study_takes_precedence_over_its_data_files(study, add_session, write_file, tmp_path):
    kept, deleted = add_session("007", 2), add_session("gone", 2)
    study.delete_participant("gone")
    write_file(
        build_wide_csv(
            build_handler_row(kept, 1 / 2),
            build_handler_row(deleted, 1 / 2),
            build_handler_row("elsewhere", 0.25),
        )
    )
    table = read_trials(tmp_path)
    assert table.session.tolist() == [kept, kept, "elsewhere"]
    assert "1 skipped: a copy of a session in" in table.attrs["report"]
    assert "1 skipped: deleted from a study" in table.attrs["report"]


def test_handler_visit_and_variables_are_parsed(write_file):
    handler_fields = {"csf.visit": "pre", "csf.variables": "lens", "csf.lens": 1.5}
    rows = (
        build_handler_row("a", 0.1, **handler_fields, **{"csf.x_deg": x})
        for x in (-4, 4, -4, 4, -4, 4)
    )
    sessions = split_sessions(read_trials(write_file(build_wide_csv(*rows))))
    assert sessions.labels[["visit", "lens"]].to_numpy().tolist() == [["pre", 1.5]]
    assert (sessions.variables, sessions.notes) == (("lens",), ())
