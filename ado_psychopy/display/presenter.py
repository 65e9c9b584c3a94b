"""Observers that present trials in a PsychoPy window and collect key, mouse or touch input."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from math import inf

from psychopy import visual

from ado_psychopy.display.calibration.isoluminance import measure_isoluminance
from ado_psychopy.display.presentation.block_setup import BlockSetup
from ado_psychopy.display.presentation.exposure import (
    Exposure,
    FrameModulation,
    check_timing,
    present_cue,
    present_stimulus,
)
from ado_psychopy.display.presentation.hooks import Hooks
from ado_psychopy.display.presentation.keys import check_keys
from ado_psychopy.display.presentation.prompts import PromptScene
from ado_psychopy.display.presentation.response_buffer import COMMAND_BY_ACTION, ResponseBuffer
from ado_psychopy.display.presentation.scene import TrialScene
from ado_psychopy.display.presentation.sound import TonePlayer
from ado_psychopy.display.presentation.texts import Texts
from ado_psychopy.display.presentation.views import Views
from ado_psychopy.display.rendering.window_driver import (
    CLICK,
    InputEvent,
    WindowClosedError,
    WindowDriver,
)
from ado_psychopy.display.window import open_window
from ado_psychopy.session.block_order import group_conditions_into_blocks
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.events import Command, Observer, Prompt, Response, Trial
from ado_psychopy.session.protocol.protocol import Protocol

_FEEDBACK_DURATION_S = 0.4
_FINISHED_PROMPT_DURATION_S = 2.5
# A faster response is anticipatory, so it is scored at the nominal contrast even if the onset ramp
# is incomplete.
_MIN_REACTION_TIME_S = 0.25
_MIN_FULL_CONTRAST_GAIN = 0.99


class WindowObserver:
    """Runs a protocol's task in any open window. Closing the window is equivalent to Escape.

    `spoken`: the instructions request spoken responses, which the experimenter enters.
    """

    def __init__(
        self,
        window: visual.Window,
        display: DisplayProfile,
        protocol: Protocol,
        *,
        texts: Texts | None = None,
        spoken: bool = False,
        hooks: Hooks | None = None,
    ) -> None:
        check_keys(protocol.task)
        texts = texts or Texts.load()
        self._task = task = protocol.task
        self._hooks = hooks or Hooks()
        self._protocol, self._texts = protocol, texts
        self._views = views = Views(window, display, protocol)
        self._trial_scene = TrialScene(window, display, protocol, texts, views)
        self._prompt_scene = PromptScene(window, display, protocol, texts, spoken, views)
        self._tone_player = TonePlayer(task.sound)
        self._window_driver = WindowDriver(window, task.mouse, task.key_bindings.values())
        self._block_setup = BlockSetup(self._window_driver, views, texts, task.key_bindings)
        self._needs_alignment = protocol.stereoscope
        self._has_several_blocks = len(group_conditions_into_blocks(protocol)) > 1
        for condition in protocol.conditions:
            check_timing(protocol.resolve_presentation(condition), self._window_driver.period_s)
        self._command_by_key = {
            task.key_bindings[name]: command for name, command in COMMAND_BY_ACTION.items()
        }
        self._blank_start_s = self._window_driver.get_time()

    @property
    def is_window_open(self) -> bool:
        return self._window_driver.is_open

    def show_prompt(self, prompt: Prompt) -> Command:
        if not self.is_window_open:
            return Command.QUIT
        try:
            self._prompt_scene.load_prompt(prompt)
            if self._needs_alignment and not self._block_setup.align_views(
                self._prompt_scene.display
            ):
                return Command.QUIT
            if self._needs_alignment:
                self._needs_alignment = False
                self._prompt_scene.load_prompt(prompt)  # moves the example stimuli
            command = self._show_message(prompt)
            if prompt.kind == "block" and command is Command.CONTINUE:
                command = Command.CONTINUE if self._prepare_block(prompt) else Command.QUIT
        except WindowClosedError:
            return Command.QUIT
        self._blank_start_s = self._window_driver.get_time()
        return command

    def _prepare_block(self, prompt: Prompt) -> bool:
        """Run the adaptation and the isoluminance match. Return False if the user quit."""
        display = self._prompt_scene.display
        adaptation_s = self._protocol.resolve_presentation(prompt.condition).adaptation_s
        if adaptation_s and not self._block_setup.wait_for_adaptation(display, adaptation_s):
            return False
        if prompt.store_isoluminance:
            match = measure_isoluminance(
                self._window_driver,
                display,
                self._texts,
                key_bindings=self._task.key_bindings,
                origins_px=self._views.list_origins_px(),
            )
            if match is None:
                return False
            prompt.store_isoluminance(match)
        return True

    def _show_message(self, prompt: Prompt) -> Command:
        if prompt.kind == "block" and not (
            self._has_several_blocks or self._prompt_scene.list_block_instructions(prompt.condition)
        ):
            return Command.CONTINUE
        commands = {
            key: command
            for key, command in self._command_by_key.items()
            if command != Command.PAUSE
        }
        commands[self._task.key_bindings["continue"]] = commands[CLICK] = Command.CONTINUE
        if prompt.kind == "pause":
            commands[self._task.key_bindings["pause"]] = Command.CONTINUE
        # Discard keys queued before this prompt, except commands such as undo.
        event = self._window_driver.poll_event(commands.keys() & self._command_by_key.keys())
        self._window_driver.set_pointer_visible(True)
        timeout_s = _FINISHED_PROMPT_DURATION_S if prompt.kind == "finished" else None
        event = event or self._window_driver.draw_until_event(
            self._prompt_scene.draw, commands, timeout_s
        )
        return commands[event.name] if event else Command.CONTINUE

    def answer_row(self, row: Sequence[Trial]) -> list[Response] | Command:
        response_buffer = ResponseBuffer(self._task, len(row))
        start_s = self._blank_start_s
        try:
            exposures = self._present_row(row, response_buffer)
            confidence = self._collect_confidence(response_buffer)
        except WindowClosedError:
            return Command.QUIT
        self._blank_start_s = self._window_driver.get_time()
        if response_buffer.command and not exposures:
            return response_buffer.command
        responses = _build_responses(row, exposures, response_buffer, self._blank_start_s - start_s)
        responses = [replace(response, confidence=confidence) for response in responses]
        if response_buffer.command:
            return responses
        pairs = list(zip(row, responses, strict=True))
        for pair in pairs:
            self._hooks.notify_response(*pair)
        if any(self._hooks.should_void(*pair) for pair in pairs):
            return [replace(response, command=Command.CONTINUE) for response in responses]
        if self._task.feedback or row[0].practice:
            self._show_feedback([response.answer == trial.target for trial, response in pairs])
        return responses

    def _present_row(self, row: Sequence[Trial], response_buffer: ResponseBuffer) -> list[Exposure]:
        driver, scene, presentation = self._window_driver, self._trial_scene, row[0].presentation
        # The pointer is still at the previous response location, where it would occlude a patch.
        driver.set_pointer_visible(False)
        scene.load_row(row)
        exposures: list[Exposure] = []
        for interval in range(scene.interval_count):
            self._wait_for_gap(
                exposures[-1].offset_s if exposures else self._blank_start_s, response_buffer
            )
            if response_buffer.is_complete:
                return exposures
            cue_dropped_frames = 0
            if presentation.spatial_cue != "none":
                cue_dropped_frames = present_cue(
                    driver, presentation, scene.draw_cue, scene.draw_blank
                )
            self._tone_player.play("onset")
            exposure = present_stimulus(
                driver,
                presentation,
                partial(scene.draw_stimulus, interval=interval),
                scene.draw_blank,
                on_flip=partial(self._hooks.notify_flip, row[0]),
                should_stop=partial(
                    self._poll_trial_end,
                    row[0],
                    response_buffer,
                    interval == scene.interval_count - 1,
                ),
                timeout_s=self._task.timeout_s,
            )
            exposures.append(
                replace(exposure, dropped_frames=exposure.dropped_frames + cue_dropped_frames)
            )
            if response_buffer.is_complete:
                return exposures
        if presentation.duration_s:
            self._wait_for_response(response_buffer)
        return exposures

    def _wait_for_gap(self, gap_start_s: float, response_buffer: ResponseBuffer) -> None:
        """Wait until `gap_s` after `gap_start_s`, so the designer's update overlaps the gap."""
        remaining_s = self._task.gap_s - (self._window_driver.get_time() - gap_start_s)
        if event := self._window_driver.draw_until_event(
            self._trial_scene.draw_blank, self._command_by_key, max(remaining_s, 0)
        ):
            self._handle_event(event, response_buffer, accepts_responses=False)

    def _poll_trial_end(
        self, trial: Trial, response_buffer: ResponseBuffer, accepts_responses: bool
    ) -> bool:
        while not response_buffer.is_complete and (event := self._window_driver.poll_event()):
            self._handle_event(event, response_buffer, accepts_responses)
        if not response_buffer.command and self._hooks.should_void(trial):
            response_buffer.command = Command.CONTINUE
        return response_buffer.is_complete

    def _wait_for_response(self, response_buffer: ResponseBuffer) -> None:
        """Show the response cue after a fixed-duration stimulus, until a response or timeout."""
        driver, draw_response_cue = (
            self._window_driver,
            partial(self._trial_scene.draw_blank, "response"),
        )
        end_s = driver.get_time() + (self._task.timeout_s or inf)
        while not response_buffer.is_complete and (
            event := driver.draw_until_event(draw_response_cue, None, end_s - driver.get_time())
        ):
            self._handle_event(event, response_buffer)
        self._trial_scene.draw_blank()
        driver.window.flip()

    def _collect_confidence(self, response_buffer: ResponseBuffer) -> int | None:
        """Ask for the rating of a yes/no answer. A command instead of it voids the trial."""
        bindings, actions = self._task.key_bindings, self._task.confidence_actions
        if not (actions and response_buffer.answers) or response_buffer.command:
            return None
        level_by_key = {bindings[name]: level for name, level in actions.items()}
        event = self._window_driver.draw_until_event(
            self._trial_scene.draw_confidence_request, {*level_by_key, *self._command_by_key}, None
        )
        assert event is not None  # there is no timeout
        response_buffer.command = self._command_by_key.get(event.name)
        self._trial_scene.draw_blank()
        self._window_driver.window.flip()
        return level_by_key.get(event.name)

    def _handle_event(
        self, event: InputEvent, response_buffer: ResponseBuffer, accepts_responses: bool = True
    ) -> None:
        clicked_response = event.position_px and self._trial_scene.find_response_at(
            event.position_px
        )
        response_buffer.handle_key(
            self._task.key_bindings[clicked_response] if clicked_response else event.name,
            event.time_s,
            accepts_responses,
        )
        self._trial_scene.set_typed_responses(
            [answer for answer, _ in response_buffer.answers], response_buffer.is_guess_requested
        )

    def _show_feedback(self, correct: list[bool]) -> None:
        """Show feedback without blocking, so that the response is saved while it is visible."""
        self._tone_player.play("correct" if all(correct) else "incorrect")
        self._trial_scene.draw_feedback(correct)
        self._window_driver.window.flip()
        self._window_driver.defer_redraw(_FEEDBACK_DURATION_S)
        self._blank_start_s += _FEEDBACK_DURATION_S


