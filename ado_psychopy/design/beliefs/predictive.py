"""The predictive distribution of the next outcome, and its information.

An outcome depends on the parameters only through the latent value at the stimulus's site. So the
posterior is reduced to one latent histogram for each site and *observer state*, a group of
nuisance points with one mean psychometric function.

Shapes: F sites, C intensities, K observer states, O outcomes, L latent values. Probabilities leave
out the first outcome, which also stands for no response.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ado_psychopy.inference.information import compute_outcome_entropy
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class Predictive:
    """The posterior at the candidate stimuli.

    Attributes:
        histograms: The joint posterior of state and latent value at each site, shape (F, K, L).
        signal_probabilities: Each state's psychometric function, shape (O - 1, K, signal).
        signal_indices: The signal of each latent value and intensity, shape (L, C).
    """

    histograms: Array
    signal_probabilities: Array
    signal_indices: Array

    @cached_property
    def state_weights(self) -> Array:
        """Shape (K,)."""
        return self.histograms[0].sum(axis=1)

    @cached_property
    def marginal_histograms(self) -> Array:
        """Shape (F, L)."""
        return self.histograms.sum(axis=1)

    @cached_property
    def mean_probabilities(self) -> Array:
        """The psychometric function averaged over the states, shape (O - 1, L, C)."""
        return (self.state_weights @ self.signal_probabilities).take(self.signal_indices, axis=-1)

    def compute_information(self) -> Array:
        """Return each stimulus's information about the latent value and the state, (F * C,)."""
        entropies = compute_outcome_entropy(self.signal_probabilities)
        tables = np.concatenate([self.signal_probabilities, entropies[None]])
        tables = tables.take(self.signal_indices, axis=-1).reshape(
            len(tables), -1, self.signal_indices.shape[1]
        )
        means = self.histograms.reshape(len(self.histograms), -1) @ tables
        return (compute_outcome_entropy(means[:-1]) - means[-1]).ravel()

    def compute_state_information(self) -> Array:
        """Return each stimulus's information about the state alone, shape (F * C,)."""
        tables = self.signal_probabilities.take(self.signal_indices, axis=-1)
        joint = self.histograms.swapaxes(0, 1) @ tables  # (O - 1, K, F, C)
        weights = self.state_weights[:, None, None]
        conditional_entropy = (weights * compute_outcome_entropy(joint / weights + 1e-12)).sum(
            axis=0
        )
        return (compute_outcome_entropy(joint.sum(axis=1)) - conditional_entropy).ravel()

    def compute_state_variance_fraction(self, latent_values: Array) -> float:
        """Return the part of the mean variance of `latent_values` (L,) that the state explains."""
        first_moments = self.histograms @ latent_values
        means = first_moments.sum(axis=1)
        between = (first_moments**2 / (self.state_weights + 1e-30)).sum(axis=1) - means**2
        total = self.marginal_histograms @ latent_values**2 - means**2
        return float(between.sum() / max(total.sum(), 1e-6))
