"""The public designer, whose default model is the CSF."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from typing_extensions import TypeVar

from ado_psychopy.csf.goals import SCREENING_GOAL_NAME, Stop, resolve_csf_goal
from ado_psychopy.csf.result import Result
from ado_psychopy.csf.scoring import CSFScoring
from ado_psychopy.csf.screening.catch_trials import CatchTrialPolicy
from ado_psychopy.csf.screening.decision_rule import ScreeningRule
from ado_psychopy.csf.screening.verdict import Screening
from ado_psychopy.design.belief import Model
from ado_psychopy.design.beliefs.factory import ThresholdBeliefFactory
from ado_psychopy.design.beliefs.threshold import CURVE_QUANTITY
from ado_psychopy.design.choice import Choice, best
from ado_psychopy.design.designer import BaseDesigner
from ado_psychopy.design.goals import GoalChoice
from ado_psychopy.design.stopping import StoppingRule
from ado_psychopy.errors import InputError
from ado_psychopy.inference.nuisance import NuisancePrior
from ado_psychopy.models.base import ParameterDistribution
from ado_psychopy.models.registry import DEFAULT_MODEL_NAME, ModelChoice
from ado_psychopy.models.responses.yes_no import YesNo
from ado_psychopy.population.observer_settings import ObserverSettings
from ado_psychopy.population.prior import Prior
from ado_psychopy.tasks.stimulus import Stimulus, build_grating_grid
from ado_psychopy.utils.arrays import Array

StimulusT = TypeVar("StimulusT", default=Stimulus)
ResultT = TypeVar("ResultT", default=Result)


class Designer(BaseDesigner[StimulusT, ResultT]):
    """Proposes the stimulus of highest expected utility, and learns from each outcome.

    Args:
        frequencies: The candidate spatial frequencies, in cycles per degree.
        contrasts: The candidate Michelson contrasts, from 0 to 1.
        n_alternatives: Of the forced choice.
        prior: From `fit_prior` or `Prior.load`. By default, the broad built-in one.
        goal: A name, a `Goal`, a utility function, a mapping from those to weights, or `Screening`.
        model: A name, a mapping from names to weights, or a `Model` such as a `GridModel`, which
            has its own stimuli and prior.
        covariates: The participant's, such as {"age": 63}.
        seed: Random by default. The same seed and outcomes give the same run.
        stop: By default, 50 trials.
        choice: Selects a stimulus from the expected utilities.
        observer: The participants' typical slope, lapse rate and attention, as `ObserverSettings`
            or a mapping. By default, what `prior` has learned.
        nuisance_prior: Of slope and lapse rate. It replaces `observer` and what was learned.
        response_model: `YesNo()` for a yes/no task, which ignores `n_alternatives`.
    """

    def __init__(
        self,
        frequencies: ArrayLike | None = None,
        contrasts: ArrayLike | None = None,
        n_alternatives: int = 4,
        prior: Prior | ParameterDistribution | CSFScoring | None = None,
        goal: GoalChoice | Screening = "information",
        model: ModelChoice | Model[StimulusT, ResultT] = DEFAULT_MODEL_NAME,
        covariates: Mapping[str, object] | None = None,
        seed: int | None = None,
        *,
        stop: StoppingRule | None = None,
        choice: Choice = best,
        observer: ObserverSettings | Mapping[str, float] | None = None,
        nuisance_prior: NuisancePrior | None = None,
        response_model: YesNo | None = None,
    ) -> None:
        goal = Screening() if goal == SCREENING_GOAL_NAME else goal
        if isinstance(model, Model):
            arguments = {
                "frequencies": frequencies,
                "contrasts": contrasts,
                "prior": prior,
                "covariates": covariates,
                "observer": observer,
                "response_model": response_model,
            }
            names = [name for name, value in arguments.items() if value is not None]
            if names or isinstance(goal, Screening):
                raise InputError(
                    f"model={type(model).__name__} has its own stimuli and prior, and no norms. "
                    f"""Leave out {", ".join(names) or 'goal="screening"'}."""
                )
        else:
            if observer is not None:
                if not isinstance(prior, Prior | None):
                    raise InputError(f"observer needs a Prior or no prior; got {prior!r:.60}.")
                settings = ObserverSettings.parse_values(dict(observer), "observer")
                prior = (prior or Prior()).replace_observer(settings)
            if not isinstance(prior, CSFScoring):
                prior = CSFScoring.create(prior, model, covariates, nuisance_prior)
            if response_model is not None:
                if not isinstance(response_model, YesNo):
                    raise InputError(f"response_model must be YesNo(); got {response_model!r:.60}.")
                prior = prior.replace_response_model(response_model)
            if isinstance(prior.response_model, YesNo):
                n_alternatives = len(prior.response_model.outcomes)
            grid = build_grating_grid(frequencies, contrasts, n_alternatives)
            if isinstance(goal, Screening):
                prior = prior.add_screening(goal, grid)
                goal = cast(ScreeningRule, prior.screening)
            model = cast(Model[StimulusT, ResultT], ThresholdBeliefFactory(grid, prior, Result))
        super().__init__(model, resolve_csf_goal(goal), seed, stop=stop or Stop(), choice=choice)

    @property
    def frequencies(self) -> Array:
        """The ascending candidate frequencies, in cpd."""
        return self.threshold_belief.grid.site_values

    @property
    def contrasts(self) -> Array:
        """The ascending candidate contrasts."""
        return self.threshold_belief.grid.intensities

    @property
    def n_alternatives(self) -> int:
        return self.threshold_belief.grid.n_alternatives

    @property
    def goal_stop_reason(self) -> str | None:
        rule = self.goal
        if isinstance(rule, ScreeningRule) and rule.should_stop(
            self.threshold_belief, self._get_verdict
        ):
            return SCREENING_GOAL_NAME
        return None

    @property
    def curve_sd(self) -> float:
        """The posterior SD of log10 sensitivity, as a root mean square over the frequencies."""
        belief = self.threshold_belief
        weights, curves = belief.weights, belief.get_quantity(CURVE_QUANTITY)
        return float(np.sqrt(np.mean(weights @ (curves - weights @ curves) ** 2)))

    def propose_catch_trial(self) -> StimulusT | None:
        """Return a catch trial to present instead of `propose`, if the responses require one."""
        if isinstance(self.scoring.response_model, YesNo):
            return None  # the policy assumes the guess rate of a forced choice
        policy = CatchTrialPolicy.from_belief(self.threshold_belief)
        if not policy.is_required:
            return None
        return self.belief.stimuli[int(policy.compute_utilities().argmax())]

    def select_target_location(self, stimulus: Stimulus) -> str | None:
        """Return the location that a catch trial should test, or None for a random one."""
        if stimulus.contrast < self.contrasts[-1] or isinstance(self.scoring.response_model, YesNo):
            return None
        return CatchTrialPolicy.from_belief(self.threshold_belief).select_target_location(stimulus)

    def _get_verdict(self) -> str | None:
        return cast(Result, self.result()).verdict
