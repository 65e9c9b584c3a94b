"""Scoring of recorded trials from any source, with one procedure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.analysis.replay.custom_models import (
    build_curve_columns,
    build_summary_row,
    build_trajectory_columns,
    read_model_estimates,
    score_model_recordings,
    select_model_workers,
    validate_prior_model,
)
from ado_psychopy.analysis.replay.methods_text import build_methods_paragraph
from ado_psychopy.analysis.replay.recordings import (
    Recording,
    build_recordings,
    group_joint_recordings,
    sort_conditions,
)
from ado_psychopy.analysis.replay.rescoring import PriorChoice, Rescorer, resolve_prior
from ado_psychopy.analysis.replay.trajectory import (
    build_stopping_rules,
    compare_trial_orders,
    compute_trajectory,
)
from ado_psychopy.analysis.replay.verification import EXACT_MATCH, verify_recordings
from ado_psychopy.csf.joint import JointResult
from ado_psychopy.csf.result import Result, read_main_estimates
from ado_psychopy.design.custom_models import ModelResult
from ado_psychopy.errors import InputError
from ado_psychopy.io.sources import Sources
from ado_psychopy.models.registry import ModelChoice
from ado_psychopy.study.reading import read_trials
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.parallel import Workers, run_jobs

# Every curve is also evaluated at these, so that sessions with different stimuli are comparable.
COMMON_FREQUENCIES_CPD = (0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 18, 24)
_ESTIMATE_FORMATS = {
    "aulcsf": ".2f",
    "range_aulcsf": ".2f",
    "cutoff_cpd": ".1f",
    "threshold_contrast": ".3g",
}
_MAX_PRINTED_RELIABILITY_NOTES = 5


@dataclass(frozen=True)
class ReplayOptions:
    """The validated arguments of `replay`, which documents each of them."""

    rescorer: Rescorer = field(default_factory=Rescorer)
    by: str | Sequence[str] = "session"
    verify: bool = False
    trajectory: bool = False
    stop: Mapping[str, Any] | None = None
    adaptive: bool = False
    pool: str | Sequence[str] = ()
    range_cpd: tuple[float, float] | None = None

    def validate_for_custom_model(self) -> None:
        """Raise `InputError` for an option that only contrast sensitivity has."""
        rescorer = self.rescorer
        values: dict[str, Any] = {
            "range_cpd": self.range_cpd,
            "stop": self.stop,
            "adaptive": self.adaptive,
        }
        values |= {"model": rescorer.model, "textbook": rescorer.textbook}
        values |= {"borrow_prior": rescorer.borrow_prior}
        if name := next(filter(values.get, values), None):
            raise InputError(f"`{name}=` applies only to contrast sensitivity. Omit it.")

    def score_group(self, recordings: Sequence[Recording]) -> tuple[Any, Sequence[Any], list[str]]:
        """Return the joint result of one group, and each recording's result and prior."""
        rescorer = self.rescorer
        if recordings[0].model:
            results, priors = score_model_recordings(recordings, rescorer.prior, rescorer.share)
            return results, results, priors
        joint_result, scores = rescorer.score_group(recordings)
        priors = [score.prior_description for score in scores]
        return joint_result, [score.result for score in scores], priors

    def __post_init__(self) -> None:
        if self.range_cpd is not None and np.shape(self.range_cpd) != (2,):
            raise InputError(
                "`range_cpd=` must be two frequencies (minimum, maximum); "
                f"got {self.range_cpd!r:.60}."
            )
        if self.stop:
            build_stopping_rules(self.stop)  # raises InputError before any file is read
            object.__setattr__(self, "trajectory", True)


@dataclass(frozen=True, eq=False)
class ScoredRecording:
    """The output for one recording.

    Attributes:
        summary_row: Its estimates, by column of the summary table.
        table_columns: Its rows of the other tables, by table name and then by column name.
    """

    summary_row: dict[str, Any]
    table_columns: dict[str, Mapping[str, Array]]


