"""Progress callbacks for long jobs, and the timing of their stages."""

import time
from collections.abc import Callable, Mapping

Progress = Callable[[str, float], None]
"""Called with the stage, and the fraction of it that is done."""


def silent(stage: str, fraction: float) -> None:
    """Ignore a progress report. This is the `Progress` that shows nothing.

    Args:
        stage: The name of the stage.
        fraction: How much of it is done, from 0 to 1.
    """


StageProgress = Callable[[float], None]
"""Called with the fraction of one stage that is done."""


def unwatched(fraction: float) -> None:
    """Ignore a progress report within a stage. This is the `StageProgress` that shows nothing.

    Args:
        fraction: How much of the stage is done, from 0 to 1.
    """


def part_of(whole: StageProgress, begin: float, end: float) -> StageProgress:
    """Make the progress callback for one part of a stage.

    Args:
        whole: The callback of the whole stage.
        begin: The fraction of the stage that is done when the part starts.
        end: The fraction that is done when it ends.

    Returns:
        A callback that maps 0 to `begin` and 1 to `end`.
    """
    return lambda fraction: whole(begin + fraction * (end - begin))


class Stopwatch:
    """A `Progress` that passes each call on, and adds up the seconds of each stage.

    Args:
        show: The callback to which each call is passed on.

    Attributes:
        stages: The seconds spent in each stage, by name. The running stage is added at the next call.
    """

    def __init__(self, show: Progress) -> None:
        self.show = show
        self._stage = ""
        self._created = time.monotonic()
        self._stage_start = self._created
        self.stages: dict[str, float] = {}

    def __call__(self, stage: str, fraction: float) -> None:
        """Count the time from now towards this `stage`, and show the `fraction` of it that is done."""
        self.begin(stage)
        self.show(stage, fraction)

    def begin(self, stage: str) -> None:
        """Stop timing the running stage and start timing another, without showing it.

        Args:
            stage: The name of the next stage. An empty name times nothing.
        """
        now = time.monotonic()
        if self._stage:
            self.add({self._stage: now - self._stage_start})
        self._stage = stage
        self._stage_start = now

    def pause(self) -> None:
        """Stop timing the running stage, and start no other."""
        self.begin("")

    def add(self, stages: Mapping[str, float]) -> None:
        """Add times that were measured elsewhere, such as in a worker process.

        Args:
            stages: The seconds to add, by the name of the stage.
        """
        for stage, seconds in stages.items():
            self.stages[stage] = self.stages.get(stage, 0.0) + seconds

    @property
    def seconds(self) -> float:
        """The seconds since the stopwatch was made, pauses included."""
        return time.monotonic() - self._created
