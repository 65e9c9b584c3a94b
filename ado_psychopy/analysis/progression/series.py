"""Groups sessions into series: the chronological visits of one eye in one condition."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import date
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.csf.color_mechanisms import get_color_direction, select_mechanism
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.data.condition_key import ConditionKey
from ado_psychopy.data.marks import BASELINE_COLUMN, EVENT_COLUMN, EXCLUDED_COLUMN
from ado_psychopy.data.preprocessing import normalize_eye_column
from ado_psychopy.data.sessions import ColumnNames, resolve_column_names
from ado_psychopy.data.values import is_missing, normalize_label
from ado_psychopy.data.visits import add_visit_columns
from ado_psychopy.errors import InputError
from ado_psychopy.io.formats.export_v1 import clear_run_ids
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.population.threshold_noise import ThresholdNoise
from ado_psychopy.tasks.color import ACHROMATIC
from ado_psychopy.utils.arrays import Array

_DAYS_PER_YEAR = 365.25

_CHROMATIC_NOTE = (
    "Follow-up leaves out chromatic sessions. Compare their visits with `ado-psychopy compare`."
)


@dataclass(frozen=True, eq=False)
class VisitDay:
    """One visit, or all visits of one date, which have the same day-to-day deviation."""

    name: str
    date: str | None
    number: float  # the participant's visit number, or NaN if unknown
    session_indices: list[int]
    is_first_test: bool = False  # the participant's first visit with this task

    @property
    def title(self) -> str:
        return self.date or f"visit {self.name:.20}"


@dataclass(frozen=True, eq=False)
class VisitMark:
    """An event before the visit `day`, a new baseline at it, or both."""

    day: VisitDay
    event: str | None
    is_new_baseline: bool


@dataclass(frozen=True, eq=False)
class VisitSeries:
    """The visits since the latest baseline.

    Attributes:
        labels: The participant, eye, condition and condition variables.
        days: The visits that are not excluded, in chronological order.
        notes: Differences between the visits that can cause a change.
        excluded_days: The visits that the user excluded.
        marks: The eye's events and new baselines, in any period and condition.
        earlier_periods: The series that end at each new baseline, oldest first.
    """

    labels: dict[str, Any]
    days: list[VisitDay]
    notes: list[str] = field(default_factory=list)
    excluded_days: list[VisitDay] = field(default_factory=list)
    marks: list[VisitMark] = field(default_factory=list)
    earlier_periods: list["VisitSeries"] = field(default_factory=list)

    @property
    def periods(self) -> list["VisitSeries"]:
        return [*self.earlier_periods, self]

    @property
    def session_indices(self) -> list[int]:
        return [index for day in self.days for index in day.session_indices]

    @property
    def is_dated(self) -> bool:
        return _has_several_dates([day.date for day in self.days])

    @property
    def is_ordered(self) -> bool:
        return self.is_dated or not np.isnan([day.number for day in self.days]).any()

    @property
    def times(self) -> Array:
        """Time since the first visit: in years if `is_dated`, otherwise in visit numbers."""
        if self.is_dated:
            dates = (date.fromisoformat(str(day.date)) for day in self.days)
            times = [visit_date.toordinal() / _DAYS_PER_YEAR for visit_date in dates]
        else:
            times = [day.number for day in self.days]
        return np.subtract(times, times[:1])

    def select_sessions(self, session_indices: set[int]) -> "VisitSeries":
        days = [
            replace(day, session_indices=indices)
            for day in self.days
            if (indices := [index for index in day.session_indices if index in session_indices])
        ]
        return replace(self, days=days)


def build_visit_series(
    table: pd.DataFrame, pool: ColumnNames = ()
) -> tuple[SessionSet, list[VisitSeries]]:
    """Return the finished sessions of a trial or threshold table, and their series."""
    table = add_visit_columns(clear_run_ids(table), require_order=False)
    sessions = SessionSet.from_table(SPLINE_MODEL, table, pool)
    if not len(sessions):
        raise InputError("The data contain no finished session. Resume or repeat the tests.")
    if sessions.noise:
        sessions = replace(
            sessions, noise=ThresholdNoise.from_thresholds(sessions.model, sessions.trials, 0, None)
        )
    pooled_columns = resolve_column_names(table, pool)
    rows, marks_by_eye = _convert_to_rows(sessions.labels), _collect_marks(table)
    first_tests = _find_first_tests(rows, sessions)
    keys_by_eye: dict[tuple, dict[int, ConditionKey]] = defaultdict(dict)
    for index, row in enumerate(rows):
        key = ConditionKey.from_row(row, sessions.variables)
        if is_achromatic(key):
            keys_by_eye[row["participant"], row.get("eye")][index] = key
    if not keys_by_eye:
        raise InputError("These sessions are all chromatic. " + _CHROMATIC_NOTE)
    chromatic_notes = [_CHROMATIC_NOTE] * (sum(map(len, keys_by_eye.values())) < len(rows))

    label_columns = ("participant", "eye", "condition", *sessions.variables)
    all_series = []
    for eye, keys in keys_by_eye.items():
        indices_by_condition = _group_by_condition(keys, pooled_columns)
        for key, indices in indices_by_condition.items():
            labels = {column: rows[indices[0]].get(column) for column in label_columns}
            marks, periods = marks_by_eye[eye], list[VisitSeries]()
            for period_indices in _split_at_baselines(indices, rows, marks):
                included = {i: rows[i] for i in period_indices if not rows[i].get(EXCLUDED_COLUMN)}
                excluded = {i: rows[i] for i in period_indices if i not in included}
                notes = _build_notes(key, list(indices_by_condition), list(included.values()))
                days, excluded_days = (
                    _group_by_day(selected, first_tests) for selected in (included, excluded)
                )
                periods.append(
                    VisitSeries(labels, days, notes + chromatic_notes, excluded_days, marks)
                )
            all_series.append(replace(periods[-1], earlier_periods=periods[:-1]))
    return sessions, all_series


def is_achromatic(key: ConditionKey) -> bool:
    """The trend model's priors and its range of AULCSF are achromatic."""
    return select_mechanism(get_color_direction(key.variables)) == ACHROMATIC


