"""Parser for what a PsychoPy staircase writes with `saveAsText`, `saveAsExcel` and `saveAsJson`.

Each is converted to the columns of PsychoPy's wide CSV, which `psychopy_csv` then interprets.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from ado_psychopy.errors import InputError
from ado_psychopy.io.limits import validate_size
from ado_psychopy.io.report import FileReport
from ado_psychopy.io.tabular.raw_table import RawColumn, RawTable

SIGNATURE_LENGTH = 2000
_TEXT_SIGNATURE = re.compile(r'^[ "]*reversalIntensities=', re.MULTILINE)
_JSON_SIGNATURE = re.compile(r'\s*\{\s*"__instance_type__":\s*\[\s*"psychopy\.data\.staircase"')
_INTENSITY_HEADER, _RESPONSE_HEADER, _INFO_HEADER = "All Intensities", "All Responses", "extraInfo"
_NUMPY_SCALAR_PATTERN = re.compile(r"(?:np\.\w+|array)\((.*)\)|np\.(True|False)_")
_LOOP_NAME = "staircase"
# MultiStairHandler saves each staircase as NAME.csv_LABEL.
_LABELED_NAME_PATTERN = re.compile(r"\.(?:csv|tsv|txt|dlm)_([^/\\]+)$")


@dataclass(frozen=True)
class _Staircase:
    intensities: Sequence[Any]
    responses: Sequence[Any]
    extra_info: Mapping[str, Any]
    other_data: Mapping[str, Sequence[Any]] = field(default_factory=dict)


def is_staircase_text(text: str) -> bool:
    """Return whether `text`, or its first `SIGNATURE_LENGTH` characters, is a staircase file."""
    return bool(_TEXT_SIGNATURE.search(text, 0, SIGNATURE_LENGTH) or _JSON_SIGNATURE.match(text))


def is_staircase_worksheet(rows: Sequence[Sequence[str]]) -> bool:
    return {_INTENSITY_HEADER, _RESPONSE_HEADER} <= set(rows[0])


def parse_staircase_text(text: str, source: str) -> RawTable:
    """Parse the output of `saveAsText` or `saveAsJson`."""
    parse = _parse_json if _JSON_SIGNATURE.match(text) else _parse_lists
    staircase = parse(text, source)
    if match := _LABELED_NAME_PATTERN.search(source):
        staircase = replace(staircase, extra_info={**staircase.extra_info, "condition": match[1]})
    return _build_raw_table({"": staircase}, source)


def parse_staircase_worksheets(
    grids: Mapping[str, list[list[str]]], source: str, loops: Sequence[str]
) -> RawTable:
    """Parse the output of `saveAsExcel`. With several worksheets, each is a condition.

    Builder names a worksheet after its loop, so `loops` selects among them.
    """
    names = [name for name in grids if name in loops]
    staircases = {name: _parse_worksheet(grids[name]) for name in names or grids}
    return _build_raw_table(staircases, source, names[0] if names else _LOOP_NAME)


def _parse_lists(text: str, source: str) -> _Staircase:
    def parse_list(name: str) -> list[str]:
        lines = re.findall(f'^[ "]*{name}=(.*)', text, re.MULTILINE)
        if len(lines) != 1:
            raise InputError(
                f"{source} has {len(lines)} lines that start with `{name}=`, but a staircase's "
                "file has one. Put each complete staircase in its own file."
            )
        line = lines[0].replace('"', "").strip("\t,; ")
        # A comma is a decimal mark if a spreadsheet saved the file with another separator.
        separator = next((mark for mark in ";\t" if mark in line), ",")
        cells = map(str.strip, line.split(separator))
        return [_NUMPY_SCALAR_PATTERN.sub(r"\1\2", cell) for cell in cells]

    extra_info = dict(re.findall(r"^ ?u?'(\w+)':\n(?:u?')?(.*?)'?$", text, re.MULTILINE))
    return _Staircase(parse_list("intensities"), parse_list("responses"), extra_info)


def _parse_json(text: str, source: str) -> _Staircase:
    """Read the attributes as plain JSON. Unlike `fromFile`, this instantiates no class."""
    try:
        attributes = json.loads(text)["attributes"]
        return _Staircase(
            list(attributes["intensities"]),
            list(attributes["data"]),
            dict(attributes.get("extraInfo") or {}),
            {name: list(values) for name, values in (attributes.get("otherData") or {}).items()},
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{source} is truncated, or is not the JSON of one staircase with `intensities` and "
            "`data`. Use the CSV or xlsx file of that run."
        ) from None


def _parse_worksheet(rows: list[list[str]]) -> _Staircase:
    columns = [list(cells) for cells in zip_longest(*rows, fillvalue="")]
    headers = [cells.pop(0) for cells in columns]
    info_index = headers.index(_INFO_HEADER) if _INFO_HEADER in headers else len(headers)
    extra_info = {}
    if info_columns := columns[info_index:]:
        # Recent versions write each value one row lower and one column further right.
        is_offset = len(info_columns) > 2
        values = info_columns[-1][is_offset:] if len(info_columns) > 1 else []
        pairs = zip(info_columns[0], values, strict=False)
        extra_info = {name.removesuffix(":"): value for name, value in pairs if name}
    first_index = headers.index(_INTENSITY_HEADER)
    data = dict(zip(headers[first_index:info_index], columns[first_index:], strict=False))
    for cells in data.values():
        while cells and not cells[-1]:
            cells.pop()
    return _Staircase(data.pop(_INTENSITY_HEADER), data.pop(_RESPONSE_HEADER, []), extra_info, data)


def _build_raw_table(
    staircases: Mapping[str, _Staircase], source: str, loop: str = _LOOP_NAME
) -> RawTable:
    rows: list[dict[str, Any]] = []
    for label, staircase in staircases.items():
        trial_count = len(staircase.intensities)
        validate_size(source, row_count=len(rows) + trial_count)
        # The last intensity of an aborted run has no response.
        if not 0 <= trial_count - len(staircase.responses) <= 1:
            raise InputError(
                f"{source} has {trial_count} intensities and {len(staircase.responses)} responses. "
                "Use the trial-by-trial CSV of that run."
            )
        constants = {
            **staircase.extra_info,
            **({"condition": label} if len(staircases) > 1 else {}),
        }
        # A shorter list of other data has lost its alignment with the trials.
        columns = {
            **{
                name: cells
                for name, cells in staircase.other_data.items()
                if len(cells) == trial_count
            },
            f"{loop}.thisTrialN": range(trial_count),
            f"{loop}.intensity": staircase.intensities,
            f"{loop}.response": staircase.responses,
        }
        rows += [
            constants | dict(zip(columns, cells, strict=True))
            for cells in zip_longest(*columns.values())
        ]
    if not rows:
        raise InputError(f"{source} contains no trials.")
    raw_columns = [
        RawColumn(name, np.array([_format_cell(row.get(name)) for row in rows], object))
        for name in dict.fromkeys(name for row in rows for name in row)
    ]
    return RawTable(raw_columns, np.arange(len(rows)) + 1, FileReport(source))


def _format_cell(value: object) -> str:
    return "" if value is None else str(value)
