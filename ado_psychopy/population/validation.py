"""Held-out evaluation of a prior, or of candidate population models."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ado_psychopy.data.custom_models import find_table_model
from ado_psychopy.data.sessions import ColumnNames
from ado_psychopy.errors import InputError
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.models.registry import get_model
from ado_psychopy.population.formula import fit_covariate_encoder, list_formula_variables
from ado_psychopy.population.model_selection import (
    MAX_SELECTION_PARTICIPANT_COUNT,
    CrossValidation,
    get_max_subpopulation_count,
)
from ado_psychopy.population.prior import Prior
from ado_psychopy.population.session_factors import (
    PriorBuilder,
    broadcast_prior,
    compute_session_factors,
)
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.population.threshold_noise import ThresholdNoise
from ado_psychopy.population.variance_components import initialize_component
from ado_psychopy.utils.arrays import Array

_MIN_RANKING_PARTICIPANT_COUNT = 4
_SAMPLE_COUNT = 1024


def validate_prior(
    prior: Prior, trials: pd.DataFrame, pool: ColumnNames = (), criterion_shift: float = 0
) -> pd.DataFrame:
    """Evaluate `prior` on participants that it was not fitted to.

    Args:
        prior: The prior under test.
        trials: A table of trials or thresholds.
        pool: As for `fit_prior`.
        criterion_shift: Added to thresholds, in latent units.

    Returns:
        A row for each participant. `gain_nats` is the log Bayes factor of a session against the
        default prior. The next column is the model's main summary under a diffuse prior, and
        `percentile` is its rank in the prior's population.
    """
    model = prior.psychometric_model.linear_model
    sessions = SessionSet.from_table(model, trials, pool)
    viewing = sessions.require_single_condition(prior.covariate_names)
    prior = prior.adapt_to_viewing(viewing, variables=sessions.get_constant_variables())
    if sessions.noise:
        noise = ThresholdNoise.from_thresholds(model, sessions.trials, criterion_shift, None)
        sessions = replace(sessions, noise=noise)
    if sessions:
        sessions, factors = sessions.select_reliable()
    if not sessions:
        raise InputError("There is no finished, reliable session to validate the prior on.")
    covariates = sessions.labels.to_dict("records") if prior.covariate_names else [{}]
    keys = [str(prior.covariates.standardize(values)) for values in covariates]
    _, first_indices, groups = np.unique(keys, return_index=True, return_inverse=True)
    group_covariates = [covariates[index] for index in first_indices]
    mixtures = [prior.build_session_prior(model, values) for values in group_covariates]
    groups = np.broadcast_to(groups, len(sessions))

    def build_priors(rows: Array) -> GaussianMixture:
        return GaussianMixture(
            mixtures[0].weights,
            np.array([mixtures[group].means for group in groups[rows]]),
            np.array([mixtures[group].covariances for group in groups[rows]]),
        )

    name = model.summary_names[0]
    estimates = ParameterSamples.from_points(model, factors.posterior_means).compute_summary(name)
    references = [
        prior.build_predictive_distribution(values, extrapolate=False)
        .draw_samples(_SAMPLE_COUNT)
        .compute_summary(name)
        for values in group_covariates
    ]
    table = {
        "participant": sessions.labels["participant"],
        "gain_nats": _compute_log_evidence(sessions, build_priors)
        - _compute_log_evidence(sessions),
        name: estimates,
        "percentile": [
            100 * np.mean(references[group] < estimate)
            for group, estimate in zip(groups, estimates, strict=True)
        ],
    }
    return pd.DataFrame(table).groupby("participant", sort=False).mean().reset_index()


def rank_population_models(
    trials: pd.DataFrame, formulas: Sequence[str] = (), pool: ColumnNames = ()
) -> pd.DataFrame:
    """Cross-validate each of `formulas`, and none, with each number of subpopulations.

    Returns:
        A row for each model, best first. `gain_nats` is a held-out participant's mean log Bayes
        factor against the default prior. `se_from_best` is the standard error of its difference
        from the first row's.
    """
    formulas = [formulas] if isinstance(formulas, str) else formulas
    sessions = SessionSet.from_table(find_table_model(trials) or get_model(), trials, pool)
    names = [name for formula in formulas for name in list_formula_variables(formula)]
    sessions.require_single_condition(names)
    if sessions:
        sessions, factors = sessions.select_reliable()
    if sessions.labels["participant"].nunique() < _MIN_RANKING_PARTICIPANT_COUNT:
        raise InputError(
            f"Ranking needs reliable sessions of at least {_MIN_RANKING_PARTICIPANT_COUNT} people."
        )
    gains, default_log_evidence = {}, _compute_log_evidence(sessions)
    for formula in dict.fromkeys(["", *formulas]):
        estimator = sessions.build_estimator(
            factors, fit_covariate_encoder(formula, sessions.labels)
        )
        estimator = estimator.subsample_participants(MAX_SELECTION_PARTICIPANT_COUNT)
        estimator, fit = estimator.fit([initialize_component(estimator.cohort)], iteration_count=2)
        cohort = estimator.cohort
        validation = CrossValidation(cohort, fit.components)
        baseline = np.bincount(
            cohort.participant_indices, default_log_evidence[estimator.session_indices]
        )
        for count in range(1, get_max_subpopulation_count(cohort.participant_count) + 1):
            gains[formula, count] = validation.score_next_count() - baseline
    ranking = sorted(gains, key=lambda key: -gains[key].mean())
    best = gains[ranking[0]]
    return pd.DataFrame(
        [(*key, gains[key].mean(), pd.Series(gains[key] - best).sem()) for key in ranking],
        columns=["formula", "subpopulations", "gain_nats", "se_from_best"],
    )


def _compute_log_evidence(sessions: SessionSet, build_priors: PriorBuilder | None = None) -> Array:
    """Return each session's log marginal likelihood, by default under the default prior."""
    model, indices = sessions.model, np.arange(len(sessions))
    build_priors = build_priors or broadcast_prior(model.prior_specification.default_prior)
    factors = compute_session_factors(model, sessions.build_likelihood, indices, build_priors)
    return factors.total_log_evidence
