"""A controller cut into the stages that an export writes: straight-line programs around dense layers."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller, Layer, Network
from gym_lyapunov.symbolic import Tape, Traced, Vector, trace
from gym_lyapunov.symbolic.summation import Sums


class Stages(NamedTuple):
    """Without layers there is no `sense`, and `act` is the whole law. A reading is y and then the targets."""

    initial: Tape  # reading -> memory
    take_over: Tape  # reading, u -> memory
    sense: Tape | None  # reading, memory -> features, memory
    layers: tuple[Layer, ...]
    act: Tape  # reading, memory, the last layer's output -> u, memory
    n_memory: int


class TracedLaw(NamedTuple):
    """The same stages, before they become tapes."""

    initial: Traced
    take_over: Traced
    sense: Traced | None
    act: Traced


def stages(controller: Controller, single: bool) -> Stages:
    layers = controller.layers if isinstance(controller, Network) and not controller.has_own_law else ()
    initial, take_over, sense, act = traced_law(controller, single, layered=bool(layers))
    return Stages(initial.tape, take_over.tape, None if sense is None else sense.tape, layers, act.tape, initial.n_out)


def traced_law(controller: Controller, single: bool, layered: bool = False) -> TracedLaw:
    """For `single` precision, the memory ends with what rounding has lost of each running sum, such as an integral."""
    n = len(controller.rest_reading)
    m = len(controller.inputs)
    own = controller.n_memory
    act = _act(controller) if layered else trace(controller.law, n, own)
    sums = Sums(act, range(n, n + own * single), range(m, m + own * single))
    nothing_lost = np.zeros(len(sums.places))
    size = own + len(nothing_lost)

    def sense(reading: Vector, memory: Vector) -> tuple[Vector, ...]:
        assert isinstance(controller, Network)
        return *controller.sense(controller.full_reading(reading), memory[:own]), memory[own:]

    def summed(reading: Vector, memory: Vector, action: Vector) -> tuple[Vector, Vector]:
        return sums.compensated(np.concatenate([reading, memory[:own], action]), memory[own:])

    return TracedLaw(
        initial=trace(lambda reading: (controller.initial(reading), nothing_lost), n),
        take_over=trace(lambda reading, u: (controller.take_over(reading, u), nothing_lost), n, m),
        sense=trace(sense, n, size) if layered else None,
        act=trace(summed, n, size, act.n_in - n - own) if sums.places else act,
    )


def _act(network: Controller) -> Traced:
    assert isinstance(network, Network)

    def act(reading: Vector, memory: Vector, action: Vector) -> tuple[Vector, Vector]:
        u, memory = network.act(network.full_reading(reading), memory, action)
        return network.limit(u), memory

    return trace(act, len(network.rest_reading), network.n_memory, len(network.layers[-1].bias))
