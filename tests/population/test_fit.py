import numpy as np
import pandas as pd
import pytest

from ado_psychopy import Designer, InputError, Prior, SimulatedObserver, fit_prior, simulate
from ado_psychopy.csf.models import SPLINE_MODEL, compute_spline_aulcsf
from ado_psychopy.csf.prior_summary import compute_population_band, format_prior
from ado_psychopy.csf.spline import build_spline_basis
from ado_psychopy.design.choice import at_random
from ado_psychopy.models.responses.forced_choice import FORCED_CHOICE
from ado_psychopy.population.validation import rank_population_models, validate_prior
from ado_psychopy.population.variation import LEVEL_NAMES
from tests.population.cohorts import (
    FOVEA,
    MEAN,
    PERIPHERY,
    SDS,
    UNIT_LOSS,
    build_session_distribution,
    compute_log_density,
    compute_peak_moments,
    compute_true_aulcsf,
    concatenate_tables,
    draw_participants,
    sample_aulcsf,
    simulate_guessing_session,
    simulate_session,
    simulate_sessions,
)


@pytest.mark.parametrize("scale", [0.6, 1, 2])
def test_fit_recovers_population_mean_and_sd(rng, scale):
    points = draw_participants(60, rng, scale * SDS)
    fitted = sample_aulcsf(fit_prior(simulate_sessions(points, rng)).build_reference_distribution())
    assert fitted.mean() == pytest.approx(compute_true_aulcsf(points).mean(), abs=0.04)
    assert fitted.std() == pytest.approx(compute_true_aulcsf(points).std(), rel=0.2)


def test_short_sessions_do_not_shrink_population_sd(rng):
    points = draw_participants(300, rng)
    prior = fit_prior(simulate_sessions(points, rng, trial_count=12), subpopulations=1)
    assert sample_aulcsf(prior.build_reference_distribution()).std() == pytest.approx(
        compute_true_aulcsf(points).std(), rel=0.25
    )
    assert prior.subpopulations[0].effective_participant_count < 0.8 * prior.n_people


def test_empty_table_gives_default_prior(rng):
    for table in (
        pd.DataFrame(),
        simulate_session(MEAN, rng, participant="A").assign(correct=np.nan),
    ):
        prior = fit_prior(table, "age")
        assert prior.n_people == 0
        assert (
            prior.build_session_prior(SPLINE_MODEL)
            is SPLINE_MODEL.prior_specification.default_prior
        )


@pytest.mark.parametrize("participant_count", [1, 2])
def test_one_or_two_participants_give_wide_prior(rng, participant_count):
    session_prior = sample_aulcsf(
        build_session_distribution(fit_prior(simulate_sessions([MEAN] * participant_count, rng)))
    )
    low, high = np.percentile(session_prior, [2.5, 97.5])
    assert low < compute_true_aulcsf(MEAN) - 0.9
    assert high > compute_true_aulcsf(MEAN) + 0.5


def test_prior_concentrates_with_participant_count(healthy_trials):
    priors = [fit_prior(healthy_trials[: 100 * count]) for count in (1, 4, 35)]
    new_participants = draw_participants(200, np.random.default_rng(5))
    session_priors = [build_session_distribution(prior) for prior in (Prior(), *priors)]
    assert np.all(
        np.diff(
            [
                compute_log_density(session_prior, new_participants).mean()
                for session_prior in session_priors[1:]
            ]
        )
        > 1
    )
    # One participant is informative about the curve's overall level, but not about its shape.
    central_masses = [
        np.mean(np.abs(sample_aulcsf(session_prior) - compute_true_aulcsf(MEAN)) < 0.3)
        for session_prior in session_priors
    ]
    assert np.all(np.diff(central_masses) > 0.05)


def test_repeated_visits_count_as_one_participant(rng):
    others = simulate_sessions(draw_participants(6, rng), rng, session=0)
    repeated_visits = [
        simulate_session(MEAN - 0.35 * UNIT_LOSS, rng, participant="K", session=index)
        for index in range(20)
    ]
    single_visit_prior, repeated_visit_prior = (
        fit_prior(concatenate_tables(others, repeated_visits[0])),
        fit_prior(concatenate_tables(others, *repeated_visits)),
    )
    assert (repeated_visit_prior.n_people, repeated_visit_prior.n_sessions) == (7, 26)
    assert compute_peak_moments(repeated_visit_prior.build_reference_distribution())[
        0
    ] == pytest.approx(
        compute_peak_moments(single_visit_prior.build_reference_distribution())[0], abs=0.03
    )
    assert repeated_visit_prior.subpopulations[0].effective_participant_count < 7


