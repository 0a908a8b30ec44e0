"""Training speed of our backends, stock SB3 and rejax, on the same plant and settings.

    .venv/bin/python scripts/benchmark.py [--rejax PYTHON] [--against CHECKOUT] [--do-mpc]

Each measurement runs in its own process, pinned to one core where the system allows. PYTHON belongs to a separate
environment with `rejax==0.1.3 gymnax==0.0.9`, because JAX is no dependency of ours. The tables of
benchmark_loops.py follow, with scoring compared to the source tree CHECKOUT, and with --do-mpc that of
benchmark_mpc.py.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

SETTINGS: dict[str, dict[str, Any]] = {
    "paper": {"env": "CartPoleLyapunov-v0", "envs": 1, "n_steps": 32, "batch": 32, "epochs": 10, "units": [100]},
    "batched": {"env": "CartPoleLyapunov-v0", "envs": 64, "n_steps": 32, "batch": 512, "epochs": 4, "units": [64, 64]},
    "Pendulum-v1": {"env": "Pendulum-v1", "envs": 1, "n_steps": 2048, "batch": 64, "epochs": 10, "units": [64, 64]},
}
STEPS = {  # enough for a few seconds each
    "SB3": {"paper": 4096, "batched": 65_536, "Pendulum-v1": 6144},
    "torch": {"paper": 4096, "batched": 65_536, "Pendulum-v1": 6144},
    "compiled": {"paper": 1_200_000, "batched": 1_048_576, "Pendulum-v1": 61_440},
    "rejax": {"paper": 131_072, "batched": 524_288},
}


def measure(runner: str, setting: dict[str, Any], steps: int) -> dict[str, float]:
    """Seconds for the first rollout and update, which include any compiling, and then for `steps` more."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util

    import sb3_ext

    torch.set_num_threads(1)
    make = env_util.make_vec_env if setting["envs"] == 1 else sb3_ext.make_vec_env  # SB3 gets our batched env too
    shared = {"n_steps": setting["n_steps"], "batch_size": setting["batch"], "n_epochs": setting["epochs"], "seed": 0}
    algorithm: Any = PPO if runner == "SB3" else partial(sb3_ext.APLRPPO, backend=runner)
    env = make(setting["env"], setting["envs"])
    networks = {"net_arch": setting["units"]}
    model = algorithm("MlpPolicy", env, 1e-4, policy_kwargs=networks, device="cpu", **shared)
    begun = time.perf_counter()
    model.learn(1)
    first = time.perf_counter()
    model.learn(steps)
    return {"first": first - begun, "seconds": time.perf_counter() - first}


def child(runner: str, name: str, steps: int) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if runner == "rejax":
        from benchmark_rejax import measure_rejax

        result = measure_rejax(SETTINGS[name], steps)
    else:
        result = measure(runner, SETTINGS[name], steps)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({**result, "megabytes": megabytes}))


def run(python: str, runner: str, name: str, steps: int, cache: str) -> dict[str, float]:
    arguments = [python, str(Path(__file__)), "--child", runner, name, str(steps)]
    output = subprocess.run(arguments, env={**os.environ, "NUMBA_CACHE_DIR": cache}, check=True, stdout=subprocess.PIPE)
    result: dict[str, float] = json.loads(output.stdout.splitlines()[-1])
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rejax", metavar="PYTHON")
    parser.add_argument("--against", metavar="CHECKOUT", help="another commit's files, whose scoring is timed too")
    parser.add_argument("--do-mpc", action="store_true", help="compare with nonlinear MPC; it needs that package")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--child", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return child(options.child[0], options.child[1], int(options.child[2]))
    with tempfile.TemporaryDirectory() as cache:
        cold = run(sys.executable, "compiled", "paper", 1, cache)
        print(f"First compile: {cold['first']:.1f} s, {cold['megabytes']:.0f} MB\n")
        run(sys.executable, "compiled", "Pendulum-v1", 1, cache)
        rows = [(name, runner, STEPS[runner][name]) for name in SETTINGS for runner in STEPS if name in STEPS[runner]]
        rows.append(("paper", "compiled", 10 * STEPS["compiled"]["paper"]))
        pythons = {runner: options.rejax if runner == "rejax" else sys.executable for runner in STEPS}
        rows = [row for row in rows if pythons[row[1]]]
        rounds = [
            [run(pythons[runner], runner, name, steps, cache) for name, runner, steps in rows]
            for _ in range(options.rounds)
        ]
    stock: dict[str, float] = {}
    print(
        "| Setting | Runner | Steps | Steps/s | Times SB3 | First update (s) | Peak MB |\n|---|---|--:|--:|--:|--:|--:|"
    )
    for (name, runner, steps), *results in zip(rows, *rounds, strict=True):
        seconds, first, megabytes = (median(each[key] for each in results) for key in ("seconds", "first", "megabytes"))
        speed = steps / seconds
        cells = f"{speed:,.0f} | {speed / stock.setdefault(name, speed):.1f} | {first:.1f} | {megabytes:.0f}"
        print(f"| {name} | {runner} | {steps:,} | {cells} |", flush=True)
    loops = [sys.executable, str(Path(__file__).with_name("benchmark_loops.py"))]
    subprocess.run([*loops, options.against] if options.against else loops, check=True)
    if options.do_mpc:
        subprocess.run([sys.executable, str(Path(__file__).with_name("benchmark_mpc.py"))], check=True)


if __name__ == "__main__":
    main()
