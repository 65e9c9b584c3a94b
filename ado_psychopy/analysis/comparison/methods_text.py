"""The statistical methods paragraph of a comparison."""

from ado_psychopy import __version__
from ado_psychopy.analysis.comparison.effects import OMNIBUS_ROW_NAME
from ado_psychopy.analysis.comparison.result import Comparison


def build_comparison_methods_text(comparison: Comparison) -> str:
    design = comparison.design
    data_kind = "thresholds" if design.sessions.noise else "trials"
    predictors = [(factor.column, factor.is_within_participant) for factor in design.factors]
    if design.slope_column:
        name = f"the slope over {design.slope_column}"
        predictors.append((name, design.is_slope_within_participant))
    terms = [
        f"{name} ({'within' if is_within else 'between'} participants)"
        for name, is_within in predictors
    ]
    session_count = len((comparison.curves or comparison).design.sessions)
    mean_noun = "mean curve" if comparison.curves else "mean"
    sentences = [
        f"The outcome was {comparison.outcome.description}.",
        f"The design had {' and '.join(terms) or 'one group'}.",
    ]
    if design.has_one_participant:
        sentences.append(
            f"The trials of {session_count} sessions of one participant were fitted in one model "
            f"(ado_psychopy {__version__}), with a weak prior on each session's deviation from "
            f"their {mean_noun}. Contrasts were tested by two-sided z tests. Their standard errors "
            "came from the trials and, between visits, from an assumed variation in sensitivity."
        )
    else:
        sentences += [
            f"The {data_kind} of {session_count:,} sessions of {len(set(design.participants)):,} "
            f"participants were fitted in one hierarchical model (ado_psychopy {__version__}), "
            f"with a {mean_noun} for each cell of the design and Gaussian variation between and "
            "within participants.",
            "Each session was scored by its posterior mean, corrected for shrinkage towards its "
            "cell's mean.",
            "Contrasts of these scores were tested by two-sided t tests, with standard errors that "
            "are robust to unequal variances and to dependence within a participant, and "
            "Satterthwaite's degrees of freedom. Hedges' g is a contrast in units of the pooled SD "
            "between participants.",
        ]
    if (comparison.effects["contrast"] == OMNIBUS_ROW_NAME).any():
        sentences.append(
            "An effect with several contrasts was tested by an ANOVA-type F test, with degrees of "
            "freedom corrected for unequal variances and nonsphericity (Brown-Forsythe and "
            "Huynh-Feldt), and its contrasts' p values were adjusted by Holm's method."
        )
    return " ".join([*sentences, "Intervals are 95% confidence intervals.", *comparison.notes])
