from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from ado_psychopy import (
    Designer,
    InputError,
    SimulatedObserver,
    Stimulus,
    YesNo,
    compare,
    read_trials,
    score,
)
from ado_psychopy.models.responses import yes_no

THRESHOLD = 0.02
CONTRASTS = THRESHOLD * 10 ** np.linspace(-0.3, 0.3, 5)


def compute_power_law_d_prime(contrast):
    """An independent transducer, with d' = 1.273 at THRESHOLD."""
    return 1.273 * (contrast / THRESHOLD) ** 2.2


def build_expected_trials(criterion, repeat_count=40, participant="P"):
    """Return trials whose response rates equal their probabilities, in random order."""
    rows = []
    for contrast in (0, 0, 0, *CONTRASTS):
        rate = stats.norm.sf(criterion - compute_power_law_d_prime(contrast))
        responses = np.arange(repeat_count) + 0.5 < rate * repeat_count
        rows += [
            (contrast, "present" if contrast else "absent", "present" if is_present else "absent")
            for is_present in responses
        ]
    table = pd.DataFrame(rows, columns=["contrast", "target", "response"])
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    return table.assign(participant=participant, spatial_frequency_cpd=3)


def test_rating_probabilities_match_sampled_evidence():
    rng = np.random.default_rng(0)
    d_prime = np.sqrt(2) * stats.norm.ppf(1 - 0.5 * np.exp(-(10 ** (2 * 0.1))))
    evidence = rng.normal(d_prime * (rng.random(200_000) > 0.1))
    ratings = np.digitize(evidence, 0.8 + np.array([-1, -0.5, 0, 0.5, 1]))
    is_random = rng.random(len(ratings)) < 0.15
    ratings = np.where(is_random, ratings // 3 * 3 + rng.integers(3, size=len(ratings)), ratings)
    probabilities = yes_no.compute_rating_probabilities(0.1, 3, 2, 0.1, 0.8, 1)
    np.testing.assert_allclose(probabilities[:-1], np.bincount(ratings) / len(ratings), atol=0.005)
    assert probabilities[-1] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("alternative_count", [2, 4, 10])
def test_equivalent_d_prime_gives_the_accuracy_at_threshold(alternative_count):
    evidence = np.random.default_rng(0).normal(size=(100_000, alternative_count))
    evidence[:, 0] += yes_no.compute_equivalent_d_prime(alternative_count)
    expected = 1 - (1 - 1 / alternative_count) * np.exp(-1)
    assert np.mean(evidence.argmax(axis=1) == 0) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("criterion", [0.2, 1, 2])
def test_threshold_does_not_depend_on_criterion(criterion):
    result = score(read_trials(build_expected_trials(criterion)))
    assert np.log10(result.threshold.mean / THRESHOLD) == pytest.approx(0, abs=0.025)
    assert result.decision_criterion.lower < criterion < result.decision_criterion.upper
    standard_error = np.sqrt(stats.norm.sf(criterion) * stats.norm.cdf(criterion) / 120)
    assert result.decision_criterion.width < 6 * standard_error / stats.norm.pdf(criterion)
    assert result.reliability.reliable
    assert result.summary()["threshold_d_prime"] == 1.273


def test_strict_observer_at_faint_contrasts_is_not_key_bias():
    table = build_expected_trials(2.3).query("contrast < 0.025")
    assert (table["response"] == "absent").mean() > 0.9
    assert score(read_trials(table)).reliability.reliable


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(response="present"), "Explain the task"),
        (lambda table: table.replace({"response": {"present": "no", "absent": "yes"}}), "coding"),
        (lambda table: table.query("target == 'present'"), "No trial was signal-absent"),
        (lambda table: table.assign(response="absent", contrast=0.5), "at chance"),
    ],
)
def test_uninformative_responses_are_unreliable(change, message):
    result = score(read_trials(change(build_expected_trials(1, 10))))
    assert message in " ".join(result.reliability.reasons)


def test_giving_up_is_unreliable_but_the_same_misses_in_random_order_are_not():
    table = build_expected_trials(1, 12)
    table.loc[66:, "response"] = "absent"
    assert "The last 3" in " ".join(score(read_trials(table)).reliability.reasons)
    shuffled = table.sample(frac=1, random_state=1).reset_index(drop=True)
    assert "The last" not in " ".join(score(read_trials(shuffled)).reliability.reasons)


def test_designer_proposes_independent_absent_trials():
    observer = SimulatedObserver.with_parameters((100, 2.5, 3, 0.5))
    model, rng = YesNo(absent_probability=0.4), np.random.default_rng(0)
    designer, is_absent = Designer([3], response_model=model, seed=0), []
    for _ in range(100):
        stimulus = designer.propose()
        is_absent.append(stimulus.contrast == 0)
        outcome = replace(observer, criterion=0.3).draw_yes_no_outcome(stimulus, model, rng)
        designer.update(stimulus, outcome)
    assert stats.binomtest(sum(is_absent), 100, 0.4).pvalue > 0.01
    assert abs(np.corrcoef(is_absent[1:], is_absent[:-1])[0, 1]) < 0.3
    result = designer.result()
    assert result.threshold.lower < 10 ** -observer.log_sensitivity(3) < result.threshold.upper
    assert (
        score(read_trials(result.trials.to_frame().assign(participant="P"))).threshold
        == result.threshold
    )


def test_designer_rejects_correctness_and_screening():
    with pytest.raises(InputError, match='"present" or "absent"'):
        Designer(response_model=YesNo()).update(Stimulus(3, 0.1), True)
    with pytest.raises(InputError, match="needs a forced choice"):
        Designer(response_model=YesNo(), goal="screening")
    with pytest.raises(InputError, match="absent_probability"):
        YesNo(absent_probability=0.0)


def test_comparison_converts_to_the_d_prime_of_the_forced_choice():
    rng, tables = np.random.default_rng(0), []
    for index, criterion in enumerate([0.3, 0.8, 1.3, 1.8]):
        contrasts = rng.permutation(np.repeat(CONTRASTS, 70))
        evidence = rng.normal(size=(len(contrasts), 10))
        evidence[:, 0] += compute_power_law_d_prime(contrasts)
        forced_choice = {"contrast": contrasts, "correct": 1 * (evidence.argmax(axis=1) == 0)}
        constants = {"participant": f"P{index}", "spatial_frequency_cpd": 3, "n_alternatives": 10}
        yes_no_trials = read_trials(build_expected_trials(criterion, participant=f"P{index}"))
        tables += [
            pd.DataFrame(forced_choice | constants).assign(condition="letters"),
            yes_no_trials.assign(condition="yes_no"),
        ]
    comparison = compare(pd.concat(tables, ignore_index=True), by="condition")
    assert "converted to d' = 1.98" in str(comparison)
    # Without the conversion, the difference is log10(1.98 / 1.27) / 2.2 = 0.088.
    assert comparison.difference.mean == pytest.approx(0, abs=0.03)
