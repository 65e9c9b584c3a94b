"""Short runs of the validation studies and benchmarks, on simulated observers."""

import sys

import numpy as np
import pandas as pd
import pytest

from ado_psychopy import Designer, SimulatedObserver, fit_prior
from ado_psychopy.csf.log_parabola import PARAMETER_NAMES, evaluate_log_parabola
from ado_psychopy.data.schema import parse_scored_trials
from ado_psychopy.design.textbook import textbook_designer
from ado_psychopy.tasks.stimulus import DEFAULT_FREQUENCIES_CPD
from experiments import gaussian_process
from experiments.benchmarks import baselines, commands, peer_errors, peers
from experiments.observers import (
    CONTROL_GROUP,
    PATIENT_GROUP,
    add_notch,
    load_observer_groups,
    reduce_to_low_vision,
)
from experiments.simulation import evaluate_at_checkpoints, summarize_metrics
from experiments.validation import (
    goals,
    kim2014,
    participant_prior,
    prior_calibration,
    prior_efficiency,
    prior_robustness,
    recorded_responses,
)
from tests.population.cohorts import (
    FREQUENCIES,
    SDS,
    draw_participants,
    simulate_session,
    simulate_sessions,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def prior():
    rng = np.random.default_rng(1)
    return fit_prior(simulate_sessions(draw_participants(35, rng), rng))


def sample_healthy_observers(count, rng, sds=SDS):
    return list(map(SimulatedObserver.with_parameters, 10 ** draw_participants(count, rng, sds)))


def test_kim2014_information_gain_ranks_hado_above_ado_above_non_adaptive(rng):
    gain, _ = kim2014.average_runs(kim2014.run_repeat(draw_participants(6, rng), 40, 0))
    assert gain.loc[0, "ADO"] == pytest.approx(0, abs=0.05)
    assert gain.loc[0, "HADO"] > 1
    assert gain.loc[40, "HADO"] > gain.loc[40, "ADO"] > gain.loc[40, "Non-adaptive"]


def test_gaussian_process_example_reduces_uncertainty_at_steepest_point():
    claims = pd.DataFrame(
        gaussian_process.evaluate_claims(*gaussian_process.run_designs(seed)) for seed in range(40)
    )
    assert claims["More certain at a = 6, adaptive with 12 than fixed with 12"].mean() > 0.5


def test_learned_prior_at_20_trials_has_lower_error_than_textbook_at_50(rng, prior):
    rows = []
    for seed, eye in enumerate(sample_healthy_observers(25, rng)):
        rows += evaluate_at_checkpoints(Designer(prior=prior, seed=seed), eye, [20])
        rows += evaluate_at_checkpoints(textbook_designer(seed), eye, [50])
    errors = summarize_metrics(pd.DataFrame(rows), ["trials"])["error"]
    assert errors[20] < errors[50]


@pytest.mark.slow
def test_notch_is_recovered_under_healthy_prior(rng, prior):
    rows = []
    for seed, eye in enumerate(sample_healthy_observers(40, rng)):
        rows += evaluate_at_checkpoints(
            Designer(prior=prior, seed=seed), add_notch(eye, rng), [100]
        )
    metrics = summarize_metrics(pd.DataFrame(rows), ["trials"]).loc[100]
    assert metrics["error"] < 0.1
    assert metrics["curve_covered"] > 0.9


@pytest.mark.slow
def test_successive_updates_preserve_population_sd(rng):
    ratios = [
        prior_calibration.compute_sd_ratio_after_updates(
            sample_healthy_observers(30, rng, 2 * SDS), rng
        )
        for _ in range(3)
    ]
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)


@pytest.mark.slow
def test_aulcsf_goal_lowers_error_and_width_rule_keeps_coverage(rng):
    runs = [
        (eye, DEFAULT_FREQUENCIES_CPD, seed)
        for seed, eye in enumerate(sample_healthy_observers(40, rng))
    ]
    rows = pd.DataFrame(
        {"goal": goal} | goals.compute_squared_errors(goal, run)
        for goal in ("information", "aulcsf")
        for run in runs
    )
    assert goals.compare_with_information_goal(rows, "aulcsf", "aulcsf")["ratio"] < 0.9
    stopped = pd.DataFrame(goals.run_until_stopped("aulcsf_width=0.3", run) for run in runs)
    assert stopped["aulcsf_covered"].mean() >= 0.9
    assert stopped["aulcsf_width"].mean() == pytest.approx(0.3, abs=0.03)


