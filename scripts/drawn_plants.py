"""Write specs for plants that are drawn at random, on which a change to the tuner can be measured.

The tuner's constants were set on the built-in jobs, so those cannot show whether a change helps elsewhere.

    python scripts/drawn_plants.py FOLDER --seed 0
"""

import argparse
import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import yaml

Spec = dict[str, object]

SAMPLES_PER_RESPONSE = 15
RESPONSES_PER_HORIZON = 12

MECHANICS = """import numpy as np


def spring(x, u, mass, damping, stiffness, hardening, load):
    position, speed = x
    force = u[0] + load - damping * speed - stiffness * position * (1 + hardening * position**2)
    return np.array([speed, force / mass])


def drive(x, u, lag, growth, load):
    position, speed, force = x
    return np.array([speed, growth * np.sin(position) + force + load, (u[0] - force) / lag])
"""


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    """A value between `low` and `high`, to three digits, with every decade as likely."""
    return float(f"{math.exp(rng.uniform(math.log(low), math.log(high))):.3g}")


def servo_job(rng: np.random.Generator, plant: Spec, signal: str, response: float, uncertain: str) -> Spec:
    """A set-point step and a load step on `signal`, for a loop that should respond in about `response` seconds."""
    params = plant["params"]
    assert isinstance(params, dict)
    spread = rng.uniform(0.1, 0.3)
    nominal = params[uncertain]
    return {
        "plant": {**plant, "dt": response / SAMPLES_PER_RESPONSE},
        "target": {signal: 0},
        "uncertain": {uncertain: [nominal * (1 - spread), nominal * (1 + spread)]},
        "sensors": {signal: {"noise": float(rng.choice([0.0, 0.001]))}},
        "horizon": RESPONSES_PER_HORIZON * response,
        "scenarios": {"move": {"target": {signal: 1}}, "load": {"params": {"load": 0.3}}},
        "objectives": {
            "fast": {"settle": signal, "band": 0.04, "good": response, "bad": 8 * response, "in": "move"},
            "calm": {"overshoot": signal, "good": 0.05, "bad": 0.5, "in": "move"},
            "back": {"settle": signal, "band": 0.04, "good": response, "bad": 10 * response, "in": "load"},
        },
    }


def actuator(rng: np.random.Generator, response: float, delay: float = 0.0) -> Spec:
    """Half of them have a slew limit, which takes about one response to cross the range."""
    limit = log_uniform(rng, 2, 5)
    fields: Spec = {"limits": [-limit, limit], "delay": delay}
    if rng.random() < 0.5:
        fields["slew"] = 2 * limit / response * log_uniform(rng, 0.7, 2)
    return fields


def transfer_job(rng: np.random.Generator, function: str, response: float, delay: float) -> Spec:
    """The job for `gain` times this transfer function, with the load at its input."""
    plant: Spec = {
        "transfer": {"y": {"u": f"gain {function}", "load": f"gain {function}"}},
        "params": {"gain": 1.0, "load": 0.0},
        "inputs": {"u": actuator(rng, response, delay)},
    }
    return servo_job(rng, plant, "y", response, "gain")


def two_lags(rng: np.random.Generator) -> Spec:
    slow = log_uniform(rng, 1, 100)
    fast = slow * log_uniform(rng, 0.05, 0.7)
    delay = slow * log_uniform(rng, 0.05, 1)
    return transfer_job(rng, f"/ (({slow} s + 1) ({fast} s + 1))", 0.3 * slow + fast + 1.5 * delay, delay)


def inverse_response(rng: np.random.Generator) -> Spec:
    lag = log_uniform(rng, 1, 100)
    zero = lag * log_uniform(rng, 0.1, 1)
    return transfer_job(rng, f"(1 - {zero} s) / ({lag} s + 1)^2", lag + zero, 0.0)


def resonance(rng: np.random.Generator) -> Spec:
    period = log_uniform(rng, 0.1, 10)
    damping = log_uniform(rng, 0.05, 0.4)
    return transfer_job(rng, f"/ ({period**2} s^2 + {2 * damping * period} s + 1)", 2.5 * period, 0.15 * period)


def integrator(rng: np.random.Generator) -> Spec:
    lag = log_uniform(rng, 0.1, 10)
    delay = lag * log_uniform(rng, 0.1, 1)
    response = 2 * (lag + delay)
    return transfer_job(rng, f"/ ({response} s ({lag} s + 1))", response, delay)


def hardening_spring(rng: np.random.Generator) -> Spec:
    mass = log_uniform(rng, 0.1, 10)
    params = {"mass": mass, "damping": 0.3 * mass**0.5, "stiffness": 0.5, "hardening": log_uniform(rng, 0.1, 1)}
    response = 2 * mass**0.5
    plant: Spec = {
        "dynamics": "plant.py:spring",
        "params": {**params, "load": 0.0},
        "states": {"position": [-3, 3], "speed": [-10, 10]},
        "inputs": {"force": actuator(rng, response)},
    }
    return servo_job(rng, plant, "position", response, "mass")


def unstable_drive(rng: np.random.Generator) -> Spec:
    """Every state has a sensor, so a cascade on the force is possible."""
    response = 2.0
    plant: Spec = {
        "dynamics": "plant.py:drive",
        "params": {"lag": log_uniform(rng, 0.2, 1), "growth": log_uniform(rng, 0.3, 1.2), "load": 0.0},
        "states": {"position": [-3, 3], "speed": [-10, 10], "force": [-30, 30]},
        "inputs": {"command": actuator(rng, response / 3)},
    }
    job = servo_job(rng, plant, "position", response, "lag")
    del job["sensors"]
    return job


FAMILIES: list[Callable[[np.random.Generator], Spec]] = [
    two_lags,
    inverse_response,
    resonance,
    integrator,
    hardening_spring,
    unstable_drive,
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--each", type=int, default=2, help="plants of each family")
    options = parser.parse_args()
    options.folder.mkdir(parents=True)
    (options.folder / "plant.py").write_text(MECHANICS)
    rng = np.random.default_rng(options.seed)
    for number in range(options.each):
        for family in FAMILIES:
            spec = yaml.safe_dump(family(rng), sort_keys=False, default_flow_style=None)
            (options.folder / f"{family.__name__}_{number}.yaml").write_text(spec)


if __name__ == "__main__":
    main()
