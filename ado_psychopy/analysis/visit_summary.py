"""One participant's visit: each eye's result, compared with the fellow eye and earlier visits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from ado_psychopy.analysis.eye_order import EyeOrder
from ado_psychopy.analysis.verdicts import ScreeningReclassifier, is_screening_session
from ado_psychopy.csf.difference import Difference, estimate_difference
from ado_psychopy.data.visit_order import validate_visit_order
from ado_psychopy.errors import InputError
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.measurement import Measurement, load_measurements
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study
from ado_psychopy.study.visits import StoredVisit

if TYPE_CHECKING:
    from ado_psychopy.analysis.progression.follow_up import Progression

CurveKey = tuple[str | None, str]  # (eye, condition title)
# In `SessionRecord.details` of a screening test that continued as a measurement.
SCREENING_TRIAL_COUNT_KEY = "screened_trials"


def get_curve_key(record: SessionRecord) -> CurveKey:
    return record.eye, record.title


def have_same_viewing_conditions(first: Measurement, second: Measurement) -> bool:
    first_key, second_key = first.record.condition_key, second.record.condition_key
    if bool(first_key.viewing) != bool(second_key.viewing):
        return False
    return not first_key.list_differences(second_key)


def have_same_display(records: Iterable[SessionRecord]) -> bool:
    """A change of display or viewing distance is confounded with a change of the eye."""
    documents = dict.fromkeys(record.display for record in records if record.display)
    displays = list(map(DisplayProfile.from_json, documents))
    return all(display.is_same_display(displays[0]) for display in displays)


@dataclass(frozen=True, eq=False)
class SessionPair:
    """`difference` is `first` minus `second`."""

    first: Measurement
    second: Measurement
    difference: Difference


@dataclass(frozen=True, eq=False)
class VisitSummary:
    """`current` has one session per eye and condition. `earlier` is sorted newest first.

    `same_day_tests` has the date's finished tests in order, including those of other visit IDs.
    `progressions` has the follow-up of a returning participant's eyes, up to this visit.
    """

    stored: StoredVisit
    current: list[Measurement]
    earlier: list[Measurement]
    same_day_tests: list[Measurement]
    progressions: dict[CurveKey, "Progression"]
    eye_orders: list[EyeOrder]  # of the visits up to this one, oldest first

    @property
    def participant(self) -> str:
        return self.stored.participant

    @property
    def has_screening_session(self) -> bool:
        return any(map(is_screening_session, self.current))

    def get_conflicting_verdicts(self, session: Measurement) -> list[str]:
        """Return the day's verdicts for the session's curve if they conflict about a referral."""
        verdicts = [
            verdict
            for test in _select_same_curve(self.same_day_tests, session)
            if is_screening_session(test) and (verdict := test.result.verdict)
        ]
        has_conflict = "refer" in verdicts and ("pass" in verdicts or verdicts[-1] != "refer")
        return verdicts if has_conflict else []

    def is_baseline(self, session: Measurement) -> bool:
        """Return whether it is the first reliable measurement that the eye's follow-up uses."""
        if not session.is_reliable or session.result.only_decided or session.record.excluded:
            return False
        return all(test.result.only_decided for test in self.list_followed_tests(session))

    def list_followed_tests(self, session: Measurement) -> list[Measurement]:
        """Return the earlier tests with which follow-up compares `session`, newest first."""
        progression = self.progressions.get(get_curve_key(session.record))
        return [
            test
            for test in _select_same_curve(self.earlier, session)
            if (
                test.session_id in progression.session_ids
                if progression
                else not test.record.excluded
            )
            and _are_comparable(test, session)
        ]

    @property
    def worsening_progressions(self) -> dict[CurveKey, "Progression"]:
        return {key: item for key, item in self.progressions.items() if item.change == "worse"}

    @cached_property
    def interocular_differences(self) -> list[SessionPair]:
        """Left minus right, for each condition with a reliable result in both eyes."""
        session_by_key = {get_curve_key(session.record): session for session in self.current}
        return [
            SessionPair(left, right, estimate_difference(left.result, right.result))
            for (eye, title), left in session_by_key.items()
            if eye == "left"
            and (right := session_by_key.get(("right", title)))
            and _are_comparable(left, right)
        ]

    def split_by_condition(self) -> list["VisitSummary"]:
        return [
            replace(
                self,
                current=[session for session in self.current if session.record.title == title],
                earlier=[session for session in self.earlier if session.record.title == title],
            )
            for title in dict.fromkeys(session.record.title for session in self.current)
        ]


