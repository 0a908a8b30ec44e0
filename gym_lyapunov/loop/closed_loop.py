"""A process under a controller."""

from typing import NamedTuple, Protocol

import numpy as np

from gym_lyapunov.controllers import Law
from gym_lyapunov.loop.process import InitialCondition, Process, Reader, Sample
from gym_lyapunov.symbolic import Layout, Vector


class LoopState(NamedTuple):
    process: Vector  # it begins with the plant's x
    memory: Vector  # the controller's


class Starting(Reader, Protocol):
    def initial(self, reading: Vector) -> Vector: ...

    def take_over(self, reading: Vector, u: Vector) -> Vector: ...


def first_memory(process: Process, beginning: InitialCondition, controller: Starting) -> Vector:
    """In steady operation the controller has taken over before time 0. Otherwise it begins from a reset."""
    memory = controller.initial(process.reading(beginning.state, controller))
    if not process.case_layout.scenarios:
        return memory
    running = controller.take_over(process.earlier_reading(beginning, controller), beginning.u)
    return np.where(beginning.steady[0], running, memory)


class ClosedLoop:
    """Pure functions of one flat state, which can be traced. The controller's gains may be symbols too."""

    def __init__(self, process: Process, controller: Law) -> None:
        self.process = process
        self.controller = controller
        self.layout = Layout(LoopState, process=process.layout.size, memory=controller.n_memory)

    @property
    def dynamic(self) -> np.ndarray:
        """The places in the state of what feedback acts on, without the case's constants and the noise."""
        return np.concatenate([self.process.dynamic, self.layout.places("memory")])

    def initial(self, case: Vector) -> Vector:
        return self.start(self.process.begin(self.process.case_layout.resolve(case), self.controller.rest_input))

    def start(self, beginning: InitialCondition) -> Vector:
        return self.layout.join(LoopState(beginning.state, first_memory(self.process, beginning, self.controller)))

    def at_equilibrium(self, x: Vector, u: Vector, params: Vector, targets: Vector) -> Vector:
        """Steady operation at this equilibrium, without the sensors' noise and resolution."""
        process = self.process
        controller = self.controller
        beginning = process.begin(process.case_layout.at_equilibrium(x, u, params, targets), u)
        beginning.state[process.sensor_places("noise_on", "resolution_on")] = 0.0
        memory = controller.take_over(process.earlier_reading(beginning, controller), u)
        return self.layout.join(LoopState(beginning.state, memory))

    def true_state(self, state: Vector) -> Vector:
        """The plant's x."""
        return self.process.true_state(self.layout.split(state).process)

    def step(self, state: Vector) -> tuple[Vector, Sample]:
        now = self.layout.split(state)
        u, memory = self.controller.law(self.process.reading(now.process, self.controller), now.memory)
        u = np.clip(u, *self.process.plant.input_limits)  # `simulate` also takes a weaker actuator than designed for
        process, sample = self.process.advance(now.process, u)
        return self.layout.join(LoopState(process, memory)), sample
