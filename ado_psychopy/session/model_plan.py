"""What a run of a custom model is started with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from pydantic import Field, PositiveFloat

from ado_psychopy.data.covariates import validate_covariates
from ado_psychopy.data.schema import get_stimulus_column_name
from ado_psychopy.design.custom_models import adapt_model_to_prior, create_model_designer
from ado_psychopy.design.goals import GoalChoice
from ado_psychopy.design.joint_designer import MAX_CONDITION_COUNT
from ado_psychopy.design.stopping import StoppingCriteria
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.function import ImplementedModel
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.population.formula import list_formula_variables
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.protocol.condition import Condition
from ado_psychopy.study.records import validate_label, validate_participant_code
from ado_psychopy.utils.validation import validate_integer

PriorChoice = Prior | str | PathLike[str]
LEARNED_PRIOR_NAMES = ("auto", "population")
ORDERS = ("random", "sequential", "fullRandom", "adaptive")
INTERVAL_PROBABILITIES = (0.05, 0.95)  # those of QuestHandler.confInterval


class ModelStop(StoppingCriteria):
    """`threshold_interval` is the width of a threshold's 5 to 95% interval."""

    threshold_interval: PositiveFloat | None = Field(default=None)

    def _find_met_criterion(self, designer: Any) -> str | None:
        if self.threshold_interval:
            lower, upper = map(designer.result().compute_threshold_quantile, INTERVAL_PROBABILITIES)
            if upper - lower < self.threshold_interval:
                return "threshold_interval"
        return super()._find_met_criterion(designer)


@dataclass(frozen=True)
class ModelCondition:
    """One session to measure. `condition` has its eye, label and variables."""

    model: PsychometricModel
    stop: ModelStop
    condition: Condition = field(default_factory=Condition)


@dataclass(frozen=True, kw_only=True)
class ModelPlan:
    """The validated arguments of a run. Constructing it touches no study.

    Attributes:
        conditions: Several must be thresholds, which are then measured jointly.
        prior: "auto" learns from the study's other participants and this one's earlier sessions,
            "population" from the others alone, and "broad" from no one. Or a `Prior` or its path.
        prior_formula: As for `fit_prior`.
        order: How the conditions take turns: one of `ORDERS`.
    """

    participant: str
    conditions: Sequence[ModelCondition]
    prior: PriorChoice = "auto"
    prior_formula: str | None = None
    covariates: Mapping[str, Any] = field(default_factory=dict)
    goal: GoalChoice = "information"
    order: str = "random"
    seed: int | None = None
    visit: str | None = None
    pilot_mode: bool = False

    def __post_init__(self) -> None:
        validated = {
            "participant": validate_participant_code(self.participant),
            "covariates": validate_covariates(self.covariates),
            "visit": validate_label("visit's label", self.visit),
            "prior": _load_prior(self.prior),
        }
        for name, value in validated.items():
            object.__setattr__(self, name, value)
        if self.order not in ORDERS:
            raise build_choice_error("order", self.order, ORDERS)
        if self.seed is not None:
            validate_integer("seed", self.seed, 0, 2**63)
        list_formula_variables(self.prior_formula)
        validate_integer("The number of conditions", len(self.conditions), 1, MAX_CONDITION_COUNT)
        names = [part.condition.name for part in self.conditions]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise InputError(f"Two conditions are {duplicates[0]!r}. Give each its own label.")
        for part in self.conditions:
            self._validate_condition(part)

    @property
    def is_joint(self) -> bool:
        """Whether the conditions share a posterior, which needs one guess rate and scale."""
        return len(self.conditions) > 1 and len({part.model.family for part in self.conditions}) < 2

    def _validate_condition(self, part: ModelCondition) -> None:
        model = part.model
        if isinstance(model, ImplementedModel):
            model.validate_storable()
        elif not isinstance(model, ThresholdModel):
            raise InputError(
                f"model is {model!r:.60}, but it must be a ThresholdModel, GridModel or "
                "ParametricModel."
            )
        names = [*map(get_stimulus_column_name, model.stimulus_columns), *part.condition.variables]
        names += [name.lower() for name in self.covariates]
        if duplicates := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"{duplicates[0]} names two of a stimulus dimension, a condition's variable and a "
                "covariate. Rename one of them."
            )
        if isinstance(self.prior, Prior):
            adapt_model_to_prior(model, self.prior)
        create_model_designer(model, goal=self.goal, stop=part.stop).propose()


def _load_prior(choice: PriorChoice) -> PriorChoice:
    if isinstance(choice, Prior) or choice in LEARNED_PRIOR_NAMES:
        return choice
    if not isinstance(choice, str | PathLike):
        raise InputError(
            f'prior is {choice!r:.60}, but it must be "auto", "population", "broad", a Prior or '
            "the path of one."
        )
    return choice if choice == "broad" else Prior.load(choice)
