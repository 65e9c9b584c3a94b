"""Resolution of `CSFHandler` arguments to a protocol, display profiles and a run."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from psychopy import logging

from ado_psychopy.display.calibration.profile_builder import calibrate_in_window
from ado_psychopy.display.calibration.profile_store import (
    MissingCalibrationError,
    load_profile,
    resolve_window_profile,
)
from ado_psychopy.display.window import crop_profile_to_window
from ado_psychopy.errors import InputError
from ado_psychopy.models.stimulus_space import MAX_ALTERNATIVE_COUNT
from ado_psychopy.plugin.data_rows import convert_to_scalar
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.enrollment import find_unfinished_sessions, validate_run_settings
from ado_psychopy.session.preflight_checks import collect_preflight_warnings
from ado_psychopy.session.protocol.protocol import SCRIPT_PROTOCOL_NAME, Protocol
from ado_psychopy.session.run import Run
from ado_psychopy.study.store import Study
from ado_psychopy.utils.validation import validate_integer

if TYPE_CHECKING:
    from psychopy.visual import Window


def build_protocol(
    source: Protocol | str | PathLike[str] | None,
    n_alternatives: int | None,
    trial_count: int | None,
    frequencies: Sequence[float] | None,
    contrasts: Sequence[float] | None,
    variables: Mapping[str, Any] | None,
) -> Protocol:
    """Load or create the protocol, and apply every override that is not None."""
    if source is not None:
        protocol = source if isinstance(source, Protocol) else Protocol.load(source)
        if n_alternatives not in (None, protocol.task.n_alternatives):
            raise InputError(
                f"nAlternatives is {n_alternatives}, but the protocol's task has "
                f"{protocol.task.n_alternatives}. Omit it, or change the task."
            )
    elif n_alternatives is None:
        raise InputError(
            "Pass nAlternatives (the number of response alternatives) or protocol. There is no "
            "default, because an incorrect guess rate biases every result."
        )
    else:
        alternative_count = validate_integer(
            "nAlternatives", n_alternatives, 2, MAX_ALTERNATIVE_COUNT
        )
        task = {"kind": "custom", "custom_answers": [str(n + 1) for n in range(alternative_count)]}
        protocol = Protocol().replace_fields(
            name=SCRIPT_PROTOCOL_NAME, task=task, practice_trials=0
        )
    stimulus_values = {"frequencies_cpd": frequencies, "contrasts": contrasts}
    overrides = {name: values for name, values in stimulus_values.items() if values is not None}
    protocol = protocol.replace_fields(stimulus=dict(protocol.stimulus) | overrides)
    protocol = protocol if trial_count is None else protocol.replace_max_trials(trial_count)
    return protocol if variables is None else add_variables(protocol, variables)


def add_variables(protocol: Protocol, variables: Mapping[str, Any]) -> Protocol:
    """Return a copy with `variables` added to every condition. The key "eye" selects the eye."""
    if not isinstance(variables, Mapping):
        raise InputError(
            f"variables is {variables!r:.60}, but it must be a dict such as {{'cue': 'valid'}}."
        )
    new_variables = {
        str(name).strip().lower(): convert_to_scalar(value) for name, value in variables.items()
    }
    if "eye" in new_variables:
        protocol = protocol.repeat_for_eyes([str(new_variables.pop("eye")).strip().lower()])
    if duplicates := [
        name
        for condition in protocol.conditions
        for name in condition.variables
        if name in new_variables
    ]:
        raise InputError(
            f"{duplicates[0]!r} is set in both variables and the protocol's conditions. Remove one."
        )
    conditions = [
        dict(condition) | {"variables": condition.variables | new_variables}
        for condition in protocol.conditions
    ]
    return protocol.replace_fields(conditions=conditions)


def resolve_displays(
    display: DisplayProfile | str | None,
    window: "Window | None",
    protocol: Protocol,
    pilot_mode: bool,
) -> tuple[DisplayProfile | None, DisplayProfile | None]:
    """Return the full-screen profile, and the same profile cropped to `window`."""
    if window is None:
        profile = load_profile(display) if display and isinstance(display, str) else display or None
        return profile, profile
    if not isinstance(display, DisplayProfile):
        display = resolve_or_calibrate_profile(
            window, display, protocol=protocol, pilot_mode=pilot_mode
        )
    elif pilot_mode and not display.is_pilot_mode:
        display = display.scale_to_pilot_window(window.frameBufferSize)
    return display, crop_profile_to_window(window, display)


def resolve_or_calibrate_profile(
    window: "Window",
    name: str | None,
    *overrides: float | None,
    protocol: Protocol | None,
    pilot_mode: bool,
) -> DisplayProfile:
    """Return the profile for `window`, calibrating in the window if its screen has none.

    The `calibrate` command may be unavailable, as in the standalone PsychoPy application.
    """
    try:
        return resolve_window_profile(
            window, name, *overrides, pilot_mode=pilot_mode, protocol=protocol
        )
    except MissingCalibrationError:
        return resolve_window_profile(window, calibrate_in_window(window).name, *overrides)


def open_run(
    path: str | PathLike[str],
    protocol: Protocol,
    participant: str,
    display: DisplayProfile | None,
    *,
    resume: bool,
    pilot_mode: bool,
    visit: str | None,
    **run_settings: Any,
) -> Run:
    """Open the study and start or resume a run. `run_settings` holds `covariates` and `seed`."""
    validate_run_settings(protocol, participant, display=display, **run_settings)
    settings: dict[str, Any] = dict(
        run_settings, protocol=protocol, pilot_mode=pilot_mode, visit=visit
    )
    study = Study(path, create=True)
    try:
        is_resumable = resume and find_unfinished_sessions(study, participant, pilot_mode, protocol)
        if not is_resumable and not pilot_mode:
            for warning in collect_preflight_warnings(study, participant, protocol, visit):
                logging.warning(warning)
        create_run = Run.resume if is_resumable else Run.start
        return create_run(study, participant=participant, display=display, **settings)
    except BaseException:
        study.close()
        raise
