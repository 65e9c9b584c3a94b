"""Expectation propagation between the conditions of one participant.

A condition's parameters equal the jointly modeled ones, or deviate from them, or are unrelated to
them. Its trials decide which, and inform the other conditions accordingly. So a condition that
differs is not hidden by the others. How often conditions deviate is inferred from all of them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ado_psychopy.design.scoring import Scoring
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.expectation_propagation import EPPosterior, SiteFactors
from ado_psychopy.inference.gaussian_factors import (
    compute_matrix_square_root,
    marginalize_random_effect,
)
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.dense import DensePosterior
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.models.likelihood import build_likelihood
from ado_psychopy.models.trials import TrialData
from ado_psychopy.population.joint_prior import JointPrior
from ado_psychopy.population.kernels import ConditionVariables
from ado_psychopy.population.prior import Prior
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

_SEPARATE_NUISANCE_WEIGHT = HYPERPARAMETERS.conditions.separate_nuisance_weight
_NEGLIGIBLE_WEIGHT = 1e-9
_MAX_PASS_COUNT, _TOLERANCE = 8, 0.003


def can_share(scorings: Sequence[Scoring]) -> bool:
    """Return whether conditions with these `scorings` have a joint model."""
    return len(scorings) > 1 and all(
        scoring.is_linear and isinstance(scoring.prior, Prior) and not scoring.is_classification
        for scoring in scorings
    )


class ConditionSharing:
    """The joint posterior of C conditions.

    Args:
        conditions: Each condition's variables. Those beyond `scorings` have no trials.
        scorings: Of each measured condition on its own.
        independence: As in `JointPrior`.
    """

    def __init__(
        self,
        conditions: Sequence[ConditionVariables],
        scorings: Sequence[Scoring],
        independence: Mapping[str, float],
    ) -> None:
        self._model, self._scorings = scorings[0].model.linear_model, scorings
        priors = tuple(
            scoring.prior if isinstance(scoring.prior, Prior) else Prior() for scoring in scorings
        )
        prior = JointPrior(priors, independence).build_mixture(
            self._model, conditions, scorings[0].covariates
        )
        self._posterior = DensePosterior(prior, self._model.parameter_count)
        self._marginal_priors = [
            self._posterior.compute_cavity(index).match_moments() for index in range(len(scorings))
        ]
        build_deviations = self._model.prior_specification.build_condition_deviations
        self._deviations = [build_deviations(marginal.mean) for marginal in self._marginal_priors]
        self._similarity_weights = _build_similarity_weights(self._deviations[0].weights)
        self._similarity_messages = np.zeros((len(scorings), len(self._similarity_weights)))
        self._is_informed = np.array([not scoring.is_broad for scoring in scorings])
        self._nuisance_messages = np.zeros((len(scorings), len(scorings[0].nuisance_prior.weights)))

    def build_scoring(self, index: int) -> Scoring:
        """Return a measured condition's scoring, with its cavity as the prior."""
        scoring, deviations = self._scorings[index], self._deviations[index]
        cavity = self._posterior.compute_cavity(index).match_moments()
        # Until another condition is informed, a session starts as it would on its own.
        has_information = np.delete(self._is_informed, index).any()
        weights = self._predict_deviation_weights(index)
        related_weight = 1 - weights[-1] if has_information else _NEGLIGIBLE_WEIGHT
        deviations = replace(deviations, weights=weights[:-1] / weights[:-1].sum())
        baseline = self._marginal_priors[index].convolve_with_gaussian(deviations.covariances[0])
        joint_prior = GaussianMixture.from_components(
            [
                (
                    related_weight,
                    deviations.convolve_with_gaussian(cavity.covariances, cavity.means),
                ),
                (_NEGLIGIBLE_WEIGHT, baseline),  # `update_factor` reads its evidence
                (1 - related_weight, scoring.get_prior_mixture(self._model)),
            ]
        )
        messages = self._nuisance_messages
        likelihood = normalize_log_weights(messages.sum(axis=0) - messages[index])
        likelihood += _SEPARATE_NUISANCE_WEIGHT * (likelihood @ scoring.nuisance_prior.weights)
        nuisance_prior = replace(
            scoring.nuisance_prior, external_likelihood=tuple(likelihood.tolist())
        )
        return replace(scoring, joint_prior=joint_prior, nuisance_prior=nuisance_prior)

    def predict_condition(
        self, index: int, measured: Sequence[tuple[float, int, GaussianMixture]]
    ) -> GaussianMixture:
        """Return the posterior of a condition without trials.

        `measured` holds the interpolation weight, index and posterior of its measured neighbors.
        It has one neighbor's deviation from the joint model, with that weight as the probability.
        Otherwise it could lie far from all of them.
        """
        means, covariances = self._posterior.compute_marginals()
        build_deviations = self._model.prior_specification.build_condition_deviations
        baseline = build_deviations(means[index]).covariances[0]
        components = []
        for weight, neighbor, posterior in measured:
            excess = posterior.covariance - covariances[neighbor] - baseline
            root = compute_matrix_square_root(excess)  # without its negative eigenvalues
            mean = means[index] + posterior.mean - means[neighbor]
            covariance = covariances[index] + baseline + root @ root
            components.append((weight, GaussianMixture.from_gaussian(mean, covariance)))
        return GaussianMixture.from_components(components)

    def update_factor(self, index: int, posterior: EPPosterior) -> float:
        """Set a condition's factor from its `posterior` under `build_scoring`.

        Returns the probability that the condition does not deviate from the joint model.
        """
        deviations = self._deviations[index]
        design = self._model.build_design_matrix(posterior.likelihood.site_values)
        count = len(deviations.weights)
        # The cavity competes with the same Gaussian without the other conditions. The session's own
        # mixture would win at first only because it is more detailed.
        log_evidence = (posterior.log_evidence - np.log(posterior.prior.weights))[: count + 1]
        likelihoods = normalize_log_weights(log_evidence)
        weights = likelihoods * self._predict_deviation_weights(index)
        weights /= weights.sum()
        self._similarity_messages[index] = np.log(self._similarity_weights @ likelihoods)
        at_sites = deviations.transform(design)
        precisions, shifts = map(posterior.average_over_regimes, posterior.factors[:2])
        precisions, shifts, _ = marginalize_random_effect(
            precisions[:count, :, None] * np.eye(len(design)),
            (shifts[:count] - precisions[:count] * at_sites.means)[..., None],
            at_sites.covariances,
        )
        precision, shift = (
            np.tensordot(weights[:count], precisions, 1),
            weights[:count] @ shifts[..., 0],
        )
        self._posterior.replace_factor(
            index, design.T @ (precision + precision.T) @ design / 2, shift @ design
        )
        self._is_informed[index] = True
        self._nuisance_messages[index] = np.log(posterior.nuisance_likelihood)
        return float(weights[0])

    @limit_blas_threads
    def fit_sessions(self, sessions: Sequence[TrialData]) -> None:
        """Set every factor from the complete trials of each measured condition."""
        likelihoods = {
            index: build_likelihood(
                self._model,
                trials,
                self._scorings[index].nuisance_prior,
                refine=False,
                response_model=self._scorings[index].response_model,
            )
            for index, trials in enumerate(sessions)
            if len(trials)
        }
        factors: dict[int, SiteFactors] = {}
        for pass_index in range(_MAX_PASS_COUNT):
            previous_mean = self._posterior.mixture.mean
            for index, likelihood in likelihoods.items():
                scoring = self.build_scoring(index)
                design = self._model.build_design_matrix(likelihood.site_values)
                posterior = EPPosterior.fit(
                    scoring.get_prior_mixture(self._model).transform(design),
                    replace(likelihood, nuisance_prior=scoring.nuisance_prior),
                    tolerance=0.01,
                    factors=factors.get(index),
                )
                factors[index] = posterior.factors
                self.update_factor(index, posterior)
                if pass_index == 0:  # early nuisance messages would bias the other conditions
                    self._nuisance_messages[index] = 0
            if (
                pass_index
                and np.abs(self._posterior.mixture.mean - previous_mean).mean() < _TOLERANCE
            ):
                break

    def compute_variances(self, site_values: Array) -> Array:
        """Return the latent variances (C, F), or 0 where the mean is below the latent floor."""
        design = self._model.build_design_matrix(site_values)
        means, covariances = self._posterior.compute_marginals()
        is_measurable = means @ design.T > self._model.latent_grid.latent_floor
        return (design @ covariances * design).sum(axis=2) * is_measurable

    def _predict_deviation_weights(self, index: int) -> Array:
        """Return a condition's probability of each deviation, then of being unrelated."""
        messages = self._similarity_messages.sum(axis=0) - self._similarity_messages[index]
        log_prior = np.log(HYPERPARAMETERS.conditions.similarity.weights)
        return normalize_log_weights(log_prior + messages) @ self._similarity_weights


def _build_similarity_weights(deviation_weights: Array) -> Array:
    """Return `_predict_deviation_weights` under each degree of similarity, shape (H, G + 1)."""
    table = HYPERPARAMETERS.conditions.similarity
    weights = np.outer(table.deviation_odds_ratios, deviation_weights)
    weights[:, 0] = deviation_weights[0]
    unrelated = np.array(table.unrelated_probabilities)[:, None]
    return np.hstack([(1 - unrelated) * weights / weights.sum(axis=1, keepdims=True), unrelated])
