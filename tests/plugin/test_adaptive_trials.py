"""The Adaptive Trial Component's compiled code, run in PsychoPy's loops without a window."""

import runpy
import sys
from textwrap import dedent
from types import SimpleNamespace

import pytest
from psychopy import core, data

from ado_psychopy import GridModel, InputError, Study
from ado_psychopy.plugin import adaptive_trials
from tests.plugin.builder_helpers import EXPERIMENTS_DIRECTORY, load_experiment


class CompiledExample:
    """Runs the Component's lines of the motion coherence example, after editing its `fields`."""

    def __init__(self, directory, namespace=None, **fields):
        experiment = load_experiment(EXPERIMENTS_DIRECTORY / "builder/motion_coherence.psyexp")
        for name, value in fields.items():
            experiment.getComponentFromName("stairs").params[name].val = value
        script = experiment.writeScript()
        start = script.index("    stairs = adaptive_trials")
        constructor = dedent(script[start : script.index("\n    )\n", start) + 7])
        (self._end_code,) = [line.strip() for line in script.splitlines() if "end_trial" in line]
        self.experiment = data.ExperimentHandler(
            extraInfo={"participant": "P1", "age": "30"}, savePickle=False, saveWideText=False
        )
        self._namespace = {"adaptive_trials": adaptive_trials, "thisExp": self.experiment}
        self._namespace |= {"__file__": directory / "script.py"} | (namespace or {})
        exec(constructor.replace("['trials']", "['blocks', 'trials']"), self._namespace)
        self.stairs = self._namespace["stairs"]

    def run_loop(self, read_stimulus, keys=("left",)):
        trials, stimuli = data.TrialHandler2([None], 99, name="trials"), []
        self.experiment.addLoop(trials)
        for _ in trials:
            stimuli.append(read_stimulus(self.stairs))  # as a stimulus above the Component does
            assert self.stairs.begin_trial(core.Clock())
            key = keys[(len(stimuli) - 1) % len(keys)]
            keyboard = SimpleNamespace(keys=key, corr=int(key == "left"), rt=key and 0.5)
            exec(self._end_code, self._namespace | {"trials": trials, "key_resp": keyboard})
            assert read_stimulus(self.stairs) == stimuli[-1]  # as a feedback Routine does
            self.experiment.nextEntry()
        return stimuli


def read_trials(directory):
    with Study(directory / "data/motion.db") as study:
        return study.trials(unscored=True)


def test_loop_stores_presented_intensities_and_timeouts(tmp_path):
    example = CompiledExample(tmp_path, nTrials="3")
    intensities = example.run_loop(lambda stairs: stairs.intensity, ["left", None, "right"])
    trials = read_trials(tmp_path)
    assert trials["intensity"].tolist() == intensities
    assert trials["kind"].tolist() == ["scored", "timeout", "scored", "scored"]
    assert trials["correct"].dropna().tolist() == [1, 0, 1] and set(trials["age"]) == {30}
    assert 0.01 < example.stairs.mean() < 1


def test_each_block_measures_the_conditions_with_its_variables(tmp_path):
    (tmp_path / "speeds.csv").write_text("label,speed\nslow,1\nfast,4\n")
    example = CompiledExample(tmp_path, nTrials="1", conditions="speeds.csv")
    blocks = data.TrialHandler2([{"cue": "valid"}, {"cue": "none"}], 1, "sequential", name="blocks")
    example.experiment.addLoop(blocks)
    speeds = [example.run_loop(lambda stairs: stairs.condition["speed"]) for _ in blocks]
    trials = read_trials(tmp_path)
    assert trials["speed"].tolist() == [*speeds[0], *speeds[1]]
    assert trials["cue"].tolist() == ["valid", "valid", "none", "none"]
    assert set(trials["variables"]) == {"cue,speed"}


def test_model_field_runs_a_grid_model(tmp_path):
    arguments = {"parameters": {"gain": [0.5, 1]}, "stimuli": {"level": [0.5, 0.9]}}
    model = GridModel(lambda level, gain: level * gain, **arguments, name="gain")
    example = CompiledExample(tmp_path, {"model": model}, nTrials="2", model="model", scale="")
    assert example.run_loop(lambda stairs: stairs.trial.level) == [0.9, 0.9]
    assert example.stairs.result().mode == {"gain": 1}
    with pytest.raises(InputError, match="Choose a Scale"):
        CompiledExample(tmp_path, scale="").stairs.begin_trial(core.Clock())


@pytest.mark.parametrize("name", ["motion_coherence", "delay_discounting"])
def test_coder_example_runs_a_simulated_participant(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "P1", "--trials", "3", "--simulate"])
    runpy.run_path(str(EXPERIMENTS_DIRECTORY / f"coder/{name}.py"), run_name="__main__")
    with Study(next(tmp_path.glob("data/*.db"))) as study:
        assert len(study.trials(status="finished")) == 3
    assert "95% interval" in capsys.readouterr().out
