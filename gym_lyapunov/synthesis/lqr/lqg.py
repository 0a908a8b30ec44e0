"""The searched weights and noise levels of an LQG, for a loop with sensors, set-points, disturbances or dead time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gym_lyapunov.arrays import between
from gym_lyapunov.controllers import LQG
from gym_lyapunov.controllers.reference_filter import ReferenceFilter
from gym_lyapunov.files import JsonObject
from gym_lyapunov.linear import LinearModel, linearize
from gym_lyapunov.linear.riccati import kalman_gains, riccati_gains
from gym_lyapunov.symbolic import Layout, Vector
from gym_lyapunov.synthesis.lqr.kalman_model import KalmanMatrices, KalmanModel
from gym_lyapunov.synthesis.optimizer.tuning import Parametrization, weights_at
from gym_lyapunov.synthesis.schedule import GainSchedule
from gym_lyapunov.tasks import Task

# The searched ranges.
_MOST_SEPARATE = 3  # disturbances or sensors; more of them share one noise level
_NOISE_DECADES = 14  # over which the process noise is searched
_SHORTEST_FILTER_TIME = 0.05  # in samples: the time constant of the reference filter
_LONGEST_FILTER_TIME = 0.25  # in runs
_SLOWEST_FILTER_RATE = 0.5  # in scales per run: the rate limit of the reference filter
_FASTEST_FILTER_RATE = 2  # in scales per sample

# The first guesses, in coordinates of the unit cube.
_GUESSED_WEIGHTS = (-0.2, -0.1, 0, 0.1)  # from the middle
_GUESSED_NOISES = (-0.25, -0.1, 0.05, 0.2)  # from the middle
_STATE_NOISE_DROP = 0.2  # below the other noises
_GUESSED_FILTER_TIME = 0.2  # which is short
_GUESSED_FILTER_RATE = 1.0  # which is the fastest

_MOST_CORNERS = 16  # at which the effect of the uncertain parameters is sampled
_NEGLIGIBLE_CHANGE = 1e-10  # of an entry of A, in scaled units


class _Point(NamedTuple):
    """A point of the search. Each entry lies between 0 and 1, on a logarithmic scale.

    Attributes:
        q: The weight on each state and output.
        r: The weight on each input but the first. Only the ratios matter, so that one's stays 1.
        input_noise: The variance of the process noise that enters with the inputs.
        state_noise: The variance of the process noise on every state.
        disturbance_noise: The variance of the random walk of each disturbance, or of all of them.
        sensor_noise: The variance of each sensor but the first, whose own stays 1. It is empty for many sensors.
        robustness: Further weight, and further noise, in the directions in which the uncertain parameters act.
        filter_time: The reference filter's time constant for each set-point.
        filter_rate: Its rate limit for each set-point.
    """

    q: Vector
    r: Vector
    input_noise: Vector
    state_noise: Vector
    disturbance_noise: Vector
    sensor_noise: Vector
    robustness: Vector
    filter_time: Vector
    filter_rate: Vector


class _Gains(NamedTuple):
    """The controller's parameters, flattened and in the plant's own units.

    Attributes:
        regulator: The state feedback at each point of the schedule.
        estimator: The Kalman gain at each point of the schedule.
        filter_time: `ReferenceFilter.time`.
        filter_rate: `ReferenceFilter.rate`.
    """

    regulator: Vector
    estimator: Vector
    filter_time: Vector
    filter_rate: Vector


class _Uncertainty(NamedTuple):
    """Where the parameters that are not measured act, from the changes dA that they cause at the corners.

    Each matrix has a trace of 1, or is zero if they change nothing.

    Attributes:
        weight: The sum of `dA' dA`: the directions of the state that excite the model's error.
        noise: The sum of `dA dA'`: the directions in which that error moves the state.
    """

    weight: np.ndarray
    noise: np.ndarray


class LQGWeights(Parametrization):
    """An LQR on the state one dead time ahead, with a Kalman filter that also estimates constant disturbances.

    If scenarios move set-points, a reference filter is searched too.

    Args:
        schedule: The task and its local models.
        disturbances: The directions in which constant disturbances act on the scaled state, of shape
            (n_states, n_disturbances). With no columns, the controller has no integral action.
        held: The names of the signals that are to return to their targets under those disturbances.
    """

    def __init__(self, schedule: GainSchedule, disturbances: np.ndarray, held: Sequence[str]) -> None:
        task = schedule.task
        models = schedule.models
        self._variable = schedule.variable
        n, m = task.scaling.model.B.shape
        self._task = task
        self._models = models
        self._n_disturbances = disturbances.shape[1]
        self._kalman = KalmanModel(task, models, disturbances, held)
        self._uncertainty = _uncertainty(task)
        self._template = LQG(**task.frame, gain=np.zeros((m, n)), estimator=self._kalman.without_gain())

        targets = self._template.targets if task.scenarios else ()
        scales = task.scales
        self._target_scales = np.array([scales[name] for name in targets])
        n_sensed = len(self._kalman.y_scales)
        self._point_layout = Layout(
            _Point,
            q=n + len(task.outputs),
            r=m - 1,
            input_noise=1,
            state_noise=1,
            disturbance_noise=self._n_disturbances if self._n_disturbances <= _MOST_SEPARATE else 1,
            sensor_noise=n_sensed - 1 if n_sensed <= _MOST_SEPARATE else 0,
            robustness=2 if self._uncertainty.weight.any() else 0,
            filter_time=len(targets),
            filter_rate=len(targets),
        )
        self._gain_layout = Layout(
            _Gains,
            regulator=len(models) * m * n,
            estimator=len(models) * len(self._kalman.z_scales) * n_sensed,
            filter_time=len(targets),
            filter_rate=len(targets),
        )
        self.n_parameters = self._gain_layout.size
        self.complexity = self._n_disturbances + bool(schedule.variable)

    def guesses(self) -> np.ndarray:
        """Equal weights and a fast reference filter, at several speeds of the regulator and of the estimator."""
        middle = self._point_layout.split(np.full(self._point_layout.size, 0.5))
        plain = middle._replace(
            robustness=np.zeros_like(middle.robustness),
            filter_time=np.full_like(middle.filter_time, _GUESSED_FILTER_TIME),
            filter_rate=np.full_like(middle.filter_rate, _GUESSED_FILTER_RATE),
        )
        rows = []
        for weight in _GUESSED_WEIGHTS:
            for noise in _GUESSED_NOISES:
                guess = plain._replace(
                    q=middle.q + weight,
                    input_noise=middle.input_noise + noise,
                    state_noise=middle.state_noise + noise - _STATE_NOISE_DROP,
                    disturbance_noise=middle.disturbance_noise + noise,
                )
                rows.append(self._point_layout.join(guess))
        return np.array(rows)

    def parameters(self, points: np.ndarray) -> np.ndarray:
        """The gains that the two Riccati equations give for each point, and the settings of its reference filter."""
        task = self._task
        kalman = self._kalman
        count = len(points)
        point = self._point_layout.split(points)
        schedule = zip(self._models, kalman.points, strict=True)
        regulators = np.stack([self._regulator_gains(model, matrices, point) for model, matrices in schedule], axis=1)
        estimators = np.stack([self._kalman_gains(matrices, point) for matrices in kalman.points], axis=1)
        dt = task.plant.dt
        run_time = task.tuning_steps * dt
        time_range = (_SHORTEST_FILTER_TIME * dt, _LONGEST_FILTER_TIME * run_time)
        rate_range = (_SLOWEST_FILTER_RATE / run_time, _FASTEST_FILTER_RATE / dt)
        gains = _Gains(
            regulator=task.scaling.physical(regulators).reshape(count, -1),
            estimator=(kalman.z_scales[:, None] * estimators / kalman.y_scales).reshape(count, -1),
            filter_time=between(point.filter_time, time_range),
            filter_rate=self._target_scales * between(point.filter_rate, rate_range),
        )
        return self._gain_layout.join(gains)

    def controller(self, parameters: Vector) -> LQG:
        """An `LQG`, whose gains are scheduled if there are several models."""
        gains = self._gain_layout.split(parameters)
        template = self._template
        regulator = gains.regulator.reshape(len(self._models), *template.gain.shape)
        kalman_gain = gains.estimator.reshape(template.estimator.gain.shape)
        estimator = template.estimator.model_copy(update={"gain": kalman_gain})
        reference_filter = None
        if len(gains.filter_time):
            reference_filter = ReferenceFilter.model_construct(
                time=tuple(gains.filter_time), rate=tuple(gains.filter_rate), at_take_over=True
            )
        gain = regulator if len(regulator) > 1 else regulator[0]
        return template.model_copy(update={"gain": gain, "estimator": estimator, "shaping": reference_filter})

    def details(self, point: np.ndarray) -> JsonObject:
        """The number of integrators, which is that of the estimated disturbances, and any scheduling signal."""
        return {"integrators": self._n_disturbances} | ({"schedule": self._variable} if self._variable else {})

    def _regulator_gains(self, model: LinearModel, matrices: KalmanMatrices, point: _Point) -> np.ndarray:
        """Each candidate's feedback of the predicted state, at one point of the schedule and in scaled units."""
        signal_rows = model.rows([*model.states, *model.outputs])
        q = signal_rows.T @ (weights_at(point.q)[:, :, None] * signal_rows)
        if point.robustness.size:
            q = q + weights_at(point.robustness[:, 0, None, None]) * self._uncertainty.weight
        r = np.column_stack([np.ones(len(q)), weights_at(point.r)])
        return riccati_gains(model.A, matrices.predictor.b, q, r[:, None] * np.eye(r.shape[1]))

    def _kalman_gains(self, matrices: KalmanMatrices, point: _Point) -> np.ndarray:
        """Each candidate's Kalman gain, at one point of the schedule and in scaled units.

        Noise is scaled by what a unit input does in a sample, so that the ranges suit any sampling rate.
        """
        augmented = matrices.augmented
        count = len(point.q)
        n, m = matrices.predictor.b.shape
        size = len(augmented.a)
        n_sensed = len(augmented.c)
        by_input = augmented.b[:n].reshape(n, -1, m).sum(axis=1)  # over all delays
        unit = np.abs(by_input).max() ** 2

        def variance(fractions: np.ndarray) -> np.ndarray:
            return weights_at(fractions, _NOISE_DECADES)

        process = np.zeros((count, size, size))
        process[:, :n, :n] = variance(point.input_noise[..., None]) * (by_input @ by_input.T)
        process[:, :n, :n] += variance(point.state_noise[..., None]) * unit * np.eye(n)
        if point.robustness.size:
            process[:, :n, :n] += variance(point.robustness[:, 1, None, None]) * unit * self._uncertainty.noise
        disturbances = np.arange(size - self._n_disturbances, size)
        process[:, disturbances, disturbances] = variance(point.disturbance_noise) * unit / self._task.tuning_steps
        sensors = np.ones((count, n_sensed))
        sensors[:, 1 : 1 + point.sensor_noise.shape[1]] = weights_at(point.sensor_noise)
        return kalman_gains(augmented.a, augmented.c, process, sensors[:, None] * np.eye(n_sensed))


def _uncertainty(task: Task) -> _Uncertainty:
    n = task.plant.n_states
    corners = task.corner_points.thinned(_MOST_CORNERS)
    is_measured = [name in task.measured_parameters for name in task.varied]
    params = np.where(is_measured, corners.params[0], corners.params)  # the first corner point is the nominal one
    models = task.scaling.scaled(linearize(task.plant, replace(corners, params=params), task.outputs, dead_time=False))
    changes = np.nan_to_num(models.A - models.A[0])
    if np.abs(changes).max() < _NEGLIGIBLE_CHANGE:
        return _Uncertainty(np.zeros((n, n)), np.zeros((n, n)))
    weight = (changes.mT @ changes).sum(axis=0)
    noise = (changes @ changes.mT).sum(axis=0)
    return _Uncertainty(weight / np.trace(weight), noise / np.trace(noise))
