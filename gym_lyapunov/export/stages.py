"""A controller cut into the stages that an export writes: straight-line programs around dense layers."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller, Layer, Network
from gym_lyapunov.symbolic import Tape, Traced, Vector, trace
from gym_lyapunov.symbolic.summation import CompensatedSums


class TracedLaw(NamedTuple):
    """A controller's law as traced functions, around any dense layers.

    Attributes:
        initial: From a reading to the memory after a reset.
        take_over: From a reading and the present input to the memory for a bumpless transfer.
        sense: From a reading and the memory to the network's features and the memory. None without layers.
        layers: The dense layers that are kept apart, if any.
        act: From a reading, the memory and the last layer's output to the input and the next memory. Without layers, it
            is the whole law.
    """

    initial: Traced
    take_over: Traced
    sense: Traced | None
    layers: tuple[Layer, ...]
    act: Traced


class WholeLaw(NamedTuple):
    """A controller's law as one tape, in which a network's features share their work with what follows the network.

    Attributes:
        initial: As in `TracedLaw`.
        take_over: Likewise.
        law: From a reading, the memory and the last layer's output to the first layer's input, the plant's input and
            the next memory. CasADi orders instructions by their outputs, so the features come before any use of the
            last layer's output.
        layers: The network's dense layers, if it has any.
        n_memory: The length of the memory.
    """

    initial: Tape
    take_over: Tape
    law: Tape
    layers: tuple[Layer, ...]
    n_memory: int


def whole_law(controller: Controller, single: bool) -> WholeLaw:
    """Trace a controller for its C. The arguments are those of `traced_law`."""
    initial, take_over, sense, layers, act = traced_law(controller, single, layered=True)

    def law(reading: Vector, memory: Vector, action: Vector) -> tuple[Vector, Vector]:
        assert sense is not None
        features, memory = np.split(sense(reading, memory), [layers[0].weight.shape[1]])
        return features, act(reading, memory, action)

    whole = trace(law, initial.n_in, initial.n_out, len(layers[-1].bias)) if layers else act
    return WholeLaw(initial.tape, take_over.tape, whole.tape, layers, initial.n_out)


def traced_law(controller: Controller, single: bool, layered: bool = False) -> TracedLaw:
    """Trace a controller's functions.

    Args:
        controller: The controller to export.
        single: Whether it is to run in float32. The memory then ends with what rounding has lost of each running sum,
            such as an integral.
        layered: Whether to keep the layers of a `Network` apart, unless it has a law of its own.

    Returns:
        The traced functions.
    """
    layers = controller.layers if layered and isinstance(controller, Network) and not controller.has_own_law else ()
    n_readings = controller.n_read
    n_inputs = len(controller.inputs)
    n_own = controller.n_memory
    act = _act(controller) if layers else trace(controller.law, n_readings, n_own)
    n_watched = n_own if single else 0  # entries of the memory that may be running sums
    sums = CompensatedSums(act, range(n_readings, n_readings + n_watched), range(n_inputs, n_inputs + n_watched))
    nothing_lost = np.zeros(len(sums.places))
    n_memory = n_own + len(nothing_lost)

    def sense(reading: Vector, memory: Vector) -> tuple[Vector, ...]:
        assert isinstance(controller, Network)
        return *controller.sense(controller.full_reading(reading), memory[:n_own]), memory[n_own:]

    def summed(reading: Vector, memory: Vector, action: Vector) -> tuple[Vector, Vector]:
        return sums.compensated(np.concatenate([reading, memory[:n_own], action]), memory[n_own:])

    return TracedLaw(
        initial=trace(lambda reading: (controller.initial(reading), nothing_lost), n_readings),
        take_over=trace(lambda reading, u: (controller.take_over(reading, u), nothing_lost), n_readings, n_inputs),
        sense=trace(sense, n_readings, n_memory) if layers else None,
        layers=layers,
        act=trace(summed, n_readings, n_memory, act.n_in - n_readings - n_own) if sums.places else act,
    )


def _act(network: Controller) -> Traced:
    assert isinstance(network, Network)

    def act(reading: Vector, memory: Vector, action: Vector) -> tuple[Vector, Vector]:
        u, memory = network.act(network.full_reading(reading), memory, action)
        return network.limit(u), memory

    return trace(act, network.n_read, network.n_memory, len(network.layers[-1].bias))
