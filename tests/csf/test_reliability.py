import numpy as np
import pytest

from ado_psychopy import Designer, SimulatedObserver, score
from ado_psychopy.models.trials import TrialData
from ado_psychopy.tasks.stimulus import GRATING_SPACE

INDICES = np.arange(40)


def format_reasons(**changes):
    """The default trials are half at threshold, and half at ten times the threshold."""
    fields = {
        "site_values": np.full(40, 2.0),
        "intensities": np.tile([0.01, 0.1], 20),
        "outcome_indices": (INDICES % 8 != 0).astype(int),
        "n_alternatives": np.full(40, 4),
        "responses": np.tile(["left", "up", "right", "down"], 10),
        "response_times_s": np.full(40, 0.7),
    }
    return " ".join(score(TrialData(GRATING_SPACE, **fields | changes)).reliability.reasons)


def test_threshold_errors_and_single_lapse_are_reliable():
    assert not format_reasons()
    assert not format_reasons(outcome_indices=(INDICES != 1).astype(int))


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (
            {"outcome_indices": ((INDICES < 18) | (INDICES % 4 == 1)).astype(int)},
            "attended on only",
        ),
        ({"responses": np.array(["up"] * 34 + ["left"] * 6)}, "34 of 40 answers were 'up'"),
        ({"response_times_s": np.tile([0.05, 0.7], 20)}, "20 of 40 answers came within"),
    ],
)
def test_reason_names_failed_check(changes, reason):
    assert reason in format_reasons(**changes)


def test_low_vision_is_distinguished_from_guessing():
    intensities = np.tile([0.4, 0.8], 20)
    assert not format_reasons(intensities=intensities)
    outcome_indices = (INDICES % 4 == 0).astype(int)
    assert "guessed" in format_reasons(intensities=intensities, outcome_indices=outcome_indices)


@pytest.mark.parametrize("peak_sensitivity", [100, 300])
def test_observer_who_never_guesses_is_not_taken_for_concealing(peak_sensitivity):
    observer = SimulatedObserver.with_parameters([peak_sensitivity, 2.5, 3, 0.5])
    designer = Designer(seed=1)
    while not designer.finished:
        stimulus = designer.propose()
        threshold = 10 ** -observer.log_sensitivity(np.array([stimulus.spatial_frequency]))[0]
        designer.update(stimulus, bool(stimulus.contrast > threshold))
    assert designer.result().reliability.reliable
    assert designer.result().aulcsf.mean == pytest.approx(observer.aulcsf, abs=0.1)
