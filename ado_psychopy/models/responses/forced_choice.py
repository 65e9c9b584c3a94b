"""The m-alternative forced choice, with a Weibull psychometric function."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.nuisance import (
    LogNormal,
    NuisanceDistribution,
    NuisanceGrid,
    NuisanceVariant,
)
from ado_psychopy.models.responses.base import NuisanceSpecification
from ado_psychopy.models.stimulus_space import MAX_ALTERNATIVE_COUNT
from ado_psychopy.models.trials import NO_RESPONSE
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.validation import validate_integer

_HYPERPARAMETERS = HYPERPARAMETERS.forced_choice
_WEIGHTS = _HYPERPARAMETERS.mixture_weights

TYPICAL_SLOPE: float = _HYPERPARAMETERS.typical_slope
TYPICAL_LAPSE: float = _HYPERPARAMETERS.typical_lapse
DISTRIBUTIONS: dict[str, NuisanceDistribution] = {
    name: tuple(map(LogNormal._make, getattr(_HYPERPARAMETERS.distributions, name)))
    for name in vars(_WEIGHTS.default)
}
# The response of a participant who declines to guess. It is stored as incorrect.
DONT_KNOW = "dont_know"
_MAX_PERCENT_CORRECT = 95
_STEADY, _UNSTEADY, _INTERMITTENT = range(3)  # regimes
_MAX_STEADY_LAPSE = 0.15
# In the order of the arguments of compute_response_probabilities.
_BASELINE_AXES: dict[str, tuple[float, ...]] = {
    name: (value,) for name, value in vars(_HYPERPARAMETERS.variants.baseline).items()
}
_CONCEALMENT_SLOPE = 6


def compute_probability_correct(
    signal: ArrayLike,
    n_alternatives: ArrayLike,
    slope: ArrayLike = TYPICAL_SLOPE,
    lapse: ArrayLike = TYPICAL_LAPSE,
) -> Array:
    """Evaluate the Weibull function at `signal`, log10(intensity / threshold). All broadcast."""
    guess_rate = np.divide(1, n_alternatives)
    return guess_rate + (1 - guess_rate) * np.subtract(1, lapse) * _evaluate_weibull(signal, slope)


def compute_response_probabilities(
    signal: Array,
    n_alternatives: int,
    slope: ArrayLike,
    lapse: ArrayLike,
    withholding: Array | float = 0,
    timeout_rate: Array | float = 0,
    error_rate: Array | float = 0,
    concealed_range: Array | float = 0,
    unseen_error_rate: Array | float = 0,
) -> Array:
    """Return the probabilities of an incorrect, a correct and no response, shape (3, *shape).

    Args:
        signal: log10(intensity / threshold). It broadcasts with all the parameters.
        n_alternatives: A guess is correct once in this many.
        slope: Of the Weibull function.
        lapse: The fraction of trials on which the stimulus is missed regardless of its intensity.
        withholding: The fraction of unseen stimuli that get no response instead of a guess.
        timeout_rate: The fraction of all trials without a response.
        error_rate: The fraction of responses that are deliberately incorrect.
        concealed_range: Seen stimuli with a signal below this get a deliberate error.
        unseen_error_rate: The fraction of guesses that are replaced by an error.
    """
    seen = np.subtract(1, lapse) * _evaluate_weibull(signal, slope)
    is_admitted = _evaluate_weibull(signal - concealed_range, _CONCEALMENT_SLOPE)
    admitted = seen * np.where(np.greater(concealed_range, 0), is_admitted, 1)
    guessed = (1 - seen) * (1 - withholding) * (1 - unseen_error_rate)
    correct = (1 - timeout_rate) * (1 - error_rate) * (admitted + guessed / n_alternatives)
    missing = timeout_rate + (1 - timeout_rate) * (1 - seen) * withholding
    return np.array([1 - correct - missing, correct, missing])


def _evaluate_weibull(signal: ArrayLike, slope: ArrayLike) -> Array:
    return -np.expm1(-(10 ** np.clip(np.multiply(slope, signal), -30, 3)))


def _list_components(weights: object) -> tuple[tuple[float, NuisanceDistribution], ...]:
    return tuple((weight, DISTRIBUTIONS[name]) for name, weight in vars(weights).items())


def compute_signal_at(
    proportion_correct: float,
    n_alternatives: int,
    slope: float = TYPICAL_SLOPE,
    lapse: float = TYPICAL_LAPSE,
) -> float:
    """Invert `compute_probability_correct`."""
    guess_rate = 1 / n_alternatives
    detection = (proportion_correct - guess_rate) / (1 - guess_rate) / (1 - lapse)
    return float(np.log10(-np.log1p(-detection)) / slope)


def compute_criterion_shift(percent_correct: float, n_alternatives: int) -> float:
    """Return what converts a log10 sensitivity at `percent_correct` to this model's criterion."""
    chance = 100 / validate_integer("n_alternatives", n_alternatives, 2, MAX_ALTERNATIVE_COUNT)
    if not chance + 1 <= percent_correct <= _MAX_PERCENT_CORRECT:
        raise InputError(
            f"percent_correct is {percent_correct}, but with {n_alternatives} alternatives it "
            f"must be from {chance + 1:.3g} to {_MAX_PERCENT_CORRECT}. Write 70.7, not 0.707."
        )
    return compute_signal_at(percent_correct / 100, n_alternatives)


