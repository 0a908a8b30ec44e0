"""Keeping the number of a zonotope's symbols bounded, at little cost in its size.

A symbol's column is its slopes on the states. An error that entered a step later has nearly the same column, so a few
columns stay as a dictionary, and each of the others lengthens the two that it lies between. What that misses is
gathered in a box whose axes follow it (Lohner's QR method). Sizes and angles are those of a metric in which the
linearised loop contracts, so what is small now stays small. Soundness does not rest on any of these choices.
"""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic.jit import inner
from gym_lyapunov.verify.affine import SUMMING, USED, WORK, Values, size_of
from gym_lyapunov.verify.intervals import ROUNDING, TINY

_SPENT = 1e-9  # of the longest: what is left of the gathered columns below this is not worth an axis
_BOXING = 2.5  # about the factor by which a box enlarges what it gathers
_PARALLEL = 1e-9  # the squared sine between two columns that span no plane
_SEARCH_WORK = 8  # for each pair of a column and an entry of the dictionary, besides their product


class Reducer(NamedTuple):
    """The first `fixed` symbols stand for the case, and stay. Beyond `most` symbols, `kept` of the others do."""

    metric: np.ndarray
    inverse: np.ndarray
    fixed: int
    kept: int
    most: int
    columns: np.ndarray  # (n, symbols), and the rest are working space too
    residuals: np.ndarray  # the same, in the metric
    weights: np.ndarray
    frame: np.ndarray  # (n, n)
    sizes: np.ndarray  # the squared length of each column
    nearest: np.ndarray  # (2, symbols): the two entries of the dictionary that are nearest to each column in angle
    along: np.ndarray  # (2, symbols): the square of its part along each, and later its share of each
    growth: np.ndarray  # of each entry; 0 for a column that is none


def make_reducer(metric: np.ndarray, inverse: np.ndarray, fixed: int, kept: int, most: int, symbols: int) -> Reducer:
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
def times(matrix: np.ndarray, rows: np.ndarray, result: np.ndarray, count: int) -> None:
    """The product, for the first `count` columns of `rows`."""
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
def _squares(rows: np.ndarray, sizes: np.ndarray, count: int) -> None:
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
    times(reducer.frame[axis : axis + 1], reducer.residuals, reducer.weights[axis : axis + 1], count)


@inner()
def _choose_dictionary(reducer: Reducer, count: int) -> None:
    """Each next entry is the column that lies furthest from the lines of those so far."""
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
                along[1, k], nearest[1, k] = along[0, k], nearest[0, k]
                along[0, k], nearest[0, k] = square, entry
            elif square > along[1, k]:
                along[1, k], nearest[1, k] = square, entry


@inner()
def _shares(reducer: Reducer, k: int) -> tuple[float, float]:
    """Of its two nearest entries in a column: of both, of the nearer alone or of none, whichever adds least."""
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
def _lengthen_dictionary(values: Values, reducer: Reducer) -> tuple[int, int]:
    """Gives how many symbols stay, and how many columns of what is missed are now gathered in `columns`."""
    used = values.counts[USED]
    nearest = reducer.nearest
    shares = reducer.along
    growth = reducer.growth
    for k in range(reducer.fixed, used):
        if not growth[k]:
            shares[0, k], shares[1, k] = a, b = _shares(reducer, k)
            growth[nearest[0, k]] += abs(a)
            growth[nearest[1, k]] += abs(b)
    staying = gathered = 0
    for i in range(len(reducer.metric)):
        row = values.slopes[i]
        gathered = 0
        staying = reducer.fixed
        size = 0.0
        for k in range(reducer.fixed, used):
            if not growth[k]:
                reducer.columns[i, gathered] = (
                    row[k] - shares[0, k] * row[nearest[0, k]] - shares[1, k] * row[nearest[1, k]]
                )
                gathered = gathered + 1
                size = size + abs(row[k])
        for k in range(reducer.fixed, used):
            if growth[k]:
                row[staying] = row[k] * (growth[k] * SUMMING)
                staying, size = staying + 1, size + abs(row[staying])
        for k in range(staying, used):
            row[k] = 0.0
        values.slack[i] = (values.slack[i] + 2 * ROUNDING * size) * SUMMING
    return staying, gathered


@inner()
def _find_frame(reducer: Reducer, count: int) -> int:
    """Gram-Schmidt on the gathered columns, longest first. Gives the number of axes."""
    n = len(reducer.metric)
    residuals = reducer.residuals
    sizes = reducer.sizes
    first = 0.0
    times(reducer.metric, reducer.columns, residuals, count)
    for axis in range(n):
        _squares(residuals, sizes, count)
        longest = 0
        for k in range(count):
            if sizes[k] > sizes[longest]:
                longest = k
        first = max(first, sizes[longest])
        if not (count and sizes[longest] > _SPENT**2 * first):
            return axis
        _project(reducer, longest, axis, count)
        for i in range(n):
            for k in range(count):
                residuals[i, k] -= reducer.frame[axis, i] * reducer.weights[axis, k]
    return n


@inner()
def reduce(values: Values, reducer: Reducer) -> None:
    """For the set in the first registers."""
    n = len(reducer.metric)
    used = values.counts[USED]
    slopes = values.slopes
    weights = reducer.weights
    times(reducer.metric, slopes, reducer.residuals, used)
    _squares(reducer.residuals, reducer.sizes, used)
    _choose_dictionary(reducer, used)
    staying, gathered = _lengthen_dictionary(values, reducer)

    # Each gathered column is the axes times its weights, and a remainder that goes into the slack.
    axes = _find_frame(reducer, gathered)
    for i in range(n):
        remainder = reducer.columns[i]
        rounding = size_of(reducer.columns[i], gathered)
        for axis in range(axes):
            along = 0.0
            for j in range(n):
                along += reducer.inverse[i, j] * reducer.frame[axis, j]
            for k in range(gathered):
                remainder[k] -= along * weights[axis, k]
            slopes[i, staying + axis] = along * size_of(weights[axis], gathered) * SUMMING
            rounding += abs(slopes[i, staying + axis])
        missed = size_of(remainder, gathered) + (n + 2) * ROUNDING * rounding
        values.slack[i] = (values.slack[i] + missed) * SUMMING + TINY
        values.length[i], values.tight[i] = staying + axes, False
    values.counts[USED] = staying + axes
    values.counts[WORK] += n * (n * used + 5 * axes * gathered) + reducer.kept * used * (n + _SEARCH_WORK)
