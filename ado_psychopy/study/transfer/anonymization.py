"""Removal of identifying columns, participant codes and dates from an exported table."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from ado_psychopy.data.column_kinds import classify_column
from ado_psychopy.data.custom_models import list_measurement_columns
from ado_psychopy.data.schema import MODEL_COLUMN, RESERVED_COLUMNS
from ado_psychopy.data.visit_order import UNORDERED_PREFIX
from ado_psychopy.io.identity.recording import normalize_value
from ado_psychopy.models.registry import get_model
from ado_psychopy.study.code_patterns import build_code_pattern, is_distinctive_code
from ado_psychopy.study.records import SessionRecord

_SAFE_COLUMNS = frozenset(RESERVED_COLUMNS).difference(
    ("visit_examiner", "visit_acuity", "visit_note", "visit_event", "source", "file")
) | {"age", "sex", "gender", "group", "x_deg", "y_deg", "tilt_deg", "noise_seed", "confidence"}
# The program writes these, so they contain no text of the user's.
_GENERATED_COLUMNS = (
    *("participant", "session", "eye", "date", "started"),
    *("status", "kind", "viewing", "variables", MODEL_COLUMN),
)
_MIN_UNAMBIGUOUS_CODE_LENGTH = 4
_DATE_HEADER_PATTERN = re.compile(r"(^|_)(date|dob|born|birth\w*|started|timestamp)($|_)|date$")
_DATE_PATTERN = re.compile(
    r"\d{4}[-/._](\d\d?|[a-z]{3})[-/._]\d\d?|\d\d?[-/. ](\d\d?|[a-z]{3,9})[-/. ]\d{2,4}"
    r"|[a-z]{3,9} \d\d?, \d{4}|(?<!\d)(19|20)\d\d[01]\d[0-3]\d",
    re.IGNORECASE,
)


def list_user_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that the trial format does not define, such as covariates."""
    return [name for name in table if name not in RESERVED_COLUMNS]


def list_text_columns(table: pd.DataFrame) -> list[str]:
    """Return the columns that contain text which a user entered."""
    names = (name for name in table if name not in _GENERATED_COLUMNS)
    return [name for name in names if table[name].dtype.kind == "O"]


def _list_distinct_strings(column: pd.Series) -> list[str]:
    return [value for value in column.unique() if isinstance(value, str)]


def find_date_columns(table: pd.DataFrame) -> list[str]:
    return [
        name
        for name in ("date", "started", "visit_note", "visit_event", *list_user_columns(table))
        if name in table
        and name != MODEL_COLUMN
        and (
            _DATE_HEADER_PATTERN.search(_convert_to_snake_case(name))
            or any(map(_DATE_PATTERN.search, _list_distinct_strings(table[name])))
        )
    ]


def _convert_to_snake_case(header: str) -> str:
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", header).strip("_").lower()


def find_unsafe_columns(table: pd.DataFrame, sessions: Sequence[SessionRecord]) -> list[str]:
    """Return all columns other than those known to describe the stimulus, response or design."""
    safe_names = set(_SAFE_COLUMNS)
    for identifier in {session.model for session in sessions if session.has_custom_model}:
        safe_names.update(list_measurement_columns(get_model(str(identifier))))
    for session in sessions:
        safe_names.update(filter(None, session.stimulus_names))
        if session.source is None:  # declared in a protocol
            safe_names.update(session.variables)
    imported_names = {name for session in sessions for name in session.variables}
    declarations = _list_distinct_strings(table["variables"]) if "variables" in table else []
    for name in {name for names in declarations for name in names.split(",")} & set(table):
        # An import infers its variables, and may take a note or a file name for one.
        if (
            name not in imported_names
            or classify_column(name) in ("variable", "variable or frequency", "orientation")
            or table.groupby(name, sort=False)["participant"].nunique().min() > 1
        ):
            safe_names.add(name)
    return [name for name in table if name not in safe_names]


