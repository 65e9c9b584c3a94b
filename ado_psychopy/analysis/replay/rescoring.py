"""Selection of the prior and model for a recording, and computation of its result."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import NamedTuple

from ado_psychopy.analysis.replay.recordings import Recording, group_joint_recordings
from ado_psychopy.csf.color_mechanisms import apply_color_direction
from ado_psychopy.csf.joint import JointResult
from ado_psychopy.csf.result import Result
from ado_psychopy.csf.scoring import TEXTBOOK_SCORING, CSFScoring
from ado_psychopy.data.condition_key import parse_viewing_conditions
from ado_psychopy.errors import InputError
from ado_psychopy.models.registry import DEFAULT_MODEL_NAME, ModelChoice, resolve_model_weights
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.measurement import Measurement

PriorChoice = Prior | str | PathLike[str] | None

_TEXTBOOK_PRIOR_DESCRIPTION = "the published method's diffuse prior"


def resolve_prior(prior: PriorChoice) -> Prior | None:
    """Convert the path of a prior file, or "broad", to a `Prior`. Return other values unchanged."""
    if prior is None or isinstance(prior, Prior):
        return prior
    if not isinstance(prior, str | PathLike):
        raise InputError(f'`prior=` must be a Prior, a path or "broad"; got {prior!r:.60}.')
    return Prior() if prior == "broad" else Prior.load(prior)


class Score(NamedTuple):
    result: Result
    prior_description: str


@dataclass(frozen=True)
class Rescorer:
    """Scores recordings. If `prior` or `model` is None, a stored session uses its own."""

    prior: Prior | None = None
    borrow_prior: bool = False
    model: ModelChoice | None = None
    textbook: bool = False
    share: bool = True

    def __post_init__(self) -> None:
        if self.model is not None:
            resolve_model_weights(self.model)  # raises InputError for an unknown model
        if self.textbook and (self.prior is not None or self.model is not None):
            raise InputError(
                "`textbook=True` uses the published method's prior and model, so it cannot be "
                "combined with `prior=` or `model=`."
            )

    def adapt_prior(self, recording: Recording) -> Prior:
        """Return `prior`, or the broad prior, for the condition of `recording`.

        Raises:
            InputError: `prior` is of another condition and `borrow_prior` is false.
        """
        viewing = parse_viewing_conditions(recording.viewing)
        try:
            return (self.prior or Prior()).adapt_to_viewing(
                viewing, self.borrow_prior, recording.variables
            )
        except InputError as error:
            raise InputError(f"{error} To borrow it, pass `borrow_prior=True`.") from None

    def score_recordings(self, recordings: Sequence[Recording]) -> list[Result]:
        """Score each group of `recordings` jointly, and return the results in the input order."""
        result_by_index: dict[int, Result] = {}
        for group in group_joint_recordings(recordings):
            _, scores = self.score_group([recordings[index] for index in group])
            result_by_index.update(zip(group, (score.result for score in scores), strict=True))
        return [result_by_index[index] for index in range(len(recordings))]

    def score_group(self, recordings: Sequence[Recording]) -> tuple[JointResult, list[Score]]:
        """Return the joint result of one group's `recordings`, and the score of each under it."""
        separate_scores = [self.score_recording(recording) for recording in recordings]
        measurement = Measurement(record, []) if (record := recordings[0].record) else None
        joint_result = JointResult(
            [recording.variables for recording in recordings],
            [recording.trials for recording in recordings],
            [score.result.scoring for score in separate_scores],
            measurement.independence if measurement else {},
            self.share and (measurement is None or measurement.has_joint_posterior),
        )
        return joint_result, [
            Score(result.add_notes(*separate.result.extra_notes), separate.prior_description)
            for result, separate in zip(joint_result, separate_scores, strict=True)
        ]

    def score_recording(self, recording: Recording) -> Score:
        """Score `recording` independently of the other conditions of its visit."""
        if self.textbook:
            result = Result(recording.trials, TEXTBOOK_SCORING, recording.notes)
            return Score(result, _TEXTBOOK_PRIOR_DESCRIPTION)
        prior = apply_color_direction(self.adapt_prior(recording), recording.variables)
        covariates = recording.metadata | recording.labels
        model, notes = self.model or DEFAULT_MODEL_NAME, list(recording.notes)
        if record := recording.record:
            measurement = Measurement(record, [])
            prior = prior if self.prior else measurement.prior
            model = self.model or measurement.protocol.model
            covariates = record.covariates
            notes += record.details["notices"]
        elif recording.viewing is None and not prior.is_broad:
            notes.append("These trials do not state their viewing conditions.")
        scoring = CSFScoring.create(prior, model, covariates)
        if record and self.prior is None and self.model is None:
            # An unfinished screening session has no verdict.
            scoring = measurement.build_scoring(include_screening=measurement.finished)
        notes += prior.collect_notes(covariates)
        return Score(Result(recording.trials, scoring, tuple(notes)), prior.describe())
