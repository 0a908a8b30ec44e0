"""Exported C and ONNX behind a controller's own calls."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from gym_lyapunov import to_onnx
from gym_lyapunov.export import to_c
from support.controllers import STATES, outputs

needs_c = pytest.mark.skipif(shutil.which("cc") is None, reason="no C compiler")


def build_library(stem):
    """Compile exported C under the strictest warnings, and load it."""
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wdouble-promotion", "-pedantic", "-Werror"]
    subprocess.run(["cc", *strict, "-O2", "-shared", "-fPIC", f"{stem}.c", "-o", f"{stem}.so", "-lm"], check=True)
    return ctypes.CDLL(str(Path(f"{stem}.so").resolve()))


class InC:
    """The exported C behind a controller's own calls. Its state begins as garbage."""

    def __init__(self, controller, stem="law", single=False):
        to_c(controller, stem, single)
        self.library = build_library(stem)
        self.controller = controller
        self.state = np.full(4096, 1234.5678)
        self.dtype = np.float32 if single else np.float64

    def reset(self, u=None):
        if u is None:
            self.library.controller_reset(self.state.ctypes)
        else:
            self.library.controller_take_over(self.state.ctypes, np.array(u, dtype=self.dtype).ctypes)

    def set_target(self, **targets):
        values = np.array([targets[name] for name in self.controller.targets], dtype=self.dtype)
        if values.ndim == 1:
            self.library.controller_set_target(self.state.ctypes, values.ctypes)
        else:
            self.library.controller_set_path(self.state.ctypes, *(row.ctypes for row in values.T.copy()))

    def __call__(self, y):
        u = np.zeros(len(self.controller.inputs), dtype=self.dtype)
        self.status = self.library.controller_step(self.state.ctypes, np.array(y, dtype=self.dtype).ctypes, u.ctypes)
        return u


class Compiled:
    def __init__(self, stem, dtype=np.float64):
        self.library = build_library(stem)
        self.memory = (ctypes.c_double * 64)()
        self.dtype = dtype

    def reset(self):
        self.library.controller_reset(self.memory)

    def __call__(self, x):
        x = np.array(x, dtype=self.dtype)
        u = np.zeros(1, dtype=self.dtype)
        self.status = self.library.controller_step(self.memory, x.ctypes, u.ctypes)
        return u.astype(float)


class Session:
    def __init__(self, file):
        self.session = onnxruntime.InferenceSession(file)

    def reset(self):
        self.memory = {port.name: np.zeros((1, port.shape[1])) for port in self.session.get_inputs()[1:]}

    def __call__(self, x):
        u, *memory = self.session.run(None, {"state": np.array([x], dtype=np.float32), **self.memory})
        self.memory = {"memory": memory[0]} if memory else {"last_input": u}
        return u[0]


def assert_same_and_safe(exported, controller, tolerance):
    expected = outputs(controller, STATES)
    assert np.abs(expected).max() > 1.99
    assert np.abs(expected).min() < 1
    np.testing.assert_allclose(outputs(exported, STATES), expected, atol=tolerance * 4, rtol=0)
    broken = np.insert(STATES[:6], [0, 3], [[0, np.nan, 0, 0], [np.inf, 0, 0, 0]], axis=0)
    rest_then_last = np.insert(expected[:6], [0, 3], [[0], expected[2]], axis=0)
    np.testing.assert_allclose(outputs(exported, broken), rest_then_last, atol=tolerance * 4)


def operated(controller, rest, name, late_target=True):
    """Its inputs through resets, take-overs and moves of the target."""
    rng = np.random.default_rng(0)
    inputs = []
    for call in range(240):
        if call % 80 == 0:
            controller.reset()
        if call % 20 == 5:
            controller.set_target(**{name: float(np.float32(rng.uniform(0.5, 2)))})
        if call % 40 == 10:
            controller.reset(u=[np.float32(rng.uniform(0, 1))])
        if call % 80 == 10 and late_target:
            controller.set_target(**{name: 1.25})
        inputs.append(controller((rest + rng.normal(size=len(rest)) * 0.1 * (1 + call % 7)).astype(np.float32)))
    return np.array(inputs)


class InOnnx:
    def __init__(self, controller):
        self.session = onnxruntime.InferenceSession(to_onnx(controller, "law")[0])
        self.first = list(controller.nominal_targets.values())
        self.reset()

    def reset(self, u=None):
        if u is None:
            self.feed = {
                "memory": np.zeros((1, self.session.get_inputs()[1].shape[1])),
                "target": np.float32([self.first]),
            }
        else:
            self.feed["take_over"] = np.float32([u])

    def set_target(self, **targets):
        self.feed["target"] = np.float32([list(targets.values())])

    def __call__(self, y):
        u, self.feed["memory"] = self.session.run(None, {"state": np.float32([y]), **self.feed})
        self.feed.pop("take_over", None)
        return u[0]
