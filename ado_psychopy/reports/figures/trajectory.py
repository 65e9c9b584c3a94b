"""Figures of a session's estimate as a function of the trial count."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ado_psychopy.plotting import style

_MAX_LINEAR_AXIS_TRIAL_COUNT = 400  # longer sessions use a logarithmic trial axis


@style.apply_style
def create_trajectory_figure(
    trajectory: pd.DataFrame, stopping_points: pd.DataFrame | None, title: str = ""
) -> Figure:
    """Plot the "trajectory" and "stopping" tables of one replayed session."""
    if stopping_points is None:
        return _create_parameter_figure(trajectory, title)
    figure = style.create_figure(6.4, 5.2)
    axes = figure.subplots()
    _draw_running_estimate(axes, trajectory, 0, "Running estimate, 95% band")
    for index, stopping_point in enumerate(stopping_points.to_dict("records")):
        if pd.isna(stopping_point["trial"]):
            axes.plot([], [], linestyle="none", label=f"{stopping_point['rule']}: not reached")
            continue
        color = style.get_series_style(index + 1)["color"]
        axes.axvline(stopping_point["trial"], color=color, linewidth=0.7)
        axes.plot(
            stopping_point["trial"],
            stopping_point["aulcsf"],
            linestyle="none",
            marker=style.MARKERS[index % len(style.MARKERS)],
            markersize=8,
            markerfacecolor="white",
            markeredgewidth=1.6,
            color=color,
            clip_on=False,
            label=f"{stopping_point['rule']}: ends at trial {stopping_point['trial']:.0f}",
        )
    _configure_trial_axis(axes, len(trajectory))
    axes.set(ylabel="AULCSF", title=style.format_label(title))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


@style.apply_style
def create_adaptive_figure(
    trajectories: pd.DataFrame, final_aulcsf: float, title: str = ""
) -> Figure:
    """Plot the "adaptive" table of one replayed session: adaptive and recorded trial order."""
    figure = style.create_figure(9, 4.2)
    aulcsf_axes, distance_axes = figure.subplots(1, 2)
    labels = {"adaptive": "Chosen by the designer", "recorded": "In recorded order"}
    for index, (order, label) in enumerate(labels.items()):
        trajectory = trajectories[trajectories["order"] == order]
        _draw_running_estimate(aulcsf_axes, trajectory, index, label)
        distance_axes.plot(
            trajectory["trial"], trajectory["curve_distance"], **style.get_series_style(index)
        )
    aulcsf_axes.axhline(
        final_aulcsf, color=style.FOREGROUND_COLOR, linewidth=0.7, label="From all trials"
    )
    aulcsf_axes.set(ylabel="AULCSF, 95% band")
    distance_axes.set(ylabel="RMSE from the curve of all trials (log10)", ylim=(0, None))
    for axes in (aulcsf_axes, distance_axes):
        _configure_trial_axis(axes, len(trajectories) // 2)
    figure.suptitle(f"{style.format_label(title)}: recorded answers only", x=0.01, ha="left")
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _create_parameter_figure(trajectory: pd.DataFrame, title: str) -> Figure:
    """Plot each running estimate of a custom model."""
    names = [name for name in trajectory if f"{name}_lower" in trajectory]
    figure = style.create_figure(6.4, 1.2 + 2.4 * len(names))
    for axes, name in zip(figure.subplots(len(names), squeeze=False).flat, names, strict=True):
        _draw_running_estimate(axes, trajectory, 0, "", str(name))
        _configure_trial_axis(axes, int(trajectory["trial"].max()))
        axes.set_ylabel(style.format_label(f"{name}, 95% band"))
    figure.suptitle(style.format_label(title), x=0.01, ha="left")
    return figure


def _draw_running_estimate(
    axes: Axes, trajectory: pd.DataFrame, index: int, label: str, name: str = "aulcsf"
) -> None:
    columns = trajectory[["trial", name, f"{name}_lower", f"{name}_upper"]].to_numpy(float).T
    trial, mean, lower, upper = columns
    style.draw_band(axes, trial, mean, lower, upper, style.get_series_style(index), label)


def _configure_trial_axis(axes: Axes, trial_count: int) -> None:
    if trial_count > _MAX_LINEAR_AXIS_TRIAL_COUNT:
        axes.set_xscale("log")
        style.set_decimal_ticks(axes.xaxis, [1, 3, 10, 30, 100, 300, 1000, 3000, 10_000, 100_000])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="Trials", xlim=(1, max(trial_count, 2)))
