"""Stores finished sessions of a custom model without running a designer."""

from ado_psychopy.session.model_records import build_model_trial_record, get_stimulus_names
from ado_psychopy.study.records import SessionRecord


def store_session(study, model, participant, stimuli, outcomes, **fields):
    fields |= {"model": model.identifier, "stimulus_names": get_stimulus_names(model)}
    study.add_sessions(
        record := SessionRecord(participant=participant, status="finished", **fields)
    )
    for number, trial in enumerate(zip(stimuli, outcomes, strict=True), 1):
        study.add_trial(record.id, build_model_trial_record(model, number, *trial))
