"""The base of the models that a user defines by a likelihood function.

For the population model, each continuous parameter is expressed as a *z-score*: the standard normal
quantile of its value under the model's own prior. The default prior is then a standard normal, and
a learned one stays inside the parameter's range.

Shapes: O outcomes, S stimuli, N parameter sets, D continuous parameters.
"""

import json
from collections import Counter, namedtuple
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from keyword import iskeyword
from math import isfinite, prod
from numbers import Real
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import NuisanceGrid
from ado_psychopy.models.base import (
    LatentGrid,
    LinearThresholdModel,
    ParameterSamples,
    PsychometricModel,
)
from ado_psychopy.models.gaussian_prior import IsotropicPriorSpecification
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.registry import find_function_model, register_function_model
from ado_psychopy.models.responses.base import NuisanceSpecification
from ado_psychopy.models.session_likelihood import SessionLikelihood
from ado_psychopy.models.stimulus_space import Dimension, StimulusSpace
from ado_psychopy.models.trials import NO_RESPONSE, TrialData
from ado_psychopy.utils.arrays import Array

MAX_TABLE_SIZE = 100_000_000  # O * S * N, at 8 bytes each
MAX_NAME_LENGTH = 100
MIN_PROBABILITY = 1e-30
_PROBE_COUNT = 12  # of stimuli, and of parameter sets
_MAX_OUTCOME_COUNT, _MAX_PARAMETER_COUNT = 100, 20


@dataclass(frozen=True)
class _OutcomeSet:
    """The `ResponseModel` of a likelihood function, which has no nuisance parameters."""

    outcomes: tuple[Any, ...]
    nuisance: ClassVar = NuisanceSpecification(
        (), NuisanceGrid(((1.0,),)), None, ((1, ()),), 1, (), (), ()
    )

    def encode_outcome(self, outcome: object) -> int:
        if np.ndim(cast(Any, outcome)) or outcome not in self.outcomes:
            raise build_choice_error("outcome", outcome, map(repr, self.outcomes))
        return self.outcomes.index(outcome)

    def compute_probabilities(self, signal: Array, n_alternatives: int, nuisance: Array) -> Array:
        raise NotImplementedError("A likelihood function has no signal.")

    def compute_attended_fractions(self, nuisance: Array) -> Array:
        return np.ones(nuisance.shape[1])

    def get_outcome_indices(self, outcome_indices: ArrayLike, responses: object) -> Array:
        return np.asarray(outcome_indices)


@dataclass(frozen=True, eq=False, kw_only=True)
class _FunctionLikelihood(SessionLikelihood):
    """A session's likelihood, whose latent values are the z-scores."""

    evaluate: Callable[[Array], Array]

    def compute_log_joint(self, latent: Array, columns: Array | slice = slice(None)) -> Array:
        return self.evaluate(np.asarray(latent, float))[None]