def _build_responses(
    row: Sequence[Trial],
    exposures: list[Exposure],
    response_buffer: ResponseBuffer,
    row_duration_s: float,
) -> list[Response]:
    """Return one `Response` per trial. Responses typed but not submitted are None."""
    onset_s, submit_time_s = exposures[0].onset_s, response_buffer.submit_time_s
    answers = [(None, None)] * len(row) if submit_time_s is None else response_buffer.answers
    responses = []
    for trial, (answer, time_s) in zip(row, answers, strict=True):
        exposure = exposures[min(trial.patch.interval, len(exposures) - 1)]
        is_interrupted = submit_time_s is not None and submit_time_s < exposure.offset_s
        is_anticipatory = (
            is_interrupted
            and submit_time_s
            and submit_time_s - exposure.onset_s < _MIN_REACTION_TIME_S
        )
        is_attenuated = exposure.peak_gain < _MIN_FULL_CONTRAST_GAIN and not is_anticipatory
        presented_stimulus = replace(trial.stimulus, contrast=trial.contrast * exposure.peak_gain)
        responses.append(
            Response(
                answer,
                None if time_s is None else max(time_s - onset_s, 0),
                presented_stimulus if is_attenuated else None,
                presented_duration_s=exposure.offset_s - exposure.onset_s,
                dropped_frames=sum(exposure.dropped_frames for exposure in exposures),
                trial_duration_s=row_duration_s / len(row),
                onset_s=exposures[0].onset_timestamp_s,
                command=response_buffer.command,
            )
        )
    return responses


