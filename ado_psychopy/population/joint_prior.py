"""The prior over one participant's parameters in several conditions.

A condition's parameters are its population mean plus the participant's random effect. Both are
correlated across conditions through the kernels of their variables.

Shapes: C conditions, D parameters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_factors import compute_matrix_square_root
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.dense import DensePosterior, build_effect_covariance
from ado_psychopy.inference.multilevel.terms import RandomEffect
from ado_psychopy.models.base import LinearThresholdModel
from ado_psychopy.models.prior_specification import PriorSpecification
from ado_psychopy.population.covariates import CovariateValues
from ado_psychopy.population.kernels import (
    ConditionVariables,
    build_kernels,
    combine_kernels,
    is_smooth,
)
from ado_psychopy.population.prior import Prior
from ado_psychopy.population.variance_components import build_mean_hyperprior
from ado_psychopy.utils.arrays import Array

_HYPERPARAMETERS = HYPERPARAMETERS.conditions
# Each variable with an effect size of its own doubles the component count, and a component takes
# 10 MB with 64 conditions. Further variables share the last one's effect size.
_MAX_SEPARATE_EFFECT_COUNT = 3
_LARGE_CONDITION_COUNT = 40


@dataclass(frozen=True)
class JointPrior:
    """A prior for each condition, and how the conditions covary within a participant.

    Attributes:
        priors: One for each planned condition.
        independence: For each variable, the fraction of a participant's random-effect variance
            that depends on it.
    """

    priors: tuple[Prior, ...]
    independence: Mapping[str, float] = field(default_factory=dict)

    def build_mixture(
        self,
        model: LinearThresholdModel,
        conditions: Sequence[ConditionVariables],
        covariates: CovariateValues | None,
    ) -> GaussianMixture:
        """Return the prior over C * D parameters. Conditions beyond `priors` are interpolated."""
        planned_count, count, size = len(self.priors), len(conditions), model.parameter_count
        kernels = build_kernels(conditions, planned_count)
        defaults = [prior.get_specification(model) for prior in self.priors]
        defaults += [
            _select_specification(defaults, conditions, condition)
            for condition in conditions[planned_count:]
        ]
        if all(prior.is_broad and not prior.participant_components for prior in self.priors):
            return _build_default_mixture(defaults, kernels)
        # Left and right eyes have one population.
        groups = [
            {**values, "eye": values.get("eye") in ("left", "right")} for values in conditions
        ]
        group_kernels = build_kernels(groups, planned_count)
        mean_posterior = DensePosterior(_build_default_mixture(defaults, group_kernels), size)
        is_same_group = combine_kernels(group_kernels, 1, count) == 1
        fitted_covariances: dict[int, Array] = {}
        for index, prior in enumerate(self.priors):
            if not prior.is_broad:
                precision, shift, covariance = _compute_mean_factor(model, prior, covariates)
                if not any(is_same_group[index, other] for other in fitted_covariances):
                    mean_posterior.replace_factor(index, precision, shift)
                fitted_covariances[index] = covariance
        means = mean_posterior.mixture.mean.reshape(count, -1)
        uncertainty = mean_posterior.mixture.covariance
        del mean_posterior
        if fitted_covariances:
            # Few participants determine a covariance poorly, so similar conditions pool theirs.
            weights = combine_kernels(
                group_kernels, _HYPERPARAMETERS.covariance_independence, count
            )
            weights = weights[:, list(fitted_covariances)]
            weights = weights / weights.sum(1, keepdims=True)
            covariances = np.tensordot(weights, list(fitted_covariances.values()), 1)
        else:
            typical = model.prior_specification.build_typical_covariance(means.mean(axis=0))
            covariances = np.array([typical] * count)
        for index, prior in enumerate(self.priors):
            if distribution := prior.participant_distribution:
                expected, block = distribution.convert_to(model), index * size + np.arange(size)
                means[index], covariances[index] = expected.mean, expected.covariance
                uncertainty[block] = uncertainty[:, block] = 0
        return self._add_participant_effects(model, kernels, means, covariances, uncertainty)

    def _add_participant_effects(
        self,
        model: LinearThresholdModel,
        kernels: dict[str, Array],
        means: Array,
        covariances: Array,
        uncertainty: Array,
    ) -> GaussianMixture:
        """Return components for the learned correlation, a weaker one, and an outlier."""
        default, weak_weight = (
            _HYPERPARAMETERS.default_independence,
            _HYPERPARAMETERS.weak_correlation_weight,
        )
        learned = {name: self.independence.get(name, default) for name in kernels}
        weaker = {name: (1 + fraction) / 2 for name, fraction in learned.items()}
        count = len(means)
        outlier = model.prior_specification.build_participant_deviation(means.mean(axis=0))
        joint = np.empty((3, means.size, means.size))
        for covariance, independence in zip(joint, (learned, weaker, learned), strict=True):
            covariance[:] = uncertainty
            covariance += _build_covariance(
                covariances, combine_kernels(kernels, independence, count)
            )
        correlation = combine_kernels(kernels, _HYPERPARAMETERS.outlier_independence, count)
        joint[2] += _build_covariance(outlier.covariance, correlation)
        return GaussianMixture(
            np.array([1 - outlier.weight - weak_weight, weak_weight, outlier.weight]),
            np.array([means, means, means + outlier.mean]).reshape(3, -1),
            joint,
        )


def _select_specification(
    specifications: Sequence[PriorSpecification],
    conditions: Sequence[ConditionVariables],
    query: ConditionVariables,
) -> PriorSpecification:
    """Return the specification of the first planned condition with the color of `query`."""
    directions = [
        condition.get("color_direction") for condition in conditions[: len(specifications)]
    ]
    direction = query.get("color_direction")
    return specifications[directions.index(direction) if direction in directions else 0]


def _build_default_mixture(
    specifications: Sequence[PriorSpecification], kernels: dict[str, Array]
) -> GaussianMixture:
    """Return a component for each assignment of a small or large effect to the variables.

    `specifications` has one element for each condition.
    """
    prior_by_specification = {
        specification: specification.condition_prior for specification in set(specifications)
    }
    priors = [prior_by_specification[specification] for specification in specifications]
    prior, condition_count = priors[0], len(priors)
    limit = _MAX_SEPARATE_EFFECT_COUNT - (condition_count > _LARGE_CONDITION_COUNT)
    assignments = list(product((0, 1), repeat=min(len(kernels), limit)))
    size, sizes = condition_count * prior.dimension, _HYPERPARAMETERS.effects
    covariances = np.empty((len(assignments), size, size))
    is_numeric = list(map(is_smooth, kernels.values()))
    weights = np.ones(len(assignments))
    for index, assignment in enumerate(assignments):
        effects = {}
        for position, (name, numeric) in enumerate(zip(kernels, is_numeric, strict=True)):
            choice = assignment[min(position, len(assignment) - 1)]
            effects[name] = (sizes.numeric_fractions if numeric else sizes.categorical_fractions)[
                choice
            ]
            weights[index] *= (sizes.numeric_weights if numeric else sizes.categorical_weights)[
                choice
            ]
        correlation = combine_kernels(kernels, effects, condition_count)
        covariances[index] = _build_default_covariance(priors, correlation)
    means = np.tile(np.concatenate([part.mean for part in priors]), (len(assignments), 1))
    return GaussianMixture(weights / weights.sum(), means, covariances)


def _build_default_covariance(priors: Sequence[GaussianMixture], correlation: Array) -> Array:
    """Return the (C * D, C * D) covariance. Conditions with distinct `priors` correlate less."""
    is_same = np.array([[first is second for second in priors] for first in priors])
    if is_same.all():
        return _build_covariance(priors[0].covariance, correlation)
    factors = np.where(is_same, 1, HYPERPARAMETERS.color_directions.correlation)
    return _build_covariance(
        np.array([prior.covariance for prior in priors]), correlation * factors
    )


def _build_covariance(covariances: Array, correlation: Array) -> Array:
    """Return the covariance of an effect for each condition, with this `correlation` (C, C)."""
    return build_effect_covariance(
        RandomEffect.for_each_session(len(correlation), covariances, correlation)
    )


def _compute_mean_factor(
    model: LinearThresholdModel, prior: Prior, covariates: CovariateValues | None
) -> tuple[Array, Array, Array]:
    """Return a factor (precision, shift) on a condition's mean, and its population covariance."""
    predictive = prior.build_predictive_distribution(covariates).convert_to(model)
    largest = prior.subpopulations[0]
    uncertainty = _HYPERPARAMETERS.converted_uncertainty_fraction * predictive.covariance
    if model.shares_parameters(prior.psychometric_model) and not prior.borrowed:
        uncertainty = largest.predict_mean(prior.covariates.build_row(covariates)).covariance
        common = _HYPERPARAMETERS.shared_sampling_fraction * largest.sum_covariances("participant")
        root = compute_matrix_square_root(uncertainty - common / (prior.n_people + 1))
        uncertainty = np.linalg.matrix_power(root, 2)
    # The fit's hyperprior is divided out, or every condition would count it again.
    hyperprior_mean, hyperprior_precision = build_mean_hyperprior(model)
    whitening = np.linalg.inv(np.linalg.cholesky(np.linalg.inv(hyperprior_precision)))
    variances, axes = np.linalg.eigh(whitening @ uncertainty @ whitening.T)
    variances, basis = np.clip(variances, 1e-5, 1), whitening.T @ axes
    precision = basis * (1 / variances - 1) @ basis.T
    shift = basis @ (basis.T @ (predictive.mean - hyperprior_mean) / variances)
    return precision, shift + precision @ hyperprior_mean, predictive.covariance - uncertainty
