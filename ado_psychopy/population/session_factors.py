"""Each session's likelihood as one Gaussian factor on the model's parameters.

The factors exclude the prior. Fitting a population to posteriors would count the prior twice, and
shrink its variance with every update. A factor is accurate only near the prior that it was
matched under, so a fit recomputes the factors as it converges.

Shapes: S sessions, G prior components, D parameters, P nuisance grid points.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from ado_psychopy.inference.expectation_propagation import EPPosterior
from ado_psychopy.inference.gaussian_factors import marginalize_random_effect
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import NuisancePrior
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.inference.weights import compute_log_sum_exp, normalize_log_weights
from ado_psychopy.models.base import LinearThresholdModel, PsychometricModel
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

# Maps a session's index to its likelihood on the coarse grids.
LikelihoodBuilder = Callable[[int], SiteLikelihood]
# Maps row indices (S,) to the sessions' priors: means (S, G, D) and covariances (S, G, D, D).
PriorBuilder = Callable[[Array], GaussianMixture]

_BATCH_SIZE = 16  # fits in the processor's cache
_EP_TOLERANCE = 0.01
_PARTICLE_COUNT = 768
_MAX_MODE_DISTANCE_IN_STEPS = 60  # latent grid steps from the posterior mean to a factor's mode


@dataclass(frozen=True, eq=False)
class GaussianFactors:
    """The factors exp(log_scale + shift . x - x . precision . x / 2) of S sessions.

    Attributes:
        precisions: Shape (S, D, D).
        shifts: Shape (S, D).
        log_scales: Shape (S,).
        outlier_log_evidence: Under the prior's outlier components, shape (S,).
        total_log_evidence: Under the whole prior, shape (S,).
        posterior_means: Shape (S, D).
        nuisance_likelihoods: Shape (S, P).
        observers: Each session's `ObserverPosterior`, shape (S,).
    """

    precisions: Array
    shifts: Array
    log_scales: Array
    outlier_log_evidence: Array
    total_log_evidence: Array
    posterior_means: Array
    nuisance_likelihoods: Array
    observers: Array

    def __len__(self) -> int:
        return len(self.shifts)

    def __getitem__(self, rows: Array) -> "GaussianFactors":
        return GaussianFactors(*(getattr(self, field.name)[rows] for field in fields(self)))

    def recenter(self, means: Array) -> tuple[Array, Array]:
        """Return the shifts (S, D) and log scales (S,) of the factors on x - `means` (S, D)."""
        gradients = self.shifts - (self.precisions @ means[..., None])[..., 0]
        return gradients, self.log_scales + 0.5 * ((gradients + self.shifts) * means).sum(axis=-1)

    def compute_log_marginal(self, means: Array, covariances: Array) -> Array:
        """Return each session's log marginal likelihood (S,) under its own Gaussian prior."""
        gradients, log_scales = self.recenter(means)
        marginalized = marginalize_random_effect(self.precisions, gradients[..., None], covariances)
        return log_scales + marginalized[2]


class _MatchedBatch(NamedTuple):
    precisions: Array
    shifts: Array
    log_evidence: Array  # (G, S)
    posterior_means: Array
    nuisance_likelihoods: Array


