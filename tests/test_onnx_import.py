"""Networks that others trained."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import command, double_integrator, settle_task, write_spec

from gym_lyapunov import InputError
from gym_lyapunov.controllers.onnx_file import MAX_BYTES

TASK = settle_task(double_integrator(limit=50), "x", start={"x": 1})


def save(steps, shape=(1, 2), file="net.onnx"):
    """Each step is (operation, its constants, its attributes), and acts on the step before."""
    nodes, constants = [], []
    for place, (operation, given, attributes) in enumerate(steps):
        own = [
            numpy_helper.from_array(each if each.dtype == np.int64 else np.float32(each), f"c{place}_{index}")
            for index, each in enumerate(map(np.asarray, given))
        ]
        names = [f"v{place}", *(each.name for each in own)]
        nodes.append(helper.make_node(operation, names, [f"v{place + 1}"], **attributes))
        constants += own
    ends = (("v0", shape), (f"v{len(steps)}", None))
    first, last = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, size)] for name, size in ends)
    graph = helper.make_graph(nodes, "net", first, last, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), file)
    return file


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape)


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Sigmoid"])
def test_an_mlp_acts_as_in_onnxruntime(activation):
    steps = [
        ("Sub", [random(1, 1, 1, 2)], {}),
        ("Conv", [random(5, 1, 1, 2), random(5)], {}),
        (activation, [], {}),
        ("Flatten", [], {}),
        ("Gemm", [random(4, 5), random(4)], {"transB": 1, "alpha": 0.5, "beta": 2.0}),
        (activation, [], {}),
        ("Div", [1 + random(4) ** 2], {}),
        ("MatMul", [random(4, 1)], {}),
        ("Add", [random(1)], {}),
        (activation, [], {}),
        ("Mul", [-3.0], {}),
    ]
    controller, session = TASK.read_controller(save(steps, (1, 1, 1, 2))), onnxruntime.InferenceSession("net.onnx")
    points = np.float32(random(50, 2))
    expected = [session.run(None, {"v0": point.reshape(1, 1, 1, 2)})[0].item() for point in points]
    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose([controller(point)[0] for point in points], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([("MatMul", [random(2, 1)], {}), ("Softplus", [], {})], "the ONNX operation Softplus"),
        ([("MatMul", [random(2, 3)], {})], "maps 2 values to 3"),
        ([("MatMul", [random(3, 1)], {})], r"MatMul cannot act on values of shape \(1, 2\) and \(3, 1\)"),
        ([("Gemm", [random(2, 3), random(2)], {})], r"Gemm cannot act .* and \(2,\)"),
        ([("MatMul", [random(2, 1024)], {}), *[("Relu", [], {})] * 400], "more weights than the limit"),
        ([("MatMul", [np.full((2, 1), np.nan)], {})], "finite"),
        ([("MatMul", [np.zeros((2, MAX_BYTES // 8))], {})], "larger than the limit"),
    ],
)
def test_what_is_no_mlp_for_this_plant_is_refused_by_name(steps, message):
    with pytest.raises(InputError, match=f"net.onnx.*{message}"):
        TASK.read_controller(save(steps))


def test_a_copied_constant_is_read_and_a_truncated_one_is_refused():
    model = onnx.load(save([("MatMul", [[[-1.0], [-0.5]]], {})]))
    model.graph.node[0].input[1] = "copy"
    model.graph.node.insert(0, helper.make_node("Identity", ["c0_0"], ["copy"]))
    onnx.save(model, "net.onnx")
    assert TASK.read_controller("net.onnx")([1, 1]) == pytest.approx(-1.5)
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:5]
    onnx.save(model, "net.onnx")
    with pytest.raises(InputError, match=r"net\.onnx.*not a sound ONNX model"):
        TASK.read_controller("net.onnx")


def test_evaluate_certify_and_baselines_read_it():
    spec = write_spec(
        "job",
        "def dynamics(x, u): return np.array([x[1], u[0]])",
        """
        plant: {dynamics: "plant.py:dynamics", dt: 0.05, states: {x: [-5, 5], v: [-5, 5]}, inputs: {u: [-2, 2]}}
        start: {x: [-1, 1]}
        horizon: 10
        objectives: {fast: {settle: x, band: 0.05, good: 8, bad: 10}}
        baselines: {theirs: {file: net.onnx}}
        """,
    )
    file = save([("MatMul", [[[-1.0], [-1.5]]], {}), ("Tanh", [], {}), ("Mul", [1.0], {})], file="job/net.onnx")
    _, output = command("evaluate", spec, file)
    assert ("1.000" in output, "is read as (x, v) -> (u)" in output) == (True, True)
    assert command("certify", spec, file, "--no-region")[0] == 0
    assert command("certify", spec, file, "--to-horizon")[0] == 0
    code, output = command("design", spec, "--only", "theirs", "--proof-budget", 0)
    assert (code, "Use theirs" in output) == (0, True)
    Path("text.onnx").write_text("no model")
    code, output = command("evaluate", spec, "text.onnx")
    assert (code, "not a readable ONNX model" in output) == (2, True)
