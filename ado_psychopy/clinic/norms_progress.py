"""Size and age distribution of a site's monocular reference group."""

from collections import Counter
from dataclasses import dataclass
from os import PathLike

from ado_psychopy.clinic.intake import SCREEN
from ado_psychopy.clinic.site import Site
from ado_psychopy.csf.prior_summary import format_outliers
from ado_psychopy.csf.screening.decision_rule import (
    FULL_REFERENCE_PARTICIPANT_COUNT,
    MIN_REFERENCE_PARTICIPANT_COUNT,
)
from ado_psychopy.errors import InputError
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.prior_selection import PriorSelector

_DECADES = range(10, 90, 10)  # the first and last bins are open-ended


@dataclass(frozen=True)
class NormsProgress:
    """`has_external_norms` is True if the protocol names another site's prior file."""

    norms: Prior
    count_by_age_group: dict[str, int]
    has_external_norms: bool

    @classmethod
    def from_site(cls, site: Site) -> "NormsProgress":
        protocol, display = site.configuration.resolve_test(SCREEN, ("right",))
        # The value is arbitrary. Patients always have an age, so it must be a covariate of the fit.
        selector = PriorSelector(site.study, protocol, None, display, {"age": 50})
        ages = {
            record.participant: age
            for record in selector.find_reference_sessions(protocol.conditions[0])
            if isinstance(age := record.covariates.get("age"), int | float)
            and (record.result or {}).get("reliable", True)
        }
        first, last = _DECADES[0], _DECADES[-1]
        counts = Counter(min(max(age // 10 * 10, first), last) for age in ages.values())
        label_by_decade = {first: f"under {first + 10}", last: f"{last}+"}
        count_by_age_group = {
            label_by_decade.get(decade, f"{decade}s"): counts[decade] for decade in _DECADES
        }
        return cls(
            selector.fit_norms(protocol.conditions[0]), count_by_age_group, protocol.prior != "auto"
        )

    @property
    def is_complete(self) -> bool:
        return self.norms.n_people >= FULL_REFERENCE_PARTICIPANT_COUNT

    @property
    def status_text(self) -> str:
        count = self.norms.n_people
        if self.has_external_norms and not self.is_complete:
            return (
                f"Verdicts are provisional: this site has {count} of the "
                f"{FULL_REFERENCE_PARTICIPANT_COUNT} reference people that replace the other "
                "site's. Test healthy volunteers."
            )
        if count < MIN_REFERENCE_PARTICIPANT_COUNT:
            return (
                f"No pass yet, and only a gross loss is referred: this site has {count} of the "
                f"{MIN_REFERENCE_PARTICIPANT_COUNT} reference people that its norms need. Test "
                "healthy volunteers. Until then, Screen takes as long as Measure."
            )
        age_range = self.norms.covariates.variables.get("age")
        age_text = f", aged {age_range.lowest:g} to {age_range.highest:g}" if age_range else ""
        advice = f" Go on to {FULL_REFERENCE_PARTICIPANT_COUNT}, for narrower limits."
        return f"Norms for single eyes: {count} reference people{age_text}." + advice * (
            not self.is_complete
        )

    @property
    def detail_lines(self) -> list[str]:
        exclusions = "; ".join(
            f"{reason}: {count}" for reason, count in self.norms.excluded_session_counts.items()
        )
        return list(
            filter(
                None,
                [exclusions and f"Tests left out, {exclusions}.", format_outliers(self.norms)],
            )
        )

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the norms for another site. The file has no participant codes or trials."""
        if not self.is_complete:
            raise InputError(
                "There are no norms to save: another site needs "
                f"{FULL_REFERENCE_PARTICIPANT_COUNT} reference people, and these have "
                f"{self.norms.n_people}."
            )
        self.norms.save(path, overwrite)
