"""An extended Kalman filter of a plant's states and constant disturbances."""

from typing import NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt

from gym_lyapunov.controllers.mpc.model import LocalModel
from gym_lyapunov.errors import InputError, finite_array
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Vector, array
from gym_lyapunov.symbolic.cholesky import symmetric


class SensorLag(Strict):
    """A first-order lag. A chain of them stands for the delay of a sensor, beyond that of the quickest one.

    Attributes:
        signal: The index of the sensor's signal among those that are measured.
        fraction: The fraction of its error that it closes in one sample.
    """

    signal: NonNegativeInt
    fraction: float = Field(gt=0, le=1)


class Belief(NamedTuple):
    """What the filter knows.

    Attributes:
        z: The estimate of the plant's states, then of the lags, and then of the disturbances.
        covariance: That of its error.
    """

    z: Vector
    covariance: Vector


class Signals(NamedTuple):
    """Some states and outputs, at an estimate.

    Attributes:
        values: Of shape (n_signals,).
        jacobian: Their derivatives by the plant's states, of shape (n_signals, n_states).
    """

    values: Vector
    jacobian: Vector


class ExtendedKalmanFilter(Strict):
    """The noise model of the filter. In each sample, call `corrected`, choose the input, and call `advanced`.

    Attributes:
        lags: Those of the slower sensors. Each reads the one before it that has the same signal, or else that signal.
        process_noise: The variance that each entry of z gains in a sample.
        input_noise: The variance of the noise on each input.
        sensor_noise: That on each measured state or output.
        covariance: The one on which the filter settles at the nominal equilibrium, and from which it starts.
    """

    lags: tuple[SensorLag, ...] = ()
    process_noise: Numbers
    input_noise: Numbers
    sensor_noise: Numbers
    covariance: Numbers

    @property
    def size(self) -> int:
        """The number of entries in z."""
        return len(self.process_noise)

    def check(self, n_states: int, n_inputs: int, n_signals: int) -> None:
        """Refuse shapes that do not fit a controller.

        Args:
            n_states: The number of the plant's states.
            n_inputs: The number of inputs.
            n_signals: The number of measured states and outputs.
        """
        size = max(self.process_noise.size, n_states + len(self.lags))
        shapes = {"process_noise": (size,), "input_noise": (n_inputs,), "sensor_noise": (n_signals,)}
        for name, shape in {**shapes, "covariance": (size, size)}.items():
            finite_array(f"estimator.{name}", getattr(self, name), shape)
        if self.sensor_noise.min() <= 0 or any(lag.signal >= n_signals for lag in self.lags):
            raise InputError("the estimator needs a positive noise on each sensor, and lags of its own sensors")

    def output_matrix(self, signals: Signals) -> Vector:
        """Linearise what the sensors read.

        Args:
            signals: The measured states and outputs.

        Returns:
            The derivatives of the measurements by z.
        """
        return self._chained(signals, np.zeros(self.size))[1].jacobian

    def state_matrix(self, signals: Signals, local: LocalModel) -> Vector:
        """Linearise a sample.

        Args:
            signals: The measured states and outputs.
            local: The plant's model.

        Returns:
            The derivatives of the next z by the present one.
        """
        n, n_disturbances = local.by_disturbance.shape
        transition = local.over(1)
        by_disturbance = transition.integral @ local.by_disturbance
        of_the_states = np.hstack([transition.matrix, np.zeros((n, len(self.lags))), by_disturbance])
        of_the_lags = self._chained(signals, np.zeros(self.size))[0].jacobian
        return np.vstack([of_the_states, of_the_lags, np.eye(self.size)[self.size - n_disturbances :]])

    def added_covariance(self, local: LocalModel) -> Vector:
        """Compute the covariance that the noise adds in one sample.

        Args:
            local: The plant's model, through which the inputs' noise acts.

        Returns:
            The matrix.
        """
        effect = local.over(1).integral @ local.by_input
        effect = np.vstack([effect, np.zeros((self.size - len(effect), effect.shape[1]))])
        return self.process_noise[:, None] * np.eye(self.size) + (self.input_noise * effect) @ effect.T

    def update(self, prior: Belief, signals: Signals, measurements: Vector) -> Belief:
        """The measurement update. The sensors' noises are independent, so they are taken in one at a time.

        Args:
            prior: The belief before this sample's measurements.
            signals: The measured states and outputs at that estimate.
            measurements: What the sensors read.

        Returns:
            The belief after them.
        """
        z, covariance = prior
        expected = self._chained(signals, z)[1]
        for measured, value, row, noise in zip(measurements, *expected, self.sensor_noise, strict=True):
            spread = covariance @ row
            gain = spread / (row @ spread + noise)
            z = z + gain * (measured - value - row @ (z - prior.z))
            covariance = _mirrored(covariance - np.outer(gain, spread))
        return Belief(z, covariance)

    def predict(self, belief: Belief, signals: Signals, local: LocalModel, rate: Vector) -> Belief:
        """The time update.

        Args:
            belief: From `corrected`.
            signals: The measured states and outputs at that estimate.
            local: The plant's model there.
            rate: The state's rate of change under the input that was chosen.

        Returns:
            The belief before the next sample's measurements.
        """
        x, _, disturbances = np.split(belief.z, [len(rate), len(rate) + len(self.lags)])
        lags = self._chained(signals, belief.z)[0].values
        z = np.concatenate([x + local.over(1).integral @ rate, lags, disturbances])
        a = self.state_matrix(signals, local)
        return Belief(z, a @ belief.covariance @ a.T + self.added_covariance(local))

    def _chained(self, signals: Signals, z: Vector) -> tuple[Signals, Signals]:
        """The lags in the next sample, and what the sensors read in this one. Both have their Jacobians by z."""
        n = signals.jacobian.shape[1]
        values = list(signals.values)
        rows = list(np.hstack([signals.jacobian, np.zeros((len(values), self.size - n))]))
        lag_values = []
        lag_rows = []
        for place, lag in enumerate(self.lags, n):
            own_row = np.eye(self.size)[place]
            lag_values.append(z[place] + lag.fraction * (values[lag.signal] - z[place]))
            lag_rows.append(own_row + lag.fraction * (rows[lag.signal] - own_row))
            values[lag.signal] = z[place]
            rows[lag.signal] = own_row
        return Signals(array(lag_values), array(lag_rows).reshape(-1, self.size)), Signals(array(values), array(rows))


def _mirrored(matrix: Vector) -> Vector:
    """Exactly symmetric, so that rounding cannot make it lopsided and a trace computes each entry once."""
    return symmetric(matrix[np.triu_indices(len(matrix))])
