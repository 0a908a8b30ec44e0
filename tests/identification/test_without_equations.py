"""`fit` finds plants that SciPy simulated, and says how sure it is."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.logged_tests import STEPS, lag_log, noisy, random_steps, response, table

from gym_lyapunov import InputError, find_operating_point, fit, linearize


def in_the_ranges(found, truth):
    return all(found.ranges[name][0] <= value <= found.ranges[name][1] for name, value in truth.items())


@pytest.mark.parametrize(
    ("numerator", "denominator", "truth"),
    [
        ([2], [25, 1], {"gain": 2, "lag": 25}),
        ([-3], np.convolve([30, 1], [8, 1]), {"gain": -3, "lag": 30, "lag2": 8}),
        ([0.05], [1, 0], {"gain": 0.05}),
        ([1.5], [100, 6, 1], {"gain": 1.5, "frequency": 0.1, "damping": 0.3}),
        ([-30, 2], np.convolve([30, 1], [8, 1]), {"gain": 2, "lead": -15, "lag": 30, "lag2": 8}),
    ],
    ids=["lag", "two lags", "integrator", "resonance", "inverse response"],
)
def test_the_simplest_true_form_is_found(numerator, denominator, truth):
    found = fit(table(u=40 + STEPS, y=noisy(70 + response(numerator, denominator, STEPS, 6.5))), "u", "y")
    truth = {**truth, "delay": 6.5}
    assert found.params == pytest.approx(truth, rel=0.08)
    assert in_the_ranges(found, truth)
    assert not found.untold


def test_the_spec_has_the_true_gain_and_the_logs_operating_point():
    task = fit(lag_log(), "u", "y").task
    point = find_operating_point(task.plant, {"y": 80})
    assert point.u == pytest.approx([45], abs=0.05)
    assert linearize(task.plant, point, ["y"]).to_control().dcgain() == pytest.approx(2, rel=0.01)
    assert task.plant.input_limits.ravel().tolist() == [30, 50]


def test_the_error_on_a_test_is_that_of_another_plant_if_it_is_one():
    other_input = np.roll(STEPS, 25)
    same = fit(lag_log(), "u", "y", test=lag_log(u=other_input, seed=1))
    other = fit(lag_log(), "u", "y", test=lag_log(gain=2.5, u=other_input, seed=1))
    assert same.rmse["y"] == pytest.approx(0.01 * lag_log().y.std(), rel=0.2)
    assert other.rmse["y"] > 15 * same.rmse["y"]
    assert other.params == same.params


def test_the_ranges_cover_runs_that_differ():
    assert not in_the_ranges(fit(lag_log(), "u", "y"), {"gain": 2.6})
    runs = [lag_log(gain, lag, seed=seed) for seed, (gain, lag) in enumerate([(2, 25), (2.6, 33), (1.7, 22)])]
    found = fit(runs, "u", "y")
    assert in_the_ranges(found, {"gain": 2.6, "lag": 33})
    assert in_the_ranges(found, {"gain": 1.7, "lag": 22})
    assert found.task.uncertain["gain"] == pytest.approx(found.ranges["gain"], rel=1e-3)


def test_a_log_may_begin_in_a_transient():
    assert fit(lag_log()[55:], "u", "y").params == pytest.approx({"gain": 2, "lag": 25, "delay": 6.5}, rel=0.04)


def test_spikes_gaps_and_jitter_change_little():
    log = lag_log().astype(float)
    log.loc[[100, 333], "y"] = [0.0, 500.0]
    log["time"] += np.random.default_rng(1).uniform(-0.1, 0.1, len(log))
    found = fit(log.drop(range(150, 180)), "u", "y")
    assert found.params == pytest.approx({"gain": 2, "lag": 25, "delay": 6.5}, rel=0.04)
    assert any("2 spikes" in line for line in found.verdict)


def test_the_sensor_is_as_the_log_shows_it():
    y = 70 + response([2], [25, 1], STEPS, 6.5) + np.random.default_rng(0).normal(0, 0.3, len(STEPS))
    sensor = fit(table(u=STEPS, y=np.round(y / 0.25) * 0.25), "u", "y").task.sensors["y"]
    assert sensor.resolution == 0.25
    assert sensor.noise == pytest.approx(0.3, rel=0.15)


def test_a_step_that_is_cut_short_is_called_too_poor():
    u = np.repeat([0.0, 10.0], [20, 40])
    found = fit(table(u=u, y=noisy(response([2], [400, 1], u, 3), 0.03)), "u", "y")
    assert any("hold" in line and "step" in line for line in found.verdict)


def test_each_of_two_inputs_gets_its_own_element():
    hot, cold = random_steps(900, 60, seed=1), random_steps(900, 45, seed=2)
    y = response([2], [20, 1], hot, 4) + response([-1], [9, 1], cold, 12)
    found = fit(table(hot=hot, cold=cold, y=noisy(y)), ["hot", "cold"], "y")
    truth = {"gain_hot": 2, "lag_hot": 20, "delay_hot": 4, "gain_cold": -1, "lag_cold": 9, "delay_cold": 12}
    assert found.params == pytest.approx(truth, rel=0.06)


def test_a_valve_that_is_not_linear_gets_a_curve():
    u = random_steps(1500, 75, 0, 10)
    u[:75] = 0
    found = fit(table(u=u, y=noisy(response([0.1], [15, 1], u**2, 4), 0.005)), "u", "y")
    assert "curve" in found.model
    for level in (2, 4, 7):
        assert find_operating_point(found.task.plant, {"y": level}).u == pytest.approx([np.sqrt(10 * level)], abs=0.15)


@pytest.mark.slow
def test_a_network_is_the_last_resort():
    def logged(seed):
        u = random_steps(1200, 20, 0.1, 2, seed)
        run = solve_ivp(
            lambda t, x: 0.2 * (1 - x) * u[int(t)] ** 2 - 0.05 * x, (0, 1199), [0.5], t_eval=range(1200), max_step=0.5
        )
        return table(u=u, y=noisy(run.y[0], seed=seed))

    found = fit(logged(0), "u", "y", test=logged(1))
    assert "neural" in found.model
    assert found.rmse["y"] < 0.08 * logged(1).y.std()
    assert found.task.plant.states["y"] == pytest.approx((logged(0).y.min(), logged(0).y.max()), abs=0.02)


@pytest.mark.parametrize(
    ("column", "rows", "value"), [("u", [300], -9999), ("y", range(300, 308), -9999), ("y", range(100, 106), 0)]
)
def test_what_a_logger_writes_for_no_reading_is_left_out(column, rows, value):
    log = lag_log()
    log.loc[rows, column] = value
    assert fit(log, "u", "y").params == pytest.approx({"gain": 2, "lag": 25, "delay": 6.5}, rel=0.03)


def test_a_constant_input_is_no_step_after_a_gap_or_beside_a_drift():
    truth = pytest.approx({"gain": 2, "lag": 25, "delay": 6.5}, rel=0.05)
    assert fit(lag_log().drop(range(400, 440)), "u", "y").params == truth
    held = table(u=np.full(300, 40.0), y=noisy(70 + np.linspace(0, 0.5, 300), 0.1))
    assert fit([lag_log(), held], "u", "y").params == truth


def test_a_steady_drift_is_not_taken_for_the_plant():
    log = lag_log()
    found = fit(log.assign(y=log.y + np.linspace(0, 12, len(log))), "u", "y")
    assert found.params == pytest.approx({"gain": 2, "lag": 25, "delay": 6.5}, rel=0.03)
    assert "drift" in found.model


@pytest.mark.parametrize("step", [0, 3])
def test_a_closed_loop_needs_steps_of_its_set_point(step):
    rng = np.random.default_rng(0)
    x = integral = 0.0
    u, y = np.zeros((2, 1200))
    for k, wanted in enumerate(step * np.repeat([0, 1, -1, 0], 300)):
        y[k] = x + rng.normal(0, 0.05)
        integral += 0.02 * (wanted - y[k])
        u[k] = wanted - y[k] + integral
        x += (1 - np.exp(-1 / 50)) * (2 * u[k - 8] - x)
    if step:
        assert fit(table(u=u, y=y), "u", "y").params == pytest.approx({"gain": 2, "lag": 50, "delay": 8}, rel=0.05)
    else:
        with pytest.raises(InputError, match="u only follows y"):
            fit(table(u=u, y=y), "u", "y")


def test_an_input_without_effect_is_left_out_of_the_spec():
    found = fit(lag_log().assign(fan=random_steps(600, 25)), ["u", "fan"], "y")
    assert list(found.task.plant.inputs) == ["u"]
    assert any("fan shows no effect" in line for line in found.verdict)


def test_an_angle_stays_in_the_logs_degrees():
    unit = fit(lag_log().rename(columns={"y": "y (deg)"}), "u", "y").task.unit("y")
    assert (unit.name, unit.factor) == ("deg", 1)
