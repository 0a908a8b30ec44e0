"""Margins against python-control, against loops that really go unstable, and as a design's requirement."""

import json
from pathlib import Path

import control
import numpy as np
import pytest
from support import command, double_integrator, network, settle_task, starter, true_run

from gym_lyapunov import InputError, Plant, Task, load_task, simulate
from gym_lyapunov.analysis.diagnostics.tolerance import tolerances
from gym_lyapunov.analysis.margins import linear_margins as margins_module
from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.margins.linear_margins import linear_margins
from gym_lyapunov.analysis.margins.model_errors import Fault
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, PID, ActionMap, Loop, frame
from gym_lyapunov.pipeline import design
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.pid.rules import Lag, amigo, fit_lag, simc
from gym_lyapunov.synthesis.pid.tuner import tune_pid

DT = 0.1
WIDE = (-1e3, 1e3)


def linear_task(a, b, **fields):
    states, inputs = {f"x{i}": WIDE for i in range(len(a))}, {f"u{i}": WIDE for i in range(b.shape[1])}
    plant = Plant(lambda x, u: a @ x + b @ u, dt=DT, method="discrete", states=states, inputs=inputs)
    return settle_task(plant, "x0", start={"x0": 1}, **fields)


def delayed(a, b, samples):
    """With a shift register on each input."""
    n, m = b.shape
    whole = np.eye(n + samples * m, k=m)
    whole[:n] = np.hstack([a, b, np.zeros((n, (samples - 1) * m))])
    return whole, np.eye(len(whole))[:, -m:]


def random_loop(seed):
    rng = np.random.default_rng(seed)
    sampled = control.c2d(control.ss(rng.normal(size=(3, 3)), rng.normal(size=(3, 2)), np.eye(3), 0), DT)
    a, b = delayed(sampled.A, sampled.B, 1 + seed % 6)
    return a, b, control.dlqr(a, b, np.diag(np.arange(len(a)) < 3) * 10.0, np.eye(2))[0]


def one_loop_open(a, b, gain, place):
    """L at one input, with the other closed."""
    other = 1 - place
    return control.ss(a - np.outer(b[:, other], gain[other]), b[:, [place]], gain[[place]], 0, DT)


