"""Networks that others trained: an ONNX MLP from the measurements to the inputs, in physical units."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from gym_lyapunov.controllers.base import Controller, load_controller
from gym_lyapunov.controllers.network import Layer, Network
from gym_lyapunov.controllers.wiring import Features
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import PathLike

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto

MAX_BYTES, MAX_WEIGHTS, MAX_WIDTH, MAX_NODES = 4_000_000, 200_000, 1024, 500
_RESHAPING = ("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Cast", "Dropout")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div")
_DENSE = ("Gemm", "MatMul", "Conv")
_ACTIVATIONS = ("Relu", "Tanh", "Sigmoid")
OPERATIONS = (*_DENSE, *_ELEMENTWISE, *_ACTIVATIONS, *_RESHAPING, "Constant")


def read_controller(path: PathLike, frame: Mapping[str, object]) -> Controller:
    """A controller's JSON file or, by its ending, an ONNX file. `frame` ties the latter to its plant."""
    if Path(path).suffix.lower() != ".onnx":
        return load_controller(path)
    with located(path):
        try:
            layers = _layers(_graph(Path(path)))
        except InputError:
            raise
        except (ValueError, IndexError, TypeError) as error:  # from tensors or nodes that are cut short
            raise InputError(f"it is not a sound ONNX model: {error}") from None
        return _as_network(layers, frame)


def ports_of(network: Controller) -> str:
    """How an ONNX network's entries were taken, since its file does not name them."""
    assert isinstance(network, Network)
    reads_targets = network.layers[0].weight[:, len(network.measured) :].any()
    reads = [*network.measured, *(f"the target of {name}" for name in network.targets if reads_targets)]
    return f"({', '.join(reads)}) -> ({', '.join(network.inputs)})"


def _graph(path: Path) -> "GraphProto":
    import onnx  # it is slow to load
    from google.protobuf.message import DecodeError

    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        graph = onnx.load_model_from_string(path.read_bytes()).graph
    except (OSError, DecodeError) as error:
        raise InputError(f"it is not a readable ONNX model: {error}") from None
    if unknown := sorted({node.op_type for node in graph.node} - set(OPERATIONS)):
        raise InputError(f"the ONNX operation {unknown[0]} is not supported. An MLP may use {', '.join(OPERATIONS)}.")
    if len(graph.node) > MAX_NODES:
        raise InputError(f"it has more operations than the limit of {MAX_NODES}")
    tensors = [*graph.initializer, *(field.t for node in graph.node for field in node.attribute)]
    if any(map(onnx.external_data_helper.uses_external_data, tensors)):
        raise InputError("its weights are in another file. Save it as one: onnx.save(onnx.load(PATH), NEW_PATH).")
    return graph


class _Chain:
    """The layers so far, and the affine map that has followed the last of them."""

    def __init__(self, width: int) -> None:
        self.layers: list[Layer] = []
        self._restart(width)

    def _restart(self, width: int) -> None:
        if not 1 <= width <= MAX_WIDTH:
            raise InputError(f"a layer has {width:,} units, and the limit is {MAX_WIDTH:,}")
        self.weight, self.bias = np.eye(width), np.zeros(width)

    def dense(self, weight: np.ndarray, bias: np.ndarray | float = 0.0) -> None:
        if weight.ndim != 2 or weight.shape[1] != len(self.bias) or len(weight) > MAX_WIDTH:
            raise InputError(f"weights of shape {weight.shape} are no dense layer on {len(self.bias)} values")
        if np.size(bias) not in (1, len(weight)):
            raise InputError(f"a bias of {np.size(bias)} values does not fit a layer of {len(weight)} units")
        self.weight, self.bias = weight @ self.weight, weight @ self.bias + np.ravel(bias)

    def each(self, factor: np.ndarray | float, shift: np.ndarray | float = 0.0) -> None:
        if {np.size(factor), np.size(shift)} - {1, len(self.bias)}:
            raise InputError(f"a constant does not fit the {len(self.bias)} values that it acts on")
        self.weight, self.bias = np.ravel(factor)[:, None] * self.weight, np.ravel(factor) * self.bias + np.ravel(shift)

    def activate(self, name: str) -> None:
        """sigmoid(x) = (1 + tanh(x / 2)) / 2."""
        self.each(0.5 if name == "Sigmoid" else 1.0)
        self.end_layer("relu" if name == "Relu" else "tanh")
        if name == "Sigmoid":
            self.each(0.5, 0.5)

    def end_layer(self, activation: Literal["relu", "tanh", "none"]) -> None:
        self.layers.append(Layer(weight=self.weight, bias=self.bias, activation=activation))
        if sum(layer.weight.size for layer in self.layers) > MAX_WEIGHTS:
            raise InputError(f"it has more weights than the limit of {MAX_WEIGHTS:,}")
        self._restart(len(self.bias))


