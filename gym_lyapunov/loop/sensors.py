"""From the true signals to what a controller reads: delay, then noise, then resolution."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gym_lyapunov.loop import noise
from gym_lyapunov.plants.actuators import SHARE_DIGITS, in_samples
from gym_lyapunov.schema import NotNegative, SecondsOrZero, Strict
from gym_lyapunov.symbolic import Layout, Vector, array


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

    Attributes:
        looks: The share of each sample at which each sensor takes its value. That is 0 for a delay of whole samples.
    """

    def __init__(self, sensors: Sequence[Sensor], dt: float) -> None:
        self._sensors, delays = sensors, [in_samples(sensor.delay, dt) for sensor in sensors]
        self.lengths = [math.ceil(delay) for delay in delays]
        self.looks = [round(math.ceil(delay) - delay, SHARE_DIGITS) for delay in delays]
        self._noisy = [place for place, sensor in enumerate(sensors) if sensor.noise]
        noisy, coarse = int(bool(self._noisy)), int(any(sensor.resolution for sensor in sensors))
        self.layout = Layout(
            SensorState, lines=sum(self.lengths), generator=noisy, noise_on=noisy, resolution_on=coarse
        )

    def initial(self, values: Vector, seed: Vector) -> Vector:
        """After reading these values for ever."""
        on = self.layout.split(np.ones(self.layout.size))
        generator = noise.seeded(seed) if self._noisy else on.generator
        return self.layout.join(on._replace(lines=np.repeat(values, self.lengths), generator=generator))

    def read(self, state: Vector, values: Vector) -> Vector:
        now = self.layout.split(state)
        read = [line[0] if len(line) else value for line, value in zip(self._lines(now), values, strict=True)]
        if self._noisy:
            for place, draw in zip(self._noisy, noise.normal(now.generator, len(self._noisy))[0], strict=True):
                read[place] = read[place] + now.noise_on[0] * self._sensors[place].noise * draw
        for place, sensor in enumerate(self._sensors):
            if sensor.resolution:
                rounded = sensor.resolution * np.floor(read[place] / sensor.resolution + 0.5)
                read[place] = np.where(now.resolution_on[0], rounded, read[place])[()]
        return array(read)

    def advance(self, state: Vector, values_at: Callable[[float], Vector]) -> Vector:
        """`values_at` gives the true values at a share of this sample."""
        now, lines = self.layout.split(state), []
        for place, line in enumerate(self._lines(now)):
            if len(line):
                lines += [*line[1:], values_at(self.looks[place])[place]]
        generator = noise.normal(now.generator, len(self._noisy))[1]
        return self.layout.join(now._replace(lines=array(lines), generator=generator))

    def _lines(self, now: SensorState) -> list[Vector]:
        return np.split(now.lines, np.cumsum(self.lengths)[:-1])
