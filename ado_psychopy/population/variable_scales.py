"""The scale on which a numeric condition variable acts, which its name determines."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.utils.arrays import Array

# Each of these is a whole word of a name, as "luminance" is of "luminance_cd_m2".
_PERIODS_DEG = {"orientation": 180, "angle": 360, "direction": 360, "hue": 360, "phase": 360}
_LOGARITHMIC_WORDS = frozenset(
    {"luminance", "cd", "size", "diameter", "sigma", "cycles", "duration", "s", "ms"}
    | {"flicker", "hz", "contrast"}
)
_ALREADY_LOGARITHMIC_WORDS = frozenset({"log", "log2", "log10", "ln", "db"})
_OTHER_ANGLE_WORDS = frozenset({"visual", "rad", "radians"})


@dataclass(frozen=True, eq=False)
class VariableScale:
    """Maps a variable's values to coordinates in which equal distances have similar effects.

    Attributes:
        kind: "ranked" is for a variable of unknown kind.
        levels: The distinct planned values, in increasing order. There are at least two.
        period: Of a periodic variable.
    """

    kind: Literal["logarithmic", "periodic", "ranked"]
    levels: Array
    period: float = 0

    @classmethod
    def from_name(cls, name: str, planned_values: ArrayLike) -> "VariableScale":
        words = set(re.split(r"[^a-z0-9]+", name.lower()))
        levels = np.unique(np.asarray(planned_values, float))
        if words & _LOGARITHMIC_WORDS and not words & _ALREADY_LOGARITHMIC_WORDS:
            return cls("logarithmic", levels)
        periods = [period for word, period in _PERIODS_DEG.items() if word in words]
        # Without its unit, a "phase" or "direction" may as well be a numbered category.
        is_in_degrees = words & {"deg", "degrees"} or np.ptp(levels) >= 45
        if periods and is_in_degrees and not words & _OTHER_ANGLE_WORDS:
            return cls("periodic", levels, periods[0])
        return cls("ranked", levels)

    def contains(self, value: float) -> bool:
        """Return whether `value` can be interpolated. Any angle lies between two levels."""
        if self.kind == "periodic":
            return bool(np.isfinite(value))
        return bool(self.levels[0] <= value <= self.levels[-1])

    def compute_distances(self, values: Array) -> Array:
        """Return the distances (N, N), where 1 is the planned range or half a period."""
        if self.kind == "periodic":  # a chord, because a kernel of arcs is not positive definite
            return np.abs(np.sin(np.pi * np.subtract.outer(values, values) / self.period))
        coordinates = self._transform(values) / np.ptp(self._transform(self.levels))
        return np.abs(np.subtract.outer(coordinates, coordinates))

    def build_grid(self, count: int) -> Array:
        """Return `levels` and `count` values across their range, evenly spaced on the scale."""
        first, last = self.levels[[0, -1]]
        if self.kind != "logarithmic":
            grid = np.linspace(first, last, count)
        elif first > 0:
            grid = np.geomspace(first, last, count)
        else:
            start, stop = self._transform(np.array([first, last]))
            grid = np.sinh(np.linspace(start, stop, count)) * self._linear_limit
        return np.union1d(self.levels, [float(f"{value:.9g}") for value in grid[1:-1]])

    @property
    def _linear_limit(self) -> float:
        return float(np.abs(self.levels[self.levels != 0]).min() / 2)

    def _transform(self, values: Array) -> Array:
        if self.kind == "ranked":
            # Experimenters space levels evenly on the relevant scale, so rank counts like value.
            ranks = np.interp(values, self.levels, np.linspace(0, 1, len(self.levels)))
            return ranks + values / np.ptp(self.levels)
        # With a level of 0, such as a steady stimulus, the scale is linear below the other levels.
        return np.log(values) if self.levels[0] > 0 else np.arcsinh(values / self._linear_limit)
