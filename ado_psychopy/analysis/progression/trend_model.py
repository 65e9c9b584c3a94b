"""Queries of the multilevel model for one eye's curve over its visits.

    curve(visit) = eye's curve + regressor(visit) * change + day-to-day deviation(visit)
                   - practice effect, at a first test

The regressor increases from 0 to 1, linearly or in one step. The change is a curve too. Its mean
over the eye's visible frequencies has an effectively flat prior, so it is not shrunk.

Shapes: V visits, R regressors, D spline knots, G mixture components, B frequency bands. Band 0 is
the whole visible range.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from ado_psychopy.analysis.progression.curve_priors import (
    build_change_priors,
    build_deviation_covariance,
    build_visit_model,
    fit_constant_curve,
)
from ado_psychopy.csf.measures import AULCSF_FREQUENCIES_CPD, AULCSF_RANGE_CPD, compute_aulcsf
from ado_psychopy.csf.models import SPLINE_MODEL, compute_spline_aulcsf
from ado_psychopy.csf.spline import KNOTS_CPD, build_spline_basis
from ado_psychopy.csf.visit_effect import build_visit_covariance
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.nested import NestedModel, NestedPosterior
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.inference.weights import compute_log_sum_exp, normalize_log_weights
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.population.session_factors import GaussianFactors
from ado_psychopy.utils.arrays import Array

_PRIORS = HYPERPARAMETERS.progression

_LOW_FREQUENCIES_CPD = np.geomspace(0.5, AULCSF_RANGE_CPD[0], 11, endpoint=False)
_BAND_EDGES_CPD = (1.45, 3.5, 8)
_VISIBILITY_SCALE = 0.15  # log10 sensitivity; width of the probit from invisible to visible
_SAMPLE_COUNT = 1024
_SD_MULTIPLIERS = np.array(_PRIORS.day_to_day_hyperprior.day_to_day_sd_multipliers)
_SD_WEIGHTS = _PRIORS.day_to_day_hyperprior.day_to_day_sd_weights
_KNOT_COUNT = SPLINE_MODEL.parameter_count


@dataclass(frozen=True)
class RetestVariation:
    """How an unchanged eye's log10 sensitivity differs between visits.

    `practice_effect` is the mean deficit at a first test, with the posterior SD `practice_error`.
    """

    day_to_day_sd: float
    practice_effect: float
    practice_error: float

    @property
    def practice_variance(self) -> float:
        """The variance of one participant's deficit."""
        return self.practice_error**2 + (_PRIORS.practice.practice_cv * self.practice_effect) ** 2


@dataclass(frozen=True, eq=False)
class ChangePosterior:
    """A Gaussian mixture over the curve at regressor 0.5 and the change, for one regressor."""

    log_evidence: float
    weights: Array  # (G,)
    band_means: Array  # (G, B) mean change in each band
    band_standard_errors: Array  # (G, B)
    means: Array  # (G, 2 D)
    covariances: Array  # (G, 2 D, 2 D)

    @property
    def mean(self) -> float:
        """The change in log10 sensitivity, averaged over the visible range."""
        return float(self.weights @ self.band_means[:, 0])

    @property
    def standard_error(self) -> float:
        return float(self.weights @ self.band_standard_errors[:, 0])

    @cached_property
    def aulcsf_change(self) -> Estimate:
        """The posterior median. The mean is biased upwards, because AULCSF is bounded at 0."""
        samples = np.diff(self.sample_aulcsf(np.array([0, 1])))[:, 0]
        return Estimate.from_samples(samples, value=float(np.median(samples)))

    def compute_cdf(self, change: float) -> float:
        """Return the probability that the change over the visible range is below `change`."""
        return float(self.compute_band_cdfs(change)[0])

    def compute_band_cdfs(self, change: float) -> Array:
        return self.weights @ ndtr((change - self.band_means) / self.band_standard_errors)

    def sample_aulcsf(self, regressor_values: Array) -> Array:
        """Return posterior samples of AULCSF, shape (sample, len(regressor_values))."""
        posterior = GaussianMixture(self.weights, self.means, self.covariances)
        midpoints, changes = np.hsplit(posterior.draw_samples(2 * _SAMPLE_COUNT), 2)
        return np.column_stack(
            [
                compute_spline_aulcsf(midpoints + (value - 0.5) * changes)
                for value in regressor_values
            ]
        )


