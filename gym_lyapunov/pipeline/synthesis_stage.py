"""The first stage of a design: a candidate by each method, scored, replayed and saved as soon as it is found."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gym_lyapunov.analysis.margins.check import check_margins
from gym_lyapunov.analysis.scoring.case_samples import tuning_cases
from gym_lyapunov.analysis.scoring.replay import confirmed_score
from gym_lyapunov.analysis.scoring.responses import activity
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.network import idle_base
from gym_lyapunov.errors import InputError, located
from gym_lyapunov.export.footprint import footprint
from gym_lyapunov.export.precision import single_precision_fault
from gym_lyapunov.files import JsonObject
from gym_lyapunov.pipeline.folder import controller_file
from gym_lyapunov.pipeline.methods import Candidate, DesignContext, Method, NotNeededError
from gym_lyapunov.pipeline.scheduler import Job, Scheduler
from gym_lyapunov.plants.integration.sampling import Sampling
from gym_lyapunov.progress import Progress
from gym_lyapunov.report.result import LEARNED, PROOF_KEYS, Correction, Entry, Learning
from gym_lyapunov.synthesis.optimizer.tuning import UnsuitedError
from gym_lyapunov.tasks import Task

_GAIN_DIGITS = 9  # to which the difference of two scores is rounded


class TooCoarseError(Exception):
    """A replay has shown that the integrator must be finer, so every controller must be scored again.

    Args:
        sampling: The finer integrator to use.
        candidate: The one that was replayed.
        was_accurate: Whether the old integrator met its tolerance. The controllers that were found with it then stand,
            since tuning backs off from bands and limits by far more than that.
    """

    def __init__(self, sampling: Sampling, candidate: Candidate, was_accurate: bool) -> None:
        super().__init__(sampling, candidate, was_accurate)
        self.sampling = sampling
        self.candidate = candidate
        self.was_accurate = was_accurate


class _Scored(NamedTuple):
    candidate: Candidate
    entry: Entry


class SynthesisStage:
    """Runs methods, and keeps what they find.

    Args:
        task: The task.
        compared: The names of the controllers to compare. Any other is found only for a method that needs it.
        stems: The name of each controller's files.
        context: The seed and the folder.
        scheduler: Runs the jobs.
        on_scored: Called with the `entries` so far and whether every job has ended, each time that changes.
        is_at_the_bound: Tells whether an entry reaches the performance bound.
        found: The candidates by name, to which the stage adds. One that is there already is only scored.

    Attributes:
        omitted: For each method that does not suit the plant, why.
        skipped: For each that was not needed, why.
    """

    def __init__(
        self,
        task: Task,
        compared: Sequence[str],
        stems: Mapping[str, str],
        context: DesignContext,
        scheduler: Scheduler,
        on_scored: Callable[[Mapping[str, Entry], bool], None],
        is_at_the_bound: Callable[[Entry], bool],
        found: dict[str, Candidate],
    ) -> None:
        self._task = task
        self._compared = compared
        self._stems = stems
        self._context = context
        self._scheduler = scheduler
        self._on_scored = on_scored
        self._is_at_the_bound = is_at_the_bound
        self._found = found
        self._scored: dict[str, _Scored] = {}
        self._jobs: dict[str, Job[_Scored]] = {}
        self.omitted: dict[str, str] = {}
        self.skipped: dict[str, str] = {}

    @property
    def entries(self) -> dict[str, Entry]:
        """The compared controllers that are finished, in the order of the report."""
        return {name: self._scored[name].entry for name in self._compared if name in self._scored}

    @property
    def model(self) -> object:
        """The learned controller's SB3 model, or None."""
        return self._scored[LEARNED].candidate.model if LEARNED in self._scored else None

    @property
    def learning(self) -> Learning | None:
        """The record of the training, with the gain over the corrected controller. None if no learner is compared."""
        if LEARNED not in self.entries:
            return None
        learned = self._scored[LEARNED].candidate
        if learned.base is None or learned.learning is None:
            return learned.learning
        gain = round(learned.score - self._scored[learned.base].candidate.score, _GAIN_DIGITS)
        untouched = idle_base(learned.controller) is not None
        return replace(learned.learning, correction=Correction(learned.base, gain, untouched))

    def start(self, method: Method) -> None:
        """Start a method as a job or, if it must run in this process, run it to its end.

        Args:
            method: The method. Those that it needs must have ended.
        """
        earlier = {name: self._scored[name].candidate for name in self._earlier(method)}
        if not method.in_main_process:
            work = partial(self._find, method, earlier)
            self._jobs[method.name] = self._scheduler.start(work, then=partial(self._receive, method.name))
            return
        try:
            self._find_here(method, earlier)
        except UnsuitedError as error:
            self.omitted[method.name] = _sentence(error)
        except NotNeededError as error:
            self.skipped[method.name] = _sentence(error)

    def wait(self) -> None:
        """Wait until every method that was started has ended, and note in `omitted` those that do not suit.

        Raises:
            TooCoarseError: If the replay of any candidate asks for a finer integrator.
        """
        too_coarse = []
        for name, job in self._jobs.items():
            try:
                self._scheduler.result(job)
            except UnsuitedError as error:
                self.omitted[name] = _sentence(error)
            except TooCoarseError as error:
                if not error.was_accurate:
                    raise
                too_coarse.append(error)  # the others go on, or which candidates stand would depend on their timing
                self._found[name] = error.candidate
        if too_coarse:
            raise too_coarse[0]
        self._on_scored(self.entries, True)

    def _earlier(self, method: Method) -> list[str]:
        """The methods that this one needs or consults, and that have given a candidate."""
        consulted = [name for name in method.consults(self._task) if name in self._compared]
        return [name for name in (*method.needs(self._task), *consulted) if name in self._scored]

    def _fit(self, method: Method, context: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        return self._found[method.name] if method.name in self._found else method.fit(self._task, context, earlier)

    def _find(self, method: Method, earlier: Mapping[str, Candidate], progress: Progress) -> _Scored:
        """Fit and score a method, as the work of a job."""
        candidate = self._fit(method, replace(self._context, folder=None, progress=progress), earlier)
        return self._score(method, candidate, progress)

    def _find_here(self, method: Method, earlier: Mapping[str, Candidate]) -> None:
        """Fit, score and keep a method that must run in this process."""

        def progress(stage: str, fraction: float) -> None:
            """Report the progress, and poll the jobs, which go on meanwhile."""
            self._scheduler.poll()
            if any(not isinstance(job.error, UnsuitedError | None) for job in self._jobs.values()):
                self.wait()  # which raises that error, so that no more training is wasted
            self._context.progress(stage, fraction)

        def at_the_bound(name: str) -> bool:
            return self._is_at_the_bound(self._scored[name].entry)

        context = replace(self._context, progress=progress, at_the_bound=at_the_bound)
        candidate = self._fit(method, context, earlier)
        self.wait()
        self._found[method.name] = candidate
        self._keep(method.name, self._score(method, candidate, progress))

    def _score(self, method: Method, candidate: Candidate, progress: Progress) -> _Scored:
        if not (isinstance(candidate, Candidate) and isinstance(candidate.controller, Controller)):
            raise InputError(f"methods: the fit of {method.name} must return Candidate(controller)")
        if candidate.base not in (None, *self._earlier(method)):
            raise InputError(f"methods: the base of {method.name} must be one of the earlier candidates")
        with located(f"methods: {method.name}"):
            _ = candidate.controller.digest  # which refuses a field that cannot be stored
            details = _plain(candidate.details)
        base = None if candidate.base is None else self._scored[candidate.base].entry
        if base is not None and idle_base(candidate.controller) == base.controller:  # it then has its base's law
            evaluated = base
        else:
            evaluated = self._evaluate(method.name, candidate, progress)
        entry = replace(
            evaluated,
            controller=candidate.controller,
            file=controller_file(self._stems[method.name]),
            rank=method.rank,
            details=details,
            margins_cost=candidate.margins_cost,
        )
        entry = self._on_the_chip(entry)
        if taken := sorted(details.keys() & {*replace(entry, details={}).as_json(), *PROOF_KEYS}):
            raise InputError(
                f"methods: {method.name}: result.json has its own {taken[0]}. Give that detail another name."
            )
        score = entry.score.min_satisfaction
        return _Scored(replace(candidate, score=score, has_margins=entry.margins.met, fits=entry.fits), entry)

    def _evaluate(self, name: str, candidate: Candidate, progress: Progress) -> Entry:
        """Score a candidate, confirm that by a replay, and check its margins. The entry has no file yet."""
        task = self._task
        controller = candidate.controller
        seed = self._context.seed
        stage = f"Scoring {name}"
        progress(stage, 0.0)
        confirmed = confirmed_score(task, controller, seed)
        if confirmed.task is not task:
            assert confirmed.task.plant.sampling is not None
            raise TooCoarseError(confirmed.task.plant.sampling, candidate, confirmed.was_accurate)
        progress(stage, 0.5)
        margins = check_margins(task, controller, seed)
        input_activity = activity(task, controller, tuning_cases(task, seed + 1).values)
        progress(stage, 0.8)
        entry = Entry(controller, confirmed.score, margins, input_activity, file="")
        if self._context.folder is not None or task.chip is not None:
            entry = replace(entry, spoilt_in_float=single_precision_fault(entry.law, task))
        progress(stage, 1.0)
        return entry

    def _on_the_chip(self, entry: Entry) -> Entry:
        if self._task.chip is None:
            return entry
        taken = footprint(entry.law, self._task.chip.core, single=not entry.spoilt_in_float)
        return replace(entry, footprint=taken, fits=taken.instructions <= self._task.instruction_budget)

    def _keep(self, name: str, scored: _Scored) -> None:
        self._scored[name] = scored
        if name in self._compared and self._context.folder is not None:
            self._context.folder.keep_scored(name, scored.entry, self._task)
        if name in self._compared:
            self._scheduler.announce(_headline(name, scored.entry))

    def _receive(self, name: str, scored: _Scored) -> None:
        self._found[name] = scored.candidate
        self._keep(name, scored)
        self._on_scored(self.entries, all(job.ending is not None for job in self._jobs.values()))


def _headline(name: str, entry: Entry) -> str:
    line = f"{name} scores {entry.score.min_satisfaction:.3f}"
    if not entry.fits:
        return f"{line}, but does not fit the chip"
    return line if entry.margins.met else f"{line}, but lacks its margins"


def _sentence(error: Exception) -> str:
    return f"{str(error).rstrip('.')}."


def _plain(details: JsonObject) -> JsonObject:
    """With lists and numbers in place of NumPy's own, as result.json needs them."""
    try:
        return dict(json.loads(json.dumps(details, default=lambda value: value.tolist(), allow_nan=False)))
    except (AttributeError, TypeError, ValueError):
        raise InputError("details must map names to finite numbers, text, lists or arrays") from None
