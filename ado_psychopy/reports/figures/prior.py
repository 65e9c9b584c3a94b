"""The figure of the curves that a prior implies."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ado_psychopy.csf.measures import compute_aulcsf
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.prior_summary import compute_population_band, list_covariate_examples
from ado_psychopy.models.base import ParameterDistribution
from ado_psychopy.plotting import style
from ado_psychopy.population.covariates import CovariateValues
from ado_psychopy.population.prior import Prior

_FREQUENCIES_CPD = np.geomspace(0.5, 32, 80)
_SAMPLE_CURVE_COUNT = 12
_MAX_COVARIATE_COUNT = 2
_HISTOGRAM_SAMPLE_COUNT = 16_384


@style.apply_style
def create_prior_figure(prior: Prior, covariates: CovariateValues | None = None) -> Figure:
    """Plot the population's curves, the AULCSF densities and the covariate effects."""
    if prior.psychometric_model.family:
        return _create_parameter_figure(prior, covariates)
    covariate_names = prior.covariate_names[:_MAX_COVARIATE_COUNT]
    figure = style.create_figure(9.6, 7.4 if covariate_names else 4.0)
    grid = figure.add_gridspec(2 if covariate_names else 1, 2)
    description = prior.describe()
    title = style.format_label(description[0].upper() + description[1:], 110)
    figure.suptitle(title, x=0.01, ha="left")
    y_max = max(
        3.0,
        compute_population_band(
            prior.build_reference_distribution(covariates), _FREQUENCIES_CPD
        ).max()
        + 0.3,
    )
    _draw_curves(_configure_curve_axes(figure.add_subplot(grid[0, 0]), y_max), prior, covariates)
    _draw_aulcsf_densities(figure.add_subplot(grid[0, 1]), prior, covariates)
    for column, name in enumerate(covariate_names):
        axes = _configure_curve_axes(figure.add_subplot(grid[1, column]), y_max)
        for index, (label, values) in enumerate(list_covariate_examples(prior, name).items()):
            population = prior.build_reference_distribution({**(covariates or {}), **values})
            typical_curve = compute_population_band(population, _FREQUENCIES_CPD)[0]
            axes.plot(
                _FREQUENCIES_CPD,
                typical_curve,
                label=style.format_label(label),
                **style.get_series_style(index),
            )
        axes.set_title(style.format_label(f"Typical curve by {name}"))
        axes.legend(loc="lower left")
    return figure


def _configure_curve_axes(axes: Axes, y_max: float) -> Axes:
    style.configure_frequency_axis(axes, _FREQUENCIES_CPD[0], _FREQUENCIES_CPD[-1])
    style.configure_sensitivity_axis(axes, y_max)
    return axes


def _create_parameter_figure(prior: Prior, covariates: CovariateValues | None) -> Figure:
    """Plot the population's distribution of each summary of a custom model."""
    population = prior.build_reference_distribution(covariates)
    samples, names = (
        population.draw_samples(_HISTOGRAM_SAMPLE_COUNT),
        population.model.summary_names,
    )
    column_count = min(len(names), 3)
    row_count = -(-len(names) // column_count)
    figure = style.create_figure(3 + 2.6 * column_count, 0.6 + 2.8 * row_count)
    for index, name in enumerate(names, 1):
        axes, values = (
            figure.add_subplot(row_count, column_count, index),
            samples.compute_summary(name),
        )
        limits = tuple(np.quantile(values, [0.001, 0.999]))
        axes.hist(values, 40, range=limits, density=True, color=style.get_series_style(0)["color"])
        axes.set(xlabel=style.format_label(name), ylabel="Density among people")
    title = f"{population.model.family}\n{prior.describe()}"
    figure.suptitle("\n".join(map(style.format_label, title.splitlines())), x=0.01, ha="left")
    return figure


def _draw_curves(axes: Axes, prior: Prior, covariates: CovariateValues | None) -> None:
    population = prior.build_reference_distribution(covariates)
    sample_curves = population.draw_samples(_SAMPLE_CURVE_COUNT).compute_latent(_FREQUENCIES_CPD)
    lines = axes.plot(
        _FREQUENCIES_CPD, sample_curves.T, color=style.SECONDARY_COLOR, linewidth=0.5, alpha=0.6
    )
    lines[0].set_label("Curves drawn from it")
    typical_curve, lower, upper = compute_population_band(population, _FREQUENCIES_CPD)
    style.draw_band(
        axes, _FREQUENCIES_CPD, typical_curve, lower, upper, label="Typical, and 95% of eyes"
    )
    axes.set_title("The population's curves")
    axes.legend(loc="lower left")


def _draw_aulcsf_densities(axes: Axes, prior: Prior, covariates: CovariateValues | None) -> None:
    session_prior = prior.build_session_prior(SPLINE_MODEL, covariates)
    distributions = {
        "The population": prior.build_reference_distribution(covariates),
        "A session's start, open to loss": ParameterDistribution(SPLINE_MODEL, session_prior),
    }
    bin_edges = np.linspace(0, 3.6, 73)
    for index, (label, distribution) in enumerate(distributions.items()):
        density, _ = np.histogram(
            compute_aulcsf(distribution.draw_samples(32768)), bin_edges, density=True
        )
        axes.plot(
            (bin_edges[1:] + bin_edges[:-1]) / 2,
            density,
            label=label,
            **style.get_series_style(index),
        )
    axes.set(
        title="Area under the curve", xlabel="AULCSF", ylabel="Density", xlim=bin_edges[[0, -1]]
    )
    axes.set_ylim(0, 1.2 * axes.get_ylim()[1])
    axes.legend(loc="upper left")
