"""Discrete priors over nuisance parameters, which inference sums out.

A grid has P points: the Cartesian product of its main axes, followed by its variants. The points
are partitioned into R *regimes*, each of which gets its own Gaussian approximation in EP.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, reduce
from typing import NamedTuple

import numpy as np

from ado_psychopy.utils.arrays import Array

Axes = tuple[tuple[float, ...], ...]


class LogNormal(NamedTuple):
    """`log_sd` is the standard deviation of the natural logarithm."""

    median: float
    log_sd: float


# Independent distributions of the leading parameters. Further parameters are uniform on their axes.
NuisanceDistribution = tuple[LogNormal, ...]


class NuisanceVariant(NamedTuple):
    """Further grid points, for a kind of behavior that the main axes do not describe.

    Attributes:
        name: Variants of one name share a prior weight.
        axes: One for each parameter, as in the main grid.
        regime: The regime index of its points.
        drift: The change in the latent value from the first trial to the last.
        is_intermittent: Whether attention follows a Markov chain. At most one point has this.
    """

    name: str
    axes: Axes
    regime: int = 0
    drift: float = 0
    is_intermittent: bool = False


@dataclass(frozen=True)
class NuisanceGrid:
    """The values of K nuisance parameters.

    Attributes:
        axes: The main axes, one for each parameter. The last varies fastest.
        regimes: The regime index of each main point. By default all are 0.
        variants: The points that follow the main ones.
    """

    axes: Axes
    regimes: tuple[int, ...] = ()
    variants: tuple[NuisanceVariant, ...] = ()

    @cached_property
    def points(self) -> Array:
        """Shape (K, P)."""
        return np.hstack(list(map(_cross_axes, self._block_axes)))

    @cached_property
    def variant_names(self) -> Array:
        """Each point's variant, or "" for a main point, shape (P,)."""
        return self._expand("", [variant.name for variant in self.variants])

    @cached_property
    def drifts(self) -> Array:
        """Shape (P,)."""
        return self._expand(0.0, [variant.drift for variant in self.variants])

    @cached_property
    def intermittent_index(self) -> int | None:
        flags = self._expand(False, [variant.is_intermittent for variant in self.variants])
        return int(flags.argmax()) if flags.any() else None

    @cached_property
    def regime_indices(self) -> Array:
        """Shape (P,)."""
        indices = self._expand(0, [variant.regime for variant in self.variants])
        indices[: len(self.regimes)] = self.regimes
        return indices

    @cached_property
    def regime_indicators(self) -> Array:
        """Shape (R, P), in float32."""
        return np.equal.outer(np.unique(self.regime_indices), self.regime_indices).astype(
            np.float32
        )

    def find_fixed_points(self, parameter_index: int) -> Array:
        """Return which points (P,) belong to a variant with one value of that parameter."""
        return self._expand(False, [len(part.axes[parameter_index]) == 1 for part in self.variants])

    def discretize(self, distribution: NuisanceDistribution) -> Array:
        """Return `distribution` on the main points, and on each variant's, shape (P,).

        The main points sum to 1, as do those of each variant.
        """
        return _discretize(self, distribution)

    @property
    def _block_axes(self) -> list[Axes]:
        return [self.axes, *(variant.axes for variant in self.variants)]

    def _expand(self, main_value: object, variant_values: list) -> Array:
        sizes = [np.prod(list(map(len, axes))) for axes in self._block_axes]
        return np.repeat([main_value, *variant_values], sizes)

    @cached_property
    def _hash(self) -> int:
        return hash((self.axes, len(self.variants)))

    def __hash__(self) -> int:
        return self._hash  # grids are cache keys on every trial


@dataclass(frozen=True)
class NuisancePrior:
    """The prior over the points of a grid.

    Attributes:
        components: (mixture weight, distribution) pairs.
        grid: The grid on which the mixture is discretized.
        fine_grid: The grid that `refine` switches to, if any.
        variant_weights: (name, probability) pairs. Others are negligible, and the main points have
            the rest.
        external_likelihood: The likelihood of each point of `grid` from other data, such as the
            same participant's other conditions.
        regime_factors: What each regime's probability is multiplied by. By default, 1.
    """

    components: tuple[tuple[float, NuisanceDistribution], ...]
    grid: NuisanceGrid
    fine_grid: NuisanceGrid | None = None
    variant_weights: tuple[tuple[str, float], ...] = ()
    external_likelihood: tuple[float, ...] = (1.0,)
    regime_factors: tuple[float, ...] = ()

    @classmethod
    def from_fixed_values(cls, *values: float) -> "NuisancePrior":
        """Return the point mass at `values` of the leading nuisance parameters."""
        return cls(((1, ()),), NuisanceGrid(tuple((value,) for value in values)))

    @cached_property
    def weights(self) -> Array:
        """The probability of each grid point, shape (P,)."""
        weights = _mix_components(self.grid, self.components, self.variant_weights)
        weights = weights * np.array(self.external_likelihood)
        if self.regime_factors:
            weights *= np.take(self.regime_factors, self.grid.regime_indices, mode="clip")
        return weights / weights.sum()

    def refine(self) -> "NuisancePrior":
        """Return the prior on `fine_grid`, for data that resolve more than `grid` does."""
        if self.fine_grid is None:
            return self
        return replace(self, grid=self.fine_grid, fine_grid=None, external_likelihood=(1.0,))


@lru_cache(maxsize=1024)
def _mix_components(
    grid: NuisanceGrid,
    components: tuple[tuple[float, NuisanceDistribution], ...],
    variant_weights: tuple[tuple[str, float], ...],
) -> Array:
    weights = np.sum([weight * grid.discretize(part) for weight, part in components], axis=0)
    totals = {variant.name: 1e-9 for variant in grid.variants} | dict(variant_weights)
    for name, total in (totals | {"": 1 - sum(totals.values())}).items():
        is_member = grid.variant_names == name
        weights[is_member] *= total / weights[is_member].sum()
    return weights


@lru_cache(maxsize=1024)
def _discretize(grid: NuisanceGrid, distribution: NuisanceDistribution) -> Array:
    blocks = []
    for axes in grid._block_axes:
        marginals = list(map(_discretize_log_normal, axes, distribution))
        marginals += [np.full(len(axis), 1 / len(axis)) for axis in axes[len(distribution) :]]
        blocks.append(reduce(np.multiply.outer, marginals).ravel())
    return np.concatenate(blocks)


def _cross_axes(axes: Axes) -> Array:
    return np.array(np.meshgrid(*axes, indexing="ij")).reshape(len(axes), -1)


def _discretize_log_normal(values: tuple[float, ...], distribution: LogNormal) -> Array:
    if len(values) == 1:
        return np.ones(1)
    log_values = np.log(values)
    z_scores = (log_values - np.log(distribution.median)) / distribution.log_sd
    mass = np.exp(-0.5 * z_scores**2) * np.gradient(log_values) + 1e-12
    return mass / mass.sum()
