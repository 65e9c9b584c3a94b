import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import InputError, Study, Workers, fit_prior, replay, save_replay, score
from ado_psychopy.analysis.replay.trajectory import select_adaptive_order
from ado_psychopy.csf.log_parabola import evaluate_log_parabola
from ado_psychopy.models.responses.forced_choice import compute_probability_correct
from experiments.validation import recorded_responses
from tests.population.cohorts import (
    FOVEA,
    MEAN,
    PERIPHERY,
    UNIT_LOSS,
    compute_true_aulcsf,
    concatenate_tables,
    draw_participants,
    simulate_session,
    simulate_sessions,
)
from tests.session.run_helpers import build_protocol, simulate_run


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def study_path(tmp_path):
    path = tmp_path / "study.db"
    with Study(path, create=True) as study:
        for seed, participant_id in enumerate("ABC"):
            simulate_run(
                study,
                build_protocol(15).repeat_for_eyes(["right", "left"]),
                participant_id,
                seed=10 * seed,
            )
    return path


def test_replay_recovers_each_curve_at_every_tested_frequency(rng):
    parameter_sets = draw_participants(3, rng, sds=np.array([0.4, 0.1, 0.04, 0.1]))
    trials = simulate_sessions(parameter_sets, rng, 300)
    replay_result = replay(trials)
    assert replay_result.summary["aulcsf"].tolist() == pytest.approx(
        compute_true_aulcsf(parameter_sets), abs=0.08
    )
    for parameters, (participant_id, participant_trials) in zip(
        parameter_sets, trials.groupby("participant"), strict=True
    ):
        tested_frequencies = np.unique(participant_trials["spatial_frequency_cpd"])
        curve = replay_result.curves.set_index(["participant", "spatial_frequency_cpd"]).loc[
            participant_id
        ]
        errors = curve.loc[tested_frequencies, "log_sensitivity"] - evaluate_log_parabola(
            parameters, tested_frequencies
        )
        assert np.sqrt(np.mean(errors**2)) < 0.08


def test_repr_formats_extrapolated_cutoff_as_lower_bound(rng):
    trials = simulate_sessions(draw_participants(1, rng), rng, 200)
    low_frequency_trials = trials[trials["spatial_frequency_cpd"] < 8]
    text = repr(replay(low_frequency_trials))
    assert f"above {low_frequency_trials['spatial_frequency_cpd'].max():.1f}" in text
    assert ")*" in text


def test_range_cpd_adds_aulcsf_over_that_range(rng):
    (parameters,) = draw_participants(1, rng)
    low_frequency_trials = simulate_sessions([parameters], rng, 400).query(
        "spatial_frequency_cpd < 8"
    )
    row = replay(low_frequency_trials, range_cpd=(1, 6)).summary.iloc[0]
    expected_aulcsf = evaluate_log_parabola(parameters, np.geomspace(1, 6, 200)).mean() * np.log10(
        6
    )
    assert row["range_aulcsf"] == pytest.approx(expected_aulcsf, abs=0.05)
    assert row["aulcsf_extrapolated"] and not row["range_aulcsf_extrapolated"]


def test_replay_sorts_and_names_interleaved_conditions(rng):
    (parameters,) = draw_participants(1, rng)
    tables = [
        simulate_sessions(
            [parameters + 0.05 * eccentricity * UNIT_LOSS], rng, eccentricity_deg=eccentricity
        )
        for eccentricity in (6, 0, 12)
    ]
    replay_result = replay(concatenate_tables(*tables))
    assert replay_result.summary["eccentricity_deg"].tolist() == [0, 6, 12]
    assert replay_result.summary["aulcsf"].is_monotonic_decreasing
    assert replay_result.result(-1).aulcsf.mean == replay_result.summary["aulcsf"][2]
    assert replay_result.recordings[0].name.endswith("eccentricity 0 deg")


