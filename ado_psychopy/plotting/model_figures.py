"""The figures of one session of a custom model."""

from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.models.trials import TrialData
from ado_psychopy.plotting.style import (
    FOREGROUND_COLOR,
    SERIES_STYLES,
    add_figure_legend,
    apply_style,
    create_figure,
    draw_band,
    format_label,
    set_decimal_ticks,
)
from ado_psychopy.utils.arrays import Array

_BIN_COUNT, _MAX_COLUMN_COUNT = 12, 3
_MIN_HALF_RANGE = 0.5  # on the model's axis


@apply_style
def create_psychometric_figure(
    model: ThresholdModel,
    trials: TrialData,
    threshold: Estimate,
    compute_band: Callable[[Array], Array],
    title: str,
) -> Figure:
    """`compute_band` maps intensities (C,) to the function's mean and limits (3, C)."""
    dimension, figure = model.intensity_dimension, create_figure()
    axes, level, is_positive = figure.subplots(), model.criterion, trials.outcome_indices > 0
    if model.settings.yes_no:
        if len(false_alarms := trials.reports_present[trials.is_absent]):
            label = f"False alarms ({false_alarms.sum()} of {len(false_alarms)})"
            axes.axhline(false_alarms.mean(), color=FOREGROUND_COLOR, ls=":", label=label)
        trials, level = trials.signal_trials, compute_band(np.array([threshold.mean]))[0, 0]
        is_positive = trials.reports_present
    coordinates = trials.scaled_intensities
    limits = dimension.to_scale([threshold.mean, threshold.lower, threshold.upper])
    shown = np.r_[coordinates, limits, limits[0] - _MIN_HALF_RANGE, limits[0] + _MIN_HALF_RANGE]
    positions = np.linspace(shown.min() - 0.05, shown.max() + 0.05, 200)
    intensities = dimension.from_scale(positions)
    mean, lower, upper = compute_band(intensities)
    draw_band(axes, intensities, mean, lower, upper, label="Fit and 95% band")
    bins = np.digitize(coordinates, np.linspace(positions[0], positions[-1], _BIN_COUNT + 1))
    _, bins, counts = np.unique(bins, return_inverse=True, return_counts=True)
    if len(trials):
        axes.scatter(
            dimension.from_scale(np.bincount(bins, coordinates) / counts),
            np.bincount(bins, is_positive) / counts,
            12 + 150 * counts / counts.max(),
            FOREGROUND_COLOR,
            alpha=0.55,
            linewidths=0,
            label="Trials (area by count)",
            zorder=3,
        )
    axes.errorbar(
        threshold.mean,
        level,
        xerr=[[threshold.mean - threshold.lower], [threshold.upper - threshold.mean]],
        fmt="D",
        color=SERIES_STYLES[1]["color"],
        capsize=3,
        label=f"Threshold {threshold.format_interval()}",
        zorder=4,
    )
    if dimension.scale != "linear":
        axes.set_xscale("log")
        subs = (1, 2, 5) if np.ptp(positions) < 3 else (1,)
        set_decimal_ticks(axes.xaxis, LogLocator(subs=subs).tick_values(*intensities[[0, -1]]))
    axes.set(
        xlim=intensities[[0, -1]],
        ylim=(-0.05, 1.05),
        xlabel=format_label(f"Intensity ({model.unit_label})" if model.unit_label else "Intensity"),
        ylabel="Proportion of response 1" if model.is_signed else "Proportion correct",
        title=format_label(title or model.name),
    )
    if model.settings.yes_no:
        axes.set_ylabel('Proportion "present"')
    add_figure_legend(figure, 2 if model.settings.yes_no else 3)
    return figure


@apply_style
def create_marginals_figure(
    histograms: Mapping[str, tuple[Array, Array]], estimates: Mapping[str, Estimate], title: str
) -> Figure:
    """`histograms` has each parameter's values and their posterior probabilities."""
    column_count = min(len(histograms), _MAX_COLUMN_COUNT)
    row_count = -(-len(histograms) // column_count)
    figure = create_figure(max(3.0 * column_count, 4.5), 2.6 * row_count + 0.3)
    color = SERIES_STYLES[0]["color"]
    for index, (name, (values, weights)) in enumerate(histograms.items()):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        if estimate := estimates.get(name):
            order = np.argsort(values)
            axes.plot(values[order], weights[order], ".-", color=color)
            axes.axvspan(estimate.lower, estimate.upper, color=color, alpha=0.17, linewidth=0)
            axes.set_title(estimate.format_interval())
        else:
            axes.bar(list(map(format_label, values)), weights, color=color)
        axes.set(xlabel=format_label(name), ylim=(0, None))
        if index % column_count == 0:
            axes.set_ylabel("Posterior probability")
    if title:
        figure.suptitle(format_label(title))
    return figure
