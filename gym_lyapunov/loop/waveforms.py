"""The value of each kind of signal in each sample, in a way that can be traced.

A controller reads a set-point at the start of a sample. A parameter is held over the sample, so it takes the value that
stands for all of it: a table's mean, so that no short pulse is lost, and a sine's value in the middle.
"""

from abc import ABC, abstractmethod

import numpy as np

from gym_lyapunov.loop import noise
from gym_lyapunov.loop.signals import RandomProcess, Signal, Sine, Table
from gym_lyapunov.plants.actuators import FRACTION_DIGITS
from gym_lyapunov.symbolic import Value, Vector, array
from gym_lyapunov.symbolic.angles import TURN
from gym_lyapunov.symbolic.lookup import LookupTable

# The fraction of a move that is done, as a polynomial in the fraction of its time.
_STRAIGHT = np.polynomial.Polynomial([0, 1])
_MINIMUM_JERK = np.polynomial.Polynomial([0, 0, 0, 10, -15, 6])


class Waveform(ABC):
    """A sampled signal.

    Attributes:
        n_memory: The length of its memory. Only a random process has any.
    """

    n_memory = 0

    @abstractmethod
    def value(self, sample: Value, level: Value, draws: Vector, memory: Vector) -> Value:
        """Compute its value in one sample.

        Args:
            sample: The number of the sample, counted from the event.
            level: The case's value for the signal's `level`.
            draws: The case's values for the signal's `ranges`.
            memory: From `initial` or `advance`.

        Returns:
            The value.
        """

    def initial(self, seed: Vector) -> Vector:
        """Compute the memory at the event.

        Args:
            seed: A number between 0 and 1, of shape (1,).

        Returns:
            The memory, of shape (n_memory,).
        """
        return np.zeros(0)

    def advance(self, draws: Vector, memory: Vector) -> Vector:
        """Advance the memory by one sample.

        Args:
            draws: The case's values for the signal's `ranges`.
            memory: That of this sample.

        Returns:
            That of the next.
        """
        return memory


class _TableWaveform(Waveform):
    """A table is linear in its values. So it is one lookup for those that are fixed, and one for each that is drawn."""

    def __init__(self, table: Table, dt: float, held: bool, wraps: bool) -> None:
        times = (table.times / dt).round(FRACTION_DIGITS)
        shape = _MINIMUM_JERK if table.smooth else _STRAIGHT
        sampled = _means if held else _values_at_samples
        self._level_is_drawn = table.level[0] < table.level[1]
        drawn = [*table.drawn_points, *[len(times) - 1] * self._level_is_drawn]
        weights = [sampled(times, 1.0 * (np.arange(len(times)) == point), shape) for point in drawn]
        middles = table.values.mean(axis=1)
        fixed = sampled(times, np.where(np.isin(np.arange(len(times)), drawn), 0.0, middles), shape)
        if wraps:  # a jump goes the short way round, as it does in a controller
            typical = sampled(times, middles, shape)
            fixed += TURN * np.round((np.unwrap(typical) - typical) / TURN)
        self._fixed = LookupTable(fixed)
        self._weights = list(map(LookupTable, weights))

    def value(self, sample: Value, level: Value, draws: Vector, memory: Vector) -> Value:
        *values, speed = draws
        drawn = [*values, level] if self._level_is_drawn else values
        sample = speed * sample
        return sum(
            (own * weight(sample) for own, weight in zip(drawn, self._weights, strict=True)), self._fixed(sample)
        )


class _SineWaveform(Waveform):
    def __init__(self, dt: float, held: bool) -> None:
        self._dt = dt
        self._lead = 0.5 * held  # samples

    def value(self, sample: Value, level: Value, draws: Vector, memory: Vector) -> Value:
        amplitude, frequency = draws
        return level + amplitude * np.sin(TURN * self._dt * frequency * (sample + self._lead))


class _RandomWaveform(Waveform):
    """The exact samples of an Ornstein-Uhlenbeck process. Its memory is a generator, and the value at unit variance."""

    n_memory = 2

    def __init__(self, dt: float) -> None:
        self._dt = dt

    def value(self, sample: Value, level: Value, draws: Vector, memory: Vector) -> Value:
        std, _ = draws
        return level + std * memory[1]

    def initial(self, seed: Vector) -> Vector:
        return array([*noise.seeded(seed), 0.0])

    def advance(self, draws: Vector, memory: Vector) -> Vector:
        _, correlation_time = draws
        correlation = np.exp(-self._dt / np.maximum(correlation_time, self._dt))  # it is 0 in other scenarios' cases
        (innovation,), generator = noise.normal(memory[:1], 1)
        return array([*generator, correlation * memory[1] + np.sqrt(1 - correlation**2) * innovation])


def waveform_of(signal: Signal, dt: float, held: bool, wraps: bool = False) -> Waveform:
    """Sample a signal.

    Args:
        signal: The signal.
        dt: The sampling time in seconds.
        held: Whether it is held over each sample as a parameter is, or else read at its start as a set-point is.
        wraps: Whether it is an angle.

    Returns:
        Its waveform.
    """
    if isinstance(signal, Table):
        return _TableWaveform(signal, dt, held, wraps)
    if isinstance(signal, Sine):
        return _SineWaveform(dt, held)
    assert isinstance(signal, RandomProcess)
    return _RandomWaveform(dt)


def _located(times: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Place the samples up to the first one that is past a table's end.

    Gives their numbers, the point that last came before each, and the fraction of the time from that to the next point.
    """
    samples = np.arange(max(np.floor(times[-1]), 0) + 2)
    points = (np.searchsorted(times, samples, side="right") - 1).clip(0)
    lengths = np.append(np.diff(times), 0.0)[points]
    fractions = np.divide(samples - times[points], lengths, out=np.zeros(len(samples)), where=lengths > 0)
    return samples, points, fractions.clip(0, 1)


def _values_at_samples(times: np.ndarray, values: np.ndarray, shape: np.polynomial.Polynomial) -> np.ndarray:
    _, points, fractions = _located(times)
    changes = np.append(np.diff(values), 0.0)
    return np.asarray(values[points] + changes[points] * shape(fractions))


def _means(times: np.ndarray, values: np.ndarray, shape: np.polynomial.Polynomial) -> np.ndarray:
    """The mean over each sample, from the exact integral. The last entry is the final value."""
    samples, points, fractions = _located(times)
    lengths = np.append(np.diff(times), 0.0)
    changes = np.append(np.diff(values), 0.0)
    departures = values - values[-1]  # so that a large constant part does not swamp the integral
    area = shape.integ()
    up_to_each_point = np.cumsum(np.append(0.0, lengths * (departures + changes * area(1.0))))
    since_the_point = departures[points] * (samples - times[points]) + (lengths * changes)[points] * area(fractions)
    return np.append(values[-1] + np.diff(up_to_each_point[points] + since_the_point), values[-1])
