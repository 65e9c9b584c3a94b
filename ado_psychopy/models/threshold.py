"""`ThresholdModel`: one threshold, or one point of subjective equality, on any scale.

Inference runs on an internal *axis*. It is log10 intensity relative to `origin`, or on the signed
scale the intensity relative to `origin` in multiples of `axis_unit`.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import log10
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field, PositiveFloat, model_validator

from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.base import (
    LatentGrid,
    LinearThresholdModel,
    ParameterSamples,
    PsychometricModel,
)
from ado_psychopy.models.gaussian_prior import IsotropicPriorSpecification
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.responses.quality_control import (
    check_yes_no_attention,
    check_yes_no_responses,
)
from ado_psychopy.models.responses.threshold import (
    CumulativeNormalResponse,
    ThresholdResponse,
    WeibullResponse,
    YesNoResponse,
)
from ado_psychopy.models.responses.yes_no import DEFAULT_ABSENT_PROBABILITY, compute_d_prime
from ado_psychopy.models.stimulus_space import (
    MAX_ALTERNATIVE_COUNT,
    Dimension,
    StimulusGrid,
    StimulusSpace,
)
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.settings import Settings
from ado_psychopy.utils.validation import validate_vector

Scale = Literal["log10", "db", "linear", "signed"]
DEFAULT_NAME = "threshold"
DEFAULT_CRITERION, DEFAULT_SLOPE, DEFAULT_LAPSE = 0.82, 3.5, 0.01  # those of QuestHandler

_SETTINGS = HYPERPARAMETERS.threshold
_AXIS_LIMIT = 4.0
_DEFAULT_HALF_RANGE = 2.5  # on the axis. QUEST's table has this range too.
_MIN_GUESSING_LOG_RATIO = 1.0  # in nats
_CANDIDATE_STEP, _MIN_CANDIDATE_COUNT = 0.04, 41


class ThresholdStimulus(NamedTuple):
    """`intensity` is on the model's scale. All stimuli have one `site`."""

    intensity: float
    site: float = 0.0


class ThresholdSettings(Settings):
    """The arguments of `ThresholdModel`. Intensities are on `scale`.

    Attributes:
        scale: "log10" units, "db" (20 log10), positive "linear" values, or "signed" values around
            a point of subjective equality.
        start, start_sd: The expected threshold, and the SD of that guess.
        minimum, maximum: The limits of the intensities that can be presented.
        guess_rate: The probability of response 1 without a signal. The signed scale has none.
        criterion: The probability of response 1 at threshold. By default 0.82, or 0.5 if signed.
        slope: The typical Weibull slope per log10 unit, or if signed 1 / SD of the normal.
        lapse: The typical fraction of trials that get a guess.
        unit: The physical unit, for results and figures.
        name: Sessions of one name, scale, unit and guess rate share a learned prior.
        yes_no: A detection task with signal-absent trials, which have the lowest intensity of the
            scale: 0 if linear, and else minus infinity. `criterion` is then the proportion correct
            of a two-alternative forced choice with the same d'.
        confidence_levels, absent_probability: As in `YesNo`.
        origin, axis_unit: Of the internal axis. By default they follow from the other settings.
    """

    scale: Scale
    start: float
    start_sd: PositiveFloat
    minimum: float | None = None
    maximum: float | None = None
    guess_rate: float = Field(default=0.5, ge=0, lt=1)
    criterion: float | None = None
    slope: PositiveFloat | None = None
    lapse: float = Field(default=DEFAULT_LAPSE, ge=0, le=0.3)
    unit: str = Field(default="", max_length=60)
    name: str = Field(default=DEFAULT_NAME, min_length=1, max_length=100)
    yes_no: bool = False
    confidence_levels: int = 1
    absent_probability: float = DEFAULT_ABSENT_PROBABILITY
    origin: float | None = None
    axis_unit: PositiveFloat | None = None

    @model_validator(mode="after")
    def _validate_intensities(self) -> "ThresholdSettings":
        if self.minimum is not None and self.maximum is not None and self.minimum >= self.maximum:
            raise ValueError(f"minimum ({self.minimum:g}) must be below maximum ({self.maximum:g})")
        if self.scale == "linear" and (
            self.start <= 0 or (self.minimum or 0) < 0 or not (self.maximum or self.start) > 0
        ):
            raise ValueError(
                'scale="linear" needs positive intensities. For values that may be negative, use '
                '"log10", "db" or "signed"'
            )
        if self.scale != "signed" and not 0.3 <= (self.slope or DEFAULT_SLOPE) <= 12:
            raise ValueError(
                f"slope is {self.slope:g}, but it must be from 0.3 to 12. It is per log10 unit on "
                'every scale, so with scale="db" multiply a slope per dB by 20'
            )
        return self

    @model_validator(mode="after")
    def _validate_task(self) -> "ThresholdSettings":
        if self.yes_no and (self.scale == "signed" or self.guess_rate != 0.5):
            raise ValueError(
                'A yes/no task takes no guess rate (gamma) and no scale="signed", because its '
                "false-alarm rate is measured on trials without a signal"
            )
        settings = self.confidence_levels, self.absent_probability
        if not self.yes_no and settings != (1, DEFAULT_ABSENT_PROBABILITY):
            raise ValueError("Confidence levels and an absent probability need a yes/no task")
        return self


