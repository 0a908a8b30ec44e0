"""Proving one part of a box of cases: its flowpipe must enter an invariant set, or last to the horizon."""

import threading
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.bounds import objective_bounds
from gym_lyapunov.verify.claims import Claim, bad_in_time, nominal_tolerance
from gym_lyapunov.verify.equilibria import LoopEquilibria, LoopEquilibrium
from gym_lyapunov.verify.flow import ARRIVED, GOING, Goal
from gym_lyapunov.verify.flowpipe import Flowpipe, Metric
from gym_lyapunov.verify.invariant_set import InvariantSet, InvariantSetSearch
from gym_lyapunov.verify.loop import NominalLoop, step_limit_for
from gym_lyapunov.verify.program import FlowProgram, InitialSet
from gym_lyapunov.verify.terminal import TerminalSet, errors_within

# The work that Python does for a part, during which the other cores wait.
_PART_WORK = 2e6  # for its initial set
_ENCLOSURE_WORK = 4e6  # for each Krawczyk enclosure of its equilibria
_EQUILIBRIUM_WORK = 4e6  # for the closed loop's equilibrium

_CHECKS = 10  # of a flowpipe's size, in the time that tuning simulates
_SHORTEST_INTERVAL = 16  # samples between two checks
_FIRST_CHECKS = 2  # most parts that fail do so within this many intervals
_SHRUNK = 0.01  # of its largest size: a set that has shrunk to this has nearly converged
_STATIONARY = 0.9  # of its size about a time constant earlier: a set that is still this large has stopped shrinking
_MOST_ATTEMPTS = 3  # at finding an invariant set
_NEXT_ATTEMPT = 1.5  # the earliest time of the next attempt, relative to that of the last

# Beyond the steady-state error, a tail that is within both of these spoils no bound.
_SMALL_TAIL = 0.02  # of a signal's scale
_BAND_FRACTION = 0.1  # of what that error leaves of its band


class Request(NamedTuple):
    """One part of a box of cases that is to be proved.

    Attributes:
        program: The tapes of its box.
        claim: What is to be proved.
        part: The rows (low, high) on the program's axes.
        known: An invariant set that was found for a part with the same parameters and set-points, if any.
        most_work: The work at which to give up.
    """

    program: FlowProgram
    claim: Claim
    part: np.ndarray
    known: InvariantSet | None
    most_work: float


class Bounds(NamedTuple):
    """What the flowpipe of a proved part shows of its runs.

    Attributes:
        highest: The upper bound on each objective's measure.
        typical: Each measure along the middle of the flowpipe, which estimates that of the part's middle case.
        last: The range of each signal's final error, of shape (signals, 2).
    """

    highest: np.ndarray
    typical: np.ndarray
    last: np.ndarray


class Verdict(NamedTuple):
    """The result of trying to prove one part.

    Attributes:
        work: The work that it took.
        influence: How far each axis moved the states. None if the part failed for want of an enclosure of its start,
            or of an invariant set over its parameters and set-points.
        bounds: The bounds on its runs. None unless the part is proved.
        invariant_set: The one that was used, which other parts can use again.
    """

    work: float
    influence: np.ndarray | None = None
    bounds: Bounds | None = None
    invariant_set: InvariantSet | None = None


