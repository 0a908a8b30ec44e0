"""Traced dynamics have NumPy's meaning, or the message gives the place and the edit."""

import itertools
import math
import random
import time

import control
import numpy as np
import pytest
from support.commands import command
from support.simple_plants import TWO_STATE_FIELDS
from support.spec_files import SLEDGE_SPEC, write_spec

from gym_lyapunov import InputError, Plant, Task, certify
from gym_lyapunov.controllers import LQR
from gym_lyapunov.symbolic import array

FREE = {"dt": 0.05, "method": "discrete", "states": {"x": (-np.inf, np.inf)}, "inputs": {"u": (-10, 10)}}


def in_place(x, u):
    dx = np.zeros_like(x)
    dx[0] = x[1]
    dx[1] = u[0]
    dx *= 2
    return dx


STYLES = [
    lambda x, u: (x[1], np.sin(x[0]) + u[0]),
    lambda x, u: np.array([[0, 1], [-2, -3]]) @ x + np.array([[0], [1]]) @ u,
    lambda x, u: [x[1], np.where(x[0] > 0, x[0] ** 2, -(abs(x[0]) ** 1.5)) + u],
    lambda x, u: np.clip(x, -0.5, 0.5) * np.tanh(u) + np.sign(x),
    lambda x, u: np.linalg.solve(array([[2 + np.cos(x[0]), 0.3], [0.1, 1]]), array([u[0], x[1]])),
    lambda x, u: np.array([np.interp(x[0], [-1, 0, 1], [3, 1, 4]), np.linalg.norm(x) + x[1] % 0.7]),
    lambda x, u: np.hstack([np.dot(x, x), np.arctan2(x[0], x[1]) * u.sum()]),
    in_place,
]


@pytest.mark.parametrize("dynamics", STYLES)
def test_numpy_styles_trace_to_the_same_function(dynamics):
    plant = Plant(dynamics, method="discrete", **TWO_STATE_FIELDS)
    for point in np.random.default_rng(1).uniform(-1.5, 1.5, (10, 3)):
        np.testing.assert_allclose(
            plant.step(point[:2], point[2:]), np.hstack(dynamics(point[:2], point[2:])), atol=1e-12
        )


def fills_zeros(x, u):
    dx = np.zeros(2)
    dx[0] = x[1]
    return dx


@pytest.mark.parametrize(
    ("dynamics", "remedy"),
    [
        (lambda x, u: [x[1], math.sin(x[0])], "np.sin"),
        (lambda x, u: [x[1], 1 if x[0] > 0 else 0], "np.where"),
        (lambda x, u: [x[1], max(x[0], 0)], "np.maximum"),
        (fills_zeros, "np.zeros"),
        (lambda x, u: [x[1]], "1 values came back for 2 states"),
        (lambda x, u: [x[1], x[2]], "IndexError"),
        (lambda x, u: x + np.random.default_rng().normal(), "no noise"),
        (lambda x, u, mass: x, "mass"),
    ],
)
def test_dynamics_that_cannot_be_traced_name_the_remedy(dynamics, remedy):
    with pytest.raises(InputError, match=remedy):
        Plant(dynamics, **TWO_STATE_FIELDS)


@pytest.mark.parametrize(
    ("line", "edit"),
    [
        ("a = (1.0, 2.0)[int(u[0])]", "make the whole number a parameter"),
        ("a = np.where(x[0] > 1 and x[1] > 0, 0.0, u[0])", "& for `and`"),
        ("a = np.where(0 < x[0] < 1, 0.0, u[0])", "(low < a) & (a < high)"),
        ("a = u[0] if x[0] > 0 else 0", "np.where(condition, yes, no)"),
        ("a = max(x[0], u[0])", "np.maximum"),
        ("a = math.cos(x[0]) + u[0]", "np.sin in place of math.sin"),
        ("a = math.cos(u)", "np.sin in place of math.sin"),
        ("a = float(u[0])", "Leave the conversion out"),
        ("a = np.asarray(x, dtype=float)[0]", "Leave the conversion out"),
        ("dx[0] = x[1]", "np.zeros_like(x)"),
        ("a = round(x[0])", "np.floor"),
        ("a = np.linalg.solve(np.array([[x[0], 1], [2, 3]]), np.ones(2))[0]", "gym_lyapunov.symbolic.array"),
        ("a = special.erf(x[0])", "elementary functions"),
        ("a, b, c = x", "numbers of states and inputs"),
        ("a = gain * u[0]", "give it under params"),
    ],
)
def test_what_cannot_be_traced_gets_the_file_the_line_and_the_edit(line, edit):
    plant = "import math\nfrom scipy import special\ndef dynamics(x, u):\n"
    plant += f"    dx = np.zeros(2)\n    {line}\n    return [x[1], a]"
    spec = 'plant: {dynamics: "plant.py:dynamics", dt: 1, states: {p: [-2, 2], v: [-2, 2]}, inputs: {u: [-1, 1]}}'
    code, output = command("design", write_spec("own", plant, spec))
    assert code == 2
    assert f"plant.py, line 6 (`{line}`)" in output
    assert edit in output


