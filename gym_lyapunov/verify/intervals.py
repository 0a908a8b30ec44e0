"""Interval arithmetic for the operations of a tape, rounded outward. Nothing here may use `fastmath`.

An interval is (low, high). NaN ends mean that the operation may be undefined somewhere on its operands.
"""

import math

import numpy as np

from gym_lyapunov.symbolic import Op
from gym_lyapunov.symbolic.jit import inner

Interval = tuple[float, float]

ROUNDING = 2.0**-51  # four times the error of one correctly rounded operation, which also covers the widening itself
LIBRARY = 2.0**-46  # 64 units in the last place; C libraries promise a few
EPSILON = 2.0**-52  # the spacing of float64 numbers at 1
OVERFLOW = 1e100  # a larger value counts as undefined, so that products of a few stay finite
TINY = 1e-100  # covers underflow, and stays far from the slow denormal range

_EXACT_INTEGER = 2.0**26  # products and sums of whole numbers up to this are exact
_PHASE_SLACK = 1e-12  # covers the rounding of pi, and of the quotient by a period
NO_INTERVAL = (math.nan, math.nan)


@inner(forceinline=True)
def widen(low: float, high: float, relative: float) -> Interval:
    """Round an interval outward.

    Args:
        low: The computed lower end.
        high: The computed upper end.
        relative: A bound on the relative error of each end.

    Returns:
        The interval with each end moved outward by that error and by `TINY`.
    """
    return low - (abs(low) * relative + TINY), high + (abs(high) * relative + TINY)


@inner(forceinline=True)
def add(a: Interval, b: Interval) -> Interval:
    """Add two intervals. A sum cannot underflow, so a zero stays exact.

    Args:
        a: The first term.
        b: The second term.

    Returns:
        An enclosure of `a + b`.
    """
    low = a[0] + b[0]
    high = a[1] + b[1]
    return low - abs(low) * ROUNDING, high + abs(high) * ROUNDING


@inner(forceinline=True)
def _is_zero(a: Interval) -> bool:
    """A zero must stay exact in products and roots, or sqrt(2 g max(h - 2, 0)) would be undefined below h = 2."""
    return a[0] == 0 and a[1] == 0


@inner(forceinline=True)
def multiply(a: Interval, b: Interval) -> Interval:
    """Multiply two intervals. A factor of exactly zero gives exactly zero, if the other is finite.

    Args:
        a: The first factor.
        b: The second factor.

    Returns:
        An enclosure of `a * b`.
    """
    if (_is_zero(a) and math.isfinite(b[0] + b[1])) or (_is_zero(b) and math.isfinite(a[0] + a[1])):
        return 0.0, 0.0
    p = a[0] * b[0]
    q = a[0] * b[1]
    r = a[1] * b[0]
    s = a[1] * b[1]
    return widen(min(min(p, q), min(r, s)), max(max(p, q), max(r, s)), ROUNDING)


@inner(forceinline=True)
def scale(a: Interval, c: float) -> Interval:
    """Multiply an interval by a number.

    Args:
        a: The interval.
        c: The number, which is taken as exact.

    Returns:
        An enclosure of `c * a`.
    """
    if _is_zero(a) and math.isfinite(c):
        return 0.0, 0.0
    return widen(min(a[0] * c, a[1] * c), max(a[0] * c, a[1] * c), ROUNDING)


@inner(forceinline=True)
def _magnitude(a: Interval) -> Interval:
    """The range of the absolute value."""
    return max(max(a[0], -a[1]), 0.0), max(-a[0], a[1])


@inner()
def square(a: Interval) -> Interval:
    """Square an interval.

    Args:
        a: The operand.

    Returns:
        An enclosure that, unlike `multiply(a, a)`, has no negative part.
    """
    low, high = _magnitude(a)
    low, high = widen(low * low, high * high, ROUNDING)
    return max(low, 0.0), high


