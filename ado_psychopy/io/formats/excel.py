"""Parser for xlsx workbooks."""

import warnings
import zipfile
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from ado_psychopy.errors import InputError
from ado_psychopy.io.formats.psychopy_staircase import (
    is_staircase_worksheet,
    parse_staircase_worksheets,
)
from ado_psychopy.io.limits import validate_size
from ado_psychopy.io.options import ReadOptions
from ado_psychopy.io.report import FileReport
from ado_psychopy.io.tabular.header_detection import (
    MAX_HEADER_SEARCH_ROWS,
    convert_grid,
    find_header,
)
from ado_psychopy.io.tabular.raw_table import FORMULA_PREFIX_PATTERN, RawTable, normalize_cell


def read_workbook_tables(path: Path, options: ReadOptions) -> list[RawTable]:
    grids = _read_workbook_grids(path, options)
    if staircases := {name: rows for name, rows in grids.items() if is_staircase_worksheet(rows)}:
        return [parse_staircase_worksheets(staircases, str(path), options.loops)]
    header_by_sheet = {
        name: find_header(rows[:MAX_HEADER_SEARCH_ROWS], options) for name, rows in grids.items()
    }
    if not header_by_sheet:
        raise InputError(f"{path} is empty.")
    names = list(header_by_sheet)
    if not options.sheets:
        # A worksheet of notes or participants has fewer measurement columns than one of trials.
        max_score = max(score[0] for score, _ in header_by_sheet.values())
        names = [name for name in names if header_by_sheet[name][0][0] >= min(max_score, 2)]
        if len(names) > 1 and max_score:
            raise InputError(
                f"{path} has several sheets of data: {', '.join(names)}. "
                "Select the ones to read with `sheets=`."
            )
        names = names[:1]
    raw_tables = []
    for name in names:
        grid = np.full((len(grids[name]), max(map(len, grids[name]))), "", dtype=object)
        for index, row in enumerate(grids[name]):
            grid[index, : len(row)] = row
        report = FileReport(f"{path} [{name}]" if len(names) > 1 else str(path))
        raw_tables.append(convert_grid(grid, header_by_sheet[name][1], report))
    return raw_tables


def _read_workbook_grids(path: Path, options: ReadOptions) -> dict[str, list[list[str]]]:
    import openpyxl

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # these concern styles and extensions, not data
            validate_size(
                path, byte_count=sum(member.file_size for member in zipfile.ZipFile(file).filelist)
            )
            workbook = openpyxl.load_workbook(
                file, read_only=True, data_only=True, keep_links=False
            )
            requested_titles = {name.casefold() for name in options.sheets}
            worksheets = [
                worksheet
                for worksheet in workbook.worksheets
                if (
                    worksheet.title.casefold() in requested_titles
                    if requested_titles
                    else worksheet.sheet_state == "visible"
                )
            ]
            if requested_titles and not worksheets:
                raise InputError(
                    f"{path} has no sheet {', '.join(options.sheets)}. "
                    f"Choose `sheets=` from: {', '.join(workbook.sheetnames)}."
                )
            return {
                worksheet.title: rows
                for worksheet in worksheets
                if (rows := _read_worksheet_rows(path, worksheet))
            }
    except (InputError, MemoryError, PermissionError):
        raise
    except Exception as error:  # openpyxl propagates arbitrary XML and zip exceptions
        raise InputError(
            f"{path} is corrupt or is not an xlsx workbook. Save it again as xlsx or CSV."
        ) from error


def _read_worksheet_rows(path: Path, worksheet: Any) -> list[list[str]]:
    worksheet.reset_dimensions()  # some programs store incorrect dimensions, which would omit rows
    rows, column_count, row_count = [], 0, 0
    for cells in worksheet.iter_rows():
        row = [_format_displayed_text(cell) for cell in cells]
        if not any(row):
            row = []
        while row and not row[-1]:
            row.pop()
        rows.append(row)
        if row:
            column_count, row_count = max(column_count, len(row)), len(rows)
        validate_size(path, row_count=len(rows), column_count=column_count)
    return rows[:row_count]


def _format_displayed_text(cell: Any) -> str:
    """Format `cell` with the percent sign or leading zeros of its number format."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):  # escape it, because `normalize_cell` unescapes formulas
        return f"'{value}" if FORMULA_PREFIX_PATTERN.match(value) else value
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if type(value) in (int, float) and (pattern := cell.number_format) != "General":
        if pattern.endswith("%") and not pattern.endswith("\\%"):
            return f"{Decimal(repr(value)).scaleb(2):f}%"
        if set(pattern) == {"0"}:
            return normalize_cell(value).zfill(len(pattern))
    return normalize_cell(value)
