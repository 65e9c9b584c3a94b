"""The multilevel model with nested random effects, solved by Gaussian message passing.

An upward pass integrates out each level's effects, which leaves a likelihood of the coefficients.
A downward pass gives each group's posterior. Both take time linear in the session count.

Shapes are as in `terms`. The downward pass does not support leading axes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotri, dpotrs
from scipy.sparse import csr_array

from ado_psychopy.inference.gaussian_factors import get_identity_matrix, marginalize_random_effect
from ado_psychopy.inference.multilevel.terms import CoefficientPrior, RandomEffect
from ado_psychopy.utils.arrays import Array

# Above this many design columns, sessions with equal design rows are summed first.
_MAX_UNGROUPED_COLUMN_COUNT = 4


class Gaussians(NamedTuple):
    """`means` (N, D) and `covariances` (N, D, D)."""

    means: Array
    covariances: Array


class EffectGradient(NamedTuple):
    """Derivatives of the log evidence by each group's effect: (G, D) and, negated, (G, D, D)."""

    scores: Array
    information: Array


class LevelMessage(NamedTuple):
    """One level's factors on its groups' offsets, after their own effects are integrated out.

    Attributes:
        precisions: Shape (..., G, D, D).
        shifts: Shape (..., G, D, 1).
        transfers: Map a shift before the integration to the one after it, (..., G, D, D).
        conditional_covariances: Of the effects, given all higher terms, (..., G, D, D).
        log_normalizers: Shape (..., G).
    """

    precisions: Array
    shifts: Array
    transfers: Array
    conditional_covariances: Array
    log_normalizers: Array


class NestedModel:
    """The sessions' factors, with the random effects integrated out.

    Args:
        precisions: Of each session's factor, shape (S, D, D).
        shifts: Shape (S, D).
        effects: From the lowest level, which has a group for each session in their order, to the
            top level. Each group lies within one group of the next level.
    """

    def __init__(self, precisions: Array, shifts: Array, effects: Sequence[RandomEffect]) -> None:
        self.effects = effects
        self.parent_indices = [_map_groups(*pair) for pair in pairwise(effects)]
        self.messages = [_integrate_effect(precisions, shifts[..., None], effects[0].covariance)]
        for parents, effect in zip(self.parent_indices, effects[1:], strict=True):
            sums = (sum_by_group(parents, values, -3) for values in self.messages[-1][:2])
            self.messages.append(_integrate_effect(next(sums), next(sums), effect.covariance))

    @cached_property
    def root_indices(self) -> list[Array]:
        """For each level, the top-level group (G,) that contains each of its groups."""
        return [_map_groups(effect, self.effects[-1]) for effect in self.effects]

    def compute_group_log_evidence(self) -> Array:
        """Return each top-level group's log marginal likelihood (G,) if the coefficients are 0."""
        pairs = zip(self.root_indices, self.messages, strict=True)
        return np.sum([np.bincount(roots, level.log_normalizers) for roots, level in pairs], 0)

    def fit(
        self, design: Array, prior: CoefficientPrior, group_weights: Array | None = None
    ) -> "NestedPosterior":
        """Return the posterior with the fixed effects `design` (S, K) @ coefficients.

        `group_weights` are exponents of the top-level groups' likelihoods.
        """
        lowest, size = self.messages[0], self.messages[0].shifts.shape[-2]
        precisions, shifts = lowest.precisions, lowest.shifts
        if group_weights is not None:
            weights = group_weights[self.root_indices[0], None, None]
            precisions, shifts = weights * precisions, weights * shifts
        information = sum_design_products(design, precisions)
        score = (design.T @ shifts[..., 0]).reshape(*shifts.shape[:-3], -1)
        cross_terms: list[Array] = []
        for index, (parents, level) in enumerate(
            zip(self.parent_indices, self.messages[1:], strict=True), 1
        ):
            if cross_terms:
                cross = sum_by_group(parents, cross_terms[-1], -3)
            else:
                cross = sum_by_group(parents, lowest.precisions, -3, design).swapaxes(-2, -3)
                cross = cross.reshape(*cross.shape[:-2], -1)
            cross_terms.append(level.transfers @ cross)
            if group_weights is not None:
                weighted = cross * group_weights[self.root_indices[index], None, None]
            else:
                weighted = cross
            flat_shape = (*cross.shape[:-3], cross.shape[-3] * size, -1)
            transposed = weighted.reshape(flat_shape).swapaxes(-1, -2)
            effect_means = self.effects[index].covariance @ level.shifts
            information -= transposed @ (level.conditional_covariances @ cross).reshape(flat_shape)
            score -= (transposed @ effect_means.reshape(flat_shape))[..., 0]
        return NestedPosterior(self, design, prior, information, score, cross_terms)

    def compute_cavities_at_zero(self) -> Gaussians:
        """Return `NestedPosterior.compute_cavities` for coefficients that are known to be 0."""
        return _remove_own_factors(self, _pass_downward(self, None)[0])


