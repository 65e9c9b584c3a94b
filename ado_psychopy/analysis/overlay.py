"""The curves of a figure that overlays the conditions or visits of a participant or a group."""

from collections import defaultdict
from collections.abc import Mapping
from itertools import product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.compare import compare
from ado_psychopy.analysis.replay.recordings import build_recordings
from ado_psychopy.analysis.replay.rescoring import Rescorer
from ado_psychopy.csf.result import Result
from ado_psychopy.data.grouping import IDENTIFIER_COLUMNS
from ado_psychopy.data.sessions import (
    ColumnNames,
    SessionTable,
    resolve_column_names,
    split_sessions,
)
from ado_psychopy.data.values import (
    format_level,
    is_missing,
    normalize_label,
    normalize_name,
    parse_quantity,
)
from ado_psychopy.data.visits import add_visit_columns
from ado_psychopy.errors import InputError
from ado_psychopy.io.formats.export_v1 import clear_run_ids
from ado_psychopy.models.trials import ThresholdData

# Panel heading -> curve name -> table of log_sensitivity, lower and upper by frequency.
Panels: TypeAlias = dict[str, dict[str, pd.DataFrame]]

_MAX_PANEL_COUNT = 16
_CURVE_POINT_COUNT = 60


def build_overlay_panels(
    table: pd.DataFrame, by: ColumnNames = (), pool: ColumnNames = ()
) -> tuple[Panels, str, list[str]]:
    """Return panels, a title and notes: session curves for one participant, else group means.

    The curves in a panel differ in `by`. The default is the first of condition, visit and eye that
    varies within a participant.
    """
    sessions = split_sessions(table, pool=pool)
    if sessions.model:
        raise InputError(
            f"The model {sessions.model.family} has no curves to overlay. Name a numeric column "
            "with `against=`. `ado-psychopy compare --out` draws named conditions or groups, and "
            "`ado-psychopy replay` draws each session."
        )
    labels = build_session_labels(sessions)
    candidates = [*sessions.variables, "condition", "visit", "eye"]
    varying_columns = find_key_columns(labels, [name for name in candidates if name in labels])
    if labels["participant"].nunique() > 1:
        return _build_group_panels(table, by or _choose_factors(labels, varying_columns), pool)

    curve_columns = resolve_column_names(labels, by) or varying_columns[:1]
    identifiers = [name for name in sessions.keys if name in IDENTIFIER_COLUMNS]
    key_columns = find_key_columns(labels, [*curve_columns, *varying_columns, *identifiers])
    panel_columns = [name for name in key_columns if name not in curve_columns]
    panel_count = labels.groupby([*panel_columns, "participant"], dropna=False).ngroups
    if panel_count > _MAX_PANEL_COUNT:
        raise InputError(
            f"The figure would have {panel_count} panels; the maximum is {_MAX_PANEL_COUNT}. "
            "Select fewer sessions with `where=`."
        )
    if sessions.thresholds:
        curves = list(map(average_thresholds, sessions.thresholds))
        suffixes = [""] * len(curves)
    else:
        results = Rescorer().score_recordings(build_recordings(table, pool=pool)[0])
        curves = list(map(compute_tested_curve, results))
        suffixes = list(map(get_reliability_suffix, results))

    panels: Panels = defaultdict(dict)
    notes, columns = [*sessions.notes], [*panel_columns, *curve_columns]
    entries = zip(labels.to_dict("records"), curves, suffixes, strict=True)
    for row, curve, suffix in sorted(entries, key=lambda entry: _build_sort_key(entry[0], columns)):
        if len(curve):
            name = (format_labels(row, curve_columns) or "estimate") + suffix
            if row.get("status") == "unfinished":
                name += " (unfinished)"
            panels[format_labels(row, panel_columns)][name] = curve
        else:
            name = format_labels(row, columns)
            notes.append(f"Not drawn, since it did not measure a curve: {name}.")
    if not panels:
        raise InputError(
            "No session measured a curve. A screening test stops before it has a curve estimate."
        )
    return panels, f"Participant {labels['participant'].iloc[0]}", notes


def build_session_labels(sessions: SessionTable) -> pd.DataFrame:
    """Return `sessions.labels` with the columns `visit` and `visit_number`."""
    labels = clear_run_ids(sessions.labels)
    return add_visit_columns(labels, sessions.variables, require_order=False)


def compute_tested_curve(result: Result) -> pd.DataFrame:
    """Return the curve over the tested range, or an empty table for a classification-only test."""
    tested_cpd = result.trials.site_values
    if result.only_decided or not len(tested_cpd):
        return pd.DataFrame()
    frequencies_cpd = np.geomspace(tested_cpd.min(), tested_cpd.max(), _CURVE_POINT_COUNT)
    return result.curve(np.unique(frequencies_cpd.round(4)))


def get_reliability_suffix(result: Result) -> str:
    return "" if result.reliability.reliable else " (unreliable)"


def _choose_factors(labels: pd.DataFrame, varying_columns: list[str]) -> list[str]:
    """Return the default panel factor, if any, followed by the default curve factor."""
    if "group" in labels and labels["group"].nunique() > 1:
        return ["group", *varying_columns[:1]]
    # A second condition variable defines panels, since a mean over its values is not interpretable.
    panel_columns = [name for name in varying_columns[1:2] if name not in ("visit", "eye")]
    return [*panel_columns, *varying_columns[:1]]


def _build_group_panels(
    table: pd.DataFrame, by: ColumnNames, pool: ColumnNames
) -> tuple[Panels, str, list[str]]:
    comparison = compare(table, by, pool=pool)
    curves = comparison.get_curves()
    factors = curves.design.factors
    cells = product(
        curves.design.leading_cell_names, factors[-1].level_names if factors else ["mean"]
    )
    panels: Panels = defaultdict(dict)
    tables = curves.build_cell_tables(is_smoothed=True)
    for (heading, name), curve in zip(cells, tables.values(), strict=True):
        panels[heading][name] = curve
    title = f"Mean curves of {len(comparison.people)} people"
    return panels, title, comparison.design.build_notes()


def average_thresholds(thresholds: ThresholdData) -> pd.DataFrame:
    values = pd.Series(thresholds.latent_values, name="log_sensitivity")
    means = values.groupby(thresholds.site_values).mean().rename_axis("spatial_frequency_cpd")
    return means.reset_index().assign(lower=np.nan, upper=np.nan)


def find_key_columns(labels: pd.DataFrame, candidates: list[str]) -> list[str]:
    """Return the candidates that vary within participant and the columns selected before them."""
    columns: list[str] = []
    for name in dict.fromkeys(candidates):
        if labels.groupby(["participant", *columns], dropna=False)[name].nunique(False).max() > 1:
            columns.append(name)
    return columns


def format_labels(row: Mapping[Any, Any], columns: list[str]) -> str:
    def format_label(column: str) -> str:
        if column == "eye":
            return "both eyes" if row[column] == "both" else f"{row[column]} eye"
        return format_level(column, row[column])

    return ", ".join(format_label(column) for column in columns if not is_missing(row[column]))


def _build_sort_key(row: Mapping[Any, Any], columns: list[str]) -> list[tuple[float, str]]:
    """Order visits by visit number, numbers by value and other labels alphabetically."""
    return [
        (
            parse_quantity(row["visit_number" if normalize_name(column) == "visit" else column])
            or 0,
            normalize_label(row[column]),
        )
        for column in columns
    ]
