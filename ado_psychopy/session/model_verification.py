"""Verification that a custom model's stored prior, seed and outcomes reproduce its stimuli."""

from typing import cast

import numpy as np

from ado_psychopy.session.model_measurement import ModelMeasurement
from ado_psychopy.session.model_records import get_stimulus_values, read_stimulus
from ado_psychopy.session.model_run import ModelRun
from ado_psychopy.study.records import OBSERVED_KINDS, TrialRecord
from ado_psychopy.study.store import Study


class _ReplayedRun(ModelRun):
    """A run without a study, whose designers are updated with stored trials."""

    def replay_trial(self, index: int, trial: TrialRecord) -> bool:
        """Apply `trial` to the condition `index`. Return whether its stimulus was proposed."""
        model, details = self._measurements[index].model, trial.details or {}
        is_match = True
        if not details.get("imported"):
            proposed = get_stimulus_values(model, self.get_designer(index).propose()).values()
            stored = get_stimulus_values(model, read_stimulus(model, trial)).values()
            is_match = all(map(_are_equal, proposed, details.get("asked", stored)))
        self._update_designer(index, trial)
        return is_match


def find_first_model_mismatches(measurements: list[ModelMeasurement]) -> dict[str, TrialRecord]:
    """Return, by session id, the first trial of one run whose stimulus is not reproduced."""
    empty_measurements = [ModelMeasurement(item.record, [], item.model) for item in measurements]
    run = _ReplayedRun(cast(Study, None), empty_measurements)
    trials = [
        (index, trial)
        for index, measurement in enumerate(measurements)
        for trial in measurement.select_trials(*OBSERVED_KINDS)
    ]
    mismatches: dict[str, TrialRecord] = {}
    for index, trial in sorted(trials, key=lambda pair: pair[1].number):
        if not run.replay_trial(index, trial):
            mismatches.setdefault(measurements[index].session_id, trial)
    return mismatches


def _are_equal(first: object, second: object) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        return bool(np.isclose(first, second, rtol=1e-9, atol=0))
    return first == second
