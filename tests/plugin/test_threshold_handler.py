"""ThresholdHandler, against QuestHandler and MultiStairHandler where they define the behavior."""

import inspect
import math

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook
from psychopy import data
from psychopy.tools.filetools import fromFile

from ado_psychopy import (
    CSFHandler,
    InputError,
    Prior,
    Study,
    ThresholdHandler,
    ThresholdModel,
    fit_prior,
    read_trials,
)
from ado_psychopy.models.threshold import ThresholdStimulus
from tests.plugin.model_helpers import store_session

QUEST_ARGUMENTS = {"startVal": -1.5, "startValSd": 0.6, "minVal": -3, "maxVal": 0, "nTrials": 8}
CONDITIONS = [
    {"label": "slow", "startVal": -1.5, "startValSd": 0.6, "speed": 1},
    {"label": "fast", "startVal": -1.0, "startValSd": 0.6, "speed": 8, "nTrials": 3},
]


@pytest.fixture
def create_handler(tmp_path):
    def create(participant="P1", **arguments):
        arguments = {"scale": "log10", "seed": 1} | QUEST_ARGUMENTS | arguments
        return ThresholdHandler(participant, tmp_path / "study.db", **arguments)

    return create


def respond_by_threshold(handler, threshold=-1.2):
    for trial in handler:
        handler.addResponse(int((trial[0] if isinstance(trial, tuple) else trial) > threshold))
    return handler


def write_data_file(handler, path):
    experiment = data.ExperimentHandler(savePickle=False, saveWideText=False)
    experiment.addLoop(handler)
    for trial in handler:
        handler.addResponse(int((trial[0] if isinstance(trial, tuple) else trial) > -1.2))
        handler.addOtherData("side", "left")
        experiment.nextEntry()
    experiment.saveAsWideText(str(path))
    return pd.read_csv(path)


def test_handler_accepts_every_argument_of_quest_and_multi_stair():
    names = set(inspect.signature(ThresholdHandler).parameters)
    for reference in (data.QuestHandler, data.MultiStairHandler):
        assert set(inspect.signature(reference).parameters) - names <= {"kwargs"}


def test_data_file_has_the_columns_of_quest(create_handler, tmp_path):
    handler = create_handler(name="stairs")
    table = write_data_file(handler, tmp_path / "ours.csv")
    quest = data.QuestHandler(**QUEST_ARGUMENTS, name="stairs")
    expected = write_data_file(quest, tmp_path / "quest.csv")
    assert {name for name in expected if "Unnamed" not in name} <= set(table)
    assert table["stairs.intensity"].tolist() == pytest.approx(handler.intensities)
    assert table["stairs.response"].tolist() == handler.data
    assert table["stairs.thisTrialN"].tolist() == expected["stairs.thisTrialN"].tolist()
    assert table["stairs.threshold"].iloc[-1] == pytest.approx(handler.mean())
    reread = read_trials(tmp_path / "ours.csv", scale="log10", n_alternatives=2)
    assert reread["intensity"].tolist() == pytest.approx(handler.intensities)
    assert reread["correct"].tolist() == handler.data
    assert {type(intensity) for intensity in handler.intensities} == {float}


def test_conditions_have_the_columns_of_multi_stair(create_handler, tmp_path):
    arguments = {"conditions": CONDITIONS, "nTrials": 5, "method": "sequential", "name": "stairs"}
    handler = create_handler(**arguments)
    table = write_data_file(handler, tmp_path / "ours.csv")
    expected = write_data_file(data.MultiStairHandler("quest", **arguments), tmp_path / "ref.csv")
    assert {name for name in expected if "Unnamed" not in name} <= set(table)
    for name in ("label", "speed", "thisIndex", "thisRepN", "thisN"):
        assert table[f"stairs.{name}"].tolist() == expected[f"stairs.{name}"].tolist()
    assert [len(staircase.data) for staircase in handler.staircases] == [5, 3]
    assert handler.results()["fast"].threshold.mean == handler.staircases[1].mean()
    with pytest.raises(InputError, match="staircases"):
        handler.mean()


