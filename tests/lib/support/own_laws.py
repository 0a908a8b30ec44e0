"""A user's laws for a lag with a load, and its spec."""

import textwrap
from pathlib import Path

from gym_lyapunov import load_task
from support.spec_files import write_spec

LAG = """
def dynamics(x, u, gain, load):
    return gain * u + load - x
"""
SPEC = """
plant:
  dynamics: plant.py:dynamics
  params: {gain: 1, load: 0}
  dt: 0.1
  states: {y: [-9, 9]}
  inputs: {u: {limits: [-6, 6], delay: 0.2}}
target: {y: 2}
uncertain: {gain: [0.8, 1.2]}
horizon: 12
scenarios: {up: {target: {y: 3}}, push: {params: {load: 1}}}
objectives: {fast: {settle: y, band: 0.05, good: 1, bad: 9}}
"""
PI = """
def law(y, r, memory, kp, ki):
    error = r[0] - y[0]
    wanted = kp * error + memory[0]
    u = np.clip(wanted, -6, 6)
    return u, [memory[0] + 0.1 * ki * (error + (u - wanted) / kp)]
"""


def lag_with(baselines, law=PI, spec=SPEC):
    """The task, with these baselines in YAML and this source in laws.py."""
    file = write_spec("job", LAG, f"{spec}baselines: {baselines}")
    Path("job/laws.py").write_text("import math\nimport numpy as np\n" + textwrap.dedent(law))
    return load_task(file)
