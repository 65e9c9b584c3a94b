"""The records that a study file stores, and the validation of their fields."""

import math
import os
import unicodedata
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any, Literal

from ado_psychopy import __version__
from ado_psychopy.data.dates import parse_iso_date
from ado_psychopy.data.schema import OBSERVATION_COLUMNS, RESERVED_COLUMNS
from ado_psychopy.data.values import MAX_LABEL_LENGTH, is_valid_label
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.io.identity.tombstones import derive_id
from ado_psychopy.models.registry import get_family, is_custom_identifier
from ado_psychopy.tasks.stimulus import Stimulus

if TYPE_CHECKING:
    from ado_psychopy.data.condition_key import ConditionKey

EYES = ("left", "right", "both")

TrialKind = Literal["scored", "timeout", "practice", "voided", "undone"]
# The trial kinds that enter the likelihood.
OBSERVED_KINDS = ("scored", "timeout")
# The column names of a trial's `site_value` and `intensity`. The first is None for a model with a
# single threshold.
StimulusNames = tuple[str | None, str]

STIMULUS_FIELDS = ("site_value", "intensity")
DEFAULT_STIMULUS_NAMES: tuple[str, str] = OBSERVATION_COLUMNS[:2]
_RESERVED_NAMES = frozenset(RESERVED_COLUMNS).difference(DEFAULT_STIMULUS_NAMES)
_DEFAULT_INTENSITY_LIMITS = (0.0, 1.0)


def generate_id() -> str:
    """Return a random id of 12 base32 characters (60 bits)."""
    return derive_id(os.urandom(16))


def get_timestamp() -> str:
    """Return the local time in ISO 8601 format, with its UTC offset."""
    return datetime.now(timezone.utc).astimezone().isoformat(timespec="seconds")


def validate_participant_code(code: object) -> str:
    """Return `code` in NFC form without surrounding whitespace, or raise `InputError`."""
    text = _normalize_text(code)
    if not text or not is_valid_label(text):
        raise InputError(
            f"The participant code is {text!r:.60}, but it must be 1 to {MAX_LABEL_LENGTH} "
            "printable characters. Use a code such as P01, not a name."
        )
    return text


def validate_label(field_name: str, label: object) -> str | None:
    """Return the normalized `label`, or None if it is empty."""
    text = _normalize_text(label)
    if not is_valid_label(text):
        raise InputError(
            f"The {field_name} is {text!r:.60}, but it must be one line of at most "
            f"{MAX_LABEL_LENGTH} characters."
        )
    return text or None


def _normalize_text(value: object) -> str:
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def validate_date(date: object) -> str:
    """Return `date` as YYYY-MM-DD, or raise `InputError`."""
    if (iso_date := parse_iso_date(date)) is None:
        raise InputError(f"The date is {date!r:.60}. Write it as YYYY-MM-DD, such as 2026-03-01.")
    return iso_date


def validate_eye(eye: str | None) -> str | None:
    if eye is not None and eye not in EYES:
        raise build_choice_error("eye", eye, EYES)
    return eye


def validate_stimulus_names(names: object) -> StimulusNames:
    """Return `names` as a tuple, or raise `InputError` unless they can label a table's columns."""
    match names:
        case [str() | None as site_name, str() as intensity_name] if (
            site_name != intensity_name
            and "" not in (site_name, intensity_name)
            and _RESERVED_NAMES.isdisjoint((site_name, intensity_name))
        ):
            return site_name, intensity_name
    raise InputError(
        f"stimulus_names is {names!r:.80}, but it must be two distinct column names that the "
        "trial format does not reserve. The first may be None."
    )


def get_intensity_limits(stimulus_names: StimulusNames) -> tuple[float, float]:
    """Return the valid range of `intensity`. Storage knows it only for the default dimension."""
    is_default = stimulus_names[1] == DEFAULT_STIMULUS_NAMES[1]
    return _DEFAULT_INTENSITY_LIMITS if is_default else (-math.inf, math.inf)


def validate_trial_stimulus(trial: "TrialRecord", stimulus_names: StimulusNames) -> None:
    """Raise `InputError` unless a session with `stimulus_names` can store `trial`."""
    site_value, intensity = trial.site_value, trial.intensity
    minimum, maximum = get_intensity_limits(stimulus_names)
    if stimulus_names == DEFAULT_STIMULUS_NAMES:
        is_site_valid = site_value is not None
        if site_value is not None:
            Stimulus(site_value, intensity)  # raises InputError outside the default limits
    else:
        has_site = stimulus_names[0] is not None
        is_site_valid = site_value is None or (has_site and math.isfinite(site_value))
    if not (is_site_valid and math.isfinite(intensity) and minimum <= intensity <= maximum):
        raise InputError(
            f"Trial {trial.number} has site_value={site_value} and intensity={intensity}, which "
            f"is not a valid stimulus for stimulus_names={stimulus_names}."
        )


