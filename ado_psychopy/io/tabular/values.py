"""Parsing and validation of stimulus and covariate columns."""

import numpy as np

from ado_psychopy.data.marks import BASELINE_COLUMN, EVENT_COLUMN, EXCLUDED_COLUMN
from ado_psychopy.data.values import (
    AGE_LIMITS,
    normalize_name,
    parse_boolean,
    parse_number,
    parse_quantity,
)
from ado_psychopy.io.options import CONTRAST_UNITS
from ado_psychopy.io.tabular.digit_grouping import remove_digit_grouping
from ado_psychopy.io.tabular.headers import UNIT_BY_HEADER
from ado_psychopy.io.tabular.labels import unify_spellings
from ado_psychopy.io.tabular.raw_table import RawColumn, RawTable, normalize_cell
from ado_psychopy.tasks.stimulus import FREQUENCY_LIMITS_CPD
from ado_psychopy.utils.arrays import Array

UNIT_CHOICES = f"`contrast_unit=` {', '.join(CONTRAST_UNITS[:-1])} or {CONTRAST_UNITS[-1]}"
FREQUENCY_UNIT_PATTERN = "cpd|c/deg"
TIMEOUT_TOKENS = frozenset({"timeout", "time-out", "time out", "timed out", "no response"})


def parse_booleans(column: RawColumn) -> Array:
    """Return 1 for true cells, 0 for false cells, and otherwise NaN."""
    return column.map_cells(parse_boolean, float)


def parse_frequencies(raw_table: RawTable, column: RawColumn) -> Array:
    numbers = column.parse_numbers(FREQUENCY_UNIT_PATTERN)
    low, high = FREQUENCY_LIMITS_CPD
    raw_table.raise_row_error(
        ~((numbers >= low) & (numbers <= high)) | column.find_percent_signs(),
        column,
        f"but it must be a number from {low} to {high:g} cycles per degree.",
    )
    return numbers


def detect_contrast_unit(column: RawColumn) -> str | None:
    """Return the contrast unit given by the header or by a unit row below it, or None."""
    first_cell = normalize_cell(column.cells[0]) if len(column.cells) else ""
    headers = [column.header.rpartition(".")[2]]
    if np.isnan(parse_number(first_cell)):
        headers.append(f"contrast {first_cell}")
    return next(filter(None, map(UNIT_BY_HEADER.get, map(normalize_name, headers))), None)


def parse_contrasts(raw_table: RawTable, column: RawColumn) -> Array:
    """Return Michelson contrasts. Values without a unit in cell, header or option are fractions."""
    file_unit, option_unit = detect_contrast_unit(column), raw_table.options.contrast_unit
    if file_unit and option_unit and file_unit != option_unit:
        raise raw_table.create_error(
            f"{column.header} is in {file_unit}, but `contrast_unit=` says {option_unit}. "
            "Omit the option, or rename the column."
        )
    unit = file_unit or option_unit
    numbers = column.parse_numbers("db" if unit == "db" else "")
    percent_mask = column.find_percent_signs()
    raw_table.raise_row_error(
        np.isnan(numbers), column, f"but it must be a number. See also {UNIT_CHOICES}."
    )
    if unit is None and (percent_mask & raw_table.active_mask).any():
        raw_table.raise_row_error(
            ~percent_mask & (numbers != 0),
            column,
            f"while other rows have a % sign. Specify the unit: {UNIT_CHOICES}.",
        )
    with np.errstate(over="ignore"):
        if unit == "percent":
            converted = numbers / 100
        elif unit in ("log10", "db"):
            converted = 10 ** (numbers / (20 if unit == "db" else 1))
        else:
            converted = numbers
    converted = np.where(percent_mask, numbers, converted)
    message = {
        "percent": "but a percentage must be from 0 to 100.",
        "log10": "but the log10 of a contrast is at most 0. If this is a sensitivity, negate it.",
        "db": "but 20 log10 of a contrast is at most 0 dB. If this is an attenuation, negate it.",
    }.get(str(unit), f"but contrasts run from 0 to 1. Give their unit: {UNIT_CHOICES}.")
    raw_table.raise_row_error(~((converted >= 0) & (converted <= 1)), column, message)
    unitless_values = numbers[raw_table.active_mask & ~percent_mask]
    if unit == "percent" and not file_unit and 0 < unitless_values.max(initial=0) <= 1:
        raw_table.report.notes.append("No contrast is above 1%. Check that these are percentages.")
    return converted


def parse_covariate(raw_table: RawTable, name: str, column: RawColumn) -> Array:
    """Return numbers if every active cell is numeric or missing, and otherwise text."""
    if name == EVENT_COLUMN:
        return column.get_texts()
    if name in (BASELINE_COLUMN, EXCLUDED_COLUMN):
        flags = parse_booleans(column)
        requirement = "but it must be true, false, 1, 0 or empty."
        raw_table.raise_row_error(np.isnan(flags) & ~column.missing_mask, column, requirement)
        return flags == 1
    if name == "age":
        ages, (low, high) = column.parse_numbers(), AGE_LIMITS
        raw_table.raise_row_error(
            ~column.missing_mask & ~((ages >= low) & (ages <= high)),
            column,
            f"but it must be a number of years from {low} to {high}. Leave it empty if not known.",
        )
        return ages if column.cells.dtype == object else column.cells
    if column.cells.dtype != object:
        return column.cells
    numbers = remove_digit_grouping(raw_table, column).map_cells(parse_quantity, float)
    # "none" is a missing value in a numeric column, but a label in a text column.
    if (np.isnan(numbers) & ~column.missing_mask & raw_table.active_mask).any():
        return unify_spellings(raw_table, column, column.get_texts())
    return numbers if (integers := convert_to_integers(raw_table, numbers)) is None else integers


def convert_to_integers(raw_table: RawTable, numbers: Array) -> "Array | None":
    """Return `numbers` as integers, or None if an active row is not integral."""
    integer_mask = (np.abs(numbers) < 2**53) & (numbers == np.round(numbers))
    if not integer_mask[raw_table.active_mask].all():
        return None
    return np.where(integer_mask, numbers, 0).astype(np.int64)
