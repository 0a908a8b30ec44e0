"""The integrators against the matrix exponential and SciPy's solvers."""

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import block_diag, expm
from support.controllers import gain_controller
from support.reference_runs import plain_run, true_run
from support.simple_plants import UNBOUNDED, motor, settle_task

from gym_lyapunov import Plant, simulate
from gym_lyapunov.plants.cartpole import cartpole
from gym_lyapunov.plants.integration.integrators import RK4, Equation, Rosenbrock


@pytest.mark.parametrize(("method", "order"), [("euler", 1), ("rk4", 4)])
def test_integrators_converge_at_their_order(method, order):
    def error(dt):
        plant = cartpole(dt=dt, method=method)
        x = np.array([0.5, 1.0])
        exact = solve_ivp(
            lambda _, y: plant.dynamics(y, [100.0], **plant.params), (0, 0.4), x, "DOP853", rtol=1e-13, atol=1e-13
        )
        for _ in range(round(0.4 / dt)):
            x = plant.step(x, [100.0])
        return np.linalg.norm(x - exact.y[:, -1])

    assert np.log2(error(0.01) / error(0.005)) == pytest.approx(order, abs=0.15)


def random_modes(rng, dt):
    """Blocks with rates from 0.01 / dt to 10,000 / dt: damped, lightly damped, undamped or unstable."""
    blocks = []
    for _ in range(rng.integers(1, 4)):
        rate = 10 ** rng.uniform(-2, 4) / dt
        growth = min(rate * rng.choice([0.0, 0.02]), 0.1 / dt)
        if rng.random() < 0.6:
            real = rng.choice([-0.7 * rate, -0.001 * rate, growth])
            blocks.append([[real, rate], [-rate, real]])
        else:
            blocks.append([[rng.choice([-rate, -rate, min(rate, 0.1 / dt)])]])
    return block_diag(*blocks)


@pytest.mark.parametrize("seed", range(40))
def test_linear_plants_match_the_matrix_exponential(seed):
    rng = np.random.default_rng(seed)
    dt = 10 ** rng.uniform(-4, 1)
    modes = random_modes(rng, dt)
    n = len(modes)
    units = 10 ** rng.uniform(-3, 3, len(modes))
    basis = units[:, None] * (np.eye(n) + 0.4 * rng.normal(size=(n, n)))
    a = basis @ modes @ np.linalg.inv(basis)
    b = basis @ rng.normal(size=(n, 1)) / dt
    limits = [UNBOUNDED if seed % 4 else (-1e9 * unit, 1e9 * unit) for unit in units]
    plant = Plant(
        lambda x, u: a @ x + b @ u, dt=dt, states=dict(zip("abcdef", limits, strict=False)), inputs={"u": (-1, 1)}
    )
    run = simulate(plant, gain_controller(plant, rng.normal(size=(1, n)) / units), units * rng.normal(size=n), 100 * dt)

    modal = expm(np.block([[modes, np.linalg.solve(basis, b)], [np.zeros((1, n + 1))]]) * dt)[:n]
    exact = [np.linalg.solve(basis, run.x[0])]
    for u in run.u:
        exact.append(modal @ np.r_[exact[-1], u])
    exact = np.array(exact) @ basis.T
    assert (np.abs(run.x - exact).max(axis=0) <= 1e-4 * np.abs(exact).max(axis=0)).all()


STIFF = {
    "motor with a load": (
        lambda x, u: motor(x, u, 4, 2.75e-6) - np.array([0, 3000 * np.sin(x[0]), 0]),
        (0.001, 24, [[20, 0.1, 0]], [1, 0, 0]),
    ),
    "saturating coil": (
        lambda x, u: motor(x, u, 4, 1e-4 / (1 + x[2] ** 2 / 9)),
        (0.001, 24, [[20, 0.1, 0]], [1, 0, 0]),
    ),
    "van der Pol": (
        lambda x, u: [x[1], 1000 * ((1 - x[0] ** 2) * x[1] - x[0] + u[0])],
        (0.05, 3, [[-0.8, 0]], [2.5, 0]),
    ),
    "fast cubic lag": (lambda x, u: [x[1] - x[0], 3e4 * (u[0] - x[1] - x[1] ** 3)], (0.1, 2, [[3, 0]], [1, 0])),
    "Robertson": (
        lambda x, u: [
            1e4 * x[1] * (1 - x[0] - x[1]) - 0.04 * x[0] + 0.01 * u[0],
            0.04 * x[0] - 1e4 * x[1] * (1 - x[0] - x[1]) - 3e7 * x[1] ** 2,
        ],
        (0.1, 0.1, [[0.1, 0]], [0.9, 1e-5]),
    ),
    "stiff spring": (lambda x, u: [x[1], -900 * (x[0] + x[0] ** 3 - u[0]) - 6 * x[1]], (0.05, 1, [[0.2, 0]], [1, 0])),
}


@pytest.mark.parametrize("name", STIFF)
@pytest.mark.slow
def test_nonlinear_stiff_plants_match_lsoda(name):
    f, (dt, most, gain, start) = STIFF[name]
    plant = Plant(f, dt=dt, states=dict.fromkeys("abc"[: len(start)], UNBOUNDED), inputs={"u": (-most, most)})
    controller = gain_controller(plant, gain)
    true = true_run(f, controller, start, dt, 30)
    error = np.abs(simulate(plant, controller, start, 30 * dt).x - true).max(axis=0)
    assert (error <= 1e-4 * np.abs(true).max(axis=0)).all()


@pytest.mark.parametrize(
    "method", [RK4, lambda n: Rosenbrock(tuple(np.arange(1, n + 1) / n))], ids=["rk4", "rosenbrock"]
)
def test_the_methods_are_of_fourth_order_between_the_samples_too(method):
    x = ca.SX.sym("x", 2)
    f = ca.Function("f", [x], [ca.vertcat(x[1], -ca.sin(x[0]) - x[1] ** 2)])
    equation = Equation(f, ca.Function("jacobian", [x], [ca.jacobian(f(x), x)]))

    def error(dt, substeps, share):
        exact = solve_ivp(lambda _, y: f(y).full().ravel(), (0, share * dt), [1, 0.5], rtol=1e-13, atol=1e-14).y[:, -1]
        return np.abs(
            ca.evalf(method(substeps).path(equation, ca.SX([1, 0.5]), dt)(share)).full().ravel() - exact
        ).max()

    assert np.log2(error(1, 16, 1) / error(1, 32, 1)) == pytest.approx(4, abs=0.25)
    assert np.log2(error(0.04, 1, 0.4) / error(0.02, 1, 0.4)) == pytest.approx(4, abs=0.25)


def test_one_accurate_step_and_a_fixed_count_are_plain_rk4():
    def pendulum(x, u):
        return np.array([x[1], u[0] - np.sin(x[0]) - x[1]])

    limits = {"states": {"x": (-3, 3), "v": (-3, 3)}, "inputs": {"u": (-1, 1)}}
    fine, fixed = Plant(pendulum, dt=0.02, **limits), Plant(pendulum, dt=0.06, substeps=3, **limits)
    idle = gain_controller(fine, [[0, 0]])
    x = np.array([1.0, 0.5])
    expected = plain_run(fine, idle, x, 3)[0]
    assert fine.step(x, [0.0]).tolist() == expected[1].tolist()
    assert settle_task(fine, "x", start={"x": 1}).plant.integrator == RK4(1)
    np.testing.assert_allclose(fixed.step(x, [0.0]), expected[3], rtol=1e-14)
