"""Recorded runs of a task's cases, just as they are scored."""

import numpy as np

from gym_lyapunov.controllers import Law
from gym_lyapunov.loop import ClosedLoop, Process, Recorder, Trajectory
from gym_lyapunov.memo import kept_for_the_last_pairs
from gym_lyapunov.tasks import Task


def responses(task: Task, controller: Law, cases: np.ndarray, steps: int) -> Trajectory:
    """The run from each case."""
    return _recorder(task, controller).run(cases, steps)


@kept_for_the_last_pairs
def _recorder(task: Task, controller: Law) -> Recorder:
    return Recorder(ClosedLoop(Process(task.plant, task.loop_setup), controller), task.operating_point)


def response(task: Task, controller: Law, case: np.ndarray, steps: int) -> Trajectory:
    return responses(task, controller, case[None], steps).run(0)


@np.errstate(all="ignore")
def activity(task: Task, controller: Law, cases: np.ndarray) -> float:
    """How far the inputs travel up and down over the horizon, in their ranges, as a mean over the cases."""
    u = responses(task, controller, cases, task.steps).u
    moves = np.abs(np.diff(u, axis=1, prepend=np.tile(task.operating_point.u, (len(u), 1, 1))))
    return float(np.nansum(moves / np.ptp(task.plant.input_limits, axis=0)) / len(u))
