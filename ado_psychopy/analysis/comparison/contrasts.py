"""Contrasts of session scores, with standard errors clustered by participant.

A contrast is a weighted sum of design cell means or slopes. Its variance is the sum of the squared
influences of independent *error sources*: the participants, or the trials of a single participant.
Welch's test and the paired t test are special cases.

A *block* is a set of design cells that contain the same participants.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ado_psychopy.analysis.comparison.predictive_power import UNLIMITED_DEGREES_OF_FREEDOM, Effect
from ado_psychopy.errors import InputError
from ado_psychopy.utils.arrays import Array

MIN_PARTICIPANT_COUNT = 3
# Scores whose variance is below this fraction of their measurement variance are duplicates or lie
# at a limit. Their measurement variance is used instead.
_MIN_VARIANCE_RATIO = 0.01


@dataclass(frozen=True, eq=False)
class Contrast:
    """One contrast, evaluated for K quantities."""

    values: Array  # (K,)
    influences: Array  # (block, error source, K)
    is_included: Array  # (block, participant)
    degrees_of_freedom: Array  # (block,)
    measurement_variances: Array  # (K,)
    is_censored: Array  # (2,): whether quantity 0 may truly be (lower, higher) by any amount
    participant_sd: float = np.nan  # of quantity 0, pooled over the weighted cells

    @property
    def participant_count(self) -> int:
        return int(self.is_included.any(axis=0).sum())

    @cached_property
    def is_degenerate(self) -> Array:
        """Whether each quantity's scores vary far less than measurement error implies, (K,)."""
        return self._sample_variances < _MIN_VARIANCE_RATIO * self.measurement_variances

    @property
    def hedges_g(self) -> float:
        """Quantity 0 in units of `participant_sd`, with Hedges' small-sample correction."""
        if self.is_degenerate[0] or self.is_censored.any() or not self.participant_sd > 0:
            return np.nan
        correction = 1 - 3 / (4 * self.degrees_of_freedom.sum() - 1)
        return float(correction * self.values[0] / self.participant_sd)

    def compute_effect(self) -> Effect:
        """Return the effect on quantity 0."""
        standard_errors, degrees_of_freedom = self._compute_standard_errors()
        return Effect(
            float(self.values[0]),
            float(standard_errors[0]),
            float(degrees_of_freedom[0]),
            self.participant_count,
            *self.is_censored.tolist(),
        )

    def compute_confidence_band(self) -> Array:
        """Return the values and their lower and upper 95% limits, shape (3, K)."""
        standard_errors, degrees_of_freedom = self._compute_standard_errors()
        half_widths = stdtrit(degrees_of_freedom, 0.975) * standard_errors
        return self.values + np.outer([0, -1, 1], half_widths)

    @cached_property
    def _sample_variances(self) -> Array:
        return np.square(self.influences.sum(axis=0)).sum(axis=0)

    def _compute_standard_errors(self) -> tuple[Array, Array]:
        """Return the standard errors and Satterthwaite's degrees of freedom, each (K,)."""
        block_variances = np.square(self.influences).sum(axis=1) + 1e-16
        denominators = (block_variances**2 / self.degrees_of_freedom[:, None]).sum(axis=0)
        degrees_of_freedom = block_variances.sum(axis=0) ** 2 / denominators
        if self.participant_count > 1:
            degrees_of_freedom = np.minimum(degrees_of_freedom, self.participant_count - 1)
        variances = np.where(self.is_degenerate, self.measurement_variances, self._sample_variances)
        return np.sqrt(variances + 1e-16), degrees_of_freedom


class _CellFit(NamedTuple):
    """The mean or slope of one design cell."""

    values: Array  # (K,)
    influences: Array  # (error source, K)
    is_included: Array  # (participant,)
    degrees_of_freedom: float
    squared_weight_sum: float  # of the sessions
    is_censored: Array  # (2,)
    sum_of_squares: float = np.nan  # of the participants' residuals in quantity 0


