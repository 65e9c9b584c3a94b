"""Options and reporting common to the commands that read recorded data."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ado_psychopy.cli.messages import print_message
from ado_psychopy.cli.model_file import ModelFileOption, load_model_file
from ado_psychopy.cli.options import create_panel_option, parse_name_value_pairs
from ado_psychopy.errors import InputError
from ado_psychopy.io.options import ReadOptions

if TYPE_CHECKING:
    from ado_psychopy.io.batch import Batch
    from ado_psychopy.io.report import FileReport

__all__ = [
    "FilesArgument",
    "ReadOptions",
    "add_reading_options",
    "exit_if_batch_failed",
    "read_and_report",
]

FilesArgument = Annotated[
    list[Path],
    typer.Argument(
        help="Study files, CSV, TSV, xlsx, PsychoPy or quick CSF files, or directories of them.",
        show_default=False,
    ),
]

PercentCorrectOption = Annotated[
    float | None,
    typer.Option(
        help="Their criterion, such as 70.7. Give --alternatives too.",
        rich_help_panel="Files of thresholds, in place of trials",
    ),
]


# ReadOptions field -> type, option, metavar and help. A dict is given as NAME=VALUE pairs.
_OPTION_BY_FIELD: dict[str, tuple[type, str, str, str]] = {
    "columns": (dict, "--column", "NAME=HEADER", "Map a column to a role, as in correct=hit."),
    "values": (dict, "--set", "NAME=VALUE", "A missing value, as in sf=4 or participant=P01."),
    "n_alternatives": (
        int,
        "--alternatives",
        "N",
        "The task's number of alternatives, if the files lack it.",
    ),
    "contrast_unit": (str, "--contrast-unit", "UNIT", "fraction, percent, log10 or dB."),
    "date_order": (str, "--date-order", "ORDER", "Of dates such as 01/02/24: dmy, mdy or ymd."),
    "decimal": (str, "--decimal", "MARK", "Of numbers such as 1,200: point or comma."),
    "loops": (list, "--loop", "NAME", "A PsychoPy loop to read."),
    "sheets": (list, "--sheet", "NAME", "A worksheet to read."),
    "from_name": (
        str,
        "--from-name",
        "PATTERN",
        'Values in file names, as in "{participant}_{eye}_*".',
    ),
    "measure": (
        str,
        "--measure",
        "NAME",
        "Of thresholds: log10_sensitivity, sensitivity or threshold.",
    ),
    "where": (list, "--where", "FILTER", "Use only these rows, as in group=a,b or 'age>=40'."),
    "pool": (list, "--pool", "COLUMN", "Rows that differ in this column are one curve."),
    "split": (list, "--split", "COLUMN", "This column is a condition: one curve per value."),
    "scale": (str, "--scale", "SCALE", "Read a single threshold: log10, db, linear or signed."),
    "unit": (str, "--unit", "UNIT", "The physical unit of that threshold, such as ms."),
    "guess_rate": (float, "--guess-rate", "P", "Of that threshold. Default: 1 / alternatives."),
    "model_name": (str, "--model-name", "NAME", "The threshold or model to read, or csf."),
}


def _build_parameter(field: str) -> inspect.Parameter:
    kind, name, metavar, help = _OPTION_BY_FIELD[field]
    value_type: Any = list[str] if kind in (dict, list) else kind
    option = create_panel_option("Reading files", help, name, metavar=metavar)
    annotation = Annotated[value_type | None, option]
    return inspect.Parameter(
        field, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


def _convert_argument(field: str, value: Any) -> Any:
    kind, name, *_ = _OPTION_BY_FIELD[field]
    if kind is dict:
        return parse_name_value_pairs(name, value)
    return tuple(value or ()) if kind is list else value


def add_reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace the parameter `reading: ReadOptions` of `command` with the CLI reading options."""
    command_parameters = [
        parameter
        for parameter in inspect.signature(command).parameters.values()
        if parameter.name != "reading"
    ]

    @wraps(command)
    def run_with_read_options(model_file: Path | None, **arguments: Any) -> None:
        load_model_file(model_file)
        fields = {name: _convert_argument(name, arguments.pop(name)) for name in _OPTION_BY_FIELD}
        command(reading=ReadOptions(**fields), **arguments)

    model_file = inspect.Parameter(
        "model_file", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=ModelFileOption
    )
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in (*command_parameters, *map(_build_parameter, _OPTION_BY_FIELD), model_file)
    ]
    run_with_read_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_with_read_options.__annotations__ = {
        parameter.name: parameter.annotation for parameter in parameters
    }
    return run_with_read_options


def read_and_report(
    files: list[Path], reading: ReadOptions, *, thresholds: bool | None = False
) -> "Batch":
    """Read trials, or thresholds if `thresholds` is true, and print the report to stderr.

    If `thresholds` is None, read thresholds only when no file contains trials.
    """
    from ado_psychopy.io.thresholds import read_threshold_batch
    from ado_psychopy.study.reading import read_batch, read_trials_or_thresholds

    readers = {None: read_trials_or_thresholds, True: read_threshold_batch, False: read_batch}
    batch = readers[thresholds](files, reading)
    print_read_report(batch.reports, batch.format_report())
    return batch


def read_with_criterion_shift(
    files: list[Path], reading: ReadOptions, percent_correct: float | None
) -> tuple["Batch", float]:
    """Return the batch, and the shift from `percent_correct` to the model's threshold criterion."""
    from ado_psychopy.models.responses.forced_choice import compute_criterion_shift

    shift = 0.0
    if percent_correct is not None:
        if reading.n_alternatives is None:
            raise InputError("For thresholds, give both --percent-correct and --alternatives.")
        shift = compute_criterion_shift(percent_correct, reading.n_alternatives)
    expects_thresholds = percent_correct is not None or reading.measure is not None
    return read_and_report(files, reading, thresholds=expects_thresholds or None), shift


def print_read_report(reports: "list[FileReport]", report_text: str) -> None:
    errors = [report.error for report in reports if report.error]
    if len(errors) == len(reports):
        raise InputError("\nError: ".join(errors))
    print_message(report_text, err=True)
    for error in errors:
        print_message(f"Error: {error}", err=True)


def exit_if_batch_failed(batch: "Batch") -> None:
    """Exit with status 1 if a file failed. Call it after processing the readable files."""
    exit_if_any_file_failed(batch.reports)


def exit_if_any_file_failed(reports: "list[FileReport]") -> None:
    if failed_count := sum(bool(report.error) for report in reports):
        typer.echo(
            f"{failed_count} of {len(reports)} files could not be read: see above.", err=True
        )
        raise typer.Exit(1)
