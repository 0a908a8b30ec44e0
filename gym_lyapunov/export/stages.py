"""A controller cut into the stages that an export writes: straight-line programs around dense layers."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller, Layer, Network
from gym_lyapunov.symbolic import Tape, Vector, trace


class Stages(NamedTuple):
    """Without layers there is no `sense`, and `act` is the whole law. A reading is y and then the targets."""

    initial: Tape  # reading -> memory
    take_over: Tape  # reading, u -> memory
    sense: Tape | None  # reading, memory -> features, memory
    layers: tuple[Layer, ...]
    act: Tape  # reading, memory, the last layer's output -> u, memory


def safe_input(controller: Controller) -> np.ndarray:
    """For a measurement or a target that is not finite."""
    return controller.limit(controller.rest_input)


def stages(controller: Controller) -> Stages:
    sizes = len(controller.rest_reading), controller.n_memory
    initial = trace(controller.initial, sizes[0]).tape
    take_over = trace(controller.take_over, sizes[0], len(controller.inputs)).tape
    if not isinstance(controller, Network):
        return Stages(initial, take_over, None, (), trace(controller.law, *sizes).tape)
    sense = trace(lambda reading, memory: controller.sense(controller.whole(reading), memory), *sizes)

    def act(reading: Vector, memory: Vector, action: Vector) -> tuple[Vector, Vector]:
        u, memory = controller.act(controller.whole(reading), memory, action)
        return controller.limit(u), memory

    n_actions = len(controller.layers[-1].bias)
    return Stages(initial, take_over, sense.tape, controller.layers, trace(act, *sizes, n_actions).tape)
