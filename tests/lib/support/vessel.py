"""A loop with every imperfection, and a simulator for it that uses nothing of the product's."""

from functools import cache

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from gym_lyapunov import Plant, Task, make_env
from gym_lyapunov.controllers import PID, Fuzzy, FuzzySystem, Loop
from gym_lyapunov.controllers.fuzzy import diagonal_rules
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from support.controllers import briefly, network
from support.fuzzy_systems import fuzzy_pd

DT = 0.1
STEPS = 120
INPUT_DELAY = 0.23
SLEW = 9.0
SENSOR_DELAY = 0.14
RESOLUTION = 0.004
KNOTS = {"times": [0, 1, 1, 3], "values": [1, 1.5, 0.8, 1.2]}
VESSEL_KINDS = ["pid", "cascade", "lqr", "fuzzy", "scikit-fuzzy", "correction"]
each_vessel_kind = pytest.mark.parametrize("kind", VESSEL_KINDS)
EQUILIBRIUM_READING = np.array([1, 0.35, 1])


def vessel(x, u, flow, leak):
    level, pump = x
    return np.array([flow * (pump - 0.5 * np.sqrt(level)) - leak, 3 * (u[0] - pump)])


def gauge(x, density):
    return {"pressure": density * x[0] + 0.1 * x[0] ** 2, "unused": x[1]}


def level_at(pressure):
    return (np.sqrt(4 + 0.4 * pressure) - 2) / 0.2


@cache
def vessel_task(**changes):
    plant = Plant(
        vessel,
        outputs=gauge,
        dt=DT,
        params={"flow": 1.0, "leak": 0.0, "density": 2.0},
        states={"level": (0.01, 5), "pump": (-1, 1.2)},
        inputs={"drive": {"limits": (-1, 2), "delay": INPUT_DELAY, "slew": SLEW}},
    )
    fields = {
        "horizon": STEPS * DT,
        "sensors": {"pressure": {"delay": SENSOR_DELAY, "resolution": RESOLUTION}, "pump": {}, "flow": {}},
        "target": {"pressure": 1},
        "uncertain": {"flow": (0.6, 1.5)},
        "scenarios": {
            "step": {"target": {"pressure": (1.4, 2)}},
            "load": {"params": {"leak": 0.1}},
            "sweep": {"target": {"pressure": KNOTS}},
            "release": {"start": {"level": 0.2}},
        },
        "objectives": {
            "fast": {"settle": "pressure", "band": 0.05, "good": 1, "bad": 10, "in": ["step", "release"]},
            "calm": {"overshoot": "pressure", "good": 0.05, "bad": 1, "in": "step"},
            "area": {"iae": "pressure", "good": 0.1, "bad": 3, "in": ["load", "sweep"]},
            "exact": {"offset": "pressure", "good": 0.01, "bad": 0.1},
        },
    }
    return Task(plant, **{**fields, **changes})


@cache
def controller_of(kind):
    task = vessel_task()
    if kind == "lqr":
        return briefly(tune_lqr, task)
    if kind == "fuzzy":
        return Fuzzy(**task.frame, rules=diagonal_rules({"pressure": 1}, -0.3))
    if kind == "scikit-fuzzy":
        ports = {"e": {"error": "pressure"}, "de": {"rate": "pressure"}, "push": {"rate": "drive"}}
        return FuzzySystem.of(fuzzy_pd(most=0.1), task.frame, ports)
    if kind == "correction":
        wiring = make_env(task, base=controller_of("lqr"), gate=True).unwrapped.model
        rng = np.random.default_rng(0)
        layers = (
            (rng.normal(size=(5, wiring.features.size)), np.ones(5), "tanh"),
            (rng.normal(size=(1, 5)) / 60, [0], "none"),
        )
        return network(task.plant, *layers, **task.frame, features=wiring.features, action_map=wiring.action_map)
    settings = {"kp": 0.3, "ki": 0.1, "kd": 0.05, "filter": 0.1, "weight": 0.6, "derivative_weight": 0.4}
    schedule = tuple((1.2 - 0.1 * point, 1 + 0.1 * point, 1) for point in range(5))
    if kind == "pid":
        return PID(**task.frame, loops=(Loop(state="pressure", input="drive", schedule=schedule, **settings),))
    inner = Loop(state="pump", input="drive", kp=0.8, clamp=(0.1, 0.85))
    return PID(**task.frame, loops=(inner, Loop(state="pressure", input="pump", tracking=0.5, **settings)))


def by_hand(controller, scenario, flow=1.0, step=1.7, gives_rates=True):
    """The true pressure at each sample, and its target. Time runs in ticks of 0.01 s, which make each delay whole."""
    leak = 0.1 * (scenario == "load")
    level = level_at(1)
    held = 0.5 * np.sqrt(level)
    x = np.array([0.2 if scenario == "release" else level, held])
    targets = np.full(STEPS + 1, step if scenario == "step" else 1.0)
    rates = np.zeros(STEPS + 1)
    if scenario == "sweep":
        times = np.arange(STEPS + 1) / 10
        targets = np.where(times < 1, 1 + 0.5 * times, np.interp(times, [1, 3], [0.8, 1.2]))
        rates = np.select([times < 1, times < 3], [0.5, 0.2])
    if scenario == "release":
        controller.reset()
    else:
        controller.reset()
        controller.reset(u=[held])
        controller([1.0, held, flow])
    pressures = [gauge(x, 2)["pressure"]] * 15
    drives = [held] * 23
    for target, rate in zip(targets[:-1], rates, strict=False):
        controller.set_target(pressure=(target, rate, 0) if gives_rates else target)
        (u,) = controller([RESOLUTION * np.round(pressures[-15] / RESOLUTION), x[1], flow])
        drives += [np.clip(u, drives[-1] - SLEW * DT, drives[-1] + SLEW * DT)] * 10
        for drive, ticks in ((drives[-33], 3), (drives[-30], 7)):
            times = np.arange(1, ticks + 1) / 100
            path = solve_ivp(
                lambda _, x, d=drive: vessel(x, [d], flow, leak),
                (0, times[-1]),
                x,
                t_eval=times,
                rtol=1e-10,
                atol=1e-12,
            ).y
            x = path[:, -1]
            pressures += list(gauge(path, 2)["pressure"])
    return np.array(pressures[14::10]), targets
