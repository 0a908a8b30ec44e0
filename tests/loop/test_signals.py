"""Tables, sines, random processes and timed events, against runs and formulas that are worked out by hand."""

from pathlib import Path

import numpy as np
import pytest
import scipy
from support.loaded_lag import DT, by_hand, closed_loop, lag_plant, lag_task, pi, typical_run

from gym_lyapunov import check_margins, score, simulate
from gym_lyapunov.analysis.scoring.case_samples import final_cases, tuning_cases
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.responses import responses
from gym_lyapunov.loop import Process
from gym_lyapunov.synthesis.safeguards import further_cases

TIMES = DT * np.arange(120)


@pytest.mark.parametrize("frequency", [0.1, 0.5, 1.25])
def test_a_sines_amplitude_is_that_of_the_transfer_function(frequency):
    task = lag_task({"params": {"load": {"mean": 1, "amplitude": 0.5, "frequency": frequency}}}, horizon=80)
    run = typical_run(task)
    phasors = np.exp(2j * np.pi * frequency * run.t[400:800])
    a, b = closed_loop()
    gain = np.linalg.solve(np.exp(2j * np.pi * frequency * DT) * np.eye(2) - a, b)[0]
    assert 2 * abs(np.mean(run["y"][400:800] / phasors)) == pytest.approx(0.5 * abs(gain), rel=1e-6)
    assert run["u"][0] == pytest.approx(-1)  # it begins in steady operation at the mean
    assert run.target("u")[-1] == pytest.approx(-1)


def test_a_random_loads_rms_is_that_of_the_lyapunov_equation():
    task = lag_task({"params": {"load": {"mean": 2, "std": 0.7, "time": 1.5}}}, horizon=200)
    cases = np.tile(task.case_set.typical_case("it"), (400, 1))
    task.case_layout.split(cases).noise[:, 0] = np.random.default_rng(1).random(400)
    runs = responses(task, pi(task), cases, task.steps)
    a, b = closed_loop()
    correlation = np.exp(-DT / 1.5)
    joint = np.block([[a, b[:, None]], [np.zeros(2), correlation]])
    covariance = scipy.linalg.solve_discrete_lyapunov(joint, np.diag([0, 0, 0.7**2 * (1 - correlation**2)]))
    loads = runs.parameter("load")
    assert np.sqrt(np.mean(runs["y"][:, 100:] ** 2)) == pytest.approx(np.sqrt(covariance[0, 0]), rel=0.005)
    assert (loads[:, 100:].mean(), loads[:, 100:].std()) == pytest.approx((2, 0.7), abs=0.01)
    assert (loads[:, 0] == 2).all()


def test_tuning_and_scoring_draw_different_random_runs():
    task = lag_task({"params": {"load": {"mean": 0, "std": 1, "time": 1}}})
    tuned, scored = (
        responses(task, pi(task), cases(task).values, 2).parameter("load")[:, 1]
        for cases in (tuning_cases, final_cases)
    )
    assert len({*tuned, *scored}) == len(tuned) + len(scored) > 250


def test_two_random_signals_are_independent():
    random = {"mean": 1, "std": 0.1, "time": DT}
    run = typical_run(lag_task({"params": {"load": random, "gain": random}}, horizon=500))
    assert abs(np.corrcoef(run.parameter("load"), run.parameter("gain"))[0, 1]) < 0.05


def test_a_forced_motion_is_no_oscillation_but_must_keep_the_limits():
    def checked(amplitude):
        task = lag_task({"params": {"load": {"mean": 0, "amplitude": amplitude, "frequency": [0.2, 0.4]}}})
        return check_margins(task, pi(task)).lacking, score(task, pi(task)).within_limits

    assert checked(1) == ([], True)
    assert checked(40) == (["runs"], False)


def test_a_table_of_loads_keeps_a_pulse_that_is_shorter_than_a_sample():
    table = {"times": [0, 1, 2, 3.02, 3.02, 3.05, 3.05], "values": [0, 0, 1, 1, 11, 11, 1]}
    loads = np.interp(TIMES + DT / 2, [1, 2], [0, 1])
    loads[30] += 3
    run = typical_run(lag_task({"params": {"load": table}}))
    np.testing.assert_allclose(run.parameter("load"), loads, atol=1e-9)
    np.testing.assert_allclose(run["y"], by_hand(loads=loads)[0], atol=1e-6)


