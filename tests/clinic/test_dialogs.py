import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ado_psychopy.clinic import site as site_module
from ado_psychopy.clinic.dialogs.settings import SiteSettings, save_calibration
from ado_psychopy.clinic.norms_progress import NormsProgress
from ado_psychopy.display.calibration import profile_store
from ado_psychopy.display.screens import get_remedy
from experiments import example_clinic as clinic

ROOT = Path(__file__).parents[2]


def test_dialogs_validate_fields_keep_entries_and_have_unique_mnemonics(study):
    eyes = {"right": clinic.HEALTHY_OBSERVER, "left": clinic.HEALTHY_OBSERVER.with_loss(0.9)}
    clinic.simulate_visit(study, "P", eyes, 1, covariates={"age": 80, "correction": "glasses"})
    command = [sys.executable, "-m", "tests.clinic.dialogs_script", str(study.path)]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr
    snapshots = json.loads(process.stdout.splitlines()[-1])
    assert all(len(set(snapshot["keys"])) == len(snapshot["keys"]) for snapshot in snapshots)
    assert [snapshot["title"] for snapshot in snapshots[:3]] == [
        "Next patient",
        "Quit",
        "Next patient",
    ]
    assert [snapshot["marked"] for snapshot in snapshots if snapshot["marked"]] == [
        ["age"],
        ["low_vision_cm"],
    ]
    assert snapshots[-1]["entries"]["note"] == "kept"
    text_by_title = {snapshot["title"]: snapshot["text"] for snapshot in snapshots}
    assert "P was aged 80" in text_by_title["Before the test"]
    assert "correction: glasses" in text_by_title["Before the test"]
    assert (
        "have 32 reference people" in text_by_title["Norms"]
        and "would have 0" in text_by_title["Norms"]
    )
    assert "32 reference people, aged 25 to 71" in text_by_title["Set-up"]
    assert (
        "Go on and &measure" in text_by_title["Result"]
        and "Age 80 is outside" in text_by_title["Result"]
    )
    assert "R00 was aged 25" in text_by_title["Is this right?"]
    assert "Left eye: laser, excluded." in text_by_title["Result"]
    assert "Give the reason" in text_by_title["Follow-up"]
    assert {
        (study.get_session(entry.session).eye, entry.action, entry.new, entry.reason)
        for entry in study.audit()
    } == {("left", "event", "laser", "no glasses"), ("left", "excluded", "True", "no glasses")}
    assert "Next patient: gratings" in text_by_title["Next patient"]
    assert "First cover the left eye with a translucent" in text_by_title["Before the test"]
    (pdf_path,) = study.path.parent.glob("P_*.pdf")
    assert pdf_path.read_bytes().startswith(b"%PDF") and pdf_path.name in text_by_title["Saved"]


def test_missing_qt_platform_plugin_exits_with_remedy():
    code = "from ado_psychopy.clinic.dialogs import launcher as m; m.list_screens = list; m.main()"
    environment = os.environ | {"QT_QPA_PLATFORM": "missing"}
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 2
    assert (
        process.stderr.startswith("Error: Qt cannot load")
        and get_remedy("dialogs") in process.stderr
    )


def test_recalibration_preserves_norms_and_existing_profile(study, tmp_path, monkeypatch):
    def count_reference_participants(name):
        configuration = site_module.SiteConfiguration(
            profile_store.load_profile(name), clinic.SCREENING_PROTOCOL
        )
        return NormsProgress.from_site(site_module.Site(study, configuration)).norms.n_people

    monkeypatch.setattr(profile_store, "get_config_directory", lambda: tmp_path)
    save_calibration(clinic.DISPLAY, "room-1")
    within_tolerance, out_of_tolerance = (
        clinic.DISPLAY.model_copy(update={"name": "", "distance_cm": cm}) for cm in (122, 100)
    )
    names = [
        save_calibration(display, "room-1") for display in (within_tolerance, out_of_tolerance)
    ]
    assert list(map(count_reference_participants, names)) == [32, 0]
    assert profile_store.load_profile("room-1").distance_cm == 122


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_settings_formats_load_unchanged(version):
    text = (ROOT / "tests" / "formats" / f"display-clinic-{version}.json").read_text()
    assert SiteSettings.parse_values(text, "file").model_dump(exclude_unset=True) == json.loads(
        text
    )
