"""Finds the design cells whose outcome the stimuli bound but do not measure."""

from typing import NamedTuple

import numpy as np

from ado_psychopy.analysis.comparison.factorial_design import FactorialDesign
from ado_psychopy.analysis.comparison.outcomes import MIN_VISIBLE_LOG_SENSITIVITY, Outcome
from ado_psychopy.csf.color_mechanisms import get_color_direction
from ado_psychopy.csf.measures import build_area_frequencies, integrate_curves
from ado_psychopy.tasks.color import ACHROMATIC, ColorDirection
from ado_psychopy.utils.arrays import Array

_MAX_FRACTION_BEYOND_GAMUT = 0.25  # of the outcome's frequency range
_MAX_PROPORTION_CORRECT = 0.97  # above this, lapses alone explain the errors
_HALF_HEIGHT = np.log10(2)


class Censoring(NamedTuple):
    """The scores of one design cell, limited to what its stimuli establish."""

    scores: Array
    may_be_lower: bool = False
    may_be_higher: bool = False
    reason: str = ""


def list_color_directions(design: FactorialDesign) -> list[ColorDirection]:
    """Return each session's color direction, from its viewing conditions or else its labels."""
    sessions = design.sessions
    return [
        viewing.color_direction if viewing else get_color_direction({"color_direction": label})
        for viewing, label in zip(
            sessions.parse_viewings(), sessions.get_column("color_direction"), strict=True
        )
    ]


def compute_gamut_floors(design: FactorialDesign) -> Array:
    """Return log10 sensitivity at the highest cone contrast in each session's group, shape (S,).

    It is -inf for achromatic stimuli and for thresholds.
    """
    floors = np.full(len(design.sessions), -np.inf)
    is_chromatic = np.array(
        [direction != ACHROMATIC for direction in list_color_directions(design)]
    )
    if design.sessions.noise:
        return floors
    for group_index in np.unique(design.group_indices[is_chromatic]):
        rows = np.flatnonzero(is_chromatic & (design.group_indices == group_index))
        floors[rows] = -np.log10(max(design.sessions.trials[row].intensities.max() for row in rows))
    return floors


def censor_scores(
    design: FactorialDesign, outcome: Outcome, scores: Array, curves: Array, frequencies_cpd: Array
) -> tuple[Array, Array, list[str]]:
    """Return the limited `scores` (S,), `SessionScores.is_censored` (S, 2) and notes.

    `curves` (S, F) are the sessions' scores of log10 sensitivity at `frequencies_cpd` (F,).
    """
    scores, is_censored = scores.copy(), np.zeros((len(scores), 2), bool)
    floors, cell_names = compute_gamut_floors(design), design.cell_names
    names_by_reason: dict[str, dict[str, None]] = {}
    frequencies = build_area_frequencies(outcome.range_cpd)
    for group_index in np.unique(design.group_indices):
        rows = np.flatnonzero(design.group_indices == group_index)
        mean_curve = np.interp(np.log(frequencies), np.log(frequencies_cpd), curves[rows].mean(0))
        if _is_at_ceiling(design, rows):
            reason = "nearly every response is correct, so no threshold was reached"
            censoring = Censoring(scores[rows], True, True, reason)
        else:
            censoring = _censor_cell(outcome, scores[rows], mean_curve, floors[rows].max())
        scores[rows], is_censored[rows] = censoring.scores, censoring[1:3]
        if censoring.reason:
            cell_name = cell_names[design.cell_indices[rows[0]]]
            names_by_reason.setdefault(censoring.reason, {})[cell_name] = None
    notes = [
        f"{outcome.name[0].upper()}{outcome.name[1:]} is not measured in {'; '.join(names)}: "
        f"{reason}."
        for reason, names in names_by_reason.items()
    ]
    return scores, is_censored, notes


def _is_at_ceiling(design: FactorialDesign, rows: Array) -> bool:
    if design.sessions.noise:
        return False
    correct = np.concatenate([design.sessions.trials[row].correct for row in rows])
    return bool(correct.mean() > _MAX_PROPORTION_CORRECT)


def _censor_cell(outcome: Outcome, scores: Array, mean_curve: Array, floor: float) -> Censoring:
    """`mean_curve` spans the outcome's range, and `floor` is from `compute_gamut_floors`."""
    low, high = outcome.range_cpd
    peak, is_beyond_gamut = mean_curve.max(), mean_curve < floor
    gamut_reason = "its thresholds lie above the highest cone contrast presented"
    if outcome.kind == "aulcsf" and is_beyond_gamut.mean() > _MAX_FRACTION_BEYOND_GAMUT:
        excess = integrate_curves(floor - mean_curve, outcome.range_cpd)
        return Censoring(scores + excess, True, False, gamut_reason)
    if outcome.kind in ("sensitivity", "peak") and peak < floor:
        return Censoring(np.maximum(scores, floor), True, False, gamut_reason)
    lowest_used = {"peak_frequency": peak, "bandwidth": peak - _HALF_HEIGHT, "cutoff": 0}
    if lowest_used.get(outcome.kind, np.inf) < floor:
        return Censoring(scores, True, True, gamut_reason)
    if outcome.kind == "cutoff" and mean_curve[-1] > 2 * MIN_VISIBLE_LOG_SENSITIVITY:
        reason = f"it lies above {high:.3g} cpd, where the tested range ends"
        return Censoring(np.minimum(scores, np.log2(high)), False, True, reason)
    if outcome.kind == "cutoff" and peak < MIN_VISIBLE_LOG_SENSITIVITY:
        reason = f"almost nothing is visible from {low:.3g} cpd, where the tested range starts"
        return Censoring(np.maximum(scores, np.log2(low)), True, False, reason)
    if outcome.kind == "bandwidth" and mean_curve[-1] > peak - _HALF_HEIGHT:
        reason = f"sensitivity has not fallen to half at {high:.3g} cpd, where the range ends"
        tested_width = np.mean(mean_curve[1:] > peak - _HALF_HEIGHT) * np.log2(high / low)
        if mean_curve[0] > peak - _HALF_HEIGHT:  # the bandwidth is twice the width above the peak
            tested_width = (
                2 * (1 - mean_curve.argmax() / (len(mean_curve) - 1)) * np.log2(high / low)
            )
        return Censoring(np.minimum(scores, tested_width), False, True, reason)
    return Censoring(scores)
