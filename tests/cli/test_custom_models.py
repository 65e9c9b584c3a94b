"""The commands on a study of single thresholds, a user's model and contrast sensitivity."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from psychopy import data

from ado_psychopy import (
    InputError,
    Prior,
    Study,
    ThresholdHandler,
    ThresholdModel,
    Workers,
    compare,
    plan_study,
    read_trials,
    replay,
)
from ado_psychopy.analysis.condition_plot import build_condition_plot
from ado_psychopy.io.options import ReadOptions
from ado_psychopy.models import registry
from ado_psychopy.study.transfer.importing import import_files

# `level` is an alias of contrast in the trial format, and "none" one of a timeout.
MODEL_SOURCE = """
import numpy as np
from scipy.special import expit
from ado_psychopy import GridModel

def compute_probability(level, Cue, bias):
    return expit(2 * (level - bias) + (Cue == "none"))

model = GridModel(
    compute_probability,
    parameters={"bias": np.linspace(-3, 3, 41)},
    stimuli={"level": np.linspace(-3, 3, 7), "Cue": ["none", "tone"]},
    outcomes=["none", "seen"],
    name="choice",
)
"""
GROUPS = ["a", "b"] * 4
LOG_THRESHOLDS = np.array([-1.5, -1.1, -1.4, -1.2, -1.6, -1.0, -1.5, -1.1])
BIASES = np.array([-1, 0.6, -0.7, 1, -1.2, 0.8, -1.1, 1.6])
SPEED_EFFECT = 0.3  # in log10 units, from speed 2 to speed 8
TRIAL_COUNT = 80


def simulate_staircases(rng):
    """Return a table in the shape of MultiStairHandler's wide CSV, with log10 intensities."""
    tables = []
    for index, threshold in enumerate(LOG_THRESHOLDS):
        speeds = np.tile([2, 8], TRIAL_COUNT)
        offsets = rng.uniform(-0.4, 0.3, len(speeds)).round(3)
        probabilities = 0.5 + 0.495 * -np.expm1(-1.04 * 10 ** (3.5 * offsets))
        columns = {
            "thisN": np.arange(len(speeds)),
            "label": [f"s{speed}" for speed in speeds],
            "speed": speeds,
            "contrast": 0.5,
            "intensity": threshold + SPEED_EFFECT * (speeds == 8) + offsets,
            "response": 1 * (rng.random(len(speeds)) < probabilities),
        }
        table = pd.DataFrame(columns).add_prefix("stairs.")
        tables.append(table.assign(participant=f"P{index}", group=GROUPS[index]))
    return pd.concat(tables)


def simulate_choices(rng):
    table = pd.DataFrame(
        {"participant": [f"P{index}" for index in range(8)], "group": GROUPS, "bias": BIASES}
    )
    table = table.loc[table.index.repeat(TRIAL_COUNT)]
    table["level"] = rng.uniform(-3, 3, len(table)).round(2)
    table["Cue"] = rng.choice(["none", "tone"], len(table))
    logits = 2 * (table["level"] - table.pop("bias")) + (table["Cue"] == "none")
    return table.assign(response=np.where(rng.logistic(size=len(table)) < logits, "seen", "none"))


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    (directory / "choice.py").write_text(MODEL_SOURCE)
    simulate_staircases(rng).to_csv(directory / "stairs.csv", index=False)
    simulate_choices(rng).to_csv(directory / "choices.csv", index=False)
    gratings = {"sf": [1, 4], "contrast": 0.1, "correct": [1, 0], "n_alternatives": 2}
    study = directory / "s.db"
    import_files(pd.DataFrame(gratings).assign(participant="C1"), study)
    options = ReadOptions(scale="log10", n_alternatives=2, model_name="motion", unit="coherence")
    import_files(directory / "stairs.csv", study, options)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(registry, "_function_models", {})
        exec(MODEL_SOURCE, {})
        import_files(directory / "choices.csv", study, ReadOptions(model_name="choice"))
    return directory


