"""The analyses of a design beyond the scores: robustness, the bottlenecks, and the performance bound."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from gym_lyapunov.analysis.diagnostics.bottlenecks import Bottlenecks, find_bottlenecks
from gym_lyapunov.analysis.diagnostics.performance_bound import PerformanceBound, performance_bound
from gym_lyapunov.analysis.diagnostics.robustness import Performance, RobustnessTest, performances
from gym_lyapunov.analysis.diagnostics.tolerance import Tolerance, tolerances
from gym_lyapunov.analysis.scoring.replay import Continuous, on_the_continuous_plant
from gym_lyapunov.pipeline.recommendation import tightest_first
from gym_lyapunov.pipeline.scheduler import Job, Scheduler
from gym_lyapunov.progress import StageProgress, part_of
from gym_lyapunov.report.result import Entry
from gym_lyapunov.tasks import Task


class Diagnosis(NamedTuple):
    """The analyses that only the recommended controller gets.

    Attributes:
        continuous: Its score on the differential equation itself, if the spec fixes the integrator.
        bottlenecks: What holds its tightest objective back.
    """

    continuous: Continuous | None
    bottlenecks: Bottlenecks


class _Robustness(NamedTuple):
    """The robustness of one controller.

    Attributes:
        performances: How it does under each perturbation, by that one's label.
        tolerances: How far each parameter may move, by its name.
    """

    performances: dict[str, Performance]
    tolerances: dict[str, Tolerance]


class AnalysisStage:
    """Runs the analyses. Each is one job for each control law, however many entries have that law.

    Args:
        task: The task.
        seed: The design's seed, which picks the cases.
        scheduler: Runs the jobs.
    """

    def __init__(self, task: Task, seed: int, scheduler: Scheduler) -> None:
        self._task = task
        self._seed = seed
        self._scheduler = scheduler

    def start_robustness(self, name: str, entry: Entry) -> Job[_Robustness]:
        """Start to test a controller under perturbations, and with each parameter moved, unless that has begun.

        Args:
            name: The controller's name, for the display of progress.
            entry: The controller and its scores.

        Returns:
            The job.
        """

        def work(progress: StageProgress) -> _Robustness:
            weakest = None if entry.margins.linear is None else entry.margins.linear.point
            perturbed = performances(self._task, entry.law, self._seed, part_of(progress, 0, 0.5))
            return _Robustness(perturbed, tolerances(self._task, entry.law, entry.score.hardest_cases, weakest))

        return self._scheduler.start_once(("robustness", entry.law.digest), f"Stressing {name}", work)

    def start_diagnosis(self, name: str, entry: Entry) -> Job[Diagnosis]:
        """Start the performance bound and the diagnosis of a controller, unless they have begun.

        Args:
            name: The controller's name, for the display of progress.
            entry: The controller and its scores.

        Returns:
            The job of the diagnosis.
        """

        def work(_: StageProgress) -> Diagnosis:
            continuous = on_the_continuous_plant(self._task, entry.law, self._seed)
            tightest = tightest_first(self._task, entry.score)[0]
            return Diagnosis(continuous, find_bottlenecks(self._task, entry.law, entry.score, tightest))

        self._start_bound(entry)
        return self._scheduler.start_once(("diagnosis", entry.law.digest), f"Examining {name}", work)

    def diagnosis(self, name: str, entry: Entry) -> Diagnosis:
        """Wait for the diagnosis of a controller, after starting it if need be.

        Args:
            name: The controller's name, for the display of progress.
            entry: The controller and its scores.

        Returns:
            The diagnosis.
        """
        return self._scheduler.result(self.start_diagnosis(name, entry))

    def bound(self, entry: Entry) -> PerformanceBound | None:
        """Wait for the performance bound on the cases that are hardest for a controller.

        Args:
            entry: The controller and its scores.

        Returns:
            The bound, or None if the problem is too large to solve in good time.
        """
        return self._scheduler.result(self._start_bound(entry))

    def is_at_the_bound(self, entry: Entry) -> bool:
        """Wait for the performance bound, and compare a controller's score with it.

        Args:
            entry: The controller and its scores.

        Returns:
            Whether there is a bound, and it leaves nothing to gain over that score.
        """
        bound = self.bound(entry)
        return bound is not None and bound.leaves_nothing_over(entry.score.min_satisfaction)

    def robustness(self, entries: Mapping[str, Entry]) -> tuple[list[RobustnessTest], dict[str, dict[str, Tolerance]]]:
        """Wait for the robustness tests of all controllers.

        Args:
            entries: The controllers by name. There must be at least one.

        Returns:
            A test for each perturbation, which holds how every controller did; and the tolerances, by the name of the
            controller and then of the parameter.
        """
        found = {name: self._scheduler.result(self.start_robustness(name, entry)) for name, entry in entries.items()}
        labels = next(iter(found.values())).performances
        tests = [
            RobustnessTest(label, self._task.watched_signal, {name: found[name].performances[label] for name in found})
            for label in labels
        ]
        return tests, {name: own.tolerances for name, own in found.items()}

    def _start_bound(self, entry: Entry) -> Job[PerformanceBound | None]:
        work = partial(performance_bound, self._task, entry.law, entry.score)
        return self._scheduler.start_once(("bound", entry.law.digest), "Estimating the performance bound", work)
