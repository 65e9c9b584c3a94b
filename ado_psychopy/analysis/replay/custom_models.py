"""The parts of a replay that are specific to a single threshold or to a user's model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.analysis.replay.recordings import Recording
from ado_psychopy.design.custom_models import (
    ModelResult,
    adapt_model_to_prior,
    build_threshold_scoring,
    score_model_trials,
)
from ado_psychopy.design.threshold_result import JointThresholdResult, ThresholdResult
from ado_psychopy.inference.estimate import Estimate, flatten_estimates, read_estimates
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.function import FunctionModel, ImplementedModel
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.population.prior import Prior
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.parallel import Workers

_CURVE_POINT_COUNT = 41
_MAX_TRAJECTORY_POINT_COUNT = 100


def score_model_recordings(
    recordings: Sequence[Recording], prior: Prior | None = None, share: bool = True
) -> tuple[Sequence[ModelResult], list[str]]:
    """Return the result of each of one group's `recordings`, and a description of each prior.

    Without `prior`, a stored session uses its own, and any other uses its model's.
    """
    record = recordings[0].record
    priors = [_select_prior(recording, prior) for recording in recordings]
    models = [_get_model(recording) for recording in recordings]
    covariates = [_get_covariates(recording) for recording in recordings]
    descriptions = [
        "the model's own prior" if part.is_broad else part.describe() for part in priors
    ]
    is_joint = share and len(recordings) > 1 and (not record or record.details.get("joint"))
    thresholds = [model for model in models if isinstance(model, ThresholdModel)]
    if not (is_joint and thresholds):
        trials = [recording.trials for recording in recordings]
        return list(map(score_model_trials, models, trials, priors, covariates)), descriptions
    if record is None and prior is None:  # sharing needs one axis
        thresholds = [model.adapt_to_prior_model(thresholds[0]) for model in thresholds]
    scorings = list(map(build_threshold_scoring, thresholds, priors, covariates))
    joint_result = JointThresholdResult(
        [recording.variables for recording in recordings],
        [
            recording.trials.replace_space(scoring.model.stimulus_space)
            for recording, scoring in zip(recordings, scorings, strict=True)
        ],
        scorings,
        record.details.get("independence", {}) if record else {},
    )
    return list(joint_result), [
        f"{text}, with the person's other conditions" for text in descriptions
    ]


def can_score_model(model: PsychometricModel) -> bool:
    """Return False for a user's model that has not been constructed with its function."""
    return not isinstance(model, FunctionModel) or isinstance(
        model.get_implementation(), ImplementedModel
    )


def validate_prior_model(recordings: Sequence[Recording], prior: Prior | None) -> None:
    """Raise `InputError` if `prior` is of another model than `recordings`."""
    for model in set(map(_get_model, recordings)):
        adapt_model_to_prior(model, prior)


def select_model_workers(
    model: PsychometricModel | None, workers: Workers | None
) -> Workers | None:
    """A user's function exists only in this process, so its jobs cannot move to another."""
    if isinstance(model, FunctionModel):
        return Workers(1, progress=bool(workers and workers.progress))
    return workers


def build_summary_row(recording: Recording, result: ModelResult, prior: str) -> dict[str, Any]:
    row = {"n_trials": result.n_trials, "n_timeouts": recording.timeout_count} | result.summary()
    row |= {"model": _get_model(recording).name, "reliable": result.reliable, "prior": prior}
    if isinstance(result, ThresholdResult):
        row["threshold_extrapolated"] = result.threshold.extrapolated
    if recording.record and recording.record.result:
        estimates = read_model_estimates(recording.record.result)
        row |= {f"printed_{name}": estimate.mean for name, estimate in estimates.items()}
    return row | {"notes": " ".join([*result.warnings, *recording.notes])}


