"""The SIMC and AMIGO rules for PI and PID, from which the search starts."""

from typing import NamedTuple

import numpy as np

_SETTLED = 0.01  # of the steepest slope: a step response whose second half is slower than this has come to rest
_RAMPING = 0.1  # of the steepest slope: a response whose slope changes by less in its second half is an integrator's
_INTEGRATOR_TIME = 1e3  # an integrator is fitted as a lag whose time constant is so many times the response's length
_N_CLOSED_LOOP_TIMES = 5  # with which SIMC is tried


class Lag(NamedTuple):
    """A first-order model with dead time: `gain exp(-delay s) / (time s + 1)`.

    Attributes:
        gain: The steady-state gain.
        time: The time constant, in seconds.
        delay: The dead time, in seconds.
    """

    gain: float
    time: float
    delay: float


class PIDSettings(NamedTuple):
    """The settings of a PID in standard form: `kp (1 + 1 / (integral_time s) + derivative_time s)`.

    Attributes:
        kp: The proportional gain.
        integral_time: Ti, in seconds.
        derivative_time: Td, in seconds. It is 0 for a PI.
    """

    kp: float
    integral_time: float
    derivative_time: float = 0.0


def fit_lag(response: np.ndarray, dt: float) -> Lag | None:
    """Fit a first-order model with dead time to a step response, by its steepest tangent and its 63% point.

    Args:
        response: The response to a unit step, from 0 at the first sample, of shape (samples,).
        dt: The sampling time in seconds.

    Returns:
        The model, whose dead time includes half a sample for the zero-order hold. An integrator gives a very slow lag.
        None if the response is flat, or neither settles nor becomes a ramp.
    """
    direction = np.sign(response[-1])
    duration = len(response) * dt
    rates = direction * np.diff(response) / dt
    if not np.isfinite(rates).all() or not rates.max() > 0:
        return None
    steepest = int(rates.argmax())
    delay = max(steepest * dt - direction * response[steepest] / rates[steepest], 0.0)  # where the tangent crosses 0
    delay_with_hold = delay + dt / 2
    late_rates = rates[len(rates) // 2 :]
    if np.abs(late_rates).max() < _SETTLED * rates[steepest]:
        time_to_63_percent = dt * np.argmax(response / response[-1] >= 1 - np.exp(-1))
        return Lag(response[-1], max(time_to_63_percent - delay, dt), delay_with_hold)
    if np.ptp(late_rates) < _RAMPING * rates[steepest]:
        gain = direction * rates[steepest] * _INTEGRATOR_TIME * duration
        return Lag(gain, _INTEGRATOR_TIME * duration, delay_with_hold)
    return None


def simc(lag: Lag, closed_loop_time: float, derivative: bool = False) -> PIDSettings:
    """Tune by the SIMC rule of Skogestad (2003).

    Args:
        lag: The model of the plant.
        closed_loop_time: The wanted time constant of the closed loop, in seconds.
        derivative: Whether to add the derivative action of Grimholt and Skogestad (2018): a third of the dead time,
            in series form.

    Returns:
        The settings.
    """
    kp = lag.time / lag.gain / (closed_loop_time + lag.delay)
    integral_time = min(lag.time, 4 * (closed_loop_time + lag.delay))
    derivative_time = lag.delay / 3 if derivative else 0.0
    factor = 1 + derivative_time / integral_time  # from the series form to the standard one
    return PIDSettings(kp * factor, integral_time * factor, derivative_time / factor)


def amigo(lag: Lag, derivative: bool = False) -> PIDSettings:
    """Tune by the AMIGO rules of Astrom and Hagglund (2004).

    Args:
        lag: The model of the plant. Its dead time must be positive.
        derivative: Whether to use the rule for PID, and not that for PI.

    Returns:
        The settings.
    """
    gain, time, delay = lag
    if derivative:
        kp = (0.2 + 0.45 * time / delay) / gain
        integral_time = (0.4 * delay + 0.8 * time) / (delay + 0.1 * time) * delay
        derivative_time = 0.5 * delay * time / (0.3 * delay + time)
        return PIDSettings(kp, integral_time, derivative_time)
    kp = (0.15 + (0.35 - delay * time / (delay + time) ** 2) * time / delay) / gain
    integral_time = 0.35 * delay + 13 * delay * time**2 / (time**2 + 12 * delay * time + 7 * delay**2)
    return PIDSettings(kp, integral_time)


def rule_tunings(lag: Lag, slowest: float) -> list[PIDSettings]:
    """Apply both rules, as PI and as PID, with a range of closed-loop time constants for SIMC.

    Args:
        lag: The model of the plant. Its dead time is the shortest of those time constants.
        slowest: The longest, in seconds. It is raised to four dead times if it is less.

    Returns:
        The settings for PI and then those for PID, each with AMIGO's first.
    """
    closed_loop_times = np.geomspace(lag.delay, max(slowest, 4 * lag.delay), _N_CLOSED_LOOP_TIMES)
    tunings = []
    for derivative in (False, True):
        tunings.append(amigo(lag, derivative))
        tunings += [simc(lag, time, derivative) for time in closed_loop_times]
    return tunings