@limit_blas_threads
def compute_session_factors(
    model: PsychometricModel,
    build_likelihood: LikelihoodBuilder,
    session_indices: Array,
    build_priors: PriorBuilder,
    inlier_component_count: int = 1,
    nuisance_prior: NuisancePrior | None = None,
) -> GaussianFactors:
    """Match a Gaussian factor to the likelihood of each session.

    Args:
        model: Whose parameters the factors are on.
        build_likelihood: Called with each of `session_indices` (S,).
        session_indices: The sessions to match.
        build_priors: Called with positions in `session_indices`.
        inlier_component_count: This many leading components of a prior are the population, which
            the factor is matched under. The others are for outliers.
        nuisance_prior: Replaces that of each likelihood on the same grid.
    """
    nuisance_prior = nuisance_prior or model.response_model.nuisance.default_prior
    batches, batch_rows = [], []
    for rows, likelihoods in _iterate_batches(build_likelihood, session_indices):
        prior = build_priors(rows)
        if likelihoods[0].nuisance_prior.grid == nuisance_prior.grid:
            likelihoods = [replace(item, nuisance_prior=nuisance_prior) for item in likelihoods]
        if isinstance(model, LinearThresholdModel):
            matched = _match_by_ep(model, likelihoods, prior, inlier_component_count)
        else:
            matched = _match_by_sampling(model, likelihoods, prior, inlier_component_count)
        inliers, outliers = np.split(matched.log_evidence, [inlier_component_count])
        weights = matched.nuisance_likelihoods * likelihoods[0].nuisance_prior.weights
        observers = [
            ObserverPosterior.from_likelihood(model.response_model, likelihood, row / row.sum())
            for likelihood, row in zip(likelihoods, weights, strict=True)
        ]
        factors = GaussianFactors(
            matched.precisions,
            matched.shifts,
            np.zeros(len(rows)),
            compute_log_sum_exp(np.r_[np.full((1, len(rows)), -1e30), outliers]),
            compute_log_sum_exp(matched.log_evidence),
            matched.posterior_means,
            matched.nuisance_likelihoods,
            np.array(observers, object),
        )
        unscaled = [
            np.log(weight)
            + factors.compute_log_marginal(prior.means[:, index], prior.covariances[:, index])
            for index, weight in enumerate(prior.weights[:inlier_component_count])
        ]
        log_scales = compute_log_sum_exp(inliers) - compute_log_sum_exp(np.array(unscaled))
        batches.append(replace(factors, log_scales=log_scales))
        batch_rows.append(rows)
    if len({batch.observers[0].grid for batch in batches}) > 1:
        # Sessions of another response model say nothing about the points of `nuisance_prior`.
        point_count = len(nuisance_prior.weights)
        batches = [
            batch
            if batch.observers[0].grid == nuisance_prior.grid
            else replace(batch, nuisance_likelihoods=np.ones((len(batch), point_count)))
            for batch in batches
        ]
    columns = zip(*(vars(batch).values() for batch in batches), strict=True)
    return GaussianFactors(*map(np.concatenate, columns))[np.argsort(np.concatenate(batch_rows))]


def _iterate_batches(
    build_likelihood: LikelihoodBuilder, session_indices: Array
) -> Iterator[tuple[Array, list[SiteLikelihood]]]:
    """Yield positions in `session_indices` and their likelihoods, which have one nuisance grid."""
    for start in range(0, len(session_indices), _BATCH_SIZE):
        indices = session_indices[start : start + _BATCH_SIZE].tolist()
        likelihoods = list(map(build_likelihood, indices))
        grids = [likelihood.nuisance_prior.grid for likelihood in likelihoods]
        for grid in dict.fromkeys(grids):
            rows = np.flatnonzero([other is grid or other == grid for other in grids])
            yield start + rows, [likelihoods[row] for row in rows]


def broadcast_prior(mixture: GaussianMixture) -> PriorBuilder:
    """Return the `PriorBuilder` that gives every session the prior `mixture`."""
    return lambda rows: mixture.convolve_with_gaussian(
        np.zeros((len(rows), 1, 1, 1)), np.zeros((len(rows), 1, 1))
    )


def compute_initial_factors(
    model: PsychometricModel, build_likelihood: LikelihoodBuilder, session_indices: Array
) -> GaussianFactors:
    """Return the factors matched under the model's diffuse prior."""
    build_priors = broadcast_prior(model.prior_specification.diffuse_prior)
    return compute_session_factors(model, build_likelihood, session_indices, build_priors)


