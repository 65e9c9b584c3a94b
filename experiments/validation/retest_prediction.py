"""What a learned prior saves in predicting a retest, on the responses of Legrand et al. (2022).

    python -m experiments.validation.retest_prediction DATA

Nothing is simulated. Trials are taken in their recorded order, so only the prior differs between
methods. A participant's prior is learned from the other folds.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from ado_psychopy import Prior, ThresholdModel, fit_prior
from ado_psychopy.data.sessions import split_sessions
from ado_psychopy.design.custom_models import score_model_trials
from ado_psychopy.design.threshold_result import ThresholdResult
from ado_psychopy.models.trials import TrialData
from experiments.runner import parse_arguments, print_titled_table

# What an experimenter knows in advance: no bias is expected, and the range of the stimuli.
MODEL = ThresholdModel("signed", start=0, start_sd=10, minimum=-50.5, maximum=50.5, unit="bpm")
FOLD_COUNT, SMALL_GROUP_SIZE, BOOTSTRAP_COUNT = 5, 20, 2000
FIRST_CHECKPOINTS, RETEST_CHECKPOINTS = (0, 5, 10, 20, 40, 80), (0, 5, 10, 20, 30)
BASELINE_METHOD = "no learned prior"


def read_table(data_directory: Path) -> pd.DataFrame:
    table = pd.read_csv(data_directory / "legrand2022_tone_trials.csv")
    table = table.rename(columns={"difference_bpm": "intensity", "said_faster": "correct"})
    columns = ["participant", "session", "intensity", "correct"]
    return table[columns].assign(model=MODEL.identifier, visit=table["session"])


def score_first_trials(trials: TrialData, count: int, prior: Prior | None) -> ThresholdResult:
    return score_model_trials(MODEL, trials[:count], prior)


def compute_log_loss(result: ThresholdResult, trials: TrialData) -> float:
    """Return the mean negative log probability of the responses of `trials`, in nats."""
    probabilities = result.compute_probabilities(trials.intensities)[0]
    return float(-np.log(np.where(trials.correct, probabilities, 1 - probabilities)).mean())


def evaluate_participant(rows: pd.DataFrame, priors: dict[str, Prior | None]) -> list[dict]:
    first, retest = split_sessions(rows.sort_values("session", kind="stable")).trials
    retest_bpm = score_model_trials(MODEL, retest).threshold.mean
    results = []
    for method, prior in priors.items():
        for count in FIRST_CHECKPOINTS:
            result = score_first_trials(first, count, prior)
            metrics = {
                "log_loss": compute_log_loss(result, retest),
                "squared_error": (result.threshold.mean - retest_bpm) ** 2,
            }
            metrics |= {"estimate_bpm": result.threshold.mean, "retest_bpm": retest_bpm}
            results.append({"part": "first", "method": method, "trials": count} | metrics)
    population = priors["other folds"]
    returning = population.given(rows[rows["session"] == 1])
    retest_priors = {BASELINE_METHOD: None, "other folds": population, "and own visit": returning}
    for method, prior in retest_priors.items():
        for count in RETEST_CHECKPOINTS:
            result = score_first_trials(retest, count, prior)
            log_loss = compute_log_loss(result, retest[RETEST_CHECKPOINTS[-1] :])
            results.append(
                {"part": "retest", "method": method, "trials": count, "log_loss": log_loss}
            )
    return results


def evaluate_folds(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    participants, rows = rng.permutation(table["participant"].unique()), []
    for fold in np.array_split(participants, FOLD_COUNT):
        others = table[~table["participant"].isin(fold)]
        first_visits = others[others["session"] == 1]
        small_group = rng.choice(first_visits["participant"].unique(), SMALL_GROUP_SIZE, False)
        priors = {
            BASELINE_METHOD: None,
            "20 others": fit_prior(first_visits[first_visits["participant"].isin(small_group)]),
            "other folds": fit_prior(others),
        }
        for participant, own in table[table["participant"].isin(fold)].groupby("participant"):
            if own["session"].nunique() == 2:
                rows += [
                    row | {"participant": participant} for row in evaluate_participant(own, priors)
                ]
    return pd.DataFrame(rows)


def count_equivalent_trials(means: pd.Series, target: float) -> float:
    """Return the trial count at which the running minimum of `means` reaches `target`."""
    return float(np.interp(-target, -np.minimum.accumulate(means), means.index, right=np.inf))


def summarize_savings(
    rows: pd.DataFrame, metric: str, baseline_counts: tuple[int, ...], rng: np.random.Generator
) -> pd.DataFrame:
    """Tabulate the trials that match the baseline, with a bootstrap over participants."""
    values = rows.pivot(index="participant", columns=["method", "trials"], values=metric)
    weights = rng.multinomial(len(values), np.full(len(values), 1 / len(values)), BOOTSTRAP_COUNT)
    means = pd.DataFrame(
        np.vstack([values.mean(), weights @ values / len(values)]), columns=values.columns
    )
    cells = {}
    for method in rows["method"].unique()[1:]:
        for count in baseline_counts:
            estimate, *resampled = (
                count_equivalent_trials(row, target)
                for (_, row), target in zip(
                    means[method].iterrows(), means[BASELINE_METHOD, count], strict=True
                )
            )
            lower, upper = np.quantile(resampled, [0.025, 0.975], method="nearest")
            cells[method, count] = f"{estimate:.0f} ({lower:.0f} to {upper:.0f})"
    return pd.Series(cells).unstack()


def main() -> None:
    rng = np.random.default_rng(0)
    rows = evaluate_folds(read_table(parse_arguments(__doc__, repeats=1).data), rng)
    print(f"{rows['participant'].nunique()} retested participants")
    whole = rows[(rows["trials"] == FIRST_CHECKPOINTS[-1]) & (rows["method"] == BASELINE_METHOD)]
    print(f"Test-retest correlation: {whole['estimate_bpm'].corr(whole['retest_bpm']):.2f}")
    for part, metric, counts in (
        ("first", "log_loss", (10, 20, 40)),
        ("first", "squared_error", (10, 20, 40)),
        ("retest", "log_loss", (10, 20, 30)),
    ):
        selected = rows[rows["part"] == part]
        means = selected.pivot_table(metric, "method", "trials", sort=False)
        print_titled_table(f"Mean {metric}, by trials of the {part} session", means)
        values = selected.pivot(index=["participant", "trials"], columns="method", values=metric)
        errors = values.sub(values.pop(BASELINE_METHOD), axis=0).groupby("trials").sem().T
        print_titled_table("Standard error of the difference from no learned prior", errors)
        savings = summarize_savings(selected, metric, counts, rng)
        print_titled_table("Trials to match no learned prior (95% interval)", savings)


if __name__ == "__main__":
    main()
