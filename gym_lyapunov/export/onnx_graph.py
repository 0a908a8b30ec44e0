"""Tapes and dense layers as the nodes of an ONNX graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gym_lyapunov.controllers import Layer
from gym_lyapunov.errors import InputError
from gym_lyapunov.symbolic import Op, Tape

if TYPE_CHECKING:
    from onnx import NodeProto, TensorProto, ValueInfoProto

_BINARY = {Op.ADD: "Add", Op.SUB: "Sub", Op.MUL: "Mul", Op.DIV: "Div", Op.FMIN: "Min", Op.FMAX: "Max", Op.POW: "Pow"}
_UNARY = {
    Op.FABS: "Abs",
    Op.SQRT: "Sqrt",
    Op.SIGN: "Sign",
    Op.INV: "Reciprocal",
    Op.TANH: "Tanh",
    Op.EXP: "Exp",
    Op.FLOOR: "Floor",
    Op.CEIL: "Ceil",
    Op.LOG: "Log",
    Op.SIN: "Sin",
}
# Runtimes lack these in float64.
_THROUGH_SINGLE = {
    Op.COS: "Cos",
    Op.TAN: "Tan",
    Op.ASIN: "Asin",
    Op.ACOS: "Acos",
    Op.ATAN: "Atan",
}
_TESTS = {Op.LT: "Less", Op.LE: "LessOrEqual", Op.EQ: "Equal"}


class OnnxGraph:
    """Builds the nodes of an ONNX graph. A value goes by its name, and a column has the shape (batch, 1)."""

    def __init__(self, single: bool) -> None:
        import onnx

        self.onnx = onnx
        self.dtype = np.float32 if single else np.float64
        self.kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.optionals: list[ValueInfoProto] = []

    def node(self, kind: str, *inputs: str | ArrayLike, name: str | None = None, **attributes: int | list[int]) -> str:
        """Add a node with one output.

        Args:
            kind: The ONNX operator.
            name: The name of the output. By default it is numbered.
            inputs: Each is the name of a value, or a constant.
            attributes: The operator's attributes.

        Returns:
            The name of the output.
        """
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(self.onnx.helper.make_node(kind, names, [name or f"v{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """Add a constant.

        Args:
            value: A number or an array.
            dtype: Its type, by default the one that the graph computes in.

        Returns:
            Its name.
        """
        with np.errstate(over="ignore"):
            array = np.array(value, dtype=dtype or self.dtype)
        self.constants.append(self.onnx.numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return str(self.constants[-1].name)

    def columns(self, matrix: str, count: int) -> list[str]:
        """Split a matrix into columns.

        Args:
            matrix: A value with a row for each of the batch.
            count: Its width.

        Returns:
            The name of each column.
        """
        return [self.node("Gather", matrix, self.constant([i], np.int64), axis=1) for i in range(count)]

    def joined(self, columns: Sequence[str]) -> str:
        """Put values side by side.

        Args:
            columns: Their names, from left to right.

        Returns:
            The name of the matrix.
        """
        return self.node("Concat", *columns, axis=1)

    def number(self, flag: str) -> str:
        """Cast booleans to the type that the graph computes in.

        Args:
            flag: The name of the booleans.

        Returns:
            The name of the ones and zeros.
        """
        return self.node("Cast", flag, to=self.kind)

    def flag(self, value: str) -> str:
        """Cast numbers to booleans.

        Args:
            value: The name of the numbers.

        Returns:
            The name of the booleans, which are true where a number is not zero.
        """
        return self.node("Cast", value, to=self.onnx.TensorProto.BOOL)

    def program(self, tape: Tape, inputs: list[str], zero: str) -> list[str]:
        """Add the nodes of a straight-line program.

        Args:
            tape: The program.
            inputs: A column for each of its inputs.
            zero: A column of zeros, which gives a constant the size of the batch.

        Returns:
            A column for each of its outputs.
        """
        if tape.loops:
            raise InputError("the controller runs a solver's loop, which the ONNX export lacks. Export it to C.")
        registers = dict(enumerate(inputs))
        for (op, result, a, b), c in zip(tape.code.tolist(), tape.constants.tolist(), strict=True):
            registers[result] = (
                self.node("Add", zero, c) if op == Op.CONST else self._operation(Op(op), registers[a], registers[b], c)
            )
        return [registers[register] for register in tape.outputs.tolist()]

    def _operation(self, op: Op, a: str, b: str, c: float) -> str:
        if op in _BINARY:
            return self.node(_BINARY[op], a, b)
        if op in _UNARY:
            return self.node(_UNARY[op], a)
        if op == Op.SHIFT:
            return self.node("Add", a, c)
        if op == Op.SCALE:
            return self.node("Mul", a, c)
        if op == Op.SQ:
            return self.node("Mul", a, a)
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
        if op == Op.ASINH:  # runtimes have ONNX's own only in float32
            root = self.node("Sqrt", self.node("Add", self.node("Mul", a, a), 1.0))
            size = self.node("Log", self.node("Add", self.node("Abs", a), root))
            return self.node("Mul", self.node("Sign", a), size)
        if op == Op.FMOD:
            return self.node("Mod", a, b, fmod=1)
        if op in _THROUGH_SINGLE:
            single = self.node("Cast", a, to=self.onnx.TensorProto.FLOAT)
            return self.node("Cast", self.node(_THROUGH_SINGLE[op], single), to=self.kind)
        if op == Op.NE:
            return self.number(self.node("Not", self.node("Equal", a, b)))
        raise InputError(f"the controller uses {op.name.lower()}, which the ONNX export lacks. Export it to C.")

    def layer(self, layer: Layer, values: str) -> str:
        """Add a dense layer with its activation.

        Args:
            layer: The weights, the bias and the activation.
            values: Its input, of shape (batch, n_in).

        Returns:
            Its output, of shape (batch, n_out).
        """
        total = self.node("Gemm", values, layer.weight, layer.bias, transB=1)
        if layer.activation == "elu":  # runtimes lack Elu in float64
            below = self.node("Sub", self.node("Exp", self.node("Min", total, 0.0)), 1.0)
            return self.node("Add", self.node("Max", total, 0.0), self.node("Mul", below, layer.elu_alpha))
        return total if layer.activation == "none" else self.node(layer.activation.title(), total)

    def all_finite(self, matrix: str) -> str:
        """Test each row of a matrix for NaN and infinity.

        Args:
            matrix: A value with a row for each of the batch.

        Returns:
            A column of booleans, which are true where the whole row is finite.
        """
        finite = self.number(self.node("Less", self.node("Abs", matrix), np.inf))
        return self.flag(self.node("ReduceMin", finite, axes=[1]))

    def optional(self, name: str, default: Sequence[float], zero: str) -> str:
        """Add a float32 input that need not be fed.

        Args:
            name: The name of the input.
            default: The row that stands for it if it is not fed.
            zero: A column of zeros, which gives a constant the size of the batch.

        Returns:
            Its value, with a row for each of the batch.
        """
        self.constants.append(self.onnx.numpy_helper.from_array(np.array([default], dtype=np.float32), name))
        self.optionals.append(
            self.onnx.helper.make_tensor_value_info(name, self.onnx.TensorProto.FLOAT, [None, len(default)])
        )
        return self.node("Add", self.node("Cast", name, to=self.kind), zero)

    def chosen(self, flag: str, yes: Sequence[str], no: Sequence[str]) -> list[str]:
        """Choose between two lists of columns, row by row.

        Args:
            flag: A column of booleans.
            yes: The columns for the rows in which it is true.
            no: The columns for the other rows.

        Returns:
            The chosen columns.
        """
        return [self.node("Where", flag, first, second) for first, second in zip(yes, no, strict=True)]
