"""Parsing and normalization of cells and headers, for files, DataFrames and covariates."""

import re
import unicodedata
from functools import lru_cache
from math import isfinite, nan
from typing import Any

from ado_psychopy.errors import InputError

_UNAMBIGUOUS_MISSING_TOKENS = frozenset({"", "na", "n/a", "#n/a", "nan", "<na>", "nat"})
MISSING_TOKENS = _UNAMBIGUOUS_MISSING_TOKENS | {"none", "null", "[]", "-", "--", "."}
AGE_LIMITS = (0, 120)
EYE_BY_ALIAS = {
    word: eye
    for eye, words in {
        "left": "left l os le lefteye",
        "right": "right r od re righteye",
        "both": "both b ou bin binocular botheyes",
    }.items()
    for word in words.split()
}
_UNIT_BY_SUFFIX = {
    "_deg": "deg",
    "_cpd": "cpd",
    "_hz": "Hz",
    "_cd_m2": "cd/m2",
    "_s": "s",
    "_ms": "ms",
    "_cm": "cm",
    "_mm": "mm",
}

# Includes Excel's TRUE and FALSE in German, French, Spanish, Italian and Dutch.
_TRUE_TOKENS = "true t yes y correct hit wahr vrai verdadero vero waar ja oui"
_FALSE_TOKENS = "false f no n incorrect wrong error falsch faux falso onwaar nein non"
_BOOLEAN_BY_TOKEN = dict.fromkeys(_TRUE_TOKENS.split(), 1.0) | dict.fromkeys(
    _FALSE_TOKENS.split(), 0.0
)
_ASCII_SIGN_TRANSLATION = str.maketrans("\u2212\u2013\uff0d\uff0e\uff0c\uff05", "---.,%")
# An identifier with leading zeros, or a possible thousands separator, is treated as text.
_NON_QUANTITY_PATTERN = re.compile(r"0\d+|[1-9]\d{0,2},\d{3}|\d{16,}|.*[_%].*")
_AGE_HEADER_PATTERN = re.compile(
    r"(participant|subject|patient)?age(at(test|visit))?(in)?(years?|yrs?|y)?"
)


@lru_cache(maxsize=4096)
def normalize_name(header: Any) -> str:
    """Remove case, whitespace and punctuation from `header`. `Age (years)` becomes `age`."""
    text = unicodedata.normalize("NFKC", str(header)).casefold().replace("%", "percent")
    name = re.sub(r"[\W_]", "", text.replace("#", "no"))
    return "age" if _AGE_HEADER_PATTERN.fullmatch(name) else name


def normalize_label(value: Any) -> str:
    """Return the canonical spelling of a category, independent of case and data type."""
    return str(value).strip().casefold().removesuffix(".0")


def normalize_eye(value: Any) -> Any:
    """Map an eye alias such as OD to left, right or both. Return other values unchanged."""
    return EYE_BY_ALIAS.get(normalize_name(value), value)


def format_variable(column: str) -> str:
    """Format a column name for axes and titles: `flicker_hz` becomes `flicker (Hz)`."""
    name, unit = _split_unit(column)
    return f"{name} ({unit})" if unit else name


def format_level(column: str, value: Any) -> str:
    """Format `value` for titles and legends. A number gets its name and unit: `flicker 8 Hz`."""
    text = str(value).removesuffix(".0")
    name, unit = _split_unit(column)
    name = "" if name == "spatial frequency" and unit else name  # the unit implies it
    return f"{name} {text} {unit}".strip() if isfinite(parse_number(text)) else text


def _split_unit(column: str) -> tuple[str, str]:
    for suffix, unit in _UNIT_BY_SUFFIX.items():
        if column.lower().endswith(suffix):
            return column[: -len(suffix)].replace("_", " "), unit
    return column.replace("_", " "), ""


def is_missing(value: Any) -> bool:
    """Return whether `value` is missing. The string `none` is a valid label, as for no cue."""
    return value is None or normalize_label(value) in _UNAMBIGUOUS_MISSING_TOKENS


def parse_number(text: str) -> float:
    """Parse `text`, or return NaN. Commas are decimal: stimulus values stay below 1,000."""
    if "_" in text:  # float() would parse 1_5 as 15
        return nan
    text = text if text.isascii() else text.translate(_ASCII_SIGN_TRANSLATION)
    text = text.replace(",", ".").lstrip("'")
    try:
        if text.endswith("%"):
            digits, _, exponent = text[:-1].strip().lower().partition("e")
            return float(f"{digits}e{int(exponent or 0) - 2}")  # avoids rounding by a division
        return float(text)
    except ValueError:
        return nan


def parse_quantity(value: Any) -> float | None:
    """Return `value` as a finite float, or None for text and for an identifier such as `007`."""
    if isinstance(value, str):
        text = value.strip()
        number = nan if _NON_QUANTITY_PATTERN.fullmatch(text) else parse_number(text)
    else:
        try:
            number = float(value)
        except (TypeError, ValueError):
            return None
    return number if isfinite(number) else None


def parse_boolean(value: Any) -> float:
    """Return 1 for a true value, 0 for a false value, and otherwise NaN."""
    text = normalize_label(value)
    number = _BOOLEAN_BY_TOKEN[text] if text in _BOOLEAN_BY_TOKEN else parse_number(text)
    return number if number in (0, 1) else nan


def validate_age(value: Any, error_prefix: str = "") -> float | None:
    """Return the age in years, or None if missing. `error_prefix` is, for example, "Row 3: "."""
    if is_missing(value):
        return None
    age, (low, high) = parse_number(str(value).strip()), AGE_LIMITS
    if not low <= age <= high:
        raise InputError(
            f"{error_prefix}age is {str(value)[:40]}, but it must be a number of years "
            f"from {low} to {high}. Leave it empty if it is unknown."
        )
    return age


MAX_LABEL_LENGTH = 200


def is_valid_label(text: str) -> bool:
    return len(text) <= MAX_LABEL_LENGTH and not _CONTROL_CHARACTER_PATTERN.search(text)


_CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
