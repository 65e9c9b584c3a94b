"""Each design cell's mean curve, and the main contrast at each frequency."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.contrasts import Contrast, SessionScores
from ado_psychopy.analysis.comparison.factorial_design import FactorialDesign
from ado_psychopy.analysis.comparison.outcomes import MIN_VISIBLE_LOG_SENSITIVITY
from ado_psychopy.data.values import format_variable
from ado_psychopy.utils.arrays import Array

_ROUGHNESS_PENALTIES = np.geomspace(0.01, 1e6, 17)
# The weight of a smoother's variance against its squared bias. At 1, which is Stein's unbiased
# risk estimate, chance departures from a parabola are often kept.
_VARIANCE_WEIGHT = 3
_MIN_SMOOTHED_POINT_COUNT = 6


@dataclass(frozen=True, eq=False)
class MeanCurves:
    """`scores` are max(log10 sensitivity, 0) at `frequencies_cpd`.

    `gamut_floors` (session,) are from `compute_gamut_floors`.
    """

    design: FactorialDesign
    frequencies_cpd: Array
    scores: SessionScores
    gamut_floors: Array

    def build_cell_tables(self, is_smoothed: bool = False) -> dict[str, pd.DataFrame]:
        """Return each cell's curve; with a slope, in the covariate's lowest and highest tertile.

        If `is_smoothed`, departures from a parabola are kept only as far as the data support them,
        and values beyond the gamut are NaN.
        """
        contrasts = [contrast for contrast, _ in self._cell_curves.values()]
        bands = [contrast.compute_confidence_band() for contrast in contrasts]
        if is_smoothed:
            bands = _smooth_bands(contrasts, has_floor=True)
        tables = {}
        for (name, (_, floor)), band in zip(self._cell_curves.items(), bands, strict=True):
            table = self._build_table(band, "log_sensitivity")
            if np.isfinite(self.gamut_floors).any():
                is_bound = table["is_upper_bound"] = band[0] < floor
                table.loc[is_bound, "lower"] = 0
                for column in ("log_sensitivity", "upper"):
                    table.loc[is_bound, column] = np.maximum(band[2, is_bound], floor)
                if is_smoothed:  # a figure ends the curve at the gamut
                    table.loc[is_bound, ["log_sensitivity", "lower", "upper"]] = np.nan
            tables[name] = table
        return tables

    def build_difference_table(self, is_smoothed: bool = False) -> pd.DataFrame:
        """Return the main contrast. It is NaN where one of its cells lies beyond the gamut."""
        weights = self.design.main_weights
        contrast = self.scores.estimate_contrast(weights)
        band = contrast.compute_confidence_band()
        if is_smoothed:
            (band,) = _smooth_bands([contrast], has_floor=False)
        for cell_index in np.flatnonzero(weights):
            is_in_cell = self.scores.cell_indices == cell_index
            floor = self.gamut_floors[is_in_cell].max()
            band[:, self.scores.values[is_in_cell].mean(axis=0) < floor] = np.nan
        return self._build_table(band, "difference")

    @cached_property
    def _cell_curves(self) -> dict[str, tuple[Contrast, float]]:
        """The mean and the gamut floor of each curve, by name."""
        design = self.design
        scores = replace(self.scores, covariate=None, is_slope_within_participant=False)
        subsets = {"": scores}
        if (covariate := self.scores.covariate) is not None:
            name = format_variable(str(design.slope_column))
            subsets = {
                f"{name} {_format_range(covariate[rows])}": scores.select_sessions(rows)
                for rows in _select_outer_tertiles(covariate)
            }
        curves = {}
        for subset_name, subset in subsets.items():
            for index, weights in enumerate(np.eye(len(design.cell_names))):
                if contrasts := subset.estimate_contrasts(weights[None]):
                    names = [design.cell_names[index] if design.factors else "", subset_name]
                    floor = self.gamut_floors[subset.cell_indices == index].max()
                    curves[", ".join(filter(None, names)) or "mean"] = contrasts[0], floor
        return curves

    def _build_table(self, band: Array, value_column: str) -> pd.DataFrame:
        columns = dict(zip((value_column, "lower", "upper"), band, strict=True))
        return pd.DataFrame({"spatial_frequency_cpd": self.frequencies_cpd, **columns})


def _smooth_bands(contrasts: list[Contrast], has_floor: bool) -> list[Array]:
    """Return confidence bands (3, F) under the one roughness penalty of least estimated risk.

    The penalty is on third differences over log-spaced frequencies, so its limit is a parabola.
    If `has_floor`, the scores are clipped at 0, which flattens the end of a mean curve. That part
    is replaced by the continuation of the rest.
    """
    bands = [contrast.compute_confidence_band() for contrast in contrasts]
    smoothers, risks = {}, np.zeros(len(_ROUGHNESS_PENALTIES))
    for index, contrast in enumerate(contrasts):
        values, identity = contrast.values, np.eye(len(contrast.values))
        is_fitted = np.maximum.accumulate(values[::-1])[::-1] > MIN_VISIBLE_LOG_SENSITIVITY
        is_fitted |= not has_floor
        if is_fitted.sum() < _MIN_SMOOTHED_POINT_COUNT:
            continue
        differences, selection = np.diff(identity, 3, axis=0), np.diag(1.0 * is_fitted)
        penalties = _ROUGHNESS_PENALTIES[:, None, None] * (differences.T @ differences)
        matrices = np.linalg.solve(selection + penalties, selection)
        influences = contrast.influences.sum(axis=0)
        covariance = influences.T @ influences
        risks += np.square(matrices @ values - values) @ is_fitted
        risks += 2 * _VARIANCE_WEIGHT * (matrices * covariance).sum(axis=2) @ is_fitted
        smoothers[index] = matrices, is_fitted
    for index, (matrices, is_fitted) in smoothers.items():
        matrix, (values, _, upper) = matrices[risks.argmin()], bands[index]
        smoothed = np.where(is_fitted, matrix @ values, np.minimum(matrix @ values, values))
        # The widths come from the unsmoothed curve, and so allow for the smoother's bias.
        padded_widths = np.pad(upper - values, 2, "edge")
        half_widths = np.convolve(padded_widths, np.full(5, 0.2), "valid")
        bands[index] = smoothed + np.outer([0, -1, 1], half_widths)
    return bands


def _select_outer_tertiles(values: Array) -> tuple[Array, Array]:
    """Return masks of the lowest and highest tertile, which stay disjoint under ties."""
    low, high = np.quantile(values, [1 / 3, 2 / 3], method="nearest")
    return (
        values < low if low == high > values.min() else values <= low,
        values > low if low == high < values.max() else values >= high,
    )


def _format_range(values: Array) -> str:
    return " to ".join(dict.fromkeys(f"{limit:g}" for limit in (values.min(), values.max())))
