"""Each eye's AULCSF against time, with its baseline, its trend, its events and the normal range."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ado_psychopy.analysis.progression.classification import ChangePoint, Classification
from ado_psychopy.analysis.progression.follow_up import Progression
from ado_psychopy.analysis.progression.series import VisitDay, VisitMark
from ado_psychopy.analysis.progression.trend_model import ChangePosterior
from ado_psychopy.analysis.progression.visit_details import VisitDetails
from ado_psychopy.analysis.progression.visit_estimates import Baseline, VisitEstimate
from ado_psychopy.inference.estimate import summarize_samples
from ado_psychopy.plotting import style
from ado_psychopy.utils.arrays import Array

_MIN_AULCSF_RANGE = 1.0  # a narrower y axis would magnify measurement noise
_OPEN_INTERVAL_LENGTH = 0.2
_MARK_COLOR, _NORMAL_RANGE_COLOR = "#7f1d1d", "#e6efe2"
_MAX_EVENT_LENGTH = 26
_COURSE_LABEL = "Fitted course, 95% band"

DayPositions = dict[VisitDay, float]


@dataclass(frozen=True)
class EyePanel:
    """`estimates` has the reliable, included visits of every period."""

    title: str
    progression: Progression
    estimates: dict[VisitDay, VisitEstimate]
    baseline: Baseline | None
    details: VisitDetails
    notes: list[str]

    @property
    def days(self) -> list[VisitDay]:
        return [day for period in self.progression.periods for day in period.all_days]

    @property
    def cleared_days(self) -> list[VisitDay]:
        return [day for period in self.progression.periods for day in period.cleared_days]

    @property
    def excluded_days(self) -> list[VisitDay]:
        return [day for period in self.progression.periods for day in period.series.excluded_days]

    def has_measured_course(self, period: Progression) -> bool:
        """Short tests give bounds, so a fitted course needs two visits with a point estimate."""
        return sum(self.estimates[day].aulcsf is not None for day in period.series.days) > 1


@style.apply_style
def create_progression_figure(panels: Sequence[EyePanel]) -> Figure:
    figure = style.create_figure(7.4, 3.25)
    all_axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    days = [day for panel in panels for day in panel.days]
    use_dates = all(day.date for day in days) and len({day.date for day in days}) > 1
    for axes, panel in zip(all_axes, panels, strict=True):
        _draw_panel(axes, panel, use_dates)
        axes.set(title=panel.title, ylabel="AULCSF", xlabel=None if use_dates else "Visit")
        axes.grid(axis="y", color="#eeeeee", linewidth=0.6)
        axes.label_outer()
    if use_dates:
        locator = dates.AutoDateLocator(minticks=2, maxticks=12 // len(panels))
        all_axes[0].xaxis.set(
            major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator)
        )
    else:
        all_axes[0].xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    y_min, y_max = all_axes[0].get_ylim()
    y_min = max(y_min - max(_MIN_AULCSF_RANGE - (y_max - y_min), 0.2) / 2, -0.03)
    all_axes[0].set_ylim(y_min, max(y_max, y_min + _MIN_AULCSF_RANGE))
    style.add_figure_legend(figure, column_count=4)
    return figure


def _draw_panel(axes: Axes, panel: EyePanel, use_dates: bool) -> None:
    x_by_day = {
        day: _compute_x(day, use_dates) if use_dates or day.number > 0 else index + 1
        for index, day in enumerate(panel.days)
    }
    _draw_visits(axes, panel, x_by_day)
    for period in panel.progression.periods:
        if period.classification and panel.has_measured_course(period):
            visit_x = np.array([x_by_day[day] for day in period.series.days])
            _draw_fitted_course(axes, period.classification, visit_x)
    if panel.baseline:
        x = x_by_day[panel.baseline.days[0]], max(x_by_day.values())
        line_style: dict[str, Any] = {"color": style.SECONDARY_COLOR, "linewidth": 1}
        axes.plot(x, [panel.baseline.aulcsf] * 2, dashes=(5, 3), label="Baseline", **line_style)
    _draw_normal_range(axes, panel.details, x_by_day)
    for mark in panel.progression.series.marks:
        if mark.day.date if use_dates else mark.day.number > 0:
            _draw_mark(axes, mark, _compute_x(mark.day, use_dates), x_by_day)
    if panel.has_measured_course(panel.progression):
        color = style.SERIES_STYLES[0]["color"]
        axes.set_title(_format_course(panel.progression), loc="right", color=color, size=8.5)


def _compute_x(day: VisitDay, use_dates: bool) -> float:
    return float(dates.date2num(np.datetime64(day.date))) if use_dates else day.number


def _format_course(progression: Progression) -> str:
    """Return the label of the last fitted segment."""
    if progression.classification and (point := progression.classification.change_point):
        return f"Step {point.change.aulcsf_change.mean:+.2f}"
    slope = progression.aulcsf_per_year
    return f"Slope {slope.mean:+.2f} a year" if slope else ""


def _draw_fitted_course(axes: Axes, classification: Classification, visit_x: Array) -> None:
    """Draw the step at a change point if there is one, otherwise the linear trend."""
    point = classification.change_point
    if point:
        x, regressor = _trace_step(point, visit_x)
        start_y = _draw_segment(axes, point.change, x, regressor, point.status != "confirmed")[0]
    else:
        regressor = np.linspace(0, 1, 13)
        x = np.interp(regressor, [0, 1], visit_x[classification.visits[[0, -1]]])
        start_y = _draw_segment(axes, classification.trend, x, regressor)[0]
    if gain := classification.gain:
        gain_x, gain_regressor = _trace_step(gain, visit_x)
        y = _draw_segment(axes, gain.change, gain_x[:2], gain_regressor[:2])[0]
        axes.plot([*gain_x[1:3], x[0]], [y, start_y, start_y], **style.SERIES_STYLES[0])


def _trace_step(point: ChangePoint, visit_x: Array) -> tuple[Array, Array]:
    """Return the x and the regressor of the step's four corners."""
    step_x = visit_x[point.visit_index - 1 : point.visit_index + 1].mean()
    x = [visit_x[point.visits[0]], step_x, step_x, visit_x[point.visits[-1]]]
    return np.array(x), np.array([0, 0, 1, 1])


