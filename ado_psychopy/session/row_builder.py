"""Construction of the `Trial` objects of a run's next row."""

from dataclasses import replace

from ado_psychopy.models.trials import ABSENT
from ado_psychopy.session import schedule
from ado_psychopy.session.events import Progress, Trial
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.tasks.base import Slot


def build_row(
    block: schedule.Block,
    progress: Progress,
    *,
    is_practice: bool,
    seed: int,
    first_trial_index: int,
) -> tuple[Measurement, tuple[Trial, ...]]:
    """Return the next measurement of `block` and its row of trials.

    Args:
        seed: The run's seed.
        first_trial_index: The number of stored trials of every kind in the run.
    """
    protocol, task = block.protocol, block.protocol.task.definition
    if is_practice:
        row_index = progress.completed_count // task.row_length
        measurement = block.measurements[row_index % len(block.measurements)]
        stimuli = schedule.build_practice_stimuli(
            measurement, progress.completed_count, protocol.practice_trials
        )
    else:
        measurement = block.choose_next_measurement(seed)
        max_count = min(measurement.max_remaining_trials, block.max_remaining_trials)
        designer = measurement.joint_designer.get_designer(measurement.condition_index)
        stimuli = schedule.propose_stimuli(measurement, designer, max_count)
    presentation = protocol.resolve_presentation(measurement.condition)
    trials = []
    for slot_index, stimulus in enumerate(stimuli):
        trial_index = first_trial_index + slot_index
        forced_target = (
            None if is_practice else measurement.designer.select_target_location(stimulus)
        )
        target = forced_target or schedule.draw_target(protocol.task, seed, trial_index)
        is_absent = task.is_yes_no and target == ABSENT
        trials.append(
            Trial(
                task=task,
                stimulus=replace(stimulus, contrast=0.0) if is_absent else stimulus,
                target=target,
                condition=measurement.condition,
                presentation=presentation,
                progress=progress,
                practice=is_practice,
                slot=Slot(slot_index, len(stimuli)),
                noise_seed=schedule.draw_noise_seed(seed, trial_index),
            )
        )
    return measurement, tuple(trials)