def test_held_out_thresholds_match_true_curve_and_adaptive_estimate(rng, prior):
    point = draw_participants(1, rng)[0]
    trials = parse_scored_trials(simulate_session(point, rng, 3000))
    thresholds, errors = recorded_responses.estimate_independent_thresholds(trials, 2.9, 0.04)
    assert thresholds == pytest.approx(
        evaluate_log_parabola(point, FREQUENCIES), abs=3 * errors.max()
    )
    assert errors.max() < 0.03
    metrics = recorded_responses.compute_rmse_by_method(
        pd.DataFrame(recorded_responses.evaluate_split(trials, prior, 2.9, 0.04, rng))
    )
    assert metrics.loc[200, recorded_responses.ADAPTIVE_METHOD] < 0.08


def test_vectorized_table_runs_equal_sequential_runs(rng, monkeypatch):
    candidates = baselines.Adopy.build_candidate_curves(DEFAULT_FREQUENCIES_CPD)[:, ::7]
    monkeypatch.setattr(
        baselines.DenseTable, "build_candidate_curves", staticmethod(lambda _: candidates)
    )
    monkeypatch.setattr(baselines, "get_peak_memory_mb", lambda: 0)
    job = peers.build_job("DenseTable", sample_healthy_observers(3, rng), DEFAULT_FREQUENCIES_CPD)
    sequential, vectorized = baselines.run_benchmark(job), peer_errors.run_job_with_table(job)
    assert np.array_equal(
        np.array(sequential["stimulus_indices"])[:, :15], vectorized["stimulus_indices"][:, :15]
    )


@pytest.mark.parametrize(
    "study",
    [
        pytest.param(prior_efficiency.measure_trial_savings, marks=pytest.mark.slow),
        pytest.param(participant_prior.evaluate_return_visits, marks=pytest.mark.slow),
        prior_robustness.evaluate_losses,
    ],
    ids=lambda s: s.__name__,
)
def test_prior_study_returns_metrics_without_nan(study, rng, prior, monkeypatch):
    module = sys.modules[study.__module__]
    monkeypatch.setattr(module, "iterate_held_out_observers", lambda group, *_: [(group[0], prior)])
    groups = dict.fromkeys(
        ["controls", "ModelFest"], (sample_healthy_observers(1, rng), DEFAULT_FREQUENCIES_CPD)
    )
    monkeypatch.setattr(module, "load_observer_groups", lambda _: groups)
    assert summarize_metrics(pd.DataFrame(study(None, 0)), ["group"]).notna().all(axis=None)


def test_interpolated_observer_matches_mean_thresholds(tmp_path, rng):
    table = {"spatial_frequency_cpd": [1, 1, 4, 16], "log10_sensitivity": [1.7, 1.9, 2.2, 1.1]}
    pd.DataFrame(table).assign(participant="A").to_csv(tmp_path / "modelfest_thresholds.csv")
    curves = pd.DataFrame(10 ** draw_participants(2, rng), columns=PARAMETER_NAMES)
    curves.assign(participant=["B", "C"], group=[CONTROL_GROUP, PATIENT_GROUP]).to_csv(
        tmp_path / "observer_curves.csv"
    )
    groups = load_observer_groups(tmp_path)
    (eye,), frequencies_cpd = groups["ModelFest"]
    assert eye.log_sensitivity(np.array([1, 4, 16])) == pytest.approx([1.8, 2.2, 1.1])
    assert frequencies_cpd[[0, -1]] == pytest.approx([1, 16])
    assert reduce_to_low_vision(groups["controls"][0][0], rng).aulcsf <= 0.5


@pytest.mark.skipif(sys.platform != "linux", reason="It reads memory from /proc.")
def test_benchmarks_run_tool_and_command(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    run = peers.run_job_in_subprocess(
        peers.build_job("AdoPsychopy", sample_healthy_observers(1, rng), DEFAULT_FREQUENCIES_CPD)
    )
    assert len(run["trials_s"]) == 100
    commands.measure_command("init", tmp_path)
    assert (tmp_path / "protocol.toml").exists()
