"""The sentences of a methods paragraph that describe the recorded experimental procedure."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np

from ado_psychopy.analysis.replay.phrases import format_numbers, join_distinct
from ado_psychopy.analysis.replay.recordings import Recording
from ado_psychopy.analysis.replay.screen_text import (
    describe_color,
    describe_luminance,
    describe_pedestals,
    describe_screen_contents,
)
from ado_psychopy.data.condition_key import ViewingConditions, parse_viewing_conditions
from ado_psychopy.io.report import format_count
from ado_psychopy.models.trials import TrialData
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.measurement import Measurement
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.tasks import TASK_REGISTRY

_GOAL_DESCRIPTIONS = {
    "information": "the expected information about the curve",
    "curve": "the expected precision of the curve",
    "aulcsf": "the expected precision of AULCSF",
    "cutoff": "the expected precision of the cut-off",
    "models": "the expected information about which model holds",
    "comfort": "the chance of a correct answer",
    "screening": "the expected information about the screening verdict",
}
_GAMMA_METHOD_TEMPLATES = {
    "assumed": "was not calibrated, and a gamma of {} was assumed",
    "stated": "was linearised with a stated gamma of {}",
    "photometer": "was linearised from photometer readings (gamma {})",
    "monitor": "was linearised from its PsychoPy Monitor calibration (gamma {})",
    "eye": "was linearised by visual matching (gamma {})",
}
_ORDER_DESCRIPTIONS = {
    "interleaved": "interleaved at random",
    "blocked": "run in blocks",
    "least_certain": "interleaved, with each trial given to the least certain",
    "adaptive": "interleaved, with each trial given to the one where its expected gain was highest",
}
_STOPPING_LIMIT_TEMPLATES = {
    "seconds": "{:g} s had passed",
    "aulcsf_width": "the 95% interval of AULCSF was narrower than {:g}",
    "curve_width": "the curve's 95% band was narrower than {:g} log10 units",
    "decision_probability": "the decision had a probability of {:g}",
    "min_gain": "a further trial promised less than {:g}",
}


def describe_procedure(recordings: Sequence[Recording]) -> list[str]:
    """Describe the task, stimulus, display and adaptive procedure of `recordings`.

    A final sentence in brackets lists the items that were not recorded for every session.
    """
    viewings = [parse_viewing_conditions(recording.viewing) for recording in recordings]
    viewings_by_task = defaultdict(list)
    for viewing in dict.fromkeys(filter(None, viewings)):
        viewings_by_task[viewing.task].append(viewing)
    distinct_viewings = list(chain(*viewings_by_task.values()))
    records = [recording.record for recording in recordings if recording.record]
    record_by_setup = {(record.protocol, record.display): record for record in records}
    measurements = [Measurement(record, []) for record in record_by_setup.values()]
    displays = [measurement.display for measurement in measurements if measurement.display]

    sentences = _describe_trials(recordings)
    for task, task_viewings in viewings_by_task.items():
        if task in TASK_REGISTRY:
            sentences += _describe_task(task, task_viewings)
    for measurement in measurements:
        sentences += _describe_fixation(measurement.protocol)
        sentences += describe_screen_contents(measurement.protocol)
    if distinct_viewings:
        modes = ["binocular" if viewing.both_eyes else "monocular" for viewing in distinct_viewings]
        sentences.append(f"Viewing was {join_distinct(modes)}.")
    sentences += _describe_displays(displays)
    sentences += describe_color(distinct_viewings, records)
    if luminances := list(filter(None, (viewing.luminance_cd_m2 for viewing in distinct_viewings))):
        sentences.append(f"The mean luminance was {format_numbers(luminances)} cd/m2.")
    sentences += describe_luminance(
        distinct_viewings, [measurement.protocol for measurement in measurements]
    )
    for measurement in measurements:
        sentences += _describe_protocol(measurement)

    has_all_records = len(records) == len(recordings)
    is_recorded_by_item = {
        "task, stimulus and duration": all(
            viewing and viewing.task in TASK_REGISTRY for viewing in viewings
        ),
        "mean luminance": all(viewing and viewing.luminance_cd_m2 for viewing in viewings),
        "viewing distance and calibration": has_all_records and len(displays) == len(measurements),
        "rule that chose the stimuli": has_all_records,
    }
    if missing_items := [
        item for item, is_recorded in is_recorded_by_item.items() if not is_recorded
    ]:
        sentences.append(f"[Not recorded for every session. Add: {'; '.join(missing_items)}.]")
    return list(dict.fromkeys(sentences))


def _describe_trials(recordings: Sequence[Recording]) -> list[str]:
    trial_sets = [recording.trials for recording in recordings]
    frequencies = np.unique(np.concatenate([trials.site_values for trials in trial_sets]))
    if not len(frequencies):
        return []
    frequency_range = " to ".join(dict.fromkeys(f"{bound:.3g}" for bound in frequencies[[0, -1]]))
    trials, kinds = TrialData.concatenate(trial_sets), []
    is_yes_no = np.concatenate([part.yes_no_mask for part in trial_sets])
    if len(alternative_counts := np.unique(trials.n_alternatives[~is_yes_no])):
        kinds.append(f"a forced choice among {format_numbers(alternative_counts)} alternatives")
    if is_yes_no.any():
        level_count = trials.n_alternatives[is_yes_no].max() // 2
        rating = f" with a confidence rating from 1 to {level_count}" * int(level_count > 1)
        kinds.append(
            f"a yes/no decision{rating} ({trials.is_absent[is_yes_no].mean():.0%} had no signal)"
        )
    return [f"Each trial was {' or '.join(kinds)}, at {frequency_range} cycles per degree."]


def _describe_task(task: str, viewings: Sequence[ViewingConditions]) -> list[str]:
    def get_values(field_name: str) -> list[float]:
        return [getattr(viewing, field_name) for viewing in viewings]

    def format_field(field_name: str, template: str) -> list[str]:
        """Return `template` filled with the field's values, or [] if all are None or 0."""
        values = [value for value in get_values(field_name) if value is not None]
        return [template.format(format_numbers(values))] if any(values) else []

    sizes = [viewing.size_deg for viewing in viewings if viewing.size_deg and not viewing.cycles]
    widths = [f"{format_numbers(sizes)} degrees"] if sizes else []
    widths += format_field("cycles", "{} cycles")
    clauses = [f"was {' or '.join(widths)} across (six SDs of its envelope)"] if widths else []
    eccentricity = format_field("eccentricity_deg", "lay {} degrees from the screen's centre")
    clauses += eccentricity or ["lay at fixation"]
    if eccentricity and not TASK_REGISTRY[task].is_spatial:
        angles = format_numbers(
            viewing.polar_angle_deg for viewing in viewings if viewing.eccentricity_deg
        )
        clauses.append(f"had a polar angle of {angles} degrees (0 is to the right)")
    clauses += format_field("orientation_deg", "was tilted {} degrees from vertical")
    clauses += format_field("flicker_hz", "flickered in counterphase at {} Hz")
    clauses += format_field("drift_hz", "drifted at {} Hz")
    if noise := format_field("noise_contrast", "lay in noise of RMS contrast {}"):
        check_sizes = format_numbers(get_values("noise_check_deg"))
        clauses.append(f"{noise[0]} with checks of {check_sizes} degrees")
    clauses += describe_pedestals(viewings)
    durations = format_field("duration_s", "for {} s")
    if None in get_values("duration_s"):
        durations.append("until the answer")
    clauses.append(f"was shown {' or '.join(durations)}")
    return [
        f"Participants {TASK_REGISTRY[task].description}.",
        f"The stimulus {join_distinct(clauses, 'and')}.",
    ]


