import pickle
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from psychopy import data

from ado_psychopy import CSFHandler, InputError, Protocol, Study, read_trials, score
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.display.calibration.profile_store import save_profile
from ado_psychopy.session.events import Command, Response
from ado_psychopy.session.loop import conduct_run
from ado_psychopy.session.run import Run
from tests.session.run_helpers import MONITOR


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def experiment(tmp_path):
    experiment_handler = data.ExperimentHandler(
        dataFileName=str(tmp_path / "wide"), extraInfo={"age": 30}
    )
    yield experiment_handler
    experiment_handler.abort()


def read_stored_trials():
    with Study("study.db") as study:
        return study.trials(unscored=True)


def read_data_file(experiment):
    experiment.close()
    return pd.read_csv("wide.csv")


def test_iteration_writes_trials_to_study_and_data_file(experiment):
    observer, rng = SimulatedObserver.with_parameters((60, 2, 3, 0.5)), np.random.default_rng(0)
    csf = CSFHandler("007", nAlternatives=3, nTrials=60, seed=1)
    experiment.addLoop(csf)
    outcomes = []
    for trial in csf:
        outcomes.append(observer.answers_correctly(trial, 3, rng))
        csf.addResponse(outcomes[-1], rt=np.float32(0.75))
        csf.addOtherData("pupil_mm", 4)
        experiment.nextEntry()
    assert csf.finished and csf.thisTrialN == 59 and not experiment.loopsUnfinished
    rows, trials = read_data_file(experiment), read_stored_trials()
    assert set(trials.n_alternatives) == {3}
    assert csf.result().aulcsf.mean == pytest.approx(score(trials).aulcsf.mean, abs=0.01)
    assert list(rows["csf.correct"]) == list(trials.correct) == csf.data == outcomes
    assert list(rows["csf.contrast"]) == list(trials.contrast) == csf.intensities
    assert rows["csf.aulcsf"].dropna().to_dict() == {59: pytest.approx(csf.result().aulcsf.mean)}
    assert (rows["pupil_mm"] == 4).all() and set(trials.n_alternatives) == {3}
    imported_trials = read_trials("wide.csv")
    assert set(imported_trials.participant) == {"007"}
    assert score(imported_trials).aulcsf.mean == pytest.approx(csf.result().aulcsf.mean)


def test_unscored_trials_have_no_outcome_in_either_file(experiment):
    csf = CSFHandler("P", protocol=Protocol(practice_trials=1), nTrials=2)
    experiment.addLoop(csf)
    steps = [
        lambda: csf.addResponse(1),
        lambda: csf.addResponse(None),
        csf.voidTrial,
        lambda: None,
        lambda: (csf.addResponse(0), csf.undo()),
        lambda: csf.addResponse(1),
        lambda: (csf.addResponse(0), csf.undo()),
        lambda: csf.addResponse(1),
    ]
    contrasts = [(trial.contrast, step())[0] for trial, step in zip(csf, steps, strict=True)]
    kinds = ["practice", "timeout", "voided", "voided", "undone", "scored", "undone", "scored"]
    rows = read_data_file(experiment)
    assert list(rows["csf.kind"]) == list(read_stored_trials().kind) == kinds
    assert len(set(contrasts[2:6])) == 1 and csf.data == [1, 1]
    assert list(rows["csf.correct"].dropna().index) == [5, 7]
    assert list(rows["csf.aulcsf"].dropna().index) == [7]
    assert list(read_trials("wide.csv").correct.dropna()) == [1, 1]


def test_iteration_matches_conduct_run():
    """Iteration and `conduct_run` drive the same loop, so they store the same trials."""
    protocol = Protocol(practice_trials=1, break_every=2).repeat_for_eyes(["right", "left"])
    csf = CSFHandler("P", protocol=protocol, nTrials=3, seed=1, display=MONITOR)
    for trial in csf:
        if csf.thisTrialN in (1, 2, 3):
            csf.addAnswer(None)
        elif csf.thisTrialN == 7:
            csf.undo()
        else:
            csf.addAnswer(trial.target)

    class CorrectObserver:
        row_index = -1

        def show_prompt(self, prompt):
            return Command.CONTINUE

        def answer_row(self, row):
            self.row_index += 1
            answer = None if self.row_index in (1, 2, 3) else row[0].target
            return Command.UNDO if self.row_index == 7 else [Response(answer)]

    with Study("observer.db", create=True) as study:
        conduct_run(Run.start(study, csf.protocol, "P", MONITOR, seed=1), CorrectObserver())
        expected = study.trials(unscored=True)
    columns = ["kind", "eye", "spatial_frequency_cpd", "contrast", "target", "response"]
    assert {"timeout", "undone", "voided"} <= set(expected.kind)
    pd.testing.assert_frame_equal(read_stored_trials()[columns], expected[columns])


