"""Counting the operations of a controller's C, from its traced law."""

import math
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import PID, Controller, Layer
from gym_lyapunov.controllers.feedforward import Feedforward
from gym_lyapunov.export.c_laws import is_written_out, n_sums
from gym_lyapunov.export.c_program import entries, statements
from gym_lyapunov.export.stages import whole_law
from gym_lyapunov.symbolic import Op, Tape, Value, Vector

_FPU_REGISTERS = 32


class Work(Enum):
    """The kinds of operation whose costs differ."""

    ADD = auto()
    MULTIPLY = auto()
    FUSED = auto()  # of those two, the pairs that an FPU does as one
    DIVIDE = auto()  # or a square root
    CHOOSE = auto()  # a comparison, and a choice by it
    ROUND = auto()
    TANH = auto()
    FUNCTION = auto()  # any other of libm
    MOVE = auto()  # a load, a store or a change of sign


_WORK = {
    **dict.fromkeys([Op.ADD, Op.SUB], (Work.ADD,)),
    **dict.fromkeys([Op.MUL, Op.SQ], (Work.MULTIPLY,)),
    **dict.fromkeys([Op.DIV, Op.INV, Op.SQRT], (Work.DIVIDE,)),
    **dict.fromkeys([Op.FMIN, Op.FMAX, Op.LT, Op.LE, Op.EQ, Op.NE, Op.AND, Op.OR, Op.IF_ELSE_ZERO], (Work.CHOOSE,)),
    **dict.fromkeys([Op.FLOOR, Op.CEIL, Op.FMOD], (Work.ROUND,)),
    **dict.fromkeys([Op.FABS, Op.COPYSIGN, Op.NOT, Op.ARGUMENT, Op.RESULT, Op.LOOP], (Work.MOVE,)),
    Op.SHIFT: (Work.ADD, Work.MOVE),
    Op.SCALE: (Work.MULTIPLY, Work.MOVE),
    Op.ADD_SCALED: (Work.MULTIPLY, Work.ADD, Work.FUSED, Work.MOVE),
    Op.SIGN: (Work.CHOOSE, Work.CHOOSE),
    Op.TANH: (Work.TANH,),
}
_WITH_A_FACTOR_OF_ONE = {Op.SCALE: (Work.MOVE,), Op.ADD_SCALED: (Work.ADD,)}
_ACTIVATIONS = {"tanh": [Work.TANH], "relu": [Work.CHOOSE], "elu": [Work.CHOOSE, Work.FUNCTION], "none": []}

# What the templates do outside the traced law.
_PER_STEP = Counter({Work.MOVE: 24, Work.CHOOSE: 1})
_PER_READING = Counter({Work.MOVE: 3, Work.ADD: 1})
_PER_INPUT = Counter({Work.MOVE: 8, Work.ADD: 1, Work.MULTIPLY: 1, Work.CHOOSE: 2})
_PER_STEPPED_INPUT = Counter(
    {Work.MOVE: 8, Work.ADD: 5, Work.MULTIPLY: 1, Work.DIVIDE: 1, Work.ROUND: 1, Work.CHOOSE: 2}
)
_PER_ANGLE = Counter({Work.MOVE: 8, Work.ADD: 4, Work.MULTIPLY: 2, Work.ROUND: 1})
_PER_SUM = Counter({Work.MOVE: 2, Work.ADD: 3})
_PER_PAST_INPUT = Counter({Work.MOVE: 1})
_PER_LOOKUP = Counter({Work.MOVE: 8, Work.ADD: 1, Work.DIVIDE: 1})
_PER_BISECTION = Counter({Work.MOVE: 6, Work.CHOOSE: 1})
_PER_WEIGHT = Counter({Work.MOVE: 1, Work.MULTIPLY: 1, Work.ADD: 1, Work.FUSED: 1})
_PER_UNIT = Counter({Work.MOVE: 6})


class Operations(NamedTuple):
    """What a controller's C does and holds.

    Attributes:
        longest: The operations of its longest step. That is the first after a reset, with any solver run to its limit.
        written: Those in its code, each once.
        constants: The numbers in its tables of weights and of schedules.
        state: The numbers that it keeps between steps.
        working: Those that it holds during a step.
    """

    longest: Counter[Work]
    written: Counter[Work]
    constants: int
    state: int
    working: int


class _OneCell(Feedforward):
    """The written-out C interpolates within one cell of each table. A traced law weighs all the points."""

    def _weights(self, points: np.ndarray, value: Value) -> Vector:
        return np.concatenate([super()._weights(points[:2], value), np.zeros(len(points) - 2)])


