"""Field types shared by specs and stored files."""

import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PlainSerializer,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from gym_lyapunov.errors import InputError, require_known

Default = TypeVar("Default")

_QUANTITY = re.compile(
    r"(?P<value>.+?)\s*(?:(?P<degrees>deg|degs|degrees?|°)|rad|radians?)(?P<rate>/s(?:ec)?)?", re.IGNORECASE
)
_NOTHING = "nothing. Does a colon lack the space after it?"
_ON_UNITS = ". Only deg, deg/s and the keys that are times take a unit; write the rest in the function's own."
_WITH_UNIT = re.compile(r"(?P<value>[-+\d.eE]+)\s*(?P<unit>[^\d\s.]+)")
SECONDS_PER_UNIT = {
    "ns": "1e-9",
    **dict.fromkeys(["us", "\N{GREEK SMALL LETTER MU}s"], "1e-6"),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], "1e-3"),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], "1"),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], "60"),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], "3600"),
}


def with_unit(value: object, units: Mapping[str, str]) -> float | None:
    """Convert text with a unit, such as "5 ms", to a number.

    Args:
        value: The user's value, of any type.
        units: The factor of each unit, by its name in lower case. Factors are decimal text, so that the product is
            rounded only once.

    Returns:
        The number times its unit's factor, or None unless the value is a number followed by one of these units.
    """
    if not isinstance(value, str):
        return None
    match = _WITH_UNIT.fullmatch(value.strip().replace("\N{MINUS SIGN}", "-"))
    if match is None or (unit := match["unit"].casefold()) not in units:
        return None
    try:
        return float(Decimal(match["value"]) * Decimal(units[unit]))
    except ArithmeticError:
        return None


def seconds(value: object) -> object:
    """Convert a time with a unit, such as "20 ms", to seconds.

    Args:
        value: The user's value, of any type.

    Returns:
        The seconds. A value without a unit of time comes back unchanged, to be read as a plain number.

    Raises:
        InputError: If it is an angle.
    """
    if isinstance(value, str) and _QUANTITY.fullmatch(value.strip()):
        raise InputError(f"expected a time such as 0.5 or 20 ms, not the angle {value!r}")
    found = with_unit(value, SECONDS_PER_UNIT)
    return value if found is None else found


def percentage(value: object) -> float | None:
    """Convert a percentage, such as "10%", to a fraction.

    Args:
        value: The user's value, of any type.

    Returns:
        The fraction, or None if the value is no percentage.
    """
    return with_unit(value, {"%": "0.01", "percent": "0.01"})


def is_name(value: object) -> bool:
    """Tell the name of a parameter from a number, with or without a unit.

    Args:
        value: The user's value, of any type.

    Returns:
        Whether it is text that could name an argument of a Python function.
    """
    return isinstance(value, str) and value.isidentifier()


def stored_unless(default: Default, alias: str | None = None) -> Default:
    """Declare a field that is left out of files and digests while it has its default.

    Stored certificates and studies hold digests of specs, which a new field must not change.

    Args:
        default: The field's default.
        alias: Its key in a spec, if that is not its name.

    Returns:
        What to assign to the field in the class's body.
    """
    return Field(default, alias=alias, exclude_if=lambda value: value is None if default is None else value == default)


def angle_unit(value: object) -> str | None:
    """Find the unit in which to show a value that the user wrote in degrees.

    Args:
        value: The user's value, such as "90 deg" or "5°/s".

    Returns:
        "deg" or "deg/s", or None if it is not in degrees.
    """
    match = _QUANTITY.fullmatch(value.strip()) if isinstance(value, str) else None
    if match is None or not match["degrees"]:
        return None
    return "deg/s" if match["rate"] else "deg"


def _number(value: Any) -> float:
    if isinstance(value, bool) or value is None:
        raise InputError(f"expected a number, not {_NOTHING if value is None else value}")
    try:
        if isinstance(value, str):
            value = value.strip().replace("\N{MINUS SIGN}", "-")
            if match := _QUANTITY.fullmatch(value):
                return math.radians(float(match["value"])) if match["degrees"] else float(match["value"])
        return float(value)
    except (TypeError, ValueError, OverflowError):
        if isinstance(value, list | tuple):
            raise InputError(
                f"expected one number, not {value!r}. For a range, name a parameter that is uncertain."
            ) from None
        raise InputError(f"expected a number such as 0.5, 1e-3 or 90 deg, not {value!r}{_ON_UNITS}") from None


