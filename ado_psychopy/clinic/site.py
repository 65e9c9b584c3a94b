"""A clinic's study, display and protocol, and the creation of its runs."""

from dataclasses import dataclass
from datetime import date
from math import floor
from pathlib import Path

from ado_psychopy.analysis.eye_order import EyeOrder
from ado_psychopy.analysis.visit_summary import (
    SCREENING_TRIAL_COUNT_KEY,
    VisitSummary,
    get_curve_key,
)
from ado_psychopy.clinic.intake import LOW_VISION, MEASURE, REFERENCE, SCREEN, Patient
from ado_psychopy.csf.screening.decision_rule import FULL_LENGTH_TRIAL_COUNT
from ado_psychopy.errors import InputError
from ado_psychopy.reports.eye_summary import LOW_VISION_CONDITION
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.enrollment import build_full_length_protocol
from ado_psychopy.session.measurement import Measurement, load_measurements
from ado_psychopy.session.prior_selection import build_display_viewing, load_explicit_prior
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.session.protocol.task import TaskSettings
from ado_psychopy.session.run import Run
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study

_DEFAULT_LOW_VISION_DISTANCE_CM = 50


@dataclass(frozen=True)
class SiteConfiguration:
    """A site's display and protocol. `protocol.prior` may name another site's norms."""

    display: DisplayProfile
    protocol: Protocol
    low_vision_cm: float | None = None

    def resolve_test(self, test: str, eyes: tuple[str, ...]) -> tuple[Protocol, DisplayProfile]:
        if test == LOW_VISION:
            protocol, display = self.resolve_low_vision_test()
            return protocol.repeat_for_eyes(eyes), display
        protocol = self.protocol.repeat_for_eyes(eyes)
        if not self._has_matching_norms(protocol):  # monocular and binocular norms are separate
            protocol = protocol.replace_fields(prior="auto")
        return build_full_length_protocol(protocol) if test == MEASURE else protocol, self.display

    def resolve_low_vision_test(self) -> tuple[Protocol, DisplayProfile]:
        """Return the low-vision protocol and display. Its label separates it from the standard."""
        condition = dict(self.protocol.conditions[0]) | {"label": LOW_VISION_CONDITION}
        protocol = self.protocol.replace_fields(
            stimulus={"set": "low_vision"}, conditions=[condition], prior="auto"
        )
        distance_cm = self.low_vision_cm
        if distance_cm is None:
            distance_cm = min(
                _DEFAULT_LOW_VISION_DISTANCE_CM,
                floor(self.display.compute_max_distance_cm(protocol)),
            )
        values = dict(self.display) | {"distance_cm": distance_cm}
        display = DisplayProfile.parse_values(values, "The low-vision distance")
        display.select_candidate_stimuli(protocol, protocol.conditions[0])
        return build_full_length_protocol(protocol), display

    def check_norms(self) -> None:
        """Raise `InputError` unless the norms match this site's monocular or binocular test."""
        if not self._has_matching_norms(self.protocol):
            self._load_norms(self.protocol.repeat_for_eyes(["right"]))

    def _load_norms(self, protocol: Protocol) -> None:
        load_explicit_prior(
            protocol, build_display_viewing(self.display, protocol, protocol.conditions[0])
        )

    def _has_matching_norms(self, protocol: Protocol) -> bool:
        try:
            self._load_norms(protocol)
        except InputError:
            return False
        return True


