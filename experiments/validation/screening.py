"""Verdict rates of screening, on simulated observers in the spatial 4AFC task.

Each repeat splits Zemon's controls at random into volunteers, who give the norms, and others.
--part selects the experiment:
  eyes        38 volunteers. The others are screened as they are, and changed into each kind of eye.
  first-week  Ten volunteers, and none.
  impaired    How far two impaired volunteers among 32 move the AULCSF limit.
Usage: python -m experiments.validation.screening DATA [--part NAME]
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from ado_psychopy import Designer, Prior, Result, SimulatedObserver, fit_prior
from ado_psychopy.analysis.planning.screening_rates import (
    AULCSF_MARGIN,
    VERDICTS,
    simulate_spatial_task,
)
from ado_psychopy.csf.screening.limits import INDIFFERENCE_WIDTH
from ado_psychopy.models.responses.location_bias import TARGET_LOCATIONS
from ado_psychopy.session.protocol.protocol import Protocol
from experiments.observers import (
    CONTROL_GROUP,
    PATIENT_GROUP,
    TRANSFORMS_BY_KIND,
    load_modelfest_observers,
    load_parabola_observers,
)
from experiments.runner import parse_arguments, print_table, print_titled_table, run_repeats
from experiments.simulation import concatenate_sessions, draw_seed, simulate_session

FREQUENCIES_CPD = Protocol().stimulus.frequencies_cpd
# The 4AFC lapse rate equivalent to 40% deliberate errors: the upper asymptote is 60% correct.
DELIBERATE_ERROR_LAPSE = 0.4 / 0.75
LAPSE_BY_BEHAVIOR = {"wrong on 40%": DELIBERATE_ERROR_LAPSE, "guessing": 1.0}
BLIND_LOCATION_KIND = "blind at one location"
GIVING_UP_KIND, _GIVING_UP_TRIAL_COUNT = "gives up after ten trials", 10
# Every nth screened control is changed into an eye of this kind.
_STRIDE_BY_KIND = {"parabola": 1, "notch": 3, "cliff": 3, "even loss": 3, GIVING_UP_KIND: 3}
_STRIDE_BY_KIND["wrong on 40%"] = 6
_DEFAULT_STRIDE = 10


def simulate_test(
    observer: SimulatedObserver, norms: Prior | None, rng: np.random.Generator, kind: str = ""
) -> Result:
    designer = Designer(FREQUENCIES_CPD, seed=draw_seed(rng), prior=norms, goal="screening")
    if kind == GIVING_UP_KIND:
        attentive = observer

        def compute_log_sensitivity(frequencies_cpd: np.ndarray) -> np.ndarray:
            has_given_up = designer.n_trials >= _GIVING_UP_TRIAL_COUNT
            return attentive.log_sensitivity(frequencies_cpd) - 9 * has_given_up

        observer = replace(observer, log_sensitivity=compute_log_sensitivity)
    blind_location = rng.choice(list(TARGET_LOCATIONS[4])) if kind == BLIND_LOCATION_KIND else None
    return simulate_spatial_task(designer, observer, blind_location)


def summarize_test(kind: str, observer: SimulatedObserver, result: Result) -> dict:
    row = {"kind": kind, "verdict": result.verdict, "trials": result.n_trials}
    row["covered"] = result.aulcsf.lower <= observer.aulcsf <= result.aulcsf.upper
    row["located"] = result.reliability.blind_location is not None
    if not (rule := result.scoring.screening).unavailable_reason:
        band_margins = observer.log_sensitivity(rule.bands_cpd) - rule.band_limits
        row |= {"margin": observer.aulcsf - rule.limit, "band_margin": band_margins.min()}
        row["limit"] = rule.limit
    return row


def simulate_volunteer(observer: SimulatedObserver, participant: int) -> pd.DataFrame:
    rng = np.random.default_rng(participant)
    session = simulate_session(observer, rng, 50, frequencies=FREQUENCIES_CPD, goal="screening")
    return session.assign(participant=participant)


@cache
def simulate_control_sessions(data_directory: Path) -> list[pd.DataFrame]:
    """Return one reference session for each control. All splits share them."""
    controls = load_parabola_observers(data_directory, CONTROL_GROUP)
    return [simulate_volunteer(observer, index) for index, observer in enumerate(controls)]


def split_controls(
    data_directory: Path, volunteer_count: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, list[SimulatedObserver]]:
    """Return the trials of `volunteer_count` random controls, and the other controls."""
    controls = load_parabola_observers(data_directory, CONTROL_GROUP)
    volunteers, others = np.split(rng.permutation(len(controls)), [volunteer_count])
    trials = concatenate_sessions(simulate_control_sessions(data_directory), volunteers)
    return trials, [controls[index] for index in others]


def evaluate_screening(data_directory: Path, repeat: int) -> list[dict]:
    rng = np.random.default_rng(repeat)
    trials, controls = split_controls(data_directory, 38, rng)
    norms, rows = fit_prior(trials), []
    patients = load_parabola_observers(data_directory, PATIENT_GROUP)
    # ModelFest's viewing conditions differ, so its curves are shifted to the controls' mean AULCSF.
    modelfest = load_modelfest_observers(data_directory)[0]
    aulcsf_means = [np.mean([eye.aulcsf for eye in group]) for group in (modelfest, controls)]
    modelfest_loss = (aulcsf_means[0] - aulcsf_means[1]) / np.log10(12)
    for index, healthy in enumerate(controls):
        kinds = {kind: transform(healthy, rng) for kind, transform in TRANSFORMS_BY_KIND.items()}
        kinds["measured"] = modelfest[rng.integers(len(modelfest))].with_loss(modelfest_loss)
        kinds["Zemon's patients"] = patients[rng.integers(len(patients))]
        kinds |= {kind: replace(healthy, lapse=lapse) for kind, lapse in LAPSE_BY_BEHAVIOR.items()}
        kinds |= dict.fromkeys((BLIND_LOCATION_KIND, GIVING_UP_KIND), healthy)
        for kind, observer in kinds.items():
            if index % _STRIDE_BY_KIND.get(kind, _DEFAULT_STRIDE) == 0:
                rows.append(
                    summarize_test(kind, observer, simulate_test(observer, norms, rng, kind))
                )
    return rows


def evaluate_first_week(data_directory: Path, repeat: int) -> list[dict]:
    rng = np.random.default_rng([repeat, 1])
    trials, controls = split_controls(data_directory, 10, rng)
    norms = fit_prior(trials)
    cases = [("healthy, ten volunteers", eye, norms) for eye in controls[:16]]
    cases += [("loss of 0.8, ten volunteers", eye.with_loss(0.8), norms) for eye in controls[16:24]]
    for eye in controls[24:26]:
        cases.append(("healthy, no norms", eye, None))
        cases.append(("low vision, no norms", TRANSFORMS_BY_KIND["low vision"](eye, rng), None))
    return [summarize_test(kind, eye, simulate_test(eye, prior, rng)) for kind, eye, prior in cases]


def evaluate_impaired_volunteers(data_directory: Path, repeat: int) -> list[dict]:
    trials, controls = split_controls(data_directory, 30, np.random.default_rng([repeat, 2]))

    def compute_limit(loss: float) -> float:
        added = [
            simulate_volunteer(controls[index].with_loss(loss), 100 + index) for index in (0, 1)
        ]
        norms = fit_prior(pd.concat([trials, *added], ignore_index=True))
        return Designer(FREQUENCIES_CPD, prior=norms, goal="screening").goal.limit

    healthy_limit = compute_limit(0)
    return [{"loss": loss, "shift": healthy_limit - compute_limit(loss)} for loss in (0.4, 0.7, 1)]


def compute_verdict_rates(runs: pd.DataFrame) -> dict:
    proportions = {verdict: f"{(runs['verdict'] == verdict).mean():.1%}" for verdict in VERDICTS}
    statistics = {name: f"{runs[name].mean():.0%}" for name in ("covered", "located")}
    median = f"{runs['trials'].median():g}"
    return {"runs": len(runs), **proportions, "median trials": median, **statistics}


def print_verdict_rates(rows: pd.DataFrame) -> None:
    excluded_kinds = [*LAPSE_BY_BEHAVIOR, BLIND_LOCATION_KIND, GIVING_UP_KIND]
    attentive = rows[~rows["kind"].isin(excluded_kinds)]
    margins, band_margins = attentive["margin"], attentive["band_margin"]
    is_healthy = attentive["kind"].str.contains("parabola|measured|healthy")
    table = {
        "Healthy, clearly within": attentive[
            is_healthy & (margins >= AULCSF_MARGIN) & (band_margins >= 0)
        ],
        "AULCSF clearly below": attentive[margins <= -AULCSF_MARGIN],
        "Only a band clearly below": attentive[
            (margins > 0) & (band_margins <= -INDIFFERENCE_WIDTH)
        ],
        **dict(list(rows.groupby("kind", sort=False))),
    }
    print_table([{"eyes": name, **compute_verdict_rates(runs)} for name, runs in table.items()])
    print(f"The AULCSF limit ran from {rows['limit'].min():.2f} to {rows['limit'].max():.2f}.")


if __name__ == "__main__":
    options = parse_arguments(__doc__, repeats=8, part=("eyes", "first-week", "impaired"))
    if options.part == "impaired":
        shifts = run_repeats(evaluate_impaired_volunteers, options).groupby("loss")["shift"]
        print_titled_table("Fall of the AULCSF limit", shifts.agg(["mean", "min", "max"]))
    else:
        experiment = evaluate_screening if options.part == "eyes" else evaluate_first_week
        print_verdict_rates(run_repeats(experiment, options))
