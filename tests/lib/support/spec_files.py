"""Specs and stored files, written into the working folder."""

import json
import textwrap
from pathlib import Path

from gym_lyapunov import load_task
from support.commands import command

SLEDGE_SPEC = """
plant: {dynamics: "plant.py:dynamics", %s dt: 0.05, states: {x: [-5, 5], v: [-9, 9]}, inputs: {u: [-9, 9]}}
sensors: {x: , v: }
uncertain:
start: {x: 1}
horizon: 10
objectives: {fast: {settle: x, band: 0.02, good: 1.5, bad: 6}}
"""
ARM = """
def dynamics(x, u):
    return np.array([x[1], u[0] - x[1]])
"""
ARM_SPEC = """
plant:
  dynamics: plant.py:dynamics
  dt: 0.05
  states: {angle: [-4, 4], rate: [-9, 9]}
  inputs: {torque: [-5, 5]}
start: {angle: 30 deg}
horizon: 5
units: {rate: deg/s, torque: <N m>}
objectives:
  right: {settle: angle, band: 1 deg, good: 2, bad: 4}
  gentle: {peak: rate, good: 60 deg/s, bad: 120 deg/s}
"""


def write_spec(folder, plant, spec):
    """A plant file and a spec that names its function `dynamics`. Gives the spec's path."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "plant.py").write_text("import numpy as np\n" + textwrap.dedent(plant))
    Path(folder, "spec.yaml").write_text(textwrap.dedent(spec))
    return Path(folder, "spec.yaml")


def starter(folder="tank", *replacements):
    """The plant that `init` writes in an ideal loop, with pairs of (old, new) text replaced in its spec."""
    command("init", folder)
    spec = Path(folder, "spec.yaml")
    spec.write_text(Path(__file__).with_name("ideal_tank.yaml").read_text())
    for old, new in replacements:
        assert old in spec.read_text()
        spec.write_text(spec.read_text().replace(old, new))
    return spec


def typed(transfer, dt=0.1, horizon=30, objectives="{fast: {settle: y, band: 0.02, good: 8, bad: 30}}", more=""):
    """A spec with one transfer function and a step."""
    with open("typed.yaml", "w", encoding="utf-8") as file:
        file.write(
            f"plant: {{transfer: {{y: '{transfer}'}}, dt: {dt}, inputs: {{u: [-5, 5]}}}}\n"
            f"target: {{y: 0}}\nhorizon: {horizon}\nscenarios: {{step: {{target: {{y: 1}}}}}}\n"
            f"objectives: {objectives}\n{more}"
        )
    return load_task("typed.yaml")


def resaved(file, **changes):
    Path("resaved.json").write_text(json.dumps({**json.loads(Path(file).read_text()), **changes}, sort_keys=True))
    return "resaved.json"
