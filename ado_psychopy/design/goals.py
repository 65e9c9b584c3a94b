"""Goals: each gives every candidate stimulus an expected utility.

The built-in goals that seek information are all in nats, so their weights are comparable.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.design.belief import WeightedBelief
from ado_psychopy.design.beliefs.threshold import CURVE_QUANTITY, MODEL_QUANTITY
from ado_psychopy.design.result import BaseResult
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.inference.information import compute_mutual_information
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.validation import validate_vector

_MAX_CLASS_COUNT = 200


@runtime_checkable
class Goal(Protocol):
    def scores(self, belief: Any) -> Array:
        """Return the expected utility of each of `belief.stimuli`, shape (S,)."""


# Maps a stimulus, an outcome and parameters to a utility. The first and last hold arrays.
UtilityFunction = Callable[[Any, Any, Any], ArrayLike]
# A name, a goal, a utility function, or a mapping from any of those to weights.
GoalChoice = str | Goal | UtilityFunction | Mapping[Any, float]


@dataclass(frozen=True)
class Information:
    """The mutual information between the outcome and the parameters."""

    def scores(self, belief: WeightedBelief) -> Array:
        return belief.compute_information()


@dataclass(frozen=True)
class Precision:
    """The expected reduction in variance `of` a named quantity, or of the curve at some sites."""

    of: str | Sequence[float]

    def __post_init__(self) -> None:
        if not isinstance(self.of, str):  # a tuple, so that the goal can be a key of a mapping
            object.__setattr__(self, "of", tuple(validate_vector("of", self.of).tolist()))

    def scores(self, belief: WeightedBelief) -> Array:
        values = belief.get_quantity(self.of).reshape(len(belief.weights), -1)
        return compute_variance_reduction(belief, values)


def compute_variance_reduction(belief: WeightedBelief, values: Array) -> Array:
    """Return the utilities (S,) of reducing the summed variance of `values` (N, Q)."""
    offsets = values - belief.weights @ values
    joint = belief.compute_joint(np.column_stack([np.ones(len(offsets), offsets.dtype), offsets]))
    explained = ((joint[..., 1:] ** 2).sum(axis=2) / np.maximum(joint[..., 0], 1e-30)).sum(0)
    explained_fraction = explained / max((belief.weights @ offsets**2).sum(), 1e-30)
    return -0.5 * np.log1p(-np.minimum(explained_fraction, 1 - 1e-9))


@dataclass(frozen=True)
class Decision:
    """The information about a yes/no question. Exactly one of the last three fields is given.

    Attributes:
        of: A quantity of the belief. By default it is the model's main summary.
        below: Whether the quantity is below this limit.
        above: Whether it is above this limit.
        better_than: Whether the main summary is above that of an earlier result.
    """

    of: str | None = None
    below: float | None = None
    above: float | None = None
    better_than: BaseResult | None = None

    def __post_init__(self) -> None:
        if sum(limit is not None for limit in (self.below, self.above, self.better_than)) != 1:
            raise InputError("A Decision takes exactly one of below, above and better_than.")
        if self.better_than is not None:
            name = self.better_than.scoring.model.summary_names[0]
            if self.of not in (None, name):
                raise InputError(
                    f"better_than compares {name}; got of={self.of!r}. Give below or above instead."
                )

    def probability(self, belief: WeightedBelief) -> float:
        """Return the posterior probability that the answer is yes."""
        return float(np.clip(belief.weights @ self._evaluate(belief), 0, 1))

    def compute_certainty(self, belief: WeightedBelief) -> float:
        """Return the posterior probability of the more probable answer."""
        return 0.5 + abs(self.probability(belief) - 0.5)

    def scores(self, belief: WeightedBelief) -> Array:
        is_true = self._evaluate(belief)
        return _compute_class_information(belief, np.column_stack([is_true, 1 - is_true]))

    def _evaluate(self, belief: WeightedBelief) -> Array:
        """Return the probability of yes for each sample, shape (N,)."""
        if (name := self.of or belief.default_quantity) is None:
            raise InputError("of is None, but this model has no main summary. Name a parameter.")
        values = belief.get_quantity(name)
        if self.better_than is not None:
            earlier = np.sort(self.better_than.main_summary_samples)
            return np.searchsorted(earlier, values) / len(earlier)
        return 1.0 * (values > self.above if self.below is None else values < self.below)


@dataclass(frozen=True)
class Discrimination:
    """The information about which model holds, or about the discrete parameter `of`."""

    of: str = MODEL_QUANTITY

    def compute_certainty(self, belief: WeightedBelief) -> float:
        """Return the posterior probability of the most probable value."""
        return float((belief.weights @ self._build_indicators(belief)).max())

    def scores(self, belief: WeightedBelief) -> Array:
        return _compute_class_information(belief, self._build_indicators(belief))

    def _build_indicators(self, belief: WeightedBelief) -> Array:
        values = belief.get_quantity(self.of)
        classes = np.unique(values)
        if not 2 <= len(classes) <= _MAX_CLASS_COUNT:
            raise InputError(
                f"{self.of!r} takes {len(classes)} values, but this goal needs 2 to "
                f'{_MAX_CLASS_COUNT}. To compare models of the curve, pass model="mixture".'
            )
        return 1.0 * (values[:, None] == classes)


@dataclass(frozen=True)
class Comfort:
    """The probability of a correct response, capped at `enough`.

    Without the cap it would outweigh information as the run goes on, and learning would stop.
    """

    enough: float = 0.85

    def scores(self, belief: WeightedBelief) -> Array:
        predictive = belief.compute_joint(np.ones((len(belief.weights), 1)))
        return np.minimum(predictive[-1, :, 0], self.enough)


@dataclass(frozen=True)
class ExpectedUtility:
    """The expectation of a user's `function` over outcomes and parameters."""

    function: UtilityFunction

    def scores(self, belief: WeightedBelief) -> Array:
        stimulus, parameters, joint = belief.build_scenarios()
        terms = [
            (probabilities * self.function(stimulus, outcome, parameters)).sum(1)
            for outcome, probabilities in zip(belief.outcomes, joint, strict=True)
        ]
        return np.sum(terms, 0)


