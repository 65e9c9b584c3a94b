"""`Measurement`, the designer and result of one session, reconstructed from its records.

New runs, resumed runs and replays all derive their state from the records, so they agree.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from ado_psychopy.csf.designer import Designer
from ado_psychopy.csf.joint import JointDesigner, JointResult
from ado_psychopy.csf.result import Result
from ado_psychopy.csf.scoring import CSFScoring
from ado_psychopy.csf.screening.gross_loss import is_standard_viewing
from ado_psychopy.errors import InputError
from ado_psychopy.models.responses.yes_no import encode_yes_no_trials
from ado_psychopy.models.trials import ABSENT, CONFIDENCE_COLUMN, NO_RESPONSE, PRESENT, TrialData
from ado_psychopy.population.joint_prior import JointPrior
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.designer_factory import create_designer, get_candidate_stimuli
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.protocol.condition import Condition
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.study.records import OBSERVED_KINDS, SessionRecord, TrialRecord
from ado_psychopy.study.store import Study
from ado_psychopy.tasks.stimulus import GRATING_SPACE, Stimulus, build_grating_grid

_parse_protocol = lru_cache(maxsize=16)(Protocol.from_json)
_parse_prior = lru_cache(maxsize=128)(Prior.from_json)


class Measurement:
    """One session: one eye in one condition.

    An imported session has a `result`, but no `protocol`, `condition` or `designer`.

    Attributes:
        trials: The trials of every kind, in presentation order.
        run_measurements: The measurements linked by `link_run_measurements`, including this one.
    """

    def __init__(self, record: SessionRecord, trials: list[TrialRecord]) -> None:
        self.record, self.trials = record, trials
        self.display = DisplayProfile.from_json(record.display) if record.display else None
        self._result_cache: tuple[list[list[TrialRecord]], JointResult] | None = None
        self.run_measurements = [self]

    @property
    def protocol(self) -> Protocol:
        if self.record.protocol is None or self.record.seed is None:
            raise InputError(
                f"Session {self.record.id} was imported, so it has no stored protocol."
            )
        return _parse_protocol(self.record.protocol)

    @property
    def prior(self) -> Prior:
        return _parse_prior(self.record.prior) if self.record.prior else Prior()

    @property
    def finished(self) -> bool:
        return self.record.status == "finished"

    @property
    def session_id(self) -> str:
        return self.record.id

    @property
    def stop_reason(self) -> str | None:
        return self.record.stop_reason

    @cached_property
    def condition(self) -> Condition:
        condition = self.protocol.conditions[self.record.details["condition"]]
        # record.eye includes any correction made after the run.
        return condition.model_copy(update={"eye": self.record.eye})

    @property
    def notices(self) -> list[str]:
        """The description of the prior, followed by the notices stored at the start of the run."""
        details = self.record.details
        return [details["prior"], *details["notices"]] if self.record.protocol else []

    def select_trials(self, *kinds: str) -> list[TrialRecord]:
        return [trial for trial in self.trials if trial.kind in kinds]

    def create_initial_designer(self) -> Designer:
        """Return a new designer in its state before the first trial."""
        return create_designer(
            self.protocol,
            prior=self.prior,
            seed=self.record.seed,
            covariates=self.record.covariates,
            display=self.display,
            condition=self.condition,
        )

    @property
    def max_remaining_trials(self) -> int:
        """The maximum number of scored trials that `protocol.stop` still allows."""
        return 0 if self.stop_reason else self.protocol.stop.max_trials - self.designer.n_trials

    @property
    def designer(self) -> Designer:
        """This condition's designer after its scored trials.

        `joint_designer.designer(condition_index)` also updates it from the other conditions.
        """
        return self.joint_designer.designers[self.condition_index]

    @property
    def condition_index(self) -> int:
        """The index into `run_measurements` and `joint_designer.designers`."""
        return self.run_measurements.index(self)

    @property
    def joint_designer(self) -> JointDesigner:
        """The run's designer after all scored trials, cached on the first linked measurement."""
        return self.run_measurements[0]._cached_joint_designer

    @cached_property
    def _cached_joint_designer(self) -> JointDesigner:
        joint_designer = create_initial_joint_designer(self.run_measurements)
        for measurement, trial in list_observed_trials(self.run_measurements):
            measurement.update_designer(joint_designer, trial)
        return joint_designer

    def update_designer(self, joint_designer: JointDesigner, trial: TrialRecord) -> None:
        """Add the scored or timed-out `trial` of this session to `joint_designer`."""
        joint_designer.update(
            self.condition_index,
            get_presented_stimulus(trial),
            self._get_outcome(trial),
            response=trial.response,
            response_time_s=trial.response_time_s,
            duration_s=(trial.details or {}).get("trial_s", 0.0),
            place=trial.target if self._is_spatial else None,
            trial_index=trial.number,
            onset_s=trial.onset_s,
        )

    def _get_outcome(self, trial: TrialRecord) -> object:
        task = self.protocol.task
        if not task.definition.is_yes_no or trial.correct is None:
            return trial.correct
        return (
            (trial.response, _get_confidence(trial)) if task.confidence_actions else trial.response
        )

    @property
    def variables(self) -> dict[str, Any]:
        return self.record.condition_key.get_variables_with_eye(self.record.eye)

    @property
    def has_joint_posterior(self) -> bool:
        """Whether the run estimates its conditions with one joint posterior."""
        if self.record.protocol is None:
            return False
        protocol = self.protocol
        return (
            protocol.share_conditions and len(protocol.conditions) > 1 and not protocol.is_screening
        )

    @property
    def independence(self) -> dict[str, float]:
        return self.record.details.get("independence", {})

    @property
    def _is_spatial(self) -> bool:
        return self.record.protocol is not None and self.protocol.task.definition.is_spatial

    def build_scoring(self, include_screening: bool = True) -> CSFScoring:
        """Return the session's scoring settings. `include_screening=False` omits the verdict."""
        if self.record.protocol is None:
            return CSFScoring.create()
        protocol = self.protocol
        scoring = CSFScoring.create(
            self.prior.replace_observer(protocol.observer), protocol.model, self.record.covariates
        )
        if not (protocol.is_screening and include_screening):
            return scoring
        candidates = get_candidate_stimuli(protocol, self.condition, self.display)
        grid = build_grating_grid(
            candidates.frequencies_cpd, candidates.contrasts, protocol.task.n_alternatives
        )
        provisional = self.record.details.get("provisional", False)
        viewing = self.record.condition_key.viewing
        is_standard = (
            viewing is not None
            and protocol.task.is_built_in
            and is_standard_viewing(viewing, self._is_spatial)
        )
        return scoring.add_screening(protocol.screening, grid, provisional, is_standard)

    @property
    def result(self) -> Result:
        """The result of the scored trials, including other conditions if `has_joint_posterior`."""
        group = self.run_measurements if self.has_joint_posterior else [self]
        return self._attach_notes(group[0]._compute_joint_result(group)[group.index(self)])

    @property
    def interim_result(self) -> Result:
        """A faster approximation of `result`, from the current state of `joint_designer`."""
        return self._attach_notes(self.joint_designer.get_designer(self.condition_index).result())

    def _attach_notes(self, result: Result) -> Result:
        unscored_trials = {
            "timed out": self.select_trials("timeout"),
            "voided": self.select_trials("voided"),
        }
        unscored_text = ", ".join(
            f"{len(trials)} {label}" for label, trials in unscored_trials.items() if trials
        )
        notes = self.notices + ([f"Trials not scored: {unscored_text}."] if unscored_text else [])
        if result.extra_notes != tuple(notes):
            # Mutate the frozen result, because a copy would lose its cached properties.
            object.__setattr__(result, "extra_notes", tuple(notes))
        return result

    def _compute_joint_result(self, group: list["Measurement"]) -> JointResult:
        records = [measurement.select_trials(*OBSERVED_KINDS) for measurement in group]
        if self._result_cache is None or self._result_cache[0] != records:
            results = JointResult(
                [measurement.variables for measurement in group],
                [convert_trial_records(trials, self._is_spatial) for trials in records],
                [measurement.build_scoring() for measurement in group],
                self.independence,
            )
            self._result_cache = records, results
        return self._result_cache[1]

    @property
    def is_reliable(self) -> bool:
        return self.finished and self.result.reliability.reliable


