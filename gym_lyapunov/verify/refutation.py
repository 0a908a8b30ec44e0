"""Finding a start from which the loop fails in plain simulation."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.simulation import repeat
from gym_lyapunov.symbolic import trace
from gym_lyapunov.verify.loop import ClosedLoop

_FIRST_WINDOWS = 4  # all starts run for this many, which is the loop's patience; then a few go on in longer ones
_MOST_FOLLOWED = 8
_FOLLOWING_WORK = 1e9  # instructions, for the longest window
_LONGEST_WINDOW = 250_000
_MOVING = 1e-7  # of a state's scale
_REPEATS = 1e-5  # of the swing: a run that fills the same range this closely in two windows is not closing in
_ROUNDING = 1e-11  # of a state's scale
_UNSTABLE = 1 + 1e-9


class Failure(NamedTuple):
    start: np.ndarray
    how: str


def counterexample(loop: ClosedLoop, starts: np.ndarray) -> Failure | None:
    """One of these starts from which simulation fails. A run that may only be slow has not failed.

    Each run is watched in windows. It is stuck, at a point or in a cycle, once the loop's whole state fills the same
    range in two successive windows.
    """
    n, size, task = loop.n, loop.size, loop.task
    scale, rest = np.r_[loop.scale, task.scaling.u], np.concatenate(task.rest)
    signals = np.r_[:n, size : len(scale)]  # the plant's states and inputs, among the loop's state and the inputs

    def watch(state: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, ...]:
        following, u = loop.guarded(state)
        seen = np.concatenate([following, u])
        return following, np.minimum(low, seen), np.maximum(high, seen)

    watcher, states = trace(watch, size, len(scale), len(scale)), loop.starts(starts)
    window = -(-loop.patience // _FIRST_WINDOWS)
    longest = max(window, min(_LONGEST_WINDOW, _FOLLOWING_WORK / _MOST_FOLLOWED / len(watcher.tape.code)))
    ranges, windows = np.full((len(starts), 2, len(scale)), np.nan), 0
    while len(starts) and window <= longest:
        empty = np.tile(np.repeat([np.inf, -np.inf], len(scale)), (len(starts), 1))
        ends = repeat(watcher, np.hstack([states, empty]), window)[0]
        states, before, ranges = ends[:, :size], ranges, ends[:, size:].reshape(len(starts), 2, -1)
        windows += 1
        if (exceeded := ~task.plant.inside(states[:, :n])).any():
            return Failure(starts[exceeded.argmax()], "it exceeds a state limit")
        if windows < _FIRST_WINDOWS:
            continue
        swing = np.ptp(ranges, axis=1)
        stuck = (np.abs(ranges - before) <= (_REPEATS * swing + _ROUNDING * scale)[:, None]).all(axis=(1, 2))
        motion, motion_before = ((np.ptp(part, axis=1) / scale)[:, :n].max(axis=1) for part in (ranges, before))
        repelled = (loop.radius > _UNSTABLE) & (motion >= motion_before)  # no rest is possible at the target
        if (cycling := (stuck | repelled) & (motion > _MOVING)).any():
            return Failure(starts[cycling.argmax()], "it keeps moving and never comes to rest")
        outside = (np.abs(ranges[..., signals] - rest).min(axis=1) > loop.tolerance).any(axis=1)
        if (offset := stuck & outside).any():
            return Failure(starts[offset.argmax()], "it comes to rest outside the band around the target")
        doubtful = np.flatnonzero(outside | (motion > _MOVING))
        followed = doubtful[np.lexsort([-motion[doubtful], ~outside[doubtful]])][:_MOST_FOLLOWED]
        starts, states, ranges, window = starts[followed], states[followed], ranges[followed], 2 * window
    return None
