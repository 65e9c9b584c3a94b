"""Fits the upper level of Kim et al. (2014): a mixture of Gaussians over participants' parameters.

With each session as a Gaussian factor, this is a linear mixed model. The mean and effects follow
by generalized least squares. The covariances follow by a Fellner-Schall step on the restricted
likelihood, which has EM's fixed point and converges faster.
"""

from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from scipy.linalg import block_diag

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.multilevel.nested import NestedModel
from ado_psychopy.inference.multilevel.terms import CoefficientPrior
from ado_psychopy.inference.weights import compute_log_sum_exp, normalize_log_weights
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.population.cohort import Cohort, Component, redistribute_covariances
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

_HYPERPARAMETERS = HYPERPARAMETERS.population
_MAX_ITERATION_COUNT = 40


@dataclass(frozen=True, eq=False)
class PopulationFit:
    """The result of `fit_variance_components`.

    Attributes:
        components: The subpopulations.
        responsibilities: Shape (component, participant). An outlier's sum to less than 1.
        inlier_probabilities: Each session's probability of belonging to any component.
    """

    components: list[Component]
    responsibilities: Array
    inlier_probabilities: Array


def initialize_component(cohort: Cohort) -> Component:
    """Return a starting point from medians, so that an outlier starts outside the Gaussian."""
    build_covariance = cohort.model.prior_specification.build_typical_covariance
    means = cohort.average_by_participant(cohort.factors.posterior_means)
    coefficients = np.zeros((cohort.design.shape[1], means.shape[1]))
    coefficients[0] = center = np.median(means, axis=0)
    squared_distance = np.quantile(np.square(means - center).sum(axis=1), 0.75)
    scale = max(squared_distance / np.trace(build_covariance(center)), 0.5)
    total = {"participant": build_covariance(center, scale)}
    covariances = redistribute_covariances(total, cohort.level_names)
    return Component(1, coefficients, covariances, np.zeros((coefficients.size,) * 2), 0)


@limit_blas_threads
def fit_variance_components(
    cohort: Cohort, components: list[Component], tolerance: float = 0.01
) -> PopulationFit:
    """Iterate from `components` until no estimate moves by `tolerance` population SDs."""
    build_covariance = cohort.model.prior_specification.build_typical_covariance
    # The hyperprior follows the mean only from one fit to the next, which keeps iterations cheap.
    hyperpriors = [
        (
            build_covariance(component.coefficients[0], 0),
            build_covariance(component.coefficients[0]),
        )
        for component in components
    ]
    participants = cohort.participant_indices
    for _ in range(_MAX_ITERATION_COUNT):
        inlier_probabilities = _compute_inlier_probabilities(cohort, components)
        # A participant counts as much as their most probable session. Far less probable ones drop.
        participant_weights = np.zeros(cohort.participant_count)
        np.maximum.at(participant_weights, participants, inlier_probabilities)
        is_included = inlier_probabilities >= 0.3 * participant_weights[participants]
        log_evidence, models = zip(
            *(_solve_component(cohort, component, is_included) for component in components),
            strict=True,
        )
        log_weights = np.log([[component.weight] for component in components])
        responsibilities = participant_weights * normalize_log_weights(log_weights + log_evidence)
        counts = responsibilities.sum(axis=1) + 1
        previous, weights = components, counts / counts.sum()
        components = [
            _update_component(cohort, *arguments)
            for arguments in zip(
                previous, models, responsibilities, weights, hyperpriors, strict=True
            )
        ]
        if max(map(_measure_change, previous, components)) < tolerance:
            break
    return PopulationFit(components, responsibilities, inlier_probabilities)


def compute_log_predictive(cohort: Cohort, components: list[Component]) -> Array:
    """Return the log probability of each participant's data, for a held-out `cohort`."""
    is_included = np.ones(len(cohort.factors), bool)
    inliers = [
        np.log(component.weight)
        + _solve_component(cohort, component.to_predictive(), is_included)[0]
        for component in components
    ]
    outliers = np.bincount(cohort.participant_indices, cohort.factors.outlier_log_evidence)
    return compute_log_sum_exp(np.array([*inliers, outliers]))


@cache
def build_mean_hyperprior(
    model: PsychometricModel, residual_sd: float = _HYPERPARAMETERS.mean_residual_sd
) -> tuple[Array, Array]:
    """Return the mean (D,) and precision (D, D) of the prior of a population's mean."""
    hyperprior = model.prior_specification.build_mean_hyperprior(residual_sd)
    return hyperprior.mean, np.linalg.inv(hyperprior.covariance)


@lru_cache(maxsize=2)
def build_coefficient_hyperprior(
    model: PsychometricModel, residual_sd: float, column_count: int
) -> CoefficientPrior:
    """Return the prior of the flattened mean and effects."""
    mean, precision = build_mean_hyperprior(model, residual_sd)
    effect_precision = _HYPERPARAMETERS.effect_precision_ratio * precision
    precisions = block_diag(precision, *[effect_precision] * (column_count - 1))
    return CoefficientPrior(np.pad(mean, (0, len(precisions) - len(mean))), precisions)


