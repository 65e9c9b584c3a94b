"""A session's observations as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ado_psychopy.models.stimulus_space import StimulusSpace
from ado_psychopy.utils.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

# The outcome index of a trial without a response. It selects the last row of a response model.
NO_RESPONSE = -1
# The targets and responses of a yes/no task.
ABSENT, PRESENT = YES_NO_ANSWERS = ("absent", "present")
CONFIDENCE_COLUMN = "confidence"
OUTCOME_COLUMNS = ("correct", "n_alternatives")
_MIN_ORDERED_TRIAL_COUNT, _MIN_SORTED_PAIR_COUNT = 2, 24


@dataclass(frozen=True, eq=False)
class TrialData:
    """T scored trials in presentation order. Every array has shape (T,).

    Attributes:
        stimulus_space: The dimensions of `site_values` and `intensities`.
        site_values: In the unit of the space's site dimension.
        intensities: In the unit of the space's intensity dimension.
        outcome_indices: Into the response model's `outcomes`.
        n_alternatives: The number of response options. In a yes/no task, twice the number of
            confidence levels.
        responses: The response given, or None.
        response_times_s: NaN where unknown.
        target_locations: Where the target was, in a spatial forced choice.
        trial_indices: Increasing with the position in the run, across interleaved conditions.
            NaN where unknown.
        onsets_s: Stimulus onsets on the experiment's clock. NaN where unknown.
        is_yes_no: Whether the task was yes/no, whose outcomes are those of `YesNo`.
        timeouts: The session's trials without a response, which are not among the T. Indexing
            drops them.
        stimuli: The named tuples of a likelihood function, which has no site or intensity.
    """

    stimulus_space: StimulusSpace[Any]
    site_values: Array
    intensities: Array
    outcome_indices: Array
    n_alternatives: Array
    responses: Array | None = None
    response_times_s: Array | None = None
    target_locations: Array | None = None
    trial_indices: Array | None = None
    onsets_s: Array | None = None
    is_yes_no: Array | None = None
    timeouts: "TrialData | None" = None
    stimuli: Array | None = None

    @classmethod
    def concatenate(cls, sessions: Sequence["TrialData"]) -> "TrialData":
        """Join `sessions` end to end, keeping the fields that all of them have."""
        columns = [session._columns for session in sessions]
        names = [name for name in columns[0] if all(name in other for other in columns)]
        joined = {name: np.concatenate([other[name] for other in columns]) for name in names}
        return cls(sessions[0].stimulus_space, **joined)

    def __len__(self) -> int:
        return len(self.outcome_indices)

    def __getitem__(self, rows: Array | slice) -> "TrialData":
        columns = {name: values[rows] for name, values in self._columns.items()}
        return TrialData(self.stimulus_space, **columns)

    @property
    def correct(self) -> Array:
        """Whether each response was correct."""
        if self.is_yes_no is None:
            return self.outcome_indices == 1
        is_match = (self.reports_present != self.is_absent) & (self.outcome_indices != NO_RESPONSE)
        return np.where(self.is_yes_no, is_match, self.outcome_indices == 1)

    @property
    def yes_no_mask(self) -> Array:
        """`is_yes_no`, which is all False if that is None."""
        return np.zeros(len(self), bool) if self.is_yes_no is None else self.is_yes_no

    @property
    def is_absent(self) -> Array:
        """In a yes/no task, whether each trial had no signal."""
        return self.intensities <= self.stimulus_space.intensity.limits[0]

    @property
    def signal_trials(self) -> "TrialData":
        """The trials other than the signal-absent ones of a yes/no task."""
        return self[~(self.is_absent & self.yes_no_mask)]

    @property
    def reports_present(self) -> Array:
        """In a yes/no task, whether each response was "present"."""
        return self.outcome_indices >= self.n_alternatives // 2

    @property
    def scaled_intensities(self) -> Array:
        """The intensities on their dimension's scale."""
        return self.stimulus_space.intensity.to_scale(self.intensities)

    def replace_space(self, space: StimulusSpace[Any]) -> "TrialData":
        """Return the same trials in `space`, whose dimensions have the same units."""
        timeouts = self.timeouts and self.timeouts.replace_space(space)
        return replace(self, stimulus_space=space, timeouts=timeouts)

    def separate_timeouts(self) -> "TrialData":
        """Move the rows whose outcome is `NO_RESPONSE` to `timeouts`, or drop them if NaN."""
        is_timeout = self.outcome_indices == NO_RESPONSE
        if not is_timeout.any():
            return self
        return replace(self[~is_timeout], timeouts=self[is_timeout & ~np.isnan(self.intensities)])

    @cached_property
    def sequence(self) -> "TrialSequence":
        """The scored trials and the timeouts together, in presentation order."""
        trials = TrialData.concatenate([self, self.timeouts]) if self.timeouts else self[:]
        indices = trials.trial_indices
        if (
            indices is None
            or not np.isfinite(indices).all()
            or len(np.unique(indices)) < len(trials)
        ):
            indices = np.arange(len(trials))
        trials = trials[np.argsort(indices)]
        return TrialSequence(trials, not _is_sorted_by_content(trials))

    def to_frame(self) -> "pd.DataFrame":
        """Return the trials in the trial format, without a participant column."""
        import pandas as pd

        names = (*self.stimulus_space.column_names, *OUTCOME_COLUMNS)
        is_yes_no = self.yes_no_mask.any()
        outcomes = (self.correct if is_yes_no else self.outcome_indices).astype(int)
        values = (self.site_values, self.intensities, outcomes, self.n_alternatives)
        table = pd.DataFrame(dict(zip(names, values, strict=True)))
        if is_yes_no:
            table["target"] = np.where(self.is_absent, ABSENT, PRESENT)
            table["response"] = np.where(self.reports_present, PRESENT, ABSENT)
            if (is_rated := self.n_alternatives > len(YES_NO_ANSWERS)).any():
                confidences = np.abs(self.outcome_indices - (self.n_alternatives - 1) / 2) + 0.5
                table[CONFIDENCE_COLUMN] = np.where(is_rated, confidences, np.nan)
        return table

    @property
    def _columns(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


class TrialSequence(NamedTuple):
    """`is_ordered` is False if `trials` were sorted, and so have no presentation order."""

    trials: TrialData
    is_ordered: bool


def _is_sorted_by_content(trials: TrialData) -> bool:
    """Detect rows that were sorted by outcome or intensity, or expanded from counts."""
    if len(trials) < _MIN_ORDERED_TRIAL_COUNT:
        return True
    intensities = np.nan_to_num(trials.intensities, neginf=-1e300)  # signal-absent trials
    stimuli = trials.site_values + 1j * intensities
    distinct_count = len(np.unique(stimuli))
    if 1 + np.count_nonzero(np.diff(stimuli)) == distinct_count <= len(trials) / 2:
        return True
    order = np.argsort(trials.site_values, kind="stable")
    is_same_site = np.diff(trials.site_values[order]) == 0
    # Either ordering by chance is improbable only with enough pairs within a site.
    return is_same_site.sum() >= _MIN_SORTED_PAIR_COUNT and any(
        (steps >= 0).all() or (steps <= 0).all()
        for values in (intensities, trials.outcome_indices)
        for steps in [np.diff(values[order])[is_same_site]]
        if steps.any()
    )


@dataclass(frozen=True)
class ThresholdData:
    """T measured latent values at their own criterion. A site may repeat. Shapes are (T,)."""

    site_values: Array
    latent_values: Array

    def __len__(self) -> int:
        return len(self.site_values)

    def __getitem__(self, rows: Array | slice) -> "ThresholdData":
        return ThresholdData(self.site_values[rows], self.latent_values[rows])
