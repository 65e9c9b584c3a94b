"""The printable report of one visit."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from ado_psychopy.analysis.verdicts import RECLASSIFIED_KEY
from ado_psychopy.analysis.visit_summary import (
    VisitSummary,
    have_same_viewing_conditions,
    read_visit,
)
from ado_psychopy.reports.eye_summary import (
    CHART_FREQUENCIES_CPD,
    summarize_eye,
    summarize_eye_in_visit,
)
from ado_psychopy.reports.figures.patient import create_patient_figure
from ado_psychopy.reports.labels import format_session_date, get_task_name, is_simulated
from ado_psychopy.reports.pages.rendering import validate_page_path, write_page
from ado_psychopy.reports.visit_findings import (
    collect_change_findings,
    collect_findings,
    collect_visit_warnings,
)
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.study.store import Study

# Layout limits that keep each report on one printed page. Line counts cover variable text only.
_MAX_HISTORY_ROW_COUNT = 4
_MAX_LINE_COUNT = 11
_COMPACT_LAYOUT_LINE_THRESHOLD = 7
_HEADER_CHARACTERS_PER_LINE = 45


def write_patient_report(
    study: Study,
    participant: str,
    path: str | PathLike[str],
    *,
    visit: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the report of `visit` (default: the latest), with one page per condition."""
    output_path = validate_page_path(path, overwrite)
    return write_visit_page(read_visit(study, participant, visit), output_path)


def write_visit_page(visit: VisitSummary, output_path: Path) -> Path:
    return write_page(
        output_path,
        "patient.html",
        participant=visit.participant,
        is_screening=visit.has_screening_session,
        chart_frequencies_cpd=CHART_FREQUENCIES_CPD,
        pages=list(map(_build_page_context, visit.split_by_condition())),
    )


def _build_page_context(visit: VisitSummary) -> dict[str, Any]:
    record, stored_visit = visit.current[0].record, visit.stored
    finished_sessions = [session for session in visit.current if session.finished]
    reliable_sessions = [session for session in finished_sessions if session.is_reliable]
    age, eye_order = record.covariates.get("age"), visit.eye_orders[-1]
    header_fields = {
        "Date": stored_visit.date or format_session_date(record),
        "Visit": stored_visit.label,
        "Age": f"{age:g}" if isinstance(age, int | float) else age,
        "Correction": record.covariates.get("correction"),
        "Acuity": stored_visit.acuity,
        "Order": ", then ".join(eye_order.eyes) if len(eye_order.eyes) == 2 else None,
        "Occluder": eye_order.occluder,
        "Examiner": stored_visit.examiner,
        "Task": get_task_name(record.condition_key.viewing),
        "Condition": record.title,
    }
    eyes = [summarize_eye_in_visit(visit, session) for session in visit.current]
    warnings = collect_visit_warnings(visit)
    normative_ranks = (session.result.population for session in reliable_sessions)
    line_count = 2 * len(warnings) + 2 * bool(stored_visit.note) + len(visit.worsening_progressions)
    line_count += max(len(eye.reasons) for eye in eyes)
    header_length = sum(len(str(value)) for value in header_fields.values() if value)
    line_count += header_length // _HEADER_CHARACTERS_PER_LINE
    history = visit.earlier[: min(max(_MAX_LINE_COUNT - line_count, 0), _MAX_HISTORY_ROW_COUNT)]
    return {
        "header_fields": {name: value for name, value in header_fields.items() if value},
        "note": stored_visit.note,
        "is_simulated": is_simulated(record),
        "warnings": warnings,
        "eyes": eyes,
        "is_compact": len(eyes) > 2 or line_count + len(history) > _COMPACT_LAYOUT_LINE_THRESHOLD,
        "figure": create_patient_figure(reliable_sessions) if reliable_sessions else None,
        "reference_group": " or ".join(
            _remove_duplicates(rank.among for rank in normative_ranks if rank)
        ),
        "has_classification_only_result": any(
            session.result.only_decided for session in reliable_sessions
        ),
        "findings": collect_findings(visit),
        "missing_comparisons": _explain_missing_comparisons(visit),
        "history": [
            (
                summarize_eye(session),
                session.record.excluded,
                any(have_same_viewing_conditions(session, current) for current in visit.current),
            )
            for session in history
        ],
        "earlier_session_count": len(visit.earlier),
        "norms": _remove_duplicates(map(_describe_norms, finished_sessions)),
        "displays": _remove_duplicates(
            _describe_display(session.record.display) for session in visit.current
        ),
    }


def _explain_missing_comparisons(visit: VisitSummary) -> list[str]:
    eyes = {session.record.eye for session in visit.current}
    lines = []
    if {"left", "right"} <= eyes and not visit.interocular_differences:
        lines.append("The eyes are not compared: that needs a finished, reliable test of each.")
    if not any(session.record.visit != visit.stored.id for session in visit.earlier):
        lines.append("There is no earlier visit to compare with.")
    elif not collect_change_findings(visit):
        lines.append(
            "The visits are not compared: that needs a finished, reliable test at each, under the "
            "same viewing conditions."
        )
    return lines


def _describe_norms(session: Measurement) -> str:
    rule = session.result.scoring.screening
    if rule is None or rule.unavailable_reason:
        return f"None. The estimate starts from {session.prior}."
    source = "This site's reference group, on the same protocol and display"
    if rule.provisional:
        source = "Another site's reference group, under the same viewing conditions"
    reclassification_note = " They were completed after this test." * (
        RECLASSIFIED_KEY in session.record.details
    )
    return (
        f"{source}: {session.prior}. The limits lie at percentile {rule.settings.percentile:g}; "
        f"that of AULCSF is {rule.limit:.2f}.{reclassification_note}"
    )


def _describe_display(display_json: str | None) -> str:
    if display_json is None:
        return "Not recorded."
    display = DisplayProfile.from_json(display_json)
    name = f"{display.name:.40}: " if display.name else ""
    calibration_text = f" Set up on {display.calibrated:.10}." if display.calibrated else ""
    return name + display.format_description() + calibration_text


def _remove_duplicates(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
