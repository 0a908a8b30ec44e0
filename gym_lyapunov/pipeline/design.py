"""`design`: find a controller by each method, score and prove them all, and recommend one."""

import importlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from threadpoolctl import threadpool_limits

from gym_lyapunov.controllers import Controller
from gym_lyapunov.errors import InputError, count, located, number, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.pipeline.analysis_stage import AnalysisStage
from gym_lyapunov.pipeline.folder import RunFolder
from gym_lyapunov.pipeline.methods import DesignContext, Method, classical_methods
from gym_lyapunov.pipeline.proof_stage import ProofStage
from gym_lyapunov.pipeline.scheduler import Scheduler
from gym_lyapunov.pipeline.synthesis_stage import SynthesisStage, TooCoarseError
from gym_lyapunov.progress import Progress, Stopwatch, silent
from gym_lyapunov.report import wording
from gym_lyapunov.report.notes import notes
from gym_lyapunov.report.result import Comparison, DesignResult
from gym_lyapunov.report.verdict import verdict
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.tasks.task import TUNED
from gym_lyapunov.verify import Certificate

PROOF_BUDGET = 10.0


@dataclass(frozen=True, eq=False)
class Design:
    """What `design` found, and the trained SB3 `model` if there is one."""

    record: DesignResult
    model: object

    @cached_property
    def result(self) -> dict[str, Any]:
        """The content of result.json."""
        return self.record.as_json()

    @property
    def task(self) -> Task:
        return self.record.comparison.task

    @property
    def recommended(self) -> str:
        return self.record.comparison.recommended

    @property
    def controller(self) -> Controller:
        """The recommended controller."""
        return self.record.comparison.best.controller

    @property
    def controllers(self) -> dict[str, Controller]:
        return {name: entry.controller for name, entry in self.record.comparison.entries.items()}

    @property
    def certificates(self) -> dict[str, Certificate]:
        entries = self.record.comparison.entries
        return {name: entry.certificate for name, entry in entries.items() if entry.certificate is not None}


@dataclass(frozen=True)
class _Order:
    """The arguments of `design`, checked."""

    methods: Sequence[Method]  # the classical ones that are compared, or that the learner starts from
    learner: Method | None
    names: Sequence[str]  # of the controllers to compare
    run: DesignContext
    proof_budget: float
    all_proofs: bool
    spec_file: PathLike


def design(
    task: Task | PathLike,
    out: PathLike | RunFolder | None = None,
    seed: int = 0,
    only: Iterable[str] | str | None = None,
    proof_budget: float = PROOF_BUDGET,
    progress: Progress = silent,
    learner: Method | None = None,
    all_proofs: bool = False,
    spec_file: PathLike = "",
) -> Design:
    """Tune PID and LQR, score and prove them beside the spec's baselines, and recommend one.

    Args:
        task: A `Task`, a spec file or a built-in name.
        out: A new folder for the report, and for the controllers, their certificates and exports. Each is saved as
            soon as it is finished.
        only: The controllers to compare, among pid, lqr, learned and the spec's baselines.
        proof_budget: About the seconds for the proof of the recommended controller; 0 skips the proofs.
        progress: Called with the stage and how much of it is done.
        learner: The method for the learned controller, which `sb3_ext.design` brings.
        all_proofs: Give the others that budget too, and not a tenth of it; and a region.
        spec_file: Where a `Task` came from, for errors.
    """
    stopwatch = Stopwatch(progress)
    stopwatch.begin("Loading")
    spec_file = spec_file if isinstance(task, Task) else task
    task, seed = load_task(task), count("seed", seed, 0, 2**32 - 1)
    number("proof_budget", proof_budget, 0)
    methods = classical_methods(task)
    names = _compared(task, methods if learner is None else [*methods, learner], only)
    if learner is not None and learner.name not in names:
        learner = None
    needed = {*names, *(() if learner is None else learner.needs(task))}
    methods = [method for method in methods if method.name in needed]
    folder = out if out is None or isinstance(out, RunFolder) else RunFolder(out)
    run = DesignContext(seed, folder, stopwatch)

    with located(spec_file):
        _require_room_at_the_target(task)
    _load_for_every_job()
    order = _Order(methods, learner, names, run, proof_budget, all_proofs, spec_file)
    with threadpool_limits(1, user_api="blas"):  # the matrices are tiny, so more threads only wait on each other
        comparison, model = _compare_until_accurate(task, order, stopwatch)
    stopwatch.pause()
    remarks = [] if folder is None else list(folder.remarks.values())
    result = DesignResult(
        comparison, verdict(comparison), [*notes(comparison), *remarks], stopwatch.seconds, stopwatch.stages
    )
    if folder is not None:
        folder.keep_result(result)
    return Design(result, model)


def _compare_until_accurate(task: Task, order: _Order, stopwatch: Stopwatch) -> tuple[Comparison, object]:
    """The comparison and the SB3 model. A replay may show the integrator too coarse, and all is then done again."""
    first_try = True
    while True:
        try:
            return _compare(task, order, stopwatch, first_try)
        except TooCoarseError as error:
            task, first_try = task.with_plant(replace(task.plant, sampling=error.sampling)), False
            if order.run.folder is not None:
                order.run.folder.withdraw_scores()


def _compare(task: Task, order: _Order, stopwatch: Stopwatch, first_try: bool) -> tuple[Comparison, object]:
    run, learner = order.run, order.learner
    with Scheduler(stopwatch) as scheduler:
        proofs = (
            ProofStage(task, order.proof_budget, order.all_proofs, scheduler, run.folder)
            if order.proof_budget
            else None
        )
        workup = AnalysisStage(task, run, scheduler, proofs, learns=learner is not None)
        finding = SynthesisStage(task, order.methods, order.names, run, scheduler, workup)
        if first_try and learner is not None:
            with located(order.spec_file):
                learner.check(task, run.seed)  # it may load torch, and the other jobs do not wait for that
        if first_try and run.folder is not None:
            run.folder.claim(task)
        with located(order.spec_file):
            finding.finish(learner)
        if not finding.entries:
            reasons = [wording.unsuited(name, why) for name, why in finding.omitted.items()]
            untried = [name for name in TUNED if name not in finding.omitted]
            raise InputError(f"{' '.join(reasons)} Include {' or '.join(untried)}.")
        return workup.comparison(finding.entries, finding.omitted, finding.learning), finding.model


def _load_for_every_job() -> None:
    """Each would otherwise load these for itself."""
    for module in ("scipy.stats", "gym_lyapunov.symbolic.native.batch"):
        importlib.import_module(module)


def _compared(task: Task, methods: Sequence[Method], only: Iterable[str] | str | None) -> list[str]:
    """The names of the controllers to compare, in the order of the report."""
    available = {method.name for method in methods}
    known = [name for name in (*TUNED, *task.baselines) if name in available]
    if only is None:
        return known
    asked = [name.strip() for name in (only.split(",") if isinstance(only, str) else only)]
    with located("only"):
        require_known("controller", asked or [""], known)
    return [name for name in known if name in asked]


def _require_room_at_the_target(task: Task) -> None:
    for (name, limits), value in zip(task.plant.states.items(), task.operating_point.x, strict=True):
        if name in task.named_states and value in limits:
            raise InputError(
                f"target: {name} = {task.unit(name).text(value, 'g')} lies on its own limit, so the least overshoot "
                "exceeds that, and no controller can be proved. Move the target, or widen the limit."
            )
