"""The power of a two-sided t test of one contrast, in each design that could measure it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import nctdtr, stdtrit

from ado_psychopy.utils.arrays import Array

SIGNIFICANCE_LEVEL = 0.05
DEFAULT_GROUP_SIZES = tuple(range(4, 257))
WITHIN_RUN_DESIGN = "within a run"
TWO_GROUP_DESIGN = "two groups"
PAIRED_DESIGN = "paired"
CHANGE_DESIGN = "change in two groups"
BETWEEN_SLOPE_DESIGN = "slope between people"
WITHIN_SLOPE_DESIGN = "slope within people"
TWO_SLOPE_DESIGN = "slopes of two groups"
_MIN_VARIANCE = 1e-12
_MAX_NONCENTRALITY = 30


class ScoreVariances(NamedTuple):
    """The variances of one participant's score at one visit.

    Each has shape (3, trial count): the value, and the lower and upper 95% simulation limits.

    Attributes:
        between: Across participants, including visit variation and measurement error.
        within: Across one participant's visits, including measurement error.
    """

    between: Array
    within: Array


class StudyDesign(NamedTuple):
    """A contrast of `group_count` groups, each of n participants, has the variance
    (`between_weight` * between + `within_weight` * within) / n.
    """

    between_weight: float
    within_weight: float
    group_count: int = 1
    parameter_count: int = 1  # fitted in each group


def list_designs(
    is_within_run: bool = False, slope_values: Sequence[float] = ()
) -> dict[str, StudyDesign]:
    """Return the designs for a score, which is a difference if `is_within_run`.

    With `slope_values`, the contrast is a slope over a predictor that takes them equally often.
    """
    if slope_values:
        variance = float(np.var(slope_values))
        within_weight = 1 / (variance * len(slope_values))
        return {
            BETWEEN_SLOPE_DESIGN: StudyDesign(1 / variance, 0, parameter_count=2),
            WITHIN_SLOPE_DESIGN: StudyDesign(0, within_weight),
            TWO_SLOPE_DESIGN: StudyDesign(0, 2 * within_weight, group_count=2),
        }
    return ({WITHIN_RUN_DESIGN: StudyDesign(1, 0)} if is_within_run else {}) | {
        TWO_GROUP_DESIGN: StudyDesign(2, 0, group_count=2),
        PAIRED_DESIGN: StudyDesign(0, 2),
        CHANGE_DESIGN: StudyDesign(0, 4, group_count=2),
    }


def build_power_table(
    variances: ScoreVariances,
    trial_counts: Sequence[int],
    effect: float,
    designs: dict[str, StudyDesign],
    group_sizes: Sequence[int] = DEFAULT_GROUP_SIZES,
    alpha: float = SIGNIFICANCE_LEVEL,
) -> pd.DataFrame:
    """Tabulate power, with its 95% simulation limits, by design, trial count and group size."""
    sizes, tables = np.asarray(group_sizes), []
    index = pd.MultiIndex.from_product([trial_counts, sizes], names=["trials", "people"])
    for design in designs.values():
        variance = (
            design.between_weight * variances.between + design.within_weight * variances.within
        )
        noncentralities = effect * np.sqrt(sizes / np.maximum(variance, _MIN_VARIANCE)[..., None])
        degrees = np.maximum(design.group_count * (sizes - design.parameter_count), 1)
        power, upper, lower = compute_t_test_power(noncentralities, degrees, alpha).reshape(3, -1)
        tables.append(
            pd.DataFrame({"power": power, "power_lower": lower, "power_upper": upper}, index)
        )
    return pd.concat(tables, keys=list(designs), names=["design"]).reset_index()


def compute_t_test_power(
    noncentrality: ArrayLike, degrees_of_freedom: ArrayLike, alpha: float = SIGNIFICANCE_LEVEL
) -> Array:
    """Return the power of a two-sided t test. The first two arguments broadcast."""
    critical_values = stdtrit(degrees_of_freedom, 1 - alpha / 2)
    noncentrality = np.minimum(np.abs(noncentrality), _MAX_NONCENTRALITY)
    # nctdtr returns NaN for some negligible tail probabilities.
    upper_cdf, lower_cdf = (
        np.nan_to_num(nctdtr(degrees_of_freedom, noncentrality, limit))
        for limit in (critical_values, -critical_values)
    )
    return 1 - upper_cdf + lower_cdf
