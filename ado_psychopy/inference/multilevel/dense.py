"""The multilevel model as one Gaussian mixture over the parameters of all its sessions.

It suits one participant's sessions, whose effects are correlated and whose factors change with
each trial. Shapes are as in `terms`.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.blas import dgemm

from ado_psychopy.inference.gaussian_factors import (
    compute_matrix_square_root,
    marginalize_random_effect,
)
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.terms import RandomEffect
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.utils.arrays import Array


def build_dense_prior(
    design: Array, coefficients: GaussianMixture, effects: Sequence[RandomEffect]
) -> GaussianMixture:
    """Return the prior over S * D parameters, from `design` (S, K) and a prior over K * D."""
    identity = np.eye(coefficients.dimension // design.shape[1])
    fixed = coefficients.transform(np.kron(design, identity))
    return fixed.convolve_with_gaussian(sum(map(build_effect_covariance, effects), np.zeros(())))


def build_effect_covariance(effect: RandomEffect) -> Array:
    """Return the covariance (S D, S D) that `effect` adds to the sessions' parameters."""
    groups = effect.group_indices
    correlation = np.eye(groups.max() + 1) if effect.correlation is None else effect.correlation
    correlation = correlation[groups][:, groups]
    if effect.covariance.ndim == 2:
        return np.kron(correlation, effect.covariance)
    roots = compute_matrix_square_root(effect.covariance)[groups]
    count, size, _ = roots.shape
    stacked = roots.reshape(count * size, -1)
    blocks = (stacked @ stacked.T).reshape(count, size, count, size)
    blocks *= correlation[:, None, :, None]
    return blocks.reshape(count * size, -1)


class DensePosterior:
    """The posterior over S sessions, each of which is a block of D parameters.

    Args:
        prior: Over S * D parameters. Its arrays are updated in place.
        block_size: D.
    """

    def __init__(self, prior: GaussianMixture, block_size: int) -> None:
        self._means, self._covariances = prior.means, prior.covariances
        self._log_weights = np.log(prior.weights)
        self._block_size = block_size
        block_count = prior.dimension // block_size
        self._precisions = np.zeros((block_count, block_size, block_size))
        self._shifts = np.zeros((block_count, block_size))

    @property
    def mixture(self) -> GaussianMixture:
        weights = normalize_log_weights(self._log_weights)
        return GaussianMixture(weights, self._means, self._covariances)

    def compute_marginals(self) -> tuple[Array, Array]:
        """Return each block's mean (S, D) and covariance (S, D, D)."""
        weights, shape = normalize_log_weights(self._log_weights), self._shifts.shape
        blocks = self._covariances.reshape(len(weights), *shape, *shape)
        mean = weights @ self._means
        offsets = (self._means - mean).reshape(-1, *shape).swapaxes(0, 1)
        between = offsets.swapaxes(1, 2) * weights @ offsets
        return mean.reshape(shape), np.einsum("h,hcicj->cij", weights, blocks) + between

    def compute_cavity(self, block_index: int) -> GaussianMixture:
        """Return one block's marginal posterior without its own factor."""
        block = self._get_slice(block_index)
        means, covariances = self._means[:, block], self._covariances[:, block, block]
        information, gradients, log_normalizers = self._compute_update(
            block, -self._precisions[block_index], -self._shifts[block_index]
        )
        return GaussianMixture(
            normalize_log_weights(self._log_weights + log_normalizers),
            means + (covariances @ gradients)[..., 0],
            covariances - covariances @ information @ covariances,
        )

    def replace_factor(self, block_index: int, precision: Array, shift: Array) -> None:
        """Set one block's Gaussian factor to `precision` (D, D) and `shift` (D,)."""
        block = self._get_slice(block_index)
        information, gradients, log_normalizers = self._compute_update(
            block, precision - self._precisions[block_index], shift - self._shifts[block_index]
        )
        self._precisions[block_index], self._shifts[block_index] = precision, shift
        self._log_weights = self._log_weights + log_normalizers
        for index, covariance in enumerate(self._covariances):
            rows = covariance[block].copy()
            self._means[index] += gradients[index, :, 0] @ rows
            # In place, because with 64 blocks of 18 each covariance takes 10 MB.
            dgemm(-1, (information[index] @ rows).T, rows, 1, covariance.T, overwrite_c=True)

    def _compute_update(
        self, block: slice, precision: Array, shift: Array
    ) -> tuple[Array, Array, Array]:
        """Return the terms of the low-rank update that multiplies in a factor on `block`."""
        means = self._means[:, block]
        gradients = shift - means @ precision
        information, marginal_gradients, log_normalizers = marginalize_random_effect(
            precision, gradients[..., None], self._covariances[:, block, block]
        )
        information = (information + information.swapaxes(1, 2)) / 2
        log_normalizers = log_normalizers + 0.5 * ((gradients + shift) * means).sum(axis=1)
        return information, marginal_gradients, log_normalizers

    def _get_slice(self, block_index: int) -> slice:
        return slice(block_index * self._block_size, (block_index + 1) * self._block_size)
