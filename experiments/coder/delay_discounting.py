"""Hyperbolic delay discounting: 20 now, or more later?

    python delay_discounting.py PARTICIPANT [--trials N] [--simulate]

With --simulate there is no window, and the choices come from a simulated participant.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats
from scipy.special import expit

from ado_psychopy import AdaptiveHandler, ParametricModel

IMMEDIATE_AMOUNT = 20
rng = np.random.default_rng()


def compute_probability_later(amount, delay_days, log_rate, temperature, lapse):
    """`log_rate` is log10 of the discount rate per day."""
    value = amount / (1 + 10**log_rate * delay_days)
    return lapse / 2 + (1 - lapse) * expit(np.log(value / IMMEDIATE_AMOUNT) / temperature)


MODEL = ParametricModel(
    compute_probability_later,
    parameters={
        "log_rate": stats.norm(-2, 0.8),
        "temperature": stats.lognorm(0.7, scale=0.15),
        "lapse": stats.beta(1, 25),
    },
    stimuli={
        "amount": [21, 22, 24, 26, 28, 30, 35, 40, 50, 60, 80, 100, 150],
        "delay_days": [1, 3, 7, 14, 30, 60, 90, 180, 365],
    },
    outcomes=("now", "later"),
    name="discounting",
)


def present_trial(text, trial):
    """Return the choice. Escape returns None."""
    from psychopy import core, event

    text.win.flip()
    core.wait(0.4)
    text.text = (
        f"Left arrow: {IMMEDIATE_AMOUNT} today\n\n"
        f"Right arrow: {trial.amount} in {trial.delay_days} day{'s' * (trial.delay_days > 1)}"
    )
    text.draw()
    text.win.flip()
    choices = {"left": "now", "right": "later", "escape": None}
    return choices[event.waitKeys(keyList=list(choices))[0]]


def simulate_trial(trial):
    probability = compute_probability_later(trial.amount, trial.delay_days, -1.6, 0.15, 0.02)
    return "later" if rng.random() < probability else "now"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("participant")
    parser.add_argument("--trials", type=int, default=25)
    parser.add_argument("--simulate", action="store_true")
    arguments = parser.parse_args()
    Path("data").mkdir(exist_ok=True)
    study = "data/simulated_discounting.db" if arguments.simulate else "data/discounting.db"
    run = AdaptiveHandler(
        arguments.participant, study, model=MODEL, nTrials=arguments.trials, resume=True
    )
    run_trial = simulate_trial
    if not arguments.simulate:
        from psychopy import visual

        win = visual.Window(fullscr=True, units="height")
        run_trial = partial(present_trial, visual.TextStim(win, height=0.05))
    for trial in run:
        if (choice := run_trial(trial)) is None:
            break  # the next start resumes
        run.addResponse(choice)
    print(run.result())
    run.result().plot().savefig("data/discounting.png")


if __name__ == "__main__":
    main()
