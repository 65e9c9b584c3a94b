"""The figure of a comparison between groups, conditions or visits."""

from math import ceil, prod
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ado_psychopy.analysis.comparison.factorial_design import FactorialDesign
from ado_psychopy.analysis.comparison.learning_curve import LearningCurves
from ado_psychopy.analysis.comparison.mean_curves import MeanCurves
from ado_psychopy.analysis.comparison.reliability import RetestReliability
from ado_psychopy.analysis.comparison.result import Comparison
from ado_psychopy.csf.figures.overlay_figure import (
    build_line_styles,
    draw_curve_with_interval,
    draw_curves,
    format_curves_title,
)
from ado_psychopy.data.values import format_variable
from ado_psychopy.plotting import style

_GROUP_COLORS = (style.FOREGROUND_COLOR, "#b2182b", "#777777", "#008b8b")
_MAX_LEGEND_CELL_COUNT = 6


@style.apply_style
def create_comparison_figure(
    comparison: Comparison,
    retest: RetestReliability | None = None,
    learning_curves: LearningCurves | None = None,
) -> Figure:
    """Plot the cells' mean curves, their difference by frequency, and participants' scores."""
    curves, slope_column = comparison.curves, comparison.design.slope_column
    has_difference = bool(curves and (curves.design.factors or slope_column))
    panel_count = 1 + bool(curves) + has_difference + bool(retest)
    figure = style.create_figure(max(6.5, 0.5 + 4 * panel_count), 4.4)
    panels = iter(figure.subplots(1, panel_count, squeeze=False)[0])
    outcome_name = comparison.outcome.name
    title = f"{style.format_label(comparison.title, 90)}: {outcome_name} "
    title += comparison.format_estimate(comparison.difference)
    figure.suptitle(title, x=0.01, ha="left", wrap=True)
    if curves:
        _draw_mean_curves(next(panels), curves)
        if has_difference:
            _draw_difference(next(panels), curves)
    score_axes = next(panels)
    if slope_column:
        _draw_slopes(score_axes, comparison)
    else:
        _draw_participant_scores(score_axes, comparison, learning_curves)
    score_axes.set_ylabel(outcome_name)
    if retest:
        _draw_retest(next(panels), retest, outcome_name)
    return figure


def _draw_mean_curves(axes: Axes, curves: MeanCurves) -> None:
    tables, design = curves.build_cell_tables(is_smoothed=True), curves.design
    is_crossed = len(design.factors) > 1 and not design.slope_column
    shape = [prod(design.shape[:-1]), design.shape[-1]] if is_crossed else [len(tables)]
    styles = build_line_styles(shape)
    draw_curves(axes, tables, styles)
    subject = "Curves" if design.has_one_participant else "Mean curves"
    axes.set_title(format_curves_title(subject, tables))
    if is_crossed and len(tables) > _MAX_LEGEND_CELL_COUNT:
        _add_factorial_legend(axes, design, styles)


def _draw_difference(axes: Axes, curves: MeanCurves) -> None:
    axes.axhline(0, color=style.SECONDARY_COLOR, linewidth=0.8)
    table = curves.build_difference_table(is_smoothed=True)
    draw_curve_with_interval(axes, table, "difference", style.get_series_style(0))
    y_label = "Difference in log10 sensitivity"
    if slope_column := curves.design.slope_column:
        y_label = f"log10 sensitivity per unit of {format_variable(slope_column)}"
    axes.set(title="Difference, with 95% band", ylabel=style.format_label(y_label))


def _add_factorial_legend(
    axes: Axes, design: FactorialDesign, styles: list[dict[str, Any]]
) -> None:
    """Add one legend entry per factor level. One entry per cell would obscure the curves."""
    dash_levels, color_levels = design.leading_cell_names, design.factors[-1].level_names
    entries = [{"color": line_style["color"]} for line_style in styles[: len(color_levels)]]
    entries += [
        line_style | {"color": style.FOREGROUND_COLOR}
        for line_style in styles[:: len(color_levels)]
    ]
    names = [style.format_label(name, 32) for name in (*color_levels, *dash_levels)]
    axes.legend(
        [Line2D([], [], **entry) for entry in entries], names, loc="lower left", fontsize=7.5
    )


