"""`ModelRun`, the state machine that issues a custom model's trials and stores their outcomes."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ado_psychopy.design.custom_models import create_model_designer
from ado_psychopy.design.designer import BaseDesigner
from ado_psychopy.design.goals import GoalChoice
from ado_psychopy.design.joint_designer import BaseJointDesigner
from ado_psychopy.design.threshold_result import JointThresholdResult
from ado_psychopy.errors import InputError
from ado_psychopy.models.function import FunctionModel
from ado_psychopy.session.base_run import BaseRun, check_concurrent_modification
from ado_psychopy.session.model_enrollment import find_resumable_sessions, start_model_sessions
from ado_psychopy.session.model_measurement import ModelMeasurement, link_model_measurements
from ado_psychopy.session.model_plan import ModelPlan, ModelStop
from ado_psychopy.session.model_records import (
    build_model_trial_record,
    get_stimulus_values,
    read_outcome,
    read_stimulus,
)
from ado_psychopy.study.records import OBSERVED_KINDS, TrialRecord
from ado_psychopy.study.store import Study

_CONDITION_STREAM = 2  # distinct from the designer's random streams


class ModelTrial(NamedTuple):
    condition_index: int
    stimulus: Any


class ModelRun(BaseRun[ModelMeasurement]):
    """One participant's run of a custom model, with one session per condition.

    Call `get_next_trial`, then `record_response`, until `finished`. Each call commits before it
    returns. All state derives from the stored records, so a resumed run has the same sequence.
    """

    _next_trial: ModelTrial | None

    def __init__(
        self, study: Study, measurements: list[ModelMeasurement], goal: GoalChoice = "information"
    ) -> None:
        super().__init__(study, link_model_measurements(measurements))
        self._goal = goal
        self._replay_trials()

    @classmethod
    def open(cls, study: Study, plan: ModelPlan, resume: bool = False) -> "ModelRun":
        """Start a run, or with `resume` continue the unfinished one if there is one."""
        resumed_records = find_resumable_sessions(study, plan) if resume else []
        records = resumed_records or start_model_sessions(study, plan)
        measurements = [
            ModelMeasurement(
                record,
                study.list_session_trials(record.id),
                part.model if isinstance(part.model, FunctionModel) else None,
            )
            for record, part in zip(records, plan.conditions, strict=True)
        ]
        run = cls(study, measurements, plan.goal)
        run.is_resumed = bool(resumed_records)
        # The process may have ended between storing a session's last trial and finishing it.
        run._finish_sessions(range(len(measurements)))
        return run

    @property
    def finished(self) -> bool:
        return all(measurement.finished for measurement in self._measurements)

    def get_designer(self, condition_index: int) -> BaseDesigner[Any, Any]:
        """Return a condition's designer, updated from the other conditions."""
        if self._joint_designer:
            return self._joint_designer.get_designer(condition_index)
        return self._designers[condition_index]

    def get_next_trial(self) -> ModelTrial:
        """Return the next condition and stimulus. Idempotent until a response is recorded."""
        if self._next_trial is None:
            if self.finished:
                raise InputError("The run is finished, so there is no next trial.")
            index = self._select_condition()
            self._next_trial = ModelTrial(index, self.get_designer(index).propose())
            self._started_s = time.monotonic()
        return self._next_trial

    def record_response(self, outcome: Any, stimulus: Any = None, **fields: Any) -> TrialRecord:
        """Store the next trial. An `outcome` of None is a timeout.

        `stimulus` is the presented one, if it differs. `fields` are those of `TrialRecord`.
        """
        index, requested = self.get_next_trial()
        model = self._measurements[index].model
        details: dict[str, Any] = {"trial_s": time.monotonic() - self._started_s}
        if stimulus is not None and stimulus != requested:
            # JSON has no minus infinity, which is the intensity of a signal-absent trial.
            values = get_stimulus_values(model, requested).values()
            details["asked"] = [None if value == -np.inf else value for value in values]
        presented = requested if stimulus is None else stimulus
        record = build_model_trial_record(
            model, self._presented_count + 1, presented, outcome, details=details, **fields
        )
        self._store_trials(index, [record])
        return record

    def import_trials(self, condition_index: int, trials: Sequence[tuple[Any, Any]]) -> None:
        """Store (stimulus, outcome) pairs that were collected elsewhere, beyond the trial limit."""
        measurement = self._measurements[condition_index]
        records = [
            build_model_trial_record(measurement.model, number, *trial, details={"imported": True})
            for number, trial in enumerate(trials, self._presented_count + 1)
        ]
        imported = [replace(item, number=0) for item in measurement.trials if _is_imported(item)]
        contents = [replace(record, number=0) for record in records]
        starts = range(len(imported) - len(contents) + 1) if self.is_resumed else ()
        if not records or any(imported[start:][: len(contents)] == contents for start in starts):
            return  # a resumed script repeats its calls
        prior = measurement.prior
        if prior.participant_components:  # the trials may be the sessions that it predicts from
            prior = prior.model_copy(update={"participant_components": ()})
            description = f"Started from {prior.describe()}, and imported trials."
            details = measurement.record.details | {"prior": description}
            self.study.update_session(
                measurement.session_id, prior=prior.to_json(), details=details
            )
            measurement.prior = prior
        self._append_trials(measurement, records)
        self._reopen_session(condition_index)

    def increase_trial_limit(self, condition_index: int, trial_count: int) -> None:
        measurement = self._measurements[condition_index]
        details = dict(measurement.record.details)
        details["extra_trial_count"] = details.get("extra_trial_count", 0) + trial_count
        self.study.update_session(measurement.session_id, details=details)
        self._reopen_session(condition_index)

    def undo_last_trial(self) -> bool:
        """Mark the last scored trial as "undone". Returns False if there is none."""
        scored_trials = [pair for pair in self.list_trials() if pair[1].kind == "scored"]
        if not scored_trials:
            return False
        measurement, trial = scored_trials[-1]
        with self.study.begin_write():
            check_concurrent_modification(self.study, self._measurements)
            self.study.undo_trial(measurement.session_id, trial.number)
        measurement.trials[measurement.trials.index(trial)] = replace(trial, kind="undone")
        self._reopen_session(self._measurements.index(measurement))
        return True

    def _store_trials(self, index: int, records: list[TrialRecord]) -> None:
        measurement = self._measurements[index]
        # A trial that the model rejects would make the run impossible to resume, so the designer
        # sees it first. Such a trial is kept as voided.
        try:
            for record in records:
                self._update_designer(index, record)
        except InputError:
            self._append_trials(measurement, [replace(item, kind="voided") for item in records])
            self._replay_trials()
            raise
        try:
            self._append_trials(measurement, records)
        except BaseException:
            self._replay_trials()
            raise
        self._next_trial = None
        if any(record.kind == "scored" for record in records):
            self._finish_sessions([index])

    def _update_designer(self, index: int, record: TrialRecord) -> None:
        model = self._measurements[index].model
        outcome = read_outcome(model, record)
        is_ignored = outcome is None and isinstance(model, FunctionModel)
        if record.kind not in OBSERVED_KINDS or is_ignored:
            return
        details: dict[str, Any] = {
            "duration_s": (record.details or {}).get("trial_s", 0.0),
            "response_time_s": record.response_time_s,
            "trial_index": record.number,
            "onset_s": record.onset_s,
        }
        stimulus = read_stimulus(model, record)
        if self._joint_designer:
            self._joint_designer.update(index, stimulus, outcome, **details)
        else:
            self._designers[index].update(stimulus, outcome, **details)

    def _replay_trials(self) -> None:
        self._next_trial = None
        self._designers = list(map(self._create_designer, self._measurements))
        self._joint_designer: BaseJointDesigner[Any, Any] | None = None
        if len(self._designers) > 1:
            first = self._measurements[0]
            self._joint_designer = BaseJointDesigner(
                [measurement.variables for measurement in self._measurements],
                self._designers,
                JointThresholdResult,
                first.independence,
                share=first.has_joint_posterior,
            )
        for measurement, trial in self.list_trials():
            self._update_designer(self._measurements.index(measurement), trial)

    def _create_designer(self, measurement: ModelMeasurement) -> BaseDesigner[Any, Any]:
        record = measurement.record
        stop = ModelStop(**record.details["stop"])
        imported_count = sum(map(_is_imported, measurement.select_trials("scored")))
        extra_count = record.details.get("extra_trial_count", 0) + imported_count
        return create_model_designer(
            measurement.model,
            measurement.prior,
            record.covariates,
            goal=self._goal,
            seed=record.seed,
            stop=stop.model_copy(update={"max_trials": stop.max_trials + extra_count}),
        )

    def _select_condition(self) -> int:
        """`order` is as in MultiStairHandler, whose passes present each condition once."""
        active = [index for index, item in enumerate(self._measurements) if not item.finished]
        order = self._measurements[0].record.details["order"]
        if len(active) == 1:
            return active[0]
        if order == "adaptive" and self._joint_designer:
            return self._joint_designer.select_condition(active)
        counts = [designer.n_trials for designer in self._designers]
        if order != "fullRandom":
            minimum = min(counts[index] for index in active)
            active = [index for index in active if counts[index] == minimum]
        rng = np.random.default_rng([self.seed, self._presented_count, _CONDITION_STREAM])
        return active[0 if order == "sequential" else rng.integers(len(active))]

    def _reopen_session(self, index: int) -> None:
        """Rebuild the designers after a stored change, and apply the stopping rule anew."""
        measurement = self._measurements[index]
        cleared_fields = dict.fromkeys(("ended", "stop_reason", "result"))
        self.study.update_session(measurement.session_id, status="unfinished", **cleared_fields)
        measurement.record = self.study.get_session(measurement.session_id)
        self._replay_trials()
        self._finish_sessions([index])

    def _finish_sessions(self, indices: Sequence[int]) -> None:
        """Store the stop reason and result of each session at `indices` that must stop."""
        stop_reasons = {
            self._measurements[index]: reason
            for index in indices
            if not self._measurements[index].finished
            and (reason := self._designers[index].stop_reason)
        }
        if not stop_reasons:
            return
        # A joint result includes later trials of other conditions, so finished ones are rescored.
        summaries = {
            measurement: measurement.result.summary()
            for measurement in self._measurements
            if measurement in stop_reasons
            or (measurement.finished and measurement.has_joint_posterior)
        }
        with self.study.begin_write():
            check_concurrent_modification(self.study, self._measurements)
            for measurement, summary in summaries.items():
                if measurement in stop_reasons:
                    self.study.end_session(
                        measurement.session_id, stop_reasons[measurement], summary
                    )
                else:
                    self.study.update_session(measurement.session_id, result=summary)
        for measurement in summaries:
            measurement.record = self.study.get_session(measurement.session_id)


def _is_imported(trial: TrialRecord) -> bool:
    return bool(trial.details and trial.details.get("imported"))
