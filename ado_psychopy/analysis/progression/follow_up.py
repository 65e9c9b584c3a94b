"""Estimates and classifies each eye's change over its visits, from the trials of all visits."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from ado_psychopy.analysis.progression.classification import ChangeClassifier, Classification
from ado_psychopy.analysis.progression.eye_factors import EyeFactorCache, fit_eyes
from ado_psychopy.analysis.progression.retest_variation import estimate_retest_variation
from ado_psychopy.analysis.progression.series import (
    VisitDay,
    VisitSeries,
    build_visit_series,
    is_achromatic,
)
from ado_psychopy.analysis.progression.trend_model import RetestVariation, VisitFactors
from ado_psychopy.data.sessions import ColumnNames
from ado_psychopy.errors import InputError
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.io.options import ReadOptions
from ado_psychopy.io.sources import Sources
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.study.reading import read_trials_or_thresholds
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study
from ado_psychopy.utils.threads import limit_blas_threads

# In log10 units. Wilkins et al. (1988) report 10% per decade, and Choi et al. (2024) 0.02 to 0.07
# log10 units per decade.
DEFAULT_AGEING_PER_YEAR = 0.005
# 150 retests estimate the day-to-day SD to about 10%. The limit bounds the latency of a report.
_MAX_RETEST_COUNT = 150
_CACHE_BY_STUDY: WeakKeyDictionary[Study, EyeFactorCache] = WeakKeyDictionary()
_DAY_TO_DAY_SD_RANGE, _AGEING_RANGE, _PRACTICE_RANGE = (0.01, 0.5), (0, 0.1), (0, 0.5)


@dataclass(frozen=True, eq=False)
class Progression:
    """The result for one series.

    `series` has only the reliable sessions, and `unreliable_days` the days without any.
    `classification` is None unless there are at least two reliable visits in a known order.
    `earlier_periods` has the results for the visits before each new baseline.
    `session_ids` has the stored ids of this period's sessions that are not excluded.
    """

    series: VisitSeries
    unreliable_days: list[VisitDay]
    is_latest_visit_unreliable: bool
    visit_factors: VisitFactors | None
    session_ids: frozenset[str] = frozenset()
    classification: Classification | None = None
    earlier_periods: list["Progression"] = field(default_factory=list)

    @property
    def periods(self) -> list["Progression"]:
        return [*self.earlier_periods, self]

    @property
    def change(self) -> str:
        """The label. An unreliable latest visit may be blindness, so it allows only "worse"."""
        label = self.classification.label if self.classification else "unclear"
        return "unclear" if self.is_latest_visit_unreliable and label != "worse" else label

    @property
    def has_unconfirmed_change_point(self) -> bool:
        change_point = self.classification and self.classification.change_point
        return bool(change_point and change_point.status == "unconfirmed")

    @property
    def aulcsf_change(self) -> Estimate | None:
        """From `baseline_day` to the last visit: across a confirmed step, else along the trend."""
        if self.classification is None:
            return None
        change_point = self.classification.total_step
        return (change_point.change if change_point else self.classification.trend).aulcsf_change

    @property
    def baseline_day(self) -> VisitDay | None:
        """The first visit of the comparison on which the label rests."""
        if self.classification is None:
            return next(iter(self.series.days), None)
        return self.series.days[(self.classification.total_step or self.classification).visits[0]]

    @property
    def all_days(self) -> list[VisitDay]:
        """This period's visits in chronological order, including unreliable and excluded ones."""
        days = [*self.series.days, *self.unreliable_days, *self.series.excluded_days]
        is_dated = all(day.date for day in days)
        return sorted(days, key=lambda day: (day.date if is_dated else "", day.number))

    @property
    def cleared_days(self) -> list[VisitDay]:
        points = self.classification.cleared_points if self.classification else ()
        return [self.series.days[point.visit_index] for point in points]

    @property
    def aulcsf_per_year(self) -> Estimate | None:
        if not (self.series.is_dated and self.classification):
            return None
        total = self.classification.trend.aulcsf_change
        years = float(np.ptp(self.series.times[self.classification.visits]))
        return Estimate(total.mean / years, total.lower / years, total.upper / years)

    @property
    def notes(self) -> list[str]:
        notes, days = [], self.series.days
        if self.is_latest_visit_unreliable:
            notes.append(
                "The latest test is unreliable and is left out. An eye that sees almost nothing "
                "answers like that too, so repeat the test or examine the eye."
            )
        elif self.unreliable_days:
            notes.append(f"Visits left out as unreliable: {len(self.unreliable_days)}.")
        if excluded_days := self.series.excluded_days:
            notes.append(f"Visits excluded by the user: {len(excluded_days)}.")
        if self.earlier_periods:
            notes.append("Only the visits since the new baseline count.")
        if self.classification and (gain := self.classification.gain):
            notes.append(
                f"The slope is that of the visits since the gain at {days[gain.visit_index].title}."
            )
        if len(days) < 2:
            notes.append("A change needs two visits with a finished, reliable test.")
        elif not self.series.is_ordered:
            notes.append("The order of the visits is not known. Give each a date or a number.")
        elif not self.series.is_dated:
            undated_names = [day.name for day in days if not day.date]
            reason = "have no dates" if undated_names else "are all on one date"
            if 0 < len(undated_names) < len(days):
                reason = f"are not all dated (see visit {undated_names[0]})"
            notes.append(f"The visits {reason}, so they count as evenly spaced and give no rate.")
        is_low_vision = self.visit_factors and self.visit_factors.is_low_vision
        if self.change in ("worse", "better") and is_low_vision:
            notes.append(
                "Little of this curve is left within the AULCSF's range, so lower "
                "frequencies count too, and the AULCSF understates the change."
            )
        elif self.classification and self.classification.is_band_limited:
            notes.append("The loss is confined to part of the curve, so the AULCSF understates it.")
        if self.has_unconfirmed_change_point and len(days) > 2:
            notes.append(
                "The slope and the total change come from a straight line through all the visits, "
                "which understates a sudden change."
            )
        return [*notes, *self.series.notes]

    def build_summary_row(self) -> dict[str, Any]:
        days = self.series.days
        change_point = self.classification and self.classification.reported_point
        rate, total = (
            (estimate.mean, estimate.lower, estimate.upper) if estimate else (np.nan,) * 3
            for estimate in (self.aulcsf_per_year, self.aulcsf_change)
        )
        return {
            **self.series.labels,
            "change": self.change,
            **dict(zip(("aulcsf_per_year", "lower", "upper"), rate, strict=True)),
            **dict(zip(("aulcsf_change", "change_lower", "change_upper"), total, strict=True)),
            "sudden": change_point and f"{change_point.kind}, {change_point.status}",
            "sudden_visit": change_point and days[change_point.visit_index].name,
            "baseline_visit": self.baseline_day and self.baseline_day.name,
            "n_visits": len(days),
            "first_date": days[0].date if days else None,
            "last_date": days[-1].date if days else None,
        }


