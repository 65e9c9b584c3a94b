import numpy as np
import pytest

from ado_psychopy import Designer, Result, SimulatedObserver, fit_prior, simulate
from ado_psychopy.csf.scoring import CSFScoring
from ado_psychopy.inference.nuisance import NuisanceGrid, NuisancePrior
from ado_psychopy.models.responses.forced_choice import FORCED_CHOICE
from tests.population.cohorts import draw_participants, simulate_session, simulate_sessions

# Doubt about attention also widens an interval, but does not depend on the frequencies tested.
STEADY_SCORING = CSFScoring.create(
    nuisance_prior=NuisancePrior(
        FORCED_CHOICE.nuisance.default_components[:2],
        NuisanceGrid(((1.55, 2.1, 2.9, 4.0), (0.008, 0.035, 0.1))),
    )
)


@pytest.mark.parametrize("is_return_visit", [False, True])
def test_session_under_learned_prior_is_accurate_under_default_prior(is_return_visit):
    rng = np.random.default_rng(0)
    prior, widths, errors = fit_prior(simulate_sessions(draw_participants(30, rng), rng)), [], []
    for seed, point in enumerate(draw_participants(16, rng)):
        session_prior = (
            prior.given(simulate_session(point, rng, participant="A")) if is_return_visit else prior
        )
        observer = SimulatedObserver.with_parameters(10**point)
        trials = simulate(Designer(prior=session_prior, seed=seed), observer, 50).trials
        estimate = Result(trials, STEADY_SCORING).aulcsf
        widths.append(estimate.width)
        errors.append(estimate.mean - observer.aulcsf)
    assert np.mean(widths) < 0.5
    assert abs(np.mean(errors)) < 0.04
