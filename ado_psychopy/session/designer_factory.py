"""Construction of a `Designer` from a protocol."""

from collections.abc import Mapping
from typing import Any

from ado_psychopy.csf.designer import Designer
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.display_profile import CandidateStimuli, DisplayProfile
from ado_psychopy.session.protocol.condition import Condition
from ado_psychopy.session.protocol.protocol import Protocol


def create_designer(
    protocol: Protocol,
    *,
    prior: Prior | None = None,
    seed: int | None = None,
    covariates: Mapping[str, Any] | None = None,
    display: DisplayProfile | None = None,
    condition: Condition | None = None,
) -> Designer:
    """Return a designer for `condition`, by default the first, limited to `display`'s range."""
    condition = condition or protocol.conditions[0]
    stimuli = get_candidate_stimuli(protocol, condition, display)
    direction = protocol.resolve_presentation(condition).color_direction
    return Designer(
        stimuli.frequencies_cpd,
        stimuli.contrasts,
        protocol.task.n_alternatives,
        prior=(prior or Prior()).replace_color_direction(direction),
        goal=protocol.screening if protocol.is_screening else protocol.goal,
        model=protocol.model,
        covariates=covariates,
        seed=seed,
        stop=protocol.stop,
        observer=protocol.observer,
        response_model=protocol.task.yes_no_model,
    )


def get_candidate_stimuli(
    protocol: Protocol, condition: Condition, display: DisplayProfile | None
) -> CandidateStimuli:
    """Return the stimulus grid of `condition`, restricted to `display` if there is one."""
    if display is None:
        return CandidateStimuli(
            protocol.resolve_frequencies(condition), protocol.compute_contrasts(condition)
        )
    return display.select_candidate_stimuli(protocol, condition)
