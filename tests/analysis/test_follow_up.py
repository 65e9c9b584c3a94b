from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import Designer, InputError, Prior, SimulatedObserver, follow_up, simulate
from ado_psychopy.analysis.progression.follow_up import FollowUp
from ado_psychopy.data.condition_key import ViewingConditions
from ado_psychopy.inference.nuisance import LogNormal, NuisancePrior
from ado_psychopy.models.responses.forced_choice import FORCED_CHOICE, compute_probability_correct
from experiments.observers import add_low_frequency_loss
from experiments.validation import progression as experiment

EYE = SimulatedObserver.with_parameters((140, 2.8, 3.0, 0.4))
FREQUENCIES = np.array([0.5, 1, 1.5, 3, 6, 12, 18])
LOG_RANGE = np.log10(18 / 1.5)  # the change in AULCSF per log10 unit of uniform change


def build_thresholds(losses, code="P", eye=EYE):
    """Return noise-free thresholds of yearly visits, one per entry of `losses`."""
    return pd.concat(
        pd.DataFrame(
            {
                "participant": code,
                "visit": year + 1,
                "date": f"{2000 + year}-03-01",
                "spatial_frequency_cpd": FREQUENCIES,
                "log10_sensitivity": np.maximum(eye.log_sensitivity(FREQUENCIES) - loss, 0),
            }
        )
        for year, loss in enumerate(losses)
    ).reset_index(drop=True)


def simulate_trials(eyes, rng, trial_count=140):
    """Return near-threshold trials of yearly visits, one per observer in `eyes`."""
    visits = []
    for year, eye in enumerate(eyes):
        frequencies = np.resize(FREQUENCIES, trial_count)
        log_sensitivities = eye.log_sensitivity(frequencies)
        contrasts = np.minimum(10 ** (rng.uniform(-0.15, 0.25, trial_count) - log_sensitivities), 1)
        probabilities = compute_probability_correct(
            np.log10(contrasts) + log_sensitivities, 4, eye.slope, eye.lapse
        )
        trials = {"spatial_frequency_cpd": frequencies, "contrast": contrasts, "n_alternatives": 4}
        labels = {"participant": "P", "visit": year + 1, "date": f"{2000 + year}-03-01"}
        correct = (rng.random(trial_count) < probabilities).astype(int)
        visits.append(pd.DataFrame(labels | trials | {"correct": correct}))
    return pd.concat(visits, ignore_index=True)


def compute_single_row(table, **options):
    (row,) = follow_up(table, **{"day_to_day_sd": 0.06} | options).itertuples()
    return row


@pytest.mark.parametrize(
    ("losses", "change", "sudden", "visit"),
    [
        ([0], "unclear", None, None),
        ([0, 0], "unclear", None, None),
        ([0, 0, 0, 0, 0, 0], "stable", None, None),
        ([0, 0.03, 0.06, 0.09, 0.12], "unclear", None, None),
        ([0, 0.1, 0.2, 0.3, 0.4], "worse", None, None),
        ([0.4, 0.3, 0.2, 0.1, 0], "better", None, None),
        ([0, 0.4], "worse", "loss, unconfirmed", "2"),
        ([0, 0, 0, 0.4], "worse", "loss, unconfirmed", "4"),
        ([0, 0, 0, 0.4, 0.4], "worse", "loss, confirmed", "4"),
        ([0, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4, 0.4], "worse", "loss, confirmed", "2"),
        ([0, 0, 0, 0, 0, 0.5, 0], "stable", "loss, not confirmed", "6"),
        ([0, 0, 0, 0.4, 0, 0], "stable", "loss, not confirmed", "4"),
        ([0, 0, 0, 0.4, 0, 0, 0, 0, 0], "stable", "loss, not confirmed", "4"),
        ([0.5, 0.5, 0, 0.05, 0.1, 0.15], "unclear", "gain, confirmed", "3"),
        ([0.5, 0.5, 0, 0.12, 0.24, 0.36], "worse", "gain, confirmed", "3"),
        ([0.5, 0.5, 0, 0.12, 0.24, 0.36, 0.48, 0.6], "worse", "gain, confirmed", "3"),
        ([0.6, 0.6, 0, 0, 0], "better", "gain, confirmed", "3"),
        ([0.8, 0.8, 0, 0, 0, 0.4], "worse", "loss, unconfirmed", "6"),
    ],
)
def test_loss_sequence_gets_expected_classification(losses, change, sudden, visit):
    row = compute_single_row(build_thresholds(losses))
    assert (row.change, row.sudden, row.sudden_visit) == (change, sudden, visit)


