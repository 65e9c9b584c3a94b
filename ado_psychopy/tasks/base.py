"""`Task`, the base class of every task. `ado_psychopy.tasks` lists the steps to add one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ado_psychopy.models.trials import YES_NO_ANSWERS
from ado_psychopy.tasks.presentation import Presentation
from ado_psychopy.tasks.stimulus import Stimulus
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True)
class Patch:
    """One element that a trial draws: a Gabor, or a square image.

    Attributes:
        interval: The zero-based index of the temporal interval that shows the patch.
        is_signal_absent: Draw the external noise and the dither, but not the pattern.
        image_function: Maps `(x_deg, y_deg)` to an array of contrasts. None draws a Gabor.
    """

    stimulus: Stimulus
    size_deg: float
    position_deg: tuple[float, float] = (0, 0)
    orientation_deg: float = 0
    interval: int = 0
    is_signal_absent: bool = False
    image_function: Callable[[Array, Array], Array] | None = None


@dataclass(frozen=True)
class Slot:
    """A trial's position in a row of simultaneous trials. `index` 0 is leftmost."""

    index: int = 0
    row_length: int = 1


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A task: its answers, the patches that a trial draws, and its instructions.

    To add a task, subclass this, implement `build_patches`, and add an instance to
    `ado_psychopy.tasks.TASK_REGISTRY`. No other module needs to change.

    Attributes:
        name: The registry key, and the value of `kind` in a protocol's `[task]` table.
        description: Completes "Participants ..." in the generated methods paragraph.
        default_answer_keys: The default PsychoPy key name of each possible target.
        control_keys: Key bindings that extend or override continue, pause, undo and quit.
        text_templates: On-screen text by identifier, in which `$action` expands to a key name.
            Every task defines `<name>` and `spoken_<name>`. A spatial task adds `mouse_<name>`,
            and a task with `row_length` > 1 adds `<name>_legend`. A task with a `dont_know` key
            adds `<name>_guess_request`.
        fixed_settings: The presentation settings that a protocol must not set for this task,
            each with the explanation for the error message.
        default_duration_s: None shows the stimulus until the response.
        row_length: The maximum number of simultaneous trials. Above 1, the responses are typed,
            can be edited, and are submitted together.
        is_spatial: Whether the answer is the target's location, which allows mouse responses.
        max_height_fraction: The fraction of the screen height that the patches may occupy.
    """

    name: str
    description: str = ""
    default_answer_keys: Mapping[str, str]
    control_keys: Mapping[str, str] = field(default_factory=dict)
    text_templates: Mapping[str, str] = field(default_factory=dict)
    fixed_settings: Mapping[str, str] = field(default_factory=dict)
    default_duration_s: float | None = None
    row_length: int = 1
    is_spatial: bool = False
    max_height_fraction: float = 1

    @property
    def is_yes_no(self) -> bool:
        """Whether the answers are "present" and "absent". Any other task is a forced choice."""
        return self.default_answer_keys.keys() == set(YES_NO_ANSWERS)

    @abstractmethod
    def build_patches(
        self, stimulus: Stimulus, target: str, presentation: Presentation, slot: Slot
    ) -> list[Patch]:
        """Return every patch of one trial. Exactly one has `is_signal_absent=False`.

        Only `is_signal_absent` and the pattern may depend on `target`. Any other dependence
        would cue the answer.
        """

    def get_example_targets(self) -> tuple[str, ...]:
        """Return the targets that the instruction screen shows."""
        return tuple(self.default_answer_keys)

    def build_target_patch(
        self, stimulus: Stimulus, target: str, presentation: Presentation, slot: Slot
    ) -> Patch:
        """Return the patch that contains the signal."""
        patches = self.build_patches(stimulus, target, presentation, slot)
        return next(patch for patch in patches if not patch.is_signal_absent)

    def build_row_patches(
        self, frequency_cpd: float, presentation: Presentation, row_length: int
    ) -> list[Patch]:
        """Return the zero-contrast patches of a row of `row_length` trials, for layout checks."""
        stimulus, target = Stimulus(frequency_cpd, 0), next(iter(self.default_answer_keys))
        return [
            patch
            for index in range(row_length)
            for patch in self.build_patches(stimulus, target, presentation, Slot(index, row_length))
        ]
