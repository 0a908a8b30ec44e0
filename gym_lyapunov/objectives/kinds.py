"""The kinds of objective, such as settling time and overshoot."""

import casadi as ca
import numpy as np

from gym_lyapunov.objectives.kind import ErrorRanges, Kind, PlannedSignal, Reading, Sizes, Tally
from gym_lyapunov.symbolic import TINY, Value
from gym_lyapunov.symbolic.angles import nearest_angle

_RISE_BEGINS = 0.9  # of the first error: what is left of it when the rise begins
_RISE_ENDS = 0.1
_EDGE_WIDTH = 0.25  # of a band or a step: the distance from an edge within which a count of samples has a gradient


class Settle(Kind):
    """The time of the first sample from which the error stays within the band.

    The total counts the samples from the event up to the last one outside it, and the note is the error there.
    """

    title = "settling time"
    has_a_band = True
    is_a_time = True
    from_the_event = True
    tells_size = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Note this sample if it lies outside the band."""
        size = np.abs(reading.error)
        within = size <= band
        count = reading.number + 1.0
        if reading.event is not None:
            count = np.maximum(count - reading.event, 0.0)
        return Tally(np.where(within, tally.total, count), np.where(within, tally.note, size))

    def is_unfinished(self, tally: Tally, seen: Value) -> Value | bool:
        """Whether the last sample lay outside the band."""
        return tally.total >= seen

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The counted samples, in seconds."""
        return total * dt

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The time from which all ranges lie within the band. It is infinite if the last does not."""
        outside = np.abs(errors.ranges[errors.stepwise :]).max(axis=1) > band
        return np.inf if outside[-1] else float(np.flatnonzero(outside).max(initial=-1) + 1) * errors.dt


class Rise(Kind):
    """The time from the first sample at 10% of the step to the first at 90%.

    The total counts the samples between those. The note is the error at the event, and 0 once the rise is over.
    """

    title = "rise time"
    is_a_time = True
    from_the_event = True
    can_be_planned = False

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Count this sample if the rise has begun and is not over."""
        at_the_event = reading.first if reading.event is None else reading.number <= reading.event
        first_error = _pick(at_the_event, reading.error, tally.note)
        step = np.abs(first_error)
        left = np.sign(first_error) * reading.error
        width = _EDGE_WIDTH * step + TINY
        going = _is_positive(left - _RISE_ENDS * step, width)
        begun = np.maximum(tally.total > 0, 1 - _is_positive(left - _RISE_BEGINS * step, width))
        return Tally(tally.total + going * begun, np.where(going, first_error, 0.0))

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The counted samples, in seconds."""
        return total * dt

    def is_unfinished(self, tally: Tally, seen: Value) -> Value | bool:
        """Whether the signal has not reached 90% of the step."""
        return tally.note != 0

    def in_tolerances(self, tally: Tally, reading: Reading, sizes: Sizes) -> Value:
        """The error, in the tenths of the signal's scale at which a rise is over."""
        return np.abs(reading.error) / (_RISE_ENDS * sizes.scale)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The time from the first range that may have reached 10% to the first that has surely reached 90%."""
        low, high = errors.counted if errors.counted[0, 0] > 0 else -errors.counted[::-1]
        over = np.flatnonzero(high <= _RISE_ENDS * low[0])
        if low[0] <= 0 or not len(over):
            return np.inf
        return float(over[0] - (low <= _RISE_BEGINS * high[0]).argmax()) * errors.dt


class Overshoot(Kind):
    """The furthest that the signal passes its target; from a start on the target, the peak.

    The note is the side from which the signal comes, or 0 if it was on its target. After a timed event or along a path,
    that is the side from which the target last moved, and nothing counts while it moves. An angle that is over a
    quarter turn from its target is taken to be on its way there.
    """

    title = "overshoot"
    from_the_event = True
    tells_size = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Keep the largest error on the far side of the target."""
        side = _pick(reading.first, np.sign(reading.error), tally.note)
        if reading.event is not None:
            # At a late event the error of a state is only what noise or an earlier start has left, and tells no side.
            follows_its_target = reading.drift is not None and not reading.stepwise
            at_the_event = 0.0 if follows_its_target else np.sign(reading.error)
            side = np.where(reading.number <= reading.event, at_the_event, side)
        if reading.turn is not None:
            side = np.where((side != 0) & (np.abs(reading.error) > reading.turn / 4), np.sign(reading.error), side)
        beyond = np.where(side == 0, np.abs(reading.error), -side * reading.error)
        if reading.drift is not None:
            moving = reading.drift != 0
            side = np.where(moving, -np.sign(reading.drift), side)
            beyond = np.where(moving, 0.0, beyond)
        if reading.event is not None:
            beyond = np.where(reading.number < reading.event, 0.0, beyond)
        return Tally(np.maximum(tally.total, beyond), side)

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The errors on the far side of the target. There is no constraint if that side is not known."""
        if signal.side is None:  # it is left free
            return 0 * signal.errors
        return -signal.side * signal.errors if signal.side else _both_ways(signal.errors)

    def in_tolerances(self, tally: Tally, reading: Reading, sizes: Sizes) -> Value:
        """The error on the far side of the target."""
        return self.track(Tally(note=tally.note), reading, None).total / sizes.wanted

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


class Excursion(Kind):
    """The furthest that the signal goes to one side of its target. It is 0 if it never goes there.

    Args:
        side: 1 for above, and -1 for below.
    """

    tells_size = True

    def __init__(self, side: int) -> None:
        self._side = side
        self.title = "upward excursion" if side > 0 else "downward excursion"

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Keep the largest error on that side."""
        return Tally(np.maximum(tally.total, self._side * reading.error), tally.note)

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The errors, counted towards that side."""
        return self._side * signal.errors

    def in_tolerances(self, tally: Tally, reading: Reading, sizes: Sizes) -> Value:
        """The error on that side."""
        return np.maximum(self._side * reading.error, 0.0) / sizes.wanted

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The furthest that the ranges go to that side over the horizon."""
        return float((self._side * errors.counted).max(initial=0.0))


