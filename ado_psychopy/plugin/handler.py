"""The Coder handler, which exposes a run through the interface of PsychoPy's `StairHandler`.

PsychoPy imports this module at the start of every experiment, so heavy imports are deferred.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, Any

from psychopy import core, logging

from ado_psychopy.errors import InputError
from ado_psychopy.plugin.data_rows import DataRows, build_grating_row
from ado_psychopy.plugin.staircase import StaircaseInterface

if TYPE_CHECKING:
    from psychopy.visual import Window

    from ado_psychopy.csf.result import Result
    from ado_psychopy.plugin.trial import CSFTrial
    from ado_psychopy.session.display_profile import DisplayProfile
    from ado_psychopy.session.events import Command, Prompt, Trial
    from ado_psychopy.session.protocol.protocol import Protocol
    from ado_psychopy.session.run import Run

Hook = Callable[["CSFTrial", Any], object]


class CSFHandler(StaircaseInterface):
    """Iterator over trials. End each trial with `addResponse`, `addAnswer` or `voidTrial`.

    Args:
        participant: The participant's code.
        study: Path of the study file, which is created if it does not exist.
        protocol: A `Protocol` or its path. Required unless `nAlternatives` is given.
        nAlternatives: The number of response alternatives in a custom task.
        nTrials, frequencies, contrasts: Override the protocol's values. Frequencies are in cpd.
        display: A display profile or its name. Stimuli that it cannot show are excluded.
        win: The window to validate `display` against. With it, `display` defaults to the
            profile of the window's screen.
        visit: The visit's label.
        variables: Condition variables added to every condition, such as `{"cue": "valid"}`.
        resume: Continue the participant's unfinished run of these conditions, if there is one.
        rehearsal: Scale the stimuli to `win`, and exclude the run from priors and analyses.
            Defaults to PsychoPy's pilot mode.
    """

    _run: "Run"

    def __init__(
        self,
        participant: str,
        study: str | PathLike[str] = "study.db",
        protocol: "Protocol | str | PathLike[str] | None" = None,
        *,
        nAlternatives: int | None = None,
        nTrials: int | None = None,
        frequencies: Sequence[float] | None = None,
        contrasts: Sequence[float] | None = None,
        display: "DisplayProfile | str | None" = None,
        win: "Window | None" = None,
        visit: str | None = None,
        variables: Mapping[str, Any] | None = None,
        covariates: Mapping[str, Any] | None = None,
        seed: int | None = None,
        resume: bool = False,
        rehearsal: bool | None = None,
        name: str = "csf",
        extraInfo: Mapping[str, Any] | None = None,
        originPath: str | None = None,
        isTrials: bool = True,
        autoLog: bool = True,
    ) -> None:
        from ado_psychopy.plugin.handler_arguments import build_protocol, open_run, resolve_displays
        from ado_psychopy.plugin.response_validation import EccentricityCheck
        from ado_psychopy.session.loop import RunLoop

        super().__init__(name, extraInfo, originPath, isTrials, autoLog)
        self.thisTrial: CSFTrial | None = None
        self.protocol = build_protocol(
            protocol, nAlternatives, nTrials, frequencies, contrasts, variables
        )
        pilot_mode = core.getPilotMode() if rehearsal is None else rehearsal
        self.display, window_display = resolve_displays(display, win, self.protocol, pilot_mode)
        run = open_run(
            study,
            self.protocol,
            participant,
            window_display,
            resume=resume,
            pilot_mode=pilot_mode or bool(window_display and window_display.is_pilot_mode),
            visit=visit,
            covariates=covariates,
            seed=seed,
        )
        self._attach_run(run, DataRows(name, run, visit, build_grating_row))
        self._loop = RunLoop(run)
        self._eccentricity_check = EccentricityCheck()
        self._window, self._was_prompt_shown = win, False

    def __iter__(self) -> "CSFHandler":
        return self

    def __next__(self) -> "CSFTrial":
        """Return the next trial. A trial that received no response is voided first."""
        was_unanswered = self.pendingTrial is not None
        if self.protocol.stereoscope:
            self._run.discard_if_empty()
            raise InputError(
                "stereoscope = true is drawn by run(win), or by Builder's whole test. To draw each "
                "eye's stimulus yourself, replace it with interleave_eyes = true and use trial.eye."
            )
        step = self._loop.advance_to_trial(self._show_block_setup)
        if was_unanswered:
            self._data_rows.synchronize(self.getExp())
        if step is None:
            self.close()
            return self._terminate()  # raises StopIteration
        self.thisTrial = self._wrap_trial(step.trials[0], step.starts_block)
        self.thisTrialN += 1
        return self.thisTrial

    next = __next__

    def addResponse(self, result: Any, intensity: float | None = None, **presentation: Any) -> None:
        """Store the outcome of the pending trial.

        Args:
            result: 1 or True if correct, 0 or False if incorrect, None for a timeout.
            intensity: The presented contrast, if it differs from the trial's.
            **presentation: The presented `spatialFrequency`, `positionDeg` and `orientationDeg`,
                the `onset` returned by `win.flip()`, and the response time `rt`. A negative `rt`
                voids the trial.
        """
        if result not in (0, 1, None):
            raise InputError(
                f"result is {result!r:.60}, but it must be 1, 0, or None for a timeout. "
                "To pass an answer or its key, use addAnswer."
            )
        correct = None if result is None else bool(result)
        self._submit_response(presentation, correct=correct, intensity=intensity)

    def addAnswer(
        self,
        answer: str | None,
        intensity: float | None = None,
        *,
        confidence: int | str | None = None,
        **presentation: Any,
    ) -> bool | None:
        """Store a key or one of the task's answers, and return whether it matches the target.

        Unlike `addResponse`, this lets the reliability check detect response bias. In a yes/no
        task with `confidence_levels`, `confidence` is the rating from 1, or its key.
        """
        from ado_psychopy.plugin.trial import map_keys_to_answers, parse_confidence

        if answer is not None:
            answer = map_keys_to_answers(self.protocol.task).get(str(answer), str(answer))
        level = parse_confidence(self.protocol.task, confidence)
        return self._submit_response(
            presentation, answer=answer, intensity=intensity, confidence=level
        )

    def voidTrial(self, **presentation: Any) -> None:
        """Store the pending trial unscored, as after a fixation break. Its stimulus is repeated."""
        self._submit_response(presentation, void=True)

    def undo(self) -> bool:
        """Undo the last scored response. Return False if there is none."""
        was_undone = self._loop.undo()
        self._data_rows.synchronize(self.getExp())
        return was_undone

    def run(
        self,
        win: "Window",
        *,
        onOnset: Hook | None = None,
        onFlip: Hook | None = None,
        onAnswer: Hook | None = None,
        voidIf: Hook | None = None,
        allowQuit: bool = True,
    ) -> bool:
        """Present the protocol's task in `win`. Return False if the participant quit.

        Args:
            onOnset, onFlip: Called with the trial and the flip time.
            onAnswer: Called with the trial and the response.
            voidIf: Called like `onAnswer`, and after each frame with the response None. A true
                result voids the trial.
            allowQuit: If False, Escape pauses the run. Closing the window always ends it.
        """
        from ado_psychopy.display.presentation.hooks import Hooks
        from ado_psychopy.display.presenter import WindowObserver

        def wrap_hook(hook: Any) -> Any:
            if not callable(hook):
                return hook  # `Hooks` reports a value that is neither callable nor None
            return lambda trial, value: hook(self._wrap_trial(trial), value)

        def synchronize_rows() -> None:
            self._data_rows.synchronize(self.getExp(), end_entries=True)

        self.protocol.task.require_built_in()
        if self.display is None:
            raise InputError("run() needs a display profile. Create the handler with win=win.")
        hooks = Hooks(*map(wrap_hook, (onOnset, onFlip, onAnswer, voidIf)))
        original_color = win._color.copy()
        try:
            self.protocol.require_presentable()
            observer = WindowObserver(win, self.display, self.protocol, hooks=hooks)
        except InputError:  # for example, flicker_hz is too high for the refresh rate
            self._run.discard_if_empty()
            raise
        self.thisTrial = None
        try:
            self._loop.conduct(
                observer,
                is_quit_allowed=lambda: allowQuit or not observer.is_window_open,
                after_step=synchronize_rows,
            )
        finally:
            synchronize_rows()
        if not win._closed:
            win.color = original_color
        if experiment := self.getExp():
            experiment.loopEnded(self)
        return self.finished

    @property
    def pendingTrial(self) -> "CSFTrial | None":
        return self.thisTrial if self._loop.pending_trials else None

    @property
    def _has_pending_trial(self) -> bool:
        return bool(self._loop.pending_trials)

    @property
    def finished(self) -> bool:
        """Set it to True to end the loop early. The session stays unfinished and is resumable."""
        return self._loop.stop_requested or self._run.finished

    @finished.setter
    def finished(self, value: bool) -> None:
        self._loop.stop_requested = bool(value)

    @property
    def nTrials(self) -> int:
        """The maximum number of scored trials in the run."""
        return self.protocol.max_run_trials

    @property
    def intensity(self) -> float | None:
        """The contrast of the pending trial, or of the next trial if none is pending."""
        return None if self.finished else self._run.get_next_trial().stimulus.contrast

    @property
    def thisRow(self) -> "list[CSFTrial]":
        """The pending trial and the remaining trials of its row. A grating's row has length 1."""
        return list(map(self._wrap_trial, self._run.get_next_row())) if self.pendingTrial else []

    def results(self) -> "dict[tuple[str, str], Result]":
        """Return each condition's current result, keyed by eye and by label or variables."""
        return {
            (measurement.condition.eye, measurement.record.title): measurement.result
            for measurement in self._run.get_measurements()
        }

    def result(self) -> "Result":
        """Return the current result of a protocol that has one condition."""
        results = list(self.results().values())
        if len(results) > 1:
            raise InputError(f"The protocol has {len(results)} conditions. Use results().")
        return results[0]

    def _wrap_trial(self, trial: "Trial", new_block: bool = False) -> "CSFTrial":
        from ado_psychopy.plugin.trial import CSFTrial

        key = self.protocol.task.key_bindings[trial.target]
        prompt = "" if self._was_prompt_shown else self._run.block_condition.prompt
        background_cd_m2 = trial.presentation.background_cd_m2
        display = self.display and self.display.replace_background(background_cd_m2)
        return CSFTrial(trial, key, new_block, prompt, display)

    def _show_block_setup(self, prompt: "Prompt") -> "Command":
        """Show a block's prompt, adaptation and isoluminance match, if it has either of these."""
        from ado_psychopy.session.events import Command

        if prompt.kind != "block":
            return Command.CONTINUE
        self._was_prompt_shown = self._window is not None and self._run.needs_block_setup
        if not (self._was_prompt_shown and self.display):
            return Command.CONTINUE
        from ado_psychopy.display.presenter import WindowObserver

        return WindowObserver(self._window, self.display, self.protocol).show_prompt(prompt)

    def _submit_response(
        self,
        presentation: dict[str, Any],
        *,
        answer: str | None = None,
        correct: bool | None = None,
        intensity: float | None = None,
        confidence: int | None = None,
        void: bool = False,
    ) -> bool | None:
        from ado_psychopy.plugin.response_validation import build_response
        from ado_psychopy.session.events import Command

        if not (trial := self.pendingTrial):
            raise InputError("No trial is pending. Add exactly one response in each iteration.")
        response = build_response(trial, answer, correct, intensity, **presentation)
        response = replace(response, confidence=confidence)
        if (response.response_time_s or 0) < 0:
            logging.warning(
                f"{self.name}: rt is {response.response_time_s:g}, so the key preceded the trial. "
                "The trial is voided and will be repeated."
            )
            response = replace(response, answer=None, correct=None, response_time_s=None)
            void = True
        record = self._loop.submit_trial_reply(
            [replace(response, command=Command.CONTINUE) if void else response]
        )
        self._data_rows.synchronize(self.getExp())
        if warning := self._eccentricity_check.check_response(trial, response):
            logging.warning(f"{self.name}: {warning}")
        return record.correct if record else None
