"""The points at which a loop must be stable and have its margins, and the loop opened at the plant's inputs."""

import itertools
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.linear import Lineariser, Systems
from gym_lyapunov.analysis.program import Family
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.loop.equilibrium import HAIR
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.scalars import symbols
from gym_lyapunov.tasks import Task


class OperatingPoints(NamedTuple):
    """The plant at rest on its target. The first point is the nominal one."""

    cases: np.ndarray  # each starts at its own rest point
    u: np.ndarray  # the inputs that hold it there

    def rows(self, indices: np.ndarray) -> "OperatingPoints":
        return OperatingPoints(self.cases[indices], self.u[indices])


def operating_points(task: Task) -> OperatingPoints:
    """The nominal parameters, and every corner of the uncertain ones."""
    corners = itertools.product(*(sorted(set(ends)) for ends in task.uncertain.values()))
    parameters = np.array(list(dict.fromkeys([tuple(task.nominal), *corners])))
    rests, shift = np.tile(np.concatenate(task.rest), (len(parameters), 1)), task.moving_rest(list(task.uncertain))
    x, u = np.split(rests if shift is None else rests + shift(parameters), [task.plant.n_states], axis=1)
    return OperatingPoints(np.hstack([x, parameters]), u)


class OpenedLoop:
    """A task's process and a family of controllers, each to be linearised on its own."""

    def __init__(self, task: Task, family: Family, n_parameters: int) -> None:
        self._task, self.process = task, Process(task.plant, list(task.uncertain), peaks=False)
        process, places = self.process, self.process.dynamic
        n_memory = family(symbols(n_parameters)).n_memory

        def plant(dynamic: Vector, u: Vector, state: Vector) -> tuple[Vector, Vector]:
            state[places] = dynamic
            return process.advance(state, u)[0][places], process.measure(state)

        def controller(memory: Vector, reading: Vector, parameters: Vector) -> tuple[Vector, Vector]:
            u, following = family(parameters).law(reading, memory)
            return following, u

        def first_state(case: Vector, parameters: Vector) -> Vector:
            return ClosedLoop(process, family(parameters)).initial(case)

        n, m = task.plant.n_states, task.plant.n_inputs
        self._plant = Lineariser(trace(plant, len(places), m, process.layout.size), len(places), m)
        self._controller = Lineariser(trace(controller, n_memory, n, n_parameters), n_memory, n)
        self._first_state = trace(first_state, process.case_size, n_parameters)
        self._resting = trace(process.initial, process.case_size, m)
        self._reading = trace(process.measure, process.layout.size)

    def first_states(self, points: OperatingPoints, parameters: np.ndarray) -> np.ndarray:
        """The closed loop's state at each point, for one row of `parameters` each."""
        return self._first_state(points.cases, parameters)

    def plants_at_rest(self, points: OperatingPoints) -> Systems:
        return self.plants(self._resting(points.cases, points.u), points.u)

    def plants(self, states: np.ndarray, u: np.ndarray) -> Systems:
        """The process, linearised where each closed loop is."""
        process = self._aside(states)
        return self._plant.at(process[:, self.process.dynamic], u, process)

    def controllers(self, states: np.ndarray, parameters: np.ndarray) -> Systems:
        return self._controller.at(
            states[:, self.process.layout.size :], self._reading(self._aside(states)), parameters
        )

    def _aside(self, states: np.ndarray) -> np.ndarray:
        process = states[:, : self.process.layout.size]
        return self.process.with_state(process, self.process.true_state(process) + HAIR * self._task.scaling.x)
