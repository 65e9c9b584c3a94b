"""Builds a balanced `FactorialDesign` from a table: selects, excludes and pairs its sessions."""

from collections.abc import Collection
from dataclasses import replace
from math import prod

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.contrasts import MIN_PARTICIPANT_COUNT
from ado_psychopy.analysis.comparison.factorial_design import FactorialDesign
from ado_psychopy.analysis.comparison.factors import (
    MAX_LISTED_COUNT,
    Factor,
    Levels,
    is_visit_column,
    parse_covariate,
    parse_levels,
)
from ado_psychopy.analysis.comparison.nuisance_conditions import (
    find_complete_sessions,
    find_nuisance_conditions,
)
from ado_psychopy.csf.models import SPLINE_MODEL
from ado_psychopy.data.custom_models import find_table_model
from ado_psychopy.data.sessions import ColumnNames, compute_group_indices, resolve_column_names
from ado_psychopy.data.values import is_missing, normalize_name, parse_quantity
from ado_psychopy.data.visit_levels import compute_visit_levels
from ado_psychopy.errors import InputError
from ado_psychopy.io.formats.export_v1 import clear_run_ids
from ado_psychopy.io.identity.participants import assign_codes_in_frame, remove_code_suffix
from ado_psychopy.io.report import format_count
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.utils.arrays import Array

MAX_CELL_COUNT = 64
_MAX_MEAN_VISIT_DIFFERENCE = 0.05  # between cells, in the mean rank of the averaged visits


def build_factorial_design(
    trials: pd.DataFrame,
    factor_names: list[str],
    levels: Levels = None,
    *,
    has_change: bool = False,
    slope: str | None = None,
    paired: bool | None = None,
    pool: ColumnNames = (),
) -> FactorialDesign:
    """Return the design of the finished, reliable sessions.

    If `has_change`, the last factor is the `change` column. The other arguments are `compare`'s.
    """
    if paired is None:
        trials = assign_codes_in_frame(trials, pool)
    requested_levels = parse_levels(trials, factor_names, levels)
    names = [*factor_names, slope] if slope else factor_names
    visit_columns = [normalize_name(name) for name in names if is_visit_column(trials, name)]
    for column in visit_columns:
        visit_levels = compute_visit_levels(clear_run_ids(trials), requested_levels.get(column))
        trials = trials.assign(**{column: visit_levels})
    columns = resolve_column_names(trials, names)
    if len(set(columns) - {"participant"}) < len(columns):
        raise InputError(
            f"The compared columns must be distinct and must not include participant; got "
            f"{', '.join(columns)}. Use a column such as group, condition, eye or visit."
        )
    sessions = SessionSet.from_table(
        find_table_model(trials) or SPLINE_MODEL, trials, pool, apart=columns
    )
    sessions = sessions.match_threshold_criteria()
    if not sessions:
        raise InputError("The data contain no finished session to compare.")
    factors = [
        Factor.from_sessions(sessions, column, requested_levels.get(normalize_name(column)))
        for column in columns[: len(factor_names)]
    ]
    slope_column = columns[-1] if slope else None
    sessions, likelihood_factors = _select_sessions(
        sessions, factors, slope_column
    ).select_reliable()
    if not sessions:
        raise InputError("The data contain no reliable session. Check the response coding.")

    participants = sessions.labels["participant"].astype(str).to_numpy(object)
    if paired is not None and factors:
        suffixes = np.array([f" ({level})" for level in factors[0].levels], object)
        suffixes = suffixes[factors[0].get_level_indices(sessions)]
        # The readers append a group to a code that occurs in several.
        participants = np.array(list(map(remove_code_suffix, participants, suffixes)), object)
        participants = participants if paired else participants + suffixes
    for index, factor in enumerate(factors):
        is_declared_within = (paired and index == 0) or (has_change and index == len(factors) - 1)
        level_indices = factor.get_level_indices(sessions)
        if is_declared_within or _is_repeated_measure(participants, level_indices):
            factors[index] = replace(factor, is_within_participant=True)
        elif normalize_name(factor.column) not in requested_levels:
            _check_not_continuous(factor)

    design = FactorialDesign(
        sessions,
        likelihood_factors,
        tuple(factors),
        slope_column,
        participants,
        sessions.labels[[]],
        change_index=len(factors) - 1 if has_change and len(factors) > 1 else None,
    )
    design = _exclude_sparse_levels(design, requested_levels)
    design = _balance_nuisance_conditions(design, visit_columns, resolve_column_names(trials, pool))
    design = _exclude_unpaired_sessions(design, visit_columns)
    _check_participant_counts(
        design, 1 if trials["participant"].nunique() == 1 else MIN_PARTICIPANT_COUNT
    )
    return _balance_retests(design)


