"""The Builder Component that runs a `ThresholdHandler` or an `AdaptiveHandler` in a loop."""

from typing import Any

from psychopy.experiment.params import Param

from ado_psychopy.plugin.builder import fields, flow, script
from ado_psychopy.plugin.builder.components import UntimedComponent
from ado_psychopy.plugin.builder.fields import CodeField, TextField

_TEXT_FIELDS = {
    "study": fields.SESSION_FIELDS["study"],
    "scale": TextField(
        "Threshold",
        "Scale",
        "",
        "Of every intensity: log10 units as in a QUEST loop, db, linear for positive physical "
        "values, or signed for a point of subjective equality.",
    ),
    "unit": TextField("Threshold", "Unit", "", "The physical unit, such as ms. It may be empty."),
    "conditions": TextField(
        "Threshold",
        "Conditions",
        "",
        "A conditions file, as for interleaved staircases, or empty. Its columns startVal, minVal "
        "and so on replace the fields. The conditions are measured jointly.",
    ),
    "visit": fields.SESSION_FIELDS["visit"],
    "covariates": fields.SESSION_FIELDS["covariates"],
}
# PsychoPy reserves `startVal` for a Component's start time.
_CODE_FIELDS_BY_TAB = {
    "Basic": {
        "nTrials": CodeField("Trials", "30", "The number of scored trials of each condition."),
        "model": CodeField(
            "Model",
            "",
            "A GridModel or ParametricModel from a Code Component's Before Experiment tab. Empty: "
            "one threshold, as the Threshold tab describes it.",
        ),
    },
    "Threshold": {
        "startValue": CodeField("Start value", "", "The threshold that you expect."),
        "startValSd": CodeField("Start value SD", "", "How far off the start value may be."),
        "minVal": CodeField("Minimum", "", "The lowest intensity to present. It may be empty."),
        "maxVal": CodeField("Maximum", "", "The highest intensity to present. It may be empty."),
        "gamma": CodeField("Guess rate", "0.5", "The proportion correct by chance."),
        "pThreshold": CodeField(
            "Criterion", "", "The proportion correct at threshold. Empty: 0.82, or 0.5 if signed."
        ),
        "beta": CodeField("Typical slope", "", "Of the Weibull function. Empty: 3.5."),
    },
    "Data": {"seed": CodeField("Random seed", "", fields.SESSION_FIELDS["seed"].hint)},
}
_RESPONSE_FIELDS = {
    "response": CodeField(
        "Response", "key_resp.corr", "1 if correct and 0 if not, or one of the model's outcomes."
    ),
    "rt": CodeField(
        "Response time",
        "key_resp.rt",
        "In seconds, or empty. If it is a Keyboard's, a trial without a key is a timeout.",
    ),
    "void": fields.RESPONSE_FIELDS["void"],
}


class AdaptiveTrialComponent(UntimedComponent):
    """Selects each trial's stimulus for a threshold or any model, and stores the response."""

    label = "Adaptive Trial"
    iconFile = fields.ICON_DIRECTORY / "threshold.png"
    iconSVG = fields.ICON_DIRECTORY / "threshold.svg"
    tooltip = "Adaptive Trial: measure any threshold or model, in place of a staircase loop"
    help_section = "adaptive"

    def __init__(self, exp: Any, parentName: str, name: str = "stairs", **values: Any) -> None:
        super().__init__(exp, parentName, name=name)
        for field, text_field in _TEXT_FIELDS.items():
            is_file = field in ("study", "conditions")
            self.params[field] = fields.create_text_param(*text_field, is_file=is_file)
        self.params["study"].inputType = "single"
        scale: Param = self.params["scale"]
        scale.inputType, scale.allowedVals = "choice", ["", "log10", "db", "linear", "signed"]
        for tab, tab_fields in (*_CODE_FIELDS_BY_TAB.items(), ("Response", _RESPONSE_FIELDS)):
            for field, code_field in tab_fields.items():
                self.params[field] = fields.create_code_param(*code_field, categ=tab)
        self.params["resume"] = fields.create_resume_param()
        self.order = list(self.params)
        fields.set_param_values(self.params, values)

    def writePreCode(self, buff: Any) -> None:
        buff.writeOnceIndentedLines(
            "from ado_psychopy.plugin import adaptive_trials\n"
            "adaptive_trials.install_error_hook()\n"
        )

    def writeStartCode(self, buff: Any) -> None:
        values = {name: script.format_param(self.params[name]) for name in _TEXT_FIELDS}
        for tab_fields in _CODE_FIELDS_BY_TAB.values():
            values |= {name: self._format_code(name) for name in tab_fields}
        lines = [
            f"{self.name} = adaptive_trials.AdaptiveTrials(",
            f"    thisExp, __file__, {self.name!r}, loops={flow.find_enclosing_loops(self)!r},",
            "    evaluate_fields=lambda: dict(",
            *(f"        {name}={value}," for name, value in values.items()),
            f"        resume={bool(self.params['resume'])},",
            "    ),",
            ")\n",
        ]
        buff.writeOnceIndentedLines("\n".join(lines))

    def writeRoutineStartCode(self, buff: Any) -> None:
        script.write_trial_start(buff, self)

    def writeRoutineEndCode(self, buff: Any) -> None:
        keyboard = flow.find_keyboard(self, "rt")
        loop = self.currentLoop if self.exp.flow._loopList else None
        response, rt, void = map(self._format_code, _RESPONSE_FIELDS)
        buff.writeIndentedLines(
            f"{self.name}.end_trial({loop}, lambda: {response}, rt={rt}, void={void}, "
            f"keyboard={keyboard and keyboard.name})\n"
        )

    def writeExperimentEndCode(self, buff: Any) -> None:
        buff.writeOnceIndentedLines(f"{self.name}.end_experiment()\n")

    def _format_code(self, field: str) -> str:
        return f"({str(self.params[field]).strip() or None})"
