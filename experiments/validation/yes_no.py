"""Yes/no thresholds of simulated observers, and of the recorded ones of Matthews et al. (2020).

    python -m experiments.validation.yes_no DATA --part simulated
    python -m experiments.validation.yes_no DATA --part inattention
    python -m experiments.validation.yes_no DATA --part recorded

The simulated observer is not the fitted model: d' is a power of contrast, the confidence criteria
are asymmetric and noisy, and 2% of the responses are random.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from ado_psychopy import Designer, SimulatedObserver, YesNo, compare, read_trials, score
from ado_psychopy.models.responses.yes_no import THRESHOLD_D_PRIME, compute_signal_at_d_prime
from experiments.runner import parse_arguments, print_titled_table, run_repeats

CRITERIA = {"liberal": 0.25, "strict": 2.0}  # 40% and 2% false alarms
D_PRIME_EXPONENT, RANDOM_RESPONSE_RATE, CONFIDENCE_NOISE_SD = 2.2, 0.02, 0.4
CONFIDENCE_OFFSETS = {"present": (0.3, 0.6, 1.0), "absent": (0.4, 0.9, 1.5)}
TRIAL_COUNT, FREQUENCY_CPD = 50, 2
# The authors' staircase converges on 79.4% correct, which is this d' without a bias.
AUTHORS_D_PRIME = 2 * stats.norm.ppf(0.794)
POOLED_COLUMNS = ["stage", "expectation"]
SUBSET_SIZES = (39, 156)
MAX_INTERVAL_WIDTH = 0.5


def draw_outcome(
    d_prime: float, criterion: float, model: YesNo, rng: np.random.Generator
) -> object:
    distance = rng.normal(d_prime) - criterion
    if rng.random() < RANDOM_RESPONSE_RATE:
        distance = rng.normal()
    answer = "present" if distance > 0 else "absent"
    if model.confidence_levels == 1:
        return answer
    noisy_distance = abs(distance) + rng.normal(0, CONFIDENCE_NOISE_SD)
    return answer, 1 + int(np.searchsorted(CONFIDENCE_OFFSETS[answer], noisy_distance))


def simulate_run(
    observer: SimulatedObserver, designer: Designer, criterion: float, rng: np.random.Generator
) -> None:
    model = designer.scoring.response_model
    for _ in range(TRIAL_COUNT):
        stimulus = designer.propose()
        sensitivity = 10 ** observer.log_sensitivity(np.array([stimulus.spatial_frequency]))[0]
        d_prime = THRESHOLD_D_PRIME * (stimulus.contrast * sensitivity) ** D_PRIME_EXPONENT
        if isinstance(model, YesNo):
            designer.update(stimulus, draw_outcome(d_prime, criterion, model, rng))
        else:
            is_random = rng.random() < RANDOM_RESPONSE_RATE
            designer.update(stimulus, rng.normal(0 if is_random else d_prime) > rng.normal())


def simulate_criteria(data_directory: Path, repeat: int) -> list[dict]:
    """Run one randomly drawn eye in each task and with each criterion."""
    rng, rows = np.random.default_rng(repeat), []
    parameters = np.array([80, 2.5, 3, 0.5]) * 10 ** rng.normal(0, [0.25, 0.1, 0.05, 0.1])
    observer = SimulatedObserver.with_parameters(parameters)
    tasks = [("two alternatives", None, "none", 0.0)] + [
        (task, YesNo(level_count), name, criterion)
        for task, level_count in (("yes/no", 1), ("ratings", 4))
        for name, criterion in CRITERIA.items()
    ]
    for measure, frequencies in (("threshold", [FREQUENCY_CPD]), ("aulcsf", None)):
        for task, model, name, criterion in tasks:
            if (measure, task) == ("aulcsf", "ratings"):
                continue  # these runs take the longest
            designer = Designer(frequencies, n_alternatives=2, response_model=model, seed=repeat)
            simulate_run(observer, designer, criterion, rng)
            result = designer.result()
            if frequencies:
                truth = observer.log_sensitivity(np.array(frequencies))[0]
                mean, lower, upper = result.compute_band(frequencies)[:, 0]
            else:
                truth, estimate = observer.aulcsf, result.aulcsf
                mean, lower, upper = estimate.mean, estimate.lower, estimate.upper
            labels = {"measure": measure, "task": task, "criterion": name}
            outcome = {"covered": lower <= truth <= upper, "reliable": result.reliability.reliable}
            rows.append(labels | outcome | {"error": mean - truth})
    return rows


def simulate_inattention(data_directory: Path, repeat: int) -> list[dict]:
    """Run a neutral observer who ignores the stimulus on some trials."""
    rng, rows = np.random.default_rng(repeat), []
    observer, model = SimulatedObserver.with_parameters((80, 2.5, 3, 0.5)), YesNo()
    is_late, is_lapse = np.arange(TRIAL_COUNT) >= 25, rng.random(TRIAL_COUNT) < 0.3
    for name, is_ignored, yes_rate in (
        ("steady", np.zeros(TRIAL_COUNT, bool), 0),
        ("guesses on 30%", is_lapse, 0.5),
        ("guesses from trial 26", is_late, 0.5),
        ("says absent from trial 26", is_late, 0),
    ):
        designer = Designer(response_model=model, seed=repeat)
        for ignores in is_ignored:
            stimulus = designer.propose()
            guess = "present" if rng.random() < yes_rate else "absent"
            designer.update(
                stimulus, guess if ignores else observer.draw_yes_no_outcome(stimulus, model, rng)
            )
        result = designer.result()
        is_reliable, estimate = result.reliability.reliable, result.aulcsf
        is_covered = estimate.lower <= observer.aulcsf <= estimate.upper
        outcome = {"reliable": is_reliable, "silent_miss": is_reliable and not is_covered}
        rows.append({"observer": name, "bias": estimate.mean - observer.aulcsf} | outcome)
    return rows


def compute_rms(values: pd.Series) -> float:
    return float(np.sqrt(np.mean(np.square(values))))


def print_simulated(rows: pd.DataFrame) -> None:
    summary = rows.groupby(["measure", "task", "criterion"], sort=False).agg(
        bias=("error", "mean"),
        standard_error=("error", "sem"),
        rmse=("error", compute_rms),
        coverage=("covered", "mean"),
        reliable=("reliable", "mean"),
    )
    print_titled_table(f"Log sensitivity minus the truth at {TRIAL_COUNT} trials", summary)
    errors = rows.pivot(index=["measure", "task", "repeat"], columns="criterion", values="error")
    differences = (errors["liberal"] - errors["strict"]).dropna().groupby(["measure", "task"])
    print_titled_table("Liberal minus strict", differences.agg(["mean", "sem"]))


def estimate_log_sensitivity(trials: pd.DataFrame, method: str) -> np.ndarray:
    """Return the estimate and its 95% limits."""
    if method == "yes/no":
        trials = trials.drop(columns="confidence")
    return score(trials).compute_band([FREQUENCY_CPD])[:, 0]


def score_recorded_sessions(trials: pd.DataFrame) -> pd.DataFrame:
    """Score each session whole, and its odd trials against a reference from its even ones."""
    rows = []
    for (participant, attention), session in trials.groupby(["participant", "attention"]):
        main = session[session["stage"] == "main"]
        counts = (main["response"] == "present").groupby(main["target"]).agg(["sum", "size"])
        z_scores = stats.norm.ppf((counts["sum"] + 0.5) / (counts["size"] + 1))
        session = session.drop(columns=[*POOLED_COLUMNS, "block"])
        row = {"participant": participant, "attention": attention, "d_prime": np.ptp(z_scores)}
        for method in ("yes/no", "ratings"):
            row[method], lower, upper = estimate_log_sensitivity(session, method)
            row[f"{method} width"] = upper - lower
            row[f"{method} reference"] = estimate_log_sensitivity(session[1::2], method)[0]
            for size in SUBSET_SIZES:
                subset = session[:: len(session) // size]
                row[f"{method} {size}"] = estimate_log_sensitivity(subset, method)[0]
        rows.append(row)
    return pd.DataFrame(rows)


def print_agreement(table: pd.DataFrame) -> None:
    d_prime = table["d_prime"].median()
    print(f"\n{len(table)} sessions. Median d' at the authors' threshold: {d_prime:.2f}")
    agreement = {
        method: {
            "mean difference": (table[method] - table["authors"]).mean(),
            "SD": (table[method] - table["authors"]).std(),
            "median absolute": (table[method] - table["authors"]).abs().median(),
            "r": table[method].corr(table["authors"]),
        }
        for method in ("yes/no", "ratings")
    }
    print_titled_table("Ours minus the authors' log sensitivity", pd.DataFrame(agreement).T)

    reference = table[["yes/no reference", "ratings reference"]].mean(axis=1)
    gains = {}
    for size in SUBSET_SIZES:
        errors = {method: table[f"{method} {size}"] - reference for method in ("yes/no", "ratings")}
        reductions = (
            (errors["yes/no"].abs() - errors["ratings"].abs()).groupby(table["participant"]).mean()
        )
        gains[size] = {method: values.abs().mean() for method, values in errors.items()} | {
            "reduction": reductions.mean(),
            "standard_error": reductions.sem(),
        }
    print_titled_table("Mean absolute difference from held-out trials", pd.DataFrame(gains).T)


def print_recorded(data_directory: Path) -> None:
    trials = read_trials(
        data_directory / "matthews2020_trials.csv", values={"confidence_levels": 4}
    )
    authors = pd.read_csv(data_directory / "matthews2020_thresholds.csv")
    authors["authors"] = compute_signal_at_d_prime(AUTHORS_D_PRIME) - np.log10(authors["threshold"])
    table = score_recorded_sessions(trials).merge(authors)
    print_agreement(table)
    # In the other sessions the hit rate hardly rises with contrast, so the threshold is a bound.
    print_agreement(table[table["yes/no width"] < MAX_INTERVAL_WIDTH])
    by_participant = table.groupby(["group", "participant"])["authors"].mean()
    for group in ("fmd", "organic"):
        test = stats.ttest_ind(by_participant[group], by_participant["control"], equal_var=False)
        difference = by_participant[group].mean() - by_participant["control"].mean()
        lower, upper = test.confidence_interval()
        print(f"\n{group} minus control, authors: {difference:.3f} ({lower:.3f} to {upper:.3f})")
        for method, data in (("yes/no", trials.drop(columns="confidence")), ("ratings", trials)):
            comparison = compare(data, "group", ["control", group], pool=POOLED_COLUMNS)
            print(f"{method}: {comparison.difference}", flush=True)


if __name__ == "__main__":
    options = parse_arguments(__doc__, repeats=24, part=("simulated", "inattention", "recorded"))
    if options.part == "simulated":
        print_simulated(run_repeats(simulate_criteria, options))
    elif options.part == "inattention":
        means = run_repeats(simulate_inattention, options).groupby("observer").mean()
        print_titled_table("AULCSF", means.drop(columns="repeat"))
    else:
        print_recorded(options.data)
