"""Expectation propagation that takes one trial at a time."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ado_psychopy.design.scoring import Scoring
from ado_psychopy.inference.expectation_propagation import EPPosterior, SiteFactors
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.models.attention import AttentionTracker
from ado_psychopy.models.base import COARSE_STRIDE
from ado_psychopy.models.likelihood import get_response_tables
from ado_psychopy.models.stimulus_space import StimulusGrid

# Most trials need no further sweep. After a surprising one, a component could oscillate.
_TOLERANCE, _MAX_SWEEP_COUNT = 0.025, 4
_ATTENTION_WINDOW_SIZE = 32


class EncodedTrial(NamedTuple):
    """One trial, as the likelihood needs it."""

    site_value: float
    scaled_intensity: float
    outcome_index: int


class OnlineEP:
    """The EP posterior of a linear model during a run. The sites of `grid` come first.

    The run's length is not yet known, so drift is left to the result.
    """

    def __init__(self, grid: StimulusGrid, scoring: Scoring) -> None:
        self._model, self._scoring = scoring.model.linear_model, scoring
        nuisance_prior, latent_grid = scoring.nuisance_prior, self._model.latent_grid
        self._tables = get_response_tables(
            self._model, scoring.response_model, nuisance_prior.grid, grid.n_alternatives
        )
        self._site_indices = {value: index for index, value in enumerate(grid.site_values.tolist())}
        self._factors_after_trial: SiteFactors | None = None
        shape = (
            len(grid.site_values),
            len(latent_grid.coarse_latent_values),
            len(nuisance_prior.weights),
        )
        likelihood = SiteLikelihood(
            grid.site_values,
            np.zeros(shape, np.float32),
            latent_grid.latent_limits,
            nuisance_prior,
            np.zeros(shape[0]),
        )
        self.attention = AttentionTracker(shape[1], _ATTENTION_WINDOW_SIZE)
        self.posterior = self._build_posterior(likelihood, None)

    def add_trial(self, trial: EncodedTrial) -> None:
        site_index = self._find_site(trial.site_value)
        posterior, likelihood = self.posterior, self.posterior.likelihood
        # This also caches the cavities, before the likelihood changes in place.
        histograms = posterior.compute_histograms(conditional=True)
        index = trial.outcome_index, self._tables.find_rows(trial.scaled_intensity)
        likelihood.add_log_likelihood(site_index, self._tables.get_log_windows(*index).T)
        nuisance_grid = likelihood.nuisance_prior.grid
        if (column := nuisance_grid.intermittent_index) is not None:
            probabilities = self._tables.attending_windows[index][None, ::COARSE_STRIDE]
            self.attention.append_trials(np.array([site_index]), probabilities, is_included=False)
            histograms = histograms[:, nuisance_grid.regime_indices[column]]
            likelihood.replace_column(column, self.attention.update(histograms))
        posterior = EPPosterior(
            posterior.prior, likelihood, posterior.compute_next_factors(site_index)
        )
        self.posterior = posterior.iterate_until_converged(_TOLERANCE, _MAX_SWEEP_COUNT)
        self._factors_after_trial = self.posterior.factors

    def replace_prior(self, scoring: Scoring) -> None:
        self._scoring = scoring
        likelihood = replace(self.posterior.likelihood, nuisance_prior=scoring.nuisance_prior)
        posterior = self._build_posterior(likelihood, self._factors_after_trial)
        self.posterior = posterior.iterate_until_converged(_TOLERANCE, _MAX_SWEEP_COUNT)

    def _find_site(self, site_value: float) -> int:
        """Return the index of a site within the dimension's resolution, appending one if needed."""
        if site_value in self._site_indices:
            return self._site_indices[site_value]
        likelihood, dimension = self.posterior.likelihood, self._model.stimulus_space.site
        distances = np.abs(
            dimension.to_scale(likelihood.site_values) - dimension.to_scale(site_value)
        )
        if distances.min() <= dimension.resolution:
            return int(distances.argmin())
        self.posterior = self._build_posterior(
            likelihood.append_sites(np.array([site_value])),
            self.posterior.factors.append_uniform_site(),
        )
        return len(distances)

    def _build_posterior(
        self, likelihood: SiteLikelihood, factors: SiteFactors | None
    ) -> EPPosterior:
        design_matrix = self._model.build_design_matrix(likelihood.site_values)
        prior = self._scoring.get_prior_mixture(self._model).transform(design_matrix)
        return EPPosterior(
            prior, likelihood, factors or SiteFactors.create_uniform(prior, likelihood)
        )
