"""The `PriorSpecification` of each CSF model, built from the `csf` hyperparameters.

Hyperparameters describe offsets of the log-parabola's parameters, plus smooth residuals. The two
classes differ in how they express those in their own parameters.
"""

from abc import ABC, abstractmethod
from functools import cache, cached_property
from types import SimpleNamespace

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf.conversion import (
    TEXTBOOK_PRIOR,
    approximate_with_splines,
    build_parabola_prior,
    convert_parabolas_to_splines,
    get_whitened_samples,
    propagate_parabola_offset,
)
from ado_psychopy.csf.spline import KNOTS_CPD, KNOTS_LOG2_CPD, build_residual_covariance
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture, WeightedMixture
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.models.prior_specification import Deviation
from ado_psychopy.tasks.color import ACHROMATIC
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

_CSF = HYPERPARAMETERS.csf
_SEVERE_LOSS_WEIGHT = _CSF.default_prior.severe_loss_weight
_NOTCH_CENTERS_PER_BAND = 5


class CSFPriorSpecification(ABC):
    structural_rank = 4

    def __init__(self, mechanism: str) -> None:
        self._mechanism = mechanism

    @classmethod
    @cache
    def for_mechanism(cls, mechanism: str) -> "CSFPriorSpecification":
        """Return the one instance for `mechanism`, the name of a cardinal color direction."""
        return cls(mechanism)

    def _get_parabolas_name(self, achromatic_name: str) -> str:
        """Return the key in `csf.parabolas` that replaces `achromatic_name` for this mechanism."""
        return achromatic_name if self._mechanism == ACHROMATIC else self._mechanism

    @property
    @abstractmethod
    def default_prior(self) -> GaussianMixture:
        """Its last component is severe loss."""

    @property
    @abstractmethod
    def diffuse_prior(self) -> GaussianMixture: ...

    @abstractmethod
    def build_mean_hyperprior(self, residual_sd: float) -> GaussianMixture: ...

    @abstractmethod
    def _propagate_offset(
        self, point: Array, mean: ArrayLike, covariance: Array
    ) -> tuple[Array, Array]:
        """Return the covariance and mean of `point`'s change when its parabola is offset."""

    @abstractmethod
    def _build_residual_covariance(self, sd: float) -> Array: ...

    @abstractmethod
    def _build_high_frequency_loss(self) -> tuple[Array, Array]:
        """Return its covariance and mean."""

    @abstractmethod
    def _build_notch_components(
        self, mixture: GaussianMixture, weight: float
    ) -> list[WeightedMixture]:
        """Return `mixture` with a new notch, or nothing if the model cannot represent one."""

    @property
    def condition_prior(self) -> GaussianMixture:
        """Severe loss is left to each condition's own prior."""
        return GaussianMixture.from_components(self.default_prior.components[:-1])

    def build_typical_covariance(self, mean: Array, scale: float = 1) -> Array:
        sds = np.array(_CSF.typical_population.sd)
        covariance = np.array(_CSF.typical_population.correlation) * np.outer(sds, sds)
        structural = self._propagate_offset(mean, np.zeros(4), covariance)[0]
        residual = self._build_residual_covariance(_CSF.residual.healthy_sd)
        return scale * structural + residual + 1e-6 * np.eye(len(mean))

    def build_outlier_components(self, population: GaussianMixture) -> list[WeightedMixture]:
        outliers = _CSF.outliers
        tables = (outliers.uniform_loss, outliers.local_loss, outliers.gain)
        with_loss = population.match_moments().convolve_with_gaussian(
            *self._build_high_frequency_loss()
        )
        return [
            *(self._apply_deviation(population, table) for table in tables),
            (_CSF.high_frequency_loss.weight, with_loss),
            (
                outliers.diffuse_weight,
                GaussianMixture.from_components(self.diffuse_prior.components[:-1]),
            ),
            (outliers.severe_loss_weight, self.diffuse_prior.components[-1][1]),
        ]

    def build_change_components(self, expected: GaussianMixture) -> list[WeightedMixture]:
        changes = _CSF.changes
        return [
            *(self._apply_deviation(expected, table) for table in (changes.uniform, changes.local)),
            *self._build_notch_components(expected, changes.notch_weight),
        ]

    def build_condition_deviations(self, mean: Array) -> GaussianMixture:
        deviations = [self._build_deviation(mean, table) for table in _CSF.conditions.deviations]
        weights, covariances, means = map(np.array, zip(*deviations, strict=True))
        smooth = GaussianMixture(weights / weights.sum(), means, covariances)
        null = GaussianMixture.from_gaussian(means[0], covariances[0])
        notches = self._build_notch_components(null, 1 - weights.sum())
        return GaussianMixture.from_components([(weights.sum(), smooth), *notches])

    def build_participant_deviation(self, mean: Array) -> Deviation:
        return self._build_deviation(mean, _CSF.conditions.outlier)

    def build_protocol_deviation(self, mean: Array) -> Deviation:
        return self._build_deviation(mean, _CSF.between_protocols)

    def _build_deviation(self, point: Array, table: SimpleNamespace) -> Deviation:
        covariance, mean = self._propagate_offset(point, table.mean, np.diag(table.sd) ** 2)
        covariance = covariance + self._build_residual_covariance(table.residual_sd)
        return Deviation(getattr(table, "weight", 1), covariance, mean)

    def _apply_deviation(self, mixture: GaussianMixture, table: SimpleNamespace) -> WeightedMixture:
        weight, covariance, mean = self._build_deviation(mixture.mean, table)
        return weight, mixture.match_moments().convolve_with_gaussian(covariance, mean)


