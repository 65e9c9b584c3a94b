"""Compares the log-parabola's posterior and utilities with a dense grid."""

import numpy as np
import pytest

from ado_psychopy import Designer
from ado_psychopy.csf.models import LOG_PARABOLA_MODEL
from ado_psychopy.design.goals import Precision
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import LogNormal, NuisanceGrid, NuisancePrior
from ado_psychopy.models.base import ParameterDistribution
from ado_psychopy.models.responses.forced_choice import FORCED_CHOICE
from tests.csf.dense_grid import DenseGrid, summarize_weighted

MEANS, SDS = (2.0, 0.4, 0.48, -0.4), (0.3, 0.2, 0.1, 0.25)
NUISANCE_PRIOR = NuisancePrior(
    ((1, (LogNormal(2.9, 0.25), LogNormal(0.03, 0.85))),),
    NuisanceGrid(FORCED_CHOICE.nuisance.grid.axes[:2]),
)
FREQUENCIES, CONTRASTS = [0.7, 4, 20], np.geomspace(0.004, 0.6, 9)


# Simulated runs: n_alternatives, and each trial's stimulus index with its outcome.
RUNS = {
    "one trial": (4, "24+"),
    "twelve": (2, "24+ 24+ 23- 25+ 25+ 3+ 24+ 3+ 24+ 2+ 2+ 2-"),
    "thirty": (
        4,
        "24+ 23+ 22- 24+ 3+ 2- 3+ 23+ 11+ 23+ 3+ 10- 11+ 22- 23+ "
        "3+ 11+ 23+ 2- 3+ 23- 23+ 23- 11+ 23- 11+ 23+ 23+ 23- 3+",
    ),
}


@pytest.fixture(
    scope="module",
    params=[
        name if name == "twelve" else pytest.param(name, marks=pytest.mark.slow) for name in RUNS
    ],
)
def designer_and_grid(request):
    n_alternatives, trials = RUNS[request.param]
    prior = ParameterDistribution(
        LOG_PARABOLA_MODEL, GaussianMixture.from_gaussian(MEANS, np.diag(SDS) ** 2)
    )
    designer = Designer(
        FREQUENCIES,
        CONTRASTS,
        n_alternatives,
        prior,
        model="log_parabola",
        seed=1,
        nuisance_prior=NUISANCE_PRIOR,
    )
    for trial in trials.split():
        designer.update(designer.belief.stimuli[int(trial[:-1])], trial[-1] == "+")
    grid = DenseGrid(MEANS, SDS, n_alternatives)
    for answer in designer.history:
        grid.update(answer.stimulus.spatial_frequency, answer.stimulus.contrast, answer.outcome)
    return designer, grid


def test_posterior_matches_dense_grid(designer_and_grid):
    designer, grid = designer_and_grid
    result = designer.result()
    aulcsf = result.aulcsf
    reported = [[aulcsf.mean, aulcsf.lower, aulcsf.upper], *result.compute_band([1, 4, 16]).T]
    quantities = [grid.compute_aulcsf(), *map(grid.compute_log_sensitivity, [1, 4, 16])]
    for (mean, *limits), values in zip(reported, quantities, strict=True):
        exact_mean, *exact_limits = summarize_weighted(values, grid.weights)
        assert mean == pytest.approx(exact_mean, abs=0.01)
        assert limits == pytest.approx(exact_limits, abs=0.06 * np.ptp(exact_limits))
    means = [estimate.mean for estimate in result.parameters.values()]
    assert means == pytest.approx(grid.parameters @ grid.weights, rel=0.02)


def test_information_matches_dense_grid(designer_and_grid):
    designer, grid = designer_and_grid
    exact = np.array(
        [
            grid.compute_information(frequency, contrast)
            for frequency in FREQUENCIES
            for contrast in CONTRASTS
        ]
    )
    assert designer.compute_utilities() == pytest.approx(exact, abs=0.008)
    assert exact[designer.belief.stimuli.index(designer.propose())] > 0.95 * exact.max()


@pytest.mark.slow
def test_expected_variance_reduction_matches_dense_grid(designer_and_grid):
    designer, grid = designer_and_grid
    aulcsf = grid.compute_aulcsf()
    offsets = aulcsf - grid.weights @ aulcsf
    exact = []
    for contrast in CONTRASTS:
        joint_correct = (grid.joint * grid.compute_probability_correct(4, contrast)).sum(axis=1)
        explained = (joint_correct @ offsets) ** 2 / (
            joint_correct.sum() * (1 - joint_correct.sum())
        )
        exact.append(-0.5 * np.log(1 - explained / (grid.weights @ offsets**2)))
    utilities = Precision("aulcsf").scores(designer.belief).reshape(3, -1)[1]
    assert utilities == pytest.approx(exact, abs=0.008)
