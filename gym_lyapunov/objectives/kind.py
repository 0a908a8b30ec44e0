"""What a kind of objective defines, and the records that it works on.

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

LEAST_TOLERANCE = 0.05
"""The fraction of a `bad` measure, or of a signal's scale, that stands in for a tolerance that the spec omits."""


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
        drift: How far its target has moved since the last sample, if that can move after time 0.
        event: The number of the sample at which the scenario's event comes, if that can be after time 0.
        turn: The size of a whole turn in the error's unit, if the signal is an angle that wraps.
    """

    error: Value
    number: Value
    first: Value | bool
    samples: int
    stepwise: bool = False
    drift: Value | None = None
    event: Value | None = None
    turn: Value | None = None


class Sizes(NamedTuple):
    """What a kind may use to say how large one sample's error is.

    Attributes:
        good: The objective's measure that satisfies fully.
        bad: Its measure that does not satisfy at all.
        band: Its band, if it has one.
        dt: The sampling time in seconds.
        scale: The natural size of its signal's error.
    """

    good: float
    bad: float
    band: float | None
    dt: float
    scale: float

    @property
    def wanted(self) -> float:
        """The measure to aim at. It is `good`, unless that is next to 0."""
        return max(self.good, LEAST_TOLERANCE * self.bad)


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
        along_a_profile: Whether its reference still moves after the first row.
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
        has_a_band: Whether an objective of this kind needs a `band`.
        is_a_time: Whether the measure is in seconds.
        is_a_fraction: Whether it is a fraction of the time.
        is_of_the_signal: Whether it is taken of the signal itself, and not of its error. It may then be negative.
        from_the_event: Whether it begins at the scenario's event, and not at time 0.
        can_be_planned: Whether it has `constraints`.
        adds_up: Whether it accumulates over the run, so that a small error that lasts matters to it.
        tells_size: Whether its band, or else its `bad`, is in the signal's units, and so a guide to its scale.
        needs_the_horizon: Whether it can only be measured on a run of the full length.
        counts_the_first_move: Whether an input's move from its value before time 0 counts.
        needs_sizes: Whether its constraints take bounds on the absolute errors, since IPOPT stalls on `abs`.
    """

    title: str
    has_a_band = False
    is_a_time = False
    is_a_fraction = False
    is_of_the_signal = False
    from_the_event = False
    can_be_planned = True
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
            The next tally. Its total must never fall, unless the kind `is_of_the_signal`.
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

    def in_tolerances(self, tally: Tally, reading: Reading, sizes: Sizes) -> Value:
        """Say how large one sample's error is, for a dense reward. By default it is the absolute error.

        Args:
            tally: From the sample before.
            reading: This sample of the signal.
            sizes: The objective's thresholds.

        Returns:
            A number from 0 up. A run in which it is always 1 just stays within the band, or scores `good`.
        """
        return np.abs(reading.error) / (sizes.band or sizes.wanted)

    def is_unfinished(self, tally: Tally, seen: Value) -> Value | bool:
        """Tell whether a run ended before the time that is measured was over. The measure is then infinite.

        Args:
            tally: The last one.
            seen: The number of samples that the run had, from its event on.

        Returns:
            Whether it did. By default no run does.
        """
        return False

    def constraints(self, signal: PlannedSignal) -> ca.MX:
        """Express the measure as constraints on a planned trajectory, for the performance bound.

        Args:
            signal: The signal along that trajectory.

        Returns:
            The values that must stay below the `ceiling`. By default they are the errors with both signs.
        """
        return ca.vertcat(signal.errors, -signal.errors)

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
