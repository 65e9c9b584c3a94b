"""Runtime of the Adaptive Trial Component: maps each iteration of a Builder loop to one trial.

Compiled scripts call this module's public names, so they and their keywords are fixed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from psychopy import data

from ado_psychopy.errors import InputError
from ado_psychopy.plugin.experiment_state import (
    LoopIteration,
    build_session_arguments,
    close_handlers,
    get_loop_iterations,
    install_error_hook,
    resolve_path,
)
from ado_psychopy.plugin.model_handler import AdaptiveHandler, ModelHandler
from ado_psychopy.plugin.threshold_handler import ThresholdHandler

__all__ = ["AdaptiveTrials", "install_error_hook"]

_THRESHOLD_FIELDS = (
    "scale",
    "unit",
    "startValSd",
    "minVal",
    "maxVal",
    "gamma",
    "pThreshold",
    "beta",
)


class AdaptiveTrials:
    """Advances a handler once for each iteration of the enclosing loops, and has its attributes.

    A block is one execution of the trial loop. It continues the unfinished handler that has the
    same arguments, or else opens a new one. An outer loop's conditions become its variables.

    Args:
        loops: Names of the loops that enclose the Component, from the outermost.
        evaluate_fields: Returns the Component's fields. Called at the start of each block.
    """

    def __init__(
        self,
        experiment: Any,
        script: str,
        name: str,
        *,
        loops: Sequence[str],
        evaluate_fields: Callable[[], dict[str, Any]],
    ) -> None:
        self.name, self._experiment, self._script = name, experiment, script
        self._loop_names, self._evaluate_fields = loops, evaluate_fields
        self._opened_handlers: list[tuple[dict[str, Any], ModelHandler]] = []
        self._handler: ModelHandler | None = None
        self._trial: Any = None
        self._trial_loop: Any = None
        self._iterations_at_last_trial: set[LoopIteration] | None = None
        self._has_active_trial = self._needs_timer_reset = False

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._handler or self._start_block(), name)

    @property
    def trial(self) -> Any:
        """The current iteration's stimulus, selected on first access, before the Routine too."""
        previous = self._iterations_at_last_trial
        if previous is None or get_loop_iterations(self._experiment, self._loop_names) - previous:
            self._ensure_active_trial()
        return self._trial

    @property
    def intensity(self) -> float:
        return self.trial.intensity

    @property
    def condition(self) -> Mapping[str, Any]:
        """The current iteration's row of the conditions file."""
        return self.trial and self.currentStaircase.condition

    def begin_trial(self, timer: Any) -> bool:
        """Select the trial before the Routine's first frame. Return False if none remains."""
        self._ensure_active_trial()
        if self._needs_timer_reset:  # exclude the time spent fitting the prior from the Routine
            self._needs_timer_reset = False
            timer.reset()
        return self._has_active_trial

    def end_trial(
        self, loop: Any, evaluate_response: Callable[[], Any], rt: Any, void: Any, keyboard: Any
    ) -> None:
        """Store the response, and end `loop` if the run is finished."""
        self._has_active_trial = False
        if self.pendingTrial is not None:  # None if a Code Component added the response
            if void:
                self.voidTrial()
            elif keyboard is not None and not keyboard.keys:
                self.addResponse(None)  # Builder would score a missing key as incorrect
            else:
                time_s = (rt or [None])[-1] if isinstance(rt, list) else rt
                self.addResponse(evaluate_response(), rt=time_s)
        self._trial_loop = loop
        self._iterations_at_last_trial = get_loop_iterations(self._experiment, self._loop_names)
        if self.finished and loop is not None:
            loop.finished = True

    def end_experiment(self) -> None:
        close_handlers(self.name, (handler for _, handler in self._opened_handlers))

    def _ensure_active_trial(self) -> None:
        if self._has_active_trial:
            return
        handler, running_loops = self._handler, self._experiment.loopsUnfinished
        has_block_ended = self._trial_loop is not None and all(
            loop is not self._trial_loop for loop in running_loops
        )
        if handler is None or has_block_ended:
            handler = self._start_block()
        if not handler.finished:
            next(handler)
            self._trial, self._has_active_trial = handler.pendingTrial, True

    def _start_block(self) -> ModelHandler:
        arguments = self._build_arguments(self._evaluate_fields())
        for opened_arguments, handler in self._opened_handlers:
            if opened_arguments == arguments and not handler.finished:
                break
        else:
            handler_class = AdaptiveHandler if "model" in arguments else ThresholdHandler
            handler = handler_class(**arguments, name=self.name)
            handler.setExp(self._experiment)
            self._opened_handlers.append((arguments, handler))
            self._needs_timer_reset = True
        self._handler, self._trial_loop = handler, None
        return handler

    def _build_arguments(self, fields: dict[str, Any]) -> dict[str, Any]:
        arguments = build_session_arguments(self._experiment, self._script, fields)
        arguments |= {"nTrials": fields["nTrials"], "seed": fields["seed"]}
        arguments["variables"] = {
            name: value
            for loop in self._experiment.loopsUnfinished
            if loop.name in self._loop_names[:-1] and isinstance(loop.thisTrial, Mapping)
            for name, value in loop.thisTrial.items()
            if not name.startswith("this")
        }
        if fields["model"] is not None:
            return arguments | {"model": fields["model"]}
        if not fields["scale"]:
            raise InputError(
                f"Choose a Scale in the Threshold tab of {self.name}, or give a Model."
            )
        if conditions := fields["conditions"]:
            is_loaded = isinstance(conditions, list)
            path = "" if is_loaded else str(resolve_path(self._script, conditions))
            arguments["conditions"] = conditions if is_loaded else data.importConditions(path)
        settings = {name: fields[name] for name in _THRESHOLD_FIELDS if fields[name] is not None}
        return arguments | settings | {"startVal": fields["startValue"]}
