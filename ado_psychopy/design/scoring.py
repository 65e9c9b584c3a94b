"""Everything but the trials that a threshold model's result depends on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

from ado_psychopy.errors import InputError
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import NuisancePrior
from ado_psychopy.models.base import (
    LinearThresholdModel,
    ParameterDistribution,
    ParameterSamples,
    PsychometricModel,
)
from ado_psychopy.models.registry import (
    DEFAULT_MODEL_NAME,
    MIXTURE_NAME,
    ModelChoice,
    get_model,
    get_model_name,
    resolve_model_weights,
)
from ado_psychopy.models.responses.base import ResponseModel
from ado_psychopy.models.responses.yes_no import select_response_model
from ado_psychopy.models.trials import TrialData
from ado_psychopy.population.prior import Prior
from ado_psychopy.utils.arrays import Array

_Self = TypeVar("_Self", bound="Scoring")


@dataclass(frozen=True, eq=False)
class Scoring:
    """The model and the priors under which trials are scored.

    Attributes:
        prior: A `Prior`, or a distribution that is used without robust components.
        model_choice: The registry names of one or more competing models.
        covariates: The participant's.
        nuisance_prior: Of the response model's nuisance parameters.
        joint_prior: Replaces `prior` when other conditions of the run inform this one. It is over
            the parameters of the linear model.
        task_response_model: Replaces the model's own, as in a yes/no task.
    """

    prior: Prior | ParameterDistribution
    model_choice: ModelChoice
    covariates: Mapping[str, Any] | None
    nuisance_prior: NuisancePrior
    joint_prior: GaussianMixture | None = None
    task_response_model: ResponseModel | None = field(default=None, kw_only=True)
    _mixtures: dict[PsychometricModel, GaussianMixture] = field(default_factory=dict, init=False)

    @classmethod
    def create(
        cls: type[_Self],
        prior: Prior | ParameterDistribution | None = None,
        model_choice: ModelChoice = DEFAULT_MODEL_NAME,
        covariates: Mapping[str, Any] | None = None,
        nuisance_prior: NuisancePrior | None = None,
    ) -> _Self:
        """Validate the arguments. `nuisance_prior` defaults to what `prior` has learned."""
        if not isinstance(prior, Prior | ParameterDistribution | None):
            raise InputError(
                f"prior must come from fit_prior or Prior.load(path); got {prior!r:.60}."
            )
        model = get_model(next(iter(resolve_model_weights(model_choice))))
        prior = prior or Prior()
        if isinstance(prior, Prior) and (prior.subpopulations or prior.participant_components):
            prior_model = prior.psychometric_model
            if not model.accepts_prior_model(prior_model):
                raise InputError(
                    f"prior was fitted with model {prior_model.name!r}, which is unrelated to "
                    f"model {model.name!r}. Use the prior's model, or fit a prior for this one."
                )
        if nuisance_prior is None:
            source = prior if isinstance(prior, Prior) else Prior()
            nuisance_prior = source.build_nuisance_prior(model.response_model)
        return cls(prior, model_choice, covariates, nuisance_prior)

    @cached_property
    def model_weights(self) -> dict[PsychometricModel, float]:
        """The prior probability of each competing model."""
        weights = resolve_model_weights(self.model_choice)
        return {get_model(name): weight for name, weight in weights.items()}

    @property
    def model(self) -> PsychometricModel:
        """The first competing model. All have its stimulus space, response model and summaries."""
        return next(iter(self.model_weights))

    @property
    def response_model(self) -> ResponseModel:
        return self.task_response_model or self.model.response_model

    def replace_response_model(self: _Self, response_model: ResponseModel) -> _Self:
        """Return a copy for `response_model`, with what `prior` has learned about its observers."""
        nuisance_prior = self.nuisance_prior
        if response_model != self.response_model:
            source = self.prior if isinstance(self.prior, Prior) else Prior()
            nuisance_prior = source.build_nuisance_prior(response_model)
        return replace(self, task_response_model=response_model, nuisance_prior=nuisance_prior)

    def match_response_model(self: _Self, trials: TrialData) -> _Self:
        """Return this scoring with the response model that `trials` require."""
        response_model = select_response_model(trials, self.model.response_model)
        if not len(trials) or response_model == self.response_model:
            return self
        return self.replace_response_model(response_model)

    @property
    def model_name(self) -> str:
        return get_model_name(self.model_choice)

    @cached_property
    def broad_scoring(self) -> "Scoring":
        """The same models under `broad_prior`."""
        return Scoring.create(self.broad_prior, self.model_choice)

    @property
    def is_linear(self) -> bool:
        """Whether there is one model, and expectation propagation can fit it."""
        return self.model_name != MIXTURE_NAME and isinstance(self.model, LinearThresholdModel)

    @property
    def is_classification(self) -> bool:
        """Whether the session serves a verdict, which must rest on its own trials and prior."""
        return False

    @property
    def is_personal(self) -> bool:
        """Whether the participant's earlier sessions inform the prior."""
        return isinstance(self.prior, Prior) and bool(self.prior.participant_components)

    @property
    def is_broad(self) -> bool:
        """Whether the prior is the model's default one."""
        has_no_population = isinstance(self.prior, Prior) and self.prior.is_broad
        return has_no_population and not (self.is_personal or self.joint_prior)

    @property
    def broad_prior(self) -> Prior:
        """The default prior of the same stimuli."""
        prior = self.prior
        return (
            Prior(color_direction=prior.get_color_direction())
            if isinstance(prior, Prior)
            else Prior()
        )

    def compute_summaries(
        self, samples: ParameterSamples, name: str, site_values: Array
    ) -> Mapping[str, Array]:
        """As `PsychometricModel.compute_summaries`."""
        return self.model.compute_summaries(samples, name, site_values)

    def get_prior_mixture(self, model: PsychometricModel) -> GaussianMixture:
        """Return the cached belief before any trial, over the parameters of `model`."""
        if model not in self._mixtures:
            self._mixtures[model] = self._build_prior_mixture(model)
        return self._mixtures[model]

    def _build_prior_mixture(self, model: PsychometricModel) -> GaussianMixture:
        if self.joint_prior:
            return ParameterDistribution(self.model.linear_model, self.joint_prior).convert_to(
                model
            )
        if isinstance(self.prior, Prior):
            return self.prior.build_session_prior(model, self.covariates)
        return self.prior.convert_to(model)
