"""Visit-level text: warnings, interocular differences and changes since earlier visits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ado_psychopy.analysis.eye_order import OPAQUE, describe_order_change
from ado_psychopy.analysis.visit_summary import (
    SessionPair,
    VisitSummary,
    get_curve_key,
    have_same_display,
)
from ado_psychopy.csf.difference import Difference
from ado_psychopy.csf.screening.decision_rule import FULL_REFERENCE_PARTICIPANT_COUNT
from ado_psychopy.population.prior import Prior
from ado_psychopy.reports.labels import format_probability, get_eye_name
from ado_psychopy.session.measurement import Measurement


@dataclass(frozen=True)
class Finding:
    """A statement about a visit. `flagged` means that it must be reported to the clinician."""

    statement: str
    statistics: str = ""
    flagged: bool = True


def collect_visit_warnings(visit: VisitSummary) -> list[str]:
    """Return the distinct warnings that are displayed above the verdicts."""
    warnings = [
        f"{get_eye_name(session.record)}: the day's tests disagree: {', then '.join(verdicts)}."
        for session in visit.current
        if (verdicts := visit.get_conflicting_verdicts(session))
    ]
    for session in visit.current:
        if session.finished and session.result.verdict:
            warnings += _collect_norms_warnings(session)
    return list(dict.fromkeys([*warnings, *_collect_order_warnings(visit)]))


def collect_findings(visit: VisitSummary) -> list[Finding]:
    return [
        *map(_describe_interocular_difference, visit.interocular_differences),
        *collect_change_findings(visit),
    ]


def collect_change_findings(visit: VisitSummary) -> list[Finding]:
    return list(filter(None, (_describe_change(visit, session) for session in visit.current)))


def _collect_norms_warnings(session: Measurement) -> list[str]:
    rule, norms = session.result.scoring.screening, session.prior
    if rule is None or rule.unavailable_reason:
        return ["Provisional: the referral rests on published healthy groups, not on local norms."]
    warnings = _collect_age_warnings(norms, session.record.covariates)
    if rule.provisional:
        warnings.append("Provisional: the norms are another site's, until this one has its own.")
    elif norms.n_people < FULL_REFERENCE_PARTICIPANT_COUNT:
        warnings.append(
            f"The norms rest on only {norms.n_people} volunteers, so a mild loss can pass."
        )
    return warnings


def _collect_order_warnings(visit: VisitSummary) -> list[str]:
    *earlier, current = visit.eye_orders
    previous = next((order for order in reversed(earlier) if order.eyes), None)
    if previous and (change := describe_order_change(previous, current)):
        return [change]
    if current.occluder == OPAQUE and len(current.eyes) == 2:
        return [
            f"The {current.eyes[1]} eye was tested after an opaque patch, which can lower it by "
            "0.15 to 0.3 log units."
        ]
    return []


def _collect_age_warnings(norms: Prior, covariates: Mapping[str, Any]) -> list[str]:
    age, age_range = covariates.get("age"), norms.covariates.variables.get("age")
    if not isinstance(age, int | float):
        return ["No age was given, so the limits are those for any age."] if age_range else []
    if age_range is None:
        return ["The norms do not allow for age."]
    min_age, max_age = age_range.lowest, age_range.highest
    if min_age <= age <= max_age:
        return []
    clipped_age = min(max(age, min_age), max_age)
    effect = "Normal ageing alone may bring a referral" if age > max_age else "They may not apply"
    return [
        f"Age {age:g} is outside the norms' {min_age:g} to {max_age:g}, so the limits are "
        f"those of age {clipped_age:g}. {effect}."
    ]


def _describe_interocular_difference(pair: SessionPair) -> Finding:
    difference = pair.difference
    statement = "No clear difference between the eyes."
    if difference.is_flagged or _excludes_zero(difference):
        worse, better = ("left", "right") if difference.aulcsf.mean < 0 else ("right", "left")
        verb = "is" if difference.is_flagged else "may be"
        statement = f"The {worse} eye {verb} worse than the {better}."
    statistics = _format_statistics("Left minus right", difference)
    return Finding(statement, statistics, difference.is_flagged)


def _describe_change(visit: VisitSummary, session: Measurement) -> Finding | None:
    """State the progression page's verdict, which is the only answer to "has it changed?"."""
    record, name = session.record, get_eye_name(session.record)
    event = f"Since the previous visit: {record.event:.60}. " if record.event else ""
    if record.excluded:
        return Finding(f"{name}: this test is excluded from follow-up.", event, False)
    if (progression := visit.progressions.get(get_curve_key(record))) is None:
        return None
    if (classification := progression.classification) is None:
        has_restarted = progression.earlier_periods and session.is_reliable
        return Finding(f"{name}: a new baseline.", event, False) if has_restarted else None
    if progression.is_latest_visit_unreliable and progression.change != "worse":
        return None
    days, label, point = progression.series.days, progression.change, classification.change_point
    compared_visits = (classification.total_step or classification).visits
    start = days[compared_visits[0]].title
    if label == "unclear":
        statement = f"no clear change since {start}"
    elif label == "stable":
        statement = f"stable since {start}"
    elif len(compared_visits) == 2:
        statement = f"{label} than on {start}"
    else:
        statement = f"{label} over its {len(compared_visits)} visits since {start}"
    statement += ", but not yet confirmed" * progression.has_unconfirmed_change_point
    tests = [session, *visit.list_followed_tests(session)]
    if len({test.record.covariates.get("correction") for test in tests}) > 1:
        statement += ", with another correction"
    if not have_same_display(test.record for test in tests):
        statement += ", on another display"
    if sum(not test.result.only_decided for test in tests) < 2 or session.result.only_decided:
        statistics = "A screening test is too short to rule one out." * (label == "unclear")
    elif point and point.status == "unconfirmed":
        interval = point.change.aulcsf_change.format_interval("+.2f")
        statistics = f"Change in AULCSF at {days[point.visit_index].title}: {interval}."
    else:
        change = progression.aulcsf_change
        statistics = f"Change in AULCSF: {change and change.format_interval('+.2f')}."
    return Finding(f"{name}: {statement}.", event + statistics, label in ("worse", "better"))


def _excludes_zero(difference: Difference) -> bool:
    """Return whether the displayed AULCSF interval excludes 0, contradicting "no difference"."""
    return not difference.only_decided and difference.aulcsf.lower * difference.aulcsf.upper > 0


def _format_statistics(label: str, difference: Difference) -> str:
    if difference.only_decided and not difference.is_flagged:
        return "A screening test is too short to rule one out."
    is_lower = difference.probability_lower >= difference.probability_higher
    bound = f"{'below -' if is_lower else 'above +'}{difference.margin:g}"
    probability_text = f"{format_probability(difference.probability)} likely to be {bound}"
    if difference.only_decided:
        return f"{label} in AULCSF is {probability_text}."
    return f"{label} in AULCSF: {difference.aulcsf.format_interval('+.2f')}; {probability_text}."
