"""The result of `compare`: contrasts of the session scores, as estimates, tables and text."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.contrasts import (
    Contrast,
    SessionScores,
)
from ado_psychopy.analysis.comparison.effects import build_effects_table, build_equality_family
from ado_psychopy.analysis.comparison.effects_text import (
    format_effects_table,
    format_estimate,
    format_t_test,
)
from ado_psychopy.analysis.comparison.factorial_design import FactorialDesign
from ado_psychopy.analysis.comparison.frequency_factor import FREQUENCY_COLUMN
from ado_psychopy.analysis.comparison.learning_curve import LearningCurves
from ado_psychopy.analysis.comparison.mean_curves import MeanCurves
from ado_psychopy.analysis.comparison.model_outcome import ModelOutcome
from ado_psychopy.analysis.comparison.outcomes import Outcome
from ado_psychopy.analysis.comparison.predictive_power import (
    DEFAULT_SUCCESS_THRESHOLD,
    DEFAULT_SUCCESS_VALUE,
    Effect,
    PredictivePower,
    apply_direction,
)
from ado_psychopy.analysis.comparison.reliability import RetestReliability
from ado_psychopy.data.sessions import compute_group_indices
from ado_psychopy.data.values import format_variable, parse_quantity
from ado_psychopy.errors import InputError
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.utils.arrays import Array

_MAX_PRINTED_CROSSED_CELL_COUNT = 24


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`difference`, `curve` and `outlook` refer to the main contrast, which `title` names.

    `effects` has all contrasts. With a slope, contrasts and `cell_means` are per covariate unit.
    `scores` has one quantity, the outcome. `curves` and `aulcsf_scores` exist only for a CSF, and
    their design lacks any frequency factor.
    """

    design: FactorialDesign
    outcome: Outcome | ModelOutcome
    scores: SessionScores
    design_notes: tuple[str, ...] = ()
    curves: MeanCurves | None = None
    aulcsf_scores: SessionScores | None = None

    def __post_init__(self) -> None:
        _ = self._main_contrast  # raises InputError if the data cannot support the comparison

    @property
    def frequencies_cpd(self) -> Array:
        return self.get_curves().frequencies_cpd

    @property
    def term_names(self) -> tuple[str, str]:
        """The main contrast is the second term minus the first."""
        if not self.design.factors:
            return "0", "slope"
        level_names = self.design.factors[0].level_names
        prefix = "slope in " if self.design.slope_column else ""
        if self.design.change_index:
            prefix = "change in "
        return prefix + level_names[0], prefix + level_names[-1]

    @property
    def title(self) -> str:
        design = self.design
        if not design.factors:
            return (
                f"slope over {format_variable(design.slope_column)}"
                if design.slope_column
                else "mean"
            )
        title = f"{self.term_names[1]} minus {self.term_names[0]}"
        level_names = design.factors[design.change_index or 0].level_names
        if design.change_index and len(level_names) > 2:
            return f"{title}, from {level_names[0]} to {level_names[-1]}"
        return title

    @property
    def paired(self) -> bool:
        if self.design.factors:
            return self.design.factors[0].is_within_participant
        return self.design.is_slope_within_participant

    @property
    def participant_counts(self) -> tuple[int, int]:
        """In the first and the second term of the main contrast."""
        is_included = self._main_contrast.is_included
        has_one_sample = self.paired or len(is_included) == 1
        first, second = [is_included] * 2 if has_one_sample else np.split(is_included, 2)
        return int(first.any(axis=0).sum()), int(second.any(axis=0).sum())

    @property
    def effect(self) -> Effect:
        return self._main_contrast.compute_effect()

    @property
    def difference(self) -> Estimate:
        """The main contrast of `outcome`."""
        return self.effect.estimate

    @property
    def aulcsf(self) -> Estimate:
        """The main contrast of AULCSF, independent of `outcome`."""
        weights = self.get_curves().design.main_weights
        contrast = (self.aulcsf_scores or self.scores).estimate_contrast(weights)
        return contrast.compute_effect().estimate

    @property
    def statistics(self) -> dict[str, float]:
        """The main contrast's t, df, p and hedges_g."""
        effect = self.effect
        return {
            "t": effect.t_statistic,
            "df": np.inf if self.design.has_one_participant else effect.degrees_of_freedom,
            "p": effect.p_value,
            "hedges_g": self._main_contrast.hedges_g,
        }

    @property
    def curve(self) -> pd.DataFrame:
        """The main contrast of max(log10 sensitivity, 0), with pointwise 95% intervals."""
        return self.get_curves().build_difference_table()

    @cached_property
    def effects(self) -> pd.DataFrame:
        """The contrasts of each factor and interaction, with intervals, tests and effect sizes.

        The last rows are the main contrast at each frequency level and in each nuisance condition.
        """
        design, scores = self.design, self.scores
        subsets_by_column = {
            " and ".join(map(str, design.nuisance_conditions)): {
                name: (
                    scores.select_sessions(design.condition_indices == index),
                    design.main_weights,
                )
                for index, name in design.condition_names.items()
            }
        }
        if len(design.factors) > 1 and (factor := design.factors[-1]).column == FREQUENCY_COLUMN:
            indicators = np.tile(
                np.eye(len(factor.levels)), len(design.cell_names) // len(factor.levels)
            )
            subsets_by_column[factor.column] = {
                name: (scores, design.main_weights * indicator * len(factor.levels))
                for name, indicator in zip(factor.level_names, indicators, strict=True)
            }
        families = []
        for column, subsets in subsets_by_column.items():
            contrasts = {
                name: estimates[0]
                for name, (subset, weights) in subsets.items()
                if (estimates := subset.estimate_contrasts(weights))
            }
            if len(contrasts) > 1:
                families.append(build_equality_family(f"main contrast by {column}", contrasts))
        return build_effects_table(design.factors, scores, families)

    @cached_property
    def cell_means(self) -> dict[str, Estimate]:
        return {name: effect.estimate for name, effect in self._cell_effects.items()}

    @property
    def cells(self) -> pd.DataFrame:
        """`cell_means` as a table, with each cell's participant count."""
        rows = [
            (name, mean.mean, mean.lower, mean.upper, self._cell_effects[name].participant_count)
            for name, mean in self.cell_means.items()
        ]
        value_column = self.outcome.kind + ("_slope" if self.design.slope_column else "")
        return pd.DataFrame(rows, columns=["cell", value_column, "lower", "upper", "n_people"])

    @cached_property
    def mean_curves(self) -> dict[str, pd.DataFrame]:
        """Each cell's mean curve; with a slope, in the covariate's lowest and highest tertile."""
        return self.get_curves().build_cell_tables()

    @cached_property
    def people(self) -> pd.DataFrame:
        """Each participant's score in each cell; with a slope, at each covariate value."""
        design, columns = self.design, {}
        for index, name in enumerate(design.cell_names):
            means = self.scores.average_by_participant(self.scores.cell_indices == index)
            columns[name] = pd.Series(
                means.values[:, 0], [means.participant_indices, means.covariate]
            )
        table = pd.DataFrame(columns)
        table = table.rename(index=dict(enumerate(pd.unique(design.participants))), level=0)
        table = table.rename_axis(["participant", design.slope_column])
        return table if design.slope_column else table.droplevel(1)

    @cached_property
    def notes(self) -> list[str]:
        notes, contrast = list(self.design_notes), self._main_contrast
        if self.design.has_one_participant:
            notes.append(
                "The tests use this participant's trials, and do not generalize to other people."
            )
        if contrast.is_degenerate[0] and not contrast.is_censored.any():
            notes.append(
                "The scores vary far less than measurement error implies, so the interval is that "
                "of measurement error. Check for duplicated data, or values at a limit."
            )
        return notes

    def learning_curves(self) -> LearningCurves:
        """Fit an exponential curve over the last factor, for each combination of the others."""
        self._check_repeated_factor("A learning curve")
        factor, names = self.design.factors[-1], self.design.leading_cell_names
        times = np.array(list(map(parse_quantity, factor.levels)), float)
        if not (np.diff(times) > 0).all():
            times = np.arange(len(times), dtype=float)
        scores = self.people.to_numpy().reshape(len(self.people), -1, len(times)).swapaxes(0, 1)
        groups = {name or "all": values for name, values in zip(names, scores, strict=True)}
        return LearningCurves.from_scores(groups, times, self.outcome.name, factor.level_names)

    def retest(self) -> RetestReliability:
        """Return the outcome's test-retest reliability over the last factor. It is cached."""
        return self._retest_reliability

    def probability_beyond(self, size: float = 0.0) -> float:
        """Return P(difference > size), or P(difference < size) if `size` is negative."""
        return self.effect.compute_tail_probability(size)

    def outlook(
        self,
        size: float = 0.0,
        threshold: float = DEFAULT_SUCCESS_THRESHOLD,
        worth: float = DEFAULT_SUCCESS_VALUE,
        *,
        direction: str | None = None,
    ) -> PredictivePower:
        """Return the predictive power for `probability_beyond(size) >= threshold`.

        `worth` is the value of success in participants. `direction`, "higher" or "lower", sets
        the sign of `size`.
        """
        signed_size = apply_direction(size, direction)
        return PredictivePower.from_effect(
            self.effect, size if signed_size is None else signed_size, threshold, worth
        )

    def build_summary_row(self, size: float | None = None) -> dict[str, object]:
        difference = self.difference
        statistic = "slope" if self.design.slope_column else "difference"
        return {
            "first": self.term_names[0],
            "second": self.term_names[1],
            "paired": self.paired,
            "n_first": self.participant_counts[0],
            "n_second": self.participant_counts[1],
            f"{self.outcome.kind}_{statistic}": difference.mean,
            "lower": difference.lower,
            "upper": difference.upper,
            "size": size,
            "probability_beyond_size": None if size is None else self.probability_beyond(size),
            "outcome": self.outcome.description,
            "notes": " ".join(self.notes),
            **self.statistics,
        }

    def format_estimate(self, estimate: Estimate) -> str:
        return format_estimate(estimate, self._decimal_count, "95% interval ")

    def __repr__(self) -> str:
        design, outcome_name = self.design, self.outcome.name
        first_count, second_count = self.participant_counts
        if design.has_one_participant:
            sample = f"participant {design.participants[0]}"
        elif self.paired:
            sample = f"{first_count} people, paired"
        elif design.factors:
            sample = f"{second_count} and {first_count} people"
        else:
            sample = f"{first_count} people"
        if design.slope_column:
            outcome_name += f" for each unit of {design.slope_column}"
        statistic = "difference in" if design.factors else "change of"
        lines = [
            f"{self.title} ({sample}): {self.outcome.description}",
            f"  {statistic} {outcome_name}: {self.format_estimate(self.difference)}",
            f"  {format_t_test(self.statistics)}",
        ]
        is_frequency = self.outcome.is_log2_frequency and not design.slope_column
        has_many_cells = (
            len(design.shape) > 1 and len(design.cell_names) > _MAX_PRINTED_CROSSED_CELL_COUNT
        )
        for cell_name, mean in (
            self.cell_means.items() if design.factors and not has_many_cells else ()
        ):
            suffix = (
                f", or {2**mean.mean:.3g} cpd" if is_frequency and np.isfinite(mean.mean) else ""
            )
            lines.append(f"  {outcome_name}, {cell_name}: {self.format_estimate(mean)}{suffix}")
        if len(self.effects) > 1:
            lines += ["", *format_effects_table(self.effects, self._decimal_count), ""]
        return "\n".join([*lines, *self.notes]).strip()

    @property
    def _decimal_count(self) -> int:
        """3 to 8 decimals, enough for 2 significant digits of the interval's width."""
        width = replace(self.effect, may_be_lower=False, may_be_higher=False).estimate.width
        return int(np.clip(1 - np.floor(np.log10(width)), 3, 8))

    def get_curves(self) -> MeanCurves:
        """Return `curves`, or raise `InputError` if the model has none."""
        if self.curves is None:
            raise InputError(
                f"The outcome {self.outcome.name} has no curve over spatial frequency."
            )
        return self.curves

    def _check_repeated_factor(self, analysis_name: str) -> None:
        design = self.design
        if (
            design.slope_column
            or design.has_one_participant
            or not design.factors
            or not design.factors[-1].is_within_participant
            or design.factors[-1].column == FREQUENCY_COLUMN
        ):
            raise InputError(
                f"{analysis_name} requires several participants, a within-participant last factor "
                'other than frequency, and no `slope=`. Use `by="visit"`, or the column that '
                "indexes the repeats."
            )
        if self.scores.is_censored is not None and self.scores.is_censored.any():
            raise InputError(
                f"{analysis_name} requires measured values, but {self.outcome.name} is only a "
                "bound in some cells. Select another outcome."
            )
        if self._main_contrast.is_degenerate[0]:
            raise InputError(
                f"{analysis_name} cannot be estimated, because the scores vary far less than "
                "measurement error implies. Check for duplicated data."
            )

    @cached_property
    def _main_contrast(self) -> Contrast:
        return self.scores.estimate_contrast(self.design.main_weights)

    @cached_property
    def _cell_effects(self) -> dict[str, Effect]:
        """Each cell's mean or slope, omitting cells with too few participants."""
        names = self.design.cell_names
        return {
            name: contrasts[0].compute_effect()
            for name, weights in zip(names, np.eye(len(names)), strict=True)
            if (contrasts := self.scores.estimate_contrasts(weights[None]))
        }

    @cached_property
    def _retest_reliability(self) -> RetestReliability:
        design = self.design
        self._check_repeated_factor("Test-retest reliability")
        *group_indices, test_indices = [
            factor.get_level_indices(design.sessions) for factor in design.factors
        ]
        stratum_keys = [design.condition_indices, *group_indices]
        test_names = pd.Index(design.factors[-1].level_names)
        columns = {
            "stratum": compute_group_indices(stratum_keys, len(design.participants)),
            "participant": design.participants,
            "eye": design.eyes if design.is_paired_by_eye else "",
            "test": pd.Categorical.from_codes(test_indices, test_names),
            "score": self.scores.values[:, 0],
        }
        return RetestReliability.from_scores(pd.DataFrame(columns))
