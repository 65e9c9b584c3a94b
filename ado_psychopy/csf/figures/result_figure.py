"""The figure of one result: estimated curve, credible band and trials."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ado_psychopy.csf.color_mechanisms import get_aulcsf_range
from ado_psychopy.csf.reliability import Reliability
from ado_psychopy.csf.summaries import CurveSummaries
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.responses.yes_no import THRESHOLD_D_PRIME
from ado_psychopy.models.trials import TrialData
from ado_psychopy.plotting import style
from ado_psychopy.utils.arrays import Array

_MARKER_OFFSET_FACTOR = 1.025  # separates correct and incorrect trials of the same stimulus
_FREQUENCY_MARGIN_FACTOR = 1.25
_CURVE_PANEL_HEIGHT_IN, _ATTENTION_PANEL_HEIGHT_IN = 4.6, 1.15
_ERROR_COLOR = "#b2182b"


class PlottableResult(Protocol):
    """The attributes of `Result` that plotting reads. `design` is a higher layer."""

    @property
    def trials(self) -> TrialData: ...
    @property
    def summaries(self) -> CurveSummaries: ...
    @property
    def aulcsf(self) -> Estimate: ...
    @property
    def reliability(self) -> Reliability: ...
    @property
    def observer(self) -> ObserverPosterior: ...
    @property
    def model(self) -> str: ...


@style.apply_style
def create_result_figure(
    result: PlottableResult, broad_prior_result: PlottableResult | None, title: str
) -> Figure:
    """Plot `result`, and the mean curve of `broad_prior_result` if it is given.

    Each trial is drawn at sensitivity 1 / contrast. Marker area increases with the repeat count.
    """
    # Fixed margins: a constrained layout would draw everything twice.
    attention = result.observer.attention_by_trial
    panel_height = 0 if attention is None else _ATTENTION_PANEL_HEIGHT_IN
    height = _CURVE_PANEL_HEIGHT_IN + panel_height
    figure = Figure(figsize=(6.4, height))
    axes = figure.add_axes((0.11, (panel_height + 0.92) / height, 0.86, 3.04 / height))
    tested_cpd = result.trials.site_values
    low_cpd, high_cpd = get_aulcsf_range(result.summaries.color_direction)
    min_cpd, max_cpd = tested_cpd.min(initial=low_cpd), tested_cpd.max(initial=high_cpd)
    frequencies = np.geomspace(
        min_cpd / _FREQUENCY_MARGIN_FACTOR, max_cpd * _FREQUENCY_MARGIN_FACTOR, 70
    ).clip(0.01, 200)
    y_max = draw_result_curve(
        axes, result, frequencies, style.get_series_style(0), "Estimate, 95% band"
    )
    if broad_prior_result:
        broad_prior_curve = broad_prior_result.summaries.compute_curve(frequencies)[
            "log_sensitivity"
        ]
        axes.plot(
            frequencies,
            broad_prior_curve,
            label="Under the broad prior",
            lw=1.2,
            **style.get_series_style(1),
        )
    y_max = max(y_max, _draw_trials(axes, result.trials))
    style.configure_frequency_axis(axes, frequencies[0], frequencies[-1])
    style.configure_sensitivity_axis(axes, y_max=min(y_max + 0.15, 4), y_min=-0.08)
    figure.text(0.11, 1 - 0.25 / height, style.format_label(title), fontsize=11, weight="bold")
    figure.text(0.11, 1 - 0.48 / height, _format_subtitle(result), fontsize=9)
    figure.legend(loc="lower center", ncols=3, bbox_to_anchor=(0.5, panel_height / height))
    if attention is not None:
        attention_axes = figure.add_axes((0.11, 0.45 / height, 0.86, 0.6 / height))
        _draw_attention(attention_axes, attention, result.trials.sequence.trials)
    return figure


def draw_result_curve(
    axes: Axes,
    result: PlottableResult,
    frequencies: Array,
    line_style: Mapping[str, Any],
    label: str,
) -> float:
    """Draw the curve and band, with a thinner line where extrapolated. Return the y maximum."""
    curve = result.summaries.compute_curve(frequencies)
    mean, lower, upper = (curve[name] for name in ("log_sensitivity", "lower", "upper"))
    interpolated_mean = np.where(curve["extrapolated"], np.nan, mean)
    style.draw_band(axes, frequencies, interpolated_mean, lower, upper, line_style, label)
    axes.plot(frequencies, mean, **{**line_style, "linewidth": 0.9, "alpha": 0.6})
    return max(float(upper.max()), 2.0)


def _draw_trials(axes: Axes, trials: TrialData) -> float:
    """Draw the trials with nonzero contrast. Return their maximum log sensitivity."""
    nonzero_trials = trials[trials.intensities > 0]
    coordinates = np.column_stack(
        [nonzero_trials.site_values, -np.log10(nonzero_trials.intensities)]
    )
    max_count = np.unique(coordinates, axis=0, return_counts=True)[1].max(initial=1)
    is_yes_no = trials.yes_no_mask.any()
    marker_styles: dict[bool, dict[str, Any]] = {
        True: {
            "marker": "o",
            "facecolors": "none",
            "edgecolors": style.FOREGROUND_COLOR,
            "label": "Hit" if is_yes_no else "Correct",
        },
        False: {"marker": "x", "color": _ERROR_COLOR, "label": "Miss" if is_yes_no else "Wrong"},
    }
    for is_correct, marker_style in marker_styles.items():
        points, counts = np.unique(
            coordinates[nonzero_trials.correct == is_correct], axis=0, return_counts=True
        )
        frequencies = points[:, 0] * (
            1 / _MARKER_OFFSET_FACTOR if is_correct else _MARKER_OFFSET_FACTOR
        )
        areas = np.maximum(counts * min(16, 110 / max_count), 4)
        axes.scatter(frequencies, points[:, 1], areas, linewidths=0.8, zorder=3, **marker_style)
    return float(coordinates[:, 1].max(initial=0))


def _draw_attention(axes: Axes, attention: Array, trials: TrialData) -> None:
    """Draw each trial's probability (T,) of an attentive response, and the errors."""
    numbers = np.arange(1, len(attention) + 1)
    color = style.get_series_style(0)["color"]
    axes.stairs(
        attention, np.r_[numbers, len(numbers) + 1] - 0.5, fill=True, color=color, alpha=0.3
    )
    errors = numbers[~trials.correct]
    axes.plot(errors, np.full(len(errors), 0.12), "x", color=_ERROR_COLOR, markersize=3, mew=0.7)
    axes.set(xlim=(0.5, len(numbers) + 0.5), ylim=(0, 1), xlabel="Trial", ylabel="Attending")
    axes.set_yticks([0, 1], ["0%", "100%"])


def _format_subtitle(result: PlottableResult) -> str:
    aulcsf = result.aulcsf
    parts = [
        f"{len(result.trials):,} trials",
        f"AULCSF {aulcsf.format_interval('.2f')}"
        + (", partly extrapolated" if aulcsf.extrapolated else ""),
    ]
    if (trials := result.trials).yes_no_mask.any():
        false_alarms = trials.reports_present[trials.is_absent]
        parts.append(f"d' = {THRESHOLD_D_PRIME:.2f}")
        parts.append(f"false alarms {false_alarms.sum()} of {len(false_alarms)}")
    if result.model != "flexible":
        parts.append(f"{result.model.replace('_', '-')} model")
    if not result.reliability.reliable:
        parts.append("UNRELIABLE")
    return "  ·  ".join(parts)
