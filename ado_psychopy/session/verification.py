"""Verification that a run's stored priors, seed and responses reproduce its stimuli."""

from dataclasses import replace
from itertools import groupby

from ado_psychopy.models.trials import ABSENT
from ado_psychopy.session.measurement import (
    Measurement,
    create_initial_joint_designer,
    get_presented_stimulus,
    list_observed_trials,
)
from ado_psychopy.session.schedule import propose_stimuli
from ado_psychopy.study.records import TrialRecord
from ado_psychopy.tasks.stimulus import Stimulus


def find_first_mismatches(measurements: list[Measurement]) -> dict[str, TrialRecord]:
    """Return, by session id, the first scored trial whose stimulus is not reproduced."""
    joint_designer = create_initial_joint_designer(measurements)
    mismatches: dict[str, TrialRecord] = {}
    # A trial outside a row forms its own group, whose negative key cannot equal a row number.
    for _, pairs in groupby(
        list_observed_trials(measurements), lambda pair: pair[1].row or -pair[1].number
    ):
        (measurement, *_), row = zip(*pairs, strict=True)
        designer = joint_designer.get_designer(measurement.condition_index)
        proposed = propose_stimuli(measurement, designer, max(designer.remaining, len(row)))
        for trial in row:
            requested = (trial.details or {}).get("asked")
            stimulus = Stimulus(*requested) if requested else get_presented_stimulus(trial)
            if trial.target == ABSENT and not stimulus.contrast:
                stimulus = replace(stimulus, contrast=proposed[0].contrast)
            if stimulus not in proposed:
                mismatches.setdefault(measurement.session_id, trial)
            measurement.update_designer(joint_designer, trial)
    return mismatches
