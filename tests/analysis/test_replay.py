"""Scores are confirmed by a replay on the user's own function."""

import numpy as np
import pytest
from support.controllers import gain_controller
from support.reference_runs import true_run
from support.simple_plants import UNBOUNDED, settle_task

from gym_lyapunov import Candidate, InputError, Method, Plant, Task, simulate
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import Fuzzy
from gym_lyapunov.plants.integration.integrators import RK4
from sb3_ext import design


def far_stiffness(x, u):
    """Mild near the start and the target. Only a long, fast move reaches the speeds at which the drag is stiff."""
    return np.array([x[1], u[0] - 400 * np.maximum(np.abs(x[1]) - 2, 0) ** 2 * np.tanh(x[1])])


def stiff_task():
    plant = Plant(far_stiffness, dt=0.1, states={"x": UNBOUNDED, "v": UNBOUNDED}, inputs={"u": (-1, 1)})
    objectives = {
        "fast": {"settle": "x", "band": 0.1, "good": 10, "bad": 30},
        "gentle": {"peak": "v", "good": 2, "bad": 2.1},
    }
    return Task(plant, horizon=30, start={"x": 20}, objectives=objectives)


class Counted(Method):
    """Gives one controller, and counts its fits in a file, since they may run in another process."""

    def __init__(self, name, controller, folder, in_main_process=False):
        self.name = name
        self.controller = controller
        self.file = folder / f"{name}.txt"
        self.in_main_process = in_main_process

    def fit(self, task, context, earlier):
        with self.file.open("a") as file:
            file.write("x")
        return Candidate(self.controller)

    @property
    def fits(self):
        return len(self.file.read_text())


@pytest.mark.slow
def test_a_replay_refines_an_integrator_that_the_first_probes_found_accurate():
    task = stiff_task()
    controller = gain_controller(task.plant, [[1, 2]])
    refined, result, was_accurate = confirmed_score(task, controller)
    peak = np.abs(true_run(far_stiffness, controller, [20, 0], 0.1, 60)[:, 1]).max()
    assert task.plant.integrator == RK4(1) != refined.plant.integrator
    assert not was_accurate
    assert score(task, controller).measures["gentle"] != pytest.approx(peak, abs=1e-3)
    assert result.measures["gentle"] == pytest.approx(peak, abs=1e-4)
    assert design(task, only="lqr", proof_budget=0).result["integrator"] != RK4(1).description


def test_controllers_that_were_found_with_an_inaccurate_integrator_are_found_again(tmp_path):
    task = stiff_task()
    method = Counted("mine", gain_controller(task.plant, [[1, 2]]), tmp_path)
    design(task, methods=[method], only="mine", proof_budget=0)
    assert method.fits > 1


@pytest.mark.parametrize("in_main_process", [False, True])
def test_a_run_on_an_edge_is_scored_again_and_no_controller_is_found_again(tmp_path, in_main_process):
    def lags(x, u):
        return np.array([u[0] - x[0], x[0] - x[1]])

    plant = Plant(lags, dt=0.125, states={"a": UNBOUNDED, "b": UNBOUNDED}, inputs={"u": (-1, 1)})
    peak = np.exp(-1)  # of b = t exp(-t), which a sample meets
    objectives = {"low": {"peak": "b", "good": peak - 2e-5, "bad": peak + 2e-5}}
    task = Task(plant, horizon=20, start={"a": 1}, objectives=objectives, margins="none")
    on_the_edge = Counted("idle", gain_controller(plant, [[0, 0]]), tmp_path, in_main_process)
    other = Counted("other", gain_controller(plant, [[1, 0]]), tmp_path)
    result = design(task, methods=[other, on_the_edge], only="idle,other", proof_budget=0).result
    assert task.plant.integrator == RK4(1)
    assert result["integrator"] != RK4(1).description
    assert result["controllers"]["idle"]["min_satisfaction"] == pytest.approx(0.5, abs=1e-6)
    assert (on_the_edge.fits, other.fits) == (1, 1)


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
