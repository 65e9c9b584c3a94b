import re

import pandas as pd
import pytest

from ado_psychopy import Study, follow_up
from ado_psychopy.analysis.progression import eye_factors
from ado_psychopy.analysis.progression.follow_up import FollowUp
from ado_psychopy.reports.pages.progression import write_progression_page, write_progression_report
from experiments import example_clinic as clinic
from tests.analysis.test_follow_up import build_thresholds
from tests.clinic.test_pages import count_printed_pages, extract_text, requires_chromium

PARTICIPANT_ID = "<b>P1</b>"
PROTOCOL = clinic.SCREENING_PROTOCOL.replace_fields(goal="information")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    with Study(tmp_path_factory.mktemp("progression") / "study.db", create=True) as study:
        for year, loss in enumerate((0, 0, 0.8, 0.8)):
            eyes = {
                "right": clinic.HEALTHY_OBSERVER,
                "left": clinic.HEALTHY_OBSERVER.with_loss(loss),
            }
            if year == 3:
                eyes = dict(reversed(eyes.items()))
            clinic.simulate_visit(
                study, PARTICIPANT_ID, eyes, year, date=f"202{year}-05-01", protocol=PROTOCOL
            )
        clinic.simulate_visit(
            study, "new", {"right": clinic.HEALTHY_OBSERVER}, 9, protocol=PROTOCOL
        )
        yield study


def test_page_matches_follow_up_verdict_and_slope(study, tmp_path):
    page = write_progression_report(study, PARTICIPANT_ID, tmp_path / "page.html").read_text(
        "utf-8"
    )
    left_eye_row = follow_up(study).set_index(["participant", "eye"]).loc[PARTICIPANT_ID, "left"]
    assert PARTICIPANT_ID not in page
    for expected_text in (
        PARTICIPANT_ID,
        "Simulated responses",
        "Left eye: Worse",
        "The order of the eyes changed",
        "at 2022-05-01 was confirmed",
        "(2020-05-01, 2021-05-01)",
        "Slope: {aulcsf_per_year:+.2f} ({lower:+.2f} to {upper:+.2f})".format(**left_eye_row),
    ):
        assert expected_text in extract_text(page)
    assert "Right eye: Worse" not in extract_text(page)


def test_open_study_fits_only_eyes_whose_sessions_changed(study, monkeypatch):
    def fit_and_count(sessions, indices_by_eye, fit_eyes=eye_factors.fit_eyes):
        session_counts.extend(map(len, indices_by_eye))
        return fit_eyes(sessions, indices_by_eye)

    expected, session_counts = FollowUp.from_study(study, PARTICIPANT_ID).build_table(), []
    monkeypatch.setattr(eye_factors, "fit_eyes", fit_and_count)
    study.mark_visit(PARTICIPANT_ID, 4, eye="left", excluded=True)
    assert FollowUp.from_study(study, PARTICIPANT_ID).build_table()["n_visits"].tolist() == [4, 3]
    study.mark_visit(PARTICIPANT_ID, 4, eye="left", excluded=False)
    assert FollowUp.from_study(study, PARTICIPANT_ID).build_table().equals(expected)
    assert session_counts == [3]


def test_page_for_first_visit_has_baseline_and_no_slope(study, tmp_path):
    page = extract_text(
        write_progression_report(study, "new", tmp_path / "page.html").read_text("utf-8")
    )
    assert "not yet two visits" in page
    assert "Baseline" in page
    assert "Slope" not in page


def test_short_session_gives_bound_and_is_excluded_from_baseline(study, run, tmp_path):
    trials = study.trials(PARTICIPANT_ID).query("eye == 'right'")
    contrasts = trials["contrast"].where(trials["visit"] != "1", 0.2)
    modified_trials = trials.assign(
        contrast=contrasts, correct=trials["correct"].where(contrasts != 0.2, 1)
    )
    modified_trials.query("visit != '1' or trial <= 10").to_csv(
        tmp_path / "trials.csv", index=False
    )
    assert run("follow-up trials.csv --out page.html")[0] == 0
    page = extract_text((tmp_path / "page.html").read_text("utf-8"))
    assert "2020-05-01 above " in page
    assert "(2021-05-01, 2022-05-01)" in page


