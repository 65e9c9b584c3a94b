"""The sessions of a comparison, with the design cell and the participant of each."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.contrasts import SessionScores
from ado_psychopy.analysis.comparison.factors import (
    MAX_LISTED_COUNT,
    Factor,
    build_cell_weights,
    parse_covariate,
)
from ado_psychopy.analysis.comparison.nuisance_conditions import format_column_values
from ado_psychopy.data.sessions import compute_group_indices
from ado_psychopy.data.values import format_level, normalize_label, parse_quantity
from ado_psychopy.data.visits import add_visit_columns
from ado_psychopy.io.formats.export_v1 import clear_run_ids
from ado_psychopy.io.report import format_count
from ado_psychopy.population.session_factors import GaussianFactors
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class FactorialDesign:
    """Crossed factors and an optional numeric covariate, named by `slope_column`.

    `likelihood_factors`, `participants` and `nuisance_conditions` have one row per session.
    """

    sessions: SessionSet
    likelihood_factors: (
        GaussianFactors  # Gaussian likelihood approximations that initialize the fit
    )
    factors: tuple[Factor, ...]
    slope_column: str | None
    participants: Array
    nuisance_conditions: pd.DataFrame  # condition columns that are averaged over
    is_paired_by_eye: bool = False
    notes: tuple[str, ...] = ()
    change_index: int | None = None  # of the factor whose change the main contrast compares

    @property
    def has_one_participant(self) -> bool:
        return len(set(self.participants)) == 1

    @property
    def main_weights(self) -> Array:
        """The cell weights (1, cell) of the main contrast: the last level minus the first."""
        return build_cell_weights(
            [
                factor.build_difference_weights(0, -1)
                if index in (0, self.change_index)
                else factor.average_weights
                for index, factor in enumerate(self.factors)
            ]
        )

    @cached_property
    def group_indices(self) -> Array:
        """Each session's combination of design cell and nuisance condition."""
        return compute_group_indices(
            [self.cell_indices, self.condition_indices], len(self.sessions)
        )

    @cached_property
    def visit_indices(self) -> Array:
        """Each session's visit. Within a participant, the indices rise in order of time."""
        labels = clear_run_ids(self.sessions.labels)
        visits = add_visit_columns(labels, self.sessions.variables, require_order=False)
        keys = [visits["visit_number"].astype(float).fillna(0), pd.factorize(visits["visit"])[0]]
        return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1].ravel()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor.levels) for factor in self.factors)

    @cached_property
    def cell_indices(self) -> Array:
        """Each session's index into `cell_names`."""
        indices = np.zeros(len(self.sessions), int)
        for factor in self.factors:
            indices = indices * len(factor.levels) + factor.get_level_indices(self.sessions)
        return indices

    @cached_property
    def cell_names(self) -> list[str]:
        level_names = (factor.level_names for factor in self.factors)
        return [", ".join(names) or "all" for names in product(*level_names)]

    @property
    def leading_cell_names(self) -> list[str]:
        """The names of the combinations of all factors but the last, or [""] for one factor."""
        return list(map(", ".join, product(*(factor.level_names for factor in self.factors[:-1]))))

    @cached_property
    def condition_indices(self) -> Array:
        """Each session's index among the distinct rows of `nuisance_conditions`."""
        columns = [values for _, values in self.nuisance_conditions.items()]
        return compute_group_indices(columns, len(self.sessions))

    @property
    def condition_names(self) -> dict[int, str]:
        """Display names by condition index, in ascending order of the conditions' values."""
        records = self.nuisance_conditions.to_dict("records")
        row_by_index = dict(zip(self.condition_indices.tolist(), records, strict=False))
        sorted_rows = sorted(
            row_by_index.items(),
            key=lambda item: [(parse_quantity(value) or 0, value) for value in item[1].values()],
        )
        return {
            index: ", ".join(format_level(str(column), value) for column, value in row.items())
            for index, row in sorted_rows
        }

    @property
    def covariate(self) -> Array | None:
        """Each session's value in `slope_column`."""
        return parse_covariate(self.sessions, self.slope_column) if self.slope_column else None

    @property
    def is_slope_within_participant(self) -> bool:
        """Whether over 1/4 of the covariate's variance is within participants.

        The threshold keeps age a between-participant covariate when visits are a year apart.
        """
        if (covariate := self.covariate) is None:
            return False
        deviations = covariate - self._average_by_participant(covariate)
        return bool(np.square(deviations).mean() > covariate.var() / 4)

    @property
    def eyes(self) -> Array:
        return self.sessions.get_column("eye").map(normalize_label).to_numpy(object)

    @property
    def unit_indices(self) -> Array:
        """Each session's pairing unit: participant, nuisance condition and optionally eye."""
        eyes = [self.eyes] if self.is_paired_by_eye else []
        return compute_group_indices(
            [self.participants, *eyes, self.condition_indices], len(self.sessions)
        )

    def build_scores(self, values: Array) -> SessionScores:
        """Attach the design's indices to `values`, shape (session, quantity)."""
        between_levels = [
            [0] * level_count if factor.is_within_participant else range(level_count)
            for factor, level_count in zip(self.factors, self.shape, strict=True)
        ]
        cell_blocks = pd.factorize(pd.Series(list(map(str, product(*between_levels)))))[0]
        covariate, is_within = self.covariate, self.is_slope_within_participant
        if covariate is not None and not is_within:
            covariate = self._average_by_participant(covariate)
        return SessionScores(
            values=values,
            participant_indices=pd.factorize(self.participants)[0],
            unit_indices=self.unit_indices,
            cell_indices=self.cell_indices,
            cell_blocks=cell_blocks,
            covariate=covariate,
            is_slope_within_participant=is_within,
        )

    def count_participants_by_cell(self) -> Array:
        cell_indices, cells = self.cell_indices, range(prod(self.shape))
        return np.array([len(set(self.participants[cell_indices == cell])) for cell in cells])

    def exclude_sessions(
        self, is_excluded: Array, reason: str | None = None, note: str = ""
    ) -> "FactorialDesign":
        return replace(
            self,
            sessions=self.sessions.exclude(is_excluded, reason),
            likelihood_factors=self.likelihood_factors[~is_excluded],
            participants=self.participants[~is_excluded],
            nuisance_conditions=self.nuisance_conditions[~is_excluded].reset_index(drop=True),
            notes=(*self.notes, note) if note else self.notes,
        )

    def build_notes(self) -> list[str]:
        """Describe the excluded sessions and the columns that are averaged over."""
        notes = self.build_exclusion_notes()
        covariates = [self.covariate] if self.slope_column else []
        observation_indices = compute_group_indices(
            [self.participants, self.cell_indices, *covariates], len(self.participants)
        )
        averaged_columns = [
            column
            for column in ("eye", "visit")
            if column not in self.nuisance_conditions
            and self.sessions.get_column(column).groupby(observation_indices).nunique().max() > 1
        ]
        conditions = dict(self.nuisance_conditions)
        averaged_columns += [format_column_values(conditions, [column]) for column in conditions]
        if averaged_columns:
            notes.append(f"Averaged within each person: {' and '.join(averaged_columns)}.")
        return [*notes, *self.sessions.pooling_notes, *self.notes]

    def build_exclusion_notes(self) -> list[str]:
        notes = []
        for reason, session_count in self.sessions.excluded_counts.items():
            participants = self.sessions.excluded_participants[reason]
            listed = ", ".join(participants[:MAX_LISTED_COUNT])
            if len(participants) > MAX_LISTED_COUNT:
                listed += ", ..."
            note = f"Left out {format_count(session_count, 'session')} of {listed}: {reason}."
            if reason == "unreliable":
                note += " Check them: an eye that sees almost nothing looks unreliable too."
            notes.append(note)
        return notes

    def _average_by_participant(self, values: Array) -> Array:
        return pd.Series(values).groupby(self.participants).transform("mean").to_numpy()
