"""Selection of the columns that split a table into sessions, and of the condition variables."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from ado_psychopy.data import column_structure as structure
from ado_psychopy.data.column_kinds import (
    LABEL_COLUMNS,
    classify_column,
    is_block_column,
    is_target_column,
)
from ado_psychopy.data.column_structure import (
    combine_codes,
    count_codes,
    find_first_rows,
    varies_within_groups,
)
from ado_psychopy.data.dependence import detect_dependence
from ado_psychopy.data.schema import OBSERVATION_COLUMNS
from ado_psychopy.data.values import normalize_name
from ado_psychopy.data.visit_order import is_stage_label
from ado_psychopy.errors import InputError
from ado_psychopy.models.base import PsychometricModel
from ado_psychopy.models.trials import ThresholdData, TrialData
from ado_psychopy.utils.arrays import Array

MEASUREMENT_COLUMNS = (*OBSERVATION_COLUMNS, "log10_sensitivity")
# These columns distinguish sessions without describing their conditions.
IDENTIFIER_COLUMNS = ("session", "started", "viewing", "visit_number")
_MAX_LEVEL_COUNT, _MIN_TRIALS_PER_LEVEL = 12, 3
_MAX_LISTED_VALUES = 6
_MAX_TARGET_COUNT = 40  # letters and digits
# Up to this many numbered blocks may be before and after. Differences among more blocks are drift.
_MAX_TESTED_BLOCK_COUNT = 3
_TIME_OF_DAY_PATTERN = re.compile(r"[T ]\d\d?:\d\d.*")


class Grouping:
    """The columns of a table as zero-based integer codes, with -1 for an empty cell."""

    def __init__(
        self,
        table: pd.DataFrame,
        measurements: TrialData | ThresholdData,
        response_mask: Array,
        model: PsychometricModel | None = None,
    ) -> None:
        self.model = model
        self.table, self.measurements, self.response_mask = table, measurements, response_mask
        self.trials = measurements if isinstance(measurements, TrialData) else None
        names = [name for name in table if name not in MEASUREMENT_COLUMNS]
        self.codes = {name: _factorize_column(table[name]) for name in names}
        self.frequency_codes = pd.factorize(measurements.site_values)[0]
        declarations = table["variables"].dropna().unique() if "variables" in table else ()
        declared_names = (name.strip() for names in declarations for name in str(names).split(","))
        self.declared_variables = [
            name for name in dict.fromkeys(declared_names) if name in self.codes
        ]
        self._group_cache: dict[tuple[str, ...], Array] = {(): np.zeros(len(table), np.int64)}

    def compute_group_indices(self, keys: Sequence[str]) -> Array:
        names = tuple(name for name in keys if self.codes[name].any())
        if names not in self._group_cache:
            components = (self.compute_group_indices(names[:-1]), self.codes[names[-1]])
            self._group_cache[names] = combine_codes(*components)
        return self._group_cache[names]

    def varies_within(self, name: str, keys: Sequence[str]) -> bool:
        return varies_within_groups(self.codes[name], self.compute_group_indices(keys))

    def splits_sessions(self, name: str, keys: Sequence[str]) -> bool:
        """Return whether column `name` varies among rows whose other label columns are equal."""
        labels = [key for key in keys if key in LABEL_COLUMNS and key != name]
        return self.varies_within(name, labels)

    def select_keys(self, apart: list[str], pool: list[str]) -> tuple[list[str], list[str]]:
        """Return the key columns, and the other discrete columns that vary within a session."""
        keys = [name for name in LABEL_COLUMNS if name in self.codes and name != "date"]
        keys += [name for name in self.declared_variables if name not in keys]
        kinds = {name: classify_column(name) for name in self.codes if name not in keys}
        if "dropped_frames" in kinds:  # an export, where these columns are measured per trial
            kinds |= dict.fromkeys(kinds.keys() & {"duration_s", "orientation_deg"}, "bookkeeping")
        key_candidates = [name for name in kinds if kinds[name] in ("occasion", "variable")]
        for name in dict.fromkeys(
            [*key_candidates, *(["started"] if "started" in kinds else []), *apart]
        ):
            if name in keys or (name not in apart and self._is_filled_once(name, keys)):
                continue
            if normalize_name(name).endswith("date") or (
                name == "started" and self._is_continuous(name, keys)
            ):
                self._truncate_to_dates(name)
            if name in apart or kinds[name] != "variable" or not self._is_continuous(name, keys):
                keys.append(name)
            elif name not in pool:
                raise InputError(
                    f"{name} differs in nearly every row, so it cannot define a condition. "
                    f'Round it to its levels, or pass `pool="{name}"`.'
                )
        if "date" in self.codes and "date" not in keys and not self.varies_within("date", keys):
            keys.append("date")
        candidates = [
            name
            for name in sorted(kinds, key=lambda name: count_codes(self.codes[name]))
            if (kinds[name] != "bookkeeping" or is_block_column(name))
            and name not in (*key_candidates, "started", *pool)
        ]
        mixed_columns: list[str] = []
        for name in candidates:
            if (
                self.varies_within(name, keys)
                and not (self._is_filled_once(name, keys) or self._is_continuous(name, keys))
                and not any(self._are_equivalent(name, other, keys) for other in pool)
            ):
                (keys if self._is_condition(name, keys) else mixed_columns).append(name)
        return keys, [name for name in mixed_columns if self.varies_within(name, keys)]

    def _truncate_to_dates(self, name: str) -> None:
        """Remove the time of day from column `name`, because it may differ for each trial."""
        cells = pd.factorize(self.table[name])[1]
        dates = np.array(
            [*(_TIME_OF_DAY_PATTERN.sub("", str(cell)) for cell in cells), None], object
        )
        self.table = self.table.assign(**{name: dates[self.codes[name]]})
        self.codes[name] = _factorize_column(self.table[name])
        self._group_cache = {(): self._group_cache[()]}

    def _is_filled_once(self, name: str, keys: list[str]) -> bool:
        """Return whether column `name` has empty cells and at most one value per session."""
        filled_mask = self.codes[name] >= 0
        groups = self.compute_group_indices(keys)[filled_mask]
        return not filled_mask.all() and np.bincount(groups).max(initial=0) <= 1

    def _count_levels(self, name: str, keys: list[str]) -> Array:
        groups, subgroups = map(self.compute_group_indices, (keys, [*keys, name]))
        return structure.count_levels(groups, subgroups)

    def _is_continuous(self, name: str, keys: list[str]) -> bool:
        """Return whether column `name` rarely repeats a value in the sessions where it varies."""
        level_counts = self._count_levels(name, keys)
        row_count = np.bincount(self.compute_group_indices(keys))[level_counts > 1].sum()
        level_counts = level_counts[level_counts > 1]
        level_count = level_counts.sum()
        if classify_column(name) != "other" and level_count <= _MAX_LEVEL_COUNT * len(level_counts):
            return False
        if count_codes(self.codes[name]) <= _MAX_LEVEL_COUNT:  # sessions have levels in common
            level_count = min(level_count, count_codes(self.codes[name]))
        return bool(row_count < (_MIN_TRIALS_PER_LEVEL if self.trials else 2) * level_count)

    def _are_equivalent(self, name: str, other: str, keys: list[str]) -> bool:
        return not (
            self.varies_within(name, [*keys, other]) or self.varies_within(other, [*keys, name])
        )

    def _is_condition(self, name: str, keys: list[str]) -> bool:
        """Return whether the table's structure shows that column `name` labels conditions."""
        if self._numbers_blocks(name):
            return False
        groups, subgroups = map(self.compute_group_indices, (keys, [*keys, name]))
        codes, frequency_groups = self.codes[name], combine_codes(groups, self.frequency_codes)
        if not varies_within_groups(codes, frequency_groups):
            return False
        if classify_column(name) == "variable or frequency":
            return True
        if self._count_levels(name, keys).max() > _MAX_LEVEL_COUNT:
            return False
        if all(map(is_stage_label, self.table[name].iloc[find_first_rows(codes + 1)[1:]])):
            return True
        if self.trials is None:
            return structure.is_crossed(
                groups, subgroups, self.frequency_codes
            ) or structure.is_blocked(groups, subgroups)
        is_constant_in_blocks = any(
            self._numbers_blocks(other)
            and not (self.varies_within(name, [*keys, other]) or self._is_continuous(other, keys))
            for other in self.codes
        )
        if not (is_constant_in_blocks or structure.is_blocked(groups, subgroups)):
            return False
        # In a sorted table, a target or a label of the contrast is blocked too.
        return not (self._labels_contrast(name, keys) or self._relate_to_responses(name, keys)[0])

    def _numbers_blocks(self, name: str) -> bool:
        """Return whether column `name` counts blocks, as 1, 2 or "run 1", "run 2" do."""
        if not is_block_column(name):
            return False
        labels = self.table[name].iloc[find_first_rows(self.codes[name] + 1)[1:]]
        return len({re.sub(r"-?[\d.]+", "", str(label)) for label in labels}) == 1

    def _labels_contrast(self, name: str, keys: list[str]) -> bool:
        """Return whether column `name` has a level for each contrast of each frequency."""
        assert self.trials is not None
        groups = combine_codes(self.compute_group_indices(keys), self.frequency_codes)
        contrast_codes = pd.factorize(self.trials.intensities)[0]
        return np.array_equal(
            combine_codes(groups, contrast_codes), combine_codes(groups, self.codes[name])
        )

    def _relate_to_responses(self, name: str, keys: list[str]) -> tuple[bool, Array]:
        """Return whether column `name` only encodes the target, the response or its correctness.

        Also return the answered rows' sessions, subdivided by target if that is known.
        """
        mask = self.response_mask
        groups, subgroups = (self.compute_group_indices(k)[mask] for k in (keys, [*keys, name]))
        if self.trials is None:
            return False, groups
        codes, correct_mask, strata = self.codes[name][mask], self.trials.correct[mask], groups
        has_both_outcomes = 0 < correct_mask.sum() < len(correct_mask)
        if has_both_outcomes and not varies_within_groups(correct_mask, codes + 1):
            return True, groups
        for other, other_codes in self.codes.items():
            if other in (name, *keys) or not 1 < count_codes(other_codes) <= _MAX_TARGET_COUNT:
                continue
            targets: Array | None = other_codes[mask]
            if not is_target_column(other):
                targets = structure.find_expected_codes(subgroups, other_codes[mask], correct_mask)
            if targets is not None and (has_both_outcomes or is_target_column(other)):
                strata, known_mask = combine_codes(groups, targets + 1), targets > -2
                if not varies_within_groups(codes[known_mask], strata[known_mask]):
                    return True, groups
        return False, strata

    def explain_pooling(self, name: str, keys: list[str]) -> str:
        """Return why a session may mix the values of column `name`.

        Raise `InputError` if the structure gives no reason and the responses depend on the column.
        """
        groups, codes = self.compute_group_indices(keys), self.codes[name]
        level_count, mask = self._count_levels(name, keys).max(), self.response_mask
        if self._numbers_blocks(name) and level_count > _MAX_TESTED_BLOCK_COUNT:
            return "they number the blocks"
        if not varies_within_groups(codes, combine_codes(groups, self.frequency_codes)):
            return "each frequency has one"
        is_outcome, strata = self._relate_to_responses(name, keys)
        if is_outcome or (
            self.trials
            and classify_column(name) == "orientation"
            and level_count <= self.trials.n_alternatives.max()
        ):
            return "they are taken for the task's targets or responses"
        if self.trials and self._labels_contrast(name, keys):
            return "each contrast has one"
        if level_count > _MAX_LEVEL_COUNT:
            return "there are too many to be conditions"
        if count_codes(codes) > _MAX_LEVEL_COUNT:  # recode by order of appearance in each session
            subgroups = self.compute_group_indices([*keys, name])
            level_groups = pd.Series(groups[find_first_rows(subgroups)])
            codes = level_groups.groupby(level_groups).cumcount().to_numpy()[subgroups]
        if detect_dependence(self.measurements[mask], strata, codes[mask] + 1, self.model):
            raise InputError(
                f"The responses depend on {format_column_values(self.table, [name])}, and the "
                "table does not show whether that column is a condition. If it is, read the table "
                f'with `split="{name}"` for one curve per value. If it is not, as for a target or '
                f'a rating, pass `pool="{name}"` for one curve.'
            )
        return "the table does not mark them as conditions. If they are, pass `split=`"

    def select_variables(self, keys: list[str]) -> list[str]:
        """Return the columns that are variables by name, declaration or variation in a visit."""
        visit_keys = [key for key in keys if key in ("participant", "eye", "visit", "date")]
        sessions = self.compute_group_indices(keys)

        def describes_condition(name: str) -> bool:
            kind = classify_column(name)
            if name in (*LABEL_COLUMNS, *IDENTIFIER_COLUMNS, "age") or kind == "occasion":
                return False
            if kind == "variable" or name in self.declared_variables:
                return True
            if name in keys:
                return self.varies_within(name, visit_keys)
            if kind == "bookkeeping" or varies_within_groups(self.codes[name], sessions):
                return False
            # A per-session result has a distinct value for each session.
            has_repeated_values = 2 * count_codes(self.codes[name]) <= count_codes(sessions)
            filled_mask = self.codes[name] >= 0
            differs = varies_within_groups(
                self.codes[name][filled_mask], self.compute_group_indices(visit_keys)[filled_mask]
            )
            return kind == "variable or frequency" or (has_repeated_values and differs)

        return list(filter(describes_condition, self.codes))

    def remove_pooled_keys(
        self, keys: list[str], pool: list[str], variables: list[str]
    ) -> list[str]:
        """Return `keys` without the columns in `pool` and the labels that depend only on those."""
        descriptive_keys = [name for name in keys if name not in IDENTIFIER_COLUMNS]
        removed_keys = set(pool)
        for name, determinants, grouping_keys in (
            ("date", ["visit"], ["participant", "visit"]),
            ("visit_number", ["visit", "date"], ["participant", *pool]),
            ("visit", ["date"], ["participant", "date"]),
            ("condition", variables, ["participant", *variables]),
            ("viewing", descriptive_keys, descriptive_keys),
            ("session", descriptive_keys, descriptive_keys),
            ("started", [*descriptive_keys, "session"], [key for key in keys if key != "started"]),
        ):
            is_affected = name in keys and not set(pool).isdisjoint(determinants)
            if is_affected and not self.varies_within(name, grouping_keys):
                removed_keys.add(name)
        remaining_keys = [name for name in keys if name not in removed_keys]
        return [
            key
            for key in keys
            if key in remaining_keys
            or (key not in pool and not self.varies_within(key, remaining_keys))
        ]

    def build_labels(self, groups: Array, keys: list[str]) -> tuple[pd.DataFrame, dict[str, Array]]:
        """Return each session's labels, and by column a mask of the sessions with mixed values."""
        labels, mixed_masks, first_rows = {}, {}, find_first_rows(groups)
        for name, codes in self.codes.items():
            filled_rows = np.flatnonzero(codes >= 0)
            source_rows = first_rows.copy()
            source_rows[groups[filled_rows[::-1]]] = filled_rows[::-1]
            compared_mask = (codes >= 0) | (name in keys)  # only keys have a level for empty cells
            differs_mask = (codes != codes[source_rows][groups]) & compared_mask
            mixed_mask = np.bincount(groups, differs_mask) > 0
            values = self.table[name].iloc[source_rows].reset_index(drop=True)
            if mixed_mask.any():
                mixed_masks[name] = mixed_mask
                if name == "participant":
                    values = values.astype(object).mask(mixed_mask, "pooled")
                elif mixed_mask.all() or (
                    classify_column(name) == "bookkeeping" and name != "status"
                ):
                    continue
                else:
                    values = values.astype(object).mask(mixed_mask, None)
            labels[name] = values
        order = dict.fromkeys([*(key for key in (*LABEL_COLUMNS, *keys) if key in labels), *labels])
        return pd.DataFrame({name: labels[name] for name in order}), mixed_masks


def _factorize_column(cells: pd.Series) -> Array:
    try:
        return pd.factorize(cells)[0]
    except TypeError:  # unhashable cells, such as PsychoPy's lists of keys
        return pd.factorize(cells.astype(str))[0]


def format_column_values(table: pd.DataFrame, names: Iterable[str]) -> str:
    def format_values(name: str) -> str:
        values = table[name].drop_duplicates()
        values = values.dropna() if values.count() > 1 else values
        values = values.sort_values() if values.dtype.kind in "fiu" else values
        texts = [
            "empty" if pd.isna(value) else str(value).removesuffix(".0")[:30]
            for value in values[: _MAX_LISTED_VALUES + 1]
        ]
        return ", ".join(texts[:_MAX_LISTED_VALUES]) + ", ..." * (len(texts) > _MAX_LISTED_VALUES)

    *others, last = (f"{name} ({format_values(name)})" for name in names)
    return f"{', '.join(others)} and {last}" if others else last
