"""Proving one part of a box of cases: its flowpipe must end in a set where the loop stays."""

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
from gym_lyapunov.verify.loop import NominalLoop, patience_for
from gym_lyapunov.verify.program import FlowProgram, InitialSet
from gym_lyapunov.verify.recurrence import Recurrence, RecurrenceSearch
from gym_lyapunov.verify.terminal import TerminalSet, errors_within

# What Python spends on a part, on the equilibria of its cases, and on its ending. The other cores wait for that.
_PART_WORK = 2e6
_RESTS_WORK = 4e6
_ENDING_WORK = 4e6
_LOOKS, _SHORTEST_LOOK = 10, 16  # in the part of a run that tuning simulates; and in samples
_FIRST_LOOKS = 2  # most parts that fail do so within these
_CLOSED_IN, _STATIONARY = 0.01, 0.9  # of its largest size and of its last: such a set has nearly come to its end
_MOST_ATTEMPTS, _NEXT_ATTEMPT = 3, 1.5  # at a recurrence; and the next one's time, against this one's
_SMALL_TAIL, _SHARE_OF_THE_ROOM = 0.02, 0.1  # of a signal's scale, and in its band: so little spoils no bound


class Request(NamedTuple):
    program: FlowProgram
    claim: Claim
    part: np.ndarray  # the rows (low, high) on the program's axes
    known: Recurrence | None  # for a part with the same parameters and targets
    most_work: float


class Bounds(NamedTuple):
    highest: np.ndarray  # of each objective
    typical: np.ndarray  # about what the part's middle reaches
    last: np.ndarray  # (signals, 2): the ranges of the errors in the end


class Verdict(NamedTuple):
    work: float
    influence: np.ndarray | None = None  # of each axis on the run; None if only its end is to blame
    bounds: Bounds | None = None  # None unless the part is proved
    recurrence: Recurrence | None = None


class ProofMethod(ABC):
    """Several threads may call `prove` at once."""

    def __init__(self, task: Task, metric: Metric) -> None:
        self.task = task
        self._metric = metric
        self._tracing = threading.Lock()  # CasADi builds some functions on first use, which only one thread may do

    def prove(self, request: Request) -> Verdict:
        program = request.program
        with self._tracing:
            work = _PART_WORK + program.n_rests * _RESTS_WORK
            beginning = program.begin(request.part)
        if beginning is None:
            return Verdict(work)
        pipe = Flowpipe(
            program.step, program.limits, self._metric, beginning.state, beginning.constants, request.most_work
        )
        verdict = self._prove(request, beginning, pipe)
        return verdict._replace(work=verdict.work + work)

    @abstractmethod
    def _prove(self, request: Request, beginning: InitialSet, pipe: Flowpipe) -> Verdict: ...

    def _bounds(self, claim: Claim, beginning: InitialSet, record: np.ndarray, tail: np.ndarray | None) -> Bounds:
        """The `tail` holds the errors for ever after the record. Without one, the record ends the run."""
        errors = np.concatenate([beginning.errors[None], record])
        if tail is not None:
            errors = np.concatenate([errors, np.tile(tail, (max(self.task.steps - len(record), 1), 1, 1))])
        middles = errors.mean(axis=-1, keepdims=True).repeat(2, axis=-1)
        highest, typical = (objective_bounds(self.task, each, claim.along_a_profile) for each in (errors, middles))
        return Bounds(highest, typical, errors[-1])

    def _least_steps(self, request: Request) -> int:
        """A measure that adds up over the horizon would suffer from the width of a tail."""
        summed = np.array([objective.definition.adds_up for objective in self.task.objectives.values()])
        return max(request.program.last_time, self.task.steps if (summed & request.claim.judged).any() else 0)


def _failed(pipe: Flowpipe) -> Verdict:
    return Verdict(pipe.work, pipe.influence)


class ToTheHorizon(ProofMethod):
    """For a loop that need not converge: it keeps the limits, and no objective becomes `bad`."""

    def _prove(self, request: Request, beginning: InitialSet, pipe: Flowpipe) -> Verdict:
        if pipe.advance(self.task.steps) != GOING:
            return _failed(pipe)
        bounds = self._bounds(request.claim, beginning, pipe.record, None)
        bad = bad_in_time(self.task, bounds.highest)
        return _failed(pipe) if (bad & request.claim.judged).any() else Verdict(pipe.work, pipe.influence, bounds)


def metric_of(terminal: TerminalSet, scale: np.ndarray) -> Metric:
    return Metric(terminal.transform, terminal.inverse, scale)


def goal_of(terminal: TerminalSet, radius: float) -> Goal:
    no_slopes = np.zeros((len(terminal.centre), 0))
    return Goal(terminal.centre.copy(), no_slopes, np.ascontiguousarray(terminal.transform), radius, round=True)


