"""Figures of a simulated study."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ado_psychopy.analysis.planning import power as designs
from ado_psychopy.analysis.planning.results import (
    EARLY_STOPPING_METHOD,
    PROTOCOL_METHOD,
    TARGET_POWER,
    TEXTBOOK_METHOD,
)
from ado_psychopy.analysis.planning.screening_rates import VERDICTS
from ado_psychopy.plotting import style

_LABEL_BY_METHOD = {
    PROTOCOL_METHOD: "This protocol",
    TEXTBOOK_METHOD: "Textbook method",
    EARLY_STOPPING_METHOD: "As it stops",
}
_TITLE_BY_METRIC = {
    "curve_rmse": "Error of the curve (RMSE, log10)",
    "aulcsf_rmse": "Error of AULCSF (RMSE)",
    "aulcsf_coverage": "Coverage of AULCSF's 95% interval",
}
_VERDICT_STYLES = (("#f4f4f4", ""), ("#7f1d1d", ""), ("#c9c9c9", "////"), ("#8c8c8c", "xxxx"))
_X_LABEL_BY_DESIGN = {
    designs.WITHIN_RUN_DESIGN: "People, measured once",
    designs.TWO_GROUP_DESIGN: "People in each group, measured once",
    designs.PAIRED_DESIGN: "People, measured twice",
    designs.CHANGE_DESIGN: "People in each group, measured twice",
    designs.BETWEEN_SLOPE_DESIGN: "People, measured once",
    designs.WITHIN_SLOPE_DESIGN: "People, measured at every value",
    designs.TWO_SLOPE_DESIGN: "People in each group, at every value",
}
_MAX_LINE_COUNT, _MAX_MARKER_COUNT = 4, 8


@style.apply_style
def create_accuracy_figure(accuracy: pd.DataFrame) -> Figure:
    if "parameter" in accuracy:
        return _create_parameter_accuracy_figure(accuracy)
    figure = style.create_figure(10, 3.8)
    for axes, (metric, title) in zip(figure.subplots(1, 3), _TITLE_BY_METRIC.items(), strict=True):
        for index, (method, rows) in enumerate(accuracy.groupby("method", sort=False)):
            label = _LABEL_BY_METHOD.get(str(method), method)
            marker_style = {"marker": style.MARKERS[index], "markersize": 4 if len(rows) > 1 else 9}
            axes.plot(
                rows["trials"],
                rows[metric],
                label=label,
                **marker_style,
                **style.get_series_style(index),
            )
        axes.set(title=title, xlabel="Trials", xlim=(0, None), ylim=(0, None))
    axes.axhline(0.95, color=style.SECONDARY_COLOR, linewidth=0.7)
    axes.set_ylim(min(0.8, accuracy["aulcsf_coverage"].min() - 0.02), 1.005)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    _set_title(figure, f"{accuracy['sessions'].max():,} simulated observers")
    return figure


def _create_parameter_accuracy_figure(accuracy: pd.DataFrame) -> Figure:
    """Plot the error and the coverage of each parameter of a custom model, in a row of its own."""
    tables = dict(list(accuracy.groupby("parameter", sort=False)))
    figure = style.create_figure(8, 1 + 2.8 * len(tables))
    grid = figure.subplots(len(tables), 2, squeeze=False)
    for (error_axes, coverage_axes), (name, table) in zip(grid, tables.items(), strict=True):
        for index, (method, rows) in enumerate(table.groupby("method", sort=False)):
            line_style = style.get_series_style(index) | {"marker": style.MARKERS[index]}
            line_style["label"] = _LABEL_BY_METHOD.get(str(method), str(method).capitalize())
            error_axes.plot(rows["trials"], rows["rmse"], **line_style)
            coverage_axes.plot(rows["trials"], rows["coverage"], **line_style)
        error_axes.set(
            title=style.format_label(f"RMSE of {name}", 45), xlabel="Trials", ylim=(0, None)
        )
        coverage_axes.set(title="Coverage of its 95% interval", xlabel="Trials")
        coverage_axes.axhline(0.95, color=style.SECONDARY_COLOR, linewidth=0.7)
        coverage_axes.set_ylim(min(0.8, table["coverage"].min() - 0.02), 1.01)
        coverage_axes.yaxis.set_major_formatter(PercentFormatter(1))
    style.add_figure_legend(figure, 2)
    _set_title(figure, f"{accuracy['sessions'].max():,} simulated observers")
    return figure


@style.apply_style
def create_power_figure(power: pd.DataFrame, effect: float, contrast_name: str) -> Figure:
    trial_counts = sorted(power["trials"].unique(), reverse=True)
    plotted_trial_counts = trial_counts[:: max(round(len(trial_counts) / _MAX_LINE_COUNT), 1)][
        :_MAX_LINE_COUNT
    ]
    design_names = power["design"].unique()
    figure = style.create_figure(0.4 + 3.2 * len(design_names), 3.9)
    panels = figure.subplots(1, len(design_names), sharey=True)
    for axes, design in zip(panels, design_names, strict=True):
        x_label = _X_LABEL_BY_DESIGN[design]
        for index, trial_count in enumerate(plotted_trial_counts):
            rows = power[(power["design"] == design) & (power["trials"] == trial_count)]
            marker = style.MARKERS[index] if len(rows) <= _MAX_MARKER_COUNT else ""
            line_style = style.get_series_style(index) | {"marker": marker, "markersize": 3.5}
            axes.plot(rows["people"], rows["power"], label=f"{trial_count} trials", **line_style)
            limits = rows["power_lower"], rows["power_upper"]
            axes.fill_between(rows["people"], *limits, color=line_style["color"], alpha=0.17, lw=0)
        axes.axhline(TARGET_POWER, color=style.SECONDARY_COLOR, linewidth=0.7)
        axes.set_xscale("log")
        sample_sizes = rows["people"].to_numpy()
        octave_ticks = sample_sizes[0] * 2 ** np.arange(
            np.log2(sample_sizes[-1] / sample_sizes[0]) + 0.01
        )
        style.set_decimal_ticks(
            axes.xaxis, sample_sizes if len(sample_sizes) <= _MAX_MARKER_COUNT else octave_ticks
        )
        axes.set(title=design.capitalize(), xlabel=x_label, ylabel="Power", ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.label_outer()
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=_MAX_LINE_COUNT
    )
    _set_title(
        figure,
        f"Power to detect {abs(effect):g} in {style.format_label(contrast_name, 80)}, simulated",
    )
    return figure


@style.apply_style
def create_screening_figure(rates: pd.DataFrame) -> Figure:
    figure = style.create_figure(9.5, 4.2)
    rate_axes, length_axes = figure.subplots(1, 2, sharey=True, width_ratios=(2.2, 1))
    labels = [f"{row.eyes} (n = {row.sessions:,})" for row in rates.itertuples()]
    offsets = rates[list(VERDICTS)].cumsum(axis=1) - rates[list(VERDICTS)]
    for verdict, (color, hatch) in zip(VERDICTS, _VERDICT_STYLES, strict=True):
        bar_style = {
            "color": color,
            "hatch": hatch,
            "edgecolor": style.FOREGROUND_COLOR,
            "linewidth": 0.5,
        }
        rate_axes.barh(labels, rates[verdict], left=offsets[verdict], label=verdict, **bar_style)
    rate_axes.set(xlim=(0, 1), xlabel="Share of eyes")
    rate_axes.xaxis.set_major_formatter(PercentFormatter(1))
    rate_axes.invert_yaxis()
    length_axes.hlines(
        labels, rates["median_trials"], rates["most_trials"], color=style.SECONDARY_COLOR, lw=0.8
    )
    length_axes.plot(rates["median_trials"], labels, "o", color=style.FOREGROUND_COLOR)
    length_axes.set(xlim=(0, None), xlabel="Trials: median to most")
    figure.legend(loc="outside lower center", ncols=4)
    _set_title(figure, "The screening rule on simulated eyes")
    return figure


def _set_title(figure: Figure, text: str) -> None:
    figure.suptitle(text, x=0.01, ha="left", weight="bold")
