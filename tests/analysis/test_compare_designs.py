"""Designs, outcomes and ranges. Most tests use threshold data, which are fast to fit."""

from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import InputError, compare, save_comparison
from ado_psychopy.analysis.comparison.reliability import RetestReliability
from ado_psychopy.csf.log_parabola import evaluate_log_parabola
from experiments.validation import group_comparison as experiment
from tests.population.cohorts import (
    FOVEA,
    MEAN,
    UNIT_LOSS,
    concatenate_tables,
    draw_participants,
    simulate_sessions,
    simulate_thresholds,
)

LOG_RANGE = np.log10(12)  # the change in AULCSF per log10 unit of uniform change


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_effect_row(comparison, effect, contrast):
    return comparison.effects.set_index(["effect", "contrast"]).loc[effect, contrast]


def test_mixed_design_orders_visits_independently_of_row_order(rng):
    losses = {"follow-up": 0.1, "pre": 0, "post": 0.3}
    sham, trained = draw_participants(9, rng), draw_participants(9, rng)
    table = concatenate_tables(
        *(simulate_thresholds(sham, rng, "S", group="sham", visit=visit) for visit in losses),
        *(
            simulate_thresholds(trained + loss * UNIT_LOSS, rng, "T", group="trained", visit=visit)
            for visit, loss in losses.items()
        ),
    )
    comparison = compare(
        table[table["participant"].ne("T000") | table["visit"].ne("follow-up")], change="visit"
    )
    assert comparison.title == "change in trained minus change in sham, from pre to follow-up"
    assert (comparison.participant_counts, comparison.aulcsf.mean) == (
        (9, 8),
        pytest.approx(-0.1 * LOG_RANGE, abs=0.05),
    )
    change = get_effect_row(comparison, "visit in trained", "post minus pre")
    assert (change["n_people"], change["difference"]) == (
        9,
        pytest.approx(-0.3 * LOG_RANGE, abs=0.04),
    )
    assert get_effect_row(comparison, "group by visit", "any difference")["p"] < 0.001
    assert get_effect_row(comparison, "visit in sham", "any difference")["p"] > 0.01
    reordered = compare(table, ["group", "visit"], ["post", "pre"])
    assert get_effect_row(reordered, "visit", "pre minus post")["difference"] == pytest.approx(
        0.15 * LOG_RANGE, abs=0.03
    )


def test_between_participant_interaction_is_recovered(rng):
    cells = [("young", "f", 0), ("young", "m", 0), ("old", "f", 0.2), ("old", "m", 0.6)]
    table = concatenate_tables(
        *(
            simulate_thresholds(
                draw_participants(8, rng) + loss * UNIT_LOSS, rng, group + sex, group=group, sex=sex
            )
            for group, sex, loss in cells
        )
    )
    comparison = compare(table, "group,sex")
    assert (comparison.participant_counts, comparison.aulcsf.mean) == (
        (16, 16),
        pytest.approx(-0.4 * LOG_RANGE, abs=0.04),
    )
    interaction = get_effect_row(comparison, "group by sex", "(old minus young) by (m minus f)")
    assert interaction["difference"] == pytest.approx(-0.4 * LOG_RANGE, abs=0.07)


def test_sparse_level_is_excluded_and_reported(rng):
    points = draw_participants(4, rng)
    table = concatenate_tables(
        *(simulate_thresholds(points[:n], rng, visit=v) for v, n in ((1, 4), (2, 4), (3, 1)))
    )
    comparison = compare(table, "visit")
    assert comparison.title == "visit 2 minus visit 1"
    assert "fewer than 3 people: visit 3" in str(comparison)


def test_short_sessions_do_not_shrink_age_slope(rng):
    ages = rng.uniform(20, 80, 150)
    points = (
        draw_participants(150, rng, [0.05, 0.03, 0.02, 0.05])
        + 0.01 * (ages - 50)[:, None] * UNIT_LOSS
    )
    comparison = compare(simulate_sessions(points, rng, 25, age=ages), slope="age")
    assert comparison.aulcsf.mean == pytest.approx(-0.01 * LOG_RANGE, rel=0.15)


def test_age_stays_between_participants_over_yearly_visits(rng):
    ages = np.linspace(20, 80, 12)
    points = draw_participants(12, rng, [0.02] * 4) + 0.01 * (ages - 50)[:, None] * UNIT_LOSS
    table = concatenate_tables(
        *(
            simulate_thresholds(points + 0.2 * v * UNIT_LOSS, rng, visit=v, age=ages + v)
            for v in (1, 2)
        )
    )
    assert compare(table, slope="age").aulcsf.mean == pytest.approx(-0.01 * LOG_RANGE, rel=0.2)


