"""Runs a designer against a simulated observer, and measures the error."""

import numpy as np

from ado_psychopy.csf.designer import Designer
from ado_psychopy.csf.result import Result
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.models.responses.yes_no import YesNo
from ado_psychopy.tasks.stimulus import DEFAULT_FREQUENCIES_CPD, Stimulus
from ado_psychopy.utils.arrays import Array


def simulate(
    designer: Designer,
    observer: SimulatedObserver,
    n_trials: int | None = None,
    rng: np.random.Generator | None = None,
) -> Result:
    """Add simulated trials until `designer` has `n_trials`, or by default until it is finished.

    `rng` draws the responses. By default it derives from the designer's seed.
    """
    rng = rng or np.random.default_rng([designer.seed, designer.n_trials, 1])
    while not (designer.finished if n_trials is None else designer.n_trials >= n_trials):
        simulate_trial(designer, observer, rng)
    return designer.result()


def simulate_trial(
    designer: Designer, observer: SimulatedObserver, rng: np.random.Generator
) -> None:
    stimulus = designer.propose()
    designer.update(stimulus, draw_outcome(designer, observer, stimulus, rng), duration_s=0)


def draw_outcome(
    designer: Designer, observer: SimulatedObserver, stimulus: Stimulus, rng: np.random.Generator
) -> object:
    """Return the simulated outcome of `stimulus` in the task of `designer`."""
    if isinstance(response_model := designer.scoring.response_model, YesNo):
        return observer.draw_yes_no_outcome(stimulus, response_model, rng)
    return observer.answers_correctly(stimulus, designer.n_alternatives, rng)


def compute_curve_rmse(
    result: Result, observer: SimulatedObserver, frequencies: Array = DEFAULT_FREQUENCIES_CPD
) -> float:
    """Return the RMSE of max(log10 sensitivity, 0) over `frequencies` (cpd)."""
    estimate, truth = result.compute_band(frequencies)[0], observer.log_sensitivity(frequencies)
    return float(np.sqrt(np.mean((np.maximum(estimate, 0) - np.maximum(truth, 0)) ** 2)))
