"""Bias, silent misses and reliability for observers who do not attend, through `CSFHandler`.

python -m experiments.validation.attention DATA_DIRECTORY [--goal screening]

Each repeat fits a prior to 38 random controls, and tests 20 others with each behavior.
"""

import tempfile
from collections.abc import Callable
from functools import partial, update_wrapper
from pathlib import Path

import numpy as np

from ado_psychopy import CSFHandler, Protocol, Result, SimulatedObserver
from ado_psychopy.session.prior_selection import build_display_viewing
from experiments import runner
from experiments.behaviors import BEHAVIORS, Behavior, guess_between
from experiments.observers import CONTROL_GROUP, load_parabola_observers, reduce_to_low_vision
from experiments.simulation import compute_metrics, draw_seed, fit_simulated_prior

TRIAL_COUNT, REFERENCE_COUNT, TEST_COUNT = 50, 38, 20
EYES: dict[str, Callable[[SimulatedObserver, np.random.Generator], SimulatedObserver]] = {
    "loss of 0.6": lambda eye, rng: eye.with_loss(0.6),
    "low vision": reduce_to_low_vision,
}
SCREENING_BEHAVIORS = {
    "steady": BEHAVIORS["steady"],
    "gives up after ten": lambda rng: guess_between(10),
    "wrong when faint": BEHAVIORS["wrong when faint"],
}


def simulate_run(
    protocol: Protocol, eye: SimulatedObserver, behavior: Behavior, rng: np.random.Generator
) -> Result:
    with tempfile.TemporaryDirectory() as directory:
        handler = CSFHandler("P1", Path(directory, "study.db"), protocol, seed=draw_seed(rng))
        for index, trial in enumerate(handler):
            correct = behavior.simulate_response(eye, trial, index, TRIAL_COUNT, 4, rng)
            wrong_answers = [answer for answer in protocol.task.answers if answer != trial.target]
            if correct is None:
                handler.addResponse(None)
            else:
                handler.addAnswer(trial.target if correct else str(rng.choice(wrong_answers)))
        return handler.result()


def evaluate_behaviors(data_directory: Path, repeat: int, goal: str) -> list[dict]:
    rng = np.random.default_rng([22, repeat])
    controls = load_parabola_observers(data_directory, CONTROL_GROUP)
    eyes = [controls[index] for index in rng.permutation(len(controls))]
    behaviors = SCREENING_BEHAVIORS if goal == "screening" else BEHAVIORS
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        prior_path = Path(directory, "prior.json")
        prior = fit_simulated_prior(eyes[:REFERENCE_COUNT], repeat, n_trials=TRIAL_COUNT)
        protocol = Protocol(goal=goal, prior=str(prior_path), practice_trials=0)
        viewing = build_display_viewing(None, protocol, protocol.conditions[0])
        prior.model_copy(update={"viewing": viewing, "n_sessions_unstated": 0}).save(prior_path)
        for name in (*behaviors, *EYES):
            for healthy_eye in eyes[-TEST_COUNT:]:
                eye = EYES[name](healthy_eye, rng) if name in EYES else healthy_eye
                behavior = behaviors[name](rng) if name in behaviors else Behavior()
                result = simulate_run(protocol, eye, behavior, rng)
                metrics = compute_metrics(result, eye, np.array(protocol.stimulus.frequencies_cpd))
                is_reliable = result.reliability.reliable
                outcomes = {
                    "observer": name,
                    "silent_miss": is_reliable and not metrics["aulcsf_covered"],
                    "unreliable": not is_reliable,
                    "field_loss": bool(result.reliability.blind_location),
                    "referred": result.verdict == "refer",
                    "passed": result.verdict == "pass",
                }
                rows.append(outcomes | metrics)
    return rows


def main() -> None:
    options = runner.parse_arguments(__doc__, 10, goal=("information", "screening"))
    experiment = update_wrapper(partial(evaluate_behaviors, goal=options.goal), evaluate_behaviors)
    groups = runner.run_repeats(experiment, options).groupby("observer", sort=False)
    table = groups.mean().assign(runs=groups.size(), median_trials=groups["trials"].median())
    table["rmse"] = np.sqrt(table["squared_error"])
    columns = ["aulcsf_bias", "rmse", "silent_miss"]
    if options.goal == "screening":
        columns = ["passed", "referred", "median_trials"]
    runner.print_titled_table(options.goal, table[["runs", *columns, "unreliable", "field_loss"]])


if __name__ == "__main__":
    main()
