"""Validation of the patient fields that a technician enters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import Any

from ado_psychopy.analysis.eye_order import OCCLUDER_COVARIATE
from ado_psychopy.data.values import AGE_LIMITS, validate_age
from ado_psychopy.errors import InputError
from ado_psychopy.study.records import SessionRecord, validate_label, validate_participant_code
from ado_psychopy.study.store import Study

SCREEN, MEASURE, LOW_VISION, REFERENCE = "screen", "measure", "low vision", "reference"
COVARIATE_FIELDS: tuple[str, ...] = ("age", "correction", OCCLUDER_COVARIATE)
VISIT_FIELDS = (
    "visit",
    "examiner",
    "acuity",
    "note",
)  # keywords of `Run.start` and `Study.correct`
MAX_NOTE_LENGTH = 2000
_AGE_TOLERANCE_YEARS = 1.5  # ages are entered in whole years, so each is off by up to 1


class EntryError(InputError):
    """Invalid form input. `message_by_field` has one message for each invalid field."""

    def __init__(self, message_by_field: dict[str, str]) -> None:
        super().__init__(" ".join(message_by_field.values()))
        self.message_by_field = message_by_field


@dataclass(frozen=True)
class Patient:
    code: str
    covariates: dict[str, Any]
    eyes: tuple[str, ...] = ("right", "left")
    test: str = SCREEN
    visit_fields: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_entries(
        cls, entries: Mapping[str, str], eyes: tuple[str, ...], test: str
    ) -> "Patient":
        values = validate_entries(entries)
        covariates = {name: values.pop(name) for name in COVARIATE_FIELDS if name in values}
        if eyes == ("both",):
            covariates.pop(OCCLUDER_COVARIATE, None)
        return cls(values.pop("code"), covariates, eyes, test, values)


def validate_entries(entries: Mapping[str, str]) -> dict[str, Any]:
    """Return the parsed `entries`, or raise one `EntryError` that lists all invalid fields."""
    return run_field_checks(
        {name: partial(_validate_entry, name, text) for name, text in entries.items()}
    )


def run_field_checks(checks: Mapping[str, Callable[[], Any]]) -> dict[str, Any]:
    """Return each check's result by field name, or raise one `EntryError` for all failures."""
    values, message_by_field = {}, {}
    for name, check in checks.items():
        try:
            values[name] = check()
        except InputError as error:
            message_by_field[name] = str(error)
    if message_by_field:
        raise EntryError(message_by_field)
    return values


def describe_age_mismatch(
    study: Study,
    code: str,
    age: float | None,
    visit_date: str | None = None,
    excluded_visit_id: str | None = None,
) -> str:
    """Return a warning if `age` on `visit_date` contradicts the code's last stored age, else ""."""
    for record in reversed(study.sessions(code)):
        recorded_age = record.covariates.get("age")
        if record.visit == excluded_visit_id or not (
            age is not None and isinstance(recorded_age, int | float) and record.started
        ):
            continue
        elapsed = date.fromisoformat(visit_date or date.today().isoformat()) - _get_start_date(
            record
        )
        expected_age = recorded_age + elapsed.days / 365.25
        if abs(age - expected_age) <= _AGE_TOLERANCE_YEARS:
            return ""
        return (
            f"{code} was aged {recorded_age:g} on {_get_start_date(record)}, and so would be about "
            f"{expected_age:.0f} at this visit, not {age:g}. The code or the age may be wrong."
        )
    return ""


def describe_existing_code(study: Study, code: str) -> str:
    """Return a warning if `code`, or a code that differs only in case, is stored, else ""."""
    if records := study.sessions(code):
        age, last_date = records[-1].covariates.get("age"), (records[-1].started or "")[:10]
        age_text = f", aged {age:g}" if isinstance(age, int | float) else ""
        date_text = f"on {last_date}" if last_date else "before"
        return f"{code} was tested {date_text}{age_text}. Is it the same person?"
    similar_codes = [
        known_code
        for known_code in study.participants()
        if known_code.casefold() == code.casefold()
    ]
    return (
        f"This code is new, but {similar_codes[0]} exists. Go back if that was meant."
        if similar_codes
        else ""
    )


def _get_start_date(record: SessionRecord) -> date:
    return date.fromisoformat(str(record.started)[:10])


def _validate_entry(name: str, text: str) -> Any:
    text = text.strip()
    if name == "age":
        return _parse_age(text)
    if not text and name in ("code", "reason"):
        description_by_field = {
            "code": "the patient's code",
            "reason": "a reason. It is kept with the change",
        }
        raise InputError(f"Type {description_by_field[name]}.")
    if name == "note":
        if len(text) > MAX_NOTE_LENGTH:
            raise InputError(f"Shorten the note from {len(text):,} to {MAX_NOTE_LENGTH:,} letters.")
        return text
    return validate_participant_code(text) if name == "code" else validate_label(name, text) or ""


def _parse_age(text: str) -> float:
    try:
        age = validate_age(text.replace(",", "."))
    except InputError:
        age = None
    if age is None:
        limits = "from {} to {}".format(*AGE_LIMITS)
        raise InputError(f"Type the age in years, {limits}. The reference limits depend on it.")
    return age