def convert_trial_records(records: list[TrialRecord], is_spatial: bool = False) -> TrialData:
    """Return observed `records` as columns. `is_spatial` includes the target locations."""

    def build_column(name: str, dtype: type) -> np.ndarray:
        return np.array([getattr(trial, name) for trial in records], dtype)

    trials = TrialData(
        GRATING_SPACE,
        build_column("site_value", float),
        build_column("intensity", float),
        np.array(
            [NO_RESPONSE if trial.correct is None else trial.correct for trial in records], np.int8
        ),
        build_column("n_alternatives", int),
        build_column("response", object),
        build_column("response_time_s", float),
        build_column("target", object) if is_spatial else None,
        build_column("number", float),
        build_column("onset_s", float),
    )
    targets = build_column("target", object)
    if (is_yes_no := (targets == PRESENT) | (targets == ABSENT)).any():
        confidences = np.array(list(map(_get_confidence, records)), float)
        trials = encode_yes_no_trials(trials, is_yes_no, targets == ABSENT, confidences)
    return trials.separate_timeouts()


def _get_confidence(trial: TrialRecord) -> float | None:
    confidence = (trial.other or {}).get(CONFIDENCE_COLUMN)
    return confidence if isinstance(confidence, int | float) else None


def link_run_measurements(measurements: list[Measurement]) -> list[Measurement]:
    """Set `run_measurements` of each element to `measurements`, and return that list."""
    for measurement in measurements:
        measurement.run_measurements = measurements
    return measurements


