import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import Designer, Screening, Stop, fit_prior
from ado_psychopy.analysis.planning.screening_rates import simulate_spatial_task
from ado_psychopy.csf.difference import estimate_difference
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.screening.verdict import Assessment
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.csf.simulation import simulate
from ado_psychopy.csf.spline import KNOTS_CPD
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.base import ParameterDistribution
from ado_psychopy.models.responses.location_bias import TARGET_LOCATIONS
from experiments.simulation import simulate_sessions

FREQUENCIES = np.geomspace(0.5, 18, 11)
POPULATION_MEAN = np.log10([200, 3, 3, 0.4])
TYPICAL = SimulatedObserver.with_parameters(10**POPULATION_MEAN)


def draw_observers(participant_count):
    points = np.random.default_rng(0).normal(
        POPULATION_MEAN, [0.13, 0.06, 0.03, 0.1], (participant_count, 4)
    )
    return [SimulatedObserver.with_parameters(10**point) for point in points]


@pytest.fixture(scope="module")
def reference_sessions():
    return simulate_sessions(draw_observers(32), np.random.default_rng(0), n_trials=60)


@pytest.fixture(scope="module")
def reference_prior(reference_sessions):
    return fit_prior(pd.concat(reference_sessions, ignore_index=True))


def create_rule(prior):
    return Designer(FREQUENCIES, prior=prior, goal="screening").goal


def simulate_screening(
    reference_prior, observer, run_count=10, frequencies=FREQUENCIES, **settings
):
    settings = {"goal": "screening"} | settings
    designers = (
        Designer(frequencies, prior=reference_prior, seed=seed, **settings)
        for seed in range(run_count)
    )
    return [simulate(designer, observer) for designer in designers]


def count_verdicts(results, verdict):
    return sum(result.verdict == verdict for result in results)


def test_limit_lies_in_low_tail_of_population(reference_prior):
    aulcsf_values = [observer.aulcsf for observer in draw_observers(2000)]
    limit = create_rule(reference_prior).limit
    assert 0 < np.percentile(aulcsf_values, 2.5) - limit < 0.2


def test_norms_have_longer_low_tail_than_high_tail(reference_prior):
    low, median, high = np.percentile(create_rule(reference_prior).norms.sorted_aulcsf, [1, 50, 99])
    assert median - low > 1.2 * (high - median)


def test_limit_accounts_for_sample_size(reference_prior):
    small_sample = reference_prior.model_copy(update={"n_people": 10})
    assert create_rule(small_sample).limit < create_rule(reference_prior).limit - 0.02


def test_two_impaired_volunteers_hardly_move_limit(reference_prior, reference_sessions):
    impaired = simulate_sessions(
        [TYPICAL.with_loss(0.5)] * 2, np.random.default_rng(1), n_trials=50
    )
    renamed = [trials.assign(participant=trials["participant"] + 100) for trials in impaired]
    prior = fit_prior(pd.concat([*reference_sessions, *renamed], ignore_index=True))
    assert create_rule(prior).limit == pytest.approx(create_rule(reference_prior).limit, abs=0.08)


def test_ten_volunteers_give_verdicts(reference_sessions):
    prior = fit_prior(pd.concat(reference_sessions[:10], ignore_index=True))
    assert count_verdicts(simulate_screening(prior, TYPICAL, 4), "pass") >= 3
    assert count_verdicts(simulate_screening(prior, TYPICAL.with_loss(0.8), 4), "refer") >= 3


def test_shape_tests_detect_local_loss_within_band_limits(reference_prior):
    rule = create_rule(reference_prior)

    def find_losses(observer):
        point = observer.log_sensitivity(KNOTS_CPD)
        mixture = GaussianMixture.from_gaussian(point, 1e-10 * np.eye(len(point)))
        samples = ParameterDistribution(SPLINE_MODEL, mixture).draw_samples(2)
        has_loss = rule.limits.classify_samples(samples)[0, :, 0] > 0
        return has_loss[:6].any(), list(np.array(rule.limits.shape_names)[has_loss[6:]])

    assert find_losses(TYPICAL.with_loss(-0.2).with_notch(3, 0.6)) == (False, ["near 3"])
    assert find_losses(TYPICAL.with_loss(0.25)) == (False, [])
    assert find_losses(TYPICAL.with_notch(6, -0.5).with_loss(-0.1)) == (False, [])