def test_fit_recovers_participant_eye_and_visit_variances(rng):
    points, tables = draw_participants(40, rng), []
    for eye in ("left", "right"):
        eye_points = points + np.outer(rng.normal(0, 0.15, 40), UNIT_LOSS)
        tables += [simulate_sessions(eye_points, rng, eye=eye, session=visit) for visit in (1, 2)]
    (fitted,) = fit_prior(concatenate_tables(*tables), subpopulations=1).subpopulations
    (peak_basis,) = build_spline_basis(10 ** MEAN[1])
    sds = {
        level: (peak_basis @ fitted.sum_covariances(level) @ peak_basis) ** 0.5
        for level in LEVEL_NAMES
    }
    assert sds["eye"] == pytest.approx(0.15, abs=0.04)
    assert sds["participant"] == pytest.approx(SDS[0], abs=0.06)
    assert sds["visit"] < 0.06


def test_subpopulation_count_matches_generating_mixture(rng, healthy_prior):
    points = draw_participants(60, rng)
    points[:20] += 0.9 * UNIT_LOSS
    trials = simulate_sessions(points, rng)
    larger, smaller = fit_prior(trials).subpopulations
    assert smaller.weight == pytest.approx(1 / 3, abs=0.05)
    assert np.subtract(
        *compute_spline_aulcsf(np.array([larger.mean, smaller.mean]))
    ) == pytest.approx(
        compute_true_aulcsf(MEAN) - compute_true_aulcsf(MEAN + 0.9 * UNIT_LOSS), abs=0.12
    )
    assert len(healthy_prior.subpopulations) == 1
    assert rank_population_models(trials)["subpopulations"].iloc[-1] == 1


def test_small_sample_has_one_subpopulation_unless_requested(rng):
    points = draw_participants(36, rng)
    points[:11] += 0.9 * UNIT_LOSS
    trials = simulate_sessions(points, rng)
    assert len(fit_prior(trials).subpopulations) == 1
    assert len(fit_prior(trials, subpopulations=2).subpopulations) == 2


def test_single_outlier_does_not_shift_normative_limit(rng, healthy_trials, healthy_prior):
    prior = fit_prior(
        concatenate_tables(
            healthy_trials, simulate_session(MEAN + 1.5 * UNIT_LOSS, rng, participant="X")
        )
    )
    limits = [
        np.percentile(sample_aulcsf(candidate.build_reference_distribution()), 2.5)
        for candidate in (prior, healthy_prior)
    ]
    assert limits[0] == pytest.approx(limits[1], abs=0.05)


@pytest.mark.parametrize(
    "change", [0.6 * UNIT_LOSS, [0, -0.35, 0, 0]], ids=["even", "high frequencies"]
)
def test_two_outliers_are_reported_and_do_not_shift_normative_limit(rng, change):
    healthy = simulate_sessions(draw_participants(34, rng, 0.6 * SDS), rng)
    impaired = simulate_sessions(
        draw_participants(2, rng, 0.1 * SDS) + change, rng, prefix="X", eye="left"
    )
    before, after = fit_prior(healthy), fit_prior(concatenate_tables(healthy, impaired))
    limits = [
        np.percentile(sample_aulcsf(candidate.build_reference_distribution()), 2.5)
        for candidate in (before, after)
    ]
    assert limits[1] == pytest.approx(limits[0], abs=0.05)
    assert {"X000, left eye", "X001, left eye"} <= set(after.outlier_names)
    assert "X000" in format_prior(after) and "X000" not in after.to_json()


def test_fit_recovers_shared_notch(rng):
    observers = [
        SimulatedObserver.with_parameters(10**point).with_notch(4, 0.5)
        for point in draw_participants(25, rng)
    ]
    runs = [
        simulate(Designer(seed=0), observer, 60, rng).trials.to_frame() for observer in observers
    ]
    prior = fit_prior(
        concatenate_tables(*(run.assign(participant=index) for index, run in enumerate(runs)))
    )
    truth = np.mean(
        [observer.log_sensitivity(np.array([2, 4, 8])) for observer in observers], axis=0
    )
    assert compute_population_band(prior.build_reference_distribution(), [2, 4, 8])[
        0
    ] == pytest.approx(truth, abs=0.1)


@pytest.mark.parametrize(
    ("slope", "lapse"), [(1.8, 0.15), pytest.param(3.8, 0.01, marks=pytest.mark.slow)]
)
def test_fit_learns_slope_and_lapse_with_outlier_mass(rng, slope, lapse):
    observers = [
        SimulatedObserver.with_parameters(10**point, slope, lapse)
        for point in draw_participants(30, rng)
    ]
    runs = [
        simulate(Designer(seed=0, choice=at_random), observer, 120, rng) for observer in observers
    ]
    prior = fit_prior(
        concatenate_tables(
            *(
                result.trials.to_frame().assign(participant=index)
                for index, result in enumerate(runs)
            )
        )
    )
    slopes, lapses = FORCED_CHOICE.nuisance.grid.points[:2]
    learned, default = prior.build_nuisance_prior().weights, Prior().build_nuisance_prior().weights
    for values, truth in ((slopes, slope), (lapses, lapse)):
        log_errors = np.abs(np.log(values / truth))
        assert learned @ log_errors < default @ log_errors
    assert learned[(slopes < 2.5) & (lapses > 0.05)].sum() > 0.05 < learned[slopes > 2.5].sum()


