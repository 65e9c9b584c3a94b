"""The methods text, the overlay of conditions or visits, and the run page."""

import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ado_psychopy import Protocol, SimulatedObserver, Study, read_trials, replay
from ado_psychopy.analysis.overlay import build_overlay_panels
from ado_psychopy.reports.pages.study import build_study_context
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.loop import conduct_run
from ado_psychopy.session.run import Run
from ado_psychopy.session.simulated_participant import SimulatedParticipant
from tests.population.cohorts import (
    UNIT_LOSS,
    concatenate_tables,
    draw_participants,
    simulate_sessions,
    simulate_thresholds,
)

OBSERVER = SimulatedObserver.with_parameters([150, 2.5, 3, 0.4])
DISPLAY = DisplayProfile(
    resolution_px=(2560, 1440),
    width_cm=60,
    distance_cm=140,
    white_cd_m2=120,
    gamma=2.31,
    gamma_method="photometer",
)
PROTOCOL = Protocol(
    prior="broad",
    practice_trials=0,
    task={"kind": "four_orientations"},
    stimulus={"duration_s": 0.25, "size_deg": 3},
    stop={"max_trials": 30},
    conditions=[{"label": "centre"}, {"label": "<b>side</b>", "eccentricity_deg": 4}],
)


@pytest.fixture(scope="module")
def two_visit_study_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("paper") / "study.db"
    with Study(path, create=True) as study:
        for visit, loss in (("pre", 0), ("post", 1)):
            run = Run.start(study, PROTOCOL, "P01", DISPLAY, seed=1, visit=visit)
            conduct_run(run, SimulatedParticipant(OBSERVER.with_loss(loss), PROTOCOL.task))
    return path


def test_methods_text_describes_recorded_procedure(two_visit_study_path):
    methods = replay(two_visit_study_path).methods
    expected_phrases = (
        "four orientations",
        "3 degrees across",
        "0 or 4 degrees from",
        "0.25 s",
        "60 cd/m2",
    )
    expected_phrases += ("told to fixate", "polar angle of 0", "rose over 0.0625 s")
    expected_phrases += (
        "140 cm",
        "photometer readings (gamma 2.31)",
        "expected information",
        "30 trials",
    )
    assert [
        phrase
        for phrase in (*expected_phrases, "72.4% correct", "estimated jointly")
        if phrase not in methods
    ] == []
    assert "Not recorded" not in methods


def test_study_report_distinguishes_visits_and_conditions(two_visit_study_path):
    with Study(two_visit_study_path) as study:
        page = build_study_context(study)
    assert [row["Visit"] for row in page["rows"]] == ["pre", "pre", "post", "post"]
    assert "The population: centre" in [population["title"] for population in page["populations"]]


def test_methods_text_lists_unrecorded_parameters():
    rng = np.random.default_rng(0)
    methods = replay(simulate_sessions(draw_participants(1, rng), rng)).methods
    assert "Add: task, stimulus and duration; mean luminance; viewing distance" in methods
    assert "adaptively" not in methods


def test_overlay_orders_visits_with_one_panel_per_condition(two_visit_study_path):
    panels, title, _ = build_overlay_panels(read_trials(two_visit_study_path), "visit")
    assert title == "Participant P01"
    assert [list(curves) for curves in panels.values()] == [["pre", "post"]] * 2
    for curves in panels.values():
        decrease = (
            curves["pre"]["log_sensitivity"].mean() - curves["post"]["log_sensitivity"].mean()
        )
        assert decrease == pytest.approx(1, abs=0.35)


def test_overlay_plots_group_mean_curve_per_condition(run, tmp_path):
    rng = np.random.default_rng(0)
    log_sensitivities = draw_participants(5, rng)
    table = concatenate_tables(
        simulate_thresholds(log_sensitivities, rng, cue="valid"),
        simulate_thresholds(log_sensitivities + 0.3 * UNIT_LOSS, rng, cue="none"),
    )
    (curves,) = build_overlay_panels(table)[0].values()
    decrease = curves["valid"]["log_sensitivity"] - curves["none"]["log_sensitivity"]
    assert decrease[:18].to_numpy() == pytest.approx(0.3, abs=0.08)
    table.to_csv("cues.csv", index=False)
    assert run("plot cues.csv --participant P001 --out one.svg")[0] == 0
    assert "Participant P001" in (tmp_path / "one.svg").read_text(encoding="utf-8")
    assert "--overwrite" in run("plot cues.csv --out one.svg")[1]


def test_overlay_splits_panels_by_second_variable():
    rng = np.random.default_rng(0)
    log_sensitivities, cells = (
        draw_participants(3, rng),
        [(cue, eccentricity) for cue in ("valid", "none") for eccentricity in (0, 8)],
    )
    table = concatenate_tables(
        *(
            simulate_thresholds(log_sensitivities, rng, cue=cue, eccentricity_deg=eccentricity)
            for cue, eccentricity in cells
        )
    )
    panels = {
        panel_title: list(curves) for panel_title, curves in build_overlay_panels(table)[0].items()
    }
    assert panels == {
        f"eccentricity {eccentricity} deg": ["valid", "none"] for eccentricity in (0, 8)
    }


def test_run_command_writes_run_page_and_prints_its_path(run, monkeypatch):
    presenter = SimpleNamespace(
        open_observer=lambda *_, **__: nullcontext(SimulatedParticipant(OBSERVER, PROTOCOL.task))
    )
    monkeypatch.setitem(sys.modules, "ado_psychopy.display.presenter", presenter)
    monkeypatch.setattr(
        "ado_psychopy.cli.display_options.resolve_display_profile", lambda *_: DISPLAY
    )
    monkeypatch.setattr("ado_psychopy.cli.run._load_protocol", lambda *_: PROTOCOL)
    status, output = run("run --study study.db --participant P01 --seed 1")
    (page,) = Path("study_curves").iterdir()
    assert status == 0 and str(page) in output.splitlines()[-1]
    text = page.read_text(encoding="utf-8")
    assert "<svg" in text and "&lt;b&gt;side" in text and "<b>side" not in text
    (unrelated_page := page.with_name("another-run.html")).touch()
    assert run("study delete study.db --participant P01 --yes")[0] == 0
    assert list(page.parent.iterdir()) == [unrelated_page]
