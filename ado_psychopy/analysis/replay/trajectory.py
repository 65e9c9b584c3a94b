"""Running estimates from recorded trials, in recorded order or in adaptive order."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ado_psychopy.csf.designer import Designer
from ado_psychopy.csf.goals import Stop
from ado_psychopy.csf.result import Result
from ado_psychopy.csf.screening.verdict import Screening
from ado_psychopy.design.goals import Decision
from ado_psychopy.design.stopping import MAX_TRIAL_COUNT
from ado_psychopy.errors import InputError
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.models.stimulus_space import MAX_SITE_COUNT
from ado_psychopy.models.trials import TrialData
from ado_psychopy.tasks.stimulus import Stimulus
from ado_psychopy.utils.arrays import Array

DEFAULT_STOPPING_LIMITS = {
    "max_trials": 50,
    "aulcsf_width": 0.25,
    "curve_width": 0.6,
    "min_gain": 0.1,
    "decision_probability": 0.99,
    "seconds": 60,
}
MAX_ADAPTIVE_TRIALS = 200
_MAX_GRID_FREQUENCIES = MAX_SITE_COUNT // 4
_MAX_GRID_CONTRASTS = 150
# Posterior sampling dominates the run time, and late trials change the posterior little. The
# interval between updates of the running estimate grows by 1 after each block of this many trials.
_UPDATE_INTERVAL_BLOCK_SIZE = 200
# Too small to affect stimulus selection. The `decision_probability` rule requires a Decision goal.
_DECISION_GOAL_WEIGHT = 1e-9


def build_stopping_rules(limits: Mapping[str, Any] | None = None) -> dict[str, Stop]:
    """Return one `Stop` per limit, keyed by "name = value". `limits` override the defaults."""
    merged_limits: dict[str, Any] = DEFAULT_STOPPING_LIMITS | dict(limits or {})
    return {
        f"{name} = {value}": Stop(**{"max_trials": MAX_TRIAL_COUNT, name: value})
        for name, value in merged_limits.items()
    }


def compute_trajectory(
    result: Result, rules: Mapping[str, Stop]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Replay the trials of `result` in recorded order.

    Returns:
        The running estimate after each trial, in which `curve_distance` is the RMSE from the curve
        of `result`; and the trial and AULCSF at which each of `rules` is first met, or NaN if it
        never is. A decision rule is omitted without norms, and a time limit without response times.
    """
    designer = _create_designer(result)
    pending_rules = {name: rule for name, rule in rules.items() if _is_applicable(rule, result)}
    stopping_rows: dict[str, dict[str, float]] = {name: {} for name in pending_rules}
    final_curve = _compute_final_curve(result, designer)
    estimates: list[dict[str, float]] = []
    for index in range(result.n_trials):
        _update_designer(designer, result.trials, index)
        trial_number, update_interval = index + 1, 1 + index // _UPDATE_INTERVAL_BLOCK_SIZE
        if trial_number % update_interval == 0 or trial_number == result.n_trials:
            estimates.append(_compute_running_estimate(designer, final_curve))
        else:
            estimates.append(estimates[-1])
        for name in [name for name, rule in pending_rules.items() if rule.reason(designer)]:
            aulcsf_columns = _build_aulcsf_columns(designer.result().aulcsf)
            stopping_rows[name] = {"trial": trial_number, **aulcsf_columns}
            del pending_rules[name]
    column_names = ["trial", *_build_aulcsf_columns(result.aulcsf)]
    stopping_table = pd.DataFrame(list(stopping_rows.values()), columns=column_names).astype(float)
    stopping_table.insert(0, "rule", list(stopping_rows))
    return _build_trajectory_table(estimates, result.trials), stopping_table


def select_adaptive_order(result: Result, max_trials: int = MAX_ADAPTIVE_TRIALS) -> Array:
    """Return the indices of the trials of `result` that the designer selects, without replacement.

    A response is used only after its trial is selected. Ties go to the lowest index.
    """
    designer, trials = _create_designer(result), result.trials
    stimuli = list(map(Stimulus, trials.site_values.tolist(), trials.intensities.tolist()))
    grid_indices = designer.threshold_belief.grid.find_nearest_indices(stimuli)
    is_selected = np.zeros(len(trials), bool)
    # A run does not select its signal-absent trials, so they keep their positions.
    is_fixed = trials.is_absent & trials.yes_no_mask
    order = []
    for position in range(min(max_trials, len(trials))):
        utilities = np.where(
            is_selected | is_fixed, -np.inf, designer.compute_utilities()[grid_indices]
        )
        index = position if is_fixed[position] else int(np.argmax(utilities))
        _update_designer(designer, trials, index)
        is_selected[index] = True
        order.append(index)
    return np.array(order, int)


