import json
import time

import numpy as np
import pytest

from experiments.validation.display_robot import TRIALS_SCRIPT_PATH
from tests.robot.participant import RESPONSES_BY_TASK, Robot
from tests.robot.vision import ScreenModel

DISPLAY = {"resolution_px": (800, 600), "width_cm": 40, "distance_cm": 120}
OPTICS = ScreenModel(20, 120)


def build_block(trials, task=None, prompts=(), **stimulus):
    protocol = {"task": {"gap_s": 0.05} | (task or {}), "stimulus": {"ramp_s": 0.05} | stimulus}
    return {"protocol": protocol, "trials": trials, "prompts": prompts}


def start_trials(screen, *blocks, **settings):
    return screen.start_python(
        TRIALS_SCRIPT_PATH, json.dumps({"display": DISPLAY, "blocks": blocks} | settings)
    )


def read_responses(process):
    return [json.loads(line) for line in process.output.splitlines() if line.startswith("{")]


def test_zero_contrast_frames_hide_the_target_and_a_rating_follows_the_answer(screen):
    trials = [(task, target) for task in RESPONSES_BY_TASK for target in RESPONSES_BY_TASK[task]]
    timing = {"two_intervals": {"duration_s": 0.6}}
    blocks = [
        build_block([(2, 0, target)], {"kind": task}, ["begin"], **timing.get(task, {}))
        for task, target in trials
    ]
    rated_task = {"kind": "yes_no", "confidence_levels": 3}
    blocks.append(build_block([(2, 0, "absent")], rated_task, ["instructions"], duration_s=0.1))
    process, frames_by_task = (
        start_trials(screen, *blocks),
        {task: set() for task in RESPONSES_BY_TASK},
    )
    for task, _ in trials:
        robot = Robot(screen, OPTICS, task)
        robot.dismiss_prompt()
        if task == "two_intervals":
            frames = [stack[0] for stack in robot.capture_timed_trial()[0].values()]
        else:
            frames = [robot.wait_until("stimulus")]
        # Only the circles' final code step depends on the capture time, so normalize it.
        frames_by_task[task].add(
            b"".join(np.where(abs(f - 102.0) < 2, 102, f).tobytes() for f in frames)
        )
        screen.press_keys("left")

    robot = Robot(screen, OPTICS, "yes_no")
    robot.dismiss_prompt()
    robot.wait_until("response_cue")
    screen.press_keys("2", "down")  # a rating before the answer is ignored
    screen.wait_until(lambda: (screen.capture_pixels()[:90] < 60).any(), "the rating request")
    screen.press_keys("4", "3")  # 4 is not a level
    process.wait_for_exit()
    assert read_responses(process)[-1].items() >= {"answer": "absent", "confidence": 3}.items()
    assert {
        task: len(distinct_frames) for task, distinct_frames in frames_by_task.items()
    } == dict.fromkeys(RESPONSES_BY_TASK, 1)


def test_remapped_keys_work_in_small_builder_window_without_sound_device(screen):
    keys = {"left": "1", "right": "2", "continue": "1"}
    task = {"kind": "two_places", "keys": keys, "sound": True, "feedback": True}
    trials = [(1, 0.2, "right"), (4, 0.1, "left")]
    process = start_trials(
        screen,
        build_block(trials, task, cycles=5, eccentricity_deg=3, frequencies_cpd=[1, 4]),
        window={"size": (640, 400), "useFBO": True},
    )
    robot = Robot(screen, OPTICS, "two_places", size_deg=5, eccentricity_deg=3, cycles=5, keys=keys)
    robot.wait_until("stimulus")
    screen.press_keys("right")  # unbound after remapping
    robot.complete_trial()
    robot.complete_trial()
    process.wait_for_exit()
    assert [response["answer"] for response in read_responses(process)] == ["right", "left"]
    for (frequency, contrast, _), robot_trial in zip(trials, robot.trial_log, strict=True):
        assert robot_trial.measured.contrast == pytest.approx(contrast, rel=0.03)
        assert robot_trial.measured.frequency_cpd == pytest.approx(frequency, rel=0.01)


