"""Saturated linear feedback of the state, or of its estimate."""

from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.controllers.base import NO_MEMORY, Controller, frame
from gym_lyapunov.controllers.feedforward import SteadyStateTarget
from gym_lyapunov.controllers.kalman_filter import KalmanFilter, ReferenceFilter, StateEstimate
from gym_lyapunov.errors import InputError, finite_array, require_known
from gym_lyapunov.linear.riccati import riccati
from gym_lyapunov.plants import OperatingPoint, Plant
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Vector, array


class Integral(Strict):
    """The integrals of some states' errors, and what they add to the input.

    Attributes:
        gain: From the integrals to the inputs.
        unwinding: From the inputs' excess over their limits to the integrals' rates. This is the anti-windup.
        start: From the first x - rest_state to the first integrals. It spares a run that starts away from the target
            the overshoot which would bring its integral back to zero.
    """

    states: tuple[str, ...]
    gain: Numbers
    unwinding: Numbers
    start: Numbers


class _Memory(NamedTuple):
    """Of a regulator with an estimator."""

    z: Vector
    past: Vector  # the inputs, the newest first
    shaped: Vector  # the targets


class LQR(Controller):
    """u = the input at rest - gain (x - the state at rest), within the input limits.

    It reads every state, and may have `integral` action. Or it has an `estimator`, whose loads then give the integral
    action; and it follows its targets through any `shaping`. With a schedule, `gain` may have a matrix for each point.
    """

    kind: Literal["lqr"] = "lqr"
    gain: Numbers
    integral: Integral | None = None
    estimator: KalmanFilter | None = None
    shaping: ReferenceFilter | None = None

    @classmethod
    def design(cls, plant: Plant, Q: ArrayLike, R: ArrayLike, rest: OperatingPoint | None = None) -> Self:
        """The regulator of the sampled linearisation. Q and R are matrices or their diagonals."""
        rest = rest or plant.rest()
        q, r = _weights("Q", Q, plant.n_states), _weights("R", R, plant.n_inputs)
        a, b = plant.linearise(rest)
        try:
            gain, _ = riccati(a, b, q, r)
        except InputError:
            riccati(a, b, np.eye(len(q)), np.eye(len(r)))  # this fails too if the plant is the cause
            unweighted = ", ".join(name for name, weight in zip(plant.states, np.diag(q), strict=True) if not weight)
            raise InputError(
                "Q leaves a drifting or undamped mode without weight, so the regulator would not bring it to rest. "
                f"Give {unweighted or 'every state'} a weight above zero, on a scale with the rest of Q and R."
            ) from None
        return cls(**frame(plant, rest), gain=gain)

    @property
    def gains(self) -> Vector:
        """With a first axis for the points of the schedule."""
        return self.gain if self.gain.ndim == 3 else self.gain[None]

    def _check(self) -> None:
        n, m = len(self.states), len(self.inputs)
        self._require_shapes(gain=(self.n_points, m, n) if self.gain.ndim == 3 else (m, n))
        if self.estimator is not None:
            self.estimator.check(self.n_points, n, len(self.signal_places), len(self.measured), m)
        elif unmeasured := [name for name in self.states if name not in self.measured]:
            raise InputError(f"state feedback without an estimator needs a sensor on {', '.join(unmeasured)}")
        if (integral := self.integral) is not None:
            require_known("state", integral.states, self.states)
            size = len(integral.states)
            for name, shape in {"gain": (m, size), "unwinding": (size, m), "start": (size, n)}.items():
                finite_array(f"integral.{name}", getattr(integral, name), shape)
        if (self.estimator is None and self.shaping is not None) or (self.estimator and self.integral):
            raise InputError("shaping needs an estimator, and integral action must not have one")
        if self.shaping is not None and not len(self.shaping.time) == len(self.shaping.rate) == len(self.targets):
            raise InputError("shaping needs a time and a rate for each target")

    def _initial(self, reading: Vector) -> Vector:
        if self.estimator is None:
            return NO_MEMORY if self.integral is None else (self._x(reading) - self.rest_state) @ self.integral.start.T
        if self.shaping is not None:
            reading = self._on_target(reading)
        steady, (y, target) = self.steady(reading), np.split(reading, [len(self.measured)])
        z = self.estimator.at_rest(steady) + self._errors(y, steady) @ steady.at(self.estimator.start).T
        return self._memory(self.estimator, z, self.rest_input, target)

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        if self.shaping is not None and self.shaping.at_take_over:
            reading = self._on_target(reading)
        steady, (y, target) = self.steady(reading), np.split(reading, [len(self.measured)])
        if self.estimator is not None:
            known = np.concatenate([self._errors(y, steady), u - steady.u])
            z = self.estimator.at_rest(steady) + known @ steady.at(self.estimator.take_over).T
            return self._memory(self.estimator, z, u, target)
        if self.integral is None:
            return NO_MEMORY
        missing, gain = u - self._demand(reading, np.zeros(len(self.integral.states))), self.integral.gain
        return np.linalg.solve(gain.T @ gain, missing @ gain)

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        if self.estimator is not None:
            return self._estimated_law(self.estimator, reading, memory, None)
        u, integral = self._demand(reading, memory), self.integral
        if integral is None:
            return u, memory
        errors = (self.steady(reading).x - self._x(reading))[[self.states.index(name) for name in integral.states]]
        return u, memory + self.dt * (errors - (u - self.limit(u)) @ integral.unwinding.T)

    def corrected(self, reading: Vector, memory: Vector, change: Vector) -> tuple[Vector, Vector]:
        """An estimator must know the whole input, or it would take the change for a load."""
        if self.estimator is None or type(self)._law is not LQR._law:
            return super().corrected(reading, memory, change)
        return self._estimated_law(self.estimator, self.whole(reading), memory, change)

    def _estimate(self, reading: Vector, memory: Vector) -> Vector:
        if self.estimator is None:
            return super()._estimate(reading, memory)
        now, steady, estimate = self._observed(self.estimator, reading, memory)
        left_to_go = reading[len(self.measured) :][: len(now.shaped)] - now.shaped
        return array([*self.estimator.predicted(steady, estimate, now.past), *left_to_go, *estimate.load_input])

    @property
    def n_errors(self) -> int:
        return super().n_errors - (0 if self.estimator is None else len(self.inputs))

    def disturbances(self, memory: Vector) -> Vector:
        if self.estimator is None:
            return memory
        return memory[len(self.states) + len(self.estimator.lagged) : self.estimator.size]

    def _x(self, reading: Vector) -> Vector:
        return reading[..., [self.measured.index(name) for name in self.states]]

    def _demand(self, reading: Vector, integrals: Vector) -> Vector:
        steady = self.steady(reading)
        u = steady.u - (self._x(reading) - steady.x) @ steady.at(self.gains).T
        if self.integral is None:
            return u
        return u + (integrals - (steady.x - self.rest_state) @ self.integral.start.T) @ self.integral.gain.T

    def _errors(self, y: Vector, steady: SteadyStateTarget) -> Vector:
        return (y - steady.y)[self.signal_places]

    def _memory(self, estimator: KalmanFilter, z: Vector, u: Vector, target: Vector) -> Vector:
        return array([*z, *np.tile(u, estimator.n_past), *(() if self.shaping is None else target)])

    def _observed(
        self, estimator: KalmanFilter, reading: Vector, memory: Vector
    ) -> tuple[_Memory, SteadyStateTarget, StateEstimate]:
        z, past, shaped = np.split(memory, np.cumsum([estimator.size, estimator.n_past * len(self.inputs)]))
        y, target = np.split(reading, [len(self.measured)])
        if self.shaping is not None:
            target = shaped = self.shaping(shaped, target, self.dt)
        steady = self.steady(np.concatenate([y, target]))
        now = _Memory(z, past.reshape(estimator.n_past, len(self.inputs)), shaped)
        return now, steady, estimator.corrected(steady, z, self._errors(y, steady))

    def _estimated_law(
        self, estimator: KalmanFilter, reading: Vector, memory: Vector, change: Vector | None
    ) -> tuple[Vector, Vector]:
        now, steady, estimate = self._observed(estimator, reading, memory)
        predicted = estimator.predicted(steady, estimate, now.past)
        u = self.limit(steady.u + estimate.load_input - predicted @ steady.at(self.gains).T)
        if change is not None:
            u = self.limit(u + change)
        if estimator.largest_moves.any():
            moves = estimator.largest_moves
            u = np.where(moves > 0, np.clip(u, now.past[0] - moves, now.past[0] + moves), u)
        inputs = np.concatenate([u[None], now.past])
        return u, np.concatenate([estimator.advanced(steady, estimate, inputs), inputs[:-1].ravel(), now.shaped])


def _weights(name: str, value: ArrayLike, size: int) -> np.ndarray:
    matrix = finite_array(name, value if np.ndim(value) == 2 else np.diag(np.atleast_1d(value)), (size, size))
    lowest = np.linalg.eigvalsh(matrix)[0]
    if not np.allclose(matrix, matrix.T) or lowest < -1e-12 * np.abs(matrix).max() or (name == "R" and lowest <= 0):
        raise InputError(f"{name} must be symmetric and positive {'' if name == 'R' else 'semi'}definite")
    return matrix
