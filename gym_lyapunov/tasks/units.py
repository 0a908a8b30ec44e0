"""The units in which figures are shown. Plants, controllers and stored numbers keep those of the user's function."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Literal

from pydantic import Field, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.objectives.kinds import KINDS
from gym_lyapunov.schema import SECONDS_PER_UNIT, Positive, Strict, angle_unit, with_unit

_BY_NAME = ("states", "inputs", "limits", "params", "sensors", "start", "from", "target", "uncertain")
DEGREES = re.compile(r"\s*(deg(ree)?s?|°)\s*($|/|per\b|s\b)", re.IGNORECASE)  # but not deg C
_RADIANS = re.compile(r"\s*($|rad)", re.IGNORECASE)
_TAKES_A_PREFIX = re.compile(r"(V|A|W|J|N|Nm|N m|Pa|Hz|H|F|T|Ω|m|g|rad|mol)(/s[²2]?)?")
_PREFIXES = {-4: "p", -3: "n", -2: "µ", -1: "m", 1: "k", 2: "M", 3: "G"}  # by the power of 1,000
_PLAIN_SIZES = (0.01, 10_000)  # between which a figure needs no prefix
_WRITTEN_OUT_BELOW = 1e6


def number_text(value: float, style: str = ".4g") -> str:
    """Format a number by a format specification, but as 2750 where that would give 2.75e+03."""
    text = format(value, style)
    if "e+" not in text or abs(value) >= _WRITTEN_OUT_BELOW:
        return text
    sign_and_grouping = style.partition(".")[0]
    return format(float(text), f"{sign_and_grouping}.0f")


class Unit(Strict):
    """The unit in which a signal or a parameter is shown. In a spec, plain text gives the `name` alone.

    Attributes:
        name: The text that follows a figure, such as "m/s".
        factor: The figure that is shown is the plant's own number times this.
    """

    name: Annotated[str, Field(max_length=30)] = ""
    factor: Positive = 1.0

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        return given if isinstance(given, Mapping | Unit) else {"name": given}

    def text(self, value: float, style: str = ".4g") -> str:
        """Format a value with this unit.

        Args:
            value: The value in the plant's units.
            style: The format specification for the number.

        Returns:
            Text such as "1.5 m".
        """
        return (
            f"{number_text(value * self.factor, style)}{'' if self.name.startswith('%') else ' '}{self.name}".rstrip()
        )

    def suiting(self, size: float) -> "Unit":
        """Give an SI unit the prefix that suits figures of some size, in the plant's units. Any other stays."""
        shown = abs(size * self.factor)
        is_plain = not 0 < shown < math.inf or _PLAIN_SIZES[0] <= shown < _PLAIN_SIZES[1]
        if is_plain or not _TAKES_A_PREFIX.fullmatch(self.name):
            return self
        power = math.floor(math.log10(shown) / 3)
        if power not in _PREFIXES:
            return self
        return Unit(name=_PREFIXES[power] + self.name, factor=self.factor / 1000.0**power)

    def figure(self, value: float, style: str = ".4g") -> str:
        """Format a value as `text` does, with the prefix that suits it."""
        return self.suiting(value).text(value, style)

    def interval(self, low: float, high: float, under: str = "", over: str = "") -> str:
        """Format a range as in "2 to 30 mH", with any words before its ends."""
        unit = self.suiting(max(abs(low), abs(high)))
        return f"{under}{number_text(low * unit.factor)} to {over}{unit.text(high)}"

    @property
    def reminder(self) -> str:
        """A sentence on radians, for a message about an angle that is out of range. Other units have none."""
        return " An angle without deg is in radians." if self.factor == math.degrees(1) else ""

    def span(self, low: float, high: float) -> str:
        """Format a range with this unit.

        Args:
            low: Its lower end, in the plant's units.
            high: Its upper end.

        Returns:
            Text such as "[0, 2] m".
        """
        return f"[{low * self.factor:g}, {high * self.factor:g}] {self.name}".rstrip()

    def label(self, signal: str) -> str:
        """Label a plot's axis.

        Args:
            signal: The signal's name.

        Returns:
            Text such as "level (m)", or the name alone if the unit has none.
        """
        return f"{signal} ({self.name})" if self.name else signal


