"""The first half of a design: a candidate by each method, scored, replayed and saved as soon as it is found."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.case_samples import tuning_cases
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.responses import activity
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.network import idle_base
from gym_lyapunov.pipeline.analysis_stage import AnalysisStage
from gym_lyapunov.pipeline.folder import controller_file
from gym_lyapunov.pipeline.methods import Candidate, DesignContext, Method
from gym_lyapunov.pipeline.scheduler import Scheduler
from gym_lyapunov.plants.integration.sampling import Sampling
from gym_lyapunov.progress import Progress
from gym_lyapunov.report.result import Correction, Entry, Learning
from gym_lyapunov.synthesis.optimiser.tuning import UnsuitedError
from gym_lyapunov.tasks import Task

_GAIN_DIGITS = 9


class TooCoarseError(Exception):
    """A replay has shown that the integrator must be finer, so everything must be found again."""

    def __init__(self, sampling: Sampling) -> None:
        super().__init__(sampling)
        self.sampling = sampling


class _Scored(NamedTuple):
    candidate: Candidate
    entry: Entry


class SynthesisStage:
    """The classical methods start at once, each as a job. `names` are the controllers to compare.

    Attributes:
        omitted: Why a kind of controller does not suit the plant.
    """

    def __init__(
        self,
        task: Task,
        methods: Sequence[Method],
        names: Sequence[str],
        run: DesignContext,
        scheduler: Scheduler,
        workup: AnalysisStage,
    ):
        self._task, self._names, self._run, self._scheduler, self._workup = task, names, run, scheduler, workup
        self._scored: dict[str, _Scored] = {}
        self._jobs = {
            method.name: scheduler.start(partial(self._tuned, method), then=partial(self._receive, method.name))
            for method in methods
        }
        self.omitted: dict[str, str] = {}

    @property
    def entries(self) -> dict[str, Entry]:
        return {name: self._scored[name].entry for name in self._names if name in self._scored}

    @property
    def model(self) -> object:
        return self._scored["learned"].candidate.model if "learned" in self._scored else None

    @property
    def learning(self) -> Learning | None:
        """The learner's own record, with its gain over the controller that it corrects."""
        if "learned" not in self._scored:
            return None
        learned = self._scored["learned"].candidate
        if learned.base is None or learned.learning is None:
            return learned.learning
        gain = round(learned.score - self._scored[learned.base].candidate.score, _GAIN_DIGITS)
        untouched = idle_base(learned.controller) is not None
        return replace(learned.learning, correction=Correction(learned.base, gain, untouched))

    def finish(self, learner: Method | None) -> None:
        """The learner runs in this process, which keeps its model. Meanwhile the jobs' results are seen to."""
        if learner is None or learner.needs(self._task) or not self._scheduler.parallel:
            self._collect()
        if learner is not None:
            self._learn(learner)

    def _collect(self) -> None:
        for name, job in self._jobs.items():
            try:
                self._scheduler.result(job)
            except UnsuitedError as error:
                self.omitted[name] = str(error)
        self._workup.anticipate(self.entries, all_tuned=True)

    def _tuned(self, method: Method, progress: Progress) -> _Scored:
        candidate = method.fit(self._task, replace(self._run, folder=None, progress=progress), {})
        return self._with_entry(method.name, candidate, self._entry(method.name, candidate.controller, progress))

    def _learn(self, learner: Method) -> None:
        def progress(stage: str, share: float) -> None:
            self._scheduler.attend()
            if any(not isinstance(job.error, UnsuitedError | None) for job in self._jobs.values()):
                self._collect()  # which raises it, so that no more training is wasted
            self._run.progress(stage, share)

        earlier = {name: self._scored[name].candidate for name in learner.needs(self._task) if name in self._scored}
        candidate = learner.fit(
            self._task, replace(self._run, progress=progress, at_the_bound=self._at_the_bound), earlier
        )
        self._collect()
        if candidate.base is not None and idle_base(candidate.controller):  # so it is its base's very law
            figures = self._scored[candidate.base].entry
        else:
            figures = self._entry(learner.name, candidate.controller, progress)
        self._keep(learner.name, self._with_entry(learner.name, candidate, figures))

    def _at_the_bound(self, name: str) -> bool:
        entry = self._scored[name].entry
        limit = self._workup.limit(entry)
        return limit is not None and limit.leaves_nothing_over(entry.score.min_satisfaction)

    def _entry(self, name: str, controller: Controller, progress: Progress) -> Entry:
        task, seed, stage = self._task, self._run.seed, f"Scoring {name}"
        progress(stage, 0.0)
        confirmed = confirmed_score(task, controller, seed)
        if confirmed.task is not task:
            assert confirmed.task.plant.sampling is not None
            raise TooCoarseError(confirmed.task.plant.sampling)
        progress(stage, 0.5)
        margins = check_margins(task, controller, seed)
        travel = activity(task, controller, tuning_cases(task, seed + 1).values)
        progress(stage, 1.0)
        return Entry(controller, confirmed.score, margins, travel, file="")

    def _with_entry(self, name: str, candidate: Candidate, figures: Entry) -> _Scored:
        entry = replace(
            figures,
            controller=candidate.controller,
            file=controller_file(self._task, name),
            details=candidate.details,
            margins_cost=candidate.margins_cost,
        )
        return _Scored(replace(candidate, score=entry.score.min_satisfaction, has_margins=entry.margins.met), entry)

    def _keep(self, name: str, scored: _Scored) -> None:
        self._scored[name] = scored
        if name in self._names and self._run.folder is not None:
            self._run.folder.keep_scored(name, scored.entry, self._task)

    def _receive(self, name: str, scored: _Scored) -> None:
        self._keep(name, scored)
        self._workup.anticipate(self.entries, all_tuned=all(job.ending is not None for job in self._jobs.values()))