def test_timed_grating_ramps_flickers_and_times_out(screen):
    task = {"kind": "two_orientations", "timeout_s": 0.3}
    process = start_trials(
        screen, build_block([(1, 0.5, "right")], task, duration_s=3, flicker_hz=1, ramp_s=1)
    )
    robot = Robot(screen, OPTICS, "two_orientations")
    robot.wait_until("transition", "stimulus")
    bar_contrasts = []  # one bar of the grating, a quarter of a cycle from the centre
    while not read_responses(process):
        if robot.classify_frame(pixels := screen.capture_pixels()) in ("transition", "stimulus"):
            bar_contrasts.append(
                OPTICS.compute_luminance(pixels[307, 407]) / OPTICS.compute_luminance(186) - 1
            )
        assert process.is_running or read_responses(process), process.output
    (response,) = read_responses(process)
    assert (response["answer"], response["response_time_s"]) == (None, None)
    assert response["presented_duration_s"] == pytest.approx(3, abs=0.5)
    assert min(bar_contrasts) < -0.3 and max(bar_contrasts) > 0.3
    assert abs(bar_contrasts[0]) < 0.1 and abs(bar_contrasts[-1]) < 0.1


def test_response_during_onset_ramp_records_presented_contrast(screen):
    process = start_trials(
        screen, build_block([(1, 0.8, "left")], {"kind": "two_orientations"}, ramp_s=10)
    )
    robot = Robot(screen, OPTICS, "two_orientations")
    robot.wait_until("transition")
    screen.wait_until(lambda: robot.measure_frame(screen.capture_pixels())[1].contrast > 0.03)
    screen.press_keys("left")
    process.wait_for_exit()
    (response,) = read_responses(process)
    expected = 0.8 * np.sin(np.pi / 2 * response["response_time_s"] / 10) ** 2
    assert response["presented_stimulus"]["contrast"] == pytest.approx(expected, rel=0.5)


def test_observer_reports_commands_brief_press_and_closed_window(screen):
    process = start_trials(screen, build_block([(2, 0.5, "up")] * 4))
    robot = Robot(screen, OPTICS)
    robot.wait_until("stimulus")
    screen.press_keys("p")
    assert (robot.wait_until("prompt")[:230] == 186).all()  # the grating is no longer drawn
    robot.dismiss_prompt()
    for expected_count, key in enumerate(("backspace", "escape", "down"), 1):
        robot.wait_until("stimulus")
        screen.press_keys(key, hold_s=0)
        screen.wait_until(
            lambda expected_count=expected_count: len(read_responses(process)) == expected_count
        )
    screen.close_window("ado-psychopy test")
    process.wait_for_exit()
    outcomes = [
        response.get("command") or response["answer"] for response in read_responses(process)
    ]
    assert outcomes == ["undo", "quit", "down", "quit"]


def test_no_designer_or_file_calls_during_stimulus(screen):
    benchmark = TRIALS_SCRIPT_PATH.parents[2] / "experiments" / "benchmarks" / "frames.py"
    output = screen.start_python(benchmark, "--frames", 0, "--trials", 4).wait_for_exit()
    counts = json.loads(output.split("stimulus presentation:")[1].splitlines()[0].replace("'", '"'))
    assert counts.pop("frames") >= 4
    assert counts == {"designer_or_study_calls": 0, "files_opened": 0}


def test_drifting_grating_has_requested_position_orientation_and_velocity(screen):
    stimulus = {"position_deg": (-4, 3), "orientation_deg": 90, "size_deg": 4, "drift_hz": 0.2}
    settings = build_block(
        [(1, 0.5, "first")], {"kind": "two_intervals"}, duration_s=20, **stimulus
    )
    start_trials(screen, settings)
    column, row = (round(px) for px in OPTICS.project_to_pixels(screen.capture_pixels(), (-4, 3)))

    def measure_phase():
        """Return the phase in cycles along the patch's central column, and the capture time."""
        luminance = OPTICS.compute_luminance(screen.capture_pixels()[row - 70 : row + 70, column])
        wave = np.exp(-2j * np.pi * np.arange(140) / OPTICS.pixels_per_degree)
        projection = (luminance / OPTICS.compute_luminance(186) - 1) @ wave
        return (
            [(np.angle(projection) / (2 * np.pi), time.monotonic())]
            if abs(projection) > 12
            else None
        )

    screen.wait_until(lambda: screen.capture_pixels()[2, 2] == 186)
    ((first, first_s),) = screen.wait_until(measure_phase)
    patch = screen.capture_pixels()[row - 50 : row + 50, column - 50 : column + 50].astype(float)
    assert patch.std(axis=0).mean() > 2 * patch.std(axis=1).mean()  # horizontal bars
    assert np.average(np.arange(100), weights=patch.std(axis=0)) == pytest.approx(49.5, abs=3)
    time.sleep(1)
    ((last, last_s),) = screen.wait_until(measure_phase)
    # At orientation_deg=90, a positive drift moves the bars downwards.
    assert (first - last) % 1 == pytest.approx(0.2 * (last_s - first_s), abs=0.06)


