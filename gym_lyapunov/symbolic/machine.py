"""Compiled interpreters for a `Tape`. Physics reaches them as data, so one cached kernel serves every plant."""

import math

import numpy as np

from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.symbolic.tape import Op, Tape

LANES = 128
_SATURATED = 20.0  # beyond this, tanh is 1 to within rounding


@inner(forceinline=True, fastmath={"contract"})
def _tanh(x: float) -> float:
    """tanh to about 1e-15, in arithmetic that vectorises: the series of sinh and cosh at x / 64, doubled 6 times."""
    x = -_SATURATED if x < -_SATURATED else x  # unlike min and max, these keep a NaN
    x = _SATURATED if x > _SATURATED else x
    y = x / 64
    s = y * y
    sinh = y * (1 + s * (1 / 6 + s * (1 / 120 + s * (1 / 5040 + s * (1 / 362880 + s * (1 / 39916800))))))
    cosh = 1 + s * (1 / 2 + s * (1 / 24 + s * (1 / 720 + s * (1 / 40320 + s * (1 / 3628800 + s * (1 / 479001600))))))
    for _ in range(6):
        sinh, cosh = 2 * sinh * cosh, sinh * sinh + cosh * cosh
    return sinh / cosh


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
        return np.fmin(a, b)
    if op == Op.FMAX:
        return np.fmax(a, b)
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
    if op == Op.TANH:
        return _tanh(a)
    return _library(op, a, b)


@inner()
def _library(op: int, a: float, b: float) -> float:
    if op == Op.SIN:
        return math.sin(a)
    if op == Op.COS:
        return math.cos(a)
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


@inner(forceinline=True)
def _sweep(op: int, tape: Tape, start: int, end: int, registers: np.ndarray) -> None:
    """One run of instructions. Where `op` is a constant, the loops lose their branches."""
    code = tape.code
    for k in range(start, end):
        if registers.ndim == 1:
            registers[code[k, 1]] = _common(op, registers[code[k, 2]], registers[code[k, 3]], tape.constants[k])
        else:
            result, a, b, c = registers[code[k, 1]], registers[code[k, 2]], registers[code[k, 3]], tape.constants[k]
            for lane in range(len(result)):
                result[lane] = _common(op, a[lane], b[lane], c)


@inner()
def run(tape: Tape, registers: np.ndarray) -> None:
    """Run the tape on one point, or on each column. The caller fills the first registers and reads `tape.outputs`."""
    for i in range(len(tape.runs) - 1):
        start, end = tape.runs[i], tape.runs[i + 1]
        op = tape.code[start, 0]
        if op == Op.ADD_SCALED:
            _sweep(Op.ADD_SCALED.value, tape, start, end, registers)
        elif op == Op.SCALE:
            _sweep(Op.SCALE.value, tape, start, end, registers)
        elif op == Op.SHIFT:
            _sweep(Op.SHIFT.value, tape, start, end, registers)
        elif op == Op.ADD:
            _sweep(Op.ADD.value, tape, start, end, registers)
        elif op == Op.SUB:
            _sweep(Op.SUB.value, tape, start, end, registers)
        elif op == Op.MUL:
            _sweep(Op.MUL.value, tape, start, end, registers)
        elif op == Op.DIV:
            _sweep(Op.DIV.value, tape, start, end, registers)
        elif op == Op.CONST:
            _sweep(Op.CONST.value, tape, start, end, registers)
        elif op == Op.SQ:
            _sweep(Op.SQ.value, tape, start, end, registers)
        elif op == Op.FMIN:
            _sweep(Op.FMIN.value, tape, start, end, registers)
        elif op == Op.FMAX:
            _sweep(Op.FMAX.value, tape, start, end, registers)
        elif op == Op.FABS:
            _sweep(Op.FABS.value, tape, start, end, registers)
        elif op == Op.LT:
            _sweep(Op.LT.value, tape, start, end, registers)
        elif op == Op.LE:
            _sweep(Op.LE.value, tape, start, end, registers)
        elif op == Op.NOT:
            _sweep(Op.NOT.value, tape, start, end, registers)
        elif op == Op.IF_ELSE_ZERO:
            _sweep(Op.IF_ELSE_ZERO.value, tape, start, end, registers)
        elif op == Op.TANH:
            _sweep(Op.TANH.value, tape, start, end, registers)
        else:
            _sweep(np.int64(op), tape, start, end, registers)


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
                run(tape, registers)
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
