"""The stimulus presentation settings of protocols, viewing conditions and trials."""

from collections.abc import Sequence
from math import cos, radians, sin
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ado_psychopy.tasks.color import ACHROMATIC, ValidatedColorDirection
from ado_psychopy.tasks.stimulus import FREQUENCY_LIMITS_CPD
from ado_psychopy.utils.settings import Settings

Position = tuple[float, float]
DEFAULT_SIZE_DEG = 5.5

# Protocols that predate these settings may use their names for variables. For the same reason, they
# are serialized only when set.
OPTIONAL_SETTINGS = frozenset(
    {
        *("color_direction", "background_cd_m2", "neutral_density", "adaptation_s"),
        *("pedestal_contrast", "pedestal_frequency_cpd", "pedestal_orientation_deg"),
        *("pedestal_eye", "spatial_cue", "cue_duration_s", "cue_soa_s", "marker_ring"),
        *("stereoscope", "frequencies_cpd", "contrasts"),
    }
)
_IGNORE_CASE = BeforeValidator(lambda text: text.strip().lower() if isinstance(text, str) else text)


class Appearance(Settings):
    """The presentation settings that affect sensitivity, and therefore define a condition."""

    size_deg: float | None = Field(default=None, gt=0, le=90)  # diameter: six SDs of the envelope
    cycles: float | None = Field(default=None, ge=1, le=200)  # per diameter; replaces size_deg
    duration_s: float | None = Field(default=None, ge=0.01, le=60)  # None: until the response
    flicker_hz: float = Field(default=0.0, ge=0, le=80)  # sinusoidal counterphase
    drift_hz: float = Field(default=0.0, ge=-80, le=80)  # above 0, vertical bars move to the right
    eccentricity_deg: float = Field(default=0.0, ge=0, le=60)
    polar_angle_deg: float = Field(default=0.0, ge=-360, le=360)  # counterclockwise from +x
    orientation_deg: float = Field(default=0.0, ge=-360, le=360)  # clockwise from vertical
    noise_contrast: float = Field(default=0.0, ge=0, le=1)  # RMS
    noise_check_deg: float = Field(default=0.1, gt=0, le=10)
    color_direction: ValidatedColorDirection = ACHROMATIC
    background_cd_m2: float | None = Field(default=None, gt=0, le=1e5)  # None: mid-grey
    neutral_density: float = Field(
        default=0.0, ge=0, le=8
    )  # of a filter at the eye, in log10 units
    pedestal_contrast: float = Field(default=0.0, ge=0, le=1)
    pedestal_frequency_cpd: float | None = Field(  # None: the target's
        default=None, ge=FREQUENCY_LIMITS_CPD[0], le=FREQUENCY_LIMITS_CPD[1]
    )
    pedestal_orientation_deg: float | None = Field(default=None, ge=-360, le=360)
    pedestal_eye: Annotated[Literal["same", "other"], _IGNORE_CASE] = "same"
    spatial_cue: Annotated[Literal["none", "valid", "invalid", "neutral"], _IGNORE_CASE] = "none"
    cue_duration_s: float = Field(default=0.05, ge=0.01, le=5)
    cue_soa_s: float = Field(default=0.1, ge=0.02, le=10)  # from cue onset to stimulus onset
    marker_ring: bool = True  # outlines each location, or underlines each letter


class Presentation(Appearance):
    """A condition's presentation settings, with all defaults resolved."""

    ramp_s: float = Field(default=0.0, ge=0, le=10)  # included in duration_s
    adaptation_s: float = Field(default=0.0, ge=0, le=3600)  # before the condition's block

    @property
    def changes_luminance(self) -> bool:
        """Whether the mean luminance at the eye differs from the screen's mid-grey."""
        return bool(self.background_cd_m2 or self.neutral_density)

    def compute_size_deg(self, frequency_cpd: float) -> float:
        """Return the Gabor's diameter, or 0 if neither `cycles` nor `size_deg` is set."""
        return self.cycles / frequency_cpd if self.cycles else self.size_deg or 0

    def compute_position_deg(self, rotation_deg: float = 0) -> tuple[float, float]:
        """Return (x, y) relative to fixation, at `polar_angle_deg + rotation_deg`. +y is up."""
        angle = radians(self.polar_angle_deg + rotation_deg)
        # Adding 0.0 converts -0.0 to 0.0.
        x, y = (round(self.eccentricity_deg * function(angle), 4) + 0.0 for function in (cos, sin))
        return x, y

    def list_cue_positions(self, locations_deg: Sequence[Position]) -> list[Position]:
        """Return where `spatial_cue` appears, given the task's possible target locations.

        "invalid" is diametrically opposite the target, and "neutral" is on both sides.
        """
        opposite = [(-x + 0.0, -y + 0.0) for x, y in locations_deg]
        positions = {
            "none": [],
            "valid": locations_deg,
            "invalid": opposite,
            "neutral": [*locations_deg, *opposite],
        }
        return list(dict.fromkeys(positions[self.spatial_cue]))
