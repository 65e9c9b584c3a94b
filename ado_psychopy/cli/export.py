"""`ado-psychopy export`"""

from pathlib import Path
from typing import Annotated

import typer

from ado_psychopy.cli.options import OverwriteOption
from ado_psychopy.errors import InputError, build_choice_error

_FORMATS = ("table", "bids", "fhir")


def run_command(
    study: Annotated[Path, typer.Argument(help="The study file.", show_default=False)],
    out: Annotated[
        Path,
        typer.Option(help="A .csv, .tsv or .xlsx file, a directory for BIDS, or .json for FHIR."),
    ],
    output_format: Annotated[
        str,
        typer.Option(
            "--format", metavar="FORMAT", help="table, bids for a data set, or fhir for results."
        ),
    ] = "table",
    participant: Annotated[str | None, typer.Option(help="Export only this participant.")] = None,
    unscored: Annotated[
        bool, typer.Option("--unscored", help="Add practice, voided and undone trials.")
    ] = False,
    replace_codes: Annotated[
        bool,
        typer.Option("--replace-codes", help="Assign random codes, and keep only safe columns."),
    ] = False,
    drop_dates: Annotated[bool, typer.Option("--drop-dates", help="Drop all dates.")] = False,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Keep a column that those two options drop."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a study's trials as a table or a BIDS data set, or its results as a FHIR bundle."""
    from ado_psychopy.io.report import format_count
    from ado_psychopy.io.write import validate_output_path, write_table
    from ado_psychopy.study.store import Study
    from ado_psychopy.study.transfer.anonymization import list_text_columns
    from ado_psychopy.study.transfer.export import build_export_table

    if (output_format := output_format.lower()) not in _FORMATS:
        raise build_choice_error("format", output_format, _FORMATS)
    out = out.expanduser()
    if output_format == "fhir":
        if unscored or replace_codes or drop_dates or keep:
            raise InputError(
                "A FHIR bundle files results under the participant's code and dates. Remove "
                "--unscored, --replace-codes, --drop-dates and --keep, or export a table."
            )
        return _export_bundle(study, out, participant, overwrite)
    if output_format == "bids":
        from ado_psychopy.io.bids.writer import validate_dataset_path, write_dataset

        validate_dataset_path(out, overwrite)
    else:
        validate_output_path(out, overwrite)
    with Study(study) as store:
        table = build_export_table(
            store,
            participant=participant,
            unscored=unscored,
            replace_codes=replace_codes,
            drop_dates=drop_dates,
            keep=keep or (),
        )
    if output_format == "bids":
        write_dataset(table, out, overwrite)
    else:
        write_table({"trials": table}, out, overwrite)
    sessions = format_count(table["session"].nunique(), "session")
    typer.echo(f"Wrote {format_count(len(table), 'trial')} of {sessions} to {out}.")
    if dropped_columns := table.attrs["dropped"]:
        typer.echo(
            f"Dropped, as possibly identifying: {', '.join(dropped_columns)}. "
            "To keep one, pass --keep COLUMN."
        )
    if replace_codes and not drop_dates and "date" in table:
        typer.echo("The dates reveal the enrollment order. To drop them, pass --drop-dates.")
    text_columns = [name for name in list_text_columns(table) if name not in ("response", "target")]
    if replace_codes and (names := dict.fromkeys([*text_columns, *(keep or ())])):
        typer.echo(f"Check that these columns identify no one: {', '.join(names)}.")


def _export_bundle(study: Path, out: Path, participant: str | None, overwrite: bool) -> None:
    from ado_psychopy.io.report import format_count
    from ado_psychopy.reports.fhir.bundle import write_bundle
    from ado_psychopy.study.store import Study

    with Study(study) as store:
        exported_count, omitted_count = write_bundle(store, out, participant, overwrite)
    typer.echo(f"Wrote the results of {format_count(exported_count, 'session')} to {out}.")
    if omitted_count:
        typer.echo(
            f"Omitted, as unfinished or not an achromatic curve: "
            f"{format_count(omitted_count, 'session')}."
        )
