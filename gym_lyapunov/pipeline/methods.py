"""The ways to find a controller. `design` runs each, and compares what they find."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial

from gym_lyapunov.analysis.diagnostics.performance_bound import WORTH_HAVING
from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError
from gym_lyapunov.files import JsonObject
from gym_lyapunov.pipeline.folder import RunFolder
from gym_lyapunov.progress import Progress, StageProgress
from gym_lyapunov.report.result import LEARNED, Learning
from gym_lyapunov.synthesis.given.tuner import tune_baseline
from gym_lyapunov.synthesis.lqr.tuner import tune_lqr
from gym_lyapunov.synthesis.mpc.tuner import tune_mpc
from gym_lyapunov.synthesis.optimizer.tuning import Tuned
from gym_lyapunov.synthesis.pid.tuner import tune_pid
from gym_lyapunov.tasks import Task

_RANKS = {  # by kind
    "pid": 10,
    "lqr": 20,
    "law": 25,
    "fuzzy": 30,
    "fuzzy_system": 40,
    "supervisory": 50,
    "mpc": 55,
    "network": 60,
}


class NotNeededError(Exception):
    """An earlier controller leaves this method nothing to gain. The message says which."""


@dataclass(frozen=True)
class DesignContext:
    """What a design gives to each of its methods.

    Attributes:
        seed: For all that is random. The same seed must give the same controller.
        folder: Where results are kept. It is None unless the design has one and the method runs in the main process.
        progress: To be called with the name of a stage, and the fraction of it that is done.
        at_the_bound: Given an earlier method's name, tells whether its controller reaches the performance bound.
            Outside the main process it always gives False.

    Example:
        `design` makes it. Make one yourself to try a method's `fit` alone:

        >>> from gym_lyapunov import DesignContext
        >>> context = DesignContext(seed=0, folder=None, progress=print)
        >>> context.progress("Tuning mine", 0.5)
        Tuning mine 0.5
    """

    seed: int
    folder: RunFolder | None
    progress: Progress
    at_the_bound: Callable[[str], bool] = lambda _: False


@dataclass(frozen=True)
class Candidate:
    """What a method found. Only the `controller` is needed.

    Attributes:
        controller: It must fit the task's plant, sensors and input limits, as one built from `task.frame` does.
        merit: What the tuner maximised, if it was tuned.
        details: Further entries for its row of result.json.
        margins_cost: How much higher its kind scores without the margins, at least.
        base: The name of the earlier candidate that it corrects.
        learning: The record of its training.
        model: For the learned controller alone, the SB3 model that becomes the design's `model`.
        score: From 0 to 1. The design fills this in, for the methods that come later.
        has_margins: Whether it has the margins that the spec asks for. The design fills this in too.
        fits: Likewise, whether its step is short enough for the spec's chip.

    Example:
        >>> from gym_lyapunov import LQR, Candidate, load_task
        >>> lqr = LQR.design(load_task("cartpole").plant, Q=[100, 1], R=0.001)
        >>> candidate = Candidate(lqr, details={"R": 0.001})
        >>> candidate.controller.kind, candidate.details
        ('lqr', {'R': 0.001})
    """

    controller: Controller
    merit: float | None = None
    details: JsonObject = field(default_factory=dict)
    margins_cost: float = 0.0
    base: str | None = None
    learning: Learning | None = None
    model: object = None
    score: float = 0.0
    has_margins: bool = False
    fits: bool = True


class Method(ABC):
    """A way to find a controller. Give yours to `design(task, methods=[...])`.

    Its controller is then scored, checked for its margins, proved, exported and perhaps recommended like any other.

    Attributes:
        name: In tables, in the names of files, and for `only`.
        title: In sentences, such as "tuned PID". If it is empty, the name serves.
        rank: Among controllers that are as good as each other, the lowest rank is recommended. It stands for how
            complex they are: PID has 10, LQR 20, MPC 55 and a network 60.
        in_main_process: Whether it must run in the caller's process, as the learner must. The
            others run side by side in forked processes, and their candidates come back by pickle.

    Example:
        >>> from gym_lyapunov import LQR, Candidate, Method, design
        >>> class Textbook(Method):
        ...     name = "textbook"
        ...
        ...     def fit(self, task, context, earlier):
        ...         return Candidate(LQR.design(task.plant, Q=[100, 1], R=0.001))
        >>> design("cartpole", methods=[Textbook()], only="textbook", proof_budget=0).recommended
        'textbook'
    """

    name: str
    title: str = ""
    rank: int = 100
    in_main_process: bool = False

    def needs(self, task: Task) -> tuple[str, ...]:
        """Name the earlier methods whose candidates it starts from. They run even if they are not compared.

        Args:
            task: The task.

        Returns:
            Their names. By default there are none.
        """
        return ()

    def consults(self, task: Task) -> tuple[str, ...]:
        """Name the earlier methods whose candidates it wants to see if they are compared. It makes none of them run.

        Args:
            task: The task.

        Returns:
            Their names. By default there are none.
        """
        return ()

    def starts_later(self, task: Task) -> bool:
        """Tell whether it must wait for other methods to be started, or to end.

        Args:
            task: The task.

        Returns:
            False for a method that can run from the start, in a process of its own.
        """
        return bool(self.in_main_process or self.needs(task) or self.consults(task))

    def check(self, task: Task, seed: int) -> None:  # noqa: B027
        """Refuse settings that cannot work, before the design waits for any method. By default it accepts all.

        Args:
            task: The task.
            seed: The design's seed.

        Raises:
            InputError: If the method's settings do not suit the task or the seed.
        """

    @abstractmethod
    def fit(self, task: Task, context: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        """Find a controller.

        Args:
            task: The task.
            context: The seed, and where to report progress.
            earlier: The scored candidates of the methods that it `needs` or `consults`, if they gave one.

        Returns:
            The controller, as a `Candidate`.

        Raises:
            UnsuitedError: If its kind of controller cannot work on the plant. The design goes on without it.
        """


class LearningMethod(Method):
    """The name, rank and needs of the learned controller, which take no torch. A subclass adds the training."""

    name = LEARNED
    title = "the learned controller"
    rank = _RANKS["network"]
    in_main_process = True

    def needs(self, task: Task) -> tuple[str, ...]:
        """The tuned LQR and PID, if the learner is to add a correction to the best tuned controller."""
        learner = task.learner
        corrects = learner.max_min if learner.correct is None else learner.correct
        return ("lqr", "pid") if corrects and not learner.subcontrollers else ()

    def consults(self, task: Task) -> tuple[str, ...]:
        """The MPC and the user's own tuned controllers, from which it may start as well."""
        return ("mpc", *task.tuned_baselines) if self.needs(task) else ()


