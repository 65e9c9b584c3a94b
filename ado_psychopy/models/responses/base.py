"""The interface of a response model."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

from numpy.typing import ArrayLike

from ado_psychopy.inference.nuisance import NuisanceDistribution, NuisanceGrid, NuisancePrior
from ado_psychopy.utils.arrays import Array

_MAX_VARIANT_TOTAL = 0.9  # leaves room for a steady observer
_Components = tuple[tuple[float, NuisanceDistribution], ...]


@dataclass(frozen=True)
class NuisanceSpecification:
    """The priors of a response model's K nuisance parameters, such as slope and lapse rate.

    Attributes:
        names: Of the leading parameters, which have log-normal priors and are reported.
        grid: Used during a run, and for sessions of ordinary length.
        fine_grid: Used for the result of a long session.
        default_components: The prior without earlier participants. The first component is also
            the hyperprior of a population's medians.
        population_weight: The weight of a learned population's distribution.
        outlier_components: The rest of a learned prior.
        candidate_medians: For each parameter, the medians that a population may have.
        within_log_sds: For each parameter, the SD of its logarithm within a population.
        variant_weights: The default probability of each variant of the grids, by name.
    """

    names: tuple[str, ...]
    grid: NuisanceGrid
    fine_grid: NuisanceGrid | None
    default_components: _Components
    population_weight: float
    outlier_components: _Components
    candidate_medians: tuple[tuple[float, ...], ...]
    within_log_sds: tuple[float, ...]
    variant_weights: tuple[tuple[str, float], ...] = ()

    @cached_property
    def default_prior(self) -> NuisancePrior:
        return NuisancePrior(
            self.default_components, self.grid, self.fine_grid, self.variant_weights
        )

    def build_prior(
        self,
        population: NuisanceDistribution | None,
        variant_weights: Mapping[str, float] | None = None,
    ) -> NuisancePrior:
        """Return the robust prior around `population`. `variant_weights` replace the defaults."""
        prior = self.default_prior
        if population:
            prior = replace(
                prior, components=((self.population_weight, population), *self.outlier_components)
            )
        if variant_weights:
            weights = {
                name: variant_weights.get(name, weight) for name, weight in self.variant_weights
            }
            scale = min(1, _MAX_VARIANT_TOTAL / sum(weights.values()))
            prior = replace(
                prior,
                variant_weights=tuple((name, scale * weight) for name, weight in weights.items()),
            )
        return prior


class ResponseModel(Hashable, Protocol):
    """Maps a trial's signal to the probabilities of its O outcomes.

    The *signal* is the scaled intensity plus the latent value, so it is 0 at threshold.
    """

    @property
    def outcomes(self) -> tuple[Hashable, ...]:
        """What `Designer.update` accepts, ordered from the least to the most evidence of seeing."""

    @property
    def nuisance(self) -> NuisanceSpecification: ...

    def encode_outcome(self, outcome: object) -> int:
        """Return the index of `outcome` in `outcomes`, or raise `InputError`."""

    def compute_probabilities(self, signal: Array, n_alternatives: int, nuisance: Array) -> Array:
        """Return shape (O + 1, *shape), where `signal` and each of `nuisance` (K, ...) broadcast.

        The last row is the probability of no response.
        """

    def compute_attended_fractions(self, nuisance: Array) -> Array:
        """Return the fraction of attentive, honest responses at the points `nuisance` (K, P)."""

    def get_outcome_indices(self, outcome_indices: ArrayLike, responses: object) -> Array:
        """Return `outcome_indices`, with `NO_RESPONSE` where `responses` decline to answer.

        The arguments are one trial's values or arrays (T,).
        """
