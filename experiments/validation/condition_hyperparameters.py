"""Fits `conditions.effects` of hyperparameters.toml, and tests it on data sets that were left out.

    python -m experiments.validation.condition_hyperparameters DATA

The fit maximizes the marginal likelihood of measured thresholds under the first participant's joint
prior, with each data set weighted equally. The test simulates responses from the measured curves.
"""

from copy import copy
from types import SimpleNamespace

import numpy as np
from scipy.optimize import minimize

from ado_psychopy import JointDesigner, Prior
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.spline import build_spline_basis
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from ado_psychopy.population.joint_prior import JointPrior
from ado_psychopy.utils.arrays import Array
from experiments.condition_sets import ConditionSet, load_condition_sets
from experiments.runner import parse_arguments, print_table
from experiments.simulation import compute_metrics
from experiments.validation.joint_conditions import simulate_joint_run

TRIALS_PER_CONDITION = 20
MEASUREMENT_SD = 0.05  # of a measured threshold, in log10 units
# The large categorical and numeric fractions, and the length scale. A weak
# log-normal prior around these round values keeps a variable kind that no data set has defined.
PRIOR_MEDIANS, PRIOR_LOG_SD = np.array([0.1, 0.3, 1]), 1.5
UPPER_LIMITS = np.array([0.9, 0.9, 4])


def build_effects(values: Array) -> SimpleNamespace:
    effects = copy(HYPERPARAMETERS.conditions.effects)
    effects.categorical_fractions = (effects.categorical_fractions[0], values[0])
    effects.numeric_fractions = (effects.numeric_fractions[0], values[1])
    effects.length_scale = values[2]
    return effects


def compute_mean_log_likelihood(condition_set: ConditionSet, curves: Array) -> float:
    """Return the mean over the participants' `curves` (participant, condition, frequency)."""
    conditions, basis = condition_set.conditions, build_spline_basis(condition_set.frequencies_cpd)
    prior = JointPrior((Prior(),) * len(conditions)).build_mixture(SPLINE_MODEL, conditions, None)
    deviations = SPLINE_MODEL.prior_specification.build_condition_deviations(
        prior.mean[: basis.shape[1]]
    )
    noise = basis @ deviations.covariances[0] @ basis.T + MEASUREMENT_SD**2 * np.eye(len(basis))
    identity = np.eye(len(conditions))
    prior = prior.transform(np.kron(identity, basis)).convolve_with_gaussian(
        np.kron(identity, noise)
    )
    # A value below 0 says only that nothing was seen, so it is omitted.
    log_likelihoods = []
    for values in curves.reshape(len(curves), -1):
        seen = prior.transform(np.eye(len(values))[values > 0])
        log_likelihoods.append(seen.compute_log_density(values[None, values > 0])[0])
    return float(np.mean(log_likelihoods))


def fit_effects(condition_sets: list[ConditionSet]) -> Array:
    """Return the values that `build_effects` takes."""
    curves = [condition_set.tabulate_curves() for condition_set in condition_sets]

    def compute_loss(log_values: Array) -> float:
        HYPERPARAMETERS.conditions.effects = build_effects(np.exp(log_values))
        log_prior = -0.5 * np.sum(((log_values - np.log(PRIOR_MEDIANS)) / PRIOR_LOG_SD) ** 2)
        return -log_prior - sum(map(compute_mean_log_likelihood, condition_sets, curves))

    bounds = [(None, limit) for limit in np.log(UPPER_LIMITS)]
    return np.exp(minimize(compute_loss, np.log(PRIOR_MEDIANS), bounds=bounds, tol=1e-4).x)


def measure_accuracy(condition_set: ConditionSet, repeat_count: int, share: bool) -> dict:
    """Return the first participant's RMS error, its standard error, and the bands' coverage."""
    frequencies_cpd, runs = condition_set.frequencies_cpd, []
    for index, observers in enumerate(condition_set.build_observers() * repeat_count):
        designer = JointDesigner(
            condition_set.conditions, frequencies=frequencies_cpd, share=share, seed=index
        )
        rng = np.random.default_rng([index, 25])
        results = simulate_joint_run(designer, observers, TRIALS_PER_CONDITION, rng)
        metrics = [
            compute_metrics(result, observer, frequencies_cpd)
            for result, observer in zip(results, observers, strict=True)
        ]
        keys = ("squared_error", "covered_count", "visible")
        runs.append([np.mean([row[key] for row in metrics]) for key in keys])
    squared_errors, covered_counts, visible_counts = np.transpose(runs)
    error, label = np.sqrt(squared_errors.mean()), "joint" if share else "apart"
    return {
        f"{label} error": error,
        f"{label} SE": squared_errors.std(ddof=1) / np.sqrt(len(runs)) / (2 * error),
        f"{label} coverage": covered_counts.sum() / visible_counts.sum(),
    }


def main() -> None:
    options = parse_arguments(__doc__, repeats=3)
    condition_sets = load_condition_sets(options.data)
    names = ("categorical", "numeric", "length scale")
    fits, tests = [], []
    for held_out_name in [*condition_sets, "none"]:
        values = fit_effects(
            [part for name, part in condition_sets.items() if name != held_out_name]
        )
        fits.append({"left out": held_out_name} | dict(zip(names, values, strict=True)))
        if options.repeats and (held_out := condition_sets.get(held_out_name)):
            HYPERPARAMETERS.conditions.effects = build_effects(values)
            joint, apart = (
                measure_accuracy(held_out, options.repeats, share) for share in (True, False)
            )
            tests.append({"left out": held_out_name} | joint | apart)
    for rows in filter(None, (fits, tests)):
        print_table(rows)


if __name__ == "__main__":
    main()
