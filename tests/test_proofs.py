"""Proofs over ranges, scenarios and quantisers, their bounds, and the arithmetic that they rest on."""

import json
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sampled_runs import worst_measures
from scipy.optimize import linprog
from support import ROOT, command, double_integrator, network, settle_task

from gym_lyapunov import InputError, Plant, Task, certify, load_certificate, load_controller, load_task, simulate
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, Loop
from gym_lyapunov.envs.suite import tuned_file
from gym_lyapunov.report import wording
from gym_lyapunov.symbolic import trace
from gym_lyapunov.verify.flow import GOING
from gym_lyapunov.verify.flowpipe import Flowpipe, Metric
from gym_lyapunov.verify.zonotope import Zonotope, image

STORED = ROOT / "tests/stored"


def holds(zonotope, fixed, point):
    """Whether the set has this point for these values of its first symbols, by a linear program."""
    left = point - zonotope.centre - zonotope.slopes[:, : len(fixed)] @ fixed
    columns = np.hstack([zonotope.slopes[:, len(fixed) :], np.diag(zonotope.slack + 1e-12)])
    size = np.abs(columns).sum(axis=1, keepdims=True)
    return linprog(np.zeros(columns.shape[1]), A_eq=columns / size, b_eq=left / size[:, 0], bounds=(-1, 1)).success


def rough(x):
    a, b, c = x
    clipped = np.clip(3 * a - b, -1, 1)
    return (
        clipped * np.sin(b) + abs(c) - np.cos(a * c),
        np.where(a > 0.2, np.sqrt(abs(a)), b * b) / (2 + np.tanh(a * b)) + clipped,
        np.floor(5 * a) / 5 - np.exp(c) * np.log(3 + b) + np.sign(a - b),
        np.arctan2(a, 4 + b) + np.hypot(b, c) + (4 + c) ** 1.3,
    )


@pytest.mark.parametrize("seed", range(20))
def test_affine_forms_hold_a_function_with_kinks_and_jumps(seed):
    rng, traced = np.random.default_rng(seed), trace(rough, 3)
    given = Zonotope.of(rng.normal(size=3) / 3, rng.uniform(-1, 1, (3, 4)) * 10 ** rng.uniform(-5, -0.6))
    found, xi = image(traced.tape, given, 64), np.clip(rng.uniform(-1.3, 1.3, (2000, 4)), -1, 1)
    values = traced(given.centre + xi @ given.slopes.T)
    assert ((found.ranges[0] <= values) & (values <= found.ranges[1])).all()
    left = np.abs(values - found.centre - xi @ found.slopes[:, :4].T)
    assert (left <= np.abs(found.slopes[:, 4:]).sum(axis=1) + found.slack + 1e-14).all()
    assert all(holds(found, *pair) for pair in zip(xi[:8], values, strict=False))


@pytest.mark.parametrize("seed", range(4))
def test_a_pipe_holds_each_run_of_a_loop_with_a_parameter_through_many_reductions(seed):
    def step(x, p, time):
        pushed = np.clip(-2 * x[0] - x[1], -0.5, 0.5) + 0.01 * np.floor(x[0] / 0.01 + 0.5) - x[0]
        following = x + 0.1 * np.array([x[1] * p[0], (pushed + 0.3 * np.sin(x[0]) * p[0]) / p[0], x[0] * x[1] - x[2]])
        return following, following, following

    rng, traced, eye = np.random.default_rng(seed), trace(step, 3, 1, 1), np.eye(3)
    box = Zonotope.box(np.r_[rng.uniform(-0.5, 0.5, 3), 1] + np.outer([-1, 1], [0.01, 0.01, 0.01, 0.04]))
    limits, metric = np.outer([-9.0, 9.0], np.ones(3)), Metric(eye, eye, np.ones(3))
    pipe = Flowpipe(traced.tape, limits, metric, box.rows(slice(3)), box.rows(slice(3, 4)), np.inf)
    xi = np.clip(rng.uniform(-1.5, 1.5, (12, 4)), -1, 1)
    points = box.centre + xi @ box.slopes.T
    for steps in (1, 2, 9, 30, 80):
        assert pipe.advance(steps) == GOING
        for _ in range(steps):
            points[:, :3] = traced(points, np.zeros((12, 1)))[:, :3]
        assert all(holds(pipe.now, *pair) for pair in zip(xi, points[:, :3], strict=True))
    assert np.abs(pipe.now.slopes).sum(axis=1).max() < 0.05


