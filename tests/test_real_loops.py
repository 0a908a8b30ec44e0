"""Sensors, set-points, loads and dead time: the loop, its scores, its env and its tuning."""

import json
from pathlib import Path

import control
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from real_loops import DT, STEPS, InC, briefly, by_hand, controller_of, level_at, vessel_task
from support import command, settling_time, write_spec

from gym_lyapunov import InputError, Plant, Task, certify, load_task, make_env, simulate
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.margins.linear_margins import linear_margins
from gym_lyapunov.analysis.scoring.case_samples import Cases
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop, frame
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.pid.tuner import tune_pid
from sb3_ext import design, to_controller

SCENARIOS = ["step", "load", "sweep", "release"]


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize("kind", ["cascade", "lqr"])
def test_simulation_gives_the_run_of_a_loop_written_by_hand(kind, scenario):
    pressures, targets = by_hand(controller_of(kind), scenario)
    run = simulate(vessel_task(), controller_of(kind), scenario=scenario)
    assert np.ptp(pressures) > 0.05
    np.testing.assert_allclose(run["pressure"], pressures, atol=2e-3)  # half a count may be read the other way
    np.testing.assert_allclose(run.target("pressure"), targets, atol=1e-8)


def test_the_score_is_that_of_the_loop_written_by_hand():
    task, controller = vessel_task(), controller_of("pid")
    cases = np.array([task.case_set.typical_case(name) for name in SCENARIOS])
    cases[:, task.case_layout.columns.index("flow")] = 1.5
    errors = {name: np.subtract(*by_hand(controller, name, flow=1.5)) for name in SCENARIOS}
    expected = {
        "fast": max(settling_time(errors[name], 0.05, DT) for name in ("step", "release")),
        "calm": max(errors["step"].max(), 0),
        "area": max(np.trapezoid(np.abs(errors[name]), dx=DT) for name in ("load", "sweep")),
        "exact": max(abs(each[-STEPS // 10 :].mean()) for each in errors.values()),
    }
    assert score(task, controller, Cases(cases, np.arange(4))).measures == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("with_base", [False, True])
def test_the_env_is_the_same_loop_and_draws_every_scenario(with_base):
    task, controller = vessel_task(), controller_of("lqr")
    env = make_env(task, base=controller if with_base else None)
    check_env(env.unwrapped, skip_render_check=True)
    features, ends = env.unwrapped.model.features, set()
    for seed in range(20):
        observation, info = env.reset(seed=seed)
        if with_base:
            flow, target = (features.scale * observation)[[-1, -2]] + 1
        else:
            *y, target = features.center + features.scale * observation
            flow = y[2]
        released = info["state"][0] == 0.2
        controller.reset()
        if not (released or with_base):
            controller.reset(u=[info["state"][1]])
            controller([1.0, info["state"][1], flow])
        pressures = []
        for _ in range(25):
            action = np.zeros(1)
            if not with_base:
                *y, now = features.center + features.scale * observation
                controller.set_target(pressure=now)
                action = (controller(y) - 0.5) / 1.5
            observation, _, _, _, info = env.step(action)
            pressures.append(info["outputs"][0])
        names = ["release"] if released else ["step"] if target > 1.01 else ["load", "sweep"]
        if not ends.issuperset(names):
            gaps = [np.abs(by_hand(controller, name, flow, target)[0][1:26] - pressures).max() for name in names]
            assert min(gaps) < 3e-3
            ends.add(names[np.argmin(gaps)])
    assert ends == set(SCENARIOS)


def lag(delay=0.0, dt=0.05, **fields):
    plant = Plant(
        lambda x, u, load: u + load - x,
        dt=dt,
        params={"load": 0},
        states={"y": (-10, 10)},
        inputs={"u": {"limits": (-10, 10), "delay": delay}},
    )
    objectives = {"area": {"iae": "y", "good": 1, "bad": 3}}
    given = {
        "horizon": 20,
        "target": {"y": 0},
        "scenarios": {"load": {"params": {"load": 1}}},
        "objectives": objectives,
    }
    return Task(plant, **{**given, **fields})


def pi(task, kp, ki):
    return PID(**task.frame, loops=(Loop(state="y", input="u", kp=kp, ki=ki),))


def test_noise_is_gaussian_white_and_of_the_given_size_and_does_not_reach_the_objectives():
    task = lag(sensors={"y": {"noise": 0.3}}, scenarios={"idle": None}, horizon=500)
    runs = [simulate(task, pi(task, 0, 0), scenario="idle", seed=seed) for seed in (0, 1)]
    noise = runs[0].reading[:, 0] / 0.3
    assert (noise.mean(), noise.std(), np.mean(noise[1:] * noise[:-1])) == pytest.approx((0, 1, 0), abs=0.03)
    assert np.mean(np.abs(noise) > 2) == pytest.approx(0.0455, abs=0.008)
    assert abs(np.mean(noise * runs[1].reading[:, 0])) < 0.01
    assert score(task.changed(horizon=5), pi(task, 0, 0)).measures["area"] == 0


@pytest.mark.parametrize(("delay", "dt"), [(1, 0.05), (0.52, 0.05), (1, 0.002)])
def test_margins_with_a_dead_time_match_the_modified_z_transform(delay, dt):
    task = lag(delay, dt)
    found, z = linear_margins(task, pi(task, 0.4, 0.5)), np.exp(1j * np.geomspace(0.01, 20, 4000) * dt)
    whole, late = divmod(round(delay / dt, 9), 1)
    pole, part = np.exp(-dt), np.exp(-dt * (1 - late))
    loop = (0.4 + 0.5 * dt / (z - 1)) * ((1 - part) + (part - pole) / z) / (z - pole) * z**-whole
    gain, phase, *_ = control.stability_margins((np.abs(loop), np.degrees(np.unwrap(np.angle(loop))), np.angle(z) / dt))
    assert (10 ** (found.gain_db / 20), found.phase_deg) == pytest.approx((gain, phase), rel=2e-3)
    assert found.sensitivity == pytest.approx(np.abs(1 / (1 + loop)).max(), rel=1e-3)
    assert not linear_margins(task, pi(task, 0.404 * gain, 0.505 * gain)).stable


@pytest.mark.slow
def test_tuned_pid_is_near_the_known_optimum_on_a_dead_time():
    """Grimholt and Skogestad's best continuous PID has an IAE of 1.42 at this peak."""
    task = lag(1, margins={"sensitivity": 1.59})
    tuned = tune_pid(task).controller
    assert 1.42 < score(task, tuned).measures["area"] < 1.55
    assert check_margins(task, tuned).met


def test_the_predictor_takes_the_dead_time_out_of_a_set_point_step():
    scenarios = {"step": {"target": {"y": 1}}}
    late = briefly(tune_lqr, lag(0.5, scenarios=scenarios, margins="none"))
    model = late.estimator
    prompt = model.model_copy(update={"delays": (0,), "ahead": model.ahead * 0 + 1, "pending": model.pending[..., :0]})
    with_delay = simulate(lag(0.5, scenarios=scenarios), late, scenario="step")["y"]
    without = simulate(lag(scenarios=scenarios), late.model_copy(update={"estimator": prompt}), scenario="step")["y"]
    np.testing.assert_allclose(with_delay[10:], without[:-10], atol=1e-9)
    assert with_delay[-1] == pytest.approx(1)


def test_lqr_rests_on_its_target_under_loads_and_is_scheduled():
    task, tuned = vessel_task(), controller_of("lqr")
    assert (tuned.measured, tuned.targets, len(tuned.gain)) == (("pressure", "pump", "flow"), ("pressure",), 5)
    assert tuned.estimator.lagged
    found = confirmed_score(task, tuned).score
    assert found.measures["exact"] < 0.02
    assert tuned.steady(np.array([0, 0, 1, 1.01])).x[0] == pytest.approx(level_at(1.01), rel=1e-4)


@pytest.mark.slow
def test_a_cascade_keeps_a_current_limit_that_a_single_loop_must_creep_for():
    plant = Plant(
        lambda x, u: np.array([10 * (u[0] - x[0] - x[1]), x[0]]),
        dt=0.01,
        states={"amps": (-1, 1), "speed": (-9, 9)},
        inputs={"volts": (-24, 24)},
    )
    objectives = {"fast": {"settle": "speed", "band": 0.05, "good": 3, "bad": 9}}
    task = Task(
        plant, horizon=10, target={"speed": 0}, scenarios={"go": {"target": {"speed": 3}}}, objectives=objectives
    )
    tuned = tune_pid(task).controller
    assert [(loop.state, loop.input) for loop in tuned.loops] == [
        ("speed", "amps"),
        ("amps", "volts"),
        ("speed", "volts"),
    ]
    assert score(task, tuned).measures["fast"] < 4.2  # 3 s at the limit, and ln(60) 3 = 12 s by an exponential


def test_a_python_control_system_keeps_its_outputs():
    system = control.ss([[0, 1], [-2, -3]], [[0], [1]], [[2, 1], [0, 1]], [[0], [1]], outputs=["y", "direct"])
    plant = Plant(system, dt=0.1, states=dict.fromkeys("ab", (-9, 9)), inputs={"u": (-9, 9)})
    fields = {
        "horizon": 5,
        "target": {"y": 1},
        "start": {"a": 0},
        "objectives": {"o": {"peak": "y", "good": 1, "bad": 2}},
    }
    task = Task(plant, sensors=["y"], **fields)
    assert np.r_[task.operating_point.x, task.operating_point.u] == pytest.approx([0.5, 0, 1])
    run = simulate(task, pi(task, 0, 0), [0, 0])
    np.testing.assert_allclose(run["y"], control.step_response(system[0, 0], run.t).outputs, atol=1e-4)
    with pytest.raises(InputError, match="an input reaches the output direct directly"):
        Task(plant, sensors=["direct"], **fields)


def transfer_task(transfer, inputs="{u: [-9, 9]}", output="y", more=""):
    text = f"""
        plant: {{transfer: {transfer}, params: {{K: 2}}, dt: 0.5, inputs: {inputs}}}
        horizon: 40
        scenarios: {{step: {{target: {{{output}: 1}}}}}}
        objectives: {{area: {{iae: {output}, good: 1, bad: 30}}}}
        {more}
    """
    return load_task(write_spec("typed", "", text))


def held(task, u):
    """A controller that only holds these inputs."""
    idle = PID(**task.frame, loops=(Loop(state=next(iter(task.sensed)), input=next(iter(task.plant.inputs))),))
    rest = idle.feedforward.rest.copy()
    rest[0, -len(u) :] = u
    return idle.model_copy(update={"feedforward": idle.feedforward.model_copy(update={"rest": rest})})


@pytest.mark.parametrize(
    "text",
    [
        "K (1 - s) exp(-1.2 s) / (5 s + 1)^2",
        "(2-2*s)*exp(-1.2*s)/(25*s**2+10*s+1)",
        "e^-1.2s * K(1\N{MINUS SIGN}s)/(5s+1)(5s+1)",
        "K (1 - s) / (5 s + 1)^2 exp(-1.2 s)",
        "(2.4 / (5 s + 1)^2 - 0.4 / (1 + 5 s)) e^-1.2s",
        "e^(-s 1.2) * (0.08 - .08s) / (s\N{SUPERSCRIPT TWO} + 4e-1 s + 0.04)",
    ],
)
def test_a_typed_transfer_function_has_its_step_response(text):
    task = transfer_task(json.dumps(text))
    run, fine = simulate(task, held(task, [1]), [0, 0]), np.arange(401) / 10
    expected = control.step_response(control.tf([-2, 2], [25, 10, 1]), fine).outputs
    np.testing.assert_allclose(run["y"], np.interp(run.t - 1.2, fine, expected), atol=1e-5)
    assert list(task.sensed) == ["y"]


WOOD_BERRY = """{
            top: {reflux: 12.8 exp(-s) / (16.7 s + 1), steam: -18.9 exp(-3 s) / (21 s + 1)},
            bottom: {reflux: 6.6 exp(-7 s) / (10.9 s + 1), steam: -19.4 exp(-3.2 s) / (14.4 s + 1)}}"""


def test_each_element_of_a_transfer_matrix_has_its_own_dead_time():
    task = transfer_task(WOOD_BERRY, "{reflux: [-1, 1], steam: [-1, 1]}", "top", "target: {top: 0, bottom: 0}")
    run = simulate(task, held(task, [0.1, 0.3]), np.zeros(4))

    def step(gain, delay, time):
        return gain * (1 - np.exp(-np.maximum(run.t - delay, 0) / time))

    np.testing.assert_allclose(run["top"], step(1.28, 1, 16.7) + step(-5.67, 3, 21), atol=1e-6)
    np.testing.assert_allclose(run["bottom"], step(0.66, 7, 10.9) + step(-5.82, 3.2, 14.4), atol=1e-6)
    tuned = simulate(task, briefly(tune_lqr, task), scenario="step", horizon=300)
    assert (tuned["top"][-1], tuned["bottom"][-1]) == pytest.approx((1, 0), abs=0.01)


def test_inputs_and_a_load_can_fill_one_integrator():
    row = "{y: {a: exp(-1.2 s) / s, b: 1 / s (2 s + 1), K: -0.1 / s}}"
    task = transfer_task(row, "{a: [-1, 1], b: [-1, 1]}")
    run = simulate(task, held(task, [0.1, 0.3]), np.zeros(2))
    by_a = np.where(
        run.t < 1.2, task.operating_point.u[0] * run.t, task.operating_point.u[0] * 1.2 + 0.1 * (run.t - 1.2)
    )
    np.testing.assert_allclose(run["y"], by_a + 0.3 * (run.t - 2 + 2 * np.exp(-run.t / 2)) - 0.2 * run.t, atol=1e-6)


def test_poles_that_cannot_be_shared_or_would_vanish_are_named():
    with pytest.raises(InputError, match="the pole at s = 0 is typed more often than the plant has it"):
        transfer_task("{y: 1 / s, z: 1 / s (s + 1)}")
    with pytest.raises(InputError, match=r"uncertain: K: in '1 / \(K s \+ 1\)' it makes the coefficient"):
        transfer_task("1 / (K s + 1)", more="uncertain: {K: [0, 3]}")


@pytest.mark.parametrize("target", [1, {"times": [0, 1, 1], "values": [0, 0, 1]}], ids=["at once", "late"])
def test_rate_and_overshoot_are_the_signals_own_when_the_target_moves(target):
    limits = {"good": 0, "bad": 99}
    objectives = {"y": {"rate": "y", **limits}, "u": {"rate": "u", **limits}, "past": {"overshoot": "y", **limits}}
    task = lag(scenarios={"step": {"target": {"y": target}}}, objectives=objectives)
    controller = pi(task, 0.5, 1)
    run = simulate(task, controller, scenario="step")
    expected = {
        "y": np.abs(np.diff(run["y"])).max() / run.t[1],
        "u": np.abs(np.diff(run["u"], prepend=0)).max() / run.t[1],
    }
    assert score(task, controller).measures == pytest.approx({**expected, "past": run["y"].max() - 1})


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


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 / (s + 1", "cannot be read at its end"),
        ("1 / (1,5 s + 1)", "cannot be read at ','"),
        ("k / (s + 1)", "unknown parameter 'k'"),
        ("s / (s + 1)", "would reach the output directly"),
        ("exp(2 s) / (s + 1)", "dead time is negative"),
        ("exp(-K s) / (s + 1)", "a dead time cannot vary"),
        ("exp(-300 s) / (s + 1)", "the limit is 500"),
        ("1 / (s + 1)^20 (s + 2)^20", "order is above the limit"),
        ("1 / (0 s)", "needs a finite coefficient"),
        ("1/2 (s + 1) / (s^2 + s + 1)", "not clear how much is below the line"),
        ("2 000 / (s + 1)", "2 and 000 stand side by side"),
        ("(" * 299, "more brackets"),
        ("__import__('os')", "unknown parameter"),
    ],
    ids=range(13),
)
def test_a_bad_transfer_function_is_refused_with_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        transfer_task(json.dumps(text))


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


def test_a_controller_that_lacks_a_sensor_or_a_set_point_is_not_scored():
    task = vessel_task()
    with pytest.raises(InputError, match="reads level, but the sensors are pressure, pump, flow"):
        score(task, LQR(**frame(task.plant, task.operating_point), gain=[[1, 1]]))
    with pytest.raises(InputError, match="no such set-point"):
        score(moving := lag(scenarios={"step": {"target": {"y": 1}}}), LQR(**frame(moving.plant), gain=[[1]]))


@pytest.mark.slow
def test_a_proof_includes_the_delays_and_says_what_it_leaves_out():
    def loop(delay):
        return lag(0.1, start={"y": (-1, 1)}, sensors={"y": {"delay": delay, "noise": 0.01}})

    controller = pi(loop(0), 6, 3)
    proof = certify(loop(0), controller, budget=20)
    assert proof.summary.startswith("Proved without the sensors' noise")
    assert not proof.matches(loop(0.3), controller)
    assert certify(loop(0.3), controller).outcome == "refuted"


@pytest.mark.slow
def test_from_init_to_a_report_with_every_scenario():
    command("init", "tank")
    task = load_task("tank/spec.yaml").changed(learner={"steps": 20_000})
    found = design(task, "run", proof_budget=0)
    rows = found.result["controllers"]
    assert rows[found.recommended]["has_margins"]
    assert rows[found.recommended]["min_satisfaction"] > 0.7
    assert [start["objectives"] for start in found.result["starts"]] == [["fast", "calm"], ["fast", "stiff"], ["fast"]]
    assert "in drain (outflow to 0.12" in Path("run/report.html").read_text()
    learned = found.controllers["learned"]
    assert (learned.measured, learned.targets, learned.features.sees) == (("level",), ("level",), "estimate")
    converted = simulate(task, to_controller("run/model.zip"), scenario="fill")
    np.testing.assert_allclose(converted.x, simulate(task, learned, scenario="fill").x, atol=2e-3)
