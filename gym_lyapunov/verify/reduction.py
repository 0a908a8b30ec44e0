"""Order reduction: keeping the number of a zonotope's generators bounded, at little cost in its size.

An error that entered a step later has nearly the same generator. So a few generators are retained, and each of the
others lengthens the two retained ones that it lies between. The residuals are gathered in a box whose axes follow them
(Lohner's QR method). Lengths and angles are those of a metric in which the linearised loop contracts, so what is small
now stays small. Soundness does not depend on any of these choices.
"""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner
from gym_lyapunov.verify.affine import SUM_ROUNDING, USED, WORK, AffineForms, norm_1
from gym_lyapunov.verify.intervals import ROUNDING, TINY

_NEGLIGIBLE = 1e-9  # of the longest gathered column: a shorter residual gets no axis of the frame
_BOXING = 2.5  # roughly the factor by which a box overestimates the generators that it encloses
_PARALLEL = 1e-9  # the squared sine below which two generators count as parallel
_SEARCH_WORK = 8  # for each pair of a generator and a retained one, besides their inner product


class Reducer(NamedTuple):
    """The settings of order reduction and, from `columns` on, its working space.

    Attributes:
        metric: The matrix that maps states to coordinates in which the linearised loop contracts, of shape (n, n).
        inverse: Its inverse.
        fixed: How many of the first generators stand for the case, and are never changed.
        kept: How many of the other generators are retained.
        most: The number of generators beyond which a set is reduced.
        columns: The gathered residuals, of shape (n, symbols).
        residuals: Generators or residuals in the metric's coordinates, of the same shape.
        weights: The component of each column along each axis of the frame, of the same shape.
        frame: Orthonormal axes in the metric's coordinates, as rows, of shape (n, n).
        sizes: The squared length of each column.
        nearest: The two retained generators that are nearest in angle to each generator, of shape (2, symbols).
        along: The square of its component along each of those two, and later its coefficient on each.
        growth: The factor that lengthens each retained generator. It is 0 for the others.
    """

    metric: np.ndarray
    inverse: np.ndarray
    fixed: int
    kept: int
    most: int
    columns: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray
    frame: np.ndarray
    sizes: np.ndarray
    nearest: np.ndarray
    along: np.ndarray
    growth: np.ndarray


def make_reducer(metric: np.ndarray, inverse: np.ndarray, fixed: int, kept: int, most: int, symbols: int) -> Reducer:
    """Allocate the working space of order reduction.

    Args:
        metric: The matrix that maps states to coordinates in which the linearised loop contracts, of shape (n, n).
        inverse: Its inverse.
        fixed: How many of the first generators are never changed.
        kept: How many of the other generators are retained.
        most: The number of generators beyond which a set is reduced.
        symbols: The number of generators to make room for.

    Returns:
        The reducer, for sets of n states.
    """
    n = len(metric)
    return Reducer(
        metric=np.ascontiguousarray(metric),
        inverse=np.ascontiguousarray(inverse),
        fixed=fixed,
        kept=kept,
        most=most,
        columns=np.zeros((n, symbols)),
        residuals=np.zeros((n, symbols)),
        weights=np.zeros((n, symbols)),
        frame=np.zeros((n, n)),
        sizes=np.zeros(symbols),
        nearest=np.zeros((2, symbols), dtype=np.int64),
        along=np.zeros((2, symbols)),
        growth=np.zeros(symbols),
    )


@inner()
def multiply_columns(matrix: np.ndarray, rows: np.ndarray, result: np.ndarray, count: int) -> None:
    """Compute the first columns of `matrix @ rows` without allocating. It is not rounded outward.

    Args:
        matrix: The left factor, of shape (m, n).
        rows: The right factor, with at least n rows.
        result: Receives the product in its first m rows.
        count: The number of columns.
    """
    for i in range(len(matrix)):
        own = result[i]
        for k in range(count):
            own[k] = 0.0
        for j in range(matrix.shape[1]):
            factor = matrix[i, j]
            row = rows[j]
            if factor:
                for k in range(count):
                    own[k] += factor * row[k]


@inner()
def _squared_lengths(rows: np.ndarray, sizes: np.ndarray, count: int) -> None:
    for k in range(count):
        sizes[k] = 0.0
    for i in range(len(rows)):
        for k in range(count):
            sizes[k] += rows[i, k] ** 2


@inner()
def _project(reducer: Reducer, column: int, axis: int, count: int) -> None:
    """Make that column's direction an axis of the frame, and give each column's weight on it."""
    length = math.sqrt(reducer.sizes[column])
    for i in range(len(reducer.metric)):
        reducer.frame[axis, i] = reducer.residuals[i, column] / length
    multiply_columns(reducer.frame[axis : axis + 1], reducer.residuals, reducer.weights[axis : axis + 1], count)


@inner()
def _choose_retained(reducer: Reducer, count: int) -> None:
    """Choose the retained generators greedily: each next one lies furthest from the lines of those so far."""
    sizes = reducer.sizes
    nearest = reducer.nearest
    along = reducer.along
    growth = reducer.growth
    for k in range(count):
        along[0, k] = along[1, k] = growth[k] = 0.0
        nearest[0, k] = nearest[1, k] = k
    for _ in range(reducer.kept):
        entry = -1
        furthest = 0.0
        for k in range(reducer.fixed, count):
            if sizes[k] - along[0, k] > furthest and not growth[k]:
                entry = k
                furthest = sizes[k] - along[0, k]
        if entry < 0:
            return
        growth[entry] = 1.0
        _project(reducer, entry, 0, count)
        for k in range(reducer.fixed, count):
            square = reducer.weights[0, k] ** 2
            if square > along[0, k]:
                along[1, k] = along[0, k]
                nearest[1, k] = nearest[0, k]
                along[0, k] = square
                nearest[0, k] = entry
            elif square > along[1, k]:
                along[1, k] = square
                nearest[1, k] = entry


