"""The difference in AULCSF between two results, such as two eyes or two visits."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ado_psychopy.csf.models import SPLINE_MODEL, compute_spline_aulcsf
from ado_psychopy.csf.result import Result
from ado_psychopy.csf.spline import KNOTS_CPD, build_residual_covariance, build_spline_basis
from ado_psychopy.csf.visit_effect import build_visit_covariance
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.inference.expectation_propagation import EPPosterior
from ado_psychopy.inference.gaussian_factors import condition_on_site_factors
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.dense import build_dense_prior
from ado_psychopy.inference.multilevel.terms import RandomEffect
from ado_psychopy.models.likelihood import build_likelihood
from ado_psychopy.utils.threads import limit_blas_threads

# A loss of about 0.14 log10 units, or a quarter of the sensitivity, at every frequency.
MIN_NOTABLE_DIFFERENCE = 0.15
_SAMPLE_COUNT = 4096
_SELECT_FIRST, _SELECT_SECOND = np.split(np.eye(2 * len(KNOTS_CPD)), 2)


@dataclass(frozen=True)
class Difference:
    """The first result's AULCSF minus the second's.

    Attributes:
        aulcsf: The difference.
        margin: The smallest difference that matters.
        probability_lower: Of a difference below -`margin`.
        probability_higher: Of a difference above `margin`.
        only_decided: If a screening test stopped early, only the limit nearer 0 is supported.
    """

    aulcsf: Estimate
    margin: float
    probability_lower: float
    probability_higher: float
    only_decided: bool = False

    @property
    def probability(self) -> float:
        return max(self.probability_lower, self.probability_higher)

    @property
    def is_flagged(self) -> bool:
        return self.probability >= 0.9


@limit_blas_threads
def estimate_difference(
    first: Result, second: Result, margin: float = MIN_NOTABLE_DIFFERENCE
) -> Difference:
    """Fit both sessions' trials in one symmetric model.

    Their own estimates are not used, because each is shrunk to its prior by a different amount.
    """
    parts = [
        build_likelihood(SPLINE_MODEL, result.trials, refine=False) for result in (first, second)
    ]
    likelihood = replace(
        parts[0],
        site_values=np.concatenate([part.site_values for part in parts]),
        log_table=np.concatenate([part.log_table for part in parts]),
    )
    bases = [build_spline_basis(part.site_values) for part in parts]
    design = np.vstack([bases[0] @ _SELECT_FIRST, bases[1] @ _SELECT_SECOND])
    prior = _build_pair_prior()
    posterior = EPPosterior.fit(prior.transform(design), likelihood)
    means, covariances, _ = condition_on_site_factors(prior, design, *posterior.factors[:2])
    size = prior.dimension
    covariances = covariances.reshape(-1, size, size) + 1e-9 * np.eye(size)
    mixture = GaussianMixture(posterior.joint_weights.ravel(), means.reshape(-1, size), covariances)
    points = mixture.draw_samples(_SAMPLE_COUNT)
    samples = np.subtract(*map(compute_spline_aulcsf, np.split(points, 2, axis=1)))
    return Difference(
        Estimate.from_samples(samples),
        margin,
        float(np.mean(samples < -margin)),
        float(np.mean(samples > margin)),
        first.only_decided or second.only_decided,
    )


@cache
def _build_pair_prior() -> GaussianMixture:
    """Return the prior of two splines. The coefficients are their mean and their difference."""
    specification, table = SPLINE_MODEL.prior_specification, HYPERPARAMETERS.csf.difference
    octaves = np.log2(KNOTS_CPD / 4)
    difference = table.offset_sd**2 + table.tilt_sd_per_octave**2 * np.outer(octaves, octaves)
    difference = difference + build_residual_covariance(table.residual_sd)
    equal = specification.default_prior.transform(_SELECT_FIRST.T)
    different = equal.convolve_with_gaussian(_SELECT_SECOND.T @ difference @ _SELECT_SECOND)
    visits = [RandomEffect.for_each_session(2, build_visit_covariance())]
    components = [
        (weight, build_dense_prior(np.array([[1, 0.5], [1, -0.5]]), coefficients, visits))
        for weight, coefficients in ((table.equal_weight, equal), (table.weight, different))
    ]
    unrelated_weight = 1 - table.equal_weight - table.weight
    second = specification.diffuse_prior.transform(_SELECT_SECOND.T)
    for weight, first in specification.diffuse_prior.transform(_SELECT_FIRST.T).components:
        components.append(
            (unrelated_weight * weight, second.convolve_with_gaussian(first.covariance, first.mean))
        )
    return GaussianMixture.from_components(components)