def _describe_fixation(protocol: Protocol) -> list[str]:
    if protocol.task.is_built_in and any(map(protocol.requires_fixation, protocol.conditions)):
        return ["Participants were told to fixate the screen's centre."]
    if protocol.task.definition.is_spatial:
        return ["Participants were free to move their eyes."]
    return []


def _describe_displays(displays: Sequence[DisplayProfile]) -> list[str]:
    if not displays:
        return []
    resolutions = join_distinct("{} by {}".format(*display.resolution_px) for display in displays)
    widths = format_numbers(display.width_cm for display in displays)
    distances = format_numbers(display.distance_cm for display in displays)
    gammas_by_method = defaultdict(list)
    for display in displays:
        gammas_by_method[display.gamma_method].append(display.gamma)
    calibrations = join_distinct(
        _GAMMA_METHOD_TEMPLATES[method].format(format_numbers(gammas))
        for method, gammas in gammas_by_method.items()
    )
    return [
        f"The screen ({resolutions} pixels, {widths} cm wide) was viewed from {distances} cm.",
        f"It {calibrations}.",
    ]


def _describe_protocol(measurement: Measurement) -> list[str]:
    protocol = measurement.protocol
    goals = [protocol.goal] if isinstance(protocol.goal, str) else list(protocol.goal)
    objective = join_distinct((_GOAL_DESCRIPTIONS.get(goal, goal) for goal in goals), "and")
    if len(goals) > 1:
        objective = f"a weighted sum of {objective}"
    sentences = [
        f"Frequency and contrast were chosen adaptively, to maximise {objective} under the "
        "posterior so far.",
        *_describe_stopping_rule(protocol),
    ]
    conditions = protocol.conditions
    eye_count = len({condition.eye for condition in conditions})
    # The part of a condition's name before the first comma is its eye.
    if len({(condition.label, condition.name.partition(",")[2]) for condition in conditions}) > 1:
        order = _ORDER_DESCRIPTIONS.get(protocol.order, protocol.order)
        block_count = measurement.record.details.get("block_count", 1)
        if block_count == len(conditions):
            order = _ORDER_DESCRIPTIONS["blocked"]
        elif block_count > (1 if protocol.interleave_eyes else eye_count):
            order = f"grouped into blocks by their prompt and luminance, and within a block {order}"
        sentences.append(f"Conditions were {order}.")
    if eye_count > 1:
        is_interleaved = protocol.interleave_eyes and protocol.order != "blocked"
        sentences.append(
            f"The eyes were {'interleaved' if is_interleaved else 'tested in separate blocks'}."
        )
    if measurement.has_joint_posterior:
        sentences.append("The eyes and conditions of a run were estimated jointly.")
    if protocol.run_trials:
        sentences.append(f"A run had at most {protocol.run_trials} trials in all.")
    if protocol.block_order != "listed":
        sentences.append(f"The order of blocks was {protocol.block_order}.")
    if protocol.block_trials:
        sentences.append(f"A block's conditions shared at most {protocol.block_trials} trials.")
    if protocol.task.is_built_in:
        sentences += _describe_built_in_task(protocol)
    return sentences