class ProofMethod(ABC):
    """A way to prove a claim for one part of a box of cases. Several threads may call `prove` at once.

    Args:
        task: The task, which gives the objectives and the horizon.
        metric: The norm that guides the flowpipes' order reduction.
    """

    def __init__(self, task: Task, metric: Metric) -> None:
        self.task = task
        self._metric = metric
        self._tracing = threading.Lock()  # CasADi builds some functions on first use, which only one thread may do

    def prove(self, request: Request) -> Verdict:
        """Compute a part's flowpipe, and try to prove the claim with it.

        Args:
            request: The part and its claim.

        Returns:
            The verdict, which has bounds only if the part is proved.
        """
        program = request.program
        with self._tracing:
            work = _PART_WORK + program.n_equilibria * _ENCLOSURE_WORK
            initial = program.begin(request.part)
        if initial is None:
            return Verdict(work)
        time = 0
        if request.claim.events[0]:
            waiting, before_the_event = self._wait_for_the_event(request, initial)
            work += waiting.work
            if before_the_event is None:
                return _failed(waiting)._replace(work=work)
            initial = before_the_event
            time = -1
        flowpipe = self._flowpipe(request, initial, time)
        verdict = self._prove(request, initial, flowpipe)
        return verdict._replace(work=verdict.work + work)

    def _flowpipe(self, request: Request, initial: InitialSet, time: int) -> Flowpipe:
        program = request.program
        return Flowpipe(
            program.step, program.limits, self._metric, initial.state, initial.constants, request.most_work, time
        )

    def _wait_for_the_event(self, request: Request, initial: InitialSet) -> tuple[Flowpipe, InitialSet | None]:
        """Enclose where the runs are one sample before their event, whenever that comes.

        The result is the flowpipe in which no event comes, and that set with the errors so far, or None if it fails.
        """
        events = request.claim.events
        flowpipe = self._flowpipe(request, initial, -events[-1])
        reached = None
        for event in events:
            if flowpipe.advance(event - 1 - flowpipe.steps) != GOING:
                return flowpipe, None
            reached = flowpipe.now if reached is None else reached.joined(flowpipe.now, len(request.program.axes))
        assert reached is not None
        return flowpipe, initial._replace(state=reached, errors=np.concatenate([initial.errors, flowpipe.record]))

    @abstractmethod
    def _prove(self, request: Request, initial: InitialSet, flowpipe: Flowpipe) -> Verdict:
        """Advance the part's new flowpipe until the claim is proved or given up."""

    def _bounds(self, claim: Claim, initial: InitialSet, record: np.ndarray, tail: np.ndarray | None) -> Bounds:
        """Bound the objectives. The `tail` encloses the errors after the record; without one, the run ends there."""
        errors = np.concatenate([initial.errors, record])
        if tail is not None:
            errors = np.concatenate([errors, np.tile(tail, (max(self.task.steps - len(record), 1), 1, 1))])
        middles = errors.mean(axis=-1, keepdims=True).repeat(2, axis=-1)
        highest, typical = (
            objective_bounds(self.task, claim, *np.split(each, [claim.events[-1]])) for each in (errors, middles)
        )
        return Bounds(highest, typical, errors[-1])

    def _least_steps(self, request: Request) -> int:
        """The shortest flowpipe. It spans the horizon if a measure accumulates, since a tail would inflate that."""
        summed = np.array([objective.definition.adds_up for objective in self.task.objectives.values()])
        return max(request.program.last_time, self.task.steps if (summed & request.claim.judged).any() else 0)


def _failed(flowpipe: Flowpipe) -> Verdict:
    return Verdict(flowpipe.work, flowpipe.influence)


class ToTheHorizon(ProofMethod):
    """Proves that up to the horizon the loop keeps the limits and no objective becomes `bad`. It need not converge."""

    def _prove(self, request: Request, initial: InitialSet, flowpipe: Flowpipe) -> Verdict:
        if flowpipe.advance(self.task.steps) != GOING:
            return _failed(flowpipe)
        bounds = self._bounds(request.claim, initial, flowpipe.record, None)
        bad = bad_in_time(self.task, bounds.highest)
        return (
            _failed(flowpipe)
            if (bad & request.claim.judged).any()
            else Verdict(flowpipe.work, flowpipe.influence, bounds)
        )


def metric_of(terminal: TerminalSet, scale: np.ndarray) -> Metric:
    """Take the norm in which a terminal set is a ball.

    Args:
        terminal: The terminal set.
        scale: The typical size of each of the loop's states.

    Returns:
        The metric, for order reduction.
    """
    return Metric(terminal.transform, terminal.inverse, scale)


def goal_of(terminal: TerminalSet, radius: float) -> Goal:
    """Make a flowpipe's goal from a terminal set.

    Args:
        terminal: Gives the centre and the shape.
        radius: The goal's radius, in the terminal set's norm.

    Returns:
        An ellipsoid that does not move with any symbol.
    """
    no_generators = np.zeros((len(terminal.centre), 0))
    return Goal(terminal.centre.copy(), no_generators, np.ascontiguousarray(terminal.transform), radius, euclidean=True)


