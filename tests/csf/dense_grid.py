"""The log-parabola's posterior on a dense grid, computed without the package's code."""

import numpy as np

SLOPES, LAPSES = np.meshgrid(np.geomspace(1.4, 5.5, 7), np.geomspace(0.004, 0.3, 6))
SLOPES, LAPSES = SLOPES.ravel(), LAPSES.ravel()
NUISANCE_WEIGHTS = np.exp(
    -0.5 * ((np.log(SLOPES / 2.9) / 0.25) ** 2 + (np.log(LAPSES / 0.03) / 0.85) ** 2)
)


class DenseGrid:
    def __init__(self, means, sds, n_alternatives, step_counts=(41, 37, 29, 7)):
        z_scores = np.meshgrid(*(np.linspace(-3.6, 3.6, n) for n in step_counts), indexing="ij")
        z_scores = np.array([axis.ravel() for axis in z_scores])
        self.parameters = 10 ** (np.array(means)[:, None] + np.array(sds)[:, None] * z_scores)
        self.joint = np.exp(-0.5 * (z_scores**2).sum(axis=0))[:, None] * NUISANCE_WEIGHTS
        self.joint /= self.joint.sum()
        self.guess_rate = 1 / n_alternatives

    @property
    def weights(self):
        return self.joint.sum(axis=1)

    def compute_log_sensitivity(self, frequency):
        peak, peak_frequency, bandwidth, truncation = self.parameters
        drop = np.log10(2) * (2 * np.log2(frequency / peak_frequency) / bandwidth) ** 2
        return np.log10(peak) - np.where(
            frequency < peak_frequency, np.minimum(drop, truncation), drop
        )

    def compute_aulcsf(self):
        edges = np.linspace(np.log10(1.5), np.log10(18), 61)
        midpoints = 10 ** ((edges[1:] + edges[:-1]) / 2)
        return (
            sum(np.maximum(self.compute_log_sensitivity(frequency), 0) for frequency in midpoints)
            * np.diff(edges)[0]
        )

    def compute_probability_correct(self, frequency, contrast):
        relative_contrast = contrast * 10 ** self.compute_log_sensitivity(frequency)[:, None]
        return self.guess_rate + (1 - self.guess_rate) * (1 - LAPSES) * (
            1 - np.exp(-(relative_contrast**SLOPES))
        )

    def update(self, frequency, contrast, correct):
        probability = self.compute_probability_correct(frequency, contrast)
        self.joint *= probability if correct else 1 - probability
        self.joint /= self.joint.sum()

    def compute_information(self, frequency, contrast):
        """Return I(outcome; parameters), marginal over slope and lapse rate."""
        weights = self.weights
        probability = (self.joint * self.compute_probability_correct(frequency, contrast)).sum(
            axis=1
        ) / weights
        return compute_binary_entropy(weights @ probability) - weights @ compute_binary_entropy(
            probability
        )


def summarize_weighted(values, weights):
    """Return the interquartile mean and the 95% limits."""
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order], dtype=float)
    central_weights = 2 * np.diff(np.clip(np.r_[0, cumulative], 0.25, 0.75))
    return [central_weights @ values[order], *np.interp([0.025, 0.975], cumulative, values[order])]


def compute_binary_entropy(probability):
    return -probability * np.log(probability) - (1 - probability) * np.log(1 - probability)
