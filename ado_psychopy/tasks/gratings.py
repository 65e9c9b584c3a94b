"""The Gabor tasks, whose answer is the target's location, orientation or interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ado_psychopy.models.trials import ABSENT, PRESENT
from ado_psychopy.tasks.base import Patch, Slot, Task
from ado_psychopy.tasks.presentation import Presentation
from ado_psychopy.tasks.stimulus import Stimulus


@dataclass(frozen=True, kw_only=True)
class GratingTask(Task):
    """A Gabor task, defined by the polar angle, orientation or interval of each answer.

    Every location and interval other than the target's gets a signal-absent patch.
    """

    polar_angles_deg: Mapping[str, float] = field(default_factory=dict)  # counterclockwise from +x
    orientations_deg: Mapping[str, float] = field(default_factory=dict)  # clockwise from vertical
    interval_indices: Mapping[str, int] = field(default_factory=dict)

    def build_patches(
        self, stimulus: Stimulus, target: str, presentation: Presentation, slot: Slot
    ) -> list[Patch]:
        def locate_answer(answer: str) -> tuple[float, int]:
            return self.polar_angles_deg.get(answer, 0), self.interval_indices.get(answer, 0)

        return [
            Patch(
                stimulus,
                presentation.compute_size_deg(stimulus.spatial_frequency),
                presentation.compute_position_deg(angle_deg),
                self.orientations_deg.get(target, presentation.orientation_deg),
                interval,
                is_signal_absent=(angle_deg, interval) != locate_answer(target),
            )
            for angle_deg, interval in dict.fromkeys(map(locate_answer, self.default_answer_keys))
        ]

    def get_example_targets(self) -> tuple[str, ...]:
        return tuple(self.orientations_deg) or tuple(self.default_answer_keys)[:1]


def create_custom_task(answers: Sequence[str]) -> GratingTask:
    """Return a task with `answers`, which the user's script draws and collects responses to."""
    return GratingTask(name="custom", default_answer_keys={answer: answer for answer in answers})


def _create_spatial_task(
    name: str, polar_angles_deg: dict[str, float], count_word: str, key_list: str
) -> GratingTask:
    """Return a spatial task. `count_word` and `key_list` are inserted into its instructions."""
    introduction = f"Stripes like these will appear in one of {count_word} circles.\n"
    spoken_list = key_list.replace("$up", "top").replace("$down", "bottom").replace("$", "")
    return GratingTask(
        name=name,
        description=f"said in which of {count_word} places a Gabor patch appeared",
        default_answer_keys={answer: answer for answer in polar_angles_deg},
        polar_angles_deg=polar_angles_deg,
        is_spatial=True,
        fixed_settings=dict.fromkeys(
            ("position_deg", "polar_angle_deg"),
            "Its target locations are the answers. Set eccentricity_deg, or use an orientation "
            "or interval task, which allows any position",
        ),
        text_templates={
            name: f"{introduction}Press the key for that circle:\n{key_list}.",
            f"spoken_{name}": f"{introduction}Say which:\n{spoken_list}.",
            f"mouse_{name}": f"{introduction}Touch or click that circle.",
        },
    )


SPATIAL_4AFC = _create_spatial_task(
    "four_places",
    {"left": 180, "up": 90, "right": 0, "down": 270},
    "four",
    "$left, $up, $right or $down",
)
SPATIAL_2AFC = _create_spatial_task(
    "two_places", {"left": 180, "right": 0}, "two", "$left or $right"
)

_TEMPORAL_INTRODUCTION = (
    "The circle will darken twice, marked 1 and 2.\nStripes like these will appear only once.\n"
)
TEMPORAL_2AFC = GratingTask(
    name="two_intervals",
    description="said in which of two intervals a Gabor patch appeared",
    default_answer_keys={"first": "left", "second": "right"},
    interval_indices={"first": 0, "second": 1},
    default_duration_s=0.5,
    text_templates={
        "two_intervals": f"{_TEMPORAL_INTRODUCTION}Press $first for 1, or $second for 2.",
        "spoken_two_intervals": f"{_TEMPORAL_INTRODUCTION}Say when: 1 or 2.",
    },
)

_ORIENTATION_INTRODUCTION = "Stripes will appear in the circle.\n"
_ORIENTATION_FIXED_SETTINGS = {
    "orientation_deg": "Its orientations are the answers. Use a spatial or interval task"
}
# "left" and "right" name the direction in which the top of the bars is tilted.
ORIENTATION_2AFC = GratingTask(
    name="two_orientations",
    description="said whether a Gabor patch leaned 45 degrees to the left or the right",
    default_answer_keys={"left": "left", "right": "right"},
    orientations_deg={"left": -45, "right": 45},
    fixed_settings=_ORIENTATION_FIXED_SETTINGS,
    text_templates={
        "two_orientations": f"{_ORIENTATION_INTRODUCTION}Press the key for the way they lean.",
        "spoken_two_orientations": f"{_ORIENTATION_INTRODUCTION}Say which way they lean.",
    },
)
ORIENTATION_4AFC = GratingTask(
    name="four_orientations",
    description="said which of four orientations a Gabor patch had",
    default_answer_keys={"left": "left", "vertical": "up", "right": "right", "horizontal": "down"},
    orientations_deg={"left": -45, "vertical": 0, "right": 45, "horizontal": 90},
    fixed_settings=_ORIENTATION_FIXED_SETTINGS,
    text_templates={
        "four_orientations": f"{_ORIENTATION_INTRODUCTION}Press the key for the way they run.",
        "spoken_four_orientations": f"{_ORIENTATION_INTRODUCTION}Say or show which way they run.",
    },
)

_YES_NO_INTRODUCTION = (
    "Stripes like these will appear in the circle,\nbut sometimes it stays empty.\n"
)
# A signal-absent trial has a contrast of 0, so everything else is drawn as on any other trial.
YES_NO_DETECTION = GratingTask(
    name="yes_no",
    description="said whether a Gabor patch was present or absent",
    default_answer_keys={PRESENT: "up", ABSENT: "down"},
    default_duration_s=0.5,
    text_templates={
        "yes_no": f"{_YES_NO_INTRODUCTION}Press $present if they appeared, or $absent if not.",
        "spoken_yes_no": f"{_YES_NO_INTRODUCTION}Say whether they appeared: yes or no.",
    },
)
