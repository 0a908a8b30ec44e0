"""The end of a run whose parameters are ranges, or whose sensors round: a set to which the loop always returns.

If all of a set is back inside it after N steps, every run that enters it stays for ever on the pipe between. If any
small difference between two runs has also shrunk by then, those N steps are a contraction with one fixed point. If
the set is also back after N - 1 steps, that point is no cycle, and each run converges to it.
Many steps at once can show this where a single one cannot, since errors that are small in each step count as such.
"""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Tape
from gym_lyapunov.verify.affine import SUMMING
from gym_lyapunov.verify.equilibria import LoopEquilibrium
from gym_lyapunov.verify.flow import ARRIVED, GOING, LOOSE, Goal
from gym_lyapunov.verify.flowpipe import Flowpipe, Metric
from gym_lyapunov.verify.intervals import EPSILON
from gym_lyapunov.verify.program import FlowProgram
from gym_lyapunov.verify.zonotope import Zonotope

_RETURN_TIME, _LEAST_RETURN = 8, 50  # time constants of the slowest mode, and samples
_LOOKS, _GROWING = 8, 1.3  # in that time; and the factor from one look to the next
_LONGEST_AFTERMATH = 500  # samples, which only narrow the stated final error
_INFLATIONS, _FLATTEST = (1.3, 1.6), 0.02  # of a box against the set, and of its thinnest axis against its widest
_NARROWEST = 1e-7  # in the metric, which keeps a box well clear of rounding
_SHRUNK = 0.99  # a difference must end below this share of its start


class Recurrence(NamedTuple):
    """From `wait` steps after a run is in the `goal`, its signals stay within `tail` for ever."""

    goal: Goal
    wait: int
    tail: np.ndarray  # (signals, 2)
    last: np.ndarray  # the same, in the end
    patience: int  # the steps that a run gets to reach the goal


class RecurrenceSearch:
    """For the recurrence of one part. With `converges`, only a contraction will do."""

    least_size = _NARROWEST

    def __init__(
        self, program: FlowProgram, constants: Zonotope, ending: LoopEquilibrium, patience: int, converges: bool
    ) -> None:
        self._program = program
        self._constants = constants
        self._ending = ending
        self._converges = converges
        self._patience = patience
        self._steps = min(round(_RETURN_TIME * ending.slowest) + _LEAST_RETURN, patience)
        self._work = self._most_work = 0.0

    def around(self, now: Zonotope, tolerance: np.ndarray, most_work: float) -> tuple[Recurrence | None, float]:
        """With its work. If a sensor's steps keep the loop in a larger set than this one, that is tried next."""
        self._work = 0.0
        self._most_work = most_work
        found = None
        for inflation in _INFLATIONS:
            box = _Box.around(self._ending, now, inflation)
            pipe = self._pipe(self._program.step, self._ending.metric, box.start)
            ending = self._return(pipe, box.goal)
            found = self._recurrence(pipe, box, tolerance) if ending == ARRIVED else None
            self._work += pipe.work
            if ending != GOING:
                break
            now = pipe.now
        return found, self._work

    def _recurrence(self, pipe: Flowpipe, box: "_Box", tolerance: np.ndarray) -> Recurrence | None:
        """The box is larger than the runs need, so the pipe goes on until it has forgotten that."""
        period = pipe.steps
        while (np.abs(tail := _hull(pipe.record[-period:])).max(axis=1) > tolerance).any():
            if pipe.steps > self._steps or pipe.advance(-(-self._steps // _LOOKS)) != GOING:
                return None
        wait = pipe.steps - period
        if self._converges and not self._contracts(box, period):
            return None
        pipe.advance(min(self._steps, _LONGEST_AFTERMATH))
        last = pipe.record[-1] if self._converges else _hull(pipe.record[-period:])
        return Recurrence(box.goal, wait, tail, last, self._patience)

    def _pipe(self, tape: Tape, metric: Metric, start: Zonotope, n_smooth: int = 0) -> Flowpipe:
        program = self._program
        most_work = self._most_work - self._work
        return Flowpipe(tape, program.limits, metric, start, self._constants, most_work, program.last_time, n_smooth)

    def _return(self, pipe: Flowpipe, goal: Goal) -> int:
        """How the pipe ends. It must be back in two successive steps, and is given up if it keeps growing."""
        sizes = [np.inf, np.inf]
        while pipe.steps < self._steps:
            ending = pipe.advance(-(-self._steps // _LOOKS), goal)
            if ending == GOING:
                sizes.append(self._ending.distance(pipe.now))
                if sizes[-1] > _GROWING * sizes[-2] > _GROWING**2 * sizes[-3]:
                    return LOOSE
            elif ending != ARRIVED or pipe.advance(1, goal) != GOING:
                return pipe.status
        return GOING

    def _contracts(self, box: "_Box", period: int) -> bool:
        """Whether any difference between two runs from the box has shrunk after some periods, in the box's norm."""
        n = len(box.axes)
        metric = self._ending.metric
        transform = box.goal.transform
        difference = Zonotope.of(np.zeros(n), np.hstack([np.zeros_like(box.start.slopes), box.axes]))
        both = Metric(
            np.kron(np.eye(2), metric.transform), np.kron(np.eye(2), metric.inverse), np.tile(metric.scale, 2)
        )
        pair = self._pipe(self._program.step_with_a_difference, both, Zonotope.stacked(box.start, difference), n)
        shrunk = False
        while not shrunk and pair.steps < 2 * self._steps and pair.advance(period) == GOING:
            left = pair.now.rows(slice(n, None))
            sizes = np.abs(transform @ np.column_stack([left.centre, left.slopes])).sum(axis=1)
            rounding = (n + 2) * EPSILON * (np.abs(left.centre) + np.abs(left.slopes).sum(axis=1))
            shrunk = (sizes + np.abs(transform) @ (left.slack + rounding)).max() < _SHRUNK * box.goal.radius
        self._work += pair.work
        return shrunk


def _hull(record: np.ndarray) -> np.ndarray:
    return np.column_stack([record[..., 0].min(axis=0), record[..., 1].max(axis=0)])


class _Box(NamedTuple):
    """About the equilibria, and so moving with the parameters. Whatever is in the `goal` is in the `start`."""

    axes: np.ndarray
    start: Zonotope
    goal: Goal

    @classmethod
    def around(cls, ending: LoopEquilibrium, states: Zonotope, inflation: float) -> "_Box":
        spread = ending.spread(states)
        metric = ending.metric
        n = len(ending.centre)
        frame = np.linalg.svd(spread, full_matrices=False)[0]
        widths = np.abs(frame.T @ spread).sum(axis=1)
        widths = inflation * widths + _FLATTEST * widths.max() + _NARROWEST
        axes = metric.inverse @ frame * widths
        transform = frame.T @ metric.transform / widths[:, None]
        # The box is defined by its axes. The transform is their inverse only to within this defect.
        defect = np.abs(transform @ axes - np.eye(n)) + (n + 2) * EPSILON * np.abs(transform) @ np.abs(axes)
        radius = (1 - float(defect.sum(axis=1).max()) * SUMMING) / SUMMING
        goal = Goal(ending.centre, ending.slopes, np.ascontiguousarray(transform), radius, False)
        return cls(axes, Zonotope.of(ending.centre, np.hstack([ending.slopes, axes])), goal)