def _match_by_ep(
    model: LinearThresholdModel,
    likelihoods: list[SiteLikelihood],
    prior: GaussianMixture,
    inlier_count: int,
) -> _MatchedBatch:
    """Run EP on the whole batch at once, padded with sites that have no observations."""
    shape = len(likelihoods), max(len(likelihood.site_values) for likelihood in likelihoods)
    site_values = np.full(shape, model.reference_site_values[0], float)
    log_tables = np.zeros((*shape, *likelihoods[0].log_table.shape[1:]), np.float32)
    for row, likelihood in enumerate(likelihoods):
        site_values[row, : len(likelihood.log_table)] = likelihood.site_values
        log_tables[row, : len(likelihood.log_table)] = likelihood.log_table
    design = model.build_design_matrix(site_values)
    cross_covariances = prior.covariances @ design.swapaxes(1, 2)[:, None]
    site_prior = GaussianMixture(
        prior.weights, prior.means @ design.swapaxes(1, 2), design[:, None] @ cross_covariances
    )
    batch = replace(likelihoods[0], site_values=site_values, log_table=log_tables)
    posterior = EPPosterior.fit(site_prior, batch, tolerance=_EP_TOLERANCE)
    inlier_weights = normalize_log_weights(posterior.log_evidence[:, None, :inlier_count], -1)
    # A factor with a slope but no curvature would make the population's variance diverge.
    residuals = posterior.residuals
    max_distance = _MAX_MODE_DISTANCE_IN_STEPS * model.latent_grid.step
    precisions = np.maximum(posterior.factors.precisions, np.abs(residuals) / max_distance)
    shifts = residuals + precisions * posterior.regime_means
    precisions, shifts, residuals = map(
        posterior.average_over_regimes, (precisions, shifts, residuals)
    )
    precisions, shifts = (
        inlier_weights @ values[:, :inlier_count] for values in (precisions, shifts)
    )
    means = prior.means + (cross_covariances @ residuals[..., None])[..., 0]
    return _MatchedBatch(
        design.swapaxes(1, 2) * precisions @ design,
        (shifts @ design)[:, 0],
        posterior.log_evidence.T,
        (posterior.joint_weights.sum(axis=1, keepdims=True) @ means)[:, 0],
        posterior.nuisance_likelihood,
    )


def _match_by_sampling(
    model: PsychometricModel,
    likelihoods: list[SiteLikelihood],
    prior: GaussianMixture,
    inlier_count: int,
) -> _MatchedBatch:
    """Divide the inlier components' sampled posterior by their prior, matching moments."""
    rows = []
    for likelihood, means, covariances in zip(
        likelihoods, prior.means, prior.covariances, strict=True
    ):
        session_prior = GaussianMixture(prior.weights, means, covariances)
        particles = model.sample_posterior(session_prior, likelihood, sample_count=_PARTICLE_COUNT)
        points = particles.points
        log_joint = session_prior.compute_component_log_densities(points)
        log_weights = particles.log_prior_ratio + particles.log_likelihood
        log_joint += log_weights - compute_log_sum_exp(log_joint)
        weights = normalize_log_weights(compute_log_sum_exp(log_joint[:inlier_count]))
        weights = weights + 1e-4 / len(points)
        inliers = GaussianMixture.from_components(session_prior.components[:inlier_count])
        whitening = np.linalg.inv(np.linalg.cholesky(inliers.covariance))
        whitened = (points - inliers.mean) @ whitening.T
        covariance = np.atleast_2d(np.cov(whitened.T, aweights=weights, ddof=0))
        variances, axes = np.linalg.eigh(covariance)
        variances, basis = np.clip(variances, 1e-4, 1), whitening.T @ axes
        precision = basis * (1 / variances - 1) @ basis.T
        shift = basis @ (weights @ whitened @ axes / variances) + precision @ inliers.mean
        latent = model.compute_latent(points.astype(np.float32), likelihood.site_values)
        nuisance = normalize_log_weights(likelihood.compute_log_joint(latent)) @ particles.weights
        nuisance /= likelihood.nuisance_prior.weights
        log_evidence = compute_log_sum_exp(log_joint.T) - np.log(len(points))
        rows.append((precision, shift, log_evidence, particles.weights @ points, nuisance))
    matched = _MatchedBatch(*map(np.array, zip(*rows, strict=True)))
    return matched._replace(log_evidence=matched.log_evidence.T)
