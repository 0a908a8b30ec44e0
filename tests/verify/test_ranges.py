"""Proofs over ranges, scenarios, delays and quantisers, and the bounds that they give."""

import json
from unittest import mock

import numpy as np
import pytest
from support.controllers import network, pi
from support.paths import SUITE_V0
from support.sampled_runs import worst_measures
from support.simple_plants import delayed_lag_task, double_integrator, settle_task, uncertain_lag_task

from gym_lyapunov import InputError, Plant, Task, certify, load_controller, load_task, simulate
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR
from gym_lyapunov.report import wording


def test_every_kind_of_bound_holds_and_is_tight_under_scipys_solver():
    task = uncertain_lag_task(
        lambda x, u, gain: gain * u - x - 0.2 * x**3, delay=0.1, sensors={"y": {"resolution": 0.002}}
    )
    proof = certify(task, pi(task), 10)
    worst = worst_measures(task, pi(task), 2000)
    assert (proof.label, proof.covers_ranges) == ("proved", True)
    assert "in every scenario and for every value of gain" in proof.summary
    assert np.abs(proof.last_errors["y"]).max() < 0.02
    for name, objective in task.objectives.items():
        assert worst[name] <= proof.bounds[name] <= worst[name] + 0.05 * (objective.bad - objective.good), name


@pytest.mark.slow
@pytest.mark.parametrize("job", ["heater", "buck", "reactor", "four-tanks"])
def test_a_jobs_tuned_controller_is_proved_and_keeps_its_bounds(job):
    task = load_task(SUITE_V0 / f"{job}.yaml")
    controller = load_controller(SUITE_V0 / f"{job}.json")
    proof = certify(task, controller, 10)
    assert proof.covers_ranges
    assert proof.label == ("proved without noise" if task.noisy else "proved")
    assert all(worst <= proof.bounds[name] + 1e-12 for name, worst in worst_measures(task, controller, 100).items())


@pytest.mark.slow
def test_a_failure_in_a_sliver_of_a_range_is_never_proved():
    def task_with(depth):
        return uncertain_lag_task(
            lambda x, u, gain: gain * u - x + depth * x * np.maximum(0, 1 - 1e7 * abs(gain - 1.1234567))
        )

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
    task = uncertain_lag_task(delay=0.3, gains=(0.8, 4))
    proof = certify(task, pi(task), 2)
    assert proof.outcome == "refuted"
    assert proof.failing_case["gain"] > 2
    assert certify(uncertain_lag_task(delay=0.3), pi(task), 4).proved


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

    spring = network(double_integrator(), ([[-0.5, 0]], [0], "none"))
    task = task_with(1.2)
    assert not certify(task, spring, 1).proved
    proof = certify(task, spring, 2, to_horizon=True)
    assert proof.label == "proved to the horizon"
    assert worst_measures(task, spring, 500)["near"] <= proof.bounds["near"] < 1.2
    assert not proof.matches(task.changed(horizon=50), spring)
    assert 'the objective "near" is bad' in certify(task_with(1.01), spring, 2, to_horizon=True).summary


def test_a_proof_to_the_horizon_leaves_out_noise_and_later_deadlines():
    plant = uncertain_lag_task().plant
    near = {"near": {"peak": "y", "good": 0.1, "bad": 0.3}}
    noisy = Task(plant, horizon=10, start={"y": (-0.1, 0.1)}, sensors={"y": {"noise": 0.3}}, objectives=near)
    assert score(noisy, pi(noisy)).min_satisfaction == 0
    proof = certify(noisy, pi(noisy), 1, to_horizon=True)
    assert proof.label == "proved to the horizon, without noise"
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
    task = uncertain_lag_task(delay=13)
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
    task = Task(uncertain_lag_task().plant, horizon=10, target={"y": 0}, scenarios=scenarios, objectives=objectives)
    bounds = certify(task, pi(task), 1).bounds
    assert all(0 <= bounds[name] - value < 0.02 for name, value in score(task, pi(task)).measures.items())


def test_the_outcome_depends_on_neither_the_cores_nor_the_clock():
    task = uncertain_lag_task(delay=0.3, gains=(0.5, 1.6))
    found = []
    for cores in (1, 3):
        with mock.patch("gym_lyapunov.verify.verifier.cores", return_value=cores):
            found.append([certify(task, pi(task), budget).model_dump_json(exclude={"seconds"}) for budget in (0.02, 2)])
    assert found[0] == found[1]
    assert [json.loads(each)["outcome"] for each in found[0]] == ["undecided", "proved"]


@pytest.mark.slow
def test_a_proof_includes_the_delays_and_says_what_it_leaves_out():
    def loop(delay):
        return delayed_lag_task(0.1, start={"y": (-1, 1)}, sensors={"y": {"delay": delay, "noise": 0.01}})

    controller = pi(loop(0), 6, 3)
    proof = certify(loop(0), controller, budget=20)
    assert proof.summary.startswith("Proved without the sensors' noise")
    assert not proof.matches(loop(0.3), controller)
    assert certify(loop(0.3), controller).outcome == "refuted"