@dataclass(frozen=True, eq=False)
class NestedPosterior:
    """The posterior of the coefficients and of every random effect.

    Attributes:
        model: The sessions and the random effects.
        design: Shape (S, K).
        prior: Of the coefficients.
        information: The precision (..., K D, K D) of the coefficients' likelihood.
        score: Its shift, shape (..., K D).
        cross_terms: For each level above the lowest, the negated derivatives (..., G, D, K D) of
            its shifts by the coefficients.
    """

    model: NestedModel
    design: Array
    prior: CoefficientPrior
    information: Array
    score: Array
    cross_terms: list[Array]

    @cached_property
    def covariance(self) -> Array:
        """Of the flattened coefficients, shape (..., K D, K D)."""
        if self._cholesky.ndim > 2:
            return np.linalg.inv(self.information + self.prior.precision)
        # For one large matrix, this takes a third of the time of a general inverse.
        upper = dpotri(self._cholesky.T)[0]
        return upper + np.triu(upper, 1).T

    @cached_property
    def mean(self) -> Array:
        """Of the flattened coefficients, shape (..., K D)."""
        return self.prior.mean + (self.covariance @ self._gradient[..., None])[..., 0]

    @cached_property
    def log_evidence(self) -> Array:
        """The log marginal likelihood (...), without the factors' constant scales."""
        if self._cholesky.ndim > 2:
            offset = self.mean - self.prior.mean
        else:  # avoids the inverse
            offset = dpotrs(self._cholesky.T, self._gradient)[0]
        quadratic = offset * self._gradient + (self.score + self._gradient) * self.prior.mean
        log_volume = self.prior.log_determinant
        log_volume = log_volume - 2 * np.log(np.diagonal(self._cholesky, 0, -1, -2)).sum(axis=-1)
        log_normalizer = sum(level.log_normalizers.sum(axis=-1) for level in self.model.messages)
        return log_normalizer + (quadratic.sum(axis=-1) + log_volume) / 2

    def compute_cavities(self) -> Gaussians:
        """Return each session's posterior without its own factor.

        For a session whose factor is 0, this is the prediction from the others.
        """
        return _remove_own_factors(self.model, self._downward_pass[0])

    def compute_marginals(self) -> Gaussians:
        """Return the posterior of each session's parameters."""
        (means, covariances), lowest = self._downward_pass[0], self.model.messages[0]
        shrinkage = lowest.transfers.swapaxes(1, 2)
        means = shrinkage @ means[..., None] + self.model.effects[0].covariance @ lowest.shifts
        covariances = shrinkage @ covariances @ lowest.transfers + lowest.conditional_covariances
        return Gaussians(means[..., 0], covariances)

    def compute_gradients(self) -> list[EffectGradient]:
        """Return each level's gradient, with the coefficients integrated out as in REML."""
        return self._downward_pass[1]

    @cached_property
    def _cholesky(self) -> Array:
        """Of the posterior precision."""
        return np.linalg.cholesky(self.information + self.prior.precision)

    @cached_property
    def _gradient(self) -> Array:
        """Of the log likelihood at the prior mean."""
        return self.score - (self.information @ self.prior.mean[..., None])[..., 0]

    @cached_property
    def _downward_pass(self) -> tuple[Gaussians, list[EffectGradient]]:
        return _pass_downward(self.model, self)


