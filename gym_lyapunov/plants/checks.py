"""Checks on the keywords of a plant."""

from collections.abc import Mapping, Sequence

from gym_lyapunov.errors import InputError, positive, require_known

METHODS = ("rk4", "euler", "discrete")


def checked_limits(what: str, limits: Mapping[str, Sequence[float]], most: int) -> dict[str, tuple[float, float]]:
    """Check the names and limits of a plant's states or inputs.

    Args:
        what: "states" or "inputs", for messages.
        limits: The (low, high) limits by name. They may be infinite.
        most: The largest number of names allowed.

    Returns:
        The limits as pairs of floats, in the same order.

    Raises:
        InputError: If there are no names or too many, or a pair does not have low < high.
    """
    if not isinstance(limits, Mapping) or not 1 <= len(limits) <= most:
        raise InputError(f"{what}: give between 1 and {most} names, each with its [low, high] limits")
    checked = {}
    for name, pair in limits.items():
        try:
            low, high = map(float, pair)
        except (TypeError, ValueError):
            raise InputError(f"{what}.{name}: the limits must be [low, high], not {pair!r}") from None
        if not low < high:
            raise InputError(f"{what}.{name}: the limits [{low:g}, {high:g}] are reversed or equal. Write [low, high].")
        checked[str(name)] = (low, high)
    return checked


def symmetric(name: str, limit: float) -> tuple[float, float]:
    """Make limits that are symmetric about zero.

    Args:
        name: The keyword that gave the limit, for the message.
        limit: The upper limit.

    Returns:
        The pair (-limit, limit).

    Raises:
        InputError: If the limit is not a finite positive number.
    """
    return -positive(name, limit), limit


def continuous_method(method: str) -> str:
    """Check that a method is one that integrates a differential equation.

    Args:
        method: The user's choice.

    Returns:
        The method, which is "rk4" or "euler".

    Raises:
        InputError: If it is any other.
    """
    require_known("method", [method], METHODS[:2])
    return method
