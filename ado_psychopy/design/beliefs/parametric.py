"""Any likelihood function, with its posterior as weighted particles.

Shapes: O outcomes, S stimuli, N particles, D parameters.
"""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from ado_psychopy.design.belief import Answer
from ado_psychopy.design.beliefs.tabulated import SampledResult, TabulatedBelief
from ado_psychopy.errors import InputError
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.importance_sampling import Particles, sample_adaptively
from ado_psychopy.inference.information import compute_entropy
from ado_psychopy.inference.weights import compute_effective_sample_size
from ado_psychopy.models.function import (
    MIN_PROBABILITY,
    ImplementedModel,
    count_trials,
    is_argument_name,
)
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array

_RUN_PARTICLE_COUNT, _RESULT_PARTICLE_COUNT = 2048, 8192
_REDRAW_FRACTION = 0.3  # of the effective sample size just after a draw
_MAX_Z_SCORE = 6  # beyond it, the quantile function would return infinity


class ParametricModel(ImplementedModel):
    """A likelihood function with too many parameters for a grid.

    Args:
        parameters: Each parameter's prior: a continuous SciPy distribution such as
            `scipy.stats.norm(-4, 1.5)`, or the (minimum, maximum) of a uniform one.

    The other arguments are those of `GridModel`.
    """

    def __init__(
        self,
        likelihood: Callable[..., Any],
        *,
        parameters: Mapping[str, Any],
        stimuli: Mapping[str, ArrayLike],
        outcomes: Sequence[Any] = (False, True),
        name: str | None = None,
    ) -> None:
        if not (isinstance(parameters, Mapping) and parameters):
            raise InputError('parameters must map names to priors, as in {"rate": (0, 1)}.')
        self._quantile_functions = {
            key: _get_quantile_function(key, prior) for key, prior in parameters.items()
        }
        summaries = {
            key: "quantiles {:.5g}, {:.5g}, {:.5g}".format(*function(np.array([0.025, 0.5, 0.975])))
            for key, function in self._quantile_functions.items()
        }
        super().__init__(
            likelihood, summaries, list(parameters), _RUN_PARTICLE_COUNT, stimuli, outcomes, name
        )
        self.parameter_values = self.start(seed=0).parameter_values  # validates the function
        self.register()

    def start(self, seed: int, prior: GaussianMixture | None = None) -> "ParametricBelief":
        """Return the belief before any answer. `prior` is over the z-scores."""
        return ParametricBelief(self, prior or self.prior_specification.default_prior, seed)

    def score(self, trials: TrialData, prior: GaussianMixture | None = None) -> SampledResult:
        prior = prior or self.prior_specification.default_prior
        evaluate = self.build_log_likelihood(trials)
        particles = sample_adaptively(prior, evaluate, _RESULT_PARTICLE_COUNT)
        values = self.convert_z_scores(particles.points)
        return SampledResult(values, particles.weights, len(trials))

    def convert_z_scores(self, z_scores: Array) -> dict[str, Array]:
        quantiles = ndtr(np.clip(z_scores.T, -_MAX_Z_SCORE, _MAX_Z_SCORE, dtype=float))
        pairs = zip(self._quantile_functions.items(), quantiles, strict=True)
        return {name: function(column) for (name, function), column in pairs}

    def build_log_likelihood(self, trials: TrialData) -> Callable[[Array], Array]:
        if not (counts := count_trials(trials)):
            return lambda z_scores: np.zeros(len(z_scores))
        stimuli, outcome_indices = zip(*counts, strict=True)
        stimulus_values = self.stack_stimuli(stimuli)

        def evaluate(z_scores: Array) -> Array:
            table = self.evaluate_likelihood(stimulus_values, self.convert_z_scores(z_scores))
            probabilities = table[np.array(outcome_indices), np.arange(len(counts))]
            return np.array([*counts.values()]) @ np.log(np.maximum(probabilities, MIN_PROBABILITY))

        return evaluate


class ParametricBelief(TabulatedBelief):
    """Reweights its particles on each trial, and redraws them when few remain effective."""

    def __init__(self, model: ParametricModel, prior: GaussianMixture, seed: int) -> None:
        super().__init__(model)
        self._model, self._prior, self._seed = model, prior, seed
        self._trials = model.build_trial_data([], [])
        points = prior.draw_samples(_RUN_PARTICLE_COUNT, seed)
        self._set_particles(Particles(points, *np.zeros((2, len(points)))))

    def update(self, answer: Answer) -> None:
        model = self._model
        stimulus = model.validate_stimulus(answer.stimulus)
        outcome_index = model.response_model.encode_outcome(answer.outcome)
        table = model.evaluate_likelihood(model.stack_stimuli([stimulus]), self.parameter_values)
        weights = self.compute_posterior_weights(answer, table[outcome_index, 0])
        trial = model.build_trial_data([stimulus], [outcome_index])
        trials = TrialData.concatenate([self._trials, trial])
        if compute_effective_sample_size(weights) >= self._min_effective_size:
            self.weights = weights
        else:
            log_prior_ratio = self._particles.log_prior_ratio
            log_likelihood = np.log(weights + 1e-300) - log_prior_ratio
            self._set_particles(
                sample_adaptively(
                    self._prior,
                    model.build_log_likelihood(trials),
                    _RUN_PARTICLE_COUNT,
                    self._seed + 64 * len(trials),
                    Particles(self._particles.points, log_prior_ratio, log_likelihood),
                )
            )
        self._trials = trials

    def result(self) -> SampledResult:
        return self._model.score(self._trials, self._prior)

    def _set_particles(self, particles: Particles) -> None:
        values = self._model.convert_z_scores(particles.points)
        self.probabilities = self._model.evaluate_likelihood(self._model.stimulus_values, values)
        self.entropies = compute_entropy(self.probabilities)
        self._particles, self.parameter_values, self.weights = particles, values, particles.weights
        self._min_effective_size = _REDRAW_FRACTION * compute_effective_sample_size(self.weights)


def _get_quantile_function(name: str, prior: Any) -> Callable[[Array], Array]:
    if is_argument_name(name):
        if hasattr(prior, "pdf") and hasattr(prior, "dist") and np.isfinite(prior.ppf(0.5)):
            return prior.ppf
        match prior:
            case (Real(), Real()) if 0 < np.diff(prior)[0] < np.inf:
                minimum, maximum = prior
                return lambda quantiles: minimum + (maximum - minimum) * quantiles
    raise InputError(
        f"parameters[{name!r}] is {prior!r:.60}, but each argument name of the likelihood needs a "
        "continuous distribution such as scipy.stats.norm(0, 1), or a range (minimum, maximum)."
    )
