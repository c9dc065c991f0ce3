"""Computes the stopping rule's exact pass probability and cost, and compares with the complete test."""

from functools import cache

import pytest
from scipy.stats import binom

from elision.rollout.ledger import PRICES
from elision.trainer import stopping_rule
from elision.trainer.trials import Trial, TrialSettings

SAMPLES = 8


def create_settings(tolerance, samples=SAMPLES):
    return TrialSettings(samples, 12, tolerance, "transcript", PRICES["flat"])


def create_results(successes, failures):
    return [Trial(index < successes, 1, 1, 0, 0) for index in range(successes + failures)]


def evaluate_sequential_test(success_rate, control_rate, settings):
    """Return the probability of a pass and the expected number of trials."""

    @cache
    def evaluate_state(*counts):
        sides = create_results(*counts[:2]), create_results(*counts[2:])
        if (decision := stopping_rule.decide_accuracy(*sides, settings)) is not None:
            return decision, 0
        offset, rate = (
            (2, control_rate) if stopping_rule.needs_control_trial(*sides, settings) else (0, success_rate)
        )
        success, failure = (
            evaluate_state(*(count + (i == index) for i, count in enumerate(counts)))
            for index in (offset, offset + 1)
        )
        return rate * success[0] + (1 - rate) * failure[0], 1 + rate * success[1] + (1 - rate) * failure[1]

    return evaluate_state(0, 0, 0, 0)


@pytest.mark.parametrize("tolerance", [0, 0.125])
@pytest.mark.parametrize("rates", [(1, 1), (0.5, 1), (0.125, 1), (0.9, 0.9), (0.5, 0.5), (0.2, 0.6), (0, 0)])
def test_early_stopping_approximates_the_complete_test(rates, tolerance):
    treatment, control = (binom.pmf(range(SAMPLES + 1), SAMPLES, rate) for rate in rates)
    expected = sum(
        treatment[n] * control[: n + round(tolerance * SAMPLES) + 1].sum() for n in range(1, SAMPLES + 1)
    )
    probability, trial_count = evaluate_sequential_test(*rates, create_settings(tolerance))
    assert expected - 0.05 < probability < expected + 0.01
    if rates[1] == 1:
        assert trial_count < 2 * SAMPLES * 2 / 3


@pytest.mark.parametrize(
    ("tolerance", "samples", "expected"), [(0, 8, 8), (0.125, 8, 6), (0, 1, 1), (1, 8, 1)]
)
def test_groups_and_single_candidates_pass_after_the_same_successes(tolerance, samples, expected):
    settings = create_settings(tolerance, samples)
    assert stopping_rule.count_required_trials(0, settings) == expected
    assert stopping_rule.decide_accuracy(create_results(expected, 0), [], settings) is True
    assert stopping_rule.decide_accuracy(create_results(expected - 1, 0), [], settings) is None


def test_faults_count_as_neither_success_nor_failure():
    settings = create_settings(0)
    assert stopping_rule.decide_accuracy([None, *create_results(7, 0)], [], settings) is True
    assert stopping_rule.decide_accuracy([None] * SAMPLES, [], settings) is False