def test_slope_and_interval_match_linear_regression():
    losses, years = np.array([0, 0.13, 0.18, 0.33, 0.38]), np.arange(5)
    row = compute_single_row(build_thresholds(losses), day_to_day_sd=0.15, practice_effect=0)
    assert row.aulcsf_per_year == pytest.approx(-np.polyfit(years, losses, 1)[0] * LOG_RANGE, 0.03)
    error = 0.15 * LOG_RANGE / np.sqrt(10)
    assert (row.upper - row.lower) / 2 == pytest.approx(1.96 * error, 0.12)


def test_confirmed_step_is_not_overestimated():
    row = compute_single_row(build_thresholds([0] * 5 + [0.4] * 5))
    assert row.aulcsf_change == pytest.approx(-0.4 * LOG_RANGE, abs=0.02)


def test_unconfirmed_step_adds_note_on_slope():
    row = compute_single_row(build_thresholds([0.1, 0.05, 0, 0, 0, 0.3]))
    assert (row.change, row.upper > 0) == ("worse", True)
    assert "understates a sudden change" in row.notes


def test_normal_ageing_is_not_worse():
    table = build_thresholds(0.007 * np.arange(26))
    assert compute_single_row(table).change == "stable"
    assert compute_single_row(table, ageing_per_year=0).change == "worse"


@pytest.mark.parametrize("sd", [0.04, 0.15])
def test_day_to_day_sd_is_recovered_when_most_eyes_change(sd):
    rng, loss_sequences = (
        np.random.default_rng(0),
        [[0, 0, 0, 0], [0, 0.1, 0.2, 0.3], [0, 0, 0, 0.3]],
    )
    table = pd.concat(
        build_thresholds(rng.normal(loss_sequences[n % 3], sd), f"P{n}") for n in range(36)
    )
    result = FollowUp.from_table(table)
    assert result.variation.day_to_day_sd == pytest.approx(sd, rel=0.3)
    assert FollowUp.from_table(table, "P7").progressions[0].build_summary_row() == pytest.approx(
        result.progressions[7].build_summary_row(), abs=0.005
    )


def test_unchanged_eyes_have_nominal_false_positive_rate_and_coverage():
    rng = np.random.default_rng(0)
    table = pd.concat(build_thresholds(rng.normal(0, 0.1, 4), n) for n in range(200))
    result = follow_up(table, day_to_day_sd=0.1, ageing_per_year=0)
    assert 0.02 < (result["change"] == "worse").mean() < 0.08
    assert 0.92 < (result["lower"] * result["upper"] < 0).mean() < 0.985


def test_loss_common_to_all_eyes_is_detected():
    rng = np.random.default_rng(0)
    result = follow_up(
        pd.concat(build_thresholds(rng.normal([0, 0.35], 0.06), n) for n in range(20))
    )
    assert (result["change"] == "worse").mean() > 0.75


@pytest.mark.parametrize(("deficit", "yearly_loss"), [(0, 0), (0.2, 0), (0.2, 0.07)])
def test_practice_effect_is_learned_and_masks_no_loss(deficit, yearly_loss):
    rng, years = np.random.default_rng(0), np.arange(6)
    losses = yearly_loss * years + deficit * (years == 0)
    result = follow_up(pd.concat(build_thresholds(rng.normal(losses, 0.06), n) for n in range(16)))
    assert result["practice_effect"][0] == pytest.approx(deficit, abs=0.06)
    assert (result["change"] == "better").sum() <= 2
    assert (result["change"] == "worse").mean() == pytest.approx(float(yearly_loss > 0), abs=0.25)
    assert result["aulcsf_per_year"].mean() == pytest.approx(-yearly_loss * LOG_RANGE, abs=0.015)


def test_stated_practice_effect_applies_only_to_first_test():
    table = build_thresholds([0.3, 0, 0, 0, 0, 0])
    assert compute_single_row(table, practice_effect=0).change == "better"
    assert compute_single_row(table, practice_effect=0.3).change == "stable"
    table = build_thresholds([0, 0.3, 0, 0, 0, 0, 0])
    table["visit_excluded"] = table["visit"] == 1
    assert compute_single_row(table, practice_effect=0.3).change == "better"


def test_cleared_visit_stays_cleared_after_later_loss():
    table = build_thresholds([0, 0, 0.4, 0, 0.4, 0.4, 0.4, 0.4])
    (progression,) = FollowUp.from_table(table, day_to_day_sd=0.06).progressions
    assert [day.name for day in progression.cleared_days] == ["3"]
    assert progression.build_summary_row()["sudden_visit"] == "5"


