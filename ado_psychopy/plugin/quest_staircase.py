"""One condition of a `ThresholdHandler`, with the estimates and file layouts of `QuestHandler`."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, cast

import pandas as pd

from ado_psychopy.design.threshold_result import ThresholdResult
from ado_psychopy.errors import InputError
from ado_psychopy.models.threshold import DEFAULT_SLOPE, ThresholdModel
from ado_psychopy.plugin.data_rows import DataRows, convert_to_scalar
from ado_psychopy.session.model_measurement import ModelMeasurement
from ado_psychopy.session.model_plan import INTERVAL_PROBABILITIES


class QuestStaircase:
    """An element of `ThresholdHandler.staircases`. Intensities are on the handler's scale.

    Args:
        condition: The dict that was passed in `conditions`.
        list_pending_intensities: Returns the intensity that awaits its response, if any.
    """

    def __init__(
        self,
        measurement: ModelMeasurement,
        data_rows: DataRows,
        condition: Mapping[str, Any],
        list_pending_intensities: Callable[[], list[float]],
    ) -> None:
        self._measurement, self._data_rows, self.condition = measurement, data_rows, condition
        self._list_pending_intensities = list_pending_intensities
        model = cast(ThresholdModel, measurement.model)
        settings, self.label = model.settings, measurement.record.condition or ""
        self.title = self.label or measurement.record.title
        self.startVal, self.startValSd = settings.start, settings.start_sd
        self.minVal, self.maxVal = settings.minimum, settings.maximum
        self.pThreshold, self.gamma = model.criterion, settings.guess_rate
        self.beta = settings.slope or (None if model.is_signed else DEFAULT_SLOPE)
        self.delta = settings.lapse

    def result(self) -> ThresholdResult:
        """Return the result of the trials so far."""
        return cast(ThresholdResult, self._measurement.result)

    def mean(self) -> float:
        """Return the posterior mean of the threshold. On the linear scale it is geometric."""
        return self.result().threshold.mean

    def mode(self) -> float:
        return self.result().threshold_mode

    def sd(self) -> float:
        return self.result().threshold_sd

    def quantile(self, p: float | None = None) -> float:
        """Return a quantile of the threshold's posterior, by default the median."""
        if p is not None and not (isinstance(p, Real) and 0 <= p <= 1):
            raise InputError(f"p is {p!r:.60}, but it must be from 0 to 1.")
        return self.result().compute_threshold_quantile(0.5 if p is None else p)

    def confInterval(self, getDifference: bool = False) -> list[float] | float:
        """Return the 5 to 95% interval, or its width. `result().threshold` has the 95% one."""
        lower, upper = map(self.quantile, INTERVAL_PROBABILITIES)
        return upper - lower if getDifference else [lower, upper]

    @property
    def finished(self) -> bool:
        return self._measurement.finished

    @property
    def data(self) -> list[int]:
        return self._select_items([row["response"] for row in self._data_rows.get_scored_rows()])

    @property
    def intensities(self) -> list[float]:
        """The intensity of each scored trial, followed by that of a pending trial."""
        values = [row["intensity"] for row in self._data_rows.get_scored_rows()]
        return self._select_items(values) + self._list_pending_intensities()

    @property
    def otherData(self) -> dict[str, list[Any]]:
        items = self._data_rows.get_other_data().items()
        return {name: self._select_items(values) for name, values in items}

    def format_text(self, delimiter: str, extra_info: Mapping[str, Any]) -> str:
        """Return the layout of `StairHandler.saveAsText`."""
        responses = self.data
        intensities, response_text = (
            f"{delimiter} ".join(map(str, values))
            for values in (self.intensities[: len(responses)], responses)
        )
        lines = ["", "reversalIntensities=\t", "reversalIndices=\t", ""]
        lines += [f"intensities=\t{intensities}", f"responses=\t{response_text}", ""]
        for name, value in extra_info.items():
            # PsychoPy starts a new line at each comma too, so that a value is one cell.
            text = repr(convert_to_scalar(value)).replace(delimiter, " ").replace(",", " ")
            lines += [f"{str(name).replace(delimiter, ' ')!r}:", text]
        return "\n".join([*lines, ""])

    def build_worksheet(self, extra_info: Mapping[str, Any]) -> pd.DataFrame:
        """Return the layout of `StairHandler.saveAsExcel`."""
        columns: list[tuple[str, list[Any]]] = [
            ("Reversal Intensities", []),
            ("Reversal Indices", []),
            ("All Intensities", self.intensities[: len(self.data)]),
            ("All Responses", self.data),
            *self.otherData.items(),
        ]
        if extra_info:
            columns += [("extraInfo", [f"{name}:" for name in extra_info])]
            columns += [("", list(extra_info.values()))]
        series = [
            pd.Series(list(map(convert_to_scalar, values)), dtype=object, name=name)
            for name, values in columns
        ]
        return pd.concat(series, axis=1)

    def _select_items(self, values: list[Any]) -> list[Any]:
        """Return this condition's items of `values`, which has one for each scored row."""
        rows = self._data_rows.get_scored_rows()
        return [
            value
            for value, row in zip(values, rows, strict=True)
            if row["study_session"] == self._measurement.session_id
        ]
