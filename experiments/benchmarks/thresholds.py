"""Compare ThresholdHandler with PsychoPy's staircases on the same simulated observers.

Usage: python -m experiments.benchmarks.thresholds [RUN_COUNT] [SECTION ...]

The task is 2AFC, in log10 units from -3 to 0, with a start value of -1.5 (SD 0.6). Thresholds at
82% correct have a mean of -1.2 and an SD of 0.2. Slopes and lapse rates are log-normal around 2.9
and 0.03. Run i has the same observer and the same random numbers in every method.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from psychopy import data, logging
from scipy.special import entr
from scipy.stats import norm
from threadpoolctl import threadpool_limits

from ado_psychopy import Prior, Study, ThresholdHandler, ThresholdModel
from ado_psychopy.design.custom_models import create_model_designer
from ado_psychopy.design.joint_designer import BaseJointDesigner
from ado_psychopy.design.threshold_result import JointThresholdResult
from ado_psychopy.models.responses.forced_choice import (
    compute_probability_correct,
    compute_signal_at,
)
from experiments.runner import print_table

CRITERION, POPULATION_MEAN, POPULATION_SD = 0.82, -1.2, 0.2
QUEST_ARGUMENTS: dict[str, Any] = {"startVal": -1.5, "startValSd": 0.6, "minVal": -3, "maxVal": 0}
MODEL = ThresholdModel("log10", start=-1.5, start_sd=0.6, minimum=-3, maximum=0)
TRIAL_COUNTS = (8, 12, 16, 20, 24, 28, 32, 40)
EARLIER_COUNT, EARLIER_TRIAL_COUNT, STUDY_COUNT = 20, 30, 4
CONDITION_OFFSETS = (-0.15, -0.05, 0.05, 0.15)
CONDITION_SD = 0.1  # of a participant's threshold in one condition, within POPULATION_SD

# The estimate and its 95% limits after each of TRIAL_COUNTS. A method without limits gives NaN.
Estimates = Iterator[Sequence[float]]


@dataclass
class Observer:
    threshold: float
    slope: float
    lapse: float
    rng: np.random.Generator
    guess_rate: float = 0  # of inattention, which is no part of the true threshold

    @classmethod
    def draw(cls, *seed: int, threshold: float | None = None, guess_rate: float = 0) -> "Observer":
        rng = np.random.default_rng(seed)
        drawn = rng.normal(POPULATION_MEAN, POPULATION_SD)
        slope, lapse = np.exp(rng.normal(np.log([2.9, 0.03]), [0.22, 0.5]))
        return cls(drawn if threshold is None else threshold, slope, lapse, rng, guess_rate)

    def respond(self, intensity: float) -> int:
        offset = compute_signal_at(CRITERION, 2, self.slope, self.lapse)
        signal = intensity - self.threshold + offset
        lapse = max(self.lapse, self.guess_rate)
        return int(self.rng.random() < compute_probability_correct(signal, 2, self.slope, lapse))


def draw_conditions(*seed: int) -> list[Observer]:
    """Return one participant in four conditions, with one slope and lapse rate."""
    base = Observer.draw(*seed)
    shared = (base.threshold - POPULATION_MEAN) * np.sqrt(1 - (CONDITION_SD / POPULATION_SD) ** 2)
    thresholds = base.rng.normal(
        POPULATION_MEAN + shared + np.array(CONDITION_OFFSETS), CONDITION_SD
    )
    return [Observer(threshold, base.slope, base.lapse, base.rng) for threshold in thresholds]


def run_peer(handler: Any, observer: Observer, estimate: Callable[[], Any]) -> Estimates:
    for count in range(1, TRIAL_COUNTS[-1] + 1):
        handler.addResponse(observer.respond(float(next(handler))))
        if count in TRIAL_COUNTS:
            yield estimate()


def run_quest(observer: Observer) -> Estimates:
    quest = data.QuestHandler(**QUEST_ARGUMENTS, nTrials=99, originPath=-1)
    return run_peer(quest, observer, lambda: [quest.mean(), *map(quest.quantile, (0.025, 0.975))])


def create_quest_plus(intensities: Any, thresholds: Any, slopes: Any, lapses: Any) -> Any:
    prior = {"threshold": norm.pdf(thresholds, -1.5, 0.6)}
    return data.QuestPlusHandler(
        99, intensities, thresholds, slopes, 0.5, lapses, responseVals=(1, 0), prior=prior
    )


def run_quest_plus(observer: Observer) -> Estimates:
    grid = np.linspace(-3, 0, 61)
    handler = create_quest_plus(grid[::2], grid, [1.5, 2.1, 2.9, 4, 5.5], [0.005, 0.02, 0.04])

    def estimate() -> list[float]:
        values, weights = handler.paramEstimate, handler.posterior["threshold"]
        offset = compute_signal_at(CRITERION, 2, values["slope"], 2 * values["lapseRate"])
        limits = np.interp([0.025, 0.975], np.cumsum(weights), grid + 0.025)
        return [values["threshold"] + offset, *(limits + offset)]

    return run_peer(handler, observer, estimate)


def run_psi(observer: Observer) -> Estimates:
    weights = np.outer(norm.pdf(np.linspace(-3, 0, 61), -1.5, 0.6), np.ones(8))
    prior = (weights / weights.sum())[None, :, :, None]
    handler = data.PsiHandler(
        99, (-3, 0), (-3, 0), (0.05, 0.4), 0.05, 0.05, 0.05, 0.03, prior=prior
    )
    return run_peer(
        handler, observer, lambda: [handler.estimateThreshold(CRITERION), np.nan, np.nan]
    )


def run_up_down(observer: Observer) -> Estimates:
    """The mean of the reversals after the first two, converted from 79.4% correct."""
    handler = data.StairHandler(
        -0.5, None, [0.4, 0.2, 0.1], 99, 1, 3, stepType="lin", minVal=-3, maxVal=0, originPath=-1
    )
    offset = compute_signal_at(CRITERION, 2) - compute_signal_at(0.794, 2)

    def estimate() -> list[float]:
        reversals = handler.reversalIntensities[2:] or handler.intensities[-1:]
        return [np.mean(reversals) + offset, np.nan, np.nan]

    return run_peer(handler, observer, estimate)


def run_ours(observer: Observer, prior: Prior | None = None) -> Estimates:
    designer = create_model_designer(MODEL, prior, seed=0)
    for count in range(1, TRIAL_COUNTS[-1] + 1):
        stimulus = designer.propose()
        designer.update(stimulus, observer.respond(stimulus.intensity))
        if count in TRIAL_COUNTS:
            threshold = designer.result().threshold
            yield threshold.mean, threshold.lower, threshold.upper


def run_learned(observer: Observer, run_index: int) -> Estimates:
    return run_ours(observer, learn_priors(run_index % STUDY_COUNT, 1)[0][0])


def run_ideal(observer: Observer, mean: float, sd: float) -> Estimates:
    """A bound: the exact posterior, given the observer's own slope and lapse rate."""
    grid = np.linspace(-3, 0, 121)
    signal = grid[:, None] - grid + compute_signal_at(CRITERION, 2, observer.slope, observer.lapse)
    table = compute_probability_correct(signal, 2, observer.slope, observer.lapse)
    weights, entropies = norm.pdf(grid, mean, sd), entr(table) + entr(1 - table)
    for count in range(1, TRIAL_COUNTS[-1] + 1):
        weights /= weights.sum()
        predicted = table @ weights
        index = np.argmax(entr(predicted) + entr(1 - predicted) - entropies @ weights)
        weights *= table[index] if observer.respond(grid[index]) else 1 - table[index]
        if count in TRIAL_COUNTS:
            yield weights @ grid / weights.sum(), np.nan, np.nan


