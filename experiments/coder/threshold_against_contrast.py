"""A threshold-versus-contrast curve: the increment threshold at five pedestal contrasts.

    python threshold_against_contrast.py PARTICIPANT [--trials N] [--simulate]
    ado-psychopy plot data/dipper.db --out dipper.png

With --simulate there is no window, and the responses come from a nonlinear transducer.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtr

from ado_psychopy import CSFHandler

PROTOCOL_PATH = Path(__file__).parents[1] / "protocols" / "threshold_against_pedestal.toml"


def compute_transducer_response(contrast):
    """Return the response in units of its noise SD. It accelerates below a contrast of 0.01."""
    return 4 * (contrast / 0.01) ** 2.4 / (1 + (contrast / 0.01) ** 2)


def compute_probability_correct(pedestal, increment):
    d_prime = compute_transducer_response(pedestal + increment)
    d_prime -= compute_transducer_response(pedestal)
    return ndtr(d_prime / np.sqrt(2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("participant")
    parser.add_argument("--trials", type=int, help="For each pedestal. Default: 50.")
    parser.add_argument("--simulate", action="store_true")
    arguments = parser.parse_args()
    Path("data").mkdir(exist_ok=True)
    create_handler = partial(
        CSFHandler, arguments.participant, "data/dipper.db", PROTOCOL_PATH, nTrials=arguments.trials
    )
    if arguments.simulate:
        rng = np.random.default_rng(list(arguments.participant.encode()))
        covariates = {"responses": "simulated"}
        csf = create_handler(covariates=covariates, seed=int(rng.integers(10**9)))
        for trial in csf:
            probability = compute_probability_correct(trial.pedestal_contrast, trial.contrast)
            csf.addResponse(rng.random() < probability)
    else:
        from psychopy import visual

        win = visual.Window(fullscr=True, units="pix", checkTiming=False)
        create_handler(win=win).run(win)
        win.close()


if __name__ == "__main__":
    main()
