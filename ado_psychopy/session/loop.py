"""The run loop shared by the command line, the clinic, the handler and Builder."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from ado_psychopy.session.events import Command, Observer, Prompt, PromptKind, Response, Trial
from ado_psychopy.session.run import Run
from ado_psychopy.study.records import TrialRecord

# This many consecutive timeouts or voided trials queue the "pause" prompt. The usual causes are an
# absent participant and an eye tracker that has lost its signal.
_MAX_CONSECUTIVE_MISSES = 3
# A break is offered when a bout of guessing is this probable, at most once in this many trials.
_INATTENTION_THRESHOLD, _MIN_TRIALS_BETWEEN_BREAKS = 0.8, 15


@dataclass(frozen=True)
class TrialStep:
    """Trials that await responses. `starts_block` is True for the first step in each block."""

    trials: tuple[Trial, ...]
    starts_block: bool


@dataclass
class _SequenceState:
    """The state that is not stored in the study, and that restarts with each `conduct` call."""

    prompt_queue: deque[PromptKind] = field(default_factory=lambda: deque(["instructions"]))
    block_index: int | None = None
    starts_block: bool = False
    miss_count: int = 0
    last_break_trial_number: int = -_MIN_TRIALS_BETWEEN_BREAKS
    has_ended: bool = False


class RunLoop:
    """State machine that orders a run's prompts and trials, and applies the reply to each.

    A driver calls `advance`, then `submit_prompt_reply` or `submit_trial_reply`, until `advance`
    returns None. `conduct` drives it with an `Observer`. A script that draws its own screens
    calls `advance_to_trial`.

    Attributes:
        stop_requested: If True, the loop ends before the next trial. The run can be resumed.
        pending_trials: The trials that await their reply. Empty between trials.
    """

    def __init__(self, run: Run, *, show_closing_screen: bool = True) -> None:
        self.run = run
        self.stop_requested = False
        self.pending_trials: tuple[Trial, ...] = ()
        self._show_closing_screen = show_closing_screen
        self._state = _SequenceState()

    def advance(self) -> Prompt | TrialStep | None:
        """Return the next step, or None at the end. Trials without a reply are voided first."""
        self._void_pending_trials()
        run = self.run
        if self._state.has_ended:
            return None
        if run.finished:
            if not self._show_closing_screen:
                return None
            self._state.prompt_queue = deque(["finished"])
        elif (block_index := run.block_index) != self._state.block_index:
            self._enter_block(block_index)

        if self._state.prompt_queue:
            return run.build_prompt(self._state.prompt_queue[0])
        if self.stop_requested:
            return None
        self.pending_trials = run.get_next_row()
        starts_block, self._state.starts_block = self._state.starts_block, False
        return TrialStep(self.pending_trials, starts_block)

    def advance_to_trial(
        self, show_prompt: Callable[[Prompt], Command] = lambda _: Command.CONTINUE
    ) -> TrialStep | None:
        """Pass prompts to `show_prompt`. Return a step with one trial, or None at the end."""
        while isinstance(step := self.advance(), Prompt):
            self.submit_prompt_reply(show_prompt(step))
        if step is None:
            return None
        self.pending_trials = step.trials[:1]
        return replace(step, trials=self.pending_trials)

    def submit_prompt_reply(self, command: Command) -> None:
        """Apply CONTINUE, UNDO or QUIT. An UNDO with no scored trial repeats the prompt."""
        if command is Command.UNDO and not self.undo():
            return
        kind = self._state.prompt_queue.popleft()
        if command is not Command.UNDO:
            self._state.has_ended = command is Command.QUIT or kind == "finished"

    def submit_trial_reply(self, reply: Sequence[Response] | Command) -> TrialRecord | None:
        """Store the pending trials and return the last one's record.

        A `Command`, given alone or as `Response.command`, voids the trials. QUIT stores nothing
        and returns None. If `reply` raises `InputError`, the trials remain pending.
        """
        trials = self.pending_trials
        if isinstance(reply, Command):
            reply = [Response(None, command=reply)] * len(trials)
        command = reply[0].command
        if command is Command.QUIT:
            self.pending_trials, self._state.has_ended = (), True
            return None

        previous_trial_count = self.run.block_trial_count
        record = self.run.void_trials(*reply) if command else self.run.record_responses(*reply)
        self.pending_trials = ()
        is_miss = command is Command.CONTINUE or (command is None and reply[0].timed_out)
        self._state.miss_count = self._state.miss_count + 1 if is_miss else 0
        if command is Command.UNDO:
            self.undo()
        elif command is Command.PAUSE or (
            is_miss and self._state.miss_count % _MAX_CONSECUTIVE_MISSES == 0
        ):
            self._state.prompt_queue.append("pause")
        elif trials[0].practice:
            if not self.run.is_practice_phase:
                self._state.prompt_queue.append("begin")
        elif self._is_break_due(previous_trial_count) or self._has_stopped_attending(record):
            self._state.last_break_trial_number = record.number
            self._state.prompt_queue.append("break")
        return record

    def undo(self) -> bool:
        """Void the pending trials and undo the last scored row. Return False if there is none."""
        self._void_pending_trials()
        was_undone = self.run.undo_last_row()
        if was_undone:
            self._state.has_ended = False
        return was_undone

    def conduct(
        self,
        observer: Observer,
        *,
        is_quit_allowed: Callable[[], bool] = lambda: True,
        after_step: Callable[[], object] = lambda: None,
    ) -> None:
        """Send every step to `observer`, starting with the instructions, until the loop ends.

        Args:
            is_quit_allowed: While it returns False, QUIT repeats a prompt and pauses a trial.
            after_step: Called after each reply has been applied.
        """
        self._reset()
        try:
            while (step := self.advance()) is not None:
                if isinstance(step, Prompt):
                    command = observer.show_prompt(step)
                    if command is not Command.QUIT or is_quit_allowed():
                        self.submit_prompt_reply(command)
                else:
                    reply = observer.answer_row(step.trials)
                    self.submit_trial_reply(reply if is_quit_allowed() else _replace_quit(reply))
                after_step()
        finally:
            self._reset()

    def _reset(self) -> None:
        self.pending_trials, self._state = (), _SequenceState()

    def _enter_block(self, block_index: int) -> None:
        self._state.block_index, self._state.starts_block = block_index, True
        if self.run.needs_block_prompt:
            # "block" replaces a queued "break", "pause" or "begin": all wait for the same key.
            has_instructions = "instructions" in self._state.prompt_queue
            self._state.prompt_queue = deque(["instructions"] if has_instructions else [])
            self._state.prompt_queue.append("block")

    def _void_pending_trials(self) -> None:
        if self.pending_trials:
            self.submit_trial_reply(Command.CONTINUE)

    def _has_stopped_attending(self, record: TrialRecord) -> bool:
        is_allowed = (
            record.number - self._state.last_break_trial_number >= _MIN_TRIALS_BETWEEN_BREAKS
        )
        return is_allowed and self.run.inattention_probability > _INATTENTION_THRESHOLD

    def _is_break_due(self, previous_trial_count: int) -> bool:
        interval = self.run.protocol.break_every
        if not interval:
            return False
        return self.run.block_trial_count // interval > previous_trial_count // interval


def conduct_run(run: Run, observer: Observer, *, show_closing_screen: bool = True) -> bool:
    """Drive `run` until it is finished or `observer` quits. Return `run.finished`."""
    RunLoop(run, show_closing_screen=show_closing_screen).conduct(observer)
    return run.finished


def _replace_quit(reply: list[Response] | Command) -> list[Response] | Command:
    """Return `reply` with QUIT replaced by PAUSE."""
    if isinstance(reply, Command):
        return Command.PAUSE if reply is Command.QUIT else reply
    if reply[0].command is Command.QUIT:
        return [replace(response, command=Command.PAUSE) for response in reply]
    return reply
