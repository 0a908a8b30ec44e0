"""An ONNX model with the controller's scaling, normalisation and limits built in."""

import itertools
import json
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.base import FADE
from gym_lyapunov.export.onnx_graph import OnnxGraph
from gym_lyapunov.export.precision import require_precision
from gym_lyapunov.export.stages import TracedLaw, traced_law
from gym_lyapunov.files import MARK, UNSEALED, PathLike, atomic, require_unedited, sealed
from gym_lyapunov.plants.actuators import modulated
from gym_lyapunov.symbolic import trace
from gym_lyapunov.tasks import Task

if TYPE_CHECKING:
    from onnx import ValueInfoProto

_OPSET = 17
_IR_VERSION = 8


class _Memory(NamedTuple):
    """The columns of the model's memory, by their names in the graph.

    Attributes:
        started: 1 after the first sample, and 0 before.
        own: The law's own memory.
        offset: The fading offset from a bumpless transfer.
        last: The last input.
        carried: The errors of rounding the inputs to their levels, if they have any.
        previous: The last set-points, if one is an angle, which continues from there.
    """

    started: list[str]
    own: list[str]
    offset: list[str]
    last: list[str]
    carried: list[str]
    previous: list[str]


def to_onnx(controller: Controller, path: PathLike, single: bool = False, task: Task | None = None) -> list[Path]:
    """Write a controller as an ONNX model, which maps a float32 batch of measurements, `state`, to `input`.

    A controller with set-points has the optional input `target`, and one that follows paths `rate` and `acceleration`.
    One with memory, levels or the set-point of an angle also maps `memory` to `next_memory`, and has the optional input
    `take_over` for a bumpless transfer. On a row that is not finite, an input gets its safe value or else its last,
    which a controller without memory takes from the optional input `last_input`.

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
    graph = OnnxGraph(single)
    n_inputs = len(controller.inputs)
    onnx = graph.onnx
    usable, reading, zero = _reading(graph, controller)

    def port(name: str, kind: int, width: int) -> "ValueInfoProto":
        return onnx.helper.make_tensor_value_info(name, kind, ["batch", width])

    inputs = [port("state", onnx.TensorProto.FLOAT, len(controller.measured))]
    outputs = [port("input", onnx.TensorProto.FLOAT, n_inputs)]
    law = traced_law(controller, single, layered=True)
    sizes = _memory_sizes(controller, law)
    if sizes["own"] or sizes["carried"] or sizes["previous"]:
        memory_width = sum(sizes.values())
        columns = iter(graph.columns("memory", memory_width))
        given = _Memory(**{name: list(itertools.islice(columns, size)) for name, size in sizes.items()})
        u, memory, last_input = _with_memory(graph, controller, law, given, reading, zero)
        graph.node("Where", usable, memory, "memory", name="next_memory")
        inputs.append(port("memory", graph.kind, memory_width))
        outputs.append(port("next_memory", graph.kind, memory_width))
    else:
        u = graph.joined(_law(graph, law, _unwrapped(graph, controller, reading, zero), [], zero))
        last_input = graph.optional("last_input", controller.on_a_bad_reading().tolist(), zero)
    u = graph.node("Where", usable, u, _on_a_bad_reading(graph, controller, last_input))
    graph.node("Cast", u, name="input", to=onnx.TensorProto.FLOAT)
    model = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "controller", inputs + graph.optionals, outputs, graph.constants),
        producer_name=MARK,
        producer_version=UNSEALED,
        ir_version=_IR_VERSION,
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
    )
    names = {"measured": json.dumps(controller.measured), "targets": json.dumps(controller.targets)}
    onnx.helper.set_model_props(model, {"digest": controller.digest, "dt": str(controller.dt), **names})
    onnx.checker.check_model(model, full_check=True)
    with atomic(file) as output:
        output.write(sealed(model.SerializeToString()))
    return [file]


def _reading(graph: OnnxGraph, controller: Controller) -> tuple[str, list[str], str]:
    """Whether each row is finite, the measurements and targets with zeros in any other row, and a column of zeros."""
    raw = graph.node("Cast", "state", to=graph.kind)
    zero = graph.node("Mul", graph.number(graph.all_finite(raw)), 0.0)
    if controller.targets:
        raw = graph.joined([raw, graph.optional("target", list(controller.nominal_targets.values()), zero)])
    if controller.follows_paths:
        still = [0.0] * len(controller.targets)
        raw = graph.joined([raw, graph.optional("rate", still, zero), graph.optional("acceleration", still, zero)])
    usable = graph.all_finite(raw)
    return usable, graph.columns(graph.node("Where", usable, raw, 0.0), controller.n_read), zero


def _on_a_bad_reading(graph: OnnxGraph, controller: Controller, last_input: str) -> str:
    has_safe = [own is not None for own in controller.safe_values]
    return graph.node("Where", graph.constant([has_safe], bool), controller.on_a_bad_reading(), last_input)


def _memory_sizes(controller: Controller, law: TracedLaw) -> dict[str, int]:
    """The number of columns in each part of a `_Memory`, in order."""
    wraps_a_target = set(controller.targets) & set(controller.wrap or ())
    return {
        "started": 1,
        "own": law.initial.n_out,
        "offset": len(controller.inputs),
        "last": len(controller.inputs),
        "carried": len(controller.resolution or ()),
        "previous": len(controller.targets) if wraps_a_target else 0,
    }


def _unwrapped(graph: OnnxGraph, controller: Controller, reading: list[str], zero: str) -> list[str]:
    return graph.program(trace(controller.unwrapped, len(reading)).tape, reading, zero) if controller.wrap else reading


def _rounded(graph: OnnxGraph, controller: Controller, u: str, carried: list[str], zero: str) -> tuple[str, list[str]]:
    """Round the inputs to any levels. The result is those inputs, and a column for each rounding error."""
    if (resolution := controller.resolution) is None:
        return u, []
    n = len(controller.inputs)
    traced = trace(lambda wanted, errors: modulated(wanted, errors, controller.input_limits, resolution), n, n)
    columns = graph.program(traced.tape, graph.columns(u, n) + carried, zero)
    return graph.joined(columns[:n]), columns[n:]


def _with_memory(
    graph: OnnxGraph, controller: Controller, law: TracedLaw, given: _Memory, reading: list[str], zero: str
) -> tuple[str, str, str]:
    """Add the law of a controller with memory. The result is the input, the next memory and the last input."""
    n_inputs = len(controller.inputs)
    n_previous = len(given.previous)
    started = graph.flag(given.started[0])
    nothing_carried = [zero] * len(given.carried)

    def limited(u: str) -> str:
        return graph.node("Min", graph.node("Max", u, controller.input_limits[0]), controller.input_limits[1])

    y = reading[: len(controller.measured)]
    targets = reading[len(y) : len(y) + len(controller.targets)]
    path = reading[len(y) + len(targets) :]
    if n_previous:
        nominal = [graph.node("Add", zero, value) for value in controller.nominal_targets.values()]
        previous = graph.chosen(started, given.previous, nominal)
        continued = trace(controller.continued_targets, n_previous, n_previous)
        targets = graph.program(continued.tape, targets + previous, zero)
    reading = _unwrapped(graph, controller, y + targets + path, zero)
    wanted = graph.optional("take_over", [np.nan] * n_inputs, zero)
    taking_over = graph.all_finite(wanted)
    wanted = limited(wanted)
    memory = graph.chosen(started, given.own, graph.program(law.initial.tape, reading, zero))
    bumpless = graph.program(law.take_over.tape, reading + graph.columns(wanted, n_inputs), zero)
    memory = graph.chosen(taking_over, bumpless, memory)
    result = _law(graph, law, reading, memory, zero)
    own = graph.joined(result[:n_inputs])
    offset = graph.node("Where", taking_over, graph.node("Sub", wanted, own), graph.joined(given.offset))
    carried = graph.chosen(taking_over, nothing_carried, given.carried)
    u, carried = _rounded(graph, controller, limited(graph.node("Add", own, offset)), carried, zero)
    following = _Memory(
        started=[graph.node("Add", zero, 1.0)],
        own=result[n_inputs:],
        offset=[graph.node("Mul", offset, FADE)],
        last=[u],
        carried=carried,
        previous=targets[:n_previous],
    )
    last = graph.node("Where", started, graph.joined(given.last), controller.on_a_bad_reading())
    taken_over, _ = _rounded(graph, controller, wanted, nothing_carried, zero)
    return u, graph.joined(list(itertools.chain(*following))), graph.node("Where", taking_over, taken_over, last)


def _law(graph: OnnxGraph, law: TracedLaw, reading: list[str], memory: list[str], zero: str) -> list[str]:
    """Add the law itself. The result is a column for each input, and then for each entry of the next memory."""
    action = []
    if law.sense is not None:
        sensed = graph.program(law.sense.tape, reading + memory, zero)
        n_features = len(sensed) - len(memory)
        values = graph.joined(sensed[:n_features])
        memory = sensed[n_features:]
        for layer in law.layers:
            values = graph.layer(layer, values)
        action = graph.columns(values, len(law.layers[-1].bias))
    return graph.program(law.act.tape, reading + memory + action, zero)
