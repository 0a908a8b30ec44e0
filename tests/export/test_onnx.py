"""The exported ONNX model gives what Python does."""

import numpy as np
import onnxruntime
import pytest
from support.controllers import KINDS, STATES, each_kind, outputs
from support.exported import Session, assert_same_and_safe, operated
from support.vessel import EQUILIBRIUM_READING, controller_of

from gym_lyapunov.export import to_onnx


@each_kind
@pytest.mark.slow
def test_onnx_matches_python(kind):
    assert_same_and_safe(Session(*to_onnx(KINDS[kind], "model")), KINDS[kind], 1e-6)


def test_onnx_takes_batches_in_single_precision():
    session = onnxruntime.InferenceSession(*to_onnx(KINDS["network"], "model.onnx", single=True))
    np.testing.assert_allclose(session.run(None, {"state": STATES})[0], outputs(KINDS["network"], STATES), atol=4e-5)


class InOnnx:
    def __init__(self, controller):
        self.session = onnxruntime.InferenceSession(*to_onnx(controller, "law"))

    def reset(self, u=None):
        if u is None:
            self.feed = {port.name: np.zeros((1, port.shape[1])) for port in self.session.get_inputs()[1:]}
        else:
            self.feed["take_over"] = np.array([u], dtype=np.float32)

    def set_target(self, **targets):
        self.feed["target"] = np.array([list(targets.values())], dtype=np.float32)

    def __call__(self, y):
        u, *memory = self.session.run(None, {"state": np.array([y], dtype=np.float32), **self.feed})
        self.feed.pop("take_over", None)
        self.feed.update(zip(["memory"], memory, strict=False))
        return u[0]


@pytest.mark.parametrize("kind", ["cascade", "lqr", "correction"])
@pytest.mark.slow
def test_onnx_gives_what_python_does(kind):
    controller = controller_of(kind)
    model = InOnnx(controller)
    expected = operated(controller, EQUILIBRIUM_READING, "pressure", late_target=False)
    np.testing.assert_allclose(operated(model, EQUILIBRIUM_READING, "pressure", late_target=False), expected, atol=1e-5)
    last = model(EQUILIBRIUM_READING)
    model.set_target(pressure=np.inf)
    assert model(EQUILIBRIUM_READING) == pytest.approx(last)
