"""The linear model of a task's loop, in scaled units, from which estimators and rules of thumb are made."""

import numpy as np

from gym_lyapunov.linear import LinearModel, linearize
from gym_lyapunov.plants.actuators import in_samples
from gym_lyapunov.tasks import Task

_MOST_SECTIONS = 4  # of the lag that stands for a sensor's delay


def sensed_signals(task: Task) -> list[str]:
    return [name for name in task.sensed if name in task.signals]


def design_models(task: Task) -> list[LinearModel]:
    """The plant with its dead time, in scaled units, at each point of the `task`'s gain schedule.

    The delay that all sensors share counts as a delay of the inputs, since the loop cannot tell the two apart.
    """
    points = task.trim.on_grid({axis.parameter: axis.points for axis in task.schedule})
    models = task.scaling.scaled(linearize(task.plant, points, task.outputs, extra_delay=_shared_delay(task)))
    return [models[point] for point in range(len(points))]


def sensor_lags(task: Task) -> dict[str, tuple[int, float]]:
    """For each sensor that is slower than the quickest: a number of first-order lags, and the share that each passes.

    Up to four whole samples that is the delay itself, and beyond that it has the same mean.
    """
    lags = {}
    for name in sensed_signals(task):
        excess = in_samples(task.sensed[name].delay, task.plant.dt) - _shared_delay(task)
        if sections := min(int(excess + 1e-9), _MOST_SECTIONS):
            lags[name] = sections, sections / excess
    return lags


def step_response(model: LinearModel, signal: str, input_name: str, steps: int) -> np.ndarray:
    """The response of a model to a unit step.

    Args:
        model: The model.
        signal: The name of the state or output that responds.
        input_name: That of the input which steps.
        steps: The number of samples.

    Returns:
        The signal at each sample, from 0 at the first.
    """
    (row,) = model.rows([signal])
    arrived = model.B_delayed[..., model.inputs.index(input_name)].cumsum(axis=0)
    x = np.zeros(len(model.states))
    response = []
    for step in range(steps):
        response.append(row @ x)
        x = model.A @ x + arrived[min(step, len(arrived) - 1)]
    return np.array(response)


def _shared_delay(task: Task) -> float:
    return min(in_samples(task.sensed[name].delay, task.plant.dt) for name in sensed_signals(task))
