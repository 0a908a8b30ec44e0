"""Recorded runs of a task's cases, just as they are scored."""

import numpy as np

from gym_lyapunov.controllers import Law
from gym_lyapunov.loop import ClosedLoop, Process, Recorder, Trajectory
from gym_lyapunov.memo import cache_by_identity
from gym_lyapunov.objectives.scorecard import RunContext
from gym_lyapunov.tasks import Task


def responses(task: Task, controller: Law, cases: np.ndarray, steps: int) -> Trajectory:
    """Record the closed loop's run from each of several cases.

    Args:
        task: The task, which gives the plant and the sensors.
        controller: The controller that closes the loop.
        cases: Of shape (n_cases, case size).
        steps: The number of samples in a run.

    Returns:
        The runs, with a first axis for the cases.
    """
    return _recorder(task, controller).run(cases, steps)


@cache_by_identity
def _recorder(task: Task, controller: Law) -> Recorder:
    return Recorder(ClosedLoop(Process(task.plant, task.loop_setup), controller), task.operating_point)


def response(task: Task, controller: Law, case: np.ndarray, steps: int) -> Trajectory:
    """Record the closed loop's run from one case.

    Args:
        task: The task, which gives the plant and the sensors.
        controller: The controller that closes the loop.
        case: The vector that defines the run.
        steps: The number of samples in a run.

    Returns:
        That run.
    """
    return responses(task, controller, case[None], steps).run(0)


def objective_errors(task: Task, run: Trajectory) -> list[np.ndarray]:
    """Compute the errors of one recorded run, as each objective takes them.

    Args:
        task: The task that has the objectives.
        run: The run.

    Returns:
        For each objective, its error at each sample. That allows for its `about`, its percentages and its band's
        centre.
    """
    card = task.scorecard
    shifted = [rest + run.errors(name) for name, rest in zip(card.signals, card.rest, strict=True)]
    shifts = [
        (run.target(name) - rest)[: len(own)] for name, rest, own in zip(card.signals, card.rest, shifted, strict=True)
    ]
    return [np.asarray(errors) for errors in card.errors(shifted, context=RunContext(shifts, first=run.first_signals))]


@np.errstate(all="ignore")
def activity(task: Task, controller: Law, cases: np.ndarray) -> float:
    """Measure the total variation of the inputs over the horizon.

    Args:
        task: The task, which gives the plant and the sensors.
        controller: The controller that closes the loop.
        cases: Of shape (n_cases, case size).

    Returns:
        The distance that the inputs travel up and down, in units of their ranges. It is summed over the inputs, and
        averaged over the cases.
    """
    u = responses(task, controller, cases, task.steps).u
    before_the_run = np.tile(task.operating_point.u, (len(u), 1, 1))
    moves = np.abs(np.diff(u, axis=1, prepend=before_the_run))
    return float(np.nansum(moves / np.ptp(task.plant.input_limits, axis=0)) / len(u))