def _layers(graph: "GraphProto") -> list[Layer]:
    """The operations must form one chain, in which each acts on the last value and on constants."""
    from onnx.helper import get_attribute_value
    from onnx.numpy_helper import to_array

    constants = {tensor.name: to_array(tensor).astype(np.float64) for tensor in graph.initializer}
    inputs = [each for each in graph.input if each.name not in constants]
    if len(inputs) != 1 or len(graph.output) != 1:
        raise InputError("an MLP has one input and one output. For a controller of ours, give its JSON file.")
    current = inputs[0].name
    chain = _Chain(int(np.prod([axis.dim_value or 1 for axis in inputs[0].type.tensor_type.shape.dim], dtype=float)))
    for node in graph.node:
        settings = {field.name: get_attribute_value(field) for field in node.attribute}
        with located(f"{node.op_type} {node.name or node.output[0]}"):
            if node.op_type == "Constant":
                (value,) = settings.values()
                constants[node.output[0]] = np.asarray(to_array(value) if "value" in settings else value, np.float64)
                continue
            if node.op_type in ("Identity", "Cast") and node.input[0] in constants:  # as torch writes equal tensors
                constants[node.output[0]] = constants[node.input[0]]
                continue
            others = [name for name in node.input if name and name != current]
            if list(node.input).count(current) != 1 or not set(others) <= constants.keys():
                raise InputError(
                    "it does not act on the last layer and on constants alone, as each step of an MLP does"
                )
            _apply(chain, node, node.input[0] == current, [constants[name] for name in others], settings)
        current = node.output[0]
    if current != graph.output[0].name:
        raise InputError("its output is not its last operation's")
    chain.end_layer("none")
    return chain.layers


def _apply(
    chain: _Chain, node: "NodeProto", comes_first: bool, given: list[np.ndarray], settings: Mapping[str, object]
) -> None:
    from onnx import TensorProto

    name = node.op_type
    if name in (*_DENSE, *_ELEMENTWISE) and not given:
        raise InputError("it lacks its constant")
    if name in _ACTIVATIONS:
        chain.activate(name)
    elif name == "Add":
        chain.each(1.0, given[0])
    elif name == "Sub" and comes_first:
        chain.each(1.0, -given[0])
    elif name == "Sub":
        chain.each(-1.0, given[0])
    elif name == "Mul":
        chain.each(given[0])
    elif name == "Div" and comes_first and given[0].all():
        chain.each(1 / given[0])
    elif name == "Conv" and comes_first and settings.get("group", 1) == 1 and not np.any(settings.get("pads", 0)):  # type: ignore[call-overload]
        chain.dense(given[0].reshape(len(given[0]), -1), *given[1:])  # its kernel covers all of its input
    elif name in ("Gemm", "MatMul"):
        weight = np.atleast_2d(given[0].T).T if comes_first else np.atleast_2d(given[0])
        turned = bool(settings.get("transB" if comes_first else "transA", 0))
        bias = np.multiply(settings.get("beta", 1.0), given[1]) if len(given) > 1 else 0.0  # type: ignore[call-overload]
        chain.dense(np.multiply(settings.get("alpha", 1.0), weight.T if comes_first != turned else weight), bias)  # type: ignore[call-overload]
    elif name not in _RESHAPING or settings.get("to", TensorProto.FLOAT) not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise InputError("in this form it is no step of an MLP")


def _as_network(layers: list[Layer], frame: Mapping[str, object]) -> Network:
    """It may read the targets too, after the measurements. The input limits clip its outputs."""
    shell = Network.model_construct(**frame)  # type: ignore[arg-type]
    first, last, size = layers[0], layers[-1], len(shell.rest_reading)
    if first.weight.shape[1] not in (len(shell.measured), size) or len(last.bias) != len(shell.inputs):
        raise InputError(
            f"it maps {first.weight.shape[1]} values to {len(last.bias)}, but the spec measures "
            f"{', '.join(shell.measured)} and has the inputs {', '.join(shell.inputs)}"
        )
    layers[0] = first.model_copy(update={"weight": np.pad(first.weight, [(0, 0), (0, size - first.weight.shape[1])])})
    middle, half = shell.input_limits.mean(axis=0), np.ptp(shell.input_limits, axis=0) / 2
    layers[-1] = Layer(weight=layers[-1].weight / half[:, None], bias=(last.bias - middle) / half)
    features = Features.raw(size).model_copy(update={"sees": "sensors" if shell.feedforward else None})
    return Network.model_validate({**frame, "features": features, "layers": layers})
