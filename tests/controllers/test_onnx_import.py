"""Networks that others trained, read from ONNX files."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from stable_baselines3 import PPO, SAC
from support.commands import command
from support.envs import Sledge
from support.exported import InC, Session, needs_c
from support.simple_plants import SLEDGE_TASK
from support.spec_files import write_spec

from gym_lyapunov import InputError
from gym_lyapunov.controllers.onnx_file import MAX_BYTES
from gym_lyapunov.export import to_onnx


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
    controller = SLEDGE_TASK.read_controller(save(steps, (1, 1, 1, 2)))
    session = onnxruntime.InferenceSession("net.onnx")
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
        SLEDGE_TASK.read_controller(save(steps))


def test_a_copied_constant_is_read_and_a_truncated_one_is_refused():
    model = onnx.load(save([("MatMul", [[[-1.0], [-0.5]]], {})]))
    model.graph.node[0].input[1] = "copy"
    model.graph.node.insert(0, helper.make_node("Identity", ["c0_0"], ["copy"]))
    onnx.save(model, "net.onnx")
    assert SLEDGE_TASK.read_controller("net.onnx")([1, 1]) == pytest.approx(-1.5)
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[:5]
    onnx.save(model, "net.onnx")
    with pytest.raises(InputError, match=r"net\.onnx.*not a sound ONNX model"):
        SLEDGE_TASK.read_controller("net.onnx")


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


class Deterministic(torch.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, x):
        return self.policy(x, deterministic=True)


def exported(module, rows=1):
    torch.onnx.export(module.eval(), torch.zeros(rows, 2), "net.onnx", dynamo=False)
    return "net.onnx"


def mlp(activation, *tail):
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(2, 8), activation, torch.nn.Linear(8, 1), *tail)


def with_side_file(location="net.onnx.data"):
    onnx.save(
        onnx.load(exported(mlp(torch.nn.ReLU()))),
        "net.onnx",
        save_as_external_data=True,
        location=location,
        size_threshold=0,
    )
    return "net.onnx"


def with_scaler():
    model = onnx.load(save([("Identity", [], {}), ("MatMul", [random(2, 1)], {})]))
    scaler = helper.make_node("Scaler", ["v0"], ["v1"], domain="ai.onnx.ml", offset=[1.0, -2.0], scale=[0.5, 1.5])
    model.graph.node[0].CopyFrom(scaler)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    onnx.save(model, "net.onnx")
    return "net.onnx"


def with_truncated_weights():
    model = onnx.load(save([("MatMul", [[[2.9], [1.9]]], {})]))
    model.graph.node[0].input[1] = "whole"
    model.graph.node.insert(0, helper.make_node("Cast", ["integers"], ["whole"], to=TensorProto.FLOAT))
    model.graph.node.insert(0, helper.make_node("Cast", ["c0_0"], ["integers"], to=TensorProto.INT32))
    onnx.save(model, "net.onnx")
    return "net.onnx"


COMMON_EXPORTS = {
    "sb3": lambda: exported(Deterministic(PPO("MlpPolicy", Sledge(), seed=0).policy)),
    "clip": lambda: exported(mlp(torch.nn.ReLU(), torch.nn.Hardtanh(-0.2, 0.3))),
    "wide clip": lambda: exported(mlp(torch.nn.Hardtanh(-1e14, 1e14), torch.nn.Hardtanh(-11, 0.3))),
    "elu": lambda: exported(mlp(torch.nn.ELU(0.7))),
    "leaky": lambda: exported(mlp(torch.nn.LeakyReLU(0.2))),
    "batch": lambda: exported(mlp(torch.nn.Tanh()), rows=4),
    "side file": with_side_file,
    "scaler": with_scaler,
    "cast": with_truncated_weights,
}


@needs_c
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", COMMON_EXPORTS)
def test_a_common_export_is_read_as_onnxruntime_runs_it_and_ships_so(form):
    controller = SLEDGE_TASK.read_controller(COMMON_EXPORTS[form]())
    session = onnxruntime.InferenceSession("net.onnx")
    (port,) = session.get_inputs()
    points = np.float32(3 * random(30, 2))
    expected = [session.run(None, {port.name: np.tile(x, (port.shape[0], 1))})[0][0] for x in points]
    assert np.ptp(expected) > 1e-3
    again = Session(to_onnx(controller, "again")[0])
    again.reset()
    for law in (controller, InC(controller), again):
        np.testing.assert_allclose([law(x) for x in points], expected, atol=2e-5)


def test_a_side_file_is_read_only_from_the_models_own_folder():
    model = onnx.load(with_side_file(), load_external_data=False)
    Path("inner").mkdir()
    shutil.copy("net.onnx", "inner")
    with pytest.raises(InputError, match="which is missing"):
        SLEDGE_TASK.read_controller("inner/net.onnx")
    Path("inner/net.onnx.data").symlink_to("../net.onnx.data")
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = "../net.onnx.data"
    Path("inner/outward.onnx").write_bytes(model.SerializeToString())
    for file in ("inner/net.onnx", "inner/outward.onnx"):
        with pytest.raises(InputError, match="only a file in the model's own folder"):
            SLEDGE_TASK.read_controller(file)


@pytest.mark.parametrize(
    ("steps", "shape"),
    [
        ([("Conv", [random(1, 1, 2)], {"auto_pad": "SAME_LOWER"})], (1, 1, 2)),
        ([("Dropout", [0.5, np.array(1)], {}), ("MatMul", [random(2, 1)], {})], (1, 2)),
    ],
)
def test_an_import_that_differs_from_the_reference_evaluator_is_refused(steps, shape):
    with pytest.raises(InputError, match="reference evaluator"):
        SLEDGE_TASK.read_controller(save(steps, shape))


def test_a_constant_that_would_fill_the_memory_is_refused_at_once():
    with pytest.raises(InputError, match="more values than the limit"):
        SLEDGE_TASK.read_controller(save([("Expand", [np.array([10**10, 2])], {})]))


@pytest.mark.filterwarnings("ignore")
def test_a_squashed_actor_is_refused_with_its_scale():
    actor = SAC("MlpPolicy", Sledge(), policy_kwargs={"net_arch": [4]}, buffer_size=1).actor
    with pytest.raises(InputError, match=r"squashed.*multiplying by \[50.0\] and adding \[0.0\]"):
        SLEDGE_TASK.read_controller(exported(Deterministic(actor)))
    for ending in ([torch.nn.Sigmoid()], [torch.nn.Tanh(), torch.nn.Hardtanh(-0.999, 0.999)]):
        with pytest.raises(InputError, match="squashed"):
            SLEDGE_TASK.read_controller(exported(torch.nn.Sequential(torch.nn.Linear(2, 1), *ending)))
