import numpy as np
import pytest

from ado_psychopy import Designer, InputError, JointDesigner, Prior, fit_prior, replay, score
from ado_psychopy.csf.simulated_observer import SimulatedObserver
from ado_psychopy.csf.simulation import simulate
from tests.population.cohorts import (
    FOVEA,
    MEAN,
    PERIPHERY,
    UNIT_LOSS,
    build_session_distribution,
    compute_log_density,
    compute_true_aulcsf,
    concatenate_tables,
    draw_participants,
    sample_aulcsf,
    simulate_guessing_session,
    simulate_session,
    simulate_sessions,
)

LOSS = np.array([-0.6, np.log10(0.7), 0, 0])


def measure_bias_and_coverage(prior, points, rng):
    observers = map(SimulatedObserver.with_parameters, 10**points)
    estimates = [
        simulate(Designer(prior=prior, seed=0), observer, 30, rng).aulcsf for observer in observers
    ]
    truths = compute_true_aulcsf(points)
    covered = [
        estimate.lower <= truth <= estimate.upper
        for estimate, truth in zip(estimates, truths, strict=True)
    ]
    return np.mean([estimate.mean for estimate in estimates] - truths), np.mean(covered)


def compute_central_width(prior):
    return np.ptp(np.percentile(sample_aulcsf(build_session_distribution(prior)), [35, 65]))


def test_robust_prior_is_unbiased_for_patients_unlike_population_alone(rng, healthy_prior):
    patients = draw_participants(140, rng) + LOSS
    bias, coverage = measure_bias_and_coverage(healthy_prior, patients, rng)
    assert abs(bias) < 0.05
    assert coverage >= 0.9
    assert (
        measure_bias_and_coverage(
            healthy_prior.build_predictive_distribution(), patients[:20], rng
        )[0]
        > 0.1
    )


def test_result_reports_distance_from_population(rng, healthy_prior):
    result = score(simulate_session(MEAN + LOSS, rng), healthy_prior)
    assert result.population.distance_sd < -3
    assert result.broad.aulcsf.mean == pytest.approx(compute_true_aulcsf(MEAN + LOSS), abs=0.15)


def test_prior_from_other_viewing_is_rejected_unless_borrowed(healthy_prior):
    assert healthy_prior.adapt_to_viewing(FOVEA, borrow=True) is healthy_prior
    with pytest.raises(InputError, match=r"eccentricity_deg: 0.* and 10"):
        healthy_prior.adapt_to_viewing(PERIPHERY)
    borrowed = healthy_prior.adapt_to_viewing(PERIPHERY, borrow=True)
    assert (
        sample_aulcsf(borrowed.build_reference_distribution()).std()
        > 2.5 * sample_aulcsf(healthy_prior.build_reference_distribution()).std()
    )
    assert "borrowed" in Prior.from_json(borrowed.to_json()).describe()


def test_earlier_visit_is_more_informative_than_fellow_eye(rng, healthy_prior):
    point = MEAN + 0.2 * UNIT_LOSS
    own_trials = simulate_session(point, rng, participant="A", eye="left")
    same, fellow = (healthy_prior.given(own_trials, eye) for eye in ("left", "right"))
    log_densities = [
        compute_log_density(build_session_distribution(prior), point[None])
        for prior in (healthy_prior, fellow, same)
    ]
    assert log_densities == sorted(log_densities)
    sessions = (simulate_session(point, rng, participant="A", eye="left") for _ in range(7))
    priors = [same, *(healthy_prior.given(trials, "left") for trials in sessions)]
    widths = list(map(compute_central_width, priors))
    assert np.mean(widths) < 0.7 * compute_central_width(healthy_prior)
    assert same.build_reference_distribution().mixture.mean == pytest.approx(
        healthy_prior.build_reference_distribution().mixture.mean
    )
    assert Prior.from_json(same.to_json()) == same


@pytest.mark.parametrize("eye", ["left", pytest.param("right", marks=pytest.mark.slow)])
def test_participant_prior_is_unbiased_after_change_or_monocular_loss(rng, healthy_prior, eye):
    visits = [
        simulate_session(MEAN, rng, participant="A", eye="left", session=index)
        for index in range(4)
    ]
    prior = healthy_prior.given(concatenate_tables(*visits), eye)
    bias, coverage = measure_bias_and_coverage(prior, np.tile(MEAN + LOSS, (160, 1)), rng)
    assert abs(bias) < 0.05
    assert coverage >= 0.9


@pytest.mark.parametrize("is_learned", [True, False])
def test_participant_prior_follows_latest_visit_of_same_eye(rng, healthy_prior, is_learned):
    medians = []
    for _ in range(4):
        own_trials = concatenate_tables(
            simulate_session(MEAN, rng, participant="A", eye="left", session=1),
            simulate_session(MEAN + UNIT_LOSS, rng, participant="A", eye="left", session=2),
            simulate_session(MEAN, rng, participant="A", eye="right", session=2),
        )
        prior = (healthy_prior if is_learned else Prior()).given(own_trials, "left")
        medians.append(np.median(sample_aulcsf(build_session_distribution(prior))))
    assert np.mean(medians) == pytest.approx(compute_true_aulcsf(MEAN + UNIT_LOSS), abs=0.12)


def test_given_ignores_unreliable_unfinished_and_other_viewing_sessions(rng, healthy_prior):
    own_trials = concatenate_tables(
        simulate_guessing_session(rng, participant="A", session=1),
        simulate_session(MEAN, rng, participant="A", session=2, status="unfinished"),
        simulate_session(
            MEAN, rng, participant="A", session=3, viewing=PERIPHERY.model_dump_json()
        ),
    )
    assert healthy_prior.given(own_trials) == healthy_prior.given(own_trials[:0]) == healthy_prior


def test_given_rejects_multiple_participants(healthy_prior, healthy_trials):
    with pytest.raises(InputError, match="several participants"):
        healthy_prior.given(healthy_trials)


def test_prior_records_its_condition_and_is_rejected_for_another(rng):
    trials = simulate_sessions(draw_participants(3, rng), rng, 40, cue="valid", eccentricity_deg=10)
    prior = Prior.from_json(fit_prior(trials).to_json())
    assert "cue valid, eccentricity_deg 10" in prior.describe()
    assert prior.adapt_to_viewing(PERIPHERY, variables={"cue": "Valid"}) is prior
    with pytest.raises(InputError, match="eccentricity_deg: 10 and 0"):
        prior.adapt_to_viewing(FOVEA)
    with pytest.raises(InputError, match="cue: valid and neutral"):
        replay(trials.assign(cue="neutral"), prior=prior)
    designer = JointDesigner([{"cue": "valid"}, {"cue": "neutral"}], prior)
    assert [part.scoring.prior.borrowed for part in designer.designers] == [False, True]
