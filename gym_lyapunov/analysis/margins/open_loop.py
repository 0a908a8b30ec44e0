"""A task's loop, opened at the plant's inputs and linearised at its operating points."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.linear.stability import KINK_OFFSET
from gym_lyapunov.linear.systems import JacobianStructure, Systems
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.plants.mismatch import Mismatch
from gym_lyapunov.symbolic import Value, Vector, trace
from gym_lyapunov.symbolic.repetition import repeat
from gym_lyapunov.symbolic.scalars import symbols
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoints

Family = Callable[[Vector], Controller]
"""Makes a controller from a vector of parameters, which may be symbols."""

_LIMIT_WIDENING = (
    1e-6  # of an input's range: its limits are widened by this, so that one on a limit keeps its derivative
)
_KINK = 1e-3  # a row of the Jacobian that changes by this fraction of its largest entry shows a kink
_MOVING = np.array([0.02, 0.1, 0.5])  # of a state's scale: the distances at which dry friction is looked for
_DAMPING_LEFT = 0.1  # a state that keeps less than this fraction of its damping once it moves has dry friction


class Side(NamedTuple):
    """An offset from the equilibrium at which a plant is linearised, which picks one side of a kink.

    Attributes:
        x: The offset in each state's scale: one number for all, or one for each.
        u: The offset in each input's scale, likewise.
    """

    x: Value
    u: Value


def sides_of(task: Task) -> list[Side]:
    """Find the offsets from the nominal equilibrium at which a plant has different linearisations.

    Friction that is steep at rest would pass for damping, which the plant loses as soon as it moves. So such a plant is
    also linearised while it slides.

    Args:
        task: The task whose plant is probed.

    Returns:
        One side for a smooth plant. There is one more for each other side of a kink, and one for dry friction.
    """
    plant = task.plant
    scaling = task.scaling
    n = task.plant.n_states

    def jacobian(side: Side) -> np.ndarray:
        """The Jacobian of one step's change of the state, by the scaled states and inputs."""
        x = task.operating_point.x + side.x * scaling.x
        u = task.operating_point.u + side.u * scaling.u
        change = plant.step.jacobian(x, u) - np.eye(n, n + plant.n_inputs)
        return np.asarray(change * np.r_[scaling.x, scaling.u])

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        largest = np.maximum(np.abs(first), np.abs(second)).max(axis=1, keepdims=True)
        return bool((np.abs(first - second) > _KINK * largest).any())

    sides = [Side(KINK_OFFSET, KINK_OFFSET)]
    for side in (Side(KINK_OFFSET, -KINK_OFFSET), Side(-KINK_OFFSET, KINK_OFFSET), Side(-KINK_OFFSET, -KINK_OFFSET)):
        if all(differ(jacobian(side), jacobian(known)) for known in sides):
            sides.append(side)

    damping = -np.diag(jacobian(sides[0]))
    sliding = np.zeros(n)
    for place, distance in itertools.product(range(n), _MOVING):
        moves = np.outer([distance, 2 * distance], np.eye(n)[place])  # friction stays flat, unlike a smooth curve
        if all(abs(jacobian(Side(move, KINK_OFFSET))[place, place]) < _DAMPING_LEFT * damping[place] for move in moves):
            sliding[place] = 2 * distance
    return [*sides, Side(sliding, KINK_OFFSET)] if sliding.any() else sides


