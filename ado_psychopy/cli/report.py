"""`ado-psychopy report`."""

from pathlib import Path
from typing import Annotated

import typer

from ado_psychopy.cli.model_file import ModelFileOption, load_model_file
from ado_psychopy.cli.options import OverwriteOption


def run_command(
    study_path: Annotated[
        Path, typer.Argument(metavar="STUDY", help="The study file.", show_default=False)
    ],
    out: Annotated[Path, typer.Option(help="The .html or .pdf file to write.")],
    participant: Annotated[
        str | None, typer.Option(help="Write this participant's page instead of the study report.")
    ] = None,
    session: Annotated[
        str | None, typer.Option(help="Write the page of the visit that contains this session.")
    ] = None,
    model_file: ModelFileOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a report of a study, or a one-page report of a participant's latest visit."""
    from ado_psychopy.study.store import Study

    load_model_file(model_file)
    with Study(study_path) as study:
        visit_id = record = None
        if session is not None:
            record = study.get_session(session)
            participant, visit_id = participant or record.participant, record.visit
        elif participant is not None:
            record = study.require_participant_sessions(participant)[-1]
        if record and record.has_custom_model:
            from ado_psychopy.reports.pages.model_visit import write_model_visit_report

            report_path = write_model_visit_report(study, record, out, overwrite=overwrite)
        elif participant is None:
            from ado_psychopy.reports.pages.study import write_study_report

            report_path = write_study_report(study, out, overwrite=overwrite)
        else:
            from ado_psychopy.reports.pages.patient import write_patient_report

            report_path = write_patient_report(
                study, participant, out, visit=visit_id, overwrite=overwrite
            )
    typer.echo(f"Wrote {report_path}.")
