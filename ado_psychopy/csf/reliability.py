"""Whether a session's responses can be trusted. The messages are for the examiner."""

from dataclasses import dataclass

import numpy as np

from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.responses.forced_choice import (
    TYPICAL_SLOPE,
    compute_probability_correct,
)
from ado_psychopy.models.responses.location_bias import (
    LOCATION_LABELS,
    compute_blind_location_bayes_factors,
    count_errors_by_location,
)
from ado_psychopy.models.responses.quality_control import (
    check_anticipatory_responses,
    check_inverted_coding,
    check_response_bias,
    check_yes_no_attention,
    check_yes_no_responses,
)
from ado_psychopy.models.responses.yes_no import YesNo, compute_rating_probabilities
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array

# Any eye with useful sight sees a high contrast somewhere up to this frequency.
_MAX_EASY_FREQUENCY_CPD = 6.0
# The Bayes factor from which a blind location is reported.
BLIND_LOCATION_THRESHOLD = 100.0


@dataclass(frozen=True)
class Reliability:
    """The outcome of `assess_reliability`.

    Attributes:
        reasons: Why the session is unreliable.
        blind_location: A target location that is not seen. It biases the curve, but is a finding.
        blind_location_bayes_factor: The largest over the locations.
    """

    reasons: tuple[str, ...] = ()
    blind_location: str | None = None
    blind_location_bayes_factor: float = 0

    @property
    def reliable(self) -> bool:
        return not self.reasons


def assess_reliability(
    trials: TrialData, log_sensitivities: Array, observer: ObserverPosterior
) -> Reliability:
    """Check `trials` against the fitted `log_sensitivities` (T,) at their frequencies."""
    signal = trials.scaled_intensities + log_sensitivities
    if isinstance(observer.response_model, YesNo):
        accuracy_reason = (
            check_yes_no_responses(trials)
            or _check_guessing(trials, signal, observer)
            or check_yes_no_attention(trials, signal)
            or _check_observer(observer)
        )
        reasons = tuple(filter(None, (accuracy_reason, check_anticipatory_responses(trials))))
        return Reliability(reasons)
    bayes_factors = compute_blind_location_bayes_factors(trials, signal)
    max_bayes_factor = max(bayes_factors.values(), default=0)
    coding_reason = check_inverted_coding(trials)
    response_reasons = [check_response_bias(trials), check_anticipatory_responses(trials)]
    if max_bayes_factor > BLIND_LOCATION_THRESHOLD and not any([coding_reason, *response_reasons]):
        location = LOCATION_LABELS[max(bayes_factors, key=bayes_factors.__getitem__)]
        error_count, trial_count = count_errors_by_location(trials)[location]
        reason = (
            f"The {location} place seems not to be seen: {error_count} of its {trial_count} "
            "patterns were missed. Check that nothing hides it and that its key works. If so, have "
            "the visual field examined."
        )
        return Reliability((reason,), location, max_bayes_factor)
    accuracy_reason = (
        coding_reason or _check_guessing(trials, signal, observer) or _check_observer(observer)
    )
    reasons = tuple(filter(None, (accuracy_reason, *response_reasons)))
    return Reliability(reasons, None, max_bayes_factor)


def _check_observer(observer: ObserverPosterior) -> str | None:
    """Detect deliberate errors, and inattention that leaves too few trials to trust."""
    if observer.has_deliberate_errors:
        return (
            "Patterns that were probably seen were missed more often than guessing explains: the "
            "errors seem deliberate. Explain the task, and test again."
        )
    if observer.is_inattentive:
        fraction = observer.mean_attended_fraction
        return (
            f"The person attended on only about {fraction:.0%} of the trials, and guessed on the "
            "rest. Offer a rest, and test again."
        )
    return None


def _check_guessing(trials: TrialData, signal: Array, observer: ObserverPosterior) -> str | None:
    """Detect chance performance throughout, which no posterior can tell from blindness."""
    is_easy = (trials.intensities >= 0.3) & (trials.site_values <= _MAX_EASY_FREQUENCY_CPD)
    if np.sum(is_easy & ~trials.correct) < 3:
        return None
    lapse = 1 - observer.mean_attended_fraction
    fitted, guessing = (
        _compute_log_likelihood(trials, values, lapse, isinstance(observer.response_model, YesNo))
        for values in (signal, np.full_like(signal, -np.inf))
    )
    if fitted - guessing > 3:
        return None
    return (
        "The answers are at chance even for strong, coarse patterns: the person guessed, or this "
        "eye sees almost nothing. Check that the task is understood; if it is, examine the eye."
    )


def _compute_log_likelihood(
    trials: TrialData, signal: Array, lapse: float, is_yes_no: bool
) -> float:
    """Return it at the typical slope, and in a yes/no task at the best criterion."""
    if is_yes_no:
        criteria = np.linspace(-2, 3, 21)[:, None]
        probabilities = compute_rating_probabilities(signal, 1, TYPICAL_SLOPE, lapse, criteria, 0)[
            1
        ]
    else:
        probabilities = compute_probability_correct(signal, trials.n_alternatives, lapse=lapse)
    outcomes = trials.reports_present if is_yes_no else trials.correct
    return float(np.log(np.where(outcomes, probabilities, 1 - probabilities)).sum(axis=-1).max())
