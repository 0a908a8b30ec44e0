"""From the true signals to what a controller reads: delay, then noise, then resolution."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop import noise
from gym_lyapunov.plants.actuators import FRACTION_DIGITS, INSTANT, Delayed, in_samples
from gym_lyapunov.schema import NotNegative
from gym_lyapunov.symbolic import Layout, Value, Vector, array
from gym_lyapunov.symbolic.interpolation import interpolation_weights, weights_from


class Sensor(Delayed):
    """The imperfections of one sensor. With the defaults, it is perfect. Its dead time is `delay`.

    Attributes:
        noise: The standard deviation of its Gaussian noise, in the signal's units.
        resolution: The step to which readings are rounded, in the signal's units, or 0 for none.
    """

    noise: NotNegative = 0.0
    resolution: NotNegative = 0.0


class SensorState(NamedTuple):
    """The parts of the sensors' flat state. A part that is not needed is empty.

    Attributes:
        lines: Each sensor's delay line in turn, with the oldest value first.
        generator: The random generator of the noise.
        noise_on: 1 or 0. The noise is switched off to see whether a run settles, and to linearise a loop.
        resolution_on: 1 or 0. The rounding is switched off to linearise a loop.
    """

    lines: Vector
    generator: Vector
    noise_on: Vector
    resolution_on: Vector


class Sensors:
    """A loop's sensors, as pure functions of their flat state. That is empty for perfect ones.

    Args:
        sensors: The sensors, in the order of the measurements.
        dt: The sampling time in seconds.
        errors: The rows (shortest, longest) of the samples by which each sensor's delay may be off.
        exact: Whether to sample the plant at the instants that those ends call for too, and not to interpolate there.
        cuts: Further fractions of a sample at which a sensor whose delay varies looks at the plant.

    Attributes:
        lengths: The length of each sensor's delay line, in samples.
        looks: The fractions of a sample at which any sensor takes its value. That is 0 for a delay of whole samples.
        layout: Splits the flat state into a `SensorState`.
    """

    def __init__(
        self, sensors: Sequence[Sensor], dt: float, errors: np.ndarray, exact: bool, cuts: Sequence[float] = ()
    ) -> None:
        self._sensors = sensors
        self._delays = np.array([in_samples(sensor.delay, dt) for sensor in sensors])
        self._shortest, self._longest = (self._delays + errors).round(FRACTION_DIGITS)
        self.lengths = [math.ceil(delay) for delay in self._longest]
        self._looks = [self._looks_of(place, exact, cuts) for place in range(len(sensors))]
        self.looks = {look for own in self._looks for look in own}
        self._noisy = [place for place, sensor in enumerate(sensors) if sensor.noise]
        noisy = int(bool(self._noisy))
        coarse = int(any(sensor.resolution for sensor in sensors))
        self.layout = Layout(
            SensorState, lines=sum(self.lengths), generator=noisy, noise_on=noisy, resolution_on=coarse
        )

    def initial(self, values: Vector, seed: Vector) -> Vector:
        """Compute the state after the signals have been constant for ever.

        Args:
            values: The true value of each sensor's signal.
            seed: A number between 0 and 1, of shape (1,). It is used only if a sensor has noise.

        Returns:
            The sensors' flat state, with noise and rounding switched on.
        """
        on = self.layout.split(np.ones(self.layout.size))
        generator = noise.seeded(seed) if self._noisy else on.generator
        return self.layout.join(on._replace(lines=np.repeat(values, self.lengths), generator=generator))

    def read(self, state: Vector, values: Vector, errors: Vector) -> Vector:
        """Compute this sample's measurements.

        Args:
            state: The sensors' flat state.
            values: The present true value of each signal, which a sensor without delay reads.
            errors: The samples by which each sensor's delay is too long.

        Returns:
            A measurement for each sensor.
        """
        now = self.layout.split(state)
        read = list(values)
        for place, line in enumerate(self._lines(now)):
            if not len(line):
                continue
            if self._delay_varies(place):
                read[place] = self._read_weights(place, errors[place]) @ line[::-1]
            else:
                read[place] = line[0]
        if self._noisy:
            for place, draw in zip(self._noisy, noise.normal(now.generator, len(self._noisy))[0], strict=True):
                read[place] = read[place] + now.noise_on[0] * self._sensors[place].noise * draw
        for place, sensor in enumerate(self._sensors):
            if sensor.resolution:
                rounded = sensor.resolution * np.floor(read[place] / sensor.resolution + 0.5)
                read[place] = np.where(now.resolution_on[0], rounded, read[place])[()]
        return array(read)

    def advance(self, state: Vector, values_at: Callable[[float], Vector], errors: Vector) -> Vector:
        """Advance the delay lines and the noise by one sample.

        Args:
            state: The sensors' flat state.
            values_at: Gives the true value of each signal at a fraction of this sample, one of the `looks`.
            errors: The samples by which each sensor's delay is too long.

        Returns:
            The next state.
        """
        now = self.layout.split(state)
        lines = []
        for place, line in enumerate(self._lines(now)):
            if len(line):
                seen = array([values_at(look)[place] for look in self._looks[place]])
                newest = self._interpolated(place, errors[place], seen) if self._delay_varies(place) else seen[0]
                lines += [*line[1:], newest]
        generator = noise.normal(now.generator, len(self._noisy))[1]
        return self.layout.join(now._replace(lines=array(lines), generator=generator))

    def _delay_varies(self, place: int) -> bool:
        return bool(self._shortest[place] < self._longest[place])

    def _looks_of(self, place: int, exact: bool, cuts: Sequence[float]) -> list[float]:
        delays = [self._delays[place], *((self._shortest[place], self._longest[place]) if exact else ())]
        looks = {round(math.ceil(delay) - float(delay), FRACTION_DIGITS) for delay in delays}
        return sorted(looks | {0.0, *cuts, 1.0} if self._delay_varies(place) else looks)

    def _read_weights(self, place: int, error: Value) -> Vector:
        """1 for the entry of the line that is read, the newest first, and 0 for the others."""
        delay = self._delays[place] + error
        shortest = self._shortest[place]
        later = [1.0 if age < shortest else 1.0 * (delay > age + INSTANT) for age in range(1, self.lengths[place])]
        return weights_from(later)

    def _interpolated(self, place: int, error: Value, seen: Vector) -> Value:
        """The value that will be read after this delay, between those that are `seen` at the sensor's looks."""
        whole_samples = self._read_weights(place, error) @ np.arange(1.0, self.lengths[place] + 1)
        look = whole_samples - (self._delays[place] + error)
        return interpolation_weights(np.array(self._looks[place]), look) @ seen

    def _lines(self, now: SensorState) -> list[Vector]:
        return np.split(now.lines, np.cumsum(self.lengths)[:-1])