@pytest.fixture(autouse=True)
def copy_sources(source_directory, tmp_path, monkeypatch):
    shutil.copytree(source_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(registry, "_function_models", {})
    monkeypatch.syspath_prepend(tmp_path)  # restores sys.path, which --model-file extends


@pytest.mark.parametrize("output", ["e.csv", "bids --format bids"])
def test_export_round_trips_without_model_function(run, output):
    assert run(f"export s.db --out {output}")[0] == 0
    path = output.split()[0]
    assert "Already in the study: 25 sessions" in run(f"import {path} --study s.db")[1]
    assert "Added 25 sessions" in run(f"import {path} --study copy.db")[1]
    assert "0 sessions added" in run("merge copy.db --study s.db")[1]
    for name, columns in (
        ("motion", ["intensity", "speed"]),
        ("choice", ["level", "Cue", "response"]),
    ):
        original, copy = (
            read_trials(study, model_name=name)[["participant", "model", "correct", *columns]]
            for study in ("s.db", "copy.db")
        )
        pd.testing.assert_frame_equal(original, copy, check_dtype=False)
    assert list(original["response"]) == list(pd.read_csv("choices.csv")["response"])


def test_anonymous_export_keeps_model_and_stimuli(run):
    run("export s.db --out e.csv --replace-codes --drop-dates")
    assert (
        len(read_trials("e.csv", model_name="choice")[["level", "Cue"]].dropna()) == 8 * TRIAL_COUNT
    )


def test_list_and_report_need_no_model_function(run):
    assert run("study list s.db")[1].count(" choice ") == 8
    assert run("report s.db --out study.html")[0] == 0
    page = Path("study.html").read_text(encoding="utf-8")
    assert page.count("The threshold expected of a newcomer") == 2 and "log10 coherence" in page
    assert run("report s.db --participant P1 --out visit.html")[0] == 0
    assert "was not supplied" in Path("visit.html").read_text(encoding="utf-8")


def test_replay_recovers_thresholds(run):
    assert "--model-name" in run("replay s.db --out scored")[1]
    summary = replay("s.db", model_name="motion", where="speed=2").summary
    assert list(summary["threshold"]) == pytest.approx(LOG_THRESHOLDS, abs=0.15)
    command = "replay s.db --model-name motion --where participant=P0 --out scored"
    assert "only to contrast sensitivity" in run(f"{command} --textbook")[1]
    assert run(f"{command} --where speed=2 --trajectory")[0] == 0
    trajectory, curve = (pd.read_csv(f"scored/{name}.csv") for name in ("trajectory", "curves"))
    assert trajectory["threshold"].iloc[-1] == pytest.approx(summary["threshold"][0])
    probability = np.interp(summary["threshold"][0], curve["intensity"], curve["probability"])
    assert probability == pytest.approx(0.82, abs=0.04)


def test_replay_of_function_needs_model_file(run):
    command = "replay s.db --model-name choice --no-figures --out scored"
    assert "--model-file" in run(command)[1]
    assert run(f"{command} --model-file choice.py")[0] == 0
    assert list(pd.read_csv("scored/summary.csv")["bias"]) == pytest.approx(BIASES, abs=0.6)


def test_prior_fit_learns_from_staircase_file(run):
    reading = "stairs.csv --scale log10 --alternatives 2 --where speed=2"
    exit_code, output = run(f"prior fit {reading} --out prior.json --figure prior.png")
    samples = Prior.load("prior.json").build_reference_distribution().draw_samples(1024)
    thresholds = samples.compute_summary("threshold")
    assert exit_code == 0 and "AULCSF" not in output
    assert thresholds.mean() == pytest.approx(LOG_THRESHOLDS.mean(), abs=0.06)
    assert thresholds.std() == pytest.approx(LOG_THRESHOLDS.std(), abs=0.06)
    assert (
        "contrast sensitivity" in run("replay s.db --model-name csf --prior prior.json --out r")[1]
    )


def test_compare_recovers_differences(run):
    difference = compare("s.db", "speed", model_name="motion").difference
    assert difference.lower < SPEED_EFFECT < difference.upper < difference.lower + 0.2
    assert run("compare s.db --model-name choice --model-file choice.py --out groups")[0] == 0
    (estimate,) = pd.read_csv("groups/comparison.csv")["bias_difference"]
    assert estimate == pytest.approx(np.mean(BIASES[1::2] - BIASES[::2]), abs=0.3)


def test_linear_thresholds_are_compared_and_plotted_as_log10(run):
    table = pd.read_csv("stairs.csv")
    table["stairs.intensity"] = 10 ** table["stairs.intensity"]
    trials = read_trials(table, scale="linear", n_alternatives=2, where="group=a")
    (line,) = build_condition_plot(trials, "speed")[0].panels["threshold"].values()
    expected = LOG_THRESHOLDS[::2].mean() + np.array([0, SPEED_EFFECT])
    assert list(line["mean"]) == pytest.approx(expected, abs=0.07)
    assert run("plot s.db --model-name motion --participant P1 --out one.svg")[0] == 0
    assert "Threshold (log10 coherence)" in Path("one.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_alternatives": 2}, 'scale="log10"'),
        ({"scale": "log10"}, "n_alternatives"),
        ({"scale": "linear", "n_alternatives": 2}, "row 2: .* no negative values"),
        ({"scale": "log10", "guess_rate": 1.5}, "guess_rate"),
    ],
)
def test_staircase_without_valid_scale_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        read_trials("stairs.csv", **options)


def test_deleted_session_is_not_imported_again(run):
    with Study("s.db") as study:
        study.delete_participant("P3")
    output = run(
        "import stairs.csv --study s.db --scale log10 --alternatives 2 --model-name motion"
    )[1]
    assert "Added 0 sessions" in output and "deleted from the study: 2 sessions" in output


