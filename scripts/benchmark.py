"""Training speed of our backends, stock SB3 and rejax, on the same plant and settings.

    .venv/bin/python scripts/benchmark.py [--rejax PYTHON] [--against CHECKOUT]

Each measurement runs in its own process, pinned to one or two cores where the system allows. PYTHON belongs to a
separate environment with `rejax==0.1.3 gymnax==0.0.9`, because JAX is no dependency of ours. CHECKOUT holds the files
of another commit.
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
from typing import Any, NamedTuple

SETTINGS: dict[str, dict[str, Any]] = {
    "paper": {"env": "CartPoleLyapunov-v0", "envs": 1, "n_steps": 32, "batch": 32, "epochs": 10, "units": [100]},
    "batched": {"env": "CartPoleLyapunov-v0", "envs": 64, "n_steps": 32, "batch": 512, "epochs": 4, "units": [64, 64]},
    "Pendulum-v1": {"env": "Pendulum-v1", "envs": 1, "n_steps": 2048, "batch": 64, "epochs": 10, "units": [64, 64]},
}


class Row(NamedTuple):
    """One measurement. Its steps are enough for a few seconds."""

    setting: str
    runner: str
    cores: int
    steps: int


ROWS = [
    Row("paper", "SB3", 1, 4096),
    Row("paper", "rejax", 1, 131_072),
    Row("paper", "checkout", 1, 1_200_000),
    Row("paper", "compiled", 1, 1_200_000),
    Row("batched", "SB3", 2, 65_536),
    Row("batched", "torch", 2, 65_536),
    Row("batched", "rejax", 1, 524_288),
    Row("batched", "rejax", 2, 524_288),
    Row("batched", "checkout", 2, 1_048_576),
    Row("batched", "compiled", 1, 2_097_152),
    Row("batched", "compiled", 2, 2_097_152),
    Row("batched", "compiled, VecNormalize", 2, 2_097_152),
    Row("Pendulum-v1", "SB3", 1, 6144),
    Row("Pendulum-v1", "compiled", 1, 61_440),
]


def measure(runner: str, setting: dict[str, Any], steps: int) -> dict[str, float]:
    """Seconds for the first rollout and update, which include any compiling, and then for `steps` more."""
    from stable_baselines3 import PPO
    from stable_baselines3.common import env_util
    from stable_baselines3.common.vec_env import VecNormalize

    import sb3_ext

    make = env_util.make_vec_env if setting["envs"] == 1 else sb3_ext.make_vec_env  # SB3 gets our batched env too
    shared = {"n_steps": setting["n_steps"], "batch_size": setting["batch"], "n_epochs": setting["epochs"], "seed": 0}
    algorithm: Any = (
        PPO if runner == "SB3" else partial(sb3_ext.APLRPPO, backend="torch" if runner == "torch" else "compiled")
    )
    env = make(setting["env"], setting["envs"])
    env = VecNormalize(env) if runner.endswith("VecNormalize") else env
    networks = {"net_arch": setting["units"]}
    model = algorithm("MlpPolicy", env, 1e-4, policy_kwargs=networks, device="cpu", **shared)
    begun = time.perf_counter()
    model.learn(1)
    first = time.perf_counter()
    model.learn(steps)
    return {"first": first - begun, "seconds": time.perf_counter() - first}


def child(row: Row) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: row.cores])
    os.environ["OMP_NUM_THREADS"] = str(row.cores)
    if row.runner == "rejax":
        from benchmark_rejax import measure_rejax

        result = measure_rejax(SETTINGS[row.setting], row.steps)
    else:
        result = measure(row.runner, SETTINGS[row.setting], row.steps)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({**result, "megabytes": megabytes}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rejax", metavar="PYTHON")
    parser.add_argument("--against", metavar="CHECKOUT")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is the median of this many")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return child(Row(*json.loads(options.child)))

    def run(row: Row) -> dict[str, float]:
        python = options.rejax if row.runner == "rejax" else sys.executable
        variables = {"NUMBA_CACHE_DIR": cache, **({"PYTHONPATH": options.against} if row.runner == "checkout" else {})}
        arguments = [python, str(Path(__file__)), "--child", json.dumps(row)]
        output = subprocess.run(arguments, env=os.environ | variables, check=True, stdout=subprocess.PIPE)
        return dict(json.loads(output.stdout.splitlines()[-1]))

    missing = {name for name, given in (("rejax", options.rejax), ("checkout", options.against)) if not given}
    rows = [row for row in ROWS if row.runner not in missing]
    with tempfile.TemporaryDirectory() as cache:
        cold = run(Row("paper", "compiled", 1, 1))
        print(f"First compile: {cold['first']:.1f} s, {cold['megabytes']:.0f} MB\n")
        rounds = [list(map(run, rows)) for _ in range(options.rounds)]
    stock: dict[str, float] = {}
    print("| Setting | Runner | Cores | Steps/s | Times SB3 | Peak MB |\n|---|---|--:|--:|--:|--:|")
    for row, *results in zip(rows, *rounds, strict=True):
        seconds, megabytes = (median(each[key] for each in results) for key in ("seconds", "megabytes"))
        speed = row.steps / seconds
        cells = f"{speed:,.0f} | {speed / stock.setdefault(row.setting, speed):.1f} | {megabytes:.0f}"
        print(f"| {row.setting} | {row.runner} | {row.cores} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
