"""Gradients of traced functions and of whole runs."""

import numpy as np
import pytest

from gym_lyapunov import load_task
from gym_lyapunov.symbolic import trace
from gym_lyapunov.symbolic.adjoint import Adjoint
from gym_lyapunov.symbolic.native import batch
from gym_lyapunov.symbolic.repetition import repeat


@pytest.mark.parametrize("work_per_call", [2000, 10**8])
def test_the_gradient_of_a_run_matches_finite_differences(work_per_call, monkeypatch):
    monkeypatch.setattr(batch, "_WORK_PER_CALL", work_per_call)
    plant = load_task("cartpole").plant
    rng = np.random.default_rng(0)

    def step(x, cost, gains):
        u = np.clip(300 * np.tanh(gains @ x), -200, 200) * np.ones(1)
        return plant.step(x, u), cost + np.log1p(x @ x)

    traced = trace(step, 2, 1, 2)
    weights = np.array([0.3, -0.2, 1])
    points = np.c_[rng.uniform(-0.5, 0.5, (11, 2)), np.zeros(11), rng.uniform([2, 0.3], [4, 0.6], (11, 2))]
    final, gradient = Adjoint(traced)(points, 40, weights)
    moved = [
        [repeat(traced, points + side * move, 40)[:, :3] @ weights for move in np.eye(5)] for side in (1e-6, -1e-6)
    ]
    np.testing.assert_array_equal(final, repeat(traced, points, 40))
    np.testing.assert_allclose(gradient, np.subtract(*moved).T / 2e-6, rtol=1e-5, atol=1e-7)
    assert np.abs(gradient).max(axis=0).min() > 0.1


def test_a_gradient_passes_straight_through_a_sensors_resolution():
    step = trace(lambda x: 0.5 * 0.01 * np.floor(x / 0.01 + 0.5), 1)
    start = np.array([[0.8]])
    plain, through = (Adjoint(step, straight_through)(start, 3, np.ones(1)) for straight_through in (False, True))
    assert plain.final == through.final == pytest.approx(0.1)
    assert (plain.gradient[0, 0], through.gradient[0, 0]) == pytest.approx((0, 0.125))


@pytest.mark.parametrize("size", [4, 200, 700])
def test_the_gradient_is_the_same_on_the_lanes_that_a_long_step_gets_once_it_is_optimised(size, monkeypatch):
    adjoint = Adjoint(trace(lambda x: np.sin(x * np.sum(x * x) / size + np.roll(x, 1)), size))
    points = np.random.default_rng(0).uniform(-1, 1, (33, size))
    quick = adjoint(points, 3, np.ones(size))
    monkeypatch.setattr(batch, "_WORTH_OPTIMISING", 0)
    np.testing.assert_array_equal(adjoint(points, 3, np.ones(size)), quick)
    assert np.abs(quick.gradient).min() > 0
