"""Observers who do not attend, whose behavior is simulated without the product's likelihood."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import Designer, InputError, SimulatedObserver, fit_prior, score, simulate
from experiments.behaviors import BEHAVIORS, Behavior, guess_between
from tests.population.cohorts import draw_participants, simulate_sessions

EYE = SimulatedObserver.with_parameters([160, 2.8, 2.8, 0.35])


def simulate_behavior(behavior, trial_count, rng, **settings):
    designer = Designer(seed=0, **settings)
    for index in range(trial_count):
        stimulus = designer.propose()
        outcome = behavior.simulate_response(EYE, stimulus, index, trial_count, 4, rng)
        designer.update(stimulus, outcome)
    return designer.result()


@pytest.fixture(scope="module")
def prior():
    rng = np.random.default_rng(0)
    return fit_prior(simulate_sessions(draw_participants(30, rng), rng))


@pytest.mark.parametrize("name", ["bouts", "gives up", "withholds"])
def test_inattention_does_not_bias_aulcsf(name, prior):
    rng = np.random.default_rng(0)
    results = [simulate_behavior(BEHAVIORS[name](rng), 50, rng, prior=prior) for _ in range(6)]
    assert np.mean([result.aulcsf.mean for result in results]) == pytest.approx(EYE.aulcsf, abs=0.1)


def test_bout_is_located_unless_rows_are_sorted():
    rng = np.random.default_rng(0)
    results = [simulate_behavior(guess_between(40, 65), 100, rng) for _ in range(5)]
    attention = np.mean([result.observer.attention_by_trial for result in results], axis=0)
    assert attention[45:60].mean() < 0.5 < 0.8 < np.delete(attention, np.s_[35:70]).mean()
    fraction = np.mean([result.attended_fraction.mean for result in results])
    assert fraction == pytest.approx(0.75 * 0.96, abs=0.06)
    assert attention.mean() == pytest.approx(fraction, abs=0.03)
    table = results[0].trials.to_frame().assign(participant="A").sort_values("contrast")
    assert score(table).observer.attention_by_trial is score(table).drift is None


def test_drift_is_reported_and_curve_is_the_mean():
    result = simulate_behavior(Behavior(total_loss=0.4), 250, np.random.default_rng(0))
    assert result.drift.lower < -0.4 < result.drift.upper < 0
    assert any("Sensitivity fell" in note for note in result.notes)
    assert result.aulcsf.lower < EYE.aulcsf < result.aulcsf.upper


def test_population_with_frequent_lapses_is_learned():
    rng, observer = np.random.default_rng(0), replace(EYE, lapse=0.33)
    runs = [simulate(Designer(seed=0), observer, 50, rng).trials.to_frame() for _ in range(8)]
    prior = fit_prior(pd.concat(run.assign(participant=index) for index, run in enumerate(runs)))
    assert prior.n_people >= 7
    assert Designer(prior=prior).result().lapse.mean == pytest.approx(0.33, abs=0.12)


def test_stated_observer_centers_the_prior():
    result = Designer(observer={"slope": 1.5, "lapse": 0.3}).result()
    assert result.slope.mean == pytest.approx(1.5, rel=0.25)
    assert result.lapse.mean > 0.15 and result.lapse.upper > 0.4
    with pytest.raises(InputError, match="lapse"):
        Designer(observer={"lapse": 30})
