"""Proofs over tables, timed events, output limits and uncertain dead times, and what a proof leaves out."""

import itertools

import numpy as np
import pytest
from support.loaded_lag import DT, by_hand, lag_plant, lag_task, pi
from support.reference_runs import settling_time

from gym_lyapunov import InputError, certify, load_certificate, load_controller, load_task, score
from gym_lyapunov.envs.suite import reference_files
from gym_lyapunov.symbolic import trace
from gym_lyapunov.symbolic.lookup import LookupTable
from gym_lyapunov.verify.verifier import Verifier
from gym_lyapunov.verify.zonotope import Zonotope, image

pytestmark = pytest.mark.slow

SETTLE = {"settle": {"settle": "y", "band": 0.05, "good": 1, "bad": 6}}
SAMPLES = np.arange(121)


def test_a_lookup_encloses_every_entry_that_it_may_read():
    tape = trace(lambda index: [LookupTable([3, 1, 4, 1, 5, 9])(index[0])], 1).tape
    for ends, expected in [((2, 2), (4, 4)), ((0.5, 2), (1, 4)), ((-7, 0), (3, 3)), ((3.5, 99), (5, 9))]:
        low, high = image(tape, Zonotope.box(np.array(ends, float)[:, None]), 8).ranges[:, 0]
        assert low <= expected[0] <= expected[1] <= high
        assert 1 - 1e-9 <= low <= high <= 9 + 1e-9


def test_bounds_hold_for_a_table_of_loads_at_any_time():
    objectives = SETTLE | {kind: {kind: "y", "good": 0, "bad": 1} for kind in ("above", "below", "rms")}
    objectives["outside"] = {"outside": "y", "band": [-0.1, 0.2], "good": 0, "bad": 1}
    table = {"times": [0, 1, 1], "values": [2, 2, [-1, 0.5]]}
    task = lag_task({"params": {"load": table}, "at": [0, 3]}, objectives, uncertain={"gain": (0.9, 1.2)})
    proof = certify(task, pi(task), 10)
    assert proof.label == "proved"
    worst = dict.fromkeys(objectives, 0.0)
    for event, last, gain in itertools.product(range(0, 31, 5), np.linspace(-1, 0.5, 4), np.linspace(0.9, 1.2, 4)):
        y, _ = by_hand(loads=np.select([event > SAMPLES[:-1], event + 10 > SAMPLES[:-1]], [0, 2], last), gain=gain)
        outside = np.mean((y < -0.1) | (y > 0.2))
        found = [settling_time(y[event:], 0.05, DT), y.max(), -y.min(), np.sqrt(np.mean(y**2)), outside]
        worst = {name: max(worst[name], value) for name, value in zip(worst, found, strict=True)}
    for name, value in worst.items():
        assert value <= proof.bounds[name] + 1e-6 <= 1.3 * value, name


def test_bounds_hold_for_percentages_and_a_rise_after_a_late_step():
    objectives = {
        "rise": {"rise": "y", "good": 0.5, "bad": 2},
        "percent": {"overshoot": "y", "good": "0%", "bad": "20%"},
        "settle": {"settle": "y", "band": "5%", "good": 1, "bad": 6},
        "mean": {"mean": "u", "good": -5, "bad": 0},
    }
    task = lag_task({"from": {"y": -3}, "target": {"y": [-2, -1]}, "at": [1, 2]}, objectives)
    proof = certify(task, pi(task), 10)
    assert proof.label == "proved"
    for name, value in score(task, pi(task)).measures.items():
        assert 0 <= proof.bounds[name] - value + 1e-9 < 0.1 * (task.objectives[name].bad - task.objectives[name].good)
    proof.save("proof.json")
    with pytest.raises(InputError, match="other scenarios"):
        load_certificate("proof.json", task.changed(objectives={"settle": {**objectives["settle"], "band": "1%"}}))


