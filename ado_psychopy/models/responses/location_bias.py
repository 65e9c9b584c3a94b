"""Errors that concentrate at one target location of a spatial forced choice."""

import numpy as np

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.weights import compute_log_sum_exp
from ado_psychopy.models.attention import compute_log_evidence_over_guessing
from ado_psychopy.models.responses.forced_choice import compute_probability_correct
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array

TARGET_LOCATIONS = {2: ("left", "right"), 4: ("left", "up", "right", "down")}
LOCATION_LABELS = {"left": "left", "up": "top", "right": "right", "down": "bottom"}

_PRIOR = HYPERPARAMETERS.forced_choice.location_bias
_OFFSETS, _LAPSE_RATES = np.array(
    np.meshgrid(_PRIOR.offsets, _PRIOR.lapse_rates, indexing="ij")
).reshape(2, -1, 1)
_LOG_PRIOR = np.log(np.outer(_PRIOR.offset_weights, _PRIOR.lapse_weights)).ravel()


def compute_blind_location_bayes_factors(trials: TrialData, signal: Array) -> dict[str, float]:
    """Return each location's Bayes factor for guessing there, or {} in a task without locations.

    `signal` (T,) is log10 of each trial's intensity over its fitted threshold.
    """
    if not (locations := _get_locations(trials)):
        return {}
    correct = trials.correct

    def compute_log_likelihoods(probability_correct: Array | float) -> Array:
        return np.log(np.where(correct, probability_correct, 1 - probability_correct))

    def compute_sighted_log_likelihoods(loss: float) -> Array:
        return compute_log_likelihoods(
            compute_probability_correct(
                signal + _OFFSETS - loss, len(locations), _PRIOR.slope, _LAPSE_RATES
            )
        )

    baseline = compute_sighted_log_likelihoods(0)
    log_joint = _LOG_PRIOR + baseline.sum(axis=1)
    indicators = np.array([trials.target_locations == name for name in locations], float).T
    blind, mild_loss = (
        compute_log_sum_exp(log_joint[:, None] + (alternative - baseline) @ indicators)
        for alternative in (
            compute_log_likelihoods(1 / len(locations)),
            compute_sighted_log_likelihoods(_PRIOR.mild_loss),
        )
    )
    # Bouts of guessing also put errors at one location, once catch trials are directed there.
    guessing = compute_log_likelihoods(1 / len(locations))
    attending = compute_log_likelihoods(
        compute_probability_correct(signal, len(locations), _PRIOR.slope)
    )
    intermittent = guessing.sum() + compute_log_evidence_over_guessing(np.exp(attending - guessing))
    sighted = np.logaddexp(
        np.log(1 - _PRIOR.mild_loss_weight) + compute_log_sum_exp(log_joint),
        np.log(_PRIOR.mild_loss_weight) + mild_loss,
    )
    sighted = np.logaddexp(sighted, np.log(_PRIOR.intermittent_odds) + intermittent)
    return dict(zip(locations, np.exp(np.minimum(blind - sighted, 50)).tolist(), strict=True))


def count_errors_by_location(trials: TrialData) -> dict[str, tuple[int, int]]:
    """Return (error count, trial count) for each location, keyed by `LOCATION_LABELS`."""
    counts = {}
    for name in _get_locations(trials):
        is_at_location = trials.target_locations == name
        error_count = int(np.sum(is_at_location & ~trials.correct))
        counts[LOCATION_LABELS[name]] = error_count, int(np.sum(is_at_location))
    return counts


def _get_locations(trials: TrialData) -> tuple[str, ...]:
    """Return the task's locations, provided that every trial records one."""
    if trials.target_locations is None or not len(trials):
        return ()
    locations = TARGET_LOCATIONS.get(int(trials.n_alternatives[0]), ())
    return locations if set(trials.target_locations) <= set(locations) else ()
