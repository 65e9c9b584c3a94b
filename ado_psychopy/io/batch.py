"""Reading of several sources into one table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ado_psychopy.data.custom_models import select_model_rows
from ado_psychopy.data.schema import SESSION_COLUMNS
from ado_psychopy.data.sessions import resolve_column_names
from ado_psychopy.errors import InputError
from ado_psychopy.io.deduplication import deduplicate_tables
from ado_psychopy.io.options import ReadOptions
from ado_psychopy.io.parsed_table import ParsedTable
from ado_psychopy.io.report import PILOT_REASON, FileReport, ThresholdTableError, format_read_report
from ado_psychopy.io.sources import Sources, expand_sources, validate_file_exists
from ado_psychopy.io.tabular.row_filters import (
    COLUMN_DEFAULTS,
    renumber_filtered_visits,
    validate_filters,
)


@dataclass
class Batch:
    """The concatenated table of the readable sources, and a report for every source."""

    trials: pd.DataFrame
    reports: list[FileReport]
    ignored_paths: list[Path]  # files of unsupported types in the source directories

    @property
    def failed(self) -> list[FileReport]:
        return [report for report in self.reports if report.error]

    def get_validated_table(self) -> pd.DataFrame:
        """Return the table with `attrs["report"]` set. Raise `InputError` if a source failed."""
        if self.failed:
            raise InputError("\n".join(map(str, self.failed)))
        self.trials.attrs["report"] = self.format_report()
        return self.trials

    def format_report(self) -> str:
        return format_read_report(self.reports, self.ignored_paths)


SourceParser = Callable[[Path | pd.DataFrame, str], list[ParsedTable]]


def parse_sources(
    sources: Sources, parse: SourceParser, options: ReadOptions | None = None
) -> tuple[list[ParsedTable], list[FileReport], list[Path]]:
    """Parse each source independently, recording an error in that source's report."""
    expanded_sources, ignored_paths = expand_sources(sources, options or ReadOptions())
    tables, reports = [], []
    for number, source in enumerate(expanded_sources, 1):
        name = "DataFrame" + f" {number}" * (len(expanded_sources) > 1)
        try:
            if isinstance(source, Path):
                name = str(source)
                validate_file_exists(source)
            source_tables = parse(source, name)
        except InputError as error:
            has_thresholds = isinstance(error, ThresholdTableError)
            reports.append(FileReport(name, error=str(error), has_thresholds=has_thresholds))
        except OSError as error:
            message = f"{name} cannot be read: {error.strerror}. Close it in other programs."
            reports.append(FileReport(name, error=message))
        else:
            tables += source_tables
            reports += [table.report for table in source_tables]
    validate_filters(reports)
    if options and options.split and tables:
        _declare_variables(tables, options.split)
    return (
        [table for table in tables if len(table.row_numbers) or table.load_study_state],
        reports,
        ignored_paths,
    )


def _declare_variables(tables: list[ParsedTable], names: Sequence[str]) -> None:
    """Append the columns `names` to the column `variables`, which `split_sessions` splits by."""
    headers = dict.fromkeys(name for table in tables for name in table.columns)
    declared_names = resolve_column_names(pd.DataFrame(columns=list(headers)), names)
    for table in tables:
        if own_names := [name for name in declared_names if name in table.columns]:
            cells = table.columns.get("variables", np.full(len(table.row_numbers), None))
            codes, texts = pd.factorize(cells)
            declarations = [",".join(filter(None, [text, *own_names])) for text in (*texts, "")]
            table.columns["variables"] = np.array(declarations, object)[codes]


def build_batch(
    sources: Sources, parse: SourceParser, options: ReadOptions, columns: tuple[str, ...]
) -> Batch:
    """Parse, deduplicate and concatenate `sources`. `columns` is the schema of an empty result."""
    tables, reports, ignored_paths = parse_sources(sources, parse, options)
    if not tables and any(PILOT_REASON in report.skipped for report in reports):
        remedy = "Pilot runs are not data. To use one, set its piloting or rehearsal cells to 0."
        raise InputError("\n".join([*map(str, reports), remedy]))
    deduplicate_tables(tables, options.pool)
    tables = [table for table in tables if len(table.row_numbers)]
    combined = _concatenate_tables(tables) if tables else pd.DataFrame(columns=columns)
    if options.model_name and tables:
        combined = select_model_rows(combined, options.model_name)
    return Batch(renumber_filtered_visits(combined, reports), reports, ignored_paths)


def _concatenate_tables(tables: list[ParsedTable]) -> pd.DataFrame:
    for table in tables:
        table.columns["file"] = np.array([table.report.source], object).repeat(
            len(table.row_numbers)
        )
    names = dict.fromkeys(name for table in tables for name in table.columns)
    columns = {}
    for name in sorted(names, key=lambda name: (name not in SESSION_COLUMNS, name == "file")):
        segments = [table.columns.pop(name, None) for table in tables]
        is_text = any(segment is not None and segment.dtype == object for segment in segments)
        fill_value = np.array(
            [COLUMN_DEFAULTS.get(name, None if is_text else np.nan)], object if is_text else None
        )
        cells = np.concatenate(
            [
                fill_value.repeat(len(table.row_numbers)) if segment is None else segment
                for table, segment in zip(tables, segments, strict=True)
            ]
        )
        columns[name] = pd.Series(cells, dtype=cells.dtype)
    return pd.DataFrame(columns, copy=False)
