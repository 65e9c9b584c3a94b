"""The clinic workflow through the real dialogs and window, operated by keyboard."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

from ado_psychopy.clinic.site import load_screening_protocol
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.errors import InputError
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.loop import conduct_run
from ado_psychopy.session.run import Run
from ado_psychopy.session.simulated_participant import SimulatedParticipant
from ado_psychopy.study.store import Study
from tests.robot.participant import Robot
from tests.robot.vision import ScreenModel

DISPLAY = DisplayProfile(name="default", resolution_px=(1024, 768), width_cm=28, distance_cm=120)
# Small patches, so that a small screen has room for them and still shows 18 cpd.
PROTOCOL = """practice_trials = 1
[task]
gap_s = 0.05
[stimulus]
size_deg = 3
eccentricity_deg = 2.5
frequencies_cpd = [1.5, 3, 6, 12, 18]
"""
HEALTHY_PARAMETERS, IMPAIRED_PARAMETERS = (220, 3.5, 3.3, 0.5), (15, 1.5, 2.5, 0.5)


def add_reference_group(directory):
    """Add 32 simulated reference participants to clinic.db in `directory`."""
    (directory / "quick.toml").write_text(PROTOCOL)
    protocol = load_screening_protocol(str(directory / "quick.toml")).repeat_for_eyes(["right"])
    protocol = protocol.replace_fields(goal="information", prior="broad", practice_trials=0)
    rng = np.random.default_rng(0)
    with Study(directory / "clinic.db", create=True) as study:
        for number in range(32):
            curve = np.array([120, 3, 3, 0.5]) * 10 ** rng.normal(0, [0.1, 0.04, 0.02, 0.05])
            participant = SimulatedParticipant(
                SimulatedObserver.with_parameters(curve), protocol.task, number
            )
            run_settings = {"covariates": {"age": 30 + number}, "seed": number, "reference": True}
            conduct_run(
                Run.start(study, protocol, f"R{number}", DISPLAY, **run_settings), participant
            )


class Technician:
    def __init__(self, screen):
        self.screen = screen
        self.robot = Robot(
            screen, ScreenModel(1024 / 28, 120), size_deg=3, eccentricity_deg=2.5, lapse=0
        )

    def operate_dialog(self, title, *steps, closes=True):
        """Apply `steps` to the dialog. A string is a key, and a list holds text to type."""
        window = self.screen.focus_window(title)
        for step in steps:
            self.screen.type_text(step[0]) if isinstance(step, list) else self.screen.press_keys(
                step
            )
        if closes:
            self.screen.wait_until(lambda: window not in self.screen.list_windows().values(), title)

    def answer_trials(self, parameters, trial_count=None):
        """Answer `trial_count` trials, or all remaining trials if it is None."""
        self.robot.parameters, answered_count = parameters, 0
        self.screen.focus_window("ado-psychopy test")

        def poll_state():
            if "ado-psychopy test" not in self.screen.list_windows():
                return "closed", None
            frame = self.screen.capture_pixels()
            state = self.robot.classify_frame(frame)
            return state in ("prompt", "stimulus") and (state, frame)

        while answered_count != trial_count:
            state, frame = self.screen.wait_until(poll_state)
            if state == "closed":
                return
            if state == "prompt":
                self.robot.dismiss_prompt(frame)
            else:
                self.robot.complete_trial()
                answered_count += 1


def test_workflow_handles_undo_crash_repeat_correction_and_printing(open_screen):
    with open_screen((1024, 768)) as screen:
        directory, technician = screen.directory, Technician(screen)
        add_reference_group(directory)
        (directory / "display.json").write_text(DISPLAY.to_json())
        screen.environment["BROWSER"] = "true"
        arguments = ("screen", "--study", "clinic.db", "--protocol", "quick.toml")
        arguments += ("--display", "display.json")

        process = screen.start_cli(*arguments)
        technician.operate_dialog("Next patient", ["P1"], "return", closes=False)  # invalid: no age
        technician.operate_dialog("Next patient", "alt+a", ["63"], "return")
        technician.operate_dialog("Before the test", "space", "return")
        technician.answer_trials(HEALTHY_PARAMETERS, trial_count=4)
        centre = technician.robot.wait_until("stimulus")[374:394, 502:522]
        assert centre.min() == centre.max()  # free viewing, so no fixation cross
        screen.press_keys("backspace")
        with Study(directory / "clinic.db") as study:

            def read_trial_kinds():
                return list(study.trials("P1", unscored=True)["kind"])

            screen.wait_until(lambda: "undone" in read_trial_kinds())
            technician.answer_trials(HEALTHY_PARAMETERS, trial_count=2)
            technician.robot.wait_until("stimulus")
            process.kill()
            assert read_trial_kinds().count("scored") == 4

        process = screen.start_cli(*arguments)
        technician.operate_dialog("Next patient", "alt+r")
        technician.operate_dialog("Before the test", "return")
        technician.answer_trials(HEALTHY_PARAMETERS)
        technician.operate_dialog("Result", "alt+p")
        page = directory / "clinic.db-printing.html"
        screen.wait_until(page.exists, "the printed page")
        assert page.read_text(encoding="utf-8").count("Pass") >= 2
        technician.operate_dialog("Result", "alt+n")

        technician.operate_dialog(
            "Next patient",
            ["P3"],
            "tab",
            ["71"],
            "tab",
            "g",
            "tab",
            "tab",
            "down",
            "down",
            "return",
        )
        technician.operate_dialog("Before the test", "return")
        technician.answer_trials(IMPAIRED_PARAMETERS)
        technician.operate_dialog("Result", "alt+c")
        technician.operate_dialog(
            "Correct a test", ["P2"], "alt+1", "l", "alt+r", ["slip"], "return"
        )
        technician.operate_dialog("Result", "alt+l")
        technician.operate_dialog("Before the test", "return")
        technician.answer_trials(IMPAIRED_PARAMETERS, trial_count=1)
        screen.press_keys("escape")
        technician.operate_dialog("Result", "alt+n")
        technician.operate_dialog("Next patient", "alt+q")
        process.wait_for_exit()

    assert not page.exists()
    with Study(directory / "clinic.db") as study:
        outcomes = [
            (record.participant, record.eye, (record.result or {}).get("verdict"))
            for record in study.sessions(reference=False)
        ]
        assert outcomes == [
            ("P1", "right", "pass"),
            ("P1", "left", "pass"),
            ("P2", "left", "refer"),
            ("P2", "left", None),
        ]
        first, repeat = study.sessions("P2")
        assert first.visit == repeat.visit
        assert (
            first.covariates
            == repeat.covariates
            == {"age": 71, "correction": "glasses", "occluder": "translucent"}
        )
        changes = {(entry.old, entry.new, entry.reason) for entry in study.audit()}
        assert changes == {("P3", "P2", "slip"), ("right", "left", "slip")}


def test_first_launch_completes_setup_without_terminal(open_screen):
    launcher = Path(sys.executable).with_name("ado-psychopy-screen")
    with open_screen((1280, 1024)) as screen:
        technician = Technician(screen)
        process = screen.start_python(launcher)
        technician.operate_dialog("Set-up", "alt+m")
        technician.operate_dialog(
            "Measure the screen", ["36"], "tab", ["118"], "tab", "a", "return"
        )
        technician.operate_dialog("Set-up", "alt+s")
        technician.operate_dialog("Next patient", ["V1"], "tab", ["40"], "alt+t", "h", "return")
        technician.operate_dialog("Before the test", "return")
        technician.robot.wait_until("prompt")
        screen.close_window("ado-psychopy test")
        technician.operate_dialog("Result", "alt+n")
        technician.operate_dialog("Next patient", "alt+e")
        technician.operate_dialog("Earlier tests", ["v"], "return")
        technician.operate_dialog("Result", "escape")
        technician.operate_dialog("Next patient", "alt+q")
        process.wait_for_exit()
    settings = json.loads((screen.directory / ".config/ado_psychopy/clinic.json").read_text())
    with Study(settings["study"].removeprefix("Z:").replace("\\", "/")) as study:  # under Wine too
        records = study.sessions("V1")
    assert [(record.eye, record.reference) for record in records] == [
        ("right", True),
        ("left", True),
    ]
    assert DisplayProfile.from_json(records[0].display).distance_cm == 118


def test_screening_protocol_with_eyes_raises(tmp_path):
    (path := tmp_path / "eyes.toml").write_text('[[conditions]]\neye = "left"')
    with pytest.raises(InputError, match="technician chooses"):
        load_screening_protocol(str(path))
