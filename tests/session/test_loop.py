from collections import Counter
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ado_psychopy import Designer, InputError, Stimulus, Stop, Study
from ado_psychopy.session import schedule
from ado_psychopy.session.events import Command, Response
from ado_psychopy.session.loop import RunLoop, TrialStep, conduct_run
from ado_psychopy.session.measurement import load_measurement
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

LABELS = [{"label": "a"}, {"label": "b"}, {"label": "c"}]
EYES = [{"eye": "right"}, {"eye": "left"}]
TIMEOUT = Response(None)


def run_scripted(study, protocol, events=None):
    run = Run.start(study, protocol, "P", MONITOR, seed=1)
    observer = ScriptedObserver(run, events)
    conduct_run(run, observer)
    return run, observer


def answer_incorrectly(trial):
    return Response("up" if trial.target == "left" else "left", 1.0)


def test_run_selects_same_stimuli_as_designer(study):
    run = simulate_run(study, build_protocol(20, practice_trials=3), seed=7)
    stimuli = run.protocol.stimulus
    designer = Designer(
        stimuli.frequencies_cpd, stimuli.contrasts, seed=7, stop=Stop(max_trials=20)
    )
    for _, frequency, contrast, correct in list_scored_outcomes(run):
        assert designer.propose() == Stimulus(frequency, contrast)
        designer.update(designer.propose(), correct)
    (record,) = study.sessions()
    assert (record.status, record.stop_reason) == ("finished", "max_trials")
    assert record.result["aulcsf"] == designer.result().aulcsf.mean


def test_practice_trials_are_high_contrast_stored_and_unscored(study):
    _, observer = run_scripted(study, build_protocol(2, practice_trials=3))
    assert observer.event_sequence == "instructions p p p begin t t finished"
    assert min(trial.stimulus.contrast for trial in observer.trials[:3]) > 0.15
    assert len(study.trials()) == 2
    assert list(study.trials(unscored=True).kind) == ["practice"] * 3 + ["scored"] * 2


def test_response_is_committed_before_next_trial(study):
    trial_counts = []

    def count_stored_trials(_):
        with Study(study.path) as second_connection:
            trial_counts.append(len(second_connection.trials()))

    run_scripted(study, build_protocol(4), dict.fromkeys(range(1, 6), count_stored_trials))
    assert trial_counts == [0, 1, 2, 3, 4]


def test_assumed_gamma_is_noted_in_session_and_result(study):
    assumed = simulate_run(study, build_protocol()).get_measurements()[0]
    assert "gamma 2.2 was assumed" in str(assumed.result)
    assert "gamma 2.2 was assumed" in study.get_session(assumed.session_id).result["notes"]
    calibrated = MONITOR.model_copy(update={"gamma_method": "photometer"})
    assert "gamma" not in str(simulate_run(study, build_protocol(), display=calibrated).notices)


def test_interleaved_condition_order_is_unpredictable(study):
    run = simulate_run(study, build_protocol(40, conditions=LABELS[:2], prior="broad"))
    names = [name for name, *_ in list_scored_outcomes(run)]
    assert names.count(names[0]) == len(names) / 2 == 40
    # With shuffled pairs, all 40 pairs would contain both conditions.
    assert 10 < sum(names[n] != names[n + 1] for n in range(0, 80, 2)) < 30
    assert len({measurement.designer.seed for measurement in run.get_measurements()}) == 2


def test_each_eye_is_block_with_prompt_and_breaks(study):
    _, observer = run_scripted(
        study, build_protocol(4, conditions=EYES, practice_trials=1, break_every=2)
    )
    assert (
        observer.event_sequence
        == "instructions block p begin t t break t t block t t break t t finished"
    )
    blocks = [screen for screen in observer.screens if getattr(screen, "kind", "") == "block"]
    assert [block.condition.eye for block in blocks] == ["right", "left"]
    assert [trial.condition.eye for trial in observer.trials] == ["right"] * 5 + ["left"] * 4


def test_interleave_eyes_mixes_eyes(study):
    run = simulate_run(study, build_protocol(3, conditions=EYES, interleave_eyes=True))
    assert {name for name, *_ in list_scored_outcomes(run)[:2]} == {"left eye", "right eye"}


def test_blocked_conditions_run_in_listed_order(study):
    run = simulate_run(study, build_protocol(2, conditions=LABELS, order="blocked"))
    assert "".join(name[-1] for name, *_ in list_scored_outcomes(run)) == "aabbcc"


