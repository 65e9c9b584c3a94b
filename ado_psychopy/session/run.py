"""`Run`, the state machine that issues trials and stores their responses."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.session import schedule
from ado_psychopy.session.base_run import BaseRun
from ado_psychopy.session.completion import finish_sessions, undo_trials
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.enrollment import (
    build_run_records,
    check_resume_settings,
    check_resume_visit,
    find_unfinished_sessions,
)
from ado_psychopy.session.events import Progress, Prompt, PromptKind, Response, Trial
from ado_psychopy.session.isoluminance import VisitIsoluminance
from ado_psychopy.session.measurement import Measurement, link_run_measurements
from ado_psychopy.session.protocol.condition import Condition
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.session.row_builder import build_row
from ado_psychopy.session.trial_records import build_trial_record, validate_yes_no_response
from ado_psychopy.study.records import (
    OBSERVED_KINDS,
    TrialRecord,
    get_timestamp,
    validate_date,
    validate_label,
)
from ado_psychopy.study.store import Study
from ado_psychopy.study.visits import StoredVisit


@dataclass
class _Row:
    """The current row: its trials without a response, and the records of those with one."""

    measurement: Measurement
    pending_trials: tuple[Trial, ...]
    number: int | None  # None if Task.row_length is 1
    started_s: float = field(default_factory=time.monotonic)
    stored_records: list[TrialRecord] = field(default_factory=list)


class Run(BaseRun[Measurement]):
    """One execution of a protocol for one participant, with one session per condition.

    Call `get_next_row`, then `record_responses` or `void_trials`, until `finished`. Each call
    commits before it returns. All state derives from the stored records, so `resume` continues
    with the same trial sequence.
    """

    def __init__(self, study: Study, measurements: list[Measurement]) -> None:
        super().__init__(study, link_run_measurements(measurements))
        first = measurements[0]
        self.protocol, self.display = first.protocol, first.display
        self._current_row: _Row | None = None
        self._merged_conditions: dict[int, Condition] = {}
        self._isoluminance = VisitIsoluminance(study, measurements)
        self._blocks = schedule.build_blocks(
            self.protocol, measurements, study.get_run(first.record.run).block_order
        )

    @classmethod
    def start(
        cls,
        study: Study,
        protocol: Protocol,
        participant: str,
        display: DisplayProfile | None = None,
        *,
        covariates: Mapping[str, Any] | None = None,
        seed: int | None = None,
        reference: bool = False,
        pilot_mode: bool = False,
        visit: str | None = None,
        examiner: str | None = None,
        acuity: str | None = None,
        note: str | None = None,
        visit_id: str | None = None,
        started: str | None = None,
    ) -> "Run":
        """Store a new run. It joins that day's visit, unless it repeats one of its conditions.

        Args:
            reference: Add the participant to the normative reference group, with full-length
                sessions.
            pilot_mode: Exclude the sessions from priors, norms and analyses. Implied by
                `display.is_pilot_mode`.
            visit: The visit's label.
            visit_id: A visit to join even if the run repeats one of its conditions.
            started: The ISO 8601 start time of a simulated visit. The default is the current time.
        """
        started = started or get_timestamp()
        visit_record = StoredVisit(
            date=validate_date(started),
            label=validate_label("visit's label", visit),
            examiner=validate_label("examiner", examiner),
            acuity=validate_label("acuity", acuity),
            note=(note or "").strip() or None,
        )
        visit_record.id = visit_id or visit_record.id
        pilot_mode = pilot_mode or bool(display and display.is_pilot_mode)
        run, records = build_run_records(
            study, protocol, participant, display, covariates, seed, reference, pilot_mode
        )
        records = [replace(record, started=started) for record in records]
        records = study.add_run(run, records, visit_record)
        return cls(study, [Measurement(record, []) for record in records])

    @classmethod
    def resume(
        cls,
        study: Study,
        participant: str,
        display: DisplayProfile | None = None,
        *,
        pilot_mode: bool = False,
        visit: str | None = None,
        **settings: Any,
    ) -> "Run":
        """Load `participant`'s latest unfinished run with this `pilot_mode`.

        Raises `InputError` if there is none, or if a given `display`, `visit`, `protocol`,
        `covariates`, `seed` or `reference` differs from the stored value.
        """
        pilot_mode = pilot_mode or bool(display and display.is_pilot_mode)
        with study.begin_read():
            records = find_unfinished_sessions(
                study, participant, pilot_mode, settings.get("protocol")
            )
            records = records or find_unfinished_sessions(study, participant, pilot_mode)
            if not records:
                raise InputError(
                    f"{study.path} has no unfinished {'rehearsal' if pilot_mode else 'run'} of "
                    f"{participant!r} to resume. Check the code with `ado-psychopy study list`, or "
                    "start a new one."
                )
            check_resume_settings(records[0], display, **settings)
            check_resume_visit(study, records[0], visit)
            run = cls(
                study,
                [Measurement(record, study.list_session_trials(record.id)) for record in records],
            )
        run.is_resumed = True
        # The process may have ended between storing a session's last trial and finishing it.
        finish_sessions(study, run._blocks, run._measurements)
        return run

    @property
    def finished(self) -> bool:
        return not any(block.max_remaining_trials for block in self._blocks)

    @property
    def is_practice_phase(self) -> bool:
        return self._count_practice_trials() < self.protocol.practice_trials and not self.finished

    @property
    def progress(self) -> Progress:
        if self.is_practice_phase:
            completed_count = self._count_practice_trials()
            return Progress(completed_count, self.protocol.practice_trials - completed_count)
        return Progress(
            sum(block.trial_count for block in self._blocks),
            sum(block.max_remaining_trials for block in self._blocks),
        )

    @property
    def block_index(self) -> int:
        """The index of the next trial's block, or of the last block once the run is finished."""
        active_indices = (
            index for index, block in enumerate(self._blocks) if block.max_remaining_trials
        )
        return next(active_indices, len(self._blocks) - 1)

    @property
    def block_trial_count(self) -> int:
        return self._current_block.trial_count

    @property
    def block_condition(self) -> Condition:
        """A condition that merges the eye, label, prompts and adaptation of the current block."""
        if (index := self.block_index) not in self._merged_conditions:
            self._merged_conditions[index] = self._merge_conditions(self._blocks[index])
        return self._merged_conditions[index]

    def _merge_conditions(self, block: schedule.Block) -> Condition:
        conditions = [measurement.condition for measurement in block.measurements]
        # Only a resumed run of an earlier release has a block with several prompts.
        prompts = dict.fromkeys(condition.prompt for condition in conditions if condition.prompt)
        eyes = {condition.eye for condition in conditions}
        presentations = map(self.protocol.resolve_presentation, conditions)
        merged_fields = {
            "prompt": "\n".join(prompts),
            "label": conditions[0].label if len(conditions) == 1 else "",
            "eye": conditions[0].eye if len(eyes) == 1 else "both",
            "adaptation_s": max(presentation.adaptation_s for presentation in presentations),
        }
        return conditions[0].model_copy(update=merged_fields)

    @property
    def needs_block_prompt(self) -> bool:
        condition = self.block_condition
        has_message = len(self._blocks) > 1 or condition.eye != "both" or bool(condition.prompt)
        return has_message or self.needs_block_setup

    @property
    def needs_block_setup(self) -> bool:
        """Whether an alignment, a filter, adaptation or an isoluminance match comes first."""
        presentation = self.protocol.resolve_presentation(self.block_condition)
        has_adaptation = presentation.changes_luminance or presentation.adaptation_s > 0
        return self.protocol.stereoscope or has_adaptation or self._needs_isoluminance

    def build_prompt(self, kind: PromptKind) -> Prompt:
        needs_match = kind == "block" and self._needs_isoluminance
        store = self._isoluminance.store if needs_match else None
        return Prompt(kind, self.block_condition, self.progress, store)

    @property
    def _needs_isoluminance(self) -> bool:
        return self._isoluminance.is_missing(self._current_block.measurements)

    @property
    def inattention_probability(self) -> float:
        """The probability that the participant is now in a bout of guessing."""
        beliefs = (
            member.designer.threshold_belief
            for member in self._current_block.measurements
            if not member.stop_reason
        )
        return max((belief.inattention_probability for belief in beliefs), default=0.0)

    def get_next_row(self) -> tuple[Trial, ...]:
        """Return the pending trials of the current row. Idempotent until they are stored."""
        if not self._current_row:
            self._current_row = self._create_row()
        return self._current_row.pending_trials

    def get_next_trial(self) -> Trial:
        """Return the first trial of `get_next_row()`, for responding to one trial at a time."""
        return self.get_next_row()[0]

    def record_responses(self, *responses: Response) -> TrialRecord:
        """Store `responses` for the first pending trials, and return the last trial's record.

        A timeout counts as evidence, but not towards the number of trials.
        """
        allowed = self.protocol.task.allowed_responses
        for response in responses:
            if response.correct is None and response.answer not in (*allowed, None):
                raise build_choice_error("answer", response.answer, allowed)
            validate_yes_no_response(self.protocol.task, response)
        return self._store_responses(responses, voided=False)

    def void_trials(self, *responses: Response) -> TrialRecord:
        """Store pending trials, by default all, as voided. They are repeated with new targets."""
        unanswered = [Response(None)] * len(self._require_current_row().pending_trials)
        return self._store_responses(responses or unanswered, voided=True)

    def undo_last_row(self) -> bool:
        """Mark the last scored trial or row as "undone". Returns False if there is none."""
        self._close_row()
        scored_trials = [pair for pair in self.list_trials() if pair[1].kind == "scored"]
        if not scored_trials:
            return False
        measurement, last_trial = scored_trials[-1]
        row = [
            trial
            for _, trial in scored_trials
            if trial is last_trial or (last_trial.row and trial.row == last_trial.row)
        ]
        block = next(block for block in self._blocks if measurement in block.measurements)
        undo_trials(self.study, block, measurement, row)
        return True

    @property
    def _current_block(self) -> schedule.Block:
        return self._blocks[self.block_index]

    def _get_condition_name(self, measurement: Measurement) -> str:
        return measurement.condition.name

    def _count_practice_trials(self) -> int:
        return sum(len(measurement.select_trials("practice")) for measurement in self._measurements)

    def _require_current_row(self) -> _Row:
        if self._current_row is None:
            raise InputError("No trial is waiting for a response. Request the next trial first.")
        return self._current_row

    def _create_row(self) -> _Row:
        if self.finished:
            raise InputError("The run is finished, so there is no next trial.")
        measurement, trials = build_row(
            self._current_block,
            self.progress,
            is_practice=self.is_practice_phase,
            seed=self.seed,
            first_trial_index=self._presented_count,
        )
        trials = tuple(map(self._isoluminance.apply, trials))
        if self.protocol.task.definition.row_length == 1:
            return _Row(measurement, trials, None)
        last_row_number = max((trial.row or 0 for _, trial in self.list_trials()), default=0)
        return _Row(measurement, trials, last_row_number + 1)

    def _store_responses(self, responses: Sequence[Response], voided: bool) -> TrialRecord:
        row = self._require_current_row()
        if not 0 < len(responses) <= len(row.pending_trials):
            raise InputError(
                f"Got {len(responses)} responses for {len(row.pending_trials)} pending trials."
            )
        elapsed_s = (time.monotonic() - row.started_s) / len(responses)
        pairs = zip(row.pending_trials, responses, strict=False)
        records = [
            build_trial_record(
                trial,
                response,
                trial_number,
                row.number,
                voided,
                elapsed_s,
                self.protocol.task.n_alternatives,
            )
            for trial_number, (trial, response) in enumerate(pairs, self._presented_count + 1)
        ]
        self._append_trials(row.measurement, records)
        row.stored_records += records
        row.pending_trials, row.started_s = row.pending_trials[len(records) :], time.monotonic()
        if not row.pending_trials:
            self._close_row()
        return records[-1]

    def _close_row(self) -> None:
        """Update the designer with the whole row, so that no stopping rule applies mid-row."""
        row, self._current_row = self._current_row, None
        if row and (
            records := [record for record in row.stored_records if record.kind in OBSERVED_KINDS]
        ):
            for record in records:
                row.measurement.update_designer(row.measurement.joint_designer, record)
            finish_sessions(self.study, self._blocks, [row.measurement])
