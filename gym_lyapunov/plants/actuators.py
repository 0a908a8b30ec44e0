"""Actuators: the limits, dead time and slew limit between a commanded input and the plant."""

from typing import Self

import numpy as np
from pydantic import model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import Limits, Number, Positive, SecondsOrZero, Strict
from gym_lyapunov.symbolic import Value

MAX_DEAD_TIME = 500  # samples
FRACTION_DIGITS = 6  # decimals of a time in samples; finer differences are rounding errors
INSTANT = 0.1 * 10.0**-FRACTION_DIGITS  # samples: shorter than any such difference


class Actuator(Strict):
    """The actuator of one input.

    Attributes:
        limits: The (low, high) limits, in the input's own units.
        delay: The dead time in seconds.
        slew: The largest change per second, or None for no limit.
        safe: The value that controllers give on a reading that is not finite, if any. It must be within the limits.
    """

    limits: Limits
    delay: SecondsOrZero = 0.0
    slew: Positive | None = None
    safe: Number | None = None

    @model_validator(mode="after")
    def _safe_within_limits(self) -> Self:
        if self.safe is not None and not min(self.limits) <= self.safe <= max(self.limits):
            raise InputError(f"safe: {self.safe:g} lies outside the limits [{self.limits[0]:g}, {self.limits[1]:g}]")
        return self


def slew_limited(command: Value, last: Value, largest_move: float) -> Value:
    """Apply a slew limit to one actuator's command.

    Args:
        command: The value that is asked for.
        last: The actuator's value in the sample before.
        largest_move: How far it can move in one sample, or 0 if it is free.

    Returns:
        Its value in this sample.
    """
    return np.clip(command, last - largest_move, last + largest_move) if largest_move else command


def in_samples(seconds: float, dt: float) -> float:
    """Convert a time to samples.

    Args:
        seconds: The time.
        dt: The sampling time in seconds.

    Returns:
        The number of samples, rounded to `FRACTION_DIGITS` decimals so that 0.3 / 0.1 is whole.
    """
    return round(seconds / dt, FRACTION_DIGITS)


def require_dead_time(seconds: float, dt: float, discrete: bool) -> None:
    """Check that a dead time can be simulated.

    Args:
        seconds: The dead time.
        dt: The sampling time in seconds.
        discrete: Whether the plant is discrete, so that the dead time must be a whole number of samples.

    Raises:
        InputError: If it is longer than `MAX_DEAD_TIME` samples, or is not whole where it must be.
    """
    samples = in_samples(seconds, dt)
    if samples > MAX_DEAD_TIME:
        raise InputError(f"{seconds:g} s is {samples:g} samples, and the limit is {MAX_DEAD_TIME}. Lengthen dt.")
    if discrete and not samples.is_integer():
        raise InputError(f"{seconds:g} s is {samples:g} samples, but a discrete plant has no time between samples")
