"""A complete model outside the CSF: an audiogram, measured with a three-category rating.

The site is a tone's frequency in Hz, and the intensity is its level in dB, on a linear scale. The
latent value is minus the threshold in dB. The brute-force references use only the equations in
this file.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import entr, expit

from ado_psychopy import InputError, Prior
from ado_psychopy.design.beliefs.factory import ThresholdBeliefFactory
from ado_psychopy.design.designer import BaseDesigner
from ado_psychopy.design.goals import Decision, Precision
from ado_psychopy.design.joint_designer import BaseJointDesigner
from ado_psychopy.design.joint_result import BaseJointResult
from ado_psychopy.design.result import BaseResult
from ado_psychopy.design.scoring import Scoring
from ado_psychopy.design.stopping import StoppingCriteria
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.nuisance import LogNormal, NuisanceGrid
from ado_psychopy.models import registry
from ado_psychopy.models.base import LatentGrid, LinearThresholdModel
from ado_psychopy.models.prior_specification import Deviation
from ado_psychopy.models.responses.base import NuisanceSpecification
from ado_psychopy.models.stimulus_space import Dimension, StimulusGrid, StimulusSpace
from ado_psychopy.population.fit import fit_prior_to_sessions
from ado_psychopy.population.session_set import SessionSet
from tests.csf.dense_grid import summarize_weighted

# The parameters are the latent value at 1 kHz and its slope per octave, both in dB.
DEFAULT_MEAN, DEFAULT_SDS = np.array([-35.0, -2.0]), np.array([15.0, 5.0])
TYPICAL_SDS = np.array([6.0, 2.0])
WIDTH_PRIOR = (LogNormal(3, 0.4),)
FREQUENCIES_HZ = np.array([250.0, 500, 1000, 2000, 4000])
LEVELS_DB = np.arange(-10.0, 101, 2)


class Tone(NamedTuple):
    frequency_hz: float
    level_db: float


class RatingResponse:
    """A cumulative logit model with cut points at -4 and 4 dB, and a lapse rate of 3%."""

    outcomes = ("inaudible", "unsure", "audible")
    nuisance = NuisanceSpecification(
        names=("width_db",),
        grid=NuisanceGrid(((1.5, 2.1, 3.0, 4.2, 6.0),)),
        fine_grid=None,
        default_components=((1, WIDTH_PRIOR),),
        population_weight=0.8,
        outlier_components=((0.2, WIDTH_PRIOR),),
        candidate_medians=((1.5, 2.1, 3.0, 4.2, 6.0),),
        within_log_sds=(0.2,),
    )

    def encode_outcome(self, outcome):
        if outcome not in self.outcomes:
            raise InputError(f"outcome is {outcome!r}, but it must be one of {self.outcomes}.")
        return self.outcomes.index(outcome)

    def compute_probabilities(self, signal, n_alternatives, nuisance):
        (width_db,) = nuisance
        lower, upper = expit((signal + 4) / width_db), expit((signal - 4) / width_db)
        probabilities = 0.01 + 0.97 * np.array([1 - lower, lower - upper, upper])
        return np.array([*probabilities, np.zeros_like(lower)])

    def compute_attended_fractions(self, nuisance):
        return np.full(nuisance.shape[1], 0.97)

    def get_outcome_indices(self, outcome_indices, responses):
        return np.asarray(outcome_indices)


class AudiogramPriorSpecification:
    structural_rank = 2
    default_prior = GaussianMixture.from_gaussian(DEFAULT_MEAN, np.diag(DEFAULT_SDS**2))
    diffuse_prior = condition_prior = default_prior

    def build_mean_hyperprior(self, residual_sd):
        return self.default_prior

    def build_typical_covariance(self, mean, scale=1):
        return scale * np.diag(TYPICAL_SDS**2) + 0.01 * np.eye(2)

    def build_outlier_components(self, population):
        return [(0.1, self.default_prior)]

    def build_change_components(self, expected):
        return [(0.2, expected.convolve_with_gaussian(np.diag(DEFAULT_SDS**2)))]

    def build_condition_deviations(self, mean):
        covariances = np.array([0.25 * np.eye(2), np.diag(DEFAULT_SDS**2)])
        return GaussianMixture(np.array([0.8, 0.2]), np.zeros((2, 2)), covariances)

    def build_participant_deviation(self, mean):
        return Deviation(0.1, np.diag(DEFAULT_SDS**2), np.zeros(2))

    def build_protocol_deviation(self, mean):
        return Deviation(1, np.diag(TYPICAL_SDS**2), np.zeros(2))


class AudiogramModel(LinearThresholdModel):
    name = "audiogram"
    parameter_names = ("sensitivity_db", "slope_db_per_octave")
    latent_name = "sensitivity_db"
    summary_names = ("mean_threshold_db",)
    reference_site_values = (500, 1000, 2000)
    stimulus_space = StimulusSpace(
        Dimension("frequency_hz", "frequency_hz", "log2", (20, 20_000), "Hz", resolution=1 / 24),
        Dimension("level_db", "level_db", "linear", (-10, 100), "dB"),
        Tone,
    )
    response_model = RatingResponse()
    latent_grid = LatentGrid(latent_limits=(-140, 40), intensity_limits=(-10, 100), step=0.25)
    prior_specification = AudiogramPriorSpecification()

    def build_design_matrix(self, site_values):
        octaves = np.log2(np.atleast_1d(site_values) / 1000)
        return np.stack([np.ones_like(octaves), octaves], axis=-1)

    def compute_summaries(self, samples, name, site_values):
        return {name: -samples.compute_latent(self.reference_site_values).mean(axis=1)}

    def is_reliable(self, trials, parameters, observer):
        return len(np.unique(trials.outcome_indices)) > 1


MODEL = AudiogramModel()
GRID = StimulusGrid.from_values(MODEL.stimulus_space, FREQUENCIES_HZ, LEVELS_DB, 3)


@pytest.fixture(scope="module", autouse=True)
def register_audiogram_model():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "_loaded_models", dict(registry._loaded_models))
        registry.register_model(MODEL)
        yield


@dataclass(frozen=True)
class Listener:
    sensitivity_db: float
    slope_db_per_octave: float
    width_db: float = 3

    def compute_latent(self, frequencies_hz):
        return self.sensitivity_db + self.slope_db_per_octave * np.log2(frequencies_hz / 1000)

    def compute_probabilities(self, tone):
        signal = tone.level_db + self.compute_latent(tone.frequency_hz)
        return MODEL.response_model.compute_probabilities(signal, 3, [self.width_db])[:-1]

    def simulate_rating(self, tone, rng):
        return MODEL.response_model.outcomes[rng.choice(3, p=self.compute_probabilities(tone))]


class DensePosterior:
    """The exact posterior on a grid of shape (sensitivity, slope, width)."""

    def __init__(self, history):
        z_scores = np.linspace(-4.5, 4.5, 181)
        (widths_db,) = MODEL.response_model.nuisance.grid.axes
        sensitivities, slopes = DEFAULT_MEAN[:, None] + DEFAULT_SDS[:, None] * z_scores
        self.listeners = Listener(
            sensitivities[:, None, None], slopes[:, None], np.array(widths_db)
        )
        density = np.exp(-0.5 * z_scores**2)
        width_density = np.exp(-0.5 * (np.log(self.listeners.width_db / 3) / 0.4) ** 2)
        self.joint = density[:, None, None] * density[:, None] * width_density
        for answer in history:
            outcome_index = MODEL.response_model.outcomes.index(answer.outcome)
            self.joint *= self.listeners.compute_probabilities(answer.stimulus)[outcome_index]
        self.joint /= self.joint.sum()
        self.weights = self.joint.sum(axis=2).ravel()

    def summarize_latent(self, frequency_hz):
        values = self.listeners.compute_latent(frequency_hz).ravel()
        return summarize_weighted(values, self.weights)

    def compute_information(self, *tones):
        """Return I(outcomes of `tones`; parameters), marginal over the width."""
        joint = self.joint[None]
        for tone in tones:
            joint = np.concatenate(joint * self.listeners.compute_probabilities(tone)[:, None])
        joint = joint.sum(axis=3).reshape(len(joint), -1)
        return entr(joint.sum(axis=1)).sum() + entr(self.weights).sum() - entr(joint).sum()


LISTENER = Listener(-48, -6)


def create_designer(prior=None, **settings):
    scoring = Scoring.create(prior, MODEL.name)
    return BaseDesigner(ThresholdBeliefFactory(GRID, scoring, BaseResult), seed=0, **settings)


def simulate_trials(designer, listener, trial_count, rng):
    for _ in range(trial_count):
        tone = designer.propose()
        designer.update(tone, listener.simulate_rating(tone, rng))
    return designer


def compute_errors(result, listener):
    return result.compute_band(FREQUENCIES_HZ)[0] - listener.compute_latent(FREQUENCIES_HZ)


def compute_rmse(errors):
    return np.sqrt(np.mean(np.square(errors)))


def draw_listeners(count, mean, sds, rng):
    """Return listeners whose sample mean and SDs are `mean` and `sds`."""
    z_scores = rng.normal(size=(count, 2))
    z_scores = (z_scores - z_scores.mean(axis=0)) / z_scores.std(axis=0, ddof=1)
    return [Listener(*point) for point in mean + np.multiply(sds, z_scores)]


@pytest.fixture(scope="module", params=[1, 6, 25], ids="{} trials".format)
def designer_and_reference(request):
    designer = simulate_trials(create_designer(), LISTENER, request.param, np.random.default_rng(0))
    return designer, DensePosterior(designer.history)


def test_posterior_matches_dense_grid(designer_and_reference):
    designer, reference = designer_and_reference
    band = designer.result().compute_band(FREQUENCIES_HZ)
    for (mean, *limits), frequency_hz in zip(band.T, FREQUENCIES_HZ, strict=True):
        expected_mean, *expected_limits = reference.summarize_latent(frequency_hz)
        assert mean == pytest.approx(expected_mean, abs=0.02 * np.ptp(expected_limits))
        assert limits == pytest.approx(expected_limits, abs=0.06 * np.ptp(expected_limits))


def test_information_matches_dense_grid(designer_and_reference):
    designer, reference = designer_and_reference
    utilities = designer.compute_utilities()
    indices = np.union1d(np.argsort(utilities)[-4:], np.arange(0, len(utilities), 9))
    expected = np.array([reference.compute_information(GRID.stimuli[index]) for index in indices])
    tested_frequencies = designer.result().trials.site_values
    is_tested = np.isin(FREQUENCIES_HZ[indices // len(LEVELS_DB)], tested_frequencies)
    assert utilities[indices][is_tested] == pytest.approx(expected[is_tested], abs=0.02)
    # EP represents an untested site as Gaussian, although its exact posterior is skewed.
    assert utilities[indices] == pytest.approx(expected, abs=0.05)
    assert reference.compute_information(designer.propose()) > 0.95 * expected.max()


def test_designer_recovers_thresholds_with_calibrated_intervals():
    rng = np.random.default_rng(0)
    errors, is_covered = [], []
    for listener in draw_listeners(30, DEFAULT_MEAN, 0.7 * DEFAULT_SDS, rng):
        result = simulate_trials(create_designer(), listener, 40, rng).result()
        estimate = result.estimate_summary("mean_threshold_db")
        errors.append(compute_errors(result, listener))
        is_covered.append(estimate.lower <= -listener.sensitivity_db <= estimate.upper)
    assert compute_rmse(errors) < 2
    assert np.mean(is_covered) >= 0.85
    assert (result.model, result.n_trials) == ("audiogram", 40)
    assert list(result.trials.to_frame())[:2] == ["frequency_hz", "level_db"]


def test_result_recovers_nuisance_parameter():
    listener = replace(LISTENER, width_db=4.2)
    designer = simulate_trials(create_designer(), listener, 450, np.random.default_rng(0))
    width = designer.result().observer.parameters["width_db"]
    assert 3 < width.lower < listener.width_db < width.upper


@pytest.mark.parametrize(
    ("goal", "criterion"),
    [
        ("information", {"curve_width": 8}),
        (Precision("mean_threshold_db"), {"parameter_widths": {"mean_threshold_db": 6}}),
        (Decision(above=40), {"decision_probability": 0.99}),
    ],
)
def test_goal_reaches_stopping_criterion(goal, criterion):
    designer = create_designer(goal=goal, stop=StoppingCriteria(max_trials=100, **criterion))
    rng = np.random.default_rng(0)
    while not designer.finished:
        simulate_trials(designer, LISTENER, 1, rng)
    assert designer.stop_reason in criterion
    assert designer.result().estimate_summary("mean_threshold_db").lower > 40


def test_update_rejects_invalid_outcome_and_level():
    designer = create_designer()
    with pytest.raises(InputError, match="outcome is 'loud'"):
        designer.update(Tone(1000, 40), "loud")
    with pytest.raises(InputError, match="level_db is 130, but it must be from -10 to 100 dB"):
        designer.update(Tone(1000, 130), "audible")
    assert designer.n_trials == 0


def test_row_is_more_informative_than_repeated_best_stimulus():
    designer, reference = create_designer(), DensePosterior([])
    row = designer.propose_row(3)
    assert len({tone.frequency_hz for tone in row}) == 1
    assert row[0].level_db > row[1].level_db > row[2].level_db
    repeated = [designer.propose()] * 3
    assert reference.compute_information(*row) > 1.1 * reference.compute_information(*repeated)


def test_rows_recover_thresholds():
    rng, errors = np.random.default_rng(0), []
    for listener in draw_listeners(10, DEFAULT_MEAN, 0.7 * DEFAULT_SDS, rng):
        designer = create_designer()
        for _ in range(14):
            for tone in designer.propose_row(3):
                designer.update(tone, listener.simulate_rating(tone, rng))
        errors.append(compute_errors(designer.result(), listener))
    assert compute_rmse(errors) < 2


def simulate_joint_errors(listeners, trial_count, rng, share=True, prior=None):
    """Return the errors (condition, frequency) after `trial_count` trials per condition."""
    conditions = [{"headphones": f"model {index}"} for index in range(len(listeners))]
    designers = [create_designer(prior) for _ in conditions]
    designer = BaseJointDesigner(conditions, designers, BaseJointResult, share=share)
    for _ in range(trial_count * len(conditions)):
        index, tone = designer.propose()
        designer.update(index, tone, listeners[index].simulate_rating(tone, rng))
    return list(map(compute_errors, designer.result(), listeners))


def test_joint_designer_reduces_error_for_equal_conditions():
    rng = np.random.default_rng(0)
    listeners = draw_listeners(12, DEFAULT_MEAN, 0.7 * DEFAULT_SDS, rng)
    shared, independent = (
        compute_rmse([simulate_joint_errors([item] * 8, 4, rng, share) for item in listeners])
        for share in (True, False)
    )
    assert shared < 0.8 * independent


def test_joint_designer_recovers_deviating_condition():
    rng, listeners = np.random.default_rng(0), [Listener(-20, -2)] * 2 + [Listener(-55, -6)]
    errors = np.array([simulate_joint_errors(listeners, 20, rng) for _ in range(8)])
    assert abs(errors[:, 2].mean()) < 1.5
    assert compute_rmse(errors) < 2.5


POPULATION_MEAN, POPULATION_SDS = np.array([-50.0, -5.0]), np.array([4.0, 1.5])


@pytest.fixture(scope="module")
def learned_prior():
    rng = np.random.default_rng(1)
    sessions = [
        simulate_trials(create_designer(), replace(listener, width_db=2.1), 40, rng).result().trials
        for listener in draw_listeners(40, POPULATION_MEAN, POPULATION_SDS, rng)
    ]
    labels = pd.DataFrame({"participant": range(len(sessions))})
    return fit_prior_to_sessions(SessionSet(MODEL, labels, sessions))


def test_population_fit_recovers_mean_sd_and_nuisance_median(learned_prior):
    population = learned_prior.build_reference_distribution().mixture
    assert (learned_prior.model, learned_prior.n_people) == ("audiogram", 40)
    assert population.mean == pytest.approx(POPULATION_MEAN, abs=0.5)
    assert np.diag(population.covariance) ** 0.5 == pytest.approx(POPULATION_SDS, rel=0.2)
    assert learned_prior.nuisance[0][0] == pytest.approx(2.1, rel=0.2)


def test_learned_prior_round_trips_through_json_and_reduces_error(learned_prior):
    loaded = Prior.from_json(learned_prior.to_json())
    assert loaded == learned_prior and loaded.psychometric_model is MODEL
    rng = np.random.default_rng(2)
    listeners = draw_listeners(30, POPULATION_MEAN, POPULATION_SDS, rng)

    def measure_rmse(prior):
        results = (simulate_trials(create_designer(prior), item, 4, rng) for item in listeners)
        return compute_rmse(list(map(compute_errors, map(BaseDesigner.result, results), listeners)))

    assert measure_rmse(loaded) < 0.8 * measure_rmse(None)
    assert compute_rmse(simulate_joint_errors([LISTENER] * 3, 15, rng, prior=loaded)) < 2.5


def test_prior_of_unregistered_model_is_rejected(learned_prior):
    with pytest.raises(InputError, match="tinnitus"):
        Prior.from_json(learned_prior.to_json().replace('"audiogram"', '"tinnitus"'))


def test_prior_of_unrelated_model_is_rejected(learned_prior):
    with pytest.raises(InputError, match="audiogram"):
        Scoring.create(learned_prior, "flexible")
