"""Compares the spline's posterior with simple Monte Carlo sampling from the same prior."""

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

from ado_psychopy import Designer, SimulatedObserver, simulate
from ado_psychopy.csf.conversion import convert_parabolas_to_splines
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.spline import KNOTS_CPD, build_residual_covariance
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import NuisanceGrid, NuisancePrior
from ado_psychopy.models.base import ParameterDistribution
from ado_psychopy.models.responses.forced_choice import FORCED_CHOICE
from tests.csf.dense_grid import compute_binary_entropy, summarize_weighted

FREQUENCIES, CONTRASTS = np.array([0.7, 2, 5, 14]), np.geomspace(0.003, 1, 16)
# The observers whose trials are independent. test_observer_posterior.py covers the others.
DEFAULT_NUISANCE = FORCED_CHOICE.nuisance.default_prior
NUISANCE = NuisancePrior(
    DEFAULT_NUISANCE.components,
    NuisanceGrid(DEFAULT_NUISANCE.grid.axes[:2], DEFAULT_NUISANCE.grid.regimes),
)
SLOPES, LAPSES = NUISANCE.grid.points
LATENT_VALUES = np.arange(-4, 4.5, 0.002)
OBSERVER = SimulatedObserver.with_parameters([120, 3, 2.8, 0.4])
# The prior of test_log_parabola_posterior.py, with components for a local and a total loss.
MAIN_COMPONENT = convert_parabolas_to_splines(
    GaussianMixture.from_gaussian((2.0, 0.4, 0.48, -0.4), np.diag((0.3, 0.2, 0.1, 0.25)) ** 2)
)
PRIOR = GaussianMixture.from_components(
    [
        (0.8, MAIN_COMPONENT),
        (0.17, MAIN_COMPONENT.convolve_with_gaussian(build_residual_covariance(0.22))),
        (0.03, MAIN_COMPONENT.convolve_with_gaussian(0.25, -2)),
    ]
)
CASES = {
    "one trial": (OBSERVER, 4, 0, 1),
    "two alternatives": (OBSERVER, 2, 0, 12),
    "thirty trials": (OBSERVER, 4, 0, 30),
    # Between these two, the blind-eye mode has about 2.5% of the mass, so the limit is unstable.
    "just after two lapses": (OBSERVER, 4, 2, 5),
    "well after two lapses": (OBSERVER, 4, 2, 20),
    "a notch": (OBSERVER.with_notch(5, 0.6), 4, 0, 20),
    "a blind eye": (OBSERVER.with_loss(5), 4, 0, 16),
}


class MonteCarlo:
    def __init__(self, n_alternatives, history):
        prior, rng = PRIOR, np.random.default_rng(0)
        # Stratified by component, so that low-weight components have the same precision.
        sample_count = 100_000
        components = zip(prior.means, prior.covariances, strict=True)
        knots = np.vstack(
            [rng.multivariate_normal(*component, sample_count) for component in components]
        )
        self.spline = CubicSpline(np.log2(KNOTS_CPD), np.eye(len(KNOTS_CPD)), bc_type="natural")
        self.knots, self.guess_rate = knots, 1 / n_alternatives
        self.joint = np.outer(np.repeat(prior.weights, sample_count), NUISANCE.weights).astype(
            np.float32
        )
        for frequency in FREQUENCIES:
            table = np.ones((len(LATENT_VALUES), len(SLOPES)))
            for stimulus, correct, *_ in history:
                if stimulus.spatial_frequency == frequency:
                    probability = self.compute_probabilities(LATENT_VALUES, stimulus.contrast)
                    table *= probability if correct else 1 - probability
            self.joint *= table.astype(np.float32)[self.find_latent_indices(frequency)]
        weights = self.joint.sum(axis=1, dtype=float)
        is_retained = weights > 1e-8 * weights.sum()
        self.knots, self.joint = (
            knots[is_retained],
            self.joint[is_retained] / weights[is_retained].sum(),
        )
        self.weights = self.joint.sum(axis=1)

    def find_latent_indices(self, frequency):
        return np.searchsorted(
            (LATENT_VALUES[1:] + LATENT_VALUES[:-1]) / 2, self.compute_latent(frequency)
        )

    def compute_latent(self, frequencies):
        return self.knots @ self.spline(np.log2(frequencies)).T

    def compute_probabilities(self, latent_values, contrast):
        detection = 1 - np.exp(-((contrast * 10 ** latent_values[:, None]) ** SLOPES))
        return self.guess_rate + (1 - self.guess_rate) * (1 - LAPSES) * detection

    def compute_information(self, frequency, contrast):
        probability_correct = self.compute_probabilities(LATENT_VALUES, contrast)[
            self.find_latent_indices(frequency)
        ]
        indicators = NUISANCE.grid.regime_indicators.T
        weights = self.joint @ indicators + 1e-30
        probability = ((self.joint * probability_correct) @ indicators + 0.5e-30) / weights
        conditional_entropy = (weights * compute_binary_entropy(probability)).sum()
        return compute_binary_entropy((weights * probability).sum()) - conditional_entropy


@pytest.fixture(scope="module", autouse=True)
def disable_default_prior_selection():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ado_psychopy.design.beliefs.latent_gaussian._SELECTION_STOP", 0)
        yield


@pytest.mark.parametrize("case", CASES)
def test_posterior_and_information_match_monte_carlo(case):
    observer, n_alternatives, lapse_count, trial_count = CASES[case]
    designer = Designer(
        FREQUENCIES,
        CONTRASTS,
        n_alternatives,
        ParameterDistribution(SPLINE_MODEL, PRIOR),
        seed=1,
        nuisance_prior=NUISANCE,
    )
    for stimulus in designer.belief.stimuli[len(CONTRASTS) + 11 :: len(CONTRASTS)][:lapse_count]:
        designer.update(stimulus, False)
    simulate(designer, observer, trial_count)
    exact = MonteCarlo(n_alternatives, designer.history)
    assert_posterior_matches(designer, exact)
    assert_information_matches(designer, exact)


def assert_posterior_matches(designer, exact):
    result, frequency_edges = designer.result(), np.geomspace(1.5, 18, 61)
    aulcsf_samples = np.maximum(
        exact.compute_latent(np.sqrt(frequency_edges[1:] * frequency_edges[:-1])), 0
    ).mean(1) * np.log10(12)
    aulcsf = result.aulcsf
    reported = [[aulcsf.mean, aulcsf.lower, aulcsf.upper], *result.compute_band([1, 4, 14]).T]
    for (mean, *limits), values in zip(
        reported, [aulcsf_samples, *exact.compute_latent([1, 4, 14]).T], strict=True
    ):
        exact_mean, *exact_limits = summarize_weighted(values, exact.weights)
        assert mean == pytest.approx(exact_mean, abs=0.01)
        assert limits == pytest.approx(exact_limits, abs=0.06 * max(np.ptp(exact_limits), 0.05))


def assert_information_matches(designer, exact):
    utilities = designer.compute_utilities()
    indices = np.union1d(np.argsort(utilities)[-4:], np.arange(1, len(utilities), 9))
    stimuli = [designer.belief.stimuli[index] for index in indices]
    expected = np.array(
        [
            exact.compute_information(stimulus.spatial_frequency, stimulus.contrast)
            for stimulus in stimuli
        ]
    )
    assert utilities[indices] == pytest.approx(expected, abs=0.02)
    assert expected[utilities[indices].argmax()] > 0.9 * expected.max()