def lag_task(dynamics=lambda x, u, gain: gain * u - x, delay=0.0, gains=(0.8, 1.25), **fields):
    inputs = {"u": {"limits": (-5, 5), "delay": delay}}
    plant = Plant(dynamics, dt=0.1, states={"y": (-4, 4)}, inputs=inputs, params={"gain": 1.0})
    objectives = {
        "fast": {"settle": "y", "band": 0.05, "good": 1, "bad": 8},
        **{kind: {kind: "y", "good": 0.5, "bad": 30} for kind in ("overshoot", "peak", "rms", "rate", "iae", "offset")},
    }
    usual = {"target": {"y": 0}, "scenarios": {"step": {"target": {"y": (0.5, 1)}}}, "uncertain": {"gain": gains}}
    return Task(plant, horizon=10, objectives=objectives, **{**usual, **fields})


def pi(task, kp=2.0, ki=3.0):
    return PID(**task.frame, loops=(Loop(state="y", input="u", kp=kp, ki=ki),))


def test_every_kind_of_bound_holds_and_is_tight_under_scipys_solver():
    task = lag_task(lambda x, u, gain: gain * u - x - 0.2 * x**3, delay=0.1, sensors={"y": {"resolution": 0.002}})
    proof, worst = certify(task, pi(task), 10), worst_measures(task, pi(task), 2000)
    assert (proof.label, proof.covers_ranges) == ("proved", True)
    assert "in every scenario and for every value of gain" in proof.summary
    assert np.abs(proof.last_errors["y"]).max() < 0.02
    for name, objective in task.objectives.items():
        assert worst[name] <= proof.bounds[name] <= worst[name] + 0.05 * (objective.bad - objective.good), name


@pytest.mark.slow
@pytest.mark.parametrize("job", ["heater", "buck", "reactor", "four-tanks"])
def test_a_jobs_tuned_controller_is_proved_and_keeps_its_bounds(job):
    task, controller = load_task(job), load_controller(tuned_file(job))
    proof = certify(task, controller, 10)
    assert proof.covers_ranges
    assert proof.label == ("proved without noise" if task.noisy else "proved")
    assert all(worst <= proof.bounds[name] + 1e-12 for name, worst in worst_measures(task, controller, 100).items())


@pytest.mark.slow
def test_a_failure_in_a_sliver_of_a_range_is_never_proved():
    def task_with(depth):
        return lag_task(lambda x, u, gain: gain * u - x + depth * x * np.maximum(0, 1 - 1e7 * abs(gain - 1.1234567)))

    task = task_with(30)
    assert score(task, pi(task)).within_limits
    with pytest.raises(InputError, match="cannot hold"):  # so the sliver does fail, once a range ends in it
        task.changed(uncertain={"gain": (1, 1.1234567)})
    proof = certify(task, pi(task), 4)
    assert not proof.proved
    assert proof.share > 0.99
    assert proof.outcome == "refuted" or proof.label == "proved at nominal parameters only"
    assert certify(task_with(0.1), pi(task), 4).proved


def test_a_failing_case_inside_the_ranges_refutes():
    task = lag_task(delay=0.3, gains=(0.8, 4))
    proof = certify(task, pi(task), 2)
    assert proof.outcome == "refuted"
    assert proof.failing_case["gain"] > 2
    assert certify(lag_task(delay=0.3), pi(task), 4).proved


