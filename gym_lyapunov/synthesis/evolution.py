"""Differential evolution over the unit cube, which tunes both PID and LQR."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.progress import Share, unwatched
from gym_lyapunov.synthesis.search import Choice, Search

_BUDGET = 4e10  # instructions
_POPULATION = 48
_ROUNDS = 6  # after each, the best candidate's counterexamples join the cases
_FEWEST_GENERATIONS, _MOST_GENERATIONS, _GENERATIONS_PER_UNKNOWN = 30, 180, 30
_NEAR = 0.15  # the widest scatter about a guess
_CONVERGED = 1e-5  # the spread of the population's merits


class Evolved(NamedTuple):
    point: np.ndarray
    choice: Choice


def evolve(
    search: Search,
    parameters_of: Callable[[np.ndarray], np.ndarray],
    guesses: np.ndarray,
    seed: int,
    progress: Share = unwatched,
    rounds: int = _ROUNDS,
) -> Evolved:
    """The best point of the unit cube. The first population is half at and near the best guesses, half everywhere."""
    rng, half, size = np.random.default_rng([seed, 2]), _POPULATION // 2, guesses.shape[1]
    guesses = guesses[np.argsort(-search.merits(parameters_of(guesses)), kind="stable")][: half // 4]
    near = guesses[0] + rng.normal(size=(half, size)) * np.linspace(0, _NEAR, half)[:, None]
    near[: len(guesses)] = guesses
    population = np.vstack([near.clip(0, 1), scipy.stats.qmc.LatinHypercube(size, rng=rng).random(half)])
    most = min(_GENERATIONS_PER_UNKNOWN * size, _MOST_GENERATIONS)
    generations = search.affordable(_BUDGET, _FEWEST_GENERATIONS * _POPULATION, most * _POPULATION) // _POPULATION
    champions = [guesses[0]]
    evaluations, expected = itertools.count(), (generations // _ROUNDS + 1) * rounds  # each first rates its population

    def costs(points: np.ndarray) -> np.ndarray:
        progress(next(evaluations) / expected)
        return -search.merits(parameters_of(points.T))

    for _ in range(rounds):
        result = scipy.optimize.differential_evolution(
            costs,
            [(0, 1)] * size,
            strategy="randtobest1bin",
            maxiter=generations // _ROUNDS,
            tol=0,
            atol=_CONVERGED,
            recombination=0.9,
            init=population,
            rng=rng,
            polish=False,
            updating="deferred",
            vectorized=True,
        )
        population = result.population
        champions.append(result.x)
        search.add_counterexamples(parameters_of(result.x[None])[0])
    candidates = np.vstack([champions, population])
    best = search.best(parameters_of(candidates))
    return Evolved(candidates[best.row], best)
