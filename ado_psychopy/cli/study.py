"""`ado-psychopy study`"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ado_psychopy.cli.options import create_panel_option, parse_name_value_pairs
from ado_psychopy.data.marks import format_marks
from ado_psychopy.errors import InputError
from ado_psychopy.io.report import format_count

if TYPE_CHECKING:
    from ado_psychopy.study.records import AuditEntry, SessionRecord
    from ado_psychopy.study.store import Study
    from ado_psychopy.study.visits import StoredVisit

app = typer.Typer(help="List, correct, share and delete a study's data.", no_args_is_help=True)

StudyArgument = Annotated[Path, typer.Argument(help="The study file.", show_default=False)]
ReasonOption = Annotated[str | None, typer.Option(help="The reason, for the audit log.")]

_MAX_LISTED_COVARIATE_COUNT = 5
_SESSION_PANEL = "Session values"
_VISIT_PANEL = "Visit values (an empty string clears a value)"
_EMPTY_ASSIGNMENT_PATTERN = re.compile(r"[^=!<>]+=\s*")


def _open_study(path: Path) -> "Study":
    from ado_psychopy.study.store import Study

    return Study(path)


def _print_table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Print the non-empty columns as plain text. Rich's tables take seconds for a large study."""
    texts = [list(map(_format_cell, row)) for row in rows]
    columns = [column for column in zip(headers, *texts, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True))
    typer.echo("\n".join(lines))


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None else " ".join(str(value).split())


def _format_timestamp(timestamp: str | None) -> str | None:
    """Truncate an ISO 8601 `timestamp` to minutes."""
    return timestamp and timestamp[:16].replace("T", " ")


def _format_aulcsf(result: dict[str, Any]) -> str | None:
    if not isinstance(result.get("aulcsf"), float) or "threshold_contrast" in result:
        return None
    text = f"{result['aulcsf']:.2f}"
    if result.get("only_decided"):  # the value is then a bound
        return f"{'>' if result['aulcsf_upper'] is None else '<'} {text}"
    return text


def _format_threshold(result: dict[str, Any]) -> str | None:
    if not isinstance(threshold := result.get("threshold_contrast"), float):
        return None
    return "> " * (result.get("threshold_contrast_upper") is None) + f"{threshold:.3g}"


def _format_verdict(result: dict[str, Any]) -> str | None:
    return result.get("verdict") or ("unreliable" if result.get("reliable") is False else None)


# The result columns of `study list`. A formatter returns None for a result that lacks its value.
_RESULT_FORMATTERS: dict[str, Callable[[dict[str, Any]], str | None]] = {
    "AULCSF": _format_aulcsf,
    "threshold": _format_threshold,
    "verdict": _format_verdict,
}


def _build_model_cells(session: "SessionRecord") -> dict[str, str | None]:
    """Return the name and the stored estimates of a custom model. They need none of its code."""
    if not session.has_custom_model:
        return {"model": None, "estimate": None}
    from ado_psychopy.analysis.replay.custom_models import format_model_estimates
    from ado_psychopy.models.registry import get_model

    estimates = format_model_estimates(session.result or {}, with_intervals=False)
    return {"model": get_model(str(session.model)).name, "estimate": estimates}


def _build_session_row(
    session: "SessionRecord", visit: "StoredVisit | None", trial_count: int
) -> dict[str, object]:
    """Return the cells of `study list` that precede the covariates, by header."""
    date = visit.date if visit else None
    has_start_time = session.started and (not date or session.started.startswith(date))
    result = session.result or {}
    return {
        "session": session.id,
        "participant": session.participant,
        "visit": visit and visit.name,
        "eye": session.eye,
        "condition": session.title,
        "date": _format_timestamp(session.started) if has_start_time else date,
        "trials": trial_count,
        "status": "rehearsal" if session.rehearsal else session.status,
        **{header: formatter(result) for header, formatter in _RESULT_FORMATTERS.items()},
        **_build_model_cells(session),
        "reference": "yes" if session.reference else None,
        "follow-up": format_marks(session.event, session.new_baseline, session.excluded),
    }


@app.command("list")
def list_sessions(
    study: StudyArgument,
    participant: Annotated[str | None, typer.Option(help="List only this participant.")] = None,
) -> None:
    """List the sessions, oldest first."""
    with _open_study(study) as store, store.begin_read():
        if participant is None:
            sessions = store.sessions(rehearsals=True)
        else:
            sessions = store.require_participant_sessions(participant, rehearsals=True)
        visits = {(visit.participant, visit.id): visit for visit in store.visits(participant)}
        trial_counts = store.count_scored_trials()
    covariates = list(dict.fromkeys(name for session in sessions for name in session.covariates))
    covariates = covariates[:_MAX_LISTED_COVARIATE_COUNT]
    rows = []
    for session in sessions:
        visit = visits.get((session.participant, session.visit))
        cells = _build_session_row(session, visit, trial_counts[session.id])
        rows.append([*cells.values(), *map(session.covariates.get, covariates), session.source])
    if rows:
        _print_table([*cells, *covariates, "source"], rows)
    participants = format_count(len({session.participant for session in sessions}), "participant")
    typer.echo(f"{format_count(len(sessions), 'session')} of {participants}.")
    if unordered_codes := [visit.participant for visit in visits.values() if visit.number is None]:
        typer.echo(
            f"The order of visits is not known for {', '.join(dict.fromkeys(unordered_codes))}. "
            "Give each a date with `ado-psychopy study correct --date`."
        )


