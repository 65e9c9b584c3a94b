"""Frequency as a factor, censoring, degenerate data, retests and single participants."""

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import InputError, compare, save_comparison
from ado_psychopy.csf.log_parabola import evaluate_log_parabola
from tests.population.cohorts import (
    MEAN,
    UNIT_LOSS,
    concatenate_tables,
    draw_participants,
    simulate_session,
    simulate_sessions,
    simulate_thresholds,
)

LOG_RANGE = np.log10(12)  # the change in AULCSF per log10 unit of uniform change
OCTAVES_CPD = np.array([1.0, 2, 4, 8, 16])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_three_way_interaction_with_frequency_is_recovered(rng, tmp_path):
    points = draw_participants(6, rng)
    table = concatenate_tables(
        *(
            simulate_thresholds(points, rng, group, OCTAVES_CPD, group=group, cue=cue)
            for group in "ab"
            for cue in ("none", "valid")
        )
    )
    table.loc[
        table.eval("group == 'b' & cue == 'valid' & spatial_frequency_cpd == 8"),
        "log10_sensitivity",
    ] += 0.3
    comparison = compare(table, ["cue", "group", "frequency"], {"frequency": [2, 4, 8]})
    rows = comparison.effects.set_index(["effect", "contrast"])
    interaction = rows.loc["cue by group by spatial_frequency_cpd"]
    assert interaction["p"]["any difference"] < 0.001
    assert interaction["difference"].tolist()[1:] == pytest.approx([0, 0.3, 0.3], abs=0.09)
    by_frequency = rows.loc["main contrast by spatial_frequency_cpd", "difference"]
    assert by_frequency[["2 cpd", "8 cpd"]].tolist() == pytest.approx([0, 0.15], abs=0.05)
    assert list(comparison.mean_curves) == ["none, a", "none, b", "valid, a", "valid, b"]
    save_comparison(comparison, tmp_path)
    assert {"t", "df", "p", "hedges_g"} < set(pd.read_csv(tmp_path / "comparison.csv"))
    with pytest.raises(InputError, match="the outcome is log10 sensitivity"):
        compare(table, ["cue", "frequency"], outcome="peak")
    with pytest.raises(InputError, match="does not accept frequency"):
        compare(table, "cue", change="frequency")
    with pytest.raises(InputError, match="at most 3 columns"):
        compare(table, ["cue", "group", "frequency"], change="visit")


def test_bandwidth_difference_is_recovered(rng):
    points, frequencies_cpd = draw_participants(30, rng), np.geomspace(0.25, 32, 15)
    points[:, 3] = 0  # a truncation of 1 log unit, so that both limbs fall to half
    table = concatenate_tables(
        *(
            simulate_thresholds(
                points + np.array([0, 0, change, 0]), rng, "P", frequencies_cpd, visit=visit
            )
            for visit, change in ((1, 0), (2, np.log10(1.25)))
        )
    )
    comparison = compare(table, "visit", outcome="bandwidth")
    assert comparison.difference.mean == pytest.approx(0.25 * 10 ** MEAN[2], abs=0.15)


def test_censored_cutoff_gives_bound_and_leaves_other_contrasts(rng):
    points, offsets = draw_participants(6, rng), {"a": 0, "b": -0.45, "c": -0.75}
    table = concatenate_tables(
        *(
            simulate_thresholds(
                points + np.array([0, offset, 0, 0]),
                rng,
                name,
                np.geomspace(0.5, 18, 9),
                group=name,
            )
            for name, offset in offsets.items()
        )
    )
    comparison = compare(table, outcome="cutoff")
    rows = comparison.effects.set_index("contrast")
    assert rows.loc["c minus b", "difference"] == pytest.approx(-0.3 / np.log10(2), abs=0.15)
    assert comparison.difference.lower == -np.inf
    assert -0.75 / np.log10(2) < comparison.difference.upper < -0.5
    assert rows.loc["c minus a", "p"] < 0.05 and np.isnan(rows.loc["any difference", "p"])
    assert "not measured in a: it lies above 18 cpd" in str(comparison)
    with pytest.raises(InputError, match="only a bound"):
        comparison.outlook(0.1)


def test_threshold_beyond_gamut_gives_bound(rng):
    def simulate_group(name, log_sensitivity):
        contrasts = np.tile(np.geomspace(0.002, 0.1, 12), 4 * 3 * 4)
        detection = 1 - np.exp(-((contrasts * 10**log_sensitivity) ** 3))
        columns = {
            "participant": np.repeat([f"{name}{index}" for index in range(4)], 144),
            "spatial_frequency_cpd": np.tile(np.repeat([0.5, 1.4, 4], 48), 4),
            "contrast": contrasts,
            "correct": 1 * (rng.random(576) < 0.25 + 0.73 * detection),
        }
        table = pd.DataFrame(columns).assign(
            n_alternatives=4, group=name, color_direction="red_green"
        )
        return table.sample(frac=1, random_state=0)

    controls, patients = simulate_group("a", 2), simulate_group("b", 2)
    is_unseen = patients["spatial_frequency_cpd"] > 1
    patients.loc[is_unseen, "correct"] = 1 * (rng.random(is_unseen.sum()) < 0.25)
    comparison = compare(concatenate_tables(controls, patients), frequency_cpd=4)
    assert comparison.difference.lower == -np.inf
    assert comparison.difference.upper == pytest.approx(-0.85, abs=0.15)
    assert "above the highest cone contrast" in str(comparison)
    assert comparison.mean_curves["b"]["is_upper_bound"].iloc[-1]
    assert np.isnan(comparison.curve["difference"].iloc[-1])
    comparison = compare(concatenate_tables(controls, patients))
    assert comparison.outcome.range_cpd == (0.5, 4) and comparison.difference.lower == -np.inf