class IntoTheTerminalSet(ProofMethod):
    """For runs that all end at one point. They go on into a smaller ellipsoid, which bounds what they do later."""

    def __init__(self, loop: NominalLoop, terminal: TerminalSet, scale: np.ndarray) -> None:
        super().__init__(loop.task, metric_of(terminal, scale))
        self._patience = loop.patience
        radius = terminal.radius
        least = terminal.least_radius
        self._last = errors_within(loop, terminal, least)
        offset = np.abs(self._last).max(axis=1)
        room = _SHARE_OF_THE_ROOM * (nominal_tolerance(loop.task) - offset)
        small = offset + np.minimum(_SMALL_TAIL * loop.task.scaling.signals, room)
        self._outer_tail = self._inner_tail = errors_within(loop, terminal, radius)
        while radius / 2 > least and (np.abs(self._inner_tail).max(axis=1) > small).any():
            radius /= 2
            self._inner_tail = errors_within(loop, terminal, radius)
        self._outer = goal_of(terminal, terminal.radius)
        self._inner = goal_of(terminal, radius)

    def _prove(self, request: Request, beginning: InitialSet, pipe: Flowpipe) -> Verdict:
        if pipe.advance(self._patience, self._outer) != ARRIVED:
            return _failed(pipe)
        arrival = pipe.steps
        if pipe.advance(self._patience, self._inner) == ARRIVED:
            pipe.advance(self._least_steps(request) - pipe.steps)
            bounds = self._bounds(request.claim, beginning, pipe.record, self._inner_tail)
        else:
            bounds = self._bounds(request.claim, beginning, pipe.record[:arrival], self._outer_tail)
        return Verdict(pipe.work, pipe.influence, bounds._replace(last=self._last))


class IntoARecurrence(ProofMethod):
    """For ranges of parameters or targets, and for sensors that round."""

    def __init__(self, task: Task, metric: Metric, endings: LoopEquilibria, converges: bool) -> None:
        super().__init__(task, metric)
        self._endings = endings
        self._converges = converges
        self._look = max(task.tuning_steps // _LOOKS, _SHORTEST_LOOK)

    def _prove(self, request: Request, beginning: InitialSet, pipe: Flowpipe) -> Verdict:
        program = request.program
        found = request.known
        if pipe.advance(program.last_time + _FIRST_LOOKS * self._look) != GOING:
            return _failed(pipe)
        if found is None:
            pipe.further_work += _ENDING_WORK
            with self._tracing:
                ending = self._endings(program, request.part)
            found = None if ending is None else self._recurrence(request, beginning, pipe, ending)
        if found is None:
            if pipe.status != GOING:
                return _failed(pipe)
            return Verdict(pipe.work, None if program.lasting.any() else pipe.influence)
        arrived = pipe.advance(found.patience, found.goal) == ARRIVED
        if not arrived or pipe.advance(max(found.wait, self._least_steps(request) - pipe.steps)) != GOING:
            return _failed(pipe)._replace(recurrence=found)
        bounds = self._bounds(request.claim, beginning, pipe.record, found.tail)._replace(last=found.last)
        return Verdict(pipe.work, pipe.influence, bounds, found)

    def _recurrence(
        self, request: Request, beginning: InitialSet, pipe: Flowpipe, ending: LoopEquilibrium
    ) -> Recurrence | None:
        """Follow the pipe, and look for one around it whenever it has closed in or stands still."""
        patience = patience_for(self.task, ending.radius)
        tolerance = request.claim.tolerance
        search = RecurrenceSearch(request.program, beginning.constants, ending, patience, self._converges)
        sizes = [ending.distance(beginning.state), ending.distance(pipe.now)]
        attempts = 0
        next_attempt = 0.0
        while pipe.steps < patience and pipe.advance(self._look) == GOING:
            sizes.append(ending.distance(pipe.now))
            earlier = sizes[max(0, len(sizes) - 2 - int(ending.slowest / self._look))]
            stationary = sizes[-1] >= _STATIONARY * earlier and pipe.steps > ending.slowest
            if (np.abs(pipe.record[-self._look :]).max(axis=(0, 2)) > tolerance).any():
                if stationary and pipe.steps > self.task.scored_steps:
                    return None
            elif pipe.steps >= next_attempt and (stationary or sizes[-1] <= _CLOSED_IN * max(sizes)):
                found, work = search.around(pipe.now, tolerance, request.most_work - pipe.work)
                pipe.further_work += work
                attempts = attempts + 1
                next_attempt = _NEXT_ATTEMPT * pipe.steps
                if found is not None or stationary or attempts == _MOST_ATTEMPTS or not sizes[-1] > search.least_size:
                    return found
        return None
