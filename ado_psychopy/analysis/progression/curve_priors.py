"""Follow-up's terms of the multilevel model: an eye's curve, its change and its visits."""

from functools import cache

import numpy as np

from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.spline import build_residual_covariance
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.nested import NestedModel, NestedPosterior
from ado_psychopy.inference.multilevel.terms import CoefficientPrior, RandomEffect
from ado_psychopy.utils.arrays import Array

_PRIORS = HYPERPARAMETERS.progression


@cache
def build_deviation_covariance(level_sd: float, shape_sd: float) -> Array:
    """Return the covariance of a shift of the whole curve plus a smooth change of its shape."""
    return level_sd**2 + build_residual_covariance(shape_sd)


@cache
def build_change_priors() -> CoefficientPrior:
    """Return the priors on (curve, change), one for each of `change_shape_sds`."""
    priors = []
    for shape_sd in _PRIORS.change.change_shape_sds:
        covariance = build_deviation_covariance(_PRIORS.change.change_level_sd, shape_sd)
        change = GaussianMixture.from_gaussian(np.zeros(len(covariance)), covariance)
        curve = SPLINE_MODEL.prior_specification.diffuse_prior
        priors.append(CoefficientPrior.from_columns([curve, change]))
    return CoefficientPrior.stack(priors)


def build_visit_model(precisions: Array, shifts: Array, visit_covariance: Array) -> NestedModel:
    """Return the model of one eye's visits, from their Gaussian factors."""
    effect = RandomEffect.for_each_session(len(precisions), visit_covariance)
    return NestedModel(precisions, shifts, [effect])


def fit_constant_curve(
    precisions: Array, shifts: Array, visit_covariance: Array
) -> NestedPosterior:
    """Fit visits that deviate from one curve, whose prior uses no population."""
    model = build_visit_model(precisions, shifts, visit_covariance)
    return model.fit(np.ones((len(shifts), 1)), _build_curve_prior())


@cache
def _build_curve_prior() -> CoefficientPrior:
    return CoefficientPrior.from_columns([SPLINE_MODEL.prior_specification.diffuse_prior])
