"""A likelihood that factorizes over sites, given the nuisance parameters.

A *site* is a group of observations that depend on the parameters only through one scalar, the
site's *latent value*. A session of any length thus reduces to one table for each site.

Shapes: F sites, L latent grid values, P nuisance grid points, N samples.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ado_psychopy.inference.interpolation import build_interpolation_matrix
from ado_psychopy.inference.nuisance import NuisancePrior
from ado_psychopy.inference.weights import compute_log_sum_exp
from ado_psychopy.utils.arrays import Array

# Keeps products of likelihoods clear of slow subnormal float32 numbers.
MIN_LOG_LIKELIHOOD = -40
_MAX_EXCESS = 5  # above 0, before a site is shifted again


@dataclass(frozen=True, eq=False)
class SiteLikelihood:
    """Tabulated log-likelihoods. Leading axes of the arrays, if any, run over sessions.

    Attributes:
        site_values: The coordinate of each site, shape (F,).
        log_table: Shape (F, L, P), in float32. Each site is shifted to a maximum of 0.
        latent_limits: The first and last value of the evenly spaced latent axis.
        nuisance_prior: The prior over the last axis.
        log_offsets: What was subtracted from each site, shape (F,). `replace_column` needs it.
    """

    site_values: Array
    log_table: Array
    latent_limits: tuple[float, float]
    nuisance_prior: NuisancePrior
    log_offsets: Array

    @property
    def latent_values(self) -> Array:
        """Shape (L,)."""
        return _build_latent_axis(self.latent_limits, self.log_table.shape[-2])

    @cached_property
    def table(self) -> Array:
        """exp(`log_table`)."""
        return np.exp(np.maximum(self.log_table, MIN_LOG_LIKELIHOOD))

    def append_sites(self, site_values: Array) -> "SiteLikelihood":
        """Return a copy with further sites that have no observations."""
        return replace(
            self,
            site_values=np.concatenate([self.site_values, site_values]),
            log_table=np.pad(self.log_table, ((0, len(site_values)), (0, 0), (0, 0))),
            log_offsets=np.pad(self.log_offsets, (0, len(site_values))),
        )

    def add_log_likelihood(self, site_index: int, term: Array) -> None:
        """Add `term` (L, P) to one site in place."""
        log_table = self.log_table[site_index]
        log_table += term
        self.log_offsets[site_index] += (maximum := log_table.max())
        log_table -= maximum
        self.table[site_index] = np.exp(np.maximum(log_table, MIN_LOG_LIKELIHOOD))

    def replace_column(self, nuisance_index: int, log_likelihoods: Array) -> None:
        """Set one nuisance point's unshifted `log_likelihoods` (F, L) in place."""
        column = log_likelihoods - self.log_offsets[:, None]
        self.log_table[..., nuisance_index] = column
        self.table[..., nuisance_index] = np.exp(np.clip(column, MIN_LOG_LIKELIHOOD, _MAX_EXCESS))
        for site_index in np.flatnonzero(column.max(axis=1) > _MAX_EXCESS):
            self.add_log_likelihood(site_index, np.zeros(1, np.float32))

    def compute_log_joint(self, latent: Array, columns: Array | slice = slice(None)) -> Array:
        """Return log(nuisance prior * likelihood) at `latent` (N, F), shape (P, N).

        `columns` selects nuisance points.
        """
        flat_table = self.log_table.reshape(-1, self.log_table.shape[2])[:, columns]
        log_likelihood = build_interpolation_matrix(latent, self.latent_values) @ flat_table
        log_prior = np.log(self.nuisance_prior.weights[columns], dtype=np.float32)[:, None]
        return np.add(log_likelihood.T, log_prior, order="C")

    def compute_log_likelihood(self, latent: Array, columns: Array | slice = slice(None)) -> Array:
        """Return `compute_log_joint` summed over the nuisance points, shape (N,)."""
        return compute_log_sum_exp(self.compute_log_joint(latent, columns)).astype(float)


@lru_cache(maxsize=8)
def _build_latent_axis(limits: tuple[float, float], count: int) -> Array:
    return np.linspace(*limits, count)