def test_estimates_agree_with_quest_on_many_trials(create_handler):
    rng = np.random.default_rng(0)
    intensities = rng.uniform(-1.6, -0.9, 300)
    results = rng.random(300) < 0.995 - 0.495 * np.exp(-(10 ** (3.5 * (intensities + 1.2))))
    handlers = [
        create(**QUEST_ARGUMENTS, pThreshold=0.75) for create in (create_handler, data.QuestHandler)
    ]
    for handler in handlers:
        handler.importData(intensities, results.astype(int))
    ours, quest = handlers
    for name in ("mean", "mode", "sd", "quantile"):
        assert getattr(ours, name)() == pytest.approx(getattr(quest, name)(), abs=0.03)
    assert ours.confInterval() == [ours.quantile(0.05), ours.quantile(0.95)]
    assert ours.confInterval(True) > quest.confInterval(True)  # QUEST takes the slope as known
    assert (ours.nTrials, len(ours.data)) == (quest.nTrials, 300)
    assert ours.result().threshold_at(0.9).mean > ours.mean() + 0.05
    assert ours.result().slope.lower < 3.5 < ours.result().slope.upper


@pytest.mark.parametrize(
    ("scale", "convert"), [("db", lambda x: 20 * x + 60), ("linear", lambda x: 100 * 10**x)]
)
def test_scales_give_the_same_threshold(create_handler, scale, convert):
    reference = respond_by_threshold(create_handler())
    start_sd = 12 if scale == "db" else convert(-1.5) * (10**0.6 - 1) / 2
    limits = {name: convert(QUEST_ARGUMENTS[name]) for name in ("startVal", "minVal", "maxVal")}
    handler = create_handler(scale=scale, name=scale, startValSd=start_sd, **limits)
    respond_by_threshold(handler, convert(-1.2))
    assert handler.intensities == pytest.approx(list(map(convert, reference.intensities)))
    assert handler.mean() == pytest.approx(convert(reference.mean()))


def test_signed_scale_finds_the_point_of_subjective_equality(create_handler):
    rng = np.random.default_rng(0)
    limits = {"startVal": 0, "startValSd": 40, "minVal": -200, "maxVal": 200, "nTrials": 60}
    handler = create_handler(scale="signed", unit="ms", **limits)
    for intensity in handler:
        handler.addResponse(intensity > rng.normal(-35, 20))
    result = handler.result()
    assert -55 < result.threshold.lower < -35 < result.threshold.upper < -15
    assert result.slope.lower < 1 / 20 < result.slope.upper
    assert str(result).startswith("Point of subjective equality (ms)")
    assert result.plot().axes[0].get_xlabel() == "Intensity (ms)"


def test_threshold_beyond_the_maximum_is_unreliable(create_handler):
    handler = create_handler(nTrials=40)
    for index, _ in enumerate(handler):
        handler.addResponse(index % 2)
    assert "above the highest intensity" in handler.result().warnings[0]


def test_stop_interval_ends_the_run(create_handler):
    handler = respond_by_threshold(create_handler(nTrials=None, stopInterval=0.9))
    assert 2 < len(handler.data) < 30 and handler.confInterval(True) < 0.9


def test_saved_files_have_the_layout_of_a_staircase(create_handler, tmp_path):
    handler = respond_by_threshold(create_handler(extraInfo={"site": "=A1"}))
    quest = data.QuestHandler(**QUEST_ARGUMENTS)
    quest.importData(handler.intensities, handler.data)
    for name, source in (("ours", handler), ("quest", quest)):
        source.saveAsText(str(tmp_path / name), matrixOnly=True)
        source.saveAsExcel(str(tmp_path / name))
    assert (tmp_path / "ours").read_text() == (tmp_path / "quest").read_text()
    ours, expected = (
        load_workbook(tmp_path / f"{name}.xlsx")["data"] for name in ("ours", "quest")
    )
    assert [cell.value for cell in ours[1][:4]] == [cell.value for cell in expected[1]]
    assert [cell.value for cell in ours["C"][1:]] == pytest.approx(handler.intensities)
    assert ours["F2"].data_type == "s"
    handler.saveAsPickle(str(tmp_path / "ours"))
    handler.saveAsJson(str(tmp_path / "ours.json"))
    for name in ("ours.psydat", "ours.json"):
        assert fromFile(str(tmp_path / name)).intensities == handler.intensities