@dataclass(frozen=True, eq=False, repr=False)
class Replay:
    """The result of `replay`.

    `recordings`, `scored_recordings` and the rows of `summary` have the same order.

    Attributes:
        groups: Indices into `recordings` of each set of conditions that is scored jointly.
        notes: Messages that name the columns by which the trials were split into curves.
    """

    options: ReplayOptions
    recordings: list[Recording]
    scored_recordings: list[ScoredRecording]
    groups: list[list[int]]
    notes: tuple[str, ...] = ()

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row per curve: its labels, its estimates, then its covariates and file."""
        estimates = pd.DataFrame([scored.summary_row for scored in self.scored_recordings])
        estimates["notes"] = estimates.pop("notes")  # move to the last position
        metadata = pd.DataFrame([recording.metadata for recording in self.recordings])
        metadata = metadata.dropna(axis=1, how="all")
        metadata = metadata.rename(columns={name: f"covariate_{name}" for name in estimates})
        return pd.concat([self._labels, estimates, metadata], axis=1)

    @property
    def curves(self) -> pd.DataFrame:
        """One row per curve and frequency: log sensitivity with its credible interval.

        For a single threshold, it is the psychometric function by intensity.
        """
        if "curves" not in self.tables:
            raise InputError("A likelihood function has no curves. Its estimates are in `summary`.")
        return self.tables["curves"]

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Tables by name: summary, curves and, if requested, trajectory, stopping and adaptive."""
        names = dict.fromkeys(
            name for scored in self.scored_recordings for name in scored.table_columns
        )
        return {"summary": self.summary} | {name: self._build_table(name) for name in names}

    @property
    def methods(self) -> str:
        """A methods paragraph that describes the recorded procedure and this analysis."""
        paragraph = build_methods_paragraph(
            self.summary,
            list(self._labels),
            self.recordings,
            textbook=self.options.rescorer.textbook,
            adaptive=self.options.adaptive,
        )
        if self.options.range_cpd:
            min_cpd, max_cpd = self.options.range_cpd
            paragraph += (
                f" AULCSF was also taken from {min_cpd:g} to {max_cpd:g} cycles per degree."
            )
        return paragraph

    @property
    def verification_failures(self) -> pd.DataFrame:
        """The rows of `summary` whose stored stimuli or result were not reproduced."""
        statuses = self.summary.get("verified", pd.Series(None, self.summary.index, object))
        return self.summary[statuses.notna() & (statuses != EXACT_MATCH)]

    def result(self, row: int) -> Result | ModelResult:
        """Recompute the full result for index `row` of `summary`."""
        recordings, index_in_group = self._find_group(row)
        return self.options.score_group(recordings)[1][index_in_group]

    def conditions(self, row: int) -> JointResult:
        """Recompute the joint result of the conditions that include index `row` of `summary`."""
        recordings, _ = self._find_group(row)
        return self.options.score_group(recordings)[0]

    def __repr__(self) -> str:
        table_text = self._format_summary()
        lines = [table_text]
        if ")*" in table_text:
            lines.append(self._format_extrapolation_note())
        return "\n".join([*lines, *self._list_reliability_notes(), *self.notes])

    @cached_property
    def _labels(self) -> pd.DataFrame:
        return pd.DataFrame([recording.labels for recording in self.recordings])

    @cached_property
    def _group_by_index(self) -> dict[int, list[int]]:
        return {index: group for group in self.groups for index in group}

    def _find_group(self, row_index: int) -> tuple[list[Recording], int]:
        """Return the recordings of the group that contains `row_index`, and its index in them."""
        row_index = range(len(self.recordings))[row_index]  # resolves a negative index
        group = self._group_by_index[row_index]
        return [self.recordings[index] for index in group], group.index(row_index)

    def _build_table(self, table_name: str) -> pd.DataFrame:
        """Concatenate the recordings' rows of `table_name`, preceded by the label columns."""
        chunks = {
            index: scored.table_columns[table_name]
            for index, scored in enumerate(self.scored_recordings)
            if table_name in scored.table_columns
        }
        column_names = list(next(iter(chunks.values())))
        row_counts = [len(chunk[column_names[0]]) for chunk in chunks.values()]
        labels = self._labels.take(np.repeat(list(chunks), row_counts)).reset_index(drop=True)
        columns = {
            name: np.concatenate([chunk[name] for chunk in chunks.values()])
            for name in column_names
        }
        return labels.assign(**columns)

    def _format_summary(self) -> str:
        table, rows = self.summary[[*self._labels, "n_trials"]], self.summary.to_dict("records")
        formats, read_estimates = _ESTIMATE_FORMATS, read_main_estimates
        if self.recordings[0].model:
            read_estimates = read_model_estimates  # type: ignore[assignment]
            formats = dict.fromkeys(read_estimates(rows[0]), ".3g")
        main_estimates = list(map(read_estimates, rows))
        for name, format_spec in formats.items():
            estimates = (row.get(name) for row in main_estimates)
            cells = [estimate and estimate.format_table_cell(format_spec) for estimate in estimates]
            table = table.assign(**{name: cells})
        units = (
            ["unit"] if self.recordings[0].model and any(row.get("unit") for row in rows) else []
        )
        status_columns = self.summary.filter([*units, "reliable", "verdict", "verified"])
        table = table.join(status_columns).dropna(axis=1, how="all")
        return table.to_string(index=False, max_rows=30, na_rep="", float_format="{:g}".format)

    def _format_extrapolation_note(self) -> str:
        if self.recordings[0].model:
            return "* Extrapolated: the threshold lies outside the intensities that were presented."
        note = "* Extrapolated: the estimate depends on frequencies that were not tested."
        if not self.options.range_cpd and self.summary["aulcsf_extrapolated"].any():
            note += " For AULCSF over a range other than 1.5 to 18 cpd, pass `range_cpd=`."
        return note

    def _list_reliability_notes(self) -> list[str]:
        notes = [
            f"Unreliable, {', '.join(str(row[name]) for name in self._labels)}: {row['notes']}"
            for row in self.summary.to_dict("records")
            if not row["reliable"]
        ]
        if (omitted_count := len(notes) - _MAX_PRINTED_RELIABILITY_NOTES) > 0:
            notes[_MAX_PRINTED_RELIABILITY_NOTES:] = [
                f"Further unreliable curves: {omitted_count}. See the summary's notes column."
            ]
        return notes


