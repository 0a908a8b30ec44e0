"""Differential evolution over the unit cube, which tunes both PID and LQR."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.controllers import Controller
from gym_lyapunov.files import JsonObject
from gym_lyapunov.progress import Share, unwatched
from gym_lyapunov.synthesis.search import Search

_BUDGET = 8e9  # instructions
_POPULATION = 48
_ROUNDS = 6  # after each, the best candidate's counterexamples join the cases
_FEWEST_GENERATIONS, _MOST_GENERATIONS, _GENERATIONS_PER_UNKNOWN = 30, 120, 40
_NEAR = 0.15  # the widest scatter about the guess
_CONVERGED = 1e-5  # the spread of the population's merits


class Tuned(NamedTuple):
    controller: Controller
    merit: float
    details: JsonObject  # for result.json


class UnsuitedError(Exception):
    """This kind of controller cannot work on the plant. The message says why."""


def evolve(
    search: Search,
    parameters_of: Callable[[np.ndarray], np.ndarray],
    guess: np.ndarray,
    seed: int,
    progress: Share = unwatched,
) -> tuple[np.ndarray, float]:
    """The best point of the unit cube, and its merit. The first population is half near `guess`, half everywhere."""
    rng, half = np.random.default_rng([seed, 2]), _POPULATION // 2
    near = guess + rng.normal(size=(half, len(guess))) * np.linspace(0, _NEAR, half)[:, None]
    population = np.vstack([near.clip(0, 1), scipy.stats.qmc.LatinHypercube(len(guess), rng=rng).random(half)])
    most = min(_GENERATIONS_PER_UNKNOWN * len(guess), _MOST_GENERATIONS)
    generations = search.affordable(_BUDGET, _FEWEST_GENERATIONS * _POPULATION, most * _POPULATION) // _POPULATION
    champions = [guess]
    evaluations, expected = itertools.count(), generations + _ROUNDS  # each round first rates its population

    def costs(points: np.ndarray) -> np.ndarray:
        progress(next(evaluations) / expected)
        return -search.merits(parameters_of(points.T))

    for _ in range(_ROUNDS):
        result = scipy.optimize.differential_evolution(
            costs,
            [(0, 1)] * len(guess),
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
    return candidates[best.row], best.merit
