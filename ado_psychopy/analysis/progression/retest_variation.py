"""Estimates a study's day-to-day SD and practice effect from its retested eyes.

Shapes: E eyes, H change hypotheses, S candidate SDs, P candidate practice effects, V visits.
"""

import numpy as np

from ado_psychopy.analysis.progression.trend_model import (
    RetestVariation,
    VisitFactors,
    build_time_basis,
)
from ado_psychopy.csf.visit_effect import build_visit_covariance
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_factors import marginalize_random_effect
from ado_psychopy.inference.weights import compute_log_sum_exp, normalize_log_weights
from ado_psychopy.population.variation import DEFAULT_VISIT_SD
from ado_psychopy.utils.arrays import Array

_PRIORS = HYPERPARAMETERS.progression

_CANDIDATE_SDS = DEFAULT_VISIT_SD * 2 ** np.arange(-1, 2.6, 0.25)
_CANDIDATE_PRACTICE_EFFECTS = np.arange(0.0, 0.45, 0.04)
_EM_ITERATION_COUNT = 30
# An underestimate increases false positives, so add this many posterior SDs to the mean of ln(SD).
_SAFETY_MARGIN_SDS = 0.5


def estimate_retest_variation(
    eyes: list[tuple[VisitFactors, Array]],
    day_to_day_sd: float | None,
    practice_effect: float | None,
) -> RetestVariation:
    """Estimate the parameters that are None from (factors, visit times) pairs.

    Each eye follows a mixture of change hypotheses. Its weights are estimated too, so a loss
    common to all eyes does not inflate the SD.
    """
    sds = np.r_[day_to_day_sd or (_CANDIDATE_SDS if eyes else DEFAULT_VISIT_SD)]
    effects = _CANDIDATE_PRACTICE_EFFECTS if practice_effect is None else np.r_[practice_effect]
    log_sds = np.log(sds)
    sd_scores = np.log(sds / DEFAULT_VISIT_SD) / _PRIORS.day_to_day_hyperprior.day_to_day_log_sd
    log_posterior = -0.5 * sd_scores[:, None] ** 2 - effects / _PRIORS.practice.practice_scale
    if eyes:
        log_likelihoods = np.array([_compute_log_likelihoods(*eye, sds, effects) for eye in eyes])
        log_posterior = log_posterior + _maximize_over_mixture_weights(log_likelihoods)
    posterior = normalize_log_weights(log_posterior.ravel()).reshape(log_posterior.shape)
    log_sd, log_sd_error = _compute_mean_and_sd(log_sds, posterior.sum(axis=1))
    return RetestVariation(
        day_to_day_sd or float(np.exp(log_sd + _SAFETY_MARGIN_SDS * log_sd_error).round(9)),
        *_compute_mean_and_sd(effects, posterior.sum(axis=0)),
    )


def _compute_mean_and_sd(values: Array, weights: Array) -> tuple[float, float]:
    mean = float(weights @ values)
    return mean, float(np.sqrt(weights @ (values - mean) ** 2))


def _maximize_over_mixture_weights(log_likelihoods: Array) -> Array:
    """Return the penalized log likelihood (S, P) of all eyes from their own (E, H, S, P)."""
    log_maxima = log_likelihoods.max(axis=1, keepdims=True)
    likelihoods = np.exp(log_likelihoods - log_maxima)
    pseudocounts = np.full((likelihoods.shape[1], 1, 1), _PRIORS.change_mixture.changed_pseudocount)
    pseudocounts[0] = _PRIORS.change_mixture.unchanged_pseudocount
    weights = pseudocounts / pseudocounts.sum()
    for _ in range(_EM_ITERATION_COUNT):
        joint = likelihoods * weights
        counts = pseudocounts + (joint / joint.sum(axis=1, keepdims=True)).sum(axis=0)
        weights = counts / counts.sum(axis=0)
    log_marginals = np.log((likelihoods * weights).sum(axis=1)) + log_maxima[:, 0]
    return log_marginals.sum(axis=0) + (pseudocounts * np.log(weights)).sum(axis=0)