@dataclass(frozen=True)
class Site:
    study: Study
    configuration: SiteConfiguration

    @property
    def page_path(self) -> Path:
        """The temporary report. It is deleted so that it cannot outlive a deleted participant."""
        return self.study.path.with_name(f"{self.study.path.name}-printing.html")

    def close(self) -> None:
        self.study.close()
        self.page_path.unlink(missing_ok=True)

    def start_run(
        self, patient: Patient, visit_id: str | None = None, seed: int | None = None
    ) -> Run:
        """Start a run. A run that joins `visit_id` has no practice trials."""
        protocol, display = self.configuration.resolve_test(patient.test, patient.eyes)
        return Run.start(
            self.study,
            protocol.replace_fields(practice_trials=0) if visit_id else protocol,
            patient.code,
            display,
            covariates=patient.covariates,
            seed=seed,
            reference=patient.test == REFERENCE,
            visit_id=visit_id,
            **patient.visit_fields,  # type: ignore[arg-type]
        )

    def resume(self, record: SessionRecord) -> Run:
        display = self.configuration.resolve_test(
            build_patient(record).test, (record.eye or "both",)
        )[1]
        return Run.resume(self.study, record.participant, display)

    def extend_to_measurement(self, measurements: list[Measurement]) -> Run:
        """Reopen one run's screening sessions at full length, keeping their trials."""
        with self.study.begin_write():
            for measurement in measurements:
                self.study.update_session(
                    measurement.session_id,
                    protocol=build_full_length_protocol(measurement.protocol).to_json(),
                    details=measurement.record.details
                    | {SCREENING_TRIAL_COUNT_KEY: len(measurement.trials)},
                    status="unfinished",
                    ended=None,
                    stop_reason=None,
                )
        records = self.study.sessions(run=measurements[0].record.run)
        return Run(self.study, load_measurements(self.study, records))

    def find_extendable_measurements(self, visit: VisitSummary) -> list[Measurement]:
        """Return the referred measurements of today's latest run that has a referral."""
        referred = [
            measurement
            for measurement in visit.current
            if measurement.finished
            and SCREENING_TRIAL_COUNT_KEY not in measurement.record.details
            and measurement.result.only_decided
            and (
                measurement.result.verdict == "refer" or visit.get_conflicting_verdicts(measurement)
            )
        ]
        if not referred or not is_today(referred[0].record):
            return []
        run = max(referred, key=lambda measurement: measurement.record.started or "").record.run
        if self.study.sessions(run=run, status="unfinished"):
            return []
        return [measurement for measurement in referred if measurement.record.run == run]

    def get_previous_settings(self, code: str) -> tuple[str, str | None]:
        """Return the most extensive test of the last visit, and the optical correction worn.

        Never returns `REFERENCE`, because a volunteer may return as a patient.
        """
        records = self._list_latest_visit_sessions(code) if code else []
        tests = {build_patient(record).test for record in records}
        test = next((name for name in (LOW_VISION, MEASURE) if name in tests), SCREEN)
        return test, records[-1].covariates.get("correction") if records else None

    def get_previous_eye_order(self, code: str) -> EyeOrder:
        return EyeOrder.from_records(self._list_latest_visit_sessions(code) if code else [])

    def _list_latest_visit_sessions(self, code: str | None) -> list[SessionRecord]:
        records = [record for record in self.study.sessions(code) if record.protocol]
        return [record for record in records if record.visit == records[-1].visit]

    def find_resumable_session(self, code: str | None = None) -> SessionRecord | None:
        """Return the session that `resume` would continue for `code`, or for the last patient.

        Returns None if a later visit or a repeated test supersedes it.
        """
        visit = self._list_latest_visit_sessions(code)
        last_unfinished = next(
            (record for record in reversed(visit) if record.status == "unfinished"), None
        )
        latest_by_curve = {get_curve_key(record): record for record in visit}
        open_sessions = [
            record
            for record in visit
            if last_unfinished and record.run == last_unfinished.run and record.status != "finished"
        ]
        is_current = all(
            latest_by_curve[get_curve_key(record)] is record for record in open_sessions
        )
        return last_unfinished if is_current else None


def build_patient(record: SessionRecord, eyes: tuple[str, ...] = ()) -> Patient:
    """Return the `Patient` that repeats the test in `record`, optionally for other `eyes`."""
    test = SCREEN
    if record.reference:
        test = REFERENCE
    elif record.condition == LOW_VISION_CONDITION:
        test = LOW_VISION
    elif (
        record.protocol
        and Protocol.from_json(record.protocol).stop.min_trials >= FULL_LENGTH_TRIAL_COUNT
    ):
        test = MEASURE
    return Patient(record.participant, record.covariates, eyes or (record.eye or "both",), test)


def is_today(record: SessionRecord) -> bool:
    """Return whether the session started today. A test on a later date is a new visit."""
    return (record.started or "").startswith(date.today().isoformat())


def load_screening_protocol(path: str = "", norms: str = "", task: str = "") -> Protocol:
    """`norms` is the path of another site's prior file. `task` replaces the default task."""
    protocol = Protocol.load(path) if path else Protocol(name="screening")
    if task and task != protocol.task.kind:
        if protocol.task.kind != TaskSettings().kind:
            raise InputError(
                f"{path} sets the task {protocol.task.kind!r}, but Set-up selects {task!r}. "
                "Change one of them."
            )
        protocol = protocol.replace_fields(task=protocol.task.model_dump() | {"kind": task})
    protocol.task.require_built_in()
    if [condition.eye for condition in protocol.conditions] != ["both"]:
        raise InputError(
            f"{path} lists eyes or several conditions. Remove them: in screening the technician "
            "chooses the eyes for each patient."
        )
    return protocol.replace_fields(goal="screening", prior=norms or protocol.prior)
