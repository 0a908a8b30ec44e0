"""The main job: from a task to scored, proved and exported controllers."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from threadpoolctl import threadpool_limits

from gym_lyapunov.analysis.cases import final_cases, tuning_cases
from gym_lyapunov.analysis.limit import estimate_limit
from gym_lyapunov.analysis.robustness import sweep
from gym_lyapunov.analysis.scoring import Score, measures_from, score
from gym_lyapunov.analysis.tuning import Tuned, UnsuitedError, tune_lqr, tune_pid
from gym_lyapunov.controllers import Controller, Network
from gym_lyapunov.errors import InputError, count, located, number, require_known
from gym_lyapunov.export import to_c, to_onnx
from gym_lyapunov.files import PathLike, file_names, new_folder, write_json
from gym_lyapunov.report.wording import verdict
from gym_lyapunov.rewards.objectives import ramp
from gym_lyapunov.tasks import Task, load_task
from gym_lyapunov.tasks.task import TUNED
from gym_lyapunov.verify import Certificate, certify
from sb3_ext.provenance import versions
from sb3_ext.workflows.learning import Learned, Progress, build_model, corrects, learn

FORMAT = 1
PROOF_BUDGET = 10.0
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
    out: PathLike | None = None,
    seed: int = 0,
    only: Iterable[str] | str | None = None,
    proof_budget: float = PROOF_BUDGET,
    progress: Progress = lambda stage, share: None,
) -> Design:
    """Tune PID and LQR, train a controller, score and prove them all, and recommend one.

    Args:
        task: A `Task`, a spec file or a built-in name.
        out: A new folder for the report, the controllers, their certificates and exports, and the model.
        only: The controllers to compare, among pid, lqr, learned and the spec's baselines.
        proof_budget: Seconds for each controller's proof; 0 skips the proofs.
        progress: Called with the stage and how much of it is done.
    """
    begun, source, task, seed = time.monotonic(), task, load_task(task), count("seed", seed, 0, 2**32 - 1)
    number("proof_budget", proof_budget, 0)
    names = _chosen(task, only)
    if "learned" in names:
        with located("" if isinstance(source, Task) else source):
            build_model(task, None, seed)
    folder, stems = None if out is None else new_folder(out), file_names([*TUNED, *task.baselines])

    tuned, omitted = _tune(task, names, seed, progress)
    controllers = {**{name: item.controller for name, item in tuned.items()}, **task.fixed}
    learned, base = (
        None,
        max(tuned, key=lambda name: tuned[name].merit) if "learned" in names and corrects(task) else None,
    )
    if "learned" in names:
        learned = learn(task, tuned[base] if base else None, seed, folder, progress)
        controllers["learned"] = learned.controller
    progress("Scoring", 0.0)
    cases = final_cases(task, seed)
    scores = {name: score(task, item, cases) for name, item in controllers.items() if name in (*names, base)}
    learning = learned and _learning_record(task, learned, base, scores)
    controllers = {name: controllers[name] for name in names if name in controllers}
    if not controllers:
        raise InputError(f"PID does not suit this plant: {omitted['pid']} Include lqr or learned.")
    if folder is not None:
        _save(folder, controllers, stems, learned)

    proofs = {
        name: certify(task, item, proof_budget, progress=lambda _, share, name=name: progress(f"Proving {name}", share))  # type: ignore[misc]
        for name, item in (controllers.items() if proof_budget else ())
    }
    progress("Reporting", 0.0)
    result = {
        "format": FORMAT,
        **_compare(task, controllers, scores, proofs, seed),
        "omitted": omitted,
        "learning": learning,
    }
    for name, row in result["controllers"].items():
        row.update(file=f"controllers/{stems[name]}.json", **(tuned[name].details if name in tuned else {}))
    result |= {
        "verdict": verdict(task.objectives, result) + [task.note] * bool(task.note),
        "versions": versions(),
        "seconds": round(time.monotonic() - begun, 1),
    }
    if folder is not None:
        from gym_lyapunov.report.design import write_report  # matplotlib is slow to load

        for name, proof in proofs.items():
            proof.save(folder / "certificates" / f"{stems[name]}.json")
        write_json(folder / "result.json", result)
        write_report(folder / "report.html", task, result, controllers, proofs)
    return Design(task, result, controllers, proofs, learned and learned.model)


def _chosen(task: Task, only: Iterable[str] | str | None) -> list[str]:
    known = [*TUNED, *task.baselines]
    asked = [name.strip() for name in (only.split(",") if isinstance(only, str) else known if only is None else only)]
    with located("only"):
        require_known("controller", asked or [""], known)
    return [name for name in known if name in asked]


def _tune(task: Task, names: list[str], seed: int, progress: Progress) -> tuple[dict[str, Tuned], dict[str, str]]:
    """The classical controllers that are asked for, or that the learner may start from."""
    tuned, omitted = {}, {}
    for name, tune in (("lqr", tune_lqr), ("pid", tune_pid)):
        if name in names or ("learned" in names and corrects(task)):
            progress(f"Tuning {name.upper()}", 0.0)
            try:
                tuned[name] = tune(task, seed)
            except UnsuitedError as error:
                omitted[name] = str(error)
    return tuned, omitted


def _learning_record(task: Task, learned: Learned, base: str | None, scores: dict[str, Score]) -> dict[str, Any]:
    record = {"algorithm": task.learner.algorithm, "steps": learned.model.num_timesteps, **learned.details}
    if base is not None and isinstance(learned.controller, Network):
        gain = round(scores["learned"].min_satisfaction - scores[base].min_satisfaction, 9)
        record |= {"base": base, "gain": gain, "untouched": not learned.controller.layers[-1].weight.any()}
    return {**record, "curve": learned.curve}


def _save(folder: Path, controllers: dict[str, Controller], stems: dict[str, str], learned: Learned | None) -> None:
    for name, controller in controllers.items():
        controller.save(folder / "controllers" / f"{stems[name]}.json")
        to_c(controller, folder / "export" / stems[name])
        if isinstance(controller, Network):
            to_onnx(controller, folder / "export" / stems[name])
    if learned is not None:
        learned.model.save(folder / "model.zip")


def recommend(controllers: dict[str, Controller], scores: dict[str, Score], proofs: dict[str, Certificate]) -> str:
    """The best that is not refuted, and the simplest on a tie."""

    def rank(name: str) -> tuple[bool, float, int]:
        refuted = name in proofs and proofs[name].outcome == "refuted"
        return refuted, -scores[name].min_satisfaction, _SIMPLEST_FIRST.index(controllers[name].kind)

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
