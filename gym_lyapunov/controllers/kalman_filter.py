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
    """What the filter knows after this sample's measurements.

    Attributes:
        z: Its whole state, minus the steady-state target without disturbances.
        errors: Of the plant's states, from where they rest under the estimated disturbances.
        disturbance_input: The change of input that makes up for those.
        past_inputs: Of shape (n_past, n_inputs), the newest first.
    """

    z: Vector
    errors: Vector
    disturbance_input: Vector
    past_inputs: Vector


class KalmanFilter(Strict):
    """An estimator that any controller can hold. In each sample, call `correct`, choose the input, and `advance`.

    Its state z is the plant's states, then any that stand for a slow sensor's lag, then the disturbances. Its memory
    is z, and then the past inputs.

    About the steady point, z' = a z + the sum of b[k] u(t - delays[k]), and the measured signals are c z. Every matrix
    has a first axis for the points of the schedule.

    Attributes:
        lagged: For each lag state, the place in y of its sensor.
        largest_moves: How far each input can change in one sample, or 0 if it is free.
        gain: From the innovation to the present estimate.
        start: From the first measurements after a reset to z.
        take_over: From the measurements and then the inputs of a steady plant to z.
        holding: From the loads to the states and then the inputs that keep the targets under them.
        ahead: From the states to the states one dead time later.
        pending: The same from each past input, the newest first.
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
        return int(self.a.shape[-1])

    @property
    def n_past(self) -> int:
        """How many past inputs it keeps."""
        return max(*self.delays, int(self.largest_moves.any()))

    @property
    def n_memory(self) -> int:
        """The size of its memory."""
        return self.size + self.n_past * len(self.largest_moves)

    def check(self, n_points: int, n_states: int, n_signals: int, n_measured: int, n_inputs: int) -> None:
        if self.a.ndim != 3 or not self.delays or max(self.lagged, default=0) >= n_measured:
            raise InputError("the estimator needs a matrix for each point, at least one delay, and lags of its sensors")
        size = self.size
        loads = self.size - n_states - len(self.lagged)
        shapes = {
            "a": (size, size),
            "b": (size, len(self.delays) * n_inputs),
            "c": (n_signals, size),
            "gain": (size, n_signals),
            "start": (size, n_signals),
            "take_over": (size, n_signals + n_inputs),
            "holding": (n_states + n_inputs, loads),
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
        return self._memory(self._at_rest(steady) + errors @ steady.at(self.start).T, u)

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
        return self._memory(self._at_rest(steady) + known @ steady.at(self.take_over).T, u)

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
        prior = memory[: self.size] - self._at_rest(steady)
        innovation = errors - prior @ steady.at(self.c).T
        z = prior + innovation @ steady.at(self.gain).T
        disturbances = self.disturbances(z)
        shift = disturbances @ steady.at(self.holding).T if len(disturbances) else np.zeros(n + len(steady.u))
        past_inputs = memory[self.size :].reshape(self.n_past, len(steady.u))
        return StateEstimate(z, z[:n] - shift[:n], shift[n:], past_inputs)

    def predict(self, steady: SteadyStateTarget, estimate: StateEstimate) -> Vector:
        """The errors of the states about `steady` one dead time after this `estimate`, of shape (n_states,)."""
        if not max(self.delays):
            return estimate.errors
        on_their_way = estimate.past_inputs[: max(self.delays)] - (steady.u + estimate.disturbance_input)
        return estimate.errors @ steady.at(self.ahead).T + on_their_way.ravel() @ steady.at(self.pending).T

    def within_slew(self, estimate: StateEstimate, u: Vector) -> Vector:
        """The input `u` as far as the actuators can move from the last one in `estimate`."""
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
        z = self._at_rest(steady) + estimate.z @ steady.at(self.a).T + arriving @ steady.at(self.b).T
        return np.concatenate([z, by_age[:-1].ravel()])

    def disturbances(self, memory: Vector) -> Vector:
        """The estimated disturbances in `memory`."""
        return memory[self.size - self.holding.shape[-1] : self.size]

    def _at_rest(self, steady: SteadyStateTarget) -> Vector:
        """z without disturbances."""
        known = [*steady.x, *steady.y[list(self.lagged)]]
        return array([*known, *np.zeros(self.size - len(known))])

    def _memory(self, z: Vector, u: Vector) -> Vector:
        return array([*z, *np.tile(u, self.n_past)])
