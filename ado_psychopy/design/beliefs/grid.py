"""Any likelihood function, with its exact posterior on a grid of parameters.

Shapes: O outcomes, S stimuli, N parameter sets, D continuous parameters.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates
from scipy.special import logsumexp, ndtri

from ado_psychopy.design.belief import Answer
from ado_psychopy.design.beliefs.tabulated import SampledResult, TabulatedBelief
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.information import compute_entropy
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.models.function import (
    MIN_PROBABILITY,
    ImplementedModel,
    count_trials,
    flatten_axes,
    validate_axes,
)
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array


class GridModel(ImplementedModel):
    """A model that is defined by its likelihood function.

    Args:
        likelihood: Takes every parameter and stimulus dimension by name, as NumPy arrays that
            broadcast. Returns the probability of the second of two outcomes, or a list with the
            probability of each outcome.
        parameters: The grid values of each parameter. Numeric ones get a learned prior.
        stimuli: The candidate values of each stimulus dimension.
        outcomes: What `Designer.update` accepts.
        prior: Weights of the grid values, for some of the parameters. The rest are uniform.
        name: Under which a study stores the model's sessions.
    """

    def __init__(
        self,
        likelihood: Callable[..., Any],
        *,
        parameters: Mapping[str, ArrayLike],
        stimuli: Mapping[str, ArrayLike],
        outcomes: Sequence[Any] = (False, True),
        prior: Mapping[str, ArrayLike] | None = None,
        name: str | None = None,
    ) -> None:
        self.parameter_axes = axes = validate_axes("parameters", parameters)
        self._marginals = _validate_marginals(axes, prior or {})
        self._z_score_axes = {
            key: _compute_z_scores(axis, self._marginals[key])
            for key, axis in axes.items()
            if axis.dtype.kind in "fiu" and len(axis) > 1
        }
        summaries = {key: _summarize_axis(axis, self._marginals[key]) for key, axis in axes.items()}
        count = prod(map(len, axes.values()))
        super().__init__(
            likelihood, summaries, list(self._z_score_axes), count, stimuli, outcomes, name
        )
        self.parameter_values = flatten_axes(axes)
        self.prior = np.prod(list(flatten_axes(self._marginals).values()), axis=0)
        self.probabilities = self.evaluate_likelihood(self.stimulus_values, self.parameter_values)
        self.entropies = compute_entropy(self.probabilities)
        self.register()

    def start(self, seed: int, prior: GaussianMixture | None = None) -> "GridBelief":
        """Return the belief before any answer. `prior` is over the z-scores."""
        return GridBelief(self, self._compute_prior_weights(prior))

    def score(self, trials: TrialData, prior: GaussianMixture | None = None) -> "GridResult":
        log_prior = np.log(self._compute_prior_weights(prior) + 1e-300)
        weights = normalize_log_weights(log_prior + self._compute_log_likelihoods(trials))
        return GridResult(self.parameter_values, weights, len(trials), self.parameter_axes)

    def get_probabilities_at(self, stimulus: Any) -> Array:
        """Return shape (O, N) for one `stimulus`, on the grid or off it."""
        stimulus = self.validate_stimulus(stimulus)
        if (index := self.stimulus_indices.get(stimulus)) is not None:
            return self.probabilities[:, index]
        return self.evaluate_likelihood(self.stack_stimuli([stimulus]), self.parameter_values)[:, 0]

    def convert_z_scores(self, z_scores: Array) -> dict[str, Array]:
        return {
            name: np.interp(column, np.sort(axis), np.sort(self.parameter_axes[name]))
            for (name, axis), column in zip(self._z_score_axes.items(), z_scores.T, strict=True)
        }

    def build_log_likelihood(self, trials: TrialData) -> Callable[[Array], Array]:
        """Interpolate the grid's log-likelihood, since the function may be undefined off it."""
        table = self._compute_log_likelihoods(trials).reshape(
            list(map(len, self._marginals.values()))
        )
        for index, (name, marginal) in reversed(list(enumerate(self._marginals.items()))):
            if name not in self._z_score_axes:
                table = logsumexp(np.moveaxis(table, index, -1), axis=-1, b=marginal)

        def interpolate(z_scores: Array) -> Array:
            positions = [
                np.interp(column, np.sort(axis), np.argsort(axis))
                for axis, column in zip(self._z_score_axes.values(), z_scores.T, strict=True)
            ]
            return map_coordinates(table, positions, order=1, mode="nearest")

        return interpolate

    def _compute_log_likelihoods(self, trials: TrialData) -> Array:
        total = np.zeros(len(self.prior))
        for (stimulus, outcome_index), count in count_trials(trials).items():
            probabilities = self.get_probabilities_at(stimulus)[outcome_index]
            total += count * np.log(np.maximum(probabilities, MIN_PROBABILITY))
        return total

    def _compute_prior_weights(self, prior: GaussianMixture | None) -> Array:
        """Reweight the model's own prior by the ratio of `prior` to the standard normal."""
        default = self.prior_specification.default_prior
        if prior is None or prior is default:
            return self.prior
        z_scores = flatten_axes(dict(self._marginals) | self._z_score_axes)
        points = np.column_stack([z_scores[name] for name in self.parameter_names])
        # Each grid value stands for a cell, which a narrow population must not fall between.
        cell_variances = [
            (np.ptp(axis) / len(axis)) ** 2 / 12 for axis in self._z_score_axes.values()
        ]
        prior = prior.convolve_with_gaussian(np.diag(cell_variances))
        log_ratios = prior.compute_log_density(points) - default.compute_log_density(points)
        weights = self.prior * np.exp(log_ratios - log_ratios[self.prior > 0].max())
        return weights / weights.sum()


