"""The simulated participants of a planned study."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.csf.log_parabola import PARAMETER_NAMES
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.errors import InputError
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.io.curve_parameters import read_curve_parameters
from ado_psychopy.population.prior import Prior
from ado_psychopy.utils.arrays import Array

# Uniform losses in log10 units, on which AULCSF as a function of loss is inverted.
_LOSS_GRID = np.linspace(-3, 5, 801)
_COVARIANCE_JITTER = 1e-6


@dataclass(frozen=True)
class ParticipantModel:
    """The true sensitivity and the covariates of one simulated participant.

    Attributes:
        observer: The observer in the first condition.
        condition_offsets: For each further condition, the log sensitivity added to `observer` at
            the spline knots.
    """

    observer: SimulatedObserver
    covariates: Mapping[str, Any] = field(default_factory=dict)
    condition_offsets: tuple[Array, ...] = ()

    def build_condition_observers(self) -> list[SimulatedObserver]:
        """Return one observer per condition."""
        losses = [
            partial(SPLINE_MODEL.compute_latent, -offset) for offset in self.condition_offsets
        ]
        return [self.observer, *map(self.observer.subtract_loss, losses)]


def sample_participants_from_prior(
    prior: Prior, participant_count: int, seed: int, covariates: Mapping[str, Any]
) -> list[ParticipantModel]:
    """Sample from the reference distribution of `prior`, which has no outlier components."""
    population = prior.build_reference_distribution(covariates)
    model, samples = population.model, population.mixture.draw_samples(participant_count, seed)
    return [
        ParticipantModel(SimulatedObserver(partial(model.compute_latent, parameters)), covariates)
        for parameters in np.random.default_rng(seed).permutation(samples)
    ]


def sample_participants_from_table(
    source: pd.DataFrame | str | PathLike[str],
    participant_count: int,
    seed: int,
    covariates: Mapping[str, Any],
) -> list[ParticipantModel]:
    """Cycle through a random permutation of the rows (curve parameters and covariates).

    `covariates` override the values in the table.
    """
    rows = read_curve_parameters(source).to_dict("records")
    if not rows:
        raise InputError(
            "The `observers=` table has no rows. It requires at least one, with the columns "
            f"{', '.join(PARAMETER_NAMES)}."
        )
    row_indices = np.resize(np.random.default_rng(seed).permutation(len(rows)), participant_count)
    return [
        ParticipantModel(
            SimulatedObserver.with_parameters([rows[index][name] for name in PARAMETER_NAMES]),
            {**rows[index], **covariates},
        )
        for index in row_indices
    ]


def add_condition_offsets(
    participants: list[ParticipantModel], joint_distribution: GaussianMixture, seed: int
) -> list[ParticipantModel]:
    """Sample each participant's `condition_offsets` from the conditions' `joint_distribution`."""
    jitter = _COVARIANCE_JITTER * np.eye(joint_distribution.dimension)
    samples = joint_distribution.convolve_with_gaussian(jitter).draw_samples(
        len(participants), seed
    )
    samples = np.random.default_rng(seed).permutation(samples)
    samples = samples.reshape(len(participants), -1, SPLINE_MODEL.parameter_count)
    return [
        replace(participant, condition_offsets=tuple(curves[1:] - curves[0]))
        for participant, curves in zip(participants, samples, strict=True)
    ]


def apply_uniform_loss(participant: ParticipantModel, loss_log10: float) -> ParticipantModel:
    """Reduce log sensitivity by `loss_log10` at every frequency."""
    return replace(participant, observer=participant.observer.with_loss(loss_log10))
