"""Running a tape on a whole set at once, in affine arithmetic.

Each value is centre + slopes . xi +- slack, where the symbols xi lie in [-1, 1] and are shared by all values. A
nonlinear operation is replaced by a line, and what that misses becomes a new symbol. So a saturated input that
reaches both the plant and its estimator errs alike in both, and the error cancels where the input does.
"""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Op, Tape
from gym_lyapunov.symbolic.jit import inner
from gym_lyapunov.verify import forms, intervals
from gym_lyapunov.verify.derivatives import curvature, slopes
from gym_lyapunov.verify.forms import ROUGH, SMOOTH, UNDEFINED, middle_and_radius
from gym_lyapunov.verify.intervals import OVERFLOW, ROUNDING, TINY, Interval, add, counted, enclose, scale

USES = (*forms.USES, forms.__name__, intervals.__name__)
MOST_SYMBOLS = 2048
SUMMING = 1 + 2.0**-41  # covers the rounding of a sum of so many non-negative terms
_PRODUCT_ROUNDING = SUMMING**8  # the same, for the few such sums in a product
_WORTH_A_SYMBOL = 1e-4  # of a value's reach: a smaller error is added to its slack
_NARROW = 1e-7  # of its size: over less, a chord's slope is lost in rounding
_OVERHEAD, _NONLINEAR_OVERHEAD = 40, 400  # the work of an operation, besides one for each symbol
USED, WORK, PARAMETER, TWINS = range(4)
"""Places in `Values.counts`. See `_product` for the last two."""


class Values(NamedTuple):
    """A row for each register, and a last one to work in. A row of `slopes` is zero beyond its `length`."""

    centre: np.ndarray
    slopes: np.ndarray  # (registers, symbols)
    slack: np.ndarray
    length: np.ndarray
    reach: np.ndarray  # at least the sum of the slopes' sizes and the slack
    tight: np.ndarray  # whether it is no more than that, and the range has been narrowed to it
    ranges: np.ndarray  # (registers, 2), by plain interval arithmetic
    status: np.ndarray
    is_truth: np.ndarray  # whether it is known to be 0 or 1
    counts: np.ndarray  # the symbols that are USED, the WORK so far, a PARAMETER's symbol, and how many have TWINS


def make_values(registers: int, symbols: int) -> Values:
    assert symbols <= MOST_SYMBOLS
    rows = registers + 1
    return Values(
        centre=np.zeros(rows),
        slopes=np.zeros((rows, symbols)),
        slack=np.zeros(rows),
        length=np.zeros(rows, dtype=np.int64),
        reach=np.zeros(rows),
        tight=np.zeros(rows, dtype=np.bool_),
        ranges=np.tile([-np.inf, np.inf], (rows, 1)),
        status=np.zeros(rows, dtype=np.int64),
        is_truth=np.zeros(rows, dtype=np.bool_),
        counts=np.zeros(4, dtype=np.int64),
    )