def _convert_to_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    rows: Any = table.astype(object).where(table.notna(), None).to_dict("records")
    return rows


def _create_day(row: dict[str, Any], is_first_test: bool = False) -> VisitDay:
    number = row.get("visit_number") or np.nan
    return VisitDay(str(row["visit"]), row["date"], number, [], is_first_test)


def _is_earlier(first: VisitDay, second: VisitDay) -> bool:
    if first.date and second.date and first.date != second.date:
        return first.date < second.date
    return first.number < second.number


def _collect_marks(table: pd.DataFrame) -> dict[tuple, list[VisitMark]]:
    """Return the marks by (participant, eye), including those of unfinished sessions."""
    marks_by_eye = defaultdict(list)
    if mark_columns := [name for name in (EVENT_COLUMN, BASELINE_COLUMN) if name in table]:
        names = ["participant", "eye", "visit", "visit_number", "date", *mark_columns]
        distinct_rows = table.filter(names).drop_duplicates().sort_values(["visit_number", "date"])
        for row in _convert_to_rows(normalize_eye_column(distinct_rows)):
            event, is_new_baseline = row.get(EVENT_COLUMN), bool(row.get(BASELINE_COLUMN))
            if event or is_new_baseline:
                mark = VisitMark(_create_day(row), event, is_new_baseline)
                marks_by_eye[row["participant"], row.get("eye")].append(mark)
    return marks_by_eye


def _split_at_baselines(
    indices: list[int], rows: list[dict[str, Any]], marks: list[VisitMark]
) -> list[list[int]]:
    """Return the session indices of each period. Only the last period may be empty."""
    baselines = [mark.day for mark in marks if mark.is_new_baseline]
    periods: list[list[int]] = [[] for _ in range(len(baselines) + 1)]
    for index in indices:
        day = _create_day(rows[index])
        periods[sum(not _is_earlier(day, baseline) for baseline in baselines)].append(index)
    return [*filter(None, periods[:-1]), periods[-1]]


def _find_first_tests(rows: list[dict[str, Any]], sessions: SessionSet) -> set[int]:
    """Return the indices of the sessions in each participant's first visit with each task."""
    days_by_task: dict[tuple, dict[int, VisitDay]] = defaultdict(dict)
    for index, (row, viewing) in enumerate(zip(rows, sessions.parse_viewings(), strict=True)):
        days_by_task[row["participant"], viewing and viewing.task][index] = _create_day(row)
    first_tests = set()
    for (participant, _), days in days_by_task.items():
        # A session without viewing conditions may have had this task.
        candidates = days | days_by_task.get((participant, None), {})
        first_day = reduce(lambda a, b: b if _is_earlier(b, a) else a, candidates.values())
        first_tests |= {index for index, day in days.items() if not _is_earlier(first_day, day)}
    return first_tests


def _group_by_condition(
    keys: dict[int, ConditionKey], pooled_columns: list[str]
) -> dict[ConditionKey, list[int]]:
    """Group session indices by matching key.

    Keys with missing viewing parameters match several conditions. They are assigned last, so that
    they never merge two distinct conditions.
    """

    def get_missing_flags(index: int) -> tuple[bool, bool]:
        viewing = keys[index].viewing
        return viewing is None, viewing is None or viewing.luminance_cd_m2 is None

    def is_match(first: ConditionKey, second: ConditionKey) -> bool:
        return all(
            text.partition(":")[0] in pooled_columns for text in first.list_differences(second)
        )

    groups: dict[ConditionKey, list[int]] = {}
    for index in sorted(keys, key=get_missing_flags):
        group_key = next((key for key in groups if is_match(key, keys[index])), keys[index])
        groups.setdefault(group_key, []).append(index)
    return groups


def _group_by_day(rows: dict[int, dict], first_tests: set[int]) -> list[VisitDay]:
    is_dated = _has_several_dates([row["date"] for row in rows.values()])
    days: dict[object, VisitDay] = {}
    for index in sorted(rows, key=lambda index: rows[index].get("visit_number") or 0):
        row = rows[index]
        day = _create_day(row, index in first_tests)
        key = day.date if is_dated else (day.date, day.name, row.get("visit_number"))
        days.setdefault(key, day).session_indices.append(index)
    return sorted(days.values(), key=lambda day: str(day.date)) if is_dated else list(days.values())


def _build_notes(key: ConditionKey, eye_keys: list[ConditionKey], rows: list[dict]) -> list[str]:
    notes = [
        f"Other visits of this eye are followed apart ({'; '.join(key.list_differences(other))})."
        for other in eye_keys
        if other != key and (other.label, other.user_variables) == (key.label, key.user_variables)
    ][:1]
    corrections = dict.fromkeys(
        normalize_label(row["correction"]) for row in rows if not is_missing(row.get("correction"))
    )
    if len(corrections) > 1:
        notes.append(f"The correction differs between visits ({', '.join(corrections)}).")
    return notes


def _has_several_dates(dates: list[str | None]) -> bool:
    """Return whether no date is missing and at least two differ."""
    return all(dates) and len(set(dates)) > 1