def sum_by_group(
    group_indices: Array, values: Array, axis: int = 0, weights: Array | None = None
) -> Array:
    """Sum `values` within groups along `axis`, whose length N becomes G.

    With `weights` (N, K) there is one sum for each column, and the axis becomes (G, K).
    """
    group_shape = (group_indices.max() + 1, *(() if weights is None else weights.shape[1:]))
    moved = np.moveaxis(values, axis, 0)
    sums = _build_incidence(group_indices, weights).T @ moved.reshape(len(moved), -1)
    sums, start = sums.reshape(*group_shape, *moved.shape[1:]), axis % values.ndim
    return np.moveaxis(sums, range(len(group_shape)), range(start, start + len(group_shape)))


def sum_design_products(design: Array, matrices: Array) -> Array:
    """Return the sum over sessions of kron(outer(row, row), matrix), shape (..., K A, K B).

    `design` has shape (S, K), and `matrices` (..., S, A, B).
    """
    column_count, (*batch_shape, _, height, width) = design.shape[1], matrices.shape
    if column_count > _MAX_UNGROUPED_COLUMN_COUNT:
        design, row_indices = _find_distinct_rows(design)
        matrices = sum_by_group(row_indices, matrices, -3)
    sums = _compute_column_pairs(design).T @ matrices.reshape(*batch_shape, len(design), -1)
    sums = sums.reshape(*batch_shape, column_count, column_count, height, width).swapaxes(-2, -3)
    return sums.reshape(*batch_shape, column_count * height, -1)


def _integrate_effect(precisions: Array, shifts: Array, covariance: Array) -> LevelMessage:
    system = get_identity_matrix(precisions.shape[-1]) + precisions @ covariance
    transfers = np.linalg.inv(system)
    conditional_covariances = covariance @ transfers
    quadratic = (shifts * (conditional_covariances @ shifts)).sum(axis=(-2, -1))
    log_normalizers = 0.5 * (quadratic - np.linalg.slogdet(system)[1])
    return LevelMessage(
        transfers @ precisions,
        transfers @ shifts,
        transfers,
        conditional_covariances,
        log_normalizers,
    )


