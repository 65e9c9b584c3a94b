"""Conversion between a custom model's trials and their records.

A likelihood function's first numeric stimulus dimension is stored as `intensity`, its others in
`stimulus`, and its outcome as `response`. `correct` then says whether that is the last outcome.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from ado_psychopy.data.custom_models import find_outcome_index, get_stimulus_names
from ado_psychopy.data.schema import get_stimulus_column_name
from ado_psychopy.errors import InputError
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.function import FunctionModel
from ado_psychopy.models.responses.yes_no import YesNo
from ado_psychopy.models.threshold import ThresholdModel, ThresholdStimulus
from ado_psychopy.models.trials import ABSENT, CONFIDENCE_COLUMN, NO_RESPONSE, PRESENT, TrialData
from ado_psychopy.study.records import TrialRecord


def get_stimulus_values(model: PsychometricModel, stimulus: Any) -> dict[str, Any]:
    """Return the value of each dimension of `stimulus`, by column name."""
    return {
        get_stimulus_column_name(name): getattr(stimulus, name) for name in model.stimulus_columns
    }


def build_model_trial_record(
    model: PsychometricModel, number: int, stimulus: Any, outcome: Any, **fields: Any
) -> TrialRecord:
    """Validate one trial and return its record. An `outcome` of None is a timeout."""
    outcomes, response = model.response_model.outcomes, None
    index = None if outcome is None else model.response_model.encode_outcome(outcome)
    if isinstance(model, ThresholdModel):
        model.stimulus_space.validate_stimulus(stimulus)
        alternative_count = model.alternative_count
    else:
        assert isinstance(model, FunctionModel)
        stimulus, alternative_count = model.validate_stimulus(stimulus), len(outcomes)
        response = None if index is None else str(outcomes[index])
    values = get_stimulus_values(model, stimulus)
    defaults: dict[str, Any] = {
        "kind": "timeout" if index is None else "scored",
        "intensity": float(values.pop(get_stimulus_names(model)[1], 0)),
        "correct": None if index is None else index == len(outcomes) - 1,
        "response": response,
        "stimulus": values or None,
    }
    if isinstance(model, ThresholdModel) and model.settings.yes_no:
        defaults |= _build_yes_no_fields(
            model, stimulus, None if index is None else outcomes[index]
        )
    return TrialRecord(
        number=number, site_value=None, n_alternatives=alternative_count, **defaults | fields
    )


def get_yes_no_target(model: PsychometricModel, stimulus: Any) -> str | None:
    """Return "present" or "absent", or None unless `model` is of a yes/no task."""
    if not isinstance(model.response_model, YesNo):
        return None
    return ABSENT if stimulus.intensity == model.stimulus_space.intensity.limits[0] else PRESENT


def _build_yes_no_fields(model: ThresholdModel, stimulus: Any, outcome: Any) -> dict[str, Any]:
    """A signal-absent trial is stored with a finite intensity, which is never used."""
    answer, confidence = outcome if isinstance(outcome, tuple) else (outcome, None)
    target = get_yes_no_target(model, stimulus)
    return {
        "intensity": stimulus.intensity
        if isfinite(stimulus.intensity)
        else model.intensity_limits[0],
        "target": target,
        "response": answer,
        "correct": None if answer is None else answer == target,
        "other": None if confidence is None else {CONFIDENCE_COLUMN: confidence},
    }


def read_stimulus(model: PsychometricModel, record: TrialRecord) -> Any:
    if isinstance(model.response_model, YesNo) and record.target == ABSENT:
        return ThresholdStimulus(model.stimulus_space.intensity.limits[0])
    if not isinstance(model, FunctionModel):
        return ThresholdStimulus(record.intensity)
    values = (record.stimulus or {}) | {get_stimulus_names(model)[1]: record.intensity}
    return model.validate_stimulus(
        {name: values.get(get_stimulus_column_name(name)) for name in model.stimulus_columns}
    )


def read_outcome_index(model: PsychometricModel, record: TrialRecord) -> int:
    if record.correct is None:
        return NO_RESPONSE
    if isinstance(response_model := model.response_model, YesNo):
        confidence = (record.other or {}).get(CONFIDENCE_COLUMN)
        is_rated = response_model.confidence_levels > 1
        return response_model.encode_outcome(
            (record.response, confidence) if is_rated else record.response
        )
    if not isinstance(model, FunctionModel):
        return int(record.correct)
    if (index := find_outcome_index(model, record.response)) is None:
        raise InputError(
            f"Trial {record.number} has the response {record.response!r:.60}, which is not one of "
            f"the model's outcomes {model.outcomes}."
        )
    return index


def read_outcome(model: PsychometricModel, record: TrialRecord) -> Any:
    """Return the outcome of `record`, or None for a timeout."""
    index = read_outcome_index(model, record)
    return None if index == NO_RESPONSE else model.response_model.outcomes[index]


def convert_model_records(model: PsychometricModel, records: Sequence[TrialRecord]) -> TrialData:
    """Return the scored and timed-out `records` as columns."""

    def build_column(name: str) -> np.ndarray:
        return np.array([getattr(record, name) for record in records], float)

    outcome_indices = np.array([read_outcome_index(model, record) for record in records], np.int8)
    if isinstance(model, FunctionModel):
        stimuli = [read_stimulus(model, record) for record in records]
        trials = model.build_trial_data(stimuli, outcome_indices)
    else:
        trials = TrialData(
            model.stimulus_space,
            np.zeros(len(records)),
            np.array([read_stimulus(model, record).intensity for record in records], float),
            outcome_indices,
            build_column("n_alternatives").astype(int),
            is_yes_no=np.ones(len(records), bool)
            if isinstance(model.response_model, YesNo)
            else None,
        )
    return replace(
        trials,
        response_times_s=build_column("response_time_s"),
        trial_indices=build_column("number"),
        onsets_s=build_column("onset_s"),
    ).separate_timeouts()