class FunctionModel(PsychometricModel):
    """A user's model as a study describes it. Only the subclasses hold the likelihood function.

    Args:
        description: The content of `identifier`: the `name`, the `parameters` with a summary of
            each one's prior, the `continuous` ones among them, the `stimuli` with whether each
            dimension is numeric, and the `outcomes`.
    """

    latent_name = "z_score"
    latent_grid = LatentGrid((-8, 8), (0, 0), step=0.02)
    # A function's stimuli are in `TrialData.stimuli`. These dimensions are constant.
    stimulus_space = StimulusSpace(
        Dimension("site", "site", "linear", (0, 0)),
        Dimension("intensity", "intensity", "linear", (0, 0)),
        complex,
    )

    def __init__(self, description: Mapping[str, Any]) -> None:
        self.description = description
        self.name = str(description["name"])
        self.parameter_names = tuple(description["continuous"])
        self.summary_names = self.parameter_names
        self.reference_site_values = tuple(range(self.parameter_count))
        self.stimulus_columns = tuple(description["stimuli"])
        self.stimulus_type = namedtuple("Stimulus", self.stimulus_columns)  # type: ignore[misc]
        self.outcomes = tuple(description["outcomes"])
        self.response_model = _OutcomeSet(self.outcomes)
        size = self.parameter_count
        self.prior_specification = IsotropicPriorSpecification(
            GaussianMixture.from_gaussian(np.zeros(size), np.eye(size)),
            HYPERPARAMETERS.custom_models.typical_z_score_sd,
        )

    @classmethod
    def from_description(cls, description: Mapping[str, Any]) -> "FunctionModel":
        """Return a model without its function, from a decoded `identifier`."""
        return FunctionModel({key: value for key, value in description.items() if key != "kind"})

    @cached_property
    def identifier(self) -> str:
        description = {"kind": "function", **self.description}
        return json.dumps(description, separators=(",", ":"), default=str)

    @property
    def family(self) -> str:
        return f"{self.name} ({', '.join(sorted(self.description['parameters']))})"

    @property
    def linear_model(self) -> LinearThresholdModel:
        """The model itself, since visits are combined by sampling and conditions not at all."""
        return cast(LinearThresholdModel, self)

    def accepts_prior_model(self, source: PsychometricModel) -> bool:
        return (
            isinstance(source, FunctionModel)
            and (source.name, source.parameter_names) == (self.name, self.parameter_names)
            and source.description["parameters"] == self.description["parameters"]
        )

    def get_implementation(self) -> "FunctionModel":
        """Return the model of this family that was last constructed with its function, or self."""
        return cast(FunctionModel | None, find_function_model(self.family)) or self

    def compute_latent(self, parameters: Array, site_values: ArrayLike) -> Array:
        return parameters[..., np.asarray(site_values, int)]

    def compute_summaries(
        self, samples: ParameterSamples, name: str, site_values: Array
    ) -> Mapping[str, Array]:
        return self.convert_z_scores(samples.points[0])

    def is_reliable(
        self, trials: TrialData, parameters: Array, observer: ObserverPosterior
    ) -> bool:
        return True

    def convert_z_scores(self, z_scores: Array) -> dict[str, Array]:
        """Return the values (N,) of each continuous parameter at `z_scores` (N, D)."""
        raise self.build_missing_function_error()

    def build_log_likelihood(self, trials: TrialData) -> Callable[[Array], Array]:
        """Return the function from z-scores (N, D) to the log-likelihood (N,) of `trials`."""
        raise self.build_missing_function_error()

    def build_likelihood(self, trials: TrialData) -> SessionLikelihood:
        size = self.parameter_count
        return _FunctionLikelihood(
            np.arange(size, dtype=float),
            np.zeros((size, 2, 1), np.float32),
            self.latent_grid.latent_limits,
            _OutcomeSet.nuisance.default_prior,
            np.zeros(size),
            response_model=self.response_model,
            evaluate=self.build_log_likelihood(trials),
        )

    def build_trial_data(self, stimuli: Sequence[Any], outcome_indices: ArrayLike) -> TrialData:
        """Return the trials of `stimuli` (T,), without those whose outcome is `NO_RESPONSE`."""
        count, indices = len(stimuli), np.asarray(outcome_indices, np.int8)
        return TrialData(
            self.stimulus_space,
            np.zeros(count),
            np.where(indices == NO_RESPONSE, np.nan, 0),
            indices,
            np.full(count, len(self.outcomes)),
            stimuli=np.fromiter(stimuli, object, count),
        )

    def validate_stimulus(self, stimulus: Any) -> Any:
        """Return a mapping or named tuple as `stimulus_type`, or raise `InputError`."""
        fields = stimulus if isinstance(stimulus, Mapping) else getattr(stimulus, "_asdict", dict)()
        if set(fields) != set(self.stimulus_columns):
            raise InputError(
                f"stimulus is {stimulus!r}, which is not a stimulus of this model. Pass what "
                f"propose() returned, or a dict with the keys {', '.join(self.stimulus_columns)}."
            )
        for name, is_numeric in self.description["stimuli"].items():
            value = fields[name]
            if is_numeric and not (isinstance(value, Real) and isfinite(value)):
                raise InputError(f"{name} is {value!r:.60}, but it must be a finite number.")
        return self.stimulus_type(**fields)

    def build_missing_function_error(self) -> InputError:
        return InputError(
            f"A study stores no code, so the model {self.family} is needed to score its trials. "
            "Construct it with that name and those parameters first. For a command, pass the "
            "Python file that does so with `model_file=`."
        )


