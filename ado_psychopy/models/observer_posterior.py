"""What a session's posterior says about the observer, rather than about the threshold."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.inference.nuisance import NuisanceGrid, NuisancePrior
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.models.attention import (
    INDEPENDENT_INATTENTION,
    AttentionPosterior,
)
from ado_psychopy.models.responses.base import ResponseModel
from ado_psychopy.models.responses.yes_no import YesNo, estimate_criterion
from ado_psychopy.models.session_likelihood import SessionLikelihood
from ado_psychopy.utils.arrays import Array

_PATH_COUNT = 200
_MIN_SAMPLED_WEIGHT = 0.005
_MAX_DELIBERATE_PROBABILITY, _MAX_NONGUESSING_RATIO = 0.55, 5
_MIN_RELATIVE_ATTENTION = 0.78


@dataclass(frozen=True, eq=False)
class ObserverPosterior:
    """The posterior over a nuisance grid's P points, for a session of T trials.

    Attributes:
        response_model: Whose nuisance parameters the grid holds.
        prior: Over the nuisance grid.
        weights: Shape (P,).
        attention: The intermittent observer's attention. None if the trials' order is unknown.
    """

    response_model: ResponseModel
    prior: NuisancePrior
    weights: Array
    attention: AttentionPosterior | None

    @property
    def grid(self) -> NuisanceGrid:
        return self.prior.grid

    @classmethod
    def from_likelihood(
        cls, response_model: ResponseModel, likelihood: SiteLikelihood, weights: Array
    ) -> "ObserverPosterior":
        """Combine the posterior `weights` (P,) with the grid and attention of `likelihood`.

        `response_model` applies unless `likelihood` has its own.
        """
        attention = None
        if isinstance(likelihood, SessionLikelihood):
            response_model, attention = likelihood.response_model, likelihood.attention
        return cls(response_model, likelihood.nuisance_prior, weights, attention)

    @classmethod
    def from_latent_samples(
        cls, response_model: ResponseModel, likelihood: SiteLikelihood, latent: Array
    ) -> "ObserverPosterior":
        """Average over equally weighted posterior samples `latent` (N, F) at the sites."""
        weights = normalize_log_weights(likelihood.compute_log_joint(latent))
        return cls.from_likelihood(response_model, likelihood, weights.mean(axis=1, dtype=float))

    @cached_property
    def parameters(self) -> dict[str, Estimate]:
        """The posterior median and interval of each named nuisance parameter."""
        estimates, specification = {}, self.response_model.nuisance
        for index, name in enumerate(specification.names):
            axis, (_, distribution) = self.grid.axes[index], specification.default_components[0]
            bins = np.searchsorted(
                np.sqrt(np.multiply(axis[1:], axis[:-1])), self.grid.points[index]
            )
            # A variant fixes the parameter instead of measuring it, so it contributes the prior.
            is_fixed = self.grid.find_fixed_points(index)
            prior = self.grid.discretize(distribution) * (self.grid.variant_names == "")
            weights = np.where(is_fixed, 0, self.weights) + (self.weights @ is_fixed) * prior
            estimates[name] = Estimate.from_log_grid(axis, np.bincount(bins, weights, len(axis)))
        if isinstance(self.response_model, YesNo):
            estimates["decision_criterion"] = estimate_criterion(self.grid, self.weights)
        return estimates

    def compute_variant_probability(self, *names: str) -> float:
        """Return the posterior probability of the grid's variants with any of `names`."""
        return float(self.weights @ np.isin(self.grid.variant_names, names))

    @cached_property
    def attended_fraction(self) -> Estimate:
        """The fraction of trials that got an attentive, honest response."""
        return Estimate.from_weighted_samples(*self._attended_fraction_samples)

    @property
    def mean_attended_fraction(self) -> float:
        """The mean of `attended_fraction`, computed without sampling."""
        chain = self.attention
        return float(
            self._average_attention(
                chain.smoothed[:, 0].mean() if chain else 1 - INDEPENDENT_INATTENTION
            )
        )

    @property
    def is_inattentive(self) -> bool:
        """Whether attention was far below what the prior expects, which is less for infants."""
        expected = replace(self, weights=self.prior.weights, attention=None).mean_attended_fraction
        return self.mean_attended_fraction < _MIN_RELATIVE_ATTENTION * expected

    @property
    def has_deliberate_errors(self) -> bool:
        deliberate = self.compute_variant_probability("deliberate", "contrary", "concealing")
        # Errors below threshold are innocent if "not seen" is recorded as one. That needs a loss
        # to explain a concealed threshold, so it excuses them only if it is clearly more probable.
        nonguessing = self.compute_variant_probability("nonguessing")
        return (
            deliberate + nonguessing > _MAX_DELIBERATE_PROBABILITY
            and nonguessing < _MAX_NONGUESSING_RATIO * deliberate
        )

    def replace_prior(self, prior: NuisancePrior) -> "ObserverPosterior":
        """Return the posterior under another `prior` on the same grid."""
        weights = self.weights / self.prior.weights * prior.weights
        return replace(self, prior=prior, weights=weights / weights.sum())

    @cached_property
    def drift(self) -> Estimate | None:
        """The latent value's change from the first trial to the last.

        Its prior is flat, since the one that serves the curve would shrink a real drift to 0. It is
        None without the trials' order, and for an unsteady observer, whose regime has no drift.
        """
        is_modeled = np.isin(
            self.grid.regime_indices, self.grid.regime_indices[self.grid.drifts != 0]
        )
        if self.attention is None or self.weights @ is_modeled < 0.5:
            return None
        values, indices = np.unique(self.grid.drifts, return_inverse=True)
        # Each grid value stands for the drifts that are nearer to it than to its neighbors.
        midpoints = (values[1:] + values[:-1]) / 2
        edges = np.r_[2 * values[0] - midpoints[0], midpoints, 2 * values[-1] - midpoints[-1]]
        posterior, prior = (
            np.bincount(indices, weights * is_modeled)
            for weights in (self.weights, self.prior.weights)
        )
        cumulative = np.r_[0, np.cumsum(posterior / prior)]
        quantiles = np.interp([0.5, 0.025, 0.975], cumulative / cumulative[-1], edges)
        return Estimate(*(quantiles.round(2) + 0.0).tolist())

    @cached_property
    def attention_by_trial(self) -> Array | None:
        """Each trial's probability (T,) of an attentive response, or None without an order."""
        return self._average_attention(self.attention.smoothed[:, 0]) if self.attention else None

    def _average_attention(self, attending: Array | float) -> Array:
        """Average over the points, given the intermittent one's probability of `attending`."""
        parts = self.weights * self.response_model.compute_attended_fractions(self.grid.points)
        index = self.grid.intermittent_index
        return parts.sum() - (0 if index is None else parts[index]) * (1 - attending)

    @cached_property
    def _attended_fraction_samples(self) -> tuple[Array, Array]:
        values, weights = (
            self.response_model.compute_attended_fractions(self.grid.points),
            self.weights,
        )
        if (index := self.grid.intermittent_index) is None:
            return values, weights
        fractions = np.array([1 - INDEPENDENT_INATTENTION])
        if self.attention and weights[index] >= _MIN_SAMPLED_WEIGHT:
            fractions = self.attention.sample_attended_fractions(_PATH_COUNT)
        path_weights = np.full(len(fractions), weights[index] / len(fractions))
        return (
            np.r_[np.delete(values, index), values[index] * fractions],
            np.r_[np.delete(weights, index), path_weights],
        )