class SimulatedWindowObserver(WindowObserver):
    """Draws each prompt and trial for one frame, and delegates responses to `participant`."""

    def __init__(
        self,
        window: visual.Window,
        display: DisplayProfile,
        protocol: Protocol,
        participant: Observer,
    ) -> None:
        super().__init__(window, display, protocol)
        self.participant = participant  # may be replaced between sessions

    def show_prompt(self, prompt: Prompt) -> Command:
        self._prompt_scene.load_prompt(prompt)
        self._prompt_scene.draw()
        return self.participant.show_prompt(prompt) if self._try_flip() else Command.QUIT

    def answer_row(self, row: Sequence[Trial]) -> list[Response] | Command:
        self._trial_scene.load_row(row)
        self._trial_scene.draw_stimulus(FrameModulation(), row[0].patch.interval)
        return self.participant.answer_row(row) if self._try_flip() else Command.QUIT

    def _try_flip(self) -> bool:
        try:
            self._window_driver.flip()
            return self._window_driver.poll_event([self._task.key_bindings["quit"]]) is None
        except WindowClosedError:
            return False


@contextmanager
def open_observer(
    display: DisplayProfile, protocol: Protocol, *, texts: Texts | None = None, spoken: bool = False
) -> Iterator[WindowObserver]:
    """Yield a `WindowObserver` in a full-screen window, and close the window on exit."""
    protocol.require_presentable()
    check_keys(protocol.task)
    with open_window(display) as window:
        yield WindowObserver(window, display, protocol, texts=texts, spoken=spoken)
