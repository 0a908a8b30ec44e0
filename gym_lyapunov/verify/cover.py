"""Covering the start set, and the largest region, with flowpipes."""

import time
from collections import deque
from typing import NamedTuple

import numpy as np

from gym_lyapunov.progress import Share
from gym_lyapunov.verify.flow import Grid, make_pipe, prove_boxes
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.terminal import TerminalSet

_NO_CELLS = np.zeros(0, dtype=np.int64)
_MOST_BOXES, _BATCH = 50_000, 64
_SMALLEST_SHARE, _SMALLEST_IF_CENTRE_FAILS = 2.0**-40, 1e-3  # of the start set: smaller boxes are not split again
_NEARLY_ALL = 1 - 1e-12
_SPARE_STEPS = 20  # a box gets twice the steps that its centre needs, and these

_UNLIMITED_REACH = 2.5  # scales: how far a region may go where a state has no limit
_SURVEYED, _SURVEYED_DECADES = 1024, 2  # starts all over the limits, and as many again up to 100 times nearer to rest
_SECONDS_PER_INSTRUCTION, _STEP_OVERHEAD = 4e-8, 50  # a rough cost of forms, only to choose the grid
_STEPS_TO_A_PROVED_CELL = 6  # typically
_FEWEST_CELLS, _MOST_CELLS = 16, (1024, 256, 48)  # along each axis, for one, two and three states
_GRID_REACH = 1.25  # times the furthest start that converges
_PROVING_SHARE = 0.6  # of a region's time; simulation may take the rest
_FIRST_CHUNK, _LARGEST_CHUNK, _CHUNK_SECONDS = 4, 256, 0.05  # cells between looks at the clock


class Cover(NamedTuple):
    proved: list[np.ndarray]  # boxes
    share: float  # of the start set; exactly 1 only if nothing is left
    left: np.ndarray  # the centres of the other boxes


