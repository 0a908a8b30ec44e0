"""The score is the spec's."""

import numpy as np
import pytest
from support import command, double_integrator, plain_run, settle_task, settling_time, starter, write_spec

from gym_lyapunov import InputError, Plant, Task, load_task, make_env
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop, frame
from gym_lyapunov.trim import find_operating_points
from sb3_ext import design


def test_settled_means_that_it_stays_however_short_the_horizon():
    plant = double_integrator()
    ringing = LQR(**frame(plant), gain=[[1.2, 0.18]])
    truth = settling_time(plain_run(plant, ringing, [1, 0], 3000)[0][:, 0], 0.05, 0.05)
    crossing = plain_run(plant, ringing, [1, 0], 31)[0][:, 0]
    assert abs(crossing[-1]) < 0.05
    assert truth > 30
    for horizon in (0.05, 1.55, 10, 100):
        result = score(settle_task(plant, "x", start={"x": 1}, horizon=horizon), ringing)
        assert (result.measures["fast"], result.min_satisfaction) == (pytest.approx(truth), 0)


@pytest.mark.parametrize("growth", [0.02, 0.0005])
def test_a_slow_instability_never_counts_as_settled(growth):
    plant = Plant(
        lambda x, u: np.array([u[0] + x[1], growth * x[1] + 1e-6 * x[0] + u[1]]),
        dt=0.1,
        states=dict.fromkeys("xy", (-np.inf, np.inf)),
        inputs=dict.fromkeys("pq", (-1, 1)),
    )
    controller = LQR(**frame(plant), gain=[[2, 0], [0, 0]])
    assert settling_time(plain_run(plant, controller, [1, 0], 100)[0][:, 0], 0.05, 0.1) < 2
    assert score(settle_task(plant, "x", start={"x": 1}), controller).min_satisfaction == 0


def test_a_short_horizon_is_no_loophole_for_the_tuner():
    objectives = {"fast": {"settle": "x", "band": 0.02, "good": 4, "bad": 8}}
    task = Task(double_integrator(), horizon=1.45, start={"x": 1}, objectives=objectives)
    found = design(task, only="lqr", proof_budget=0)
    truth = settling_time(plain_run(task.plant, found.controller, [1, 0], 1500)[0][:, 0], 0.02, 0.05)
    assert found.result["controllers"]["lqr"]["measures"]["fast"] == pytest.approx(truth)
    assert truth <= 4


@pytest.mark.parametrize("starts", [0, 10], ids=["every corner", "searched"])
def test_the_one_corner_that_exceeds_a_limit_is_found(starts):
    signs, names = np.resize([1, -1, 1], 12), [f"k{i}" for i in range(12)]

    def dynamics(x, u, **k):
        drive = sum(sign * k[name] for sign, name in zip(signs, names, strict=True)) + 1.2
        return np.array([u[0] - x[0] + drive * x[1] + 1e-3 * np.sum(x[2:]), *-x[1:]])

    states = {"a": (-0.89, 0.89), "b": (-2, 2), **{f"c{i}": (-9, 9) for i in range(starts)}}
    plant = Plant(dynamics, dt=0.05, states=states, inputs={"u": (-0.01, 0.01)}, params=dict.fromkeys(names, 0.0))
    start = {"a": (-0.1, 0.1), "b": (0, 1), **{f"c{i}": (-1, 1) for i in range(starts)}}
    task = settle_task(plant, "a", start=start, uncertain=dict.fromkeys(names, (-0.1, 0.1)))
    result = score(task, LQR(**frame(plant), gain=np.zeros((1, len(states)))))
    assert result.min_satisfaction == 0
    assert result.breach.case[:2] + result.breach.case[-12:] == [0.1, 1, *(0.1 * signs)]


def test_an_inputs_first_move_counts_for_its_rate():
    task = settle_task(
        double_integrator(), "x", start={"x": 1}, objectives={"smooth": {"rate": "u", "good": 1, "bad": 30}}
    )
    controller, env = LQR(**frame(task.plant), gain=[[0.5, 1]]), make_env(task)
    assert score(task, controller).measures["smooth"] == pytest.approx(0.5 / 0.05)
    env.reset()
    assert env.step(np.array([-0.5]))[4]["measures"] == pytest.approx([0.5 / 0.05])


