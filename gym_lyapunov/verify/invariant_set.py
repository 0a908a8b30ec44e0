"""Invariant sets for loops with ranges of parameters or set-points, or with quantised sensors.

The verifier looks for a box B(p) that N steps of the closed loop map into itself. Every run that enters it then stays
for ever in the flowpipe of those steps. If any small difference between two runs has also shrunk by then, the N steps
are a contraction with one fixed point. If N - 1 steps also map the box into itself, that point is no cycle, and each
run converges to it. Many steps can show this where a single one cannot, since errors that are small in each step
count as such.
"""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Tape
from gym_lyapunov.verify.affine import SUM_ROUNDING
from gym_lyapunov.verify.equilibria import LoopEquilibrium
from gym_lyapunov.verify.flow import ARRIVED, GOING, TOO_WIDE, Goal
from gym_lyapunov.verify.flowpipe import Flowpipe, Metric
from gym_lyapunov.verify.intervals import EPSILON
from gym_lyapunov.verify.program import FlowProgram
from gym_lyapunov.verify.zonotope import Zonotope

_RETURN_TIME = 8  # time constants of the slowest mode, within which a box must map into itself
_LEAST_RETURN = 50  # samples that it gets on top of those
_CHECKS = 8  # of the flowpipe's size, in that time
_GROWING = 1.3  # a flowpipe that grows by this factor in two successive checks is given up
_MOST_FINAL_STEPS = 500  # after the proof, which only narrow the stated final error
_FINAL_CHECKS = 8  # during those
_NOT_NARROWER = 0.8  # of a final error's width at the check before
_INFLATIONS = (1.3, 1.6)  # the size of a box relative to the set that it encloses, in the first and the second try
_FLATTEST = 0.02  # of a box's widest axis, which is added to each axis
_NARROWEST = 1e-7  # in the metric, which keeps a box well clear of rounding
_SHRUNK = 0.99  # a difference between two runs must end below this fraction of its start


class InvariantSet(NamedTuple):
    """A box that some number of steps map into itself, with bounds on the runs that have entered it.

    Attributes:
        goal: The set that a flowpipe must enter, which lies within the box.
        wait: The steps after entering it from which `tail` holds.
        tail: The range of each signal's error from then on, of shape (signals, 2).
        last: The range of each signal's final error, of the same shape.
        step_limit: The steps that a flowpipe gets to enter the goal.
    """

    goal: Goal
    wait: int
    tail: np.ndarray
    last: np.ndarray
    step_limit: int


