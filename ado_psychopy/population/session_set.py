"""Selects the sessions that may inform a population, and counts the excluded ones."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.data.condition_key import ViewingConditions, parse_viewing_conditions
from ado_psychopy.data.sessions import ColumnNames, split_sessions
from ado_psychopy.data.values import is_missing, normalize_label, normalize_name
from ado_psychopy.errors import InputError
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.likelihood import build_likelihood
from ado_psychopy.models.responses.yes_no import YesNo, convert_to_forced_choice_threshold
from ado_psychopy.population.cohort import Cohort
from ado_psychopy.population.covariates import CovariateEncoder
from ado_psychopy.population.estimator import PopulationEstimator, fit_nuisance_prior
from ado_psychopy.population.session_factors import GaussianFactors, compute_initial_factors
from ado_psychopy.population.threshold_noise import ThresholdNoise
from ado_psychopy.utils.arrays import Array

_MAX_LISTED_VALUE_COUNT = 6


@dataclass(frozen=True, eq=False)
class SessionSet:
    """S sessions, to be analyzed with `model`.

    Attributes:
        model: Supplies the likelihood and the reliability check.
        labels: One row for each session, with at least a `participant` column.
        trials: Each session's `TrialData`, or its `ThresholdData` if `noise` is set.
        variables: The columns of `labels` that describe a condition.
        notes: How the table was divided into sessions.
        noise: The measurement noise of thresholds.
        excluded_counts: The number of excluded sessions, by reason.
        excluded_participants: The participants of those sessions, by reason.
    """

    model: PsychometricModel
    labels: pd.DataFrame
    trials: list[Any]
    variables: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    noise: ThresholdNoise | None = None
    pooling_notes: tuple[str, ...] = ()  # the `notes` other than those on split columns
    excluded_counts: dict[str, int] = field(default_factory=dict)
    excluded_participants: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_table(
        cls,
        model: PsychometricModel,
        table: pd.DataFrame,
        pool: ColumnNames = (),
        apart: ColumnNames = (),
    ) -> "SessionSet":
        """Return the finished sessions of a table of trials or thresholds, without practice.

        `pool` and `apart` are as for `split_sessions`.
        """
        if isinstance(table, pd.DataFrame) and table.empty:
            return cls(model, pd.DataFrame({"participant": []}), [])
        split = split_sessions(table, pool=pool, apart=apart, model=model)
        data: list[Any] = split.trials or split.thresholds
        noise = ThresholdNoise() if split.thresholds else None
        sessions = cls(
            model, split.labels, data, split.variables, split.notes, noise, split.pooling_notes
        )
        for column in ("session", "condition"):
            sessions = sessions.exclude(sessions.match_label(column, "practice"), "practice")
        has_no_status = sessions.get_column("status").map(is_missing).to_numpy(bool)
        is_finished = has_no_status | sessions.match_label("status", "finished")
        sessions = sessions.exclude(~is_finished, "unfinished")
        is_empty = np.array([not len(trials) for trials in sessions.trials], bool)
        return sessions.exclude(is_empty, "unanswered")

    def __len__(self) -> int:
        return len(self.trials)

    def get_column(self, name: str) -> pd.Series:
        """Return a column of `labels`, filled with None if it is absent."""
        return self.labels[name] if name in self.labels else pd.Series([None] * len(self))

    def match_label(self, column: str, value: object) -> Array:
        """Return which sessions (S,) have `value` in `column`."""
        return np.array(
            [normalize_label(cell) == normalize_label(value) for cell in self.get_column(column)],
            bool,
        )

    def exclude(self, is_excluded: Array, reason: str | None = None) -> "SessionSet":
        """Drop the sessions marked in `is_excluded` (S,), and count them under any `reason`."""
        if not is_excluded.any():
            return self
        counts, participants = dict(self.excluded_counts), dict(self.excluded_participants)
        if reason:
            counts[reason] = counts.get(reason, 0) + int(is_excluded.sum())
            codes = self.labels["participant"][is_excluded].astype(str)
            participants[reason] = list(dict.fromkeys([*participants.get(reason, ()), *codes]))
        return replace(
            self,
            labels=self.labels[~is_excluded].reset_index(drop=True),
            trials=[self.trials[index] for index in np.flatnonzero(~is_excluded)],
            excluded_counts=counts,
            excluded_participants=participants,
        )

    def parse_viewings(self) -> list[ViewingConditions | None]:
        texts = self.get_column("viewing")
        return [None if is_missing(text) else parse_viewing_conditions(str(text)) for text in texts]

    def select_viewing(self, viewing: ViewingConditions | None) -> "SessionSet":
        """Exclude the sessions whose stated viewing conditions differ from `viewing`."""
        viewings = self.parse_viewings()
        differs = {
            own: bool(viewing and own and own.list_differences(viewing)) for own in set(viewings)
        }
        return self.exclude(np.array([differs[own] for own in viewings], bool), "another protocol")

    def get_constant_variables(self) -> dict[str, str]:
        """Return the normalized value of each variable on which the sessions agree."""
        return {
            name: values[0]
            for name, values in self._list_variable_values().items()
            if len(values) == 1 and values[0]
        }

    def _list_variable_values(self) -> dict[str, list[str]]:
        return {
            name: list(self.get_column(name).dropna().map(normalize_label).unique())
            for name in ("condition", *self.variables)
        }

    def require_single_condition(
        self, modeled_columns: Collection[str] = ()
    ) -> ViewingConditions | None:
        """Return the sessions' common viewing conditions.

        Raises `InputError` if their conditions differ in anything but `modeled_columns`.
        """
        differing = {
            name: values
            for name, values in self._list_variable_values().items()
            if len(values) > 1 and normalize_name(name) not in map(normalize_name, modeled_columns)
        }
        if differing:
            listed = (
                f"{name} ({', '.join(values[:_MAX_LISTED_VALUE_COUNT])})"
                for name, values in differing.items()
            )
            filters = (f'`where="{name}={values[0]}"`' for name, values in differing.items())
            pools = (f'`pool="{name}"`' for name in differing)
            raise InputError(
                f"The sessions differ in {' and '.join(listed)}, and each condition has a "
                f"population of its own. Choose one with {' '.join(filters)}, or if they are one "
                f"curve, {' '.join(pools)}."
            )
        stated = list(dict.fromkeys(filter(None, self.parse_viewings())))
        stated.sort(key=lambda viewing: viewing.luminance_cd_m2 is None)
        for other in stated[1:]:
            if differences := stated[0].list_differences(other):
                raise InputError(
                    f"The sessions come from different protocols ({'; '.join(differences)}), and "
                    "sensitivity can differ tenfold between protocols. Choose the sessions of "
                    'one, for instance with `where="condition=NAME"`.'
                )
        return stated[0] if stated else None

    def match_threshold_criteria(self) -> "SessionSet":
        """Return the set with its yes/no sessions at the d' of its forced-choice sessions."""
        if self.noise or isinstance(self.model.response_model, YesNo):
            return self
        trials, notes = convert_to_forced_choice_threshold(self.trials)
        return replace(
            self,
            trials=trials,
            notes=(*self.notes, *notes),
            pooling_notes=(*self.pooling_notes, *notes),
        )

    def describe_session(self, index: int) -> str:
        """Return the participant, eye and date of a session."""
        row = self.labels.iloc[index]
        eye, date, visit = (row.get(column) for column in ("eye", "date", "visit"))
        date = f"visit {visit}" if is_missing(date) and not is_missing(visit) else date
        parts = [row["participant"], f"{eye} eye" if eye in ("left", "right") else None, date]
        return ", ".join(str(part) for part in parts if not is_missing(part))

    def build_likelihood(self, index: int) -> SiteLikelihood:
        """Return a session's likelihood on the coarse grids."""
        if self.noise:
            return self.noise.build_likelihood(self.model, self.trials[index])
        return build_likelihood(self.model, self.trials[index], refine=False)

    def select_reliable(self) -> tuple["SessionSet", GaussianFactors]:
        """Return the reliable sessions and their initial factors. The set must not be empty."""
        factors = compute_initial_factors(self.model, self.build_likelihood, np.arange(len(self)))
        if self.noise:
            return self, factors
        # Frequent lapses are no reason for exclusion where the whole population has them.
        prior = fit_nuisance_prior(self.build_estimator(factors).cohort)
        observers = (
            observer.replace_prior(prior) if observer.grid == prior.grid else observer
            for observer in factors.observers
        )
        is_reliable = np.array(
            list(map(self.model.is_reliable, self.trials, factors.posterior_means, observers))
        )
        return self.exclude(~is_reliable, "unreliable"), factors[is_reliable]

    def build_estimator(
        self, factors: GaussianFactors, covariates: CovariateEncoder | None = None
    ) -> PopulationEstimator:
        """Return the estimator of these sessions' population, starting from `factors`."""
        participants = pd.factorize(self.labels["participant"].astype(str))[0]
        eyes = pd.factorize(self.get_column("eye").map(normalize_label))[0]
        cohort = Cohort(self.model, factors, participants, eyes, np.ones((len(self), 1)))
        if covariates and covariates.columns:
            rows = [covariates.build_row(labels) for labels in self.labels.to_dict("records")]
            covariances = np.pad([row.covariance for row in rows], ((0, 0), (1, 0), (1, 0)))
            cohort = replace(
                cohort,
                design=np.c_[cohort.design, [row.values for row in rows]],
                design_covariances=covariances if covariances.any() else None,
            )
        return PopulationEstimator(self.build_likelihood, np.arange(len(self)), cohort)
