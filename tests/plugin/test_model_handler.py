"""AdaptiveHandler, with models of two and of three outcomes."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from ado_psychopy import AdaptiveHandler, GridModel, InputError, ParametricModel, Study, fit_prior
from ado_psychopy.models import registry
from ado_psychopy.session.model_measurement import load_model_measurements
from tests.plugin.model_helpers import store_session

STIMULI = {"side": ["left", "right"], "duration_s": np.linspace(0, 8, 17)}
OUTCOMES = ("shorter", "equal", "longer")


def compute_probabilities(side, duration_s, standard, width):
    offset = duration_s - standard + 0.5 * (side == "left")
    lower, upper = expit((offset + 0.5) / width), expit((offset - 0.5) / width)
    return [1 - lower, lower - upper, upper]


def create_model(kind=GridModel, function=compute_probabilities, **parameters):
    if kind is GridModel:
        defaults = {"standard": np.linspace(0, 8, 81), "width": np.linspace(0.2, 1, 9)}
    else:
        defaults = {"standard": stats.uniform(0, 8), "width": (0.15, 1.05)}
    parameters = defaults | parameters
    return kind(function, parameters=parameters, stimuli=STIMULI, outcomes=OUTCOMES, name="timing")


def simulate_outcome(trial, standard, rng):
    return rng.choice(OUTCOMES, p=compute_probabilities(*trial, standard, 0.5))


def simulate_run(handler, standard, rng):
    for trial in handler:
        handler.addResponse(simulate_outcome(trial, standard, rng))
    return handler


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(registry, "_function_models", {})


def test_parametric_posterior_matches_the_grid(tmp_path):
    grid = AdaptiveHandler("P1", tmp_path / "a.db", model=create_model(), nTrials=25)
    simulate_run(grid, 5, np.random.default_rng(0))
    model = create_model(ParametricModel)
    parametric = AdaptiveHandler("P1", tmp_path / "b.db", model=model, nTrials=25)
    for _, stimulus, outcome in zip(parametric, grid.intensities, grid.data, strict=False):
        presented = {"side": stimulus["side"], "duration_s": stimulus["stimulus_duration_s"]}
        parametric.addResponse(outcome, **presented)
    for name, expected in grid.result().parameters.items():
        estimate = parametric.result().parameters[name]
        assert estimate.mean == pytest.approx(expected.mean, abs=0.02)
        assert estimate.width == pytest.approx(expected.width, abs=0.15)
    assert len(parametric.result().plot().axes) == 2


@pytest.mark.parametrize("kind", [GridModel, ParametricModel])
def test_prior_is_learned_with_a_covariate_and_admits_an_outlier(tmp_path, kind):
    rng, model, path = np.random.default_rng(0), create_model(kind), tmp_path / "study.db"
    with Study(path, create=True) as study, study.begin_write():
        for index in range(12):
            standard, covariates = rng.normal((5, 6.5)[index % 2], 0.2), {"group": "ab"[index % 2]}
            stimuli = [model.stimuli[index] for index in range(17, 34)]
            outcomes = [simulate_outcome(stimulus, standard, rng) for stimulus in stimuli]
            store_session(study, model, f"P{index}", stimuli, outcomes, covariates=covariates)
    for group, group_means in (("b", (6.5, 5)), ("a", (5, 6.5))):
        handler = AdaptiveHandler(
            "new", path, model=model, nTrials=15, covariates={"group": group}, priorFormula="group"
        )
        values, weights = handler.result().compute_histogram("standard")
        own, other = (weights[abs(values - mean) < 0.75].sum() for mean in group_means)
        assert own > max(other, 1.5 / 8)  # the second is its weight under the stated prior
    estimate = simulate_run(handler, 1, rng).result().parameters["standard"]
    assert estimate.mean == pytest.approx(1, abs=0.6)


def test_study_is_read_without_the_model_and_scored_with_it(tmp_path):
    handler = AdaptiveHandler("P1", tmp_path / "study.db", model=create_model(), nTrials=5)
    simulate_run(handler, 5, np.random.default_rng(0))
    registry._function_models.clear()
    with Study(tmp_path / "study.db") as study:
        table, (measurement,) = study.trials(), load_model_measurements(study, study.sessions())
    assert table["response"].tolist() == handler.data
    assert table[["side", "stimulus_duration_s"]].to_dict("records") == handler.intensities
    with pytest.raises(InputError, match="stores no code"):
        fit_prior(table)
    create_model()
    assert measurement.result.summary() == pytest.approx(measurement.record.result)
    assert fit_prior(table).n_people == 1


def test_resumed_run_continues_the_sequence(tmp_path):
    def run_trials(participant, count):
        arguments = {"model": create_model(ParametricModel), "prior": "broad", "seed": 3}
        handler = AdaptiveHandler(participant, tmp_path / "s.db", **arguments, resume=True)
        for _ in range(count):
            handler.addResponse("longer" if next(handler).duration_s > 3 else "shorter")
        return handler.intensities

    assert run_trials("P1", 4) + run_trials("P1", 4) == run_trials("P2", 8)


def test_changed_model_under_an_old_name_is_rejected(tmp_path):
    def swap_outcomes(**arguments):
        return compute_probabilities(**arguments)[::-1]

    def ignore_bias(bias, **arguments):
        return compute_probabilities(**arguments)

    path = tmp_path / "study.db"
    handler = AdaptiveHandler("P1", path, model=create_model(), nTrials=1)
    simulate_run(handler, 5, np.random.default_rng(0))
    AdaptiveHandler("P2", path, model=create_model(standard=np.arange(9))).close()
    with pytest.raises(InputError, match="probabilities differ"):
        AdaptiveHandler("P3", path, model=create_model(function=swap_outcomes))
    with pytest.raises(InputError, match=r"is now timing \(bias, standard, width\)"):
        AdaptiveHandler("P3", path, model=create_model(function=ignore_bias, bias=[0, 1]))


def test_invalid_likelihood_keeps_the_response_and_the_run(tmp_path):
    def compute_linear(level, gain):
        return gain * level

    arguments = {"parameters": {"gain": [0.5, 1]}, "name": "linear"}
    with pytest.raises(InputError, match=r"from 0 to 1.*level=2, gain=1"):
        GridModel(compute_linear, stimuli={"level": [1, 2]}, **arguments)
    model = GridModel(compute_linear, stimuli={"level": [0.5, 0.9]}, **arguments)
    handler = AdaptiveHandler("P1", tmp_path / "study.db", model=model, nTrials=2)
    next(handler)
    with pytest.raises(InputError, match="finite"):
        handler.addResponse(1, level=np.nan)
    with pytest.raises(InputError, match="from 0 to 1"):
        handler.addResponse(1, level=3)
    handler.addResponse(1)
    with Study(tmp_path / "study.db") as study:
        table = study.trials(unscored=True)
    assert table[["level", "kind"]].values.tolist() == [[3, "voided"], [0.9, "scored"]]
