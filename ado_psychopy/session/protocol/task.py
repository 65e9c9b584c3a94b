"""The `[task]` table of a protocol: the choice of task and its response settings."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field, StringConstraints, field_validator, model_validator

from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.responses.forced_choice import DONT_KNOW
from ado_psychopy.models.responses.yes_no import (
    ABSENT_PROBABILITY_LIMITS,
    DEFAULT_ABSENT_PROBABILITY,
    MAX_CONFIDENCE_LEVELS,
    YesNo,
)
from ado_psychopy.models.stimulus_space import MAX_ALTERNATIVE_COUNT
from ado_psychopy.tasks import TASK_REGISTRY
from ado_psychopy.tasks.base import Task
from ado_psychopy.tasks.gratings import create_custom_task
from ado_psychopy.utils.settings import Settings, lowercase_keys

_CONTROL_KEYS = {"continue": "space", "pause": "p", "undo": "backspace", "quit": "escape"}

_LowerCase = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, min_length=1)]


class TaskSettings(Settings):
    """Selects a `Task` from `TASK_REGISTRY` by `kind`, and configures input and feedback."""

    kind: _LowerCase = "four_places"
    # Only for kind = "custom", which the user's script draws and collects responses to.
    custom_answers: tuple[str, ...] = Field(default=(), max_length=MAX_ALTERNATIVE_COUNT)
    keys: dict[str, _LowerCase] = Field(default_factory=dict)  # overrides of the default bindings
    mouse: bool = False  # also accept mouse and touch responses
    feedback: bool = False
    sound: bool = False
    progress_bar: bool = True  # with the number of remaining trials
    timeout_s: float | None = Field(default=None, gt=0, le=3600)  # None: no timeout
    gap_s: float = Field(default=0.4, ge=0, le=60)  # before a trial, and between two intervals
    # Only for a yes/no task. A single confidence level means that there is no rating.
    confidence_levels: int = Field(default=1, ge=1, le=MAX_CONFIDENCE_LEVELS)
    absent_probability: float = Field(
        default=DEFAULT_ABSENT_PROBABILITY,
        ge=ABSENT_PROBABILITY_LIMITS[0],
        le=ABSENT_PROBABILITY_LIMITS[1],
    )

    @property
    def is_built_in(self) -> bool:
        return self.kind in TASK_REGISTRY

    @property
    def definition(self) -> Task:
        """The task that `kind` selects."""
        return TASK_REGISTRY.get(self.kind) or create_custom_task(self.custom_answers)

    @property
    def answers(self) -> tuple[str, ...]:
        """The possible targets."""
        return tuple(self.definition.default_answer_keys)

    @property
    def allowed_responses(self) -> tuple[str, ...]:
        """`answers`, plus `DONT_KNOW` if the task has a key for it."""
        return (*self.answers, *({DONT_KNOW} & self.definition.control_keys.keys()))

    @property
    def n_alternatives(self) -> int:
        """The number of distinct outcomes, as in `TrialData`."""
        return len(self.answers) * self.confidence_levels

    @property
    def yes_no_model(self) -> YesNo | None:
        """The response model of a yes/no task, and None for a forced choice."""
        if not self.definition.is_yes_no:
            return None
        return YesNo(self.confidence_levels, self.absent_probability)

    @property
    def confidence_actions(self) -> dict[str, int]:
        """The confidence level that each name in `key_bindings` stands for."""
        levels = range(1, self.confidence_levels + 1) if self.confidence_levels > 1 else ()
        return {f"confidence_{level}": level for level in levels}

    @property
    def key_bindings(self) -> dict[str, str]:
        """PsychoPy's key name for each response, and for continue, pause, undo and quit."""
        actions_by_lowercase = {name.lower(): name for name in self._default_keys}
        overrides = {
            name
            if name in self._default_keys
            else actions_by_lowercase.get(name.lower(), name): key
            for name, key in self.keys.items()
        }
        return self._default_keys | overrides

    def require_built_in(self) -> None:
        """Raise `InputError` for a custom task, which this package cannot draw."""
        if not self.is_built_in:
            raise InputError(
                'A "custom" task is drawn by your own script or Builder routine, through '
                f"CSFHandler. To run it here, choose one of: {', '.join(TASK_REGISTRY)}."
            )

    @property
    def _default_keys(self) -> dict[str, str]:
        return {
            **self.definition.default_answer_keys,
            **{name: str(level) for name, level in self.confidence_actions.items()},
            **_CONTROL_KEYS,
            **self.definition.control_keys,
        }

    @field_validator("kind")
    @classmethod
    def _validate_kind(cls, kind: str) -> str:
        if kind not in (kinds := [*TASK_REGISTRY, "custom"]):
            raise build_choice_error("task", kind, kinds)
        return kind

    @field_validator("keys", mode="before")
    @classmethod
    def _convert_integer_keys(cls, keys: Any) -> Any:
        """Accept `left = 1` for `left = "1"`."""
        if not isinstance(keys, dict):
            return keys
        return {name: str(key) if type(key) is int else key for name, key in keys.items()}

    @model_validator(mode="after")
    def _check_response_settings(self) -> "TaskSettings":
        if self.is_built_in == bool(self.custom_answers) or len(self.answers) < 2:
            raise ValueError(
                'kind = "custom" requires custom_answers, a list of two or more distinct names. '
                "Other kinds do not accept custom_answers."
            )
        if not self.definition.is_yes_no and (
            self.confidence_levels > 1 or self.absent_probability != DEFAULT_ABSENT_PROBABILITY
        ):
            raise ValueError('confidence_levels and absent_probability require kind = "yes_no".')
        if self.mouse and not self.definition.is_spatial:
            spatial_names = " or ".join(
                name for name, task in TASK_REGISTRY.items() if task.is_spatial
            )
            raise ValueError(f"mouse = true requires a spatial task. Use {spatial_names}.")
        for name in self.key_bindings:
            if name not in self._default_keys:
                raise build_choice_error(
                    f"name in the keys of {self.kind}:", name, self._default_keys
                )
        self._check_key_conflicts()
        return self

    def _check_key_conflicts(self) -> None:
        actions_by_key: dict[str, str] = {}
        for name, key in self.key_bindings.items():
            if (name in _CONTROL_KEYS and not self.is_built_in) or name == "continue":
                continue
            if (bound_action := actions_by_key.setdefault(key, name)) != name:
                raise ValueError(
                    f"The key {key!r} is bound to both {bound_action} and {name}. Change one."
                )
        # "continue" may reuse a response key, as button boxes require: no screen accepts both.
        compatible_actions = {*self.allowed_responses, *self.confidence_actions, "enter"}
        key = self.key_bindings["continue"]
        if (
            self.is_built_in
            and key in actions_by_key
            and actions_by_key[key] not in compatible_actions
        ):
            raise ValueError(
                f"The key {key!r} is bound to both continue and {actions_by_key[key]}. Change one."
            )


def get_fixed_settings(task: Any) -> Mapping[str, str]:
    """Return `Task.fixed_settings` for a `TaskSettings` or an unvalidated `[task]` table.

    The result is empty unless `task` names a registered task.
    """
    table = lowercase_keys(task) if isinstance(task, dict) else getattr(task, "__dict__", {})
    definition = TASK_REGISTRY.get(str(table.get("kind")).strip().lower())
    return definition.fixed_settings if definition else {}
