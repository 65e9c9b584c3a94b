"""The running posterior of a nonlinear model or a mixture of models, as weighted particles.

Each trial reweights the particles. They are redrawn when the effective sample size gets small.
"""

import numpy as np

from ado_psychopy.design.beliefs.online_ep import EncodedTrial
from ado_psychopy.design.beliefs.predictive import Predictive
from ado_psychopy.design.beliefs.threshold import ThresholdBelief
from ado_psychopy.design.result import ResultT
from ado_psychopy.design.scoring import Scoring
from ado_psychopy.inference.weights import compute_effective_sample_size
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.models.likelihood import build_likelihood
from ado_psychopy.models.posterior import Posterior, fit_posterior
from ado_psychopy.models.stimulus_space import StimulusGrid, StimulusT
from ado_psychopy.utils.arrays import Array

# Of the effective sample size just after a draw.
_REDRAW_FRACTION = 0.2
_MIN_WEIGHT = np.float32(1e-25)  # keeps float32 weights clear of slow subnormal numbers


class ParticleBelief(ThresholdBelief[StimulusT, ResultT]):
    """Holds a weight for each pair of a particle and a nuisance grid point."""

    def __init__(
        self,
        grid: StimulusGrid[StimulusT],
        scoring: Scoring,
        result_class: type[ResultT],
        seed: int,
    ) -> None:
        super().__init__(grid, scoring, result_class)
        self._seed = seed
        self._redraw(None)

    @property
    def samples(self) -> ParameterSamples:
        return self._drawn.samples

    @property
    def weights(self) -> Array:
        return self._weights

    @property
    def posterior(self) -> Posterior:
        """The present posterior, with its evidence scaled to 1."""
        log_prior_ratio = self._drawn.log_prior_ratio
        return Posterior(self.samples, log_prior_ratio, np.log(self._weights) - log_prior_ratio)

    def _build_predictive(self, for_selection: bool) -> Predictive:
        by_point = for_selection and self._is_long_session
        indicators = self.scoring.nuisance_prior.grid.regime_indicators
        weights = self._joint_weights if by_point else self._joint_weights @ indicators.T
        histograms = (self._get_histogram_matrix() @ weights).reshape(
            -1, len(self.latent_values), weights.shape[1]
        )
        if by_point:
            return self._group_by_point(histograms)
        return self._group_by_regime(histograms.swapaxes(1, 2), self._nuisance_weights)

    def _condition_on_trial(self, trial: EncodedTrial) -> None:
        signal = self.samples.compute_latent([trial.site_value])[:, 0] + trial.scaled_intensity
        table = self._tables.probabilities[trial.outcome_index]
        self._joint_weights *= table.take(self._tables.find_signal_indices(signal), axis=0)
        for for_selection in (False, True):
            self._cache.pop((Predictive, for_selection), None)
        self._normalize()
        if compute_effective_sample_size(self._weights) < self._min_effective_size:
            self._redraw(self.posterior)

    def _redraw(self, initial_posterior: Posterior | None) -> None:
        scoring, trials = self.scoring, self.trials
        likelihood = build_likelihood(
            self.model,
            trials,
            scoring.nuisance_prior,
            refine=False,
            response_model=scoring.response_model,
        )
        self._drawn = fit_posterior(
            scoring.model_weights,
            scoring.get_prior_mixture,
            likelihood,
            self._seed + 64 * len(trials),
            initial_posterior,
        )
        self._cache = {}
        log_joint = likelihood.compute_log_joint(
            self.samples.compute_latent(likelihood.site_values)
        )
        log_joint += self._drawn.log_prior_ratio.astype(np.float32)
        self._joint_weights = np.exp(np.maximum(log_joint - log_joint.max(), -55)).T.copy()
        self._normalize()
        self._min_effective_size = _REDRAW_FRACTION * compute_effective_sample_size(self._weights)

    def _normalize(self) -> None:
        particle_count, nuisance_count = self._joint_weights.shape
        # Products with ones, because NumPy sums short rows slowly.
        nuisance_weights = np.ones(particle_count, np.float32) @ self._joint_weights
        scale = 1 / nuisance_weights.sum()
        self._joint_weights *= scale
        np.maximum(self._joint_weights, _MIN_WEIGHT, out=self._joint_weights)
        self._nuisance_weights = nuisance_weights * scale
        self._weights = self._joint_weights @ np.ones(nuisance_count, np.float32)
