"""One eye's result as display text, shared by the patient page and the clinic dialogs."""

from dataclasses import astuple, dataclass, field, replace
from math import inf, log10

import numpy as np

from ado_psychopy.analysis.verdicts import is_screening_session
from ado_psychopy.analysis.visit_summary import VisitSummary, get_curve_key
from ado_psychopy.csf.result import Result
from ado_psychopy.csf.screening.catch_trials import identify_catch_trials
from ado_psychopy.csf.screening.decision_rule import MIN_TRIAL_COUNT
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.models.responses.location_bias import count_errors_by_location
from ado_psychopy.reports.labels import format_session_date, get_eye_name
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.study.records import SessionRecord

# Condition label of the clinic's near-distance configuration, which has no norms.
LOW_VISION_CONDITION = "low vision"
CHART_FREQUENCIES_CPD = (1.0, 1.5, 3.0, 6.0, 12.0, 18.0)
EXTRAPOLATION_FOOTNOTE = "* Partly extrapolated beyond the sizes or contrasts that were shown."
NOT_MEASURED_TEXT = "not measured"
# Outcome -> (headline, explanation). The keys are also CSS classes in page.css.
_TEXTS_BY_OUTCOME = {
    "pass": ("Pass", "Contrast sensitivity is within the reference range."),
    "worsened": (
        "Pass, but worse",
        "Within the reference range, but lower than before. Tell the clinician.",
    ),
    "refer": ("Refer", "Contrast sensitivity is low. Have the eye examined."),
    "place": ("Refer", "Part of the visual field may be lost. Have the eye examined."),
    "inconclusive": ("Inconclusive", "The result is too near a limit to tell. Repeat, or refer."),
    "unreliable": ("Unreliable", "The answers cannot be trusted. Repeat; if it recurs, refer."),
    "untrusted": ("Unreliable", "The answers cannot be trusted. Test again."),
    "disagree": ("Tests disagree", "Do not count it as a pass. Measure the eye, or refer."),
    "unjudged": ("No verdict", "The eye was measured, but not judged against norms."),
    "measured": ("Measured", ""),
    "reference": ("Reference", "A healthy volunteer's eye, for this site's norms."),
    "unfinished": ("Not finished", "The test was broken off, so it has no result."),
    "untested": ("Not tested", ""),
}
_MAX_REASON_COUNT = 3  # limited by the page height
_MAX_BOUND_DISTANCE_OCTAVES = 0.3
_MISSING_VALUE_TEXT = "-"
_ONE_ARCMIN_BAR_CPD = 30


@dataclass(frozen=True)
class EyeSummaryText:
    """Formatted values for one eye. `outcome` is a key of `_TEXTS_BY_OUTCOME`."""

    name: str
    date: str
    outcome: str
    trial_count: int = 0
    provisional: bool = False
    probability: str = ""
    reasons: list[str] = field(default_factory=list)
    test_details: str = ""
    aulcsf: str = _MISSING_VALUE_TEXT
    percentile: str = _MISSING_VALUE_TEXT
    cutoff: str = _MISSING_VALUE_TEXT
    peak_log_sensitivity: str = _MISSING_VALUE_TEXT
    implied_acuity: str = _MISSING_VALUE_TEXT
    reliability: str = _MISSING_VALUE_TEXT
    log_sensitivities: tuple[str, ...] = (_MISSING_VALUE_TEXT,) * len(CHART_FREQUENCIES_CPD)

    @property
    def headline(self) -> str:
        return _TEXTS_BY_OUTCOME[self.outcome][0] + " (provisional)" * self.provisional

    @property
    def explanation(self) -> str:
        return _TEXTS_BY_OUTCOME[self.outcome][1]


def summarize_untested_eye(record: SessionRecord) -> EyeSummaryText:
    return EyeSummaryText(get_eye_name(record), format_session_date(record), "untested")


