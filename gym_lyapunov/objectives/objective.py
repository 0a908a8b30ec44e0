"""One objective: a measure of a signal, and how well each value of that satisfies."""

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
    """The line through 1 at `good` and 0 at `bad`."""
    return (bad - measure) / (bad - good)


def satisfaction(measure: Value, good: Value, bad: Value) -> Value:
    """Kang and Bien's eq. 12: 1 as far as `good`, 0 from `bad` on, and linear between."""
    return np.clip(ramp(measure, good, bad), 0.0, 1.0)


class Objective(Strict):
    """One measure of one signal's error about its rest value. Exactly one of the `KINDS` names the signal."""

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
        return self.one_of(*KINDS)

    @property
    def definition(self) -> Kind:
        """What its kind of measure means."""
        return KINDS[self.kind]

    @property
    def settles(self) -> bool:
        return self.kind == "settle"

    @property
    def signal(self) -> str:
        return str(getattr(self, self.kind))

    @property
    def title(self) -> str:
        """Such as "settling time of angle"."""
        return f"{self.definition.title} of {self.signal}"

    def satisfaction(self, measure: Value) -> Value:
        return satisfaction(measure, self.good, self.bad)

    def allowed(self, level: float) -> float:
        """The measure that satisfies to this level."""
        return self.bad - level * (self.bad - self.good)

    def track(self, tally: Tally, reading: Reading) -> Tally:
        return self.definition.track(tally, reading, self.band)

    def so_far(self, total: Value, samples: int, dt: float) -> Value:
        """The best measure that a run of `samples` can still reach."""
        return self.definition.measure(total, samples, dt)

    def final(self, total: Value, samples: int, dt: float, seen: Value) -> Value:
        """The measure of a run that ends after `seen` samples. One that ends outside its band never settled."""
        measure = self.so_far(total, samples, dt)
        return np.where(total >= seen, np.inf, measure) if self.settles else measure

    def measure(self, errors: ArrayLike, dt: float, stepwise: bool = False) -> Value:
        """The measure of recorded errors, with time along the first axis."""
        recorded = np.asarray(errors, dtype=np.float64)
        tally = Tally()
        for number, error in enumerate(recorded):
            tally = self.track(tally, Reading(error, number, number == 0, len(recorded), stepwise))
        return np.asarray(self.final(tally.total, len(recorded), dt, len(recorded)))[()]
