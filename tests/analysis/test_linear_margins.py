"""Linear margins against python-control, and against loops that really go unstable."""

import control
import numpy as np
import pytest
from support.controllers import network, pi
from support.simple_plants import DT, delayed_lag_task, double_integrator, first_order, settle_task

from gym_lyapunov import Plant
from gym_lyapunov.analysis.margins import linear_margins as margins_module
from gym_lyapunov.analysis.margins.linear_margins import LinearAnalysis
from gym_lyapunov.controllers import LQR, ActionMap, frame

WIDE = (-1e3, 1e3)
HIGHEST_GAIN = (1 + np.exp(-DT)) / (1 - np.exp(-DT))  # of x' = u - x, sampled


def linear_margins(task, controller):
    return LinearAnalysis(task, controller).margins()


def linear_task(a, b, **fields):
    states = {f"x{i}": WIDE for i in range(len(a))}
    inputs = {f"u{i}": WIDE for i in range(b.shape[1])}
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
    frequencies = np.geomspace(1e-4, np.pi / DT * (1 - 1e-9), 3000)
    phases = []
    delays = []
    peaks = []
    disks = []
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


def test_a_gated_correction_keeps_the_margins_of_its_base():
    task = settle_task(double_integrator(), "x", start={"x": 1})
    base = LQR.design(task.plant, [9, 1], 1)
    layer = ([[3, -2]], [0.5], "none")
    plain, gated = (
        network(task.plant, layer, action_map=ActionMap(mode="correct", parts=(base,), gate=gate))
        for gate in (None, (20, 20))
    )
    assert linear_margins(task, gated).disk_peak == pytest.approx(linear_margins(task, base).disk_peak, rel=1e-5)
    assert not linear_margins(task, plain).stable
    assert gated([0.1, 0]) == pytest.approx(base([0.1, 0]) + 2 * 0.8 * 4 / 5)


def gain_margin(task, gain):
    return linear_margins(task, LQR(**frame(task.plant), gain=[[gain]])).gain_db


@pytest.mark.parametrize("limits", [(0, 5), (-5, 0)])
def test_an_input_that_equilibriums_on_its_limit_keeps_its_slope(limits):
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


@pytest.mark.parametrize(("delay", "dt"), [(1, 0.05), (0.52, 0.05), (1, 0.002)])
def test_margins_with_a_dead_time_match_the_modified_z_transform(delay, dt):
    task = delayed_lag_task(delay, dt)
    found = linear_margins(task, pi(task, 0.4, 0.5))
    z = np.exp(1j * np.geomspace(0.01, 20, 4000) * dt)
    whole, late = divmod(round(delay / dt, 9), 1)
    pole, part = np.exp(-dt), np.exp(-dt * (1 - late))
    loop = (0.4 + 0.5 * dt / (z - 1)) * ((1 - part) + (part - pole) / z) / (z - pole) * z**-whole
    gain, phase, *_ = control.stability_margins((np.abs(loop), np.degrees(np.unwrap(np.angle(loop))), np.angle(z) / dt))
    assert (10 ** (found.gain_db / 20), found.phase_deg) == pytest.approx((gain, phase), rel=2e-3)
    assert found.sensitivity == pytest.approx(np.abs(1 / (1 + loop)).max(), rel=1e-3)
    assert not linear_margins(task, pi(task, 0.404 * gain, 0.505 * gain)).stable
