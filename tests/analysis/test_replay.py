"""Scores are confirmed by a replay on the user's own function."""

import numpy as np
import pytest
from support.controllers import gain_controller
from support.reference_runs import true_run
from support.simple_plants import UNBOUNDED, settle_task

from gym_lyapunov import InputError, Plant, Task, simulate
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import Fuzzy
from gym_lyapunov.plants.integration.integrators import RK4
from sb3_ext import design


def far_stiffness(x, u):
    """Mild near the start and the target. Only a long, fast move reaches the speeds at which the drag is stiff."""
    return np.array([x[1], u[0] - 400 * np.maximum(np.abs(x[1]) - 2, 0) ** 2 * np.tanh(x[1])])


@pytest.mark.slow
def test_a_replay_refines_an_integrator_that_the_first_probes_found_accurate():
    plant = Plant(far_stiffness, dt=0.1, states={"x": UNBOUNDED, "v": UNBOUNDED}, inputs={"u": (-1, 1)})
    objectives = {
        "fast": {"settle": "x", "band": 0.1, "good": 10, "bad": 30},
        "gentle": {"peak": "v", "good": 2, "bad": 2.1},
    }
    task = Task(plant, horizon=30, start={"x": 20}, objectives=objectives)
    controller = gain_controller(plant, [[1, 2]])
    refined, result = confirmed_score(task, controller)
    peak = np.abs(true_run(far_stiffness, controller, [20, 0], 0.1, 60)[:, 1]).max()
    assert task.plant.integrator == RK4(1) != refined.plant.integrator
    assert score(task, controller).measures["gentle"] != pytest.approx(peak, abs=1e-3)
    assert result.measures["gentle"] == pytest.approx(peak, abs=1e-4)
    assert design(task, only="lqr", proof_budget=0).result["integrator"] != RK4(1).description


def test_a_replay_stops_the_run_where_the_trace_is_not_the_function():
    def two_faced(x, u):
        narrow = x.dtype != object and 0.4 < x[0] < 0.6 and -0.75 < x[1] < -0.55 and abs(u[0]) < 0.5
        return np.array([x[1], u[0] + narrow])

    plant = Plant(two_faced, dt=0.05, method="euler", states={"x": (-10, 10), "v": (-10, 10)}, inputs={"u": (-1, 1)})
    with pytest.raises(InputError, match=r"the trace differs from a direct call at x = 0\.[45]"):
        confirmed_score(settle_task(plant, "x", start={"x": 1}), gain_controller(plant, [[2, 2]]))


@pytest.mark.slow
def test_dry_friction_is_simulated_and_replayed():
    def sliding(x, u):
        return np.array([x[1], u[0] - 0.05 * np.sign(x[1])])

    plant = Plant(sliding, dt=0.05, states={"x": (-5, 5), "v": (-5, 5)}, inputs={"u": (-1, 1)})
    controller = Fuzzy.pd(plant, {"x": 0.2, "v": 0.4}, -1)
    result = confirmed_score(settle_task(plant, "x", start={"x": 1}), controller).score
    fine = Plant(sliding, dt=0.05, states=plant.states, inputs=plant.inputs, method="euler", substeps=256)
    assert result.measures["fast"] == pytest.approx(simulate(fine, controller, [1, 0], 10).metrics("x", 0.05)["settle"])


@pytest.mark.parametrize("rate", [5000, 20_000])
@pytest.mark.parametrize(("limit", "kept"), [(0.975, False), (0.995, True)])
def test_a_mode_that_rings_hundreds_of_times_in_a_sample_shows_its_first_peak(rate, limit, kept):
    states = {"y": (-50, limit), "s": UNBOUNDED}
    plant = Plant(
        lambda x, u: [rate * x[1], rate * (u[0] - x[0] - 0.02 * x[1])],
        dt=0.1,
        states=states,
        inputs={"u": (-1e-3, 1e-3)},
    )
    result = confirmed_score(settle_task(plant, "y", start={"s": 1}), gain_controller(plant, [[0, 0]])).score
    assert result.within_limits == kept  # the peak is 0.9845
