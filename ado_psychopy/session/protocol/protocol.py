"""`Protocol`, the validated definition of an experiment."""

from collections.abc import Sequence
from math import floor
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from ado_psychopy.csf.color_mechanisms import limit_frequencies
from ado_psychopy.csf.goals import Stop, resolve_csf_goal
from ado_psychopy.csf.scoring import YES_NO_SCREENING_MESSAGE
from ado_psychopy.csf.screening.verdict import Screening
from ado_psychopy.data.condition_key import ConditionKey, ViewingConditions
from ado_psychopy.design.joint_designer import MAX_CONDITION_COUNT
from ado_psychopy.design.stopping import MAX_TRIAL_COUNT
from ado_psychopy.errors import InputError
from ado_psychopy.models.registry import DEFAULT_MODEL_NAME, resolve_model_weights
from ado_psychopy.population.observer_settings import ObserverSettings
from ado_psychopy.session.migrations.protocol import (
    FORMAT_VERSION,
    migrate_protocol,
    migrate_stored_protocol,
)
from ado_psychopy.session.protocol.condition import Condition
from ado_psychopy.session.protocol.file_reader import read_protocol_values
from ado_psychopy.session.protocol.presentation_checks import check_presentation
from ado_psychopy.session.protocol.stimulus_set import (
    StimulusSet,
    expand_stimulus_set,
    list_built_in_frequencies,
    merge_presentation,
)
from ado_psychopy.session.protocol.task import TaskSettings, get_fixed_settings
from ado_psychopy.study.records import validate_eye
from ado_psychopy.tasks.color import ACHROMATIC, RED_GREEN
from ado_psychopy.tasks.noise import PEAK_TO_RMS
from ado_psychopy.tasks.presentation import DEFAULT_SIZE_DEG, Appearance, Presentation
from ado_psychopy.utils.settings import Settings, lowercase_keys, parse_json_object
from ado_psychopy.utils.validation import validate_integer

# Light adaptation within the photopic and mesopic ranges. Dark adaptation takes much longer.
SCRIPT_PROTOCOL_NAME = "script"  # of a handler that was given no protocol
_DEFAULT_ADAPTATION_S = 120
# The fraction of the display's contrast range that noise and pedestal must leave for the signal.
_MIN_HEADROOM_FRACTION = 0.05
_PRIOR_KEYWORDS = ("auto", "population", "broad")


