"""Tuning one kind of controller to a spec: one loop of search and counterexamples, over its parametrizations."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.files import JsonObject
from gym_lyapunov.progress import StageProgress, part_of, unwatched
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.optimizer.cost_function import Merit, Tier
from gym_lyapunov.synthesis.optimizer.evolution import USUAL_ROUNDS, Evolution, Evolved
from gym_lyapunov.synthesis.optimizer.problem import TuningProblem
from gym_lyapunov.tasks import Task

_DECADES = 12  # over which a weight is searched, in scaled units
_COMPLEXITY_COST = 0.002  # in merit: an integrator must earn its place
_FAR_BEHIND = (0.8, 0.4, 0.15, 0.02)  # in merit, after the first rounds and then after each
_MOST_CLIMBING_ROUNDS = 2 * USUAL_ROUNDS
_MOST_LAST_CHECKS = 3
_LITTLE_LEFT = 0.98  # above this score, it is not worth asking what the margins cost


class Tuned(NamedTuple):
    """What `tune` found.

    Attributes:
        controller: The best one.
        merit: How good it is on the tuner's own cases.
        details: What its parametrization says of it, for result.json.
        margins_cost: How much higher a brief search without the margins scored.
    """

    controller: Controller
    merit: Merit
    details: JsonObject
    margins_cost: float


class UnsuitedError(Exception):
    """This kind of controller cannot work on the plant. The message says why."""


class Parametrization(ABC):
    """Controllers of one form, for `tune`. A point of the unit cube gives parameters, and those give a controller.

    Attributes:
        n_parameters: The length of a vector of parameters. It need not be that of a point.
        complexity: How many more parts it has than the plainest of its kind. Each must gain a little to be chosen.
    """

    n_parameters: int
    complexity: int = 0

    @abstractmethod
    def guesses(self) -> np.ndarray:
        """Points to start from, of shape (guesses, unknowns), with entries from 0 to 1. One will do."""

    @abstractmethod
    def parameters(self, points: np.ndarray) -> np.ndarray:
        """Map the unit cube onto the range that is searched.

        Args:
            points: Of shape (candidates, unknowns). They are plain numbers.

        Returns:
            An array of shape (candidates, n_parameters).
        """

    @abstractmethod
    def controller(self, parameters: Vector) -> Controller:
        """Build the controller, with `model_construct` or `model_copy`: these check nothing, and so take symbols.

        Args:
            parameters: Of shape (n_parameters,). They are symbols while the loop is traced, so do not branch on them.

        Returns:
            The controller. `tune` checks the one that it chooses.
        """

    def details(self, point: np.ndarray) -> JsonObject:
        """What result.json should say of a tuning.

        Args:
            point: The chosen one, of shape (unknowns,).

        Returns:
            Plain data by name. By default there is none.
        """
        return {}


def tune(
    task: Task, parametrizations: Sequence[Parametrization], seed: int = 0, progress: StageProgress = unwatched
) -> Tuned:
    """Tune a controller to a task's score, limits and margins, as `design` tunes PID and LQR.

    Each parametrization evolves in rounds, and after each round the cases on which its best candidate does worst
    join its search. One that is far behind a leader which works waits for that to fall back. The search ends with a
    candidate that passes a last check on new cases.

    Args:
        task: The task.
        parametrizations: The forms that the controller may take.
        seed: For the cases and the search. The same seed gives the same controller.
        progress: Called with the fraction that is done.

    Returns:
        The best controller that was found. Its `merit.tier` tells whether it works.
    """
    for each in parametrizations:  # with numbers, a fault in a user's law can be explained
        task.require_fit(each.controller(each.parameters(each.guesses())[0]))
    evolutions = {
        each: Evolution(
            TuningProblem(task, seed, each.controller, each.n_parameters), each.parameters, each.guesses(), seed
        )
        for each in parametrizations
    }
    racing = evolutions
    found: dict[Parametrization, Evolved] = {}
    last_checks = 0
    for number in itertools.count():
        for place, evolution in enumerate(racing.values()):
            done = np.minimum(number + np.array([place, place + 1]) / len(racing), USUAL_ROUNDS)
            evolution.advance(part_of(progress, *done / (USUAL_ROUNDS + 1)))
        leader = max(evolutions, key=lambda each: evolutions[each].merit.value)
        contenders = _contenders(evolutions, evolutions[leader].merit, number)
        if number + 1 < USUAL_ROUNDS:
            racing = contenders
        elif number + 1 < _MOST_CLIMBING_ROUNDS and evolutions[leader].needs_more_rounds:
            racing = {leader: evolutions[leader]}
        else:
            found = {
                each: found[each] if each in found and each not in racing else evolution.best()
                for each, evolution in contenders.items()
            }
            winner = max(found, key=lambda each: found[each].merit.value - _COMPLEXITY_COST * each.complexity)
            if last_checks == _MOST_LAST_CHECKS or not evolutions[winner].is_refuted(found[winner]):
                break
            last_checks += 1
            racing = {winner: evolutions[winner]}
    point, merit = found[winner]
    last_part = part_of(progress, USUAL_ROUNDS / (USUAL_ROUNDS + 1), 1)
    margins_cost = _cost_of_the_margins(evolutions[winner].problem, winner, found[winner], seed, last_part)
    progress(1.0)
    controller = winner.controller(winner.parameters(point[None])[0])
    return Tuned(type(controller).model_validate(controller.model_dump()), merit, winner.details(point), margins_cost)


def _contenders(
    evolutions: Mapping[Parametrization, Evolution], leading: Merit, number: int
) -> dict[Parametrization, Evolution]:
    """Those that are not far behind after the round of this number. While none works, that is all of them."""
    behind = _FAR_BEHIND[min(number, len(_FAR_BEHIND) - 1)]
    return {
        each: evolution
        for each, evolution in evolutions.items()
        if leading.tier < Tier.WORKS or evolution.searched_merit.value >= leading.value - behind
    }


def _cost_of_the_margins(
    problem: TuningProblem, parametrization: Parametrization, found: Evolved, seed: int, progress: StageProgress
) -> float:
    """How much higher one more round scores without them. The problem is of no further use after this."""
    if problem.margins is None or found.merit.score >= _LITTLE_LEFT or found.merit.tier == Tier.UNSTABLE:
        return 0.0
    problem.margins = None
    free = Evolution(problem, parametrization.parameters, found.point[None], seed)
    free.advance(progress)
    return max(free.best().merit.score - found.merit.score, 0.0)


def between(fractions: Vector, ends: tuple[float, float]) -> Vector:
    """Map the unit interval onto a range on a logarithmic scale.

    Args:
        fractions: Each from 0 to 1.
        ends: The values at 0 and at 1, which have the same sign.

    Returns:
        The values, in the shape of `fractions`.
    """
    return np.asarray(ends[0] * (ends[1] / ends[0]) ** fractions)


def weights_at(fractions: Vector, decades: float = _DECADES) -> Vector:
    """Map the unit interval onto weights about 1, on a logarithmic scale.

    Args:
        fractions: Each from 0 to 1.
        decades: The width of the range.

    Returns:
        The weights, in the shape of `fractions`.
    """
    return between(fractions, (10 ** (-decades / 2), 10 ** (decades / 2)))
