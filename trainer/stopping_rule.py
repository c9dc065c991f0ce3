"""Decides from a prefix of the trials whether an omission keeps the accuracy of its control.

The complete test has `samples` trials on each side. It passes if a trial with the omission succeeds, and
the accuracy with the omission is at least the control's minus `tolerance`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln

from elision.trainer.trials import Trial, TrialSettings

REVERSAL_PROBABILITY = 0.05
"""A test stops once the predictive probability that the remaining trials reverse its result is below this."""
_EPSILON = 1e-9

type Results = Sequence[Trial | None]
"""The trials so far. None is a trial that a fault ended: it counts towards `samples`, but not in accuracy."""


@dataclass(frozen=True)
class Outcome:
    """Summarizes the trials of one omission or control. `tokens` is their mean."""

    trials: int
    successes: int
    tokens: float

    @property
    def accuracy(self) -> float:
        return self.successes / self.trials


def summarize_trials(results: Results) -> Outcome | None:
    if not (valid := [trial for trial in results if trial]):
        return None
    return Outcome(len(valid), sum(t.success for t in valid), fmean(t.tokens for t in valid))


def count_successes(results: Results) -> int:
    return sum(trial.success for trial in results if trial)


def count_failures(results: Results) -> int:
    return sum(not trial.success for trial in results if trial)


def count_allowed_failures(settings: TrialSettings) -> int:
    """Return how many of `samples` trials may fail against a control that always succeeds."""
    return min(int(settings.samples * settings.tolerance + _EPSILON), settings.samples - 1)


def count_required_trials(failure_count: int, settings: TrialSettings) -> int:
    """Return after how many trials, `failure_count` of them failures, the test passes without a control."""
    for trial_count in range(failure_count + 1, settings.samples):
        remaining = settings.samples - trial_count
        accuracies, probabilities = _predict_accuracy(trial_count - failure_count, failure_count, remaining)
        if probabilities[accuracies + settings.tolerance + _EPSILON < 1].sum() < REVERSAL_PROBABILITY:
            return trial_count
    return settings.samples


def decide_accuracy(treatment: Results, control: Results, settings: TrialSettings) -> bool | None:
    """Return the complete test's result once the remaining trials are unlikely to reverse it, or else None.

    A false pass costs more than a false failure, so a pass must hold even if all remaining controls succeed.
    """
    (accuracies, probabilities), (control_accuracies, control_probabilities) = (
        _predict_accuracy(count_successes(side), count_failures(side), settings.samples - len(side))
        for side in (treatment, control)
    )
    # For each final accuracy of the treatment, the number of final control accuracies that it passes against.
    limits = np.searchsorted(control_accuracies, accuracies + settings.tolerance + _EPSILON) * (
        accuracies > 0
    )
    if (
        count_successes(treatment)
        and probabilities[limits < len(control_accuracies)].sum() < REVERSAL_PROBABILITY
    ):
        return True
    pass_probability = probabilities @ np.append(0, control_probabilities.cumsum())[limits]
    return False if pass_probability < REVERSAL_PROBABILITY else None


def needs_control_trial(treatment: Results, control: Results, settings: TrialSettings) -> bool:
    """Return whether the next trial should be a control. Controls matter only after the treatment fails."""
    if settings.samples in (len(treatment), len(control)):
        return len(control) < settings.samples
    if treatment and not count_successes([*treatment, *control]) and any(treatment):
        return True  # other candidates share the control, and one that never succeeds decides them all
    excess_failures = count_failures(treatment) - count_failures(control)
    return excess_failures > count_allowed_failures(settings) and len(control) <= len(treatment)


def _predict_accuracy(
    successes: int, failures: int, remaining: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the possible final accuracies, ascending, and their beta-binomial probabilities.

    The prior on the success rate is uniform.
    """
    more = np.arange(remaining + 1)
    log_weights = betaln(successes + more + 1, failures + remaining - more + 1)
    log_weights -= betaln(more + 1, remaining - more + 1)
    weights = np.exp(log_weights - log_weights.max())
    return (successes + more) / max(successes + failures + remaining, 1), weights / weights.sum()
