"""`ado-psychopy compare`"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ado_psychopy.cli.messages import print_message
from ado_psychopy.cli.options import OverwriteOption, create_panel_option
from ado_psychopy.cli.reading import (
    FilesArgument,
    PercentCorrectOption,
    ReadOptions,
    add_reading_options,
    exit_if_batch_failed,
    read_with_criterion_shift,
)
from ado_psychopy.errors import InputError
from ado_psychopy.plotting.output_directory import OutputDirectory

_DESIGN_PANEL, _OUTCOME_PANEL, _POWER_PANEL = "Design", "Outcome", "Predictive power"


class Parser(TyperCommand):
    """Lets `--levels` take several values, up to the next option or existing file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        expanded_args: list[str] = []
        levels: list[str] | None = None  # None outside the values of --levels
        for argument in args:
            has_two_levels = levels and (len(levels) > 1 or "," in levels[0])
            is_file = has_two_levels and os.path.exists(argument)
            if levels is None or argument.startswith("--") or is_file:
                levels = [] if argument == "--levels" else None
                expanded_args.append(argument)
            else:
                expanded_args += ["--levels", argument] if levels else [argument]
                levels.append(argument)
        return super().parse_args(ctx, expanded_args)


@add_reading_options
def run_command(
    files: FilesArgument,
    reading: ReadOptions,
    by: Annotated[
        list[str] | None,
        create_panel_option(
            _DESIGN_PANEL,
            "The factor: group (default), condition, eye, visit, frequency... Repeat to cross up "
            "to three.",
            metavar="COLUMN",
        ),
    ] = None,
    levels: Annotated[
        list[str] | None,
        create_panel_option(
            _DESIGN_PANEL,
            "The factor levels, in order. For a later factor, as in visit=pre,post.",
            metavar="FIRST SECOND...",
        ),
    ] = None,
    change: Annotated[
        str | None,
        create_panel_option(
            _DESIGN_PANEL, "Compare the change over this column, such as visit.", metavar="COLUMN"
        ),
    ] = None,
    slope: Annotated[
        str | None,
        create_panel_option(
            _DESIGN_PANEL, "Fit a slope over this numeric column, such as age.", metavar="COLUMN"
        ),
    ] = None,
    paired: Annotated[
        bool | None,
        create_panel_option(
            _DESIGN_PANEL,
            "Default: paired if most participants have several levels.",
            "--paired/--unpaired",
        ),
    ] = None,
    retest: Annotated[
        bool,
        create_panel_option(
            _DESIGN_PANEL, "Report test-retest reliability, by default over visits.", "--retest"
        ),
    ] = False,
    learning: Annotated[
        bool,
        create_panel_option(
            _DESIGN_PANEL, "Fit a learning curve, by default over visits.", "--learning"
        ),
    ] = False,
    outcome: Annotated[
        str | None,
        create_panel_option(
            _OUTCOME_PANEL,
            "aulcsf (the default), peak, peak_frequency, bandwidth or cutoff.",
            metavar="NAME",
        ),
    ] = None,
    range_cpd: Annotated[
        tuple[float, float] | None,
        create_panel_option(
            _OUTCOME_PANEL,
            "Default: 1.5 18 if tested, otherwise the tested range.",
            "--range-cpd",
            "--range",
            metavar="LOW HIGH",
        ),
    ] = None,
    frequency_cpd: Annotated[
        float | None,
        create_panel_option(
            _OUTCOME_PANEL,
            "Compare sensitivity at this frequency.",
            "--frequency-cpd",
            "--frequency",
        ),
    ] = None,
    size: Annotated[
        float | None,
        create_panel_option(_POWER_PANEL, "The difference to exceed. Negative for a decrease."),
    ] = None,
    direction: Annotated[
        str | None,
        create_panel_option(
            _POWER_PANEL, "The direction that counts as success.", metavar="higher|lower"
        ),
    ] = None,
    threshold: Annotated[
        float, create_panel_option(_POWER_PANEL, "The probability that counts as success.")
    ] = 0.975,
    worth: Annotated[
        float, create_panel_option(_POWER_PANEL, "The value of a success, in participants.")
    ] = 100,
    percent_correct: PercentCorrectOption = None,
    out: Annotated[
        Path | None, typer.Option(help="The output directory for the tables and the figure.")
    ] = None,
    figure_format: Annotated[str, typer.Option("--format", help="png, svg or pdf.")] = "png",
    overwrite: OverwriteOption = False,
) -> None:
    """Compare groups, conditions or visits in one model of all their trials or thresholds."""
    from ado_psychopy.analysis.comparison.compare import compare
    from ado_psychopy.analysis.comparison.predictive_power import (
        DEFAULT_SUCCESS_THRESHOLD,
        DEFAULT_SUCCESS_VALUE,
        apply_direction,
    )
    from ado_psychopy.reports.outputs.comparison import list_comparison_files, save_comparison

    file_names = list_comparison_files(retest, figure_format, learning)
    if out:
        OutputDirectory.from_path(out, overwrite).check_overwrite(file_names)
    size = apply_direction(size, direction)
    batch, criterion_shift = read_with_criterion_shift(files, reading, percent_correct)
    comparison = compare(
        batch.trials,
        by or (["visit"] if (retest or learning) and not change else None),
        _parse_level_arguments(levels or []),
        change=change,
        slope=slope,
        outcome=outcome,
        range_cpd=range_cpd,
        frequency_cpd=frequency_cpd,
        paired=paired,
        pool=reading.pool,
        criterion_shift=criterion_shift,
    )
    predictive_power = None if size is None else comparison.outlook(size, threshold, worth)
    reliability = comparison.retest() if retest else None
    learning_curves = comparison.learning_curves() if learning else None
    for section in filter(None, (comparison, reliability, learning_curves, predictive_power)):
        print_message(section)
    if size is None and (threshold, worth) != (DEFAULT_SUCCESS_THRESHOLD, DEFAULT_SUCCESS_VALUE):
        typer.echo("--threshold and --worth have no effect without --size or --direction.")
    if out:
        output_paths = save_comparison(
            comparison,
            out,
            retest=retest,
            learning=learning,
            size=size,
            outlook=predictive_power,
            format=figure_format,
            overwrite=overwrite,
        )
        typer.echo(f"Wrote to {out}: {', '.join(path.name for path in output_paths)}.")
    exit_if_batch_failed(batch)


def _parse_level_arguments(arguments: list[str]) -> list[str] | dict[str, list[str]] | None:
    """Accept separate levels, one comma-separated list, or COLUMN=FIRST,SECOND per column."""
    assignments = [text.partition("=") for text in arguments if "=" in text and "," in text]
    if not assignments:
        return arguments[0].split(",") if len(arguments) == 1 else arguments or None
    if len(assignments) < len(arguments):
        raise InputError(
            f"--levels must name a column in every value or in none; got {' '.join(arguments)!r}. "
            "Example: --levels group=control,patient visit=pre,post."
        )
    return {column: values.split(",") for column, _, values in assignments}
