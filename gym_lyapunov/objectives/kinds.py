"""The kinds of measure. Each keeps two numbers about a signal's error, and can be traced."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from gym_lyapunov.symbolic import Value


class Tally(NamedTuple):
    """What a measure remembers. Both start at 0."""

    total: Value = 0.0
    note: Value = 0.0


class Reading(NamedTuple):
    """One sample of a signal."""

    error: Value
    number: Value  # counted from 0
    first: Value | bool  # whether no earlier value counts
    samples: int  # in the horizon
    stepwise: bool = False  # whether the signal keeps its value until the next sample, as an input does
    drift: Value | None = None  # how far its target has moved since the last sample, if that follows a profile


class Kind(ABC):
    title: str  # of its measure, in a sentence
    adds_up = False  # whether it gathers over the run, so that a small error that lasts matters to it
    tells_size = False  # whether its band, or else its `bad`, is a size of the signal, and so a guide to its scale

    def unit(self, of_the_signal: str) -> str:
        """Of its measure. The signal may have none."""
        return of_the_signal

    @abstractmethod
    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """The tally after one more sample."""

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The best measure that a run of `samples` can still reach."""
        return total


class Settle(Kind):
    """The time of the first sample from which the error stays within the band.

    The total counts the samples up to the last one outside it, and the note is the error there.
    """

    title, tells_size = "settling time", True

    def unit(self, of_the_signal: str) -> str:
        return "s"

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        size = np.abs(reading.error)
        within = size <= band
        return Tally(np.where(within, tally.total, reading.number + 1.0), np.where(within, tally.note, size))

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        return total * dt


class Overshoot(Kind):
    """The furthest that the signal passes its target; from a start on the target, the peak.

    The note is the side on which the signal started. Along a profile it is the side from which the target last came,
    and nothing counts while the target moves.
    """

    title, tells_size = "overshoot", True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        side = _pick(reading.first, np.sign(reading.error), tally.note)
        beyond = np.where(side == 0, np.abs(reading.error), -side * reading.error)
        if reading.drift is not None:
            moving = reading.drift != 0
            side, beyond = np.where(moving, -np.sign(reading.drift), side), np.where(moving, 0.0, beyond)
        return Tally(np.maximum(tally.total, beyond), side)


class Peak(Kind):
    """The largest error."""

    title, tells_size = "peak error", True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        return Tally(np.maximum(tally.total, np.abs(reading.error)), tally.note)


class RootMeanSquare(Kind):
    """Of the error, over all samples."""

    title, tells_size = "RMS error", True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        return Tally(tally.total + reading.error**2, tally.note)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        return np.sqrt(total / samples)


class Rate(Kind):
    """The signal's own largest change between successive samples, per second. The note is the last error."""

    title = "fastest change"

    def unit(self, of_the_signal: str) -> str:
        return f"{of_the_signal} per s" if "/" in of_the_signal else f"{of_the_signal}/s"

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        change = reading.error - tally.note
        if reading.drift is not None:
            change = change + reading.drift
        largest = np.maximum(tally.total, np.abs(change))
        return Tally(_pick(reading.first, tally.total, largest), reading.error)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        return total / dt


class Offset(Kind):
    """The size of the mean error over the last tenth of the horizon. The note is the sum so far."""

    title, tells_size = "offset", True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        tenth = last_tenth(reading.samples)
        mean = tally.note + np.where(reading.number >= reading.samples - tenth, reading.error / tenth, 0.0)
        return Tally(np.where(reading.number == reading.samples - 1, np.abs(mean), tally.total), mean)


class IntegralOfAbsoluteError(Kind):
    """By the trapezoidal rule, or exactly for a held signal. The note is the last error's size."""

    title = "integrated error"
    adds_up = True

    def unit(self, of_the_signal: str) -> str:
        return f"{of_the_signal} s" if of_the_signal else ""

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        size = np.abs(reading.error)
        area = size if reading.stepwise else _pick(reading.first, 0.0, (size + tally.note) / 2)
        return Tally(tally.total + area, size)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        return total * dt


KINDS: dict[str, Kind] = {
    "settle": Settle(),
    "overshoot": Overshoot(),
    "peak": Peak(),
    "rms": RootMeanSquare(),
    "rate": Rate(),
    "offset": Offset(),
    "iae": IntegralOfAbsoluteError(),
}


def last_tenth(samples: int) -> int:
    """How many samples an offset is the mean of."""
    return max(samples // 10, 1)


def _pick(condition: Value | bool, yes: Value, no: Value) -> Value:
    """`np.where` that traces only one side when the condition is a plain bool."""
    if isinstance(condition, bool):
        return yes if condition else no
    return np.where(condition, yes, no)