def build_step_prior(cohort: Cohort, component: Component) -> CoefficientPrior:
    """Return the hyperprior of the coefficients, as offsets from those of `component`."""
    prior = build_coefficient_hyperprior(
        cohort.model, cohort.mean_residual_sd, len(component.coefficients)
    )
    return CoefficientPrior(prior.mean - component.coefficients.ravel(), prior.precision)


def _compute_inlier_probabilities(cohort: Cohort, components: list[Component]) -> Array:
    factors = cohort.factors
    priors = cohort.build_session_priors(components, np.arange(len(factors)))
    by_component = [
        np.log(weight)
        + factors.compute_log_marginal(priors.means[:, index], priors.covariances[:, index])
        for index, weight in enumerate(priors.weights)
    ]
    log_evidence = [compute_log_sum_exp(np.array(by_component)), factors.outlier_log_evidence]
    return normalize_log_weights(np.array(log_evidence))[0]


def _solve_component(
    cohort: Cohort, component: Component, is_included: Array
) -> tuple[Array, NestedModel]:
    """Return each participant's log evidence under `component`, and the model that gives it."""
    model, log_scales = cohort.build_nested_model(component, is_included)
    log_evidence = np.bincount(
        cohort.top_level_participant_indices, model.compute_group_log_evidence()
    )
    return np.bincount(cohort.participant_indices, log_scales) + log_evidence, model


def _update_component(
    cohort: Cohort,
    component: Component,
    model: NestedModel,
    responsibilities: Array,
    weight: float,
    hyperprior: tuple[Array, Array],
) -> Component:
    """`hyperprior` is the residual part of the typical covariance, and the whole of it."""
    group_weights = responsibilities[cohort.top_level_participant_indices]
    posterior = model.fit(cohort.design, build_step_prior(cohort, component), group_weights)
    current = redistribute_covariances(component.covariances, cohort.level_names)
    fractions = redistribute_covariances({"participant": np.ones(1)}, cohort.level_names)
    residual, structural = hyperprior[0], hyperprior[1] - hyperprior[0]
    covariances = {}
    for name, roots, (scores, information) in zip(
        cohort.level_names, model.root_indices, posterior.compute_gradients(), strict=True
    ):
        covariances[name] = _update_covariance(
            current[name],
            scores.T * group_weights[roots] @ scores,
            np.tensordot(group_weights[roots], information, 1),
            fractions[name] * residual,
            fractions[name] * structural,
            cohort.model.prior_specification.structural_rank,
        )
    information = np.tensordot(group_weights, model.messages[-1].precisions, 1)
    effective_count = float(np.linalg.eigvals(information @ current["participant"]).real.max())
    coefficients = component.coefficients + posterior.mean.reshape(component.coefficients.shape)
    return Component(
        float(weight), coefficients, covariances, posterior.covariance, max(effective_count, 0)
    )


def _update_covariance(
    covariance: Array,
    scatter: Array,
    information: Array,
    residual: Array,
    structural: Array,
    structural_rank: int,
) -> Array:
    """Step towards where the scores' `scatter` equals their `information`, with the hyperprior."""
    prior_count, max_scale = (
        _HYPERPARAMETERS.hyperprior_participant_count,
        _HYPERPARAMETERS.max_scale,
    )
    cholesky = np.linalg.cholesky(covariance)
    inverse = np.linalg.inv(cholesky)
    counts, axes = np.linalg.eigh(cholesky.T @ information @ cholesky)
    counts = np.maximum(counts, 0)
    # The hyperprior's scale is estimated too, so that it does not inflate a narrow population.
    fitted_scale = np.sum(information * (covariance - residual))
    fitted_scale /= max(np.sum(information * structural), 1e-9)
    scale = np.average(
        [np.clip(fitted_scale, 0, max_scale), 1],
        weights=[counts[-structural_rank:].mean(), prior_count / 2],
    )
    prior_scatter = prior_count * inverse @ (scale * structural + residual) @ inverse.T
    # Each pair of axes is divided by its arithmetic mean count. The geometric mean overshoots.
    pair_counts = np.add.outer(counts, counts) / 2 + prior_count
    rotated = axes.T @ (cholesky.T @ scatter @ cholesky + prior_scatter) @ axes / pair_counts
    updated = cholesky @ axes @ rotated @ (cholesky @ axes).T
    # Cap the SD in every direction at max_scale times the typical one.
    typical = np.linalg.cholesky(structural + residual)
    ratios, axes = np.linalg.eigh(np.linalg.solve(typical, np.linalg.solve(typical, updated).T))
    return typical @ axes * np.minimum(ratios, max_scale**2) @ (typical @ axes).T


def _measure_change(before: Component, after: Component) -> float:
    """Return the largest change in a coefficient or an SD, in population SDs."""
    inverse = np.linalg.inv(np.linalg.cholesky(before.covariance))
    previous = redistribute_covariances(before.covariances, list(after.covariances))
    changes = [
        inverse @ (after.covariances[name] - previous[name]) @ inverse.T / 2 for name in previous
    ]
    changes.append((after.coefficients - before.coefficients) @ inverse.T)
    return max(float(np.abs(change).max()) for change in changes)
