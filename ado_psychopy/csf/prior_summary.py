"""What a prior implies for the curve and its summaries, as tables and text."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from ado_psychopy.csf.log_parabola import PARAMETER_NAMES
from ado_psychopy.csf.measures import compute_aulcsf, compute_cutoff_cpd, compute_shape_parameters
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.models.base import ParameterDistribution, ParameterSamples
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.population.covariates import CovariateValues
from ado_psychopy.population.prior import Prior
from ado_psychopy.population.subpopulation import decode_covariance
from ado_psychopy.utils.arrays import Array

_SAMPLE_COUNT = 4096
_MAX_LISTED_OUTLIER_COUNT = 12
_QUANTILES = (0.5, 0.025, 0.975)


def compute_population_band(population: ParameterDistribution, frequencies_cpd: ArrayLike) -> Array:
    """Return the median log10 sensitivity and the central 95% range of eyes, shape (3, F)."""
    curves = population.draw_samples(_SAMPLE_COUNT).compute_latent(frequencies_cpd)
    return np.quantile(curves, _QUANTILES, axis=0)


def compute_population_ranges(population: ParameterDistribution) -> pd.DataFrame:
    """Return the median and the central 95% range of each parameter and summary."""
    samples = population.draw_samples(_SAMPLE_COUNT)
    if population.model.family:
        names = population.model.summary_names
        columns = list(map(samples.compute_summary, names))
    else:
        names = (*PARAMETER_NAMES, "aulcsf", "cutoff_cpd")
        columns = [
            compute_shape_parameters(samples),
            compute_aulcsf(samples),
            compute_cutoff_cpd(samples),
        ]
    quantiles = np.quantile(np.column_stack(columns), _QUANTILES, axis=0)
    return pd.DataFrame(quantiles.T, index=names, columns=["typical", "low", "high"])


def format_summary_name(name: str) -> str:
    return "AULCSF" if name == "aulcsf" else name


def list_covariate_examples(prior: Prior, name: str) -> dict[str, CovariateValues]:
    """Return each level of the covariate `name`, or its range's ends and middle, by label."""
    variable = prior.covariates.variables[name]
    if variable.levels:
        return {f"{name} {level}": {name: level} for level in variable.levels}
    values = np.linspace(variable.lowest, variable.highest, 3)
    return {f"{name} {value:.3g}": {name: value} for value in values}


def estimate_covariate_effects(
    prior: Prior, covariates: CovariateValues | None = None
) -> dict[str, dict[str, Estimate]]:
    """Return each covariate's effects on the main summary, with the others at `covariates`.

    Each level is compared with the first, and a number's highest value with its lowest.
    """
    effects: dict[str, dict[str, Estimate]] = {}
    for name in prior.covariate_names:
        (baseline_label, baseline), *others = (
            (label, _sample_mean_summary(prior, {**(covariates or {}), **values}))
            for label, values in list_covariate_examples(prior, name).items()
        )
        others = others if prior.covariates.variables[name].levels else others[-1:]
        effects[name] = {
            f"{label} minus {baseline_label}": Estimate.from_samples(samples - baseline)
            for label, samples in others
        }
    return effects


def format_outliers(prior: Prior) -> str:
    """Name the outlying sessions of a fresh fit, or return "". A prior file does not hold them."""
    names = prior.outlier_names[:_MAX_LISTED_OUTLIER_COUNT]
    remaining_count = len(prior.outlier_names) - len(names)
    listed = "; ".join([*names, *[f"and {remaining_count:,} more"] * bool(remaining_count)])
    text = f"Outlying {_get_unit_noun(prior)}, which do not count towards the ranges: {listed}."
    return text if names else ""


def _get_unit_noun(prior: Prior) -> str:
    return "sessions" if prior.psychometric_model.family else "eyes"