def replay(
    sources: Sources,
    *,
    by: str | Sequence[str] = "session",
    pool: str | Sequence[str] = (),
    range_cpd: tuple[float, float] | None = None,
    prior: PriorChoice = None,
    borrow_prior: bool = False,
    model: ModelChoice | None = None,
    textbook: bool = False,
    share: bool = True,
    verify: bool = False,
    trajectory: bool = False,
    stop: Mapping[str, Any] | None = None,
    adaptive: bool = False,
    workers: Workers | None = None,
    **reading: Any,
) -> Replay:
    """Estimate contrast sensitivity functions, thresholds or a model's parameters from trials.

    Sessions that this package ran use their stored prior and model, unless `prior` or `model` is
    given. All other trials, and pooled sessions, use the broad prior and the flexible model.

    Args:
        sources: Files, directories or DataFrames of trials.
        by: "session", or the only columns that separate curves, such as "participant,eye".
        pool: Columns whose values are pooled into one curve, such as "cue".
        range_cpd: (minimum, maximum) frequency of an additional AULCSF, `range_aulcsf`.
        prior: A `Prior`, the path of a prior file, or "broad".
        borrow_prior: Accept a `prior` from other viewing conditions, with increased variance.
        model: The model of the curve, such as "log_parabola".
        textbook: Use the prior, slope and lapse rate of the published quick CSF.
        share: Score the conditions of one participant's visit jointly.
        verify: Check that the stored prior, seed and responses reproduce every stored stimulus.
        trajectory: Add the estimate after each trial, and the trial at which each stopping rule
            is first met.
        stop: Limits of those stopping rules, such as {"aulcsf_width": 0.2}. Implies `trajectory`.
        adaptive: Add the order in which the designer would have selected the recorded trials.
        workers: The processes or cluster that score the curves.
        **reading: Keyword arguments of `read_trials`.
    """
    rescorer = Rescorer(resolve_prior(prior), borrow_prior, model, textbook, share)
    options = ReplayOptions(rescorer, by, verify, trajectory, stop, adaptive, pool, range_cpd)
    return replay_trial_table(read_trials(sources, **reading), options, workers)


