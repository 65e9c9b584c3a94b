"""Screening: decides in few trials whether an eye is below the reference limits.

Each trial is the one that most reduces the summed Bayes risk of the hypothesis tests in `limits`.

Shapes: H tests, B bands, S stimuli, N samples.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ado_psychopy.csf.reliability import Reliability
from ado_psychopy.csf.screening.catch_trials import (
    SUSPECT_BAYES_FACTOR,
    CatchTrialPolicy,
    identify_catch_trials,
)
from ado_psychopy.csf.screening.gross_loss import assess_gross_loss
from ado_psychopy.csf.screening.limits import BANDS_CPD, ReferenceLimits, find_band_indices
from ado_psychopy.csf.screening.norms import Norms
from ado_psychopy.csf.screening.verdict import Assessment, Screening
from ado_psychopy.design.beliefs.threshold import ThresholdBelief
from ado_psychopy.inference.information import compute_mutual_information
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.models.stimulus_space import StimulusGrid
from ado_psychopy.models.trials import TrialData
from ado_psychopy.tasks.stimulus import Stimulus
from ado_psychopy.utils.arrays import Array

# A site's norms give verdicts from the first count, and are shared or replace another's from the
# second.
MIN_REFERENCE_PARTICIPANT_COUNT, FULL_REFERENCE_PARTICIPANT_COUNT = 10, 30
FULL_LENGTH_TRIAL_COUNT = 50
MIN_TRIAL_COUNT, _MIN_PASS_TRIAL_COUNT, _MIN_ORDINARY_TRIAL_COUNT = 10, 12, 8
# After a pass, most of the remaining risk lies in notches that the prior overweights on purpose.
_PASS_TRIAL_COST_FACTOR = 3
_REFERENCE_TRIAL_COUNT_PER_BAND = 7
_UNCERTAIN_STEADY_PROBABILITIES = 0.1, 0.9
_MIN_STATE_INFORMATION_NATS = 0.03  # below this, a further trial hardly tests the observer
_MIN_STEADY_PROBABILITY = 0.7
_MAX_INATTENTION_PROBABILITY = 0.5

_Belief = ThresholdBelief[Any, Any]


class _HypothesisTests(NamedTuple):
    loss_probabilities: list[float]  # (H,), AULCSF first
    risk_reductions: Array  # (H, S)


class ScreeningRule:
    """The goal, the stopping rule and the verdict, for one stimulus grid and one population.

    Attributes:
        bands_cpd: The candidate frequencies that represent `BANDS_CPD`.
        limit: The AULCSF limit, or NaN.
        unavailable_reason: Why there is no verdict but the referral of a gross loss, or None.
    """

    def __init__(
        self,
        settings: Screening,
        norms: Norms | None,
        grid: StimulusGrid[Stimulus],
        provisional: bool = False,
        has_standard_viewing: bool = False,
    ) -> None:
        self.settings, self.grid, self.provisional = settings, grid, provisional
        self.norms = norms
        self._band_indices = find_band_indices(grid.site_values)
        self.bands_cpd = grid.site_values[self._band_indices]
        self.limit = float("nan")
        self.unavailable_reason: str | None = None
        # Stopping and stimulus selection evaluate the same posterior.
        self._cached_tests: tuple[ParameterSamples, int, _HypothesisTests] | None = None
        covers_bands = len(self._band_indices) == len(BANDS_CPD)
        self._can_assess_gross_loss = has_standard_viewing and covers_bands
        if norms is None or norms.n_people < MIN_REFERENCE_PARTICIPANT_COUNT:
            self.unavailable_reason = (
                f"There is no pass without norms from {MIN_REFERENCE_PARTICIPANT_COUNT} reference "
                f"people{', and only a gross loss is referred' * self._can_assess_gross_loss}. "
                "Measure healthy people at full length on this protocol and display, and mark them "
                "as the reference group."
            )
            return
        self.limit = norms.compute_aulcsf_limit(settings.percentile)
        if not covers_bands:
            self.unavailable_reason = (
                "There is no verdict, because the patterns on offer do not cover every octave from "
                f"{BANDS_CPD[0]:g} to {BANDS_CPD[-1]:g} cpd. Seat the person further from the "
                "screen, or add frequencies."
            )
            return
        self.limits = ReferenceLimits.from_norms(norms, grid, self.bands_cpd, settings.percentile)
        self.band_limits = self.limits.band_limits
        signal_at_limits = np.log10(grid.intensities) + self.band_limits[:, None]
        self._limit_contrast_indices = np.abs(signal_at_limits).argmin(axis=1)

    def scores(self, belief: _Belief) -> Array:
        """Return each stimulus's utility (S,). After the verdict, trials measure the curve."""
        policy = CatchTrialPolicy.from_belief(belief)
        if policy.is_due:
            return policy.compute_utilities()
        information = belief.compute_information()
        if self.unavailable_reason:
            return self._favor_untested_bands(information, policy.trials)
        tests = self._get_tests(belief)
        if verdict := self._decide(tests, policy):
            if verdict == "refer" and _is_observer_uncertain(belief):
                return belief.get_predictive().compute_state_information()
            return policy.compute_utilities() if policy.blocks_verdict(verdict) else information
        verdicts = list(map(self.settings.select_verdict, tests.loss_probabilities))
        if "refer" in verdicts:
            # One loss suffices for a referral, so only confirming it is worth a trial.
            return tests.risk_reductions[verdicts.index("refer")] + 1e-3 * information
        if (
            verdicts[0] != "pass"
            and belief.get_predictive().state_weights[0] < _MIN_STEADY_PROBABILITY
        ):
            # The risk reductions treat the curve as independent of the observer's state, so they
            # cannot tell a loss from errors.
            return information
        utilities = tests.risk_reductions.sum(axis=0) + 1e-3 * information
        at_limits = self._band_indices * len(self.grid.intensities) + self._limit_contrast_indices
        utilities[at_limits[~self._find_probed_bands(policy.trials)]] += self.settings.miss_cost
        return utilities

    def should_stop(self, belief: _Belief, get_reported_verdict: Callable[[], str | None]) -> bool:
        """Return whether no trial is worth its cost, and the result's verdict agrees."""
        if self.unavailable_reason or len(belief.trials) < MIN_TRIAL_COUNT:
            return False
        if belief.inattention_probability > _MAX_INATTENTION_PROBABILITY:
            return get_reported_verdict() == "unreliable"  # otherwise attention may return
        policy = CatchTrialPolicy.from_belief(belief)
        verdict: str | None = "refer"
        if not policy.has_blind_location:
            verdict = self._decide(self._get_tests(belief), policy)
            if verdict is None or policy.is_required or policy.blocks_verdict(verdict):
                return False
            if verdict == "refer" and _is_observer_uncertain(belief):
                return False
        return get_reported_verdict() in (verdict, "unreliable")

    def assess(
        self, trials: TrialData, samples: ParameterSamples, reliability: Reliability
    ) -> Assessment:
        """Return the verdict from equally weighted posterior `samples`."""
        if self.unavailable_reason:
            referral = None
            if (
                self._can_assess_gross_loss
                and reliability.reliable
                and len(trials) >= MIN_TRIAL_COUNT
            ):
                referral = assess_gross_loss(samples, self.settings, self.norms)
            return referral or Assessment(None, (self.unavailable_reason,))
        counts = self.limits.classify_samples(samples).sum(axis=0) + 1e-9
        probabilities = (counts[:, 0] / counts.sum(axis=1)).tolist()
        bands = tuple(
            zip(self.bands_cpd.tolist(), probabilities[1 : 1 + len(self.bands_cpd)], strict=True)
        )
        assessment = Assessment(
            "refer",
            reliability.reasons,
            None,
            self.limit,
            probabilities[0],
            bands,
            self.provisional,
        )
        if not reliability.reliable:
            return (
                assessment
                if reliability.blind_location
                else replace(assessment, verdict="unreliable")
            )
        verdict = self._select_verdict(probabilities, trials)
        if verdict == "pass" and reliability.blind_location_bayes_factor > SUSPECT_BAYES_FACTOR:
            reason = "The test ended while one of the places was still in doubt."
            return replace(assessment, verdict="inconclusive", reasons=(reason,))
        reasons = self._format_reasons(verdict, probabilities) if verdict != "pass" else []
        if verdict == "inconclusive" and not reasons:
            reason = "The test ended before every octave had been probed."
            return replace(assessment, verdict=verdict, reasons=(reason,))
        # The verdict is that of the worst test, so its probability is the one that is reported.
        probability = 1 - max(probabilities) if verdict == "pass" else max(probabilities)
        return replace(assessment, verdict=verdict, reasons=tuple(reasons), probability=probability)

    def _favor_untested_bands(self, information: Array, trials: TrialData) -> Array:
        """Give each band enough trials to rule out a notch once there are norms."""
        # A missed catch trial is informative. Not counting it would repeat it in an unseen band.
        is_catch = identify_catch_trials(trials, self.grid)
        ordinary = trials[~(is_catch & trials.correct)]
        counts = np.isclose(ordinary.site_values, self.bands_cpd[:, None]).sum(axis=1)
        utilities = information.reshape(len(self.grid.site_values), -1).copy()
        if len(trials) >= MIN_TRIAL_COUNT:
            utilities[self._band_indices[counts < _REFERENCE_TRIAL_COUNT_PER_BAND]] += 1
        return utilities.ravel()

    def _format_reasons(self, verdict: str, probabilities: list[float]) -> list[str]:
        """Return a sentence for each kind of test whose own verdict is `verdict`."""
        is_selected = np.array([self.settings.select_verdict(p) == verdict for p in probabilities])
        is_area_low, is_band_low, is_shape_low = np.split(is_selected, [1, 1 + len(self.bands_cpd)])
        verb = "is" if verdict == "refer" else "may be"
        reasons = [f"AULCSF {verb} below the reference limit."] if is_area_low[0] else []
        if is_band_low.any():
            bands = ", ".join(f"{frequency:.3g}" for frequency in self.bands_cpd[is_band_low])
            reasons.append(f"Sensitivity near {bands} cpd {verb} below the reference limit.")
        # A general loss also distorts the shape, where the curve reaches the floor.
        if is_shape_low.any() and not is_area_low[0]:
            regions = " and ".join(np.array(self.limits.shape_names)[is_shape_low])
            reasons.append(
                f"Sensitivity {regions} cpd {verb} low for this eye's own overall level."
            )
        return reasons

    def _select_verdict(self, loss_probabilities: list[float], trials: TrialData) -> str:
        verdict = self.settings.select_verdict(max(loss_probabilities))
        is_probed = self._find_probed_bands(trials).all() and len(trials) >= MIN_TRIAL_COUNT
        is_complete = is_probed or len(trials) >= FULL_LENGTH_TRIAL_COUNT
        return "inconclusive" if verdict == "pass" and not is_complete else verdict

    def _find_probed_bands(self, trials: TrialData) -> Array:
        """Return which bands (B,) have had a contrast below twice that of their limit."""
        is_in_band = np.abs(np.log2(trials.site_values / self.bands_cpd[:, None])) < 0.15
        is_faint = (
            trials.intensities < 2 * self.grid.intensities[self._limit_contrast_indices, None]
        )
        return (is_in_band & is_faint).any(axis=1)

    def _get_tests(self, belief: _Belief) -> _HypothesisTests:
        cached, samples, trial_count = self._cached_tests, belief.samples, len(belief.trials)
        if cached is None or cached[0] is not samples or cached[1] != trial_count:
            cached = self._cached_tests = samples, trial_count, self._compute_tests(belief)
        return cached[2]

    def _compute_tests(self, belief: _Belief) -> _HypothesisTests:
        classes = self.limits.classify_samples(belief.samples)
        joint = belief.compute_joint(classes.reshape(len(classes), -1)) + 1e-12
        joints = [part / part[:, 0].sum() for part in np.split(joint, classes.shape[1], axis=2)]
        probabilities = [float(part[:, 0, 0].sum()) for part in joints]
        information = map(compute_mutual_information, joints)
        reductions = map(self.settings.compute_risk_reduction, probabilities, information)
        return _HypothesisTests(probabilities, np.array(list(reductions)))

    def _decide(self, tests: _HypothesisTests, policy: CatchTrialPolicy) -> str | None:
        """Return the verdict on the curve if no further trial is worth its cost, else None."""
        probabilities, reductions = tests
        verdict = self._select_verdict(probabilities, policy.trials)
        if verdict == "pass" and _may_have_given_up(policy.trials):
            return None
        if verdict != "refer" and not self._find_probed_bands(policy.trials).all():
            return None
        if verdict == "refer":
            reductions = reductions[int(np.argmax(probabilities))]
        cost = self.settings.trial_cost * (_PASS_TRIAL_COST_FACTOR if verdict == "pass" else 1)
        has_enough_trials = policy.ordinary_trial_count >= _MIN_ORDINARY_TRIAL_COUNT
        return verdict if reductions.max() < cost and has_enough_trials else None


def _may_have_given_up(trials: TrialData) -> bool:
    """An early pass waits for a correct response. Later, errors near threshold are expected."""
    if len(trials) < _MIN_PASS_TRIAL_COUNT:
        return True
    return len(trials) < 2 * _MIN_PASS_TRIAL_COUNT and not trials.correct[-1]


def _is_observer_uncertain(belief: _Belief) -> bool:
    """Inattention and deliberate errors cannot cause a pass, but they can cause a referral."""
    lower, upper = _UNCERTAIN_STEADY_PROBABILITIES
    predictive = belief.get_predictive()
    return bool(
        lower < predictive.state_weights[0] < upper
        and predictive.compute_state_information().max() > _MIN_STATE_INFORMATION_NATS
    )
