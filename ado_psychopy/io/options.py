"""User options of the readers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ado_psychopy.data.filters import Filter
from ado_psychopy.errors import InputError, build_choice_error

CONTRAST_UNITS = ("fraction", "percent", "log10", "db")
DATE_ORDERS = ("dmy", "mdy", "ymd")
DECIMAL_MARKS = {"point": ".", "comma": ","}
SCALES = ("log10", "db", "linear", "signed")
MEASURES = ("log10_sensitivity", "sensitivity", "threshold")
_CHOICES_BY_OPTION = {
    "contrast_unit": CONTRAST_UNITS,
    "measure": MEASURES,
    "scale": SCALES,
    "date_order": DATE_ORDERS,
    "decimal": tuple(DECIMAL_MARKS),
}


@dataclass(frozen=True)
class ReadOptions:
    """How to interpret the sources, and which of their rows to read.

    columns: the header of each role, such as {"correct": "hit"}.
    values: constants for absent columns, such as {"spatial_frequency_cpd": 4}.
    n_alternatives: shorthand for that entry of `values`.
    contrast_unit: "fraction", "percent", "log10" or "db".
    measure: the quantity in a threshold table, one of MEASURES.
    date_order: the order of day, month and year in dates, one of DATE_ORDERS.
    decimal: the decimal mark in a number such as 1,200: "point" or "comma".
    loops: the PsychoPy loops to read.
    sheets: the worksheets to read.
    from_name: a pattern that extracts values from the file name, such as "{participant}_{eye}_*".
    where: filters that every row must match, such as ["group!=train", "age>=40"].
    split: columns that are conditions, with one curve per value.
    pool: columns that must not split sessions, passed on to `split_sessions`.
    scale: read the trials as those of a single threshold, with intensities on one of SCALES.
    unit, guess_rate: of that threshold. The guess rate is by default 1 / `n_alternatives`.
    model_name: the name of that threshold, or of a user's model that has been constructed. Where
        the sources state their models, it selects one, and "csf" selects contrast sensitivity.
    """

    columns: Mapping[str, str] = field(default_factory=dict)
    values: Mapping[str, object] = field(default_factory=dict)
    n_alternatives: int | None = None
    contrast_unit: str | None = None
    loops: Sequence[str] = ()
    sheets: Sequence[str] = ()
    from_name: str | None = None
    measure: str | None = None
    where: Sequence[str] = ()
    pool: Sequence[str] = ()
    split: Sequence[str] = ()
    date_order: str | None = None
    decimal: str | None = None
    scale: str | None = None
    unit: str | None = None
    guess_rate: float | None = None
    model_name: str | None = None
    filters: tuple[Filter, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for name in ("loops", "sheets", "where", "pool", "split"):
            if isinstance(getattr(self, name), str):
                object.__setattr__(self, name, (getattr(self, name),))
        if isinstance(self.where, Mapping):
            raise InputError('`where=` takes text, such as "cue=valid", or a list of such filters.')
        for name, choices in _CHOICES_BY_OPTION.items():
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value).lower())
                if getattr(self, name) not in choices:
                    raise build_choice_error(name.replace("_", " "), value, choices)
        if self.scale is None and (self.unit is not None or self.guess_rate is not None):
            raise InputError("`unit=` and `guess_rate=` describe a threshold, and need `scale=`.")
        if self.scale and self.contrast_unit:
            raise InputError("`scale=` keeps the file's intensities. Omit `contrast_unit=`.")
        object.__setattr__(self, "filters", tuple(map(Filter.parse, self.where)))


def build_read_options(options: Mapping[str, Any]) -> ReadOptions:
    """Build `ReadOptions` for a function that returns rows, which cannot apply `pool`."""
    if "pool" in options:
        raise InputError(
            "`pool=` does not apply to reading. Pass it to the function that analyzes the table."
        )
    return ReadOptions(**options)