def read_model_estimates(summary: Mapping[Any, Any]) -> dict[str, Estimate]:
    """Return what a table shows of a result's `summary`: the threshold, or every parameter."""
    estimates = read_estimates(summary)
    if not (isinstance(summary.get("unit"), str) and "threshold" in estimates):
        return estimates
    is_extrapolated = bool(summary.get("threshold_extrapolated"))
    return {"threshold": replace(estimates["threshold"], extrapolated=is_extrapolated)}


def format_model_estimates(summary: Mapping[str, Any], with_intervals: bool = True) -> str:
    """Return `read_model_estimates` as one line, with a threshold's unit."""
    texts = [
        f"{name} {estimate.format_interval() if with_intervals else format(estimate.mean, '.3g')}"
        for name, estimate in read_model_estimates(summary).items()
    ]
    unit = summary.get("unit")
    return ", ".join(texts) + (f" {unit}" if unit and isinstance(unit, str) else "")


def build_curve_columns(recording: Recording, result: ModelResult) -> dict[str, Array] | None:
    """Return a threshold's psychometric function over the presented intensities."""
    if not isinstance(result, ThresholdResult):
        return None
    dimension = result.threshold_model.intensity_dimension
    intensities = np.r_[recording.trials.signal_trials.intensities, result.threshold.mean]
    coordinates = dimension.to_scale(intensities)
    limits = np.clip(
        [coordinates.min(), coordinates.max()], *result.threshold_model.latent_grid.intensity_limits
    )
    intensities = dimension.from_scale(np.linspace(limits[0], limits[1], _CURVE_POINT_COUNT))
    band = result.compute_probabilities(intensities)
    return {
        "intensity": intensities,
        **dict(zip(("probability", "lower", "upper"), band, strict=True)),
    }


def build_trajectory_columns(recording: Recording, prior: Prior | None) -> dict[str, Array]:
    """Return the estimates after each trial, or after evenly spaced ones of a long session."""
    model, session_prior = _get_model(recording), _select_prior(recording, prior)
    trial_count, rows = len(recording.trials), []
    counts = np.linspace(1, trial_count, min(trial_count, _MAX_TRAJECTORY_POINT_COUNT))
    for count in counts.round().astype(int).tolist():
        trials = recording.trials if count == trial_count else recording.trials[:count]
        result = score_model_trials(model, trials, session_prior, _get_covariates(recording))
        rows.append({"trial": count} | flatten_estimates(read_model_estimates(result.summary())))
    return {str(name): column.to_numpy() for name, column in pd.DataFrame(rows).items()}


def describe_model(model: PsychometricModel) -> list[str]:
    """Return the sentences of a methods paragraph on `model`."""
    if not isinstance(model, ThresholdModel):
        return [f"Responses were modelled by the likelihood function {model.family}."]
    settings = model.settings
    if settings.yes_no:
        return [
            "Yes/no responses were modelled by signal detection theory, with the decision "
            "criteria, slope and lapse rate integrated out.",
            f"Threshold is the intensity at which d' is {model.threshold_d_prime:.2f}.",
        ]
    function = (
        "The probability of response 1 was a cumulative normal function of intensity"
        if model.is_signed
        else "The probability of a correct response was a Weibull function of log intensity, with "
        f"a guess rate of {settings.guess_rate:.3g}"
    )
    unit = f", in {model.unit_label}" if model.unit_label else ""
    return [
        f"{function}. Its slope and lapse rate were integrated out.",
        f"Threshold is the intensity at which that probability is {model.criterion:g}{unit}.",
    ]


def _get_model(recording: Recording) -> PsychometricModel:
    assert recording.model is not None
    return recording.model


def _get_covariates(recording: Recording) -> Mapping[str, Any]:
    record = recording.record
    return record.covariates if record else recording.metadata | recording.labels


def _select_prior(recording: Recording, prior: Prior | None) -> Prior:
    stored_text = recording.record and recording.record.prior
    return prior or (Prior.from_json(stored_text) if isinstance(stored_text, str) else Prior())
