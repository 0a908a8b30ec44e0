"""`design`: find a controller by each method, score and prove them all, and recommend one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from threadpoolctl import threadpool_limits

from gym_lyapunov.analysis.cases import tuning_cases
from gym_lyapunov.analysis.margins import check_margins
from gym_lyapunov.analysis.replay import confirmed_score
from gym_lyapunov.analysis.responses import activity
from gym_lyapunov.controllers import Controller
from gym_lyapunov.controllers.network import idle_base
from gym_lyapunov.design.comparison import compare
from gym_lyapunov.design.folder import RunFolder, controller_file
from gym_lyapunov.design.methods import Candidate, Method, Run, classical_methods
from gym_lyapunov.design.proofs import proved
from gym_lyapunov.errors import InputError, count, located, number, require_known
from gym_lyapunov.files import PathLike
from gym_lyapunov.progress import Progress, Stopwatch, silent
from gym_lyapunov.report import wording
from gym_lyapunov.report.result import Correction, DesignResult, Entry, Learning
from gym_lyapunov.report.verdict import verdict
from gym_lyapunov.synthesis.tuning import UnsuitedError
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.tasks.task import TUNED
from gym_lyapunov.verify import Certificate

PROOF_BUDGET = 10.0
_GAIN_DIGITS = 9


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


@dataclass
class _Found:
    """The candidates of one task. Each has an entry once it is scored."""

    task: Task
    candidates: dict[str, Candidate] = field(default_factory=dict)
    entries: dict[str, Entry] = field(default_factory=dict)
    omitted: dict[str, str] = field(default_factory=dict)


def design(
    task: Task | PathLike,
    out: PathLike | RunFolder | None = None,
    seed: int = 0,
    only: Iterable[str] | str | None = None,
    proof_budget: float = PROOF_BUDGET,
    progress: Progress = silent,
    learner: Method | None = None,
    all_proofs: bool = False,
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
        all_proofs: Give the others that budget too, and not a fifth of it; and a region.
    """
    progress = stopwatch = Stopwatch(progress, "Loading")
    spec_file = "" if isinstance(task, Task) else task
    task, seed = load_task(task), count("seed", seed, 0, 2**32 - 1)
    number("proof_budget", proof_budget, 0)
    methods = classical_methods(task)
    if learner is not None:
        methods.append(learner)
    names = _compared(task, methods, only)
    methods = _needed(task, methods, names)
    folder = out if out is None or isinstance(out, RunFolder) else RunFolder(out)

    with threadpool_limits(1, user_api="blas"):  # the matrices are tiny, so more threads only wait on each other
        with located(spec_file):
            _require_room_at_the_target(task)
            for method in methods:
                method.check(task, seed)
        if folder is not None:
            folder.claim(task)
        run = Run(seed, folder, progress)
        with located(spec_file):
            found = _find(task, methods, names, run)
        entries = {name: found.entries[name] for name in names if name in found.entries}
        if not entries:
            reasons = [wording.unsuited(name, why) for name, why in found.omitted.items()]
            raise InputError(f"{' '.join(reasons)} Include lqr or learned.")
        if proof_budget:
            entries = proved(found.task, entries, proof_budget, all_proofs, run)

        progress("Comparing", 0.0)
        comparison = compare(found.task, seed, entries, found.omitted, _learning(found), partial(progress, "Comparing"))
        lines = verdict(comparison)
        if folder is not None:
            lines += folder.remarks.values()
        if task.note:
            lines.append(task.note)
        progress("Comparing", 1.0)
        result = DesignResult(comparison, lines, stopwatch.seconds, dict(stopwatch.stages))
        if folder is not None:
            progress("Reporting", 0.0)
            folder.keep_result(result)
    learned = found.candidates.get("learned")
    return Design(result, None if learned is None else learned.model)


def chosen_names(only: Iterable[str] | str) -> list[str]:
    """`only` as a list, from names or from text with commas."""
    names = only.split(",") if isinstance(only, str) else only
    return [name.strip() for name in names]


def _compared(task: Task, methods: Sequence[Method], only: Iterable[str] | str | None) -> list[str]:
    """The names of the controllers to compare, in the order of the report."""
    available = {method.name for method in methods}
    known = [name for name in (*TUNED, *task.baselines) if name in available]
    if only is None:
        return known
    asked = chosen_names(only)
    with located("only"):
        require_known("controller", asked or [""], known)
    return [name for name in known if name in asked]


def _needed(task: Task, methods: Sequence[Method], names: Sequence[str]) -> list[Method]:
    starting_points = {name for method in methods if method.name in names for name in method.needs(task)}
    return [method for method in methods if method.name in names or method.name in starting_points]


def _require_room_at_the_target(task: Task) -> None:
    for (name, limits), value in zip(task.plant.states.items(), task.rest.x, strict=True):
        if name in task.named_states and value in limits:
            raise InputError(
                f"target: {name} = {value:g} lies on its own limit, so the least overshoot exceeds that, and no "
                "controller can be proved. Move the target, or widen the limit."
            )


def _find(task: Task, methods: Sequence[Method], names: Sequence[str], run: Run) -> _Found:
    """Each candidate is scored, replayed and saved at once. If a replay refines the integrator, all start again."""
    found = _Found(task)
    for method in methods:
        name = method.name
        try:
            candidate = method.fit(task, run, found.candidates)
        except UnsuitedError as error:
            found.omitted[name] = str(error)
            continue
        run.progress(f"Scoring {name}", 0.0)
        if candidate.base is not None and idle_base(candidate.controller):  # so it is its base's very law
            entry = found.entries[candidate.base]
        else:
            confirmed = confirmed_score(task, candidate.controller, run.seed)
            if confirmed.task is not task:
                if run.folder is not None:
                    run.folder.withdraw_scores()
                return _find(confirmed.task, methods, names, run)
            run.progress(f"Scoring {name}", 0.5)
            margins = check_margins(task, candidate.controller, run.seed)
            travel = activity(task, candidate.controller, tuning_cases(task, run.seed + 1).values)
            entry = Entry(candidate.controller, confirmed.score, margins, travel, file="")
        found.entries[name] = entry = replace(
            entry,
            controller=candidate.controller,
            file=controller_file(task, name),
            details=candidate.details,
            margins_cost=candidate.margins_cost,
        )
        found.candidates[name] = replace(candidate, score=entry.score.min_satisfaction, has_margins=entry.margins.met)
        if run.folder is not None and name in names:
            run.folder.keep_scored(name, entry, task)
    return found


def _learning(found: _Found) -> Learning | None:
    """The learner's own record, with its gain over the controller that it corrects."""
    learned = found.candidates.get("learned")
    if learned is None or learned.learning is None:
        return None
    if learned.base is None:
        return learned.learning
    gain = _gain(found.entries, "learned", over=learned.base)
    return replace(
        learned.learning, correction=Correction(learned.base, gain, idle_base(learned.controller) is not None)
    )


def _gain(entries: Mapping[str, Entry], name: str, over: str) -> float:
    return round(entries[name].score.min_satisfaction - entries[over].score.min_satisfaction, _GAIN_DIGITS)
