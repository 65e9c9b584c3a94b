"""`AdaptiveHandler`, and what it shares with `ThresholdHandler`."""

import re
from collections.abc import Mapping
from math import isfinite
from numbers import Real
from os import PathLike
from typing import Any

from psychopy import core, logging

from ado_psychopy.design.goals import GoalChoice
from ado_psychopy.design.stopping import StoppingCriteria
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.responses.yes_no import MAX_CONFIDENCE_LEVELS, YesNo
from ado_psychopy.models.trials import CONFIDENCE_COLUMN
from ado_psychopy.plugin.data_rows import DataRows, convert_to_scalar
from ado_psychopy.plugin.staircase import StaircaseInterface
from ado_psychopy.session.model_measurement import ModelMeasurement
from ado_psychopy.session.model_plan import ModelCondition, ModelPlan, ModelStop, PriorChoice
from ado_psychopy.session.model_records import (
    get_stimulus_values,
    get_yes_no_target,
    read_outcome,
    read_stimulus,
)
from ado_psychopy.session.model_run import ModelRun, ModelTrial
from ado_psychopy.session.protocol.condition import Condition, is_valid_variable_name
from ado_psychopy.study.records import TrialRecord
from ado_psychopy.study.store import Study
from ado_psychopy.utils.validation import validate_integer


class ModelHandler(StaircaseInterface):
    """A `ModelRun` with the interface of PsychoPy's staircases."""

    _run: ModelRun

    def _open_run(self, study_path: str | PathLike[str], plan: ModelPlan, resume: bool) -> None:
        study = Study(study_path, create=True)
        try:
            run = ModelRun.open(study, plan, resume)
        except BaseException:
            study.close()
            raise
        self._pending_trial: ModelTrial | None = None
        self._stop_requested = False
        self._attach_run(run, DataRows(self.name, run, plan.visit, self._build_row))

    def __iter__(self) -> Any:
        return self

    def next(self) -> Any:
        return next(self)

    def __next__(self) -> Any:
        raise NotImplementedError

    @property
    def pendingTrial(self) -> Any:
        return self._pending_trial and self._pending_trial.stimulus

    @property
    def target(self) -> str | None:
        """In a yes/no task, whether the pending trial's signal is "present" or "absent"."""
        if self._pending_trial is None:
            return None
        index, stimulus = self._pending_trial
        return get_yes_no_target(self._run.get_measurements()[index].model, stimulus)

    @property
    def finished(self) -> bool:
        """Set it to True to end the loop early. The session stays unfinished and is resumable."""
        return self._stop_requested or self._run.finished

    @finished.setter
    def finished(self, value: bool) -> None:
        self._stop_requested = bool(value)

    @property
    def nTrials(self) -> int:
        """The maximum number of scored trials of a condition."""
        indices = range(len(self._run.get_measurements()))
        return max(self._run.get_designer(index).stop.max_trials for index in indices)

    @property
    def data(self) -> list[Any]:
        """The outcome of each scored trial of this run."""
        return [row["response"] for row in self._data_rows.get_scored_rows()]

    def voidTrial(self) -> None:
        """Store the pending trial unscored, as after a fixation break."""
        self._submit_response(None, kind="voided")

    def undo(self) -> bool:
        """Undo the last scored response. Return False if there is none."""
        with self._open_study():
            if self._pending_trial:
                self.voidTrial()
            was_undone = self._run.undo_last_trial()
        self._data_rows.synchronize(self.getExp())
        return was_undone

    def _advance(self) -> ModelTrial:
        """Return the next trial, or raise `StopIteration`. An unanswered trial is voided first."""
        if self._pending_trial:
            self.voidTrial()
        if self.finished:
            self.close()
            self._terminate()
        self._pending_trial = self._run.get_next_trial()
        self.thisTrialN += 1
        return self._pending_trial

    def _submit_response(
        self,
        outcome: Any,
        stimulus: Any = None,
        rt: float | None = None,
        onset: float | None = None,
        **fields: Any,
    ) -> None:
        if self._pending_trial is None:
            raise InputError("No trial is pending. Add exactly one response in each iteration.")
        for name, value in (("rt", rt), ("onset", onset)):
            if value is not None and not (isinstance(value, Real) and isfinite(value)):
                raise InputError(f"{name} is {value!r:.60}, but it must be a time in seconds.")
        if rt is not None and rt < 0:
            logging.warning(f"{self.name}: rt is {rt:g}, so the key preceded the voided trial.")
            outcome, rt, fields = None, None, {"kind": "voided"}
        times = {"response_time_s": rt, "onset_s": onset}
        fields |= {name: float(value) for name, value in times.items() if value is not None}
        try:
            with self._open_study():
                self._run.record_response(outcome, stimulus, **fields)
            self._pending_trial = None
        finally:
            self._data_rows.synchronize(self.getExp())

    def _build_row(self, measurement: ModelMeasurement, trial: TrialRecord) -> dict[str, Any]:
        model, record = measurement.model, measurement.record
        outcome = read_outcome(model, trial) if trial.kind == "scored" else None
        row = {
            "study_session": record.id,
            "study_trial": trial.number,
            "kind": trial.kind,
            **self._get_condition_columns(measurement),
            **get_stimulus_values(model, read_stimulus(model, trial)),
            # Empty for unscored trials, so that readers of the file cannot score them.
            "response": int(outcome) if isinstance(outcome, bool) else outcome,
            "response_time_s": trial.response_time_s,
            "onset_s": trial.onset_s,
        }
        if isinstance(model.response_model, YesNo):
            row |= {"target": trial.target, "response": outcome and trial.response}
            if isinstance(outcome, tuple):
                row[CONFIDENCE_COLUMN] = outcome[1]
                row["confidence_levels"] = model.response_model.confidence_levels
        if record.result and trial is measurement.trials[-1]:
            row = record.result | row
        return row

    def _get_condition_columns(self, measurement: ModelMeasurement) -> dict[str, Any]:
        return dict(measurement.record.variables)


