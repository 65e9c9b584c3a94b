"""Clinic logic without the dialogs, tested with simulated observers."""

from collections import Counter
from dataclasses import replace

import pytest

from ado_psychopy import SimulatedObserver, Study
from ado_psychopy.analysis.verdicts import ScreeningReclassifier
from ado_psychopy.analysis.visit_summary import read_visit
from ado_psychopy.clinic import site as site_module
from ado_psychopy.clinic.intake import LOW_VISION, MEASURE, REFERENCE, SCREEN, EntryError, Patient
from ado_psychopy.clinic.norms_progress import NormsProgress
from ado_psychopy.clinic.records import Correction, format_outcomes, read_visit_entries
from ado_psychopy.csf.difference import Difference
from ado_psychopy.errors import InputError
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.reports.eye_summary import summarize_eye_in_visit
from ado_psychopy.reports.visit_findings import collect_findings, collect_visit_warnings
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.session.simulated_participant import SimulatedParticipant
from ado_psychopy.session.verification import find_first_mismatches
from experiments import example_clinic as clinic

HEALTHY, IMPAIRED = clinic.HEALTHY_OBSERVER, clinic.HEALTHY_OBSERVER.with_loss(0.9)


def create_site(study, prior_path="", display=clinic.DISPLAY):
    protocol = site_module.load_screening_protocol(norms=str(prior_path)).replace_fields(
        practice_trials=0
    )
    return site_module.Site(study, site_module.SiteConfiguration(display, protocol))


@pytest.fixture
def site(study):
    return create_site(study)


def answer_trials(run, eyes, max_trial_count=1000, blind_location=None):
    for _ in range(max_trial_count):
        if not run.finished:
            trial = run.get_next_trial()
            eye = eyes[trial.condition.eye]
            eye = replace(eye, lapse=1) if trial.target == blind_location else eye
            run.record_responses(
                SimulatedParticipant(eye, run.protocol.task, run.seed).answer_trial(trial)
            )
    return run


def simulate_test(
    site, code="P", test=SCREEN, age=60, visit_id=None, seed=1, max_trial_count=1000, **eyes
):
    patient = Patient(code, {"age": age}, tuple(eyes), test)
    return answer_trials(site.start_run(patient, visit_id, seed), eyes, max_trial_count)


def summarize_visit(study, code="P"):
    visit = read_visit(study, code)
    return [summarize_eye_in_visit(visit, item) for item in visit.current], collect_visit_warnings(
        visit
    )


def test_extended_referral_keeps_screening_trials(site):
    run = simulate_test(site, right=IMPAIRED, left=HEALTHY)
    screened = site.study.list_session_trials(run.get_measurements()[0].session_id)
    (right, left), _ = summarize_visit(site.study)
    assert (right.headline, left.headline) == ("Refer", "Pass")
    assert right.aulcsf.startswith(("below", "not measured")) and left.aulcsf.startswith("above")

    answer_trials(
        site.extend_to_measurement(site.find_extendable_measurements(read_visit(site.study, "P"))),
        {"right": IMPAIRED},
        5,
    )
    assert (
        summarize_visit(site.study)[0][0] == right
    )  # an interrupted measurement keeps the referral
    answer_trials(site.resume(site.find_resumable_session("P")), {"right": IMPAIRED})

    visit = read_visit(site.study, "P")
    measured = visit.current[0]
    assert measured.trials[: len(screened)] == screened and len(measured.trials) == 50
    assert measured.result.aulcsf.lower < IMPAIRED.aulcsf < measured.result.aulcsf.upper
    assert not find_first_mismatches([measured])
    (right, same_left), warnings = summarize_visit(site.study)
    assert (
        right.headline == "Refer"
        and "baseline" in right.test_details
        and "-" not in right.log_sensitivities
    )
    assert same_left == left and not warnings and not site.find_extendable_measurements(visit)


