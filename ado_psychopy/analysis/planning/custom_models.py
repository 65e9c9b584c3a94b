"""Simulated sessions of a single threshold or of a user's model.

Shapes: N observers, C checkpoints, K summaries of the model.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.model_outcome import ModelOutcome
from ado_psychopy.analysis.planning.accuracy import list_checkpoints
from ado_psychopy.analysis.planning.power import ScoreVariances, build_power_table, list_designs
from ado_psychopy.analysis.planning.results import PROTOCOL_METHOD, Plan
from ado_psychopy.analysis.replay.custom_models import select_model_workers
from ado_psychopy.data.custom_models import CSF_MODEL_NAME
from ado_psychopy.design.custom_models import adapt_model_to_prior, create_model_designer
from ado_psychopy.design.stopping import StoppingCriteria
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.inference.estimate import INTERVAL_QUANTILES
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.function import FunctionModel
from ado_psychopy.models.registry import get_model
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.population.fit import RECENT_SESSION_COUNT, fit_prior
from ado_psychopy.population.prior import Prior
from ado_psychopy.population.variation import DEFAULT_VARIANCE_FRACTIONS
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.parallel import Workers, run_jobs

DEFAULT_TRIAL_COUNT = 40
UNLEARNED_METHOD = "without the learned prior"
_BOOTSTRAP_COUNT, _MIN_GAIN = 200, 1e-3
_CANDIDATE_FACTOR = 8  # candidates per observer, since some lie outside the intensity range


@dataclass(frozen=True)
class ModelScenario:
    """Sessions of `model` that start from `prior` and have `trial_count` trials."""

    model: PsychometricModel
    prior: Prior
    trial_count: int
    covariates: Mapping[str, Any]


class PowerSettings(NamedTuple):
    """The arguments of `plan_study` that apply to a custom model's power."""

    effect: float
    outcome: str | None
    group_sizes: Sequence[int]
    visit_sd: float | None
    slope_values: Sequence[float]
    alpha: float


@dataclass(frozen=True)
class ModelObserver:
    """`values` are the true summaries. `compute_probabilities` maps a stimulus to shape (O,)."""

    values: Mapping[str, float]
    compute_probabilities: Callable[[Any], Array]


def find_model_scenario(
    model: PsychometricModel | None,
    model_name: str | None,
    prior: Prior | None,
    study_path: str | PathLike[str] | None,
    trial_count: int | None,
    covariates: Mapping[str, Any] | None,
) -> ModelScenario | None:
    """Take the model from `model`, else the study's latest session, else `prior`.

    Return None if that is a model of contrast sensitivity.
    """
    if model is not None and not isinstance(model, ThresholdModel | FunctionModel):
        raise InputError(
            f"`model=` must be a ThresholdModel, GridModel or ParametricModel; got {model!r:.60}."
        )
    if study_path is not None:
        with Study(study_path) as study, study.begin_read():
            record = _find_latest_session(study, model_name or (model.name if model else None))
            if record is None or not record.has_custom_model:
                return None
            model = model or get_model(str(record.model))
            if trial_count is None:
                trial_count = study.count_scored_trials()[record.id] or None
            prior = prior or _fit_study_prior(study, record, model)
    if model is None and prior and prior.psychometric_model.family:
        model = prior.psychometric_model
    if model is None:
        return None
    if isinstance(model, FunctionModel):
        model = model.get_implementation()
    trial_count = DEFAULT_TRIAL_COUNT if trial_count is None else trial_count
    StoppingCriteria(max_trials=trial_count)  # raises InputError for an invalid count
    return ModelScenario(model, prior or Prior(), trial_count, covariates or {})


def _find_latest_session(study: Study, model_name: str | None) -> SessionRecord | None:
    """Return the latest session of the model `model_name`, or of any. Finished ones come first."""
    records = sorted(study.sessions(), key=lambda record: record.status == "finished")
    if model_name is None:
        return records[-1] if records else None
    record_by_name = {
        get_model(str(record.model)).name if record.has_custom_model else CSF_MODEL_NAME: record
        for record in records
    }
    if model_name not in record_by_name:
        raise build_choice_error("model name", model_name, record_by_name)
    return record_by_name[model_name]


def _fit_study_prior(study: Study, record: SessionRecord, model: PsychometricModel) -> Prior:
    """Fit a prior to the sessions that have the model and the condition of `record`."""
    key = record.condition_key
    ids = [other.id for other in study.sessions() if not other.condition_key.list_differences(key)]
    trials = study.trials(sessions=ids[-RECENT_SESSION_COUNT:], other_data=False)
    return fit_prior(
        trials, model=model.get_implementation() if isinstance(model, FunctionModel) else model
    )


