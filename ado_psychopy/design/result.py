"""The posterior estimates of one session, for any threshold model."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.design.scoring import Scoring
from ado_psychopy.inference.estimate import Estimate, summarize_samples
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.inference.weights import resample_indices
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.models.likelihood import build_likelihood
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.posterior import Posterior, fit_posterior
from ado_psychopy.models.session_likelihood import SessionLikelihood
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array

ResultT = TypeVar("ResultT", bound="BaseResult")

_SAMPLE_COUNT = 3072
THINNED_SAMPLE_COUNT = 256
_NUISANCE_SAMPLE_COUNT = 512


@dataclass(frozen=True, eq=False, repr=False)
class BaseResult:
    """A function of `trials` and `scoring` alone, and of no seed. Each part is computed lazily.

    Attributes:
        trials: The session's own trials.
        scoring: The model and the priors.
        extra_notes: Sentences for the reader, such as how the display was set up.
        run_trials: The trials of all conditions that were scored jointly with this one.
    """

    trials: TrialData
    scoring: Scoring
    extra_notes: tuple[str, ...] = ()
    run_trials: TrialData | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "scoring", self.scoring.match_response_model(self.trials))

    def add_notes(self: ResultT, *notes: str) -> ResultT:
        """Return a copy with further `extra_notes`."""
        result = copy(self)  # unlike dataclasses.replace, this keeps the cached properties
        object.__setattr__(result, "extra_notes", (*self.extra_notes, *notes))
        return result

    @property
    def n_trials(self) -> int:
        return len(self.trials)

    @property
    def model(self) -> str:
        """The name of the model that the estimates come from."""
        return self.scoring.model_name

    @cached_property
    def model_probabilities(self) -> dict[str, float]:
        """The posterior probability of each competing model."""
        names = [model.name for model in self.scoring.model_weights]
        if len(names) == 1:
            return {names[0]: 1.0}
        posterior = self._fit_posterior(self._build_likelihood())
        probabilities = np.bincount(posterior.samples.model_indices, posterior.weights)
        return dict(zip(names, probabilities.tolist(), strict=True))

    @cached_property
    def samples(self) -> ParameterSamples:
        """Equally weighted posterior samples."""
        return self._fit[0]

    @cached_property
    def main_summary_samples(self) -> Array:
        """The model's first summary for each of `samples`."""
        return self.samples.compute_summary(self.scoring.model.summary_names[0])

    @cached_property
    def observer(self) -> ObserverPosterior:
        """The posterior of the nuisance parameters, attention and drift."""
        return self._fit[1]

    def estimate_summary(self, name: str) -> Estimate:
        """Return the estimate of one of the model's `summary_names`."""
        return Estimate.from_samples(self.samples.compute_summary(name), trim=self._trims_mean)

    def compute_band(self, site_values: ArrayLike) -> Array:
        """Return the latent mean and its 95% limits at `site_values` (F,), shape (3, F)."""
        return summarize_samples(self.samples.compute_latent(site_values), self._trims_mean)

    def thin_samples(self, sample_count: int) -> ParameterSamples:
        """Return `sample_count` evenly spaced ones of `samples`."""
        return self.samples[resample_indices(np.ones(_SAMPLE_COUNT), sample_count)]

    @property
    def _trims_mean(self) -> bool:
        """A published method with a fixed psychometric function reports the plain mean."""
        return len(self.scoring.nuisance_prior.weights) > 1

    # Neither the likelihood nor the weighted posterior is cached: each takes about 1 MB.
    @cached_property
    def _fit(self) -> tuple[ParameterSamples, ObserverPosterior]:
        likelihood = self._build_likelihood()
        samples = self._fit_posterior(likelihood).resample(_SAMPLE_COUNT)
        thinned = samples[resample_indices(np.ones(_SAMPLE_COUNT), _NUISANCE_SAMPLE_COUNT)]
        latent = thinned.compute_latent(likelihood.site_values)
        response_model = self.scoring.response_model
        return samples, ObserverPosterior.from_latent_samples(response_model, likelihood, latent)

    def _build_likelihood(self) -> SessionLikelihood:
        model, scoring = self.scoring.model, self.scoring
        prior = scoring.get_prior_mixture(model) if scoring.is_linear else None
        return build_likelihood(
            model,
            self.trials,
            scoring.nuisance_prior,
            prior=prior,
            response_model=scoring.response_model,
        )

    def _fit_posterior(self, likelihood: SiteLikelihood) -> Posterior:
        return fit_posterior(self.scoring.model_weights, self.scoring.get_prior_mixture, likelihood)
