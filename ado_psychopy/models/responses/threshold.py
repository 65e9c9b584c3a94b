"""The response models of a single threshold."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.nuisance import LogNormal, NuisanceGrid
from ado_psychopy.models.responses.base import NuisanceSpecification, ResponseModel
from ado_psychopy.models.responses.forced_choice import (
    FORCED_CHOICE,
    TYPICAL_SLOPE,
    compute_response_probabilities,
)
from ado_psychopy.models.responses.yes_no import YesNo, build_nuisance_specification
from ado_psychopy.utils.arrays import Array

_WEIBULL, _NORMAL = HYPERPARAMETERS.threshold.weibull, HYPERPARAMETERS.threshold.cumulative_normal
_MIN_GUESS_RATE = 0.005  # a single false alarm must not be impossible
_MAX_STEADY_LAPSE = 0.15


class ThresholdResponse(ResponseModel, Protocol):
    """A response model whose first two nuisance parameters are slope and lapse rate."""

    @property
    def slope(self) -> float:
        """The stated slope, on the model's axis."""

    def compute_curve(self, signal: Array, slope: ArrayLike, lapse: ArrayLike) -> Array:
        """Return the psychometric function of a steady observer. The arguments broadcast."""

    def compute_signal_at(self, criterion: float, slope: ArrayLike) -> Array:
        """Return the signal at which the function reaches `criterion`, or raise `InputError`."""


@dataclass(frozen=True)
class _BinaryResponse:
    """`slope` and `lapse` center the priors of the nuisance parameters."""

    slope: float
    lapse: float
    outcomes: ClassVar = (False, True)

    def encode_outcome(self, outcome: object) -> int:
        if not np.isscalar(outcome) or outcome not in (0, 1):
            raise InputError(
                f"The response is {outcome!r:.60}, but it must be 1, 0, or None for a timeout."
            )
        return int(outcome == 1)

    def get_outcome_indices(self, outcome_indices: ArrayLike, responses: Any) -> Array:
        return np.asarray(outcome_indices)

    def _build_specification(self, settings: Any, grid: NuisanceGrid) -> NuisanceSpecification:
        lapse = max(self.lapse, settings.min_median_lapse)
        components = tuple(
            (
                part.weight,
                (
                    LogNormal(part.relative_slope[0] * self.slope, part.relative_slope[1]),
                    LogNormal(max(part.lapse[0], lapse), part.lapse[1]),
                ),
            )
            for part in settings.components
        )
        population_weight = HYPERPARAMETERS.threshold.learned_nuisance_weight
        outlier_weights = np.array([part.outlier_weight for part in settings.components])
        outlier_weights *= (1 - population_weight) / outlier_weights.sum()
        slopes = grid.axes[0]
        return replace(
            FORCED_CHOICE.nuisance,
            grid=grid,
            fine_grid=None,
            default_components=components,
            population_weight=population_weight,
            outlier_components=tuple(
                zip(outlier_weights.tolist(), (part for _, part in components), strict=True)
            ),
            candidate_medians=(
                tuple(np.geomspace(slopes[0], slopes[-1], 15).tolist()),
                FORCED_CHOICE.nuisance.candidate_medians[1],
            ),
            within_log_sds=settings.within_log_sds,
            variant_weights=_list_variant_weights(grid),
        )

    def _build_grid(self, settings: Any) -> NuisanceGrid:
        slopes = tuple(self.slope * factor for factor in settings.relative_slopes)
        regimes = tuple(int(lapse > _MAX_STEADY_LAPSE) for _ in slopes for lapse in settings.lapses)
        return NuisanceGrid((slopes, settings.lapses), regimes)


