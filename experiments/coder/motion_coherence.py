"""The coherence threshold for telling leftward from rightward motion.

    python motion_coherence.py PARTICIPANT [--trials N] [--simulate]

With --simulate there is no window, and the responses come from a simulated observer.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

from ado_psychopy import ThresholdHandler

DURATION_S = 0.5
rng = np.random.default_rng()


def present_trial(win, dots, coherence):
    """Return whether the response was correct, and its time. Escape returns None."""
    from psychopy import core, event

    dots.coherence, dots.dir = coherence, rng.choice([0, 180])
    dots.refreshDots()
    core.wait(0.4)
    clock = core.Clock()
    event.clearEvents()
    while clock.getTime() < DURATION_S:
        dots.draw()
        win.flip()
    win.flip()
    keys = ["left", "right", "escape"]
    key, time_s = event.waitKeys(keyList=keys, timeStamped=clock, clearEvents=False)[0]
    return None if key == "escape" else ((key == "right") == (dots.dir == 0), time_s)


def simulate_trial(coherence):
    return rng.random() < 0.99 - 0.49 * np.exp(-((coherence / 0.12) ** 1.5)), None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("participant")
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--simulate", action="store_true")
    arguments = parser.parse_args()
    Path("data").mkdir(exist_ok=True)
    # Before: stairs = data.QuestHandler(startVal=0.2, startValSd=0.3, ...)
    stairs = ThresholdHandler(
        arguments.participant,
        "data/simulated_motion.db" if arguments.simulate else "data/motion.db",
        scale="linear",
        unit="coherence",
        startVal=0.2,
        startValSd=0.3,
        minVal=0.01,
        maxVal=1,
        beta=1.5,  # coherence has a shallow psychometric function
        nTrials=arguments.trials,
        resume=True,
    )
    run_trial = simulate_trial
    if not arguments.simulate:
        from psychopy import event, visual

        win = visual.Window(fullscr=True, units="height", color="black")
        # DotStim rounds the coherence to a whole number of dots.
        dots = visual.DotStim(
            win, nDots=400, fieldSize=0.5, fieldShape="circle", dotSize=3, speed=0.004, dotLife=6
        )
        text = "Do the dots move left or right? Answer with the arrow keys. Press space to start."
        visual.TextStim(win, text, height=0.04).draw()
        win.flip()
        event.waitKeys(keyList=["space"])
        run_trial = partial(present_trial, win, dots)
    for coherence in stairs:
        if (response := run_trial(coherence)) is None:
            break  # the next start resumes
        stairs.addResponse(response[0], rt=response[1])
    print(stairs.result())
    stairs.result().plot().savefig("data/motion.png")


if __name__ == "__main__":
    main()
