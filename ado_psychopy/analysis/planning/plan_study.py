"""Evaluation of a protocol on simulated observers."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import inf, isfinite
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ado_psychopy.analysis.planning.accuracy import (
    Procedure,
    SimulationJob,
    build_accuracy_table,
    list_checkpoints,
    simulate_accuracy,
)
from ado_psychopy.analysis.planning.custom_models import (
    PowerSettings,
    find_model_scenario,
    plan_model_study,
)
from ado_psychopy.analysis.planning.observers import (
    ParticipantModel,
    add_condition_offsets,
    sample_participants_from_prior,
    sample_participants_from_table,
)
from ado_psychopy.analysis.planning.planned_contrast import PlannedContrast
from ado_psychopy.analysis.planning.power import (
    DEFAULT_GROUP_SIZES,
    SIGNIFICANCE_LEVEL,
    build_power_table,
    list_designs,
)
from ado_psychopy.analysis.planning.results import (
    EARLY_STOPPING_METHOD,
    PROTOCOL_METHOD,
    TEXTBOOK_METHOD,
    Plan,
)
from ado_psychopy.analysis.planning.scenario import Scenario, build_scenario
from ado_psychopy.analysis.planning.score_variances import (
    MAX_INFORMATION_CURVE_COUNT,
    POPULATION_SAMPLE_COUNT,
    compute_true_curves,
    estimate_score_variances,
    fit_population,
)
from ado_psychopy.analysis.planning.screening_rates import simulate_screening_rates
from ado_psychopy.analysis.replay.rescoring import PriorChoice, resolve_prior
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.errors import InputError
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.parallel import Workers, run_jobs
from ado_psychopy.utils.validation import validate_integer

MAX_SESSIONS = 100_000
MAX_EFFECT = 2.0
_DEFAULT_SCREENING_SESSION_COUNT, _DEFAULT_MODEL_SESSION_COUNT = 200, 100
_DEFAULT_CURVE_COUNT, _MIN_DEFAULT_RUN_COUNT = 40, 12  # a run has one curve per condition
# Each simulated arm draws its run seeds from an independent random stream.
_PROTOCOL_STREAM, _TEXTBOOK_STREAM = range(2)

ObserverSource: TypeAlias = Prior | pd.DataFrame | str | PathLike[str] | None


def plan_study(
    protocol: Protocol | str | PathLike[str] | None = None,
    *,
    model: PsychometricModel | None = None,
    model_name: str | None = None,
    prior: PriorChoice = None,
    observers: ObserverSource = None,
    study: str | PathLike[str] | None = None,
    goal: str | None = None,
    trials: int | None = None,
    covariates: Mapping[str, Any] | None = None,
    sessions: int | None = None,
    textbook: bool = True,
    effect: float | None = None,
    people: Sequence[int] = DEFAULT_GROUP_SIZES,
    visit_sd: float | None = None,
    condition: str | Sequence[str] = (),
    condition_sd: float | None = None,
    outcome: str | None = None,
    range_cpd: tuple[float, float] | None = None,
    frequency_cpd: float | Sequence[float] | None = None,
    slope: Sequence[float] = (),
    alpha: float = SIGNIFICANCE_LEVEL,
    seed: int = 0,
    workers: Workers | None = None,
) -> Plan:
    """Simulate a protocol to estimate its error, coverage and power, or its screening rates.

    Args:
        protocol: A `Protocol` or the path of a protocol file.
        model: In place of `protocol`, a `ThresholdModel`, `GridModel` or `ParametricModel`. By
            default it is that of the latest session of `study`, or that of `prior`.
        model_name: Selects among the models of `study`. "csf" is contrast sensitivity.
        prior: The prior at the start of each session. For screening, the reference population.
        observers: A table of curves or a prior from which observers are sampled. Default: `prior`.
        study: A study file that supplies its latest protocol and display, and its prior or norms.
        goal: Overrides the protocol's goal.
        trials: Overrides the protocol's trial limits with this maximum per condition.
        covariates: The covariates of every observer, such as {"age": 70}.
        sessions: The number of simulated observers. The default is 200 for screening, and
            otherwise 40 divided by the number of conditions, but at least 12.
        textbook: Also simulate the published quick CSF on the same observers.
        effect: The size of the contrast for which power is computed, in units of the outcome.
        people: The group sizes for which power is computed.
        visit_sd: The SD of an eye's true outcome between visits.
        condition: A filter such as "cue=valid", or a condition's name. The effect is then the
            difference between the matching conditions and the others. Several filters interact.
        condition_sd: The SD of one condition's true outcome about the run's other conditions.
        outcome: As for `compare`.
        range_cpd: As for `compare`.
        frequency_cpd: As for `compare`. With two frequencies, the outcome is their difference.
        slope: The values of a numeric predictor. The effect is then the change per unit.
        alpha: The significance level of the two-sided test.
        seed: The random seed. Results do not depend on `workers`.
        workers: The processes or cluster that run the simulations.
    """
    seed = validate_integer("seed", seed, 0, 2**63)
    group_sizes = sorted({validate_integer("number of people", size, 2, 10**6) for size in people})
    model_scenario = None
    if protocol is None or model is not None:
        model_scenario = find_model_scenario(
            model, model_name, resolve_prior(prior), study, trials, covariates
        )
    if model_scenario:
        unused = protocol, goal, condition or None, condition_sd, range_cpd, frequency_cpd
        if any(value is not None for value in unused):
            raise InputError(
                "`protocol=`, `goal=`, `condition=`, `condition_sd=`, `range_cpd=` and "
                "`frequency_cpd=` apply only to contrast sensitivity. Omit them."
            )
        if not isinstance(observers, Prior | str | PathLike | None):
            raise InputError("`observers=` must be a prior of the same model, not a table.")
        power = None
        if effect is not None:
            _validate_power_values(effect, {"visit_sd": visit_sd}, slope, alpha, inf, inf)
            power = PowerSettings(effect, outcome, group_sizes, visit_sd, slope, alpha)
        sessions = _DEFAULT_MODEL_SESSION_COUNT if sessions is None else sessions
        session_count = validate_integer("number of sessions", sessions, 2, MAX_SESSIONS)
        population_prior = resolve_prior(observers) or model_scenario.prior
        return plan_model_study(
            model_scenario, population_prior, session_count, seed, workers, power
        )
    scenario = build_scenario(protocol, prior, study, goal, trials, covariates)
    if sessions is None:
        sessions = max(
            _DEFAULT_CURVE_COUNT // len(scenario.protocol.conditions), _MIN_DEFAULT_RUN_COUNT
        )
        sessions = _DEFAULT_SCREENING_SESSION_COUNT if scenario.protocol.is_screening else sessions
    session_count = validate_integer("number of sessions", sessions, 2, MAX_SESSIONS)
    if effect is not None:
        sds = {"visit_sd": visit_sd, "condition_sd": condition_sd}
        _validate_power_values(effect, sds, slope, alpha)
        _validate_power_scenario(scenario, observers)
        contrast = PlannedContrast.from_options(
            scenario, condition, outcome, range_cpd, frequency_cpd
        )
        population = _sample_participants(observers, scenario, POPULATION_SAMPLE_COUNT, 0)[0]
        true_curves = compute_true_curves(contrast, population)
    elif condition or outcome or range_cpd or np.any(frequency_cpd) or len(slope):
        raise InputError(
            "`condition=`, `outcome=`, `range_cpd=`, `frequency_cpd=` and `slope=` describe a "
            "contrast, and require its size as `effect=`."
        )
    participants, source_description = _sample_participants(
        observers, scenario, session_count, seed
    )
    description = _describe_simulation(scenario, source_description, session_count, seed)
    protocol, task = scenario.protocol, scenario.protocol.task.definition
    if protocol.is_screening:
        rates = simulate_screening_rates(
            scenario.create_condition_designer, participants, seed, workers, task.is_spatial
        )
        return Plan({"screening": rates}, description)

    if len(protocol.conditions) > 1:
        joint_distribution = scenario.population_priors.build_mixture(
            SPLINE_MODEL, scenario.condition_variables, scenario.covariates
        )
        participants = add_condition_offsets(participants, joint_distribution, seed)
    checkpoints = list_checkpoints(protocol.trials_per_condition)

    def simulate_arm(label: str, procedure: Procedure, stream: int) -> tuple[Array, Array]:
        """Return the metrics, shape (run, checkpoint + 1, metric), and each run's information."""
        seeds = np.random.default_rng([seed, stream]).integers(2**31, size=len(participants))
        jobs = list(map(SimulationJob, participants, seeds.tolist()))
        if effect is not None and stream == _PROTOCOL_STREAM:
            distribution = fit_population(true_curves)
            run_count = MAX_INFORMATION_CURVE_COUNT // len(protocol.conditions)
            jobs[:run_count] = [job._replace(population=distribution) for job in jobs[:run_count]]
        run_job = partial(simulate_accuracy, procedure, checkpoints)
        metrics, informations = zip(*run_jobs(run_job, jobs, label, workers), strict=True)
        return np.array(metrics), np.array([item for item in informations if item is not None])

    procedure = Procedure(
        scenario.create_joint_designer, task.row_length, protocol.order == "adaptive"
    )
    metrics, informations = simulate_arm("Simulating", procedure, _PROTOCOL_STREAM)
    accuracy_tables = [build_accuracy_table(PROTOCOL_METHOD, metrics[:, :-1])]
    if (metrics[:, -1] != metrics[:, -2]).any():  # a run stopped before the last checkpoint
        accuracy_tables.append(build_accuracy_table(EARLY_STOPPING_METHOD, metrics[:, -1:]))
    if textbook:
        textbook_procedure = Procedure(scenario.create_textbook_designer)
        textbook_metrics, _ = simulate_arm(
            "Simulating the textbook method", textbook_procedure, _TEXTBOOK_STREAM
        )
        accuracy_tables.append(build_accuracy_table(TEXTBOOK_METHOD, textbook_metrics[:, :-1]))
    tables = {"accuracy": pd.concat(accuracy_tables, ignore_index=True)}
    if effect is None:
        return Plan(tables, description)
    variances, visit_sd, condition_sd = estimate_score_variances(
        contrast, true_curves, informations, visit_sd, condition_sd
    )
    designs = list_designs(contrast.is_within_run, list(slope))
    tables["power"] = build_power_table(variances, checkpoints, effect, designs, group_sizes, alpha)
    if contrast.condition_filters:
        description += f" A condition's true outcome has an SD of {condition_sd:.2g} within a run."
    else:
        description += f" An eye's true outcome has an SD of {visit_sd:.2g} between visits."
    contrast_name = contrast.description + ", per unit of the predictor" * bool(len(slope))
    return Plan(tables, description, effect, contrast_name, alpha)


