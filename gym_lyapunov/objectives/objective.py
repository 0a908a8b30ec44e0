"""One objective: a measure of a signal, and the satisfaction that each value of that measure gives."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.objectives.kind import Kind, Reading, Tally
from gym_lyapunov.objectives.kinds import KINDS
from gym_lyapunov.schema import Number, Positive, Range, Span, Strict, percentage, seconds, stored_unless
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

    Exactly one of the fields from `settle` to `mean` is set. It picks the kind of measure, and names a state, output or
    input.

    Attributes:
        settle: The signal whose settling time is measured, in seconds.
        overshoot: The signal whose overshoot is measured, in its own units.
        peak: The signal whose largest absolute error is measured.
        rms: The signal whose root mean square error is measured.
        rate: The signal whose largest change per second is measured.
        offset: The signal whose mean error over the last tenth of the horizon is measured.
        iae: The signal whose integral of the absolute error is measured.
        rise: The signal whose time from 10% to 90% of its step is measured, in seconds.
        above: The signal whose furthest excursion above its target is measured.
        below: The signal whose furthest excursion below its target is measured.
        outside: The signal whose time outside its band is measured, as a fraction of the horizon.
        travel: The signal whose mean absolute change per second is measured.
        mean: The signal whose own mean is measured.
        band: Half the width of the band of errors. `settle` and `outside` need it, and no other kind takes it. A spec
            may give a pair [low, high].
        centre: The middle of that band, which is 0 unless it was given as a pair.
        about: A value from which the error is taken, in place of the set-point or the equilibrium.
        relative: Whether errors are fractions of each run's step. A spec says so with percentages.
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
    rise: str | None = stored_unless(None)
    above: str | None = stored_unless(None)
    below: str | None = stored_unless(None)
    outside: str | None = stored_unless(None)
    travel: str | None = stored_unless(None)
    mean: str | None = stored_unless(None)
    band: Positive | None = None
    centre: Number = stored_unless(0.0)
    about: Number | None = stored_unless(None)
    relative: bool = stored_unless(False)
    good: Number
    bad: Number
    start: dict[str, Span] | None = None
    scenarios: _Names | None = Field(default=None, alias="in")

    @model_validator(mode="before")
    @classmethod
    def _in_plain_numbers(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        kinds = [name for name in KINDS if data.get(name) is not None]
        return _without_units(dict(data), kinds[0]) if len(kinds) == 1 else data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.definition.has_a_band != (self.band is not None):
            raise InputError("a settle or outside objective needs a band, and no other kind takes one")
        if self.start is not None and self.scenarios is not None:
            raise InputError("give either start or in. To have both, make the start a scenario.")
        if self.definition.is_of_the_signal and not self.good < self.bad:
            raise InputError(
                f"good ({self.good:g}) must be below bad ({self.bad:g}). For a mean that should be high, add an output "
                "that is its negative."
            )
        if not (self.definition.is_of_the_signal or 0 <= self.good < self.bad):
            raise InputError(f"good ({self.good:g}) must be at least 0 and below bad ({self.bad:g})")
        if self.definition.is_a_fraction and self.bad > 1:
            raise InputError(f"bad ({self.bad:g}) is a fraction of the time. Write 40% or 0.4.")
        if self.about is None and self.centre and abs(self.centre) > (self.band or 0):
            raise InputError(
                "band: it is a range of errors, so it must hold 0. For the signal's own values, add about: 0."
            )
        if self.about is None and self.settles and abs(self.centre) == self.band:
            raise InputError(
                "band: a signal that settles on its target would sit on this band's edge. Widen it past 0."
            )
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
    def fixed_reference(self) -> float | None:
        """The value from which the error is taken, or None if that is the set-point or the equilibrium."""
        return 0.0 if self.about is None and self.definition.is_of_the_signal else self.about

    @property
    def is_plain(self) -> bool:
        """Whether it takes the signal's error as it is: without `about`, a percentage or a band that is off centre."""
        return self.fixed_reference is None and not (self.relative or self.centre)

    @property
    def needs_a_step(self) -> bool:
        """Whether it makes sense only where its signal has to go from one value to another."""
        return self.relative or self.rise is not None

    @property
    def tells_size(self) -> bool:
        """Whether its band, or else its `bad`, is the size of an error in the signal's own units."""
        return self.definition.tells_size and self.about is None and not self.relative

    @property
    def least(self) -> float:
        """The lowest that its measure can be."""
        return -np.inf if self.definition.is_of_the_signal else 0.0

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

    def final(self, tally: Tally, samples: int, dt: float, seen: Value) -> Value:
        """Compute the measure of a run that has ended.

        Args:
            tally: The last one.
            samples: The number of samples in the horizon.
            dt: The sampling time in seconds.
            seen: The number of samples that the run had, from its event on.

        Returns:
            The measure. A settling time is infinite if the last sample lay outside the band, and a rise time if
            the rise was not over.
        """
        measure = self.so_far(tally.total, samples, dt)
        return (
            np.where(self.definition.is_unfinished(tally, seen), np.inf, measure)
            if self.definition.is_a_time
            else measure
        )

    def measure(self, errors: ArrayLike, dt: float, stepwise: bool = False) -> Value:
        """Compute the measure of recorded errors.

        Args:
            errors: As `Scorecard.errors` gives them, with time along the first axis.
            dt: The sampling time in seconds.
            stepwise: Whether the signal keeps its value until the next sample, as an input does.

        Returns:
            The measure, with any further axes of `errors`.
        """
        recorded = np.asarray(errors, dtype=np.float64)
        tally = Tally()
        for number, error in enumerate(recorded):
            tally = self.track(tally, Reading(error, number, number == 0, len(recorded), stepwise))
        return np.asarray(self.final(tally, len(recorded), dt, len(recorded)))[()]


def _without_units(fields: dict[str, object], name: str) -> dict[str, object]:
    """An objective's keys, with times in seconds, percentages as fractions, and a pair as a band and its centre."""
    kind = KINDS[name]
    thresholds = [key for key in ("good", "bad") if key in fields]
    if kind.has_a_band and "band" in fields:
        is_a_pair = isinstance(fields["band"], list | tuple | np.ndarray)
        ends, fields["relative"] = _as_fractions(np.array(fields["band"], object, ndmin=1).tolist(), fields)
        fields["band"] = ends[0] if ends else None
        if is_a_pair:
            with located("band"):
                low, high = TypeAdapter(Range).validate_python(ends)
            fields |= {"band": (high - low) / 2, "centre": (high + low) / 2}
    elif kind.tells_size:
        values, fields["relative"] = _as_fractions([fields[key] for key in thresholds], fields)
        fields |= dict(zip(thresholds, values, strict=True))
    for key in thresholds:
        fraction = percentage(fields[key])
        if fraction is not None and not kind.is_a_fraction:
            raise InputError(f"{key}: the {kind.title} is no fraction of a step, so it cannot be {fields[key]}")
        if fraction is not None:
            fields[key] = fraction
        elif kind.is_a_time:
            fields[key] = seconds(fields[key])
    return fields


def _as_fractions(values: list[object], fields: Mapping[str, object]) -> tuple[list[object], object]:
    """The values with any percentages as fractions, and whether the objective is then `relative`."""
    fractions = list(map(percentage, values))
    if all(fraction is None for fraction in fractions):
        return values, fields.get("relative", False)
    if any(fraction is None and value != 0 for fraction, value in zip(fractions, values, strict=True)):
        raise InputError(f"write both of {' and '.join(map(str, values))} as percentages of the step, or neither")
    return [fraction or 0.0 for fraction in fractions], True
