"""Pairing and tuning PID loops."""

import numpy as np
import pytest
from support.hard_plants import boost, drive
from support.paths import ROOT
from support.simple_plants import delayed_lag_task

from gym_lyapunov import Plant, Task, load_task
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop, frame
from gym_lyapunov.synthesis.pid.pairing import pid_pairs
from gym_lyapunov.synthesis.pid.rules import Lag, amigo, fit_lag, simc
from gym_lyapunov.synthesis.pid.tuner import tune_pid
from sb3_ext import design


def test_the_rules_on_a_known_lag():
    times = np.arange(4000) * 0.01
    fitted = fit_lag(2 * (1 - np.exp(-np.maximum(times - 1, 0) / 4)), 0.01)
    assert fitted == pytest.approx((2, 4, 1), rel=0.01)
    assert simc(Lag(2, 4, 1), 1) == (1, 4, 0)
    assert amigo(Lag(1, 1, 1), derivative=True) == pytest.approx((0.65, 1.0909, 0.3846), abs=1e-4)
    ramp = fit_lag(3 * np.maximum(times - 1, 0), 0.01)
    assert simc(ramp, 1)[:2] == pytest.approx((1 / 6, 8), rel=0.01)
    assert fit_lag(np.exp(times / 4) - 1, 0.01) is None


@pytest.mark.slow
def test_tuned_pid_is_no_worse_than_the_simc_rule():
    def heater(x, u, room):
        return np.array([room + 0.97 * (x[0] - room) + 0.027 * x[3], u[0], x[1], x[2]])

    states = {"T": (0, 100), **dict.fromkeys(["d1", "d2", "d3"], (-1, 101))}
    plant = Plant(heater, dt=5, method="discrete", params={"room": 23.0}, states=states, inputs={"Q": (0, 100)})
    objectives = {"fast": {"settle": "T", "band": 0.5, "good": 50, "bad": 800}}
    fields = {"target": {"T": 50}, "start": {"T": 23, "d1": 0, "d2": 0, "d3": 0}, "uncertain": {"room": (18, 28)}}
    task = Task(plant, horizon=900, objectives=objectives, **fields)
    rule = PID(**frame(plant, task.operating_point), loops=(Loop(state="T", input="Q", kp=5.2, ki=5.2 / 140),))
    tuned = tune_pid(task).controller
    assert check_margins(task, tuned).met
    assert score(task, tuned).min_satisfaction >= score(task, rule).min_satisfaction > 0


def test_two_inputs_and_a_target_away_from_zero():
    task = load_task(ROOT / "docs/examples/quadruple_tank.yaml")
    assert pid_pairs(task) == [("h1", "pump1"), ("h2", "pump2")]
    assert task.operating_point.u == pytest.approx([3, 3], abs=0.1)  # Johansson's operating point
    assert score(task, LQR.design(task.plant, [3, 3, 0, 0], [1, 1], task.operating_point)).min_satisfaction > 0


def test_a_loop_is_not_paired_on_a_gain_that_reverses_with_the_set_point():
    assert pid_pairs(drive()) == [("speed", "vq"), ("i_d", "vd")]
    assert pid_pairs(load_task("four-tanks")) == [("h1", "v2"), ("h2", "v1")]  # its diagonal's relative gain is -0.64


@pytest.mark.slow
def test_a_boost_converter_gets_its_current_loop():
    task = boost()
    controller = tune_pid(task).controller
    assert [(loop.state, loop.input) for loop in controller.loops][:2] == [("volts", "amps"), ("amps", "duty")]
    assert (check_margins(task, controller).met, score(task, controller).min_satisfaction > 0.9) == (True, True)


@pytest.mark.slow
def test_tuned_pid_is_near_the_known_optimum_on_a_dead_time():
    """Grimholt and Skogestad's best continuous PID has an IAE of 1.42 at this peak."""
    task = delayed_lag_task(1, margins={"sensitivity": 1.59})
    tuned = tune_pid(task).controller
    assert 1.42 < score(task, tuned).measures["area"] < 1.55
    assert check_margins(task, tuned).met


@pytest.mark.slow
def test_a_cascade_keeps_a_current_limit_that_a_single_loop_must_creep_for():
    plant = Plant(
        lambda x, u: np.array([10 * (u[0] - x[0] - x[1]), x[0]]),
        dt=0.01,
        states={"amps": (-1, 1), "speed": (-9, 9)},
        inputs={"volts": (-24, 24)},
    )
    objectives = {"fast": {"settle": "speed", "band": 0.05, "good": 3, "bad": 9}}
    task = Task(
        plant, horizon=10, target={"speed": 0}, scenarios={"go": {"target": {"speed": 3}}}, objectives=objectives
    )
    tuned = tune_pid(task).controller
    assert [(loop.state, loop.input) for loop in tuned.loops] == [
        ("speed", "amps"),
        ("amps", "volts"),
        ("speed", "volts"),
    ]
    assert score(task, tuned).measures["fast"] < 4.2  # 3 s at the limit, and ln(60) 3 = 12 s by an exponential


@pytest.mark.slow
def test_pid_tries_a_cascade_where_a_single_loop_lacks_the_phase():
    def levitator(x, u):
        gap, speed, current = x
        return np.array([speed, 9.81 - 4.8e-4 * (current / gap) ** 2, (u[0] - 11 * current) / 0.41])

    states = {"gap": (0.001, 0.014), "speed": (-1, 1), "current": (0, 3)}
    task = Task(
        Plant(levitator, dt=0.001, states=states, inputs={"volts": (0, 24)}),
        sensors=["gap", "current"],
        target={"gap": 0.007},
        horizon=1,
        scenarios={"move": {"target": {"gap": 0.008}}},
        objectives={"fast": {"settle": "gap", "band": 1e-4, "good": 0.2, "bad": 0.6}},
    )
    found = design(task, only="pid", proof_budget=0)
    assert [loop.input for loop in found.controller.loops][:2] == ["current", "volts"]
    assert found.result["controllers"]["pid"]["has_margins"]
    assert found.result["controllers"]["pid"]["min_satisfaction"] == 1
