"""Flowpipes: following a zonotope, step by step, until all of it is inside a goal."""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Tape
from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.verify import affine, reduction
from gym_lyapunov.verify.affine import SUMMING, TWINS, USED, WORK, Values, narrowed, run, set_constant, size_of
from gym_lyapunov.verify.forms import SMOOTH, UNDEFINED, middle_and_radius
from gym_lyapunov.verify.intervals import ROUNDING
from gym_lyapunov.verify.reduction import Reducer, reduce, times

USES = (*affine.USES, affine.__name__, reduction.__name__)
GOING, ARRIVED, LOOSE, EXCEEDS, JUMPS = range(5)
"""How a pipe ends: its steps are spent, it is in its goal, it is too wide to be of use, it may exceed a limit, or the
loop may jump where it was to be smooth."""
_LARGE_SLACK, _LEAST_SLACK = 1e-6, 1e-13  # of a state's reach and of its scale: more becomes a symbol, or it would grow
_FAINT = 1e-7  # of each state's reach: a new symbol below this goes into the slack
_MOST_LOOKUPS = 256


class Machine(NamedTuple):
    """A step, and the set that it acts on.

    The tape's first inputs are the state, then come any constants, and perhaps last the time in samples. Its outputs
    are the next state, the lowest and the highest values of the plant's states on the way, and then any signals.
    """

    tape: Tape
    timed: bool
    twinned: bool  # whether the symbols get twins
    limits: np.ndarray  # of the plant's states
    scale: np.ndarray
    widest: np.ndarray  # for each state, the reach at which the set is given up
    n_smooth: int  # so many of the first states must not lie behind a jump
    values: Values
    following: Values  # working space
    reducer: Reducer
    influence: np.ndarray  # for each fixed symbol, the most that it has moved any state, in that one's scale


class Goal(NamedTuple):
    """The points whose transform (x - centre - slopes @ the first symbols) has a norm of at most `radius`."""

    centre: np.ndarray
    slopes: np.ndarray
    transform: np.ndarray
    radius: float  # negative for no goal
    round: bool  # whether that is the Euclidean norm, or else the largest entry


class Grid(NamedTuple):
    """Cells over the plant's states, as three axes with unused ones of length one."""

    edges: np.ndarray  # (n, cells + 1)
    proved: np.ndarray
    usable: bool  # whether a run may end in a proved cell; not so if the controller has memory


@inner()
def _feed_back(machine: Machine, tape: Tape, old: int) -> int:
    """Make the tape's first outputs the state. Of the symbols from `old` on, only those that matter stay."""
    values = machine.values
    following = machine.following
    n = len(machine.scale)
    used = values.counts[USED]
    for i in range(n):
        register = np.int64(tape.outputs[i])
        following.ranges[i, 0], following.ranges[i, 1] = narrowed(values, register)
        if values.status[register] == UNDEFINED or not values.reach[register] < machine.widest[i]:
            return LOOSE
        if i < machine.n_smooth and values.status[register] != SMOOTH:
            return JUMPS
        following.centre[i], following.slack[i] = values.centre[register], values.slack[register]
        following.reach[i] = values.reach[register]
        source = values.slopes[register]
        copy = following.slopes[i]
        for k in range(used):
            copy[k] = source[k]

    count = old
    for k in range(old, used):
        matters = False
        for i in range(n):
            matters |= abs(following.slopes[i, k]) > _FAINT * following.reach[i]
        for i in range(n):
            if matters:
                following.slopes[i, count] = following.slopes[i, k]
            else:
                following.slack[i] = (following.slack[i] + abs(following.slopes[i, k])) * SUMMING
        count += matters

    values.counts[USED] = count
    for i in range(n):
        row = values.slopes[i]
        copy = following.slopes[i]
        slack = following.slack[i]
        for k in range(count):
            row[k] = copy[k]
        for k in range(count, values.length[i]):
            row[k] = 0.0
        values.centre[i], values.slack[i], values.length[i] = following.centre[i], slack, count
        values.ranges[i, 0], values.ranges[i, 1] = following.ranges[i, 0], following.ranges[i, 1]
        values.tight[i], values.status[i], place = False, SMOOTH, values.counts[USED]
        if slack > _LARGE_SLACK * following.reach[i] + _LEAST_SLACK * machine.scale[i] and place < len(row):
            row[place], values.slack[i], values.length[i] = slack, 0.0, place + 1
            values.counts[USED] += 1
        for k in range(machine.reducer.fixed):
            machine.influence[k] = max(machine.influence[k], abs(row[k]) / machine.scale[i])
    values.counts[WORK] += 3 * n * used
    if values.counts[USED] > machine.reducer.most:
        reduce(values, machine.reducer)
    return GOING


@inner(inline="always")
def _step(machine: Machine, time: int, signals: np.ndarray) -> int:
    tape = machine.tape
    values = machine.values
    n = len(machine.scale)
    plant = machine.limits.shape[1]
    if machine.timed:
        set_constant(values, tape.n_in - 1, float(time))
    for i in range(tape.n_in):
        narrowed(values, i)
    old = values.counts[USED]
    if machine.twinned:
        values.counts[TWINS], values.counts[USED] = old, 2 * old
    run(tape, values)
    for i in range(2 * plant + len(signals)):
        register = np.int64(tape.outputs[n + i])
        low, high = narrowed(values, register)
        if values.status[register] == UNDEFINED:
            return LOOSE
        if i >= 2 * plant:
            signals[i - 2 * plant, 0], signals[i - 2 * plant, 1] = low, high
        elif not (low >= machine.limits[0, i] if i < plant else high <= machine.limits[1, i - plant]):
            return EXCEEDS
    return _feed_back(machine, tape, old)