def _build_variant(
    name: str, regime: int, drift: float = 0, **axes: tuple[float, ...]
) -> NuisanceVariant:
    values = _BASELINE_AXES | axes
    return NuisanceVariant(name, tuple(values.values()), regime, drift, name == "intermittent")


def _build_grid(slopes: tuple[float, ...], lapses: tuple[float, ...]) -> NuisanceGrid:
    variants = _HYPERPARAMETERS.variants
    return NuisanceGrid(
        tuple((_BASELINE_AXES | {"slope": slopes, "lapse": lapses}).values()),
        tuple(
            _UNSTEADY if lapse > _MAX_STEADY_LAPSE else _STEADY for _ in slopes for lapse in lapses
        ),
        (
            _build_variant(
                "withholding",
                _STEADY,
                slope=variants.slopes,
                withholding=variants.withholding_rates,
            ),
            _build_variant("distracted", _STEADY, timeout_rate=variants.timeout_rates),
            _build_variant("nonguessing", _STEADY, **vars(variants.nonguessing)),
            _build_variant(
                "withholding_lapsing",
                _UNSTEADY,
                lapse=variants.withholding_lapses,
                withholding=variants.withholding_rates,
            ),
            _build_variant("deliberate", _UNSTEADY, error_rate=(variants.error_rate,)),
            _build_variant("contrary", _UNSTEADY, error_rate=(variants.contrary_error_rate,)),
            _build_variant("concealing", _UNSTEADY, concealed_range=variants.concealed_ranges),
            _build_variant("intermittent", _INTERMITTENT),
            *(
                _build_variant("drift", _STEADY, drift, slope=variants.slopes)
                for drift in variants.drifts
            ),
        ),
    )


@dataclass(frozen=True)
class ForcedChoice:
    """The `ResponseModel` whose outcomes are incorrect and correct.

    Its nuisance parameters are those of `compute_response_probabilities`, in that order.
    """

    outcomes: ClassVar = (False, True)
    nuisance: ClassVar = NuisanceSpecification(
        names=("slope", "lapse"),
        grid=_build_grid((0.98, 1.5, 2.1, 2.9, 4.6), (0.008, 0.035, 0.1, 0.19, 0.3, 0.44)),
        fine_grid=_build_grid(
            tuple(np.geomspace(0.8, 6, 19).tolist()),
            (0.003, 0.01, 0.02, 0.03, 0.04, 0.055, 0.075, 0.1, 0.135, 0.18, 0.24, 0.31, 0.39, 0.48),
        ),
        default_components=_list_components(_WEIGHTS.default),
        population_weight=_WEIGHTS.learned_population,
        outlier_components=_list_components(_WEIGHTS.learned),
        variant_weights=tuple(vars(_HYPERPARAMETERS.variants.weights).items()),
        candidate_medians=tuple(
            tuple(np.geomspace(*median_range).tolist())
            for median_range in _HYPERPARAMETERS.population.median_ranges
        ),
        within_log_sds=_HYPERPARAMETERS.population.within_log_sds,
    )

    def encode_outcome(self, outcome: object) -> int:
        if not np.isscalar(outcome) or outcome not in (0, 1):
            raise InputError(
                f"correct is {outcome!r}, but it must be True (correct), False (incorrect) or None "
                "(no response)."
            )
        return int(outcome == 1)

    def compute_probabilities(self, signal: Array, n_alternatives: int, nuisance: Array) -> Array:
        return compute_response_probabilities(signal, n_alternatives, *nuisance)

    def compute_attended_fractions(self, nuisance: Array) -> Array:
        values = dict(zip(_BASELINE_AXES, nuisance, strict=False))
        return (
            (1 - values["lapse"])
            * (1 - values.get("timeout_rate", 0))
            * (1 - values.get("error_rate", 0))
        )

    def get_outcome_indices(self, outcome_indices: ArrayLike, responses: Any) -> Array:
        return np.where(responses == DONT_KNOW, NO_RESPONSE, outcome_indices)


FORCED_CHOICE = ForcedChoice()