class _Baseline(Method):
    """A controller that the spec gives."""

    def __init__(self, name: str, controller: Controller) -> None:
        self.name = name
        self.rank = _RANKS.get(controller.kind, Method.rank)
        self._controller = controller

    def fit(self, task: Task, context: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        """The given controller, as it is."""
        return Candidate(self._controller)


class _Tuning(Method):
    """A classical controller or a user's structure, tuned to the spec."""

    def __init__(self, name: str, label: str, kind: str, tune: Callable[[Task, int, StageProgress], Tuned]) -> None:
        self.name = name
        self.title = f"tuned {label}"
        self.rank = _RANKS[kind]
        self._label = label
        self._tune = tune

    def fit(self, task: Task, context: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        """The best controller that the tuner finds."""
        tuned = self._tune(task, context.seed, partial(context.progress, f"Tuning {self._label}"))
        return Candidate(tuned.controller, tuned.merit.value, tuned.details, tuned.margins_cost)


class _Predictive(_Tuning):
    """The predictive controller. It costs most to tune and to run, so it waits to see whether it is needed."""

    in_main_process = True  # where it can ask for the performance bound. Its runs use all cores from there

    def __init__(self, is_asked_for: bool) -> None:
        super().__init__("mpc", "MPC", "mpc", tune_mpc)
        self._is_asked_for = is_asked_for

    def consults(self, task: Task) -> tuple[str, ...]:
        """The simpler controllers."""
        return ("pid", "lqr", *task.baselines)

    def fit(self, task: Task, context: DesignContext, earlier: Mapping[str, Candidate]) -> Candidate:
        """The best controller that the tuner finds, unless a simpler one with its margins leaves nothing to gain."""
        scores = {name: each.score for name, each in earlier.items() if each.has_margins and each.fits and each.score}
        if scores:
            best = max(scores, key=scores.__getitem__)
            if scores[best] == 1:
                raise NotNeededError(f"{best} is simpler, and already scores 1")
            if not self._is_asked_for and context.at_the_bound(best):
                raise NotNeededError(
                    f"{best} is simpler, and a local search found no trajectory that does even {WORTH_HAVING} better. "
                    "To tune it all the same, name mpc in --only"
                )
        return super().fit(task, context, earlier)


def checked_methods(given: Iterable[Method]) -> list[Method]:
    """Check the `methods` argument of `design`.

    Args:
        given: What the user passed.

    Returns:
        The methods as a list.

    Raises:
        InputError: If it is not an iterable of `Method` instances.
    """
    methods = list(given) if isinstance(given, Iterable) else None
    if methods is None or not all(isinstance(method, Method) for method in methods):
        raise InputError("methods: give a list of instances of classes that derive from Method, as in [Mine()]")
    return methods


def tuning_methods(named: Collection[str] = ()) -> list[Method]:
    """The methods that tune PID, LQR and MPC.

    Args:
        named: The controllers that the user has asked for by name.

    Returns:
        The three methods.
    """
    return [_Tuning("pid", "PID", "pid", tune_pid), _Tuning("lqr", "LQR", "lqr", tune_lqr), _Predictive("mpc" in named)]


def baseline_methods(task: Task) -> list[Method]:
    """Wrap the controllers that a spec gives, so that they are compared like any other.

    Args:
        task: The task.

    Returns:
        A method for each of its baselines, with that baseline's name.
    """
    return [
        _Tuning(name, name, given.kind, partial(tune_baseline, name))
        if name in task.tuned_baselines
        else _Baseline(name, given)
        for name, given in task.baseline_controllers.items()
    ]
