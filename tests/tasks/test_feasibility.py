"""A task that no controller could meet is refused by name."""

import numpy as np
import pytest
from support.commands import command
from support.spec_files import starter, write_spec
from support.vessel import vessel_task

from gym_lyapunov import InputError, Plant, Task, load_task


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sensors": ["presure"]}, "sensors: unknown state, output or parameter 'presure'. Did you mean 'pressure'"),
        ({"sensors": ["flow"]}, "at least one state or output"),
        ({"sensors": {"pump": {"noise": -1}}}, "sensors.pump.noise"),
        ({"sensors": {"pump": {"delay": 51}}}, "sensors: pump.delay: 51 s is 510 samples"),
        (
            {"objectives": {"o": {"peak": "pump", "good": 0, "bad": 1, "in": "stepp"}}},
            "objectives.o.in: unknown scenario 'stepp'",
        ),
        ({"scenarios": {"step": {"target": {"level": 1}}}}, "scenarios.step.target: level has no set-point"),
        ({"scenarios": {"step": {"params": {"leek": 1}}}}, "scenarios.step.params: unknown parameter 'leek'"),
        (
            {"scenarios": {"step": {"params": {"leak": 2}}}},
            "scenarios.step: the inputs cannot hold pressure = 1 with .* pump =",
        ),
        ({"scenarios": {"step": {"target": {"pressure": 14}}}}, "scenarios.step: the inputs cannot hold pressure = 14"),
        ({"scenarios": {"step": {"target": {"pressure": {"times": [1, 0], "values": [1, 2]}}}}}, "times must not fall"),
        ({"start": {"level": 1}, "scenarios": {"start": {}}}, "scenarios.start: this is the name of the spec's own"),
        ({"baselines": {"mine": {"lqr": {"Q": [1, 1], "R": 1}}}}, "needs a sensor on level"),
    ],
)
def test_an_impossible_loop_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        vessel_task().changed(**{"objectives": {"o": {"peak": "pressure", "good": 0, "bad": 1}}, **changes})


def test_an_unstable_mode_that_no_sensor_sees_is_named():
    states = dict.fromkeys(["calm", "wild"], (-9, 9))
    plant = Plant(lambda x, u: np.array([u[0] - x[0], 2 * x[1] + x[0]]), dt=0.1, states=states, inputs={"u": (-9, 9)})
    fields = {"horizon": 5, "start": {"wild": 1}, "objectives": {"o": {"peak": "wild", "good": 1, "bad": 2}}}
    Task(plant, sensors=["wild"], **fields)
    with pytest.raises(InputError, match="a mode of wild is unstable, growing at 2 /s, and cannot be seen from calm"):
        Task(plant, sensors=["calm"], **fields)


def test_a_nominal_value_outside_its_range_is_refused():
    with pytest.raises(InputError, match=r"uncertain: area: its nominal value 5 .* outside \[0.4, 0.6\]"):
        load_task(starter("tank", ("area: 0.5", "area: 5")))


def test_a_target_on_a_limit_gets_one_message():
    spec = """
        plant: {dynamics: "plant.py:dynamics", dt: 0.05, states: {pos: [0, 5], vel: [-5, 5]}, inputs: {force: [-1, 1]}}
        start: {pos: [0.5, 1]}
        horizon: 10
        objectives: {fast: {settle: pos, band: 0.02, good: 4, bad: 8}}
    """
    code, output = command("design", write_spec("own", "def dynamics(x, u): return [x[1], u[0]]", spec))
    assert (code, len(output.splitlines())) == (2, 1)
    assert "target: pos = 0 lies on its own limit" in output
