"""An exponential learning curve over visits, with a level of its own for each participant.

    score(visit) = first score + gain * (1 - exp(-rate * t)) / (1 - exp(-rate * T))

Here t counts visits from the first, and T is that of the last. A rate of 0 is a straight line.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ado_psychopy.analysis.comparison.contrasts import MIN_PARTICIPANT_COUNT
from ado_psychopy.analysis.comparison.effects_text import format_estimate, format_p_value
from ado_psychopy.analysis.comparison.predictive_power import Effect
from ado_psychopy.errors import InputError
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.utils.arrays import Array

_MIN_LEVEL_COUNT = 3
_RATE_COUNT = 301
# The grid runs from a straight line to a change that is complete at the second visit.
_MIN_RATE_PER_SPAN, _MAX_RATE_PER_STEP = 0.02, 5


class LearningFit(NamedTuple):
    """The learning curve of one group."""

    first_score: float
    gain: Effect  # from the first visit to the last
    rate: Estimate  # per visit. A limit that the data do not set is 0 or infinite.
    log_rate: Effect


@dataclass(frozen=True, eq=False)
class LearningCurves:
    """`fits` by group name, over the `times` of the visits, which start at 0."""

    fits: dict[str, LearningFit]
    times: Array
    outcome_name: str
    level_names: list[str]

    @classmethod
    def from_scores(
        cls, scores: dict[str, Array], times: Array, outcome_name: str, level_names: list[str]
    ) -> "LearningCurves":
        """Each group's `scores` have shape (participant, visit), with NaN for a missed visit."""
        if len(times) < _MIN_LEVEL_COUNT:
            raise InputError(
                f"A learning curve requires {_MIN_LEVEL_COUNT} visits with {MIN_PARTICIPANT_COUNT} "
                f"participants each; got {', '.join(level_names)}."
            )
        times = times - times[0]
        fits = {name: _fit_group(values, times) for name, values in scores.items()}
        return cls(fits, times, outcome_name, level_names)

    @property
    def table(self) -> pd.DataFrame:
        rows = [
            (name, figure, estimate.mean, estimate.lower, estimate.upper)
            for name, fit in self.fits.items()
            for figure, estimate in (("gain", fit.gain.estimate), ("rate", fit.rate))
        ]
        return pd.DataFrame(rows, columns=["group", "figure", "value", "lower", "upper"])

    def predict_scores(self, name: str, times: Array) -> Array:
        fit = self.fits[name]
        shape = _compute_shapes(np.exp([fit.log_rate.mean]), times, self.times[-1])[0]
        return fit.first_score + fit.gain.mean * shape

    def __str__(self) -> str:
        lines = []
        for name, fit in self.fits.items():
            gain_text = format_estimate(fit.gain.estimate, 3, "95% interval ")
            lines += [
                f"Learning curve of {name} ({fit.gain.participant_count} people)",
                f"  change in {self.outcome_name} from {self.level_names[0]} to "
                f"{self.level_names[-1]}: {gain_text}, {format_p_value(fit.gain.p_value)}",
                f"  rate per visit: {_format_rate(fit.rate)}",
            ]
        measured = {
            name: fit.log_rate
            for name, fit in self.fits.items()
            if fit.rate.lower > 0 and fit.rate.upper < np.inf
        }
        for (first_name, first), (second_name, second) in combinations(measured.items(), 2):
            difference = _subtract_independent_effects(second, first)
            limits = difference.estimate
            ratio = Estimate(*np.exp([limits.mean, limits.lower, limits.upper]))
            ratio_text = format_estimate(ratio, 2, "95% interval ")
            lines.append(
                f"Rate of {second_name} over that of {first_name}: {ratio_text}, "
                f"{format_p_value(difference.p_value)}"
            )
        return "\n".join(lines)


def _compute_shapes(rates: Array, times: Array, span: float) -> Array:
    """Return the fraction of the gain that is reached at `times`, shape (rate, time)."""
    return np.expm1(-np.outer(rates, times)) / np.expm1(-rates * span)[:, None]


