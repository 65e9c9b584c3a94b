"""The columns of a table whose trials are of a single threshold or of a user's model.

Such a table has the column `model`, as `export` writes it, or is read with the option `scale`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from ado_psychopy.data.custom_models import find_outcome_index
from ado_psychopy.data.schema import MODEL_COLUMN, RESERVED_COLUMNS, get_stimulus_column_name
from ado_psychopy.data.values import normalize_name
from ado_psychopy.errors import InputError
from ado_psychopy.io.report import FileReport
from ado_psychopy.io.tabular.column_roles import GRATING_ROLES, ColumnRoles
from ado_psychopy.io.tabular.digit_grouping import remove_digit_grouping
from ado_psychopy.io.tabular.headers import (
    UNITLESS_HEADERS,
    match_header,
    normalize_column_name,
    resolve_role,
)
from ado_psychopy.io.tabular.raw_table import RawColumn, RawTable
from ado_psychopy.models.function import FunctionModel
from ado_psychopy.models.registry import (
    get_family,
    get_model,
    is_custom_identifier,
    list_function_models,
)
from ado_psychopy.models.threshold import DEFAULT_NAME, ThresholdModel
from ado_psychopy.models.trials import NO_RESPONSE
from ado_psychopy.utils.arrays import Array

_STAIRCASE_NAMES = (
    *("intensity", "n_trials", "method", "range", "stopinterval", "name", "autolog"),
    *("applyinitialrule", "study_session", "study_trial"),
)
_RESULT_NAMES = ("criterion", "scale", "unit", "attended_fraction", "n_trials", "reliable")


@dataclass(frozen=True)
class ModelColumns:
    """The columns of one model that header aliases must not interpret.

    Attributes:
        function_model: None for a threshold.
        withheld: By their name in the trial table. They include `model`, if the table has it.
    """

    function_model: FunctionModel | None
    withheld: dict[str, RawColumn]

    def assign_roles(self, roles: ColumnRoles) -> None:
        """Add the withheld columns to `roles`, and set its `stimulus_roles`."""
        columns, row_count = roles.columns, len(roles.raw_table.row_numbers)
        if "contrast" in columns:
            columns["intensity"] = columns.pop("contrast")
        if "contrast" in roles.ambiguities:
            message = roles.ambiguities.pop("contrast")
            roles.ambiguities["intensity"] = message.replace("contrast", "intensity")
        if MODEL_COLUMN in columns:  # the user's own column
            columns[f"covariate_{MODEL_COLUMN}"] = columns.pop(MODEL_COLUMN)
        columns |= self.withheld
        if "study_session" in columns:
            _remove_logged_results(roles)
        if "label" in columns and "condition" not in columns:
            _assign_staircase_condition(roles)
        model = self.function_model
        roles.stimulus_roles = _list_stimulus_names(model) if model else ("intensity",)
        options = roles.raw_table.options
        if model and "response" in columns:
            columns["correct"] = _encode_outcomes(roles, model)
        if MODEL_COLUMN in columns or options.scale == "signed" or options.guess_rate is not None:
            # `parse_model_stimuli` replaces this by the model's count.
            columns["n_alternatives"] = RawColumn.from_constant("n_alternatives", 2, row_count)


def split_by_model(raw_table: RawTable) -> Iterator[tuple[RawTable, ModelColumns | None]]:
    """Yield a table for each family of models. Contrast sensitivity has no `ModelColumns`."""
    column = _find_model_column(raw_table)
    if column is None:
        yield _withhold_columns(raw_table, None) if raw_table.options.scale else (raw_table, None)
        return
    try:
        families = column.map_cells(get_family)
    except InputError as error:
        raise raw_table.create_error(str(error)) from None
    has_contrast = np.zeros(len(families), bool)
    for other in raw_table.columns:
        has_contrast |= other.header == "contrast" and ~other.missing_mask
    # A row without a model and a contrast is no trial, and belongs to the first part.
    families[(families == "") & ~has_contrast] = next(filter(None, families))
    distinct_families = pd.unique(families)
    for family in distinct_families:
        part, rows = raw_table, families == family
        if len(distinct_families) > 1:
            part = _select_rows(raw_table, rows, family or "contrast sensitivity")
        yield _withhold_columns(part, _find_model_column(part)) if family else (part, None)


def parse_model_stimuli(
    roles: ColumnRoles, n_alternatives: Array, is_yes_no: bool
) -> dict[str, Array]:
    """Return the columns that the model defines: its stimuli, `model` and `n_alternatives`."""
    raw_table, table = roles.raw_table, {}
    model: Any = None
    if column := roles.columns.get(MODEL_COLUMN):
        is_custom = column.map_cells(is_custom_identifier, bool)
        raw_table.raise_row_error(~is_custom, column, "but every trial needs its model.")
        model = get_model(column.get_texts()[is_custom][0])
        table[MODEL_COLUMN] = np.where(is_custom, column.get_texts(), model.identifier)
    is_function = isinstance(model, FunctionModel)
    numeric_flags = model.description["stimuli"].values() if is_function else [True]
    scale = None if is_function else (model.settings if model else raw_table.options).scale
    for name, is_numeric in zip(roles.stimulus_roles, numeric_flags, strict=True):
        column = roles.columns[name]
        table[name] = column.get_texts()
        if is_numeric:
            table[name] = remove_digit_grouping(raw_table, column).parse_numbers(
                "db" * (scale == "db")
            )
            is_valid = np.isfinite(table[name]) & ~column.find_percent_signs()
            raw_table.raise_row_error(~is_valid, column, "but it must be a number without a unit.")
        if scale == "linear":
            message = 'but the linear scale has no negative values. See `scale="log10"`.'
            raw_table.raise_row_error(table[name] < 0, column, message)
    if model is None:
        model = _build_threshold_model(roles, table["intensity"], n_alternatives, is_yes_no)
        table[MODEL_COLUMN] = np.full(len(n_alternatives), model.identifier, object)
    if is_function:  # an outcome may be spelled like a timeout, as "none" is
        table["correct"] = roles.columns["correct"].parse_numbers()
        table["response"] = roles.columns["response"].cells
    codes, identifiers = pd.factorize(table[MODEL_COLUMN])
    counts = [
        len(row_model.response_model.outcomes) if is_function else row_model.alternative_count
        for row_model in cast(Any, map(get_model, identifiers))
    ]
    return table | {"n_alternatives": np.take(counts, codes)}


def _build_threshold_model(
    roles: ColumnRoles, intensities: Array, n_alternatives: Array, is_yes_no: bool
) -> ThresholdModel:
    raw_table, options = roles.raw_table, roles.raw_table.options
    intensities, counts = (array[raw_table.active_mask] for array in (intensities, n_alternatives))
    if not len(counts):
        raise raw_table.create_error("it contains no answered trials.")
    raw_table.raise_row_error(
        n_alternatives != counts[0],
        roles.columns["n_alternatives"],
        "but a threshold has one number of alternatives. Select one with `where=`.",
    )
    settings: dict[str, Any] = {
        "name": options.model_name or DEFAULT_NAME,
        "unit": options.unit or "",
    }
    if is_yes_no:
        settings |= {"yes_no": True, "confidence_levels": int(counts[0]) // 2}
    elif options.scale != "signed":
        guess_rate = options.guess_rate
        settings["guess_rate"] = 1 / int(counts[0]) if guess_rate is None else guess_rate
    if options.scale == "linear" and intensities.any():
        intensities = intensities[intensities > 0]
    scale: Any = options.scale
    try:
        return ThresholdModel.from_intensities(scale, intensities, **settings)
    except InputError as error:
        raise raw_table.create_error(str(error)) from None


def _remove_logged_results(roles: ColumnRoles) -> None:
    """Our own handlers log a session's result in its last row, which is no covariate."""
    names = [name.removesuffix("_lower") for name in roles.columns if name.endswith("_lower")]
    estimates = [name + suffix for name in names for suffix in ("", "_lower", "_upper")]
    for name in (*estimates, *_RESULT_NAMES):
        roles.columns.pop(name, None)


