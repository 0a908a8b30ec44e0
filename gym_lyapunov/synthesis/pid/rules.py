"""The SIMC and AMIGO rules for PI and PID, from which the search starts."""

from typing import NamedTuple

import numpy as np

_STILL = 0.01  # of the steepest slope: a step response that ends slower than this has come to rest
_RAMPING = 0.1  # one whose slope changes by less than this in its second half is an integrator's
_ENDLESS = 1e3  # an integrator is a lag of so many times its response's length
_SPEEDS = 5  # closed-loop time constants that SIMC is tried with


class Lag(NamedTuple):
    """gain e^(-delay s) / (time s + 1)."""

    gain: float
    time: float
    delay: float


class PIDSettings(NamedTuple):
    """Of kp (1 + 1 / (integral_time s) + derivative_time s)."""

    kp: float
    integral_time: float
    derivative_time: float = 0.0


def fit_lag(response: np.ndarray, dt: float) -> Lag | None:
    """From a step response that starts at 0, by its steepest tangent and its 63% point. None if it is unstable."""
    direction = np.sign(response[-1])
    length = len(response) * dt
    slopes = direction * np.diff(response) / dt
    if not np.isfinite(slopes).all() or not slopes.max() > 0:
        return None
    steepest = int(slopes.argmax())
    delay = max(steepest * dt - direction * response[steepest] / slopes[steepest], 0.0)
    held = delay + dt / 2  # holding the input is half a sample of delay
    late = slopes[len(slopes) // 2 :]
    if np.abs(late).max() < _STILL * slopes[steepest]:
        risen = dt * np.argmax(response / response[-1] >= 1 - np.exp(-1))
        return Lag(response[-1], max(risen - delay, dt), held)
    if np.ptp(late) < _RAMPING * slopes[steepest]:
        return Lag(direction * slopes[steepest] * _ENDLESS * length, _ENDLESS * length, held)
    return None


def simc(lag: Lag, closed_loop_time: float, derivative: bool = False) -> PIDSettings:
    """Skogestad (2003). The derivative, a third of the delay in series, is Grimholt and Skogestad's (2018)."""
    kp = lag.time / lag.gain / (closed_loop_time + lag.delay)
    integral_time = min(lag.time, 4 * (closed_loop_time + lag.delay))
    derivative_time = lag.delay / 3 if derivative else 0.0
    factor = 1 + derivative_time / integral_time  # from the series form to the parallel one
    return PIDSettings(kp * factor, integral_time * factor, derivative_time / factor)


def amigo(lag: Lag, derivative: bool = False) -> PIDSettings:
    """Astrom and Hagglund (2004)."""
    gain, time, delay = lag
    if derivative:
        integral_time = (0.4 * delay + 0.8 * time) / (delay + 0.1 * time) * delay
        return PIDSettings((0.2 + 0.45 * time / delay) / gain, integral_time, 0.5 * delay * time / (0.3 * delay + time))
    kp = (0.15 + (0.35 - delay * time / (delay + time) ** 2) * time / delay) / gain
    return PIDSettings(kp, 0.35 * delay + 13 * delay * time**2 / (time**2 + 12 * delay * time + 7 * delay**2))


def rule_tunings(lag: Lag, slowest: float) -> list[PIDSettings]:
    """Both rules as PI and as PID, with SIMC's closed-loop time from the delay up to `slowest`."""
    times = np.geomspace(lag.delay, max(slowest, 4 * lag.delay), _SPEEDS)
    return [
        tuning
        for derivative in (False, True)
        for tuning in (amigo(lag, derivative), *(simc(lag, time, derivative) for time in times))
    ]
