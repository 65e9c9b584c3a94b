"""`ado-psychopy follow-up`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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

if TYPE_CHECKING:
    from ado_psychopy.analysis.progression.follow_up import FollowUp


@add_reading_options
def run_command(
    files: FilesArgument,
    reading: ReadOptions,
    participant: Annotated[
        str | None, typer.Option(metavar="CODE", help="Analyse only this participant.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A .csv, .tsv or .xlsx file for the table, or .html or .pdf for one "
            "participant's report."
        ),
    ] = None,
    day_to_day_sd: Annotated[
        float | None,
        typer.Option(help="In log10 sensitivity. Default: estimated from retests, else 0.06."),
    ] = None,
    ageing_per_year: Annotated[
        float | None,
        typer.Option(help="The normal yearly loss of log10 sensitivity. Default: 0.005."),
    ] = None,
    practice_effect: Annotated[
        float | None,
        typer.Option(help="The deficit at a first test, in log10 units. Default: estimated."),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Classify each eye as worse, better, stable or unclear over its visits."""
    from ado_psychopy.analysis.progression.follow_up import DEFAULT_AGEING_PER_YEAR, FollowUp
    from ado_psychopy.io.write import validate_output_path, write_table
    from ado_psychopy.reports.pages.rendering import PAGE_SUFFIXES, validate_page_path

    page_path = out if out and out.suffix.lower() in PAGE_SUFFIXES else None
    if page_path:
        page_path = validate_page_path(page_path, overwrite)
    elif out:
        validate_output_path(out, overwrite)
    batch = read_and_report(files, reading, thresholds=None)
    participant_count = batch.trials["participant"].nunique()
    if page_path and participant is None and participant_count > 1:
        raise InputError(
            f"A report is for one participant, but the data have {participant_count}. "
            "Select one with --participant CODE."
        )
    follow_up = FollowUp.from_table(
        batch.trials,
        participant,
        day_to_day_sd=day_to_day_sd,
        ageing_per_year=DEFAULT_AGEING_PER_YEAR if ageing_per_year is None else ageing_per_year,
        practice_effect=practice_effect,
        pool=reading.pool,
    )
    print_message(_format_follow_up(follow_up))
    if page_path:
        from ado_psychopy.reports.pages.progression import write_progression_page

        write_progression_page(follow_up, page_path)
        typer.echo(f"Wrote {page_path}. Open it in a browser to read or print it.")
    elif out:
        write_table(follow_up.build_table(), out, overwrite)
        typer.echo(f"Wrote {out}.")
    exit_if_batch_failed(batch)


def _format_follow_up(follow_up: "FollowUp") -> str:
    """Format a table with a row per eye, followed by each distinct note as a footnote."""
    import pandas as pd

    rows = []
    footnotes: dict[str, int] = {}
    for progression in follow_up.progressions:
        rate, total = progression.aulcsf_per_year, progression.aulcsf_change
        row = progression.build_summary_row()
        numbers = [footnotes.setdefault(note, len(footnotes) + 1) for note in progression.notes]
        rows.append(
            progression.series.labels
            | {
                "visits": row["n_visits"],
                "change": progression.change,
                "AULCSF a year": rate and rate.format_interval("+.3f"),
                "total AULCSF change": total and total.format_interval("+.2f"),
                "sudden": row["sudden"] and f"{row['sudden']} (visit {row['sudden_visit']})",
                "notes": " ".join(f"[{number}]" for number in numbers) or None,
            }
        )
    table = pd.DataFrame(rows, dtype=object).dropna(axis=1, how="all")
    variation, retest_count = follow_up.variation, follow_up.retest_count
    source = f" Retests used to estimate them: {retest_count}." * bool(retest_count)
    return "\n".join(
        [
            table.where(table.notna(), "").to_string(index=False),
            *(f"[{number}] {note}" for note, number in footnotes.items()),
            *follow_up.notes,
            f"Brackets are 95% intervals. Day-to-day SD: {variation.day_to_day_sd:.3f}. "
            f"Practice effect: {variation.practice_effect:.3f}.{source}",
        ]
    )
