"""`linearize` and `LinearModel` against python-control and against responses in closed form."""

import control
import numpy as np
import pytest

from gym_lyapunov import InputError, Plant, Task, find_operating_point, linearize
from gym_lyapunov.trim import OperatingPoint

DT = 0.1
A = np.array([[0.0, 1.0], [-2.0, -0.7]])
B = np.array([[0.0, 0.5], [1.0, -0.3]])


def oscillator(push_delay=0.0, pull_delay=0.0):
    return Plant(
        lambda x, u: A @ x + B @ u,
        dt=DT,
        states={"position": (-9, 9), "speed": (-9, 9)},
        inputs={"push": {"limits": (-2, 2), "delay": push_delay}, "pull": {"limits": (-2, 2), "delay": pull_delay}},
    )


def step_response(place, times):
    """The oscillator's states at these times after a unit step of one input: A^-1 (exp(A t) - I) b."""
    modes, vectors = np.linalg.eig(A)
    growth = np.expm1(np.outer(modes, np.maximum(times, 0))) / modes[:, None]
    return (vectors @ (growth * np.linalg.solve(vectors, B[:, place])[:, None])).real


def tank():
    """At a level h its pole is -valve / (2 sqrt(h)), and its pressure rises by 2 + 2 h for each unit of level."""
    return Plant(
        lambda x, u, valve: u - valve * np.sqrt(x),
        outputs=lambda x: {"pressure": 2 * x[0] + x[0] ** 2},
        dt=DT,
        params={"valve": 1.0},
        states={"level": (0, 9)},
        inputs={"inflow": (0, 6)},
    )


def tank_task():
    return Task(
        tank(),
        target={"level": 1},
        uncertain={"valve": (0.5, 2)},
        horizon=20,
        scenarios={"fill": {"target": {"level": 4}}},
        objectives={"area": {"iae": "level", "good": 1, "bad": 20}},
    )


def test_a_linear_plant_gives_python_controls_zero_order_hold():
    expected = control.c2d(control.ss(A, B, np.eye(2), 0), DT)
    model = linearize(oscillator())
    system = model.to_control()
    for name in "ABCD":
        np.testing.assert_allclose(getattr(system, name), getattr(expected, name), atol=1e-6)
    np.testing.assert_allclose(np.sort_complex(model.poles), np.sort_complex(expected.poles()), atol=1e-6)
    assert system.dt == DT
    assert system.state_labels == system.output_labels == ["position", "speed"]
    assert system.input_labels == ["push", "pull"]


@pytest.mark.parametrize("extra_samples", [0, 1.5])
@pytest.mark.parametrize("delays", [(0.2, 0.2), (0.3, 0.0), (0.04, 0.0), (0.2, 0.37)])
def test_with_dead_times_each_input_has_the_analytic_step_response(delays, extra_samples):
    model = linearize(oscillator(*delays), extra_delay=extra_samples)
    times = DT * np.arange(60)
    responses = control.step_response(model.to_control(), times).outputs
    for place, delay in enumerate(delays):
        expected = step_response(place, times - delay - extra_samples * DT)
        np.testing.assert_allclose(responses[:, place], expected, atol=1e-5)


def test_dead_time_can_be_left_out_and_does_not_change_the_effect_of_a_constant_input():
    expected = control.c2d(control.ss(A, B, np.eye(2), 0), DT)
    plant = oscillator(0.2, 0.37)
    np.testing.assert_allclose(linearize(plant).B, expected.B, atol=1e-6)
    np.testing.assert_allclose(linearize(plant, dead_time=False).to_control().B, expected.B, atol=1e-6)


def test_outputs_come_in_the_order_asked_with_their_derivatives():
    plant = tank()
    model = linearize(plant, find_operating_point(plant, {"level": 4}), ["pressure", "level"])
    expected = control.c2d(control.ss(-0.25, 1, [[10], [1]], 0), DT)
    system = model.to_control()
    for name in "ABCD":
        np.testing.assert_allclose(getattr(system, name), getattr(expected, name), atol=1e-6)
    assert system.output_labels == ["pressure", "level"]
    np.testing.assert_allclose(model.rows(["level", "pressure"]), [[1], [10]])


def test_a_batch_of_corners_gives_each_its_own_model():
    task = tank_task()
    corners = task.corner_points
    models = linearize(task.plant, corners, ["pressure"])
    points = list(zip(corners.parameters["valve"], corners.x[:, 0], strict=True))
    assert {(0.5, 4), (2, 4), (1, 1)} <= {(valve, round(level, 6)) for valve, level in points}
    for place, (valve, level) in enumerate(points):
        expected = control.c2d(control.ss(-valve / (2 * np.sqrt(level)), 1, 2 + 2 * level, 0), DT)
        system = models[place].to_control()
        for name in "ABC":
            np.testing.assert_allclose(getattr(system, name), getattr(expected, name), atol=1e-5)


def test_scaling_keeps_the_poles_and_converts_the_gains():
    model = linearize(oscillator(0.2, 0.37))
    inputs = np.array([2.0, 0.5])
    outputs = np.array([10.0, 0.1])
    scaled = model.scaled(np.array([3.0, 7.0]), inputs, outputs)
    np.testing.assert_allclose(np.sort_complex(scaled.poles), np.sort_complex(model.poles))
    expected = -np.linalg.solve(A, B) * inputs / outputs[:, None]
    np.testing.assert_allclose(scaled.to_control().dcgain(), expected, atol=1e-4)


def test_a_batch_is_no_single_system():
    task = tank_task()
    with pytest.raises(InputError, match="several operating points"):
        linearize(task.plant, task.corner_points).to_control()


def test_an_unknown_output_is_named():
    with pytest.raises(InputError, match="height"):
        linearize(oscillator(), outputs=["height"])
    with pytest.raises(InputError, match="height"):
        linearize(oscillator()).rows(["height"])


def test_a_point_without_a_finite_derivative_is_refused():
    plant = Plant(lambda x, u: u - np.arccos(1 - x), dt=DT, method="euler", states={"x": (0, 2)}, inputs={"u": (0, 3)})
    with pytest.raises(InputError, match="no finite derivative"):
        linearize(plant, OperatingPoint(np.zeros(1), np.zeros(1)))


def test_usual_slips_are_understood_or_refused():
    lag = Plant(lambda x, u: 2 * u - x, dt=0.1, states={"speed": (-5, 5)}, inputs={"u": (-1, 1)})
    model = linearize(lag, OperatingPoint([1], [0.5]), outputs="speed")
    assert model.outputs == ("speed",)
    assert model.A[0, 0] == pytest.approx(np.exp(-0.1))
    with pytest.raises(IndexError, match="single operating point"):
        model[0]
    with pytest.raises(InputError, match="needs 1 states and 1 inputs"):
        linearize(lag, OperatingPoint([1, 2], [0.5]))
    with pytest.raises(InputError, match="extra_delay"):
        linearize(lag, extra_delay=-1)
    task = Task(lag, horizon=1, start={"speed": 1}, objectives={"low": {"peak": "speed", "good": 1, "bad": 2}})
    for function in (linearize, find_operating_point):
        with pytest.raises(InputError, match=r"not a Task.*task\.plant"):
            function(task)
