"""Computes the sessions' scores, and the errors that their contrasts are tested against.

Shapes: S sessions, D parameters, K quantities.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ado_psychopy.analysis.comparison.contrasts import SessionScores
from ado_psychopy.analysis.comparison.factorial_design import FactorialDesign
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.visit_effect import build_visit_covariance
from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_factors import compute_matrix_square_root
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.nested import NestedModel, NestedPosterior
from ado_psychopy.inference.multilevel.terms import CoefficientPrior, RandomEffect
from ado_psychopy.inference.quasi_random import generate_normal_samples
from ado_psychopy.models.base import ParameterSamples, PsychometricModel
from ado_psychopy.population.session_factors import GaussianFactors, compute_session_factors
from ado_psychopy.population.unshrunk_scores import compute_unshrunk_scores
from ado_psychopy.population.variation import DEFAULT_VARIANCE_FRACTIONS
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

QuantityFunction = Callable[[ParameterSamples], Array]  # maps N samples to shape (N, K)

MAX_SINGLE_PARTICIPANT_SESSION_COUNT = 128
_SINGLE_PARTICIPANT = HYPERPARAMETERS.single_participant_comparison
_MATCH_ITERATION_COUNT = 2
_SAMPLE_COUNT = 128
_PROBE_SESSION_COUNT = 8
_MIN_MEASUREMENT_SD = 0.02


@limit_blas_threads
def score_sessions(
    design: FactorialDesign, compute_quantities: QuantityFunction, is_smoothed: bool
) -> SessionScores:
    """Score each session. Unless `is_smoothed`, the mean curves may have narrow features."""
    measurement_sds = _estimate_measurement_sds(design, compute_quantities)
    if design.has_one_participant:
        values, errors = _score_single_participant(design, compute_quantities, is_smoothed)
        return replace(design.build_scores(values), measurement_sds=measurement_sds, errors=errors)
    estimator = design.sessions.build_estimator(design.likelihood_factors)
    values = compute_unshrunk_scores(
        estimator, design.group_indices, compute_quantities, design.covariate, is_smoothed
    )
    return replace(design.build_scores(values), measurement_sds=measurement_sds)


def _score_single_participant(
    design: FactorialDesign, compute_quantities: QuantityFunction, is_smoothed: bool
) -> tuple[Array, Array]:
    """Return the scores (S, K), and their response to each independent error (S, error, K).

    Each session's parameters are a common mean plus a deviation with a weak prior. The errors are
    the sampling errors of each session's trials, and each visit's change in sensitivity.
    """
    sessions, session_count = design.sessions, len(design.sessions)
    if sessions.noise or session_count > MAX_SINGLE_PARTICIPANT_SESSION_COUNT:
        raise InputError(
            "A comparison within one participant requires trials, of at most "
            f"{MAX_SINGLE_PARTICIPANT_SESSION_COUNT} sessions; got {session_count} sessions of "
            f"{'thresholds' if sessions.noise else 'trials'}. Add participants, or select trials "
            "with `where=`."
        )
    residual_sd = _SINGLE_PARTICIPANT.residual_sds[0 if is_smoothed else 1]
    prior = sessions.model.prior_specification.build_mean_hyperprior(residual_sd)
    deviation = _SINGLE_PARTICIPANT.deviation_fraction * prior.covariance
    factors, effects = (
        design.likelihood_factors,
        [RandomEffect.for_each_session(session_count, deviation)],
    )

    def fit_factors(factors: GaussianFactors) -> NestedPosterior:
        model = NestedModel(factors.precisions, factors.shifts, effects)
        return model.fit(np.ones((session_count, 1)), CoefficientPrior.from_columns([prior]))

    for _ in range(_MATCH_ITERATION_COUNT):
        factors = _match_factors(design, *fit_factors(factors).compute_cavities())
    # Sampling error depends on the likelihood's curvature near the estimate. Under a cavity as wide
    # as these, the tails that lapses give it would overstate that error by a fifth.
    factors = _match_factors(design, *fit_factors(factors).compute_marginals())
    posterior = fit_factors(factors)
    means, covariances = posterior.compute_marginals()
    values, gradients = linearize_quantities(sessions.model, means, covariances, compute_quantities)

    # The means are linear in the factors' shifts, whose sampling covariance is their precision.
    transfers = posterior.model.messages[0].transfers
    shift_roots = (transfers @ compute_matrix_square_root(factors.precisions)).swapaxes(1, 2)
    mean_gradients = posterior.covariance @ transfers @ gradients
    trial_errors = shift_roots @ mean_gradients[:, None]
    trial_errors[np.diag_indices(session_count)] += shift_roots @ deviation @ gradients
    errors = trial_errors.reshape(session_count, -1, values.shape[1])
    if len(visits := np.unique(design.visit_indices)) > 1:
        visit_root = compute_matrix_square_root(_build_visit_covariance(sessions.model, means))
        is_in_visit = design.visit_indices[:, None] == visits
        visit_errors = is_in_visit[..., None, None] * (visit_root @ gradients)[:, None]
        errors = np.hstack([errors, visit_errors.reshape(session_count, -1, values.shape[1])])
    return values, errors


def _build_visit_covariance(model: PsychometricModel, means: Array) -> Array:
    if model == SPLINE_MODEL:
        return build_visit_covariance()
    typical = model.prior_specification.build_typical_covariance(means.mean(axis=0))
    return DEFAULT_VARIANCE_FRACTIONS["visit"] * typical


def _match_factors(design: FactorialDesign, means: Array, covariances: Array) -> GaussianFactors:
    """Match each session's factor under a Gaussian with `means` (S, D) and `covariances`."""
    return compute_session_factors(
        design.sessions.model,
        design.sessions.build_likelihood,
        np.arange(len(means)),
        lambda rows: GaussianMixture(np.ones(1), means[rows, None], covariances[rows, None]),
    )


def _estimate_measurement_sds(
    design: FactorialDesign, compute_quantities: QuantityFunction
) -> Array:
    """Return the posterior SD of each quantity in a typical session, shape (K,)."""
    model, session_count = design.sessions.model, len(design.sessions)
    rows = np.unique(np.linspace(0, session_count - 1, _PROBE_SESSION_COUNT).astype(int))
    factors = design.likelihood_factors[rows]
    prior_precision = np.linalg.inv(model.prior_specification.diffuse_prior.covariance)
    covariances = np.linalg.inv(prior_precision + factors.precisions)
    means = factors.posterior_means
    gradients = linearize_quantities(model, means, covariances, compute_quantities)[1]
    variances = (gradients * (covariances @ gradients)).sum(axis=1)
    minimum = 0 if model.family else _MIN_MEASUREMENT_SD  # a custom model has its own units
    return np.maximum(np.sqrt(np.median(variances, axis=0)), minimum)


def linearize_quantities(
    model: PsychometricModel, means: Array, covariances: Array, compute_quantities: QuantityFunction
) -> tuple[Array, Array]:
    """Return the quantities' means (S, K) and mean gradients (S, D, K) under S Gaussians."""
    z_scores = generate_normal_samples(_SAMPLE_COUNT, means.shape[1])
    roots = np.linalg.cholesky(covariances).swapaxes(1, 2)
    points = (means[:, None] + z_scores @ roots).reshape(-1, means.shape[1])
    quantities = compute_quantities(ParameterSamples.from_points(model, points))
    regression = np.linalg.pinv(np.c_[np.ones(_SAMPLE_COUNT), z_scores])
    terms = regression @ quantities.reshape(len(means), _SAMPLE_COUNT, -1)
    return terms[:, 0], np.linalg.solve(roots, terms[:, 1:])
