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
_MOST_CALLS, _MOST_CALLS_WITH_JUMPS = 20_000, 600  # in one sample
_SLIDING_STEPS = 512
_RINGING = 16.0  # radians in a sample, from which TIMES would miss the peaks of an oscillation
_POINTS_PER_RADIAN = 16
_MOST_POINTS = 2**18
_POINTS_PER_CALL = 200  # of the exact solution, which take about as long as a call of the user's function

Slope = Callable[[np.ndarray], np.ndarray]

TIMES = np.unique(np.r_[np.arange(1, 257) / 256, np.outer(2.0 ** -np.arange(3, 26), [4, 5, 6, 7]).ravel()])
"""The shares of a sample at which a path is given. They crowd at its start, where a new input excites fast modes."""


class StalledError(Exception):
    """The plant moves too fast, or too roughly, for the solver to get through one sample."""


class TrueSample(NamedTuple):
    """The plant over one sample. It is NaN from where the function is."""

    path: np.ndarray  # the state at each of TIMES
    extremes: np.ndarray  # the rows (lowest, highest)
    peak_times: np.ndarray  # when each of those is reached, as a share of the sample

    @classmethod
    def of(cls, path: np.ndarray, times: np.ndarray, states: np.ndarray) -> "TrueSample":
        """With the extremes of `states`, which are at `times`."""
        places = np.array([states.argmin(axis=0), states.argmax(axis=0)])
        return cls(path, np.take_along_axis(states, places, axis=0), times[places])


class Reference:
    """Solves one sample at a time, for a plant whose parameters `names` vary.

    Args:
        limits: The states', as the rows (low, high).
        scale: A size for each state.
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
        self.calls = 0  # the work done so far

    @np.errstate(all="ignore")
    def solve(self, x: np.ndarray, u: np.ndarray, p: np.ndarray) -> TrueSample:
        params = self._physics.params_at(self._names, p)

        def slope(state: np.ndarray) -> np.ndarray:
            self.calls += 1
            return self._physics(state, u, params)

        if self._linear:
            a = self._physics.traced(self._names).jacobian(x, u, p, columns=len(x)) * self._dt
            if (ringing := np.abs(np.linalg.eigvals(a).imag).max()) > _RINGING:
                return self._exact(x, a, slope(x) * self._dt, ringing)
        try:
            path = self._adaptive(slope, x)
        except StalledError:
            if not self._jumps:
                raise
            path = self._sliding(slope, x)
        return TrueSample.of(path, TIMES, path)

    def _adaptive(self, slope: Slope, x: np.ndarray) -> np.ndarray:
        last_call = self.calls + (_MOST_CALLS_WITH_JUMPS if self._jumps else _MOST_CALLS)
        undefined = False
        reached = x

        def watched(state: np.ndarray, _: float) -> np.ndarray:
            nonlocal undefined, reached
            if self.calls > last_call:
                raise StalledError
            result = slope(state)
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

    def _sliding(self, slope: Slope, x: np.ndarray) -> np.ndarray:
        """Where a switch holds the state, as dry friction does, no step is short enough for an adaptive solver."""
        states = [x]
        for _ in range(_SLIDING_STEPS):
            states.append(states[-1] + self._dt / _SLIDING_STEPS * slope(states[-1]))
        knots = np.linspace(0, 1, _SLIDING_STEPS + 1)
        return np.column_stack([np.interp(TIMES, knots, signal) for signal in np.transpose(states)])

    def _exact(self, x: np.ndarray, a: np.ndarray, slope: np.ndarray, ringing: float) -> TrueSample:
        """For a linear plant that swings too often for LSODA: SciPy's matrix exponential. Time is in samples."""
        n = len(x)
        if a.tobytes() not in self._integrals:
            augmented = np.block([[a, np.eye(n)], [np.zeros((n, 2 * n))]])
            self._integrals[a.tobytes()] = scipy.linalg.expm(TIMES[:, None, None] * augmented)[:, :n, n:]
        path = x + self._integrals[a.tobytes()] @ slope
        if np.isinf(self._limits).all():
            return TrueSample.of(path, TIMES, path)
        points = min(2 ** math.ceil(math.log2(ringing * _POINTS_PER_RADIAN)), _MOST_POINTS)
        flow = scipy.linalg.expm(np.block([[a, slope[:, None]], [np.zeros((1, n + 1))]]) / points)
        moves = flow[None, :, n]
        while len(moves) < points:
            moves = np.vstack([moves, moves @ flow.T])
            flow = flow @ flow
        self.calls += points // _POINTS_PER_CALL
        return TrueSample.of(path, np.r_[TIMES, np.arange(1, points + 1) / points], np.vstack([path, x + moves[:, :n]]))
