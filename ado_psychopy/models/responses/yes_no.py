"""Yes/no detection, with or without confidence ratings, as equal-variance signal detection.

The evidence is normal with mean d' and variance 1, and the response is "present" if it exceeds
the criterion. At every intensity, d' is that of the two-alternative forced choice with the same
threshold and Weibull slope. So both tasks share their thresholds, slopes and priors.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.inference.nuisance import NuisanceGrid, NuisanceVariant
from ado_psychopy.models.responses.base import NuisanceSpecification, ResponseModel
from ado_psychopy.models.responses.forced_choice import FORCED_CHOICE, TYPICAL_SLOPE
from ado_psychopy.models.trials import ABSENT, NO_RESPONSE, PRESENT, YES_NO_ANSWERS, TrialData
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.validation import validate_integer

_PRIOR = HYPERPARAMETERS.yes_no

MAX_CONFIDENCE_LEVELS = 6
DEFAULT_ABSENT_PROBABILITY: float = _PRIOR.absent_probability
ABSENT_PROBABILITY_LIMITS = (0.1, 0.9)
_CRITERION_INDEX = 2
_MAX_STEADY_LAPSE = 0.15


def compute_d_prime(signal: ArrayLike, slope: ArrayLike = TYPICAL_SLOPE) -> Array:
    """Return d' at `signal`, log10(intensity / threshold). The arguments broadcast."""
    exponent = 10 ** np.clip(np.multiply(slope, signal), -30, 1.7)
    return -sqrt(2) * ndtri(0.5 * np.exp(-exponent))


THRESHOLD_D_PRIME = float(compute_d_prime(0))


