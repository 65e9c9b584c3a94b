"""Public data sets in which each participant was measured in several conditions."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ado_psychopy import SimulatedObserver
from ado_psychopy.utils.arrays import Array
from experiments.observers import interpolate_observer

FREQUENCY, SENSITIVITY = "spatial_frequency_cpd", "log10_sensitivity"


@dataclass(frozen=True)
class ConditionSet:
    """The thresholds of the participants who have a curve in every condition.

    `thresholds` has the columns participant, frequency, log10 sensitivity and `variables`.
    """

    thresholds: pd.DataFrame
    variables: list[str]

    @classmethod
    def from_table(cls, table: pd.DataFrame, variables: list[str]) -> "ConditionSet":
        keys = ["participant", *variables]
        means = table.groupby([*keys, FREQUENCY], as_index=False)[SENSITIVITY].mean()
        means = means[means.groupby(keys)[FREQUENCY].transform("size") >= 4]
        counts = means.drop_duplicates(keys)["participant"].value_counts()
        is_complete = means["participant"].map(counts) == len(means.drop_duplicates(variables))
        return cls(means[is_complete], variables)

    @property
    def conditions(self) -> list[dict]:
        distinct = self.thresholds[self.variables].drop_duplicates()
        return distinct.sort_values(self.variables).to_dict("records")

    @property
    def frequencies_cpd(self) -> Array:
        return np.unique(self.thresholds[FREQUENCY])

    def build_observers(self) -> list[list[SimulatedObserver]]:
        """Return each participant's observer in each of `conditions`."""
        return [
            [interpolate_observer(rows) for _, rows in participant_rows.groupby(self.variables)]
            for _, participant_rows in self.thresholds.groupby("participant")
        ]

    def tabulate_curves(self) -> Array:
        """Return the thresholds (participant, condition, frequency), with NaN where missing."""
        table = self.thresholds.pivot(
            index=["participant", *self.variables], columns=FREQUENCY, values=SENSITIVITY
        )
        return table.sort_index().to_numpy().reshape(-1, len(self.conditions), table.shape[1])


def load_condition_sets(data_directory: Path) -> dict[str, ConditionSet]:
    """Return Jigo's eccentricities and cues, Wuerger's luminances, and Godinez's eyes."""
    jigo = pd.read_csv(data_directory / "jigo2020_conditions_thresholds.csv")
    chromatic = pd.read_csv(data_directory / "chromatic_thresholds.csv")
    wuerger = chromatic.query(
        "dataset == 'wuerger2020' and direction == 'achromatic'"
        " and 0.49 < cycles_per_sigma < 0.51 and 0.1 < luminance_cd_m2 < 3000"
    )
    godinez = pd.read_csv(data_directory / "godinez2021_thresholds.csv").query("visit == 1")
    eyes = godinez["eye"].map({"OD": "right", "OS": "left", "OU": "both"})
    return {
        "Jigo": ConditionSet.from_table(jigo, ["cue", "eccentricity_deg"]),
        "Wuerger": ConditionSet.from_table(wuerger, ["luminance_cd_m2"]),
        "Godinez": ConditionSet.from_table(godinez.assign(eye=eyes), ["eye"]),
    }
