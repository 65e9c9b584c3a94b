"""The page of one visit's sessions of single thresholds or of a user's models."""

from os import PathLike
from pathlib import Path
from typing import Any

from ado_psychopy.analysis.replay.custom_models import can_score_model, format_model_estimates
from ado_psychopy.reports.labels import EYE_NAMES, format_session_date, is_simulated
from ado_psychopy.reports.pages.rendering import validate_page_path, write_page
from ado_psychopy.session.model_measurement import ModelMeasurement, load_model_measurements
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study


def write_model_visit_report(
    study: Study, record: SessionRecord, path: str | PathLike[str], *, overwrite: bool = False
) -> Path:
    """Write the estimates and figure of each custom model's session in the visit of `record`."""
    output_path = validate_page_path(path, overwrite)
    records = [
        other
        for other in study.sessions(record.participant, rehearsals=record.rehearsal)
        if other.visit == record.visit and other.has_custom_model
    ]
    return write_page(
        output_path,
        "model_visit.html",
        participant=record.participant,
        date=format_session_date(record),
        is_simulated=any(map(is_simulated, records)),
        sessions=list(map(_build_session_context, load_model_measurements(study, records))),
    )


def _build_session_context(measurement: ModelMeasurement) -> dict[str, Any]:
    record, figure = measurement.record, None
    eye_name = EYE_NAMES[record.eye] if record.eye in ("left", "right") else ""
    title = ", ".join(filter(None, [measurement.model.name, record.title, eye_name]))
    if not measurement.select_trials("scored"):
        lines = ["There are no scored trials."]
    elif can_score_model(measurement.model):
        lines, figure = str(measurement.result).splitlines(), measurement.result.plot(title)
    else:
        estimates = format_model_estimates(record.result or {})
        lines = [f"As stored: {estimates}."] if estimates else []
        lines.append("The model's function was not supplied, so the trials were not scored again.")
    if not measurement.finished:
        lines.insert(0, "The session was not finished.")
    return {"title": title, "lines": lines, "figure": figure}