class Prover:
    """Proves sets of starts for one loop and its terminal set."""

    def __init__(self, loop: NominalLoop, terminal: TerminalSet) -> None:
        self.loop, self.terminal, self._pipe = loop, terminal, make_pipe(loop, terminal)
        self._no_grid = Grid(np.zeros((0, 2)), np.zeros((1, 1, 1), dtype=bool), False)
        prove_boxes(self._pipe, self._no_grid, np.zeros((0, 2, loop.n)), _NO_CELLS, _NO_CELLS, 1)  # compile now

    @property
    def _limits(self) -> np.ndarray:
        task = self.loop.task
        around = task.rest.x + np.array([[-_UNLIMITED_REACH], [_UNLIMITED_REACH]]) * task.scaling.x
        return np.where(np.isfinite(task.plant.state_limits), task.plant.state_limits, around)

    def _steps(self, x: np.ndarray, deadline: float) -> np.ndarray:
        return self.loop.arrivals(x, self.terminal.transform, self.terminal.radius / 2, deadline)

    def start_set(self, boxes: np.ndarray, deadline: float, progress: Share) -> Cover:
        """Split the boxes until each part is proved."""
        queue = deque((box, 1 / len(boxes)) for box in boxes)
        proved: list[np.ndarray] = []
        share, left = 0.0, []
        while queue and time.monotonic() < deadline and len(proved) + len(queue) < _MOST_BOXES:
            batch = [queue.popleft() for _ in range(min(len(queue), _BATCH))]
            arrivals = self._steps(np.array([box.mean(axis=0) for box, _ in batch]), deadline)
            for (box, part), steps in zip(batch, arrivals, strict=True):
                centre_arrives = steps >= 0
                smallest = _SMALLEST_SHARE if centre_arrives else _SMALLEST_IF_CENTRE_FAILS
                if time.monotonic() > deadline:
                    left.append(box)
                elif centre_arrives and self._proves(box, steps):
                    proved.append(box)
                    share += part
                elif part > smallest and (halves := self._split(box)):
                    queue.extend((half, part / 2) for half in halves)
                else:
                    left.append(box)
            progress(share)
        left += [box for box, _ in queue]
        centres = np.array([box.mean(axis=0) for box in left]).reshape(-1, self.loop.n)
        return Cover(proved, min(share, _NEARLY_ALL) if left else 1.0, centres)

    def _proves(self, box: np.ndarray, arrival: int) -> bool:
        steps = _allowed_steps(np.array([arrival]))
        return bool(prove_boxes(self._pipe, self._no_grid, box[None].copy(), steps, _NO_CELLS, 1)[0])

    def _split(self, box: np.ndarray) -> list[np.ndarray]:
        """Halves across the axis that is widest in the terminal set's metric."""
        axis = ((box[1] - box[0]) * np.linalg.norm(self.terminal.transform[:, : self.loop.n], axis=0)).argmax()
        lower, upper = box.copy(), box.copy()
        lower[1, axis] = upper[0, axis] = middle = box[:, axis].mean()
        return [lower, upper] if box[0, axis] < middle < box[1, axis] else []

    def converging(self, deadline: float) -> np.ndarray:
        """The starts that converge, in a sample of all sizes within the limits."""
        task, n = self.loop.task, self.loop.n
        limits = self._limits
        rng = np.random.default_rng(0)
        shrink = np.r_[np.ones((_SURVEYED, n)), 10 ** rng.uniform(-_SURVEYED_DECADES, 0, (_SURVEYED, n))]
        offsets = (rng.uniform(limits[0], limits[1], (2 * _SURVEYED, n)) - task.rest.x) * shrink
        starts = task.rest.x + offsets
        return np.asarray(starts[self._steps(starts, deadline) >= 0])

    def region(self, converging: np.ndarray, deadline: float, progress: Share) -> tuple[np.ndarray, np.ndarray]:
        """The edges of a grid around the `converging` starts, and which cells are proved.

        Cells are taken in the order in which simulation reaches the terminal set, so most end in proved cells within a
        few steps, and a spent budget still leaves a region around the target.
        """
        loop, task, n = self.loop, self.loop.task, self.loop.n
        seconds, usable = max(deadline - time.monotonic(), 0.0), loop.size == n
        steps = _STEPS_TO_A_PROVED_CELL if usable else 2 * task.working_steps
        each = _SECONDS_PER_INSTRUCTION * (len(loop.sample.tape.code) + _STEP_OVERHEAD) * steps
        side = int(np.clip((seconds / each) ** (1 / n), _FEWEST_CELLS, _MOST_CELLS[n - 1]))
        offsets = np.vstack([converging - task.rest.x, task.scaling.x, -task.scaling.x])
        low, high = np.clip(
            task.rest.x + _GRID_REACH * np.array([offsets.min(axis=0), offsets.max(axis=0)]), *self._limits
        )
        edges = np.ascontiguousarray(np.linspace(low, high, side + 1).T)
        corners = np.indices((side,) * n).reshape(n, -1).T
        boxes = np.stack([edges[np.arange(n), corners], edges[np.arange(n), corners + 1]], axis=1)
        arrivals = self._steps(boxes.mean(axis=1), deadline - _PROVING_SHARE * seconds)
        order = np.argsort(arrivals, kind="stable")[(arrivals < 0).sum() :]
        grid = Grid(edges, np.zeros((side,) * n + (1,) * (3 - n), dtype=bool), usable)
        for finest in (2, 8 if n < 3 else 4):
            done, chunk = 0, _FIRST_CHUNK
            while done < len(order) and (begun := time.monotonic()) < deadline:
                cells = order[done : done + chunk]
                prove_boxes(self._pipe, grid, boxes[cells], _allowed_steps(arrivals[cells]), cells, finest)
                done += chunk
                chunk = (
                    min(2 * chunk, _LARGEST_CHUNK) if time.monotonic() - begun < _CHUNK_SECONDS else max(1, chunk // 2)
                )
                progress(min(done / len(order), 1.0))
            order = order[~grid.proved.ravel()[order]]
        return edges, grid.proved.reshape((side,) * n)


def _allowed_steps(arrivals: np.ndarray) -> np.ndarray:
    return 2 * arrivals + _SPARE_STEPS
