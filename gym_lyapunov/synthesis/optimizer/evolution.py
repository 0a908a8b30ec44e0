"""A search over the unit cube, in rounds that each end with a look for counterexamples."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gym_lyapunov.progress import StageProgress, unwatched
from gym_lyapunov.synthesis.optimizer.cost_function import Merit, Tier
from gym_lyapunov.synthesis.optimizer.populations import GlobalPopulation, LocalPopulation, Population
from gym_lyapunov.synthesis.optimizer.problem import TuningProblem

USUAL_ROUNDS = 6
_BUDGET = 4e10  # instructions, for the usual rounds
_GENERATION = 48  # ratings
_FEWEST_GENERATIONS = 30
_MOST_GENERATIONS = 180
_GENERATIONS_PER_UNKNOWN = 30
_CLIMBING = 0.1  # the gain in merit over two rounds
_GATHERED = 0.05  # how far the median merit may lie below the best, for the population to have gathered there
_STALLED = 2e-4  # a round's gain in merit. A sample of settling time is worth at least ten times that in most specs
_HOPELESS = 0.02  # the gain in merit over two rounds, of a search that has neither a score nor its margins
_REFUTED = 0.05  # the loss in merit at which a candidate has failed its last check


class Evolved(NamedTuple):
    """A candidate that has been judged in full.

    Attributes:
        point: In the unit cube.
        merit: On all the checking cases.
        brief: The value of that in brief runs, which can be compared with a search's.
    """

    point: np.ndarray
    merit: Merit
    brief: float


class Evolution:
    """A population, and the best candidate of each of its rounds.

    Args:
        problem: Rates the candidates.
        parameters_of: From rows of points in the unit cube to rows of parameters.
        guesses: Rows of points to start from.
        seed: For the population.
        is_local: Whether to climb from the best guess, and look everywhere only if two rounds find none that works.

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
        is_local: bool = False,
    ) -> None:
        self.problem = problem
        self._parameters_of = parameters_of
        candidates = parameters_of(guesses)
        if is_local:  # so that the guesses are ranked on what will count
            problem.add_counterexamples(candidates[problem.merits(candidates).argmax()])
        guesses = guesses[np.argsort(-problem.merits(candidates), kind="stable")]
        self._guesses = guesses
        self._rng = np.random.default_rng([seed, 2])
        self._population: Population = (LocalPopulation if is_local else GlobalPopulation)(guesses, self._rng)
        self._champions = [guesses[0]]
        self._merits = [problem.merit(self._parameters(guesses[0]))]
        self.searched_merit = self.merit
        most = min(_GENERATIONS_PER_UNKNOWN * guesses.shape[1], _MOST_GENERATIONS)
        generations = np.clip(problem.affordable(_BUDGET) / _GENERATION, _FEWEST_GENERATIONS, most)
        self._ratings = int(generations) // USUAL_ROUNDS * _GENERATION  # in each round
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
        if self._stalled:
            return False
        return self.merit.tier > Tier.EXCEEDS_A_LIMIT and (climbs or not self._gathered or self.merit.tier < Tier.WORKS)

    def advance(self, progress: StageProgress = unwatched) -> None:
        """Evolve for one round, and add the best candidate's counterexamples to the problem.

        Nothing more happens once the population has gathered about a candidate that works, and a round has neither
        gained on that nor found a counterexample. The same holds if it has gathered far from working, and stays there.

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
        self._stalled |= self._is_hopeless
        is_trapped = past_the_first_round and self.searched_merit.tier < Tier.WORKS
        if is_trapped and isinstance(self._population, LocalPopulation):
            self._population = GlobalPopulation(self._guesses, self._rng)
            self._stalled = False

    def best(self) -> Evolved:
        """The best of the population and of each round's best. It is judged once after each round."""
        if self._best is None:
            points = np.vstack([self._champions, self._population.points])
            row, merit, brief = self.problem.best(self._parameters_of(points))
            self._best = Evolved(points[row], merit, brief)
        return self._best

    def fails_its_last_check(self) -> bool:
        """Check the `best` candidate on new cases. If it fails, the choice is made anew, and the search can go on.

        Returns:
            Whether it is clearly worse than the search has seen a candidate be.
        """
        if self.searched_merit.tier <= Tier.LACKS_MARGINS:  # nothing is claimed that new cases could refute
            return False
        point, merit, _ = self.best()
        candidate = self._parameters(point)
        self.problem.add_counterexamples(candidate, last=True)
        checked = min(merit, self.problem.merit(candidate), key=lambda each: (each.tier, each.value))
        seen = self.searched_merit
        fails = checked.tier < seen.tier or (seen.tier == Tier.WORKS and checked.value < seen.value - _REFUTED)
        if merit.tier < seen.tier:  # the search's own best has failed in full runs, and the search must learn why
            self.problem.add_counterexamples(self._parameters(self._champions[-1]), last=True)
        if fails or checked.tier < merit.tier:
            self._best = None  # the others are now rated on its counterexamples too
            self._stalled = False
        return fails

    @property
    def _is_hopeless(self) -> bool:
        if len(self._merits) < 4 or self.merit.tier > Tier.LACKS_MARGINS or self.merit.score > 0:
            return False
        return self._gathered and self.searched_merit.value - self._merits[-3].value < _HOPELESS

    def _parameters(self, point: np.ndarray) -> np.ndarray:
        return np.asarray(self._parameters_of(point[None])[0])

    def _evolve(self, progress: StageProgress) -> np.ndarray:
        """One round's generations. Gives the best point."""
        population = self._population
        population.evolve(self._rate, self._ratings, progress)
        self._gathered = bool(population.merits.max() - np.median(population.merits) < _GATHERED)
        return np.asarray(population.points[population.merits.argmax()])

    def _rate(self, points: np.ndarray, to_beat: np.ndarray | float, to_confirm: float) -> np.ndarray:
        return self.problem.merits(self._parameters_of(points), to_beat, to_confirm)
