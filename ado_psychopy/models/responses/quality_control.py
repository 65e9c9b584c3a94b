"""Checks of a recording. Each returns a message for the examiner, or None."""

from collections import Counter

import numpy as np
from scipy.special import bdtr, bdtrc, betaln, logsumexp, softmax

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.models.responses.forced_choice import DONT_KNOW
from ado_psychopy.models.responses.yes_no import compute_rating_probabilities
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array

_GUESSING = HYPERPARAMETERS.yes_no.guessing_check
_MIN_RESPONSE_TIME_S = 0.15
_MIN_TRIAL_COUNT_FOR_ABSENT = 20


def check_inverted_coding(trials: TrialData) -> str | None:
    """Detect accuracy far below chance, in all trials or in those of higher intensity."""
    attempted = trials if trials.responses is None else trials[trials.responses != DONT_KNOW]
    if not len(attempted):
        return None
    for subset in (attempted, attempted[attempted.intensities >= np.median(attempted.intensities)]):
        correct_count = int(subset.correct.sum())
        guess_rate = float(np.mean(1 / subset.n_alternatives))
        is_low = correct_count < 0.75 * guess_rate * len(subset)
        if is_low and bdtr(correct_count, len(subset), guess_rate) < 0.0005:
            return (
                f"Only {correct_count} of {len(subset)} answers are correct, which is far below "
                "chance. Check the coding: the keys, or right and wrong, may be the wrong way "
                "round."
            )
    return None


def check_response_bias(trials: TrialData) -> str | None:
    """Detect one response that dominates the others."""
    if trials.responses is None:
        return None
    counts = Counter(response for response in trials.responses if response not in (None, DONT_KNOW))
    if not counts:
        return None
    ((response, count),) = counts.most_common(1)
    total, guess_rate = counts.total(), 1 / int(trials.n_alternatives.min())
    # Giving one response whenever unsure is harmless, so only a larger fraction counts.
    is_frequent = count >= (guess_rate + 0.6 * (1 - guess_rate)) * total
    if not (is_frequent and _exceeds_rate(count, total, guess_rate, 0.0005)):
        return None
    return f"{count} of {total} answers were {str(response)!r}. Explain the task, and test again."


def check_yes_no_responses(trials: TrialData) -> str | None:
    """Detect inverted or indiscriminate yes/no responses. Any other criterion is legitimate."""
    present, absent = trials[~trials.is_absent], trials[trials.is_absent]
    if len(trials) >= _MIN_TRIAL_COUNT_FOR_ABSENT and not len(absent):
        return (
            "No trial was signal-absent, so sensitivity cannot be told from the criterion. "
            "Include the trials whose target is absent."
        )
    hit_count, false_alarm_count = (int(part.reports_present.sum()) for part in (present, absent))
    if not (len(present) and false_alarm_count):
        return None
    counts = f"{false_alarm_count} of {len(absent)} trials without a signal"
    yes_rate = (hit_count + false_alarm_count) / len(trials)
    z_score = (false_alarm_count / len(absent) - hit_count / len(present)) / np.sqrt(
        yes_rate * (1 - yes_rate) * (1 / len(absent) + 1 / len(present)) + 1e-12
    )
    if z_score > 3.3:
        return (
            f'The answer was "present" on {counts}, but on only {hit_count} of {len(present)} '
            "with one. Check the coding: the keys may be the wrong way round."
        )
    if false_alarm_count >= 0.85 * len(absent) and _exceeds_rate(
        false_alarm_count, len(absent), 0.5, 0.01
    ):
        return f'The answer was "present" on {counts}. Explain the task, and test again.'
    return None


def check_yes_no_attention(trials: TrialData, signal: Array) -> str | None:
    """Detect guessing at the start or the end of a yes/no session that has raised its threshold.

    `signal` (T,) is log10 of each trial's intensity over its fitted threshold. The fit has already
    moved to explain the guesses, so both hypotheses get an offset, as well as a criterion.
    """
    trial_count, is_yes = len(trials), trials.reports_present
    lengths = np.arange(_GUESSING.min_trial_count, trial_count - _GUESSING.min_trial_count + 1)
    if not (len(lengths) and trials.sequence.is_ordered):
        return None
    offsets, criteria, lapses = np.array(
        np.meshgrid(_GUESSING.offsets, _GUESSING.criteria, _GUESSING.lapse_rates)
    ).reshape(3, -1, 1)
    rates = compute_rating_probabilities(signal + offsets, 1, _GUESSING.slope, lapses, criteria, 0)[
        1
    ]
    log_likelihoods = np.log(np.where(is_yes, rates, 1 - rates))
    steady = log_likelihoods.sum(axis=1)
    for position, order in (("last", slice(None, None, -1)), ("first", slice(None))):
        yes_counts = np.cumsum(is_yes[order])[lengths - 1]
        guessing = betaln(1 + yes_counts, 1 + lengths - yes_counts)  # at an unknown rate
        attended = steady[:, None] - np.cumsum(log_likelihoods[:, order], axis=1)[:, lengths - 1]
        log_joint = attended + guessing - np.log(len(lengths))
        weights = softmax(log_joint)
        if (
            logsumexp(log_joint) - logsumexp(steady) > np.log(_GUESSING.min_bayes_factor)
            and (weights * offsets).sum() > _GUESSING.min_offset
        ):
            return (
                f"The {position} {lengths[weights.sum(axis=0).argmax()]} or so answers do not "
                "depend on the stimulus, which makes sensitivity seem lower. Explain the task, "
                "offer a rest, and test again."
            )
    return None


def check_anticipatory_responses(trials: TrialData) -> str | None:
    """Detect frequent responses that are too fast to depend on the stimulus."""
    if trials.response_times_s is None:
        return None
    count = int(np.sum(trials.response_times_s < _MIN_RESPONSE_TIME_S))
    if count < max(3, 0.2 * len(trials)):
        return None
    return (
        f"{count} of {len(trials)} answers came within {_MIN_RESPONSE_TIME_S} s, too soon to have "
        "seen the pattern. Ask the person to look first, and test again."
    )


def _exceeds_rate(count: int, total: int, rate: float, significance_level: float) -> bool:
    return count > 0 and bool(bdtrc(count - 1, total, rate) < significance_level)