def _validate_power_values(
    effect: float,
    sds: Mapping[str, float | None],
    slope_values: Sequence[float],
    alpha: float,
    max_effect: float = MAX_EFFECT,
    max_sd: float = 1,
) -> None:
    if not (0 < abs(effect) <= max_effect and isfinite(effect)):
        raise InputError(
            f"`effect=` must be nonzero, with a magnitude up to {max_effect:g}; got {effect}. "
            "Halving sensitivity at every frequency is about 0.32 in AULCSF."
        )
    for name, sd in sds.items():
        if sd is not None and not 0 <= sd <= max_sd:
            raise InputError(f"`{name}=` must be from 0 to {max_sd:g}; got {sd}.")
    if len(slope_values) and not (np.isfinite(slope_values).all() and np.ptp(slope_values) > 0):
        raise InputError(
            f"`slope=` must have at least 2 distinct numbers, such as 1,2,3; got {slope_values}."
        )
    if not 1e-6 <= alpha < 0.5:
        raise InputError(f"`alpha=` must be from 0.000001 to below 0.5; got {alpha}.")


def _validate_power_scenario(scenario: Scenario, observers: ObserverSource) -> None:
    if scenario.protocol.is_screening:
        raise InputError(
            "Power is not defined for a screening protocol. Omit `effect=`, or pass "
            '`goal="information"`.'
        )
    if observers is None and scenario.first_population_prior.is_broad:
        raise InputError(
            "Power depends on the variance between participants, which the broad prior does not "
            "specify. Create a prior file with `ado-psychopy prior state` and pass it as "
            "`observers=`, or pass a pilot study as `study=`."
        )


