"""Tuning one kind of controller: each of its structures in turn, of which the best is kept."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.files import JsonObject
from gym_lyapunov.progress import Share, part_of
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.evolution import evolve
from gym_lyapunov.synthesis.merit import UNSTABLE
from gym_lyapunov.synthesis.search import Search
from gym_lyapunov.tasks import Task

_DECADES = 12  # over which a weight is searched, in scaled units
_COMPLEXITY_COST = 0.002  # in merit: an integrator must earn its place
_WITHOUT_MARGINS_ROUNDS = 1


class Tuned(NamedTuple):
    controller: Controller
    merit: float
    details: JsonObject  # for result.json
    margins_cost: float  # how much higher a brief search without the margins scored


class UnsuitedError(Exception):
    """This kind of controller cannot work on the plant. The message says why."""


class Structure(ABC):
    """Controllers of one form. A point of the unit cube gives their parameters, and those give one of them.

    Attributes:
        complexity: How many more parts it has than the plainest of its kind.
    """

    n_parameters: int
    complexity: int

    @abstractmethod
    def guesses(self) -> np.ndarray:
        """Rows of points to start from."""

    @abstractmethod
    def parameters(self, points: np.ndarray) -> np.ndarray:
        """A row for each point."""

    @abstractmethod
    def controller(self, parameters: Vector) -> Controller:
        """The parameters may be symbols, so nothing is validated."""

    @abstractmethod
    def details(self, point: np.ndarray) -> JsonObject:
        """What result.json says of the tuning."""


def between(shares: Vector, ends: tuple[float, float]) -> Vector:
    """From the unit cube to values on a logarithmic scale."""
    return np.asarray(ends[0] * (ends[1] / ends[0]) ** shares)


def weights_at(shares: Vector, decades: float = _DECADES) -> Vector:
    """The same, centred on 1."""
    return between(shares, (10 ** (-decades / 2), 10 ** (decades / 2)))


def tune(task: Task, structures: Sequence[Structure], seed: int, progress: Share) -> Tuned:
    ends, found = np.linspace(0, 0.9, len(structures) + 1), []
    for structure, begin, end in zip(structures, ends, ends[1:], strict=False):
        search = Search(task, seed, structure.controller, structure.n_parameters)
        evolved = evolve(search, structure.parameters, structure.guesses(), seed, part_of(progress, begin, end))
        found.append((evolved.choice.merit - _COMPLEXITY_COST * structure.complexity, structure, search, evolved))
    _, structure, search, (point, choice) = max(found, key=lambda each: each[0])

    margins_cost = 0.0
    if search.margins is not None and choice.score < 1 and choice.merit > UNSTABLE:
        search.margins = None
        free = evolve(
            search, structure.parameters, point[None], seed, part_of(progress, 0.9, 1), _WITHOUT_MARGINS_ROUNDS
        )
        margins_cost = max(free.choice.score - choice.score, 0.0)
    controller = structure.controller(structure.parameters(point[None])[0])
    return Tuned(
        type(controller).model_validate(controller.model_dump()), choice.merit, structure.details(point), margins_cost
    )