class IntoTheTerminalSet(ProofMethod):
    """Proves that all runs converge to one equilibrium, since their flowpipe enters the terminal set.

    The flowpipe then goes on into a smaller ellipsoid, which bounds the later errors more tightly.

    Args:
        loop: The nominal loop.
        terminal: Its terminal set.
        scale: The typical size of each of the loop's states.
    """

    def __init__(self, loop: NominalLoop, terminal: TerminalSet, scale: np.ndarray) -> None:
        super().__init__(loop.task, metric_of(terminal, scale))
        self._step_limit = loop.step_limit
        radius = terminal.radius
        least = terminal.least_radius
        self._last = errors_within(loop, terminal, least)
        offset = np.abs(self._last).max(axis=1)
        room = _BAND_FRACTION * (nominal_tolerance(loop.task) - offset)
        small = offset + np.minimum(_SMALL_TAIL * loop.task.scaling.signals, room)
        self._outer_tail = self._inner_tail = errors_within(loop, terminal, radius)
        while radius / 2 > least and (np.abs(self._inner_tail).max(axis=1) > small).any():
            radius /= 2
            self._inner_tail = errors_within(loop, terminal, radius)
        self._outer = goal_of(terminal, terminal.radius)
        self._inner = goal_of(terminal, radius)

    def _prove(self, request: Request, initial: InitialSet, flowpipe: Flowpipe) -> Verdict:
        if flowpipe.advance(self._step_limit, self._outer) != ARRIVED:
            return _failed(flowpipe)
        arrival = flowpipe.steps
        if flowpipe.advance(self._step_limit, self._inner) == ARRIVED:
            flowpipe.advance(self._least_steps(request) - flowpipe.steps)
            bounds = self._bounds(request.claim, initial, flowpipe.record, self._inner_tail)
        else:
            bounds = self._bounds(request.claim, initial, flowpipe.record[:arrival], self._outer_tail)
        return Verdict(flowpipe.work, flowpipe.influence, bounds._replace(last=self._last))


class IntoAnInvariantSet(ProofMethod):
    """Proves that the flowpipe enters an invariant box, for ranges of parameters or set-points and for quantisers.

    Args:
        task: The task, which gives the objectives and the horizon.
        metric: The norm that guides the flowpipes' order reduction.
        equilibria: Finds the closed loop's equilibrium for a part.
        converges: Whether the loop must also be a contraction on the box.
    """

    def __init__(self, task: Task, metric: Metric, equilibria: LoopEquilibria, converges: bool) -> None:
        super().__init__(task, metric)
        self._equilibria = equilibria
        self._converges = converges
        self._check_interval = max(task.tuning_steps // _CHECKS, _SHORTEST_INTERVAL)

    def _prove(self, request: Request, initial: InitialSet, flowpipe: Flowpipe) -> Verdict:
        program = request.program
        found = request.known
        if flowpipe.advance(program.last_time + _FIRST_CHECKS * self._check_interval) != GOING:
            return _failed(flowpipe)
        if found is None:
            flowpipe.extra_work += _EQUILIBRIUM_WORK
            with self._tracing:
                equilibrium = self._equilibria(program, request.part)
            found = None if equilibrium is None else self._find_invariant_set(request, initial, flowpipe, equilibrium)
        if found is None:
            if flowpipe.status != GOING:
                return _failed(flowpipe)
            return Verdict(flowpipe.work, None if program.persistent.any() else flowpipe.influence)
        arrived = flowpipe.advance(found.step_limit, found.goal) == ARRIVED
        if not arrived or flowpipe.advance(max(found.wait, self._least_steps(request) - flowpipe.steps)) != GOING:
            return _failed(flowpipe)._replace(invariant_set=found)
        bounds = self._bounds(request.claim, initial, flowpipe.record, found.tail)._replace(last=found.last)
        return Verdict(flowpipe.work, flowpipe.influence, bounds, found)

    def _find_invariant_set(
        self, request: Request, initial: InitialSet, flowpipe: Flowpipe, equilibrium: LoopEquilibrium
    ) -> InvariantSet | None:
        """Advance the flowpipe, and look for an invariant set around it once it is small or has stopped shrinking."""
        step_limit = step_limit_for(self.task, equilibrium.radius)
        tolerance = request.claim.tolerance
        search = InvariantSetSearch(request.program, initial.constants, equilibrium, step_limit, self._converges)
        first_size = equilibrium.distance(initial.state)
        sizes = [equilibrium.distance(flowpipe.now)]
        lag = 1 + int(equilibrium.slowest / self._check_interval)  # checks in about a time constant
        attempts = 0
        next_attempt = 0.0
        while flowpipe.steps < step_limit and flowpipe.advance(self._check_interval) == GOING:
            sizes.append(equilibrium.distance(flowpipe.now))
            stationary = len(sizes) > lag and sizes[-1] >= _STATIONARY * sizes[-1 - lag]
            if (np.abs(flowpipe.record[-self._check_interval :]).max(axis=(0, 2)) > tolerance).any():
                if stationary and flowpipe.steps > self.task.scored_steps:
                    return None
            elif flowpipe.steps >= next_attempt and (stationary or sizes[-1] <= _SHRUNK * max(first_size, *sizes)):
                found, work = search.around(flowpipe.now, tolerance, request.most_work - flowpipe.work)
                flowpipe.extra_work += work
                attempts += 1
                next_attempt = _NEXT_ATTEMPT * flowpipe.steps
                is_last = attempts == _MOST_ATTEMPTS or (stationary and flowpipe.steps > self.task.steps)
                if found is not None or is_last or not sizes[-1] > search.least_size:
                    return found
        return None
