import html
import re
from math import inf

import pypdfium2
import pytest

from ado_psychopy import Study
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.reports.eye_summary import format_implied_acuity
from ado_psychopy.reports.pages.patient import write_patient_report
from ado_psychopy.reports.pages.progression import write_progression_report
from ado_psychopy.reports.pages.study import write_study_report
from ado_psychopy.session.protocol.protocol import Protocol
from experiments import example_clinic as clinic

MARKUP_CODE = '<img src=x onerror="document.title=1"><b>&amp;{{7*7}}</b>$x^$'
IMPAIRED_OBSERVER = clinic.HEALTHY_OBSERVER.with_loss(0.9)
BROAD_PROTOCOL = Protocol(prior="broad", practice_trials=0)
requires_chromium = pytest.mark.skipif(
    not clinic.find_chromium(), reason="Chromium is not installed."
)


def extract_text(page):
    body = re.sub(r"<(style|svg).*?</\1>", "", page, flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def render_patient_text(study, directory, **options):
    page = write_patient_report(study, "P", directory / "page.html", overwrite=True, **options)
    return extract_text(page.read_text(encoding="utf-8"))


def read_pdf_pages(path):
    with pypdfium2.PdfDocument(path) as document:
        return [" ".join(page.get_textpage().get_text_range().split()) for page in document]


def count_printed_pages(page, paper):
    resized_page = page.with_name(f"{paper}.html")
    text = page.read_text(encoding="utf-8").replace("@page {", f"@page {{ size: {paper};")
    resized_page.write_text(text, encoding="utf-8")
    pdf = resized_page.with_suffix(".pdf")
    clinic.run_chromium(resized_page, f"--print-to-pdf={pdf}", "--no-pdf-header-footer")
    return len(re.findall(rb"/Type\s*/Page\b", pdf.read_bytes()))


@requires_chromium
def test_patient_page_fits_one_sheet_and_escapes_markup(study, tmp_path):
    for year in range(4):
        eye = IMPAIRED_OBSERVER if year == 3 else clinic.HEALTHY_OBSERVER
        visit_settings = {
            "date": f"202{year}-05-01",
            "covariates": {"age": 80 + year, "correction": MARKUP_CODE},
        }
        visit_settings |= dict.fromkeys(("visit", "examiner", "acuity"), f"{year} {MARKUP_CODE}")
        visit_settings |= {
            "note": MARKUP_CODE * 9,
            "protocol": clinic.MEASUREMENT_PROTOCOL if year == 3 else clinic.SCREENING_PROTOCOL,
        }
        clinic.simulate_visit(
            study, MARKUP_CODE, {"right": eye, "left": eye.with_notch(6, 1)}, year, **visit_settings
        )
    page = write_patient_report(study, MARKUP_CODE, tmp_path / "page.html")
    assert [count_printed_pages(page, paper) for paper in ("A4", "letter")] == [1, 1]
    (text,) = read_pdf_pages(write_patient_report(study, MARKUP_CODE, tmp_path / "page.pdf"))
    assert "<img src=x" in text and "no certified medical device" in text
    rendered = clinic.run_chromium(page, "--dump-dom")
    assert html.unescape(re.search(r'id="code-1">([^<]*)<', rendered)[1]) == MARKUP_CODE
    assert "<img" not in rendered and "<script" not in rendered
    assert not re.search(
        r'(src|href)="(?!#)', rendered.replace(html.escape(MARKUP_CODE, False), "")
    )


def test_patient_page_has_verdicts_differences_changes_and_sources(run, study, tmp_path):
    both = {"right": clinic.HEALTHY_OBSERVER, "left": clinic.HEALTHY_OBSERVER}
    clinic.simulate_visit(study, "P", both, 1, date="2025-01-02")
    clinic.simulate_visit(study, "P", both | {"left": IMPAIRED_OBSERVER}, 2)
    text = render_patient_text(study, tmp_path)
    for phrase in (
        "Right eye: Pass",
        "Left eye: Refer",
        "The left eye is worse than the right",
        "Left eye: worse than on 2025-01-02",
        "Right eye: no clear change",
        "Percentile among 32 reference people",
        "Catch trials missed: 0 of",
        "Order: right, then left",
        "Peak log sensitivity",
        "Errors by place: left",
        "1 cpd 1.5 cpd 3 cpd 6 cpd 12 cpd 18 cpd",
        "Gamma 2.24, from photometer",
        "no certified medical device",
        "Simulated responses",
    ):
        assert phrase in text
    assert "worse over its 2 visits" not in text
    for command, phrase in (
        ("report clinic.db --participant P", "Left eye: Refer"),
        ("follow-up clinic.db --participant P", "Contrast sensitivity over time"),
    ):
        assert run(f"{command} --out page.pdf --overwrite")[0] == 0
        (pdf_text,) = read_pdf_pages(tmp_path / "page.pdf")
        assert phrase in pdf_text and "AULCSF" in pdf_text


@pytest.mark.parametrize(
    ("cutoff_cpd", "expected"),
    [
        (Estimate(15, 7.5, 30), "0.30 (0.00 to 0.60)"),
        (Estimate.from_lower_bound(18), "0.22 or better"),
        (Estimate(15, 12, inf), "0.30 (0.40 or better)"),
        (Estimate(0, 0, 0.5, True), "1.78 or worse"),
        (Estimate(0, 0, inf, True), "-"),
    ],
)
def test_implied_acuity_converts_cutoff_to_logmar(cutoff_cpd, expected):
    assert format_implied_acuity(cutoff_cpd) == expected


def test_page_without_norms_states_required_participant_count(run, tmp_path):
    with Study("new.db", create=True) as study:
        clinic.simulate_visit(study, "P", {"right": clinic.HEALTHY_OBSERVER}, 1)
    assert run("report new.db --participant P --out page.html")[0] == 0
    text = extract_text((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert "No verdict" in text and "10 reference people" in text and "Pass" not in text
    assert run("report new.db --participant P --out page.html")[0] == 2


def test_gradual_loss_is_reported_only_after_detection(study, tmp_path):
    for year in range(6):
        eyes = {"right": clinic.HEALTHY_OBSERVER.with_loss(0.1 * year - 0.5)}
        clinic.simulate_visit(
            study, "P", eyes, year, date=f"202{year}-05-01", protocol=clinic.MEASUREMENT_PROTOCOL
        )
    text = render_patient_text(study, tmp_path)
    assert "Right eye: worse over its 6 visits" in text and "Right eye: Pass, but worse" in text
    assert len(re.findall("Right eye: [a-z]", text)) == 1
    progression = write_progression_report(study, "P", tmp_path / "o.html").read_text("utf-8")
    change = re.search(r"Change in AULCSF: (.*?\))", text)[1]
    assert change in extract_text(progression) and "The normal range" in progression
    assert "worse over" not in render_patient_text(study, tmp_path, visit=study.visits("P")[1].id)
    study.mark_visit("P", 6, new_baseline=True)
    text = render_patient_text(study, tmp_path)
    assert "Right eye: a new baseline" in text and "worse" not in text


@pytest.mark.slow
def test_pages_use_population_variability_between_visits(study, tmp_path):
    def simulate_visits(code, losses, seed):
        for year, loss in enumerate(losses):
            visit_settings = {"date": f"202{year}-05-01", "protocol": BROAD_PROTOCOL}
            clinic.simulate_visit(
                study,
                code,
                {"right": clinic.HEALTHY_OBSERVER.with_loss(loss)},
                seed + year,
                **visit_settings,
            )

    def check_pages_report_worsening():
        progression = extract_text(
            write_progression_report(study, "P", tmp_path / "o.html", overwrite=True).read_text(
                "utf-8"
            )
        )
        return "worse over" in render_patient_text(
            study, tmp_path
        ), "Right eye: Worse" in progression

    simulate_visits("P", (0, 0, 0.35), 0)
    assert check_pages_report_worsening() == (True, True)
    for number in range(4):
        simulate_visits(f"Q{number}", (0, 0.5, 0, 0.5, 0), 10 + 5 * number)
    assert check_pages_report_worsening() == (False, False)


def test_letter_test_is_not_compared_with_gratings(study, tmp_path):
    letters = clinic.MEASUREMENT_PROTOCOL.replace_fields(task={"kind": "letters"})
    for year, protocol in enumerate((clinic.MEASUREMENT_PROTOCOL, letters)):
        visit_settings = {"date": f"202{year}-05-01", "protocol": protocol}
        clinic.simulate_visit(
            study, "P", {"right": clinic.HEALTHY_OBSERVER}, year, **visit_settings
        )
    text = render_patient_text(study, tmp_path)
    assert "Task: letters" in text and "The baseline for later visits" in text
    assert "not comparable" in text and "grating" not in text
    progression = extract_text(
        write_progression_report(study, "P", tmp_path / "o.html").read_text("utf-8")
    )
    assert progression.count("Task: letters") == 1


def test_pages_report_display_change(study, tmp_path):
    def check_pages_report_display_change():
        progression = write_progression_report(study, "P", tmp_path / "o.html", overwrite=True)
        return "another display" in render_patient_text(
            study, tmp_path
        ), "display or its distance differs" in extract_text(progression.read_text("utf-8"))

    for year, distance_cm in enumerate((120, 122, 100)):
        display = clinic.DISPLAY.model_copy(update={"distance_cm": distance_cm})
        visit_settings = {
            "date": f"202{year}-05-01",
            "protocol": BROAD_PROTOCOL,
            "display": display,
        }
        clinic.simulate_visit(
            study, "P", {"right": clinic.HEALTHY_OBSERVER}, year, **visit_settings
        )
        assert not year or check_pages_report_display_change() == (distance_cm == 100,) * 2


def test_research_page_has_one_section_per_condition_and_no_verdict(study, tmp_path):
    conditions = [{"variables": {"cue": cue}} for cue in ("valid", "neutral")]
    protocol = Protocol(practice_trials=0, prior="broad").replace_fields(conditions=conditions)
    clinic.simulate_visit(
        study, "S1", {"left": clinic.HEALTHY_OBSERVER}, 1, protocol=protocol.replace_max_trials(15)
    )
    page = write_patient_report(study, "S1", tmp_path / "page.html").read_text(encoding="utf-8")
    text = extract_text(page)
    assert page.count("<section") == 2 and "cue valid" in text and "Participant: S1" in text
    assert not re.search("verdict|patient|a pass|percentile", text, re.IGNORECASE)


def test_screening_only_study_reports_bounds_without_population(study, tmp_path):
    clinic.simulate_visit(study, "P", {"left": clinic.HEALTHY_OBSERVER}, 1)
    for code in set(study.participants()) - {"P"}:
        study.delete_participant(code)
    text = extract_text(
        write_study_report(study, tmp_path / "study.html").read_text(encoding="utf-8")
    )
    assert re.search(r"above \d\.\d\d pass", text) and "no population" in text


def test_study_report_lists_sessions_and_narrower_prior(run, study, tmp_path):
    clinic.simulate_visit(study, MARKUP_CODE, {"left": IMPAIRED_OBSERVER}, 1)
    assert run("report clinic.db --out study.html")[0] == 0
    page = (tmp_path / "study.html").read_text(encoding="utf-8")
    text = extract_text(page)
    assert all(record.id in text for record in study.sessions())
    assert MARKUP_CODE in text and "<img" not in page
    ranges = re.search(r"ran from (\S+) to (\S+) before .* runs from (\S+) to (\d\.\d+)", text)
    low, high, new_low, new_high = map(float, ranges.groups())
    assert new_high - new_low < (high - low) / 3
