"""A run's session records: building them for a new run, and finding them for a resumed one."""

import json
import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ado_psychopy.csf.color_mechanisms import get_aulcsf_range, limit_frequencies
from ado_psychopy.csf.screening.decision_rule import FULL_LENGTH_TRIAL_COUNT
from ado_psychopy.data.covariates import validate_covariates
from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.models.registry import get_model_name
from ado_psychopy.session.block_order import choose_block_order
from ado_psychopy.session.designer_factory import create_designer, get_candidate_stimuli
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.migrations.protocol import get_stored_overrides
from ado_psychopy.session.prior_selection import (
    PriorSelector,
    build_display_viewing,
    load_explicit_prior,
)
from ado_psychopy.session.protocol.condition import Condition
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.study.records import RunRecord, SessionRecord, validate_participant_code
from ado_psychopy.study.store import Study
from ado_psychopy.tasks.color import RED_GREEN
from ado_psychopy.tasks.presentation import OPTIONAL_SETTINGS
from ado_psychopy.utils.settings import Settings
from ado_psychopy.utils.validation import validate_integer

# The fields of a protocol or display profile that may differ when a run is resumed.
_IGNORED_RESUME_FIELDS = {
    "format_version",
    # Files may have been moved or renamed, and the session stores the prior itself.
    *("name", "calibrated", "prior"),
    # The window checks the stored profile against the screen itself.
    *("screen_id", "pixel_for_pixel", "measured_through_gamma_table"),
}
_FIXATION_NOTICE = (
    "The stimulus stays until the answer, so there is time to look at it. To be sure of its "
    "eccentricity, set duration_s to 0.2 or less."
)
_STANDARD_OBSERVER_NOTICE = (
    "Red-green is isoluminant for the standard observer. To use this participant's own "
    "isoluminance, set measure_isoluminance = true."
)


def validate_run_settings(
    protocol: Protocol,
    participant: str,
    covariates: Mapping[str, Any] | None = None,
    seed: int | None = None,
    display: DisplayProfile | None = None,
) -> None:
    """Run every check that needs no study, so that invalid input creates no study file."""
    validate_participant_code(participant)
    variable_names = {name for condition in protocol.conditions for name in condition.variables}
    covariate_names = validate_covariates(covariates or {})
    if duplicates := [name for name in covariate_names if name.lower() in variable_names]:
        raise InputError(
            f"{duplicates[0]} is given both as a covariate and as a condition's variable. "
            "Remove one of them."
        )
    if seed is not None:
        validate_integer("seed", seed, 0, 2**63)
    for condition in protocol.conditions:
        get_candidate_stimuli(protocol, condition, display)
        load_explicit_prior(
            protocol, build_display_viewing(display, protocol, condition), condition.variables
        )
    # Simulate one trial to trigger the designer's own checks, such as a goal that the model lacks.
    designer = create_designer(protocol, seed=0)
    designer.update(designer.propose(), designer.threshold_belief.outcomes[-1], duration_s=0)
    protocol.stop.model_copy(update={"min_trials": 0}).reason(designer)


def build_run_records(
    study: Study,
    protocol: Protocol,
    participant: str,
    display: DisplayProfile | None,
    covariates: Mapping[str, Any] | None,
    seed: int | None,
    reference: bool,
    pilot_mode: bool,
) -> tuple[RunRecord, list[SessionRecord]]:
    """Return the unsaved records of a new run and its sessions. See `Run.start` for arguments."""
    validate_run_settings(protocol, participant, covariates, seed, display)
    participant = validate_participant_code(participant)
    covariates = validate_covariates(covariates or {})
    if covariates.keys() - {"age"}:
        covariates = _match_covariate_case(study.sessions(), covariates)
    seed = secrets.randbits(31) if seed is None else int(seed)
    protocol = build_reference_protocol(protocol) if reference else protocol
    selector = PriorSelector(study, protocol, participant, display, covariates)
    run = RunRecord(seed=seed, block_order=choose_block_order(study, protocol, participant, seed))
    records, priors = [], list(map(selector.select_prior, protocol.conditions))
    independence, block_count = selector.estimate_independence(priors), len(run.block_order or ())
    for index, (condition, prior) in enumerate(zip(protocol.conditions, priors, strict=True)):
        records.append(
            SessionRecord(
                participant=participant,
                eye=condition.eye,
                condition=condition.label or None,
                variables=condition.variables,
                covariates=covariates,
                viewing=build_display_viewing(display, protocol, condition).model_dump_json(),
                protocol=protocol.to_json(),
                display=display.to_json() if display else None,
                prior=prior.to_json(),
                model=get_model_name(protocol.model),
                hyperparameter_version=HYPERPARAMETERS.version,
                seed=seed + index,
                reference=reference,
                rehearsal=pilot_mode,
                details={
                    "condition": index,
                    **({"block_count": block_count} if block_count > 1 else {}),
                    **({"independence": independence} if independence else {}),
                    "prior": selector.describe_prior(prior),
                    **({"provisional": True} if selector.is_provisional(prior) else {}),
                    "notices": _collect_notices(protocol, condition, display),
                },
            )
        )
    return run, records


