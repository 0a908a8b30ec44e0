"""Saturated linear state feedback."""

from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from gym_lyapunov.controllers.base import NO_MEMORY, Controller, frame
from gym_lyapunov.errors import InputError, finite_array, require_known
from gym_lyapunov.plants import Plant, Rest
from gym_lyapunov.schema import Numbers, Strict
from gym_lyapunov.symbolic import Vector

_MOST_DOUBLINGS = 50
_CONVERGED = 1e-14


def riccati(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The gain K and the cost matrix P of the discrete regulator."""
    from scipy.linalg import solve_discrete_are

    try:
        p = solve_discrete_are(a, b, q, r)
        gain = _gain(a, b, r, p)
        if np.abs(np.linalg.eigvals(a - b @ gain)).max() < 1:
            return gain, p
    except ValueError:  # LinAlgError is one
        pass
    raise InputError(
        "the plant cannot be stabilised at its rest point: the inputs do not reach an unstable or drifting mode. "
        "Check that u enters the dynamics, add an input, or choose another target."
    )


@np.errstate(all="ignore")
def riccati_gains(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray) -> np.ndarray:
    """The gain for each of a stack of weights, all at once. It is zero where weights are too extreme to solve for.

    This is the structure-preserving doubling algorithm: each pass doubles the horizon of the regulator.
    """
    eye = np.eye(len(a))
    growth, reach, cost = np.tile(a, (len(q), 1, 1)), b @ np.linalg.solve(r, b.T[None]), q.copy()
    going = np.arange(len(q))
    for _ in range(_MOST_DOUBLINGS):
        m, g, h = growth[going], reach[going], cost[going]
        coupling = eye + g @ h
        coupling[np.linalg.slogdet(coupling).sign == 0] = np.nan  # singular by rounding, which would fail the stack
        damped, spread = np.split(np.linalg.solve(coupling, np.concatenate([m, g], axis=2)), 2, axis=2)
        added = m.mT @ h @ damped
        growth[going], reach[going], cost[going] = m @ damped, g + m @ spread @ m.mT, h + added
        going = going[(np.diagonal(added, 0, 1, 2) > _CONVERGED * np.diagonal(h, 0, 1, 2)).any(axis=1)]
        if not len(going):
            break
    return np.nan_to_num(_gain(a, b, r, cost), nan=0.0, posinf=0.0, neginf=0.0)


def _gain(a: np.ndarray, b: np.ndarray, r: np.ndarray, cost: np.ndarray) -> np.ndarray:
    return np.linalg.solve(r + b.T @ cost @ b, b.T @ cost @ a)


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


class LQR(Controller):
    """u = rest_input - gain (x - rest_state), with any integral action, within the input limits."""

    kind: Literal["lqr"] = "lqr"
    gain: Numbers
    integral: Integral | None = None

    @classmethod
    def design(cls, plant: Plant, Q: ArrayLike, R: ArrayLike, rest: Rest | None = None) -> Self:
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

    def _check(self) -> None:
        self._require_shapes(gain=(len(self.inputs), len(self.states)))
        if (integral := self.integral) is not None:
            require_known("state", integral.states, self.states)
            size, n, m = len(integral.states), len(self.states), len(self.inputs)
            for name, shape in {"gain": (m, size), "unwinding": (size, m), "start": (size, n)}.items():
                finite_array(f"integral.{name}", getattr(integral, name), shape)

    def _initial(self, x: Vector) -> Vector:
        return NO_MEMORY if self.integral is None else (x - self.rest_state) @ self.integral.start.T

    def _law(self, x: Vector, memory: Vector) -> tuple[Vector, Vector]:
        u, integral = self.rest_input - (x - self.rest_state) @ self.gain.T, self.integral
        if integral is None:
            return u, memory
        u = u + memory @ integral.gain.T
        errors = (self.rest_state - x)[[self.states.index(name) for name in integral.states]]
        return u, memory + self.dt * (errors - (u - self.limit(u)) @ integral.unwinding.T)


def _weights(name: str, value: ArrayLike, size: int) -> np.ndarray:
    matrix = finite_array(name, value if np.ndim(value) == 2 else np.diag(np.atleast_1d(value)), (size, size))
    lowest = np.linalg.eigvalsh(matrix)[0]
    if not np.allclose(matrix, matrix.T) or lowest < -1e-12 * np.abs(matrix).max() or (name == "R" and lowest <= 0):
        raise InputError(f"{name} must be symmetric and positive {'' if name == 'R' else 'semi'}definite")
    return matrix
