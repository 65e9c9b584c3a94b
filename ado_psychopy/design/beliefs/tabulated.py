"""What the beliefs and results of likelihood functions share: N weighted parameter sets.

Shapes: O outcomes, S stimuli, N parameter sets.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from ado_psychopy.design.belief import Answer
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.inference.estimate import Estimate, flatten_estimates
from ado_psychopy.inference.information import compute_entropy, prepend_complement
from ado_psychopy.models.function import ImplementedModel
from ado_psychopy.utils.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BIN_COUNT = 30


class TabulatedBelief:
    """A `WeightedBelief` with `probabilities` (O, S, N) and their `entropies` (S, N)."""

    default_quantity = None
    weights: Array
    parameter_values: Mapping[str, Array]
    probabilities: Array
    entropies: Array

    def __init__(self, model: ImplementedModel) -> None:
        self.stimuli, self.outcomes = model.stimuli, model.outcomes
        self._stimulus_values = model.stimulus_values

    def compute_posterior_weights(self, answer: Answer, likelihoods: Array) -> Array:
        """Return `weights` times the `likelihoods` (N,) of `answer`, normalized."""
        weights = self.weights * likelihoods
        if not weights.any():
            raise InputError(
                f"No parameters on the grid allow {answer.outcome!r} for {answer.stimulus}. "
                "Give the model a lapse rate, or widen its grid."
            )
        return weights / weights.sum()

    def compute_information(self) -> Array:
        predictive = prepend_complement(self.probabilities[1:] @ self.weights)
        return compute_entropy(predictive) - self.entropies @ self.weights

    def get_quantity(self, name: Hashable) -> Array:
        if name not in self.parameter_values:
            raise build_choice_error("parameter", name, self.parameter_values)
        return self.parameter_values[str(name)]

    def compute_joint(self, values: Array) -> Array:
        return self.probabilities @ (self.weights[:, None] * values)

    def build_scenarios(self) -> tuple[Any, Any, Array]:
        return (
            SimpleNamespace(**self._stimulus_values),
            SimpleNamespace(**self.parameter_values),
            self.probabilities * self.weights,
        )


@dataclass(frozen=True, eq=False, repr=False)
class SampledResult:
    """A posterior as each parameter's `values` (N,), with `weights` (N,)."""

    values: Mapping[str, Array]
    weights: Array
    n_trials: int

    # The observer model needs a guess rate and an intensity, which a function does not declare.
    reliable = True
    warnings = ()

    @cached_property
    def parameters(self) -> dict[str, Estimate]:
        """The estimate of each numeric parameter."""
        return {
            name: Estimate.from_weighted_samples(*self.get_weighted_values(name))
            for name, values in self.values.items()
            if np.issubdtype(values.dtype, np.number)
        }

    def get_weighted_values(self, name: str) -> tuple[Array, Array]:
        return self.values[name], self.weights

    def compute_histogram(self, name: str) -> tuple[Array, Array]:
        """Return values of the parameter `name`, and the posterior probability near each."""
        estimate = self.parameters[name]
        limits = estimate.lower - estimate.width / 4, estimate.upper + estimate.width / 4
        weights, edges = np.histogram(self.values[name], _BIN_COUNT, limits, weights=self.weights)
        return (edges[1:] + edges[:-1]) / 2, weights

    def estimate_summary(self, name: str) -> Estimate:
        return self.parameters[name]

    def summary(self) -> dict[str, Any]:
        """Return the estimates as one flat row."""
        return flatten_estimates(self.parameters) | {"n_trials": self.n_trials}

    def plot(self, title: str = "") -> "Figure":
        """Return a Matplotlib figure of each parameter's marginal posterior."""
        from ado_psychopy.plotting.model_figures import create_marginals_figure

        histograms = {name: self.compute_histogram(name) for name in self.values}
        return create_marginals_figure(histograms, self.parameters, title)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {estimate}" for name, estimate in self.parameters.items())
