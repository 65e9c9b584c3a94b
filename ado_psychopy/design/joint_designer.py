"""The adaptive loop for several conditions of one participant, with one joint posterior."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from ado_psychopy.design.belief import Answer
from ado_psychopy.design.beliefs.latent_gaussian import LatentGaussianBelief
from ado_psychopy.design.designer import BaseDesigner
from ado_psychopy.design.joint_result import BaseJointResult
from ado_psychopy.design.sharing import ConditionSharing, can_share
from ado_psychopy.errors import InputError
from ado_psychopy.population.kernels import ConditionVariables
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads
from ado_psychopy.utils.validation import validate_integer

DesignerT = TypeVar("DesignerT", bound=BaseDesigner[Any, Any])
JointResultT = TypeVar("JointResultT", bound=BaseJointResult[Any])

MAX_CONDITION_COUNT = 64
_SHORTLIST_SIZE = 2


class BaseJointDesigner(Generic[DesignerT, JointResultT]):
    """Measures several conditions, so that a trial in one informs the others.

    Args:
        conditions: Each condition's variables.
        designers: One of a threshold model for each condition, without trials.
        result_class: What `result` returns.
        independence: As in `JointPrior`.
        share: If False, each condition is measured on its own.
    """

    _answers: list[tuple[int, Answer]]
    _sharing: ConditionSharing | None
    _active_indices: list[int]
    _synchronized_indices: set[int]  # the conditions whose priors reflect every trial
    _related_probabilities: Array  # that a condition follows the joint model
    _own_variances: Array

    def __init__(
        self,
        conditions: Sequence[ConditionVariables],
        designers: Sequence[DesignerT],
        result_class: type[JointResultT],
        independence: Mapping[str, float] | None = None,
        share: bool = True,
    ) -> None:
        self.conditions, self.designers = list(conditions), list(designers)
        self._result_class, self._independence = result_class, dict(independence or {})
        self._scorings = [designer.scoring for designer in self.designers]
        self._is_shared = share and can_share(self._scorings)
        self._replay([])

    @property
    def n_trials(self) -> int:
        return sum(designer.n_trials for designer in self.designers)

    @property
    def finished(self) -> bool:
        return not self._active_indices

    @limit_blas_threads
    def get_designer(self, condition: int) -> DesignerT:
        """Return the designer at index `condition`, with its prior updated from the others.

        Pass its trials to this object's `update`, not to its own.
        """
        designer = self.designers[
            validate_integer("condition", condition, 0, len(self.designers) - 1)
        ]
        if self._sharing and condition not in self._synchronized_indices:
            designer.replace_prior(self._sharing.build_scoring(condition))
            self._synchronized_indices.add(condition)
        return designer

    def list_eligible_conditions(self, among: Sequence[int] | None = None) -> list[int]:
        """Return the indices that may come next, by default from the unfinished conditions.

        Those with under half the mean trial count take priority. Otherwise a condition with a
        confident prior would never be measured.
        """
        indices = list(among or self._active_indices or range(len(self.designers)))
        counts = {index: self.designers[index].n_trials for index in indices}
        minimum = sum(counts.values()) / len(counts) / 2
        return [index for index in indices if counts[index] < minimum] or indices

    @limit_blas_threads
    def select_condition(self, among: Sequence[int] | None = None) -> int:
        """Return the eligible index whose best stimulus has the highest expected utility."""
        indices = np.array(self.list_eligible_conditions(among))
        if self._sharing and len(indices) > _SHORTLIST_SIZE:
            # Updating every condition would be slow, so only the most uncertain ones compete.
            site_values = self.designers[0].threshold_belief.grid.site_values
            shared_variances = self._sharing.compute_variances(site_values).mean(axis=1)
            related = self._related_probabilities
            variances = related * shared_variances + (1 - related) * self._own_variances
            indices = indices[np.argsort(-variances[indices], kind="stable")[:_SHORTLIST_SIZE]]
        return max(
            indices.tolist(), key=lambda index: self.get_designer(index).compute_utilities().max()
        )

    def propose(self, condition: int | None = None) -> tuple[int, Any]:
        """Return the next condition's index, unless `condition` gives it, and its stimulus."""
        condition = self.select_condition() if condition is None else condition
        return condition, self.get_designer(condition).propose()

    @limit_blas_threads
    def update(self, condition: int, stimulus: object, correct: object, **details: Any) -> None:
        """Condition on one trial at index `condition`. The rest is as for `Designer.update`."""
        details.setdefault("trial_index", len(self._answers))
        self.get_designer(condition).update(stimulus, correct, **details)
        self._propagate_trial(condition)

    def undo(self, count: int = 1) -> None:
        """Remove the last `count` scored trials, as if they had never happened."""
        if self.n_trials < validate_integer("count", count, 1, 10**9):
            raise InputError("There is no answer to undo.")
        scored = [
            index for index, (_, answer) in enumerate(self._answers) if answer.outcome is not None
        ]
        for designer in self.designers:
            designer.restart()
        self._replay(
            [pair for index, pair in enumerate(self._answers) if index not in scored[-count:]]
        )

    def result(self) -> JointResultT:
        trials = [designer.threshold_belief.trials for designer in self.designers]
        return self._result_class(
            self.conditions, trials, self._scorings, self._independence, self._is_shared
        )

    def _propagate_trial(self, index: int) -> None:
        designer = self.designers[index]
        self._answers.append((index, designer.history[-1]))
        if designer.finished and index in self._active_indices:
            self._active_indices.remove(index)
        belief = designer.belief
        if self._sharing and isinstance(belief, LatentGaussianBelief):
            self._related_probabilities[index] = self._sharing.update_factor(
                index, belief.posterior
            )
            histograms = belief.posterior.compute_histograms().sum(axis=1)
            values = np.maximum(belief.latent_values, belief.model.latent_grid.latent_floor)
            self._own_variances[index] = np.mean(
                histograms @ values**2 - (histograms @ values) ** 2
            )
            self._synchronized_indices = {index}

    @limit_blas_threads
    def _replay(self, answers: list[tuple[int, Answer]]) -> None:
        """Reset the joint state and record `answers`. The designers must have no trials."""
        self._sharing = None  # frees the old arrays before the new ones are allocated
        if self._is_shared:
            self._sharing = ConditionSharing(self.conditions, self._scorings, self._independence)
        self._answers, self._synchronized_indices = [], set()
        self._active_indices = list(range(len(self.designers)))
        self._related_probabilities, self._own_variances = np.ones((2, len(self.designers)))
        for index, answer in answers:
            self.get_designer(index).record_answer(answer)
            self._propagate_trial(index)
