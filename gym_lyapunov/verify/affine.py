"""Running a tape on a whole zonotope at once, in affine arithmetic.

Each value is an affine form `centre + generators @ xi +- slack`. The noise symbols xi lie in [-1, 1] and are shared
by all values, and the slack is an interval remainder that is not shared. A nonlinear operation is linearised, and its
linearisation error becomes a new symbol. So a saturated input that reaches both the plant and its estimator has the
same error in both, and that error cancels where the input does.
"""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Op, Tape
from gym_lyapunov.symbolic.jit import inner
from gym_lyapunov.verify import forms, intervals
from gym_lyapunov.verify.derivatives import partial_derivatives, second_derivative
from gym_lyapunov.verify.forms import DISCONTINUOUS, SMOOTH, UNDEFINED, middle_and_radius
from gym_lyapunov.verify.intervals import OVERFLOW, ROUNDING, TINY, Interval, add, enclose, exact_integer_result, scale

USES = (*forms.USES, forms.__name__, intervals.__name__)
MOST_SYMBOLS = 2048
SUM_ROUNDING = 1 + 2.0**-41  # covers the rounding of a sum of up to MOST_SYMBOLS non-negative terms
_PRODUCT_ROUNDING = SUM_ROUNDING**8  # covers the rounding of the few such sums in a product
_NEW_SYMBOL_THRESHOLD = 1e-4  # of a value's radius: a smaller error goes into its slack
_SLACK_RATIO = 4  # an error also gets no symbol unless it is this many times the slack
_NARROW = 1e-7  # relative width of a range below which a chord's slope is lost in rounding
_OVERHEAD = 40  # the work of an operation, besides one unit for each symbol
_NONLINEAR_OVERHEAD = 400  # the further work of a nonlinear one
USED, WORK, PARAMETER, PRODUCTS = range(4)
"""Indices into `AffineForms.counts`. See `_product` for the last two."""


class AffineForms(NamedTuple):
    """The affine form of each register of a tape. Each array has a row for each register, and a last one to work in.

    Attributes:
        centre: The value at xi = 0.
        generators: The coefficient of each noise symbol, of shape (rows, symbols).
        slack: The half-width of the interval remainder.
        length: The number of a row's coefficients that are in use. The others are zero.
        radius: An upper bound on the sum of the absolute coefficients and the slack.
        tight: Whether the radius has been recomputed from the coefficients, and the range narrowed to it.
        ranges: An enclosure by plain interval arithmetic, of shape (rows, 2).
        status: `SMOOTH`, `DISCONTINUOUS` or `UNDEFINED`.
        is_truth: Whether the value is known to be 0 or 1.
        counts: Four integers: the number of symbols `USED`, the `WORK` so far, the symbol of an uncertain
            `PARAMETER`, and the number of symbols whose `PRODUCTS` with that one have symbols too.
    """

    centre: np.ndarray
    generators: np.ndarray
    slack: np.ndarray
    length: np.ndarray
    radius: np.ndarray
    tight: np.ndarray
    ranges: np.ndarray
    status: np.ndarray
    is_truth: np.ndarray
    counts: np.ndarray


def make_affine_forms(registers: int, symbols: int) -> AffineForms:
    """Allocate the affine forms for a tape.

    Args:
        registers: The number of the tape's registers.
        symbols: The number of noise symbols to make room for, at most `MOST_SYMBOLS`.

    Returns:
        Forms that are zero, with unbounded ranges.
    """
    assert symbols <= MOST_SYMBOLS
    rows = registers + 1
    return AffineForms(
        centre=np.zeros(rows),
        generators=np.zeros((rows, symbols)),
        slack=np.zeros(rows),
        length=np.zeros(rows, dtype=np.int64),
        radius=np.zeros(rows),
        tight=np.zeros(rows, dtype=np.bool_),
        ranges=np.tile([-np.inf, np.inf], (rows, 1)),
        status=np.zeros(rows, dtype=np.int64),
        is_truth=np.zeros(rows, dtype=np.bool_),
        counts=np.zeros(4, dtype=np.int64),
    )


