"""Dead times that are uncertain, pure, or on a load."""

from pathlib import Path

import control
import numpy as np
import pytest
from support.loaded_lag import DT, KI, KP, lag_plant, lag_task, pi, typical_run
from support.reference_margins import held_and_delayed, is_stable

from gym_lyapunov import InputError, Plant, check_margins, load_task
from gym_lyapunov.analysis.margins.model_errors import ModelErrors
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.responses import response

SETTLE = {"fast": {"settle": "y", "band": 0.1, "good": 1, "bad": 900}}


def typed_task(transfer, more="scenarios: {it: {target: {y: 1}}}", params="{}"):
    plant = f"plant: {{transfer: {transfer}, dt: 0.1, inputs: {{u: [-8, 8]}}, params: {params}}}"
    rest = "target: {y: 0}\nhorizon: 12\nobjectives: {peak: {peak: y, good: 1, bad: 9}}"
    Path("spec.yaml").write_text(f"{plant}\n{rest}\n{more}")
    return load_task("spec.yaml")


@pytest.mark.parametrize("place", ["input", "sensor"])
def test_an_uncertain_dead_time_fails_just_where_the_delay_margin_says(place):
    def task_up_to(longest):
        fields = {"plant": lag_plant(delay="lag")}
        if place == "sensor":
            plant = lag_plant()
            given = {"dt": DT, "states": plant.states, "inputs": plant.inputs, "params": {**plant.params, "lag": 0.2}}
            fields = {
                "plant": Plant(plant.dynamics, **given, sensor_params=["lag"]),
                "sensors": {"y": {"delay": "lag"}},
            }
        return lag_task({"target": {"y": 0.2}}, SETTLE, uncertain={"lag": (0.1, longest)}, margins="none", **fields)

    law = control.tf([KP, KI * DT - KP], [1, -1], DT)
    _, phase, _, crossover = control.margin(law * control.c2d(control.tf(1, [1, 1]), DT))
    critical = np.radians(phase) / crossover
    for factor, stable in [(0.98, True), (1.02, False)]:
        task = task_up_to(factor * critical)
        assert is_stable(pi(task), held_and_delayed(-np.eye(1), np.eye(1), DT, [factor * critical])) == stable
        assert check_margins(task, pi(task)).met == stable
        assert np.isfinite(confirmed_score(task, pi(task)).score.measures["fast"]) == stable
    task = task_up_to(0.35)
    assert check_margins(task, pi(task)).linear.delay_s == pytest.approx(critical - 0.35, rel=0.01)


@pytest.mark.parametrize(("lag", "tolerance"), [(0.13, 1e-6), (0.47, 1e-6), (0.2, 1e-6), (0.338, 2e-4)])
def test_each_case_has_its_own_dead_time(lag, tolerance):
    task = lag_task({"target": {"y": 1}}, plant=lag_plant(delay="lag"), uncertain={"lag": (0.13, 0.47)})
    case = task.case_set.typical_case("it")
    task.case_layout.split(case).uncertain[:] = lag
    run = response(task, pi(task), case, 60)
    exact = control.forced_response(held_and_delayed(-np.eye(1), np.eye(1), DT, [lag]), inputs=run["u"]).outputs
    np.testing.assert_allclose(run["y"][:-1], exact, atol=tolerance)
    assert not ModelErrors(task, 0).mismatch.dead_times  # its range takes the place of the delay error


@pytest.mark.parametrize(("delay", "samples"), [(1, 10), (0.95, 10), (1.01, 11)])
def test_a_pure_dead_time_repeats_its_input(delay, samples):
    task = typed_task(f"2 exp(-{delay} s)")
    controller = pi(task, 0.1, 0.15)
    run = typical_run(task, controller)
    np.testing.assert_allclose(run["y"], np.r_[np.zeros(samples), 2 * run["u"]][:121], atol=1e-7)
    assert confirmed_score(task, controller).score.within_limits


@pytest.mark.parametrize("delay", ["0.7", "0.73", "L"])
def test_a_load_acts_after_its_dead_time(delay):
    transfer = f"{{y: {{u: 1 / (s + 1), d: 3 exp(-{delay} s) / (2 s + 1)}}}}"
    uncertain = "uncertain: {L: [0.5, 1]}\n" * (delay == "L")
    task = typed_task(
        transfer, uncertain + "scenarios: {it: {params: {d: 1}, at: 2}}", "{d: 0, L: 0.7}" if uncertain else "{d: 0}"
    )
    idle = pi(task, 0, 0)
    run = typical_run(task, idle)
    since = np.maximum(run.t - 2 - (0.7 if uncertain else float(delay)), 0)
    np.testing.assert_allclose(run["y"], 3 * (1 - np.exp(-since / 2)), atol=1e-3 if delay == "0.73" else 1e-6)
    assert confirmed_score(task, idle).score.within_limits


def test_a_transfer_functions_dead_time_may_be_uncertain():
    task = typed_task(
        "exp(-L s) / (s + 1)", "uncertain: {L: [0.1, 0.45]}\nscenarios: {it: {target: {y: 1}}}", "{L: 0.2}"
    )
    same = lag_task({"target": {"y": 1}}, plant=lag_plant(delay="lag"), uncertain={"lag": (0.1, 0.45)})
    first, second = (check_margins(each, pi(each)).linear for each in (task, same))
    assert first.delay_s == pytest.approx(second.delay_s, rel=1e-4)
    assert first.point["L"] == 0.45


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"uncertain": {"lag": (-0.1, 0.3)}}, "uncertain: lag: it gives a dead time, so it cannot be -0.1"),
        ({"uncertain": {"lag": (0, 60)}}, "600 samples, and the limit is 500"),
        ({"scenarios": {"it": {"params": {"lag": 0.3}}}}, "cannot change during a run"),
    ],
)
def test_a_bad_dead_time_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        lag_task({"target": {"y": 1}}, plant=lag_plant(delay="lag"), **fields)
