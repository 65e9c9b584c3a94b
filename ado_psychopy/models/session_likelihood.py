"""The tabulated likelihood of one session's trials."""

from dataclasses import dataclass

from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.models.attention import AttentionPosterior
from ado_psychopy.models.responses.base import ResponseModel


@dataclass(frozen=True, eq=False)
class SessionLikelihood(SiteLikelihood):
    """A `SiteLikelihood`, with the posterior of an intermittent observer's attention.

    `attention` is None where the grid has no such observer, or the trials' order is unknown.
    """

    response_model: ResponseModel
    attention: AttentionPosterior | None = None