def test_page_omits_estimates_when_all_sessions_are_unreliable(study, run, tmp_path):
    study.trials("new").assign(correct=0).to_csv(tmp_path / "trials.csv", index=False)
    assert run("follow-up trials.csv --out page.html")[0] == 0
    page = extract_text((tmp_path / "page.html").read_text("utf-8"))
    assert "The latest test is unreliable" in page
    assert "Baseline" not in page


def test_page_shows_marks_and_recorded_values(run, tmp_path):
    table = build_thresholds([0.5, 0.5, 0, 0, 0, 0.5, 0, 0.9, 0])
    visit = table["visit"]
    table.assign(
        visit=visit.replace({3: "post-op"}),
        age=59 + visit,
        visit_acuity="6/9",
        visit_note=visit.map({2: "<i>glare</i>"}),
        visit_event=visit.map({3: "cataract surgery"}),
        visit_new_baseline=visit == 3,
        visit_excluded=visit == 8,
    ).to_csv(tmp_path / "thresholds.csv", index=False)
    assert run("follow-up thresholds.csv --out page.html --day-to-day-sd 0.06")[0] == 0
    html = (tmp_path / "page.html").read_text("utf-8")
    page = extract_text(html)
    for pattern in (
        "Stable",
        r"Baseline: \S+ \(2002-03-01, 2003-03-01\)",
        r"2001-03-01 61 6/9 [^<]* <i>glare</i>",
        r"2002-03-01 post-op 62 6/9 [^<]* cataract surgery, new baseline",
        r"2005-03-01 65 6/9 \S+ \(\S+ to \S+\)†",
        "2007-03-01 67 6/9 excluded",
    ):
        assert re.search(pattern, page), pattern
    assert "<i>" not in html
    assert re.search(r">Slope [+-]0.00 a year<", html)


def test_confirmed_step_is_drawn_vertically(tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr(
        "ado_psychopy.reports.pages.progression.write_page",
        lambda *_, pages, **context: figures.append(pages[0]["figure"]),
    )
    write_progression_page(FollowUp.from_table(build_thresholds([0, 0, 0, 0.5, 0.5])), tmp_path)
    (line,) = (line for line in figures[0].axes[0].lines if "course" in line.get_label())
    x, y = line.get_data()
    assert (x[1], y[0], y[2]) == (x[2], y[1], y[3])
    assert y[2] - y[1] == pytest.approx(-0.54, abs=0.05)


@requires_chromium
def test_thirty_visits_of_three_eyes_print_on_one_page(run, tmp_path):
    visits = build_thresholds([0] * 15 + [0.5] * 15)
    visits["correction"] = visits["visit"].map("glasses number {}".format)
    visits = visits.assign(age=70, visit_acuity="R 6/12, L 6/18", visit_note="long note " * 20)
    table = pd.concat(visits.assign(eye=eye) for eye in ("left", "right", "both"))
    table.to_csv(tmp_path / "thresholds.csv", index=False)
    assert run("follow-up thresholds.csv --out page.html")[0] == 0
    assert count_printed_pages(tmp_path / "page.html", "Letter") == 1


def test_follow_up_command_prints_and_writes_table(study, run, tmp_path):
    status, output = run(f"follow-up '{study.path}' --out table.csv")
    assert status == 0
    assert "loss, confirmed (visit 3)" in output
    written = pd.read_csv(tmp_path / "table.csv")
    assert written["change"].tolist() == follow_up(study)["change"].tolist()
    for arguments, expected_text in (
        ("--out table.csv", "--overwrite"),
        ("--out page.html", "--participant"),
        ("--participant nobody", "Check the participant code"),
        ("--day-to-day-sd 6", "--day-to-day-sd"),
    ):
        status, output = run(f"follow-up '{study.path}' {arguments}")
        assert (status, expected_text in output) == (2, True)
