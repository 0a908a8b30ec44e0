"""`design` and its result. It checks the arguments, and hands the work to the stages."""

import importlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from threadpoolctl import threadpool_limits

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, count, located, number, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.pipeline.folder import RunFolder
from gym_lyapunov.pipeline.methods import (
    DesignContext,
    LearningMethod,
    Method,
    baseline_methods,
    checked_methods,
    tuning_methods,
)
from gym_lyapunov.pipeline.stages import DesignRequest, compare
from gym_lyapunov.progress import Progress, Stopwatch, silent
from gym_lyapunov.report.notes import notes
from gym_lyapunov.report.result import LEARNED, DesignResult
from gym_lyapunov.report.verdict import verdict
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.verify import Certificate

PROOF_BUDGET = 10.0  # in seconds
_LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True, eq=False)
class Design:
    """The result of `design`: the controllers, their scores and certificates, and the recommendation.

    Attributes:
        record: All that was found, from which `result` and the report are made.
        model: The trained SB3 model, or None if nothing was trained.

    Example:
        >>> from gym_lyapunov import design
        >>> found = design("cartpole", only="lqr", proof_budget=0)
        >>> list(found.controllers), found.controller.kind, found.certificates
        (['lqr'], 'lqr', {})
    """

    record: DesignResult
    model: object

    @cached_property
    def result(self) -> dict[str, Any]:
        """The content of result.json."""
        return self.record.as_json()

    @property
    def task(self) -> Task:
        """The task that the scores hold for. Its integrator is finer than the given one's if a replay required that."""
        return self.record.comparison.task

    @property
    def recommended(self) -> str:
        """The name of the recommended controller."""
        return self.record.comparison.recommended

    @property
    def controller(self) -> Controller:
        """The recommended controller."""
        return self.record.comparison.best.controller

    @property
    def controllers(self) -> dict[str, Controller]:
        """The compared controllers by name, without those of methods that did not suit the plant."""
        return {name: entry.controller for name, entry in self.record.comparison.entries.items()}

    @property
    def certificates(self) -> dict[str, Certificate]:
        """The outcome of each controller's proof, by its name. It is empty if the proofs were skipped."""
        entries = self.record.comparison.entries
        return {name: entry.certificate for name, entry in entries.items() if entry.certificate is not None}


def design(
    task: Task | PathLike,
    out: PathLike | RunFolder | None = None,
    seed: int = 0,
    only: Iterable[str] | str | None = None,
    proof_budget: float = PROOF_BUDGET,
    progress: Progress = silent,
    all_proofs: bool = False,
    *,
    methods: Iterable[Method] = (),
    spec_file: PathLike = "",
) -> Design:
    """Tune PID, LQR and MPC, score and prove them beside the spec's baselines, and recommend one.

    It loads no torch. `sb3_ext.design` takes the same arguments, and trains a controller too.

    Args:
        task: A `Task`, a spec file or a built-in name.
        out: A new folder for the report, and for the controllers, their certificates and exports. Each is saved as
            soon as it is finished. With None, nothing is written.
        seed: For the search and for the scored cases. The same seed gives the same result.
        only: The names of the controllers to compare, as a list or with commas. By default, all are.
        proof_budget: About the seconds for the proof of the recommended controller; 0 skips the proofs.
        progress: Called with the name of a stage, and the fraction of it that is done.
        all_proofs: Whether the others get that whole budget too, and not a tenth of it, and also a proved region.
        methods: Your own ways to find a controller, to be compared with the built-in ones.
        spec_file: Where a `Task` came from, for errors.

    Returns:
        The controllers, their scores and certificates, and the recommendation.

    Raises:
        InputError: If the spec or an argument is wrong, or no method suits the plant.

    Example:
        >>> from gym_lyapunov import design
        >>> found = design("cartpole", only="lqr", proof_budget=0)
        >>> found.recommended, found.result["controllers"]["lqr"]["has_margins"]
        ('lqr', True)
    """
    stopwatch = Stopwatch(progress)
    stopwatch.begin("Loading")
    spec_file = spec_file if isinstance(task, Task) else task
    task = load_task(task)
    seed = count("seed", seed, 0, _LARGEST_SEED)
    number("proof_budget", proof_budget, 0)
    named = None if only is None else [name.strip() for name in (only.split(",") if isinstance(only, str) else only)]
    available = _all_methods(task, methods, named or ())
    compared = _compared(available, named)
    folder = out if out is None or isinstance(out, RunFolder) else RunFolder(out)
    context = DesignContext(seed, folder, stopwatch)
    needed = _with_their_needs(task, available, compared)
    request = DesignRequest(available, needed, compared, context, proof_budget, all_proofs, spec_file)
    with located(spec_file):
        _require_room_at_the_target(task)
    _import_before_forking()
    try:
        with threadpool_limits(1, user_api="blas"):  # the matrices are tiny, so more threads only wait on each other
            comparison, model = compare(task, request, stopwatch)
    except BaseException:
        if folder is not None and folder is not out:  # a caller that brings its own `RunFolder` sees to that
            folder.after_stop()  # which frees it for another try if nothing was finished
        raise
    stopwatch.pause()
    remarks = [] if folder is None else list(folder.remarks.values())
    result = DesignResult(
        comparison, verdict(comparison), [*notes(comparison), *remarks], stopwatch.seconds, stopwatch.stages
    )
    if folder is not None:
        folder.keep_result(result)
    return Design(result, model)


