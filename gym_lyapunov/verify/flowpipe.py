"""One flowpipe, with the ranges of its signals so far."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Op, Tape
from gym_lyapunov.verify.affine import MOST_SYMBOLS, PARAMETER, WORK, make_affine_forms
from gym_lyapunov.verify.flow import GOING, TOO_WIDE, Goal, Propagator, follow
from gym_lyapunov.verify.intervals import TINY
from gym_lyapunov.verify.reduction import make_reducer
from gym_lyapunov.verify.zonotope import Zonotope

_KEPT_PER_STATE = 2  # generators that an order reduction retains
_FEWEST_KEPT = 8  # it retains this many in a small loop
_GROWTH = 3  # the factor by which the number of generators may grow between two reductions
_WIDEST = 2.0  # in a state's scale: a flowpipe with this radius is of no use
_MOST_NEW_SYMBOLS = 512  # in one step
_LINEAR = [Op.CONST, Op.ADD, Op.SUB, Op.SHIFT, Op.SCALE, Op.ADD_SCALED]
_CALL_WORK = 3e8  # in one call of the kernel, which keeps it short enough for Ctrl-C
_PYTHON_WORK = 2e5  # the overhead of such a call
NO_GOAL = Goal(np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)), -1.0, False)


class Metric(NamedTuple):
    """A weighted Euclidean norm `|transform @ x|` in which the linearised loop contracts.

    Attributes:
        transform: The weighting matrix, of shape (n, n).
        inverse: Its inverse, to within rounding.
        scale: The typical size of each state, of shape (n,).
    """

    transform: np.ndarray
    inverse: np.ndarray
    scale: np.ndarray


def make_propagator(
    tape: Tape,
    timed: bool,
    limits: np.ndarray,
    metric: Metric,
    fixed: int,
    given: int = 0,
    registers: int = 0,
    n_smooth: int = 0,
    with_products: bool = False,
) -> Propagator:
    """Allocate all that the kernels need to propagate a zonotope through a loop's step.

    Args:
        tape: The step, with the inputs and outputs that `Propagator` describes.
        timed: Whether its last input is the time in samples.
        limits: The rows (low, high) of the limits of the plant's `limited_signals`.
        metric: The norm that guides order reduction.
        fixed: How many of the first symbols stand for the case, and are never reduced.
        given: The number of generators of the initial set.
        registers: The number of registers of any other tape that is to run on the same forms.
        n_smooth: How many of the first states must not depend on a jump.
        with_products: Whether to keep product symbols. That is dropped if there is no room for them.

    Returns:
        The propagator, which holds no set yet.
    """
    n = len(metric.scale)
    kept = max(_KEPT_PER_STATE * n, _FEWEST_KEPT)
    most = fixed + _GROWTH * (kept + n)
    ops = tape.code[:, 0]
    nonlinear = (~np.isin(ops, _LINEAR)).sum() + (ops == Op.DIV).sum()  # a division is a reciprocal and a product
    new = min(int(nonlinear), _MOST_NEW_SYMBOLS)
    symbols = min((1 + with_products) * max(most, given) + new + n, MOST_SYMBOLS)
    widest = np.full(n, np.inf)
    widest[: limits.shape[1]] = _WIDEST * metric.scale[: limits.shape[1]]
    return Propagator(
        tape=tape,
        timed=timed,
        with_products=with_products and 2 * max(most, given) + new + n <= symbols,
        limits=np.ascontiguousarray(limits),
        scale=metric.scale,
        widest=widest,
        n_smooth=n_smooth,
        values=make_affine_forms(max(tape.n_registers, registers), symbols),
        following=make_affine_forms(n, symbols),
        reducer=make_reducer(metric.transform, metric.inverse, fixed, kept, most, symbols),
        influence=np.zeros(fixed),
    )


class Flowpipe:
    """A sequence of zonotopes that contains every run from an initial set, sample by sample.

    Args:
        tape: The loop's step, with the inputs and outputs that `Propagator` describes. Its last input is the time.
        limits: The rows (low, high) of the limits of the plant's `limited_signals`.
        metric: The norm that guides order reduction.
        start: The initial set. Its first symbols are those of the `constants`, and keep their meaning.
        constants: The set of the step's constant inputs, which follow from the parameters and set-points.
        most_work: The work beyond which the flowpipe is given up as `TOO_WIDE`.
        time: The sample at which it begins.
        n_smooth: How many of the first states must not depend on a jump.

    Attributes:
        steps: The number of steps taken so far.
        status: How the last `advance` ended.
        extra_work: Work that was done elsewhere for this flowpipe, and counts as its own.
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
        fixed = constants.generators.shape[1]
        self._n = len(start.centre)
        # Product symbols are kept for the one parameter that spreads the constants most.
        spreads = np.abs(constants.generators) / (np.abs(constants.ranges).max(axis=0)[:, None] + TINY)
        with_products = bool(spreads.any())
        self._propagator = make_propagator(
            tape, True, limits, metric, fixed, start.generators.shape[1], 0, n_smooth, with_products
        )
        self._propagator.values.counts[PARAMETER] = spreads.sum(axis=0).argmax() if with_products else 0
        start.put(self._propagator.values)
        constants.put(self._propagator.values, self._n)
        n_signals = len(tape.outputs) - self._n - 2 * limits.shape[1]
        self._records = [np.zeros((0, n_signals, 2))]
        self._chunk = max(1, int(_CALL_WORK / len(tape.code) / self._propagator.values.generators.shape[1]))
        self._most_work = most_work
        self.extra_work = 0.0
        self._first_time = time
        self.steps = 0
        self.status = GOING

    def advance(self, steps: int, goal: Goal = NO_GOAL) -> int:
        """Extend the flowpipe until it is inside a goal, fails, or has taken the given steps.

        Args:
            steps: The most steps to take.
            goal: The set at which to stop. By default there is none.

        Returns:
            The new `status`, which is `GOING` if all the steps were taken without arriving or failing.
        """
        self.status = GOING
        last = self.steps + steps
        while self.status == GOING and self.steps < last:
            if self.work > self._most_work:
                self.status = TOO_WIDE
                break
            record = np.zeros((min(last - self.steps, self._chunk), *self._records[0].shape[1:]))
            self.status, taken = follow(self._propagator, goal, self._first_time + self.steps, record)
            self._records.append(record[:taken])
            self.steps += taken
        return self.status

    @property
    def now(self) -> Zonotope:
        """The enclosure of the reachable set at the current sample."""
        return Zonotope.taken(self._propagator.values, slice(self._n))

    @property
    def record(self) -> np.ndarray:
        """The range (low, high) of each signal in each step so far, of shape (steps, signals, 2)."""
        return np.concatenate(self._records)

    @property
    def influence(self) -> np.ndarray:
        """For each of the case's symbols, the most that it has moved any state, in that state's scale."""
        return self._propagator.influence

    @property
    def work(self) -> float:
        """The work done so far, in the units of a `Budget`."""
        return float(self._propagator.values.counts[WORK]) + _PYTHON_WORK * len(self._records) + self.extra_work
