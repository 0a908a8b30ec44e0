"""Choosing among a learner's networks, on the very score that the classical controllers are tuned to."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gym_lyapunov.analysis.margins.model_errors import ModelErrors, faults
from gym_lyapunov.analysis.scoring.case_samples import FRESH, Cases, trial_cases
from gym_lyapunov.analysis.scoring.scorer import Scorer
from gym_lyapunov.analysis.scoring.scores import extended_score, satisfactions
from gym_lyapunov.controllers import Network
from gym_lyapunov.controllers.network import flat_weights, with_weights
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.optimizer.cost_function import Tier
from gym_lyapunov.synthesis.optimizer.problem import TuningProblem
from gym_lyapunov.synthesis.safeguards import RunEndings, further_cases, with_edge_cases
from gym_lyapunov.tasks import Task

_MOST_FULL_TRIALS = 5  # networks that get the full trials
_MOST_WEAKENED = 3  # corrections that are also tried with less authority
_AUTHORITIES = (0.75, 0.5)
_FULL_TRIAL_WORK = 1e10  # in instructions
_CASE_STREAM = 12  # keeps the random numbers of the further cases apart from all others of the same seed

# Numbers of points inside each box of cases.
_BRIEF_INSIDE = 32  # for a first look at every network
_FEWEST_FULL_INSIDE = 2
_MOST_FULL_INSIDE = 4 * FRESH
_FURTHER_PER_INSIDE = 2  # cases between and beyond the spec's own, for each of those points


class Chosen(NamedTuple):
    """The network that a `PolicySelector` has chosen.

    Attributes:
        row: Its index among the networks.
        authority: The factor on its last layer. Below 1, it weakens a correction.
    """

    row: int
    authority: float = 1.0

    def of(self, networks: Sequence[Network]) -> Network:
        """Pick the chosen network, and apply its authority.

        Args:
            networks: Those among which it was chosen.

        Returns:
            A copy of it, with the weights and biases of its last layer scaled.
        """
        network = networks[self.row]
        *hidden, last = network.layers
        last = last.model_copy(update={"weight": self.authority * last.weight, "bias": self.authority * last.bias})
        return network.model_copy(update={"layers": (*hidden, last)})


class _Trial(NamedTuple):
    """How one network does on the cases of a trial.

    Attributes:
        works: Whether no run has a fault under the input and delay errors.
        score: Its score without those errors.
        score_under_errors: The lower of that and its score under them, which can be as low as -1.
    """

    works: bool
    score: float
    score_under_errors: float


class _Trials:
    """New cases, within the spec and beyond it, on which networks are compared with the first and with the base.

    Args:
        scorer: Runs the loop for given weights.
        model_errors: The input and delay errors that the margins ask for.
        seed: Picks the cases.
        inside: The number of points inside each box of cases.
        first: The weights of the first network.
        base: The weights with which a correction is zero, or None if the network is not a correction.
    """

    def __init__(
        self,
        scorer: Scorer,
        model_errors: ModelErrors,
        seed: int,
        inside: int,
        first: np.ndarray,
        base: np.ndarray | None,
    ) -> None:
        task = scorer.task
        self._scorer = scorer
        self._cases = trial_cases(task, seed, inside)
        self._perturbed = model_errors.thorough(self._cases)
        self._first = self._trial(first)
        self._base: _Trial | None = None
        self._further: tuple[Cases, RunEndings] | None = None  # the further cases, and how the base ends them
        if base is not None:
            self._base = self._first if np.array_equal(first, base) else self._trial(base)
        if base is not None and task.scenarios:
            cases = further_cases(task, _FURTHER_PER_INSIDE * inside, np.random.default_rng([seed, _CASE_STREAM]))
            cases = with_edge_cases(scorer, base[None], cases)
            self._further = cases, RunEndings.of(scorer, cases, base[None])

    def passes(self, weights: np.ndarray) -> bool:
        """Compare a network with the first and, if it is a correction, with its base.

        Args:
            weights: The network's, as one vector.

        Returns:
            Whether it is no worse than the first, ends no further case worse than the base, and scores no less under
            errors than a base that works.
        """
        if self._further is not None:
            cases, base_endings = self._further
            if RunEndings.of(self._scorer, cases, weights[None]).worse_than(base_endings).any():
                return False
        trial = self._trial(weights)
        if self._base is not None and self._base.works and trial.score_under_errors < self._base.score_under_errors:
            return False
        return (trial.works, trial.score) >= (self._first.works, self._first.score)

    def _trial(self, weights: np.ndarray) -> _Trial:
        task = self._scorer.task
        cases, errors = self._perturbed
        without_errors = self._scorer.run(self._cases.values, weights[None])
        score = float(satisfactions(task, self._cases, without_errors).min())
        if not len(errors):
            return _Trial(True, score, score)
        outcomes = self._scorer.run(cases.values, weights[None], task.scored_steps, errors=errors)
        works = not faults(task, cases, outcomes, judges_offsets=True).any()
        return _Trial(works, score, min(score, extended_score(task, cases, outcomes)))


class PolicySelector:
    """Scores networks of one shape, and picks the best. The weights are inputs of the loop, so it is traced only once.

    Args:
        task: The task.
        seed: Picks the cases.
        first: The network with which learning begins. All others must differ from it only in their weights.
    """

    def __init__(self, task: Task, seed: int, first: Network) -> None:
        self._task = task
        self._seed = seed
        self._template = first
        self._first = flat_weights(first.layers)
        self._is_a_correction = first.action_map.mode == "correct"
        self._problem = TuningProblem(task, seed, self._network, self._first.size)
        self._passed: dict[bytes, bool] = {}

    def satisfactions(self, network: Network) -> np.ndarray:
        """Score a network on the tuning cases.

        Args:
            network: A network of the same shape as the first.

        Returns:
            The satisfaction of each objective, of shape (objectives,). All are 0 if the loop is unstable at an
            operating point.
        """
        return self._problem.satisfactions(flat_weights(network.layers))

    def is_perfect(self, network: Network) -> bool:
        """Tell whether a network leaves nothing to gain, so that training can stop.

        The checking cases on which it does worst first join the tuning cases, and stay among them.

        Args:
            network: A network of the same shape as the first.

        Returns:
            Whether it scores 1, has its margins and passes its trials.
        """
        weights = flat_weights(network.layers)
        self._problem.add_counterexamples(weights)
        merit = self._problem.merit(weights)
        if merit.score < 1 or merit.tier < Tier.WORKS:
            return False
        return self._has_nothing_to_lose or (self._brief_trials.passes(weights) and self._passes_in_full(weights))

    def best(self, networks: Sequence[Network]) -> Chosen:
        """Choose the network of the highest merit that passes its trials.

        The best few corrections also run with less authority, since one that nearly passes often does then.

        Args:
            networks: The candidates, beginning with the first network.

        Returns:
            The choice. It is the first network if no better one passes.
        """
        weights = np.array([flat_weights(network.layers) for network in networks])
        if self._has_nothing_to_lose:
            return Chosen(self._problem.best(weights).row)
        candidates = [Chosen(row) for row in range(len(networks))]
        if self._is_a_correction:
            scores = np.array([self.satisfactions(network).min() for network in networks[1:]])
            promising = 1 + np.argsort(-scores, kind="stable")[:_MOST_WEAKENED]
            candidates += [Chosen(int(row), authority) for row in promising for authority in _AUTHORITIES]
            weights = np.array([flat_weights(each.of(networks).layers) for each in candidates])
        merits = self._problem.merits(weights)
        better = [row for row in np.argsort(-merits, kind="stable").tolist() if merits[row] > merits[0]]
        passing = (row for row in better if self._brief_trials.passes(weights[row]))
        for row in itertools.islice(passing, _MOST_FULL_TRIALS):
            if self._passes_in_full(weights[row]):
                return candidates[row]
        return candidates[0]

    def _network(self, weights: Vector) -> Network:
        return self._template.model_copy(update={"layers": with_weights(self._template.layers, weights)})

    def _passes_in_full(self, weights: np.ndarray) -> bool:
        """Whether it passes the full trials, and beats the first network on all checking cases. The answer is kept."""
        if (key := weights.tobytes()) not in self._passed:
            self._passed[key] = self._full_trials.passes(weights) and self._beats_the_first(weights)
        return self._passed[key]

    def _beats_the_first(self, weights: np.ndarray) -> bool:
        return np.array_equal(weights, self._first) or self._problem.best(np.array([self._first, weights])).row == 1

    @cached_property
    def _has_nothing_to_lose(self) -> bool:
        """Whether the trials can be skipped: there is no base, no margins are asked for, and the first scores 0."""
        if self._is_a_correction or self._task.asked_margins is not None:
            return False
        return bool(self.satisfactions(self._template).min() == 0)

    @cached_property
    def _scorer(self) -> Scorer:
        """A scorer for the task's true bands and limits. The tuning problem's own has them backed off."""
        return Scorer(self._task, self._network, self._first.size, mismatch=self._problem.model_errors.mismatch)

    @cached_property
    def _brief_trials(self) -> _Trials:
        return self._trials(_BRIEF_INSIDE)

    @cached_property
    def _full_trials(self) -> _Trials:
        task = self._task
        affordable = _FULL_TRIAL_WORK / self._scorer.instructions / task.tuning_steps / len(task.case_set.boxes)
        inside = np.clip(affordable, _FEWEST_FULL_INSIDE, _MOST_FULL_INSIDE)
        return self._trials(2 ** int(np.log2(inside)))  # Sobol points come in powers of two

    def _trials(self, inside: int) -> _Trials:
        base = np.zeros_like(self._first) if self._is_a_correction else None
        return _Trials(self._scorer, self._problem.model_errors, self._seed, inside, self._first, base)
