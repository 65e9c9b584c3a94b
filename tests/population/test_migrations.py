"""Checks that every prior format gives the distributions of the release that wrote it."""

import json
from pathlib import Path

import numpy as np
import pytest

from ado_psychopy import InputError, Prior
from ado_psychopy.csf.models import LOG_PARABOLA_MODEL, SPLINE_MODEL
from ado_psychopy.csf.spline import build_spline_basis
from ado_psychopy.hyperparameters import HYPERPARAMETERS
from tests.population.cohorts import (
    MEAN,
    UNIT_LOSS,
    compute_true_aulcsf,
    sample_aulcsf,
)

FORMATS_DIRECTORY = Path(__file__).parents[1] / "formats"
COVARIATES = {"age": 60, "group": "b"}

# A participant's component over the log-parabola's 4 parameters, by format version.
_SDS = [0.1, 0.05, 0.03, 0.1]
_COMPONENT = {"share": 1.0, "mean": [1.8, 0.4, 0.45, -0.4]}
PARABOLA_COMPONENTS = {
    1: _COMPONENT | {"covariance": (np.diag(_SDS) ** 2).tolist()},
    2: _COMPONENT | {"covariance_root": [[0] * index + [sd] for index, sd in enumerate(_SDS)]},
}

# The expected values were computed with release 0.2.0. Each row has the means and then the SDs:
# of log10 sensitivity at 1, 4 and 16 cpd, or of the log-parabola's parameters.
EXPECTED_REFERENCE = {
    1: [1.70474, 1.88389, 0.96564, 0.18195, 0.17432, 0.35439],
    2: [1.89359, 2.12463, 1.2076, 0.20035, 0.16942, 0.329],
}
EXPECTED_PREDICTIVE = {
    1: [1.70901, 1.87798, 0.9534, 0.20499, 0.19694, 0.40587],
    2: [1.89359, 2.12463, 1.2076, 0.22953, 0.1938, 0.37776],
}
EXPECTED_SLOPE_AND_LAPSE = {1: None, 2: ((3.1051, 0.2062), (0.0136, 0.7933))}
EXPECTED_PARABOLA_SESSION = {
    (1, False): [1.85309, 0.42433, 0.45351, -0.54472, 0.45124, 0.2343, 0.12065, 0.26912],
    (1, True): [1.74457, 0.39212, 0.45042, -0.41737, 0.27159, 0.10974, 0.05204, 0.14672],
    (2, False): [2.09344, 0.39916, 0.47556, -0.47779, 0.27541, 0.11437, 0.05732, 0.13911],
    (2, True): [1.7648, 0.38777, 0.4535, -0.41134, 0.28572, 0.10595, 0.04987, 0.13742],
}


def read_fields(version):
    return json.loads((FORMATS_DIRECTORY / f"prior-{version}.json").read_text(encoding="utf-8"))


def compute_moments(mixture):
    return [*mixture.mean, *np.diag(mixture.covariance) ** 0.5]


def compute_curve_moments(distribution):
    splines = distribution.convert_to(SPLINE_MODEL)
    return compute_moments(splines.transform(build_spline_basis([1, 4, 16])))


@pytest.mark.parametrize(("version", "has_parabola_component"), EXPECTED_PARABOLA_SESSION)
def test_migrated_prior_matches_released_distributions(
    version, has_parabola_component, monkeypatch
):
    # The weights of release 0.2.0. They are hyperparameters, and not part of a stored prior.
    monkeypatch.setattr(HYPERPARAMETERS.csf.outliers.uniform_loss, "weight", 0.15)
    monkeypatch.setattr(HYPERPARAMETERS.csf.changes.uniform, "weight", 0.18)
    monkeypatch.setattr(HYPERPARAMETERS.csf.outliers, "diffuse_weight", 0.03 * 0.93)
    monkeypatch.setattr(HYPERPARAMETERS.csf.outliers, "severe_loss_weight", 0.03 * 0.07)
    fields, key = read_fields(version), (version, has_parabola_component)
    if has_parabola_component:
        fields["personal"] = [PARABOLA_COMPONENTS[version]]
    prior = Prior.from_json(json.dumps(fields))
    assert prior.nuisance == EXPECTED_SLOPE_AND_LAPSE[version]
    actual = [
        compute_curve_moments(prior.build_reference_distribution(COVARIATES)),
        compute_curve_moments(prior.build_predictive_distribution(COVARIATES)),
        compute_moments(prior.build_session_prior(LOG_PARABOLA_MODEL, COVARIATES)),
    ]
    expected = [
        EXPECTED_REFERENCE[version],
        EXPECTED_PREDICTIVE[version],
        EXPECTED_PARABOLA_SESSION[key],
    ]
    assert np.concatenate(actual) == pytest.approx(np.concatenate(expected), abs=2e-5)
    assert Prior.from_json(prior.to_json()) == prior


def test_format_3_loads_all_fields():
    prior = Prior.load(FORMATS_DIRECTORY / "prior-3.json")
    assert json.loads(prior.to_json()) == read_fields(3)
    assert (prior.model, prior.participant_model) == ("log_parabola", "flexible")
    assert (prior.n_people, prior.excluded_session_counts) == (12, {"unfinished": 1})
    # The file was fitted to simulated data: a loss of 0.12 at age 60, and 0.2 in the participant.
    population = prior.build_reference_distribution({"age": 60})
    for distribution, loss in ((population, 0.12), (prior.participant_distribution, 0.2)):
        expected = compute_true_aulcsf(MEAN + loss * UNIT_LOSS)
        assert sample_aulcsf(distribution).mean() == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("key", ["subpopulations", "participant_components"])
def test_load_rejects_mean_outside_model_range(key):
    fields = read_fields(3)
    fields[key][0]["mean"][0] = 150
    with pytest.raises(InputError, match="from -20 to 20"):
        Prior.from_json(json.dumps(fields))