@dataclass(frozen=True, eq=False, repr=False)
class GridResult(SampledResult):
    """`axes` are the grid values of each parameter."""

    axes: Mapping[str, Array]

    @property
    def posterior(self) -> Array:
        """The posterior probabilities, with one axis for each parameter of `axes`."""
        return self.weights.reshape([len(axis) for axis in self.axes.values()])

    def compute_marginal(self, name: str) -> Array:
        """Return the posterior probability of each grid value of the parameter `name`."""
        if name not in self.axes:
            raise build_choice_error("parameter", name, self.axes)
        other_axes = tuple(index for index, other in enumerate(self.axes) if other != name)
        return self.posterior.sum(other_axes)

    def compute_histogram(self, name: str) -> tuple[Array, Array]:
        return self.axes[name], self.compute_marginal(name)

    def get_weighted_values(self, name: str) -> tuple[Array, Array]:
        return self.compute_histogram(name)

    @property
    def mode(self) -> dict[str, Any]:
        """The most probable parameter set."""
        indices = np.unravel_index(self.posterior.argmax(), self.posterior.shape)
        pairs = zip(self.axes.items(), indices, strict=True)
        return {name: values.tolist()[index] for (name, values), index in pairs}


class GridBelief(TabulatedBelief):
    """The `WeightedBelief` of a `GridModel`."""

    def __init__(self, model: GridModel, weights: Array) -> None:
        super().__init__(model)
        self._model, self._trial_count = model, 0
        self.weights, self.parameter_values = weights, model.parameter_values
        self.probabilities, self.entropies = model.probabilities, model.entropies

    def update(self, answer: Answer) -> None:
        outcome_index = self._model.response_model.encode_outcome(answer.outcome)
        self.weights = self.compute_posterior_weights(
            answer, self._model.get_probabilities_at(answer.stimulus)[outcome_index]
        )
        self._trial_count += 1

    def result(self) -> GridResult:
        axes = self._model.parameter_axes
        return GridResult(self.parameter_values, self.weights, self._trial_count, axes)


def _validate_marginals(
    axes: Mapping[str, Array], marginals: Mapping[str, ArrayLike]
) -> dict[str, Array]:
    for name in marginals:
        if name not in axes:
            raise build_choice_error("parameter in the prior", name, axes)
    validated = {}
    for name, axis in axes.items():
        marginal = np.asarray(marginals.get(name, np.ones(len(axis))), dtype=float)
        if marginal.shape != axis.shape or not (
            marginal.min() >= 0 and 0 < marginal.sum() < np.inf
        ):
            raise InputError(f"The prior of {name} needs {len(axis)} weights of 0 or more.")
        validated[name] = marginal / marginal.sum()
    return validated


def _compute_z_scores(axis: Array, marginal: Array) -> Array:
    """Return the normal quantile of the middle of each grid value's prior probability."""
    order = np.argsort(axis)
    weights = marginal[order] + 1e-6
    return ndtri((np.cumsum(weights) - weights / 2) / weights.sum())[np.argsort(order)]


def _summarize_axis(axis: Array, marginal: Array) -> str:
    """Return a text that changes with the values or the weights."""
    texts = [f"{value:.6g}" if isinstance(value, float) else str(value) for value in axis.tolist()]
    digest = sha256(f"{texts}{marginal.round(7).tolist()}".encode()).hexdigest()[:8]
    return f"{len(axis)} values from {texts[0]:.20} to {texts[-1]:.20}, {digest}"
