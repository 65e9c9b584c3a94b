"""A simulated participant, for demonstrations and tests."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.session.events import Command, Prompt, Response, Trial
from ado_psychopy.session.protocol.task import TaskSettings
from ado_psychopy.tasks.color import Isoluminance

_RESPONSE_STREAM = 3  # distinct from the run's per-trial random streams, even for an equal seed
_STANDARD_MATCH = Isoluminance(l_cone_weight=1, settings=(1,), flicker_hz=12)


@dataclass(frozen=True)
class SimulatedParticipant:
    """An `Observer` whose responses are drawn from the known curve of `observer`.

    The random draws depend only on `seed` and the trial index, so resuming a run does not change
    the responses.
    """

    observer: SimulatedObserver
    task: TaskSettings
    seed: int = 0

    def show_prompt(self, prompt: Prompt) -> Command:
        if prompt.store_isoluminance:
            prompt.store_isoluminance(_STANDARD_MATCH)
        return Command.CONTINUE

    def answer_row(self, row: Sequence[Trial]) -> list[Response] | Command:
        return [self.answer_trial(trial) for trial in row]

    def answer_trial(self, trial: Trial) -> Response:
        trial_index = trial.progress.completed_count + trial.slot.index
        rng = np.random.default_rng([self.seed, trial_index, _RESPONSE_STREAM, trial.practice])
        if response_model := self.task.yes_no_model:
            outcome = self.observer.draw_yes_no_outcome(trial.stimulus, response_model, rng)
            answer, confidence = outcome if isinstance(outcome, tuple) else (outcome, None)
            response_time_s = float(rng.lognormal(0, 0.3))
            duration_s = self.task.gap_s + response_time_s
            return Response(
                answer, response_time_s, trial_duration_s=duration_s, confidence=confidence
            )
        incorrect_answers = [answer for answer in self.task.answers if answer != trial.target]
        correct = self.observer.answers_correctly(trial.stimulus, self.task.n_alternatives, rng)
        response_time_s = float(rng.lognormal(0, 0.3))
        return Response(
            trial.target if correct else incorrect_answers[rng.integers(len(incorrect_answers))],
            response_time_s,
            trial_duration_s=self.task.gap_s / trial.slot.row_length + response_time_s,
        )