@pytest.mark.parametrize("joins_visit", [True, False], ids=["by Repeat", "as a new patient"])
def test_same_day_pass_does_not_override_referral(site, joins_visit):
    first = simulate_test(site, right=IMPAIRED)
    simulate_test(site, right=HEALTHY, visit_id=first.visit if joins_visit else None)
    (right,), warnings = summarize_visit(site.study)
    assert right.headline == "Tests disagree"
    assert warnings == ["Right eye: the day's tests disagree: refer, then pass."]


def test_severe_loss_reports_no_misleading_bound(site):
    for seed in range(8):
        simulate_test(site, f"P{seed}", seed=seed, right=HEALTHY.with_loss(1.7))
        (right,), _ = summarize_visit(site.study, f"P{seed}")
        assert not any(level.startswith("above") for level in right.log_sensitivities)
        limit = read_visit(site.study, f"P{seed}").current[0].result.screening.limit
        assert right.aulcsf in ("not measured", "-") or float(right.aulcsf[5:]) < limit + 0.005


def test_interocular_finding_agrees_with_interval(site):
    simulate_test(site, test=MEASURE, right=HEALTHY, left=HEALTHY)
    visit = read_visit(site.study, "P")
    (pair,) = visit.interocular_differences
    for upper, statement in ((-0.03, "The left eye may be worse"), (0.03, "No clear difference")):
        difference = Difference(Estimate(-0.25, -0.5, upper), 0.15, 0.8, 0)
        visit.interocular_differences[0] = replace(pair, difference=difference)
        assert collect_findings(visit)[0].statement.startswith(statement)


def test_previous_settings_never_select_reference_test(site):
    site.start_run(Patient("P", {"age": 60, "correction": "glasses"}, test=MEASURE))
    assert site.get_previous_settings("P") == (MEASURE, "glasses")
    assert site.get_previous_settings("NEW") == site.get_previous_settings("") == (SCREEN, None)
    site.start_run(Patient("V", {"age": 60}, test=REFERENCE))
    assert site.get_previous_settings("V") == (SCREEN, None)


def test_unreliable_volunteer_is_not_listed_as_reference(site):
    simulate_test(site, test=REFERENCE, right=HEALTHY, left=replace(HEALTHY, lapse=1))
    assert [item.headline for item in summarize_visit(site.study)[0]] == ["Reference", "Unreliable"]
    outcomes = format_outcomes(site.study.sessions("P"), ScreeningReclassifier(site.study))
    assert outcomes == "right: reference; left: unreliable"


def test_repeat_supersedes_unfinished_session(site):
    run = simulate_test(site, right=HEALTHY, max_trial_count=3)
    assert site.find_resumable_session().visit == run.visit
    simulate_test(site, right=HEALTHY, visit_id=run.visit)
    assert (
        site.find_resumable_session() is None
        and summarize_visit(site.study)[0][0].headline == "Pass"
    )


@pytest.mark.parametrize(("eye", "headline"), [(IMPAIRED, "Refer"), (HEALTHY, "Not finished")])
def test_unfinished_measurement_reports_referral_but_not_pass(site, eye, headline):
    simulate_test(site, test=MEASURE, right=eye, max_trial_count=45)
    (summary,), _ = summarize_visit(site.study)
    assert summary.headline == headline


def test_unseen_band_is_not_repeated_or_counted_as_missed_catch_trials(tmp_path):
    eye = SimulatedObserver.with_parameters((15, 1, 2, 0.4), lapse=0)
    with Study(tmp_path / "new.db", create=True) as study:
        (measurement,) = simulate_test(create_site(study), right=eye).get_measurements()
        (summary,), _ = summarize_visit(study)
    trials = measurement.result.trials
    assert ((trials.site_values.round() == 6) & (trials.intensities > 0.8)).sum() <= 10
    assert "Catch trials missed: 0 of" in summary.test_details


