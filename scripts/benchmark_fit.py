"""`fit` on public measured records beside jax-sysid, and its time and memory on long logs.

    python scripts/benchmark_fit.py FOLDER [--peer PYTHON]

docs/results.md names the records that FOLDER must hold. PYTHON is an interpreter with jax-sysid, which is no dependency
of ours and pins an older SciPy. Each time is that of a fresh process, imports and compilation included.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from pydantic import TypeAdapter
from scipy import signal

from gym_lyapunov import fit
from gym_lyapunov.files import JsonObject

_HERE = Path(__file__).resolve().parent
_MOST_PEER_ROWS = 50_000  # on 100,000 it had not finished after ten minutes
_TANKS = {
    "dynamics": f"{_HERE / 'measured_plants.py'}:tanks",
    "params": {"k1": 0.05, "k2": 0.05, "k3": 0.05, "k4": 0.05, "leak": 0, "splash": 0, "spill": 0.5},
    "dt": 4,
    "states": {"upper": [0, 12], "y": [0, 10.5]},
    "inputs": {"u": [0, 10]},
}
_DISK = {
    "dynamics": f"{_HERE / 'measured_plants.py'}:disk",
    "params": {"weight": 50, "viscous": 1, "dry": 1, "gain": 10},
    "dt": 0.025,
    "states": {"y": [-7, 7], "speed": [-60, 60]},
    "inputs": {"u": [-3, 3]},
}


class Case(NamedTuple):
    fitted: pd.DataFrame
    test: pd.DataFrame
    dt: float
    peer: str
    plant: JsonObject | None = None

    @property
    def guesses(self) -> dict[str, float]:
        return TypeAdapter(dict[str, float]).validate_python((self.plant or {}).get("params", {}))


def cases(folder: Path) -> dict[str, Case]:
    tanks = pd.read_csv(folder / "cascaded-tanks.csv")
    first, second = (pd.DataFrame({"u": tanks[f"u{part}"], "y": tanks[f"y{part}"]}) for part in ("Est", "Val"))
    disk = pd.read_csv(folder / "disk.csv", skiprows=1, names=["u", "y"])
    dryer = pd.read_csv(folder / "dryer.dat", sep=r"\s+", names=["u", "y"])
    return {
        "Tanks, with equations": Case(first, second, 4, "tanks", _TANKS),
        "Disk, with equations": Case(disk[:28_000], disk[28_000:], 0.025, "disk", _DISK),
        "Tanks": Case(first, second, 4, "network"),
        "Dryer": Case(dryer[:500], dryer[500:], 0.08, "linear"),
    }


def timed(line: list[str], folder: Path) -> tuple[float, float, str]:
    """The seconds, the megabytes and the output of a command."""
    begun = time.monotonic()
    process = subprocess.Popen(line, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert not status, line
    return time.monotonic() - begun, usage.ru_maxrss / 1024, output


def ours(case: Case, folder: Path) -> tuple[float, float, str]:
    case.fitted.to_csv(folder / "fitted.csv", index=False)
    case.test.to_csv(folder / "test.csv", index=False)
    options = ["--test", "test.csv", "--input", "u", "--output", "y", "--dt", str(case.dt), "--out", "fit"]
    if case.plant is not None:
        (folder / "plant.yaml").write_text(yaml.safe_dump({"plant": case.plant}, sort_keys=False))
        options += ["--plant", "plant.yaml", "--free", ",".join(case.guesses)]
    seconds, megabytes, _ = timed([sys.executable, "-m", "gym_lyapunov", "fit", "fitted.csv", *options], folder)
    found = json.loads((folder / "fit/fit.json").read_text())
    return seconds, megabytes, f"{found['model']}: {found['rmse']['y']:.3g}"


def long_log(rows: int) -> Case:
    """Two lags behind a dead time, under random steps and coloured noise."""
    rng = np.random.default_rng(0)
    u = rng.uniform(0, 10, (rows + 1000) // 50).repeat(50)
    y = signal.lfilter([0] * 6 + [0.02], np.convolve([1, -0.95], [1, -0.8]), u)
    y += signal.lfilter([0.06], [1, -0.9], rng.normal(size=len(u))) + 0.1 * rng.normal(size=len(u))
    table = pd.DataFrame({"u": u, "y": y})
    return Case(table[:rows], table[rows:], 0.1, "linear")


def other_runs(folder: Path) -> None:
    """Whether the ranges from each three TCLab runs hold the gain and the lag of the other two."""
    runs = sorted((folder / "tclab").glob("*.csv"))
    alone = {run: fit(run, "Q1", "T1").params for run in runs}
    for three in itertools.combinations(runs, 3):
        found = fit(list(three), "Q1", "T1")
        ranges = {name: found.ranges.get(name, (np.nan, np.nan)) for name in ("gain", "lag")}
        others = {name: [alone[run].get(name, np.nan) for run in runs if run not in three] for name in ranges}
        holds = all(low <= value <= high for name, (low, high) in ranges.items() for value in others[name])
        print(
            holds, found.model, np.round(list(ranges.values()), 3).tolist(), np.round(list(others.values()), 3).tolist()
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", metavar="PYTHON")
    given = parser.parse_args()
    long_logs = {f"{rows:,} rows": long_log(rows) for rows in (1000, 100_000)}
    for name, case in {**cases(given.folder), **long_logs}.items():
        with tempfile.TemporaryDirectory() as folder:
            print("{}: ours {:.1f} s, {:.0f} MB, {}".format(name, *ours(case, Path(folder))), flush=True)
            if given.peer and len(case.fitted) <= _MOST_PEER_ROWS:
                line = [given.peer, str(_HERE / "benchmark_jax_sysid.py"), case.peer, str(case.dt)]
                line.append(json.dumps(case.guesses or None))
                seconds, megabytes, output = timed(line, Path(folder))
                print(f"  jax-sysid {seconds:.1f} s, {megabytes:.0f} MB, {output.split()[-1]}", flush=True)
    other_runs(given.folder)


if __name__ == "__main__":
    main()