def drop_columns(table: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """Drop the columns `names`, and remove them from the column `variables`."""
    table = table.drop(columns=list(names))
    if names and "variables" in table:
        remaining = {
            text: ",".join(name for name in text.split(",") if name not in names) or None
            for text in _list_distinct_strings(table["variables"])
        }
        table["variables"] = table["variables"].map(remaining).astype(object)
    return table


def redact_dates(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the dates within visit and condition labels."""
    names = [name for name in ("visit", "condition") if name in table]
    return _rewrite_texts(table, names, lambda text, *_: _DATE_PATTERN.sub("(date)", text))


def replace_participant_codes(
    table: pd.DataFrame, code_by_alias: Mapping[str, str], file_names: Collection[str]
) -> pd.DataFrame:
    """Assign random codes, in every column. The mapping is not stored.

    Rows are sorted by the new codes, because the enrollment order would reveal the old ones.

    Args:
        code_by_alias: The current code for each current or former code of the study.
        file_names: The names of the imported files, which are also removed.
    """
    participant_indices, codes = pd.factorize(table["participant"])
    numbers = np.random.default_rng().permutation(len(codes)) + 1
    new_codes = {code: f"anon{number:03}" for code, number in zip(codes, numbers, strict=True)}
    codes_by_text = defaultdict(list)
    for alias, code in code_by_alias.items():
        codes_by_text[alias.casefold()].append(code)
    code_pattern = build_code_pattern(code_by_alias)
    file_pattern = build_code_pattern(name for name in file_names if "." in name)

    def replace_in_text(text: str, own_code: str, is_shared: bool) -> str:
        def replace_match(match: re.Match[str]) -> str:
            owners = codes_by_text[match[0].casefold()] or [own_code]
            # With the codes 1 to 20, the label `week 6` does not refer to anyone.
            is_reference = len(match[0]) >= _MIN_UNAMBIGUOUS_CODE_LENGTH or (
                not is_shared and (own_code in owners or is_distinctive_code(match[0]))
            )
            owner = own_code if own_code in owners else owners[0]
            return new_codes.get(owner, "anon") if is_reference else match[0]

        return code_pattern.sub(replace_match, file_pattern.sub("(file)", text))

    table = _rewrite_texts(table, list_text_columns(table), replace_in_text)
    for name in list_user_columns(table):
        if table[name].dtype.kind in "iuf" and _holds_own_codes(table, name, code_by_alias):
            table[name] = table["participant"].map(new_codes).where(table[name].notna())
    table["participant"] = np.array(list(new_codes.values()), object)[participant_indices]
    order = np.argsort(numbers[participant_indices], kind="stable")
    table = table.take(order).reset_index(drop=True)
    table["session"] = pd.factorize(table["session"])[0] + 1  # an id would link to the study file
    return table


def _holds_own_codes(table: pd.DataFrame, name: str, code_by_alias: Mapping[str, str]) -> bool:
    """Return whether every value of the numeric column `name` is its participant's code."""
    pairs = table[["participant", name]].dropna().drop_duplicates().to_numpy(object)
    return all(code_by_alias.get(normalize_value(value)) == code for code, value in pairs)


def _rewrite_texts(
    table: pd.DataFrame, names: Sequence[str], rewrite: Callable[[str, str, bool], str]
) -> pd.DataFrame:
    """Apply `rewrite(text, participant, whether several participants have the text)` to cells.

    A visit label that would change is replaced by the visit's number.
    """
    table = table.copy(deep=False)
    participant_indices, codes = pd.factorize(table["participant"])
    for name in names:
        value_indices, values = pd.factorize(table[name], use_na_sentinel=False)
        pair_indices, pairs = pd.factorize(value_indices * len(codes) + participant_indices)
        owner_counts = np.bincount(pairs // len(codes))
        cells = []
        for value_index, code_index in zip(*np.divmod(pairs, len(codes)), strict=True):
            cell = values[value_index]
            is_shared = owner_counts[value_index] > 1
            cells.append(
                rewrite(cell, codes[code_index], is_shared) if isinstance(cell, str) else cell
            )
        column = pd.Series(np.array(cells, object)[pair_indices], table.index, object)
        if name == "visit":
            column = table[name].mask(column != table[name], _format_visit_numbers(table))
        table[name] = column
    return table


def _format_visit_numbers(table: pd.DataFrame) -> pd.Series:
    ordinals = table.groupby("participant")["visit"].transform(lambda x: pd.factorize(x)[0] + 1)
    numbers = table.get("visit_number", pd.Series(index=table.index, dtype="Int64"))
    unordered_names = f"{UNORDERED_PREFIX} " + ordinals.astype(str)
    return numbers.astype(str).where(numbers.notna(), unordered_names).astype(object)
