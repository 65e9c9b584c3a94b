"""From a model and its trials to the tables of a `SiteLikelihood`.

Shapes: T trials, F sites, O outcomes, L latent values, P nuisance grid points.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ado_psychopy.inference.expectation_propagation import EPPosterior
from ado_psychopy.inference.gaussian_mixture import GaussianMixture
from ado_psychopy.inference.interpolation import locate_in_grid
from ado_psychopy.inference.nuisance import NuisanceGrid, NuisancePrior
from ado_psychopy.inference.site_likelihood import SiteLikelihood
from ado_psychopy.models.attention import (
    INDEPENDENT_INATTENTION,
    AttentionTracker,
)
from ado_psychopy.models.base import COARSE_STRIDE, PsychometricModel
from ado_psychopy.models.function import FunctionModel
from ado_psychopy.models.responses.base import ResponseModel
from ado_psychopy.models.responses.yes_no import select_response_model
from ado_psychopy.models.session_likelihood import SessionLikelihood
from ado_psychopy.models.stimulus_space import Dimension
from ado_psychopy.models.trials import TrialData
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.threads import limit_blas_threads

# Up to this many trials, the data say little about the nuisance parameters.
LONG_SESSION_TRIAL_COUNT = 400
_VERY_LONG_SESSION_TRIAL_COUNT = 5000
# More trials than any run has were pooled over days. Their order is ignored, which bounds memory.
_MAX_ORDERED_TRIAL_COUNT = 20_000
# Beyond this, sites are pooled to their dimension's resolution, so that the cost stops growing.
_MAX_EXACT_SITE_COUNT = 64
_MAX_ATTENTION_SWEEP_COUNT, _ATTENTION_TOLERANCE = 6, 0.015
# A population fit builds each session's tables many times, and this is their costliest part.
_ATTENTION_FITS: WeakKeyDictionary[TrialData, dict] = WeakKeyDictionary()


@limit_blas_threads
def build_likelihood(
    model: PsychometricModel,
    trials: TrialData,
    nuisance_prior: NuisancePrior | None = None,
    refine: bool = True,
    prior: GaussianMixture | None = None,
    response_model: ResponseModel | None = None,
) -> SessionLikelihood:
    """Tabulate the likelihood of `trials`, and of their timeouts, under `model`.

    Args:
        model: Supplies the response model and the grid.
        trials: One session.
        nuisance_prior: Of `response_model` if that is given, and else of the model's own. Trials
            of another response model get that model's default prior.
        refine: Whether a long session gets finer latent and nuisance grids.
        prior: Over the linear model's parameters, for the messages of the attention chain. By
            default it is the diffuse one.
        response_model: By default, the one that `trials` require.
    """
    if isinstance(model, FunctionModel):
        return model.build_likelihood(trials)
    grid = model.latent_grid
    if response_model is None:
        response_model = select_response_model(trials, model.response_model)
        nuisance_prior = nuisance_prior if response_model == model.response_model else None
    nuisance_prior = nuisance_prior or response_model.nuisance.default_prior
    stride = COARSE_STRIDE
    if refine and len(trials) > LONG_SESSION_TRIAL_COUNT:
        nuisance_prior = nuisance_prior.refine()
        stride = 2 if len(trials) <= _VERY_LONG_SESSION_TRIAL_COUNT else 1
    fits = _ATTENTION_FITS.setdefault(trials, {}) if prior is None else {}
    trials, is_ordered = trials.sequence
    is_ordered &= len(trials) <= _MAX_ORDERED_TRIAL_COUNT
    nuisance_grid = nuisance_prior.grid
    site_values, site_indices = group_into_sites(model.stimulus_space.site, trials.site_values)
    outcome_indices = response_model.get_outcome_indices(trials.outcome_indices, trials.responses)
    # The latent values refer to the mean over the run, so the times are centered.
    times = is_ordered * np.linspace(-0.5, 0.5, len(trials))
    shape = (len(site_values), len(grid.latent_values[::stride]), len(nuisance_prior.weights))
    log_table, attending = (
        np.zeros(shape, np.float32),
        np.empty((len(trials) * is_ordered, shape[1]), np.float32),
    )
    for n_alternatives in np.unique(trials.n_alternatives).tolist():
        rows = trials.n_alternatives == n_alternatives
        tables = get_response_tables(model, response_model, nuisance_grid, n_alternatives)
        intensities = trials.scaled_intensities[rows]
        for drift, columns in _group_columns_by_drift(nuisance_grid):
            log_table[..., columns] += _sum_by_site(
                partial(tables.get_log_windows, stride=stride, columns=columns),
                site_indices[rows],
                len(site_values),
                outcome_indices[rows],
                *locate_in_grid(intensities + drift * times[rows], grid.intensities),
            )
        if is_ordered:
            attending[rows] = tables.attending_windows[
                outcome_indices[rows], tables.find_rows(intensities), ::stride
            ]
    attention, column = None, nuisance_grid.intermittent_index
    if column is not None and is_ordered:
        if (key := (model, nuisance_grid, stride)) not in fits:
            tracker = AttentionTracker(shape[1])
            tracker.append_trials(site_indices, attending, is_included=True)
            fitted = _fit_attention(model, prior, site_values, log_table[..., column], tracker)
            fits[key] = fitted.astype(np.float32), tracker.posterior
        log_table[..., column], attention = fits[key]
    log_offsets = log_table.max(axis=(1, 2), initial=-np.inf)
    log_table -= log_offsets[:, None, None]
    return SessionLikelihood(
        site_values,
        log_table,
        grid.latent_limits,
        nuisance_prior,
        log_offsets.astype(float),
        response_model,
        attention,
    )


def group_into_sites(dimension: Dimension, values: Array) -> tuple[Array, Array]:
    """Return the ascending site values (F,), and the site index of each of `values` (T,)."""
    site_values, site_indices = np.unique(values, return_inverse=True)
    if len(site_values) > _MAX_EXACT_SITE_COUNT:
        coordinates = dimension.to_scale(values)
        site_indices = np.unique(np.rint(coordinates / dimension.resolution), return_inverse=True)[
            1
        ]
        means = np.bincount(site_indices, coordinates) / np.bincount(site_indices)
        site_values = dimension.from_scale(means)
    return site_values, site_indices


class ResponseTables:
    """A response model, tabulated over every sum of a latent value and an intensity.

    The first axis has the O outcomes and then no response. The intermittent nuisance point has
    `INDEPENDENT_INATTENTION`.

    Attributes:
        probabilities: Shape (O + 1, signal, P).
        attending_windows: The intermittent observer while attending, (O + 1, intensity, L).
    """

    def __init__(
        self,
        model: PsychometricModel,
        response_model: ResponseModel,
        nuisance_grid: NuisanceGrid,
        n_alternatives: int,
    ) -> None:
        self._grid = grid = model.latent_grid
        self._first_signal = grid.latent_values[0] + grid.intensities[0]
        steps = np.arange(len(grid.latent_values) + len(grid.intensities) - 1)[:, None]
        signal = self._first_signal + grid.step * steps
        table = response_model.compute_probabilities(signal, n_alternatives, nuisance_grid.points)
        table = np.maximum(table, 1e-12).astype(np.float32)
        attending = table[..., nuisance_grid.intermittent_index or 0].copy()
        if (column := nuisance_grid.intermittent_index) is not None:
            table[..., column] += INDEPENDENT_INATTENTION * (attending[:, :1] - attending)
        self.probabilities = table
        self.attending = attending
        self._log_windows: dict[int, Array] = {}
        self.attending_windows = sliding_window_view(attending, len(grid.latent_values), axis=1)

    def get_log_windows(
        self,
        outcome_indices: Array | int,
        rows: Array,
        stride: int = COARSE_STRIDE,
        columns: slice = slice(None),
    ) -> Array:
        """Return the log-likelihoods (..., P, L) at every `stride`th latent value.

        `rows` are indices on the intensity axis.
        """
        if stride not in self._log_windows:
            # Splitting the signal axis by phase makes each window contiguous, and so fast to copy.
            padded = np.pad(self.probabilities, ((0, 0), (0, stride), (0, 0)), "edge")
            length = padded.shape[1] // stride
            phases = padded[:, : length * stride].reshape(len(padded), length, stride, -1)
            table = np.log(phases.transpose(0, 2, 3, 1), order="C")
            latent_count = len(self._grid.latent_values[::stride])
            self._log_windows[stride] = sliding_window_view(table, latent_count, 3).swapaxes(2, 3)
        return self._log_windows[stride][outcome_indices, rows % stride, rows // stride, columns]

    def find_rows(self, scaled_intensities: Array | float) -> Array:
        """Return the nearest indices on the intensity axis."""
        positions = (scaled_intensities - self._grid.intensity_limits[0]) / self._grid.step
        return np.rint(
            np.minimum(np.maximum(positions, 0), len(self._grid.intensities) - 1)
        ).astype(np.intp)

    def find_signal_indices(self, signal: Array) -> Array:
        """Return the nearest indices on the signal axis."""
        positions = signal * (1 / self._grid.step) + float(
            0.5 - self._first_signal / self._grid.step
        )
        return np.clip(positions, 0, self.probabilities.shape[1] - 1).astype(np.intp)


get_response_tables = lru_cache(maxsize=16)(ResponseTables)


@lru_cache(maxsize=8)
def _group_columns_by_drift(grid: NuisanceGrid) -> list[tuple[float, slice]]:
    """Return the runs of adjacent nuisance points that have the same drift."""
    edges = [0, *(np.flatnonzero(np.diff(grid.drifts)) + 1).tolist(), len(grid.drifts)]
    return [(grid.drifts[start], slice(start, stop)) for start, stop in pairwise(edges)]


def _sum_by_site(
    get_log_windows: Callable[[Array, Array], Array],
    site_indices: Array,
    site_count: int,
    outcome_indices: Array,
    lower_rows: Array,
    fractions: Array,
) -> Array:
    """Sum the trials' log-likelihoods, interpolated between intensity rows, to shape (F, L, P)."""
    row_count = lower_rows.max() + 2
    keys = outcome_indices.astype(np.intp) * row_count + lower_rows
    used_keys, columns = np.unique(np.concatenate([keys, keys + 1]), return_inverse=True)
    cells = np.concatenate([site_indices, site_indices]) * len(used_keys) + columns
    counts = np.bincount(
        cells, np.concatenate([1 - fractions, fractions]), site_count * len(used_keys)
    )
    windows = get_log_windows(*np.divmod(used_keys, row_count))
    sums = counts.reshape(site_count, -1).astype(np.float32) @ windows.reshape(len(windows), -1)
    return sums.reshape(site_count, *windows.shape[1:]).swapaxes(1, 2)