class OpenLoop:
    """A task's process and a family of controllers, each to be linearised on its own.

    Args:
        task: The task, which gives the plant and the sensors.
        family: Makes a controller from its parameters.
        n_parameters: The length of that vector.
        mismatch: The errors to make room for, if any.

    Attributes:
        process: The plant with its actuators and sensors.
        measured: The names of the plant's signals that the controllers read.
        has_fixed_gains: Whether their linearisation depends on no operating condition but the measured parameters.
    """

    def __init__(self, task: Task, family: Family, n_parameters: int, mismatch: Mismatch | None = None) -> None:
        self._task = task
        setup = task.loop_setup._replace(case_layout=task.case_layout)
        process = Process(task.plant, setup, peaks=False, mismatch=mismatch)
        self.process = process
        places = process.dynamic
        prototype = family(symbols(n_parameters))
        self.measured = task.plant.signals_for(prototype.measured)
        self.has_fixed_gains = prototype.has_fixed_gains
        self._gain_memory = prototype.gain_memory(np.arange(prototype.n_memory)).astype(int)
        self._dynamic = np.setdiff1d(np.arange(prototype.n_memory), self._gain_memory)
        n_measured = len(self.measured)

        def plant(dynamic: Vector, u: Vector, state: Vector) -> tuple[Vector, Vector]:
            state[places] = dynamic
            return process.advance(state, u)[0][places], process.reading(state, prototype)[:n_measured]

        def law(dynamic: Vector, reading: Vector, parameters: Vector, gain_memory: Vector) -> tuple[Vector, Vector]:
            memory = np.concatenate([dynamic, gain_memory])[np.argsort(np.r_[self._dynamic, self._gain_memory])]
            return family(parameters).widened(_LIMIT_WIDENING).law(reading, memory)

        def controller(*arguments: Vector) -> tuple[Vector, Vector]:
            u, following = law(*arguments)
            return following[self._dynamic], u

        def next_gain_memory(gain_memory: Vector, dynamic: Vector, reading: Vector, parameters: Vector) -> Vector:
            return law(dynamic, reading, parameters, gain_memory)[1][self._gain_memory]

        def at_equilibrium(x: Vector, u: Vector, params: Vector, targets: Vector, parameters: Vector) -> Vector:
            return ClosedLoop(process, family(parameters)).at_equilibrium(x, u, params, targets)

        n = task.plant.n_states
        m = task.plant.n_inputs
        self._reading = trace(lambda state: process.reading(state, prototype), process.layout.size)
        self._plant = JacobianStructure(trace(plant, len(places), m, process.layout.size), len(places), m)
        sizes = len(self._dynamic), self._reading.n_out, n_parameters
        n_gain_memory = len(self._gain_memory)
        self._controller = JacobianStructure(trace(controller, *sizes, n_gain_memory), len(self._dynamic), n_measured)
        self._next_gain_memory = trace(next_gain_memory, n_gain_memory, *sizes) if n_gain_memory else None
        self._equilibrium_state = trace(
            at_equilibrium, n, m, len(task.varied), len(task.case_layout.moved), n_parameters
        )

    def at_equilibrium(self, points: OperatingPoints, parameters: np.ndarray, converged: bool = True) -> np.ndarray:
        """Put the closed loop at each operating point.

        Args:
            points: The operating points.
            parameters: The controller's parameters, of shape (n_points, n_parameters).
            converged: Whether the controller's `gain_memory` gets the length of a run to converge there.

        Returns:
            The closed loop's state, with a row for each point.
        """
        states = self._equilibrium_state(points.x, points.u, points.params, points.targets, parameters)
        if converged and self._next_gain_memory is not None:
            process, memory = np.split(states, [self.process.layout.size], axis=1)
            first = np.hstack(
                [memory[:, self._gain_memory], memory[:, self._dynamic], self._reading(process), parameters]
            )
            last = repeat(self._next_gain_memory, first, self._task.scored_steps)
            memory[:, self._gain_memory] = last[:, : len(self._gain_memory)]
        return states

    def plants(self, states: np.ndarray, u: np.ndarray, side: Side, errors: np.ndarray | None = None) -> Systems:
        """Linearise the process, from the commanded inputs to the measurements.

        Args:
            states: The closed loops' states, with a row for each.
            u: The input in each loop, of shape (n_loops, n_inputs).
            side: The offset from those states and inputs at which to linearise.
            errors: A row of errors for each loop. They count only if there is a `mismatch`.

        Returns:
            A linear system for each loop.
        """
        process = self._offset_process(states, side.x)
        push = side.u * self._task.scaling.u
        parts = self.process.layout.split(process)
        lengths = self.process.actuated_plant.lengths
        if errors is not None and self.process.mismatch is not None:
            gains = 1 + self.process.mismatch.layout.split(errors).gains
            parts.errors[:] = errors
            parts.queue[:] /= gains.repeat(lengths, axis=1)  # so that the same inputs reach the plant
            u = u / gains
        parts.queue[:] += self.process.actuated_plant.queue(push)
        return self._plant.at(process[:, self.process.dynamic], u + push, process)

    def controllers(self, states: np.ndarray, parameters: np.ndarray, distance: float = KINK_OFFSET) -> Systems:
        """Linearise the controller, from the measurements to the inputs.

        Args:
            states: The closed loops' states, with a row for each.
            parameters: The controller's parameters, with a row for each loop.
            distance: The offset of the plant's states at which to linearise, in their scales.

        Returns:
            A linear system for each loop.
        """
        memory = states[:, self.process.layout.size :]
        reading = self._reading(self._offset_process(states, distance))
        return self._controller.at(memory[:, self._dynamic], reading, parameters, memory[:, self._gain_memory])

    def _offset_process(self, states: np.ndarray, distance: Value) -> np.ndarray:
        """The process's part of each row of `states`, with the plant's states moved by `distance` scales."""
        process = states[:, : self.process.layout.size]
        return self.process.with_state(process, self.process.true_state(process) + distance * self._task.scaling.x)
