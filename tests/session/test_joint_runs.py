from collections import Counter

import numpy as np
import pytest

from ado_psychopy import (
    InputError,
    JointDesigner,
    Prior,
    Protocol,
    SimulatedObserver,
    Study,
    plan_study,
    replay,
    state_prior,
)
from ado_psychopy.population.joint_prior import JointPrior
from ado_psychopy.session.enrollment import build_full_length_protocol
from ado_psychopy.session.run import Run
from ado_psychopy.session.simulated_participant import SimulatedParticipant

OBSERVER = SimulatedObserver.with_parameters([150, 2.6, 3, 0.4])
CONDITIONS = [{"label": f"{hz} Hz", "flicker_hz": hz} for hz in (0, 4, 8)]
JOINT_PROTOCOL = Protocol(practice_trials=0, conditions=CONDITIONS, order="adaptive", run_trials=30)


def answer_trials(run, max_count=1000):
    participant = SimulatedParticipant(OBSERVER, run.protocol.task, 1)
    while max_count and not run.finished:
        run.record_responses(participant.answer_trial(run.get_next_trial()))
        max_count -= 1
    return run


def list_presented_stimuli(run):
    return [
        (measurement.condition.name, trial.site_value, trial.intensity)
        for measurement, trial in run.list_trials()
    ]


def test_joint_run_with_budget_resumes_and_replays_exactly(tmp_path):
    with (
        Study(tmp_path / "a.db", create=True) as first_study,
        Study(tmp_path / "b.db", create=True) as second_study,
    ):
        for study in (first_study, second_study):
            for code in "AB":
                answer_trials(Run.start(study, JOINT_PROTOCOL, code, seed=ord(code)))
        uninterrupted_run = answer_trials(Run.start(first_study, JOINT_PROTOCOL, "C", seed=1))
        answer_trials(Run.start(second_study, JOINT_PROTOCOL, "C", seed=1), 13)
        resumed = answer_trials(Run.resume(second_study, "C"))
        assert (
            list_presented_stimuli(resumed) == list_presented_stimuli(uninterrupted_run)
            and len(list_presented_stimuli(resumed)) == 30
        )
        records = second_study.sessions("C")
        assert {record.stop_reason for record in records} == {"run_trials"}
        assert list(records[0].details["independence"]) == ["flicker_hz"]
    summary = replay(tmp_path / "b.db", verify=True).summary
    assert set(summary["verified"]) == {"exact"}
    assert list(summary["aulcsf"]) == pytest.approx(list(summary["printed_aulcsf"]))


def test_share_conditions_controls_joint_posterior(tmp_path):
    protocol = Protocol(practice_trials=0).repeat_for_eyes(["left", "right"]).replace_max_trials(20)
    with Study(tmp_path / "a.db", create=True) as study:
        for code, share_conditions in (("A", False), ("B", True)):
            run = answer_trials(
                Run.start(
                    study, protocol.replace_fields(share_conditions=share_conditions), code, seed=1
                )
            )
            first = run.get_measurements()[0]
            assert (first.result.scoring.joint_prior is not None) == share_conditions
            assert (
                run.get_measurements()[1].interim_result.scoring.joint_prior is not None
            ) == share_conditions
            assert first.record.result["aulcsf"] == first.result.aulcsf.mean


def test_run_trials_are_divided_among_blocks_and_undo_reopens_run(tmp_path):
    protocol = JOINT_PROTOCOL.replace_fields(order="interleaved", run_trials=25).repeat_for_eyes(
        ["left", "right"]
    )
    with Study(tmp_path / "a.db", create=True) as study:
        run = answer_trials(Run.start(study, protocol, "A", seed=1))
        assert Counter(measurement.condition.eye for measurement, _ in run.list_trials()) == {
            "left": 12,
            "right": 13,
        }
        assert run.undo_last_row() and not run.finished
        assert answer_trials(run).progress.completed_count == 25
    with pytest.raises(InputError, match="below the 3 conditions"):
        JOINT_PROTOCOL.replace_fields(run_trials=2)


@pytest.mark.slow
def test_plan_study_error_is_lower_with_joint_posterior():
    protocol = JOINT_PROTOCOL.replace_fields(order="interleaved")
    errors = [
        plan_study(variant, sessions=16, textbook=False).tables["accuracy"].iloc[-1]
        for variant in (protocol, protocol.replace_fields(share_conditions=False))
    ]
    assert errors[0]["trials"] == 10
    assert errors[0]["curve_rmse"] < 0.8 * errors[1]["curve_rmse"]


def test_condition_with_narrow_prior_gets_minimum_trial_count():
    rng = np.random.default_rng(0)
    narrow_prior = state_prior(
        peak_sensitivity=(150, 140, 160),
        peak_frequency_cpd=(2.6, 2.5, 2.7),
        bandwidth_octaves=(3, 2.9, 3.1),
        truncation=(0.4, 0.38, 0.42),
    )
    joint = JointDesigner(
        CONDITIONS, JointPrior((narrow_prior, Prior(), Prior())), share=False, seed=1
    )
    for _ in range(30):
        condition, stimulus = joint.propose()
        joint.update(condition, stimulus, OBSERVER.answers_correctly(stimulus, 4, rng))
    assert joint.designers[0].n_trials == 5


def test_default_max_trials_follows_run_trials():
    assert JOINT_PROTOCOL.replace_fields(run_trials=240).max_run_trials == 240
    assert (
        Protocol(conditions=CONDITIONS, run_trials=240).replace_max_trials(50).max_run_trials == 150
    )
    assert (
        JOINT_PROTOCOL.replace_fields(run_trials=240, stop={"max_trials": 60}).max_run_trials == 180
    )
    reference = build_full_length_protocol(JOINT_PROTOCOL.replace_fields(run_trials=240))
    assert (reference.stop.max_trials, reference.max_run_trials) == (80, 240)
