"""Selection of a new session's prior, and of the stored sessions that it is fitted to."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from ado_psychopy.csf.screening.decision_rule import (
    FULL_LENGTH_TRIAL_COUNT,
    FULL_REFERENCE_PARTICIPANT_COUNT,
    MIN_REFERENCE_PARTICIPANT_COUNT,
)
from ado_psychopy.data.condition_key import ConditionKey, ViewingConditions
from ado_psychopy.errors import InputError
from ado_psychopy.population.fit import RECENT_SESSION_COUNT, fit_prior
from ado_psychopy.population.joint_fit import fit_independence, get_max_participant_count
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.protocol.condition import Condition
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study

_MIN_SESSION_LIMIT = 25


def build_display_viewing(
    display: DisplayProfile | None, protocol: Protocol, condition: Condition
) -> ViewingConditions:
    """Return the viewing conditions of `condition` at its mean luminance on `display`."""
    return protocol.build_viewing(condition, _get_screen_luminance(display, protocol, condition))


def _get_screen_luminance(
    display: DisplayProfile | None, protocol: Protocol, condition: Condition
) -> float | None:
    background_cd_m2 = protocol.resolve_presentation(condition).background_cd_m2
    if display is None:
        return background_cd_m2
    return display.replace_background(background_cd_m2).mean_luminance_cd_m2


def load_explicit_prior(
    protocol: Protocol, viewing: ViewingConditions, variables: Mapping[str, Any] | None = None
) -> Prior | None:
    """Return the broad prior or prior file that `protocol` names, or None for a fitted prior."""
    if protocol.prior in ("auto", "population"):
        return None
    prior = Prior() if protocol.prior == "broad" else Prior.load(protocol.prior)
    if protocol.is_screening:
        return validate_external_norms(prior, viewing, protocol.prior)
    try:
        return prior.adapt_to_viewing(viewing, protocol.borrow_prior, variables)
    except InputError as error:
        raise InputError(
            f"{error} To borrow it, set borrow_prior = true in the protocol."
        ) from None


def validate_external_norms(prior: Prior, viewing: ViewingConditions, source: str) -> Prior:
    """Return `prior`, read from `source`, or raise `InputError` if it cannot serve as norms."""
    if prior.n_people < FULL_REFERENCE_PARTICIPANT_COUNT:
        reason = (
            f"it has {prior.n_people} participants, and another site's norms need "
            f"{FULL_REFERENCE_PARTICIPANT_COUNT}"
        )
    elif (
        prior.viewing is None
        or prior.n_sessions_unstated
        or prior.borrowed
        or prior.participant_components
    ):
        reason = "it is borrowed, participant-specific, or includes unknown viewing conditions"
    elif differences := prior.viewing.list_differences(viewing):
        reason = f"its viewing conditions and the protocol's differ in {'; '.join(differences)}"
    else:
        return prior
    raise InputError(
        f"{source} cannot give provisional verdicts: {reason}. Use the norms of a site with the "
        "same protocol and an equivalent display, or omit the prior file."
    )


class PriorSelector:
    """Selects the prior of each condition for `participant`, or for a new one if that is None.

    The list of finished sessions is read on first use and cached.
    """

    def __init__(
        self,
        study: Study,
        protocol: Protocol,
        participant: str | None,
        display: DisplayProfile | None = None,
        covariates: Mapping[str, Any] | None = None,
    ) -> None:
        self._study, self._protocol, self._display = study, protocol, display
        self._participant, self._covariates = participant, dict(covariates or {})
        self._condition_keys: dict[str, ConditionKey] = {}
        # Divide the session limit among the populations, to bound the start-up time of a run.
        population_count = len(set(map(self._get_condition_key, protocol.conditions)))
        self._max_session_count = (
            RECENT_SESSION_COUNT
            if protocol.is_screening
            else max(RECENT_SESSION_COUNT // population_count, _MIN_SESSION_LIMIT)
        )
        self._fitted_priors: dict[tuple[str, ...], Prior] = {}

    def select_prior(self, condition: Condition) -> Prior:
        """Return the prior of `condition`. In screening, sufficient local norms take precedence."""
        viewing = self._build_viewing(condition)
        explicit_prior = load_explicit_prior(self._protocol, viewing, condition.variables)
        if self._protocol.is_screening:
            norms = self.fit_norms(condition)
            return (
                explicit_prior
                if explicit_prior and norms.n_people < FULL_REFERENCE_PARTICIPANT_COUNT
                else norms
            )
        return explicit_prior or self._personalize_prior(
            self._fit_prior(self._find_population_sessions(condition), viewing), condition
        )

    def estimate_independence(self, priors: Sequence[Prior]) -> dict[str, float]:
        """Fit `JointPrior`'s independence parameters. `priors` has one prior per condition."""
        protocol = self._protocol
        if len(priors) < 2 or protocol.is_screening or not protocol.share_conditions:
            return {}
        session_ids_by_condition = [
            [
                record.id
                for record in self._find_population_sessions(condition)
                if record.eye == condition.eye
            ]
            for condition in protocol.conditions
        ]
        tables = [
            self._study.trials(
                sessions=session_ids[-get_max_participant_count(len(priors)) :], other_data=False
            )
            for session_ids in session_ids_by_condition
        ]
        variables = [
            protocol.build_condition_key(condition).get_variables_with_eye(condition.eye)
            for condition in protocol.conditions
        ]
        return fit_independence(variables, priors, tables)

    def _personalize_prior(self, prior: Prior, condition: Condition) -> Prior:
        """Condition `prior` on the participant's finished sessions if `protocol.prior` is "auto".

        Screening is excluded, because a verdict must depend only on the current session's trials.
        """
        protocol = self._protocol
        if self._participant is None or protocol.prior != "auto" or protocol.is_screening:
            return prior
        session_ids = [
            record.id
            for record in self._study.sessions(self._participant, status="finished")
            if _is_matching_key(record.condition_key, self._get_condition_key(condition))
        ]
        if not session_ids:
            return prior
        trials = self._study.trials(sessions=session_ids[-RECENT_SESSION_COUNT:], other_data=False)
        return prior.given(trials, eye=condition.eye, covariates=self._covariates)

    def fit_norms(self, condition: Condition) -> Prior:
        """Return the prior fitted to the reference group only."""
        return self._fit_prior(
            self.find_reference_sessions(condition), self._build_viewing(condition)
        )

    def is_provisional(self, prior: Prior) -> bool:
        """Return whether `prior`, a result of `select_prior`, is another site's norms."""
        is_local = any(prior is fitted for fitted in self._fitted_priors.values())
        return self._protocol.is_screening and not prior.is_broad and not is_local

    def find_reference_sessions(self, condition: Condition) -> list[SessionRecord]:
        """Return the reference group's full-length sessions of `condition` on this display."""
        reference_records = [
            record
            for record in self._find_population_sessions(condition)
            if record.reference and record.viewing
        ]
        trial_counts = self._study.count_scored_trials() if reference_records else {}
        eligible_records = [
            record
            for record in reference_records
            if trial_counts[record.id] >= FULL_LENGTH_TRIAL_COUNT and self._has_same_display(record)
        ]
        # Above the session limit, keep each eye's latest session to maximize the participant count.
        latest_ids = {(record.participant, record.eye): record.id for record in eligible_records}
        retained_ids = (
            set(latest_ids.values()) if len(eligible_records) > RECENT_SESSION_COUNT else None
        )
        return [
            record
            for record in eligible_records
            if retained_ids is None or record.id in retained_ids
        ]

    def describe_prior(self, prior: Prior) -> str:
        """Return the notice that describes `prior`, a result of `select_prior`."""
        notes = prior.collect_notes(self._covariates)
        if not self._protocol.is_screening:
            return " ".join([f"Started from {prior.describe()}.", *notes])
        if self.is_provisional(prior):
            description = f"The verdict is provisional: its norms are another site's, {prior}."
            return " ".join([description, *notes])
        if prior.n_people >= MIN_REFERENCE_PARTICIPANT_COUNT:
            return " ".join([f"The norms are the reference group's: {prior.describe()}.", *notes])
        return (
            f"No pass yet: norms need {MIN_REFERENCE_PARTICIPANT_COUNT} reference people "
            f"with {FULL_LENGTH_TRIAL_COUNT} trials or more on this protocol and display, and the "
            f"study has {prior.n_people}. Measure healthy volunteers as the reference group. "
            f"Started from {prior.describe()}."
        )

    def _build_viewing(self, condition: Condition) -> ViewingConditions:
        return build_display_viewing(self._display, self._protocol, condition)

    @cached_property
    def _other_finished_sessions(self) -> list[tuple[ConditionKey, SessionRecord]]:
        records = self._study.sessions(status="finished")
        return [
            (record.condition_key, record)
            for record in records
            if record.participant != self._participant
        ]

    def _find_population_sessions(self, condition: Condition) -> list[SessionRecord]:
        """Exclude the participant's sessions, which `_personalize_prior` would count twice."""
        expected_key = self._get_condition_key(condition)
        return [
            record
            for key, record in self._other_finished_sessions
            if _is_matching_key(key, expected_key)
        ]

    def _get_condition_key(self, condition: Condition) -> ConditionKey:
        if condition.name not in self._condition_keys:
            luminance = _get_screen_luminance(self._display, self._protocol, condition)
            self._condition_keys[condition.name] = self._protocol.build_condition_key(
                condition, luminance
            )
        return self._condition_keys[condition.name]

    def _has_same_display(self, record: SessionRecord) -> bool:
        if self._display is None or record.display is None:
            return self._display is None and record.display is None
        return _parse_display_profile(record.display).is_same_display(self._display)

    def _fit_prior(self, records: list[SessionRecord], viewing: ViewingConditions) -> Prior:
        # Sort sessions with known viewing conditions last, so that truncation drops them last.
        records = sorted(records, key=lambda record: record.viewing is not None)[
            -self._max_session_count :
        ]
        session_ids = tuple(record.id for record in records)
        key = (viewing.model_dump_json(), *session_ids)
        if records and key not in self._fitted_priors:
            trials = self._study.trials(sessions=session_ids, other_data=False)
            # Add an empty column for each new covariate, so that the formula may reference it.
            trials = trials.assign(
                **{name: None for name in self._covariates if name not in trials}
            )
            formula = self._protocol.prior_formula
            if formula is None and "age" not in self._covariates:
                formula = ""
            # The session states its own condition, so its stored prior holds no text of the user's.
            prior = fit_prior(trials, formula, viewing=viewing)
            self._fitted_priors[key] = prior.model_copy(update={"condition": {}})
        return self._fitted_priors.get(key) or Prior(color_direction=viewing.color_direction)


@lru_cache(maxsize=4096)
def _is_matching_key(key: ConditionKey, expected_key: ConditionKey) -> bool:
    """Unknown viewing conditions match any others. The prior's notes report such sessions."""
    return not key.list_differences(expected_key)


_parse_display_profile = lru_cache(maxsize=64)(DisplayProfile.from_json)
