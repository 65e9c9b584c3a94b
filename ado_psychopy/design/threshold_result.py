"""The result of a `ThresholdModel`, from its exact posterior on a grid.

Shapes: L locations of the psychometric function on the model's axis, P nuisance grid points.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import CubicSpline

from ado_psychopy.design.joint_result import BaseJointResult
from ado_psychopy.design.result import BaseResult
from ado_psychopy.inference.estimate import INTERVAL_QUANTILES, Estimate, flatten_estimates
from ado_psychopy.inference.weights import normalize_log_weights, resample_indices
from ado_psychopy.models.observer_posterior import ObserverPosterior
from ado_psychopy.models.responses.yes_no import compute_rating_probabilities
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.utils.arrays import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOCATION_COUNT, _CURVE_SAMPLE_COUNT = 160, 600
_LOG_DENSITY_RANGE = 14  # locations that are less probable than the mode by more are omitted


class ThresholdResult(BaseResult):
    """The threshold, slope and lapse rate of one session. Intensities are on the model's scale."""

    @property
    def threshold_model(self) -> ThresholdModel:
        return cast(ThresholdModel, self.scoring.model)

    @property
    def model(self) -> str:
        return self.threshold_model.name

    @cached_property
    def threshold(self) -> Estimate:
        """The threshold at the model's criterion."""
        return self.threshold_at(self.threshold_model.criterion)

    def threshold_at(self, proportion: float) -> Estimate:
        """Return the intensity at which response 1 has the probability `proportion`, as 0.75.

        On the linear scale, `mean` is the geometric mean.
        """
        coordinates, weights = self._compute_threshold_histogram(proportion)
        quantiles = _interpolate_quantiles(coordinates, weights, INTERVAL_QUANTILES)
        mean = np.clip(weights @ coordinates, *quantiles)
        presented = self.trials.signal_trials.scaled_intensities
        is_extrapolated = bool(len(presented)) and not presented.min() <= mean <= presented.max()
        values = self.threshold_model.intensity_dimension.from_scale(np.r_[mean, quantiles])
        return Estimate(values[0].item(), values[1].item(), values[2].item(), is_extrapolated)

    def compute_threshold_quantile(self, probability: float) -> float:
        quantile = _interpolate_quantiles(*self._threshold_histogram, probability)
        return float(self.threshold_model.intensity_dimension.from_scale(quantile))

    @property
    def threshold_mode(self) -> float:
        coordinates, weights = self._threshold_histogram
        dimension = self.threshold_model.intensity_dimension
        return float(dimension.from_scale(coordinates[weights.argmax()]))

    @property
    def threshold_sd(self) -> float:
        coordinates, weights = self._threshold_histogram
        values = self.threshold_model.intensity_dimension.from_scale(coordinates)
        return float(np.sqrt(weights @ (values - weights @ values) ** 2))

    @property
    def slope(self) -> Estimate:
        """The Weibull slope per log10 unit, or on the signed scale 1 / SD of the normal."""
        model, estimate = self.threshold_model, self.observer.parameters["slope"]
        unit = model.intensity_dimension.axis_unit if model.is_signed else 1
        return Estimate(estimate.mean / unit, estimate.lower / unit, estimate.upper / unit)

    @property
    def lapse(self) -> Estimate:
        """The fraction of trials that get a guess regardless of their intensity."""
        return self.observer.parameters["lapse"]

    @property
    def decision_criterion(self) -> Estimate | None:
        """In a yes/no task, minus the z-score of the false-alarm rate."""
        return self.observer.parameters.get("decision_criterion")

    @property
    def threshold_d_prime(self) -> float | None:
        """The d' at `threshold` in a yes/no task."""
        return self.threshold_model.threshold_d_prime

    @property
    def parameters(self) -> dict[str, Estimate]:
        return self.observer.parameters | {"threshold": self.threshold, "slope": self.slope}

    @cached_property
    def observer(self) -> ObserverPosterior:
        return self._grid_posterior[2]

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """Why the threshold is not reliable."""
        locations, weights, observer = self._grid_posterior
        location = float(weights.sum(axis=1) @ locations)
        model = self.threshold_model
        return tuple(model.collect_reliability_warnings(self.trials, location, observer))

    @property
    def reliable(self) -> bool:
        return not self.warnings

    def estimate_summary(self, name: str) -> Estimate:
        return self.parameters[name]

    def compute_probabilities(self, intensities: ArrayLike) -> Array:
        """Return the mean and 95% limits (3, C) of the psychometric function at `intensities`."""
        model, (locations, weights, observer) = self.threshold_model, self._grid_posterior
        indices = resample_indices(weights.ravel(), _CURVE_SAMPLE_COUNT)
        rows, columns = np.unravel_index(indices, weights.shape)
        signal = model.intensity_dimension.to_scale(np.atleast_1d(intensities))[:, None]
        signal, points = signal - locations[rows], observer.grid.points[:, columns]
        if model.settings.yes_no:
            curves = compute_rating_probabilities(signal, 1, *points[:4])[1]
        else:
            curves = model.response_model.compute_curve(signal, *points[:2])
        return np.vstack([curves.mean(axis=1), np.quantile(curves, INTERVAL_QUANTILES, axis=1)])

    def summary(self) -> dict[str, Any]:
        """Return the estimates as one flat row."""
        model = self.threshold_model
        return {
            **flatten_estimates({"threshold": self.threshold} | self.parameters),
            "criterion": model.criterion,
            **({"threshold_d_prime": self.threshold_d_prime} if model.settings.yes_no else {}),
            "scale": model.settings.scale,
            "unit": model.unit_label,
            "attended_fraction": self.observer.mean_attended_fraction,
            "n_trials": self.n_trials,
            "reliable": self.reliable,
        }

    def plot(self, title: str = "") -> "Figure":
        """Return a Matplotlib figure of the psychometric function, its 95% band and the trials."""
        from ado_psychopy.plotting.model_figures import create_psychometric_figure

        return create_psychometric_figure(
            self.threshold_model, self.trials, self.threshold, self.compute_probabilities, title
        )

    def __repr__(self) -> str:
        model = self.threshold_model
        name = f"Threshold at {100 * model.criterion:.3g}%"
        if model.is_signed and model.criterion == 0.5:
            name = "Point of subjective equality"
        if self.threshold_d_prime:
            name = f"Threshold at d' = {self.threshold_d_prime:.2f}"
        unit = f" ({model.unit_label})" if model.unit_label else ""
        lines = [
            f"{name}{unit}: {self.threshold}, from {self.n_trials} trials",
            f"Slope: {self.slope}",
            f"Lapse rate: {self.lapse}",
            *[f"Decision criterion: {self.decision_criterion}"] * model.settings.yes_no,
            *(f"Unreliable: {warning}" for warning in self.warnings),
            *self.extra_notes,
        ]
        return "\n".join(lines)

    @cached_property
    def _grid_posterior(self) -> tuple[Array, Array, ObserverPosterior]:
        """The ascending locations (L,), the weights (L, P), and the observer's posterior."""
        model, scoring = self.threshold_model, self.scoring
        prior, likelihood = scoring.get_prior_mixture(model), self._build_likelihood()
        latent = likelihood.latent_values
        log_table = likelihood.log_table.sum(axis=0, dtype=float)
        log_table += np.log(likelihood.nuisance_prior.weights)
        log_density = log_table.max(axis=1) + prior.compute_log_density(latent[:, None])
        support = np.flatnonzero(log_density > log_density.max() - _LOG_DENSITY_RANGE)
        rows = slice(max(support[0] - 2, 0), support[-1] + 3)
        count = max(_LOCATION_COUNT, 3 * len(latent[rows]))
        fine = np.linspace(latent[rows][-1], latent[rows][0], count)
        log_weights = CubicSpline(latent[rows], log_table[rows])(fine)
        log_weights += prior.compute_log_density(fine[:, None])[:, None]
        weights = normalize_log_weights(log_weights.ravel()).reshape(log_weights.shape)
        observer = ObserverPosterior.from_likelihood(
            model.response_model, likelihood, weights.sum(axis=0)
        )
        return -fine, weights, observer

    @cached_property
    def _threshold_histogram(self) -> tuple[Array, Array]:
        return self._compute_threshold_histogram(self.threshold_model.criterion)

    def _compute_threshold_histogram(self, proportion: float) -> tuple[Array, Array]:
        """Return evenly spaced coordinates on the axis, and the threshold's weight at each."""
        locations, weights, observer = self._grid_posterior
        response_model = self.threshold_model.response_model
        offsets = response_model.compute_signal_at(proportion, observer.grid.points[0])
        step = locations[1] - locations[0]
        shifts = (offsets - offsets.min()) / step
        indices = np.arange(len(locations))[:, None] + shifts.astype(int)
        size, fractions = indices.max() + 2, shifts % 1
        histogram = np.bincount(indices.ravel(), (weights * (1 - fractions)).ravel(), size)
        histogram += np.bincount(indices.ravel() + 1, (weights * fractions).ravel(), size)
        return locations[0] + offsets.min() + step * np.arange(size), histogram


class JointThresholdResult(BaseJointResult[ThresholdResult]):
    """The `ThresholdResult` of each condition."""

    result_class: ClassVar[type[Any]] = ThresholdResult


def _interpolate_quantiles(coordinates: Array, weights: Array, probabilities: Any) -> Array:
    upper_edges = coordinates + (coordinates[1] - coordinates[0]) / 2
    return np.interp(probabilities, np.cumsum(weights), upper_edges)
