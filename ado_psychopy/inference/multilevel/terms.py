"""The terms of the multilevel model.

Shapes: S sessions, G groups, K design columns, D parameters. Leading axes, if any, run over
alternative hyperparameters, and broadcast against each other.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class RandomEffect:
    """A Gaussian offset with mean 0, which the sessions of one group share.

    Attributes:
        group_indices: Each session's group, shape (S,), consecutive from 0.
        covariance: Shape (D, D), or any that broadcasts to (..., G, D, D).
        correlation: Between the groups, shape (G, G). Only `dense` supports it.
    """

    group_indices: Array
    covariance: Array
    correlation: Array | None = None

    @classmethod
    def for_each_session(
        cls, session_count: int, covariance: Array, correlation: Array | None = None
    ) -> "RandomEffect":
        """Return the effect whose groups are the sessions themselves."""
        return cls(np.arange(session_count), covariance, correlation)


@dataclass(frozen=True, eq=False)
class CoefficientPrior:
    """The flattened coefficients' `mean` (..., K D) and `precision` (..., K D, K D)."""

    mean: Array
    precision: Array

    @cached_property
    def log_determinant(self) -> Array:
        """Of `precision`."""
        return 2 * np.log(np.diagonal(np.linalg.cholesky(self.precision), 0, -1, -2)).sum(axis=-1)

    @classmethod
    def from_columns(cls, columns: Sequence[GaussianMixture]) -> "CoefficientPrior":
        """Return independent priors with the moments of `columns`, one for each design column."""
        size = columns[0].dimension
        precision = np.zeros((len(columns), size, len(columns), size))
        for index, column in enumerate(columns):
            precision[index, :, index] = np.linalg.inv(column.covariance)
        mean = np.concatenate([column.mean for column in columns])
        return cls(mean, precision.reshape(len(mean), -1))

    @classmethod
    def stack(cls, priors: Sequence["CoefficientPrior"]) -> "CoefficientPrior":
        """Return `priors` as alternatives along a new leading axis."""
        means = np.array([prior.mean for prior in priors])
        return cls(means, np.array([prior.precision for prior in priors]))