def _pass_downward(
    model: NestedModel, posterior: NestedPosterior | None
) -> tuple[Gaussians, list[EffectGradient]]:
    """Return the posterior of each session's terms above the lowest, and each level's gradient.

    Without `posterior`, the coefficients are 0.
    """
    top = model.messages[-1]
    # The sum of the effects above the current level has these `means`. Given the coefficients it
    # has these `covariances`, and its mean has the derivatives -`gains` by them.
    means, covariances = np.zeros(top.shifts.shape), np.zeros(top.precisions.shape)
    gains = projected_gains = np.zeros((len(means), 1, 1))
    gradients: list[EffectGradient] = []
    for index in reversed(range(1, len(model.messages))):
        level, prior_covariance = model.messages[index], model.effects[index].covariance
        if gradients:
            parents = model.parent_indices[index]
            means, covariances = means[parents], covariances[parents]
            gains, projected_gains = gains[parents], projected_gains[parents]
        scores = level.shifts - level.precisions @ means
        information = level.precisions - level.precisions @ covariances @ level.precisions
        if posterior:
            cross = posterior.cross_terms[index - 1]
            leverages = cross - level.precisions @ gains if gradients else cross
            projected = leverages.reshape(-1, len(posterior.mean)) @ posterior.covariance
            projected = projected.reshape(leverages.shape)
            scores -= cross @ posterior.mean[:, None]
            information -= projected @ leverages.swapaxes(1, 2)
            gains = gains + prior_covariance @ leverages
            projected_gains = projected_gains + prior_covariance @ projected
        gradients.insert(0, EffectGradient(scores[..., 0], information))
        means = means + prior_covariance @ scores
        covariances = level.transfers.swapaxes(1, 2) @ covariances @ level.transfers
        covariances += level.conditional_covariances
    if gradients:
        parents = model.parent_indices[0]
        if posterior:
            covariances += projected_gains @ gains.swapaxes(1, 2)
        means, covariances = means[parents], covariances[parents]
    if posterior:
        design, size = posterior.design, top.shifts.shape[1]
        means = means + (design @ posterior.mean.reshape(-1, size))[..., None]
        covariances += _project_on_rows(design, posterior.covariance)
        if gradients:
            blocks = projected_gains.reshape(len(gains), size, -1, size).swapaxes(1, 2)
            cross = _build_incidence(parents, design) @ blocks.reshape(-1, size**2)
            cross = cross.reshape(-1, size, size)
            covariances -= cross + cross.swapaxes(1, 2)
    precisions, shifts = model.messages[0][:2]
    lowest = EffectGradient(
        (shifts - precisions @ means)[..., 0], precisions - precisions @ covariances @ precisions
    )
    return Gaussians(means[..., 0], covariances), [lowest, *gradients]


def _remove_own_factors(model: NestedModel, upper_terms: Gaussians) -> Gaussians:
    (means, covariances), (precisions, shifts) = upper_terms, model.messages[0][:2]
    information, gradients, _ = marginalize_random_effect(
        -precisions, precisions @ means[..., None] - shifts, covariances
    )
    means = means + (covariances @ gradients)[..., 0]
    covariances = covariances - covariances @ information @ covariances
    return Gaussians(means, covariances + model.effects[0].covariance)


def _project_on_rows(design: Array, covariance: Array) -> Array:
    """Return the covariance (S, D, D) of `design` @ coefficients."""
    column_count, row_indices = design.shape[1], np.arange(len(design))
    if column_count > _MAX_UNGROUPED_COLUMN_COUNT:
        design, row_indices = _find_distinct_rows(design)
    size = len(covariance) // column_count
    blocks = covariance.reshape(column_count, size, column_count, size).swapaxes(1, 2)
    projected = _compute_column_pairs(design) @ blocks.reshape(column_count**2, -1)
    return projected.reshape(-1, size, size)[row_indices]


def _map_groups(lower: RandomEffect, upper: RandomEffect) -> Array:
    """Return the group of `upper` that contains each group of `lower`."""
    indices = np.empty(lower.group_indices.max() + 1, int)
    indices[lower.group_indices] = upper.group_indices
    return indices


def _build_incidence(group_indices: Array, weights: Array | None) -> csr_array:
    """Return the (N, G K) matrix whose rows hold `weights` (N, K) in their group's block."""
    weights = np.ones((len(group_indices), 1)) if weights is None else weights
    row_count, column_count = weights.shape
    columns = group_indices[:, None] * column_count + np.arange(column_count)
    row_starts = column_count * np.arange(row_count + 1)
    return csr_array((weights.ravel(), columns.ravel(), row_starts))


def _find_distinct_rows(design: Array) -> tuple[Array, Array]:
    """Return the distinct rows, and the index among them of each row of `design`."""
    index_by_row: dict[bytes, int] = {}
    indices = np.array(
        [index_by_row.setdefault(row.tobytes(), len(index_by_row)) for row in design]
    )
    return design[np.unique(indices, return_index=True)[1]], indices


def _compute_column_pairs(design: Array) -> Array:
    return (design[:, :, None] * design[:, None]).reshape(len(design), -1)