class InvariantSetSearch:
    """The search for an invariant set of one part of a box of cases.

    Args:
        program: The program of the part's box.
        constants: The set of the step's constant inputs over the part.
        equilibrium: The part's approximate equilibrium, on which the boxes are centred.
        step_limit: The steps that a run gets to converge.
        converges: Whether the loop must also be a contraction on the set.

    Attributes:
        least_size: The smallest half-width of a box, in the metric.
    """

    least_size = _NARROWEST

    def __init__(
        self, program: FlowProgram, constants: Zonotope, equilibrium: LoopEquilibrium, step_limit: int, converges: bool
    ) -> None:
        self._program = program
        self._constants = constants
        self._equilibrium = equilibrium
        self._converges = converges
        self._step_limit = step_limit
        self._steps = min(round(_RETURN_TIME * equilibrium.slowest) + _LEAST_RETURN, step_limit)
        self._check_interval = -(-self._steps // _CHECKS)  # rounded up
        self._work = 0.0
        self._most_work = 0.0

    def around(self, now: Zonotope, tolerance: np.ndarray, most_work: float) -> tuple[InvariantSet | None, float]:
        """Look for an invariant box around a reachable set.

        If the first box neither returns nor fails, as when a quantiser keeps the loop in a larger set, a second is
        tried around the end of its flowpipe.

        Args:
            now: The reachable set.
            tolerance: The largest final error of each signal.
            most_work: The work at which to give up.

        Returns:
            The invariant set or None, and the work that the search took.
        """
        self._work = 0.0
        self._most_work = most_work
        found = None
        for inflation in _INFLATIONS:
            box = _Box.around(self._equilibrium, now, inflation)
            flowpipe = self._flowpipe(self._program.step, self._equilibrium.metric, box.start)
            status = self._return(flowpipe, box.goal)
            found = self._invariant_set(flowpipe, box, tolerance) if status == ARRIVED else None
            self._work += flowpipe.work
            if status != GOING:
                break
            now = flowpipe.now
        return found, self._work

    def _invariant_set(self, flowpipe: Flowpipe, box: "_Box", tolerance: np.ndarray) -> InvariantSet | None:
        """Finish the proof for a box that has returned.

        The box is larger than the runs need, so its flowpipe goes on until a whole period is within the tolerance.
        """
        period = flowpipe.steps
        while (np.abs(tail := _hull(flowpipe.record[-period:])).max(axis=1) > tolerance).any():
            if flowpipe.steps > self._steps or flowpipe.advance(min(period, self._check_interval)) != GOING:
                return None
        wait = flowpipe.steps - period
        if self._converges and not self._contracts(box, period):
            return None
        return InvariantSet(box.goal, wait, tail, self._final_errors(flowpipe, period), self._step_limit)

    def _final_errors(self, flowpipe: Flowpipe, period: int) -> np.ndarray:
        """Bound them, after going on for as long as that narrows them by much."""
        window = 1 if self._converges else period
        last = _hull(flowpipe.record[-window:])
        for _ in range(_FINAL_CHECKS):
            earlier = last
            status = flowpipe.advance(min(self._steps, _MOST_FINAL_STEPS) // _FINAL_CHECKS)
            last = _hull(flowpipe.record[-window:])
            if status != GOING or (np.ptp(last, axis=1) >= _NOT_NARROWER * np.ptp(earlier, axis=1)).all():
                break
        return last

    def _flowpipe(self, tape: Tape, metric: Metric, start: Zonotope, n_smooth: int = 0) -> Flowpipe:
        program = self._program
        most_work = self._most_work - self._work
        return Flowpipe(tape, program.limits, metric, start, self._constants, most_work, program.last_time, n_smooth)

    def _return(self, flowpipe: Flowpipe, goal: Goal) -> int:
        """Advance until two successive sets are inside the goal, and give the status. Steady growth is `TOO_WIDE`."""
        sizes = [np.inf, np.inf]
        while flowpipe.steps < self._steps:
            status = flowpipe.advance(self._check_interval, goal)
            if status == GOING:
                sizes.append(self._equilibrium.distance(flowpipe.now))
                if sizes[-1] > _GROWING * sizes[-2] > _GROWING**2 * sizes[-3]:
                    return TOO_WIDE
            elif status != ARRIVED or flowpipe.advance(1, goal) != GOING:
                return flowpipe.status
        return GOING

    def _contracts(self, box: "_Box", period: int) -> bool:
        """Whether any difference between two runs from the box has shrunk after some periods, in the box's norm."""
        n = len(box.axes)
        metric = self._equilibrium.metric
        transform = box.goal.transform
        difference = Zonotope.of(np.zeros(n), np.hstack([np.zeros_like(box.start.generators), box.axes]))
        doubled_metric = Metric(
            np.kron(np.eye(2), metric.transform), np.kron(np.eye(2), metric.inverse), np.tile(metric.scale, 2)
        )
        pair = self._flowpipe(
            self._program.variational_step, doubled_metric, Zonotope.stacked(box.start, difference), n
        )
        shrunk = False
        while not shrunk and pair.steps < 2 * self._steps and pair.advance(period) == GOING:
            remaining = pair.now.rows(slice(n, None))
            sizes = np.abs(transform @ np.column_stack([remaining.centre, remaining.generators])).sum(axis=1)
            rounding = (n + 2) * EPSILON * (np.abs(remaining.centre) + np.abs(remaining.generators).sum(axis=1))
            shrunk = (sizes + np.abs(transform) @ (remaining.slack + rounding)).max() < _SHRUNK * box.goal.radius
        self._work += pair.work
        return shrunk


def _hull(record: np.ndarray) -> np.ndarray:
    """The interval hull of a record over its steps, of shape (signals, 2)."""
    return np.column_stack([record[..., 0].min(axis=0), record[..., 1].max(axis=0)])


class _Box(NamedTuple):
    """A rotated box about the equilibrium, which moves with the parameters.

    Attributes:
        axes: Its half-axes, as columns.
        start: The box as a zonotope.
        goal: A goal set that lies within it.
    """

    axes: np.ndarray
    start: Zonotope
    goal: Goal

    @classmethod
    def around(cls, equilibrium: LoopEquilibrium, states: Zonotope, inflation: float) -> "_Box":
        """A box along the principal axes of the `states` about the equilibrium, `inflation` times as wide."""
        spread = equilibrium.spread(states)
        metric = equilibrium.metric
        n = len(equilibrium.centre)
        frame = np.linalg.svd(spread, full_matrices=False)[0]
        widths = np.abs(frame.T @ spread).sum(axis=1)
        widths = inflation * widths + _FLATTEST * widths.max() + _NARROWEST
        axes = metric.inverse @ frame * widths
        transform = frame.T @ metric.transform / widths[:, None]
        # The box is defined by its axes. The transform is their inverse only to within this defect.
        defect = np.abs(transform @ axes - np.eye(n)) + (n + 2) * EPSILON * np.abs(transform) @ np.abs(axes)
        radius = (1 - float(defect.sum(axis=1).max()) * SUM_ROUNDING) / SUM_ROUNDING
        goal = Goal(
            equilibrium.centre, equilibrium.generators, np.ascontiguousarray(transform), radius, euclidean=False
        )
        return cls(axes, Zonotope.of(equilibrium.centre, np.hstack([equilibrium.generators, axes])), goal)