@dataclass(frozen=True, eq=False)
class FollowUp:
    """`retest_count` is the number of return visits from which `variation` was estimated."""

    progressions: list[Progression]
    sessions: SessionSet
    variation: RetestVariation
    retest_count: int
    ageing_per_year: float

    @classmethod
    @limit_blas_threads
    def from_table(
        cls,
        table: pd.DataFrame,
        participant: str | None = None,
        *,
        day_to_day_sd: float | None = None,
        ageing_per_year: float = DEFAULT_AGEING_PER_YEAR,
        practice_effect: float | None = None,
        pool: ColumnNames = (),
        cache: EyeFactorCache | None = None,
    ) -> "FollowUp":
        """Analyse a trial or threshold table. `participant` selects results and changes none."""
        _validate_range("ageing_per_year", ageing_per_year, _AGEING_RANGE)
        if day_to_day_sd is not None:
            _validate_range("day_to_day_sd", day_to_day_sd, _DAY_TO_DAY_SD_RANGE)
        if practice_effect is not None:
            _validate_range("practice_effect", practice_effect, _PRACTICE_RANGE)
        sessions, all_series = build_visit_series(table, pool)
        selected_series = [
            series for series in all_series if participant in (None, series.labels["participant"])
        ]
        if not selected_series:
            raise InputError(
                f"The data contain no finished session of participant {participant!r}. "
                "Check the participant code."
            )
        is_estimated = day_to_day_sd is None or practice_effect is None
        retested_series = _select_latest_retested(all_series) if is_estimated else []
        fitted = _fit_series(sessions, retested_series, cache)
        retested_eyes = [
            (progression.visit_factors, progression.series.times)
            for progression in fitted.values()
            if progression.visit_factors and len(progression.visit_factors) > 1
        ]
        variation = estimate_retest_variation(retested_eyes, day_to_day_sd, practice_effect)
        periods = [period for series in selected_series for period in series.periods]
        unfitted_periods = [period for period in periods if period not in fitted]
        fitted |= _fit_series(sessions, unfitted_periods, cache)
        progressions = []
        for series in selected_series:
            *earlier_periods, latest_period = (
                _classify_progression(fitted[period], variation, ageing_per_year)
                for period in series.periods
            )
            progressions.append(replace(latest_period, earlier_periods=earlier_periods))
        retest_count = sum(len(factors) - 1 for factors, _ in retested_eyes)
        return cls(progressions, sessions, variation, retest_count, ageing_per_year)

    @classmethod
    def from_study(
        cls, study: Study, participant: str | None, excluded_visit_ids: Collection[str] = ()
    ) -> "FollowUp":
        """Analyse `participant`, or all if None. Of the others, only recent retests are read."""
        with study.begin_read():
            stored_code = (
                participant and study.require_participant_sessions(participant)[0].participant
            )
            dates = defaultdict(list)
            for visit in study.visits():
                dates[visit.participant].append(visit.date or "")
            retested_codes = [code for code in dates if len(dates[code]) > 1]
            retested_codes.sort(key=lambda code: (max(dates[code]), code), reverse=True)
            # Read twice the limit, because some visits are unfinished or in another condition.
            retest_counts = [len(dates[code]) - 1 for code in retested_codes]
            participant_count = _find_prefix_length(retest_counts, 2 * _MAX_RETEST_COUNT)
            codes = {stored_code, *retested_codes[:participant_count]}
            session_ids = [
                record.id
                for record in study.sessions()
                if (participant is None or record.participant in codes)
                and record.visit not in excluded_visit_ids
                and not record.has_custom_model
            ]
            trials = study.trials(sessions=session_ids, other_data=False)
        cache = _CACHE_BY_STUDY.setdefault(study, EyeFactorCache())
        return cls.from_table(trials.assign(file=str(study.path)), stored_code, cache=cache)

    @property
    def notes(self) -> list[str]:
        exclusion_notes = [
            f"Sessions left out, {reason}: {count}."
            for reason, count in self.sessions.excluded_counts.items()
        ]
        return [*self.sessions.notes, *exclusion_notes]

    def build_table(self) -> pd.DataFrame:
        rows = [progression.build_summary_row() for progression in self.progressions]
        table = pd.DataFrame(rows).assign(
            day_to_day_sd=self.variation.day_to_day_sd,
            practice_effect=self.variation.practice_effect,
            notes=[" ".join(progression.notes) for progression in self.progressions],
        )
        table.attrs["notes"] = self.notes
        return table


