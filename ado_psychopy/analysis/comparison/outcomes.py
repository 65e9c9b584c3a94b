"""The scalar outcome computed from each curve, restricted to the tested frequency range."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf.measures import (
    AULCSF_RANGE_CPD,
    build_area_frequencies,
    compute_aulcsf,
    compute_cutoff_cpd,
    compute_shape_parameters,
)
from ado_psychopy.csf.spline import build_spline_basis
from ado_psychopy.data.values import normalize_name
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.tasks.stimulus import validate_frequencies
from ado_psychopy.utils.arrays import Array

OUTCOME_KINDS = ("aulcsf", "sensitivity", "peak", "peak_frequency", "bandwidth", "cutoff")
_FREQUENCY_TOLERANCE_RATIO = 2**0.27  # allowed extrapolation beyond the tested range
# A cell's tested range is the one that this fraction of its sessions covers, because adaptive
# sessions differ in their extreme frequencies.
_MIN_SESSION_FRACTION = 1 / 3
MIN_VISIBLE_LOG_SENSITIVITY = 0.2  # below this, higher frequencies count as invisible
_CURVE_POINT_COUNT = 25


@dataclass(frozen=True)
class FrequencyCoverage:
    """The frequency range that is tested, or known to be invisible, in every design cell."""

    low_cpd: float
    high_cpd: float
    is_invisible_above: bool  # whether frequencies above `high_cpd` are invisible in every cell

    @classmethod
    def from_sessions(
        cls, sessions: SessionSet, coefficients: Array, cell_indices: Array
    ) -> "FrequencyCoverage":
        """`coefficients` (session, knot) are approximate spline fits of the sessions' curves."""
        frequencies = [trials.site_values for trials in sessions.trials]
        minima, maxima = np.array([(values.min(), values.max()) for values in frequencies]).T
        log_sensitivities = (build_spline_basis(maxima) * coefficients).sum(axis=1)
        upper_limits = np.where(log_sensitivities < MIN_VISIBLE_LOG_SENSITIVITY, np.inf, maxima)

        def compute_cell_quantiles(values: Array, probability: float) -> Array:
            samples = (values[cell_indices == cell] for cell in np.unique(cell_indices))
            return np.array(
                [np.quantile(sample, probability, method="nearest") for sample in samples]
            )

        low = compute_cell_quantiles(minima, _MIN_SESSION_FRACTION).max()
        high = compute_cell_quantiles(upper_limits, 1 - _MIN_SESSION_FRACTION).min()
        if is_invisible_above := bool(high == np.inf):
            high = compute_cell_quantiles(maxima, 1 - _MIN_SESSION_FRACTION).max()
        if low > high:
            raise InputError(
                f"The design cells have no tested frequency in common: one ends at {high:.3g} cpd "
                f"and another starts at {low:.3g} cpd."
            )
        return cls(float(low), float(high), is_invisible_above)

    @property
    def frequencies_cpd(self) -> Array:
        return np.unique(np.geomspace(self.low_cpd, self.high_cpd, _CURVE_POINT_COUNT).round(3))

    def contains_frequencies(self, frequencies_cpd: ArrayLike) -> bool:
        values = np.asarray(frequencies_cpd)
        limit = np.inf if self.is_invisible_above else _FREQUENCY_TOLERANCE_RATIO * self.high_cpd
        return bool(
            values.max() <= limit and values.min() * _FREQUENCY_TOLERANCE_RATIO >= self.low_cpd
        )

    def validate_frequencies(self, frequencies_cpd: ArrayLike) -> Array:
        values = validate_frequencies(frequencies_cpd)
        if not self.contains_frequencies(values):
            raise InputError(
                f"The requested {_format_range(values.min(), values.max())} is out of range: the "
                f"design cells were all tested only at {_format_range(self.low_cpd, self.high_cpd)}"
                ". Request frequencies within that range."
            )
        return values


