"""Estimates and test statistics as text."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.effects import OMNIBUS_ROW_NAME
from ado_psychopy.inference.estimate import Estimate

_MAX_INTERACTION_ROW_COUNT = 12


def format_estimate(estimate: Estimate, decimal_count: int, interval_prefix: str = "") -> str:
    """Return a value with its interval, or a bound if a limit is infinite."""
    mean, lower, upper = (
        f"{round(value, decimal_count) + 0:.{decimal_count}f}"
        for value in (estimate.mean, estimate.lower, estimate.upper)
    )
    if np.isinf(estimate.upper):
        return "not known" if np.isinf(estimate.lower) else f"above {lower}"
    if np.isinf(estimate.lower):
        return f"below {upper}"
    return f"{mean} ({interval_prefix}{lower} to {upper})"


def format_t_test(row: Mapping[str, Any], is_adjusted: bool = False) -> str:
    """Format the t, df, p and hedges_g of a row of the effects table."""
    if np.isnan(row["p"]):
        return "not tested"
    name = "z" if np.isinf(row["df"]) else f"t({_format_degrees(row['df'])})"
    p_text = (
        f"adjusted {format_p_value(row['p_holm'])}" if is_adjusted else format_p_value(row["p"])
    )
    size_text = "" if np.isnan(row["hedges_g"]) else f", g = {round(row['hedges_g'], 2) + 0:.2f}"
    return f"{name} = {round(row['t'], 2) + 0:.2f}, {p_text}{size_text}"


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def format_effects_table(effects: pd.DataFrame, decimal_count: int) -> list[str]:
    lines = []
    for effect_name, table in effects.groupby("effect", sort=False):
        rows: list[Any] = table.to_dict("records")
        has_omnibus_row = rows[0]["contrast"] == OMNIBUS_ROW_NAME
        heading = _format_f_test(rows.pop(0)) if has_omnibus_row else format_t_test(rows[0])
        lines.append(f"{effect_name}: {heading}")
        if len(rows) > _MAX_INTERACTION_ROW_COUNT and ") by (" in rows[0]["contrast"]:
            lines.append(f"  {len(rows)} contrasts are in the effects table.")
            continue
        name_width = max(len(row["contrast"]) for row in rows)
        for row in rows:
            estimate = Estimate(row["difference"], row["lower"], row["upper"])
            text = format_estimate(estimate, decimal_count)
            suffix = f", {format_t_test(row, is_adjusted=True)}" if has_omnibus_row else ""
            sign_padding = " " * (not text.startswith("-"))
            lines.append(f"  {row['contrast']:{name_width}}  {sign_padding}{text}{suffix}")
    return lines


def _format_f_test(row: Mapping[str, Any]) -> str:
    if np.isnan(row["p"]):
        cause = "a cell is censored" if row["n_people"] else "too few people have every level"
        return f"no test of all levels, because {cause}"
    degrees = ", ".join(map(_format_degrees, (row["df_numerator"], row["df"])))
    text = f"F({degrees}) = {row['F']:.2f}, {format_p_value(row['p'])} for any difference"
    size = row["partial_eta_squared"]
    return text if np.isnan(size) else f"{text}, partial eta squared = {size:.2f}"


def _format_degrees(degrees_of_freedom: float) -> str:
    return f"{degrees_of_freedom:.1f}".removesuffix(".0")
