"""Tuning one kind of controller to a spec: one loop of search and counterexamples, over its parametrizations."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from gym_lyapunov.arrays import between
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.files import JsonObject
from gym_lyapunov.plants.adapters.source import explained
from gym_lyapunov.progress import StageProgress, part_of, unwatched
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.symbolic.scalars import symbols
from gym_lyapunov.synthesis.optimizer.cost_function import Merit, Tier
from gym_lyapunov.synthesis.optimizer.evolution import USUAL_ROUNDS, Evolution, Evolved
from gym_lyapunov.synthesis.optimizer.problem import TuningProblem
from gym_lyapunov.tasks import Task

_DECADES = 12  # over which a weight is searched, in scaled units
_COMPLEXITY_COST = 0.002  # in merit: an integrator must earn its place
_FAR_BEHIND = (0.8, 0.4, 0.15, 0.02)  # in merit, after the first rounds and then after each
_FEWEST_ROUNDS = 3  # even at a score of 1, since a calmer loop with more margin is better still
_MOST_CLIMBING_ROUNDS = 2 * USUAL_ROUNDS
_MOST_FAILED_CHECKS = 3  # after each, the search goes on for a round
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
        is_costly: Whether a candidate takes long to rate, so that the search must do with few. It then climbs from the
            best guess, keeps further from the limits, ends as soon as it scores 1, and does not ask what the margins
            cost.
    """

    n_parameters: int
    complexity: int = 0
    is_costly: bool = False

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
    if not (isinstance(parametrizations, Sequence) and parametrizations):
        raise InputError("tune needs a list of at least one Parametrization, as in [Mine()]")
    for each in parametrizations:
        with located(type(each).__name__):
            _require_sound(each, task)
    forms = {
        Evolution(
            TuningProblem(task, seed, each.controller, each.n_parameters, cautious=each.is_costly),
            each.parameters,
            each.guesses(),
            seed,
            each.is_costly,
        ): each
        for each in parametrizations
    }

    def best_of(evolutions: Sequence[Evolution]) -> Evolution:
        """Judging one takes long and can only lower its merit, so one that cannot win is spared."""

        def net(evolution: Evolution, merit: float) -> float:
            return merit - _COMPLEXITY_COST * forms[evolution].complexity

        best, *others = sorted(evolutions, key=lambda each: -net(each, each.searched_merit.value))
        for other in others:
            may_win = net(other, other.searched_merit.value) > net(best, best.best().brief)
            if may_win and net(other, other.best().merit.value) > net(best, best.best().merit.value):
                best = other
        return best

    racing = list(forms)
    failed_checks = 0
    for number in itertools.count():
        for place, evolution in enumerate(racing):
            done = np.minimum(number + np.array([place, place + 1]) / len(racing), USUAL_ROUNDS)
            evolution.advance(part_of(progress, *done / (USUAL_ROUNDS + 1)))
        leader = max(forms, key=lambda each: each.merit.value)
        contenders = [each for each in forms if each is leader or not _is_far_behind(each, leader.merit, number)]
        is_perfect = leader.merit.tier == Tier.WORKS and leader.merit.score == 1
        is_done = is_perfect and (forms[leader].is_costly or number + 1 >= _FEWEST_ROUNDS)
        if number + 1 < USUAL_ROUNDS and not is_done:
            racing = contenders
        elif number + 1 < _MOST_CLIMBING_ROUNDS and leader.needs_more_rounds and not is_done:
            racing = [leader]
        else:
            winner = best_of(contenders)
            if not winner.fails_its_last_check() or failed_checks == _MOST_FAILED_CHECKS:
                break
            failed_checks += 1
            racing = [winner]
    winner = best_of(contenders)  # the last check may have lowered a merit
    form = forms[winner]
    point, merit, _ = winner.best()
    last_part = part_of(progress, USUAL_ROUNDS / (USUAL_ROUNDS + 1), 1)
    margins_cost = 0.0
    if not form.is_costly:
        margins_cost = _cost_of_the_margins(winner.problem, form, winner.best(), seed, last_part)
    progress(1.0)
    controller = form.controller(form.parameters(point[None])[0])
    return Tuned(type(controller).model_validate(controller.model_dump()), merit, form.details(point), margins_cost)


def _require_sound(form: Parametrization, task: Task) -> None:
    """Try it once, with numbers and then with symbols, so that a slip gets its cause before any time is spent."""
    guesses = np.asarray(form.guesses())
    if guesses.ndim != 2 or not guesses.size or not ((guesses >= 0) & (guesses <= 1)).all():
        raise InputError("guesses must give rows of numbers from 0 to 1, as np.full((1, unknowns), 0.5) does")
    points = guesses[[0] * (guesses.shape[1] + 1)]  # not square, so that mixed-up axes show
    if np.shape(form.parameters(points)) != (len(points), form.n_parameters):
        raise InputError(
            f"parameters must give a row of n_parameters ({form.n_parameters}) for each row of points. "
            "Take an unknown as points[:, 0]."
        )
    controller = form.controller(form.parameters(points)[0])
    task.require_fit(controller)
    n_reading = controller.n_read

    def law(parameters: Vector, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        return form.controller(parameters).law(reading, memory)

    try:
        n_memory = form.controller(symbols(form.n_parameters)).n_memory  # a gain that is the number 0 may need none
        trace(law, form.n_parameters, n_reading, n_memory)
    except ValidationError:
        raise InputError("the parameters are symbols here, so build the controller with model_construct") from None
    except Exception as error:
        raise explained(error) from error


def _is_far_behind(evolution: Evolution, leading: Merit, number: int) -> bool:
    """After the round of this number. None is, while the leader does not work."""
    behind = _FAR_BEHIND[min(number, len(_FAR_BEHIND) - 1)]
    return leading.tier == Tier.WORKS and evolution.searched_merit.value < leading.value - behind


def _cost_of_the_margins(
    problem: TuningProblem, parametrization: Parametrization, found: Evolved, seed: int, progress: StageProgress
) -> float:
    """How much higher one more round scores without them. The problem is of no further use after this."""
    if problem.margins is None or found.merit.score >= _LITTLE_LEFT or found.merit.tier == Tier.UNSTABLE:
        return 0.0
    problem.margins = None
    free = Evolution(problem, parametrization.parameters, found.point[None], seed)
    free.advance(progress)
    return max(free.merit.score - found.merit.score, 0.0)


def weights_at(fractions: Vector, decades: float = _DECADES) -> Vector:
    """Map the unit interval onto weights about 1, on a logarithmic scale.

    Args:
        fractions: Each from 0 to 1.
        decades: The width of the range.

    Returns:
        The weights, in the shape of `fractions`.
    """
    return between(fractions, (10 ** (-decades / 2), 10 ** (decades / 2)))
