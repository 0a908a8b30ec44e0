"""Finding a case in which the loop fails in plain simulation."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop import ClosedLoop
from gym_lyapunov.symbolic import Layout, Vector, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.verify.claims import Counterexample, error_scales, is_quantised
from gym_lyapunov.verify.loop import NominalLoop
from gym_lyapunov.verify.program import errors_of

_FIRST_WINDOWS = 4  # all cases run for this many, which add up to the loop's step limit
_MOST_FOLLOWED = 8  # doubtful cases that then go on, in windows that double in length
_FOLLOWING_WORK = 1e9  # instructions, for the longest window
_LONGEST_WINDOW = 250_000  # steps
_MOVING = 1e-7  # of a state's scale: a smaller swing counts as being at rest
_REPEATS = 1e-5  # of the swing: a run that fills the same range this closely in two windows is not converging
_HUNTS = 0.99  # a run that hunts between a sensor's steps never repeats, but keeps this fraction of its largest error
_ROUNDING = 1e-11  # of a state's scale: ranges that differ by less count as the same
_UNSTABLE = 1 + 1e-9  # the spectral radius above which an equilibrium repels
EXCEEDS_A_LIMIT = "it exceeds a limit"


class _Window(NamedTuple):
    """What runs did during a window of steps.

    Attributes:
        low: The lowest value of each of the loop's dynamic states, and then of each signal's error.
        high: The highest value of each of those.
        state: The loop's whole state at the end.
    """

    low: Vector
    high: Vector
    state: Vector

    def rows(self, chosen: np.ndarray) -> "_Window":
        return _Window(*(part[chosen] for part in self))


class Refuter:
    """Searches for a counterexample by simulating the loop without noise. A run that may only be slow has not failed.

    Args:
        nominal: The nominal loop, which gives the scales and the length of a run.
        loop: The closed loop without noise, which runs the cases.
    """

    def __init__(self, nominal: NominalLoop, loop: ClosedLoop) -> None:
        self._nominal = nominal
        self._loop = loop
        self._task = nominal.task
        self._scale = np.concatenate([nominal.scale, error_scales(self._task)])
        self._layout = Layout(_Window, low=len(self._scale), high=len(self._scale), state=loop.layout.size)
        self._begin = trace(loop.initial, loop.process.case_layout.size)
        self._step = trace(self._watch, self._layout.size)
        self._instructions = len(self._step.tape.code)

    @property
    def instructions(self) -> int:
        """The number of instructions that it takes to simulate one case up to the step limit."""
        return self._instructions * self._nominal.step_limit

    def __call__(self, cases: np.ndarray, tolerances: np.ndarray) -> Counterexample | None:
        """Look for a case that exceeds a limit, never comes to rest, or ends outside a band.

        Each run is watched in windows. It is stuck, at a point or in a cycle, once the loop's whole state fills the
        same range in two successive windows.

        Args:
            cases: The cases to simulate, one in each row.
            tolerances: The largest final error of each signal in each case, of shape (cases, signals).

        Returns:
            The first failure that is found, or None.
        """
        nominal = self._nominal
        steps = -(-self._nominal.step_limit // _FIRST_WINDOWS)
        longest = max(steps, min(_LONGEST_WINDOW, _FOLLOWING_WORK / _MOST_FOLLOWED / self._instructions))
        now = self._window(self._begin(cases[:, : self._begin.n_in]), (_FIRST_WINDOWS - 2) * steps)
        now = self._window(now.state, steps)
        unstable = nominal.fixed_point is not None and nominal.radius > _UNSTABLE
        quantised = is_quantised(self._task)
        while len(cases) and steps <= longest:
            before = now
            now = self._window(now.state, steps)
            stuck = self._repeats(now, before)
            outside = self._outside(now, tolerances)
            failures = {EXCEEDS_A_LIMIT: ~self._task.plant.inside(self._loop.true_state(now.state))}
            if quantised:  # it need not come to rest, but it must stay in its bands
                leaves = self._largest(now) > tolerances
                moving = np.asarray(leaves.any(axis=1))
                hunts = (leaves & (self._largest(now) >= _HUNTS * self._largest(before))).any(axis=1)
                failures["it keeps leaving the band around the target"] = hunts & (stuck | (2 * steps > longest))
            else:
                moving = self._motion(now) > _MOVING
                repelled = unstable & (self._motion(now) >= self._motion(before))  # it cannot converge there
                failures["it keeps moving and never comes to rest"] = moving & (stuck | repelled)
                failures["it comes to rest outside the band around the target"] = stuck & outside
            for how, failed in failures.items():
                if failed.any():
                    return Counterexample(cases[failed.argmax()], how)
            doubtful = np.flatnonzero(outside | moving)
            followed = doubtful[np.lexsort([-self._motion(now)[doubtful], ~outside[doubtful]])][:_MOST_FOLLOWED]
            cases = cases[followed]
            tolerances = tolerances[followed]
            now = now.rows(followed)
            steps = 2 * steps
        return None

    def spans(self, cases: np.ndarray) -> np.ndarray:
        """Measure the range that each of the loop's dynamic states fills in simulation.

        Args:
            cases: The cases to simulate, one in each row.

        Returns:
            The width of each range. It is the state's scale if the state stands still, and for a state of the plant
            it is at least that.
        """
        nominal = self._nominal
        first = self._begin(cases[:, : self._begin.n_in])
        window = self._window(first, self._task.tuning_steps)
        seen = np.vstack([first[:, self._loop.dynamic], window.low[:, : nominal.size], window.high[:, : nominal.size]])
        spans = np.ptp(seen[np.isfinite(seen).all(axis=1)], axis=0)
        spans[: nominal.n] = np.maximum(spans, nominal.scale)[: nominal.n]
        return np.where(spans > _MOVING * nominal.scale, spans, nominal.scale)

    def _window(self, states: np.ndarray, steps: int) -> _Window:
        unfilled = np.full((len(states), len(self._scale)), np.inf)
        return self._layout.split(repeat(self._step, self._layout.join(_Window(unfilled, -unfilled, states)), steps))

    @np.errstate(invalid="ignore")
    def _motion(self, window: _Window) -> np.ndarray:
        """The widest swing among the plant's states, in their own scales."""
        return np.asarray(((window.high - window.low) / self._scale)[:, : self._nominal.n].max(axis=1))

    @np.errstate(invalid="ignore")
    def _repeats(self, window: _Window, before: _Window) -> np.ndarray:
        """Whether each run fills the same ranges in both windows."""
        allowed = _REPEATS * (window.high - window.low) + _ROUNDING * self._scale
        change = np.maximum(np.abs(window.low - before.low), np.abs(window.high - before.high))
        return np.asarray((change <= allowed).all(axis=1))

    def _largest(self, window: _Window) -> np.ndarray:
        """The size of each signal's largest error."""
        return np.asarray(np.maximum(window.high, -window.low)[:, self._nominal.size :])

    def _outside(self, window: _Window, tolerances: np.ndarray) -> np.ndarray:
        """Whether both ends of some signal's range lie outside its tolerance."""
        nearer_end = np.minimum(np.abs(window.low), np.abs(window.high))[:, self._nominal.size :]
        return np.asarray((nearer_end > tolerances).any(axis=1))

    def _watch(self, flat: Vector) -> _Window:
        """Take one step and widen the window's ranges. Once a limit is exceeded, the plant's state is NaN."""
        window = self._layout.split(flat)
        loop = self._loop
        following, sample = loop.step(window.state)
        following[: self._nominal.n] = np.where(loop.process.keeps_limits(sample), sample.x, np.nan)
        seen = np.concatenate([following[loop.dynamic], errors_of(self._task, loop, following, sample.u)])
        return _Window(np.minimum(window.low, seen), np.maximum(window.high, seen), following)
