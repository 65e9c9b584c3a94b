import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ado_psychopy import Designer, InputError, Stimulus, score
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.csf.simulation import compute_curve_rmse, simulate
from ado_psychopy.models.trials import TrialData
from ado_psychopy.tasks.stimulus import GRATING_SPACE

TYPICAL = SimulatedObserver.with_parameters([100, 2.5, 3, 0.5])
OBSERVATION_LISTS = st.lists(
    st.tuples(st.builds(Stimulus, st.floats(0.1, 60), st.floats(0, 1)), st.booleans()), max_size=25
)


def create_updated_designer(observations, **settings):
    designer = Designer(seed=1, **settings)
    for stimulus, correct in observations:
        designer.update(stimulus, correct)
    return designer


def record_outcomes(designer, outcomes):
    for correct in outcomes:
        designer.update(designer.propose(), correct)
    return designer


def is_aulcsf_covered(result, truth):
    return result.aulcsf.lower <= truth <= result.aulcsf.upper


def test_import_does_not_load_psychopy():
    code = (
        "import sys; from ado_psychopy import Designer, fit_prior; print('psychopy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_default_run_stops_at_fifty_trials_and_accepts_more():
    designer = Designer(seed=1)
    assert simulate(designer, TYPICAL).n_trials == 50
    assert (designer.stop_reason, designer.remaining) == ("max_trials", 0)
    errors = [
        compute_curve_rmse(simulate(Designer(seed=seed), TYPICAL, 300), TYPICAL)
        for seed in range(3)
    ]
    assert simulate(designer, TYPICAL, 60).n_trials == 60 and np.mean(errors) < 0.07


def test_result_and_propose_have_no_side_effects():
    inspected, baseline = Designer(seed=3), Designer(seed=3)
    simulate(baseline, TYPICAL, 40)
    for answer in baseline.history:
        inspected.result().summary()
        assert inspected.propose() == inspected.propose() == answer.stimulus
        inspected.update(answer.stimulus, answer.outcome)
    assert inspected.result().summary() == baseline.result().summary()


@given(OBSERVATION_LISTS, st.booleans())
def test_undo_restores_previous_state(observations, last_outcome):
    designer = create_updated_designer([*observations, (Stimulus(3, 0.9), last_outcome)])
    designer.undo()
    assert np.array_equal(
        designer.compute_utilities(), create_updated_designer(observations).compute_utilities()
    )
    assert designer.n_trials == len(observations)


@given(OBSERVATION_LISTS, st.sampled_from(["flexible", "log_parabola", "mixture"]))
def test_arbitrary_observations_give_finite_ordered_results(observations, model):
    designer = create_updated_designer(observations, model=model)
    curve = designer.result().curve([0.5, 4, 30])
    assert np.isfinite(curve[["lower", "log_sensitivity", "upper"]]).all(axis=None)
    assert (curve["lower"] < curve["upper"]).all()
    assert np.isfinite(
        [value for value in designer.result().summary().values() if isinstance(value, float)]
    ).all()
    assert np.all(
        (designer.compute_utilities() > -1e-4) & (designer.compute_utilities() < np.log(2))
    )


def test_score_matches_run_in_any_trial_order():
    run_result = simulate(Designer(seed=2), TYPICAL)
    table = run_result.trials.to_frame()
    assert score(table).aulcsf == run_result.aulcsf
    assert score(table[::-1]).aulcsf.mean == pytest.approx(run_result.aulcsf.mean, abs=0.003)


def test_long_session_is_accurate_for_atypical_slope_and_lapse():
    observer = SimulatedObserver.with_parameters([180, 1.7, 3.4, 0.3], slope=2.45, lapse=0.065)
    result = simulate(Designer(seed=1), observer, 4000)
    # These are the limits for 10,000 trials, scaled by the square root of the ratio.
    assert compute_curve_rmse(result, observer) < 0.015 * 2.5**0.5
    assert 0.005 < result.aulcsf.width / 2.5**0.5 < 0.04
    assert abs(result.aulcsf.mean - observer.aulcsf) < result.aulcsf.width


def test_off_grid_stimuli_are_scored_at_presented_values():
    rng = np.random.default_rng(1)
    frequencies = 2 ** rng.uniform(-1, 5, 3000)
    contrasts = np.minimum(10 ** rng.normal(-TYPICAL.log_sensitivity(frequencies), 0.15), 1)
    stimuli = list(map(Stimulus, frequencies, contrasts))
    observations = [(stimulus, TYPICAL.answers_correctly(stimulus, 4, rng)) for stimulus in stimuli]
    designer = create_updated_designer(observations[:150], frequencies=[1, 2])
    aulcsf = designer.belief.weights @ designer.belief.get_quantity("aulcsf")
    assert aulcsf == pytest.approx(designer.result().aulcsf.mean, abs=0.02)
    correct = np.array([outcome for _, outcome in observations])
    trials = TrialData(
        GRATING_SPACE,
        frequencies,
        contrasts,
        correct.astype(np.int8),
        np.full(len(observations), 4),
    )
    assert compute_curve_rmse(score(trials), TYPICAL) < 0.03


@pytest.mark.parametrize("parameters", [[6, 0.6, 2.5, 0.3], [900, 9, 1.6, 1.2]], ids=str)
@pytest.mark.slow
def test_observer_in_prior_tail_is_recovered(parameters):
    observer = SimulatedObserver.with_parameters(parameters)
    results = [simulate(Designer(seed=seed), observer, 400) for seed in range(5)]
    assert np.median([compute_curve_rmse(result, observer) for result in results]) < 0.08


@pytest.mark.parametrize("n_alternatives", [2, 4])
def test_blind_observer_has_zero_aulcsf(n_alternatives):
    blind = SimulatedObserver.with_parameters([0.001, 2, 3, 0.5])
    result = simulate(Designer(n_alternatives=n_alternatives, seed=1), blind, 150)
    assert result.aulcsf.lower == 0
    assert result.aulcsf.mean < 0.05
    assert result.curve([4])["extrapolated"].all()
    assert "sees almost nothing" in str(result)


def test_estimate_recovers_from_three_initial_lapses():
    results = [
        simulate(record_outcomes(Designer(seed=seed), [False] * 3), TYPICAL, 100)
        for seed in range(8)
    ]
    assert sum(is_aulcsf_covered(result, TYPICAL.aulcsf) for result in results) >= 6
    assert np.median([compute_curve_rmse(result, TYPICAL) for result in results]) < 0.12


@pytest.mark.parametrize("trial_count", [0, 1])
def test_zero_or_one_trial_gives_wide_extrapolated_interval(trial_count):
    result = record_outcomes(Designer(seed=1), [True] * trial_count).result()
    assert result.aulcsf.width > 2
    assert result.aulcsf.extrapolated


def test_all_correct_outcomes_give_extrapolated_curve():
    curve = record_outcomes(Designer(seed=1), [True] * 60).result().curve([2, 4, 8])
    assert curve["extrapolated"].all()
    assert (curve["upper"] - curve["lower"] > 0.3).all()


def test_untested_frequencies_are_marked_extrapolated():
    result = simulate(Designer(frequencies=[4], seed=1), TYPICAL, 200)
    curve = result.curve([4, 16])
    assert curve["extrapolated"].tolist() == [False, True]
    assert (curve["upper"] - curve["lower"]).gt(0.5).tolist() == [False, True]
    assert result.aulcsf.extrapolated
    assert is_aulcsf_covered(result, TYPICAL.aulcsf)


def test_propose_selects_from_given_candidates():
    useless, useful = Stimulus(31, 0.0011), Stimulus(2.2, 0.012)
    assert Designer(seed=1).propose(among=[useless, useful]) is useful


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"contrasts": [1, 10, 100]}, "contrast is 100.0, but it must be from 0 to 1"),
        ({"contrasts": [0, 0.5]}, "above 0"),
        ({"frequencies": []}, "one or more numbers"),
        ({"frequencies": [1, float("nan")]}, "spatial_frequency is nan"),
        ({"frequencies": np.linspace(1, 30, 10_000)}, "limits are 100 and 1000"),
        ({"n_alternatives": 1}, "whole number from 2"),
        ({"goal": "informaton"}, "Did you mean 'information'"),
        ({"model": "flexble"}, "Did you mean 'flexible'"),
        ({"prior": "prior.json"}, "Prior.load"),
        ({"seed": -1}, "seed is -1"),
        ({"stop": 50}, "Stop"),
    ],
)
def test_designer_rejects_invalid_settings(settings, message):
    with pytest.raises(InputError, match=message):
        Designer(**settings)


@pytest.mark.parametrize("outcome", [float("nan"), "left", 0.5, pd.NA, [1]], ids=repr)
def test_update_rejects_invalid_outcome_without_state_change(outcome):
    designer = Designer(seed=1)
    stimulus = designer.propose()
    with pytest.raises(InputError, match="must be True"):
        designer.update(stimulus, outcome)
    assert (designer.n_trials, designer.propose()) == (0, stimulus)
