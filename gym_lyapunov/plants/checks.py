"""Checks on the keywords of a plant."""

from collections.abc import Mapping, Sequence

from gym_lyapunov.errors import InputError, positive, require_known

METHODS = ("rk4", "euler", "discrete")


def checked_limits(what: str, limits: Mapping[str, Sequence[float]], most: int) -> dict[str, tuple[float, float]]:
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
    """The limits (-limit, limit) from a keyword called `name`."""
    return -positive(name, limit), limit


def continuous_method(method: str) -> str:
    """`method`, which must be one that integrates a differential equation."""
    require_known("method", [method], METHODS[:2])
    return method
