"""The check of the margins, over whole ranges of parameters and set-points."""

import numpy as np
import pytest
from support.controllers import briefly, network, pi
from support.hard_plants import crank, titration
from support.reference_margins import disk_margin, held_and_delayed, is_stable
from support.simple_plants import uncertain_integrator_task

from gym_lyapunov import Plant, Task, simulate
from gym_lyapunov.analysis.diagnostics.tolerance import tolerances
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.margins.model_errors import Fault
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, ActionMap, frame
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.pid.tuner import tune_pid


def proportional(task, k):
    return LQR(**frame(task.plant), gain=[[k]])


def test_the_worst_corner_counts_and_an_unstable_one_is_named():
    task = uncertain_integrator_task(uncertain={"gain": (0.5, 2)})
    found = check_margins(task, proportional(task, 0.3))
    assert (found.met, found.linear.point) == (True, {"gain": 2})
    assert found.linear.gain_db == pytest.approx(20 * np.log10(2 / 0.6))
    assert check_margins(task, proportional(task, 0.6)).lacking == ["gain", "phase"]
    assert check_margins(task.with_margins("none"), proportional(task, 0.6)).met
    assert check_margins(task.with_margins("none"), proportional(task, 1.1)).lacking == ["stability"]


def test_an_oscillation_inside_the_band_is_a_failure():
    task = uncertain_integrator_task(margins={"gain": 0, "phase": 0})
    chattering = proportional(task, 1.9)
    assert score(task.changed(plant=task.plant.with_params(gain=1.1)), chattering).min_satisfaction == 1
    assert check_margins(task, chattering).failed_run[:2] == (1.1, Fault.OSCILLATES)
    high = tolerances(task, proportional(task, 1.25), np.array([[1.0]]))["gain"].high
    assert (high.value, high.fault) == (pytest.approx(1.6, rel=0.02), "keeps oscillating")


def drawn_loop(kind, rng):
    """A task; its plant's (a, b) as a function of the uncertain p; and its dead times."""
    size = 2 if kind == "two inputs" else 1
    a = -np.diag(rng.uniform(0.2, 1, size))
    b = np.eye(size) * rng.uniform(0.5, 2) + rng.uniform(-0.7, 0.7, (size, size)) * (size - 1)
    delays = rng.uniform(*((1, 3) if kind == "dead time" else (0.1, 0.5)), size)
    peak = rng.uniform(0.2, 0.8)
    height = rng.uniform(0.7, 1.5) * (kind == "inner peak")

    def gain(p):
        return 1 + 0.2 * p + height * np.exp(-(((p - peak) / 0.12) ** 2))

    plant = Plant(
        lambda x, u, p, load: a @ x + gain(p) * b @ u + load,
        dt=0.1,
        params={"p": 0.0, "load": 0.0},
        states={f"x{place}": (-20, 20) for place in range(size)},
        inputs={f"u{place}": {"limits": (-30, 30), "delay": delay} for place, delay in enumerate(delays)},
    )
    task = Task(
        plant,
        target=dict.fromkeys(plant.states, 0),
        uncertain={"p": (0, 1)},
        horizon=40,
        scenarios={"upset": {"params": {"load": 0.3}}},
        objectives={name: {"iae": name, "good": 0, "bad": 8} for name in plant.states},
    )
    return task, lambda p: (a, gain(p) * b), delays


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["dead time", "two inputs", "inner peak"])
def test_python_control_agrees_wherever_a_controller_is_said_to_have_its_margins(kind, seed):
    rng = np.random.default_rng([seed, len(kind), ord(kind[0])])
    task, matrices, delays = drawn_loop(kind, rng)
    tuned = [briefly(tune, task) for tune in (tune_pid, tune_lqr)]
    unchecked = briefly(tune_lqr, task.with_margins("none"))
    assert [check_margins(task, each).met for each in (*tuned, unchecked)] == [True, True, False]
    for controller in tuned:
        printed = check_margins(task, controller).linear.disk_gain_db
        for p in rng.random(6):
            a, b = matrices(p)
            assert disk_margin(controller, held_and_delayed(a, b, 0.1, delays)) >= max(printed, 6) - 0.02
            gains, factors = (1 + size * rng.choice([-1, 1, rng.uniform(-1, 1)], len(b)) for size in (0.1, 0.2))
            assert is_stable(controller, held_and_delayed(a, b * gains, 0.1, delays))
            assert is_stable(controller, held_and_delayed(a, b, 0.1, delays * factors))


def test_the_worst_parameter_may_lie_inside_its_range():
    task = crank()
    controller = pi(task, 4.5, 2.25)
    found = check_margins(task, controller).linear
    assert np.degrees(found.point["angle"]) == pytest.approx(90, abs=1)
    at_the_peak = held_and_delayed(np.array([[-0.5]]), np.array([[0.5]]), 0.05, [0.3 + 1e-9])
    assert found.disk_gain_db == pytest.approx(disk_margin(controller, at_the_peak), abs=0.01)


@pytest.mark.parametrize(("start", "end"), [(5.5, (5.5, 8.5)), (5.5, 8.2)])
def test_the_worst_set_point_may_lie_on_the_way(start, end):
    task = titration(start, end)
    found = check_margins(task, pi(task, 2, 0.1)).linear
    assert found.point["ph"] == pytest.approx(7, abs=0.05)
    at_neutral = titration(7, 7.001)
    assert found.gain_db == pytest.approx(check_margins(at_neutral, pi(at_neutral, 2, 0.1)).linear.gain_db, abs=0.01)


def test_a_slow_mode_that_decays_is_no_oscillation():
    plant = Plant(
        lambda x, u: np.array([u[0], -x[1] / 500]),
        dt=0.1,
        states={"x": (-9, 9), "slow": (-9, 9)},
        inputs={"u": (-5, 5)},
    )
    task = Task(plant, start={"x": 1, "slow": 1}, horizon=20, objectives={"small": {"rms": "x", "good": 1, "bad": 2}})
    assert check_margins(task, LQR(**task.frame, gain=[[1, 0]])).met


@pytest.mark.slow
def test_a_networks_margins_are_those_that_its_runs_stand():
    """Away from rest, the correction makes the gain five times as high."""
    plant = Plant(lambda x, u: u, dt=0.05, states={"x": (-1.5, 4)}, inputs={"u": (-20, 20)})
    objectives = {"fast": {"settle": "x", "band": 0.05, "good": 1, "bad": 9}}
    task = Task(plant, start={"x": 3}, horizon=10, objectives=objectives)
    base = LQR(**task.frame, gain=[[1.0]])
    steep = network(plant, ([[-0.1]], [0], "none"), action_map=ActionMap(mode="correct", parts=(base,), gate=(20,)))
    at_rest, in_runs = (check_margins(task, each).linear for each in (base, steep))
    assert at_rest.delay_s == pytest.approx(np.pi / 2, abs=0.03)

    def settles(controller, seconds):
        run = simulate(task, controller, [3], 60, delay=round(seconds / 0.05))
        return run.within_limits and np.abs(run["x"][-200:]).max() < 0.05

    assert (settles(base, 0.5), settles(steep, 0.5)) == (True, False)
    assert 0.1 < in_runs.delay_s < 0.5
    assert settles(steep, in_runs.delay_s)
