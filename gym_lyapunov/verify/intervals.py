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
EPSILON = 2.0**-52
OVERFLOW = 1e100  # a larger value counts as undefined, so that products of a few stay finite
TINY = 1e-100  # covers underflow, and stays far from the slow denormal range

_SMALL = 2.0**26  # products and sums of whole numbers up to this are exact
_PHASE_SLACK = 1e-12  # covers the rounding of pi, and of the quotient by a period
NO_INTERVAL = (math.nan, math.nan)


@inner(forceinline=True)
def widen(low: float, high: float, relative: float) -> Interval:
    return low - (abs(low) * relative + TINY), high + (abs(high) * relative + TINY)


@inner(forceinline=True)
def add(a: Interval, b: Interval) -> Interval:
    """A sum cannot underflow, so a zero stays exact."""
    low = a[0] + b[0]
    high = a[1] + b[1]
    return low - abs(low) * ROUNDING, high + abs(high) * ROUNDING


@inner(forceinline=True)
def _is_zero(a: Interval) -> bool:
    """A zero must stay exact in products and roots, or sqrt(2 g max(h - 2, 0)) would be undefined below h = 2."""
    return a[0] == 0 and a[1] == 0


@inner(forceinline=True)
def multiply(a: Interval, b: Interval) -> Interval:
    if (_is_zero(a) and math.isfinite(b[0] + b[1])) or (_is_zero(b) and math.isfinite(a[0] + a[1])):
        return 0.0, 0.0
    p = a[0] * b[0]
    q = a[0] * b[1]
    r = a[1] * b[0]
    s = a[1] * b[1]
    return widen(min(min(p, q), min(r, s)), max(max(p, q), max(r, s)), ROUNDING)


@inner(forceinline=True)
def scale(a: Interval, c: float) -> Interval:
    if _is_zero(a) and math.isfinite(c):
        return 0.0, 0.0
    return widen(min(a[0] * c, a[1] * c), max(a[0] * c, a[1] * c), ROUNDING)


@inner(forceinline=True)
def _size(a: Interval) -> Interval:
    return max(max(a[0], -a[1]), 0.0), max(-a[0], a[1])


@inner()
def square(a: Interval) -> Interval:
    low, high = _size(a)
    low, high = widen(low * low, high * high, ROUNDING)
    return max(low, 0.0), high


@inner()
def reciprocal(a: Interval) -> Interval:
    return widen(1 / a[1], 1 / a[0], ROUNDING) if a[0] > 0 or a[1] < 0 else NO_INTERVAL


@inner()
def square_root(a: Interval) -> Interval:
    if not a[0] >= 0:
        return NO_INTERVAL
    low, high = widen(math.sqrt(a[0]), math.sqrt(a[1]), ROUNDING)
    return max(low, 0.0), 0.0 if _is_zero(a) else high


@inner()
def _meets(a: Interval, phase: float, period: float) -> bool:
    """Whether the interval may hold phase + k period for a whole k."""
    slack = _PHASE_SLACK * (1 + abs(a[0]) + abs(a[1]))
    return bool(np.floor((a[1] + slack - phase) / period) >= np.ceil((a[0] - slack - phase) / period))


@inner()
def wave(a: Interval, cosine: bool) -> Interval:
    p, q = (math.cos(a[0]), math.cos(a[1])) if cosine else (math.sin(a[0]), math.sin(a[1]))
    low, high = widen(min(p, q), max(p, q), LIBRARY)
    crest = 0.0 if cosine else math.pi / 2
    return -1.0 if _meets(a, crest + math.pi, 2 * math.pi) else low, 1.0 if _meets(a, crest, 2 * math.pi) else high


@inner()
def _rising(op: int, x: float) -> float:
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
    return widen(_rising(op, a[0]), _rising(op, a[1]), LIBRARY)


@inner()
def cosh(a: Interval) -> Interval:
    return widen(math.cosh(_size(a)[0]), math.cosh(_size(a)[1]), LIBRARY)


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
def _length(a: Interval, b: Interval) -> Interval:
    (a_low, a_high) = _size(a)
    (b_low, b_high) = _size(b)
    low, high = widen(math.hypot(a_low, b_low), math.hypot(a_high, b_high), LIBRARY)
    return max(low, 0.0), high


