"""The closed loop: a process under a controller."""

from typing import NamedTuple, Protocol

import numpy as np

from gym_lyapunov.controllers import Law
from gym_lyapunov.loop.process import InitialCondition, Process, Sample
from gym_lyapunov.loop.setup import Reader
from gym_lyapunov.symbolic import Layout, Vector


class LoopState(NamedTuple):
    """The parts of a closed loop's flat state.

    Attributes:
        process: The state of the process, which begins with the plant's x.
        memory: The controller's memory.
    """

    process: Vector
    memory: Vector


class Starting(Reader, Protocol):
    """The protocol that `first_memory` needs of a controller: what it reads, and how its memory starts."""

    def initial(self, reading: Vector) -> Vector:
        """Compute the memory after a reset.

        Args:
            reading: The first measurements, and then the set-points.

        Returns:
            The memory, as a flat vector.
        """

    def take_over(self, reading: Vector, u: Vector) -> Vector:
        """Compute the memory for a bumpless transfer.

        Args:
            reading: The present measurements, and then the set-points.
            u: The input that has acted so far, of shape (n_inputs,).

        Returns:
            The memory with which the controller gives `u`, or comes nearest to it.
        """


def first_memory(process: Process, beginning: InitialCondition, controller: Starting) -> Vector:
    """Compute a controller's memory at time 0.

    Args:
        process: The process that it controls.
        beginning: The run's initial condition.
        controller: The controller.

    Returns:
        In steady operation, the memory from a bumpless transfer before time 0. Otherwise that after a reset.
    """
    memory = controller.initial(process.reading(beginning.state, controller))
    if not process.case_layout.scenarios:
        return memory
    running = controller.take_over(process.earlier_reading(beginning, controller), beginning.u)
    return np.where(beginning.steady[0], running, memory)


class ClosedLoop:
    """A process under a controller, as pure functions of one flat state that can be traced.

    Args:
        process: The plant with its actuators, sensors and set-points.
        controller: The control law. Its gains may be symbols too.

    Attributes:
        layout: Splits the flat state into a `LoopState`.
    """

    def __init__(self, process: Process, controller: Law) -> None:
        self.process = process
        self.controller = controller
        self.layout = Layout(LoopState, process=process.layout.size, memory=controller.n_memory)

    @property
    def dynamic(self) -> np.ndarray:
        """The indices in the state of what feedback acts on: no constant of the case, no noise and no `gain_memory`."""
        return np.concatenate([self.process.dynamic, np.setdiff1d(self.layout.places("memory"), self.gain_memory)])

    @property
    def gain_memory(self) -> np.ndarray:
        """The indices in the state of the controller's memory that drops out of the linearisation."""
        return self.controller.gain_memory(self.layout.places("memory")).astype(int)

    def initial(self, case: Vector) -> Vector:
        """Compute the state at time 0 for a case.

        Args:
            case: The case, in the process's `case_layout`.

        Returns:
            The loop's flat state.
        """
        return self.start(self.process.begin(self.process.case_layout.resolve(case), self.controller.rest_input))

    def start(self, beginning: InitialCondition) -> Vector:
        """Compute the state at time 0 for an initial condition of the process.

        Args:
            beginning: From `Process.begin`.

        Returns:
            The loop's flat state, with the controller's first memory.
        """
        return self.layout.join(LoopState(beginning.state, first_memory(self.process, beginning, self.controller)))

    def at_equilibrium(self, x: Vector, u: Vector, params: Vector, targets: Vector) -> Vector:
        """Compute the state in steady operation, with the sensors' errors and the inputs' levels switched off.

        Args:
            x: The plant's state at the equilibrium, of shape (n_states,).
            u: The input there, of shape (n_inputs,).
            params: The varied parameters.
            targets: The moved set-points.

        Returns:
            The loop's flat state, after a bumpless transfer from `u`.
        """
        process = self.process
        controller = self.controller
        beginning = process.begin(process.case_layout.at_equilibrium(x, u, params, targets), u)
        beginning.state[process.switches] = 0.0
        memory = controller.take_over(process.earlier_reading(beginning, controller), u)
        return self.layout.join(LoopState(beginning.state, memory))

    def true_state(self, state: Vector) -> Vector:
        """Select the plant's state.

        Args:
            state: The loop's flat state.

        Returns:
            The plant's x, of shape (n_states,).
        """
        return self.process.true_state(self.layout.split(state).process)

    def step(self, state: Vector) -> tuple[Vector, Sample]:
        """Advance the loop by one sample.

        Args:
            state: The loop's flat state.

        Returns:
            The next state, and what happened in the sample.
        """
        now = self.layout.split(state)
        u, memory = self.controller.law(self.process.reading(now.process, self.controller), now.memory)
        u = np.clip(u, *self.process.plant.input_limits)  # `simulate` also takes a weaker actuator than designed for
        process, sample = self.process.advance(now.process, u)
        return self.layout.join(LoopState(process, memory)), sample
