"""What a design says: its title, its units, and what to do next."""

import json
import math
from pathlib import Path

import control
import numpy as np
import pytest
from support import command, double_integrator, settle_task, write_spec

from gym_lyapunov import InputError, Plant, Task, load_task, simulate
from gym_lyapunov.analysis.diagnostics.bottlenecks import find_bottlenecks
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR
from sb3_ext import design

ARM = """
def dynamics(x, u):
    return np.array([x[1], u[0] - x[1]])
"""
SPEC = """
plant:
  dynamics: plant.py:dynamics
  dt: 0.05
  states: {angle: [-4, 4], rate: [-9, 9]}
  inputs: {torque: [-5, 5]}
start: {angle: 30 deg}
horizon: 5
units: {rate: deg/s, torque: <N m>}
objectives:
  right: {settle: angle, band: 1 deg, good: 2, bad: 4}
  gentle: {peak: rate, good: 60 deg/s, bad: 120 deg/s}
"""


@pytest.mark.slow
def test_a_report_has_its_folders_name_and_gives_degrees_back():
    code, output = command("design", write_spec("arm", ARM, SPEC), "--only", "lqr", "--proof-budget", 0.3)
    assert code == 0, output
    page, result = Path("runs/arm-1/report.html").read_text(), json.loads(Path("runs/arm-1/result.json").read_text())
    peak = math.degrees(result["controllers"]["lqr"]["measures"]["gentle"])
    assert "<h1>arm</h1>" in page
    assert "angle = 30 deg" in page
    assert f"{peak:.5g} deg/s" in page
    assert f"{peak:.5g} deg/s" in output
    assert "<N m>" not in page
    openings = [line.split()[0] for line in result["verdict"]]
    assert openings == ["Use", "It", "It", "Proved:", "Next:"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rate: deg/s,", "rtae: deg/s,", "Did you mean 'rate'"),
        ("rate: deg/s,", "rate: {name: rpm, factor: 0},", "units.rate.factor"),
        ("rate: deg/s,", "rate: rpm,", "units.rate: it is typed in degrees"),
    ],
)
def test_bad_units_are_refused(old, new, message):
    with pytest.raises(InputError, match=message):
        load_task(write_spec("arm", ARM, SPEC.replace(old, new)))


@pytest.mark.parametrize("unit", ["deg/sec", "degrees per second", "°/s", "{name: deg/s}"])
def test_degrees_convert_however_they_are_spelt_but_not_those_of_a_temperature(unit):
    task = load_task(write_spec("arm", ARM, SPEC.replace("deg/s, torque: <N m>", f"{unit}, torque: deg C")))
    assert task.unit("rate").factor == pytest.approx(57.29578)
    assert task.unit("torque").factor == 1


def test_an_error_gives_degrees_back():
    with pytest.raises(InputError, match=r"angle: \[400, 400\] deg exceeds"):
        load_task(write_spec("arm", ARM, SPEC.replace("30 deg", "400 deg")))


def lag_verdict(kp, objective, method="rk4", **fields):
    states, inputs = {"a": (-9, 9)}, {"u": (-fields.pop("limit", 99), 99)}
    plant = Plant(lambda x, u, c: (c - 1) * x + u, dt=0.1, states=states, inputs=inputs, params={"c": 0}, method=method)
    mine = {"pid": [{"state": "a", "input": "u", "kp": kp}]}
    task = settle_task(plant, "a", start={"a": 1}, objectives={"aim": objective}, baselines={"mine": mine}, **fields)
    return design(task, only="mine", proof_budget=0).result["verdict"]


def test_the_advice_never_leads_to_a_controller_that_fails_or_away_from_the_objective():
    strict = {"settle": "a", "band": 0.001, "good": 0.1, "bad": 0.2}
    assert lag_verdict(14, strict, uncertain={"c": (0, 0)})[-1].startswith("Next: do not use it.")
    assert "leave out method" in lag_verdict(9, {**strict, "band": 0.01}, "euler", margins="none")[-1]
    assert "widen the limits" not in lag_verdict(3, {"rms": "u", "good": 0.1, "bad": 1}, limit=0.5, horizon=2)[-1]


def test_degrees_are_not_guessed_and_a_factor_only_changes_what_is_shown():
    plain = settle_task(double_integrator(), "x", start={"x": 1})
    with pytest.raises(InputError, match="does the function take it in radians"):
        plain.changed(units={"x": "deg"})
    shown = plain.changed(units={"x": {"name": "mm", "factor": 1000}})
    assert shown.unit("x").text(0.05) == "50 mm"
    assert shown.plant.digest == plain.plant.digest