def _select_sessions(
    sessions: SessionSet, factors: list[Factor], slope_column: str | None
) -> SessionSet:
    """Return the sessions that are in a design cell and, for a slope, have a covariate value."""
    if (cell_count := prod(len(factor.levels) for factor in factors)) > MAX_CELL_COUNT:
        raise InputError(
            f"The design has {cell_count:,} cells; the maximum is {MAX_CELL_COUNT}. Select fewer "
            "with `levels=`, or pass a numeric column such as age as `slope=`."
        )
    for factor in factors:
        has_no_level = sessions.labels[factor.column].map(is_missing).to_numpy(bool)
        sessions = sessions.exclude(has_no_level, f"{factor.column} is not given")
        has_other_level = factor.get_level_indices(sessions) < 0
        sessions = sessions.exclude(has_other_level, f"their {factor.column} was not asked for")
    if slope_column:
        has_no_value = np.isnan(parse_covariate(sessions, slope_column))
        sessions = sessions.exclude(has_no_value, f"{slope_column} is not given")
    if not sessions:
        raise InputError("No session matches the `levels=` of every column.")
    return sessions


def _check_not_continuous(factor: Factor) -> None:
    if len(factor.levels) > MAX_LISTED_COUNT and parse_quantity(factor.levels[0]) is not None:
        raise InputError(
            f"{factor.column} has {len(factor.levels)} numeric values. Fit a slope with "
            f'`slope="{factor.column}"`, or select some values with `levels=`.'
        )


def _exclude_sparse_levels(
    design: FactorialDesign, requested_columns: Collection[str]
) -> FactorialDesign:
    """Exclude levels with a cell below `MIN_PARTICIPANT_COUNT`, if under half of the levels are.

    The levels of `requested_columns` were listed by the user and are never excluded.
    """
    for axis in np.argsort(design.shape)[::-1]:
        factor = design.factors[axis]
        cell_counts = np.moveaxis(
            design.count_participants_by_cell().reshape(design.shape), axis, 0
        )
        is_kept = cell_counts.reshape(len(factor.levels), -1).min(1) >= MIN_PARTICIPANT_COUNT
        if (
            normalize_name(factor.column) in requested_columns
            or is_kept.all()
            or is_kept.mean() <= 0.5
        ):
            continue
        sparse_names = ", ".join(np.array(factor.level_names)[~is_kept])
        design = design.exclude_sessions(
            ~is_kept[factor.get_level_indices(design.sessions)],
            note=f"Left out for having fewer than {MIN_PARTICIPANT_COUNT} people: {sparse_names}.",
        )
        factors = list(design.factors)
        factors[axis] = replace(factor, levels=tuple(np.array(factor.levels, object)[is_kept]))
        design = replace(design, factors=tuple(factors))
    return design


def _get_predictors(design: FactorialDesign) -> tuple[dict[str, Array], list[str]]:
    """Return level indices or covariate values by column, and the within-participant columns."""
    predictors = {
        factor.column: factor.get_level_indices(design.sessions) for factor in design.factors
    }
    within_columns = [factor.column for factor in design.factors if factor.is_within_participant]
    if design.slope_column:
        predictors[design.slope_column] = parse_covariate(design.sessions, design.slope_column)
        if design.is_slope_within_participant:
            within_columns.append(design.slope_column)
    return predictors, within_columns


def _balance_nuisance_conditions(
    design: FactorialDesign, visit_columns: Collection[str], pooled_columns: list[str]
) -> FactorialDesign:
    """Exclude sessions so that every participant's cell mean is over the same conditions."""
    sessions = design.sessions
    predictors, within_columns = _get_predictors(design)
    manipulated_columns = [
        column
        for column in predictors
        if column in ("condition", *sessions.variables)
        or (column in within_columns and normalize_name(column) not in visit_columns)
    ]
    conditions, notes = find_nuisance_conditions(
        sessions, pd.DataFrame(predictors), manipulated_columns, pooled_columns
    )
    observation_indices = compute_group_indices(
        [design.participants, *predictors.values()], len(sessions)
    )
    is_complete = find_complete_sessions(sessions, conditions, observation_indices)
    design = replace(design, nuisance_conditions=conditions, notes=(*design.notes, *notes))
    column_names = " and ".join(conditions)
    if (cell_count := prod(design.shape) * (design.condition_indices.max() + 1)) > MAX_CELL_COUNT:
        raise InputError(
            f"Crossed with {column_names}, the design has {cell_count:,} cells; the maximum is "
            f"{MAX_CELL_COUNT}. Select fewer conditions with `where=`."
        )
    return design.exclude_sessions(~is_complete, f"not every {column_names} was measured")


