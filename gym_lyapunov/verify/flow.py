"""Flowpipes: following a box of starts, step by step, until all of it is inside what is already proved.

The set is a zonotope. Its first directions carry the start box through the linear part of each step. The others
gather all errors in a frame that turns with the flow (Lohner's QR method), which keeps them from being wrapped
into ever larger boxes.
"""

import math
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Tape
from gym_lyapunov.symbolic.jit import inner, kernel
from gym_lyapunov.verify import forms as forms_module
from gym_lyapunov.verify import terminal as terminal_module
from gym_lyapunov.verify.forms import SUMMING, UNDEFINED, Forms, load, make_forms, middle_and_radius, propagate
from gym_lyapunov.verify.intervals import ROUNDING, TINY
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.terminal import MARGIN, TerminalSet

USES = (*forms_module.USES, forms_module.__name__, terminal_module.__name__)
_MOST_LOOKUPS = 256


class Pipe(NamedTuple):
    """The loop, its terminal set, and working space."""

    begin: Tape
    step: Tape
    limits: np.ndarray
    scale: np.ndarray
    terminal: TerminalSet
    forms: Forms
    centre: np.ndarray
    slack: np.ndarray
    directions: np.ndarray  # (size, n + size)
    bounds: np.ndarray
    errors: np.ndarray  # (size, 2 size)
    metric_errors: np.ndarray
    frame: np.ndarray  # (size, size)
    weights: np.ndarray  # (size, 2 size)


class Grid(NamedTuple):
    """Cells over the plant's states, as three axes with unused ones of length one."""

    edges: np.ndarray  # (n, cells + 1)
    proved: np.ndarray
    usable: bool  # whether a run may end in a proved cell; not so if the controller has memory


def make_pipe(loop: NominalLoop, terminal: TerminalSet) -> Pipe:
    size, wide = loop.size, loop.n + loop.size
    forms = make_forms(max(loop.sample.tape.n_registers, loop.begin.tape.n_registers), wide, wide)
    return Pipe(
        begin=loop.begin.tape,
        step=loop.sample.tape,
        limits=np.ascontiguousarray(loop.limits),
        scale=loop.scale,
        terminal=TerminalSet._make(
            np.ascontiguousarray(part) if isinstance(part, np.ndarray) else part for part in terminal
        ),
        forms=forms,
        centre=np.zeros(size),
        slack=np.zeros(size),
        directions=np.zeros((size, wide)),
        bounds=np.zeros((2, size)),
        errors=np.zeros((size, 2 * size)),
        metric_errors=np.zeros((size, 2 * size)),
        frame=np.zeros((size, size)),
        weights=np.zeros((size, 2 * size)),
    )


@inner()
def _product(a: np.ndarray, b: np.ndarray, result: np.ndarray) -> None:
    for i in range(result.shape[0]):
        for j in range(result.shape[1]):
            total = 0.0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            result[i, j] = total


@inner()
def _orthonormal_rows(columns: np.ndarray, frame: np.ndarray) -> None:
    """Gram-Schmidt on the columns, longest first. The columns are used up. Soundness does not rest on accuracy here."""
    for row in range(len(frame)):
        longest, length = 0, 0.0
        for j in range(columns.shape[1]):
            square = 0.0
            for i in range(len(columns)):
                square += columns[i, j] ** 2
            if square > length:
                longest, length = j, square
        for i in range(len(columns)):
            frame[row, i] = columns[i, longest] / math.sqrt(length) if length else 0.0
        for _ in range(2):
            for j in range(columns.shape[1]):
                along = 0.0
                for i in range(len(columns)):
                    along += frame[row, i] * columns[i, j]
                for i in range(len(columns)):
                    columns[i, j] -= along * frame[row, i]


@inner()
def _gather_errors(pipe: Pipe, first: int) -> None:
    """Replace the columns of `errors` by one direction for each axis of a new frame. What that misses is slack."""
    size, errors, frame, weights = len(pipe.centre), pipe.errors, pipe.frame, pipe.weights
    _product(pipe.terminal.transform, errors, pipe.metric_errors)
    _product(pipe.terminal.transform, errors, weights)
    _orthonormal_rows(weights, frame)
    _product(frame, pipe.metric_errors, weights)
    basis = pipe.directions[:, first:]
    _product(pipe.terminal.inverse, frame.T, basis)
    for i in range(size):
        missed = 0.0
        for j in range(2 * size):
            remainder, sizes = errors[i, j], abs(errors[i, j])
            for k in range(size):
                remainder -= basis[i, k] * weights[k, j]
                sizes += abs(basis[i, k] * weights[k, j])
            missed += abs(remainder) + (size + 2) * ROUNDING * sizes  # this also covers the scaling below
        pipe.slack[i] = missed * SUMMING + TINY
    for k in range(size):
        length = 0.0
        for j in range(2 * size):
            length += abs(weights[k, j])
        for i in range(size):
            basis[i, k] *= length * SUMMING


@inner()
def _advance(pipe: Pipe, tape: Tape, first: int) -> bool:
    """Map the set through the tape. False if the result may be undefined, or has grown too loose to be of use."""
    forms, size = pipe.forms, len(pipe.centre)
    load(forms, pipe.centre, pipe.slack, pipe.directions, pipe.bounds)
    propagate(tape, forms)
    for i in range(size):
        register = tape.outputs[i]
        pipe.centre[i], error = middle_and_radius((forms.centres[register, 0], forms.centres[register, 1]))
        pipe.bounds[0, i], pipe.bounds[1, i] = forms.ranges[register, 0], forms.ranges[register, 1]
        for j in range(first + size):
            error += forms.radii[register, j]
            if j < first:
                pipe.directions[i, j] = forms.middles[register, j]
            else:
                pipe.errors[i, j - first] = forms.middles[register, j]
                pipe.errors[i, size + j - first] = 0.0
        pipe.errors[i, size + i] = error * SUMMING + TINY
        if forms.status[register] == UNDEFINED or not error < 2 * pipe.scale[i]:
            return False
    _gather_errors(pipe, first)
    return True


