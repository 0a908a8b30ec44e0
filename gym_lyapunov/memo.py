"""A cache for what was last traced for a task and a controller, since the next call is often for the same pair."""

from collections import deque
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

First = TypeVar("First")
Second = TypeVar("Second")
Made = TypeVar("Made")

_CACHE_SIZE = 2


def cache_by_identity(make: Callable[[First, Second], Made]) -> Callable[[First, Second], Made]:
    """Cache the last two results of a function of two arguments.

    It works like `lru_cache`, for frozen records that have no hash: arguments match by identity, not by equality.

    Args:
        make: The function to cache. It must be called with two positional arguments.

    Returns:
        The function with the cache.
    """
    cached: deque[tuple[First, Second, Made]] = deque(maxlen=_CACHE_SIZE)

    @wraps(make)
    def lookup(first: First, second: Second) -> Made:
        for known_first, known_second, result in list(cached):
            if known_first is first and known_second is second:
                return result
        result = make(first, second)
        cached.append((first, second, result))
        return result

    return lookup
