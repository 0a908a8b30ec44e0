"""Reading an ONNX file within stated limits, and running it with ONNX's own reference evaluator."""

import math
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo, load_external_data_for_tensor, uses_external_data
from onnx.reference import ReferenceEvaluator

from gym_lyapunov.errors import InputError

MAX_BYTES = 4_000_000
MAX_NODES = 500
MAX_VALUES = 2_000_000


class OnnxFile:
    """The part of an ONNX model that computes its first output from its one input.

    Args:
        path: The model's file. Weights may lie in further files in the same folder.
        operations: The names of the ONNX operations that it may use.

    Attributes:
        input: The name of the input tensor.
        output: The name of the first output tensor.
        shape: The shape of the input, with 1 for each axis of any length.
        nodes: The operations on which the output depends, in order.
        value_nodes: Those operations, without the ones that only compute a shape.

    Raises:
        InputError: If the file is unreadable or too large, has several inputs, or uses another operation.
    """

    def __init__(self, path: Path, operations: Collection[str]) -> None:
        self._model = _model(path)
        graph = self._model.graph
        if len(graph.node) > MAX_NODES:
            raise InputError(f"it has more operations than the limit of {MAX_NODES}")
        constants = {tensor.name for tensor in graph.initializer}
        inputs = [each for each in graph.input if each.name not in constants]
        if len(inputs) != 1 or not graph.output:
            raise InputError("an MLP has one input. For a controller of ours, give its JSON file.")
        self.input = inputs[0].name
        self.output = graph.output[0].name
        self.shape = tuple(axis.dim_value or 1 for axis in inputs[0].type.tensor_type.shape.dim)
        self._type = helper.tensor_dtype_to_np_dtype(inputs[0].type.tensor_type.elem_type)
        self.nodes = _leading_to(self.output, graph)
        self.value_nodes = _leading_to(self.output, graph, but_for="Shape")
        if unknown := sorted({node.op_type for node in self.nodes} - set(operations)):
            raise InputError(
                f"the ONNX operation {unknown[0]} is not supported. An MLP may use {', '.join(operations)}."
            )
        _require_size(self.shape)
        _load_side_files(graph, path.resolve().parent)
        self._constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}

    def values(self) -> dict[str, np.ndarray]:
        """Compute every tensor for an input of zeros, one operation at a time, so that none can fill the memory.

        Returns:
            The tensors by name.
        """
        values = {**self._constants, self.input: np.zeros(self.shape, self._type)}
        total = 0
        for node in self.nodes:
            given = {name: values[name] for name in node.input if name}
            model = self._model_of([node], given, node.output[0])
            (result,) = onnx.shape_inference.infer_shapes(model).graph.output
            _require_size([axis.dim_value for axis in result.type.tensor_type.shape.dim])
            try:
                values[node.output[0]] = np.asarray(ReferenceEvaluator(model).run(None, {})[0])
            except (ValueError, TypeError):
                shapes = " and ".join(str(each.shape) for each in given.values())
                raise InputError(f"{node.op_type} cannot act on values of shape {shapes}") from None
            total += values[node.output[0]].size
            _require_size([total])
        return values

    def run(self, inputs: np.ndarray) -> np.ndarray:
        """Run the model with ONNX's reference evaluator.

        Args:
            inputs: A row for each run, which is reshaped to `shape`.

        Returns:
            A row for each run, with the flattened output.
        """
        model = self._model_of(self.nodes, self._constants, self.output)
        model.graph.input.append(helper.make_empty_tensor_value_info(self.input))
        evaluator = ReferenceEvaluator(model)
        feeds = ({self.input: row.astype(self._type).reshape(self.shape)} for row in inputs)
        return np.array([np.ravel(evaluator.run(None, feed)[0]) for feed in feeds], dtype=np.float64)

    def _model_of(self, nodes: list[onnx.NodeProto], given: Mapping[str, np.ndarray], output: str) -> onnx.ModelProto:
        tensors = [numpy_helper.from_array(value, name) for name, value in given.items()]
        graph = helper.make_graph(nodes, "part", [], [helper.make_empty_tensor_value_info(output)], tensors)
        return helper.make_model(graph, opset_imports=self._model.opset_import)


def _model(path: Path) -> onnx.ModelProto:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES:,} bytes")
        return onnx.load_model_from_string(path.read_bytes())
    except (OSError, DecodeError) as error:
        raise InputError(f"it is not a readable ONNX model: {error}") from None


def _leading_to(output: str, graph: onnx.GraphProto, but_for: str = "") -> list[onnx.NodeProto]:
    """The operations on which `output` depends, in order, without following those of the type `but_for`."""
    needed = {output}
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output) and node.op_type != but_for:
            nodes.append(node)
            needed.update(filter(None, node.input))
    return nodes[::-1]


def _require_size(shape: Collection[int]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise InputError(f"it holds more values than the limit of {MAX_VALUES:,}")


def _load_side_files(graph: onnx.GraphProto, folder: Path) -> None:
    """Load weights from external files, where torch writes them. Only the model's own folder may be read."""
    tensors = [*graph.initializer, *(field.t for node in graph.node for field in node.attribute)]
    size = 0
    for tensor in filter(uses_external_data, tensors):
        external = ExternalDataInfo(tensor)
        file = folder / external.location
        if Path(external.location).name != external.location or file.resolve().parent != folder:
            raise InputError(
                f"its weights are in {external.location}, and only a file in the model's own folder is read"
            )
        if not file.is_file():
            raise InputError(f"its weights are in {external.location}, which is missing. Keep the two files together.")
        size += external.length or file.stat().st_size
        if size > MAX_BYTES:
            raise InputError(f"its weights are larger than the limit of {MAX_BYTES:,} bytes")
        load_external_data_for_tensor(tensor, str(folder))
        tensor.data_location = onnx.TensorProto.DEFAULT
