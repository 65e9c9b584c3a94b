"""A prior from a typical value and a 95% range for each parameter of the log-parabola."""

from collections.abc import Sequence

import numpy as np

from ado_psychopy.csf.conversion import TEXTBOOK_PRIOR
from ado_psychopy.csf.log_parabola import PARAMETER_NAMES
from ado_psychopy.csf.models import LOG_PARABOLA_MODEL
from ado_psychopy.data.condition_key import ViewingConditions
from ado_psychopy.errors import InputError
from ado_psychopy.population.prior import Prior
from ado_psychopy.population.subpopulation import (
    Subpopulation,
    encode_covariance,
    encode_vector,
)
from ado_psychopy.population.variation import DEFAULT_VARIANCE_FRACTIONS

# Wider than any eye, so a value outside them is in the wrong unit.
_LIMITS = dict(zip(PARAMETER_NAMES, ((0.5, 10000), (0.1, 40), (0.5, 12), (0.005, 4)), strict=True))
_MIN_SD = 0.005


def state_prior(
    *,
    peak_sensitivity: Sequence[float] | None = None,
    peak_frequency_cpd: Sequence[float] | None = None,
    bandwidth_octaves: Sequence[float] | None = None,
    truncation: Sequence[float] | None = None,
    viewing: ViewingConditions | None = None,
) -> Prior:
    """Elicit a prior. Each parameter is (typical, low, high), with 95% of eyes from low to high.

    A parameter that is left out keeps its broad prior. A range that is asymmetric on a log scale is
    extended on its shorter side. `viewing` is what the prior applies to.
    """
    ranges = (peak_sensitivity, peak_frequency_cpd, bandwidth_octaves, truncation)
    if all(values is None for values in ranges):
        raise InputError(
            "State at least one parameter as a typical value and a 95% range, such as a peak "
            f"sensitivity of 150 80 280. The parameters are {', '.join(PARAMETER_NAMES)}."
        )
    mean, variances = TEXTBOOK_PRIOR.mean.copy(), np.diag(TEXTBOOK_PRIOR.covariance).copy()
    for index, values in enumerate(ranges):
        if values is not None:
            typical, low, high = np.log10(_validate_range(PARAMETER_NAMES[index], values))
            mean[index] = typical
            variances[index] = max((typical - low) / 1.96, (high - typical) / 1.96, _MIN_SD) ** 2
    participant, eye, visit = (
        encode_covariance(fraction * np.diag(variances))
        for fraction in DEFAULT_VARIANCE_FRACTIONS.values()
    )
    population = Subpopulation(
        weight=1,
        mean=encode_vector(mean),
        participant_cholesky=participant,
        eye_cholesky=eye,
        visit_cholesky=visit,
        uncertainty_cholesky=encode_covariance(np.zeros((4, 4))),
    )
    return Prior(
        model=LOG_PARABOLA_MODEL.name,
        source="expert",
        viewing=viewing,
        subpopulations=(population,),
    )


def _validate_range(name: str, values: Sequence[float]) -> tuple[float, float, float]:
    minimum, maximum = _LIMITS[name]
    error = InputError(
        f"{name} is {values}. Give the typical value, then the low and the high end of the 95% "
        f"range around it, all from {minimum} to {maximum} and not as logarithms."
    )
    try:
        typical, low, high = map(float, values)
    except (TypeError, ValueError):
        raise error from None
    if not minimum <= low < typical < high <= maximum:
        raise error
    return typical, low, high
