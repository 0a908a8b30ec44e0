"""Differential evolution over the unit cube, in rounds that each end with a look for counterexamples."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.synthesis.optimizer.cost_function import Merit, Tier
from gym_lyapunov.synthesis.optimizer.problem import TuningProblem

USUAL_ROUNDS = 6
_BUDGET = 4e10  # instructions, for the usual rounds
_POPULATION = 48
_FEWEST_GENERATIONS = 30
_MOST_GENERATIONS = 180
_GENERATIONS_PER_UNKNOWN = 30
_MOST_GUESSES = 6
_WIDEST_SCATTER = 0.15  # about the best guess
_RECOMBINATION = 0.9
_CONVERGED = 1e-5  # the spread of the population's merits
_CLIMBING = 0.1  # the gain in merit over two rounds
_GATHERED = 0.05  # how far the median merit may lie below the best, for the population to have gathered there
_STALLED = 2e-4  # a round's gain in merit. A sample of settling time is worth at least ten times that in most specs
_REFUTED = 0.05  # the loss in merit at which a candidate has failed its last check


class Evolved(NamedTuple):
    """A candidate that has been judged in full.

    Attributes:
        point: In the unit cube.
        merit: On all the checking cases.
    """

    point: np.ndarray
    merit: Merit


class Evolution:
    """A population that starts half at and near the best guesses, and half everywhere.

    Args:
        problem: Rates the candidates.
        parameters_of: From rows of points in the unit cube to rows of parameters.
        guesses: Rows of points to start from.
        seed: For the population.
        starts_near: Whether to leave out the half that starts everywhere, and take twice the generations instead.

    Attributes:
        problem: The one that was given.
        searched_merit: That of the best candidate, before its counterexamples were added.
    """

    def __init__(
        self,
        problem: TuningProblem,
        parameters_of: Callable[[np.ndarray], np.ndarray],
        guesses: np.ndarray,
        seed: int,
        starts_near: bool = False,
    ) -> None:
        self.problem = problem
        self._parameters_of = parameters_of
        self._rng = np.random.default_rng([seed, 2])
        n_unknowns = guesses.shape[1]
        if starts_near:  # so that the guesses are ranked on what will count
            problem.add_counterexamples(parameters_of(guesses)[problem.merits(parameters_of(guesses)).argmax()])
        best_first = np.argsort(-problem.merits(parameters_of(guesses)), kind="stable")
        guesses = guesses[best_first[:_MOST_GUESSES]]
        half = _POPULATION // 2
        scatter = np.linspace(0, _WIDEST_SCATTER, half)[:, None]
        near = guesses[0] + self._rng.normal(size=(half, n_unknowns)) * scatter
        near[: len(guesses)] = guesses
        everywhere = scipy.stats.qmc.LatinHypercube(n_unknowns, rng=self._rng).random(half)
        self._population = near.clip(0, 1) if starts_near else np.vstack([near.clip(0, 1), everywhere])
        self._champions = [guesses[0]]
        self._merits = [problem.merit(self._parameters(guesses[0]))]
        self.searched_merit = self.merit
        most = min(_GENERATIONS_PER_UNKNOWN * n_unknowns, _MOST_GENERATIONS)
        generations = np.clip(problem.affordable(_BUDGET) / _POPULATION, _FEWEST_GENERATIONS, most)
        self._generations = int(generations) // USUAL_ROUNDS * (_POPULATION // len(self._population))
        self._gathered = False
        self._stalled = False
        self._best: Evolved | None = None

    @property
    def merit(self) -> Merit:
        """That of the best candidate so far, with its counterexamples among the cases."""
        return self._merits[-1]

    @property
    def needs_more_rounds(self) -> bool:
        """Whether its best keeps the limits, but still climbs, is far ahead of the others or does not work yet.

        A round has few generations where runs are long, so the usual number of rounds may end far from the top.
        """
        earlier = max((merit.value for merit in self._merits[:-2]), default=np.inf)
        climbs = self.merit.value - earlier > _CLIMBING
        return self.merit.tier > Tier.EXCEEDS_A_LIMIT and (climbs or not self._gathered or self.merit.tier < Tier.WORKS)

    def advance(self, progress: StageProgress = unwatched) -> None:
        """Evolve for one round, and add the best candidate's counterexamples to the problem.

        Nothing more happens once the population has gathered about a candidate that works, and a round has neither
        gained on that nor found a counterexample.

        Args:
            progress: Called with the fraction of the round that is done.
        """
        if self._stalled:
            return
        self._best = None
        before = self.merit
        extent = self.problem.extent
        champion = self._evolve(progress)
        self._champions.append(champion)
        self.searched_merit = self.problem.merit(self._parameters(champion))
        self.problem.add_counterexamples(self._parameters(champion))
        self._merits.append(self.problem.merit(self._parameters(champion)))
        past_the_first_round = len(self._champions) > 2
        gained = abs(self.merit.value - before.value) >= _STALLED or self.problem.extent != extent
        self._stalled = past_the_first_round and before.tier == Tier.WORKS and self._gathered and not gained

    def best(self) -> Evolved:
        """The best of the population and of each round's best. It is judged once after each round."""
        if self._best is None:
            points = np.vstack([self._champions, self._population])
            row, merit = self.problem.best(self._parameters_of(points))
            self._best = Evolved(points[row], merit)
        return self._best

    def fails_its_last_check(self) -> bool:
        """Check the `best` candidate on new cases. If it fails, it keeps the lower merit, and the search can go on.

        Returns:
            Whether it is clearly worse than the search has seen a candidate be.
        """
        point, merit = self.best()
        candidate = self._parameters(point)
        self.problem.add_counterexamples(candidate, last=True)
        checked = min(merit, self.problem.merit(candidate), key=lambda each: (each.tier, each.value))
        seen = self.searched_merit
        fails = checked.tier < seen.tier or (seen.tier == Tier.WORKS and checked.value < seen.value - _REFUTED)
        if merit.tier < seen.tier:  # the search's own best has failed in full runs, and the search must learn why
            self.problem.add_counterexamples(self._parameters(self._champions[-1]), last=True)
        if fails or checked.tier < merit.tier:
            self._best = Evolved(point, checked)
            self._stalled = False
        return fails

    def _parameters(self, point: np.ndarray) -> np.ndarray:
        return np.asarray(self._parameters_of(point[None])[0])

    def _evolve(self, progress: StageProgress) -> np.ndarray:
        """One round's generations. Gives the best point."""
        evaluations = itertools.count()
        parents = np.full(len(self._population), -np.inf)

        def costs(points: np.ndarray) -> np.ndarray:
            progress(next(evaluations) / (self._generations + 1))  # it first rates its population
            return -self.problem.merits(self._parameters_of(points.T), to_beat=parents)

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
            recombination=_RECOMBINATION,
            init=self._population,
            rng=self._rng,
            polish=False,
            updating="deferred",
            vectorized=True,
            callback=remember_parents,
        )
        self._population = result.population
        self._gathered = bool(np.median(result.population_energies) - result.fun < _GATHERED)
        return np.asarray(result.x)