def format_prior(prior: Prior, covariates: CovariateValues | None = None) -> str:
    """Describe the source of `prior`, its ranges at `covariates`, and the covariate effects."""
    description = prior.describe()
    lines = [f"{description[0].upper()}{description[1:]}."]
    model = prior.psychometric_model
    if model.family:
        lines.append(f"Model: {model.family}.")
    if isinstance(model, ThresholdModel) and model.threshold_d_prime:
        lines.append(f"Threshold is at d' = {model.threshold_d_prime:.2f}.")
    elif isinstance(model, ThresholdModel):
        lines.append(f"Threshold is where response 1 has the probability {model.criterion:g}.")
    if prior.viewing:
        viewing = prior.viewing.model_dump(exclude_none=True)
        lines.append(f"Viewing: {', '.join(f'{key} {value}' for key, value in viewing.items())}.")
    if prior.n_sessions:
        counts = prior.excluded_session_counts
        excluded = "".join(f"; left out, {reason}: {count}" for reason, count in counts.items())
        lines.append(f"Sessions used: {prior.n_sessions:,}{excluded}.")
    if prior.threshold_noise_sd:
        lines.append(f"Noise of a threshold: SD {prior.threshold_noise_sd:.2f} log10 units.")
    if len(prior.subpopulations) > 1:
        weights = ", ".join(f"{part.weight:.0%}" for part in prior.subpopulations)
        lines.append(f"Subpopulations: {weights}.")
    if prior.nuisance and not model.family:
        (slope, _), (lapse, _) = prior.nuisance
        lines.append(f"Typical slope {slope:.1f}, and lapse rate {lapse:.3f}.")
    if outlier_count := round(prior.outlier_fraction * prior.n_sessions):
        lines.append(
            format_outliers(prior)
            or f"Outlying {_get_unit_noun(prior)}, which do not count: {outlier_count}."
        )
    ranges = compute_population_ranges(prior.build_reference_distribution(covariates))
    ranges.columns = ["typical", "95% from", "to"]
    table = ranges.to_string(float_format=lambda value: f"{float(f'{value:.3g}'):g}")
    cutoff_note = "A cut-off above the frequencies tested is an extrapolation."
    lines += ["", table, *[cutoff_note] * (not model.family), ""]
    summary_name, format_spec = model.summary_names[0], ".3g" if model.family else ".2f"
    effects = estimate_covariate_effects(prior, covariates)
    for name in prior.covariate_names:
        medians = []
        for label, values in list_covariate_examples(prior, name).items():
            population = prior.build_reference_distribution({**(covariates or {}), **values})
            median = compute_population_ranges(population).loc[summary_name, "typical"]
            medians.append(f"{median:{format_spec}} at {label}")
        lines.append(f"Typical {format_summary_name(summary_name)}: {', '.join(medians)}.")
        lines += [f"  {contrast}: {effect}" for contrast, effect in effects[name].items()]
    return "\n".join([*lines, *prior.collect_notes(covariates)]).strip()


def format_validation(table: pd.DataFrame) -> str:
    """Return the `table` of `validate_prior` as text, followed by its conclusion."""
    gains, outside_count = table["gain_nats"], (~table["percentile"].between(2.5, 97.5)).sum()
    summary_name = format_summary_name(table.columns[2])
    error_text = f", standard error {gains.sem():.2f}" if len(table) > 1 else ""
    lines = [
        table.round({"gain_nats": 2, "aulcsf": 2, "percentile": 1}).to_string(index=False),
        f"The prior predicts {(gains > 0).sum()} of {len(table)} people better than the broad "
        f"prior does (mean gain {gains.mean():.2f} nats{error_text}).",
        f"{outside_count} of {len(table)} lie outside its 95% range of {summary_name}.",
    ]
    if gains.mean() <= 0:
        lines.append("It does not suit these people. Fit a prior from them, or use the broad one.")
    return "\n".join(lines)


def _sample_mean_summary(prior: Prior, covariates: CovariateValues) -> Array:
    """Sample the coefficients' posterior, with common random numbers for all `covariates`."""
    row, samples = np.r_[1, prior.covariates.build_row(covariates).values], []
    for index, part in enumerate(prior.subpopulations):
        coefficients = np.array([part.mean, *part.effects])
        z_scores = np.random.default_rng(index).standard_normal(
            (_SAMPLE_COUNT // 2, coefficients.size)
        )
        # The covariance was estimated too, so the interval is Student's.
        degrees_of_freedom = max((part.effective_participant_count or 0) - len(row), 3)
        z_scores *= stdtrit(degrees_of_freedom, 0.975) / ndtri(0.975)
        cholesky = np.linalg.cholesky(decode_covariance(part.uncertainty_cholesky))
        errors = np.r_[z_scores, -z_scores] @ cholesky.T
        points = row @ (coefficients + errors.reshape(-1, *coefficients.shape))
        model = prior.psychometric_model
        samples.append(
            ParameterSamples.from_points(model, points).compute_summary(model.summary_names[0])
        )
    return np.average(samples, axis=0, weights=[part.weight for part in prior.subpopulations])
