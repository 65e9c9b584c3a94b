"""Thresholds or sensitivities against a numeric condition variable."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ado_psychopy.plotting import style
from ado_psychopy.utils.arrays import Array

_MIN_LOG_AXIS_RATIO = 8
_MAX_LEVEL_TICK_COUNT = 9
_MIN_LOG_AXIS_SPAN = 0.6  # in log10 units, so that noise does not fill the axes
_MAX_LEGEND_ENTRY_COUNT = 12


@dataclass(frozen=True)
class ConditionPlot:
    """The data of `create_condition_figure`.

    Attributes:
        panels: Panel title -> line name -> table with the columns level, mean, lower and upper.
        is_log10: Whether mean, lower and upper are log10 of the quantity that `y_label` names.
    """

    panels: Mapping[str, Mapping[str, pd.DataFrame]]
    variable: str
    y_label: str
    is_log10: bool
    title: str = ""
    has_common_y_axis: bool = True


@style.apply_style
def create_condition_figure(plot: ConditionPlot) -> Figure:
    column_count = min(len(plot.panels), 3)
    row_count = ceil(len(plot.panels) / column_count)
    figure = style.create_figure(2.6 + 3.4 * column_count, 0.6 + 3.6 * row_count)
    title = style.format_label(plot.title, 30 + 35 * column_count)
    figure.suptitle(title, x=0.01, ha="left", weight="bold")
    names = list(dict.fromkeys(name for lines in plot.panels.values() for name in lines))
    points = pd.concat([line for lines in plot.panels.values() for line in lines.values()])
    for panel_index, (panel_title, lines) in enumerate(plot.panels.items(), 1):
        axes = figure.add_subplot(row_count, column_count, panel_index)
        for name, line in lines.items():
            index = names.index(name)
            axes.errorbar(
                line["level"],
                line["mean"],
                [line["mean"] - line["lower"], line["upper"] - line["mean"]],
                marker=style.MARKERS[index % len(style.MARKERS)],
                elinewidth=0.9,
                label=style.format_label(name, 40),
                **style.get_series_style(index),
            )
        _configure_level_axis(axes, np.unique(points["level"]))
        values = points if plot.has_common_y_axis else pd.concat(lines.values())
        _configure_value_axis(axes, values[["mean", "lower", "upper"]].to_numpy(), plot.is_log10)
        axes.set(
            title=style.format_label(panel_title, 45),
            xlabel=style.format_label(plot.variable),
            ylabel=style.format_label(plot.y_label),
        )
    if 1 < len(names) <= _MAX_LEGEND_ENTRY_COUNT:
        style.add_figure_legend(figure, min(len(names), 1 + 2 * column_count))
    return figure


def _configure_level_axis(axes: Axes, levels: Array) -> None:
    """Use a log axis for levels that span a wide ratio. A level of 0 lies left of the others."""
    positive = levels[levels > 0]
    if levels[0] >= 0 and len(positive) > 1 and positive[-1] >= _MIN_LOG_AXIS_RATIO * positive[0]:
        if levels[0] == 0:
            axes.set_xscale("symlog", linthresh=positive[0], linscale=0.5)
        else:
            axes.set_xscale("log")
    style.set_decimal_ticks(axes.xaxis, levels[:: ceil(len(levels) / _MAX_LEVEL_TICK_COUNT)])


def _configure_value_axis(axes: Axes, values: Array, is_log10: bool) -> None:
    lower, upper = np.nanmin(values), np.nanmax(values)
    margin = 0.08 * (upper - lower) or 1
    if is_log10:
        margin = max(0.08 * (upper - lower), (_MIN_LOG_AXIS_SPAN - (upper - lower)) / 2)
        decades = 10.0 ** np.arange(np.floor(lower) - 1, np.ceil(upper) + 1)
        mantissas = [1, 2, 5] if upper - lower < 3 else [1]
        ticks = np.outer(decades, mantissas).ravel()
        axes.set_yticks(np.log10(ticks), [f"{tick:,.6g}" for tick in ticks])
    axes.set_ylim(lower - margin, upper + margin)
    axes.grid(axis="y", color="#eeeeee", linewidth=0.6)
