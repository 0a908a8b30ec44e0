"""Statistics over seeds, with 95% intervals. A run that never converged counts as infinite, and is not dropped."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

_RESAMPLES = 5000


class Estimate(NamedTuple):
    """A statistic with its 95% confidence interval.

    Attributes:
        value: The statistic of the sample.
        low: The lower end of the interval.
        high: The upper end of the interval.
    """

    value: float
    low: float
    high: float


def _bootstrap(values: Sequence[float], statistic: Callable[..., Any]) -> Estimate:
    """A statistic with a percentile interval. Its ends are not interpolated, since values may be infinite."""
    data = np.asarray(values, dtype=np.float64)
    resamples = statistic(np.random.default_rng(0).choice(data, (_RESAMPLES, len(data))), axis=-1)
    low = np.quantile(resamples, 0.025, method="lower")
    high = np.quantile(resamples, 0.975, method="higher")
    return Estimate(float(statistic(data, axis=-1)), float(low), float(high))


def median(values: Sequence[float]) -> Estimate:
    """Estimate the median.

    Args:
        values: One for each seed. They may be infinite.

    Returns:
        The median, with a percentile bootstrap interval.
    """
    return _bootstrap(values, np.median)


def interquartile_mean(values: Sequence[float]) -> Estimate:
    """Estimate the mean of the middle half of the values.

    Args:
        values: One for each seed. They may be infinite.

    Returns:
        That mean, with a percentile bootstrap interval.
    """
    return _bootstrap(values, lambda data, axis: stats.trim_mean(data, 0.25, axis=axis))


def success_rate(successes: int, runs: int) -> Estimate:
    """Estimate the probability of success.

    Args:
        successes: How many runs succeeded.
        runs: How many there were in all.

    Returns:
        The fraction that succeeded, with Wilson's interval. Unlike a bootstrap's, that does not shrink to a point when
        none or all succeed.
    """
    return Estimate(successes / runs, *stats.binomtest(successes, runs).proportion_ci(method="wilson"))
