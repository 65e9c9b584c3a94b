"""The score whose power is computed: an outcome, weighted over the conditions of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ado_psychopy.analysis.comparison.outcomes import FrequencyCoverage, Outcome
from ado_psychopy.analysis.planning.scenario import Scenario
from ado_psychopy.csf.color_mechanisms import get_aulcsf_range
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.data.filters import Filter
from ado_psychopy.data.values import normalize_name
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.session.designer_factory import get_candidate_stimuli
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class PlannedContrast:
    """The score is `outcome`, minus any `reference` outcome, summed with `condition_weights`."""

    outcome: Outcome
    reference: Outcome | None
    condition_weights: Array
    condition_filters: tuple[str, ...]

    @classmethod
    def from_options(
        cls,
        scenario: Scenario,
        condition: str | Sequence[str],
        outcome: str | None,
        range_cpd: tuple[float, float] | None,
        frequency_cpd: float | Sequence[float] | None,
    ) -> "PlannedContrast":
        """The arguments are those of `plan_study`."""
        protocol = scenario.protocol
        candidates = [
            get_candidate_stimuli(protocol, item, scenario.display).frequencies_cpd
            for item in protocol.conditions
        ]
        coverage = FrequencyCoverage(max(map(min, candidates)), min(map(max, candidates)), False)
        frequencies: list[Any] = [] if frequency_cpd is None else np.ravel(frequency_cpd).tolist()
        if len(frequencies) > 2 or len(set(frequencies)) < len(frequencies):
            raise InputError(
                f"`frequency_cpd=` must be one frequency, or two distinct ones; got {frequencies}."
            )
        default_range_cpd = get_aulcsf_range(scenario.first_session_prior.get_color_direction())
        *references, last_outcome = (
            Outcome.from_options(coverage, outcome, range_cpd, frequency, default_range_cpd)
            for frequency in frequencies or [None]
        )
        filters = (condition,) if isinstance(condition, str) else tuple(condition)
        weights = _build_condition_weights(scenario, filters)
        return cls(last_outcome, next(iter(references), None), weights, filters)

    @property
    def is_within_run(self) -> bool:
        return bool(self.condition_filters or self.reference)

    @property
    def description(self) -> str:
        text = self.outcome.name
        if self.reference:
            text += f" minus that at {self.reference.range_cpd[0]:.3g} cpd"
        if len(self.condition_filters) > 1:
            return f"{text}, the interaction of {' and '.join(self.condition_filters)}"
        if self.condition_filters:
            return f"{text}, {self.condition_filters[0]} against the other conditions"
        return text + ", averaged over the conditions" * (len(self.condition_weights) > 1)

    def evaluate_curves(self, knot_values: Array) -> Array:
        """Return the score (N,) of one condition for splines with `knot_values` (N, D)."""
        curves = ParameterSamples.from_points(SPLINE_MODEL, knot_values)
        scores = self.outcome.evaluate_curves(curves)
        return scores - self.reference.evaluate_curves(curves) if self.reference else scores


def _build_condition_weights(scenario: Scenario, filters: Sequence[str]) -> Array:
    """Each filter contrasts the conditions that match it with the rest. Several interact."""
    rows = [
        {
            normalize_name(name): str(value)
            for name, value in (variables | {"condition": condition.name}).items()
        }
        for variables, condition in zip(
            scenario.condition_variables, scenario.protocol.conditions, strict=True
        )
    ]
    varying_names = [
        name
        for name in ("condition", *scenario.condition_variables[0])
        if name != "label" and len({row.get(normalize_name(name)) for row in rows}) > 1
    ]
    if filters and not varying_names:
        raise InputError("`condition=` requires a `protocol=` with at least 2 conditions; got 1.")
    matches = np.ones((len(rows), len(filters)), bool)
    for index, text in enumerate(filters):
        row_filter = Filter.parse(text if set(text) & set("=<>") else f"condition={text}")
        if (name := normalize_name(row_filter.name)) not in map(normalize_name, varying_names):
            raise build_choice_error("condition variable", row_filter.name, varying_names)
        cells = [row.get(name, "") for row in rows]
        row_filter.validate_values(cells)
        matches[:, index] = [bool(row_filter.match_cell(cell)) for cell in cells]
    cell_indices = matches @ 2 ** np.arange(len(filters))
    if len(set(cell_indices)) < 2 ** len(filters):
        raise InputError(
            "Each `condition=` must select some but not all of the protocol's conditions, at each "
            f"level of the other filters; got {', '.join(filters)}."
        )
    return np.where(matches, 1, -1).prod(axis=1) / np.bincount(cell_indices)[cell_indices]
