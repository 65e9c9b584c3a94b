"""`ado-psychopy plot`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ado_psychopy.cli.messages import print_message
from ado_psychopy.cli.options import OverwriteOption
from ado_psychopy.cli.reading import (
    FilesArgument,
    ReadOptions,
    add_reading_options,
    exit_if_batch_failed,
    read_and_report,
)
from ado_psychopy.errors import InputError
from ado_psychopy.plotting.output_directory import OutputDirectory, validate_figure_format


@add_reading_options
def run_command(
    files: FilesArgument,
    reading: ReadOptions,
    out: Annotated[Path, typer.Option(help="The .png, .svg or .pdf file to write.")],
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="The column to overlay. Default: conditions, otherwise visits."
        ),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="A numeric condition for the x axis. Default: used if one frequency was tested.",
        ),
    ] = None,
    frequency_cpd: Annotated[
        list[float] | None, typer.Option(help="With --against, a frequency to plot. Repeatable.")
    ] = None,
    threshold: Annotated[
        bool | None,
        typer.Option(
            "--threshold/--sensitivity",
            help="With --against, the y axis. Default: threshold against a contrast.",
        ),
    ] = None,
    participant: Annotated[
        str | None, typer.Option(help="Plot this participant's curves instead of group means.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Overlay conditions or visits, or plot sensitivity against a numeric condition."""
    from ado_psychopy.analysis.condition_plot import build_condition_plot, find_default_variable
    from ado_psychopy.analysis.overlay import build_overlay_panels
    from ado_psychopy.csf.figures.overlay_figure import create_overlay_figure
    from ado_psychopy.plotting.condition_figure import create_condition_figure
    from ado_psychopy.plotting.style import save_figure

    validate_figure_format(out.suffix)
    OutputDirectory.from_path(out.parent, overwrite).check_overwrite([out.name])
    if participant is not None:
        reading = replace(reading, where=(*reading.where, f"participant={participant}"))
    batch = read_and_report(files, reading, thresholds=None)
    default_variable = None if against else find_default_variable(batch.trials, reading.pool)
    if variable := against or default_variable:
        plot, notes = build_condition_plot(
            batch.trials,
            variable,
            [name for name in by or () if name != default_variable],
            frequencies_cpd=frequency_cpd or (),
            show_threshold=threshold,
            pool=reading.pool,
        )
        figure = create_condition_figure(plot)
    elif frequency_cpd or threshold is not None:
        raise InputError("--frequency-cpd, --threshold and --sensitivity require --against COLUMN.")
    else:
        panels, title, notes = build_overlay_panels(batch.trials, by or (), reading.pool)
        figure = create_overlay_figure(panels, title)
    figure_path = save_figure(figure, out)
    for note in notes:
        print_message(note)
    typer.echo(f"Drew the curves in {figure_path}.")
    exit_if_batch_failed(batch)
