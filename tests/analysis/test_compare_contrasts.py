"""Checks the contrasts against the classical tests that are their special cases."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import helmert
from scipy.optimize import curve_fit
from statsmodels.formula.api import ols
from statsmodels.stats.anova import AnovaRM, anova_lm
from statsmodels.stats.meta_analysis import effectsize_smd
from statsmodels.stats.oneway import anova_oneway
from statsmodels.stats.weightstats import ttest_ind

from ado_psychopy.analysis.comparison.contrasts import SessionScores
from ado_psychopy.analysis.comparison.effects import build_effects_table
from ado_psychopy.analysis.comparison.factors import Factor
from ado_psychopy.analysis.comparison.hypothesis_tests import adjust_p_values_holm, compute_f_test
from ado_psychopy.analysis.comparison.learning_curve import LearningCurves
from ado_psychopy.analysis.comparison.reliability import RetestReliability


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def build_repeated_scores(table, group_sizes=None):
    """`table` has a row per participant and a column per visit. `group_sizes` splits the rows."""
    group_sizes, visit_count = group_sizes or [len(table)], table.shape[1]
    participants, visit = np.indices(table.shape).reshape(2, -1)
    cell = np.repeat(range(len(group_sizes)), group_sizes)[participants] * visit_count + visit
    return SessionScores(
        table.reshape(-1, 1),
        participants,
        participants,
        cell,
        np.repeat(range(len(group_sizes)), visit_count),
    )


def test_contrasts_match_paired_t_test_and_welch_test(rng):
    table = rng.normal(size=(12, 2)) * np.r_[np.ones(4), np.full(8, 3)][:, None]
    (paired,) = build_repeated_scores(table).estimate_contrasts(np.array([[-1, 1]]))
    assert paired.compute_effect().p_value == pytest.approx(stats.ttest_rel(*table.T).pvalue)
    (interaction,) = build_repeated_scores(table, [4, 8]).estimate_contrasts(
        np.array([[1, -1, -1, 1]])
    )
    changes = np.diff(table)[:, 0]
    welch = stats.ttest_ind(changes[4:], changes[:4], equal_var=False)
    assert interaction.compute_effect().p_value == pytest.approx(welch.pvalue)


def build_first_rows(scores, level_counts, is_within):
    """Return the first row of each effect, for factors named a, b and c."""
    factors = [
        Factor(name, tuple("uvwxyz"[:count]), is_within)
        for name, count in zip("abc", level_counts, strict=False)
    ]
    return build_effects_table(factors, scores).drop_duplicates("effect").set_index("effect")


def test_t_degrees_of_freedom_and_hedges_g_match_statsmodels(rng):
    first, second = rng.normal(0, 1, 7), rng.normal(1, 2, 12)
    scores = build_repeated_scores(np.r_[first, second][:, None], [7, 12])
    row = build_first_rows(scores, [2], False).loc["a"]
    assert row[["t", "p", "df"]].tolist() == pytest.approx(
        ttest_ind(second, first, usevar="unequal")
    )
    expected_g = effectsize_smd(
        second.mean(), second.std(ddof=1), 12, first.mean(), first.std(ddof=1), 7
    )
    assert row["hedges_g"] == pytest.approx(expected_g[0])


def test_three_within_factors_match_statsmodels_repeated_measures_anova(rng):
    values = rng.normal(size=(6, 2, 3, 4)) + np.arange(4) / 3
    index = pd.MultiIndex.from_product(map(range, values.shape), names=["participant", *"abc"])
    table = pd.DataFrame({"score": values.ravel()}, index).reset_index()
    expected = AnovaRM(table, "score", "participant", list("abc")).fit().anova_table
    rows = build_first_rows(build_repeated_scores(values.reshape(6, -1)), [2, 3, 4], True)
    for name, (statistic, numerator, denominator, _) in expected.iterrows():
        row = rows.loc[name.replace(":", " by ")]
        assert row["F"] == pytest.approx(statistic)
        assert row["df"] / row["df_numerator"] == pytest.approx(denominator / numerator)
        assert row["df_numerator"] <= numerator + 1e-9
        explained = statistic * numerator
        assert row["partial_eta_squared"] == pytest.approx(explained / (explained + denominator))


def test_between_factors_match_statsmodels_linear_model(rng):
    index = pd.MultiIndex.from_product(map(range, (3, 2, 5)), names=["a", "b", "participant"])
    table = pd.DataFrame({"score": rng.normal(size=30)}, index).reset_index()
    expected = anova_lm(ols("score ~ C(a) * C(b)", table).fit())
    rows = build_first_rows(
        build_repeated_scores(table[["score"]].to_numpy(), [5] * 6), [3, 2], False
    )
    squares = expected["sum_sq"].to_numpy()
    assert rows["F"][:3].tolist() == pytest.approx(expected["F"][:3].tolist())
    assert rows["partial_eta_squared"][:3].tolist() == pytest.approx(
        squares[:3] / (squares[:3] + squares[3])
    )


def test_unequal_variances_match_statsmodels_brown_forsythe_test(rng):
    groups = rng.normal(size=(4, 8)) * [[1], [1], [2], [4]]
    expected = anova_oneway(groups, use_var="bf")
    row = build_first_rows(build_repeated_scores(groups.reshape(-1, 1), [8] * 4), [4], False).loc[
        "a"
    ]
    assert row[["F", "df_numerator", "df", "p"]].tolist() == pytest.approx(
        [expected.statistic, *expected.df, expected.pvalue]
    )


def test_nonspherical_degrees_of_freedom_match_huynh_feldt_formula(rng):
    table = rng.normal(size=(9, 5)).cumsum(axis=1)
    eigenvalues = np.linalg.eigvalsh(np.cov(helmert(5) @ table.T))
    greenhouse_geisser = eigenvalues.sum() ** 2 / (4 * eigenvalues @ eigenvalues)
    epsilon = (9 * 4 * greenhouse_geisser - 2) / (4 * (8 - 4 * greenhouse_geisser))
    test = compute_f_test(build_repeated_scores(table).estimate_contrasts(helmert(5)))
    assert epsilon < 1
    assert (test.numerator_degrees, test.denominator_degrees) == pytest.approx(
        (4 * epsilon, 32 * epsilon)
    )


def test_interaction_false_positive_rate_with_unequal_sizes_and_variances(rng):
    weights, rejections = np.kron(helmert(2), helmert(3)), []
    for _ in range(400):
        table = (rng.normal(size=(24, 3)) + rng.normal(size=(24, 1))) * [1, 1, 3]
        table[:8] *= 3
        contrasts = build_repeated_scores(table, [8, 16]).estimate_contrasts(weights)
        rejections.append(compute_f_test(contrasts).p_value < 0.05)
    assert 0.025 < np.mean(rejections) < 0.08


def fit_learning_curve(scores):
    times = np.arange(scores.shape[1], dtype=float)
    return LearningCurves.from_scores({"all": scores}, times, "score", list(times)).fits["all"]


def test_learning_rate_matches_nonlinear_least_squares(rng):
    def compute_curve(times, start, total_gain, rate):
        return start - total_gain * np.expm1(-rate * times)

    times = np.arange(6.0)
    scores = compute_curve(times, rng.normal(2, 0.2, (12, 1)), 0.4, 0.6) + rng.normal(
        0, 0.05, (12, 6)
    )
    parameters = curve_fit(compute_curve, times, scores.mean(axis=0), (2, 0.4, 0.6))[0]
    fit = fit_learning_curve(scores)
    assert fit.rate.mean == pytest.approx(parameters[2], rel=0.02)
    assert fit.gain.mean == pytest.approx(np.ptp(compute_curve(times, *parameters)), rel=0.01)


def test_learning_rate_interval_covers_truth_when_weak_participants_drop_out(rng):
    is_covered = []
    for _ in range(100):
        starts = np.sort(rng.normal(2, 0.2, (12, 1)), axis=0)
        scores = starts - 0.4 * np.expm1(-0.6 * np.arange(6)) + rng.normal(0, 0.07, (12, 6))
        scores[:5, 3:] = np.nan
        rate = fit_learning_curve(scores).rate
        is_covered.append(rate.lower < 0.6 < rate.upper < np.inf)
    assert np.mean(is_covered) > 0.88


def test_learning_rate_of_straight_line_is_only_bounded(rng):
    rate = fit_learning_curve(0.05 * np.arange(6) + rng.normal(0, 0.03, (12, 6))).rate
    assert rate.lower == 0 and rate.upper < 0.4


def test_within_participant_slope_matches_t_test_of_slopes(rng):
    covariate, table = (
        np.array([0, 3, 6, 12.0]),
        rng.normal(size=(7, 4)) + 9 * rng.normal(size=(7, 1)),
    )
    participants, zeros = np.repeat(range(7), 4), np.zeros(28, int)
    scores = SessionScores(
        table.reshape(-1, 1),
        participants,
        participants,
        zeros,
        zeros[:1],
        np.tile(covariate, 7),
        True,
    )
    effect, slopes = (
        scores.estimate_contrasts(np.ones((1, 1)))[0].compute_effect(),
        np.polyfit(covariate, table.T, 1)[0],
    )
    assert effect.mean == pytest.approx(slopes.mean())
    assert effect.p_value == pytest.approx(stats.ttest_1samp(slopes, 0).pvalue)


def test_between_participant_slope_matches_linear_regression(rng):
    ages, values = rng.uniform(20, 70, 400), rng.normal(size=400)
    participants, zeros = np.arange(400), np.zeros(400, int)
    scores = SessionScores(values[:, None], participants, participants, zeros, zeros[:1], ages)
    effect, regression = (
        scores.estimate_contrasts(np.ones((1, 1)))[0].compute_effect(),
        stats.linregress(ages, values),
    )
    assert effect.mean == pytest.approx(regression.slope)
    assert effect.standard_error == pytest.approx(regression.stderr, rel=0.1)


def test_holm_adjustment_matches_hand_calculation():
    assert list(adjust_p_values_holm(np.array([0.04, 0.01, 0.03, 0.6]))) == pytest.approx(
        [0.09, 0.04, 0.09, 0.6]
    )


def test_retest_reliability_matches_shrout_and_fleiss():
    """Table 2 of Shrout and Fleiss (1979): ICC(3,1) is 0.71, and the residual mean square 1.02."""
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    table = pd.DataFrame(ratings).rename_axis(index="participant", columns="test").stack()
    reliability = RetestReliability.from_scores(
        table.rename("score").reset_index().assign(stratum=0, eye="")
    )
    correlation = reliability.intraclass_correlation
    assert (correlation.mean, correlation.lower, correlation.upper) == pytest.approx(
        (0.715, 0.342, 0.946), abs=0.001
    )
    assert reliability.repeatability.mean == pytest.approx(2.77 * 1.02**0.5, abs=0.005)
