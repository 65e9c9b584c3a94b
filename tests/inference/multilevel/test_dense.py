import numpy as np
import pytest

from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.multilevel.dense import DensePosterior


def test_cavity_matches_dense_gaussian_posterior():
    rng = np.random.default_rng(0)
    root, roots = rng.normal(size=(54, 54)), rng.normal(size=(3, 18, 4))
    covariance, mean, shifts = root @ root.T / 54, rng.normal(size=54), rng.normal(size=(3, 18))
    precisions = roots @ roots.swapaxes(1, 2)
    posterior = DensePosterior(GaussianMixture.from_gaussian(mean, covariance), 18)
    posterior.replace_factor(0, precisions[2], shifts[1])  # replaced below
    for condition in range(3):
        posterior.replace_factor(condition, precisions[condition], shifts[condition])
    others = np.kron(np.diag([1, 0, 0]), precisions[0]) + np.kron(np.diag([0, 0, 1]), precisions[2])
    expected_covariance = np.linalg.inv(np.linalg.inv(covariance) + others)
    expected_mean = expected_covariance @ (
        np.linalg.solve(covariance, mean) + (shifts * [[1], [0], [1]]).ravel()
    )
    assert posterior.compute_cavity(1).mean == pytest.approx(expected_mean[18:36], abs=1e-6)
    assert posterior.compute_cavity(1).covariance == pytest.approx(
        expected_covariance[18:36, 18:36], abs=1e-6
    )
