"""The kinds of objective. A `Kind` holds all that its measure means, in the three forms that the product needs:

- running, one sample at a time, for rewards, tuning and scores;
- as constraints on a planned trajectory, for the performance bound;
- as an upper bound from the ranges of the errors, for proofs.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import casadi as ca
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


class PlannedSignal(NamedTuple):
    """One signal along a planned trajectory, in units of its objective's band, or else of its `bad`.

    Attributes:
        values: At each knot. An input's begin with the one before time 0.
        errors: At each knot. For a kind that `needs_sizes`, these are unknowns that bound the errors' sizes.
        hold: The samples between two knots.
        period: The same in seconds.
        samples: In the horizon.
        stepwise: Whether it is an input, which keeps its value until the next knot.
        side: The sign of the first error, or 0 on the target. None if the side of approach is not known beforehand.
    """

    values: ca.MX
    errors: ca.MX
    hold: int
    period: float
    samples: int
    stepwise: bool
    side: float | None


class ErrorRanges(NamedTuple):
    """What a proof knows of one signal's error.

    Attributes:
        ranges: Rows of (low, high) from time 0 on. An input's begin with the one before. The last holds for ever.
        steps: In the horizon.
        dt: The sampling time in seconds.
        stepwise: Whether it is an input.
        along_a_profile: Whether its set-point still moves after time 0.
    """

    ranges: np.ndarray
    steps: int
    dt: float
    stepwise: bool
    along_a_profile: bool

    @property
    def counted(self) -> np.ndarray:
        """The lowest and the highest error at each sample of the horizon, of shape (2, samples)."""
        return self.ranges[self.stepwise : self.steps + 1].T

    @property
    def sizes(self) -> np.ndarray:
        """The largest size of the error at each of those."""
        low, high = self.counted
        return np.asarray(np.maximum(high, -low))


class Kind(ABC):
    title: str  # of its measure, in a sentence
    adds_up = False  # whether it gathers over the run, so that a small error that lasts matters to it
    tells_size = False  # whether its band, or else its `bad`, is a size of the signal, and so a guide to its scale
    needs_the_horizon = False  # whether it can only be told from a run of the full length
    counts_the_first_move = False  # whether an input's move from its value before time 0 counts
    needs_sizes = False  # whether its constraints take the sizes of the errors: IPOPT stalls on an absolute value

    def unit(self, of_the_signal: str) -> str:
        """Of its measure. The signal may have none."""
        return of_the_signal

    @abstractmethod
    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """The tally after one more sample."""

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The best measure that a run of `samples` can still reach."""
        return total

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The values that must stay below the `ceiling` for this `signal`: by default, its errors either way."""
        return _both_ways(signal.errors)

    def ceiling(self, fraction: float) -> float:
        """For the `constraints`, if the measure may be this `fraction` of its `bad`."""
        return fraction

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The highest measure of any run with these `errors`, and this `band`. It is infinite if none is known."""
        return np.inf


class Settle(Kind):
    """The time of the first sample from which the error stays within the band.

    The total counts the samples up to the last one outside it, and the note is the error there.
    """

    title = "settling time"
    tells_size = True

    def unit(self, of_the_signal: str) -> str:
        return "s"

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        size = np.abs(reading.error)
        within = size <= band
        return Tally(np.where(within, tally.total, reading.number + 1.0), np.where(within, tally.note, size))

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        return total * dt

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        outside = np.abs(errors.ranges[errors.stepwise :]).max(axis=1) > band
        return np.inf if outside[-1] else float(np.flatnonzero(outside).max(initial=-1) + 1) * errors.dt


class Overshoot(Kind):
    """The furthest that the signal passes its target; from a start on the target, the peak.

    The note is the side on which the signal started. Along a profile it is the side from which the target last came,
    and nothing counts while the target moves.
    """

    title = "overshoot"
    tells_size = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        side = _pick(reading.first, np.sign(reading.error), tally.note)
        beyond = np.where(side == 0, np.abs(reading.error), -side * reading.error)
        if reading.drift is not None:
            moving = reading.drift != 0
            side = np.where(moving, -np.sign(reading.drift), side)
            beyond = np.where(moving, 0.0, beyond)
        return Tally(np.maximum(tally.total, beyond), side)

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        if signal.side is None:  # it is left free
            return 0 * signal.errors
        return -signal.side * signal.errors if signal.side else _both_ways(signal.errors)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        low, high = errors.counted
        if errors.along_a_profile or low[0] <= 0 <= high[0]:  # it may come from either side
            return float(errors.sizes.max())
        return max(float((-low if low[0] > 0 else high).max()), 0.0)


class Peak(Kind):
    """The largest error."""

    title = "peak error"
    tells_size = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        return Tally(np.maximum(tally.total, np.abs(reading.error)), tally.note)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        return float(errors.sizes.max())


class RootMeanSquare(Kind):
    """Of the error, over all samples."""

    title = "RMS error"
    tells_size = True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        return Tally(tally.total + reading.error**2, tally.note)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        return np.sqrt(total / samples)

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        return ca.sumsqr(signal.errors) * signal.hold / signal.samples  # its root would make the Hessian dense

    def ceiling(self, fraction: float) -> float:
        return fraction**2

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        return float(np.sqrt(np.mean(errors.sizes**2)))


class Rate(Kind):
    """The signal's own largest change between successive samples, per second. The note is the last error."""

    title = "fastest change"
    counts_the_first_move = True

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

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        return _both_ways(ca.diff(signal.values) / signal.period)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        if errors.along_a_profile:  # the signal's own change is then not that of its error
            return np.inf
        low, high = errors.ranges[: errors.steps + 1].T
        return float(np.maximum(high[1:] - low[:-1], high[:-1] - low[1:]).max() / errors.dt)


class Offset(Kind):
    """The size of the mean error over the last tenth of the horizon. The note is the sum so far."""

    title = "offset"
    tells_size = True
    needs_the_horizon = True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        tenth = last_tenth(reading.samples)
        mean = tally.note + np.where(reading.number >= reading.samples - tenth, reading.error / tenth, 0.0)
        return Tally(np.where(reading.number == reading.samples - 1, np.abs(mean), tally.total), mean)

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        tenth = last_tenth(signal.errors.numel())
        return _both_ways(ca.sum1(signal.errors[-tenth:]) / tenth)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        low, high = errors.counted
        tenth = last_tenth(len(low))
        return float(max(high[-tenth:].mean(), -low[-tenth:].mean()))


class IntegralOfAbsoluteError(Kind):
    """By the trapezoidal rule, or exactly for a held signal. The note is the last error's size."""

    title = "integrated error"
    needs_sizes = True
    adds_up = True

    def unit(self, of_the_signal: str) -> str:
        return f"{of_the_signal} s" if of_the_signal else ""

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        size = np.abs(reading.error)
        area = size if reading.stepwise else _pick(reading.first, 0.0, (size + tally.note) / 2)
        return Tally(tally.total + area, size)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        return total * dt

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        sizes = signal.errors
        return (ca.sum1(sizes) - (0 if signal.stepwise else (sizes[0] + sizes[-1]) / 2)) * signal.period

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        return float(errors.sizes.sum() * errors.dt if errors.stepwise else np.trapezoid(errors.sizes, dx=errors.dt))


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


def _both_ways(values: ca.MX) -> ca.MX:
    return ca.vertcat(values, -values)


def _pick(condition: Value | bool, yes: Value, no: Value) -> Value:
    """`np.where` that traces only one side when the condition is a plain bool."""
    if isinstance(condition, bool):
        return yes if condition else no
    return np.where(condition, yes, no)
