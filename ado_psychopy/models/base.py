"""The base classes of psychometric models.

A model maps its parameters to a *latent value* at each site: minus the threshold, on the scale of
the intensity dimension. A trial's outcome then follows

    outcome ~ response_model(scaled intensity + latent value, nuisance parameters)

Shapes: D parameters, F sites, N samples.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.inference.expectation_propagation import EPPosterior
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.importance_sampling import (
    Particles,
    sample_adaptively,
    sample_ep_posterior,
)
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.prior_specification import PriorSpecification
from ado_psychopy.models.responses.base import ResponseModel
from ado_psychopy.models.stimulus_space import StimulusSpace
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

PARTICLE_COUNT = 4096
COARSE_STRIDE = 4


@dataclass(frozen=True)
class LatentGrid:
    """The grid on which likelihoods are tabulated. Both limits are multiples of `step`.

    Attributes:
        latent_limits: At the lower limit, the highest intensity must be at chance. Their
            difference is a multiple of `COARSE_STRIDE` steps.
        intensity_limits: On the scale of the intensity dimension.
        step: The spacing of both axes.
    """

    latent_limits: tuple[float, float]
    intensity_limits: tuple[float, float]
    step: float

    @cached_property
    def latent_values(self) -> Array:
        return self._build_axis(self.latent_limits)

    @cached_property
    def coarse_latent_values(self) -> Array:
        """The latent axis during a run, and for sessions of ordinary length."""
        return self.latent_values[::COARSE_STRIDE]

    @cached_property
    def intensities(self) -> Array:
        return self._build_axis(self.intensity_limits)

    @property
    def latent_floor(self) -> float:
        """The lowest measurable latent value, whose threshold is the highest intensity."""
        return 0 - self.intensity_limits[1]

    def _build_axis(self, limits: tuple[float, float]) -> Array:
        first, last = (round(limit / self.step) for limit in limits)
        return np.arange(first, last + 1) * self.step


class PsychometricModel(ABC):
    """A threshold model with any dependence on its parameters, fitted by importance sampling.

    Models are stateless, and equal if their identifiers are.

    Attributes:
        name: The key in the registry, or the user's name of a custom model.
        parameter_names: On an unconstrained scale. Models with equal names here share priors.
        latent_name: The name of the latent value in utility functions.
        summary_names: What `compute_summaries` offers. The first is the model's main result.
        reference_site_values: A few sites whose latent values order the samples for stratification.
        stimulus_columns: The stimulus dimensions of a custom model.
        supports_population_fit: False for a model that takes its learned priors from another.
    """

    name: str
    parameter_names: tuple[str, ...]
    latent_name: str
    summary_names: tuple[str, ...]
    reference_site_values: tuple[float, ...]
    stimulus_space: StimulusSpace[Any]
    response_model: ResponseModel
    latent_grid: LatentGrid
    prior_specification: PriorSpecification
    stimulus_columns: tuple[str, ...] = ()
    supports_population_fit: ClassVar[bool] = True

    @property
    def identifier(self) -> str:
        """What files store, and `get_model` takes. That of a custom model is JSON."""
        return self.name

    @property
    def family(self) -> str:
        """What a custom model's sessions must share to be pooled. Empty for other models."""
        return ""

    @property
    def parameter_count(self) -> int:
        return len(self.parameter_names)

    @property
    @abstractmethod
    def linear_model(self) -> "LinearThresholdModel":
        """The linear model that represents this one where conditions or visits are combined."""

    @abstractmethod
    def compute_latent(self, parameters: Array, site_values: ArrayLike) -> Array:
        """Return the latent values (..., F) of `parameters` (..., D), in their dtype."""

    @abstractmethod
    def compute_summaries(
        self, samples: "ParameterSamples", name: str, site_values: Array
    ) -> Mapping[str, Array]:
        """Return the summary `name` (N,) of `samples`, and any that are computed along with it.

        `site_values` are the ascending sites that can be tested.
        """

    @abstractmethod
    def is_reliable(
        self, trials: TrialData, parameters: Array, observer: ObserverPosterior
    ) -> bool:
        """Return whether `trials` may inform a prior, given their fitted `parameters` (D,)."""

    def select_prior_specification(self, color_direction: Any) -> PriorSpecification:
        """Return the specification for stimuli along `color_direction`. Most models have one."""
        return self.prior_specification

    def accepts_prior_model(self, source: "PsychometricModel") -> bool:
        """Return whether a prior that was fitted with `source` applies to this model."""
        return source.linear_model == self.linear_model

    def shares_parameters(self, other: "PsychometricModel") -> bool:
        return self.parameter_names == other.parameter_names

    def convert_mixture(
        self, source: "PsychometricModel", mixture: GaussianMixture
    ) -> GaussianMixture:
        """Convert `mixture` from the different parameters of `source` to this model's."""
        raise NotImplementedError(f"{self.name} cannot convert a prior of {source.name}.")

    def convert_covariance(
        self, source: "PsychometricModel", covariance: Array, mean: Array, fraction: float
    ) -> Array:
        """Convert a random effect's `covariance` from the different parameters of `source`.

        `mean` (D,) is the point of linearization, and `fraction` is the effect's part of the
        population's variance.
        """
        raise NotImplementedError(f"{self.name} cannot convert a prior of {source.name}.")

    def sample_posterior(
        self,
        prior: GaussianMixture,
        likelihood: SiteLikelihood,
        seed: int = 0,
        initial_particles: Particles | None = None,
        sample_count: int = PARTICLE_COUNT,
    ) -> Particles:
        """Return weighted posterior samples. `initial_particles` near the posterior save time."""

        def compute_log_likelihood(points: Array) -> Array:
            return self.compute_log_likelihood(points, likelihood)

        return sample_adaptively(
            prior, compute_log_likelihood, sample_count, seed, initial_particles
        )

    def compute_log_likelihood(self, points: Array, likelihood: SiteLikelihood) -> Array:
        """Return the log-likelihood (N,) of `points` (N, D), up to a constant."""
        samples = ParameterSamples.from_points(self, points)
        return likelihood.compute_log_likelihood(samples.compute_latent(likelihood.site_values))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PsychometricModel) and self.identifier == other.identifier

    def __hash__(self) -> int:
        return hash(self.identifier)