def test_gross_loss_is_referred_without_norms():
    (result,) = simulate_screening(None, TYPICAL.with_loss(1.7), 1)
    assert (result.verdict, result.n_trials) == ("refer", 50)
    assert "refer, provisional" in str(result) and "published healthy groups" in str(result)
    assert simulate_screening(None, TYPICAL.with_loss(1.7), 1, FREQUENCIES[:8])[0].verdict is None


def test_pass_and_inconclusive_never_print_the_same_probability():
    def print_loss_percentage(loss_probability):
        verdict = Screening().select_verdict(loss_probability)
        probability = 1 - loss_probability if verdict == "pass" else loss_probability
        percentage = int(
            re.search(r"\d+", Assessment(verdict, (), probability).probability_text)[0]
        )
        return 100 - percentage if verdict == "pass" else percentage, verdict

    pairs = set(map(print_loss_percentage, np.linspace(0.001, 0.999, 900)))
    assert len(pairs) == len(dict(pairs))


def test_healthy_eye_passes_early_after_probe_in_every_octave(reference_prior):
    results = simulate_screening(reference_prior, TYPICAL)
    assert count_verdicts(results, "pass") >= 9
    assert np.median([result.n_trials for result in results]) <= 18
    for result in results:
        probed_frequencies = result.trials.site_values[result.trials.intensities < 0.5]
        distances_octaves = np.abs(np.log2(probed_frequencies[:, None] / [1.5, 3, 6, 12, 18])).min(
            axis=0
        )
        assert distances_octaves.max() < 0.2


@pytest.mark.parametrize(
    ("observer", "run_count"),
    [
        (TYPICAL.with_loss(0.6), 10),
        pytest.param(TYPICAL.with_notch(6, 0.7), 30, marks=pytest.mark.slow),
        (TYPICAL.with_high_frequency_loss(0.9), 10),
    ],
    ids=["everywhere", "notch", "high frequencies"],
)
def test_loss_is_referred_at_any_frequency(reference_prior, observer, run_count):
    results = simulate_screening(reference_prior, observer, run_count)
    assert 10 * count_verdicts(results, "refer") >= 9 * run_count
    assert any("below the reference limit" in str(result) for result in results)


def test_guessing_observer_never_passes_and_is_mostly_unreliable(reference_prior):
    results = simulate_screening(reference_prior, replace(TYPICAL, lapse=1), 20)
    assert count_verdicts(results, "pass") == 0
    assert count_verdicts(results, "unreliable") >= 15


def test_lapses_rarely_cause_referral(reference_prior):
    assert (
        count_verdicts(
            simulate_screening(reference_prior, replace(TYPICAL, lapse=0.1), 20), "refer"
        )
        <= 2
    )


def test_truncated_run_does_not_pass(reference_prior):
    assert (
        count_verdicts(
            simulate_screening(reference_prior, TYPICAL, stop=Stop(max_trials=6)), "pass"
        )
        == 0
    )


def test_higher_miss_cost_increases_trial_count(reference_prior):
    def compute_mean_trial_count(goal):
        return np.mean(
            [
                result.n_trials
                for result in simulate_screening(reference_prior, TYPICAL, 5, goal=goal)
            ]
        )

    assert (
        compute_mean_trial_count(Screening(miss_cost=300))
        > compute_mean_trial_count(Screening()) + 5
    )


def test_verdict_requires_frequencies_up_to_18_cpd(reference_prior):
    (result,) = simulate_screening(reference_prior, TYPICAL, 1, FREQUENCIES[:-1])
    assert (result.verdict, result.n_trials) == (None, 50)
    assert "further from the screen" in str(result)


