"""Margins with each input and each dead time off on its own."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.controllers import pi
from support.hard_plants import COLUMN_GAIN, column, crank, settle
from support.spec_files import typed

from gym_lyapunov import Plant, Task, load_task
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.margins.model_errors import ModelErrors
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop
from gym_lyapunov.report import margin_wording
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr


@pytest.mark.slow
def test_each_input_errs_on_its_own():
    task = column()
    a = np.exp(-0.5 / 75)
    controller = tune_lqr(task).controller
    assert check_margins(task, controller).met
    for gains in ([0.9, 1.1], [1.1, 0.9]):  # the second run takes over with the target already moved
        controller.reset(u=[0, 0])
        controller([0, 0])
        controller.set_target(top=1)
        xs = [np.zeros(2)]
        queue = [np.zeros(2)] * 2
        for _ in range(1500):
            queue.append(controller(xs[-1]))
            xs.append(a * xs[-1] + (1 - a) * COLUMN_GAIN @ (gains * queue.pop(0)))
        assert np.abs(xs).max() < 10
        assert xs[-1] == pytest.approx([1, 0], abs=0.05)


def test_opposite_gain_errors_are_seen_where_each_loop_alone_has_endless_margins():
    """Doyle's spinning satellite is unstable for gains of 1.1 and 0.9."""
    a, c = np.array([[0, 20], [-20, 0]]), np.array([[1, 20], [-20, 1]])
    wide = (-1e6, 1e6)
    plant = Plant(lambda x, u: a @ x + u, dt=5e-4, states={"p": wide, "q": wide}, inputs={"u": wide, "v": wide})
    task = Task(plant, start={"p": 1}, horizon=3, objectives={"small": {"peak": "p", "good": 5, "bad": 9}})
    check = check_margins(task, LQR(**task.frame, gain=c))
    assert check.linear.disk_gain_db > 6
    assert check.lacking == ["input_error"]
    assert sorted(check.failed_run.gains.values()) == [0.9, 1.1]


@pytest.mark.parametrize("place", ["input", "sensor", "element"])
@pytest.mark.parametrize("error", [-0.2, 0.2])
def test_a_run_under_a_delay_error_is_that_of_the_plant_with_that_dead_time(place, error):
    def task_with(factor):
        delays = {name: 0.37 * (factor if name == place else 1) for name in ("element", "input", "sensor")}
        with open("late.yaml", "w") as file:
            file.write(f"""
                plant:
                  transfer: {{y: exp(-{delays["element"]} s) / (s + 1)^2}}
                  dt: 0.1
                  inputs: {{u: {{limits: [-5, 5], delay: {delays["input"]}}}}}
                sensors: {{y: {{delay: {delays["sensor"]}}}}}
                target: {{y: 0}}
                horizon: 12
                scenarios: {{step: {{target: {{y: 1}}}}}}
                objectives: {{area: {{iae: y, good: 0, bad: 9}}}}
            """)
        return load_task("late.yaml")

    task, erring = task_with(1), task_with(1 + error)
    controller = pi(task, 0.6, 0.35)
    mismatch = ModelErrors(task, 0).mismatch
    errors = np.r_[0, 3.7 * error * (np.array(["input", "element", "sensor"]) == place)]
    found = Scorer.under(task, controller, mismatch).run(task.case_set.boxes[:, 0], errors=errors).measures.item()
    assert found == pytest.approx(score(erring, controller).measures["area"], rel=1e-4)
    assert found != pytest.approx(score(task, controller).measures["area"], rel=1e-3)


def test_a_spike_between_the_samples_counts_under_a_delay_error():
    """The two inputs cancel, unless one arrives before the other."""
    late = {"limits": (-60, 60), "delay": 1}
    plant = Plant(
        lambda x, u: np.array([u[0] - x[0], u[0] - u[1] - x[1]]),
        dt=1,
        states={"x": (-99, 99), "difference": (-0.1, 0.1)},
        inputs={"first": late, "second": late},
    )
    task = Task(plant, start={"x": 9}, horizon=30, objectives={"fast": settle("x", 0.5, 5, 20)})
    task = task.with_margins(type(task.margins)(input_error=0))
    check = check_margins(task, LQR(**task.frame, gain=[[0.1, 0], [0.1, 0]]))
    assert check.lacking == ["delay_error"]
    assert solve_ivp(lambda _, x: 0.9 - x, (0, 0.4), [0]).y[0, -1] > 0.1


def test_without_a_dead_time_nothing_is_said_of_one():
    assert "dead time" not in margin_wording.asked(typed("1 / (s + 1)^2"))
    assert "each dead time by 20%" in margin_wording.asked(typed("exp(-s) / (s + 1)^2"))


def test_the_worst_signs_of_many_input_errors_are_found():
    """Only one of the 256 corners, and its opposite, take the imbalance past its limit."""
    signs = np.array([1, -1, -1, 1, 1, 1, -1, 1])
    names = list("abcdefgh")
    plant = Plant(
        lambda x, u: np.r_[u - x[:8], signs @ (x[:8] - 1) - x[8]],
        dt=0.1,
        states={**dict.fromkeys(names, (-5, 5)), "imbalance": (-0.37, 0.37)},
        inputs={f"into_{name}": (0, 3) for name in names},
    )
    objectives = {"area": {"iae": "a", "good": 1, "bad": 5}}
    task = Task(plant, target=dict.fromkeys(names, 1), start={"a": 1.05}, horizon=10, objectives=objectives)
    loops = tuple(Loop(state=name, input=f"into_{name}", kp=1) for name in names)
    gains = check_margins(task, PID(**task.frame, loops=loops)).failed_run.gains
    assert abs(np.sign(np.array(list(gains.values())) - 1) @ signs) == 8


def test_short_dead_times_of_a_discrete_plant_err_by_a_whole_sample():
    inputs = {"u": {"limits": (-5, 5), "delay": 4}}
    plant = Plant(lambda x, u: 0.9 * x + 0.1 * u, dt=1, method="discrete", states={"x": (-9, 9)}, inputs=inputs)
    task = Task(plant, start={"x": 1}, horizon=200, objectives={"fast": settle("x", 0.05, 50, 200)})
    edge = PID(**task.frame, loops=(Loop(state="x", input="u", kp=3.7),))
    assert [failure.dead_times for failure in check_margins(task, edge).failures if failure.dead_times] == [{"u": 5}]


def test_scores_of_zero_under_the_errors_still_differ():
    task = crank().changed(objectives={"fast": settle("speed", 0.05, 0.01, 0.02)})
    slow, fast = (check_margins(task, pi(task, gain, gain / 2)).score_under_errors for gain in (0.5, 2))
    assert -1 < slow < fast < 0
