"""The feedforward of a set-point's rate and acceleration, through the linear model."""

import math

import numpy as np

from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.feedforward import Feedforward
from gym_lyapunov.files import JsonObject
from gym_lyapunov.linear import linearize
from gym_lyapunov.symbolic import TINY, Vector
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization
from gym_lyapunov.tasks import Task
from gym_lyapunov.trim.problem import INDEPENDENT

_ORDERS = 2  # the rate and the acceleration
_LARGEST_WEIGHT = 1.5  # on the feedforward of each


def has_paths(task: Task) -> bool:
    """Tell whether a task's controllers should follow paths.

    Args:
        task: The task.

    Returns:
        Whether any scenario moves a set-point along a table or a sine.
    """
    return bool(task.frame.targets) and any(scenario.moves_a_target for scenario in task.scenarios.values())


def with_path(task: Task, feedforward: Feedforward, lead: float = 0.0) -> Feedforward:
    """Add the states, measurements and inputs with which the linear model follows a parabola exactly.

    With r(t) as the set-points, each signal is `X0 r + X1 r' + X2 r''`. The matrices are the first terms of the power
    series in s that solves `(e^s - A) X = B(e^s) U` with the held signals on r, where time is in samples.

    Args:
        task: The task, whose nominal equilibrium gives the model.
        feedforward: It must have set-points.
        lead: The states are those of so many samples later, for a controller that predicts them.

    Returns:
        A copy with its `path`.
    """
    dt = task.plant.dt
    model = task.scaling.scaled(linearize(task.plant, task.operating_point, task.outputs))
    n, m = model.B.shape
    scales = task.scales
    balance = np.hstack([np.eye(n) - model.A, -model.B])
    sizes = np.abs(balance).max(axis=1, keepdims=True) + TINY  # a short sample makes every equation small
    held = np.hstack([model.rows(task.held), np.zeros((len(task.held), m))])
    inverse = np.linalg.pinv(np.vstack([balance / sizes, held]), INDEPENDENT)
    by_target = np.array([[(name == target) / scales[name] for target in feedforward.targets] for name in task.held])
    terms = [inverse[:, n:] @ by_target]
    ages = np.arange(len(model.B_delayed))
    for _ in range(_ORDERS):
        drift = sum(
            (np.tensordot((-ages) ** order, model.B_delayed, 1) @ term[n:] - term[:n]) / math.factorial(order)
            for order, term in enumerate(reversed(terms), 1)
        )
        terms.append(inverse[:, :n] @ (drift / sizes))
    states, inputs = np.split(np.array(terms), [n], axis=1)

    def columns(series: np.ndarray, later: float) -> np.ndarray:
        """The factors on the rates and then on the accelerations, of a signal that is so many samples later."""
        rate = series[1] + later * series[0]
        acceleration = series[2] + later * series[1] + later**2 / 2 * series[0]
        return np.hstack([dt * rate, dt**2 * acceleration])

    measurements = [
        scales[name] * columns(model.rows([name]) @ states, -sensor.delay / dt)
        if name in task.signals
        else np.zeros((1, _ORDERS * len(feedforward.targets)))
        for name, sensor in task.sensed.items()
    ]
    x = task.scaling.x[:, None] * columns(states, lead)
    u = task.scaling.u[:, None] * columns(inputs, 0.0)
    return feedforward.model_copy(update={"path": np.vstack([x, *measurements, u])})


class FollowingPaths(Parametrization):
    """Other controllers, with the feedforward of paths added. Its weights on rate and acceleration are searched.

    The model is exact only near the nominal point, and a logged path has a noisy rate, so less than all may be best.

    Args:
        task: The task.
        inner: The controllers without it.
        lead: The samples by which they predict the state.
    """

    def __init__(self, task: Task, inner: Parametrization, lead: float = 0.0) -> None:
        self._inner = inner
        feedforward = inner.controller(inner.parameters(inner.guesses()[:1])[0]).feedforward
        assert feedforward is not None
        self._feedforward = with_path(task, feedforward, lead)
        self.n_parameters = inner.n_parameters + _ORDERS
        self.complexity = inner.complexity

    def guesses(self) -> np.ndarray:
        """Those of the other controllers, with weights of 1."""
        return np.pad(self._inner.guesses(), [(0, 0), (0, _ORDERS)], constant_values=1 / _LARGEST_WEIGHT)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """Those of the other controllers, and then the two weights."""
        return np.hstack([self._inner.parameters(points[:, :-_ORDERS]), _LARGEST_WEIGHT * points[:, -_ORDERS:]])

    def controller(self, parameters: Vector) -> Controller:
        """The other controller, with the weighted feedforward."""
        whole = self._feedforward
        path = np.repeat(parameters[-_ORDERS:], len(whole.targets)) * whole.path
        feedforward = whole.model_copy(update={"path": path})
        return self._inner.controller(parameters[:-_ORDERS]).model_copy(update={"feedforward": feedforward})

    def details(self, point: np.ndarray) -> JsonObject:
        """Those of the other controller."""
        return self._inner.details(point[:-_ORDERS])
