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
from gym_lyapunov.symbolic.scalars import symbols
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoints

Family = Callable[[Vector], Controller]
"""Makes a controller from a vector of parameters, which may be symbols."""

_ROOM = 1e-6  # of an input's range: with this much more, one that rests on its limit still has its slope
_KINK = 1e-3  # the change in a state's slopes, as a share of its largest, that makes another side
_MOVING = np.array([0.02, 0.1, 0.5])  # of a state's scale
_DAMPING_LEFT = 0.1  # a state that keeps less than this share of its damping once it moves has dry friction


class Side(NamedTuple):
    """How far from its equilibrium a plant is linearised, in each state's and each input's scale."""

    x: Value
    u: Value


def sides_of(task: Task) -> list[Side]:
    """One for a smooth plant. One more for each other side of a kink at rest, and one for sliding past dry friction.

    Friction that is steep at rest would otherwise pass for damping, which the plant loses as soon as it moves.
    """
    plant = task.plant
    scaling = task.scaling
    n = task.plant.n_states

    def slopes(side: Side) -> np.ndarray:
        x = task.operating_point.x + side.x * scaling.x
        u = task.operating_point.u + side.u * scaling.u
        change = plant.step.jacobian(x, u) - np.eye(n, n + plant.n_inputs)
        return np.asarray(change * np.r_[scaling.x, scaling.u])

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        largest = np.maximum(np.abs(first), np.abs(second)).max(axis=1, keepdims=True)
        return bool((np.abs(first - second) > _KINK * largest).any())

    sides = [Side(KINK_OFFSET, KINK_OFFSET)]
    for side in (Side(KINK_OFFSET, -KINK_OFFSET), Side(-KINK_OFFSET, KINK_OFFSET), Side(-KINK_OFFSET, -KINK_OFFSET)):
        if all(differ(slopes(side), slopes(known)) for known in sides):
            sides.append(side)

    damping = -np.diag(slopes(sides[0]))
    sliding = np.zeros(n)
    for place, distance in itertools.product(range(n), _MOVING):
        moves = np.outer([distance, 2 * distance], np.eye(n)[place])  # friction stays flat, unlike a smooth curve
        if all(abs(slopes(Side(move, KINK_OFFSET))[place, place]) < _DAMPING_LEFT * damping[place] for move in moves):
            sliding[place] = 2 * distance
    return [*sides, Side(sliding, KINK_OFFSET)] if sliding.any() else sides


class OpenLoop:
    """A task's process and a family of controllers, each to be linearised on its own."""

    def __init__(self, task: Task, family: Family, n_parameters: int, mismatch: Mismatch | None = None) -> None:
        self._task = task
        self.process = Process(
            task.plant, task.loop_setup._replace(case_layout=task.case_layout), peaks=False, mismatch=mismatch
        )
        process = self.process
        places = self.process.dynamic
        shape = family(symbols(n_parameters))
        self.measured = task.plant.signals_for(shape.measured)
        n_memory = shape.n_memory
        n_measured = len(self.measured)

        def plant(dynamic: Vector, u: Vector, state: Vector) -> tuple[Vector, Vector]:
            state[places] = dynamic
            return process.advance(state, u)[0][places], process.reading(state, shape)[:n_measured]

        def controller(memory: Vector, reading: Vector, parameters: Vector) -> tuple[Vector, Vector]:
            u, following = family(parameters).widened(_ROOM).law(reading, memory)
            return following, u

        def at_equilibrium(x: Vector, u: Vector, params: Vector, targets: Vector, parameters: Vector) -> Vector:
            return ClosedLoop(process, family(parameters)).at_equilibrium(x, u, params, targets)

        n = task.plant.n_states
        m = task.plant.n_inputs
        self._reading = trace(lambda state: process.reading(state, shape), process.layout.size)
        self._plant = JacobianStructure(trace(plant, len(places), m, process.layout.size), len(places), m)
        self._controller = JacobianStructure(
            trace(controller, n_memory, self._reading.n_out, n_parameters), n_memory, n_measured
        )
        self._resting = trace(at_equilibrium, n, m, len(task.varied), len(task.case_layout.moved), n_parameters)

    def at_equilibrium(self, points: OperatingPoints, parameters: np.ndarray) -> np.ndarray:
        """The closed loop's state at each point, for one row of `parameters` each."""
        return self._resting(points.x, points.u, points.params, points.targets, parameters)

    def plants(self, states: np.ndarray, u: np.ndarray, side: Side, errors: np.ndarray | None = None) -> Systems:
        """The process, linearised beside where each closed loop is, and under that row of `errors`."""
        process = self._aside(states, side.x)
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
        memory = states[:, self.process.layout.size :]
        reading = self._reading(self._aside(states, distance))
        return self._controller.at(memory, reading, parameters)

    def _aside(self, states: np.ndarray, distance: Value) -> np.ndarray:
        process = states[:, : self.process.layout.size]
        return self.process.with_state(process, self.process.true_state(process) + distance * self._task.scaling.x)
