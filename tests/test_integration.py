"""The simulated plant is the user's plant, at the samples and between them."""

import casadi as ca
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import block_diag, expm
from support import double_integrator, plain_run, settle_task, settling_time, true_run

from gym_lyapunov import InputError, OperatingPoint, Plant, Task, certify, make_env, simulate
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, Fuzzy, frame
from gym_lyapunov.plants.integration.integrators import RK4, Equation, Exact, Rosenbrock
from sb3_ext import design

FREE = (-np.inf, np.inf)


def motor(x, u, resistance, inductance):
    """The DC motor of the Control Tutorials for MATLAB and Simulink."""
    _, speed, current = x
    torque = 0.0274 * current - 3.5077e-6 * speed
    return np.array([speed, torque / 3.2284e-6, (u[0] - resistance * current - 0.0274 * speed) / inductance])


def motor_task(inductance, dynamics=motor, substeps=None, **fields):
    plant = Plant(
        dynamics,
        dt=0.001,
        states={"angle": (-10, 10), "speed": (-1000, 1000), "current": (-10, 10)},
        inputs={"volts": (-24, 24)},
        params={"resistance": 4.0, "inductance": inductance},
        substeps=substeps,
    )
    objectives = {
        "fast": {"settle": "angle", "band": 0.02, "good": 0.04, "bad": 0.08},
        "calm": {"overshoot": "angle", "good": 0.16, "bad": 0.3},
    }
    return Task(plant, target={"angle": 1}, start={"angle": 0}, horizon=0.2, objectives=objectives, **fields)


def gain_controller(plant, gain):
    rest = OperatingPoint(np.zeros(plant.n_states), np.zeros(plant.n_inputs))
    return LQR(**frame(plant, rest), gain=gain)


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
    n, units = len(modes), 10 ** rng.uniform(-3, 3, len(modes))
    basis = units[:, None] * (np.eye(n) + 0.4 * rng.normal(size=(n, n)))
    a, b = basis @ modes @ np.linalg.inv(basis), basis @ rng.normal(size=(n, 1)) / dt
    limits = [FREE if seed % 4 else (-1e9 * unit, 1e9 * unit) for unit in units]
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
    plant = Plant(f, dt=dt, states=dict.fromkeys("abc"[: len(start)], FREE), inputs={"u": (-most, most)})
    controller = gain_controller(plant, gain)
    true = true_run(f, controller, start, dt, 30)
    error = np.abs(simulate(plant, controller, start, 30 * dt).x - true).max(axis=0)
    assert (error <= 1e-4 * np.abs(true).max(axis=0)).all()


@pytest.mark.slow
def test_a_plant_that_no_method_can_follow_is_refused_with_its_fast_mode():
    def ringing(x, u):
        return [x[1], u[0] - x[0] + x[2], x[3], -1e10 * np.sin(x[2] - u[0])]

    plant = Plant(ringing, dt=0.1, states=dict.fromkeys(["x", "v", "tip", "tip_speed"], FREE), inputs={"u": (-1, 1)})
    with pytest.raises(
        InputError, match=r"no affordable integrator.*mostly in tip.*1e\+05j rad/s, which is 1e\+04 / dt"
    ):
        settle_task(plant, "x", start={"x": 1})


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
    idle, x = gain_controller(fine, [[0, 0]]), np.array([1.0, 0.5])
    expected = plain_run(fine, idle, x, 3)[0]
    assert fine.step(x, [0.0]).tolist() == expected[1].tolist()
    assert settle_task(fine, "x", start={"x": 1}).plant.integrator == RK4(1)
    np.testing.assert_allclose(fixed.step(x, [0.0]), expected[3], rtol=1e-14)


@pytest.mark.parametrize("inductance", [1.2e-3, 2.75e-6], ids=["fast coil", "stiff motor"])
def test_a_motors_verdict_is_what_solve_ivp_gives(inductance):
    found = design(motor_task(inductance), only="lqr", proof_budget=0)
    x = true_run(lambda x, u: motor(x, u, 4, inductance), found.controller, [0, 0, 0], 0.001, 100)
    row = found.result["controllers"]["lqr"]
    assert row["measures"]["fast"] == pytest.approx(settling_time(x[:, 0] - 1, 0.02, 0.001))
    assert row["measures"]["fast"] <= 0.04
    assert row["measures"]["calm"] == pytest.approx(max(0, x[:, 0].max() - 1), abs=1e-6)
    assert certify(found.task, found.controller, region=False).proved