@pytest.mark.parametrize("seed", range(6))
def test_margins_with_dead_time_and_two_inputs_match_python_control(seed):
    a, b, gain = random_loop(seed)
    task = linear_task(a, b)
    found = linear_margins(task, LQR(**frame(task.plant), gain=gain))
    frequencies, phases, delays, peaks, disks = np.geomspace(1e-4, np.pi / DT * (1 - 1e-9), 3000), [], [], [], []
    for loop in (one_loop_open(a, b, gain, place) for place in (0, 1)):
        response = control.frd(loop, frequencies)
        _, margins, _, _, crossovers, _ = control.stability_margins(response, returnall=True)
        phases += list(np.abs(margins))
        delays += list(np.radians(margins) % (2 * np.pi) / crossovers)
        peaks.append(np.abs(1 / (1 + response.frdata)).max())
        disks.append(control.disk_margins(loop, frequencies))
    assert found.phase_deg == pytest.approx(min(phases), rel=2e-3)
    assert found.delay_s == pytest.approx(min(delays), rel=2e-3)
    assert found.sensitivity == pytest.approx(max(peaks), rel=2e-3)
    assert (found.disk_gain_db, found.disk_phase_deg) == pytest.approx(min(disks)[1:], rel=2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_a_loop_just_past_its_gain_margin_is_unstable_and_just_short_of_it_stable(seed):
    a, b, gain = random_loop(seed)
    task = linear_task(a, b)
    found = linear_margins(task, LQR(**frame(task.plant), gain=gain))

    def radius(factor):
        scalings = (np.diag([factor, 1]), np.diag([1, factor]))
        return max(np.abs(np.linalg.eigvals(a - b @ scaling @ gain)).max() for scaling in scalings)

    assert np.isfinite(found.gain_db)
    for margin, way in ((found.gain_up_db, 1), (found.gain_down_db, -1)):
        if np.isfinite(margin):
            assert radius((0.99 * 10 ** (margin / 20)) ** way) < 1 < radius((1.01 * 10 ** (margin / 20)) ** way)


@pytest.mark.parametrize("factor", [0.97, 1.03])
def test_nyquists_criterion_agrees_with_the_poles(factor, monkeypatch):
    """x' = x + u, delayed by d samples, is stable for gains below 2 sin(pi / (4 d + 2))."""
    monkeypatch.setattr(margins_module, "_MOST_POLES", 0)
    task = linear_task(*delayed(np.eye(1), np.eye(1), 20))
    gain = np.eye(1, 21) * factor * 2 * np.sin(np.pi / 82)
    assert linear_margins(task, LQR(**frame(task.plant), gain=gain)).stable == (factor < 1)


def lag_task(**fields):
    """x' = x + gain u has L = k gain / (z - 1), and is stable for k gain below 2."""
    plant = Plant(
        lambda x, u, gain: x + gain * u,
        dt=1,
        method="discrete",
        params={"gain": 1.0},
        states={"x": (-9, 9)},
        inputs={"u": (-0.2, 0.2)},
    )
    objectives = {"fast": {"settle": "x", "band": 0.5, "good": 3, "bad": 20}}
    return Task(plant, **{"horizon": 40, "start": {"x": 1}, "objectives": objectives, **fields})


def proportional(task, k):
    return LQR(**frame(task.plant), gain=[[k]])


def test_the_worst_corner_counts_and_an_unstable_one_is_named():
    task = lag_task(uncertain={"gain": (0.5, 2)})
    found = check_margins(task, proportional(task, 0.3))
    assert (found.met, found.linear.point) == (True, {"gain": 2})
    assert found.linear.gain_db == pytest.approx(20 * np.log10(2 / 0.6))
    assert check_margins(task, proportional(task, 0.6)).lacking == ["gain", "phase"]
    assert check_margins(task.with_margins("none"), proportional(task, 0.6)).met
    assert check_margins(task.with_margins("none"), proportional(task, 1.1)).lacking == ["stability"]


def test_an_oscillation_inside_the_band_is_a_failure():
    task = lag_task(margins={"gain": 0, "phase": 0})
    chattering = proportional(task, 1.9)
    assert score(task.changed(plant=task.plant.with_params(gain=1.1)), chattering).min_satisfaction == 1
    assert check_margins(task, chattering).failed_run[:2] == (1.1, Fault.OSCILLATES)
    high = tolerances(task, proportional(task, 1.25), np.array([[1.0]]))["gain"].high
    assert (high.value, high.fault) == (pytest.approx(1.6, rel=0.02), "keeps oscillating")


def test_a_temperature_is_moved_only_as_far_as_the_loop_fails():
    plant = Plant(
        lambda x, u, room: room - x + u, dt=0.1, params={"room": 293.0}, states={"T": (0, 400)}, inputs={"q": (0, 10)}
    )
    task = settle_task(plant, "T", band=0.5, target={"T": 298}, start={"T": 297})
    pi = PID(**frame(plant, task.operating_point), loops=(Loop(state="T", input="q", kp=2, ki=3),))
    found = tolerances(task, pi, np.array([[297.0]]))["room"]
    assert (found.low.value, found.high.value) == pytest.approx((287.5, 298.5), abs=0.3)  # where the heater saturates


def test_an_input_error_calls_for_an_integrator_only_where_the_rest_input_is_not_zero():
    plant = Plant(lambda x, u: u - x, dt=0.1, states={"x": (-9, 9)}, inputs={"u": (-9, 9)})
    for target, lacking in ((0, []), (4, ["input_error"])):
        task = settle_task(plant, "x", band=0.01, target={"x": target}, start={"x": 1})
        assert check_margins(task, LQR(**frame(plant, task.operating_point), gain=[[2]])).lacking == lacking
    tuned = tune_lqr(task).controller
    assert tuned.integral is not None
    assert check_margins(task, tuned).met
    assert true_run(lambda x, u: 0.9 * u - x, tuned, [1], 0.1, 150)[-1] == pytest.approx(4, abs=0.01)


@pytest.mark.slow
def test_with_an_uncertain_outflow_the_tanks_lqr_settles_by_its_integrator():
    def tank(x, u, area, outflow):
        return np.array([(0.25 * np.sin(x[1]) - outflow * np.sqrt(x[0])) / area, 0.5 * u[0]])

    states, params = {"level": (0, 2), "valve": (0, np.pi / 2)}, {"area": 0.5, "outflow": 0.1}
    plant = Plant(tank, dt=0.1, params=params, states=states, inputs={"motor": (-1, 1)})
    fields = {"target": {"level": 1.2}, "start": {"level": (0.5, 1.5)}, "uncertain": {"outflow": (0.08, 0.12)}}
    task = settle_task(plant, "level", band=0.005, horizon=30, **fields)
    tuned = tune_lqr(task).controller
    assert np.isfinite(score(task, tuned).measures["fast"])
    assert np.isinf(score(task, tuned.model_copy(update={"integral": None})).measures["fast"])
    for outflow in (0.08, 0.12):
        end = true_run(lambda x, u, c=outflow: tank(x, u, 0.5, c), tuned, [0.5, task.operating_point.x[1]], 0.1, 300)[
            -1
        ]
        assert end[0] == pytest.approx(1.2, abs=0.005)


def test_the_rules_on_a_known_lag():
    times = np.arange(4000) * 0.01
    fitted = fit_lag(2 * (1 - np.exp(-np.maximum(times - 1, 0) / 4)), 0.01)
    assert fitted == pytest.approx((2, 4, 1), rel=0.01)
    assert simc(Lag(2, 4, 1), 1) == (1, 4, 0)
    assert amigo(Lag(1, 1, 1), derivative=True) == pytest.approx((0.65, 1.0909, 0.3846), abs=1e-4)
    ramp = fit_lag(3 * np.maximum(times - 1, 0), 0.01)
    assert simc(ramp, 1)[:2] == pytest.approx((1 / 6, 8), rel=0.01)
    assert fit_lag(np.exp(times / 4) - 1, 0.01) is None


@pytest.mark.slow
def test_tuned_pid_is_no_worse_than_the_simc_rule():
    def heater(x, u, room):
        return np.array([room + 0.97 * (x[0] - room) + 0.027 * x[3], u[0], x[1], x[2]])

    states = {"T": (0, 100), **dict.fromkeys(["d1", "d2", "d3"], (-1, 101))}
    plant = Plant(heater, dt=5, method="discrete", params={"room": 23.0}, states=states, inputs={"Q": (0, 100)})
    objectives = {"fast": {"settle": "T", "band": 0.5, "good": 50, "bad": 800}}
    fields = {"target": {"T": 50}, "start": {"T": 23, "d1": 0, "d2": 0, "d3": 0}, "uncertain": {"room": (18, 28)}}
    task = Task(plant, horizon=900, objectives=objectives, **fields)
    rule = PID(**frame(plant, task.operating_point), loops=(Loop(state="T", input="Q", kp=5.2, ki=5.2 / 140),))
    tuned = tune_pid(task).controller
    assert check_margins(task, tuned).met
    assert score(task, tuned).min_satisfaction >= score(task, rule).min_satisfaction > 0


def test_a_set_point_weight_scales_the_first_kick_and_leaves_no_offset():
    plant = double_integrator(limit=100)
    loop = Loop(state="x", input="u", rate="v", kp=6, ki=4, kd=4, weight=0.25)
    run = simulate(plant, PID(**frame(plant), loops=(loop,)), [-1, 0], 20)
    assert run["u"][0] == pytest.approx(0.25 * 6)
    assert run["x"][-1] == pytest.approx(0, abs=1e-5)


def test_a_gated_correction_keeps_the_margins_of_its_base():
    task = settle_task(double_integrator(), "x", start={"x": 1})
    base, layer = LQR.design(task.plant, [9, 1], 1), ([[3, -2]], [0.5], "none")
    plain, gated = (
        network(task.plant, layer, action_map=ActionMap(mode="correct", parts=(base,), gate=gate))
        for gate in (None, (20, 20))
    )
    assert linear_margins(task, gated).disk_peak == pytest.approx(linear_margins(task, base).disk_peak, rel=1e-5)
    assert not linear_margins(task, plain).stable
    assert gated([0.1, 0]) == pytest.approx(base([0.1, 0]) + 2 * 0.8 * 4 / 5)


def test_margins_cost_score_and_the_verdict_says_so():
    plant = Plant(lambda x, u: x + u, dt=1, method="discrete", states={"x": (-9, 9)}, inputs={"u": (-9, 9)})
    objectives = {"fast": {"settle": "x", "band": 0.01, "good": 1, "bad": 11}}
    task = Task(plant, horizon=30, start={"x": 1}, objectives=objectives, margins={"gain": "12 dB"})
    careful, free = (design(each, only="lqr", proof_budget=0) for each in (task, task.changed(margins="none")))
    assert careful.controller.gain[0, 0] <= 2 / 10 ** (12 / 20)
    assert [found.result["controllers"]["lqr"]["measures"]["fast"] for found in (careful, free)] == [7, 1]
    assert any("margins hold the score back" in line for line in careful.result["verdict"])
    assert careful.result["stages"]["Tuning LQR"] > 0


def test_where_none_has_its_margins_the_verdict_opens_with_that_and_names_the_key():
    """x' = 2 x + u is stable for gains from 1 to 3, so no gain has more than 4.77 dB."""
    plant = Plant(lambda x, u: 2 * x + u, dt=1, method="discrete", states={"x": (-9, 9)}, inputs={"u": (-9, 9)})
    result = design(settle_task(plant, "x", start={"x": 1}, horizon=30), only="lqr", proof_budget=0).result
    assert result["verdict"][0].startswith("No controller has its margins. The nearest is tuned LQR")
    assert "relax margins.gain to 4.7" in result["verdict"][-1]
    assert not result["controllers"]["lqr"]["has_margins"]
    json.dumps(result, allow_nan=False)


def test_evaluate_gives_the_margins_and_curves_of_a_saved_controller():
    LQR(**frame(load_task("cartpole").plant), gain=[[-3000, -200]]).save("rash.json")
    for _ in range(2):  # it may replace its own page
        code, output = command("evaluate", "cartpole", "rash.json", "--plot", "margins.html")
        assert code == 0
    assert "gain margin" in output
    assert "rash.json lacks its margins: its disk margin at force is" in output
    assert 'alt="Bode and Nyquist curves"' in Path("margins.html").read_text()


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("{gain: 8dB, phase: 40°, input_error: 5 %}", (8, np.radians(40), 0.05, 0.2, None)),
        ("{gain: 3 DB, phase: 0.5, input_error: 0.2, delay_error: 5%, sensitivity: 1.6}", (3, 0.5, 0.2, 0.05, 1.6)),
        ("{sensitivity: 6 dB}", (6, np.radians(35), 0.1, 0.2, 10**0.3)),
        *((text, None) for text in ("none", "None", "off", "false")),
    ],
)
def test_margins_are_read_as_people_type_them(typed, expected):
    spec = starter()
    spec.write_text(f"{spec.read_text()}\nmargins: {typed}\n")
    asked = load_task(spec).asked_margins
    assert (asked and tuple(dict(asked).values())) == expected