def _collect_notices(
    protocol: Protocol, condition: Condition, display: DisplayProfile | None
) -> list[str]:
    presentation = protocol.resolve_presentation(condition)
    notices = display.replace_background(presentation.background_cd_m2).notices if display else []
    notices += get_candidate_stimuli(protocol, condition, display).notices
    is_untimed = not presentation.duration_s
    if protocol.task.is_built_in and is_untimed and protocol.requires_fixation(condition):
        notices.append(_FIXATION_NOTICE)
    if presentation.color_direction == RED_GREEN and not protocol.measure_isoluminance:
        notices.append(_STANDARD_OBSERVER_NOTICE)
    frequencies = protocol.resolve_frequencies(condition)
    if limit_frequencies(frequencies, presentation.color_direction) != frequencies:
        notices.append(
            f"Above {get_aulcsf_range(presentation.color_direction)[1]:g} cpd, the eye's chromatic "
            "aberration adds luminance contrast, so thresholds there may not be chromatic."
        )
    if protocol.task.is_built_in:
        notices += [
            f"The variable {name} is only recorded. To have it drawn, set it outside variables."
            for name in condition.variables
            if name in OPTIONAL_SETTINGS
        ]
    return notices


def _match_covariate_case(
    records: Sequence[SessionRecord], covariates: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `covariates` with names in the letter case of `records`, to keep one column each."""
    stored_names = {name.casefold(): name for record in records for name in record.covariates}
    return {stored_names.get(name.casefold(), name): value for name, value in covariates.items()}


def find_unfinished_sessions(
    study: Study,
    participant: str,
    pilot_mode: bool = False,
    matching_protocol: Protocol | None = None,
) -> list[SessionRecord]:
    """Return all sessions of `participant`'s latest unfinished run with this `pilot_mode`.

    With `matching_protocol`, only the latest run with the same eyes, labels and variables is a
    candidate. An interrupted run that was repeated must not receive a later visit's trials.
    """

    def list_condition_identities(protocol: Protocol) -> list[object]:
        return [
            (condition.eye, condition.label, condition.variables)
            for condition in protocol.conditions
        ]

    records_by_run = defaultdict(list)
    for record in study.sessions(participant, rehearsals=True):
        if record.protocol and "condition" in record.details and record.rehearsal == pilot_mode:
            records_by_run[record.run].append(record)
    for run_id, run_records in reversed(records_by_run.items()):
        if matching_protocol:
            stored_protocol = Protocol.from_json(run_records[0].protocol or "{}")
            if list_condition_identities(matching_protocol) != list_condition_identities(
                stored_protocol
            ):
                continue
        if any(record.status == "unfinished" for record in run_records):
            records = study.sessions(run=run_id, rehearsals=True)
            return sorted(records, key=lambda record: record.details["condition"])
        if matching_protocol:
            break
    return []


def check_resume_settings(
    record: SessionRecord,
    display: DisplayProfile | None = None,
    protocol: Protocol | None = None,
    covariates: Mapping[str, Any] | None = None,
    seed: int | None = None,
    reference: bool = False,
) -> None:
    """Raise `InputError` if a given setting differs from `record`. Resuming would ignore it."""
    differences = []
    if display:
        migrated_json = (
            DisplayProfile.from_json(record.display).to_json() if record.display else "{}"
        )
        fields = _list_changed_fields(display, migrated_json)
        differences += [f"the display's {name}" for name in fields]
    if protocol:
        protocol = build_reference_protocol(protocol) if reference else protocol
        stored_json = record.protocol or "{}"
        migrated_json = Protocol.from_json(stored_json).to_json()
        overrides = get_stored_overrides(json.loads(stored_json))
        fields = _list_changed_fields(protocol, migrated_json, overrides)
        differences += [f"the protocol's {name}" for name in fields]
    covariates = _match_covariate_case([record], validate_covariates(covariates or {}))
    differences += [
        name for name, value in covariates.items() if record.covariates.get(name) != value
    ]
    if seed not in (None, (record.seed or 0) - record.details["condition"]):
        differences.append("the seed")
    if reference and not record.reference:
        differences.append("the reference group")
    if differences:
        raise InputError(
            f"These settings differ from those of the unfinished run: {', '.join(differences)}. "
            "Omit them to resume with the stored settings, or start a new run."
        )


def check_resume_visit(study: Study, record: SessionRecord, label: str | None) -> None:
    """Raise `InputError` if `label` is given and differs from the label of `record`'s visit."""
    labels = [visit.label for visit in study.visits(record.participant) if visit.id == record.visit]
    if label and labels and str(label).strip().casefold() != (labels[0] or "").casefold():
        stored_visit = f"the visit {labels[0]!r}" if labels[0] else "a visit without a label"
        raise InputError(
            f"The unfinished run belongs to {stored_visit}, not to {label!r}. Omit `visit=` to "
            "resume it, or start a new run."
        )


def _list_changed_fields(
    settings: Settings, stored_json: str, ignored_fields: Collection[str] = ()
) -> list[str]:
    stored_values = json.loads(stored_json)
    return [
        name
        for name, value in json.loads(settings.model_dump_json()).items()
        if name not in {*_IGNORED_RESUME_FIELDS, *ignored_fields}
        and value != stored_values.get(name)
    ]


def build_full_length_protocol(protocol: Protocol) -> Protocol:
    """Return a copy with at least `FULL_LENGTH_TRIALS` per condition, even after a verdict."""
    limits = {
        "min_trials": max(protocol.stop.min_trials, FULL_LENGTH_TRIAL_COUNT),
        "max_trials": max(
            protocol.trials_per_condition, protocol.stop.min_trials, FULL_LENGTH_TRIAL_COUNT
        ),
    }
    return protocol.replace_fields(
        stop=dict(protocol.stop) | limits, block_trials=None, run_trials=None
    )


def build_reference_protocol(protocol: Protocol) -> Protocol:
    """Return the reference group's protocol: full length, without screening or external norms."""
    if protocol.is_screening:
        protocol = protocol.replace_fields(goal="information", prior="auto")
    return build_full_length_protocol(protocol)
