"""The F test of several contrasts, and the adjustment of their separate p values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from ado_psychopy.analysis.comparison.contrasts import Contrast
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True)
class FTest:
    """An ANOVA-type test (Brunner, Dette and Munk 1997).

    In a balanced design, `statistic` is the F of the classical analysis of variance. The degrees
    of freedom allow for unequal variances and for nonsphericity: with one block they are Huynh and
    Feldt's, and with one factor between participants they are Brown and Forsythe's.
    """

    statistic: float
    numerator_degrees: float
    denominator_degrees: float

    @property
    def p_value(self) -> float:
        return float(fdtrc(self.numerator_degrees, self.denominator_degrees, self.statistic))


def compute_f_test(contrasts: Sequence[Contrast]) -> FTest | None:
    """Test that quantity 0 of each of the orthonormal `contrasts` is 0.

    Returns None if a contrast is censored.
    """
    if any(contrast.is_censored.any() for contrast in contrasts):
        return None
    values = np.array([contrast.values[0] for contrast in contrasts])
    contrast_count, block_degrees = len(contrasts), contrasts[0].degrees_of_freedom
    if all(contrast.is_degenerate[0] for contrast in contrasts):
        variance = sum(contrast.compute_effect().standard_error ** 2 for contrast in contrasts)
        return FTest(values @ values / variance, contrast_count, block_degrees.sum())
    influences = np.stack([contrast.influences[..., 0] for contrast in contrasts], axis=-1)
    covariances = influences.swapaxes(1, 2) @ influences
    variance = np.square(influences.sum(axis=0)).sum()
    covariances /= np.trace(covariances.sum(axis=0))
    traces = np.trace(covariances, axis1=1, axis2=2)
    square_traces = np.square(covariances).sum(axis=(1, 2))
    # Each block's effective number of contrasts: Huynh and Feldt's epsilon times contrast_count.
    numerators = (block_degrees + 1) * traces**2 - 2 * square_traces
    denominators = block_degrees * square_traces - traces**2
    dimensions = np.clip((numerators + 1e-12) / (denominators.clip(0) + 1e-12), 1, contrast_count)
    cross_terms = np.square(covariances.sum(axis=0)).sum() - square_traces.sum()
    return FTest(
        statistic=float(values @ values / variance),
        numerator_degrees=min(1 / ((traces**2 / dimensions).sum() + cross_terms), contrast_count),
        denominator_degrees=1 / (traces**2 / (dimensions * block_degrees)).sum(),
    )


def adjust_p_values_holm(p_values: Array) -> Array:
    """Control the family-wise error rate by Holm's step-down method. NaN values stay NaN."""
    order, adjusted = np.argsort(p_values), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
