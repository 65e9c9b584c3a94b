"""What a lab knows about its participants' behavior before it has data."""

from pydantic import Field

from ado_psychopy.utils.settings import Settings


class ObserverSettings(Settings):
    """Typical values of the population. A value left as None is learned, or has its default.

    Attributes:
        slope: Of the Weibull psychometric function.
        lapse: The fraction of trials that get a guess, regardless of the stimulus.
        bout_probability: The probability that a participant guesses in bouts of several trials.
    """

    slope: float | None = Field(default=None, ge=0.8, le=6)
    lapse: float | None = Field(default=None, ge=0.001, le=0.5)
    bout_probability: float | None = Field(default=None, ge=0.001, le=0.9)
