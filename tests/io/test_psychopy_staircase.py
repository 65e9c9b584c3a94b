"""Files that PsychoPy's own staircases write, read back and compared with their attributes."""

import pytest
from psychopy import data

from ado_psychopy import InputError, read_trials

OPTIONS = {"values": {"sf": 2}, "contrast_unit": "log10", "n_alternatives": 2}


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_quest(experiment=None):
    extra_info = {"participant": "p1", "age": 33}
    quest = data.QuestHandler(-1, 0.3, nTrials=8, extraInfo=extra_info, name="quest")
    if experiment:
        experiment.addLoop(quest)
    for intensity in quest:
        quest.addResponse(int(intensity > -1.1))
        if experiment:
            experiment.nextEntry()
    return quest


@pytest.mark.parametrize(
    ("method", "name", "arguments"),
    [
        ("saveAsText", "p1.csv", {"matrixOnly": True}),
        ("saveAsText", "p1.tsv", {"matrixOnly": True}),
        ("saveAsExcel", "a.xlsx", {}),
        ("saveAsJson", "a.json", {}),
    ],
)
def test_saved_staircase_is_read_from_directory(tmp_path, method, name, arguments):
    quest = run_quest()
    getattr(quest, method)(name, **arguments)
    table = read_trials(tmp_path, **OPTIONS)
    assert list(table["contrast"]) == pytest.approx([10**value for value in quest.intensities])
    assert list(table["correct"]) == quest.data and set(table["participant"]) == {"p1"}
    assert arguments or set(table["age"]) == {33}


@pytest.mark.parametrize(("method", "name"), [("saveAsExcel", "p1.xlsx"), ("saveAsText", "p1.csv")])
def test_interleaved_staircases_are_conditions(tmp_path, method, name):
    conditions = [{"label": label, "startVal": -1, "startValSd": 0.3} for label in ("near", "far")]
    staircases = data.MultiStairHandler("quest", conditions=conditions, nTrials=3)
    for _, condition in staircases:
        staircases.addResponse(int(condition["label"] == "near"))
    getattr(staircases, method)(name)
    table = read_trials(tmp_path, **OPTIONS)
    assert table.groupby("condition")["correct"].sum().to_dict() == {"near": 3, "far": 0}


def test_builder_directory_counts_trials_once_and_pickle_is_rejected(tmp_path):
    experiment = data.ExperimentHandler(extraInfo={"participant": "p1"})
    quest = run_quest(experiment)
    experiment.saveAsWideText("run.csv")
    experiment.saveAsPickle("run")
    experiment.abort()
    quest.saveAsText("run_quest.csv", matrixOnly=True)
    quest.saveAsExcel("run.xlsx")
    assert len(read_trials(tmp_path, **OPTIONS)) == 8
    with pytest.raises(InputError, match="pickle"):
        read_trials("run.psydat", **OPTIONS)


def test_text_with_pending_trial_is_unfinished_and_with_missing_responses_is_rejected(tmp_path):
    text = "\nreversalIntensities=\t\n\nintensities=\t-1, -1.2, -1.4\nresponses=\t1, 0\n"
    (tmp_path / "a.csv").write_text(text + "\n'participant':\n'p7'\n 'age':\n41\n")
    table = read_trials("a.csv", **OPTIONS)
    assert (
        table[["participant", "age", "status"]].to_numpy().tolist()
        == [["p7", 41, "unfinished"]] * 2
    )
    (tmp_path / "a.csv").write_text(text.replace("1, 0", "1"))
    with pytest.raises(InputError, match="3 intensities and 1 responses"):
        read_trials("a.csv", **OPTIONS)
