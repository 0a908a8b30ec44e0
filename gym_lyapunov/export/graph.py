"""An ONNX model with the controller's scaling, normalisation and limits built in."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gym_lyapunov.controllers import Controller, Layer
from gym_lyapunov.controllers.base import FADE
from gym_lyapunov.errors import InputError
from gym_lyapunov.export.precision import require_precision
from gym_lyapunov.export.stages import Stages, stages
from gym_lyapunov.files import MARK, UNSEALED, PathLike, atomic, require_unedited, sealed
from gym_lyapunov.plants.actuators import modulated
from gym_lyapunov.symbolic import Op, Tape, trace
from gym_lyapunov.tasks import Task

if TYPE_CHECKING:
    from onnx import NodeProto, TensorProto, ValueInfoProto

OPSET = 17
IR_VERSION = 8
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
_THROUGH_SINGLE = {
    Op.COS: "Cos",
    Op.TAN: "Tan",
    Op.ASIN: "Asin",
    Op.ACOS: "Acos",
    Op.ATAN: "Atan",
}  # runtimes lack float64
_TESTS = {Op.LT: "Less", Op.LE: "LessOrEqual", Op.EQ: "Equal"}


class _Graph:
    """Builds the nodes of an ONNX graph. A value goes by its name, and a column has the shape (batch, 1)."""

    def __init__(self, single: bool) -> None:
        import onnx

        self.onnx = onnx
        self.dtype = np.float32 if single else np.float64
        self.kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.optionals: list[ValueInfoProto] = []

    def node(self, kind: str, *inputs: str | ArrayLike, name: str | None = None, **attributes: Any) -> str:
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


def to_onnx(controller: Controller, path: PathLike, single: bool = False, task: Task | None = None) -> list[Path]:
    """Write a controller as an ONNX model, which maps a float32 batch of measurements, `state`, to `input`.

    A controller with set-points has the optional input `target`, and one that follows paths `rate` and `acceleration`.
    One with memory, levels or the set-point of an angle
    also maps `memory` to `next_memory`, and has the optional input `take_over` for a bumpless transfer. On a row that
    is not finite, an input gets its safe value or else its last, which a controller without memory takes from the
    optional input `last_input`.

    Args:
        controller: The controller to export.
        path: Where to write. The ending ".onnx" is added if it is missing.
        single: Whether to compute in float32, and not in float64.
        task: If given, its set-points, safe inputs, levels and angles are built in, and the rounding is judged by its
            score.

    Returns:
        A list with the path of the one file.

    Raises:
        InputError: If a file exists that is not an unedited export, if the law cannot be traced or uses an operation
            that this export lacks, or if float32 spoils the controller.

    Example:
        >>> from gym_lyapunov import LQR, load_task, to_onnx
        >>> controller = LQR.design(load_task("cartpole").plant, Q=[100, 1], R=0.001)
        >>> [file.name for file in to_onnx(controller, "balance")]
        ['balance.onnx']
    """
    file = Path(path if str(path).endswith(".onnx") else f"{path}.onnx")
    require_unedited(file)
    controller.require_traceable()
    if task is not None:
        controller = task.adapted(controller)
    require_precision(controller, single, task)
    graph = _Graph(single)
    n_inputs = len(controller.inputs)
    onnx = graph.onnx
    usable, reading, zero = _reading(graph, controller)

    def port(name: str, kind: int, width: int) -> "ValueInfoProto":
        return onnx.helper.make_tensor_value_info(name, kind, ["batch", width])

    inputs = [port("state", onnx.TensorProto.FLOAT, len(controller.measured))]
    outputs = [port("input", onnx.TensorProto.FLOAT, n_inputs)]
    parts = stages(controller, single)
    n_carried, n_previous = _outer_memory(controller)
    if parts.n_memory or n_carried or n_previous:
        u, memory, last_input = _with_memory(graph, controller, parts, reading, zero)
        graph.node("Where", usable, memory, "memory", name="next_memory")
        memory_width = 1 + parts.n_memory + 2 * n_inputs + n_carried + n_previous  # as `_with_memory` lays it out
        inputs.append(port("memory", graph.kind, memory_width))
        outputs.append(port("next_memory", graph.kind, memory_width))
    else:
        u = graph.joined(_law(graph, parts, _unwrapped(graph, controller, reading, zero), [], zero))
        last_input = graph.optional("last_input", controller.on_a_bad_reading().tolist(), zero)
    u = graph.node("Where", usable, u, _on_a_bad_reading(graph, controller, last_input))
    graph.node("Cast", u, name="input", to=onnx.TensorProto.FLOAT)
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "controller", inputs + graph.optionals, outputs, graph.constants),
        producer_name=MARK,
        producer_version=UNSEALED,
        ir_version=IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
    )
    names = {"measured": json.dumps(controller.measured), "targets": json.dumps(controller.targets)}
    onnx.helper.set_model_props(model, {"digest": controller.digest, "dt": str(controller.dt), **names})
    onnx.checker.check_model(model, full_check=True)
    with atomic(file) as output:
        output.write(sealed(model.SerializeToString()))
    return [file]


def _reading(graph: _Graph, controller: Controller) -> tuple[str, list[str], str]:
    """Whether each row is finite, the measurements and targets with zeros in any other row, and a column of zeros."""
    raw = graph.node("Cast", "state", to=graph.kind)
    zero = graph.node("Mul", graph.number(graph.all_finite(raw)), 0.0)
    if controller.targets:
        raw = graph.joined([raw, graph.optional("target", list(controller.nominal_targets.values()), zero)])
    if controller.follows_paths:
        still = [0.0] * len(controller.targets)
        raw = graph.joined([raw, graph.optional("rate", still, zero), graph.optional("acceleration", still, zero)])
    usable = graph.all_finite(raw)
    return usable, graph.columns(graph.node("Where", usable, raw, 0.0), len(controller.rest_reading)), zero


def _on_a_bad_reading(graph: _Graph, controller: Controller, last_input: str) -> str:
    has_safe = [own is not None for own in controller.safe_values]
    return graph.node("Where", graph.constant([has_safe], bool), controller.on_a_bad_reading(), last_input)


def _outer_memory(controller: Controller) -> tuple[int, int]:
    """The numbers of rounding errors that are carried on, and of set-points that are kept so that angles continue."""
    wraps_a_target = set(controller.targets) & set(controller.wrap or ())
    return len(controller.resolution or ()), len(controller.targets) if wraps_a_target else 0


def _unwrapped(graph: _Graph, controller: Controller, reading: list[str], zero: str) -> list[str]:
    return graph.program(trace(controller.unwrapped, len(reading)).tape, reading, zero) if controller.wrap else reading


def _rounded(graph: _Graph, controller: Controller, u: str, carried: list[str], zero: str) -> tuple[str, list[str]]:
    """Round the inputs to any levels. The result is those inputs, and a column for each rounding error."""
    if (resolution := controller.resolution) is None:
        return u, []
    n = len(controller.inputs)
    traced = trace(lambda wanted, errors: modulated(wanted, errors, controller.input_limits, resolution), n, n)
    columns = graph.program(traced.tape, graph.columns(u, n) + carried, zero)
    return graph.joined(columns[:n]), columns[n:]


def _with_memory(
    graph: _Graph, controller: Controller, parts: Stages, reading: list[str], zero: str
) -> tuple[str, ...]:
    """Add the law of a controller with memory. The result is the input, the next memory and the last input.

    The model's memory has these parts: a 1 once it has started, the law's own memory, the fading offset from a bumpless
    transfer, the last input, and then any `_outer_memory`.
    """
    n_own = parts.n_memory
    n_inputs = len(controller.inputs)

    def limited(u: str) -> str:
        return graph.node("Min", graph.node("Max", u, controller.input_limits[0]), controller.input_limits[1])

    n_carried, n_previous = _outer_memory(controller)
    started, *given = graph.columns("memory", 1 + n_own + 2 * n_inputs + n_carried + n_previous)
    outer = given[n_own + 2 * n_inputs :]
    given = given[: n_own + 2 * n_inputs]
    y = reading[: len(controller.measured)]
    targets = reading[len(y) : len(y) + len(controller.targets)]
    path = reading[len(y) + len(targets) :]
    if n_previous:
        nominal = [graph.node("Add", zero, value) for value in controller.nominal_targets.values()]
        previous = graph.chosen(graph.flag(started), outer[n_carried:], nominal)
        continued = trace(controller.continued_targets, n_previous, n_previous)
        targets = graph.program(continued.tape, targets + previous, zero)
    reading = _unwrapped(graph, controller, y + targets + path, zero)
    last = graph.joined(given[-n_inputs:])
    given = given[:-n_inputs]
    wanted = graph.optional("take_over", [np.nan] * n_inputs, zero)
    taking_over = graph.all_finite(wanted)
    wanted = limited(wanted)
    memory = graph.chosen(graph.flag(started), given[:n_own], graph.program(parts.initial, reading, zero))
    bumpless = graph.program(parts.take_over, reading + graph.columns(wanted, n_inputs), zero)
    memory = graph.chosen(taking_over, bumpless, memory)
    result = _law(graph, parts, reading, memory, zero)
    own = graph.joined(result[:n_inputs])
    offset = graph.node("Where", taking_over, graph.node("Sub", wanted, own), graph.joined(given[n_own:]))
    carried = graph.chosen(taking_over, [zero] * n_carried, outer[:n_carried])
    u, carried = _rounded(graph, controller, limited(graph.node("Add", own, offset)), carried, zero)
    faded = graph.node("Mul", offset, FADE)
    following = graph.joined(
        [graph.node("Add", zero, 1.0), *result[n_inputs:], faded, u, *carried, *targets[:n_previous]]
    )
    last = graph.node("Where", graph.flag(started), last, controller.on_a_bad_reading())
    taken_over, _ = _rounded(graph, controller, wanted, [zero] * n_carried, zero)
    return u, following, graph.node("Where", taking_over, taken_over, last)


def _law(graph: _Graph, parts: Stages, reading: list[str], memory: list[str], zero: str) -> list[str]:
    """Add the law itself. The result is a column for each input, and then for each entry of the next memory."""
    action = []
    if parts.sense is not None:
        sensed = graph.program(parts.sense, reading + memory, zero)
        n_features = len(sensed) - len(memory)
        values = graph.joined(sensed[:n_features])
        memory = sensed[n_features:]
        for layer in parts.layers:
            values = graph.layer(layer, values)
        action = graph.columns(values, len(parts.layers[-1].bias))
    return graph.program(parts.act, reading + memory + action, zero)
