"""`ThresholdHandler`, which replaces PsychoPy's `QuestHandler` and `MultiStairHandler`."""

import re
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from functools import partial
from inspect import signature
from os import PathLike, fspath
from typing import Any, get_args

import numpy as np
from psychopy import core
from psychopy.tools.filetools import genDelimiter

from ado_psychopy.design.threshold_result import ThresholdResult
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.responses.yes_no import DEFAULT_ABSENT_PROBABILITY
from ado_psychopy.models.threshold import DEFAULT_NAME, Scale, ThresholdModel, ThresholdStimulus
from ado_psychopy.plugin.data_rows import convert_to_scalar
from ado_psychopy.plugin.model_handler import ModelHandler, attach_confidence
from ado_psychopy.plugin.quest_arguments import QUEST_METHODS, ArgumentError, build_quest_conditions
from ado_psychopy.plugin.quest_staircase import QuestStaircase
from ado_psychopy.plugin.staircase import NOTHING_SAVED, resolve_collision
from ado_psychopy.session.model_measurement import ModelMeasurement
from ado_psychopy.session.model_plan import ORDERS, ModelPlan, PriorChoice
from ado_psychopy.utils.output_files import write_atomically
from ado_psychopy.utils.validation import validate_integer

# The attributes of a handler with one condition that are those of its staircase.
_SETTING_NAMES = (
    "startVal",
    "startValSd",
    "minVal",
    "maxVal",
    "pThreshold",
    "beta",
    "delta",
    "gamma",
)
_MAX_SHEET_NAME_LENGTH = 31