@dataclass(frozen=True, eq=False)
class VisitFactors:
    """The likelihood of each visit of one eye, as a Gaussian factor on the spline coefficients."""

    precisions: Array  # (V, D, D)
    shifts: Array  # (V, D)
    band_weights: Array  # (B, D); maps coefficients to each band's mean log10 sensitivity
    is_first_test: Array  # (V,)

    @classmethod
    def from_session_factors(
        cls, factors: GaussianFactors, rows_by_visit: list[Array], is_first_test: Array
    ) -> "VisitFactors":
        """Multiply the factors of each visit's sessions, whose rows `rows_by_visit` lists."""
        precisions, shifts = (
            np.array([values[rows].sum(axis=0) for rows in rows_by_visit])
            for values in (factors.precisions, factors.shifts)
        )
        band_weights = _build_band_weights(factors.posterior_means[np.concatenate(rows_by_visit)])
        return cls(precisions, shifts, band_weights, is_first_test)

    def __len__(self) -> int:
        return len(self.shifts)

    @property
    def is_low_vision(self) -> bool:
        """Whether knots up to 1 cpd have over 15% of the weight of the visible range."""
        return bool(self.band_weights[0, KNOTS_CPD <= 1].sum() > 0.15)

    def compute_level_factor(self) -> tuple[Array, Array]:
        """Return the precision (V, V) and shift (V,) of a factor on the visits' level offsets."""
        posterior = fit_constant_curve(self.precisions, self.shifts, build_visit_covariance(0))
        visits = posterior.model.messages[0]
        couplings = visits.precisions.sum(axis=-1)
        return (
            np.diag(couplings.sum(axis=1)) - couplings @ posterior.covariance @ couplings.T,
            visits.shifts.sum(axis=(1, 2)) - couplings @ posterior.mean,
        )

    def estimate_visit_aulcsfs(self) -> list[Estimate]:
        """Return each visit's AULCSF. The other visits inform its shape but not its level."""
        posterior = self._fit_constant_curve(*_PRIORS.visit_estimate.visit_estimate_sds)
        means, covariances = posterior.compute_marginals()
        posteriors = map(GaussianMixture.from_gaussian, means, covariances)
        return [
            Estimate.from_samples(compute_spline_aulcsf(posterior.draw_samples(_SAMPLE_COUNT)))
            for posterior in posteriors
        ]

    def estimate_aulcsf_bounds(
        self, visit_index: int, likelihoods: list[SiteLikelihood]
    ) -> tuple[float, float]:
        """Return a short test's 95% limits by importance sampling with its exact `likelihoods`.

        A limit is infinite if over 1% of the posterior is in that outer decile of the prior.
        """
        posterior = self._fit_constant_curve(*_PRIORS.visit_estimate.visit_bounds_sds)
        means, covariances = posterior.compute_cavities()
        prior = GaussianMixture.from_gaussian(means[visit_index], covariances[visit_index])
        samples, max_shift = (
            prior.draw_samples(4 * _SAMPLE_COUNT),
            _PRIORS.visit_estimate.visit_bounds_max_shift,
        )
        level_shifts = np.random.default_rng(0).uniform(-max_shift, max_shift, len(samples))
        curves = ParameterSamples.from_points(SPLINE_MODEL, samples + level_shifts[:, None])
        log_likelihoods = [
            likelihood.compute_log_likelihood(curves.compute_latent(likelihood.site_values))
            for likelihood in likelihoods
        ]
        weights, aulcsfs = (
            normalize_log_weights(np.sum(log_likelihoods, axis=0)),
            compute_aulcsf(curves),
        )
        estimate = Estimate.from_weighted_samples(aulcsfs, weights)
        first_decile, last_decile = np.quantile(aulcsfs, [0.1, 0.9])
        if weights[aulcsfs > last_decile].sum() > 0.01:
            return estimate.lower, np.inf
        if weights[aulcsfs <= first_decile].sum() > 0.01:
            return -np.inf, estimate.upper
        return estimate.lower, estimate.upper

    def _fit_constant_curve(self, level_sd: float, shape_sd: float) -> NestedPosterior:
        covariance = build_deviation_covariance(level_sd, shape_sd)
        return fit_constant_curve(self.precisions, self.shifts, covariance)

    def fit_changes(
        self, visits: Array, regressors: Array, variation: RetestVariation
    ) -> list[ChangePosterior]:
        """Return a posterior per row of `regressors` (R, len(visits))."""
        model, log_weights = self._build_model(visits, variation)
        log_weights = log_weights + np.log(_PRIORS.change.change_shape_weights)
        posteriors = []
        for regressor in regressors:
            fit = model.fit(np.c_[np.ones(len(visits)), regressor - 0.5], build_change_priors())
            log_joint = (fit.log_evidence + log_weights).ravel()
            means = fit.mean.reshape(len(log_joint), -1)
            covariances = fit.covariance.reshape(*means.shape, -1)
            projected = self.band_weights @ covariances[:, _KNOT_COUNT:, _KNOT_COUNT:]
            posteriors.append(
                ChangePosterior(
                    float(compute_log_sum_exp(log_joint)),
                    normalize_log_weights(log_joint),
                    means[:, _KNOT_COUNT:] @ self.band_weights.T,
                    np.sqrt((projected * self.band_weights).sum(axis=-1)),
                    means,
                    covariances,
                )
            )
        return posteriors

    def _build_model(self, visits: Array, variation: RetestVariation) -> tuple[NestedModel, Array]:
        """Return the model of `visits`, and the log weights of its leading axes.

        The axes run over the multipliers of the day-to-day SD, and over no practice and practice.
        """
        probability = _PRIORS.practice.practice_probability
        is_first_test = self.is_first_test[visits]
        practice_weights = [1 - probability, probability] if is_first_test.any() else [1]
        is_affected = np.outer(range(len(practice_weights)), is_first_test)[:, None, :, None]
        sds = variation.day_to_day_sd * _SD_MULTIPLIERS
        covariances = build_visit_covariance(sds)[:, None, None, None]
        covariances = covariances + is_affected[..., None] * variation.practice_variance
        # Translate each factor from the measured curve to the practiced curve.
        precisions, shifts = self.precisions[visits], self.shifts[visits]
        deficits = is_affected * variation.practice_effect
        practiced_shifts = shifts + deficits * precisions.sum(axis=-1)
        log_scales = -0.5 * (deficits * (shifts + practiced_shifts)).sum(axis=(-2, -1))
        log_weights = np.log(np.outer(_SD_WEIGHTS, practice_weights))
        model = build_visit_model(precisions, practiced_shifts, covariances)
        return model, log_weights[..., None] + log_scales


