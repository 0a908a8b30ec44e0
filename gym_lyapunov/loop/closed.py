"""A process under a controller."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Law
from gym_lyapunov.loop.process import Process, Sample
from gym_lyapunov.symbolic import Layout, Value, Vector


class LoopState(NamedTuple):
    process: Vector  # it begins with the plant's x
    memory: Vector  # the controller's


class ClosedLoop:
    """Pure functions of one flat state, which can be traced. The controller's gains may be symbols too."""

    def __init__(self, process: Process, controller: Law) -> None:
        self.process, self.controller = process, controller
        self.layout = Layout(LoopState, process=process.layout.size, memory=controller.n_memory)

    @property
    def dynamic(self) -> np.ndarray:
        """The places in the state of what feedback acts on, without the case's constants and the noise."""
        return np.concatenate([self.process.dynamic, self.layout.places("memory")])

    def initial(self, case: Vector, gain: Value = 1.0) -> Vector:
        process = self.process.initial(case, self.controller.rest_input, gain)
        return self.layout.join(LoopState(process, self.controller.initial(self.process.true_state(process))))

    def true_state(self, state: Vector) -> Vector:
        """The plant's x."""
        return self.process.true_state(self.layout.split(state).process)

    def step(self, state: Vector) -> tuple[Vector, Sample]:
        now = self.layout.split(state)
        u, memory = self.controller.law(self.process.measure(now.process), now.memory)
        u = np.clip(u, *self.process.plant.input_limits)  # `simulate` also takes a weaker actuator than designed for
        process, sample = self.process.advance(now.process, u)
        return self.layout.join(LoopState(process, memory)), sample
