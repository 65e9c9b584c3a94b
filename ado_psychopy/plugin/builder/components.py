"""Builder Components: a complete test, one trial in a custom Routine, and dithered stimuli."""

from typing import Any

from psychopy.experiment.components import BaseComponent
from psychopy.experiment.params import Param

from ado_psychopy.plugin.builder import fields, flow, script

_TIMING_PARAM_NAMES = (
    *("startType", "startVal", "startEstim", "stopType", "stopVal", "durationEstim"),
    *("saveStartStop", "syncScreenRefresh"),
)


class UntimedComponent(BaseComponent):
    """A Component that has no start or stop time, so that no Routine waits for it."""

    categories = ["Custom"]  # noqa: RUF012
    targets = ["PsychoPy"]  # noqa: RUF012
    plugin = "ado_psychopy"
    # Ignored on loading. PsychoPy adds these parameters when it saves without the plugin, and
    # they would make the Routine wait for this Component.
    legacyParams = list(_TIMING_PARAM_NAMES)  # noqa: RUF012
    help_section: str

    def __init__(self, exp: Any, parentName: str, name: str) -> None:
        super().__init__(exp, parentName, name=name)
        self.type = type(self).__name__.removesuffix("Component")
        self.url = f"{fields.HELP_URL}#{self.help_section}"
        for param_name in _TIMING_PARAM_NAMES:
            del self.params[param_name]

    def writeRoutineStartCode(self, buff: Any) -> None:
        """Write nothing, because no field is updated on each repeat."""

    def writeRoutineEndCode(self, buff: Any) -> None:
        """Write nothing, because the Component has no start or stop time to save."""

    def integrityCheck(self) -> None:
        """Skip PsychoPy's checks, which require start and stop times."""


class _MeasurementComponent(UntimedComponent):
    extra_tab: str
    extra_fields: dict[str, fields.CodeField]

    def __init__(self, exp: Any, parentName: str, name: str = "csf", **values: Any) -> None:
        super().__init__(exp, parentName, name)
        self.params.update(fields.create_session_params())
        for field, specification in self.extra_fields.items():
            self.params[field] = fields.create_code_param(*specification, categ=self.extra_tab)
        self.order = list(self.params)
        fields.set_param_values(self.params, values)

    def writePreCode(self, buff: Any) -> None:
        script.write_protocol_check(buff, self.params)


class ContrastSensitivityComponent(_MeasurementComponent):
    """Measures a contrast sensitivity function: instructions, practice and every trial."""

    label = "Contrast Sensitivity"
    iconFile = fields.ICON_DIRECTORY / "curve.png"
    iconSVG = fields.ICON_DIRECTORY / "curve.svg"
    tooltip = "Contrast Sensitivity: measure a whole contrast sensitivity function in few trials"
    help_section = "test"
    extra_tab, extra_fields = "Instruments", fields.HOOK_FIELDS

    def writeStartCode(self, buff: Any) -> None:
        script.write_start(buff, self.params, "ado_runtime.BuilderRuns")

    def writeFrameCode(self, buff: Any) -> None:
        # Frame code, unlike Routine start code, does not run when "Skip if" is true.
        script.write_measurement(buff, self)
        buff.writeIndentedLines("continueRoutine = False\n")


class CSFTrialComponent(_MeasurementComponent):
    """Selects each trial's stimulus, stores the response, and ends the loop with the run."""

    label = "CSF Trial"
    iconFile = fields.ICON_DIRECTORY / "trial.png"
    iconSVG = fields.ICON_DIRECTORY / "trial.svg"
    tooltip = "CSF Trial: choose the next stimulus of a contrast sensitivity test, and score it"
    help_section = "trial"
    extra_tab, extra_fields = "Response", fields.RESPONSE_FIELDS

    def writePreCode(self, buff: Any) -> None:
        super().writePreCode(buff)
        buff.writeOnceIndentedLines("from ado_psychopy.plugin.loop_trials import LoopTrials\n")

    def writeStartCode(self, buff: Any) -> None:
        keyboard = flow.find_keyboard(self, "keys")
        keys, loops = (
            flow.parse_allowed_keys(keyboard) if keyboard else [],
            flow.find_enclosing_loops(self),
        )
        script.write_start(buff, self.params, "LoopTrials", loops=loops, allowed_keys=keys)

    def writeRoutineStartCode(self, buff: Any) -> None:
        script.write_trial_start(buff, self)

    def writeRoutineEndCode(self, buff: Any) -> None:
        arguments = {
            name: str(self.params[name]).strip() or None for name in fields.RESPONSE_FIELDS
        }
        arguments["stimuli"] = (
            f"[{', '.join(stimulus.name for stimulus in flow.find_target_stimuli(self))}]"
        )
        if keyboard := flow.find_keyboard(self, "rt"):
            arguments["keyboard"] = keyboard.name
        loop = self.currentLoop if self.exp.flow._loopList else None
        keywords = ", ".join(f"{name}=({value})" for name, value in arguments.items())
        buff.writeIndentedLines(f"{self.name}.end_trial({loop}, {keywords})\n")

    def writeExperimentEndCode(self, buff: Any) -> None:
        buff.writeOnceIndentedLines(f"{self.name}.end_experiment()\n")


