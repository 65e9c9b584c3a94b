"""Expectation propagation (EP; Minka 2001) for the sites' latent values, under a mixture prior.

Each site's likelihood is approximated by a Gaussian factor exp(shift * x - precision * x^2 / 2).
The *cavity* is the posterior without one site's factor. Multiplied by that site's exact
likelihood it is the *tilted* distribution, whose mean and variance give the next factor. The
nuisance parameters are one more discrete variable, to which every site sends a message.

Each pair of a nuisance regime and a prior component has its own factors and messages. So the
posterior can hold "low sensitivity and few lapses" beside "high sensitivity and many lapses".

Shapes: R regimes, G components, F sites, L latent grid values, P nuisance grid points. Leading
axes, if any, run over sessions.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ado_psychopy.inference.gaussian_factors import get_identity_matrix
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.site_likelihood import MIN_LOG_LIKELIHOOD, SiteLikelihood
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.utils.arrays import Array

_STEP_SIZE = 0.7
_WARMUP_SWEEP_COUNT = 3
_MAX_SWEEP_COUNT = 25
_NORMAL_DENSITY_AT_ZERO = float(1 / np.sqrt(2 * np.pi))
_MIN_NUISANCE_WEIGHT = np.float32(1e-12)


class SiteFactors(NamedTuple):
    """`precisions` and `shifts` (R, G, F), and `nuisance_log_messages` (F, G, P)."""

    precisions: Array
    shifts: Array
    nuisance_log_messages: Array

    @classmethod
    def create_uniform(cls, prior: GaussianMixture, likelihood: SiteLikelihood) -> "SiteFactors":
        *batch_shape, site_count, _, nuisance_count = likelihood.log_table.shape
        regime_count = len(likelihood.nuisance_prior.grid.regime_indicators)
        zeros = np.zeros((*batch_shape, regime_count, len(prior.weights), site_count))
        shape = (*batch_shape, site_count, len(prior.weights), nuisance_count)
        return cls(zeros, zeros, np.zeros(shape, np.float32))

    def append_uniform_site(self) -> "SiteFactors":
        padding = ((0, 0), (0, 0), (0, 1))
        return SiteFactors(
            np.pad(self.precisions, padding),
            np.pad(self.shifts, padding),
            np.pad(self.nuisance_log_messages, padding[::-1]),
        )


class _GaussianMarginals(NamedTuple):
    means: Array  # (R, G, F), as are the next three
    variances: Array
    cavity_means: Array
    cavity_variances: Array
    log_normalizers: Array  # (R, G), of prior * factors


class _NuisanceMarginals(NamedTuple):
    weights: Array  # (G, P), summing to 1 within each regime
    cavities: Array  # (F, G, P), likewise
    log_evidence: Array  # (R, G), including the regime's prior weight


class _TiltedMoments(NamedTuple):
    cavities: Array  # (F, R * G, L) probability masses; the first bin includes the lower tail
    masses: Array  # (F, R * G, L), cavities * likelihoods
    normalizers: Array  # (R, G, F), as are the next three
    means: Array
    precisions: Array
    shifts: Array


@dataclass(frozen=True, eq=False)
class EPPosterior:
    """The approximate posterior that `factors` define. `prior` is over the sites' latent values."""

    prior: GaussianMixture
    likelihood: SiteLikelihood
    factors: SiteFactors

    @classmethod
    def fit(
        cls,
        prior: GaussianMixture,
        likelihood: SiteLikelihood,
        tolerance: float = 0.004,
        factors: SiteFactors | None = None,
    ) -> "EPPosterior":
        """Run EP to `tolerance` in latent units, starting from `factors` if they are given."""
        if factors is None:
            # Keep the nuisance messages uniform during the warm-up. With high-variance cavities
            # they favor a high lapse rate, which slows convergence.
            factors = uniform = SiteFactors.create_uniform(prior, likelihood)
            for _ in range(_WARMUP_SWEEP_COUNT):
                tilted = cls(prior, likelihood, factors)._tilted
                factors = SiteFactors(*_damp(factors, tilted), uniform.nuisance_log_messages)
        factors = cls(prior, likelihood, factors).compute_next_factors()
        return cls(prior, likelihood, factors).iterate_until_converged(tolerance)

    def iterate_until_converged(
        self, tolerance: float, max_sweep_count: int = _MAX_SWEEP_COUNT
    ) -> "EPPosterior":
        """Sweep until the tilted means are within `tolerance` of the Gaussian means."""
        posterior = self
        for _ in range(max_sweep_count):
            errors = np.abs(posterior._tilted.means - posterior.regime_means).max(
                axis=-1, initial=0
            )
            if (posterior.joint_weights * errors).sum(axis=(-2, -1)).mean() < tolerance:
                break
            posterior = EPPosterior(self.prior, self.likelihood, posterior.compute_next_factors())
        return posterior

    def compute_next_factors(self, changed_site_index: int | None = None) -> SiteFactors:
        """Return the factors after one damped parallel sweep.

        The site at `changed_site_index`, whose likelihood was just updated in place, is not damped.
        """
        tilted = self._tilted
        precisions, shifts = _damp(self.factors, tilted)
        if changed_site_index is not None:
            site = slice(changed_site_index, changed_site_index + 1)
            updated = self._compute_tilted_moments(site, tilted.cavities[site])
            precisions[..., site], shifts[..., site] = updated.precisions, updated.shifts
        messages = tilted.cavities @ self.likelihood.table
        messages = messages.reshape(*messages.shape[:-2], *shifts.shape[-3:-1], messages.shape[-1])
        messages = np.einsum("...rgp,rp->...gp", messages, self._indicators)
        return SiteFactors(precisions, shifts, np.log(messages))

    @cached_property
    def joint_log_evidence(self) -> Array:
        """log(prior weight * marginal likelihood) of each regime and component, shape (R, G)."""
        means, variances, cavity_means, cavity_variances, log_normalizers = self._marginals
        by_site = np.log(self._tilted.normalizers * np.sqrt(cavity_variances / variances))
        by_site += 0.5 * (cavity_means**2 / cavity_variances - means**2 / variances)
        log_prior = np.log(self.prior.weights) + self._nuisance.log_evidence
        return log_prior + log_normalizers + by_site.sum(axis=-1)

    @cached_property
    def joint_weights(self) -> Array:
        """The posterior probability of each regime and component, shape (R, G)."""
        log_evidence = self.joint_log_evidence
        flat = log_evidence.reshape(*log_evidence.shape[:-2], -1)
        return normalize_log_weights(flat, -1).reshape(log_evidence.shape)

    @property
    def log_evidence(self) -> Array:
        """`joint_log_evidence`, summed over the regimes, shape (G,)."""
        return np.logaddexp.reduce(self.joint_log_evidence, axis=-2)

    @property
    def regime_means(self) -> Array:
        """The mean latent values, shape (R, G, F)."""
        return self._marginals.means

    @property
    def residuals(self) -> Array:
        """Shape (R, G, F). A mean moves by its prior covariance with the sites @ these."""
        return self.factors.shifts - self.factors.precisions * self.regime_means

    def average_over_regimes(self, values: Array) -> Array:
        """Return the mean of `values` (R, G, F) within each component, shape (G, F)."""
        return (normalize_log_weights(self.joint_log_evidence, -2)[..., None] * values).sum(axis=-3)

    def compute_histograms(self, conditional: bool = False) -> Array:
        """Return the posterior of each site's latent value and the regime, shape (F, R, L).

        With `conditional`, each regime's histograms sum to 1.
        """
        weights = (
            normalize_log_weights(self.joint_log_evidence, -1)
            if conditional
            else self.joint_weights
        )
        scales = (
            (weights[..., None] / self._tilted.normalizers).astype(np.float32).transpose(2, 0, 1)
        )
        masses = self._tilted.masses.reshape(*scales.shape, -1)
        return (scales[:, :, None] @ masses)[:, :, 0]

    def compute_nuisance_histograms(self) -> Array:
        """Return the posterior of each site's latent value and the nuisance point, (F, L, P)."""
        scales = (self.joint_weights[..., None] / self._tilted.normalizers).astype(np.float32)
        weights = (
            self._split_by_regime(self._nuisance.cavities)
            * scales.reshape(-1, scales.shape[-1]).T[..., None]
        )
        return (self._tilted.cavities.swapaxes(1, 2) @ weights) * self.likelihood.table

    @cached_property
    def nuisance_weights(self) -> Array:
        """The posterior of the nuisance parameters, shape (P,)."""
        regime_weights = self.joint_weights.swapaxes(-1, -2) @ self._indicators
        return (regime_weights * self._nuisance.weights).sum(axis=-2)

    @property
    def nuisance_likelihood(self) -> Array:
        """`nuisance_weights` without their prior, scaled to sum to 1, shape (P,)."""
        likelihood = (self.nuisance_weights + 1e-30) / self.likelihood.nuisance_prior.weights
        return likelihood / likelihood.sum(axis=-1, keepdims=True)

    def transfer_to_prior(self, prior: GaussianMixture) -> "EPPosterior":
        """Approximate the posterior under another `prior`, without a sweep and with one regime.

        Factors stand for the likelihood, so their mean depends little on the prior.
        """
        shape = (1, len(prior.weights), self.factors.shifts.shape[-1])
        precisions, shifts = (
            np.broadcast_to(np.tensordot(self.joint_weights, values, 2), shape)
            for values in self.factors[:2]
        )
        messages = np.log(self.nuisance_likelihood, dtype=np.float32) / shape[-1]
        messages = np.broadcast_to(messages, (shape[-1], 1, len(messages)))
        return EPPosterior(prior, self.likelihood, SiteFactors(precisions, shifts, messages))

    @cached_property
    def _indicators(self) -> Array:
        indicators = self.likelihood.nuisance_prior.grid.regime_indicators
        return indicators if self.factors.shifts.shape[-3] > 1 else indicators.sum(0, keepdims=True)

    def _split_by_regime(self, values: Array) -> Array:
        """Expand `values` (F, G, P) to (F, R * G, P), with zeros outside each regime."""
        expanded = values[..., None, :, :] * self._indicators[:, None]
        return expanded.reshape(
            *values.shape[:-2], len(self._indicators) * values.shape[-2], values.shape[-1]
        )

    @cached_property
    def _nuisance(self) -> _NuisanceMarginals:
        indicators, log_messages = self._indicators, self.factors.nuisance_log_messages
        log_prior = np.log(self.likelihood.nuisance_prior.weights, dtype=np.float32)
        log_joint = log_messages.sum(axis=-3) + log_prior
        maxima = (log_joint[..., None, :] + (indicators - 1) * 1e9).max(axis=-1)  # (G, R)
        log_joint -= maxima @ indicators
        weights = np.exp(np.maximum(log_joint, MIN_LOG_LIKELIHOOD))
        exponents = log_joint[..., None, :, :] - log_messages
        cavities = np.exp(np.clip(exponents, MIN_LOG_LIKELIHOOD, 80, out=exponents), out=exponents)
        totals, cavity_totals = weights @ indicators.T, cavities @ indicators.T
        cavities /= cavity_totals @ indicators
        np.maximum(cavities, _MIN_NUISANCE_WEIGHT, out=cavities)
        log_totals = np.log(totals, dtype=float)
        by_site = log_totals[..., None, :, :] - np.log(cavity_totals)
        log_evidence = maxima + log_totals - by_site.sum(axis=-3)
        return _NuisanceMarginals(
            weights / (totals @ indicators), cavities, log_evidence.swapaxes(-1, -2)
        )

    @cached_property
    def _marginals(self) -> _GaussianMarginals:
        precisions, shifts, _ = self.factors
        prior_means = self.prior.means[..., None, :, :]
        prior_covariances = self.prior.covariances[..., None, :, :, :]
        identity = get_identity_matrix(prior_means.shape[-1])
        system = precisions[..., None] * prior_covariances + identity
        covariances = prior_covariances @ np.linalg.inv(system)
        gradients = shifts - precisions * prior_means
        offsets = (covariances @ gradients[..., None])[..., 0]
        quadratic = (gradients * offsets + (shifts + gradients) * prior_means).sum(axis=-1)
        means, variances = prior_means + offsets, np.diagonal(covariances, 0, -1, -2)
        cavity_variances = 1 / (1 / variances - precisions)
        cavity_means = cavity_variances * (means / variances - shifts)
        log_normalizers = 0.5 * (quadratic - np.linalg.slogdet(system)[1])
        return _GaussianMarginals(means, variances, cavity_means, cavity_variances, log_normalizers)

    @cached_property
    def _tilted(self) -> _TiltedMoments:
        return self._compute_tilted_moments(slice(None))

    def _compute_tilted_moments(
        self, sites: slice, cavities: Array | None = None
    ) -> _TiltedMoments:
        shape = self._marginals.cavity_means[..., sites].shape
        flat_shape = (*shape[:-3], shape[-3] * shape[-2], shape[-1])
        # Within this method the arrays are (F, R * G).
        means, variances = (
            values[..., sites].reshape(flat_shape).swapaxes(-1, -2)
            for values in self._marginals[2:4]
        )
        table = self.likelihood.table[..., sites, :, :]
        powers, lower_edge, step = _build_quadrature(self.likelihood.latent_limits, table.shape[-2])
        masses = self._split_by_regime(self._nuisance.cavities[..., sites, :, :]) @ table.swapaxes(
            -1, -2
        )
        if masses.shape[:-1] != means.shape:
            masses = masses.repeat(means.shape[-1], axis=-2)
        tail_likelihood = masses[..., 0].astype(float)
        precisions, sds = 1 / variances, np.sqrt(variances)
        edge_z_scores = (lower_edge - means) / sds
        tail_masses = ndtr(edge_z_scores)
        if cavities is None:
            linear = means * precisions
            constant = np.log(_NORMAL_DENSITY_AT_ZERO * step / sds) - 0.5 * means * linear
            coefficients = np.stack([constant, linear, -0.5 * precisions], -1, dtype=np.float32)
            exponents = (coefficients.reshape(-1, 3) @ powers.T).reshape(masses.shape)
            np.maximum(exponents, MIN_LOG_LIKELIHOOD, out=exponents)
            cavities = np.exp(exponents, out=exponents)
            cavities[..., 0] += tail_masses
        masses *= cavities
        moments = (powers.T @ masses.reshape(-1, len(powers)).T).astype(float)
        normalizers, first, second = moments.reshape(3, *means.shape)
        # The likelihood is constant below the grid, so the tail's moments have a closed form.
        first_value = float(powers[0, 1])
        density = _NORMAL_DENSITY_AT_ZERO * sds * np.exp(-0.5 * np.minimum(edge_z_scores**2, 100))
        first += tail_likelihood * ((means - first_value) * tail_masses - density)
        second += tail_likelihood * (
            (means**2 + variances - first_value**2) * tail_masses - density * (means + lower_edge)
        )
        first /= normalizers
        # Factor precisions are kept non-negative, so every covariance stays positive definite.
        tilted_variances = np.maximum(second / normalizers - first**2, step**2 / 4)
        tilted_precisions = np.maximum(1 / tilted_variances, precisions)
        shifts = first * tilted_precisions - means * precisions
        by_site = (normalizers, first, tilted_precisions - precisions, shifts)
        return _TiltedMoments(
            cavities, masses, *(values.swapaxes(-1, -2).reshape(shape) for values in by_site)
        )


def _damp(factors: SiteFactors, tilted: _TiltedMoments) -> tuple[Array, Array]:
    precisions = factors.precisions + _STEP_SIZE * (tilted.precisions - factors.precisions)
    return precisions, factors.shifts + _STEP_SIZE * (tilted.shifts - factors.shifts)


@lru_cache(maxsize=8)
def _build_quadrature(limits: tuple[float, float], count: int) -> tuple[Array, float, float]:
    """Return the grid's powers 0 to 2 (L, 3), the lower edge of its first bin, and its step."""
    values = np.linspace(*limits, count)
    step = float(values[1] - values[0])
    return np.vander(values, 3, increasing=True).astype(np.float32), values[0] - step / 2, step