def test_gross_loss_is_referred_without_norms_only_under_standard_viewing(tmp_path):
    with Study(tmp_path / "new.db", create=True) as study:
        site = create_site(study)
        simulate_test(site, right=HEALTHY.with_loss(1.6))
        (summary,), (warning,) = summarize_visit(study)
        assert summary.headline == "Refer (provisional)" and "published" in warning
        noisy = site.configuration.protocol.replace_fields(stimulus={"noise_contrast": 0.1})
        noisy_site = site_module.Site(study, replace(site.configuration, protocol=noisy))
        simulate_test(noisy_site, "N", right=HEALTHY.with_loss(1.6))
        assert summarize_visit(study, "N")[0][0].headline == "No verdict"


def test_change_of_eye_order_or_occluder_is_reported(study):
    def collect_warnings(year, eyes, occluder):
        options = {"date": f"202{year}-05-01", "covariates": {"occluder": occluder}}
        protocol = Protocol(prior="broad", practice_trials=0).replace_max_trials(2)
        clinic.simulate_visit(
            study, "P", dict.fromkeys(eyes, HEALTHY), year, protocol=protocol, **options
        )
        return " ".join(collect_visit_warnings(read_visit(study, "P")))

    assert collect_warnings(0, ["right", "left"], "translucent") == ""
    assert collect_warnings(1, ["left", "right"], "translucent") == (
        "The order of the eyes changed: left first, where it was right first."
    )
    assert create_site(study).get_previous_eye_order("P").eyes == ("left", "right")
    assert "from translucent to opaque" in collect_warnings(2, ["left", "right"], "opaque")
    assert "right eye was tested after an opaque" in collect_warnings(
        3, ["left", "right"], "opaque"
    )


def test_setup_task_replaces_only_the_default_task(tmp_path):
    assert site_module.load_screening_protocol(task="letters").task.kind == "letters"
    (path := tmp_path / "protocol.toml").write_text('[task]\nkind = "two_intervals"')
    with pytest.raises(InputError, match=r"two_intervals.*letters"):
        site_module.load_screening_protocol(str(path), task="letters")


def test_blind_location_is_reported_in_summary_and_replay(site, run, tmp_path):
    patient = Patient("P", {"age": 60}, ("left",))
    answer_trials(site.start_run(patient, seed=1), {"left": HEALTHY}, blind_location="up")
    (left,), _ = summarize_visit(site.study)
    assert left.headline == "Refer" and "The top place" in left.reasons[0]
    assert left.aulcsf == "-"
    assert run("replay clinic.db --where participant=P --verify --out again")[0] == 0
    (row,) = (tmp_path / "again" / "summary.csv").read_text().splitlines()[1:]
    assert "The top place" in row and "differs" not in row


def test_only_full_contrast_trials_override_target_location(site):
    from ado_psychopy.session.schedule import draw_target

    override_counts = Counter()
    for seed in range(4):
        run = simulate_test(site, f"P{seed}", seed=seed, right=HEALTHY)
        for _, trial in run.list_trials():
            random_target = draw_target(run.protocol.task, run.seed, trial.number - 1)
            override_counts[trial.intensity == 1] += trial.target != random_target
    assert override_counts[True] and not override_counts[False]


def test_low_vision_test_uses_near_distance_in_same_visit(site):
    first = simulate_test(site, right=IMPAIRED)
    run = simulate_test(site, test=LOW_VISION, right=HEALTHY.with_loss(1.4))
    assert run.visit == first.visit and run.display.distance_cm <= 50
    assert {trial.site_value for _, trial in run.list_trials()} & {0.25, 0.35}
    assert [item.headline for item in summarize_visit(site.study)[0]] == ["Refer", "Measured"]
    assert site_module.build_patient(run.get_measurements()[0].record).test == LOW_VISION


def test_age_outside_norms_warns_until_corrected(site):
    run = simulate_test(site, age=88, right=HEALTHY)
    assert "Age 88 is outside the norms' 25 to 71" in summarize_visit(site.study)[1][0]
    entries = read_visit_entries(site.study, run.visit) | {"age": "58", "reason": "slip"}
    Correction.from_entries(site.study, run.visit, entries, ["right"], False).apply()
    assert summarize_visit(site.study)[1] == []
    assert [(line.old, line.new) for line in site.study.audit()] == [("88", "58")]


