"""Saturated linear feedback of the measured state, with or without integral action."""

from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from gym_lyapunov.controllers.base import NO_MEMORY, Controller
from gym_lyapunov.controllers.interface import frame
from gym_lyapunov.controllers.registry import is_built_in
from gym_lyapunov.errors import InputError, finite_array, require_known
from gym_lyapunov.linear import linearize
from gym_lyapunov.linear.riccati import riccati
from gym_lyapunov.plants import Plant
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Vector
from gym_lyapunov.trim import OperatingPoint, find_operating_point

_ROUNDING = 1e-12  # of a weight matrix's largest entry: an eigenvalue that is less negative counts as zero


class Integral(Strict):
    """Integral action for state feedback: the integrals of some states' errors, and what they add to the input.

    Attributes:
        states: The names of the states whose errors, the equilibrium minus the state, are integrated.
        gain: The matrix from the integrals to the inputs, of shape (n_inputs, n_integrals).
        unwinding: The anti-windup matrix, from the inputs' excess over their limits to the integrals' rates, of shape
            (n_integrals, n_inputs).
        start: The matrix from the first `x - rest_state` to the first integrals, of shape (n_integrals, n_states). It
            spares a run that starts away from the set-point the overshoot which would bring its integral back to zero.
    """

    states: tuple[str, ...]
    gain: Numbers
    unwinding: Numbers
    start: Numbers


class StateFeedback(Controller):
    """What `LQR` and `LQG` have in common.

    Attributes:
        gain: The state feedback, of shape (n_inputs, n_states), or with a first axis for the points of a schedule.
    """

    gain: Numbers

    @property
    def has_fixed_gains(self) -> bool:
        """Whether no schedule on a signal, and no law of a subclass, changes its gains."""
        return is_built_in(type(self)) and not self.is_scheduled_on_a_signal

    @property
    def gains(self) -> Vector:
        """The `gain`, always with a first axis for the points of the schedule."""
        return self.gain if self.gain.ndim == 3 else self.gain[None]

    def _check(self) -> None:
        n = len(self.states)
        m = len(self.inputs)
        self._require_shapes(gain=(self.n_points, m, n) if self.gain.ndim == 3 else (m, n))


class LQR(StateFeedback):
    """`u = the input at the equilibrium - gain (x - the state there)`, within the input limits. It reads every state.

    Attributes:
        gain: The state feedback, of shape (n_inputs, n_states), or with a first axis for the points of a schedule.
        integral: The integral action, if there is any.

    Example:
        >>> from gym_lyapunov import LQR, Plant
        >>> states = {"position": (-5, 5), "speed": (-5, 5)}
        >>> mass = Plant(lambda x, u: [x[1], u[0]], dt=0.001, states=states, inputs={"force": (-1, 1)})
        >>> lqr = LQR.design(mass, Q=[1, 1], R=1)
        >>> lqr.gain.round(2).tolist()
        [[1.0, 1.73]]
        >>> lqr([0.5, 0.0]).round(2).tolist()
        [-0.5]
    """

    kind: Literal["lqr"] = "lqr"
    integral: Integral | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_an_estimator(cls, data: object) -> object:
        if isinstance(data, Mapping) and "estimator" in data and "estimator" not in cls.model_fields:
            raise InputError("a regulator with an estimator is an LQG. Build that, or derive your class from it.")
        return data

    @classmethod
    def design(cls, plant: Plant, Q: ArrayLike, R: ArrayLike, point: OperatingPoint | None = None) -> Self:
        """Design the discrete linear-quadratic regulator of a plant's linearisation. Dead time is left out.

        Args:
            plant: The plant.
            Q: The weight on the states, as a positive semidefinite matrix or its diagonal.
            R: The weight on the inputs, as a positive definite matrix or its diagonal.
            point: The equilibrium to hold, by default the origin. For a task's, pass `task.operating_point`.

        Returns:
            The controller, without integral action.

        Raises:
            InputError: If a weight is malformed, the plant cannot be stabilised, or `Q` misses an undamped mode.
        """
        point = point or find_operating_point(plant)
        q = _weights("Q", Q, plant.n_states)
        r = _weights("R", R, plant.n_inputs)
        model = linearize(plant, point, dead_time=False)
        try:
            gain, _ = riccati(model.A, model.B, q, r)
        except InputError:
            riccati(model.A, model.B, np.eye(len(q)), np.eye(len(r)))  # this fails too if the plant is the cause
            unweighted = ", ".join(name for name, weight in zip(plant.states, np.diag(q), strict=True) if not weight)
            raise InputError(
                "Q leaves a drifting or undamped mode without weight, so the regulator would not bring it to rest. "
                f"Give {unweighted or 'every state'} a weight above zero, on a scale with the rest of Q and R."
            ) from None
        return cls(**frame(plant, point), gain=gain)

    def _check(self) -> None:
        super()._check()
        n = len(self.states)
        m = len(self.inputs)
        if self.follows_paths:
            raise InputError("state feedback without an estimator cannot follow paths. Use an LQG.")
        if unmeasured := [name for name in self.states if name not in self.measured]:
            raise InputError(f"state feedback without an estimator needs a sensor on {', '.join(unmeasured)}")
        if (integral := self.integral) is not None:
            require_known("state", integral.states, self.states)
            size = len(integral.states)
            for name, shape in {"gain": (m, size), "unwinding": (size, m), "start": (size, n)}.items():
                finite_array(f"integral.{name}", getattr(integral, name), shape)

    def _initial(self, reading: Vector) -> Vector:
        return NO_MEMORY if self.integral is None else (self._x(reading) - self.rest_state) @ self.integral.start.T

    def _take_over(self, reading: Vector, u: Vector) -> Vector:
        if self.integral is None:
            return NO_MEMORY
        missing = u - self._demand(reading, np.zeros(len(self.integral.states)))
        gain = self.integral.gain
        return np.linalg.solve(gain.T @ gain, missing @ gain)  # least squares: there may be more inputs than integrals

    def _law(self, reading: Vector, memory: Vector) -> tuple[Vector, Vector]:
        u = self._demand(reading, memory)
        if self.integral is None:
            return u, memory
        integrated = [self.states.index(name) for name in self.integral.states]
        errors = (self.steady(reading).x - self._x(reading))[integrated]
        return u, memory + self.dt * (errors - (u - self.limit(u)) @ self.integral.unwinding.T)

    def disturbances(self, memory: Vector) -> Vector:
        """The integrals, which are all of its `memory`."""
        return memory

    def _x(self, reading: Vector) -> Vector:
        return reading[..., [self.measured.index(name) for name in self.states]]

    def _demand(self, reading: Vector, integrals: Vector) -> Vector:
        """The input before its limits."""
        steady = self.steady(reading)
        u = steady.u - (self._x(reading) - steady.x) @ steady.at(self.gains).T
        if self.integral is None:
            return u
        return u + (integrals - (steady.x - self.rest_state) @ self.integral.start.T) @ self.integral.gain.T


def _weights(name: str, value: ArrayLike, size: int) -> np.ndarray:
    matrix = finite_array(name, value if np.ndim(value) == 2 else np.diag(np.atleast_1d(value)), (size, size))
    lowest = np.linalg.eigvalsh(matrix)[0]
    semidefinite = lowest >= -_ROUNDING * np.abs(matrix).max()
    if not np.allclose(matrix, matrix.T) or not semidefinite or (name == "R" and lowest <= 0):
        raise InputError(f"{name} must be symmetric and positive {'' if name == 'R' else 'semi'}definite")
    return matrix