def _fit_group(scores: Array, times: Array) -> LearningFit:
    """Fit by least squares. The interval of the rate inverts a cluster-robust score test.

    At each rate, the scores are regressed on the curve and on its derivative by log rate. The
    latter's coefficient is 0 at the true rate, so the interval holds even without any gain.
    """
    scores = scores[np.isfinite(scores).sum(axis=1) > 1]
    is_observed, participant_count = np.isfinite(scores), len(scores)
    rates = np.geomspace(_MIN_RATE_PER_SPAN / times[-1], _MAX_RATE_PER_STEP / times[1], _RATE_COUNT)
    shapes = _compute_shapes(rates, times, times[-1])
    derivatives = (_compute_shapes(rates * np.exp(1e-4), times, times[-1]) - shapes) / 1e-4
    # Each participant's projection subtracts their mean over the visits that they attended.
    averaging = is_observed / is_observed.sum(axis=1, keepdims=True)
    projections = is_observed[:, :, None] * (np.eye(len(times)) - averaging[:, None])
    bases = np.stack([shapes, derivatives], axis=-1)
    regressors = projections @ bases[:, None]  # (rate, participant, visit, 2)
    informations = regressors.swapaxes(2, 3) @ regressors
    moments = regressors.swapaxes(2, 3) @ np.nan_to_num(scores)[..., None]
    total_informations, total_moments = informations.sum(axis=1), moments.sum(axis=1)
    coefficients = np.linalg.pinv(total_informations) @ total_moments
    # The jackknife over participants allows for dependence between visits and for dropout.
    replicates = np.linalg.pinv(total_informations[:, None] - informations) @ (
        total_moments[:, None] - moments
    )
    standard_errors = np.sqrt((participant_count - 1) * replicates.var(axis=1)[..., 0]) + 1e-12
    gains = total_moments[:, 0, 0] / total_informations[:, 0, 0]
    best = int(np.argmax(gains * total_moments[:, 0, 0]))
    degrees = participant_count - 1
    gain = Effect(gains[best], standard_errors[best, 0], degrees, participant_count)
    is_accepted = np.abs(coefficients[:, 1, 0]) < stdtrit(degrees, 0.975) * standard_errors[:, 1]
    is_accepted[best] = True
    first, last = np.flatnonzero(is_accepted)[[0, -1]]
    lower = 0 if first == 0 else rates[first - 1]
    upper = np.inf if last == _RATE_COUNT - 1 else rates[last + 1]
    log_rate_error = standard_errors[best, 1] / max(abs(gain.mean), 1e-12)
    return LearningFit(
        first_score=float(np.nanmean(scores - gain.mean * shapes[best])),
        gain=gain,
        rate=Estimate(np.nan if lower == 0 and upper == np.inf else rates[best], lower, upper),
        log_rate=Effect(np.log(rates[best]), log_rate_error, degrees, participant_count),
    )


def _subtract_independent_effects(second: Effect, first: Effect) -> Effect:
    variances = np.square([first.standard_error, second.standard_error])
    degrees = np.array([first.degrees_of_freedom, second.degrees_of_freedom])
    return Effect(
        second.mean - first.mean,
        np.sqrt(variances.sum()),
        variances.sum() ** 2 / (variances**2 / degrees).sum(),
        first.participant_count + second.participant_count,
    )


def _format_rate(rate: Estimate) -> str:
    if np.isnan(rate.mean):
        return "not known, because any rate fits these data"
    if rate.lower == 0:
        return f"below {rate.upper:.2g}; a straight line fits too"
    if rate.upper == np.inf:
        return f"above {rate.lower:.2g}; the change may be complete at the second visit"
    return (
        f"{rate.mean:.2f} (95% interval {rate.lower:.2f} to {rate.upper:.2f}), so half of the "
        f"eventual change takes {np.log(2) / rate.mean:.2g} visits"
    )