@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({"outcome": "peak"}, -0.3),
        ({"outcome": "peak-frequency"}, -1),
        ({"outcome": "cutoff"}, -1.33),  # by the parabola's formula
        ({"frequency_cpd": 4}, None),
        ({"range_cpd": (1, 4)}, None),
    ],
)
def test_outcome_recovers_true_difference(rng, options, truth):
    before = draw_participants(10, rng, [0.05, 0.03, 0.01, 0.03]) + np.array([-0.5, 0, 0, 0.3])
    after, frequencies_cpd = (
        before + np.array([-0.3, -np.log10(2), 0, 0]),
        np.geomspace(0.25, 45, 16),
    )
    table = concatenate_tables(
        simulate_thresholds(before, rng, frequencies_cpd=frequencies_cpd, visit=1),
        simulate_thresholds(after, rng, frequencies_cpd=frequencies_cpd, visit=2),
    )
    if truth is None:
        frequencies_cpd = np.geomspace(*options.get("range_cpd", (4, 4)))
        truth = (
            evaluate_log_parabola(after, frequencies_cpd)
            - evaluate_log_parabola(before, frequencies_cpd)
        ).mean()
        truth *= np.log10(4) if "range_cpd" in options else 1
    assert compare(table, "visit", **options).difference.mean == pytest.approx(truth, rel=0.15)


def test_outcome_is_restricted_to_common_frequency_range(rng):
    points, low_frequencies_cpd = draw_participants(10, rng), np.geomspace(0.25, 2, 4)
    table = concatenate_tables(
        simulate_thresholds(
            points, rng, "C", frequencies_cpd=np.geomspace(0.25, 16, 7), group="control"
        ),
        simulate_thresholds(points, rng, "P", frequencies_cpd=low_frequencies_cpd, group="patient"),
    )
    comparison = compare(table)
    assert comparison.outcome.range_cpd == (0.25, 2) and "AULCSF from 0.25 to 2 cpd" in str(
        comparison
    )
    assert comparison.aulcsf.mean == pytest.approx(0, abs=0.04)
    assert comparison.curve["spatial_frequency_cpd"].max() == 2
    for options in ({"range_cpd": (1.5, 18)}, {"frequency_cpd": 8}, {"frequencies": [1, 8]}):
        with pytest.raises(InputError, match=r"tested only at 0\.25 to 2 cpd"):
            compare(table, **options)
    assert "cut-off (octaves): not known" in str(compare(table, outcome="cutoff"))


def test_invisible_high_frequencies_keep_default_range(rng):
    low_acuity = draw_participants(5, rng) + np.array([-1.2, -0.4, 0, 0])
    table = concatenate_tables(
        simulate_thresholds(draw_participants(5, rng), rng, "C", group="control"),
        simulate_thresholds(
            low_acuity, rng, "P", frequencies_cpd=np.array([0.5, 1, 2, 4, 8]), group="patient"
        ),
    )
    assert compare(table).outcome.range_cpd == (1.5, 18)


def test_notch_depth_is_recovered(rng):
    points, frequencies_cpd = draw_participants(15, rng), np.geomspace(0.5, 32, 13)
    notched = simulate_thresholds(points, rng, frequencies_cpd=frequencies_cpd, sd=0.15, visit=2)
    notched["log10_sensitivity"] -= 0.6 * np.exp(
        -2 * np.log2(notched["spatial_frequency_cpd"] / 4) ** 2
    )
    comparison = compare(
        concatenate_tables(
            simulate_thresholds(points, rng, frequencies_cpd=frequencies_cpd, sd=0.15, visit=1),
            notched,
        ),
        "visit",
        frequency_cpd=4,
    )
    assert -0.7 < comparison.difference.mean < -0.5
    assert comparison.difference.lower < -0.6 < comparison.difference.upper


def test_nuisance_conditions_are_averaged_only_if_balanced(rng):
    points = draw_participants(6, rng)
    table = concatenate_tables(
        *(
            simulate_thresholds(
                points + deg / 20 * UNIT_LOSS, rng, group, group=group, eccentricity_deg=deg
            )
            for group in "ab"
            for deg in (0, 10)
        )
    )
    is_peripheral = table["eccentricity_deg"] == 10
    comparison = compare(table[~(is_peripheral & table["participant"].isin(["b000", "b001"]))])
    assert comparison.participant_counts == (6, 4)
    assert "Averaged within each person: eccentricity_deg (0, 10)" in str(comparison)
    confounded = table[is_peripheral == (table["group"] == "b")]
    with pytest.raises(InputError, match=r"differ in eccentricity_deg \(0, 10\)"):
        compare(confounded)
    assert compare(confounded, pool="eccentricity_deg").aulcsf.mean < -0.4


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ({"eye": "both"}, {"eye": "left"}, r"eye \(binocular, monocular\)"),
        ({"condition": "dim"}, {"condition": "bright"}, "condition"),
        (
            {"viewing": FOVEA.model_copy(update={"luminance_cd_m2": 50}).model_dump_json()},
            {"viewing": FOVEA.model_copy(update={"luminance_cd_m2": 100}).model_dump_json()},
            "luminance_cd_m2",
        ),
    ],
)
def test_compare_rejects_visits_confounded_with_condition(rng, first, second, name):
    points = draw_participants(4, rng)
    table = concatenate_tables(
        simulate_thresholds(points, rng, visit=1, **first),
        simulate_thresholds(points, rng, visit=2, **second),
    )
    with pytest.raises(InputError, match=name):
        compare(table, "visit")


