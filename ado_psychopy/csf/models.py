"""The built-in models of the CSF. The latent value is log10 sensitivity."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf.color_mechanisms import select_mechanism
from ado_psychopy.csf.conversion import (
    convert_parabolas_to_splines,
    convert_splines_to_parabolas,
    propagate_parabola_offset,
)
from ado_psychopy.csf.log_parabola import (
    LOG_PARAMETER_NAMES,
    PARAMETER_NAMES,
    evaluate_log_parabola,
)
from ado_psychopy.csf.measures import compute_aulcsf, compute_cutoff_cpd, compute_shape_parameters
from ado_psychopy.csf.priors import (
    CSFPriorSpecification,
    ParabolaPriorSpecification,
    SplinePriorSpecification,
)
from ado_psychopy.csf.reliability import assess_reliability
from ado_psychopy.csf.spline import KNOTS_CPD, build_residual_covariance, build_spline_basis
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.importance_sampling import Particles, sample_adaptively
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.models.base import (
    PARTICLE_COUNT,
    LatentGrid,
    LinearThresholdModel,
    ParameterSamples,
    PsychometricModel,
)
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.responses.forced_choice import FORCED_CHOICE
from ado_psychopy.models.trials import TrialData
from ado_psychopy.tasks.color import ACHROMATIC, ColorDirection
from ado_psychopy.tasks.stimulus import GRATING_SPACE
from ado_psychopy.utils.arrays import Array


class CSFModel(PsychometricModel):
    """What every model of the CSF shares."""

    latent_name = "log_sensitivity"
    summary_names = ("aulcsf", "cutoff_cpd", "log_cutoff", *PARAMETER_NAMES)
    reference_site_values = (1, 3, 10)
    stimulus_space = GRATING_SPACE
    response_model = FORCED_CHOICE
    prior_specification: CSFPriorSpecification
    # At -1.6, full contrast is invisible. No eye comes near 4.
    latent_grid = LatentGrid(latent_limits=(-1.6, 4.0), intensity_limits=(-5.2, 0), step=0.01)

    @property
    def linear_model(self) -> LinearThresholdModel:
        return SPLINE_MODEL

    def select_prior_specification(self, color_direction: ColorDirection) -> CSFPriorSpecification:
        return self.prior_specification.for_mechanism(select_mechanism(color_direction))

    def compute_summaries(
        self, samples: ParameterSamples, name: str, site_values: Array
    ) -> Mapping[str, Array]:
        if name == "aulcsf":
            return {name: compute_aulcsf(samples)}
        if name in PARAMETER_NAMES:
            parameters = compute_shape_parameters(samples, (site_values[0], site_values[-1]))
            return dict(zip(PARAMETER_NAMES, parameters.T, strict=True))
        cutoffs = compute_cutoff_cpd(samples)
        return {"cutoff_cpd": cutoffs, "log_cutoff": np.log10(np.maximum(cutoffs, 0.25))}

    def is_reliable(
        self, trials: TrialData, parameters: Array, observer: ObserverPosterior
    ) -> bool:
        frequencies, indices = np.unique(trials.site_values, return_inverse=True)
        return assess_reliability(
            trials, self.compute_latent(parameters, frequencies)[indices], observer
        ).reliable


class SplineModel(CSFModel, LinearThresholdModel):
    """A cubic spline whose prior lies near the log-parabola. It can represent any smooth curve."""

    name = "flexible"
    parameter_names = tuple(f"log_sensitivity_{knot:.3g}_cpd" for knot in KNOTS_CPD)
    prior_specification = SplinePriorSpecification.for_mechanism(ACHROMATIC)

    @property
    def sampling_order(self) -> Array:
        return _WIDELY_SPACED_KNOTS_FIRST

    def build_design_matrix(self, site_values: ArrayLike) -> Array:
        return build_spline_basis(site_values)

    def convert_mixture(
        self, source: PsychometricModel, mixture: GaussianMixture
    ) -> GaussianMixture:
        if source.parameter_names != LOG_PARAMETER_NAMES:
            return super().convert_mixture(source, mixture)
        return convert_parabolas_to_splines(mixture)

    def convert_covariance(
        self, source: PsychometricModel, covariance: Array, mean: Array, fraction: float
    ) -> Array:
        residual = build_residual_covariance(HYPERPARAMETERS.csf.residual.healthy_sd)
        return propagate_parabola_offset(mean, np.zeros(4), covariance)[0] + fraction * residual


class LogParabolaModel(CSFModel):
    """The truncated log-parabola of the quick CSF."""

    name = "log_parabola"
    parameter_names = LOG_PARAMETER_NAMES
    prior_specification = ParabolaPriorSpecification.for_mechanism(ACHROMATIC)

    def compute_latent(self, parameters: Array, site_values: ArrayLike) -> Array:
        return evaluate_log_parabola(parameters, site_values)

    def convert_mixture(
        self, source: PsychometricModel, mixture: GaussianMixture
    ) -> GaussianMixture:
        if source != SPLINE_MODEL:
            return super().convert_mixture(source, mixture)
        return convert_splines_to_parabolas(mixture)


class ThreeParameterModel(LogParabolaModel):
    """The log-parabola with an infinite truncation."""

    name = "three_parameter"
    supports_population_fit = False

    def sample_posterior(
        self,
        prior: GaussianMixture,
        likelihood: SiteLikelihood,
        seed: int = 0,
        initial_particles: Particles | None = None,
        sample_count: int = PARTICLE_COUNT // 2,
    ) -> Particles:
        def append_truncation(points: Array) -> Array:
            return np.column_stack([points, np.full(len(points), np.inf)])

        def compute_log_likelihood(points: Array) -> Array:
            return self.compute_log_likelihood(append_truncation(points), likelihood)

        marginal = prior.transform(np.eye(3, 4))
        particles = sample_adaptively(marginal, compute_log_likelihood, sample_count, seed)
        return replace(particles, points=append_truncation(particles.points))


_WIDELY_SPACED_KNOTS_FIRST = np.argsort((np.arange(len(KNOTS_CPD)) - 8) * 7 % len(KNOTS_CPD))

SPLINE_MODEL = SplineModel()
LOG_PARABOLA_MODEL = LogParabolaModel()
THREE_PARAMETER_MODEL = ThreeParameterModel()


def compute_spline_aulcsf(knot_values: Array) -> Array:
    """Return the AULCSF (N,) of splines with `knot_values` (N, K)."""
    return compute_aulcsf(ParameterSamples.from_points(SPLINE_MODEL, knot_values))
