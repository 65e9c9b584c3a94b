"""The examples in experiments/, run on a virtual screen and verified from its pixels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import CSFHandler, Protocol, Study, read_trials
from ado_psychopy.session.display_profile import DisplayProfile
from tests.plugin.builder_helpers import EXPERIMENTS_DIRECTORY, compile_example
from tests.robot.participant import Robot
from tests.robot.vision import ScreenModel

DISPLAY = DisplayProfile(resolution_px=(800, 600), width_cm=40, distance_cm=120)
SCREEN_MODEL = ScreenModel(20, 120)
CORRECTNESS = [True] * 4 + [True, False, True, True, False]  # four practice trials, then five
SEED, TRIAL_COUNT = 11, 5


class ScriptedRobot(Robot):
    """Locates each grating, then responds correctly or incorrectly according to `CORRECTNESS`."""

    def send_response(self, target, measured):
        is_correct = CORRECTNESS[len(self.trial_log)]
        super().send_response(
            target if is_correct else "up" if target == "left" else "left", measured
        )
        self.trial_log[-1] = replace(self.trial_log[-1], target=target)


class TwoEccentricityRobot(Robot):
    def classify_frame(self, pixels):
        for eccentricity in (2.5, 5):
            locations = Robot(self.screen, self.optics, eccentricity_deg=eccentricity)._locations
            self._locations, previous_locations = locations, self._locations
            if (state := super().classify_frame(pixels)) in (
                "stimulus",
                "response_cue",
                "transition",
            ):
                return state
        self._locations = previous_locations
        return state


@pytest.fixture
def calibrated_screen(screen):
    """A virtual screen with a saved default display profile."""
    path = screen.directory / ".config/ado_psychopy/displays/default.json"
    path.parent.mkdir(parents=True)
    path.write_text(DISPLAY.to_json())
    return screen


@pytest.fixture(scope="module")
def expected_trials(tmp_path_factory):
    """The trials that a handler without a window yields for `SEED` and `CORRECTNESS`."""
    study = tmp_path_factory.mktemp("handler") / "study.db"
    csf = CSFHandler("007", study, Protocol(), nTrials=TRIAL_COUNT, seed=SEED, display=DISPLAY)
    return [
        (trial, csf.addResponse(is_correct))[0]
        for trial, is_correct in zip(csf, CORRECTNESS, strict=True)
    ]


def read_stored_trials(calibrated_screen):
    with Study(calibrated_screen.directory / "data/study.db") as study:
        return study.trials(unscored=True)


def assert_trials_match_pixels(trials, robot):
    trials = trials[trials.kind != "voided"]
    assert list(trials.target) == [entry.target for entry in robot.trial_log]
    assert list(trials.response) == [entry.response for entry in robot.trial_log]
    measured = [
        (entry.measured.frequency_cpd, entry.measured.contrast) for entry in robot.trial_log
    ]
    stimuli = trials[["spatial_frequency_cpd", "contrast"]]
    np.testing.assert_allclose(measured, stimuli, rtol=0.04, atol=4e-4)


def assert_trials_equal(trials, expected_trials):
    expected_rows = [
        [trial.spatial_frequency, trial.contrast, trial.target] for trial in expected_trials
    ]
    assert (
        trials[["spatial_frequency_cpd", "contrast", "target"]].to_numpy().tolist() == expected_rows
    )
    assert trials.onset_s.notna().all() and trials.onset_s.diff().min() > 0.3
    assert list(trials.correct) == CORRECTNESS and set(trials.status) == {"finished"}


def assert_data_file_matches_study(calibrated_screen):
    (path,) = calibrated_screen.directory.glob("data/*.csv")
    rows = pd.read_csv(path).dropna(subset="csf.kind")
    assert "participant.1" not in rows  # pandas' name for a second column of that name
    trials = read_stored_trials(calibrated_screen)
    for column in ("kind", "eye", "spatial_frequency_cpd", "contrast", "target"):
        assert list(rows[f"csf.{column}"]) == list(trials[column])
    columns = ["participant", "eye", "spatial_frequency_cpd", "contrast", "correct"]
    replayed = read_trials(path).dropna(subset="correct")[columns].to_numpy().tolist()
    assert sorted(replayed) == sorted(trials[trials.kind == "scored"][columns].to_numpy().tolist())
    assert len(list(calibrated_screen.directory.glob("data/*.psydat"))) == 1
    assert len(read_trials(calibrated_screen.directory / "data").dropna(subset="correct")) == len(
        replayed
    )


def complete_custom_task(calibrated_screen, process, expected_trials):
    """These examples draw no location markers, so wait for each grating's onset ramp to end."""

    def is_response_stored():
        return len(read_stored_trials(calibrated_screen)) == len(robot.trial_log)

    # Builder's Keyboard component ignores a key that is pressed and released within one frame.
    robot = ScriptedRobot(calibrated_screen, SCREEN_MODEL, release_when=is_response_stored)

    def measure_at_full_contrast(trial):
        pixels = calibrated_screen.capture_pixels()
        target, measured = robot.measure_frame(pixels)
        expected_stimulus = pytest.approx(
            (trial.spatial_frequency, trial.contrast), rel=0.03, abs=3e-4
        )
        has_cross = pixels[290:310, 390:410].min() < 60
        if (
            has_cross
            and target == trial.target
            and (measured.frequency_cpd, measured.contrast) == expected_stimulus
        ):
            return target, measured

    calibrated_screen.wait_until(
        lambda: (
            calibrated_screen.capture_pixels()[2, 2] == 186
            and calibrated_screen.capture_pixels().min() < 60
        ),
        "instructions",
    )
    calibrated_screen.wait_until(
        lambda: (
            calibrated_screen.press_keys("space")
            or calibrated_screen.capture_pixels()[200:280].min() > 60
        ),
        "the start",
    )
    for trial in expected_trials:
        robot.send_response(
            *calibrated_screen.wait_until(
                lambda trial=trial: measure_at_full_contrast(trial), str(trial)
            )
        )
    return robot, process.wait_for_exit()


