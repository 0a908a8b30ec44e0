"""The searched weights of an LQR for an ideal loop, which reads the exact state and needs no estimator."""

from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers import LQR
from gym_lyapunov.controllers.state_feedback import Integral
from gym_lyapunov.files import JsonObject
from gym_lyapunov.linear.riccati import riccati_gains
from gym_lyapunov.symbolic import Layout, Vector
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, weights_at
from gym_lyapunov.tasks import Task

_LONGEST_INTEGRAL_TIME = 3  # in runs; the shortest is a sample


class _Point(NamedTuple):
    """A point of the search. Each entry lies between 0 and 1, on a logarithmic scale.

    Attributes:
        q: The weight on each state.
        r: The weight on each input but the first. Only the ratios matter, so that one's stays 1.
        integral_time: The time constant of each integrator.
    """

    q: Vector
    r: Vector
    integral_time: Vector


class _Gains(NamedTuple):
    """The controller's matrices, flattened and in the plant's own units.

    Attributes:
        gain: `LQR.gain`.
        integral_gain: `Integral.gain`.
        unwinding: `Integral.unwinding`.
        start: `Integral.start`.
    """

    gain: Vector
    integral_gain: Vector
    unwinding: Vector
    start: Vector


class LQRWeights(Parametrization):
    """State feedback from diagonal LQR weights, with or without integral action.

    Each integrator estimates the offset that a constant disturbance would cause, and takes it out with its own time
    constant. Without a disturbance, the loop is therefore the plain regulator, whatever the start and however the
    input saturates.

    Args:
        task: The task, whose loop must be ideal.
        held: The indices of the states that get an integrator. It may be empty.
    """

    def __init__(self, task: Task, held: list[int]) -> None:
        n, m = task.scaling.model.B.shape
        n_held = len(held)
        self._task = task
        self._held = held
        self._point_layout = Layout(_Point, q=n, r=m - 1, integral_time=n_held)
        self._gain_layout = Layout(_Gains, gain=m * n, integral_gain=m * n_held, unwinding=n_held * m, start=n_held * n)
        self._template = LQR(**task.frame, gain=np.zeros((m, n)))
        self.n_parameters = self._gain_layout.size
        self.complexity = n_held

    def guesses(self) -> np.ndarray:
        """The middle of the search, where every weight is 1 in scaled units."""
        return np.full((1, self._point_layout.size), 0.5)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """The gains that the Riccati equation gives for each point's weights, and those of its integrators."""
        scaling = self._task.scaling
        model = scaling.model
        dt = self._task.plant.dt
        n, m = model.B.shape
        q, r = self._weights(points)
        gain = riccati_gains(model.A, model.B, q[:, None] * np.eye(n), r[:, None] * np.eye(m))

        # The steady offsets of the held states under the plain regulator, for a disturbance on each state or input.
        offset_by_state = np.linalg.pinv(np.eye(n) - model.A + model.B @ gain)[:, self._held]
        offset_by_input = offset_by_state @ model.B
        longest_samples = _LONGEST_INTEGRAL_TIME * self._task.tuning_steps
        fraction_per_sample = longest_samples ** -self._point_layout.split(points).integral_time
        integral_gain = np.linalg.pinv(offset_by_input) * fraction_per_sample[:, None]
        integral_scale = dt * scaling.x[self._held]
        gains = _Gains(
            gain=scaling.physical(gain + integral_gain @ offset_by_state),
            integral_gain=scaling.u[:, None] * integral_gain / integral_scale,
            unwinding=integral_scale[:, None] * offset_by_input / scaling.u / dt,
            start=integral_scale[:, None] * offset_by_state / scaling.x,
        )
        return np.hstack([part.reshape(len(points), part[0].size) for part in gains])

    def controller(self, parameters: Vector) -> LQR:
        """An `LQR`, with integral action if any state is held."""
        gains = self._gain_layout.split(parameters)
        n, m = self._task.scaling.model.B.shape
        n_held = len(self._held)
        integral = None
        if self._held:
            integral = Integral.model_construct(
                states=tuple(self._template.states[place] for place in self._held),
                gain=gains.integral_gain.reshape(m, n_held),
                unwinding=gains.unwinding.reshape(n_held, m),
                start=gains.start.reshape(n_held, n),
            )
        return self._template.model_copy(update={"gain": gains.gain.reshape(m, n), "integral": integral})

    def details(self, point: np.ndarray) -> JsonObject:
        """The diagonals of Q and R in the plant's own units, and the number of integrators."""
        scaling = self._task.scaling
        q, r = self._weights(point[None])
        return {
            "Q": (q[0] / scaling.x**2).tolist(),
            "R": (r[0] / scaling.u**2).tolist(),
            "integrators": len(self._held),
        }

    def _weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The diagonals of Q and R in scaled units, with a row for each point."""
        weights = self._point_layout.split(weights_at(points))
        return weights.q, np.column_stack([np.ones(len(points)), weights.r])