def test_a_quantisers_limit_cycle_is_never_proved():
    def task_with(resolution):
        sensors = {"x": {"resolution": resolution}, "v": {"resolution": resolution}}
        plant = Plant(
            lambda x, u: [x[1], u[0] + x[0]], dt=0.05, states=double_integrator().states, inputs={"u": (-9, 9)}
        )
        return settle_task(plant, "x", start={"x": (-1, 1)}, sensors=sensors)

    controller = LQR.design(task_with(0.2).plant, [1, 1], 1)
    assert np.abs(simulate(task_with(0.2), controller, [1, 0], 60).x[-200:, 0]).max() > 0.05
    assert "keeps leaving the band" in certify(task_with(0.2), controller, 2).summary
    fine = certify(task_with(0.005), controller, 4)
    hunting = np.abs(simulate(task_with(0.005), controller, [1, 0], 60).x[-200:, 0]).max()
    assert 0.001 < hunting <= fine.distance[0] < 0.05


def test_a_proof_to_the_horizon_needs_no_convergence_and_says_so():
    def task_with(bad):
        objectives = {"near": {"peak": "x", "good": 0.1, "bad": bad}}
        return Task(double_integrator(), horizon=4, start={"x": (-1, 1), "v": (-0.1, 0.1)}, objectives=objectives)

    spring, task = network(double_integrator(), ([[-0.5, 0]], [0], "none")), task_with(1.2)
    assert not certify(task, spring, 1).proved
    proof = certify(task, spring, 2, to_horizon=True)
    assert proof.label == "proved to the horizon"
    assert worst_measures(task, spring, 500)["near"] <= proof.bounds["near"] < 1.2
    assert not proof.matches(task.changed(horizon=50), spring)
    assert 'the objective "near" is bad' in certify(task_with(1.01), spring, 2, to_horizon=True).summary


def test_a_proof_to_the_horizon_leaves_out_noise_and_later_deadlines():
    plant, near = lag_task().plant, {"near": {"peak": "y", "good": 0.1, "bad": 0.3}}
    noisy = Task(plant, horizon=10, start={"y": (-0.1, 0.1)}, sensors={"y": {"noise": 0.3}}, objectives=near)
    assert score(noisy, pi(noisy)).min_satisfaction == 0
    proof = certify(noisy, pi(noisy), 1, to_horizon=True)
    assert proof.label == "proved to the horizon without noise"
    assert wording.bound(noisy, "near", proof)[0].startswith("without noise <= 0.1")
    late = {"fast": {"settle": "y", "band": 0.05, "good": 6, "bad": 10}}
    slow = Task(plant, horizon=2, start={"y": (0.5, 1)}, objectives=late)
    assert certify(slow, pi(slow, 0.1, 0), 1, to_horizon=True).proved


@pytest.mark.parametrize("hold", [2, 5])
def test_a_policy_that_holds_its_actions_is_proved_to_the_horizon(hold):
    objectives = {"fast": {"settle": "x", "band": 0.2, "good": 5, "bad": 6}}
    task = Task(double_integrator(), horizon=6, start={"x": (0.99, 1)}, objectives=objectives)
    policy = network(double_integrator(), ([[-0.5, -0.8]], [0], "none")).model_copy(update={"hold": hold})
    assert score(task, policy).measures["fast"] <= certify(task, policy, 1, to_horizon=True).bounds["fast"]


def test_a_start_from_which_one_scenario_fails_is_not_in_the_region():
    plant = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-1.2, 1.2)}, inputs={"u": (-5, 5)})
    steps = {"small": {"target": {"y": 0.2}}, "large": {"target": {"y": 1.1}}}
    task = settle_task(plant, "y", target={"y": 0}, scenarios=steps)
    proof = certify(task, pi(task, 1, 8), 2)
    assert (proof.outcome, proof.share, proof.contains(proof.counterexample)) == ("refuted", 0.5, False)


def test_a_loop_too_large_to_prove_is_still_refuted():
    task = lag_task(delay=13)
    assert certify(task.changed(horizon=60), pi(task), 1).outcome == "refuted"


def test_a_plant_with_a_spare_input_is_proved():
    inputs = {"u": (-5, 5), "w": (-5, 5)}
    plant = Plant(lambda x, u: [u[0] + u[1] - x[0]], dt=0.1, states={"y": (-4, 4)}, inputs=inputs)
    task = settle_task(plant, "y", target={"y": 0}, scenarios={"step": {"target": {"y": 1}}})
    assert certify(task, pi(task), 1).proved


