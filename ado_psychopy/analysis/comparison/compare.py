"""Compares groups, conditions or visits in one hierarchical model of all their trials.

Shrinkage towards a common prior biases a difference towards 0, and separate priors per group
create a spurious one. Instead, each design cell's mean is fitted from the trials, and each session
gets a score that is corrected for shrinkage towards that mean. Effects are contrasts of the scores.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ado_psychopy.analysis.comparison.censoring import (
    censor_scores,
    compute_gamut_floors,
    list_color_directions,
)
from ado_psychopy.analysis.comparison.contrasts import SessionScores
from ado_psychopy.analysis.comparison.factorial_design import FactorialDesign
from ado_psychopy.analysis.comparison.factors import Levels, parse_factor_names
from ado_psychopy.analysis.comparison.frequency_factor import (
    cross_with_frequency,
    extract_frequency_factor,
    select_frequency_levels,
)
from ado_psychopy.analysis.comparison.mean_curves import MeanCurves
from ado_psychopy.analysis.comparison.model_outcome import ModelOutcome
from ado_psychopy.analysis.comparison.outcomes import FrequencyCoverage, Outcome
from ado_psychopy.analysis.comparison.result import Comparison
from ado_psychopy.analysis.comparison.scoring import score_sessions
from ado_psychopy.analysis.comparison.session_selection import build_factorial_design
from ado_psychopy.csf.color_mechanisms import get_aulcsf_range
from ado_psychopy.csf.measures import AULCSF_RANGE_CPD
from ado_psychopy.data.sessions import ColumnNames
from ado_psychopy.errors import InputError
from ado_psychopy.io.options import ReadOptions
from ado_psychopy.io.sources import Sources
from ado_psychopy.models.base import ParameterSamples
from ado_psychopy.population.threshold_noise import ThresholdNoise
from ado_psychopy.study.reading import read_trials_or_thresholds
from ado_psychopy.utils.arrays import Array

MAX_FACTOR_COUNT = 3


def compare(
    trials: Sources,
    by: ColumnNames | None = None,
    levels: Levels = None,
    *,
    change: str | None = None,
    slope: str | None = None,
    outcome: str | None = None,
    range_cpd: tuple[float, float] | None = None,
    frequency_cpd: float | None = None,
    paired: bool | None = None,
    frequencies: ArrayLike | None = None,
    pool: ColumnNames = (),
    criterion_shift: float = 0,
    **read_options: Any,
) -> Comparison:
    """Estimate the differences between the levels of up to three crossed factors.

    Args:
        trials: Trials or thresholds, as files, directories, a study or a DataFrame.
        by: The factor columns, which may include "frequency". The default is "group", or none
            with `slope`.
        levels: The factor levels in order, or a mapping from each column to its levels. By default
            visits are chronological, numbers ascending and names in order of first occurrence.
        change: A within-participant column, such as visit. Compares the change over its levels.
        slope: A numeric column. Compares slopes over it instead of means.
        outcome: "aulcsf", "sensitivity", "peak", "peak_frequency", "bandwidth" or "cutoff".
            For a user's model, one of its parameters.
        range_cpd: The outcome's frequency range. The default is the tested range, or for AULCSF
            1.5 to 18 cpd if that was tested.
        frequency_cpd: Compare log10 sensitivity at this frequency.
        paired: Whether equal participant codes at two levels of the first factor are the same
            participant. By default they are, unless their groups, ages or sexes contradict it,
            and the comparison is paired if most participants have several levels.
        frequencies: The frequencies of the result's curves in cpd. The default spans the tested
            range.
        pool: Condition columns to ignore, so that their values share one curve.
        criterion_shift: Offset added to the log10 sensitivities of a threshold table, to convert
            them to this package's threshold criterion.
        read_options: As for `read_trials`.
    """
    if read_options or not isinstance(trials, pd.DataFrame):
        trials = read_trials_or_thresholds(
            trials, ReadOptions(**read_options)
        ).get_validated_table()
    if by is None:
        by = () if slope else "group"
    factor_names = [*parse_factor_names(by), *([change] if change else [])]
    if len(factor_names) > MAX_FACTOR_COUNT:
        raise InputError(
            f"`by=` and `change=` accept at most {MAX_FACTOR_COUNT} columns in total; got "
            f"{', '.join(factor_names)}. Other condition columns are averaged over, and the main "
            "contrast is also reported per condition. To select one condition, use `where=`."
        )
    factor_names, levels, frequency_levels = extract_frequency_factor(trials, factor_names, levels)
    if change and change not in factor_names:
        raise InputError(f'`change=` does not accept {change}. Add it with `by="frequency"`.')
    if frequency_levels is not None and (outcome or range_cpd or frequency_cpd):
        raise InputError(
            "With frequency as a factor, the outcome is log10 sensitivity. Omit `outcome=`, "
            "`range_cpd=` and `frequency_cpd=`, and pass the frequencies in `levels=`."
        )
    design = build_factorial_design(
        trials,
        factor_names,
        levels,
        has_change=bool(change),
        slope=slope,
        paired=paired,
        pool=pool,
    )
    if (sessions := design.sessions).noise:
        noise = ThresholdNoise.from_thresholds(
            sessions.model, sessions.trials, criterion_shift, None
        )
        design = replace(design, sessions=replace(sessions, noise=noise))
    if not sessions.model.family:
        return _compare_curves(
            design, outcome, range_cpd, frequency_cpd, frequency_levels, frequencies
        )
    if any(
        value is not None for value in (range_cpd, frequency_cpd, frequency_levels, frequencies)
    ):
        raise InputError(
            f"The model {sessions.model.family} has no spatial frequency. Omit `range_cpd=` and "
            "`frequency_cpd=`, and do not use frequency as a factor."
        )
    model_outcome = ModelOutcome.from_name(sessions.model, outcome)
    scores = score_sessions(design, model_outcome.evaluate_samples, is_smoothed=True)
    return Comparison(design, model_outcome, scores, tuple(design.build_notes()))


def _compare_curves(
    design: FactorialDesign,
    outcome_kind: str | None,
    range_cpd: tuple[float, float] | None,
    frequency_cpd: float | None,
    frequency_levels: Sequence[object] | None,
    frequencies: ArrayLike | None,
) -> Comparison:
    """Compare an outcome of the contrast sensitivity function, and the curves themselves."""
    coverage_indices = design.group_indices
    if (covariate := design.covariate) is not None:
        # For a slope, require frequency coverage both below and above the covariate's mean.
        coverage_indices = 2 * coverage_indices + (covariate > covariate.mean())
    coverage = FrequencyCoverage.from_sessions(
        design.sessions, design.likelihood_factors.posterior_means, coverage_indices
    )
    ranges = set(map(get_aulcsf_range, set(list_color_directions(design))))
    default_range_cpd = ranges.pop() if len(ranges) == 1 else AULCSF_RANGE_CPD
    outcome = Outcome.from_options(
        coverage, outcome_kind, range_cpd, frequency_cpd, default_range_cpd
    )
    aulcsf = outcome
    if outcome.kind != "aulcsf":
        aulcsf = Outcome.from_options(coverage, default_range_cpd=default_range_cpd)
    level_outcomes, crossed_design = [outcome], design
    if frequency_levels is not None:
        levels_cpd = select_frequency_levels(design, coverage, frequency_levels)
        level_outcomes = [Outcome("sensitivity", (level, level)) for level in levels_cpd]
        outcome = Outcome("sensitivity", (levels_cpd.min(), levels_cpd.max()))
        crossed_design = cross_with_frequency(design, levels_cpd)
    tested_cpd = coverage.frequencies_cpd
    curve_cpd = tested_cpd if frequencies is None else coverage.validate_frequencies(frequencies)
    evaluated_cpd = np.union1d(tested_cpd, curve_cpd)
    outcomes = [*level_outcomes, aulcsf]

    def compute_quantities(curves: ParameterSamples) -> Array:
        columns = [column_outcome.evaluate_curves(curves) for column_outcome in outcomes]
        return np.column_stack([*columns, np.maximum(curves.compute_latent(evaluated_cpd), 0)])

    # Smoothing the mean curves would attenuate a notch at `frequency_cpd`.
    is_smoothed = outcome.kind != "sensitivity" or frequency_levels is not None
    scores = score_sessions(design, compute_quantities, is_smoothed)
    session_curves = scores.values[:, len(outcomes) :]
    outcome_scores, notes = [], []
    for index, column_outcome in enumerate(outcomes):
        values, is_censored, column_notes = censor_scores(
            design, column_outcome, scores.values[:, index], session_curves, evaluated_cpd
        )
        column_scores = scores.select_quantities([index])
        outcome_scores.append(
            replace(column_scores, values=values[:, None], is_censored=is_censored)
        )
        notes += column_notes if index < len(level_outcomes) else []
    curve_scores = scores.select_quantities(
        len(outcomes) + np.searchsorted(evaluated_cpd, curve_cpd)
    )
    curves = MeanCurves(design, curve_cpd, curve_scores, compute_gamut_floors(design))
    mean_curves = {
        name: session_curves[design.cell_indices == index].mean(axis=0)
        for index, name in enumerate(design.cell_names)
    }
    return Comparison(
        crossed_design,
        outcome,
        _interleave_scores(crossed_design, outcome_scores[:-1]),
        design_notes=(
            *design.build_notes(),
            *notes,
            *outcome.build_notes(mean_curves, evaluated_cpd),
        ),
        curves=curves,
        aulcsf_scores=outcome_scores[-1],
    )


def _interleave_scores(design: FactorialDesign, parts: list[SessionScores]) -> SessionScores:
    """Join the scores at each frequency level into those of the crossed `design`."""

    def interleave(name: str) -> Any:
        if getattr(parts[0], name) is None:
            return None
        stacked = np.stack([getattr(part, name) for part in parts], axis=1)
        return stacked.reshape(-1, *stacked.shape[2:])

    return replace(
        design.build_scores(interleave("values")),
        measurement_sds=float(np.hstack([part.measurement_sds for part in parts]).min()),
        is_censored=interleave("is_censored"),
        errors=interleave("errors"),
    )
