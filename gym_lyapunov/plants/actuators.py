"""Actuators: the limits, levels, slew limit and dead time between a commanded input and the plant."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from gym_lyapunov.errors import InputError, number, require_known
from gym_lyapunov.schema import Limits, Number, Positive, SecondsOrZero, Strict, is_name, stored_unless
from gym_lyapunov.symbolic import Value, Vector, array

MAX_DEAD_TIME = 500  # samples
FRACTION_DIGITS = 6  # decimals of a time in samples; finer differences are rounding errors
INSTANT = 0.1 * 10.0**-FRACTION_DIGITS  # samples: shorter than any such difference


class Delayed(Strict):
    """A part of a loop with a dead time, which is given as a time or as the name of a parameter.

    Attributes:
        delay: The dead time in seconds. If a parameter gives it, this is its nominal value.
        delay_parameter: The name of that parameter, if `delay` was given as one.
    """

    delay: SecondsOrZero = 0.0
    delay_parameter: str | None = stored_unless(None)

    @model_validator(mode="before")
    @classmethod
    def _delay_by_name(cls, data: object) -> object:
        if isinstance(data, Mapping) and is_name(data.get("delay")):
            return {**data, "delay": 0.0, "delay_parameter": data["delay"]}
        return data

    def with_nominal_delay(self, params: Mapping[str, object]) -> Self:
        """Fill in a dead time that a parameter gives.

        Args:
            params: The plant's nominal parameters.

        Returns:
            A copy whose `delay` is that parameter's value, or the part itself if its dead time is a plain time.
        """
        if self.delay_parameter is None:
            return self
        require_known("parameter", [self.delay_parameter], params)
        return self.model_copy(update={"delay": number(self.delay_parameter, params[self.delay_parameter], 0)})


class Actuator(Delayed):
    """The actuator of one input. It rounds a command to a level, slews towards that, and acts after its `delay`.

    Attributes:
        limits: The (low, high) limits, in the input's own units.
        slew: The largest change per second, or None for no limit.
        resolution: The step between its levels, which are counted from the lower limit. None stands for any value.
        safe: The value that controllers give on a reading that is not finite, if any. It must be within the limits.
        offset: What is added to it as it reaches the plant: a number, or the name of a parameter.
    """

    limits: Limits
    slew: Positive | None = None
    resolution: Positive | None = None
    safe: Number | None = None
    offset: Annotated[Number | str, Field(union_mode="left_to_right")] = stored_unless(0.0)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        low, high = self.limits
        if self.safe is not None and not min(low, high) <= self.safe <= max(low, high):
            raise InputError(f"safe: {self.safe:g} lies outside the limits [{low:g}, {high:g}]")
        if self.resolution is None or not low < high:
            return self
        if round((high - low) / self.resolution, FRACTION_DIGITS) < 1:
            raise InputError(
                f"resolution: {self.resolution:g} leaves only one level within [{low:g}, {high:g}]. "
                f"For a relay, write {high - low:g}."
            )
        if self.safe is not None and not round((self.safe - low) / self.resolution, FRACTION_DIGITS).is_integer():
            raise InputError(f"safe: {self.safe:g} is none of the levels, which are {self.resolution:g} apart")
        return self

    @property
    def reachable_limits(self) -> tuple[float, float]:
        """The limits, with the upper one lowered to the highest level."""
        low, high = self.limits
        if self.resolution is None or not 0 < high - low < math.inf:
            return self.limits
        steps = round((high - low) / self.resolution, FRACTION_DIGITS)
        return self.limits if steps.is_integer() else (low, low + math.floor(steps) * self.resolution)

    @property
    def is_ideal(self) -> bool:
        """Whether it has nothing but limits."""
        return self == Actuator(limits=self.limits)


def nearest_levels(u: Vector, limits: np.ndarray, resolution: Sequence[float]) -> Vector:
    """Round inputs to their actuators' levels. This can be traced.

    Args:
        u: The wanted inputs, of shape (n_inputs,).
        limits: The inputs' rows (low, high). Both are levels.
        resolution: The step between each input's levels, or 0 if it can take any value.

    Returns:
        The nearest level of each input that has levels, and the others as they are.
    """
    rounded = list(u)
    for place, (step, low, high) in enumerate(zip(resolution, *limits, strict=True)):
        if step:
            rounded[place] = np.clip(low + step * np.floor((u[place] - low) / step + 0.5), low, high)
    return array(rounded)


def modulated(u: Vector, carried: Value, limits: np.ndarray, resolution: Sequence[float]) -> tuple[Vector, Vector]:
    """Round inputs to their levels, and carry each rounding error into the next sample. This can be traced.

    That is first-order sigma-delta modulation, so the mean of the levels follows the wanted input, even for a relay.

    Args:
        u: The wanted inputs, within their limits, of shape (n_inputs,).
        carried: The rounding errors from the sample before, of the same shape.
        limits: The inputs' rows (low, high).
        resolution: The step between each input's levels, or 0 if it can take any value.

    Returns:
        The inputs to give, and the rounding errors to carry.
    """
    wanted = u + carried
    given = nearest_levels(wanted, limits, resolution)
    return given, wanted - given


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
