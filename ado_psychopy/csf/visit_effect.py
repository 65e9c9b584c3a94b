"""The covariance of a visit's random effect on the spline's knots."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf.measures import AULCSF_FREQUENCIES_CPD
from ado_psychopy.csf.spline import build_residual_covariance, build_spline_basis
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.population.variation import DEFAULT_VISIT_SD
from ado_psychopy.utils.arrays import Array


def build_visit_covariance(sd: ArrayLike = DEFAULT_VISIT_SD) -> Array:
    """Return covariances (..., K, K) that give the mean over the AULCSF range the SDs `sd` (...).

    The shape component is constant. Scaling it with `sd` would bias an estimate of `sd` downwards
    for eyes that vary only in level.
    """
    shape_covariance, shape_variance = _build_shape_component()
    return np.maximum(np.square(sd) - shape_variance, 0)[..., None, None] + shape_covariance


@cache
def _build_shape_component() -> tuple[Array, float]:
    """Return its covariance, and the variance that it gives the mean over the AULCSF range."""
    covariance = build_residual_covariance(HYPERPARAMETERS.population.variation.visit_shape_sd)
    weights = build_spline_basis(AULCSF_FREQUENCIES_CPD).mean(axis=0)
    return covariance, float(weights @ covariance @ weights)
