"""Conversion of a run's trials to rows of PsychoPy's data file."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from psychopy.data import ExperimentHandler

    from ado_psychopy.session.base_run import BaseRun
    from ado_psychopy.session.measurement import Measurement
    from ado_psychopy.study.records import TrialRecord

_RESULT_COLUMNS = (
    *(name + suffix for name in ("aulcsf", "cutoff_cpd") for suffix in ("", "_lower", "_upper")),
    "verdict",
)


class DataRows:
    """Mirrors the trials stored in the study, so that the study and the data file stay consistent.

    Trials from before a resume are omitted, because the earlier data file contains them.
    """

    def __init__(
        self,
        name: str,
        run: "BaseRun[Any]",
        visit: str | None,
        build_row: "Callable[[Any, TrialRecord], dict[str, Any]]",
    ) -> None:
        self._build_row = build_row
        self._constant_columns = {"visit": visit or ""} | (
            {"rehearsal": 1} if run.pilot_mode else {}
        )
        self._name, self._run = name, run
        self._earlier_trial_numbers = {trial.number for _, trial in run.list_trials()}
        self._entry_by_trial: dict[int, dict[str, Any]] = {}
        self._row_by_trial: dict[int, dict[str, Any]] = {}
        self._other_data_by_trial: dict[int, dict[str, Any]] = {}
        self._deferred_other_data: dict[str, Any] = {}  # added to the next stored trial

    def synchronize(
        self, experiment: "ExperimentHandler | None", end_entries: bool = False
    ) -> None:
        """Add new trials to `experiment`, and update the entries of undone trials.

        With `end_entries`, `experiment.nextEntry()` is called after each new trial.
        """
        for measurement, trial in self._run.list_trials():
            existing_row = self._row_by_trial.get(trial.number)
            if trial.number in self._earlier_trial_numbers or (
                existing_row and existing_row["kind"] == trial.kind
            ):
                continue
            row = (
                dict.fromkeys(existing_row or (), "")
                | self._constant_columns
                | {
                    column: "" if value is None else value
                    for column, value in self._build_row(measurement, trial).items()
                }
            )
            self._row_by_trial[trial.number] = row
            columns = {f"{self._name}.{column}": value for column, value in row.items()}
            if existing_row:
                self._entry_by_trial.get(trial.number, {}).update(columns)
                continue
            if experiment:
                self._add_entry(experiment, trial.number, columns)
            deferred, self._deferred_other_data = self._deferred_other_data, {}
            self.add_other_data(deferred, defer=False)
            if experiment and end_entries:
                experiment.nextEntry()

    def add_other_data(self, values: dict[str, Any], defer: bool) -> None:
        """Add `values` to the last stored trial, or with `defer` to the next stored trial."""
        if defer or not self._row_by_trial:
            self._deferred_other_data |= values
        elif values:
            number = max(self._row_by_trial)
            self._run.add_other_data(
                number, {name: convert_to_scalar(value) for name, value in values.items()}
            )
            self._other_data_by_trial.setdefault(number, {}).update(values)

    def get_scored_rows(self) -> list[dict[str, Any]]:
        return [row for row in self._row_by_trial.values() if row["kind"] == "scored"]

    def get_other_data(self) -> dict[str, list[Any]]:
        scored = [
            self._other_data_by_trial.get(row["study_trial"], {}) for row in self.get_scored_rows()
        ]
        names = dict.fromkeys(
            name for values in self._other_data_by_trial.values() for name in values
        )
        return {name: [values.get(name) for values in scored] for name in names}

    def build_table_rows(self) -> list[dict[str, Any]]:
        """Return all rows with their other data. A conflicting name gets the prefix "other."."""
        rows = []
        for number, trial_row in self._row_by_trial.items():
            row = {"participant": self._run.participant} | trial_row
            other_items = self._other_data_by_trial.get(number, {}).items()
            rows.append(
                row
                | {
                    f"other.{name}" if name in row else name: convert_to_scalar(value)
                    for name, value in other_items
                }
            )
        return rows

    def _add_entry(
        self, experiment: "ExperimentHandler", number: int, columns: dict[str, Any]
    ) -> None:
        # Without this, each trial overwrites the previous one if the script omits nextEntry().
        if f"{self._name}.kind" in experiment.thisEntry:
            experiment.nextEntry()
        columns |= {f"{self._name}.thisTrialN": len(self._entry_by_trial)}
        if (experiment.extraInfo or {}).get("participant") != self._run.participant:
            columns["participant"] = self._run.participant
        for column, value in columns.items():
            experiment.addData(column, value)
        self._entry_by_trial[number] = experiment.thisEntry


def build_grating_row(measurement: "Measurement", trial: "TrialRecord") -> dict[str, Any]:
    is_scored = trial.kind == "scored"
    row = {
        "study_session": measurement.session_id,
        "study_trial": trial.number,
        "eye": measurement.condition.eye,
        "condition": measurement.condition.label,
        "variables": ",".join(measurement.condition.variables),
        **measurement.condition.variables,
        "kind": trial.kind,
        "spatial_frequency_cpd": trial.site_value,
        "contrast": trial.intensity,
        "n_alternatives": trial.n_alternatives,
        "target": trial.target,
        "chosen": trial.response,
        # Empty for unscored trials, so that readers of the file cannot score them.
        "correct": int(bool(trial.correct)) if is_scored else None,
        "response_time_s": trial.response_time_s,
        "onset_s": trial.onset_s,
        **(trial.stimulus or {}),
    }
    if measurement.protocol.task.confidence_actions:
        row["confidence"] = (trial.other or {}).get("confidence")
    if (result := measurement.record.result) and trial is measurement.trials[-1]:
        row |= {column: result.get(column) for column in _RESULT_COLUMNS}
    return row


def convert_to_scalar(value: Any) -> Any:
    """Return `value` as int, float, str or None. Other types are converted with `str`."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return value if isinstance(value, int | float | str | None) else str(value)
