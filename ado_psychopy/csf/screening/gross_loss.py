"""The referral of a gross loss, from the published range of healthy groups instead of norms."""

from math import inf

import numpy as np

from ado_psychopy.csf.measures import compute_aulcsf
from ado_psychopy.csf.screening.norms import Norms
from ado_psychopy.csf.screening.verdict import Assessment, Screening
from ado_psychopy.data.condition_key import ViewingConditions
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.models.base import ParameterSamples

_SETTINGS = HYPERPARAMETERS.csf.gross_loss
_MIN_DURATION_S, _MIN_SIZE_DEG, _MIN_LUMINANCE_CD_M2 = 0.5, 2, 20


def is_standard_viewing(viewing: ViewingConditions, is_spatial_task: bool) -> bool:
    """Return whether `viewing` is foveal, photopic, static and unmasked, as the studies' was."""
    # Without a time limit, the participant fixates each location of a spatial task.
    is_foveal = not viewing.eccentricity_deg or (is_spatial_task and viewing.duration_s is None)
    modifiers = (
        *(viewing.flicker_hz, viewing.drift_hz, viewing.noise_contrast),
        *(viewing.pedestal_contrast, viewing.neutral_density, viewing.cycles),
    )
    return (
        is_foveal
        and not any(modifiers)
        and (viewing.duration_s or inf) >= _MIN_DURATION_S
        and (viewing.size_deg or inf) >= _MIN_SIZE_DEG
        and (viewing.luminance_cd_m2 or viewing.background_cd_m2 or inf) >= _MIN_LUMINANCE_CD_M2
    )


def assess_gross_loss(
    samples: ParameterSamples, settings: Screening, norms: Norms | None
) -> Assessment | None:
    """Return a provisional referral if the posterior `samples` show a gross loss, else None.

    `norms` are from too few participants for a verdict, but lower the limit if they are below it.
    """
    limit = min(
        _SETTINGS.aulcsf_limit, norms.compute_aulcsf_limit(settings.percentile) if norms else inf
    )
    probability = float(np.mean(compute_aulcsf(samples) < limit))
    if settings.select_verdict(probability) != "refer":
        return None
    lowest, highest = _SETTINGS.group_mean_range
    reason = (
        f"AULCSF is below {limit:.2g}, which is a gross loss: published healthy groups average "
        f"{lowest:g} to {highest:g}, on other equipment. This site has no norms yet."
    )
    return Assessment("refer", (reason,), probability, limit, probability, provisional=True)
