"""Expectation propagation of each session's likelihood, given the same eye's other sessions."""

from dataclasses import replace

import numpy as np

from ado_psychopy.analysis.progression.curve_priors import (
    build_deviation_covariance,
    fit_constant_curve,
)
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.models.responses.forced_choice import DISTRIBUTIONS
from ado_psychopy.models.responses.yes_no import YesNo
from ado_psychopy.population.session_factors import (
    GaussianFactors,
    LikelihoodBuilder,
    compute_session_factors,
)
from ado_psychopy.utils.arrays import Array

_PRIORS = HYPERPARAMETERS.progression

_ITERATION_COUNT = 2
# A few short visits cannot identify inattention, and assuming attention overstates their precision.
_DEFAULT_NUISANCE_PRIOR = SPLINE_MODEL.response_model.nuisance.default_prior
_NUISANCE_PRIOR = replace(
    _DEFAULT_NUISANCE_PRIOR,
    components=(
        *_DEFAULT_NUISANCE_PRIOR.components,
        (_PRIORS.psychometric.inattentive_odds, DISTRIBUTIONS["inattentive"]),
    ),
)


def match_factors_within_eyes(
    get_likelihood: LikelihoodBuilder,
    session_indices: Array,
    eye_indices: Array,
    initial_factors: GaussianFactors,
) -> GaussianFactors:
    """Return each session's Gaussian factor, moment-matched under its leave-one-out prediction.

    The same eye's other sessions also inform the psychometric slope and lapse rate.
    """
    weights = np.array(_PRIORS.factor_matching.matching_weights)
    deviation_covariances = np.array(
        [build_deviation_covariance(*sds) for sds in _PRIORS.factor_matching.matching_sds]
    )
    mean_deviation_covariance = np.tensordot(weights, deviation_covariances, 1)
    shared_probability = _PRIORS.psychometric.shared_psychometric_probability
    rows_by_eye = [np.flatnonzero(eye_indices == eye) for eye in np.unique(eye_indices)]
    factors = initial_factors
    means, covariances = np.empty_like(factors.shifts), np.empty_like(factors.precisions)
    # Log messages from the other sessions, over the grid of (slope, lapse rate).
    log_messages = np.zeros_like(factors.nuisance_likelihoods)
    nuisance_prior = get_likelihood(int(session_indices[0])).nuisance_prior
    if nuisance_prior.grid == _NUISANCE_PRIOR.grid:  # threshold data keep their fixed function
        nuisance_prior = _NUISANCE_PRIOR
    # A yes/no criterion belongs to one visit, and its grid differs from a forced choice's.
    has_yes_no = any(isinstance(observer.response_model, YesNo) for observer in factors.observers)

    def build_priors(rows: Array) -> GaussianMixture:
        return GaussianMixture(
            weights,
            means[rows, None].repeat(len(weights), 1),
            covariances[rows, None] - mean_deviation_covariance + deviation_covariances,
        )

    def build_likelihood_with_message(row: int) -> SiteLikelihood:
        likelihood = get_likelihood(int(session_indices[row]))
        if has_yes_no:
            return likelihood
        log_table = likelihood.log_table.copy()
        log_table[0] += log_messages[row] - log_messages[row].max()
        return replace(likelihood, log_table=log_table)

    for _ in range(_ITERATION_COUNT):
        for rows in rows_by_eye:
            means[rows], covariances[rows] = fit_constant_curve(
                factors.precisions[rows], factors.shifts[rows], mean_deviation_covariance
            ).compute_cavities()
        factors = compute_session_factors(
            SPLINE_MODEL,
            build_likelihood_with_message,
            np.arange(len(session_indices)),
            build_priors,
            len(weights),
            nuisance_prior,
        )
        if has_yes_no:
            continue
        log_likelihoods = np.log(factors.nuisance_likelihoods + 1e-12) - log_messages
        for rows in rows_by_eye:
            messages = normalize_log_weights(
                log_likelihoods[rows].sum(axis=0) - log_likelihoods[rows], 1
            )
            messages /= (messages @ nuisance_prior.weights)[:, None]
            log_messages[rows] = np.log(shared_probability * messages + 1 - shared_probability)
    return factors