def _assign_staircase_condition(roles: ColumnRoles) -> None:
    """`MultiStairHandler` logs each key of a condition as LOOP.KEY, and `label` is one of them."""
    columns = roles.columns
    loop, _, _ = (label := columns.pop("label")).header.rpartition(".")
    columns["condition"] = label
    if loop:
        names = [
            name
            for name, column in columns.items()
            if column.header.startswith(f"{loop}.")
            and name not in (*RESERVED_COLUMNS, *_STAIRCASE_NAMES, MODEL_COLUMN)
        ]
        row_count = len(roles.raw_table.row_numbers)
        columns["variables"] = RawColumn.from_constant("variables", ",".join(names), row_count)


def _get_field(column: RawColumn) -> str:
    """Return the header without the name of a PsychoPy loop."""
    return column.header.rpartition(".")[2]


def _list_stimulus_names(model: FunctionModel) -> tuple[str, ...]:
    return tuple(map(get_stimulus_column_name, model.stimulus_columns))


def _find_model_column(raw_table: RawTable) -> RawColumn | None:
    for column in raw_table.columns:
        if _get_field(column).lower() == MODEL_COLUMN and any(
            map(is_custom_identifier, column.distinct_texts)
        ):
            return column
    for model in list_function_models():
        if raw_table.options.model_name in (model.name, model.family):
            row_count = len(raw_table.row_numbers)
            return RawColumn.from_constant(MODEL_COLUMN, model.identifier, row_count)
    return None


