"""Interval enclosures of the derivatives of a tape's operations. Nothing here may use `fastmath`."""

from gym_lyapunov.symbolic import Op
from gym_lyapunov.symbolic.jit import inner
from gym_lyapunov.verify.intervals import (
    NO_INTERVAL,
    Interval,
    add,
    cosh,
    meets_branch_cut,
    monotone,
    multiply,
    quotients,
    reciprocal,
    scale,
    sin_or_cos,
    square,
    square_root,
    truth_of,
)

_TANH_SECOND_DERIVATIVE = 0.77  # just above its largest value, 4 / (3 sqrt(3))


@inner()
def partial_derivatives(op: int, a: Interval, b: Interval, c: float, result: Interval) -> tuple[Interval, Interval]:
    """Enclose an instruction's derivatives with respect to its two operands.

    Args:
        op: The instruction's `Op`.
        a: The range of its first operand.
        b: The range of its second operand.
        c: Its constant.
        result: An enclosure of its result over those ranges.

    Returns:
        The derivatives with respect to a and to b, both sides of a kink included. They are not finite across a jump
        or a vertical tangent, where no mean-value bound holds.
    """
    zero = (0.0, 0.0)
    one = (1.0, 1.0)
    either = (0.0, 1.0)
    if op == Op.ADD_SCALED or op == Op.SCALE:
        return (c, c), one if op == Op.ADD_SCALED else zero
    if op == Op.ADD:
        return one, one
    if op == Op.SUB:
        return one, (-1.0, -1.0)
    if op == Op.SHIFT:
        return one, zero
    if op == Op.MUL:
        return b, a
    if op == Op.DIV:
        return reciprocal(b), scale(multiply(result, reciprocal(b)), -1.0)
    if op == Op.FMIN or op == Op.FMAX:
        if a[1] <= b[0] or b[1] <= a[0]:
            return (one, zero) if (a[1] <= b[0]) == (op == Op.FMIN) else (zero, one)
        return either, either
    if op == Op.IF_ELSE_ZERO:
        truth = truth_of(a)
        return zero, truth if truth[0] == truth[1] else NO_INTERVAL
    if op == Op.POW:
        if not a[0] > 0:
            return NO_INTERVAL, NO_INTERVAL
        return multiply(multiply(b, result), reciprocal(a)), multiply(result, monotone(Op.LOG.value, a))
    if op == Op.ATAN2:
        inverse = NO_INTERVAL if meets_branch_cut(a, b) else reciprocal(add(square(a), square(b)))
        return (
            (multiply(b, inverse), scale(multiply(a, inverse), -1.0)) if inverse[0] > 0 else (NO_INTERVAL, NO_INTERVAL)
        )
    if op == Op.HYPOT:
        if not result[0] > 0:
            return (-1.0, 1.0), (-1.0, 1.0)
        return multiply(a, reciprocal(result)), multiply(b, reciprocal(result))
    if op == Op.FMOD:
        times = quotients(a, b)
        return (one, scale(times, -1.0)) if times[0] == times[1] else (NO_INTERVAL, NO_INTERVAL)
    if op == Op.COPYSIGN:
        if not (b[0] > 0 or b[1] < 0):
            return NO_INTERVAL, NO_INTERVAL
        return scale(_derivative(Op.FABS.value, a, result), 1.0 if b[0] > 0 else -1.0), zero
    return _derivative(op, a, result), zero


@inner()
def second_derivative(op: int, a: Interval, result: Interval) -> Interval:
    """Enclose the second derivative of one of the commonest functions of one operand.

    Args:
        op: The function's `Op`.
        a: The range of its operand.
        result: An enclosure of its result over that range.

    Returns:
        The enclosure, or `NO_INTERVAL` for any other operation.
    """
    if op == Op.TANH:
        low, high = scale(multiply(result, _derivative(op, a, result)), -2.0)
        return max(low, -_TANH_SECOND_DERIVATIVE), min(high, _TANH_SECOND_DERIVATIVE)
    if op == Op.SQ:
        return 2.0, 2.0
    if op == Op.SIN or op == Op.COS:
        return -result[1], -result[0]
    if op == Op.EXP:
        return result
    if op == Op.INV:
        return scale(multiply(result, square(result)), 2.0)
    if op == Op.LOG:
        return scale(square(reciprocal(a)), -1.0)
    if op == Op.SQRT and result[0] > 0 and a[0] > 0:
        return scale(multiply(reciprocal(result), reciprocal(a)), -0.25)
    return NO_INTERVAL


@inner()
def _derivative(op: int, a: Interval, result: Interval) -> Interval:
    """Enclose the derivative of a function of one operand, or of a piecewise constant operation."""
    one = (1.0, 1.0)
    if op == Op.TANH:
        return add(one, scale(square(result), -1.0))
    if op == Op.SQ:
        return scale(a, 2.0)
    if op == Op.SIN:
        return sin_or_cos(a, True)
    if op == Op.COS:
        return scale(sin_or_cos(a, False), -1.0)
    if op == Op.FABS:
        if a[0] >= 0:
            return one
        return (-1.0, -1.0) if a[1] <= 0 else (-1.0, 1.0)
    if op == Op.EXP or op == Op.EXPM1:
        return monotone(Op.EXP.value, a)
    if op == Op.LOG or op == Op.LOG1P:
        return reciprocal(a if op == Op.LOG else add(a, one))
    if op == Op.SQRT:
        return scale(reciprocal(result), 0.5) if result[0] > 0 else NO_INTERVAL
    if op == Op.INV:
        return scale(square(result), -1.0)
    if op == Op.TAN:
        return add(one, square(result))
    if op == Op.ATAN:
        return reciprocal(add(one, square(a)))
    if op == Op.ASINH:
        return reciprocal(square_root(add(one, square(a))))
    if op == Op.ACOSH or op == Op.ATANH:
        below = add(one, scale(square(a), -1.0))
        return reciprocal(below if op == Op.ATANH else square_root(scale(below, -1.0)))
    if op == Op.ASIN or op == Op.ACOS:
        root = square_root(add(one, scale(square(a), -1.0)))
        sign = 1.0 if op == Op.ASIN else -1.0
        return scale(reciprocal(root), sign) if root[0] > 0 else NO_INTERVAL
    if op == Op.SINH:
        return cosh(a)
    if op == Op.COSH:
        return monotone(Op.SINH.value, a)
    return (0.0, 0.0) if result[0] == result[1] else NO_INTERVAL  # constants, logic, sign, floor and ceil