def follow_up(
    trials: Sources,
    *,
    day_to_day_sd: float | None = None,
    ageing_per_year: float = DEFAULT_AGEING_PER_YEAR,
    practice_effect: float | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Return a row per participant, eye and condition, labeled worse, better, stable or unclear.

    `aulcsf_per_year` requires dates, and has the 95% interval from `lower` to `upper`.

    Args:
        trials: Trials or thresholds, as a study, files, or a DataFrame with `visit` and `date`.
        day_to_day_sd: The SD of log10 sensitivity between days. By default it is estimated from
            the retests.
        ageing_per_year: The yearly loss of log10 sensitivity that is not classified as worse.
        practice_effect: The deficit of log10 sensitivity at a participant's first test. By default
            it is estimated from the retests.
        options: As for `read_trials`, and `pool`: condition columns whose values share one curve.
    """
    read_options = ReadOptions(**options)
    table = read_trials_or_thresholds(trials, read_options)
    return FollowUp.from_table(
        table.get_validated_table(),
        day_to_day_sd=day_to_day_sd,
        ageing_per_year=ageing_per_year,
        practice_effect=practice_effect,
        pool=read_options.pool,
    ).build_table()


def is_followed(record: SessionRecord) -> bool:
    """Return whether `record` measures an achromatic contrast sensitivity function."""
    return not record.has_custom_model and is_achromatic(record.condition_key)


def _validate_range(name: str, value: object, limits: tuple[float, float]) -> None:
    if not (isinstance(value, int | float) and limits[0] <= value <= limits[1]):
        raise InputError(
            f"`{name}=` must be from {limits[0]} to {limits[1]} log10 units; got {value!r}."
        )


def _select_latest_retested(all_series: list[VisitSeries]) -> list[VisitSeries]:
    """Return the most recently retested series, until they total `_MAX_RETEST_COUNT` retests."""
    periods = (period for series in all_series for period in series.periods)
    retested = [period for period in periods if len(period.days) > 1 and period.is_ordered]
    retested.sort(key=lambda series: (series.days[-1].date or "", str(series.labels)), reverse=True)
    retest_counts = [len(series.days) - 1 for series in retested]
    return retested[: _find_prefix_length(retest_counts, _MAX_RETEST_COUNT)]


def _find_prefix_length(counts: list[int], min_sum: int) -> int:
    """Return the slice stop of the shortest prefix of `counts` that sums to `min_sum` or more."""
    return int(np.searchsorted(np.cumsum([0, *counts]), min_sum))


def _classify_progression(
    progression: Progression, variation: RetestVariation, ageing_per_year: float
) -> Progression:
    factors, series = progression.visit_factors, progression.series
    if not (factors and len(factors) > 1 and series.is_ordered):
        return progression
    ageing_rate = ageing_per_year if series.is_dated else 0
    classifier = ChangeClassifier(factors, series.times, variation, ageing_rate)
    return replace(progression, classification=classifier.classify_change())


def _fit_series(
    sessions: SessionSet, all_series: list[VisitSeries], cache: EyeFactorCache | None
) -> dict[VisitSeries, Progression]:
    """Return unclassified progressions."""
    progressions = {series: Progression(series, [], False, None) for series in all_series}
    all_series = [series for series in all_series if series.days]
    indices_by_eye = [series.session_indices for series in all_series]
    fitted_eyes = (cache.fit_eyes if cache else fit_eyes)(sessions, indices_by_eye)
    session_ids = sessions.get_column("session").to_numpy()
    for series, (is_reliable, factors) in zip(all_series, fitted_eyes, strict=True):
        reliable_indices = np.array(series.session_indices)[is_reliable].tolist()
        row_by_session = {index: row for row, index in enumerate(reliable_indices)}
        reliable_series = series.select_sessions(set(reliable_indices))
        rows_by_visit = [
            np.array([row_by_session[index] for index in day.session_indices])
            for day in reliable_series.days
        ]
        unreliable_days = [
            day for day in series.days if row_by_session.keys().isdisjoint(day.session_indices)
        ]
        visit_factors = None
        if rows_by_visit:
            is_first_test = np.array([day.is_first_test for day in reliable_series.days])
            visit_factors = VisitFactors.from_session_factors(factors, rows_by_visit, is_first_test)
        is_latest_unreliable = series.days[-1] in unreliable_days
        ids = frozenset(session_ids[series.session_indices])
        progressions[series] = Progression(
            reliable_series, unreliable_days, is_latest_unreliable, visit_factors, ids
        )
    return progressions
