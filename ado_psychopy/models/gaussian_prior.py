"""The `PriorSpecification` of a model whose parameters have no further structure."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture, WeightedMixture
from ado_psychopy.models.prior_specification import Deviation
from ado_psychopy.utils.arrays import Array

_SETTINGS = HYPERPARAMETERS.custom_models


@dataclass(frozen=True, eq=False)
class IsotropicPriorSpecification:
    """Every deviation is isotropic, with an SD that is a multiple of `typical_sd`.

    Attributes:
        default_prior: The prior without earlier participants.
        typical_sd: Between the participants of a typical population.
    """

    default_prior: GaussianMixture
    typical_sd: float

    @cached_property
    def diffuse_prior(self) -> GaussianMixture:
        return self.default_prior.match_moments()

    @property
    def condition_prior(self) -> GaussianMixture:
        return self.diffuse_prior

    @property
    def structural_rank(self) -> int:
        return self.default_prior.dimension

    def build_mean_hyperprior(self, residual_sd: float) -> GaussianMixture:
        return self.diffuse_prior

    def build_typical_covariance(self, mean: Array, scale: float = 1) -> Array:
        return self._build_covariance(np.sqrt(scale + _SETTINGS.residual_sd**2))

    def build_outlier_components(self, population: GaussianMixture) -> list[WeightedMixture]:
        widened = self._widen(population.match_moments(), _SETTINGS.outlier)
        return [widened, (_SETTINGS.default_prior_weight, self.default_prior)]

    def build_change_components(self, expected: GaussianMixture) -> list[WeightedMixture]:
        return [self._widen(expected.match_moments(), _SETTINGS.change)]

    def build_condition_deviations(self, mean: Array) -> GaussianMixture:
        weights, sds = np.transpose(_SETTINGS.condition_deviations)
        covariances = np.array(list(map(self._build_covariance, sds)))
        return GaussianMixture(weights, np.zeros(covariances.shape[:2]), covariances)

    def build_participant_deviation(self, mean: Array) -> Deviation:
        weight, sd = _SETTINGS.outlier
        return Deviation(weight, self._build_covariance(sd), np.zeros_like(mean))

    def build_protocol_deviation(self, mean: Array) -> Deviation:
        return Deviation(1, self._build_covariance(_SETTINGS.protocol_sd), np.zeros_like(mean))

    def _widen(self, mixture: GaussianMixture, deviation: tuple[float, float]) -> WeightedMixture:
        weight, sd = deviation
        return weight, mixture.convolve_with_gaussian(self._build_covariance(sd))

    def _build_covariance(self, relative_sd: float) -> Array:
        return (relative_sd * self.typical_sd) ** 2 * np.eye(self.default_prior.dimension)
