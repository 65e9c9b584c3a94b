"""Field definitions for the dialogs of the Builder Components."""

from pathlib import Path
from typing import Any, NamedTuple

from psychopy.experiment.params import Param

ICON_DIRECTORY = Path(__file__).parent / "icons"
HELP_URL = (Path(__file__).parent / "help.html").as_uri()


class TextField(NamedTuple):
    """A field whose value is compiled as a string literal unless it begins with "$"."""

    tab: str
    label: str
    default: str
    hint: str


class CodeField(NamedTuple):
    """A field whose value is compiled as a Python expression."""

    label: str
    default: str
    hint: str


SESSION_FIELDS = {
    "study": TextField(
        "Basic",
        "Study file",
        "data/study.db",
        "Every trial is saved here at once. Keep one file for all participants: later ones start "
        "from what earlier ones showed.",
    ),
    "protocol": TextField(
        "Basic",
        "Protocol",
        "",
        "A TOML file, as `ado-psychopy init` writes. It may be empty.",
    ),
    "task": TextField(
        "Basic",
        "Task",
        "",
        "What the participant does. Empty: as in the protocol, or a Gabor in one of four places.",
    ),
    "nTrials": TextField(
        "Basic",
        "Trials",
        "",
        "The most trials for each condition. Empty: as in the protocol, or 50.",
    ),
    "order": TextField(
        "Conditions",
        "Order",
        "",
        "How the protocol's conditions take turns. Empty: as in the protocol.",
    ),
    "run_trials": TextField(
        "Conditions",
        "Trials in all",
        "",
        "The most trials of all the conditions together. Empty: as in the protocol.",
    ),
    "block_order": TextField(
        "Conditions",
        "Order of blocks",
        "",
        "For eyes and blocked conditions. Empty: as in the protocol.",
    ),
    "variables": TextField(
        "Conditions",
        "Variables",
        "",
        "What else sets this measurement apart, with commas between: a name and its value, as "
        "cue=valid, or a name from the conditions of a loop of blocks or from the Experiment info.",
    ),
    "visit": TextField(
        "Data",
        "Visit",
        "",
        "A label such as pre or post, or $expInfo['visit']. Empty: visits go by their dates.",
    ),
    "covariates": TextField(
        "Data",
        "Covariates",
        "age",
        "Fields of the Experiment info to store and use for the prior, with commas between them.",
    ),
    "seed": TextField(
        "Data",
        "Random seed",
        "",
        "The same seed and answers give the same run. Leave it empty for real participants.",
    ),
    "display": TextField(
        "Display",
        "Display profile",
        "",
        "The name given to `ado-psychopy calibrate`. Empty: this computer's default. PsychoPy's "
        "Monitor is not used.",
    ),
    "screenWidthCm": TextField(
        "Display",
        "Screen width (cm)",
        "",
        "The width of the whole screen's picture. Empty: as in the display profile.",
    ),
    "distanceCm": TextField(
        "Display",
        "Distance (cm)",
        "",
        "From the eyes to the screen. Empty: as in the display profile.",
    ),
    "gamma": TextField(
        "Display",
        "Gamma",
        "",
        "The screen's measured gamma. Empty: as in the display profile, or else 2.2 is assumed.",
    ),
}
# Duplicates `Protocol`'s literals, because importing it would slow down Builder's startup.
CHOICES_BY_FIELD = {
    "order": ("interleaved", "blocked", "least_certain", "adaptive"),
    "block_order": ("listed", "random", "counterbalanced"),
}
RESPONSE_FIELDS = {
    "keys": CodeField(
        "Key pressed",
        "key_resp.keys",
        "The key, or the name of the answer, when the Routine ends. None counts as a time-out.",
    ),
    "rt": CodeField("Response time", "key_resp.rt", "In seconds. It may be empty."),
    "void": CodeField(
        "Void the trial if",
        "",
        "A condition, such as a fixation break. The trial is then not scored, and comes again.",
    ),
}
HOOK_FIELDS = {
    "onOnset": CodeField(
        "At onset",
        "",
        "A function of the trial and the time, called on the flip that first shows the stimulus.",
    ),
    "onFlip": CodeField("On each frame", "", "The same, on every flip that shows the stimulus."),
    "onAnswer": CodeField("At the answer", "", "A function of the trial and the response."),
    "voidIf": CodeField(
        "Void the trial if",
        "",
        "A function of the trial and the response, or None on each frame. True voids the trial.",
    ),
}
_FREQUENCY = {
    "spatial_frequency": CodeField(
        "Spatial frequency",
        "csf.trial.spatial_frequency",
        "In cycles per degree.",
    ),
}
_CONTRAST = {"contrast": CodeField("Contrast", "csf.trial.contrast", "A fraction, from 0 to 1.")}
_POSITION_HINT = "Degrees right of and above the centre, such as (4, 0)."
_POSITION = {"position_deg": CodeField("Position (deg)", "csf.trial.position_deg", _POSITION_HINT)}
_TRIAL_DEFAULT_HINT = "Empty: as in the protocol of the CSF Trial that gives the contrast, or else"
_GAIN_AND_NOISE = {
    "gain": CodeField(
        "Gain",
        "1",
        "Multiplies the contrast, from -1 to 1. Set it every frame for an onset or flicker.",
    ),
    "noise_contrast": CodeField(
        "Noise contrast", "", f"Of external noise, as RMS. {_TRIAL_DEFAULT_HINT} none."
    ),
    "noise_check_deg": CodeField(
        "Noise check (deg)", "", f"The width of a check. {_TRIAL_DEFAULT_HINT} 0.1."
    ),
}
GRATING_FIELDS = {
    **_FREQUENCY,
    **_CONTRAST,
    "size_deg": CodeField(
        "Size (deg)", "csf.trial.size_deg", "The diameter: six SDs of the envelope."
    ),
    **_POSITION,
    "orientation_deg": CodeField(
        "Orientation (deg)",
        "csf.trial.orientation_deg",
        "Clockwise from vertical.",
    ),
    "phase": CodeField("Phase", "0", "In cycles. At 0 the patch adds no light to the background."),
    "drift_hz": CodeField(
        "Drift (Hz)", "", f"Above 0, vertical bars move right. {_TRIAL_DEFAULT_HINT} none."
    ),
    **_GAIN_AND_NOISE,
}
LETTER_FIELDS = {
    "letter": CodeField(
        "Letter",
        "csf.trial.target",
        "One of 'C', 'D', 'H', 'K', 'N', 'O', 'R', 'S', 'V', 'Z'.",
    ),
    **_FREQUENCY,
    **_CONTRAST,
    "position_deg": CodeField("Position (deg)", "(0, 0)", _POSITION_HINT),
    **_GAIN_AND_NOISE,
}
IMAGE_FIELDS = {
    "image": CodeField(
        "Picture",
        "my_picture",
        "An array of (luminance - mean) / mean, top row first, or a function of x_deg and y_deg.",
    ),
    "contrast": CodeField("Contrast", "csf.trial.contrast", "Multiplies the picture's values."),
    "size_deg": CodeField("Width (deg)", "", "Empty: each value of an array is one pixel."),
    **_POSITION,
    **_GAIN_AND_NOISE,
}
# Stimulus fields that take the trial's value when they are empty.
TRIAL_DEFAULT_FIELD_NAMES = ("drift_hz", "noise_contrast", "noise_check_deg")


