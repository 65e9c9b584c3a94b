"""Writes a comparison's tables, methods text and figure."""

from os import PathLike
from pathlib import Path

import pandas as pd

from ado_psychopy.analysis.comparison.methods_text import build_comparison_methods_text
from ado_psychopy.analysis.comparison.predictive_power import PredictivePower
from ado_psychopy.analysis.comparison.result import Comparison
from ado_psychopy.io.write import write_table
from ado_psychopy.plotting.output_directory import OutputDirectory, validate_figure_format
from ado_psychopy.utils.output_files import write_output_file

_TABLE_NAMES = ("comparison", "effects", "cells", "people")
_CURVE_TABLE_NAMES = ("means", "difference")


def list_comparison_files(
    retest: bool, format: str, learning: bool = False, has_curves: bool = True
) -> list[str]:
    names = (
        *_TABLE_NAMES,
        *_CURVE_TABLE_NAMES * has_curves,
        *["retest"] * retest,
        *["learning"] * learning,
    )
    tables = (f"{name}.csv" for name in names)
    return [*tables, "methods.txt", f"comparison.{validate_figure_format(format)}"]


def save_comparison(
    comparison: Comparison,
    out: str | PathLike[str],
    *,
    retest: bool = False,
    learning: bool = False,
    size: float | None = None,
    outlook: PredictivePower | None = None,
    format: str = "png",
    overwrite: bool = False,
) -> list[Path]:
    """Write a CSV for each table, methods.txt and the figure to `out`. Return the paths written.

    comparison.csv includes the probability of a difference exceeding `size`, and `outlook.advice`.
    """
    from ado_psychopy.plotting.style import save_figure
    from ado_psychopy.reports.figures.comparison import create_comparison_figure

    reliability = comparison.retest() if retest else None
    learning_curves = comparison.learning_curves() if learning else None
    curve_tables = []
    if comparison.curves:
        means = pd.concat(comparison.mean_curves, names=["cell"]).reset_index(level=0)
        curve_tables = [means, comparison.curve]
    tables = (
        pd.DataFrame([comparison.build_summary_row(size) | {"advice": outlook and outlook.advice}]),
        comparison.effects,
        comparison.cells,
        comparison.people.reset_index(),
        *curve_tables,
        *(part.table for part in (reliability, learning_curves) if part),
    )
    directory, file_names = (
        OutputDirectory.from_path(out, overwrite),
        list_comparison_files(retest, format, learning, bool(curve_tables)),
    )
    directory.prepare_for_files(file_names)
    paths = [directory.path / name for name in file_names]
    for table, path in zip(tables, paths, strict=False):
        write_table(table, path, overwrite)
    write_output_file(paths[-2], build_comparison_methods_text(comparison) + "\n")
    save_figure(create_comparison_figure(comparison, reliability, learning_curves), paths[-1])
    return paths
