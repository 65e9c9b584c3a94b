"""The adaptive loop for any model: score the candidates, choose one, and update the belief."""

import secrets
import time
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from ado_psychopy.design.belief import Answer, Belief, Model
from ado_psychopy.design.beliefs.factory import ThresholdBeliefFactory
from ado_psychopy.design.beliefs.latent_gaussian import LatentGaussianBelief
from ado_psychopy.design.beliefs.threshold import ThresholdBelief
from ado_psychopy.design.choice import Choice, best
from ado_psychopy.design.goals import GoalChoice, Information, resolve_goal
from ado_psychopy.design.result import BaseResult
from ado_psychopy.design.rows import MAX_ROW_SIZE, select_rows
from ado_psychopy.design.scoring import Scoring
from ado_psychopy.design.stopping import StoppingCriteria, StoppingRule
from ado_psychopy.errors import InputError
from ado_psychopy.models.responses.yes_no import YesNo
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads
from ado_psychopy.utils.validation import validate_integer

StimulusT = TypeVar("StimulusT")
ResultT = TypeVar("ResultT")

_ABSENCE_STREAM = 7  # distinct from the other random streams of one seed


class BaseDesigner(Generic[StimulusT, ResultT]):
    """Proposes the stimulus of highest expected utility, and learns from each outcome.

    Args:
        model: Starts the belief, which has the candidate stimuli.
        goal: A name, a `Goal`, a utility function, or a mapping from those to weights.
        seed: Random by default. The same seed and outcomes give the same run.
        stop: By default, 50 trials.
        choice: Selects a stimulus from the expected utilities.

    Attributes:
        belief: The present posterior.
        elapsed_s: The total duration of the trials so far.
    """

    belief: Belief[StimulusT, ResultT]
    elapsed_s: float
    _answers: list[Answer]
    _scored_indices: list[int]
    _utilities: Array | None
    _selection_utilities: Array | None
    _result: ResultT | None
    _trial_start_s: float | None

    def __init__(
        self,
        model: Model[StimulusT, ResultT],
        goal: GoalChoice = "information",
        seed: int | None = None,
        *,
        stop: StoppingRule | None = None,
        choice: Choice = best,
    ) -> None:
        self.seed = (
            secrets.randbits(31) if seed is None else validate_integer("seed", seed, 0, 2**64)
        )
        if stop is not None and not isinstance(stop, StoppingRule):
            raise InputError(f"stop must be a rule such as Stop(max_trials=50), not {stop!r}.")
        self.model, self.goal = model, resolve_goal(goal)
        self.stop = stop or StoppingCriteria()
        self._choice = choice
        self._replay([])
        if isinstance(self.stop, StoppingCriteria):
            self.stop.validate_designer(self)

    @property
    def n_trials(self) -> int:
        """The number of scored trials, which excludes timeouts."""
        return len(self._scored_indices)

    @property
    def history(self) -> Sequence[Answer]:
        return tuple(self._answers)

    @property
    def scoring(self) -> Scoring:
        """The `Scoring` that a threshold model started from."""
        if not isinstance(self.model, ThresholdBeliefFactory):
            raise _build_model_type_error(self.model)
        return self.model.scoring

    @property
    def threshold_belief(self) -> ThresholdBelief[StimulusT, BaseResult]:
        """`belief`, which must be that of a threshold model."""
        if not isinstance(self.belief, ThresholdBelief):
            raise _build_model_type_error(self.model)
        return self.belief

    @limit_blas_threads
    def compute_utilities(self) -> Array:
        """Return the expected utility of each of `belief.stimuli`, shape (S,). It is cached."""
        if self._utilities is None:
            utilities = np.asarray(self.goal.scores(self.belief), dtype=float)
            count = len(self.belief.stimuli)
            if utilities.shape != (count,) or not np.isfinite(utilities.max()):
                raise InputError(
                    f"goal must give each of the {count} stimuli a finite utility, but gave shape "
                    f"{utilities.shape} with a maximum of {utilities.max()}."
                )
            self._utilities = utilities
        return self._utilities

    def propose(self, among: Sequence[StimulusT] | None = None) -> StimulusT:
        """Return the next stimulus.

        With `among`, return one of those, each scored as its nearest candidate is. In a yes/no
        task it is at random a signal-absent one, which has the lowest intensity of its dimension.
        """
        stimulus = self.propose_signal(among)
        if not isinstance(self.belief, ThresholdBelief):
            return stimulus
        response_model, space = self.scoring.response_model, self.belief.grid.space
        if not isinstance(response_model, YesNo):
            return stimulus
        # The position in the run separates the conditions, which may have equal seeds.
        position = (self._answers[-1].trial_index or 0) if self._answers else 0
        rng = np.random.default_rng([self.seed, len(self._answers), _ABSENCE_STREAM, position])
        if rng.random() >= response_model.absent_probability:
            return stimulus
        return space.stimulus_type(getattr(stimulus, space.site.name), space.intensity.limits[0])

    def propose_signal(self, among: Sequence[StimulusT] | None = None) -> StimulusT:
        """Do what `propose` does, for a caller that schedules the signal-absent trials itself."""
        self._trial_start_s = self._trial_start_s or time.monotonic()
        utilities = self._get_selection_utilities()
        if among is None:
            return self.belief.stimuli[self._choose(utilities)]
        if not len(among):
            raise InputError("There is no stimulus to choose from: `among` is empty.")
        if (find_nearest_indices := getattr(self.model, "find_nearest_indices", None)) is None:
            raise InputError("among needs a model that has find_nearest_indices(stimuli).")
        return among[self._choose(utilities[find_nearest_indices(among)])]

    @limit_blas_threads
    def propose_row(self, size: int, among: Sequence[StimulusT] | None = None) -> list[StimulusT]:
        """Return `size` stimuli of one site to present together, by descending intensity.

        The row maximizes the joint information of its outcomes. A goal other than information
        selects the site and one intensity. With `among`, all come from those. Call `update` once
        for each stimulus.
        """
        size = validate_integer("size", size, 1, MAX_ROW_SIZE)
        belief = self.threshold_belief
        grid, first = belief.grid, self.propose_signal(among)
        candidates = belief.stimuli if among is None else among
        indices = np.arange(len(candidates)) if among is None else grid.find_nearest_indices(among)
        shape = len(grid.site_values), len(grid.intensities)
        is_allowed = np.isin(np.arange(len(belief.stimuli)), indices).reshape(shape)
        utilities = np.where(is_allowed, self._get_selection_utilities().reshape(shape), -np.inf)
        first_indices = utilities.argmax(axis=1)
        site_index, intensity_index = divmod(int(grid.find_nearest_indices([first])[0]), shape[1])
        first_indices[site_index] = intensity_index
        rows, information = select_rows(belief, first_indices, is_allowed, size)
        if isinstance(self.goal, Information) and self._choice is best and not self.is_probe_due:
            site_index = best(np.where(is_allowed.any(axis=1), information, -1))
        selected = site_index * shape[1] + np.sort(rows[site_index])[::-1]
        return [candidates[int(np.argmax(indices == index))] for index in selected]

    def update(
        self,
        stimulus: object,
        correct: object,
        *,
        response: str | None = None,
        response_time_s: float | None = None,
        duration_s: float | None = None,
        place: str | None = None,
        trial_index: int | None = None,
        onset_s: float | None = None,
    ) -> None:
        """Condition on one trial.

        Args:
            stimulus: What was presented, whether or not it was proposed.
            correct: The outcome. In a forced choice, whether the response was correct, or None
                for a timeout, which counts as evidence but not towards `n_trials`. In a yes/no
                task, one of `YesNo.outcomes` or None.
            response: The response given, for the reliability check.
            response_time_s: For the reliability check.
            duration_s: For a time limit. By default, the time since the last update or proposal.
            place: The target location in a spatial task: "left", "up", "right" or "down".
            trial_index: The position in a run of several conditions. By default, `n_trials`.
            onset_s: The stimulus onset on the experiment's clock.
        """
        if duration_s is None:
            duration_s = time.monotonic() - self._trial_start_s if self._trial_start_s else 0.0
        self.record_answer(
            Answer(
                stimulus,
                correct,
                response,
                response_time_s,
                duration_s,
                place,
                trial_index,
                onset_s,
            )
        )

    @limit_blas_threads
    def record_answer(self, answer: Answer) -> None:
        """Do what `update` does, with its arguments in `answer`."""
        now_s = time.monotonic()
        self.belief.update(answer)
        if answer.outcome is not None or not isinstance(self.belief, ThresholdBelief):
            self._scored_indices.append(len(self._answers))
        self._answers.append(answer)
        self.elapsed_s += answer.duration_s
        self._utilities = self._selection_utilities = self._result = None
        self._trial_start_s = now_s

    def undo(self) -> None:
        """Remove the last scored trial, as if it had never happened."""
        if not self._scored_indices:
            raise InputError("There is no answer to undo.")
        index = self._scored_indices[-1]
        self._replay([*self._answers[:index], *self._answers[index + 1 :]])

    def restart(self) -> None:
        """Remove every trial."""
        self._replay([])

    def replace_prior(self, scoring: Scoring) -> None:
        """Recompute a linear model's posterior under `scoring`, until the next `undo` or `restart`.

        A joint designer calls this with `scoring.joint_prior` set from the other conditions.
        """
        if not isinstance(self.belief, LatentGaussianBelief):
            raise _build_model_type_error(self.model)
        self.belief.replace_prior(scoring)
        self._utilities = self._selection_utilities = self._result = None

    def result(self) -> ResultT:
        """Return the belief's result for the trials so far."""
        if self._result is None:
            self._result = self.belief.result()
        return self._result

    @property
    def stop_reason(self) -> str | None:
        """The stopping criterion that is met, if any."""
        return self.stop.reason(self)

    @property
    def goal_stop_reason(self) -> str | None:
        """A reason to stop that the goal itself gives. `StoppingCriteria` reads it."""
        return None

    @property
    def finished(self) -> bool:
        """Whether the stopping rule is met. Further trials are still accepted."""
        return self.stop_reason is not None

    @property
    def remaining(self) -> int:
        """The maximum number of further trials."""
        return 0 if self.finished else self.stop.max_trials - self.n_trials

    @property
    def is_probe_due(self) -> bool:
        """Whether the next proposal tests the observer's attention instead of serving the goal."""
        return self._get_selection_utilities() is not self._utilities

    @limit_blas_threads
    def _get_selection_utilities(self) -> Array:
        if self._selection_utilities is None:
            probe = (
                self.belief.compute_probe_utilities()
                if isinstance(self.belief, ThresholdBelief)
                else None
            )
            self._selection_utilities = self.compute_utilities() if probe is None else probe
        return self._selection_utilities

    def _choose(self, utilities: Array) -> int:
        if self._choice is best:  # seeding a generator would cost a tenth of a trial's time
            return best(utilities)
        return self._choice(utilities, np.random.default_rng([self.seed, self.n_trials]))

    @limit_blas_threads
    def _replay(self, answers: list[Answer]) -> None:
        self.belief = self.model.start(self.seed)
        self.elapsed_s, self._answers, self._scored_indices = 0.0, [], []
        self._utilities = self._selection_utilities = self._result = None
        for answer in answers:
            self.record_answer(answer)
        self._trial_start_s = None


def _build_model_type_error(model: object) -> InputError:
    return InputError(
        f"This needs a threshold model; got model={type(model).__name__}. With a model of your "
        "own, use propose and update."
    )
