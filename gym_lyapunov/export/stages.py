"""A controller cut into the stages that an export writes: straight-line programs around dense layers."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller, Layer, Network
from gym_lyapunov.symbolic import Tape, trace


class Stages(NamedTuple):
    """Without layers there is no `sense`, and `act` is the whole law."""

    initial: Tape  # x -> memory
    sense: Tape | None  # x, memory -> features, memory
    layers: tuple[Layer, ...]
    act: Tape  # x, memory, the last layer's output -> u, memory
    safe_input: np.ndarray  # for a state that is not finite


def stages(controller: Controller) -> Stages:
    sizes = len(controller.states), controller.n_memory
    initial, safe = trace(controller.initial, sizes[0]).tape, controller.limit(controller.rest_input)
    if not isinstance(controller, Network):
        return Stages(initial, None, (), trace(controller.law, *sizes).tape, safe)
    sense = trace(lambda x, memory: controller.sense(controller.cap(x), memory), *sizes)

    def act(x: np.ndarray, memory: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        u, memory = controller.act(controller.cap(x), memory, action)
        return controller.limit(u), memory

    return Stages(
        initial, sense.tape, controller.layers, trace(act, *sizes, len(controller.layers[-1].bias)).tape, safe
    )
