"""Sensitivity or threshold against a numeric condition, such as a temporal CSF or a dipper."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.compare import compare
from ado_psychopy.analysis.comparison.contrasts import MIN_PARTICIPANT_COUNT
from ado_psychopy.analysis.comparison.model_outcome import ModelOutcome
from ado_psychopy.analysis.overlay import (
    average_thresholds,
    build_session_labels,
    find_key_columns,
    format_labels,
)
from ado_psychopy.analysis.replay.recordings import (
    Recording,
    build_recordings,
    group_joint_recordings,
)
from ado_psychopy.analysis.replay.replay import ReplayOptions
from ado_psychopy.data.custom_models import find_table_model
from ado_psychopy.data.sessions import (
    ColumnNames,
    SessionTable,
    resolve_column_names,
    split_sessions,
)
from ado_psychopy.data.values import format_variable, normalize_name, parse_quantity
from ado_psychopy.design.custom_models import ModelResult
from ado_psychopy.errors import InputError
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.plotting.condition_figure import ConditionPlot
from ado_psychopy.tasks.stimulus import validate_frequencies
from ado_psychopy.utils.arrays import Array

_DEFAULT_FREQUENCIES_CPD = (1, 3, 9)
_MAX_PANEL_COUNT = 9
_RANGE_TOLERANCE_RATIO = 1.05
# The estimate's mean, lower and upper limit, by panel title.
_Estimates = dict[str, tuple[float, float, float]]
_Point = tuple[str, float, _Estimates]  # with its line's name and its level


def find_default_variable(table: pd.DataFrame, pool: ColumnNames = ()) -> str | None:
    """Return the first numeric variable that varies, unless the trials measure curves."""
    if not find_table_model(table) and table["spatial_frequency_cpd"].nunique() > 1:
        return None
    sessions = split_sessions(table, pool=pool)
    for name in sessions.variables:
        levels = _parse_levels(sessions.labels[name])
        if np.isfinite(levels).all() and len(set(levels)) > 1:
            return name
    return None


def build_condition_plot(
    table: pd.DataFrame,
    against: str,
    by: ColumnNames = (),
    *,
    frequencies_cpd: Sequence[float] = (),
    show_threshold: bool | None = None,
    pool: ColumnNames = (),
) -> tuple[ConditionPlot, list[str]]:
    """Return the plot and notes: means from `compare`, or each participant's own estimates.

    Args:
        table: Trials or thresholds.
        against: The numeric column on the x axis.
        by: The column whose levels are the lines. "participant" gives individual estimates.
        frequencies_cpd: One panel for each. The default is the tested frequency, or those of 1, 3
            and 9 cpd that are in the tested range.
        show_threshold: Plot threshold contrast instead of sensitivity. By default that is done
            if `against` is a contrast, such as `pedestal_contrast`.
        pool: As for `split_sessions`.
    """
    (variable, *extra_names), line_columns = (
        resolve_column_names(table, names) for names in (against, by)
    )
    if extra_names or variable in line_columns:
        raise InputError(f"`against=` must be one column that `by=` lacks; got {against!r}.")
    sessions = split_sessions(table, pool=pool, apart=[variable, *line_columns])
    levels = _parse_levels(sessions.labels[variable])
    if len(set(levels[np.isfinite(levels)])) < 2:
        values = ", ".join(map(str, sessions.labels[variable].dropna().unique()[:6]))
        raise InputError(
            f"`against=` needs a column with at least 2 numbers, but {variable} has "
            f'{values or "no values"}. For named conditions, pass `by="{variable}"`.'
        )
    model, frequencies = sessions.model, np.empty(0)
    if model is None:
        frequencies = _select_frequencies(table["spatial_frequency_cpd"], frequencies_cpd)
    elif frequencies_cpd or show_threshold is False:
        raise InputError(f"The model {model.family} has no spatial frequency and no sensitivity.")
    participants = sessions.labels["participant"].unique()
    if len(participants) >= MIN_PARTICIPANT_COUNT and "participant" not in line_columns:
        points, title, notes = _estimate_means(
            table, model, variable, line_columns, frequencies, pool
        )
    else:
        notes = list(sessions.notes)
        points = list(
            _estimate_sessions(table, sessions, variable, line_columns, frequencies, pool, notes)
        )
        title = f"Participant {participants[0]}" if len(participants) == 1 else "Each participant"
    if not points:
        raise InputError(" ".join(["No session has a reliable estimate to plot.", *notes[:5]]))

    if show_threshold is None:
        show_threshold = normalize_name(variable).endswith("contrast")
    rows: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for name, level, estimates in sorted(points, key=lambda point: point[1]):
        for panel_title, (mean, lower, upper) in estimates.items():
            is_negated = show_threshold and model is None
            estimate = (-mean, -upper, -lower) if is_negated else (mean, lower, upper)
            rows[panel_title][name].append((level, *estimate))
    panels = {
        panel_title: {
            name: pd.DataFrame(line, columns=["level", "mean", "lower", "upper"])
            for name, line in lines.items()
        }
        for panel_title, lines in rows.items()
    }
    y_label = "Threshold contrast" if show_threshold else "Contrast sensitivity"
    is_log10 = True
    if model:
        is_log10 = ModelOutcome.from_name(model, None).is_log10
        unit = model.unit_label if isinstance(model, ThresholdModel) else None
        y_label = "Estimate" if unit is None else f"Threshold ({unit})".removesuffix(" ()")
    title += ", with 95% intervals"
    plot = ConditionPlot(panels, format_variable(variable), y_label, is_log10, title, not model)
    return plot, notes


def _read_curve(curve: pd.DataFrame) -> _Estimates:
    rows = curve[["spatial_frequency_cpd", "log_sensitivity", "lower", "upper"]].to_numpy()
    return {
        f"At {frequency:.3g} cpd": (mean, lower, upper) for frequency, mean, lower, upper in rows
    }


def _read_parameters(model: PsychometricModel, result: ModelResult) -> _Estimates:
    estimates = {}
    for name in model.summary_names:
        estimate, outcome = result.parameters[name], ModelOutcome(model, name)
        values = outcome.convert_values(np.array([estimate.mean, estimate.lower, estimate.upper]))
        estimates[name] = tuple(values.tolist())
    return estimates


def _parse_levels(cells: pd.Series) -> Array:
    return np.array([parse_quantity(cell) for cell in cells], float)


def _select_frequencies(tested_cpd: pd.Series, requested_cpd: Sequence[float]) -> Array:
    minimum, maximum = tested_cpd.min(), tested_cpd.max()
    frequencies = validate_frequencies(requested_cpd or _DEFAULT_FREQUENCIES_CPD)
    is_tested = _find_tested_frequencies(frequencies, minimum, maximum)
    if not requested_cpd:
        is_usable = is_tested.any() and minimum < maximum
        return frequencies[is_tested] if is_usable else np.array([tested_cpd.mode()[0]])
    if not is_tested.all() or len(frequencies) > _MAX_PANEL_COUNT:
        raise InputError(
            f"`frequency_cpd=` must be at most {_MAX_PANEL_COUNT} values in the tested range, "
            f"{minimum:.3g} to {maximum:.3g} cpd; got {', '.join(map('{:g}'.format, frequencies))}."
        )
    return frequencies


def _find_tested_frequencies(frequencies: Array, minimum: float, maximum: float) -> Array:
    ratio = _RANGE_TOLERANCE_RATIO
    return (frequencies * ratio >= minimum) & (frequencies <= maximum * ratio)


def _estimate_means(
    table: pd.DataFrame,
    model: PsychometricModel | None,
    variable: str,
    line_columns: list[str],
    frequencies: Array,
    pool: ColumnNames,
) -> tuple[list[_Point], str, list[str]]:
    if not line_columns and "group" in table and table["group"].nunique() > 1:
        line_columns = ["group"]
    cells = table[variable].drop_duplicates()
    cell_by_level = dict(zip(_parse_levels(cells), cells, strict=True))
    levels = [cell_by_level[level] for level in sorted(filter(np.isfinite, cell_by_level))]
    run_comparison = partial(
        compare, table, [*line_columns, variable], {variable: levels}, pool=pool
    )
    estimates_by_cell: dict[str, _Estimates] = defaultdict(dict)
    for name in model.summary_names if model else ():
        comparison = run_comparison(outcome=name)
        for cell, mean in comparison.cell_means.items():
            estimates_by_cell[cell][name] = mean.mean, mean.lower, mean.upper
    if model is None:
        comparison = run_comparison(frequencies=frequencies)
        estimates_by_cell |= {
            cell: _read_curve(curve) for cell, curve in comparison.mean_curves.items()
        }
    design = comparison.design
    line_names = [name or "mean" for name in design.leading_cell_names]
    keys = product(line_names, _parse_levels(pd.Series(design.factors[-1].levels)))
    points = [
        (name, level, estimates_by_cell[cell])
        for (name, level), cell in zip(keys, design.cell_names, strict=True)
    ]
    return points, f"Means of {len(comparison.people)} people", design.build_notes()


def _estimate_sessions(
    table: pd.DataFrame,
    sessions: SessionTable,
    variable: str,
    line_columns: list[str],
    frequencies: Array,
    pool: ColumnNames,
    notes: list[str],
) -> Iterator[_Point]:
    """Yield a point for each session, or append to `notes` why it has none."""
    labels = build_session_labels(sessions)
    candidates = [*line_columns, *sessions.variables, "condition", "eye", "visit", *sessions.keys]
    columns = find_key_columns(labels, [variable, *(name for name in candidates if name in labels)])
    columns = ["participant"] * (labels["participant"].nunique() > 1) + columns
    columns = [name for name in columns if name != variable]
    results: Sequence[Any] = sessions.thresholds or _score_sessions(
        build_recordings(table, ["session", variable, *line_columns], pool=pool)[0]
    )
    levels = _parse_levels(labels[variable])
    for row, level, result in zip(labels.to_dict("records"), levels, results, strict=True):
        estimates: _Estimates | None = None  # None if the session is unreliable
        if sessions.thresholds:
            curve = average_thresholds(result)
            estimates = _read_curve(curve[curve["spatial_frequency_cpd"].isin(frequencies)])
        elif sessions.model:
            if result.n_trials and result.reliable:
                estimates = _read_parameters(sessions.model, result)
        elif result.n_trials and result.reliability.reliable and not result.only_decided:
            tested_cpd = (result.run_trials or result.trials).site_values
            is_tested = _find_tested_frequencies(frequencies, tested_cpd.min(), tested_cpd.max())
            estimates = _read_curve(result.curve(frequencies)[is_tested])
        if np.isfinite(level) and estimates:
            yield format_labels(row, columns) or "estimate", level, estimates
        else:
            reason = "is unreliable" if estimates is None else f"lacks {variable} or a measurement"
            notes.append(
                f"Not drawn, since it {reason}: {format_labels(row, [*columns, variable])}."
            )


def _score_sessions(recordings: list[Recording]) -> list[Any]:
    options, results = ReplayOptions(), dict[int, Any]()
    for group in group_joint_recordings(recordings):
        group_results = options.score_group([recordings[index] for index in group])[1]
        results.update(zip(group, group_results, strict=True))
    return [results[index] for index in range(len(recordings))]
