"""Finding a plant's equilibria."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from support.hard_plants import rotor, settle
from support.spec_files import starter

from gym_lyapunov import InputError, Plant, Task, find_operating_point
from gym_lyapunov.trim import find_operating_points
from sb3_ext import design


def test_an_equilibrium_is_found_beyond_a_dead_band():
    valve = Plant(lambda x, u: np.clip(u - 1, 0, 2) - x, dt=0.1, states={"y": (-3, 3)}, inputs={"u": (0, 10)})
    assert find_operating_point(valve, {"y": 1}).u == pytest.approx([2])


def test_equilibrium_of_a_badly_scaled_plant():
    def maglev(x, u):  # millimetres
        return [x[1], 9810 - 0.48 * (x[2] / (x[0] * 1e-3)) ** 2, (u[0] - 11 * x[2]) / 0.4]

    plant = Plant(
        maglev,
        dt=1e-3,
        states={"gap": (1, 14), "speed": (-np.inf, np.inf), "current": (0, 3)},
        inputs={"volts": (0, 24)},
    )
    point = find_operating_point(plant, {"gap": 6})
    x = point.x
    u = point.u
    current = 6e-3 * math.sqrt(9810 / 0.48)
    np.testing.assert_allclose([*x, *u], [6, 0, current, 11 * current], rtol=1e-10)
    with pytest.raises(InputError, match=r"no equilibrium.*volts = 1[01]"):
        find_operating_point(Plant(maglev, dt=1e-3, states=plant.states, inputs={"volts": (0, 5)}), {"gap": 7})


def test_of_two_equilibria_the_easier_is_held_and_the_other_is_named():
    found = design(starter("tank", ("90 deg]", "200 deg]"), ("horizon: 30", "horizon: 12")), only="lqr", proof_budget=0)
    assert np.degrees(found.task.operating_point.x[1]) == pytest.approx(26, abs=0.05)
    assert any("could also rest at level = 1.2, valve = 154 deg" in line for line in found.result["verdict"])


def test_a_stable_equilibrium_is_easier_to_hold_than_a_nearer_unstable_one():
    plant = Plant(
        lambda x, u: [u[0] - x[0], x[1] * (2 - x[1])],
        dt=0.1,
        states={"x": (-1, 1), "y": (-3, 3)},
        inputs={"u": (-1, 1)},
    )
    assert [rest.x[1] for rest in find_operating_points(plant, {"x": 0})] == pytest.approx([2, 0])


def turbine(wind, **fields):
    plant = Plant(rotor, dt=0.05, params={"wind": 18.0}, states={"omega": (0.8, 1.52)}, inputs={"pitch": (0, 90)})
    objectives = {"speed": {"peak": "omega", "good": 0.06, "bad": 0.2}}
    scenarios = {"lull": {"params": {"wind": wind}}}
    return Task(plant, target={"omega": 1.267}, horizon=30, scenarios=scenarios, objectives=objectives, **fields)


def test_an_equilibrium_beyond_a_steep_stretch_is_found():
    task = turbine(14)
    rest = task.loop_setup.case_layout.resolve_all(task.case_set.typical_case("lull")).final_equilibrium
    assert rest[-1] == pytest.approx(brentq(lambda pitch: rotor([1.267], [pitch], 14)[0], 0, 30))
    with pytest.raises(InputError, match=r"The search found no equilibrium.*under guess"):
        turbine(6)


def test_a_guess_finds_an_equilibrium_that_no_search_would():
    def needle(x, u):
        return 2 * np.exp(-(((u - 73.2) / 0.01) ** 2)) - x

    plant = Plant(needle, dt=0.1, states={"x": (0, 3)}, inputs={"u": (0, 100)})
    fields = {"target": {"x": 1}}
    fields |= {"start": {"x": 0.9}, "horizon": 5, "objectives": {"fast": settle("x", 0.01, 1, 5)}}
    with pytest.raises(InputError, match=r"the search found no equilibrium.*under guess"):
        Task(plant, **fields)
    assert Task(plant, **fields, guess={"u": 73.19}).operating_point.u == pytest.approx(
        73.2 - 0.01 * np.sqrt(np.log(2))
    )
    with pytest.raises(InputError, match="guess: unknown state or input 'v'"):
        Task(plant, **fields, guess={"v": 1})


def held_pendulum():
    """Holding an angle takes a torque of 4 sin(angle)."""
    return Plant(
        lambda x, u: np.array([x[1], u[0] - 4 * np.sin(x[0]) - 0.3 * x[1]]),
        outputs=lambda x: {"height": 1 - np.cos(x[0])},
        dt=0.05,
        states={"angle": (-0.5, 2), "rate": (-9, 9)},
        inputs={"torque": (-3.6, 3.6)},
    )


@pytest.mark.parametrize(("target", "angle"), [(None, 0), ({"angle": 0.7}, 0.7), ({"height": 0.5}, np.pi / 3)])
def test_a_target_on_a_state_or_an_output_gives_the_known_equilibrium(target, angle):
    point = find_operating_point(held_pendulum(), target)
    assert point.x == pytest.approx([angle, 0], abs=1e-9)
    assert point.u == pytest.approx([4 * np.sin(angle)], abs=1e-9)


@pytest.mark.parametrize(
    ("target", "message"),
    [({"angle": np.pi / 2}, "torque = 4, outside its limits"), ({"rate": 1}, "no equilibrium"), ({"tilt": 1}, "tilt")],
)
def test_a_target_that_cannot_be_held_is_refused_with_its_cause(target, message):
    with pytest.raises(InputError, match=message):
        find_operating_point(held_pendulum(), target)
