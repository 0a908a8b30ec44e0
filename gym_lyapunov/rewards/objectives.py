"""Time-domain objectives, measured one sample at a time.

Training rewards, tuning and reported scores all use these running measures, so they cannot disagree.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from gym_lyapunov.errors import InputError, located, require_known
from gym_lyapunov.schema import Number, Numbers, Ordered, Positive, Span, Strict
from gym_lyapunov.symbolic import array

KINDS = ("settle", "overshoot", "peak", "rms", "rate")


def ramp(measure: Any, good: Any, bad: Any) -> Any:
    """The line through 1 at `good` and 0 at `bad`."""
    return (bad - measure) / (bad - good)


def satisfaction(measure: Any, good: Any, bad: Any) -> Any:
    """Kang and Bien's eq. 12: 1 as far as `good`, 0 from `bad` on, and linear between."""
    return np.clip(ramp(measure, good, bad), 0.0, 1.0)


def _pick(condition: Any, yes: Any, no: Any) -> Any:
    """`np.where` that traces only one side when the condition is a plain bool."""
    return (yes if condition else no) if isinstance(condition, bool) else np.where(condition, yes, no)


class Objective(Strict):
    """One measure of one signal's error about its rest value, in the signal's units or in seconds.

    Exactly one of these names the signal:
        settle: the time of the first sample from which the error stays within `band`.
        overshoot: the furthest that the signal passes its target; from a start on the target, the peak.
        peak, rms: of the error, over all samples.
        rate: the largest change between successive samples, per second.
    """

    settle: str | None = None
    overshoot: str | None = None
    peak: str | None = None
    rms: str | None = None
    rate: str | None = None
    band: Positive | None = None
    good: Number
    bad: Number
    start: dict[str, Span] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.kind == "settle") != (self.band is not None):
            raise InputError("a settle objective needs a band, and no other kind takes one")
        if not 0 <= self.good < self.bad:
            raise InputError(f"good ({self.good:g}) must be at least 0 and below bad ({self.bad:g})")
        return self

    @cached_property
    def kind(self) -> str:
        return self.one_of(*KINDS)

    @property
    def signal(self) -> str:
        return str(getattr(self, self.kind))

    def satisfaction(self, measure: Any) -> Any:
        return satisfaction(measure, self.good, self.bad)

    def track(self, memory: Any, error: Any, index: Any, first: Any) -> tuple[Any, Any]:
        """The running (total, note) after sample `index`. Both start at 0."""
        total, note = memory
        size = np.abs(error)
        if self.kind == "settle":  # samples up to the last one outside the band, and the error there
            within = size <= self.band
            return np.where(within, total, index + 1.0), np.where(within, note, size)
        if self.kind == "overshoot":  # the note is the side on which the signal started
            side = _pick(first, np.sign(error), note)
            return np.maximum(total, np.where(side == 0, size, -side * error)), side
        if self.kind == "rate":
            return _pick(first, total, np.maximum(total, np.abs(error - note))), error
        return (np.maximum(total, size) if self.kind == "peak" else total + error**2), note

    def so_far(self, total: Any, samples: int, dt: float) -> Any:
        """The best measure that a run of `samples` can still reach."""
        if self.kind == "rms":
            return np.sqrt(total / samples)
        return total * dt if self.kind == "settle" else total / dt if self.kind == "rate" else total

    def final(self, total: Any, samples: int, dt: float, seen: Any) -> Any:
        """The measure of a run that ends after `seen` samples. One that ends outside its band never settled."""
        measure = self.so_far(total, samples, dt)
        return np.where(total >= seen, np.inf, measure) if self.kind == "settle" else measure

    def measure(self, errors: Any, dt: float) -> Any:
        """The measure of recorded errors, with time along the first axis."""
        memory = (0.0, 0.0)
        for index, error in enumerate(np.asarray(errors, dtype=np.float64)):
            memory = self.track(memory, error, index, index == 0)
        return np.asarray(self.final(memory[0], len(errors), dt, len(errors)))[()]


class Scorecard(Ordered):
    """Several objectives over a run of `steps`. States have samples 0 to `steps`; inputs have one fewer."""

    ordered = "objectives"

    objectives: dict[str, Objective]
    states: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    rest: Numbers  # the states' rest values, then the inputs'
    dt: Positive
    steps: PositiveInt
    first_move: bool | None = (
        None  # whether an input's rate counts its move from rest; a network may read it either way
    )

    @model_validator(mode="after")
    def _signals_exist(self) -> Self:
        for name, objective in self.objectives.items():
            with located(f"objectives.{name}.{objective.kind}"):
                require_known("state or input", [objective.signal], self.states + self.inputs)
        if self.rest.shape != (len(self.states + self.inputs),):
            raise InputError("rest needs one value for each state and input")
        return self

    @cached_property
    def _rows(self) -> list[tuple[Objective, int, bool]]:
        """Each objective, where its signal stands in (x, u), and whether that is a state."""
        signals = self.states + self.inputs
        return [(item, signals.index(item.signal), item.signal in self.states) for item in self.objectives.values()]

    def errors(self, x: Any, u: Any = ()) -> list[Any]:
        """Each objective's error. Without u, the inputs count as at rest."""
        values = [*x, *u]
        return [values[place] - self.rest[place] if place < len(values) else 0.0 for _, place, _ in self._rows]

    def open(self, x: Any) -> np.ndarray:
        """The memory at the start: two numbers for each objective."""
        rows = zip(self._rows, self.errors(x), strict=True)
        return array(
            [part for (item, _, state), e in rows for part in (item.track((0, 0), e, 0, True) if state else (0, 0))]
        )

    def update(self, memory: Any, step: Any, u: Any, following: Any) -> np.ndarray:
        """The memory after the input u of step `step`, counted from 0, has led to the state `following`."""
        parts: list[Any] = []
        for i, ((item, _, state), error) in enumerate(zip(self._rows, self.errors(following, u), strict=True)):
            has_predecessor = state or (self.first_move and item.kind == "rate")
            first = False if has_predecessor else step == 0
            parts += item.track(memory[2 * i : 2 * i + 2], error, step + int(state), first)
        return array(parts)

    def reachable(self, memory: Any) -> np.ndarray:
        """Each objective's satisfaction if nothing goes wrong from here on. It never rises."""
        rows = zip(self._rows, memory[::2], strict=True)
        return self.satisfaction([item.so_far(total, self.steps + state, self.dt) for (item, _, state), total in rows])

    def measures(self, memory: Any, steps: Any) -> np.ndarray:
        """Each objective's measure for a run that ends after `steps`."""
        rows = zip(self._rows, memory[::2], strict=True)
        return array([item.final(total, self.steps + s, self.dt, steps + int(s)) for (item, _, s), total in rows])

    def satisfaction(self, measures: Any) -> np.ndarray:
        """The satisfaction of each measure, along the first axis."""
        return array([item.satisfaction(m) for item, m in zip(self.objectives.values(), measures, strict=True)])
