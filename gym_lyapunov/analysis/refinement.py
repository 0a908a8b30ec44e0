"""Choosing among networks, and refining one, on the very score that the classical controllers are tuned to."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from cmaes import CMA

from gym_lyapunov.analysis.scoring import satisfactions
from gym_lyapunov.analysis.search import Search
from gym_lyapunov.controllers import Layer, Network
from gym_lyapunov.tasks import Task

_BUDGET = 6e10
_POPULATION = 32
_WEIGHT_COST = 0.004  # large weights that cancel make a network hard to prove


def _flat(layers: Sequence[Layer]) -> np.ndarray:
    return np.concatenate([part.ravel() for layer in layers for part in (layer.weight, layer.bias)])


def _with_last(network: Network, count: int, knobs: Any) -> Network:
    """The network with the weights and biases of its last `count` layers taken from `knobs`."""
    layers = list(network.layers[:-count])
    for layer in network.layers[-count:]:
        weight, bias, knobs = np.split(knobs, np.cumsum([layer.weight.size, layer.bias.size]))
        layers.append(layer.model_copy(update={"weight": weight.reshape(layer.weight.shape), "bias": bias}))
    return network.model_copy(update={"layers": tuple(layers)})


class NetworkJudge:
    """Scores networks of one shape. The weights are inputs of the traced loop, so it is traced only once."""

    def __init__(self, task: Task, seed: int, shape: Network) -> None:
        self._search = Search(
            task, seed, lambda knobs: _with_last(shape, len(shape.layers), knobs), _flat(shape.layers).size
        )

    def __call__(self, network: Network) -> tuple[float, np.ndarray]:
        """The merit, and each objective's satisfaction."""
        search, knobs = self._search, _flat(network.layers)[None]
        values, outcomes = search.evaluate(knobs)
        return float(values[0]), satisfactions(search.task, search.cases, outcomes)[0] if outcomes else np.zeros(
            len(search.task.objectives)
        )

    def best(self, networks: Sequence[Network]) -> tuple[int, float]:
        """The index and merit of the best, judged over the whole horizon."""
        return self._search.best(np.array([_flat(network.layers) for network in networks]))


def refine(task: Task, network: Network, seed: int, progress: Callable[[float], None]) -> Network:
    """Search the output weights with CMA-ES, keeping the rest input at the target.

    Policy gradients optimise a smooth, noisy stand-in for the spec. The last few samples of a settling time are
    won only on the spec itself. The search moves along the principal directions of the hidden features, each scaled
    to change the action by a like amount.
    """
    last, hidden = network.layers[-1], network.model_copy(update={"layers": network.layers[:-1]})
    at_rest = hidden.action(network.sense(network.rest_state, network.initial(network.rest_state))[0])
    rng = np.random.default_rng([seed, 3])
    spread = rng.normal(size=(2048, task.plant.n_states)) * np.geomspace(0.05, 0.7, 2048)[:, None]
    _, sizes, axes = np.linalg.svd((hidden.action(spread) - at_rest) / np.sqrt(len(spread)), full_matrices=False)
    keep = min(int((sizes > 0.02 * sizes[0]).sum()), max(8, 24 // len(last.bias)))
    axes = axes[:keep] / sizes[:keep, None]

    def knobs_of(points: np.ndarray) -> np.ndarray:
        change = points[:, : len(last.bias) * keep].reshape(len(points), len(last.bias), keep) @ axes
        return np.hstack([(last.weight + change).reshape(len(points), -1), last.bias - change @ at_rest])

    search = Search(task, seed, lambda knobs: _with_last(network, 1, knobs), _flat([last]).size)
    optimiser = CMA(np.zeros(max(2, len(last.bias) * keep)), 0.02, seed=seed % 2**32, population_size=_POPULATION)
    generations = search.affordable(_BUDGET, 10 * _POPULATION, 200 * _POPULATION) // _POPULATION
    champions = [np.zeros(optimiser.dim)]
    for generation in range(generations):
        points = np.array([optimiser.ask() for _ in range(_POPULATION)])
        knobs = knobs_of(points)
        values = search(knobs) - _WEIGHT_COST * np.abs(knobs[:, : last.weight.size]).sum(axis=1)
        optimiser.tell(list(zip(points, -values, strict=True)))
        champions.append(points[values.argmax()])
        if generation % 5 == 4:
            search.harden(knobs_of(champions[-1][None])[0])
        progress((generation + 1) / generations)
        if optimiser.should_stop():
            break
    finalists = knobs_of(np.array([champions[0], *champions[len(champions) // 2 :]]))
    return Network.model_validate(_with_last(network, 1, finalists[search.best(finalists)[0]]).model_dump())