@cache
def learn_priors(study_index: int, condition_count: int) -> tuple[list[Prior], dict[str, float]]:
    """Measure the earlier participants through the handler, and return what the next one gets."""
    conditions = [{"label": f"c{index}", "index": index} for index in range(condition_count)]
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(StringIO()):
        arguments = QUEST_ARGUMENTS | {"study": Path(directory) / "study.db", "scale": "log10"}
        arguments |= {"conditions": conditions, "nTrials": EARLIER_TRIAL_COUNT, "seed": 0}
        for index in range(EARLIER_COUNT):
            seed = 1, study_index, index
            observers = draw_conditions(*seed) if condition_count > 1 else [Observer.draw(*seed)]
            handler = ThresholdHandler(f"P{index}", **arguments, prior="broad")
            for intensity, condition in handler:
                handler.addResponse(observers[condition["index"]].respond(intensity))
        ThresholdHandler("next", **arguments).close()
        with Study(arguments["study"]) as study:
            records = study.sessions("next")
    priors = [Prior.from_json(record.prior or "") for record in records]
    return priors, records[0].details.get("independence", {})


def simulate_errors(run: Callable[[Observer, int], Estimates], count: int, **observer: Any) -> Any:
    """Return the estimates less the truth, shape (run, trial count, 3)."""
    observers = [Observer.draw(0, index, **observer) for index in range(count)]
    return np.array(
        [np.array(list(run(item, index))) - item.threshold for index, item in enumerate(observers)]
    )


