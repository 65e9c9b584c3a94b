"""Runtime of the CSF Trial Component: maps each iteration of a Builder loop to one trial.

Compiled scripts call `LoopTrials` and its public methods, so their names and keywords are fixed.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from math import inf
from typing import Any

from psychopy import core, logging

from ado_psychopy.display import systems
from ado_psychopy.display.keyboard_layout import rename_psychtoolbox_keys
from ado_psychopy.errors import InputError
from ado_psychopy.plugin.experiment_state import LoopIteration, close_handlers, get_loop_iterations
from ado_psychopy.plugin.handler import CSFHandler
from ado_psychopy.plugin.runtime import BuilderRuns
from ado_psychopy.plugin.trial import CSFTrial, map_keys_to_answers


class LoopTrials(BuilderRuns):
    """Advances a `CSFHandler` once for each iteration of the enclosing loops.

    A block is one execution of the trial loop. It continues the unfinished handler that has the
    same arguments, or else opens a new one.

    Args:
        loops: Names of the loops that enclose the Component.
        allowed_keys: The Keyboard's allowed keys. Empty if they are unknown at compile time.

    Attributes:
        correct: Outcome of the last trial, for a feedback Routine. None if it was not scored.
    """

    def __init__(
        self, *args: Any, loops: Sequence[str], allowed_keys: Sequence[str], **kwargs: Any
    ) -> None:
        self.correct: bool | None = None
        self._loop_names, self._allowed_keys = loops, allowed_keys
        self._opened_handlers: list[tuple[dict[str, Any], CSFHandler]] = []
        self._block_variables: dict[str, Any] = {}
        self._trial_loop: Any = None
        self._iterations_at_last_trial: set[LoopIteration] | None = None
        self._has_active_trial = self._needs_timer_reset = False
        self._key_renaming = ExitStack()
        super().__init__(*args, **kwargs)

    @property
    def handler(self) -> CSFHandler:
        return self._handler or self._start_block()

    @property
    def finished(self) -> bool:
        return self.handler.finished

    @finished.setter
    def finished(self, value: bool) -> None:
        self.handler.finished = value

    @property
    def trial(self) -> CSFTrial | None:
        """The current iteration's trial, selected on first access so that a cue can read it."""
        previous = self._iterations_at_last_trial
        if previous is None or self._get_loop_iterations() - previous:
            self._ensure_active_trial()
        return self.handler.thisTrial

    def begin_trial(self, timer: Any) -> bool:
        """Select the trial before the Routine's first frame. Return False if none remains."""
        self._ensure_active_trial()
        self._key_renaming.close()
        # Other tasks choose their keys by position, and other Routines keep PsychoPy's names.
        if self._has_active_trial and self._are_answers_typed():
            layout = systems.get_system().read_keyboard_layout()
            self._key_renaming.enter_context(rename_psychtoolbox_keys(layout))
        if self._needs_timer_reset:  # exclude the time spent fitting the prior from the Routine
            self._needs_timer_reset = False
            timer.reset()
        return self._has_active_trial

    def end_trial(
        self,
        loop: Any,
        keys: Any,
        rt: Any,
        void: Any,
        stimuli: Sequence[Any] = (),
        keyboard: Any = None,
    ) -> None:
        """Store the response, and end `loop` if the run is finished.

        `keys` and `rt` have a Keyboard's format: a scalar, a list, or an empty value.
        """
        self._key_renaming.close()
        if self._has_active_trial:
            self._has_active_trial, self.correct = False, None
            if self.handler.pendingTrial:  # None if a Code Component added the response
                self._submit_keys(
                    _convert_to_list(keys), _convert_to_list(rt), void, stimuli, keyboard
                )
        self._trial_loop, self._iterations_at_last_trial = loop, self._get_loop_iterations()
        if self.finished and loop is not None:
            loop.finished = True

    def end_experiment(self) -> None:
        close_handlers(self.name, (handler for _, handler in self._opened_handlers))

    def _are_answers_typed(self) -> bool:
        """Return whether every answer is a letter whose key is that letter."""
        task = self.handler.protocol.task
        return bool(task.answers) and all(
            len(answer) == 1
            and answer.isalpha()
            and task.key_bindings.get(answer) == answer.lower()
            for answer in task.answers
        )

    def _ensure_active_trial(self) -> None:
        if self._has_active_trial:
            return
        running_loops = self._experiment.loopsUnfinished
        if self._trial_loop is not None and all(
            loop is not self._trial_loop for loop in running_loops
        ):
            self._start_block()
        if not self.finished:
            self._check_variables_unchanged()
            if next(self.handler, None) is None:  # Escape during a block's adaptation
                core.quit()
            self._has_active_trial = True

    def _start_block(self) -> CSFHandler:
        fields = self._evaluate_fields()
        arguments = self._build_handler_arguments(fields)
        self._block_variables = dict(self._resolve_variables(fields))
        if (handler := self._find_unfinished_handler(arguments)) is None:
            self._check_allowed_keys(arguments)
            handler = self._open_handler(arguments)
            self._opened_handlers.append((arguments, handler))
            self._needs_timer_reset = True
            if (handler_count := len(self._opened_handlers)) > 1:
                print(f"{self.name}: this block starts measurement {handler_count}.")
        self._handler, self._trial_loop = handler, None
        return handler

    def _find_unfinished_handler(self, arguments: dict[str, Any]) -> CSFHandler | None:
        for handler_arguments, handler in self._opened_handlers:
            if handler_arguments == arguments and not handler.finished:
                return handler
        return None

    def _check_variables_unchanged(self) -> None:
        variables = self._resolve_variables(self._evaluate_fields())
        if variables != self._block_variables:
            raise InputError(
                f"The Variables of {self.name} changed from {self._block_variables} to {variables} "
                "within its loop. Take them from an outer loop of blocks. To interleave "
                f"conditions, list them in the protocol and read {self.name}.trial.variables."
            )

    def _get_loop_iterations(self) -> set[LoopIteration]:
        return get_loop_iterations(self._experiment, self._loop_names)

    def _submit_keys(
        self, keys: list[Any], times_s: list[Any], void: Any, stimuli: Sequence[Any], keyboard: Any
    ) -> None:
        """Score the last answer key after stimulus onset. Void the trial if no key is valid."""
        handler = self.handler
        answer_by_key = map_keys_to_answers(handler.protocol.task)
        presented = [stimulus for stimulus in stimuli if stimulus.tStartRefresh is not None]
        onset_s = min(
            (stimulus.tStartRefresh for stimulus in presented), default=inf if stimuli else -inf
        )
        keyboard_start_s = keyboard and keyboard.tStartRefresh
        min_time_s = 0 if keyboard_start_s is None else max(onset_s - keyboard_start_s, 0)
        if len(times_s) != len(keys):
            times_s = [None] * len(keys)
        valid_presses = [
            (key, time_s)
            for key, time_s in zip(keys, times_s, strict=True)
            if str(key) in answer_by_key and (time_s is None or time_s >= min_time_s)
        ]
        presentation = _describe_presentation(presented, onset_s) if presented else {}
        if void:
            handler.voidTrial(**presentation)
        elif onset_s == inf or (keys and not valid_presses):
            cause = (
                f"the key {keys[-1]!r} preceded the stimulus or is not an answer"
                if keys
                else "no stimulus was presented"
            )
            logging.warning(f"{self.name}: {cause}. The trial is voided and will be repeated.")
            handler.voidTrial(**presentation)
        else:
            key, time_s = valid_presses[-1] if valid_presses else (None, None)
            self.correct = handler.addAnswer(key, rt=time_s, **presentation)

    def _validate_arguments(self, arguments: dict[str, Any]) -> None:
        super()._validate_arguments(arguments)
        self._check_allowed_keys(arguments)

    def _check_allowed_keys(self, arguments: dict[str, Any]) -> None:
        """Require a key for every answer, since the guess rate assumes all of them."""
        task = arguments["protocol"].task
        allowed_answers = {map_keys_to_answers(task).get(key) for key in self._allowed_keys}
        if self._allowed_keys and not allowed_answers >= set(task.answers):
            required_keys = ", ".join(task.key_bindings[answer] for answer in task.answers)
            raise InputError(
                f"The Keyboard allows {', '.join(self._allowed_keys)}, but the task of {self.name} "
                f"is answered with {required_keys}. Change its Allowed keys, or the protocol's "
                "task."
            )


def _describe_presentation(stimuli: Sequence[Any], onset_s: float) -> dict[str, Any]:
    """Return keywords for `addAnswer`. The stimulus with the highest contrast is the target."""
    target = max(stimuli, key=lambda stimulus: stimulus.contrast)
    return {
        "onset": onset_s,
        "positionDeg": target.position_deg,
        "orientationDeg": getattr(target, "orientation_deg", None),
    }


def _convert_to_list(values: Any) -> list[Any]:
    if isinstance(values, list | tuple):
        return list(values)
    return [] if values is None or values == "" else [values]
