"""The results of one participant's conditions, and of conditions in between."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Generic

import numpy as np

from ado_psychopy.data.values import normalize_label
from ado_psychopy.design.result import BaseResult, ResultT
from ado_psychopy.design.scoring import Scoring
from ado_psychopy.design.sharing import ConditionSharing, can_share
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.trials import TrialData
from ado_psychopy.population.kernels import (
    ConditionVariables,
    build_kernels,
    compute_interpolation_weights,
    is_smooth,
)
from ado_psychopy.population.prior import Prior
from ado_psychopy.population.variable_scales import VariableScale
from ado_psychopy.utils.arrays import Array

_MIN_NEIGHBOR_WEIGHT = 0.01  # relative to the largest


@dataclass(frozen=True, eq=False, repr=False)
class BaseJointResult(Generic[ResultT]):
    """A sequence with the result of each condition.

    Attributes:
        conditions: Each condition's variables.
        trials: Each condition's trials.
        scorings: Of each condition on its own.
        independence: As in `JointPrior`.
        share: Whether to score the conditions jointly, where their scorings allow it.
    """

    result_class: ClassVar[type[Any]] = BaseResult

    conditions: Sequence[ConditionVariables]
    trials: Sequence[TrialData]
    scorings: Sequence[Scoring]
    independence: Mapping[str, float] = field(default_factory=dict)
    share: bool = True

    def __len__(self) -> int:
        return len(self.conditions)

    def __getitem__(self, condition_index: int) -> ResultT:
        return self._results[condition_index]

    def __iter__(self) -> Iterator[ResultT]:
        return iter(self._results)

    @property
    def smooth_variables(self) -> list[str]:
        """The numeric variables with several values, which can be interpolated."""
        return [name for name, kernel in self._kernels.items() if is_smooth(kernel)]

    def get_scale(self, variable: str) -> VariableScale:
        """Return the scale of one of `smooth_variables`."""
        if variable not in self.smooth_variables:
            choices = self.smooth_variables or ["none"]
            raise build_choice_error("numeric variable", variable, choices)
        return VariableScale.from_name(variable, [part[variable] for part in self.conditions])

    def at(self, **variables: Any) -> ResultT:
        """Return the result of any condition in the measured range, as `eccentricity_deg=4.5`."""
        return self._interpolate([variables])[0]

    @cached_property
    def _results(self) -> list[ResultT]:
        if not self._is_shared:
            return list(map(self.result_class, self.trials, self.scorings))
        sharing = self._fit_sharing([])
        return [
            self.result_class(trials, sharing.build_scoring(index), run_trials=self._run_trials)
            for index, trials in enumerate(self.trials)
        ]

    @cached_property
    def _is_shared(self) -> bool:
        response_models = {
            scoring.match_response_model(trials).response_model
            for scoring, trials in zip(self.scorings, self.trials, strict=True)
            if len(trials)
        }
        return self.share and can_share(self.scorings) and len(response_models) <= 1

    @cached_property
    def _kernels(self) -> dict[str, Array]:
        return build_kernels(self.conditions)

    @cached_property
    def _run_trials(self) -> TrialData:
        return TrialData.concatenate(self.trials)

    def _fit_sharing(self, extra_conditions: Sequence[ConditionVariables]) -> ConditionSharing:
        conditions = [*self.conditions, *extra_conditions]
        scorings = [scoring.match_response_model(self._run_trials) for scoring in self.scorings]
        sharing = ConditionSharing(conditions, scorings, self.independence)
        sharing.fit_sessions(self.trials)
        return sharing

    def _interpolate(self, queries: list[dict[str, Any]]) -> list[ResultT]:
        if not self._is_shared:
            raise InputError(
                "These conditions were scored apart, so there is nothing between them."
            )
        for variables in queries:
            self._validate_query(variables)
        constants = {
            name: value
            for name, value in self.conditions[0].items()
            if name not in self._kernels and name != "label"
        }
        completed = [constants | variables for variables in queries]
        sharing = self._fit_sharing(completed)
        weights = compute_interpolation_weights([*self.conditions, *completed], len(self))
        results = []
        for query_index, (variables, row) in enumerate(zip(queries, weights, strict=True)):
            matches = [
                index
                for index, condition in enumerate(self.conditions)
                if match_variables(condition, variables)
            ]
            if matches:
                results.append(self[matches[0]])
                continue
            neighbors = [
                (row[index], index, _match_gaussian(self[index]))
                for index in np.flatnonzero(row >= _MIN_NEIGHBOR_WEIGHT * row.max()).tolist()
            ]
            joint_prior = sharing.predict_condition(len(self) + query_index, neighbors)
            direction = (constants | variables).get("color_direction")
            scoring = replace(
                self[0].scoring,
                prior=Prior(color_direction=direction)
                if direction
                else self[0].scoring.broad_prior,
                covariates=None,
                joint_prior=joint_prior,
            )
            results.append(
                self.result_class(self.trials[0][:0], scoring, run_trials=self._run_trials)
            )
        return results

    def _validate_query(self, variables: dict[str, Any]) -> None:
        for name in variables:
            if name not in self._kernels:
                raise build_choice_error("variable", name, self._kernels)
        for name in self._kernels:
            if name not in variables:
                raise InputError(f"The conditions differ in {name} too. Give a value for it.")
            levels: list[Any] = [condition.get(name) for condition in self.conditions]
            value = variables[name]
            if name not in self.smooth_variables:
                if normalize_label(value) not in map(normalize_label, levels):
                    raise build_choice_error(name, value, dict.fromkeys(map(str, levels)))
            elif not isinstance(value, Real) or not self.get_scale(name).contains(float(value)):
                raise InputError(
                    f"{name} is {value!r}, but it was measured from {min(levels):g} to "
                    f"{max(levels):g}. Give a number in that range."
                )


def _match_gaussian(result: BaseResult) -> GaussianMixture:
    points = result.samples.points[0]
    return GaussianMixture.from_gaussian(points.mean(axis=0), np.atleast_2d(np.cov(points.T)))


def match_variables(condition: ConditionVariables, expected: ConditionVariables) -> bool:
    """Return whether `condition` has all the `expected` values."""
    return all(
        normalize_label(condition.get(name)) == normalize_label(value)
        for name, value in expected.items()
    )
