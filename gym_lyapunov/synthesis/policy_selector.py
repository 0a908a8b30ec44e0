"""Choosing among a learner's networks, on the very score that the classical controllers are tuned to."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors, faults
from gym_lyapunov.analysis.scoring.case_samples import FRESH, trial_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import extended_score, satisfactions
from gym_lyapunov.controllers import Network
from gym_lyapunov.controllers.network import flat_weights, with_weights
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.optimizer.problem import TuningProblem
from gym_lyapunov.synthesis.safeguards import RunEndings, further_cases, with_edge_cases
from gym_lyapunov.tasks import Task

_MOST_TRIALS = 5
_MOST_WEAKENED = 3
_AUTHORITIES = (0.75, 0.5)
_TRIAL_WORK, _MOST_INSIDE = 1e10, 4 * FRESH  # instructions; and points inside each box
_FEWEST_INSIDE = 32  # for a first look at every network
_FURTHER_PER_INSIDE = 2


class Chosen(NamedTuple):
    row: int
    authority: float = 1.0  # the factor on its last layer

    def of(self, networks: Sequence[Network]) -> Network:
        network = networks[self.row]
        *hidden, last = network.layers
        last = last.model_copy(update={"weight": self.authority * last.weight, "bias": self.authority * last.bias})
        return network.model_copy(update={"layers": (*hidden, last)})


class _Trial(NamedTuple):
    works: bool  # under the input and delay errors
    score: float
    score_under_errors: float


class _Trials:
    """New cases, within the spec and beyond it, on which networks are compared with the first and with the base."""

    def __init__(
        self,
        scorer: Scorer,
        model_errors: ModelErrors,
        seed: int,
        inside: int,
        first: np.ndarray,
        base: np.ndarray | None,
    ) -> None:
        """`first` holds the first network's weights, and `base` those with which a correction is its base."""
        task = scorer.task
        self._scorer = scorer
        self._cases = trial_cases(task, seed, inside)
        self._perturbed = model_errors.thorough(self._cases)
        self._first = self._trial(first)
        self._base = self._further = None
        if base is not None:
            self._base = self._first if np.array_equal(first, base) else self._trial(base)
        if base is not None and task.scenarios:
            cases = further_cases(task, _FURTHER_PER_INSIDE * inside, np.random.default_rng([seed, 12]))
            cases = with_edge_cases(scorer, base[None], cases)
            self._further = cases, RunEndings.of(scorer, cases, base[None])

    def passes(self, weights: np.ndarray) -> bool:
        """Whether it is no worse than the first, loses nothing to the base under errors, and keeps what that keeps."""
        if self._further is not None:
            cases, of_the_base = self._further
            if RunEndings.of(self._scorer, cases, weights[None]).worse_than(of_the_base).any():
                return False
        trial = self._trial(weights)
        if self._base is not None and self._base.works and trial.score_under_errors < self._base.score_under_errors:
            return False
        return (trial.works, trial.score) >= (self._first.works, self._first.score)

    def _trial(self, weights: np.ndarray) -> _Trial:
        task = self._scorer.task
        (cases, errors) = self._perturbed
        score = float(satisfactions(task, self._cases, self._scorer.run(self._cases.values, weights[None])).min())
        if not len(errors):
            return _Trial(True, score, score)
        outcomes = self._scorer.run(cases.values, weights[None], task.scored_steps, errors=errors)
        works = not faults(task, cases, outcomes, judges_offsets=True).any()
        return _Trial(works, score, min(score, extended_score(task, cases, outcomes)))


class PolicySelector:
    """Scores networks of one shape. The weights are inputs of the traced loop, so it is traced only once."""

    def __init__(self, task: Task, seed: int, shape: Network) -> None:
        self._task = task
        self._seed = seed
        self._shape = shape
        self._first = flat_weights(shape.layers)
        self._search = TuningProblem(task, seed, self._network, self._first.size)
        self._passed: dict[bytes, bool] = {}

    def satisfactions(self, network: Network) -> np.ndarray:
        """Of each objective, on the tuning cases. They are 0 for a network that is unstable at rest."""
        search = self._search
        outcomes = search.evaluate(flat_weights(network.layers)[None]).outcomes
        if outcomes is None:
            return np.zeros(len(search.task.objectives))
        return np.asarray(satisfactions(search.task, search.cases, outcomes)[0])

    def is_perfect(self, network: Network) -> bool:
        """Whether it scores 1, has its margins and passes its trials, even on the hardest of the checking cases."""
        weights = flat_weights(network.layers)
        self._search.add_counterexamples(weights)
        if not (self.satisfactions(network).min() == 1 and self._search.merits(weights[None])[0] > 0):
            return False
        return self._has_nothing_to_lose or (self._brief_trials.passes(weights) and self._passes(weights))

    def best(self, networks: Sequence[Network]) -> Chosen:
        """The best that passes its trials, judged in full. The first is where learning began.

        The best few corrections also run with less authority, since one that nearly passes often does then.
        """
        weights = np.array([flat_weights(network.layers) for network in networks])
        if self._has_nothing_to_lose:
            return Chosen(self._search.best(weights).row)
        candidates = [Chosen(row) for row in range(len(networks))]
        if self._shape.action_map.mode == "correct":
            promising = 1 + np.argsort([-self.satisfactions(each).min() for each in networks[1:]], kind="stable")
            candidates += [Chosen(int(row), each) for row in promising[:_MOST_WEAKENED] for each in _AUTHORITIES]
            weights = np.array([flat_weights(each.of(networks).layers) for each in candidates])
        merits = self._search.merits(weights)
        better = [row for row in np.argsort(-merits, kind="stable").tolist() if merits[row] > merits[0]]
        passing = (row for row in better if self._brief_trials.passes(weights[row]))
        for row in itertools.islice(passing, _MOST_TRIALS):
            if self._passes(weights[row]):
                return candidates[row]
        return candidates[0]

    def _network(self, weights: Vector) -> Network:
        return self._shape.model_copy(update={"layers": with_weights(self._shape.layers, weights)})

    def _passes(self, weights: np.ndarray) -> bool:
        """The full trials, and the search's own judgement in full against the first network."""
        if (key := weights.tobytes()) not in self._passed:
            self._passed[key] = self._full_trials.passes(weights) and self._beats_the_first(weights)
        return self._passed[key]

    def _beats_the_first(self, weights: np.ndarray) -> bool:
        return np.array_equal(weights, self._first) or self._search.best(np.array([self._first, weights])).row == 1

    @cached_property
    def _has_nothing_to_lose(self) -> bool:
        corrects = self._shape.action_map.mode == "correct"
        return not corrects and self._task.asked_margins is None and self.satisfactions(self._shape).min() == 0

    @cached_property
    def _scorer(self) -> Scorer:
        """The search's own aims inside the bands and limits."""
        return Scorer(self._task, self._network, self._first.size, mismatch=self._search.model_errors.mismatch)

    @cached_property
    def _brief_trials(self) -> _Trials:
        return self._trials(_FEWEST_INSIDE)

    @cached_property
    def _full_trials(self) -> _Trials:
        affordable = _TRIAL_WORK / self._scorer.instructions / self._task.tuning_steps / len(self._task.case_set.boxes)
        return self._trials(2 ** int(np.log2(np.clip(affordable, 2, _MOST_INSIDE))))

    def _trials(self, inside: int) -> _Trials:
        base = np.zeros_like(self._first) if self._shape.action_map.mode == "correct" else None
        return _Trials(self._scorer, self._search.model_errors, self._seed, inside, self._first, base)