def build_time_basis(times: Array) -> Array:
    """Return regressors (V, V): row 0 is the linear trend, and row i > 0 is a step at visit i."""
    steps = np.triu(np.ones((len(times), len(times))))[1:]
    return np.vstack([(times - times[0]) / (times[-1] - times[0]), steps])


def _build_band_weights(coefficients: Array) -> Array:
    """Return averaging weights (B, D) for an eye with these session estimates (session, D).

    Row 0 averages the visible part of the AULCSF range, and includes lower frequencies once under
    2/3 of that range is visible. The other rows average the bands that are over half visible.
    """
    low_basis, range_basis = (
        build_spline_basis(_LOW_FREQUENCIES_CPD),
        build_spline_basis(AULCSF_FREQUENCIES_CPD),
    )
    low_visibility, range_visibility = (
        ndtr(coefficients @ basis.T / _VISIBILITY_SCALE).mean(axis=0)
        for basis in (low_basis, range_basis)
    )
    low_weights = (low_visibility + 0.01) * max(1 - 1.5 * range_visibility.mean(), 0)
    band_indices = np.digitize(np.r_[_LOW_FREQUENCIES_CPD, AULCSF_FREQUENCIES_CPD], _BAND_EDGES_CPD)
    is_in_band = band_indices == np.arange(len(_BAND_EDGES_CPD) + 1)[:, None]
    band_visibility = is_in_band * np.r_[low_visibility, range_visibility]
    is_visible = band_visibility.sum(axis=1) > 0.5 * is_in_band.sum(axis=1)
    weights = np.vstack([np.r_[low_weights, range_visibility], band_visibility[is_visible]])
    return weights @ np.vstack([low_basis, range_basis]) / weights.sum(axis=1, keepdims=True)