class ThresholdHandler(ModelHandler):
    """Iterator over intensities, or with `conditions` over (intensity, condition) pairs.

    `startVal` to `staircase` are the arguments of `QuestHandler`. `beta` and `delta` are typical
    values, since slope and lapse rate are estimated. `grain` and a Quest `method` have no effect.

    Args:
        participant: The participant's code.
        study: Path of the study file, which is created if it does not exist.
        scale: Of every intensity: "log10", "db", "linear", or "signed" for a point of subjective
            equality.
        unit: The physical unit, such as "ms" or "dB SPL".
        yesNo: A detection task with signal-absent trials, whose intensity is 0 on the linear scale
            and else minus infinity. `pThreshold` is that of two alternatives with the same d'.
        confidenceLevels, absentProbability: Of a yes/no task, as in `YesNo`.
        conditions: As for `MultiStairHandler`, with `method`, `stairType` and `randomSeed`. The
            conditions are measured jointly. `method` may also be "adaptive".
        name: Sessions of one name, scale, unit, `gamma` and condition share a learned prior.

    The remaining arguments are those of `AdaptiveHandler`.
    """

    stepSizeCurrent = None  # for PsychoPy's column `stepSize`
    reversalIntensities = reversalPoints = ()  # empty in QuestHandler too

    def __init__(
        self,
        participant: str,
        study: str | PathLike[str] = "study.db",
        startVal: float | None = None,
        startValSd: float | None = None,
        *,
        scale: Scale | None = None,
        unit: str = "",
        pThreshold: float | None = None,
        nTrials: int | None = None,
        stopInterval: float | None = None,
        method: str | None = None,
        beta: float | None = None,
        delta: float = 0.01,
        gamma: float = 0.5,
        grain: float = 0.01,
        range: float | None = None,
        minVal: float | None = None,
        maxVal: float | None = None,
        staircase: Any = None,
        conditions: Sequence[Mapping[str, Any]] | None = None,
        stairType: str = "quest",
        randomSeed: int | None = None,
        yesNo: bool = False,
        confidenceLevels: int = 1,
        absentProbability: float = DEFAULT_ABSENT_PROBABILITY,
        prior: PriorChoice = "auto",
        priorFormula: str | None = None,
        visit: str | None = None,
        variables: Mapping[str, Any] | None = None,
        covariates: Mapping[str, Any] | None = None,
        seed: int | None = None,
        resume: bool = False,
        rehearsal: bool | None = None,
        name: str = "",
        extraInfo: Mapping[str, Any] | None = None,
        originPath: str | None = None,
        isTrials: bool = True,
        autoLog: bool = True,
        **unknown: Any,
    ) -> None:
        _validate_choices(unknown, scale, method, stairType)
        arguments = {"startVal": startVal, "startValSd": startValSd, "pThreshold": pThreshold}
        arguments |= {"nTrials": nTrials, "stopInterval": stopInterval, "range": range}
        arguments |= {"beta": beta, "delta": delta, "gamma": gamma}
        arguments |= {"minVal": minVal, "maxVal": maxVal}
        self.conditions = conditions if isinstance(conditions, str | None) else list(conditions)
        plan = ModelPlan(
            participant=participant,
            conditions=build_quest_conditions(
                arguments,
                self.conditions,
                variables,
                scale=scale,
                unit=unit,
                yes_no=yesNo,
                confidence_levels=confidenceLevels,
                absent_probability=absentProbability,
                name=name or DEFAULT_NAME,
            ),
            prior=prior,
            prior_formula=priorFormula,
            covariates=covariates or {},
            order=method if method in ORDERS else "random",
            seed=randomSeed if seed is None else seed,
            visit=visit,
            pilot_mode=core.getPilotMode() if rehearsal is None else rehearsal,
        )
        super().__init__(name, extraInfo, originPath, isTrials, autoLog)
        self.scale, self.unit, self.stopInterval = scale, unit, stopInterval
        self.method = method or ("quantile" if conditions is None else "random")
        self.grain, self.range = grain, range
        self.thisTrial = None  # so that PsychoPy keeps the intensity that was stored
        self._open_run(study, plan, resume)
        self.staircases = [
            QuestStaircase(
                measurement,
                self._data_rows,
                self.conditions[index] if self.conditions else {},
                partial(self._list_pending_intensities, index),
            )
            for index, measurement in enumerate(self._run.get_measurements())
        ]
        self.currentStaircase = self.staircases[0]
        for key in _SETTING_NAMES if conditions is None else ():
            setattr(self, key, getattr(self.currentStaircase, key))
        if staircase is not None:
            self.importData(staircase.intensities[: len(staircase.data)], staircase.data)

    def __next__(self) -> Any:
        index, stimulus = self._advance()
        self.currentStaircase = self.staircases[index]
        if self.conditions is None:
            return stimulus.intensity
        self.thisIndex, self.thisN = index, self.totalTrials
        self.thisRepN = len(self.currentStaircase.intensities)
        return stimulus.intensity, self.currentStaircase.condition

    def addResponse(
        self,
        result: Any,
        intensity: float | None = None,
        *,
        confidence: int | None = None,
        rt: float | None = None,
        onset: float | None = None,
    ) -> None:
        """Store the response to the pending trial.

        Args:
            result: 1 if correct, 0 if incorrect, or None for a timeout. On the signed scale, 1 is
                the response that becomes more likely with the intensity. In a yes/no task,
                "present" or "absent".
            intensity: What was presented, if it differs. With it, no `next` needs to precede.
            confidence: The rating, from 1 to `confidenceLevels`.
            rt, onset: The response time, and the time that `win.flip()` returned, in seconds.
        """
        stimulus = None if intensity is None else ThresholdStimulus(convert_to_scalar(intensity))
        if stimulus and not (self._pending_trial or self.conditions or self.finished):
            self._advance()
        outcome = attach_confidence(convert_to_scalar(result), confidence)
        self._submit_response(outcome, stimulus, rt, onset)

    def abortCurrentTrial(self, action: str = "random") -> None:
        """Call `voidTrial`. The condition is presented again."""
        self.voidTrial()

    def importData(self, intensities: Sequence[float], results: Sequence[Any]) -> None:
        """Add this participant's trials from elsewhere. They do not count towards `nTrials`."""
        if self.conditions is not None:
            raise InputError("importData needs a handler without conditions.")
        if len(intensities) != len(results):
            raise InputError(
                f"importData got {len(intensities)} intensities and {len(results)} results. Give "
                "one result for each intensity."
            )
        stimuli = map(ThresholdStimulus, map(convert_to_scalar, intensities))
        trials = list(zip(stimuli, map(convert_to_scalar, results), strict=True))
        with self._open_study():
            if self._pending_trial:
                self.voidTrial()
            self._run.import_trials(0, trials)
        self.thisTrialN += len(trials)
        self._data_rows.synchronize(self.getExp())

    def incTrials(self, nNewTrials: int) -> None:
        """Raise each condition's `nTrials`."""
        trial_count = validate_integer("nNewTrials", nNewTrials, 0, 10**5)
        with self._open_study():
            if self._pending_trial:
                self.voidTrial()
            for index, _ in enumerate(self.staircases):
                self._run.increase_trial_limit(index, trial_count)

    def simulate(self, tActual: float) -> int:
        """Return a random response to `intensity` from an observer whose threshold is `tActual`."""
        index, stimulus = self._run.get_next_trial()
        model = self._run.get_measurements()[index].model
        assert isinstance(model, ThresholdModel)
        if model.settings.yes_no:
            raise InputError("simulate returns whether a forced choice is correct. Omit yesNo.")
        return int(np.random.random() < model.compute_probability(stimulus.intensity, tActual))

    def mean(self) -> float:
        """Return the threshold's posterior mean. On the linear scale it is geometric."""
        return self._get_single_staircase().mean()

    def mode(self) -> float:
        return self._get_single_staircase().mode()

    def sd(self) -> float:
        return self._get_single_staircase().sd()

    def quantile(self, p: float | None = None) -> float:
        """Return a quantile of the threshold's posterior, by default the median."""
        return self._get_single_staircase().quantile(p)

    def confInterval(self, getDifference: bool = False) -> list[float] | float:
        """Return the 5 to 95% interval, or its width. `result().threshold` has the 95% one."""
        return self._get_single_staircase().confInterval(getDifference)

    def result(self) -> ThresholdResult:
        """Return the result of the trials so far."""
        return self._get_single_staircase().result()

    def results(self) -> dict[str, ThresholdResult]:
        """Return each condition's current result, keyed by its label."""
        titles = [staircase.title for staircase in self.staircases]
        if len(set(titles)) < len(titles):
            titles = [measurement.record.title for measurement in self._run.get_measurements()]
        return dict(zip(titles, map(QuestStaircase.result, self.staircases), strict=True))

    @property
    def intensity(self) -> float | None:
        """The intensity of the pending trial, or of the next trial if none is pending."""
        return None if self.finished else self._run.get_next_trial().stimulus.intensity

    @property
    def intensities(self) -> list[float]:
        """The intensity of each scored trial, followed by that of a pending trial."""
        pending = [self.pendingTrial.intensity] if self.pendingTrial else []
        return [row["intensity"] for row in self._data_rows.get_scored_rows()] + pending

    @property
    def totalTrials(self) -> int:
        return len(self._data_rows.get_scored_rows())

    def saveAsText(
        self,
        fileName: str | PathLike[str],
        delim: str | None = None,
        matrixOnly: bool = False,
        fileCollisionMethod: str = "rename",
        encoding: str = "utf-8-sig",
    ) -> int | None:
        """Save a staircase's text file. With `conditions`, each name ends in its label."""
        if not self.data:
            return NOTHING_SAVED
        delim = delim or genDelimiter(fspath(fileName))
        for staircase in self.staircases:
            text = staircase.format_text(delim, {} if matrixOnly else self.extraInfo or {})
            if fileName == "stdout":
                sys.stdout.write(text)
                continue
            suffix = f"_{_sanitize_title(staircase.title)}" if self.conditions else ""
            name = fspath(fileName) + suffix
            with write_atomically(resolve_collision(name, fileCollisionMethod)) as temporary_path:
                temporary_path.write_text(text, encoding)
        return None

    def _build_worksheets(self, sheet_name: str, matrix_only: bool) -> list[tuple[str, Any]]:
        info = {} if matrix_only else self.extraInfo or {}
        return [
            (
                _sanitize_title(staircase.title)[:_MAX_SHEET_NAME_LENGTH]
                if self.conditions
                else sheet_name,
                staircase.build_worksheet(info),
            )
            for staircase in self.staircases
            if staircase.data
        ]

    def _build_state(self) -> dict[str, Any]:
        def build_state(staircase: QuestStaircase) -> dict[str, Any]:
            names = ("data", "intensities", "otherData", *_SETTING_NAMES)
            state = {name: getattr(staircase, name) for name in names}
            return state | {"reversalIntensities": [], "summary": staircase.result().summary()}

        state = super()._build_state() | {"scale": self.scale, "unit": self.unit}
        if self.conditions is None:
            return state | build_state(self.staircases[0])
        staircases = [
            Namespace(condition=dict(staircase.condition), **build_state(staircase))
            for staircase in self.staircases
        ]
        return state | {"conditions": list(map(dict, self.conditions)), "staircases": staircases}

    def _get_condition_columns(self, measurement: ModelMeasurement) -> dict[str, Any]:
        columns = super()._get_condition_columns(measurement)
        if self.conditions:
            columns |= dict.fromkeys(("direction", "stepType"))
            columns |= self.conditions[measurement.record.details["condition"]]
        return columns

    def _get_single_staircase(self) -> QuestStaircase:
        if len(self.staircases) > 1:
            raise InputError(
                f"The handler has {len(self.staircases)} conditions. Use results(), or an element "
                "of `staircases`."
            )
        return self.staircases[0]

    def _list_pending_intensities(self, condition_index: int) -> list[float]:
        trial = self._pending_trial
        is_pending = trial and trial.condition_index == condition_index
        return [trial.stimulus.intensity] if trial and is_pending else []


def _validate_choices(
    unknown: Mapping[str, Any], scale: object, method: object, stair_type: object
) -> None:
    for name in unknown:
        names = list(signature(ThresholdHandler).parameters)[:-1]
        raise ArgumentError(str(build_choice_error("argument", name, names)))
    if scale is None:
        raise ArgumentError(
            'scale is required: "log10" if the intensities are log10 units, as QuestHandler '
            'assumes, "db", "linear" for positive physical values, or "signed" for a point of '
            "subjective equality."
        )
    for name, value, choices in (
        ("scale", str(scale).lower(), get_args(Scale)),
        ("method", method or "random", (*QUEST_METHODS, *ORDERS)),
        ("stairType", stair_type, ("quest", "QUEST", "simple", "questplus")),
    ):
        if value not in choices:
            raise build_choice_error(name, value, choices)


def _sanitize_title(title: str) -> str:
    """Replace the characters that a file name or a worksheet's name cannot have."""
    return re.sub(r'[\\/:*?"<>|\[\]\x00-\x1f]', "_", title)
