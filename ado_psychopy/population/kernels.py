"""The prior correlation between conditions, from their variables."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ado_psychopy.data.values import is_missing, normalize_label
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.population.variable_scales import VariableScale
from ado_psychopy.utils.arrays import Array

# The values of a condition's variables, with its "eye" and "label" if it has them.
ConditionVariables = Mapping[str, Any]

_MIN_INTERPOLATION_CORRELATION = 1e-6  # keeps a query without neighbors defined


def build_kernels(
    conditions: Sequence[ConditionVariables], planned_count: int | None = None
) -> dict[str, Array]:
    """Return a correlation matrix (C, C) for each variable that differs among `conditions`.

    Numbers act smoothly, and other values are exchangeable. The label counts only where nothing
    else distinguishes the conditions. The first `planned_count` conditions set each length scale.
    """
    kernels: dict[str, Array] = {}
    names = dict.fromkeys(name for condition in conditions for name in condition)
    for name in sorted(names, key=lambda name: name == "label"):
        values = [condition.get(name) for condition in conditions]
        labels = np.array(["" if is_missing(value) else normalize_label(value) for value in values])
        is_equal = labels == labels[:, None]
        is_distinguished = np.any([kernel < 1 for kernel in kernels.values()], axis=0)
        is_constant = is_equal[:planned_count, :planned_count].all()
        if is_constant or (name == "label" and (is_equal | is_distinguished).all()):
            continue
        if all(isinstance(value, Real) and not is_missing(value) for value in values):
            kernels[name] = _evaluate_matern_kernel(
                _compute_distances(name, conditions, planned_count)
            )
        else:
            kernels[name] = 1.0 * is_equal
    return kernels


def is_smooth(kernel: Array) -> bool:
    """Return whether `kernel` belongs to a numeric variable."""
    return bool((kernel % 1).any())


def combine_kernels(
    kernels: Mapping[str, Array], independence: Mapping[str, float] | float, condition_count: int
) -> Array:
    """Return the product correlation (C, C).

    `independence` is the fraction of the variance that depends on each variable, or on all alike.
    """
    fractions = (
        independence if isinstance(independence, Mapping) else dict.fromkeys(kernels, independence)
    )
    factors = [1 - fractions[name] * (1 - kernel) for name, kernel in kernels.items()]
    return np.prod([np.ones((condition_count, condition_count)), *factors], axis=0)


def compute_interpolation_weights(
    conditions: Sequence[ConditionVariables], planned_count: int
) -> Array:
    """Return weights (C - planned_count, planned_count) that interpolate the later conditions.

    On a full grid they are close to multilinear interpolation between the nearest levels.
    """
    correlation = np.ones((len(conditions), len(conditions)))
    for name, kernel in build_kernels(conditions, planned_count).items():
        if is_smooth(kernel):  # an exponential kernel gives weight to the nearest levels only
            kernel = np.exp(-_compute_distances(name, conditions, planned_count))
        correlation *= _MIN_INTERPOLATION_CORRELATION + kernel
    planned, queried = np.split(correlation[:, :planned_count], [planned_count])
    weights = np.maximum(queried @ np.linalg.pinv(planned, hermitian=True), 0)
    return weights / weights.sum(axis=1, keepdims=True)


def _compute_distances(
    name: str, conditions: Sequence[ConditionVariables], planned_count: int | None
) -> Array:
    values = np.array([condition[name] for condition in conditions], float)
    return VariableScale.from_name(name, values[:planned_count]).compute_distances(values)


def _evaluate_matern_kernel(distances: Array) -> Array:
    """Return the Matern 5/2 correlation."""
    scaled = np.sqrt(5) * distances / HYPERPARAMETERS.conditions.effects.length_scale
    return (1 + scaled + scaled**2 / 3) * np.exp(-scaled)
