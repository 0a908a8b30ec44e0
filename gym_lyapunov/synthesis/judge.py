"""Choosing among a learner's networks, on the very score that the classical controllers are tuned to."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.cases import FRESH, Cases, trial_cases
from gym_lyapunov.analysis.scorer import Scorer
from gym_lyapunov.analysis.scoring import satisfactions
from gym_lyapunov.analysis.stress import Stressed, faults
from gym_lyapunov.controllers import Network
from gym_lyapunov.controllers.network import flat_weights, with_weights
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.search import Search
from gym_lyapunov.tasks import Task

_MOST_TRIALS = 3
_TRIAL_WORK, _MOST_INSIDE = 1e10, 4 * FRESH  # instructions; and points inside each box


class _Trial(NamedTuple):
    works: bool  # under the input error
    score: float


class NetworkJudge:
    """Scores networks of one shape. The weights are inputs of the traced loop, so it is traced only once."""

    def __init__(self, task: Task, seed: int, shape: Network) -> None:
        self._task, self._seed, self._shape = task, seed, shape
        self._size = flat_weights(shape.layers).size
        self._search = Search(task, seed, self._network, self._size)

    def satisfactions(self, network: Network) -> np.ndarray:
        """Of each objective, on the tuning cases. They are 0 for a network that is unstable at rest."""
        search = self._search
        outcomes = search.evaluate(flat_weights(network.layers)[None]).outcomes
        if outcomes is None:
            return np.zeros(len(search.task.objectives))
        return np.asarray(satisfactions(search.task, search.cases, outcomes)[0])

    def is_perfect(self, network: Network) -> bool:
        """Whether it scores 1 and has its margins, even on the hardest of the checking cases."""
        weights = flat_weights(network.layers)
        self._search.add_counterexamples(weights)
        return bool(self.satisfactions(network).min() == 1 and self._search.merits(weights[None])[0] > 0)

    def best(self, networks: Sequence[Network]) -> int:
        """The index of the best, judged in full. It must also beat the first, where learning began, on new cases."""
        weights, left = np.array([flat_weights(network.layers) for network in networks]), list(range(len(networks)))
        if self._task.asked_margins is None and self.satisfactions(networks[0]).min() == 0:
            return self._search.best(weights).row  # none can be worse than the first
        start = None
        for _ in range(_MOST_TRIALS):
            if (row := left[self._search.best(weights[left]).row]) == 0:
                break
            start = start or self._trial(weights[0])
            if self._trial(weights[row]) >= start:
                return row
            left.remove(row)
        return 0

    def _network(self, weights: Vector) -> Network:
        return self._shape.model_copy(update={"layers": with_weights(self._shape.layers, weights)})

    @cached_property
    def _scorer(self) -> Scorer:
        """The search's own aims inside the bands and limits."""
        return Scorer(self._task, self._network, self._size)

    @cached_property
    def _cases(self) -> Cases:
        affordable = _TRIAL_WORK / self._scorer.instructions / self._task.working_steps / len(self._task.boxes)
        return trial_cases(self._task, self._seed, 2 ** int(np.log2(np.clip(affordable, 2, _MOST_INSIDE))))

    def _trial(self, weights: np.ndarray) -> _Trial:
        task, works = self._task, True
        score = satisfactions(task, self._cases, self._scorer.run(self._cases.values, weights[None])).min()
        if (margins := task.asked_margins) is not None:
            stressed = Stressed.of(self._cases, 1 - margins.input_error, 1 + margins.input_error)
            outcomes = self._scorer.run(stressed.cases.values, weights[None], task.scored_steps, gains=stressed.gains)
            works = not faults(task, stressed.cases, outcomes).any()
        return _Trial(works, float(score))
