"""How long jobs tell what they are doing."""

import time
from collections.abc import Callable, Mapping

Progress = Callable[[str, float], None]
"""Called with the stage, and the share of it that is done."""


def silent(stage: str, fraction: float) -> None:
    """The `Progress` that shows nothing."""


StageProgress = Callable[[float], None]
"""The same within one stage."""


def unwatched(fraction: float) -> None:
    """The `StageProgress` that shows nothing."""


def part_of(whole: StageProgress, begin: float, end: float) -> StageProgress:
    """For a part of a stage that takes it from `begin` to `end`."""
    return lambda fraction: whole(begin + fraction * (end - begin))


class Stopwatch:
    """A `Progress` that passes each call on, and adds up the seconds of each stage."""

    def __init__(self, show: Progress) -> None:
        self.show = show
        self._stage = ""
        self._begun = self._last = time.monotonic()
        self.stages: dict[str, float] = {}

    def __call__(self, stage: str, fraction: float) -> None:
        self.begin(stage)
        self.show(stage, fraction)

    def begin(self, stage: str) -> None:
        """Without showing it."""
        now = time.monotonic()
        if self._stage:
            self.add({self._stage: now - self._last})
        self._stage = stage
        self._last = now

    def pause(self) -> None:
        self.begin("")

    def add(self, stages: Mapping[str, float]) -> None:
        for stage, seconds in stages.items():
            self.stages[stage] = self.stages.get(stage, 0.0) + seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._begun
