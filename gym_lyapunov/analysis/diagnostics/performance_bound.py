"""How well any controller could do, estimated by trajectory optimisation.

For a level of satisfaction, each objective becomes a constraint on one open-loop trajectory; bisection finds the
highest level that IPOPT can meet. The search is local, knows the state and the parameters, and has no margins, so it
is an estimate: a better trajectory may exist, and no one feedback law need reach it in every case.
"""

from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.diagnostics.trajectory_optimisation import TrajectoryProblem
from gym_lyapunov.analysis.scoring.scores import Score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.progress import StageProgress, part_of, unwatched
from gym_lyapunov.tasks import Task

_MOST_CASES = 3
_MOST_WORK = 5e7  # instructions for the second derivatives of one trajectory
WORTH_HAVING = 0.01  # in the score
_RESOLUTION = 0.002  # of the bisection, in satisfaction


@dataclass(frozen=True)
class PerformanceBound:
    """A trajectory reaches `min_satisfaction`, and the search could have missed up to `resolution` more."""

    min_satisfaction: float
    resolution: float
    cases: list[list[float]]
    converged: bool  # whether the solver showed, at least locally, that no higher level can be met
    local_estimate: bool = True  # tells a reader of result.json that this is no proof

    def leaves_nothing_over(self, score: float) -> bool:
        return self.converged and self.min_satisfaction + self.resolution < score + WORTH_HAVING


def performance_bound(
    task: Task, controller: Controller, score: Score, progress: StageProgress = unwatched
) -> PerformanceBound | None:
    """The best reachable smallest satisfaction, from the cases that are hardest for this controller.

    None where the problem is so large that it would take minutes.
    """
    worst_first = sorted(score.satisfaction, key=score.satisfaction.__getitem__)
    hardest = list(dict.fromkeys(tuple(score.hardest[name]) for name in worst_first))[:_MOST_CASES]
    level = 1.0
    resolution = 0.0
    converged = True
    for index, case in enumerate(map(np.array, hardest)):
        names = task.case_set.judged_in(case)
        reached = min(score.satisfaction[name] for name in names)
        if reached >= level:
            continue
        problem = TrajectoryProblem(task, [task.objectives[name] for name in names], controller, case, reached)
        if problem.work > _MOST_WORK:
            return None
        highest = _highest(problem, reached, level, part_of(progress, index / len(hardest), (index + 1) / len(hardest)))
        if highest < level:
            level = highest
            resolution = min(max(_RESOLUTION, problem.resolution), 1 - highest)
            converged = problem.converged
    return PerformanceBound(level, resolution, list(map(list, hardest)), converged)


def _highest(problem: TrajectoryProblem, low: float, high: float, progress: StageProgress) -> float:
    """The highest level up to `high` for which a trajectory is found, given that `low` has been reached."""
    guess = problem.controllers_path
    if low == 0:  # a controller that fails is a poor guide, so also try a straight path to the target
        first = problem.solve(0.0, guess)
        if first is None:
            first = problem.solve(0.0, problem.straight_path)
        if first is None:
            return 0.0
        guess = first
    level = high
    ceiling = high
    while high - low > _RESOLUTION:
        progress(np.log(high - low) / np.log(_RESOLUTION))
        found = problem.solve(level, guess)
        if found is None:
            high = level
        else:
            low = problem.met_with(level)
            guess = found
        level = (low + high) / 2
    return min(low, ceiling)
