"""Feeding a traced function its own outputs, in machine code."""

from collections.abc import Iterator

import numpy as np

from gym_lyapunov.symbolic.native.plan import Roles
from gym_lyapunov.symbolic.tracing import Traced


def repeat(step: Traced, points: np.ndarray, steps: int, bits: int = 64) -> np.ndarray:
    """Where each row of `points` is after `steps`. The outputs replace the first inputs, and any others stay fixed."""
    return _iterate(step, points, steps, 0, bits)[0]


def record(step: Traced, points: np.ndarray, steps: int, recorded: int, bits: int = 64) -> np.ndarray:
    """The last `recorded` outputs, of shape (points, steps, recorded). The others are fed back as in `repeat`."""
    return _iterate(step, points, steps, recorded, bits)[1]


def _iterate(step: Traced, points: np.ndarray, steps: int, recorded: int, bits: int) -> tuple[np.ndarray, np.ndarray]:
    from gym_lyapunov.symbolic.native import batch  # LLVM is slow to load

    points = np.array(points, dtype=f"float{bits}")
    if not len(points) or not steps:
        return points, np.zeros((len(points), steps, recorded), dtype=points.dtype)
    kernel = step.compiled(Roles(carried=step.n_out - recorded), bits).kernel_for(len(points), steps)
    blocks = batch.to_blocks(kernel, points)
    history = kernel.zeros(len(blocks), steps, recorded)
    unfed = kernel.zeros(len(blocks), steps, 0)

    def advance(fraction: slice) -> Iterator[None]:
        for stretch in batch.stretches(kernel, steps):
            kernel.run(blocks[fraction], unfed[fraction, stretch], history[fraction, stretch])
            yield

    batch.share_out(kernel, len(blocks), steps, advance)
    return batch.to_rows(blocks, len(points)), batch.to_rows(history, len(points))
