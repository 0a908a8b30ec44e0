"""The main job: from a task to scored, proved and exported controllers."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from threadpoolctl import threadpool_limits

from gym_lyapunov.analysis.cases import tuning_cases
from gym_lyapunov.analysis.limit import estimate_limit
from gym_lyapunov.analysis.replay import confirmed_score, continuous_record
from gym_lyapunov.analysis.robustness import sweep
from gym_lyapunov.analysis.scoring import Score, measures_from
from gym_lyapunov.analysis.tuning import Tuned, UnsuitedError, tune_lqr, tune_pid
from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.design.folder import RunFolder
from gym_lyapunov.errors import InputError, count, located, number, require_known
from gym_lyapunov.files import PathLike, file_names, write_json
from gym_lyapunov.report.wording import verdict
from gym_lyapunov.rewards.objectives import ramp
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.tasks.task import TUNED
from gym_lyapunov.verify import Certificate
from gym_lyapunov.verify.proof import prove
from sb3_ext.provenance import versions
from sb3_ext.workflows.learning import Learned, Progress, build_model, corrects, learn

FORMAT = 1
PROOF_BUDGET = 10.0
_REFUTED_SHARE = 0.1  # of the budget: the region of a controller that nobody will use only fills its plot
_SIMPLEST_FIRST = ("pid", "lqr", "fuzzy", "supervisory", "network")


@dataclass(frozen=True, eq=False)
class Design:
    """What `design` found. `result` is the content of result.json, and `model` the trained SB3 model."""

    task: Task
    result: dict[str, Any]
    controllers: dict[str, Controller]
    certificates: dict[str, Certificate]
    model: Any

    @property
    def recommended(self) -> str:
        return str(self.result["recommended"])

    @property
    def controller(self) -> Controller:
        """The recommended controller."""
        return self.controllers[self.recommended]


@contextmanager
def _one_thread_each() -> Iterator[None]:
    """The matrices are tiny, so more threads only wait on each other. The first weights depend on their number, too."""
    before = th.get_num_threads()
    th.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        th.set_num_threads(before)


@_one_thread_each()
def design(
    task: Task | PathLike,
    out: PathLike | RunFolder | None = None,
    seed: int = 0,
    only: Iterable[str] | str | None = None,
    proof_budget: float = PROOF_BUDGET,
    progress: Progress = lambda stage, share: None,
) -> Design:
    """Tune PID and LQR, train a controller, score and prove them all, and recommend one.

    Args:
        task: A `Task`, a spec file or a built-in name.
        out: A new folder for the report, the controllers, their certificates and exports, and the model.
            Each is saved as soon as it is finished.
        only: The controllers to compare, among pid, lqr, learned and the spec's baselines.
        proof_budget: Seconds for each controller's proof; 0 skips the proofs.
        progress: Called with the stage and how much of it is done.
    """
    begun, source, task, seed = time.monotonic(), task, load_task(task), count("seed", seed, 0, 2**32 - 1)
    number("proof_budget", proof_budget, 0)
    names = _chosen(task, only)
    spec_file = "" if isinstance(source, Task) else source
    with located(spec_file):
        _require_room_at_the_target(task)
        if "learned" in names:
            build_model(task, None, seed)
    folder = out if out is None or isinstance(out, RunFolder) else RunFolder(out)
    if folder is not None:
        folder.claim(task)

    field = _Field(task, names, seed, folder, progress)
    with located(spec_file):
        while not field.fill():
            field = _Field(field.task, names, seed, folder, progress)
    task, scores = field.task, field.scores
    controllers = {name: field.controllers[name] for name in names if name in field.controllers}
    if not controllers:
        raise InputError(f"PID does not suit this plant: {field.omitted['pid']} Include lqr or learned.")

    proofs = {}
    for name, controller in controllers.items() if proof_budget else ():
        proofs[name] = prove(
            task, controller, proof_budget, True, _as_stage(progress, f"Proving {name}"), _REFUTED_SHARE
        )
        if folder is not None:
            folder.keep_certificate(name, proofs[name])
    progress("Reporting", 0.0)
    result = {
        "format": FORMAT,
        **_compare(task, controllers, scores, proofs, seed),
        "omitted": field.omitted,
        "learning": field.learned and _learning_record(task, field.learned, field.base, scores),
    }
    stems = file_names([*TUNED, *task.baselines])
    for name, row in result["controllers"].items():
        row.update(file=f"controllers/{stems[name]}.json", **(field.tuned[name].details if name in field.tuned else {}))
    remarks = [*(folder.remarks.values() if folder else ()), *filter(None, [task.note])]
    result |= {
        "verdict": verdict(task, result, proofs) + remarks,
        "versions": versions(),
        "seconds": round(time.monotonic() - begun, 1),
    }
    if folder is not None:
        from gym_lyapunov.report.design import write_report  # matplotlib is slow to load

        write_json(folder.path / "result.json", result)
        write_report(folder.path / "report.html", task, result, controllers, proofs)
    return Design(task, result, controllers, proofs, field.learned and field.learned.model)


class _Field:
    """The controllers to compare. Each is scored, replayed and saved as soon as it is found."""

    def __init__(self, task: Task, names: list[str], seed: int, folder: RunFolder | None, progress: Progress) -> None:
        self.task, self._names, self._seed, self._folder, self._progress = task, names, seed, folder, progress
        self.controllers: dict[str, Controller] = {}
        self.scores: dict[str, Score] = {}
        self.tuned: dict[str, Tuned] = {}
        self.omitted: dict[str, str] = {}
        self.learned: Learned | None = None
        self.base: str | None = None

    def fill(self) -> bool:
        """False if a replay refined the task's integrator. All must then be found again, on `task`."""
        for name, controller in self._found():
            task, self.scores[name] = confirmed_score(self.task, controller, self._seed)
            if task is not self.task:
                self.task = task
                if self._folder is not None:
                    self._folder.withdraw_scores()
                return False
            self.controllers[name] = controller
            if self._folder is not None and name in self._names:
                self._folder.keep_scored(name, controller, self.scores[name], task)
        return True

    def _found(self) -> Iterator[tuple[str, Controller]]:
        task, learns = self.task, "learned" in self._names
        yield from ((name, item) for name, item in task.fixed.items() if name in self._names)
        for name, tune in (("lqr", tune_lqr), ("pid", tune_pid)):
            if name in self._names or (learns and corrects(task)):
                self._progress(f"Tuning {name.upper()}", 0.0)
                try:
                    self.tuned[name] = tune(task, self._seed)
                except UnsuitedError as error:
                    self.omitted[name] = str(error)
                else:
                    yield name, self.tuned[name].controller
        if learns:
            self.base = max(self.tuned, key=lambda name: self.tuned[name].merit) if corrects(task) else None
            base = self.tuned[self.base] if self.base else None
            self.learned = learn(task, base, self._seed, self._folder, self._progress)
            yield "learned", self.learned.controller


