"""Selection of the next condition, target and stimuli.

Each is a function of the seed and the stored trials, so resuming does not change the sequence.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ado_psychopy.csf.designer import Designer
from ado_psychopy.models.trials import ABSENT, PRESENT
from ado_psychopy.session.block_order import group_conditions_into_blocks
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.session.protocol.task import TaskSettings
from ado_psychopy.tasks.stimulus import Stimulus

# Identifiers of random streams, distinct from the designer's stream of (seed, trial number).
_TARGET_STREAM, _CONDITION_STREAM, _NOISE_STREAM = 1, 2, 5
_PRACTICE_FREQUENCIES_CPD = (1.5, 3.0, 1.0, 2.0)
_PRACTICE_CONTRASTS = (0.8, 0.2)  # first and last


@dataclass(frozen=True)
class Block:
    """A group of conditions whose trials are interleaved."""

    protocol: Protocol
    measurements: list[Measurement]
    run_trial_quota: int | None  # this block's part of protocol.run_trials

    @property
    def trial_count(self) -> int:
        return sum(measurement.designer.n_trials for measurement in self.measurements)

    @property
    def trial_budget(self) -> int | None:
        """The maximum number of scored trials in the block, or None if unlimited."""
        return min(filter(None, (self.protocol.block_trials, self.run_trial_quota)), default=None)

    @property
    def max_remaining_trials(self) -> int:
        remaining_count = sum(measurement.max_remaining_trials for measurement in self.measurements)
        if self.trial_budget is None:
            return remaining_count
        return min(remaining_count, self.trial_budget - self.trial_count)

    @property
    def stop_reason(self) -> str | None:
        if self.trial_count != self.trial_budget:
            return None
        return "run_trials" if self.trial_count == self.run_trial_quota else "block_trials"

    def choose_next_measurement(self, seed: int) -> Measurement:
        """Return the measurement of the next row, according to `protocol.order`.

        "interleaved" samples in proportion to the remaining trials, because alternating would
        make the condition predictable.
        """
        candidates = [
            measurement for measurement in self.measurements if measurement.max_remaining_trials
        ]
        joint_designer, measurements = candidates[0].joint_designer, candidates[0].run_measurements
        candidate_indices = [candidate.condition_index for candidate in candidates]
        if self.protocol.order == "adaptive":
            return measurements[joint_designer.select_condition(candidate_indices)]
        if self.protocol.order == "least_certain":
            indices = joint_designer.list_eligible_conditions(candidate_indices)
            index = max(indices, key=lambda index: joint_designer.get_designer(index).curve_sd)
            return measurements[index]
        remaining_counts = np.array([candidate.max_remaining_trials for candidate in candidates])
        if self.trial_budget:
            completed_counts = np.array([candidate.designer.n_trials for candidate in candidates])
            candidate_budget = self.trial_budget - self.trial_count + completed_counts.sum()
            condition_quota = np.ceil(candidate_budget / len(candidates))
            remaining_counts = np.clip(condition_quota - completed_counts, 0, remaining_counts)
        rng = np.random.default_rng([seed, self.trial_count, _CONDITION_STREAM])
        return candidates[rng.choice(len(candidates), p=remaining_counts / remaining_counts.sum())]


def build_blocks(
    protocol: Protocol, measurements: Sequence[Measurement], order: list[list[int]] | None
) -> list[Block]:
    """Return the blocks in the stored `order`, or as listed if None. Skips deleted sessions."""
    measurements_by_index = {
        measurement.record.details["condition"]: measurement for measurement in measurements
    }
    order = order or group_conditions_into_blocks(protocol)
    # Divide run_trials among the blocks in proportion to their numbers of conditions.
    quota_boundaries = (
        np.cumsum([0, *map(len, order)]) * (protocol.run_trials or 0) // len(protocol.conditions)
    )
    groups = (
        [measurements_by_index[index] for index in block if index in measurements_by_index]
        for block in order
    )
    group_quotas = zip(groups, np.diff(quota_boundaries).tolist(), strict=True)
    return [Block(protocol, group, quota or None) for group, quota in group_quotas if group]


def draw_target(task: TaskSettings, seed: int, trial_index: int) -> str:
    """Draw the target of the run's zero-based `trial_index`, independently of all other trials.

    Sampling without replacement would make targets predictable, which the likelihood excludes.
    """
    rng = np.random.default_rng([seed, trial_index, _TARGET_STREAM])
    if task.definition.is_yes_no:
        return ABSENT if rng.random() < task.absent_probability else PRESENT
    return task.answers[int(rng.integers(len(task.answers)))]


def draw_noise_seed(seed: int, trial_index: int) -> int:
    return int(np.random.default_rng([seed, trial_index, _NOISE_STREAM]).integers(2**31))


def propose_stimuli(measurement: Measurement, designer: Designer, max_count: int) -> list[Stimulus]:
    """Return the next row of stimuli, limited by `max_count`, the task and the display."""
    row_length = min(measurement.protocol.task.definition.row_length, max_count)
    if catch_stimulus := designer.propose_catch_trial():
        return _truncate_row_to_display(measurement, [catch_stimulus] * row_length)
    row = designer.propose_row(row_length) if row_length > 1 else [designer.propose_signal()]
    return _truncate_row_to_display(measurement, row)


def build_practice_stimuli(
    measurement: Measurement, practice_index: int, practice_count: int
) -> list[Stimulus]:
    """Return a suprathreshold row, whose contrast decreases with `practice_index`."""
    designer, row_length = measurement.designer, measurement.protocol.task.definition.row_length
    frequency = _PRACTICE_FREQUENCIES_CPD[
        practice_index // row_length % len(_PRACTICE_FREQUENCIES_CPD)
    ]
    contrast = np.geomspace(*_PRACTICE_CONTRASTS, practice_count)[practice_index]
    stimulus = Stimulus(
        _find_nearest_level(designer.frequencies, frequency),
        _find_nearest_level(designer.contrasts, contrast),
    )
    return _truncate_row_to_display(measurement, [stimulus] * row_length)


def _truncate_row_to_display(measurement: Measurement, row: list[Stimulus]) -> list[Stimulus]:
    if measurement.display is None:
        return row
    row_length = measurement.display.compute_row_length(
        measurement.protocol, measurement.condition, row[0].spatial_frequency
    )
    return row[:row_length]


def _find_nearest_level(levels: np.ndarray, value: float) -> float:
    return float(levels[np.argmin(abs(np.log(levels / value)))])
