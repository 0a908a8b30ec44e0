"""Dynamics as people already write them, and python-control systems, make the same plant."""

import functools
import itertools

import control
import numpy as np
import pytest
from support.controllers import pi
from support.simple_plants import SPRING_FIELDS, TWO_STATE_FIELDS, settle_task
from support.spec_files import write_spec

from gym_lyapunov import InputError, Plant, Task, linearize, load_task, simulate
from sb3_ext import design


class Spring:
    stiffness = 3.0

    def __call__(self, y, u):
        return np.array([y[1], u[0] - self.stiffness * y[0] - y[1]])

    def for_solve_ivp(self, t, y, force):
        return self(y, [force])


def decorated(function):
    return lambda *arguments, **keywords: function(*arguments, **keywords)


@pytest.mark.parametrize(
    ("dynamics", "params"),
    [
        (lambda y, t, force: [y[1], force - 3 * y[0] - y[1]], {}),
        (lambda y, t, k, force: [y[1], force - k * y[0] - y[1]], {"k": 3}),
        (lambda t, y, u, k=3: [y[1], u[0] - k * y[0] - y[1]], {}),
        (lambda t, y, k=3, push=0.0: np.array([y[1], push - k * y[0] - y[1]]), {}),
        (lambda t, x, u, params: [x[1], u[0] - params["k"] * x[0] - x[1]], {"k": 3}),
        (lambda y, force: np.array([y[1], force - 3 * y[0] - y[1]]), {}),
        (lambda y, t, k=3, u=0.0: [y[1], u - k * y[0] - y[1]], {}),
        (lambda t, y, *rest: [y[1], rest[0] - np.polyval([3, 0], y[0]) - y[1]], {}),
        (lambda x, u, t=0: [x[1], u[0] - 3 * x[0] - x[1]], {}),
        (Spring(), {}),
        (Spring().for_solve_ivp, {}),
        (decorated(Spring()), {}),
        (functools.partial(lambda k, y, u: [y[1], u[0] - k * y[0] - y[1]], 3), {}),
        (control.tf([2], [2, 2, 6]), {}),
    ],
)
def test_every_way_to_write_a_spring_gives_the_same_plant(dynamics, params):
    sampled = control.c2d(control.ss([[0, 1], [-3, -1]], [[0], [1]], [1, 0], 0), 0.1)
    model = linearize(Plant(dynamics, params=params, **SPRING_FIELDS))
    a = model.A
    b = model.B
    np.testing.assert_allclose(np.c_[a, b], np.c_[sampled.A, sampled.B], atol=1e-5)


def test_inputs_may_be_arguments_of_their_own():
    plant = Plant(
        lambda y, t, right, left: [y[0] + 2 * left + 3 * right],
        dt=1,
        method="discrete",
        states={"y": (-9, 9)},
        inputs={"left": (-1, 1), "right": (-1, 1)},
    )
    assert plant.step([0.0], [1.0, 10.0]) == [32]


@pytest.mark.parametrize("system", [control.tf([2, -1, 3], [1, 2, 3, 1]), control.tf([1, 0.5], [2, -1, 0.3, 0.1], 0.1)])
def test_a_transfer_functions_first_state_is_its_output(system):
    plant = Plant(system, dt=0.1, states=dict.fromkeys("abc", (-99, 99)), inputs={"u": (-1, 1)})
    x = list(itertools.accumulate(range(40), lambda x, _: plant.step(x, [1.0]), initial=np.zeros(3)))
    np.testing.assert_allclose(np.array(x)[:, 0], control.step_response(system, np.arange(41) / 10).outputs, atol=1e-5)