def simulate_joint_errors(count: int) -> Any:
    """Return shape (run * condition, trial count, 3), for up to 32 trials in each condition."""
    learned = [learn_priors(index, len(CONDITION_OFFSETS)) for index in range(STUDY_COUNT // 2)]
    variables = [{"index": index} for index in range(len(CONDITION_OFFSETS))]
    errors = []
    for run_index in range(count):
        (priors, independence), rows = learned[run_index % len(learned)], []
        observers = draw_conditions(0, run_index)
        designers = [create_model_designer(MODEL, prior, seed=0) for prior in priors]
        joint = BaseJointDesigner(variables, designers, JointThresholdResult, independence)
        for trial_count in range(1, 33):
            for index, observer in enumerate(observers):
                stimulus = joint.propose(index)[1]
                joint.update(index, stimulus, observer.respond(stimulus.intensity))
            if trial_count in TRIAL_COUNTS:
                estimates = [result.threshold for result in joint.result()]
                rows.append([[item.mean, item.lower, item.upper] for item in estimates])
        truths = np.array([observer.threshold for observer in observers])
        errors += list(np.swapaxes(rows, 0, 1) - truths[:, None, None])
    return np.array(errors)


def compute_rmse(errors: Any) -> Any:
    return np.sqrt(np.mean(errors[..., 0] ** 2, axis=0))


def summarize_errors(name: str, errors: Any, quest_errors: Any) -> dict[str, object]:
    """The standard errors are from a bootstrap over both methods' runs."""

    def find_matching_count(rows: Any, quest_rows: Any) -> float:
        rmse, target = np.minimum.accumulate(compute_rmse(rows)), compute_rmse(quest_rows)[-1]
        return np.interp(-target, -rmse, TRIAL_COUNTS[: len(rmse)], right=np.inf)

    rng, rmse = np.random.default_rng(0), compute_rmse(errors)
    resampled = [
        find_matching_count(
            rng.choice(errors, len(errors)), rng.choice(quest_errors, len(quest_errors))
        )
        for _ in range(200)
    ]
    lower, upper = np.quantile(resampled, [0.16, 0.84], method="nearest")
    matching_count = find_matching_count(errors, quest_errors)
    coverage = np.mean((errors[..., 1] <= 0) & (errors[..., 2] >= 0), axis=0)
    indices = {count: index for index, count in enumerate(TRIAL_COUNTS[: len(rmse)])}
    has_limits = not np.isnan(errors[..., 1]).any()
    return {
        "Method": name,
        "Runs": len(errors),
        **{
            f"RMSE {n}": f"{rmse[indices[n]]:.3f}" if n in indices else "" for n in (12, 20, 28, 40)
        },
        "Trials to match": f"{matching_count:.0f} ({lower:.0f}-{upper:.0f})",
        **{
            f"Coverage {n}": f"{coverage[indices[n]]:.0%}" if n in indices and has_limits else ""
            for n in (12, 20, 40)
        },
    }


def measure_trial_times() -> list[dict[str, object]]:
    """Time a trial in CPU milliseconds. QUEST+ gets our intensities, slopes and lapse rates."""
    slopes, lapses = MODEL.response_model.nuisance.grid.axes[:2]
    thresholds = np.unique(-MODEL.latent_grid.coarse_latent_values) + MODEL.settings.start
    intensities, times = MODEL.stimulus_grid.intensities, {}
    with tempfile.TemporaryDirectory() as directory, redirect_stdout(StringIO()):
        for name, handler in {
            "QuestPlusHandler, same grid": create_quest_plus(
                intensities, thresholds, slopes, lapses
            ),
            "QuestHandler": data.QuestHandler(**QUEST_ARGUMENTS, nTrials=99),
            "ThresholdHandler, with its commit": ThresholdHandler(
                "P1", Path(directory) / "study.db", scale="log10", nTrials=99, **QUEST_ARGUMENTS
            ),
        }.items():
            observer, durations = Observer.draw(0, 0), []
            for _ in range(40):
                start = time.process_time()
                handler.addResponse(observer.respond(float(next(handler))))
                durations.append(time.process_time() - start)
            times[name] = 1000 * np.median(durations)
        handler.close()
    designer, durations = create_model_designer(MODEL), []
    for _ in range(40):
        start, stimulus = time.process_time(), designer.propose()
        designer.update(stimulus, observer.respond(stimulus.intensity))
        durations.append(time.process_time() - start)
    times["Ours, without the study"] = 1000 * np.median(durations)
    reference = times["QuestPlusHandler, same grid"]
    return [
        {"Method": name, "ms": f"{value:.2f}", "Speed-up": f"{reference / value:.1f}"}
        for name, value in times.items()
    ]


def main(run_count: int, sections: Sequence[str]) -> None:
    quest_errors = simulate_errors(lambda observer, _: run_quest(observer), 4 * run_count)
    errors = {"QuestHandler": quest_errors}
    if "peers" in sections:
        errors["QuestPlusHandler"] = simulate_errors(lambda o, _: run_quest_plus(o), run_count // 2)
        errors["PsiHandler"] = simulate_errors(lambda o, _: run_psi(o), run_count)
        errors["3-down-1-up"] = simulate_errors(lambda o, _: run_up_down(o), run_count)
        for name, prior in (("start value", (-1.5, 0.6)), ("true population", (-1.2, 0.2))):
            errors[f"Bound, from the {name}"] = simulate_errors(
                lambda observer, _, prior=prior: run_ideal(observer, *prior), 4 * run_count
            )
    if "lapsing" in sections:
        for name, run in (("QuestHandler", run_quest), ("Ours", run_ours)):
            errors[f"{name}, guessing on 30%"] = simulate_errors(
                lambda observer, _, run=run: run(observer), run_count // 3, guess_rate=0.3
            )
    if "first" in sections:
        errors["Ours, first participant"] = simulate_errors(lambda o, _: run_ours(o), run_count)
    if "learned" in sections:
        errors["Ours, after 20 others"] = simulate_errors(run_learned, run_count)
    if "outliers" in sections:
        for z_score in (-3, 3):
            threshold = POPULATION_MEAN + z_score * POPULATION_SD
            errors[f"Ours, {z_score:+} SDs from them"] = simulate_errors(
                run_learned, run_count // 3, threshold=threshold
            )
    if "joint" in sections:
        errors["Ours, each of 4 conditions"] = simulate_joint_errors(run_count // 5)
    print_table([summarize_errors(name, rows, quest_errors) for name, rows in errors.items()])
    if "speed" in sections:
        print_table(measure_trial_times())


if __name__ == "__main__":
    logging.console.setLevel(logging.ERROR)
    with threadpool_limits(1):
        main(
            int(sys.argv[1]) if sys.argv[1:] else 400,
            sys.argv[2:] or ("peers", "first", "learned", "outliers", "lapsing", "joint", "speed"),
        )
