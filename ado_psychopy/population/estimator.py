"""Alternates between matching the sessions' factors and fitting the population to them."""

from dataclasses import dataclass, replace

import numpy as np

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import LogNormal, NuisanceDistribution, NuisancePrior
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.models.responses.base import NuisanceSpecification
from ado_psychopy.population.cohort import Cohort, Component
from ado_psychopy.population.session_factors import (
    LikelihoodBuilder,
    broadcast_prior,
    compute_session_factors,
)
from ado_psychopy.population.variance_components import PopulationFit, fit_variance_components
from ado_psychopy.utils.arrays import Array

_VARIANT_PRIOR_COUNT = HYPERPARAMETERS.forced_choice.population.variant_participant_count
_VARIANT_ITERATION_COUNT = 20
_MIN_VARIANT_FRACTION = 0.7  # of the default probability


@dataclass(frozen=True, eq=False)
class PopulationEstimator:
    """A `cohort`, and the likelihoods that its factors are recomputed from.

    `session_indices` (S,) are the arguments of `build_likelihood` for the cohort's sessions. Unless
    `robust`, no session is an outlier, as in Kim et al. (2014).
    """

    build_likelihood: LikelihoodBuilder
    session_indices: Array
    cohort: Cohort
    robust: bool = True

    def subsample_participants(self, max_count: int) -> "PopulationEstimator":
        """Return an estimator of at most `max_count` randomly selected participants."""
        ranks = np.random.default_rng(0).permutation(self.cohort.participant_count)
        rows = ranks[self.cohort.participant_indices] < max_count
        cohort = self.cohort.select_sessions(rows)
        return replace(self, session_indices=self.session_indices[rows], cohort=cohort)

    def fit(
        self,
        components: list[Component],
        iteration_count: int,
        nuisance_prior: NuisancePrior | None = None,
    ) -> tuple["PopulationEstimator", PopulationFit]:
        """Start from `components`. Return the estimator with its last factors, and the fit.

        The first iteration has `nuisance_prior`, or the default. Under the diffuse prior of the
        initial factors, short sessions favor shallow slopes, which would absorb the variance.
        """
        estimator = self
        for _ in range(iteration_count):
            estimator = estimator._rematch_factors(components, nuisance_prior)
            fit = fit_variance_components(estimator.cohort, components)
            components, nuisance_prior = fit.components, fit_nuisance_prior(estimator.cohort)
        return estimator, fit

    def _rematch_factors(
        self, components: list[Component], nuisance_prior: NuisancePrior | None
    ) -> "PopulationEstimator":
        cohort, outlier_weight = self.cohort, HYPERPARAMETERS.population.outlier_weight
        largest = max(components, key=lambda component: component.weight)
        typical = GaussianMixture.from_gaussian(largest.coefficients[0], largest.covariance)
        outlier_components = cohort.model.prior_specification.build_outlier_components(typical)
        build_outlier_priors = broadcast_prior(GaussianMixture.from_components(outlier_components))

        def build_priors(rows: Array) -> GaussianMixture:
            inliers = cohort.build_session_priors(components, rows)
            if not self.robust:
                return inliers
            effects = cohort.design[rows, 1:] @ largest.coefficients[1:]
            outliers = build_outlier_priors(rows).convolve_with_gaussian(0, effects[:, None])
            return GaussianMixture(
                np.r_[inliers.weights, outlier_weight * outliers.weights],
                np.concatenate([inliers.means, outliers.means], axis=1),
                np.concatenate([inliers.covariances, outliers.covariances], axis=1),
            )

        factors = compute_session_factors(
            cohort.model,
            self.build_likelihood,
            self.session_indices,
            build_priors,
            len(components),
            nuisance_prior,
        )
        return replace(self, cohort=replace(cohort, factors=factors))


def _get_nuisance_specification(cohort: Cohort) -> NuisanceSpecification:
    """Return that of the sessions' response model, or the model's own if they have several."""
    response_models = [observer.response_model for observer in cohort.factors.observers]
    grids = {response_model.nuisance.grid for response_model in response_models}
    return (response_models[0] if len(grids) == 1 else cohort.model.response_model).nuisance


def fit_nuisance_prior(cohort: Cohort) -> NuisancePrior:
    """Return the robust prior around `fit_nuisance_distribution`."""
    distribution = fit_nuisance_distribution(cohort)
    return _get_nuisance_specification(cohort).build_prior(
        distribution, fit_variant_weights(cohort, distribution)
    )


def fit_variant_weights(
    cohort: Cohort, distribution: NuisanceDistribution | None
) -> dict[str, float]:
    """Return each variant's predictive probability, by EM under a Dirichlet prior."""
    if distribution is None:
        return {}
    prior = _get_nuisance_specification(cohort).build_prior(distribution)
    names = ["", *dict(prior.variant_weights)]
    indicators = np.equal.outer(prior.grid.variant_names, names)
    default_weights = prior.weights @ indicators
    likelihoods = _average_likelihoods(cohort) * prior.weights @ indicators / default_weights
    weights = default_weights
    for _ in range(_VARIANT_ITERATION_COUNT):
        counts = weights * (likelihoods.T @ (1 / (likelihoods @ weights)))
        weights = (counts + _VARIANT_PRIOR_COUNT * default_weights) / (
            len(likelihoods) + _VARIANT_PRIOR_COUNT
        )
    # No kind becomes so rare that a session could not reveal it.
    weights = np.maximum(weights, _MIN_VARIANT_FRACTION * default_weights)
    return dict(zip(names[1:], weights[1:].round(4).tolist(), strict=True))


def _average_likelihoods(cohort: Cohort) -> Array:
    """Return one normalized nuisance likelihood for each participant, shape (participant, P)."""
    log_likelihoods = np.log(cohort.factors.nuisance_likelihoods + 1e-30)
    return normalize_log_weights(cohort.average_by_participant(log_likelihoods), 1)


def fit_nuisance_distribution(cohort: Cohort) -> NuisanceDistribution | None:
    """Return the nuisance parameters' predictive distribution, or None for threshold data."""
    specification = _get_nuisance_specification(cohort)
    default_weights, likelihoods = (
        specification.default_prior.weights,
        cohort.factors.nuisance_likelihoods,
    )
    if not specification.names or likelihoods.shape[1] != len(default_weights):
        return None
    medians = np.array(np.meshgrid(*specification.candidate_medians))
    medians = medians.reshape(len(specification.names), -1)
    candidates = [
        replace(
            specification.default_prior,
            components=((1, tuple(map(LogNormal, point, specification.within_log_sds))),),
        ).weights
        for point in medians.T
    ]
    robust_candidates = 0.9 * np.array(candidates) + 0.1 * default_weights
    log_likelihood = np.log(_average_likelihoods(cohort) @ robust_candidates.T).sum(0)
    log_medians = np.log(medians)
    # A whole population can be of any kind that one participant can.
    log_priors = [
        np.log(weight / log_sds.prod())
        - 0.5 * (((log_medians.T - np.log(centers)) / log_sds) ** 2).sum(1)
        for weight, distribution in specification.default_components
        for centers, log_sds in [np.transpose(distribution)]
    ]
    weights = normalize_log_weights(log_likelihood + np.logaddexp.reduce(log_priors))
    log_means = log_medians @ weights
    variances = np.square(specification.within_log_sds) + log_medians**2 @ weights - log_means**2
    return tuple(map(LogNormal, *np.round([np.exp(log_means), np.sqrt(variances)], 4).tolist()))
