import numpy as np
import pytest

from ado_psychopy import InputError, read_trials, score
from ado_psychopy.data.schema import parse_scored_trials

HEADER = "participant,sf,contrast,target,response"
EXPECTED = {
    "contrast": [0.1, 0, 0.02, 0],
    "target": ["present", "absent", "present", "absent"],
    "response": ["present", "absent", "absent", "present"],
    "correct": [1, 1, 0, 0],
    "n_alternatives": [2] * 4,
}


@pytest.fixture
def read_rows(tmp_path):
    def read(header, rows, **options):
        path = tmp_path / "trials.csv"
        path.write_text("\n".join([header, *(f"P,{row}" for row in rows.split())]))
        return read_trials(path, **options)

    return read


@pytest.mark.parametrize(
    ("header", "rows", "options"),
    [
        (
            HEADER,
            "2,.1,present,present 2,.3,absent,absent 2,.02,present,absent 2,0,absent,present",
            {},
        ),
        (HEADER, "2,.1,Present,Yes ,,ABSENT,no 2,.02,present,N 0,NA,absent,y", {}),
        (
            HEADER,
            "2,-1,present,1 2,-inf,absent,0 2,-1.69897,present,0 2,,absent,1",
            {"contrast_unit": "log10"},
        ),
        (
            "participant,sf,contrast,target_present,response",
            "2,.1,1,yes 2,0,0,no 2,.02,1,no 2,0,0,yes",
            {},
        ),
        (
            "participant,sf,contrast,target,correct",
            "2,.1,present,1 2,.1,absent,1 2,.02,present,0 2,.1,absent,0",
            {},
        ),
        (f"{HEADER},correct", "2,.1,present,j,1 2,,absent,f,1 2,.02,present,f,0 2,,absent,j,0", {}),
    ],
)
def test_spellings_give_one_table(read_rows, header, rows, options):
    table = read_rows(header, rows, **options)
    assert table[list(EXPECTED)].round(5).to_dict("list") == EXPECTED
    assert parse_scored_trials(table).outcome_indices.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("ratings", "expected_outcomes"),
    [
        ((3, 2, 1, 1), [5, 1, 2, 3]),
        ((2, 1, 0, 0), [5, 1, 2, 3]),
        ((6, 2, 3, 4), [5, 1, 2, 3]),  # one scale from "absent" to "present"
        ((100, 60, 0, 30), [7, 1, 3, 5]),
        ((3, "", 1, 1), [5, 0, 2, 3]),  # the trial without a rating has two outcomes
    ],
)
def test_confidence_scales_become_ordered_outcomes(read_rows, ratings, expected_outcomes):
    rows = "2,.1,present,yes,{} 2,0,absent,no,{} 2,.02,present,no,{} 2,0,absent,yes,{}"
    table = read_rows(
        f"{HEADER},confidence", rows.format(*ratings), values={"confidence_levels": 3}
    )
    undeclared = read_rows(f"{HEADER},confidence", rows.format(*ratings))
    assert parse_scored_trials(undeclared).outcome_indices.tolist() == [1, 0, 0, 1]
    assert parse_scored_trials(table).outcome_indices.tolist() == expected_outcomes
    assert read_trials(table).drop(columns="file").equals(table.drop(columns="file"))


def test_empty_response_is_a_timeout(read_rows):
    table = read_rows(HEADER, "2,.1,present,yes 2,0,absent, 2,.1,present,timeout")
    assert np.isnan(table["correct"].to_numpy(float)).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        (HEADER, "2,.1,present,1 2,0,absent,2", "row 3.*response"),
        (HEADER, "2,.1,present,yes 2,0,catch,no", "row 3.*target"),
        (f"{HEADER},correct", "2,.1,present,present,1 2,0,absent,present,1", "contradicts"),
        (
            f"{HEADER},confidence,confidence_levels",
            "2,.1,present,yes,1,3 2,0,absent,no,high,3",
            "must be a number",
        ),
    ],
)
def test_invalid_cell_is_named(read_rows, header, rows, message):
    with pytest.raises(InputError, match=message):
        read_rows(header, rows)


def test_session_with_both_tasks_is_rejected(read_rows):
    table = read_rows(
        f"{HEADER},correct,n_alternatives", "2,.1,present,present,1,2 2,.1,left,left,1,2"
    )
    with pytest.raises(InputError, match="both yes/no and forced-choice"):
        score(table)