@inner()
def reciprocal(a: Interval) -> Interval:
    """Enclose `1 / a`.

    Args:
        a: The divisor.

    Returns:
        The enclosure, or `NO_INTERVAL` if the divisor may be zero.
    """
    return widen(1 / a[1], 1 / a[0], ROUNDING) if a[0] > 0 or a[1] < 0 else NO_INTERVAL


@inner()
def square_root(a: Interval) -> Interval:
    """Enclose the square root of an interval.

    Args:
        a: The operand.

    Returns:
        The enclosure, or `NO_INTERVAL` if the operand may be negative.
    """
    if not a[0] >= 0:
        return NO_INTERVAL
    low, high = widen(math.sqrt(a[0]), math.sqrt(a[1]), ROUNDING)
    return max(low, 0.0), 0.0 if _is_zero(a) else high


@inner()
def _contains_phase(a: Interval, phase: float, period: float) -> bool:
    """Whether the interval may contain `phase + k * period` for an integer k."""
    slack = _PHASE_SLACK * (1 + abs(a[0]) + abs(a[1]))
    return bool(np.floor((a[1] + slack - phase) / period) >= np.ceil((a[0] - slack - phase) / period))


@inner()
def sin_or_cos(a: Interval, cosine: bool) -> Interval:
    """Enclose the sine or the cosine of an interval.

    Args:
        a: The angle in radians.
        cosine: True for the cosine, and False for the sine.

    Returns:
        An enclosure that includes any extremum between the ends.
    """
    p, q = (math.cos(a[0]), math.cos(a[1])) if cosine else (math.sin(a[0]), math.sin(a[1]))
    low, high = widen(min(p, q), max(p, q), LIBRARY)
    crest = 0.0 if cosine else math.pi / 2
    low = -1.0 if _contains_phase(a, crest + math.pi, 2 * math.pi) else low
    high = 1.0 if _contains_phase(a, crest, 2 * math.pi) else high
    return low, high


@inner()
def _increasing(op: int, x: float) -> float:
    """The value of an increasing function at a point, or NaN for any other operation."""
    if op == Op.TANH:
        return math.tanh(x)
    if op == Op.EXP:
        return math.exp(x)
    if op == Op.EXPM1:
        return math.expm1(x)
    if op == Op.LOG:
        return math.log(x)
    if op == Op.LOG1P:
        return math.log1p(x)
    if op == Op.TAN:
        return math.tan(x)
    if op == Op.ASIN:
        return math.asin(x)
    if op == Op.ATAN:
        return math.atan(x)
    if op == Op.SINH:
        return math.sinh(x)
    if op == Op.ACOSH:
        return math.acosh(x)
    if op == Op.ATANH:
        return math.atanh(x)
    return math.asinh(x) if op == Op.ASINH else math.nan


@inner()
def monotone(op: int, a: Interval) -> Interval:
    """Enclose an increasing function by its values at the ends of an interval.

    Args:
        op: The function's `Op`, such as `TANH`, `EXP` or `LOG`.
        a: The operand. For `TAN` it must not contain a pole.

    Returns:
        The enclosure. Its ends are NaN for an operation that is not one of those functions.
    """
    return widen(_increasing(op, a[0]), _increasing(op, a[1]), LIBRARY)


@inner()
def cosh(a: Interval) -> Interval:
    """Enclose the hyperbolic cosine of an interval.

    Args:
        a: The operand.

    Returns:
        The enclosure, from the smallest and the largest absolute value.
    """
    return widen(math.cosh(_magnitude(a)[0]), math.cosh(_magnitude(a)[1]), LIBRARY)


@inner()
def _power(a: Interval, b: Interval) -> Interval:
    if not (a[0] > 0 or (a[0] == 0 and b[0] > 0)):
        return NO_INTERVAL
    if _is_zero(a):
        return 0.0, 0.0
    p = math.pow(a[0], b[0])
    q = math.pow(a[0], b[1])
    r = math.pow(a[1], b[0])
    s = math.pow(a[1], b[1])
    return widen(min(min(p, q), min(r, s)), max(max(p, q), max(r, s)), LIBRARY)


