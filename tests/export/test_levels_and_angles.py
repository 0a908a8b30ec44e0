"""Inputs with levels and angles that wrap: the simulation, Python, C and ONNX must be one law."""

import json

import numpy as np
import pytest
from support.exported import InC, InOnnx, needs_c
from support.loaded_lag import lag_plant, lag_task, pi, typical_run
from support.paths import FORMAT_4

from gym_lyapunov import PID, InputError, Plant, Task, load_certificate, load_controller, score, simulate
from gym_lyapunov.analysis.scoring.replay import confirmed_score

TURN = 2 * np.pi


def compass_task(target, sensor="compass", scenario=None, resolution=None):
    plant = Plant(
        lambda x, u: np.array([x[1], 20 * u[0] - 5 * x[1]]),
        dt=0.02,
        states={"heading": (-np.inf, np.inf), "rate": (-10, 10)},
        inputs={"drive": {"limits": (-1, 1), "resolution": resolution}},
        outputs=lambda x: {"compass": np.arctan2(np.sin(x[0]), np.cos(x[0]))},
    )
    return Task(
        plant,
        horizon=4,
        sensors=[sensor],
        wrap=list({target, sensor}),
        target={target: "170 deg"},
        scenarios={"it": scenario or {"target": {target: "-170 deg"}}},
        objectives={"fast": {"settle": target, "band": "1 deg", "good": 0.6, "bad": 3}},
    )


def pd(task, ki=0.0):
    loop = {"state": next(iter(task.sensed)), "input": "drive", "kp": 3, "ki": ki, "kd": 0.2, "filter": 0.02}
    return PID(**task.frame, loops=[loop])


def test_a_relay_gives_the_mean_that_the_law_asks_for():
    task = lag_task({"target": {"y": 0.3}}, plant=lag_plant(resolution=16), horizon=100)
    run = typical_run(task, pi(task, 0.3, 0.3))
    assert set(run["u"]) == {-8, 8}
    assert run["y"][500:].mean() == pytest.approx(0.3, abs=0.01)
    assert confirmed_score(task, pi(task, 0.3, 0.3)).score.within_limits


def test_levels_are_counted_from_the_lower_limit():
    task = lag_task({"target": {"y": 1}}, plant=lag_plant(resolution=3))
    assert task.plant.inputs["u"] == (-8, 7)
    assert set(typical_run(task)["u"]) <= {-2, 1, 4}


def test_a_controller_without_the_plants_levels_is_refused_until_it_is_adapted():
    task = lag_task({"target": {"y": 1}}, plant=lag_plant(resolution=2))
    plain = pi(lag_task({"target": {"y": 1}}))
    with pytest.raises(InputError, match="resolution None"):
        score(task, plain)
    assert score(task, task.adapted(plain)).measures == score(task, pi(task)).measures


@pytest.mark.parametrize(("target", "sensor"), [("compass", "compass"), ("heading", "heading"), ("heading", "compass")])
def test_an_angle_goes_the_short_way_round(target, sensor):
    task = compass_task(target, sensor)
    run = simulate(task, pd(task), scenario="it")
    assert np.degrees([run["heading"].min(), run["heading"][-1]]) == pytest.approx([170, 190], abs=0.01)
    assert np.degrees(run.errors(target)[0]) == pytest.approx(-20)
    assert confirmed_score(task, pd(task)).score.measures["fast"] < 1
    assert len(task.equilibria) == 1


def test_a_sensor_follows_another_signals_set_point_through_several_turns():
    task = compass_task("heading", scenario={"target": {"heading": {"times": [0, 3], "values": [3, 3 + 1.2 * TURN]}}})
    run = simulate(task, pd(task), scenario="it")
    assert run["heading"][-1] == pytest.approx(3 + 1.2 * TURN, abs=0.01)


@needs_c
@pytest.mark.parametrize("resolution", [None, 0.25])
@pytest.mark.parametrize("form", [lambda law: law, InC, InOnnx], ids=["python", "c", "onnx"])
def test_each_form_gives_the_simulated_inputs_from_a_wrapped_sensor_and_target(form, resolution):
    path = {"times": [0.2, 0.2, 1, 3], "values": ["170 deg", "-170 deg", "-170 deg", "200 deg"]}
    task = compass_task("compass", scenario={"target": {"compass": path}}, resolution=resolution)
    controller = pd(task, ki=1.0)
    run = simulate(task, controller, scenario="it")
    law = form(controller)
    law.reset()
    given = []
    for measured, target in zip(run["compass"][:-1], run.target("compass"), strict=False):
        law.set_target(compass=(target + np.pi) % TURN - np.pi)
        given.append(law([measured])[0])
    assert np.ptp(run["compass"]) > 6
    assert run["heading"][-1] == pytest.approx(np.radians(560), abs=0.2)
    np.testing.assert_allclose(given, run["drive"], atol=1e-4)


@needs_c
@pytest.mark.parametrize("form", [InC, InOnnx])
def test_a_take_over_and_a_bad_reading_stay_on_the_levels(form):
    controller = pi(lag_task({"target": {"y": 1}}, plant=lag_plant(resolution=2)))
    law = form(controller)
    law.reset(u=[2.57])
    assert law([np.nan]) == 2
    law.reset(u=[2.57])
    controller.reset(u=[2.57])
    given = [law([0.0])[0] for _ in range(10)]
    assert given == [controller([0.0])[0] for _ in range(10)]
    assert np.mean(given) == pytest.approx(2.57, abs=0.1)


def test_stored_files_of_format_4_open_whole():
    controller = load_controller(FORMAT_4 / "pid.json")
    for target, y, u in json.loads((FORMAT_4 / "inputs.json").read_text()):
        controller.set_target(compass=target)
        assert controller([y]) == u
    task = compass_task("compass", resolution=0.25)
    assert (
        load_certificate(FORMAT_4 / "certificate.json", task, controller).label == "proved without the levels of drive"
    )
