"""Each session's score for a comparison, with the shrinkage towards its group's mean undone.

A participant's sessions are fitted together. One session's stimuli may depend on the responses in
another, and a model that treated the two as independent would be biased in both.

Shapes: S sessions, K design columns, D parameters, Q outcomes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import helmert

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_factors import marginalize_random_effect
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.nested import (
    Gaussians,
    NestedModel,
    sum_by_group,
    sum_design_products,
)
from ado_psychopy.inference.multilevel.terms import RandomEffect
from ado_psychopy.inference.quasi_random import generate_normal_samples
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.population.cohort import Cohort, Component
from ado_psychopy.population.estimator import PopulationEstimator, fit_nuisance_prior
from ado_psychopy.population.session_factors import GaussianFactors, compute_session_factors
from ado_psychopy.population.variance_components import (
    build_mean_hyperprior,
    build_step_prior,
    fit_variance_components,
    initialize_component,
)
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

_MEAN_RESIDUAL_SDS = HYPERPARAMETERS.population.comparison.mean_residual_sds
_LOG_EVIDENCE_TOLERANCE = 2.0
_LEVERAGE_TERM_COUNT = 12
_PROBE_SESSION_COUNT = 64
_SAMPLE_COUNT = 128
_BATCH_SIZE = 256


@limit_blas_threads
def compute_unshrunk_scores(
    estimator: PopulationEstimator,
    group_indices: Array,
    compute_outcomes: Callable[[ParameterSamples], Array],
    predictor: Array | None = None,
    smooth: bool = True,
) -> Array:
    """Return each session's score (S, Q).

    A score is the posterior mean plus its participant's influence on the group means, propagated
    to every posterior. So the scores average to the joint estimate, and have its variance.

    Args:
        estimator: The sessions.
        group_indices: Shape (S,), consecutive from 0.
        compute_outcomes: Maps N samples to shape (N, Q).
        predictor: Shape (S,). Each group's mean is linear in it.
        smooth: Whether the residual SD of the group means is selected by marginal likelihood.
    """
    group_count = group_indices.max() + 1
    design = np.sqrt(group_count) * helmert(group_count, full=True).T[group_indices]
    if predictor is not None:
        standardized = (predictor - predictor.mean()) / predictor.std()
        design = np.c_[design, design * standardized[:, None]]
    initial = estimator.cohort
    cohort = replace(
        initial,
        eye_indices=np.zeros_like(initial.participant_indices),
        design=design,
        design_covariances=None,
        mean_residual_sd=_MEAN_RESIDUAL_SDS[-1],
    )
    component, means = initialize_component(cohort), initial.factors.posterior_means
    medians = np.array(
        [np.median(means[group_indices == index], axis=0) for index in range(group_count)]
    )
    component.coefficients[:] = np.linalg.lstsq(design, medians[group_indices], rcond=None)[0]
    for iteration in range(3 if len(group_indices) < 1000 else 2):
        cohort = _GroupFit(cohort, component).rematch_factors(estimator)
        if smooth and iteration:
            cohort = replace(cohort, mean_residual_sd=_select_residual_sd(cohort, component))
        (component,) = fit_variance_components(cohort, [component]).components
    cohort = _GroupFit(cohort, component).rematch_factors(estimator)
    fit = _GroupFit(cohort, component)
    scores, gradients = fit.linearize_outcomes(compute_outcomes)
    information_ratio = fit.measure_information_ratio(estimator, gradients[:, :, 0].mean(axis=0))
    return scores + fit.compute_influences(gradients, group_indices, information_ratio)


def _select_residual_sd(cohort: Cohort, component: Component) -> float:
    """Return the largest candidate whose marginal likelihood is close to the maximum."""
    model = cohort.build_nested_model(component)[0]
    posterior = model.fit(cohort.design, build_step_prior(cohort, component))
    log_evidence = np.array(
        [
            replace(
                posterior, prior=build_step_prior(replace(cohort, mean_residual_sd=sd), component)
            ).log_evidence
            for sd in _MEAN_RESIDUAL_SDS
        ]
    )
    is_plausible = log_evidence > log_evidence.max() - _LOG_EVIDENCE_TOLERANCE
    return _MEAN_RESIDUAL_SDS[np.flatnonzero(is_plausible)[-1]]


@dataclass(frozen=True, eq=False)
class _GroupFit:
    """A session's parameters are its group's mean, plus a participant and a session effect."""

    cohort: Cohort
    component: Component

    @cached_property
    def _model(self) -> NestedModel:
        within = self.component.covariances[self.cohort.level_names[0]]
        effects = [
            RandomEffect.for_each_session(len(self.cohort.design), within),
            RandomEffect(self.cohort.participant_indices, self.component.covariance - within),
        ]
        shifts = self.cohort.factors.recenter(self.cohort.design @ self.component.coefficients)[0]
        return NestedModel(self.cohort.factors.precisions, shifts, effects)

    @cached_property
    def _cavities(self) -> Gaussians:
        """Each session's distribution, given the group means and the participant's others."""
        offsets, covariances = self._model.compute_cavities_at_zero()
        return Gaussians(self.cohort.design @ self.component.coefficients + offsets, covariances)

    def rematch_factors(self, estimator: PopulationEstimator) -> Cohort:
        """Return the cohort with each session's factor matched under its cavity."""
        factors = self._match_factors(estimator, estimator.session_indices, *self._cavities)
        return replace(self.cohort, factors=factors)

    def measure_information_ratio(self, estimator: PopulationEstimator, gradient: Array) -> float:
        """Return how many times the factors overstate the information on an outcome, from 1 to 2.

        A factor's precision has a floor, so a site with one or two trials seems better known than
        it is. The means are displaced along the outcome's `gradient` (D,), and the curvature of
        the exact likelihoods is compared with that of the factors.
        """
        rows = np.random.default_rng(0).permutation(len(estimator.session_indices))
        rows = rows[:_PROBE_SESSION_COUNT]
        means, covariances = (values[rows] for values in self._cavities)
        step = self.component.uncertainty[-len(gradient) :, -len(gradient) :] @ gradient
        if not step.any():
            return 1.0
        step /= np.sqrt(step @ np.linalg.solve(covariances.mean(axis=0), step))

        def compute_directional_derivative(factors: GaussianFactors, centers: Array) -> float:
            shifts = factors.recenter(centers)[0][..., None]
            shifts = marginalize_random_effect(factors.precisions, shifts, covariances)[1]
            return float(shifts.sum(axis=0)[:, 0] @ step)

        assumed, actual, sessions = [], [], estimator.session_indices[rows]
        for centers in (means - step, means + step):
            assumed.append(compute_directional_derivative(self.cohort.factors[rows], centers))
            rematched = self._match_factors(estimator, sessions, centers, covariances)
            actual.append(compute_directional_derivative(rematched, centers))
        curvature = assumed[0] - assumed[1]
        # The clip guards against uninformative trials, whose curvature is near 0.
        return curvature / float(np.clip(actual[0] - actual[1], curvature / 2, curvature))

    def linearize_outcomes(
        self, compute_outcomes: Callable[[ParameterSamples], Array]
    ) -> tuple[Array, Array]:
        """Return the outcomes' posterior means (S, Q), and their gradients (S, D, Q)."""
        (means, cavity_covariances), factors = self._cavities, self.cohort.factors
        covariances = np.linalg.inv(np.linalg.inv(cavity_covariances) + factors.precisions)
        means = means + (covariances @ factors.recenter(means)[0][..., None])[..., 0]
        size, batches = means.shape[1], []
        z_scores = generate_normal_samples(_SAMPLE_COUNT, size)
        regression = np.linalg.pinv(np.c_[np.ones(_SAMPLE_COUNT), z_scores])
        for rows in np.split(np.arange(len(means)), range(_BATCH_SIZE, len(means), _BATCH_SIZE)):
            roots = np.linalg.cholesky(covariances[rows]).swapaxes(1, 2)
            points = (means[rows, None] + z_scores @ roots).reshape(-1, size)
            outcomes = compute_outcomes(ParameterSamples.from_points(self.cohort.model, points))
            terms = regression @ outcomes.reshape(len(rows), _SAMPLE_COUNT, -1)
            batches.append((terms[:, 0], np.linalg.solve(roots, terms[:, 1:])))
        values, gradients = map(np.concatenate, zip(*batches, strict=True))
        return values, gradients

    def compute_influences(self, gradients: Array, group_indices: Array, inflation: float) -> Array:
        """Return what each session adds to its outcomes' sums over every design column, (S, Q)."""
        design, participants = self.cohort.design, self.cohort.participant_indices
        uncertainty, participant_count = self.component.uncertainty, self.cohort.participant_count
        column_count, (precisions, shifts, transfers, *_) = design.shape[1], self._model.messages[0]
        effect_covariances = self._model.messages[1].conditional_covariances

        def sum_sessions(values: Array, weights: Array | None = None) -> Array:
            return sum_by_group(participants, values, weights=weights)

        design_effects = effect_covariances[:, None] @ sum_sessions(precisions, design)

        def compute_residuals(shifts: Array) -> Array:
            effects = (effect_covariances @ sum_sessions(shifts))[participants]
            return (shifts - precisions @ effects)[..., 0]

        def compute_coefficient_steps(shifts: Array) -> Array:
            scores = sum_sessions(compute_residuals(shifts), design)
            return scores.reshape(participant_count, -1) @ uncertainty

        def compute_jacobian(sensitivities: Array) -> Array:
            """Differentiate each column's sum by the coefficients, net of participant effects."""
            terms = sum_sessions(sensitivities, design), design_effects
            absorbed = np.einsum("pkdq,plde->kqle", *terms, optimize=True)
            total = sum_design_products(design, sensitivities.swapaxes(1, 2))
            return total - absorbed.reshape(total.shape)

        # A participant who alone informs a site is overfitted there, so their influence is raised
        # to its leave-one-out value. This Neumann series is 1 / (1 - leverage).
        corrected = term = steps = compute_coefficient_steps(shifts)
        for _ in range(_LEVERAGE_TERM_COUNT):
            coefficients = term.reshape(participant_count, column_count, -1)[participants]
            offsets = np.einsum("sk,skd->sd", design, coefficients)
            term = compute_coefficient_steps(precisions @ offsets[..., None])
            corrected = corrected + term
        # The scores also undo part of the hyperprior's shrinkage, which adds variance.
        corrected = 2 * corrected - corrected @ compute_jacobian(precisions) @ uncertainty
        # A sample variance of the scores already corrects for uniform leverage.
        group_sizes = np.array(
            [
                len(set(participants[group_indices == index]))
                for index in range(group_indices.max() + 1)
            ]
        )
        uniform_leverage = sum_sessions(1 / group_sizes[group_indices]) / np.bincount(participants)
        corrected *= (1 - uniform_leverage)[:, None]
        corrected *= inflation

        sensitivities = transfers @ gradients
        sums = np.array([steps, corrected]) @ compute_jacobian(sensitivities).T
        sums = sums.reshape(2, participant_count, column_count, -1)
        # A participant's sessions in the same design cell still differ by their responses.
        ridge = build_mean_hyperprior(self.cohort.model, self.cohort.mean_residual_sd)[1] / len(
            design
        )
        gain = np.linalg.solve(precisions.mean(axis=0) + ridge, sensitivities.mean(axis=0))
        influences = np.array([compute_residuals(shifts) @ gain] * 2)
        order = np.argsort(participants, kind="stable")
        for index, rows in enumerate(np.split(order, np.cumsum(np.bincount(participants))[:-1])):
            remainder = sums[:, index] - design[rows].T @ influences[:, rows]
            influences[:, rows] += np.linalg.pinv(design[rows].T, 0.05) @ remainder
        # Take the means from the uncorrected influences, and the variance from the corrected ones.
        mean_error = np.linalg.lstsq(design, influences[0] - influences[1], rcond=None)[0]
        return influences[1] + design @ mean_error

    def _match_factors(
        self,
        estimator: PopulationEstimator,
        session_indices: Array,
        means: Array,
        covariances: Array,
    ) -> GaussianFactors:
        def build_priors(rows: Array) -> GaussianMixture:
            return GaussianMixture(np.ones(1), means[rows, None], covariances[rows, None])

        return compute_session_factors(
            self.cohort.model,
            estimator.build_likelihood,
            session_indices,
            build_priors,
            nuisance_prior=fit_nuisance_prior(self.cohort),
        )