NO_UNIT = Unit()
PERCENT = Unit(name="%", factor=100)
TimeUnitName = Literal["us", "ms", "s", "min", "h"]
TIME_UNITS: dict[TimeUnitName, Unit] = {
    "us": Unit(name="µs", factor=1e6),
    "ms": Unit(name="ms", factor=1e3),
    "s": Unit(name="s"),
    "min": Unit(name="min", factor=1 / 60),
    "h": Unit(name="h", factor=1 / 3600),
}
_LONGEST_IN: dict[TimeUnitName, float] = {"us": 2e-4, "ms": 0.5, "s": 3600, "min": 48 * 3600}  # seconds


def unit_for_a_time(duration: float) -> Unit:
    """Choose the unit in which to show a time of so many seconds."""
    fitting = (name for name, longest in _LONGEST_IN.items() if abs(duration) <= longest)
    return TIME_UNITS[next(fitting, "h") if duration else "s"]


def time_text(duration: float, style: str = ".4g") -> str:
    """Format a time of so many seconds in the unit that suits it, such as "12 µs"."""
    return unit_for_a_time(duration).text(duration, style)


def typed_time_unit(typed: object) -> TimeUnitName | None:
    """Find the unit of a time such as "200 min". A plain number has none."""
    word = re.search(r"[^\W\d]+$", typed.strip()) if isinstance(typed, str) else None
    size = word and with_unit(f"1 {word[0]}", SECONDS_PER_UNIT)
    return next((name for name, unit in TIME_UNITS.items() if size and math.isclose(unit.factor * size, 1)), None)


def with_typed_degrees(spec: Mapping[str, object]) -> object:
    """Complete a spec's `units`, so that what is typed in degrees is shown in degrees, unless they name radians.

    Values typed in degrees reach the function in radians, so any other unit that is named in degrees converts too.

    Args:
        spec: The spec's keys, before validation.

    Returns:
        The value for its `units`, still to be validated.

    Raises:
        InputError: If it is not clear whether the function takes a signal in degrees or in radians.
    """
    named = spec.get("units") or {}
    if not isinstance(named, Mapping):
        return named
    typed = dict(_typed_degrees(spec))
    units = {**typed, **{name: unit for name, unit in named.items() if unit is not None}}
    for name, unit in units.items():
        text = unit.get("name") if isinstance(unit, Mapping) and "factor" not in unit else unit
        if not isinstance(text, str):
            continue
        if DEGREES.match(text):
            if not typed:
                raise InputError(
                    f"units.{name}: does the function take it in radians? Then type one of its values as 90 deg. "
                    f"If it takes degrees, write {{name: {text}, factor: 1}}."
                )
            units[name] = {**(unit if isinstance(unit, Mapping) else {}), "name": text, "factor": math.degrees(1)}
        elif name in typed and not _RADIANS.match(text):
            raise InputError(
                f"units.{name}: it is typed in degrees, so the function takes it in radians. "
                "Give the factor from those too, as in {name: rpm, factor: 9.549}."
            )
    return units


def _typed_degrees(part: object) -> Iterator[tuple[str, str]]:
    """Each name that has a value in degrees, and the unit of that name."""
    if not isinstance(part, Mapping):
        return
    yield from _typed_degrees(part.get("plant"))
    shown = part.get("shown")
    for values in [*(part.get(key) for key in _BY_NAME), *(shown if isinstance(shown, list) else [])]:
        for name, value in _entries(values):
            yield from ((name, unit) for unit in _angle_units(value))
    for _, scenario in _entries(part.get("scenarios")):
        yield from _typed_degrees(scenario)
    for _, objective in _entries(part.get("objectives")):
        yield from _typed_degrees(objective)
        fields = dict(_entries(objective))
        for kind in (name for name in fields if name in KINDS and KINDS[name].tells_size):
            sizes = [fields.get(key) for key in ("band", "about", "good", "bad")]
            yield from ((str(fields[kind]), unit) for unit in _angle_units(sizes))


def _entries(part: object) -> list[tuple[str, object]]:
    return [(str(key), value) for key, value in part.items()] if isinstance(part, Mapping) else []


def _angle_units(value: object) -> list[str]:
    if isinstance(value, Mapping):
        value = [own for key, own in value.items() if key != "slew"]
    if isinstance(value, list | tuple):
        return [unit for own in value for unit in _angle_units(own)]
    return list(filter(None, [angle_unit(value)]))
