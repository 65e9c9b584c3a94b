"""Compares the observer model with exact summation over two sites and every nuisance point."""

import numpy as np
import pytest

from ado_psychopy import Designer, Stimulus
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.markov_chain import run_forward_backward
from ado_psychopy.models.base import ParameterDistribution
from ado_psychopy.models.responses.forced_choice import FORCED_CHOICE
from tests.csf.dense_grid import compute_binary_entropy, summarize_weighted
from tests.csf.test_spline_posterior import MAIN_COMPONENT

FREQUENCIES, CONTRASTS = np.array([1.5, 8]), np.geomspace(0.002, 1, 19)
TRUE_LOG_SENSITIVITIES = {1.5: 2.0, 8: 1.6}
NUISANCE = FORCED_CHOICE.nuisance.default_prior
TRIAL_COUNT = 36
# The indices of the trials that get an incorrect response, or none, regardless of the stimulus.
CASES = {
    "steady": ((), ()),
    "two early lapses": ((0, 1), ()),
    "a bout": (range(14, 22), ()),
    "giving up": (range(26, TRIAL_COUNT), ()),
    "frequent lapses": (range(2, TRIAL_COUNT, 4), ()),
    "timeouts": ((), (5, 17, 30)),
}


class ExactPosterior:
    """The joint (N, P) of the latent values at `FREQUENCIES` and the nuisance point."""

    def __init__(self, history, has_drift):
        prior = MAIN_COMPONENT.transform(SPLINE_MODEL.build_design_matrix(FREQUENCIES))
        axes = np.linspace(-4, 4, 61)
        z_scores = np.stack(np.meshgrid(axes, axes), -1).reshape(-1, 2)
        self.latent = prior.mean + z_scores @ np.linalg.cholesky(prior.covariance).T
        self.joint = np.outer(np.exp(-0.5 * (z_scores**2).sum(1)), NUISANCE.weights)
        column, attention = NUISANCE.grid.intermittent_index, HYPERPARAMETERS.attention
        states = np.outer(self.joint[:, column], attention.initial)
        for index, (stimulus, outcome, *_) in enumerate(history):
            drifts = has_drift * NUISANCE.grid.drifts * (index / (len(history) - 1) - 0.5)
            row = {False: 0, True: 1, None: 2}[outcome]
            likelihood = self.compute_probabilities(stimulus, drifts)[row]
            guess = self.compute_probabilities(stimulus, -9)[row][0, column]
            states = states @ np.array(attention.transitions)
            states[:, 0] *= likelihood[:, column]
            states[:, 1:] *= guess
            self.joint *= likelihood
        self.joint[:, column] = states.sum(axis=1)
        self.next_states = states @ np.array(attention.transitions) / self.joint.sum()
        self.joint /= self.joint.sum()

    def compute_probabilities(self, stimulus, offsets=0):
        slope, lapse, withholding, timeout_rate, error_rate, concealed, declined = (
            NUISANCE.grid.points
        )
        latent = self.latent[:, [int(stimulus.spatial_frequency > FREQUENCIES[0])]]
        signal = latent + np.log10(stimulus.contrast) + offsets
        seen = (1 - lapse) * (1 - np.exp(-(10 ** (slope * signal))))
        hidden = (concealed > 0) * np.exp(-(10 ** (6 * (signal - concealed))))
        correct = seen * (1 - hidden) + (1 - seen) * (1 - withholding) * (1 - declined) / 4
        correct *= (1 - timeout_rate) * (1 - error_rate)
        missing = timeout_rate + (1 - timeout_rate) * (1 - seen) * withholding
        return 1 - correct - missing, correct, missing

    def compute_information(self, stimulus):
        """Return the information about the latent values, the regime and the present attention."""
        column, correct = NUISANCE.grid.intermittent_index, self.compute_probabilities(stimulus)[1]
        indicators = NUISANCE.grid.regime_indicators[:-1].T
        weights = np.c_[self.joint @ indicators, self.next_states[:, 0], self.next_states[:, 1:]]
        probabilities = np.c_[
            (self.joint * correct) @ indicators / (self.joint @ indicators),
            correct[:, column],
            np.full((len(correct), 2), 0.25),
        ]
        conditional_entropy = (weights * compute_binary_entropy(probabilities)).sum()
        return compute_binary_entropy((weights * probabilities).sum()) - conditional_entropy


@pytest.fixture(scope="module", params=CASES)
def designer(request):
    error_indices, timeout_indices = CASES[request.param]
    prior = ParameterDistribution(SPLINE_MODEL, MAIN_COMPONENT)
    designer, rng = Designer(FREQUENCIES, CONTRASTS, prior=prior, seed=1), np.random.default_rng(1)
    for index in range(TRIAL_COUNT):
        stimulus = designer.propose()
        ratio = stimulus.contrast * 10 ** TRUE_LOG_SENSITIVITIES[stimulus.spatial_frequency]
        is_correct = rng.random() < 1 - 0.75 * np.exp(-(ratio**2.9)) and index not in error_indices
        designer.update(stimulus, None if index in timeout_indices else bool(is_correct))
    return designer


def test_result_matches_exact_posterior(designer):
    exact, result = ExactPosterior(designer.history, has_drift=True), designer.result()
    expected_means = [
        summarize_weighted(values, exact.joint.sum(axis=1))[0] for values in exact.latent.T
    ]
    assert result.compute_band(FREQUENCIES)[0] == pytest.approx(expected_means, abs=0.02)
    indicators = NUISANCE.grid.regime_indicators
    expected_weights = indicators @ exact.joint.sum(axis=0)
    assert indicators @ result.observer.weights == pytest.approx(expected_weights, abs=0.05)


def test_best_utility_is_near_exact_optimum(designer, monkeypatch):
    monkeypatch.setattr("ado_psychopy.design.beliefs.latent_gaussian._SELECTION_STOP", 0)
    exact = ExactPosterior(designer.history, has_drift=False)
    expected = np.array([exact.compute_information(item) for item in designer.belief.stimuli])
    assert expected[designer.belief.compute_information().argmax()] > 0.9 * expected.max()


def test_forward_backward_matches_enumeration():
    rng = np.random.default_rng(0)
    initial, transitions = rng.dirichlet([1, 1]), rng.dirichlet([1, 1], 2)
    emissions = rng.random((7, 2))
    paths = np.indices([2] * 7).reshape(7, -1)
    weights = (initial @ transitions)[paths[0]]
    for step in range(7):
        weights = weights * emissions[step, paths[step]]
        weights = weights * (transitions[paths[step - 1], paths[step]] if step else 1)
    smoothed = run_forward_backward(initial, transitions, emissions)[1] * emissions
    assert smoothed[:, 1] / smoothed.sum(axis=1) == pytest.approx(paths @ weights / weights.sum())


def test_timeout_is_evidence_but_not_a_trial():
    designer = Designer(seed=1)
    for _ in range(6):
        designer.update(Stimulus(4, 0.05), None)
    assert designer.n_trials == 0
    prior_mean = Designer(seed=1).result().compute_band([4])[0, 0]
    assert designer.result().compute_band([4])[0, 0] < min(prior_mean - 0.5, -np.log10(0.05))