def test_clearing_ordinary_low_visit_creates_no_alarm():
    table = build_thresholds([0, 0, 0.42, 0, 0.4])
    assert compute_single_row(table[table["visit"] != 3], day_to_day_sd=0.13).change == "worse"
    row = compute_single_row(table, day_to_day_sd=0.13)
    assert (row.change, row.sudden) == ("unclear", "loss, not confirmed")


def test_marked_visits_equal_table_without_ignored_visits():
    table = build_thresholds([0.9, 0.5, 0, 0.1, 0.9, 0.3, 0.4])
    marked = table.assign(
        visit_new_baseline=table["visit"] == 3, visit_excluded=table["visit"] == 5
    )
    row = compute_single_row(marked)
    expected = compute_single_row(table[table["visit"].isin([3, 4, 6, 7])], practice_effect=0)
    assert (row.change, row.n_visits, row.baseline_visit) == ("worse", 4, "3")
    assert (row.lower, row.upper) == pytest.approx((expected.lower, expected.upper), abs=0.002)


@pytest.mark.parametrize("excluded_visits", [[3], [1, 2, 3]])
def test_new_baseline_without_included_visit_is_unclear(excluded_visits):
    table = build_thresholds([0, 0.6, 0])
    table["visit_new_baseline"] = table["visit"] == 3
    row = compute_single_row(table.assign(visit_excluded=table["visit"].isin(excluded_visits)))
    assert (row.change, row.n_visits) == ("unclear", 0)


def test_invalid_mark_is_rejected():
    with pytest.raises(InputError, match="true, false"):
        follow_up(build_thresholds([0, 0]).assign(visit_excluded="perhaps"))


def test_default_sd_is_used_without_retests():
    assert follow_up(build_thresholds([0]))["day_to_day_sd"].tolist() == [0.06]


def test_undated_visits_are_classified_without_rate():
    row = compute_single_row(build_thresholds([0, 0.1, 0.2, 0.3, 0.4]).drop(columns="date")[::-1])
    assert row.change == "worse"
    assert np.isnan(row.aulcsf_per_year)
    assert row.aulcsf_change == pytest.approx(-0.4 * LOG_RANGE, abs=0.03)


def test_unordered_visits_are_unclear():
    table = build_thresholds([0, 0.6]).drop(columns="date")
    row = compute_single_row(table.assign(visit=table["visit"].map({1: "red", 2: "blue"})))
    assert row.change == "unclear"
    assert "order" in row.notes


def test_same_day_repeat_does_not_confirm_step():
    table = build_thresholds([0, 0, 0, 0.4, 0.4]).replace("2004-03-01", "2003-03-01")
    row = compute_single_row(table)
    assert (row.n_visits, row.sudden) == (4, "loss, unconfirmed")


def test_eyes_and_conditions_form_separate_series():
    table = simulate_trials([EYE] * 2 + [EYE.with_loss(0.6)] * 2, np.random.default_rng(0), 70)
    is_late = table["visit"] > 2
    dim, bright = (
        ViewingConditions(task="tilt", luminance_cd_m2=cd).model_dump_json() for cd in (5, 90)
    )
    for column, values in {
        "eye": ("left", "right"),
        "condition": ("a", "b"),
        "eccentricity_deg": (10, 0),
        "viewing": (dim, bright),
    }.items():
        result = follow_up(table.assign(**{column: np.where(is_late, *values)}))
        assert result["n_visits"].tolist() == [2, 2], column
    assert (
        compute_single_row(table.assign(cue=np.where(is_late, "x", "y")), pool="cue").change
        == "worse"
    )


def test_unreliable_latest_visit_is_never_stable():
    table = simulate_trials([EYE] * 7 + [EYE.with_loss(4)], np.random.default_rng(0))
    assert compute_single_row(table[table["visit"] < 8]).change == "stable"
    row = compute_single_row(table)
    assert row.change == "unclear"
    assert "examine the eye" in row.notes


def test_loss_is_detected_at_zero_aulcsf():
    low_vision_eye = SimulatedObserver.with_parameters((25, 0.4, 1.8, 0.1))
    assert low_vision_eye.aulcsf < 0.01
    eyes = [low_vision_eye.with_loss(0.15 * year) for year in range(5)]
    row = compute_single_row(simulate_trials(eyes, np.random.default_rng(0)))
    assert row.change == "worse"
    assert "lower frequencies" in row.notes


