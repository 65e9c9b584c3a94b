"""Detection and false-positive rates of `follow_up`.

Each simulated eye has a bank of six adaptive sessions of 50 trials. A trajectory reuses them in
random order, with the contrasts rescaled to its true losses and a day-to-day SD of 0.06. Godinez's
recorded visits are analyzed last.
Usage: python -m experiments.validation.progression DATA [--eyes 40] [--keep DIRECTORY]
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import ado_psychopy as ado
from ado_psychopy.models.responses.forced_choice import compute_probability_correct
from experiments.observers import (
    CONTROL_GROUP,
    TRANSFORMS_BY_KIND,
    load_modelfest_observers,
    load_parabola_observers,
)
from experiments.runner import print_table
from experiments.simulation import (
    TRAINING_PARTICIPANT_COUNT,
    fit_simulated_prior,
    simulate_session,
)

VISIT_COUNT, DAY_TO_DAY_SD = 6, 0.06
KINDS = ("measured", *TRANSFORMS_BY_KIND)
_YEARS = np.arange(VISIT_COUNT)
_AGEING_LOSSES = 0.005 * _YEARS
_PRACTICE_LOSSES = 0.2 * (_YEARS == 0)
# The true loss of log10 sensitivity at each yearly visit, and the visit counts to analyze.
TRAJECTORIES = {
    "unchanged": (_AGEING_LOSSES, (2, 3, 4, 5)),
    "gradual": (0.1 * _YEARS, (3, 5)),
    "step": (_AGEING_LOSSES + 0.3 * (_YEARS >= 3), (4, 5)),
    "practice": (_AGEING_LOSSES + _PRACTICE_LOSSES, (6,)),
    "practice and loss": (0.07 * _YEARS + _PRACTICE_LOSSES, (6,)),
    "surgery": (np.array([0.5, 0.5, 0, 0, 0, 0]) + _AGEING_LOSSES, (6,)),
    "surgery and loss": (np.array([0.5, 0.5, 0, 0.08, 0.16, 0.24]), (6,)),
}


@dataclass(frozen=True)
class VisitBank:
    """Sessions of an unchanging `observer`, numbered from 0 in the column `bank_index`."""

    observer: ado.SimulatedObserver
    trials: pd.DataFrame

    @classmethod
    def simulate(
        cls, observer: ado.SimulatedObserver, prior: ado.Prior, rng: np.random.Generator
    ) -> "VisitBank":
        sessions = [
            simulate_session(observer, rng, 50, prior=prior).assign(bank_index=index)
            for index in range(VISIT_COUNT)
        ]
        return cls(observer, pd.concat(sessions, ignore_index=True))

    def build_visits(self, losses: Sequence[float], rng: np.random.Generator) -> pd.DataFrame:
        """Return one visit per loss. A response depends only on contrast times sensitivity."""
        years = rng.permutation(VISIT_COUNT)[self.trials["bank_index"]]
        trial_losses = rng.normal(losses, DAY_TO_DAY_SD)[years]
        contrasts = self.trials["contrast"] * 10**trial_losses
        # A contrast above 1 cannot be shown, so its response is drawn again at contrast 1.
        signals = self.observer.log_sensitivity(self.trials["spatial_frequency_cpd"].to_numpy())
        probabilities = compute_probability_correct(
            signals - trial_losses, 4, self.observer.slope, self.observer.lapse
        )
        redrawn = (rng.random(len(years)) < probabilities).astype(int)
        return self.trials.drop(columns="bank_index").assign(
            contrast=contrasts.clip(upper=1),
            correct=self.trials["correct"].where(contrasts <= 1, redrawn),
            visit=years + 1,
            date=[f"{2020 + year}-03-01" for year in years],
        )


@cache
def fit_reference_prior(data_directory: Path) -> ado.Prior:
    observers = load_parabola_observers(data_directory, CONTROL_GROUP)
    return fit_simulated_prior(observers[:TRAINING_PARTICIPANT_COUNT], seed=0, n_trials=50)


def load_banks(
    data_directory: Path, kind: str, eye_count: int, cache_directory: Path | None
) -> list[VisitBank]:
    """Return a bank per eye, which is simulated unless `cache_directory` has it."""
    observers = (
        load_modelfest_observers(data_directory)[0]
        if kind == "measured"
        else load_parabola_observers(data_directory, CONTROL_GROUP)[TRAINING_PARTICIPANT_COUNT:]
    )
    transform, banks = TRANSFORMS_BY_KIND.get(kind, TRANSFORMS_BY_KIND["parabola"]), []
    for index in range(eye_count):
        rng = np.random.default_rng([index, *kind.encode()])
        observer = transform(observers[index % len(observers)], rng)
        path = cache_directory and cache_directory / f"{kind} {index}.csv"
        if path and path.exists():
            banks.append(VisitBank(observer, pd.read_csv(path)))
            continue
        banks.append(VisitBank.simulate(observer, fit_reference_prior(data_directory), rng))
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            banks[-1].trials.to_csv(path, index=False)
    return banks


def analyze_trajectory(
    banks: Sequence[VisitBank], name: str, rng: np.random.Generator, **options
) -> pd.DataFrame:
    """Return a row for each eye and visit count. The eyes form one study."""
    losses, visit_counts = TRAJECTORIES[name]
    trials = pd.concat(
        [
            bank.build_visits(losses, rng).assign(participant=str(index))
            for index, bank in enumerate(banks)
        ],
        ignore_index=True,
    )
    tables = []
    for visit_count in visit_counts:
        table = ado.follow_up(trials[trials["visit"] <= visit_count], **options)
        observers = [banks[int(code)].observer for code in table["participant"]]
        true_changes = [
            observer.with_loss(losses[visit_count - 1]).aulcsf
            - observer.with_loss(losses[0]).aulcsf
            for observer in observers
        ]
        true_slopes = np.divide(true_changes, visit_count - 1)
        tables.append(table.assign(trajectory=name, count=visit_count, true_slope=true_slopes))
    return pd.concat(tables, ignore_index=True)


def compute_detection_rates(results: pd.DataFrame) -> dict[str, str]:
    def match_label(trajectory: str, label: str, *visit_counts: int) -> pd.Series:
        rows = results[results["trajectory"] == trajectory]
        return rows["change"][rows["count"].isin(visit_counts or rows["count"])] == label

    eyes = [results["kind"], results["participant"]]
    linear = results[results["trajectory"].isin(["unchanged", "gradual"]) & (results["count"] == 5)]
    indicators = {
        "0.1 a year: worse at visit 5": match_label("gradual", "worse", 5),
        "Sudden 0.3: worse at once": match_label("step", "worse", 4),
        "and at the next visit": match_label("step", "worse", 5),
        "Unchanged: worse at visit 5": match_label("unchanged", "worse", 5),
        "worse at any visit": match_label("unchanged", "worse").groupby(eyes).any(),
        "better, per visit": match_label("unchanged", "better"),
        "stable at visit 5": match_label("unchanged", "stable", 5),
        "0.1 a year: stable at visit 3 or 5": match_label("gradual", "stable"),
        "Slope inside its interval": linear["true_slope"].between(linear["lower"], linear["upper"]),
        "Practice: better": match_label("practice", "better"),
        "Practice: worse": match_label("practice", "worse"),
        "Practice and 0.07 a year: worse": match_label("practice and loss", "worse"),
        "Surgery: better": match_label("surgery", "better"),
        "Surgery: worse": match_label("surgery", "worse"),
        "Surgery and 0.08 a year: better": match_label("surgery and loss", "better"),
        "Surgery and 0.08 a year: worse": match_label("surgery and loss", "worse"),
    }
    return {name: f"{indicator.mean():.0%}" for name, indicator in indicators.items()}


def report_godinez_classifications(data_directory: Path) -> None:
    thresholds = ado.read_thresholds(data_directory / "godinez2021_thresholds.csv")
    groups = thresholds.groupby("participant")["group"].first()
    rows = []
    for name, options in (("learned", {}), ("fixed", {"day_to_day_sd": DAY_TO_DAY_SD})):
        results = ado.follow_up(thresholds, **options)
        for group, group_rows in results.groupby(results["participant"].map(groups)):
            counts = group_rows["change"].value_counts()
            rows.append(
                {
                    "Day-to-day SD": f"{group_rows['day_to_day_sd'].iloc[0]:.2f}, {name}",
                    "Group": group,
                }
                | {
                    change: counts.get(change, 0)
                    for change in ("worse", "better", "stable", "unclear")
                }
                | {
                    "Participants called worse": group_rows["participant"][
                        group_rows["change"] == "worse"
                    ].nunique()
                }
            )
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory containing observer_curves.csv")
    parser.add_argument("--eyes", type=int, default=40, help="observer count per kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--keep", type=Path, help="a cache directory for the simulated trials")
    options = parser.parse_args()
    tables = []
    for kind in options.kinds:
        banks = load_banks(options.data, kind, options.eyes, options.keep)
        rng = np.random.default_rng(list(kind.encode()))
        tables += [analyze_trajectory(banks, name, rng).assign(kind=kind) for name in TRAJECTORIES]
    results = pd.concat(tables, ignore_index=True)
    print_table(
        [
            {"Eyes": kind} | compute_detection_rates(rows)
            for kind, rows in [("all", results), *results.groupby("kind", sort=False)]
        ]
    )
    report_godinez_classifications(options.data)


if __name__ == "__main__":
    main()