def test_a_signal_is_measured_about_its_own_cases_rest():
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

    env, ended = make_env(task), False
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


def test_a_nominal_value_outside_its_range_is_refused():
    with pytest.raises(InputError, match=r"uncertain: area: its nominal value 5 .* outside \[0.4, 0.6\]"):
        load_task(starter("tank", ("area: 0.5", "area: 5")))


def test_of_two_rest_points_the_easier_is_held_and_the_other_is_named():
    found = design(starter("tank", ("90 deg]", "200 deg]"), ("horizon: 30", "horizon: 12")), only="lqr", proof_budget=0)
    assert np.degrees(found.task.operating_point.x[1]) == pytest.approx(26, abs=0.05)
    assert any("could also rest at level = 1.2, valve = 154 deg" in line for line in found.result["verdict"])


def test_a_stable_rest_point_is_easier_to_hold_than_a_nearer_unstable_one():
    plant = Plant(
        lambda x, u: [u[0] - x[0], x[1] * (2 - x[1])],
        dt=0.1,
        states={"x": (-1, 1), "y": (-3, 3)},
        inputs={"u": (-1, 1)},
    )
    assert [rest.x[1] for rest in find_operating_points(plant, {"x": 0})] == pytest.approx([2, 0])


def test_among_failures_one_that_keeps_the_limits_comes_first_and_a_breach_is_told():
    plant = Plant(double_integrator().dynamics, dt=0.05, states={"x": (-9, 9), "v": (-0.5, 0.5)}, inputs={"u": (-1, 1)})
    baselines = {"rash": {"pid": [{"state": "x", "input": "u", "rate": "v", "kp": 3, "kd": 2}]}}
    baselines["slow"] = {"lqr": {"Q": [1e-4, 1], "R": 1}}
    task = settle_task(plant, "x", start={"x": (0.5, 1)}, baselines=baselines)
    found = design(task, only="rash,slow", proof_budget=0)
    peak = plain_run(plant, found.controllers["rash"], [1, 0], 100)[0][:, 1].min()
    assert [row["min_satisfaction"] for row in found.result["controllers"].values()] == [0, 0]
    assert found.recommended == "slow"
    assert f"rash exceeds a limit by 0.55 s: v reaches {peak:.3g} against -0.5, from x = 1." in found.result["notes"]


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


def test_signals_in_tiny_units_keep_their_digits():
    def result(unit):
        states = dict.fromkeys("xv", (-10 * unit, 10 * unit))
        plant = Plant(double_integrator().dynamics, dt=0.05, states=states, inputs={"u": (-unit, unit)})
        objectives = {"small": {"rms": "x", "good": 0.1 * unit, "bad": 0.9 * unit}}
        task = Task(
            plant, horizon=10, start={"x": unit}, objectives=objectives, baselines={"b": {"lqr": {"Q": [1, 1], "R": 1}}}
        )
        return design(task, only="b", proof_budget=0).result

    plain, tiny = result(1.0), result(1e-12)
    rms = plain["controllers"]["b"]["measures"]["small"]
    assert tiny["controllers"]["b"]["measures"]["small"] == pytest.approx(1e-12 * rms, rel=1e-6, abs=0)
    assert any(f"{1e-12 * rms:.5g}" in line for line in tiny["verdict"])


@pytest.mark.parametrize(("drift", "settles"), [(1.0, False), (0.1, True)])
def test_a_drift_far_slower_than_any_run_is_followed_to_its_end(drift, settles):
    """y peaks at 0.18 times the drift, after three million samples."""
    plant = Plant(
        lambda x, u: [10 * (u[0] + x[1] - x[0]), (x[2] - x[1]) / 3000, -x[2] / 3000],
        dt=0.001,
        states=dict.fromkeys("yab", (-5, 5)),
        inputs={"u": (-5, 5)},
    )
    task = settle_task(plant, "y", start={"y": 1, "b": drift}, horizon=2)
    assert score(task, LQR(**frame(plant), gain=[[1, 0, 0]])).min_satisfaction == settles