class ImplementedModel(FunctionModel):
    """A `FunctionModel` with its likelihood function and candidate stimuli. See `GridModel`."""

    parameter_values: Mapping[str, Array]  # of N parameter sets that cover the prior

    def __init__(
        self,
        likelihood: Callable[..., Any],
        parameter_summaries: Mapping[str, Any],
        continuous_names: Sequence[str],
        parameter_set_count: int,
        stimuli: Mapping[str, ArrayLike],
        outcomes: Sequence[Any],
        name: str | None,
    ) -> None:
        axes = validate_axes("stimuli", stimuli)
        if duplicates := sorted(set(parameter_summaries) & set(axes)):
            raise InputError(
                f"{duplicates[0]!r} names both a parameter and a stimulus. Rename one."
            )
        if name is not None and not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH):
            raise InputError(f"name is {name!r:.60}. Give 1 to {MAX_NAME_LENGTH} characters.")
        if len(parameter_summaries) > _MAX_PARAMETER_COUNT:
            raise InputError(f"A model can have up to {_MAX_PARAMETER_COUNT} parameters.")
        size = len(outcomes) * parameter_set_count * prod(map(len, axes.values()))
        if size > MAX_TABLE_SIZE:
            raise InputError(
                f"The grid has {size:,} cells (outcomes x stimuli x parameter sets), and the "
                f"limit is {MAX_TABLE_SIZE:,}. Use fewer values."
            )
        description = {
            "name": name or "",
            "parameters": dict(parameter_summaries),
            "continuous": list(continuous_names),
            "stimuli": {key: axis.dtype.kind in "fiu" for key, axis in axes.items()},
            "outcomes": [getattr(item, "item", lambda item=item: item)() for item in outcomes],
        }
        super().__init__(description)
        self._likelihood = likelihood
        self.stimuli = [
            self.stimulus_type(*values)
            for values in product(*(axis.tolist() for axis in axes.values()))
        ]
        self.stimulus_values = {key: values[:, None] for key, values in flatten_axes(axes).items()}
        self.stimulus_indices = {stimulus: index for index, stimulus in enumerate(self.stimuli)}

    def register(self) -> None:
        """Let stored sessions and priors of this model's family find its function."""
        if self.name:
            register_function_model(self)

    def validate_storable(self) -> None:
        """Raise `InputError` unless a study can store this model's sessions."""
        if not self.name:
            raise InputError(
                'The model needs a name under which its sessions are stored, as name="discounting".'
            )
        texts = set(map(str, self.outcomes))
        if not len(texts) == len(self.outcomes) <= _MAX_OUTCOME_COUNT or not all(
            isinstance(outcome, str | Real) and outcome != "" for outcome in self.outcomes
        ):
            raise InputError(
                f"outcomes must be up to {_MAX_OUTCOME_COUNT} distinct numbers or strings; got "
                f"{self.outcomes!r:.60}."
            )

    def get_implementation(self) -> FunctionModel:
        return self

    def find_nearest_indices(self, stimuli: Sequence[Any]) -> Array:
        """Return the index of each of `stimuli`, which must be on the grid."""
        if off_grid := [stimulus for stimulus in stimuli if stimulus not in self.stimulus_indices]:
            raise InputError(f"{off_grid[0]} is not on the grid. Choose among the model's stimuli.")
        return np.array([self.stimulus_indices[stimulus] for stimulus in stimuli])

    def evaluate_likelihood(
        self, stimulus_values: Mapping[str, Array], parameter_values: Mapping[str, Array]
    ) -> Array:
        """Return shape (O, S, N), for `stimulus_values` (S, 1) and `parameter_values` (N,)."""
        shape = tuple(
            len(next(iter(part.values()))) for part in (stimulus_values, parameter_values)
        )
        returned = self._likelihood(**stimulus_values, **parameter_values)
        if not isinstance(returned, list | tuple) and np.ndim(returned) < 3:
            returned = [np.subtract(1, returned), returned]
        table = np.array([np.broadcast_to(values, shape) for values in returned], dtype=float)
        if len(table) != len(self.outcomes):
            raise InputError(
                f"likelihood returned probabilities for {len(table)} outcomes, but there are "
                f"{len(self.outcomes)}. Return a list with one array for each."
            )
        if not (table.min() >= -1e-12 and np.abs(table.sum(axis=0) - 1).max() < 1e-6):
            is_valid = (table.min(axis=0) >= -1e-12) & (np.abs(table.sum(axis=0) - 1) < 1e-6)
            row, column = np.argwhere(~is_valid)[0]
            values = {name: array[row, 0] for name, array in stimulus_values.items()}
            values |= {name: array[column] for name, array in parameter_values.items()}
            arguments = ", ".join(f"{name}={value}" for name, value in values.items())
            raise InputError(
                "likelihood must return probabilities from 0 to 1 that sum to 1, but returned "
                f"{table[:, row, column].round(4).tolist()} for {arguments}. Correct the function, "
                "or narrow the parameters' ranges."
            )
        return np.maximum(table, 0, out=table)

    def build_probes(self) -> dict[str, Any]:
        """Return the function's values at a few arguments, by which a change is detected later."""
        rng = np.random.default_rng(0)

        def select_values(arrays: Mapping[str, Array]) -> dict[str, list[Any]]:
            indices = rng.integers(len(next(iter(arrays.values()))), size=_PROBE_COUNT)
            return {name: values[indices].ravel().tolist() for name, values in arrays.items()}

        probes: dict[str, Any] = {
            "stimuli": select_values(self.stimulus_values),
            "parameters": select_values(self.parameter_values),
        }
        return probes | {"probabilities": self.evaluate_probes(probes).round(6).tolist()}

    def evaluate_probes(self, probes: Mapping[str, Any]) -> Array:
        stimuli = {name: np.array(values)[:, None] for name, values in probes["stimuli"].items()}
        parameters = {name: np.array(values) for name, values in probes["parameters"].items()}
        return self.evaluate_likelihood(stimuli, parameters)[1:]

    def stack_stimuli(self, stimuli: Sequence[Any]) -> dict[str, Array]:
        """Return each dimension's values in `stimuli` (S,), shape (S, 1)."""
        return {
            name: np.array([getattr(stimulus, name) for stimulus in stimuli])[:, None]
            for name in self.stimulus_columns
        }


