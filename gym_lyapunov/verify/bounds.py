"""Bounds on the objectives, from the ranges of their errors along a flowpipe."""

import numpy as np

from gym_lyapunov.objectives.kinds import ErrorRanges
from gym_lyapunov.tasks import Task


def objective_bounds(task: Task, errors: np.ndarray, along_a_profile: bool) -> np.ndarray:
    """Bound each objective's measure from above.

    Args:
        task: The task whose objectives are bounded.
        errors: The range of each signal's error at each sample, of shape (times, signals, 2). The first row is at
            time 0, or for an input just before it. The last row holds for all later times.
        along_a_profile: Whether a set-point still moves after time 0.

    Returns:
        The upper bound of each objective, in its own units. It is not finite where none is known.
    """
    bounds = []
    for objective in task.objectives.values():
        ranges = errors[:, task.signals.index(objective.signal)]
        on_an_input = objective.signal in task.plant.inputs
        known = ErrorRanges(ranges, task.steps, task.plant.dt, on_an_input, along_a_profile)
        bounds.append(objective.definition.bound(known, objective.band))
    return np.array(bounds)