def test_presented_stimulus_overrides_requested_stimulus():
    csf = CSFHandler("P", nAlternatives=2, nTrials=1, frequencies=np.array([1, 2]), contrasts=[0.1])
    assert next(csf).contrast == 0.1
    csf.addResponse(True, 0.0985, spatialFrequency=1.97)
    assert read_stored_trials()[["spatial_frequency_cpd", "contrast"]].to_numpy().tolist() == [
        [1.97, 0.0985]
    ]
    assert list(csf.result().trials.intensities) == [0.0985]


def test_keys_and_conditions_follow_protocol():
    task = {"kind": "two_orientations", "keys": {"left": "z", "right": "m"}}
    protocol = Protocol(task=task, practice_trials=0).repeat_for_eyes(["left", "right"])
    csf, block_flags = CSFHandler("P", protocol=protocol, nTrials=2), []
    for trial in csf:
        assert csf.addAnswer("z") == (trial.orientation_deg == -45) == (trial.key == "z")
        block_flags.append((trial.eye, trial.new_block))
    assert block_flags == [("left", True), ("left", False), ("right", True), ("right", False)]
    assert list(csf.results()) == [("left", ""), ("right", "")]
    with pytest.raises(InputError, match="results"):
        csf.result()


def test_resume_continues_unfinished_run_or_starts_new_run():
    for expected in (3, 2, 1, 3):
        csf = CSFHandler("P", nAlternatives=2, nTrials=3, resume=True)
        assert next(csf).most_remaining == expected
        csf.addResponse(1)
        csf.close()


def test_invalid_response_raises_and_keeps_trial_pending():
    csf = CSFHandler("P", nAlternatives=2)
    with pytest.raises(InputError, match="No trial is pending"):
        csf.addResponse(1)
    next(csf)
    for invalid_call, message in [
        (lambda: csf.addResponse("left"), "use addAnswer"),
        (lambda: csf.addResponse(float("nan")), "must be 1, 0"),
        (lambda: csf.addResponse(1, 35), "from 0 to 1"),
        (lambda: csf.addResponse(1, rt=[]), "rt is"),
        (lambda: csf.addAnswer("3"), "Choose from: 1, 2"),
    ]:
        with pytest.raises(InputError, match=message):
            invalid_call()
    csf.addResponse(np.True_)
    assert len(read_stored_trials()) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "Pass nAlternatives"),
        ({"nAlternatives": 1}, "from 2 to"),
        ({"nAlternatives": 2, "protocol": Protocol()}, "has 4"),
        ({"nAlternatives": 2, "contrasts": [1, 50]}, "percentages"),
        ({"nAlternatives": 2, "nTrials": 0}, "number of trials"),
        ({"nAlternatives": 2, "display": "absent.json"}, "calibrate"),
    ],
)
def test_invalid_argument_raises_without_creating_files(arguments, message, tmp_path):
    with pytest.raises(InputError, match=message):
        CSFHandler("P", **arguments)
    assert not list(tmp_path.iterdir())


def test_save_methods_work_with_two_handlers(experiment):
    handlers = [CSFHandler("=P", nAlternatives=2, nTrials=n, name=f"csf{n}") for n in (2, 3)]
    for csf in handlers:
        experiment.addLoop(csf)
    for csf in reversed(handlers):
        for _ in csf:
            csf.addResponse(1)
    for _ in range(2):
        csf.saveAsText("table")
    csf.saveAsExcel("table")
    csf.saveAsPickle("handler")
    experiment.close()
    for name in ("table.tsv", "table_1.tsv", "table.xlsx"):
        assert read_trials(name)[["participant", "correct"]].to_numpy().tolist() == [["=P", 1]] * 2
    with open("handler.psydat", "rb") as handler_file, open("wide.psydat", "rb") as experiment_file:
        assert (
            pickle.load(handler_file).data == pickle.load(experiment_file).loops[0].data == [1, 1]
        )


def test_visit_variables_and_other_data_are_written_to_both_files(experiment):
    for cue in ("valid", "invalid"):
        csf = CSFHandler("P", nAlternatives=2, nTrials=1, visit="pre", variables={"cue": cue})
        experiment.addLoop(csf)
        for _ in csf:
            csf.addOtherData("gaze", np.array([0.5, 1]))
            csf.addResponse(1)
            csf.addOtherData("pupil_mm", np.float32(4.25))
            experiment.nextEntry()
    experiment.close()
    for table in (read_stored_trials(), read_trials("wide.csv")):
        assert list(table.cue) == ["valid", "invalid"] and set(table.visit) == {"pre"}
    assert (
        read_stored_trials()[["gaze", "pupil_mm"]].to_numpy().tolist() == [["[0.5, 1.0]", 4.25]] * 2
    )


