"""The tapes that a flowpipe runs for one box of a task's cases. What is the same in all of its cases is a constant."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import casadi as ca
import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.symbolic import Tape, Traced, Vector, array
from gym_lyapunov.symbolic.rewriting import with_switched_kinks
from gym_lyapunov.symbolic.scalars import from_sx, to_sx
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.claims import Claim
from gym_lyapunov.verify.equilibrium_enclosure import EquilibriumEnclosure
from gym_lyapunov.verify.zonotope import Zonotope, image

_ROOM = 256  # the most new symbols in enclosing the initial set


def quiet_loop(task: Task, controller: Controller) -> ClosedLoop:
    """Build the task's closed loop without the sensors' noise and the inputs' levels.

    Args:
        task: The plant, its cases and its sensors.
        controller: The controller that closes the loop.

    Returns:
        The loop. Its cases lack the last entry of a noisy task's, which is the seed of the noise.
    """
    case_layout = replace(task.loop_setup.case_layout, noisy=False)
    loop_setup = task.loop_setup._replace(case_layout=case_layout, sensors=task.quiet_sensors)
    return ClosedLoop(Process(task.plant, loop_setup, levels=False), controller)


def errors_of(task: Task, loop: ClosedLoop, state: Vector, u: Vector, previous: Vector | None = None) -> Vector:
    """Compute how far the signals are from their equilibrium values.

    Args:
        task: The task, which gives the nominal equilibrium.
        loop: The closed loop.
        state: The loop's whole state.
        u: The inputs.
        previous: The loop's state one sample earlier, if `u` acted from then on.

    Returns:
        The errors of the states, outputs and inputs, in the order of `task.signals`. Those of the objectives that are
        not plain follow.
    """
    own = loop.layout.split(state).process
    earlier = None if previous is None else loop.layout.split(previous).process
    signals = loop.process.about_nominal_equilibrium(own, u, earlier)
    pairs = zip(
        task.objectives.values(), task.scorecard.errors(*signals, loop.process.context(own, earlier)), strict=True
    )
    further = [error for objective, error in pairs if not objective.is_plain]
    return array([*(np.concatenate(signals) - task.nominal_signals), *further])


def _depends(expression: ca.SX, values: ca.SX) -> np.ndarray:
    """Whether the expression depends on each of the symbolic `values`."""
    return np.array([ca.depends_on(expression, value) for value in values.nonzeros()], dtype=bool)


class InitialSet(NamedTuple):
    """Where the runs of one part of a box of cases begin.

    Attributes:
        state: The set of the loop's initial states.
        constants: The set of the step's constant inputs, with one symbol for each axis of the part.
        errors: The range of each error at each sample so far, of shape (samples, errors, 2). An input's is that just
            before.
    """

    state: Zonotope
    constants: Zonotope
    errors: np.ndarray


class FlowProgram:
    """The initial set and the step of a closed loop, traced for one box of cases.

    A *part* of the box is a sub-box, given as the rows (low, high) on the `axes`.

    Args:
        task: The task that the cases belong to.
        loop: Its closed loop without noise.
        equilibria: Encloses the equilibria of a part. None if the equilibrium never moves.
        claim: Gives the cases. The time of its event is no axis: the step counts its time from the event.

    Attributes:
        axes: The indices of the entries of a case that have a range and affect the run.
        persistent: Whether each axis still matters once the start is forgotten, as a parameter or a set-point does.
        step: The tape that `Propagator` describes. Its signals are those of `errors_of`.
        limits: The rows (low, high) of the limits of the plant's `limited_signals`.
        n_states: The number of states that the step changes.
        n_equilibria: How many equilibria must be enclosed for a part, of the initial and the final one.
        last_time: The sample from which the step no longer depends on the time.
        digest: A hash of the step and of the formulas of its constants.
    """

    def __init__(self, task: Task, loop: ClosedLoop, equilibria: EquilibriumEnclosure | None, claim: Claim) -> None:
        self._task = task
        self._loop = loop
        self._equilibria = equilibria
        self.box = claim.box[:, : loop.process.case_layout.size].copy()
        loop.process.case_layout.split(self.box).event[:] = claim.events[-1] * task.plant.dt
        self.last_time = loop.process.exogenous.last_time(claim.scenario)
        self.limits = task.plant.signal_limits
        ranged = np.flatnonzero(self.box[0] < self.box[1])
        values = ca.SX.sym("case", len(ranged))
        first = ca.SX.sym("first_equilibrium", len(task.signals))
        last = ca.SX.sym("last_equilibrium", len(task.signals))
        state, errors, conditions = self._begin(ranged, values, first, last)

        # Whatever is constant during a run is hoisted out of its step, and computed once.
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
            each if ca.depends_on(begun, equilibrium) else None
            for each, equilibrium in zip(conditions, (first, last), strict=True)
        ]
        persists = _depends(ca.vertcat(hoisted, conditions[1]), values)
        matters = persists | _depends(ca.vertcat(begun, *(each for each in needed if each is not None)), values)
        self.axes = ranged[matters]
        self.persistent = persists[matters]
        kept = values[np.flatnonzero(matters).tolist(), :]
        self._initial_tape = Traced.of(ca.vertcat(kept, first, last), begun).tape
        self._conditions = [None if each is None else Traced.of(kept, each).tape for each in needed]
        self.digest = self.step.digest() + Traced.of(ca.vertcat(kept, first, last), hoisted).tape.digest()
        self.n_equilibria = sum(each is not None for each in needed)

    @property
    def whole(self) -> np.ndarray:
        """The whole box as a part, of shape (2, axes)."""
        return self.box[:, self.axes]

    def case(self, values: np.ndarray) -> np.ndarray:
        """Complete values on the axes to whole cases.

        Args:
            values: The values, of shape (..., axes).

        Returns:
            The cases, whose other entries are at the middle of the box.
        """
        cases = np.tile(self.box.mean(axis=0), (*values.shape[:-1], 1))
        cases[..., self.axes] = values
        return cases

    def begin(self, part: np.ndarray) -> InitialSet | None:
        """Enclose the initial states and the constants of a part's runs.

        Args:
            part: The rows (low, high) on the axes.

        Returns:
            The enclosure, or None if the part is too wide for it or for the enclosure of its equilibria.
        """
        parts = [Zonotope.box(part)]
        size = len(self._task.signals)
        for number, tape in enumerate(self._conditions):
            equilibrium: Zonotope | None = Zonotope.of(self._task.nominal_signals, np.zeros((size, 0)))
            if tape is not None:
                conditions = image(tape, parts[0], 0)
                assert self._equilibria is not None
                equilibrium = (
                    None
                    if conditions is None
                    else self._equilibria(conditions, first_symbol=len(self.axes) + number * size)
                )
            if equilibrium is None:
                return None
            parts.append(equilibrium)
        begun = image(self._initial_tape, Zonotope.stacked(*parts), _ROOM)
        if begun is None:
            return None
        boundaries = np.cumsum([self.n_states, self._n_constants])
        state, constants, errors = np.split(np.arange(len(begun.centre)), boundaries)
        return InitialSet(
            state=begun.rows(state),
            constants=begun.rows(constants).with_symbols(len(self.axes)),
            errors=begun.ranges[:, errors].T[None],
        )

    @cached_property
    def variational_step(self) -> Tape:
        """The step together with its variational equation.

        The state is followed by an infinitesimal difference between two runs. The tape gives no signals.
        """
        n = self.n_states
        point = ca.SX.sym("point", self._stepping.n_in)
        difference = ca.SX.sym("difference", n)
        outputs = self._stepping.function(point)
        switched = with_switched_kinks(self._stepping.differentiable)(point)[:n]
        moved = ca.jtimes(switched, point[:n], difference)
        extremes = outputs[n : n + self.limits.size]
        return Traced.of(ca.vertcat(point[:n], difference, point[n:]), ca.vertcat(outputs[:n], moved, extremes)).tape

    def _begin(self, ranged: np.ndarray, values: ca.SX, first: ca.SX, last: ca.SX) -> tuple[ca.SX, ca.SX, list[ca.SX]]:
        """The loop's whole initial state, its errors, and the operating conditions of the two equilibria."""
        loop = self._loop
        case_layout = self._loop.process.case_layout
        case = from_sx(ca.SX(self.box[0]))
        case[ranged] = from_sx(values)
        resolved = case_layout.resolve(case, lambda *_: from_sx(first), lambda *_: from_sx(last))
        initial = loop.process.begin(resolved, loop.controller.rest_input)
        state = loop.start(initial)
        conditions = [
            [*resolved.before, *resolved.earlier_targets],
            [*resolved.after, *resolved.targets],
        ]
        return (
            to_sx(state),
            to_sx(errors_of(self._task, loop, state, initial.u)),
            [to_sx(array(each)) for each in conditions],
        )

    def _step(self, first: ca.SX, dynamic: ca.SX, varying: list[int], given: ca.SX, time: ca.SX) -> ca.SX:
        """The step's outputs, as formulas of the `dynamic` states, the `given` constants and the time."""
        loop = self._loop
        process = self._loop.process
        state = from_sx(first)
        state[loop.dynamic] = from_sx(dynamic)
        state[varying] = from_sx(given)
        clock = process.layout.places("exogenous")[process.exogenous.layout.places("clock")]
        state[clock] = from_sx(time)[: len(clock)]
        following, sample = loop.step(state)
        errors = errors_of(self._task, loop, following, sample.u, state)
        return to_sx(np.concatenate([following[loop.dynamic], sample.lowest, sample.highest, errors]))