@dataclass(frozen=True)
class Outcome:
    """One of `OUTCOME_KINDS`, evaluated within `range_cpd`. Frequencies are in octaves."""

    kind: str
    range_cpd: tuple[float, float]

    @classmethod
    def from_options(
        cls,
        coverage: FrequencyCoverage,
        kind: str | None = None,
        range_cpd: ArrayLike | None = None,
        frequency_cpd: float | None = None,
        default_range_cpd: tuple[float, float] = AULCSF_RANGE_CPD,
    ) -> "Outcome":
        """The default is AULCSF over `default_range_cpd` if covered, else over `coverage`."""
        low, high = coverage.low_cpd, coverage.high_cpd
        if kind is None:
            kind = "sensitivity" if frequency_cpd is not None or low == high else "aulcsf"
        if (
            name := {normalize_name(known): known for known in OUTCOME_KINDS}.get(
                normalize_name(kind)
            )
        ) is None:
            raise build_choice_error("outcome", kind, OUTCOME_KINDS)
        if name == "sensitivity":
            if range_cpd is not None or (frequency_cpd is None and low < high):
                raise InputError(
                    "The outcome sensitivity requires `frequency_cpd=` and does not accept "
                    "`range_cpd=`."
                )
            requested = low if frequency_cpd is None else frequency_cpd
            (frequency,) = coverage.validate_frequencies([requested]).tolist()
            return cls(name, (frequency, frequency))
        if frequency_cpd is not None:
            raise InputError(
                f"The outcome {name} does not accept `frequency_cpd=`; got {frequency_cpd}."
            )
        if range_cpd is not None:
            if np.shape(range_cpd) != (2,):
                raise InputError(
                    f"`range_cpd=` must be two frequencies (low, high); got {range_cpd!r}."
                )
            low, high = coverage.validate_frequencies(range_cpd).tolist()
        elif name == "aulcsf" and coverage.contains_frequencies(default_range_cpd):
            low, high = default_range_cpd
        if low >= high:
            raise InputError(
                f"The outcome {name} requires a range with low < high; got {low:g} to {high:g} cpd."
            )
        return cls(name, (low, high))

    @property
    def is_log2_frequency(self) -> bool:
        return self.kind in ("peak_frequency", "cutoff")

    @property
    def name(self) -> str:
        if self.kind == "sensitivity" and self.range_cpd[0] < self.range_cpd[1]:
            return "log sensitivity"  # spatial frequency is a factor
        return {
            "aulcsf": "AULCSF",
            "sensitivity": f"log sensitivity at {self.range_cpd[0]:.3g} cpd",
            "peak": "log peak sensitivity",
            "peak_frequency": "peak frequency (octaves)",
            "bandwidth": "bandwidth (octaves)",
            "cutoff": "cut-off (octaves)",
        }[self.kind]

    @property
    def description(self) -> str:
        interval, unit = _format_range(*self.range_cpd), "in octaves above 1 cpd"
        return {
            "aulcsf": f"AULCSF from {interval}",
            "sensitivity": f"log10 sensitivity at {interval}",
            "peak": f"the highest log10 sensitivity from {interval}",
            "peak_frequency": f"the frequency of the highest sensitivity from {interval}, {unit}",
            "bandwidth": "the full width at half the peak sensitivity, in octaves",
            "cutoff": f"the frequency at which sensitivity falls to 1, {unit}",
        }[self.kind]

    def evaluate_curves(self, curves: ParameterSamples) -> Array:
        low, high = self.range_cpd
        if self.kind == "aulcsf":
            return compute_aulcsf(curves, self.range_cpd)
        if self.kind == "sensitivity":
            return np.maximum(curves.compute_latent([low])[:, 0], 0)
        if self.kind == "cutoff":
            return np.log2(compute_cutoff_cpd(curves).clip(low, 2 * high))
        if self.kind == "bandwidth":
            return compute_shape_parameters(curves, self.range_cpd)[:, 2]
        frequencies = build_area_frequencies(self.range_cpd)
        log_sensitivities = curves.compute_latent(frequencies)
        if self.kind == "peak":
            return np.maximum(log_sensitivities.max(axis=1), 0)
        return np.log2(frequencies)[log_sensitivities.argmax(axis=1)]

    def build_notes(self, mean_curves: dict[str, Array], frequencies_cpd: Array) -> list[str]:
        """Return notes on an unusual range, or on a peak at a limit of the range.

        `mean_curves` maps cell names to log10 sensitivities at `frequencies_cpd`.
        """
        low, high = self.range_cpd
        if self.kind == "aulcsf" and self.range_cpd != AULCSF_RANGE_CPD:
            return ["This AULCSF cannot be set beside one over the usual 1.5 to 18 cpd."]
        is_in_range = (frequencies_cpd >= 0.99 * low) & (frequencies_cpd <= 1.01 * high)
        if self.kind not in ("peak", "peak_frequency", "bandwidth") or is_in_range.sum() < 3:
            return []
        boundary_cells = [
            name
            for name, values in mean_curves.items()
            if values[is_in_range].argmax() in (0, is_in_range.sum() - 1)
        ]
        note = "The mean curve is highest at an end of the range, and may peak beyond it"
        return [f"{note}: {'; '.join(boundary_cells)}."] if boundary_cells else []


def _format_range(low_cpd: float, high_cpd: float) -> str:
    return f"{low_cpd:.3g} cpd" if low_cpd == high_cpd else f"{low_cpd:.3g} to {high_cpd:.3g} cpd"
