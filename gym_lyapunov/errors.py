"""The errors that users can mend, and the checks that raise them."""

import difflib
import math
import numbers
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from pydantic import ValidationError


class InputError(ValueError):
    """Bad input. The message names the cause and the remedy; the command line prints it and exits 2."""


class UnknownKeywordError(InputError, TypeError):
    """A misspelt keyword argument. It is a TypeError too, as Python's own is."""


class NonFiniteError(ValueError):
    """A NaN or infinity met in training. As a ValueError it prunes an Optuna trial and spares the study."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one as a suggestion."""
    choices = list(known)
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices) or 'none'}."
    return (UnknownKeywordError if what == "keyword" else InputError)(f"unknown {what} {name!r}. {hint}")


def require_known(what: str, names: Iterable[object], known: Iterable[str]) -> None:
    """Refuse the first of `names` that is not among `known`."""
    choices = list(known)
    for name in names:
        if name not in choices:
            raise unknown(what, name, choices)


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """`value` as a finite float in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be {allowed}, not {value!r}")
    return float(value)


def positive(name: str, value: object) -> float:
    """`value` as a finite float above zero."""
    if (checked := number(name, value)) <= 0:
        raise InputError(f"{name} must be positive, not {value!r}")
    return checked


def count(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """`value` as a whole number in [low, high]."""
    if not (checked := number(name, value, low, high)).is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return int(checked)


def flag(name: str, value: object) -> bool:
    """`value` as true or false. Text is refused, since Python would take "no" for true."""
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def finite_array(name: str, value: object, shape: tuple[int, ...]) -> np.ndarray:
    """`value` as a new float64 array of exactly this shape, with no NaN or infinity."""
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers of shape {shape}, not {value!r}") from None
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, not {array.tolist()}")
    return array


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place`, a file or a field, in front of any input error raised inside."""
    prefix = f"{place}: " if place else ""
    try:
        yield
    except ValidationError as error:
        problems = [
            ": ".join(filter(None, [".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")]))
            for problem in error.errors()[:5]
        ]
        raise InputError("\n".join(prefix + problem for problem in problems)) from None
    except InputError as error:
        raise InputError("\n".join(prefix + line for line in str(error).splitlines())) from None
