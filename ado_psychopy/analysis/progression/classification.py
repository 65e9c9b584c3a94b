"""Classifies an eye as worse, better, stable or unclear from its trend and change points."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ado_psychopy.analysis.progression.trend_model import (
    ChangePosterior,
    RetestVariation,
    VisitFactors,
    build_time_basis,
)
from ado_psychopy.utils.arrays import Array

ChangeLabel = Literal["worse", "better", "stable", "unclear"]

# One-sided significance levels. Every visit tests both a trend and a step, and together they
# call an unchanged eye worse at about 2.5% of visits. That risk accumulates over the visits.
_TREND_ALPHA = 0.0125
_STEP_ALPHA = 0.02
_CONFIRMATION_ALPHA = 0.1
_BAND_ALPHA = 0.025
# A chance gain would restart the comparison at a high visit, and the next would appear as a loss.
_GAIN_ALPHA = 0.005
# After a gain, "better" requires that a decline of this many log10 units is improbable.
_DECLINE_MARGIN, _MAX_BETTER_DECLINE_PROBABILITY = 0.1, 1 / 3
_MIN_OUTLIER_SCORE = 3  # standard errors; a smaller deviation may be day-to-day variation
_BAND_MARGIN_SDS = 2  # a loss in one band must exceed this many day-to-day SDs
# The maximum standard error of later visits that refute a step, relative to the step's.
_MAX_STANDARD_ERROR_RATIO = 1.3
# "Stable" excludes these losses beyond ageing, in log10 units: over all visits, and at the last.
STABLE_TREND_LOSS, STABLE_STEP_LOSS = 0.2, 0.3
_STABLE_CONFIDENCE = 0.95
_MAX_STABLE_BAND_LOSS_PROBABILITY = 0.25
MIN_STABLE_VISIT_COUNT = 3


@dataclass(frozen=True, eq=False)
class _ChangeTest:
    """Hypothesis tests of a change, relative to the `ageing_change` expected from normal ageing."""

    visits: Array
    posterior: ChangePosterior
    ageing_change: float
    band_margin: float

    @property
    def is_band_limited(self) -> bool:
        return self._has_band_loss and not self._has_overall_loss(_TREND_ALPHA)

    def detect_direction(self, alpha: float) -> ChangeLabel | None:
        if self._has_overall_loss(alpha) or self._has_band_loss:
            return "worse"
        return "better" if self.posterior.compute_cdf(0) < alpha else None

    def excludes_loss(self, loss: float) -> bool:
        """Single bands have a weaker criterion, because their standard errors are larger."""
        probabilities = self.posterior.compute_band_cdfs(self.ageing_change - loss)
        return (
            probabilities[0] < 1 - _STABLE_CONFIDENCE
            and probabilities.max() < _MAX_STABLE_BAND_LOSS_PROBABILITY
        )

    def refutes_step(self, onset: "_ChangeTest", direction: ChangeLabel) -> bool:
        """An eye can pass a screening after a loss of 0.3, so this requires similar precision."""
        cdf = self.posterior.compute_cdf(onset.posterior.mean)
        max_standard_error = _MAX_STANDARD_ERROR_RATIO * onset.posterior.standard_error
        is_inconsistent = (cdf if direction == "worse" else 1 - cdf) < _CONFIRMATION_ALPHA
        return is_inconsistent and self.posterior.standard_error < max_standard_error

    def _has_overall_loss(self, alpha: float) -> bool:
        return 1 - self.posterior.compute_cdf(self.ageing_change) < alpha

    @property
    def _has_band_loss(self) -> bool:
        probabilities = self.posterior.compute_band_cdfs(self.ageing_change - self.band_margin)
        return probabilities.max() > 1 - _BAND_ALPHA


@dataclass(frozen=True, eq=False)
class ChangePoint:
    """A step at `visit_index`. It is "unconfirmed" until later visits confirm or refute it.

    `change` was fitted to `visits`.
    """

    visit_index: int
    direction: ChangeLabel
    status: Literal["unconfirmed", "confirmed", "not confirmed"]
    change: ChangePosterior
    visits: Array

    @property
    def kind(self) -> str:
        return "loss" if self.direction == "worse" else "gain"

    @property
    def is_outlier(self) -> bool:
        return abs(self.change.mean) > _MIN_OUTLIER_SCORE * self.change.standard_error


@dataclass(frozen=True, eq=False)
class Classification:
    """An eye's label, and the estimates that support it.

    Attributes:
        label: The verdict.
        visits: The indices of the visits to which `trend` was fitted.
        trend: The linear change from the first of `visits` to the last.
        change_point: A step that is confirmed or unconfirmed.
        is_band_limited: Whether the loss is confined to part of the curve.
        gain: A confirmed gain, at which `visits` begins.
        cleared_points: The outlying visits that later visits refuted, which `visits` omits.
    """

    label: ChangeLabel
    visits: Array
    trend: ChangePosterior
    change_point: ChangePoint | None
    is_band_limited: bool
    gain: ChangePoint | None = None
    cleared_points: tuple[ChangePoint, ...] = ()

    @property
    def confirmed_change_point(self) -> ChangePoint | None:
        """If there is one, it replaces `trend` as the estimate: a line overestimates a step."""
        change_point = self.change_point
        return change_point if change_point and change_point.status == "confirmed" else None

    @property
    def total_step(self) -> ChangePoint | None:
        """The step that gives the total change. The label "better" refers to the gain."""
        return self.gain if self.gain and self.label == "better" else self.confirmed_change_point

    @property
    def reported_point(self) -> ChangePoint | None:
        """The step for the column `sudden`."""
        return self.change_point or self.gain or next(reversed(self.cleared_points), None)


@dataclass(frozen=True, eq=False)
class ChangeClassifier:
    """Requires at least two visits. `ageing_rate` is the normal loss per unit of `times`."""

    factors: VisitFactors
    times: Array
    variation: RetestVariation
    ageing_rate: float

    def classify_change(self) -> Classification:
        cleared_points, gain = self._scan_visits()
        classification = self._classify_without(cleared_points, gain)
        # Omitting an ordinary low visit raises the baseline, which must not create an alarm.
        outliers = [point for point in cleared_points if point.is_outlier]
        if (
            classification.label == "worse"
            and len(outliers) < len(cleared_points)
            and self._classify_without(outliers, gain).label != "worse"
        ):
            classification = replace(
                classification, label="unclear", change_point=None, is_band_limited=False
            )
        return replace(classification, cleared_points=tuple(cleared_points))

    def _classify_without(
        self, omitted_points: list[ChangePoint], gain: ChangePoint | None
    ) -> Classification:
        omitted_visits = [point.visit_index for point in omitted_points]
        visits = np.setdiff1d(np.arange(len(self.times)), omitted_visits)
        classification, _ = self._classify_visits(visits)
        step = classification.confirmed_change_point
        if step and step.direction == "better" and not gain:
            gain = step
        return self._classify_after_gain(classification, gain) if gain else classification

    def _scan_visits(self) -> tuple[list[ChangePoint], ChangePoint | None]:
        """Return the refuted steps and the last large gain, testing visits in chronological order.

        The first later visits that confirm or refute a step decide it, so no visit reverses that.
        """
        cleared_points, gain, earlier_visits = [], None, np.array([0])
        for index in range(1, len(self.times) - 1):
            onset = self._fit_step(earlier_visits, np.array([index]))
            point = None
            if direction := onset.detect_direction(_STEP_ALPHA):
                point = self._decide_step(onset, direction)
            if point and point.status == "not confirmed":
                cleared_points.append(point)
            elif point and direction == "better" and point.change.compute_cdf(0) < _GAIN_ALPHA:
                gain, earlier_visits = point, np.array([index])
            else:
                earlier_visits = onset.visits
        return cleared_points, gain

    def _decide_step(self, onset: _ChangeTest, direction: ChangeLabel) -> ChangePoint | None:
        """Return the step at the last of `onset.visits`, if later visits confirm or refute it."""
        before, index = onset.visits[:-1], int(onset.visits[-1])
        for stop in range(index + 2, len(self.times) + 1):
            later = self._fit_step(before, np.arange(index + 1, stop))
            if later.detect_direction(_CONFIRMATION_ALPHA) == direction:
                step = self._fit_step(before, np.arange(index, stop))
                return ChangePoint(index, direction, "confirmed", step.posterior, step.visits)
            if later.refutes_step(onset, direction):
                return ChangePoint(index, direction, "not confirmed", onset.posterior, onset.visits)
        return None

    def _classify_after_gain(self, overall: Classification, gain: ChangePoint) -> Classification:
        """Judge the visits since `gain` by themselves, because the gain would mask a decline."""
        recent, trend = self._classify_visits(overall.visits[overall.visits >= gain.visit_index])
        if recent.label == "worse":
            return replace(recent, gain=gain)
        if overall.label == "worse":
            return overall
        decline_probability = trend.posterior.compute_cdf(trend.ageing_change - _DECLINE_MARGIN)
        if decline_probability > _MAX_BETTER_DECLINE_PROBABILITY:
            return replace(recent, label="unclear", gain=gain)
        if overall.label != "better":
            return overall
        return replace(recent, label="better", gain=gain) if overall.change_point else overall

    def _classify_visits(self, visits: Array) -> tuple[Classification, _ChangeTest]:
        """Return the classification of `visits`, and the test of their trend."""
        trend, *steps = self._fit_changes(visits, build_time_basis(self.times[visits]))
        earlier_point, last_step = self._find_earlier_change_point(visits, steps), steps[-1]
        if earlier_point and earlier_point.status == "confirmed":
            later_visits = visits[visits >= earlier_point.visit_index]
            last_step = self._fit_step(later_visits[:-1], later_visits[-1:])
        last_point = None
        if direction := last_step.detect_direction(_STEP_ALPHA):
            last_point = ChangePoint(
                int(visits[-1]), direction, "unconfirmed", last_step.posterior, last_step.visits
            )

        points = [point for point in (last_point, earlier_point) if point]
        directions = [point.direction for point in points]
        if trend_direction := trend.detect_direction(_TREND_ALPHA):
            directions.append(trend_direction)
        label: ChangeLabel = "unclear"
        if directions and (directions[0] == "worse" or "worse" not in directions):
            label = directions[0]
        elif (
            not directions
            and len(visits) >= MIN_STABLE_VISIT_COUNT
            and trend.excludes_loss(STABLE_TREND_LOSS)
            and last_step.excludes_loss(STABLE_STEP_LOSS)
        ):
            label = "stable"

        step_by_visit = dict(zip(visits[1:].tolist(), steps, strict=True))
        change_point = last_point or earlier_point
        if change_point and change_point.direction == trend_direction and len(visits) > 2:
            # A trend also makes a step significant, so require higher evidence for the step.
            log_evidence = max(
                step_by_visit[point.visit_index].posterior.log_evidence for point in points
            )
            if log_evidence <= trend.posterior.log_evidence + np.log(len(steps)):
                change_point = None
        if earlier_point and not last_point:
            reported_test = step_by_visit[earlier_point.visit_index]
        else:
            reported_test = trend if trend_direction else last_step
        is_band_limited = label == "worse" and reported_test.is_band_limited
        return Classification(label, visits, trend.posterior, change_point, is_band_limited), trend

    def _find_earlier_change_point(
        self, visits: Array, steps: list[_ChangeTest]
    ) -> ChangePoint | None:
        """Return the most probable step before the last visit, if it is significant.

        Otherwise test the second last visit alone against the visits before it.
        """
        if not (earlier_steps := steps[:-1]):
            return None
        split = 1 + int(np.argmax([step.posterior.log_evidence for step in earlier_steps]))
        direction = earlier_steps[split - 1].detect_direction(_STEP_ALPHA / len(earlier_steps))
        if not direction:
            split = len(earlier_steps)
        onset = self._fit_step(visits[:split], visits[split : split + 1])
        if not (direction := direction or onset.detect_direction(_STEP_ALPHA)):
            return None
        index, later = int(visits[split]), self._fit_step(visits[:split], visits[split + 1 :])
        if later.detect_direction(_CONFIRMATION_ALPHA) == direction:
            return ChangePoint(index, direction, "confirmed", steps[split - 1].posterior, visits)
        if later.refutes_step(onset, direction):
            return None
        return ChangePoint(index, direction, "unconfirmed", onset.posterior, onset.visits)

    def _fit_step(self, visits_before: Array, visits_after: Array) -> _ChangeTest:
        regressor = np.r_[np.zeros(len(visits_before)), np.ones(len(visits_after))]
        return self._fit_changes(np.r_[visits_before, visits_after], regressor[None])[0]

    def _fit_changes(self, visits: Array, regressors: Array) -> list[_ChangeTest]:
        centered = regressors - regressors.mean(axis=1, keepdims=True)
        ageing_changes = (
            -self.ageing_rate * centered @ self.times[visits] / np.square(centered).sum(axis=1)
        )
        posteriors = self.factors.fit_changes(visits, regressors, self.variation)
        band_margin = _BAND_MARGIN_SDS * self.variation.day_to_day_sd
        return [
            _ChangeTest(visits, posterior, ageing_change, band_margin)
            for posterior, ageing_change in zip(posteriors, ageing_changes, strict=True)
        ]