class ParticipantMeans(NamedTuple):
    """R rows, one for each participant and covariate value."""

    participant_indices: Array  # (R,)
    covariate: Array  # (R,)
    values: Array  # (R, K)
    row_indices: Array  # (selected session,)
    session_weights: Array  # (selected session,); they sum to 1 in each row


@dataclass(frozen=True, eq=False)
class SessionScores:
    """K quantities for each of S sessions, with the sessions' zero-based design indices (S,).

    A *unit* is matched across the cells of a block: one eye of a participant in one nuisance
    condition. A cell index of -1 excludes the session.
    """

    values: Array  # (S, K)
    participant_indices: Array
    unit_indices: Array
    cell_indices: Array
    cell_blocks: Array  # (cell,) block indices
    covariate: Array | None = None  # (S,); if given, contrasts are of slopes over it
    is_slope_within_participant: bool = False
    measurement_sds: Array | float = 0.0  # (K,), of one typical session
    is_censored: Array | None = None  # (S, 2), as in `Contrast`
    errors: Array | None = None  # (S, error source, K), if there is only one participant

    def select_sessions(self, is_selected: Array) -> "SessionScores":
        return replace(self, cell_indices=np.where(is_selected, self.cell_indices, -1))

    def select_quantities(self, indices: Sequence[int] | Array) -> "SessionScores":
        return replace(
            self,
            values=self.values[:, indices],
            measurement_sds=self._measurement_sds[indices],
            errors=None if self.errors is None else self.errors[..., indices],
        )

    def estimate_contrasts(self, weights: Array) -> list[Contrast] | None:
        """Return a contrast per row of `weights` (Q, cell), from units with all weighted cells.

        Returns None if a cell has fewer than `MIN_PARTICIPANT_COUNT` such participants.
        """
        weighted_cells = np.flatnonzero(weights.any(axis=0))
        block_indices = np.unique(self.cell_blocks[weighted_cells], return_inverse=True)[1]
        membership = block_indices == np.arange(block_indices.max() + 1)[:, None]
        is_complete = [self._has_cell[weighted_cells[row]].all(axis=0) for row in membership]
        fits = []
        for cell, block_index in zip(weighted_cells.tolist(), block_indices, strict=True):
            if (key := (cell, is_complete[block_index].tobytes())) not in self._fit_cache:
                is_selected = is_complete[block_index][self.unit_indices]
                self._fit_cache[key] = self._fit_cell(is_selected & (self.cell_indices == cell))
            if (fit := self._fit_cache[key]) is None:
                return None
            fits.append(fit)
        values, influences, has_participant, degrees, squared_weights, is_censored, squares = map(
            np.array, zip(*fits, strict=True)
        )
        block_degrees = np.array([degrees[row].min() for row in membership])
        return [
            Contrast(
                values=row @ values,
                influences=np.tensordot(membership * row, influences, 1),
                is_included=membership @ has_participant,
                degrees_of_freedom=block_degrees,
                measurement_variances=row**2 @ squared_weights * self._measurement_sds**2,
                is_censored=(row > 0) @ is_censored | (row < 0) @ is_censored[:, ::-1],
                participant_sd=np.sqrt(squares.sum() / degrees.sum()),
            )
            for row in weights[:, weighted_cells]
        ]

    def estimate_contrast(self, weights: Array) -> Contrast:
        """Return the contrast of `weights` (1, cell), or raise `InputError`."""
        if contrasts := self.estimate_contrasts(weights):
            return contrasts[0]
        raise InputError(
            f"The main contrast requires {MIN_PARTICIPANT_COUNT} participants per term with "
            "sessions in all of its cells. Select fewer levels with `levels=`, or other rows with "
            "`where=`."
        )

    def average_by_participant(self, is_selected: Array) -> ParticipantMeans:
        """Average the selected sessions within and then over units."""
        covariate = np.zeros(len(is_selected)) if self.covariate is None else self.covariate
        levels, level_indices = np.unique(covariate[is_selected], return_inverse=True)
        keys, row_indices = np.unique(
            self.participant_indices[is_selected] * len(levels) + level_indices, return_inverse=True
        )
        _, group_indices, session_counts = np.unique(
            self.unit_indices[is_selected] * len(keys) + row_indices,
            return_inverse=True,
            return_counts=True,
        )
        weights = 1 / session_counts[group_indices]
        weights /= np.bincount(row_indices, weights)[row_indices]
        values = np.zeros((len(keys), self.values.shape[1]))
        np.add.at(values, row_indices, weights[:, None] * self.values[is_selected])
        participants, key_levels = np.divmod(keys, max(len(levels), 1))
        return ParticipantMeans(participants, levels[key_levels], values, row_indices, weights)

    @property
    def _measurement_sds(self) -> Array:
        return np.broadcast_to(self.measurement_sds, self.values.shape[1])

    @cached_property
    def _has_cell(self) -> Array:
        """Shape (cell + 1, unit). The last row has the excluded sessions."""
        has_cell = np.zeros((len(self.cell_blocks) + 1, self.unit_indices.max() + 1), bool)
        has_cell[self.cell_indices, self.unit_indices] = True
        return has_cell

    @cached_property
    def _fit_cache(self) -> dict[tuple[int, bytes], _CellFit | None]:
        return {}

    def _fit_cell(self, is_selected: Array) -> _CellFit | None:
        """Fit the mean, or the slope over `covariate`, by least squares."""
        if not is_selected.any():
            return None
        means = self.average_by_participant(is_selected)
        participants, x, y = means.participant_indices, means.covariate, means.values
        participant_count = self.participant_indices.max() + 1

        def sum_by_participant(values: Array) -> Array:
            sums = np.zeros((participant_count, *values.shape[1:]))
            np.add.at(sums, participants, values)
            return sums

        row_counts = np.bincount(participants, minlength=participant_count)
        is_slope, is_within = self.covariate is not None, self.is_slope_within_participant
        if not is_slope:
            x = np.ones(len(y))
        elif is_within:
            x = x - sum_by_participant(x)[participants] / row_counts[participants]
            y = y - sum_by_participant(y)[participants] / row_counts[participants, None]
        else:
            x, y = x - x.mean(axis=0), y - y.mean(axis=0)
        weights = sum_by_participant(x**2)
        is_included = weights > 1e-12 * weights.sum() if is_within else row_counts > 0
        min_count = MIN_PARTICIPANT_COUNT if self.errors is None else 1
        if is_included.sum() < min_count or weights.sum() < 1e-18:
            return None
        coefficients, weights = x @ y / (x @ x), weights / weights.sum()
        session_weights = (x / (x @ x))[means.row_indices] * means.session_weights
        is_censored: Array = np.zeros(2, bool)
        if self.is_censored is not None:
            is_censored = np.asarray(self.is_censored[is_selected].any(axis=0))
            is_censored |= is_slope and is_censored.any()
        residuals, sum_of_squares = y - np.outer(x, coefficients), np.nan
        if self.errors is None:
            # Correct each residual for its participant's leverage (Bell and McCaffrey 2002).
            intercept_count = int(is_slope and not is_within)
            leverages = np.minimum(weights + intercept_count / is_included.sum(), 0.99)
            influences = sum_by_participant(x[:, None] * residuals) / (x @ x)
            influences /= np.sqrt(1 - leverages)[:, None]
            degrees_of_freedom = np.clip(
                1 / (weights @ weights) - 1 + intercept_count,
                1,
                is_included.sum() - 1 - intercept_count,
            )
            sum_of_squares = np.nan if is_slope else residuals[:, 0] @ residuals[:, 0]
        else:
            influences = np.tensordot(session_weights, self.errors[is_selected], 1)
            degrees_of_freedom = UNLIMITED_DEGREES_OF_FREEDOM
        return _CellFit(
            coefficients,
            influences,
            is_included,
            float(degrees_of_freedom),
            float(session_weights @ session_weights),
            is_censored,
            sum_of_squares,
        )