def read_visit(study: Study, participant: str, visit: str | None = None) -> VisitSummary:
    """Summarize the visit with ID `visit`, by default the latest one with scored trials.

    If an eye was retested within the visit, its last finished session is current. A visit whose
    order is unknown never counts as earlier.
    """
    with study.begin_read():
        records = study.require_participant_sessions(participant)
        sessions = load_measurements(study, [item for item in records if not item.has_custom_model])
        visit_by_id = {stored.id: stored for stored in study.visits(participant)}
    sessions = [session for session in sessions if session.select_trials("scored")]
    scored_ids = {session.record.visit for session in sessions}
    scored_visits = [stored for stored in visit_by_id.values() if stored.id in scored_ids]
    if visit is None and scored_visits:
        visit = scored_visits[-1].id
        if len(scored_visits) > 1 and scored_visits[-1].number is None:
            validate_visit_order([participant])
    current_visit = next((stored for stored in scored_visits if stored.id == visit), None)
    if current_visit is None:
        raise InputError(
            f"{study.path} has no answered trials of participant {participant!r}"
            f"{f' in visit {visit!r}' if visit else ''}. See `ado-psychopy study list`."
        )

    reclassifier = ScreeningReclassifier(study)
    for session in sessions:
        reclassifier.cache_norms(session)
    sessions = list(map(reclassifier.reclassify_session, sessions))
    tests = [test for session in sessions for test in _split_screening_stage(session)]
    visit_tests = [test for test in tests if test.record.visit == visit]
    visit_tests.sort(key=lambda test: test.finished)
    latest_by_key = {get_curve_key(test.record): test for test in visit_tests}
    current = sorted(latest_by_key.values(), key=_get_eye_rank)

    earlier_ids = [
        stored.id
        for stored in scored_visits
        if 0 < (stored.number or 0) < (current_visit.number or 0)
    ]
    included_ids = [*earlier_ids, current_visit.id]
    newest_first = sessions[::-1]
    sorted_sessions = sorted(newest_first, key=_get_eye_rank)
    earlier = [
        session
        for visit_id in reversed(included_ids)
        for session in sorted_sessions
        if session.record.visit == visit_id and session.finished and session not in current
    ]
    same_day_ids = {visit} | {
        stored.id for stored in scored_visits if stored.date and stored.date == current_visit.date
    }
    same_day_tests = [test for test in tests if test.finished and test.record.visit in same_day_ids]
    progressions = {}
    if any(session.record.visit != visit for session in earlier):
        excluded_ids = set(visit_by_id) - set(included_ids)
        progressions = _find_progressions(study, current, excluded_ids)
    eye_orders = [
        EyeOrder.from_records([test.record for test in sessions if test.record.visit == visit_id])
        for visit_id in included_ids
    ]
    return VisitSummary(current_visit, current, earlier, same_day_tests, progressions, eye_orders)


def _find_progressions(
    study: Study, current: list[Measurement], excluded_visit_ids: set[str]
) -> dict[CurveKey, "Progression"]:
    """Return the progressions that include the `current` sessions."""
    from ado_psychopy.analysis.progression.follow_up import FollowUp, is_followed

    if not any(is_followed(session.record) for session in current):
        return {}
    follow_up = FollowUp.from_study(study, current[0].record.participant, excluded_visit_ids)
    return {
        get_curve_key(session.record): progression
        for session in current
        for progression in follow_up.progressions
        if session.session_id in progression.session_ids
    }


def _are_comparable(first: Measurement, second: Measurement) -> bool:
    return have_same_viewing_conditions(first, second) and first.is_reliable and second.is_reliable


def _select_same_curve(sessions: list[Measurement], reference: Measurement) -> list[Measurement]:
    key = get_curve_key(reference.record)
    return [session for session in sessions if get_curve_key(session.record) == key]


def _get_eye_rank(session: Measurement) -> int:
    """The clinical convention is right eye, left eye, both eyes."""
    return {"right": 0, "left": 1}.get(session.record.eye or "", 2)


def _split_screening_stage(session: Measurement) -> list[Measurement]:
    """Return a continued screening test as two tests, so its referral survives an abort."""
    if (trial_count := session.record.details.get(SCREENING_TRIAL_COUNT_KEY)) is None:
        return [session]
    screening_record = replace(session.record, status="finished")
    return [Measurement(screening_record, session.trials[:trial_count]), session]
