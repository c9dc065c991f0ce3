"""Estimates with 95% intervals. Each value is one task's, since episodes of one task are not independent."""

from collections.abc import Sequence
from math import comb, sqrt
from statistics import NormalDist, fmean, stdev
from typing import NamedTuple

from scipy.special import stdtrit

_UPPER = 0.975


class Estimate(NamedTuple):
    mean: float
    low: float | None
    high: float | None


def share(values: Sequence[float]) -> Estimate:
    """Wilson's interval, for values from 0 to 1. It stays open where every task succeeds."""
    mean, pull = fmean(values), NormalDist().inv_cdf(_UPPER) ** 2 / len(values)
    centre, half = mean + pull / 2, sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return Estimate(
        mean, min(max((centre - half) / (1 + pull), 0), mean), max(min((centre + half) / (1 + pull), 1), mean)
    )


def average(values: Sequence[float]) -> Estimate:
    """Student's interval. One value has none."""
    mean, count = fmean(values), len(values)
    if count < 2:
        return Estimate(mean, None, None)
    half = float(stdtrit(count - 1, _UPPER)) * stdev(values) / sqrt(count)
    return Estimate(mean, mean - half, mean + half)


def amount(values: Sequence[float]) -> Estimate:
    """The same, for what cannot be negative."""
    estimate = average(values)
    return estimate._replace(low=estimate.low and max(estimate.low, 0))


def pass_at(k: int, trials: int, successes: int) -> float:
    """The chance that k of these trials, drawn without replacement, hold a success."""
    return 1 - comb(trials - successes, k) / comb(trials, k)
