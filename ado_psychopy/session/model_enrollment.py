"""A custom model's session records: building them with their priors, or finding them to resume."""

import secrets
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.data.condition_key import ConditionKey
from ado_psychopy.design.custom_models import adapt_model_to_prior
from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.function import FunctionModel, ImplementedModel
from ado_psychopy.models.registry import get_model
from ado_psychopy.population.fit import RECENT_SESSION_COUNT, fit_prior
from ado_psychopy.population.joint_fit import fit_independence
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.enrollment import check_resume_settings, check_resume_visit
from ado_psychopy.session.model_plan import LEARNED_PRIOR_NAMES, ModelCondition, ModelPlan
from ado_psychopy.session.model_records import get_stimulus_names
from ado_psychopy.study.records import RunRecord, SessionRecord, get_timestamp, validate_date
from ado_psychopy.study.store import Study
from ado_psychopy.study.visits import StoredVisit

_MIN_SESSION_LIMIT = 25
_PROBE_TOLERANCE = 1e-5


def start_model_sessions(study: Study, plan: ModelPlan) -> list[SessionRecord]:
    """Select each condition's prior, and store the sessions of a new run."""
    # A session without trials, as after a mistyped argument, commits no one to its model.
    trial_counts = study.count_scored_trials()
    stored = [item for item in study.sessions() if item.has_custom_model and trial_counts[item.id]]
    for part in plan.conditions:
        check_model_unchanged(part, stored)
    seed = secrets.randbits(31) if plan.seed is None else int(plan.seed)
    limit = max(RECENT_SESSION_COUNT // len(plan.conditions), _MIN_SESSION_LIMIT)
    priors, tables = [], []
    for part in plan.conditions:
        matching = [
            record
            for record in stored
            if record.status == "finished"
            and plan.prior in LEARNED_PRIOR_NAMES
            and record.condition_key == _build_key(part)
        ]
        other_ids = [record.id for record in matching if record.participant != plan.participant]
        own_ids = [record.id for record in matching if record.participant == plan.participant]
        tables.append(_read_trials(study, other_ids[-limit:]))
        prior = plan.prior if isinstance(plan.prior, Prior) else _fit_prior(plan, part, tables[-1])
        if plan.prior == "auto" and own_ids and part.model.parameter_count:
            own_trials = _read_trials(study, own_ids[-limit:])
            prior = prior.given(own_trials, part.condition.eye, plan.covariates)
        priors.append(prior)
    details: dict[str, Any] = {"order": plan.order}
    if plan.is_joint:
        variables = [
            _build_key(part).get_variables_with_eye(part.condition.eye) for part in plan.conditions
        ]
        details |= {"joint": True, "independence": fit_independence(variables, priors, tables)}
    records = [
        _build_record(plan, part, prior, seed + index, details | {"condition": index})
        for index, (part, prior) in enumerate(zip(plan.conditions, priors, strict=True))
    ]
    visit = StoredVisit(date=validate_date(get_timestamp()), label=plan.visit)
    return study.add_run(RunRecord(seed=seed), records, visit)


def find_resumable_sessions(study: Study, plan: ModelPlan) -> list[SessionRecord]:
    """Return the sessions of the latest run of these conditions if it is unfinished, or none.

    Raises `InputError` if `plan` differs from that run, because resuming would ignore it.
    """
    runs: dict[str, list[SessionRecord]] = {}
    for record in study.sessions(plan.participant, rehearsals=True):
        is_measured = record.has_custom_model and "order" in record.details
        if is_measured and record.rehearsal == plan.pilot_mode:
            runs.setdefault(record.run, []).append(record)
    expected = [(part.model.name, part.condition.eye, _build_key(part)) for part in plan.conditions]
    trial_counts = study.count_scored_trials()
    for records in reversed(runs.values()):
        if not any(trial_counts[record.id] for record in records):
            continue
        records.sort(key=lambda record: record.details["condition"])
        if len(records) == len(expected) and all(
            (get_model(record.model or "").name, record.eye or "both") == (name, eye)
            and replace(record.condition_key, model=key.model) == key
            for record, (name, eye, key) in zip(records, expected, strict=True)
        ):
            if all(record.status == "finished" for record in records):
                break
            _check_resume_plan(study, plan, records)
            return records
    return []


def check_model_unchanged(part: ModelCondition, records: Sequence[SessionRecord]) -> None:
    """Raise `InputError` if `records` have another model under the name of this one.

    Ranges, grids and start values may change, since a prior is refitted from the trials.
    """
    model, key = part.model, _build_key(part)
    for record in reversed(records):
        stored = get_model(record.model or "")
        is_same_condition = replace(record.condition_key, model=key.model) == key
        if stored.name != model.name or not (is_same_condition or isinstance(model, FunctionModel)):
            continue
        if difference := _describe_difference(model, stored, record.details.get("probes")):
            raise InputError(
                f"The study has sessions of another model named {model.name!r}: {difference}. "
                "Give this model a new name, so that the two are not pooled, or use another study."
            )
        if "probes" in record.details or not isinstance(model, FunctionModel):
            return


def _describe_difference(
    model: PsychometricModel, stored: PsychometricModel, probes: dict[str, Any] | None
) -> str | None:
    if model.family != stored.family:
        return f"it was {stored.family}, and is now {model.family}"
    if not (isinstance(model, ImplementedModel) and isinstance(stored, FunctionModel)):
        return None
    for name in ("stimuli", "outcomes"):
        if (old := stored.description[name]) != (new := model.description[name]):
            return f"its {name} were {list(old)}, and are now {list(new)}"
    if probes is None:
        return None
    difference = np.abs(model.evaluate_probes(probes) - np.array(probes["probabilities"])).max()
    if difference > _PROBE_TOLERANCE:
        return f"the likelihood function's probabilities differ by up to {difference:.2g}"
    return None


def _check_resume_plan(study: Study, plan: ModelPlan, records: list[SessionRecord]) -> None:
    check_resume_settings(records[0], covariates=plan.covariates, seed=plan.seed)
    check_resume_visit(study, records[0], plan.visit)
    for part, record in zip(plan.conditions, records, strict=True):
        check_model_unchanged(part, [record])
        model = adapt_model_to_prior(part.model, Prior.from_json(record.prior or ""))
        is_equal = {
            "model's settings": model.identifier == record.model,
            "stopping rule": part.stop.model_dump(exclude_defaults=True) == record.details["stop"],
            "order": plan.order == record.details["order"],
        }
        if differences := [name for name, value in is_equal.items() if not value]:
            raise InputError(
                f"The unfinished run differs in its {' and '.join(differences)}. Resume with its "
                f"settings ({record.model}, {record.details['stop']}), or start a new run."
            )


def _build_key(part: ModelCondition) -> ConditionKey:
    key = ConditionKey.from_values(None, part.condition.label, part.condition.variables)
    return replace(key, model=part.model.family)


def _read_trials(study: Study, session_ids: Sequence[str]) -> pd.DataFrame:
    return study.trials(sessions=session_ids, other_data=False) if session_ids else pd.DataFrame()


def _fit_prior(plan: ModelPlan, part: ModelCondition, trials: pd.DataFrame) -> Prior:
    if trials.empty or not part.model.parameter_count:
        return Prior(model=part.model.identifier)
    formula = plan.prior_formula
    if formula is None and "age" not in plan.covariates:
        formula = ""
    # Add an empty column for each new covariate, so that the formula may reference it.
    trials = trials.assign(**{name: None for name in plan.covariates if name not in trials})
    return fit_prior(trials, formula, model=part.model)


def _build_record(
    plan: ModelPlan, part: ModelCondition, prior: Prior, seed: int, details: dict[str, Any]
) -> SessionRecord:
    model, condition = adapt_model_to_prior(part.model, prior), part.condition
    description = prior.describe().replace("the broad built-in prior", "the stated prior")
    details = details | {
        "stop": part.stop.model_dump(exclude_defaults=True),
        "prior": f"Started from {description}.",
        "notices": prior.covariates.collect_notes(plan.covariates),
    }
    if isinstance(model, ImplementedModel):
        details["probes"] = model.build_probes()
    return SessionRecord(
        participant=plan.participant,
        eye=None if condition.eye == "both" else condition.eye,
        condition=condition.label or None,
        variables=condition.variables,
        covariates=dict(plan.covariates),
        prior=prior.to_json(),
        model=model.identifier,
        stimulus_names=get_stimulus_names(model),
        hyperparameter_version=HYPERPARAMETERS.version,
        seed=seed,
        rehearsal=plan.pilot_mode,
        details=details,
    )