@dataclass(frozen=True)
class WeibullResponse(_BinaryResponse):
    """`ForcedChoice` and its observer model, with any `guess_rate` and typical slope."""

    guess_rate: float

    @cached_property
    def nuisance(self) -> NuisanceSpecification:
        template, main = FORCED_CHOICE.nuisance.grid, self._build_grid(_WEIBULL)
        factor = _WEIBULL.components[0].relative_slope[0] * self.slope / TYPICAL_SLOPE
        variants = tuple(
            part._replace(axes=(tuple(factor * slope for slope in part.axes[0]), *part.axes[1:]))
            for part in template.variants
            if part.name not in _WEIBULL.omitted_variants
        )
        grid = NuisanceGrid((*main.axes, *template.axes[2:]), main.regimes, variants)
        return self._build_specification(_WEIBULL, grid)

    def compute_probabilities(self, signal: Array, n_alternatives: int, nuisance: Array) -> Array:
        alternative_count: Any = 1 / max(self.guess_rate, _MIN_GUESS_RATE)
        return compute_response_probabilities(signal, alternative_count, *nuisance)

    def compute_attended_fractions(self, nuisance: Array) -> Array:
        return FORCED_CHOICE.compute_attended_fractions(nuisance)

    def compute_curve(self, signal: Array, slope: ArrayLike, lapse: ArrayLike) -> Array:
        return self.compute_probabilities(signal, 2, np.array([slope, lapse]))[1]

    def compute_signal_at(self, criterion: float, slope: ArrayLike) -> Array:
        """The function has the stated `lapse`, so that inattention does not move the threshold."""
        span = (1 - self.guess_rate) * (1 - self.lapse)
        _validate_criterion(criterion, self.guess_rate, self.guess_rate + span)
        return np.log10(-np.log1p(-(criterion - self.guess_rate) / span)) / np.asarray(slope)


@dataclass(frozen=True)
class CumulativeNormalResponse(_BinaryResponse):
    """A comparison, in which a lapse gives either response. The slope is 1 / SD."""

    @cached_property
    def nuisance(self) -> NuisanceSpecification:
        return self._build_specification(_NORMAL, self._build_grid(_NORMAL))

    def compute_probabilities(self, signal: Array, n_alternatives: int, nuisance: Array) -> Array:
        second = self.compute_curve(signal, *nuisance)
        # A timeout has one probability at every signal, so it is no evidence.
        return np.array([1 - second, second, np.full_like(second, 1e-6)])

    def compute_attended_fractions(self, nuisance: Array) -> Array:
        return 1 - nuisance[1]

    def compute_curve(self, signal: Array, slope: ArrayLike, lapse: ArrayLike) -> Array:
        return np.divide(lapse, 2) + np.subtract(1, lapse) * ndtr(np.multiply(slope, signal))

    def compute_signal_at(self, criterion: float, slope: ArrayLike) -> Array:
        _validate_criterion(criterion, self.lapse / 2, 1 - self.lapse / 2)
        return ndtri((criterion - self.lapse / 2) / (1 - self.lapse)) / np.asarray(slope)


@dataclass(frozen=True)
class YesNoResponse(YesNo):
    """`YesNo`, with the slopes, lapse rates and thresholds of the equivalent forced choice."""

    slope: float = TYPICAL_SLOPE
    lapse: float = 0

    @property
    def nuisance(self) -> NuisanceSpecification:
        return _build_yes_no_specification(self._forced_choice, self.confidence_levels > 1)

    def compute_curve(self, signal: Array, slope: ArrayLike, lapse: ArrayLike) -> Array:
        """Return the proportion correct of the equivalent forced choice."""
        return self._forced_choice.compute_curve(signal, slope, lapse)

    def compute_signal_at(self, criterion: float, slope: ArrayLike) -> Array:
        return self._forced_choice.compute_signal_at(criterion, slope)

    @property
    def _forced_choice(self) -> WeibullResponse:
        return WeibullResponse(self.slope, self.lapse, guess_rate=0.5)


@cache
def _build_yes_no_specification(
    forced_choice: WeibullResponse, has_confidence: bool
) -> NuisanceSpecification:
    slope_factor = forced_choice.slope / HYPERPARAMETERS.yes_no.threshold_reference_slope
    return build_nuisance_specification(has_confidence, forced_choice.nuisance, slope_factor)


def _list_variant_weights(grid: NuisanceGrid) -> tuple[tuple[str, float], ...]:
    """Return the weights of `ForcedChoice` for the variants of `grid`, with fewer unsteady ones."""
    regimes = {variant.name: variant.regime for variant in grid.variants}
    return tuple(
        (name, weight * (_WEIBULL.unsteady_variant_factor if regimes[name] else 1))
        for name, weight in FORCED_CHOICE.nuisance.variant_weights
        if name in regimes
    )


def _validate_criterion(criterion: float, minimum: float, maximum: float) -> None:
    if not minimum < criterion < maximum:
        raise InputError(
            f"The threshold's criterion (pThreshold) is {criterion!r}, but the psychometric "
            f"function runs from {minimum:.3g} to {maximum:.3g}. Give a proportion between those."
        )
