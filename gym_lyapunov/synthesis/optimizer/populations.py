"""Two ways to evolve points in the unit cube: one that looks everywhere, and one that climbs from a good guess."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.progress import StageProgress

Rating = Callable[[np.ndarray, np.ndarray | float, float], np.ndarray]
"""As `TuningProblem.merits`, but for rows of points."""

_SIZE = 48
_MOST_GUESSES = 6
_WIDEST_SCATTER = 0.15  # about the best guess
_RECOMBINATION = 0.9
_CONVERGED = 1e-5  # the spread of the population's merits
_LOCAL_SIZE = 24
_N_ELITE = 8
_WORST_FRACTION = 0.25  # of a generation. How far a candidate is below those hardly matters


class Population(ABC):
    """Points that move towards higher merits.

    Attributes:
        points: The present ones, of shape (size, unknowns).
        merits: Theirs, after a call of `evolve`.
    """

    points: np.ndarray
    merits: np.ndarray

    @abstractmethod
    def evolve(self, rate: Rating, ratings: int, progress: StageProgress) -> None:
        """Go on for some generations.

        Args:
            rate: Gives the merits. They may have changed since the last call.
            ratings: About how many new points to rate.
            progress: Called with the fraction that is done.
        """


class GlobalPopulation(Population):
    """Differential evolution, which starts half at and near the best guesses, and half everywhere.

    Args:
        guesses: Rows of points, the best first.
        rng: For all that is random.
    """

    def __init__(self, guesses: np.ndarray, rng: np.random.Generator) -> None:
        self._rng = rng
        guesses = guesses[:_MOST_GUESSES]
        n_unknowns = guesses.shape[1]
        half = _SIZE // 2
        scatter = np.linspace(0, _WIDEST_SCATTER, half)[:, None]
        near = guesses[0] + rng.normal(size=(half, n_unknowns)) * scatter
        near[: len(guesses)] = guesses
        everywhere = scipy.stats.qmc.LatinHypercube(n_unknowns, rng=rng).random(half)
        self.points = np.vstack([near.clip(0, 1), everywhere])

    def evolve(self, rate: Rating, ratings: int, progress: StageProgress) -> None:
        """Each trial takes its parent's place only if it is as good."""
        generations = ratings // _SIZE
        evaluations = itertools.count()
        parents = np.full(_SIZE, -np.inf)

        def costs(points: np.ndarray) -> np.ndarray:
            progress(next(evaluations) / (generations + 1))  # it first rates its population
            return -rate(points.T, parents, -np.inf)

        def remember_parents(intermediate_result: "scipy.optimize.OptimizeResult") -> None:
            parents[:] = -intermediate_result.population_energies

        result = scipy.optimize.differential_evolution(
            costs,
            [(0, 1)] * self.points.shape[1],
            strategy="randtobest1bin",
            maxiter=generations,
            tol=0,
            atol=_CONVERGED,
            recombination=_RECOMBINATION,
            init=self.points,
            rng=self._rng,
            polish=False,
            updating="deferred",
            vectorized=True,
            callback=remember_parents,
        )
        self.points = result.population
        self.merits = -result.population_energies


class LocalPopulation(Population):
    """CMA-ES from the best guess. With many unknowns it needs fewer ratings. Its `points` are the best of late.

    Args:
        guesses: Rows of points, the best first.
        rng: For all that is random.
    """

    def __init__(self, guesses: np.ndarray, rng: np.random.Generator) -> None:
        import cmaes  # it is slow to load

        seed = int(rng.integers(2**31))
        self._strategy = cmaes.CMA(guesses[0].copy(), _WIDEST_SCATTER, seed=seed, population_size=_LOCAL_SIZE)
        self.points = guesses[:_N_ELITE]

    def evolve(self, rate: Rating, ratings: int, progress: StageProgress) -> None:
        """The ranks within a generation steer it, so only a point that may join the elite is rated in full."""
        generations = ratings // _LOCAL_SIZE
        self.merits = rate(self.points, -np.inf, -np.inf)
        to_beat = -np.inf
        for generation in range(generations):
            progress(generation / generations)
            drawn = np.array([self._strategy.ask() for _ in range(_LOCAL_SIZE)])
            points = 1 - np.abs(1 - drawn % 2)  # mirrored at the cube's faces
            merits = rate(points, to_beat, self.merits.min())
            self._strategy.tell(list(zip(drawn, -merits, strict=True)))
            joining = merits >= max(to_beat, self.merits.min())
            known = np.r_[self.merits, merits[joining]]
            elite = np.argsort(-known, kind="stable")[:_N_ELITE]
            self.points = np.vstack([self.points, points[joining]])[elite]
            self.merits = known[elite]
            to_beat = np.quantile(merits, _WORST_FRACTION)