def _fit_attention(
    model: PsychometricModel,
    prior: GaussianMixture | None,
    site_values: Array,
    log_likelihoods: Array,
    tracker: AttentionTracker,
) -> Array:
    """Alternate between the sites and the chain. Returns the new `log_likelihoods` (F, L)."""
    model = model.linear_model
    prior = prior or model.prior_specification.diffuse_prior
    prior = prior.transform(model.build_design_matrix(site_values))
    factors, previous = None, None
    for _ in range(_MAX_ATTENTION_SWEEP_COUNT):
        log_offsets = log_likelihoods.max(axis=1)
        log_table = (log_likelihoods - log_offsets[:, None])[..., None].astype(np.float32)
        likelihood = SiteLikelihood(
            site_values, log_table, model.latent_grid.latent_limits, _SINGLE_POINT, log_offsets
        )
        if factors is None:
            posterior = EPPosterior.fit(prior, likelihood, tolerance=0.05)
        else:
            posterior = EPPosterior(prior, likelihood, factors).iterate_until_converged(0.05)
        log_likelihoods = tracker.update(posterior.compute_histograms()[:, 0])
        attending = tracker.posterior.smoothed[:, 0]
        if previous is not None and np.abs(attending - previous).mean() < _ATTENTION_TOLERANCE:
            break
        factors, previous = posterior.compute_next_factors(), attending
    return log_likelihoods


_SINGLE_POINT = NuisancePrior.from_fixed_values(1)