def test_a_kettle_in_odeints_order_settles_in_22_seconds_or_the_error_names_t():
    plant = "def dynamics(y, t, power):\n    return np.array([(20.0 - y[0]) / 100.0 + power / 1000.0])"
    spec = """
        plant: {dynamics: "plant.py:dynamics", dt: 1, states: {temp: [0, 100]}, inputs: {watts: [0, 2000]}}
        target: {temp: 60}
        start: {temp: 20}
        horizon: 900
        objectives: {quick: {settle: temp, band: 1, good: 30, bad: 500}}
    """
    row = design(write_spec("a", plant, spec), only="lqr", proof_budget=0).result["controllers"]["lqr"]
    assert (row["measures"]["quick"], row["min_satisfaction"]) == (22, 1)
    with pytest.raises(InputError, match=r"plant.py, line 2: `t` is taken for the time.*\(power\) out of params"):
        load_task(write_spec("b", plant, spec.replace("dt: 1,", "dt: 1, params: {power: 400},")))


def test_a_class_and_an_attribute_get_their_edit():
    with pytest.raises(InputError, match=r"test_signatures.py, line \d+: Spring is a class.*Spring\(\)"):
        Plant(Spring, **SPRING_FIELDS)
    with pytest.raises(
        InputError, match=r"stiffness is an attribute.*test_signatures.py, line \d+, take it as a keyword"
    ):
        settle_task(Plant(Spring(), **SPRING_FIELDS), "p", start={"p": 1}, uncertain={"stiffness": (2, 4)})


def test_python_controls_labels_and_parameters_are_checked():
    def system(states):
        return control.nlsys(
            lambda t, x, u, p: [x[1], u[0] - p["k"] * x[0] - p.get("c", 1) * x[1]],
            states=states,
            inputs=1,
            params={"k": 2},
        )

    with pytest.raises(InputError, match=r"the system's states are \['v', 'p'\]"):
        Plant(system(["v", "p"]), **SPRING_FIELDS)
    with pytest.raises(InputError, match="unknown parameter 'K'"):
        Plant(system(["p", "v"]), params={"K": 9}, **SPRING_FIELDS)
    assert Plant(system(["p", "v"]), params={"c": 2}, **SPRING_FIELDS).params == {"k": 2, "c": 2}
    lag = control.nlsys(lambda t, x, u, p: u - x, None, states=1, inputs=1, name="lag")
    with pytest.raises(InputError, match="InterconnectedSystem cannot be traced"):
        Plant(control.series(lag, lag.copy("other")), **SPRING_FIELDS)


@pytest.mark.parametrize("kind", ["continuous", "discrete", "nlsys"])
def test_python_control_systems_serve_as_plants(kind):
    system = control.ss([[0, 1], [-2, -0.5]], [[0], [1]], np.eye(2), 0)
    sampled = control.c2d(system, 0.1)
    nonlinear = control.nlsys(
        lambda t, x, u, p: [x[1], -p["k"] * np.sin(x[0]) - 0.5 * x[1] + u[0]], states=2, inputs=1, params={"k": 2}
    )
    model = linearize(Plant({"continuous": system, "discrete": sampled, "nlsys": nonlinear}[kind], **TWO_STATE_FIELDS))
    a = model.A
    b = model.B
    np.testing.assert_allclose(np.c_[a, b], np.c_[sampled.A, sampled.B], atol=2e-6)


def test_a_python_control_system_keeps_its_outputs():
    system = control.ss([[0, 1], [-2, -3]], [[0], [1]], [[2, 1], [0, 1]], [[0], [1]], outputs=["y", "direct"])
    plant = Plant(system, dt=0.1, states=dict.fromkeys("ab", (-9, 9)), inputs={"u": (-9, 9)})
    fields = {
        "horizon": 5,
        "target": {"y": 1},
        "start": {"a": 0},
        "objectives": {"o": {"peak": "y", "good": 1, "bad": 2}},
    }
    task = Task(plant, sensors=["y"], **fields)
    assert np.r_[task.operating_point.x, task.operating_point.u] == pytest.approx([0.5, 0, 1])
    run = simulate(task, pi(task, 0, 0), [0, 0])
    np.testing.assert_allclose(run["y"], control.step_response(system[0, 0], run.t).outputs, atol=1e-4)
    with pytest.raises(InputError, match="an input reaches the output direct directly"):
        Task(plant, sensors=["direct"], **fields)
