"""The kinds of objective, such as settling time and overshoot.

A `Kind` defines its measure in three forms:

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
    """The state of a running measure. Both numbers start at 0.

    Attributes:
        total: The running figure, from which `Kind.measure` gives the measure.
        note: One further value that the kind needs, such as the last error.
    """

    total: Value = 0.0
    note: Value = 0.0


class Reading(NamedTuple):
    """One sample of a signal, as a running measure takes it.

    Attributes:
        error: The signal minus its target.
        number: The index of the sample, counted from 0.
        first: Whether no earlier value counts.
        samples: The number of samples in the horizon.
        stepwise: Whether the signal keeps its value until the next sample, as an input does.
        drift: How far its target has moved since the last sample, if that follows a profile.
    """

    error: Value
    number: Value
    first: Value | bool
    samples: int
    stepwise: bool = False
    drift: Value | None = None


class PlannedSignal(NamedTuple):
    """One signal along a planned trajectory, in units of its objective's band, or else of its `bad`.

    Attributes:
        values: The signal at each knot. An input's begin with the one before time 0.
        errors: Its error at each knot. For a kind that `needs_sizes`, these are unknowns that bound the errors' sizes.
        hold: The samples between two knots.
        period: The seconds between two knots.
        samples: The number of samples in the horizon.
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
        steps: The number of steps in the horizon.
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
        """The largest absolute error at each sample of the horizon, of shape (samples,)."""
        low, high = self.counted
        return np.asarray(np.maximum(high, -low))


class Kind(ABC):
    """The definition of one kind of measure. A subclass implements `track`, and is listed in `KINDS`.

    Attributes:
        title: The measure's name, as it reads in a sentence.
        adds_up: Whether it accumulates over the run, so that a small error that lasts matters to it.
        tells_size: Whether its band, or else its `bad`, is in the signal's units, and so a guide to its scale.
        needs_the_horizon: Whether it can only be measured on a run of the full length.
        counts_the_first_move: Whether an input's move from its value before time 0 counts.
        needs_sizes: Whether its constraints take bounds on the absolute errors, since IPOPT stalls on `abs`.
    """

    title: str
    adds_up = False
    tells_size = False
    needs_the_horizon = False
    counts_the_first_move = False
    needs_sizes = False

    def unit(self, signal_unit: str) -> str:
        """Name the unit of the measure.

        Args:
            signal_unit: The name of the signal's unit, which may be empty.

        Returns:
            The name of the measure's unit, by default the same.
        """
        return signal_unit

    @abstractmethod
    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Update the running measure by one sample, in a way that can be traced.

        Args:
            tally: From the sample before.
            reading: This sample of the signal.
            band: The objective's settling band, or None if it has none.

        Returns:
            The next tally. Its total must never fall.
        """

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """Convert a running total into the measure.

        Args:
            total: The total of the tally so far.
            samples: The number of samples in the whole run.
            dt: The sampling time in seconds.

        Returns:
            The best measure that the run can still reach, which at its end is the measure itself.
        """
        return total

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """Express the measure as constraints on a planned trajectory, for the performance bound.

        Args:
            signal: The signal along that trajectory.

        Returns:
            The values that must stay below the `ceiling`. By default they are the errors with both signs.
        """
        return _both_ways(signal.errors)

    def ceiling(self, fraction: float) -> float:
        """Compute the upper limit for the `constraints`.

        Args:
            fraction: The measure that is allowed, as a fraction of the objective's `bad`.

        Returns:
            The limit, by default that fraction.
        """
        return fraction

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """Bound the measure over all runs that a proof covers.

        Args:
            errors: The ranges in which the errors of all those runs lie.
            band: The objective's settling band, or None if it has none.

        Returns:
            An upper bound on the measure. It is infinite if none is known.
        """
        return np.inf


class Settle(Kind):
    """The time of the first sample from which the error stays within the band.

    The total counts the samples up to the last one outside it, and the note is the error there.
    """

    title = "settling time"
    tells_size = True

    def unit(self, signal_unit: str) -> str:
        """Seconds, whatever the signal's unit."""
        return "s"

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Note this sample if it lies outside the band."""
        size = np.abs(reading.error)
        within = size <= band
        return Tally(np.where(within, tally.total, reading.number + 1.0), np.where(within, tally.note, size))

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The counted samples, in seconds."""
        return total * dt

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The time from which all ranges lie within the band. It is infinite if the last does not."""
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
        """Keep the largest error on the far side of the target."""
        side = _pick(reading.first, np.sign(reading.error), tally.note)
        beyond = np.where(side == 0, np.abs(reading.error), -side * reading.error)
        if reading.drift is not None:
            moving = reading.drift != 0
            side = np.where(moving, -np.sign(reading.drift), side)
            beyond = np.where(moving, 0.0, beyond)
        return Tally(np.maximum(tally.total, beyond), side)

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The errors on the far side of the target. There is no constraint if that side is not known."""
        if signal.side is None:  # it is left free
            return 0 * signal.errors
        return -signal.side * signal.errors if signal.side else _both_ways(signal.errors)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The furthest that the ranges pass the target, or their peak if a run may come from either side."""
        low, high = errors.counted
        if errors.along_a_profile or low[0] <= 0 <= high[0]:  # it may come from either side
            return float(errors.sizes.max())
        return max(float((-low if low[0] > 0 else high).max()), 0.0)


class Peak(Kind):
    """The largest absolute error."""

    title = "peak error"
    tells_size = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Keep the largest absolute error."""
        return Tally(np.maximum(tally.total, np.abs(reading.error)), tally.note)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The largest absolute error in the ranges over the horizon."""
        return float(errors.sizes.max())


class RootMeanSquare(Kind):
    """The root mean square of the error, over all samples of the horizon."""

    title = "RMS error"
    tells_size = True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Add the squared error to the total."""
        return Tally(tally.total + reading.error**2, tally.note)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The root of the mean over all `samples`, with those still to come as zero."""
        return np.sqrt(total / samples)

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The mean square of the errors."""
        return ca.sumsqr(signal.errors) * signal.hold / signal.samples  # its root would make the Hessian dense

    def ceiling(self, fraction: float) -> float:
        """The square of the `fraction`, since the constraint is on the mean square."""
        return fraction**2

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The root mean square of each sample's largest absolute error."""
        return float(np.sqrt(np.mean(errors.sizes**2)))