def compare_trial_orders(result: Result, max_trials: int = MAX_ADAPTIVE_TRIALS) -> pd.DataFrame:
    """Tabulate the running estimate in adaptive and in recorded order.

    The column `recorded_trial` is the original trial number of each row.
    """
    adaptive_order = select_adaptive_order(result, max_trials)
    orders = {"adaptive": adaptive_order, "recorded": np.arange(len(adaptive_order))}
    tables = []
    for name, order in orders.items():
        designer = _create_designer(result)
        final_curve = _compute_final_curve(result, designer)
        estimates = []
        for index in order:
            _update_designer(designer, result.trials, index)
            estimates.append(_compute_running_estimate(designer, final_curve))
        table = _build_trajectory_table(estimates, result.trials[order])
        table.insert(0, "order", name)
        table.insert(2, "recorded_trial", order + 1)
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def _create_designer(result: Result) -> Designer:
    """Create a designer with the recorded stimuli as candidates, and the scoring of `result`."""
    trials, norms = result.trials, result.scoring.norms
    alternative_counts = np.unique(trials.n_alternatives)
    if not trials.intensities.any():
        raise InputError("A trial-by-trial replay requires a response at a contrast above 0.")
    if len(alternative_counts) != 1:
        raise InputError(
            "A trial-by-trial replay requires one number of alternatives for all trials; "
            f"got {alternative_counts.tolist()}."
        )
    goal_weights: dict[Any, float] = {"information": 1}
    if norms:
        decision = Decision(below=norms.compute_aulcsf_limit(Screening().percentile))
        goal_weights[decision] = _DECISION_GOAL_WEIGHT
    return Designer(
        _build_grid(trials.site_values, _MAX_GRID_FREQUENCIES),
        _build_grid(trials.intensities[trials.intensities > 0], _MAX_GRID_CONTRASTS),
        int(alternative_counts[0]),
        replace(result.scoring, joint_prior=None),
        goal=goal_weights,
        seed=0,
    )


def _build_grid(values: Array, max_size: int) -> Array:
    """Return the distinct `values`, or `max_size` log-spaced values if there are more."""
    distinct_values = np.unique(values)
    if len(distinct_values) <= max_size:
        return distinct_values
    return np.geomspace(distinct_values[0], distinct_values[-1], max_size)


def _is_applicable(rule: Stop, result: Result) -> bool:
    response_times_s = result.trials.response_times_s
    if rule.seconds and (response_times_s is None or not np.isfinite(response_times_s).any()):
        return False
    return bool(result.scoring.norms or not rule.decision_probability)


def _update_designer(designer: Designer, trials: TrialData, index: int) -> None:
    response_times_s = trials.response_times_s
    designer.update(
        Stimulus(float(trials.site_values[index]), float(trials.intensities[index])),
        designer.scoring.response_model.outcomes[trials.outcome_indices[index]],
        duration_s=0 if response_times_s is None else float(np.nan_to_num(response_times_s[index])),
    )


def _compute_final_curve(result: Result, designer: Designer) -> Array:
    """Return the log sensitivity of `result` at the designer's frequencies, clipped at 0."""
    return np.maximum(result.compute_band(designer.frequencies)[0], 0)


def _compute_running_estimate(designer: Designer, final_curve: Array) -> dict[str, float]:
    belief = designer.threshold_belief
    residuals = belief.weights @ belief.get_quantity("curve") - final_curve
    curve_distance = float(np.sqrt(np.mean(residuals**2)))
    aulcsf = Estimate.from_weighted_samples(belief.get_quantity("aulcsf"), belief.weights)
    return _build_aulcsf_columns(aulcsf) | {"curve_distance": curve_distance}


def _build_aulcsf_columns(aulcsf: Estimate) -> dict[str, float]:
    return {"aulcsf": aulcsf.mean, "aulcsf_lower": aulcsf.lower, "aulcsf_upper": aulcsf.upper}


def _build_trajectory_table(estimates: list[dict[str, float]], trials: TrialData) -> pd.DataFrame:
    table = pd.concat([trials.to_frame(), pd.DataFrame(estimates)], axis=1)
    table.insert(0, "trial", np.arange(1, len(table) + 1))
    return table