class Outside(Kind):
    """The fraction of the horizon's samples at which the error lies outside the band."""

    title = "time out of range"
    has_a_band = True
    is_a_fraction = True
    can_be_planned = False
    tells_size = True
    needs_the_horizon = True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Count this sample if it lies outside the band."""
        assert band is not None
        return Tally(tally.total + _is_positive(np.abs(reading.error) - band, _EDGE_WIDTH * band), tally.note)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The counted samples, as a fraction of all."""
        return total / samples

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The fraction of the ranges that reach outside the band."""
        return float(np.mean(errors.sizes > band))


class Mean(Kind):
    """The mean of the signal itself, over all samples of the horizon."""

    title = "mean"
    is_of_the_signal = True
    can_be_planned = False
    needs_the_horizon = True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Add this sample to the total."""
        return Tally(tally.total + reading.error, tally.note)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """The mean over all `samples`, with those still to come as zero."""
        return total / samples

    def in_tolerances(self, tally: Tally, reading: Reading, sizes: Sizes) -> Value:
        """It is 1 at `good`, 0 as far below that as `bad` is above, and 0 from there down."""
        return np.maximum(1 + (reading.error - sizes.good) / (sizes.bad - sizes.good), 0.0)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The mean of each sample's highest value."""
        return float(errors.counted[1].mean())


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
        largest = np.maximum(tally.total, _distance_moved(tally, reading))
        return Tally(_pick(reading.first, tally.total, largest), reading.error)

    def measure(self, total: Value, samples: int, dt: float) -> Value:
        """That change per second."""
        return total / dt

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """The change per second between the knots, with both signs."""
        return _both_ways(ca.diff(signal.values) / signal.period)

    def in_tolerances(self, tally: Tally, reading: Reading, sizes: Sizes) -> Value:
        """The change per second in this sample."""
        return _pick(reading.first, 0.0, _distance_moved(tally, reading)) / sizes.dt / sizes.wanted

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The largest change per second from one range to the next."""
        return float(_largest_moves(errors).max() / errors.dt)


class Travel(Rate):
    """The signal's own mean absolute change per second, over the horizon. The note is the last error."""

    title = "mean travel"
    can_be_planned = False
    needs_the_horizon = True
    adds_up = True

    def track(self, tally: Tally, reading: Reading, band: float | None) -> Tally:
        """Add this sample's part of the mean change from one sample to the next."""
        intervals = max(reading.samples - (not reading.stepwise), 1)
        total = tally.total + _distance_moved(tally, reading) / intervals
        return Tally(_pick(reading.first, tally.total, total), reading.error)

    def bound(self, errors: ErrorRanges, band: float | None) -> float:
        """The mean of the largest changes per second from one range to the next."""
        return float(_largest_moves(errors).mean() / errors.dt)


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

    def in_tolerances(self, tally: Tally, reading: Reading, sizes: Sizes) -> Value:
        """The area that this error would give over the whole horizon."""
        return np.abs(reading.error) * reading.samples * sizes.dt / sizes.wanted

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
    "rise": Rise(),
    "above": Excursion(1),
    "below": Excursion(-1),
    "outside": Outside(),
    "travel": Travel(),
    "mean": Mean(),
}


def last_tenth(samples: int) -> int:
    """Count the samples over which an offset is averaged.

    Args:
        samples: The number of samples in the horizon.

    Returns:
        A tenth of them, rounded down, but at least 1.
    """
    return max(samples // 10, 1)


def _distance_moved(tally: Tally, reading: Reading) -> Value:
    """The absolute change since the last sample, whose error is the tally's note. An angle goes the short way round."""
    change = reading.error - tally.note
    return np.abs(change if reading.turn is None else nearest_angle(change, 0.0))


def _largest_moves(errors: ErrorRanges) -> np.ndarray:
    """The furthest that a signal can move in each step of the horizon."""
    low, high = errors.ranges[: errors.steps + 1].T
    return np.asarray(np.maximum(high[1:] - low[:-1], high[:-1] - low[1:]))


def _is_positive(value: Value, width: Value) -> Value:
    """1 if the value is above 0, or else 0.

    It is written as a rounding, so that a straight-through gradient sees a ramp within `width` of 0.
    """
    return 1 - np.floor(np.clip(1 - value / width, 0.0, 1.5))


def _both_ways(values: ca.MX) -> ca.MX:
    return ca.vertcat(values, -values)


def _pick(condition: Value | bool, yes: Value, no: Value) -> Value:
    """`np.where` that traces only one side when the condition is a plain bool."""
    if isinstance(condition, bool):
        return yes if condition else no
    return np.where(condition, yes, no)