def causes(task, name="fast"):
    controller = LQR.design(task.plant, [100, 10], 1)
    return find_bottlenecks(task, controller, score(task, controller), name)


def test_causes_are_found_where_they_are_and_nowhere_else():
    weak, strong = (settle_task(double_integrator(limit=limit), "x", start={"x": 1}) for limit in (1, 100))
    assert causes(weak).saturated["u"] > 0.4
    assert not any(vars(causes(strong)).values())
    assert causes(strong.changed(sensors={"x": {"resolution": 0.08}, "v": {}})).coarse_sensor == "x"
    late = strong.changed(sensors={"x": {"delay": 0.2}, "v": {}})
    assert causes(late).dead_time == pytest.approx(0.25)


def test_where_no_trajectory_does_better_nothing_is_learned_and_the_actuator_is_blamed():
    """At most 1 a second, it takes 0.95 s into the band."""
    plant = Plant(lambda x, u: u, dt=0.05, states={"x": (-2, 2)}, inputs={"u": (-1, 1)})
    objectives = {"fast": {"settle": "x", "band": 0.06, "good": 0.5, "bad": 1.5}}
    result = design(settle_task(plant, "x", start={"x": 1}, horizon=2, objectives=objectives), proof_budget=0).result
    assert result["controllers"][result["recommended"]]["measures"]["fast"] == 0.95
    assert result["learning"]["steps"] == 0
    assert result["verdict"][-1].startswith(
        "Next: a local search found no trajectory that does even 0.01 better. Widen the limits of u"
    )


EXCHANGER = """
plant:
  transfer: {temp: {valve: K exp(-1.5 s) / ((6 s + 1)(1.2 s + 1)), flow: -0.6 / (4 s + 1)}}
  time_unit: min
  params: {K: 0.8, flow: 0}
  dt: 6 s
  inputs: {valve: {limits: [-40, 60], slew: 2}}
sensors: {temp: {resolution: 0.1, noise: 0.03}}
target: {temp: 0}
horizon: 60 min
uncertain: {K: [0.65, 1.0]}
scenarios: {step: {target: {temp: 5}}, demand: {params: {flow: 10}}}
objectives:
  fast: {settle: temp, band: 0.25, good: 10 min, bad: 30 min, in: step}
  stiff: {peak: temp, good: 2, bad: 5, in: demand}
baselines:
  plain: {pid: &loops [{state: temp, input: valve, kp: 2.2, ki: 0.00611}]}
  fed: {pid: *loops, feedforward: true}
"""


@pytest.fixture
def exchanger():
    Path("exchanger.yaml").write_text(EXCHANGER)
    return load_task("exchanger.yaml")


def test_a_typed_pid_is_the_textbook_one_on_a_plant_in_minutes(exchanger):
    task = exchanger.changed(sensors=["temp"])
    plant = control.c2d(control.tf(0.8, np.polymul([360, 1], [72, 1])), 6) * control.tf(1, [1] + [0] * 15, 6)
    loop = control.feedback(control.tf([2.2, 6 * 0.00611 - 2.2], [1, -1], 6) * plant)
    expected = 5 * control.step_response(loop, 6 * np.arange(601)).outputs
    plain, fed = (simulate(task, task.baseline_controllers[name], scenario="step")["temp"] for name in ("plain", "fed"))
    np.testing.assert_allclose(plain, expected, atol=1e-3)
    assert fed.max() > plain.max() + 1


@pytest.mark.slow
def test_with_dead_time_tuning_lands_inside_its_margins_and_the_limit_waits_for_the_sensor(exchanger):
    found = design(exchanger, seed=1, only="pid", proof_budget=0)
    result = found.result
    assert result["controllers"]["pid"]["has_margins"]
    assert found.record.comparison.bottlenecks.unmeasured_loads == ["flow"]
    assert result["robustness"][0]["signal"] == "temp"
    # The valve opens as fast as it can from the first sample that shows the load, at the lowest gain.
    time = np.arange(0.0, 600, 6)
    valve = np.where(time >= 6 + 90, np.minimum(2 * (time - 90), 60), 0)
    heat = control.forced_response(control.c2d(control.tf(0.65, np.polymul([360, 1], [72, 1])), 6), time, valve)
    peak = (6 * (1 - np.exp(-time / 240)) - heat.outputs).max()
    assert result["limit"]["min_satisfaction"] == pytest.approx((5 - peak) / 3, abs=0.02)  # its knots are 18 s apart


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
