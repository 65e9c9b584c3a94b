import json
from math import inf

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import Designer, InputError, SimulatedObserver, Stimulus, score, simulate

TYPICAL = SimulatedObserver.with_parameters([100, 2.5, 3, 0.5])
FREQUENCIES_TO_18_CPD = np.geomspace(0.5, 18, 12)


def simulate_constant_stimuli(observer, frequencies, repeat_count=500, seed=0):
    rng = np.random.default_rng(seed)
    trial_frequencies = np.repeat(frequencies, repeat_count).astype(float)
    contrasts = np.minimum(
        10 ** rng.normal(0.05 - observer.log_sensitivity(trial_frequencies), 0.3), 1
    )
    correct = [
        observer.answers_correctly(stimulus, 2, rng)
        for stimulus in map(Stimulus, trial_frequencies, contrasts)
    ]
    columns = {
        "spatial_frequency_cpd": trial_frequencies,
        "contrast": contrasts,
        "correct": correct,
    }
    return pd.DataFrame(columns).assign(n_alternatives=2)


@pytest.fixture(scope="module")
def long_session():
    observer = SimulatedObserver.with_parameters([150, 3, 2.6, 0.45], slope=2.2, lapse=0.08)
    return observer, score(simulate_constant_stimuli(observer, [0.5, 1, 2, 4, 8, 11]))


def test_shape_parameters_match_reported_curve(long_session):
    _, result = long_session
    frequencies = np.geomspace(0.5, 11, 400)
    curve = result.compute_band(frequencies)[0]
    means = {name: estimate.mean for name, estimate in result.parameters.items()}
    above_half_maximum = frequencies[curve > curve.max() - np.log10(2)]
    assert means["peak_sensitivity"] == pytest.approx(10 ** curve.max(), rel=0.01)
    assert means["peak_frequency_cpd"] == pytest.approx(frequencies[curve.argmax()], rel=0.03)
    assert means["bandwidth_octaves"] == pytest.approx(
        np.log2(above_half_maximum[-1] / above_half_maximum[0]), abs=0.05
    )
    assert means["truncation"] == pytest.approx(curve.max() - curve[0], abs=0.01)
    peak = result.parameters["peak_sensitivity"]
    assert 110 < peak.lower < 150 < peak.upper < 200


def test_band_is_narrow_between_tested_frequencies(long_session):
    _, lower, upper = long_session[1].compute_band([0.7, 1.4, 2.8, 5.6])
    assert (upper - lower < 0.25).all()


def test_long_session_interval_covers_shallow_slope():
    observer = SimulatedObserver.with_parameters([100, 2.5, 3, 0.5], slope=1.1)
    slopes = [
        score(simulate_constant_stimuli(observer, [2], 2000, seed)).slope for seed in range(10)
    ]
    assert sum(slope.lower <= 1.1 <= slope.upper for slope in slopes) >= 8


def test_slope_and_lapse_are_recovered(long_session):
    observer, result = long_session
    assert 1.7 < result.slope.lower < observer.slope < result.slope.upper < 3
    assert 0.03 < result.lapse.lower < observer.lapse < result.lapse.upper < 0.15
    assert "slope" in str(result) and "lapse" in result.summary()


def test_cutoff_beyond_tested_range_is_lower_bound(long_session):
    result = long_session[1]
    assert (result.cutoff_cpd.mean, result.cutoff_cpd.upper) == (11, inf)
    assert str(result.cutoff_cpd) == "above 11"
    assert (result.summary()["cutoff_cpd"], result.summary()["cutoff_cpd_upper"]) == (11, None)


def test_cutoff_within_tested_range_is_recovered():
    observer = SimulatedObserver.with_parameters([40, 1.2, 2.5, 0.3])
    cutoff = simulate(Designer(FREQUENCIES_TO_18_CPD, seed=1), observer, 150).cutoff_cpd
    assert 7 < cutoff.lower < 1.2 * 2 ** (1.25 * np.sqrt(np.log2(40))) < cutoff.upper < 12


