"""Feedforward of the set-points."""

import pytest
from support.exported import InC
from support.vessel import vessel_task

from gym_lyapunov import simulate
from gym_lyapunov.controllers import PID, Loop


def test_feedforward_reaches_a_nonlinear_target_that_has_no_sensor():
    task = vessel_task().changed(
        sensors=["level"],
        uncertain={},
        scenarios={"step": {"target": {"pressure": 6}}},
        objectives={"exact": {"offset": "pressure", "good": 0.01, "bad": 1}},
        horizon=100,
    )
    controller = PID(**task.frame, loops=(Loop(state="level", input="drive", kp=0.3, ki=0.05),))
    assert simulate(task, controller, scenario="step")["pressure"][-1] == pytest.approx(6, abs=1e-3)
    in_c = InC(controller)
    for each in (controller, in_c):
        each.reset()
        each.set_target(pressure=4.321)
    assert in_c([1.9]) == pytest.approx(controller([1.9]), abs=1e-12)
