"""A task's loop, opened at the plant's inputs and linearised at its operating points."""

import numpy as np

from gym_lyapunov.analysis.linear import Lineariser, Systems
from gym_lyapunov.analysis.program import Family
from gym_lyapunov.loop import ClosedLoop, Process
from gym_lyapunov.loop.equilibrium import HAIR
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.scalars import symbols
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.steady import OperatingPoints


class OpenedLoop:
    """A task's process and a family of controllers, each to be linearised on its own."""

    def __init__(self, task: Task, family: Family, n_parameters: int) -> None:
        self._task, self.process = task, Process(task.plant, task.rig._replace(agenda=task.agenda), peaks=False)
        process, places, shape = self.process, self.process.dynamic, family(symbols(n_parameters))
        n_memory, n_measured = shape.n_memory, len(shape.sensors or task.plant.states)

        def plant(dynamic: Vector, u: Vector, state: Vector) -> tuple[Vector, Vector]:
            state[places] = dynamic
            return process.advance(state, u)[0][places], process.reading(state, shape)[:n_measured]

        def controller(memory: Vector, reading: Vector, parameters: Vector) -> tuple[Vector, Vector]:
            u, following = family(parameters).law(reading, memory)
            return following, u

        def resting(x: Vector, u: Vector, params: Vector, targets: Vector, parameters: Vector) -> Vector:
            return ClosedLoop(process, family(parameters)).resting(x, u, params, targets)

        n, m = task.plant.n_states, task.plant.n_inputs
        self._reading = trace(lambda state: process.reading(state, shape), process.layout.size)
        self._plant = Lineariser(trace(plant, len(places), m, process.layout.size), len(places), m)
        self._controller = Lineariser(
            trace(controller, n_memory, self._reading.n_out, n_parameters), n_memory, n_measured
        )
        self._resting = trace(resting, n, m, len(task.varied), len(task.agenda.moved), n_parameters)

    def resting(self, points: OperatingPoints, parameters: np.ndarray) -> np.ndarray:
        """The closed loop's state at each point, for one row of `parameters` each."""
        return self._resting(points.x, points.u, points.params, points.targets, parameters)

    def plants(self, states: np.ndarray, u: np.ndarray) -> Systems:
        """The process, linearised where each closed loop is."""
        process = self._aside(states)
        return self._plant.at(process[:, self.process.dynamic], u, process)

    def controllers(self, states: np.ndarray, parameters: np.ndarray) -> Systems:
        memory, reading = states[:, self.process.layout.size :], self._reading(self._aside(states))
        return self._controller.at(memory, reading, parameters)

    def _aside(self, states: np.ndarray) -> np.ndarray:
        process = states[:, : self.process.layout.size]
        return self.process.with_state(process, self.process.true_state(process) + HAIR * self._task.scaling.x)
