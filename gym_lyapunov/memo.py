"""Keeping what was last traced for a task and a controller, since the next question is often about the same pair."""

from collections import deque
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

First = TypeVar("First")
Second = TypeVar("Second")
Made = TypeVar("Made")

_KEPT = 2


def kept_for_the_last_pairs(make: Callable[[First, Second], Made]) -> Callable[[First, Second], Made]:
    """Like `lru_cache`, for frozen records that have no hash: only the very same objects match."""
    kept: deque[tuple[First, Second, Made]] = deque(maxlen=_KEPT)

    @wraps(make)
    def made(first: First, second: Second) -> Made:
        for known_first, known_second, result in list(kept):
            if known_first is first and known_second is second:
                return result
        result = make(first, second)
        kept.append((first, second, result))
        return result

    return made
