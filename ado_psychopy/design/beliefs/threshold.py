"""What the running posteriors of threshold models share.

Shapes: F sites, C intensities, S = F * C stimuli, O outcomes, L latent values, P nuisance grid
points, N samples.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any, Generic

import numpy as np
from scipy import sparse

from ado_psychopy.design.belief import Answer
from ado_psychopy.design.beliefs.online_ep import EncodedTrial
from ado_psychopy.design.beliefs.predictive import Predictive
from ado_psychopy.design.result import ResultT
from ado_psychopy.design.scoring import Scoring
from ado_psychopy.errors import build_choice_error
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.information import prepend_complement
from ado_psychopy.inference.interpolation import build_interpolation_matrix
from ado_psychopy.inference.weights import resample_indices
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.models.likelihood import LONG_SESSION_TRIAL_COUNT, get_response_tables
from ado_psychopy.models.responses.yes_no import YesNo
from ado_psychopy.models.stimulus_space import StimulusGrid, StimulusT
from ado_psychopy.models.trials import NO_RESPONSE, TrialData
from ado_psychopy.utils.arrays import Array

# Quantities of every threshold model. The curve is the latent values at the candidate sites,
# clipped at the latent floor.
CURVE_QUANTITY, MODEL_QUANTITY = "curve", "model"
_SCENARIO_COUNT = 512
_PROBE = HYPERPARAMETERS.probe_trials


class ThresholdBelief(ABC, Generic[StimulusT, ResultT]):
    """A `WeightedBelief` over the parameters of one or more `PsychometricModel`s.

    Args:
        grid: The candidate stimuli.
        scoring: The models and the priors.
        result_class: What `result` returns.
    """

    def __init__(
        self, grid: StimulusGrid[StimulusT], scoring: Scoring, result_class: type[ResultT]
    ) -> None:
        self.grid, self.scoring, self.model = grid, scoring, scoring.model
        self.stimuli = grid.stimuli
        self.outcomes = scoring.response_model.outcomes
        self.default_quantity = self.model.summary_names[0]
        self.latent_values = self.model.latent_grid.coarse_latent_values
        self._result_class = result_class
        # Each trial's values, in the order of TrialData's array fields.
        self._rows: list[tuple[Any, ...]] = []
        self._trials: TrialData | None = None
        self._history: list[EncodedTrial] = []
        self._cache: dict[Hashable, Any] = {}
        self._tables = get_response_tables(
            self.model, scoring.response_model, scoring.nuisance_prior.grid, grid.n_alternatives
        )
        self._scaled_intensities = grid.space.intensity.to_scale(grid.intensities)
        self._signal_indices = self._tables.find_signal_indices(
            np.add.outer(self.latent_values, self._scaled_intensities)
        )

    @property
    @abstractmethod
    def samples(self) -> ParameterSamples:
        """N posterior samples, whose weights are `weights`."""

    @property
    @abstractmethod
    def weights(self) -> Array: ...

    @abstractmethod
    def _build_predictive(self, for_selection: bool) -> Predictive:
        """Return the posterior at the candidates, or `for_selection` the one that selects them."""

    @abstractmethod
    def _condition_on_trial(self, trial: EncodedTrial) -> None:
        """Update the posterior with the trial that was just appended to `trials`."""

    @property
    def inattention_probability(self) -> float:
        """The probability that the participant is now in a bout of guessing."""
        return 0.0

    def update(self, answer: Answer) -> None:
        """An outcome of None is a timeout."""
        space, response_model = self.grid.space, self.scoring.response_model
        site_value, intensity = space.validate_stimulus(answer.stimulus)
        outcome_index = (
            NO_RESPONSE if answer.outcome is None else response_model.encode_outcome(answer.outcome)
        )
        previous_index = self._rows[-1][-2] if self._rows else -1
        trial_index = previous_index + 1 if answer.trial_index is None else answer.trial_index
        self._rows.append(
            (
                *(site_value, intensity, outcome_index, self.grid.n_alternatives),
                *(answer.response, answer.response_time_s, answer.target_location),
                *(trial_index, answer.onset_s),
            )
        )
        self._trials = None
        trial = EncodedTrial(
            site_value,
            float(space.intensity.to_scale(intensity)),
            int(response_model.get_outcome_indices(outcome_index, answer.response)),
        )
        self._history.append(trial)
        self._condition_on_trial(trial)

    @property
    def trials(self) -> TrialData:
        if self._trials is None:
            dtypes = (float, float, np.int8, int, object, float, object, float, float)
            columns = np.array(self._rows, object).reshape(-1, len(dtypes)).T
            arrays: list[Any] = list(map(np.ndarray.astype, columns, dtypes))
            if isinstance(self.scoring.response_model, YesNo):
                arrays.append(np.ones(len(self._rows), bool))
            self._trials = TrialData(self.grid.space, *arrays).separate_timeouts()
        return self._trials

    def result(self) -> ResultT:
        return self._result_class(self.trials, self.scoring)

    def get_predictive(self, for_selection: bool = False) -> Predictive:
        """Return the cached posterior at the candidates.

        `for_selection` returns the one under which the next stimulus is selected, which may differ.
        """
        if (key := (Predictive, for_selection)) not in self._cache:
            self._cache[key] = self._build_predictive(for_selection)
        return self._cache[key]

    def compute_information(self) -> Array:
        return self.get_predictive(for_selection=True).compute_information()

    def compute_probe_utilities(self) -> Array | None:
        """Return utilities (S,) that test the observer's state, if that is due, and else None.

        One step of look-ahead never pays for an easy trial, although a few of them tell inattention
        from low sensitivity. So they are presented while the states disagree about the threshold.
        """
        trial_count = len(self._history)
        if trial_count < _PROBE.min_trial_count or trial_count % _PROBE.interval:
            return None
        predictive = self.get_predictive()
        if predictive.state_weights.max() > _PROBE.max_state_probability:
            return None
        values = np.maximum(self.latent_values, self.model.latent_grid.latent_floor)
        fraction = predictive.compute_state_variance_fraction(values.astype(np.float32))
        if fraction < _PROBE.min_variance_fraction:
            return None
        information = _PROBE.information_weight * self.compute_information()
        return predictive.compute_state_information() + information

    def _group_by_regime(self, histograms: Array, nuisance_weights: Array) -> Predictive:
        """Return the predictive whose states are the regimes of `histograms` (F, R, L)."""
        weights = self.scoring.nuisance_prior.grid.regime_indicators * (nuisance_weights + 1e-25)
        weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
        probabilities = weights @ self._tables.probabilities[1:-1].swapaxes(1, 2)
        return Predictive(histograms, probabilities, self._signal_indices)

    def _group_by_point(self, histograms: Array) -> Predictive:
        """Return the predictive whose states are the probable points of `histograms` (F, L, P)."""
        columns = np.flatnonzero(histograms[0].sum(axis=0) > 1e-3)
        selected = histograms[..., columns].swapaxes(1, 2)
        probabilities = self._tables.probabilities[1:-1, :, columns].swapaxes(1, 2)
        return Predictive(
            selected / selected.sum(axis=(1, 2), keepdims=True), probabilities, self._signal_indices
        )

    @property
    def _is_long_session(self) -> bool:
        """Whether the nuisance parameters limit the precision, so that they guide selection."""
        return len(self._history) > LONG_SESSION_TRIAL_COUNT

    def compute_joint(self, values: Array) -> Array:
        weighted = np.multiply(values, self.weights[:, None], dtype=np.float32, order="C")
        histograms = self._get_histogram_matrix() @ weighted
        histograms = histograms.reshape(-1, len(self.latent_values), values.shape[1])
        joint = self.get_predictive().mean_probabilities.swapaxes(1, 2)[:, None] @ histograms
        joint = prepend_complement(joint, histograms.sum(axis=1, keepdims=True))
        return joint.astype(float).reshape(len(joint), len(self.stimuli), -1)

    def get_quantity(self, name: Hashable) -> Array:
        """`name` is a summary of the model, "curve", "model", or a tuple of site values."""
        if name in self._cache:
            return self._cache[name]
        floor = self.model.latent_grid.latent_floor
        if isinstance(name, tuple):
            site_values = self.grid.space.site.validate_values("of", name)
            self._cache[name] = np.maximum(self.samples.compute_latent(site_values), floor)
        elif name == CURVE_QUANTITY:
            self._cache[name] = np.maximum(self._get_candidate_latent(), floor)
        elif name == MODEL_QUANTITY:
            self._cache[name] = self.samples.model_indices
        elif name in self.model.summary_names:
            summaries = self.scoring.compute_summaries(
                self.samples, str(name), self.grid.site_values
            )
            self._cache.update(summaries.items())
        else:
            choices = [CURVE_QUANTITY, MODEL_QUANTITY, *self.model.summary_names]
            raise build_choice_error("quantity", name, choices)
        return self._cache[name]

    def build_scenarios(self) -> tuple[Any, Any, Array]:
        selected, grid = resample_indices(self.weights, _SCENARIO_COUNT), self.grid
        site_count, intensity_count = len(grid.site_values), len(grid.intensities)
        stimuli = {
            grid.space.site.name: np.repeat(grid.site_values, intensity_count)[:, None],
            grid.space.intensity.name: np.tile(grid.intensities, site_count)[:, None],
        }
        latent = self._get_candidate_latent()[selected].T
        parameters = {name: self.get_quantity(name)[selected] for name in self.model.summary_names}
        parameters[self.model.latent_name] = np.repeat(latent, intensity_count, axis=0)
        bins = np.searchsorted((self.latent_values[1:] + self.latent_values[:-1]) / 2, latent)
        probabilities = self.get_predictive().mean_probabilities[:, bins].swapaxes(2, 3)
        probabilities = probabilities.reshape(-1, len(self.stimuli), len(selected))
        joint = prepend_complement(probabilities) / len(selected)
        return SimpleNamespace(**stimuli), SimpleNamespace(**parameters), joint

    def _get_candidate_latent(self) -> Array:
        """Return the samples' latent values at the candidate sites, shape (N, F)."""
        if (key := ThresholdBelief._get_candidate_latent) not in self._cache:
            self._cache[key] = self.samples.compute_latent(self.grid.site_values)
        return self._cache[key]

    def _get_histogram_matrix(self) -> sparse.csc_array:
        """Return the (F * L, N) matrix that maps sample weights to histograms."""
        if (key := ThresholdBelief._get_histogram_matrix) not in self._cache:
            latent = self._get_candidate_latent()
            self._cache[key] = build_interpolation_matrix(latent, self.latent_values).T
        return self._cache[key]
