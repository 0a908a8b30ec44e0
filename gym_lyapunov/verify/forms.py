"""Interval Jacobians of a tape over a whole zonotope, in mean-value forms. The terminal set needs those.

Over `x = c + G @ xi` with xi in [-1, 1], each value v has a range, an interval for its value at c, and an interval for
its derivative with respect to each xi. By the mean value theorem, v lies in `v(c) + derivatives @ xi`. That bound and
plain interval arithmetic are intersected, so linear parts of a loop lose nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Op, Tape
from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.verify import derivatives, intervals
from gym_lyapunov.verify.derivatives import partial_derivatives
from gym_lyapunov.verify.intervals import OVERFLOW, ROUNDING, TINY, Interval, add, enclose

USES = (intervals.__name__, derivatives.__name__, Tape.__module__)
SMOOTH, DISCONTINUOUS, UNDEFINED = range(3)
"""The status of a value. Kinks count as smooth. A discontinuous value depends on a jump or a vertical tangent: its form
still encloses it, but its coefficients are not derivatives."""
_SHORT_SUM = 1 + 2.0**-44  # covers the rounding of a sum of up to 200 non-negative terms


class MeanValueForms(NamedTuple):
    """The mean-value form of each register of a tape.

    Attributes:
        ranges: An enclosure of the value over the set, of shape (registers, 2).
        centres: An enclosure of the value at the set's centre, of shape (registers, 2).
        middles: The midpoints of the interval derivatives, of shape (registers, directions).
        radii: The radii of the interval derivatives, of the same shape.
        status: `SMOOTH`, `DISCONTINUOUS` or `UNDEFINED`, for each register.
        spanning: How many of the first directions are the set's generators. The others only give derivatives.
    """

    ranges: np.ndarray
    centres: np.ndarray
    middles: np.ndarray
    radii: np.ndarray
    status: np.ndarray
    spanning: int


def make_forms(registers: int, directions: int, spanning: int) -> MeanValueForms:
    """Allocate the mean-value forms for a tape.

    Args:
        registers: The number of the tape's registers.
        directions: The number of directional derivatives.
        spanning: How many of the first directions are the set's generators.

    Returns:
        Forms that are zero.
    """
    ranges, centres = np.zeros((2, registers, 2))
    middles, radii = np.zeros((2, registers, directions))
    return MeanValueForms(ranges, centres, middles, radii, np.zeros(registers, dtype=np.int64), spanning)


@inner(forceinline=True)
def middle_and_radius(a: Interval) -> Interval:
    """Convert an interval to midpoint and radius.

    Args:
        a: The interval (low, high).

    Returns:
        The midpoint, and a radius that is rounded up so that the two cover the interval.
    """
    middle = 0.5 * (a[0] + a[1])
    return middle, max(a[1] - middle, middle - a[0]) * (1 + ROUNDING)


@inner(forceinline=True)
def _tighten(forms: MeanValueForms, register: int, plain: Interval) -> None:
    """Set a register's range to the intersection of its mean-value bound and the `plain` interval enclosure."""
    radius = 0.0
    for j in range(forms.spanning):
        radius += abs(forms.middles[register, j]) + forms.radii[register, j]
    low, high = add(
        (forms.centres[register, 0], forms.centres[register, 1]), (-radius * _SHORT_SUM, radius * _SHORT_SUM)
    )
    forms.ranges[register, 0] = max(low, plain[0])
    forms.ranges[register, 1] = min(high, plain[1])
    if not math.isfinite(low + high):
        forms.status[register] = UNDEFINED


@inner()
def load(forms: MeanValueForms, centre: np.ndarray, directions: np.ndarray, bounds: np.ndarray) -> None:
    """Set a tape's inputs to the zonotope `centre + directions @ xi`.

    Args:
        forms: The forms, whose first registers are set.
        centre: The centre, of shape (inputs,).
        directions: The generators and then any further directions, of shape (inputs, directions).
        bounds: The rows (low, high) of a box that the inputs are known to lie in, of shape (2, inputs).
    """
    for i in range(len(centre)):
        forms.centres[i, 0] = centre[i]
        forms.centres[i, 1] = centre[i]
        forms.status[i] = SMOOTH
        for j in range(directions.shape[1]):
            forms.middles[i, j] = directions[i, j]
            forms.radii[i, j] = 0.0
        _tighten(forms, i, (min(bounds[0, i], forms.centres[i, 0]), max(bounds[1, i], forms.centres[i, 1])))


@inner()
def propagate(tape: Tape, forms: MeanValueForms) -> None:
    """Run a tape on mean-value forms.

    Args:
        tape: The instructions.
        forms: The forms, as `load` left them. The results are left at `tape.outputs`.
    """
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
            worst_status = SMOOTH
            result = (0.0, 0.0) if untaken else (c, c)
        else:
            worst_status = max(status[i], status[j])
            result = enclose(op, a, b, c)
        if worst_status == UNDEFINED or not abs(result[0]) + abs(result[1]) < OVERFLOW:
            status[out] = UNDEFINED
            continue
        by_a, by_b = ((c, c), (1.0, 1.0)) if op == Op.ADD_SCALED else partial_derivatives(op, a, b, c, result)
        constant = result[0] == result[1]
        if constant or not math.isfinite(by_a[0] + by_a[1] + by_b[0] + by_b[1]):
            status[out] = SMOOTH if constant else DISCONTINUOUS
            ranges[out, 0], ranges[out, 1] = result
            centres[out, 0], centres[out, 1] = result
            for n in range(middles.shape[1]):
                middles[out, n] = radii[out, n] = 0.0
            continue
        status[out] = worst_status
        at_a = max(centres[i, 0], a[0]), min(centres[i, 1], a[1])
        at_b = max(centres[j, 0], b[0]), min(centres[j, 1], b[1])
        centres[out, 0], centres[out, 1] = enclose(op, at_a, at_b, c)
        by_a_middle, by_a_radius = middle_and_radius(by_a)
        by_b_middle, by_b_radius = middle_and_radius(by_b)
        for n in range(middles.shape[1]):
            p = by_a_middle * middles[i, n]
            q = by_b_middle * middles[j, n]
            radius = abs(by_a_middle) * radii[i, n] + by_a_radius * (abs(middles[i, n]) + radii[i, n])
            radius += abs(by_b_middle) * radii[j, n] + by_b_radius * (abs(middles[j, n]) + radii[j, n])
            middles[out, n] = p + q
            radii[out, n] = (radius + (abs(p) + abs(q)) * ROUNDING) * _SHORT_SUM + TINY
        _tighten(forms, out, result)


@kernel(uses=USES)
def evaluate(tape: Tape, forms: MeanValueForms, centre: np.ndarray, directions: np.ndarray, bounds: np.ndarray) -> None:
    """Enclose a tape's outputs and their derivatives over a zonotope.

    Args:
        tape: The instructions.
        forms: The working space. The results are left at `tape.outputs`.
        centre: The zonotope's centre, of shape (inputs,).
        directions: Its generators and then any further directions, of shape (inputs, directions).
        bounds: The rows (low, high) of a box that the inputs are known to lie in, of shape (2, inputs).
    """
    load(forms, centre, directions, bounds)
    propagate(tape, forms)
