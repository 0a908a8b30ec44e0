"""The model inside a Kalman filter: the augmented state, the steady-state target maps and the dead-time predictor.

All of it follows from the linear plant and the disturbance model. Only the filter's gain is searched.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.controllers.kalman_filter import KalmanFilter
from gym_lyapunov.linear import LinearModel
from gym_lyapunov.synthesis.design_model import sensed_signals, sensor_lags
from gym_lyapunov.tasks import Task

_RANK_TOLERANCE = 1e-10  # of the largest singular value: a pseudo-inverse drops those below it
_SMALLEST_ROW = 1e-10  # added to a row's size, so that a row of zeros can be divided by it


class _Augmented(NamedTuple):
    """The plant, augmented with the lags of its slower sensors and with constant disturbances.

    Attributes:
        a: `KalmanFilter.a`.
        b: `KalmanFilter.b`.
        c: `KalmanFilter.c`.
        with_lags: The matrix from the states of a steady plant to those states and then the lag states.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    with_lags: np.ndarray


class _SteadyMaps(NamedTuple):
    """The matrices of a `KalmanFilter` that solve for a steady plant, which has `(I - A) x = B u + disturbances d`.

    Attributes:
        start: From the first measurements to the augmented state, without disturbances.
        take_over: From the measurements and then the inputs to the augmented state, for a bumpless transfer.
        holding: From the disturbances to the states and then the inputs that keep the held signals at their targets.
    """

    start: np.ndarray
    take_over: np.ndarray
    holding: np.ndarray


class _Predictor(NamedTuple):
    """The matrices that give the state one dead time ahead.

    Attributes:
        b: The input matrix of that predicted state, which moves without dead time.
        ahead: From the present state to it.
        pending: From the past inputs, the newest first, to it.
    """

    b: np.ndarray
    ahead: np.ndarray
    pending: np.ndarray


class KalmanMatrices(NamedTuple):
    """The filter's matrices at one point of the gain schedule, in scaled units.

    Attributes:
        augmented: The model of the augmented state.
        steady: The maps that solve for a steady plant.
        predictor: The prediction over the dead time.
    """

    augmented: _Augmented
    steady: _SteadyMaps
    predictor: _Predictor


class KalmanModel:
    """All of a task's Kalman filter but its gain, at each point of the gain schedule.

    The augmented state z is the plant's states, then those that stand for the lags of slower sensors, and then the
    disturbances.

    Args:
        task: The task.
        models: The plant with its dead time at each point of the schedule, in scaled units, from `design_models`.
        disturbances: The directions in which constant disturbances act on the scaled state, of shape
            (n_states, n_disturbances).
        held: The names of the signals that are to return to their targets under those disturbances.

    Attributes:
        points: The matrices for each of the `models`.
        z_scales: The scale of each entry of z. That of a disturbance is 1.
        y_scales: The scale of each measured state or output.
    """

    def __init__(
        self, task: Task, models: Sequence[LinearModel], disturbances: np.ndarray, held: Sequence[str]
    ) -> None:
        self._task = task
        self._n_disturbances = disturbances.shape[1]
        ages = range(len(models[0].B_delayed))
        self._delays = [age for age in ages if any(model.B_delayed[age].any() for model in models)]
        self._lagged = [name for name, (sections, _) in sensor_lags(task).items() for _ in range(sections)]

        self.points: list[KalmanMatrices] = []
        for model in models:
            augmented = _augmented(task, model, disturbances, self._delays)
            steady = _steady_maps(task, model, disturbances, augmented.with_lags, held)
            self.points.append(KalmanMatrices(augmented, steady, _predictor(model, self._delays)))

        scales = task.scales
        self.z_scales = np.r_[task.scaling.x, [scales[name] for name in self._lagged], np.ones(self._n_disturbances)]
        self.y_scales = np.array([scales[name] for name in sensed_signals(task)])

    def without_gain(self) -> KalmanFilter:
        """Build the filter in the plant's own units, with a Kalman gain of zero."""
        task = self._task
        points = self.points
        x = task.scaling.x
        u = task.scaling.u
        y = self.y_scales
        z = self.z_scales
        return KalmanFilter(
            lagged=tuple(list(task.sensed).index(name) for name in self._lagged),
            delays=tuple(self._delays),
            largest_moves=task.plant.largest_moves,
            a=_unscaled([each.augmented.a for each in points], z, z),
            b=_unscaled([each.augmented.b for each in points], z, np.tile(u, len(self._delays))),
            c=_unscaled([each.augmented.c for each in points], y, z),
            gain=np.zeros((len(points), len(z), len(y))),
            start=_unscaled([each.steady.start for each in points], z, y),
            take_over=_unscaled([each.steady.take_over for each in points], z, np.r_[y, u]),
            holding=_unscaled([each.steady.holding for each in points], np.r_[x, u], np.ones(self._n_disturbances)),
            ahead=_unscaled([each.predictor.ahead for each in points], x, x),
            pending=_unscaled([each.predictor.pending for each in points], x, np.tile(u, max(self._delays))),
        )


