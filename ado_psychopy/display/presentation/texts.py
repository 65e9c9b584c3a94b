"""The text shown to the participant, with overrides from a TOML file."""

import json
from dataclasses import dataclass
from pathlib import Path
from string import Template

from ado_psychopy import tasks
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.session.protocol.task import TaskSettings
from ado_psychopy.utils.toml_file import read_toml

_DEFAULT_TEXTS_PATH = Path(__file__).with_name("texts.toml")
_TASK_TEXTS = {
    name: text
    for kind in tasks.TASK_REGISTRY.values()
    for name, text in kind.text_templates.items()
}
MAX_TEXT_LENGTH = 2000
_DIRECTIONS = ("LTR", "RTL", "Arabic")


def format_default_texts() -> str:
    """Return all default texts, including each task's, as a TOML document to translate."""
    lines = [
        f"{name} = {json.dumps(text, ensure_ascii=False)}" for name, text in _TASK_TEXTS.items()
    ]
    heading = "# The tasks' instructions: for keys, for spoken answers, and for a mouse or touch."
    default_toml = _DEFAULT_TEXTS_PATH.read_text(encoding="utf-8")
    return default_toml.replace("# $task_instructions", "\n".join([heading, *lines]))


@dataclass(frozen=True)
class Texts:
    lines: dict[str, str]
    key_labels: dict[str, str]

    @classmethod
    def load(cls, path: str | Path | None = None) -> "Texts":
        """Return the default English texts, overridden by the TOML file at `path`."""
        lines = read_toml(_DEFAULT_TEXTS_PATH)
        labels = lines.pop("keys")
        lines |= _TASK_TEXTS
        overrides = read_toml(Path(path)) if path else {}
        label_overrides = overrides.pop("keys", {})
        if not isinstance(label_overrides, dict):
            raise InputError(f"{path}: keys must be a table, under the heading [keys].")
        for name in overrides:
            if name not in lines:
                raise InputError(f"{path}: {build_choice_error('text', name, lines)}")
        for name, text in (*overrides.items(), *label_overrides.items()):
            if not isinstance(text, str) or len(text) > MAX_TEXT_LENGTH:
                raise InputError(
                    f"{path}: {name} must be text in quotes, {MAX_TEXT_LENGTH} characters at most."
                )
        lines |= overrides
        if lines["direction"] not in _DIRECTIONS:
            error = build_choice_error("direction", lines["direction"], _DIRECTIONS)
            raise InputError(f"{path}: {error}")
        return cls(lines, labels | label_overrides)

    def get_key_label(self, key: str) -> str:
        return self.key_labels.get(key, key.upper())

    def format_text(self, name: str, key_bindings: dict[str, str], **numbers: object) -> str:
        """Return the template `name` with key labels and `numbers` substituted."""
        labels = {action: self.get_key_label(key) for action, key in key_bindings.items()}
        return Template(self.lines[name]).safe_substitute(labels, **numbers)

    def format_confidence_request(self, task: TaskSettings) -> str:
        lowest, *_, highest = (task.key_bindings[name] for name in task.confidence_actions)
        return self.format_text("confidence_request", {"lowest": lowest, "highest": highest})

    def format_instructions(self, protocol: Protocol, spoken: bool = False) -> str:
        """Return instructions that apply to every condition, because they are shown once."""
        task = protocol.task
        requires_fixation = list(map(protocol.requires_fixation, protocol.conditions))
        names = [("spoken_" if spoken else "mouse_" * task.mouse) + task.kind, "guess"]
        if task.confidence_actions:
            names.append("confidence_instruction")
        presentations = list(map(protocol.resolve_presentation, protocol.conditions))
        if any(presentation.pedestal_contrast for presentation in presentations):
            names.append("pedestal")
        if not any(presentation.marker_ring for presentation in presentations):
            names.append("no_markers")
        if any(requires_fixation):
            names.append("look_at_cross" if all(requires_fixation) else "look_at_centre")
        elif task.definition.is_spatial:
            names.append("look_freely")
        task_text, *hints = (self.format_text(name, task.key_bindings) for name in names)
        return "\n".join([task_text, "", *hints])
