"""The transactions that finish a run's sessions, and that reopen them on undo."""

from collections.abc import Sequence
from dataclasses import replace

from ado_psychopy.session.base_run import check_concurrent_modification
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.session.schedule import Block
from ado_psychopy.study.records import TrialRecord
from ado_psychopy.study.store import Study

_BUDGET_STOP_REASONS = ("block_trials", "run_trials")


def finish_sessions(
    study: Study, blocks: Sequence[Block], updated_measurements: Sequence[Measurement]
) -> None:
    """Store the stop reason and result of each unfinished session that must stop.

    A block's trial budget applies to all of its sessions. A session's own stopping rule is
    evaluated only for `updated_measurements`, so that another condition's trial cannot trigger it.
    """
    stop_reasons = {}
    for block in blocks:
        for measurement in block.measurements:
            if not measurement.stop_reason:
                is_updated = measurement in updated_measurements
                if reason := (is_updated and measurement.designer.stop_reason) or block.stop_reason:
                    stop_reasons[measurement] = reason
    if not stop_reasons:
        return
    measurements = updated_measurements[0].run_measurements
    is_run_finished = all(
        measurement.stop_reason or measurement in stop_reasons for measurement in measurements
    )
    # A joint result is interim until the run finishes. The earlier sessions are then rescored.
    rescored_measurements = [
        measurement
        for measurement in measurements
        if is_run_finished and measurement.has_joint_posterior and measurement.stop_reason
    ]
    summaries = {}
    for measurement in (*stop_reasons, *rescored_measurements):
        is_final = is_run_finished or not measurement.has_joint_posterior
        result = measurement.result if is_final else measurement.interim_result
        summaries[measurement] = result.summary()
    with study.begin_write():
        check_concurrent_modification(study, measurements)
        for measurement, reason in stop_reasons.items():
            study.end_session(measurement.session_id, reason, summaries[measurement])
        for measurement in rescored_measurements:
            study.update_session(measurement.session_id, result=summaries[measurement])
    for measurement in summaries:
        measurement.record = study.get_session(measurement.session_id)


def undo_trials(
    study: Study, block: Block, measurement: Measurement, trials: Sequence[TrialRecord]
) -> None:
    """Mark `trials`, the run's last scored trials, as "undone" and remove them from the designer.

    This reopens `measurement`, and every session that the trial budget of its `block` stopped.
    """
    with study.begin_write():
        check_concurrent_modification(study, measurement.run_measurements)
        for trial in trials:
            study.undo_trial(measurement.session_id, trial.number)
        for member in block.measurements:
            if member.stop_reason in _BUDGET_STOP_REASONS:
                study.update_session(
                    member.session_id,
                    status="unfinished",
                    ended=None,
                    stop_reason=None,
                    result=None,
                )
    measurement.joint_designer.undo(len(trials))
    for trial in trials:
        measurement.trials[measurement.trials.index(trial)] = replace(trial, kind="undone")
    for member in block.measurements:
        member.record = study.get_session(member.session_id)