@inner()
def meets_the_cut(y: Interval, x: Interval) -> bool:
    """Where the angle of (x, y) jumps by a full turn."""
    return x[0] <= 0 and y[0] <= 0 <= y[1]


@inner()
def _angle(y: Interval, x: Interval) -> Interval:
    """Away from the cut, a box is seen between two of its corners."""
    if meets_the_cut(y, x):
        return widen(-math.pi, math.pi, LIBRARY)
    p = math.atan2(y[0], x[0])
    q = math.atan2(y[0], x[1])
    r = math.atan2(y[1], x[0])
    s = math.atan2(y[1], x[1])
    return widen(min(min(p, q), min(r, s)), max(max(p, q), max(r, s)), LIBRARY)


@inner()
def quotients(a: Interval, b: Interval) -> Interval:
    """The whole numbers of times that b may go into a."""
    low, high = multiply(a, reciprocal(b))
    return np.trunc(low), np.trunc(high)


@inner()
def _remainder(a: Interval, b: Interval) -> Interval:
    if not (b[0] > 0 or b[1] < 0):
        return NO_INTERVAL
    times = quotients(a, b)
    most = _size(b)[1]
    low, high = add(a, scale(multiply(times, b), -1.0))
    return max(low, -most if a[0] < 0 else 0.0), min(high, most if a[1] > 0 else 0.0)


@inner()
def _with_sign(a: Interval, b: Interval) -> Interval:
    """A zero may have either sign."""
    low, high = _size(a)
    return low if b[0] > 0 else -high, -low if b[1] < 0 else high


@inner()
def truth_of(a: Interval) -> Interval:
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
def counted(op: int, a: float, b: float, c: float) -> float:
    """The exact result of an operation on small whole numbers, such as a policy's count of samples; or else NaN."""
    if op == Op.SHIFT:
        b = c
        c = 1.0
    elif op == Op.ADD or op == Op.SUB or op == Op.FMOD:
        c = 1.0
    elif op != Op.ADD_SCALED:
        return math.nan
    if a != np.floor(a) or b != np.floor(b) or c != np.floor(c) or max(abs(a), abs(b), abs(c)) > _SMALL:
        return math.nan
    if op == Op.FMOD:
        return a % b if a >= 0 and b > 0 else math.nan
    return a - b if op == Op.SUB else c * a + b


@inner(forceinline=True)
def enclose(op: int, a: Interval, b: Interval, c: float) -> Interval:
    """An interval that holds the operation's exact result for all operands in a and b, which must be finite."""
    if op == Op.ADD_SCALED:
        return add(scale(a, c), b)
    if op == Op.SCALE:
        return scale(a, c)
    if op == Op.SHIFT:
        return add(a, (c, c))
    return _enclose_rarer(op, a, b, c)


@inner()
def _enclose_rarer(op: int, a: Interval, b: Interval, c: float) -> Interval:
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
        return _size(a)
    if Op.LT <= op <= Op.OR:
        return _logic(op, a, b)
    if op == Op.IF_ELSE_ZERO:
        surely, maybe = truth_of(a)
        if surely:
            return b
        return (min(b[0], 0.0), max(b[1], 0.0)) if maybe else (0.0, 0.0)
    if op == Op.SIN or op == Op.COS:
        return wave(a, op == Op.COS)
    if op == Op.SQRT:
        return square_root(a)
    if op == Op.INV:
        return reciprocal(a)
    if op == Op.POW:
        return _power(a, b)
    if op == Op.ATAN2:
        return _angle(a, b)
    if op == Op.HYPOT:
        return _length(a, b)
    if op == Op.FMOD:
        return _remainder(a, b)
    if op == Op.COPYSIGN:
        return _with_sign(a, b)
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
    return NO_INTERVAL if op == Op.TAN and _meets(a, math.pi / 2, math.pi) else monotone(op, a)
