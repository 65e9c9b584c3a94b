"""The figure of a study's population, and of its prior by participant count."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from ado_psychopy.analysis.study_summary import PopulationSummary
from ado_psychopy.csf.prior_summary import compute_population_band, format_summary_name
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.plotting import style

_MAX_POINT_COUNT = 500


@style.apply_style
def create_population_figure(population: PopulationSummary) -> Figure:
    figure = style.create_figure(8.2, 3.7)
    if not population.latest_results:
        _draw_learning_curve(figure.subplots(), population)
        return figure
    curve_axes, learning_axes = figure.subplots(1, 2)
    _draw_curves(curve_axes, population)
    _draw_learning_curve(learning_axes, population)
    return figure


def _draw_curves(axes: Axes, population: PopulationSummary) -> None:
    tested_cpd = np.concatenate([result.trials.site_values for result in population.latest_results])
    frequencies = np.geomspace(min(tested_cpd.min(), 1.5), max(tested_cpd.max(), 18), 40)
    means = np.array([result.compute_band(frequencies)[0] for result in population.latest_results])
    lines = axes.plot(frequencies, means.T, color=style.SECONDARY_COLOR, linewidth=0.5)
    label_suffix = (
        "" if len(means) == len(population.session_estimates) else f" (the latest {len(means)})"
    )
    lines[0].set_label(f"A session{label_suffix}")
    typical_values, lower, upper = compute_population_band(
        population.prior.build_reference_distribution(), frequencies
    )
    style.draw_band(
        axes, frequencies, typical_values, lower, upper, label="Typical, and 95% of eyes"
    )
    style.configure_frequency_axis(axes, frequencies[0], frequencies[-1])
    style.configure_sensitivity_axis(axes, min(max(upper.max(), means.max()) + 0.15, 4))
    axes.set_title("The population")
    axes.legend(loc="lower left")


def _draw_learning_curve(axes: Axes, population: PopulationSummary) -> None:
    learning_curve = population.learning_curve
    participant_counts, typical_values, lower, upper = (
        learning_curve[["participant_count", "typical", "low", "high"]].to_numpy().T
    )
    style.draw_band(
        axes,
        participant_counts,
        typical_values,
        lower,
        upper,
        label="Expected of the next person, 95%",
    )
    points = population.session_estimates[
        :: 1 + len(population.session_estimates) // _MAX_POINT_COUNT
    ]
    # x is the count of earlier participants, which aligns each session with the prior it used.
    axes.scatter(
        points["participant_number"] - 1,
        points["estimate"],
        9,
        style.FOREGROUND_COLOR,
        label="Measured",
        clip_on=False,
    )
    axes.set_xscale("function", functions=(np.arcsinh, np.sinh))
    is_separated = np.diff(np.arcsinh(participant_counts), append=np.inf) > 0.4
    style.set_decimal_ticks(axes.xaxis, participant_counts[is_separated])
    y_label = style.format_label(format_summary_name(population.summary_name))
    axes.set(xlim=(0, participant_counts[-1]), xlabel="Earlier people", ylabel=y_label)
    model = population.prior.psychometric_model
    if not model.family:
        axes.set_ylim(0, None)
    elif isinstance(model, ThresholdModel):
        axes.set_ylabel(style.format_label(f"{y_label} {model.unit_label}"))
        if model.settings.scale == "linear":
            axes.set_yscale("log")
            ticks = LogLocator(subs=(1, 2, 5)).tick_values(*(limits := axes.get_ylim()))
            style.set_decimal_ticks(axes.yaxis, ticks)
            axes.set_ylim(limits)
    axes.set_title("How the prior has sharpened")
    axes.legend(loc="lower right")