def test_correction_to_code_with_other_age_requires_confirmation(site):
    simulate_test(site, "YOUNG", age=20, max_trial_count=1, right=HEALTHY)
    run = simulate_test(site, "OLD", age=80, max_trial_count=1, right=HEALTHY)

    def get_confirmation_message(code):
        entries = read_visit_entries(site.study, run.visit) | {"code": code, "reason": "slip"}
        return Correction.from_entries(
            site.study, run.visit, entries, ["right"], False
        ).confirmation_message

    assert "YOUNG was aged 20" in get_confirmation_message(
        "YOUNG"
    ) and "not 80" in get_confirmation_message("YOUNG")
    assert get_confirmation_message("NEW") == ""


def test_simulate_uses_monocular_norms(site, run, tmp_path):
    (tmp_path / "rule.toml").write_text("[screening]\nmiss_cost = 20")
    options = "--protocol rule.toml --goal screening --sessions 2 --workers 1"
    exit_code, output = run(f"simulate --study clinic.db {options} --out rule")
    assert exit_code == 0 and "32 people" in output


def test_entry_error_lists_every_invalid_field():
    entries = {"code": " ", "age": "630", "acuity": "6/6\n6/9", "note": "fine"}
    with pytest.raises(EntryError) as error_info:
        Patient.from_entries(entries, ("right",), SCREEN)
    assert set(error_info.value.message_by_field) == {"code", "age", "acuity"}
    assert Patient.from_entries({"code": "P", "age": " 63,5"}, (), SCREEN).covariates == {
        "age": 63.5
    }


def test_external_norms_are_provisional_until_site_has_norms(site, reference_study_path, tmp_path):
    from ado_psychopy.study.transfer.merging import merge_studies

    progress = NormsProgress.from_site(site)
    assert (
        sum(progress.count_by_age_group.values()) == 32 and progress.count_by_age_group["80+"] == 0
    )
    progress.save(norms_path := tmp_path / "norms.json")
    with Study(tmp_path / "new.db", create=True) as new:
        simulate_test(create_site(new), "BEFORE", right=IMPAIRED)
        external_site = create_site(new, norms_path)
        simulate_test(external_site, test=MEASURE, right=HEALTHY)
        assert summarize_visit(new, "BEFORE")[0][0].headline == "No verdict"
        assert summarize_visit(new)[0][0].headline == "Pass (provisional)"
        assert "pass, provisional" in str(read_visit(new, "P").current[0].result)
        assert "Verdicts are provisional" in NormsProgress.from_site(external_site).status_text
        assert external_site.configuration.resolve_test(SCREEN, ("both",))[0].prior == "auto"
    merge_studies([tmp_path / "new.db", reference_study_path], tmp_path / "later.db")
    with Study(tmp_path / "later.db") as later:
        assert summarize_visit(later, "BEFORE")[0][0].headline == "Refer"
        assert summarize_visit(later)[0][0].headline == "Pass"
        assert (
            format_outcomes(later.sessions("BEFORE"), ScreeningReclassifier(later))
            == "right: refer"
        )

    dimmer = clinic.DISPLAY.model_copy(update={"white_cd_m2": 40})
    with pytest.raises(InputError, match=r"provisional verdicts.*luminance"):
        create_site(site.study, norms_path, dimmer).configuration.check_norms()


def test_incomplete_screening_summary_is_recomputed(site):
    simulate_test(site, right=HEALTHY)
    (record,) = site.study.sessions("P")
    reclassifier = ScreeningReclassifier(site.study)
    assert reclassifier.get_current_summary(record) is record.result
    incomplete = {key: value for key, value in record.result.items() if key != "only_decided"}
    summary = reclassifier.get_current_summary(replace(record, result=incomplete))
    assert summary["only_decided"] == record.result["only_decided"]