def _unscaled(matrices: list[np.ndarray], row_scales: np.ndarray, column_scales: np.ndarray) -> np.ndarray:
    """Stack matrices that are in scaled units, in the plant's own."""
    return np.array([row_scales[:, None] * matrix / column_scales for matrix in matrices])


def _augmented(task: Task, model: LinearModel, disturbances: np.ndarray, delays: list[int]) -> _Augmented:
    """A slower sensor reads its signal through a chain of first-order lags. A disturbance stays constant."""
    n, n_disturbances = disturbances.shape
    m = model.B_delayed.shape[2]
    lags = sensor_lags(task)
    first_disturbance = n + sum(sections for sections, _ in lags.values())
    size = first_disturbance + n_disturbances
    a = np.eye(size)
    a[:n, :n] = model.A
    a[:n, first_disturbance:] = disturbances
    c = []
    with_lags = [np.eye(n)]
    place = n  # of the next lag state
    for name in sensed_signals(task):
        (signal_row,) = model.rows([name])
        source = np.r_[signal_row, np.zeros(size - n)]  # what the next lag reads or, after the last, the sensor
        sections, fraction = lags.get(name, (0, 0.0))
        for _ in range(sections):
            a[place] = (1 - fraction) * a[place] + fraction * source
            source = np.eye(size)[place]
            place += 1
            with_lags.append(signal_row[None])
        c.append(source)
    b = np.vstack([np.hstack(list(model.B_delayed[delays])), np.zeros((size - n, len(delays) * m))])
    return _Augmented(a, b, np.array(c), np.vstack(with_lags))


def _steady_maps(
    task: Task, model: LinearModel, disturbances: np.ndarray, with_lags: np.ndarray, held: Sequence[str]
) -> _SteadyMaps:
    """Solve the steady-state equations by least squares, for each set of unknowns."""
    n, n_disturbances = disturbances.shape
    m = model.B_delayed.shape[2]
    sensed_rows = model.rows(sensed_signals(task))
    held_rows = model.rows(held)
    n_sensed = len(sensed_rows)

    # Each equation is divided by its size, since a short sample makes all of them small.
    sizes = np.abs(np.hstack([np.eye(n) - model.A, model.B])).max(axis=1, keepdims=True) + _SMALLEST_ROW
    by_state = (np.eye(n) - model.A) / sizes
    by_input = model.B / sizes
    by_disturbance = disturbances / sizes

    # The unknowns are x and u, and the held signals are at their targets.
    on_target = np.block([[by_state, -by_input], [held_rows, np.zeros((len(held_rows), m))]])
    holding = np.linalg.pinv(on_target, _RANK_TOLERANCE)[:, :n] @ by_disturbance

    start = np.vstack([with_lags @ np.linalg.pinv(sensed_rows), np.zeros((n_disturbances, n_sensed))])
    if not n_disturbances:
        take_over = np.hstack([start, np.zeros((len(start), m))])
        return _SteadyMaps(start, take_over, holding)

    # The unknowns are x and d, and the sensed signals are at their measurements.
    as_measured = np.block([[by_state, -by_disturbance], [sensed_rows, np.zeros((n_sensed, n_disturbances))]])
    inverse = np.linalg.pinv(as_measured, _RANK_TOLERANCE)
    solution = np.hstack([inverse[:, n:], inverse[:, :n] @ by_input])
    take_over = np.vstack([with_lags @ solution[:n], solution[n:]])
    return _SteadyMaps(start, take_over, holding)


def _predictor(model: LinearModel, delays: list[int]) -> _Predictor:
    """Predict by the longest delay D.

    An input of age j enters through `B_delayed[k]` in k - j samples, and then passes through A another D - 1 - (k - j)
    times.
    """
    n = len(model.A)
    longest = max(delays)
    powers = [np.eye(n)]
    for _ in range(longest):
        powers.append(model.A @ powers[-1])
    pending = [
        sum(powers[longest - 1 - k + age] @ model.B_delayed[k] for k in delays if k >= age)
        for age in range(1, longest + 1)
    ]
    b = np.sum([powers[longest - k] @ model.B_delayed[k] for k in delays], axis=0)
    return _Predictor(b, ahead=powers[-1], pending=np.hstack([np.zeros((n, 0)), *pending]))