@dataclass(frozen=True)
class _IntensityDimension(Dimension):
    """A dimension whose `to_scale` gives the model's axis."""

    origin: float = 0
    axis_unit: float = 1
    has_absent_value: bool = False

    def to_scale(self, values: ArrayLike) -> Array:
        return (super().to_scale(values) - self.origin) / self.axis_unit

    def from_scale(self, coordinates: Array) -> Array:
        return super().from_scale(self.origin + self.axis_unit * coordinates)

    def validate_value(self, value: float) -> float:
        if self.has_absent_value and isinstance(value, Real) and value == self.limits[0]:
            return float(value)
        if not isinstance(value, Real) or not np.isfinite(value) or value < self.limits[0]:
            allowed = "a finite number" + " of 0 or more" * (self.limits[0] == 0)
            raise InputError(f"intensity is {value!r:.60}, but it must be {allowed}.")
        return float(value)


class ThresholdModel(LinearThresholdModel):
    """A psychometric function whose parameter is minus its location on the axis.

    The arguments are the attributes of `ThresholdSettings`.
    """

    parameter_names = ("sensitivity",)
    latent_name = "sensitivity"
    summary_names = ("threshold",)
    reference_site_values = (0.0,)
    stimulus_columns = ("intensity",)
    latent_grid = LatentGrid((-5.6, 5.2), (-_AXIS_LIMIT, _AXIS_LIMIT), step=0.01)
    response_model: ThresholdResponse

    def __init__(self, scale: Scale, **settings: Any) -> None:
        self.settings = ThresholdSettings(scale=scale, **settings)
        self.name, self.is_signed = self.settings.name, self.settings.scale == "signed"
        self.intensity_dimension = _build_dimension(self.settings)
        self.stimulus_space = StimulusSpace(
            Dimension("site", "site", "linear", (0, 0)), self.intensity_dimension, _build_stimulus
        )
        self.response_model = _build_response_model(self.settings, self.intensity_dimension)
        if self.settings.yes_no:
            # Signal-absent trials take the lowest row, which must be invisible at any threshold.
            limits = (-2 * _AXIS_LIMIT, _AXIS_LIMIT)
            self.latent_grid = replace(self.latent_grid, intensity_limits=limits)
        criterion = self.settings.criterion
        default_criterion = 0.5 if self.is_signed else DEFAULT_CRITERION
        self.criterion = default_criterion if criterion is None else criterion
        typical_slope = self.response_model.nuisance.default_components[0][1][0].median
        self._threshold_signal = float(
            self.response_model.compute_signal_at(self.criterion, typical_slope)
        )
        self.prior_specification = self._build_prior_specification()
        self.intensity_limits = self._compute_intensity_limits()

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "ThresholdModel":
        """Rebuild a model from its decoded `identifier`."""
        return cls(**{name: value for name, value in description.items() if name != "kind"})

    @classmethod
    def from_intensities(
        cls, scale: Scale, intensities: ArrayLike, **settings: Any
    ) -> "ThresholdModel":
        """Return a model for recorded trials, with a wide prior around their `intensities`."""
        values = validate_vector("intensities", intensities)
        if not np.isfinite(values).all():
            raise InputError("intensities must be finite numbers.")
        start = float(np.median(values))
        sds = {"log10": 0.7, "db": 14.0, "linear": 2 * abs(start), "signed": np.ptp(values) / 2}
        return cls(scale, **{"start": start, "start_sd": float(sds.get(scale) or 1)} | settings)

    @cached_property
    def identifier(self) -> str:
        values = self.settings.model_dump(exclude_defaults=True)
        return json.dumps({"kind": "threshold"} | values, separators=(",", ":"))

    @property
    def family(self) -> str:
        return f"{self.name} ({self._describe_measure()})"

    @property
    def unit_label(self) -> str:
        """The unit of intensities on the model's scale, such as "log10 ms" or "dB SPL"."""
        scale, unit = self.settings.scale, self.settings.unit
        if scale == "log10":
            return f"log10 {unit or 'units'}"
        return f"dB {unit}".strip() if scale == "db" and "db" not in unit.lower() else unit

    @property
    def threshold_d_prime(self) -> float | None:
        """The d' that defines the threshold of a yes/no task."""
        if not self.settings.yes_no:
            return None
        return float(compute_d_prime(self.response_model.compute_signal_at(self.criterion, 1), 1))

    @property
    def alternative_count(self) -> int:
        """The whole number nearest to 1 / guess rate, which the trial format records."""
        if self.settings.yes_no:
            return len(self.response_model.outcomes)
        guess_rate = max(self.settings.guess_rate, 1 / MAX_ALTERNATIVE_COUNT)
        return 2 if self.is_signed else max(round(1 / guess_rate), 2)

    @cached_property
    def stimulus_grid(self) -> StimulusGrid[ThresholdStimulus]:
        """The candidate stimuli, evenly spaced on the axis."""
        dimension, limits = self.intensity_dimension, self.intensity_limits
        first, last = dimension.to_scale(limits)
        count = max(round((last - first) / _CANDIDATE_STEP) + 1, _MIN_CANDIDATE_COUNT)
        intensities = dimension.from_scale(np.linspace(first, last, count))
        intensities[[0, -1]] = limits
        return StimulusGrid(self.stimulus_space, np.zeros(1), intensities, self.alternative_count)

    def adapt_to_prior_model(self, source: PsychometricModel) -> "ThresholdModel":
        """Return this model on the axis of `source`, so that it can use a prior of `source`."""
        if not (isinstance(source, ThresholdModel) and self._has_same_measure(source)):
            raise InputError(
                f"The prior is of {source.family or 'contrast sensitivity'}, but the model is "
                f"{self.family}. Fit a prior to trials with this scale, unit and guess rate."
            )
        dimension = source.intensity_dimension
        axis: dict[str, Any] = {"origin": dimension.origin, "axis_unit": dimension.axis_unit}
        return ThresholdModel(**dict(self.settings) | axis)

    def accepts_prior_model(self, source: PsychometricModel) -> bool:
        return (
            isinstance(source, ThresholdModel)
            and self._has_same_measure(source)
            and source.intensity_dimension == self.intensity_dimension
        )

    def convert_to_threshold(self, sensitivities: ArrayLike) -> Array:
        """Convert values of the parameter to thresholds on the scale, at the typical slope."""
        return self.intensity_dimension.from_scale(
            self._threshold_signal - np.asarray(sensitivities)
        )

    def compute_probability(self, intensity: float, threshold: float) -> float:
        """Return the probability of response 1, for an observer with the stated slope and lapse."""
        response_model, dimension = self.response_model, self.intensity_dimension
        signal = dimension.to_scale(intensity) - dimension.to_scale(threshold)
        signal += response_model.compute_signal_at(self.criterion, response_model.slope)
        return float(
            response_model.compute_curve(signal, response_model.slope, self.settings.lapse)
        )

    def build_design_matrix(self, site_values: ArrayLike) -> Array:
        return np.ones((*np.atleast_1d(site_values).shape, 1))

    def compute_summaries(
        self, samples: ParameterSamples, name: str, site_values: Array
    ) -> Mapping[str, Array]:
        return {name: self.convert_to_threshold(samples.compute_latent([0.0])[:, 0])}

    def is_reliable(
        self, trials: TrialData, parameters: Array, observer: ObserverPosterior
    ) -> bool:
        return not self.collect_reliability_warnings(trials, -float(parameters[0]), observer)

    def collect_reliability_warnings(
        self, trials: TrialData, location: float, observer: ObserverPosterior
    ) -> list[str]:
        """Return why `trials`, fitted with `location` on the axis, give no reliable threshold."""
        first, last = self.intensity_dimension.to_scale(self.intensity_limits)
        if self.settings.yes_no and (
            warning := check_yes_no_responses(trials)
            or check_yes_no_attention(trials, trials.scaled_intensities - location)
        ):
            return [warning]
        if len(presented := trials.signal_trials.scaled_intensities):
            first, last = min(first, presented.min()), max(last, presented.max())
        is_at_chance = self._is_at_chance(trials, location, observer)
        if is_at_chance or not first <= location + self._threshold_signal <= last:
            if location + self._threshold_signal < first:
                return [
                    "The threshold is below the lowest intensity. Check that response 1 becomes "
                    "more likely with intensity, or lower the minimum."
                ]
            return [
                "The threshold is above the highest intensity. Check that the task is understood "
                "and that response 1 becomes more likely with intensity, or raise the maximum."
            ]
        if observer.has_deliberate_errors:
            return [
                "Easy trials were missed more often than guessing explains. Check the scoring, "
                "explain the task, and test again."
            ]
        if observer.is_inattentive:
            fraction = observer.mean_attended_fraction
            return [f"Only about {fraction:.0%} of the trials were attended. Test again."]
        return []

    def _is_at_chance(
        self, trials: TrialData, location: float, observer: ObserverPosterior
    ) -> bool:
        """Return whether guessing throughout explains `trials` clearly better than the fit does."""
        if self.is_signed or self.settings.yes_no:
            return False
        response_model, signal = self.response_model, trials.scaled_intensities - location
        fitted = response_model.compute_curve(
            signal, observer.parameters["slope"].mean, 1 - observer.mean_attended_fraction
        )
        guessing = response_model.compute_curve(signal, response_model.slope, 1)
        ratios = np.where(trials.correct, guessing / fitted, (1 - guessing) / (1 - fitted))
        return bool(np.log(ratios).sum() > _MIN_GUESSING_LOG_RATIO)

    def _describe_measure(self) -> str:
        settings = self.settings
        guess_rate = "" if self.is_signed else f"guess rate {settings.guess_rate:.2g}"
        guess_rate = "yes/no" if settings.yes_no else guess_rate
        return ", ".join(filter(None, (f"{settings.scale} scale", settings.unit, guess_rate)))

    def _has_same_measure(self, other: "ThresholdModel") -> bool:
        """An empty unit, as that of an imported file, matches any."""
        unit = self.settings.unit or other.settings.unit
        measures = {
            (model.settings.scale, model.settings.unit or unit, round(model.settings.guess_rate, 2))
            for model in (self, other)
        }
        return len(measures) == 1 and self.settings.yes_no == other.settings.yes_no

    def _build_prior_specification(self) -> IsotropicPriorSpecification:
        settings, dimension = self.settings, self.intensity_dimension
        sd = settings.start_sd / dimension.axis_unit
        if settings.scale == "linear":
            sd = log10(1 + 2 * settings.start_sd / settings.start)
        sd = float(np.clip(sd, *_SETTINGS.start_sd_limits))
        wide_sd = min(max(_SETTINGS.wide_sd_factor * sd, _SETTINGS.min_wide_sd), _AXIS_LIMIT / 2)
        mean = self._threshold_signal - float(dimension.to_scale(settings.start))
        prior = GaussianMixture(
            np.array([1 - _SETTINGS.wide_weight, _SETTINGS.wide_weight]),
            np.full((2, 1), mean),
            np.square([sd, wide_sd]).reshape(2, 1, 1),
        )
        return IsotropicPriorSpecification(prior, _SETTINGS.typical_population_sd)

    def _compute_intensity_limits(self) -> tuple[float, float]:
        settings, dimension = self.settings, self.intensity_dimension
        start = float(dimension.to_scale(settings.start))
        offsets = np.array([-_DEFAULT_HALF_RANGE, _DEFAULT_HALF_RANGE])
        lowest, highest = dimension.from_scale(np.array([-_AXIS_LIMIT, _AXIS_LIMIT]))
        minimum, maximum = dimension.from_scale(start + offsets)
        if settings.minimum is not None and (settings.minimum > 0 or settings.scale != "linear"):
            minimum = settings.minimum
        if settings.maximum is not None:
            maximum = settings.maximum
        minimum, maximum = max(minimum, lowest), min(maximum, highest)
        if not (minimum < maximum and abs(start) < _AXIS_LIMIT):
            raise InputError(
                f"start is {settings.start:g}, which is too far from the intensities {minimum:g} "
                f"to {maximum:g}. Check that all are on the {settings.scale} scale."
            )
        return float(minimum), float(maximum)


