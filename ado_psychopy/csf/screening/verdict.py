"""The costs that define a screening verdict, and the verdict with its evidence."""

from dataclasses import dataclass
from math import ceil, floor

import numpy as np
from pydantic import Field, PositiveFloat

from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.inference.information import compute_entropy
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.settings import Settings


class Screening(Settings):
    """The settings of the screening goal. Only the ratios of the costs matter.

    The defaults pass an eye whose probability of being below a limit is under 3%, and refer one
    whose probability is over 85%.

    Attributes:
        miss_cost: Of passing an eye that is below a limit.
        false_referral_cost: Of referring one that is not.
        retest_cost: Of an inconclusive verdict.
        trial_cost: Of one more trial.
        percentile: Where the limits lie in the reference group.
    """

    miss_cost: PositiveFloat = 10.0
    false_referral_cost: PositiveFloat = 2.0
    retest_cost: PositiveFloat = 0.3
    trial_cost: PositiveFloat = 0.01
    percentile: float = Field(default=2.5, gt=0, le=50)

    def select_verdict(self, loss_probability: float) -> str:
        """Return the verdict of least expected cost."""
        costs = {
            "refer": self.false_referral_cost * (1 - loss_probability),
            "pass": self.miss_cost * loss_probability,
            "inconclusive": self.retest_cost,
        }
        return min(costs, key=costs.__getitem__)

    def compute_risk_reduction(self, loss_probability: float, information: Array) -> Array:
        """Return the Bayes risk times the fraction of entropy that each stimulus removes, (S,)."""
        risk = min(
            self.miss_cost * loss_probability, self.false_referral_cost * (1 - loss_probability)
        )
        entropy = float(compute_entropy(np.array([loss_probability, 1 - loss_probability])))
        return risk * information / max(entropy, 1e-4)


@dataclass(frozen=True)
class Assessment:
    """A screening verdict.

    Attributes:
        verdict: "pass", "refer", "inconclusive" or "unreliable". None without usable norms.
        reasons: Sentences for the examiner.
        probability: From the test that decided the verdict: of being within its limit for a
            pass, and otherwise of being below it.
        limit: The AULCSF limit.
        aulcsf_below_probability: Of being below `limit`.
        bands: Each tested frequency in cpd, with the probability of a loss there.
        provisional: Whether the limits are another site's, or those of a gross loss.
    """

    verdict: str | None
    reasons: tuple[str, ...] = ()
    probability: float | None = None
    limit: float | None = None
    aulcsf_below_probability: float | None = None
    bands: tuple[tuple[float, float], ...] = ()
    provisional: bool = False

    @property
    def probability_text(self) -> str:
        """`probability` as a phrase, or "" if there is none."""
        if self.probability is None:
            return ""
        percentage = 100 * self.probability
        if self.verdict == "inconclusive":  # rounding must not reach another verdict's threshold
            percentage = ceil(percentage) if percentage < 50 else floor(percentage)
        amount = "over 99%" if percentage > 99 else f"{percentage:.0f}%"
        hypothesis = "within each limit" if self.verdict == "pass" else "below a limit"
        return f"{amount} likely to be {hypothesis}"

    def convert_to_bound(self, aulcsf: Estimate) -> Estimate:
        """Return the one side of `aulcsf` that a test which stopped at its verdict supports.

        The other side reflects the norms: correct responses at the limit show only that the eye
        is above it.
        """
        if self.limit is not None and (self.aulcsf_below_probability or 0) < 0.5:
            return Estimate.from_lower_bound(min(aulcsf.lower, self.limit))
        return Estimate.from_upper_bound(max(aulcsf.upper, 0.01))

    def __str__(self) -> str:
        verdict = (self.verdict or "none") + ", provisional" * self.provisional
        return f"{verdict} ({self.probability_text})" if self.probability_text else verdict