def test_a_limit_that_is_exceeded_only_at_one_time_of_the_event_is_never_proved():
    """The load meets the start's overshoot."""

    def task_with(limit):
        plant = lag_plant(lambda x: {"high": x[0]}, {"high": (-9, limit)})
        return lag_task({"start": {"y": -4}, "params": {"load": 1}, "at": [0, 6]}, SETTLE, plant)

    task = task_with(9)
    highest = score(task.changed(objectives={"it": {"above": "y", "good": 0, "bad": 9}}), pi(task)).measures["it"]
    assert not certify(task_with(0.995 * highest), pi(task), 2).proved
    assert certify(task_with(9), pi(task), 10).proved


@pytest.mark.parametrize("job", ["heater", "insulin"])
def test_a_job_with_a_late_event_and_a_coarse_sensor_is_proved_within_the_budget_of_a_design(job):
    """The heater has a long dead time. The last meal ends late, and no band says when its effect is over."""
    task = load_task(job)
    controller = load_controller(reference_files(job)["lqr"])
    proof = certify(task, controller, 5)
    assert proof.proved
    quiet = score(task.changed(sensors=task.quiet_sensors), controller).measures
    assert all(quiet[name] <= bound for name, bound in proof.bounds.items())
    assert proof.bounds


def test_a_proof_covers_the_limits_of_an_output_of_the_input():
    def outcome(limit):
        plant = lag_plant(
            lambda x, u: {"power": x[0] * u[0], "size": np.abs(x[0])}, {"power": (-1, limit), "size": (0, 5)}
        )
        task = lag_task({"target": {"y": [1, 2]}}, SETTLE, plant)
        return certify(task, pi(task), 3).outcome

    y, u = by_hand(targets=2)
    assert [outcome(factor * np.max(y[1:] * u)) for factor in (1.02, 0.99)] == ["proved", "refuted"]


def test_a_proof_covers_an_uncertain_dead_time():
    def proof(longest):
        task = lag_task({"target": {"y": 1}}, SETTLE, lag_plant(delay="lag"), uncertain={"lag": (0.1, longest)})
        return certify(task, pi(task), 10), score(task, pi(task))

    proved, scored = proof(0.27)
    assert proved.label == "proved"
    assert proved.bounds["settle"] >= scored.measures["settle"]
    assert proof(1.2)[0].outcome == "refuted"


def test_what_is_beyond_a_proof_is_named_and_gets_no_bound():
    forced = {"params": {"load": {"mean": 0, "std": 0.1, "time": 2}}}
    objectives = {"settle": {**SETTLE["settle"], "in": "it"}, "rms": {"rms": "y", "good": 0, "bad": 1}}
    scenarios = {"it": {"target": {"y": 1}}, "gusts": forced}
    task = lag_task(None, objectives, lag_plant(resolution=0.1), scenarios=scenarios)
    proof = certify(task, pi(task), 3)
    assert proof.label == "proved without the levels of u and the scenario gusts"
    assert proof.summary.startswith("Proved without the levels of u and the scenario gusts: in every other scenario")
    assert list(proof.bounds) == ["settle"]
    only_forced = lag_task(forced)
    assert "No scenario comes to rest" in certify(only_forced, pi(only_forced), 1).summary


def test_claims_share_an_invariant_set_only_if_their_steps_have_the_same_size():
    """The load moves the output at once, so a step at time 0 starts from another value than a later one does."""
    objectives = {"settle": {"settle": "y", "band": 0.05, "good": 1, "bad": 6}}
    scenario = {"params": {"load": 1}, "target": {"y": 2}, "at": [0, 1]}
    plant = lag_plant(lambda x, load: {"sum": x[0] + load}, {})
    relative = objectives | {"calm": {"overshoot": "sum", "good": "10%", "bad": "50%"}}
    for own, are_alike in [(objectives, True), (relative, False)]:
        task = lag_task(scenario, own, plant)
        later, at_once = Verifier(task, pi(task))._programs
        assert (later.digest == at_once.digest) == are_alike
