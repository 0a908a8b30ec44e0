"""Bounds on the objectives, from the ranges of their errors along a flowpipe."""

import numpy as np

from gym_lyapunov.objectives import Objective
from gym_lyapunov.objectives.kinds import last_tenth
from gym_lyapunov.tasks import Task


def objective_bounds(task: Task, errors: np.ndarray, along_a_profile: bool) -> np.ndarray:
    """Each objective's highest measure, from ranges of shape (times, signals, 2). The last holds for ever after.

    The first are those at time 0, and for the inputs those before it.
    """
    return np.array(
        [
            _bound(task, each, errors[:, task.signals.index(each.signal)], along_a_profile)
            for each in task.objectives.values()
        ]
    )


def _bound(task: Task, objective: Objective, ranges: np.ndarray, along_a_profile: bool) -> float:
    dt, on_an_input = task.plant.dt, objective.signal in task.plant.inputs
    if objective.kind == "rate":  # of the signal itself, which along a profile is not that of its error
        low, high = ranges[: task.steps + 1].T
        moves = np.maximum(high[1:] - low[:-1], high[:-1] - low[1:])
        return np.inf if along_a_profile else float(moves.max() / dt)
    if objective.settles:
        outside = np.abs(ranges[on_an_input:]).max(axis=1) > objective.band
        return np.inf if outside[-1] else float(np.flatnonzero(outside).max(initial=-1) + 1) * dt
    low, high = ranges[on_an_input : task.steps + 1].T
    sizes = np.maximum(high, -low)
    if objective.kind == "overshoot" and not along_a_profile and (low[0] > 0 or high[0] < 0):
        return max(float((-low if low[0] > 0 else high).max()), 0.0)
    if objective.kind in ("overshoot", "peak"):
        return float(sizes.max())
    if objective.kind == "rms":
        return float(np.sqrt(np.mean(sizes**2)))
    if objective.kind == "iae":
        return float(sizes.sum() * dt if on_an_input else np.trapezoid(sizes, dx=dt))
    if objective.kind == "offset":
        tenth = last_tenth(len(sizes))
        return float(max(high[-tenth:].mean(), -low[-tenth:].mean()))
    return np.inf
