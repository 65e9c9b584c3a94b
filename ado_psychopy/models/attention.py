"""Attention that persists over trials: a hidden Markov chain that switches to guessing.

The chain is the intermittent point of a nuisance grid. Its likelihood does not factorize over
sites, so expectation propagation replaces it by independent trials, each with the probability of
inattention that the chain infers from the other trials. Each session has a chain over its own
trials, so that a table of one condition gives the same result as the run.

Shapes: T trials, S states, F sites, L latent values. State 0 is attending.
"""

from dataclasses import dataclass

import numpy as np

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.markov_chain import run_forward_backward, sample_paths
from ado_psychopy.utils.arrays import Array

INDEPENDENT_INATTENTION: float = HYPERPARAMETERS.attention.independent_inattention
_INITIAL = np.array(HYPERPARAMETERS.attention.initial)
_TRANSITIONS = np.array(HYPERPARAMETERS.attention.transitions)


@dataclass(frozen=True, eq=False)
class AttentionPosterior:
    """The chain's posterior.

    Attributes:
        smoothed: Each trial's state distribution, shape (T, S).
        filtered: The same given only the trials up to it.
    """

    smoothed: Array
    filtered: Array

    def sample_attended_fractions(self, sample_count: int) -> Array:
        return (sample_paths(self.filtered, _TRANSITIONS, sample_count) == 0).mean(axis=0)


class AttentionTracker:
    """The messages between the chain and the trials' sites.

    Args:
        latent_count: L.
        window_size: Only this many of the latest trials are updated, so that a run takes linear
            time. None updates all.
    """

    def __init__(self, latent_count: int, window_size: int | None = None) -> None:
        self._window_size = window_size
        self._initial = _INITIAL
        self._site_indices = np.zeros(0, int)
        # Each trial's likelihood when attending over that when guessing, shape (T, L).
        self._ratios = np.zeros((0, latent_count), np.float32)
        self._log_guess_probabilities = np.zeros(0)
        # The terms (T, L) that the posterior passed to `update` includes.
        self._terms = self._ratios
        self._frozen = np.zeros((0, latent_count))
        self.posterior = AttentionPosterior(_INITIAL[None], _INITIAL[None])

    def append_trials(self, site_indices: Array, probabilities: Array, is_included: bool) -> None:
        """Add trials, whose `probabilities` (T, L) when attending begin with that of a guess.

        `is_included` says whether the next histograms already include these trials, with
        `INDEPENDENT_INATTENTION`.
        """
        ratios = probabilities / probabilities[:, :1]
        terms = (
            ratios + INDEPENDENT_INATTENTION * (1 - ratios) if is_included else np.ones_like(ratios)
        )
        self._site_indices = np.concatenate([self._site_indices, site_indices])
        self._ratios = np.concatenate([self._ratios, ratios])
        self._terms = np.concatenate([self._terms, terms])
        self._log_guess_probabilities = np.concatenate(
            [self._log_guess_probabilities, np.log(probabilities[:, 0])]
        )

    def update(self, histograms: Array) -> Array:
        """Return the sites' new log-likelihoods (F, L), from the latent `histograms` (F, L)."""
        cavities = histograms[self._site_indices] / self._terms
        attending = np.einsum("tl,tl->t", cavities, self._ratios) / cavities.sum(axis=1)
        emissions = np.ones((len(attending), len(self._initial)))
        emissions[:, 0] = attending
        predictive, state_cavities = run_forward_backward(self._initial, _TRANSITIONS, emissions)
        weights = state_cavities[:, :1].astype(np.float32)
        self._terms = weights * self._ratios + np.maximum(1 - weights, 1e-6)
        # The constants make the product of the terms equal the chain's evidence at the cavities.
        evidence, term_means = (
            1 + part[:, 0] * (attending - 1) for part in (predictive, state_cavities)
        )
        constants = self._log_guess_probabilities + np.log(evidence / term_means)
        log_terms = np.log(self._terms) + constants[:, None].astype(np.float32)
        smoothed = state_cavities * emissions / term_means[:, None]
        filtered = predictive * emissions / evidence[:, None]
        self.posterior = AttentionPosterior(smoothed, filtered)
        if len(self._frozen) < len(histograms):
            self._frozen = np.pad(self._frozen, ((0, len(histograms) - len(self._frozen)), (0, 0)))
        indicators = np.equal.outer(np.arange(len(histograms)), self._site_indices).astype(
            np.float32
        )
        log_likelihoods = self._frozen + indicators @ log_terms
        if self._window_size and len(log_terms) >= self._window_size:
            self._freeze_first_trial(log_terms[0], filtered[0])
        return log_likelihoods

    def predict_inattention(self) -> float:
        """Return the probability that the next trial is not attended."""
        return float(1 - self.posterior.filtered[-1] @ _TRANSITIONS[:, 0])

    def _freeze_first_trial(self, log_term: Array, filtered: Array) -> None:
        self._frozen[self._site_indices[0]] += log_term
        self._initial = filtered
        self._site_indices = self._site_indices[1:]
        self._ratios, self._terms = self._ratios[1:], self._terms[1:]
        self._log_guess_probabilities = self._log_guess_probabilities[1:]


def compute_log_evidence_over_guessing(ratios: Array) -> float:
    """Return the chain's log evidence relative to guessing throughout.

    `ratios` (T,) are consecutive trials' likelihoods when attending over those when guessing.
    """
    emissions = np.ones((len(ratios), len(_INITIAL)))
    emissions[:, 0] = ratios
    predictive, _ = run_forward_backward(_INITIAL, _TRANSITIONS, emissions)
    return float(np.log((predictive * emissions).sum(axis=1)).sum())
