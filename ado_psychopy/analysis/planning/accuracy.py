"""Estimation error and interval coverage of simulated runs, as functions of the trial count."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ado_psychopy.analysis.planning.observers import ParticipantModel
from ado_psychopy.analysis.planning.score_variances import compute_information
from ado_psychopy.csf.color_mechanisms import get_aulcsf_range
from ado_psychopy.csf.joint import JointDesigner
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.csf.simulation import draw_outcome
from ado_psychopy.inference.estimate import INTERVAL_QUANTILES
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.models.trials import TrialData
from ado_psychopy.tasks.stimulus import Stimulus
from ado_psychopy.utils.arrays import Array

_CHECKPOINTS = (5, 10, 15, 20, 25, 30, 40, 50, 60, 80, 100, 125, 150, 200, 300, 500, 1000, 2000)


class SimulationJob(NamedTuple):
    participant: ParticipantModel
    seed: int
    population: GaussianMixture | None = None  # requests the information under this distribution


class AccuracyMetrics(NamedTuple):
    """The running posterior of one run, compared with the true curves.

    The AULCSF error and coverage are those of the first condition. The other metrics are means
    over the conditions.
    """

    trials_per_condition: int
    aulcsf_error: float
    aulcsf_coverage: float
    curve_squared_error: float
    curve_coverage: float


@dataclass(frozen=True)
class Procedure:
    """The adaptive procedure of a simulated run.

    Attributes:
        create_designer: Called with a participant and a seed.
        row_length: The number of stimuli proposed at once.
        has_adaptive_order: The designer selects each next condition. Otherwise they alternate.
    """

    create_designer: Callable[[ParticipantModel, int], JointDesigner]
    row_length: int = 1
    has_adaptive_order: bool = False


def list_checkpoints(max_trials: int) -> list[int]:
    """Return the trial counts at which accuracy is evaluated, ending with `max_trials`."""
    return [*(count for count in _CHECKPOINTS if count < max_trials), max_trials]


def simulate_accuracy(
    procedure: Procedure, checkpoints: Sequence[int], job: SimulationJob
) -> tuple[Array, Array | None]:
    """Simulate one run to the last of `checkpoints` (trials per condition).

    Returns:
        The `AccuracyMetrics` at each checkpoint and then at the trial where the stopping rule is
        first met, shape (len(checkpoints) + 1, metric); and any `compute_information`.
    """
    joint_designer = procedure.create_designer(job.participant, job.seed)
    rng, row_length = np.random.default_rng([job.seed, 1]), procedure.row_length
    observers = job.participant.build_condition_observers()[: len(joint_designer.designers)]
    metrics: list[AccuracyMetrics] = []
    metrics_at_stop: AccuracyMetrics | None = None
    pending_stimuli: list[Stimulus] = []
    sessions: list[list[TrialData]] = []
    while len(metrics) < len(checkpoints):
        if not pending_stimuli:
            if procedure.has_adaptive_order:
                condition_index = joint_designer.select_condition()
            else:
                condition_index = joint_designer.n_trials // row_length % len(observers)
            designer = joint_designer.get_designer(condition_index)
            pending_stimuli = (
                designer.propose_row(row_length) if row_length > 1 else [designer.propose()]
            )
        stimulus, observer = pending_stimuli.pop(), observers[condition_index]
        outcome = draw_outcome(designer, observer, stimulus, rng)
        joint_designer.update(condition_index, stimulus, outcome, duration_s=0)
        is_checkpoint = joint_designer.n_trials == checkpoints[len(metrics)] * len(observers)
        if is_checkpoint:
            metrics.append(_compute_metrics(joint_designer, observers))
            sessions.append([item.threshold_belief.trials for item in joint_designer.designers])
        if metrics_at_stop is None and joint_designer.finished:
            metrics_at_stop = (
                metrics[-1] if is_checkpoint else _compute_metrics(joint_designer, observers)
            )
    informations = None
    if job.population is not None:
        informations = compute_information(sessions, job.participant, job.population)
    return np.array([*metrics, metrics_at_stop or metrics[-1]]), informations


def build_accuracy_table(method: str, metrics: Array) -> pd.DataFrame:
    """Aggregate `metrics` of shape (run, checkpoint, metric) into one row per checkpoint."""
    columns = AccuracyMetrics(*np.moveaxis(metrics, -1, 0))
    return pd.DataFrame(
        {
            "method": method,
            "trials": np.median(columns.trials_per_condition, axis=0),
            "sessions": len(metrics),
            "curve_rmse": np.sqrt(np.mean(columns.curve_squared_error, axis=0)),
            "curve_coverage": np.mean(columns.curve_coverage, axis=0),
            "aulcsf_rmse": np.sqrt(np.mean(np.square(columns.aulcsf_error), axis=0)),
            "aulcsf_bias": np.mean(columns.aulcsf_error, axis=0),
            "aulcsf_coverage": np.mean(columns.aulcsf_coverage, axis=0),
            "curve_rmse_se": _compute_rmse_error(columns.curve_squared_error),
            "aulcsf_rmse_se": _compute_rmse_error(np.square(columns.aulcsf_error)),
        }
    )


def _compute_rmse_error(squared_errors: ArrayLike) -> Array:
    """Return the standard error of the root mean of `squared_errors` (run, checkpoint)."""
    values = np.asarray(squared_errors)
    return values.std(axis=0, ddof=1) / (2 * np.sqrt(len(values) * values.mean(axis=0)) + 1e-12)


def _compute_metrics(
    joint_designer: JointDesigner, observers: Sequence[SimulatedObserver]
) -> AccuracyMetrics:
    curve_metrics = []
    for condition_index, observer in enumerate(observers):
        designer = joint_designer.get_designer(condition_index)
        true_curve = np.maximum(observer.log_sensitivity(designer.frequencies), 0)
        belief = designer.threshold_belief
        weights, curve_samples = belief.weights, belief.get_quantity("curve")
        squared_error = np.mean((weights @ curve_samples - true_curve) ** 2)
        curve_metrics.append((squared_error, _compute_coverage(weights, curve_samples, true_curve)))
    curve_squared_error, curve_coverage = np.mean(curve_metrics, axis=0)
    belief = joint_designer.get_designer(0).threshold_belief
    direction = belief.scoring.broad_prior.color_direction
    true_aulcsf = observers[0].compute_aulcsf(get_aulcsf_range(direction))
    return AccuracyMetrics(
        trials_per_condition=joint_designer.n_trials // len(observers),
        aulcsf_error=float(belief.weights @ belief.get_quantity("aulcsf")) - true_aulcsf,
        aulcsf_coverage=_compute_coverage(
            belief.weights, belief.get_quantity("aulcsf"), true_aulcsf
        ),
        curve_squared_error=curve_squared_error,
        curve_coverage=curve_coverage,
    )


def _compute_coverage(weights: Array, samples: Array, true_values: Array | float) -> float:
    """Return the fraction of `true_values` within the 95% intervals of the weighted `samples`.

    Samples are clipped at 0, so a true value of 0 ties with them and is never above the interval.
    """
    lower_quantile, upper_quantile = INTERVAL_QUANTILES
    cdf = weights @ (samples <= np.asarray(true_values, samples.dtype)).astype(weights.dtype)
    return float(np.mean((cdf >= lower_quantile) & ((cdf <= upper_quantile) | (true_values == 0))))