def _all_methods(task: Task, given: Iterable[Method], named: Sequence[str]) -> list[Method]:
    """The built-in and the given methods, in the order of the report. Each given one must have its own name."""
    given = checked_methods(given)
    own = [*given, *baseline_methods(task)]
    has_own_mpc = any(getattr(method, "name", None) == "mpc" for method in own)  # which takes the place of ours
    methods = [*(each for each in tuning_methods(named) if not (has_own_mpc and each.name == "mpc")), *own]
    for method in given:
        name = getattr(method, "name", None)
        if not (isinstance(name, str) and name):
            raise InputError(f'methods: {type(method).__name__} needs a name, as in name = "mine"')
        if not callable(method.needs):
            raise InputError(f"methods: the needs of {name} must be a method, which takes the task and gives names")
        is_repeated = sum(getattr(other, "name", None) == name for other in methods) > 1
        if is_repeated or (name == LEARNED and not isinstance(method, LearningMethod)):
            raise InputError(f"methods: the name {name} is taken by another method or a baseline. Choose another.")
    return methods


def _compared(methods: Sequence[Method], named: Sequence[str] | None) -> list[str]:
    """The names of the controllers to compare, in the order of the report."""
    known = [method.name for method in methods]
    if named is None:
        return known
    with located("only"):
        require_known("controller", named or [""], known)
    return [name for name in known if name in named]


def _with_their_needs(task: Task, methods: Sequence[Method], compared: Sequence[str]) -> list[Method]:
    """The methods that must run. A method can need only those before it, and those that start at once."""
    needed = set(compared)
    for place, method in reversed(list(enumerate(methods))):
        if method.name in needed:
            at_once = [each for each in methods if not each.starts_later(task)]
            ready = [each.name for each in (*methods[:place], *at_once)]
            with located(f"methods: what {method.name} needs"):
                require_known("earlier method", method.needs(task), ready)
            needed.update(method.needs(task))
    return [method for method in methods if method.name in needed]


def _import_before_forking() -> None:
    """Import slow modules before any fork, since each job would otherwise import them for itself."""
    for module in ("scipy.stats", "gym_lyapunov.symbolic.native.batch"):
        importlib.import_module(module)


def _require_room_at_the_target(task: Task) -> None:
    """Refuse a task in which a state that the spec names has its equilibrium on one of its limits."""
    for (name, limits), value in zip(task.plant.states.items(), task.operating_point.x, strict=True):
        if name in task.named_states and value in limits:
            raise InputError(
                f"target: {name} = {task.unit(name).text(value, 'g')} lies on its own limit, so the least overshoot "
                "exceeds that, and no controller can be proved. Move the target, or widen the limit."
            )