@cache
def compute_equivalent_d_prime(n_alternatives: int) -> float:
    """Return an unbiased observer's d' at the threshold of a forced choice."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    d_primes = np.linspace(0, 5, 501)
    accuracies = ndtr(nodes + d_primes[:, None]) ** (n_alternatives - 1) @ weights / weights.sum()
    return float(np.interp(1 - (1 - 1 / n_alternatives) / np.e, accuracies, d_primes))


def compute_signal_at_d_prime(d_prime: float, slope: ArrayLike = TYPICAL_SLOPE) -> Array:
    """Invert `compute_d_prime`."""
    return np.divide(np.log10(-np.log(2 * ndtr(-d_prime / np.sqrt(2)))), slope)


def compute_rating_probabilities(
    signal: ArrayLike,
    confidence_levels: int,
    slope: ArrayLike,
    lapse: Array | float,
    criterion: Array | float,
    confidence_range: Array | float,
    withholding: Array | float = 0,
    timeout_rate: Array | float = 0,
    random_rate: Array | float = 0,
) -> Array:
    """Return the probabilities of the K * 2 outcomes and of no response, (K * 2 + 1, *shape).

    Args:
        signal: log10(intensity / threshold). It broadcasts with all the parameters.
        confidence_levels: K. The outcomes run from a confident "absent" to a confident "present".
        slope: Of the equivalent Weibull function.
        lapse: The fraction of trials on which the stimulus is missed regardless of its intensity.
        criterion: In standard deviations above the mean evidence without a signal.
        confidence_range: From `criterion` to the criteria of the highest confidence. The others
            are evenly spaced.
        withholding: The fraction of "absent" decisions that get no response.
        timeout_rate: The fraction of all trials without a response.
        random_rate: The fraction of responses that are uniformly random.
    """
    d_prime = compute_d_prime(signal, slope)
    offsets = np.arange(1 - confidence_levels, confidence_levels) / max(confidence_levels - 1, 1)
    exceedances = np.array(
        [
            (1 - lapse) * ndtr(d_prime - boundary) + lapse * ndtr(-boundary)
            for boundary in (criterion + offset * confidence_range for offset in offsets.tolist())
        ]
    )
    ratings = np.concatenate([1 - exceedances[:1], -np.diff(exceedances, axis=0), exceedances[-1:]])
    ratings += _PRIOR.key_error_rate * (ratings[::-1] - ratings)
    ratings += random_rate * (1 / len(ratings) - ratings)
    by_answer = ratings.reshape(2, confidence_levels, *ratings.shape[1:])
    by_answer += _PRIOR.random_confidence_rate * (by_answer.mean(1, keepdims=True) - by_answer)
    by_answer[0] *= 1 - withholding
    answered = (1 - timeout_rate) * by_answer.reshape(ratings.shape)
    return np.concatenate([answered, 1 - answered.sum(axis=0, keepdims=True)])


def _build_grid(axes: Any, slope_factor: float) -> NuisanceGrid:
    """Return the grid of one table of `hyperparameters.toml`."""
    criteria = tuple(np.linspace(*axes.criterion_range).tolist())
    baseline = HYPERPARAMETERS.forced_choice.variants.baseline
    defaults = {name: getattr(baseline, name) for name in ("lapse", "withholding", "timeout_rate")}
    defaults["random_rate"] = 0

    def build_variant(name: str, regime: int, **values: float) -> NuisanceVariant:
        lapse, *others = ((value,) for value in (defaults | values).values())
        # Few sessions are of these kinds, so every second criterion is enough.
        criterion_axes = criteria[::2], axes.confidence_ranges[::2]
        slope = (slope_factor * baseline.slope,)
        return NuisanceVariant(name, (slope, lapse, *criterion_axes, *others), regime)

    slopes = tuple(slope_factor * slope for slope in axes.slopes)
    main_axes = slopes, axes.lapses, criteria, axes.confidence_ranges
    regimes = [int(lapse > _MAX_STEADY_LAPSE) for _ in axes.slopes for lapse in axes.lapses]
    return NuisanceGrid(
        (*main_axes, (baseline.withholding,), (baseline.timeout_rate,), (0,)),
        tuple(np.repeat(regimes, prod(map(len, main_axes[2:]))).tolist()),
        (
            build_variant("withholding", 0, withholding=_PRIOR.withholding),
            build_variant("distracted", 0, timeout_rate=_PRIOR.timeout_rate),
            *(build_variant("guessing", 1, random_rate=rate) for rate in _PRIOR.random_rates),
            build_variant("unresponsive", 1, lapse=_PRIOR.unresponsive_lapse),
        ),
    )


def build_nuisance_specification(
    has_confidence: bool, forced_choice: NuisanceSpecification, slope_factor: float = 1
) -> NuisanceSpecification:
    """Slope and lapse rate have the priors of `forced_choice`. The criteria are uniform."""
    grid = _build_grid(_PRIOR.rating_grid if has_confidence else _PRIOR.grid, slope_factor)
    weights = dict(forced_choice.variant_weights) | vars(_PRIOR.variant_weights)
    return replace(
        forced_choice,
        grid=grid,
        fine_grid=None if has_confidence else _build_grid(_PRIOR.fine_grid, slope_factor),
        variant_weights=tuple({part.name: weights[part.name] for part in grid.variants}.items()),
    )


@cache
def _get_default_specification(has_confidence: bool) -> NuisanceSpecification:
    return build_nuisance_specification(has_confidence, FORCED_CHOICE.nuisance)


@dataclass(frozen=True)
class YesNo:
    """The `ResponseModel` of a yes/no task.

    An outcome is "present" or "absent". With ratings it is a pair such as ("present", 3). A
    signal-absent trial has the lowest intensity of its dimension, such as a contrast of 0.

    Attributes:
        confidence_levels: Confidence is rated from 1 to this. 1 means no rating.
        absent_probability: Of a signal-absent trial. It does not enter the likelihood.
    """

    confidence_levels: int = 1
    absent_probability: float = field(default=DEFAULT_ABSENT_PROBABILITY, compare=False)

    def __post_init__(self) -> None:
        validate_integer("confidence_levels", self.confidence_levels, 1, MAX_CONFIDENCE_LEVELS)
        minimum, maximum = ABSENT_PROBABILITY_LIMITS
        probability = self.absent_probability
        if not (isinstance(probability, float) and minimum <= probability <= maximum):
            raise InputError(
                f"absent_probability is {probability!r}, but it must be from {minimum} to "
                f"{maximum}. The criterion is measured on the signal-absent trials."
            )

    @property
    def outcomes(self) -> tuple[Hashable, ...]:
        if self.confidence_levels == 1:
            return YES_NO_ANSWERS
        levels = range(1, self.confidence_levels + 1)
        return (*((ABSENT, n) for n in reversed(levels)), *((PRESENT, n) for n in levels))

    @property
    def nuisance(self) -> NuisanceSpecification:
        return _get_default_specification(self.confidence_levels > 1)

    def encode_outcome(self, outcome: object) -> int:
        if isinstance(outcome, str | tuple) and outcome in self.outcomes:
            return self.outcomes.index(outcome)
        expected = f'"{PRESENT}" or "{ABSENT}"'
        if self.confidence_levels > 1:
            expected += f" with a confidence from 1 to {self.confidence_levels}"
        raise InputError(
            f"The response is {outcome!r:.60}, but in a yes/no task it must be {expected}, "
            f"as in {self.outcomes[-1]!r}, or None (no response)."
        )

    def compute_probabilities(self, signal: Array, n_alternatives: int, nuisance: Array) -> Array:
        """`n_alternatives` counts the outcomes, so it is 2 for a trial that lacks its rating."""
        # Single precision halves the time to tabulate a rating grid.
        return compute_rating_probabilities(
            signal.astype(np.float32), n_alternatives // 2, *nuisance.astype(np.float32)
        )

    def compute_attended_fractions(self, nuisance: Array) -> Array:
        _, lapse, *_, timeout_rate, random_rate = nuisance
        return (1 - lapse) * (1 - timeout_rate) * (1 - random_rate)

    def get_outcome_indices(self, outcome_indices: ArrayLike, responses: object) -> Array:
        return np.asarray(outcome_indices)


def encode_yes_no_trials(
    trials: TrialData, is_yes_no: Array, is_absent: Array, confidences: Array | None
) -> TrialData:
    """Convert the rows `is_yes_no` of `trials` from correctness to the outcomes of `YesNo`.

    The arrays have shape (T,). A trial without a valid one of `confidences` gets two outcomes.
    """
    level_counts = np.minimum(trials.n_alternatives // 2, MAX_CONFIDENCE_LEVELS)
    confidences = np.zeros(len(trials)) if confidences is None else confidences
    is_rated = (confidences >= 1) & (confidences <= level_counts) & (confidences % 1 == 0)
    level_counts, confidences = (np.where(is_rated, x, 1) for x in (level_counts, confidences))
    outcome_indices = level_counts + np.where(
        trials.correct != is_absent, confidences - 1, -confidences
    )
    is_answered = is_yes_no & (trials.outcome_indices != NO_RESPONSE)
    absent_intensity = trials.stimulus_space.intensity.limits[0]
    return replace(
        trials,
        intensities=np.where(is_yes_no & is_absent, absent_intensity, trials.intensities),
        outcome_indices=np.where(is_answered, outcome_indices, trials.outcome_indices).astype(
            np.int8
        ),
        n_alternatives=np.where(is_yes_no, 2 * level_counts, trials.n_alternatives),
        is_yes_no=is_yes_no,
    )


def select_response_model(trials: TrialData, default: ResponseModel) -> ResponseModel:
    """Return the response model of one session's `trials`, which is `default` unless yes/no."""
    if not trials.yes_no_mask.any():
        return default
    if not trials.yes_no_mask.all():
        raise InputError(
            "One session has both yes/no and forced-choice trials. Give each task its own value "
            "in a `condition` column."
        )
    template = default if isinstance(default, YesNo) else YesNo()
    return replace(template, confidence_levels=int(trials.n_alternatives.max()) // 2)


def convert_to_forced_choice_threshold(
    sessions: Sequence[TrialData],
) -> tuple[list[TrialData], tuple[str, ...]]:
    """Put yes/no `sessions` on the threshold of the forced choice among them, and say so.

    More alternatives need a higher d' at threshold. The shift is that of the typical slope.
    """
    is_yes_no = [trials.yes_no_mask.any() for trials in sessions]
    if not any(is_yes_no):
        return list(sessions), ()
    counts = Counter(
        int(trials.n_alternatives[0])
        for trials in sessions
        if len(trials) and not trials.yes_no_mask.any()
    )
    if not counts:
        return list(sessions), (f"Yes/no thresholds are at d' = {THRESHOLD_D_PRIME:.2f}.",)
    ((count, _),) = counts.most_common(1)
    d_prime = compute_equivalent_d_prime(count)
    shift = float(compute_signal_at_d_prime(d_prime))

    def shift_intensities(trials: TrialData) -> TrialData:
        dimension = trials.stimulus_space.intensity
        shifted = dimension.from_scale(trials.scaled_intensities + shift)
        return replace(
            trials,
            intensities=np.where(trials.is_absent, trials.intensities, shifted),
            timeouts=shift_intensities(trials.timeouts) if trials.timeouts else None,
        )

    converted = [
        shift_intensities(trials) if is_converted else trials
        for trials, is_converted in zip(sessions, is_yes_no, strict=True)
    ]
    return converted, (
        f"Yes/no thresholds are converted to d' = {d_prime:.2f}, that of the forced choice among "
        f"{count} alternatives, which raises them by {abs(shift):.3f} log units.",
    )


def estimate_criterion(grid: NuisanceGrid, weights: Array) -> Estimate:
    """Return the criterion's median and interval, from the posterior `weights` (P,) of `grid`."""
    axis = np.array(grid.axes[_CRITERION_INDEX])
    masses = np.bincount(np.searchsorted(axis, grid.points[_CRITERION_INDEX]), weights, len(axis))
    estimate = Estimate.from_log_grid(tuple(np.exp(axis)), masses)
    return Estimate(*np.log([estimate.mean, estimate.lower, estimate.upper]).tolist())