@inner()
def _in_goal(machine: Machine, goal: Goal) -> bool:
    """The centre is looked at first, since that alone is seldom inside."""
    values = machine.values
    spare = machine.following
    n = len(goal.centre)
    used = machine.values.counts[USED]
    square = 0.0
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += goal.transform[i, j] * (values.centre[j] - goal.centre[j])
        spare.centre[i] = abs(total)
        square = square + total**2
        if not (math.sqrt(square) if goal.round else abs(total)) <= goal.radius:
            return False
    for j in range(n):
        for k in range(used):
            spare.slopes[j, k] = values.slopes[j, k]
        for k in range(goal.slopes.shape[1]):
            spare.slopes[j, k] -= goal.slopes[j, k]
        spare.reach[j] = size_of(spare.slopes[j], used) + abs(values.centre[j] - goal.centre[j])
    square = 0.0
    row = machine.reducer.columns
    for i in range(n):
        times(goal.transform[i : i + 1], spare.slopes, row, used)
        values.counts[WORK] += n * used
        total = spare.centre[i] + size_of(row[0], used)
        for j in range(n):
            total += abs(goal.transform[i, j]) * (values.slack[j] + (n + 2) * ROUNDING * spare.reach[j])
        square += total**2
        if not (math.sqrt(square) if goal.round else total) * SUMMING <= goal.radius:
            return False
    return True


@kernel(uses=USES)
def follow(machine: Machine, goal: Goal, time: int, record: np.ndarray) -> tuple[int, int]:
    """Take at least one step, and at most one for each row of `record`, which gets the signals' ranges.

    Gives how it ends, and the steps that it took.
    """
    for step in range(len(record)):
        ending = _step(machine, time + step, record[step])
        if ending != GOING:
            return ending, step
        if goal.radius >= 0 and _in_goal(machine, goal):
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
    (i0, i1) = _cells(grid, ranges, 0)
    (j0, j1) = _cells(grid, ranges, 1)
    (k0, k1) = _cells(grid, ranges, 2)
    if not 0 < (i1 - i0 + 1) * (j1 - j0 + 1) * (k1 - k0 + 1) <= _MOST_LOOKUPS:
        return False
    for i in range(i0, i1 + 1):
        for j in range(j0, j1 + 1):
            for k in range(k0, k1 + 1):
                if not grid.proved[i, j, k]:
                    return False
    return True


@inner(inline="always")
def _arrives(machine: Machine, begin: Tape, goal: Goal, grid: Grid, box: np.ndarray, steps: int) -> bool:
    values = machine.values
    plant = box.shape[1]
    for i in range(len(machine.scale)):
        set_constant(values, i, 0.0)
        if i < plant:
            values.centre[i], values.slopes[i, i] = middle_and_radius((box[0, i], box[1, i]))
            values.ranges[i, 0], values.ranges[i, 1] = box[0, i], box[1, i]
            values.length[i], values.tight[i], values.is_truth[i] = plant, False, False
            narrowed(values, i)
        values.is_truth[i] = False
    values.counts[USED] = plant
    run(begin, values)
    if _feed_back(machine, begin, plant) != GOING:
        return False
    for _ in range(steps):
        if _in_goal(machine, goal) or (grid.usable and _in_grid(grid, values.ranges)):
            return True
        if _step(machine, 0, values.ranges[:0]) != GOING:
            return False
    return False


@inner(inline="always")
def _all_parts_arrive(
    machine: Machine, begin: Tape, goal: Goal, grid: Grid, box: np.ndarray, parts: int, steps: int, piece: np.ndarray
) -> bool:
    n = box.shape[1]
    for index in range(parts**n):
        for i in range(n):
            at = index // parts**i % parts
            width = (box[1, i] - box[0, i]) / parts
            piece[0, i] = box[0, i] + at * width
            piece[1, i] = box[1, i] if at == parts - 1 else box[0, i] + (at + 1) * width
        if not _arrives(machine, begin, goal, grid, piece, steps):
            return False
    return True


@kernel(uses=USES)
def prove_cells(
    machine: Machine,
    begin: Tape,
    goal: Goal,
    grid: Grid,
    boxes: np.ndarray,
    steps: np.ndarray,
    cells: np.ndarray,
    finest: int,
) -> None:
    """Mark each cell whose starts keep the limits and reach the goal, or a marked cell, within its `steps`.

    One that fails is retried in up to `finest` parts along each axis. `cells` holds their flat indices in the grid.
    """
    piece = np.zeros((2, boxes.shape[2]))
    for index in range(len(boxes)):
        parts = 1
        proved = False
        while parts <= finest and not proved:
            proved = _all_parts_arrive(machine, begin, goal, grid, boxes[index], parts, steps[index], piece)
            parts *= 2
        grid.proved.reshape(-1)[cells[index]] = proved
