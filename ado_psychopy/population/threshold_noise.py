"""The likelihood of measured thresholds, for laboratories that kept no trials."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_factors import condition_on_site_factors
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import LogNormal, NuisancePrior
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.inference.weights import compute_log_sum_exp, normalize_log_weights
from ado_psychopy.models.base import LinearThresholdModel, PsychometricModel
from ado_psychopy.models.likelihood import group_into_sites
from ado_psychopy.models.trials import ThresholdData
from ado_psychopy.utils.arrays import Array

_SD_PRIOR = LogNormal(*HYPERPARAMETERS.population.threshold_noise.sd)
_SD_LIMITS = (0.02, 1.0)
_MAX_SESSION_COUNT = 200
_MEAN_CURVE_PRECISION = 400.0


@dataclass(frozen=True)
class ThresholdNoise:
    """Gaussian measurement noise, in latent units.

    Attributes:
        criterion_shift: Converts a measured latent value to the model's criterion.
        sd: Of one site's value, with repeats averaged.
    """

    criterion_shift: float = 0
    sd: float = _SD_PRIOR.median

    @classmethod
    def from_thresholds(
        cls,
        model: PsychometricModel,
        sessions: list[ThresholdData],
        criterion_shift: float,
        sd: float | None,
    ) -> "ThresholdNoise":
        """Validate `sessions`, and estimate the SD from them unless `sd` is given."""
        if sd is not None and not _SD_LIMITS[0] <= sd <= _SD_LIMITS[1]:
            raise InputError(
                f"The noise SD is {sd}, but it must be from {_SD_LIMITS[0]} to "
                f"{_SD_LIMITS[1]:g} log10 units. Leave it out to have it estimated."
            )
        values = np.concatenate([session.latent_values for session in sessions])
        if np.quantile(values, 0.75) < model.latent_grid.latent_floor + 0.2:
            intensity = model.stimulus_space.intensity.name
            raise InputError(
                "Most values of log10_sensitivity are near or below 0, so they look like "
                f"{intensity}s or their logarithms. Convert them to log10(1 / {intensity})."
            )
        return cls(criterion_shift, sd or _estimate_sd(model.linear_model, sessions))

    def build_likelihood(
        self, model: PsychometricModel, thresholds: ThresholdData
    ) -> SiteLikelihood:
        """A value exactly at the latent floor is censored: the highest intensity was not seen."""
        grid = model.latent_grid
        site_values, means = _average_by_site(model, thresholds)
        axis = grid.coarse_latent_values
        # A likelihood narrower than the grid's step would have no variance on the grid.
        z_scores = (means[:, None] + self.criterion_shift - axis) / max(self.sd, axis[1] - axis[0])
        is_censored = means[:, None] == grid.latent_floor
        log_table = np.where(is_censored, log_ndtr(z_scores), -0.5 * z_scores**2)
        log_table -= log_table.max(axis=1, keepdims=True)
        return SiteLikelihood(
            site_values,
            log_table[..., None].astype(np.float32),
            grid.latent_limits,
            NuisancePrior.from_fixed_values(1),
            np.zeros(len(site_values)),
        )


def _average_by_site(model: PsychometricModel, thresholds: ThresholdData) -> tuple[Array, Array]:
    site_values, indices = group_into_sites(model.stimulus_space.site, thresholds.site_values)
    return site_values, np.bincount(indices, thresholds.latent_values) / np.bincount(indices)


def _estimate_sd(model: LinearThresholdModel, sessions: list[ThresholdData]) -> float:
    """Return the SD's posterior mean, with true values drawn around the sessions' average."""
    specification = model.prior_specification
    sds = np.geomspace(*_SD_LIMITS, 60)
    log_weights = -0.5 * (np.log(sds / _SD_PRIOR.median) / _SD_PRIOR.log_sd) ** 2
    sessions = sessions[:: 1 + len(sessions) // _MAX_SESSION_COUNT]
    averages = [_average_by_site(model, session) for session in sessions]
    pooled = ThresholdData(*map(np.concatenate, zip(*averages, strict=True)))
    all_sites, overall = _average_by_site(model, pooled)
    center = condition_on_site_factors(
        specification.diffuse_prior,
        model.build_design_matrix(all_sites),
        np.full(len(all_sites), _MEAN_CURVE_PRECISION),
        _MEAN_CURVE_PRECISION * overall,
    )[0][0]
    components = [
        (
            3,
            GaussianMixture.from_gaussian(
                center, specification.build_typical_covariance(center, scale)
            ),
        )
        for scale in (0.3, 1, 4)
    ]
    population = GaussianMixture.from_components([(1, specification.default_prior), *components])
    for site_values, means in averages:
        is_measured = means > model.latent_grid.latent_floor
        prior = population.transform(model.build_design_matrix(site_values[is_measured]))
        variances, axes = np.linalg.eigh(prior.covariances)
        residuals = np.einsum("gf,gfa->ga", means[is_measured] - prior.means, axes)
        totals = variances[..., None] + sds**2
        deviances = (residuals[..., None] ** 2 / totals + np.log(totals)).sum(axis=1)
        log_weights += compute_log_sum_exp(np.log(prior.weights)[:, None] - 0.5 * deviances)
    return float(normalize_log_weights(log_weights) @ sds)
