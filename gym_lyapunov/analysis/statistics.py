"""Summaries over seeds, with 95% intervals. A run that never got there counts as infinite, and is not dropped."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def _bootstrap(values: Sequence[float], statistic: Callable[..., Any]) -> Estimate:
    """A percentile interval. Ranks pick its ends, because interpolating towards infinity is undefined."""
    data = np.asarray(values, dtype=np.float64)
    resamples = statistic(np.random.default_rng(0).choice(data, (5000, len(data))), axis=-1)
    low = np.quantile(resamples, 0.025, method="lower")
    high = np.quantile(resamples, 0.975, method="higher")
    return Estimate(float(statistic(data, axis=-1)), float(low), float(high))


def median(values: Sequence[float]) -> Estimate:
    return _bootstrap(values, np.median)


def interquartile_mean(values: Sequence[float]) -> Estimate:
    """The mean of the middle half."""
    return _bootstrap(values, lambda data, axis: stats.trim_mean(data, 0.25, axis=axis))


def success_rate(successes: int, runs: int) -> Estimate:
    """With Wilson's interval, which unlike a bootstrap stays honest at none and at all."""
    return Estimate(successes / runs, *stats.binomtest(successes, runs).proportion_ci(method="wilson"))
