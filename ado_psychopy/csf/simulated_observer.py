"""A simulated observer with a known CSF."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf.log_parabola import evaluate_log_parabola
from ado_psychopy.csf.measures import (
    AULCSF_RANGE_CPD,
    FrequencyRange,
    build_area_frequencies,
    integrate_curves,
)
from ado_psychopy.models.responses.forced_choice import (
    TYPICAL_LAPSE,
    TYPICAL_SLOPE,
    compute_probability_correct,
)
from ado_psychopy.models.responses.yes_no import YesNo, compute_rating_probabilities
from ado_psychopy.tasks.stimulus import CONTRAST, Stimulus
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True)
class SimulatedObserver:
    """A stationary observer with a Weibull psychometric function of `slope` and `lapse` rate.

    `log_sensitivity` maps frequencies in cpd (F,) to the true log10 sensitivities (F,).
    `criterion` and `confidence_range` apply to a yes/no task, as in `compute_rating_probabilities`.
    """

    log_sensitivity: Callable[[Array], Array]
    slope: float = TYPICAL_SLOPE
    lapse: float = TYPICAL_LAPSE
    criterion: float = 1.0
    confidence_range: float = 1.0

    @classmethod
    def with_parameters(
        cls, parameters: ArrayLike, slope: float = TYPICAL_SLOPE, lapse: float = TYPICAL_LAPSE
    ) -> "SimulatedObserver":
        """Return a log-parabola's observer.

        `parameters` are peak sensitivity, peak frequency in cpd, bandwidth in octaves and
        truncation in log10 units.
        """
        log_parameters = np.log10(np.asarray(parameters, dtype=float))
        return cls(partial(evaluate_log_parabola, log_parameters), slope, lapse)

    def with_notch(
        self, frequency_cpd: float, depth: float, sd_octaves: float = 0.5
    ) -> "SimulatedObserver":
        """Return a copy with a Gaussian notch of `depth` log10 units at `frequency_cpd`."""
        return self.subtract_loss(
            lambda frequencies: (
                depth * np.exp(-0.5 * (np.log2(frequencies / frequency_cpd) / sd_octaves) ** 2)
            )
        )

    def with_loss(self, depth: float) -> "SimulatedObserver":
        """Return a copy that is `depth` log10 units less sensitive at every frequency."""
        return self.subtract_loss(lambda frequencies: np.full(frequencies.shape, depth))

    def with_high_frequency_loss(self, depth: float) -> "SimulatedObserver":
        """Return a copy with a loss that grows from 0 at 6 cpd to `depth` log10 units at 12."""
        return self.subtract_loss(
            lambda frequencies: depth * np.clip(np.log2(frequencies / 6), 0, 1)
        )

    def subtract_loss(self, loss: Callable[[Array], Array]) -> "SimulatedObserver":
        """Return a copy that is less sensitive by `loss(frequencies_cpd)` log10 units."""

        def compute_log_sensitivity(frequencies_cpd: Array) -> Array:
            return self.log_sensitivity(frequencies_cpd) - loss(np.asarray(frequencies_cpd))

        return replace(self, log_sensitivity=compute_log_sensitivity)

    @property
    def aulcsf(self) -> float:
        return self.compute_aulcsf(AULCSF_RANGE_CPD)

    def compute_aulcsf(self, range_cpd: FrequencyRange) -> float:
        curve = self.log_sensitivity(build_area_frequencies(range_cpd))
        return float(integrate_curves(curve, range_cpd))

    def draw_yes_no_outcome(
        self, stimulus: Stimulus, response_model: YesNo, rng: np.random.Generator
    ) -> Any:
        """Simulate one yes/no trial, and return one of `response_model.outcomes`."""
        probabilities = compute_rating_probabilities(
            self._compute_signal(stimulus),
            response_model.confidence_levels,
            *(self.slope, self.lapse, self.criterion, self.confidence_range),
        )
        return response_model.outcomes[int(np.sum(rng.random() > np.cumsum(probabilities[:-2])))]

    def _compute_signal(self, stimulus: Stimulus) -> Array:
        log_sensitivity = self.log_sensitivity(np.array([stimulus.spatial_frequency]))[0]
        return CONTRAST.to_scale(stimulus.contrast) + log_sensitivity

    def answers_correctly(
        self, stimulus: Stimulus, n_alternatives: int, rng: np.random.Generator
    ) -> bool:
        """Simulate one forced choice among `n_alternatives`, with one draw from `rng`."""
        signal = self._compute_signal(stimulus)
        return bool(
            rng.random()
            < compute_probability_correct(signal, n_alternatives, self.slope, self.lapse)
        )
