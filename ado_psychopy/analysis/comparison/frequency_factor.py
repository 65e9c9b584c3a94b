"""Spatial frequency as a within-participant factor, whose outcome is log10 sensitivity."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ado_psychopy.analysis.comparison.factorial_design import FactorialDesign
from ado_psychopy.analysis.comparison.factors import MAX_LISTED_COUNT, Factor, Levels
from ado_psychopy.analysis.comparison.outcomes import FrequencyCoverage
from ado_psychopy.data.values import normalize_name, parse_quantity
from ado_psychopy.errors import InputError
from ado_psychopy.utils.arrays import Array

FREQUENCY_COLUMN = "spatial_frequency_cpd"
_ALIASES = ("frequency", "frequencycpd", "spatialfrequency", "spatialfrequencycpd", "sf")
_MAX_DEFAULT_LEVEL_COUNT = 10


def extract_frequency_factor(
    trials: pd.DataFrame, factor_names: list[str], levels: Levels
) -> tuple[list[str], Levels, Sequence[object] | None]:
    """Return the other factors' names and levels, and the requested frequencies.

    The frequencies are None if frequency is not a factor, and empty for the default.
    """
    other_columns = {normalize_name(name) for name in trials if name != FREQUENCY_COLUMN}

    def is_frequency(name: str) -> bool:
        return normalize_name(name) in _ALIASES and normalize_name(name) not in other_columns

    other_names = [name for name in factor_names if not is_frequency(name)]
    if other_names == factor_names:
        return factor_names, levels, None
    if isinstance(levels, Mapping):
        requested = [level for name in filter(is_frequency, levels) for level in levels[name]]
        return (
            other_names,
            {name: levels[name] for name in levels if not is_frequency(name)},
            requested,
        )
    if levels is not None and is_frequency(factor_names[0]):
        return other_names, None, levels.split(",") if isinstance(levels, str) else levels
    return other_names, levels, []


def select_frequency_levels(
    design: FactorialDesign, coverage: FrequencyCoverage, requested_levels: Sequence[object]
) -> Array:
    """The default is the frequencies of a fixed design, or else whole octaves in `coverage`."""
    if len(requested_levels):
        values = np.array(list(map(parse_quantity, requested_levels)), float)
        if np.isnan(values).any():
            raise InputError(
                "The `levels=` of frequency must be numbers in cpd; got "
                f"{', '.join(map(str, requested_levels))}."
            )
        frequencies = coverage.validate_frequencies(values)
    else:
        tested = np.concatenate([trials.site_values for trials in design.sessions.trials])
        frequencies = np.unique(
            tested[(tested >= coverage.low_cpd) & (tested <= coverage.high_cpd)]
        )
        if len(frequencies) > _MAX_DEFAULT_LEVEL_COUNT:
            low, high = np.log2([coverage.low_cpd, coverage.high_cpd])
            frequencies = 2 ** np.arange(np.ceil(low - 0.1), high + 0.1)
            if len(frequencies) < 3:
                frequencies = np.geomspace(coverage.low_cpd, coverage.high_cpd, 3)
    if not 2 <= len(set(_format_levels(frequencies))) == len(frequencies) <= MAX_LISTED_COUNT:
        raise InputError(
            f"Spatial frequency as a factor requires 2 to {MAX_LISTED_COUNT} distinct tested "
            f"frequencies; got {', '.join(_format_levels(frequencies))}. Pass them in `levels=`."
        )
    return frequencies


def cross_with_frequency(design: FactorialDesign, frequencies_cpd: Array) -> FactorialDesign:
    """Return the design in which each session is repeated at each level of a new last factor."""
    sessions, levels = design.sessions, _format_levels(frequencies_cpd)
    rows = np.repeat(np.arange(len(sessions)), len(levels))
    labels = sessions.labels.iloc[rows].reset_index(drop=True)
    labels[FREQUENCY_COLUMN] = levels * len(sessions)
    return replace(
        design,
        sessions=replace(sessions, labels=labels, trials=[sessions.trials[row] for row in rows]),
        likelihood_factors=design.likelihood_factors[rows],
        factors=(*design.factors, Factor(FREQUENCY_COLUMN, levels, is_within_participant=True)),
        participants=design.participants[rows],
        nuisance_conditions=design.nuisance_conditions.iloc[rows].reset_index(drop=True),
    )


def _format_levels(frequencies_cpd: Array) -> tuple[str, ...]:
    return tuple(f"{frequency:.3g}" for frequency in frequencies_cpd)