def test_identical_sessions_get_interval_of_measurement_error(rng):
    session = simulate_session(MEAN, rng, 50)
    table = concatenate_tables(
        *(session.assign(participant=code, visit=visit) for code in "ABCD" for visit in (1, 2, 3))
    )
    comparison = compare(table, "visit")
    assert comparison.difference.width > 0.15 and "measurement error" in comparison.notes[-1]
    assert (comparison.effects["p"] > 0.9).all()
    assert all(mean.width > 0.1 for mean in comparison.cell_means.values())


def test_all_correct_responses_give_no_estimate(rng):
    points = draw_participants(4, rng)
    table = concatenate_tables(
        *(simulate_sessions(points, rng, 30, visit=visit) for visit in (1, 2))
    )
    comparison = compare(table.assign(correct=1), "visit")
    assert comparison.difference.width == np.inf and np.isnan(comparison.effect.p_value)
    assert "AULCSF: not known" in str(comparison)


@pytest.mark.parametrize(
    ("visit_counts", "kept_session_count"), [((1, 4), 12), ((2, 4), 24), ((3, 3), 36)]
)
def test_practice_does_not_bias_groups_with_unequal_retests(rng, visit_counts, kept_session_count):
    points = draw_participants(6, rng)
    table = concatenate_tables(
        *(
            simulate_thresholds(
                points - 0.15 * visit * UNIT_LOSS, rng, name, group=name, visit=visit
            )
            for name, visit_count in zip("ab", visit_counts, strict=True)
            for visit in range(visit_count, 0, -1)
        )
    )
    comparison = compare(table)
    assert comparison.difference.mean == pytest.approx(0, abs=0.03)
    assert len(comparison.design.sessions) == kept_session_count


def test_single_participant_is_tested_from_trials(rng):
    sessions = [
        simulate_session(MEAN + loss * UNIT_LOSS, rng, 300, participant="P", cue=cue)
        for cue, loss in (("neutral", 0), ("invalid", 0.2))
    ]
    comparison = compare(concatenate_tables(*sessions), "cue")
    assert comparison.difference.lower < -0.2 * LOG_RANGE < comparison.difference.upper < -0.1
    assert comparison.statistics["df"] == np.inf and "z = " in str(comparison)
    on_two_days = concatenate_tables(sessions[0].assign(visit=1), sessions[1].assign(visit=2))
    added_variance = (
        compare(on_two_days, "cue").effect.standard_error ** 2 - comparison.effect.standard_error**2
    )
    assert added_variance == pytest.approx(2 * (0.06 * LOG_RANGE) ** 2, rel=0.25)


def test_single_participant_z_statistic_is_standard_normal_without_effect(rng):
    statistics = [
        compare(
            concatenate_tables(
                *(simulate_session(MEAN, rng, 60, participant="P", cue=cue) for cue in "ab")
            ),
            "cue",
        ).statistics["t"]
        for _ in range(12)
    ]
    assert 0.5 < np.sqrt(np.mean(np.square(statistics))) < 1.5


@pytest.mark.parametrize("notch_depth", [0, 0.6])
def test_figure_curves_keep_only_supported_departures_from_parabola(rng, notch_depth):
    points, frequencies_cpd = draw_participants(10, rng), np.geomspace(1, 16, 13)
    table = concatenate_tables(
        *(
            simulate_thresholds(points, rng, "P", frequencies_cpd, 0.15, visit=visit)
            for visit in (1, 2)
        )
    )
    notch = notch_depth * np.exp(-2 * np.log2(table["spatial_frequency_cpd"] / 4) ** 2)
    table["log10_sensitivity"] -= notch * (table["visit"] == 2)
    curves = compare(table, "visit").curves
    values = curves.build_cell_tables(is_smoothed=True)["visit 2"]["log_sensitivity"].to_numpy()
    assert (np.diff(values, 2) < 0).all() == (notch_depth == 0)
    expected = evaluate_log_parabola(points, [4]).mean() - notch_depth
    assert values[12] == pytest.approx(expected, abs=0.15)


def test_learning_option_writes_rate_of_each_group(run, rng, tmp_path):
    points = draw_participants(6, rng)
    concatenate_tables(
        *(
            simulate_thresholds(
                points + 0.4 * np.expm1(-rate * visit) * UNIT_LOSS,
                rng,
                name,
                group=name,
                visit=visit + 1,
            )
            for name, rate in (("a", 0.4), ("b", 1.2))
            for visit in range(5)
        )
    ).to_csv("thresholds.csv", index=False)
    exit_code, output = run("compare thresholds.csv --change visit --learning --out out")
    assert exit_code == 0 and "Rate of b over that of a" in output
    rates = pd.read_csv(tmp_path / "out" / "learning.csv").query("figure == 'rate'")["value"]
    assert rates.tolist() == pytest.approx([0.4, 1.2], rel=0.25)
