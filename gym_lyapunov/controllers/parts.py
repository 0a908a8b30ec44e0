"""Running several controllers inside another, on one joined memory."""

from collections.abc import Sequence

import numpy as np

from gym_lyapunov.controllers.base import NO_MEMORY, Controller
from gym_lyapunov.controllers.interface import ControllerInterface
from gym_lyapunov.symbolic import Vector


def initial_memory(parts: Sequence[Controller], reading: Vector) -> Vector:
    """Compute the memory of several controllers after a reset.

    Args:
        parts: The controllers.
        reading: The first measurements, and then the set-points.

    Returns:
        Their memories, joined in order.
    """
    return np.concatenate([NO_MEMORY, *(part.initial(reading) for part in parts)])


def transfer_memory(parts: Sequence[Controller], reading: Vector, u: Vector) -> Vector:
    """Compute the memory of several controllers for a bumpless transfer.

    Args:
        parts: The controllers.
        reading: The present measurements, and then the set-points.
        u: The input from which each is to continue, of shape (n_inputs,).

    Returns:
        Their memories, joined in order.
    """
    return np.concatenate([NO_MEMORY, *(part.take_over(reading, u) for part in parts)])


def gain_memories(parts: Sequence[Controller], memory: Vector) -> Vector:
    """Select the `gain_memory` of several controllers.

    Args:
        parts: The controllers.
        memory: Their memories, joined in order. Any further entries are left out.

    Returns:
        Those entries, joined in order.
    """
    memories = np.split(memory, np.cumsum([part.n_memory for part in parts], dtype=int))
    return np.concatenate([NO_MEMORY, *(part.gain_memory(own) for part, own in zip(parts, memories, strict=False))])


def shared_interface(parts: Sequence[Controller]) -> ControllerInterface:
    """Choose the interface for a controller that holds others.

    Args:
        parts: The controllers that it holds.

    Returns:
        The interface of the first, with the feedforward and the set-points of the first that reads the most of those.
    """
    with_targets = max(parts, key=lambda part: part.n_read if part.targets else 0)
    return parts[0].interface.model_copy(
        update={"feedforward": with_targets.feedforward, "first_targets": with_targets.first_targets}
    )


def run_parts(parts: Sequence[Controller], reading: Vector, memory: Vector) -> tuple[list[Vector], Vector]:
    """Compute one sample of several controllers' laws.

    Args:
        parts: The controllers.
        reading: The measurements, and then the set-points.
        memory: Their memories, joined in order.

    Returns:
        Each controller's input, and their joined next memory.
    """
    inputs = []
    memories = [NO_MEMORY]
    start = 0
    for part in parts:
        end = start + part.n_memory
        u, following = part.law(reading, memory[start:end])
        inputs.append(u)
        memories.append(following)
        start = end
    return inputs, np.concatenate(memories)