@pytest.mark.parametrize("conditions", [None, CONDITIONS])
def test_resumed_run_equals_an_uninterrupted_one(create_handler, conditions):
    arguments = {"conditions": conditions, "prior": "broad", "resume": True}
    expected = respond_by_threshold(create_handler("P0", **arguments))
    first = create_handler(**arguments)
    for _ in range(4):
        next(first)
        first.addResponse(int(first.intensities[-1] > -1.2))
    with pytest.raises(InputError, match="model's settings"):
        create_handler(**arguments, maxVal=-0.1)
    second = respond_by_threshold(create_handler(**arguments))
    assert first.intensities + second.intensities == expected.intensities
    assert second.staircases[0].mean() == expected.staircases[0].mean()


def test_timeout_void_and_undo_are_stored_unscored(create_handler, tmp_path):
    handler = create_handler(nTrials=2)
    for respond in (lambda: handler.addResponse(None), handler.voidTrial):
        next(handler)
        respond()
    respond_by_threshold(handler)
    assert handler.undo() and not handler.finished
    with Study(tmp_path / "study.db") as study:
        kinds = study.trials(unscored=True)["kind"].tolist()
    assert kinds == ["timeout", "voided", "scored", "undone"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"startValSD": 1}, "Did you mean 'startValSd'"),
        ({"conditions": [{"label": "a", "pTreshold": 0.7}]}, "Write 'pThreshold'"),
        ({"scale": None}, "scale is required"),
        ({"scale": "linear"}, "needs positive intensities"),
        ({"startVal": math.nan}, "startVal: Input should be a finite number"),
        ({"pThreshold": 0.4}, "pThreshold"),
        ({"minVal": 1}, r"minVal \(1\) must be below maxVal"),
        ({"nTrials": None}, "nTrials or stopInterval"),
    ],
)
def test_invalid_argument_creates_no_study(create_handler, tmp_path, arguments, message):
    with pytest.raises(InputError, match=message):
        create_handler(**arguments)
    assert not (tmp_path / "study.db").exists()


def test_invalid_response_leaves_the_trial_pending(create_handler):
    handler = create_handler()
    next(handler)
    for arguments, message in (
        ((1, math.inf), "finite"),
        ((1, math.nan), "finite"),
        ((2,), "1, 0"),
    ):
        with pytest.raises(InputError, match=message):
            handler.addResponse(*arguments)
    handler.addResponse(1, intensity=-1.25)
    assert (handler.intensities, handler.data) == ([-1.25], [1])


def test_changed_scale_under_an_old_name_is_rejected(create_handler):
    create_handler(gamma=0.25).close()  # has no trials, so the name stays free
    respond_by_threshold(create_handler(nTrials=1))
    with pytest.raises(InputError, match="another model named 'threshold'"):
        create_handler("P2", scale="db")


def test_prior_is_learned_from_other_participants_of_the_same_model(create_handler, tmp_path):
    rng, model = np.random.default_rng(0), ThresholdModel("log10", start=-1.5, start_sd=0.6)
    stimuli = list(map(ThresholdStimulus, np.tile([-0.9, -0.7, -0.6, -0.5, -0.2], 10)))
    with Study(tmp_path / "study.db", create=True) as study, study.begin_write():
        for index, threshold in enumerate(rng.normal(-0.6, 0.1, 16)):
            probabilities = [
                model.compute_probability(item.intensity, threshold) for item in stimuli
            ]
            store_session(study, model, f"P{index}", stimuli, rng.random(50) < probabilities)
    # The start value may change, and the prior still applies.
    handler = create_handler("new", startVal=-2)
    assert "16 people" in handler.notices[0] and handler.quantile() == pytest.approx(-0.6, abs=0.2)
    assert "stated prior" in create_handler("new", name="other").notices[0]
    assert "broad" in CSFHandler("new", tmp_path / "study.db", nAlternatives=2).notices[0]
    with Study(tmp_path / "study.db") as study:
        fit_prior(study.trials(status="finished")).save(tmp_path / "prior.json")
    loaded = create_handler("new", startVal=-0.3, name="other", prior=tmp_path / "prior.json")
    assert loaded.quantile() == pytest.approx(handler.quantile(), abs=0.15)
    with pytest.raises(InputError, match=r"guess rate 0\.25"):
        create_handler("new", gamma=0.25, prior=Prior.load(tmp_path / "prior.json"))