def _draw_participant_scores(
    axes: Axes, comparison: Comparison, learning_curves: LearningCurves | None
) -> None:
    """Plot scores with the last factor on the x axis and a series per cell of the others."""
    design = comparison.design
    names, x_factor = design.leading_cell_names, design.factors[-1]
    level_count, means = len(x_factor.levels), list(comparison.cell_means.values())
    positions = learning_curves.times if learning_curves else np.arange(level_count)
    series_styles = [style.get_series_style(0)]
    if len(design.factors) == 2:  # the curve panel's colors encode the other factor
        series_styles = [
            style.get_series_style(index) | {"color": _GROUP_COLORS[index % len(_GROUP_COLORS)]}
            for index in range(len(names))
        ]
    elif len(design.factors) > 2:
        series_styles = build_line_styles(design.shape[:-1])
    rng = np.random.default_rng(0)
    for index, (name, line_style) in enumerate(zip(names, series_styles, strict=True)):
        cells, color = slice(index * level_count, (index + 1) * level_count), line_style["color"]
        x = positions + 0.6 * ((index + 0.5) / len(names) - 0.5)
        mean, lower, upper = np.array(
            [(estimate.mean, estimate.lower, estimate.upper) for estimate in means[cells]]
        ).T
        is_measured = np.isfinite(upper - lower)
        if not design.has_one_participant and len(names) <= len(_GROUP_COLORS):
            scores = np.where(is_measured, comparison.people.to_numpy()[:, cells], np.nan)
            jittered_x = x + rng.uniform(-0.12, 0.12, (len(scores), 1)) / len(names)
            # One line per participant, with gaps at missing scores.
            axes.plot(jittered_x.T, scores.T, color=color, linewidth=0.5, alpha=0.2)
            axes.scatter(jittered_x, scores, 10, color, alpha=0.4, linewidths=0)
        for marker, is_bound in (("^", upper == np.inf), ("v", lower == -np.inf)):
            bound_style: dict[str, Any] = {"marker": marker, "color": color, "fillstyle": "none"}
            axes.plot(x[is_bound], mean[is_bound], markersize=9, linestyle="", **bound_style)
        errorbar_style: dict[str, Any] = {
            "marker": style.MARKERS[index % len(style.MARKERS)],
            "markersize": 5,
            **line_style,
        }
        # Connecting independent groups would imply a change within participants.
        if learning_curves or not x_factor.is_within_participant:
            errorbar_style["linestyle"] = ""
        if learning_curves:
            times = np.linspace(0, positions[-1], 60)
            fitted_scores = learning_curves.predict_scores(name or "all", times)
            axes.plot(times + x[0], fitted_scores, **line_style)
        mean = np.where(is_measured, mean, np.nan)
        y_errors = [mean - lower, upper - mean]
        axes.errorbar(x, mean, y_errors, label=style.format_label(name, 32), **errorbar_style)
    tick_style: dict[str, Any] = (
        {"rotation": 30, "ha": "right"} if len("".join(x_factor.levels)) > 36 else {}
    )
    axes.set_xticks(
        positions, [style.format_label(level, 24) for level in x_factor.levels], **tick_style
    )
    has_people = not design.has_one_participant and len(names) <= len(_GROUP_COLORS)
    title = "People, and their mean" if has_people else "Estimates, with 95% intervals"
    axes.set(
        title=title, xlim=(-0.5, positions[-1] + 0.5), xlabel=_format_axis_label(x_factor.column)
    )
    if len(names) > 1:
        y_min, y_max = axes.get_ylim()
        axes.set_ylim(y_min, y_max + 0.08 * (y_max - y_min) * ceil(len(names) / 2))
        axes.legend(loc="upper center", ncols=2, fontsize=7.5 if has_people else 6, borderaxespad=0)


def _format_axis_label(column: str) -> str:
    label = format_variable(column)
    return style.format_label(label[:1].upper() + label[1:])


def _draw_slopes(axes: Axes, comparison: Comparison) -> None:
    for index, (name, slope) in enumerate(comparison.cell_means.items()):
        scores, line_style = comparison.people[name].dropna(), style.get_series_style(index)
        x = scores.index.get_level_values(1).to_numpy(float)
        axes.scatter(x, scores, 12, line_style["color"], alpha=0.45, linewidths=0)
        x_limits = np.array([x.min(), x.max()])
        fitted_scores = scores.mean() + slope.mean * (x_limits - x.mean())
        axes.plot(x_limits, fitted_scores, label=style.format_label(name, 24), **line_style)
    axes.set(
        title="People, and the slope",
        xlabel=_format_axis_label(str(comparison.design.slope_column)),
    )
    if comparison.design.factors:
        axes.legend()


def _draw_retest(axes: Axes, retest: RetestReliability, outcome_name: str) -> None:
    """Draw a Bland-Altman plot of each session against the previous one."""
    scores = retest.scores.to_numpy()
    differences, means = np.diff(scores), (scores[:, 1:] + scores[:, :-1]) / 2
    axes.scatter(
        means, differences, 12, style.get_series_style(0)["color"], alpha=0.5, linewidths=0
    )
    bias = pd.Series(differences.ravel()).mean()
    axes.axhline(bias, color=style.FOREGROUND_COLOR, linewidth=1)
    for sign in (-1, 1):
        limit = bias + sign * retest.repeatability.mean
        axes.axhline(limit, color=style.SECONDARY_COLOR, linewidth=1, linestyle="--")
    axes.set(title="Retest, with 95% limits of agreement", ylabel="Retest minus test")
    axes.set_xlabel(f"Mean {outcome_name}")