def test_only_clicks_inside_circles_respond_and_noise_is_independent_by_location(screen):
    trials = [(2, 0.5, "down"), (2, 0.5, "left")]
    process = start_trials(
        screen, build_block(trials, {"mouse": True}, ["begin"], noise_contrast=0.1)
    )
    robot = Robot(screen, OPTICS, uses_pointer=True)
    robot.wait_until("prompt")
    screen.click_at(50, 50)
    pixels = robot.wait_until("stimulus")
    fields = []
    for position_deg in ((-4, 0), (0, 4), (4, 0)):
        column, row = (round(px) for px in OPTICS.project_to_pixels(pixels, position_deg))
        luminance = OPTICS.compute_luminance(pixels[row - 70 : row + 70, column - 70 : column + 70])
        fields.append(luminance.ravel() / OPTICS.compute_luminance(186) - 1)
    np.testing.assert_allclose(np.std(fields, axis=1), 0.1, rtol=0.06)
    assert abs(np.corrcoef(fields) - np.eye(3)).max() < 0.12
    screen.click_at(780, 300)
    robot.complete_trial()
    robot.complete_trial()
    process.wait_for_exit()
    assert [response["answer"] for response in read_responses(process)] == ["down", "left"]


def test_typed_letters_are_editable_and_count_only_when_submitted(screen):
    # Wait on the onset hook, because polling the pixels can miss a stimulus of 0.2 s.
    blocks = [
        build_block([(3, 0.5, list("CDH"))], {"kind": "letters"} | timeout, duration_s=0.2)
        | {"void": "never"}
        for timeout in ({}, {"timeout_s": 1.5})
    ]
    process = start_trials(screen, *blocks)
    screen.wait_until(lambda: process.output.count('"onset"') == 1)
    screen.press_keys(
        "c", "x", "o", "return", "backspace", "space", "space", "h", "z", "return", hold_s=0.01
    )
    screen.wait_until(lambda: process.output.count('"onset"') == 2)
    screen.press_keys("c", "d", "h", hold_s=0.01)
    process.wait_for_exit()
    answers = [response["answer"] for response in read_responses(process)]
    assert answers == ["C", "dont_know", "H", None, None, None]


@pytest.mark.parametrize("duration_s", [None, 0.2])
def test_guess_request_is_visible_until_next_response(screen, duration_s):
    def count_dark_header_pixels():
        return (screen.capture_pixels()[:42, :800] < 40).sum()

    block = build_block([(3, 0.5, list("CDH"))], {"kind": "letters"}, duration_s=duration_s)
    process = start_trials(screen, block | {"void": "never"})
    screen.wait_until(lambda: '"onset"' in process.output)
    for second_key in ("c", "space"):
        screen.wait_until(lambda: count_dark_header_pixels() == 0)
        screen.press_keys("space")
        screen.wait_until(lambda: count_dark_header_pixels() > 200)
        screen.press_keys(second_key)
    screen.press_keys("h", "return")
    process.wait_for_exit()
    assert [response["answer"] for response in read_responses(process)] == ["C", "dont_know", "H"]


def test_hooks_run_on_flip_and_void_trial_before_or_after_response(screen):
    blocks = [build_block([(2, 0.5, "up")]) | {"void": void} for void in (3, "answer", "never")]
    process = start_trials(screen, *blocks)
    for expected_count in (2, 3):
        screen.wait_until(
            lambda expected_count=expected_count: process.output.count('"onset"') == expected_count
        )
        screen.press_keys("left")
    lines = process.wait_for_exit().splitlines()
    calls = [json.loads(line[5:]) for line in lines if line.startswith("hook ")]
    names = ["onset", "onset", "left for up", "onset", "left for up"]
    assert [call[0] for call in calls] == names
    outcomes = [(response["answer"], response["command"]) for response in read_responses(process)]
    assert outcomes == [(None, "continue"), ("left", "continue"), ("left", None)]
    onsets = [call for call in calls if call[0] == "onset"]
    assert [response["onset_s"] for response in read_responses(process)] == [
        call[1] for call in onsets
    ]
    assert all(0 <= now_s - time_s < 0.2 for _, time_s, now_s in onsets)
    assert calls[-1][1][0] == onsets[-1][1]  # the first of the flips
