"""The result dialog, which uses the same text as the printed report."""

from PyQt6.QtWidgets import QFrame, QGridLayout, QVBoxLayout

from ado_psychopy.analysis.visit_summary import VisitSummary, get_curve_key
from ado_psychopy.clinic.dialogs.widgets import (
    Dialog,
    create_heading,
    create_label,
    create_notice,
    create_small_label,
)
from ado_psychopy.clinic.site import Site, is_today
from ado_psychopy.data.marks import format_marks
from ado_psychopy.reports.disclaimers import CLINICAL_DISCLAIMER
from ado_psychopy.reports.eye_summary import (
    EXTRAPOLATION_FOOTNOTE,
    EyeSummaryText,
    summarize_eye_in_visit,
    summarize_untested_eye,
)
from ado_psychopy.reports.labels import get_eye_name
from ado_psychopy.reports.visit_findings import collect_findings, collect_visit_warnings
from ado_psychopy.study.records import SessionRecord

_BACKGROUND_BY_OUTCOME = {
    "pass": "#d9f0d9",
    **dict.fromkeys(("refer", "place"), "#f8d7d7"),
    **dict.fromkeys(("inconclusive", "unreliable", "untrusted", "disagree", "worsened"), "#ffe9a8"),
}
_REPEAT_LABEL_BY_EYE = {
    "right": "Repeat &right eye",
    "left": "Repeat &left eye",
    "both": "Repeat &both",
}


def show_result_dialog(
    site: Site, records: list[SessionRecord], visit: VisitSummary | None
) -> str | None:
    """Return the choice of a button below, an eye to repeat, or None for the next patient.

    `visit` is None if no trial has been scored.
    """
    dialog, panels = Dialog("Result", 820), QGridLayout()
    dialog.content_layout.addWidget(create_heading(records[0].participant))
    for warning in collect_visit_warnings(visit) if visit else ():
        dialog.content_layout.addWidget(create_notice(warning))
    dialog.content_layout.addLayout(panels)
    summary_by_curve = {get_curve_key(record): summarize_untested_eye(record) for record in records}
    if visit:
        summary_by_curve |= {
            get_curve_key(measurement.record): summarize_eye_in_visit(visit, measurement)
            for measurement in visit.current
        }
    for index, ((_, title), summary) in enumerate(summary_by_curve.items()):
        panels.addWidget(_create_eye_panel(summary, title), *divmod(index, 2))
        panels.setColumnStretch(index % 2, 1)
    for finding in collect_findings(visit) if visit else ():
        if finding.flagged:
            dialog.content_layout.addWidget(
                create_label(f"{finding.statement} {finding.statistics}", "font-weight: bold")
            )
    for text in dict.fromkeys(
        f"{get_eye_name(record)}: {marks}."
        for record in records
        if (marks := format_marks(record.event, record.new_baseline, record.excluded))
    ):
        dialog.content_layout.addWidget(create_label(text))
    dialog.content_layout.addWidget(create_small_label(CLINICAL_DISCLAIMER))

    unfinished = site.find_resumable_session(records[0].participant)
    if unfinished and unfinished.visit == records[0].visit:
        dialog.add_button("Re&sume", "resume")
    dialog.add_button("&Next patient", None)
    dialog.add_button("&Correct...", "correct")
    dialog.add_button("&Event or exclusion...", "mark")
    if visit:
        dialog.add_button_row()
        dialog.add_button("&Print...", "print")
        dialog.add_button("Save as P&DF...", "pdf")
        if any(measurement.record.visit != records[0].visit for measurement in visit.earlier):
            dialog.add_button("Pro&gression...", "progression")
            dialog.add_button("Progression as PD&F...", "progression pdf")
    if is_today(records[-1]):
        dialog.add_button_row()
        if visit and site.find_extendable_measurements(visit):
            dialog.add_button("Go on and &measure", "measure")
        for eye in ("both",) if records[-1].eye == "both" else ("right", "left"):
            dialog.add_button(_REPEAT_LABEL_BY_EYE[eye], eye)
    return dialog.show_modal()


def _create_eye_panel(summary: EyeSummaryText, title: str) -> QFrame:
    panel = QFrame()
    panel.setStyleSheet(
        f"color: black; background: {_BACKGROUND_BY_OUTCOME.get(summary.outcome, '#e8e8e8')}"
    )
    column = QVBoxLayout(panel)
    column.addWidget(create_label(", ".join(filter(None, [summary.name, title]))))
    column.addWidget(create_label(summary.headline, "font-size: 24pt; font-weight: bold"))
    aulcsf_text = f"AULCSF {summary.aulcsf}." * (summary.reliability == "good")
    for line in filter(None, [f"{summary.explanation} {summary.probability}".strip(), aulcsf_text]):
        column.addWidget(create_label(line))
    footnote = EXTRAPOLATION_FOOTNOTE * summary.aulcsf.endswith("*")
    for line in filter(None, [footnote, *summary.reasons, summary.test_details]):
        column.addWidget(create_small_label(line))
    column.addStretch()
    return panel
