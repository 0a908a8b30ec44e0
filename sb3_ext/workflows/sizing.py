"""Sizing a network for the spec's chip."""

import bisect
import itertools

import numpy as np

from gym_lyapunov.controllers import Layer, Network
from gym_lyapunov.export.footprint import footprint
from gym_lyapunov.synthesis.optimizer.tuning import UnsuitedError
from gym_lyapunov.tasks import Task

_FEWEST_UNITS = 2


def widths_that_fit(task: Task, network: Network) -> list[int] | None:
    """Find the widest hidden layers of ReLU units with which a network fits the chip, in float.

    A tanh costs as much as a dozen weights, and a ReLU as much as two.

    Args:
        task: A task with a chip.
        network: The network as it would be without one.

    Returns:
        The widths, or None if it fits as it is.

    Raises:
        UnsuitedError: If not even the smallest fits.
    """

    def instructions(candidate: Network) -> int:
        assert task.chip is not None
        return footprint(candidate, task.chip.core, single=True).instructions

    if instructions(network) <= task.instruction_budget:
        return None
    usual = [len(layer.bias) for layer in network.layers[:-1]]
    choices = [[min(units, each) for each in usual] for units in range(_FEWEST_UNITS, max(usual) + 1)]
    count = bisect.bisect(choices, task.instruction_budget, key=lambda widths: instructions(_resized(network, widths)))
    if not count:
        least = instructions(_resized(network, choices[0]))
        raise UnsuitedError(
            f"its smallest network takes about {least:,} instructions, and {task.instruction_budget:,} are allowed"
        )
    return choices[count - 1]


def _resized(network: Network, widths: list[int]) -> Network:
    sizes = [network.features.size, *widths]
    hidden = [
        Layer(weight=np.ones((n_out, n_in)), bias=np.ones(n_out), activation="relu")
        for n_in, n_out in itertools.pairwise(sizes)
    ]
    last = network.layers[-1]
    return network.model_copy(
        update={"layers": (*hidden, last.model_copy(update={"weight": last.weight[:, : sizes[-1]]}))}
    )
