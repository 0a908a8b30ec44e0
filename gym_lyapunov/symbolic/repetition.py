"""Iterating a traced function on its own outputs, in machine code."""

from collections.abc import Iterator

import numpy as np

from gym_lyapunov.symbolic.native.plan import Roles
from gym_lyapunov.symbolic.tracing import Traced


def repeat(step: Traced, points: np.ndarray, steps: int, bits: int = 64) -> np.ndarray:
    """Iterate a step from many points.

    Args:
        step: Its outputs replace its first inputs. Any other inputs stay fixed.
        points: The initial inputs, of shape (n_points, step.n_in).
        steps: The number of iterations.
        bits: The precision, 32 or 64.

    Returns:
        The final inputs, in the shape of `points`.
    """
    return _iterate(step, points, steps, 0, bits)[0]


def record(step: Traced, points: np.ndarray, steps: int, recorded: int, bits: int = 64) -> np.ndarray:
    """Iterate a step from many points, and keep its last outputs at every iteration.

    Args:
        step: Its outputs, except the recorded ones, replace its first inputs. Any other inputs stay fixed.
        points: The initial inputs, of shape (n_points, step.n_in).
        steps: The number of iterations.
        recorded: How many of the last outputs to keep.
        bits: The precision, 32 or 64.

    Returns:
        The history, of shape (n_points, steps, recorded).
    """
    return _iterate(step, points, steps, recorded, bits)[1]


def _iterate(step: Traced, points: np.ndarray, steps: int, recorded: int, bits: int) -> tuple[np.ndarray, np.ndarray]:
    from gym_lyapunov.symbolic.native import batch  # LLVM is slow to load

    points = np.array(points, dtype=f"float{bits}")
    if not len(points) or not steps:
        return points, np.zeros((len(points), steps, recorded), dtype=points.dtype)
    kernel = step.compiled(Roles(carried=step.n_out - recorded), bits).kernel_for(len(points), steps)
    blocks = batch.to_blocks(kernel, points)
    history = kernel.zeros(len(blocks), steps, recorded)
    no_feed = kernel.zeros(len(blocks), steps, 0)

    def advance(chunk: slice) -> Iterator[None]:
        for segment in batch.segments(kernel, steps):
            kernel.run(blocks[chunk], no_feed[chunk, segment], history[chunk, segment])
            yield

    batch.distribute(kernel, len(blocks), steps, advance)
    return batch.to_rows(blocks, len(points)), batch.to_rows(history, len(points))
