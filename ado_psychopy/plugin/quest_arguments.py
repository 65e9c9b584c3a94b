"""Translation of QuestHandler's and MultiStairHandler's arguments to a run's conditions."""

import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from ado_psychopy.design.stopping import MAX_TRIAL_COUNT
from ado_psychopy.errors import InputError
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.plugin.data_rows import convert_to_scalar
from ado_psychopy.plugin.model_handler import build_condition
from ado_psychopy.session.model_plan import ModelCondition, ModelStop

QUEST_METHODS = ("quantile", "mean", "mode")
_MODEL_SETTINGS = {
    "startVal": "start",
    "startValSd": "start_sd",
    "minVal": "minimum",
    "maxVal": "maximum",
    "gamma": "guess_rate",
    "pThreshold": "criterion",
    "beta": "slope",
    "delta": "lapse",
}
_STOP_SETTINGS = {"nTrials": "max_trials", "stopInterval": "threshold_interval"}
_CONDITION_KEYS = (*_MODEL_SETTINGS, *_STOP_SETTINGS, "range", "label")
# A conditions file may have these for PsychoPy's staircases. They describe no stimulus.
_IGNORED_KEYS = (
    *("grain", "method", "name", "autoLog", "extraInfo", "originPath"),
    *("nUp", "nDown", "nReversals", "stepSizes", "stepType", "applyInitialRule"),
)
_DEFAULT_CONDITION_TRIAL_COUNT = 50  # that of MultiStairHandler


class ArgumentError(InputError, TypeError):
    """A missing or unknown argument, for which Python itself raises `TypeError`."""


def build_quest_conditions(
    arguments: Mapping[str, Any],
    conditions: Sequence[Mapping[str, Any]] | None,
    variables: Mapping[str, Any] | None,
    **model_settings: Any,
) -> list[ModelCondition]:
    """Return a condition for each of `conditions`, whose keys override `arguments`, or just one."""
    shared_condition = build_condition(variables)
    if conditions is None:
        return [_build_quest_condition(arguments, shared_condition, model_settings)]
    if isinstance(conditions, str) or not all(isinstance(row, Mapping) for row in conditions):
        raise InputError(
            "conditions must be a list of dicts, as psychopy.data.importConditions returns."
        )
    parts = []
    for row in conditions:
        values = {key: convert_to_scalar(value) for key, value in row.items()}
        values = {key: item for key, item in values.items() if item is not None and item == item}
        row_variables = {key: item for key, item in values.items() if _is_variable(key)}
        condition = build_condition({**(variables or {}), **row_variables}, values.get("label", ""))
        merged = dict(arguments) | values
        if merged["nTrials"] is None:
            merged["nTrials"] = _DEFAULT_CONDITION_TRIAL_COUNT
        parts.append(_build_quest_condition(merged, condition, model_settings))
    return parts


def _is_variable(key: str) -> bool:
    if key in (*_CONDITION_KEYS, *_IGNORED_KEYS):
        return False
    names = {name.lower(): name for name in _CONDITION_KEYS}
    if matches := get_close_matches(str(key).lower(), names, 1, 0.85):
        raise ArgumentError(
            f"A condition has the key {key!r}. Write {names[matches[0]]!r} if you mean that "
            "argument, or else choose a name that is less like it."
        )
    return True


def _build_quest_condition(
    arguments: Mapping[str, Any], condition: Any, model_settings: Mapping[str, Any]
) -> ModelCondition:
    values = {name: convert_to_scalar(value) for name, value in arguments.items()}
    if missing := [name for name in ("startVal", "startValSd") if values[name] is None]:
        raise ArgumentError(f"{missing[0]} is required, as an argument or in each condition.")
    if values["nTrials"] is None and values["stopInterval"] is None:
        raise ArgumentError("Give nTrials or stopInterval, or the run would never end.")

    def select_settings(names: Mapping[str, str]) -> dict[str, Any]:
        return {new: values[old] for old, new in names.items() if values[old] is not None}

    try:
        settings = select_settings(_MODEL_SETTINGS) | dict(model_settings)
        model = ThresholdModel(**settings)
        if (width := values["range"]) is not None:
            model = ThresholdModel(**_compute_range_limits(model, width) | settings)
        criteria = select_settings(_STOP_SETTINGS)
        stop = ModelStop(max_trials=criteria.pop("max_trials", MAX_TRIAL_COUNT), **criteria)
    except InputError as error:
        names = {new: old for old, new in (_MODEL_SETTINGS | _STOP_SETTINGS).items()}
        names |= {"ThresholdSettings": "ThresholdHandler", "ModelStop": "ThresholdHandler"}
        pattern = rf"\b({'|'.join(names)})\b(?=[:,]| is | \([-\d])"
        raise InputError(re.sub(pattern, lambda match: names[match[0]], str(error))) from None
    return ModelCondition(model, stop, condition)


def _compute_range_limits(model: ThresholdModel, width: Any) -> dict[str, Any]:
    """Return the limits of QUEST's table, which is centered on the start value."""
    if not (isinstance(width, int | float) and width > 0):
        raise InputError(f"range is {width!r:.60}, but it must be a number above 0.")
    start, minimum = model.settings.start, model.intensity_dimension.limits[0]
    return {"minimum": max(start - width / 2, minimum), "maximum": start + width / 2}
