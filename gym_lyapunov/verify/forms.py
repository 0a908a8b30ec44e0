"""Bounds on the derivatives of a tape over a whole zonotope, in first-order forms. The terminal set needs those.

Over x = c + G xi with xi in [-1, 1], each value v has a range, an interval for its value at c, and an interval for
each slope by xi. By the mean value theorem, v lies in (value at c) + slopes . xi. That bound and plain interval
arithmetic are intersected, so linear parts of a loop lose nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Op, Tape
from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.verify import derivatives, intervals
from gym_lyapunov.verify.derivatives import slopes
from gym_lyapunov.verify.intervals import OVERFLOW, ROUNDING, TINY, Interval, add, enclose

USES = (intervals.__name__, derivatives.__name__, Tape.__module__)
SMOOTH, ROUGH, UNDEFINED = range(3)
"""A rough value lies behind a jump: its form still encloses it, but its slopes are not derivatives."""
_SHORT_SUM = 1 + 2.0**-44  # covers the rounding of a sum of up to 200 non-negative terms


class Forms(NamedTuple):
    """One form for each register. Only the first `spanning` slopes span the set; the rest are just derivatives."""

    ranges: np.ndarray  # (registers, 2)
    centres: np.ndarray  # (registers, 2)
    middles: np.ndarray  # (registers, directions): the slopes, as midpoint and radius
    radii: np.ndarray
    status: np.ndarray
    spanning: int


def make_forms(registers: int, directions: int, spanning: int) -> Forms:
    pairs = np.zeros((2, registers, 2))
    slopes = np.zeros((2, registers, directions))
    return Forms(pairs[0], pairs[1], slopes[0], slopes[1], np.zeros(registers, dtype=np.int64), spanning)


@inner(forceinline=True)
def middle_and_radius(a: Interval) -> Interval:
    middle = 0.5 * (a[0] + a[1])
    return middle, max(a[1] - middle, middle - a[0]) * (1 + ROUNDING)


@inner(forceinline=True)
def _tighten(forms: Forms, register: int, plain: Interval) -> None:
    reach = 0.0
    for j in range(forms.spanning):
        reach += abs(forms.middles[register, j]) + forms.radii[register, j]
    low, high = add((forms.centres[register, 0], forms.centres[register, 1]), (-reach * _SHORT_SUM, reach * _SHORT_SUM))
    forms.ranges[register, 0], forms.ranges[register, 1] = max(low, plain[0]), min(high, plain[1])
    if not math.isfinite(low + high):
        forms.status[register] = UNDEFINED


@inner()
def load(forms: Forms, centre: np.ndarray, directions: np.ndarray, bounds: np.ndarray) -> None:
    """Set the inputs to centre + directions . xi, known to lie within the rows (low, high) of `bounds`."""
    for i in range(len(centre)):
        forms.centres[i, 0], forms.centres[i, 1] = centre[i], centre[i]
        forms.status[i] = SMOOTH
        for j in range(directions.shape[1]):
            forms.middles[i, j], forms.radii[i, j] = directions[i, j], 0.0
        _tighten(forms, i, (min(bounds[0, i], forms.centres[i, 0]), max(bounds[1, i], forms.centres[i, 1])))


@inner()
def propagate(tape: Tape, forms: Forms) -> None:
    """Run the tape on the loaded forms."""
    ranges = forms.ranges
    centres = forms.centres
    middles = forms.middles
    radii = forms.radii
    status = forms.status
    for k in range(len(tape.code)):
        op = np.int64(tape.code[k, 0])
        out = tape.code[k, 1]
        i = tape.code[k, 2]
        j = tape.code[k, 3]
        c = tape.constants[k]
        a = (ranges[i, 0], ranges[i, 1])
        b = (ranges[j, 0], ranges[j, 1])
        untaken = op == Op.IF_ELSE_ZERO and status[i] != UNDEFINED and a[0] == 0 and a[1] == 0
        if op == Op.CONST or untaken:
            state = SMOOTH
            result = (0.0, 0.0) if untaken else (c, c)
        else:
            state = max(status[i], status[j])
            result = enclose(op, a, b, c)
        if state == UNDEFINED or not abs(result[0]) + abs(result[1]) < OVERFLOW:
            status[out] = UNDEFINED
            continue
        by_a, by_b = ((c, c), (1.0, 1.0)) if op == Op.ADD_SCALED else slopes(op, a, b, c, result)
        constant = result[0] == result[1]
        if constant or not math.isfinite(by_a[0] + by_a[1] + by_b[0] + by_b[1]):
            status[out] = SMOOTH if constant else ROUGH
            ranges[out, 0], ranges[out, 1] = centres[out, 0], centres[out, 1] = result
            for n in range(middles.shape[1]):
                middles[out, n] = radii[out, n] = 0.0
            continue
        status[out] = state
        at_a = max(centres[i, 0], a[0]), min(centres[i, 1], a[1])
        centres[out, 0], centres[out, 1] = enclose(op, at_a, (max(centres[j, 0], b[0]), min(centres[j, 1], b[1])), c)
        (am, ar) = middle_and_radius(by_a)
        (bm, br) = middle_and_radius(by_b)
        for n in range(middles.shape[1]):
            p = am * middles[i, n]
            q = bm * middles[j, n]
            radius = abs(am) * radii[i, n] + ar * (abs(middles[i, n]) + radii[i, n])
            radius += abs(bm) * radii[j, n] + br * (abs(middles[j, n]) + radii[j, n])
            middles[out, n], radii[out, n] = p + q, (radius + (abs(p) + abs(q)) * ROUNDING) * _SHORT_SUM + TINY
        _tighten(forms, out, result)


@kernel(uses=USES)
def evaluate(tape: Tape, forms: Forms, centre: np.ndarray, directions: np.ndarray, bounds: np.ndarray) -> None:
    """Load a zonotope and run the tape. The results are the forms at `tape.outputs`."""
    load(forms, centre, directions, bounds)
    propagate(tape, forms)