@inner()
def _hypot(a: Interval, b: Interval) -> Interval:
    a_low, a_high = _magnitude(a)
    b_low, b_high = _magnitude(b)
    low, high = widen(math.hypot(a_low, b_low), math.hypot(a_high, b_high), LIBRARY)
    return max(low, 0.0), high


@inner()
def meets_branch_cut(y: Interval, x: Interval) -> bool:
    """Test a box against the branch cut of `atan2(y, x)`, where the angle jumps by a full turn.

    Args:
        y: The range of the ordinate.
        x: The range of the abscissa.

    Returns:
        Whether the box touches the negative x axis or the origin.
    """
    return x[0] <= 0 and y[0] <= 0 <= y[1]


@inner()
def _atan2(y: Interval, x: Interval) -> Interval:
    """Enclose `atan2(y, x)`. Away from the branch cut, its extremes over a box are at the corners."""
    if meets_branch_cut(y, x):
        return widen(-math.pi, math.pi, LIBRARY)
    p = math.atan2(y[0], x[0])
    q = math.atan2(y[0], x[1])
    r = math.atan2(y[1], x[0])
    s = math.atan2(y[1], x[1])
    return widen(min(min(p, q), min(r, s)), max(max(p, q), max(r, s)), LIBRARY)


@inner()
def quotients(a: Interval, b: Interval) -> Interval:
    """Enclose the integer quotient of `fmod(a, b)`.

    Args:
        a: The dividend.
        b: The divisor.

    Returns:
        The range of `a / b`, truncated towards zero.
    """
    low, high = multiply(a, reciprocal(b))
    return np.trunc(low), np.trunc(high)


@inner()
def _remainder(a: Interval, b: Interval) -> Interval:
    if not (b[0] > 0 or b[1] < 0):
        return NO_INTERVAL
    times = quotients(a, b)
    most = _magnitude(b)[1]
    low, high = add(a, scale(multiply(times, b), -1.0))
    return max(low, -most if a[0] < 0 else 0.0), min(high, most if a[1] > 0 else 0.0)


@inner()
def _copysign(a: Interval, b: Interval) -> Interval:
    """Enclose `copysign(a, b)`. A zero in b may have either sign."""
    low, high = _magnitude(a)
    return low if b[0] > 0 else -high, -low if b[1] < 0 else high


@inner()
def truth_of(a: Interval) -> Interval:
    """Read an interval as a condition, which is true where it is not zero.

    Args:
        a: The range of the condition.

    Returns:
        (1, 1) if it is always true, (0, 0) if it is never true, and otherwise (0, 1).
    """
    return 1.0 if a[0] > 0 or a[1] < 0 else 0.0, 0.0 if a[0] == 0 and a[1] == 0 else 1.0


@inner()
def _logic(op: int, a: Interval, b: Interval) -> Interval:
    if op == Op.LT:
        return 1.0 * (a[1] < b[0]), 1.0 * (a[0] < b[1])
    if op == Op.LE:
        return 1.0 * (a[1] <= b[0]), 1.0 * (a[0] <= b[1])
    if op == Op.EQ or op == Op.NE:
        surely = a[0] == a[1] == b[0] == b[1]
        maybe = a[0] <= b[1] and b[0] <= a[1]
        return (1.0 * surely, 1.0 * maybe) if op == Op.EQ else (1.0 - maybe, 1.0 - surely)
    p = truth_of(a)
    q = truth_of(b)
    if op == Op.NOT:
        return 1 - p[1], 1 - p[0]
    return (min(p[0], q[0]), min(p[1], q[1])) if op == Op.AND else (max(p[0], q[0]), max(p[1], q[1]))


