"""Tuning one kind of controller: the best of its structures."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.files import JsonObject
from gym_lyapunov.progress import StageProgress, part_of
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.synthesis.optimizer.evolution import ROUNDS, Evolution
from gym_lyapunov.synthesis.optimizer.merit import UNSTABLE
from gym_lyapunov.synthesis.optimizer.problem import Choice, TuningProblem
from gym_lyapunov.tasks import Task

_DECADES = 12  # over which a weight is searched, in scaled units
_COMPLEXITY_COST = 0.002  # in merit: an integrator must earn its place
_FAR_BEHIND = (0.8, 0.4, 0.15, 0.02, 0.02, 0.02)  # in merit, after each of the ROUNDS
_VISIBLE = 0.01  # in score
_LITTLE_LEFT = 0.98  # above this score, it is not worth asking what the margins cost


class Tuned(NamedTuple):
    controller: Controller
    merit: float
    details: JsonObject  # for result.json
    margins_cost: float  # how much higher a brief search without the margins scored


class UnsuitedError(Exception):
    """This kind of controller cannot work on the plant. The message says why."""


class Parametrization(ABC):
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


def between(fractions: Vector, ends: tuple[float, float]) -> Vector:
    """From the unit cube to values on a logarithmic scale."""
    return np.asarray(ends[0] * (ends[1] / ends[0]) ** fractions)


def weights_at(fractions: Vector, decades: float = _DECADES) -> Vector:
    """The same, centred on 1."""
    return between(fractions, (10 ** (-decades / 2), 10 ** (decades / 2)))


def _winner(choices: Mapping[Parametrization, Choice]) -> Parametrization:
    """The merit also breaks ties, and that must not cost a visible part of the score."""
    highest = max((choice.score for choice in choices.values() if choice.merit > 0), default=0.0)
    rivals = [structure for structure, choice in choices.items() if choice.score >= highest - _VISIBLE]
    return max(rivals, key=lambda structure: choices[structure].merit - _COMPLEXITY_COST * structure.complexity)


def tune(task: Task, structures: Sequence[Parametrization], seed: int, progress: StageProgress) -> Tuned:
    """The structures race. One that is far behind a leader which has its margins waits for that to fall back."""
    racing = entered = {
        structure: Evolution(
            TuningProblem(task, seed, structure.controller, structure.n_parameters),
            structure.parameters,
            structure.guesses(),
            seed,
        )
        for structure in structures
    }
    for number, behind in zip(range(ROUNDS), _FAR_BEHIND, strict=True):
        for place, evolution in enumerate(racing.values()):
            ends = (number + np.array([place, place + 1]) / len(racing)) / (ROUNDS + 1)
            evolution.advance(part_of(progress, *ends))
        leading = max(evolution.checked_merit for evolution in entered.values())
        racing = {
            structure: each for structure, each in entered.items() if leading <= 0 or each.merit >= leading - behind
        }
    max(racing.values(), key=lambda evolution: evolution.checked_merit).persist()
    found = {structure: evolution.best() for structure, evolution in racing.items()}
    winner = _winner({structure: each.choice for structure, each in found.items()})
    point, choice = racing[winner].repaired(found[winner])
    search = racing[winner].search
    margins_cost = 0.0

    if search.margins is not None and choice.score < _LITTLE_LEFT and choice.merit > UNSTABLE:
        search.margins = None
        free = Evolution(search, winner.parameters, point[None], seed)
        free.advance(part_of(progress, ROUNDS / (ROUNDS + 1), 1))
        margins_cost = max(free.best().choice.score - choice.score, 0.0)
    progress(1.0)
    controller = winner.controller(winner.parameters(point[None])[0])
    return Tuned(
        type(controller).model_validate(controller.model_dump()), choice.merit, winner.details(point), margins_cost
    )
