"""Design-matrix rows from a participant's covariates."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import nan, prod
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from ado_psychopy.data.values import is_missing, normalize_label, normalize_name, parse_quantity
from ado_psychopy.errors import InputError
from ado_psychopy.utils.arrays import Array

MAX_COLUMN_COUNT = 12
MAX_TEXT_LENGTH = 200
ShortText = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
CovariateValues = Mapping[str, Any]


class PriorFileModel(BaseModel):
    """The base of every object in a prior file."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Covariate(PriorFileModel):
    """Categorical if it has `levels`, and otherwise numeric from `lowest` to `highest`."""

    levels: tuple[ShortText, ...] = Field(default=(), max_length=MAX_COLUMN_COUNT + 1)
    lowest: float = 0
    highest: float = 0

    @model_validator(mode="after")
    def _validate_range(self) -> "Covariate":
        if not self.levels and self.lowest >= self.highest:
            raise ValueError("a covariate needs levels, or a lowest value below its highest")
        return self


class ColumnFactor(PriorFileModel):
    """The indicator of a `level`, or a `power` of a number that is scaled to [-1, 1]."""

    variable: ShortText
    level: ShortText | None = None
    power: int = Field(default=1, ge=1, le=3)

    def __str__(self) -> str:
        if self.level is not None:
            return f"{self.variable}={self.level}"
        return self.variable + (f"^{self.power}" if self.power > 1 else "")


class DesignColumn(PriorFileModel):
    """A product of factors, standardized by its `mean` and `sd` over the observed sessions."""

    factors: tuple[ColumnFactor, ...] = Field(min_length=1, max_length=3)
    mean: float = Field(default=0, ge=-1, le=1)
    sd: float = Field(default=1, ge=1e-6, le=1)

    def __str__(self) -> str:
        return ":".join(map(str, self.factors))


@dataclass(frozen=True)
class DesignRow:
    """One participant's standardized `values` (P,), and the `covariance` (P, P) of unknown ones."""

    values: Array
    covariance: Array


class CovariateEncoder(PriorFileModel):
    """A parsed formula with P columns. It holds no expression, so nothing is ever evaluated."""

    formula: ShortText = ""
    variables: dict[ShortText, Covariate] = Field(default={}, max_length=MAX_COLUMN_COUNT)
    columns: tuple[DesignColumn, ...] = Field(default=(), max_length=MAX_COLUMN_COUNT)
    correlation: tuple[tuple[float, ...], ...] = ()

    @model_validator(mode="after")
    def _validate_columns(self) -> "CovariateEncoder":
        for factor in (factor for column in self.columns for factor in column.factors):
            variable = self.variables.get(factor.variable)
            if variable is None or factor.level not in (variable.levels or (None,)):
                raise ValueError(f"the column {factor} matches no variable")
        size = len(self.columns)
        if [len(row) for row in self.correlation] != [size] * size or (
            size and np.linalg.eigvalsh(self.correlation)[0] <= 1e-12
        ):
            raise ValueError(f"correlation must be positive definite, with {size} rows of {size}")
        return self

    def standardize(self, covariates: CovariateValues | None) -> Array:
        """Return each column's value (P,), or NaN. Numbers are clipped to the observed range."""
        values = self._scale_values(covariates)

        def evaluate_factor(factor: ColumnFactor) -> float:
            value = values[factor.variable]
            if value is None:
                return nan
            if isinstance(value, str):
                return float(value == factor.level)
            return min(max(value, -1), 1) ** factor.power

        return np.array(
            [
                (prod(map(evaluate_factor, column.factors)) - column.mean) / column.sd
                for column in self.columns
            ]
        )

    def build_row(self, covariates: CovariateValues | None, extrapolate: bool = False) -> DesignRow:
        """Impute missing columns from the known ones, with the resulting covariance.

        With `extrapolate`, a number outside the observed range adds variance too.
        """
        values = self.standardize(covariates)
        is_known = ~np.isnan(values)
        extra = np.diag(extrapolate * self._compute_extrapolation(covariates) ** 2)
        if is_known.all():
            return DesignRow(values, extra)
        correlation = np.array(self.correlation)
        gain = np.linalg.solve(correlation[is_known][:, is_known], correlation[is_known]).T
        return DesignRow(
            gain @ values[is_known], correlation - gain @ correlation[is_known] + extra
        )

    def collect_notes(self, covariates: CovariateValues | None) -> list[str]:
        """Return a sentence for each covariate that is missing or outside the observed range."""
        notes = []
        for name, value in self._scale_values(covariates).items():
            variable = self.variables[name]
            if value is None:
                choices = f" as one of {', '.join(variable.levels)}" if variable.levels else ""
                notes.append(f"No {name} was given{choices}, so the prior allows for any {name}.")
            elif isinstance(value, float) and abs(value) > 1 + 1e-9:
                notes.append(
                    f"The {name} lies outside the {variable.lowest:g} to {variable.highest:g} that "
                    f"the prior has seen, so the nearest {name} in that range stands in for it."
                )
        return notes

    def _compute_extrapolation(self, covariates: CovariateValues | None) -> Array:
        """Return how far each main effect's column would lie beyond the observed range."""
        values = self._scale_values(covariates)
        distances = np.zeros(len(self.columns))
        for index, column in enumerate(self.columns):
            value = values[column.factors[0].variable]
            if len(column.factors) == 1 and isinstance(value, float):
                distances[index] = min(max(abs(value) - 1, 0), 2) / column.sd
        return distances

    def _scale_values(self, covariates: CovariateValues | None) -> dict[str, float | str | None]:
        given = {normalize_name(name): value for name, value in (covariates or {}).items()}
        values: dict[str, float | str | None] = {}
        for name, variable in self.variables.items():
            value = given.get(normalize_name(name))
            if variable.levels:
                values[name] = (
                    normalize_label(value) if normalize_label(value) in variable.levels else None
                )
            elif is_missing(value):
                values[name] = None
            elif (number := parse_quantity(value)) is None:
                raise InputError(f"The covariate {name} is {value!r}, but it must be a number.")
            else:
                values[name] = (
                    2 * (number - variable.lowest) / (variable.highest - variable.lowest) - 1
                )
        return values
