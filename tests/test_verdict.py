"""What a design says: its title, its units, and what to do next."""

import json
import math
from pathlib import Path

import pytest
from support import command, double_integrator, settle_task, write_spec

from gym_lyapunov import InputError, Plant, load_task
from gym_lyapunov.analysis.causes import causes_of
from gym_lyapunov.analysis.scoring import score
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
    return causes_of(task, controller, score(task, controller), name)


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
        "Next: no trajectory does better within these limits. Widen the limits of u"
    )
