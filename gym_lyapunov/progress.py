"""How long jobs tell what they are doing."""

import time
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


class Stopwatch:
    """A `Progress` that passes each call on, and adds up the seconds of each stage."""

    def __init__(self, progress: Progress, first_stage: str) -> None:
        self._progress, self._stage = progress, first_stage
        self._begun = self._last = time.monotonic()
        self.stages = {first_stage: 0.0}

    def __call__(self, stage: str, share: float) -> None:
        now = time.monotonic()
        self.stages[self._stage] += now - self._last
        self._stage, self._last = stage, now
        self.stages.setdefault(stage, 0.0)
        self._progress(stage, share)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._begun
