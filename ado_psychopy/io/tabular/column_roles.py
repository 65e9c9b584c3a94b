"""Assignment of roles to columns, from headers and user options."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from ado_psychopy.data.values import normalize_name, parse_boolean
from ado_psychopy.errors import InputError
from ado_psychopy.io.options import ReadOptions
from ado_psychopy.io.tabular.headers import (
    UNITLESS_HEADERS,
    match_header,
    normalize_column_name,
    resolve_role,
)
from ado_psychopy.io.tabular.raw_table import RawColumn, RawTable
from ado_psychopy.utils.arrays import Array

GRATING_ROLES = ("spatial_frequency_cpd", "contrast")
_MAX_LISTED_HEADERS = 40


@dataclass
class ColumnRoles:
    """Columns by role or covariate name, and ambiguities that require a user option."""

    raw_table: RawTable
    columns: dict[str, RawColumn] = field(default_factory=dict)
    ambiguities: dict[str, str] = field(default_factory=dict)  # role -> error message
    stimulus_roles: tuple[str, ...] = GRATING_ROLES

    @property
    def has_custom_model(self) -> bool:
        return self.stimulus_roles is not GRATING_ROLES

    def assign_role(self, role: str, candidates: list[RawColumn], row_mask: Array) -> None:
        """Assign the first candidate to `role`. Candidates must be equal in `row_mask`."""
        if len(candidates) > 1:
            first, *others = (column.get_texts()[row_mask] for column in candidates)
            if not all(np.array_equal(first, other) for other in others):
                headers = [column.header for column in candidates]
                self.ambiguities[role] = (
                    f"Several columns could be {role}: {', '.join(headers)}. "
                    f"Choose one with {format_column_option(role)}, or rename the others."
                )
        if candidates:
            self.columns[role] = candidates[0]

    def fill_missing_values(self, values: dict[str, object]) -> None:
        """Fill absent columns and empty cells from `values`. Existing cells are not overwritten."""
        for role, value in values.items():
            supplied = RawColumn.from_constant(
                f"the given {role}", value, len(self.raw_table.row_numbers)
            )
            if (column := self.columns.get(role)) is None:
                self.columns[role] = supplied
                continue
            empty_mask = column.match_tokens({""})
            differs_mask = ~empty_mask & (column.get_texts() != supplied.get_texts())
            if differs_mask[self.raw_table.active_mask].any():
                self.raw_table.report.notes.append(f"The file's own {role} is used, not {value!r}.")
            if empty_mask.any():
                cells = np.where(empty_mask, supplied.cells, column.get_texts())
                self.columns[role] = RawColumn(column.header, cells)

    def require_roles(self, *roles: str) -> None:
        """Raise one `InputError` that lists all ambiguities and missing `roles`."""
        hints = {
            "participant": f"Pass {format_column_option('participant')}, "
            '`values={"participant": "CODE"}` '
            'or `from_name="{participant}_*"`.',
            "spatial_frequency_cpd": f"Pass {format_column_option('sf')}, "
            'or `values={"sf": 4}` if all trials were '
            "at 4 cpd.",
            "n_alternatives": "Pass `n_alternatives=2` for two choices, 4 for four, and so on.",
        }
        lines = list(self.ambiguities.values())
        missing_roles = [role for role in roles if role not in self.columns]
        if "spatial_frequency_cpd" in missing_roles and "contrast" in missing_roles:
            lines.insert(0, "It contains no trial-level stimuli under a recognized header.")
        if {"contrast", "correct"} <= {*missing_roles}:
            hints["correct"] = (
                f"Pass {format_column_option('correct')}, "
                f"or for a table of thresholds {format_column_option('threshold')}."
            )
        for role in missing_roles:
            lines.append(
                f"No column gives {role}. {hints.get(role, f'Pass {format_column_option(role)}.')}"
            )
        is_staircase = any(
            normalize_name(column.header).endswith(UNITLESS_HEADERS)
            for column in self.raw_table.columns
        )
        if lines and is_staircase and not self.has_custom_model:
            lines.append(
                'If these trials measure one threshold of any kind, pass `scale="log10"` instead, '
                "or db, linear or signed."
            )
        if set(missing_roles) - {"n_alternatives"}:
            lines.append(f"Its columns are: {format_headers(self.raw_table)}.")
        if lines:
            raise self.raw_table.create_error("\n  ".join(lines))


def format_column_option(role: str, header: str = "HEADER") -> str:
    """Format the `columns` option that maps `header` to `role`, for an error message."""
    return f'`columns={{"{role}": "{header}"}}`'


def format_headers(raw_table: RawTable) -> str:
    headers = [column.header[:40] for column in raw_table.columns]
    return ", ".join(headers[:_MAX_LISTED_HEADERS]) + ", ..." * (len(headers) > _MAX_LISTED_HEADERS)


def resolve_mapped_columns(raw_table: RawTable, *extra: RawColumn) -> dict[str, list[RawColumn]]:
    """Resolve the option `columns` by role. Raise `InputError` for a header that is absent."""
    mapped, columns = {}, [*raw_table.columns, *extra]
    for name, header in raw_table.options.columns.items():
        matching_columns = [column for column in columns if column.header == header] or [
            column for column in columns if normalize_name(column.header) == normalize_name(header)
        ]
        if not matching_columns:
            raise raw_table.create_error(
                f"it has no column {header!r} to use as {name}. "
                f"Its columns are: {format_headers(raw_table)}."
            )
        mapped[resolve_role(name)] = matching_columns
    return mapped


def assign_table_roles(
    raw_table: RawTable, roles: Collection[str], *, rename: bool = True
) -> ColumnRoles:
    """Assign `roles` to columns. Others are covariates, with normalized names if `rename`."""
    candidates = resolve_mapped_columns(raw_table)
    assigned_columns = [column for columns in candidates.values() for column in columns]
    columns_by_role: dict[str | None, list[RawColumn]] = {}
    for column in raw_table.columns:
        columns_by_role.setdefault(match_header(column.header)[0], []).append(column)
    for role in roles:
        columns = [
            column for column in columns_by_role.get(role, ()) if column not in assigned_columns
        ]
        if role == "participant":
            columns = [column for column in columns if not _is_diagnosis(column, len(columns))]
        if columns and role not in candidates:
            best_rank = min(match_header(column.header)[1] for column in columns)
            candidates[role] = [
                column for column in columns if match_header(column.header)[1] == best_rank
            ]
            assigned_columns += candidates[role]
    column_roles = ColumnRoles(raw_table)
    for role, columns in candidates.items():
        column_roles.assign_role(role, columns, raw_table.active_mask)
    for column in raw_table.columns:
        name = normalize_column_name(column.header)
        name = name if rename or name == "age" else column.header
        if name == "condition":  # unassigned if `columns` maps another header to this role
            name = "condition_label"
        is_named = name and name not in roles and not name.startswith("unnamed_")
        if is_named and column not in assigned_columns:
            column_roles.columns.setdefault(name, column)
    return column_roles


def _is_diagnosis(column: RawColumn, candidate_count: int) -> bool:
    """Return whether a `Patient` column is a diagnosis. 0 and 1 are IDs in a sole candidate."""
    texts = {text.lower() for text in column.distinct_texts} - {"", column.header.lower()}
    is_boolean = all(
        parse_boolean(t) in (0, 1) and (candidate_count > 1 or t.isalpha()) for t in texts
    )
    return normalize_name(column.header) == "patient" and (is_boolean or texts == {"control"})


def collect_supplied_values(options: ReadOptions, stem: str | None) -> dict[str, object]:
    """Return the values from `options`, including those that `from_name` matches in `stem`."""
    values = {resolve_role(name): value for name, value in options.values.items()}
    if options.n_alternatives is not None:
        values["n_alternatives"] = options.n_alternatives
    if options.from_name is not None and stem is not None:
        names = re.findall(r"\{([^{}]*)\}", options.from_name)
        if not 0 < len(names) + options.from_name.count("*") <= 6 or not any(names):
            raise InputError(
                '`from_name=` needs 1 to 6 fields or wildcards, as in "{participant}_{eye}_*".'
            )
        pattern = "".join(
            ".*" if part == "*" else "(.+?)" if part.startswith("{") else re.escape(part)
            for part in re.split(r"(\{[^{}]*\}|\*)", options.from_name)
        )
        if (match := re.fullmatch(pattern, stem)) is None:
            raise InputError(
                f"The file name {stem!r} does not match the pattern {options.from_name!r}. "
                "Omit the file extension from `from_name=`, and use * as a wildcard."
            )
        values |= dict(zip(map(resolve_role, names), match.groups(), strict=True))
    return values
