"""A controller's score on a task: each objective's worst over the cases."""

from dataclasses import asdict, dataclass

import numpy as np

from gym_lyapunov.analysis.scoring.breach import DIGITS, Breach, excess, find_breach, significant
from gym_lyapunov.analysis.scoring.case_samples import Cases, final_cases, trial_cases
from gym_lyapunov.analysis.scoring.scorer import Outcomes, Scorer
from gym_lyapunov.analysis.scoring.worst_corners import run_with_worst_corners
from gym_lyapunov.controllers import Controller, Law
from gym_lyapunov.errors import InputError
from gym_lyapunov.files import JsonObject
from gym_lyapunov.objectives import ramp
from gym_lyapunov.tasks import Task

_TRIAL_INSIDE = 64  # points inside each box of cases


@dataclass(frozen=True)
class Measures:
    """The objectives' measures in one run, or the worst of several.

    Attributes:
        measures: Each objective's measure, in its own units. It is infinite if the signal never settled or a limit was
            exceeded.
        within_limits: Whether every state and output kept its limits.
    """

    measures: dict[str, float]
    within_limits: bool

    def as_json(self) -> JsonObject:
        """The fields for result.json, with None for a measure that is not finite."""
        measures = {name: value if np.isfinite(value) else None for name, value in self.measures.items()}
        return {"measures": measures, "within_limits": self.within_limits}


@dataclass(frozen=True)
class Score(Measures):
    """How one controller does on one task. `score` makes it, and its `measures` are the worst over the cases.

    Attributes:
        satisfaction: Each objective's worst satisfaction, from 0 at `bad` to 1 at `good`.
        hardest: For each objective, the case that gives its worst measure.
        closest: The case that comes closest to a limit, or goes furthest beyond one.
        breach: How the run from that case exceeds a limit, or None if none does.
        n_cases: The number of cases that ran.
        misses: How far beyond `good` each measure is, where 1 is as far as `bad`.

    Example:
        >>> from gym_lyapunov import LQR, load_task, score
        >>> task = load_task("cartpole")
        >>> result = score(task, LQR.design(task.plant, Q=[100, 1], R=0.001))
        >>> list(result.satisfaction), result.within_limits, result.breach
        (['upright'], True, None)
    """

    satisfaction: dict[str, float]
    hardest: dict[str, list[float]]
    closest: list[float]
    breach: Breach | None
    n_cases: int
    misses: dict[str, float]

    @property
    def min_satisfaction(self) -> float:
        """The score itself, which is the lowest satisfaction of any objective in any case, from 0 to 1."""
        return min(self.satisfaction.values())

    @property
    def hardest_cases(self) -> np.ndarray:
        """The distinct cases among `hardest` and `closest`, with a row for each."""
        return np.unique([*self.hardest.values(), self.closest], axis=0)

    def as_json(self) -> JsonObject:
        """The fields for result.json, which leave out `closest` and `misses`."""
        return {
            **super().as_json(),
            "satisfaction": self.satisfaction,
            "min_satisfaction": self.min_satisfaction,
            "hardest": self.hardest,
            "breach": None if self.breach is None else asdict(self.breach),
            "n_cases": self.n_cases,
        }


