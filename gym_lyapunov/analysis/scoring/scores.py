"""A controller's score on a task: each objective's worst over the cases."""

from dataclasses import asdict, dataclass

import numpy as np

from gym_lyapunov.analysis.scoring.breach import DIGITS, Breach, excess, find_breach, significant
from gym_lyapunov.analysis.scoring.case_samples import Cases, final_cases
from gym_lyapunov.analysis.scoring.scorer import Outcomes, Scorer
from gym_lyapunov.analysis.scoring.worst_corners import run_with_worst_corners
from gym_lyapunov.controllers import Controller
from gym_lyapunov.files import JsonObject
from gym_lyapunov.objectives import ramp
from gym_lyapunov.tasks import Task


@dataclass(frozen=True)
class Measures:
    """Each objective's measure. It is infinite where the signal never settled or a limit was exceeded."""

    measures: dict[str, float]
    within_limits: bool

    def as_json(self) -> JsonObject:
        measures = {name: value if np.isfinite(value) else None for name, value in self.measures.items()}
        return {"measures": measures, "within_limits": self.within_limits}


@dataclass(frozen=True)
class Score(Measures):
    """One controller on one task. `measures` and `hardest` give each objective's worst value and its case."""

    satisfaction: dict[str, float]
    hardest: dict[str, list[float]]
    closest: list[float]  # the case that comes closest to a limit, or goes furthest beyond one
    breach: Breach | None
    n_cases: int
    misses: dict[str, float]  # how far beyond `good` each measure is, where 1 is as far as `bad`

    @property
    def min_satisfaction(self) -> float:
        return min(self.satisfaction.values())

    @property
    def hardest_cases(self) -> np.ndarray:
        return np.unique([*self.hardest.values(), self.closest], axis=0)

    def as_json(self) -> JsonObject:
        return {
            **super().as_json(),
            "satisfaction": self.satisfaction,
            "min_satisfaction": self.min_satisfaction,
            "hardest": self.hardest,
            "breach": None if self.breach is None else asdict(self.breach),
            "n_cases": self.n_cases,
        }


def counted_measures(task: Task, cases: Cases, outcomes: Outcomes, otherwise: float = 0.0) -> np.ndarray:
    """The measures of the runs that count for each objective, with `otherwise` for the others.

    An objective's own starts count, and so does any exceeded limit from starts that no objective owns.
    """
    judged = task.case_set.judged[cases.box]
    unowned_breach = ~judged.any(axis=1) & outcomes.exceeded
    return np.where(judged | unowned_breach[..., None], outcomes.measures, otherwise)


def satisfactions(task: Task, cases: Cases, outcomes: Outcomes) -> np.ndarray:
    """Each candidate's satisfaction of each objective: its worst over the cases."""
    worst = counted_measures(task, cases, outcomes).max(axis=1)
    return task.scorecard.satisfaction(worst.T).T


def ramps(task: Task, measures: np.ndarray) -> np.ndarray:
    """The satisfactions of these measures, not cut off at 0 and 1. The objectives are along the last axis."""
    good, bad = np.transpose([(each.good, each.bad) for each in task.objectives.values()])
    return np.asarray(ramp(measures, good, bad))


def extended_score(task: Task, cases: Cases, outcomes: Outcomes) -> float:
    """One candidate's score. It goes on from 0 down to -1, so that two which miss can still be compared."""
    worst = counted_measures(task, cases, outcomes)[0].max(axis=0)
    degree = min(float(ramps(task, worst).min()), 1.0)
    return degree if degree >= 0 else 1 / (1 - degree) - 1


def score(task: Task, controller: Controller, cases: Cases | None = None) -> Score:
    """A controller's worst over `cases`, by default the corners of the task's ranges and 256 points inside."""
    task.require_fit(controller)
    cases = final_cases(task) if cases is None else cases
    cases, outcomes = run_with_worst_corners(Scorer.of(task, controller), cases, exhaustive=True)
    measures = counted_measures(task, cases, outcomes, otherwise=-1.0)[0]
    exceeded = outcomes.exceeded[0]
    closest = np.lexsort([excess(task, outcomes.lowest[0], outcomes.highest[0]).max(axis=1), exceeded])[-1]
    hardest = np.where(np.isinf(measures[closest]), closest, measures.argmax(axis=0))
    return Score(
        measures=_named(task, measures.max(axis=0)),
        within_limits=not exceeded.any(),
        satisfaction=_named(task, satisfactions(task, cases, outcomes)[0].round(DIGITS)),
        hardest=dict(zip(task.objectives, cases.values[hardest].tolist(), strict=True)),
        closest=cases.values[closest].tolist(),
        breach=find_breach(task, controller, cases.values[closest]) if exceeded.any() else None,
        n_cases=len(cases.values),
        misses=dict(zip(task.objectives, np.maximum(1 - ramps(task, measures.max(axis=0)), 0.0).tolist(), strict=True)),
    )


def measures_from(task: Task, controller: Controller, cases: np.ndarray) -> list[Measures]:
    """For each case on its own."""
    outcomes = Scorer.of(task, controller).run(cases)
    rows = zip(outcomes.measures[0], outcomes.exceeded[0], strict=True)
    return [Measures(_named(task, measures), within_limits=not exceeded) for measures, exceeded in rows]


def _named(task: Task, values: np.ndarray) -> dict[str, float]:
    return dict(zip(task.objectives, map(significant, values), strict=True))
