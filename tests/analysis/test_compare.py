import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ado_psychopy import InputError, compare, save_comparison
from ado_psychopy.analysis.comparison.predictive_power import Effect, PredictivePower
from ado_psychopy.csf.log_parabola import evaluate_log_parabola
from ado_psychopy.population import unshrunk_scores
from ado_psychopy.study.transfer.importing import import_files
from tests.population.cohorts import (
    FOVEA,
    PERIPHERY,
    UNIT_LOSS,
    compute_true_aulcsf,
    concatenate_tables,
    draw_participants,
    simulate_guessing_session,
    simulate_sessions,
    simulate_thresholds,
)

LOSS = 0.2 * UNIT_LOSS


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def simulate_two_groups(first, second, rng, n_trials=100, **labels):
    return concatenate_tables(
        simulate_sessions(first, rng, n_trials, prefix="C", group="control", **labels),
        simulate_sessions(second, rng, n_trials, prefix="P", group="patient", **labels),
    )


def test_long_sessions_match_welch_test_of_true_aulcsf(rng):
    first, second = (
        draw_participants(8, rng),
        draw_participants(14, rng, [0.3, 0.08, 0.04, 0.1]) + LOSS,
    )
    comparison = compare(simulate_two_groups(first, second, rng, 1500))
    welch = stats.ttest_ind(
        compute_true_aulcsf(second),
        compute_true_aulcsf(first),
        equal_var=False,
        alternative="greater",
    )
    assert comparison.aulcsf.mean == pytest.approx(
        compute_true_aulcsf(second).mean() - compute_true_aulcsf(first).mean(), abs=0.02
    )
    assert comparison.aulcsf.mean / comparison.effect.standard_error == pytest.approx(
        welch.statistic, rel=0.1
    )
    assert 1 - comparison.probability_beyond(0) == pytest.approx(welch.pvalue, abs=0.005)
    assert (comparison.title, comparison.paired, comparison.participant_counts) == (
        "patient minus control",
        False,
        (8, 14),
    )


def test_short_sessions_do_not_shrink_difference(rng):
    points = draw_participants(200, rng)
    comparison = compare(
        simulate_two_groups(points, points + 2 * LOSS, rng, 20), frequencies=[1, 4]
    )
    truth = compute_true_aulcsf(points + 2 * LOSS).mean() - compute_true_aulcsf(points).mean()
    assert comparison.aulcsf.mean == pytest.approx(truth, rel=0.1)
    assert list(comparison.curve["difference"]) == pytest.approx([-0.4, -0.4], rel=0.15)


def test_difference_curve_recovers_high_frequency_loss(rng):
    points, bandwidth_change = draw_participants(80, rng), np.array([0, 0, -0.08, 0])
    trials = concatenate_tables(
        simulate_sessions(points, rng, eye="left"),
        simulate_sessions(points + bandwidth_change, rng, eye="right"),
    )
    curve = compare(trials, "Eye", frequencies=[3, 16]).curve
    truth = (
        evaluate_log_parabola(points + bandwidth_change, [3, 16])
        - evaluate_log_parabola(points, [3, 16])
    ).mean(0)
    assert list(curve["difference"]) == pytest.approx(truth, abs=0.08)
    assert curve["upper"][1] < -0.15


@pytest.mark.slow
def test_paired_standard_error_matches_jackknife(rng):
    ratios = []
    for _ in range(2):
        points = draw_participants(12, rng)
        trials = concatenate_tables(
            *(simulate_sessions(points, rng, 30, visit=visit) for visit in (1, 2))
        )
        leave_one_out_tables = [
            trials[trials["participant"] != code] for code in set(trials["participant"])
        ]
        jackknife_sd = np.std(
            [compare(table, "visit").difference.mean for table in leave_one_out_tables]
        )
        ratios.append(compare(trials, "visit").effect.standard_error / (np.sqrt(11) * jackknife_sd))
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)


