"""The linear model of a task's loop, in scaled units, from which estimators and rules of thumb are made."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.plants.actuated import ActuatedPlant
from gym_lyapunov.plants.actuators import in_samples
from gym_lyapunov.symbolic import Vector, trace
from gym_lyapunov.tasks import Task
from gym_lyapunov.tasks.steady import schedule_points

_MOST_SECTIONS = 4  # of the lag that stands for a sensor's delay


class Model(NamedTuple):
    """x' = a x + the sum of b[k] u(t - k), at one point of the schedule.

    The delay that all sensors share counts as a delay of the inputs, since the loop cannot tell the two apart.
    """

    a: np.ndarray
    b: np.ndarray
    levels: np.ndarray  # from x to the states and the outputs


def sensed_signals(task: Task) -> list[str]:
    return [name for name in task.sensed if name in task.signals]


def models(task: Task) -> list[Model]:
    plant, scaling, n = task.plant, task.scaling, task.plant.n_states
    motion = ActuatedPlant(plant, task.varied, _shared_delay(task), peaks=False)
    ages = int(motion.lengths.max()) + 1

    def step(x: Vector, inputs: Vector, params: Vector) -> tuple[Vector, Vector]:
        lines = list(inputs.reshape(ages, plant.n_inputs).T)
        following = motion.move(x, lines, motion.integrator(motion.constants(params))).x
        return following, plant.readout.traced(task.outputs, task.varied)(x, params) if task.outputs else x[:0]

    points = schedule_points(task, task.schedule)
    traced = trace(step, n, ages * plant.n_inputs, len(task.varied))
    found = []
    for slopes in traced.jacobian(points.x, np.tile(points.u, ages), points.params, columns=n + ages * plant.n_inputs):
        scaled = slopes * np.r_[scaling.x, np.tile(scaling.u, ages)] / scaling.signals[: len(slopes), None]
        b = scaled[:n, n:].reshape(n, ages, plant.n_inputs).swapaxes(0, 1)
        found.append(Model(scaled[:n, :n], b, np.vstack([np.eye(n), scaled[n:, :n]])))
    return found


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


def step_response(model: Model, level: int, column: int, steps: int) -> np.ndarray:
    """Of one state or output to a unit step of one input."""
    x, response, arrived = np.zeros(len(model.a)), [], model.b[..., column].cumsum(axis=0)
    for step in range(steps):
        response.append(model.levels[level] @ x)
        x = model.a @ x + arrived[min(step, len(arrived) - 1)]
    return np.array(response)


def _shared_delay(task: Task) -> float:
    return min(in_samples(task.sensed[name].delay, task.plant.dt) for name in sensed_signals(task))