def _pair(value: object) -> tuple[object, ...]:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) != 2:
        raise InputError(f"expected [low, high], with points for decimals, not {value!r}")
    return tuple(value)


def _as_pair(value: object) -> object:
    return value if np.ndim(np.array(value, object)) else (value, value)


def _rising(pair: tuple[float, float]) -> tuple[float, float]:
    if not pair[0] <= pair[1]:
        raise InputError(f"[{pair[0]:g}, {pair[1]:g}] is reversed. Write [low, high].")
    return pair


def _array(value: ArrayLike) -> np.ndarray:
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError("expected a rectangular list of numbers") from None
    if not np.isfinite(array).all():
        raise InputError("expected finite numbers")
    array.flags.writeable = False
    return array


Bound = Annotated[float, BeforeValidator(_number)]
"""A number that may be infinite."""
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
"""A finite number. Text such as "90 deg" is converted to radians."""
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(_number)]
NotNegative = Annotated[Number, Field(ge=0)]
Seconds = Annotated[Positive, BeforeValidator(seconds)]
SecondsOrZero = Annotated[NotNegative, BeforeValidator(seconds)]
Limits = Annotated[tuple[Bound, Bound], BeforeValidator(_pair)]
"""A pair [low, high] whose ends may be infinite. Their order is not checked here."""
Range = Annotated[tuple[Number, Number], BeforeValidator(_pair), AfterValidator(_rising)]
"""A finite pair [low, high] with low <= high."""
Span = Annotated[Range, BeforeValidator(_as_pair)]
"""A range, or one number that stands for both its ends."""
TimeSpan = Annotated[
    tuple[SecondsOrZero, SecondsOrZero], BeforeValidator(_pair), AfterValidator(_rising), BeforeValidator(_as_pair)
]
"""A `Span` of times in seconds, which may be typed with units."""
Numbers = Annotated[np.ndarray, BeforeValidator(_array), PlainSerializer(lambda array: array.tolist())]
"""A read-only array of finite numbers, which is stored as nested lists."""


class Strict(BaseModel):
    """A frozen record that refuses unknown keys with a suggestion. A key left empty takes its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        listed = [field.alias or name for name, field in cls.model_fields.items()]
        require_known("key", (key for key in data if key not in cls.model_fields), listed)
        return {key: value for key, value in data.items() if value is not None}

    def one_of(self, *keys: str) -> str:
        """Find which of several alternative fields is set.

        Args:
            *keys: The names of the fields.

        Returns:
            The name of the one that is not None.

        Raises:
            InputError: If none is set, or several are.
        """
        given = [key for key in keys if getattr(self, key) is not None]
        if len(given) != 1:
            raise InputError(f"give exactly one of {', '.join(keys)}")
        return given[0]


class Ordered(Strict):
    """A record in which the order of one mapping matters. JSON tools sort keys freely, so the file lists them too.

    For a digest, pass the context {"usual order": names}. The list is then left out where the keys are in the usual
    order, which keeps the digests in stored certificates valid.

    Attributes:
        ordered: The name of the field that holds that mapping. Each subclass sets it.
    """

    ordered: ClassVar[str]

    @model_validator(mode="wrap")
    @classmethod
    def _in_stored_order(cls, data: object, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if isinstance(data, Mapping) and "order" in data:
            data = dict(data)
            order = data.pop("order")
            entries = data.get(cls.ordered)
            if not (
                isinstance(order, list) and isinstance(entries, Mapping) and sorted(map(str, order)) == sorted(entries)
            ):
                raise InputError(f"order must list the keys of {cls.ordered}")
            data[cls.ordered] = {key: entries[str(key)] for key in order}
        return validate(data)

    @model_serializer(mode="wrap")
    def _with_order(self, serialise: SerializerFunctionWrapHandler, info: SerializationInfo) -> dict[str, object]:
        keys = list(getattr(self, self.ordered))
        usual = (info.context or {}).get("usual order")
        if len(keys) < 2 or (usual is not None and keys == self._in_usual_order(usual)):
            return dict(serialise(self))
        return {**serialise(self), "order": keys}

    def _in_usual_order(self, names: Sequence[str]) -> list[str]:
        """The keys among `names` in that order, and then any others in alphabetical order."""
        keys = getattr(self, self.ordered)
        return [name for name in names if name in keys] + sorted(key for key in keys if key not in names)
