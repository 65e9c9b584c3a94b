"""Smoothing in a homogeneous hidden Markov model with S states and T steps."""

import numpy as np

from ado_psychopy.utils.arrays import Array


def run_forward_backward(
    initial: Array, transitions: Array, emissions: Array
) -> tuple[Array, Array]:
    """Return each step's predictive distribution and its cavity, both of shape (T, S).

    The predictive is conditioned on the earlier steps, and the cavity on all other steps.

    Args:
        initial: The state distribution before the first transition, shape (S,).
        transitions: From the row's state to the column's, shape (S, S).
        emissions: The likelihood of each state at each step, shape (T, S).
    """
    steps = transitions * emissions[:, None]
    # A parallel prefix scan needs log2(T) NumPy calls, where a recursion would need T.
    products = np.array([steps[:-1], steps[:0:-1].swapaxes(1, 2)])
    span = 1
    while span < products.shape[1]:
        products[:, span:] = products[:, :-span] @ products[:, span:]
        if span >= 4:
            products /= products.sum(axis=(2, 3), keepdims=True)
        span *= 2
    predictive = np.concatenate([initial[None], initial @ products[0]]) @ transitions
    predictive /= predictive.sum(axis=1, keepdims=True)
    cavities = predictive.copy()
    cavities[:-1] *= products[1, ::-1].sum(axis=1)
    return predictive, cavities / cavities.sum(axis=1, keepdims=True)


def sample_paths(filtered: Array, transitions: Array, path_count: int) -> Array:
    """Return state paths (T, path_count) by backward sampling, with a fixed seed.

    `filtered` (T, S) is each step's distribution given the steps up to and including it.
    """
    rng = np.random.default_rng(0)
    # For each step and each state of the next step, the cumulative distribution of its state.
    joint = filtered[:, None] * transitions.T
    joint[-1] = filtered[-1]
    cumulative = np.cumsum(joint, axis=2)[..., :-1] / joint.sum(axis=2, keepdims=True).clip(1e-300)
    paths = np.zeros((len(filtered) + 1, path_count), np.int8)
    for step in reversed(range(len(filtered))):
        paths[step] = (rng.random((path_count, 1)) > cumulative[step, paths[step + 1]]).sum(axis=1)
    return paths[:-1]