def test_fit_recovers_log_parabola_parameters(rng):
    prior = fit_prior(simulate_sessions(draw_participants(30, rng), rng), model="log_parabola")
    assert prior.build_reference_distribution().mixture.mean[:3] == pytest.approx(
        MEAN[:3], abs=0.04
    )
    assert prior.build_reference_distribution().mixture.covariance[0, 0] ** 0.5 == pytest.approx(
        SDS[0], rel=0.25
    )


def test_fit_rejects_multiple_conditions_unless_pooled_or_modeled(rng):
    trials = simulate_sessions(draw_participants(8, rng), rng, 20, luminance=[10, 100] * 4)
    with pytest.raises(InputError, match="differ in luminance"):
        fit_prior(trials)
    with pytest.raises(InputError, match=r"differ in .*luminance.*where=.*where="):
        fit_prior(trials.assign(eccentricity_deg=trials["luminance"] / 10))
    assert fit_prior(trials, pool="luminance").n_people == 8
    assert fit_prior(trials, "luminance").covariate_names == ["luminance"]


def test_fit_excludes_practice_unfinished_and_unreliable_sessions(rng):
    valid_trials = simulate_sessions(draw_participants(4, rng), rng)
    impaired = MEAN + 0.4 * UNIT_LOSS
    prior = fit_prior(
        concatenate_tables(
            valid_trials,
            simulate_session(impaired, rng, participant="A", status="unfinished"),
            simulate_session(impaired, rng, participant="B", practice=True),
            simulate_session(impaired, rng, participant="C", condition="Practice"),
            simulate_guessing_session(rng, participant="D"),
        )
    )
    assert prior.excluded_session_counts == {"practice": 1, "unfinished": 1, "unreliable": 1}
    assert prior.n_people == 4
    assert prior.build_reference_distribution().mixture.mean == pytest.approx(
        fit_prior(valid_trials).build_reference_distribution().mixture.mean, abs=0.02
    )


def test_leave_out_excludes_participant(healthy_trials):
    trials = healthy_trials[:500]
    assert fit_prior(trials, leave_out="P004") == fit_prior(trials[:400])


def test_most_recent_limits_sessions(healthy_trials):
    prior = fit_prior(healthy_trials, most_recent=5)
    assert prior.subpopulations == fit_prior(healthy_trials[-500:]).subpopulations


def test_fit_does_not_pool_viewing_conditions(rng, healthy_trials):
    peripheral_trials = simulate_sessions(
        draw_participants(5, rng) + UNIT_LOSS, rng, prefix="F", viewing=PERIPHERY.model_dump_json()
    )
    trials = concatenate_tables(healthy_trials[:500], peripheral_trials)
    with pytest.raises(InputError, match=r"different protocols \(eccentricity_deg"):
        fit_prior(trials)
    prior = fit_prior(trials, viewing=FOVEA)
    assert (prior.n_people, prior.excluded_session_counts, prior.collect_notes()) == (
        5,
        {"another protocol": 5},
        [],
    )


def test_unstated_viewing_conditions_are_accepted_with_note(healthy_trials):
    prior = fit_prior(healthy_trials[:300].drop(columns="viewing"), viewing=FOVEA)
    assert prior.n_people == 3
    assert "not stated" in prior.collect_notes()[0]


def test_validation_distinguishes_matched_from_mismatched_prior(rng, healthy_prior):
    matched = validate_prior(healthy_prior, simulate_sessions(draw_participants(8, rng), rng))
    mismatched = validate_prior(
        healthy_prior, simulate_sessions(np.add(draw_participants(8, rng), [0, -0.5, 0.2, 0]), rng)
    )
    assert matched["gain_nats"].mean() > 1 > 0 > mismatched["gain_nats"].mean()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"subpopulations": 7}, "subpopulations"), ({"most_recent": 0}, "most_recent")],
)
def test_fit_rejects_invalid_arguments(healthy_trials, arguments, message):
    with pytest.raises(InputError, match=message):
        fit_prior(healthy_trials, **arguments)


def test_fit_rejects_path_as_table():
    with pytest.raises(InputError, match="read_trials"):
        fit_prior("trials.csv")
