"""Writes a replay's tables, methods text and figures."""

from collections.abc import Iterable
from functools import partial
from os import PathLike
from pathlib import Path

import pandas as pd

from ado_psychopy.analysis.replay.custom_models import select_model_workers
from ado_psychopy.analysis.replay.recordings import Recording
from ado_psychopy.analysis.replay.replay import Replay, ReplayOptions, ScoredRecording
from ado_psychopy.csf.result import Result
from ado_psychopy.io.write import write_table
from ado_psychopy.plotting.output_directory import OutputDirectory, validate_figure_format
from ado_psychopy.reports.file_names import build_unique_file_stems
from ado_psychopy.utils.output_files import write_output_file
from ado_psychopy.utils.parallel import Workers, run_jobs

MAX_SESSIONS_FOR_DEFAULT_FIGURES = 50
_FIGURE_KINDS = ("curves", "trajectory", "adaptive")
# The last element maps figure kind -> file name.
_FigureJob = tuple[Recording, ScoredRecording, dict[str, str]]


def list_table_files(table_names: Iterable[str], xlsx: bool) -> list[str]:
    return [*(f"{name}.csv" for name in table_names), "methods.txt", *["replay.xlsx"] * xlsx]


def save_replay(
    replay: Replay,
    out: str | PathLike[str],
    *,
    figures: bool | None = None,
    format: str = "png",
    xlsx: bool = False,
    overwrite: bool = False,
    workers: Workers | None = None,
) -> list[Path]:
    """Write a CSV for each table, methods.txt and figures/ to `out`. Return the paths written.

    If `figures` is None, figures are written when there are at most 50 sessions.
    """
    directory, suffix = OutputDirectory.from_path(out, overwrite), validate_figure_format(format)
    if figures is None:
        figures = len(replay.recordings) <= MAX_SESSIONS_FOR_DEFAULT_FIGURES
    jobs = _build_figure_jobs(replay, suffix) if figures else []
    file_names = list_table_files(replay.tables, xlsx)
    file_names += [name for *_, name_by_kind in jobs for name in name_by_kind.values()]
    directory.prepare_for_files(file_names)

    for name, table in replay.tables.items():
        write_table(table, directory.path / f"{name}.csv", overwrite)
    write_output_file(directory.path / "methods.txt", replay.methods + "\n")
    if xlsx:
        sheets = replay.tables | {"methods": pd.DataFrame({"methods": [replay.methods]})}
        write_table(sheets, directory.path / "replay.xlsx", overwrite)
    # Remote workers may not share this file system, so figures are rendered locally.
    local_workers = workers if workers and workers.scheduler is None else None
    local_workers = select_model_workers(replay.recordings[0].model, local_workers)
    save_group = partial(_save_group_figures, replay.options, directory.path.resolve())
    groups = replay.groups if jobs else []
    run_jobs(
        save_group, [[jobs[index] for index in group] for group in groups], "Drawing", local_workers
    )
    return [directory.path / name for name in file_names]


def _build_figure_jobs(replay: Replay, suffix: str) -> list[_FigureJob]:
    stems = build_unique_file_stems(
        recording.name.replace(" ", "_") for recording in replay.recordings
    )
    return [
        (recording, scored, _build_figure_file_names(scored, stem, suffix))
        for recording, scored, stem in zip(
            replay.recordings, replay.scored_recordings, stems, strict=True
        )
    ]


def _build_figure_file_names(scored: ScoredRecording, stem: str, suffix: str) -> dict[str, str]:
    return {
        kind: f"figures/{stem}{'' if kind == 'curves' else f'.{kind}'}.{suffix}"
        for kind in _FIGURE_KINDS
        if kind == "curves" or kind in scored.table_columns
    }


def _save_group_figures(options: ReplayOptions, directory: Path, jobs: list[_FigureJob]) -> None:
    # Rescoring costs less than rendering, and avoids keeping every posterior in memory.
    results = options.score_group([recording for recording, _, _ in jobs])[1]
    for (recording, scored, name_by_kind), result in zip(jobs, results, strict=True):
        _save_session_figures(directory, recording.name, result, scored, name_by_kind)


def _save_session_figures(
    directory: Path,
    title: str,
    result: Result,
    scored: ScoredRecording,
    name_by_kind: dict[str, str],
) -> None:
    from ado_psychopy.plotting.style import save_figure
    from ado_psychopy.reports.figures.trajectory import (
        create_adaptive_figure,
        create_trajectory_figure,
    )

    tables = {name: pd.DataFrame(columns) for name, columns in scored.table_columns.items()}
    save_figure(result.plot(title), directory / name_by_kind["curves"])
    if "trajectory" in name_by_kind:
        figure = create_trajectory_figure(tables["trajectory"], tables.get("stopping"), title)
        save_figure(figure, directory / name_by_kind["trajectory"])
    if "adaptive" in name_by_kind:
        figure = create_adaptive_figure(tables["adaptive"], result.aulcsf.mean, title)
        save_figure(figure, directory / name_by_kind["adaptive"])
