"""How the equilibrium moves with the parameters and the loads."""

import numpy as np
import pytest
from support.reference_runs import plain_run, settling_time
from support.spec_files import starter

from gym_lyapunov import Plant, Task, load_task, make_env
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import PID, Loop, frame


def test_a_signal_is_measured_about_its_own_cases_equilibrium():
    quiet = "  quiet: {settle: valve, band: 0.02, good: 10, bad: 25}\n  calm:"
    task = load_task(starter("tank", ("area: [0.4, 0.6]", "outflow: [0.08, 0.12]"), ("  calm:", quiet)))
    loops = (Loop(state="level", input="motor", kp=6, kd=10),)
    controller = PID(**frame(task.plant, task.operating_point), loops=loops)
    result = score(task, controller)
    *start, outflow = result.hardest["quiet"]
    valve = plain_run(task.plant, controller, start, 1000, outflow=outflow)[0][:, 1]
    assert result.measures["quiet"] == pytest.approx(
        settling_time(valve - np.arcsin(4 * outflow * 1.2**0.5), 0.02, 0.1)
    )
    assert result.satisfaction["quiet"] > 0

    env = make_env(task)
    ended = False
    states = [env.reset(seed=1)[1]["state"]]
    controller.reset()
    while not ended:
        *_, ended, _, info = env.step(controller(states[-1]))
        states.append(info["state"])
    valve = np.array(states)[:, 1]
    assert abs(valve[-1] - task.operating_point.x[1]) > 0.02
    assert info["measures"][1] == pytest.approx(settling_time(valve - valve[-1], 0.02, 0.1), abs=0.11)


def test_under_a_load_the_measured_state_holds_the_origin_and_the_input_moves():
    plant = Plant(
        lambda x, u, load: np.array([x[1] - load, u[0] - 2 * x[1]]),
        dt=0.05,
        states=dict.fromkeys("xy", (-5, 5)),
        inputs={"u": (-3, 3)},
        params={"load": 0.0},
    )
    objectives = {"near": {"peak": "x", "good": 1, "bad": 2}, "easy": {"peak": "u", "good": 1, "bad": 2}}
    task = Task(plant, horizon=5, objectives=objectives, uncertain={"load": (-0.5, 0.5)})
    assert task.loop_setup.case_layout.equilibria.solve(np.array([0.4]))[[0, 2]] == pytest.approx([0, 0.8])
