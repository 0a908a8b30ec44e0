"""A steady-state Kalman filter of a plant's states and constant disturbances, with a predictor over dead time."""

from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.errors import InputError, finite_array
from gym_lyapunov.plants.actuators import slew_limited
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Vector, array


class StateEstimate(NamedTuple):
    """A Kalman filter's estimate after this sample's measurements.

    Attributes:
        z: The filter's whole state, minus the steady-state target without disturbances.
        errors: The plant's states, minus their equilibrium under the estimated disturbances.
        disturbance_input: The change of input that cancels those disturbances, of shape (n_inputs,).
        past_inputs: The inputs of earlier samples, of shape (n_past, n_inputs), the newest first.
    """

    z: Vector
    errors: Vector
    disturbance_input: Vector
    past_inputs: Vector


class KalmanFilter(Strict):
    """An estimator that any controller can hold. In each sample, call `correct`, choose the input, and `advance`.

    Its state z is the plant's states, then any that stand for a slow sensor's lag, then the disturbances. Its memory is
    z, and then the past inputs.

    In deviations from the equilibrium, `z[t+1] = a z[t] + sum of b[k] u[t - delays[k]]`, and the measured states and
    outputs are `c z`. Every matrix has a first axis for the points of the schedule, which the shapes below leave out.

    Attributes:
        lagged: For each lag state, the index in y of its sensor.
        delays: The ages, in samples, of the inputs that act on z.
        largest_moves: How far each input can change in one sample, or 0 if it has no slew limit.
        a: The state matrix, of shape (size, size).
        b: The input matrices of all `delays` side by side, of shape (size, len(delays) n_inputs).
        c: The output matrix, of shape (n_signals, size).
        gain: The Kalman gain, from the innovation to the present estimate, of shape (size, n_signals).
        start: The matrix from the first measurements after a reset to z.
        take_over: For a bumpless transfer, the matrix from the measurements and then the inputs of a steady plant to z.
        holding: The matrix from the disturbances to the states and then the inputs that keep the set-points under them.
        ahead: The predictor's matrix from the states to the states one dead time later.
        pending: The predictor's matrix from the past inputs, the newest first, to those later states.

    Example:
        An estimator of `y[t+1] = 0.9 y[t] + 0.1 u[t]`, without disturbance states:

        >>> import numpy as np
        >>> from gym_lyapunov import KalmanFilter, Plant, frame
        >>> estimator = KalmanFilter(
        ...     delays=[0], largest_moves=[0], a=[[[0.9]]], b=[[[0.1]]], c=[[[1]]], gain=[[[0.5]]], start=[[[1]]],
        ...     take_over=[[[1, 0]]], holding=np.zeros((1, 2, 0)), ahead=[[[1]]], pending=np.zeros((1, 1, 0)),
        ... )
        >>> lag = Plant(lambda x, u: u - x, dt=0.1, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        >>> steady = frame(lag).steady(np.zeros(1))
        >>> estimate = estimator.correct(steady, memory=np.zeros(1), errors=np.array([2.0]))
        >>> estimate.errors.tolist(), estimator.advance(steady, estimate, u=np.zeros(1)).tolist()
        ([1.0], [0.9])
    """

    lagged: tuple[NonNegativeInt, ...] = ()
    delays: tuple[NonNegativeInt, ...]
    largest_moves: Numbers
    a: Numbers
    b: Numbers
    c: Numbers
    gain: Numbers
    start: Numbers
    take_over: Numbers
    holding: Numbers
    ahead: Numbers
    pending: Numbers

    @property
    def size(self) -> int:
        """The number of entries in z."""
        return int(self.a.shape[-1])

    @property
    def n_past(self) -> int:
        """The number of past samples whose inputs it keeps, for the dead time and the slew limit."""
        return max(*self.delays, int(self.largest_moves.any()))

    @property
    def n_memory(self) -> int:
        """The number of entries in its memory."""
        return self.size + self.n_past * len(self.largest_moves)

    def check(self, n_points: int, n_states: int, n_signals: int, n_measured: int, n_inputs: int) -> None:
        """Refuse matrices whose shapes do not fit a controller.

        Args:
            n_points: The number of points in the gain schedule.
            n_states: The number of the plant's states.
            n_signals: The number of measured states and outputs.
            n_measured: The number of all measurements, with the measured parameters.
            n_inputs: The number of inputs.
        """
        if self.a.ndim != 3 or not self.delays or max(self.lagged, default=0) >= n_measured:
            raise InputError("the estimator needs a matrix for each point, at least one delay, and lags of its sensors")
        size = self.size
        n_disturbances = self.size - n_states - len(self.lagged)
        shapes = {
            "a": (size, size),
            "b": (size, len(self.delays) * n_inputs),
            "c": (n_signals, size),
            "gain": (size, n_signals),
            "start": (size, n_signals),
            "take_over": (size, n_signals + n_inputs),
            "holding": (n_states + n_inputs, n_disturbances),
            "ahead": (n_states, n_states),
            "pending": (n_states, max(self.delays) * n_inputs),
        }
        finite_array("estimator.largest_moves", self.largest_moves, (n_inputs,))
        for name, shape in shapes.items():
            finite_array(f"estimator.{name}", getattr(self, name), (n_points, *shape))

    def initial(self, steady: SteadyStateTarget, errors: Vector, u: Vector) -> Vector:
        """The memory after a reset, with no disturbances.

        Args:
            steady: The steady-state target.
            errors: The first measured signals, minus their values there.
            u: The input that is taken to have acted so far.

        Returns:
            The memory, of shape (n_memory,).
        """
        z = self._undisturbed_equilibrium(steady) + errors @ steady.at(self.start).T
        return self._memory(z, u)

    def in_steady_state(self, steady: SteadyStateTarget, errors: Vector, u: Vector) -> Vector:
        """The memory for a bumpless transfer: with the disturbances under which `u` holds the plant where it is.

        Args:
            steady: The steady-state target.
            errors: The measured signals, minus their values there.
            u: The input that has acted so far.

        Returns:
            The memory, of shape (n_memory,).
        """
        known = np.concatenate([errors, u - steady.u])
        z = self._undisturbed_equilibrium(steady) + known @ steady.at(self.take_over).T
        return self._memory(z, u)

    def correct(self, steady: SteadyStateTarget, memory: Vector, errors: Vector) -> StateEstimate:
        """The measurement update.

        Args:
            steady: The steady-state target.
            memory: From the sample before.
            errors: The measured signals, minus their values at the target.

        Returns:
            The estimate at this sample.
        """
        n = len(steady.x)
        prior = memory[: self.size] - self._undisturbed_equilibrium(steady)
        innovation = errors - prior @ steady.at(self.c).T
        z = prior + innovation @ steady.at(self.gain).T
        disturbances = self.disturbances(z)
        shift = disturbances @ steady.at(self.holding).T if len(disturbances) else np.zeros(n + len(steady.u))
        past_inputs = memory[self.size :].reshape(self.n_past, len(steady.u))
        return StateEstimate(z, z[:n] - shift[:n], shift[n:], past_inputs)

    def predict(self, steady: SteadyStateTarget, estimate: StateEstimate) -> Vector:
        """Predict the state one dead time ahead, when this sample's input will arrive.

        Args:
            steady: The steady-state target.
            estimate: From `correct`.

        Returns:
            The predicted state minus its equilibrium under the estimated disturbances, of shape (n_states,).
        """
        if not max(self.delays):
            return estimate.errors
        in_transit = estimate.past_inputs[: max(self.delays)] - (steady.u + estimate.disturbance_input)
        return estimate.errors @ steady.at(self.ahead).T + in_transit.ravel() @ steady.at(self.pending).T

    def within_slew(self, estimate: StateEstimate, u: Vector) -> Vector:
        """Apply the actuators' slew limits to an input.

        Args:
            estimate: From `correct`. It holds the last input.
            u: The wanted input, of shape (n_inputs,).

        Returns:
            The nearest input that the actuators can reach in this sample.
        """
        if not self.largest_moves.any():
            return u
        return array([slew_limited(*each) for each in zip(u, estimate.past_inputs[0], self.largest_moves, strict=True)])

    def advance(self, steady: SteadyStateTarget, estimate: StateEstimate, u: Vector) -> Vector:
        """The time update.

        Args:
            steady: The steady-state target.
            estimate: From `correct`.
            u: This sample's input, within its limits and its slew. Using that is also the anti-windup.

        Returns:
            The memory for the next sample.
        """
        by_age = np.concatenate([u[None], estimate.past_inputs])
        arriving = (by_age[list(self.delays)] - steady.u).ravel()
        z = self._undisturbed_equilibrium(steady) + estimate.z @ steady.at(self.a).T + arriving @ steady.at(self.b).T
        return np.concatenate([z, by_age[:-1].ravel()])

    def disturbances(self, memory: Vector) -> Vector:
        """Select the estimated disturbances.

        Args:
            memory: The filter's memory, or any vector that begins with z.

        Returns:
            The last entries of z, one for each disturbance.
        """
        return memory[self.size - self.holding.shape[-1] : self.size]

    def _undisturbed_equilibrium(self, steady: SteadyStateTarget) -> Vector:
        """The value of z at the steady-state target, without disturbances."""
        known = [*steady.x, *steady.y[list(self.lagged)]]
        return array([*known, *np.zeros(self.size - len(known))])

    def _memory(self, z: Vector, u: Vector) -> Vector:
        return array([*z, *np.tile(u, self.n_past)])
