"""Whole `design` commands: their seconds, memory and outcome. It needs Linux, for the memory of forked processes.

    .venv/bin/python scripts/benchmark_design.py [SPEC...] [--seeds N] [--against CHECKOUT] [--options "..."]

Another commit's source tree CHECKOUT is timed in turn with ours. Run both once before, to compile their kernels.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from gym_lyapunov.tasks import BUILT_IN

_LOOK_SECONDS, _LOOKS_PER_READING = 0.05, 10  # reading the memory takes time from the command


class Outcome(NamedTuple):
    seconds: float
    megabytes: float
    recommended: str
    scores: dict[str, float]
    proof: str


def megabytes_of(process: psutil.Process) -> float:
    """With its children. A page that several share counts once."""
    total = 0
    with suppress(psutil.Error):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total / 2**20


def run(spec: str, seed: int, options: list[str], checkout: str, keep: Path | None) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "gym_lyapunov", "design", spec, "--seed", str(seed), "--out", "run", *options]
        begun = time.monotonic()
        peak = 0.0
        looks = 0
        variables = {**os.environ, "PYTHONPATH": checkout}
        process = psutil.Popen(line, cwd=folder, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            if (looks := looks + 1) % _LOOKS_PER_READING == 0:
                peak = max(peak, megabytes_of(process))
            time.sleep(_LOOK_SECONDS)
        seconds = time.monotonic() - begun
        result = json.loads(Path(folder, "run/result.json").read_text())
        best = result["recommended"]
        file = Path(folder, f"run/certificates/{best}.json")
        proof = json.loads(file.read_text()) if file.exists() else {"outcome": "none", "share": 0}
        if keep is not None and not checkout:
            shutil.copytree(Path(folder, "run"), keep / f"{Path(spec).stem}-{seed}")
    scores = {name: round(row["min_satisfaction"], 3) for name, row in result["controllers"].items()}
    return Outcome(seconds, peak, best, scores, f"{proof['outcome']}, {proof['share']:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("specs", nargs="*", default=BUILT_IN, help="built-in names, or absolute paths")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--against", metavar="CHECKOUT")
    parser.add_argument("--options", default="", help="further options of design")
    parser.add_argument("--keep", type=Path, help="a folder for our runs")
    given = parser.parse_args()
    trees = {"ours": "", given.against: given.against} if given.against else {"ours": ""}
    for spec in given.specs:
        times: dict[str, list[float]] = {name: [] for name in trees}
        for seed in range(given.seeds):
            for name, checkout in trees.items():
                found = run(spec, seed, shlex.split(given.options), checkout, given.keep)
                times[name].append(found.seconds)
                cost = f"{found.seconds:.1f} s, {found.megabytes:.0f} MB"
                print(f"{spec}, seed {seed}, {name}: {cost}; {found.scores}; {found.recommended}: {found.proof}")
        print(f"{spec}, medians: { {name: round(median(each), 1) for name, each in times.items()} }", flush=True)


if __name__ == "__main__":
    main()
