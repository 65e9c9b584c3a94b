"""Listing and correction of stored visits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ado_psychopy.analysis.eye_order import OCCLUDER_COVARIATE
from ado_psychopy.analysis.verdicts import ScreeningReclassifier
from ado_psychopy.clinic.intake import (
    COVARIATE_FIELDS,
    VISIT_FIELDS,
    describe_age_mismatch,
    describe_existing_code,
    validate_entries,
)
from ado_psychopy.data.marks import format_marks
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study


def list_measured_visits(study: Study) -> list[list[SessionRecord]]:
    """Return the sessions of each visit, newest first, excluding imported sessions."""
    records_by_visit: dict[str, list[SessionRecord]] = {}
    for record in study.sessions():
        if record.protocol:
            records_by_visit.setdefault(record.visit, []).append(record)
    return list(reversed(records_by_visit.values()))


def format_outcomes(records: Iterable[SessionRecord], reclassifier: ScreeningReclassifier) -> str:
    outcomes = []
    for record in records:
        summary = reclassifier.get_current_summary(record) or {}
        outcome = summary.get("verdict") or ("reference" if record.reference else "measured")
        if not (summary.get("verdict") or summary.get("reliable", True)):
            outcome = "unreliable"
        outcome += " (provisional)" * bool(summary.get("provisional"))
        eye = f"{record.eye}, {record.title}" if record.title else record.eye
        marks = format_marks(record.event, record.new_baseline, record.excluded)
        outcomes.append(
            f"{eye}: {outcome if summary else 'unfinished'}" + f" ({marks})" * bool(marks)
        )
    return "; ".join(outcomes)


def read_visit_entries(study: Study, visit: str) -> dict[str, str]:
    """Return the visit's correctable values as the text of the form's fields."""
    record = study.sessions(visit=visit)[0]
    stored = next(
        stored_visit
        for stored_visit in study.visits(record.participant)
        if stored_visit.id == visit
    )
    age = record.covariates.get("age")
    values = {
        "code": record.participant,
        "age": f"{age:g}" if isinstance(age, int | float) else age,
        "correction": record.covariates.get("correction"),
        OCCLUDER_COVARIATE: record.covariates.get(OCCLUDER_COVARIATE),
        "visit": stored.label,
        **{name: getattr(stored, name) for name in VISIT_FIELDS[1:]},
    }
    return {name: str(value or "") for name, value in values.items()}


@dataclass(frozen=True)
class Correction:
    """A validated edit of one visit. `changes` holds the modified entries and the reason."""

    study: Study
    records: list[SessionRecord]
    changes: dict[str, Any]
    eyes: Sequence[str]
    reference: bool

    @classmethod
    def from_entries(
        cls,
        study: Study,
        visit: str,
        entries: Mapping[str, str],
        eyes: Sequence[str],
        reference: bool,
    ) -> "Correction":
        stored_entries = read_visit_entries(study, visit)
        changed_entries = {
            name: text for name, text in entries.items() if text.strip() != stored_entries.get(name)
        }
        return cls(
            study, study.sessions(visit=visit), validate_entries(changed_entries), eyes, reference
        )

    @property
    def confirmation_message(self) -> str:
        """A warning if the new code exists or the age contradicts other visits, else ""."""
        record, changes = self.records[0], self.changes
        if not changes.keys() & {"code", "age"}:
            return ""
        code, age = (
            changes.get("code", record.participant),
            changes.get("age", record.covariates.get("age")),
        )
        visit_date = (record.started or "")[:10]
        mismatch = describe_age_mismatch(self.study, code, age, visit_date, record.visit)
        return mismatch or (describe_existing_code(self.study, code) if "code" in changes else "")

    def apply(self) -> str:
        """Apply in one transaction. Return the visit's id, which changes if visits are merged."""
        study, changes, session_ids = (
            self.study,
            self.changes,
            [record.id for record in self.records],
        )
        reason = changes["reason"]
        with study.begin_write():
            for session_id, eye in zip(session_ids, self.eyes, strict=True):
                study.correct(session_id, eye=eye, reason=reason)
            # Before the code changes: afterwards these values would apply to the merged visit.
            covariates = {name: changes[name] for name in COVARIATE_FIELDS if name in changes}
            notes = {name: changes[name] for name in VISIT_FIELDS if name in changes}
            study.correct(session_ids, covariates=covariates, reason=reason, **notes)
            study.correct(session_ids, participant=changes.get("code"), reason=reason)
            corrected_record = study.get_session(session_ids[0])
            if self.reference != any(record.reference for record in self.records):
                study.mark_reference(corrected_record.participant, self.reference, reason=reason)
        return corrected_record.visit