class Rate(Kind):
    """The signal's own largest change between successive samples, per second. The note is the last error."""

    title = "fastest change"
    counts_the_first_move = True

    def unit(self, signal_unit: str) -> str:
        """The signal's unit per second."""
        return f"{signal_unit} per s" if "/" in signal_unit else f"{signal_unit}/s"

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Keep the largest change of the signal from one sample to the next."""
        change = reading.error - tally.note
        if reading.drift is not None:
            change = change + reading.drift
        largest = np.maximum(tally.total, np.abs(change))
        return Tally(_pick(reading.first, tally.total, largest), reading.error)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """That change per second."""
        return total / dt

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The change per second between the knots, with both signs."""
        return _both_ways(ca.diff(signal.values) / signal.period)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The largest change per second from one range to the next. It is infinite along a profile."""
        if errors.along_a_profile:  # the signal's own change is then not that of its error
            return np.inf
        low, high = errors.ranges[: errors.steps + 1].T
        return float(np.maximum(high[1:] - low[:-1], high[:-1] - low[1:]).max() / errors.dt)


class Offset(Kind):
    """The size of the mean error over the last tenth of the horizon. The note is the part of that mean so far."""

    title = "offset"
    tells_size = True
    needs_the_horizon = True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Add the error to the mean within the last tenth. The total stays 0 until the last sample."""
        tenth = last_tenth(reading.samples)
        mean = tally.note + np.where(reading.number >= reading.samples - tenth, reading.error / tenth, 0.0)
        return Tally(np.where(reading.number == reading.samples - 1, np.abs(mean), tally.total), mean)

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The mean error over the last tenth of the knots, with both signs."""
        tenth = last_tenth(signal.errors.numel())
        return _both_ways(ca.sum1(signal.errors[-tenth:]) / tenth)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The larger in size of the means of the lowest and of the highest errors over the last tenth."""
        low, high = errors.counted
        tenth = last_tenth(len(low))
        return float(max(high[-tenth:].mean(), -low[-tenth:].mean()))


class IntegralOfAbsoluteError(Kind):
    """The integral of the absolute error: trapezoidal, or exact for a held signal. The note is the last such error."""

    title = "integrated error"
    needs_sizes = True
    adds_up = True

    def unit(self, signal_unit: str) -> str:
        """The signal's unit times seconds, or none if the signal has none."""
        return f"{signal_unit} s" if signal_unit else ""

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Add the area of the last interval, with time in samples."""
        size = np.abs(reading.error)
        area = size if reading.stepwise else _pick(reading.first, 0.0, (size + tally.note) / 2)
        return Tally(tally.total + area, size)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The area, with time in seconds."""
        return total * dt

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The integral of the bounds on the absolute errors."""
        sizes = signal.errors
        return (ca.sum1(sizes) - (0 if signal.stepwise else (sizes[0] + sizes[-1]) / 2)) * signal.period

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The integral of each sample's largest absolute error."""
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
    """Count the samples over which an offset is averaged.

    Args:
        samples: The number of samples in the horizon.

    Returns:
        A tenth of them, rounded down, but at least 1.
    """
    return max(samples // 10, 1)


def _both_ways(values: ca.MX) -> ca.MX:
    return ca.vertcat(values, -values)


def _pick(condition: Value | bool, yes: Value, no: Value) -> Value:
    """`np.where` that traces only one side when the condition is a plain bool."""
    if isinstance(condition, bool):
        return yes if condition else no
    return np.where(condition, yes, no)
