"""The printable report of one participant's eyes across all visits."""

from collections import defaultdict
from itertools import pairwise, starmap
from math import isinf
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ado_psychopy.analysis.eye_order import describe_order_change
from ado_psychopy.analysis.progression.classification import (
    STABLE_STEP_LOSS,
    STABLE_TREND_LOSS,
)
from ado_psychopy.analysis.progression.follow_up import FollowUp, Progression
from ado_psychopy.analysis.progression.series import VisitDay
from ado_psychopy.analysis.progression.visit_details import VisitDetails
from ado_psychopy.analysis.progression.visit_estimates import (
    VisitEstimate,
    compute_baseline,
    estimate_visits,
)
from ado_psychopy.analysis.replay.recordings import SIMULATED_COVARIATES
from ado_psychopy.analysis.visit_summary import have_same_display
from ado_psychopy.data.marks import format_marks
from ado_psychopy.plotting.style import format_label
from ado_psychopy.reports.figures.progression import EyePanel, create_progression_figure
from ado_psychopy.reports.labels import EYE_NAMES, get_task_name
from ado_psychopy.reports.pages.rendering import validate_page_path, write_page
from ado_psychopy.reports.progression_text import describe_change_points, explain_change
from ado_psychopy.study.store import Study

_CSS_CLASS_BY_CHANGE = {"worse": "refer", "unclear": "inconclusive"}
# Layout limits of one printed page. The figure shows all visits regardless of the table.
_MAX_EYE_COUNT = 3
_MAX_TABLE_LINE_COUNT = 20
_MAX_NOTE_LENGTH, _NOTE_LINE_LENGTH, _MAX_ACUITY_LENGTH = 110, 30, 20


def write_progression_report(
    study: Study, participant: str, path: str | PathLike[str], *, overwrite: bool = False
) -> Path:
    """Write the report of `participant`, with one page per tested condition."""
    output_path = validate_page_path(path, overwrite)
    return write_progression_page(FollowUp.from_study(study, participant), output_path)


def write_progression_page(follow_up: FollowUp, output_path: Path) -> Path:
    """Write the report of `follow_up`, which must contain a single participant."""
    pages: dict[tuple, list[Progression]] = defaultdict(list)
    for progression in follow_up.progressions:
        condition = tuple(_get_condition_labels(progression).items())
        # An eye has one series per set of viewing conditions, each on a separate page.
        key = next(
            (condition, page_index)
            for page_index in range(len(follow_up.progressions))
            if len(page := pages[condition, page_index]) < _MAX_EYE_COUNT
            and _get_eye_name(progression) not in map(_get_eye_name, page)
        )
        pages[key].append(progression)
    return write_page(
        output_path,
        "progression.html",
        participant=follow_up.progressions[0].series.labels["participant"],
        pages=[_build_page_context(follow_up, progressions) for progressions in pages.values()],
        variation=follow_up.variation,
        retest_count=follow_up.retest_count,
        ageing_per_year=follow_up.ageing_per_year,
        stable_trend_loss=STABLE_TREND_LOSS,
        stable_step_loss=STABLE_STEP_LOSS,
    )


def _build_page_context(follow_up: FollowUp, progressions: list[Progression]) -> dict[str, Any]:
    eye_order = list(EYE_NAMES.values())
    panels = [_build_eye_panel(follow_up, progression) for progression in progressions]
    panels.sort(
        key=lambda panel: (
            eye_order.index(panel.title) if panel.title in eye_order else len(eye_order)
        )
    )
    rows = _build_table_rows(panels)
    visible_rows = _select_visible_rows(rows)
    session_indices = [
        index for panel in panels for day in panel.days for index in day.session_indices
    ]
    dates = sorted({day.date for panel in panels for day in panel.days if day.date})
    header_fields: dict[str, object] = {
        "Visits": len(rows),
        "From": dates and dates[0],
        "To": dates[1:] and dates[-1],
    }
    if "task" not in progressions[0].series.labels:
        header_fields["Task"] = get_task_name(
            follow_up.sessions.parse_viewings()[session_indices[0]]
        )
    headers = ["Visit", "Age", "Acuity", *(panel.title for panel in panels), "Notes"]
    return {
        "header_fields": {name: value for name, value in header_fields.items() if value}
        | _get_condition_labels(progressions[0]),
        "is_simulated": any(
            follow_up.sessions.match_label(*covariate)[session_indices].any()
            for covariate in SIMULATED_COVARIATES.items()
        ),
        "eyes": list(map(_build_eye_context, panels)),
        "figure": create_progression_figure(panels),
        "headers": [name for name in headers if any(row.get(name) for row in visible_rows)],
        "rows": visible_rows,
        "is_dated": any(progression.series.is_dated for progression in progressions),
        "has_bounds_only_visit": any(
            estimate.aulcsf is None for panel in panels for estimate in panel.estimates.values()
        ),
        "has_cleared_visit": any(panel.cleared_days for panel in panels),
        "normal_range": next(
            (panel.details.normal_ranges[-1] for panel in panels if panel.details.normal_ranges),
            None,
        ),
        "omitted_visit_count": len(rows) - len(visible_rows),
        "notes": _merge_notes({panel.title: panel.notes for panel in panels}),
    }


