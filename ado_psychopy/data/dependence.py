"""Test whether responses depend on a column, controlling for frequency and contrast.

Each level of the column is compared with the others by a Mantel-Haenszel-type score test,
stratified by session and frequency. It never groups trials: it only decides whether an ambiguous
column is an error. It conditions on the presented contrast, so it is valid for adaptive trials,
whose percent correct is equal in all conditions.
"""

from statistics import NormalDist

import numpy as np

from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.models.trials import ThresholdData, TrialData
from ado_psychopy.utils.arrays import Array

_FALSE_POSITIVE_RATE = 1e-2  # per column, Bonferroni-corrected over levels and aggregations
# With many trials any model misspecification is significant, but its effect size stays below this.
_MIN_LOG10_SHIFT = 0.08
# A column that only separates easy from hard trials shifts these two fits in opposite directions.
_SLOPE_LAPSE_PAIRS = ((1.5, 0.12), (4.0, 0.01))
_BINS_PER_OCTAVE = 8
_VARIANCE_OFFSET = 1.0  # the normal approximation is poor for a sum of few responses
# Prior on threshold noise: the typical SD of a staircase, and its weight in residuals.
_PRIOR_NOISE_SD, _PRIOR_DEGREES_OF_FREEDOM = 0.12, 10


def detect_dependence(
    measurements: TrialData | ThresholdData,
    session_indices: Array,
    level_indices: Array,
    model: PsychometricModel | None = None,
) -> bool:
    """Return whether `measurements` depend on the level.

    `session_indices` and `level_indices` are zero-based and have one element per row. `model` is
    the custom model of the trials, if any.
    """
    if len(distinct_levels := np.unique(level_indices)) < 2:
        return False
    octaves = measurements.site_values if model else np.log2(measurements.site_values)
    frequency_bins = np.round(_BINS_PER_OCTAVE * octaves)
    frequency_indices = np.unique(frequency_bins, return_inverse=True)[1]
    _, first_rows, strata = np.unique(
        session_indices * (frequency_indices.max() + 1) + frequency_indices,
        return_index=True,
        return_inverse=True,
    )
    aggregations = (0 * first_rows, frequency_indices[first_rows], session_indices[first_rows])
    if isinstance(measurements, TrialData):
        fits = [_fit_responses(measurements, strata, *pair, model) for pair in _SLOPE_LAPSE_PAIRS]
        variance_offset, false_positive_rate = _VARIANCE_OFFSET, _FALSE_POSITIVE_RATE
    else:
        fits = [_fit_thresholds(measurements, strata, level_indices)]
        variance_offset, false_positive_rate = 1e-9, _FALSE_POSITIVE_RATE / 10
    for level in distinct_levels[1:] if len(distinct_levels) == 2 else distinct_levels:
        scores = [_compute_scores(level_indices == level, strata, *fit) for fit in fits]
        for groups in aggregations:
            test_count = 2 * len(aggregations) * (len(distinct_levels) - 1) * (groups.max() + 1)
            critical_z = -NormalDist().inv_cdf(false_positive_rate / test_count)
            totals = [[np.bincount(groups, values) for values in score] for score in scores]
            score, variance, gain = np.swapaxes(totals, 0, 1)
            z = np.abs(score / np.sqrt(variance + variance_offset)).min(axis=0)
            is_large = (np.sign(score[0]) * score > _MIN_LOG10_SHIFT * gain).all(axis=0)
            if (is_large & (z > critical_z)).any():
                return True
    return False


def _compute_scores(
    level_mask: Array, strata: Array, residuals: Array, variances: Array, gains: Array
) -> list[Array]:
    """Return each stratum's score, its variance, and its derivative per log10 unit of shift."""
    level_fractions = np.bincount(strata, gains * level_mask) / np.bincount(strata, gains)
    centered = level_mask - level_fractions[strata]
    terms = (centered * residuals, centered**2 * variances, centered**2 * gains)
    return [np.bincount(strata, term) for term in terms]


def _fit_responses(
    trials: TrialData,
    strata: Array,
    slope: float,
    lapse_rate: float,
    model: PsychometricModel | None,
) -> tuple[Array, ...]:
    """Return each response's residual, variance and gain at its stratum's fitted threshold."""
    guess_rate, outcomes = 1 / trials.n_alternatives, trials.correct
    if isinstance(model, ThresholdModel) and not model.is_signed:
        guess_rate = np.full(len(trials), max(model.settings.guess_rate, lapse_rate))
    elif model:
        guess_rate = np.full(len(trials), lapse_rate)
    if trials.is_yes_no is not None:
        false_alarms = trials.reports_present[trials.is_yes_no & trials.is_absent]
        false_alarm_rate = (false_alarms.sum() + 1) / (len(false_alarms) + 2)
        guess_rate = np.where(trials.is_yes_no, false_alarm_rate, guess_rate)
        outcomes = np.where(trials.is_yes_no, trials.reports_present, outcomes)
    span, powers = (1 - guess_rate) * (1 - lapse_rate), 10 ** (slope * trials.scaled_intensities)
    log_sensitivities = np.full(strata.max() + 1, 0.0 if model else 1.5)
    for step in 1.5 / 2 ** np.arange(10):
        visibility = powers * (10 ** (slope * log_sensitivities))[strata]
        miss_probability = np.exp(-visibility)
        expected = guess_rate + span * (1 - miss_probability)
        log_sensitivities += step * np.sign(np.bincount(strata, outcomes - expected))
    gains = span * miss_probability * visibility * slope * np.log(10) + 1e-6
    counts = np.bincount(strata)
    variance_correction = (counts / np.maximum(counts - 1, 1))[strata]  # Bessel's correction
    variances = expected * (1 - expected)
    weights = gains / variances + 1e-6  # proportional to the sensitivity to the threshold
    return (
        weights * (outcomes - expected),
        weights**2 * variances * variance_correction,
        weights * gains,
    )


def _fit_thresholds(
    thresholds: ThresholdData, strata: Array, level_indices: Array
) -> tuple[Array, ...]:
    def subtract_group_means(values: Array, groups: Array) -> Array:
        return values - (np.bincount(groups, values) / np.maximum(np.bincount(groups), 1))[groups]

    residuals = subtract_group_means(thresholds.latent_values, strata)
    noise = subtract_group_means(residuals, level_indices)
    degrees_of_freedom = max(len(strata) - strata.max() - len(np.unique(level_indices)), 0)
    degrees_of_freedom += _PRIOR_DEGREES_OF_FREEDOM
    variance = (noise @ noise + _PRIOR_DEGREES_OF_FREEDOM * _PRIOR_NOISE_SD**2) / degrees_of_freedom
    return residuals, np.full(len(strata), variance), np.ones(len(strata))
