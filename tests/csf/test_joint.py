import numpy as np
import pandas as pd
import pytest

from ado_psychopy import InputError, JointDesigner, SimulatedObserver, fit_joint_prior, replay
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.csf.simulation import compute_curve_rmse
from experiments.validation.joint_conditions import convert_to_trial_table, simulate_joint_run

FREQUENCIES = np.array([0.5, 1, 2, 4, 8, 12])
ECCENTRICITIES = [{"eccentricity_deg": degrees} for degrees in (0, 3, 6, 12)]
EYES = [{"eye": "left"}, {"eye": "right"}]
TYPICAL = SimulatedObserver.with_parameters([150, 2.6, 3, 0.4])


def create_observer(degrees, peak_sensitivity=150):
    return SimulatedObserver.with_parameters(
        [peak_sensitivity * 10 ** (-0.03 * degrees), 2.6 * 10 ** (-0.02 * degrees), 3, 0.4]
    )


OBSERVERS = [create_observer(condition["eccentricity_deg"]) for condition in ECCENTRICITIES]


def simulate_result(
    conditions, observers, trial_count, seed, prior=None, adaptive=False, **settings
):
    designer = JointDesigner(conditions, prior, frequencies=FREQUENCIES, **settings)
    return simulate_joint_run(
        designer, observers, trial_count, np.random.default_rng(seed), adaptive
    )


def compute_rmse(conditions, participants, trial_count, **settings):
    errors = [
        compute_curve_rmse(result, observer, FREQUENCIES)
        for seed, observers in enumerate(participants)
        for result, observer in zip(
            simulate_result(conditions, observers, trial_count, seed, **settings),
            observers,
            strict=True,
        )
    ]
    return np.sqrt(np.mean(np.square(errors)))


