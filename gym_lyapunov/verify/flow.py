"""The kernels of a flowpipe: they propagate a zonotope, step by step, until all of it is inside a goal set."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Tape
from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.verify import affine, reduction
from gym_lyapunov.verify.affine import (
    PRODUCTS,
    SUM_ROUNDING,
    USED,
    WORK,
    AffineForms,
    narrowed,
    norm_1,
    run,
    set_constant,
)
from gym_lyapunov.verify.forms import SMOOTH, UNDEFINED, middle_and_radius
from gym_lyapunov.verify.intervals import ROUNDING
from gym_lyapunov.verify.reduction import Reducer, multiply_columns, reduce

USES = (*affine.USES, affine.__name__, reduction.__name__)
GOING, ARRIVED, TOO_WIDE, EXCEEDS, JUMPS = range(5)
"""The status of a flowpipe: it can go on, it is inside its goal, it is too wide to be of use, it may exceed a limit, or
the loop may jump where it has to be continuous."""
# Slack is an interval, and so suffers from the wrapping effect. Beyond the sum of these two it becomes a generator.
_LARGE_SLACK = 1e-6  # of a state's radius
_LEAST_SLACK = 1e-13  # of a state's scale
_NEGLIGIBLE = 1e-7  # of each state's radius: a new generator below this goes into the slack
_MOST_LOOKUPS = 256  # a set that covers more cells is not looked up in the grid


class Propagator(NamedTuple):
    """One step of a loop, with the zonotope that it acts on and the working space for that.

    The tape's first inputs are the state, then come any constants, and perhaps last the time in samples. Its outputs
    are the next state, the lowest and the highest values of the limited signals during the step, and then any signals.

    Attributes:
        tape: The step.
        timed: Whether its last input is the time.
        with_products: Whether the symbols' products with an uncertain parameter get symbols of their own.
        limits: The rows (low, high) of the limits of those signals.
        scale: The typical size of each of the loop's states.
        widest: For each state, the radius at which the set is given up.
        n_smooth: How many of the first states must not depend on a jump.
        values: The tape's registers. The first ones hold the current set.
        following: Working space for the next set.
        reducer: The settings and the working space of order reduction.
        influence: For each fixed symbol, the most that it has moved any state, in that state's scale.
    """

    tape: Tape
    timed: bool
    with_products: bool
    limits: np.ndarray
    scale: np.ndarray
    widest: np.ndarray
    n_smooth: int
    values: AffineForms
    following: AffineForms
    reducer: Reducer
    influence: np.ndarray


class Goal(NamedTuple):
    """A goal set: the states x for which `transform @ (x - centre - generators @ xi)` has a norm of at most `radius`.

    Here xi are the flowpipe's first symbols, so the set can move with the parameters and set-points.

    Attributes:
        centre: The centre at xi = 0, of shape (n,).
        generators: How the centre moves with each of those symbols, of shape (n, symbols).
        transform: The weighting matrix, of shape (n, n).
        radius: The bound on the norm. It is negative if there is no goal.
        euclidean: True for the 2-norm, which gives an ellipsoid, and False for the maximum norm, which gives a box.
    """

    centre: np.ndarray
    generators: np.ndarray
    transform: np.ndarray
    radius: float
    euclidean: bool


class Grid(NamedTuple):
    """A uniform grid of cells over up to three states of the plant.

    Attributes:
        edges: The cells' boundaries along each state, of shape (n, cells + 1).
        proved: Whether each cell is proved. It always has three axes, and unused ones have length one.
        usable: Whether a run may end in a proved cell, which it may not if the controller has memory.
    """

    edges: np.ndarray
    proved: np.ndarray
    usable: bool


@inner()
def _feed_back(propagator: Propagator, tape: Tape, old: int) -> int:
    """Make the tape's first outputs the state, and give the status.

    A symbol from `old` on becomes slack unless it matters to two states. That loses no correlation.
    """
    values = propagator.values
    following = propagator.following
    n = len(propagator.scale)
    used = values.counts[USED]
    for i in range(n):
        register = np.int64(tape.outputs[i])
        following.ranges[i, 0], following.ranges[i, 1] = narrowed(values, register)
        if values.status[register] == UNDEFINED or not values.radius[register] < propagator.widest[i]:
            return TOO_WIDE
        if i < propagator.n_smooth and values.status[register] != SMOOTH:
            return JUMPS
        following.centre[i] = values.centre[register]
        following.slack[i] = values.slack[register]
        following.radius[i] = values.radius[register]
        source = values.generators[register]
        copy = following.generators[i]
        for k in range(used):
            copy[k] = source[k]

    count = old
    for k in range(old, used):
        n_moved = 0
        for i in range(n):
            n_moved += abs(following.generators[i, k]) > _NEGLIGIBLE * following.radius[i]
        matters = n_moved > 1
        for i in range(n):
            if matters:
                following.generators[i, count] = following.generators[i, k]
            else:
                following.slack[i] = (following.slack[i] + abs(following.generators[i, k])) * SUM_ROUNDING
        count += matters

    values.counts[USED] = count
    for i in range(n):
        row = values.generators[i]
        copy = following.generators[i]
        slack = following.slack[i]
        for k in range(count):
            row[k] = copy[k]
        for k in range(count, values.length[i]):
            row[k] = 0.0
        values.centre[i] = following.centre[i]
        values.slack[i] = slack
        values.length[i] = count
        values.ranges[i, 0] = following.ranges[i, 0]
        values.ranges[i, 1] = following.ranges[i, 1]
        values.tight[i] = False
        values.status[i] = SMOOTH
        place = values.counts[USED]
        most_slack = _LARGE_SLACK * following.radius[i] + _LEAST_SLACK * propagator.scale[i]
        if slack > most_slack and place < len(row):
            row[place] = slack
            values.slack[i] = 0.0
            values.length[i] = place + 1
            values.counts[USED] += 1
        for k in range(propagator.reducer.fixed):
            propagator.influence[k] = max(propagator.influence[k], abs(row[k]) / propagator.scale[i])
    values.counts[WORK] += 3 * n * used
    if values.counts[USED] > propagator.reducer.most:
        reduce(values, propagator.reducer)
    return GOING


@inner(inline="always")
def _step(propagator: Propagator, time: int, signals: np.ndarray) -> int:
    """Take one step, write the signals' ranges into `signals`, and give the status."""
    tape = propagator.tape
    values = propagator.values
    n = len(propagator.scale)
    n_plant = propagator.limits.shape[1]
    if propagator.timed:
        set_constant(values, tape.n_in - 1, float(time))
    for i in range(tape.n_in):
        narrowed(values, i)
    old = values.counts[USED]
    if propagator.with_products:
        values.counts[PRODUCTS] = old
        values.counts[USED] = 2 * old
    run(tape, values)
    for i in range(2 * n_plant + len(signals)):
        register = np.int64(tape.outputs[n + i])
        low, high = narrowed(values, register)
        if values.status[register] == UNDEFINED:
            return TOO_WIDE
        if i >= 2 * n_plant:
            signals[i - 2 * n_plant, 0] = low
            signals[i - 2 * n_plant, 1] = high
        elif not (low >= propagator.limits[0, i] if i < n_plant else high <= propagator.limits[1, i - n_plant]):
            return EXCEEDS
    return _feed_back(propagator, tape, old)