class ParabolaPriorSpecification(CSFPriorSpecification):
    """Over the log-parabola's parameters, which have no residuals."""

    @cached_property
    def default_prior(self) -> GaussianMixture:
        """The published prior, because a parabola is chosen to match other work."""
        typical = build_parabola_prior(self._get_parabolas_name("textbook"))
        severe_loss = build_parabola_prior("severe_loss")
        return GaussianMixture.from_components(
            [(1 - _SEVERE_LOSS_WEIGHT, typical), (_SEVERE_LOSS_WEIGHT, severe_loss)]
        )

    @property
    def diffuse_prior(self) -> GaussianMixture:
        return self.default_prior

    def build_mean_hyperprior(self, residual_sd: float) -> GaussianMixture:
        return TEXTBOOK_PRIOR

    def _propagate_offset(
        self, point: Array, mean: ArrayLike, covariance: Array
    ) -> tuple[Array, Array]:
        return covariance, np.asarray(mean)

    def _build_residual_covariance(self, sd: float) -> Array:
        return np.zeros((4, 4))

    def _build_high_frequency_loss(self) -> tuple[Array, Array]:
        offset = _CSF.high_frequency_loss.parabola
        return np.diag(offset.sd) ** 2, np.array(offset.mean)

    def _build_notch_components(
        self, mixture: GaussianMixture, weight: float
    ) -> list[WeightedMixture]:
        return []