def _as_stage(progress: Progress, stage: str) -> Progress:
    return lambda _, share: progress(stage, share)


def _require_room_at_the_target(task: Task) -> None:
    named = {*task.target, *(item.signal for item in task.objectives.values())}
    for (name, limits), value in zip(task.plant.states.items(), task.rest.x, strict=True):
        if name in named and value in limits:
            raise InputError(
                f"target: {name} = {value:g} lies on its own limit, so the least overshoot exceeds that, and no "
                "controller can be proved. Move the target, or widen the limit."
            )


def _chosen(task: Task, only: Iterable[str] | str | None) -> list[str]:
    known = [*TUNED, *task.baselines]
    asked = [name.strip() for name in (only.split(",") if isinstance(only, str) else known if only is None else only)]
    with located("only"):
        require_known("controller", asked or [""], known)
    return [name for name in known if name in asked]


def _learning_record(task: Task, learned: Learned, base: str | None, scores: dict[str, Score]) -> dict[str, Any]:
    record = {"algorithm": task.learner.algorithm, "steps": learned.model.num_timesteps, **learned.details}
    if base is not None and isinstance(learned.controller, Network):
        gain = round(scores["learned"].min_satisfaction - scores[base].min_satisfaction, 9)
        record |= {"base": base, "gain": gain, "untouched": not learned.controller.layers[-1].weight.any()}
    return {**record, "curve": learned.curve}


def recommend(controllers: dict[str, Controller], scores: dict[str, Score], proofs: dict[str, Certificate]) -> str:
    """The best of those that keep the limits and are not refuted, and the simplest on a tie."""

    def rank(name: str) -> tuple[bool, bool, float, int]:
        refuted = name in proofs and proofs[name].outcome == "refuted"
        simplicity = _SIMPLEST_FIRST.index(controllers[name].kind)
        return not scores[name].within_limits, refuted, -scores[name].min_satisfaction, simplicity

    return min(controllers, key=rank)


def _compare(
    task: Task, controllers: dict[str, Controller], scores: dict[str, Score], proofs: dict[str, Certificate], seed: int
) -> dict[str, Any]:
    best = recommend(controllers, scores, proofs)
    margins = {name: ramp(scores[best].measures[name], item.good, item.bad) for name, item in task.objectives.items()}
    rows = {name: {"kind": item.kind, **scores[name].record()} for name, item in controllers.items()}
    for name, proof in proofs.items():
        rows[name]["proof"] = proof.outcome
    order = sorted(margins, key=margins.__getitem__)
    return {
        "task": task.name,
        "seed": seed,
        "recommended": best,
        "binding": order[0],
        "objectives": {name: item.model_dump(mode="json", exclude_none=True) for name, item in task.objectives.items()},
        "controllers": rows,
        "integrator": task.plant.integrator.description,
        "continuous": continuous_record(task, controllers[best], seed),
        "starts": _starts(task, controllers, scores[best], order),
        "limit": estimate_limit(task, controllers[best], scores[best]),
        "robustness": sweep(task, controllers, tuning_cases(task, seed + 1)),
    }


def _starts(task: Task, controllers: dict[str, Controller], best: Score, order: list[str]) -> list[dict[str, Any]]:
    """The starts to plot, which the spec names or else the hardest, with each controller's measures from them."""
    chosen = {(*x.tolist(), *task.nominal.tolist()): list(task.objectives) for x in task.shown_starts}
    for name in () if chosen else order:
        if len(chosen) < 3:
            chosen.setdefault(tuple(best.hardest[name]), task.judged_with(name))
    found = {name: measures_from(task, item, np.array(list(chosen))) for name, item in controllers.items()}
    return [
        {"case": list(case), "objectives": names, "controllers": {name: rows[i] for name, rows in found.items()}}
        for i, (case, names) in enumerate(chosen.items())
    ]