@inner()
def _coefficients(reducer: Reducer, k: int) -> tuple[float, float]:
    """The coefficients of generator k on its two nearest retained ones.

    It is projected onto both, onto the nearer alone or onto none, whichever enlarges the set least.
    """
    p = reducer.nearest[0, k]
    q = reducer.nearest[1, k]
    columns = reducer.residuals
    sizes = reducer.sizes
    if p == k:
        return 0.0, 0.0
    on_p = on_q = between = 0.0
    for i in range(len(columns)):
        on_p += columns[i, k] * columns[i, p]
        on_q += columns[i, k] * columns[i, q]
        between += columns[i, p] * columns[i, q]
    best = (0.0, 0.0)
    least = _BOXING * math.sqrt(sizes[k])
    area = sizes[p] * sizes[q] - between**2
    for both in range(2 if q != k and area > _PARALLEL * sizes[p] * sizes[q] else 1):
        a = (on_p * sizes[q] - on_q * between) / area if both else on_p / sizes[p]
        b = (on_q * sizes[p] - on_p * between) / area if both else 0.0
        missed = math.sqrt(max(sizes[k] - a * on_p - b * on_q, 0.0))
        added = abs(a) * math.sqrt(sizes[p]) + abs(b) * math.sqrt(sizes[q]) + _BOXING * missed
        if added < least:
            best = (a, b)
            least = added
    return best


@inner()
def _lengthen_retained(values: AffineForms, reducer: Reducer) -> tuple[int, int]:
    """Merge the other generators into the retained ones. Gives how many stay, and how many residuals `columns` has."""
    used = values.counts[USED]
    nearest = reducer.nearest
    coefficients = reducer.along
    growth = reducer.growth
    for k in range(reducer.fixed, used):
        if not growth[k]:
            a, b = _coefficients(reducer, k)
            coefficients[0, k] = a
            coefficients[1, k] = b
            growth[nearest[0, k]] += abs(a)
            growth[nearest[1, k]] += abs(b)
    staying = gathered = 0
    for i in range(len(reducer.metric)):
        row = values.generators[i]
        gathered = 0
        staying = reducer.fixed
        size = 0.0
        for k in range(reducer.fixed, used):
            if not growth[k]:
                reducer.columns[i, gathered] = (
                    row[k] - coefficients[0, k] * row[nearest[0, k]] - coefficients[1, k] * row[nearest[1, k]]
                )
                gathered += 1
                size += abs(row[k])
        for k in range(reducer.fixed, used):
            if growth[k]:
                row[staying] = row[k] * (growth[k] * SUM_ROUNDING)
                size += abs(row[staying])
                staying += 1
        for k in range(staying, used):
            row[k] = 0.0
        values.slack[i] = (values.slack[i] + 2 * ROUNDING * size) * SUM_ROUNDING
    return staying, gathered


@inner()
def _find_frame(reducer: Reducer, count: int) -> int:
    """Gram-Schmidt on the gathered columns, longest first. Gives the number of axes."""
    n = len(reducer.metric)
    residuals = reducer.residuals
    sizes = reducer.sizes
    first = 0.0
    multiply_columns(reducer.metric, reducer.columns, residuals, count)
    for axis in range(n):
        _squared_lengths(residuals, sizes, count)
        longest = 0
        for k in range(count):
            if sizes[k] > sizes[longest]:
                longest = k
        first = max(first, sizes[longest])
        if not (count and sizes[longest] > _NEGLIGIBLE**2 * first):
            return axis
        _project(reducer, longest, axis, count)
        for i in range(n):
            for k in range(count):
                residuals[i, k] -= reducer.frame[axis, i] * reducer.weights[axis, k]
    return n


@inner()
def reduce(values: AffineForms, reducer: Reducer) -> None:
    """Enclose a zonotope in one with at most `fixed + kept + n` generators, in place.

    Args:
        values: The affine forms, whose first n registers hold the zonotope.
        reducer: The settings and the working space.
    """
    n = len(reducer.metric)
    used = values.counts[USED]
    generators = values.generators
    weights = reducer.weights
    multiply_columns(reducer.metric, generators, reducer.residuals, used)
    _squared_lengths(reducer.residuals, reducer.sizes, used)
    _choose_retained(reducer, used)
    staying, gathered = _lengthen_retained(values, reducer)

    # Each gathered column is the axes times its weights, and a remainder that goes into the slack.
    axes = _find_frame(reducer, gathered)
    for i in range(n):
        remainder = reducer.columns[i]
        rounding = norm_1(reducer.columns[i], gathered)
        for axis in range(axes):
            along = 0.0
            for j in range(n):
                along += reducer.inverse[i, j] * reducer.frame[axis, j]
            for k in range(gathered):
                remainder[k] -= along * weights[axis, k]
            generators[i, staying + axis] = along * norm_1(weights[axis], gathered) * SUM_ROUNDING
            rounding += abs(generators[i, staying + axis])
        missed = norm_1(remainder, gathered) + (n + 2) * ROUNDING * rounding
        values.slack[i] = (values.slack[i] + missed) * SUM_ROUNDING + TINY
        values.length[i] = staying + axes
        values.tight[i] = False
    values.counts[USED] = staying + axes
    values.counts[WORK] += n * (n * used + 5 * axes * gathered) + reducer.kept * used * (n + _SEARCH_WORK)