def plan_model_study(
    scenario: ModelScenario,
    population: Prior,
    session_count: int,
    seed: int,
    workers: Workers | None,
    power: PowerSettings | None,
) -> Plan:
    """Simulate `scenario` on observers from `population`, with and without its learned prior."""
    model, prior = scenario.model, scenario.prior
    outcome = ModelOutcome.from_name(model, power.outcome if power else None)
    if power and population.is_broad:
        raise InputError(
            "Power depends on the variance between participants. Pass a pilot study as `study=`, "
            "or a learned prior as `observers=`."
        )
    observers = _sample_observers(scenario, population, session_count, seed)
    priors = {PROTOCOL_METHOD: prior} | ({} if prior.is_broad else {UNLEARNED_METHOD: Prior()})
    seeds = np.random.default_rng([seed, 1]).integers(2**31, size=session_count).tolist()
    jobs, workers = list(zip(observers, seeds, strict=True)), select_model_workers(model, workers)
    values = {
        method: np.array(
            run_jobs(partial(_simulate_session, scenario, start), jobs, "Simulating", workers)
        )
        for method, start in priors.items()
    }
    tables = {"accuracy": _build_accuracy_table(scenario, values)}
    source, start = (
        "the model's own prior" if part.is_broad else part.describe()
        for part in (population, prior)
    )
    description = (
        f"Simulated responses of {session_count:,} attentive observers drawn from {source} (seed "
        f"{seed}). Model {model.family}: one condition of {scenario.trial_count} trials, starting "
        f"from {start}."
    )
    if power is None:
        return Plan(tables, description)
    outcome_values = values[PROTOCOL_METHOD][:, :, model.summary_names.index(outcome.kind)]
    estimates, truths = outcome_values[..., 0], outcome_values[:, 0, 3]
    visit_sd = power.visit_sd
    if visit_sd is None:
        visit_sd = float(np.sqrt(DEFAULT_VARIANCE_FRACTIONS["visit"] * truths.var()))
    tables["power"] = build_power_table(
        _estimate_score_variances(estimates, truths, visit_sd),
        list_checkpoints(scenario.trial_count),
        power.effect,
        list_designs(slope_values=list(power.slope_values)),
        power.group_sizes,
        power.alpha,
    )
    description += f" A true {outcome.name} has an SD of {visit_sd:.2g} between visits."
    name = outcome.name + ", per unit of the predictor" * bool(len(power.slope_values))
    return Plan(tables, description, power.effect, name, power.alpha)


def _estimate_score_variances(estimates: Array, truths: Array, visit_sd: float) -> ScoreVariances:
    """Undo the shrinkage of `estimates` (N, C) towards the prior by regression on `truths` (N,)."""
    indices = np.random.default_rng(0).integers(len(truths), size=(_BOOTSTRAP_COUNT, len(truths)))
    variances = []
    for rows in (np.arange(len(truths)), *indices):
        x, y = truths[rows] - truths[rows].mean(), estimates[rows] - estimates[rows].mean(axis=0)
        gains = np.maximum(x @ y / max(x @ x, np.finfo(float).tiny), _MIN_GAIN)
        errors = (y / gains - x[:, None]).var(axis=0, ddof=min(2, len(x) - 1))
        variances.append([errors + x.var(ddof=1), errors + visit_sd**2])
    limits = np.quantile(variances[1:], INTERVAL_QUANTILES, axis=0)
    return ScoreVariances(*np.concatenate([variances[:1], limits]).swapaxes(0, 1))


def _sample_observers(
    scenario: ModelScenario, population: Prior, count: int, seed: int
) -> list[ModelObserver]:
    """Draw observers from the participants of `population`, or else from the model's own prior."""
    model, rng = adapt_model_to_prior(scenario.model, population), np.random.default_rng(seed)
    mixture = model.prior_specification.default_prior
    if not population.is_broad:
        mixture = population.build_predictive_distribution(scenario.covariates).mixture
    if isinstance(model, ThresholdModel):
        return _sample_threshold_observers(model, population, mixture, count, rng)
    create_model_designer(model)  # raises InputError if the model lacks its function
    implementation: Any = model
    belief = implementation.start(seed, mixture)
    observers = []
    for index in rng.choice(len(belief.weights), count, p=belief.weights):
        values = {name: array[[index]] for name, array in belief.parameter_values.items()}
        summaries = {name: float(values[name][0]) for name in model.summary_names}
        observers.append(ModelObserver(summaries, partial(_evaluate_function, model, values)))
    return observers


