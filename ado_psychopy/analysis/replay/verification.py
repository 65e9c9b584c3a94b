"""The `verified` column: whether replaying a stored run reproduces its stimuli and results."""

from collections.abc import Sequence

from ado_psychopy.analysis.replay.custom_models import read_model_estimates
from ado_psychopy.analysis.replay.recordings import Recording
from ado_psychopy.session.measurement import Measurement, link_run_measurements
from ado_psychopy.session.model_measurement import ModelMeasurement, link_model_measurements
from ado_psychopy.session.model_verification import find_first_model_mismatches
from ado_psychopy.session.verification import find_first_mismatches
from ado_psychopy.study.records import OBSERVED_KINDS, TrialRecord

EXACT_MATCH = "exact"
# Floating-point rounding differs between processors, which changes the posterior samples.
_AULCSF_TOLERANCE = 0.01
_RELATIVE_TOLERANCE = 0.05  # of the width of a custom model's interval


def verify_recordings(recordings: Sequence[Recording]) -> list[str | None]:
    """Return a status for each recording of one run: `EXACT_MATCH` or the first mismatch.

    The statuses are None if another program ran the sessions.
    """
    if recordings[0].model and recordings[0].record:
        return _verify_model_recordings(recordings)
    measurements = [
        Measurement(recording.record, recording.stored_trials or [])
        for recording in recordings
        if recording.record
    ]
    if not measurements:
        return [None] * len(recordings)
    in_protocol_order = sorted(
        measurements, key=lambda measurement: measurement.record.details["condition"]
    )
    run = link_run_measurements(in_protocol_order)
    mismatched_trials = find_first_mismatches(run)
    return [
        _format_status(measurement, mismatched_trials.get(measurement.session_id), run)
        for measurement in measurements
    ]


def _verify_model_recordings(recordings: Sequence[Recording]) -> list[str | None]:
    """`group_joint_recordings` has put `recordings` in the order of their conditions."""
    measurements = [
        ModelMeasurement(recording.record, recording.stored_trials or [], recording.model)
        for recording in recordings
        if recording.record
    ]
    mismatched_trials = find_first_model_mismatches(link_model_measurements(measurements))
    statuses: list[str | None] = []
    for measurement in measurements:
        record, mismatch = measurement.record, ""
        is_final = (
            all(other.finished for other in measurements) or not measurement.has_joint_posterior
        )
        if trial := mismatched_trials.get(record.id):
            trial_number = measurement.select_trials(*OBSERVED_KINDS).index(trial) + 1
            mismatch = f"stimulus differs at trial {trial_number}"
        elif record.result and is_final:
            estimates = measurement.result.parameters
            if any(
                abs(estimates[name].mean - stored.mean) > _RELATIVE_TOLERANCE * stored.width + 1e-12
                for name, stored in read_model_estimates(record.result).items()
            ):
                mismatch = "result differs"
        statuses.append(
            f"{mismatch} (run with version {record.software_version})" if mismatch else EXACT_MATCH
        )
    return statuses


def _format_status(
    measurement: Measurement, mismatched_trial: TrialRecord | None, run: list[Measurement]
) -> str:
    if mismatched_trial:
        trial_number = measurement.select_trials(*OBSERVED_KINDS).index(mismatched_trial) + 1
        mismatch = f"stimulus differs at trial {trial_number}"
    elif _has_result_mismatch(measurement, run):
        mismatch = "result differs"
    else:
        return EXACT_MATCH
    return f"{mismatch} (run with version {measurement.record.software_version})"


def _has_result_mismatch(measurement: Measurement, run: list[Measurement]) -> bool:
    stored_summary = measurement.record.result
    if not stored_summary:
        return False
    # A joint result is not final until every condition of the run has finished.
    if measurement.has_joint_posterior and not all(other.finished for other in run):
        return False
    result = measurement.result
    aulcsf_difference = abs(result.aulcsf.mean - stored_summary["aulcsf"])
    return aulcsf_difference > _AULCSF_TOLERANCE or result.verdict != stored_summary.get("verdict")
