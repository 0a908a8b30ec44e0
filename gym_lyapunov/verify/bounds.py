"""Bounds on the objectives, from the ranges of their errors along a flowpipe."""

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.objectives import Objective
from gym_lyapunov.objectives.kind import ErrorRanges
from gym_lyapunov.tasks import Task
from gym_lyapunov.verify.claims import Claim, error_places

_MOST_WINDOWS = 16  # into which the possible times of an event are cut; within each, the ranges are joined


def objective_bounds(task: Task, claim: Claim, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Bound each objective's measure from above.

    Args:
        task: The task whose objectives are bounded.
        claim: The claim whose runs are meant.
        before: The range of each error at each sample until the latest event, of shape (samples, errors, 2).
        after: The same from the event on. Its first row is at the event, or for an input just before it. Its last row
            holds for all later times.

    Returns:
        The upper bound of each objective, in its own units. It is not finite where none is known.
    """
    pairs = zip(task.objectives.values(), error_places(task), strict=True)
    return np.array([_bound(task, claim, objective, before[:, place], after[:, place]) for objective, place in pairs])


def _bound(task: Task, claim: Claim, objective: Objective, before: np.ndarray, after: np.ndarray) -> float:
    events = claim.events

    def over(ranges: np.ndarray, steps: int, reference_moves: bool) -> float:
        stepwise = objective.signal in task.plant.inputs
        return objective.definition.bound(
            ErrorRanges(ranges, steps, task.plant.dt, stepwise, reference_moves), objective.band
        )

    if not events[0]:
        return over(after, task.steps, claim.scenario.moves_a_target)
    if objective.rise is not None:
        return over(after, task.steps - events[-1], False)
    if objective.definition.from_the_event:
        return over(after, task.steps - events[0], not _comes_from_its_old_target(task, claim, objective, after[0]))
    windows = np.array_split(events, min(len(events), _MOST_WINDOWS))
    return max(over(_from_time_zero(before, after, own[0], own[-1]), task.steps, True) for own in windows)


def _comes_from_its_old_target(task: Task, claim: Claim, objective: Objective, first: np.ndarray) -> bool:
    """Whether a signal's set-point steps one way, and its error at the event surely lies on the side of the old one."""
    scenario = claim.scenario
    name = objective.signal
    if name not in scenario.target or scenario.moves_a_target or objective.about is not None:
        return False
    old = np.array(scenario.origin.get(name, (task.set_points[name],) * 2))
    steps_back = np.subtract.outer(old, scenario.target[name].level).ravel()
    signs = np.sign([*steps_back, *first])
    return bool(signs[0] and (signs == signs[0]).all())


def _from_time_zero(before: np.ndarray, after: np.ndarray, first: int, last: int) -> np.ndarray:
    """The range of an error at each sample of the runs whose event comes from the `first` to the `last` sample."""
    width = last - first + 1
    trailing = {"size": width, "origin": (width - 1) // 2, "mode": "nearest"}
    low = np.r_[before[:first, 0], scipy.ndimage.minimum_filter1d(after[:, 0], **trailing)]
    high = np.r_[before[:first, 1], scipy.ndimage.maximum_filter1d(after[:, 1], **trailing)]
    low[:last] = np.minimum(low[:last], before[:last, 0])
    high[:last] = np.maximum(high[:last], before[:last, 1])
    return np.column_stack([low, high])
