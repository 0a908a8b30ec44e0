"""One flowpipe, with the ranges of its signals so far."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Op, Tape
from gym_lyapunov.verify.affine import MOST_SYMBOLS, PARAMETER, WORK, make_values
from gym_lyapunov.verify.flow import GOING, LOOSE, Goal, Machine, follow
from gym_lyapunov.verify.intervals import TINY
from gym_lyapunov.verify.reduction import make_reducer
from gym_lyapunov.verify.zonotope import Zonotope

_KEPT_FOR_A_STATE, _FEWEST_KEPT = 2, 8  # symbols, in a reduction
_GROWTH = 3  # of their number, before the next
_WIDEST = 2.0  # scales: a pipe that reaches so far is of no use
_MOST_NEW_SYMBOLS = 512  # in one step
_LINEAR = [Op.CONST, Op.ADD, Op.SUB, Op.SHIFT, Op.SCALE, Op.ADD_SCALED]
_CALL_WORK = 3e8  # a call of the kernel is short enough for Ctrl-C
_PYTHON_WORK = 2e5  # what a call costs besides
NO_GOAL = Goal(np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)), -1.0, False)


class Metric(NamedTuple):
    """|transform x| is a norm in which the linearised loop contracts. `scale` gives each state's usual size."""

    transform: np.ndarray
    inverse: np.ndarray
    scale: np.ndarray


def make_machine(
    tape: Tape,
    timed: bool,
    limits: np.ndarray,
    metric: Metric,
    fixed: int,
    given: int = 0,
    registers: int = 0,
    n_smooth: int = 0,
    twinned: bool = False,
) -> Machine:
    """With room for a first set of `given` symbols, and for another tape with so many `registers`."""
    n = len(metric.scale)
    kept = max(_KEPT_FOR_A_STATE * n, _FEWEST_KEPT)
    most = fixed + _GROWTH * (kept + n)
    new = min(int((~np.isin(tape.code[:, 0], _LINEAR)).sum() + (tape.code[:, 0] == Op.DIV).sum()), _MOST_NEW_SYMBOLS)
    symbols = min((1 + twinned) * max(most, given) + new + n, MOST_SYMBOLS)
    widest = np.full(n, np.inf)
    widest[: limits.shape[1]] = _WIDEST * metric.scale[: limits.shape[1]]
    return Machine(
        tape=tape,
        timed=timed,
        twinned=twinned and 2 * max(most, given) + new + n <= symbols,
        limits=np.ascontiguousarray(limits),
        scale=metric.scale,
        widest=widest,
        n_smooth=n_smooth,
        values=make_values(max(tape.n_registers, registers), symbols),
        following=make_values(n, symbols),
        reducer=make_reducer(metric.transform, metric.inverse, fixed, kept, most, symbols),
        influence=np.zeros(fixed),
    )


class Flowpipe:
    """The first symbols of the `start` are those of the `constants`, and keep their meaning. See `Machine`.

    Attributes:
        ending: Of the last advance. A pipe that has taken `most_work` counts as too loose.
        further_work: What was done on its behalf.
    """

    def __init__(
        self,
        tape: Tape,
        limits: np.ndarray,
        metric: Metric,
        start: Zonotope,
        constants: Zonotope,
        most_work: float,
        time: int = 0,
        n_smooth: int = 0,
    ) -> None:
        fixed = constants.slopes.shape[1]
        self._n = len(start.centre)
        # The parameter that spreads the constants most gives the symbols twins.
        spreads = np.abs(constants.slopes) / (np.abs(constants.ranges).max(axis=0)[:, None] + TINY)
        twinned = bool(spreads.any())
        self._machine = make_machine(tape, True, limits, metric, fixed, start.slopes.shape[1], 0, n_smooth, twinned)
        self._machine.values.counts[PARAMETER] = spreads.sum(axis=0).argmax() if twinned else 0
        start.put(self._machine.values)
        constants.put(self._machine.values, self._n)
        self._records = [np.zeros((0, len(tape.outputs) - self._n - 2 * limits.shape[1], 2))]
        self._chunk = max(1, int(_CALL_WORK / len(tape.code) / self._machine.values.slopes.shape[1]))
        self._most_work = most_work
        self.further_work = 0.0
        self._first_time = time
        self.steps = 0
        self.status = GOING

    def advance(self, steps: int, goal: Goal = NO_GOAL) -> int:
        """Until it ends, or for so many steps."""
        self.status, last = GOING, self.steps + steps
        while self.status == GOING and self.steps < last:
            if self.work > self._most_work:
                self.status = LOOSE
                break
            record = np.zeros((min(last - self.steps, self._chunk), *self._records[0].shape[1:]))
            self.status, taken = follow(self._machine, goal, self._first_time + self.steps, record)
            self._records.append(record[:taken])
            self.steps += taken
        return self.status

    @property
    def now(self) -> Zonotope:
        return Zonotope.taken(self._machine.values, slice(self._n))

    @property
    def record(self) -> np.ndarray:
        """Of shape (steps, signals, 2): the low and the high end of each."""
        return np.concatenate(self._records)

    @property
    def influence(self) -> np.ndarray:
        return self._machine.influence

    @property
    def work(self) -> float:
        return float(self._machine.values.counts[WORK]) + _PYTHON_WORK * len(self._records) + self.further_work
