"""FHIR Observations of a session and of an eye's progression. They agree with the printed pages."""

from datetime import datetime
from math import isinf

from ado_psychopy.analysis.progression.follow_up import Progression
from ado_psychopy.csf.result import Result
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.reports.disclaimers import CLINICAL_DISCLAIMER
from ado_psychopy.reports.eye_summary import (
    CHART_FREQUENCIES_CPD,
    NOT_MEASURED_TEXT,
    EyeSummaryText,
    compute_chart_log_sensitivities,
)
from ado_psychopy.reports.fhir.terminology import (
    UCUM_SYSTEM,
    Element,
    build_hl7_concept,
    build_local_concept,
    get_log_sensitivity_code,
)
from ado_psychopy.reports.labels import is_simulated
from ado_psychopy.reports.progression_text import describe_change_points, explain_change
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.visits import StoredVisit

_BODY_SITE_BY_EYE = {"left": "left-eye", "right": "right-eye", "both": "both-eyes"}
# (display text, UCUM code)
_LOG_UNIT, _FREQUENCY_UNIT = ("log10 units", "1"), ("cycles per degree", "/deg")
_AULCSF_UNIT, _SLOPE_UNIT = ("AULCSF", "1"), ("AULCSF per year", "/a")
_INTERPRETATION_BY_VERDICT = {"pass": "N", "refer": "A", "inconclusive": "IND"}


def build_session_observation(
    session: Measurement, summary: EyeSummaryText, visit: StoredVisit
) -> Element:
    record, result = session.record, session.result
    verdict = result.verdict or ("no-verdict" if session.is_reliable else "unreliable")
    components = [
        {
            "code": build_local_concept("outcome"),
            "valueCodeableConcept": build_local_concept(verdict, summary.headline),
        },
        {"code": build_local_concept("trial-count"), "valueInteger": result.n_trials},
        *(
            {"code": build_local_concept(code), "valueBoolean": True}
            for code, is_set in (
                ("new-baseline", record.new_baseline),
                ("excluded", record.excluded),
            )
            if is_set
        ),
    ]
    observation: Element = _build_common_elements(record, "aulcsf") | {
        "status": "final" if session.finished and not summary.provisional else "preliminary",
        "effectiveDateTime": _format_time(record, visit),
    }
    if session.is_reliable:
        components += _build_curve_components(result)
    if session.is_reliable and summary.aulcsf != NOT_MEASURED_TEXT:
        value, *intervals = _build_components("aulcsf", result.aulcsf, _AULCSF_UNIT)
        observation |= value
        components += intervals
    else:
        reason = "unknown" if result.reliability.reliable else "error"
        observation["dataAbsentReason"] = build_hl7_concept("data-absent-reason", reason)
    if code := _INTERPRETATION_BY_VERDICT.get(verdict):
        qualifiers: list[Element] = observation.get("interpretation", [])
        interpretation = build_hl7_concept("v3-ObservationInterpretation", code)
        observation["interpretation"] = [interpretation, *qualifiers]
    if (rule := result.scoring.screening) and not rule.unavailable_reason:
        observation["referenceRange"] = [{"low": _build_quantity(rule.limit, _AULCSF_UNIT)}]
    notes = [
        *(summary.explanation, summary.probability, *summary.reasons, summary.test_details),
        record.event and f"Event since the previous visit: {record.event}",
        record.covariates.get("correction") and f"Correction: {record.covariates['correction']}",
        visit.acuity and f"Acuity as noted: {visit.acuity}",
        visit.note,
    ]
    return observation | {"component": components, "note": _build_notes(record, notes)}


