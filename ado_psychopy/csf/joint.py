"""The public designer and result for the CSFs of several conditions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf.color_mechanisms import apply_color_direction
from ado_psychopy.csf.designer import Designer
from ado_psychopy.csf.result import Result
from ado_psychopy.design.joint_designer import MAX_CONDITION_COUNT, BaseJointDesigner
from ado_psychopy.design.joint_result import BaseJointResult, match_variables
from ado_psychopy.errors import InputError
from ado_psychopy.population.joint_prior import JointPrior
from ado_psychopy.population.kernels import ConditionVariables
from ado_psychopy.population.prior import Prior
from ado_psychopy.tasks.stimulus import validate_frequencies
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.validation import validate_integer

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_SURFACE_STEP_COUNT = 13


@dataclass(frozen=True, eq=False, repr=False)
class JointResult(BaseJointResult[Result]):
    """A sequence with the `Result` of each condition."""

    result_class = Result

    def surface(
        self, variable: str, frequencies: ArrayLike | None = None, **others: Any
    ) -> "pd.DataFrame":
        """Return log10 sensitivity and its interval over `frequencies` (cpd) and `variable`.

        `variable` is numeric, such as "flicker_hz", and `others` fix the remaining variables.
        """
        values = self.get_scale(variable).build_grid(_SURFACE_STEP_COUNT)
        frequencies = (
            self._frequency_axis if frequencies is None else validate_frequencies(frequencies)
        )
        results = self._interpolate([{**others, variable: value} for value in values.tolist()])
        return _tabulate_curves(dict(zip(values, results, strict=True)), variable, frequencies)

    def plot(self, variable: str | None = None, title: str = "", **others: Any) -> "Figure":
        """Return a figure of the curves and of `surface`, by default over the first number."""
        from ado_psychopy.csf.figures.surface_figure import (
            create_conditions_figure,
            create_surface_figure,
        )

        variable = variable or (next(iter(self.smooth_variables), "") if self._is_shared else "")
        if not variable:
            labels = (
                ", ".join(f"{name} {condition.get(name)}" for name in self._kernels)
                for condition in self.conditions
            )
            return create_conditions_figure(
                dict(zip(labels, self, strict=True)), self._frequency_axis, title
            )
        defaults = {
            name: self.conditions[0].get(name) for name in self._kernels if name != variable
        }
        others = defaults | others
        measured = {
            condition[variable]: result
            for condition, result in zip(self.conditions, self, strict=True)
            if variable in condition and match_variables(condition, others)
        }
        title = title or ", ".join(f"{name} {value}" for name, value in others.items())
        scale = self.get_scale(variable)
        if len(self._frequency_axis) == 1 and measured:  # the figure shows no value in between
            surface = _tabulate_curves(
                dict(sorted(measured.items())), variable, self._frequency_axis
            )
        else:
            surface = self.surface(variable, **others)
        is_logarithmic = scale.kind == "logarithmic" and scale.levels[0] > 0
        return create_surface_figure(surface, measured, title, is_logarithmic)

    def summary(self) -> "pd.DataFrame":
        """Return a row for each condition, with its variables and its `Result.summary`."""
        import pandas as pd

        pairs = zip(self.conditions, self, strict=True)
        return pd.DataFrame([{**condition, **result.summary()} for condition, result in pairs])

    def __repr__(self) -> str:
        columns = [*self._kernels, "n_trials", "aulcsf", "aulcsf_lower", "aulcsf_upper"]
        return self.summary()[columns].to_string(index=False, float_format="{:.2f}".format)

    @property
    def _frequency_axis(self) -> Array:
        tested = self._run_trials.site_values
        if not tested.size:
            return np.array([1, 16])
        return np.geomspace(tested.min(), tested.max(), 25 if np.ptp(tested) else 1)


def _tabulate_curves(
    results: Mapping[float, Result], variable: str, frequencies_cpd: Array
) -> "pd.DataFrame":
    """Return the curves of `results`, which is keyed by the values of `variable`."""
    import pandas as pd

    curves = [
        result.curve(frequencies_cpd).drop(columns="extrapolated") for result in results.values()
    ]
    table = pd.concat(curves, keys=list(results), names=[variable, None])
    return table.reset_index(variable).reset_index(drop=True)


class JointDesigner(BaseJointDesigner[Designer, JointResult]):
    """Measures the CSF in several conditions of one participant, so that each informs the others.

    Args:
        conditions: Each condition's variables, such as {"eccentricity_deg": 6, "cue": "valid"}.
        prior: From `fit_joint_prior`, or one `Prior` for all conditions.
        share: If False, each condition is measured on its own.
        designers: One for each condition, in place of those that `settings` would give.
        **settings: The arguments of each condition's `Designer`.
    """

    def __init__(
        self,
        conditions: Sequence[ConditionVariables],
        prior: JointPrior | Prior | None = None,
        *,
        share: bool = True,
        designers: Sequence[Designer] | None = None,
        **settings: Any,
    ) -> None:
        validate_integer("number of conditions", len(conditions), 1, MAX_CONDITION_COUNT)
        if not all(isinstance(condition, Mapping) for condition in conditions):
            raise InputError('Give each condition as its variables, such as {"cue": "valid"}.')
        if not isinstance(prior, JointPrior):
            # A prior that was fitted in one condition is widened for the others.
            shared = prior or Prior()
            prior = JointPrior(
                tuple(shared.adapt_to_viewing(None, True, variables) for variables in conditions)
            )
        if len(prior.priors) != len(conditions):
            raise InputError(
                f"prior is of other conditions: it has {len(prior.priors)}, and conditions has "
                f"{len(conditions)}. Fit one for these with fit_joint_prior."
            )
        designers = designers or [
            Designer(prior=part, **settings)
            for part in map(apply_color_direction, prior.priors, conditions)
        ]
        super().__init__(conditions, designers, JointResult, prior.independence, share)
