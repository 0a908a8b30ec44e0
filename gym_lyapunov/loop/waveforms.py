"""The value of each kind of signal in each sample, in a way that can be traced.

A controller reads a set-point at the start of a sample. A parameter is held over the sample, so it takes the value that
stands for all of it: a table's mean, so that no short pulse is lost, and a sine's value in the middle.
"""

from abc import ABC, abstractmethod
from functools import cached_property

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

    def derivatives(self, sample: Value, level: Value, draws: Vector) -> Vector:
        """Compute its rate and its acceleration at the start of a sample. Jumps and random changes have none.

        Args:
            sample: The number of the sample, counted from the event.
            level: The case's value for the signal's `level`.
            draws: The case's values for the signal's `ranges`.

        Returns:
            Both, with time in seconds.
        """
        return np.zeros(2)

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
        self._dt = dt
        self._times = (table.times / dt).round(FRACTION_DIGITS)
        self._shape = _MINIMUM_JERK if table.smooth else _STRAIGHT
        self._level_is_drawn = table.level[0] < table.level[1]
        points = np.arange(len(self._times))
        drawn = [*table.drawn_points, *[points[-1]] * self._level_is_drawn]
        middles = table.values.mean(axis=1)
        self._terms = [np.where(np.isin(points, drawn), 0.0, middles), *(1.0 * (points == point) for point in drawn)]
        sampled = _means if held else _values_at_samples
        fixed, *weights = (sampled(self._times, term, self._shape) for term in self._terms)
        if wraps:  # a jump goes the short way round, as it does in a controller
            typical = sampled(self._times, middles, self._shape)
            fixed += TURN * np.round((np.unwrap(typical) - typical) / TURN)
        self._values = list(map(LookupTable, [fixed, *weights]))

    def value(self, sample: Value, level: Value, draws: Vector, memory: Vector) -> Value:
        return self._looked_up(self._values, sample, level, draws)

    def derivatives(self, sample: Value, level: Value, draws: Vector) -> Vector:
        rate, acceleration = (self._looked_up(tables, sample, level, draws) for tables in self._derivatives)
        samples_per_second = draws[-1] / self._dt
        return array([rate * samples_per_second, acceleration * samples_per_second**2])

    @cached_property
    def _derivatives(self) -> list[list[LookupTable]]:
        return [
            [LookupTable(_derivatives_at_samples(self._times, term, self._shape, order)) for term in self._terms]
            for order in (1, 2)
        ]

    def _looked_up(self, tables: list[LookupTable], sample: Value, level: Value, draws: Vector) -> Value:
        *values, speed = draws
        drawn = [*values, level] if self._level_is_drawn else values
        fixed, *weights = tables
        sample = speed * sample
        return sum((own * weight(sample) for own, weight in zip(drawn, weights, strict=True)), fixed(sample))


class _SineWaveform(Waveform):
    def __init__(self, dt: float, held: bool) -> None:
        self._dt = dt
        self._lead = 0.5 * held  # samples

    def value(self, sample: Value, level: Value, draws: Vector, memory: Vector) -> Value:
        amplitude, frequency = draws
        return level + amplitude * np.sin(TURN * self._dt * frequency * (sample + self._lead))

    def derivatives(self, sample: Value, level: Value, draws: Vector) -> Vector:
        amplitude, frequency = draws
        omega = TURN * frequency
        phase = omega * self._dt * sample
        return array([amplitude * omega * np.cos(phase), -amplitude * omega**2 * np.sin(phase)])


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


def _derivatives_at_samples(
    times: np.ndarray, values: np.ndarray, shape: np.polynomial.Polynomial, order: int
) -> np.ndarray:
    """With time in samples. A move that is over within one sample is a jump to a controller, and has none."""
    samples, points, fractions = _located(times)
    changes = np.append(np.diff(values), 0.0)[points]
    lengths = np.append(np.diff(times), 0.0)[points]
    is_moving = (lengths >= 1) & (samples >= times[0])
    return np.where(is_moving, changes * shape.deriv(order)(fractions) / np.maximum(lengths, 1.0) ** order, 0.0)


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
