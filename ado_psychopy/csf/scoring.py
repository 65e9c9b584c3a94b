"""A `Scoring` with norms and an optional screening rule."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ado_psychopy.csf.color_mechanisms import get_aulcsf_range
from ado_psychopy.csf.conversion import TEXTBOOK_PRIOR
from ado_psychopy.csf.measures import AULCSF_RANGE_CPD, FrequencyRange, compute_aulcsf
from ado_psychopy.csf.models import LOG_PARABOLA_MODEL, SPLINE_MODEL
from ado_psychopy.csf.screening.decision_rule import ScreeningRule
from ado_psychopy.csf.screening.limits import add_loss_components
from ado_psychopy.csf.screening.norms import Norms
from ado_psychopy.csf.screening.verdict import Screening
from ado_psychopy.design.scoring import Scoring
from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import NuisancePrior
from ado_psychopy.models.base import ParameterDistribution, ParameterSamples, PsychometricModel
from ado_psychopy.models.responses.base import ResponseModel
from ado_psychopy.models.responses.yes_no import YesNo
from ado_psychopy.models.stimulus_space import StimulusGrid
from ado_psychopy.population.prior import Prior
from ado_psychopy.tasks.color import ACHROMATIC, ColorDirection
from ado_psychopy.tasks.stimulus import Stimulus
from ado_psychopy.utils.arrays import Array

_MIN_PARTICIPANT_COUNT_FOR_NORMS = 3
YES_NO_SCREENING_MESSAGE = (
    'goal = "screening" needs a forced choice, because a short yes/no test cannot tell a strict '
    "criterion from a loss. Change the task or the goal."
)


@dataclass(frozen=True, eq=False)
class CSFScoring(Scoring):
    """`screening` is the rule that gives the verdict, in a screening test."""

    screening: ScreeningRule | None = None

    @property
    def is_classification(self) -> bool:
        return self.screening is not None

    @cached_property
    def color_direction(self) -> ColorDirection:
        return self.broad_prior.color_direction

    @property
    def aulcsf_range_cpd(self) -> FrequencyRange:
        return get_aulcsf_range(self.color_direction)

    def compute_summaries(
        self, samples: ParameterSamples, name: str, site_values: Array
    ) -> Mapping[str, Array]:
        if name == "aulcsf":
            return {name: compute_aulcsf(samples, self.aulcsf_range_cpd)}
        return super().compute_summaries(samples, name, site_values)

    @cached_property
    def norms(self) -> Norms | None:
        """The prior's population, unless it is chromatic, borrowed or has too few participants."""
        prior = self.prior
        if (
            not isinstance(prior, Prior)
            or prior.n_people < _MIN_PARTICIPANT_COUNT_FOR_NORMS
            or prior.borrowed
            or self.aulcsf_range_cpd != AULCSF_RANGE_CPD
        ):
            return None
        if self.screening:
            return self.screening.norms
        # Predictive limits allow for the sample size. Extrapolation must not lower them.
        return Norms(
            prior.build_predictive_distribution(self.covariates, extrapolate=False), prior.n_people
        )

    def add_screening(
        self,
        settings: Screening,
        grid: StimulusGrid[Stimulus],
        provisional: bool = False,
        has_standard_viewing: bool = True,
    ) -> "CSFScoring":
        """Return a copy that screens. A verdict uses the spline: no parabola has a notch."""
        self._check_screening_task(self.response_model)
        norms = replace(self, screening=None).norms
        rule = ScreeningRule(
            settings,
            norms and norms.apply_healthy_prior(),
            grid,
            provisional,
            has_standard_viewing and self.color_direction == ACHROMATIC,
        )
        model_choice = self.model_choice if rule.unavailable_reason else SPLINE_MODEL.name
        return replace(self, screening=rule, model_choice=model_choice)

    def replace_response_model(self, response_model: ResponseModel) -> "CSFScoring":
        if self.screening:
            self._check_screening_task(response_model)
        return super().replace_response_model(response_model)

    @staticmethod
    def _check_screening_task(response_model: ResponseModel) -> None:
        if isinstance(response_model, YesNo):
            raise InputError(YES_NO_SCREENING_MESSAGE)

    def _build_prior_mixture(self, model: PsychometricModel) -> GaussianMixture:
        mixture, rule = super()._build_prior_mixture(model), self.screening
        if model == SPLINE_MODEL and rule and not rule.unavailable_reason and self.norms:
            return add_loss_components(mixture, self.norms, rule.bands_cpd)
        return mixture


_TEXTBOOK = HYPERPARAMETERS.csf.parabolas.textbook
TEXTBOOK_SCORING = CSFScoring.create(
    ParameterDistribution(LOG_PARABOLA_MODEL, TEXTBOOK_PRIOR),
    LOG_PARABOLA_MODEL.name,
    nuisance_prior=NuisancePrior.from_fixed_values(_TEXTBOOK.slope, _TEXTBOOK.lapse),
)
