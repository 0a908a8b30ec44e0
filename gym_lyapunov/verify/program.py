"""One group of a task's cases, as the tapes that a flowpipe runs. What is the same in all of them is a number."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.loop import ClosedLoop, LoopSetup, Process
from gym_lyapunov.symbolic import Tape, Traced, Vector, array
from gym_lyapunov.symbolic.rewriting import with_switched_kinks
from gym_lyapunov.symbolic.scalars import from_sx, to_sx
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.equilibrium_enclosure import EquilibriumEnclosure
from gym_lyapunov.verify.zonotope import Zonotope, image

_ROOM = 256  # symbols, in working out where a box begins


def quiet_loop(task: Task, controller: Controller) -> ClosedLoop:
    """The task's loop without the sensors' noise. Its cases lack their last entry, which picks that."""
    loop_setup = LoopSetup(replace(task.loop_setup.case_layout, noisy=False), task.quiet_sensors, task.outputs)
    return ClosedLoop(Process(task.plant, loop_setup), controller)


def errors_of(task: Task, loop: ClosedLoop, state: Vector, u: Vector) -> Vector:
    """How far the states, outputs and inputs are from where they should rest."""
    return (
        np.concatenate(loop.process.about_nominal_equilibrium(loop.layout.split(state).process, u))
        - task.nominal_signals
    )


def _depends(expression: ca.SX, values: ca.SX) -> np.ndarray:
    return np.array([ca.depends_on(expression, value) for value in values.nonzeros()], dtype=bool)


class InitialSet(NamedTuple):
    state: Zonotope
    constants: Zonotope
    errors: np.ndarray  # (signals, 2): their ranges at time 0, and those of the inputs before


class FlowProgram:
    """For the cases in a `box`, of which only the `axes` matter. A part of the box is the rows (low, high) of those.

    Attributes:
        lasting: Whether each axis still matters once the start is forgotten, as a parameter or a target does.
        step: See `Machine`. Its signals are the errors of the states, outputs and inputs.
        n_rests: How many equilibria a part must enclose: where its runs begin, and where they should end.
        last_time: The sample from which the step no longer depends on the time.
    """

    def __init__(self, task: Task, loop: ClosedLoop, rests: EquilibriumEnclosure | None, box: np.ndarray) -> None:
        self._task = task
        self._loop = loop
        self._rests = rests
        self.box = box[:, : loop.process.case_layout.size]
        self.last_time = loop.process.set_points.last_time
        self.limits = task.plant.finite_limits
        ranged = np.flatnonzero(self.box[0] < self.box[1])
        values = ca.SX.sym("case", len(ranged))
        first = ca.SX.sym("first_rest", len(task.signals))
        last = ca.SX.sym("last_rest", len(task.signals))
        state, errors, causes = self._begin(ranged, values, first, last)

        # What a run works out once is hoisted out of its step.
        static = np.setdiff1d(np.arange(loop.layout.size), loop.dynamic)
        varying = [place for place in static if not state[place].is_constant()]
        dynamic = ca.SX.sym("state", len(loop.dynamic))
        given = ca.SX.sym("given", len(varying))
        time = ca.SX.sym("time")
        outputs = self._step(state, dynamic, varying, given, time)
        constants = []
        formulas = []
        if varying:
            outputs, constants, formulas = ca.extract_parametric(outputs, given, {"extract_trivial": True})
        hoisted = ca.substitute(ca.vertcat(ca.SX(0, 1), *formulas), given, state[varying, :])
        self._stepping = Traced.of(ca.vertcat(dynamic, *constants, time), outputs)
        self.step = self._stepping.tape
        self.n_states = len(loop.dynamic)
        self._n_constants = len(constants)

        begun = ca.vertcat(state[loop.dynamic.tolist(), :], hoisted, errors)
        needed = [
            each if ca.depends_on(begun, rest) else None for each, rest in zip(causes, (first, last), strict=True)
        ]
        lasts = _depends(ca.vertcat(hoisted, causes[1]), values)
        matters = lasts | _depends(ca.vertcat(begun, *(each for each in needed if each is not None)), values)
        self.axes = ranged[matters]
        self.lasting = lasts[matters]
        kept = values[np.flatnonzero(matters).tolist(), :]
        self._beginning = Traced.of(ca.vertcat(kept, first, last), begun).tape
        self._causes = [None if each is None else Traced.of(kept, each).tape for each in needed]
        self.n_rests = sum(each is not None for each in needed)

    @property
    def whole(self) -> np.ndarray:
        return self.box[:, self.axes]

    def case(self, values: np.ndarray) -> np.ndarray:
        """For rows of values on the axes."""
        cases = np.tile(self.box.mean(axis=0), (*values.shape[:-1], 1))
        cases[..., self.axes] = values
        return cases

    def begin(self, part: np.ndarray) -> InitialSet | None:
        """None if the part is too wide to tell where its runs begin and should end."""
        parts = [Zonotope.box(part)]
        size = len(self._task.signals)
        for number, tape in enumerate(self._causes):
            rest: Zonotope | None = Zonotope.of(self._task.nominal_signals, np.zeros((size, 0)))
            if tape is not None:
                causes = image(tape, parts[0], 0)
                assert self._rests is not None
                rest = None if causes is None else self._rests(causes, first_symbol=len(self.axes) + number * size)
            if rest is None:
                return None
            parts.append(rest)
        begun = image(self._beginning, Zonotope.stacked(*parts), _ROOM)
        if begun is None:
            return None
        state, constants, errors = np.split(np.arange(len(begun.centre)), np.cumsum([self.n_states, self._n_constants]))
        return InitialSet(
            begun.rows(state), begun.rows(constants).with_symbols(len(self.axes)), begun.ranges[:, errors].T
        )

    @cached_property
    def step_with_a_difference(self) -> Tape:
        """The same step, whose state is followed by an infinitesimal difference between two runs. It has no signals."""
        n = self.n_states
        point = ca.SX.sym("point", self._stepping.n_in)
        difference = ca.SX.sym("difference", n)
        outputs = self._stepping.function(point)
        switched = with_switched_kinks(self._stepping.differentiable)(point)[:n]
        moved = ca.jtimes(switched, point[:n], difference)
        extremes = outputs[n : n + self.limits.size]
        return Traced.of(ca.vertcat(point[:n], difference, point[n:]), ca.vertcat(outputs[:n], moved, extremes)).tape

    def _begin(self, ranged: np.ndarray, values: ca.SX, first: ca.SX, last: ca.SX) -> tuple[ca.SX, ca.SX, list[ca.SX]]:
        """The loop's whole state, its errors, and what its two equilibria depend on."""
        loop = self._loop
        case_layout = self._loop.process.case_layout
        case = from_sx(ca.SX(self.box[0]))
        case[ranged] = from_sx(values)
        resolved = case_layout.resolve(case, lambda *_: from_sx(first), lambda *_: from_sx(last))
        beginning = loop.process.begin(resolved, loop.controller.rest_input)
        state = loop.start(beginning)
        causes = [
            [*resolved.before, *resolved.earlier_targets],
            [*resolved.after, *case_layout.last_values(resolved.values)],
        ]
        return (
            to_sx(state),
            to_sx(errors_of(self._task, loop, state, beginning.u)),
            [to_sx(array(each)) for each in causes],
        )

    def _step(self, first: ca.SX, dynamic: ca.SX, varying: list[int], given: ca.SX, time: ca.SX) -> ca.SX:
        loop = self._loop
        process = self._loop.process
        state = from_sx(first)
        state[loop.dynamic], state[varying] = from_sx(dynamic), from_sx(given)
        clock = process.layout.places("set_points")[process.set_points.layout.places("clock")]
        state[clock] = from_sx(time)[: len(clock)]
        following, sample = loop.step(state)
        errors = errors_of(self._task, loop, following, sample.u)
        return to_sx(np.concatenate([following[loop.dynamic], sample.lowest, sample.highest, errors]))
