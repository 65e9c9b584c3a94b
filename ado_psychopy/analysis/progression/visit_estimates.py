"""Per-visit AULCSF estimates of a series, and their baseline."""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from ado_psychopy.analysis.progression.follow_up import Progression
from ado_psychopy.analysis.progression.series import VisitDay
from ado_psychopy.analysis.progression.trend_model import RetestVariation
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.utils.threads import limit_blas_threads

# Trial files have no stopping reason, so a visit with fewer trials is treated as a screening test.
_MIN_MEASUREMENT_TRIAL_COUNT = 30


@dataclass(frozen=True)
class VisitEstimate:
    """AULCSF with its 95% interval. For a short test `aulcsf` is None and a limit may be infinite.

    `trial_count` is None for threshold data.
    """

    day: VisitDay
    trial_count: int | None
    aulcsf: float | None
    lower: float
    upper: float


class Baseline(NamedTuple):
    aulcsf: float
    days: list[VisitDay]


@limit_blas_threads
def estimate_visits(
    progression: Progression, sessions: SessionSet, records: dict[int, SessionRecord]
) -> list[VisitEstimate]:
    """Return an estimate per reliable visit. `records` is as in `VisitDetails`."""
    if (factors := progression.visit_factors) is None:
        return []
    classification_only_indices = {
        index for index, record in records.items() if (record.result or {}).get("only_decided")
    }
    estimates = []
    for visit_index, aulcsf in enumerate(factors.estimate_visit_aulcsfs()):
        day = progression.series.days[visit_index]
        indices = day.session_indices
        trial_count = None if sessions.noise else sum(len(sessions.trials[i]) for i in indices)
        if trial_count is not None and (
            trial_count < _MIN_MEASUREMENT_TRIAL_COUNT
            or classification_only_indices.issuperset(indices)
        ):
            likelihoods = list(map(sessions.build_likelihood, indices))
            bounds = factors.estimate_aulcsf_bounds(visit_index, likelihoods)
            estimates.append(VisitEstimate(day, trial_count, None, *bounds))
        else:
            estimates.append(
                VisitEstimate(day, trial_count, aulcsf.mean, aulcsf.lower, aulcsf.upper)
            )
    return estimates


def compute_baseline(
    progression: Progression, estimates: list[VisitEstimate], variation: RetestVariation
) -> Baseline | None:
    """Return the mean of the first two counted visits with a point estimate, as in perimetry.

    They precede the last visit and any change point. A first test is skipped if the practice
    effect exceeds the day-to-day SD.
    """
    classification = progression.classification
    step = classification and classification.total_step
    counted = (step or classification).visits if classification else range(len(estimates))
    aulcsf_by_visit = {
        int(index): aulcsf for index in counted if (aulcsf := estimates[index].aulcsf) is not None
    }
    if not (indices := list(aulcsf_by_visit)):
        return None
    change_point = step or (classification and classification.change_point)
    stop_index = change_point.visit_index if change_point else indices[-1]
    indices = [index for index in indices if index < stop_index] or indices[:1]
    has_practice = variation.practice_effect > variation.day_to_day_sd
    if has_practice and estimates[indices[0]].day.is_first_test and len(indices) > 1:
        indices = indices[1:]
    indices = indices[:2]
    aulcsf = fmean(aulcsf_by_visit[index] for index in indices)
    return Baseline(aulcsf, [estimates[index].day for index in indices])
