"""The pictures of a design's report, and the cases that they show."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from gym_lyapunov.pipeline.recommendation import tightest_first
from gym_lyapunov.pipeline.scheduler import Job, Scheduler
from gym_lyapunov.pipeline.shown_cases import shown_starts
from gym_lyapunov.progress import StageProgress
from gym_lyapunov.report.result import LEARNED, Entry, Learning, Picture, ShownStart
from gym_lyapunov.tasks import Task

if TYPE_CHECKING:
    from gym_lyapunov.report.pictures import Painter

Entries = Mapping[str, Entry]
_ORDER = ("loops", "portraits", "trade-off", "learning", "reward", "surfaces")  # in the report, after the responses


class DrawingStage:
    """Draws the pictures of the report, with one job for each group of them.

    Args:
        task: The task.
        seed: The design's seed, which picks the cases.
        scheduler: Runs the jobs.
        draws: Whether there is a report to draw for. Otherwise only the shown cases are found.
        learns: Whether a controller is learned, so that its reward is worth a picture.
    """

    def __init__(self, task: Task, seed: int, scheduler: Scheduler, draws: bool, learns: bool) -> None:
        self._task = task
        self._seed = seed
        self._scheduler = scheduler
        self._draws = draws
        self._learns = learns
        self._jobs: dict[str, Job[list[Picture]]] = {}

    def start_reward_surface(self) -> None:
        """Start the picture of the reward, if a controller is learned. It depends on the task alone."""
        if self._learns:
            self._start("reward", lambda painter: painter.reward_surface())

    def start(self, entries: Entries, leader: str, learning: Learning | None) -> None:
        """Start the pictures that need no proofs.

        Args:
            entries: All controllers, by name.
            leader: The name of the one that is likely to be recommended.
            learning: The record of the training, if there was any.
        """
        self._start_responses(entries, leader)
        checks = {name: entry.margins for name, entry in _distinct(entries).items()}
        self._start("loops", lambda painter: painter.loops(checks))
        tightest = tightest_first(self._task, entries[leader].score)
        self._start("trade-off", lambda painter: painter.trade_off(entries, tightest))
        self._start("learning", lambda painter: painter.learning_curve(learning))
        if any(entry.controller.kind == "fuzzy_system" for entry in entries.values()):
            self._start("surfaces", lambda painter: painter.control_surfaces(entries))
        self.start_reward_surface()

    def start_portraits(self, proved: Entries) -> None:
        """Start the phase portraits, which show the proved regions.

        Args:
            proved: All controllers by name, with their certificates.
        """
        self._start("portraits", lambda painter: painter.portraits(proved))

    def finish(self, entries: Entries, recommended: str) -> tuple[list[ShownStart], list[Picture]]:
        """Wait for the shown cases and for all pictures.

        Args:
            entries: All controllers, by name.
            recommended: The name of the one whose hardest cases are shown.

        Returns:
            The shown cases, and the pictures in the order of the report. Without a report there are no pictures.
        """
        starts, responses = self._scheduler.result(self._start_responses(entries, recommended))
        others = [each for key in _ORDER if key in self._jobs for each in self._scheduler.result(self._jobs[key])]
        return starts, [*responses, *others]

    def _start_responses(self, entries: Entries, recommended: str) -> Job[tuple[list[ShownStart], list[Picture]]]:
        draw = self._painter.responses if self._draws else None

        def work(_: StageProgress) -> tuple[list[ShownStart], list[Picture]]:
            starts = shown_starts(self._task, self._seed, entries, recommended)
            return starts, [] if draw is None else draw(_distinct(entries), starts)

        return self._scheduler.start_once(("responses", recommended), "Drawing", work)

    def _start(self, key: str, draw: Callable[["Painter"], list[Picture]]) -> None:
        if self._draws:
            painter = self._painter  # loaded here, for every job to inherit
            self._jobs[key] = self._scheduler.start_once(key, "Drawing", lambda _: draw(painter))

    @cached_property
    def _painter(self) -> "Painter":
        from gym_lyapunov.report.pictures import Painter  # matplotlib is slow to load

        return Painter(self._task)


def _distinct(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """The entries, without a learned controller that has another's law, since its curves would hide that one's."""
    others = {name: entry for name, entry in entries.items() if name != LEARNED}
    repeats = LEARNED in entries and any(each.law.digest == entries[LEARNED].law.digest for each in others.values())
    return others if repeats else dict(entries)
