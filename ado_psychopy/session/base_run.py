"""What the runs of a protocol and of a custom model share: their stored trials."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, Protocol, TypeVar

from ado_psychopy.data.dates import parse_iso_date
from ado_psychopy.errors import InputError
from ado_psychopy.models.trials import CONFIDENCE_COLUMN, YES_NO_ANSWERS
from ado_psychopy.study.database import StudyError
from ado_psychopy.study.records import SessionRecord, TrialRecord, get_timestamp
from ado_psychopy.study.store import Study


class StoredSession(Protocol):
    record: SessionRecord
    trials: list[TrialRecord]

    @property
    def notices(self) -> list[str]: ...


SessionT = TypeVar("SessionT", bound=StoredSession)


class BaseRun(Generic[SessionT]):
    """One participant's sessions that were started together, with one for each condition."""

    def __init__(self, study: Study, measurements: list[SessionT]) -> None:
        self.study, self._measurements = study, measurements
        first = measurements[0].record
        self.participant, self.visit = first.participant, first.visit
        self.pilot_mode = first.rehearsal
        self.seed: int = (first.seed or 0) - first.details["condition"]
        self.is_resumed = False
        self._presented_count = max((trial.number for _, trial in self.list_trials()), default=0)

    def get_measurements(self) -> list[SessionT]:
        """Return one measurement per condition, in the order of the conditions."""
        return list(self._measurements)

    def list_trials(self) -> list[tuple[SessionT, TrialRecord]]:
        """Return the trials of every kind, in presentation order."""
        pairs = [
            (measurement, trial)
            for measurement in self._measurements
            for trial in measurement.trials
        ]
        return sorted(pairs, key=lambda pair: pair[1].number)

    @property
    def notices(self) -> list[str]:
        """The sessions' notices without duplicates, and a warning if resumed on a later date."""
        conditions: dict[str, list[str]] = {}
        for measurement in self._measurements:
            for notice in measurement.notices:
                conditions.setdefault(notice, []).append(self._get_condition_name(measurement))
        notices = format_condition_notes(conditions, len(self._measurements))
        start_date = parse_iso_date(self._measurements[0].record.started)
        if self.is_resumed and start_date != parse_iso_date(get_timestamp()):
            notices.append(
                f"This run began on {start_date}, and today's answers count as that visit's."
            )
        return notices

    def discard_if_empty(self) -> bool:
        """Delete the run if it has no trials, and return whether it was deleted.

        An empty run would count as a visit, and `resume` would select it over an earlier run.
        """
        return not self._presented_count and self.study.discard_empty_run(
            self._measurements[0].record.run
        )

    def add_other_data(self, trial_number: int, values: Mapping[str, Any]) -> None:
        """Add user-defined `values` to a stored trial. Each key is exported as a column."""
        for measurement in self._measurements:
            for index in reversed(range(len(measurement.trials))):
                if (trial := measurement.trials[index]).number == trial_number:
                    if CONFIDENCE_COLUMN in values and trial.target in YES_NO_ANSWERS:
                        raise InputError(
                            "In a yes/no task, confidence is part of the response. Set the number "
                            "of confidence levels, and pass confidence= with each answer."
                        )
                    other_data = (trial.other or {}) | {
                        str(name): value for name, value in values.items()
                    }
                    self.study.set_other_data(measurement.record.id, trial_number, other_data)
                    measurement.trials[index] = replace(trial, other=other_data)
                    return
        raise InputError(f"The run has no trial {trial_number} to add data to.")

    def _get_condition_name(self, measurement: SessionT) -> str:
        return measurement.record.title

    def _append_trials(self, measurement: SessionT, records: Sequence[TrialRecord]) -> None:
        """Commit `records` in one transaction."""
        with self.study.begin_write():
            for record in records:
                self.study.add_trial(measurement.record.id, record)
        measurement.trials += records
        self._presented_count += len(records)


def check_concurrent_modification(study: Study, measurements: Sequence[StoredSession]) -> None:
    """Raise `StudyError` if the stored trial kinds differ from those in memory.

    The study rejects a duplicate trial number itself. This also detects another process's undo.
    """
    for measurement in measurements:
        stored_trials = study.list_session_trials(measurement.record.id)
        if [trial.kind for trial in stored_trials] != [trial.kind for trial in measurement.trials]:
            raise StudyError(
                f"Another program has changed session {measurement.record.id} in "
                f"{study.path}. Close one of the two, then resume."
            )


def format_condition_notes(notes: Mapping[str, Sequence[str]], condition_count: int) -> list[str]:
    """Prefix each key of `notes` with its condition names, unless it applies to all conditions."""
    return [
        note if len(names) == condition_count else f"[{'; '.join(names)}] {note}"
        for note, names in notes.items()
    ]
