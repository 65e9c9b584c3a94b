"""The values that the run loop exchanges with an `Observer`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Literal, Protocol

from ado_psychopy.session.protocol.condition import Condition
from ado_psychopy.tasks.base import Patch, Slot, Task
from ado_psychopy.tasks.color import Isoluminance
from ado_psychopy.tasks.presentation import Presentation
from ado_psychopy.tasks.stimulus import Stimulus

PromptKind = Literal["instructions", "block", "begin", "break", "pause", "finished"]


@dataclass(frozen=True)
class Progress:
    """The number of scored trials and the maximum number remaining, over all conditions.

    During the practice phase, both count practice trials.
    """

    completed_count: int
    most_remaining: int


@dataclass(frozen=True)
class Trial:
    """One trial to present. `target` is the correct answer. If it is "absent", the contrast is 0.

    The external noise of `patches[index]` has the seed `noise_seed + index`.
    """

    task: Task = field(repr=False)
    stimulus: Stimulus
    target: str
    condition: Condition
    presentation: Presentation
    progress: Progress
    practice: bool = False
    slot: Slot = field(default_factory=Slot)
    noise_seed: int = 0

    @property
    def patches(self) -> list[Patch]:
        return self.task.build_patches(self.stimulus, self.target, self.presentation, self.slot)

    @property
    def patch(self) -> Patch:
        """The patch that contains the signal."""
        return self.task.build_target_patch(
            self.stimulus, self.target, self.presentation, self.slot
        )

    @property
    def spatial_frequency(self) -> float:
        return self.stimulus.spatial_frequency

    @property
    def contrast(self) -> float:
        return self.stimulus.contrast

    @property
    def size_deg(self) -> float:
        return self.patch.size_deg

    @property
    def position_deg(self) -> tuple[float, float]:
        return self.patch.position_deg

    @property
    def orientation_deg(self) -> float:
        return self.patch.orientation_deg


class Command(Enum):
    """A control input, given in reply to a prompt or instead of a response."""

    CONTINUE = "continue"  # during a trial: void it and repeat it with a new target
    PAUSE = "pause"  # during a trial: void it and show the "pause" prompt
    UNDO = "undo"  # undo the last scored row
    QUIT = "quit"  # leave the run unfinished and resumable


@dataclass(frozen=True)
class Response:
    """The outcome of presenting one trial.

    Attributes:
        answer: One of `TaskSettings.allowed_responses`. None is a timeout unless `correct` is set.
        presented_stimulus: Set if it differs from the requested stimulus.
        presented_duration_s: The measured duration of the stimulus.
        trial_duration_s: The duration of the row and its gap divided by the row length, which
            counts towards `Stop.seconds`.
        correct: Set only by a script that chose the target itself.
        onset_s: The stimulus onset on PsychoPy's clock.
        position_deg, orientation_deg: Set only by a script that drew the stimulus itself.
        command: The command that interrupted the trial after its onset.
        confidence: From 1 to `TaskSettings.confidence_levels`, in a yes/no task with ratings.
    """

    answer: str | None
    response_time_s: float | None = None
    presented_stimulus: Stimulus | None = None
    presented_duration_s: float | None = None
    dropped_frames: int | None = None
    trial_duration_s: float | None = None
    correct: bool | None = None
    onset_s: float | None = None
    position_deg: tuple[float, float] | None = None
    orientation_deg: float | None = None
    command: Command | None = None
    confidence: int | None = None

    @property
    def timed_out(self) -> bool:
        return self.answer is None and self.correct is None


@dataclass(frozen=True)
class Prompt:
    """A screen between trials, whose text the observer supplies.

    "instructions" starts every run, including a resumed one. "block" precedes a block's trials,
    including practice, and shows the eye to cover and `condition.prompt`. "begin" follows the
    practice phase. "finished" follows the last stored trial, allows a final undo, and should
    close without input.

    After "block", the observer aligns the stereoscope and waits for `adaptation_s`. If
    `store_isoluminance` is set, it then measures the participant's isoluminance and passes it on.
    """

    kind: PromptKind
    condition: Condition
    progress: Progress
    store_isoluminance: Callable[[Isoluminance], None] | None = None


class Observer(Protocol):
    """The source of responses: a window with a participant, or a simulation."""

    def show_prompt(self, prompt: Prompt) -> Command:
        """Show the prompt, and return CONTINUE, UNDO or QUIT."""

    def answer_row(self, row: Sequence[Trial]) -> list[Response] | Command:
        """Present the trials of `row` simultaneously, collect the responses, and give feedback.

        `row` has one trial unless `Task.row_length` exceeds 1.
        """
