"""The rank of an eye in a fitted population."""

from dataclasses import astuple, dataclass
from functools import cached_property
from math import inf

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf.measures import AULCSF_FREQUENCIES_CPD, compute_aulcsf, integrate_curves
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.spline import build_spline_basis
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.weights import resample_indices
from ado_psychopy.models.base import ParameterDistribution, ParameterSamples
from ado_psychopy.population.subpopulation import compute_predictive_inflation
from ado_psychopy.utils.arrays import Array

_OCTAVE_FREQUENCIES_CPD = 0.375 * 2.0 ** np.arange(7)


@dataclass(frozen=True)
class NormativeRank:
    """Where an eye lies in a population.

    Attributes:
        percentile: Of its AULCSF.
        among: A phrase for the population.
        distance_sd: Of its AULCSF from the population's mean, in population SDs.
        atypical_probability: That the whole curve is less probable than 97.5% of the population's.
    """

    percentile: Estimate
    among: str
    distance_sd: float
    atypical_probability: float

    @property
    def aulcsf_percentile(self) -> float:
        return self.percentile.mean

    @property
    def unusual(self) -> bool:
        return self.atypical_probability > 0.5

    @property
    def percentile_text(self) -> str:
        """The percentile with its interval, or its bound."""
        percentile = self.percentile
        mean, lower, upper = map(_format_percentile, astuple(percentile)[:3])
        if percentile.upper == inf:
            return f"above {lower}" if percentile.lower >= 1 else "not known"
        if percentile.upper < 1 or percentile.lower > 99:
            return mean
        if percentile.lower == 0 and percentile.mean == percentile.upper:
            return f"below {upper}" if percentile.upper <= 99 else "not known"
        return f"{mean} ({lower} to {upper})"

    def to_summary_row(self, bounds_only: bool) -> dict[str, float | None]:
        return {
            "aulcsf_percentile": None if bounds_only else self.percentile.mean,
            "aulcsf_percentile_lower": self.percentile.lower,
            "aulcsf_percentile_upper": min(self.percentile.upper, 100),
            "population_distance_sd": None if bounds_only else self.distance_sd,
        }

    def __str__(self) -> str:
        return f"{self.percentile_text} among {self.among}"


@dataclass(frozen=True, eq=False)
class Norms:
    """The predictive distribution of a `population` that was fitted to `n_people` participants."""

    population: ParameterDistribution
    n_people: int

    @cached_property
    def samples(self) -> ParameterSamples:
        return self.population.draw_samples(4096)

    @cached_property
    def sorted_aulcsf(self) -> Array:
        return np.sort(compute_aulcsf(self.samples))

    def apply_healthy_prior(self) -> "Norms":
        """Return these norms given that the participants are one site's healthy volunteers.

        The SD of AULCSF is shrunk to what is usual within a site, which limits the influence of a
        small sample or an impaired volunteer. A second component adds the long low tail.
        """
        settings, mixture = HYPERPARAMETERS.csf.norms, self.population.convert_to(SPLINE_MODEL)
        basis = build_spline_basis(AULCSF_FREQUENCIES_CPD)
        is_visible = basis @ mixture.mean > 0
        gradient = integrate_curves(np.diag(is_visible.astype(float))) @ basis
        fitted_sd = np.sqrt(gradient @ mixture.covariance @ gradient)
        if not fitted_sd:
            return self
        usual_sd = (
            settings.within_site_aulcsf_sd * compute_predictive_inflation(self.n_people) ** 0.5
        )
        prior_count = settings.prior_participant_count
        ratio = (usual_sd / fitted_sd) ** (prior_count / (prior_count + self.n_people))
        # The change of the curve that accompanies one fitted SD of AULCSF.
        direction = mixture.covariance @ gradient / fitted_sd
        scaling = np.eye(len(gradient)) + (ratio - 1) * np.outer(direction, gradient) / fitted_sd
        core = mixture.transform(scaling)
        core = core.convolve_with_gaussian(0, mixture.mean - core.mean)
        mean, sd = np.outer(settings.tail_offset, ratio * direction)
        tail = core.convolve_with_gaussian(np.outer(sd, sd), mean)
        components = [(1 - settings.tail_weight, core), (settings.tail_weight, tail)]
        population = ParameterDistribution(
            SPLINE_MODEL, GaussianMixture.from_components(components)
        )
        return Norms(population, self.n_people)

    def compute_aulcsf_limit(self, percentile: float) -> float:
        return float(np.percentile(self.sorted_aulcsf, percentile))

    def compute_curve_limit(self, frequencies_cpd: ArrayLike, percentile: float) -> Array:
        """Return the pointwise `percentile` of log10 sensitivity, shape (F,)."""
        return np.percentile(
            self.samples.compute_latent(frequencies_cpd), percentile, axis=0
        ).astype(float)

    def compute_rank(
        self, samples: ParameterSamples, aulcsf: Estimate, is_reference_group: bool
    ) -> NormativeRank:
        """Rank the eye with the equally weighted posterior `samples` and the reported `aulcsf`."""
        areas, values = self.sorted_aulcsf, astuple(aulcsf)[:3]
        percentiles = np.interp(values, areas, np.linspace(0, 100, len(areas)))
        mean, lower, upper = np.where(np.isinf(values), inf, percentiles).tolist()
        group = "reference people" if is_reference_group else "earlier people, healthy or not"
        thinned = samples[resample_indices(np.ones(len(samples)), 512)]
        curves = np.maximum(thinned.compute_latent(_OCTAVE_FREQUENCIES_CPD), -1)
        distribution, min_log_density = self._octave_distribution
        return NormativeRank(
            Estimate(mean, lower, upper),
            f"{self.n_people:,} {group}",
            (aulcsf.mean - float(areas.mean())) / max(float(areas.std()), 1e-6),
            float(np.mean(distribution.compute_log_density(curves) < min_log_density)),
        )

    @cached_property
    def _octave_distribution(self) -> tuple[GaussianMixture, float]:
        """The distribution at every octave, and the log density that 97.5% of eyes exceed."""
        basis = build_spline_basis(_OCTAVE_FREQUENCIES_CPD)
        distribution = self.population.convert_to(SPLINE_MODEL).transform(basis)
        log_densities = distribution.compute_log_density(distribution.draw_samples(2048))
        return distribution, float(np.percentile(log_densities, 2.5))


def _format_percentile(percentile: float) -> str:
    if not 1 <= percentile <= 99:
        return "under 1" if percentile < 1 else "over 99"
    return f"{round(percentile, 1):g}" if percentile < 3 else f"{percentile:.0f}"
