"""The signals that a scenario can give a parameter or a set-point: steps, tables, sines and random processes."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny, TypeAdapter, ValidationInfo, model_validator

from gym_lyapunov.errors import InputError, located
from gym_lyapunov.logs import MAX_ROWS, Log
from gym_lyapunov.schema import (
    Number,
    Numbers,
    SecondsOrZero,
    Span,
    Strict,
    TimeSpan,
    angle_unit,
    stored_unless,
    with_unit,
)

MAX_RANGES = 64  # among the values of one table
SPEED = "speed"
"""The factor on a table's clock. It is 1 in a spec's own cases, and varied so that no network learns the timing."""
_USUAL_DEVIATIONS = 2.0  # standard deviations, within which a random process spends 95% of the time
_RAMP = 2  # rows, of a log that may well end after the run
_HERTZ = {"hz": "1", "khz": "1e3"}

Ends = tuple[float, float]


class Signal(Strict):
    """How one parameter or set-point goes on from a scenario's event. Each case draws its ranges anew.

    Attributes:
        rests: Whether it ends on a constant value. Otherwise it forces the plant to move for ever.
    """

    rests: ClassVar[bool] = True

    @property
    @abstractmethod
    def level(self) -> Ends:
        """The range of the value at whose equilibrium the run is measured: its last value, or else its mean."""

    @property
    @abstractmethod
    def extent(self) -> Ends:
        """The lowest and the highest value that it takes. For a random process, that holds 95% of the time."""

    @property
    @abstractmethod
    def ranges(self) -> dict[str, Ends]:
        """The range of each value that a case draws besides the `level`, by a name for it."""

    @property
    def is_step(self) -> bool:
        """Whether it goes to its level at once, and stays there."""
        return False

    @property
    def duration(self) -> float:
        """The seconds after which a signal that `rests` no longer changes."""
        return 0.0

    @abstractmethod
    def plus(self, offset: float) -> Self:
        """Add a constant to the signal.

        Args:
            offset: The constant.

        Returns:
            The moved copy.
        """


def _is_plain(given: object) -> bool:
    """Whether it is a sequence of plain numbers, which a long table must not be slow to read."""
    if isinstance(given, np.ndarray):
        return given.ndim == 1 and given.dtype.kind in "iuf"
    return isinstance(given, list | tuple) and all(isinstance(each, float) or type(each) is int for each in given)


def _entries(given: object, entry: object) -> object:
    if isinstance(given, list | tuple | np.ndarray) and len(given) > MAX_ROWS:
        raise InputError(f"it has {len(given):,} entries, and the limit is {MAX_ROWS:,}")
    if _is_plain(given):
        return given
    with located(""):
        return TypeAdapter(tuple[entry, ...]).validate_python(given)  # type: ignore[valid-type]


def _times(given: object) -> object:
    return _entries(given, SecondsOrZero)


def _values(given: object) -> object:
    values = np.array(_entries(given, Span), dtype=np.float64)
    return np.column_stack([values, values]) if values.ndim == 1 else values


class Table(Signal):
    """A signal through some points in time. The first value holds until the first time, and the last for ever.

    A step is a table of one point.

    Attributes:
        times: The time of each point, in seconds from the event. They must not fall, and one that comes twice makes a
            jump.
        values: The (low, high) of the value at each point, of shape (points, 2). A number stands for both ends.
        smooth: Whether it moves from each point to the next with minimum jerk, and not in a straight line.
        column: The name of the column, if it was read from a file.
    """

    times: Annotated[Numbers, BeforeValidator(_times)]
    values: Annotated[Numbers, BeforeValidator(_values)]
    smooth: bool = stored_unless(False)
    column: str | None = stored_unless(None)

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if len(self.times) != len(self.values) or not len(self.times):
            raise InputError(f"there are {len(self.times)} times for {len(self.values)} values")
        if len(falls := np.flatnonzero(np.diff(self.times) < 0)):
            earlier, later = self.times[falls[0] :][:2]
            raise InputError(
                f"the times must not fall, but they go backwards from {earlier:g} s to {later:g} s. "
                "Give one twice for a jump."
            )
        if self.times[0] < 0 and self.column is None:
            raise InputError(f"the times are counted from the event, so none can be {self.times[0]:g} s")
        if (count := np.count_nonzero(np.ptp(self.values, axis=1))) > MAX_RANGES:
            raise InputError(f"{count:,} of its values are ranges, and the limit is {MAX_RANGES}")
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and self.model_dump() == other.model_dump()

    __hash__ = None  # type: ignore[assignment]  # its arrays have none

    @property
    def level(self) -> Ends:
        """The range of its last value."""
        low, high = self.values[-1].tolist()
        return low, high

    @property
    def first(self) -> Ends:
        """The range of its first value."""
        low, high = self.values[0].tolist()
        return low, high

    @property
    def extent(self) -> Ends:
        """The lowest and the highest of its values."""
        return float(self.values.min()), float(self.values.max())

    @property
    def drawn_points(self) -> list[int]:
        """The indices of the points, before the last, whose values are ranges."""
        return list(np.flatnonzero(np.ptp(self.values[:-1], axis=1)).tolist())

    @property
    def ranges(self) -> dict[str, Ends]:
        """The ranges of the `drawn_points`, and then that of its `SPEED` unless it is a step."""
        values = {f"values[{point}]": (self.values[point, 0], self.values[point, 1]) for point in self.drawn_points}
        return values if self.is_step else {**values, SPEED: (1.0, 1.0)}

    @property
    def is_step(self) -> bool:
        """Whether it has only one point."""
        return len(self.times) == 1

    @property
    def duration(self) -> float:
        """Its last time."""
        return float(self.times[-1])

    def plus(self, offset: float) -> Self:
        """Add the `offset` to every value."""
        return self.model_copy(update={"values": self.values + offset})

    def until(self, horizon: float, dt: float) -> Self:
        """Cut a table from a file to the length of a run.

        Args:
            horizon: That length in seconds. A log whose first time lies beyond it is counted from its first row.
            dt: The sampling time in seconds.

        Returns:
            The part of the table that a run meets.

        Raises:
            InputError: If its times cannot be in seconds: the run would meet only one row, or all within one sample.
        """
        times = self.times - self.times[0] if self.times[0] >= horizon else self.times
        remedy = "Is the unit of its times right? Give that in the header, as in time (ms)."
        if len(times) > _RAMP and times[1] > horizon:
            raise InputError(f"the log's second row comes at {times[1]:g} s, after the end of the run. {remedy}")
        if 0 < times[-1] < dt:
            raise InputError(f"the whole log lasts {times[-1]:g} s, which is less than one sample. {remedy}")
        values = self.values
        if times[-1] > horizon:
            before = times < horizon
            last = np.interp(horizon, times, values[:, 0])
            values = np.vstack([values[before], [last, last]])
            times = np.append(times[before], horizon)
        return self.model_copy(update={"times": times, "values": values})


class _Column(Strict):
    """The keys that name a table in a CSV file."""

    file: Path
    column: str
    time: str | None = None
    smooth: bool = False
    factor: Number | None = None

    def read(self, folder: str | Path) -> Table:
        """Read the table, from a `file` that is relative to this `folder`."""
        log = Log(Path(folder, self.file))
        times, values = log.signal(self.column, self.time)
        if self.factor is None and angle_unit(f"1 {log.unit(self.column)}"):
            raise InputError(
                f"the column {self.column} is in degrees. Add factor: 1 deg to turn it into radians, or factor: 1 if "
                "your function takes it as it is."
            )
        factor = 1.0 if self.factor is None else self.factor
        return Table(times=times, values=factor * values, smooth=self.smooth, column=self.column)


class _Forcing(Signal):
    """A signal that moves about its mean for ever. A run begins in steady operation at that mean."""

    rests: ClassVar[bool] = False

    mean: Span

    @property
    def level(self) -> Ends:
        """The range of its mean."""
        return self.mean

    def plus(self, offset: float) -> Self:
        """Add the `offset` to the mean."""
        return self.model_copy(update={"mean": (self.mean[0] + offset, self.mean[1] + offset)})


def _in_hertz(given: object) -> object:
    if isinstance(given, list | tuple):
        return list(map(_in_hertz, given))
    if isinstance(given, str) and "rad" in given.casefold():
        raise InputError(f"write it in Hz, not as {given!r}")
    return with_unit(given, _HERTZ) or given


class Sine(_Forcing):
    """`mean + amplitude sin(2 pi frequency t)`, with t counted from the event.

    Attributes:
        mean: The range of its mean.
        amplitude: The range of its amplitude.
        frequency: The range of its frequency, in Hz.
    """

    amplitude: Span
    frequency: Annotated[Span, BeforeValidator(_in_hertz)]

    @model_validator(mode="after")
    def _positive(self) -> Self:
        if self.frequency[0] <= 0:
            raise InputError(f"frequency: it must be above 0 Hz, not {self.frequency[0]:g}")
        return self

    @property
    def extent(self) -> Ends:
        """Its mean, give or take its largest amplitude."""
        reach = max(map(abs, self.amplitude))
        return self.mean[0] - reach, self.mean[1] + reach

    @property
    def ranges(self) -> dict[str, Ends]:
        """Those of its amplitude and its frequency."""
        return {"amplitude": self.amplitude, "frequency": self.frequency}


class RandomProcess(_Forcing):
    """A Gaussian process with the autocorrelation `exp(-|lag| / time)`, after Ornstein and Uhlenbeck.

    It starts at its mean.

    Attributes:
        mean: The range of its mean.
        std: The range of its standard deviation.
        time: The range of its correlation time, in seconds.
    """

    std: Span
    time: TimeSpan

    @model_validator(mode="after")
    def _not_negative(self) -> Self:
        if self.std[0] < 0:
            raise InputError(f"std: a standard deviation cannot be {self.std[0]:g}")
        return self

    @property
    def extent(self) -> Ends:
        """Its mean, give or take two of its largest standard deviations."""
        reach = _USUAL_DEVIATIONS * self.std[1]
        return self.mean[0] - reach, self.mean[1] + reach

    @property
    def ranges(self) -> dict[str, Ends]:
        """Those of its standard deviation and its correlation time."""
        return {"std": self.std, "time": self.time}


def _signal(given: object, info: ValidationInfo) -> Signal:
    """Read a signal, whose keys tell its kind."""
    if isinstance(given, Signal):
        return given
    with located(""):
        if isinstance(given, str) and given.casefold().endswith(".csv"):
            raise InputError(f"write {{file: {given}, column: NAME}}")
        if not isinstance(given, Mapping):
            return Table.model_validate({"times": [0], "values": [TypeAdapter(Span).validate_python(given)]})
        if given.keys() & {"times", "values"}:
            return Table.model_validate(given)
        if given.keys() & {"file", "column"}:
            return _Column.model_validate(given).read((info.context or {}).get("folder", "."))
        if given.keys() & {"amplitude", "frequency"}:
            return Sine.model_validate(given)
        if given.keys() & {"std", "time"}:
            return RandomProcess.model_validate(given)
    raise InputError(
        "write a number, a range, or the keys of one signal: times and values; file and column; "
        "mean, amplitude and frequency; or mean, std and time"
    )


GivenSignal = Annotated[SerializeAsAny[Signal], BeforeValidator(_signal)]
"""A `Signal`, or a spec's text for one."""
