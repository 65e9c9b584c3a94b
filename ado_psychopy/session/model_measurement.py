"""`ModelMeasurement`, one session of a custom model, reconstructed from its records."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ado_psychopy.design.custom_models import (
    ModelResult,
    build_threshold_scoring,
    score_model_trials,
)
from ado_psychopy.design.threshold_result import JointThresholdResult, ThresholdResult
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.registry import get_model
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.models.trials import TrialData
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.model_records import convert_model_records
from ado_psychopy.study.records import OBSERVED_KINDS, SessionRecord, TrialRecord
from ado_psychopy.study.store import Study


class ModelMeasurement:
    """One session. `model` defaults to the one that `record` describes.

    Attributes:
        trials: The trials of every kind, in presentation order.
        run_measurements: The sessions of its run, including this one.
    """

    def __init__(
        self,
        record: SessionRecord,
        trials: list[TrialRecord],
        model: PsychometricModel | None = None,
    ) -> None:
        self.record, self.trials = record, trials
        self.model = model or get_model(record.model or "")
        self.run_measurements = [self]
        self._result_cache: tuple[list[list[TrialRecord]], Sequence[ModelResult]] | None = None

    @cached_property
    def prior(self) -> Prior:
        return Prior.from_json(self.record.prior) if self.record.prior else Prior()

    @property
    def session_id(self) -> str:
        return self.record.id

    @property
    def finished(self) -> bool:
        return self.record.status == "finished"

    @property
    def notices(self) -> list[str]:
        """The description of the prior, followed by the notices stored at the start of the run."""
        details = self.record.details
        return [details["prior"], *details.get("notices", ())] if "prior" in details else []

    @property
    def variables(self) -> dict[str, Any]:
        return self.record.condition_key.get_variables_with_eye(self.record.eye)

    @property
    def has_joint_posterior(self) -> bool:
        return bool(self.record.details.get("joint"))

    @property
    def independence(self) -> dict[str, float]:
        return self.record.details.get("independence", {})

    def select_trials(self, *kinds: str) -> list[TrialRecord]:
        return [trial for trial in self.trials if trial.kind in kinds]

    def build_trial_data(self) -> TrialData:
        return convert_model_records(self.model, self.select_trials(*OBSERVED_KINDS))

    @property
    def result(self) -> ModelResult:
        """The result of the scored trials, including other conditions if `has_joint_posterior`."""
        group = self.run_measurements if self.has_joint_posterior else [self]
        return group[0]._compute_results(group)[group.index(self)]

    def _compute_results(self, group: list["ModelMeasurement"]) -> Sequence[ModelResult]:
        records = [measurement.select_trials(*OBSERVED_KINDS) for measurement in group]
        if self._result_cache is None or self._result_cache[0] != records:
            results = [
                result.add_notes(*member.notices) if isinstance(result, ThresholdResult) else result
                for member, result in zip(group, _score_measurements(group), strict=True)
            ]
            self._result_cache = records, results
        return self._result_cache[1]


def _score_measurements(group: Sequence[ModelMeasurement]) -> list[ModelResult]:
    first, covariates = group[0], group[0].record.covariates
    if len(group) == 1:
        return [score_model_trials(first.model, first.build_trial_data(), first.prior, covariates)]
    scorings = [
        build_threshold_scoring(member.model, member.prior, covariates)
        for member in group
        if isinstance(member.model, ThresholdModel)
    ]
    variables = [member.variables for member in group]
    trials = [member.build_trial_data() for member in group]
    return list(JointThresholdResult(variables, trials, scorings, first.independence))


def link_model_measurements(measurements: list[ModelMeasurement]) -> list[ModelMeasurement]:
    """Set `run_measurements` of each element to `measurements`, and return that list."""
    for measurement in measurements:
        measurement.run_measurements = measurements
    return measurements


def load_model_measurements(
    study: Study, records: Sequence[SessionRecord]
) -> list[ModelMeasurement]:
    """Return a measurement per record, linked to all sessions in its joint posterior."""
    measurements_by_id: dict[str, ModelMeasurement] = {}
    for record in (record for record in records if record.id not in measurements_by_id):
        group = [record]
        if record.details.get("joint"):
            run_records = study.sessions(record.participant, run=record.run, rehearsals=True)
            group = sorted(run_records, key=lambda session: session.details["condition"])
        linked = link_model_measurements(
            [ModelMeasurement(session, study.list_session_trials(session.id)) for session in group]
        )
        measurements_by_id |= {measurement.session_id: measurement for measurement in linked}
    return [measurements_by_id[record.id] for record in records]
