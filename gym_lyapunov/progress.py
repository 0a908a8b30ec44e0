"""How long jobs tell what they are doing."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the stage, and the share of it that is done."""


def silent(stage: str, share: float) -> None:
    """The `Progress` that shows nothing."""


Share = Callable[[float], None]
"""The same within one stage."""


def unwatched(share: float) -> None:
    """The `Share` that shows nothing."""


def part_of(whole: Share, begin: float, end: float) -> Share:
    """For a part of a stage that takes it from `begin` to `end`."""
    return lambda share: whole(begin + share * (end - begin))
