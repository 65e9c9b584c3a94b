"""The hypothesis tests of screening: AULCSF, each band, and the shape of the curve.

Shapes: H tests, B bands, L loss profiles, F frequencies, N samples.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ado_psychopy.csf.measures import compute_aulcsf
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.screening.norms import Norms
from ado_psychopy.csf.spline import KNOTS_CPD
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.models.stimulus_space import StimulusGrid
from ado_psychopy.utils.arrays import Array

BANDS_CPD = (1.5, 3.0, 6.0, 12.0, 18.0)
# A band or shape is tested for being at its limit or above, against being this far below it. In
# between, either verdict is acceptable: ten strict 2.5% limits would refer one healthy eye in five.
INDIFFERENCE_WIDTH, _SHAPE_INDIFFERENCE_WIDTH = 0.25, 0.06
_SHAPE_FREQUENCIES_CPD = 1.5 * 2 ** np.r_[-0.5:3.5:0.5, np.log2(12)]
_LEVEL_VARIANCE = 100  # large enough that the overall level has no weight in a shape statistic
_SETTINGS = HYPERPARAMETERS.csf.screening


@dataclass(frozen=True, eq=False)
class ReferenceLimits:
    """The lower `percentile` of each statistic in the reference population.

    A shape statistic is the generalized least-squares amplitude of one loss profile, with the
    eye's overall level as a free parameter. It is the analogue of perimetry's pattern deviation.
    It counts only where the eye is below the population's median, so that a keen eye is not
    referred for being less keen in one band.

    Attributes:
        bands_cpd: Shape (B,).
        band_limits: In log10 sensitivity, shape (B,).
        floor: The log10 sensitivity at the highest contrast. No response shows a loss below it.
        shape_weights: Maps curves at `_SHAPE_FREQUENCIES_CPD` to shape statistics, shape (F, L).
        shape_limits: Shape (L,).
        local_weights: Maps those curves to their mean within each loss profile, shape (F, L).
        local_medians: Of those means, shape (L,).
    """

    aulcsf_limit: float
    bands_cpd: Array
    band_limits: Array
    floor: float
    shape_weights: Array
    shape_limits: Array
    local_weights: Array
    local_medians: Array

    @classmethod
    def from_norms(
        cls, norms: Norms, grid: StimulusGrid[Any], bands_cpd: Array, percentile: float
    ) -> "ReferenceLimits":
        floor = -float(np.log10(grid.intensities[-1]))
        curves = np.maximum(norms.samples.compute_latent(_SHAPE_FREQUENCIES_CPD), floor)
        covariance = np.cov(curves.T) + _SETTINGS.shape_noise_sd**2 * np.eye(curves.shape[1])
        profiles = build_loss_profiles(bands_cpd, _SHAPE_FREQUENCIES_CPD).T
        weights = np.linalg.solve(covariance + _LEVEL_VARIANCE, profiles)
        weights /= (weights * profiles).sum(axis=0)
        local_weights = profiles**4 / np.sum(profiles**4, axis=0)
        return cls(
            norms.compute_aulcsf_limit(percentile),
            bands_cpd,
            norms.compute_curve_limit(bands_cpd, percentile),
            floor,
            weights,
            np.percentile(curves @ weights, percentile, axis=0),
            local_weights,
            np.median(curves @ local_weights, axis=0),
        )

    @property
    def shape_names(self) -> list[str]:
        """Where each of the L loss profiles lies, such as "near 3"."""
        notches = [f"near {frequency:.3g}" for frequency in self.bands_cpd]
        return [*notches, f"above {_SETTINGS.step_onset_cpd:g}"]

    def classify_samples(self, samples: ParameterSamples) -> Array:
        """Return each sample's weight for a loss, and for being within the limit: (N, H, 2).

        The H = 1 + B + L tests are AULCSF, the bands and the shapes.
        """
        shapes = np.maximum(samples.compute_latent(_SHAPE_FREQUENCIES_CPD), self.floor)
        band_margins = samples.compute_latent(self.bands_cpd) - self.band_limits
        band_margins[:, self.band_limits <= self.floor] = 0
        shape_margins = np.maximum(
            shapes @ self.shape_weights - self.shape_limits,
            shapes @ self.local_weights - self.local_medians,
        )
        is_area_low = compute_aulcsf(samples) < self.aulcsf_limit
        has_loss = np.c_[
            is_area_low,
            band_margins < -INDIFFERENCE_WIDTH,
            _SETTINGS.shape_odds_factor * (shape_margins < -_SHAPE_INDIFFERENCE_WIDTH),
        ]
        is_intact = np.c_[~is_area_low, band_margins >= 0, shape_margins >= 0]
        return np.stack([has_loss, is_intact], axis=-1)


def build_loss_profiles(bands_cpd: Array, frequencies_cpd: Array) -> Array:
    """Return a notch in each band and a high-frequency step, each of depth 1, shape (L, F)."""
    octaves = np.log2(frequencies_cpd / bands_cpd[:, None])
    notches = np.exp(-0.5 * (octaves / HYPERPARAMETERS.csf.residual.notch_sd_octaves) ** 2)
    step_octaves = np.log2(frequencies_cpd / _SETTINGS.step_onset_cpd)
    return np.vstack([notches, 1 / (1 + np.exp(-step_octaves / _SETTINGS.step_width_octaves))])


def add_loss_components(prior: GaussianMixture, norms: Norms, bands_cpd: Array) -> GaussianMixture:
    """Mix the spline `prior` with the population of `norms` less a local or a uniform loss."""
    population = norms.population.convert_to(SPLINE_MODEL).match_moments()

    def subtract_loss(profile: Array, depth: tuple[float, float]) -> GaussianMixture:
        mean, sd = np.outer(depth, profile)
        return population.convolve_with_gaussian(np.outer(sd, sd), -mean)

    losses = [
        (_SETTINGS.weight_per_loss, subtract_loss(profile, _SETTINGS.loss_depth))
        for profile in build_loss_profiles(bands_cpd, KNOTS_CPD)
    ]
    uniform_loss = subtract_loss(np.ones(len(KNOTS_CPD)), _SETTINGS.uniform_loss_depth)
    losses.append((_SETTINGS.uniform_loss_weight, uniform_loss))
    remaining_weight = 1 - sum(weight for weight, _ in losses)
    return GaussianMixture.from_components([(remaining_weight, prior), *losses])


def find_band_indices(frequencies_cpd: Array) -> Array:
    """Return the indices of the candidates that are within half an octave of one of `BANDS_CPD`."""
    octaves = np.abs(np.log2(frequencies_cpd / np.array(BANDS_CPD)[:, None]))
    octaves[-1, frequencies_cpd < 0.97 * BANDS_CPD[-1]] = np.inf  # the highest must be reached
    return np.unique(octaves.argmin(axis=1)[octaves.min(axis=1) <= 0.5])
