"""Small plants and tasks whose behaviour can be worked out by hand."""

import numpy as np

from gym_lyapunov import Plant, Task
from gym_lyapunov.plants import pendulum
from support.hard_plants import settle

SPRING_FIELDS = {"dt": 0.1, "states": {"p": (-2, 2), "v": (-2, 2)}, "inputs": {"push": (-1, 1)}}
TWO_STATE_FIELDS = {"dt": 0.1, "states": {"a": (-2, 2), "b": (-2, 2)}, "inputs": {"u": (-1, 1)}}
UNBOUNDED = (-np.inf, np.inf)
DT = 0.1
FAST = {"settle": "x", "band": 0.1, "good": 1, "bad": 11}


def motor(x, u, resistance, inductance):
    """The DC motor of the Control Tutorials for MATLAB and Simulink."""
    _, speed, current = x
    torque = 0.0274 * current - 3.5077e-6 * speed
    return np.array([speed, torque / 3.2284e-6, (u[0] - resistance * current - 0.0274 * speed) / inductance])


def double_integrator(dt=0.05, limit=1.0):
    states = {"x": (-10, 10), "v": (-10, 10)}
    return Plant(lambda x, u: np.array([x[1], u[0]]), dt=dt, states=states, inputs={"u": (-limit, limit)})


def settle_task(plant, signal, band=0.05, **fields):
    objectives = {"fast": {"settle": signal, "band": band, "good": 1, "bad": 8}}
    return Task(plant, **{"horizon": 10, "objectives": objectives, **fields})


def benchmark_pendulum():
    """The pendulum of Wu et al. (NeurIPS 2023)."""
    plant = Plant(
        pendulum.dynamics,
        dt=0.05,
        method="euler",
        states={"angle": (-12, 12), "rate": (-12, 12)},
        inputs={"torque": (-6, 6)},
        params={"mass": 0.15, "length": 0.5, "damping": 0.1},
    )
    return settle_task(plant, "angle", start={"angle": (-1, 1), "rate": (-1, 1)})


def uncertain_integrator_task(**fields):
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


def first_order(dynamics, limits=(-50, 50), **fields):
    plant = Plant(dynamics, dt=DT, states={"x": (-9, 9)}, inputs={"u": limits}, params=fields.pop("params", {}))
    return settle_task(plant, "x", start={"x": 1}, **fields)


def uncertain_lag_task(dynamics=lambda x, u, gain: gain * u - x, delay=0.0, gains=(0.8, 1.25), **fields):
    inputs = {"u": {"limits": (-5, 5), "delay": delay}}
    plant = Plant(dynamics, dt=0.1, states={"y": (-4, 4)}, inputs=inputs, params={"gain": 1.0})
    objectives = {
        "fast": {"settle": "y", "band": 0.05, "good": 1, "bad": 8},
        **{kind: {kind: "y", "good": 0.5, "bad": 30} for kind in ("overshoot", "peak", "rms", "rate", "iae", "offset")},
    }
    usual = {"target": {"y": 0}, "scenarios": {"step": {"target": {"y": (0.5, 1)}}}, "uncertain": {"gain": gains}}
    return Task(plant, horizon=10, objectives=objectives, **{**usual, **fields})


def delayed_lag_task(delay=0.0, dt=0.05, **fields):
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


def saturated_integrator_task(**fields):
    plant = Plant(lambda x, u: u, dt=0.1, states={"x": (-9, 9)}, inputs={"u": (-0.5, 0.5)})
    return Task(plant, horizon=10, objectives={"fast": settle("x", 0.1, 1, 10)}, **fields)


def discrete_task(dynamics=lambda x, u: x + u, start=1, margins="none", **objectives):
    plant = Plant(dynamics, dt=1, method="discrete", states={"x": (-4, 4)}, inputs={"u": (-3, 3)})
    return Task(plant, horizon=40, start={"x": start}, objectives=objectives, margins=margins)


SLEDGE_TASK = settle_task(double_integrator(limit=50), "x", start={"x": 1})