def create_text_param(tab: str, label: str, value: Any, hint: str, is_file: bool = False) -> Param:
    return Param(
        value,
        valType="file" if is_file else "str",
        inputType="file" if is_file else "single",
        canBePath=is_file,
        categ=tab,
        label=label,
        hint=hint,
    )


def create_code_param(label: str, value: str, hint: str, **options: Any) -> Param:
    return Param(value, valType="code", inputType="single", label=label, hint=hint, **options)


def create_session_params() -> dict[str, Param]:
    from ado_psychopy.tasks import TASK_REGISTRY

    params = {
        name: create_text_param(*field, is_file=name in ("study", "protocol"))
        for name, field in SESSION_FIELDS.items()
    }
    # Builder's file picker flags a path that does not exist yet as invalid.
    params["study"].inputType = "single"
    for name, choices in {"task": TASK_REGISTRY, **CHOICES_BY_FIELD}.items():
        params[name].inputType, params[name].allowedVals = "choice", ["", *choices]
    return params | {"resume": create_resume_param()}


def create_resume_param() -> Param:
    return Param(
        False,
        valType="bool",
        inputType="bool",
        categ="Basic",
        label="Resume",
        hint="Go on with the participant's unfinished run, if there is one.",
    )


def set_param_values(params: dict[str, Param], values: dict[str, Any]) -> None:
    for name, value in values.items():
        params[name].val = value