@inner(forceinline=True)
def size_of(row: np.ndarray, length: int) -> float:
    """The sum of the sizes of its first entries. Four sums at once are faster than one."""
    a = b = c = d = 0.0
    for k in range(length // 4):
        a += abs(row[4 * k])
        b += abs(row[4 * k + 1])
        c += abs(row[4 * k + 2])
        d += abs(row[4 * k + 3])
    for k in range(length - length % 4, length):
        a += abs(row[k])
    return (a + b + c + d) * SUMMING


@inner()
def narrowed(values: Values, i: int) -> Interval:
    """The register's range, by both its own and its slopes."""
    if not values.tight[i]:
        reach = (size_of(values.slopes[i], values.length[i]) + values.slack[i]) * SUMMING
        centre = values.centre[i], values.centre[i]
        low, high = add(centre, (-reach, reach)) if reach else centre
        values.ranges[i, 0], values.ranges[i, 1] = max(low, values.ranges[i, 0]), min(high, values.ranges[i, 1])
        values.reach[i], values.tight[i] = reach, True
        values.counts[WORK] += values.length[i]
        if not math.isfinite(low + high):
            values.status[i] = UNDEFINED
    return values.ranges[i, 0], values.ranges[i, 1]


@inner(forceinline=True)
def _combine(values: Values, out: int, a: float, i: int, b: float, j: int, shift: float) -> None:
    """out = a times i, plus b times j, plus the shift."""
    length = max(values.length[i], values.length[j])
    first = values.slopes[i]
    second = values.slopes[j]
    result = values.slopes[out]
    for k in range(length):
        result[k] = a * first[k] + b * second[k]
    for k in range(length, values.length[out]):
        result[k] = 0.0
    reach = abs(a) * values.reach[i] + abs(b) * values.reach[j]
    rounding = ROUNDING * (reach + abs(a * values.centre[i]) + abs(b * values.centre[j]) + abs(shift)) + TINY
    values.centre[out] = a * values.centre[i] + b * values.centre[j] + shift
    values.slack[out] = (abs(a) * values.slack[i] + abs(b) * values.slack[j] + rounding) * SUMMING
    values.reach[out], values.length[out], values.tight[out] = (reach + 2 * rounding) * SUMMING, length, False
    values.counts[WORK] += length + _OVERHEAD


@inner()
def _line(values: Values, out: int, a: float, i: int, b: float, j: int, rest: Interval) -> None:
    """The same, plus an unknown number within `rest`."""
    shift, error = middle_and_radius(rest)
    _combine(values, out, a, i, b, j, shift)
    used = values.counts[USED]
    if error > _WORTH_A_SYMBOL * values.reach[out] and error > 4 * values.slack[out] and used < values.slopes.shape[1]:
        values.slopes[out, used], values.length[out] = error, used + 1
        values.counts[USED] += 1
    else:
        values.slack[out] = (values.slack[out] + error) * SUMMING
    values.reach[out] = (values.reach[out] + error) * SUMMING
    values.counts[WORK] += _NONLINEAR_OVERHEAD


@inner()
def set_constant(values: Values, out: int, value: float) -> None:
    for k in range(values.length[out]):
        values.slopes[out, k] = 0.0
    values.centre[out], values.slack[out], values.reach[out], values.length[out] = value, 0.0, 0.0, 0
    values.ranges[out, 0] = values.ranges[out, 1] = value
    values.tight[out], values.status[out], values.is_truth[out] = True, SMOOTH, value == 0 or value == 1


@inner()
def _product(values: Values, out: int, i: int, j: int) -> None:
    """The product of the two deviations is what the line misses. A symbol times itself is never negative.

    An uncertain parameter multiplies the state in many places, and those terms largely cancel. So that they do here,
    each of the first symbols may have a twin, which stands for its product with the parameter's symbol.
    """
    first = values.slopes[i]
    second = values.slopes[j]
    signed = 0.0
    sizes = 0.0
    for k in range(min(values.length[i], values.length[j])):
        signed = signed + first[k] * second[k]
        sizes = sizes + abs(first[k] * second[k])
    twins = values.counts[TWINS]
    parameter = values.counts[PARAMETER]
    p = first[parameter]
    q = second[parameter]
    twinned = 0.0
    if twins and (p or q):
        # Each sum counts the parameter's own square as |p q|, but its twin takes only half of that: its swing.
        twinned = abs(p) * size_of(second, twins) + abs(q) * size_of(first, twins) - 1.5 * abs(p * q)

    a = values.centre[i]
    b = values.centre[j]
    most = values.reach[i] * values.reach[j]
    error = (most * _PRODUCT_ROUNDING - sizes / 2 - twinned + ROUNDING * abs(a * b)) * SUMMING + TINY
    _line(values, out, b, i, a, j, add(add((-a * b, -a * b), (signed / 2, signed / 2)), (-error, error)))
    if twinned:
        result = values.slopes[out]
        for k in range(twins):
            result[twins + k] += p * q / 2 if k == parameter else p * second[k] + q * first[k]
        values.slack[out] = (values.slack[out] + ROUNDING * values.reach[out]) * SUMMING
        values.reach[out] = (values.reach[out] + most) * _PRODUCT_ROUNDING
        values.length[out] = max(values.length[out], 2 * twins)
        values.counts[WORK] += 3 * twins


@inner()
def _larger(values: Values, out: int, i: int, j: int, sign: float) -> None:
    """The larger of two values or, with a sign of -1, the smaller. Where they may cross, by the chord of the kink."""
    spare = len(values.centre) - 1
    _combine(values, spare, sign, i, -sign, j, 0.0)
    first = (values.ranges[i, 0], values.ranges[i, 1])
    second = (values.ranges[j, 0], values.ranges[j, 1])
    values.ranges[spare, 0], values.ranges[spare, 1] = scale(add(first, (-second[1], -second[0])), sign)
    low, high = narrowed(values, spare)
    if low >= 0 or high <= 0:
        _combine(values, out, 1.0 if low >= 0 else 0.0, i, 0.0 if low >= 0 else 1.0, j, 0.0)
        return
    share = 1 - (1 - high / (high - low))  # so that 1 - share is exact
    gap = max(-share * low, (1 - share) * high) * SUMMING
    _line(values, out, share, i, 1 - share, j, (0.0, gap) if sign > 0 else (-gap, 0.0))


@inner()
def _less_a_line(op: int, x: float, y: float, a: float, b: float) -> Interval:
    """The operation at (x, y), less a x + b y."""
    return add(enclose(op, (x, x), (y, y), 0.0), add(scale((x, x), -a), scale((y, y), -b)))


@inner()
def _curve(values: Values, out: int, op: int, i: int, j: int, result: Interval) -> bool:
    """By its chord, or by the mean value theorem, or by its range alone. False if it jumps there."""
    x = (values.ranges[i, 0], values.ranges[i, 1])
    y = (values.ranges[j, 0], values.ranges[j, 1])
    (x_middle, x_radius) = middle_and_radius(x)
    (y_middle, y_radius) = middle_and_radius(y)
    bend = curvature(op, x, result)
    if math.isfinite(bend[0] + bend[1]) and x_radius > _NARROW * (1 + abs(x_middle)):
        at_low = enclose(op, (x[0], x[0]), y, 0.0)
        at_high = enclose(op, (x[1], x[1]), y, 0.0)
        a = (at_high[0] - at_low[0]) / (x[1] - x[0])
        b = 0.0
        at_low = add(at_low, scale((x[0], x[0]), -a))
        at_high = add(at_high, scale((x[1], x[1]), -a))
        sag = scale((min(bend[0], 0.0), max(bend[1], 0.0)), -0.5 * x_radius**2 * SUMMING)
        rest = add((min(at_low[0], at_high[0]), max(at_low[1], at_high[1])), sag)
    else:
        by_x, by_y = slopes(op, x, y, 0.0, result)
        if not math.isfinite(by_x[0] + by_x[1] + by_y[0] + by_y[1]):
            _line(values, out, 0.0, i, 0.0, j, result)
            return False
        (a, a_radius) = middle_and_radius(by_x)
        (b, b_radius) = middle_and_radius(by_y)
        error = (a_radius * x_radius + b_radius * y_radius) * SUMMING
        rest = add(_less_a_line(op, x_middle, y_middle, a, b), (-error, error))
    if rest[1] - rest[0] <= result[1] - result[0]:
        _line(values, out, a, i, b, j, rest)
    else:
        _line(values, out, 0.0, i, 0.0, j, result)
    return True


@inner()
def _nonlinear(values: Values, out: int, op: int, i: int, j: int, result: Interval) -> bool:
    """False if the operation jumps on these operands."""
    x = (values.ranges[i, 0], values.ranges[i, 1])
    spare = len(values.centre) - 1
    if op == Op.MUL:
        _product(values, out, i, j)
    elif op == Op.DIV:
        inverse = enclose(Op.INV.value, (values.ranges[j, 0], values.ranges[j, 1]), x, 0.0)
        _curve(values, spare, Op.INV.value, j, j, inverse)
        values.ranges[spare, 0], values.ranges[spare, 1] = inverse
        narrowed(values, spare)
        _product(values, out, i, spare)
    elif op == Op.FMIN or op == Op.FMAX:
        _larger(values, out, i, j, 1.0 if op == Op.FMAX else -1.0)
    elif op == Op.FABS and x[0] < 0 < x[1]:
        slope = (x[1] + x[0]) / (x[1] - x[0])
        gap = max(-x[0] * (1 + slope), x[1] * (1 - slope)) * SUMMING
        _line(values, out, slope, i, 0.0, i, (0.0, gap))
    elif op == Op.FLOOR or op == Op.CEIL:  # as a sensor's resolution: the value itself, with an error
        _line(values, out, 1.0, i, 0.0, i, (-1.0, 0.0) if op == Op.FLOOR else (0.0, 1.0))
        return False
    elif op == Op.IF_ELSE_ZERO and (x[0] > 0 or x[1] < 0):
        _combine(values, out, 1.0, j, 0.0, j, 0.0)
    elif op == Op.IF_ELSE_ZERO and values.is_truth[i]:  # both sides of a `where` then share the condition's symbol
        _product(values, out, i, j)
        return False
    elif op == Op.NOT and values.is_truth[i]:
        _combine(values, out, -1.0, i, 0.0, i, 1.0)
    else:
        return _curve(values, out, op, i, j, result)
    return True


@inner()
def run(tape: Tape, values: Values) -> None:
    """Run the tape on the values in its first registers."""
    ranges = values.ranges
    status = values.status
    for k in range(len(tape.code)):
        op = np.int64(tape.code[k, 0])
        out = np.int64(tape.code[k, 1])
        c = tape.constants[k]
        i = np.int64(tape.code[k, 2])
        j = np.int64(tape.code[k, 3])
        if op == Op.CONST:
            set_constant(values, out, c)
            continue
        linear = op == Op.ADD_SCALED or op == Op.SCALE or op == Op.SHIFT or op == Op.ADD or op == Op.SUB
        if not linear:
            narrowed(values, i)
            narrowed(values, j)
        a = (ranges[i, 0], ranges[i, 1])
        b = (ranges[j, 0], ranges[j, 1])
        state = max(status[i], status[j])
        if op == Op.IF_ELSE_ZERO and status[i] != UNDEFINED and a[0] == 0 and a[1] == 0:
            set_constant(values, out, 0.0)
            continue
        result = enclose(op, a, b, c)
        if state == UNDEFINED or not abs(result[0]) + abs(result[1]) < OVERFLOW:
            status[out] = UNDEFINED
            continue
        if a[0] == a[1] and (op == Op.SHIFT or b[0] == b[1]):
            whole = counted(op, a[0], b[0], c)
            if not math.isnan(whole):
                result = whole, whole
        if result[0] == result[1]:
            set_constant(values, out, result[0])
            continue
        if op == Op.ADD_SCALED or op == Op.SCALE:
            _combine(values, out, c, i, 1.0 if op == Op.ADD_SCALED else 0.0, j, 0.0)
        elif op == Op.SHIFT:
            _combine(values, out, 1.0, i, 0.0, j, c)
        elif linear:
            _combine(values, out, 1.0, i, 1.0 if op == Op.ADD else -1.0, j, 0.0)
        elif not _nonlinear(values, out, op, i, j, result):
            state = ROUGH
        ranges[out, 0], ranges[out, 1] = result
        status[out], values.is_truth[out] = state, Op.LT <= op <= Op.OR