def test_high_frequency_loss_is_within_slope_interval():
    eyes = [EYE.with_high_frequency_loss(0.15 * year) for year in range(5)]
    row = compute_single_row(simulate_trials(eyes, np.random.default_rng(0)))
    assert row.change == "worse"
    assert row.lower < (eyes[-1].aulcsf - EYE.aulcsf) / 4 < row.upper


def test_loss_below_aulcsf_range_is_worse():
    impaired_eye = add_low_frequency_loss(EYE, None)
    row = compute_single_row(
        simulate_trials([EYE] * 3 + [impaired_eye] * 2, np.random.default_rng(0))
    )
    assert row.change == "worse"
    assert "part of the curve" in row.notes


def test_suprathreshold_trials_do_not_refute_step():
    table = simulate_trials([EYE] * 3 + [EYE.with_loss(0.4), EYE], np.random.default_rng(0), 70)
    assert compute_single_row(table).sudden == "loss, not confirmed"
    relative_contrasts = table["contrast"] * 10 ** EYE.log_sensitivity(
        table["spatial_frequency_cpd"].to_numpy()
    )
    row = compute_single_row(
        table[(table["visit"] < 5) | ((relative_contrasts > 1.5) & (table["correct"] == 1))]
    )
    assert (row.change, row.sudden) == ("worse", "loss, unconfirmed")


def test_two_trials_do_not_exclude_loss():
    table = simulate_trials([EYE] * 8, np.random.default_rng(0))
    truncated_table = table[(table["visit"] < 8) | (table.groupby("visit").cumcount() < 2)]
    assert (compute_single_row(table).change, compute_single_row(truncated_table).change) == (
        "stable",
        "unclear",
    )


def test_unchanged_low_vision_eye_is_unclear_after_short_test():
    low_vision_eye = replace(EYE, log_sensitivity=lambda f: EYE.log_sensitivity(3 * f) - 1.2)
    visits = [
        simulate(Designer(seed=2 * n + year), low_vision_eye, trial_count)
        .trials.to_frame()
        .assign(participant=n, visit=year + 1, date=f"202{year}-01-01")
        for n in range(12)
        for year, trial_count in enumerate((50, 10))
    ]
    assert (follow_up(pd.concat(visits))["change"] != "unclear").sum() <= 1


def test_inattentive_observer_standard_error_is_not_underestimated(monkeypatch):
    rng, inattentive_eye = np.random.default_rng(0), replace(EYE, slope=2, lapse=0.12)
    table = pd.concat(
        simulate_trials([inattentive_eye] * 3, rng, 49).assign(participant=n) for n in range(24)
    )

    def compute_mean_standard_error():
        progressions = FollowUp.from_table(table, day_to_day_sd=0.06).progressions
        return np.mean(
            [
                progression.classification.trend.standard_error
                for progression in progressions
                if progression.classification
            ]
        )

    default_prior_error = compute_mean_standard_error()
    true_prior = NuisancePrior(
        ((1, (LogNormal(2, 0.05), LogNormal(0.12, 0.1))),), FORCED_CHOICE.nuisance.grid
    )
    monkeypatch.setattr(
        "ado_psychopy.analysis.progression.factor_matching._NUISANCE_PRIOR", true_prior
    )
    assert 1 <= default_prior_error / compute_mean_standard_error() < 1.1


def test_follow_up_experiment_detects_linear_loss():
    rng = np.random.default_rng(0)
    bank = experiment.VisitBank.simulate(EYE, Prior(), rng)
    results = experiment.analyze_trajectory([bank] * 2, "gradual", rng).query("count == 5")
    assert results["true_slope"].tolist() == pytest.approx([-0.1 * LOG_RANGE] * 2, 0.01)
    assert results["aulcsf_per_year"].mean() == pytest.approx(-0.1 * LOG_RANGE, abs=0.06)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"day_to_day_sd": 6}, "day_to_day_sd"), ({"ageing_per_year": -0.005}, "ageing_per_year")],
)
def test_follow_up_rejects_out_of_range_options(options, message):
    with pytest.raises(InputError, match=message):
        follow_up(build_thresholds([0, 0]), **options)


def test_follow_up_rejects_out_of_range_threshold():
    with pytest.raises(InputError, match="log10 sensitivity from"):
        follow_up(build_thresholds([0, -70]))


def test_few_normal_eyes_of_godinez_are_worse(shared_data):
    table = pd.read_csv(shared_data / "data" / "godinez2021_thresholds.csv")
    result = follow_up(table, where="group=normal")
    assert len(result) == 30
    assert (result["change"] == "worse").mean() <= 0.1
