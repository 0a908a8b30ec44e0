"""Compares each learned controller with its base beyond its spec, for docs/results.md.

.venv/bin/python scripts/beyond.py RUN...; each run folder is named JOB-SEED.
"""

import json
import sys
from pathlib import Path

import numpy as np

from gym_lyapunov import Task, load_controller, load_task
from gym_lyapunov.analysis.scoring.scorer import Outcomes, Scorer
from gym_lyapunov.controllers import Controller

CASES = 1000
FACTOR = 2.0
SEED = 20_000  # no design draws from it
TINY_STEP = 1e-6
INSIDE_THE_LIMITS = 0.95


def with_steps(task: Task) -> Task:
    """With a last scenario in which every set-point and load may step."""
    params = {name: task.plant.params[name] for name in task.case_layout.stepped}
    step = {"target": {name: value + TINY_STEP for name, value in task.target.items()}, "params": params}
    return task.changed(scenarios={**task.scenarios, "beyond": step})


def largest_step(task: Task, name: str) -> float:
    """Of this set-point in the spec, or from a start to it. Without either, a tenth of the signal's scale."""
    ends = [*task.span_of_target(name, 0.0)] if name in task.case_layout.moved else []
    starts = [each.start_ranges[name] for each in task.scenarios.values() if name in each.start_ranges]
    steps = np.abs(np.r_[ends, np.ravel(starts)] - task.target[name])
    return float(steps.max(initial=0.0)) or task.scales[name] / 10


def drawn_loads(task: Task, name: str, signed: np.ndarray) -> np.ndarray:
    """`signed` lies in [-1, 1]. A parameter that is always positive, such as a resistance, steps by a ratio."""
    nominal = float(task.plant.params[name])
    values = np.array(task.values_in_scenarios(name))
    if min(nominal, values.min()) > 0:
        return np.asarray(nominal * np.exp(FACTOR * np.abs(np.log(values / nominal)).max() * signed))
    return np.asarray(nominal + FACTOR * np.abs(values - nominal).max() * signed)


def steps(task: Task, stepping: Task, rng: np.random.Generator) -> np.ndarray:
    """From steady operation. A third step the set-points alone, a third the loads alone, and a third both."""
    case_layout = stepping.case_layout
    (low, high) = stepping.case_set.boxes[-1]
    values = rng.uniform(low, high, (CASES, len(low)))
    case = case_layout.split(values)
    third = np.arange(CASES) % 3
    for place, name in enumerate(case_layout.moved):
        moves = (third != 0) | (not case_layout.stepped)
        reach = FACTOR * largest_step(task, name) * np.array([-1, 1])
        limits = task.plant.states.get(name, (-np.inf, np.inf))
        least, most = np.clip(task.target[name] + reach, limits[0], limits[1])
        case.targets[:, place] = np.where(moves, rng.uniform(least, most, CASES), task.target[name])
    for place, name in enumerate(case_layout.stepped):
        case.params[:, place] = drawn_loads(task, name, rng.uniform(-1, 1, CASES) * (third != 1))
    return values


def starts(task: Task, rng: np.random.Generator) -> np.ndarray:
    """The spec's own cases, from up to twice as far from the equilibrium, on either side."""
    boxes = task.case_set.boxes[rng.integers(len(task.case_set.boxes), size=CASES)]
    values = rng.uniform(boxes[:, 0], boxes[:, 1])
    x = task.case_layout.split(values).x
    rest = task.operating_point.x
    scaled = rest + (x - rest) * FACTOR * rng.uniform(-1, 1, (CASES, 1))
    x[:] = np.clip(scaled, *(rest + (task.plant.state_limits - rest) * INSIDE_THE_LIMITS))
    return values


def compared(task: Task, learned: Controller, base: Controller, cases: np.ndarray) -> str:
    def run(controller: Controller) -> Outcomes:
        return Scorer.of(task, controller).run(cases, longest=4 * task.scored_steps)

    own = run(learned)
    its = run(base)
    kept = ~its.exceeded[0]
    exceeds = kept & own.exceeded[0]
    off_band = kept & ~exceeds & (np.isfinite(its.measures[0]) & ~np.isfinite(own.measures[0])).any(axis=1)
    acts = kept & (own.effort[0] != its.effort[0])
    return (
        f"the base keeps its limits in {kept.sum()}, the network acts in {acts.sum()}, "
        f"exceeds a limit in {exceeds.sum()} and ends outside a band in {off_band.sum()}"
    )


def report(folder: Path) -> None:
    learning = json.loads((folder / "result.json").read_text())["learning"]
    if not learning.get("gain"):
        return
    task = load_task(folder.name.rsplit("-", 1)[0])
    rng = np.random.default_rng(SEED)
    learned, base = (load_controller(folder / f"controllers/{name}.json") for name in ("learned", learning["base"]))
    print(f"{folder.name}, with a gain of {learning['gain']:.3f}")
    if task.target:
        stepping = with_steps(task)
        print("  steps:", compared(stepping, learned, base, steps(task, stepping, rng)))
    print("  starts:", compared(task, learned, base, starts(task, rng)), flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        report(Path(name))
