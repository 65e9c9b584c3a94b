"""Writes a study simulation's tables, summary and figures."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from ado_psychopy.analysis.planning.results import Plan
from ado_psychopy.io.write import write_table
from ado_psychopy.plotting.output_directory import OutputDirectory, validate_figure_format
from ado_psychopy.plotting.style import save_figure
from ado_psychopy.reports.figures import plan as plan_figures
from ado_psychopy.utils.output_files import write_output_file

PLAN_TABLE_NAMES = ("accuracy", "power", "screening")
_SUMMARY_FILE_NAME = "simulation.txt"


def list_plan_files(table_names: Iterable[str], format: str) -> list[str]:
    suffixes = ("csv", validate_figure_format(format))
    return [
        _SUMMARY_FILE_NAME,
        *(f"{name}.{suffix}" for name in table_names for suffix in suffixes),
    ]


def save_plan(
    plan: Plan, out: str | PathLike[str], *, format: str = "png", overwrite: bool = False
) -> list[Path]:
    """Write simulation.txt, and a CSV and a figure for each table. Return the paths written."""
    directory, file_names = (
        OutputDirectory.from_path(out, overwrite),
        list_plan_files(plan.tables, format),
    )
    directory.prepare_for_files(file_names)
    write_output_file(directory.path / _SUMMARY_FILE_NAME, f"{plan}\n")
    figure_factories = {
        "accuracy": plan_figures.create_accuracy_figure,
        "power": lambda table: plan_figures.create_power_figure(
            table, plan.effect or 0, plan.contrast_name
        ),
        "screening": plan_figures.create_screening_figure,
    }
    for name, table in plan.tables.items():
        write_table(table, directory.path / f"{name}.csv", overwrite)
        save_figure(
            figure_factories[name](table),
            directory.path / f"{name}.{validate_figure_format(format)}",
        )
    return [directory.path / name for name in file_names]