@pytest.mark.parametrize("adaptive", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_sharing_reduces_error(adaptive):
    cued = [
        {"cue": cue, **condition} for cue in ("valid", "neutral") for condition in ECCENTRICITIES
    ]
    participants = [OBSERVERS * 2] * 6
    assert compute_rmse(cued, participants, 10, adaptive=adaptive) < 0.72 * compute_rmse(
        cued, participants, 10, share=False
    )


@pytest.mark.slow
def test_impaired_eye_is_not_biased_toward_fellow_eye():
    impaired = TYPICAL.with_loss(0.6)
    estimates = [
        simulate_result(EYES, [TYPICAL, impaired], 30, seed)[1].aulcsf for seed in range(60)
    ]
    assert np.mean([estimate.mean for estimate in estimates]) == pytest.approx(
        impaired.aulcsf, abs=0.05
    )
    assert (
        np.mean([estimate.lower < impaired.aulcsf < estimate.upper for estimate in estimates])
        >= 0.9
    )


@pytest.mark.slow
def test_joint_prior_learns_means_from_incomplete_design():
    peak_sensitivities = 150 * 10 ** np.random.default_rng(0).normal(0, 0.1, 14)
    participants = [
        [
            create_observer(condition["eccentricity_deg"], peak_sensitivity)
            for condition in ECCENTRICITIES
        ]
        for peak_sensitivity in peak_sensitivities
    ]
    tables = []
    for participant_index, observers in enumerate(participants[:8]):
        indices = [0, 1] if participant_index % 2 else [0, 3]
        result = simulate_result(
            [ECCENTRICITIES[index] for index in indices],
            [observers[index] for index in indices],
            40,
            participant_index,
        )
        tables.append(convert_to_trial_table(result, participant_index))
    prior = fit_joint_prior(pd.concat(tables), ECCENTRICITIES)
    assert [part.n_people for part in prior.priors] == [8, 4, 0, 4]
    assert 0 < prior.independence["eccentricity_deg"] < 0.5
    # The first component is the population. The outlier component has a lower mean.
    unmeasured_mean = (
        prior.build_mixture(SPLINE_MODEL, ECCENTRICITIES, None)
        .means[0]
        .reshape(len(ECCENTRICITIES), -1)[2]
    )
    assert SPLINE_MODEL.compute_latent(unmeasured_mean, [2]) == pytest.approx(
        create_observer(6).log_sensitivity([2]), abs=0.15
    )
    assert compute_rmse(ECCENTRICITIES, participants[8:], 6, prior=prior) < 0.75 * compute_rmse(
        ECCENTRICITIES, participants[8:], 6
    )


def test_inspection_and_undo_have_no_side_effects():
    baseline, inspected = (JointDesigner(ECCENTRICITIES, frequencies=FREQUENCIES) for _ in range(2))
    rng = np.random.default_rng(0)
    for trial in range(24):
        condition, stimulus = baseline.propose()
        if trial % 5 == 0:
            inspected.update(*inspected.propose(trial % 4), False)
            inspected.undo()
        inspected.get_designer((trial + 1) % 4).compute_utilities()
        assert inspected.propose() == (condition, stimulus)
        correct = OBSERVERS[condition].answers_correctly(stimulus, 4, rng)
        for designer in (baseline, inspected):
            designer.update(condition, stimulus, correct)
    assert baseline.result()[0].aulcsf == inspected.result()[0].aulcsf


def test_surface_interpolates_and_rejects_extrapolation(tmp_path):
    result, *others = (simulate_result(ECCENTRICITIES, OBSERVERS, 50, seed) for seed in range(5))
    bands = [
        run_result.at(eccentricity_deg=9).compute_band([1, 4, 8])
        for run_result in (result, *others)
    ]
    mean, lower, upper = np.mean(bands, axis=0)
    assert mean == pytest.approx(create_observer(9).log_sensitivity([1, 4, 8]), abs=0.15)
    assert (upper - lower < 0.6).all()
    assert result.at(eccentricity_deg=3) is result[1]
    surface = result.surface("eccentricity_deg", [8])
    assert surface["log_sensitivity"].iloc[0] > surface["log_sensitivity"].iloc[-1] + 0.5
    assert result.plot().axes[1].get_ylabel() == "eccentricity (deg)"
    with pytest.raises(InputError, match="measured from 0 to 12"):
        result.at(eccentricity_deg=20)
    with pytest.raises(InputError, match="Did you mean"):
        result.at(eccentricity=2)


def test_replay_shares_within_visit_only():
    result = simulate_result(ECCENTRICITIES, OBSERVERS, 12, 0)
    table = convert_to_trial_table(result, "A")
    replayed = replay(table)
    assert list(replayed.summary["aulcsf"]) == pytest.approx(
        [condition_result.aulcsf.mean for condition_result in result]
    )
    assert replayed.conditions(0).at(eccentricity_deg=1).aulcsf.width < 1
    independent_means = [condition_result.broad.aulcsf.mean for condition_result in result]
    assert list(replay(table, share=False).summary["aulcsf"]) == pytest.approx(independent_means)
    separate_visits = table.assign(visit=table["eccentricity_deg"] + 1)
    assert list(replay(separate_visits).summary["aulcsf"]) == pytest.approx(independent_means)


def test_categorical_conditions_are_plotted_as_curves():
    result = simulate_result([{"cue": "valid"}, {"cue": "neutral"}], OBSERVERS[:2], 5, 0)
    labels = [text.get_text() for text in result.plot().axes[0].get_legend().get_texts()]
    assert labels == ["cue valid", "cue neutral"]


def test_single_frequency_is_plotted_against_the_variable():
    thresholds = {1: 0.02, 4: 0.008, 16: 0.05}
    designer = JointDesigner([{"flicker_hz": hz} for hz in thresholds], frequencies=[1], seed=1)
    while designer.n_trials < 45:
        index, stimulus = designer.propose()
        designer.update(index, stimulus, stimulus.contrast > list(thresholds.values())[index])
    result = designer.result()
    assert not result.surface("flicker_hz").duplicated().any()
    flicker_hz, log_sensitivities = result.plot().axes[0].lines[0].get_data()
    assert list(flicker_hz) == list(thresholds)
    expected = -np.log10(list(thresholds.values()))
    assert list(log_sensitivities) == pytest.approx(expected, abs=0.15)


def test_surface_is_continuous_at_a_deviating_condition():
    conditions = [{"luminance_cd_m2": value} for value in (1, 10, 100, 1000)]
    observers = [TYPICAL, TYPICAL.with_notch(2, 0.9), TYPICAL, TYPICAL]
    result = simulate_result(conditions, observers, 60, seed=0)
    measured, adjacent = (
        result.at(luminance_cd_m2=value).compute_band([2]) for value in (10, 10.5)
    )
    assert measured[0] < result[2].compute_band([2])[0] - 0.5
    assert adjacent[0] == pytest.approx(measured[0], abs=0.06)
    values = result.surface("luminance_cd_m2", [2])["luminance_cd_m2"]
    assert values.to_numpy() == pytest.approx(np.geomspace(1, 1000, 13))