def clipped_in_place(x, u):
    drag = 2 * x
    np.clip(drag, -3, 3, out=drag)
    return 3 * x - drag + u


@pytest.mark.parametrize(
    "dynamics",
    [
        clipped_in_place,
        lambda x, u: np.divide(u, x, out=np.ones_like(x), where=x > 2),
        lambda x, u: ((x > 2) + (x > 3)) * 4.0 + u,
        lambda x, u: (x > 2) + np.True_ + u,
        lambda x, u: np.sum(np.hstack([x, u]) > 2) + (x > 2) * 1.0 + (x > 3) + u,
    ],
)
def test_a_trace_has_numpys_meaning(dynamics):
    plant = Plant(dynamics, **FREE)
    for x, u in itertools.product([[-5.0], [2.5], [5.0]], [[1.0], [7.0]]):
        assert plant.step(x, u) == pytest.approx(dynamics(np.array(x), np.array(u)))


@pytest.mark.parametrize(
    "hiding", [lambda a: np.sqrt(a) ** 2, lambda a: np.maximum(np.sqrt(a), 0), lambda a: 0 * np.log(a)]
)
def test_a_nan_that_the_trace_would_hide_is_refused(hiding):
    with pytest.raises(InputError, match="NumPy gives NaN at x = -"):
        Plant(lambda x, u: hiding(x + 4) + u, **FREE)


def impure_terms():
    calls = itertools.count()
    rng = np.random.default_rng(0)
    begun = time.time()
    return {
        "kick": lambda: 1.0 * (rng.random() < 0.01),
        "rare global kick": lambda: 1.0 * (np.random.rand() < 1e-9),
        "rare stdlib kick": lambda: 1.0 * (random.random() < 1e-9),
        "counter": lambda: 1.0 * (next(calls) > 500),
        "slow clock": lambda: 1e-12 * time.time(),
        "timer": lambda: 1.0 * (time.time() > begun + 1e6),
    }


@pytest.mark.parametrize("name", impure_terms())
def test_noise_and_memory_are_refused(name):
    term = impure_terms()[name]
    with pytest.raises(InputError, match="no noise or memory"):
        Plant(lambda x, u: u - x + term(), **FREE)


@pytest.mark.parametrize(
    "dynamics",
    [
        control.nlsys(lambda t, x, u, p: (0.5 * t - 1) * x + u, None, states=1, inputs=1, dt=0.05),
        lambda t, y, u: u - y + (1 if t > 5 else 0),
        lambda y, t, u: u - y + np.sin(t),
        lambda x, u, t=0.0: u - x + np.sin(t),
    ],
)
def test_a_time_varying_plant_is_refused(dynamics):
    with pytest.raises(InputError, match="depends on the time `t`"):
        Plant(dynamics, **FREE)


@pytest.mark.parametrize("power", [np.sqrt, lambda a: a**0.5, lambda a: np.sqrt(2 * a) / 2**0.5, lambda a: a**1.5])
@pytest.mark.slow
def test_an_overflow_weir_written_with_maximum_is_as_good_as_with_where(power):
    def proof(overflow):
        plant = Plant(
            lambda x, u: u - 0.5 * np.sqrt(x) - overflow(x), dt=0.1, states={"h": (0, 3)}, inputs={"flow": (0, 2)}
        )
        objectives = {"fast": {"settle": "h", "band": 0.02, "good": 2, "bad": 8}}
        task = Task(plant, target={"h": 1}, start={"h": (0.5, 1.5)}, horizon=10, objectives=objectives)
        return task.operating_point.u[0], certify(
            task, LQR.design(task.plant, 1, 1, task.operating_point), region=False
        ).outcome

    assert proof(lambda h: power(np.maximum(h - 2, 0))) == (pytest.approx(0.5), "proved")
    assert proof(lambda h: np.where(h > 2, power(h - 2), 0)) == (pytest.approx(0.5), "proved")


def test_a_plant_in_casadi_gets_one_line_with_the_cause():
    plant = "import casadi as ca\ndef dynamics(x, u): return ca.vertcat(x[1], u[0] - ca.sin(x[0]))"
    code, output = command("design", write_spec("job", plant, SLEDGE_SPEC % ""))
    assert (code, len(output.splitlines()), "written with CasADi" in output) == (2, 1, True)