def _build_stimulus(site: float, intensity: float) -> ThresholdStimulus:
    return ThresholdStimulus(intensity)


def _build_dimension(settings: ThresholdSettings) -> _IntensityDimension:
    is_linear = settings.scale == "linear"
    origin = log10(settings.start) if is_linear else settings.start
    axis_unit = 20.0 if settings.scale == "db" else 1.0
    if settings.scale == "signed":
        limits = [limit for limit in (settings.minimum, settings.maximum) if limit is not None]
        distances = [abs(limit - settings.start) / _AXIS_LIMIT for limit in limits]
        sd = 1 / settings.slope if settings.slope else 0
        axis_unit = max(settings.start_sd, sd, *distances)
    return _IntensityDimension(
        "intensity",
        "intensity",
        "log10" if is_linear else "linear",
        (0 if is_linear else -np.inf, np.inf),
        origin=origin if settings.origin is None else settings.origin,
        axis_unit=settings.axis_unit or axis_unit,
        has_absent_value=settings.yes_no,
    )


def _build_response_model(
    settings: ThresholdSettings, dimension: _IntensityDimension
) -> ThresholdResponse:
    if settings.yes_no:
        task = settings.confidence_levels, settings.absent_probability
        return YesNoResponse(*task, settings.slope or DEFAULT_SLOPE, settings.lapse)
    if settings.scale != "signed":
        return WeibullResponse(settings.slope or DEFAULT_SLOPE, settings.lapse, settings.guess_rate)
    slope = _SETTINGS.cumulative_normal.typical_slope
    return CumulativeNormalResponse(
        settings.slope * dimension.axis_unit if settings.slope else slope, settings.lapse
    )