@app.command("correct")
def correct_sessions(
    study: StudyArgument,
    session: Annotated[
        list[str], typer.Option(help="A session id from `study list`. Can be repeated.")
    ],
    participant: Annotated[
        str | None, create_panel_option(_SESSION_PANEL, "The correct code, for the whole run.")
    ] = None,
    eye: Annotated[str | None, create_panel_option(_SESSION_PANEL, "left, right or both.")] = None,
    reference: Annotated[
        bool | None,
        create_panel_option(
            _SESSION_PANEL, "Whether the norms include it.", "--reference/--no-reference"
        ),
    ] = None,
    age: Annotated[
        str | None, create_panel_option(_VISIT_PANEL, "The age in years.", metavar="YEARS")
    ] = None,
    covariate: Annotated[
        list[str] | None, create_panel_option(_VISIT_PANEL, "Any covariate.", metavar="NAME=VALUE")
    ] = None,
    visit: Annotated[
        str | None, create_panel_option(_VISIT_PANEL, "The visit's label.", metavar="LABEL")
    ] = None,
    date: Annotated[
        str | None, create_panel_option(_VISIT_PANEL, "The visit's date.", metavar="YYYY-MM-DD")
    ] = None,
    examiner: Annotated[str | None, create_panel_option(_VISIT_PANEL, "The examiner.")] = None,
    acuity: Annotated[
        str | None, create_panel_option(_VISIT_PANEL, "The acuity, as reports print it.")
    ] = None,
    note: Annotated[str | None, create_panel_option(_VISIT_PANEL, "Free text.")] = None,
    only_these: Annotated[
        bool,
        create_panel_option(_VISIT_PANEL, "Change only the specified sessions.", "--only-these"),
    ] = False,
    reason: ReasonOption = None,
) -> None:
    """Correct stored values of a session or its visit, with an audit entry."""
    covariates = _parse_covariate_changes(covariate or [])
    if age is not None:
        covariates["age"] = age
    changes: dict[str, Any] = {
        **{"eye": eye and eye.lower(), "reference": reference},
        **{"covariates": covariates or None, "visit": visit, "date": date},
        **{"examiner": examiner, "acuity": acuity, "note": note},
    }
    if participant is None and all(value is None for value in changes.values()):
        raise InputError("Specify a value to correct, such as --participant, --eye or --date.")
    with _open_study(study) as store, store.begin_write():
        old_entry_ids = {entry.id for entry in store.audit()}
        run_session_ids = session if only_these else _expand_to_runs(store, session)
        store.correct(run_session_ids, participant=participant, reason=reason)
        store.correct(session, whole_visit=not only_these, reason=reason, **changes)
        new_entries = [entry for entry in store.audit() if entry.id not in old_entry_ids]
    _print_changes(new_entries)


@app.command("mark")
def mark_visit(
    study: StudyArgument,
    participant: Annotated[str, typer.Option(metavar="CODE", help="The participant.")],
    visit: Annotated[str, typer.Option(help="The visit's date, label or number.")],
    eye: Annotated[
        str | None, typer.Option(help="left, right or both. Default: every test of the visit.")
    ] = None,
    event: Annotated[
        str | None,
        typer.Option(help="What happened since the previous visit. An empty string clears it."),
    ] = None,
    new_baseline: Annotated[
        bool | None,
        typer.Option("--new-baseline/--no-new-baseline", help="Restart follow-up at this visit."),
    ] = None,
    excluded: Annotated[
        bool | None, typer.Option("--exclude/--include", help="Exclude this visit from follow-up.")
    ] = None,
    reason: ReasonOption = None,
) -> None:
    """Mark an event, start a new baseline, or exclude a visit from follow-up."""
    marks: dict[str, Any] = {"event": event, "new_baseline": new_baseline, "excluded": excluded}
    if all(value is None for value in marks.values()):
        raise InputError("Specify --event TEXT, --new-baseline or --exclude.")
    with _open_study(study) as store, store.begin_write():
        old_entry_ids = {entry.id for entry in store.audit()}
        store.mark_visit(participant, visit, eye=eye and eye.lower(), reason=reason, **marks)
        new_entries = [entry for entry in store.audit() if entry.id not in old_entry_ids]
    _print_changes(new_entries)


def _print_changes(new_entries: Sequence["AuditEntry"]) -> None:
    for entry in new_entries:
        old, new = (value or "not stated" for value in (entry.old, entry.new))
        typer.echo(f"Session {entry.session}: {entry.action} was {old}, and is now {new}.")
    if not new_entries:
        typer.echo("The study already has these values, so nothing was changed.")