def summarize_eye(session: Measurement) -> EyeSummaryText:
    """Summarize `session` alone. Estimates are omitted unless it is finished and reliable."""
    result = session.result
    summary = replace(summarize_untested_eye(session.record), trial_count=result.n_trials)
    # A partial test can show a loss, although it cannot rule one out.
    if not (session.finished or (result.n_trials >= MIN_TRIAL_COUNT and result.verdict == "refer")):
        return replace(summary, outcome="unfinished")
    outcome = _classify_outcome(session)
    summary = replace(
        summary,
        outcome=outcome,
        reasons=_collect_reasons(result, outcome),
        test_details=_format_test_details(session),
        reliability="good" if result.reliability.reliable else "poor",
    )
    if (assessment := result.screening) and assessment.probability is not None:
        summary = replace(
            summary,
            probability=f"It is {assessment.probability_text}.",
            provisional=assessment.provisional,
        )
    return _add_estimates(summary, result) if session.is_reliable else summary


def summarize_eye_in_visit(visit: VisitSummary, session: Measurement) -> EyeSummaryText:
    """Return `summarize_eye(session)`, adjusted for the participant's other sessions."""
    summary = summarize_eye(session)
    if visit.get_conflicting_verdicts(session):
        return replace(summary, outcome="disagree", probability="")
    if summary.outcome == "pass" and get_curve_key(session.record) in visit.worsening_progressions:
        summary = replace(summary, outcome="worsened", probability="")
    if summary.outcome == "refer" and session.result.only_decided:
        prefix = "Only a measurement tells how large the loss is."
    elif is_screening_session(session) and visit.is_baseline(session):
        prefix = "The baseline for later visits."
    else:
        return summary
    return replace(summary, test_details=f"{prefix} {summary.test_details}")


def compute_chart_log_sensitivities(result: Result) -> list[Estimate | None]:
    """Return the log sensitivity at each of `CHART_FREQUENCIES_CPD`.

    A classification-only result gives one-sided bounds, and None at frequencies without an
    informative trial within `_MAX_BOUND_DISTANCE_OCTAVES`.
    """
    curve = result.summaries.compute_curve(np.array(CHART_FREQUENCIES_CPD))
    columns = np.maximum([curve[name] for name in ("log_sensitivity", "lower", "upper")], 0)
    estimates = list(map(Estimate, *columns.tolist(), curve["extrapolated"].tolist()))
    rule, norms = result.scoring.screening, result.scoring.norms
    if not (result.only_decided and rule and norms):
        return list(estimates)
    trials = result.trials
    is_correct_catch_trial = trials.correct & identify_catch_trials(trials, rule.grid)
    tested_frequencies = trials.site_values[~is_correct_catch_trial]
    limits = norms.compute_curve_limit(CHART_FREQUENCIES_CPD, rule.settings.percentile).tolist()
    bounds: list[Estimate | None] = []
    for frequency, estimate, limit in zip(CHART_FREQUENCIES_CPD, estimates, limits, strict=True):
        distances_octaves = np.abs(np.log2(tested_frequencies / frequency))
        if not np.any(distances_octaves < _MAX_BOUND_DISTANCE_OCTAVES):
            bounds.append(None)
        elif estimate.mean < limit:
            bounds.append(Estimate.from_upper_bound(max(estimate.upper, 0.01)))
        else:
            # Only a pass supports a lower bound. A referral stops at the first loss, when another
            # band's data may be a single correct guess.
            bound = min(estimate.lower, limit) if result.verdict == "pass" else 0
            bounds.append(Estimate.from_lower_bound(bound) if bound > 0 else None)
    return bounds


def format_peak_log_sensitivity(peak_sensitivity: Estimate) -> str:
    values = np.log10(np.maximum(astuple(peak_sensitivity)[:3], 1)).tolist()
    return _format_estimate(
        Estimate(values[0], values[1], values[2], peak_sensitivity.extrapolated)
    )


