"""Learns each condition's prior, and how conditions covary, from earlier participants."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ado_psychopy.data.values import normalize_label
from ado_psychopy.errors import build_choice_error
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_factors import compute_matrix_square_root
from ado_psychopy.inference.weights import normalize_log_weights
from ado_psychopy.population.fit import fit_prior
from ado_psychopy.population.joint_prior import JointPrior
from ado_psychopy.population.kernels import (
    ConditionVariables,
    build_kernels,
    combine_kernels,
)
from ado_psychopy.population.prior import Prior
from ado_psychopy.population.session_factors import broadcast_prior, compute_session_factors
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

_HYPERPARAMETERS = HYPERPARAMETERS.conditions
_MAX_SESSION_COUNT = 120
_MAX_FACTOR_RANK = 6

# By condition index, a factor (precision, shift) on a participant's whitened random effect.
_ParticipantFactors = dict[int, tuple[Array, Array]]


def fit_joint_prior(
    trials: pd.DataFrame, conditions: Sequence[ConditionVariables], formula: str | None = None
) -> JointPrior:
    """Fit the prior of a `JointDesigner`.

    Participants may have done only some of the conditions. A condition that no one did is
    predicted from similar ones.

    Args:
        trials: A table in the trial format, with a column for each variable.
        conditions: The variables of each condition.
        formula: As for `fit_prior`.
    """
    tables = [_select_rows(trials, condition) for condition in conditions]
    # Left and right eyes have one population.
    pooled_tables = [_select_rows(trials, condition, pool_eyes=True) for condition in conditions]
    priors = tuple(fit_prior(table, formula) for table in pooled_tables)
    return JointPrior(priors, fit_independence(conditions, priors, tables))


def get_max_participant_count(condition_count: int) -> int:
    """Return how many of the latest participants `fit_independence` uses."""
    return max(_MAX_SESSION_COUNT // condition_count, 3)


@limit_blas_threads
def fit_independence(
    conditions: Sequence[ConditionVariables],
    priors: Sequence[Prior],
    tables: Sequence[pd.DataFrame],
) -> dict[str, float]:
    """Return `JointPrior.independence`, from each participant's latest session in each condition.

    `priors` and `tables` have one element for each of `conditions`.
    """
    kernels, participants = build_kernels(conditions), _compute_participant_factors(priors, tables)
    if not participants:
        return {}
    candidates = np.array(_HYPERPARAMETERS.independence_candidates)
    independence = dict.fromkeys(kernels, _HYPERPARAMETERS.default_independence)
    for name in kernels:
        log_weights = np.log(_HYPERPARAMETERS.independence_weights)
        for index, candidate in enumerate(candidates):
            correlation = combine_kernels(
                kernels, independence | {name: candidate}, len(conditions)
            )
            log_weights[index] += sum(
                _compute_log_evidence(correlation, factors) for factors in participants
            )
        independence[name] = round(float(normalize_log_weights(log_weights) @ candidates), 3)
    return independence


def _compute_participant_factors(
    priors: Sequence[Prior], tables: Sequence[pd.DataFrame]
) -> list[_ParticipantFactors]:
    participants: dict[object, _ParticipantFactors] = {}
    for index, (prior, table) in enumerate(zip(priors, tables, strict=True)):
        model = prior.psychometric_model.linear_model
        sessions = SessionSet.from_table(model, table)
        if prior.is_broad or not sessions:
            continue
        codes = sessions.labels["participant"].drop_duplicates(keep="last")
        codes = codes.iloc[-get_max_participant_count(len(priors)) :]
        population = prior.build_reference_distribution().convert_to(model).match_moments()
        factors = compute_session_factors(
            model,
            sessions.build_likelihood,
            codes.index.to_numpy(),
            broadcast_prior(population),
            nuisance_prior=prior.build_nuisance_prior(),
        )
        root = compute_matrix_square_root(population.covariance)
        shifts = factors.recenter(population.mean)[0]
        for code, precision, shift in zip(codes, factors.precisions, shifts, strict=True):
            participants.setdefault(code, {})[index] = root @ precision @ root, root @ shift
    return [factors for factors in participants.values() if len(factors) > 1]


def _compute_log_evidence(correlation: Array, factors: _ParticipantFactors) -> float:
    precisions, shifts = map(np.array, zip(*factors.values(), strict=True))
    # Only the few directions that the trials inform are kept, which keeps the matrix small.
    information, axes = (part[..., -_MAX_FACTOR_RANK:] for part in np.linalg.eigh(precisions))
    scales = np.sqrt(np.maximum(information, 1e-3))
    loadings = (axes * scales[:, None]).swapaxes(1, 2)
    observations = (shifts[:, None] @ axes)[:, 0] / scales
    stacked, rank = loadings.reshape(-1, loadings.shape[-1]), loadings.shape[1]
    rows = np.repeat(list(factors), rank)
    covariance = stacked @ stacked.T * correlation[rows][:, rows]
    cholesky = np.linalg.cholesky(covariance + np.eye(len(covariance)))
    z_scores = np.linalg.solve(cholesky, observations.ravel())
    return float(-0.5 * z_scores @ z_scores - np.log(np.diagonal(cholesky)).sum())


def _select_rows(
    trials: pd.DataFrame, condition: ConditionVariables, pool_eyes: bool = False
) -> pd.DataFrame:
    is_selected = np.ones(len(trials), bool)
    for name, value in condition.items():
        column = "condition" if name == "label" and name not in trials else name
        if column not in trials:
            raise build_choice_error("column", column, map(str, trials.columns))
        expected = {normalize_label(value)}
        if pool_eyes and name == "eye" and expected & {"left", "right"}:
            expected = {"left", "right"}
        matching = [cell for cell in trials[column].unique() if normalize_label(cell) in expected]
        is_selected &= trials[column].isin(matching).to_numpy()
    return trials[is_selected]