class SplinePriorSpecification(CSFPriorSpecification):
    """Over log10 sensitivity at the spline's knots."""

    @cached_property
    def default_prior(self) -> GaussianMixture:
        components = self._smooth_components
        if self._mechanism == ACHROMATIC:
            table = _CSF.default_prior.notches
            base = _build_splines(table.parabolas, 1, _CSF.residual.healthy_sd)
            notches = _add_notch_in_any_band(base.convolve_with_gaussian(0, table.offset))
            components = [*components, (table.weight, notches)]
        return GaussianMixture.from_components([*components, self._severe_loss])

    @limit_blas_threads
    def compute_band_weights(self, points: Array) -> Array:
        """Return weights (N,) that give posterior samples `points` higher prior odds of a notch."""
        responsibilities = normalize_log_weights(
            self.default_prior.compute_component_log_densities(points)
        )
        notch_probabilities = responsibilities[len(self.condition_prior.weights) : -1].sum(axis=0)
        return 1 + (_CSF.default_prior.notches.band_odds_ratio - 1) * notch_probabilities

    @cached_property
    def condition_prior(self) -> GaussianMixture:
        """A notch, like severe loss, is left to each condition's own prior."""
        return GaussianMixture.from_components(self._smooth_components)

    @cached_property
    def _smooth_components(self) -> list[WeightedMixture]:
        default = _CSF.default_prior if self._mechanism == ACHROMATIC else _CSF.chromatic_prior
        return [
            (
                table.weight,
                _build_splines(
                    getattr(table, "parabolas", self._mechanism),
                    table.gaussian_count,
                    table.residual_sd,
                ),
            )
            for table in default.components
        ]

    @cached_property
    def diffuse_prior(self) -> GaussianMixture:
        textbook = _build_splines(
            self._get_parabolas_name("textbook"), 1, _CSF.residual.local_loss_sd
        )
        return GaussianMixture.from_components(
            [(1 - _SEVERE_LOSS_WEIGHT, textbook), self._severe_loss]
        )

    @cached_property
    def _severe_loss(self) -> WeightedMixture:
        return _SEVERE_LOSS_WEIGHT, _build_splines("severe_loss", 1, _CSF.residual.healthy_sd)

    def build_mean_hyperprior(self, residual_sd: float) -> GaussianMixture:
        splines = convert_parabolas_to_splines(TEXTBOOK_PRIOR)
        return splines.convolve_with_gaussian(build_residual_covariance(residual_sd))

    def _propagate_offset(
        self, point: Array, mean: ArrayLike, covariance: Array
    ) -> tuple[Array, Array]:
        return propagate_parabola_offset(point, mean, covariance)

    def _build_residual_covariance(self, sd: float) -> Array:
        return build_residual_covariance(sd)

    def _build_high_frequency_loss(self) -> tuple[Array, Array]:
        table = _CSF.high_frequency_loss
        depth_scores, onset_scores, width_scores, _ = get_whitened_samples().T[..., None]
        depths = table.depth[0] + table.depth[1] * depth_scores
        onsets = table.onset_log2_cpd[0] + table.onset_log2_cpd[1] * onset_scores
        widths = table.transition_octaves[0] * np.exp(table.transition_octaves[1] * width_scores)
        losses = -depths / (1 + np.exp((onsets - KNOTS_LOG2_CPD) / widths))
        return np.cov(losses.T), losses.mean(axis=0)

    def _build_notch_components(
        self, mixture: GaussianMixture, weight: float
    ) -> list[WeightedMixture]:
        residual = build_residual_covariance(_CSF.notch.residual_sd)
        return [(weight, _add_notch_in_any_band(mixture.convolve_with_gaussian(residual)))]


def _add_notch_in_any_band(splines: GaussianMixture) -> GaussianMixture:
    """Return a component for each band of `csf.notch`, whose notch is centered anywhere in it."""
    (depth, depth_sd), gaussian = _CSF.notch.depth, splines.match_moments()
    first_cpd, last_cpd, band_count = _CSF.notch.center_range_cpd
    centers_cpd = np.geomspace(first_cpd, last_cpd, band_count * _NOTCH_CENTERS_PER_BAND)
    components = []
    for profiles in np.split(_compute_notch_profiles(centers_cpd), band_count):
        mean = depth * profiles.mean(axis=0)
        second_moment = (depth**2 + depth_sd**2) * profiles.T @ profiles / len(profiles)
        covariance = second_moment - np.outer(mean, mean)
        components.append((1, gaussian.convolve_with_gaussian(covariance, -mean)))
    return GaussianMixture.from_components(components)


def _compute_notch_profiles(centers_cpd: Array) -> Array:
    """Return notches of depth 1 at the knots, shape (len(centers_cpd), K)."""
    octaves = np.log2(np.outer(centers_cpd, 1 / KNOTS_CPD))
    return np.exp(-0.5 * (octaves / _CSF.residual.notch_sd_octaves) ** 2)


def add_notches(
    splines: GaussianMixture, centers_cpd: Array, depth: tuple[float, float]
) -> GaussianMixture:
    """Return `splines` with a notch at any one of `centers_cpd`. `depth` is its mean and SD."""
    profiles = _compute_notch_profiles(centers_cpd)
    gaussian, (mean, sd) = splines.match_moments(), depth
    return GaussianMixture.from_components(
        [
            (
                1,
                gaussian.convolve_with_gaussian(
                    sd**2 * np.outer(profile, profile), -mean * profile
                ),
            )
            for profile in profiles
        ]
    )


def _build_splines(
    parabolas_name: str, component_count: int, residual_sd: float
) -> GaussianMixture:
    splines = approximate_with_splines(build_parabola_prior(parabolas_name), component_count)
    return splines.convolve_with_gaussian(build_residual_covariance(residual_sd))
