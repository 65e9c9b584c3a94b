"""The result of `plan_study`, and its text format."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ado_psychopy.analysis.planning.power import SIGNIFICANCE_LEVEL
from ado_psychopy.analysis.planning.screening_rates import (
    ABOVE_MARGIN_LABEL,
    AULCSF_MARGIN,
    BELOW_MARGIN_LABEL,
)

TARGET_POWER = 0.8
# Values of the accuracy table's `method` column.
PROTOCOL_METHOD = "protocol"
EARLY_STOPPING_METHOD = "protocol, as it stops"
TEXTBOOK_METHOD = "textbook"


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """The result of `plan_study`.

    Attributes:
        tables: "screening" for a screening protocol. Otherwise "accuracy", and "power" if `effect`
            is given.
        description: The simulated observers, protocol and prior.
        effect: The size of the contrast to which the power table refers.
        contrast_name: That contrast's outcome and conditions.
        alpha: The significance level of its test.
    """

    tables: dict[str, pd.DataFrame]
    description: str
    effect: float | None = None
    contrast_name: str = "AULCSF"
    alpha: float = SIGNIFICANCE_LEVEL

    def __repr__(self) -> str:
        sections = [self.description]
        if (accuracy := self.tables.get("accuracy")) is not None:
            columns = [name for name in accuracy if name != "sessions" and not name.endswith("_se")]
            sections.append(_format_table(accuracy[columns]))
            sections.append(_format_simulation_errors(accuracy))
            sections.append(_format_textbook_comparison(accuracy))
        if (power := self.tables.get("power")) is not None:
            sections.append(_format_required_group_sizes(power, self))
        if (rates := self.tables.get("screening")) is not None:
            sections += [_format_table(rates), _format_screening_rates(rates.set_index("eyes"))]
        return "\n\n".join(filter(None, sections))


def _format_table(table: pd.DataFrame) -> str:
    formatters = {name: "{:g}".format for name in table if name.endswith("trials")}
    return table.to_string(index=False, float_format="{:.3f}".format, formatters=formatters)


def _format_simulation_errors(accuracy: pd.DataFrame) -> str:
    rows = accuracy[accuracy["method"] == PROTOCOL_METHOD]
    names = [name for name in map(str, accuracy) if f"{name}_se" in accuracy]
    errors = [f"{(rows[f'{name}_se'] / rows[name]).median():.0%} of {name}" for name in names]
    text = f"The standard error of this simulation is about {' and '.join(errors)}."
    return text if errors else ""


def _format_textbook_comparison(accuracy: pd.DataFrame) -> str:
    """State the trial count at which the protocol reaches the textbook method's final error."""
    protocol_rows = accuracy[accuracy["method"] == PROTOCOL_METHOD]
    textbook_rows = accuracy[accuracy["method"] == TEXTBOOK_METHOD]
    if textbook_rows.empty:
        return ""
    target_rmse, trial_count = textbook_rows[["curve_rmse", "trials"]].iloc[-1]
    running_min_rmse = np.minimum.accumulate(protocol_rows["curve_rmse"].to_numpy())
    target = f"the textbook method's curve error at {trial_count:g} trials ({target_rmse:.3f})"
    if running_min_rmse[-1] > target_rmse:
        return f"The protocol does not reach {target}."
    required_trial_count = np.interp(-target_rmse, -running_min_rmse, protocol_rows["trials"])
    return f"The protocol reaches {target} within about {np.ceil(required_trial_count):g}."


def _format_required_group_sizes(power: pd.DataFrame, plan: Plan) -> str:
    def format_min_size(rows: pd.DataFrame, column: str) -> str:
        sizes = rows["people"][rows[column] >= TARGET_POWER]
        return str(sizes.min()) if len(sizes) else f">{rows['people'].max()}"

    names, cells = [], []
    for design, design_rows in power.groupby("design", sort=False):
        groups = dict(list(design_rows.groupby("trials")))
        sizes, lower_sizes, upper_sizes = (
            [format_min_size(rows, column) for rows in groups.values()]
            for column in ("power", "power_upper", "power_lower")
        )
        limits = zip(lower_sizes, upper_sizes, strict=True)
        names += [design, "  95% interval"]
        cells += [sizes, ["-".join(dict.fromkeys(pair)) for pair in limits]]
    table = pd.DataFrame(cells, names, pd.Index(list(groups), name="trials"))
    return (
        f"People needed in each group for {TARGET_POWER:.0%} power to detect "
        f"{abs(plan.effect or 0):g} in {plan.contrast_name} (two-sided test at {plan.alpha:g}):\n"
        f"{table.to_string()}\nThe intervals show the error of this simulation, and take the "
        "population and the effect as given. Below 25 trials, more people may be needed."
    )


def _format_screening_rates(rates: pd.DataFrame) -> str:
    lines = [
        f"For eyes at least {AULCSF_MARGIN} AULCSF from the limit, with every inconclusive or "
        "unreliable verdict counted as wrong:"
    ]
    for rate_name, category, expected_verdict in (
        ("Sensitivity", BELOW_MARGIN_LABEL, "refer"),
        ("Specificity", ABOVE_MARGIN_LABEL, "pass"),
    ):
        if category not in rates.index:
            lines.append(f"{rate_name}: no simulated eye was {category}.")
            continue
        row = rates.loc[category]
        lines.append(
            f"{rate_name} {row[expected_verdict]:.1%} of {row['sessions']:.0f} eyes, in a median "
            f"of {row['median_trials']:g} trials."
        )
    return "\n".join(lines)