def test_main_contrast_is_reported_per_nuisance_condition(rng):
    points, losses = draw_participants(10, rng), {("valid", 8): 0.3}
    table = concatenate_tables(
        *(
            simulate_thresholds(
                points + losses.get((cue, eccentricity), 0) * UNIT_LOSS,
                rng,
                cue=cue,
                eccentricity_deg=eccentricity,
            )
            for cue in ("none", "valid")
            for eccentricity in (8, 0)
        )
    )
    effects = compare(table, "cue").effects.query("effect == 'main contrast by eccentricity_deg'")
    assert effects["contrast"].tolist()[1:] == ["eccentricity 0 deg", "eccentricity 8 deg"]
    assert effects["difference"].tolist()[1:] == pytest.approx([0, -0.324], abs=0.06)
    crossed = compare(table, ["cue", "eccentricity_deg"]).effects.set_index("effect")
    assert effects["p"].iloc[0] == pytest.approx(crossed["p"]["cue by eccentricity_deg"], rel=0.1)


def test_error_lists_participants_with_missing_group(rng):
    points = draw_participants(6, rng)
    groups = {"a": points[:3], "b": points[3:]}
    before = [
        simulate_thresholds(group_points, rng, prefix=g, group=g, visit=1)
        for g, group_points in groups.items()
    ]
    after = [
        simulate_thresholds(group_points, rng, prefix=g, visit=2)
        for g, group_points in groups.items()
    ]
    with pytest.raises(InputError, match=r"6 sessions of a000, .*group is not given"):
        compare(concatenate_tables(*before, *after), change="visit")


def test_visits_are_paired_within_eye(rng):
    points = draw_participants(5, rng)
    table = concatenate_tables(
        *(simulate_thresholds(points, rng, eye="left", visit=visit) for visit in (1, 2)),
        simulate_thresholds(points + 0.8 * UNIT_LOSS, rng, eye="right", visit=2),
    )
    comparison = compare(table, "visit")
    assert comparison.aulcsf.mean == pytest.approx(0, abs=0.06)
    assert comparison.notes[0].startswith("Left out 5 sessions")
    assert "that eye or condition has no session at another visit" in comparison.notes[0]


def test_retest_sd_excludes_mean_change(rng):
    points = MEAN + rng.normal(0, 0.2, (60, 1)) * UNIT_LOSS
    table = concatenate_tables(
        *(
            simulate_thresholds(
                points + rng.normal(0.2 * v, 0.1, (60, 1)) * UNIT_LOSS, rng, sd=0.01, visit=v
            )
            for v in (0, 1, 2)
        )
    )
    retest = compare(table, "visit").retest()
    assert retest.within_sd.lower < 0.1 * LOG_RANGE < retest.within_sd.upper
    assert retest.intraclass_correlation.mean == pytest.approx(0.8, abs=0.08)


def test_comparison_experiment_recovers_paired_loss(tmp_path, rng):
    names = ["peak_sensitivity", "peak_frequency_cpd", "bandwidth_octaves", "truncation"]
    curves = pd.DataFrame(10 ** draw_participants(8, rng), columns=names).rename_axis("participant")
    curves.assign(group=experiment.CONTROL_GROUP).to_csv(tmp_path / "observer_curves.csv")
    (summary,) = experiment.evaluate_cases(tmp_path, 0, ["Loss of 0.6, 15 pairs"])
    assert (
        summary["estimate"] == pytest.approx(summary["true"], abs=0.12) and summary["true"] < -0.6
    )


def test_retest_is_computed_once_for_printing_and_saving(rng, tmp_path, monkeypatch):
    points = draw_participants(4, rng)
    comparison = compare(
        concatenate_tables(*(simulate_thresholds(points, rng, visit=visit) for visit in (1, 2))),
        "visit",
    )
    from_scores = Mock(wraps=RetestReliability.from_scores)
    monkeypatch.setattr(RetestReliability, "from_scores", from_scores)
    comparison.retest()
    save_comparison(comparison, tmp_path, retest=True)
    assert from_scores.call_count == 1
