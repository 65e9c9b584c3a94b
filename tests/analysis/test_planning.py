import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ado_psychopy import (
    InputError,
    Protocol,
    SimulatedObserver,
    Stop,
    Study,
    Workers,
    compare,
    fit_prior,
    plan_study,
)
from ado_psychopy.analysis.planning.observers import ParticipantModel
from ado_psychopy.analysis.planning.planned_contrast import PlannedContrast
from ado_psychopy.analysis.planning.power import (
    ScoreVariances,
    build_power_table,
    list_designs,
)
from ado_psychopy.analysis.planning.scenario import build_scenario
from ado_psychopy.analysis.planning.score_variances import (
    compute_information,
    estimate_score_variances,
    fit_population,
)
from ado_psychopy.csf.log_parabola import evaluate_log_parabola
from ado_psychopy.csf.spline import KNOTS_CPD
from tests.population.cohorts import draw_participants, simulate_sessions
from tests.session.run_helpers import build_protocol, simulate_run


@pytest.fixture(scope="module")
def prior():
    rng = np.random.default_rng(1)
    return fit_prior(simulate_sessions(draw_participants(35, rng), rng))


def test_plan_error_decreases_with_trials_and_is_below_textbook_with_nominal_coverage(prior):
    table = plan_study(prior=prior, sessions=40, trials=30).tables["accuracy"]
    protocol_rows, textbook_rows = (
        rows.set_index("trials") for _, rows in table.groupby("method", sort=False)
    )
    assert protocol_rows.loc[30, "curve_rmse"] < 0.8 * protocol_rows.loc[5, "curve_rmse"]
    assert (protocol_rows["curve_rmse"] < 0.7 * textbook_rows["curve_rmse"]).all()
    assert protocol_rows["curve_coverage"].between(0.92, 0.999).all()
    assert (
        protocol_rows["aulcsf_coverage"].mean() > 0.85
        and abs(protocol_rows.loc[30, "aulcsf_bias"]) < 0.04
    )


def test_plan_adds_row_for_early_stopping(prior):
    protocol = Protocol(stop=Stop(max_trials=80, min_gain=0.15))
    table = plan_study(protocol, prior=prior, sessions=5, textbook=False).tables["accuracy"]
    assert 1 < table.set_index("method").loc["protocol, as it stops", "trials"] < 80


@pytest.mark.parametrize("design", ["two groups", "paired", "change in two groups"])
def test_power_table_matches_rejection_rate_of_simulated_t_tests(design):
    rng = np.random.default_rng(0)
    true_aulcsfs = rng.normal(2, 0.15, (4000, 12))
    before, after = (
        true_aulcsfs - loss + rng.normal(0, 0.1, true_aulcsfs.shape) for loss in (0, 0.1)
    )
    variances = ScoreVariances(*(np.full((3, 1), sd**2 + 0.1**2) for sd in (0.15, 0.06)))
    table = build_power_table(variances, [50], 0.1, list_designs(), [12])
    if design != "two groups":  # between-participant variance includes the visit variance
        before, after = (
            estimates + rng.normal(0, 0.06, true_aulcsfs.shape) for estimates in (before, after)
        )
    if design == "paired":
        p_values = stats.ttest_rel(before, after, axis=1).pvalue
    elif design == "change in two groups":
        controls = rng.normal(0, np.sqrt(2 * (0.1**2 + 0.06**2)), true_aulcsfs.shape)
        p_values = stats.ttest_ind(before - after, controls, axis=1).pvalue
    else:
        p_values = stats.ttest_ind(before, after[::-1], axis=1).pvalue
    power = table.set_index("design").loc[design, "power"]
    assert power == pytest.approx(np.mean(p_values < 0.05), abs=0.025)


def test_slope_power_matches_rejection_rate_of_simulated_regressions():
    rng, values = np.random.default_rng(0), np.array([0.0, 3, 6, 12])
    variances = ScoreVariances(np.full((3, 1), 0.2**2), np.full((3, 1), 0.1**2))
    table = build_power_table(
        variances, [50], 0.008, list_designs(slope_values=list(values)), [8, 80]
    )
    power = table.set_index(["design", "people"])["power"]
    slopes = np.polyfit(values, 0.008 * values[:, None] + rng.normal(0, 0.1, (4, 32000)), 1)[0]
    p_values = stats.ttest_1samp(slopes.reshape(8, -1), 0).pvalue
    assert power["slope within people", 8] == pytest.approx(np.mean(p_values < 0.05), abs=0.025)
    x = np.tile(values, (4000, 20))
    p_values = stats.pearsonr(x, 0.008 * x + rng.normal(0, 0.2, x.shape), axis=1).pvalue
    assert power["slope between people", 80] == pytest.approx(np.mean(p_values < 0.05), abs=0.025)


def test_condition_filters_give_contrast_and_interaction_weights():
    conditions = [
        {"label": f"{cue} {deg}", "variables": {"cue": cue}, "eccentricity_deg": deg}
        for cue in ("none", "valid")
        for deg in (6, 8, 10)
    ]
    scenario = build_scenario(Protocol(conditions=conditions), None, None, None, None, None)

    def get_weights(*filters):
        return PlannedContrast.from_options(scenario, filters, None, None, None).condition_weights

    assert get_weights() == pytest.approx(np.full(6, 1 / 6))
    assert get_weights("cue=valid") == pytest.approx(np.repeat([-1, 1], 3) / 3)
    assert get_weights("cue=valid", "eccentricity_deg>6") == pytest.approx(
        np.kron([-1, 1], [-1, 0.5, 0.5])
    )
    for filters, message in (
        (["cue=none,valid"], "some but not all"),
        (["cu=valid"], "Did you mean 'cue'"),
    ):
        with pytest.raises(InputError, match=message):
            get_weights(*filters)


