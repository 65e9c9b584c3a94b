"""A fitted or elicited population, and its file format."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, ValidationError, model_validator

from ado_psychopy.data.condition_key import ViewingConditions
from ado_psychopy.data.values import is_missing, normalize_label
from ado_psychopy.errors import InputError, translate_validation_error
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import LogNormal, NuisancePrior
from ado_psychopy.models.base import ParameterDistribution, PsychometricModel
from ado_psychopy.models.prior_specification import PriorSpecification
from ado_psychopy.models.registry import DEFAULT_MODEL_NAME, get_model
from ado_psychopy.models.responses.base import ResponseModel
from ado_psychopy.population.covariates import (
    MAX_TEXT_LENGTH,
    CovariateEncoder,
    CovariateValues,
    DesignRow,
    PriorFileModel,
    ShortText,
)
from ado_psychopy.population.migrations import FORMAT_VERSION, migrate_prior
from ado_psychopy.population.observer_settings import ObserverSettings
from ado_psychopy.population.robust import (
    add_change_components,
    build_robust_prior,
    compute_unrepresented_weight,
)
from ado_psychopy.population.subpopulation import (
    StoredGaussian,
    Subpopulation,
    compute_max_magnitude,
    decode_mixture,
    encode_mixture,
)
from ado_psychopy.population.variation import LEVEL_NAMES
from ado_psychopy.tasks.color import ACHROMATIC, ColorDirection, ValidatedColorDirection
from ado_psychopy.utils.output_files import write_output_file

if TYPE_CHECKING:
    import pandas as pd

FORMAT = "ado-psychopy prior"
MAX_FILE_BYTES = 1_000_000
MAX_SUBPOPULATION_COUNT = 3
MAX_VARIABLE_COUNT = 50
# Two laboratories may name the same condition differently in these columns.
_FREE_TEXT_VARIABLES = ("condition", "task")
_MAX_MAGNITUDE_IN_STEPS = 2000  # of a stored parameter, in steps of the model's latent grid

_Identifier = Annotated[str, Field(max_length=10_000)]
_Probability = Annotated[float, Field(gt=0, lt=1)]
_Positive = Annotated[float, Field(ge=1e-4, le=100)]


class Prior(PriorFileModel):
    """A population's distribution of parameters. It holds no trials and no identifiers.

    `Prior()` has no population, and stands for a model's default (broad) prior.

    Attributes:
        model: The identifier of the model whose parameters `subpopulations` describe.
        source: What the prior was made from.
        viewing: The viewing conditions that it applies to, if they are known.
        condition: The other variables that had one value in all its sessions, by column name.
        color_direction: Selects the default prior. `viewing` takes precedence.
        borrowed: Whether it comes from other viewing conditions, and is widened for that.
        n_sessions_unstated: The number of its sessions whose viewing conditions are unknown.
        excluded_session_counts: The sessions left out of the fit, by reason.
        threshold_noise_sd: The measurement noise of thresholds, in log10 units.
        outlier_fraction: The fraction of sessions that belong to no subpopulation.
        nuisance: The population's (median, log SD) of each nuisance parameter.
        variant_weights: The population's probability of each kind of unsteady observer.
        participant_components: What `given` predicts.
        participant_regime_factors: How those sessions change the odds of each observer regime.
        participant_model: The name of the model whose parameters those describe.
        outlier_names: The outlying sessions of a fresh fit. They are neither saved nor compared.
    """

    model: _Identifier = DEFAULT_MODEL_NAME
    source: Literal["trials", "thresholds", "expert"] = "trials"
    viewing: ViewingConditions | None = None
    condition: dict[ShortText, ShortText] = Field(default={}, max_length=MAX_VARIABLE_COUNT)
    color_direction: ValidatedColorDirection = ACHROMATIC
    borrowed: bool = False
    n_people: int = Field(default=0, ge=0)
    n_sessions: int = Field(default=0, ge=0)
    n_sessions_unstated: int = Field(default=0, ge=0)
    excluded_session_counts: dict[ShortText, int] = Field(default={}, max_length=10)
    threshold_noise_sd: float | None = None
    outlier_fraction: float = Field(default=0, ge=0, le=1)
    covariates: CovariateEncoder = CovariateEncoder()
    subpopulations: tuple[Subpopulation, ...] = Field(
        default=(), max_length=MAX_SUBPOPULATION_COUNT
    )
    nuisance: tuple[tuple[_Positive, _Positive], ...] | None = None
    variant_weights: dict[ShortText, _Probability] = Field(default={}, max_length=20)
    participant_components: tuple[StoredGaussian, ...] = Field(default=(), max_length=8)
    participant_regime_factors: tuple[_Positive, ...] = Field(default=(), max_length=8)
    participant_model: _Identifier = DEFAULT_MODEL_NAME
    outlier_names: tuple[str, ...] = Field(default=(), exclude=True)

    @model_validator(mode="after")
    def _validate_shapes(self) -> "Prior":
        if any(len(part.effects) != len(self.covariates.columns) for part in self.subpopulations):
            raise ValueError("each subpopulation needs a row of effects for each covariate column")
        if self.n_people and self.is_broad:
            raise ValueError("a prior with n_people above 0 needs at least one subpopulation")
        for parts, name in (
            (self.subpopulations, self.model),
            (self.participant_components, self.participant_model),
        ):
            size = get_model(name).parameter_count
            if any(len(part.mean) != size for part in parts):
                raise ValueError(f"each mean must have {size} numbers for model {name!r}")
            limit = _MAX_MAGNITUDE_IN_STEPS * get_model(name).latent_grid.step
            if any(compute_max_magnitude(part) > limit for part in parts):
                raise ValueError(
                    f"each number must be from {-limit:g} to {limit:g} for model {name!r}"
                )
        names = self.psychometric_model.response_model.nuisance.names
        if self.nuisance and len(self.nuisance) != len(names):
            raise ValueError(f"nuisance must have one pair for each of {', '.join(names)}")
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self.model_dump() == other.model_dump()

    @property
    def psychometric_model(self) -> PsychometricModel:
        return get_model(self.model)

    @property
    def is_broad(self) -> bool:
        """Whether no population was fitted or elicited."""
        return not self.subpopulations

    def get_color_direction(self) -> ColorDirection:
        return self.viewing.color_direction if self.viewing else self.color_direction

    def replace_color_direction(self, direction: ColorDirection) -> "Prior":
        """Return this prior with the default components of `direction`, unless `viewing` is set."""
        if self.viewing or direction == self.color_direction:
            return self
        return self.model_copy(update={"color_direction": direction})

    def get_specification(self, model: PsychometricModel) -> PriorSpecification:
        return model.select_prior_specification(self.get_color_direction())

    @property
    def covariate_names(self) -> list[str]:
        return list(self.covariates.variables)

    @property
    def participant_distribution(self) -> ParameterDistribution | None:
        """What the participant's other sessions predict if nothing has changed."""
        if not self.participant_components:
            return None
        mixture = decode_mixture(self.participant_components)
        return ParameterDistribution(get_model(self.participant_model), mixture)

    def build_nuisance_prior(self, response_model: ResponseModel | None = None) -> NuisancePrior:
        """Return the prior of the nuisance parameters of `response_model` or of this model."""
        population = tuple(map(LogNormal._make, self.nuisance)) if self.nuisance else None
        specification = (response_model or self.psychometric_model.response_model).nuisance
        prior = specification.build_prior(population, self.variant_weights)
        return replace(prior, regime_factors=self.participant_regime_factors)

    def replace_observer(self, settings: ObserverSettings) -> "Prior":
        """Return a copy in which the values that `settings` states replace the learned ones."""
        specification = self.psychometric_model.response_model.nuisance
        update: dict[str, object] = {}
        medians = [getattr(settings, name, None) for name in specification.names]
        if any(medians):
            current = self.nuisance or specification.default_components[0][1]
            nuisance = zip(medians, specification.within_log_sds, current, strict=True)
            update["nuisance"] = tuple(
                (median, log_sd) if median else tuple(old) for median, log_sd, old in nuisance
            )
        if settings.bout_probability is not None:
            update["variant_weights"] = self.variant_weights | {
                "intermittent": settings.bout_probability
            }
        return self.model_copy(update=update) if update else self

    def build_reference_distribution(
        self, covariates: CovariateValues | None = None
    ) -> ParameterDistribution:
        """Return the population as it was fitted, for participants with these `covariates`."""
        return self._build_distribution(self.covariates.build_row(covariates), predictive=False)

    def build_predictive_distribution(
        self, covariates: CovariateValues | None = None, extrapolate: bool = True
    ) -> ParameterDistribution:
        """Return the distribution of the next member, which is wider after few participants.

        With `extrapolate`, a covariate outside the observed range widens it too.
        """
        row = self.covariates.build_row(covariates, extrapolate)
        return self._build_distribution(row, predictive=True)

    def build_session_prior(
        self, model: PsychometricModel, covariates: CovariateValues | None = None
    ) -> GaussianMixture:
        """Return the robust mixture over the parameters of `model` that a session starts from."""
        population_prior = self.build_population_prior(model, covariates)
        if (expected := self.participant_distribution) is None:
            return population_prior
        specification = model.prior_specification
        return add_change_components(specification, expected.convert_to(model), population_prior)

    def build_population_prior(
        self, model: PsychometricModel, covariates: CovariateValues | None = None
    ) -> GaussianMixture:
        """Return `build_session_prior` without the participant's own sessions."""
        if self.is_broad:
            return self.get_specification(model).default_prior
        settings = HYPERPARAMETERS.population.unrepresented_weight
        counts = [part.effective_participant_count for part in self.subpopulations]
        weight = settings.elicited
        if None not in counts:
            weight = compute_unrepresented_weight(sum(filter(None, counts)))
        weight = min(max(weight, self.outlier_fraction, settings.borrowed * self.borrowed), 0.9)
        population = self.build_predictive_distribution(covariates).convert_to(model)
        return build_robust_prior(self.get_specification(model), population, weight)

    def given(
        self,
        own_trials: "pd.DataFrame",
        eye: str | None = None,
        covariates: CovariateValues | None = None,
    ) -> "Prior":
        """Condition this prior on one participant's earlier visits and other eye.

        Args:
            own_trials: That participant's trials, in the trial format.
            eye: The eye to be measured: "left", "right", or None for both.
            covariates: The participant's present covariates.
        """
        from ado_psychopy.population.participant_prior import ParticipantPredictor

        predictor = ParticipantPredictor(
            self.psychometric_model,
            self.build_population_prior,
            self.subpopulations,
            replace(self.build_nuisance_prior(), regime_factors=()),
        )
        prediction = predictor.predict(own_trials, self.viewing, eye, dict(covariates or {}))
        update = {
            "participant_components": encode_mixture(prediction.parameters) if prediction else (),
            "participant_regime_factors": prediction.regime_factors if prediction else (),
            "participant_model": self.psychometric_model.linear_model.identifier,
        }
        return self.model_copy(update=update)

    def list_condition_differences(self, variables: Mapping[str, Any]) -> list[str]:
        """Return `name: own value and other value` where `condition` and `variables` disagree."""
        return [
            f"{name}: {value} and {normalize_label(variables[name])}"
            for name, value in self.condition.items()
            if name not in _FREE_TEXT_VARIABLES
            and not is_missing(variables.get(name))
            and value != normalize_label(variables[name])[:MAX_TEXT_LENGTH]
        ]

    def adapt_to_viewing(
        self,
        viewing: ViewingConditions | None,
        borrow: bool = False,
        variables: Mapping[str, Any] | None = None,
    ) -> "Prior":
        """Return this prior if it applies to `viewing` and to a condition's other `variables`.

        Otherwise return a widened copy if `borrow` is set, or raise `InputError`.
        """
        variables = {**(viewing.variables if viewing else {}), **(variables or {})}
        differences = self.list_condition_differences(variables)
        if viewing and self.viewing:
            differences += self.viewing.list_differences(viewing)
        if self.is_broad or not (differences or (borrow and viewing and self.viewing is None)):
            return self.replace_color_direction(viewing.color_direction) if viewing else self
        if not borrow:
            raise InputError(
                "The prior comes from another protocol. The prior's conditions and these differ in "
                f"{'; '.join(differences)}. Sensitivity can differ tenfold between protocols. Fit "
                "a prior under these conditions, or ask to borrow this one, which widens it."
            )
        update: dict[str, Any] = {
            "viewing": viewing or self.viewing,
            "condition": {},
            "borrowed": True,
        }
        return self.model_copy(update=update | {"participant_components": ()})

    def describe(self) -> str:
        """Return a phrase that says where the prior comes from."""
        if self.is_broad:
            text = "the broad built-in prior"
        elif self.source == "expert":
            text = "a prior stated by hand"
        else:
            participants = f"{self.n_people:,} {'person' if self.n_people == 1 else 'people'}"
            text = f"a prior learned from the {self.source} of {participants}"
        if self.condition:
            values = ", ".join(f"{name} {value}" for name, value in self.condition.items())
            text += f" ({values})"
        if self.covariate_names:
            text += f", by {' and '.join(self.covariate_names)}"
        if self.borrowed:
            text += ", borrowed from another protocol and widened"
        return text + ", with this person's earlier sessions" * bool(self.participant_components)

    def collect_notes(self, covariates: CovariateValues | None = None) -> list[str]:
        """Return the caveats of using this prior for a participant with these `covariates`."""
        return [*self.covariates.collect_notes(covariates), *self.viewing_notes]

    @property
    def viewing_notes(self) -> list[str]:
        is_stated = self.viewing and not self.n_sessions_unstated
        if self.is_broad or is_stated or self.psychometric_model.family:
            return []
        subject = "some of the prior's sessions" if self.viewing else "the prior"
        return [
            f"The viewing conditions of {subject} are not stated. Use it only with the same task, "
            "size, duration, luminance and eccentricity."
        ]

    def to_json(self) -> str:
        header = {"format": FORMAT, "format_version": FORMAT_VERSION, "model": self.model}
        header |= {"source": self.source, "n_people": 0}
        fields = self.model_dump(mode="json", exclude_defaults=True)
        viewing = self.viewing and self.viewing.model_dump(mode="json")
        text = json.dumps({**header, **fields, "viewing": viewing}, indent=2)
        # Put each list of numbers on one line. A JSON string holds no line break, so none matches.
        text = re.sub(r"\[\n[-+\d.e,\s]+\]", lambda row: json.dumps(json.loads(row[0])), text)
        return text + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, source: object = "The text") -> "Prior":
        """Parse a prior of any released format version. `source` names it in an `InputError`."""
        remedy = "Use a file written by `ado-psychopy prior`, or fit the prior again."
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{source} is over {MAX_FILE_BYTES:,} bytes, so is no prior. {remedy}")
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError):
            raise InputError(f"{source} is cut short, damaged or not JSON. {remedy}") from None
        if not isinstance(fields, dict) or fields.pop("format", None) != FORMAT:
            raise InputError(f"{source} is JSON, but not a prior. {remedy}")
        if (version := fields.pop("format_version", None)) not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{source} has format version {version!r:.20}, but this release reads up to "
                f"version {FORMAT_VERSION}. If a newer release wrote it, upgrade ado_psychopy."
            )
        try:
            return cls.model_validate(migrate_prior(fields, int(version)))
        except ValidationError as error:
            raise InputError(f"{translate_validation_error(source, error)}\n{remedy}") from None
        except (ValueError, TypeError, AttributeError, KeyError):
            raise InputError(
                f"{source} has a malformed component, or a covariance that is not positive "
                f"definite. {remedy}"
            ) from None

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the prior to `path` as JSON. An existing file needs `overwrite`."""
        if Path(path).exists() and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or ask to overwrite.")
        write_output_file(Path(path), self.to_json())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Prior":
        """Read the prior that `save` wrote to `path`."""
        try:
            with Path(path).open("rb") as file:
                return cls.from_json(file.read(MAX_FILE_BYTES + 1), path)
        except OSError as error:
            raise InputError(f"Cannot read the prior {path}: {error.strerror}.") from None

    def __str__(self) -> str:
        return self.describe()

    def _build_distribution(self, row: DesignRow, predictive: bool) -> ParameterDistribution:
        model = self.psychometric_model
        if self.is_broad:
            return ParameterDistribution(model, self.get_specification(model).default_prior)
        components = []
        for part in self.subpopulations:
            inflation = part.predictive_inflation if predictive else 1
            covariance = inflation * part.sum_covariances(*LEVEL_NAMES)
            components.append(
                (part.weight, part.predict_mean(row).convolve_with_gaussian(covariance))
            )
        mixture = GaussianMixture.from_components(components)
        if self.borrowed:
            deviation = model.prior_specification.build_protocol_deviation(mixture.mean)
            mixture = mixture.convolve_with_gaussian(deviation.covariance)
        return ParameterDistribution(model, mixture)