def _describe_built_in_task(protocol: Protocol) -> list[str]:
    sentences = []
    ramps_s = [protocol.resolve_presentation(condition).ramp_s for condition in protocol.conditions]
    if any(ramps_s):
        sentences.append(f"Contrast rose over {format_numbers(ramps_s)} s, along a raised cosine.")
    if protocol.practice_trials:
        practice_trials = format_count(protocol.practice_trials, "practice trial")
        sentences.append(f"A run began with {practice_trials}.")
    verb_phrase = "was" if protocol.task.feedback else "was no"
    return [*sentences, f"There {verb_phrase} feedback on scored trials."]


def _describe_stopping_rule(protocol: Protocol) -> list[str]:
    stop = protocol.stop
    criteria = [
        template.format(limit)
        for name, template in _STOPPING_LIMIT_TEMPLATES.items()
        if (limit := getattr(stop, name))
    ]
    criteria += [
        f"the 95% interval of {name} was narrower than {width:g}"
        for name, width in (stop.parameter_widths or {}).items()
    ]
    if protocol.is_screening:
        criteria.append("the verdict was settled")
    sentence_start = f"Each curve's measurement ended after {stop.max_trials} trials"
    if criteria:
        earliest_stop = f"from trial {stop.min_trials} on" if stop.min_trials else "sooner"
        return [f"{sentence_start}, or {earliest_stop} if {join_distinct(criteria)}."]
    if protocol.run_trials and protocol.run_trials <= stop.max_trials:
        return []  # `run_trials` ends the run first
    return [f"{sentence_start}."]
