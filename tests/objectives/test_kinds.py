"""What each kind of objective measures."""

import numpy as np
import pytest
from support.controllers import pi
from support.simple_plants import delayed_lag_task, double_integrator, settle_task

from gym_lyapunov import make_env, simulate
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, frame


def test_an_inputs_first_move_counts_for_its_rate():
    task = settle_task(
        double_integrator(), "x", start={"x": 1}, objectives={"smooth": {"rate": "u", "good": 1, "bad": 30}}
    )
    controller = LQR(**frame(task.plant), gain=[[0.5, 1]])
    env = make_env(task)
    assert score(task, controller).measures["smooth"] == pytest.approx(0.5 / 0.05)
    env.reset()
    assert env.step(np.array([-0.5]))[4]["measures"] == pytest.approx([0.5 / 0.05])


@pytest.mark.parametrize("target", [1, {"times": [0, 1, 1], "values": [0, 0, 1]}], ids=["at once", "late"])
def test_rate_and_overshoot_are_the_signals_own_when_the_target_moves(target):
    limits = {"good": 0, "bad": 99}
    objectives = {"y": {"rate": "y", **limits}, "u": {"rate": "u", **limits}, "past": {"overshoot": "y", **limits}}
    task = delayed_lag_task(scenarios={"step": {"target": {"y": target}}}, objectives=objectives)
    controller = pi(task, 0.5, 1)
    run = simulate(task, controller, scenario="step")
    expected = {
        "y": np.abs(np.diff(run["y"])).max() / run.t[1],
        "u": np.abs(np.diff(run["u"], prepend=0)).max() / run.t[1],
    }
    assert score(task, controller).measures == pytest.approx({**expected, "past": run["y"].max() - 1})
