"""The estimated CSF of one session."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf, isnan
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ado_psychopy.csf.color_mechanisms import apply_color_direction
from ado_psychopy.csf.log_parabola import PARAMETER_NAMES
from ado_psychopy.csf.model_check import ModelCheck, check_parabola_fit, compute_information_gain
from ado_psychopy.csf.models import LOG_PARABOLA_MODEL, SPLINE_MODEL
from ado_psychopy.csf.priors import SplinePriorSpecification
from ado_psychopy.csf.reliability import Reliability, assess_reliability
from ado_psychopy.csf.scoring import TEXTBOOK_SCORING, CSFScoring
from ado_psychopy.csf.screening.decision_rule import FULL_LENGTH_TRIAL_COUNT
from ado_psychopy.csf.screening.norms import NormativeRank
from ado_psychopy.csf.screening.verdict import Assessment
from ado_psychopy.csf.summaries import CurveSummaries
from ado_psychopy.design.result import THINNED_SAMPLE_COUNT, BaseResult
from ado_psychopy.errors import build_choice_error
from ado_psychopy.inference.estimate import Estimate
from ado_psychopy.inference.nuisance import NuisancePrior
from ado_psychopy.models.base import ParameterDistribution
from ado_psychopy.models.posterior import Posterior, fit_model_posterior
from ado_psychopy.models.registry import DEFAULT_MODEL_NAME, ModelChoice
from ado_psychopy.models.responses.yes_no import THRESHOLD_D_PRIME, YesNo
from ado_psychopy.models.trials import TrialData
from ado_psychopy.plotting.output_directory import FIGURE_FORMATS, OutputDirectory
from ado_psychopy.population.prior import Prior
from ado_psychopy.tasks.stimulus import DEFAULT_FREQUENCIES_CPD, validate_frequencies
from ado_psychopy.utils.arrays import Array
from ado_psychopy.utils.output_files import write_output_file

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Result(BaseResult):
    """The curve of one eye in one condition, with its summaries, reliability and verdict."""

    scoring: CSFScoring

    def curve(self, frequencies: ArrayLike = DEFAULT_FREQUENCIES_CPD) -> "pd.DataFrame":
        """Return a table of log10 sensitivity and its 95% interval at `frequencies` (cpd)."""
        import pandas as pd

        return pd.DataFrame(self.summaries.compute_curve(validate_frequencies(frequencies)))

    def draws(self, frequencies: ArrayLike, n: int = 1000) -> Array:
        """Return `n` samples of log10 sensitivity at `frequencies` (cpd), shape (n, F)."""
        curves = self.thin_samples(n).compute_latent(validate_frequencies(frequencies))
        return np.random.default_rng(0).permutation(curves).astype(float)

    @cached_property
    def summaries(self) -> CurveSummaries:
        scoring = self.scoring
        specification = scoring.broad_prior.get_specification(scoring.model)
        is_default = scoring.is_broad and scoring.is_linear
        summaries = CurveSummaries.create(
            self.samples,
            self.trials,
            self.run_trials,
            scoring.color_direction,
            specification
            if is_default and isinstance(specification, SplinePriorSpecification)
            else None,
        )
        return replace(summaries, trim=self._trims_mean)

    def compute_band(self, site_values: ArrayLike) -> Array:
        return self.summaries.compute_band(site_values)

    @cached_property
    def aulcsf(self) -> Estimate:
        """The area under the log CSF (achromatic: 1.5 to 18 cpd). A bound if `only_decided`."""
        estimate = self.aulcsf_between(*self.scoring.aulcsf_range_cpd)
        if self.screening and self.only_decided:
            return self.screening.convert_to_bound(estimate)
        return estimate

    @property
    def only_decided(self) -> bool:
        """Whether this is a screening test that stopped before it had measured the curve."""
        rule = self.scoring.screening
        return bool(
            rule and not rule.unavailable_reason and self.n_trials < FULL_LENGTH_TRIAL_COUNT
        )

    def aulcsf_between(self, low_cpd: float, high_cpd: float) -> Estimate:
        """Return the area over any range. It is `extrapolated` if the trials do not cover that."""
        return self.summaries.estimate_aulcsf(low_cpd, high_cpd)

    @property
    def cutoff_cpd(self) -> Estimate:
        """Where log10 sensitivity reaches 0. It is a bound beyond the tested frequencies."""
        return self.summaries.cutoff_cpd

    @property
    def parameters(self) -> dict[str, Estimate]:
        """Peak sensitivity, peak frequency, bandwidth and truncation of the reported curve."""
        return self.summaries.parameters

    @property
    def slope(self) -> Estimate:
        """Of the Weibull psychometric function."""
        return self.observer.parameters["slope"]

    @property
    def lapse(self) -> Estimate:
        return self.observer.parameters["lapse"]

    @property
    def decision_criterion(self) -> Estimate | None:
        """In a yes/no task, minus the z-score of the false-alarm rate. None in a forced choice."""
        return self.observer.parameters.get("decision_criterion")

    @property
    def threshold_d_prime(self) -> float | None:
        """The d' that defines the threshold in a yes/no task. None in a forced choice."""
        return THRESHOLD_D_PRIME if isinstance(self.scoring.response_model, YesNo) else None

    @property
    def attended_fraction(self) -> Estimate:
        """The fraction of trials that got an attentive, honest response."""
        return self.observer.attended_fraction

    @property
    def drift(self) -> Estimate | None:
        """The change in log10 sensitivity over the run, or None if it cannot be measured."""
        return self.observer.drift

    @cached_property
    def threshold(self) -> Estimate | None:
        """The threshold contrast of a run at one frequency, and None for any other run.

        It is a lower bound if the estimate is above the highest contrast presented.
        """
        frequencies = np.unique((self.run_trials or self.trials).site_values)
        if len(frequencies) != 1 or not self.n_trials or self.scoring.screening:
            return None
        mean, upper, lower = (10 ** -self.compute_band(frequencies)[:, 0]).tolist()
        max_contrast = float(self.trials.intensities.max())
        if mean > max_contrast:
            return Estimate.from_lower_bound(min(lower, max_contrast))
        min_contrast = self.trials.intensities[~self.trials.is_absent].min(initial=inf)
        return Estimate(mean, lower, upper, extrapolated=bool(mean < min_contrast))

    def estimate_summary(self, name: str) -> Estimate:
        """Return the summary as it is reported, with its bounds and extrapolation."""
        if name in ("aulcsf", "cutoff_cpd"):
            return getattr(self, name)
        return self.parameters.get(name) or super().estimate_summary(name)

    @cached_property
    def model_check(self) -> ModelCheck:
        if not self.n_trials:
            return ModelCheck(1.0)
        return check_parabola_fit(
            self.scoring.get_prior_mixture(SPLINE_MODEL), self._build_likelihood()
        )

    @property
    def broad(self) -> "Result":
        """The result of the same trials alone, under the default prior."""
        return self if self.scoring.is_broad else self._default_prior_result

    @cached_property
    def population(self) -> NormativeRank | None:
        """The eye's rank among the prior's participants. None without a learned prior."""
        norms = self.scoring.norms
        if norms is None:
            return None
        return norms.compute_rank(self.samples, self.aulcsf, self.scoring.is_classification)

    @cached_property
    def reliability(self) -> Reliability:
        frequencies, indices = np.unique(self.trials.site_values, return_inverse=True)
        curves = self.thin_samples(THINNED_SAMPLE_COUNT).compute_latent(frequencies)
        return assess_reliability(self.trials, curves.mean(axis=0)[indices], self.observer)

    @cached_property
    def screening(self) -> Assessment | None:
        rule = self.scoring.screening
        return rule.assess(self.trials, self.samples, self.reliability) if rule else None

    @property
    def verdict(self) -> str | None:
        """One of "pass", "refer", "inconclusive" and "unreliable", or None without norms."""
        return self.screening.verdict if self.screening else None

    @property
    def information_gain_nats(self) -> float:
        """The textbook prior's differential entropy minus the posterior's (Kim et al. 2014)."""
        prior = self.scoring.get_prior_mixture(LOG_PARABOLA_MODEL)
        return compute_information_gain(prior, self._parabola_posterior)

    @property
    def notes(self) -> list[str]:
        """The sentences that belong beside the numbers."""
        notes = list(self.screening.reasons if self.screening else ())
        notes += [reason for reason in self.reliability.reasons if reason not in notes]
        if not self.n_trials:
            source = "come from the other conditions" if self.run_trials else "are the prior's"
            notes.append(f"There are no trials, so these figures {source}.")
        else:
            notes += self.summaries.describe_aulcsf(*self.scoring.aulcsf_range_cpd)
        if (drift := self.drift) and drift.lower * drift.upper > 0:
            notes.append(
                f"Sensitivity {'fell' if drift.mean < 0 else 'rose'} by about "
                f"{abs(drift.mean):.1f} log units during the run. The curve is its mean."
            )
        if self._is_parabola and not self.model_check.parabola_fits:
            notes.append(
                "The log-parabola does not fit these answers, so its intervals are too narrow. "
                "Score them with the flexible model."
            )
        if self.population and self.population.unusual and not self.only_decided:
            notes.append("This curve is unlike those of the people whom the prior learned from.")
        return [*notes, *self.extra_notes]

    def summary(self) -> dict[str, Any]:
        """Return one row of a table. An infinite upper limit is None."""
        row: dict[str, Any] = {"n_trials": self.n_trials}
        broad = {"broad_aulcsf": self.broad.aulcsf} if self._reports_broad_aulcsf else {}
        threshold = {"threshold_contrast": self.threshold} if self.threshold else {}
        for name, estimate in (self._collect_estimates() | threshold | broad).items():
            row |= {name: estimate.mean, f"{name}_lower": estimate.lower}
            row[f"{name}_upper"] = None if estimate.upper == inf else estimate.upper
        for name in ("cutoff_cpd", *PARAMETER_NAMES) if self.only_decided else ():
            row |= dict.fromkeys([name, f"{name}_lower", f"{name}_upper"])
        row |= {
            "aulcsf_extrapolated": self.aulcsf.extrapolated,
            "cutoff_extrapolated": self.only_decided or self.cutoff_cpd.extrapolated,
            "model": self.model,
            "reliable": self.reliability.reliable,
        }
        if self.threshold_d_prime:
            row["threshold_d_prime"] = round(self.threshold_d_prime, 3)
        if self._is_parabola:
            row["parabola_fits"] = self.model_check.parabola_fits
        if self.population:
            row |= self.population.to_summary_row(self.only_decided)
        if self.screening:
            row |= {"verdict": self.verdict, "verdict_probability": self.screening.probability}
            row |= {"provisional": self.screening.provisional, "only_decided": self.only_decided}
        return row | {"notes": " ".join(self.notes)}

    def plot(self, title: str = "") -> "Figure":
        """Return a Matplotlib figure of the curve, its 95% band and the trials."""
        from ado_psychopy.csf.figures.result_figure import create_result_figure

        is_diffuse = self.scoring.is_broad or self.scoring.prior is TEXTBOOK_SCORING.prior
        return create_result_figure(self, None if is_diffuse else self.broad, title)

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> Path:
        """Write the figure (.png, .svg, .pdf), the curve (.csv) or everything (.json) to `path`."""
        target = Path(path).expanduser()
        suffix, suffixes = target.suffix.lower().lstrip("."), (*FIGURE_FORMATS, "csv", "json")
        if suffix not in suffixes:
            raise build_choice_error("kind of file", suffix, suffixes)
        OutputDirectory.from_path(target.parent, overwrite).prepare_for_files([target.name])
        if suffix in FIGURE_FORMATS:
            from ado_psychopy.plotting.style import save_figure

            return save_figure(self.plot(), target)
        curve = self.curve(np.union1d(self.trials.site_values, DEFAULT_FREQUENCIES_CPD))
        document = {
            "format": "ado-psychopy result",
            "format_version": 1,
            "summary": self.summary(),
            "curve": curve.to_dict("list"),
            "trials": self.trials.to_frame().to_dict("list"),
        }
        write_output_file(
            target, curve.to_csv(index=False) if suffix == "csv" else json.dumps(document)
        )
        return target

    def __repr__(self) -> str:
        lines = {"trials": str(self.n_trials)}
        if self.threshold_d_prime:
            lines["threshold_d_prime"] = f"{self.threshold_d_prime:.2f}"
        if threshold := self.threshold:
            # The summaries of the curve would only repeat the prior.
            lines["frequency_cpd"] = f"{self.trials.site_values[0]:.3g}"
            estimates = {"threshold_contrast": threshold} | self.observer.parameters
            lines |= {name: str(estimate) for name, estimate in estimates.items()}
            return _format_lines(lines, [*self.reliability.reasons, *self.extra_notes])
        lines |= {name: str(estimate) for name, estimate in self._collect_estimates().items()}
        if self._reports_broad_aulcsf:
            lines["aulcsf, broad prior"] = str(self.broad.aulcsf)
        if self.population:
            lines["percentile"] = str(self.population)
        if len(probabilities := self.model_probabilities) > 1:
            lines["models"] = ", ".join(
                f"{name} {value:.0%}" for name, value in probabilities.items()
            )
        if self.screening:
            lines["verdict"] = str(self.screening)
        return _format_lines(lines, self.notes)

    @property
    def _reports_broad_aulcsf(self) -> bool:
        return not (self.scoring.is_broad or self.only_decided)

    def _collect_estimates(self) -> dict[str, Estimate]:
        if self.only_decided:
            return {"aulcsf": self.aulcsf}
        summaries = {"aulcsf": self.aulcsf, "cutoff_cpd": self.cutoff_cpd}
        behavior = {"attended_fraction": self.attended_fraction, "drift": self.drift}
        known_behavior = {name: estimate for name, estimate in behavior.items() if estimate}
        return summaries | self.parameters | self.observer.parameters | known_behavior

    @property
    def _is_parabola(self) -> bool:
        return SPLINE_MODEL not in self.scoring.model_weights

    @cached_property
    def _default_prior_result(self) -> "Result":
        return Result(
            self.trials, CSFScoring.create(self.scoring.broad_prior, self.scoring.model_choice)
        )

    @cached_property
    def _parabola_posterior(self) -> Posterior:
        prior = self.scoring.get_prior_mixture(LOG_PARABOLA_MODEL)
        return fit_model_posterior(LOG_PARABOLA_MODEL, prior, self._build_likelihood())


