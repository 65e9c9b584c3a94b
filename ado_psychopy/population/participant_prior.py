"""What a participant's earlier sessions predict for the next one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ado_psychopy.data.condition_key import ViewingConditions
from ado_psychopy.data.values import is_missing, normalize_label
from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.nested import NestedModel
from ado_psychopy.inference.multilevel.terms import RandomEffect
from ado_psychopy.inference.nuisance import NuisancePrior
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.likelihood import build_likelihood
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.posterior import Posterior, fit_model_posterior
from ado_psychopy.population.covariates import CovariateValues
from ado_psychopy.population.robust import add_change_components
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.population.subpopulation import Subpopulation
from ado_psychopy.population.variation import DEFAULT_VARIANCE_FRACTIONS
from ado_psychopy.utils.arrays import Array

_OBSERVER_SAMPLE_COUNT = 256
# Each step allows for a change, so older sessions would add almost nothing.
_MAX_SESSION_COUNT = 3
_MAX_COMPONENT_COUNT = 3
_MIN_COMPONENT_WEIGHT = 0.05


class Prediction(NamedTuple):
    """The next session's `parameters` if nothing changes, and `NuisancePrior.regime_factors`."""

    parameters: GaussianMixture
    regime_factors: tuple[float, ...]


class _FilteredSession(NamedTuple):
    posterior: Posterior
    observer: ObserverPosterior
    eye: str
    covariates: CovariateValues


