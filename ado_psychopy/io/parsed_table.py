"""The validated columns of one source table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ado_psychopy.data.custom_models import get_stimulus_names
from ado_psychopy.data.schema import MODEL_COLUMN, OBSERVATION_COLUMNS, SESSION_COLUMNS
from ado_psychopy.data.sessions import SessionTable, compute_group_indices, split_sessions
from ado_psychopy.data.values import normalize_name
from ado_psychopy.io.report import FileReport
from ado_psychopy.models.registry import get_model, is_custom_identifier
from ado_psychopy.utils.arrays import Array

if TYPE_CHECKING:
    from ado_psychopy.io.identity.catalog import StudyState


@dataclass
class ParsedTable:
    """A validated table of one source, with the source row number of each row."""

    columns: dict[str, Array]
    row_numbers: Array
    report: FileReport
    load_study_state: "Callable[[], StudyState] | None" = None  # None unless it is a study
    is_resumable: bool = False  # sessions have study IDs and may continue in another file

    def split_sessions(self, pool: Sequence[str] = ()) -> SessionTable:
        """Split the table into sessions, ignoring names in `pool` that it has no column for."""
        column_names = set(map(normalize_name, self.columns))
        names = [
            name
            for text in pool
            for name in text.split(",")
            if normalize_name(name) in column_names
        ]
        columns = {
            name: pd.Series(cells, dtype=cells.dtype) for name, cells in self.columns.items()
        }
        return split_sessions(pd.DataFrame(columns, copy=False), pool=names)

    def group_rows(self, names: Sequence[str] = SESSION_COLUMNS) -> dict[tuple, Array]:
        """Return the row indices for each combination of values of the columns `names`."""
        labels = [self.columns.get(name) for name in names]
        varying = [cells for cells in labels if cells is not None and (cells != cells[:1]).any()]
        groups = compute_group_indices(varying, len(self.row_numbers))
        order = np.argsort(groups, kind="stable")
        row_indices = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
        return {
            tuple(None if cells is None else cells[indices[0]] for cells in labels): indices
            for indices in row_indices
            if indices.size
        }

    def get_source_row_numbers(self, row_indices: Array) -> list[int]:
        """Return the source row numbers, listing an aggregated row once for all of its trials."""
        row_numbers = self.row_numbers[row_indices]
        return (
            np.unique(row_numbers) if len(self.row_numbers) > self.report.row_count else row_numbers
        ).tolist()

    def stack_trials(self) -> Array:
        return stack_trial_columns(self.columns, len(self.row_numbers))


def stack_trial_columns(columns: "Mapping[str, Array] | pd.DataFrame", row_count: int) -> Array:
    """Return the rows as `Recording.trials`. A threshold is stored as its intensity."""
    trials = np.full((row_count, len(OBSERVATION_COLUMNS) + 1), np.nan)
    for index, name in enumerate((*OBSERVATION_COLUMNS, "response_time_s")):
        if name in columns and columns[name].dtype != object:
            trials[:, index] = columns[name]
    if MODEL_COLUMN in columns:
        codes, identifiers = pd.factorize(np.asarray(columns[MODEL_COLUMN]))
        for code, identifier in enumerate(identifiers):
            if is_custom_identifier(identifier):
                name, rows = get_stimulus_names(get_model(identifier))[1], codes == code
                trials[rows, 0] = np.nan
                trials[rows, 1] = np.asarray(columns[name])[rows] if name in columns else 0
    if "correct" not in columns and "log10_sensitivity" in columns:
        trials[:, 1] = 10.0 ** -columns["log10_sensitivity"]
    return trials