class AdaptiveHandler(ModelHandler):
    """Iterator over the stimuli of any model. End each trial with `addResponse` or `voidTrial`.

    Args:
        participant: The participant's code.
        study: Path of the study file, which is created if it does not exist.
        model: A named `GridModel` or `ParametricModel`, or a `ThresholdModel`.
        nTrials: The number of scored trials. It replaces that of `stop`, which is 50 by default.
        stop: A `Stop` with further criteria, such as `parameter_widths`.
        goal: What the stimuli are chosen for, as in `Designer`.
        prior: "auto", "population", "broad", a `Prior` or its path.
        priorFormula: The covariates of a learned prior, as "age + group". By default, age.
        variables: The condition, such as `{"reward": "food"}`. Each has its own prior.
        resume: Continue the participant's unfinished run of this model, if there is one.
        rehearsal: Exclude the run from priors and analyses. Defaults to PsychoPy's pilot mode.
    """

    def __init__(
        self,
        participant: str,
        study: str | PathLike[str] = "study.db",
        *,
        model: PsychometricModel,
        nTrials: int | None = None,
        stop: StoppingCriteria | None = None,
        goal: GoalChoice = "information",
        prior: PriorChoice = "auto",
        priorFormula: str | None = None,
        visit: str | None = None,
        variables: Mapping[str, Any] | None = None,
        covariates: Mapping[str, Any] | None = None,
        seed: int | None = None,
        resume: bool = False,
        rehearsal: bool | None = None,
        name: str = "",
        extraInfo: Mapping[str, Any] | None = None,
        originPath: str | None = None,
        isTrials: bool = True,
        autoLog: bool = True,
    ) -> None:
        if not isinstance(stop, StoppingCriteria | None):
            raise InputError(f"stop must be a Stop, such as Stop(max_trials=50), not {stop!r:.60}.")
        criteria = stop.model_dump(exclude_defaults=True) if stop else {}
        criteria |= {} if nTrials is None else {"max_trials": nTrials}
        plan = ModelPlan(
            participant=participant,
            conditions=[ModelCondition(model, ModelStop(**criteria), build_condition(variables))],
            prior=prior,
            prior_formula=priorFormula,
            covariates=covariates or {},
            goal=goal,
            seed=seed,
            visit=visit,
            pilot_mode=core.getPilotMode() if rehearsal is None else rehearsal,
        )
        super().__init__(name or model.name, extraInfo, originPath, isTrials, autoLog)
        self.model, self.thisTrial = model, None
        self._open_run(study, plan, resume)

    def __next__(self) -> Any:
        """Return the next stimulus, which has each of the model's dimensions as an attribute."""
        self.thisTrial = self._advance().stimulus
        return self.thisTrial

    def addResponse(
        self, result: Any, *, rt: float | None = None, onset: float | None = None, **presented: Any
    ) -> None:
        """Store the outcome of the pending trial.

        Args:
            result: One of the model's outcomes, or None for a timeout.
            rt, onset: The response time, and the time that `win.flip()` returned, in seconds.
            **presented: The value of each stimulus dimension that differed from the trial's. A
                yes/no model with ratings also takes `confidence`.
        """
        confidence = None
        if isinstance(self.model.response_model, YesNo):
            confidence = presented.pop(CONFIDENCE_COLUMN, None)
        for name in presented:
            if name not in self.model.stimulus_columns:
                raise build_choice_error("stimulus dimension", name, self.model.stimulus_columns)
        stimulus = self.pendingTrial and self.pendingTrial._replace(**presented)
        self._submit_response(attach_confidence(result, confidence), stimulus, rt, onset)

    def addData(self, result: Any, intensity: Any = None) -> None:
        """Call `addOtherData`, as `TrialHandler.addData` does."""
        self.addOtherData(result, intensity)

    @property
    def intensities(self) -> list[Any]:
        """The stimulus of each scored trial of this run, as a dict."""
        (measurement,) = self._run.get_measurements()
        numbers = {row["study_trial"] for row in self._data_rows.get_scored_rows()}
        return [
            get_stimulus_values(self.model, read_stimulus(self.model, trial))
            for trial in measurement.trials
            if trial.number in numbers
        ]

    def result(self) -> Any:
        """Return the result of the trials so far. Its `parameters` are estimates by name."""
        return self._run.get_measurements()[0].result


def attach_confidence(answer: Any, confidence: Any) -> Any:
    """Return the outcome of a rated answer, which the response model validates."""
    if answer is None or confidence is None:
        return answer
    return answer, validate_integer("confidence", confidence, 1, MAX_CONFIDENCE_LEVELS)


def build_condition(variables: Mapping[str, Any] | None, label: object = "") -> Condition:
    """Return the condition with `variables`. A reserved name gets the prefix "condition_"."""
    if not isinstance(variables, Mapping | None):
        raise InputError(
            f"variables is {variables!r:.60}, but it must be a dict such as {{'cue': 'valid'}}."
        )
    values: dict[str, Any] = {}
    for raw_name, value in (variables or {}).items():
        name = re.sub(r"\W+", "_", str(raw_name).strip().lower())
        is_valid = name == "eye" or (is_valid_variable_name(name) and name != "intensity")
        if (value := convert_to_scalar(value)) not in (None, "") and value == value:
            values[name if is_valid else f"condition_{name}"] = value
    eye = values.pop("eye", "both")
    fields = {"label": str(label), "eye": eye, "variables": values}
    return Condition.parse_values(fields, "The condition")
