"""Rows: stimuli of one site that are presented together, before any of them is answered."""

from typing import Any

import numpy as np

from ado_psychopy.design.beliefs.threshold import ThresholdBelief
from ado_psychopy.inference.information import compute_entropy, compute_outcome_entropy
from ado_psychopy.utils.arrays import Array

MAX_ROW_SIZE = 8


def select_rows(
    belief: ThresholdBelief[Any, Any], first_indices: Array, is_allowed: Array, size: int
) -> tuple[Array, Array]:
    """Build a row at each of F sites, greedily adding the intensity of most joint information.

    Args:
        belief: The present posterior.
        first_indices: Each row's first intensity index, shape (F,).
        is_allowed: The intensities that may be added, shape (F, C).
        size: The number of stimuli in a row.

    Returns:
        The intensity indices (F, size), and each row's mutual information (F,) in nats.
    """
    predictive = belief.get_predictive(for_selection=True)
    probabilities, histograms = predictive.mean_probabilities, predictive.marginal_histograms
    conditional_entropies = histograms @ compute_outcome_entropy(probabilities)
    site_indices = np.arange(len(histograms))
    joint = histograms[None]  # (outcome sequence, F, L)
    row, row_entropy = [first_indices], np.zeros(len(histograms))
    for _ in range(size):
        selected = probabilities[:, :, row[-1]].swapaxes(1, 2)
        joint = np.concatenate([joint * part for part in (*selected, 1 - selected.sum(axis=0))])
        row_entropy += conditional_entropies[site_indices, row[-1]]
        extended = joint @ probabilities[:, None]
        remainder = joint.sum(axis=2, keepdims=True) - extended.sum(axis=0)
        gains = compute_entropy(np.concatenate([*extended, remainder])) - conditional_entropies
        row.append(np.where(is_allowed, gains, -np.inf).argmax(axis=1))
    return np.transpose(row[:size]), compute_entropy(joint.sum(axis=2)) - row_entropy
