"""The second half of a design: the proofs, the further figures and the pictures.

Most of these are jobs that depend on one controller alone. They start while the learner still trains, in case they
are needed, and give the same whether they did or not.
"""

from collections.abc import Callable, Hashable, Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from gym_lyapunov.analysis.diagnostics.bottlenecks import Bottlenecks, find_bottlenecks
from gym_lyapunov.analysis.diagnostics.performance_bound import PerformanceBound, performance_bound
from gym_lyapunov.analysis.diagnostics.robustness import Performance, RobustnessTest, performances
from gym_lyapunov.analysis.diagnostics.tolerance import Tolerance, tolerances
from gym_lyapunov.analysis.scoring.replay import Continuous, on_the_continuous_plant
from gym_lyapunov.pipeline.methods import DesignContext
from gym_lyapunov.pipeline.proof_stage import ProofStage
from gym_lyapunov.pipeline.recommendation import distinct, recommend, shown_starts, tightest_first, unearned
from gym_lyapunov.pipeline.scheduler import Job, Scheduler
from gym_lyapunov.progress import Progress, StageProgress, part_of
from gym_lyapunov.report.result import Comparison, Entry, Learning, Picture, ShownStart
from gym_lyapunov.tasks import Task

if TYPE_CHECKING:
    from gym_lyapunov.report.pictures import Painter

Result = TypeVar("Result")
Entries = Mapping[str, Entry]


class _Examined(NamedTuple):
    continuous: Continuous | None
    causes: Bottlenecks


class _Stresses(NamedTuple):
    performances: dict[str, Performance]
    tolerances: dict[str, Tolerance]


class AnalysisStage:
    """`proofs` is None if there are to be none. Pictures are drawn only for a run that has a folder."""

    def __init__(
        self, task: Task, run: DesignContext, scheduler: Scheduler, proofs: ProofStage | None, learns: bool
    ) -> None:
        self._task, self._seed, self._draws = task, run.seed, run.folder is not None
        self._scheduler, self._proofs, self._learns = scheduler, proofs, learns
        self._jobs: dict[Hashable, Job] = {}

    def anticipate(self, entries: Entries, all_tuned: bool) -> None:
        """Start what these controllers will need and, once all are tuned, what the best needs if it stays the best."""
        if entries and all_tuned:
            self._for_the_best(entries, recommend(entries))
        for name, entry in entries.items():
            self._stressed(name, entry)
            if self._proofs is not None:
                self._proofs.anticipate(name, entry)
        if all_tuned:
            self._reward_surface()

    def limit(self, entry: Entry) -> PerformanceBound | None:
        return self._scheduler.result(self._limit(entry))

    def comparison(self, entries: Entries, omitted: dict[str, str], learning: Learning | None) -> Comparison:
        task, scheduler = self._task, self._scheduler
        scheduler.hurry()
        if self._proofs is not None:
            self._proofs.begin(entries)
        self._for_the_best(entries, recommend(entries))
        self._responses(entries, recommend(entries))
        stressed = {name: self._stressed(name, entry) for name, entry in entries.items()}
        checks = {name: entry.margins for name, entry in distinct(entries).items()}
        pictures = [
            self._picture("loops", lambda painter: painter.loops(checks)),
            self._picture("trade-off", lambda painter: painter.trade_off(entries)),
            self._picture("learning", lambda painter: painter.learning_curve(learning)),
            self._reward_surface(),
        ]

        proved = dict(entries) if self._proofs is None else self._proofs.finish(entries)
        name = recommend(proved)  # a refutation may have changed that
        pictures.insert(1, self._picture("portraits", lambda painter: painter.portraits(proved)))
        limit, examined = self._for_the_best(proved, name)
        starts, responses = scheduler.result(self._responses(proved, name))
        continuous, causes = scheduler.result(examined)
        stresses = {name: scheduler.result(job) for name, job in stressed.items()}
        robustness = [
            RobustnessTest(
                label, task.watched_signal, {name: own.performances[label] for name, own in stresses.items()}
            )
            for label in stresses[name].performances
        ]
        return Comparison(
            task=task,
            seed=self._seed,
            entries=proved,
            recommended=name,
            unearned={each: why for each in proved if (why := unearned(each, proved)) is not None},
            binding=tightest_first(task, proved[name].score)[0],
            continuous=continuous,
            causes=causes,
            starts=starts,
            limit=scheduler.result(limit),
            robustness=robustness,
            tolerances={name: own.tolerances for name, own in stresses.items()},
            omitted=omitted,
            learning=learning,
            pictures=[*responses, *(each for job in pictures if job is not None for each in scheduler.result(job))],
        )

    def _job(self, key: Hashable, stage: str, work: Callable[[StageProgress], Result]) -> Job[Result]:
        def staged(progress: Progress) -> Result:
            progress(stage, 0.0)
            result = work(partial(progress, stage))
            progress(stage, 1.0)
            return result

        if key not in self._jobs:
            self._jobs[key] = self._scheduler.start(staged, at_leisure=True)
        return self._jobs[key]

    def _for_the_best(self, entries: Entries, name: str) -> tuple[Job[PerformanceBound | None], Job[_Examined]]:
        task, entry = self._task, entries[name]

        def examined(_: StageProgress) -> _Examined:
            continuous = on_the_continuous_plant(task, entry.law, self._seed)
            return _Examined(
                continuous, find_bottlenecks(task, entry.law, entry.score, tightest_first(task, entry.score)[0])
            )

        limit = self._limit(entry)
        if self._proofs is not None:
            self._proofs.region(name, entry)
        return limit, self._job(("examined", entry.law.digest), f"Examining {name}", examined)

    def _limit(self, entry: Entry) -> Job[PerformanceBound | None]:
        work = partial(performance_bound, self._task, entry.law, entry.score)
        return self._job(("limit", entry.law.digest), "Estimating the limit", work)

    def _stressed(self, name: str, entry: Entry) -> Job[_Stresses]:
        def work(progress: StageProgress) -> _Stresses:
            weakest = None if entry.margins.linear is None else entry.margins.linear.point
            disturbed = performances(self._task, entry.law, self._seed, part_of(progress, 0, 0.5))
            return _Stresses(disturbed, tolerances(self._task, entry.law, entry.score.hardest_cases, weakest))

        return self._job(("stressed", entry.law.digest), f"Stressing {name}", work)

    def _responses(self, entries: Entries, recommended: str) -> Job[tuple[list[ShownStart], list[Picture]]]:
        draw = self._painter.responses if self._draws else None

        def work(_: StageProgress) -> tuple[list[ShownStart], list[Picture]]:
            starts = shown_starts(self._task, self._seed, entries, recommended)
            return starts, [] if draw is None else draw(distinct(entries), starts)

        return self._job(("responses", recommended), "Drawing", work)

    def _reward_surface(self) -> Job[list[Picture]] | None:
        return self._picture("reward", lambda painter: painter.reward_surface()) if self._learns else None

    def _picture(self, key: str, draw: Callable[["Painter"], list[Picture]]) -> Job[list[Picture]] | None:
        if not self._draws:
            return None
        painter = self._painter  # loaded here, for every job to inherit
        return self._job(key, "Drawing", lambda _: draw(painter))

    @cached_property
    def _painter(self) -> "Painter":
        from gym_lyapunov.report.pictures import Painter  # matplotlib is slow to load

        return Painter(self._task)
