"""The methods paragraph of a replay, generated from its recordings, options and results."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ado_psychopy import __version__
from ado_psychopy.analysis.replay.custom_models import describe_model
from ado_psychopy.analysis.replay.phrases import join_distinct
from ado_psychopy.analysis.replay.procedure_text import describe_procedure
from ado_psychopy.analysis.replay.recordings import SIMULATED_COVARIATES, Recording
from ado_psychopy.csf.color_mechanisms import get_aulcsf_range, get_color_direction
from ado_psychopy.io.report import format_count
from ado_psychopy.models.responses.forced_choice import TYPICAL_SLOPE, compute_probability_correct
from ado_psychopy.models.responses.yes_no import THRESHOLD_D_PRIME
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.tasks.color import ACHROMATIC, ColorDirection, format_color_direction

_MODEL_DESCRIPTIONS = {
    "log_parabola": "the truncated log-parabola of Lesmes, Lu, Baek and Albright (2010)",
    "three_parameter": "a three-parameter log-parabola without truncation",
    "flexible": "a cubic spline with a Gaussian-process prior around a truncated log-parabola",
    "mixture": "an average of competing models, weighted by their posterior probabilities",
}
_MAX_LISTED_PRIORS = 3


def build_methods_paragraph(
    summary: pd.DataFrame,
    label_columns: list[str],
    recordings: Sequence[Recording],
    *,
    textbook: bool,
    adaptive: bool,
) -> str:
    """Describe the data and the analysis. `label_columns` identify a curve in `summary`."""
    if model := recordings[0].model:
        subject = "Thresholds were" if isinstance(model, ThresholdModel) else "Parameters were"
        sentences = [
            *_describe_data(summary, label_columns, subject, "session"),
            *describe_model(model),
            *_describe_priors(summary),
            "Estimates are posterior means with central 95% credible intervals.",
        ]
    else:
        directions = list(
            dict.fromkeys(get_color_direction(recording.variables) for recording in recordings)
        )
        sentences = [
            *_describe_data(summary, label_columns, "Contrast sensitivity was", "curve"),
            *describe_procedure(recordings),
            *_describe_model(summary, textbook),
            _describe_threshold_criterion(recordings, directions),
            *_describe_priors(summary),
            "Estimates are posterior means with central 95% credible intervals. AULCSF is the area "
            "under the positive part of log10 sensitivity over log10 frequency, "
            f"{_describe_aulcsf_ranges(directions)}.",
        ]
    sentences += _describe_flagged_curves(summary)
    if any(SIMULATED_COVARIATES.items() <= recording.metadata.items() for recording in recordings):
        sentences.insert(1, "The responses were simulated.")
    if adaptive:
        sentences.append(
            "To emulate adaptive testing, recorded trials were chosen one at a time by expected "
            "information, each at most once and before its answer was seen. No answer was "
            "simulated."
        )
    return " ".join(sentences)


def _describe_data(
    summary: pd.DataFrame, label_columns: list[str], subject: str, noun: str
) -> list[str]:
    used_columns = [name for name in label_columns if summary[name].notna().any()]
    sentences = [
        f"{subject} estimated with ado_psychopy {__version__} from "
        f"{format_count(int(summary['n_trials'].sum()), 'recorded trial')} of "
        f"{format_count(summary['participant'].nunique(), 'participant')}, as "
        f"{format_count(len(summary), noun)} "
        f"(one for each {join_distinct(used_columns, 'and')})."
    ]
    if timeout_count := int(summary["n_timeouts"].sum()):
        sentences.append(f"Trials without an answer ({timeout_count:,}) were left out.")
    return sentences


def _describe_model(summary: pd.DataFrame, textbook: bool) -> list[str]:
    models = _join_with_counts(summary["model"].map(_MODEL_DESCRIPTIONS))
    nuisance_clause = (
        "with the slope fixed at 2 and the lapse rate at 0.04, as in the published quick CSF"
        if textbook
        else f"whose slope (typically {TYPICAL_SLOPE}) and lapse rate were integrated out"
    )
    return [
        f"Log sensitivity was modelled as {models}.",
        f"The chance of a correct answer was a Weibull function of contrast, {nuisance_clause}.",
    ]


def _describe_aulcsf_ranges(directions: Sequence[ColorDirection]) -> str:
    ranges = [
        "from {:g} to {:g} cycles per degree".format(*get_aulcsf_range(direction))
        + (f" for {format_color_direction(direction)}" if directions != [ACHROMATIC] else "")
        for direction in directions
    ]
    return join_distinct(ranges, "and")


def _describe_threshold_criterion(
    recordings: Sequence[Recording], directions: Sequence[ColorDirection]
) -> str:
    unit = "Michelson" if directions == [ACHROMATIC] else "cone"
    alternative_counts = np.concatenate(
        [recording.trials.n_alternatives[~recording.trials.yes_no_mask] for recording in recordings]
    )
    criteria = [
        f"{compute_probability_correct(0, count, lapse=0):.1%} correct with {count} alternatives"
        for count in np.unique(alternative_counts)
    ]
    signal_detection = ""
    if any(recording.trials.yes_no_mask.any() for recording in recordings):
        criteria.append(f"d' = {THRESHOLD_D_PRIME:.2f} in a yes/no task")
        signal_detection = (
            " Yes/no responses followed equal-variance signal detection, with the d' of a "
            "two-alternative forced choice on that function, and the criteria were integrated out."
        )
    return (
        f"Sensitivity is the reciprocal of the threshold {unit} contrast, at which that function "
        f"has risen 63% of the way from chance ({', '.join([*criteria, 'before lapses'])})."
        + signal_detection
    )


def _describe_priors(summary: pd.DataFrame) -> list[str]:
    if summary["prior"].nunique() > _MAX_LISTED_PRIORS:
        sentences = ["Each curve had a prior of its own, which the table of results names."]
    else:
        sentences = [f"Scoring started from {_join_with_counts(summary['prior'])}."]
    if "prior_shift" in summary:
        shifts = summary["prior_shift"].dropna().abs()
        sentences.append(
            "Compared with scoring each curve alone under the broad prior, this moved AULCSF by a "
            f"median of {shifts.median():.3f} and at most {shifts.max():.3f}."
        )
    return sentences


def _describe_flagged_curves(summary: pd.DataFrame) -> list[str]:
    count_by_flag = {
        "flagged as unreliable": int((~summary["reliable"]).sum()),
        "from unfinished sessions": int((summary.get("status", pd.Series()) == "unfinished").sum()),
    }
    return [
        f"Curves {flag} ({count:,}) were kept and marked."
        for flag, count in count_by_flag.items()
        if count
    ]


def _join_with_counts(phrases: pd.Series) -> str:
    """Join the distinct `phrases` with "or", each with its curve count if there are several."""
    counts = phrases.value_counts(sort=False)
    if len(counts) == 1:
        return str(counts.index[0])
    return " or ".join(
        f"{phrase} ({format_count(count, 'curve')})" for phrase, count in counts.items()
    )
