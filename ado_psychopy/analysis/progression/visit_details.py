"""What was recorded about an eye's visits besides the trials, and the norms that apply to them."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ado_psychopy.analysis.eye_order import EyeOrder
from ado_psychopy.analysis.progression.follow_up import Progression
from ado_psychopy.analysis.progression.series import VisitDay
from ado_psychopy.analysis.verdicts import ScreeningReclassifier, is_screening_session
from ado_psychopy.csf.scoring import CSFScoring
from ado_psychopy.data.values import is_missing
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study
from ado_psychopy.utils.files import is_sqlite_file


@dataclass(frozen=True)
class NormalRange:
    """The AULCSF limits for the age at `day`. They exclude `tail_percent` on each side."""

    day: VisitDay
    lower: float
    upper: float
    tail_percent: float
    is_provisional: bool


@dataclass(frozen=True)
class VisitDetails:
    """The details of all periods of one progression.

    Attributes:
        records: By session index, for the sessions that were read from a study file.
        values: For each day, its `age`, `visit_acuity` and `visit_note`, where they were recorded.
        normal_ranges: At the first and the last visit, under the latest screening session's norms.
        eye_orders: Of the stored visits of the latest period, oldest first.
    """

    records: dict[int, SessionRecord]
    values: dict[VisitDay, dict[str, Any]]
    normal_ranges: list[NormalRange]
    eye_orders: list[EyeOrder]

    @classmethod
    def load(cls, progression: Progression, sessions: SessionSet) -> "VisitDetails":
        days = [day for period in progression.periods for day in period.all_days]
        indices = [index for day in days for index in day.session_indices]
        labels = sessions.labels.iloc[indices].filter(["age", "visit_acuity", "visit_note"])
        values_by_index = {index: dict(row) for index, row in labels.iterrows()}
        participant, ids = (
            str(progression.series.labels["participant"]),
            sessions.get_column("session"),
        )
        records: dict[int, SessionRecord] = {}
        screening_session, records_by_visit = None, defaultdict(list)
        for path in map(Path, sessions.get_column("file").iloc[indices].dropna().unique()):
            if not (path.is_file() and is_sqlite_file(path)):
                continue
            with Study(path) as study:
                record_by_id = {record.id: record for record in study.sessions(participant)}
                stored = {i: record_by_id[ids[i]] for i in indices if ids[i] in record_by_id}
                visit_by_id = {visit.id: visit for visit in study.visits(participant)}
                measurements = (Measurement(record, []) for record in reversed(stored.values()))
                if latest := next(filter(is_screening_session, measurements), None):
                    screening_session = ScreeningReclassifier(study).reclassify_session(latest)
            records |= stored
            for record in record_by_id.values():
                records_by_visit[record.visit].append(record)
            for index, record in stored.items():
                visit = visit_by_id[record.visit]
                values_by_index[index] |= {"visit_acuity": visit.acuity, "visit_note": visit.note}
        values = {
            day: {
                name: value
                for index in day.session_indices
                for name, value in values_by_index[index].items()
                if not is_missing(value)
            }
            for day in days
        }
        ranges = [
            _compute_normal_range(screening_session, day, values[day].get("age"))
            for day in dict.fromkeys([days[0], days[-1]])
            if screening_session
        ]
        visit_ids = [records[i].visit for i in progression.series.session_indices if i in records]
        eye_orders = [EyeOrder.from_records(records_by_visit[visit_id]) for visit_id in visit_ids]
        return cls(records, values, list(filter(None, ranges)), eye_orders)


def _compute_normal_range(
    session: Measurement, day: VisitDay, age: float | None
) -> NormalRange | None:
    covariates = session.record.covariates | ({} if age is None else {"age": float(age)})
    record = replace(session.record, covariates=covariates)
    scoring = Measurement(record, []).create_initial_designer().scoring
    assert isinstance(scoring, CSFScoring)
    rule, norms = scoring.screening, scoring.norms
    if rule is None or norms is None or rule.unavailable_reason:
        return None
    percentile, is_provisional = rule.settings.percentile, session.record.details.get("provisional")
    upper = norms.compute_aulcsf_limit(100 - percentile)
    return NormalRange(day, rule.limit, upper, percentile, bool(is_provisional))