@inner()
def _in_terminal_set(pipe: Pipe) -> bool:
    terminal, size, total = pipe.terminal, len(pipe.centre), 0.0
    for j in range(-1, pipe.directions.shape[1]):
        square = 0.0
        for i in range(size):
            value = slack = 0.0
            for k in range(size):
                part = pipe.centre[k] - terminal.centre[k] if j < 0 else pipe.directions[k, j]
                value += terminal.transform[i, k] * part
                slack += abs(terminal.transform[i, k]) * (
                    size * ROUNDING * abs(part) + (pipe.slack[k] if j < 0 else 0.0)
                )
            square += (abs(value) + slack) ** 2
        total += math.sqrt(square)
        if not total * MARGIN <= terminal.radius:
            return False
    return True


@inner()
def _cells(grid: Grid, bounds: np.ndarray, axis: int) -> tuple[int, int]:
    """The first and last cell that cover the bounds on one axis; an empty range if they leave the grid."""
    if axis >= len(grid.edges):
        return 0, 0
    edges, cells = grid.edges[axis], grid.edges.shape[1] - 1
    if not (edges[0] <= bounds[0, axis] and bounds[1, axis] <= edges[cells]):
        return 0, -1
    first = last = min(int((bounds[0, axis] - edges[0]) / (edges[cells] - edges[0]) * cells), cells - 1)
    while edges[first] > bounds[0, axis]:
        first -= 1
    while edges[last + 1] < bounds[1, axis]:
        last += 1
    return first, last


@inner()
def _in_grid(grid: Grid, bounds: np.ndarray) -> bool:
    (i0, i1), (j0, j1), (k0, k1) = _cells(grid, bounds, 0), _cells(grid, bounds, 1), _cells(grid, bounds, 2)
    if not 0 < (i1 - i0 + 1) * (j1 - j0 + 1) * (k1 - k0 + 1) <= _MOST_LOOKUPS:
        return False
    for i in range(i0, i1 + 1):
        for j in range(j0, j1 + 1):
            for k in range(k0, k1 + 1):
                if not grid.proved[i, j, k]:
                    return False
    return True


@inner()
def _keeps_limits(pipe: Pipe, n: int) -> bool:
    """Whether the step just taken stayed within the limits. Its lowest and highest states follow the loop's state."""
    size, ranges, status = len(pipe.centre), pipe.forms.ranges, pipe.forms.status
    for i in range(n):
        lowest, highest = pipe.step.outputs[size + i], pipe.step.outputs[size + n + i]
        if status[lowest] == UNDEFINED or status[highest] == UNDEFINED:
            return False
        if not (pipe.limits[0, i] <= ranges[lowest, 0] and ranges[highest, 1] <= pipe.limits[1, i]):
            return False
    return True


@inner()
def _arrives(pipe: Pipe, grid: Grid, box: np.ndarray, steps: int) -> bool:
    n, size = box.shape[1], len(pipe.centre)
    for i in range(size):
        low, high = (box[0, i], box[1, i]) if i < n else (0.0, 0.0)
        pipe.centre[i], radius = middle_and_radius((low, high))
        pipe.slack[i], pipe.bounds[0, i], pipe.bounds[1, i] = 0.0, low, high
        for j in range(n + size):
            pipe.directions[i, j] = radius if i == j and i < n else 0.0
    if size > n and not _advance(pipe, pipe.begin, n):
        return False
    for _ in range(steps):
        if _in_terminal_set(pipe) or (grid.usable and _in_grid(grid, pipe.bounds)):
            return True
        if not (_advance(pipe, pipe.step, n) and _keeps_limits(pipe, n)):
            return False
    return False


@inner()
def _all_parts_arrive(pipe: Pipe, grid: Grid, box: np.ndarray, parts: int, steps: int, piece: np.ndarray) -> bool:
    n = box.shape[1]
    for index in range(parts**n):
        for i in range(n):
            at, width = index // parts**i % parts, (box[1, i] - box[0, i]) / parts
            piece[0, i], piece[1, i] = (
                box[0, i] + at * width,
                box[1, i] if at == parts - 1 else box[0, i] + (at + 1) * width,
            )
        if not _arrives(pipe, grid, piece, steps):
            return False
    return True


@kernel(uses=USES)
def prove_boxes(
    pipe: Pipe, grid: Grid, boxes: np.ndarray, steps: np.ndarray, cells: np.ndarray, finest: int
) -> np.ndarray:
    """Whether each box of starts, itself within the limits, stays there and reaches the proved set in its `steps`.

    A box that fails is retried in up to `finest` parts along each axis. If `cells` is not empty, it holds each
    box's flat index in the grid, which is marked at once so that later boxes can end there.
    """
    results, piece = np.zeros(len(boxes), dtype=np.bool_), np.zeros((2, boxes.shape[2]))
    for index in range(len(boxes)):
        parts = 1
        while parts <= finest and not results[index]:
            results[index] = _all_parts_arrive(pipe, grid, boxes[index], parts, steps[index], piece)
            parts *= 2
        if len(cells):
            grid.proved.reshape(-1)[cells[index]] = results[index]
    return results