@pytest.mark.parametrize("participant_count", [0, 8])
def test_verdict_requires_enough_reference_participants(reference_sessions, participant_count):
    sessions = reference_sessions[:participant_count]
    prior = fit_prior(pd.concat(sessions, ignore_index=True)) if sessions else None
    (result,) = simulate_screening(prior, TYPICAL, 1)
    assert (result.verdict, result.n_trials) == (None, 50)
    assert "10 reference people" in str(result)


def simulate_spatial_runs(observer, run_count, blind_location=None, **settings):
    designers = (Designer(FREQUENCIES, seed=seed, **settings) for seed in range(run_count))
    return [simulate_spatial_task(designer, observer, blind_location) for designer in designers]


def test_classification_only_result_reports_bounds(reference_prior):
    (passed,), (referred,) = (
        simulate_screening(reference_prior, observer, 1)
        for observer in (TYPICAL, TYPICAL.with_loss(2.2))
    )
    assert str(passed.aulcsf).startswith("above") and passed.aulcsf.lower <= passed.screening.limit
    assert str(referred.aulcsf).startswith("below")
    assert "among 32 reference people" in str(passed)
    for result in (passed, referred):
        row = result.summary()
        assert row["only_decided"] and row["aulcsf_percentile"] is row["cutoff_cpd"] is None
        assert not re.search("cutoff|peak|broad|interval", str(result))


def test_percentile_reports_interval_and_participant_count(reference_prior):
    result = simulate(Designer(FREQUENCIES, prior=reference_prior, seed=0), TYPICAL)
    assert result.population.percentile.lower < 50 < result.population.percentile.upper
    assert re.search(r"\d+ \(.+ to .+\) among 32 earlier people, healthy or not", str(result))


def test_short_retest_of_unchanged_low_vision_eye_is_not_flagged(reference_prior):
    observer = TYPICAL.with_loss(2.1)
    before = simulate_screening(reference_prior, observer, 6, stop=Stop(min_trials=50))
    for current, previous in zip(
        simulate_screening(reference_prior, observer, 6), before[::-1], strict=True
    ):
        assert current.aulcsf.lower <= observer.aulcsf <= current.aulcsf.upper
        difference, reversed_difference = (
            estimate_difference(current, previous),
            estimate_difference(previous, current),
        )
        assert not difference.is_flagged and difference.aulcsf.lower <= 0 <= difference.aulcsf.upper
        assert reversed_difference.aulcsf.mean == pytest.approx(-difference.aulcsf.mean, abs=0.03)


def test_eye_with_blind_location_does_not_pass(reference_prior):
    results = simulate_spatial_runs(TYPICAL, 10, "left", prior=reference_prior, goal="screening")
    assert count_verdicts(results, "pass") <= 1
    assert sum("The left place" in str(result) for result in results) >= 7
    assert (
        np.median(
            [
                result.n_trials
                for result in simulate_spatial_runs(
                    TYPICAL, 7, prior=reference_prior, goal="screening"
                )
            ]
        )
        <= 20
    )


def test_giving_up_is_unreliable_and_not_a_blind_location(reference_prior):
    results = []
    for seed in range(10):
        designer = Designer(FREQUENCIES, prior=reference_prior, goal="screening", seed=seed)
        rng = np.random.default_rng(seed)
        while not designer.finished:
            stimulus = designer.propose_catch_trial() or designer.propose()
            location = designer.select_target_location(stimulus) or rng.choice(TARGET_LOCATIONS[4])
            observer = TYPICAL if designer.n_trials < 10 else replace(TYPICAL, lapse=1)
            designer.update(stimulus, observer.answers_correctly(stimulus, 4, rng), place=location)
        results.append(designer.result())
    assert sum(bool(result.reliability.blind_location) for result in results) <= 1
    assert count_verdicts(results, "unreliable") >= 7


def test_catch_trials_detect_blind_location_and_deliberate_errors():
    def count_unreliable(observer, blind_location=None):
        return sum(
            not result.reliability.reliable
            for result in simulate_spatial_runs(observer, 12, blind_location)
        )

    assert count_unreliable(TYPICAL, "down") >= 8
    assert count_unreliable(replace(TYPICAL, lapse=0.4 / 0.75)) >= 6
    assert count_unreliable(replace(TYPICAL, slope=2, lapse=0.12)) == 0
