"""The data attributes and save methods of PsychoPy's `StairHandler`, for every handler."""

import sys
import weakref
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from psychopy import logging
from psychopy.data.base import _BaseTrialHandler
from psychopy.tools.fileerrortools import handleFileCollision
from psychopy.tools.filetools import genDelimiter, genFilenameFromDelimiter

from ado_psychopy.errors import InputError
from ado_psychopy.plugin.data_rows import DataRows
from ado_psychopy.utils.output_files import write_atomically

if TYPE_CHECKING:
    import pandas as pd

    from ado_psychopy.session.base_run import BaseRun

_UP_DOWN_ATTRIBUTES = (
    *("startVal", "nUp", "nDown", "applyInitialRule", "initialRule", "method", "minVal", "maxVal"),
    *("stepType", "stepSizes", "stepSizeCurrent", "currentDirection", "correctCounter"),
    *("nReversals", "reversalPoints", "reversalIntensities", "calculateNextIntensity"),
)
NOTHING_SAVED = -1  # the return value of `StairHandler` when it has no trials


class StaircaseInterface(_BaseTrialHandler):
    """`data`, `intensities` and each list of `otherData` have an item for each scored trial."""

    _run: "BaseRun[Any]"
    _data_rows: DataRows
    thisRepN = 0  # read by PsychoPy's saveAsPickle

    def __init__(
        self,
        name: str,
        extraInfo: Mapping[str, Any] | None,
        originPath: str | None,
        isTrials: bool,
        autoLog: bool,
    ) -> None:
        self.name, self.extraInfo, self.isTrials, self.autoLog = name, extraInfo, isTrials, autoLog
        self.originPath, self.origin = self.getOriginPathAndFile(originPath or sys.argv[0])
        self.thisTrialN = -1
        self._exp = None

    def __getattr__(self, name: str) -> Any:
        if name in _UP_DOWN_ATTRIBUTES:
            raise AttributeError(
                f"{name} belongs to a staircase's up-down rule, and this handler has none. "
                "result() has the thresholds, and its arguments limit what is shown."
            )
        return object.__getattribute__(self, name)

    def _attach_run(self, run: "BaseRun[Any]", data_rows: DataRows) -> None:
        self._run, self._data_rows = run, data_rows
        self._study_finalizer = weakref.finalize(self, run.study.close)
        for notice in self.notices:
            text = f"{self.name}: {notice}" if self.name else notice
            print(text)
            logging.exp(text)

    @contextmanager
    def _open_study(self) -> Iterator[None]:
        """Reopen the study for one change, if the iteration has ended and closed it."""
        from ado_psychopy.study.store import Study

        if self._study_finalizer.alive:
            yield
        else:
            with Study(self._run.study.path) as self._run.study:
                yield

    def close(self) -> None:
        """Close the study file. Every trial has already been committed."""
        self._study_finalizer()

    @property
    def notices(self) -> list[str]:
        """Messages on the selected prior, the display's assumed values and excluded stimuli."""
        return self._run.notices

    def addOtherData(self, dataName: str, value: Any) -> None:
        """Store a value with the current trial, before or after its response."""
        with self._open_study():
            self._data_rows.add_other_data({str(dataName): value}, defer=self._has_pending_trial)
        if experiment := self.getExp():
            experiment.addData(dataName, value)

    def addData(self, result: Any, intensity: Any = None) -> None:
        """Call `addOtherData` if `result` is a column name, and `addResponse` otherwise."""
        if isinstance(result, str):
            self.addOtherData(result, intensity)
        else:
            self.addResponse(result, intensity)

    @property
    def _has_pending_trial(self) -> bool:
        return self.pendingTrial is not None

    @property
    def pendingTrial(self) -> Any:
        """The trial that awaits its response, or None."""
        raise NotImplementedError

    @property
    def data(self) -> list[int]:
        """1 or 0 for each scored trial of this run."""
        return [row["correct"] for row in self._data_rows.get_scored_rows()]

    @property
    def intensities(self) -> list[float]:
        """The contrast of each scored trial, followed by that of a pending non-practice trial."""
        pending = (
            [self.pendingTrial.contrast]
            if self.pendingTrial and not self.pendingTrial.practice
            else []
        )
        return [row["contrast"] for row in self._data_rows.get_scored_rows()] + pending

    @property
    def otherData(self) -> dict[str, list[Any]]:
        return self._data_rows.get_other_data()

    def saveAsText(
        self,
        fileName: str | PathLike[str],
        delim: str | None = None,
        matrixOnly: bool = False,
        fileCollisionMethod: str = "rename",
        encoding: str = "utf-8-sig",
    ) -> int | None:
        """Save this run's trials, tab-separated unless `fileName` ends in .csv.

        `extraInfo` adds columns unless `matrixOnly` is True. The `fileName` "stdout" prints.
        """
        from ado_psychopy.io.write import write_delimited_text

        delim = delim or genDelimiter(fspath(fileName))
        if len(delim) > 1:
            raise InputError(f"`delim=` is {delim!r}, but it must be one character.")
        if (table := self._build_table(matrixOnly)).empty:
            return NOTHING_SAVED
        if fileName == "stdout":
            write_delimited_text(table, sys.stdout, delim)
            return None
        path = resolve_collision(
            genFilenameFromDelimiter(fspath(fileName), delim), fileCollisionMethod
        )
        with write_atomically(path) as temporary_path:
            write_delimited_text(table, temporary_path, delim, encoding)
        return None

    def printAsText(
        self, stimOut: Any = None, dataOut: Any = None, delim: str = "\t", matrixOnly: bool = False
    ) -> None:
        """Print the table. `stimOut` and `dataOut` are accepted for compatibility and ignored."""
        self.saveAsText("stdout", delim, matrixOnly)

    def saveAsExcel(
        self,
        fileName: str | PathLike[str],
        sheetName: str = "data",
        matrixOnly: bool = False,
        appendFile: bool = True,
        fileCollisionMethod: str = "rename",
    ) -> int | None:
        """Save the table as a worksheet. With `appendFile`, add it to an existing workbook."""
        from openpyxl import Workbook, load_workbook

        from ado_psychopy.io.write import fill_worksheet

        if not (worksheets := self._build_worksheets(sheetName, matrixOnly)):
            return NOTHING_SAVED
        name = fspath(fileName).removesuffix(".xlsx") + ".xlsx"
        path = Path(name) if appendFile else resolve_collision(name, fileCollisionMethod)
        if appendFile and path.exists():
            workbook = load_workbook(path)
        else:
            workbook = Workbook()
            workbook.remove(workbook.active)
        for title, table in worksheets:
            fill_worksheet(workbook.create_sheet(title), table)
        with write_atomically(path) as temporary_path:
            workbook.save(temporary_path)
        return None

    # PsychoPy compares handlers by their attributes, which fails on arrays.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        """Serialize as built-in types, so that a .psydat or JSON file loads without this plugin."""
        # json_tricks restores an object by assigning `__dict__`, which SimpleNamespace forbids.
        return Namespace, (), _replace_minus_infinity(self._build_state())

    def _build_state(self) -> dict[str, Any]:
        attribute_names = (
            "name",
            "extraInfo",
            "origin",
            "thisTrialN",
            "data",
            "intensities",
            "otherData",
        )
        state = {name: getattr(self, name) for name in attribute_names}
        return state | {"trials": self._data_rows.build_table_rows()}

    def _build_worksheets(self, sheet_name: str, matrix_only: bool) -> list[tuple[str, Any]]:
        table = self._build_table(matrix_only)
        return [] if table.empty else [(sheet_name, table)]

    def _build_table(self, matrix_only: bool) -> "pd.DataFrame":
        import pandas as pd

        info = {} if matrix_only else self.extraInfo or {}
        rows = self._data_rows.build_table_rows()
        table = pd.DataFrame(
            row | {name: value for name, value in info.items() if name not in row} for row in rows
        )
        return table.mask(table == "")


def resolve_collision(name: str, collision_method: str) -> Path:
    return Path(handleFileCollision(name, collision_method) if Path(name).exists() else name)


def _replace_minus_infinity(value: Any) -> Any:
    """Return `value` with None for the intensity of a signal-absent trial, which JSON lacks."""
    if type(value) is dict:
        return {key: _replace_minus_infinity(item) for key, item in value.items()}
    if type(value) is list:
        return list(map(_replace_minus_infinity, value))
    if type(value) is Namespace:
        return Namespace(**_replace_minus_infinity(vars(value)))
    return None if isinstance(value, float) and value == float("-inf") else value