@pytest.mark.slow
def test_run_command_matches_handler_trials(calibrated_screen, expected_trials):
    options = ["--participant", "007", "--trials", TRIAL_COUNT, "--seed", SEED]
    ScriptedRobot(calibrated_screen, SCREEN_MODEL).complete_run(
        calibrated_screen.start_cli("run", "--study", "data/study.db", *options)
    )
    assert_trials_equal(read_stored_trials(calibrated_screen), expected_trials)


def test_coder_script_matches_handler_trials(calibrated_screen, expected_trials):
    process = calibrated_screen.start_python(
        EXPERIMENTS_DIRECTORY / "coder/four_places.py", "007", TRIAL_COUNT, SEED
    )
    robot, output = complete_custom_task(calibrated_screen, process, expected_trials)
    assert "aulcsf" in output and "gamma 2.2 was assumed" in output
    assert_trials_equal(read_stored_trials(calibrated_screen), expected_trials)
    assert_trials_match_pixels(read_stored_trials(calibrated_screen), robot)
    assert_data_file_matches_study(calibrated_screen)


@pytest.mark.slow
def test_builder_components_match_handler_trials(calibrated_screen, expected_trials):
    script = compile_example(
        "components", calibrated_screen.directory, nTrials=str(TRIAL_COUNT), seed=str(SEED)
    )
    assert "useFBO=True" in script.read_text(encoding="utf-8-sig")
    robot, _ = complete_custom_task(
        calibrated_screen, calibrated_screen.start_python(script), expected_trials
    )
    assert_trials_equal(read_stored_trials(calibrated_screen), expected_trials)
    assert_trials_match_pixels(read_stored_trials(calibrated_screen), robot)
    assert_data_file_matches_study(calibrated_screen)


def test_the_builder_routine_matches_handler_trials(calibrated_screen, expected_trials):
    script = compile_example(
        "routine", calibrated_screen.directory, nTrials=str(TRIAL_COUNT), seed=str(SEED)
    )
    assert "useFBO=True" in script.read_text(encoding="utf-8-sig")
    (robot := ScriptedRobot(calibrated_screen, SCREEN_MODEL)).complete_run(
        calibrated_screen.start_python(script)
    )
    trials = read_stored_trials(calibrated_screen)
    assert_trials_equal(trials, expected_trials)
    assert_trials_match_pixels(trials, robot)
    assert_data_file_matches_study(calibrated_screen)
    assert set(trials.participant) == {"007"} and set(trials.age) == {41}


def test_builder_runs_two_eyes_by_two_eccentricities(calibrated_screen):
    text = (EXPERIMENTS_DIRECTORY / "protocols/two_eyes_two_eccentricities.toml").read_text()
    protocol = calibrated_screen.directory / "protocol.toml"
    protocol.write_text("practice_trials = 1\n" + text.replace("[task]", "[task]\ngap_s = 0.1"))
    script = compile_example(
        "routine", calibrated_screen.directory, protocol=str(protocol), nTrials="2", seed="1"
    )
    (robot := TwoEccentricityRobot(calibrated_screen, SCREEN_MODEL, size_deg=3)).complete_run(
        calibrated_screen.start_python(script), timed=True
    )
    trials = read_stored_trials(calibrated_screen)
    assert_trials_match_pixels(trials, robot)
    assert_data_file_matches_study(calibrated_screen)
    scored = trials[trials.kind == "scored"]
    assert list(scored.eye) == ["right"] * 4 + ["left"] * 4
    assert list(scored.groupby(["session", "condition"]).size()) == [2] * 4


def test_escape_ends_builder_experiment_and_saves_trials(calibrated_screen):
    process = calibrated_screen.start_python(
        compile_example("routine", calibrated_screen.directory)
    )
    robot = Robot(calibrated_screen, SCREEN_MODEL)
    robot.dismiss_prompt()
    robot.complete_trial()
    calibrated_screen.press_keys("escape")
    process.wait_for_exit()
    (path,) = calibrated_screen.directory.glob("data/*.csv")
    assert (
        list(pd.read_csv(path)["csf.kind"].dropna())
        == list(read_stored_trials(calibrated_screen).kind)
        == ["practice"]
    )


def test_hooks_send_triggers_and_void_fixation_breaks(calibrated_screen):
    process = calibrated_screen.start_python(
        EXPERIMENTS_DIRECTORY / "coder/triggers_and_fixation.py", "007", 1
    )
    (robot := Robot(calibrated_screen, SCREEN_MODEL)).wait_until("prompt")
    calibrated_screen.click_at(700, 100)
    robot.dismiss_prompt()
    robot.wait_until("prompt")  # three consecutive voided trials trigger the pause prompt
    calibrated_screen.click_at(400, 300)
    output, trials = robot.complete_run(process), read_stored_trials(calibrated_screen)
    voided = trials.kind == "voided"
    assert voided[:3].all() and "tracker did not start" not in output
    assert list(trials.fixation_break.notna()) == list(voided)
    assert output.count("trigger 1") == len(trials) and output.count("trigger 2") == 5
    assert trials.onset_s.diff().min() > 0.3
    (path,) = calibrated_screen.directory.glob("data/*.csv")
    assert list(pd.read_csv(path).fixation_break.notna()) == list(voided)