class _DitheredComponent(BaseComponent):
    categories = ["Stimuli"]  # noqa: RUF012
    targets = ["PsychoPy"]  # noqa: RUF012
    plugin = "ado_psychopy"
    default_name: str
    extra_fields: dict[str, fields.CodeField]

    def __init__(self, exp: Any, parentName: str, name: str = "", **values: Any) -> None:
        name = name or self.default_name
        super().__init__(exp, parentName, name=name, startVal="0.0", syncScreenRefresh=True)
        self.type = type(self).__name__.removesuffix("Component")
        self.url = f"{fields.HELP_URL}#stimuli"
        for field, specification in self.extra_fields.items():
            self.params[field] = fields.create_code_param(
                *specification,
                updates="set every repeat",
                allowedUpdates=["constant", "set every repeat", "set every frame"],
            )
        self.params["display"] = fields.create_text_param(
            "Display",
            "Display profile",
            "$csf.display",
            "That of the CSF Trial component, or a name given to `ado-psychopy calibrate`. Empty: "
            "this computer's default.",
        )
        self.order += list(self.extra_fields)
        fields.set_param_values(self.params, values)

    def writePreCode(self, buff: Any) -> None:
        script.write_preparation(buff)

    def writeInitCode(self, buff: Any) -> None:
        buff.writeIndentedLines(
            f"{self.name} = ado_runtime.stimulus({self.type!r}, win, {self.params['display']}, "
            f"{self.name!r}, depth={-self.getPosInRoutine()})\n"
        )
        self.writeParamUpdates(buff, "constant", list(self.extra_fields))

    def writeRoutineStartCode(self, buff: Any) -> None:
        buff.writeIndentedLines(f"{self.name}.new_noise()\n")
        for trial in flow.find_trial_components(self.exp):
            if self.name in (
                names := [stimulus.name for stimulus in flow.find_target_stimuli(trial)]
            ):
                script.write_trial_start(buff, trial)
                self._write_trial_binding(buff, f"{trial.name}.trial", names)
        super().writeRoutineStartCode(buff)

    def _write_trial_binding(self, buff: Any, trial: str, stimuli: list[str]) -> None:
        patch = stimuli.index(self.name) if len(stimuli) > 1 else None
        decoys = (
            patch is None and str(self.params["position_deg"]).strip() == f"{trial}.position_deg"
        )
        buff.writeIndentedLines(f"{self.name}.follow({trial}, patch={patch}, decoys={decoys})\n")
        for field in fields.TRIAL_DEFAULT_FIELD_NAMES:
            if field in self.extra_fields and not str(self.params[field]).strip():
                buff.writeIndentedLines(f"{self.name}.{field} = {trial}.{field}\n")

    def writeParamUpdate(
        self, buff: Any, compName: Any, paramName: str, val: Param, *_: Any, **__: Any
    ) -> None:
        if value := str(val).strip():
            buff.writeIndentedLines(f"{compName}.{paramName} = {value}\n")

    def writeFrameCode(self, buff: Any) -> None:
        buff.writeIndentedLines(f"\n# *{self.name}* updates\n")
        for write_test, auto_draw in (
            (self.writeStartTestCode, True),
            (self.writeActiveTestCode, None),
            (self.writeStopTestCode, False),
        ):
            indent = write_test(buff)
            if indent and auto_draw is not None:
                buff.writeIndentedLines(f"{self.name}.setAutoDraw({auto_draw})\n")
            buff.setIndentLevel(-indent, relative=True)


class DitheredGratingComponent(_DitheredComponent):
    """A Gabor with accurate contrast down to 0.001 on an 8-bit display."""

    label = "Dithered Grating"
    iconFile = fields.ICON_DIRECTORY / "grating.png"
    iconSVG = fields.ICON_DIRECTORY / "grating.svg"
    tooltip = "Dithered Grating: a Gabor with true contrasts down to 0.001 on an 8-bit screen"
    default_name, extra_fields = "gabor", fields.GRATING_FIELDS


class DitheredLetterComponent(_DitheredComponent):
    """A band-pass Sloan letter, as in the letter test."""

    label = "Dithered Letter"
    iconFile = fields.ICON_DIRECTORY / "letter.png"
    iconSVG = fields.ICON_DIRECTORY / "letter.svg"
    tooltip = "Dithered Letter: a band-pass Sloan letter with true contrast"
    default_name, extra_fields = "sloan", fields.LETTER_FIELDS


class DitheredImageComponent(_DitheredComponent):
    """An arbitrary contrast image, rendered with the same dithering as the grating."""

    label = "Dithered Image"
    iconFile = fields.ICON_DIRECTORY / "image.png"
    iconSVG = fields.ICON_DIRECTORY / "image.svg"
    tooltip = "Dithered Image: an array of contrasts, shown truly on an 8-bit screen"
    default_name, extra_fields = "picture", fields.IMAGE_FIELDS
