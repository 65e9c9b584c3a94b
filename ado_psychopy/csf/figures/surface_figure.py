"""Curves of several conditions, and their surface over a numeric condition variable."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ado_psychopy.csf.figures.overlay_figure import (
    build_line_styles,
    draw_curves,
    format_curves_title,
)
from ado_psychopy.csf.figures.result_figure import PlottableResult
from ado_psychopy.data.values import format_level, format_variable
from ado_psychopy.plotting import style
from ado_psychopy.plotting.condition_figure import ConditionPlot, create_condition_figure
from ado_psychopy.utils.arrays import Array

_CONTOUR_SENSITIVITIES = np.array([1, 2, 3, 5, 10, 20, 30, 50, 100, 200, 300, 500, 1000, 3000])


@style.apply_style
def create_conditions_figure(
    results: Mapping[str, PlottableResult], frequencies: Array, title: str
) -> Figure:
    figure = style.create_figure()
    _draw_results(figure.subplots(), results, frequencies)
    figure.suptitle(style.format_label(title), x=0.01, ha="left", weight="bold")
    return figure


@style.apply_style
def create_surface_figure(
    surface: pd.DataFrame,
    results: Mapping[float, PlottableResult],
    title: str,
    is_logarithmic: bool,
) -> Figure:
    """Plot the measured curves beside a contour plot of `surface`.

    The first column of `surface` is the condition variable. `results` is keyed by its values.
    `is_logarithmic` selects the scale of its axis.
    """
    variable = str(surface.columns[0])
    if surface["spatial_frequency_cpd"].nunique() == 1:
        return _create_single_frequency_figure(surface, list(results), title)
    grid = surface.pivot(index=variable, columns="spatial_frequency_cpd", values="log_sensitivity")
    frequencies, y_label = (
        grid.columns.to_numpy(float),
        style.format_label(format_variable(variable)),
    )
    figure = style.create_figure(9.6, 4.2)
    curve_axes, contour_axes = figure.subplots(1, 2)
    _draw_results(
        curve_axes,
        {format_level(variable, f"{value:g}"): results[value] for value in sorted(results)},
        frequencies,
    )
    for value in results:
        contour_axes.axhline(value, color="white", linewidth=0.7, linestyle=":")
    levels = _CONTOUR_SENSITIVITIES[
        : np.searchsorted(_CONTOUR_SENSITIVITIES, 10 ** grid.max(axis=None)) + 1
    ]
    levels = _CONTOUR_SENSITIVITIES[: max(len(levels), 2)]
    contour_set = contour_axes.contourf(
        frequencies, grid.index, grid, np.log10(levels), extend="min"
    )
    colorbar = figure.colorbar(contour_set, label="Contrast sensitivity")
    colorbar.set_ticks(np.log10(levels).tolist(), labels=list(map(str, levels)))
    contour_axes.set(title="Read between the measured values (dotted)", ylabel=y_label)
    if is_logarithmic:
        contour_axes.set_yscale("log")
        contour_axes.set_yticks(list(results), [f"{value:g}" for value in results])
        contour_axes.set_yticks([], minor=True)
    style.configure_frequency_axis(contour_axes, frequencies[0], frequencies[-1])
    figure.suptitle(style.format_label(title, 110), x=0.01, ha="left", weight="bold")
    return figure


def _create_single_frequency_figure(
    surface: pd.DataFrame, measured_values: list[float], title: str
) -> Figure:
    """Plot sensitivity at each of the condition variable's `measured_values`."""
    variable = str(surface.columns[0])
    line = surface[surface[variable].isin(measured_values)]
    line = line.rename(columns={variable: "level", "log_sensitivity": "mean"})
    panel_title = f"At {surface['spatial_frequency_cpd'].iloc[0]:.3g} cpd, with 95% intervals"
    return create_condition_figure(
        ConditionPlot({panel_title: {"": line}}, variable, "Contrast sensitivity", True, title)
    )


def _draw_results(axes: Axes, results: Mapping[str, PlottableResult], frequencies: Array) -> None:
    curves = {
        name: pd.DataFrame(result.summaries.compute_curve(frequencies))
        for name, result in results.items()
    }
    draw_curves(axes, curves, build_line_styles([len(curves)]))
    axes.set_title(format_curves_title("Measured", curves))
