"""The effects table of a factorial design: main effects, interactions and simple effects."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import helmert

from ado_psychopy.analysis.comparison.contrasts import Contrast, SessionScores
from ado_psychopy.analysis.comparison.factors import Factor, build_cell_weights
from ado_psychopy.analysis.comparison.hypothesis_tests import adjust_p_values_holm, compute_f_test
from ado_psychopy.analysis.comparison.predictive_power import UNLIMITED_DEGREES_OF_FREEDOM
from ado_psychopy.utils.arrays import Array

OMNIBUS_ROW_NAME = "any difference"
_MAX_PAIRWISE_LEVEL_COUNT = 4  # above this, each level is compared only with the first
_COLUMNS = [
    *("effect", "contrast", "difference", "lower", "upper", "p", "p_holm", "n_people"),
    *("t", "F", "df_numerator", "df", "hedges_g", "partial_eta_squared"),
]


class ContrastFamily(NamedTuple):
    """An effect's contrasts by name, and the orthonormal ones of its omnibus test."""

    effect_name: str
    contrasts: dict[str, Contrast]
    omnibus_contrasts: list[Contrast] | None
    between_degrees: int = 1  # the degrees of freedom of its between-participant factors


def build_effects_table(
    factors: Sequence[Factor], scores: SessionScores, extra_families: Iterable[ContrastFamily] = ()
) -> pd.DataFrame:
    """Return a row per contrast. An effect with several contrasts starts with an omnibus row."""
    families = [*_estimate_families(factors, scores), *extra_families]
    rows = [row for family in families for row in _build_rows(family)]
    table = pd.DataFrame(rows, columns=_COLUMNS)
    table["df"] = (
        table["df"].astype(float).mask(table["df"] > UNLIMITED_DEGREES_OF_FREEDOM / 2, np.inf)
    )
    return table


def build_equality_family(effect_name: str, contrasts: dict[str, Contrast]) -> ContrastFamily:
    """Group one contrast's estimates in several conditions. The omnibus test is of equality."""
    parts = list(contrasts.values())
    values, influences, variances, is_censored = (
        np.array([getattr(part, name) for part in parts])
        for name in ("values", "influences", "measurement_variances", "is_censored")
    )
    differences = [
        replace(
            parts[0],
            values=weights @ values,
            influences=np.tensordot(weights, influences, 1),
            measurement_variances=weights**2 @ variances,
            is_censored=np.full(2, is_censored.any()),
        )
        for weights in helmert(len(parts))
    ]
    return ContrastFamily(effect_name, contrasts, differences)


def _build_rows(family: ContrastFamily) -> list[dict[str, Any]]:
    rows = []
    for name, contrast in family.contrasts.items():
        effect = contrast.compute_effect()
        rows.append(
            {
                "contrast": name,
                "difference": effect.estimate.mean,
                "lower": effect.estimate.lower,
                "upper": effect.estimate.upper,
                "p": effect.p_value,
                "n_people": effect.participant_count,
                "t": effect.t_statistic,
                "df": effect.degrees_of_freedom,
                "hedges_g": contrast.hedges_g,
            }
        )
    for row, p_holm in zip(
        rows, adjust_p_values_holm(np.array([row["p"] for row in rows])), strict=True
    ):
        row["p_holm"] = p_holm
    if len(rows) > 1:
        rows.insert(0, {"contrast": OMNIBUS_ROW_NAME, "n_people": 0})
    omnibus = family.omnibus_contrasts
    if omnibus and rows:
        rows[0]["n_people"] = participant_count = omnibus[0].participant_count
        if test := compute_f_test(omnibus):
            rows[0] |= {"F": test.statistic, "df_numerator": test.numerator_degrees}
            if len(rows) > 1:
                rows[0] |= {"df": test.denominator_degrees, "p": test.p_value}
            if participant_count > 1 and not omnibus[0].is_degenerate[0]:
                # The degrees of freedom of within-participant factors cancel in this ratio.
                explained = test.statistic * family.between_degrees
                error_degrees = omnibus[0].degrees_of_freedom.sum()
                rows[0]["partial_eta_squared"] = explained / (explained + error_degrees)
    return [{"effect": family.effect_name, **row} for row in rows]


def _estimate_families(
    factors: Sequence[Factor], scores: SessionScores
) -> Iterator[ContrastFamily]:
    for effect_name, tested_indices, fixed_weights in _generate_effects(factors):
        named_weights = [
            _build_pairwise_weights(factor) if index in tested_indices else {"": weights}
            for index, (factor, weights) in enumerate(zip(factors, fixed_weights, strict=True))
        ]
        contrasts = {}
        for terms in product(*(weights.items() for weights in named_weights)):
            names = [name for name, _ in terms if name]
            name = " by ".join(f"({term})" for term in names) if len(names) > 1 else names[0]
            cell_weights = build_cell_weights([weights for _, weights in terms])
            if estimates := scores.estimate_contrasts(cell_weights):
                contrasts[name] = estimates[0]
        bases = [
            helmert(len(weights)) if index in tested_indices else weights
            for index, weights in enumerate(fixed_weights)
        ]
        between_degrees = prod(
            len(factors[index].levels) - 1
            for index in tested_indices
            if not factors[index].is_within_participant
        )
        omnibus = scores.estimate_contrasts(build_cell_weights(bases))
        yield ContrastFamily(effect_name, contrasts, omnibus, between_degrees)


def _generate_effects(
    factors: Sequence[Factor],
) -> Iterator[tuple[str, tuple[int, ...], list[Array]]]:
    """Yield each effect's name, its factors' indices, and level weights for the other factors.

    The last effects are those of the remaining factors at each level of the first.
    """

    def generate_terms(first_index: int) -> Iterator[tuple[str, tuple[int, ...]]]:
        for order in range(1, len(factors) + 1):
            for indices in combinations(range(first_index, len(factors)), order):
                yield " by ".join(factors[index].column for index in indices), indices

    averages = [factor.average_weights for factor in factors]
    for name, indices in generate_terms(0):
        yield name, indices, averages
    for factor in factors[:1]:
        for level_name, indicator in zip(
            factor.level_names, np.eye(len(factor.levels)), strict=True
        ):
            for name, indices in generate_terms(1):
                yield f"{name} in {level_name}", indices, [indicator, *averages[1:]]


def _build_pairwise_weights(factor: Factor) -> dict[str, Array]:
    level_count, names = len(factor.levels), factor.level_names
    pairs = list(combinations(range(level_count), 2))
    if level_count > _MAX_PAIRWISE_LEVEL_COUNT:
        pairs = pairs[: level_count - 1]
    return {
        f"{names[second]} minus {names[first]}": factor.build_difference_weights(first, second)
        for first, second in pairs
    }
