"""Feeding a traced function its own outputs, in compiled batches."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from gym_lyapunov.symbolic.tracing import Traced

_POINTS_PER_THREAD, _WORK_PER_THREAD = 16, 2_000_000  # with less than either, a thread costs more than it saves


def repeat(step: Traced, points: np.ndarray, steps: int) -> np.ndarray:
    """Where each row of `points` is after `steps`. The outputs replace the first inputs, and any others stay fixed."""
    return _iterate(step, points, steps, 0)[0]


def record(step: Traced, points: np.ndarray, steps: int, recorded: int) -> np.ndarray:
    """The last `recorded` outputs, of shape (points, steps, recorded). The others are fed back as in `repeat`."""
    return _iterate(step, points, steps, recorded)[1]


def _iterate(step: Traced, points: np.ndarray, steps: int, recorded: int) -> tuple[np.ndarray, np.ndarray]:
    from joblib import cpu_count

    from gym_lyapunov.symbolic.machine import iterate  # numba is slow to load

    points = np.array(points, dtype=np.float64, order="C")
    history = np.zeros((len(points), steps if recorded else 0, recorded))
    if not len(points) or not steps:
        return points, history
    tape, carried = step.tape, step.n_out - recorded
    work = len(points) * steps * len(tape.code)
    threads = max(1, min(cpu_count(), len(points) // _POINTS_PER_THREAD, work // _WORK_PER_THREAD))
    with ThreadPoolExecutor(threads) as pool:  # the kernel releases the interpreter lock
        shares = np.array_split(points, threads), np.array_split(history, threads)
        list(pool.map(lambda part, kept: iterate(tape, part, steps, carried, kept), *shares))
    return points, history
