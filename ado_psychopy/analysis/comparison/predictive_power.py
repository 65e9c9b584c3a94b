"""The predictive power of a study, and the expected net gain of additional participants."""

from dataclasses import dataclass
from math import copysign, inf, nan

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.utils.arrays import Array

DEFAULT_SUCCESS_THRESHOLD = 0.975
DEFAULT_SUCCESS_VALUE = 100.0  # in participants
UNLIMITED_DEGREES_OF_FREEDOM = 1e7  # for a known variance; infinity would give NaN in ratios
_MAX_ADDITIONAL_PARTICIPANT_COUNT = 10_000
_MAX_EFFECT_SIZE = 5
_SIGN_BY_DIRECTION = {"higher": 1.0, "lower": -1.0}


def apply_direction(size: float | None, direction: str | None) -> float | None:
    """Return `size` with the sign of `direction`. A missing `size` becomes 0.0 or -0.0."""
    if direction is None:
        return size
    if (sign := _SIGN_BY_DIRECTION.get(direction.strip().lower())) is None:
        raise build_choice_error("direction", direction, _SIGN_BY_DIRECTION)
    if size and size < 0 < sign:
        raise InputError(
            f'`size={size:g}` is negative, which conflicts with `direction="higher"`. Remove one.'
        )
    return copysign(size or 0, sign)


@dataclass(frozen=True)
class Effect:
    """A difference with a Student's t posterior.

    With `may_be_lower` or `may_be_higher`, it is censored: the true value may lie any distance
    from `mean` in that direction.
    """

    mean: float
    standard_error: float
    degrees_of_freedom: float
    participant_count: int
    may_be_lower: bool = False
    may_be_higher: bool = False

    @property
    def estimate(self) -> Estimate:
        """A censored estimate has an infinite limit, and its mean is the other limit or NaN."""
        half_width = float(stdtrit(self.degrees_of_freedom, 0.975)) * self.standard_error
        lower, upper = self.mean - half_width, self.mean + half_width
        if self.may_be_lower:
            return Estimate(nan, -inf, inf) if self.may_be_higher else Estimate(upper, -inf, upper)
        return (
            Estimate(lower, lower, inf) if self.may_be_higher else Estimate(self.mean, lower, upper)
        )

    @property
    def t_statistic(self) -> float:
        """NaN if censoring could reverse the sign of `mean`."""
        is_reversible = self.may_be_lower if self.mean > 0 else self.may_be_higher
        return nan if is_reversible else self.mean / self.standard_error

    @property
    def p_value(self) -> float:
        """Two-sided, for the null hypothesis of no difference."""
        return 2 * float(stdtr(self.degrees_of_freedom, -abs(self.t_statistic)))

    def compute_tail_probability(self, size: float) -> float:
        """Return P(difference > size), or P(difference < size) if `size` is negative or -0.0."""
        return float(stdtr(self.degrees_of_freedom, self._compute_t_statistic(size)))

    def compute_predictive_power(
        self, size: float, threshold: float, additional_counts: Array
    ) -> Array:
        """Return P(tail probability >= threshold) after each count of additional participants."""
        fractions = self.participant_count / (self.participant_count + additional_counts)
        critical_t = stdtrit(self.degrees_of_freedom / fractions, threshold) * np.sqrt(fractions)
        margins = (self._compute_t_statistic(size) - critical_t) / np.sqrt(1 - fractions)
        return stdtr(self.degrees_of_freedom, margins)

    def _compute_t_statistic(self, size: float) -> float:
        if self.may_be_lower or self.may_be_higher:
            raise InputError(
                "`size=` requires a measured difference, but the main contrast is only a bound. "
                "Select another outcome or other levels."
            )
        if not abs(size) < _MAX_EFFECT_SIZE:
            raise InputError(
                f"`size=` must be in log units, such as 0.1, with a magnitude below "
                f"{_MAX_EFFECT_SIZE}; got {size}."
            )
        return (self.mean - size) / self.standard_error * copysign(1, size)


@dataclass(frozen=True, eq=False)
class PredictivePower:
    """Success is `probability >= threshold`, where `probability` is the tail beyond `size`.

    `power_table` has the columns additional_count, power and net_gain (in participants).
    """

    size: float
    probability: float
    threshold: float
    power_table: pd.DataFrame

    @classmethod
    def from_effect(
        cls, effect: Effect, size: float, threshold: float, success_value: float
    ) -> "PredictivePower":
        if not 0.5 < threshold < 1 or not 1 <= success_value < np.inf:
            raise InputError(
                "`threshold=` must be between 0.5 and 1, and `worth=` must be finite and at least "
                f"1 participant; got {threshold} and {success_value}."
            )
        if effect.participant_count == 1:
            raise InputError("Predictive power requires several participants; got 1. Omit `size=`.")
        probability = effect.compute_tail_probability(size)
        counts = np.arange(1, min(int(success_value), _MAX_ADDITIONAL_PARTICIPANT_COUNT) + 1)
        power = effect.compute_predictive_power(size, threshold, counts)
        net_gains = success_value * (power - (probability >= threshold)) - counts
        table = pd.DataFrame({"additional_count": counts, "power": power, "net_gain": net_gains})
        return cls(size, probability, threshold, table)

    @property
    def optimal_additional_count(self) -> int:
        """The participant count that maximizes the net gain, or 0 if no gain is positive."""
        row = self.power_table.loc[self.power_table["net_gain"].idxmax()]
        return int(row["additional_count"]) if row["net_gain"] > 0 else 0

    @property
    def advice(self) -> str:
        if self.probability >= self.threshold:
            return f"Stop: the probability has reached {self.threshold:g}."
        if not (count := self.optimal_additional_count):
            last_row = self.power_table.iloc[-1]
            return (
                "Stop: more participants are not worth their cost. With "
                f"{last_row['additional_count']:.0f} more, the chance of reaching "
                f"{self.threshold:g} would be {last_row['power']:.0%}."
            )
        power = self.power_table["power"].iloc[count - 1]
        return (
            f"Go on: {count} more participants are worth their cost. With them, the "
            f"chance of reaching {self.threshold:g} is {power:.0%}."
        )

    def __str__(self) -> str:
        side = "below" if copysign(1, self.size) < 0 else "above"
        clipped = np.clip(self.probability, 0.001, 0.999)
        prefix = "" if clipped == self.probability else "under " if clipped < 0.5 else "over "
        return (
            f"Probability of success, that the difference is {side} {self.size + 0:g}: "
            f"{prefix}{clipped:.3f}\n{self.advice}"
        )
