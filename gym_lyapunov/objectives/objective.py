"""One objective: a measure of a signal, and the satisfaction that each value of that measure gives."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.objectives.kinds import KINDS, Kind, Reading, Tally
from gym_lyapunov.schema import Number, Positive, Span, Strict, seconds
from gym_lyapunov.symbolic import Value

_Names = Annotated[
    tuple[str, ...], Field(min_length=1), BeforeValidator(lambda names: names if np.ndim(names) else [names])
]


def ramp(measure: Value, good: Value, bad: Value) -> Value:
    """Rate a measure on the line through 1 at `good` and 0 at `bad`, without clipping.

    Args:
        measure: The measure, or an array of them.
        good: The measure that satisfies fully.
        bad: The measure that does not satisfy at all.

    Returns:
        The rating, which is above 1 beyond `good` and negative beyond `bad`.
    """
    return (bad - measure) / (bad - good)


def satisfaction(measure: Value, good: Value, bad: Value) -> Value:
    """Rate a measure between 0 and 1 (Kang and Bien's eq. 12).

    Args:
        measure: The measure, or an array of them.
        good: The measure that satisfies fully.
        bad: The measure that does not satisfy at all.

    Returns:
        1 as far as `good`, 0 from `bad` on, and linear between.
    """
    return np.clip(ramp(measure, good, bad), 0.0, 1.0)


class Objective(Strict):
    """A requirement on one measure of a signal's error about its set-point or its equilibrium value.

    Exactly one of the first seven fields is set. It picks the kind of measure, and names a state, output or input.

    Attributes:
        settle: The signal whose settling time is measured, in seconds.
        overshoot: The signal whose overshoot is measured, in its own units.
        peak: The signal whose largest absolute error is measured.
        rms: The signal whose root mean square error is measured.
        rate: The signal whose largest change per second is measured.
        offset: The signal whose mean error over the last tenth of the horizon is measured.
        iae: The signal whose integral of the absolute error is measured.
        band: The largest error that counts as settled. `settle` needs it, and no other kind takes it.
        good: The measure up to which the satisfaction is 1.
        bad: The measure from which the satisfaction is 0.
        start: The objective's own start, as a number or a range for some states. It replaces the shared one.
        scenarios: The names of the scenarios in which it counts, by default all. A spec calls this `in`.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    settle: str | None = None
    overshoot: str | None = None
    peak: str | None = None
    rms: str | None = None
    rate: str | None = None
    offset: str | None = None
    iae: str | None = None
    band: Positive | None = None
    good: Number
    bad: Number
    start: dict[str, Span] | None = None
    scenarios: _Names | None = Field(default=None, alias="in")

    @model_validator(mode="before")
    @classmethod
    def _deadlines_in_seconds(cls, data: object) -> object:
        if not isinstance(data, Mapping) or data.get("settle") is None:
            return data
        return {key: seconds(value) if key in ("good", "bad") else value for key, value in data.items()}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.settles != (self.band is not None):
            raise InputError("a settle objective needs a band, and no other kind takes one")
        if self.start is not None and self.scenarios is not None:
            raise InputError("give either start or in. To have both, make the start a scenario.")
        if not 0 <= self.good < self.bad:
            raise InputError(f"good ({self.good:g}) must be at least 0 and below bad ({self.bad:g})")
        return self

    @cached_property
    def kind(self) -> str:
        """The name of its kind of measure, such as "settle"."""
        return self.one_of(*KINDS)

    @property
    def definition(self) -> Kind:
        """The `Kind` that defines its measure."""
        return KINDS[self.kind]

    @property
    def settles(self) -> bool:
        """Whether its measure is a settling time."""
        return self.kind == "settle"

    @property
    def signal(self) -> str:
        """The name of the state, output or input that it measures."""
        return str(getattr(self, self.kind))

    @property
    def title(self) -> str:
        """Its measure in words, such as "settling time of angle"."""
        return f"{self.definition.title} of {self.signal}"

    def satisfaction(self, measure: Value) -> Value:
        """Rate a measure by this objective's thresholds.

        Args:
            measure: The measure, or an array of them.

        Returns:
            1 up to `good`, 0 from `bad` on, and linear between.
        """
        return satisfaction(measure, self.good, self.bad)

    def allowed(self, level: float) -> float:
        """Invert the satisfaction.

        Args:
            level: A satisfaction between 0 and 1.

        Returns:
            The measure on the line from `bad` to `good` that has it.
        """
        return self.bad - level * (self.bad - self.good)

    def track(self, tally: Tally, reading: Reading) -> Tally:
        """Update the running measure by one sample.

        Args:
            tally: From the sample before.
            reading: This sample of the signal.

        Returns:
            The next tally.
        """
        return self.definition.track(tally, reading, self.band)

    def so_far(self, total: Value, samples: int, dt: float) -> Value:
        """Compute the measure of a run that is still going on.

        Args:
            total: The total of the tally so far.
            samples: The number of samples in the whole run.
            dt: The sampling time in seconds.

        Returns:
            The best measure that the run can still reach.
        """
        return self.definition.measure(total, samples, dt)

    def final(self, total: Value, samples: int, dt: float, seen: Value) -> Value:
        """Compute the measure of a run that has ended.

        Args:
            total: The total of the last tally.
            samples: The number of samples in the horizon.
            dt: The sampling time in seconds.
            seen: The number of samples that the run had.

        Returns:
            The measure. A settling time is infinite if the last sample lay outside the band.
        """
        measure = self.so_far(total, samples, dt)
        return np.where(total >= seen, np.inf, measure) if self.settles else measure

    def measure(self, errors: ArrayLike, dt: float, stepwise: bool = False) -> Value:
        """Compute the measure of recorded errors.

        Args:
            errors: The signal minus its target, with time along the first axis.
            dt: The sampling time in seconds.
            stepwise: Whether the signal keeps its value until the next sample, as an input does.

        Returns:
            The measure, with any further axes of `errors`.
        """
        recorded = np.asarray(errors, dtype=np.float64)
        tally = Tally()
        for number, error in enumerate(recorded):
            tally = self.track(tally, Reading(error, number, number == 0, len(recorded), stepwise))
        return np.asarray(self.final(tally.total, len(recorded), dt, len(recorded)))[()]
