"""`fit` finds the parameters of the user's own function from its runs under `solve_ivp`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.logged_tests import noisy, random_steps, table

from gym_lyapunov import InputError, fit, load_task

PLANTS = """
import numpy as np

def tank(x, u, pump, outlet, area=1.0):
    return (pump * u - outlet * np.sqrt(np.maximum(x, 1e-9))) / area

def pendulum(x, u, weight, friction, gain):
    return np.array([x[1], weight * np.sin(x[0]) - friction * x[1] + gain * u[0]])
"""
TANK = """
plant:
  dynamics: plant.py:tank
  params: {pump: 0.1, outlet: 0.05, area: 1}  # from the data sheet
  dt: 1
  states: {level: [0, 20]}
  inputs: {volts: [0, 10]}
"""
PENDULUM = """
plant:
  dynamics: plant.py:pendulum
  params: {weight: 10, friction: 1, gain: 2}
  dt: 0.02
  states: {angle: [-1, 1], rate: [-10, 10]}
  inputs: {torque: [-10, 10]}
"""


@pytest.fixture
def functions():
    Path("plant.py").write_text(PLANTS)
    Path("tank.yaml").write_text(TANK)
    Path("pendulum.yaml").write_text(PENDULUM)
    exec(PLANTS, names := {})
    return names


def tank_log(functions, delay=0.0, offset=0.0):
    u = random_steps(600, 40, 2, 8)
    run = solve_ivp(
        lambda t, x: functions["tank"](x, u[int(max(t - delay, 0))], 0.04, 0.09),
        (0, 599),
        [1.0],
        t_eval=range(600),
        max_step=0.25,
    )
    return table(Pump=u, Height=offset + noisy(run.y[0]))


def fitted_tank(log, free="pump,outlet", **keywords):
    return fit(log, {"volts": "Pump"}, {"level": "Height"}, plant="tank.yaml", free=free, **keywords)


def test_the_parameters_are_found_and_the_users_spec_is_kept(functions):
    found = fitted_tank(tank_log(functions), out="fitted")
    assert [found.params["pump"], found.params["outlet"]] == pytest.approx([0.04, 0.09], rel=0.02)
    assert found.params.get("delay", 0) < 0.5
    assert "# from the data sheet" in found.spec
    assert Path("tank.yaml").read_text() == TANK
    assert load_task("fitted/spec.yaml").plant.params["outlet"] == pytest.approx(0.09, rel=0.02)


def test_a_dead_time_and_a_sensors_offset_are_found_unasked(functions):
    found = fitted_tank(tank_log(functions, delay=4.5, offset=1.5))
    assert [found.params[name] for name in ("pump", "outlet", "delay")] == pytest.approx([0.04, 0.09, 4.5], rel=0.1)
    assert found.rmse["level"] < 0.015 * tank_log(functions).Height.std()


def test_parameters_that_stand_in_for_each_other_are_named(functions):
    found = fitted_tank(tank_log(functions), "pump,outlet,area")
    assert set(found.untold) == {"pump", "outlet", "area"}
    assert any("too poor" in line and "--free" in line for line in found.verdict)


def test_an_unstable_plant_is_fitted_from_its_closed_loop(functions):
    rng = np.random.default_rng(0)
    x = np.zeros(2)
    last = 0.0
    rows = []
    for wanted in random_steps(1000, 50, -0.3, 0.3):
        angle = x[0] + rng.normal(0, 0.001)
        u = np.clip(12 * (wanted - angle) - 1.5 * (angle - last) / 0.02, -10, 10)
        rows.append((u, last := angle))
        x = solve_ivp(lambda t, x, u=u: functions["pendulum"](x, [u], 20, 0.5, 4), (0, 0.02), x, rtol=1e-8).y[:, -1]
    torque, angle = np.transpose(rows)
    log = table(torque=torque, angle=angle).drop(columns="time")
    found = fit(log, "torque", "angle", dt=0.02, plant="pendulum.yaml", free="weight,friction,gain")
    assert [found.params["weight"], found.params["gain"]] == pytest.approx([20, 4], rel=0.05)
    assert found.params["friction"] == pytest.approx(0.5, abs=0.25)


def test_an_unknown_parameter_lists_those_that_there_are(functions):
    with pytest.raises(InputError, match=r"pomp.*pump"):
        fitted_tank(tank_log(functions), "pomp")
