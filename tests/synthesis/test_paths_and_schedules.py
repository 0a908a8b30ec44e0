"""The feedforward of a path, and gains that are scheduled on a set-point."""

import numpy as np
import onnxruntime
import pytest
from support.exported import InC, needs_c
from support.paths import FORMAT_5

from gym_lyapunov import PID, Loop, Plant, Task, load_controller, load_task, score, to_onnx
from gym_lyapunov.synthesis.paths import with_path
from gym_lyapunov.synthesis.pid.tuner import tune_pid
from gym_lyapunov.synthesis.schedule import gain_schedules

MASS = 3.0
FRICTION = 2.0


def sledge():
    plant = Plant(
        lambda x, u: [x[1], (u[0] - FRICTION * x[1]) / MASS],
        dt=0.01,
        states={"x": (-9, 9), "v": (-9, 9)},
        inputs={"u": (-50, 50)},
    )
    path = {"times": [0, 2], "values": [0, 1], "smooth": True}
    objectives = {"near": {"peak": "x", "good": 0.001, "bad": 0.1}}
    return Task(plant, horizon=3, target={"x": 0}, scenarios={"move": {"target": {"x": path}}}, objectives=objectives)


def test_a_path_is_fed_forward_by_newtons_law():
    task = sledge()
    loops = [Loop(state="x", input="u", kp=30, kd=15, rate="v")]
    plain = PID(**task.frame, loops=loops)
    following = PID(**task.with_feedforward(with_path(task, task.feedforward)).frame, loops=loops)
    following.set_target(x=(0.5, 0.25, 4))
    assert following([0.5, 0.25]).item() == pytest.approx(MASS * 4 + FRICTION * 0.25, rel=0.01)
    assert score(task, following).measures["near"] < 0.01 * score(task, plain).measures["near"]


@pytest.mark.slow
@needs_c
@pytest.mark.parametrize("file", ["path.json", "schedule.json"])
def test_c_and_onnx_follow_paths_and_schedules_as_python_does(file):
    controller = load_controller(FORMAT_5 / file)
    in_c = InC(controller)
    in_c.reset()
    session = onnxruntime.InferenceSession(*to_onnx(controller, "law"))
    ports = {port.name for port in [*session.get_inputs(), *session.get_overridable_initializers()]}
    memory = np.zeros((1, session.get_inputs()[1].shape[1]))
    y, targets, _ = controller.split_reading(controller.rest_reading)
    rng = np.random.default_rng(0)
    for step in range(30):
        size = 1e-4 if controller.follows_paths else step / 15
        path = np.float32([targets + size * np.sin(step), *rng.normal(size=(2, len(targets))) / 50])
        read = np.float32(y + size * np.sin(step - 1))
        for each in (controller, in_c):
            each.set_target(**dict(zip(controller.targets, path.T.tolist(), strict=True)))
        feed = {"state": read[None], "memory": memory}
        feed |= {name: row[None] for name, row in zip(("target", "rate", "acceleration"), path, strict=True)}
        u, memory = session.run(None, {name: value for name, value in feed.items() if name in ports})
        expected = controller(read)
        assert in_c(read) == pytest.approx(expected, rel=1e-9, abs=1e-9)
        assert u[0] == pytest.approx(expected, rel=1e-4, abs=1e-4)


def valve(power):
    plant = Plant(
        lambda x, u: u**power - x, dt=0.1, states={"y": (-1, 12)}, inputs={"u": {"limits": (0.05, 12), "delay": 0.5}}
    )
    objectives = {"fast": {"settle": "y", "band": 0.02, "good": 2, "bad": 20}}
    scenarios = {"low": {"target": {"y": 0.2}}, "high": {"target": {"y": 9}}}
    return Task(plant, horizon=25, target={"y": 1}, scenarios=scenarios, objectives=objectives)


@pytest.mark.slow
def test_a_schedule_is_tried_unasked_only_where_the_gain_changes_much_and_then_pays(monkeypatch):
    assert [each.variable for each in gain_schedules(valve(1.1))] == [None]
    task = valve(3)
    scheduled = tune_pid(task)
    monkeypatch.setattr("gym_lyapunov.synthesis.schedule._WORTH_TRYING", np.inf)
    assert scheduled.details["schedule"] == "y"
    assert scheduled.merit.score > tune_pid(task).merit.score + 0.1


def test_a_schedule_on_a_measured_state_has_the_true_equilibria_as_its_points():
    task = load_task("wind")
    (schedule,) = gain_schedules(task)
    (axis,) = schedule.task.schedule_axes
    ends = task.trim.with_parameters(["wind"], np.array(task.span_of_parameter("wind"))[:, None])
    assert (axis.parameter, axis.set_point) == ("pitch", False)
    assert axis.points[[0, -1]] == pytest.approx(ends.x[:, 1])
