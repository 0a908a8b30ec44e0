"""An estimator of a plant's states and loads, which also predicts over its dead time."""

from typing import NamedTuple

import numpy as np
from pydantic import NonNegativeInt

from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.errors import InputError, finite_array
from gym_lyapunov.schema import NotNegative, Numbers, Positive, Strict
from gym_lyapunov.symbolic import Vector, array


class ReferenceFilter(Strict):
    """Each target is followed through a first-order lag of `time` seconds, and no faster than `rate` per second.

    After a reset, it sets off from where the plant is. With `at_take_over`, it does so at a take-over too.
    """

    time: tuple[NotNegative, ...]
    rate: tuple[Positive, ...]
    at_take_over: bool = False

    def __call__(self, shaped: Vector, target: Vector, dt: float) -> Vector:
        most = dt * array(self.rate)
        return shaped + np.clip(dt / (dt + array(self.time)) * (target - shaped), -most, most)


class StateEstimate(NamedTuple):
    whole: Vector  # less the steady point without loads
    errors: Vector  # of the plant's states, from where they rest under the loads
    load_input: Vector  # what the loads call for


class KalmanFilter(Strict):
    """Its state z is the plant's states, then any that stand for a slow sensor's lag, then the loads.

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

    def check(self, n_points: int, n_states: int, n_signals: int, n_measured: int, n_inputs: int) -> None:
        if self.a.ndim != 3 or not self.delays or max(self.lagged, default=0) >= n_measured:
            raise InputError("the estimator needs a matrix for each point, at least one delay, and lags of its sensors")
        size, loads = self.size, self.size - n_states - len(self.lagged)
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

    def at_rest(self, steady: SteadyStateTarget) -> Vector:
        """z without loads."""
        known = [*steady.x, *steady.y[list(self.lagged)]]
        return array([*known, *np.zeros(self.size - len(known))])

    def corrected(self, steady: SteadyStateTarget, z: Vector, errors: Vector) -> StateEstimate:
        """After reading these errors of the measured signals."""
        n, z = len(steady.x), z - self.at_rest(steady)
        z = z + (errors - z @ steady.at(self.c).T) @ steady.at(self.gain).T
        loads = z[n + len(self.lagged) :]
        shift = loads @ steady.at(self.holding).T if len(loads) else np.zeros(n + len(steady.u))
        return StateEstimate(z, z[:n] - shift[:n], shift[n:])

    def predicted(self, steady: SteadyStateTarget, estimate: StateEstimate, past: Vector) -> Vector:
        """The states' errors once the inputs that are on their way have arrived."""
        if not max(self.delays):
            return estimate.errors
        on_their_way = past[: max(self.delays)] - (steady.u + estimate.load_input)
        return estimate.errors @ steady.at(self.ahead).T + on_their_way.ravel() @ steady.at(self.pending).T

    def advanced(self, steady: SteadyStateTarget, estimate: StateEstimate, inputs: Vector) -> Vector:
        """z at the next sample. `inputs` has a row for each age."""
        arriving = (inputs[list(self.delays)] - steady.u).ravel()
        return self.at_rest(steady) + estimate.whole @ steady.at(self.a).T + arriving @ steady.at(self.b).T
