"""The speed of traced loops on one core: scoring, gradients, and how the cost grows.

Scoring uses only names that release 0.1.0 has too, so that both can be timed by the same code.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from gym_lyapunov import Task, load_task
from gym_lyapunov.analysis.scoring.case_samples import Cases
from gym_lyapunov.analysis.scoring.scores import score
from gym_lyapunov.controllers import LQR, Controller, Network, frame
from gym_lyapunov.symbolic import Traced, trace

SCORED_STEPS = 100_000_000
UNITS = 24
REPEATS = 3


def seconds(job: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        begun = time.perf_counter()
        job()
        times.append(time.perf_counter() - begun)
    return float(np.median(times))


def controllers(task: Task) -> dict[str, Controller]:
    n = task.plant.n_states
    rng = np.random.default_rng(0)
    lqr = LQR.design(task.plant, 1 / task.scaling.x**2, 1 / task.scaling.u**2, task.operating_point)
    fields = {
        "observer": {"center": task.operating_point.x, "scale": task.scaling.x},
        "drive": {"mode": "correct", "parts": [lqr]},
        "layers": [
            {"weight": rng.normal(size=(UNITS, n)), "bias": np.zeros(UNITS), "activation": "tanh"},
            {"weight": 1e-3 * rng.normal(size=(1, UNITS)), "bias": [0]},
        ],
    }
    return {"LQR": lqr, "network": Network.model_validate({**frame(task.plant, task.operating_point), **fields})}


def whole_score(task: Task, controller: Controller, cases: Cases) -> object:
    return score(task, controller, cases)


def horizon_alone(task: Task, controller: Controller, cases: Cases) -> object:
    """All that a score of release 0.1.0 covers. Today's also follows each run until it is clear that it stays."""
    from gym_lyapunov.analysis.scoring.scorer import Scorer

    return Scorer.of(task, controller).run(cases.values, steps=task.steps)


def scoring(job: Callable[[Task, Controller, Cases], object]) -> dict[str, float]:
    """Nanoseconds for each step of the horizon, with tracing and compiling included."""
    results = {}
    for name in ("cartpole", "crane-tight"):
        task = load_task(name).changed(horizon=2000 * load_task(name).plant.dt)
        count = SCORED_STEPS // task.steps // REPEATS
        starts = task.case_set.boxes[0, 1] * np.random.default_rng(0).uniform(0.2, 0.8, (count, 1))
        cases = Cases(starts, np.zeros(count, dtype=int))
        for kind, controller in controllers(task).items():
            results[f"{name}, {kind}"] = 1e9 * seconds(partial(job, task, controller, cases)) / count / task.steps
    return results


def scoring_table(checkout: str | None) -> None:
    from gym_lyapunov.symbolic.native import batch, engine

    columns = {"The horizon": scoring(horizon_alone)}
    if "+avx512f" in engine.host().features:
        avx2 = engine.host()._replace(name="haswell", features="+avx,+avx2,+fma")
        with mock.patch.object(engine, "host", lambda: avx2), mock.patch.object(batch, "host", lambda: avx2):
            columns["With AVX2 alone"] = scoring(horizon_alone)
    columns["A whole score"] = scoring(whole_score)
    before = {}
    if checkout is not None:
        environment = {**os.environ, "PYTHONPATH": str(Path(checkout).resolve())}
        command = [sys.executable, __file__, "--scoring"]
        before = json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)
    print(f"\n| ns a step (times as fast) | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in columns["The horizon"]:
        costs = [column[row] for column in columns.values()]
        cells = [f"{cost:.1f} ({before[row] / cost:.1f})" if before else f"{cost:.1f}" for cost in costs]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


def costed_step(task: Task, controller: Controller) -> Traced:
    """One step of (x, a running cost), with a factor on the input as its parameter."""

    def step(x: np.ndarray, cost: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u, _ = controller.law(x, np.zeros(0))
        return task.plant.step(x, factor * u), cost + x @ x

    return trace(step, task.plant.n_states, 1, 1)


def gradients() -> None:
    from gym_lyapunov.symbolic.adjoint import Adjoint
    from gym_lyapunov.symbolic.repetition import repeat

    print("\n| Gradient of 200 steps | Forward runs |\n|---|--:|")
    for name in ("cartpole", "crane-tight"):
        task = load_task(name)
        points = np.tile([*task.case_set.boxes[0, 1] / 2, 0, 1], (20_000, 1))
        for kind, controller in controllers(task).items():
            step = costed_step(task, controller)
            forward = seconds(partial(repeat, step, points, 200))
            both = seconds(partial(Adjoint(step), points, 200, np.eye(step.n_out)[-1]))
            print(f"| {name}, {kind} | {both / forward:.1f} |")


def growth() -> None:
    from gym_lyapunov.symbolic.repetition import repeat

    def cost(links: int, steps: int, cases: int) -> float:
        def chain(x: np.ndarray) -> np.ndarray:
            for link in range(links):
                x = np.array([0.9 * x[0] + 0.1 * np.sin(x[1]), 0.9 * x[1] - x[0] / (link + 2) + 0.1])
            return x

        function = trace(chain, 2).function
        return seconds(lambda: repeat(Traced(function, {}), np.ones((cases, 2)), steps))

    sizes = {"links": 200, "steps": 300, "cases": 1000}
    base = cost(**sizes)
    print(f"\n| Ten times the | Times the {base:.2f} s, compiling included |\n|---|--:|")
    for size, label in (("links", "tape"), ("steps", "steps"), ("cases", "cases")):
        print(f"| {label} | {cost(**{**sizes, size: 10 * sizes[size]}) / base:.1f} |")


def main() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if sys.argv[1:] == ["--scoring"]:
        print(json.dumps(scoring(whole_score)))
        return
    scoring_table(sys.argv[1] if sys.argv[1:] else None)
    gradients()
    growth()


if __name__ == "__main__":
    main()
