"""Choosing among networks, and refining one, on the very score that the classical controllers are tuned to."""

from collections.abc import Sequence

import numpy as np
from cmaes import CMA

from gym_lyapunov.analysis.scoring import satisfactions
from gym_lyapunov.controllers import Layer, Network
from gym_lyapunov.progress import Share
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.search import Search
from gym_lyapunov.tasks import Task

_BUDGET = 4e10  # instructions
_POPULATION, _FEWEST_GENERATIONS, _MOST_GENERATIONS = 32, 10, 200
_FIRST_STEP = 0.02  # of the action's half-range
_CHECK_EVERY = 5  # generations
_WEIGHT_COST = 0.004  # large weights that cancel make a network hard to prove
_PROBES, _PROBE_SIZES = 2048, (0.05, 0.7)  # scaled states on which the hidden units are compared
_WEAKEST_DIRECTION = 0.02  # of the strongest; weaker ones would need such weights
_FEWEST_DIRECTIONS, _MOST_UNKNOWNS = 8, 24


class NetworkJudge:
    """Scores networks of one shape. The weights are inputs of the traced loop, so it is traced only once."""

    def __init__(self, task: Task, seed: int, shape: Network) -> None:
        depth = len(shape.layers)
        self._search = Search(task, seed, lambda weights: _with_last(shape, depth, weights), _flat(shape.layers).size)

    def satisfactions(self, network: Network) -> np.ndarray:
        """Of each objective, on the tuning cases. They are 0 for a network that is unstable at rest."""
        search = self._search
        outcomes = search.evaluate(_flat(network.layers)[None]).outcomes
        if outcomes is None:
            return np.zeros(len(search.task.objectives))
        return np.asarray(satisfactions(search.task, search.cases, outcomes)[0])

    def best(self, networks: Sequence[Network]) -> int:
        """The index of the best, judged in full."""
        return self._search.best(np.array([_flat(network.layers) for network in networks])).row


def refine(task: Task, network: Network, seed: int, progress: Share) -> Network:
    """Search the output weights with CMA-ES, keeping the rest input at the target.

    Policy gradients optimise a smooth, noisy stand-in for the spec. The last few samples of a settling time are
    won only on the spec itself.
    """
    moves, last = _OutputMoves(network, seed), network.layers[-1]
    search = Search(task, seed, lambda weights: _with_last(network, 1, weights), _flat([last]).size)
    unchanged = np.zeros(max(2, moves.size))  # CMA-ES needs two unknowns
    optimiser = CMA(unchanged.copy(), _FIRST_STEP, seed=seed % 2**32, population_size=_POPULATION)
    candidates = search.affordable(_BUDGET, _FEWEST_GENERATIONS * _POPULATION, _MOST_GENERATIONS * _POPULATION)
    generations, champions = candidates // _POPULATION, [unchanged]
    for generation in range(1, generations + 1):
        points = np.array([optimiser.ask() for _ in range(_POPULATION)])
        layers = moves.layers_at(points)
        values = search.merits(layers) - _WEIGHT_COST * np.abs(layers[:, : last.weight.size]).sum(axis=1)
        optimiser.tell(list(zip(points, -values, strict=True)))
        champions.append(points[values.argmax()])
        if generation % _CHECK_EVERY == 0:
            search.add_counterexamples(moves.layers_at(champions[-1][None])[0])
        progress(generation / generations)
        if optimiser.should_stop():
            break
    finalists = moves.layers_at(np.array([unchanged, *champions[len(champions) // 2 :]]))
    return Network.model_validate(_with_last(network, 1, finalists[search.best(finalists).row]).model_dump())


class _OutputMoves:
    """Changes of the last layer along the principal directions of the hidden units.

    Each direction is scaled to change the action by a like amount, and the bias moves so that the action at the
    target stays.
    """

    def __init__(self, network: Network, seed: int) -> None:
        self._last, hidden = network.layers[-1], network.model_copy(update={"layers": network.layers[:-1]})
        features, _ = network.sense(network.rest_reading, network.initial(network.rest_reading))
        self._at_rest = hidden.action(features)
        rng = np.random.default_rng([seed, 3])
        probes = rng.normal(size=(_PROBES, len(features))) * np.geomspace(*_PROBE_SIZES, _PROBES)[:, None]
        spread = (hidden.action(probes) - self._at_rest) / np.sqrt(_PROBES)
        _, strengths, directions = np.linalg.svd(spread, full_matrices=False)
        strong = int((strengths > _WEAKEST_DIRECTION * strengths[0]).sum())
        kept = min(strong, max(_FEWEST_DIRECTIONS, _MOST_UNKNOWNS // len(self._last.bias)))
        self._directions = directions[:kept] / strengths[:kept, None]
        self.size = len(self._last.bias) * kept

    def layers_at(self, points: np.ndarray) -> np.ndarray:
        """The flat last layer for each point of the search."""
        last = self._last
        change = points[:, : self.size].reshape(len(points), len(last.bias), len(self._directions)) @ self._directions
        return np.hstack([(last.weight + change).reshape(len(points), -1), last.bias - change @ self._at_rest])


def _flat(layers: Sequence[Layer]) -> np.ndarray:
    return np.concatenate([part.ravel() for layer in layers for part in (layer.weight, layer.bias)])


def _with_last(network: Network, count: int, flat: Vector) -> Network:
    """The network with its last `count` layers taken from `flat`, as `_flat` lays them out."""
    layers, values = list(network.layers[:-count]), flat
    for layer in network.layers[-count:]:
        weight, bias, values = np.split(values, np.cumsum([layer.weight.size, layer.bias.size]))
        layers.append(layer.model_copy(update={"weight": weight.reshape(layer.weight.shape), "bias": bias}))
    return network.model_copy(update={"layers": tuple(layers)})