@pytest.mark.parametrize(
    ("margins", "message"),
    [
        ({"gian": "6 dB"}, "margins: unknown key 'gian'. Did you mean 'gain'"),
        ({"gain": 2}, "gain: write it in decibels"),
        ({"gain": "-6 dB"}, "gain: must be between 0 and 40 dB"),
        ({"phase": "120 deg"}, "phase: no sampled loop"),
        ({"phase": 35}, "a bare number is in radians"),
        ({"phase": "6 dB"}, "phase: expected a number"),
        ({"input_error": 10}, "input_error: must be at least 0 and below 100%"),
        ({"sensitivity": 0.9}, "sensitivity: must be above 1"),
        ("strict", "margins: write none"),
    ],
)
def test_an_impossible_margin_is_refused_with_its_field(margins, message):
    with pytest.raises(InputError, match=message):
        lag_task(margins=margins)


def test_times_may_have_units_and_other_numbers_may_not():
    task = load_task(
        starter("tank", ("dt: 0.1", "dt: 100 ms"), ("horizon: 30", "horizon: 0.5min"), ("good: 4,", "good: 4 s,"))
    )
    assert (task.plant.dt, task.horizon, task.objectives["fast"].good) == (0.1, 30, 4)
    with pytest.raises(InputError, match=r"good: expected a number"):
        lag_task(objectives={"calm": {"overshoot": "x", "good": "5 ms", "bad": 1}})


