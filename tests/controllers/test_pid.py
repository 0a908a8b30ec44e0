"""The PID law."""

import numpy as np
import pytest
from support.simple_plants import double_integrator

from gym_lyapunov import simulate
from gym_lyapunov.controllers import PID, Loop, frame
from gym_lyapunov.plants.cartpole import cartpole


def pole_pid(kp, ki, kd):
    return PID(**frame(cartpole()), loops=(Loop(state="angle", rate="rate", input="force", kp=-kp, ki=-ki, kd=-kd),))


@pytest.mark.parametrize(("gains", "times"), [((500, 1, 100), (0.75, 0.40)), ((1100, 0, 140), (0.35, 0.20))])
def test_cartpole_golden_settling_times(gains, times):
    run = simulate(cartpole(), pole_pid(*gains), np.radians([[60, 0], [-20, 0]]), 5)
    assert run.metrics("angle", 0.1)["settle"] == pytest.approx(times)
    assert run.within_limits.all()


def test_an_input_bias_leaves_an_offset_unless_there_is_an_integrator():
    offsets = [
        simulate(cartpole(), pole_pid(500, ki, 100), [0, 0], 30, bias=10).metrics("angle", 0.1)["offset"]
        for ki in (0, 300)
    ]
    assert offsets == [pytest.approx(-0.0319, abs=1e-4), pytest.approx(0, abs=1e-8)]


def test_the_integrator_does_not_wind_up():
    pid = PID(**frame(double_integrator()), loops=(Loop(state="x", input="u", kp=1, ki=1),))
    assert [pid([-5, 0])[0] for _ in range(2000)][-1] == 1
    assert pid([0.5, 0])[0] == pytest.approx(0.5)  # wound up, it would stay saturated for 1,000 s


def test_a_set_point_weight_scales_the_first_kick_and_leaves_no_offset():
    plant = double_integrator(limit=100)
    loop = Loop(state="x", input="u", rate="v", kp=6, ki=4, kd=4, weight=0.25)
    run = simulate(plant, PID(**frame(plant), loops=(loop,)), [-1, 0], 20)
    assert run["u"][0] == pytest.approx(0.25 * 6)
    assert run["x"][-1] == pytest.approx(0, abs=1e-5)