def format_implied_acuity(cutoff_cpd: Estimate) -> str:
    """Return the logMAR whose bar width is half a period of `cutoff_cpd`, or its bound."""
    mean, worst, best = (
        f"{round(log10(_ONE_ARCMIN_BAR_CPD / frequency), 2) + 0:.2f}" if 0 < frequency < inf else ""
        for frequency in astuple(cutoff_cpd)[:3]
    )
    if worst and best:
        return f"{mean} ({best} to {worst})"
    if worst:
        return f"{worst} or better" if mean == worst else f"{mean} ({worst} or better)"
    if best:
        return f"{best} or worse"
    return _MISSING_VALUE_TEXT


def _classify_outcome(session: Measurement) -> str:
    result = session.result
    if result.verdict:
        return "place" if result.reliability.blind_location else result.verdict
    if not session.is_reliable:
        return "unreliable" if is_screening_session(session) else "untrusted"
    if session.record.reference:
        return "reference"
    if is_screening_session(session) and session.record.condition != LOW_VISION_CONDITION:
        return "unjudged"
    return "measured"


def _collect_reasons(result: Result, outcome: str) -> list[str]:
    """Return the screening and reliability reasons, truncated to `_MAX_REASON_COUNT` lines."""
    reasons: list[str] = []
    # Explain a missing verdict only if one was expected and the session is reliable.
    if (assessment := result.screening) and (assessment.verdict or outcome == "unjudged"):
        reasons += assessment.reasons
    reasons += [reason for reason in result.reliability.reasons if reason not in reasons]
    if len(reasons) <= _MAX_REASON_COUNT:
        return reasons
    listed_count = _MAX_REASON_COUNT - 1
    return [*reasons[:listed_count], f"And {len(reasons) - listed_count} more findings."]


def _add_estimates(summary: EyeSummaryText, result: Result) -> EyeSummaryText:
    log_sensitivities = tuple(
        _format_estimate(estimate) if estimate else _MISSING_VALUE_TEXT
        for estimate in compute_chart_log_sensitivities(result)
    )
    summary = replace(summary, log_sensitivities=log_sensitivities)
    if not result.only_decided:
        cutoff = result.cutoff_cpd
        summary = replace(
            summary,
            cutoff=cutoff.format_interval(".0f" if cutoff.mean > 10 else ".1f"),
            peak_log_sensitivity=format_peak_log_sensitivity(result.parameters["peak_sensitivity"]),
            implied_acuity=format_implied_acuity(cutoff),
        )
    elif result.screening and (result.screening.limit or 0) < result.aulcsf.upper < np.inf:
        # An upper bound above the limit would make a referred eye appear better than a passed one.
        return replace(summary, aulcsf=NOT_MEASURED_TEXT)
    percentile = result.population.percentile_text if result.population else _MISSING_VALUE_TEXT
    return replace(summary, aulcsf=_format_estimate(result.aulcsf), percentile=percentile)


def _format_estimate(estimate: Estimate) -> str:
    return (
        estimate.format_interval(".2f") if estimate.upper else "not seen"
    ) + "*" * estimate.extrapolated


def _format_test_details(session: Measurement) -> str:
    trials = session.result.trials
    duration_s = sum(
        (trial.details or {}).get("trial_s", 0)
        for trial in session.trials
        if trial.kind != "practice"
    )
    duration = " in {} min {} s".format(*divmod(round(duration_s), 60)) if duration_s >= 1 else ""
    sentences = [f"{len(trials)} trials{duration.replace(' 0 min', '')}."]
    if not session.finished:
        sentences.insert(0, "The test was broken off.")
    if rule := session.result.scoring.screening:
        is_correct = trials.correct[identify_catch_trials(trials, rule.grid)]
        sentences.append(f"Catch trials missed: {np.sum(~is_correct)} of {len(is_correct)}.")
    if errors_by_location := count_errors_by_location(trials):
        counts = (
            f"{location} {error_count} of {trial_count}"
            for location, (error_count, trial_count) in errors_by_location.items()
        )
        sentences.append(f"Errors by place: {', '.join(counts)}.")
    return " ".join(sentences)
