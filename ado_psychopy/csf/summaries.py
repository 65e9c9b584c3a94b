"""Estimates from a posterior over curves, marked where the trials do not support them."""

from dataclasses import dataclass
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf import measures
from ado_psychopy.csf.log_parabola import PARAMETER_NAMES
from ado_psychopy.csf.priors import SplinePriorSpecification
from ado_psychopy.errors import InputError
from ado_psychopy.inference.estimate import Estimate, summarize_samples
from ado_psychopy.inference.weights import resample_indices
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.models.trials import TrialData
from ado_psychopy.tasks.color import ACHROMATIC, ColorDirection, format_color_direction
from ado_psychopy.tasks.stimulus import DEFAULT_FREQUENCIES_CPD, validate_frequencies
from ado_psychopy.utils.arrays import Array

# A frequency or contrast within this factor of a tested one does not count as extrapolated.
_TOLERANCE_FACTOR = 2**0.25
# With more of its range beyond the gamut, AULCSF is a bound. With less, it is extrapolated.
_MAX_FRACTION_BEYOND_GAMUT = 0.25


@dataclass(frozen=True, eq=False)
class CurveSummaries:
    """Summaries of equally weighted `samples` from the posterior that `trials` gave.

    A chromatic threshold above the highest presented contrast is reported as a bound, because a
    screen's gamut ends far below the cone contrast of 1 at which log10 sensitivity is 0.
    `default_specification` is set if its default prior is the prior of `samples`. `trim` is as for
    `summarize_samples`.
    """

    samples: ParameterSamples
    trials: TrialData
    color_direction: ColorDirection = ACHROMATIC
    default_specification: SplinePriorSpecification | None = None
    trim: bool = True

    @classmethod
    def create(
        cls,
        samples: ParameterSamples,
        trials: TrialData,
        run_trials: TrialData | None,
        color_direction: ColorDirection,
        default_specification: SplinePriorSpecification | None = None,
    ) -> "CurveSummaries":
        """`run_trials` are those of all jointly scored conditions, which may have other gamuts."""
        uses_own_trials = color_direction != ACHROMATIC and len(trials)
        return cls(
            samples,
            trials if uses_own_trials else run_trials or trials,
            color_direction,
            default_specification,
        )

    def compute_band(self, frequencies_cpd: ArrayLike) -> Array:
        """Return the estimate and its limits (3, F).

        Under the default prior, the limits also hold for a prior in which notches are common.
        """
        latent = self.samples.compute_latent(frequencies_cpd)
        band = summarize_samples(latent, self.trim)
        if self._band_sample_indices is not None:
            _, lower, upper = summarize_samples(latent[self._band_sample_indices])
            band[1], band[2] = np.minimum(band[1], lower), np.maximum(band[2], upper)
        return band

    @cached_property
    def _band_sample_indices(self) -> Array | None:
        if self.default_specification is None:
            return None
        weights = self.default_specification.compute_band_weights(self.samples.points[0])
        return resample_indices(weights, len(weights))

    def compute_curve(self, frequencies_cpd: Array) -> dict[str, Array]:
        """Return the columns of `Result.curve` at `frequencies_cpd` (F,)."""
        mean, lower, upper = self.compute_band(frequencies_cpd)
        is_bound, bound = self._is_beyond_gamut(mean), np.maximum(upper, self._gamut_floor)
        return {
            "spatial_frequency_cpd": frequencies_cpd,
            "log_sensitivity": np.where(is_bound, bound, mean),
            "lower": np.where(is_bound, np.minimum(lower, 0), lower),
            "upper": np.where(is_bound, bound, upper),
            "extrapolated": self._is_extrapolated(frequencies_cpd, mean) | is_bound,
        } | ({} if self.color_direction == ACHROMATIC else {"is_upper_bound": is_bound})

    def estimate_aulcsf(self, low_cpd: float, high_cpd: float) -> Estimate:
        low, high = validate_frequencies([low_cpd, high_cpd]).tolist()
        if low >= high:
            raise InputError(f"The range runs from {low:g} to {high:g} cpd. Put the lower first.")
        curves = self.samples.compute_latent(measures.build_area_frequencies((low, high)))
        beyond_fraction = self._compute_fraction_beyond_gamut(low, high)
        if beyond_fraction > _MAX_FRACTION_BEYOND_GAMUT:
            areas = measures.integrate_curves(np.maximum(curves, self._gamut_floor), (low, high))
            return Estimate.from_upper_bound(Estimate.from_samples(areas).upper)
        extrapolated = self._is_range_untested(low, high) or beyond_fraction > 0
        return Estimate.from_samples(
            measures.integrate_curves(curves, (low, high)), extrapolated, trim=self.trim
        )

    def describe_aulcsf(self, low_cpd: float, high_cpd: float) -> list[str]:
        """Return the notes on the range of AULCSF, and on the trials' support for it."""
        (min_tested, max_tested), notes = self._tested_range_cpd, []
        range_text = f"AULCSF runs from {low_cpd:g} to {high_cpd:g} cpd"
        if self._is_range_untested(low_cpd, high_cpd):
            notes.append(
                f"{range_text}, but the trials cover {min_tested:.3g} to {max_tested:.3g}, so part "
                "of it is extrapolated."
            )
        elif (low_cpd, high_cpd) != measures.AULCSF_RANGE_CPD:
            notes.append(f"{range_text} for {format_color_direction(self.color_direction)}.")
        if fraction := self._compute_fraction_beyond_gamut(low_cpd, high_cpd):
            notes.append(
                f"In {fraction:.0%} of that range, the threshold is above the highest cone "
                f"contrast presented ({self.trials.intensities.max():.2g}), so sensitivity there "
                "is an upper bound."
            )
        return notes

    def _is_range_untested(self, low_cpd: float, high_cpd: float) -> bool:
        min_tested, max_tested = self._tested_range_cpd
        # There is no area beyond the cut-off, so the trials need not reach further.
        is_high_untested = min(self._mean_cutoff_cpd, high_cpd) > _TOLERANCE_FACTOR * max_tested
        return low_cpd * _TOLERANCE_FACTOR < min_tested or is_high_untested or not len(self.trials)

    @cached_property
    def _gamut_floor(self) -> float:
        """The log10 sensitivity at the highest presented cone contrast. -inf if achromatic."""
        max_contrast = self.trials.intensities.max(initial=0)
        if self.color_direction == ACHROMATIC or not max_contrast:
            return -inf
        return -float(np.log10(max_contrast))

    def _is_beyond_gamut(self, log_sensitivities: Array) -> Array:
        return log_sensitivities < self._gamut_floor

    def _compute_fraction_beyond_gamut(self, low_cpd: float, high_cpd: float) -> float:
        if self.color_direction == ACHROMATIC:
            return 0
        curves = self.samples.compute_latent(measures.build_area_frequencies((low_cpd, high_cpd)))
        return float(self._is_beyond_gamut(curves.mean(axis=0)).mean())

    @cached_property
    def cutoff_cpd(self) -> Estimate:
        """A bound, if it lies outside the tested frequencies."""
        (min_tested, max_tested), value = self._tested_range_cpd, self._mean_cutoff_cpd
        if self._compute_fraction_beyond_gamut(min_tested, max_tested):
            return Estimate(0, 0, inf, True)  # unknown: the curve leaves the gamut before it
        cutoffs = measures.compute_cutoff_cpd(self.samples)
        estimate = Estimate.from_samples(cutoffs, not len(self.trials), value)
        if value > max_tested:
            return Estimate(bound := min(estimate.lower, max_tested), bound, inf, True)
        upper = inf if estimate.upper > max_tested else estimate.upper
        if value < min_tested and upper < inf:
            return Estimate(0, 0, max(upper, min_tested), True)
        return Estimate(value, estimate.lower, upper, estimate.extrapolated)

    @cached_property
    def parameters(self) -> dict[str, Estimate]:
        """The shape parameters, by name. An infinite truncation is left out."""
        tested_range = self._tested_range_cpd
        samples = measures.compute_shape_parameters(self.samples, tested_range)
        values = samples.mean(axis=0)
        if not measures.are_parabolas(self.samples):
            frequencies = measures.build_shape_frequencies(tested_range)
            mean_curve = self.samples.compute_latent(frequencies).mean(axis=0, keepdims=True)
            (values,) = measures.measure_shape(mean_curve, frequencies, tested_range)
        extrapolated = not 1.001 * tested_range[0] < values[1] < tested_range[1] / 1.001
        extrapolated |= bool(self._is_extrapolated(values[1:2], np.log10(values[:1]))[0])
        estimates = {
            name: Estimate.from_samples(
                column[is_finite], extrapolated, value if is_finite.all() else None
            )
            for name, column, value in zip(PARAMETER_NAMES, samples.T, values, strict=True)
            if (is_finite := np.isfinite(column)).any()
        }
        if self._is_beyond_gamut(np.log10(values[0])):
            bound = max(estimates["peak_sensitivity"].upper, 10**self._gamut_floor)
            estimates["peak_sensitivity"] = Estimate.from_upper_bound(bound)
        return estimates

    @cached_property
    def _tested_range_cpd(self) -> tuple[float, float]:
        presented = self.trials.site_values[~self.trials.is_absent]
        tested = presented if len(presented) else DEFAULT_FREQUENCIES_CPD
        return float(tested.min()), float(tested.max())

    @cached_property
    def _mean_cutoff_cpd(self) -> float:
        frequencies = measures.CUTOFF_SEARCH_CPD
        mean_curve = self.samples.compute_latent(frequencies).mean(axis=0, keepdims=True)
        return float(measures.find_last_crossing(mean_curve, frequencies)[0])

    def _is_extrapolated(self, frequencies_cpd: Array, log_sensitivities: Array) -> Array:
        (min_tested, max_tested), contrasts = self._tested_range_cpd, self.trials.intensities
        thresholds = 10.0 ** -np.maximum(log_sensitivities, -9)
        return (
            (frequencies_cpd * _TOLERANCE_FACTOR < min_tested)
            | (frequencies_cpd > _TOLERANCE_FACTOR * max_tested)
            | (thresholds * _TOLERANCE_FACTOR < contrasts[contrasts > 0].min(initial=inf))
            | (thresholds > min(_TOLERANCE_FACTOR * contrasts.max(initial=0), 1))
            | (not len(contrasts))
        )
