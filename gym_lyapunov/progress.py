"""How long jobs tell what they are doing."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with the stage, and the share of it that is done."""


def silent(stage: str, share: float) -> None:
    """The `Progress` that shows nothing."""
