"""Categorical factors and numeric covariates, read from the sessions' label columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np
import pandas as pd

from ado_psychopy.data.sessions import ColumnNames, resolve_column_names
from ado_psychopy.data.values import (
    format_level,
    is_missing,
    normalize_eye,
    normalize_label,
    normalize_name,
    parse_quantity,
)
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.population.session_set import SessionSet
from ado_psychopy.utils.arrays import Array

Levels: TypeAlias = Sequence[object] | Mapping[str, Sequence[object]] | None

MAX_LISTED_COUNT = 12  # levels or participants listed in one message


@dataclass(frozen=True)
class Factor:
    """A label column and its ordered levels."""

    column: str
    levels: tuple[str, ...]
    is_within_participant: bool = False

    @classmethod
    def from_sessions(
        cls, sessions: SessionSet, column: str, requested_levels: Sequence[object] | None
    ) -> "Factor":
        """Default level order: categorical order, else ascending numbers, else first occurrence."""
        values = [value for value in sessions.labels[column].unique() if not is_missing(value)]
        first_spellings = {normalize_label(value): str(value).strip() for value in reversed(values)}
        level_by_label = {
            label: first_spellings[label].removesuffix(".0")
            for label in map(normalize_label, values)
        }
        listed_levels = list(level_by_label.values())[:MAX_LISTED_COUNT]
        if requested_levels is None:
            requested_levels = _sort_labels(list(level_by_label), sessions.labels[column])
        elif column == "eye":
            requested_levels = list(map(normalize_eye, requested_levels))
        for level in requested_levels:
            if normalize_label(level) not in level_by_label:
                raise build_choice_error(column, level, listed_levels)
        levels = tuple(level_by_label[normalize_label(level)] for level in requested_levels)
        if len(set(levels)) < len(levels):
            raise InputError(
                f"`levels=` has a duplicate level of {column}: {', '.join(levels)}. "
                "List each level once."
            )
        if len(levels) < 2:
            remedy = (
                "List more in `levels=`."
                if len(level_by_label) > 1
                else "Pass another column as `by=`."
            )
            raise InputError(
                f"A comparison requires at least 2 levels of {column}; the finished sessions "
                f"have {len(level_by_label)} ({', '.join(listed_levels) or 'none'}). {remedy}"
            )
        return cls(column, levels)

    @property
    def level_names(self) -> list[str]:
        return [format_level(self.column, level) for level in self.levels]

    @property
    def average_weights(self) -> Array:
        return np.full(len(self.levels), 1 / len(self.levels))

    def build_difference_weights(self, first_index: int, second_index: int) -> Array:
        identity = np.eye(len(self.levels))
        return identity[second_index] - identity[first_index]

    def get_level_indices(self, sessions: SessionSet) -> Array:
        """Return each session's index into `levels`, or -1 for any other value."""
        index_by_label = {normalize_label(level): index for index, level in enumerate(self.levels)}
        labels = map(normalize_label, sessions.labels[self.column])
        return np.array([index_by_label.get(label, -1) for label in labels], int)


def build_cell_weights(factor_weights: Sequence[Array]) -> Array:
    """Return the Kronecker product (Q, cell) of one vector or matrix of weights per factor."""
    return reduce(np.kron, factor_weights, np.ones((1, 1)))


def parse_factor_names(by: ColumnNames) -> list[str]:
    return [name for text in ([by] if isinstance(by, str) else by) for name in text.split(",")]


def parse_levels(trials: pd.DataFrame, factor_names: list[str], levels: Levels) -> dict[str, list]:
    """Return the requested levels by normalized column name.

    A sequence applies to the first factor, or to the last if the first has none of its values.
    """
    if levels is None:
        return {}
    if not isinstance(levels, Mapping):
        if not factor_names:
            raise InputError("`levels=` requires `by=`. For a slope, select rows with `where=`.")
        levels = levels.split(",") if isinstance(levels, str) else list(levels)
        factor_name = factor_names[0]
        if len(factor_names) > 1 and not is_visit_column(trials, factor_name):
            labels = set(
                map(normalize_label, trials[resolve_column_names(trials, factor_name)[0]].unique())
            )
            if labels.isdisjoint(map(normalize_label, levels)):
                factor_name = factor_names[-1]
        levels = {factor_name: levels}
    for name in levels:
        if normalize_name(name) not in map(normalize_name, factor_names):
            raise build_choice_error("column of the levels", name, factor_names)
    return {normalize_name(name): list(column_levels) for name, column_levels in levels.items()}


def parse_covariate(sessions: SessionSet, column: str) -> Array:
    """Return each session's numeric value in `column`, or NaN where it is missing."""
    values = [None if is_missing(value) else value for value in sessions.labels[column]]
    if non_numeric := [
        value for value in values if value is not None and parse_quantity(value) is None
    ]:
        alternative = ', or use `slope="visit_number"`' if column == "visit" else ""
        raise InputError(
            f"`slope=` requires a numeric column, but {column} contains "
            f'{str(non_numeric[0])[:40]!r}. Compare its levels with `by="{column}"`{alternative}.'
        )
    covariate = np.array(list(map(parse_quantity, values)), float)
    if (value_count := len(set(covariate[~np.isnan(covariate)]))) < 2:
        raise InputError(
            f"`slope=` requires at least 2 distinct values, but {column} has {value_count}. "
            "Pass another column."
        )
    return covariate


def is_visit_column(trials: pd.DataFrame, name: str) -> bool:
    """Return True for `visit`, and for `session` if each session ID has only one participant."""
    if "participant" not in getattr(trials, "columns", ()):
        return False
    if normalize_name(name) == "session" and "session" in trials:
        return trials.groupby("session")["participant"].nunique().max() == 1
    return normalize_name(name) == "visit"


def _sort_labels(labels: list[str], column_values: pd.Series) -> list[str]:
    dtype = column_values.dtype
    if getattr(dtype, "ordered", False):
        return [category for category in dtype.categories if normalize_label(category) in labels]
    if all(parse_quantity(label) is not None for label in labels):
        return sorted(labels, key=lambda label: parse_quantity(label) or 0)
    return labels
