"""The predictive controller: its solver against DAQP, its C against Python, and its safe input."""

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import block_diag
from support.exported import InC, needs_c

from gym_lyapunov import InputError, certify, load_controller, load_task, to_onnx
from gym_lyapunov.controllers.mpc.active_set import Constraint, solve
from gym_lyapunov.controllers.mpc.law import MPCSample
from gym_lyapunov.envs.suite import reference_files
from gym_lyapunov.symbolic import array, trace


def mpc_of(job):
    return load_controller(reference_files(job)["mpc"])


def daqp(hessian, gradient, rows, low, high):
    """The minimum, or None if the constraints conflict."""
    shapes = {"h": ca.Sparsity.dense(*hessian.shape), "a": ca.Sparsity.dense(*rows.shape)}
    solver = ca.conic("qp", "daqp", shapes, {"error_on_fail": False})
    found = solver(h=hessian, g=gradient, a=rows, lba=low, uba=high)
    return np.array(found["x"]).ravel() if solver.stats()["success"] else None


def test_the_solver_agrees_with_daqp_on_drawn_programs_and_on_which_have_no_solution():
    size = 4
    count = 9

    def solved(factor, rows, bounds):
        rows = rows.reshape(count, size)

        def constraints(x):
            return [Constraint(row @ x - bound, row, 1e-10) for row, bound in zip(rows, bounds, strict=True)]

        step, finished = solve(factor.reshape(size, size), constraints, 60)
        return array([finished, *step])

    ours = trace(solved, size * size, count * size, count)
    rng = np.random.default_rng(0)
    feasible = []
    for _ in range(200):
        factor = np.triu(rng.normal(size=(size, size))) + 3 * np.eye(size)
        rows = rng.normal(size=(count, size))
        bounds = rng.normal(size=count)
        finished, *step = ours(factor.ravel(), rows.ravel(), bounds)
        expected = daqp(np.linalg.inv(factor @ factor.T), np.zeros(size), rows, -np.inf, bounds)
        feasible.append(expected is not None)
        assert finished == feasible[-1]
        if finished:
            assert step == pytest.approx(expected, rel=1e-6, abs=1e-6)
    assert 20 < sum(feasible) < 180


def closed_loop(task, controller, targets, steps, start=None):
    """The readings and inputs, with the user's function under SciPy's solver and dead times of whole samples."""
    plant = task.plant
    point = task.operating_point
    (delay,) = {round(seconds / plant.dt) for seconds in plant.dead_times.flat}
    x = point.x if start is None else np.array(start, dtype=float)
    controller.reset()
    controller.set_target(**{**task.set_points, **targets})
    readings = []
    inputs = [point.u] * delay
    for _ in range(steps):
        values = {**plant.params, **dict(zip(plant.states, x, strict=True))}
        readings.append([values[name] for name in task.sensed])
        inputs.append(controller(readings[-1]))
        x = solve_ivp(lambda _, x: plant.dynamics(x, inputs[-1 - delay], **plant.params), (0, plant.dt), x).y[:, -1]
    return np.array(readings), np.array(inputs[delay:])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("job", "targets", "start"),
    [("buck", {}, [0, 0]), ("lane", {}, [0.8, 0, 0, 0]), ("quadrotor", {"x": 1, "z": -0.5}, None)],
)
def test_its_moves_are_those_of_daqp_with_the_limits_of_inputs_slew_and_states(job, targets, start):
    task = load_task(job)
    mpc = mpc_of(job)
    readings, _ = closed_loop(task, mpc, targets, 60, start)
    readings = np.hstack([readings, np.tile([{**task.set_points, **targets}[name] for name in mpc.targets], (60, 1))])
    m = len(mpc.inputs)
    blocks = np.array(mpc.horizon.blocks)
    size = m * len(blocks)
    places = [mpc.states.index(name) for name in mpc.limits.signals]

    def problem(reading, memory):
        sample = MPCSample(mpc, reading, memory)
        states = [each.x[places] + np.outer(sample._x[places], np.eye(1 + size)[0]) for each in sample._predictions]
        return {"moves": sample.plan().moves, "cost": sample.cost.ravel(), "states": np.ravel(states)}

    traced = trace(problem, mpc.n_read, mpc.n_memory)
    largest = np.where(task.plant.largest_moves, task.plant.largest_moves, np.inf)
    slew = np.outer((np.r_[1, blocks[:-1]] + blocks) / 2, largest).ravel()
    times = blocks.cumsum() + np.ceil(mpc.model.delays.max())
    widening = np.outer(times[0] / times, mpc.limits.scales).reshape(-1, 1)
    half_ranges = np.ptp(mpc.input_limits, axis=0) / 2
    memory = mpc.initial(readings[0])
    constrained = 0
    for reading in readings:
        moves, cost, states = traced.named(reading, memory).values()
        cost = cost.reshape(1 + size, -1) / cost[size + 2]
        hessian = cost[1:, 1:]
        unit_slack = 1e-3 * (np.sqrt(np.diag(np.linalg.inv(hessian))[:m]) / half_ranges).max()
        free, by_move = np.split(states.reshape(-1, 1 + size), [1], axis=1)
        low, high = np.tile(mpc.limits.bounds, len(blocks)) - free.T
        lowest, highest = np.tile(mpc.input_limits - mpc.layout.split(memory).past_inputs[:m], len(blocks))
        of_the_inputs = np.pad(np.vstack([np.kron(np.tri(len(blocks)), np.eye(m)), np.eye(size)]), [(0, 0), (0, 1)])
        rows = np.vstack([of_the_inputs, np.c_[by_move, unit_slack * widening], np.c_[by_move, -unit_slack * widening]])
        none = np.full(len(low), np.inf)
        bounds = np.r_[lowest, -slew, low, -none], np.r_[highest, slew, none, high]
        expected = daqp(block_diag(hessian, 1), np.r_[cost[1:, 0], 0], rows, *bounds)
        assert moves[:m] == pytest.approx(expected[:m], abs=1e-4 * half_ranges.max())
        constrained += not np.allclose(expected[:-1], -np.linalg.solve(hessian, cost[1:, 0]), atol=1e-6)
        memory = mpc.law(reading, memory)[1]
    assert constrained >= 5


