"""Rise times, one-sided measures, `about` and percentages, as a score finds them."""

import control
import numpy as np
import pytest
from support.loaded_lag import DT, by_hand, lag_plant, lag_task, pi

from gym_lyapunov import InputError, Layer, Network, Task, make_env, score, simulate
from gym_lyapunov.analysis.diagnostics.performance_bound import performance_bound
from gym_lyapunov.analysis.scoring.replay import confirmed_score

OBJECTIVES = {
    "rise": {"rise": "y", "good": "0.2 s", "bad": 3},
    "percent": {"overshoot": "y", "good": "1%", "bad": "50%"},
    "settle": {"settle": "y", "band": "2%", "good": 1, "bad": 9},
    "lopsided": {"settle": "y", "band": [-0.01, 0.5], "good": 1, "bad": 9},
    "above": {"above": "y", "good": 0, "bad": 9},
    "below": {"below": "y", "good": 0, "bad": 9},
    "floor": {"below": "y", "about": 1, "good": 0, "bad": 9},
    "outside": {"outside": "y", "band": [-0.3, 0.05], "good": "1%", "bad": "90%"},
    "travel": {"travel": "u", "good": 0, "bad": 9},
    "mean": {"mean": "power", "good": -9, "bad": 20},
}


def task_with(scenario, objectives=OBJECTIVES):
    return lag_task(scenario, objectives, lag_plant(lambda x: {"power": x[0] ** 2 - 5}))


@pytest.mark.parametrize(("origin", "target", "event"), [(0, 2, 0), (0, -0.5, 0), (3, 0.5, 17)])
def test_each_measure_is_the_textbooks(origin, target, event):
    task = task_with({"from": {"y": origin}, "target": {"y": target}, "at": event * DT})
    targets = np.where(np.arange(121) >= event, target, origin)
    y, u = by_hand(targets[:-1], origin=origin)
    errors = y - targets
    response = (y[event:] - origin) / (target - origin)
    info = control.step_info(response, DT * np.arange(len(response)), final_output=1)
    expected = {
        "rise": info["RiseTime"],
        "percent": info["Overshoot"] / 100,
        "settle": info["SettlingTime"],
        "lopsided": DT * (np.flatnonzero((errors < -0.01) | (errors > 0.5))[-1] + 1 - event),
        "above": errors.max(),
        "below": -errors.min(),
        "floor": 1 - y.min(),
        "outside": np.mean((errors < -0.3) | (errors > 0.05)),
        "travel": np.abs(np.diff(u, prepend=origin)).mean() / DT,
        "mean": np.mean(y**2 - 5),
    }
    assert confirmed_score(task, pi(task)).score.measures == pytest.approx(expected, rel=1e-4)


def test_a_percentage_is_of_each_runs_own_step():
    only = {name: OBJECTIVES[name] for name in ("percent", "settle")}
    one, ranged = (task_with({"target": {"y": step}}, only) for step in (1, [0.01, 3]))
    assert score(ranged, pi(ranged)).measures == pytest.approx(score(one, pi(one)).measures)


def test_a_signal_that_never_rises_fails():
    task = task_with({"target": {"y": 1}}, {"rise": OBJECTIVES["rise"]})
    assert score(task, pi(task, 1, 0)).measures == {"rise": np.inf}


def test_an_envs_return_is_the_satisfaction_of_its_run():
    task = task_with({"from": {"y": 3}, "target": {"y": 0.5}, "at": 1.7})
    env = make_env(task, base=pi(task), vector=True)
    env.reset(seed=0)
    rewards = [env.step(np.zeros(1))[1] for _ in range(task.steps)]
    expected = list(score(task, pi(task)).satisfaction.values())
    np.testing.assert_allclose(np.sum(rewards, axis=0), expected, atol=1e-4)


SINE = {"mean": 0, "amplitude": 1, "frequency": 1}


@pytest.mark.parametrize(
    ("scenario", "objective", "message"),
    [
        ({"params": {"load": 1}}, "percent", "objectives.it: a percentage is one of the step, but y makes none in it"),
        ({"target": {"y": [-1, 1]}}, "settle", "include a run in which y makes none"),
        ({"params": {"load": 1}}, "rise", "a rise time needs a step"),
        ({"params": {"load": SINE}}, "lopsided", "the scenario it never comes to rest, so it has no settling time"),
        ({"target": {"y": {"times": [0, 1], "values": [0, 1]}}}, "rise", "follows a path"),
        ({"target": {"y": 1}}, {"rate": "y", "good": "1%", "bad": "2%"}, "no fraction of a step"),
        ({"target": {"y": 1}}, {"peak": "y", "good": "1%", "bad": 2}, "as percentages of the step, or neither"),
        ({"target": {"y": 1}}, {"outside": "y", "band": 1, "good": 10, "bad": 40}, "Write 40% or 0.4"),
        ({"target": {"y": 1}}, {"outside": "y", "band": [70, 180], "good": 0, "bad": 1}, "add about: 0"),
    ],
)
def test_an_objective_that_cannot_be_measured_is_refused(scenario, objective, message):
    with pytest.raises(InputError, match=message):
        task_with(scenario, {"it": OBJECTIVES[objective] if isinstance(objective, str) else objective})


@pytest.mark.parametrize("kind", ["peak", "below", "iae", "overshoot", "rate", "travel"])
def test_an_inputs_measure_does_not_depend_on_when_the_step_comes(kind):
    objectives = {"it": {kind: "u", "good": 0, "bad": 50}}
    tasks = [lag_task({"target": {"y": 2}, "at": at}, objectives, horizon=30) for at in (0, 2)]
    at_once, later = (confirmed_score(task, pi(task)).score.measures["it"] for task in tasks)
    assert later == pytest.approx(at_once, abs=1e-6)


@pytest.mark.parametrize("start", [-1e-3, 1e-3])
def test_what_is_left_of_a_start_does_not_hide_the_overshoot_after_a_late_load(start):
    objectives = {"over": {"overshoot": "y", "good": 0, "bad": 9}}
    task = lag_task({"start": {"y": start}, "params": {"load": 2}, "at": 6}, objectives)
    assert score(task, pi(task)).measures["over"] == pytest.approx(by_hand(loads=2.0)[0].max(), abs=1e-4)


def test_the_bound_makes_no_claim_where_the_loop_moves_before_the_event():
    objectives = {"fast": {"settle": "y", "band": 0.05, "good": 0.1, "bad": 2}}
    task = lag_task({"start": {"y": -8}, "target": {"y": 1}, "at": 6}, objectives)
    controller = pi(task, 3, 3)
    assert performance_bound(task, controller, score(task, controller)) is None


def test_a_policy_that_observes_its_progress_acts_alike_in_the_env_and_as_a_controller_under_a_relay():
    objectives = {"wear": {"travel": "u", "good": 0, "bad": 40}}
    task = Task(lag_plant(resolution=4), horizon=3, start={"y": -2}, objectives=objectives)
    env = make_env(task)
    layer = Layer(weight=[[-0.3, 0, 0.3]], bias=[-0.2], activation="tanh")
    observation, _ = env.reset(seed=0)
    inputs = []
    for _ in range(task.steps):
        observation, *_, info = env.step(layer(observation))
        inputs.append(info["input"][0])
    network = Network(**env.unwrapped.model.wiring, layers=[layer])
    np.testing.assert_allclose(inputs, simulate(task, network, start=[-2.0])["u"])
