import runpy
from pathlib import Path

import numpy as np
import pytest

from ado_psychopy import InputError, Study, read_trials, replay
from ado_psychopy.analysis.condition_plot import build_condition_plot
from tests.population.cohorts import (
    UNIT_LOSS,
    concatenate_tables,
    draw_participants,
    simulate_thresholds,
)

EXAMPLE_PATH = Path(__file__).parents[2] / "experiments/coder/threshold_against_contrast.py"
LOSS_BY_FLICKER_HZ = {16: 0.5, 1: 0.2, 4: 0}


@pytest.fixture(scope="module")
def thresholds():
    rng = np.random.default_rng(0)
    points = draw_participants(6, rng)
    return concatenate_tables(
        *(
            simulate_thresholds(points + loss * UNIT_LOSS, rng, flicker_hz=flicker_hz)
            for flicker_hz, loss in LOSS_BY_FLICKER_HZ.items()
        )
    )


def test_group_means_are_in_level_order_and_recover_losses(thresholds):
    plot, _ = build_condition_plot(thresholds, "flicker_hz", frequencies_cpd=[2])
    line = plot.panels["At 2 cpd"]["mean"]
    assert list(line["level"]) == [1, 4, 16]
    assert list(line["mean"] - line["mean"][1]) == pytest.approx([-0.2, 0, -0.5], abs=0.06)


def test_by_participant_gives_measured_thresholds(thresholds):
    frequency_cpd = thresholds["spatial_frequency_cpd"][2]
    plot, _ = build_condition_plot(
        thresholds,
        "flicker_hz",
        "participant",
        frequencies_cpd=[frequency_cpd],
        show_threshold=True,
    )
    (lines,) = plot.panels.values()
    rows = thresholds.query("participant == 'P000' and spatial_frequency_cpd == @frequency_cpd")
    assert len(lines) == 6
    assert list(lines["P000"]["mean"]) == list(-rows.sort_values("flicker_hz").log10_sensitivity)


def test_text_column_and_untested_frequency_are_rejected(thresholds):
    with pytest.raises(InputError, match="at least 2 numbers"):
        build_condition_plot(thresholds.assign(cue="valid"), "cue")
    with pytest.raises(InputError, match="tested range"):
        build_condition_plot(thresholds, "flicker_hz", frequencies_cpd=[55])


def test_example_plots_threshold_against_pedestal_without_options(run, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", "P1", "--simulate", "--trials", "8"])
    runpy.run_path(str(EXAMPLE_PATH), run_name="__main__")
    assert run("plot data/dipper.db --out dipper.svg")[0] == 0
    assert "Threshold contrast" in Path("dipper.svg").read_text(encoding="utf-8")
    plot, _ = build_condition_plot(read_trials("data/dipper.db"), "pedestal_contrast")
    line = plot.panels["At 2 cpd"]["estimate"]
    assert list(line["level"]) == [0, 0.005, 0.02, 0.08, 0.32]
    replayed = replay("data/dipper.db")
    estimates = replayed.summary.dropna(subset="threshold_contrast_upper")["threshold_contrast"]
    assert list(estimates) == pytest.approx(list(10 ** line["mean"][estimates.index]))
    with Study("data/dipper.db") as study:
        stored_threshold = study.sessions()[0].result["threshold_contrast"]
    listing = run("study list data/dipper.db")[1]
    assert f"{stored_threshold:.3g}" in listing and "AULCSF" not in listing
    assert f"{estimates.iloc[0]:.3g}" in repr(replayed) and "aulcsf" not in repr(replayed)
    curves = replayed.curves.query("spatial_frequency_cpd == 2")
    assert list(line["mean"]) == pytest.approx(list(-curves["log_sensitivity"]))
    assert list(line["upper"]) == pytest.approx(list(-curves["lower"]))
