import shutil
from dataclasses import replace

import numpy as np
import pytest

from ado_psychopy import InputError, Study, fit_prior
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.session.events import Command
from ado_psychopy.session.loop import conduct_run
from ado_psychopy.session.run import Run
from ado_psychopy.study.records import SessionRecord, TrialRecord
from ado_psychopy.tasks.stimulus import Stimulus
from tests.session.run_helpers import (
    MONITOR,
    TYPICAL_CSF_PARAMETERS,
    ScriptedObserver,
    build_protocol,
    simulate_run,
)

SCREENING = build_protocol(50, goal="screening")
VIEWING = SCREENING.build_viewing(SCREENING.conditions[0])


def add_participant(study, code, trial_count=60, is_guessing=False, **fields):
    """Store a finished session of a simulated participant, with near-threshold contrasts."""
    rng = np.random.default_rng(list(code.encode()))
    observer = SimulatedObserver.with_parameters(
        TYPICAL_CSF_PARAMETERS * 10 ** rng.normal(0, [0.1, 0.05, 0.03, 0.1])
    )
    default_fields = {
        "eye": "both",
        "viewing": VIEWING.model_dump_json(),
        "display": MONITOR.to_json(),
    }
    record = replace(SessionRecord(participant=code, status="finished", **default_fields), **fields)
    with study.begin_write():
        study.add_sessions(record)
        for number in range(1, trial_count + 1):
            frequency = rng.choice([0.5, 1.5, 3, 6, 12, 18])
            threshold = 10 ** -observer.log_sensitivity(np.array([frequency]))[0]
            contrast = min(threshold * 10 ** rng.normal(0.05, 0.15), 1)
            contrast = rng.choice([0.02, 1]) if is_guessing else contrast
            correct = observer.answers_correctly(Stimulus(frequency, contrast), 4, rng)
            trial = TrialRecord(
                number=number,
                site_value=frequency,
                intensity=contrast,
                n_alternatives=4,
                correct=bool(rng.random() < 0.25) if is_guessing else correct,
                response="left" if is_guessing else None,
            )
            study.add_trial(record.id, trial)


def start_run(study, protocol=None, participant="new", display=MONITOR, **run_options):
    return Run.start(study, protocol or build_protocol(), participant, display, **run_options)


def get_prior(run):
    return run.get_measurements()[0].prior


@pytest.fixture(scope="module")
def reference_study_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("norms") / "site.db"
    with Study(path, create=True) as study:
        for index in range(29):
            add_participant(study, f"R{index}", reference=True, covariates={"age": 20 + 2 * index})
    return path


@pytest.fixture
def reference_study(reference_study_path, tmp_path):
    """A study with 29 reference participants, one fewer than norms require."""
    with Study(shutil.copy(reference_study_path, tmp_path)) as study:
        yield study


def test_prior_is_fitted_to_previous_participants_and_stored(study):
    assert start_run(study).notices[0] == "Started from the broad built-in prior."
    for code in "ABCD":
        add_participant(study, code)
    run = start_run(study)
    assert "4 people" in run.notices[0]
    expected = fit_prior(study.trials(status="finished"), viewing=VIEWING)
    assert study.sessions("new")[-1].prior == expected.to_json()


def test_prior_uses_only_finished_reliable_sessions_with_same_viewing(study):
    add_participant(study, "A")
    add_participant(study, "unfinished", status="unfinished")
    add_participant(study, "guesser", is_guessing=True)
    add_participant(
        study, "flicker", viewing=VIEWING.model_copy(update={"flicker_hz": 8}).model_dump_json()
    )
    assert get_prior(start_run(study)).n_people == 1
    assert (
        get_prior(
            start_run(study, build_protocol(9, goal="aulcsf", stimulus={"contrasts": [0.1, 1]}))
        ).n_people
        == 1
    )
    assert get_prior(start_run(study, build_protocol(conditions=[{"eye": "left"}]))).n_people == 0