def test_a_profile_in_one_scenario_spoils_no_bound_in_another():
    objectives = {
        "calm": {"overshoot": "y", "good": 0.1, "bad": 0.5, "in": "step"},
        "smooth": {"rate": "y", "good": 1, "bad": 9, "in": "step"},
    }
    scenarios = {"step": {"target": {"y": 1}}, "ramp": {"target": {"y": {"times": [0, 2], "values": [0, 1]}}}}
    task = Task(lag_task().plant, horizon=10, target={"y": 0}, scenarios=scenarios, objectives=objectives)
    bounds = certify(task, pi(task), 1).bounds
    assert all(0 <= bounds[name] - value < 0.02 for name, value in score(task, pi(task)).measures.items())


def test_a_certificate_loaded_for_other_objectives_or_noise_claims_no_more_than_it_proved():
    task = lag_task()
    certify(task, pi(task), 2).save("proof.json")
    assert load_certificate("proof.json", task, pi(task)).bounds
    objectives = {
        name: each.model_copy(update={"band": each.band and each.band / 2}) for name, each in task.objectives.items()
    }
    narrower = load_certificate("proof.json", task.changed(objectives=objectives), pi(task))
    assert (narrower.proved, narrower.bounds, "at most" in narrower.summary) == (True, None, False)
    noisy = task.changed(sensors={"y": {"noise": 0.3}})
    assert load_certificate("proof.json", noisy, pi(task)).label == "proved without noise"


def test_the_outcome_depends_on_neither_the_cores_nor_the_clock():
    task, found = lag_task(delay=0.3, gains=(0.5, 1.6)), []
    for cores in (1, 3):
        with mock.patch("gym_lyapunov.verify.verifier.cores", return_value=cores):
            found.append([certify(task, pi(task), budget).model_dump_json(exclude={"seconds"}) for budget in (0.02, 2)])
    assert found[0] == found[1]
    assert [json.loads(each)["outcome"] for each in found[0]] == ["undecided", "proved"]


def test_a_certificate_belongs_to_its_ranges_scenarios_and_sensors():
    task = lag_task()
    certify(task, pi(task), 2).save("proof.json")
    assert load_certificate("proof.json", lag_task(gains=(0.9, 1.1)), pi(task)).covers_ranges
    for other, words in [
        (lag_task(gains=(0.5, 1.25)), "other ranges"),
        (lag_task(scenarios={"step": {"target": {"y": 2}}}), "other scenarios"),
        (lag_task(sensors={"y": {"resolution": 0.3}}), "sensor"),
    ]:
        with pytest.raises(InputError, match=words):
            load_certificate("proof.json", other, pi(task))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_stored_certificates_open_and_the_earlier_ones_say_that_they_are_nominal(version):
    task, controller = load_task(STORED / "format1/spec.yaml"), load_controller(STORED / "format1/tank.json")
    proof = load_certificate(STORED / f"format{version}/certificate.json", task, controller)
    assert proof.covers_ranges == (version == 3)
    assert proof.label == ("proved" if version == 3 else "proved at nominal parameters only")
    assert ("nominal" in proof.summary) == (version < 3)
    proof.save("again.json")
    assert load_certificate("again.json", task, controller).label == proof.label


def test_the_command_exits_with_1_for_a_proof_at_nominal_parameters_alone():
    load_controller(STORED / "format1/tank.json").save("tank.json")
    spec = STORED / "format1/spec.yaml"
    assert command("certify", spec, "tank.json", "--no-region", "--budget", 3, "--out", "proof.json")[0] == 0
    assert json.loads(Path("proof.json").read_text())["covers_ranges"]
    with mock.patch("gym_lyapunov.verify.verifier._COVER", 1e-9):
        code, output = command("certify", spec, "tank.json", "--no-region", "--budget", 3)
    assert (code, "At the nominal parameters, all are" in output) == (1, True)