def load_measurement(study: Study, record: SessionRecord) -> Measurement:
    """Return `load_measurements` for one `record`."""
    return load_measurements(study, [record])[0]


def load_measurements(study: Study, records: Sequence[SessionRecord]) -> list[Measurement]:
    """Return a measurement per record, linked to all sessions in its joint posterior."""
    measurements_by_id: dict[str, Measurement] = {}
    for record in (record for record in records if record.id not in measurements_by_id):
        group = [record]
        if Measurement(record, []).has_joint_posterior:
            run_records = study.sessions(record.participant, run=record.run, rehearsals=True)
            group = sorted(run_records, key=lambda session: session.details["condition"])
        linked = link_run_measurements(
            [Measurement(session, study.list_session_trials(session.id)) for session in group]
        )
        measurements_by_id |= {measurement.session_id: measurement for measurement in linked}
    return [measurements_by_id[record.id] for record in records]


def create_initial_joint_designer(measurements: Sequence[Measurement]) -> JointDesigner:
    """Return a new joint designer in its state before the run's first trial."""
    designers = [measurement.create_initial_designer() for measurement in measurements]
    prior = JointPrior(
        tuple(measurement.prior for measurement in measurements), measurements[0].independence
    )
    variables = [measurement.variables for measurement in measurements]
    return JointDesigner(
        variables, prior, share=measurements[0].has_joint_posterior, designers=designers
    )


def list_observed_trials(
    measurements: Sequence[Measurement],
) -> list[tuple[Measurement, TrialRecord]]:
    """Return the scored and timed-out trials of `measurements` in presentation order."""
    pairs = [
        (measurement, trial)
        for measurement in measurements
        for trial in measurement.select_trials(*OBSERVED_KINDS)
    ]
    return sorted(pairs, key=lambda pair: pair[1].number)


def get_presented_stimulus(trial: TrialRecord) -> Stimulus:
    assert trial.site_value is not None  # the study rejects None under the default stimulus_names
    return Stimulus(trial.site_value, trial.intensity)