class LinearThresholdModel(PsychometricModel):
    """A model whose latent values are linear in its parameters, fitted by EP."""

    @abstractmethod
    def build_design_matrix(self, site_values: ArrayLike) -> Array:
        """Return the matrix (..., F, D) that maps parameters to latent values at `site_values`."""

    @property
    def linear_model(self) -> "LinearThresholdModel":
        return self

    @property
    def sampling_order(self) -> Array:
        """The parameters' indices, beginning with a few that explain most of the variance."""
        return np.arange(self.parameter_count)

    def compute_latent(self, parameters: Array, site_values: ArrayLike) -> Array:
        return parameters @ self.build_design_matrix(site_values).T.astype(parameters.dtype)

    def sample_posterior(
        self,
        prior: GaussianMixture,
        likelihood: SiteLikelihood,
        seed: int = 0,
        initial_particles: Particles | None = None,
        sample_count: int = 2 * PARTICLE_COUNT,
    ) -> Particles:
        design_matrix = self.build_design_matrix(likelihood.site_values)
        posterior = EPPosterior.fit(prior.transform(design_matrix), likelihood)
        return sample_ep_posterior(
            prior, posterior, design_matrix, sample_count, self.sampling_order
        )


@dataclass(frozen=True, eq=False)
class ParameterSamples:
    """N samples from one or more competing `models`, with `points` (N_i, D_i) for each in turn."""

    models: tuple[PsychometricModel, ...]
    points: tuple[Array, ...]

    @classmethod
    def from_points(cls, model: PsychometricModel, points: Array) -> "ParameterSamples":
        return cls((model,), (points,))

    def __len__(self) -> int:
        return sum(map(len, self.points))

    def __getitem__(self, indices: Array) -> "ParameterSamples":
        """Select by ascending `indices`."""
        starts = np.cumsum([0, *map(len, self.points)])
        groups = np.split(indices, np.searchsorted(indices, starts[1:-1]))
        selected = (
            points[group - start]
            for points, group, start in zip(self.points, groups, starts[:-1], strict=True)
        )
        return ParameterSamples(self.models, tuple(selected))

    @property
    def model_indices(self) -> Array:
        """Each sample's index into `models`, shape (N,)."""
        return np.repeat(np.arange(len(self.points)), list(map(len, self.points)))

    @limit_blas_threads
    def compute_latent(self, site_values: ArrayLike) -> Array:
        """Return the latent values at `site_values` (F,), shape (N, F), in float32."""
        values = [
            model.compute_latent(np.asarray(points, np.float32, order="F"), site_values)
            for model, points in zip(self.models, self.points, strict=True)
        ]
        return np.vstack(values) if len(values) > 1 else values[0]

    def compute_summary(self, name: str, site_values: Array | None = None) -> Array:
        """Return one of the models' `summary_names` for each sample, shape (N,)."""
        model = self.models[0]
        if site_values is None:
            site_values = np.array(model.reference_site_values)
        return model.compute_summaries(self, name, site_values)[name]


@dataclass(frozen=True, eq=False)
class ParameterDistribution:
    """A `mixture` over the parameters of `model`."""

    model: PsychometricModel
    mixture: GaussianMixture

    def convert_to(self, model: PsychometricModel) -> GaussianMixture:
        """Return the mixture over the parameters of `model`."""
        if model.shares_parameters(self.model):
            return self.mixture
        return model.convert_mixture(self.model, self.mixture)

    def draw_samples(self, sample_count: int, seed: int = 0) -> ParameterSamples:
        return ParameterSamples.from_points(
            self.model, self.mixture.draw_samples(sample_count, seed)
        )
