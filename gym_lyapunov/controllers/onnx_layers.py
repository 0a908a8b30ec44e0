"""An ONNX MLP as dense layers, checked against ONNX's reference evaluator."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto
from onnx.checker import ValidationError
from onnx.helper import get_attribute_value
from onnx.shape_inference import InferenceError

from gym_lyapunov.controllers.network import Layer
from gym_lyapunov.controllers.onnx_file import OnnxFile
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.symbolic import HUGE

MAX_WEIGHTS = 200_000
MAX_WIDTH = 1024
_RESHAPING = ("Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Transpose", "Cast", "Dropout")
_ELEMENTWISE = ("Add", "Sub", "Mul", "Div", "Neg", "Scaler")
_DENSE = ("Gemm", "MatMul", "Conv")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Elu", "Tanh", "Sigmoid", "Clip", "Min", "Max")
_ON_CONSTANTS = ("Constant", "ConstantOfShape", "Shape", "Exp", "Sqrt", "Concat", "Gather", "Slice")
OPERATIONS = (*_DENSE, *_ELEMENTWISE, *_ACTIVATIONS, *_RESHAPING, *_ON_CONSTANTS)
_FAR_LIMIT = 10.0  # from this size on, a clip's limit would cancel digits if it were subtracted and added again
_PROBE_SIZES = np.geomspace(0.01, 10, 32)  # of the random inputs on which the layers are checked
_DEFAULT_LEAK = 0.01  # ONNX's default for the negative slope of a LeakyRelu
_TOLERANCE = 1e-3  # of the largest output; the model may compute in float32

_Settings = Mapping[str, np.ndarray]


Squashed = tuple[float, float] | None
"""The range of a last tanh or sigmoid that nothing has scaled since, if there is one."""


class Mlp(NamedTuple):
    """A multilayer perceptron, as read from an ONNX file.

    Attributes:
        layers: Its dense layers. The last is linear.
        squashed: The (low, high) into which a last activation squashes the outputs, or None.
    """

    layers: list[Layer]
    squashed: Squashed


def read_mlp(path: Path, widths: Collection[int], typical_reading: np.ndarray) -> Mlp:
    """Read an ONNX model as dense layers, and check that both give the same outputs.

    Args:
        path: The model's file.
        widths: The numbers of entries that one reading may have. They tell a batch axis from the others.
        typical_reading: A reading about which the outputs are compared, as well as about zero.

    Returns:
        The layers, and the range of their outputs.

    Raises:
        InputError: If the model is unsound, too large, or no plain MLP.
    """
    try:
        file = OnnxFile(path, OPERATIONS)
        values = file.values()
        rows = _batch_size(file.shape, values[file.output].shape, widths)
        mlp = _chained(file, values, rows)
        _require_same_outputs(file, mlp.layers, rows, typical_reading)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, RuntimeError, InferenceError, ValidationError) as error:
        raise InputError(f"it is not a sound ONNX model: {str(error).partition(chr(10))[0]}") from None
    return mlp


def _batch_size(shape: tuple[int, ...], output: tuple[int, ...], widths: Collection[int]) -> int:
    """A model may have been exported for a fixed batch. Otherwise all of its input is one reading."""
    batched = len(shape) > 1 and output[:1] == shape[:1] and math.prod(shape[1:]) in widths
    return shape[0] if batched else 1


def _require_same_outputs(file: OnnxFile, layers: list[Layer], rows: int, typical_reading: np.ndarray) -> None:
    width = layers[0].weight.shape[1]
    offsets = _PROBE_SIZES[:, None, None] * np.random.default_rng(0).normal(size=(len(_PROBE_SIZES), rows, width))
    probes = (
        np.concatenate([offsets, offsets + np.resize(typical_reading, width)]).astype(np.float32).astype(np.float64)
    )
    theirs = file.run(probes.reshape(len(probes), -1))
    ours = probes
    for layer in layers:
        ours = layer(ours)
    ours = ours.reshape(len(probes), -1)
    if theirs.shape != ours.shape or not np.abs(ours - theirs).max() <= _TOLERANCE * np.abs(theirs).max():
        raise InputError(
            "it does something that a plain MLP does not: as dense layers it gives other outputs than under ONNX's "
            "reference evaluator. Export it in evaluation mode, from linear layers and activations."
        )


class _Chain:
    """The layers so far, and the affine map that has followed the last of them."""

    def __init__(self, width: int) -> None:
        self.layers: list[Layer] = []
        self._restart(width)

    def _restart(self, width: int) -> None:
        if not 1 <= width <= MAX_WIDTH:
            raise InputError(f"a layer has {width:,} units, and the limit is {MAX_WIDTH:,}")
        self.weight = np.eye(width)
        self.bias = np.zeros(width)

    def dense(self, weight: np.ndarray, bias: np.ndarray | float = 0.0) -> None:
        """Append the affine map `weight @ x + bias`."""
        if weight.ndim != 2 or weight.shape[1] != len(self.bias) or len(weight) > MAX_WIDTH:
            raise InputError(f"weights of shape {weight.shape} are no dense layer on {len(self.bias)} values")
        if np.size(bias) not in (1, len(weight)):
            raise InputError(f"a bias of {np.size(bias)} values does not fit a layer of {len(weight)} units")
        self.weight = weight @ self.weight
        self.bias = weight @ self.bias + np.ravel(bias)

    def elementwise(self, factor: np.ndarray | float, shift: np.ndarray | float = 0.0) -> None:
        """Append the map `factor * x + shift`."""
        if {np.size(factor), np.size(shift)} - {1, len(self.bias)}:
            raise InputError(f"a constant does not fit the {len(self.bias)} values that it acts on")
        self.weight = np.ravel(factor)[:, None] * self.weight
        self.bias = np.ravel(factor) * self.bias + np.ravel(shift)

    def sigmoid(self) -> None:
        """Append a sigmoid, as (1 + tanh(x / 2)) / 2."""
        self.elementwise(0.5)
        self.end_layer("tanh")
        self.elementwise(0.5, 0.5)

    def leaky_relu(self, slope: float) -> None:
        """Append a leaky ReLU, as relu(x) - slope relu(-x)."""
        eye = np.eye(len(self.bias))
        self.dense(np.vstack([eye, -eye]))
        self.end_layer("relu")
        self.dense(np.hstack([eye, -slope * eye]))

    def bound(self, limit: np.ndarray, side: float) -> None:
        """Append a lower limit if `side` is 1, as limit + relu(x - limit), or an upper one if it is -1.

        That would cancel digits for a far limit, so there it is relu(x) - relu(-x) + relu(limit - x).
        """
        if (np.abs(limit) < _FAR_LIMIT).all():
            self.elementwise(side, -side * limit)
            self.end_layer("relu")
            self.elementwise(side, limit)
        elif (np.abs(limit) < HUGE).any():
            eye = np.eye(len(self.bias))
            limits = np.resize(limit, len(self.bias)).clip(-HUGE, HUGE)
            self.dense(np.vstack([eye, -eye, -side * eye]), np.r_[np.zeros(2 * len(eye)), side * limits])
            self.end_layer("relu")
            self.dense(np.hstack([eye, -eye, side * eye]))

    def end_layer(self, activation: Literal["relu", "elu", "tanh", "none"], alpha: float | None = None) -> None:
        """Close the affine map so far into a layer with this activation."""
        if not (np.isfinite(self.weight).all() and np.isfinite(self.bias).all()):
            raise InputError("its weights are not all finite")
        self.layers.append(Layer(weight=self.weight, bias=self.bias, activation=activation, alpha=alpha))
        if sum(layer.weight.size for layer in self.layers) > MAX_WEIGHTS:
            raise InputError(f"it has more weights than the limit of {MAX_WEIGHTS:,}")
        self._restart(len(self.bias))


def _chained(file: OnnxFile, values: Mapping[str, np.ndarray], rows: int) -> Mlp:
    """The model as layers. Its operations must form one chain, each acting on the last value and on constants."""
    chain = _Chain(math.prod(file.shape) // rows)
    squashed = None
    current = file.input
    varying = {file.input}
    for node in file.value_nodes:
        if not varying.intersection(node.input):
            continue
        settings = {field.name: np.asarray(get_attribute_value(field)) for field in node.attribute}
        with located(f"{node.op_type} {node.name or node.output[0]}"):
            if [name for name in node.input if name in varying] != [current]:
                raise InputError(
                    "it does not act on the last layer and on constants alone, as each step of an MLP does"
                )
            given = [values[name].astype(np.float64) if name else None for name in node.input if name != current]
            if node.op_type in _RESHAPING:
                _require_reshaping(settings, values[current], values[node.output[0]])
            elif node.op_type in _ACTIVATIONS:
                squashed = _activate(chain, node.op_type, given, settings) or squashed
            else:
                constants = [each for each in given if each is not None]
                _apply(chain, node, node.input[0] == current, constants, settings, rows)
                squashed = (-squashed[1], -squashed[0]) if squashed and node.op_type == "Neg" else None
        current = node.output[0]
        varying.add(current)
    if current != file.output:
        raise InputError("its output does not depend on its input")
    chain.end_layer("none")
    return Mlp(chain.layers, squashed)


def _require_reshaping(settings: _Settings, before: np.ndarray, after: np.ndarray) -> None:
    result_type = settings.get("to", TensorProto.FLOAT)  # only a Cast has this attribute
    if before.size != after.size or result_type not in (TensorProto.FLOAT, TensorProto.DOUBLE):
        raise InputError("in this form it is no step of an MLP")


def _activate(chain: _Chain, name: str, given: list[np.ndarray | None], settings: _Settings) -> Squashed:
    """Append an activation to the chain, and return the range into which it squashes the values, if it does."""
    if name in ("Relu", "Tanh"):
        chain.end_layer("relu" if name == "Relu" else "tanh")
    elif name == "Elu":
        chain.end_layer("elu", float(settings.get("alpha", 1.0)))
    elif name == "LeakyRelu":
        chain.leaky_relu(float(settings.get("alpha", _DEFAULT_LEAK)))
    elif name == "Sigmoid":
        chain.sigmoid()
    elif name == "Clip":  # before opset 11, its limits were attributes
        low = given[0] if given else None
        high = given[1] if len(given) > 1 else None
        limits = settings.get("min", low), settings.get("max", high)
        for limit, side in zip(limits, (1.0, -1.0), strict=True):
            if limit is not None:
                chain.bound(limit, side)
        if all(limit is not None and (limit == end).all() for limit, end in zip(limits, (-1, 1), strict=True)):
            return -1.0, 1.0
    else:
        for limit in given:
            chain.bound(np.asarray(limit), 1.0 if name == "Max" else -1.0)
    return {"Tanh": (-1.0, 1.0), "Sigmoid": (0.0, 1.0)}.get(name)


def _apply(
    chain: _Chain, node: NodeProto, comes_first: bool, given: list[np.ndarray], settings: _Settings, rows: int
) -> None:
    """Append an affine operation with the constants `given`. `comes_first` tells if the signal is its first operand."""
    name = node.op_type
    if name in _ELEMENTWISE:  # a constant may be repeated for each row of a batch
        given = [each[0] if rows > 1 and each.ndim > 1 and len(each) == rows else each for each in given]
    if name == "Add":
        chain.elementwise(1.0, given[0])
    elif name == "Sub" and comes_first:
        chain.elementwise(1.0, -given[0])
    elif name in ("Sub", "Neg"):
        chain.elementwise(-1.0, *given)
    elif name == "Mul":
        chain.elementwise(given[0])
    elif name == "Div" and comes_first and given[0].all():
        chain.elementwise(1 / given[0])
    elif name == "Scaler":
        chain.elementwise(1.0, -settings.get("offset", np.zeros(1)))
        chain.elementwise(settings.get("scale", 1.0))
    elif name == "Conv" and comes_first:
        chain.dense(given[0].reshape(len(given[0]), -1), *given[1:])  # its kernel covers all of its input
    elif name in ("Gemm", "MatMul"):
        weight = np.atleast_2d(given[0].T).T if comes_first else np.atleast_2d(given[0])
        transposed = bool(settings.get("transB" if comes_first else "transA", 0))
        bias = settings.get("beta", 1.0) * given[1] if len(given) > 1 else 0.0
        chain.dense(settings.get("alpha", 1.0) * (weight.T if comes_first != transposed else weight), bias)
    else:
        raise InputError("in this form it is no step of an MLP")
