"""An eye's change over its visits as text, shared by the visit page and the progression page."""

from ado_psychopy.analysis.progression.classification import (
    MIN_STABLE_VISIT_COUNT,
    STABLE_TREND_LOSS,
    ChangePoint,
)
from ado_psychopy.analysis.progression.follow_up import Progression

_EXPLANATION_BY_CHANGE = {
    "worse": "Sensitivity has fallen by more than chance and ageing explain.",
    "better": "Sensitivity has risen by more than chance and practice explain.",
    "stable": f"No change is shown, and a loss of {STABLE_TREND_LOSS} log units is ruled out.",
    "unclear": "The visits neither show a loss nor rule one out. Measure again.",
}


def explain_change(progression: Progression) -> str:
    classification = progression.classification
    if progression.change == "worse" and classification and classification.gain:
        return "Since a gain, sensitivity has fallen by more than chance and ageing explain."
    if progression.change != "unclear":
        return _EXPLANATION_BY_CHANGE[progression.change]
    if progression.is_latest_visit_unreliable:
        return "The latest test is unreliable, so a loss cannot be ruled out."
    if classification is None:
        scope = " since the new baseline" * bool(progression.earlier_periods)
        return f"There are not yet two visits to compare{scope}."
    if classification.gain:
        return "Sensitivity rose, but it may have fallen since. Measure again."
    if len(classification.visits) < MIN_STABLE_VISIT_COUNT:
        return "No change is shown, but two visits are too few to rule out a loss."
    return _EXPLANATION_BY_CHANGE["unclear"]


def describe_change_points(progression: Progression) -> str:
    """Describe the confirmed gain, the latest refuted step, and the current step."""
    if (classification := progression.classification) is None:
        return ""
    points = [classification.gain, *classification.cleared_points[-1:], classification.change_point]
    return " ".join(_describe_change_point(progression, point) for point in points if point)


def _describe_change_point(progression: Progression, point: ChangePoint) -> str:
    classification, extent = progression.classification, f"{abs(point.change.mean):.1f}"
    extent = f"of about {extent} log units"
    if classification and classification.is_band_limited and point is classification.change_point:
        extent = "in part of the curve"
    description = f"{point.kind} {extent} at {progression.series.days[point.visit_index].title}"
    return {
        "unconfirmed": f"A {description} is not yet confirmed. Measure again soon.",
        "confirmed": f"A sudden {description} was confirmed afterwards.",
        "not confirmed": f"An apparent {description} was not found again.",
    }[point.status]
