"""An ONNX model with the controller's scaling, normalisation and limits built in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gym_lyapunov.controllers import Controller, Layer
from gym_lyapunov.errors import InputError
from gym_lyapunov.export.precision import require_precision
from gym_lyapunov.export.stages import stages
from gym_lyapunov.files import MARK, PathLike, atomic, require_replaceable
from gym_lyapunov.symbolic import Op, Tape
from gym_lyapunov.tasks import Task

OPSET, IR_VERSION = 17, 8
_BINARY = {Op.ADD: "Add", Op.SUB: "Sub", Op.MUL: "Mul", Op.DIV: "Div", Op.FMIN: "Min", Op.FMAX: "Max"}
_UNARY = {Op.FABS: "Abs", Op.SQRT: "Sqrt", Op.SIGN: "Sign", Op.INV: "Reciprocal", Op.TANH: "Tanh"}
_TESTS = {Op.LT: "Less", Op.LE: "LessOrEqual", Op.EQ: "Equal"}


class _Graph:
    """Builds nodes on columns of shape (batch, 1)."""

    def __init__(self, single: bool) -> None:
        import onnx

        self.onnx, self.dtype = onnx, np.float32 if single else np.float64
        self.kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, kind: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        """Add a node. An input is a value's name, or a constant."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(self.onnx.helper.make_node(kind, names, [name or f"v{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def constant(self, value: Any, dtype: Any = None) -> str:
        with np.errstate(over="ignore"):
            array = np.array(value, dtype=dtype or self.dtype)
        self.constants.append(self.onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def columns(self, matrix: str, count: int) -> list[str]:
        return [self.node("Gather", matrix, self.constant([i], np.int64), axis=1) for i in range(count)]

    def joined(self, columns: Sequence[str]) -> str:
        return self.node("Concat", *columns, axis=1)

    def number(self, flag: str) -> str:
        return self.node("Cast", flag, to=self.kind)

    def flag(self, value: str) -> str:
        return self.node("Cast", value, to=self.onnx.TensorProto.BOOL)

    def program(self, tape: Tape, inputs: list[str], zero: str) -> list[str]:
        held = dict(enumerate(inputs))
        for (op, result, a, b), c in zip(tape.code.tolist(), tape.constants.tolist(), strict=True):
            held[result] = self.node("Add", zero, c) if op == Op.CONST else self._operation(Op(op), held[a], held[b], c)
        return [held[register] for register in tape.outputs.tolist()]

    def _operation(self, op: Op, a: str, b: str, c: float) -> str:
        if op in _BINARY or op in _UNARY:
            return self.node(_BINARY[op], a, b) if op in _BINARY else self.node(_UNARY[op], a)
        if op in (Op.SHIFT, Op.SCALE, Op.SQ):
            return self.node("Add" if op == Op.SHIFT else "Mul", a, a if op == Op.SQ else c)
        if op == Op.ADD_SCALED:
            return self.node("Add", self.node("Mul", a, c), b)
        if op in _TESTS:
            return self.number(self.node(_TESTS[op], a, b))
        if op in (Op.AND, Op.OR):
            return self.number(self.node(op.name.title(), self.flag(a), self.flag(b)))
        if op == Op.NOT:
            return self.number(self.node("Not", self.flag(a)))
        if op == Op.IF_ELSE_ZERO:
            return self.node("Where", self.flag(a), b, 0.0)
        if op == Op.FMOD:
            return self.node("Mod", a, b, fmod=1)
        raise InputError(f"the controller uses {op.name.lower()}, which the ONNX export lacks. Export it to C.")

    def layer(self, layer: Layer, values: str) -> str:
        total = self.node("Gemm", values, layer.weight, layer.bias, transB=1)
        return total if layer.activation == "none" else self.node(layer.activation.title(), total)


def to_onnx(controller: Controller, path: PathLike, single: bool = False, task: Task | None = None) -> list[Path]:
    """Write PATH.onnx, which maps a float32 batch `state` to `input`. It computes in float64 unless `single`.

    A state that is not finite gives the rest input. A controller with memory also maps `memory` to `next_memory`;
    start each run with zeros. It is refused if float32 spoils the controller, as judged on `task` if one is given.
    """
    file = Path(path if str(path).endswith(".onnx") else f"{path}.onnx")
    require_replaceable(file)
    require_precision(controller, single, task)
    graph, parts = _Graph(single), stages(controller)
    onnx, n, m, stored = graph.onnx, len(controller.states), len(controller.inputs), controller.n_memory
    raw = graph.node("Cast", "state", to=graph.kind)
    finite = graph.number(graph.node("Less", graph.node("Abs", raw), np.inf))
    usable = graph.flag(graph.node("ReduceMin", finite, axes=[1]))
    x = graph.columns(graph.node("Where", usable, raw, 0.0), n)
    zero, memory = graph.node("Mul", x[0], 0.0), []
    if stored:
        started, *given = graph.columns("memory", stored + 1)
        pairs = zip(given, graph.program(parts.initial, x, zero), strict=True)
        memory = [graph.node("Where", graph.flag(started), kept, first) for kept, first in pairs]
    action = []
    if parts.sense is not None:
        sensed = graph.program(parts.sense, x + memory, zero)
        values, memory = graph.joined(sensed[: len(sensed) - stored]), sensed[len(sensed) - stored :]
        for layer in parts.layers:
            values = graph.layer(layer, values)
        action = graph.columns(values, len(parts.layers[-1].bias))
    result = graph.program(parts.act, x + memory + action, zero)
    graph.node(
        "Cast",
        graph.node("Where", usable, graph.joined(result[:m]), parts.safe_input),
        name="input",
        to=onnx.TensorProto.FLOAT,
    )
    ports = [("state", onnx.TensorProto.FLOAT, n), ("input", onnx.TensorProto.FLOAT, m)]
    if stored:
        graph.node(
            "Where", usable, graph.joined([graph.node("Add", zero, 1.0), *result[m:]]), "memory", name="next_memory"
        )
        ports += [("memory", graph.kind, stored + 1), ("next_memory", graph.kind, stored + 1)]
    infos = [onnx.helper.make_tensor_value_info(name, kind, ["batch", width]) for name, kind, width in ports]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "controller", infos[::2], infos[1::2], graph.constants),
        producer_name=MARK,
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
    )
    onnx.helper.set_model_props(model, {"digest": controller.digest, "dt": str(controller.dt)})
    onnx.checker.check_model(model, full_check=True)
    with atomic(file) as output:
        output.write(model.SerializeToString())
    return [file]