def test_planned_variances_match_standard_errors_of_compare():
    rng = np.random.default_rng(0)
    points = draw_participants(60, rng)
    sessions = [simulate_sessions(points, rng, 60, visit=visit) for visit in (1, 2)]
    comparison = compare(pd.concat(sessions, ignore_index=True), "visit", range_cpd=(1.5, 18))
    contrast = PlannedContrast(comparison.outcome, None, np.ones(1), ())
    true_curves = evaluate_log_parabola(points, KNOTS_CPD)
    participant = ParticipantModel(SimulatedObserver.with_parameters(10 ** points[0]))
    checkpoints = [[trials] for trials in comparison.design.sessions.trials[:40]]
    informations = compute_information(checkpoints, participant, fit_population(true_curves))
    variances = estimate_score_variances(contrast, true_curves, informations[:, None], 0, None)[0]
    assert np.sqrt(2 * variances.within[0, 0] / 60) == pytest.approx(
        comparison.effect.standard_error, rel=0.2
    )
    assert variances.between[0, 0] == pytest.approx(comparison.people.var().mean(), rel=0.2)


def test_simulate_command_plans_within_run_contrast(run, prior, tmp_path):
    prior.save("people.json")
    (tmp_path / "cue.toml").write_text(
        '[[conditions]]\nvariables.cue = "none"\n[[conditions]]\nvariables.cue = "valid"\n'
    )
    exit_code, output = run(
        "simulate --protocol cue.toml --observers people.json --effect 0.1 --condition cue=valid "
        "--trials 15 --sessions 4 --no-textbook --out out"
    )
    assert exit_code == 0 and "cue=valid against the other conditions" in output
    power = pd.read_csv(tmp_path / "out" / "power.csv").query("trials == 15 and people == 40")
    power = power.set_index("design")
    assert power.loc["within a run", "power"] > power.loc["two groups", "power"]
    assert ((power["power_lower"] < power["power"]) & (power["power"] < power["power_upper"])).all()


def test_plan_trials_argument_overrides_run_trials():
    protocol = Protocol(run_trials=4, conditions=[{"eye": "left"}, {"eye": "right"}])
    plan = plan_study(protocol, trials=6, sessions=2, textbook=False)
    assert plan.tables["accuracy"]["trials"].max() == 6 and "12 trials in a run" in str(plan)


@pytest.mark.slow
def test_plan_is_identical_on_one_core_two_cores_and_dask_cluster(prior):
    distributed = pytest.importorskip("distributed")

    def compute_accuracy(workers):
        return plan_study(prior=prior, sessions=6, trials=10, workers=workers).tables["accuracy"]

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        cluster_table = compute_accuracy(Workers(scheduler=cluster.scheduler_address))
        assert sum(
            prefix.state_counts["memory"] for prefix in cluster.scheduler.task_prefixes.values()
        )
    for worker_count in (1, 2):
        pd.testing.assert_frame_equal(
            cluster_table, compute_accuracy(Workers(worker_count)), check_exact=True
        )


def test_simulate_command_reports_screening_rates_for_typical_and_atypical_observers(
    run, prior, tmp_path
):
    prior.save("norms.json")
    exit_code, output = run("simulate --goal screening --prior norms.json --sessions 16 --out out")
    assert exit_code == 0 and "Sensitivity" in output and "Simulated" in output
    rates = pd.read_csv(tmp_path / "out" / "screening.csv").set_index("eyes")
    assert rates.loc["0.15 or more above the limit", "pass"] > 0.8
    assert rates.loc["0.15 or more below the limit", "refer"] > 0.8
    assert rates.loc["guessing", "pass"] == 0


@pytest.mark.parametrize(
    ("prior_name", "expected_description"), [("auto", "a prior learned"), ("broad", "the broad")]
)
def test_simulate_command_uses_population_and_prior_of_study(
    run, tmp_path, prior_name, expected_description
):
    with Study("study.db", create=True) as study:
        for seed in range(4):
            simulate_run(study, build_protocol(20, prior=prior_name), f"P{seed}", seed=seed)
    exit_code, output = run("simulate --study study.db --effect 0.3 --sessions 10 --out out")
    assert exit_code == 0
    assert "trials of 4 people" in output and f"starting from {expected_description}" in output
    assert (tmp_path / "out" / "power.png").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"effect": 0.2}, "variance between participants"),
        ({"effect": 20}, "magnitude up to 2"),
        ({"effect": 0.2, "slope": [3, 3]}, "at least 2 distinct numbers"),
        ({"condition": "cue=valid"}, "require its size as `effect=`"),
        ({"effect": 0.2, "visit_sd": 2}, "from 0 to 1; got 2"),
        ({"effect": 0.2, "goal": "screening"}, "not defined for a screening protocol"),
        ({"goal": "screening"}, "10 reference people"),
        ({"sessions": 10**9}, "from 2 to 100000"),
        ({"observers": pd.DataFrame({"x": [1]})}, "peak_sensitivity"),
    ],
)
def test_plan_study_rejects_invalid_arguments(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        plan_study(**arguments)
