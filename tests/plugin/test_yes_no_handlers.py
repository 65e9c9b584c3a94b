from pathlib import Path

import numpy as np
import pytest
from psychopy import data

from ado_psychopy import (
    AdaptiveHandler,
    InputError,
    Study,
    ThresholdHandler,
    ThresholdModel,
    read_trials,
    replay,
)

SETTINGS = {"scale": "log10", "startVal": -1.3, "startValSd": 0.6, "yesNo": True, "seed": 1}


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draw_response(intensity, trial_index, criterion=1.6):
    """An observer whose d' is 1.31 at -1.8 log units."""
    d_prime = 1.31 * 10 ** (2.2 * (intensity + 1.8))
    distance = np.random.default_rng(trial_index).normal(d_prime) - criterion
    return "present" if distance > 0 else "absent", 1 + int(abs(distance) > 0.7)


def test_threshold_handler_resumes_exports_and_replays_ratings():
    experiment, targets = data.ExperimentHandler(dataFileName=str(Path.cwd() / "wide")), []
    for stop_count in (15, None):
        stairs = ThresholdHandler("P", nTrials=40, confidenceLevels=2, resume=True, **SETTINGS)
        experiment.addLoop(stairs)
        for intensity in stairs:
            assert (stairs.target == "absent") == (10**intensity == 0)
            targets.append(stairs.target)
            answer, confidence = draw_response(intensity, len(targets))
            stairs.addResponse(answer, confidence=confidence)
            experiment.nextEntry()
            stairs.finished = len(targets) == stop_count
    result = stairs.result()
    assert result.n_trials == len(targets) == 40 and 5 < targets.count("absent") < 25
    assert result.threshold.lower < -1.8 < result.threshold.upper < result.threshold.lower + 0.5
    assert result.reliable and "d' = 1.31" in str(result)
    stairs.saveAsJson("stairs.json")
    stairs.saveAsText("stairs")
    stairs.saveAsExcel("stairs")
    experiment.close()

    with Study("study.db") as study:
        study.trials().to_csv("export.csv", index=False)
    assert list(read_trials("export.csv")["target"]) == targets
    logged = read_trials("wide.csv", scale="log10")
    assert list(logged["target"]) == targets and set(logged["n_alternatives"]) == {4}
    for path in ("study.db", "export.csv"):
        (threshold,) = replay(path).summary["threshold"]
        assert threshold == pytest.approx(result.threshold.mean, abs=0.005)


def test_ambiguous_response_is_rejected_and_the_trial_stays_pending():
    stairs = ThresholdHandler("P", nTrials=1, **SETTINGS)
    next(stairs)
    with pytest.raises(InputError, match='"present" or "absent"'):
        stairs.addResponse(1)
    stairs.addResponse("absent")
    with pytest.raises(InputError, match="part of the response"):
        stairs.addOtherData("confidence", 3)
    assert stairs.data == ["absent"]
    with pytest.raises(InputError, match="no guess rate"):
        ThresholdHandler("P", nTrials=1, gamma=0.01, **SETTINGS)


def test_adaptive_handler_learns_a_prior_from_yes_no_sessions():
    model = ThresholdModel("linear", start=0.1, start_sd=0.2, yes_no=True)
    for index in range(4):
        run = AdaptiveHandler(f"P{index}", model=model, nTrials=15, seed=index)
        for trial in run:
            assert (run.target == "absent") == (trial.intensity == 0)
            log_intensity = np.log10(trial.intensity or 1e-9)
            run.addResponse(draw_response(log_intensity, 100 * index + run.thisTrialN)[0])
    first_result = AdaptiveHandler("P9", model=model, nTrials=1).result()
    assert np.log10(first_result.threshold.mean) == pytest.approx(-1.8, abs=0.3)
