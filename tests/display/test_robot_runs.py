"""End-to-end tests of `ado-psychopy run`, with a robot that reads pixels and presses keys."""

import numpy as np
import pytest

from experiments.validation.display_robot import build_fast_protocol, run_parameter_recovery
from tests.robot.participant import LetterRobot, Robot
from tests.robot.vision import ScreenModel

# AULCSF 0.74, less than half of the broad prior's mean.
LOW_SENSITIVITY_CSF = (25, 1.5, 2.5, 0.4)


def assert_stored_as_measured(run):
    stored = run.trials[run.trials["kind"] != "voided"]
    trial_log = run.robot.trial_log
    assert list(stored["target"]) == [robot_trial.target for robot_trial in trial_log]
    assert list(stored["response"]) == [robot_trial.response for robot_trial in trial_log]
    assert list(stored["correct"]) == [
        robot_trial.response == robot_trial.target for robot_trial in trial_log
    ]
    contrasts = [robot_trial.measured.contrast for robot_trial in trial_log]
    frequencies = [robot_trial.measured.frequency_cpd for robot_trial in trial_log]
    np.testing.assert_allclose(contrasts, stored["contrast"], rtol=0.03, atol=3e-4)
    np.testing.assert_allclose(frequencies, stored["spatial_frequency_cpd"], rtol=0.03)
    assert (stored["duration_s"] > 0).all() and stored["dropped_frames"].notna().all()


def test_default_task_recovers_simulated_curve(open_screen):
    with open_screen((1280, 1024)) as screen:
        run = run_parameter_recovery(
            Robot(screen, ScreenModel(1280 / 35.5, 118), parameters=LOW_SENSITIVITY_CSF),
            trial_count=30,
            protocol=build_fast_protocol("four_places"),
        )
    assert_stored_as_measured(run)
    assert run.result.n_trials == 30
    assert run.result.aulcsf.mean == pytest.approx(run.true_aulcsf, abs=0.2)
    assert run.curve_error < 0.25
    assert "gamma 2.2 was assumed" in run.output and "Left out" not in run.output


@pytest.mark.parametrize(("task", "trial_count"), [("two_intervals", 6), ("four_orientations", 12)])
def test_interval_and_orientation_trials_are_stored_as_measured(screen, task, trial_count):
    robot = Robot(screen, ScreenModel(20, 120), task, LOW_SENSITIVITY_CSF, lapse=0)
    run = run_parameter_recovery(
        robot, trial_count, protocol="practice_trials = 0\n" + build_fast_protocol(task)
    )
    assert_stored_as_measured(run)
    assert run.result.n_trials == trial_count
    assert "would restore them" in run.output


def test_letter_rows_are_stored_as_measured_and_shortened_to_fit(screen):
    robot = LetterRobot(screen, ScreenModel(20, 120), parameters=LOW_SENSITIVITY_CSF, lapse=0)
    protocol = build_fast_protocol("letters") + (
        "frequencies_cpd = [0.5, 0.75, 1.5, 3, 6]\n"
        "contrasts = { lowest = 0.025, highest = 1, steps = 30 }"
    )
    run = run_parameter_recovery(robot, trial_count=24, protocol=protocol)
    assert_stored_as_measured(run)
    assert run.result.n_trials == 24
    assert run.result.aulcsf.mean == pytest.approx(run.true_aulcsf, abs=0.3)
    rows = run.trials.groupby("row")
    assert (rows[["spatial_frequency_cpd", "onset_s"]].nunique() == 1).all(axis=None)
    assert rows["onset_s"].first().diff().min() > 0
    expected_lengths = rows["spatial_frequency_cpd"].first().map({0.5: 1, 0.75: 2}).fillna(3)
    assert list(rows.size())[:-1] == list(expected_lengths)[:-1]


def test_parafoveal_grating_has_fixation_cross(screen):
    (screen.directory / "p.toml").write_text(
        "task.kind = 'two_orientations'\nstimulus = {eccentricity_deg = 2, contrasts = [0.1, 0.2]}"
    )
    geometry_options = ("--screen-width-cm", 40, "--distance-cm", 120)
    study_options = ("--study", "study.db", "--participant", "P")
    process = screen.start_cli("run", *study_options, *geometry_options, "--protocol", "p.toml")
    Robot(screen, ScreenModel(20, 120)).dismiss_prompt()

    def is_only_cross_visible():
        rows, columns = np.nonzero((pixels := screen.capture_pixels()) == 0)
        height, width = pixels.shape
        return rows.size and max(abs(rows - height / 2).max(), abs(columns - width / 2).max()) < 12

    screen.wait_until(is_only_cross_visible)
    screen.press_keys("escape")
    assert "set duration_s to 0.2" in process.wait_for_exit()