@dataclass(frozen=True)
class ParticipantPredictor:
    """A filter over one participant's sessions, in the parameters of `model.linear_model`.

    Attributes:
        model: Whose parameters `subpopulations` describe.
        build_population_prior: Returns the prior of a new participant with given covariates.
        subpopulations: Of the population, or none for the default prior.
        nuisance_prior: Of every session.
    """

    model: PsychometricModel
    build_population_prior: Callable[[PsychometricModel, CovariateValues], GaussianMixture]
    subpopulations: tuple[Subpopulation, ...]
    nuisance_prior: NuisancePrior

    def predict(
        self,
        trials: pd.DataFrame,
        viewing: ViewingConditions | None,
        eye: str | None,
        covariates: dict[str, Any],
    ) -> Prediction | None:
        """Return the prediction for the next session, or None without usable data.

        Sessions are filtered in sequence, the other eye first and this eye's latest last. Pooling
        them would average an impaired eye with a healthy one, or average across a change.
        """
        model = self.model.linear_model
        sessions = SessionSet.from_table(model, trials).select_viewing(viewing)
        if sessions.labels["participant"].nunique() > 1:
            raise InputError(
                "own_trials holds several participants. Pass one participant's trials."
            )
        eyes, next_eye = list(map(_normalize_eye, sessions.get_column("eye"))), _normalize_eye(eye)
        order = sorted(range(len(sessions)), key=lambda index: eyes[index] == next_eye)
        labels = sessions.labels.to_dict("records")
        previous: _FilteredSession | None = None
        for index in order[-_MAX_SESSION_COUNT:]:
            known = {key: value for key, value in labels[index].items() if not is_missing(value)}
            session_covariates, session_trials = covariates | known, sessions.trials[index]
            prior = self.build_population_prior(model, session_covariates)
            if previous:
                expected = self._predict_from(previous, eyes[index], session_covariates)
                prior = add_change_components(model.prior_specification, expected, prior)
            likelihood = build_likelihood(model, session_trials, self.nuisance_prior, refine=False)
            posterior = fit_model_posterior(model, prior, likelihood)
            latent = posterior.resample(_OBSERVER_SAMPLE_COUNT).compute_latent(
                likelihood.site_values
            )
            observer = ObserverPosterior.from_latent_samples(
                model.response_model, likelihood, latent
            )
            mean = posterior.weights @ posterior.samples.points[0]
            if model.is_reliable(session_trials, mean, observer):
                previous = _FilteredSession(posterior, observer, eyes[index], session_covariates)
                nuisance_prior = likelihood.nuisance_prior  # a yes/no session has its own
        if previous is None:
            return None
        indicators = nuisance_prior.grid.regime_indicators
        ratios = indicators @ previous.observer.weights / (indicators @ nuisance_prior.weights)
        factors = 1 + HYPERPARAMETERS.attention.same_regime_probability * (ratios - 1)
        parameters = self._predict_from(previous, next_eye, covariates)
        return Prediction(parameters, tuple(factors.round(3).tolist()))

    def _predict_from(
        self, previous: _FilteredSession, eye: str, covariates: CovariateValues
    ) -> GaussianMixture:
        """Within each prior component, two sessions share all but their own random effects."""
        before = self.build_population_prior(self.model.linear_model, previous.covariates)
        after = self.build_population_prior(self.model.linear_model, covariates)
        points = previous.posterior.samples.points[0]
        responsibilities = normalize_log_weights(before.compute_component_log_densities(points))
        weights = responsibilities * previous.posterior.weights
        level_names = ["visit"] if previous.eye == eye else ["visit", "eye"]
        components = []
        for index in np.argsort(-weights.sum(axis=1))[:_MAX_COMPONENT_COUNT]:
            if (weight := weights[index].sum()) < _MIN_COMPONENT_WEIGHT:
                break
            posterior_mean = weights[index] @ points / weight
            posterior_covariance = np.atleast_2d(np.cov(points.T, aweights=weights[index], ddof=0))
            unshared = self._get_unshared_covariance(index, posterior_mean, level_names)
            offset, covariance = _predict_offset(
                posterior_mean - before.means[index],
                posterior_covariance,
                before.covariances[index],
                unshared,
            )
            prediction = GaussianMixture.from_gaussian(after.means[index] + offset, covariance)
            components.append((weight, prediction))
        return GaussianMixture.from_components(components)

    def _get_unshared_covariance(self, index: int, mean: Array, level_names: list[str]) -> Array:
        model = self.model.linear_model
        fraction = sum(DEFAULT_VARIANCE_FRACTIONS[name] for name in level_names)
        if not self.subpopulations:
            return fraction * model.prior_specification.build_typical_covariance(mean)
        # The subpopulations are the first components. The robust ones derive from the largest.
        subpopulation = self.subpopulations[index if index < len(self.subpopulations) else 0]
        covariance = subpopulation.sum_covariances(*level_names)
        if model.shares_parameters(self.model):
            return covariance
        return model.convert_covariance(self.model, covariance, mean, fraction)


def _normalize_eye(label: object) -> str:
    return "both" if is_missing(label) else normalize_label(label)


def _predict_offset(
    posterior_mean: Array, posterior_covariance: Array, total: Array, unshared: Array
) -> tuple[Array, Array]:
    """Return the cavity of a session without trials, given the posterior of one earlier session.

    Both have the prior N(0, `total`), of which `unshared` (D, D) is independent between them.
    """
    # In coordinates that whiten `total`, no variance of `unshared` may exceed 1.
    cholesky = np.linalg.cholesky(total)
    whitening = np.linalg.inv(cholesky)
    fractions, axes = np.linalg.eigh(whitening @ unshared @ whitening.T)
    fractions, whitening, identity = np.minimum(fractions, 1), axes.T @ whitening, np.eye(len(axes))
    precision = np.linalg.inv(whitening @ posterior_covariance @ whitening.T + 1e-6 * identity)
    shift = precision @ whitening @ posterior_mean
    model = NestedModel(
        np.array([precision - identity, 0 * identity]),
        np.array([shift, 0 * shift]),
        [
            RandomEffect.for_each_session(2, np.diag(fractions)),
            RandomEffect(np.zeros(2, int), np.diag(1 - fractions)),
        ],
    )
    (means, covariances), coloring = model.compute_cavities_at_zero(), cholesky @ axes
    return coloring @ means[1], coloring @ covariances[1] @ coloring.T