@inner()
def _in_goal(propagator: Propagator, goal: Goal) -> bool:
    """Whether the whole set is inside the goal. Its centre is tested first, which is cheap and usually fails."""
    values = propagator.values
    spare = propagator.following
    n = len(goal.centre)
    used = propagator.values.counts[USED]
    square = 0.0
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += goal.transform[i, j] * (values.centre[j] - goal.centre[j])
        spare.centre[i] = abs(total)
        square += total**2
        if not (math.sqrt(square) if goal.euclidean else abs(total)) <= goal.radius:
            return False
    for j in range(n):
        for k in range(used):
            spare.generators[j, k] = values.generators[j, k]
        for k in range(goal.generators.shape[1]):
            spare.generators[j, k] -= goal.generators[j, k]
        spare.radius[j] = norm_1(spare.generators[j], used) + abs(values.centre[j] - goal.centre[j])
    square = 0.0
    row = propagator.reducer.columns
    for i in range(n):
        multiply_columns(goal.transform[i : i + 1], spare.generators, row, used)
        values.counts[WORK] += n * used
        total = spare.centre[i] + norm_1(row[0], used)
        for j in range(n):
            total += abs(goal.transform[i, j]) * (values.slack[j] + (n + 2) * ROUNDING * spare.radius[j])
        square += total**2
        if not (math.sqrt(square) if goal.euclidean else total) * SUM_ROUNDING <= goal.radius:
            return False
    return True


@kernel(uses=USES)
def follow(propagator: Propagator, goal: Goal, time: int, record: np.ndarray) -> tuple[int, int]:
    """Propagate the set until it is inside the goal, fails, or has filled the record.

    Args:
        propagator: The step and the current set, which is advanced in place.
        goal: The goal set. It is tested after each step, and not before the first.
        time: The sample of the first step.
        record: Receives the signals' ranges. Its shape is (the most steps, signals, 2).

    Returns:
        The status, and the number of steps that were completed.
    """
    for step in range(len(record)):
        status = _step(propagator, time + step, record[step])
        if status != GOING:
            return status, step
        if goal.radius >= 0 and _in_goal(propagator, goal):
            return ARRIVED, step + 1
    return GOING, len(record)


