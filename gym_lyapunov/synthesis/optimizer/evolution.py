"""Differential evolution over the unit cube, which tunes both PID and LQR."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.synthesis.optimizer.merit import UNDEFINED
from gym_lyapunov.synthesis.optimizer.problem import Choice, TuningProblem

_BUDGET = 4e10  # instructions
_POPULATION = 48
ROUNDS = 6
_FEWEST_GENERATIONS = 30
_MOST_GENERATIONS = 180
_GENERATIONS_PER_UNKNOWN = 30
_MOST_REPAIRS = 3
_NEAR = 0.15  # the widest scatter about a guess
_CONVERGED = 1e-5  # the spread of the population's merits
_CLIMBING = 0.1  # the gain in merit over two rounds
_STALLED = 2e-4  # a round's gain in merit. A sample of settling time is worth at least ten times that in most specs


class Evolved(NamedTuple):
    point: np.ndarray
    choice: Choice


class Evolution:
    """A population that starts half at and near the best guesses, and half everywhere.

    Attributes:
        merit: The best so far, on the search's own cases.
    """

    def __init__(
        self, search: TuningProblem, parameters_of: Callable[[np.ndarray], np.ndarray], guesses: np.ndarray, seed: int
    ) -> None:
        self.search = search
        self._parameters_of = parameters_of
        self._rng = np.random.default_rng([seed, 2])
        half = _POPULATION // 2
        size = guesses.shape[1]
        merits = search.merits(parameters_of(guesses))
        guesses = guesses[np.argsort(-merits, kind="stable")][: half // 4]
        self.merit = float(merits.max())
        near = guesses[0] + self._rng.normal(size=(half, size)) * np.linspace(0, _NEAR, half)[:, None]
        near[: len(guesses)] = guesses
        everywhere = scipy.stats.qmc.LatinHypercube(size, rng=self._rng).random(half)
        self._population = np.vstack([near.clip(0, 1), everywhere])
        self._champions = [guesses[0]]
        most = min(_GENERATIONS_PER_UNKNOWN * size, _MOST_GENERATIONS)
        candidates = search.affordable(_BUDGET, _FEWEST_GENERATIONS * _POPULATION, most * _POPULATION)
        self._checked_merits = [self.merit]
        self._generations = candidates // _POPULATION // ROUNDS
        self._finished = False

    @property
    def checked_merit(self) -> float:
        """The best candidate's, once its counterexamples have joined the search's cases."""
        return self._checked_merits[-1]

    def advance(self, progress: StageProgress = unwatched) -> None:
        """One round, after which the best candidate's counterexamples join the cases.

        The last is one that gains nothing on an earlier round that worked, and finds no counterexample.
        """
        if self._finished:
            return
        evaluations = itertools.count()
        before = self.merit
        extent = self.search.extent

        parents = np.full(len(self._population), -np.inf)

        def costs(points: np.ndarray) -> np.ndarray:
            progress(next(evaluations) / (self._generations + 1))  # it first rates its population
            return -self.search.merits(self._parameters_of(points.T), to_beat=parents)

        def remember_parents(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
            """In the next generation, each trial takes its parent's place only if it is as good."""
            parents[:] = -intermediate_result.population_energies

        result = scipy.optimize.differential_evolution(
            costs,
            [(0, 1)] * self._population.shape[1],
            strategy="randtobest1bin",
            maxiter=self._generations,
            tol=0,
            atol=_CONVERGED,
            recombination=0.9,
            init=self._population,
            rng=self._rng,
            polish=False,
            updating="deferred",
            vectorized=True,
            callback=remember_parents,
        )
        self._population = result.population
        self.merit = -result.fun
        self._champions.append(result.x)
        champion = self._parameters_of(result.x[None])
        self.search.add_counterexamples(champion[0])
        unchanged = self.search.extent == extent
        self._checked_merits.append(self.merit if unchanged else float(self.search.merits(champion)[0]))
        past_the_first_round = len(self._champions) > 2
        stalled = past_the_first_round and before > 0 and abs(self.merit - before) < _STALLED
        self._finished = stalled and unchanged

    def persist(self) -> None:
        """Up to as many rounds again, while it still climbs or only the margins are lacking.

        A round has few generations where runs are long, so the usual number of rounds may end far from the top.
        """
        for _ in range(ROUNDS):
            climbs = self.checked_merit - max(self._checked_merits[:-2], default=np.inf) > _CLIMBING
            if not (self.checked_merit > UNDEFINED and (climbs or self.checked_merit <= 0)):
                break
            self.advance()

    def repaired(self, found: Evolved) -> Evolved:
        """That candidate, unless it fails late or in some rare case. The search then goes on with those cases."""
        for _ in range(_MOST_REPAIRS):
            (parameters,) = self._parameters_of(found.point[None])
            if found.choice.merit >= 0:
                fails = self.search.add_rare_failures(parameters)
            else:  # if the search's own cases pass it, they have missed something
                fails = self.merit > 0 and (self.search.add_late_failures(parameters) or self.checked_merit < 0)
            if not fails:
                break
            self._finished = False
            self.advance()
            found = self.best()
        return found

    def best(self) -> Evolved:
        """Judged in full."""
        candidates = np.vstack([self._champions, self._population])
        best = self.search.best(self._parameters_of(candidates))
        return Evolved(candidates[best.row], best)
