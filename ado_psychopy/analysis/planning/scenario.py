"""The protocol, display and priors of a simulation, from arguments or from a study file."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from statistics import median
from typing import Any

from ado_psychopy.analysis.planning.observers import ParticipantModel
from ado_psychopy.analysis.replay.rescoring import PriorChoice, resolve_prior
from ado_psychopy.csf.designer import Designer
from ado_psychopy.csf.goals import Stop
from ado_psychopy.csf.joint import JointDesigner
from ado_psychopy.data.covariates import validate_covariates
from ado_psychopy.design.textbook import textbook_designer
from ado_psychopy.errors import InputError
from ado_psychopy.population.joint_prior import JointPrior
from ado_psychopy.population.prior import Prior
from ado_psychopy.session.designer_factory import create_designer, get_candidate_stimuli
from ado_psychopy.session.display_profile import DisplayProfile
from ado_psychopy.session.prior_selection import PriorSelector, build_display_viewing
from ado_psychopy.session.protocol.protocol import Protocol
from ado_psychopy.study.records import SessionRecord
from ado_psychopy.study.store import Study


@dataclass(frozen=True)
class Scenario:
    """The settings shared by all simulated runs.

    Attributes:
        session_priors: The prior of each condition at the start of a run.
        population_priors: The default distribution from which participants are sampled.
        covariates: The covariates of every participant.
    """

    protocol: Protocol
    session_priors: JointPrior
    population_priors: JointPrior
    display: DisplayProfile | None
    covariates: Mapping[str, Any]

    @property
    def first_session_prior(self) -> Prior:
        return self.session_priors.priors[0]

    @property
    def first_population_prior(self) -> Prior:
        return self.population_priors.priors[0]

    @cached_property
    def condition_variables(self) -> list[dict[str, Any]]:
        return [
            self.protocol.build_condition_key(condition).get_variables_with_eye(condition.eye)
            for condition in self.protocol.conditions
        ]

    def create_condition_designer(
        self, participant: ParticipantModel, seed: int, condition_index: int = 0
    ) -> Designer:
        return create_designer(
            self.protocol,
            prior=self.session_priors.priors[condition_index],
            seed=seed + condition_index,
            covariates=participant.covariates,
            display=self.display,
            condition=self.protocol.conditions[condition_index],
        )

    def create_joint_designer(self, participant: ParticipantModel, seed: int) -> JointDesigner:
        designers = [
            self.create_condition_designer(participant, seed, condition_index)
            for condition_index in range(len(self.condition_variables))
        ]
        return JointDesigner(
            self.condition_variables,
            self.session_priors,
            share=self.protocol.share_conditions,
            designers=designers,
        )

    def create_textbook_designer(self, participant: ParticipantModel, seed: int) -> JointDesigner:
        """Create the published quick CSF on the candidate stimuli of the first condition."""
        stimuli = get_candidate_stimuli(self.protocol, self.protocol.conditions[0], self.display)
        designer = textbook_designer(seed, stimuli.frequencies_cpd, stimuli.contrasts)
        designer.stop = Stop(max_trials=self.protocol.stop.max_trials)
        return JointDesigner(self.condition_variables[:1], designers=[designer])


def build_scenario(
    protocol: Protocol | str | PathLike[str] | None,
    prior: PriorChoice,
    study_path: str | PathLike[str] | None,
    goal: str | None,
    max_trials: int | None,
    covariates: Mapping[str, Any] | None,
) -> Scenario:
    """Resolve the arguments of `plan_study`.

    The study at `study_path` supplies the defaults that its next participant would receive: its
    latest protocol and display, its current prior or norms, and its median age.
    """
    covariates, explicit_prior = validate_covariates(covariates or {}), resolve_prior(prior)
    if protocol is not None and not isinstance(protocol, Protocol):
        protocol = Protocol.load(protocol)
    if study_path is not None:
        with Study(study_path) as study:
            return _build_study_scenario(
                study, protocol, explicit_prior, goal, max_trials, covariates
            )

    protocol = _apply_overrides(protocol or Protocol(), goal, max_trials)
    if explicit_prior is None and protocol.prior.lower().endswith(".json"):
        explicit_prior = Prior.load(protocol.prior)
    priors = _adapt_prior(explicit_prior or Prior(), protocol, None)
    return Scenario(protocol, priors, priors, None, covariates)


def _build_study_scenario(
    study: Study,
    protocol: Protocol | None,
    explicit_prior: Prior | None,
    goal: str | None,
    max_trials: int | None,
    covariates: Mapping[str, Any],
) -> Scenario:
    records = study.sessions()
    latest_record = _find_latest_record(records, study.path)
    display = DisplayProfile.from_json(latest_record.display) if latest_record.display else None
    ages = [record.covariates.get("age") for record in records]
    if numeric_ages := [age for age in ages if isinstance(age, int | float)]:
        covariates = {"age": median(numeric_ages), **covariates}

    protocol = _apply_overrides(protocol or _load_protocol(latest_record, goal), goal, max_trials)
    if protocol.is_screening and {condition.eye for condition in protocol.conditions} == {"both"}:
        # A clinic protocol does not specify the eye, and monocular norms differ from binocular.
        protocol = protocol.repeat_for_eyes([latest_record.eye or "both"])

    def select_priors(protocol: Protocol) -> JointPrior:
        selector = PriorSelector(study, protocol, None, display, covariates)
        priors = tuple(map(selector.select_prior, protocol.conditions))
        return JointPrior(priors, selector.estimate_independence(priors))

    if explicit_prior:
        session_priors = _adapt_prior(explicit_prior, protocol, display)
    else:
        session_priors = select_priors(protocol)
    population_priors = session_priors
    if session_priors.priors[0].is_broad:  # participants are still sampled from the learned prior
        population_priors = select_priors(protocol.replace_fields(prior="auto"))
    return Scenario(protocol, session_priors, population_priors, display, covariates)


def _apply_overrides(protocol: Protocol, goal: str | None, max_trials: int | None) -> Protocol:
    if goal:
        protocol = protocol.replace_fields(goal=goal)
    if max_trials is not None:
        protocol = protocol.replace_fields(run_trials=None).replace_max_trials(max_trials)
    return protocol


def _adapt_prior(prior: Prior, protocol: Protocol, display: DisplayProfile | None) -> JointPrior:
    """Adapt `prior` to the viewing conditions of each condition of `protocol`."""
    return JointPrior(
        tuple(
            prior.adapt_to_viewing(
                build_display_viewing(display, protocol, condition),
                protocol.borrow_prior,
                condition.variables,
            )
            for condition in protocol.conditions
        )
    )


def _find_latest_record(records: list[SessionRecord], study_path: PathLike[str]) -> SessionRecord:
    """Return the latest session with a protocol, outside the reference group if there is one.

    Reference sessions use a different goal and stopping rule from those of patients.
    """
    candidates = [record for record in records if record.protocol]
    if not candidates:
        raise InputError(
            f"{study_path} has no session that ado-psychopy ran, and so no protocol. Fit a prior "
            "to it with `ado-psychopy prior fit`, and pass that file as `prior=`."
        )
    return next((record for record in reversed(candidates) if not record.reference), candidates[-1])


def _load_protocol(record: SessionRecord, goal: str | None) -> Protocol:
    protocol = Protocol.from_json(str(record.protocol))
    if record.reference and goal == "screening":
        # The minimum trial count of a reference session does not apply to screening.
        return protocol.replace_fields(stop=dict(protocol.stop) | {"min_trials": 0})
    return protocol
