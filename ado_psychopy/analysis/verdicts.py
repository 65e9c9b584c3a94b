"""Reclassifies stored screening sessions under later norms or corrected covariates."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from ado_psychopy.csf.screening.decision_rule import (
    FULL_REFERENCE_PARTICIPANT_COUNT,
    MIN_REFERENCE_PARTICIPANT_COUNT,
)
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.measurement import Measurement, load_measurement
from ado_psychopy.session.prior_selection import PriorSelector
from ado_psychopy.study.amendments import COVARIATE_PREFIX
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study

RECLASSIFIED_KEY = "judged_later"  # set in `SessionRecord.details` by `reclassify_session`
# The keys that callers of `get_current_summary` read from the summary of a screening session.
_SCREENING_SUMMARY_KEYS = frozenset({"verdict", "provisional", "only_decided"})


class ScreeningReclassifier:
    """Read-only: the study keeps each result as it was first reported."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._norms_cache: dict[tuple[object, ...], Prior | None] = {}

    def cache_norms(self, session: Measurement) -> None:
        """Cache the session's prior if it is the site's norms, to avoid fitting them again."""
        # Norms from fewer participants may have grown since.
        is_complete = session.prior.n_people >= FULL_REFERENCE_PARTICIPANT_COUNT
        if is_screening_session(session) and is_complete and not _lacks_site_norms(session):
            self._norms_cache[self._build_cache_key(session.record)] = session.prior

    def reclassify_session(self, session: Measurement) -> Measurement:
        """Apply the site's current norms to a session that had no norms or provisional ones.

        Returns `session` itself if that does not apply, or if the site still has no norms.
        """
        if not (is_screening_session(session) and _lacks_site_norms(session)):
            return session
        record = session.record
        if (key := self._build_cache_key(record)) not in self._norms_cache:
            self._norms_cache[key] = self._fit_norms(session)
        norms = self._norms_cache[key]
        has_external_norms = record.details.get("provisional", False)
        if norms is None or (
            has_external_norms and norms.n_people < FULL_REFERENCE_PARTICIPANT_COUNT
        ):
            return session
        details = record.details | {"provisional": False, RECLASSIFIED_KEY: True}
        return Measurement(replace(record, prior=norms.to_json(), details=details), session.trials)

    def get_current_summary(self, record: SessionRecord) -> dict[str, Any] | None:
        """Return the stored result summary, or recompute a screening summary that is stale.

        The stored summary is a cache. It is stale if it is incomplete, if a covariate has been
        corrected, or if site norms have become available.
        """
        summary = record.result
        if summary is None or "verdict" not in summary:
            return summary
        is_stale = (
            not _SCREENING_SUMMARY_KEYS.issubset(summary)
            or record.id in self._corrected_session_ids
        )
        if is_stale or summary["verdict"] is None or summary["provisional"]:
            session = load_measurement(self._study, record)
            if (reclassified := self.reclassify_session(session)) is not session or is_stale:
                return reclassified.result.summary()
        return summary

    def _fit_norms(self, session: Measurement) -> Prior | None:
        """Return the site's norms, or None if the reference group is too small."""
        record, condition = session.record, session.condition
        chooser = PriorSelector(
            self._study, session.protocol, record.participant, session.display, record.covariates
        )
        references = chooser.find_reference_sessions(condition)
        if (
            len({reference.participant for reference in references})
            < MIN_REFERENCE_PARTICIPANT_COUNT
        ):
            return None
        norms = chooser.fit_norms(condition)
        return norms if norms.n_people >= MIN_REFERENCE_PARTICIPANT_COUNT else None

    def _build_cache_key(self, record: SessionRecord) -> tuple[object, ...]:
        """Reference participants get leave-one-out norms. All other participants share one key."""
        held_out = record.participant in self._reference_participants and record.participant
        return record.display, record.viewing, record.title, "age" in record.covariates, held_out

    @cached_property
    def _reference_participants(self) -> set[str]:
        return {record.participant for record in self._study.sessions(reference=True)}

    @cached_property
    def _corrected_session_ids(self) -> set[str | None]:
        return {
            line.session for line in self._study.audit() if line.action.startswith(COVARIATE_PREFIX)
        }


def is_screening_session(session: Measurement) -> bool:
    return session.record.protocol is not None and session.protocol.is_screening


def _lacks_site_norms(session: Measurement) -> bool:
    is_provisional = session.record.details.get("provisional", False)
    return is_provisional or session.prior.n_people < MIN_REFERENCE_PARTICIPANT_COUNT
