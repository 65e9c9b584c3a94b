"""Models by identifier. Files store a model's identifier and never its code.

A built-in or registered model's identifier is its name. That of a *custom* model, which is a
threshold or a user's likelihood function, is a JSON object with its kind, name and settings.
"""

import json
from collections.abc import Mapping
from functools import lru_cache
from math import inf
from pkgutil import resolve_name

from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import PsychometricModel

DEFAULT_MODEL_NAME = "flexible"
MIXTURE_NAME = "mixture"
# Import paths, so that the packages below csf do not depend on it.
_BUILT_IN_MODELS = {
    DEFAULT_MODEL_NAME: "ado_psychopy.csf.models:SPLINE_MODEL",
    "log_parabola": "ado_psychopy.csf.models:LOG_PARABOLA_MODEL",
    "three_parameter": "ado_psychopy.csf.models:THREE_PARAMETER_MODEL",
}
_CUSTOM_MODEL_CLASSES = {
    "threshold": "ado_psychopy.models.threshold:ThresholdModel",
    "function": "ado_psychopy.models.function:FunctionModel",
}
_CUSTOM_PREFIX = '{"kind":'
_loaded_models: dict[str, PsychometricModel] = {}
_function_models: dict[str, PsychometricModel] = {}  # by family

# A name, or names with prior weights. MIXTURE_NAME stands for all built-in models.
ModelChoice = str | Mapping[str, float]


def register_model(model: PsychometricModel) -> None:
    """Make `model` available under `model.name`, which must not be a built-in name."""
    if model.name in (*_BUILT_IN_MODELS, MIXTURE_NAME):
        raise InputError(f"model.name is {model.name!r}, which is built in. Choose another name.")
    _loaded_models[model.name] = model


def register_function_model(model: PsychometricModel) -> None:
    """Make `model` the implementation of its family, in place of any earlier one."""
    _function_models[model.family] = model


def find_function_model(family: str) -> PsychometricModel | None:
    return _function_models.get(family)


def list_function_models() -> list[PsychometricModel]:
    """Return the named models that were constructed with their function in this process."""
    return list(_function_models.values())


def is_custom_identifier(identifier: object) -> bool:
    return isinstance(identifier, str) and identifier.startswith(_CUSTOM_PREFIX)


def get_family(identifier: str | None) -> str:
    """Return the `family` of a custom model's `identifier`, and "" for any other value."""
    return _parse_identifier(identifier).family if is_custom_identifier(identifier) else ""


@lru_cache(maxsize=256)
def _parse_identifier(identifier: str) -> PsychometricModel:
    try:
        description = json.loads(identifier)
        model_class = resolve_name(_CUSTOM_MODEL_CLASSES[description["kind"]])
        model = model_class.from_description(description)
        hash((model, model.family, model.response_model))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(
            f"The model description {identifier!r:.80} is not valid ({error!s:.200}). Restore it "
            "from the study, or upgrade ado_psychopy if a newer release wrote it."
        ) from None
    return model


def get_model(name: str = DEFAULT_MODEL_NAME) -> PsychometricModel:
    """Return the model with the identifier `name`, or raise `InputError`."""
    if is_custom_identifier(name):
        model = _parse_identifier(name)
        implementation = _function_models.get(model.family)
        return implementation if implementation and implementation == model else model
    if name not in _loaded_models:
        if name not in _BUILT_IN_MODELS:
            raise build_choice_error("model", name, _list_model_names())
        _loaded_models[name] = resolve_name(_BUILT_IN_MODELS[name])
    return _loaded_models[name]


def get_model_name(choice: ModelChoice) -> str:
    """Return the name under which the results of `choice` are reported."""
    return choice if isinstance(choice, str) else MIXTURE_NAME


def resolve_model_weights(choice: ModelChoice) -> dict[str, float]:
    """Return the prior probability of each competing model of `choice`, by name."""
    if not isinstance(choice, Mapping):
        if is_custom_identifier(choice):
            return {choice: 1.0}
        if not isinstance(choice, str) or choice not in (*_list_model_names(), MIXTURE_NAME):
            raise build_choice_error("model", choice, [*_list_model_names(), MIXTURE_NAME])
        if choice == MIXTURE_NAME:
            return dict.fromkeys(_BUILT_IN_MODELS, 1 / len(_BUILT_IN_MODELS))
        return {choice: 1.0}
    if not choice or not all(0 < weight < inf for weight in choice.values()):
        raise InputError(f"A mixture of models needs weights above 0, not {dict(choice)}.")
    weights: dict[str, float] = {}
    for part, weight in choice.items():
        for name, fraction in resolve_model_weights(part).items():
            weights[name] = weights.get(name, 0) + fraction * weight / sum(choice.values())
    return weights


def _list_model_names() -> list[str]:
    return list(_BUILT_IN_MODELS | _loaded_models)