def counted_measures(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Keep the measures of the runs that count for each objective.

    The cases in which an objective is judged count. So does a run that exceeds a limit from a case in which no
    objective is judged.

    Args:
        task: The task whose objectives are measured.
        cases: The cases that ran.
        outcomes: The outcomes of the runs from those cases.

    Returns:
        The measures, of shape (n_candidates, n_cases, n_objectives). Those that do not count are minus infinity.
    """
    judged = task.case_set.judged[cases.box]
    unowned_breach = ~judged.any(axis=1) & outcomes.exceeded
    return np.where(judged | unowned_breach[..., None], outcomes.measures, -np.inf)


def satisfactions(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Find each objective's worst satisfaction over the cases.

    Args:
        task: The task whose objectives are measured.
        cases: The cases that ran.
        outcomes: The outcomes of the runs from those cases.

    Returns:
        Values from 0 to 1, of shape (n_candidates, n_objectives).
    """
    worst = counted_measures(task, cases, outcomes).max(axis=1)
    return task.scorecard.satisfaction(worst.T).T


def ramps(task: Task, measures: np.ndarray) -> np.ndarray:
    """Convert measures to satisfactions that are not cut off at 0 and 1.

    Args:
        task: The task, whose objectives give `good` and `bad`.
        measures: Of shape (..., n_objectives).

    Returns:
        Values in the same shape, which are 1 at `good` and 0 at `bad`.
    """
    good, bad = np.transpose([(each.good, each.bad) for each in task.objectives.values()])
    return np.asarray(ramp(measures, good, bad))


def extended_score(task: Task, cases: Cases, outcomes: Outcomes) -> float:
    """Score one candidate on a scale that goes on below 0, so that two which both miss can still be compared.

    Args:
        task: The task whose objectives are measured.
        cases: The cases that ran.
        outcomes: The outcomes of the runs from those cases.

    Returns:
        The score, from -1 to 1. It is the usual one wherever that is positive.
    """
    worst = counted_measures(task, cases, outcomes)[0].max(axis=0)
    lowest = min(float(ramps(task, worst).min()), 1.0)
    return lowest if lowest >= 0 else 1 / (1 - lowest) - 1


def score(task: Task, controller: Controller, cases: Cases | None = None) -> Score:
    """Score a controller by its worst run for each objective.

    Where the ranges have over 1,024 corners, all of those or the worst that a search finds run too.

    Args:
        task: The task whose objectives are measured.
        controller: The controller to score.
        cases: The cases to run. By default, the corners of the task's ranges and 256 points inside them.

    Returns:
        The worst measures and satisfactions, with their cases. Its `min_satisfaction` is the score.

    Raises:
        InputError: If the controller does not fit the task.

    Example:
        >>> from gym_lyapunov import LQR, load_task, score
        >>> task = load_task("cartpole")
        >>> result = score(task, LQR.design(task.plant, Q=[100, 1], R=0.001))
        >>> round(result.min_satisfaction, 2)
        0.21
    """
    if not isinstance(controller, Controller):
        raise InputError(
            f"a {type(controller).__name__} is no Controller. Score a model or a function with score_policy, or "
            "convert a model with sb3_ext.to_controller."
        )
    task.require_fit(controller)
    cases = final_cases(task) if cases is None else cases
    cases, outcomes = run_with_worst_corners(Scorer.of(task, controller), cases, exhaustive=True)
    measures = counted_measures(task, cases, outcomes)[0]
    exceeded = outcomes.exceeded[0]
    beyond = excess(task, outcomes.lowest[0], outcomes.highest[0]).max(axis=1)
    closest = np.lexsort([beyond, exceeded])[-1]  # the last key sorts first
    hardest = np.where(np.isposinf(measures[closest]), closest, measures.argmax(axis=0))
    worst = measures.max(axis=0)
    misses = np.maximum(1 - ramps(task, worst), 0.0)
    return Score(
        measures=_named(task, worst),
        within_limits=not exceeded.any(),
        satisfaction=_named(task, satisfactions(task, cases, outcomes)[0].round(DIGITS)),
        hardest=dict(zip(task.objectives, cases.values[hardest].tolist(), strict=True)),
        closest=cases.values[closest].tolist(),
        breach=find_breach(task, controller, cases.values[closest]) if exceeded.any() else None,
        n_cases=len(cases.values),
        misses=dict(zip(task.objectives, misses.tolist(), strict=True)),
    )


def measures_from(task: Task, controller: Controller, cases: np.ndarray) -> list[Measures]:
    """Measure the objectives in each case on its own.

    Args:
        task: The task whose objectives are measured.
        controller: The controller that closes the loop.
        cases: Of shape (n_cases, case size).

    Returns:
        The measures of each case's run.
    """
    outcomes = Scorer.of(task, controller).run(cases)
    rows = zip(outcomes.measures[0], outcomes.exceeded[0], strict=True)
    return [Measures(_named(task, measures), within_limits=not exceeded) for measures, exceeded in rows]


def _named(task: Task, values: np.ndarray) -> dict[str, float]:
    return dict(zip(task.objectives, map(significant, values), strict=True))


def trial_score(task: Task, controller: Law, seed: int) -> float:
    """Score a controller on cases that no search was fitted to, for a choice that must not look at the final ones.

    Args:
        task: The task.
        controller: The controller.
        seed: Picks the cases.

    Returns:
        Its lowest satisfaction.
    """
    cases = trial_cases(task, seed, _TRIAL_INSIDE)
    return float(satisfactions(task, cases, Scorer.of(task, controller).run(cases.values)).min())
