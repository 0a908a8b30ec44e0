"""The errors that users can fix, and the checks that raise them."""

import difflib
import math
import numbers
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from pydantic import ValidationError

_MOST_PROBLEMS = 5  # that are shown of one validation error


class InputError(ValueError):
    """An error in the user's input, whose message names the cause and the remedy.

    It is a `ValueError`. The command line prints it and exits with status 2.

    Example:
        >>> from gym_lyapunov import InputError, Plant
        >>> try:
        ...     Plant(lambda x, u: u - x, dt=0, states={"y": (-5, 5)}, inputs={"u": (-1, 1)})
        ... except InputError as error:
        ...     print(error)
        dt must be positive, not 0
    """


class UnknownKeywordError(InputError, TypeError):
    """A misspelt keyword argument. It is a TypeError too, as Python's own is."""


class NonFiniteError(ValueError):
    """A NaN or infinity met in training.

    It is a `ValueError`, so it prunes an Optuna trial and the study goes on.

    Example:
        >>> import gymnasium as gym
        >>> from gym_lyapunov import LyapunovReward, NonFiniteError
        >>> env = LyapunovReward(gym.make("Pendulum-v1"), P=[[1]], state=lambda observation: [float("nan")])
        >>> try:
        ...     env.reset(seed=0)
        ... except NonFiniteError as error:
        ...     print(error)
        the state is not finite: [nan]
    """


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """Make the error for an unknown name, with the nearest known one as a suggestion.

    Args:
        what: The kind of name, such as "state".
        name: The name that was given.
        known: The valid names. All are listed if none is near.

    Returns:
        The error, not yet raised. It is an `UnknownKeywordError` if `what` is "keyword".
    """
    choices = list(known)
    close = difflib.get_close_matches(str(name), choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices) or 'none'}."
    error_type = UnknownKeywordError if what == "keyword" else InputError
    return error_type(f"unknown {what} {name!r}. {hint}")


def require_known(what: str, names: Iterable[object], known: Iterable[str]) -> None:
    """Check that every name is a known one.

    Args:
        what: The kind of name, such as "state", for the message.
        names: The names that were given.
        known: The valid names.

    Raises:
        InputError: For the first name that is unknown.
    """
    choices = list(known)
    for name in names:
        if name not in choices:
            raise unknown(what, name, choices)


def number(name: str, value: object, low: float = -math.inf, high: float = math.inf) -> float:
    """Check that a value is a finite number within bounds.

    Args:
        name: What the message calls the value.
        value: The user's value. Booleans and text are refused.
        low: The least value allowed.
        high: The largest value allowed.

    Returns:
        The value as a float.

    Raises:
        InputError: If it is not such a number.
    """
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, not {value!r}")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be {allowed}, not {value!r}")
    return float(value)


def positive(name: str, value: object) -> float:
    """Check that a value is a finite number above zero.

    Args:
        name: What the message calls the value.
        value: The user's value.

    Returns:
        The value as a float.

    Raises:
        InputError: If it is not such a number.
    """
    if (checked := number(name, value)) <= 0:
        raise InputError(f"{name} must be positive, not {value!r}")
    return checked


def count(name: str, value: object, low: int = 1, high: float = math.inf) -> int:
    """Check that a value is a whole number within bounds.

    Args:
        name: What the message calls the value.
        value: The user's value. A float such as 1e5 is accepted.
        low: The least value allowed.
        high: The largest value allowed.

    Returns:
        The value as an int.

    Raises:
        InputError: If it is not such a number.
    """
    if not (checked := number(name, value, low, high)).is_integer():
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return int(checked)


def flag(name: str, value: object) -> bool:
    """Check that a value is true or false.

    Args:
        name: What the message calls the value.
        value: The user's value. 0 and 1 are accepted. Text is refused, since Python would take "no" for true.

    Returns:
        The value as a bool.

    Raises:
        InputError: If it is neither.
    """
    if isinstance(value, str) or value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def finite_array(name: str, value: object, shape: tuple[int, ...]) -> np.ndarray:
    """Check that a value is an array of a given shape, with no NaN or infinity.

    Args:
        name: What the message calls the value.
        value: The user's numbers, as an array or nested lists.
        shape: The exact shape that is required. Nothing is broadcast.

    Returns:
        A new float64 array.

    Raises:
        InputError: If it is not such an array.
    """
    try:
        array = np.array(value, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numbers of shape {shape}, not {reprlib.repr(value)}") from None
    if array.shape != shape:
        raise InputError(f"{name} must have shape {shape}, not {array.shape}")
    if not np.isfinite(array).all():
        raise InputError(f"{name} must be finite, not {reprlib.repr(array.tolist())}")
    return array


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put a location in front of each line of any input error that is raised inside the block.

    Args:
        place: A file or a field. If it is empty, nothing is put in front.

    Raises:
        InputError: In place of an `InputError` or a pydantic `ValidationError` from the block.
    """
    prefix = f"{place}: " if place else ""
    try:
        yield
    except ValidationError as error:
        found = [(each["loc"], each["msg"].removeprefix("Value error, ")) for each in error.errors()[:_MOST_PROBLEMS]]
        problems = []
        for path, message in found:
            at_both_ends = all(((*path[:-1], end), message) in found for end in (0, 1))  # one value stands for a range
            field = ".".join(map(str, path[:-1] if at_both_ends else path))
            problems.append(": ".join(filter(None, [field, message])))
        raise InputError("\n".join(prefix + problem for problem in dict.fromkeys(problems))) from None
    except InputError as error:
        raise InputError("\n".join(prefix + line for line in str(error).splitlines())) from None
