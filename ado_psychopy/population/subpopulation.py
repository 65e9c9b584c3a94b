"""The Gaussian components of a population, as a prior file stores them."""

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.population.covariates import MAX_COLUMN_COUNT, DesignRow, PriorFileModel
from ado_psychopy.population.variation import LEVEL_NAMES
from ado_psychopy.utils.arrays import Array

# `Prior` limits the magnitudes, which depend on the unit of its model.
Vector = tuple[FiniteFloat, ...]
# The rows of a Cholesky factor, up to the diagonal. Unlike a covariance, it survives rounding.
CholeskyRows = tuple[Vector, ...]


class StoredGaussian(PriorFileModel):
    """One component of a stored mixture."""

    weight: float = Field(gt=0, le=1)
    mean: Vector
    covariance_cholesky: CholeskyRows

    @model_validator(mode="after")
    def _validate_shapes(self) -> "StoredGaussian":
        _validate_cholesky("covariance_cholesky", self.covariance_cholesky, len(self.mean))
        return self


class Subpopulation(PriorFileModel):
    """One Gaussian component of a population, over a model's D parameters.

    Attributes:
        weight: The mixture weight.
        effective_participant_count: Participants, weighted by how well they were measured. None
            for an elicited prior.
        mean: Shape (D,).
        effects: One row (D,) for each covariate column, per SD of that column.
        participant_cholesky: Of the covariance between participants. The next two are alike.
        uncertainty_cholesky: Of the posterior covariance of `mean` and `effects`, concatenated.
    """

    weight: float = Field(gt=0, le=1)
    effective_participant_count: float | None = Field(default=None, ge=0)
    mean: Vector
    effects: tuple[Vector, ...] = Field(default=(), max_length=MAX_COLUMN_COUNT)
    participant_cholesky: CholeskyRows
    eye_cholesky: CholeskyRows
    visit_cholesky: CholeskyRows
    uncertainty_cholesky: CholeskyRows

    @model_validator(mode="after")
    def _validate_shapes(self) -> "Subpopulation":
        size = len(self.mean)
        if any(len(row) != size for row in self.effects):
            raise ValueError(f"each effect must have {size} numbers, as the mean has")
        for name in LEVEL_NAMES:
            _validate_cholesky(f"{name}_cholesky", getattr(self, f"{name}_cholesky"), size)
        coefficient_count = size * (1 + len(self.effects))
        _validate_cholesky("uncertainty_cholesky", self.uncertainty_cholesky, coefficient_count)
        return self

    @property
    def predictive_inflation(self) -> float:
        count = self.effective_participant_count
        return 1 if count is None else compute_predictive_inflation(count)

    def sum_covariances(self, *level_names: str) -> Array:
        """Return the summed covariance (D, D) of the named `LEVEL_NAMES`."""
        covariances = [decode_covariance(getattr(self, f"{name}_cholesky")) for name in level_names]
        return np.sum(covariances, axis=0)

    def predict_mean(self, row: DesignRow) -> GaussianMixture:
        """Return the posterior of the mean parameters of participants with the covariates `row`."""
        design = np.kron(np.r_[1, row.values], np.eye(len(self.mean)))
        effects = np.reshape(self.effects, (-1, len(self.mean)))
        covariance = design @ decode_covariance(self.uncertainty_cholesky) @ design.T
        covariance += effects.T @ row.covariance @ effects
        return GaussianMixture.from_gaussian(self.mean + row.values @ effects, covariance)


def compute_max_magnitude(component: StoredGaussian | Subpopulation) -> float:
    """Return the largest absolute value in the vectors and Cholesky factors of `component`."""
    arrays = (np.hstack(value) for _, value in component if value and isinstance(value, tuple))
    return max(np.abs(array).max() for array in arrays)


def compute_predictive_inflation(effective_participant_count: float) -> float:
    """Return the variance of the normal-inverse-Wishart predictive, over the fitted variance."""
    prior_count = HYPERPARAMETERS.population.predictive_participant_count
    return 1 + prior_count / max(effective_participant_count, 1)


def encode_vector(values: Array) -> Vector:
    return tuple(np.round(values, 5).tolist())


def encode_covariance(covariance: Array) -> CholeskyRows:
    cholesky = np.linalg.cholesky(covariance + 1e-8 * np.eye(len(covariance)))
    return tuple(encode_vector(row[: index + 1]) for index, row in enumerate(cholesky))


def decode_covariance(rows: CholeskyRows) -> Array:
    cholesky = np.zeros((len(rows), len(rows)))
    cholesky[np.tri(len(rows), dtype=bool)] = np.concatenate(rows)
    return cholesky @ cholesky.T


def encode_mixture(mixture: GaussianMixture) -> tuple[StoredGaussian, ...]:
    return tuple(
        StoredGaussian(
            weight=round(weight, 6),
            mean=encode_vector(gaussian.mean),
            covariance_cholesky=encode_covariance(gaussian.covariance),
        )
        for weight, gaussian in mixture.components
    )


def decode_mixture(components: tuple[StoredGaussian, ...]) -> GaussianMixture:
    gaussians = (
        GaussianMixture.from_gaussian(part.mean, decode_covariance(part.covariance_cholesky))
        for part in components
    )
    weights = (part.weight for part in components)
    return GaussianMixture.from_components(list(zip(weights, gaussians, strict=True)))


def _validate_cholesky(name: str, rows: CholeskyRows, size: int) -> None:
    if list(map(len, rows)) != list(range(1, size + 1)) or any(row[-1] <= 0 for row in rows):
        raise ValueError(f"{name} must have rows of 1 to {size} numbers, each ending above 0")
