"""Bounds on the objectives, from the ranges of their errors along a flowpipe."""

import numpy as np

from gym_lyapunov.objectives.kinds import ErrorRanges
from gym_lyapunov.tasks import Task


def objective_bounds(task: Task, errors: np.ndarray, along_a_profile: bool) -> np.ndarray:
    """Each objective's highest measure, from ranges of shape (times, signals, 2). The last holds for ever after.

    The first are those at time 0, and for the inputs those before it.
    """
    bounds = []
    for objective in task.objectives.values():
        ranges = errors[:, task.signals.index(objective.signal)]
        on_an_input = objective.signal in task.plant.inputs
        known = ErrorRanges(ranges, task.steps, task.plant.dt, on_an_input, along_a_profile)
        bounds.append(objective.definition.bound(known, objective.band))
    return np.array(bounds)