def test_a_smooth_path_has_minimum_jerk():
    run = typical_run(lag_task({"target": {"y": {"times": [1, 3, 5], "values": [0, 2, [0, 2]], "smooth": True}}}))
    first, second = (np.polyval([6, -15, 10, 0, 0, 0], np.clip((TIMES - start) / 2, 0, 1)) for start in (1, 3))
    np.testing.assert_allclose(run.target("y")[:-1], 2 * first - second, atol=1e-9)
    np.testing.assert_allclose(run["y"], by_hand(targets=2 * first - second)[0], atol=1e-6)


def test_times_are_measured_from_a_drawn_event():
    objectives = {
        "back": {"settle": "y", "band": 0.05, "good": 1, "bad": 6},
        "area": {"iae": "y", "good": 0.1, "bad": 6},
    }
    task = lag_task({"params": {"load": [-1, 2]}, "at": [0, "5 s"]}, objectives)
    run = typical_run(task)
    assert run.event == pytest.approx(2.5)
    np.testing.assert_allclose(run["y"], by_hand(loads=0.5 * (TIMES > 2.45))[0], atol=1e-6)
    assert run.target("u")[[24, 25]] == pytest.approx([0, -0.5])
    y, _ = by_hand(loads=2)
    found = confirmed_score(task, pi(task)).score
    assert found.measures["back"] == pytest.approx(DT * (np.flatnonzero(abs(y) > 0.05)[-1] + 1))
    assert found.measures["area"] == pytest.approx(np.trapezoid(abs(y), dx=DT), rel=1e-5)


def test_a_run_begins_in_steady_operation_at_another_set_point():
    task = lag_task({"from": {"y": 3}, "target": {"y": 1}, "at": 2}, uncertain={"gain": (0.8, 1.2)})
    np.testing.assert_allclose(typical_run(task)["y"], by_hand(np.where(TIMES > 1.95, 1, 3), origin=3)[0], atol=1e-6)
    assert task.span_of_target("y", 0) == (0, 3)


def test_a_state_starts_at_a_parameters_value_in_that_case():
    task = lag_task({"start": {"y": "gain"}}, uncertain={"gain": (0.5, 2)})
    assert score(task, pi(task)).measures["peak"] == pytest.approx(2)
    assert simulate(task, pi(task), scenario="it")["y"][0] == pytest.approx(1)


def test_a_long_log_is_read_from_a_file_and_takes_no_room_in_a_runs_state():
    def task_with(rows):
        times = np.linspace(0, 15, rows)
        np.savetxt("load.csv", np.c_[times, np.sin(times)], delimiter=",", header="time (s),force (N)", comments="")
        return lag_task({"params": {"load": {"file": Path("load.csv"), "column": "force"}}})

    short = task_with(100)
    long = task_with(100_000)
    assert len({Process(each.plant, each.loop_setup).layout.size for each in (short, long)}) == 1
    means = (np.cos(TIMES) - np.cos(TIMES + DT)) / DT
    np.testing.assert_allclose(typical_run(long)["y"], by_hand(loads=means)[0], atol=1e-6)
    assert confirmed_score(long, pi(long)).score.within_limits


def test_an_output_has_its_limits_between_the_samples_and_of_the_input():
    def within(**limits):
        plant = lag_plant(lambda x, u: {"power": x[0] * u[0], "size": np.abs(x[0])}, limits)
        task = lag_task({"target": {"y": 2}}, plant=plant)
        return confirmed_score(task, pi(task)).score

    y, u = by_hand(targets=2)
    power = max(np.max(y[:-1] * u), np.max(y[1:] * u))
    assert within(power=(-1, 1.001 * power), size=(0, 1.001 * y.max())).within_limits
    breach = within(power=(-1, 0.999 * power)).breach
    assert (breach.state, breach.reaches) == ("power", pytest.approx(power))
    assert within(size=(0, 0.999 * y.max())).breach.state == "size"


def test_a_network_is_also_trained_on_other_timings_of_a_table():
    task = lag_task({"params": {"load": {"times": [0, 4, 4], "values": [0, 0, 1]}}})
    cases = further_cases(task, 50, np.random.default_rng(0)).values
    onsets = DT * (responses(task, pi(task), cases, task.steps).parameter("load") > 0).argmax(axis=1)
    assert onsets.min() < 3 < 5 < onsets.max()
