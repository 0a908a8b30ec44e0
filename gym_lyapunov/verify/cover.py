"""Covering the start set, and the largest region, with flowpipes."""

import time
from collections import deque
from collections.abc import Callable

import numpy as np

from gym_lyapunov.verify.core import Core
from gym_lyapunov.verify.flow import Grid, make_pipe, prove_boxes
from gym_lyapunov.verify.loop import ClosedLoop

_NO_CELLS = np.zeros(0, dtype=np.int64)
_SMALLEST_SHARE, _MOST_BOXES = 2.0**-40, 50_000
_SECONDS_PER_INSTRUCTION = 4e-8  # a rough cost of forms, only to choose the grid


class Prover:
    """Proves sets of starts for one loop and its core."""

    def __init__(self, loop: ClosedLoop, core: Core) -> None:
        self.loop, self.core, self._pipe = loop, core, make_pipe(loop, core)
        self._no_grid = Grid(np.zeros((0, 2)), np.zeros((1, 1, 1), dtype=bool), False)
        prove_boxes(self._pipe, self._no_grid, np.zeros((0, 2, loop.n)), _NO_CELLS, _NO_CELLS, 1)  # compile now

    @property
    def _limits(self) -> np.ndarray:
        task = self.loop.task
        around = task.rest.x + np.array([[-2.5], [2.5]]) * task.scaling.x
        return np.where(np.isfinite(task.plant.state_limits), task.plant.state_limits, around)

    def _steps(self, x: np.ndarray, deadline: float) -> np.ndarray:
        return self.loop.arrivals(x, self.core.transform, self.core.radius / 2, deadline)

    def start_set(
        self, boxes: np.ndarray, deadline: float, progress: Callable[[float], None]
    ) -> tuple[list[np.ndarray], float, np.ndarray]:
        """Split the boxes until each part is proved. Gives the proved parts, their share, and the others' centres.

        The share is exactly 1 only if nothing is left.
        """
        queue = deque((box, 1 / len(boxes)) for box in boxes)
        proved: list[np.ndarray] = []
        share, left = 0.0, []
        while queue and time.monotonic() < deadline and len(proved) + len(queue) < _MOST_BOXES:
            batch = [queue.popleft() for _ in range(min(len(queue), 64))]
            arrivals = self._steps(np.array([box.mean(axis=0) for box, _ in batch]), deadline)
            for (box, part), steps in zip(batch, arrivals, strict=True):
                if time.monotonic() > deadline:
                    left.append(box)
                elif (
                    steps >= 0
                    and prove_boxes(
                        self._pipe, self._no_grid, box[None].copy(), np.array([2 * steps + 20]), _NO_CELLS, 1
                    )[0]
                ):
                    proved.append(box)
                    share += part
                elif (halves := self._split(box)) and part > (_SMALLEST_SHARE if steps >= 0 else 1e-3):
                    queue.extend((half, part / 2) for half in halves)
                else:
                    left.append(box)
            progress(share)
        left += [box for box, _ in queue]
        centres = np.array([box.mean(axis=0) for box in left]).reshape(-1, self.loop.n)
        return proved, min(share, 1 - 1e-12) if left else 1.0, centres

    def _split(self, box: np.ndarray) -> list[np.ndarray]:
        """Halves across the axis that is widest in the core's metric."""
        axis = ((box[1] - box[0]) * np.linalg.norm(self.core.transform[:, : self.loop.n], axis=0)).argmax()
        lower, upper = box.copy(), box.copy()
        lower[1, axis] = upper[0, axis] = middle = box[:, axis].mean()
        return [lower, upper] if box[0, axis] < middle < box[1, axis] else []

    def converging(self, deadline: float) -> np.ndarray:
        """The starts that converge, in a sample of all sizes within the limits."""
        task, n = self.loop.task, self.loop.n
        limits = self._limits
        rng = np.random.default_rng(0)
        shrink = np.r_[np.ones((1024, n)), 10 ** rng.uniform(-2, 0, (1024, n))]
        offsets = (rng.uniform(limits[0], limits[1], (2048, n)) - task.rest.x) * shrink
        starts = task.rest.x + offsets
        return np.asarray(starts[self._steps(starts, deadline) >= 0])

    def region(
        self, converging: np.ndarray, deadline: float, progress: Callable[[float], None]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The edges of a grid around the `converging` starts, and which cells are proved.

        Cells are taken in the order in which simulation reaches the core, so most end in proved cells within a
        few steps, and a spent budget still leaves a region around the target.
        """
        loop, task, n = self.loop, self.loop.task, self.loop.n
        seconds, usable = max(deadline - time.monotonic(), 0.0), loop.size == n
        each = _SECONDS_PER_INSTRUCTION * (len(loop.sample.tape.code) + 50) * (6 if usable else 2 * task.working_steps)
        side = int(np.clip((seconds / each) ** (1 / n), 16, (1024, 256, 48)[n - 1]))
        offsets = np.vstack([converging - task.rest.x, task.scaling.x, -task.scaling.x])
        low, high = np.clip(task.rest.x + 1.25 * np.array([offsets.min(axis=0), offsets.max(axis=0)]), *self._limits)
        edges = np.ascontiguousarray(np.linspace(low, high, side + 1).T)
        corners = np.indices((side,) * n).reshape(n, -1).T
        boxes = np.stack([edges[np.arange(n), corners], edges[np.arange(n), corners + 1]], axis=1)
        arrivals = self._steps(boxes.mean(axis=1), deadline - 0.6 * seconds)
        order = np.argsort(arrivals, kind="stable")[(arrivals < 0).sum() :]
        grid = Grid(edges, np.zeros((side,) * n + (1,) * (3 - n), dtype=bool), usable)
        for finest in (2, 8 if n < 3 else 4):
            done, chunk = 0, 4
            while done < len(order) and (begun := time.monotonic()) < deadline:
                cells = order[done : done + chunk]
                prove_boxes(self._pipe, grid, boxes[cells], 2 * arrivals[cells] + 20, cells, finest)
                done += chunk
                chunk = min(2 * chunk, 256) if time.monotonic() - begun < 0.05 else max(1, chunk // 2)
                progress(min(done / len(order), 1.0))
            order = order[~grid.proved.ravel()[order]]
        return edges, grid.proved.reshape((side,) * n)
