"""A point estimate with its 95% credible interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf
from numbers import Real
from typing import Any, cast

import numpy as np

from ado_psychopy.utils.arrays import Array

INTERVAL_QUANTILES = (0.025, 0.975)


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its 95% interval.

    An infinite `upper` means that the trials set no upper limit. If `mean` then equals `lower`,
    the estimate is only a lower bound. If `lower` is 0 and `mean` equals `upper`, it is only an
    upper bound. `extrapolated` marks a value outside the range of the stimuli presented.
    """

    mean: float
    lower: float
    upper: float
    extrapolated: bool = False

    @classmethod
    def from_samples(
        cls,
        samples: Array,
        extrapolated: bool = False,
        value: float | None = None,
        trim: bool = True,
    ) -> "Estimate":
        """Summarize `samples` (N,). A given `value` replaces the mean, and extends the interval."""
        mean, lower, upper = summarize_samples(samples, trim).tolist()
        value = mean if value is None else float(value)
        return cls(value, min(lower, value), max(upper, value), bool(extrapolated))

    @classmethod
    def from_weighted_samples(cls, values: Array, weights: Array) -> "Estimate":
        """Summarize `values` (N,), whose `weights` (N,) sum to 1."""
        order = np.argsort(values)
        cumulative = np.cumsum(weights[order], dtype=float)
        ranks = np.searchsorted(cumulative, np.multiply(INTERVAL_QUANTILES, cumulative[-1]))
        lower, upper = values[order[ranks]]
        return cls(float(np.clip(weights @ values, lower, upper)), float(lower), float(upper))

    @classmethod
    def from_log_grid(cls, values: tuple[float, ...], weights: Array) -> "Estimate":
        """Return the median and interval of a histogram with bins centered on log(`values`)."""
        centers = np.log(values)
        half_widths = np.diff(centers) / 2 if len(centers) > 1 else np.zeros(1)
        edges = np.r_[
            centers[0] - half_widths[0],
            centers[:-1] + half_widths[: len(centers) - 1],
            centers[-1] + half_widths[-1],
        ]
        quantiles = np.interp([0.5, *INTERVAL_QUANTILES], np.r_[0, np.cumsum(weights)], edges)
        return cls(*np.exp(quantiles).tolist())

    @classmethod
    def from_lower_bound(cls, bound: float) -> "Estimate":
        return cls(bound, bound, inf)

    @classmethod
    def from_upper_bound(cls, bound: float) -> "Estimate":
        return cls(bound, 0, bound)

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def is_upper_bound(self) -> bool:
        is_bound = self.mean == self.upper or (self.extrapolated and self.mean == 0)
        return self.lower == 0 < self.upper and is_bound

    def format_interval(self, format_spec: str = ".3g", interval_prefix: str = "") -> str:
        """Return text such as `1.84 (1.7 to 1.98)`, or `above 32` for a bound."""
        mean, lower, upper = (
            format(value, format_spec) for value in (self.mean, self.lower, self.upper)
        )
        if self.upper == inf and not self.mean:
            return "not known"
        if self.upper == inf:
            return f"above {lower}" if self.mean == self.lower else f"{mean} (at least {lower})"
        if self.is_upper_bound:
            return f"below {upper}"
        return f"{mean} ({interval_prefix}{lower} to {upper})"

    def format_table_cell(self, format_spec: str) -> str:
        """Return `format_interval`, followed by an asterisk if the value is extrapolated."""
        text = self.format_interval(format_spec)
        return text + "*" * (self.extrapolated and text.endswith(")"))

    def __str__(self) -> str:
        text = self.format_interval(interval_prefix="95% interval ")
        return f"{text[:-1]}, extrapolated)" if self.extrapolated and text[-1] == ")" else text


def read_estimates(row: Mapping[Any, Any]) -> dict[str, Estimate]:
    """Invert `flatten_estimates`, ignoring the other items of `row`."""
    cells = {name: [row.get(f"{name}{end}") for end in ("", "_lower", "_upper")] for name in row}
    return {
        name: Estimate(*cast(Any, values))
        for name, values in cells.items()
        if all(isinstance(value, Real) and value == value for value in values)
    }


def flatten_estimates(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    """Return the columns `name`, `name_lower` and `name_upper` of each estimate."""
    return {
        name + suffix: value
        for name, item in estimates.items()
        for suffix, value in (("", item.mean), ("_lower", item.lower), ("_upper", item.upper))
    }


def summarize_samples(samples: Array, trim: bool = True) -> Array:
    """Return the point estimate and the 95% limits of `samples` (N, ...), shape (3, ...).

    With `trim`, the point estimate is the interquartile mean. The plain mean is pulled by an
    improbable second mode, such as a healthy but inattentive observer in place of a patient.
    """
    ranks = np.rint(np.multiply(INTERVAL_QUANTILES, len(samples) - 1)).astype(int)
    ordered, trimmed_count = np.sort(samples.T), trim * (len(samples) // 4)
    central = ordered[..., trimmed_count : len(samples) - trimmed_count]
    lower, upper = ordered.T[ranks].astype(float)
    return np.array([np.clip(central.mean(axis=-1, dtype=float).T, lower, upper), lower, upper])
