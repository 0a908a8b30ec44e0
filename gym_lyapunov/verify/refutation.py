"""Finding a start from which the loop fails in plain simulation."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Layout, Vector, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.verify.loop import NominalLoop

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


class _Window(NamedTuple):
    """Where each run is at the end of a window, and the range that its state and inputs filled during that."""

    state: Vector
    low: Vector
    high: Vector

    def rows(self, chosen: np.ndarray) -> "_Window":
        return _Window(*(part[chosen] for part in self))


def counterexample(loop: NominalLoop, starts: np.ndarray) -> Failure | None:
    """One of these starts from which simulation fails. A run that may only be slow has not failed.

    Each run is watched in windows. It is stuck, at a point or in a cycle, once the loop's whole state fills the same
    range in two successive windows.
    """
    watcher, steps = _Watcher(loop), -(-loop.patience // _FIRST_WINDOWS)
    longest = max(steps, min(_LONGEST_WINDOW, _FOLLOWING_WORK / _MOST_FOLLOWED / watcher.instructions))
    now = watcher.window(loop.starts(starts), (_FIRST_WINDOWS - 2) * steps)
    now = watcher.window(now.state, steps)
    unstable = loop.fixed_point is not None and loop.radius > _UNSTABLE
    while len(starts) and steps <= longest:
        before, now = now, watcher.window(now.state, steps)
        moving, stuck, outside = watcher.motion(now) > _MOVING, watcher.repeats(now, before), watcher.outside(now)
        repelled = unstable & (watcher.motion(now) >= watcher.motion(before))  # it cannot rest there
        failures = {
            "it exceeds a state limit": ~loop.task.plant.inside(now.state[:, : loop.n]),
            "it keeps moving and never comes to rest": moving & (stuck | repelled),
            "it comes to rest outside the band around the target": stuck & outside,
        }
        for how, failed in failures.items():
            if failed.any():
                return Failure(starts[failed.argmax()], how)
        doubtful = np.flatnonzero(outside | moving)
        followed = doubtful[np.lexsort([-watcher.motion(now)[doubtful], ~outside[doubtful]])][:_MOST_FOLLOWED]
        starts, now, steps = starts[followed], now.rows(followed), 2 * steps
    return None


class _Watcher:
    def __init__(self, loop: NominalLoop) -> None:
        self._loop, self._scale = loop, np.concatenate([loop.scale, loop.signal_scale[loop.n :]])
        self._layout = Layout(_Window, state=loop.size, low=len(self._scale), high=len(self._scale))
        self._step = trace(self._watch, self._layout.size)
        self.instructions = len(self._step.tape.code)

    def window(self, states: np.ndarray, steps: int) -> _Window:
        unfilled = np.full((len(states), len(self._scale)), np.inf)
        return self._layout.split(repeat(self._step, self._layout.join(_Window(states, unfilled, -unfilled)), steps))

    @np.errstate(invalid="ignore")
    def motion(self, window: _Window) -> np.ndarray:
        """The widest swing among the plant's states, in their own scales."""
        return np.asarray(((window.high - window.low) / self._scale)[:, : self._loop.n].max(axis=1))

    @np.errstate(invalid="ignore")
    def repeats(self, window: _Window, before: _Window) -> np.ndarray:
        allowed = _REPEATS * (window.high - window.low) + _ROUNDING * self._scale
        change = np.maximum(np.abs(window.low - before.low), np.abs(window.high - before.high))
        return np.asarray((change <= allowed).all(axis=1))

    def outside(self, window: _Window) -> np.ndarray:
        """Whether both ends of some signal's range lie outside its tolerance."""
        loop, rest = self._loop, self._loop.rest
        signals = np.r_[: loop.n, loop.size : len(self._scale)]
        nearer_end = np.minimum(np.abs(window.low[:, signals] - rest), np.abs(window.high[:, signals] - rest))
        return np.asarray((nearer_end > loop.tolerance).any(axis=1))

    def _watch(self, flat: Vector) -> _Window:
        window = self._layout.split(flat)
        following, others = self._loop.guarded(window.state)
        seen = np.concatenate([following, others])
        return _Window(following, np.minimum(window.low, seen), np.maximum(window.high, seen))