def _draw_segment(
    axes: Axes, change: ChangePosterior, x: Array, regressor: Array, is_unconfirmed: bool = False
) -> Array:
    """Return the y values."""
    y, lower, upper = summarize_samples(change.sample_aulcsf(regressor))
    line_style = style.SERIES_STYLES[0] | ({"linestyle": ":"} if is_unconfirmed else {})
    label = "Step, not yet confirmed" if is_unconfirmed else _COURSE_LABEL
    style.draw_band(axes, x, y, lower, upper, line_style, label)
    return y


def _draw_visits(axes: Axes, panel: EyePanel, x_by_day: DayPositions) -> None:
    marker_style: dict[str, Any] = {"color": style.FOREGROUND_COLOR, "markersize": 4, "zorder": 3}
    for day, x in x_by_day.items():
        if (estimate := panel.estimates.get(day)) is None:
            marker, label = ("s", "Excluded") if day in panel.excluded_days else ("x", "Unreliable")
            transform = axes.get_xaxis_transform()
            axes.plot(x, 0.04, marker, transform=transform, label=label, mfc="none", **marker_style)
            continue
        if estimate.aulcsf is None:
            y = _draw_bounds(axes, estimate, x)
        else:
            y = estimate.aulcsf
            axes.vlines(x, estimate.lower, estimate.upper, style.FOREGROUND_COLOR, linewidth=0.9)
            axes.plot(x, y, "o", label="Visit, 95% interval", **marker_style)
        if day in panel.cleared_days:
            axes.plot(x, y, "o", color=_MARK_COLOR, mfc="none", ms=11, label="Not found again")


def _draw_bounds(axes: Axes, estimate: VisitEstimate, x: float) -> float:
    """Draw a visit's interval, with an arrowhead at an infinite end. Return its midpoint."""
    is_lower_open, is_upper_open = np.isinf([estimate.lower, estimate.upper])
    upper = estimate.lower + _OPEN_INTERVAL_LENGTH if is_upper_open else estimate.upper
    lower = max(upper - _OPEN_INTERVAL_LENGTH, 0) if is_lower_open else estimate.lower
    line_style: dict[str, Any] = {"color": style.SECONDARY_COLOR, "linewidth": 1.2, "markersize": 5}
    axes.plot([x, x], [lower, upper], linestyle=":", label="Short test: a range", **line_style)
    axes.plot(x, lower, marker="v" if is_lower_open else "_", **line_style)
    axes.plot(x, upper, marker="^" if is_upper_open else "_", **line_style)
    return (lower + upper) / 2


def _draw_normal_range(axes: Axes, details: VisitDetails, x_by_day: DayPositions) -> None:
    if not (ranges := details.normal_ranges):
        return
    band_style: dict[str, Any] = {"color": _NORMAL_RANGE_COLOR, "zorder": 0, "linewidth": 0}
    x, lower, upper = np.array([(x_by_day[r.day], r.lower, r.upper) for r in ranges]).T
    if np.ptp(x):
        axes.fill_between(x, lower, upper, label="Normal range", **band_style)
    else:
        axes.axhspan(lower[0], upper[0], label="Normal range", **band_style)


def _draw_mark(axes: Axes, mark: VisitMark, visit_x: float, x_by_day: DayPositions) -> None:
    """Draw a line midway between the marked visit and the previous one."""
    x = (visit_x + max((x for x in x_by_day.values() if x < visit_x), default=visit_x)) / 2
    label, linestyle = ("New baseline", "-") if mark.is_new_baseline else ("Event", "-.")
    axes.axvline(x, label=label, color=_MARK_COLOR, linewidth=0.9, linestyle=linestyle)
    if mark.event:
        axes.annotate(
            style.format_label(mark.event, _MAX_EVENT_LENGTH),
            (x, 0.03),
            (3, 0),
            xycoords=axes.get_xaxis_transform(),
            textcoords="offset points",
            rotation=90,
            size=7.5,
            color=_MARK_COLOR,
        ).set_in_layout(False)