@inner()
def exact_integer_result(op: int, a: float, b: float, c: float) -> float:
    """Compute a sum or a remainder of small integers without widening, so that a policy's sample counter stays exact.

    Args:
        op: The instruction's `Op`.
        a: Its first operand.
        b: Its second operand.
        c: Its constant.

    Returns:
        The exact result. NaN for any other operation, or unless the operands are small integers.
    """
    if op == Op.SHIFT:
        b = c
        c = 1.0
    elif op == Op.ADD or op == Op.SUB or op == Op.FMOD:
        c = 1.0
    elif op != Op.ADD_SCALED:
        return math.nan
    if a != np.floor(a) or b != np.floor(b) or c != np.floor(c) or max(abs(a), abs(b), abs(c)) > _EXACT_INTEGER:
        return math.nan
    if op == Op.FMOD:
        return a % b if a >= 0 and b > 0 else math.nan
    return a - b if op == Op.SUB else c * a + b


@inner(forceinline=True)
def enclose(op: int, a: Interval, b: Interval, c: float) -> Interval:
    """Evaluate one instruction of a tape in interval arithmetic.

    Args:
        op: The instruction's `Op`.
        a: The range of its first operand, which must be finite.
        b: The range of its second operand, which must be finite.
        c: Its constant.

    Returns:
        An interval that contains the exact result for all operands in those ranges.
    """
    if op == Op.ADD_SCALED:
        return add(scale(a, c), b)
    if op == Op.SCALE:
        return scale(a, c)
    if op == Op.SHIFT:
        return add(a, (c, c))
    return _enclose_rarer(op, a, b, c)


@inner()
def _enclose_rarer(op: int, a: Interval, b: Interval, c: float) -> Interval:
    """The less frequent cases of `enclose`, kept apart so that only the frequent ones are inlined."""
    if op == Op.ADD:
        return add(a, b)
    if op == Op.SUB:
        return add(a, (-b[1], -b[0]))
    if op == Op.MUL:
        return multiply(a, b)
    if op == Op.DIV:
        return multiply(a, reciprocal(b)) if b[0] > 0 or b[1] < 0 else NO_INTERVAL
    if op == Op.CONST:
        return c, c
    if op == Op.SQ:
        return square(a)
    if op == Op.FMIN:
        return min(a[0], b[0]), min(a[1], b[1])
    if op == Op.FMAX:
        return max(a[0], b[0]), max(a[1], b[1])
    if op == Op.FABS:
        return _magnitude(a)
    if Op.LT <= op <= Op.OR:
        return _logic(op, a, b)
    if op == Op.IF_ELSE_ZERO:
        surely, maybe = truth_of(a)
        if surely:
            return b
        return (min(b[0], 0.0), max(b[1], 0.0)) if maybe else (0.0, 0.0)
    if op == Op.SIN or op == Op.COS:
        return sin_or_cos(a, op == Op.COS)
    if op == Op.SQRT:
        return square_root(a)
    if op == Op.INV:
        return reciprocal(a)
    if op == Op.POW:
        return _power(a, b)
    if op == Op.ATAN2:
        return _atan2(a, b)
    if op == Op.HYPOT:
        return _hypot(a, b)
    if op == Op.FMOD:
        return _remainder(a, b)
    if op == Op.COPYSIGN:
        return _copysign(a, b)
    if op == Op.SIGN:
        return np.sign(a[0]), np.sign(a[1])
    if op == Op.FLOOR:
        return np.floor(a[0]), np.floor(a[1])
    if op == Op.CEIL:
        return np.ceil(a[0]), np.ceil(a[1])
    if op == Op.COSH:
        return cosh(a)
    if op == Op.ACOS:
        return widen(math.acos(a[1]), math.acos(a[0]), LIBRARY)
    return NO_INTERVAL if op == Op.TAN and _contains_phase(a, math.pi / 2, math.pi) else monotone(op, a)
