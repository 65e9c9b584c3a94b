"""Estimation from letter trials, including one short case of the `letter_task` study."""

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import score
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.tasks.stimulus import DEFAULT_FREQUENCIES_CPD
from experiments.simulation import fit_simulated_prior
from experiments.validation import letter_task

OBSERVER = SimulatedObserver.with_parameters((100, 2.5, 3, 0.5))


def test_letter_experiment_recovers_curve():
    rng, frequencies = np.random.default_rng(0), DEFAULT_FREQUENCIES_CPD
    other_observers = [OBSERVER.with_loss(depth) for depth in np.linspace(-0.2, 0.2, 6)]
    prior = fit_simulated_prior(
        other_observers,
        0,
        session_factory=letter_task.simulate_letter_session,
        frequencies=frequencies,
    )
    rows = pd.DataFrame(letter_task.evaluate_methods("usual", OBSERVER, prior, frequencies, rng))
    assert np.sqrt(rows.query("rows >= 18")["squared_error"].mean()) < 0.12
    assert rows["covered_count"].sum() / rows["visible"].sum() > 0.9


def test_dont_know_and_guessing_both_recover_the_curve():
    def build_trials(is_guessing):
        """Return 40 trials per stimulus, with exactly the expected number correct."""
        rows = []
        for frequency in (1.5, 3, 6, 12):
            for detected_count, visibility in ((0, 0.3), (10, 0.65), (20, 0.88), (30, 1.12)):
                contrast = visibility / 10 ** (OBSERVER.log_sensitivity(np.array([frequency]))[0])
                correct_count = detected_count + is_guessing * (40 - detected_count) // 10
                incorrect_response = None if is_guessing else "dont_know"
                rows += [
                    (
                        frequency,
                        contrast,
                        index < correct_count,
                        None if index < correct_count else incorrect_response,
                    )
                    for index in range(40)
                ]
        columns = ["spatial_frequency_cpd", "contrast", "correct", "response"]
        return pd.DataFrame(rows, columns=columns).assign(participant="A", n_alternatives=10)

    for is_guessing in (True, False):
        estimate = score(build_trials(is_guessing)).compute_band([3])[0]
        assert estimate == pytest.approx(OBSERVER.log_sensitivity(np.array([3])), abs=0.02)
