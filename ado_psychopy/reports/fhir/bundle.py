"""A study's contrast sensitivity results as one FHIR R4 Bundle of type "collection"."""

import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from ado_psychopy import __version__
from ado_psychopy.analysis.progression.follow_up import FollowUp, is_followed
from ado_psychopy.analysis.verdicts import ScreeningReclassifier
from ado_psychopy.errors import InputError
from ado_psychopy.plotting.output_directory import OutputDirectory
from ado_psychopy.reports.eye_summary import summarize_eye
from ado_psychopy.reports.fhir.observations import (
    build_progression_observation,
    build_session_observation,
)
from ado_psychopy.reports.fhir.terminology import Element, build_code_system, derive_urn
from ado_psychopy.session.measurement import Measurement, load_measurements
from ado_psychopy.study.records import get_timestamp
from ado_psychopy.study.store import Study
from ado_psychopy.utils.output_files import write_output_file

MAX_SESSION_COUNT = 1000  # each is scored again
_DEVICE_URN = derive_urn("software", __version__)
_IDENTIFIER_SYSTEM = "urn:ietf:rfc:3986"


class ExportCounts(NamedTuple):
    exported_session_count: int
    omitted_session_count: int


def write_bundle(
    study: Study, path: Path, participant: str | None = None, overwrite: bool = False
) -> ExportCounts:
    """Write the results of `participant`, by default of everyone, to the JSON file `path`."""
    if path.suffix.lower() != ".json" or path.is_dir():
        raise InputError(f"Cannot write a FHIR bundle to {path}. The suffix must be .json.")
    OutputDirectory(path.parent, overwrite).check_overwrite([path.name])
    records = (
        study.sessions() if participant is None else study.require_participant_sessions(participant)
    )
    if len(records) > MAX_SESSION_COUNT:
        raise InputError(
            f"A FHIR bundle holds at most {MAX_SESSION_COUNT:,} sessions, but {study.path} has "
            f"{len(records):,}. Export one participant at a time, with --participant CODE."
        )
    sessions = load_measurements(study, list(filter(is_followed, records)))
    reclassifier = ScreeningReclassifier(study)
    for session in sessions:
        reclassifier.cache_norms(session)
    sessions = [
        reclassifier.reclassify_session(session)
        for session in sessions
        if session.select_trials("scored")
    ]
    resources = _build_session_resources(study, sessions)
    sessions = [session for session in sessions if _get_session_urn(session) in resources]
    if not sessions:
        raise InputError(f"{study.path} has no contrast sensitivity result to export.")
    resources |= _build_progression_resources(study, sessions, participant)
    bundle = {
        "resourceType": "Bundle",
        "type": "collection",
        "timestamp": get_timestamp(),
        "entry": [_build_entry(urn, resource) for urn, resource in resources.items()],
    }
    write_output_file(path, json.dumps(bundle, indent=1, ensure_ascii=False, allow_nan=False))
    return ExportCounts(len(sessions), len(records) - len(sessions))


def _build_session_resources(study: Study, sessions: list[Measurement]) -> dict[str, Element]:
    """Return the resources by URN. A session of one frequency, or without a result, has none."""
    visit_by_id = {visit.id: visit for visit in study.visits()}
    device = {
        "resourceType": "Device",
        "deviceName": [{"name": "ado-psychopy", "type": "model-name"}],
        "version": [{"value": __version__}],
    }
    resources = {derive_urn("code system"): build_code_system(), _DEVICE_URN: device}
    patient_urns: dict[str, str] = {}
    for session in sessions:
        record, summary = session.record, summarize_eye(session)
        if summary.outcome == "unfinished" or session.result.threshold:
            continue
        # Two studies may use one code for different people, so a session id identifies the patient.
        patient_urn = patient_urns.setdefault(record.participant, derive_urn("patient", record.id))
        resources[patient_urn] = {
            "resourceType": "Patient",
            "identifier": [{"value": record.participant}],
        }
        observation = build_session_observation(session, summary, visit_by_id[record.visit])
        resources[_get_session_urn(session)] = observation | {
            "identifier": [{"system": _IDENTIFIER_SYSTEM, "value": _get_session_urn(session)}],
            **_build_references(patient_urn, record.participant),
        }
    return resources


def _build_progression_resources(
    study: Study, sessions: list[Measurement], participant: str | None
) -> dict[str, Element]:
    visits = {(s.record.participant, s.record.visit) for s in sessions if s.finished}
    if max(Counter(code for code, _ in visits).values(), default=0) < 2:
        return {}
    first_id_by_code = {s.record.participant: s.session_id for s in reversed(sessions)}
    resources = {}
    for progression in FollowUp.from_study(study, participant).progressions:
        followed = [
            session for session in sessions if session.session_id in progression.session_ids
        ]
        if progression.classification and followed:
            code = followed[0].record.participant
            resources[derive_urn("progression", followed[-1].session_id)] = {
                **build_progression_observation(progression, followed),
                **_build_references(derive_urn("patient", first_id_by_code[code]), code),
                "derivedFrom": [{"reference": _get_session_urn(session)} for session in followed],
            }
    return resources


def _get_session_urn(session: Measurement) -> str:
    return derive_urn("session", session.session_id)


def _build_references(patient_urn: str, code: str) -> Element:
    return {
        "subject": {"reference": patient_urn, "display": code},
        "device": {"reference": _DEVICE_URN},
    }


def _build_entry(urn: str, resource: Element) -> Element:
    """FHIR forbids null and empty elements."""
    elements = {name: value for name, value in resource.items() if value}
    return {"fullUrl": urn, "resource": elements | {"id": urn.removeprefix("urn:uuid:")}}
