"""The chosen integrator gives the scores and verdicts of the continuous plant."""

import numpy as np
import pytest
from support.reference_runs import settling_time, true_run
from support.simple_plants import UNBOUNDED, motor, settle_task

from gym_lyapunov import InputError, Plant, Task, certify, make_env
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR
from gym_lyapunov.plants.integration.integrators import Exact
from sb3_ext import design


@pytest.mark.slow
def test_a_plant_that_no_method_can_follow_is_refused_with_its_fast_mode():
    def ringing(x, u):
        return [x[1], u[0] - x[0] + x[2], x[3], -1e10 * np.sin(x[2] - u[0])]

    plant = Plant(
        ringing, dt=0.1, states=dict.fromkeys(["x", "v", "tip", "tip_speed"], UNBOUNDED), inputs={"u": (-1, 1)}
    )
    with pytest.raises(
        InputError, match=r"no affordable integrator.*mostly in tip.*1e\+05j rad/s, which is 1e\+04 / dt"
    ):
        settle_task(plant, "x", start={"x": 1})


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
    task = settle_task(plant, "pos", start={"pos": (-1, 1)})
    controller = LQR.design(plant, [1, 1], 1)
    assert not score(task, controller).within_limits
    assert certify(task, controller, 2, region=False).outcome == "refuted"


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