def test_prior_includes_imported_sessions_with_notice(study):
    add_participant(study, "A", viewing=None, display=None)
    assert "are not stated" in start_run(study).notices[0]


def test_participant_sessions_count_once_and_only_for_same_label(study):
    for code in "ABC":
        add_participant(study, code)
    personal_prior = get_prior(start_run(study, participant="A"))
    assert personal_prior.n_people == 2 and personal_prior.participant_components
    assert not get_prior(
        start_run(study, build_protocol(conditions=[{"label": "drug"}]), "A")
    ).participant_components
    assert not get_prior(
        start_run(study, build_protocol(prior="population"), "A")
    ).participant_components
    assert get_prior(start_run(study, build_protocol(prior="broad"), "A")).is_broad


def test_resume_ignores_sessions_added_after_start(study):
    run = start_run(study, seed=1)
    conduct_run(run, ScriptedObserver(run, {3: Command.QUIT}))
    add_participant(study, "A")
    assert Run.resume(study, "new").get_next_trial() == run.get_next_trial()


def test_prior_excludes_deleted_participant(study):
    for code in "AB":
        add_participant(study, code)
    assert get_prior(start_run(study)).n_people == 2
    study.delete_participant("B")
    assert get_prior(start_run(study)).n_people == 1


def test_prior_uses_age_only_if_given(reference_study):
    assert get_prior(start_run(reference_study, covariates={"Age": "63"})).covariate_names == [
        "age"
    ]
    assert get_prior(start_run(reference_study)).covariate_names == []
    with pytest.raises(InputError, match="age is 630"):
        start_run(reference_study, covariates={"age": 630})


def test_prior_file_with_different_viewing_requires_borrow_prior(reference_study, study, tmp_path):
    fit_prior(reference_study.trials()).save(path := tmp_path / "prior.json")
    assert get_prior(start_run(study, build_protocol(prior=str(path)))).n_people == 29
    brief_protocol = build_protocol(prior=str(path), stimulus={"duration_s": 0.1})
    with pytest.raises(InputError, match=r"duration_s.*borrow_prior = true"):
        start_run(study, brief_protocol)
    assert get_prior(start_run(study, brief_protocol.replace_fields(borrow_prior=True))).borrowed


def test_norms_exclude_ineligible_sessions(reference_study):
    add_participant(reference_study, "patient")
    add_participant(reference_study, "short", trial_count=49, reference=True)
    add_participant(reference_study, "imported", reference=True, viewing=None)
    add_participant(reference_study, "blurred", reference=True, condition="defocus")
    nearer_display = MONITOR.model_copy(update={"distance_cm": 100})
    add_participant(
        reference_study, "other display", reference=True, display=nearer_display.to_json()
    )
    add_participant(reference_study, "new", reference=True)
    run = simulate_run(reference_study, SCREENING, "new")
    (measurement,) = run.get_measurements()
    assert measurement.prior.n_people == 29
    assert "29 people" in run.notices[0] and "reference group" in run.notices[0]


def test_reference_participant_runs_full_length_and_joins_norms(reference_study):
    volunteer = simulate_run(
        reference_study, SCREENING.replace_max_trials(20), "volunteer", reference=True
    )
    assert volunteer.progress.completed_count == 50
    recalibrated = MONITOR.model_copy(update={"gamma": 2.25, "width_cm": 53.3})
    healthy = simulate_run(
        reference_study, SCREENING, "H", (160, 2.5, 3.2, 0.5), display=recalibrated
    )
    impaired = simulate_run(reference_study, SCREENING, "I", (20, 1.8, 3, 0.5))
    assert [reference_study.sessions(code)[0].result["verdict"] for code in "HI"] == [
        "pass",
        "refer",
    ]
    assert get_prior(healthy).n_people == get_prior(impaired).n_people == 30
    assert not get_prior(start_run(reference_study, SCREENING, "H")).participant_components
