"""The running posterior of a linear model: about one EP sweep for each trial."""

import numpy as np

from ado_psychopy.design.beliefs.online_ep import EncodedTrial, OnlineEP
from ado_psychopy.design.beliefs.predictive import Predictive
from ado_psychopy.design.beliefs.threshold import ThresholdBelief
from ado_psychopy.design.result import ResultT
from ado_psychopy.design.scoring import Scoring
from ado_psychopy.inference.expectation_propagation import EPPosterior
from ado_psychopy.inference.importance_sampling import sample_ep_posterior
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.models.posterior import Posterior
from ado_psychopy.models.stimulus_space import StimulusGrid, StimulusT
from ado_psychopy.utils.arrays import Array

_SAMPLE_COUNT = 1536
# An informative prior concentrates trials on the few sites that it leaves uncertain, and such a
# session could not be analyzed without that prior. So from these trial counts up to the last one,
# stimuli are selected under the default prior.
_SELECTION_START_WITH_POPULATION = 24
_SELECTION_START_WITH_CONDITIONS = 16
_SELECTION_START_WITH_VISITS = 10
_SELECTION_STOP = 50
_MIN_TRANSFER_REGIME_WEIGHT = 0.8  # a posterior with several modes cannot be transferred


class LatentGaussianBelief(ThresholdBelief[StimulusT, ResultT]):
    """The belief of one `LinearThresholdModel`. Samples are drawn only for goals that need them."""

    def __init__(
        self, grid: StimulusGrid[StimulusT], scoring: Scoring, result_class: type[ResultT]
    ) -> None:
        super().__init__(grid, scoring, result_class)
        self._filter = OnlineEP(grid, scoring)
        self._sampled: Posterior | None = None

    @property
    def posterior(self) -> EPPosterior:
        return self._filter.posterior

    @property
    def samples(self) -> ParameterSamples:
        return self._get_sampled_posterior().samples

    @property
    def weights(self) -> Array:
        return self._get_sampled_posterior().weights

    @property
    def inattention_probability(self) -> float:
        column = self.scoring.nuisance_prior.grid.intermittent_index
        if column is None:
            return 0.0
        return (
            float(self.posterior.nuisance_weights[column])
            * self._filter.attention.predict_inattention()
        )

    def _build_predictive(self, for_selection: bool) -> Predictive:
        posterior, candidates = self.posterior, slice(len(self.grid.site_values))
        if for_selection and self._is_long_session:
            return self._group_by_point(posterior.compute_nuisance_histograms()[candidates])
        if for_selection and self._selects_under_default_prior():
            model = self.model.linear_model
            design_matrix = model.build_design_matrix(posterior.likelihood.site_values)
            prior = self.scoring.broad_scoring.get_prior_mixture(model).transform(design_matrix)
            histograms = posterior.transfer_to_prior(prior).compute_histograms()[candidates]
            probabilities = self._tables.probabilities[1:-1] @ posterior.nuisance_weights.astype(
                np.float32
            )
            return Predictive(histograms, probabilities[:, None], self._signal_indices)
        if for_selection:
            return self.get_predictive()
        predictive = self._group_by_regime(
            posterior.compute_histograms()[candidates], posterior.nuisance_weights
        )
        if self.scoring.nuisance_prior.grid.intermittent_index is None:
            return predictive
        # The intermittent regime, which is the last, is two states: attending and guessing.
        histograms = predictive.histograms.take([*range(len(predictive.state_weights)), -1], axis=1)
        inattention = min(max(self._filter.attention.predict_inattention(), 1e-4), 1 - 1e-4)
        histograms[:, -2:] *= np.array([[1 - inattention], [inattention]], np.float32)
        attending = self._tables.attending[1:-1, None]
        guessing = np.broadcast_to(attending[..., :1], attending.shape)
        probabilities = np.concatenate(
            [predictive.signal_probabilities[:, :-1], attending, guessing], axis=1
        )
        return Predictive(histograms, probabilities, self._signal_indices)

    def replace_prior(self, scoring: Scoring) -> None:
        """Recompute the posterior under `scoring`. Only the last call between trials matters."""
        self.scoring = scoring
        self._filter.replace_prior(scoring)
        self._sampled, self._cache = None, {}

    def _condition_on_trial(self, trial: EncodedTrial) -> None:
        self._filter.add_trial(trial)
        self._sampled, self._cache = None, {}

    def _selects_under_default_prior(self) -> bool:
        scoring, start = self.scoring, _SELECTION_START_WITH_POPULATION
        if scoring.is_personal:
            start = _SELECTION_START_WITH_VISITS
        elif scoring.joint_prior:
            start = _SELECTION_START_WITH_CONDITIONS
        return (
            start <= len(self._history) < _SELECTION_STOP
            and self.model.parameter_count > 1
            and not (scoring.is_broad or scoring.is_classification)
            and self.posterior.joint_weights.sum(axis=1).max() > _MIN_TRANSFER_REGIME_WEIGHT
        )

    def _get_sampled_posterior(self) -> Posterior:
        if self._sampled is None:
            model = self.model.linear_model
            particles = sample_ep_posterior(
                self.scoring.get_prior_mixture(model),
                self.posterior,
                model.build_design_matrix(self.posterior.likelihood.site_values),
                _SAMPLE_COUNT,
                model.sampling_order,
            )
            self._sampled = Posterior.from_particles({model: 1}, [particles])
        return self._sampled
