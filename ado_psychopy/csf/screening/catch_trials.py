"""Catch trials: gratings of high contrast and low frequency that test the target locations.

Only catch trials are ever directed to a chosen location. Nobody has to guess at one, so every
other target stays unpredictable, and the guess rate is what the likelihood assumes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ado_psychopy.csf.reliability import BLIND_LOCATION_THRESHOLD
from ado_psychopy.design.beliefs.threshold import ThresholdBelief
from ado_psychopy.models.responses.location_bias import compute_blind_location_bayes_factors
from ado_psychopy.models.stimulus_space import StimulusGrid
from ado_psychopy.models.trials import TrialData
from ado_psychopy.tasks.stimulus import Stimulus
from ado_psychopy.utils.arrays import Array

_CATCH_INTERVAL, _MAX_CATCH_COUNT = 12, 18
# Bayes factors for a blind location. A pass needs the first, or two correct trials at each one.
_CLEARED_BAYES_FACTOR, SUSPECT_BAYES_FACTOR, _URGENT_BAYES_FACTOR = 0.15, 2.0, 3.0
# Most low vision spares gratings of this frequency or less, at this contrast or more.
_MAX_SPARED_FREQUENCY_CPD, _MIN_SPARED_CONTRAST = 1.6, 0.5
_SUPRATHRESHOLD_SIGNAL = 0.4


def identify_catch_trials(trials: TrialData, grid: StimulusGrid[Any]) -> Array:
    """Return which `trials` (T,) qualify as catch trials, whether or not they were meant so."""
    return (trials.intensities >= 0.9 * grid.intensities[-1]) & (
        trials.site_values <= _get_max_catch_frequency(grid)
    )


def _get_max_catch_frequency(grid: StimulusGrid[Any]) -> float:
    return max(_MAX_SPARED_FREQUENCY_CPD, float(grid.site_values[0]))


@dataclass(frozen=True, eq=False)
class CatchTrialPolicy:
    """Decides on catch trials from the `trials` so far.

    `log_sensitivities` (F,) is the posterior mean at the frequencies of `grid`.
    """

    trials: TrialData
    grid: StimulusGrid[Any]
    log_sensitivities: Array

    @classmethod
    def from_belief(cls, belief: ThresholdBelief[Any, Any]) -> "CatchTrialPolicy":
        histograms = belief.get_predictive().marginal_histograms
        means = histograms @ belief.latent_values / histograms.sum(axis=1)
        return cls(belief.trials, belief.grid, means)

    @property
    def is_required(self) -> bool:
        """Whether the errors concentrate at one location, so that a catch trial must test it."""
        return self._is_location_uncertain(_URGENT_BAYES_FACTOR)

    @property
    def is_due(self) -> bool:
        """Whether one is required, or scheduled. Screening schedules them at a fixed interval."""
        is_scheduled = self._is_catch.sum() * _CATCH_INTERVAL < max(len(self.trials), 1)
        return bool(is_scheduled) or self.is_required

    @property
    def ordinary_trial_count(self) -> int:
        return int(np.sum(~self._is_catch))

    @property
    def has_blind_location(self) -> bool:
        return max(self._location_bayes_factors.values(), default=0) > BLIND_LOCATION_THRESHOLD

    def blocks_verdict(self, verdict: str) -> bool:
        """Return whether more catch trials must precede `verdict`."""
        return self._is_location_uncertain(
            _CLEARED_BAYES_FACTOR if verdict == "pass" else SUSPECT_BAYES_FACTOR
        )

    def compute_utilities(self) -> Array:
        """Return 1 for the highest contrast at the best-seen low frequency and else 0, (S,)."""
        frequencies = self.grid.site_values
        utilities = np.zeros((len(frequencies), len(self.grid.intensities)))
        is_low = frequencies <= _get_max_catch_frequency(self.grid)
        utilities[np.argmax(np.where(is_low, self.log_sensitivities, -np.inf)), -1] = 1
        return utilities.ravel()

    def select_target_location(self, stimulus: Stimulus) -> str | None:
        """Return the most doubtful location, if `stimulus` should be well above threshold."""
        if stimulus.spatial_frequency > _get_max_catch_frequency(self.grid):
            return None
        signal = self._interpolate(stimulus.spatial_frequency) + np.log10(stimulus.contrast)
        bayes_factors = self._location_bayes_factors if signal > _SUPRATHRESHOLD_SIGNAL else {}
        if not bayes_factors or (locations := self.trials.target_locations) is None:
            return None
        location = max(bayes_factors, key=bayes_factors.__getitem__)
        if locations[-1] == location and not self.trials.correct[-1]:
            # A control trial elsewhere tells a blind location from guessing.
            return min(bayes_factors, key=bayes_factors.__getitem__)
        return location

    def _is_location_uncertain(self, min_bayes_factor: float) -> bool:
        largest = max(self._location_bayes_factors.values(), default=0)
        return min_bayes_factor < largest <= BLIND_LOCATION_THRESHOLD and self._can_continue

    @property
    def _can_continue(self) -> bool:
        """False after the maximum count, or without a grating that every eye should see."""
        max_contrast, min_frequency = self.grid.intensities[-1], self.grid.site_values[0]
        has_grating = (
            max_contrast >= _MIN_SPARED_CONTRAST and min_frequency <= _MAX_SPARED_FREQUENCY_CPD
        )
        return bool(has_grating and self._is_catch.sum() < _MAX_CATCH_COUNT)

    def _interpolate(self, frequencies_cpd: Array | float) -> Array:
        return np.interp(
            np.log(frequencies_cpd), np.log(self.grid.site_values), self.log_sensitivities
        )

    @cached_property
    def _signal(self) -> Array:
        return self._interpolate(self.trials.site_values) + self.trials.scaled_intensities

    @cached_property
    def _is_catch(self) -> Array:
        return identify_catch_trials(self.trials, self.grid)

    @cached_property
    def _location_bayes_factors(self) -> dict[str, float]:
        return compute_blind_location_bayes_factors(self.trials, self._signal)
