"""Mistakes in scenarios, limits and angles."""

from pathlib import Path

import numpy as np
import pytest
from support.loaded_lag import lag_plant, lag_task, typical_run

from gym_lyapunov import InputError, load_task


def load(signal, **more):
    return {"params": {"load": signal}, **more}


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        (load({"times": [0, 2, 1], "values": [0, 1, 2]}), "scenarios.it.params.load: .* backwards from 2 s to 1 s"),
        (load({"times": [0, 2], "values": [0]}), "2 times for 1 values"),
        (load({"times": [0, 9], "values": [0, 1]}, at=[0, 4]), "9 s after an event at 4 s, lies beyond the horizon"),
        (load({"times": np.zeros(500_001), "values": [0]}), "500,001 entries, and the limit is 500,000"),
        (load({"times": [0] * 65, "values": [[0, 1]] * 65}), "65 of its values are ranges, and the limit is 64"),
        (load({"mean": 0}), "the keys of one signal"),
        (load({"mean": 0, "amplitude": 1, "frequency": 3}), "the limit is 2.5 Hz"),
        (load({"mean": 0, "amplitude": 1, "frequency": "2 rad/s"}), "write it in Hz"),
        (load({"mean": 0, "std": 1, "time": "10 ms"}), "at least one sample"),
        (load({"file": "none.csv", "column": "a"}), "none.csv"),
        (load(1, at=12), "scenarios.it.at: 12 s does not lie before"),
        ({"at": 1}, "nothing happens then"),
        ({"from": {"y": 1}}, "nothing happens in it"),
        ({"from": {"y": 1}, "start": {"y": 1}}, "either start"),
        ({"from": {"y": 8.5}, "target": {"y": 1}}, "scenarios.it: the inputs cannot hold y = 8.5"),
        ({"start": {"y": "gian"}}, "Did you mean 'gain'"),
        ({"target": {"y": {"mean": 0, "amplitude": 10, "frequency": 1}}}, "it passes -10, outside the limits"),
    ],
    ids=range(17),
)
def test_a_bad_scenario_is_refused_with_its_cause(scenario, message):
    with pytest.raises(InputError, match=message):
        lag_task(scenario)


@pytest.mark.parametrize(
    ("limits", "fields", "message"),
    [
        ({"power": (1, 9)}, {}, "target: at the equilibrium, power is 0, outside its limits"),
        ({"power": (-1, 3)}, {}, "scenarios.it: .* needs power = 4, outside its limits"),
        ({"size": (0, 3)}, {"start": {"y": 4}}, "a run starts where size is 4"),
        ({"y": (0, 3)}, {}, "y is no output"),
        ({}, {"sensors": ["y", "power"]}, "power depends on the input, so it cannot have a sensor"),
        ({}, {"wrap": "why"}, "wrap: unknown state or output 'why'"),
        ({"size": (0, 6.3)}, {"wrap": "size"}, "cannot always go the short way round"),
        ({}, {"schedule": "load"}, "schedule: unknown target or sensor 'load'"),
    ],
)
def test_a_bad_limit_or_angle_is_refused_with_its_cause(limits, fields, message):
    def outputs(x, u):
        return {"power": x[0] * u[0], "size": np.abs(x[0])}

    with pytest.raises(InputError, match=message):
        lag_task({"target": {"y": 2}}, plant=lag_plant(outputs, limits), **fields)


def test_a_spec_file_finds_its_log_and_reads_the_units_of_a_dead_time():
    Path("job").mkdir()
    Path("job/plant.py").write_text("def f(x, u, load):\n    return u + load - x")
    Path("job/wind.csv").write_text("t,speed\n0,1\n4,3\n40,3")
    Path("job/spec.yaml").write_text("""
        plant:
          dynamics: plant.py:f
          dt: 0.1
          params: {load: 0, late: 150 ms}
          states: {y: [-9, 9]}
          inputs: {u: [-8, 8]}
        sensors: {y: {delay: late}}
        uncertain: {late: [100 ms, 0.3]}
        horizon: 10
        scenarios: {it: {params: {load: {file: wind.csv, column: speed}}}}
        objectives: {peak: {peak: y, good: 1, bad: 2}}
    """)
    task = load_task("job/spec.yaml")
    assert (task.sensed["y"].delay, task.uncertain["late"]) == (0.15, (0.1, 0.3))
    assert task.scenarios["it"].params["load"].times.tolist() == [0, 4, 10]
    assert task.changed(name="again").scenarios == task.scenarios


def logged(text, **keys):
    Path("log.csv").write_text(text)
    return {"file": "log.csv", "column": "v", **keys}


@pytest.mark.parametrize(("key", "name"), [("params", "load"), ("target", "y")])
def test_a_log_begins_in_steady_operation_at_its_first_value(key, name):
    run = typical_run(lag_task({key: {name: logged("t,v\n0,3\n5,3\n6,1\n")}, "at": 1}))
    assert np.abs(run.errors("y")[:55]).max() < 1e-9 < np.abs(run.errors("y")).max()


def test_a_log_is_cut_where_the_run_ends_and_a_longer_horizon_gets_more_of_it():
    task = lag_task({"params": {"load": logged("t,v\n0,0\n20,2\n")}, "at": 4}, horizon=10)
    assert typical_run(task).target("u")[-1] == pytest.approx(-0.6)
    assert typical_run(task.without_units().changed(horizon=24)).target("u")[-1] == pytest.approx(-2)


def test_a_column_in_degrees_needs_a_factor():
    text = "t,v (deg)\n0,0\n1,90\n"
    with pytest.raises(InputError, match=r"is in degrees\. Add factor: 1 deg"):
        lag_task({"target": {"y": logged(text)}})
    task = lag_task({"target": {"y": logged(text, factor="1 deg")}})
    assert typical_run(task).target("y")[-1] == pytest.approx(np.pi / 2)


@pytest.mark.parametrize("times", [(0, 500, 1000), (45292.0, 45292.003, 45292.006)])
def test_a_log_whose_times_cannot_be_seconds_is_refused(times):
    with pytest.raises(InputError, match="Is the unit of its times right"):
        lag_task({"params": {"load": logged("t,v\n{},0\n{},1\n{},2\n".format(*times))}})