def _build_accuracy_table(
    scenario: ModelScenario, values_by_method: Mapping[str, Array]
) -> pd.DataFrame:
    """Tabulate the results (N, C, K, 4) of `_simulate_session`."""
    model, rows = scenario.model, []
    for method, values in values_by_method.items():
        for summary_index, name in enumerate(model.summary_names):
            for index, trial_count in enumerate(list_checkpoints(scenario.trial_count)):
                *limits, truth = values[:, index, summary_index].T
                error, lower, upper = np.subtract(limits, truth)
                rmse = np.sqrt(np.mean(error**2))
                rows.append(
                    {
                        "method": method,
                        "parameter": ModelOutcome(model, name).name,
                        "trials": trial_count,
                        "sessions": len(values),
                        "rmse": rmse,
                        "rmse_se": np.std(error**2) / (2 * rmse * np.sqrt(len(error)))
                        if rmse
                        else 0,
                        "bias": error.mean(),
                        "coverage": np.mean((lower <= 0) & (upper >= 0)),
                        "interval_width": np.mean(upper - lower),
                    }
                )
    return pd.DataFrame(rows)


def _sample_threshold_observers(
    model: ThresholdModel,
    population: Prior,
    mixture: GaussianMixture,
    count: int,
    rng: np.random.Generator,
) -> list[ModelObserver]:
    """Return attentive observers whose threshold lies within the intensities that can be shown."""
    nuisance = population.build_nuisance_prior(model.response_model)
    size = _CANDIDATE_FACTOR * count
    locations = -rng.permutation(mixture.draw_samples(size, int(rng.integers(2**31))))[:, 0]
    weights = nuisance.weights[: prod(map(len, nuisance.grid.axes))]  # without the variants
    points = nuisance.grid.points[:, rng.choice(len(weights), size, p=weights / weights.sum())]
    offsets = model.response_model.compute_signal_at(model.criterion, points[0])
    thresholds = model.intensity_dimension.from_scale(locations + offsets)
    minimum, maximum = model.intensity_limits
    indices = np.flatnonzero((thresholds >= minimum) & (thresholds <= maximum))[:count]
    if len(indices) < count:
        raise InputError(
            f"Most simulated thresholds lie outside the intensities {minimum:g} to {maximum:g}. "
            "Widen the model's limits, or choose other `observers=`."
        )
    return [
        ModelObserver(
            {"threshold": float(thresholds[index])},
            partial(_evaluate_threshold, model, locations[index], points[:, [index]]),
        )
        for index in indices
    ]


def _evaluate_threshold(
    model: ThresholdModel, location: float, nuisance: Array, stimulus: Any
) -> Array:
    signal = model.intensity_dimension.to_scale([stimulus.intensity]) - location
    response_model = model.response_model
    probabilities = response_model.compute_probabilities(signal, model.alternative_count, nuisance)
    return probabilities[: len(response_model.outcomes)].ravel().astype(float)


def _evaluate_function(model: Any, values: Mapping[str, Array], stimulus: Any) -> Array:
    return model.evaluate_likelihood(model.stack_stimuli([stimulus]), values).ravel()


def _simulate_session(
    scenario: ModelScenario, prior: Prior, job: tuple[ModelObserver, int]
) -> Array:
    """Return each estimate's mean, its limits and its true value, shape (C, K, 4)."""
    (observer, seed), model = job, scenario.model
    stop = StoppingCriteria(max_trials=scenario.trial_count)
    designer = create_model_designer(model, prior, scenario.covariates, seed=seed, stop=stop)
    rng, outcomes, rows = np.random.default_rng([seed, 2]), model.response_model.outcomes, []
    for trial_count in list_checkpoints(scenario.trial_count):
        while designer.n_trials < trial_count:
            stimulus = designer.propose()
            probabilities = observer.compute_probabilities(stimulus)
            designer.update(
                stimulus, outcomes[rng.multinomial(1, probabilities / probabilities.sum()).argmax()]
            )
        estimates = designer.result().parameters
        for name in model.summary_names:
            estimate = estimates[name]
            values = np.array(
                [estimate.mean, estimate.lower, estimate.upper, observer.values[name]]
            )
            rows.append(ModelOutcome(model, name).convert_values(values))
    return np.reshape(rows, (-1, len(model.summary_names), 4))
