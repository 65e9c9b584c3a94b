import numpy as np
import pytest

from ado_psychopy import Designer, score
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.csf.simulation import compute_curve_rmse, simulate
from ado_psychopy.design.choice import best_tenth

TYPICAL = SimulatedObserver.with_parameters([100, 2.5, 3, 0.5])
NOTCHED = TYPICAL.with_notch(4, 0.6)


def test_spline_recovers_notch():
    results = [simulate(Designer(model="flexible", seed=seed), NOTCHED, 100) for seed in range(6)]
    depths = [TYPICAL.log_sensitivity([4]) - result.compute_band([4])[0] for result in results]
    assert np.mean(depths) > 0.4


@pytest.mark.slow
def test_spline_converges_with_many_trials():
    result = simulate(Designer(model="flexible", seed=1), NOTCHED, 2000)
    assert compute_curve_rmse(result, NOTCHED) < 0.04
    assert 0.01 < result.aulcsf.width < 0.1


def test_parabola_misfit_is_reported_without_changing_model():
    observer, rng = TYPICAL.with_notch(4, 0.9), np.random.default_rng(0)
    trials = simulate(Designer(seed=1, choice=best_tenth), observer, 400, rng).trials
    result = score(trials, model="log_parabola")
    assert not result.model_check.parabola_fits
    assert result.model == "log_parabola"
    assert "does not fit" in str(result)
    assert "does not fit" not in str(score(trials))


def test_parabola_misfit_has_low_false_positive_rate():
    results = [
        simulate(Designer(model="log_parabola", seed=seed), TYPICAL, 50) for seed in range(30)
    ]
    assert sum(not result.model_check.parabola_fits for result in results) <= 4


@pytest.mark.parametrize(
    ("truncation", "expected_model"), [(0.1, "log_parabola"), (9, "three_parameter")]
)
def test_mixture_identifies_generating_model(truncation, expected_model):
    model = {"log_parabola": 1, "three_parameter": 1}
    observer = SimulatedObserver.with_parameters([150, 5, 2.2, truncation])
    result = simulate(Designer(model=model, goal="models", seed=1), observer, 120)
    assert result.model_probabilities[expected_model] > 0.9
    assert sum(result.model_probabilities.values()) == pytest.approx(1)


def test_three_parameter_model_has_no_truncation():
    result = Designer(model="three_parameter").result()
    assert list(result.parameters) == [
        "peak_sensitivity",
        "peak_frequency_cpd",
        "bandwidth_octaves",
    ]