def test_uncertain_parameters_of_a_stiff_plant_are_sampled_exactly_in_scores_and_envs():
    task = motor_task(2.75e-6, uncertain={"resistance": (3, 5)})
    controller = LQR.design(task.plant, [400, 1e-3, 0], 1, task.operating_point)
    result = score(task, controller)
    *start, resistance = result.hardest["fast"]
    x = true_run(lambda x, u: motor(x, u, resistance, 2.75e-6), controller, start, 0.001, 100)
    assert isinstance(task.plant.integrator, Exact)
    assert result.measures["fast"] == pytest.approx(settling_time(x[:, 0] - 1, 0.02, 0.001))
    env = make_env(task)
    env.reset(seed=0)
    assert 24 / 5 * 0.9 < env.step(np.ones(1))[4]["state"][2] < 24 / 3


def test_a_fixed_integrator_gets_the_continuous_plants_figure_too():
    result = design(motor_task(1.2e-3, substeps=1), only="lqr", proof_budget=0).result
    assert result["controllers"]["lqr"]["min_satisfaction"] == 1
    assert result["continuous"]["min_satisfaction"] == 0
    assert any("On the continuous plant, tuned LQR scores 0.000" in line for line in result["verdict"])


def test_an_unstable_resonance_is_not_damped_by_the_integrator():
    plant = Plant(
        lambda x, u: np.array([x[1], 2500 * (u[0] - x[0]) + 2 * x[1]]),
        dt=0.05,
        states={"pos": (-2, 2), "vel": (-100, 100)},
        inputs={"force": (-0.01, 0.01)},
    )
    task, controller = settle_task(plant, "pos", start={"pos": (-1, 1)}), LQR.design(plant, [1, 1], 1)
    assert not score(task, controller).within_limits
    assert certify(task, controller, 2, region=False).outcome == "refuted"


@pytest.mark.parametrize(("limit", "kept"), [(1.0, False), (1.14, False), (1.16, True)])
def test_limits_hold_between_samples(limit, kept):
    """Full braking from 2 m/s at 8 m/s^2 peaks at 0.9 + 0.25 m, and is back at 0.9 m by the next sample."""
    states = {"x": (-limit, limit), "v": (-5, 5)}
    plant = Plant(double_integrator().dynamics, dt=0.5, states=states, inputs={"u": (-8, 8)})
    task, deadbeat = settle_task(plant, "x", start={"x": 0.9, "v": 2}), gain_controller(plant, [[4, 3]])
    run, result = simulate(task, deadbeat, [0.9, 2]), score(task, deadbeat)
    assert plant.inside(run.x).all()
    assert (run.within_limits, result.within_limits) == (kept, kept)
    assert certify(task, deadbeat, 2, region=False).outcome == ("proved" if kept else "refuted")
    if not kept:
        assert (result.breach.state, result.breach.reaches) == ("x", pytest.approx(1.15))


def test_a_current_spike_at_the_start_of_a_sample_counts():
    def coil(x, u):  # the current jumps to u, and then falls as the back EMF builds up
        return np.array([500 * x[1] - x[0], 1e6 * (u[0] - x[0] - x[1])])

    plant = Plant(coil, dt=0.01, states={"speed": (-9, 9), "current": (-0.9, 0.9)}, inputs={"volts": (-1, 1)})
    task, controller = settle_task(plant, "speed", start={"speed": 1}), gain_controller(plant, [[0.0, 0]])
    assert np.abs(simulate(task, controller, [1, 0]).x[:, 1]).max() < 0.01
    assert score(task, controller).breach.reaches == pytest.approx(-1, abs=0.01)


def far_stiffness(x, u):
    """Mild near the start and the target. Only a long, fast move reaches the speeds at which the drag is stiff."""
    return np.array([x[1], u[0] - 400 * np.maximum(np.abs(x[1]) - 2, 0) ** 2 * np.tanh(x[1])])


