"""The report of a whole study."""

from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any

from ado_psychopy.analysis.replay.custom_models import format_model_estimates
from ado_psychopy.analysis.study_summary import PopulationSummary, StudySummary, summarize_study
from ado_psychopy.csf.prior_summary import format_outliers, format_summary_name
from ado_psychopy.csf.result import read_main_estimates
from ado_psychopy.data.condition_key import ViewingConditions
from ado_psychopy.io.report import format_count
from ado_psychopy.models.registry import get_model
from ado_psychopy.reports.figures.population import create_population_figure
from ado_psychopy.reports.labels import is_simulated
from ado_psychopy.reports.pages.rendering import validate_page_path, write_page
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study
from ado_psychopy.tasks.color import format_color_direction

_UNIT_BY_SUFFIX = {"_deg": "degrees", "_s": "s", "_hz": "Hz", "_cpd": "cpd", "_cd_m2": "cd/m2"}


def write_study_report(study: Study, path: str | PathLike[str], *, overwrite: bool = False) -> Path:
    """Write a report with every session, each population and the learning curve of its prior."""
    output_path = validate_page_path(path, overwrite)
    return write_page(output_path, "study.html", **build_study_context(study))


def build_study_context(study: Study) -> dict[str, Any]:
    """Return the template context of study.html."""
    study_summary = summarize_study(study)
    visit_labels = {visit.id: visit.label for visit in study.visits()}
    rows = [
        _build_session_row(record, visit_labels.get(record.visit), study_summary)
        for record in study_summary.records
    ]
    participants = {record.participant for record in study_summary.records}
    outcome_counts = Counter(row["Outcome"] for row in rows if row["Outcome"])
    return {
        "name": study.path.name,
        "is_simulated": any(map(is_simulated, study_summary.records)),
        "is_screening": any(
            summary.get("verdict") for summary in study_summary.session_summaries.values()
        ),
        "counts": [
            format_count(len(participants), "participant"),
            format_count(len(rows), "session"),
            format_count(sum(study_summary.trial_counts.values()), "scored trial"),
            *(f"{outcome}: {count:,}" for outcome, count in outcome_counts.most_common()),
        ],
        "columns": [name for name in (rows[0] if rows else ()) if any(row[name] for row in rows)],
        "rows": rows,
        "populations": list(map(_build_population_context, study_summary.populations)),
        "population_count": study_summary.population_count,
    }


def _build_session_row(
    record: SessionRecord, visit_label: str | None, study_summary: StudySummary
) -> dict[str, str]:
    summary = study_summary.session_summaries.get(record.id, {})
    is_custom = record.has_custom_model
    estimates = {} if is_custom else read_main_estimates(summary)

    def format_estimate(name: str, format_spec: str) -> str:
        return estimates[name].format_table_cell(format_spec) if name in estimates else ""

    outcome = summary.get("verdict") or "unreliable" * (summary.get("reliable") is False)
    outcome += ", provisional" * bool(summary.get("provisional"))
    return {
        "Participant": record.participant,
        "Visit": visit_label or "",
        "Date": record.started[:10] if record.started else "",
        "Eye": record.eye or "",
        "Condition": record.title,
        "Model": get_model(str(record.model)).name if is_custom else "",
        "Trials": str(study_summary.trial_counts.get(record.id, 0)),
        "AULCSF": format_estimate("aulcsf", ".2f"),
        "Cut-off (cpd)": format_estimate("cutoff_cpd", ".0f"),
        "Threshold contrast": format_estimate("threshold_contrast", ".3g"),
        "Estimate": format_model_estimates(summary) if is_custom else "",
        "Outcome": outcome if record.status == "finished" else "unfinished",
        "Reference": "yes" * record.reference,
        "Session": record.id,
    }


def format_viewing_conditions(viewing: ViewingConditions) -> str:
    """List the task, the eyes and each serialized setting of `viewing` that is not 0 or None."""
    settings = viewing.model_dump(exclude_none=True)
    parts = [settings.pop("task"), "both eyes" if settings.pop("both_eyes") else "one eye"]
    for name, value in settings.items():
        if name == "color_direction":
            parts.append(format_color_direction(viewing.color_direction))
        elif isinstance(value, bool):
            parts.append(name if value else f"no {name}")
        elif isinstance(value, str):
            parts.append(f"{name} {value}")
        elif value:
            quantity, unit = _split_unit_suffix(name)
            parts.append(f"{quantity} {value:g} {unit}".rstrip())
    return ", ".join(parts).replace("_", " ")


def _split_unit_suffix(name: str) -> tuple[str, str]:
    for suffix, unit in _UNIT_BY_SUFFIX.items():
        if name.endswith(suffix):
            return name.removesuffix(suffix), unit
    return name, ""


def _build_population_context(population: PopulationSummary) -> dict[str, Any]:
    condition = population.condition
    viewing = (
        format_viewing_conditions(condition.viewing)
        if condition.viewing
        else ""
        if condition.model
        else "not stated"
    )
    format_spec = ".3g" if condition.model else ".2f"
    group = "The reference group" if population.is_reference else "The population"
    initial, current = population.learning_curve.iloc[[0, -1]].to_dict("records")
    return {
        "title": ": ".join(filter(None, [group, condition.model, condition.label])),
        "viewing": ", ".join(
            filter(
                None,
                [
                    condition.label,
                    *(f"{name} {value}" for name, value in condition.user_variables),
                    viewing,
                ],
            )
        ),
        "summary_name": format_summary_name(population.summary_name),
        "outlier_text": format_outliers(population.prior),
        "prior": population.prior.describe(),
        "initial_interval": f"{initial['low']:{format_spec}} to {initial['high']:{format_spec}}",
        "current_interval": f"{current['low']:{format_spec}} to {current['high']:{format_spec}}",
        "figure": create_population_figure(population),
    }
