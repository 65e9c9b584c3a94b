"""The data and the state of a population fit.

Shapes: S sessions, K design columns, D parameters.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.nested import NestedModel
from ado_psychopy.inference.multilevel.terms import RandomEffect
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.population.session_factors import GaussianFactors
from ado_psychopy.population.subpopulation import (
    Subpopulation,
    compute_predictive_inflation,
    encode_covariance,
    encode_vector,
)
from ado_psychopy.population.variation import DEFAULT_VARIANCE_FRACTIONS, LEVEL_NAMES
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class Cohort:
    """The sessions that a population is fitted to.

    Attributes:
        model: Whose parameters `factors` are on.
        factors: One for each session.
        participant_indices: Shape (S,), consecutive from 0.
        eye_indices: Shape (S,). They tell one participant's eyes apart.
        design: Shape (S, K). Its first column is the intercept.
        design_covariances: Shape (S, K, K), where covariates are missing.
        mean_residual_sd: The residual SD of the hyperprior of the population's mean.
    """

    model: PsychometricModel
    factors: GaussianFactors
    participant_indices: Array
    eye_indices: Array
    design: Array
    design_covariances: Array | None = None
    mean_residual_sd: float = HYPERPARAMETERS.population.mean_residual_sd

    @cached_property
    def group_indices(self) -> dict[str, Array]:
        """Each session's group (S,) at the levels that the sessions identify, from the lowest up.

        A level with no more groups than the next higher one is dropped.
        """
        participants = np.unique(self.participant_indices, return_inverse=True)[1]
        eye_keys = participants * (self.eye_indices.max() + 1) + self.eye_indices
        groups = {
            "visit": np.arange(len(participants)),
            "eye": np.unique(eye_keys, return_inverse=True)[1],
            "participant": participants,
        }
        names = [
            name for name, upper in pairwise(groups) if groups[name].max() > groups[upper].max()
        ]
        names.append("participant")
        # The lowest level has a group for each session, and must have the sessions' order.
        return {name: groups[name] for name in names} | {names[0]: groups["visit"]}

    @property
    def level_names(self) -> list[str]:
        return list(self.group_indices)

    @cached_property
    def top_level_participant_indices(self) -> Array:
        """The participant of each top-level group. With one session each, the orders differ."""
        first_rows = np.unique(self.group_indices["participant"], return_index=True)[1]
        return self.participant_indices[first_rows]

    def build_nested_model(
        self, component: "Component", is_included: Array | None = None
    ) -> tuple[NestedModel, Array]:
        """Return the model of the sessions' offsets from the means that `component` predicts.

        Also returns the log scales (S,) of its factors. Only sessions that `is_included` count.
        """
        shifts, log_scales = self.factors.recenter(self.design @ component.coefficients)
        precisions = self.factors.precisions
        if is_included is not None:
            precisions = precisions * is_included[:, None, None]
            shifts, log_scales = shifts * is_included[:, None], log_scales * is_included
        covariances = dict(redistribute_covariances(component.covariances, self.level_names))
        if self.design_covariances is not None:
            lowest = self.level_names[0]
            imputation = self.compute_imputation_covariances(component.coefficients)
            covariances[lowest] = covariances[lowest] + imputation
        effects = [
            RandomEffect(groups, covariances[name]) for name, groups in self.group_indices.items()
        ]
        return NestedModel(precisions, shifts, effects), log_scales

    @property
    def participant_count(self) -> int:
        return int(self.participant_indices.max()) + 1

    def select_sessions(self, rows: Array) -> "Cohort":
        covariances = self.design_covariances
        return replace(
            self,
            factors=self.factors[rows],
            participant_indices=np.unique(self.participant_indices[rows], return_inverse=True)[1],
            eye_indices=self.eye_indices[rows],
            design=self.design[rows],
            design_covariances=None if covariances is None else covariances[rows],
        )

    def average_by_participant(self, values: Array) -> Array:
        """Average `values` (S, Q) over each participant's sessions."""
        sums = [np.bincount(self.participant_indices, column) for column in values.T]
        return np.stack(sums, axis=1) / np.bincount(self.participant_indices)[:, None]

    def compute_imputation_covariances(
        self, coefficients: Array, rows: Array | slice = slice(None)
    ) -> Array:
        """Return what missing covariates add to the covariance of the sessions `rows`."""
        if self.design_covariances is None:
            return np.zeros((1, 1, 1))
        return coefficients.T @ self.design_covariances[rows] @ coefficients

    def build_session_priors(self, components: list["Component"], rows: Array) -> GaussianMixture:
        """Return the population of each session in `rows`, with means (S, component, D)."""
        means = np.array([self.design[rows] @ component.coefficients for component in components])
        covariances = [
            component.covariance + self.compute_imputation_covariances(component.coefficients, rows)
            for component in components
        ]
        stacked = np.broadcast_to(covariances, (*means.shape, means.shape[-1]))
        weights = np.array([component.weight for component in components])
        return GaussianMixture(weights, means.swapaxes(0, 1), stacked.swapaxes(0, 1))


@dataclass(frozen=True, eq=False)
class Component:
    """A `Subpopulation` during the fit.

    Attributes:
        weight: The mixture weight.
        coefficients: The mean, then the effects, shape (K, D).
        covariances: Each identified level's (D, D), by name.
        uncertainty: The posterior covariance of the flattened `coefficients`.
        effective_participant_count: Participants, weighted by how well they were measured.
    """

    weight: float
    coefficients: Array
    covariances: dict[str, Array]
    uncertainty: Array
    effective_participant_count: float

    @property
    def covariance(self) -> Array:
        return np.sum(list(self.covariances.values()), axis=0)

    def to_predictive(self) -> "Component":
        """Return the component with its covariances inflated to those of a new participant."""
        inflation = compute_predictive_inflation(self.effective_participant_count)
        covariances = {name: inflation * value for name, value in self.covariances.items()}
        size = len(self.covariance)
        covariances["participant"] += self.uncertainty[:size, :size]
        return replace(self, covariances=covariances)

    def to_subpopulation(self) -> Subpopulation:
        covariances = redistribute_covariances(self.covariances, list(LEVEL_NAMES))
        return Subpopulation(
            weight=max(round(self.weight, 6), 1e-6),
            effective_participant_count=round(self.effective_participant_count, 2),
            mean=encode_vector(self.coefficients[0]),
            effects=tuple(map(encode_vector, self.coefficients[1:])),
            participant_cholesky=encode_covariance(covariances["participant"]),
            eye_cholesky=encode_covariance(covariances["eye"]),
            visit_cholesky=encode_covariance(covariances["visit"]),
            uncertainty_cholesky=encode_covariance(self.uncertainty),
        )


def redistribute_covariances(covariances: dict[str, Array], names: list[str]) -> dict[str, Array]:
    """Divide the same total over the levels `names`. An absent level is part of the next higher."""
    if list(covariances) == names:
        return covariances

    def map_to_present_levels(present: list[str]) -> dict[str, str]:
        eye = "eye" if "eye" in present else "participant"
        visit = "visit" if "visit" in present else eye
        return {"participant": "participant", "eye": eye, "visit": visit}

    old, new = map_to_present_levels(list(covariances)), map_to_present_levels(names)
    result = {name: np.zeros_like(covariances["participant"]) for name in names}
    for name, fraction in DEFAULT_VARIANCE_FRACTIONS.items():
        total = sum(DEFAULT_VARIANCE_FRACTIONS[other] for other in old if old[other] == old[name])
        result[new[name]] += fraction / total * covariances[old[name]]
    return result