def test_groups_index_the_sorted_recordings_and_reproduce_the_summary(rng):
    tables = [
        simulate_session(MEAN, rng, 30, participant="A", eccentricity_deg=eccentricity)
        for eccentricity in (6, 0)
    ]
    other_participant = simulate_session(MEAN, rng, 30, participant="B", eccentricity_deg=6)
    replay_result = replay(concatenate_tables(tables[0], other_participant, tables[1]))
    summary = replay_result.summary
    assert sorted(map(len, replay_result.groups)) == [1, 2]
    for group in replay_result.groups:
        assert summary["participant"][group].nunique() == 1
        assert summary["eccentricity_deg"][group].is_monotonic_increasing
    aulcsfs = [replay_result.result(index).aulcsf.mean for index in summary.index]
    assert aulcsfs == summary["aulcsf"].tolist()


def test_repr_explains_unreliable_session(rng):
    trials = simulate_sessions(draw_participants(1, rng), rng).assign(correct=0)
    assert "Check the coding" in repr(replay(trials))


def test_pooling_counts_timeouts_and_notes_mixed_eyes(rng):
    trials = concatenate_tables(
        *(simulate_session(MEAN, rng, 40, participant="A", eye=eye) for eye in ("left", "right"))
    )
    trials.loc[3, "correct"] = np.nan
    assert replay(trials).summary["n_trials"].tolist() == [39, 40]
    (pooled,) = replay(trials, by="participant").summary.to_dict("records")
    assert (pooled["n_trials"], pooled["n_timeouts"]) == (79, 1)
    assert "pools trials that differ in eye" in pooled["notes"]


def test_replay_reproduces_stored_results(study_path):
    summary = replay(study_path, verify=True).summary
    with Study(study_path) as study:
        stored_aulcsfs = [record.result["aulcsf"] for record in study.sessions()]
    assert summary["aulcsf"].tolist() == stored_aulcsfs
    assert set(summary["verified"]) == {"exact"}


def test_verify_detects_modified_response(run, study_path):
    with Study(study_path) as study, study.begin_write() as connection:
        connection.execute(
            "UPDATE trials SET correct = 1 - correct WHERE session = 1 AND number = 2"
        )
    exit_code, output = run("replay study.db --out out --verify --no-figures")
    assert exit_code == 1
    assert "stimulus differs at trial 3" in output


def test_replay_rescores_format_1_study_and_keeps_printed_aulcsf(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "formats" / "study-1-measured.db", tmp_path)
    with Study(path) as study:
        stored_aulcsfs = [record.result["aulcsf"] for record in study.sessions()]
    summary = replay(path).summary
    assert summary["printed_aulcsf"].tolist() == stored_aulcsfs
    assert set(summary["model"]) == {"flexible"}
    assert (summary["aulcsf_lower"] < stored_aulcsfs).all() and (
        summary["aulcsf_upper"] > stored_aulcsfs
    ).all()
    rescored = replay(path, model="log_parabola").summary
    assert set(rescored["model"]) == {"log_parabola"}
    assert (
        pd.Series(stored_aulcsfs).between(rescored["aulcsf_lower"], rescored["aulcsf_upper"]).all()
    )
    assert "earlier sessions" in summary["prior"].iloc[-1]


def test_explicit_prior_is_applied_and_its_shift_is_reported(rng):
    prior = fit_prior(
        simulate_sessions(draw_participants(12, rng), rng, viewing=FOVEA.model_dump_json())
    )
    trials = simulate_session(MEAN, rng, 8, participant="A")
    replay_result = replay(trials, prior=prior)
    expected_shift = score(trials, prior).aulcsf.mean - score(trials).aulcsf.mean
    assert replay_result.summary["prior_shift"].item() == pytest.approx(expected_shift)
    assert (
        "12 people" in replay_result.methods
        and f"{abs(expected_shift):.3f}" in replay_result.methods
    )
    peripheral_trials = trials.assign(viewing=PERIPHERY.model_dump_json())
    with pytest.raises(InputError, match="borrow_prior="):
        replay(peripheral_trials, prior=prior)
    assert "borrowed" in replay(peripheral_trials, prior=prior, borrow_prior=True).methods


