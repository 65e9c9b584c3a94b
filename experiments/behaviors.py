"""Simulated behavior that the steady observer lacks. None of it uses the product's likelihood."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.tasks.stimulus import Stimulus
from ado_psychopy.utils.arrays import Array

_MAX_TRIAL_COUNT = 2000


@dataclass(frozen=True)
class Behavior:
    """One run's deviations from steady attention.

    Attributes:
        is_guessing: Whether each trial gets a guess, shape (T,).
        error_rate: The fraction of responses that are deliberately incorrect.
        concealed_range: Seen gratings within this many log10 units of threshold get an error.
        total_loss: The linear loss of sensitivity over the run, in log10 units.
        withholding_rate: The fraction of unseen gratings that get no response.
        slope: Replaces that of the eye.
    """

    is_guessing: Array = field(default_factory=lambda: np.zeros(_MAX_TRIAL_COUNT, bool))
    error_rate: float = 0
    concealed_range: float = 0
    total_loss: float = 0
    withholding_rate: float = 0
    slope: float | None = None

    def simulate_response(
        self,
        eye: SimulatedObserver,
        stimulus: Stimulus,
        trial_index: int,
        trial_count: int,
        n_alternatives: int,
        rng: np.random.Generator,
    ) -> bool | None:
        """Return whether the response is correct, or None for a timeout.

        `eye` has the mean sensitivity of a run of `trial_count` trials.
        """
        signal = np.log10(stimulus.contrast) - self.total_loss * (trial_index / trial_count - 0.5)
        signal += eye.log_sensitivity(np.array([stimulus.spatial_frequency]))[0]
        detection = 1 - np.exp(-(10 ** min((self.slope or eye.slope) * signal, 3)))
        is_seen = rng.random() < detection * (1 - eye.lapse) and not self.is_guessing[trial_index]
        is_concealed = self.concealed_range > 0 and is_seen and signal < self.concealed_range
        if is_concealed or rng.random() < self.error_rate:
            return False
        if is_seen:
            return True
        if rng.random() < self.withholding_rate:
            return None
        return bool(rng.random() < 1 / n_alternatives)


def draw_bouts(rng: np.random.Generator, fraction: float = 0.25, length: float = 6) -> Behavior:
    """Return guessing on `fraction` of the trials, in bouts whose mean is `length` trials."""
    is_guessing = np.empty(_MAX_TRIAL_COUNT, bool)
    state = rng.random() < fraction
    for index in range(_MAX_TRIAL_COUNT):
        is_guessing[index] = state
        state ^= rng.random() < (1 if state else fraction / (1 - fraction)) / length
    return Behavior(is_guessing)


def guess_between(start: int, stop: int = _MAX_TRIAL_COUNT) -> Behavior:
    indices = np.arange(_MAX_TRIAL_COUNT)
    return Behavior((indices >= start) & (indices < stop))


def draw_lapses(rng: np.random.Generator, rate: float) -> Behavior:
    return Behavior(rng.random(_MAX_TRIAL_COUNT) < rate)


BEHAVIORS: dict[str, Callable[[np.random.Generator], Behavior]] = {
    "steady": lambda rng: Behavior(),
    "bouts": draw_bouts,
    "gives up": lambda rng: guess_between(int(rng.integers(20, 36))),
    "late start": lambda rng: guess_between(0, 8),
    "30% lapses": lambda rng: draw_lapses(rng, 0.3),
    "25% errors": lambda rng: Behavior(error_rate=0.25),
    "40% errors": lambda rng: Behavior(error_rate=0.4),
    "wrong when faint": lambda rng: Behavior(concealed_range=rng.uniform(0.4, 0.9)),
    "fatigue": lambda rng: Behavior(total_loss=rng.choice([0.3, 0.4])),
    "withholds": lambda rng: Behavior(withholding_rate=0.9),
    "shallow": lambda rng: Behavior(slope=1.1),
    # No hyperparameter was set with the remaining ones in view.
    "long bouts": lambda rng: draw_bouts(rng, 0.35, 12),
    "short bouts": lambda rng: draw_bouts(rng, 0.15, 3),
    "20% lapses, withholds": lambda rng: replace(draw_lapses(rng, 0.2), withholding_rate=0.6),
}
