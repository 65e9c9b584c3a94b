"""Importance sampling, from an adaptive mixture proposal or from an EP posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ado_psychopy.inference.expectation_propagation import EPPosterior
from ado_psychopy.inference.gaussian_factors import condition_on_site_factors
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.quasi_random import generate_normal_samples
from ado_psychopy.inference.weights import (
    compute_effective_sample_size,
    compute_log_sum_exp,
    normalize_log_weights,
    resample_indices,
)
from ado_psychopy.utils.arrays import Array

_MAX_PROPOSAL_COMPONENT_COUNT = 5
_PROPOSAL_FIT_SAMPLE_COUNT = 512
_MIN_EFFECTIVE_SIZE_FOR_FIT = 20
_EM_ITERATION_COUNT = 4
# The proposal is a defensive mixture. Its wide and prior components recover modes that were lost.
_COVARIANCE_INFLATION = 1.25
_WIDE_WEIGHT, _WIDE_COVARIANCE_INFLATION = 0.125, 4.0
_PRIOR_WEIGHT = 0.0625
# Tempering exponents of the EP factors, and the fraction of samples drawn with each. Small
# exponents cover the tails, and 0 (the prior) covers a second mode, as after lucky guesses.
_TEMPERING_EXPONENTS = np.array([1, 0.5, 0.15, 0])
_TEMPERING_FRACTIONS = np.array([0.3, 0.25, 0.2, 0.25])
_JITTER = 1e-9


@dataclass(frozen=True, eq=False)
class Particles:
    """N importance samples.

    Attributes:
        points: Shape (N, D).
        log_prior_ratio: log(prior / proposal), shape (N,).
        log_likelihood: Shape (N,).
    """

    points: Array
    log_prior_ratio: Array
    log_likelihood: Array

    @cached_property
    def weights(self) -> Array:
        return normalize_log_weights(self.log_prior_ratio + self.log_likelihood)

    @property
    def log_evidence(self) -> float:
        log_total = compute_log_sum_exp(self.log_prior_ratio + self.log_likelihood)
        return float(log_total - np.log(len(self.points)))


def sample_adaptively(
    prior: GaussianMixture,
    compute_log_likelihood: Callable[[Array], Array],
    sample_count: int = 4096,
    seed: int = 0,
    initial_particles: Particles | None = None,
) -> Particles:
    """Sample a posterior by refitting a mixture proposal until enough samples are effective.

    Args:
        prior: Over D parameters.
        compute_log_likelihood: Maps points (N, D) to shape (N,).
        sample_count: The number of particles returned.
        seed: Selects the quasi-random sequence.
        initial_particles: Particles near the posterior, which save iterations.
    """

    def draw_particles(proposal: GaussianMixture, count: int, iteration: int) -> Particles:
        points = proposal.draw_samples(count, seed + iteration)
        log_prior_ratio = np.zeros(count)
        if proposal is not prior:
            log_prior = prior.compute_log_density(points)
            log_prior_ratio = log_prior - proposal.compute_log_density(points)
        return Particles(points, log_prior_ratio, compute_log_likelihood(points))

    pilot_sample_count = min(sample_count, 1024)
    particles = initial_particles or draw_particles(prior, pilot_sample_count, 0)
    for iteration in range(1, 40):
        effective_size = compute_effective_sample_size(particles.weights)
        # A posterior that is hard to fit gets more particles rather than more iterations.
        is_final = effective_size >= min(0.2 * len(particles.points), 100) or iteration > 12
        count = sample_count if is_final else pilot_sample_count
        particles = draw_particles(_fit_proposal(prior, particles), count, iteration)
        required_size = sample_count * (0.2 if iteration < 16 else 0.02)
        if (
            count == sample_count
            and compute_effective_sample_size(particles.weights) >= required_size
        ):
            break
    return particles


def sample_ep_posterior(
    prior: GaussianMixture,
    posterior: EPPosterior,
    design_matrix: Array,
    sample_count: int,
    parameter_order: Array,
) -> Particles:
    """Sample from an EP posterior, and weight the samples by the exact likelihood.

    The weights restore what Gaussian factors miss, such as a second mode after a lapse.

    Args:
        prior: Over D parameters.
        posterior: Fitted to `prior.transform(design_matrix)`.
        design_matrix: Maps parameters to the latent values of the sites, shape (F, D).
        sample_count: The approximate number of particles returned.
        parameter_order: A permutation (D,). Its first parameters get the quasi-random dimensions
            of lowest discrepancy.
    """
    # EP can underestimate a small component weight, so the allocation is tempered.
    allocation = normalize_log_weights(0.6 * posterior.joint_log_evidence.ravel())
    pair_counts = np.rint(np.outer(_TEMPERING_FRACTIONS, allocation) * sample_count / 2).astype(int)
    used = pair_counts.all(axis=0)
    # Sampling is stratified by regime and component. A stratum uses its regime's likelihood alone.
    regimes, indices = np.divmod(np.flatnonzero(used), len(prior.weights))
    prior = GaussianMixture(
        prior.weights[indices], prior.means[indices], prior.covariances[indices]
    )
    counts = 2 * pair_counts[:, used]
    precisions, shifts = (values[regimes, indices] for values in posterior.factors[:2])
    exponents = _TEMPERING_EXPONENTS[:, None, None]
    means, covariances, log_normalizers = condition_on_site_factors(
        prior, design_matrix, exponents * precisions, exponents * shifts
    )
    permuted = covariances[..., parameter_order, :][..., parameter_order]
    roots = np.linalg.cholesky(permuted + _JITTER * np.eye(prior.dimension))
    roots = roots[..., np.argsort(parameter_order), :].swapaxes(-1, -2).astype(np.float32)
    means = means.astype(np.float32)
    points = np.empty((counts.sum(), prior.dimension), np.float32)
    z_scores, stop = generate_normal_samples(2 * sample_count, prior.dimension), 0
    for (component, exponent), count in np.ndenumerate(counts.T):
        rows = slice(stop, stop := stop + count)
        points[rows] = z_scores[rows] @ roots[exponent, component] + means[exponent, component]
    components = np.repeat(np.arange(len(prior.weights)), counts.sum(axis=0))
    latent = points @ design_matrix.T.astype(np.float32)
    log_factors = np.einsum(
        "nf,nf->n", latent, shifts[components] - 0.5 * precisions[components] * latent
    )
    log_scales = np.log(counts / len(points) / prior.weights) - log_normalizers
    log_proposal_ratios = log_scales[:, components] + _TEMPERING_EXPONENTS[:, None] * log_factors
    log_likelihood = np.empty(len(points))
    for regime, indicators in enumerate(posterior.likelihood.nuisance_prior.grid.regime_indicators):
        rows = slice(*np.searchsorted(regimes[components], [regime, regime + 1]))
        log_likelihood[rows] = posterior.likelihood.compute_log_likelihood(
            latent[rows], np.flatnonzero(indicators)
        )
    return Particles(points, -compute_log_sum_exp(log_proposal_ratios), log_likelihood)


def _fit_proposal(prior: GaussianMixture, particles: Particles) -> GaussianMixture:
    """Fit a mixture to `particles`, with their weights tempered if few are effective."""
    log_weights, weights = particles.log_prior_ratio + particles.log_likelihood, particles.weights
    while (effective_size := compute_effective_sample_size(weights)) < _MIN_EFFECTIVE_SIZE_FOR_FIT:
        log_weights = 0.7 * log_weights
        weights = normalize_log_weights(log_weights)
    fitted = GaussianMixture.fit(
        particles.points[resample_indices(weights, _PROPOSAL_FIT_SAMPLE_COUNT)],
        int(np.clip(effective_size // 30, 2, _MAX_PROPOSAL_COMPONENT_COUNT)),
        _EM_ITERATION_COUNT,
    )
    main = GaussianMixture(fitted.weights, fitted.means, _COVARIANCE_INFLATION * fitted.covariances)
    wide = GaussianMixture.from_gaussian(
        fitted.mean, _WIDE_COVARIANCE_INFLATION * fitted.covariance
    )
    inflated_prior = GaussianMixture.from_gaussian(prior.mean, 2 * prior.covariance)
    return GaussianMixture.from_components(
        [
            (1 - _WIDE_WEIGHT - _PRIOR_WEIGHT, main),
            (_WIDE_WEIGHT, wide),
            (_PRIOR_WEIGHT, inflated_prior),
        ]
    )
