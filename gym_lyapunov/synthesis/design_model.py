"""The linear model of a task's loop, in scaled units, from which estimators and rules of thumb are made."""

import numpy as np

from gym_lyapunov.linear import LinearModel, linearize
from gym_lyapunov.plants.actuators import in_samples
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim import OperatingPoints

_MOST_SECTIONS = 4  # first-order lags in the chain that stands for a sensor's delay
_ROUNDING = 1e-9  # samples: a whole delay must not be rounded down to one sample fewer


def sensed_signals(task: Task) -> list[str]:
    """List the signals that have a sensor, leaving out measured parameters.

    Args:
        task: The task.

    Returns:
        Their names, in the order of the sensors.
    """
    return [name for name in task.sensed if name in task.signals]


def design_models(task: Task) -> list[LinearModel]:
    """Linearise a task's plant with its dead time, at each point of the gain schedule.

    The delay that all sensors share counts as a delay of the inputs, since the loop cannot tell the two apart.

    Args:
        task: The task. Without a schedule it has one point, the nominal equilibrium.

    Returns:
        A model in scaled units for each point, with the schedule's last axis changing fastest.
    """
    return models_at(task, task.trim.on_grid({axis.parameter: axis.points for axis in task.schedule_axes}))


def models_at(task: Task, points: OperatingPoints) -> list[LinearModel]:
    """Linearise a task's plant as `design_models` does, but at any equilibria.

    Args:
        task: The task.
        points: The equilibria.

    Returns:
        A model in scaled units for each.
    """
    models = task.scaling.scaled(linearize(task.plant, points, task.outputs, extra_delay=shared_delay(task)))
    return [models[point] for point in range(len(points))]


def sensor_lags(task: Task) -> dict[str, tuple[int, float]]:
    """Model each sensor's delay, beyond that of the quickest sensor, as a chain of first-order lags.

    Up to four whole samples the chain is the delay itself, and otherwise it has the same mean.

    Args:
        task: The task.

    Returns:
        For each sensor that is at least a sample slower than the quickest, the number of lags, and the fraction of its
        error that each lag closes in one sample.
    """
    lags = {}
    for name in sensed_signals(task):
        excess = in_samples(task.sensed[name].delay, task.plant.dt) - shared_delay(task)
        if sections := min(int(excess + _ROUNDING), _MOST_SECTIONS):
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


def shared_delay(task: Task) -> float:
    """Find the delay that all sensors have.

    Args:
        task: The task.

    Returns:
        That of the quickest sensor, in samples.
    """
    return min(in_samples(task.sensed[name].delay, task.plant.dt) for name in sensed_signals(task))