def operations(controller: Controller, single: bool) -> Operations:
    """Count the operations of a controller's C.

    Args:
        controller: The controller.
        single: Whether it computes in float32.

    Returns:
        The counts.
    """
    n_readings = controller.n_read
    n_inputs = len(controller.inputs)
    around = _PER_STEP + _times(n_readings, _PER_READING) + _times(n_inputs, _PER_INPUT)
    around += _times(sum(map(bool, controller.resolution or ())), _PER_STEPPED_INPUT)
    around += _times(len(controller.wrap or ()), _PER_ANGLE)
    n_lost = n_constants = 0
    if is_written_out(controller):
        n_lost = n_sums(controller) if single else 0
        around += _times(n_lost, _PER_SUM) + _times(max(controller.n_memory - n_sums(controller), 0), _PER_PAST_INPUT)
        if (forward := controller.feedforward) is not None:
            for points in [axis.points for axis in forward.schedule] + [table.points for table in forward.bends]:
                lookup = _PER_LOOKUP + _times(math.ceil(math.log2(len(points) - 1)), _PER_BISECTION)
                around += _times(2, lookup)  # once for the first memory, and once for the law
            n_constants = _n_tabled(controller)
            controller = controller.model_copy(update={"feedforward": _OneCell.model_construct(**dict(forward))})
    law = whole_law(controller, single and not is_written_out(controller))
    stepping = [law.initial, law.law]
    longest = around + _of_layers(law.layers, all_units=True)
    written = around + _of_layers(law.layers, all_units=False)
    return Operations(
        longest=sum((_of_a_tape(tape, n_readings, all_iterations=True) for tape in stepping), longest),
        written=sum(
            (_of_a_tape(tape, n_readings, all_iterations=False) for tape in (*stepping, law.take_over)), written
        ),
        constants=n_constants + sum(layer.augmented.size for layer in law.layers),
        state=law.n_memory + n_lost + 2 * (n_readings - len(controller.measured)) + 2 * n_inputs,
        working=2 * n_readings + law.n_memory + _n_waiting(law.law) + sum(len(layer.bias) for layer in law.layers),
    )


def _times(count: int, each: Counter[Work]) -> Counter[Work]:
    return Counter({work: count * number for work, number in each.items()})


def _n_tabled(controller: Controller) -> int:
    """The entries of its schedules and of its feedforward's tables."""
    forward = controller.feedforward
    assert forward is not None
    tabled = sum(int(table.excess.any(axis=0).sum()) * len(table.points) for table in forward.bends)
    if not forward.schedule:
        return tabled
    if isinstance(controller, PID):
        return tabled + forward.rest.size + forward.slopes.size + 3 * forward.n_points * len(controller.loops)
    parts = (forward, controller, getattr(controller, "estimator", ()))
    return tabled + sum(value.size for part in parts for _, value in part if isinstance(value, np.ndarray))


def _of_layers(layers: Sequence[Layer], all_units: bool) -> Counter[Work]:
    found = Counter[Work]()
    for layer in layers:
        n_units, n_weights = layer.weight.shape
        unit = _PER_UNIT + _times(n_weights, _PER_WEIGHT) + Counter(_ACTIVATIONS[layer.activation])
        if n_weights > _FPU_REGISTERS // 2:  # the layer's inputs are then loaded anew for each unit
            unit[Work.MOVE] += n_weights
        found += _times(n_units if all_units else 1, unit)
    return found


def _of_a_tape(tape: Tape, n_readings: int, all_iterations: bool) -> Counter[Work]:
    inputs = entries("reading", n_readings) + entries("others", tape.n_in - n_readings)
    listed, results = statements(tape, inputs)
    found = Counter[Work]()
    is_a_product: dict[str | float, bool] = {}
    for op, target, a, b, c in listed:
        usual = _WORK.get(op, (Work.FUNCTION,))
        found.update(_WITH_A_FACTOR_OF_ONE.get(op, usual) if abs(c) == 1 else usual)
        found[Work.MOVE] += isinstance(a, float) or isinstance(b, float)
        found[Work.CHOOSE] += op in (Op.FMIN, Op.FMAX) and isinstance(b, str)  # for the test for NaN
        found[Work.FUSED] += op in (Op.ADD, Op.SUB, Op.SHIFT) and (is_a_product.get(a) or is_a_product.get(b, False))
        is_a_product[target] = op in (Op.MUL, Op.SQ, Op.SCALE)
    operands = {operand for each in listed for operand in (each.a, each.b)} | set(results)
    found[Work.MOVE] += len(operands & set(inputs)) + len(results)
    for body, most in tape.loops:
        found += _times(most if all_iterations else 1, _of_a_tape(body, 0, all_iterations))
    return found


def _n_waiting(tape: Tape) -> int:
    """The most values that wait in memory, for want of registers."""
    in_loops = max((body.n_in + _n_waiting(body) for body, _ in tape.loops), default=0)
    return max(tape.n_registers - tape.n_in - _FPU_REGISTERS, 0) + in_loops
