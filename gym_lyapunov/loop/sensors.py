"""From the true signals to what a controller reads: delay, then noise, then resolution."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop import noise
from gym_lyapunov.plants.actuators import FRACTION_DIGITS, INSTANT, in_samples
from gym_lyapunov.schema import NotNegative, SecondsOrZero, Strict
from gym_lyapunov.symbolic import Layout, Value, Vector, array
from gym_lyapunov.symbolic.interpolation import interpolation_weights, weights_from


class Sensor(Strict):
    """`noise` is a standard deviation, `resolution` the step to which readings are rounded, and `delay` in seconds."""

    noise: NotNegative = 0.0
    resolution: NotNegative = 0.0
    delay: SecondsOrZero = 0.0


class SensorState(NamedTuple):
    lines: Vector  # each sensor's values on their way, the next to be read first
    generator: Vector
    noise_on: Vector  # 1 or 0. A run's end is watched without noise, and a loop is linearised without either
    resolution_on: Vector


class Sensors:
    """Pure functions of the sensors' flat state, which is empty for perfect ones.

    Args:
        errors: The rows (shortest, longest) of the samples by which each sensor's delay may be off.
        exact: Whether to look at the plant where those ends call for it, and not only where the delay itself does.

    Attributes:
        looks: The fractions of a sample at which any sensor takes its value. That is 0 for a delay of whole samples.
    """

    def __init__(self, sensors: Sequence[Sensor], dt: float, errors: np.ndarray, exact: bool) -> None:
        self._sensors = sensors
        self._delays = np.array([in_samples(sensor.delay, dt) for sensor in sensors])
        self._shortest, self._longest = (self._delays + errors).round(FRACTION_DIGITS)
        self.lengths = [math.ceil(delay) for delay in self._longest]
        self._looks = [self._looks_of(place, exact) for place in range(len(sensors))]
        self.looks = {look for own in self._looks for look in own}
        self._noisy = [place for place, sensor in enumerate(sensors) if sensor.noise]
        noisy = int(bool(self._noisy))
        coarse = int(any(sensor.resolution for sensor in sensors))
        self.layout = Layout(
            SensorState, lines=sum(self.lengths), generator=noisy, noise_on=noisy, resolution_on=coarse
        )

    def initial(self, values: Vector, seed: Vector) -> Vector:
        """After reading these values for ever."""
        on = self.layout.split(np.ones(self.layout.size))
        generator = noise.seeded(seed) if self._noisy else on.generator
        return self.layout.join(on._replace(lines=np.repeat(values, self.lengths), generator=generator))

    def read(self, state: Vector, values: Vector, errors: Vector) -> Vector:
        """`errors` gives the samples by which each sensor's delay is too long."""
        now = self.layout.split(state)
        read = list(values)
        for place, line in enumerate(self._lines(now)):
            if len(line):
                read[place] = self._arrived(place, errors[place]) @ line[::-1] if self._errs(place) else line[0]
        if self._noisy:
            for place, draw in zip(self._noisy, noise.normal(now.generator, len(self._noisy))[0], strict=True):
                read[place] = read[place] + now.noise_on[0] * self._sensors[place].noise * draw
        for place, sensor in enumerate(self._sensors):
            if sensor.resolution:
                rounded = sensor.resolution * np.floor(read[place] / sensor.resolution + 0.5)
                read[place] = np.where(now.resolution_on[0], rounded, read[place])[()]
        return array(read)

    def advance(self, state: Vector, values_at: Callable[[float], Vector], errors: Vector) -> Vector:
        """`values_at` gives the true values at a share of this sample."""
        now = self.layout.split(state)
        lines = []
        for place, line in enumerate(self._lines(now)):
            if len(line):
                seen = array([values_at(look)[place] for look in self._looks[place]])
                lines += [*line[1:], self._taken(place, errors[place], seen) if self._errs(place) else seen[0]]
        generator = noise.normal(now.generator, len(self._noisy))[1]
        return self.layout.join(now._replace(lines=array(lines), generator=generator))

    def _errs(self, place: int) -> bool:
        return bool(self._shortest[place] < self._longest[place])

    def _looks_of(self, place: int, exact: bool) -> list[float]:
        delays = [self._delays[place], *((self._shortest[place], self._longest[place]) if exact else ())]
        looks = {round(math.ceil(delay) - float(delay), FRACTION_DIGITS) for delay in delays}
        return sorted(looks | {0.0, 1.0} if self._errs(place) else looks)

    def _arrived(self, place: int, error: Value) -> Vector:
        """1 for the entry of the line that is read, the newest first, and 0 for the others."""
        delay = self._delays[place] + error
        shortest = self._shortest[place]
        later = [1.0 if age < shortest else 1.0 * (delay > age + INSTANT) for age in range(1, self.lengths[place])]
        return weights_from(later)

    def _taken(self, place: int, error: Value, seen: Vector) -> Value:
        """The value that will be read after this delay, between those that are `seen` at the sensor's looks."""
        whole_samples = self._arrived(place, error) @ np.arange(1.0, self.lengths[place] + 1)
        look = whole_samples - (self._delays[place] + error)
        return interpolation_weights(np.array(self._looks[place]), look) @ seen

    def _lines(self, now: SensorState) -> list[Vector]:
        return np.split(now.lines, np.cumsum(self.lengths)[:-1])
