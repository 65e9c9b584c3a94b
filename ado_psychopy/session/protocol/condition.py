"""One `[[conditions]]` table of a protocol."""

import re
from collections.abc import Mapping
from math import inf
from numbers import Real
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from ado_psychopy.data.condition_key import ViewingConditions
from ado_psychopy.data.covariates import parse_number_or_text
from ado_psychopy.data.schema import RESERVED_COLUMNS
from ado_psychopy.data.values import normalize_name
from ado_psychopy.session.protocol.stimulus_set import Contrasts, Frequencies, PresentationOverrides
from ado_psychopy.study.records import format_condition_title, validate_label
from ado_psychopy.tasks.presentation import OPTIONAL_SETTINGS
from ado_psychopy.utils.settings import lowercase_keys

MAX_VARIABLE_COUNT = 20


class Condition(PresentationOverrides):
    """One curve to measure. Its presentation settings override those of `[stimulus]`."""

    label: str = Field(default="", max_length=200)
    eye: Literal["left", "right", "both"] = "both"
    prompt: str = Field(default="", max_length=2000)  # shown before the condition's block
    variables: dict[str, float | str] = Field(default={})  # user-defined, such as a cue
    frequencies_cpd: Frequencies | None = None
    contrasts: Contrasts | None = None

    def __hash__(self) -> int:
        return hash((self.eye, self.label))

    @property
    def name(self) -> str:
        """The eye, label and variables as text. Unique within a protocol."""
        eye = "both eyes" if self.eye == "both" else f"{self.eye} eye"
        title = format_condition_title(self.label, self.variables)
        return f"{eye}, {title}" if title else eye

    @model_validator(mode="after")
    def _check_not_empty(self) -> "Condition":
        if () in (self.frequencies_cpd, self.contrasts):
            raise ValueError("frequencies_cpd and contrasts must each have at least one value.")
        return self

    @field_validator("variables", mode="before")
    @classmethod
    def _validate_variables(cls, table: Any) -> dict[str, float | str]:
        if not isinstance(table, Mapping) or len(table) > MAX_VARIABLE_COUNT:
            raise ValueError(
                f"Expected a table of up to {MAX_VARIABLE_COUNT} variables, such as "
                '{ cue = "valid", density = 1.5 }'
            )
        return {
            _validate_variable_name(name): _parse_variable_value(name, value)
            for name, value in lowercase_keys(dict(table)).items()
        }


def is_valid_variable_name(name: str) -> bool:
    try:
        return bool(_validate_variable_name(name))
    except ValueError:
        return False


def _validate_variable_name(name: str) -> str:
    if not re.fullmatch(r"[^\W\d_]\w{0,59}", name):
        raise ValueError(
            f"The variable name {name!r:.60} must start with a letter and consist of up to 60 "
            "letters, digits and _, such as filter_density"
        )
    if name in OPTIONAL_SETTINGS:
        return name
    if name in PresentationOverrides.model_fields:
        raise ValueError(
            f"{name} is a presentation setting. Set it beside the label, not in variables"
        )
    reserved_names = {*RESERVED_COLUMNS, *ViewingConditions.model_fields, "age"} - OPTIONAL_SETTINGS
    if normalize_name(name) in map(normalize_name, reserved_names):
        raise ValueError(f"{name} is a reserved column name. Choose another name")
    return name


def _parse_variable_value(name: str, value: Any) -> float | str:
    if not isinstance(value, str | Real) or value != value or value in (inf, -inf):
        raise ValueError(f"{name} is {value!r:.60}, but it must be a finite number or text")
    if not validate_label(f"variable {name}", value):
        raise ValueError(f"{name} is empty. Give it a value, or remove it")
    value = str(value).lower() if isinstance(value, bool) else value
    parsed_value = parse_number_or_text(value)
    return str(value) if parsed_value is None else parsed_value
