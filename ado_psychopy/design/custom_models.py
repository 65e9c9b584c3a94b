"""Designers and results of the custom models: thresholds and likelihood functions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ado_psychopy.design.belief import Belief, Model
from ado_psychopy.design.beliefs.factory import ThresholdBeliefFactory
from ado_psychopy.design.beliefs.grid import GridModel
from ado_psychopy.design.beliefs.parametric import ParametricModel
from ado_psychopy.design.beliefs.tabulated import SampledResult
from ado_psychopy.design.designer import BaseDesigner
from ado_psychopy.design.scoring import Scoring
from ado_psychopy.design.threshold_result import ThresholdResult
from ado_psychopy.errors import InputError
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.function import FunctionModel
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.models.trials import TrialData
from ado_psychopy.population.prior import Prior
from ado_psychopy.utils.arrays import Array

ModelResult = ThresholdResult | SampledResult


@dataclass(frozen=True)
class _FunctionBeliefFactory:
    model: GridModel | ParametricModel
    prior: GaussianMixture

    def start(self, seed: int) -> Belief[Any, Any]:
        return self.model.start(seed, self.prior)

    def find_nearest_indices(self, stimuli: Sequence[Any]) -> Array:
        return self.model.find_nearest_indices(stimuli)


def create_model_designer(
    model: PsychometricModel,
    prior: Prior | None = None,
    covariates: Mapping[str, Any] | None = None,
    **settings: Any,
) -> BaseDesigner[Any, Any]:
    """Return a designer of `model`. `settings` are those of `BaseDesigner`."""
    factory: Model[Any, Any]
    if isinstance(model, ThresholdModel):
        scoring = build_threshold_scoring(model, prior, covariates)
        assert isinstance(scoring.model, ThresholdModel)
        factory = ThresholdBeliefFactory(scoring.model.stimulus_grid, scoring, ThresholdResult)
    else:
        factory = _build_function_factory(model, prior, covariates)
    return BaseDesigner(factory, **settings)


def score_model_trials(
    model: PsychometricModel,
    trials: TrialData,
    prior: Prior | None = None,
    covariates: Mapping[str, Any] | None = None,
) -> ModelResult:
    """Return the result of one session's `trials`."""
    if isinstance(model, ThresholdModel):
        scoring = build_threshold_scoring(model, prior, covariates)
        return ThresholdResult(trials.replace_space(scoring.model.stimulus_space), scoring)
    factory = _build_function_factory(model, prior, covariates)
    return factory.model.score(trials, factory.prior)


def adapt_model_to_prior(model: PsychometricModel, prior: Prior | None) -> PsychometricModel:
    """Return `model` in the coordinates of `prior`, or raise `InputError` if they are unrelated."""
    if not isinstance(prior, Prior | None):
        raise InputError(f"prior must come from fit_prior or Prior.load(path); got {prior!r:.60}.")
    if prior is None or (prior.is_broad and not prior.participant_components):
        return model
    source = prior.psychometric_model
    if model.accepts_prior_model(source):
        return model
    if isinstance(model, ThresholdModel):
        return model.adapt_to_prior_model(source)
    raise InputError(
        f"The prior is of {source.family or 'contrast sensitivity'}, and does not have the name, "
        f"parameters and parameter ranges of the model {model.family}. Fit it again with "
        "fit_prior(trials, model=model)."
    )


def build_threshold_scoring(
    model: ThresholdModel, prior: Prior | None, covariates: Mapping[str, Any] | None
) -> Scoring:
    return Scoring.create(prior, adapt_model_to_prior(model, prior).identifier, covariates)


def _build_function_factory(
    model: PsychometricModel, prior: Prior | None, covariates: Mapping[str, Any] | None
) -> _FunctionBeliefFactory:
    if not isinstance(model, FunctionModel):
        raise InputError(
            f"model is {model!r:.60}, but it must be a ThresholdModel, GridModel or "
            "ParametricModel."
        )
    implementation = model.get_implementation()
    if not isinstance(implementation, GridModel | ParametricModel):
        raise model.build_missing_function_error()
    adapt_model_to_prior(implementation, prior)
    mixture = (prior or Prior()).build_session_prior(implementation, covariates)
    return _FunctionBeliefFactory(implementation, mixture)
