"""Running several controllers inside another, on one joined memory."""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.controllers.base import NO_MEMORY, Controller
from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.symbolic import Vector


def initial_of(parts: Sequence[Controller], x: Vector) -> Vector:
    """The joined starting memory of several controllers."""
    return np.concatenate([NO_MEMORY, *(part.initial(x) for part in parts)])


def taken_over(parts: Sequence[Controller], reading: Vector, u: Vector) -> Vector:
    """The same after each has taken over from u."""
    return np.concatenate([NO_MEMORY, *(part.take_over(reading, u) for part in parts)])


def shared_interface(parts: Sequence[Controller]) -> ControllerInterface:
    """The interface of the first of these `parts`, with the set-points of the first that has any."""
    with_targets = next((part for part in parts if part.targets), parts[0])
    return parts[0].interface.model_copy(
        update={"feedforward": with_targets.feedforward, "first_targets": with_targets.first_targets}
    )


def run_parts(parts: Sequence[Controller], x: Vector, memory: Vector) -> tuple[list[Vector], Vector]:
    """Each controller's input, and their joined next memory."""
    inputs = []
    memories = [NO_MEMORY]
    start = 0
    for part in parts:
        end = start + part.n_memory
        u, following = part.law(x, memory[start:end])
        inputs.append(u)
        memories.append(following)
        start = end
    return inputs, np.concatenate(memories)