def build_progression_observation(progression: Progression, sessions: list[Measurement]) -> Element:
    """`sessions` are those of the progression's current period."""
    record, days = sessions[-1].record, progression.all_days
    estimates = {
        ("aulcsf-slope", _SLOPE_UNIT): progression.aulcsf_per_year,
        ("aulcsf-change", _AULCSF_UNIT): progression.aulcsf_change,
    }
    measured_visits = {
        session.record.visit
        for session in sessions
        if session.is_reliable and not session.result.only_decided
    }
    components = [
        component
        for (code, unit), estimate in estimates.items()
        if estimate and len(measured_visits) > 1
        for component in _build_components(code, estimate, unit)
    ]
    notes = [explain_change(progression), describe_change_points(progression), *progression.notes]
    period = {"start": (progression.baseline_day or days[0]).date, "end": days[-1].date}
    return _build_common_elements(record, "progression") | {
        "status": "preliminary" if progression.has_unconfirmed_change_point else "final",
        "effectivePeriod": period if all(period.values()) else None,
        "valueCodeableConcept": build_local_concept(progression.change),
        "component": components,
        "note": _build_notes(record, [*notes]),
    }


def _build_common_elements(record: SessionRecord, code: str) -> Element:
    body_site = _BODY_SITE_BY_EYE.get(record.eye or "")
    viewing = record.condition_key.viewing
    method = [
        viewing and f"Task: {viewing.task.replace('_', ' ')}",
        viewing and viewing.luminance_cd_m2 and f"Luminance: {viewing.luminance_cd_m2:.3g} cd/m2",
        record.title and f"Condition: {record.title}",
    ]
    test_data_label = build_hl7_concept("v3-ActReason", "HTEST")["coding"]
    return {
        "resourceType": "Observation",
        "meta": {"security": test_data_label} if is_simulated(record) else None,
        "category": [build_hl7_concept("observation-category", "exam")],
        "code": build_local_concept(code),
        "bodySite": body_site and build_local_concept(body_site),
        "method": {"text": ". ".join(map(str, filter(None, method)))} if any(method) else None,
    }


def _build_curve_components(result: Result) -> list[Element]:
    estimates = zip(CHART_FREQUENCIES_CPD, compute_chart_log_sensitivities(result), strict=True)
    components = [
        component
        for frequency, estimate in estimates
        if estimate
        for component in _build_components(get_log_sensitivity_code(frequency), estimate, _LOG_UNIT)
    ]
    if not result.only_decided:
        components += _build_components("cutoff", result.cutoff_cpd, _FREQUENCY_UNIT)
    return components


def _build_components(code: str, estimate: Estimate, unit: tuple[str, str]) -> list[Element]:
    """Return the value and its interval, or only a value with a comparator for a bound."""
    value: Element = {"code": build_local_concept(code)}
    if estimate.extrapolated:
        value["interpretation"] = [build_local_concept("extrapolated")]
    if isinf(estimate.upper) and not estimate.mean:
        return [value | {"dataAbsentReason": build_hl7_concept("data-absent-reason", "unknown")}]
    if isinf(estimate.upper):
        return [value | {"valueQuantity": _build_quantity(estimate.lower, unit, ">=")}]
    if estimate.is_upper_bound or not estimate.width:
        return [value | {"valueQuantity": _build_quantity(estimate.upper, unit, "<=")}]
    low, high = (_build_quantity(limit, unit) for limit in (estimate.lower, estimate.upper))
    return [
        value | {"valueQuantity": _build_quantity(estimate.mean, unit)},
        {"code": build_local_concept(f"{code}-interval"), "valueRange": {"low": low, "high": high}},
    ]


def _build_quantity(value: float, unit: tuple[str, str], comparator: str | None = None) -> Element:
    quantity = {"value": round(float(value), 3), "unit": unit[0], "system": UCUM_SYSTEM}
    return quantity | {"code": unit[1]} | ({"comparator": comparator} if comparator else {})


def _build_notes(record: SessionRecord, texts: list[str | None]) -> list[Element]:
    texts = ["Simulated responses." * is_simulated(record), *texts, CLINICAL_DISCLAIMER]
    return [{"text": text} for text in texts if text]


def _format_time(record: SessionRecord, visit: StoredVisit) -> str | None:
    """FHIR allows a time only with its UTC offset. A corrected date replaces the start time."""
    if record.protocol and record.started and record.started[:10] == visit.date:
        started = datetime.fromisoformat(record.started)
        return started.isoformat(timespec="seconds") if started.tzinfo else visit.date
    return visit.date
