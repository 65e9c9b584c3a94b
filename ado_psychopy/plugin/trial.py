"""The trial object that scripts and Builder Routines receive."""

from dataclasses import dataclass
from typing import Any

from ado_psychopy.models.responses.yes_no import MAX_CONFIDENCE_LEVELS
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.events import Trial
from ado_psychopy.session.protocol.task import TaskSettings
from ado_psychopy.utils.validation import validate_integer


@dataclass(frozen=True, repr=False)
class CSFTrial:
    """Proxy for the attributes of a `Trial` and of its presentation, progress and condition.

    Attributes:
        key: The key bound to the target.
        new_block: True for a block's first trial, before which the script should show `prompt`
            and name the eye to cover.
        display: The display profile with the background of this trial's condition.
    """

    _trial: Trial
    key: str
    new_block: bool
    prompt: str
    display: DisplayProfile | None = None

    @property
    def condition(self) -> str:
        """The condition's label."""
        return self._trial.condition.label

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            trial = self._trial
            for source in (trial, trial.presentation, trial.progress, trial.condition):
                if hasattr(source, name):
                    return getattr(source, name)
        raise AttributeError(f"CSFTrial has no attribute {name!r}. See docs/coder.md.")

    def __repr__(self) -> str:
        attribute_names = (
            "spatial_frequency",
            "contrast",
            "target",
            "eye",
            "condition",
            "practice",
        )
        return (
            f"CSFTrial({', '.join(f'{name}={getattr(self, name)!r}' for name in attribute_names)})"
        )


def map_keys_to_answers(task: TaskSettings) -> dict[str, str]:
    """Map each response's key and name to the response. A key takes precedence over a name."""
    return {name: name for name in task.allowed_responses} | {
        task.key_bindings[name]: name for name in task.allowed_responses
    }


def parse_confidence(task: TaskSettings, confidence: object) -> int | None:
    """Return the level of a confidence key, or of an integer."""
    if confidence is None:
        return None
    actions = task.confidence_actions
    level_by_key = {task.key_bindings[name]: level for name, level in actions.items()}
    if isinstance(confidence, str) and confidence in level_by_key:
        return level_by_key[confidence]
    return validate_integer("confidence", confidence, 1, MAX_CONFIDENCE_LEVELS)
