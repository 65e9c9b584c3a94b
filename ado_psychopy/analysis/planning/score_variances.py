"""The variance of a participant's score in `compare`, from the information in simulated runs.

The sample variance of R simulated estimates has a relative error of sqrt(2 / R), and more if their
tails are heavy. The precision of a run's likelihood varies far less between runs, and the true
curves need no runs at all. The variance is that of the generalized least squares estimate in
`compare`'s linear mixed model.

Shapes: R runs, C conditions, D spline knots.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from ado_psychopy.analysis.comparison.outcomes import MIN_VISIBLE_LOG_SENSITIVITY
from ado_psychopy.analysis.planning.observers import ParticipantModel
from ado_psychopy.analysis.planning.planned_contrast import PlannedContrast
from ado_psychopy.analysis.planning.power import ScoreVariances
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.spline import KNOTS_CPD, build_residual_covariance
from ado_psychopy.csf.visit_effect import build_visit_covariance
from ado_psychopy.errors import InputError
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.likelihood import build_likelihood
from ado_psychopy.models.trials import TrialData
from ado_psychopy.population.session_factors import compute_session_factors
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

POPULATION_SAMPLE_COUNT = 2000
_GRADIENT_SAMPLE_COUNT, _GRADIENT_STEP = 300, 0.05
MAX_INFORMATION_CURVE_COUNT = 2000  # more runs would not change a sample size
_TYPICAL_GROUP_SIZE = 20  # sets the weight of the prior of the mean curves
_CONDITION_SD_FRACTION = 0.5  # the default, relative to the SD between visits
_MEAN_RESIDUAL_SDS = HYPERPARAMETERS.population.comparison.mean_residual_sds


def compute_true_curves(contrast: PlannedContrast, population: Sequence[ParticipantModel]) -> Array:
    """Return the knot values (N, D). Raises `InputError` if `compare` could not measure them."""
    curves = np.array([person.observer.log_sensitivity(KNOTS_CPD) for person in population])
    high_cpd = contrast.outcome.range_cpd[1]
    at_limit = SPLINE_MODEL.compute_latent(curves, [high_cpd]).clip(0).mean()
    if contrast.outcome.kind == "cutoff" and at_limit > 2 * MIN_VISIBLE_LOG_SENSITIVITY:
        raise InputError(
            f"The observers' cut-off lies above the protocol's highest frequency, {high_cpd:.3g} "
            "cpd. Add higher frequencies, or select another `outcome=`."
        )
    return curves


def fit_population(true_curves: Array) -> GaussianMixture:
    """Return the Gaussian of `true_curves` (N, D), with the residual that `compare` allows."""
    residual = build_residual_covariance(HYPERPARAMETERS.csf.residual.healthy_sd)
    return GaussianMixture.from_gaussian(true_curves.mean(axis=0), np.cov(true_curves.T) + residual)


def compute_information(
    sessions: Sequence[Sequence[TrialData]],
    participant: ParticipantModel,
    population: GaussianMixture,
) -> Array:
    """Return the precisions (checkpoint, C, D, D) of the factors that `compare` would match.

    `sessions` has each condition's trials at each checkpoint. The Fisher information at the true
    curve would be cheaper, but it overstates a short session's information by half.
    """
    trials = [item for checkpoint_sessions in sessions for item in checkpoint_sessions]
    offsets = np.array([np.zeros(len(KNOTS_CPD)), *participant.condition_offsets] * len(sessions))
    indices = np.flatnonzero(list(map(len, trials)))

    def build_priors(rows: Array) -> GaussianMixture:
        return population.convolve_with_gaussian(
            np.zeros((len(rows), 1, 1, 1)), offsets[indices[rows], None]
        )

    factors = compute_session_factors(
        SPLINE_MODEL,
        lambda index: build_likelihood(SPLINE_MODEL, trials[index], refine=False),
        indices,
        build_priors,
    )
    precisions = np.zeros((len(trials), *factors.precisions.shape[1:]))
    precisions[indices] = factors.precisions
    return precisions.reshape(len(sessions), -1, *precisions.shape[1:])


@limit_blas_threads
def estimate_score_variances(
    contrast: PlannedContrast,
    true_curves: Array,
    run_informations: Array,
    visit_sd: float | None,
    condition_sd: float | None,
) -> tuple[ScoreVariances, float, float]:
    """Return the variances, and `visit_sd` and `condition_sd` with their defaults filled in.

    `run_informations` has each run's `compute_information`, shape (R, checkpoint, C, D, D).
    """
    weights, gradient = contrast.condition_weights, _compute_mean_gradient(contrast, true_curves)
    visit_covariance = build_visit_covariance()
    if visit_sd is None:
        visit_sd = float(np.sqrt(gradient @ visit_covariance @ gradient))
    if condition_sd is None:
        condition_sd = _CONDITION_SD_FRACTION * visit_sd
    if contrast.condition_filters:  # what the conditions of a run share cancels
        true_between = true_within = condition_sd**2 * float(weights @ weights)
    else:
        true_between, true_within = float(contrast.evaluate_curves(true_curves).var()), visit_sd**2
    covariance = fit_population(true_curves).covariance
    residual_sd = _MEAN_RESIDUAL_SDS[-1 if contrast.outcome.kind == "sensitivity" else 1]
    prior = SPLINE_MODEL.prior_specification.build_mean_hyperprior(residual_sd)
    prior_precision = np.linalg.inv(prior.covariance) / _TYPICAL_GROUP_SIZE

    def compute_error_terms(informations: Array, true_covariance: Array) -> Array:
        """Return each run's term (R,) of the measurement variance, averaged over conditions."""
        coefficients = np.linalg.solve(
            informations.mean(axis=0) + prior_precision, gradient[:, None]
        )
        totals = (coefficients * (informations @ coefficients)).sum(axis=(-2, -1))
        return (totals - gradient @ true_covariance @ gradient) @ weights**2

    between, within = [], []
    for informations in run_informations.swapaxes(0, 1):
        # Two runs stand for one participant's two sessions, whose shared curve is integrated out.
        first = _add_random_effect(informations, visit_covariance)
        second = np.roll(first, 1, axis=0)
        shared_covariances = np.linalg.inv(np.linalg.inv(covariance) + first + second)
        paired = (first + second - (first - second) @ shared_covariances @ (first - second)) / 2
        single_terms = compute_error_terms(_add_random_effect(informations, covariance), covariance)
        paired_terms = compute_error_terms(paired, visit_covariance)
        # Each run is in two pairs, which doubles the variance of their mean. Two runs form only
        # one pair, whose variance must come from the single runs.
        variance = 2 * paired_terms.var(ddof=1) if len(paired) > 2 else single_terms.var(ddof=1)
        within.append(_summarize_terms(paired_terms, variance))
        single = _summarize_terms(single_terms, single_terms.var(ddof=1))
        between.append(within[-1] if contrast.condition_filters else single)
    variances = ScoreVariances(
        true_between + np.transpose(between), true_within + np.transpose(within)
    )
    return variances, visit_sd, condition_sd


def _compute_mean_gradient(contrast: PlannedContrast, true_curves: Array) -> Array:
    """Return the derivative (D,) of the population's mean score by its mean curve."""
    curves, steps = true_curves[:_GRADIENT_SAMPLE_COUNT], _GRADIENT_STEP * np.eye(len(KNOTS_CPD))
    differences = [
        contrast.evaluate_curves(curves + step) - contrast.evaluate_curves(curves - step)
        for step in steps
    ]
    return np.mean(differences, axis=1) / (2 * _GRADIENT_STEP)


def _add_random_effect(informations: Array, covariance: Array) -> Array:
    """Return the information on the mean of curves that vary with `covariance`."""
    return np.linalg.solve(np.eye(len(covariance)) + informations @ covariance, informations)


def _summarize_terms(terms: Array, variance: float) -> Array:
    """Return the mean of `terms` (R,), each with `variance`, and its log-symmetric 95% limits."""
    mean = max(terms.mean(), 1e-9)
    standard_error = np.sqrt(variance / len(terms))
    half_width = min(stdtrit(len(terms) - 1, 0.975) * standard_error / mean, 10)
    return mean * np.exp([0, -half_width, half_width])
