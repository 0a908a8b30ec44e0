"""Compiled interpreters for a `Tape`. Physics reaches them as data, so one cached kernel serves every plant."""

import math

import numpy as np

from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.symbolic.tape import Op, Tape

LANES = 128


@inner(forceinline=True)
def _common(op: int, a: float, b: float, c: float) -> float:
    if op == Op.SCALE:
        return a * c
    if op == Op.ADD_SCALED:
        return a * c + b
    if op == Op.SHIFT:
        return a + c
    if op == Op.ADD:
        return a + b
    if op == Op.SUB:
        return a - b
    if op == Op.MUL:
        return a * b
    if op == Op.DIV:
        return a / b
    if op == Op.CONST:
        return c
    if op == Op.SQ:
        return a * a
    if op == Op.FMIN:
        return b if b < a or a != a else a
    if op == Op.FMAX:
        return b if b > a or a != a else a
    if op == Op.FABS:
        return abs(a)
    if op == Op.LT:
        return 1.0 if a < b else 0.0
    if op == Op.LE:
        return 1.0 if a <= b else 0.0
    if op == Op.EQ:
        return 1.0 if a == b else 0.0
    if op == Op.NOT:
        return 1.0 if a == 0 else 0.0
    if op == Op.AND:
        return 1.0 if (a != 0) & (b != 0) else 0.0
    if op == Op.OR:
        return 1.0 if (a != 0) | (b != 0) else 0.0
    if op == Op.IF_ELSE_ZERO:
        return b if a != 0 else 0.0
    return _library(op, a, b)


@inner()
def _library(op: int, a: float, b: float) -> float:
    if op == Op.SIN:
        return math.sin(a)
    if op == Op.COS:
        return math.cos(a)
    if op == Op.TANH:
        return math.tanh(a)
    if op == Op.EXP:
        return math.exp(a)
    if op == Op.LOG:
        return math.log(a)
    if op == Op.LOG1P:
        return math.log1p(a)
    if op == Op.SQRT:
        return math.sqrt(a)
    if op == Op.INV:
        return 1 / a
    if op == Op.POW:
        return math.pow(a, b)
    if op == Op.NE:
        return 1.0 if a != b else 0.0
    if op == Op.SIGN:
        return np.sign(a)
    if op == Op.TAN:
        return math.tan(a)
    if op == Op.ASIN:
        return math.asin(a)
    if op == Op.ACOS:
        return math.acos(a)
    if op == Op.ATAN:
        return math.atan(a)
    if op == Op.ATAN2:
        return math.atan2(a, b)
    if op == Op.SINH:
        return math.sinh(a)
    if op == Op.COSH:
        return math.cosh(a)
    if op == Op.ASINH:
        return math.asinh(a)
    if op == Op.ACOSH:
        return math.acosh(a)
    if op == Op.ATANH:
        return math.atanh(a)
    if op == Op.EXPM1:
        return math.expm1(a)
    if op == Op.FLOOR:
        return np.floor(a)
    if op == Op.CEIL:
        return np.ceil(a)
    if op == Op.FMOD:
        return np.fmod(a, b)
    if op == Op.HYPOT:
        return math.hypot(a, b)
    return math.copysign(a, b)


@inner()
def run(tape: Tape, registers: np.ndarray) -> None:
    """Run the tape on one point. The caller fills the first `n_in` registers and reads `tape.outputs`."""
    code, constants = tape.code, tape.constants
    for k in range(len(code)):
        registers[code[k, 1]] = _common(code[k, 0], registers[code[k, 2]], registers[code[k, 3]], constants[k])


@inner(forceinline=True)
def _sweep(op: int, result: np.ndarray, a: np.ndarray, b: np.ndarray, c: float) -> None:
    for lane in range(len(result)):
        result[lane] = _common(op, a[lane], b[lane], c)


@inner()
def _run_lanes(tape: Tape, registers: np.ndarray) -> None:
    """Run the tape on every column. With the operation fixed in each branch, its loop becomes vector code."""
    for k in range(len(tape.code)):
        op, c = tape.code[k, 0], tape.constants[k]
        result, a, b = registers[tape.code[k, 1]], registers[tape.code[k, 2]], registers[tape.code[k, 3]]
        if op == Op.ADD_SCALED:
            _sweep(Op.ADD_SCALED.value, result, a, b, c)
        elif op == Op.SCALE:
            _sweep(Op.SCALE.value, result, a, b, c)
        elif op == Op.SHIFT:
            _sweep(Op.SHIFT.value, result, a, b, c)
        elif op == Op.ADD:
            _sweep(Op.ADD.value, result, a, b, c)
        elif op == Op.SUB:
            _sweep(Op.SUB.value, result, a, b, c)
        elif op == Op.MUL:
            _sweep(Op.MUL.value, result, a, b, c)
        elif op == Op.DIV:
            _sweep(Op.DIV.value, result, a, b, c)
        elif op == Op.CONST:
            _sweep(Op.CONST.value, result, a, b, c)
        elif op == Op.SQ:
            _sweep(Op.SQ.value, result, a, b, c)
        elif op == Op.FMIN:
            _sweep(Op.FMIN.value, result, a, b, c)
        elif op == Op.FMAX:
            _sweep(Op.FMAX.value, result, a, b, c)
        elif op == Op.FABS:
            _sweep(Op.FABS.value, result, a, b, c)
        elif op == Op.LT:
            _sweep(Op.LT.value, result, a, b, c)
        elif op == Op.LE:
            _sweep(Op.LE.value, result, a, b, c)
        elif op == Op.NOT:
            _sweep(Op.NOT.value, result, a, b, c)
        elif op == Op.IF_ELSE_ZERO:
            _sweep(Op.IF_ELSE_ZERO.value, result, a, b, c)
        else:
            _sweep(op, result, a, b, c)


@kernel(uses=(Tape.__module__,))
def iterate(tape: Tape, points: np.ndarray, steps: int, carried: int, history: np.ndarray) -> None:
    """Apply the tape `steps` times to each row of `points`, in place.

    The first `carried` outputs replace the first inputs; the other inputs stay. `history`, of shape
    (points, steps or 0, width), receives the last `width` outputs of each step.
    """
    width = history.shape[2]
    for first in range(0, len(points), LANES):
        lanes = min(LANES, len(points) - first)
        registers, following = np.zeros((tape.n_registers, lanes)), np.zeros((carried, lanes))
        for lane in range(lanes):
            for i in range(tape.n_in):
                registers[i, lane] = points[first + lane, i]
        for step in range(steps):
            if lanes == 1:
                run(tape, registers.reshape(-1))
            else:
                _run_lanes(tape, registers)
            if history.shape[1]:
                for i in range(width):
                    for lane in range(lanes):
                        history[first + lane, step, i] = registers[tape.outputs[len(tape.outputs) - width + i], lane]
            for i in range(carried):
                source = registers[tape.outputs[i]]
                for lane in range(lanes):
                    following[i, lane] = source[lane]
            for i in range(carried):
                for lane in range(lanes):
                    registers[i, lane] = following[i, lane]
        for lane in range(lanes):
            for i in range(carried):
                points[first + lane, i] = registers[i, lane]