def test_least_certain_order_selects_highest_uncertainty(study):
    protocol = build_protocol(20, conditions=LABELS, order="least_certain", block_trials=15)
    run = Run.start(study, protocol, "P", MONITOR, seed=1)
    observer = ScriptedObserver(run)
    while not run.finished:
        widths = {
            measurement.condition: measurement.joint_designer.get_designer(
                measurement.condition_index
            ).curve_sd
            for measurement in run.get_measurements()
            if measurement.condition_index in measurement.joint_designer.list_eligible_conditions()
        }
        trial = run.get_next_trial()
        assert widths[trial.condition] == max(widths.values())
        run.record_responses(*observer.answer_row([trial]))
    assert len(study.trials()) == 15
    assert {record.stop_reason for record in study.sessions()} == {"block_trials"}
    run.undo_last_row()
    assert {record.status for record in study.sessions()} == {"unfinished"}


def test_progress_is_upper_bound_on_remaining_trials(study):
    stop = {"max_trials": 60, "aulcsf_width": 0.8}
    _, observer = run_scripted(study, build_protocol(60, conditions=EYES, stop=stop))
    remaining = [trial.progress.most_remaining for trial in observer.trials]
    assert remaining[0] == 120 and all(a > b for a, b in pairwise(remaining))
    assert all(bound >= len(remaining) - index for index, bound in enumerate(remaining))
    assert {record.stop_reason for record in study.sessions()} == {"aulcsf_width"}


def test_targets_are_uniform_and_independent():
    task = build_protocol().task
    targets = [schedule.draw_target(task, 5, trial_index) for trial_index in range(4000)]
    runs = Counter(tuple(targets[start : start + 3]) for start in range(0, 3999, 3))
    assert len(runs) == 64 and stats.chisquare(list(runs.values())).pvalue > 0.01


def test_timeouts_and_voids_do_not_count_as_trials(study):
    events = {2: TIMEOUT, 4: Command.CONTINUE, 5: Command.PAUSE}
    run, observer = run_scripted(study, build_protocol(4), events)
    assert observer.event_sequence == "instructions t t t t t pause t t finished"
    assert len(list_scored_outcomes(run)) == 4
    assert not find_first_mismatches(run.get_measurements())
    assert "Trials not scored: 1 timed out, 2 voided." in run.get_measurements()[0].result.notes
    assert study.trials().correct.isna().sum() == 1


def test_three_consecutive_timeouts_pause_run(study):
    _, observer = run_scripted(study, build_protocol(1), dict.fromkeys((1, 2, 3), TIMEOUT))
    assert observer.event_sequence == "instructions t t t pause t finished"


@pytest.mark.parametrize(
    ("events", "expected_sequence"),
    [
        (
            {3: answer_incorrectly, 4: Command.UNDO},
            "instructions block t t t t t block t t t finished",
        ),
        (
            {4: answer_incorrectly, 5: Command.UNDO},
            "instructions block t t t block block t block t t t finished",
        ),
        (
            {8: answer_incorrectly, 9: Command.UNDO},
            "instructions block t t t block t t t finished t finished",
        ),
    ],
    ids=["within a block", "across the change of eye", "after the last trial"],
)
def test_undone_response_does_not_affect_result(study, other_study, events, expected_sequence):
    run, observer = run_scripted(study, build_protocol(3, conditions=EYES), events)
    uninterrupted, _ = run_scripted(other_study, build_protocol(3, conditions=EYES))
    assert observer.event_sequence == expected_sequence
    assert list_scored_outcomes(run) == list_scored_outcomes(uninterrupted)
    assert read_stored_summaries(run) == read_stored_summaries(uninterrupted)
    assert list(study.trials(unscored=True).kind).count("undone") == 1


def test_undo_without_scored_trial_repeats_prompt(study):
    _, observer = run_scripted(study, build_protocol(1), {0: Command.UNDO})
    assert observer.event_sequence == "instructions instructions t finished"


@pytest.mark.parametrize("quit_at", [0, 3, 6, 10, 11, 14])
def test_resumed_run_equals_uninterrupted_run(study, other_study, quit_at):
    conditions = [eye | label for eye in EYES for label in LABELS[:2]]
    protocol = build_protocol(3, conditions=conditions, practice_trials=2)
    interrupted, _ = run_scripted(study, protocol, {quit_at: Command.QUIT})
    assert not interrupted.finished
    resumed = Run.resume(study, "P")
    assert conduct_run(resumed, ScriptedObserver(resumed))
    uninterrupted, _ = run_scripted(other_study, protocol)
    assert [trial for _, trial in resumed.list_trials()] == [
        trial for _, trial in uninterrupted.list_trials()
    ]
    assert read_stored_summaries(resumed) == read_stored_summaries(uninterrupted)