def test_yes_no_threshold_survives_import_and_export(run):
    rng = np.random.default_rng(0)
    is_present, levels_db = rng.random(200) < 0.7, rng.uniform(14, 24, 200).round(1)
    evidence = is_present * 10 ** ((levels_db - 20) / 10) * 1.3 + rng.normal(size=200)
    table = {
        "participant": "Y1",
        "level": np.where(is_present, levels_db, np.nan),
        "target": np.where(is_present, "present", "absent"),
        "response": np.where(evidence > 1, "present", "absent"),
        "confidence": 1 + (abs(evidence - 1) > 0.7),
    }
    pd.DataFrame(table).to_csv("tones.csv", index=False)
    run("import tones.csv --study tones.db --scale db")
    run("export tones.db --out export.csv")
    (expected,) = replay("tones.csv", scale="db").summary["threshold"]
    assert expected == pytest.approx(20, abs=1.5)
    assert list(replay("export.csv").summary["threshold"]) == pytest.approx([expected])


def test_simulate_takes_model_and_prior_from_study(run):
    command = "simulate --study s.db --model-file choice.py --sessions 24 --trials 10 --effect 1"
    assert run(f"{command} --people 20 --out plan")[0] == 0
    accuracy = pd.read_csv("plan/accuracy.csv").set_index(["method", "trials"])
    assert accuracy["rmse"]["protocol", 10] < accuracy["rmse"]["protocol", 5]
    assert accuracy["coverage"].mean() > 0.9
    power = pd.read_csv("plan/power.csv").query("trials == 10").set_index("design")["power"]
    assert 0.3 < power["two groups"] < power["paired"]


def test_plan_study_simulates_threshold_model():
    model = ThresholdModel("linear", start=50, start_sd=40, unit="ms")
    accuracy = plan_study(model=model, sessions=4, trials=10, workers=Workers(1)).tables["accuracy"]
    assert list(accuracy["parameter"]) == ["log10 threshold (ms)"] * 2
    assert accuracy["interval_width"].is_monotonic_decreasing and accuracy["rmse"].max() < 0.5
    with pytest.raises(InputError, match="variance between participants"):
        plan_study(model=model, effect=0.1)


def test_handler_learns_from_imported_staircases_and_replays_exactly(run):
    conditions = [
        {"label": f"s{speed}", "startVal": -1, "startValSd": 0.5, "speed": speed, "contrast": 0.5}
        for speed in (2, 8)
    ]
    settings = {"scale": "log10", "unit": "coherence", "name": "motion", "nTrials": 6, "seed": 1}
    stairs = ThresholdHandler("N1", "s.db", conditions=conditions, **settings)
    experiment = data.ExperimentHandler(extraInfo={"participant": "N1"})
    experiment.addLoop(stairs)
    for intensity, _ in stairs:
        stairs.addResponse(int(intensity > -1.2))
        experiment.nextEntry()
    experiment.saveAsWideText("N1.csv")
    experiment.abort()
    stairs.close()
    run("import N1.csv --study copy.db --scale log10 --alternatives 2")
    with Study("copy.db") as study:
        labels = [(record.variables, set(record.covariates)) for record in study.sessions()]
    for speed in (2, 8):
        assert ({"speed": speed, "condition_contrast": 0.5}, {"session_label"}) in labels
    options = {"model_name": "motion", "where": "participant=N1", "verify": True}
    summary = replay("s.db", **options).summary
    assert summary["prior"].str.contains("8 people").all() and set(summary["verified"]) == {"exact"}
    assert list(summary["threshold"]) == pytest.approx(list(summary["printed_threshold"]))
    assert f"threshold {summary['threshold'][0]:.3g} log10" in run("study list s.db")[1]
    with Study("s.db") as study, study.begin_write() as connection:
        connection.execute("UPDATE trials SET intensity = -0.123 WHERE number = 3")
    assert replay("s.db", **options).summary["verified"].str.contains("stimulus differs").any()


def test_wide_csv_of_unnamed_quest_handler_is_read():
    experiment = data.ExperimentHandler(savePickle=False, saveWideText=False)
    experiment.addLoop(quest := data.QuestHandler(-1, 0.3, nTrials=5))
    for intensity in quest:
        quest.addResponse(int(intensity > -1.1))
        experiment.nextEntry()
    experiment.saveAsWideText("P9.csv")
    trials = read_trials("P9.csv", scale="log10", guess_rate=0.5)
    assert list(trials["intensity"]) == pytest.approx(quest.intensities)
    assert list(trials["correct"]) == quest.data


def test_intensity_with_ambiguous_separator_needs_decimal_mark():
    Path("a.csv").write_text("id;level;correct\nP1;1,200;1\nP1;800;0\n")
    options = {"scale": "linear", "n_alternatives": 2}
    with pytest.raises(InputError, match="decimal"):
        read_trials("a.csv", **options)
    assert list(read_trials("a.csv", decimal="point", **options)["intensity"]) == [1200, 800]
