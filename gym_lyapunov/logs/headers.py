"""The names and units in a log's header."""

import re

from gym_lyapunov.errors import InputError
from gym_lyapunov.schema import seconds

TIME_NAME = re.compile(r"(t|time|timestamp|date ?time|elapsed( time)?)(?:(?:[_ ]| in )(?P<unit>\w+))?", re.IGNORECASE)
_UNIT = re.compile(r"(?P<name>.*?)\s*(?:[(\[](?P<bracketed>[^()\[\]]*)[)\]]|/\s*(?P<divided>[^\s/]+))")


def split_unit(header: str) -> tuple[str, str]:
    """Split a header such as "speed (m/s)", "speed [m/s]" or "time / ms" into the name and the unit."""
    match = _UNIT.fullmatch(header)
    return (match["name"], match["bracketed"] or match["divided"] or "") if match else (header, "")


def is_unit_of_time(text: str) -> bool:
    """Tell whether a text is a unit such as "ms" or "minutes"."""
    return text.isalpha() and text.casefold() not in ("rad", "deg") and isinstance(seconds(f"1 {text}"), float)


def seconds_per_unit(header: str) -> float:
    """The unit of a column of times, from a header such as "time (ms)", "time_ms" or "minutes". By default it is 1."""
    name, unit = split_unit(header)
    named = TIME_NAME.fullmatch(name)
    unit = unit or (named and named["unit"]) or (name if is_unit_of_time(name) else "s")
    if not is_unit_of_time(unit):
        raise InputError(f"the times in {header} have the unit {unit}. Give them in s, ms, us, min or h.")
    return float(str(seconds(f"1 {unit}")))
