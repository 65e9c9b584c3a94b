"""Conversion of a `Trial` and its `Response` to a `TrialRecord`."""

from dataclasses import replace
from typing import Any

from ado_psychopy.errors import InputError
from ado_psychopy.models.trials import ABSENT, CONFIDENCE_COLUMN
from ado_psychopy.session.events import Response, Trial
from ado_psychopy.session.protocol.task import TaskSettings
from ado_psychopy.study.records import TrialKind, TrialRecord
from ado_psychopy.tasks import TASK_REGISTRY


def build_trial_record(
    trial: Trial,
    response: Response,
    trial_number: int,
    row_number: int | None,
    voided: bool,
    elapsed_s: float,
    n_alternatives: int,
) -> TrialRecord:
    """Return the record to store. `elapsed_s` is the default of `response.trial_duration_s`."""
    requested, presented = trial.stimulus, response.presented_stimulus or trial.stimulus
    if trial.task.is_yes_no and trial.target == ABSENT:
        presented = replace(presented, contrast=0.0)
    details: dict[str, Any] = {
        "trial_s": elapsed_s if response.trial_duration_s is None else response.trial_duration_s
    }
    if presented != requested:
        details["asked"] = [requested.spatial_frequency, requested.contrast]
    has_custom_target = response.correct is not None
    correct = response.correct if has_custom_target else response.answer == trial.target
    kind: TrialKind = (
        "practice" if trial.practice else "timeout" if response.timed_out else "scored"
    )
    return TrialRecord(
        number=trial_number,
        kind="voided" if voided else kind,
        site_value=float(presented.spatial_frequency),
        intensity=float(presented.contrast),
        n_alternatives=n_alternatives,
        correct=None if response.timed_out else correct,
        target=None if has_custom_target else trial.target,
        response=response.answer,
        response_time_s=response.response_time_s,
        duration_s=response.presented_duration_s,
        dropped_frames=response.dropped_frames,
        details=details,
        row=row_number,
        onset_s=response.onset_s,
        stimulus=_collect_presented_settings(trial, response, has_custom_target) or None,
        other=None if response.confidence is None else {CONFIDENCE_COLUMN: response.confidence},
    )


def validate_yes_no_response(task: TaskSettings, response: Response) -> None:
    """Raise `InputError` unless `response` has the answer and confidence that `task` requires."""
    if task.definition.is_yes_no and response.correct is not None:
        raise InputError(
            "A yes/no task needs the answer, not whether it was correct. Present trial.target, "
            'and call addAnswer("present") or addAnswer("absent").'
        )
    levels = list(task.confidence_actions.values())
    if response.confidence is not None and not levels:
        raise InputError("confidence needs a yes/no task with confidence_levels of 2 or more.")
    if levels and not response.timed_out and response.confidence not in levels:
        raise InputError(
            f"confidence is {response.confidence!r}, but with confidence_levels = {len(levels)} "
            f"each answer needs an integer from 1 to {len(levels)}."
        )


def _collect_presented_settings(
    trial: Trial, response: Response, has_custom_target: bool
) -> dict[str, Any]:
    """Return the position, orientation and noise seed, which vary within a condition.

    For a custom task or target, only the values that `response` reports are known.
    """
    position_deg, orientation_deg = response.position_deg, response.orientation_deg
    settings: dict[str, Any] = {}
    if trial.task.name in TASK_REGISTRY and not has_custom_target:
        position_deg = trial.position_deg if position_deg is None else position_deg
        orientation_deg = trial.orientation_deg if orientation_deg is None else orientation_deg
        if trial.presentation.noise_contrast:
            settings["noise_seed"] = trial.noise_seed
    if position_deg is not None:
        settings["x_deg"], settings["y_deg"] = map(float, position_deg)
    if orientation_deg is not None:
        settings["tilt_deg"] = float(orientation_deg)
    return settings
