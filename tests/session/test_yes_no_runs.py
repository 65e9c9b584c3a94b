import pytest

from ado_psychopy import InputError, follow_up, read_trials, replay, score
from ado_psychopy.session.events import Command, Response
from ado_psychopy.session.loop import conduct_run
from ado_psychopy.session.run import Run
from ado_psychopy.session.verification import find_first_mismatches
from tests.session.run_helpers import (
    MONITOR,
    ScriptedObserver,
    build_protocol,
    list_scored_outcomes,
    read_stored_summaries,
    simulate_run,
)


def build_yes_no_protocol(confidence_levels, **settings):
    task = {"kind": "yes_no", "confidence_levels": confidence_levels}
    return build_protocol(12, task=task, **settings)


def test_resumed_run_and_export_give_the_same_result(study, other_study, tmp_path):
    protocol = build_yes_no_protocol(3)
    expected = Run.start(other_study, protocol, "P", MONITOR, seed=1)
    assert conduct_run(expected, ScriptedObserver(expected))
    run = Run.start(study, protocol, "P", MONITOR, seed=1)
    assert not conduct_run(run, ScriptedObserver(run, {6: Command.QUIT}))
    run = Run.resume(study, "P", MONITOR)
    assert conduct_run(run, ScriptedObserver(run))
    assert list_scored_outcomes(run) == list_scored_outcomes(expected)
    assert read_stored_summaries(run) == read_stored_summaries(expected)
    assert not find_first_mismatches(run.get_measurements())

    study.trials().to_csv(tmp_path / "export.csv", index=False)
    table = read_trials(tmp_path / "export.csv")
    assert set(table["target"]) == {"present", "absent"}
    assert ((table["target"] == "absent") == (table["contrast"] == 0)).all()
    assert set(table["confidence"]) <= {1, 2, 3}
    result = run.get_measurements()[0].result
    rescored = score(table)
    assert (rescored.aulcsf, rescored.decision_criterion) == (
        result.aulcsf,
        result.decision_criterion,
    )


def test_joint_run_replays_with_its_stored_results(study):
    conditions = [{"label": f"{value}", "eccentricity_deg": value} for value in (0, 2)]
    run = simulate_run(study, build_yes_no_protocol(1, conditions=conditions))
    stored = [summary["aulcsf"] for summary in read_stored_summaries(run)]
    assert list(replay(study.path).summary["aulcsf"]) == pytest.approx(stored, abs=0.01)


def test_return_visit_starts_from_the_first_and_can_be_followed_up(study):
    for visit, protocol in enumerate([build_yes_no_protocol(1)] * 2 + [build_protocol(12)]):
        run = simulate_run(study, protocol, visit=str(visit), seed=visit)
        assert bool(run.get_measurements()[0].prior.participant_components) == (visit == 1)
    assert len(follow_up(study.trials())) == 2  # one for each task


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (Response(None, correct=True), "needs the answer"),
        (Response("present"), "confidence is None"),
        (Response("present", confidence=4), "from 1 to 3"),
    ],
)
def test_incomplete_response_is_not_stored(study, response, message):
    run = Run.start(study, build_yes_no_protocol(3), "P", MONITOR)
    run.get_next_row()
    with pytest.raises(InputError, match=message):
        run.record_responses(response)
    assert not run.list_trials()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": {"confidence_levels": 4}}, 'require kind = "yes_no"'),
        ({"task": {"kind": "yes_no"}, "goal": "screening"}, "needs a forced choice"),
    ],
)
def test_protocol_rejects_unsupported_combination(settings, message):
    with pytest.raises(InputError, match=message):
        build_protocol(**settings)