def format_condition_title(label: str | None, variables: dict[str, float | str]) -> str:
    """Return `label`, followed by any `variables` in parentheses."""
    values = ", ".join(
        f"{name} {value if isinstance(value, str) else format(value, '.15g')}"
        for name, value in variables.items()
    )
    return f"{label} ({values})" if label and values else label or values


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    """One start of the program. `block_order` holds indices into the protocol's conditions."""

    id: str = field(default_factory=generate_id)
    seed: int | None = None
    block_order: list[list[int]] | None = None  # None if it was not recorded, as in an import


@dataclass(frozen=True, kw_only=True)
class SessionRecord:
    """The measurement of one eye in one condition. `visit` and `run` are ids."""

    participant: str
    id: str = field(default_factory=generate_id)
    visit: str = field(default_factory=generate_id)
    run: str = field(default_factory=generate_id)
    eye: str | None = None
    condition: str | None = None  # the condition's label
    variables: dict[str, float | str] = field(default_factory=dict)  # user-defined
    covariates: dict[str, Any] = field(default_factory=dict)
    viewing: str | None = None  # JSON of ViewingConditions
    protocol: str | None = None  # JSON
    display: str | None = None  # JSON
    prior: str | None = None  # JSON. None selects the default prior.
    seed: int | None = None
    software_version: str = __version__
    started: str | None = field(default_factory=get_timestamp)
    ended: str | None = None
    status: Literal["unfinished", "finished"] = "unfinished"
    stop_reason: str | None = None
    reference: bool = False
    rehearsal: bool = False  # True excludes the session from priors, norms and analyses
    result: dict[str, Any] | None = None  # the summary reported when the session ended
    details: dict[str, Any] = field(default_factory=dict)  # internal state, as for resuming
    source: str | None = None  # the name of the imported file
    stimulus_names: StimulusNames = DEFAULT_STIMULUS_NAMES
    model: str | None = None  # the model's identifier. None if it was not recorded.
    hyperparameter_version: int | None = None  # None if it was not recorded
    event: str | None = None  # what happened to the eye since its previous visit
    new_baseline: bool = False  # True restarts the eye's follow-up at this session
    excluded: bool = False  # True excludes the session from follow-up

    @property
    def title(self) -> str:
        return format_condition_title(self.condition, self.variables)

    @property
    def condition_key(self) -> "ConditionKey":
        from ado_psychopy.data.condition_key import ConditionKey, parse_viewing_conditions

        key = ConditionKey.from_values(
            parse_viewing_conditions(self.viewing), self.condition, self.variables
        )
        return replace(key, model=get_family(self.model)) if self.has_custom_model else key

    @property
    def has_custom_model(self) -> bool:
        """Whether the session measures a single threshold or a user's model."""
        return is_custom_identifier(self.model)


@dataclass(frozen=True, kw_only=True)
class TrialRecord:
    """A presented stimulus and its response. `number` counts all of a run's trials from 1.

    A merge hashes these fields in this order to derive the id of a conflicting session.
    """

    number: int
    kind: TrialKind = "scored"
    site_value: float | None  # on the dimension along which the threshold varies, if there is one
    intensity: float  # on the dimension on which the threshold lies
    n_alternatives: int
    correct: bool | None
    target: str | None = None
    response: str | None = None
    response_time_s: float | None = None
    duration_s: float | None = None  # of the stimulus
    dropped_frames: int | None = None
    details: dict[str, Any] | None = None  # internal state, not exported
    row: int | None = None  # equal for trials that were presented simultaneously
    onset_s: float | None = None  # on PsychoPy's clock
    stimulus: dict[str, Any] | None = None  # presentation settings, each exported as a column
    other: dict[str, Any] | None = None  # user-defined data, each item exported as a column


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """A change made after the measurement."""

    id: str = field(default_factory=generate_id)
    time: str = field(default_factory=get_timestamp)
    action: str
    session: str | None = None
    old: str | None = None
    new: str | None = None
    reason: str | None = None