def _parse_covariate_changes(texts: list[str]) -> dict[str, str]:
    """Parse NAME=VALUE pairs. Unlike in other options, VALUE may be empty."""
    empty_texts = list(filter(_EMPTY_ASSIGNMENT_PATTERN.fullmatch, texts))
    other_texts = [text for text in texts if text not in empty_texts]
    cleared_values = {text.partition("=")[0]: "" for text in empty_texts}
    return parse_name_value_pairs("--covariate", other_texts) | cleared_values


def _expand_to_runs(study: "Study", session_ids: list[str]) -> list[str]:
    """Add the other sessions of each measured run. An imported run may mix participants."""
    run_ids = {session.run for session in map(study.get_session, session_ids) if session.protocol}
    return session_ids + [
        session.id for run_id in run_ids for session in study.sessions(run=run_id, rehearsals=True)
    ]


@app.command("rename")
def rename_participant(
    study: StudyArgument,
    old: Annotated[str, typer.Argument(help="The stored code.", show_default=False)],
    new: Annotated[str, typer.Argument(help="The correct code.", show_default=False)],
    reason: ReasonOption = None,
) -> None:
    """Correct a participant's code. If the new code exists, the two participants are merged."""
    with _open_study(study) as store, store.begin_write():
        session_count = store.rename_participant(old, new, reason=reason)
        visit_names = ", ".join(visit.name for visit in store.visits(new))
    typer.echo(f"Moved {format_count(session_count, 'session')} of {old} to {new}.")
    if visit_names:
        typer.echo(f"The visits of {new} are now: {visit_names}.")


@app.command("reference")
def mark_reference(
    study: StudyArgument,
    participant: Annotated[list[str], typer.Option(help="A participant code. Can be repeated.")],
    remove: Annotated[bool, typer.Option("--remove", help="Remove them from the group.")] = False,
    reason: ReasonOption = None,
) -> None:
    """Add participants' existing sessions to the reference group, which defines the norms."""
    with _open_study(study) as store, store.begin_write():
        for code in participant:
            store.mark_reference(code, not remove, reason=reason)
        codes = {session.participant for session in store.sessions(reference=True)}
    typer.echo(f"The reference group now has {format_count(len(codes), 'participant')}.")


@app.command("delete")
def delete_sessions(
    study: StudyArgument,
    participant: Annotated[str | None, typer.Option(help="Delete this participant.")] = None,
    session: Annotated[str | None, typer.Option(help="Or delete only this session.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask for confirmation.")] = False,
) -> None:
    """Permanently delete a participant or one session."""
    if (participant is None) == (session is None):
        raise InputError("Specify either --participant or --session.")
    with _open_study(study) as store:
        if session:
            sessions = [store.get_session(session)]
        else:
            sessions = store.require_participant_sessions(participant or "", rehearsals=True)
        description = f"{format_count(len(sessions), 'session')} of {sessions[0].participant}"
        if not yes:
            typer.confirm(f"Permanently delete {description} from {study}?", abort=True)
        if session:
            store.delete_session(session)
        else:
            store.delete_participant(sessions[0].participant)
        mentions = store.list_mentions(participant) if participant else []
    typer.echo(f"Deleted {description}. Backups, exports, reports and prior files are not changed.")
    if mentions:
        typer.echo(
            f"{participant} still occurs in the notes, covariates, file names or audit reasons of "
            f"{', '.join(mentions)}. Other participants' data are never changed by a deletion."
        )


@app.command("share")
def share_study(
    study: StudyArgument,
    group: Annotated[
        str | None, typer.Option(help="A user group of this computer, or on Windows one user.")
    ] = None,
    stop: Annotated[bool, typer.Option("--stop", help="Restrict access to the owner.")] = False,
) -> None:
    """Grant other users of this computer read and write access to a study."""
    from ado_psychopy.utils.permissions import set_group_access

    if stop == (group is not None):
        raise InputError("Specify either --group NAME or --stop.")
    _open_study(study).close()  # rejects a file that is not a study
    set_group_access(study.expanduser(), group)
    if stop:
        typer.echo(f"Only you can now read {study}.")
    else:
        typer.echo(
            f"{group} can now read and change {study}. They also need write access to its "
            f"directory, {study.expanduser().absolute().parent}. Exports and reports stay private."
        )


@app.command("audit")
def print_audit_log(study: StudyArgument) -> None:
    """List every correction, mark and deletion."""
    with _open_study(study) as store:
        entries = store.audit()
    if not entries:
        typer.echo("Nothing has been changed since it was measured.")
        return
    rows = [
        [
            *(_format_timestamp(entry.time), entry.session, entry.action),
            *(entry.old, entry.new, entry.reason),
        ]
        for entry in entries
    ]
    _print_table(["time", "session", "change", "from", "to", "reason"], rows)
