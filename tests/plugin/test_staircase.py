"""The handler against the public interface of PsychoPy's own StairHandler."""

import inspect
import json

import numpy as np
import pandas as pd
import pytest
from openpyxl import load_workbook
from psychopy.data import StairHandler
from psychopy.tools.filetools import fromFile

from ado_psychopy import CSFHandler, Protocol, Study


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def finished_handler():
    csf = CSFHandler("P", nAlternatives=2, nTrials=3, extraInfo={"room": "=B2"})
    for trial in csf:
        csf.addOtherData("contrast", trial.contrast * 100)
        csf.addResponse(1)
        csf.addOtherData("pupil_mm", np.float32(4.25))
    return csf


@pytest.mark.parametrize("name", [name for name in dir(StairHandler(1)) if name[0] != "_"])
def test_public_attribute_matches_stair_handler_or_raises(name):
    csf, staircase_attribute = CSFHandler("P", nAlternatives=2), getattr(StairHandler(1), name)
    if not hasattr(csf, name):
        with pytest.raises(AttributeError, match="up-down rule"):
            getattr(csf, name)
    elif callable(staircase_attribute):
        expected = list(inspect.signature(staircase_attribute).parameters)
        assert list(inspect.signature(getattr(csf, name)).parameters)[: len(expected)] == expected


def test_records_match_stair_handler():
    records = []
    for handler in (StairHandler(1, nTrials=9), CSFHandler("P", nAlternatives=2, nTrials=9)):
        for _ in handler:
            assert handler.intensities[-1] == handler.intensity
            handler.addData(handler.thisTrialN % 2, 0.5)
            handler.addOtherData("n", handler.thisTrialN)
            handler.finished = handler.thisTrialN == 2
        names = ("data", "intensities", "otherData", "thisTrialN", "finished", "nTrials")
        records.append([getattr(handler, name) for name in names])
    assert records[0] == records[1]
    assert next(CSFHandler("P", nAlternatives=2, nTrials=9, resume=True)).most_remaining == 6


def test_other_data_aligns_with_scored_trials():
    csf = CSFHandler("P", protocol=Protocol(practice_trials=1), nTrials=2)
    for response, _ in zip([1, 0, None, 1], csf, strict=True):
        csf.addResponse(response)
        csf.addData("pass", csf.thisTrialN)
    assert (csf.data, csf.otherData) == ([0, 1], {"pass": [1, 3]})


@pytest.mark.parametrize(
    ("name", "options", "expected_name", "separator"),
    [
        ("a", {}, "a.tsv", "\t"),
        ("a.csv", {}, "a.csv", ","),
        ("a", {"delim": ","}, "a.csv", ","),
        ("a", {"delim": ";", "encoding": "utf-16"}, "a.txt", ";"),
    ],
)
def test_save_as_text_includes_other_data(
    finished_handler, name, options, expected_name, separator
):
    finished_handler.saveAsText(name, **options)
    table = pd.read_csv(expected_name, sep=separator, encoding=options.get("encoding"))
    assert list(table.pupil_mm) == [4.25] * 3 and set(table.room) == {"'=B2"}
    assert list(table["other.contrast"]) == pytest.approx(list(table.contrast * 100))


def test_print_as_text_and_save_as_json_include_all_trials(finished_handler, capsys):
    capsys.readouterr()
    finished_handler.printAsText(delim=",", matrixOnly=True)
    header, *rows = capsys.readouterr().out.splitlines()
    assert header.startswith("participant,") and "room" not in header and len(rows) == 3
    assert json.loads(finished_handler.saveAsJson())["attributes"]["data"] == [1, 1, 1]


@pytest.mark.parametrize(
    ("method", "name"), [("saveAsJson", "a.json"), ("saveAsPickle", "a.psydat")]
)
def test_from_file_opens_saved_handler(finished_handler, method, name):
    getattr(finished_handler, method)(name)
    loaded = fromFile(name)
    assert (loaded.data, loaded.intensities) == ([1, 1, 1], finished_handler.intensities)


def test_save_as_excel_appends_worksheets(finished_handler, tmp_path):
    for sheet in ("one", "two", "one"):
        finished_handler.saveAsExcel(tmp_path / "book", sheetName=sheet)
    finished_handler.saveAsExcel("book.xlsx", appendFile=False)
    assert load_workbook("book.xlsx").sheetnames == ["one", "two", "one1"]
    assert load_workbook("book_1.xlsx").sheetnames == ["data"]
    assert set(pd.read_excel("book.xlsx", "two").room) == {"=B2"}


def test_save_methods_write_nothing_without_trials(tmp_path):
    csf = CSFHandler("P", nAlternatives=2)
    assert csf.saveAsText("a") == csf.saveAsExcel("a") == -1 and not list(tmp_path.glob("a.*"))


def test_negative_response_time_voids_trial():
    csf = CSFHandler("P", nAlternatives=2)
    next(csf)
    csf.addResponse(1, rt=-0.02)
    with Study("study.db") as study:
        assert list(study.trials(unscored=True).kind) == ["voided"]
