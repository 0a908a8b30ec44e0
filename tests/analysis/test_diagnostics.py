"""Parameter tolerances, robustness sweeps and bottlenecks."""

import numpy as np
import pytest
from support.paths import SUITE_V0
from support.simple_plants import DT, double_integrator, first_order, saturated_integrator_task, settle_task

from gym_lyapunov import Plant, load_controller, load_task, simulate
from gym_lyapunov.analysis.diagnostics.bottlenecks import find_bottlenecks
from gym_lyapunov.analysis.diagnostics.robustness import performances
from gym_lyapunov.analysis.diagnostics.tolerance import tolerances
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop, frame


def test_a_temperature_is_moved_only_as_far_as_the_loop_fails():
    plant = Plant(
        lambda x, u, room: room - x + u, dt=0.1, params={"room": 293.0}, states={"T": (0, 400)}, inputs={"q": (0, 10)}
    )
    task = settle_task(plant, "T", band=0.5, target={"T": 298}, start={"T": 297})
    pi = PID(**frame(plant, task.operating_point), loops=(Loop(state="T", input="q", kp=2, ki=3),))
    found = tolerances(task, pi, np.array([[297.0]]))["room"]
    assert (found.low.value, found.high.value) == pytest.approx((287.5, 298.5), abs=0.3)  # where the heater saturates


def test_a_parameters_tolerance_holds_at_the_corners_of_the_others():
    task = first_order(lambda x, u, g, tau: (g * u - x) / tau, params={"g": 1.0, "tau": 1.0}, uncertain={"g": (0.5, 2)})
    controller = LQR(**frame(task.plant), gain=[[5]])
    edge = tolerances(task, controller, score(task, controller).hardest_cases)["tau"].low
    assert edge.value == pytest.approx(DT / np.log(11 / 9), rel=0.05)  # where g = 2 puts the pole at -1


def test_a_tolerance_holds_in_the_scenarios_that_are_not_among_the_hardest():
    plant = Plant(
        lambda x, u, g: g * u - x, dt=0.1, params={"g": 1.0}, states={"x": (-20, 20)}, inputs={"u": (-10, 10)}
    )
    scenarios = {"near": {"target": {"x": 1}}, "far": {"target": {"x": 8}}}
    task = settle_task(plant, "x", band=0.01, target={"x": 0}, scenarios=scenarios)
    pi = PID(**task.frame, loops=(Loop(state="x", input="u", kp=2, ki=3),))
    only_near = task.case_set.boxes[:1, 0]
    assert tolerances(task, pi, only_near)["g"].low.value == pytest.approx(0.8, abs=0.01)  # where u = 10 just holds 8


def test_a_parameter_that_the_scenario_sets_gets_no_tolerance():
    task = load_task(SUITE_V0 / "two-masses.yaml")
    tuned = load_controller(SUITE_V0 / "two-masses.json")
    assert tolerances(task, tuned, score(task, tuned).hardest_cases) == {}


def test_the_sweep_shows_the_offset_of_an_input_bias():
    task = load_task("cartpole")
    pd = PID(**frame(task.plant), loops=(Loop(state="angle", rate="rate", input="force", kp=-500, kd=-100),))
    assert performances(task, pd)["input bias force +10 N"].offset == pytest.approx(-0.0319, abs=1e-4)


def bottlenecks_of(task, name="fast"):
    controller = LQR.design(task.plant, [100, 10], 1)
    return find_bottlenecks(task, controller, score(task, controller), name)


def test_bottlenecks_are_found_where_they_are_and_nowhere_else():
    weak, strong = (settle_task(double_integrator(limit=limit), "x", start={"x": 1}) for limit in (1, 100))
    assert bottlenecks_of(weak).saturated["u"] > 0.4
    assert not any(vars(bottlenecks_of(strong)).values())
    assert bottlenecks_of(strong.changed(sensors={"x": {"resolution": 0.08}, "v": {}})).coarse_sensor == "x"
    late = strong.changed(sensors={"x": {"delay": 0.2}, "v": {}})
    assert bottlenecks_of(late).dead_time == pytest.approx(0.25)


def test_chatter_at_equilibrium_leaves_out_the_move_that_came_before():
    task = saturated_integrator_task(start={"x": 3.4}, sensors={"x": {"noise": 0.01}})
    controller = LQR(**task.frame, gain=[[6]])
    (swing,) = find_bottlenecks(task, controller, score(task, controller), "fast").chatter.values()
    assert swing == pytest.approx(np.ptp(simulate(task, controller, [0], 5).u), rel=0.35)
