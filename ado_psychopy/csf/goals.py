"""The goal names and stopping criteria that refer to the CSF."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import PositiveFloat

from ado_psychopy.design.goals import (
    NAMED_GOALS,
    Goal,
    GoalChoice,
    Precision,
    compute_variance_reduction,
    resolve_goal,
)
from ado_psychopy.design.stopping import StoppingCriteria
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.utils.arrays import Array

SCREENING_GOAL_NAME = "screening"
_RANGE_END_WEIGHT = 0.22  # of the SD at each end of the range, relative to AULCSF's


@dataclass(frozen=True)
class AulcsfPrecision:
    """The expected reduction in the variance of AULCSF, and of the curve at its range's ends.

    For AULCSF alone, the ends would be extrapolated from the middle, and a loss there missed.
    """

    def scores(self, belief: Any) -> Array:
        aulcsf = belief.get_quantity("aulcsf")
        ends = belief.get_quantity(tuple(belief.scoring.aulcsf_range_cpd))
        values = np.column_stack([aulcsf, _RANGE_END_WEIGHT * ends])
        return compute_variance_reduction(belief, values)


CSF_GOALS: dict[str, Goal] = NAMED_GOALS | {
    "aulcsf": AulcsfPrecision(),
    "cutoff": Precision("log_cutoff"),
}


class Stop(StoppingCriteria):
    """The criteria of `StoppingCriteria`, and `aulcsf_width` for AULCSF's 95% interval."""

    aulcsf_width: PositiveFloat | None = None

    def _iterate_width_criteria(self) -> Iterator[tuple[str, Mapping[str, float]]]:
        if self.aulcsf_width:
            yield "aulcsf_width", {"aulcsf": self.aulcsf_width}
        yield from super()._iterate_width_criteria()


def resolve_csf_goal(choice: GoalChoice) -> Goal:
    """Return the goal that `choice` describes, with the names of `CSF_GOALS`."""
    return resolve_goal(choice, _get_named_goal)


def _get_named_goal(name: object) -> Goal:
    if name == SCREENING_GOAL_NAME:
        raise InputError('The goal "screening" stands alone: it cannot be weighted with others.')
    if not isinstance(name, str) or name not in CSF_GOALS:
        raise build_choice_error("goal", name, [*CSF_GOALS, SCREENING_GOAL_NAME])
    return CSF_GOALS[name]