def first_order(dynamics, limits=(-50, 50), **fields):
    plant = Plant(dynamics, dt=DT, states={"x": (-9, 9)}, inputs={"u": limits}, params=fields.pop("params", {}))
    return settle_task(plant, "x", start={"x": 1}, **fields)


def gain_margin(task, gain):
    return linear_margins(task, LQR(**frame(task.plant), gain=[[gain]])).gain_db


HIGHEST_GAIN = (1 + np.exp(-DT)) / (1 - np.exp(-DT))  # of x' = u - x, sampled


@pytest.mark.parametrize("limits", [(0, 5), (-5, 0)])
def test_an_input_that_rests_on_its_limit_keeps_its_slope(limits):
    assert gain_margin(first_order(lambda x, u: u - x, limits), HIGHEST_GAIN / 2) == pytest.approx(6.02, abs=0.01)


@pytest.mark.parametrize("side", [-1, 1])
def test_the_worse_side_of_a_kink_counts(side):
    task = first_order(lambda x, u: np.where(side * u > 0, 8 * u, u) - x)
    assert gain_margin(task, HIGHEST_GAIN / 16) == pytest.approx(6.02, abs=0.01)


def test_friction_does_not_pass_for_damping():
    def phase_margin(friction):
        plant = Plant(
            lambda x, u: np.array([x[1], u[0] - friction * np.tanh(x[1] / 0.001)]),
            dt=0.05,
            states={"x": (-9, 9), "v": (-9, 9)},
            inputs={"u": (-5, 5)},
        )
        return linear_margins(settle_task(plant, "x", start={"x": 0.1}), LQR(**frame(plant), gain=[[30, 2]])).phase_deg

    assert phase_margin(0.1) == pytest.approx(phase_margin(0), abs=1)


def test_a_parameters_tolerance_holds_at_the_corners_of_the_others():
    task = first_order(lambda x, u, g, tau: (g * u - x) / tau, params={"g": 1.0, "tau": 1.0}, uncertain={"g": (0.5, 2)})
    controller = LQR(**frame(task.plant), gain=[[5]])
    edge = tolerances(task, controller, score(task, controller).hardest_cases)["tau"].low
    assert edge.value == pytest.approx(DT / np.log(11 / 9), rel=0.05)  # where g = 2 puts the pole at -1
