"""Identity of an experimental condition. Priors, norms and comparisons are specific to one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import ValidationError, model_serializer

from ado_psychopy.data.covariates import parse_number_or_text
from ado_psychopy.data.values import is_missing, normalize_label
from ado_psychopy.errors import translate_validation_error
from ado_psychopy.tasks.presentation import DEFAULT_SIZE_DEG, OPTIONAL_SETTINGS, Appearance

_ALWAYS_SERIALIZED_FIELDS = (
    *("task", "size_deg", "cycles", "duration_s", "flicker_hz", "eccentricity_deg"),
    *("luminance_cd_m2", "both_eyes"),
)


class ViewingConditions(Appearance):
    """Stimulus appearance and viewing conditions, excluding goal, stopping rule and stimulus grid.

    The `viewing` column of a trial table holds the output of `model_dump_json()`.
    """

    task: str
    luminance_cd_m2: float | None = None  # at the eye, behind any filter. None: not measured.
    both_eyes: bool = True
    stereoscope: bool = False  # if True, an untested eye sees the background and is not covered

    @model_serializer
    def _serialize_fields(self) -> dict[str, Any]:
        """Omit optional fields at their defaults, so that the JSON is stable across releases."""
        values = {name: getattr(self, name) for name in _ALWAYS_SERIALIZED_FIELDS}
        fields = type(self).model_fields
        return values | {name: value for name, value in self if value != fields[name].default}

    def list_differences(self, other: "ViewingConditions") -> list[str]:
        """Return `name: own value and other value` for each field that differs from `other`."""
        own_values, other_values = dict(self), dict(other)
        # A script that states no size is offered the default one, which it may have drawn.
        if {self.size_deg, other.size_deg} == {
            None,
            DEFAULT_SIZE_DEG,
        } and self.cycles == other.cycles:
            del own_values["size_deg"]
        if _is_same_luminance(self.luminance_cd_m2, other.luminance_cd_m2):
            del own_values["luminance_cd_m2"]
        return [
            f"{key}: {own_values[key]} and {other_values[key]}"
            for key in own_values
            if own_values[key] != other_values[key]
        ]

    @property
    def variables(self) -> dict[str, Any]:
        """The fields by column name. The column `duration_s` is reserved for measured durations."""
        values = {"task": self.task} | dict(self)
        del values["both_eyes"], values["luminance_cd_m2"]
        values["planned_duration_s"] = values.pop("duration_s")
        if not isinstance(self.color_direction, str):
            values["color_direction"] = ",".join(f"{number:.6g}" for number in self.color_direction)
        return values


@dataclass(frozen=True)
class ConditionKey:
    """A condition: its viewing conditions, its label and its user-defined variables.

    Sessions belong to one population only if `list_differences` of their keys is empty.
    """

    viewing: ViewingConditions | None = None  # None: unspecified
    label: str = ""
    user_variables: tuple[tuple[str, float | str], ...] = ()
    model: str = ""  # the family of a custom model

    @classmethod
    def from_values(
        cls, viewing: ViewingConditions | None, label: object, user_variables: Mapping[str, Any]
    ) -> "ConditionKey":
        values = {name: parse_number_or_text(value) for name, value in user_variables.items()}
        defined_items = sorted((name, value) for name, value in values.items() if value is not None)
        return cls(viewing, "" if is_missing(label) else str(label), tuple(defined_items))

    @classmethod
    def from_row(cls, row: Mapping[str, Any], variables: Iterable[str] = ()) -> "ConditionKey":
        """Build the key from a row of `SessionTable.labels` and that table's `variables`."""
        viewing = (
            parse_viewing_conditions(text) if isinstance(text := row.get("viewing"), str) else None
        )
        viewing_variables = viewing.variables if viewing else {}
        # A user-defined variable may have the name of a setting that it does not set.
        names = [
            name
            for name in variables
            if name not in viewing_variables
            or (
                name in OPTIONAL_SETTINGS
                and normalize_label(row.get(name)) != normalize_label(viewing_variables[name])
            )
        ]
        return cls.from_values(
            viewing, row.get("condition"), {name: row.get(name) for name in names}
        )

    @property
    def variables(self) -> dict[str, Any]:
        """The variables of `viewing`, merged with `user_variables`."""
        return (self.viewing.variables if self.viewing else {}) | dict(self.user_variables)

    def get_variables_with_eye(self, eye: object) -> dict[str, Any]:
        """Return all values that can distinguish a session from the others of its run."""
        return self.variables | {"eye": eye, "label": self.label}

    def list_differences(self, other: "ConditionKey") -> list[str]:
        """Return `name: own value and other value` for each difference from `other`.

        A `viewing` of None matches any viewing conditions.
        """
        viewing_differences = (
            self.viewing.list_differences(other.viewing) if self.viewing and other.viewing else []
        )
        own_values, other_values = (
            {"model": key.model or None, "label": key.label or None} | dict(key.user_variables)
            for key in (self, other)
        )
        return viewing_differences + [
            f"{name}: {own_values.get(name)} and {other_values.get(name)}"
            for name in own_values | other_values
            if own_values.get(name) != other_values.get(name)
        ]


@lru_cache(maxsize=256)
def parse_viewing_conditions(text: str | None) -> ViewingConditions | None:
    """Parse a cell of the `viewing` column. Return None if it is empty."""
    try:
        return ViewingConditions.model_validate_json(text) if text else None
    except ValidationError as error:
        raise translate_validation_error("The trials' viewing column", error) from None


def _is_same_luminance(first: float | None, second: float | None) -> bool:
    # Recalibration changes the measured luminance slightly. Sensitivity scales with its square
    # root.
    return first is None or second is None or max(first, second) <= 1.25 * min(first, second)