@inner(forceinline=True)
def norm_1(row: np.ndarray, length: int) -> float:
    """Bound the 1-norm of the first entries of a vector. Four partial sums are faster than one.

    Args:
        row: The vector.
        length: The number of entries to sum, at most `MOST_SYMBOLS`.

    Returns:
        The sum of their absolute values, rounded up.
    """
    a = b = c = d = 0.0
    for k in range(length // 4):
        a += abs(row[4 * k])
        b += abs(row[4 * k + 1])
        c += abs(row[4 * k + 2])
        d += abs(row[4 * k + 3])
    for k in range(length - length % 4, length):
        a += abs(row[k])
    return (a + b + c + d) * SUM_ROUNDING


@inner()
def narrowed(values: AffineForms, i: int) -> Interval:
    """Intersect a register's interval enclosure with the range of its affine form, in place.

    Args:
        values: The forms. The register becomes `UNDEFINED` if the range of its form is not finite.
        i: The register.

    Returns:
        The narrowed range.
    """
    if not values.tight[i]:
        radius = (norm_1(values.generators[i], values.length[i]) + values.slack[i]) * SUM_ROUNDING
        centre = values.centre[i], values.centre[i]
        low, high = add(centre, (-radius, radius)) if radius else centre
        values.ranges[i, 0] = max(low, values.ranges[i, 0])
        values.ranges[i, 1] = min(high, values.ranges[i, 1])
        values.radius[i] = radius
        values.tight[i] = True
        values.counts[WORK] += values.length[i]
        if not math.isfinite(low + high):
            values.status[i] = UNDEFINED
    return values.ranges[i, 0], values.ranges[i, 1]


@inner(forceinline=True)
def _combine(values: AffineForms, out: int, a: float, i: int, b: float, j: int, shift: float) -> None:
    """Set register `out` to `a * register i + b * register j + shift`. Rounding errors go into its slack."""
    length = max(values.length[i], values.length[j])
    first = values.generators[i]
    second = values.generators[j]
    result = values.generators[out]
    for k in range(length):
        result[k] = a * first[k] + b * second[k]
    for k in range(length, values.length[out]):
        result[k] = 0.0
    radius = abs(a) * values.radius[i] + abs(b) * values.radius[j]
    rounding = ROUNDING * (radius + abs(a * values.centre[i]) + abs(b * values.centre[j]) + abs(shift)) + TINY
    values.centre[out] = a * values.centre[i] + b * values.centre[j] + shift
    values.slack[out] = (abs(a) * values.slack[i] + abs(b) * values.slack[j] + rounding) * SUM_ROUNDING
    values.radius[out] = (radius + 2 * rounding) * SUM_ROUNDING
    values.length[out] = length
    values.tight[out] = False
    values.counts[WORK] += length + _OVERHEAD


@inner()
def _combine_with_error(values: AffineForms, out: int, a: float, i: int, b: float, j: int, remainder: Interval) -> None:
    """Set register `out` to `a * register i + b * register j`, plus an unknown number within `remainder`."""
    shift, error = middle_and_radius(remainder)
    _combine(values, out, a, i, b, j, shift)
    used = values.counts[USED]
    significant = error > _NEW_SYMBOL_THRESHOLD * values.radius[out] and error > _SLACK_RATIO * values.slack[out]
    if significant and used < values.generators.shape[1]:
        values.generators[out, used] = error
        values.length[out] = used + 1
        values.counts[USED] += 1
    else:
        values.slack[out] = (values.slack[out] + error) * SUM_ROUNDING
    values.radius[out] = (values.radius[out] + error) * SUM_ROUNDING
    values.counts[WORK] += _NONLINEAR_OVERHEAD


@inner()
def set_constant(values: AffineForms, out: int, value: float) -> None:
    """Set a register to an exact number.

    Args:
        values: The forms, which are changed in place.
        out: The register.
        value: The number.
    """
    for k in range(values.length[out]):
        values.generators[out, k] = 0.0
    values.centre[out] = value
    values.slack[out] = 0.0
    values.radius[out] = 0.0
    values.length[out] = 0
    values.ranges[out, 0] = values.ranges[out, 1] = value
    values.tight[out] = True
    values.status[out] = SMOOTH
    values.is_truth[out] = value == 0 or value == 1


@inner()
def _product(values: AffineForms, out: int, i: int, j: int) -> None:
    """Set register `out` to the product of registers i and j.

    The linearisation error is the product of their deviations from their centres, in which a symbol's square is never
    negative. An uncertain parameter multiplies the state in many places, and those terms largely cancel. So that they
    do here, each of the first symbols may have a product symbol, which stands for its product with the parameter's.
    """
    first = values.generators[i]
    second = values.generators[j]
    signed = 0.0
    sizes = 0.0
    for k in range(min(values.length[i], values.length[j])):
        signed += first[k] * second[k]
        sizes += abs(first[k] * second[k])
    n_products = values.counts[PRODUCTS]
    parameter = values.counts[PARAMETER]
    p = first[parameter]
    q = second[parameter]
    captured = 0.0
    if n_products and (p or q):
        # Each sum counts the parameter's own square as |p q|, but the square varies by only half of that.
        captured = abs(p) * norm_1(second, n_products) + abs(q) * norm_1(first, n_products) - 1.5 * abs(p * q)

    a = values.centre[i]
    b = values.centre[j]
    most = values.radius[i] * values.radius[j]
    error = (most * _PRODUCT_ROUNDING - sizes / 2 - captured + ROUNDING * abs(a * b)) * SUM_ROUNDING + TINY
    offset = add((-a * b, -a * b), (signed / 2, signed / 2))
    _combine_with_error(values, out, b, i, a, j, add(offset, (-error, error)))
    if captured:
        result = values.generators[out]
        for k in range(n_products):
            result[n_products + k] += p * q / 2 if k == parameter else p * second[k] + q * first[k]
        values.slack[out] = (values.slack[out] + ROUNDING * values.radius[out]) * SUM_ROUNDING
        values.radius[out] = (values.radius[out] + most) * _PRODUCT_ROUNDING
        values.length[out] = max(values.length[out], 2 * n_products)
        values.counts[WORK] += 3 * n_products


@inner()
def _max_or_min(values: AffineForms, out: int, i: int, j: int, sign: float) -> None:
    """Set register `out` to the maximum or, with a sign of -1, the minimum. A kink is replaced by its chord."""
    spare = len(values.centre) - 1
    _combine(values, spare, sign, i, -sign, j, 0.0)
    first = (values.ranges[i, 0], values.ranges[i, 1])
    second = (values.ranges[j, 0], values.ranges[j, 1])
    values.ranges[spare, 0], values.ranges[spare, 1] = scale(add(first, (-second[1], -second[0])), sign)
    low, high = narrowed(values, spare)
    if low >= 0 or high <= 0:
        _combine(values, out, 1.0 if low >= 0 else 0.0, i, 0.0 if low >= 0 else 1.0, j, 0.0)
        return
    slope = 1 - (1 - high / (high - low))  # rounded so that 1 - slope is exact
    gap = max(-slope * low, (1 - slope) * high) * SUM_ROUNDING
    _combine_with_error(values, out, slope, i, 1 - slope, j, (0.0, gap) if sign > 0 else (-gap, 0.0))


@inner()
def _linearization_error(op: int, x: float, y: float, a: float, b: float) -> Interval:
    """Enclose `op(x, y) - (a * x + b * y)` at one point."""
    return add(enclose(op, (x, x), (y, y), 0.0), add(scale((x, x), -a), scale((y, y), -b)))


@inner()
def _linearize(values: AffineForms, out: int, op: int, i: int, j: int, result: Interval) -> bool:
    """Enclose an operation by its chord, by the mean value theorem, or by its range alone. False if it may jump."""
    x = (values.ranges[i, 0], values.ranges[i, 1])
    y = (values.ranges[j, 0], values.ranges[j, 1])
    x_middle, x_radius = middle_and_radius(x)
    y_middle, y_radius = middle_and_radius(y)
    second_order = second_derivative(op, x, result)
    if math.isfinite(second_order[0] + second_order[1]) and x_radius > _NARROW * (1 + abs(x_middle)):
        at_low = enclose(op, (x[0], x[0]), y, 0.0)
        at_high = enclose(op, (x[1], x[1]), y, 0.0)
        a = (at_high[0] - at_low[0]) / (x[1] - x[0])
        b = 0.0
        at_low = add(at_low, scale((x[0], x[0]), -a))
        at_high = add(at_high, scale((x[1], x[1]), -a))
        sag = scale((min(second_order[0], 0.0), max(second_order[1], 0.0)), -0.5 * x_radius**2 * SUM_ROUNDING)
        remainder = add((min(at_low[0], at_high[0]), max(at_low[1], at_high[1])), sag)
    else:
        by_x, by_y = partial_derivatives(op, x, y, 0.0, result)
        if not math.isfinite(by_x[0] + by_x[1] + by_y[0] + by_y[1]):
            _combine_with_error(values, out, 0.0, i, 0.0, j, result)
            return False
        a, a_radius = middle_and_radius(by_x)
        b, b_radius = middle_and_radius(by_y)
        error = (a_radius * x_radius + b_radius * y_radius) * SUM_ROUNDING
        remainder = add(_linearization_error(op, x_middle, y_middle, a, b), (-error, error))
    if remainder[1] - remainder[0] <= result[1] - result[0]:
        _combine_with_error(values, out, a, i, b, j, remainder)
    else:
        _combine_with_error(values, out, 0.0, i, 0.0, j, result)
    return True


@inner()
def _nonlinear(values: AffineForms, out: int, op: int, i: int, j: int, result: Interval) -> bool:
    """Set register `out` to the result of a nonlinear operation. False if it may jump on these operands."""
    x = (values.ranges[i, 0], values.ranges[i, 1])
    spare = len(values.centre) - 1
    if op == Op.MUL:
        _product(values, out, i, j)
    elif op == Op.DIV:
        inverse = enclose(Op.INV.value, (values.ranges[j, 0], values.ranges[j, 1]), x, 0.0)
        _linearize(values, spare, Op.INV.value, j, j, inverse)
        values.ranges[spare, 0], values.ranges[spare, 1] = inverse
        narrowed(values, spare)
        _product(values, out, i, spare)
    elif op == Op.FMIN or op == Op.FMAX:
        _max_or_min(values, out, i, j, 1.0 if op == Op.FMAX else -1.0)
    elif op == Op.FABS and x[0] < 0 < x[1]:
        slope = (x[1] + x[0]) / (x[1] - x[0])
        gap = max(-x[0] * (1 + slope), x[1] * (1 - slope)) * SUM_ROUNDING
        _combine_with_error(values, out, slope, i, 0.0, i, (0.0, gap))
    elif op == Op.FLOOR or op == Op.CEIL:  # a quantiser: the value itself, plus a bounded error
        _combine_with_error(values, out, 1.0, i, 0.0, i, (-1.0, 0.0) if op == Op.FLOOR else (0.0, 1.0))
        return False
    elif op == Op.IF_ELSE_ZERO and (x[0] > 0 or x[1] < 0):
        _combine(values, out, 1.0, j, 0.0, j, 0.0)
    elif op == Op.IF_ELSE_ZERO and values.is_truth[i]:  # both sides of a `where` then share the condition's symbol
        _product(values, out, i, j)
        return False
    elif op == Op.NOT and values.is_truth[i]:
        _combine(values, out, -1.0, i, 0.0, i, 1.0)
    else:
        return _linearize(values, out, op, i, j, result)
    return True


@inner()
def _look_up(values: AffineForms, out: int, table: np.ndarray, i: int) -> None:
    """Set register `out` to the range of the entries that register i may index."""
    if values.status[i] == UNDEFINED:
        values.status[out] = UNDEFINED
        return
    first = max(math.ceil(values.ranges[i, 0]), 0)
    last = min(math.floor(values.ranges[i, 1]), len(table) - 1)
    low = high = table[first]
    for index in range(first, last + 1):
        low = min(low, table[index])
        high = max(high, table[index])
    set_constant(values, out, low)
    if low < high:
        _combine_with_error(values, out, 0.0, i, 0.0, i, (low, high))
        values.ranges[out, 1] = high
        values.status[out] = DISCONTINUOUS
        values.is_truth[out] = False


@inner()
def run(tape: Tape, values: AffineForms) -> None:
    """Run a tape in affine arithmetic.

    Args:
        tape: The instructions.
        values: The forms, with the tape's inputs in their first registers. The results are left at `tape.outputs`.
    """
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
        worst_status = max(status[i], status[j])
        if op == Op.IF_ELSE_ZERO and status[i] != UNDEFINED and a[0] == 0 and a[1] == 0:
            set_constant(values, out, 0.0)
            continue
        if op == Op.LOOKUP:
            _look_up(values, out, tape.tables[int(c) :], i)
            continue
        result = enclose(op, a, b, c)
        if worst_status == UNDEFINED or not abs(result[0]) + abs(result[1]) < OVERFLOW:
            status[out] = UNDEFINED
            continue
        if a[0] == a[1] and (op == Op.SHIFT or b[0] == b[1]):
            exact = exact_integer_result(op, a[0], b[0], c)
            if not math.isnan(exact):
                result = exact, exact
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
            worst_status = DISCONTINUOUS
        ranges[out, 0], ranges[out, 1] = result
        status[out] = worst_status
        values.is_truth[out] = Op.LT <= op <= Op.OR