def _compute_log_likelihoods(
    factors: VisitFactors, times: Array, sds: Array, effects: Array
) -> Array:
    """Return one eye's log likelihoods (H, S, P).

    Hypothesis 0 is no change. Four hypotheses each follow for a loss and for a gain: a linear
    trend, and a step at the last, the second last or an earlier visit. The final hypothesis is a
    gain followed by a linear decline.
    """
    level_precision, level_shift = factors.compute_level_factor()
    level_variances = (build_visit_covariance(sds) - build_visit_covariance(0))[:, 0, 0]
    # Index 0 of the practice axis is a participant without a practice effect.
    deficits = np.r_[0, effects][:, None] * factors.is_first_test
    variances = level_variances[:, None, None] + (_PRIORS.practice.practice_cv * deficits) ** 2
    precisions, shifts, log_scales = marginalize_random_effect(
        level_precision, level_shift[:, None], variances[..., None] * np.eye(len(times))
    )
    gradients = shifts[..., 0] + (precisions @ deficits[..., None])[..., 0]
    log_scales -= 0.5 * ((shifts[..., 0] + gradients) * deficits).sum(axis=-1)

    def compute_curvatures(first: Array, second: Array) -> Array:
        return np.tensordot(first[:, :, None] * second[:, None], precisions, ((1, 2), (2, 3)))

    regressors = build_time_basis(times) - 0.5
    curvatures = compute_curvatures(regressors, regressors)
    slopes = np.tensordot(regressors, gradients, (1, 2))
    by_hypothesis = [np.zeros_like(log_scales)]
    for sign in (-1, 1):
        log_ratios, means, variances = _integrate_change(curvatures, slopes, sign)
        earlier_steps = log_ratios[1:-2] if len(times) > 3 else log_ratios[1:2]
        by_hypothesis += [*log_ratios[[0, -1, -2]], _compute_log_mean_exp(earlier_steps)]
    # The decline after each gain, conditional on that gain's posterior `means` and `variances`.
    rows = slice(1, max(len(times) - 1, 2))
    elapsed = np.maximum(times - times[rows, None], 0)
    ramps = elapsed / np.maximum(elapsed[:, -1:], 1e-9)
    couplings = compute_curvatures(regressors[rows], ramps)
    decline_log_ratios, *_ = _integrate_change(
        compute_curvatures(ramps, ramps) - variances[rows] * couplings**2,
        np.tensordot(ramps, gradients, (1, 2)) - means[rows] * couplings,
        -1,
    )
    by_hypothesis.append(_compute_log_mean_exp(log_ratios[rows] + decline_log_ratios))
    without, with_practice = np.split(log_scales + by_hypothesis, [1], axis=-1)
    probability = _PRIORS.practice.practice_probability
    return np.logaddexp(np.log(1 - probability) + without, np.log(probability) + with_practice)


def _integrate_change(curvatures: Array, slopes: Array, sign: int) -> tuple[Array, Array, Array]:
    """Multiply exp(slope * x - curvature * x ** 2 / 2) by the prior of a typical loss or gain x.

    Return the log normalizer, and the posterior mean and variance of x.
    """
    mean = sign * _PRIORS.change_mixture.typical_change_mean
    prior_variance = _PRIORS.change_mixture.typical_change_sd**2
    variances, residuals = 1 / (1 / prior_variance + curvatures), slopes - curvatures * mean
    quadratic = (slopes + residuals) * mean + variances * residuals**2
    log_normalizers = 0.5 * (quadratic + np.log(variances / prior_variance))
    return log_normalizers, mean + variances * residuals, variances


def _compute_log_mean_exp(values: Array) -> Array:
    return compute_log_sum_exp(values) - np.log(len(values))