def replay_trial_table(
    trial_table: pd.DataFrame, options: ReplayOptions, workers: Workers | None = None
) -> Replay:
    """Apply `replay` to a `trial_table` returned by `read_trials`."""
    recordings, notes = build_recordings(trial_table, options.by, options.verify, options.pool)
    if options.verify and not any(recording.record for recording in recordings):
        raise InputError(
            "`verify=True` requires a study file with sessions that ado-psychopy ran, each scored "
            "as a whole and without pooling. The input has no such session."
        )
    if recordings and (model := recordings[0].model):
        options.validate_for_custom_model()
        validate_prior_model(recordings, options.rescorer.prior)
        workers = select_model_workers(model, workers)
    elif options.rescorer.prior and (family := options.rescorer.prior.psychometric_model.family):
        raise InputError(f"`prior=` is of {family}, but the trials are of contrast sensitivity.")
    for recording in recordings if options.rescorer.prior else ():
        options.rescorer.adapt_prior(recording)  # raises InputError before any job starts
    groups = group_joint_recordings(recordings)
    recordings = sort_conditions(recordings, groups)
    jobs = [[recordings[index] for index in group] for group in groups]
    scored_groups = run_jobs(partial(_replay_group, options), jobs, "Scoring", workers)
    scored_by_index = dict(zip(chain(*groups), chain(*scored_groups), strict=True))
    scored_recordings = [scored_by_index[index] for index in range(len(recordings))]
    return Replay(options, recordings, scored_recordings, groups, notes)


def _replay_group(options: ReplayOptions, recordings: list[Recording]) -> list[ScoredRecording]:
    _, results, priors = options.score_group(recordings)
    tabulate: Any = _tabulate_model_result if recordings[0].model else _tabulate_result
    scored_recordings = list(map(partial(tabulate, options), recordings, results, priors))
    if options.verify:
        for scored, status in zip(scored_recordings, verify_recordings(recordings), strict=True):
            scored.summary_row["verified"] = status
    return scored_recordings


def _tabulate_model_result(
    options: ReplayOptions, recording: Recording, result: ModelResult, prior_description: str
) -> ScoredRecording:
    tables: dict[str, Mapping[str, Array]] = {}
    if curve := build_curve_columns(recording, result):
        tables["curves"] = curve
    if options.trajectory and result.n_trials:
        tables["trajectory"] = build_trajectory_columns(recording, options.rescorer.prior)
    return ScoredRecording(build_summary_row(recording, result, prior_description), tables)


def _tabulate_result(
    options: ReplayOptions, recording: Recording, result: Result, prior_description: str
) -> ScoredRecording:
    frequencies = np.union1d(recording.trials.site_values, COMMON_FREQUENCIES_CPD)
    table_columns: dict[str, Mapping[str, Array]] = {
        "curves": result.summaries.compute_curve(frequencies)
    }
    try:
        for name, table in _build_trial_tables(options, result).items():
            table_columns[name] = {str(key): column.to_numpy() for key, column in table.items()}
    except InputError as error:
        result = result.add_notes(str(error))

    row: dict[str, Any] = {"n_trials": result.n_trials, "n_timeouts": recording.timeout_count}
    row |= result.summary()
    if options.range_cpd and not result.only_decided:
        for name, value in vars(result.aulcsf_between(*options.range_cpd)).items():
            row["range_aulcsf" if name == "mean" else f"range_aulcsf_{name}"] = value
    if "broad_aulcsf" in row:
        row["prior_shift"] = row["aulcsf"] - row["broad_aulcsf"]
    if result.scoring.joint_prior:
        prior_description += ", with the person's other conditions"
    row["prior"] = prior_description
    if recording.record and recording.record.result:
        row["printed_aulcsf"] = recording.record.result["aulcsf"]
    return ScoredRecording(row, table_columns)


def _build_trial_tables(options: ReplayOptions, result: Result) -> dict[str, pd.DataFrame]:
    tables = {}
    if options.trajectory:
        rules = build_stopping_rules(options.stop)
        tables["trajectory"], tables["stopping"] = compute_trajectory(result, rules)
    if options.adaptive:
        tables["adaptive"] = compare_trial_orders(result)
    return tables