@pytest.mark.slow
def test_a_replay_refines_an_integrator_that_the_first_probes_found_accurate():
    plant = Plant(far_stiffness, dt=0.1, states={"x": FREE, "v": FREE}, inputs={"u": (-1, 1)})
    objectives = {
        "fast": {"settle": "x", "band": 0.1, "good": 10, "bad": 30},
        "gentle": {"peak": "v", "good": 2, "bad": 2.1},
    }
    task, controller = Task(plant, horizon=30, start={"x": 20}, objectives=objectives), gain_controller(plant, [[1, 2]])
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


@pytest.mark.slow
def test_a_proved_region_far_from_the_starts_holds_on_the_plant_itself():
    def hardening(x, u):
        return np.array([x[1], u[0] - x[0] - 2 * x[1] - 1000 * x[0] ** 3])

    plant = Plant(hardening, dt=0.05, states={"p": (-1, 1), "v": (-4, 4)}, inputs={"u": (-0.05, 0.05)})
    task = settle_task(plant, "p", band=0.005, start={"p": (-0.02, 0.02)})
    controller = LQR.design(task.plant, [1, 1], 1)
    proof, starts = (
        certify(task, controller, budget=15),
        np.random.default_rng(0).uniform([-0.5, -4], [0.5, 4], (9000, 2)),
    )
    starts = starts[proof.contains(starts)]
    energetic = starts[np.argsort(starts[:, 1] ** 2 + 500 * starts[:, 0] ** 4)[-25:]]
    assert task.plant.integrator == RK4(1)
    assert proof.volume > 1
    assert not proof.contains([0.4058698, 2.7963707])  # which one RK4 step keeps within the limits
    assert all(np.abs(true_run(hardening, controller, x, 0.05, 8, 20)[:, 1]).max() <= 4 for x in energetic)


@pytest.mark.parametrize("rate", [5000, 20_000])
@pytest.mark.parametrize(("limit", "kept"), [(0.975, False), (0.995, True)])
def test_a_mode_that_rings_hundreds_of_times_in_a_sample_shows_its_first_peak(rate, limit, kept):
    states = {"y": (-50, limit), "s": FREE}
    plant = Plant(
        lambda x, u: [rate * x[1], rate * (u[0] - x[0] - 0.02 * x[1])],
        dt=0.1,
        states=states,
        inputs={"u": (-1e-3, 1e-3)},
    )
    result = confirmed_score(settle_task(plant, "y", start={"s": 1}), gain_controller(plant, [[0, 0]])).score
    assert result.within_limits == kept  # the peak is 0.9845


def test_a_pole_beyond_the_limits_is_no_reason_to_refuse_a_plant():
    def maglev(x, u):
        return [x[1], 9.81 - 2e-3 * x[2] ** 2 / x[0] ** 2, (u[0] - 10 * x[2]) / 0.01]

    plant = Plant(maglev, dt=0.002, states={"gap": (0.003, 0.03), "v": (-2, 2), "i": (0, 3)}, inputs={"u": (0, 24)})
    objectives = {"fast": {"settle": "gap", "band": 1e-4, "good": 0.1, "bad": 0.5}}
    task = Task(plant, target={"gap": 0.01}, start={"gap": (0.008, 0.012)}, horizon=0.5, objectives=objectives)
    assert (
        confirmed_score(task, LQR.design(task.plant, [1e6, 100, 0], 0.1, task.operating_point)).score.min_satisfaction
        > 0
    )


def test_a_long_chain_that_is_sampled_exactly_can_be_scaled():
    rod = np.eye(20, k=1) + np.eye(20, k=-1) - 2 * np.eye(20)
    states = {f"T{i}": (-5, 5) for i in range(20)}
    task = settle_task(
        Plant(lambda x, u: rod @ x + np.eye(20)[0] * u[0], dt=0.2, states=states, inputs={"u": (-1, 1)}),
        "T0",
        start={"T0": (-1, 1)},
    )
    assert score(task, LQR.design(task.plant, np.ones(20), 1)).min_satisfaction > 0.5
