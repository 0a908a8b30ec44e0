"""The reference for every integrator: SciPy's adaptive LSODA on the user's own function."""

import warnings

import numpy as np
import scipy  # its integrate module is slow to load, and loads on first use

from gym_lyapunov.plants.physics import Physics
from gym_lyapunov.plants.signature import Parameters

_RELATIVE_TOLERANCE = 1e-9
_ABSOLUTE_TOLERANCE = 1e-10  # of each state's scale
_MOST_CALLS, _MOST_CALLS_WITH_JUMPS = 20_000, 600  # in one sample
_SLIDING_STEPS = 512

TIMES = np.unique(np.r_[np.arange(1, 257) / 256, np.outer(2.0 ** -np.arange(3, 26), [4, 5, 6, 7]).ravel()])
"""The shares of a sample at which a path is given. They crowd at its start, where a new input excites fast modes."""


class StalledError(Exception):
    """The plant moves too fast, or too roughly, for the solver to get through one sample."""


class Reference:
    """Solves one sample at a time. `scale` is a size for each state, and `calls` counts the work done."""

    def __init__(self, physics: Physics, dt: float, scale: np.ndarray) -> None:
        self._physics, self._dt, self._scale = physics, dt, scale
        self._jumps = physics.traced().tape.jumps
        self.calls = 0

    @np.errstate(all="ignore")
    def path(self, x: np.ndarray, u: np.ndarray, params: Parameters, times: np.ndarray = TIMES) -> np.ndarray:
        """The state at each of `times`. It is NaN from where the function is."""
        try:
            return self._adaptive(x, u, params, times)
        except StalledError:
            if not self._jumps:
                raise
        # Where a switch holds the state, as dry friction does, no step is short enough for an adaptive solver.
        states = [x]
        for _ in range(_SLIDING_STEPS):
            states.append(states[-1] + self._dt / _SLIDING_STEPS * self._physics(states[-1], u, params))
        self.calls += _SLIDING_STEPS
        knots = np.linspace(0, 1, _SLIDING_STEPS + 1)
        return np.column_stack([np.interp(times, knots, signal) for signal in np.transpose(states)])

    def _adaptive(self, x: np.ndarray, u: np.ndarray, params: Parameters, times: np.ndarray) -> np.ndarray:
        last_call = self.calls + (_MOST_CALLS_WITH_JUMPS if self._jumps else _MOST_CALLS)
        undefined = False

        def slope(state: np.ndarray, _: float) -> np.ndarray:
            nonlocal undefined
            self.calls += 1
            if self.calls > last_call:
                raise StalledError
            result = self._physics(state, u, params)
            undefined = undefined or not np.isfinite(result.sum())
            return result

        try:
            with warnings.catch_warnings(action="error", category=scipy.integrate.ODEintWarning):
                tolerances = {"rtol": _RELATIVE_TOLERANCE, "atol": _ABSOLUTE_TOLERANCE * self._scale}
                moments = np.concatenate([[0.0], times * self._dt])
                path = scipy.integrate.odeint(slope, x, moments, tcrit=[self._dt], mxstep=_MOST_CALLS, **tolerances)
                return np.asarray(path[1:])
        except (scipy.integrate.ODEintWarning, StalledError):
            if undefined:
                return np.full((len(times), len(x)), np.nan)
            raise StalledError from None
