"""The text summary that is printed at the end of a run."""

from collections import defaultdict

from ado_psychopy.session.base_run import format_condition_notes
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.session.run import Run

_STOP_REASON_TEXTS = {
    "max_trials": "at the set number of trials",
    "block_trials": "at the block's number of trials",
    "run_trials": "at the run's number of trials",
    "screening": "when the verdict was settled",
    "seconds": "at the time limit",
}


def describe_outcome(run: Run) -> str:
    """Return each session's full result, or a table if a non-screening run has several."""
    measurements = run.get_measurements()
    if len(measurements) > 1 and not run.protocol.is_screening:
        return _format_result_table(run.participant, measurements)
    return "\n\n".join(
        f"{run.participant}, {measurement.condition.name} (session {measurement.session_id}): "
        f"{_format_outcome(measurement)}"
        for measurement in measurements
    )


def _format_outcome(measurement: Measurement) -> str:
    if reason := measurement.stop_reason:
        reason_text = _STOP_REASON_TEXTS.get(reason, f"by the rule {reason}")
        return f"stopped {reason_text}\n{measurement.result}"
    return f"unfinished, with {measurement.designer.n_trials} of its trials answered"


def _format_result_table(participant: str, measurements: list[Measurement]) -> str:
    rows = [[participant, "trials", "AULCSF", "cut-off, cpd"]]
    notes = defaultdict(list)
    for measurement in measurements:
        estimates = ["unfinished", ""]
        if measurement.stop_reason:
            estimates = [str(measurement.result.aulcsf), str(measurement.result.cutoff_cpd)]
            for note in measurement.result.notes:
                if note not in measurement.notices:  # notices were printed at the start
                    notes[note].append(measurement.condition.name)
        rows.append([measurement.condition.name, str(measurement.designer.n_trials), *estimates])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*table, *format_condition_notes(notes, len(measurements))])