@dataclass(frozen=True)
class WeightedSum:
    """The sum of (goal, weight) `terms`."""

    terms: tuple[tuple[Goal, float], ...]

    def scores(self, belief: object) -> Array:
        return np.sum([weight * goal.scores(belief) for goal, weight in self.terms], axis=0)


NAMED_GOALS: dict[str, Goal] = {
    "information": Information(),
    "curve": Precision(CURVE_QUANTITY),
    "models": Discrimination(),
    "comfort": Comfort(),
}


def get_named_goal(name: object) -> Goal:
    """Return one of `NAMED_GOALS`, or raise `InputError`."""
    if not isinstance(name, str) or name not in NAMED_GOALS:
        raise build_choice_error("goal", name, NAMED_GOALS)
    return NAMED_GOALS[name]


def resolve_goal(choice: GoalChoice, look_up: Callable[[object], Goal] = get_named_goal) -> Goal:
    """Return the goal that `choice` describes. `look_up` resolves a name."""
    if isinstance(choice, Goal):
        return choice
    if isinstance(choice, Mapping):
        weights = choice.values()
        if not choice or not all(
            isinstance(weight, int | float) and weight >= 0 for weight in weights
        ):
            raise InputError(f"Goals combine with weights of 0 or more, not {dict(choice)}.")
        goals = (resolve_goal(part, look_up) for part in choice)
        return WeightedSum(tuple(zip(goals, weights, strict=True)))
    return ExpectedUtility(choice) if callable(choice) else look_up(choice)


def find_decision_goal(goal: Goal) -> Decision | Discrimination | None:
    """Return the first part of `goal` that has a certainty, if any."""
    if isinstance(goal, WeightedSum):
        return next(filter(None, (find_decision_goal(part) for part, _ in goal.terms)), None)
    return goal if isinstance(goal, Decision | Discrimination) else None


def _compute_class_information(belief: WeightedBelief, indicators: Array) -> Array:
    # One trial often says nothing about the class until the parameters are roughly known, and
    # again once the class is certain. A little information about them keeps such trials useful.
    class_information = compute_mutual_information(belief.compute_joint(indicators))
    return class_information + 0.02 * belief.compute_information()
