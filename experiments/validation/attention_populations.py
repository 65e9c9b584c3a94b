"""The observer model on drift, on simulated infants, and on recorded responses of practised adults.

python -m experiments.validation.attention_populations DATA_DIRECTORY
"""

from pathlib import Path

import numpy as np
import pandas as pd

from ado_psychopy import Designer, Result, SimulatedObserver, fit_prior, simulate
from ado_psychopy.csf.scoring import CSFScoring
from ado_psychopy.data.schema import parse_scored_trials
from ado_psychopy.inference.nuisance import NuisanceGrid, NuisancePrior
from ado_psychopy.models.responses.forced_choice import (
    DISTRIBUTIONS,
    compute_probability_correct,
)
from experiments import runner
from experiments.behaviors import Behavior
from experiments.observers import CONTROL_GROUP, load_parabola_observers
from experiments.simulation import compute_metrics, draw_seed

INFANT_FREQUENCIES_CPD = np.geomspace(0.125, 4, 6)
# A model without inattention, to compare with.
STEADY_PRIOR = NuisancePrior(
    ((0.9, DISTRIBUTIONS["attentive"]), (0.1, DISTRIBUTIONS["inattentive"])),
    NuisanceGrid(((1.55, 2.1, 2.9, 4.0), (0.008, 0.035, 0.1, 0.25))),
)
TRAINING_TRIAL_COUNTS = (50, 200)


def evaluate_drift(data_directory: Path, repeat: int) -> list[dict]:
    rng, rows = np.random.default_rng([23, repeat]), []
    eyes = load_parabola_observers(data_directory, CONTROL_GROUP)
    for total_loss in [0.0, 0.4] * 10:
        eye, designer = eyes[rng.integers(len(eyes))], Designer(seed=draw_seed(rng))
        behavior = Behavior(total_loss=total_loss)
        for index in range(100):
            stimulus = designer.propose()
            designer.update(stimulus, behavior.simulate_response(eye, stimulus, index, 100, 4, rng))
        drift = designer.result().drift
        is_reported = drift is not None and drift.lower * drift.upper > 0
        rows.append({"loss": total_loss, "reported": is_reported, "drift": drift and drift.mean})
    return rows


def evaluate_infants(data_directory: Path, repeat: int) -> list[dict]:
    """Ten infants start from the default prior, and ten more from the prior fitted to them."""
    rng, prior, rows = np.random.default_rng([24, repeat]), None, []
    for name in ("default", "after ten"):
        tables = []
        for index in range(10):
            peak, peak_cpd = 10 ** rng.normal([1, -0.3], [0.15, 0.08])
            infant = SimulatedObserver.with_parameters([peak, peak_cpd, 2.5, 2], 2, 0.3)
            designer = Designer(INFANT_FREQUENCIES_CPD, n_alternatives=2, prior=prior, seed=0)
            result = simulate(designer, infant, 60, rng)
            tables.append(result.trials.to_frame().assign(participant=index))
            near_peak_cpd = INFANT_FREQUENCIES_CPD[1:4]
            metrics = compute_metrics(result, infant, near_peak_cpd)
            errors = result.compute_band(near_peak_cpd)[0] - infant.log_sensitivity(near_peak_cpd)
            coverage = metrics["covered_count"] / metrics["visible"]
            rows.append({"prior": name, "bias": errors.mean(), "coverage": coverage})
        prior = fit_prior(pd.concat(tables))
    return rows


def compute_held_out_log_losses(data_directory: Path) -> pd.DataFrame:
    """Predict each recorded session's trials after the 200th from its first ones."""
    table, rows = pd.read_csv(data_directory / "jigo2020_conditions_trials.csv"), []
    for _, session in table.groupby(["participant", "cue", "eccentricity_deg"]):
        trials = parse_scored_trials(session)
        held_out = trials[max(TRAINING_TRIAL_COUNTS) :]
        frequencies, indices = np.unique(held_out.site_values, return_inverse=True)
        for trial_count in TRAINING_TRIAL_COUNTS:
            row = {"trials": trial_count}
            for name, nuisance_prior in (("steady", STEADY_PRIOR), ("full", None)):
                scoring = CSFScoring.create(nuisance_prior=nuisance_prior)
                result = Result(trials[:trial_count], scoring)
                signal = result.draws(frequencies)[::12, indices] + held_out.scaled_intensities
                predicted = compute_probability_correct(
                    signal, 2, result.slope.mean, result.lapse.mean
                ).mean(axis=0)
                row[name] = -np.log(np.where(held_out.correct, predicted, 1 - predicted)).mean()
            rows.append(row | {"difference": row["full"] - row["steady"]})
    return pd.DataFrame(rows).groupby("trials").agg(["mean", "sem"])


def main() -> None:
    options = runner.parse_arguments(__doc__, 10)
    for experiment, label in ((evaluate_drift, "loss"), (evaluate_infants, "prior")):
        rows = runner.run_repeats(experiment, options).drop(columns="repeat")
        runner.print_titled_table(label, rows.groupby(label).agg(["mean", "sem"]))
    log_losses = compute_held_out_log_losses(options.data)
    runner.print_titled_table("Held-out log loss, in millinats per trial", 1000 * log_losses)


if __name__ == "__main__":
    main()
