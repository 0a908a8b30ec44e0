"""The reference for every integrator: SciPy's adaptive LSODA on the user's own function."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # its modules are slow to load, and load on first use

from gym_lyapunov.plants.adapters.physics import Physics

_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-10  # of each state's scale
_MOST_CALLS = 20_000  # of the user's function, in one sample
_MOST_CALLS_WITH_JUMPS = 600  # the same for a discontinuous function, which then falls back on Euler steps
_SLIDING_STEPS = 512  # those Euler steps, in one sample
_RINGING = 16.0  # radians in a sample, from which TIMES would miss the peaks of an oscillation
_INSTANTANEOUS = 1e4  # time constants in a sample, from which LSODA may fail to start, as on a pure dead time
_WORTH_EXPONENTIALS = 200  # calls of a linear function, which take as long as its matrix exponentials at all TIMES
_FEW = 4  # different matrices; beyond that, they change too often for their exponentials to pay
_POINTS_PER_RADIAN = 16
_MOST_POINTS = 2**18
_POINTS_PER_CALL = 200  # of the exact solution, which take about as long as a call of the user's function

Derivative = Callable[[np.ndarray], np.ndarray]

TIMES = np.unique(np.r_[np.arange(1, 257) / 256, np.outer(2.0 ** -np.arange(3, 26), [4, 5, 6, 7]).ravel()])
"""The fractions of a sample at which a path is given. They crowd at its start, where a new input excites fast modes."""


class StalledError(Exception):
    """The plant moves too fast, or too roughly, for the solver to get through one sample."""


class TrueSample(NamedTuple):
    """The reference solution over one sample. It is NaN where the dynamics are not defined.

    Attributes:
        path: The state at each of `TIMES`, of shape (len(TIMES), n_states).
        extremes: The rows (lowest, highest) of each state, of shape (2, n_states).
        peak_times: When each extreme is reached, as a fraction of the sample, of shape (2, n_states).
    """

    path: np.ndarray
    extremes: np.ndarray
    peak_times: np.ndarray

    @classmethod
    def of(cls, path: np.ndarray, times: np.ndarray, states: np.ndarray) -> "TrueSample":
        """Make the record of a path, with the extremes found on a grid that may be denser.

        Args:
            path: The state at each of `TIMES`.
            times: The grid, as fractions of the sample.
            states: The state on that grid, of shape (len(times), n_states).

        Returns:
            The record.
        """
        places = np.array([states.argmin(axis=0), states.argmax(axis=0)])
        return cls(path, np.take_along_axis(states, places, axis=0), times[places])


class Reference:
    """The reference solver, which integrates the user's own function over one sample at a time.

    Args:
        physics: The continuous dynamics.
        names: The parameters that vary.
        dt: The sampling time in seconds.
        limits: The state limits as the rows (low, high), of shape (2, n_states).
        scale: The typical size of each state, which sets the absolute tolerance.

    Attributes:
        calls: The work done so far, in calls of the user's function.
    """

    def __init__(self, physics: Physics, names: Sequence[str], dt: float, limits: np.ndarray, scale: np.ndarray):
        self._physics = physics
        self._names = names
        self._dt = dt
        self._limits = limits
        self._scale = scale
        self._jumps = physics.traced(names).tape.jumps
        self._linear = physics.is_linear(names)
        self._integrals: dict[bytes, np.ndarray] = {}
        self._poles: dict[bytes, np.ndarray] = {}
        self.calls = 0  # the work done so far

    @np.errstate(all="ignore")
    def solve(self, x: np.ndarray, u: np.ndarray, p: np.ndarray) -> TrueSample:
        """Integrate the plant over one sample, with the input held.

        Args:
            x: The initial state, of shape (n_states,).
            u: The input, of shape (n_inputs,).
            p: The values of the parameters that vary.

        Returns:
            The solution.

        Raises:
            StalledError: If the solver cannot get through the sample.
        """
        params = self._physics.params_at(self._names, p)

        def derivative(state: np.ndarray) -> np.ndarray:
            self.calls += 1
            return self._physics(state, u, params)

        if self._linear:
            a = self._physics.traced(self._names).jacobian(x, u, p, columns=len(x)) * self._dt
            if (key := a.tobytes()) not in self._poles:
                self._poles[key] = np.linalg.eigvals(a)
            ringing = np.abs(self._poles[key].imag).max()
            is_too_fast = ringing > _RINGING or np.abs(self._poles[key]).max() > _INSTANTANEOUS
            if is_too_fast or key in self._integrals or (self.calls > _WORTH_EXPONENTIALS and len(self._poles) <= _FEW):
                return self._exact(x, a, derivative(x) * self._dt, max(ringing, _RINGING) if is_too_fast else 0.0)
        try:
            path = self._adaptive(derivative, x)
        except StalledError:
            if not self._jumps:
                raise
            path = self._sliding(derivative, x)
        return TrueSample.of(path, TIMES, path)

    def _adaptive(self, derivative: Derivative, x: np.ndarray) -> np.ndarray:
        last_call = self.calls + (_MOST_CALLS_WITH_JUMPS if self._jumps else _MOST_CALLS)
        undefined = False
        reached = x

        def watched(state: np.ndarray, _: float) -> np.ndarray:
            nonlocal undefined, reached
            if self.calls > last_call:
                raise StalledError
            result = derivative(state)
            reached = state.copy()
            undefined = undefined or not math.isfinite(result.sum())
            return result

        try:
            with warnings.catch_warnings(action="error", category=scipy.integrate.ODEintWarning):
                tolerances = {"rtol": _RELATIVE_TOLERANCE, "atol": _ABSOLUTE_TOLERANCE * self._scale}
                moments = np.concatenate([[0.0], TIMES * self._dt])
                path = scipy.integrate.odeint(watched, x, moments, tcrit=[self._dt], mxstep=_MOST_CALLS, **tolerances)
                return np.asarray(path[1:])
        except (scipy.integrate.ODEintWarning, StalledError):
            beyond_the_limits = (reached < self._limits[0]).any() or (reached > self._limits[1]).any()
            if undefined or (beyond_the_limits and not self._jumps):  # such as at a magnet's pole
                return np.full((len(TIMES), len(x)), np.nan)
            raise StalledError from None

    def _sliding(self, derivative: Derivative, x: np.ndarray) -> np.ndarray:
        """Take fixed Euler steps, for a sliding mode such as dry friction, where an adaptive solver stalls."""
        states = [x]
        for _ in range(_SLIDING_STEPS):
            states.append(states[-1] + self._dt / _SLIDING_STEPS * derivative(states[-1]))
        knots = np.linspace(0, 1, _SLIDING_STEPS + 1)
        return np.column_stack([np.interp(TIMES, knots, signal) for signal in np.transpose(states)])

    def _exact(self, x: np.ndarray, a: np.ndarray, derivative: np.ndarray, ringing: float) -> TrueSample:
        """Solve by SciPy's matrix exponential, for a linear plant that is too fast for LSODA, or is solved often.

        Time is in samples, so `a` and `derivative` are multiplied by dt. `ringing` is in radians per sample, or 0 if
        `TIMES` are close enough for its peaks.
        """
        n = len(x)
        if a.tobytes() not in self._integrals:
            if len(self._integrals) > _FEW:
                self._integrals.clear()
            augmented = np.block([[a, np.eye(n)], [np.zeros((n, 2 * n))]])
            self._integrals[a.tobytes()] = scipy.linalg.expm(TIMES[:, None, None] * augmented)[:, :n, n:]
        path = x + self._integrals[a.tobytes()] @ derivative
        if not ringing or np.isinf(self._limits).all():
            return TrueSample.of(path, TIMES, path)
        # The peaks matter, so follow the oscillation on a dense even grid. Each pass doubles the points so far.
        points = min(2 ** math.ceil(math.log2(ringing * _POINTS_PER_RADIAN)), _MOST_POINTS)
        flow = scipy.linalg.expm(np.block([[a, derivative[:, None]], [np.zeros((1, n + 1))]]) / points)
        displacements = flow[None, :, n]
        while len(displacements) < points:
            displacements = np.vstack([displacements, displacements @ flow.T])
            flow = flow @ flow
        self.calls += points // _POINTS_PER_CALL
        times = np.r_[TIMES, np.arange(1, points + 1) / points]
        states = np.vstack([path, x + displacements[:, :n]])
        return TrueSample.of(path, times, states)