def test_aulcsf_accepts_any_range_and_reports_extrapolation(long_session):
    observer, result = long_session
    truth = observer.log_sensitivity(np.geomspace(0.5, 4, 2000)).mean() * np.log10(8)
    estimate = result.aulcsf_between(0.5, 4)
    assert (
        estimate.lower < truth < estimate.upper
        and estimate.width < 0.15
        and not estimate.extrapolated
    )
    assert result.aulcsf.extrapolated and "trials cover 0.5 to 11" in str(result)
    with pytest.raises(InputError, match="lower first"):
        result.aulcsf_between(4, 1)


@pytest.mark.parametrize("model", ["flexible", "log_parabola"])
def test_estimates_of_guessing_observer_lie_within_intervals(model):
    for seed in range(12):
        designer = Designer(FREQUENCIES_TO_18_CPD, n_alternatives=2, model=model, seed=seed)
        result = simulate(designer, TYPICAL.with_loss(6))
        for estimate in (result.aulcsf, result.cutoff_cpd, *result.parameters.values()):
            assert estimate.lower <= estimate.mean <= estimate.upper
        assert result.cutoff_cpd.mean <= 18


def test_below_chance_accuracy_reports_inverted_coding():
    trials = simulate_constant_stimuli(TYPICAL, [1, 4, 8], repeat_count=20)
    assert score(trials).reliability.reliable
    (reason,) = score(trials.assign(correct=~trials["correct"])).reliability.reasons[:1]
    assert "Check the coding" in reason


def test_score_rejects_multiple_participants_unless_pooled():
    trials = simulate_constant_stimuli(TYPICAL, [1, 4], repeat_count=10).assign(
        participant=["A", "B"] * 10
    )
    with pytest.raises(InputError, match="differ in participant"):
        score(trials)
    assert score(trials, pool="participant").n_trials == 20


def test_result_plots_and_saves(tmp_path):
    result = simulate(Designer(seed=1), TYPICAL, 20)
    assert result.plot("P01").axes[0].get_ylabel() == "Contrast sensitivity"
    assert result.save(tmp_path / "new" / "a.png").read_bytes().startswith(b"\x89PNG")
    saved = json.loads(result.save(tmp_path / "a.json").read_text())
    assert score(pd.DataFrame(saved["trials"])).aulcsf.mean == saved["summary"]["aulcsf"]
    assert "log_sensitivity" in pd.read_csv(result.save(tmp_path / "a.csv"))
    with pytest.raises(InputError, match="exists"):
        result.save(tmp_path / "a.csv")
    with pytest.raises(InputError, match="kind of file"):
        result.save(tmp_path / "a.doc")


def test_single_frequency_result_prints_threshold_instead_of_curve_summaries():
    result = simulate(Designer(frequencies=[2.5], seed=1), TYPICAL, 80)
    assert result.threshold.mean == pytest.approx(0.01, rel=0.25)
    assert "threshold_contrast" in str(result) and "aulcsf" not in str(result).lower()
    assert simulate(Designer(seed=1), TYPICAL, 20).threshold is None


def test_threshold_above_highest_contrast_is_a_lower_bound():
    result = simulate(Designer(frequencies=[2.5], seed=1), TYPICAL.with_loss(4), 40)
    assert result.threshold.upper == inf and result.threshold.lower <= 1


def test_band_of_short_run_covers_an_untested_notch():
    observer = SimulatedObserver.with_parameters([150, 2.6, 3, 0.4])
    designer = Designer(frequencies=[1, 2, 8, 16], seed=0)
    result = simulate(designer, observer, 60, np.random.default_rng(0))
    (_, estimate), (tested_lower, lower), (tested_upper, upper) = result.compute_band([2, 4])
    assert lower < estimate - 0.45
    assert upper - lower > 1.5 * (tested_upper - tested_lower)
    assert result.curve([4])["lower"].item() == pytest.approx(lower)