class Protocol(Settings):
    """An experiment. `Protocol()` is the default, and `Protocol.load(path)` reads a TOML file.

    docs/protocols.md describes each field.
    """

    format_version: int = Field(default=FORMAT_VERSION, ge=FORMAT_VERSION, le=FORMAT_VERSION)
    name: str = Field(default="default", max_length=200)
    goal: str | dict[str, float] = "information"
    model: str | dict[str, float] = DEFAULT_MODEL_NAME
    prior: str = "auto"  # one of _PRIOR_KEYWORDS, or the path of a prior file
    borrow_prior: bool = False
    prior_formula: str | None = Field(default=None, max_length=500)  # None: age, if available
    practice_trials: int = Field(default=4, ge=0, le=100)
    order: Literal["interleaved", "blocked", "least_certain", "adaptive"] = "interleaved"
    block_order: Literal["listed", "random", "counterbalanced"] = "listed"
    interleave_eyes: bool = False  # False makes each eye a block
    stereoscope: bool = False  # draw each eye's view in its own half of the screen
    stereoscope_separation_cm: float | None = Field(default=None, gt=0)  # None: half the width
    measure_isoluminance: bool = False  # by minimum flicker, once per visit
    block_trials: int | None = Field(default=None, ge=1)  # maximum per block
    run_trials: int | None = Field(default=None, ge=1)  # maximum per run
    share_conditions: bool = True  # use one joint posterior over all conditions
    break_every: int | None = Field(default=None, ge=1)
    task: TaskSettings = TaskSettings()
    stimulus: StimulusSet = Field(default={}, validate_default=True)
    stop: Stop = Field(default=Stop(), validate_default=True)  # applies to each condition
    screening: Screening = Screening()
    observer: ObserverSettings = ObserverSettings()
    conditions: tuple[Condition, ...] = (Condition(),)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Protocol":
        """Read the TOML file `path`. Paths in the file are relative to its directory."""
        path = Path(path)
        return cls.parse_values(read_protocol_values(path, cls.model_fields), path)

    @classmethod
    def from_json(cls, text: str) -> "Protocol":
        """Parse the protocol of a stored session, as `to_json` of any release wrote it."""
        source = "The stored protocol"
        return cls.parse_values(migrate_stored_protocol(parse_json_object(text, source)), source)

    def to_json(self) -> str:
        """Serialize the protocol, including its expanded stimulus set."""
        return self.model_dump_json()

    @property
    def is_screening(self) -> bool:
        """Whether each session ends with a screening verdict."""
        return self.goal == "screening"

    @property
    def max_run_trials(self) -> int:
        """The limit on a run's scored trials that `stop.max_trials` and `run_trials` imply."""
        return min(
            self.stop.max_trials * len(self.conditions), self.run_trials or MAX_TRIAL_COUNT**2
        )

    @property
    def trials_per_condition(self) -> int:
        """`max_run_trials` divided by the number of conditions, rounded down."""
        return self.max_run_trials // len(self.conditions)

    def replace_fields(self, **changes: Any) -> "Protocol":
        """Return a validated copy with `changes` to top-level fields.

        A new `task` clears the settings of the current `stimulus` that the task fixes.
        """
        fixed_settings = get_fixed_settings(changes.get("task"))
        stimulus = self.stimulus.model_copy(update=dict.fromkeys(fixed_settings))
        return self.parse_values(dict(self) | {"stimulus": stimulus} | changes, "The protocol")

    def replace_max_trials(self, max_trials: int) -> "Protocol":
        """Return a copy with `stop.max_trials` replaced, and `stop.min_trials` capped by it."""
        max_trials = validate_integer("number of trials", max_trials, 1, MAX_TRIAL_COUNT)
        limits = {"max_trials": max_trials, "min_trials": min(self.stop.min_trials, max_trials)}
        return self.replace_fields(stop=dict(self.stop) | limits)

    def repeat_for_eyes(self, eyes: Sequence[str]) -> "Protocol":
        """Return a copy that measures every condition in each of `eyes`, in that order."""
        if any(condition.eye != "both" for condition in self.conditions):
            raise InputError(
                "The protocol's conditions already set eye. Change the eyes in the protocol."
            )
        for eye in eyes:
            validate_eye(eye)
        return self.replace_fields(
            conditions=[
                dict(condition) | {"eye": eye} for eye in eyes for condition in self.conditions
            ]
        )

    def resolve_presentation(self, condition: Condition) -> Presentation:
        """Merge the task's defaults, `stimulus` and `condition`, in increasing precedence."""
        task = self.task.definition
        defaults = {
            "size_deg": None if "size_deg" in task.fixed_settings else DEFAULT_SIZE_DEG,
            "eccentricity_deg": self.stimulus.places_deg if task.is_spatial else 0.0,
            "duration_s": task.default_duration_s,
            "adaptation_s": _DEFAULT_ADAPTATION_S if self._sets_luminance else 0,
        }
        return merge_presentation(defaults, self.stimulus, condition)

    @property
    def _sets_luminance(self) -> bool:
        """Whether any condition sets a luminance, so that mid-grey needs adaptation too."""
        layers = (vars(layer) for layer in (self.stimulus, *self.conditions))
        return any(values["background_cd_m2"] or values["neutral_density"] for values in layers)

    def require_presentable(self) -> None:
        """Raise `InputError` unless this package can draw the protocol without a user's script."""
        self.task.require_built_in()
        eyes = {condition.eye for condition in self.conditions}
        if self.interleave_eyes and len(eyes) > 1 and not self.stereoscope:
            raise InputError(
                "interleave_eyes is true, but both eyes would see every stimulus. Set "
                "stereoscope = true to draw the two eyes' views side by side, or remove "
                "interleave_eyes to test the eyes in blocks with one of them covered."
            )

    def resolve_frequencies(self, condition: Condition) -> tuple[float, ...]:
        """Return the candidate frequencies in cpd, before the limits of a display.

        A built-in set is cut to the range of the color direction. The user's own list is not.
        """
        frequencies = condition.frequencies_cpd or self.stimulus.frequencies_cpd
        direction = self.resolve_presentation(condition).color_direction
        if direction == ACHROMATIC or condition.frequencies_cpd:
            return frequencies
        is_built_in = frequencies in list_built_in_frequencies()
        return limit_frequencies(frequencies, direction) if is_built_in else frequencies

    def requires_fixation(self, condition: Condition) -> bool:
        """Return whether the participant must fixate a cross while the stimulus is eccentric.

        A spatial task without `duration_s` allows free viewing, unless the conditions differ in
        `eccentricity_deg`.
        """
        presentation = self.resolve_presentation(condition)
        if presentation.duration_s or not self.task.definition.is_spatial:
            return bool(presentation.eccentricity_deg)
        return any(
            self.resolve_presentation(other).eccentricity_deg != presentation.eccentricity_deg
            for other in self.conditions
        )

    def compute_contrasts(self, condition: Condition, max_contrast: float = 1) -> tuple[float, ...]:
        """Return the candidate contrasts, capped at `max_contrast` less noise and pedestal."""
        presentation = self.resolve_presentation(condition)
        noise_contrast, pedestal_contrast = (
            presentation.noise_contrast,
            presentation.pedestal_contrast,
        )
        available_contrast = (1 - _MIN_HEADROOM_FRACTION) * max_contrast
        noise_peak = PEAK_TO_RMS * noise_contrast
        if noise_peak > available_contrast:
            raise InputError(
                f"noise_contrast ({condition.name}) is {noise_contrast:g}. The peak noise contrast "
                f"is {PEAK_TO_RMS:.2f} times that, so signal plus noise would clip. Use "
                f"{_round_down(available_contrast / PEAK_TO_RMS):g} or less."
            )
        is_summed = presentation.pedestal_eye == "same"
        max_pedestal_contrast = available_contrast - noise_peak if is_summed else max_contrast
        if pedestal_contrast > max_pedestal_contrast:
            raise InputError(
                f"pedestal_contrast ({condition.name}) is {pedestal_contrast:g}, so the stimulus "
                f"would clip. Use {_round_down(max_pedestal_contrast):g} or less."
            )
        headroom = max_contrast - noise_peak - is_summed * pedestal_contrast
        contrasts = condition.contrasts or self.stimulus.contrasts
        return tuple(sorted({min(contrast, headroom) for contrast in contrasts}))

    def build_viewing(
        self, condition: Condition, luminance_cd_m2: float | None = None
    ) -> ViewingConditions:
        """Return the viewing conditions. `luminance_cd_m2` is the screen's, if measured."""
        task, presentation = self.task, self.resolve_presentation(condition)
        custom_name = "yes/no" if task.yes_no_model else f"{task.n_alternatives} alternatives"
        appearance = presentation.model_dump(include=set(Appearance.model_fields))
        is_script = self.name == SCRIPT_PROTOCOL_NAME and not task.is_built_in
        if is_script and presentation.size_deg == DEFAULT_SIZE_DEG:
            appearance["size_deg"] = None  # a script need not draw the default size
        return ViewingConditions(
            **appearance,
            task=task.kind if task.is_built_in else f"custom, {custom_name}",
            luminance_cd_m2=luminance_cd_m2 and luminance_cd_m2 / 10**presentation.neutral_density,
            stereoscope=self.stereoscope,
            both_eyes=condition.eye == "both",
        )

    def build_condition_key(
        self, condition: Condition, luminance_cd_m2: float | None = None
    ) -> ConditionKey:
        """Return the key that matches `condition` to stored sessions."""
        viewing = self.build_viewing(condition, luminance_cd_m2)
        return ConditionKey.from_values(viewing, condition.label, condition.variables)

    @model_validator(mode="before")
    @classmethod
    def _migrate_values(cls, values: Any) -> Any:
        return migrate_protocol(values) if isinstance(values, dict) else values

    @field_validator("stimulus", mode="before")
    @classmethod
    def _expand_stimulus_set(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            return table
        if "set" not in table and {"frequencies_cpd", "contrasts"} <= table.keys():
            return table
        return expand_stimulus_set(table, Path(), get_fixed_settings(info.data.get("task")))

    @field_validator("stop")
    @classmethod
    def _resolve_default_max_trials(cls, stop: Stop, info: ValidationInfo) -> Stop:
        """Raise an unset `max_trials` to `run_trials`, so that it cannot end the run early."""
        if "max_trials" in stop.model_fields_set:
            return stop
        max_trials = max(Stop().max_trials, min(info.data.get("run_trials") or 0, MAX_TRIAL_COUNT))
        values = dict(stop) | {"max_trials": max_trials}
        return Stop.model_construct(stop.model_fields_set, **values)

    @field_validator("conditions", mode="before")
    @classmethod
    def _parse_conditions(cls, tables: Any) -> list[Condition]:
        """Validate each table separately, so that errors give its one-based number."""
        if not isinstance(tables, list | tuple) or not 0 < len(tables) <= MAX_CONDITION_COUNT:
            raise ValueError(
                f"Expected 1 to {MAX_CONDITION_COUNT} tables, each with the header [[conditions]]"
            )
        return [
            Condition.parse_values(table, f"number {number}")
            for number, table in enumerate(tables, 1)
        ]

    @field_validator("goal", "model", mode="before")
    @classmethod
    def _validate_weighted_choice(cls, choice: Any, info: ValidationInfo) -> Any:
        if isinstance(choice, str):
            choice = choice.strip().lower()
        elif isinstance(choice, dict) and set(map(type, choice.values())) <= {int, float}:
            choice = lowercase_keys(choice)
        else:
            raise ValueError(
                "Expected a name, or a table of weights such as { one = 1, another = 0.3 }"
            )
        if info.field_name == "model":
            resolve_model_weights(choice)
        elif choice != "screening":
            resolve_csf_goal(choice)
        return choice

    @field_validator("prior_formula")
    @classmethod
    def _validate_formula(cls, formula: str | None) -> str | None:
        if formula:
            from ado_psychopy.population.formula import list_formula_variables

            list_formula_variables(formula)
        return formula

    @field_validator("prior")
    @classmethod
    def _validate_prior(cls, prior: str) -> str:
        if prior.lower() in _PRIOR_KEYWORDS:
            return prior.lower()
        if not prior.lower().endswith(".json"):
            raise ValueError(
                f"Expected {', '.join(_PRIOR_KEYWORDS)} or the path of a .json prior file"
            )
        return prior

    @model_validator(mode="after")
    def _check_screening_prior(self) -> "Protocol":
        if self.is_screening and self.prior in ("population", "broad"):
            raise ValueError(
                f'prior is "{self.prior}", but goal = "screening" needs norms. Set prior = "auto" '
                "to use the study's reference group, or to the path of another site's prior file "
                "with the same viewing conditions."
            )
        if self.is_screening and self.task.yes_no_model:
            raise ValueError(YES_NO_SCREENING_MESSAGE)
        return self

    @model_validator(mode="after")
    def _check_conditions(self) -> "Protocol":
        names = [condition.name for condition in self.conditions]
        if self.run_trials and self.run_trials < len(names):
            raise ValueError(
                f"run_trials is {self.run_trials}, which is below the {len(names)} conditions. "
                "Increase it."
            )
        for condition in self.conditions:
            if names.count(condition.name) > 1:
                raise ValueError(
                    f"Two conditions are named {condition.name!r}. Give each a unique label."
                )
            self._check_presentation(condition)
        return self

    @model_validator(mode="after")
    def _check_stereoscope(self) -> "Protocol":
        if self.stereoscope_separation_cm and not self.stereoscope:
            raise ValueError("stereoscope_separation_cm is set, so it needs stereoscope = true.")
        if self.stereoscope and self.task.mouse:
            raise ValueError("stereoscope = true needs keys as responses. Remove mouse = true.")
        return self

    @model_validator(mode="after")
    def _check_color_directions(self) -> "Protocol":
        presentations = map(self.resolve_presentation, self.conditions)
        directions = {presentation.color_direction for presentation in presentations}
        if self.measure_isoluminance and RED_GREEN not in directions:
            raise ValueError(
                'measure_isoluminance applies only to color_direction = "red_green", which no '
                "condition has. Remove it."
            )
        if self.is_screening and directions != {ACHROMATIC}:
            raise ValueError(
                'goal = "screening" has achromatic criteria only. Remove color_direction, or '
                "choose another goal."
            )
        return self

    def _check_presentation(self, condition: Condition) -> None:
        task, name = self.task.definition, condition.name
        for key in self.stimulus.explicit_values | condition.explicit_values:
            if key in task.fixed_settings:
                raise ValueError(
                    f"{key} ({name}) cannot be set for the task {task.name}. "
                    f"{task.fixed_settings[key]}."
                )
        try:
            presentation = self.resolve_presentation(condition)
        except InputError as error:
            raise ValueError(f"position_deg ({name}) is out of range. {error}") from None
        check_presentation(presentation, task, self.resolve_frequencies(condition)[0], name)
        self.compute_contrasts(condition)  # raises if the noise or the pedestal would clip
        if presentation.pedestal_eye == "other" and (
            not self.stereoscope or condition.eye == "both"
        ):
            raise ValueError(
                f'pedestal_eye ({name}) is "other", which needs stereoscope = true, and '
                'eye = "left" or "right".'
            )
        set_names = self.stimulus.explicit_values | condition.explicit_values
        if duplicates := sorted(set_names.keys() & condition.variables.keys()):
            raise ValueError(f"{duplicates[0]} ({name}) is a setting. Remove it from variables.")


def _round_down(contrast: float) -> float:
    scale = 100 if contrast >= 0.1 else 1000
    return floor(scale * contrast) / scale
