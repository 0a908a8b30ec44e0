"""Statistics over seeds, and Pareto fronts."""

import numpy as np
import pytest
from scipy import stats

from gym_lyapunov.analysis.pareto import dominates, pareto_front
from gym_lyapunov.analysis.statistics import interquartile_mean, median, success_rate


def test_statistics_against_scipy_and_with_runs_that_never_converged():
    data = np.random.default_rng(0).normal(size=40)
    reference = stats.bootstrap((data,), np.median, method="percentile", rng=1).confidence_interval
    assert median(data) == pytest.approx((np.median(data), *reference), abs=0.05)
    assert interquartile_mean([1, 2, 3, 4, 5, 6, 7, np.inf]).value == 4.5
    assert median([1, np.inf, np.inf]).value == np.inf
    assert success_rate(20, 20) == pytest.approx((1, 0.839, 1), abs=1e-3)


def test_pareto():
    assert dominates([1, 2], [1, 1])
    assert not dominates([1, 1], [1, 1])
    assert not dominates([2, 0], [1, 1])
    assert pareto_front([[1, 3], [2, 2], [1, 2], [3, 0], [2, 2]]).tolist() == [0, 1, 3, 4]
    assert pareto_front([[[2, 2], [2, 2]], [[1, 1], [3, 0]], [[1, 1], [1, 1]]]).tolist() == [0, 1]