def test_resume_selects_run_with_matching_variables():
    for cue, expected in [("a", 3), ("b", 3), ("a", 2), ("b", 2)]:
        csf = CSFHandler("P", nAlternatives=2, nTrials=3, resume=True, variables={"cue": cue})
        assert next(csf).most_remaining == expected
        csf.addResponse(1)
        csf.close()


def test_pilot_mode_trials_are_excluded_from_both_files(experiment, monkeypatch):
    for piloting in (True, False):
        monkeypatch.setattr("psychopy.piloting.PILOTING", piloting)
        csf = CSFHandler(f"P{piloting:d}", nAlternatives=2, nTrials=30)
        experiment.addLoop(csf)
        for trial in csf:
            csf.addResponse(trial.contrast > 0.02)
        assert len(csf.data) == 30 and "learned" not in " ".join(csf.notices)
    experiment.close()
    assert (
        set(read_stored_trials().participant) == set(read_trials("wide.csv").participant) == {"P0"}
    )


def test_this_row_lists_letters_and_onsets_are_stored():
    protocol = Protocol(task={"kind": "letters"}, practice_trials=0)
    csf, rows = CSFHandler("P", protocol=protocol, nTrials=6), []
    for trial in csf:
        if trial.slot.index == 0:
            rows.append([letter.target for letter in csf.thisRow])
        csf.addAnswer("space" if trial.slot.index == 2 else trial.key, onset=len(rows))
    csf.addOtherData("comment", "tired")
    trials = read_stored_trials()
    assert [list(row.target) for _, row in trials.groupby("onset_s")] == rows
    assert csf.data == [1, 1, 0] * 2 and trials.comment.iloc[-1] == "tired"


def test_eccentricity_mismatch_is_logged_once(monkeypatch):
    monkeypatch.setattr("psychopy.logging.warning", (warnings := []).append)
    csf = CSFHandler("P", nAlternatives=2, nTrials=4)
    for _, x_deg, expected in zip(csf, (3, -3, 8, 9), (0, 0, 1, 1), strict=True):
        csf.addResponse(1, positionDeg=np.array([x_deg, 0]))
        assert len(warnings) == expected
    assert list(read_stored_trials().x_deg) == [3, -3, 8, 9] and "8 degrees" in warnings[0]


def test_similar_participant_code_is_logged(monkeypatch):
    warnings = []
    monkeypatch.setattr("psychopy.logging.warning", warnings.append)
    for code in ("P01", "P10", "p1"):
        CSFHandler(code, nAlternatives=2).close()
    assert warnings == ["p1 would be a new participant, but the study has P01."]


def test_simulated_training_example_fills_all_groups_and_visits(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "ado_psychopy.display.calibration.profile_store.get_config_directory", lambda: tmp_path
    )
    save_profile(MONITOR, "default")
    (tmp_path / "p.toml").write_text("stop.max_trials = 3")
    monkeypatch.setattr("sys.argv", ["", "study.db", "p.toml", "1"])
    runpy.run_path(str(Path(__file__).parents[2] / "experiments/coder/simulated_training.py"))
    scored = read_stored_trials().query("kind == 'scored'")
    assert scored.groupby(["group", "visit"]).size().tolist() == [3] * 4
    assert set(scored.responses) == {"simulated"}


def test_yes_no_answers_and_ratings_reach_the_data_file(experiment):
    task = {"kind": "yes_no", "confidence_levels": 3, "keys": {"confidence_3": "m"}}
    protocol = Protocol().replace_fields(task=task, practice_trials=0)
    csf = CSFHandler("P", protocol=protocol, nTrials=8, frequencies=[2], seed=1)
    experiment.addLoop(csf)
    for trial in csf:
        assert (trial.contrast == 0) == (trial.target == "absent")
        with pytest.raises(InputError, match="needs the answer"):
            csf.addResponse(1)
        csf.addAnswer("up" if trial.contrast > 0.01 else "absent", confidence="m")
        experiment.nextEntry()
    experiment.close()
    table = read_trials("wide.csv")
    assert set(table["target"]) == {"present", "absent"} and set(table["confidence"]) == {3}
    assert score(table).threshold == csf.result().threshold


def test_script_without_protocol_states_no_size_and_matches_the_default(tmp_path):
    CSFHandler("P1", tmp_path / "study.db", nAlternatives=2).close()
    with Study(tmp_path / "study.db") as study:
        viewing = study.sessions()[0].condition_key.viewing
    assert viewing.size_deg is None
    differences = [
        viewing.list_differences(viewing.model_copy(update={"size_deg": size})) for size in (5.5, 3)
    ]
    assert differences == [[], ["size_deg: None and 3"]]