def _build_eye_panel(follow_up: FollowUp, progression: Progression) -> EyePanel:
    details, notes = VisitDetails.load(progression, follow_up.sessions), progression.notes
    records = filter(None, map(details.records.get, progression.series.session_indices))
    if not have_same_display(records):
        notes.append(
            "The display or its distance differs between visits, which can shift a result."
        )
    notes += list(filter(None, starmap(describe_order_change, pairwise(details.eye_orders))))[-1:]
    estimates_by_period = [
        estimate_visits(period, follow_up.sessions, details.records)
        for period in progression.periods
    ]
    return EyePanel(
        _get_eye_name(progression),
        progression,
        {estimate.day: estimate for estimates in estimates_by_period for estimate in estimates},
        compute_baseline(progression, estimates_by_period[-1], follow_up.variation),
        details,
        notes,
    )


def _build_eye_context(panel: EyePanel) -> dict[str, Any]:
    progression, statistics = panel.progression, {}
    if baseline := panel.baseline:
        titles = ", ".join(day.title for day in baseline.days)
        statistics["Baseline"] = f"{baseline.aulcsf:.2f} ({titles})"
    if panel.has_measured_course(progression):
        if slope := progression.aulcsf_per_year:
            interval = slope.format_interval("+.2f" if slope.width > 0.2 else "+.3f")
            statistics["Slope"] = f"{interval} a year"
        if (total_change := progression.aulcsf_change) and (day := progression.baseline_day):
            statistics[f"Since {day.title}"] = total_change.format_interval("+.2f")
    return {
        "name": panel.title,
        "headline": progression.change.capitalize(),
        "css_class": _CSS_CLASS_BY_CHANGE.get(progression.change, ""),
        "explanation": explain_change(progression),
        "change_point": describe_change_points(progression),
        "statistics": statistics,
    }


def _build_table_rows(panels: list[EyePanel]) -> list[dict[str, str]]:
    """Return one row per visit, with its cells by header."""
    rows: dict[tuple, dict[str, str]] = {}
    marks: dict[tuple, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    all_dated = all(day.date for panel in panels for day in panel.days)
    for panel in panels:
        is_date_unique = all_dated and len({day.date for day in panel.days}) == len(panel.days)
        for day in [*panel.days, *(mark.day for mark in panel.progression.series.marks)]:
            rank = 0 if is_date_unique else day.number
            key = day.date or "" if all_dated else "", rank, "" if is_date_unique else day.name
            has_label = day.date and (not day.name.isdigit() or not is_date_unique)
            row = rows.setdefault(key, {"Visit": day.title + f", {day.name:.24}" * bool(has_label)})
            marks[key][panel.title] += [
                format_marks(mark.event, mark.is_new_baseline, False)
                for mark in panel.progression.series.marks
                if mark.day is day
            ]
            if (values := panel.details.values.get(day)) is not None:
                row |= _format_visit_values(values)
                row[panel.title] = _format_visit_cell(panel, day)
    for key, row in rows.items():
        texts = _merge_notes({panel.title: marks[key][panel.title] for panel in panels})
        notes = ". ".join(filter(None, [*texts, row.get("Notes")]))
        row["Notes"] = format_label(notes, _MAX_NOTE_LENGTH)
    return [rows[key] for key in sorted(rows)]


def _format_visit_values(values: dict[str, Any]) -> dict[str, str]:
    age, acuity = values.get("age"), values.get("visit_acuity")
    cells = {
        "Age": None if age is None else f"{float(age):.3g}",
        "Acuity": None if acuity is None else format_label(acuity, _MAX_ACUITY_LENGTH),
        "Notes": values.get("visit_note"),
    }
    return {header: str(text) for header, text in cells.items() if text is not None}


def _select_visible_rows(rows: list[dict[str, str]]) -> list[dict[str, str]]:
    """Return the first row, and as many of the latest as fit in `_MAX_TABLE_LINE_COUNT` lines."""
    line_counts = [
        max(1 + len(row["Notes"]) // _NOTE_LINE_LENGTH, 1 + (len(row["Visit"]) > 10))
        for row in rows
    ]
    totals = line_counts[0] + np.cumsum(line_counts[:0:-1])
    latest_count = int(np.sum(totals <= _MAX_TABLE_LINE_COUNT))
    return [rows[0], *rows[len(rows) - latest_count :]]


def _format_visit_cell(panel: EyePanel, day: VisitDay) -> str:
    if day in panel.excluded_days:
        return "excluded"
    return _format_visit_estimate(panel.estimates.get(day)) + "†" * (day in panel.cleared_days)


def _format_visit_estimate(estimate: VisitEstimate | None) -> str:
    if estimate is None:
        return "unreliable"
    interval = f"{estimate.lower:.2f} to {estimate.upper:.2f}"
    if estimate.aulcsf is not None:
        return f"{estimate.aulcsf:.2f} ({interval})"
    if isinf(estimate.upper):
        return f"above {estimate.lower:.2f}*"
    return f"below {estimate.upper:.2f}*" if isinf(estimate.lower) else f"{interval}*"


def _merge_notes(notes_by_eye: dict[str, list[str]]) -> list[str]:
    """Return each distinct note, prefixed by eye names unless it applies to all eyes."""
    eyes_by_note = defaultdict(list)
    for eye, notes in notes_by_eye.items():
        for note in dict.fromkeys(notes):
            eyes_by_note[note].append(eye)
    return [
        note if len(eyes) == len(notes_by_eye) else f"{', '.join(eyes)}: {note}"
        for note, eyes in eyes_by_note.items()
    ]


def _get_condition_labels(progression: Progression) -> dict[str, Any]:
    return {
        name.capitalize() if name in ("condition", "task") else name: value
        for name, value in progression.series.labels.items()
        if name not in ("participant", "eye") and value not in (None, "")
    }


def _get_eye_name(progression: Progression) -> str:
    eye = progression.series.labels["eye"]
    return EYE_NAMES.get(eye, f"{eye!s:.20}")
