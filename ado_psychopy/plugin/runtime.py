"""Runtime of the scripts that Builder compiles. Field values are text or evaluated `$` code.

Compiled scripts call this module's public functions and classes, so their names and keywords are
fixed.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from psychopy import core

from ado_psychopy.display.presentation.keys import check_keys
from ado_psychopy.display.screens import use_true_pixels
from ado_psychopy.errors import InputError
from ado_psychopy.plugin.builder.fields import SESSION_FIELDS
from ado_psychopy.plugin.experiment_state import (
    build_session_arguments,
    install_error_hook,
    resolve_path,
)
from ado_psychopy.plugin.handler import CSFHandler
from ado_psychopy.plugin.handler_arguments import add_variables, resolve_or_calibrate_profile
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.enrollment import validate_run_settings
from ado_psychopy.session.protocol.protocol import Protocol

if TYPE_CHECKING:
    from psychopy.data import ExperimentHandler
    from psychopy.visual import Window

    from ado_psychopy.display.rendering.dithered import DitheredStimulus

Fields = dict[str, Any]


def prepare() -> None:
    """Enable DPI awareness and print `InputError` without a traceback. Precedes window creation."""
    use_true_pixels()
    install_error_hook()


def load_protocol(script: str, path: Any) -> Protocol:
    """Load `path`, relative to `script`. An empty `path` gives the default protocol."""
    protocol = Protocol.load(resolve_path(script, path)) if path else Protocol()
    check_keys(protocol.task)
    return protocol


class BuilderRuns:
    """Opens a Component's handlers, and delegates unknown attributes to the latest one.

    Args:
        fields: Constant field values, validated before the experiment's first screen.
        variable_fields: Evaluates the fields that begin with `$`. Called again for each run.
    """

    def __init__(
        self,
        win: "Window",
        experiment: "ExperimentHandler",
        script: str,
        name: str,
        *,
        fields: Fields,
        variable_fields: Callable[[], Fields],
    ) -> None:
        self.name, self._win, self._experiment = name, win, experiment
        self._script, self._fields, self._variable_fields = script, fields, variable_fields
        self._handler: CSFHandler | None = None
        arguments = self._build_handler_arguments(defaultdict(str, fields, variables=""))
        protocol = arguments["protocol"] if "protocol" in fields else None
        overrides = (
            _parse_number(fields, field) for field in ("screenWidthCm", "distanceCm", "gamma")
        )
        self.display = _resolve_display(win, fields["display"], *overrides, protocol=protocol)
        if protocol:
            self._validate_arguments(arguments)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "handler":
            raise AttributeError(name)
        return getattr(self.handler, name)

    @property
    def handler(self) -> CSFHandler:
        if self._handler is None:
            raise InputError(f"{self.name} has not started. Use it in or after its own Routine.")
        return self._handler

    def measure(self, **options: Any) -> bool:
        """Present a complete run with `CSFHandler.run`. Return False if the participant quit."""
        self._handler = self._open_handler(self._build_handler_arguments(self._evaluate_fields()))
        return self._handler.run(self._win, **options)

    def _evaluate_fields(self) -> Fields:
        return self._fields | self._variable_fields()

    def _build_handler_arguments(self, fields: Fields) -> dict[str, Any]:
        """Return the `CSFHandler` keywords that `fields` and the Experiment info specify."""
        return build_session_arguments(self._experiment, self._script, fields) | {
            "protocol": add_variables(
                self._build_protocol(fields), self._resolve_variables(fields)
            ),
            "seed": _parse_number(fields, "seed"),
        }

    def _build_protocol(self, fields: Fields) -> Protocol:
        protocol, kind = load_protocol(self._script, fields["protocol"]), fields["task"]
        if kind and not fields["protocol"]:
            protocol = Protocol.parse_values({"task": {"kind": kind}}, "The field Task")
        elif kind and kind != protocol.task.kind:
            raise InputError(
                f"The field Task is {kind}, but the protocol's task is {protocol.task.kind}. "
                "Empty the field, or change the protocol."
            )
        protocol = protocol.replace_fields(
            **{name: fields[name] for name in ("order", "block_order") if fields[name]}
        )
        if run_trials := _parse_number(fields, "run_trials"):
            protocol = protocol.replace_fields(run_trials=run_trials)
        trial_count = _parse_number(fields, "nTrials")
        return protocol if trial_count is None else protocol.replace_max_trials(trial_count)

    def _resolve_variables(self, fields: Fields) -> dict[str, Any]:
        """Parse the Variables field. A bare name is resolved from loops and Experiment info."""
        if not isinstance(text := fields["variables"], str):
            return text or {}
        rows = [getattr(loop, "thisTrial", None) for loop in self._experiment.loopsUnfinished]
        value_by_name = {
            str(name).strip().lower(): value
            for row in (self._experiment.extraInfo, *rows)
            if isinstance(row, Mapping)
            for name, value in row.items()
        }
        variables = {}
        for item in filter(str.strip, text.split(",")):
            name, separator, value = (part.strip() for part in item.partition("="))
            if not separator and name.lower() not in value_by_name:
                raise InputError(
                    f"The field Variables names {name!r}, which is in no running loop's conditions "
                    f"and not in the Experiment info. Check the spelling, or write {name}=VALUE. "
                    "Write decimals with a point."
                )
            variables[name] = value.strip("'\"") if separator else value_by_name[name.lower()]
        return variables

    def _validate_arguments(self, arguments: dict[str, Any]) -> None:
        names = ("protocol", "participant", "covariates", "seed")
        validate_run_settings(**{name: arguments[name] for name in names}, display=self.display)

    def _open_handler(self, arguments: dict[str, Any]) -> CSFHandler:
        handler = CSFHandler(**arguments, display=self.display, win=self._win, name=self.name)
        handler.setExp(self._experiment)
        return handler


def stimulus(kind: str, win: "Window", display: Any, name: str, depth: float) -> "DitheredStimulus":
    """Create the stimulus of the Component type `kind`. `display` is a profile or its name."""
    from ado_psychopy.plugin.stimuli import STIMULUS_CLASS_BY_COMPONENT

    if not isinstance(display, DisplayProfile):
        display = _resolve_display(win, display)
    return STIMULUS_CLASS_BY_COMPONENT[kind](win, display, name=name, depth=depth)


def _resolve_display(
    win: "Window", name: Any, *overrides: float | None, protocol: Protocol | None = None
) -> DisplayProfile:
    return resolve_or_calibrate_profile(
        win, name or None, *overrides, protocol=protocol, pilot_mode=core.getPilotMode()
    )


def _parse_number(fields: Fields, name: str) -> Any:
    value = fields[name]
    if not isinstance(value, str):
        return value
    if not (text := value.strip().replace(",", ".")):
        return None
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise InputError(
            f"The field {SESSION_FIELDS[name].label} is {value!r:.60}, but it must be a number "
            "without a unit, or empty. Begin a variable with $."
        ) from None