@inner()
def _cells(grid: Grid, ranges: np.ndarray, axis: int) -> tuple[int, int]:
    """The first and last cell that cover the range on one axis; an empty range if it leaves the grid."""
    if axis >= len(grid.edges):
        return 0, 0
    edges = grid.edges[axis]
    cells = grid.edges.shape[1] - 1
    low = ranges[axis, 0]
    high = ranges[axis, 1]
    if not (edges[0] <= low and high <= edges[cells]):
        return 0, -1
    first = last = min(int((low - edges[0]) / (edges[cells] - edges[0]) * cells), cells - 1)
    while edges[first] > low:
        first -= 1
    while edges[last + 1] < high:
        last += 1
    return first, last


@inner()
def _in_grid(grid: Grid, ranges: np.ndarray) -> bool:
    """Whether the box `ranges` lies within proved cells."""
    i0, i1 = _cells(grid, ranges, 0)
    j0, j1 = _cells(grid, ranges, 1)
    k0, k1 = _cells(grid, ranges, 2)
    count = (i1 - i0 + 1) * (j1 - j0 + 1) * (k1 - k0 + 1)
    if not 0 < count <= _MOST_LOOKUPS:
        return False
    for i in range(i0, i1 + 1):
        for j in range(j0, j1 + 1):
            for k in range(k0, k1 + 1):
                if not grid.proved[i, j, k]:
                    return False
    return True


@inner(inline="always")
def _arrives(propagator: Propagator, begin: Tape, goal: Goal, grid: Grid, box: np.ndarray, steps: int) -> bool:
    """Whether all runs from a box of plant states keep the limits, and reach the goal or proved cells in time."""
    values = propagator.values
    n_plant = box.shape[1]
    for i in range(len(propagator.scale)):
        set_constant(values, i, 0.0)
        if i < n_plant:
            values.centre[i], values.generators[i, i] = middle_and_radius((box[0, i], box[1, i]))
            values.ranges[i, 0] = box[0, i]
            values.ranges[i, 1] = box[1, i]
            values.length[i] = n_plant
            values.tight[i] = False
            values.is_truth[i] = False
            narrowed(values, i)
        values.is_truth[i] = False
    values.counts[USED] = n_plant
    run(begin, values)
    if _feed_back(propagator, begin, n_plant) != GOING:
        return False
    for _ in range(steps):
        if _in_goal(propagator, goal) or (grid.usable and _in_grid(grid, values.ranges)):
            return True
        if _step(propagator, 0, values.ranges[:0]) != GOING:
            return False
    return False


@inner(inline="always")
def _all_parts_arrive(
    propagator: Propagator,
    begin: Tape,
    goal: Goal,
    grid: Grid,
    box: np.ndarray,
    parts: int,
    steps: int,
    piece: np.ndarray,
) -> bool:
    """Whether `_arrives` holds for each piece of a box that is cut into so many `parts` along each axis."""
    n = box.shape[1]
    for index in range(parts**n):
        for i in range(n):
            at = index // parts**i % parts
            width = (box[1, i] - box[0, i]) / parts
            piece[0, i] = box[0, i] + at * width
            piece[1, i] = box[1, i] if at == parts - 1 else box[0, i] + (at + 1) * width
        if not _arrives(propagator, begin, goal, grid, piece, steps):
            return False
    return True


@kernel(uses=USES)
def prove_cells(
    propagator: Propagator,
    begin: Tape,
    goal: Goal,
    grid: Grid,
    boxes: np.ndarray,
    steps: np.ndarray,
    cells: np.ndarray,
    finest: int,
) -> None:
    """Mark each cell whose starts keep the limits, and reach the goal or cells that are already marked.

    Args:
        propagator: The loop's step.
        begin: The tape from a plant state, padded with zeros, to the loop's initial state.
        goal: The terminal set.
        grid: The grid, whose `proved` is updated in place.
        boxes: The rows (low, high) of each cell to try, of shape (cells, 2, plant states).
        steps: The most steps for each of those.
        cells: The flat index in the grid of each of those.
        finest: A cell that fails is retried in 2, 4, ... and at most this many parts along each axis.
    """
    piece = np.zeros((2, boxes.shape[2]))
    for index in range(len(boxes)):
        parts = 1
        proved = False
        while parts <= finest and not proved:
            proved = _all_parts_arrive(propagator, begin, goal, grid, boxes[index], parts, steps[index], piece)
            parts *= 2
        grid.proved.reshape(-1)[cells[index]] = proved