def test_textbook_scoring_matches_importance_sampling_with_published_constants(rng):
    trials = simulate_session(MEAN, rng, 12, participant="A")
    parameter_sets = rng.normal([2.0, 0.4, 0.48, -0.4], [0.6, 0.4, 0.2, 0.4], (300_000, 4))
    log_sensitivities = evaluate_log_parabola(
        parameter_sets, trials["spatial_frequency_cpd"].to_numpy()
    )
    probabilities = compute_probability_correct(
        log_sensitivities + np.log10(trials["contrast"].to_numpy()), 4, 2, 0.04
    )
    weights = np.where(trials["correct"], probabilities, 1 - probabilities).prod(axis=1)
    replay_result = replay(trials, textbook=True)
    expected_aulcsf = np.average(compute_true_aulcsf(parameter_sets), weights=weights)
    assert replay_result.summary["aulcsf"].item() == pytest.approx(expected_aulcsf, abs=0.02)
    assert "slope fixed at 2" in replay_result.methods


def test_stopping_table_reports_trial_that_meets_rule(rng):
    trials = simulate_session(MEAN, rng, 120, participant="A")
    tables = replay(trials, stop={"aulcsf_width": 0.4, "curve_width": 0.01}).tables
    stopping_table = tables["stopping"].set_index("rule")
    stop_trial = int(stopping_table.loc["aulcsf_width = 0.4", "trial"])
    assert (
        score(trials[:stop_trial]).aulcsf.width
        <= 0.4
        < score(trials[: stop_trial // 2]).aulcsf.width
    )
    assert np.isnan(stopping_table.loc["curve_width = 0.01", "trial"])
    assert tables["trajectory"]["trial"].tolist() == list(range(1, 121))


def test_long_trajectory_has_every_trial_and_ends_at_final_result(rng):
    replay_result = replay(simulate_sessions(draw_participants(1, rng), rng, 301), trajectory=True)
    trajectory = replay_result.tables["trajectory"]
    assert trajectory["trial"].tolist() == list(range(1, 302))
    assert trajectory["aulcsf"].nunique() == 251
    assert trajectory["aulcsf"].iloc[-1] == pytest.approx(
        replay_result.summary["aulcsf"][0], abs=0.015
    )


def test_adaptive_order_selects_without_replacement_and_ignores_future_responses(rng):
    trials = simulate_session(MEAN, rng, 200)
    order = select_adaptive_order(score(trials), 30)
    assert len(set(order)) == 30
    unused = ~trials.index.isin(order[:-1])
    trials.loc[unused, "correct"] = 1 - trials.loc[unused, "correct"]
    assert select_adaptive_order(score(trials), 30).tolist() == order.tolist()


def test_replay_is_independent_of_worker_count(rng):
    trials = simulate_sessions(draw_participants(4, rng), rng, 30)
    serial, parallel = (replay(trials, workers=Workers(worker_count)) for worker_count in (1, 2))
    pd.testing.assert_frame_equal(serial.summary, parallel.summary, check_exact=True)


def test_save_replay_escapes_participant_ids_in_tables_and_file_names(rng, tmp_path):
    participant_ids = ["=1+1", "../up", "$x^"]
    trials = concatenate_tables(
        *(
            simulate_session(MEAN, rng, 10, participant=participant_id)
            for participant_id in participant_ids
        )
    )
    output_paths = save_replay(replay(trials), tmp_path / "out", format="svg", xlsx=True)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == set(output_paths)
    assert len(list((tmp_path / "out" / "figures").glob("*.svg"))) == 3
    assert (
        pd.read_excel(tmp_path / "out" / "replay.xlsx")["participant"].tolist() == participant_ids
    )
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["participant"][0] == "'=1+1"


def test_replay_command_reports_invalid_file_and_scores_the_others(run, rng, tmp_path):
    simulate_session(MEAN, rng, 60, participant="A").to_csv("good.csv", index=False)
    Path("bad.csv").write_text("a,b\n1,2\n")
    command_line = "replay good.csv bad.csv --out out --trajectory --adaptive"
    exit_code, output = run(command_line)
    assert exit_code == 1 and "bad.csv" in output
    assert pd.read_csv("out/summary.csv")["participant"].tolist() == ["A"]
    assert len(list((tmp_path / "out" / "figures").glob("*.png"))) == 3
    exit_code, output = run(command_line)
    assert exit_code == 2 and "--overwrite" in output


def test_replay_matches_published_thresholds_of_real_participants(shared_data):
    errors = recorded_responses.compute_threshold_errors(shared_data / "data")["error"]
    assert errors.notna().all()
    assert np.sqrt(np.mean(errors**2)) < 0.03
