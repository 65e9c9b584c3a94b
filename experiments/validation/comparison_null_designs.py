"""False positives of `compare` on designs that had no part in setting its corrections.

python -m experiments.validation.comparison_null_designs DATA [--repeats N] [--workers 1]

Each study resamples one bank of adaptive sessions, which start from the broad prior, and assigns
its labels at random. Every effect that `compare` reports is therefore null.
"""

from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ado_psychopy import SimulatedObserver, compare
from experiments.observers import CONTROL_GROUP, load_parabola_parameters
from experiments.runner import parse_arguments, print_titled_table, run_repeats
from experiments.simulation import simulate_session
from experiments.validation.group_comparison import TRIAL_COUNT, VISIT_SDS

BANK_PARTICIPANT_COUNT, BANK_SESSION_COUNT = 100, 4


class NullDesign(NamedTuple):
    group_sizes: tuple[int, ...]
    within_levels: dict[str, tuple]
    compare_options: dict


CUES, SIDES = {"cue": ("neutral", "valid")}, {"side": ("nasal", "temporal")}
DESIGNS = {
    "12 pairs": NullDesign((12,), CUES, {"by": "cue"}),
    "Bandwidth, 12 pairs": NullDesign((12,), CUES, {"by": "cue", "outcome": "bandwidth"}),
    "Groups of 7 and 11 by cue by frequency": NullDesign(
        (7, 11), CUES, {"by": ["group", "cue", "frequency"]}
    ),
    "Groups of 6 by cue by side": NullDesign(
        (6, 6), CUES | SIDES, {"by": ["group", "cue", "side"]}
    ),
    "One observer, cue by side": NullDesign((1,), CUES | SIDES, {"by": ["cue", "side"]}),
}


@cache
def simulate_bank(data_directory: Path, varies_by_session: bool) -> list[list[pd.DataFrame]]:
    """Return each participant's sessions. Their curves vary by `VISIT_SDS`, or not at all."""
    rng = np.random.default_rng([9, varies_by_session])
    points = np.log10(load_parabola_parameters(data_directory, CONTROL_GROUP).to_numpy())
    points = np.resize(rng.permutation(points), (BANK_PARTICIPANT_COUNT, 1, 4))
    offsets = rng.normal(0, VISIT_SDS, (BANK_PARTICIPANT_COUNT, BANK_SESSION_COUNT, 4))
    return [
        [simulate_session(SimulatedObserver.with_parameters(row), rng, TRIAL_COUNT) for row in rows]
        for rows in 10 ** (points + offsets * varies_by_session)
    ]


def resample_study(design: NullDesign, data_directory: Path, seed: int) -> pd.DataFrame:
    rng, is_single = np.random.default_rng([10, seed]), design.group_sizes == (1,)
    bank = simulate_bank(data_directory, not is_single)
    groups = np.repeat(range(len(design.group_sizes)), design.group_sizes)
    participants = [seed % len(bank)] if is_single else rng.permutation(len(bank))
    cells = [
        dict(zip(design.within_levels, levels, strict=True))
        for levels in product(*design.within_levels.values())
    ]
    return pd.concat(
        [
            bank[participant][index].assign(participant=participant, group=group, **cell)
            for participant, group in zip(participants, groups, strict=False)
            for index, cell in zip(rng.permutation(BANK_SESSION_COUNT), cells, strict=False)
        ],
        ignore_index=True,
    )


def evaluate_null_designs(data_directory: Path, seed: int) -> list[dict]:
    """Return the test of each main effect and interaction, except that of frequency itself."""
    rows = []
    for name, design in DESIGNS.items():
        comparison = compare(resample_study(design, data_directory, seed), **design.compare_options)
        for test in comparison.effects.drop_duplicates("effect").to_dict("records"):
            effect = test["effect"]
            if effect != "spatial_frequency_cpd" and " in " not in effect and "main" not in effect:
                rows.append(
                    {"design": name}
                    | {key: test[key] for key in ("effect", "difference", "t", "p")}
                )
    return rows


if __name__ == "__main__":
    options = parse_arguments(__doc__, repeats=200)
    rows = run_repeats(evaluate_null_designs, options).dropna(subset="p")
    is_significant = (rows["p"] < 0.05).rename("false_positives")
    for keys in (["design", "effect"], ["design"]):
        rates = is_significant.groupby([rows[key] for key in keys], sort=False).agg(
            ["mean", "size"]
        )
        print_titled_table("False positives at 0.05", rates)
