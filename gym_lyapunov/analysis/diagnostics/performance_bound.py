"""How well any controller could do, estimated by trajectory optimisation.

For a level of satisfaction, each objective becomes a constraint on one open-loop trajectory; bisection finds the
highest level that IPOPT can meet. The search is local, knows the state and the parameters, and has no margins, so it
is an estimate: a better trajectory may exist, and no one feedback law need reach it in every case.
"""

from dataclasses import dataclass

import numpy as np

from gym_lyapunov.analysis.diagnostics.trajectory_optimisation import TrajectoryProblem, can_be_planned
from gym_lyapunov.analysis.scoring.breach import DIGITS
from gym_lyapunov.analysis.scoring.scores import Score
from gym_lyapunov.controllers import Controller
from gym_lyapunov.progress import StageProgress, part_of, unwatched
from gym_lyapunov.tasks import Task

WORTH_HAVING = 0.01
"""The least difference between two scores that matters."""

_MOST_CASES = 3  # of the hardest, for each of which a trajectory is optimised
_MOST_WORK = 5e7  # instructions for the second derivatives of one trajectory
_RESOLUTION = 0.002  # of the bisection, in satisfaction


@dataclass(frozen=True)
class PerformanceBound:
    """An estimate of the best score that any controller could reach.

    Attributes:
        min_satisfaction: The score that an open-loop trajectory was found to reach in each of the `cases`.
        resolution: How much higher a score the bisection and the spacing of the knots could have missed.
        cases: The cases that were examined.
        converged: Whether the solver showed, at least locally, that no higher level can be met.
        local_estimate: Always True. It tells a reader of result.json that this is no proof.
    """

    min_satisfaction: float
    resolution: float
    cases: list[list[float]]
    converged: bool
    local_estimate: bool = True

    def leaves_nothing_over(self, score: float) -> bool:
        """Tell whether a score is as good as the bound.

        Args:
            score: A controller's score, from 0 to 1.

        Returns:
            True if the solver converged, and the bound plus its resolution is less than `WORTH_HAVING` above the score.
        """
        return self.converged and self.min_satisfaction + self.resolution < score + WORTH_HAVING


def performance_bound(
    task: Task, controller: Controller, score: Score, progress: StageProgress = unwatched
) -> PerformanceBound | None:
    """Estimate the best reachable score, from the cases that are hardest for a controller.

    Args:
        task: The task whose objectives become the constraints.
        controller: Its runs are the solver's first guesses.
        score: That controller's score on the task.
        progress: Called with the fraction of the work that is done.

    Returns:
        The bound, or None if the problem is so large that it would take minutes, or a case cannot be planned.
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
        objectives = [task.objectives[name] for name in names]
        if not can_be_planned(task, objectives, case):
            return None
        problem = TrajectoryProblem(task, objectives, controller, case, reached)
        if problem.work > _MOST_WORK:
            return None
        case_progress = part_of(progress, index / len(hardest), (index + 1) / len(hardest))
        highest = round(_highest(problem, reached, level, case_progress), DIGITS)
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
