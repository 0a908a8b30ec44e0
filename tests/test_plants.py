import math
import pickle

import control
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support import double_integrator, python

from gym_lyapunov import InputError, Plant, find_operating_point, linearize
from gym_lyapunov.plants.cartpole import cartpole
from gym_lyapunov.symbolic import Op, array, trace
from gym_lyapunov.symbolic.repetition import record

LIMITS = {"dt": 0.1, "states": {"a": (-2, 2), "b": (-2, 2)}, "inputs": {"u": (-1, 1)}}


def in_place(x, u):
    dx = np.zeros_like(x)
    dx[0], dx[1] = x[1], u[0]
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
    plant = Plant(dynamics, method="discrete", **LIMITS)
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
        Plant(dynamics, **LIMITS)


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("rk4", 4)])
def test_integrators_converge_at_their_order(method, order):
    def error(dt):
        plant, x = cartpole(dt=dt, method=method), np.array([0.5, 1.0])
        exact = solve_ivp(
            lambda _, y: plant.dynamics(y, [100.0], **plant.params), (0, 0.4), x, "DOP853", rtol=1e-13, atol=1e-13
        )
        for _ in range(round(0.4 / dt)):
            x = plant.step(x, [100.0])
        return np.linalg.norm(x - exact.y[:, -1])

    assert np.log2(error(0.01) / error(0.005)) == pytest.approx(order, abs=0.15)


def test_a_rest_point_is_found_beyond_a_dead_band():
    valve = Plant(lambda x, u: np.clip(u - 1, 0, 2) - x, dt=0.1, states={"y": (-3, 3)}, inputs={"u": (0, 10)})
    assert find_operating_point(valve, {"y": 1}).u == pytest.approx([2])


def test_rest_point_of_a_badly_scaled_plant():
    def maglev(x, u):  # millimetres
        return [x[1], 9810 - 0.48 * (x[2] / (x[0] * 1e-3)) ** 2, (u[0] - 11 * x[2]) / 0.4]

    plant = Plant(
        maglev,
        dt=1e-3,
        states={"gap": (1, 14), "speed": (-np.inf, np.inf), "current": (0, 3)},
        inputs={"volts": (0, 24)},
    )
    point = find_operating_point(plant, {"gap": 6})
    x, u = point.x, point.u
    current = 6e-3 * math.sqrt(9810 / 0.48)
    np.testing.assert_allclose([*x, *u], [6, 0, current, 11 * current], rtol=1e-10)
    with pytest.raises(InputError, match=r"no equilibrium.*volts = 1[01]"):
        find_operating_point(Plant(maglev, dt=1e-3, states=plant.states, inputs={"volts": (0, 5)}), {"gap": 7})


@pytest.mark.parametrize("kind", ["continuous", "discrete", "nlsys"])
def test_python_control_systems_serve_as_plants(kind):
    system = control.ss([[0, 1], [-2, -0.5]], [[0], [1]], np.eye(2), 0)
    sampled = control.c2d(system, 0.1)
    nonlinear = control.nlsys(
        lambda t, x, u, p: [x[1], -p["k"] * np.sin(x[0]) - 0.5 * x[1] + u[0]], states=2, inputs=1, params={"k": 2}
    )
    model = linearize(Plant({"continuous": system, "discrete": sampled, "nlsys": nonlinear}[kind], **LIMITS))
    a, b = model.A, model.B
    np.testing.assert_allclose(np.c_[a, b], np.c_[sampled.A, sampled.B], atol=2e-6)


def test_digest_follows_the_physics_and_not_the_function():
    assert double_integrator().digest == double_integrator().digest
    assert (
        len(
            {
                plant.digest
                for plant in (cartpole(), cartpole(length=0.5000001), cartpole(max_force=800), cartpole(dt=0.04))
            }
        )
        == 4
    )
    assert pickle.loads(pickle.dumps(cartpole())).digest == cartpole().digest


@pytest.mark.parametrize("lanes", [1, 5, 300])
def test_compiled_interpreter_agrees_with_casadi_on_every_operation(lanes):
    def everything(x):
        a, b = x
        unary = "sin cos tan tanh exp log log1p sqrt sign arcsin arccos arctan sinh cosh arcsinh arctanh expm1 abs"
        binary = "minimum maximum power arctan2 fmod hypot copysign less less_equal equal not_equal divide subtract add"
        logic = [
            (a < b) & (a > 0.3),
            (a < b) | (a > 0.7),
            np.where(a < b, a, 3),
            np.floor(9 * a),
            np.ceil(9 * a),
            np.arccosh(1 + a),
        ]
        others = [1 / a, a * b, a * a, 3 * a + b, a - 2, np.tanh(60 * a - 30)]
        return [
            *(getattr(np, f)(a) for f in unary.split()),
            *(getattr(np, f)(a, b) for f in binary.split()),
            *logic,
            *others,
        ]

    traced, points = trace(everything, 2), np.random.default_rng(0).uniform(0.05, 0.95, (lanes, 2))
    assert set(traced.tape.code[:, 0]) == set(Op)
    np.testing.assert_allclose(record(traced, points, 1, traced.n_out)[:, 0], traced(points), rtol=1e-13)


def test_importing_the_package_loads_nothing_heavy():
    assert "[]" in python(
        "-c", "import sys, gym_lyapunov; print([m for m in ('torch', 'numba', 'matplotlib') if m in sys.modules])"
    )