def _sample_participants(
    source: ObserverSource, scenario: Scenario, participant_count: int, seed: int
) -> tuple[list[ParticipantModel], str]:
    """Return the participants and a description of `source`."""
    if isinstance(source, str | PathLike) and str(source).lower().endswith(".json"):
        source = Prior.load(source)
    covariates = scenario.covariates
    if source is None or isinstance(source, Prior):
        prior = source or scenario.first_population_prior
        participants = sample_participants_from_prior(prior, participant_count, seed, covariates)
        return participants, prior.describe()
    participants = sample_participants_from_table(source, participant_count, seed, covariates)
    return participants, "a table of curves"


def _describe_simulation(
    scenario: Scenario, source_description: str, session_count: int, seed: int
) -> str:
    protocol = scenario.protocol
    task_text = f"{protocol.task.n_alternatives} alternatives"
    if protocol.task.yes_no_model:
        task_text = f"yes/no at a criterion of {SimulatedObserver.criterion:g}"
    covariate_text = "".join(f", {name} {value}" for name, value in scenario.covariates.items())
    sentences = [
        f"Simulated responses of {session_count:,} observers drawn from "
        f"{source_description}{covariate_text} (seed {seed}).",
        f"Protocol {protocol.name!r}: {task_text}, goal "
        f"{protocol.goal}, at most {protocol.max_run_trials} trials in a run, starting from "
        f"{scenario.first_session_prior.describe()}.",
    ]
    if len(protocol.conditions) > 1:
        sentences.append(
            f"Trials are counted for each of the {len(protocol.conditions)} conditions, which "
            "differ as the prior expects. AULCSF's error and the textbook method are for the first "
            f"({protocol.conditions[0].name})."
        )
    if protocol.stop.seconds:
        sentences.append("Simulated responses have zero duration, so the time limit never applies.")
    return " ".join(sentences)
