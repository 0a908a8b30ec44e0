"""The ways to find a controller. `design` is a loop over these."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from gym_lyapunov.controllers import Controller
from gym_lyapunov.files import JsonObject
from gym_lyapunov.pipeline.folder import RunFolder
from gym_lyapunov.progress import Progress, StageProgress
from gym_lyapunov.report.result import Learning
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.optimiser.tuning import Tuned
from gym_lyapunov.synthesis.pid.tuner import tune_pid
from gym_lyapunov.tasks import Task


@dataclass(frozen=True)
class DesignContext:
    """What all methods of one design share."""

    seed: int
    folder: RunFolder | None
    progress: Progress
    at_the_bound: Callable[[str], bool] = lambda _: False  # whether no trajectory was found to beat that one


@dataclass(frozen=True)
class Candidate:
    """What a method found."""

    controller: Controller
    merit: float | None = None  # if it was tuned
    details: JsonObject = field(default_factory=dict)  # for its row of result.json
    margins_cost: float = 0.0  # how much higher its kind scores without the margins, at least
    base: str | None = None  # the earlier candidate that it corrects
    learning: Learning | None = None
    model: object = None  # that was trained for it
    score: float = 0.0  # these two are filled in once it is scored, for the methods that come after
    has_margins: bool = False


class Method(ABC):
    name: str

    def needs(self, task: Task) -> tuple[str, ...]:
        """The methods whose candidates it starts from. They run even if they are not to be compared."""
        return ()

    def check(self, task: Task, seed: int) -> None:  # noqa: B027
        """Refuse bad settings, before any time is spent."""

    @abstractmethod
    def fit(self, task: Task, run: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        """Raises `UnsuitedError` if its kind of controller cannot work on the plant."""


class LearningMethod(Method):
    """The learned controller, as far as that can be said without torch."""

    name = "learned"

    def needs(self, task: Task) -> tuple[str, ...]:
        """The learner may add a correction to the better of the tuned controllers."""
        learner = task.learner
        corrects = learner.max_min if learner.correct is None else learner.correct
        return ("lqr", "pid") if corrects and not learner.subcontrollers else ()


@dataclass
class Baseline(Method):
    """A controller that the spec gives."""

    name: str

    def fit(self, task: Task, run: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        return Candidate(task.fixed[self.name])


@dataclass
class TuningMethod(Method):
    name: str
    tune: Callable[[Task, int, StageProgress], Tuned]

    def fit(self, task: Task, run: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        tuned = self.tune(task, run.seed, partial(run.progress, f"Tuning {self.name.upper()}"))
        return Candidate(tuned.controller, tuned.merit, tuned.details, tuned.margins_cost)


def classical_methods(task: Task) -> list[Method]:
    """In the order in which they run: the quickest first, so that a stopped run has kept the most."""
    return [*map(Baseline, task.baselines), TuningMethod("lqr", tune_lqr), TuningMethod("pid", tune_pid)]