def _exclude_unpaired_sessions(
    design: FactorialDesign, visit_columns: Collection[str]
) -> FactorialDesign:
    """Exclude the pairing units that have only one value of a within-participant predictor."""
    predictors, within_columns = _get_predictors(design)
    session_count = len(design.participants)
    # A treatment can be assigned by eye, which pairs fellow eyes. Visits never pair fellow eyes.
    eye_indices = compute_group_indices([design.participants, design.eyes], session_count)
    is_paired_by_eye = all(
        normalize_name(column) in visit_columns
        or _is_repeated_measure(eye_indices, predictors[column])
        for column in within_columns
    )
    design = replace(design, is_paired_by_eye=is_paired_by_eye)
    is_paired, unit_indices = np.ones(session_count, bool), design.unit_indices
    for column in within_columns:
        value_counts = pd.Series(predictors[column]).groupby(unit_indices).transform("nunique")
        is_paired &= value_counts.to_numpy() > 1
    is_participant_paired = np.isin(design.participants, design.participants[is_paired])
    reason = f"has no session at another {' or '.join(within_columns)}"
    design = design.exclude_sessions(~is_participant_paired, f"the person {reason}")
    return design.exclude_sessions(
        ~is_paired[is_participant_paired], f"that eye or condition {reason}"
    )


def _balance_retests(design: FactorialDesign) -> FactorialDesign:
    """Keep only the first visits, if the cells differ in how many visits are averaged over.

    Sensitivity rises with practice, so the cell with more retests would have the higher mean.
    """
    covariates = [] if design.covariate is None else [design.covariate]
    strata = [design.cell_indices]
    if design.covariate is not None and not design.is_slope_within_participant:
        covariates, strata = [], [*strata, design.covariate > np.median(design.covariate)]
    session_count = len(design.sessions)
    series = compute_group_indices(
        [design.participants, design.eyes, design.group_indices, *covariates], session_count
    )
    if series.max() + 1 == session_count:
        return design
    ranks = pd.Series(design.visit_indices).groupby(series).rank(method="dense")
    stratum_indices = compute_group_indices(strata, session_count)
    for visit_count in range(int(ranks.max()), 0, -1):
        mean_ranks = ranks.where(ranks <= visit_count).groupby([stratum_indices, series]).mean()
        if np.ptp(mean_ranks.groupby(level=0).mean()) <= _MAX_MEAN_VISIT_DIFFERENCE:
            break
    kept_text = "visit is" if visit_count == 1 else f"{visit_count} visits are"
    return design.exclude_sessions(
        (ranks > visit_count).to_numpy(),
        "the design cells differ in their number of retests, and practice raises sensitivity, so "
        f"only the first {kept_text} compared",
    )


def _check_participant_counts(design: FactorialDesign, min_count: int) -> None:
    counts = design.count_participants_by_cell()
    if counts.min() >= min_count:
        return
    cells = [f"{name} has {count}" for name, count in zip(design.cell_names, counts, strict=True)]
    is_paired = any(factor.is_within_participant for factor in design.factors)
    pairing = ", the same participants at each paired level" if is_paired else ""
    sentences = [
        f"A comparison requires {format_count(min_count, 'participant')} with finished, reliable "
        f"sessions in each design cell{pairing}, but {', '.join(cells[:MAX_LISTED_COUNT])}."
    ]
    if is_paired and min_count > 1:
        sentences.append('To test one participant, select them with `where="participant=CODE"`.')
    if len(cells) > 4 and not design.sessions.excluded_counts:
        sentences.append("Pass a numeric column such as age as `slope=`.")
    raise InputError(" ".join([*sentences, *design.build_exclusion_notes()]))


def _is_repeated_measure(units: Array, levels: Array) -> bool:
    """Return whether the units with several levels exceed half of the second largest level."""
    pairs = pd.DataFrame({"unit": units, "level": levels}).drop_duplicates()
    repeated_unit_count = (pairs["unit"].value_counts() > 1).sum()
    return bool(repeated_unit_count > pairs["level"].value_counts().nlargest(2).min() / 2)