def count_trials(trials: TrialData) -> Counter[tuple[Any, int]]:
    """Return how often each (stimulus, outcome index) occurs in a `FunctionModel`'s `trials`."""
    assert trials.stimuli is not None
    return Counter(zip(trials.stimuli, trials.outcome_indices.tolist(), strict=True))


def validate_axes(argument_name: str, values: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """Return `values` as arrays (n,), or raise `InputError`."""
    items = values.items() if isinstance(values, Mapping) else ()
    axes = {name: np.array(axis, ndmin=1) for name, axis in items}
    if not axes or not all(
        axis.ndim == 1 and axis.size and is_argument_name(name) for name, axis in axes.items()
    ):
        raise InputError(
            f"{argument_name} must map each argument name of the likelihood to a list of values, "
            'as in {"threshold": [1, 2, 3]}.'
        )
    for name, axis in axes.items():
        if axis.dtype.kind == "f" and np.isnan(axis).any():
            raise InputError(f"{argument_name}[{name!r}] contains NaN. Give finite numbers.")
    return axes


def is_argument_name(name: object) -> bool:
    return isinstance(name, str) and name.isidentifier() and not iskeyword(name)


def flatten_axes(axes: Mapping[str, Array]) -> dict[str, Array]:
    grids = np.meshgrid(*axes.values(), indexing="ij")
    return {name: grid.ravel() for name, grid in zip(axes, grids, strict=True)}