def test_paired_thresholds_match_t_test_standard_error(rng):
    points, frequencies_cpd = draw_participants(12, rng), np.geomspace(1.5, 18, 6)
    table = concatenate_tables(
        *(
            simulate_thresholds(points, rng, frequencies_cpd=frequencies_cpd, sd=0.1, visit=visit)
            for visit in (1, 2)
        )
    )
    log_sensitivities = table["log10_sensitivity"].to_numpy().reshape(2, 12, 6)
    expected_error = stats.sem(np.diff(log_sensitivities[..., 2], axis=0)[0])
    comparison = compare(table, "visit", frequency_cpd=frequencies_cpd[2])
    assert comparison.effect.standard_error == pytest.approx(expected_error, rel=0.06)


def test_mean_curves_of_short_sessions_are_smooth(rng):
    points = draw_participants(8, rng)
    comparison = compare(
        concatenate_tables(
            *(simulate_sessions(points, rng, 15, visit=visit) for visit in range(1, 7))
        ),
        "visit",
    )
    errors = [
        curve["log_sensitivity"]
        - evaluate_log_parabola(points, comparison.frequencies_cpd).clip(0).mean(0)
        for curve in comparison.mean_curves.values()
    ]
    assert np.std(np.diff(errors, 2)) < 0.035  # above 0.04 without smoothing


def test_excess_information_correction_increases_standard_error(rng, monkeypatch):
    points = draw_participants(12, rng)
    trials = concatenate_tables(
        *(simulate_sessions(points, rng, 12, visit=visit) for visit in (1, 2))
    )
    corrected = compare(trials, "visit").effect.standard_error
    monkeypatch.setattr(unshrunk_scores._GroupFit, "measure_information_ratio", lambda *_: 1)
    assert 1.02 < corrected / compare(trials, "visit").effect.standard_error < 1.3


def test_eyes_and_visits_do_not_increase_participant_count(rng):
    first, second = draw_participants(6, rng), draw_participants(6, rng)
    single = compare(simulate_two_groups(first, second, rng, 300))
    labels = [{"eye": eye, "session": visit} for eye in ("left", "right") for visit in (1, 2)]
    repeated = compare(
        concatenate_tables(
            *(
                simulate_two_groups(first, second, rng, 300, **session_labels)
                for session_labels in labels
            )
        )
    )
    assert repeated.participant_counts == (6, 6)
    assert repeated.aulcsf.width == pytest.approx(single.aulcsf.width, rel=0.2)


def test_pairing_is_detected_and_excludes_unpaired_participants(rng):
    points = draw_participants(12, rng)
    trials = concatenate_tables(
        simulate_sessions(points, rng, phase="pre"),
        simulate_sessions(points[:11] + LOSS, rng, phase="post"),
    )
    paired, unpaired = compare(trials, "phase"), compare(trials, "phase", paired=False)
    assert (paired.title, paired.participant_counts, unpaired.participant_counts) == (
        "post minus pre",
        (11, 11),
        (12, 11),
    )
    assert paired.aulcsf.width < 0.6 * unpaired.aulcsf.width
    assert "011: the person has no session at another phase." in str(paired)
    swapped = compare(trials, "phase", ("POST", "pre"))
    assert swapped.aulcsf.mean == pytest.approx(-paired.aulcsf.mean, abs=1e-3)
    assert paired.probability_beyond(-0.1) > 0.95 > 0.05 > paired.probability_beyond(-0.35)


def test_change_is_compared_over_per_participant_visit_ids(rng):
    first, second = draw_participants(10, rng), draw_participants(10, rng) + LOSS
    before = simulate_two_groups(first, second, rng, started="2026-01-05", visit="z")
    after = simulate_two_groups(
        first - LOSS / 2, second - 1.5 * LOSS, rng, started="2026-03-02", visit="a"
    )
    trials = concatenate_tables(after, before).assign(
        visit=lambda table: table["visit"] + table["participant"]
    )
    comparison = compare(trials, "group", change="visit")
    assert comparison.title == "change in patient minus change in control"
    assert comparison.aulcsf.mean == pytest.approx(0.2 * np.log10(12), abs=0.07)


def test_compare_rejects_groups_with_different_protocols(rng):
    trials = simulate_two_groups(draw_participants(3, rng), draw_participants(3, rng), rng)
    viewings = {"control": FOVEA.model_dump_json(), "patient": PERIPHERY.model_dump_json()}
    trials["viewing"] = trials["group"].map(viewings)
    with pytest.raises(InputError, match="different protocols"):
        compare(trials)
    as_conditions = compare(trials.rename(columns={"group": "condition"}), "condition")
    assert "eccentricity_deg" in as_conditions.notes[0]


