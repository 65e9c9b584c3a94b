"""Reduces each eye's reliable sessions to Gaussian factors, which is most of follow-up's time."""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ado_psychopy.analysis.progression.factor_matching import match_factors_within_eyes
from ado_psychopy.population.session_factors import GaussianFactors, compute_initial_factors
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.utils.arrays import Array

_BATCH_SESSION_COUNT = 256
_MAX_CACHED_EYE_COUNT = 500


class EyeFactors(NamedTuple):
    """`is_reliable` has an entry for each session, and `factors` a row for each reliable one."""

    is_reliable: Array
    factors: GaussianFactors


class EyeFactorCache:
    """The factors of stored sessions. Every returning patient's report needs the same retests."""

    def __init__(self) -> None:
        self._factors_by_key: dict[Hashable, EyeFactors] = {}

    def fit_eyes(self, sessions: SessionSet, indices_by_eye: list[list[int]]) -> list[EyeFactors]:
        """Return `fit_eyes` for the trials of a study, fitting only eyes whose trials are new."""
        ids = sessions.get_column("session").to_numpy()
        keys = [
            tuple((ids[index], _serialize_trials(sessions, index)) for index in indices)
            for indices in indices_by_eye
        ]
        if len(self._factors_by_key) > _MAX_CACHED_EYE_COUNT:
            self._factors_by_key.clear()
        missing = {
            key: indices
            for key, indices in zip(keys, indices_by_eye, strict=True)
            if key not in self._factors_by_key
        }
        self._factors_by_key |= zip(missing, fit_eyes(sessions, [*missing.values()]), strict=True)
        return [self._factors_by_key[key] for key in keys]


def fit_eyes(sessions: SessionSet, indices_by_eye: list[list[int]]) -> list[EyeFactors]:
    """Fit each list of session indices, in batches that bound the memory of the likelihoods."""
    batch_indices = np.cumsum(list(map(len, indices_by_eye))) // _BATCH_SESSION_COUNT
    results = []
    for batch_index in np.unique(batch_indices):
        batch = [indices_by_eye[index] for index in np.flatnonzero(batch_indices == batch_index)]
        results += _fit_batch(sessions, batch)
    return results


def _serialize_trials(sessions: SessionSet, index: int) -> bytes:
    trials = sessions.trials[index]
    return np.array([trials.site_values, trials.intensities, trials.outcome_indices]).tobytes()


def _fit_batch(sessions: SessionSet, indices_by_eye: list[list[int]]) -> list[EyeFactors]:
    get_likelihood = lru_cache(2 * _BATCH_SESSION_COUNT)(sessions.build_likelihood)
    session_indices = np.concatenate(indices_by_eye)
    eye_indices = np.repeat(np.arange(len(indices_by_eye)), list(map(len, indices_by_eye)))
    factors = compute_initial_factors(sessions.model, get_likelihood, session_indices)
    is_reliable = np.array(
        [
            bool(sessions.noise)
            or sessions.model.is_reliable(sessions.trials[index], mean, observer)
            for index, mean, observer in zip(
                session_indices, factors.posterior_means, factors.observers, strict=True
            )
        ]
    )
    factors, reliable_eye_indices = factors[is_reliable], eye_indices[is_reliable]
    if is_reliable.any():
        factors = match_factors_within_eyes(
            get_likelihood, session_indices[is_reliable], reliable_eye_indices, factors
        )
    return [
        EyeFactors(is_reliable[eye_indices == eye], factors[reliable_eye_indices == eye])
        for eye in range(len(indices_by_eye))
    ]
