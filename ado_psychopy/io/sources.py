"""Expansion of files, directories and DataFrames, and selection of the parser for each."""

import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from ado_psychopy.errors import InputError
from ado_psychopy.io.bids import reader as bids_reader
from ado_psychopy.io.bids.cells import DESCRIPTION_FILE_NAME
from ado_psychopy.io.formats import dataframe, delimited_text, excel, psychopy_staircase, quick_csf
from ado_psychopy.io.formats.psychopy_csv import (
    assign_psychopy_roles,
    is_psychopy_table,
    name_unnamed_loop,
)
from ado_psychopy.io.limits import validate_size
from ado_psychopy.io.options import ReadOptions
from ado_psychopy.io.report import FileReport
from ado_psychopy.io.tabular.column_roles import (
    ColumnRoles,
    assign_table_roles,
    collect_supplied_values,
)
from ado_psychopy.io.tabular.model_columns import split_by_model
from ado_psychopy.utils.files import is_sqlite_file

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Sources: TypeAlias = Source | Iterable[Source]

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_DATA_SUFFIXES = (".csv", ".tsv", ".mat", *_WORKBOOK_SUFFIXES)
# These are read and raise an error, so that they are not silently ignored in a directory.
_UNSUPPORTED_WORKBOOK_SUFFIXES = (".xls", ".ods")
_PICKLE_SUFFIXES = (".psydat", ".pickle", ".pkl")


def expand_sources(
    sources: Sources, options: ReadOptions
) -> tuple[list[Path | pd.DataFrame], list[Path]]:
    """Return the distinct sources to read, and the unsupported files in directories."""
    if not isinstance(sources, Iterable) or isinstance(sources, str | bytes | pd.DataFrame):
        sources = [sources]
    source_by_key: dict[object, Path | pd.DataFrame] = {}
    ignored_paths = []
    for source in sources:
        if isinstance(source, pd.DataFrame):
            source_by_key[id(source)] = source
        elif not isinstance(source, str | os.PathLike):
            raise InputError(
                f"Cannot read a {type(source).__name__}. Pass files, directories or DataFrames."
            )
        elif (path := Path(source).expanduser()).is_dir():
            for file in _iterate_visible_files(path):
                if _is_data_file(file, options) and not _is_loop_summary(file):
                    source_by_key.setdefault(os.path.realpath(file), file)
                else:
                    ignored_paths.append(file)
        else:
            source_by_key.setdefault(os.path.realpath(path), path)
    if not source_by_key:
        raise InputError(
            "There are no files to read. Supported in a directory: study files, "
            f"QuickCSF logs, {', '.join(_DATA_SUFFIXES)}, and .txt files with a table."
        )
    return list(source_by_key.values()), ignored_paths


def _iterate_visible_files(directory: Path) -> Iterator[Path]:
    for parent, subdirectories, names in os.walk(directory):
        if DESCRIPTION_FILE_NAME in names and bids_reader.list_trial_files(Path(parent)):
            subdirectories[:], names = [], [DESCRIPTION_FILE_NAME]  # it represents the data set
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        # Excel creates the lock file "~$name.xlsx" for an open workbook.
        yield from (
            Path(parent, name) for name in sorted(names) if not name.startswith((".", "~$"))
        )


def _is_data_file(path: Path, options: ReadOptions) -> bool:
    suffix = path.suffix.lower()
    if path.name == DESCRIPTION_FILE_NAME:
        return bool(bids_reader.list_trial_files(path.parent))
    if suffix == ".log":
        return path.name.startswith("QuickCSF")
    if suffix in _DATA_SUFFIXES + _UNSUPPORTED_WORKBOOK_SUFFIXES:
        return True
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    if _is_staircase_text_file(path):
        return True
    return (
        delimited_text.contains_table(path, options) if suffix == ".txt" else is_sqlite_file(path)
    )


def _is_staircase_text_file(path: Path) -> bool:
    """`saveAsText` adds no suffix, and `MultiStairHandler` appends a label to any."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return psychopy_staircase.is_staircase_text(file.read(psychopy_staircase.SIGNATURE_LENGTH))


def _is_loop_summary(path: Path) -> bool:
    """Return whether `path` is Builder's second copy of the trials of a wide CSV beside it.

    Builder writes NAME.psydat and NAME.csv, and for each loop NAME.xlsx or NAME_loop.csv.
    """
    is_workbook = path.suffix.lower() == ".xlsx"
    parts = path.name.split("_")
    stems = [path.stem] if is_workbook else ["_".join(parts[:n]) for n in range(1, len(parts))]
    has_wide_file = any(
        all(os.path.exists(path.with_name(stem + suffix)) for suffix in (".psydat", ".csv"))
        for stem in stems
    )
    return has_wide_file and (is_workbook or _is_staircase_text_file(path))


def validate_file_exists(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Check the path.")


def open_tables(
    source: Path | pd.DataFrame, name: str, options: ReadOptions, roles: Collection[str]
) -> Iterator[ColumnRoles]:
    """Yield the column roles of each table in `source`."""
    stem, file_participant = None, None  # the latter is set for single-participant formats
    if isinstance(source, pd.DataFrame):
        raw_tables = [dataframe.convert_dataframe(source, FileReport(name))]
    else:
        validate_size(source, byte_count=source.stat().st_size)
        stem = source.stem
        if source.name == DESCRIPTION_FILE_NAME:
            raw_tables = [bids_reader.read_dataset(source.parent)]
        elif source.suffix.lower() in _WORKBOOK_SUFFIXES:
            raw_tables = excel.read_workbook_tables(source, options)
        elif source.suffix.lower() in _PICKLE_SUFFIXES:
            raise InputError(
                f"{source} is a pickle, which can execute code and is never opened. Use the CSV or "
                "xlsx file that PsychoPy saved beside it."
            )
        elif source.suffix.lower() == ".mat":
            raw_tables, file_participant = quick_csf.read_mat_tables(source), stem
        elif quick_csf.is_quick_csf_log(text := delimited_text.read_text(source)):
            raw_tables = [quick_csf.parse_log(source, text)]
            file_participant = quick_csf.parse_log_participant(source)
        elif psychopy_staircase.is_staircase_text(text):
            raw_tables = [psychopy_staircase.parse_staircase_text(text, name)]
        else:
            raw_tables = [delimited_text.parse_delimited_text(text, FileReport(name), options)]
            del text
    if file_participant:  # these formats have fixed columns and units
        options = replace(options, columns={}, contrast_unit="fraction")

    for raw_table in raw_tables:
        raw_table.options = options
        name_unnamed_loop(raw_table)
    for raw_table, model_columns in chain.from_iterable(map(split_by_model, raw_tables)):
        participant = file_participant
        if is_psychopy_table(raw_table):
            column_roles, participant = assign_psychopy_roles(raw_table), stem
        else:
            column_roles = assign_table_roles(raw_table, roles, rename=stem is not None)
        column_roles.fill_missing_values(collect_supplied_values(options, stem))
        if model_columns:
            model_columns.assign_roles(column_roles)
        if participant and "participant" not in column_roles.columns:
            column_roles.fill_missing_values({"participant": participant})
            raw_table.report.notes.append(
                "The participant's code is taken from the file's name. "
                'To give another, pass `from_name=` or `values={"participant": "CODE"}`.'
            )
        yield column_roles