def test_unreliable_session_is_excluded_and_reported(rng):
    trials = simulate_two_groups(draw_participants(4, rng), draw_participants(4, rng), rng)
    comparison = compare(
        concatenate_tables(trials, simulate_guessing_session(rng, participant="G", group="patient"))
    )
    assert comparison.participant_counts == (4, 4)
    assert comparison.notes[0].startswith("Left out 1 session of G: unreliable.")


def test_file_study_and_dataframe_give_same_difference(rng, study, tmp_path):
    trials = simulate_two_groups(draw_participants(4, rng), draw_participants(4, rng), rng, 30)
    trials.to_csv(path := tmp_path / "trials.csv", index=False)
    import_files(path, study.path)
    expected = compare(trials).difference.mean
    for source in (path, str(path), study):
        assert compare(source).difference.mean == pytest.approx(expected, abs=1e-4)
    assert compare(trials, where=f"participant!={trials['participant'][0]}").participant_counts == (
        3,
        4,
    )


def test_compare_rejects_binocular_confound_in_clinical_notation(rng):
    trials = simulate_two_groups(draw_participants(4, rng), draw_participants(4, rng), rng, 30)
    trials["eye"] = np.where(trials["group"] == "control", "OU", "OD")
    with pytest.raises(InputError, match="binocular, monocular"):
        compare(trials)


def test_saved_cell_means_match_saved_participant_scores(rng, tmp_path):
    comparison = compare(
        simulate_two_groups(draw_participants(4, rng), draw_participants(5, rng), rng, 30)
    )
    save_comparison(comparison, tmp_path)
    cells, participant_scores = (
        pd.read_csv(tmp_path / f"{name}.csv", index_col=0) for name in ("cells", "people")
    )
    assert cells["n_people"].to_dict() == {"control": 4, "patient": 5}
    assert cells["aulcsf"].tolist() == pytest.approx(participant_scores.mean().tolist())
    assert "group (between participants)" in (tmp_path / "methods.txt").read_text()
    assert f"control: {cells['aulcsf']['control']:.3f} (95% interval" in repr(comparison)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"by": "grup"}, "Did you mean 'group'"),
        ({"by": "participant"}, "must not include participant"),
        ({"by": "site"}, "site 2 has 2"),
        ({"by": "site", "levels": (0, 1)}, "requires 3 participants"),
        ({"levels": ("control", "patients")}, "Did you mean 'patient'"),
        ({"paired": True}, "the same participants at each paired level"),
    ],
)
def test_compare_rejects_invalid_design(rng, arguments, message):
    trials = simulate_two_groups(
        draw_participants(3, rng), draw_participants(3, rng), rng, 20, site=[0, 1, 2]
    )
    with pytest.raises(InputError, match=message):
        compare(trials, **arguments)


def test_predictive_power_matches_monte_carlo(rng):
    participant_count, additional_count, sd = 200, 300, 1.0
    true_means = rng.normal(0.1, sd / participant_count**0.5, 50_000)
    final_means = (
        participant_count * 0.1
        + additional_count * rng.normal(true_means, sd / additional_count**0.5)
    ) / (participant_count + additional_count)
    expected = np.mean(
        (final_means - 0.02) / (sd / (participant_count + additional_count) ** 0.5) > 1.96
    )
    power = Effect(
        0.1, sd / participant_count**0.5, participant_count - 1, participant_count
    ).compute_predictive_power(0.02, 0.975, np.array([additional_count]))
    assert power[0] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("mean", "success_value", "advice"),
    [
        (0.3, 100, "Stop: the probability has reached"),
        (0.09, 100, "Go on"),
        (0.09, 2, "Stop: more participants are not worth"),
        (-0.05, 100, "Stop: more participants are not worth"),
    ],
)
def test_advice_maximizes_net_gain(mean, success_value, advice):
    assert PredictivePower.from_effect(
        Effect(mean, 0.06, 18, 20), 0, 0.975, success_value
    ).advice.startswith(advice)
