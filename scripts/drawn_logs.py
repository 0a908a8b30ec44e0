"""How often the ranges of `fit` hold the truth, and how the controllers designed from its specs do on the true plants.

Each plant is drawn at random with a dead time, and logged under one of three tests with white noise. Half also have
coloured noise. The true plant is simulated by SciPy, and shares nothing with the product.

    python scripts/drawn_logs.py [--plants 50] [--seed 0] [--no-design]
"""

import argparse
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal

from gym_lyapunov import Controller, Task, design, fit

_ROWS = 1000
_FINE = 10  # steps of the true plant in a second, which is the log's sample
_HORIZONS = 3  # for which the loop is watched
_STILL = 0.05  # of the band: the most that a stable loop moves in the last horizon, without noise


class Drawn(NamedTuple):
    params: dict[str, float]
    denominator: np.ndarray
    rest: tuple[float, float]  # the input and the output
    noise: float = 0.0

    @property
    def integrates(self) -> bool:
        return not self.denominator[-1]

    def discrete(self, dt: float) -> tuple[np.ndarray, np.ndarray]:
        numerator, denominator, _ = signal.cont2discrete(([self.params["gain"]], self.denominator), dt)
        return numerator[0], denominator


def drawn_plant(rng: np.random.Generator) -> Drawn:
    time = np.exp(rng.uniform(np.log(8), np.log(60)))
    gain = rng.choice([-1, 1]) * np.exp(rng.uniform(-2, 2))
    delay = round(time * np.exp(rng.uniform(np.log(0.1), np.log(1.5))), 1)
    second = time * rng.uniform(0.2, 0.4)
    damping = rng.uniform(0.15, 0.7)
    kinds = [
        ({"lag": time}, [time, 1]),
        ({"lag": time, "lag2": second}, np.convolve([time, 1], [second, 1])),
        ({"frequency": 2 / time, "damping": damping}, [time**2 / 4, damping * time, 1]),
        ({"gain": gain / time}, [1, 0]),
    ]
    params, denominator = kinds[rng.integers(len(kinds))]
    return Drawn({"gain": gain, "delay": delay, **params}, np.array(denominator), tuple(rng.uniform(20, 60, 2)))


def logged(plant: Drawn, rng: np.random.Generator) -> tuple[pd.DataFrame, Drawn]:
    """Up and back, a doublet, or random steps."""
    tests = [
        np.repeat([0, 1, 0], [50, 475, 475]),
        np.repeat([0, 1, -1, 0], [50, 300, 300, 350]),
        np.r_[np.zeros(20), np.repeat(rng.uniform(-1, 1, 14), 70)],
    ]
    change = 10 * tests[rng.integers(plant.integrates, len(tests))]
    arriving = np.r_[np.zeros(round(plant.params["delay"] * _FINE)), change.repeat(_FINE)]
    y = signal.lfilter(*plant.discrete(1 / _FINE), arriving)[: _ROWS * _FINE : _FINE]
    noise = np.std(y) * np.exp(rng.uniform(np.log(0.005), np.log(0.05)))
    coloured = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=_ROWS)) * rng.integers(2)
    y = y + noise * (rng.normal(size=_ROWS) + coloured)
    table = pd.DataFrame({"time": np.arange(_ROWS), "u": plant.rest[0] + change, "y": plant.rest[1] + y})
    return table, plant._replace(noise=noise)


def errors(plant: Drawn, task: Task, controller: Controller, scenario: str, noise: float) -> np.ndarray:
    """Those of the true plant's output in one of the spec's scenarios, from rest at its target."""
    signals = task.scenarios[scenario].signals
    start = task.target["y"]
    target = signals["y"].extent[0] if "y" in signals else start
    load = signals["load"].extent[0] if "load" in signals else 0.0
    steady = plant.rest[0] + (0 if plant.integrates else (start - plant.rest[1]) / plant.params["gain"])
    held = round(task.plant.dt * _FINE)
    numerator, denominator = plant.discrete(1 / _FINE)
    memory = np.zeros(len(denominator) - 1)
    on_its_way = np.zeros(round(plant.params["delay"] * _FINE) + 1)
    controller.set_target(y=start)
    controller.reset([steady])
    controller([start])
    controller.set_target(y=target)
    rng = np.random.default_rng(0)
    y = [start]
    for _ in range(_HORIZONS * task.steps):
        u = controller([y[-1] + noise * rng.normal()])[0]
        on_its_way = np.r_[on_its_way, np.full(held, u + load - steady)]
        outputs, memory = signal.lfilter(numerator[1:], denominator, on_its_way[1 : held + 1], zi=memory)
        on_its_way = on_its_way[held:]
        y.append(start + outputs[-1])
    return np.array(y) - target


def on_the_true_plant(plant: Drawn, task: Task) -> tuple[bool, bool, float]:
    """Whether the loop is stable, whether it is in its band from each `bad` time on, and the design's score."""
    found = design(task, only="pid,lqr", proof_budget=0)
    is_stable = keeps_its_bands = True
    for scenario, objective in (("step", task.objectives["fast"]), ("load", task.objectives["recover"])):
        assert objective.band is not None
        quiet, noisy = (errors(plant, task, found.controller, scenario, noise) for noise in (0.0, plant.noise))
        is_stable &= bool(np.ptp(quiet[-task.steps :]) < _STILL * objective.band)
        keeps_its_bands &= bool(np.abs(noisy[round(objective.bad / task.plant.dt) :]).max() <= objective.band)
    return is_stable, keeps_its_bands, found.result["controllers"][found.recommended]["min_satisfaction"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plants", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-design", action="store_true")
    given = parser.parse_args()
    rows = []
    for number in range(given.plants):
        rng = np.random.default_rng([given.seed, number])
        table, plant = logged(drawn_plant(rng), rng)
        found = fit(table, "u", "y")
        ranges = {name: found.ranges.get(name, (np.nan, np.nan)) for name in plant.params}
        missed = [name for name, (low, high) in ranges.items() if not low <= plant.params[name] <= high]
        row = {
            "in the ranges": not missed,
            "half-width of the gain": np.ptp(ranges["gain"]) / 2 / abs(found.params["gain"]),
        }
        if not given.no_design:
            row |= zip(("stable", "keeps its bands", "score"), on_the_true_plant(plant, found.task), strict=True)
        rows.append(row)
        print(number, list(plant.params)[2:] or "integrator", "as", found.model, missed, *row.values(), flush=True)
    print(pd.DataFrame(rows).astype(float).agg(["sum", "median", "min"]).T)


if __name__ == "__main__":
    main()
