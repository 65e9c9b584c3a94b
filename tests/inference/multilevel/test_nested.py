import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.dense import DensePosterior, build_dense_prior
from ado_psychopy.inference.multilevel.nested import NestedModel
from ado_psychopy.inference.multilevel.terms import CoefficientPrior, RandomEffect

SIZE, SESSION_COUNT = 3, 7
SESSIONS, EYES, PARTICIPANTS = np.array([range(7), [2, 0, 1, 2, 3, 0, 1], [1, 0, 1, 1, 2, 0, 1]])


def draw_covariances(rng, *shape):
    roots = rng.normal(size=(*shape, SIZE, SIZE))
    return roots @ roots.swapaxes(-1, -2) / SIZE + 0.1 * np.eye(SIZE)


def draw_problem(levels, column_count):
    rng = np.random.default_rng(0)
    effects = [RandomEffect(groups, draw_covariances(rng)) for groups in levels]
    columns = [
        GaussianMixture.from_gaussian(rng.normal(size=SIZE), draw_covariances(rng))
        for _ in range(column_count)
    ]
    design = rng.normal(size=(4, column_count))[rng.integers(4, size=SESSION_COUNT)]
    factors = draw_covariances(rng, SESSION_COUNT), rng.normal(size=(SESSION_COUNT, SIZE))
    return *factors, effects, design, CoefficientPrior.from_columns(columns)


@pytest.mark.parametrize("column_count", [2, 6])
@pytest.mark.parametrize(
    "levels", [[SESSIONS], [SESSIONS, PARTICIPANTS], [SESSIONS, EYES, PARTICIPANTS]]
)
def test_nested_and_dense_backends_match_direct_inversion(levels, column_count):
    precisions, shifts, effects, design, prior = draw_problem(levels, column_count)
    posterior = NestedModel(precisions, shifts, effects).fit(design, prior)

    expanded, prior_covariance = np.kron(design, np.eye(SIZE)), np.linalg.inv(prior.precision)
    mean, covariance = expanded @ prior.mean, expanded @ prior_covariance @ expanded.T
    for groups, effect in zip(levels, effects, strict=True):
        covariance = covariance + np.kron(groups == groups[:, None], effect.covariance)
    noise = np.linalg.inv(block_diag(*precisions))
    observations = noise @ shifts.ravel()
    information = np.linalg.inv(covariance + noise)
    scores = information @ (observations - mean)
    assert posterior.mean == pytest.approx(prior.mean + prior_covariance @ expanded.T @ scores)
    assert posterior.log_evidence == pytest.approx(
        multivariate_normal(mean, covariance + noise).logpdf(observations)
        - multivariate_normal(cov=noise).logpdf(observations)
    )
    marginals = posterior.compute_marginals()
    assert marginals.means.ravel() == pytest.approx(mean + covariance @ scores)
    expected_covariance = covariance - covariance @ information @ covariance
    assert marginals.covariances[0] == pytest.approx(expected_covariance[:SIZE, :SIZE])
    for groups, gradient in zip(levels, posterior.compute_gradients(), strict=True):
        selector = np.kron(groups == 1, np.eye(SIZE))
        assert gradient.scores[1] == pytest.approx(selector @ scores)
        assert gradient.information[1] == pytest.approx(selector @ information @ selector.T)

    coefficients = GaussianMixture.from_gaussian(prior.mean, prior_covariance)
    dense = DensePosterior(build_dense_prior(design, coefficients, effects), SIZE)
    for index in range(SESSION_COUNT):
        dense.replace_factor(index, precisions[index], shifts[index])
    cavities = posterior.compute_cavities()
    assert cavities.means[3] == pytest.approx(dense.compute_cavity(3).mean)
    assert cavities.covariances[3] == pytest.approx(dense.compute_cavity(3).covariance)


def test_leading_axes_equal_separate_fits():
    precisions, shifts, (lowest, top), design, prior = draw_problem([SESSIONS, PARTICIPANTS], 2)
    scales, wider = np.array([1, 2, 4]), CoefficientPrior(prior.mean, prior.precision / 9)

    def fit_model(covariance, prior):
        effects = [RandomEffect(SESSIONS, covariance), top]
        return NestedModel(precisions, shifts, effects).fit(design, prior)

    batch = fit_model(
        scales.reshape(3, 1, 1, 1, 1) * lowest.covariance, CoefficientPrior.stack([prior, wider])
    )
    single = fit_model(4 * lowest.covariance, wider)
    assert batch.log_evidence[2, 1] == pytest.approx(single.log_evidence)
    assert batch.mean[2, 1] == pytest.approx(single.mean)


def test_group_weight_of_zero_removes_its_sessions():
    precisions, shifts, effects, design, prior = draw_problem([SESSIONS, EYES, PARTICIPANTS], 2)
    weighted = NestedModel(precisions, shifts, effects).fit(design, prior, np.array([1, 0, 1]))
    is_kept = (PARTICIPANTS != 1)[:, None]
    model = NestedModel(precisions * is_kept[..., None], shifts * is_kept, effects)
    assert weighted.mean == pytest.approx(model.fit(design, prior).mean)
