"""Learns a prior from earlier participants' trials or thresholds."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from ado_psychopy.data.condition_key import ViewingConditions
from ado_psychopy.data.custom_models import find_table_model, group_by_family
from ado_psychopy.data.schema import THRESHOLD_COLUMNS, require_columns
from ado_psychopy.data.sessions import ColumnNames
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.registry import DEFAULT_MODEL_NAME, get_model
from ado_psychopy.models.responses.forced_choice import compute_criterion_shift
from ado_psychopy.population.covariates import MAX_TEXT_LENGTH
from ado_psychopy.population.estimator import (
    fit_nuisance_distribution,
    fit_nuisance_prior,
    fit_variant_weights,
)
from ado_psychopy.population.formula import (
    fit_covariate_encoder,
    list_formula_variables,
    select_default_formula,
)
from ado_psychopy.population.model_selection import (
    MAX_SELECTION_PARTICIPANT_COUNT,
    add_subpopulations,
)
from ado_psychopy.population.prior import MAX_SUBPOPULATION_COUNT, MAX_VARIABLE_COUNT, Prior
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.population.threshold_noise import ThresholdNoise
from ado_psychopy.population.variance_components import initialize_component
from ado_psychopy.utils.validation import validate_integer

# More would not sharpen the prior, and this many are fitted while a participant waits.
RECENT_SESSION_COUNT = 200

SubpopulationCount = int | Literal["auto"]


def fit_prior(
    trials: pd.DataFrame,
    formula: str | None = None,
    *,
    viewing: ViewingConditions | None = None,
    leave_out: str | None = None,
    most_recent: int | None = None,
    subpopulations: SubpopulationCount = "auto",
    pool: ColumnNames = (),
    model: str | PsychometricModel | None = None,
) -> Prior:
    """Fit a population to trials. Practice, unfinished and unreliable sessions are excluded.

    Args:
        trials: A table in the trial format.
        formula: Covariates that shift the mean, such as "age + group". By default it is age, where
            that is known for ten participants, and "" is none.
        viewing: Use only sessions under these conditions, or whose conditions are unstated.
        leave_out: A participant whose sessions are excluded, because the prior is for them.
        most_recent: Use only this many sessions, from the end of the table.
        subpopulations: From 1 to 3, or "auto" to select the number by cross-validation.
        pool: Columns whose values are one condition, although they look like several.
        model: The model whose parameters are learned, or its name. By default it is the custom
            model that the table names, if there is one. Other models' trials are ignored.
    """
    _validate_options(formula, subpopulations)
    if model is None:
        model = find_table_model(trials) or DEFAULT_MODEL_NAME
    model = model if isinstance(model, PsychometricModel) else get_model(model)
    if len(parts := group_by_family(trials)) > 1:
        trials = parts.get(model.family, trials)
    if not model.supports_population_fit:
        raise InputError(
            f"model is {model.name!r}, which has no population model of its own. Use another."
        )
    sessions = SessionSet.from_table(model, trials, pool).select_viewing(viewing)
    if sessions.noise:
        raise InputError("These are thresholds, not trials. Use fit_prior_from_thresholds.")
    if leave_out is not None:
        codes = sessions.get_column("participant").astype(str)
        sessions = sessions.exclude((codes == str(leave_out)).to_numpy(bool))
    if most_recent is not None:
        first_index = len(sessions) - validate_integer("most_recent", most_recent, 1, 10**9)
        sessions = sessions.exclude(np.arange(len(sessions)) < first_index, "older")
    common_viewing = sessions.require_single_condition(list_formula_variables(formula))
    return fit_prior_to_sessions(
        sessions, formula, subpopulations, viewing=viewing or common_viewing
    )


def fit_prior_from_thresholds(
    thresholds: pd.DataFrame,
    percent_correct: float,
    n_alternatives: int,
    formula: str | None = None,
    *,
    noise_sd: float | None = None,
    viewing: ViewingConditions | None = None,
    subpopulations: SubpopulationCount = "auto",
    pool: ColumnNames = (),
) -> Prior:
    """Fit a population to thresholds. The other arguments are as for `fit_prior`.

    Args:
        thresholds: A table as `read_thresholds` returns it.
        percent_correct: The criterion of the thresholds, such as 70.7 for a two-down staircase.
        n_alternatives: Of the task that measured them.
        noise_sd: Of a threshold about its true value, in log10 units, with repeats averaged. By
            default it is estimated from the table.
    """
    _validate_options(formula, subpopulations)
    shift = compute_criterion_shift(percent_correct, n_alternatives)
    require_columns(thresholds, THRESHOLD_COLUMNS)
    table = thresholds.drop(columns="correct", errors="ignore")
    sessions = SessionSet.from_table(get_model(), table, pool)
    if not sessions:
        raise InputError("The table needs at least one threshold, and a participant for each.")
    sessions.require_single_condition(list_formula_variables(formula))
    noise = ThresholdNoise.from_thresholds(sessions.model, sessions.trials, shift, noise_sd)
    return fit_prior_to_sessions(replace(sessions, noise=noise), formula, subpopulations, viewing)


def fit_prior_to_sessions(
    sessions: SessionSet,
    formula: str | None = None,
    subpopulations: SubpopulationCount = "auto",
    viewing: ViewingConditions | None = None,
) -> Prior:
    """Fit a population to the reliable ones of `sessions`. The arguments are as for `fit_prior`."""
    if sessions:
        sessions, factors = sessions.select_reliable()
    if not sessions:
        return Prior(
            model=sessions.model.identifier if sessions.model.family else DEFAULT_MODEL_NAME,
            viewing=viewing,
            excluded_session_counts=sessions.excluded_counts,
        )
    formula = select_default_formula(sessions.labels) if formula is None else formula
    covariates = fit_covariate_encoder(formula, sessions.labels)
    full_estimator = sessions.build_estimator(factors, covariates)
    participant_count = full_estimator.cohort.participant_count
    estimator = full_estimator.subsample_participants(MAX_SELECTION_PARTICIPANT_COUNT)
    estimator, fit = estimator.fit([initialize_component(estimator.cohort)], iteration_count=2)
    count = None if subpopulations == "auto" else subpopulations
    fit = add_subpopulations(estimator.cohort, fit, count)
    if participant_count > MAX_SELECTION_PARTICIPANT_COUNT or len(fit.components) > 1:
        estimator, fit = full_estimator.fit(fit.components, 1, fit_nuisance_prior(estimator.cohort))
    components = sorted(fit.components, key=lambda component: -component.weight)
    outliers = np.flatnonzero(fit.inlier_probabilities < 0.5)
    provenance: dict[str, Any] = {"n_sessions_unstated": sessions.parse_viewings().count(None)}
    if sessions.noise:
        provenance = {"source": "thresholds", "threshold_noise_sd": round(sessions.noise.sd, 3)}
    nuisance = fit_nuisance_distribution(estimator.cohort)
    return Prior(
        model=sessions.model.identifier,
        viewing=viewing,
        condition=_describe_condition(sessions, viewing),
        n_people=participant_count,
        n_sessions=len(sessions),
        excluded_session_counts=sessions.excluded_counts,
        outlier_fraction=round(len(outliers) / len(sessions), 4),
        outlier_names=tuple(map(sessions.describe_session, outliers)),
        covariates=covariates,
        subpopulations=tuple(component.to_subpopulation() for component in components),
        nuisance=nuisance,
        variant_weights=fit_variant_weights(estimator.cohort, nuisance),
        **provenance,
    )


def _describe_condition(sessions: SessionSet, viewing: ViewingConditions | None) -> dict[str, str]:
    """Return `Prior.condition`. The variables that `viewing` states are not repeated."""
    stated_names = viewing.variables if viewing else {}
    values = [
        (name[:MAX_TEXT_LENGTH], value[:MAX_TEXT_LENGTH])
        for name, value in sessions.get_constant_variables().items()
        if name not in stated_names
    ]
    return dict(values[:MAX_VARIABLE_COUNT])


def _validate_options(formula: str | None, subpopulations: SubpopulationCount) -> None:
    list_formula_variables(formula)
    allowed = ["auto", *range(1, MAX_SUBPOPULATION_COUNT + 1)]
    if subpopulations not in allowed:
        raise build_choice_error("number of subpopulations", subpopulations, map(str, allowed))
