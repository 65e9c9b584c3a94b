import numpy as np
import pytest

from ado_psychopy import Designer, InputError, Stop
from ado_psychopy.csf.difference import estimate_difference
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.csf.simulation import simulate
from ado_psychopy.design.goals import Comfort, Decision, ExpectedUtility, Precision

TYPICAL = SimulatedObserver.with_parameters([100, 2.5, 3, 0.5])
IMPAIRED = SimulatedObserver.with_parameters([25, 2.5, 3, 0.5])


def simulate_runs(goal, trial_count=40):
    return [simulate(Designer(goal=goal, seed=seed), TYPICAL, trial_count) for seed in range(6)]


def test_precision_goal_narrows_band_at_target_frequency():
    def compute_mean_width(goal):
        return np.mean([np.ptp(result.compute_band([7])[1:]) for result in simulate_runs(goal)])

    assert compute_mean_width(Precision([7])) < 0.8 * compute_mean_width("information")


def test_aulcsf_goal_tests_both_ends_of_its_range():
    for result in simulate_runs("aulcsf"):
        assert result.trials.site_values.min() < 1.6
        assert result.trials.site_values.max() > 15


def test_comfort_goal_raises_accuracy():
    def compute_accuracy(goal):
        return np.mean([result.trials.correct for result in simulate_runs(goal)])

    assert (
        compute_accuracy({"information": 1, "comfort": 1}) > compute_accuracy("information") + 0.1
    )


def test_custom_utility_is_averaged_over_outcomes_and_parameters():
    designer = Designer(seed=1)
    simulate(designer, TYPICAL, 10)
    goal = ExpectedUtility(
        lambda stimulus, correct, parameters: correct * stimulus.spatial_frequency
    )
    frequencies = np.repeat(designer.frequencies, len(designer.contrasts))
    expected = Comfort(enough=1).scores(designer.belief)
    assert goal.scores(designer.belief) / frequencies == pytest.approx(expected, abs=0.04)


def test_propose_rejects_non_finite_utility():
    with pytest.raises(InputError, match="finite"):
        Designer(goal=lambda stimulus, correct, parameters: np.nan).propose()


@pytest.mark.parametrize("observer", [TYPICAL, IMPAIRED])
def test_decision_goal_stops_early_with_correct_decision(observer):
    goal = Decision(below=1.5)
    designer = Designer(goal=goal, stop=Stop(max_trials=200, decision_probability=0.99), seed=1)
    simulate(designer, observer)
    assert designer.stop_reason == "decision_probability"
    assert (goal.probability(designer.belief) > 0.5) == (observer.aulcsf < 1.5)


def test_decision_goal_detects_improvement():
    before = simulate(Designer(seed=1), IMPAIRED, 100)
    goal = Decision(better_than=before)
    designer = Designer(goal=goal, seed=2)
    after = simulate(designer, TYPICAL, 60)
    assert goal.probability(designer.belief) > 0.99
    assert estimate_difference(after, before).is_flagged
    assert not estimate_difference(before, simulate(Designer(seed=3), IMPAIRED, 100)).is_flagged
