"""A controller's interface says what its task does, and builds other controllers."""

import numpy as np
import pytest
from support.vessel import DT, controller_of, level_at, vessel_task

from gym_lyapunov.controllers import PID, ControllerInterface, Loop

LOOPS = (Loop(state="pressure", input="drive", kp=0.3),)


def test_a_tasks_interface_has_its_signals_limits_and_equilibrium():
    interface = vessel_task().frame
    pump = 0.5 * np.sqrt(level_at(1))
    assert type(interface) is ControllerInterface
    assert (interface.states, interface.inputs, interface.dt) == (("level", "pump"), ("drive",), DT)
    assert interface.measured == ("pressure", "pump", "flow")
    assert interface.nominal_targets == {"pressure": 1}
    assert interface.input_limits.tolist() == [[-1], [2]]
    assert interface.rest_state == pytest.approx([level_at(1), pump])
    assert interface.rest_input == pytest.approx([pump])


def test_it_unpacks_into_a_controller_that_acts_about_the_equilibrium():
    controller = PID(**vessel_task().frame, loops=LOOPS)
    pump = 0.5 * np.sqrt(level_at(1))
    assert controller([0.8, pump, 1]) == pytest.approx([pump + 0.3 * 0.2], abs=1e-4)
    assert controller([-100, pump, 1]) == pytest.approx([2])


@pytest.mark.parametrize("kind", ["pid", "cascade", "fuzzy"])
def test_a_controller_gives_back_its_interface_without_its_own_fields(kind):
    interface = controller_of(kind).interface
    assert type(interface) is ControllerInterface
    assert interface.model_dump(mode="json") == vessel_task().frame.model_dump(mode="json")
    assert PID(**interface, loops=LOOPS).digest == PID(**vessel_task().frame, loops=LOOPS).digest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_limits": [[2], [-1]]}, "low, high"),
        ({"rest_state": [0]}, "rest_state"),
        ({"feedforward": None}, "needs the feedforward"),
        ({"safe_input": (0, 0)}, "an entry for each input"),
    ],
)
def test_fields_that_do_not_fit_together_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        ControllerInterface(**{**vessel_task().frame, **change})
