"""The summary of a study: its sessions, and the learned prior of each condition."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.analysis.replay.custom_models import can_score_model
from ado_psychopy.analysis.verdicts import ScreeningReclassifier
from ado_psychopy.csf.prior_summary import compute_population_ranges
from ado_psychopy.csf.result import Result
from ado_psychopy.data.condition_key import ConditionKey
from ado_psychopy.models.registry import get_model
from ado_psychopy.population.fit import RECENT_SESSION_COUNT, fit_prior
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.measurement import Measurement, load_measurements
from ado_psychopy.session.model_measurement import load_model_measurements
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study
from ado_psychopy.utils.parallel import run_jobs

MAX_POPULATIONS = 8
_MAX_LATEST_RESULTS = 30
# Each participant count requires one prior fit, and the prior changes most at small counts.
_LEARNING_CURVE_COUNTS = (1, 2, 4, 8, 16, 64)
# An intermediate count is omitted unless the total is at least this multiple of it.
_MIN_FINAL_COUNT_RATIO = 1.5


@dataclass(frozen=True, eq=False)
class PopulationSummary:
    """The finished sessions of one condition, restricted to the reference group if it has one.

    Attributes:
        learning_curve: The predictive `summary_name` of a new participant (`typical`, `low`,
            `high`) under the prior fitted to the first `participant_count` participants.
        session_estimates: Each session's `estimate` of `summary_name`, with the 1-based
            `participant_number` in order of enrollment.
        latest_results: The results of the most recent sessions. Empty for a custom model.
    """

    condition: ConditionKey
    is_reference: bool
    prior: Prior
    learning_curve: pd.DataFrame
    session_estimates: pd.DataFrame
    latest_results: list[Result]

    @property
    def summary_name(self) -> str:
        """The model's main summary, such as "aulcsf" or "threshold"."""
        return self.prior.psychometric_model.summary_names[0]


@dataclass(frozen=True, eq=False)
class StudySummary:
    """The data of a study report.

    Attributes:
        trial_counts: The number of scored trials, by session ID.
        session_summaries: `Result.summary()` of each finished session with trials, by session ID.
        populations: The `MAX_POPULATIONS` conditions with the most sessions.
        population_count: The number of conditions before that limit is applied.
    """

    records: list[SessionRecord]
    trial_counts: dict[str, int]
    session_summaries: dict[str, dict[str, Any]]
    populations: list[PopulationSummary]
    population_count: int


def summarize_study(study: Study) -> StudySummary:
    records, trial_counts = study.sessions(), study.count_scored_trials()
    finished_records = [
        record for record in records if record.status == "finished" and trial_counts.get(record.id)
    ]
    summaries = _summarize_sessions(study, finished_records)
    usable_records = [
        record
        for record in finished_records
        if (not record.has_custom_model or _has_population(record))
        and summaries[record.id].get("reliable", True)
        and not summaries[record.id].get("only_decided")
    ]
    groups = sorted(_group_by_condition(usable_records).items(), key=lambda item: -len(item[1]))
    populations = [
        _summarize_population(study, condition, condition_records, summaries)
        for condition, condition_records in groups[:MAX_POPULATIONS]
    ]
    return StudySummary(records, trial_counts, summaries, populations, len(groups))


def _has_population(record: SessionRecord) -> bool:
    model = get_model(str(record.model))
    return can_score_model(model) and bool(model.summary_names)


def _summarize_sessions(study: Study, records: list[SessionRecord]) -> dict[str, dict[str, Any]]:
    """Return each record's summary by session ID. Records without a stored result are scored."""
    reclassifier = ScreeningReclassifier(study)
    summaries = {
        record.id: summary
        for record in records
        if (summary := reclassifier.get_current_summary(record))
    }
    unscored = [record for record in records if not record.result]
    with study.begin_read():
        measurements = load_measurements(
            study, [item for item in unscored if not item.has_custom_model]
        )
        model_measurements = load_model_measurements(
            study, [item for item in unscored if item.has_custom_model]
        )
    summaries |= {
        measurement.session_id: measurement.result.summary()
        for measurement in model_measurements
        if can_score_model(measurement.model)
    }
    session_ids = [measurement.session_id for measurement in measurements]
    computed_summaries = run_jobs(_summarize_measurement, measurements, "Scoring")
    return summaries | dict(zip(session_ids, computed_summaries, strict=True))


def _summarize_measurement(measurement: Measurement) -> dict[str, Any]:
    return measurement.result.summary()


def _group_by_condition(records: list[SessionRecord]) -> dict[ConditionKey, list[SessionRecord]]:
    """Group `records` by condition key. Equivalent keys share the group of the first of them."""
    groups: dict[ConditionKey, list[SessionRecord]] = {}
    for record in records:
        key = record.condition_key
        if key not in groups and key.viewing:
            equivalent_keys = (
                other for other in groups if other.viewing and not other.list_differences(key)
            )
            key = next(equivalent_keys, key)
        groups.setdefault(key, []).append(record)
    return groups


def _summarize_population(
    study: Study,
    condition: ConditionKey,
    records: list[SessionRecord],
    summaries: dict[str, dict[str, Any]],
) -> PopulationSummary:
    reference_records = [record for record in records if record.reference]
    records = reference_records or records
    participant_ids = np.array([record.participant for record in records], object)
    participant_numbers = pd.factorize(participant_ids)[0] + 1
    total_count = int(participant_numbers.max())
    intermediate_counts = [
        count for count in _LEARNING_CURVE_COUNTS if _MIN_FINAL_COUNT_RATIO * count <= total_count
    ]
    is_custom = records[-1].has_custom_model
    prior = Prior(model=str(records[0].model)) if is_custom else Prior()
    summary_name, learning_curve_rows = prior.psychometric_model.summary_names[0], []
    for participant_count in [0, *intermediate_counts, total_count]:
        record_indices = np.flatnonzero(participant_numbers <= participant_count)[
            -RECENT_SESSION_COUNT:
        ]
        if session_ids := [records[index].id for index in record_indices]:
            trial_table = study.trials(sessions=session_ids, other_data=False)
            prior = fit_prior(trial_table, viewing=condition.viewing)
        ranges = compute_population_ranges(prior.build_predictive_distribution())
        learning_curve_rows.append(
            {"participant_count": participant_count, **ranges.loc[summary_name]}
        )
    estimates = [summaries[record.id][summary_name] for record in records]
    latest_records = [] if is_custom else records[-_MAX_LATEST_RESULTS:]
    latest_measurements = load_measurements(study, latest_records)
    return PopulationSummary(
        condition=condition,
        is_reference=bool(reference_records),
        prior=prior,
        learning_curve=pd.DataFrame(learning_curve_rows),
        session_estimates=pd.DataFrame(
            {"participant_number": participant_numbers, "estimate": estimates}
        ),
        latest_results=[measurement.result for measurement in latest_measurements],
    )
