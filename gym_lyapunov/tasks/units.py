"""The units in which figures are shown. Plants, controllers and stored numbers keep those of the user's function."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Annotated

from pydantic import Field, model_validator

from gym_lyapunov.errors import InputError
from gym_lyapunov.objectives.kinds import KINDS
from gym_lyapunov.schema import Positive, Strict, angle_unit

_BY_NAME = ("states", "inputs", "limits", "params", "sensors", "start", "from", "target", "uncertain")
_DEGREES = re.compile(r"\s*(deg(ree)?s?|°)\s*($|/|per\b|s\b)", re.IGNORECASE)  # but not deg C
_RADIANS = re.compile(r"\s*($|rad)", re.IGNORECASE)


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
        return f"{value * self.factor:{style}}{'' if self.name == '%' else ' '}{self.name}".rstrip()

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
        if _DEGREES.match(text):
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
