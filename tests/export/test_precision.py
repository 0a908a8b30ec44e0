"""Exports in single precision."""

import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from support.commands import command
from support.controllers import KINDS, network, outputs
from support.exported import Compiled, needs_c
from support.spec_files import write_spec

from gym_lyapunov import LQG, load_task
from gym_lyapunov.controllers import LQR, PID, ActionMap, Loop
from gym_lyapunov.export import to_c, to_onnx
from gym_lyapunov.export.precision import RoundedLaw


@pytest.mark.parametrize(("target", "code"), [(1e6 + 0.0625, 2), (10.0625, 0)])
def test_float32_is_refused_where_it_loses_the_spec(target, code):
    spec = f"""
        plant:
          dynamics: plant.py:dynamics
          dt: 0.05
          states: {{pos: [0, 2e6], vel: [-5, 5]}}
          inputs: {{force: [-1, 1]}}
        target: {{pos: {target}}}
        start: {{pos: [{target - 1}, {target + 1}]}}
        horizon: 10
        objectives: {{fast: {{settle: pos, band: 0.02, good: 4, bad: 8}}}}
    """
    task = load_task(file := write_spec("own", "def dynamics(x, u): return [x[1], u[0]]", spec))
    LQR.design(task.plant, [10, 1], 1, task.operating_point).save("lqr.json")
    assert command("export", "lqr.json", "--to", "c", "--out", "double")[0] == 0
    for flags in (["c", "--single"], ["c", "--single", "--spec", file], ["onnx", "--spec", file]):
        status, output = command("export", "lqr.json", "--out", "single", "--to", *flags)
        assert (status, "resolves pos only to 0.062" in output) == (code, code == 2)
    assert bool(list(Path().glob("single*"))) == (code == 0)


@needs_c
def test_the_replay_in_float32_errs_as_the_c_code_does():
    far = LQR(**{**dict(KINDS["lqr"]), "rest_state": [1000.03, 0, 0, 0]})
    to_c(far, "single", single=True)
    states = far.rest_state + np.random.default_rng(0).normal(size=(200, 4)) / 9
    in_c = outputs(Compiled("single", np.float32), states)
    replayed = RoundedLaw(far, True).law(states, states[:, :0])[0]
    assert np.abs(in_c - replayed).max() < 3e-7
    assert np.abs(in_c - outputs(far, states)).max() > 3e-5


HEATER_LOOP = """
#include <math.h>
#include <stdio.h>
#include "law.h"
int main(void) { /* two hours at 1 kHz, in a room of -10 degrees */
    controller_state state; double x = 40, a = exp(-0.001 / 175); float y, u;
    controller_reset(&state);
    for (long k = 0; k < 7200000; ++k) {
        y = (float)x; controller_step(&state, &y, &u); x = a * x + (1 - a) * (-10 + 0.9 * u);
    }
    printf("%g", x - 40);
}
"""


def slow_controller(kind):
    frame = {**load_task("heater").frame, "dt": 0.001}
    pid = PID(**frame, loops=(Loop(state="temperature", input="power", kp=3, ki=0.017),))
    if kind == "estimator":
        a = np.exp(-0.001 / 175)
        one = [[[1.0]]]
        b = 0.9 * (1 - a)
        estimator = {
            "delays": [0],
            "largest_moves": [0],
            "a": [[[a, b], [0, 1]]],
            "b": [[[b], [0]]],
            "c": [[[1, 0]]],
            "gain": [[[3e-5], [6e-5]]],
            "start": [[[1], [0]]],
            "take_over": [[[1, 0], [0, -1]]],
            "holding": [[[0], [-1]]],
            "ahead": one,
            "pending": np.zeros((1, 1, 0)),
        }
        return LQG(**frame, gain=[[2.0]], estimator=estimator)
    correction = ActionMap(mode="correct", parts=(pid,))
    return (
        pid
        if kind == "pid"
        else network(load_task("heater").plant, ([[0.0]], [0.01], "none"), **frame, action_map=correction)
    )


@needs_c
@pytest.mark.slow
@pytest.mark.parametrize("kind", ["pid", "estimator", "correction"])
def test_a_slow_integrator_ends_on_its_target_in_single_precision(kind):
    to_c(slow_controller(kind), "law", single=True)
    Path("main.c").write_text(HEATER_LOOP)
    subprocess.run(["cc", "-O2", "main.c", "law.c", "-lm", "-o", "loop"], check=True)
    assert abs(float(subprocess.run(["./loop"], capture_output=True, check=True).stdout)) < 1e-4


def test_a_small_error_adds_up_in_a_single_precision_onnx_model():
    session = onnxruntime.InferenceSession(to_onnx(slow_controller("pid"), "law", single=True)[0])
    memory = np.zeros((1, session.get_inputs()[1].shape[1]), "f")
    feed = {"state": np.float32([[39.95]]), "take_over": np.float32([[60]])}
    for _ in range(3000):
        u, memory = session.run(None, {**feed, "memory": memory})
        feed.pop("take_over", None)
    assert u.item() == pytest.approx(60 + 0.017 * 3 * 0.05, abs=2e-5)