@pytest.mark.slow
@needs_c
@pytest.mark.parametrize(("job", "targets"), [("reactor", {"temperature": 355}), ("pmsm", {"speed": 330})])
def test_its_c_gives_the_same_closed_loop(job, targets):
    task = load_task(job)
    mpc = mpc_of(job)
    readings, inputs = closed_loop(task, mpc, targets, 400)
    np.testing.assert_allclose(closed_loop(task, InC(mpc), targets, 400)[1], inputs, atol=1e-6)
    ((name, target),) = targets.items()
    assert readings[-1, mpc.measured.index(name)] == pytest.approx(target, rel=2e-3)


@pytest.mark.slow
def test_the_solver_keeps_the_current_within_its_circle_and_without_it_the_law_does_not():
    task = load_task("pmsm")
    mpc = mpc_of("pmsm")
    mpc = mpc.model_copy(update={"horizon": mpc.horizon.model_copy(update={"largest_errors": np.full(2, 1e3)})})
    amps = []
    for controller in (mpc, mpc.model_copy(update={"iterations": 0})):
        readings, inputs = closed_loop(task, controller, {"speed": -200}, 300)
        amps.append(np.hypot(*readings[:, :2].T).max())
        assert np.hypot(*inputs.T).max() <= 27.8
    assert 14 < amps[0] < 20 < amps[1]


@pytest.mark.slow
@pytest.mark.parametrize(("safe", "expected"), [((0.125,), 0.125), (None, "last")])
def test_a_solver_that_does_not_finish_gives_the_safe_input_or_the_last(safe, expected):
    mpc = mpc_of("buck").model_copy(update={"iterations": 1, "safe_input": safe})
    assert mpc([-1.0, 0.0]).item() == (mpc.rest_input.item() if expected == "last" else expected)


def test_a_linear_plant_gets_constant_matrices():
    assert not mpc_of("four-tanks").model.is_linear
    mpc = mpc_of("shell")
    assert mpc.model.is_linear
    assert not len(mpc.gain_memory(np.zeros(mpc.n_memory)))


@pytest.mark.slow
def test_it_says_that_it_has_no_proof_and_no_onnx_form():
    mpc = mpc_of("dead-time")
    certificate = certify("dead-time", mpc, 1)
    assert certificate.outcome == "undecided"
    assert "No proof is possible" in certificate.summary
    with pytest.raises(InputError, match="C"):
        to_onnx(mpc, "law")