def _select_rows(raw_table: RawTable, row_mask: Array, title: str) -> RawTable:
    """Return those rows with a report of their own, and without the other models' columns."""
    columns = [RawColumn(column.header, column.cells[row_mask]) for column in raw_table.columns]
    columns = [column for column in columns if not column.missing_mask.all()]
    report = FileReport(raw_table.report.source, notes=[f"These are the rows of {title}."])
    return RawTable(columns, raw_table.row_numbers[row_mask], report, raw_table.options)


def _withhold_columns(
    raw_table: RawTable, model_column: RawColumn | None
) -> tuple[RawTable, ModelColumns]:
    """Remove from `raw_table` the columns that would be taken for a grating's."""
    options, withheld = raw_table.options, {}
    header_by_role = {resolve_role(name): header for name, header in options.columns.items()}
    model = None
    if model_column:
        withheld[MODEL_COLUMN] = model_column
        model = get_model(next(filter(is_custom_identifier, model_column.distinct_texts)))

    def find_columns(*headers: str) -> list[RawColumn]:
        names = set(map(normalize_name, headers))
        return [
            column
            for column in raw_table.columns
            if names & {normalize_name(column.header), normalize_name(_get_field(column))}
        ]

    intensity_columns = []
    if isinstance(model, FunctionModel):
        names = _list_stimulus_names(model)
        for name in names:
            columns = find_columns(options.columns.get(name, name))
            if columns := sorted(columns, key=lambda column: _get_field(column) != name):
                withheld[name] = columns[0]
        remaining = {name: text for name, text in options.columns.items() if name not in names}
        raw_table.options = replace(options, columns=remaining)
    elif "contrast" in header_by_role:
        intensity_columns = find_columns(header_by_role["contrast"])
    else:
        intensity_columns = next(filter(None, map(find_columns, UNITLESS_HEADERS)), [])
    has_intensity = bool(intensity_columns) or isinstance(model, FunctionModel)
    removed_columns = list(withheld.values())
    for column in raw_table.columns:
        role, name = match_header(_get_field(column))[0], normalize_column_name(_get_field(column))
        is_other_stimulus = role in GRATING_ROLES[: 1 + has_intensity]
        if is_other_stimulus and column not in (*intensity_columns, *removed_columns):
            is_reserved = name in (*RESERVED_COLUMNS, "intensity")
            withheld.setdefault(f"condition_{name}" if is_reserved else name, column)
            removed_columns.append(column)
    raw_table.columns = [column for column in raw_table.columns if column not in removed_columns]
    if isinstance(model, FunctionModel) and (
        responses := find_columns(header_by_role.get("response", "response"))
    ):
        withheld["response"] = responses[0]
    return raw_table, ModelColumns(model if isinstance(model, FunctionModel) else None, withheld)


def _encode_outcomes(roles: ColumnRoles, model: FunctionModel) -> RawColumn:
    """Return the column `correct`, and spell the column `response` as the model's outcomes."""
    column = roles.columns["response"]
    indices = column.map_cells(lambda text: find_outcome_index(model, text or None), float)
    is_known = ~np.isnan(indices) & (indices != NO_RESPONSE)
    outcomes = np.array([*map(str, model.outcomes), None], object)
    responses = outcomes[np.where(is_known, indices, NO_RESPONSE).astype(int)]
    roles.raw_table.raise_row_error(
        np.isnan(indices) & ~column.match_tokens({column.header.lower(), "timeout"}),
        column,
        f"but it must be one of the model's outcomes: {', '.join(map(str, model.outcomes))}.",
    )
    roles.columns["response"] = RawColumn(column.header, responses)
    return RawColumn(column.header, np.where(is_known, indices == len(model.outcomes) - 1, np.nan))