@settings(max_examples=8)
@given(st.dictionaries(st.integers(0, 14), st.sampled_from(Command), max_size=6))
def test_interruptions_do_not_affect_scored_trials(tmp_path_factory, events):
    directory, protocol = tmp_path_factory.mktemp("mix"), build_protocol(3, conditions=EYES)
    with (
        Study(directory / "a.db", create=True) as study,
        Study(directory / "b.db", create=True) as other,
    ):
        run, _ = run_scripted(study, protocol, events)
        if not run.finished:
            run = Run.resume(study, "P")
            conduct_run(run, ScriptedObserver(run))
        assert list_scored_outcomes(run) == list_scored_outcomes(run_scripted(other, protocol)[0])
        assert not any(
            find_first_mismatches(load_measurement(study, record).run_measurements)
            for record in study.sessions()
        )


def test_resume_rejects_conflicting_settings(study):
    run_scripted(study, build_protocol(), {3: Command.QUIT})
    near_display = MONITOR.model_copy(update={"distance_cm": 100})
    for overrides, cause in [
        ({"display": near_display}, "display's distance_cm"),
        ({"protocol": build_protocol(9)}, "protocol's stop"),
        ({"seed": 2}, "the seed"),
        ({"covariates": {"age": 30}}, "age"),
    ]:
        with pytest.raises(InputError, match=cause):
            Run.resume(study, "P", **overrides)
    with pytest.raises(InputError, match="no unfinished run of 'Q'"):
        Run.resume(study, "Q")
    assert (
        Run.resume(study, "P", MONITOR, protocol=build_protocol(), seed=1).progress.completed_count
        == 2
    )


def test_repeated_eye_joins_visit_and_resumes_separately(study):
    first = simulate_run(study, build_protocol(2, conditions=EYES))
    Run.start(study, build_protocol(2, conditions=EYES[:1]), "P", MONITOR, visit_id=first.visit)
    resumed = Run.resume(study, "P")
    assert conduct_run(resumed, ScriptedObserver(resumed)) and len(resumed.get_measurements()) == 1
    assert len(study.trials(visit=first.visit)) == 6


def test_verification_detects_modified_trial(study):
    def answer_at_half_contrast(trial):
        presented = Stimulus(trial.stimulus.spatial_frequency, trial.stimulus.contrast / 2)
        return Response(trial.target, 1.0, presented)

    run, observer = run_scripted(study, build_protocol(10), {3: answer_at_half_contrast})
    assert list_scored_outcomes(run)[2][2] == observer.trials[2].stimulus.contrast / 2
    (record,) = study.sessions()
    stored = load_measurement(study, record)
    assert not find_first_mismatches([stored])
    assert stored.result.summary() == record.result
    with study.begin_write() as connection:
        connection.execute("UPDATE trials SET correct = 1 - correct WHERE number = 4")
    assert find_first_mismatches([load_measurement(study, record)])[record.id].number == 5


def test_advance_voids_unanswered_trials_and_marks_block_starts(study):
    loop = RunLoop(Run.start(study, build_protocol(1, conditions=EYES), "P", MONITOR, seed=1))
    steps = [loop.advance_to_trial(), loop.advance_to_trial()]
    loop.submit_trial_reply([Response("up")])
    steps.append(loop.advance_to_trial())
    loop.submit_trial_reply([Response("up")])
    assert [step.starts_block for step in steps] == [True, False, True]
    assert loop.advance_to_trial() is None
    assert list(study.trials(unscored=True).kind) == ["voided", "scored", "scored"]
    assert loop.undo() and isinstance(loop.advance_to_trial(), TrialStep)


def test_stop_request_ends_loop_before_next_trial(study):
    loop = RunLoop(Run.start(study, build_protocol(5), "P", MONITOR, seed=1))
    observer = ScriptedObserver(loop.run, {2: lambda _: setattr(loop, "stop_requested", True)})
    loop.conduct(observer)
    assert observer.event_sequence == "instructions t t" and not loop.run.finished
    assert len(study.trials()) == 2


@pytest.mark.parametrize("quit_reply", [Command.QUIT, Response(None, command=Command.QUIT)])
def test_disallowed_quit_repeats_prompt_and_pauses_trial(study, quit_reply):
    run = Run.start(study, build_protocol(1), "P", MONITOR, seed=1)
    observer = ScriptedObserver(run, {0: Command.QUIT, 2: quit_reply})
    RunLoop(run).conduct(observer, is_quit_allowed=lambda: False)
    assert observer.event_sequence == "instructions instructions t pause t finished"
    assert list(study.trials(unscored=True).kind) == ["voided", "scored"]


def test_break_is_offered_only_after_attention_stops(study, other_study):
    def answer_incorrectly(screen):
        if hasattr(screen, "kind"):
            return None
        return Response("up" if screen.target != "up" else "down")

    protocol = build_protocol(50, break_every=None)
    assert "break" not in run_scripted(other_study, protocol)[1].event_sequence
    _, observer = run_scripted(study, protocol, dict.fromkeys(range(30, 52), answer_incorrectly))
    assert 30 < observer.event_sequence.split().index("break") < 45