def _format_lines(lines: Mapping[str, str], notes: Sequence[str]) -> str:
    return "\n".join([*(f"{name:<21}{text}" for name, text in lines.items()), *notes])


def score(
    trials: "TrialData | pd.DataFrame",
    prior: Prior | ParameterDistribution | None = None,
    model: ModelChoice = DEFAULT_MODEL_NAME,
    covariates: Mapping[str, Any] | None = None,
    nuisance_prior: NuisancePrior | None = None,
    *,
    pool: str | Sequence[str] = (),
) -> Result:
    """Return the result of recorded `trials`, all from one eye in one condition.

    A table of several sessions raises `InputError`, unless `pool` names the columns that differ.
    The other arguments are as for `Designer`.
    """
    if isinstance(trials, TrialData):
        return Result(trials, CSFScoring.create(prior, model, covariates, nuisance_prior))
    from ado_psychopy.data.condition_key import ConditionKey
    from ado_psychopy.data.schema import parse_scored_trials
    from ado_psychopy.data.sessions import extract_single_session

    sessions = extract_single_session(trials, pool)
    trial_data = sessions.trials[0] if sessions else parse_scored_trials(trials[:0])
    if sessions and isinstance(prior, Prior | None):
        first_row = dict(trials.iloc[0])
        variables = first_row | ConditionKey.from_row(first_row).variables
        prior = apply_color_direction(prior or Prior(), variables)
    scoring = CSFScoring.create(prior, model, covariates, nuisance_prior)
    return Result(trial_data, scoring, sessions.notes)


def read_main_estimates(row: Mapping[Any, Any]) -> dict[str, Estimate]:
    """Return what a table shows of a `Result.summary` row, by name.

    For a run at one frequency that is the threshold, since its curve would only repeat the prior.
    """
    if threshold := read_summary_estimate(row, "threshold_contrast"):
        return {"threshold_contrast": threshold}
    names = ("aulcsf", "range_aulcsf", "cutoff_cpd")
    return {name: estimate for name in names if (estimate := read_summary_estimate(row, name))}


def read_summary_estimate(row: Mapping[Any, Any], name: str) -> Estimate | None:
    """Return the estimate `name` from a `Result.summary` row, or None if it is empty."""
    cells = (row.get(name + suffix) for suffix in ("", "_lower", "_upper"))
    mean, lower, upper = (inf if cell is None or isnan(cell) else cell for cell in cells)
    extrapolated = bool(row.get(name.removesuffix("_cpd") + "_extrapolated"))
    return None if mean == inf else Estimate(mean, lower, upper, extrapolated)
